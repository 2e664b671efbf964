"""An undirected graph in compressed sparse row (CSR) form."""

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
    offsets,
    ranges,
    run_starts,
    shortest_first,
    unpack,
)
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import kernel, tiered
from gdbscan.runtime.policy import Tunable, is_small
from gdbscan.runtime.run import SHORTEST_SLICE, Run

AUTO = "auto"
"""As a `weight`: the attribute that is named like a length, or the values of a matrix."""

FEW_EDGES = Tunable(50_000)
"""Up to so many edges are sorted by NumPy, and do not wait for the compiler."""

_EDGES_PER_TASK = 8 * BLOCK  # Ctrl-C is heard between tasks.


class Graph(NamedTuple):
    """Node `u` has the edges `indptr[u] : indptr[u + 1]`. Each edge is listed from both ends."""

    indptr: Rows
    heads: Array
    """The far end of each edge, in 32 bits."""
    lengths: Floats | None = None
    """The length of each edge or, for the structural similarity, its weight."""

    @classmethod
    def of(cls, n: int, edges: Pairs) -> "Graph":
        """From edges in the order of `p`."""
        indptr = offsets(np.bincount(edges.p, minlength=n))
        return cls(indptr, edges.q.astype(np.int32), edges.distance)

    @classmethod
    def simple(cls, n: int, p: Array, q: Array, run: Run) -> "Graph":
        """From the two ends of edges without lengths. Loops and repeats are dropped."""
        if len(p) <= FEW_EDGES() or is_small(n):
            edges = Pairs(p.astype(np.intp), q.astype(np.intp)).where(p != q)
            keys = np.sort(np.concatenate([edges.keys(), edges.flipped().keys()]))
            return cls.of(n, Pairs(*unpack(keys[run_starts(keys)])))

        # A counting sort. Each task has counts of its own, which must not outgrow the edges.
        n_tasks = min(max(run.workers, len(p) // _EDGES_PER_TASK), len(p) // n + 1)
        ends = (np.array_split(np.ascontiguousarray(end, np.int32), n_tasks) for end in (p, q))
        counts = np.zeros((n_tasks, n), np.intp)
        tasks = list(zip(*ends, counts, strict=True))

        def list_both_ways(heads: Array) -> Array:
            run.map(lambda task: _list_both_ways(task[0], task[1], task[2], heads), tasks)
            return heads

        list_both_ways(np.empty(0, np.int32))
        indptr = offsets(np.concatenate(run.map_slices(lambda part: counts[:, part].sum(0), n)))

        def counts_to_starts(part: slice) -> None:
            starts = indptr[part]
            for own in counts[:, part]:
                own[:], starts = starts, starts + own

        run.map_slices(counts_to_starts, n)
        heads = list_both_ways(np.empty(indptr[-1], np.int32))
        return cls(indptr, heads)._without_repeats(run)

    def _without_repeats(self, run: Run) -> "Graph":
        """This overwrites `heads`."""
        indptr, heads, _ = self
        degrees = np.empty(self.n, np.intp)

        def distinct(part: slice) -> Array:
            end = _drop_repeats(part.start, part.stop, indptr, heads, degrees)
            return heads[indptr[part.start] : end]

        kept = run.map(distinct, self.parts(run))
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

        It may drop edges, and reorder those of one node. Blocks keep each step short for Ctrl-C.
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
        """With each node's edges sorted by length, less the infinite, which are on no path."""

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
        size = min(max(len(self.heads) // (6 * run.workers), SHORTEST_SLICE()), BLOCK // 4)
        cuts = self.indptr.searchsorted(np.arange(size, len(self.heads), size)).tolist()
        return list(itertools.starmap(slice, itertools.pairwise(sorted({0, *cuts, self.n}))))

    def tails(self) -> Rows:
        """The near end of each edge."""
        return np.repeat(np.arange(self.n), np.diff(self.indptr))

    def edges(self, nodes: Rows, sizes: Rows | None = None) -> Iterator[Pairs]:
        """These nodes' edges, or the first `sizes` of them. All of one node in one block."""
        sizes = self.degrees(nodes) if sizes is None else sizes
        for batch in batches(sizes, BLOCK // 4):
            entries = ranges(self.indptr[nodes[batch]], sizes[batch])
            tails = np.repeat(nodes[batch], sizes[batch])
            lengths = None if self.lengths is None else self.lengths[entries]
            yield Pairs(tails, self.heads[entries].astype(np.intp), lengths)


@kernel
def _list_both_ways(p: Array, q: Array, next_free: Rows, heads: Array) -> None:
    """Write each edge but a loop to the next free entry of both ends. Without `heads`, count."""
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
def _drop_repeats(start: int, stop: int, indptr: Rows, heads: Array, degrees: Rows) -> int:
    """Move the distinct edges of these nodes together, and say where they end."""
    is_listed = np.zeros(len(degrees), np.bool_)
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
