"""Average linkage (Sokal and Michener 1958) up to a height, inside clusters and with no matrix.

Two groups that are at most eps apart on average have a pair of rows within eps. So only groups
that touch are measured. A merged group is no nearer to a third than the nearer of its parts. So an
edge above eps can be dropped, and all reciprocal nearest neighbours can merge at once.

Invariant: the edges are all pairs of groups whose average is below a limit. The limit is eps if
they fit the budget. Otherwise it is lower, and the merged groups are searched again.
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

_ROUNDING = 1 + 2.0**-40  # The average of distances that all equal eps may be rounded up.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


class Items(NamedTuple):
    """What is merged. The items of a cluster follow each other, in their order by value."""

    rows: Rows
    """The row that stands for each item."""
    weights: Floats
    """How many rows it stands for."""
    clusters: Rows
    groups: Rows
    """The row of the first item in the group in which it starts."""


def average_linkage(
    items: Items,
    near: Neighborhoods,
    eps: float,
    is_forbidden: Callable[[Rows, Rows], Mask],
    run: Run,
) -> Rows:
    """For each item, the row of the first item in its group. A forbidden pair is never joined."""
    sizes = np.bincount(items.clusters)[items.clusters]
    is_searched = (sizes > LISTED()) & (near.space is not None)
    position = np.empty(near.n, np.intp)
    merged = items.groups.copy()

    listed = np.flatnonzero((sizes > 1) & ~is_searched)
    clusters = Groups(np.unique(items.clusters[listed], return_inverse=True)[1])
    every = np.arange(len(clusters))
    shares = (listed[clusters.members(every[at])] for at in batches(clusters.sizes**2, 4 * BLOCK))
    for share in itertools.chain(shares, [np.flatnonzero(is_searched)]):
        if len(share):
            some = Items(*(column[share] for column in items))
            position[some.rows] = np.arange(len(share))
            linkage = _Linkage(some, position[some.groups], near, is_forbidden)
            merged[share] = some.rows[linkage.grow(eps, is_searched[share[0]], run)]
    return merged


class _Linkage:
    """Merges the groups of some whole clusters. A group's number is that of its first item."""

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
        self._places = np.arange(self._n) - items.clusters.searchsorted(items.clusters)
        self._regroup(groups)

    def grow(self, eps: float, by_index: bool, run: Run) -> Rows:
        """The group of each item at the height eps."""
        pairs = self._searcher(eps, run) if by_index else self._all_pairs
        is_complete = False
        while not is_complete:
            edges, is_complete = self._lowest(self._touching(pairs()), eps * _ROUNDING)
            limit = eps * _ROUNDING if is_complete else edges.longest
            while edges.size:
                edges = self._merged(edges).within(limit)
        return self._groups.labels

    def _regroup(self, groups: Rows) -> None:
        self._groups = Groups(groups, self._n)
        self._masses = np.bincount(groups, self._items.weights, self._n)

    # The first edges.

    def _all_pairs(self) -> Iterator[Pairs]:
        """Each item with those before it in its cluster."""
        every = np.arange(self._n)
        for batch in batches(self._places):
            items, counts = every[batch], self._places[batch]
            yield Pairs(ranges(items - counts, counts), np.repeat(items, counts))

    def _searcher(self, eps: float, run: Run) -> Callable[[], Iterator[Pairs]]:
        """What lists the pairs of items that are within eps, through one index."""
        assert self._near.space is not None
        balls = Balls(self._near.space.take(self._items.rows), eps, "auto", run)
        balls.prepare()
        clusters = self._items.clusters

        def search(positions: Rows) -> Iterator[Pairs]:
            for pairs in balls.pairs(positions, self._groups.labels.__getitem__):
                yield pairs.where(clusters[pairs.p] == clusters[pairs.q])

        return lambda: run.stream(search, np.arange(self._n), balls.threads)

    def _touching(self, blocks: Iterator[Pairs]) -> Iterator[Rows]:
        """The packed pairs of groups that these pairs of items lie in, with few repeats."""
        waiting = [np.empty(0, np.intp)]
        size = 0
        for pairs in blocks:
            waiting.append(_keys(self._groups.labels[pairs.p], self._groups.labels[pairs.q]))
            size += len(waiting[-1])
            if size > budget(self._n):
                waiting = [_distinct(np.concatenate(waiting))]
                size = len(waiting[0])
                if 2 * size > budget(self._n):
                    yield waiting[0]
                    waiting, size = [waiting[0][:0]], 0
        yield _distinct(np.concatenate(waiting))

    def _lowest(self, blocks: Iterator[Rows], eps: float) -> tuple[Pairs, bool]:
        """As many of the lowest edges as the budget holds, by key, and whether that is all."""
        count = max(budget(self._n) // 2, 1)
        edges = Pairs.concatenate([])
        is_complete = True
        for keys in blocks:
            a, b = unpack(keys)
            found = Pairs(a, b, self._totals(a, b) / (self._masses[a] * self._masses[b]))
            edges = Pairs.concatenate([edges, found.within(eps)])
            edges = edges.where(np.unique(edges.keys(), return_index=True)[1])
            if edges.size > count:
                order = np.lexsort((self._lots(edges), np.asarray(edges.distance)))
                edges = edges.where(np.sort(order[:count]))
                is_complete = False
        return edges, is_complete

    # One round.

    def _merged(self, edges: Pairs) -> Pairs:
        """Merge the reciprocal nearest neighbours, and return the edges after that, by key."""
        a, b, _ = edges.where(self._reciprocal(edges))
        target = np.arange(self._n)
        target[b] = a
        absorbed = np.full(self._n, -1)
        absorbed[a] = b
        is_changed = np.zeros(self._n, bool)
        is_changed[a] = is_changed[b] = True
        is_stale = is_changed[edges.p] | is_changed[edges.q]
        stale = edges.where(is_stale)

        # Each new total is the sum over the parts of both ends, as in Lance and Williams' formula.
        p, q = unpack(_keys(target[stale.p], target[stale.q]))
        totals = np.zeros(len(p))
        for left, right in itertools.product((p, absorbed[p]), (q, absorbed[q])):
            exists = (left >= 0) & (right >= 0)
            totals[exists] += self._recalled(stale, left[exists], right[exists])
        self._regroup(target[self._groups.labels])
        fresh = Pairs(p, q, totals / (self._masses[p] * self._masses[q]))
        edges = Pairs.concatenate([edges.where(~is_stale), fresh])
        return edges.where(np.argsort(edges.keys(), kind="stable"))

    def _reciprocal(self, edges: Pairs) -> Mask:
        """The edges that are the lowest at both of their ends."""
        is_best = np.ones((2, edges.size), bool)
        ends = np.stack([edges.p, edges.q])
        for score in np.asarray(edges.distance), self._lots(edges):
            scores = np.broadcast_to(score, ends.shape)
            least = np.full(self._n, score.max())
            np.minimum.at(least, ends[is_best], scores[is_best])
            is_best &= scores == least[ends]
        return np.asarray(is_best.all(axis=0))

    def _lots(self, edges: Pairs) -> Rows:
        """What breaks ties. In the plain order by value, a round would merge just one pair."""
        lots = pack(self._places[edges.p], self._places[edges.q]).view(np.uint64) * _SCRAMBLE
        return ((lots ^ lots >> 32) * _SCRAMBLE).view(np.int64)

    def _recalled(self, known: Pairs, a: Rows, b: Rows) -> Floats:
        """`_totals`, which are measured only for groups that have no known edge."""
        a, b = np.minimum(a, b), np.maximum(a, b)
        at = known.keys().searchsorted(pack(a, b)) % known.size
        totals = np.asarray(known.distance)[at] * self._masses[a] * self._masses[b]
        is_new = (known.p[at] != a) | (known.q[at] != b)
        totals[is_new] = self._totals(a[is_new], b[is_new])
        return totals

    def _totals(self, a: Rows, b: Rows) -> Floats:
        """The sum of the distances from all rows of the group `a[i]` to all rows of `b[i]`."""
        sizes = self._groups.sizes
        totals = np.empty(len(a))
        for batch in batches(sizes[a]):
            items = self._groups.members(a[batch])
            owners = np.repeat(np.arange(len(a[batch])), sizes[a[batch]])
            others = b[batch][owners]
            sums = [self._sums(items[at], others[at]) for at in batches(sizes[others])]
            totals[batch] = np.bincount(owners, np.concatenate(sums) * self._items.weights[items])
        return totals

    def _sums(self, items: Rows, groups: Rows) -> Floats:
        """The sum of the distances from each item to all rows of a group."""
        owners = np.repeat(np.arange(len(items)), self._groups.sizes[groups])
        members = self._groups.members(groups)
        p, q = self._items.rows[items[owners]], self._items.rows[members]
        is_allowed = ~self._is_forbidden(p, q)
        distance = np.full(len(p), np.inf)
        distance[is_allowed] = self._near.distances(p[is_allowed], q[is_allowed])
        return np.asarray(np.bincount(owners, distance * self._items.weights[members]), float)


def _keys(a: Rows, b: Rows) -> Rows:
    """The distinct pairs of two unlike groups, packed and sorted."""
    return _distinct(pack(np.minimum(a, b), np.maximum(a, b))[a != b])


def _distinct(keys: Rows) -> Rows:
    keys = np.sort(keys)
    return keys[run_starts(keys)]
