"""An undirected graph in compressed sparse row (CSR) form, and the ways to build one.

The graph domain, the hierarchies and the predicates that list their pairs all keep edges in it.
An edge leads from its *tail* to its *head*, and is stored with the other edges of its tail.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import (
    BLOCK,
    LARGEST,
    Array,
    Floats,
    Rows,
    batches,
    distinct,
    offsets,
    ranges,
    shortest_first,
    unpack,
)
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import borrowing, kernel, tiered
from gdbscan.runtime.policy import Tunable, is_small, prefers_kernel
from gdbscan.runtime.run import SHORTEST_SLICE, Run

FEW_EDGES = Tunable(50_000)
"""Up to this many edges are always read by NumPy, and do not wait for the compiler."""

# More edges than this are worth compiling for: NumPy's sort would be long, and deaf to Ctrl-C.
_MANY_EDGES = 8 * BLOCK

_SAMPLED_EDGES = 500
_EDGES_PER_TASK = 8 * BLOCK  # Ctrl-C is heard between tasks.
_TASKS_PER_THREAD = 6  # With several each, the threads finish at about the same time.


class Graph(NamedTuple):
    """Node `u` has the edges `indptr[u] : indptr[u + 1]`. Each edge is listed from both ends."""

    indptr: Rows
    heads: Array
    """The far end of each edge, in 32 bits."""
    lengths: Floats | None = None
    """The length of each edge or, for the structural similarity, its weight."""

    @classmethod
    def of(cls, n: int, edges: Pairs) -> "Graph":
        """From edges that are sorted by their tails `p`, and listed from both ends."""
        indptr = offsets(np.bincount(edges.p, minlength=n))
        return cls(indptr, edges.q.astype(np.int32), edges.distance)

    @classmethod
    def simple(cls, n: int, p: Array, q: Array, run: Run) -> "Graph":
        """From the two ends of edges without lengths. Loops and repeats are dropped."""
        if not takes_kernels(n, len(p)):
            edges = Pairs(p.astype(np.intp), q.astype(np.intp)).where(p != q)
            keys = np.concatenate([edges.keys(), edges.flipped().keys()])
            return cls.of(n, Pairs(*unpack(distinct(keys))))
        return cls._by_counting_sort(n, p, q, run)._without_repeats(run)

    @classmethod
    def _by_counting_sort(cls, n: int, p: Array, q: Array, run: Run) -> "Graph":
        """List each edge from both ends, and drop loops. Each task takes a slice of the edges."""
        # Each task has n counters of its own, which together must not outgrow the edges.
        n_tasks = min(max(run.workers, len(p) // _EDGES_PER_TASK), len(p) // n + 1)
        pieces_of_p = np.array_split(np.ascontiguousarray(p, np.int32), n_tasks)
        pieces_of_q = np.array_split(np.ascontiguousarray(q, np.int32), n_tasks)
        counters = np.zeros((n_tasks, n), np.intp)

        def list_both_ways(heads: Array) -> None:
            def task(i: int) -> None:
                _list_both_ways(pieces_of_p[i], pieces_of_q[i], counters[i], heads)

            run.map(task, range(n_tasks))

        # The first pass writes no heads, and only counts each node's edges in each task.
        list_both_ways(np.empty(0, np.int32))
        degrees = run.map_slices(lambda nodes: counters[:, nodes].sum(0), n)
        indptr = offsets(np.concatenate(degrees))

        def counts_to_starts(nodes: slice) -> None:
            """Replace each count by the entry at which that task writes that node's first edge."""
            starts = indptr[nodes]
            for counts in counters[:, nodes]:
                ends = starts + counts
                counts[:] = starts
                starts = ends

        run.map_slices(counts_to_starts, n)
        heads = np.empty(indptr[-1], np.int32)
        list_both_ways(heads)
        return cls(indptr, heads)

    def _without_repeats(self, run: Run) -> "Graph":
        """The graph with each edge once. It overwrites the `heads` of this one."""
        indptr, heads, _ = self
        degrees = np.empty(self.n, np.intp)

        def kept_heads(part: slice) -> Array:
            is_listed = np.zeros(self.n, bool)
            end = _drop_repeats(part.start, part.stop, indptr, heads, degrees, is_listed)
            return heads[indptr[part.start] : end]

        kept = run.map(kept_heads, self.parts(run))
        if sum(map(len, kept)) == len(heads):
            return self
        return Graph(offsets(degrees), np.concatenate(kept))

    @classmethod
    def of_blocks(cls, n: int, blocks: list[Pairs]) -> "Graph":
        """From edges with lengths, in any order. It empties the list, to spare memory."""
        sizes = np.zeros(n, np.intp)
        for edges in blocks:
            np.add.at(sizes, edges.p, 1)
        indptr = offsets(sizes)
        heads = np.empty(indptr[-1], np.int32)
        lengths = np.empty(indptr[-1])
        next_free = indptr.copy()
        while blocks:
            edges = blocks.pop()
            for start in range(0, edges.size, BLOCK):
                p, q, distance = edges.where(slice(start, start + BLOCK))
                _scatter(p, q, np.asarray(distance), next_free, heads, lengths)
        return cls(indptr, heads, lengths)

    def changed(self, change: Callable[[Pairs], Pairs]) -> "Graph":
        """The graph whose edges are what `change` leaves of each block of these.

        `change` may drop edges, and reorder those of one node. The edges must have lengths. Blocks
        keep each step short for Ctrl-C.
        """
        sizes = np.zeros(self.n, np.intp)
        heads = np.empty_like(self.heads)
        lengths = np.empty(len(self.heads))
        size = 0
        for edges in map(change, self.edges(np.arange(self.n))):
            np.add.at(sizes, edges.p, 1)
            heads[size : size + edges.size] = edges.q
            lengths[size : size + edges.size] = edges.distance
            size += edges.size
        return Graph(offsets(sizes), heads[:size], lengths[:size])

    def shortest_first(self) -> "Graph":
        """The graph with each node's edges sorted by length. Infinite edges are dropped."""

        def ordered(edges: Pairs) -> Pairs:
            return edges.where(shortest_first(edges.p, np.asarray(edges.distance))).within(LARGEST)

        return self.changed(ordered)

    @property
    def n(self) -> int:
        return len(self.indptr) - 1

    def degrees(self, nodes: Rows) -> Rows:
        return self.indptr[nodes + 1] - self.indptr[nodes]

    def parts(self, run: Run) -> list[slice]:
        """All nodes in consecutive slices that list about as many edges, as tasks for threads."""
        size = len(self.heads) // (_TASKS_PER_THREAD * run.workers)
        size = min(max(size, SHORTEST_SLICE()), BLOCK // 4)
        cuts = self.indptr.searchsorted(np.arange(size, len(self.heads), size)).tolist()
        return list(itertools.starmap(slice, itertools.pairwise(sorted({0, *cuts, self.n}))))

    def tails(self) -> Rows:
        """The near end of each edge."""
        return np.repeat(np.arange(self.n), np.diff(self.indptr))

    def sampled_edges(self) -> Pairs:
        """A few hundred evenly spaced edges in the order of their tails, for estimates."""
        entries = np.arange(0, len(self.heads), len(self.heads) // _SAMPLED_EDGES + 1)
        tails = self.indptr.searchsorted(entries, "right") - 1
        return Pairs(tails, self.heads[entries].astype(np.intp))

    def edges(self, nodes: Rows, sizes: Rows | None = None) -> Iterator[Pairs]:
        """These nodes' edges in blocks, or the first `sizes[i]` of each. No node's are split."""
        sizes = self.degrees(nodes) if sizes is None else sizes
        for batch in batches(sizes, BLOCK // 4):
            entries = ranges(self.indptr[nodes[batch]], sizes[batch])
            tails = np.repeat(nodes[batch], sizes[batch])
            lengths = None if self.lengths is None else self.lengths[entries]
            yield Pairs(tails, self.heads[entries].astype(np.intp), lengths)


def takes_kernels(n: int, edges: int) -> bool:
    """Whether to read this many edges among n nodes with kernels, and not with NumPy's sort."""
    return edges > FEW_EDGES() and not is_small(n) and (edges > _MANY_EDGES or prefers_kernel(n))


@kernel
@borrowing
def _list_both_ways(p: Array, q: Array, next_free: Rows, heads: Array) -> None:
    """Write each edge to the next free entry of both ends, and advance `next_free`. Skip loops.

    If `heads` is empty, nothing is written, so `next_free` only counts each node's edges.
    """
    for i in range(len(p)):
        u = np.uint32(p[i])  # Unsigned indices spare numba's test for negative ones.
        v = np.uint32(q[i])
        if u != v:
            if len(heads):
                heads[np.uintp(next_free[u])] = v
                heads[np.uintp(next_free[v])] = u
            next_free[u] += 1
            next_free[v] += 1


@kernel
@borrowing
def _drop_repeats(
    start: int, stop: int, indptr: Rows, heads: Array, degrees: Rows, is_listed: Array
) -> int:
    """Move the distinct edges of these nodes together, set their `degrees`, and return their end.

    `is_listed` is scratch space, with False for each node.
    """
    end = indptr[start]
    for u in range(start, stop):
        first = end
        for e in range(np.uintp(indptr[u]), np.uintp(indptr[u + 1])):
            v = np.uint32(heads[e])
            if not is_listed[v]:
                is_listed[v] = True
                heads[np.uintp(end)] = v
                end += 1
        for e in range(np.uintp(first), np.uintp(end)):
            is_listed[np.uint32(heads[e])] = False
        degrees[u] = end - first
    return int(end)


@tiered
def _scatter(
    p: Array, q: Array, distance: Floats, next_free: Rows, heads: Array, lengths: Floats
) -> None:
    """A step of counting sort: write each edge to the next free entry of its node `p`."""
    for i in range(len(p)):
        entry = next_free[p[i]]
        heads[entry] = q[i]
        lengths[entry] = distance[i]
        next_free[p[i]] += 1
