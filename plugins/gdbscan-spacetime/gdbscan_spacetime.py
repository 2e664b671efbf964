"""Events in space and time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gdbscan as gd

Floats = NDArray[np.float64]


@gd.hookimpl
def gdbscan_neighborhoods() -> dict[str, Callable[..., gd.Neighborhood]]:
    return {"spacetime": spacetime}


@gd.hookimpl
def gdbscan_cores() -> dict[str, Callable[..., gd.CorePredicate]]:
    return {"lasting": Lasting}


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
