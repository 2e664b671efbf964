"""Boxes, cut at a sample's quantiles, in coordinates that neighbours nearly share.

An object has one home, and is in the halo of each box that its ball may reach.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, sample
from gdbscan.data import Data
from gdbscan.distributed.covers import Cover
from gdbscan.distributed.job import Job
from gdbscan.domains.vectors.space import Vectors
from gdbscan.indexes.metric.pivots import measured
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import shell

_AXES = 16  # that are tried for each cut
_PIVOTS = 12
_MOST_GROWTH = 1.5  # by one cut's halos. Pairs of groups would double what they halve


class _Cut(NamedTuple):
    """Below `at` is home on the left. The halos reach from `low` to `high`."""

    axis: int
    at: float
    low: float
    high: float
    left: int
    right: int
    """Another cut's place, or the complement of a cell's number."""


class Boxes(Cover, ABC):
    def __init__(self, points: Floats, size: float) -> None:
        """Cut until no box holds much more than `size` of these points, halo included."""
        self.count, self._cuts = 0, list[_Cut]()
        self._root = self._grow(points, size)

    @abstractmethod
    def coordinates(self, values: Array, job: Job, run: Run) -> Floats: ...

    @abstractmethod
    def reach(self, at: float) -> tuple[Any, Any]:
        """The least and the greatest coordinate that a neighbour of this one can have."""

    def assign(self, values: Array, job: Job, run: Run) -> Iterator[tuple[int, Rows, Array]]:
        points = self.coordinates(values, job, run)
        open_ = [(self._root, np.arange(len(values)), np.ones(len(values), bool))]
        while open_:
            node, rows, home = open_.pop()
            if node < 0:
                yield ~node, rows, home
                continue
            cut = self._cuts[node]
            x = points[:, cut.axis][rows]
            below = x < cut.at
            for child, near, side in (
                (cut.left, x <= cut.high, below),
                (cut.right, x >= cut.low, ~below),
            ):
                if len(at := np.flatnonzero(near)):
                    open_.append((child, rows.take(at), (home & side).take(at)))

    def _grow(self, points: Floats, size: float) -> int:
        """Each side keeps at most nine tenths, which bounds the depth."""
        boxes = math.ceil(len(points) / size - 0.3)
        options = self._options(points, boxes // 2 / boxes) if boxes > 1 else []
        if best := min(options, default=None):
            _, axis, at, low, high = best
            left = self._grow(points[points[:, axis] <= high], size)
            right = self._grow(points[points[:, axis] >= low], size)
            self._cuts.append(_Cut(axis, at, low, high, left, right))
            return len(self._cuts) - 1
        self.count += 1
        return -self.count

    def _options(self, points: Floats, share: float) -> Iterator[tuple[Any, ...]]:
        """The cuts that pay, each led by a measure of its halos and imbalance."""
        n, spread = len(points), np.clip(points, -1e100, 1e100).std(axis=0)
        for axis in np.argsort(-spread)[:_AXES].tolist():
            x = np.sort(points[:, axis])
            middle = x[int(share * n)]
            # Between two values, since many objects may have each.
            for i in x.searchsorted(middle), x.searchsorted(middle, "right"):
                if 0 < i < n:
                    at = float(x[i - 1] / 2 + x[i] / 2)
                    low, high = map(float, self.reach(at))
                    left, right = x.searchsorted(high, "right"), n - x.searchsorted(low)
                    if left + right <= _MOST_GROWTH * n and max(left, right) <= 0.9 * n:
                        yield left + right + abs(i - share * n), axis, at, low, high


class Cells(Boxes):
    """For points: no gap along an axis exceeds the radius."""

    name = "cells"

    def __init__(self, space: Vectors, eps: float, size: float) -> None:
        self._norm, self._gap = space.norm, space.widest_gap(eps) * (1 + 1e-6)
        super().__init__(space.points, size)

    def coordinates(self, values: Array, job: Job, run: Run) -> Floats:
        return self._norm.embed(values, Data([]))  # they were checked when they were loaded

    def reach(self, at: float) -> tuple[Any, Any]:
        gap = self._gap + abs(at) * 2.0**-50  # the points of long integers are rounded
        return math.nextafter(at - gap, -math.inf), math.nextafter(at + gap, math.inf)


class Shells(Boxes):
    """For a true metric: distances to a pivot differ by no more than the radius."""

    name = "pivots"

    def __init__(self, values: Array, eps: float, size: float, job: Job, run: Run) -> None:
        self._eps, self._pivots = eps, values[sample(len(values), _PIVOTS)]
        super().__init__(self.coordinates(values, job, run), size)
        used = sorted({cut.axis for cut in self._cuts})
        self._pivots = self._pivots[used]
        self._cuts = [cut._replace(axis=used.index(cut.axis)) for cut in self._cuts]

    def coordinates(self, values: Array, job: Job, run: Run) -> Floats:
        n, count = len(values), len(self._pivots)
        space = job.balls(np.concatenate([values, self._pivots]), run).space
        p, q = np.repeat(np.arange(n), count), np.tile(n + np.arange(count), n)
        return np.fmin(measured(space, p, q, run), np.inf).reshape(n, count)  # NaN is no distance

    def reach(self, at: float) -> tuple[Any, Any]:
        return shell(at, self._eps)
