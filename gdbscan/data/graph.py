"""An undirected graph in compressed sparse row (CSR) form."""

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
    shortest_first,
)
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import tiered

AUTO = "auto"
"""As a `weight`: the attribute that is named like a length, or the values of a matrix."""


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
