"""The ways to divide objects into overlapping cells, so that a Dask task can cluster each.

A *cover* assigns each object to one or more *cells*, such that any two neighbours share a cell.
Here are the base class, boxes around coordinates, and boxes around distances to pivots. Strings
have a cover in `signatures`. `layout` lists the covers that suit a metric, and picks among them.

Invariant: of the cells that two neighbours share, exactly one *owns* the pair and counts it.

A member is *at home* in a cell that holds all of its neighbours and owns those pairs. The other
members are the cell's *halo*. Each member travels with a *tag*: what the cover needs to answer
`at_home` and `owns` later, on another worker.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows, sample
from gdbscan.distributed.job import Job
from gdbscan.indexes.brute import measured
from gdbscan.protocols.views import PointView
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import shell

_TRIED_AXES = 16  # A cut is sought along this many axes, those with the widest spread.
_PIVOTS = 12  # How many sampled objects are tried as pivots.
_MOST_GROWTH = 1.5  # A cut may multiply the objects by this. Splitting at random would double them.
_LARGEST_SIDE = 0.9  # Each side of a cut keeps at most this share, which bounds the depth.
OVERFILL = 0.3  # A cell may exceed its size by this share before another cell is added.

_GAP_MARGIN = 1e-6  # This is relative, and allows for the rounding of a power and its root.
_UNDERFLOW = 1e-300  # A power of a gap that is below this may have become 0.
_COORDINATE_ROUNDING = 2.0**-50  # The relative error of a long integer as a float, with a margin.
_NO_OVERFLOW = 1e100  # Up to here, coordinates can be squared.


class CellMembers(NamedTuple):
    """The objects of one cell or part."""

    number: int
    rows: Rows
    """The positions of its members among the objects that were assigned, in ascending order."""
    tags: Array
    """For each row, what the cover's `at_home` and `owns` need to know of it."""


class Cover:
    """The base class, and the cover of last resort: one cell, which `Layout` splits at random."""

    name = "pairs of groups"
    count = 1
    """The number of cells."""

    def assign(self, values: Array, job: Job, run: Run) -> Iterator[CellMembers]:
        """The cells of these objects."""
        yield CellMembers(0, np.arange(len(values)), np.ones(len(values), bool))

    @staticmethod
    def at_home(tags: Array) -> Mask:
        """Whether the cell owns all pairs of each member. The other members are its halo."""
        return tags

    @staticmethod
    def owns(cell: int, tags: Array, p: Rows, q: Rows) -> Mask:
        """Whether this is the one cell in which `q` counts as a neighbour of `p`."""
        return np.asarray(tags[p])


class _Cut(NamedTuple):
    """A cut of a box in two.

    An object with a coordinate below `at` is at home on the left, and any other on the right. One
    from `low` to `high` also goes to the other side, as its halo.
    """

    axis: int
    at: float
    low: float
    high: float


class _Node(NamedTuple):
    """An inner node of a k-d tree. A leaf is the number of its cell."""

    cut: _Cut
    left: "_Node | int"
    right: "_Node | int"


class BoxCover(Cover, ABC):
    """The leaves of a k-d tree over a sample, in coordinates that neighbours nearly share.

    As in MR-DBSCAN (He et al. 2011), an object has one home, and is in the halo of each other box
    that its ball may reach. Its tag says whether it is at home.
    """

    def __init__(self, points: Floats, size: float) -> None:
        """Cut until no box holds much more than `size` of these points, halo included."""
        self.count = 0
        self._cut_axes: set[int] = set()
        self._root = self._grow(points, size)

    @abstractmethod
    def coordinates(self, values: Array, job: Job, run: Run) -> Floats | dict[int, Floats]:
        """By axis, the coordinates of these objects. Only the axes that are cut are needed."""

    @abstractmethod
    def reach(self, at: float) -> tuple[Any, Any]:
        """The least and the greatest coordinate that a neighbour of this one can have."""

    def assign(self, values: Array, job: Job, run: Run) -> Iterator[CellMembers]:
        coordinates = self.coordinates(values, job, run)
        stack = [(self._root, np.arange(len(values)), np.ones(len(values), bool))]
        while stack:
            node, rows, at_home = stack.pop()
            if isinstance(node, int):
                yield CellMembers(node, rows, at_home)
                continue
            cut = node.cut
            x = coordinates[cut.axis][rows]
            below = x < cut.at
            for child, is_near, is_inside in (
                (node.left, x <= cut.high, below),
                (node.right, x >= cut.low, ~below),
            ):
                near = np.flatnonzero(is_near)
                if len(near):
                    stack.append((child, rows.take(near), (at_home & is_inside).take(near)))

    def _grow(self, points: Floats, size: float) -> _Node | int:
        """Build the subtree of these points, and number its leaves."""
        boxes = math.ceil(len(points) / size - OVERFILL)
        candidates = list(self._candidate_cuts(points, (boxes // 2) / boxes)) if boxes > 1 else []
        if not candidates:
            self.count += 1
            return self.count - 1
        _, cut = min(candidates)
        self._cut_axes.add(cut.axis)
        x = points[:, cut.axis]
        left = self._grow(points[x <= cut.high], size)
        right = self._grow(points[x >= cut.low], size)
        return _Node(cut, left, right)

    def _candidate_cuts(self, points: Floats, share: float) -> Iterator[tuple[float, _Cut]]:
        """Pairs of a cost and a cut that has about this share of the points on its left.

        The cost counts the points on both sides, halos included, and those that miss the share.
        """
        n = len(points)
        spread = np.clip(points, -_NO_OVERFLOW, _NO_OVERFLOW).std(axis=0)
        for axis in np.argsort(-spread)[:_TRIED_AXES].tolist():
            x = np.sort(points[:, axis])
            quantile = x[int(share * n)]
            # A cut lies between two values, since many objects may have each.
            for i in x.searchsorted(quantile), x.searchsorted(quantile, "right"):
                if not 0 < i < n:
                    continue
                at = float(x[i - 1] / 2 + x[i] / 2)
                low, high = map(float, self.reach(at))
                left = x.searchsorted(high, "right")
                right = n - x.searchsorted(low)
                if left + right <= _MOST_GROWTH * n and max(left, right) <= _LARGEST_SIDE * n:
                    imbalance = abs(i - share * n)
                    yield float(left + right + imbalance), _Cut(axis, at, low, high)


class CoordinateCover(BoxCover):
    """Boxes for points under a norm, in which neighbours differ by at most eps on each axis."""

    name = "cells"

    def __init__(self, view: PointView, eps: float, size: float) -> None:
        self._embed = view.embed
        # The view's limit is on the sum of the gaps' powers, so one gap is at most its root.
        gap = view.limit(eps)
        if view.power < math.inf:
            with np.errstate(over="ignore"):
                gap = float(np.float_power(gap + _UNDERFLOW, 1 / view.power))
        self._gap = gap * (1 + _GAP_MARGIN)
        super().__init__(view.points, size)

    def coordinates(self, values: Array, job: Job, run: Run) -> Floats:
        return self._embed(values).T

    def reach(self, at: float) -> tuple[Any, Any]:
        gap = self._gap + abs(at) * _COORDINATE_ROUNDING
        return math.nextafter(at - gap, -math.inf), math.nextafter(at + gap, math.inf)


class PivotCover(BoxCover):
    """Boxes for any true metric. An object's coordinates are its distances to a few pivots.

    By the triangle inequality, those of two neighbours differ by at most eps.
    """

    name = "pivots"

    def __init__(self, values: Array, eps: float, size: float, job: Job, run: Run) -> None:
        self._eps = eps
        self._pivots = values[sample(len(values), _PIVOTS)]
        super().__init__(_distances(values, self._pivots, job, run), size)

    def coordinates(self, values: Array, job: Job, run: Run) -> dict[int, Floats]:
        axes = sorted(self._cut_axes)  # Each pivot costs a distance for every object.
        return dict(zip(axes, _distances(values, self._pivots[axes], job, run).T, strict=True))

    def reach(self, at: float) -> tuple[Any, Any]:
        return shell(at, self._eps)  # From `at - eps` to `at + eps`, with a margin for rounding.


def _distances(values: Array, pivots: Array, job: Job, run: Run) -> Floats:
    """The distance from each object to each pivot, or infinity where the metric has none."""
    n, count = len(values), len(pivots)
    space = job.balls(np.concatenate([values, pivots]), run).space
    p = np.repeat(np.arange(n), count)
    q = np.tile(n + np.arange(count), n)
    return np.fmin(measured(space, p, q, run), np.inf).reshape(n, count)
