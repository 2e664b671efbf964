"""Any test of two objects as a neighbourhood: a ball of radius 0, where failing is distance 1."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Mask, Rows
from gdbscan.data import Data
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run
from gdbscan.spaces.function import FunctionSpace, Metric
from gdbscan.spaces.truth import NEARLY_ZERO, amounts, truths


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

    def evaluate(self, a: Rows, b: Rows, cutoff: float) -> Floats:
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

    def refuse_similarity(self, pairs: Pairs) -> None:
        """A test should be just that: true of an object and itself."""

    def _holds(self, a: Rows, b: Rows) -> Mask:
        results = self.function(a, b)
        if "counts" not in self._known and (values := amounts(results)).any():
            self._refuse_measure(a, b, results, values)
            self._known["counts"] = True
        return truths(results)

    def _refuse_measure(self, a: Rows, b: Rows, results: list[Any] | Array, values: Floats) -> None:
        """A number is a truth value only if it says how much two objects have in common."""
        i = np.where(values < 0, np.inf, values).argmax()  # a NaN, a negative or the largest
        ends = np.array([a[i], b[i]])
        self.calls.value += len(ends)
        own = self._probed(ends)
        is_distance = (abs(own) <= NEARLY_ZERO * values[i]).all()
        is_fraction = not float(values[i]).is_integer()
        is_similarity = is_fraction and (np.allclose(own, 1) or np.allclose(own, 100))
        if is_distance or is_similarity or not values[i] > 0:
            raise ValueError(
                f"The neighbourhood's function gave {results[i]} for {self._show(a[i], b[i])}, "
                "which is no truth value. For a distance, pass Ball(eps, fn). Otherwise compare "
                "the number with a threshold, as in fn(a, b) >= 0.8."
            )
