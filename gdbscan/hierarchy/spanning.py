"""A minimum spanning forest under mutual reachability: max(core(p), core(q), distance(p, q)).

`reachability` uses this for any index that cannot grow a whole forest by itself. The graph is never
stored. `ForestBuilder.build` merges its components in three stages:

1. Each row takes an edge that weighs just its own core distance, if one is known. These come from
   the *seeds*: pairs that the search for the core distances has already found.
2. While a small radius is much cheaper to search than a large one, all pairs within a growing
   radius go through Kruskal's algorithm (1956).
3. `_finish` finds the rest, mostly by Borůvka's algorithm (1926), in which every component searches
   for its minimum outgoing edge.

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

from gdbscan.arrays import LARGEST, Array, Floats, Mask, Rows, ranges
from gdbscan.engine.union_find import DisjointSets, find, union
from gdbscan.indexes.brute import BruteSearch
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.pairs import PairBuffer, Pairs
from gdbscan.protocols.indexes import AnyForest, Forest, Search, crossing, reachability
from gdbscan.runtime import rates
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.policy import Tunable, budget
from gdbscan.runtime.run import Run
from gdbscan.runtime.sorting import sort

OnPairs = Callable[[Pairs], object]

MAX_EXHAUSTIVE_ROUNDS = Tunable(math.inf)
"""After this many of Borůvka's rounds, an exhaustive search lists all pairs whatever that costs."""

_EXPECTED_ROUNDS = 3  # How many more of Borůvka's rounds a cost estimate assumes.
_KRUSKAL_PAIR = 2 * rates.PAIR  # A pair is listed, and then filtered and sorted.

# What Kruskal's algorithm does with an edge. See `_kruskal_verdicts`.
_REJECTED = 0
_TIED = 1
_TAKEN = 2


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
        self._edges = [Pairs.concatenate([])]
        # The component of each row. Components are numbered from 0, and anew after each merge.
        self._labels = np.arange(self._n)
        # The number of rows in each component, and the label of the component that has the most.
        self._sizes = np.ones(self._n, np.intp)
        self._largest = 0
        # By row: no edge from it to another component weighs less. Infinity means it has none.
        self._lower_bounds = core.copy()

    def build(self, seeds: list[Pairs], diameter: float) -> Pairs:
        """The forest's edges, in order of weight.

        `seeds` are blocks of some pairs within the core distance of `p`. If `diameter` is finite,
        the components that the searches leave apart are joined at that weight.
        """
        searches = self._searches
        eps = searches.need.eps
        self._join_denser_neighbors(seeds)

        # Listing whole balls is best, unless the index narrows its radii, or the balls are so large
        # (`is_dense`) that a scan of all pairs is as cheap.
        lists_balls = not (searches.shrinks or (searches.space.tiles and searches.is_dense))
        radius = -np.inf
        while radius < eps and len(rows := self._searching_rows()):
            # `step` picks the next radius, and a search for it. The radius stays below eps only
            # while a small radius is much cheaper to search than a large one.
            search, radius = searches.step(rows, radius, self._minimum_outgoing_weight, lists_balls)
            if radius < eps:
                self._kruskal(self._list_pairs(search, radius), radius)
            else:
                self._finish(search, seeds, lists_balls)
            del search  # Free its memory before the next is built.

        if diameter < np.inf:
            # The searches stopped short of the metric's largest distance, so all components that
            # are still apart lie at just that distance. Row 0 joins them.
            one_of_each = np.unique(self._labels, return_index=True)[1]
            self._merge(Pairs.around(0, one_of_each, np.full(len(one_of_each), diameter)))
        return sorted_by_weight(self._edges, searches.run)

    # The choice of a route.

    def _finish(self, search: Search, seeds: list[Pairs], lists_balls: bool) -> None:
        """Find the remaining edges at the largest radius, by the first route that fits."""
        searches = self._searches
        eps = searches.need.eps
        needs_ties = self._on_long_edges is not None
        # A skeleton is a short list of pairs that is known to hold the forest. A search over the
        # nodes of a graph can offer one.
        skeleton = search.skeleton(self._core, eps, needs_ties, searches.run)
        if skeleton is not None:
            self._kruskal(skeleton, eps)
        elif search.finds_minimum_edges:  # The index can answer Borůvka's query by itself.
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
        edges = crossing(ball, self._labels, self._core)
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
        self._merge(Pairs(rows, neighbor[rows], core[rows]))

    def _seeds_between_components(self, seeds: Pairs) -> Pairs:
        """Those of the seeds whose ends are still apart, with their weights."""
        p, q, _ = seeds.where(self._labels[seeds.p] != self._labels[seeds.q])
        # A seed is no longer than the core distance of `p`, so its length cannot set its weight.
        return Pairs(p, q, np.maximum(self._core[p], self._core[q]))

    # Kruskal's algorithm.

    def _list_pairs(self, search: Search, radius: float) -> Iterator[Pairs]:
        """Pairs that include all edges between components up to this weight."""
        run = self._searches.run
        threads = search.threads and search.space.threads
        rows = self._searching_rows()
        rows = rows[self._core[rows] <= radius]
        # Whole balls meet some pairs twice, but only these rows need to search.
        if not len(rows) or (2 * len(rows) < self._n and search.space.tiles):
            return run.stream(lambda some: search.within(some, radius), rows, threads)
        # Otherwise each pair is listed once. `joined(rows)` looks up the rows' components, so that
        # the search can skip the pairs inside one. Rows that are no cores at this radius have no
        # edges, so they may pass for part of the largest.
        joined = np.where(self._core <= radius, self._labels, self._largest).__getitem__
        positions = np.arange(self._n)
        return run.stream(lambda some: search.pairs(some, radius, joined), positions, threads)

    def _kruskal(self, blocks: Iterable[Pairs], radius: float) -> None:
        """Take the forest's edges up to this weight, from pairs that include them all."""
        labels = self._labels
        without_parallel_edges = self._parallel_edge_filter()
        # A forest fills at most half of this buffer, so compacting it always succeeds.
        n_components = len(self._sizes)
        capacity = n_components + max(n_components, budget(self._n) // 4)
        buffer = PairBuffer(capacity, compact=lambda kept: [self._minimum_forest(kept)])
        for pairs in blocks:
            pairs = pairs.where(labels[pairs.p] != labels[pairs.q])
            if pairs.distance is None:  # An index may know that a pair is close, and no more.
                pairs = self._searches.space.close(pairs.p, pairs.q, radius)
            edges = reachability(pairs, self._core).within(min(radius, LARGEST))
            buffer.add(without_parallel_edges(edges))
        self._merge(self._minimum_forest(buffer.blocks))
        # Every edge that is left between components weighs more than the radius.
        np.maximum(self._lower_bounds, radius, out=self._lower_bounds)

    def _parallel_edge_filter(self) -> Callable[[Pairs], Pairs]:
        """A function that drops each edge heavier than one seen between the same two components.

        It needs a table of all pairs of components, and drops nothing if that would be too large.
        """
        n_components = len(self._sizes)
        if n_components**2 > budget(self._n):
            return lambda edges: edges
        labels = self._labels
        minimum = np.full(n_components**2, np.inf)

        def without_parallel_edges(edges: Pairs) -> Pairs:
            cells = labels[edges.p] * n_components + labels[edges.q]
            np.minimum.at(minimum, cells, np.asarray(edges.distance))
            return edges.within(minimum[cells])

        return without_parallel_edges

    def _minimum_forest(self, blocks: Iterable[Pairs]) -> Pairs:
        """Those of these edges that make a minimum spanning forest of the components."""
        edges = sorted_by_weight(blocks)
        sets = DisjointSets(len(self._sizes))
        p, q, weights = edges.renumbered(self._labels)
        verdicts = _kruskal_verdicts(p, q, np.asarray(weights), sets.parent, sets.size)
        self._report(edges.where(verdicts != _REJECTED))
        return edges.where(verdicts == _TAKEN)

    # Borůvka's algorithm.

    def _boruvka(self, search: Search, seeds: list[Pairs]) -> None:
        """In each round, every component but the largest takes its minimum outgoing edge."""
        eps = self._searches.need.eps
        for rounds_done in itertools.count():
            n_components = len(self._sizes)
            if n_components == 1:
                return
            labels = self._labels
            # By component: the weight and the two ends of its best outgoing edge so far.
            minimum = np.full(n_components, np.inf)
            minimum[self._largest] = -np.inf  # No edge beats this, so its rows do not search.
            ends = np.empty((n_components, 2), np.intp)

            # The seeds give a first bound, which only some rows can still beat.
            seeds = self._searches.run.map(self._seeds_between_components, seeds)
            for p, q, weights in seeds:
                _keep_minimum_edges(p, q, np.asarray(weights), labels, minimum, ends)
            rows = np.flatnonzero(self._lower_bounds < minimum[labels])
            if self._prefers_listing(search, rounds_done, len(rows)):
                self._kruskal(self._list_pairs(search, eps), eps)
                return
            if len(rows):
                # The index sees the components, and a bound on each one's edge. With `Forest` it
                # returns all edges that tie for the minimum, and with `AnyForest` one will do.
                kind = Forest if self._on_long_edges else AnyForest
                forest = kind(labels, self._core, np.clip(minimum, 0, eps))
                for edges in search.minimum_edges(rows, forest, self._searches.run):
                    p, q, weights = edges
                    _keep_minimum_edges(p, q, np.asarray(weights), labels, minimum, ends)
                    self._report(edges)
                # No row has a lighter outgoing edge than its component, now or after a merge.
                np.maximum(self._lower_bounds, minimum[labels], out=self._lower_bounds)

            found = np.flatnonzero(np.isfinite(minimum))
            if not len(found):  # No edge within eps joins the components that are left.
                return
            self._merge(Pairs(ends[found, 0], ends[found, 1], minimum[found]))

    # The components.

    def _merge(self, edges: Pairs) -> None:
        """Add these edges to the forest, except those that would close a cycle."""
        components = np.arange(len(self._sizes))
        parent = components.copy()
        is_taken = np.empty(edges.size, bool)
        _link_components(edges.p, edges.q, self._labels, parent, self._sizes, is_taken)
        self._edges.append(edges.where(is_taken))
        is_root = parent == components
        # Number the roots from 0, and give each old component the number of its root.
        new_labels = (np.cumsum(is_root) - 1)[parent]
        self._labels = new_labels[self._labels]
        self._sizes = self._sizes[is_root]
        self._largest = int(self._sizes.argmax())

    def _searching_rows(self) -> Rows:
        """The rows outside the largest component that may still have an outgoing edge."""
        return np.flatnonzero((self._labels != self._largest) & (self._lower_bounds < np.inf))

    def _report(self, edges: Pairs) -> None:
        """Show `on_long_edges` those of these edges that are longer than both core distances."""
        if self._on_long_edges:
            self._on_long_edges(longer_than_cores(edges, self._core))


def sorted_by_weight(blocks: Iterable[Pairs], run: Run | None = None) -> Pairs:
    """These edges as one block, lightest first.

    NumPy's `sort` is several times quicker than its `argsort`. So each edge gets an integer key:
    the bits of its weight, with the lowest bits replaced by its position. Floats that are not
    negative sort as their bits do. Weights that differ only in the replaced bits may come out in
    the wrong order, and those few edges are sorted again.
    """
    run = run or Run(n_jobs=1)
    blocks = list(blocks)
    edges = blocks[0] if len(blocks) == 1 else Pairs.concatenate(blocks)
    index_bits = (1 << edges.size.bit_length()) - 1
    keys, p, q = (np.empty(edges.size, np.intp) for _ in range(3))
    weights = np.empty(edges.size)

    def fill_keys(part: slice) -> None:
        # `abs` clears the sign bit of -0.0.
        bits = np.abs(np.asarray(edges.distance)[part], dtype=np.float64).view(np.intp)
        keys[part] = bits & ~index_bits | np.arange(part.start, part.stop)

    def gather(part: slice) -> None:
        p[part], q[part], weights[part] = edges.where(keys[part] & index_bits)

    run.map_slices(fill_keys, edges.size)
    sort(keys, run)
    run.map_slices(gather, edges.size)
    # A clash is the high bits of a run of keys whose weights are out of order. `places` has the
    # positions of all such runs, which one `argsort` then puts right.
    clashes = np.unique(keys[1:][weights[1:] < weights[:-1]] & ~index_bits)
    starts = keys.searchsorted(clashes)
    places = ranges(starts, keys.searchsorted(clashes | index_bits, "right") - starts)
    order = places[weights[places].argsort()]
    for column in p, q, weights:
        column[places] = column[order]
    return Pairs(p, q, weights)


def longer_than_cores(edges: Pairs, core: Floats) -> Pairs:
    """The edges that weigh more than both core distances, and so just their plain distance."""
    return edges.where(np.maximum(core[edges.p], core[edges.q]) < np.asarray(edges.distance))


@tiered
def _keep_minimum_edges(
    p: Rows, q: Rows, weights: Floats, labels: Rows, minimum: Floats, ends: Rows
) -> None:
    """Update each component's minimum outgoing edge: its weight in `minimum`, and its `ends`."""
    for i in range(len(p)):
        for component in (labels[p[i]], labels[q[i]]):
            if weights[i] < minimum[component]:
                minimum[component] = weights[i]
                ends[component, 0] = p[i]
                ends[component, 1] = q[i]


@tiered
def _link_components(
    p: Rows, q: Rows, labels: Rows, parent: Rows, size: Rows, is_taken: Mask
) -> None:
    """Merge the components along these edges, and mark the edges that close no cycle.

    `parent` and `size` are a union-find of the components. At the end, each parent is a root.
    """
    for i in range(len(p)):
        a = find(parent, labels[p[i]])
        b = find(parent, labels[q[i]])
        union(parent, size, a, b)
        is_taken[i] = a != b
    for component in range(len(parent)):
        parent[component] = find(parent, component)


@tiered
def _kruskal_verdicts(p: Rows, q: Rows, weights: Floats, parent: Rows, size: Rows) -> Array:
    """Kruskal's algorithm over sorted edges between the sets of a union-find.

    An edge is `_TAKEN` unless it closes a cycle, and `_TIED` if it does so only with edges of its
    own weight. So each run of equal weights is first judged as a whole, and then linked.
    """
    verdicts = np.full(len(p), _REJECTED, np.int8)
    run_start = 0
    for i in range(len(p)):
        if find(parent, p[i]) != find(parent, q[i]):
            verdicts[i] = _TIED
        if i + 1 == len(p) or weights[i + 1] != weights[i]:
            for j in range(run_start, i + 1):
                if verdicts[j] == _TIED and find(parent, p[j]) != find(parent, q[j]):
                    union(parent, size, p[j], q[j])
                    verdicts[j] = _TAKEN
            run_start = i + 1
    return verdicts
