"""A user's function as the distance of two rows of the data, and the validation of its results.

Here `a` and `b` are arrays of rows: the function gets the object of `a[i]`, and then that of
`b[i]`. After `on_workers`, each public method sends its pairs to the workers of `executor=`, whose
copies of this object make the calls.
"""

import copy
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Data
from gdbscan.emptied import find_emptied
from gdbscan.protocols.spaces import CallCounter, Remote, Workers
from gdbscan.runtime import policy, rates
from gdbscan.spaces.calls import PairFunction, Results, is_compiled, probe

# A function is timed on samples of 1, 4, 16, ... pairs.
_FEW_PAIRS = 1 + 4 + 16
_MANY_PAIRS = _FEW_PAIRS + 64 + 256 + 1024
_TIMING_SECONDS = 10 * rates.SETUP


class DistanceFunction:
    """A function of two objects, together with the objects.

    Parameters
    ----------
    fn : callable
        The distance.
    data : Data
        The objects, as messages show them.
    prepared : Data
        The same objects, as the functions get them.
    batch, cutoff : bool
        The options of `Metric`.
    bound : callable, optional
        A cheap function that never exceeds `fn`.
    """

    returns_distances = True
    """False for the test of `Where`, which is then not suspected of being a similarity."""

    def __init__(
        self,
        fn: Callable[..., Any],
        data: Data,
        prepared: Data,
        batch: bool,
        cutoff: bool = False,
        bound: Callable[..., Any] | None = None,
    ) -> None:
        self._distance = PairFunction(fn, prepared, batch)
        self._bound = None if bound is None else PairFunction(bound, prepared, batch)
        self._cutoff = _cutoff_parameter(fn, is_declared=cutoff)
        self._remote: Remote | None = None
        self.data = data
        self._emptied = _emptied_rows(data)

    @property
    def takes_cutoff(self) -> bool:
        return self._cutoff is not None

    @property
    def has_bound(self) -> bool:
        return self._bound is not None

    @property
    def compiled(self) -> bool:
        """Whether the function, and any bound, are called from compiled loops."""
        return self._distance.compiled and (self._bound is None or self._bound.compiled)

    @property
    def is_remote(self) -> bool:
        return self._remote is not None and self._remote.is_active

    def on_workers(self, workers: Workers, threads: bool) -> Self:
        """A copy whose calls these workers make. `threads` lets several threads call at once."""
        local = copy.copy(self)
        local._remote = None
        sender = copy.copy(self)
        sender._remote = workers.remote(local, threads)
        return sender

    def extended(self, data: Data, prepared: Data) -> Self:
        """A copy with these objects as further rows. It calls in this process."""
        longer = copy.copy(self)
        longer._remote = None
        longer.data = self.data.followed_by(data)
        longer._emptied = _emptied_rows(longer.data)
        whole = longer.data if prepared is data else self._distance.data.followed_by(prepared)
        longer._distance = self._distance.over(whole)
        if self._bound:
            longer._bound = self._bound.over(whole)
        return longer

    def distances(self, a: Rows, b: Rows, cutoff: float, calls: CallCounter) -> Floats:
        """The distance of each pair. The calls that this takes are added to `calls`."""
        if self._remote and len(a):
            pieces = self._remote.map("_counted", len(a), lambda at: (a[at], b[at], cutoff))
            calls.value += sum(count for _, count in pieces)
            return np.concatenate([distance for distance, _ in pieces])
        if self._emptied is None:
            return self._evaluate(a, b, cutoff, calls)
        asked = self.comparable(a, b)
        distance = np.where(a == b, 0, np.inf)
        distance[asked] = self._evaluate(a[asked], b[asked], cutoff, calls)
        return distance

    def bounds(self, a: Rows, b: Rows) -> Floats:
        """The lower bound of each pair."""
        if self._remote and len(a):
            return np.concatenate(self._remote.map("bounds", len(a), lambda at: (a[at], b[at])))
        assert self._bound
        asked = self.comparable(a, b)
        a, b = a[asked], b[asked]
        bounds = np.zeros(len(asked))
        bounds[asked] = self._validated(self._bound(a, b), a, b, least=-math.inf)
        return bounds

    def to_themselves(self, rows: Rows) -> Floats:
        """The function's value for each row and itself, or NaN if it has none. A call for each."""
        if self._remote:
            pieces = self._remote.map("to_themselves", len(rows), lambda at: (rows[at],))
            return np.concatenate(pieces)
        return probe(lambda: self._call(rows, rows, math.inf), len(rows))

    def comparable(self, a: Rows, b: Rows) -> Mask:
        """Whether the function may see each pair. It sees no object that cleaning left empty."""
        if self._emptied is None:
            return np.ones(len(a), bool)
        return np.asarray(~(self._emptied[a] | self._emptied[b]))

    def show(self, a: int, b: int) -> str:
        """Two rows, for a message."""
        return self.data.show(a) + " and " + self.data.show(b)

    def asymmetry(self, a: int, b: int, there: float, back: float) -> str:
        """The message for two rows whose distance depends on the direction."""
        return (
            f"The metric is not symmetric: it gives {there} from "
            + self.data.show(a)
            + " to "
            + self.data.show(b)
            + f", but {back} back. Make it so, for example by taking the larger of the two."
        )

    @property
    def pairs_to_time(self) -> int:
        """How many pairs `timed` should be given."""
        return _MANY_PAIRS if self._distance.compiled or self._distance.batch else _FEW_PAIRS

    def timed(self, a: Rows, b: Rows) -> tuple[float, int]:
        """The seconds for one pair, and the number of calls made to learn that.

        The samples grow, since the first may wait for the compiler, and small ones are mostly
        overhead. So the last sample counts, except that among large samples the quickest does,
        in case one was interrupted.
        """
        if self._remote:
            [(seconds, count)] = self._remote.map("timed", 1, lambda _: (a, b))
            return seconds, count
        clock = policy.current().clock
        calls = CallCounter()
        seconds = rates.PYTHON_CALL
        done = 0
        while done < len(a) and (done < 2 or done * seconds < _TIMING_SECONDS):
            part = slice(done, 4 * done + 1)
            started = clock()
            size = len(self.distances(a[part], b[part], math.inf, calls))
            latest = (clock() - started) / size
            seconds = min(seconds, latest) if done > _FEW_PAIRS else latest
            done += size
        return seconds, calls.value

    def cost(self, seconds: float) -> float:
        """The `Space.cost` of a pair that takes this long in one process."""
        return self._remote.cost(seconds) if self._remote else seconds

    def _counted(self, a: Rows, b: Rows, cutoff: float) -> tuple[Floats, int]:
        """`distances` on a worker, which must send its count of calls back."""
        calls = CallCounter()
        return self.distances(a, b, cutoff, calls), calls.value

    def _evaluate(self, a: Rows, b: Rows, cutoff: float, calls: CallCounter) -> Floats:
        """`distances` in this process, for comparable pairs. `Where` overrides it."""
        calls.value += len(a)
        return self._validated(self._call(a, b, cutoff), a, b, least=0)

    def _call(self, a: Rows, b: Rows, cutoff: float) -> Results:
        if self._cutoff is None:
            return self._distance(a, b)
        if self._cutoff.by_name:
            return self._distance(a, b, cutoff=float(cutoff))
        return self._distance(a, b, *self._cutoff.defaults_before, float(cutoff))

    def _validated(self, results: Results, a: Rows, b: Rows, least: float) -> Floats:
        """The results as one number for each pair. It raises if one is NaN or below `least`."""
        try:
            distance = np.asarray(results, np.float64).reshape(len(a))
        except (TypeError, ValueError):
            raise TypeError(
                f"The metric must return one number for each pair, not {checks.brief(results[0])}."
            ) from None
        is_invalid = ~(distance >= least)
        if is_invalid.any():
            i = is_invalid.argmax()
            raise ValueError(
                f"The metric gave {results[i]} for " + self.show(a[i], b[i]) + ". "
                "A distance must be 0 or more; return inf for objects that are never neighbours."
            )
        return distance


def _emptied_rows(data: Data) -> Mask | None:
    """The rows that a key such as `text.clean` has left empty, or None if there are none."""
    return find_emptied(data.values) if isinstance(data.values, list) else None


class _CutoffParameter(NamedTuple):
    """How a function gets the cutoff."""

    by_name: bool
    defaults_before: tuple[Any, ...] = ()
    """If by position: the defaults of any parameters between the two objects and the cutoff."""


def _cutoff_parameter(fn: Any, is_declared: bool) -> _CutoffParameter | None:
    """A function gets a cutoff if the user declares so, or if its `cutoff` has no default."""
    try:
        parameters = dict(inspect.signature(fn).parameters)
    except ValueError:  # Some built-in functions show no signature.
        parameters = {}
    cutoff = parameters.get("cutoff")
    if cutoff is None:
        return _CutoffParameter(by_name=False) if is_declared else None
    if not is_declared and cutoff.default is not cutoff.empty:
        return None
    # A compiled loop passes no keywords.
    if cutoff.kind != cutoff.POSITIONAL_ONLY and not is_compiled(fn):
        return _CutoffParameter(by_name=True)
    defaults = [parameter.default for parameter in parameters.values()]
    position = list(parameters).index("cutoff")
    return _CutoffParameter(by_name=False, defaults_before=tuple(defaults[2:position]))
