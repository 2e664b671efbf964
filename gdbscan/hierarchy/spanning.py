"""A minimum spanning forest under mutual reachability: max(core(p), core(q), distance(p, q)).

1. A row with a neighbour as dense as itself has no lighter edge than that one.
2. While a small radius is much cheaper than a large one, Kruskal's algorithm takes all edges up
   to it.
3. The widest search does the rest: from its skeleton if it has one, in Borůvka's rounds if they
   pay, or else in one more sweep.

Only rows outside the largest tree ever search.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from gdbscan.arrays import LARGEST, Array, Floats, Mask, Rows
from gdbscan.engine.union_find import DisjointSets, find, union
from gdbscan.indexes.brute import BruteSearch
from gdbscan.indexes.core_distances import Witness
from gdbscan.indexes.expanding import ExpandingSearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Forest, Search, crossing, reachability
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.policy import budget

_TIED, _TAKEN = 1, 2
_SECONDS_TO_LIST = 2e-7  # a pair
_ROUNDS = 3  # how many more of Borůvka's to expect


class Spanning:
    """Edges carry their weight as `distance`.

    `rivals` is told of each edge that is longer than both core distances and lies in any minimum
    forest, and of some more. OPTICS needs them to break ties as the textbook does.
    """

    def __init__(self, searches: ExpandingSearch, core: Floats, rivals: Witness | None) -> None:
        self._searches, self._core, self._rivals = searches, core, rivals
        self._n, self._edges = len(core), [Pairs.concatenate([])]
        # Trees are numbered from 0, and anew after each merge.
        self._names, self._sizes = np.arange(self._n), np.ones(self._n, np.intp)
        self._largest = 0
        self._floor = core.copy()  # each row has been through all its edges up to this weight

    def forest(self, near: Pairs, top: float) -> Pairs:
        """The edges, lightest first. `near` is some pairs within the core distance of `p`.

        If `top` is finite, the trees that are left meet there.
        """
        searches, core = self._searches, self._core
        near = Pairs(near.p, near.q, np.maximum(core[near.p], core[near.q]))
        safe = near.within(np.minimum(core[near.p], LARGEST))
        chosen = np.full(self._n, -1)
        chosen[safe.p] = np.arange(safe.size)  # any one for each row
        self._take(safe.where(chosen[chosen >= 0]))
        radius, eps = -np.inf, searches.need.eps
        lists = not (searches.shrinks or (searches.space.tiles and searches.is_dense))
        while len(rows := self._outside()) and radius < eps:
            search, radius = searches.step(rows, radius, self._probe, lists)
            if radius < eps:
                self._kruskal(self._pairs(search, radius), radius)
            elif skeleton := search.skeleton(core, eps, bool(self._rivals), searches.run):
                self._kruskal(skeleton, eps)
            elif search.finds_minimum_edges:
                self._boruvka(search, near)
            elif not lists:
                self._boruvka(BruteSearch(searches.space), near)
            else:
                self._kruskal(self._pairs(search, eps), eps)
            del search  # before the next is built
        if top < np.inf:
            rows = np.unique(self._names, return_index=True)[1]
            self._take(Pairs.around(0, rows, np.full(len(rows), top)))
        return lightest_first(self._edges)

    def _sweeps_sooner(self, asking: int) -> bool:
        """Whether to list all pairs once, since each round would measure them again."""
        space = self._searches.space
        if space.rejects_cheaply:
            return False
        swept = min(len(self._outside()), self._n / 2)
        return _ROUNDS * asking * space.cost > swept * (space.cost + _SECONDS_TO_LIST)

    def _pairs(self, search: Search, radius: float) -> Iterator[Pairs]:
        """Among them, all edges up to the radius."""
        rows, space, run = self._outside(), search.space, self._searches.run
        rows, threads = rows[self._core[rows] <= radius], search.threads and space.threads
        if not len(rows) or (2 * len(rows) < self._n and space.tiles):
            return run.stream(lambda some: search.within(some, radius), rows, threads)
        # Rows that are no cores yet have no edges, so they may pass for part of any tree.
        alike = np.where(self._core <= radius, self._names, self._largest).__getitem__
        turns = np.arange(self._n)
        return run.stream(lambda some: search.pairs(some, radius, alike), turns, threads)

    def _kruskal(self, blocks: Iterable[Pairs], radius: float) -> None:
        names, space = self._names, self._searches.space
        kept, room, sieve = [], budget(self._n) // 4, self._sieve()
        for pairs in blocks:
            pairs = pairs.where(names[pairs.p] != names[pairs.q])
            if pairs.distance is None:  # an index may know that a pair is close, and no more
                pairs = space.close(pairs.p, pairs.q, radius)
            pairs = reachability(pairs, self._core)
            kept.append(sieve(pairs.within(min(radius, LARGEST))))
            room -= kept[-1].size
            if room < 0:
                kept, room = [self._lightest_forest(kept)], budget(self._n) // 4
        self._take(self._lightest_forest(kept))
        np.maximum(self._floor, radius, out=self._floor)

    def _sieve(self) -> Callable[[Pairs], Pairs]:
        """Where trees are few, it drops edges heavier than another between the same two."""
        count = len(self._sizes)
        if count**2 > budget(self._n):
            return lambda edges: edges
        names, least = self._names, np.full(count**2, np.inf)

        def sieve(edges: Pairs) -> Pairs:
            between = names[edges.p] * count + names[edges.q]
            np.minimum.at(least, between, np.asarray(edges.distance))
            return edges.within(least[between])

        return sieve

    def _lightest_forest(self, blocks: Iterable[Pairs]) -> Pairs:
        edges, sets = lightest_first(blocks), DisjointSets(len(self._sizes))
        p, q, weights = edges.renumbered(self._names)
        fates = _fates(p, q, np.asarray(weights), sets.parent, sets.size)
        self._report(edges.where(fates >= _TIED))
        return edges.where(fates == _TAKEN)

    def _boruvka(self, search: Search, known: Pairs) -> None:
        eps = self._searches.need.eps
        while (count := len(self._sizes)) > 1:
            names, least, ends = self._names, np.full(count, np.inf), np.empty((count, 2), np.intp)
            least[self._largest] = -np.inf
            known = known.where(names[known.p] != names[known.q])
            _offer(known.p, known.q, np.asarray(known.distance), names, least, ends)
            rows = np.flatnonzero(self._floor < least[names])
            if isinstance(search, BruteSearch) and self._sweeps_sooner(len(rows)):
                return self._kruskal(self._pairs(search, eps), eps)
            if len(rows):
                forest = Forest(names, self._core, np.clip(least, 0, eps))
                for edges in search.minimum_edges(rows, forest, self._searches.run):
                    _offer(edges.p, edges.q, np.asarray(edges.distance), names, least, ends)
                    self._report(edges)
                np.maximum(self._floor, least[names], out=self._floor)
            if not len(trees := np.flatnonzero(np.isfinite(least))):
                return
            self._take(Pairs(ends[trees, 0], ends[trees, 1], least[trees]))

    def _take(self, edges: Pairs) -> None:
        sets = DisjointSets(len(self._sizes))
        sets.size = self._sizes
        taken, numbers, self._sizes = _join(edges.p, edges.q, self._names, sets.parent, sets.size)
        self._edges.append(edges.where(taken))
        self._names, self._largest = numbers[self._names], int(self._sizes.argmax())

    def _outside(self) -> Rows:
        """The rows outside the largest tree that may still have an edge."""
        return np.flatnonzero((self._names != self._largest) & (self._floor < np.inf))

    def _probe(self, ball: Pairs) -> float:
        edges = crossing(ball, self._names, self._core)
        return float(np.min(np.asarray(edges.distance), initial=np.inf))

    def _report(self, edges: Pairs) -> None:
        if self._rivals:
            self._rivals(longer_than_cores(edges, self._core))


def lightest_first(blocks: Iterable[Pairs]) -> Pairs:
    edges = Pairs.concatenate(blocks)
    return edges.where(np.argsort(np.asarray(edges.distance)))


def longer_than_cores(edges: Pairs, core: Floats) -> Pairs:
    """The edges whose weight is their plain distance."""
    return edges.where(np.maximum(core[edges.p], core[edges.q]) < np.asarray(edges.distance))


@tiered
def _offer(p: Rows, q: Rows, weights: Floats, names: Rows, least: Floats, ends: Rows) -> None:
    """Keep the lightest edge of each tree."""
    for i in range(len(p)):
        for name in (names[p[i]], names[q[i]]):
            if weights[i] < least[name]:
                least[name], ends[name, 0], ends[name, 1] = weights[i], p[i], q[i]


@tiered
def _join(p: Rows, q: Rows, names: Rows, parent: Rows, size: Rows) -> tuple[Mask, Rows, Rows]:
    """Take each edge unless it closes a cycle. Also gives each tree's new number, and the sizes."""
    taken, numbers = np.empty(len(p), np.bool_), np.empty(len(parent), np.intp)
    for i in range(len(p)):
        a, b = find(parent, names[p[i]]), find(parent, names[q[i]])
        union(parent, size, a, b)
        taken[i] = a != b
    count = 0
    for tree in range(len(parent)):
        if parent[tree] == tree:
            numbers[tree], size[count], count = count, size[tree], count + 1
    for tree in range(len(parent)):
        numbers[tree] = numbers[find(parent, tree)]
    return taken, numbers, size[:count]


@tiered
def _fates(p: Rows, q: Rows, weights: Floats, parent: Rows, size: Rows) -> Array:
    """Take each edge in turn unless it closes a cycle. It is tied if only equal ones stop it."""
    fates, first = np.zeros(len(p), np.int8), 0
    for i in range(len(p)):
        fates[i] = find(parent, p[i]) != find(parent, q[i])
        if i + 1 == len(p) or weights[i + 1] != weights[i]:
            for j in range(first, i + 1):
                if fates[j] and find(parent, p[j]) != find(parent, q[j]):
                    union(parent, size, p[j], q[j])
                    fates[j] = _TAKEN
            first = i + 1
    return fates
