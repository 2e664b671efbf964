"""`Where`: the neighbourhood that a user's test of two objects defines.

`Where` is bound as balls of radius 0, in a space where a pair that fails the test is at distance 1.
So it shares the calling conventions and the checks of a user's metric, in three layers:

- `_TruthFunction`, a `DistanceFunction`, calls the test and turns its answers into 0 and 1.
- `_TruthSpace`, a `FunctionSpace`, picks each pair's direction, and checks the other one.
- `_PassingPairs`, a `Balls`, lists the pairs at distance 0 by trying them all.

Where a call allows a one-way relation, the last two are replaced by their `_OneWay` subclasses.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Data
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.measures import in_run
from gdbscan.predicates.neighborhood import Extend, Fitted, Neighborhood
from gdbscan.predicates.queries import BallQueries
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.spaces import CallCounter
from gdbscan.runtime.run import Run
from gdbscan.spaces.calls import Results, telling_numbers, truths
from gdbscan.spaces.claims import NEARLY_ZERO
from gdbscan.spaces.distance_function import DistanceFunction
from gdbscan.spaces.function import FunctionSpace, Metric


@dataclass(frozen=True)
class Where(Neighborhood):
    """Neighbours are the objects for which `fn(a, b)` is true.

    Parameters
    ----------
    fn : callable
        A test of two objects. It need not be true of an object and itself.
    symmetrize : {"either", "both"}, optional
        For a one-way rule: whether one direction suffices, or both must hold. Without it, a pair
        that holds one way only is an error, unless the call has `directed=True` or a `priority`.
        Then b is a neighbour of a if `fn(a, b)`.
    batch : bool, default False
        Whether `fn` takes two equally long arrays, and returns an array of answers.
    threads : bool, default False
        Whether several threads may call `fn` at once.

    Notes
    -----
    Alone it costs a call for each pair. In `a & b` it sees only the pairs that the built-in
    operands accept.

    Examples
    --------
    >>> contains = gd.Where(lambda a, b: a in b, symmetrize="either")
    >>> gd.cluster(["rain", "rainbow", "bow", "sun"], contains, gd.MinPoints(2)).labels
    array([ 0,  0,  0, -1])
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
        space = in_run(_TruthSpace(self, data), run)
        return _PassingPairs(space, eps=0, index="brute", run=run)

    def bind_one_way(self, data: Data, run: Run) -> Neighborhoods:
        """`bind`, for a call that allows a one-way relation."""
        if self.symmetrize:
            return self.bind(data, run)
        space = in_run(_OneWayTruthSpace(self, data), run)
        return _OneWayPairs(space, eps=0, index="brute", run=run)

    def extender(self, fitted: Fitted) -> Extend:
        """For `predict`: a function that tests new objects against the rows that they may join."""
        assert isinstance(fitted.bound, Balls)
        members = fitted.bound.space.take(fitted.members)
        # The search asks `fn(new, member)`. Unless `outgoing`, `fn(member, new)` is wanted.
        if isinstance(members, _OneWayTruthSpace) and not fitted.outgoing:
            members = members.reversed()
        queries = BallQueries(members, Need(eps=0), index="brute")

        def extend(new: Data, run: Run) -> Neighborhoods:
            # These are a metric's plain balls, so they are told how a test differs from a metric.
            passing = queries.balls(new, run)
            passing.has_distances = False
            passing.symmetric = fitted.bound.symmetric
            return passing

        return extend

    def graph_snapshot(self, bound: Neighborhoods, graph: Any) -> None:
        """A result need keep no graph, since the test sees only two objects."""
        return None


class _PassingPairs(Balls):
    """`Where`, bound. All neighbours tie, so it offers no distances."""

    has_distances = False

    def effort(self) -> float:
        return self.n**2 * self.space.cost


class _OneWayPairs(_PassingPairs):
    """`Where`, bound as a one-way relation."""

    symmetric = False

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        # An index would ask about each pair in one direction only.
        return Neighborhoods.pairs(self, positions, joined)


class _TruthFunction(DistanceFunction):
    """The distance is 0 where the test is true, and 1 where it is false."""

    returns_distances = False

    def __init__(self, where: Where, data: Data) -> None:
        super().__init__(where.fn, data, data, where.batch)
        self._cutoff = None  # A metric may be passed a cutoff, but a test never is.
        self._symmetrize = where.symmetrize
        self._returns_counts = False  # True once its numbers have been accepted as truth values.

    def asymmetry(self, a: int, b: int, there: float, back: float) -> str:
        """The message for two rows whose answer depends on the direction."""
        return (
            f"The neighbourhood is not symmetric: it is {there == 0} for "
            + self.show(a, b)
            + f", but {back == 0} the other way round. "
            "Use Where(fn, symmetrize='either') or 'both', or pass directed=True to cluster."
        )

    def _evaluate(self, a: Rows, b: Rows, cutoff: float, calls: CallCounter) -> Floats:
        """The step of `distances` that calls the user's function."""
        holds = self._holds(a, b, calls)
        if self._symmetrize:
            undecided = np.flatnonzero(holds if self._symmetrize == "both" else ~holds)
            holds[undecided] = self._holds(b[undecided], a[undecided], calls)
        return np.where(holds, 0.0, 1.0)

    def _holds(self, a: Rows, b: Rows, calls: CallCounter) -> Mask:
        calls.value += len(a)
        results = self._distance(a, b)  # The base class keeps the user's function by this name.
        # `telling_numbers` has a 0 for each result but a number other than 0 and 1.
        if not self._returns_counts and telling_numbers(results).any():
            self._refuse_unless_count(a, b, results, calls)
            self._returns_counts = True
        return truths(results)

    def _refuse_unless_count(self, a: Rows, b: Rows, results: Results, calls: CallCounter) -> None:
        """Raise if the function seems to return a distance or a similarity, not a truth value.

        A count, such as `len(a & b)`, does pass as a truth value. The two kinds are told apart by
        what the function gives for an object and itself: 0 for a distance, and 1 or 100 for a
        similarity.
        """
        numbers = telling_numbers(results)
        # One result is judged: a NaN, or failing that a negative number, or else the largest.
        is_nan = np.isnan(numbers)
        i = is_nan.argmax() if is_nan.any() else np.where(numbers < 0, np.inf, numbers).argmax()
        number = float(numbers[i])
        calls.value += 2
        to_themselves = self.to_themselves(np.array([a[i], b[i]]))
        is_distance = (abs(to_themselves) <= NEARLY_ZERO * number).all()
        is_full_score = np.allclose(to_themselves, 1) or np.allclose(to_themselves, 100)
        is_similarity = is_full_score and not number.is_integer()
        if is_distance or is_similarity or is_nan[i] or number < 0:
            raise ValueError(
                f"The neighbourhood's function gave {results[i]} for "
                + self.show(a[i], b[i])
                + ", which is no truth value. For a distance, pass Ball(eps, fn). Otherwise "
                "compare the number with a threshold, as in fn(a, b) >= 0.8."
            )


class _TruthSpace(FunctionSpace):
    """The space of a `_TruthFunction`, with the checks of a metric adapted to a test."""

    def __init__(self, where: Where, data: Data) -> None:
        metric = Metric(where.fn, batch=where.batch, threads=where.threads)
        super().__init__(metric, _TruthFunction(where, data))
        self._is_symmetrized = where.symmetrize is not None

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        # The other operand of an `&` has proposed these few pairs, so all can be asked both ways.
        distance = self.distances(p, q)
        self.confirm(Pairs(p, q, distance), eps)
        return np.asarray(distance == 0)

    def confirm(self, pairs: Pairs, eps: float) -> None:
        """Ask these pairs the other way round, and raise if an answer differs."""
        if not self._is_symmetrized:
            super().confirm(pairs, eps)


class _OneWayTruthSpace(_TruthSpace):
    """The function is asked about each pair in the direction given, and never the other way."""

    _is_reversed = False

    def reversed(self) -> Self:
        """The same space, with the function's two arguments exchanged."""
        space = copy.copy(self)
        space._is_reversed = not self._is_reversed
        return space

    def confirm(self, pairs: Pairs, eps: float) -> None:
        """Confirm nothing: a pair may hold one way only."""

    def _oriented(self, p: Rows, q: Rows) -> tuple[Rows, Rows]:
        """The data's rows for these rows of the space, in the order of the function's arguments."""
        a, b = self._data_rows[p], self._data_rows[q]
        return (b, a) if self._is_reversed else (a, b)
