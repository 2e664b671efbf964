"""A minimum spanning forest under mutual reachability: max(core(p), core(q), distance(p, q)).

`reachability` uses this for any index that cannot grow a whole forest by itself. The graph is never
stored. `ForestBuilder.build` merges the components of a `PartialForest` in three stages:

1. Each row takes an edge that weighs just its own core distance, if one is known. These come from
   the *seeds*: pairs that the search for the core distances has already found.
2. While a small radius is much cheaper to search than a large one, all pairs within a growing
   radius go through Kruskal's algorithm (1956).
3. `_finish` finds the rest at the largest radius. In Borůvka's algorithm (1926), every component
   searches for its minimum outgoing edge. The route is the first that fits:

   - the index offers a *skeleton*, a short list of pairs that holds the forest: Kruskal's on those;
   - the index can find minimum outgoing edges by itself: Borůvka's with the index;
   - listing whole balls pays: Kruskal's on all pairs within the radius;
   - otherwise: Borůvka's with a scan of all rows.

Both *pairs* and *edges* are `Pairs`. The `distance` of a pair, as a search lists it, is the plain
distance or None. That of an edge is its weight, and `reachability` turns pairs into edges.

A search is *exhaustive* if it measures all pairs, and it *shrinks* if it narrows its own radii as
it goes. A space has *tiles* if it measures a rectangle of pairs at once, and so scans quickly.

Invariant: the edges taken so far are part of one minimum spanning forest. Every edge between two
components has an end outside the largest, so the rows of that one never need to search.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from gdbscan.arrays import LARGEST, Floats, Rows
from gdbscan.hierarchy.forest import PartialForest
from gdbscan.indexes.brute import BruteSearch
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.pairs import PairBuffer, Pairs
from gdbscan.protocols.indexes import AnyForest, Forest, Search, crossing, reachability
from gdbscan.runtime import rates
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.policy import Tunable, budget

OnPairs = Callable[[Pairs], object]

MAX_EXHAUSTIVE_ROUNDS = Tunable(math.inf)
"""After this many of Borůvka's rounds, an exhaustive search lists all pairs whatever that costs."""

_EXPECTED_ROUNDS = 3  # How many more of Borůvka's rounds a cost estimate assumes.
_KRUSKAL_PAIR = 2 * rates.PAIR  # A pair is listed, and then filtered and sorted.


class ForestBuilder:
    """Grows the forest of one space.

    Parameters
    ----------
    searches : ExpandingSearch
        The searches of the space, up to the largest radius.
    core : ndarray of float64
        Each row's core distance.
    on_long_edges : callable or None
        It is shown at least every edge that is longer than both core distances and lies in any
        minimum forest. OPTICS needs them to break ties as the textbook algorithm does.
    """

    def __init__(
        self, searches: ExpandingSearch, core: Floats, on_long_edges: OnPairs | None
    ) -> None:
        self._searches = searches
        self._core = core
        self._on_long_edges = on_long_edges
        self._n = len(core)
        self._forest = PartialForest(self._n)
        # By row: no edge from it to another component weighs less. Infinity means it has none.
        self._lower_bounds = core.copy()

    def build(self, seeds: list[Pairs], all_joined_at: float) -> Pairs:
        """The forest's edges, in order of weight.

        `seeds` are blocks of some pairs within the core distance of `p`. If `all_joined_at` is
        finite, the components that the searches leave apart are joined at that weight.
        """
        searches = self._searches
        eps = searches.need.eps
        self._join_denser_neighbors(seeds)

        lists_balls = self._listing_balls_pays()
        radius = -np.inf
        while radius < eps and len(rows := self._searching_rows()):
            # `step` probes a sample of the rows for the radii at which they find an edge. It takes
            # the least of those that seems to save time, or else eps, which ends stage 2.
            search, radius = searches.step(rows, radius, self._minimum_outgoing_weight, lists_balls)
            if radius < eps:
                self._kruskal(self._list_pairs(search, radius), radius)
            else:
                self._finish(search, seeds, lists_balls)
            del search  # Free its memory before the next is built.

        if all_joined_at < np.inf:
            # The searches stopped short of the metric's largest distance, so all components that
            # are still apart lie at just that distance. Row 0 joins them.
            one_of_each = np.unique(self._forest.component, return_index=True)[1]
            weights = np.full(len(one_of_each), all_joined_at)
            self._forest.add(Pairs.around(0, one_of_each, weights))
        return self._forest.sorted_edges(searches.run)

    # The choice of a route.

    def _listing_balls_pays(self) -> bool:
        """It does, unless the index shrinks, or the balls are so large that a scan is as cheap."""
        searches = self._searches
        return not (searches.shrinks or (searches.space.tiles and searches.is_dense))

    def _finish(self, search: Search, seeds: list[Pairs], lists_balls: bool) -> None:
        """Find the remaining edges at the largest radius, by the first route that fits."""
        searches = self._searches
        eps = searches.need.eps
        needs_ties = self._on_long_edges is not None
        skeleton = search.skeleton(self._core, eps, needs_ties, searches.run)
        if skeleton is not None:
            self._kruskal(skeleton, eps)
        elif search.finds_minimum_edges:
            self._boruvka(search, seeds)
        elif lists_balls:
            self._kruskal(self._list_pairs(search, eps), eps)
        else:
            self._boruvka(BruteSearch(searches.space), seeds)

    def _prefers_listing(self, search: Search, rounds_done: int, n_searching: int) -> bool:
        """Whether to list all pairs once, since each further round would measure them again."""
        space = self._searches.space
        if not search.exhaustive:
            return False
        if rounds_done >= MAX_EXHAUSTIVE_ROUNDS():
            return True
        if space.rejects_cheaply:  # The rounds' tight bounds then make most pairs almost free.
            return False
        # Each searching row is compared with all n, so that factor is left out of both costs.
        rounds = _EXPECTED_ROUNDS * n_searching * space.cost
        # A listing scans from the searching rows, or meets every pair once, which is n / 2 scans.
        n_listed = min(len(self._searching_rows()), self._n / 2)
        return rounds > n_listed * (space.cost + _KRUSKAL_PAIR)

    def _minimum_outgoing_weight(self, ball: Pairs) -> float:
        """The radius at which the centre of this ball finds an edge to another component."""
        edges = crossing(ball, self._forest.component, self._core)
        return float(np.min(np.asarray(edges.distance), initial=np.inf))

    # Edges that need no search.

    def _join_denser_neighbors(self, seeds: list[Pairs]) -> None:
        """Take for each row one edge that weighs just its core distance, as none can weigh less."""
        core = self._core
        neighbor = np.full(self._n, -1)

        def note_neighbors(pairs: Pairs) -> None:
            p, q, _ = pairs.where(core[pairs.q] <= core[pairs.p])
            neighbor[p] = q  # Of several, any one will do.

        self._searches.run.map(note_neighbors, seeds)
        rows = np.flatnonzero((neighbor >= 0) & (core < np.inf))
        self._forest.add(Pairs(rows, neighbor[rows], core[rows]))

    def _seeds_between_components(self, seeds: Pairs) -> Pairs:
        """Those of the seeds whose ends are still apart, with their weights."""
        p, q, _ = self._forest.between_components(seeds)
        # A seed is no longer than the core distance of `p`, so its length cannot set its weight.
        return Pairs(p, q, np.maximum(self._core[p], self._core[q]))

    # Kruskal's algorithm.

    def _list_pairs(self, search: Search, radius: float) -> Iterator[Pairs]:
        """Pairs that include all edges between components up to this weight."""
        run = self._searches.run
        threads = search.threads and search.space.threads
        rows = self._searching_rows()
        rows = rows[self._core[rows] <= radius]
        if not len(rows):
            return iter(())
        # Whole balls include the pairs inside a component, and meet some pairs twice. They are
        # taken only if few rows search, and tiles make measuring cheap.
        are_few = 2 * len(rows) < self._n
        if are_few and search.space.tiles:
            return run.stream(lambda some: search.within(some, radius), rows, threads)
        # Otherwise each pair is listed once, and the search may skip the pairs inside a component.
        # Rows that are no cores at this radius have no edges, so they pass for part of the largest.
        component = np.where(self._core <= radius, self._forest.component, self._forest.largest)

        def list_pairs(positions: Rows) -> Iterator[Pairs]:
            return search.pairs(positions, radius, lambda rows: component[rows])

        return run.stream(list_pairs, np.arange(self._n), threads)

    def _kruskal(self, blocks: Iterable[Pairs], radius: float) -> None:
        """Take the forest's edges up to this weight, from pairs that include them all."""
        forest = self._forest
        without_parallel_edges = forest.parallel_edge_filter()
        # A forest fills at most half of this buffer, so compacting it always succeeds.
        capacity = forest.n_components + max(forest.n_components, budget(self._n) // 4)
        buffer = PairBuffer(capacity, compact=lambda kept: [self._minimum_forest(kept)])
        for pairs in blocks:
            pairs = forest.between_components(pairs)
            if pairs.distance is None:  # An index may know that a pair is close, and no more.
                pairs = self._searches.space.close(pairs.p, pairs.q, radius)
            edges = reachability(pairs, self._core).within(min(radius, LARGEST))
            buffer.add(without_parallel_edges(edges))
        forest.add(self._minimum_forest(buffer.blocks))
        # Every edge that is left between components weighs more than the radius.
        np.maximum(self._lower_bounds, radius, out=self._lower_bounds)

    def _minimum_forest(self, blocks: Iterable[Pairs]) -> Pairs:
        """Those of these edges that make a minimum spanning forest of the components."""
        taken, with_ties = self._forest.kruskal(blocks)
        self._report(with_ties)
        return taken

    # Borůvka's algorithm.

    def _boruvka(self, search: Search, seeds: list[Pairs]) -> None:
        """In each round, every component but the largest takes its minimum outgoing edge."""
        forest = self._forest
        eps = self._searches.need.eps
        for rounds_done in itertools.count():
            if forest.n_components == 1:
                return
            # The seeds give a first bound, which only some rows can still beat.
            lightest = _LightestEdges(forest)
            seeds = self._searches.run.map(self._seeds_between_components, seeds)
            for edges in seeds:
                lightest.offer(edges)
            rows = np.flatnonzero(self._lower_bounds < lightest.weights[forest.component])
            if self._prefers_listing(search, rounds_done, len(rows)):
                self._kruskal(self._list_pairs(search, eps), eps)
                return
            if len(rows):
                self._search_outgoing_edges(search, rows, lightest)
            edges = lightest.edges()
            if not edges.size:  # No edge within eps joins the components that are left.
                return
            forest.add(edges)

    def _search_outgoing_edges(
        self, search: Search, rows: Rows, lightest: "_LightestEdges"
    ) -> None:
        """Offer to `lightest` the edges from these rows that may beat those that it has."""
        component = self._forest.component
        # By component: how far to search. The largest, whose -inf becomes 0, has none of `rows`.
        bounds = np.clip(lightest.weights, 0, self._searches.need.eps)
        # Shown a `Forest`, the index returns all edges that tie. For an `AnyForest` one will do.
        kind = Forest if self._on_long_edges else AnyForest
        query = kind(component, self._core, bounds)
        for edges in search.minimum_edges(rows, query, self._searches.run):
            lightest.offer(edges)
            self._report(edges)
        # No row has a lighter outgoing edge than its component, now or after a merge.
        np.maximum(self._lower_bounds, lightest.weights[component], out=self._lower_bounds)

    # What both algorithms use.

    def _searching_rows(self) -> Rows:
        """The rows outside the largest component that may still have an outgoing edge."""
        is_outside = self._forest.component != self._forest.largest
        return np.flatnonzero(is_outside & (self._lower_bounds < np.inf))

    def _report(self, edges: Pairs) -> None:
        """Show `on_long_edges` those of these edges that are longer than both core distances."""
        if self._on_long_edges:
            self._on_long_edges(longer_than_cores(edges, self._core))


def longer_than_cores(edges: Pairs, core: Floats) -> Pairs:
    """The edges that weigh more than both core distances, and so just their plain distance."""
    return edges.where(np.maximum(core[edges.p], core[edges.q]) < np.asarray(edges.distance))


class _LightestEdges:
    """For one round of Borůvka's algorithm: each component's lightest outgoing edge so far."""

    def __init__(self, forest: PartialForest) -> None:
        self.weights = np.full(forest.n_components, np.inf)
        self.weights[forest.largest] = -np.inf  # No edge beats this, so its rows do not search.
        self._ends = np.empty((forest.n_components, 2), np.intp)
        self._component = forest.component

    def offer(self, edges: Pairs) -> None:
        p, q, weights = edges
        _keep_lightest(p, q, np.asarray(weights), self._component, self.weights, self._ends)

    def edges(self) -> Pairs:
        found = np.flatnonzero(np.isfinite(self.weights))
        return Pairs(self._ends[found, 0], self._ends[found, 1], self.weights[found])


@tiered
def _keep_lightest(
    p: Rows, q: Rows, weights: Floats, component_of: Rows, lightest: Floats, ends: Rows
) -> None:
    """Update each component's lightest outgoing edge: its weight in `lightest`, and its `ends`."""
    for i in range(len(p)):
        for component in (component_of[p[i]], component_of[q[i]]):
            if weights[i] < lightest[component]:
                lightest[component] = weights[i]
                ends[component, 0] = p[i]
                ends[component, 1] = q[i]
