"""A space in which some pairs have no distance, for the `where=` and `by=` of a hierarchy.

The *mask* is the neighbourhood that says which pairs are allowed, and the *plain* space is that of
the metric alone. There are two ways to find the allowed pairs within a radius. The metric's index
can *propose* pairs for the mask to test, or the mask can propose its pairs for the metric to
measure. `MaskedIndex` picks the cheaper way for each radius: usually the metric's index at small
radii, and the mask at large ones.

Invariant: as in `a & b`, a user's metric sees only the pairs that a built-in neighbourhood accepts.
So if the metric is a user's function and the mask is not, the mask is always asked first, and the
space is called *guarded*.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, first_equal_in_all, run_starts, sample_pairs
from gdbscan.indexes.choice import Choice, choose_index
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.combined import among
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import shell

MASK_PAIR_COST = Tunable(rates.PAIR)
"""Seconds to pass on a pair that the neighbourhood proposes, apart from measuring it."""

_SAMPLED_PAIRS = 2000  # The size of the sample that estimates what share of pairs the mask allows.
_ROWS_FOR_PIVOT = 32  # For fewer rows than this, `_near_any` would cost more than it saves.


def masked(balls: Balls, mask: Neighborhoods, run: Run) -> Balls:
    """The same balls, without the pairs that are no neighbours under `mask`."""
    space = MaskedSpace(balls.space, mask, balls.calls_function and not mask.calls_function)
    return Balls(space, balls.eps, MaskedIndex(balls.index), run)


class MaskedSpace(Space):
    """The distances of `plain` between neighbours under `mask`. Other pairs have none.

    If it `is_guarded`, the plain space must not be asked about any other pair.
    """

    def __init__(self, plain: Space, mask: Neighborhoods, is_guarded: bool) -> None:
        super().__init__(plain.n)
        self.plain = plain
        self.mask = mask
        self.is_guarded = is_guarded
        self.calls = plain.calls  # Both spaces share one counter of distance calls.
        self.opaque = plain.opaque  # The distances come from a user's function or matrix.
        self.threads = plain.threads and mask.threads
        # With `tiles`, `within` measures a whole rectangle of pairs first, and masks them after.
        self.tiles = plain.tiles and not is_guarded and not mask.calls_function
        self.rejects_cheaply = plain.rejects_cheaply

    @functools.cached_property
    def cost(self) -> float:  # type: ignore[override]
        """Seconds to test and measure one pair."""
        # A function's own cost is found by timing it on any pairs, which a guard forbids.
        measuring = rates.PYTHON_CALL if self.is_guarded else self.plain.cost
        testing = rates.PYTHON_CALL if self.mask.calls_function else rates.RANDOM_ACCESS
        return measuring + testing

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        """The distance of each `p[i]` and `q[i]`, or NaN where the mask rejects the pair."""
        allowed = self.allows(p, q)
        distance = np.full(len(p), np.nan)
        distance[allowed] = self.plain.measure(p[allowed], q[allowed], cutoff)
        return distance

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        if not self.tiles:
            return super().within(rows, others, eps)
        if self.plain.triangle and len(rows) >= _ROWS_FOR_PIVOT and eps < np.inf:
            others = self._near_any(rows, others, eps)
        if not len(others):
            return Pairs.concatenate([])
        return self.allowed(self.plain.within(rows, others, eps))

    def keep(self, rows: Rows) -> None:
        """Narrow this copy of the space to these rows, for `take`."""
        self.plain = self.plain.take(rows)
        self.mask = among(self.mask, rows)

    def twins(self, rows: Rows) -> Rows | None:
        """The position of each row's first duplicate under both metric and mask, if known."""
        plain = self.plain.twins(rows)
        under_mask = None if plain is None else self.mask.twins(rows)
        if plain is None or under_mask is None:
            return None
        return first_equal_in_all([plain, under_mask])

    def confirm(self, pairs: Pairs, eps: float) -> None:
        """Let the plain space check that a user's metric is symmetric on these pairs."""
        self.plain.confirm(pairs, eps)

    def allows(self, p: Rows, q: Rows) -> Mask:
        """Whether each pair has a distance, as far as the mask decides."""
        holds = np.asarray(p == q)
        others = np.flatnonzero(~holds)
        holds[others] = self.mask.test(p[others], q[others])
        return holds

    def allowed(self, pairs: Pairs) -> Pairs:
        return pairs.where(self.allows(pairs.p, pairs.q))

    def _near_any(self, rows: Rows, others: Rows, eps: float) -> Rows:
        """Those of `others` that may be within eps of any of `rows`, by the triangle inequality.

        The first row is the pivot. This pays because Borůvka's algorithm asks about the rows of
        one component at a time, and most other components are far from it.
        """
        spread = self.plain.distances(np.full_like(rows, rows[0]), rows).max()
        if not spread < np.inf:
            return others
        _, farthest = shell(spread, eps)
        return self.plain.within(rows[:1], others, float(farthest)).q


class MaskedIndex(Index):
    """Lets the metric's index or the mask propose pairs, whichever is cheaper.

    It keeps its estimates of the mask, so it serves just one `MaskedSpace`. `option` is the call's
    `index=`.
    """

    def __init__(self, option: str | Index) -> None:
        self._option = option
        self._mask_seconds: float | None = None
        self._is_mask_prepared = False

    def cost(self, space: Space, need: Need) -> float:
        assert isinstance(space, MaskedSpace)
        _, metric_seconds = self._metric_route(space, need)
        return min(self._mask_cost(space), metric_seconds)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        assert isinstance(space, MaskedSpace)
        choice, metric_seconds = self._metric_route(space, need)
        if choice is not None and metric_seconds < self._mask_cost(space):
            return _MetricProposes(space, choice.build(space.plain, Need(need.eps), run))
        if not self._is_mask_prepared:
            space.mask.prepare()
            self._is_mask_prepared = True
        return _MaskProposes(space)

    def _mask_cost(self, space: MaskedSpace) -> float:
        """Seconds for the mask to list its pairs, and for the metric to measure them."""
        if self._mask_seconds is None:
            p, q = sample_pairs(space.n, min(space.n, _SAMPLED_PAIRS))
            share = space.allows(p, q).sum() / max(len(p), 1)
            listing = share * space.n**2 / 2 * (MASK_PAIR_COST() + space.cost)
            self._mask_seconds = space.mask.effort() + listing
        return self._mask_seconds

    def _metric_route(self, space: MaskedSpace, need: Need) -> tuple[Choice | None, float]:
        """The metric's best index, and the seconds to list and test its pairs, unless guarded."""
        if space.is_guarded:
            return None, math.inf
        choice = choose_index(self._option, space.plain, Need(need.eps))
        testing = rates.PYTHON_CALL if space.mask.calls_function else rates.PAIR
        # At an infinite radius the metric proposes every pair, so no sample is needed.
        share = 1 if need.eps == np.inf else space.plain.share(need.eps)
        return choice, choice.cost + share * space.n**2 / 2 * testing


class _MaskedSearch(Search):
    """A search that finds the k nearest by listing whole balls, as the mask may reject any row.

    The subclasses supply `within`, which lists whole balls, and `pairs`, which lists each pair
    once. `pairs` leaves out those whose rows `joined` maps to the same component.
    """

    space: MaskedSpace

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        radii = np.empty(self.n)  # Each block overwrites the entries of its own rows.
        for balls in coalesced(self.within(rows, eps)):
            yield _narrowed(balls, k, radii).nearest(k)


def _narrowed(balls: Pairs, k: int, radii: Floats) -> Pairs:
    """Large balls, cut to the k-th distance in a sample of each, so that fewer must be sorted.

    That keeps the k nearest, since the k-th of a sample is no nearer than that of the whole.
    """
    n_balls = np.count_nonzero(balls.p == balls.q)
    # Of a ball of b rows, a stride s samples b / s, and the k-th nearest of those leaves about
    # k * s to be sorted. The two amounts are equal at s = sqrt(b / k).
    stride = math.isqrt(balls.size // (k * n_balls + 1))
    if stride <= 1:
        return balls
    sampled = balls.where(slice(None, None, stride)).nearest(k)
    starts = run_starts(sampled.p)
    has_k = np.diff(starts, append=sampled.size) >= k
    kth = sampled.where(starts[has_k] + k - 1)
    radii[balls.p] = np.inf
    radii[kth.p] = kth.distance
    return balls.within(radii[balls.p])


class _MetricProposes(_MaskedSearch):
    """The pairs of a search of the plain space that pass the mask."""

    def __init__(self, space: MaskedSpace, search: Search) -> None:
        super().__init__(space)
        self.threads = search.threads
        self._search = search

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return map(self.space.allowed, coalesced(self._search.within(rows, eps)))

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        for pairs in coalesced(self._search.pairs(positions, eps, joined)):
            yield self.space.allowed(pairs.where(joined(pairs.p) != joined(pairs.q)))


class _MaskProposes(_MaskedSearch):
    """The mask's pairs that lie within the radius."""

    def __init__(self, space: MaskedSpace) -> None:
        super().__init__(space)
        self.threads = space.mask.threads

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for p, q, _ in coalesced(self.space.mask.neighbors(rows)):
            yield self.space.plain.close(p, q, eps)

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        for pairs in coalesced(self.space.mask.pairs(positions, joined)):
            p, q, _ = pairs.where(joined(pairs.p) != joined(pairs.q))
            yield self.space.plain.close(p, q, eps)
