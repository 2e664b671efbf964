"""A user's own function as a metric: `Metric` holds its options, and `FunctionSpace` calls it.

An index relies on symmetry, and on any triangle inequality, lower bound or cutoff that the user has
declared. So much of this file checks those: on samples before a search (`spot_check`), and on each
pair that a search accepts (`confirm`).

`p` and `q` are rows of a space, which may be a subset. `a` and `b` are rows of the whole data, in
the order in which the function gets them.

A distance passes through four layers. `measure` applies the lower bound, `_ask` sends the call to
an executor's workers if there are any, `call` skips objects that cleaning has left empty, and
`evaluate` calls the function and validates its results.

A lower bound has one of two forms. A metric or a registered name becomes the space `lower_bound`,
which an index can search. A plain function becomes `_bound`, which is only called pair by pair.
`_has_bound` and `_ask_bounds` cover both.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import (
    Array,
    Floats,
    Mask,
    Rows,
    first_equal,
    first_equal_in_all,
    sample,
    sample_pairs,
)
from gdbscan.data import Data
from gdbscan.emptied import find_emptied
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import CallCounter, Measure, Remote, Space, Workers
from gdbscan.registry import registry
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import jitable, kernel
from gdbscan.spaces.calls import NEARLY_ZERO, PairFunction, cutoff_arguments, probe
from gdbscan.spaces.claims import ROUNDING, spot_check_cutoff, spot_check_triangles, widened

_SPOT_CHECKS = 64  # The pairs on which a claim is tested before a search.
_SELF_CHECKS = 4  # The objects that are measured against themselves, to notice a similarity.
_SCANNED_ROWS = 4  # These meet all rows, in search of pairs that an index would only just rule out.
# A function is timed on samples of 1, 4, 16, ... pairs. These are the sums of three and of six.
_TIMED_CALLS = 21
_TIMED_FAST_CALLS = 1365
_TIMING_SECONDS = 10 * rates.SETUP
_LONGEST_CALL = 50 * rates.SETUP  # Compiled code hears no Ctrl-C for this long.


@dataclass(frozen=True)
class Metric(Measure):
    """A distance given by `fn(a, b)`: symmetric, and never negative or NaN.

    Parameters
    ----------
    fn : callable
        The distance of two objects. Infinity means that they are never neighbours. A function
        that numba has compiled is called from a compiled loop.
    triangle : bool, default False
        Declares the triangle inequality, so that most pairs need no call.
    lower_bound : str, Measure or callable, optional
        A registered metric, or a cheap function of two objects, that never exceeds `fn`. A
        metric's indexes then serve `fn`, which is asked only about the pairs that they find.
    cutoff : bool, default False
        Whether to call `fn(a, b, cutoff)`. Past the cutoff it may return any value past it. A
        parameter named `cutoff` that has no default says the same.
    prepare : callable, optional
        Checks or converts each object once, new ones too. `fn` and `lower_bound` get its results.
    batch : bool, default False
        Whether the functions take two equally long arrays of objects, and return an array.
    threads : bool, default False
        Whether several threads may call them at once. Compiled functions always may.

    Notes
    -----
    Without `triangle` or `lower_bound`, n objects take up to n(n - 1)/2 calls, and one more for
    each pair of neighbours, which is tested for symmetry. `triangle`, `lower_bound` and `cutoff`
    are tested on samples, and a broken claim raises `ValueError`.

    Examples
    --------
    >>> gap = gd.Metric(lambda a, b: abs(len(a) - len(b)), triangle=True)
    >>> gd.dbscan(["a", "bb", "cc", "eeeeee"], 1, 2, metric=gap).labels
    array([ 0,  0,  0, -1])
    """

    fn: Callable[..., Any]
    triangle: bool = False
    _: KW_ONLY
    lower_bound: str | Measure | Callable[..., Any] | None = None
    cutoff: bool = False
    prepare: Callable[[Any], Any] | None = None
    batch: bool = False
    threads: bool = False

    def __post_init__(self) -> None:
        checks.function("Metric's first argument", self.fn)
        if not isinstance(self.lower_bound, str | Measure | None):
            checks.function("lower_bound", self.lower_bound)
        if self.prepare is not None:
            checks.function("prepare", self.prepare)
        for name in ("triangle", "cutoff", "batch", "threads"):
            checks.one_of(name, getattr(self, name), (False, True))

    def bind(self, data: Data) -> Space:
        """The space of these objects under this function."""
        return FunctionSpace(self, data)


@dataclass
class _Findings:
    """What has been learnt of a function. A space shares it with its subsets."""

    cost: float | None = None
    """The seconds for one call."""
    is_spot_checked: bool = False
    are_pairs_checked: bool = False
    """Whether symmetry and the cutoff have passed on a sample, which is a part of `spot_check`."""
    bounds_checked: int = 0
    """How many pairs that the lower bound ruled out have been measured all the same."""
    returns_counts: bool = False
    """For `Where`: whether its numbers have been accepted as truth values."""


class FunctionSpace(Space):
    """The distances that a `Metric` gives.

    Each pair is measured in one direction. Pairs within the radius are measured in the other too.
    """

    tiles = False  # A rectangle of pairs is no cheaper than its pairs one by one.
    opaque = True  # Nothing is known of the function but what the user has declared.
    is_pairwise = True  # A distance depends on its two objects alone.

    def __init__(self, metric: Metric, data: Data) -> None:
        super().__init__(data.n)
        self.metric = metric
        self.triangle = metric.triangle
        self._rows = np.arange(data.n)  # These are the data's rows that this space has.
        bound: Any = metric.lower_bound
        if isinstance(bound, str):
            bound = registry.lookup("metric", bound)
        prepared = data.select(metric.prepare)
        self._bounding_function = None
        if isinstance(bound, Measure):
            self.lower_bound = _bounding_space(bound, prepared)
        elif isinstance(metric.lower_bound, str):  # A registered function takes single objects.
            self.lower_bound = Metric(bound).bind(prepared)
        else:
            self._bounding_function = bound
        self._hold(data, prepared)
        # This maps a cutoff to the function's further arguments. It is None if there are none.
        self._cutoff = cutoff_arguments(metric.fn, metric.cutoff)
        self.uses_cutoff = bool(self._cutoff or metric.lower_bound)
        self._findings = _Findings()

    @property
    def threads(self) -> bool:  # type: ignore[override]
        return self._is_thread_safe or bool(self._remote and self._remote.is_active)

    @property
    def cost(self) -> float:  # type: ignore[override]
        """The seconds for one pair. The function is timed on a sample when this is first read."""
        findings = self._findings
        if findings.cost is None:
            is_fast = self.function.compiled or self.metric.batch
            p, q = sample_pairs(self.n, _TIMED_FAST_CALLS if is_fast else _TIMED_CALLS)
            pairs = self._oriented(p, q)
            if self._remote:
                [(seconds, calls)] = self._remote.map("_timed", 1, lambda _: pairs)
            else:
                seconds, calls = self._timed(*pairs)
            self.calls.value += calls
            findings.cost = seconds + 2 * rates.RANDOM_ACCESS  # Two objects are fetched.
        return self._remote.cost(findings.cost) if self._remote else findings.cost

    def on_workers(self, workers: Workers) -> Space:
        # Only the calls travel. The checks stay here, where they see all of the results.
        space = copy.copy(self)
        space._remote = workers.remote(self, self._is_thread_safe)
        return space

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        distance = np.zeros(len(p))
        asked = np.flatnonzero(p != q)
        a, b = self._oriented(p[asked], q[asked])
        if self._has_bound and cutoff < math.inf:
            distance[asked] = bounds = self._ask_bounds(p[asked], q[asked])
            near = bounds <= widened(cutoff)
            self._spot_check_bound(a[~near], b[~near], bounds[~near], cutoff)
            asked = asked[near]
            a, b = a[near], b[near]
        # `distances` counts every pair as a call. Take off those that the function does not get.
        self.calls.value -= len(p) - len(a)
        distance[asked] = self._ask(a, b, cutoff)
        return distance

    def refine(self, candidates: Pairs, cutoff: float) -> Pairs:
        """Measure the pairs that an index of the lower bound has found, without bounding again."""
        p, q, _ = candidates
        distance = np.zeros(len(p))
        asked = np.flatnonzero(p != q)
        self.calls.value += len(asked)
        distance[asked] = self._ask(*self._oriented(p[asked], q[asked]), cutoff)
        return Pairs(p, q, distance)

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        if self.lower_bound is not None:
            candidates = self.lower_bound.within(rows, others, widened(eps))
            return self.refine(candidates, eps).within(eps)
        if self._has_bound or not self.function.compiled or policy.is_small(self.n):
            return super().within(rows, others, eps)
        # NumPy's passes over the pairs would take longer than a compiled function does.
        # So a kernel lays them out. Only the columns that are also rows take the usual way, which
        # never calls the function for a row and itself.
        is_asking = np.zeros(self.n, bool)
        is_asking[rows] = True
        square = super().within(rows, others[is_asking[others]], eps)
        others = others[~is_asking[others]]
        a, b = _oriented_tile(self._rows[rows], self._rows[others])
        self.calls.value += len(a)
        distance = self._ask(a, b, eps)
        near = np.flatnonzero(distance <= eps)
        i, j = np.divmod(near, len(others))
        return Pairs.concatenate([square, Pairs(rows[i], others[j], distance[near])])

    def keep(self, rows: Rows) -> None:
        self._rows = self._rows[rows]
        if self.lower_bound is not None:
            self.lower_bound = self.lower_bound.take(rows)

    def extended(self, data: Data) -> Space:
        whole = self._data.followed_by(data)
        prepare = self.metric.prepare
        space = copy.copy(self)
        prepared = data.select(prepare)
        bound = self.lower_bound
        if bound is not None:  # The function can do without a bound that takes no new objects.
            space.lower_bound = bound.extended(prepared) if bound.can_extend else None
        space._hold(whole, self._prepared.followed_by(prepared) if prepare else whole)
        space.n = self.n + data.n
        space._rows = np.append(self._rows, np.arange(self._data.n, whole.n))
        return space

    def twins(self, rows: Rows) -> Rows | None:
        """For each row, the position of its first duplicate, or None if that is unknown.

        Duplicates are equal objects that the lower bound reports as duplicates too, and that the
        function puts 0 apart.
        """
        bound = self.lower_bound
        under_bound = bound.twins(rows) if bound is not None and bound.can_extend else None
        if under_bound is None:
            return None
        own = self._rows[rows]
        first = first_equal_in_all([under_bound, first_equal(self._data.take(own).hashables())])
        copies = np.flatnonzero(own[first] != own)
        if not len(copies):
            return first
        self.calls.value += len(copies)
        for some in np.array_split(copies, int(len(copies) * self.cost / _LONGEST_CALL) + 1):
            # Equal objects need not be 0 apart. A DNA read with an unknown base is an example.
            apart = some[self._ask(own[first[some]], own[some], math.inf) != 0]
            first[apart] = apart
        return first

    def show(self, row: int) -> str:
        return self._data.show(self._rows[row])

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        # Another part of a predicate such as `a & b` has chosen these pairs. The function may fail
        # on any other, so the spot check samples these.
        if not self._findings.are_pairs_checked:
            some = sample(len(p), _SPOT_CHECKS)
            self._spot_check_pairs(p[some], q[some], eps)
        pairs = Pairs(p, q, self.distances(p, q, eps))
        accepted = np.asarray(pairs.distance) <= eps
        self.confirm(pairs.where(accepted), eps)
        return accepted

    def spot_check(self, eps: float) -> None:
        if self._findings.is_spot_checked or self.n < 2:
            return
        self._spot_check_pairs(*sample_pairs(self.n, _SPOT_CHECKS), eps)
        if self.triangle:
            spot_check_triangles(self)
        if self.lower_bound is not None:
            self._spot_check_near_misses(eps)
        self._findings.is_spot_checked = True

    def refuse_similarity(self, pairs: Pairs) -> None:
        """Raise if the function seems to be a similarity, judging by these measured pairs.

        A similarity is largest for an object and itself, where a distance is least. But a distance
        need not be 0 there: a DNA read with an unknown base may differ from itself, a rule that
        keeps objects of one source apart gives inf, and a look-up table gives its default. Those
        must pass.
        """
        if not (self._to_themselves(sample(self._data.n, _SELF_CHECKS)) > NEARLY_ZERO).any():
            return
        a, b = self._rows[pairs.p], self._rows[pairs.q]
        to_self = np.stack([self._to_themselves(a), self._to_themselves(b)])
        distance = np.asarray(pairs.distance)
        # No similarity is infinite, or greater for two objects than for one and itself.
        is_finite = np.isfinite(to_self).all()
        if not (is_finite and (distance <= to_self.max(axis=0) * (1 + ROUNDING)).all()):
            return
        is_closer = distance < to_self.min(axis=0) * (1 - ROUNDING)
        values = Data(self._data.boxed[np.append(a, b)].tolist()).hashables()
        differ = np.array([x != y for x, y in zip(values[: len(a)], values[len(a) :], strict=True)])
        equals_to_self = (distance == to_self).all(axis=0)
        if (differ & equals_to_self).mean() > 0.5:
            return  # Most pairs give one value, which must be the default of a look-up table.
        others = self._to_themselves(sample(self._data.n, _SPOT_CHECKS))
        if is_closer.any() or ((to_self > 0).all() and (others > 0).all()):
            i = is_closer.argmax()
            raise ValueError(
                f"The metric looks like a similarity: it gives {to_self[0, i]} for "
                + self._data.show(a[i])
                + f" and itself, and {distance[i]} for "
                + self._show(a[i], b[i])
                + ". Pass a distance, which is 0 for equal objects, such as "
                "lambda a, b: 1 - similarity(a, b). If it is one, return 0 where a is b."
            )

    def confirm(self, pairs: Pairs, eps: float) -> None:
        """Raise if these measured pairs differ the other way round, or are below their bound."""
        p, q, there = pairs.where(pairs.p != pairs.q)
        assert there is not None
        a, b = self._oriented(p, q)
        self.calls.value += len(a)
        back = self._ask(b, a, math.inf)
        if (there != back).any():
            slack = ROUNDING * eps if eps < np.inf else 0
            differs = ~np.isclose(there, back, ROUNDING, slack) & (np.minimum(there, back) <= eps)
            if differs.any():
                i = differs.argmax()
                first, second = self._data.show(a[i]), self._data.show(b[i])
                raise ValueError(self.asymmetry(first, second, there[i], back[i]))
        if self._has_bound:
            self._check_bounds(a, b, self._ask_bounds(p, q), there, eps)

    def asymmetry(self, a: str, b: str, there: float, back: float) -> str:
        """The message for two objects whose distance depends on the direction."""
        return (
            f"The metric is not symmetric: it gives {there} from "
            + a
            + " to "
            + b
            + f", but {back} back. "
            "Make it so, for example by taking the larger of the two."
        )

    def call(self, a: Rows, b: Rows, cutoff: float) -> Floats:
        """The function's value for each pair of the data's rows, in this direction."""
        if self._emptied is None:
            return self.evaluate(a, b, cutoff)
        asked = self._comparable(a, b)
        distance = np.where(a == b, 0, np.inf)
        distance[asked] = self.evaluate(a[asked], b[asked], cutoff)
        return distance

    def evaluate(self, a: Rows, b: Rows, cutoff: float) -> Floats:
        """`call`, for pairs that the function may see."""
        more, named = self._cutoff(float(cutoff)) if self._cutoff else ((), {})
        return self._numbers(self.function(a, b, *more, **named), a, b, 0)

    def _spot_check_pairs(self, p: Rows, q: Rows, eps: float) -> None:
        p, q, _ = Pairs(p, q).where((p != q) & self._comparable(self._rows[p], self._rows[q]))
        if not len(p):
            return
        pairs = Pairs(p, q, self.distances(p, q))
        self.confirm(pairs, eps)
        self.refuse_similarity(pairs)
        if self._cutoff:
            spot_check_cutoff(self, pairs, eps)
        self._findings.are_pairs_checked = True

    def _comparable(self, a: Rows, b: Rows) -> Mask:
        """For pairs of the data's rows: whether cleaning has left something of both."""
        if self._emptied is None:
            return np.ones(len(a), bool)
        return np.asarray(~(self._emptied[a] | self._emptied[b]))

    def _to_themselves(self, rows: Rows) -> Floats:
        """The function's value for each of the data's rows and itself, or NaN if it has none."""
        self.calls.value += len(rows)
        if not self._remote:
            return self._probed(rows)
        return np.concatenate(self._remote.map("_probed", len(rows), lambda at: (rows[at],)))

    def _probed(self, rows: Rows) -> Floats:
        more, named = self._cutoff(math.inf) if self._cutoff else ((), {})
        return probe(lambda: self.function(rows, rows, *more, **named), len(rows))

    def _hold(self, data: Data, prepared: Data) -> None:
        """Take these objects, of which the functions see the `prepared` form."""
        metric = self.metric
        self._data = data
        self._prepared = prepared
        # This marks the objects that cleaning has left empty, or is None.
        self._emptied = find_emptied(data.values) if isinstance(data.values, list) else None
        self.function = PairFunction(metric.fn, prepared, metric.batch)
        self._bound = None
        if self._bounding_function:
            self._bound = PairFunction(self._bounding_function, prepared, metric.batch)
        self._has_bound = bool(self._bound) or self.lower_bound is not None
        compiled = self.function.compiled and (not self._bound or self._bound.compiled)
        bound_allows_threads = self.lower_bound is None or self.lower_bound.threads
        self._is_thread_safe = (metric.threads or compiled) and bound_allows_threads
        self._remote: Remote | None = None  # The workers do not have these objects.

    def _ask(self, a: Rows, b: Rows, cutoff: float) -> Floats:
        """`call`, on the executor's workers if there are any."""
        if not (self._remote and len(a)):
            return self.call(a, b, cutoff)
        pieces = self._remote.map("_counted", len(a), lambda at: (a[at], b[at], cutoff))
        self.calls.value += sum(calls for _, calls in pieces)
        return np.concatenate([distance for distance, _ in pieces])

    def _ask_bounds(self, p: Rows, q: Rows) -> Floats:
        """The lower bound of each pair of this space's rows."""
        if self.lower_bound is not None:
            return np.fmin(self.lower_bound.distances(p, q), np.inf)  # No index finds a NaN.
        a, b = self._oriented(p, q)
        if not (self._remote and len(a)):
            return self._bounds(a, b)
        return np.concatenate(self._remote.map("_bounds", len(a), lambda at: (a[at], b[at])))

    def _counted(self, a: Rows, b: Rows, cutoff: float) -> tuple[Floats, int]:
        """Runs on a worker: `call`, and how many further calls that added to the counter there."""
        space = copy.copy(self)
        space.calls = CallCounter()
        return space.call(a, b, cutoff), space.calls.value

    def _bounds(self, a: Rows, b: Rows) -> Floats:
        """The lower bound of each pair, computed in this process."""
        assert self._bound
        asked = self._comparable(a, b)
        a, b = a[asked], b[asked]
        bounds = np.zeros(len(asked))
        bounds[asked] = self._numbers(self._bound(a, b), a, b, -math.inf)
        return bounds

    def _timed(self, a: Rows, b: Rows) -> tuple[float, int]:
        """The seconds for one call, and the number of calls made to learn that.

        The samples grow, since the first may wait for the compiler, and small ones are mostly
        overhead. So the last sample counts, except that among large samples the quickest does,
        in case one was interrupted.
        """
        clock = policy.current().clock
        done = 0
        seconds = rates.PYTHON_CALL
        while done < len(a) and (done < 2 or done * seconds < _TIMING_SECONDS):
            part = slice(done, 4 * done + 1)
            started = clock()
            count = len(self.call(a[part], b[part], math.inf))
            latest = (clock() - started) / count
            seconds = min(seconds, latest) if done > _TIMED_CALLS else latest
            done += count
        return seconds, done

    def _spot_check_bound(self, a: Rows, b: Rows, bounds: Floats, cutoff: float) -> None:
        """Check the lower bound on the one of these pairs that it came closest to accepting.

        A random pair would be too far apart to show a wrong bound. This stops after `_SPOT_CHECKS`
        calls.
        """
        if len(a) and self._findings.bounds_checked < _SPOT_CHECKS:
            self._findings.bounds_checked += 1
            i = [bounds.argmin()]
            self.calls.value += 1
            self._check_bounds(a[i], b[i], bounds[i], self._ask(a[i], b[i], math.inf), cutoff)

    def _spot_check_near_misses(self, eps: float) -> None:
        """Test the lower bound on the pairs that it only just rules out.

        An index never shows those, so a few rows are compared with all others to find them.
        """
        rows = sample(self.n, _SCANNED_ROWS)
        p, q = np.repeat(rows, self.n), np.tile(np.arange(self.n), len(rows))
        bounds = self._ask_bounds(p, q)
        missed = np.flatnonzero(bounds > widened(eps))
        missed = missed[np.argsort(bounds[missed], kind="stable")[:_SPOT_CHECKS]]
        a, b = self._oriented(p[missed], q[missed])
        self.calls.value += len(a)
        self._check_bounds(a, b, bounds[missed], self._ask(a, b, math.inf), eps)

    def _check_bounds(self, a: Rows, b: Rows, bounds: Floats, distance: Floats, eps: float) -> None:
        slack = ROUNDING * eps if eps < np.inf else 0
        exceeds = bounds > distance * (1 + ROUNDING) + slack
        if exceeds.any():
            i = exceeds.argmax()
            raise ValueError(
                f"lower_bound gives {bounds[i]} for " + self._show(a[i], b[i]) + ", which are only "
                f"{distance[i]} apart. It must never exceed the distance."
            )

    def _numbers(self, returned: list[Any] | Array, a: Rows, b: Rows, least: float) -> Floats:
        """What a function returned, as one number for each pair. None may be below `least`."""
        try:
            distance = np.asarray(returned, np.float64).reshape(len(a))
        except (TypeError, ValueError):
            raise TypeError(
                f"The metric must return one number for each pair, not {checks.brief(returned[0])}."
            ) from None
        is_invalid = ~(distance >= least)
        if is_invalid.any():
            i = is_invalid.argmax()
            raise ValueError(
                f"The metric gave {returned[i]} for " + self._show(a[i], b[i]) + ". "
                "A distance must be 0 or more; return inf for objects that are never neighbours."
            )
        return distance

    def _show(self, a: int, b: int) -> str:
        return self._data.show(a) + " and " + self._data.show(b)

    def _oriented(self, p: Rows, q: Rows) -> tuple[Rows, Rows]:
        """The data's rows for these pairs, with each pair always in the same direction.

        A hash picks the direction. If the lower row always came first, a one-way rule such as `a >
        b` would accept no pair of sorted data, and so `confirm` would never notice it.
        """
        low, high = self._rows[np.minimum(p, q)], self._rows[np.maximum(p, q)]
        swap = _hash_bit(low, high)
        return np.where(swap, high, low), np.where(swap, low, high)


def _bounding_space(measure: Measure, prepared: Data) -> Space:
    """The space of a metric that is given as `lower_bound`."""
    if measure.reads_graph:
        raise ValueError(
            "lower_bound must measure two objects, as the function does, and not paths in a "
            "graph. Combine two balls with & instead."
        )
    return measure.bind(prepared)


@jitable
def _hash_bit(low: Any, high: Any) -> Any:
    """One bit of a multiplicative hash of a pair, or of each pair of two arrays."""
    return (low * 40503 + high * 30011) & 0x8000 != 0


@kernel
def _oriented_tile(own: Rows, theirs: Rows) -> tuple[Rows, Rows]:
    """As `FunctionSpace._oriented`, for each of these data's rows with each of those."""
    a = np.empty((len(own), len(theirs)), np.intp)
    b = np.empty((len(own), len(theirs)), np.intp)
    for i in range(len(own)):
        for j in range(len(theirs)):
            low, high = min(own[i], theirs[j]), max(own[i], theirs[j])
            swap = _hash_bit(low, high)
            a[i, j] = high if swap else low
            b[i, j] = low if swap else high
    return a.ravel(), b.ravel()
