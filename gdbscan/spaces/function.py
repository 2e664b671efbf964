"""A user's own function as a metric: `Metric` holds its options, and `FunctionSpace` applies it.

The space spares the function the pairs that a lower bound rules out. It also decides which pairs
the user's claims are tested on: samples before a search (`spot_check`), and each pair that a search
accepts (`confirm`). `claims.py` has those tests, and `distance_function.py` makes the calls.

`p` and `q` are rows of a space, which may be a subset. `a` and `b` are rows of the whole data, in
the order in which the function gets them.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Mask, Rows, first_equal, first_equal_in_all, sample, sample_pairs
from gdbscan.data import Data
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Measure, Space, Workers
from gdbscan.registry import registry
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import jitable, kernel
from gdbscan.spaces import claims
from gdbscan.spaces.distance_function import DistanceFunction

_SPOT_CHECKS = 64  # The pairs on which a claim is tested.
_SCANNED_ROWS = 4  # These meet all rows, in search of pairs that an index would only just rule out.
_LONGEST_CALL = 50 * rates.SETUP  # The seconds for which a compiled loop may ignore Ctrl-C.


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
        bound = self.lower_bound
        if isinstance(bound, str):
            registered = registry.lookup("metric", bound)
            bound = registered if isinstance(registered, Measure) else Metric(registered)
        prepared = data.select(self.prepare)
        if not isinstance(bound, Measure):  # A plain function can only be called pair by pair.
            function = DistanceFunction(self.fn, data, prepared, self.batch, self.cutoff, bound)
            return FunctionSpace(self, function)
        if bound.reads_graph:
            raise ValueError(
                "lower_bound must measure two objects, as the function does, and not paths in a "
                "graph. Combine two balls with & instead."
            )
        function = DistanceFunction(self.fn, data, prepared, self.batch, self.cutoff)
        return FunctionSpace(self, function, bound.bind(prepared))


@dataclass
class _Findings:
    """What a space and its subsets have learnt of their function, and need not learn again."""

    seconds_per_pair: float | None = None
    passed_pair_checks: bool = False
    """Whether `_spot_check_pairs` has passed."""
    passed_all_checks: bool = False
    """Whether `spot_check`, which includes those, has passed."""
    misses_measured: int = 0
    """How many "misses", pairs that the lower bound ruled out, have been measured all the same."""


class FunctionSpace(Space):
    """The distances that a `Metric` gives.

    The user's lower bound has one of two forms. A metric becomes the space `lower_bound`, which an
    index can search. A plain function stays in `function.bounds`, and is called pair by pair.
    """

    tiles = False  # A rectangle of pairs is no cheaper than its pairs one by one.
    opaque = True  # Nothing is known of the function but what the user has declared.
    is_pairwise = True  # A distance depends on its two objects alone.

    def __init__(
        self, metric: Metric, function: DistanceFunction, lower_bound: Space | None = None
    ) -> None:
        super().__init__(function.data.n)
        self.metric = metric
        self.function = function
        self.lower_bound = lower_bound
        self.triangle = metric.triangle
        self.uses_cutoff = function.takes_cutoff or self._has_bound
        self._data_rows = np.arange(self.n)  # For each row of this space, its row in the data.
        self._findings = _Findings()

    @property
    def threads(self) -> bool:  # type: ignore[override]
        return self._is_thread_safe or self.function.is_remote

    @property
    def _is_thread_safe(self) -> bool:
        bound_is_safe = self.lower_bound is None or self.lower_bound.threads
        return (self.metric.threads or self.function.compiled) and bound_is_safe

    @property
    def _has_bound(self) -> bool:
        """Whether there is a lower bound of either form."""
        return self.lower_bound is not None or self.function.has_bound

    @property
    def cost(self) -> float:  # type: ignore[override]
        """The seconds for one pair. The function is timed on a sample when this is first read."""
        findings = self._findings
        if findings.seconds_per_pair is None:
            p, q = sample_pairs(self.n, self.function.pairs_to_time)
            seconds, calls = self.function.timed(*self._oriented(p, q))
            self.calls.value += calls
            fetching_the_objects = 2 * rates.RANDOM_ACCESS
            findings.seconds_per_pair = seconds + fetching_the_objects
        return self.function.cost(findings.seconds_per_pair)

    # Measuring.

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        """The distance of each pair, or its lower bound if that is already past the cutoff."""
        # `Space.distances` has counted every pair as a call, but `_ask` counts the real ones.
        self.calls.value -= len(p)
        distance = np.zeros(len(p))
        asked = np.flatnonzero(p != q)
        if self._has_bound and cutoff < math.inf:
            bounds = self._bounds(p[asked], q[asked])
            is_near = bounds <= claims.widened(cutoff)
            distance[asked] = bounds
            if self._findings.misses_measured < _SPOT_CHECKS and not is_near.all():
                misses = asked[~is_near]
                self._check_nearest_miss(p[misses], q[misses], distance[misses], cutoff)
            asked = asked[is_near]
        distance[asked] = self._ask(p[asked], q[asked], cutoff)
        return distance

    def refine(self, candidates: Pairs, cutoff: float) -> Pairs:
        """Measure the pairs that an index of the lower bound has found, without bounding again."""
        p, q, _ = candidates
        distance = np.zeros(len(p))
        asked = np.flatnonzero(p != q)
        distance[asked] = self._ask(p[asked], q[asked], cutoff)
        return Pairs(p, q, distance)

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        if self.lower_bound is not None:
            candidates = self.lower_bound.within(rows, others, claims.widened(eps))
            return self.refine(candidates, eps).within(eps)
        if self.function.has_bound or not self.function.compiled or policy.is_small(self.n):
            return super().within(rows, others, eps)
        # Pairs among `rows` take the usual way, which spares the call for a row and itself.
        is_in_rows = np.zeros(self.n, bool)
        is_in_rows[rows] = True
        among_rows = super().within(rows, others[is_in_rows[others]], eps)
        to_the_rest = self._within_by_kernel(rows, others[~is_in_rows[others]], eps)
        return Pairs.concatenate([among_rows, to_the_rest])

    def _within_by_kernel(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        """`within`, where NumPy's passes over the pairs would take longer than the function."""
        a, b = _oriented_tile(self._data_rows[rows], self._data_rows[others])
        distance = self.function.distances(a, b, eps, self.calls)
        near = np.flatnonzero(distance <= eps)
        i, j = np.divmod(near, len(others))
        return Pairs(rows[i], others[j], distance[near])

    def _ask(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        a, b = self._oriented(p, q)
        return self.function.distances(a, b, cutoff, self.calls)

    def _bounds(self, p: Rows, q: Rows) -> Floats:
        if self.lower_bound is None:
            return self.function.bounds(*self._oriented(p, q))
        # No index finds a pair whose bound is NaN, so that counts as infinity.
        return np.fmin(self.lower_bound.distances(p, q), np.inf)

    def _oriented(self, p: Rows, q: Rows) -> tuple[Rows, Rows]:
        """The data's rows for these pairs, with each pair always in the same direction.

        A hash picks the direction. If the lower row always came first, a one-way rule such as `a >
        b` would accept no pair of sorted data, and so `confirm` would never notice it.
        """
        low = self._data_rows[np.minimum(p, q)]
        high = self._data_rows[np.maximum(p, q)]
        swap = _hash_bit(low, high)
        return np.where(swap, high, low), np.where(swap, low, high)

    # Subsets, new objects, workers and duplicates.

    def keep(self, rows: Rows) -> None:
        self._data_rows = self._data_rows[rows]
        if self.lower_bound is not None:
            self.lower_bound = self.lower_bound.take(rows)

    def extended(self, data: Data) -> Space:
        prepared = data.select(self.metric.prepare)
        space = copy.copy(self)
        bound = self.lower_bound
        if bound is not None:  # The function can do without a bound that takes no new objects.
            space.lower_bound = bound.extended(prepared) if bound.can_extend else None
        space.function = self.function.extended(data, prepared)
        space.n = self.n + data.n
        space._data_rows = np.append(self._data_rows, self.function.data.n + np.arange(data.n))
        return space

    def on_workers(self, workers: Workers) -> Space:
        # Only the calls travel. The checks stay here, where they see all of the results.
        space = copy.copy(self)
        space.function = self.function.on_workers(workers, self._is_thread_safe)
        return space

    def twins(self, rows: Rows) -> Rows | None:
        """Duplicates are equal objects that both the lower bound and the function put 0 apart.

        They only save calls, so None is always right. They are looked for only under a lower bound
        that finds duplicates of its own, and can measure any object (`can_extend`).
        """
        bound = self.lower_bound
        under_bound = bound.twins(rows) if bound is not None and bound.can_extend else None
        if under_bound is None:
            return None
        data_rows = self._data_rows[rows]
        by_value = first_equal(self.function.data.take(data_rows).hashables())
        first = first_equal_in_all([under_bound, by_value])
        copies = np.flatnonzero(data_rows[first] != data_rows)
        if not len(copies):
            return first
        n_batches = int(len(copies) * self.cost / _LONGEST_CALL) + 1
        for some in np.array_split(copies, n_batches):
            # Equal objects need not be 0 apart. A DNA read with an unknown base is an example.
            a, b = data_rows[first[some]], data_rows[some]
            apart = some[self.function.distances(a, b, math.inf, self.calls) != 0]
            first[apart] = apart
        return first

    def show(self, row: int) -> str:
        return self.function.data.show(self._data_rows[row])

    # Testing the user's claims.

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        # Another part of a predicate such as `a & b` has chosen these pairs. The function may fail
        # on any other, so the spot check samples these.
        if not self._findings.passed_pair_checks:
            some = sample(len(p), _SPOT_CHECKS)
            self._spot_check_pairs(p[some], q[some], eps)
        pairs = Pairs(p, q, self.distances(p, q, eps))
        accepted = np.asarray(pairs.distance) <= eps
        self.confirm(pairs.where(accepted), eps)
        return accepted

    def spot_check(self, eps: float) -> None:
        if self._findings.passed_all_checks or self.n < 2:
            return
        self._spot_check_pairs(*sample_pairs(self.n, _SPOT_CHECKS), eps)
        if self.triangle:
            claims.spot_check_triangles(self)
        if self.lower_bound is not None:
            self._spot_check_near_misses(eps)
        self._findings.passed_all_checks = True

    def confirm(self, pairs: Pairs, eps: float) -> None:
        """Raise if these measured pairs differ the other way round, or are below their bound."""
        p, q, there = pairs.where(pairs.p != pairs.q)
        a, b = self._oriented(p, q)
        oriented = Pairs(a, b, there)
        claims.check_symmetry(self.function, oriented, eps, self.calls)
        if self._has_bound:
            claims.check_bounds(self.function, oriented, self._bounds(p, q), eps)

    def _spot_check_pairs(self, p: Rows, q: Rows, eps: float) -> None:
        """Test on these pairs that the function is a symmetric distance, and heeds its cutoff."""
        usable = (p != q) & self.function.comparable(self._data_rows[p], self._data_rows[q])
        p, q = p[usable], q[usable]
        if not len(p):
            return
        pairs = Pairs(p, q, self.distances(p, q))
        self.confirm(pairs, eps)
        if self.function.returns_distances:
            claims.refuse_similarity(self.function, pairs.renumbered(self._data_rows), self.calls)
        if self.function.takes_cutoff:
            claims.spot_check_cutoff(self, pairs, eps)
        self._findings.passed_pair_checks = True

    def _spot_check_near_misses(self, eps: float) -> None:
        """Measure pairs that the lower bound only just rules out, which an index never shows."""
        rows = sample(self.n, _SCANNED_ROWS)
        p, q = np.repeat(rows, self.n), np.tile(np.arange(self.n), len(rows))
        bounds = self._bounds(p, q)
        misses = np.flatnonzero(bounds > claims.widened(eps))
        nearest = misses[np.argsort(bounds[misses], kind="stable")[:_SPOT_CHECKS]]
        self._check_misses(p[nearest], q[nearest], bounds[nearest], eps)

    def _check_nearest_miss(self, p: Rows, q: Rows, bounds: Floats, eps: float) -> None:
        """Of these misses, measure the one with the least bound: the likeliest to be wrong."""
        self._findings.misses_measured += 1
        nearest = [bounds.argmin()]
        self._check_misses(p[nearest], q[nearest], bounds[nearest], eps)

    def _check_misses(self, p: Rows, q: Rows, bounds: Floats, eps: float) -> None:
        """Measure pairs that these bounds have ruled out, and raise if a bound is too high."""
        measured = Pairs(*self._oriented(p, q), self._ask(p, q, math.inf))
        claims.check_bounds(self.function, measured, bounds, eps)


@jitable
def _hash_bit(low: Any, high: Any) -> Any:
    """One bit of a multiplicative hash of a pair, or of each pair of two arrays."""
    return ((low * 40503 + high * 30011) & 0x8000) != 0


@kernel
def _oriented_tile(rows: Rows, others: Rows) -> tuple[Rows, Rows]:
    """As `FunctionSpace._oriented`, for each of the data's `rows` with each of its `others`."""
    a = np.empty((len(rows), len(others)), np.intp)
    b = np.empty((len(rows), len(others)), np.intp)
    for i in range(len(rows)):
        for j in range(len(others)):
            low, high = min(rows[i], others[j]), max(rows[i], others[j])
            swap = _hash_bit(low, high)
            a[i, j] = high if swap else low
            b[i, j] = low if swap else high
    return a.ravel(), b.ravel()
