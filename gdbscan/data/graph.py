"""An undirected graph as arrays."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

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
from gdbscan.checks import brief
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
        free = offsets(sizes)
        heads, lengths = np.empty(free[-1], np.int32), np.empty(free[-1])
        graph = cls(free.copy(), heads, lengths)
        while blocks:
            edges = blocks.pop()
            for start in range(0, edges.size, BLOCK):
                p, q, distance = edges.where(slice(start, start + BLOCK))
                _deal(p, q, np.asarray(distance), free, heads, lengths)
        return graph

    def changed(self, change: Callable[[Pairs], Pairs]) -> "Graph":
        """With each block of edges sorted or thinned, so that no step is too long for Ctrl-C."""
        sizes, size = np.zeros(self.n, np.intp), 0
        heads, lengths = np.empty_like(self.heads), np.empty(len(self.heads))
        for edges in map(change, self.edges(np.arange(self.n))):
            np.add.at(sizes, edges.p, 1)
            part, size = slice(size, size + edges.size), size + edges.size
            heads[part], lengths[part] = edges.q, edges.distance
        return Graph(offsets(sizes), heads[:size], lengths[:size])

    def shortest_first(self) -> "Graph":
        """With each node's edges by rising length. An infinite one is on no path, and goes."""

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
            at = ranges(self.indptr[nodes[batch]], sizes[batch])
            lengths = None if self.lengths is None else self.lengths[at]
            yield Pairs(
                np.repeat(nodes[batch], sizes[batch]), self.heads[at].astype(np.intp), lengths
            )


@tiered
def _deal(p: Array, q: Array, distance: Floats, free: Rows, heads: Array, lengths: Floats) -> None:
    for i in range(len(p)):
        heads[free[p[i]]], lengths[free[p[i]]] = q[i], distance[i]
        free[p[i]] += 1


def bad_length(u: Any, v: Any, length: Any) -> ValueError:
    return ValueError(
        f"The edge between {brief(u)} and {brief(v)} has the length {length}. It must be a "
        "number, 0 or more; mend or remove the edge."
    )
