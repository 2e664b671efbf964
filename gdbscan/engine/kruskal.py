"""Kruskal's algorithm under cannot-link constraints, for `constraints.py`.

A link is a pair of neighbouring cores. Links are taken shortest first, and one that would put a
forbidden pair in one set is skipped. A link is "open" while its rows lie in two sets that may still
be joined. A row's "rank" is its place in the order of the objects by value, which breaks ties.

All links may not fit in memory, so each round searches again and keeps the shortest open ones.
Invariant: once a round has tried a link, it is never open again.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Mask, Rows, first_equal_in_all, pack, sample_pairs, unpack
from gdbscan.engine.borders import lengths_of
from gdbscan.engine.union_find import DisjointSets, find, union
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run

# A sample of 2 n pairs picks the radius of each round. Each sampled pair stands for n / 4 of all
# n**2 / 2, so the radius of the 8th shortest admits about 2 n links, which is a round's share.
_SAMPLES_PER_ROW = 2
_SAMPLES_PER_ROUND = 8


class Relation(NamedTuple):
    """The neighbourhoods, with what it takes to list their pairs nearest first."""

    neighborhoods: Neighborhoods
    rank: Callable[[Rows], Rows]
    """The order by value of some ascending rows, as the numbers from 0."""
    within: Callable[[float], Neighborhoods] | None
    """The same relation, cut at a smaller distance, if an index can search that."""


class Kruskal:
    """Joins some `cores` in the caller's `sets`: duplicates at once, and all others in `link`.

    `is_named` marks the rows that occur in any constraint.
    """

    def __init__(
        self,
        relation: Relation,
        cores: Rows,
        sets: DisjointSets,
        cannot_link: Rows,
        is_named: Mask,
        run: Run,
    ) -> None:
        self._relation = relation
        self._run = run
        self._row_of_rank = cores[np.argsort(relation.rank(cores))]
        self._rank_of_row = np.full(len(sets.parent), -1)  # Only the cores have a rank.
        self._rank_of_row[self._row_of_rank] = np.arange(len(cores))
        is_symmetric = relation.neighborhoods.symmetric
        self._cores = self._join_duplicates(sets, is_named) if is_symmetric else cores
        self._clusters = ConstrainedSets(sets, cannot_link)

    def link(self) -> None:
        """Take all links, at growing radii. In dense data the short ones close most long ones."""
        whole, _, within = self._relation
        if within is not None:
            for radius in self._radii():
                self._link_all(within(radius))
        self._link_all(whole)

    def _link_all(self, neighborhoods: Neighborhoods) -> None:
        """Take the links of one relation, in as many rounds as memory demands."""
        # Search among the cores alone if the relation allows that, and else among all rows.
        subset = neighborhoods.take(self._cores) if neighborhoods.symmetric else None
        searched = subset or neighborhoods
        rows = self._cores if subset else np.arange(neighborhoods.n)
        searched.prepare()
        while True:
            shortest = _ShortestLinks(len(self._cores))
            for links in self._open_links(searched, rows):
                shortest.add(links)
            links, has_all = shortest.in_order(), shortest.has_all
            del shortest  # Its unsorted blocks are freed before the links are joined.
            self._clusters.join_in_order(self._row_of_rank[links.p], self._row_of_rank[links.q])
            if has_all:
                return

    def _join_duplicates(self, sets: DisjointSets, is_named: Mask) -> Rows:
        """Join the duplicates that no constraint names, and return one core of each set.

        Kruskal's algorithm would join them anyway, by their links of length 0.
        """
        rows = self._row_of_rank
        twins = self._relation.neighborhoods.twins(rows)
        if twins is None:
            return np.sort(rows)
        # For each core, the position of the first that it may join. A named one may join no other.
        first_unnamed = is_named[rows].argmin()  # The first False.
        first_allowed = np.where(is_named[rows], np.arange(len(rows)), first_unnamed)
        firsts = rows[first_equal_in_all([twins, first_allowed])]
        is_core = self._rank_of_row >= 0
        sets.link(rows, firsts, is_core)
        return np.sort(rows[firsts == rows])

    def _radii(self) -> Iterator[float]:
        """Radii that each admit a round's share of the open links.

        The caller must take the links within each radius, which closes them, to get a larger one.
        """
        whole = self._relation.neighborhoods
        p, q = sample_pairs(len(self._cores), _SAMPLES_PER_ROW * len(self._cores))
        links = Pairs(p, q).renumbered(self._cores)
        links = links.where(whole.test(links.p, links.q))
        lengths = whole.distances(links.p, links.q)
        while True:
            is_open = self._clusters.open_test()
            open_lengths = np.sort(lengths[is_open(links.p, links.q)])
            if len(open_lengths) <= 2 * _SAMPLES_PER_ROUND:
                return  # So few are left that the search of the whole relation can take them.
            radius = float(open_lengths[_SAMPLES_PER_ROUND])
            if radius == lengths.max():
                return  # This radius would leave out no sampled link.
            yield radius

    def _open_links(self, searched: Neighborhoods, rows: Rows) -> Iterator[Pairs]:
        """The open links, as rising pairs of ranks. Row i of `searched` is the row `rows[i]`."""
        skip_groups = self._clusters.skip_groups()[rows]
        is_open = self._clusters.open_test()
        is_asked = np.zeros(len(self._rank_of_row), bool)
        is_asked[self._cores] = True

        def search(positions: Rows) -> Iterator[Pairs]:
            # `pairs` takes a function from rows to groups, and may skip the pairs within a group.
            for found in coalesced(searched.pairs(positions, skip_groups.take)):
                p = rows[found.p]
                q = rows[found.q]
                found = found.where(is_asked[p] & is_asked[q] & is_open(p, q))
                p_rank = self._rank_of_row[rows[found.p]]
                q_rank = self._rank_of_row[rows[found.q]]
                lengths = lengths_of(found, searched)
                yield Pairs(np.minimum(p_rank, q_rank), np.maximum(p_rank, q_rank), lengths)

        return self._run.stream(search, np.arange(searched.n), searched.threads)


class _ShortestLinks:
    """Keeps as many of the shortest links among n cores as the memory budget holds."""

    def __init__(self, n: int) -> None:
        self._count = max(budget(n) // 4, n)  # The buffer holds twice this, and sorting copies it.
        self._blocks: list[Pairs] = []
        self._size = 0
        self._last: Pairs | None = None  # Once links have been dropped: the last that was kept.

    @property
    def has_all(self) -> bool:
        """Whether no link has been dropped."""
        return self._last is None

    def add(self, links: Pairs) -> None:
        if self._last is not None:
            lengths = np.asarray(links.distance)
            wins_tie = (lengths == self._last.longest) & (links.keys() < self._last.keys())
            links = links.where((lengths < self._last.longest) | wins_tie)
        self._blocks.append(links)
        self._size += links.size
        if self._size > 2 * self._count:
            kept = self.in_order().where(slice(self._count))
            self._blocks = [kept]
            self._size = kept.size
            self._last = kept.where(slice(-1, None))

    def in_order(self) -> Pairs:
        """By length, then by their ends. Lengths rarely tie, and one sort is quicker than two."""
        links = Pairs.concatenate(self._blocks)
        links = links.where(np.argsort(np.asarray(links.distance)))
        lengths = np.asarray(links.distance)
        if (lengths[1:] == lengths[:-1]).any():
            return links.where(np.lexsort((links.keys(), lengths)))
        return links


class ConstrainedSets:
    """Disjoint sets, of which some may not be joined.

    `forbidden` maps the root of a set to the roots of the sets that it must stay apart from.
    """

    def __init__(self, sets: DisjointSets, cannot_link: Rows) -> None:
        self.sets = sets
        self.forbidden: dict[int, set[int]] = defaultdict(set)
        for a, b in sets.roots(cannot_link).tolist():
            self.forbidden[a].add(b)
            self.forbidden[b].add(a)
        self._cannot_link = cannot_link

    def join(self, p: int, q: int) -> bool:
        """Join the sets of two rows unless that is forbidden, and say whether they are one now."""
        parent = self.sets.parent
        p = int(find(parent, p))
        q = int(find(parent, q))
        if q in self.forbidden.get(p, ()):
            return False
        if p != q:
            union(parent, self.sets.size, p, q)
            root, absorbed = (p, q) if parent[p] == p else (q, p)
            for other in self.forbidden.pop(absorbed, ()):
                self.forbidden[other].remove(absorbed)
                self.forbidden[other].add(root)
                self.forbidden[root].add(other)
        return True

    def join_in_order(self, p: Rows, q: Rows) -> None:
        """`join` for each `p[i]` and `q[i]` in turn.

        A link of a set without constraints is never skipped, and forbids nothing. So a kernel
        takes all of those first, and few links are left.
        """
        is_constrained = np.zeros(len(self.sets.parent), bool)
        is_constrained[list(self.forbidden)] = True
        is_left = _join_unconstrained(p, q, is_constrained, self.sets.parent, self.sets.size)
        # Of the links between the same two sets, only the first can change anything.
        keys = pack(self.sets.roots(p[is_left]), self.sets.roots(q[is_left]))
        _, firsts = np.unique(keys, return_index=True)
        p, q = unpack(keys[np.sort(firsts)])
        for a, b in zip(p.tolist(), q.tolist(), strict=True):
            self.join(a, b)

    def skip_groups(self) -> Rows:
        """A group for each row. Two rows of one group are joined already, or never can be.

        A search skips such pairs. Sets that all forbid each other form a clique, and share the
        number of its first set. Cliques are formed greedily, from the largest set down.
        """
        numbers = np.arange(len(self.sets.parent))
        roots = self.sets.roots(numbers)
        sizes = np.bincount(roots)
        cliques: dict[int, set[int]] = {}  # The roots in each clique, by its first root.
        for root in sorted(self.forbidden, key=lambda root: -sizes[root]):
            others = self.forbidden[root]
            # A set fits a clique if it forbids every set in it.
            fitting = (other for other in others if other in cliques and cliques[other] <= others)
            first = max(fitting, key=lambda other: sizes[other], default=root)
            cliques.setdefault(first, set()).add(root)
            numbers[root] = first
        return numbers[roots]

    def open_test(self) -> Callable[[Rows, Rows], Mask]:
        """A function that tells which pairs of rows lie in two sets that may be joined now."""
        roots = self.sets.roots(np.arange(len(self.sets.parent)))
        a, b = roots[self._cannot_link.T]
        forbidden = np.unique([pack(a, b), pack(b, a)])

        def is_open(p: Rows, q: Rows) -> Mask:
            keys = pack(roots[p], roots[q])
            # The remainder keeps the index in bounds for a key that is past all forbidden ones.
            found = forbidden[forbidden.searchsorted(keys) % len(forbidden)]
            return np.asarray((roots[p] != roots[q]) & (found != keys))

        return is_open


@tiered
def _join_unconstrained(p: Rows, q: Rows, is_constrained: Mask, parent: Rows, size: Rows) -> Mask:
    """Take each link of which one set has no constraint, and return a mask of the links left.

    `is_constrained` marks roots. Such a root stays the root of its set, so the marks stay right.
    """
    is_left = np.zeros(len(p), np.bool_)
    for i in range(len(p)):
        a = find(parent, p[i])
        b = find(parent, q[i])
        if a == b:
            continue
        if is_constrained[a] and is_constrained[b]:
            is_left[i] = True
            continue
        if is_constrained[b] or (not is_constrained[a] and size[a] < size[b]):
            a, b = b, a
        parent[b] = a
        size[a] += size[b]
    return is_left
