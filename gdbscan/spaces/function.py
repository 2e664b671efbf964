"""A user's own function as a metric. Nothing is assumed of it that is not checked."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Mask, Rows, sample_pairs
from gdbscan.data import Data
from gdbscan.engine.pairs import Pairs
from gdbscan.spaces.base import Measure, Space

_SPOT_CHECKS = 128
_ROUNDING = 1e-6  # relative; wide enough for functions that work in float32


@dataclass(frozen=True)
class Metric(Measure):
    """A distance given by `fn(a, b)`: symmetric, and never negative or NaN.

    `triangle` declares the triangle inequality. With `batch`, `fn` takes two equally long arrays
    of objects and returns an array. `threads` lets several threads call it at once.
    """

    fn: Callable[..., Any]
    triangle: bool = False
    _: KW_ONLY
    batch: bool = False
    threads: bool = False

    def __post_init__(self) -> None:
        checks.function("Metric's first argument", self.fn)

    def bind(self, data: Data) -> Space:
        return FunctionSpace(self, data)


class FunctionSpace(Space):
    """Asks for each pair one way round, and for the accepted ones the other way too."""

    tiles = False

    def __init__(self, metric: Metric, data: Data) -> None:
        super().__init__(data.n)
        self.metric, self.triangle, self.threads = metric, metric.triangle, metric.threads
        self._data, self._rows = data, np.arange(data.n)
        self._objects = data.stacked if metric.batch else data.boxed

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        distance = np.zeros(len(p))
        apart = np.flatnonzero(p != q)
        distance[apart] = self.call(*self._oriented(p[apart], q[apart]))
        return distance

    def keep(self, rows: Rows) -> None:
        self._rows = self._rows[rows]

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        pairs = Pairs(p, q, self.distances(p, q, eps))
        accepted = np.asarray(pairs.distance) <= eps
        self.confirm(pairs.where(accepted), eps)
        return accepted

    def spot_check(self, eps: float) -> None:
        p, q = sample_pairs(self.n, _SPOT_CHECKS)
        self.confirm(Pairs(p, q, self.distances(p, q)), eps)

    def confirm(self, pairs: Pairs, eps: float) -> None:
        p, q, there = pairs.where(pairs.p != pairs.q)
        assert there is not None
        a, b = self._oriented(p, q)
        self.calls.value += len(a)
        back = self.call(b, a)
        slack = _ROUNDING * eps if eps < np.inf else 0
        differs = ~np.isclose(there, back, _ROUNDING, slack) & (np.minimum(there, back) <= eps)
        for i in np.flatnonzero(differs)[:1]:
            raise ValueError(self.asymmetry(self.show(a[i]), self.show(b[i]), there[i], back[i]))

    def asymmetry(self, a: str, b: str, there: float, back: float) -> str:
        return (
            f"The metric is not symmetric: it gives {there} from {a} to {b}, but {back} back. "
            "Make it so, for example by taking the larger of the two."
        )

    def call(self, a: Rows, b: Rows) -> Floats:
        """The function's value for each pair of the data's rows, in this direction."""
        returned = self.results(a, b)
        try:
            distance = np.asarray(returned, np.float64).reshape(len(a))
        except (TypeError, ValueError):
            raise TypeError(
                f"The metric must return one number for each pair, not {checks.brief(returned[0])}."
            ) from None
        for i in np.flatnonzero(~(distance >= 0))[:1]:
            raise ValueError(
                f"The metric gave {returned[i]} for {self.show(a[i])} and {self.show(b[i])}. "
                "A distance must be 0 or more; return inf for objects that are never neighbours."
            )
        return distance

    def results(self, a: Rows, b: Rows) -> list[Any] | Array:
        first, second = self._objects[a], self._objects[b]
        if not self.metric.batch:
            return list(map(self.metric.fn, first, second))
        returned = np.asarray(self.metric.fn(first, second) if len(a) else [])
        if returned.shape != a.shape:
            raise ValueError(
                f"With batch=True the function must return one value for each of the {len(a)} "
                f"pairs, but its result has the shape {returned.shape}."
            )
        return returned

    def show(self, row: int) -> str:
        return self._data.show(row)

    def _oriented(self, p: Rows, q: Rows) -> tuple[Rows, Rows]:
        """The data's rows, each pair always the same way round.

        A hash picks the way: in row order, a one-way rule on sorted data would never be accepted,
        and so never be checked.
        """
        low, high = self._rows[np.minimum(p, q)], self._rows[np.maximum(p, q)]
        swap = (low * 40503 + high * 30011) & 0x8000 != 0
        return np.where(swap, high, low), np.where(swap, low, high)
