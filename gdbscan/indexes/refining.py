"""Filter and refine, for a costly metric that has a cheap metric as its `lower_bound`.

Any index of the bound finds candidates, and the costly metric measures only those. Invariant: the
bound never exceeds the distance, so a ball under the bound contains the true ball.

For the k nearest, candidates are measured in the order of their bounds, until a bound exceeds the
k-th distance so far (Seidl and Kriegel 1998). For a spanning forest they are measured in that order
too, and skipped if their ends are connected by then.

The bound is searched at a `widened` radius, which allows for rounding.

The `distance` of "candidates" is the bound. `space.refine` replaces it by the true distance, which
is what every search here yields. Only `_lazy_kruskal` uses mutual reachability, and only inside.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, run_starts, sample, shortest_first
from gdbscan.engine.union_find import DisjointSets
from gdbscan.indexes.brute import tile_area
from gdbscan.pairs import PairBuffer, Pairs, coalesced, kth_distances
from gdbscan.protocols.indexes import Index, Need, Search, reachability
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import ROUNDING, widened

_REFINED_PER_NEIGHBOR = 8  # About so many candidates are measured for each of the k nearest.
_BUDGETS = 2  # How many times the usual budget of pairs a forest's candidates may take.
_BATCHES = 200  # A forest's candidates are measured in so many batches, and linked between them.


@dataclass(frozen=True)
class Refining(Index):
    """Another index, built over the `lower_bound` of the space that it serves.

    Four traits are those of the `inner` index: the share of the cost that goes into `building`,
    whether it may miss neighbours (`approximate`), whether it takes new objects as queries
    (`extends`), and whether one build serves smaller radii as well (`suits_any_radius`).
    """

    inner: Index

    @property
    def building(self) -> float:  # type: ignore[override]
        return self.inner.building

    @property
    def approximate(self) -> bool:  # type: ignore[override]
        return self.inner.approximate

    @property
    def extends(self) -> bool:  # type: ignore[override]
        return self.inner.extends

    @property
    def suits_any_radius(self) -> bool:  # type: ignore[override]
        return self.inner.suits_any_radius

    def refusal(self, space: Space, need: Need) -> str | None:
        bound = space.lower_bound
        if bound is None:
            return "the metric has no registered lower bound"
        if self.inner.needs_triangle and not bound.triangle:
            return "the lower bound does not keep the triangle inequality"
        return self.inner.refusal(bound, _need_of_bound(need))

    def cost(self, space: Space, need: Need) -> float:
        bound = _bound_of(space)
        filtering = self.inner.cost(bound, _need_of_bound(need))
        candidates = bound.share(widened(need.eps)) * space.n**2 / 2
        refined = candidates
        if need.k:
            refined = min(candidates, _REFINED_PER_NEIGHBOR * need.k * space.n)
        return filtering + candidates * rates.PAIR + refined * space.cost

    def build(self, space: Space, need: Need, run: Run) -> Search:
        bound = _bound_of(space)
        bound.spot_check(widened(need.eps))  # This tests a user's claims for it on a sample.
        return RefiningSearch(space, self.inner.build(bound, _need_of_bound(need), run))

    def startup(self, space: Space, need: Need) -> float:
        return self.inner.startup(_bound_of(space), _need_of_bound(need))

    def warm_up_key(self, need: Need) -> tuple[type, bool]:
        return self.inner.warm_up_key(_need_of_bound(need))


class RefiningSearch(Search):
    """Measures the pairs that a search of the lower bound finds."""

    def __init__(self, space: Space, inner: Search) -> None:
        super().__init__(space)
        self.threads = inner.threads
        self._inner = inner

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for candidates in self._candidate_balls(rows, eps):
            yield self._refined(candidates, eps)

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        area = tile_area(self.space)
        for block in self._inner.pairs(positions, widened(eps), joined):
            for start in range(0, block.size, area):
                # The pairs before these may have joined some of their ends.
                candidates = block.where(slice(start, start + area))
                candidates = candidates.where(joined(candidates.p) != joined(candidates.q))
                yield self._refined(candidates, eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        for candidates in self._candidate_balls(rows, eps):
            yield self._nearest_among(candidates, k, eps, ties=True)

    def any_nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        """As `nearest`, but without the rows that only tie with the k-th."""
        for candidates in self._candidate_balls(rows, eps):
            yield self._nearest_among(candidates, k, eps, ties=False)

    def skeleton(self, core: Floats, eps: float, ties: bool, run: Run) -> Iterator[Pairs] | None:
        """Pairs that contain a minimum spanning forest, or None if the candidates are too many.

        `core` has each row's core distance. With `ties`, the edges of every minimum forest are
        kept.
        """
        candidates = self._candidates_among_cores(core < np.inf, eps, run)
        return None if candidates is None else self._lazy_kruskal(candidates, core, eps, ties, run)

    def extended(self, space: Space) -> Search | None:
        bound = space.lower_bound
        inner = None if bound is None else self._inner.extended(bound)
        if inner is None:
            return None
        search = self.over(space)
        search._inner = inner
        return search

    @property
    def is_dynamic(self) -> bool:
        return self._inner.is_dynamic and _bound_of(self.space).can_extend

    def insert(self, space: Space) -> None:
        self._inner.insert(_bound_of(space))
        self.space = space
        self.n = space.n

    def delete(self, rows: Rows) -> None:
        self._inner.delete(rows)

    def _candidate_balls(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        """The whole balls under the bound, in blocks that are small enough to measure quickly."""
        area = tile_area(self.space)
        for block in coalesced(self._inner.within(rows, widened(eps))):
            yield from _cut_between_balls(block, area)

    def _nearest_among(self, candidates: Pairs, k: int, eps: float, ties: bool) -> Pairs:
        """Each row's k nearest, from its whole ball under the bound.

        The first round measures each row's first k candidates, and each later one doubles that.
        """
        candidates, places = _ranked(candidates)
        queries, query_of = np.unique(candidates.p, return_inverse=True)
        least = _least_distances(candidates)
        best = Pairs.concatenate([])
        radii = np.full(len(queries), np.inf)  # Each query's k-th distance so far.
        start, stop = 0, k
        while start <= places.max(initial=-1):
            due = np.flatnonzero((start <= places) & (places < stop))
            due = due[_may_be_among_nearest(least[due], radii[query_of[due]], ties)]
            if not len(due):
                break  # The later candidates have no smaller bounds.
            found = self._refined(candidates.where(due), eps)
            best = Pairs.concatenate([best, found]).nearest(k)
            by_query = best._replace(p=queries.searchsorted(best.p))
            radii = kth_distances([by_query], k, len(queries))
            start, stop = stop, 2 * stop
        if ties:
            return best
        best, places = _ranked(best)
        return best.where(places < k)

    def _candidates_among_cores(self, is_core: Mask, eps: float, run: Run) -> Pairs | None:
        """All pairs of cores whose bound is within eps, or None if they exceed the budget."""
        # The inner search may skip the pairs within a group. So the rows that are no cores share
        # one, which is named after the first of them. Each core is a group by itself.
        first_non_core = is_core.argmin()
        groups = np.where(is_core, np.arange(self.n), first_non_core)
        bound = _bound_of(self.space)

        def search(positions: Rows) -> Iterator[Pairs]:
            for pairs in self._inner.pairs(positions, widened(eps), groups.take):
                p, q, distance = pairs.where(is_core[pairs.p] & is_core[pairs.q])
                # Unlike `within`, the `pairs` of any search may leave the distances out.
                yield Pairs(p, q, bound.distances(p, q) if distance is None else distance)

        buffer = PairBuffer(_BUDGETS * budget(self.n))
        fits = buffer.extend(run.stream(search, np.arange(self.n), self.threads and bound.threads))
        return buffer.concatenated() if fits else None

    def _lazy_kruskal(
        self, candidates: Pairs, core: Floats, eps: float, ties: bool, run: Run
    ) -> Iterator[Pairs]:
        """Measure candidates from the lightest up, except those that lighter edges have joined.

        An edge's weight is its mutual reachability: `max(core[p], core[q], distance)`. A measured
        edge may turn out heavier than candidates to come, so it is *pending* until none can be.
        """
        forest = DisjointSets(self.n)
        all_cores = np.ones(self.n, bool)  # `link` joins only cores, as all ends here are.
        pending = Pairs.concatenate([])  # Its `distance` is the weight.
        for batch, lightest_to_come in _batches_by_weight(candidates, core):
            # With `ties`, an edge that is joined too soon would hide a candidate of equal weight.
            weights = np.asarray(pending.distance)
            is_due = weights < lightest_to_come if ties else weights <= lightest_to_come
            forest.link(pending.p[is_due], pending.q[is_due], all_cores)

            apart = batch.where(forest.roots(batch.p) != forest.roots(batch.q))
            found = Pairs.concatenate(self._refined_on_threads(apart, eps, run))
            pending = Pairs.concatenate([pending.where(~is_due), reachability(found, core)])
            yield found

    def _refined(self, candidates: Pairs, eps: float) -> Pairs:
        """The candidates that are truly within eps, with their true distances."""
        return self.space.refine(candidates, eps).within(eps)

    def _refined_on_threads(self, candidates: Pairs, eps: float, run: Run) -> Iterator[Pairs]:
        def refine(positions: Rows) -> Iterator[Pairs]:
            for some in np.array_split(positions, len(positions) // tile_area(self.space) + 1):
                yield self._refined(candidates.where(some), eps)

        return run.stream(refine, np.arange(candidates.size), self.space.threads)


def _cut_between_balls(block: Pairs, size: int) -> Iterator[Pairs]:
    """The block in parts of about this many pairs. All pairs of one `p` stay in one part."""
    if block.size <= size:
        yield block
        return
    order = np.argsort(block.p, kind="stable")
    ball_starts = run_starts(block.p[order])
    part_of_ball = ball_starts // size
    part_starts = ball_starts[run_starts(part_of_ball)]
    yield from map(block.where, np.split(order, part_starts[1:]))


def _may_be_among_nearest(least: Floats, kth: Floats, ties: bool) -> Mask:
    """Which candidates, at these least distances, may change a list with this k-th distance."""
    may_beat_kth = least <= kth if ties else least < kth
    return np.asarray(may_beat_kth | (kth == np.inf))  # A list that is not full takes any.


def _batches_by_weight(candidates: Pairs, core: Floats) -> Iterator[tuple[Pairs, float]]:
    """The candidates by the least weight that each can have, in batches, each with its least."""
    least_weights = np.maximum(_least_distances(candidates), core[candidates.p])
    least_weights = np.maximum(least_weights, core[candidates.q])
    # Equal weights come in random order, so that a few soon join the ends of the rest.
    order = sample(candidates.size, candidates.size)  # A sample of all is a shuffle.
    order = order[np.argsort(least_weights[order], kind="stable")]
    for batch in np.array_split(order, _BATCHES):
        if len(batch):
            yield candidates.where(batch), least_weights[batch[0]]


def _ranked(pairs: Pairs) -> tuple[Pairs, Rows]:
    """The pairs by `p` and then by distance, and the place of each in its row's list."""
    pairs = pairs.where(shortest_first(pairs.p, np.asarray(pairs.distance)))
    starts = run_starts(pairs.p)
    return pairs, np.arange(pairs.size) - np.repeat(starts, np.diff(starts, append=pairs.size))


def _least_distances(candidates: Pairs) -> Floats:
    """The least distance of each candidate. A fractional bound may have been rounded up."""
    bounds = np.asarray(candidates.distance)
    return np.where(bounds == np.floor(bounds), bounds, bounds * (1 - ROUNDING))


def _bound_of(space: Space) -> Space:
    """The lower bound of a space that was not refused."""
    assert space.lower_bound is not None
    return space.lower_bound


def _need_of_bound(need: Need) -> Need:
    """The bound is only asked for whole balls."""
    return Need(widened(need.eps))
