"""Any test of two objects as a neighbourhood: a ball of radius 0, where failing is distance 1."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Data
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.protocols import Neighborhoods
from gdbscan.engine.run import Run
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.spaces.function import FunctionSpace, Metric


@dataclass(frozen=True)
class Where(Neighborhood):
    """Neighbours are those for which `fn(a, b)` is true.

    A one-way rule needs `symmetrize`: "either" direction suffices, or "both" must hold.
    `batch` and `threads` are as for `Metric`.
    """

    fn: Callable[..., Any]
    _: KW_ONLY
    symmetrize: str | None = None
    batch: bool = False
    threads: bool = False

    def __post_init__(self) -> None:
        checks.function("Where's first argument", self.fn)
        checks.one_of("symmetrize", self.symmetrize, (None, "either", "both"))

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        space = _TruthSpace(self, data)
        run.counters.append(lambda: space.calls.value)
        return _Passes(space, 0, "brute", run)


class _Passes(Balls):
    has_distances = False

    def effort(self) -> float:
        return self.n**2 * self.space.cost


class _TruthSpace(FunctionSpace):
    def __init__(self, where: Where, data: Data) -> None:
        super().__init__(Metric(where.fn, batch=where.batch, threads=where.threads), data)
        self._symmetrize, self._cutoff = where.symmetrize, None

    def call(self, a: Rows, b: Rows, cutoff: float) -> Floats:
        holds = self._holds(a, b)
        if self._symmetrize:
            open_ = np.flatnonzero(holds == (self._symmetrize == "both"))
            self.calls.value += len(open_)
            holds[open_] = self._holds(b[open_], a[open_])
        return np.where(holds, 0.0, 1.0)

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        # Another part has proposed these few pairs, so all of them can be asked both ways.
        distance = self.distances(p, q)
        self.confirm(Pairs(p, q, distance), eps)
        return np.asarray(distance == 0)

    def confirm(self, pairs: Pairs, eps: float) -> None:
        if not self._symmetrize:
            super().confirm(pairs, eps)

    def asymmetry(self, a: str, b: str, there: float, back: float) -> str:
        return (
            f"The neighbourhood is not symmetric: it is {not there} for {a} and {b}, but "
            f"{not back} the other way round. Use Where(fn, symmetrize='either') or 'both'."
        )

    def _holds(self, a: Rows, b: Rows) -> Mask:
        results = self.function(a, b)
        return (
            results.astype(bool)
            if isinstance(results, np.ndarray)
            else np.fromiter(map(bool, results), bool)
        )
