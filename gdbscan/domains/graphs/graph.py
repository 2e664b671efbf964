"""An undirected graph as arrays."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows, batches, offsets, ranges
from gdbscan.checks import brief
from gdbscan.engine.pairs import Pairs

AUTO = "auto"
"""As a `weight`: the attribute "weight" if any edge has it, or the values of a matrix."""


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


def bad_length(u: Any, v: Any, length: Any) -> ValueError:
    return ValueError(
        f"The edge between {brief(u)} and {brief(v)} has the length {length}. It must be a "
        "number, 0 or more; mend or remove the edge."
    )
