"""Events in space and time, and points in a box whose opposite faces meet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gdbscan as gd

Rows = NDArray[np.intp]
Floats = NDArray[np.float64]


@gd.hookimpl
def gdbscan_neighborhoods() -> dict[str, Callable[..., gd.Neighborhood]]:
    return {"spacetime": spacetime}


@gd.hookimpl
def gdbscan_cores() -> dict[str, Callable[..., gd.CorePredicate]]:
    return {"lasting": Lasting}


@gd.hookimpl
def gdbscan_metrics() -> dict[str, gd.Measure]:
    return {"periodic": Periodic()}


def spacetime(
    distance: float, duration: float, place: Any, time: Any, metric: Any = "euclidean"
) -> gd.Neighborhood:
    """ST-DBSCAN's neighbourhood (Birant and Kut 2007): near in place, and near in time too."""
    return gd.Ball(distance, metric, key=place) & gd.Ball(duration, "manhattan", key=time)


@dataclass(frozen=True)
class Lasting(gd.CorePredicate):
    """A core's first and last neighbours are at least `duration` apart in time."""

    duration: float
    time: Any

    def __post_init__(self) -> None:
        if not self.duration >= 0:
            raise ValueError(f"duration must be 0 or more, not {self.duration}.")

    def bind(self, data: gd.Data, weights: Any) -> gd.Cores:
        times = _numbers(data.select(self.time))
        if times.shape[1] != 1:
            raise ValueError("time must pick one number from each object.")
        return _Spans(times[:, 0], self.duration)


class _Spans(gd.Cores):
    threads = monotone = True

    def __init__(self, times: Floats, duration: float) -> None:
        self.times, self.duration = times, duration

    def test(self, block: gd.Block) -> NDArray[np.bool_]:
        # Under duplicates="once" a list can be empty, which `reduceat` would misread.
        owners = np.repeat(np.arange(len(block.rows)), np.diff(block.indptr))
        first, last = np.full(len(block.rows), np.inf), np.full(len(block.rows), -np.inf)
        np.minimum.at(first, owners, self.times[block.neighbors])
        np.maximum.at(last, owners, self.times[block.neighbors])
        return last - first >= self.duration


@dataclass(frozen=True)
class Periodic(gd.Measure):
    """Euclidean distance to the nearest image. `box` is one side for all axes, or one for each."""

    box: float | Sequence[float] = 1.0

    def __post_init__(self) -> None:
        if np.ndim(self.box) > 1 or not np.all(np.asarray(self.box, float) > 0):
            raise ValueError(f"box must be a positive number or a list of them, not {self.box}.")

    def bind(self, data: gd.Data) -> gd.Space:
        return _Torus(_numbers(data), np.asarray(self.box, float))


class _Torus(gd.Space):
    triangle = True
    is_pairwise = True
    tiles = False
    cost = 5e-8

    def __init__(self, points: Floats, box: Floats) -> None:
        super().__init__(len(points))
        if len(points) and box.size not in (1, points.shape[1]):
            raise ValueError(f"box has {box.size} sides, but a point has {points.shape[1]} axes.")
        self.box = np.resize(box, points.shape[1])
        self.points = np.mod(points, self.box, out=points.copy(), where=self.box < np.inf)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        total = np.zeros(len(p))
        for axis, side in zip(self.points.T, self.box, strict=True):
            a, b = axis[p], axis[q]
            low, high = np.minimum(a, b), np.maximum(a, b)
            # In this order, a short way across the face loses no digits.
            total += np.minimum(high - low, side - high + low) ** 2
        return np.sqrt(total)

    def keep(self, rows: Rows) -> None:
        self.points = self.points[rows]

    def extended(self, data: gd.Data) -> gd.Space:
        new = _numbers(data) if data.n else self.points[:0]
        space = _Torus(np.vstack([self.points, new]), self.box)
        space.calls = self.calls
        return space


def _numbers(data: gd.Data) -> Floats:
    """A row of finite numbers for each object."""
    try:
        values = np.asarray(data.values, float).reshape(data.n, -1 if data.n else 1)
    except (TypeError, ValueError):
        raise ValueError(
            f"Expected equally many numbers in each object, but got such as {data.show(0)}. "
            "Pick or make the numbers with a key."
        ) from None
    for row in np.flatnonzero(~np.isfinite(values).all(axis=1))[:1]:
        raise ValueError(f"{data.show(row)} is not finite. Fill it or drop the row.")
    return values
