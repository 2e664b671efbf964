"""The base of the indexes "bands" and "masks", whose one kernel answers every kind of query.

The kernel scans the candidates of one row at a time. For a ball, its radius is fixed. For the k
nearest, it keeps the k least distances so far in a heap, and its radius shrinks to the largest of
them. A round of Borůvka's algorithm is the same with k = 1, over the rows of other trees, and with
the mutual reachability `max(core[p], core[q], distance)` in place of the distance.

A subclass implements `scan`. For each query, its kernel calls `start_query`, then `offer` for each
candidate, and then `finish_query`.

Invariant: a kernel's distances never exceed the space's. If they may fall short, what it finds is
measured, and a row whose k-th distance proves larger is scanned again at that radius.
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, LARGEST, Floats, Mask, Rows
from gdbscan.engine.union_find import CachedLabels
from gdbscan.pairs import Pairs, kth_distances
from gdbscan.protocols.indexes import Forest, Need, Search, reachability
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import borrowing
from gdbscan.runtime.run import Run

_NO_LABELS = np.empty(0, np.intp)
_NO_CORES = np.empty(0)
_LONGEST_CALL = 50 * rates.SETUP  # Ctrl-C is not heard while the space measures a block of pairs.


class Scan(NamedTuple):
    """What a kernel is asked. It answers the queries in order, and may stop after any of them."""

    queries: Rows
    """The rows that ask. With `later_only`, they are positions in the index's order of the rows."""
    radii: Floats
    """The radius of each query."""
    k: int = 0
    """If not 0, only the k least distances are wanted."""
    ties: bool = True
    """Whether all that tie with the k-th are wanted too."""
    labels: Rows = _NO_LABELS
    """If given, by row: a query passes over the rows with its own label."""
    core: Floats = _NO_CORES
    """If given, by row: the core distances, and mutual reachability stands in for distance."""
    later_only: bool = False
    """Whether the queries are positions, and each pair is wanted once."""
    capacity: int = 0
    """The kernel must stop once it has written this many pairs."""

    def where(self, keep: Mask | Rows | slice) -> "Scan":
        """The same for some of the queries."""
        return self._replace(queries=self.queries[keep], radii=self.radii[keep])


class ShrinkingSearch(Search):
    """Answers every kind of query by `scan`.

    Attributes
    ----------
    is_exact : bool
        Whether the distances of `scan` are those of the space.
    most_per_query : int
        The most pairs that one query can find.
    positions : ndarray of int, or None
        For each row, its place in an order in which neighbouring queries read the same memory.
    """

    threads = True  # Several threads may search at once.
    finds_minimum_edges = True  # Hierarchies call `minimum_edges`, and need not list whole balls.
    is_exact: bool
    most_per_query: int
    positions: Rows | None = None

    def __init__(self, space: Space, need: Need) -> None:
        super().__init__(space)
        self._eps = need.eps

    @abstractmethod
    def scan(self, request: Scan, out: Pairs) -> tuple[int, int]:
        """Write pairs to `out`. Returns how many queries were answered, and how many pairs."""

    def are_exact(self, rows: Rows) -> Mask:
        """Which of these queries get exact distances. Some may, even where `is_exact` is False."""
        return np.full(len(rows), self.is_exact)

    def arranged(self, rows: Rows) -> Rows:
        return rows[self._memory_order(rows)]

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for pairs in self._found(Scan(rows, np.full(len(rows), float(eps)))):
            yield pairs if self.is_exact else self.space.close(pairs.p, pairs.q, eps)

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        # The kernel skips pairs within one cluster, by labels that may be stale. They are looked up
        # again once the work charged to them exceeds the cost of that, a pass over all rows.
        labels = CachedLabels(_NO_LABELS, lambda: joined(np.arange(self.n)), cost=self.n)
        request = Scan(positions, np.full(len(positions), float(eps)), later_only=True)
        for pairs in self._found(request, labels):
            labels.charge(pairs.size * max(2, self.space.cost / rates.RANDOM_ACCESS))
            if self.is_exact:
                yield pairs
            else:
                p, q, _ = pairs.where(joined(pairs.p) != joined(pairs.q))
                yield self.space.close(p, q, eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        return self._least(Scan(rows, np.full(len(rows), float(eps)), min(k, self.n)))

    def any_nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        return self._least(Scan(rows, np.full(len(rows), float(eps)), min(k, self.n), ties=False))

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        labels = np.ascontiguousarray(forest.components, np.intp)
        core = np.ascontiguousarray(forest.core)

        def search(some: Rows) -> Iterator[Pairs]:
            radii = np.minimum(forest.radii(some), LARGEST)
            # A radius below eps is the weight of an edge that the row's tree has found already.
            # Unless ties are wanted, only a strictly lighter edge is of use.
            if not forest.ties:
                radii = np.where(radii < self._eps, np.nextafter(radii, -1), radii)
            is_open = core[some] <= radii  # No edge is lighter than its row's core distance.
            request = Scan(some[is_open], radii[is_open], 1, forest.ties, labels, core)
            return map(forest.best_edges, self._least(request))

        # In each tree, the row with the least core distance goes first. It is the likeliest to
        # find a light edge, which then bounds the search of the others.
        for some in forest.one_of_each_first(rows[np.argsort(core[rows], kind="stable")]):
            yield from run.stream(search, some, self.space.threads)

    def _memory_order(self, rows: Rows) -> Rows | slice:
        """The index that sorts these rows by position, so that they read nearby memory in turn."""
        has_new_rows = self.space.n > self.n  # Those came after the build, and have no position.
        if has_new_rows or self.positions is None:
            return slice(None)
        return np.argsort(self.positions[rows])

    def _found(self, request: Scan, labels: CachedLabels[Rows] | None = None) -> Iterator[Pairs]:
        """What `scan` finds, in blocks that each hold all the pairs of their queries."""
        # Fewer pairs at a time let later ones gain from what the earlier ones have joined.
        capacity = min(BLOCK // 4, max(self.n, 1000))
        if not self.is_exact:
            capacity = min(capacity, int(_LONGEST_CALL / self.space.cost) + 1)
        queries = np.require(request.queries, np.intp, ["C", "W"])
        request = request._replace(queries=queries, capacity=capacity)
        if not request.later_only:
            request = request.where(self._memory_order(queries))
        size = capacity + self.most_per_query  # The last query may overshoot the capacity.
        while len(request.queries):
            if labels is not None:
                request = request._replace(labels=labels.get())
            out = Pairs(np.empty(size, np.intp), np.empty(size, np.intp), np.empty(size))
            done, count = self.scan(request, out)
            self.space.calls.value += count
            yield Pairs(*(np.array(column[:count]) for column in out))  # type: ignore[index]
            request = request.where(slice(done, None))

    def _least(self, request: Scan) -> Iterator[Pairs]:
        """Each query's k least distances and their ties, as the space has them."""
        if self.is_exact:
            yield from self._found(request)
            return
        is_sure = self.are_exact(request.queries)
        yield from self._found(request.where(is_sure))

        # The other queries get lower bounds, so their pairs are measured, and corrected if need be.
        unsure = request.where(~is_sure)
        by_row = np.argsort(unsure.queries)
        for bounded in self._found(unsure):
            measured = self._measured(bounded, unsure)
            if np.array_equal(np.asarray(measured.distance), np.asarray(bounded.distance)):
                yield measured
            else:
                asking = by_row[unsure.queries.searchsorted(np.unique(bounded.p), sorter=by_row)]
                yield self._corrected(unsure.where(asking), bounded, measured)

    def _corrected(self, request: Scan, bounded: Pairs, measured: Pairs) -> Pairs:
        """The true nearest of some ascending queries, for which the kernel gave lower bounds.

        `bounded` has the kernel's pairs, and `measured` has the same with their true distances.
        The kernel looked no further than its k-th bound. If the true k-th distance is larger, a
        nearer row may have been missed, so the query is scanned again for its whole ball.
        """
        rows, k = request.queries, request.k
        query_of_pair = rows.searchsorted(bounded.p)
        kth_bound = _kth(bounded._replace(p=query_of_pair), k, len(rows))
        kth_measured = _kth(measured._replace(p=query_of_pair), k, len(rows))
        radii = np.minimum(kth_measured, request.radii)
        is_rescanned = radii > kth_bound

        # Without ties, only a distance strictly below the k-th can improve on what is found.
        wanted = kth_measured if request.ties else np.nextafter(kth_measured, -1)
        balls = request._replace(radii=np.minimum(wanted, request.radii), k=0)
        is_in_ball = np.asarray(bounded.distance) <= balls.radii[query_of_pair]
        is_found_again = is_rescanned[query_of_pair] & is_in_ball

        def nearest_of(pairs: Pairs) -> Pairs:
            return pairs.within(radii[rows.searchsorted(pairs.p)]).nearest(k)

        blocks = [measured.where(~is_found_again)]
        for pairs in self._found(balls.where(is_rescanned)):
            blocks.append(nearest_of(self._measured(pairs, request)))
        return nearest_of(Pairs.concatenate(blocks))

    def _measured(self, pairs: Pairs, request: Scan) -> Pairs:
        """These pairs with the space's own distances, or mutual reachabilities."""
        pairs = pairs._replace(distance=self.space.distances(pairs.p, pairs.q))
        return reachability(pairs, request.core) if len(request.core) else pairs


def _kth(pairs: Pairs, k: int, n: int) -> Floats:
    """The k-th distance of each `p` below n, or infinity if it has fewer pairs."""
    return kth_distances([pairs.nearest(k)], k, n)


# What the kernels share. `heap` is a max-heap of k distances, which all start as the radius.


@borrowing
def start_query(request: Scan, i: int, heap: Floats) -> None:
    """Give the heap the radius of query i. It needs `max(request.k, 1)` items."""
    for j in range(len(heap)):
        heap[j] = request.radii[i]


@borrowing
def offer(request: Scan, heap: Floats, p: int, q: int, distance: float, out: Pairs, at: int) -> int:
    """Write this pair at this place if it is wanted, and return the next free place.

    `heap[0]` is the radius, before and after.
    """
    if len(request.core):
        distance = max(distance, request.core[p], request.core[q])
    if distance > heap[0] or (len(request.labels) and request.labels[p] == request.labels[q]):
        return at
    out.p[at] = p
    out.q[at] = q
    out.distance[at] = distance  # type: ignore[index]
    if request.k:
        replace_largest(heap[np.newaxis, :], 0, _radius_after(request, distance))
    return at + 1


@borrowing
def finish_query(request: Scan, heap: Floats, out: Pairs, start: int, stop: int) -> int:
    """Remove a query's pairs that its radius has shrunk past. Returns their new end."""
    if not request.k:
        return stop
    p, q, distance = out
    radius = heap[0]
    kept = start
    for at in range(start, stop):
        p[kept], q[kept], distance[kept] = p[at], q[at], distance[at]  # type: ignore[index]
        kept += _radius_after(request, distance[at]) <= radius  # type: ignore[index]
    return kept


@borrowing
def replace_largest(heaps: Floats, i: int, value: float) -> None:
    """Replace the root of the max-heap `heaps[i]` by a smaller value, and sift that down."""
    k = heaps.shape[1]
    at = 0
    while 2 * at + 1 < k:
        child = 2 * at + 1
        child += heaps[i, child + (child + 1 < k)] > heaps[i, child]  # The larger, with no branch.
        if heaps[i, child] <= value:
            break
        heaps[i, at] = heaps[i, child]
        at = child
    heaps[i, at] = value


@borrowing
def _radius_after(request: Scan, distance: float) -> float:
    """The largest distance that is still wanted, once k pairs are at most this far."""
    just_below = distance * (1 - 2.0**-53) - 1e-300  # This is the next smaller float, or < 0 for 0.
    return distance if request.ties else just_below
