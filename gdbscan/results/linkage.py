"""Average linkage (Sokal and Michener 1958) inside each cluster, up to a height, in linear memory.

`splitting` calls `average_linkage`. An *item* is a row, or a set of equal rows. A *group* is a set
of items that have merged. An *edge* is a pair of groups, with the average distance between their
rows. The two ends of the lowest edge merge for as long as that edge is at most eps.

Three facts make a matrix of all distances unnecessary:

1. Two groups that are at most eps apart on average have a pair of rows within eps. They are said
   to *touch*, and only groups that touch are measured.
2. A merged group is no nearer to a third than the nearer of its two parts. So an edge above eps can
   be dropped for good.
3. For the same reason, all pairs of groups that are each other's nearest can merge in one round.

Invariant: the stored edges are all those up to a limit. The limit is eps if they fit the memory
budget. Otherwise it is lower, and once those edges are used up, the groups are searched again.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import (
    BLOCK,
    Floats,
    Groups,
    Mask,
    Rows,
    batches,
    pack,
    ranges,
    run_starts,
    unpack,
)
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.policy import Tunable, budget
from gdbscan.runtime.run import Run

LISTED = Tunable(400)
"""Up to this many items, all pairs of a cluster are measured. A larger one is searched."""

_NO_GROUP = -1
_ROUNDING = 1 + 2.0**-40  # The average of distances that all equal eps may be rounded up.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, for Fibonacci hashing.
# Small clusters are taken in batches of about this many ordered pairs.
_PAIRS_PER_BATCH = 4 * BLOCK


class Items(NamedTuple):
    """Arrays with an entry for each item. They are sorted by cluster, and then by value."""

    rows: Rows
    """The row that stands for each item."""
    weights: Floats
    """How many rows it stands for."""
    clusters: Rows
    """The label of its cluster."""
    groups: Rows
    """The row of the first item in the group in which it starts."""


def average_linkage(
    items: Items,
    near: Neighborhoods,
    eps: float,
    is_forbidden: Callable[[Rows, Rows], Mask],
    run: Run,
) -> Rows:
    """For each item, the row of the first item in its final group.

    `near` measures the distances. Two rows for which `is_forbidden` holds are never joined.
    """
    merged = items.groups.copy()
    position_of_row = np.empty(near.n, np.intp)

    def linkage_of(batch: Rows) -> _Linkage:
        some = Items._make(column[batch] for column in items)
        position_of_row[some.rows] = np.arange(len(batch))
        return _Linkage(some, position_of_row[some.groups], near, is_forbidden)

    cluster_sizes = np.bincount(items.clusters)[items.clusters]
    # An index needs a space. Without one, even a large cluster has all its pairs listed.
    is_searched = (cluster_sizes > LISTED()) & (near.space is not None)
    listed = np.flatnonzero((cluster_sizes > 1) & ~is_searched)
    clusters = Groups(np.unique(items.clusters[listed], return_inverse=True)[1])
    labels = np.arange(len(clusters))
    for some_labels in batches(clusters.sizes**2, _PAIRS_PER_BATCH):
        batch = listed[clusters.members(labels[some_labels])]
        linkage = linkage_of(batch)
        merged[batch] = linkage.grow(linkage.all_pairs, eps)
    if is_searched.any():
        linkage = linkage_of(np.flatnonzero(is_searched))
        merged[is_searched] = linkage.grow(linkage.searcher(eps, run), eps)
    return merged


class _Linkage:
    """Merges the groups of some whole clusters.

    Here an item is known by its position in `items`, and not by its row. A group's number is the
    position of its first item. `_groups.labels` has each item's group, and changes in every round.
    """

    def __init__(
        self,
        items: Items,
        groups: Rows,
        near: Neighborhoods,
        is_forbidden: Callable[[Rows, Rows], Mask],
    ) -> None:
        self._items = items
        self._near = near
        self._is_forbidden = is_forbidden
        self._n = len(groups)
        self._places_in_cluster = np.arange(self._n) - items.clusters.searchsorted(items.clusters)
        self._regroup(groups)

    def grow(self, pairs: Callable[[], Iterator[Pairs]], eps: float) -> Rows:
        """Merge up to the height eps, and return for each item the first row of its group.

        `pairs()` lists at least the pairs of items within eps. It may be called several times.
        """
        is_complete = False  # Whether the stored edges were all those up to eps.
        while not is_complete:
            edges, is_complete = self._lowest_edges(self._touching(pairs()), eps * _ROUNDING)
            # If edges were left out, a merge above the longest stored one could be out of turn.
            limit = eps * _ROUNDING if is_complete else edges.longest
            while edges.size:
                edges = self._merge_reciprocal(edges).within(limit)
        return self._items.rows[self._groups.labels]

    def _regroup(self, groups: Rows) -> None:
        self._groups = Groups(groups, self._n)
        self._group_weights = np.bincount(groups, self._items.weights, self._n)

    def _group_of(self, items: Rows) -> Rows:
        return self._groups.labels[items]

    def _pairs_of_rows(self, a: Rows, b: Rows) -> Floats:
        """How many pairs of rows lie between the groups `a[i]` and `b[i]`."""
        return np.asarray(self._group_weights[a] * self._group_weights[b], float)

    # The first edges.

    def all_pairs(self) -> Iterator[Pairs]:
        """Each item with those before it in its cluster."""
        every = np.arange(self._n)
        for batch in batches(self._places_in_cluster):
            items, counts = every[batch], self._places_in_cluster[batch]
            yield Pairs(ranges(items - counts, counts), np.repeat(items, counts))

    def searcher(self, eps: float, run: Run) -> Callable[[], Iterator[Pairs]]:
        """Build an index, and return a function that lists the pairs of items within eps."""
        assert self._near.space is not None
        balls = Balls(self._near.space.take(self._items.rows), eps, "auto", run)
        balls.prepare()
        clusters = self._items.clusters

        def search(positions: Rows) -> Iterator[Pairs]:
            # The index is told each item's group, so that it may skip the pairs inside one.
            for pairs in balls.pairs(positions, self._group_of):
                yield pairs.where(clusters[pairs.p] == clusters[pairs.q])

        return lambda: run.stream(search, np.arange(self._n), balls.threads)

    def _touching(self, blocks: Iterator[Pairs]) -> Iterator[Rows]:
        """The pairs of groups that these pairs of items lie in, each packed in one integer.

        Repeats are removed whenever the budget is full, and a block is given out if that frees
        less than half of it. So a pair may be in several blocks, but only once in each.
        """
        keys: list[Rows] = []
        size = 0
        for pairs in blocks:
            keys.append(_distinct_pairs(self._group_of(pairs.p), self._group_of(pairs.q)))
            size += len(keys[-1])
            if size > budget(self._n):
                keys = [_distinct(np.concatenate(keys))]
                size = len(keys[0])
                if 2 * size > budget(self._n):
                    yield keys.pop()
                    size = 0
        if keys:
            yield _distinct(np.concatenate(keys))

    def _lowest_edges(self, blocks: Iterator[Rows], eps: float) -> tuple[Pairs, bool]:
        """The lowest edges up to eps that the budget holds, and whether there are no others.

        Here and below, edges are sorted by their two ends, so that one can be looked up.
        """
        count = max(budget(self._n) // 2, 1)
        edges = Pairs.concatenate([])
        is_complete = True
        for keys in blocks:
            a, b = unpack(keys)
            found = Pairs(a, b, self._totals(a, b) / self._pairs_of_rows(a, b))
            edges = Pairs.concatenate([edges, found.within(eps)])
            edges = edges.where(np.unique(edges.keys(), return_index=True)[1])
            if edges.size > count:
                order = np.lexsort((self._tie_breakers(edges), np.asarray(edges.distance)))
                edges = edges.where(np.sort(order[:count]))
                is_complete = False
        return edges, is_complete

    # One round.

    def _merge_reciprocal(self, edges: Pairs) -> Pairs:
        """Merge the groups that are each other's nearest, and return the edges after that."""
        a, b, _ = edges.where(self._is_reciprocal(edges))
        target = np.arange(self._n)  # By group: the group that it is in after this round.
        target[b] = a
        absorbed = np.full(self._n, _NO_GROUP)  # By group: the group that merges into it.
        absorbed[a] = b
        is_changed = np.zeros(self._n, bool)
        is_changed[a] = is_changed[b] = True
        is_stale = is_changed[edges.p] | is_changed[edges.q]
        stale = edges.where(is_stale)

        p, q = unpack(_distinct_pairs(target[stale.p], target[stale.q]))
        totals = self._merged_totals(p, q, absorbed, stale)
        self._regroup(target[self._groups.labels])
        fresh = Pairs(p, q, totals / self._pairs_of_rows(p, q))
        edges = Pairs.concatenate([edges.where(~is_stale), fresh])
        return edges.where(np.argsort(edges.keys(), kind="stable"))

    def _is_reciprocal(self, edges: Pairs) -> Mask:
        """Whether each edge is the lowest at both of its ends."""
        distance = np.asarray(edges.distance)
        shortest = np.full(self._n, np.inf)  # By group: the length of its shortest edges.
        for ends in edges.p, edges.q:
            np.minimum.at(shortest, ends, distance)
        tie_breakers = self._tie_breakers(edges)
        winner = np.full(self._n, tie_breakers.max())  # By group: the least tie breaker of those.
        for ends in edges.p, edges.q:
            is_shortest = distance == shortest[ends]
            np.minimum.at(winner, ends[is_shortest], tie_breakers[is_shortest])
        return np.asarray((winner[edges.p] == tie_breakers) & (winner[edges.q] == tie_breakers))

    def _tie_breakers(self, edges: Pairs) -> Rows:
        """A hash of each edge's ends, unique in its cluster, which orders edges of equal length.

        It depends on the items' order by value, and not on that of the rows. If ties went by that
        order itself, a round would merge only one pair of an evenly spaced line of items.
        """
        places = self._places_in_cluster
        hashed = pack(places[edges.p], places[edges.q]).view(np.uint64) * _SCRAMBLE
        return ((hashed ^ (hashed >> 32)) * _SCRAMBLE).view(np.int64)

    # The total distance between two groups.

    def _merged_totals(self, p: Rows, q: Rows, absorbed: Rows, known: Pairs) -> Floats:
        """The totals of `p[i]` and `q[i]`, once each has taken in the group that it `absorbed`.

        Each is the sum over the parts of both ends, as in Lance and Williams' formula.
        """
        totals = np.zeros(len(p))
        for left, right in itertools.product((p, absorbed[p]), (q, absorbed[q])):
            exists = (left != _NO_GROUP) & (right != _NO_GROUP)
            totals[exists] += self._known_or_measured_totals(known, left[exists], right[exists])
        return totals

    def _known_or_measured_totals(self, known: Pairs, a: Rows, b: Rows) -> Floats:
        """The same as `_totals`, but taken from a `known` edge where there is one."""
        a, b = np.minimum(a, b), np.maximum(a, b)
        # Look each pair up among the sorted edges. A pair that is absent lands on another edge, and
        # its total is then measured instead.
        at = np.minimum(known.keys().searchsorted(pack(a, b)), known.size - 1)
        totals = np.asarray(known.distance)[at] * self._group_weights[a] * self._group_weights[b]
        is_new = (known.p[at] != a) | (known.q[at] != b)
        totals[is_new] = self._totals(a[is_new], b[is_new])
        return totals

    def _totals(self, a: Rows, b: Rows) -> Floats:
        """The sum of the distances from all rows of the group `a[i]` to all rows of `b[i]`."""
        sizes = self._groups.sizes
        totals = np.empty(len(a))
        for batch in batches(sizes[a]):
            items = self._groups.members(a[batch])
            owners = np.repeat(np.arange(len(a[batch])), sizes[a[batch]])  # By item: its pair.
            others = b[batch][owners]
            sums = [self._item_totals(items[at], others[at]) for at in batches(sizes[others])]
            totals[batch] = np.bincount(owners, np.concatenate(sums) * self._items.weights[items])
        return totals

    def _item_totals(self, items: Rows, groups: Rows) -> Floats:
        """The sum of the distances from `items[i]` to all rows of `groups[i]`.

        A forbidden pair makes the sum infinite, which is what keeps their two groups apart.
        """
        owners = np.repeat(np.arange(len(items)), self._groups.sizes[groups])
        members = self._groups.members(groups)
        p, q = self._items.rows[items[owners]], self._items.rows[members]
        is_allowed = ~self._is_forbidden(p, q)
        distance = np.full(len(p), np.inf)
        distance[is_allowed] = self._near.distances(p[is_allowed], q[is_allowed])
        return np.asarray(np.bincount(owners, distance * self._items.weights[members]), float)


def _distinct_pairs(a: Rows, b: Rows) -> Rows:
    """The distinct pairs of two unlike groups, packed and sorted."""
    return _distinct(pack(np.minimum(a, b), np.maximum(a, b))[a != b])


def _distinct(keys: Rows) -> Rows:
    keys = np.sort(keys)
    return keys[run_starts(keys)]
