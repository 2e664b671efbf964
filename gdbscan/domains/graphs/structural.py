"""The structural similarity of SCAN (Xu, Yuruk, Feng and Schweiger 2007), as a distance.

For adjacent nodes it is `|N[u] & N[v]| / sqrt(|N[u]| * |N[v]|)`, where `N[u]` is `u` and all that
are adjacent to it. The distance is 1 minus that. Other nodes are never neighbours.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Mask, Rows
from gdbscan.data import Data
from gdbscan.data.graph import Graph
from gdbscan.domains.graphs.nodes import NodeMeasure, NodeSpace
from gdbscan.domains.graphs.reading import read_graph
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.policy import is_small

_ROUNDING = 1e-12
_PART = BLOCK // 8  # pairs to a call, for Ctrl-C


@dataclass(frozen=True)
class StructuralDistance(NodeMeasure):
    """1 minus the structural similarity of adjacent nodes. Others are never neighbours."""

    def bind(self, data: Data) -> "StructuralSpace":
        return StructuralSpace(read_graph(data))


class StructuralSpace(NodeSpace):
    is_ratio = True

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.sizes = (np.diff(graph.indptr) + 1).astype(np.int32)
        """The size of each node's closed neighbourhood."""

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        p, q = self.nodes[p], self.nodes[q]
        swap = self.sizes[p] < self.sizes[q]
        pairs = Pairs(np.where(swap, q, p), np.where(swap, p, q))
        order, distance = np.argsort(pairs.p), np.empty(len(p))
        distance[order] = self._distances(pairs.where(order), self.floor(cutoff), math.inf)
        return np.where(p == q, 0, distance)

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        nodes = Pairs(p, q) if self.whole else Pairs(p, q).renumbered(self.nodes)
        if (
            (p[1:] < p[:-1]).any()
            or (p == q).any()
            or (self.sizes[nodes.p] < self.sizes[nodes.q]).any()
        ):
            return super().test(p, q, eps)
        self.calls.value += len(p)
        return self.are_close(nodes, eps)

    def share(self, eps: float) -> float:
        return len(self.graph.heads) / max(self.graph.n, 1) ** 2

    def floor(self, eps: float) -> float:
        """A similarity that is just too low for a distance within eps."""
        return max(0, 1 - eps) - _ROUNDING

    def are_close(self, pairs: Pairs, eps: float) -> Mask:
        """Whether pairs of nodes are within eps. `p` comes in runs, and has the higher degree."""
        floor = self.floor(eps)
        return self._distances(pairs, floor, floor + 2 * _ROUNDING) <= eps

    def _distances(self, pairs: Pairs, floor: float, ceiling: float) -> Floats:
        """Exact for similarities between the floor and the ceiling, else on the right side."""
        similarity = np.empty(pairs.size)
        for start in range(0, pairs.size, _PART):
            part = slice(start, start + _PART)
            p, q, _ = pairs.where(part)
            if is_small(self.graph.n):
                common = self._common_by_bits(p, q)
            else:
                common = _common(p, q, self.graph.indptr, self.graph.heads, floor, ceiling)
            similarity[part] = common / np.sqrt(self.sizes[p].astype(np.intp) * self.sizes[q])
        return np.where(similarity > 0, 1 - similarity, np.nan)

    def _common_by_bits(self, p: Rows, q: Rows) -> Rows:
        """As `_common`, for graphs too small to wait for the compiler."""
        adjacent = self._bits[q >> 6, p] >> (q & 63).astype(np.uint64) & 1
        common = np.full(len(p), 2)
        for word in self._bits:
            common += np.bitwise_count(word[p] & word[q])
        return np.where(adjacent, common, 0)

    @functools.cached_property
    def _bits(self) -> Array:
        heads = self.graph.heads
        bits = np.zeros((self.graph.n // 64 + 1, self.graph.n), np.uint64)
        np.add.at(bits, (heads >> 6, self.graph.tails()), 1 << (heads & 63).astype(np.uint64))
        return bits


@kernel
def _common(p: Rows, q: Rows, indptr: Rows, heads: Array, floor: float, ceiling: float) -> Rows:
    """`|N[p] & N[q]|` for adjacent nodes, else 0.

    As in pSCAN (Chang, Li, Lin, Qin and Zhang 2016), a count stops once the similarity is known
    to be below the floor or above the ceiling.
    """
    common = np.zeros(len(p), np.intp)
    marked = np.zeros(len(indptr), np.uint8)
    for i in range(len(p)):
        first, last = indptr[p[i]], indptr[p[i] + 1]
        if i == 0 or p[i] != p[i - 1]:
            for e in range(first, last):
                marked[np.uint32(heads[e])] = 1
        if marked[q[i]]:
            e, end = indptr[q[i]], indptr[q[i] + 1]
            scale = math.sqrt((last - first + 1) * (end - e + 1))
            count, needed, plenty = 2, floor * scale, ceiling * scale
            while e < end and count + end - e >= needed and count < plenty:
                stop = min(end, e + 16)  # asking less often is faster
                for at in range(e, stop):
                    count += marked[np.uint32(heads[np.uintp(at)])]
                e = stop
            common[i] = count
        if i + 1 == len(p) or p[i] != p[i + 1]:
            for e in range(first, last):
                marked[np.uint32(heads[e])] = 0
    return common
