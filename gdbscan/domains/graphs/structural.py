"""The metric "structural": SCAN's similarity (Xu, Yuruk, Feng and Schweiger 2007).

For adjacent nodes the similarity is `|N[u] & N[v]| / sqrt(|N[u]| * |N[v]|)`, where `N[u]` is `u`
and all nodes that are adjacent to it. A node's *size* is `|N[u]|`. The distance is 1 minus the
similarity, and nodes that are not adjacent are never neighbours. `cosine.py` has the form with
weights, and `edges.py` the index.

The graph is in CSR form: node u is adjacent to `heads[indptr[u] : indptr[u + 1]]`.
"""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Mask, Rows, batches, offsets, pack, ranges, ranks
from gdbscan.checks import brief
from gdbscan.data import Data
from gdbscan.data.graph import Graph
from gdbscan.domains.graphs.cosine import WeightVectors
from gdbscan.domains.graphs.nodes import NodeMeasure, NodeSpace, ranks_by_name
from gdbscan.domains.graphs.reading import read_weighted
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import borrowing, jitable, kernel
from gdbscan.runtime.policy import is_small

_ROUNDING = 1e-12  # This margin is far more than the rounding error of a similarity.
_PAIRS_PER_CALL = BLOCK // 8  # Ctrl-C is heard between calls of a kernel.
_EDGES_PER_CHECK = 16  # A count takes this many edges between two checks of whether it may stop.
_WORD_BITS = 64

_KERNELS = "structural", "counts"  # `policy` tracks the wait to compile the counts by this key.
_SEARCH_AN_EDGE = 4 * rates.RANDOM_ACCESS  # One binary search among all edges takes these seconds.


@dataclass(frozen=True)
class StructuralDistance(NodeMeasure):
    """1 minus the structural similarity of adjacent nodes. Others are never neighbours.

    `weight` names the edge attribute that holds weights. True stands for "weight", which is also
    the values of a matrix.
    """

    weight: Hashable = None

    def __post_init__(self) -> None:
        if callable(self.weight) or not isinstance(self.weight, Hashable):
            raise TypeError(
                f"weight must name an edge attribute or be True, not {brief(self.weight)}. "
                "A number for each node goes in weights=."
            )

    def bind(self, data: Data) -> "StructuralSpace":
        graph = read_weighted(data, self.weight)
        if graph.lengths is None:
            return StructuralSpace(graph)
        return StructuralSpace(graph, ranks_by_name(data.objects))


class StructuralSpace(NodeSpace):
    """Nodes under the structural distance. The graph's `lengths`, if it has any, are weights.

    Counting common neighbours is quickest if the pairs come in runs of one `p`, and `p` is the
    end of higher degree: its neighbours are marked once, and the other end's are looked up.

    The space may be a subset of the graph. Its methods take rows `p` and `q`, which `self.nodes`
    turns into nodes `u` and `v`.
    """

    is_ratio = True  # A radius is widened by a rounding error, so that 1 - 0.8 includes 1/5.

    def __init__(self, graph: Graph, node_ranks: Rows | None = None) -> None:
        super().__init__(graph)
        self._node_ranks = node_ranks
        """The order of the nodes for breaking ties, or None for the order of the rows."""
        self.sizes = (np.diff(graph.indptr) + 1).astype(np.int32)
        """`|N[u]|` for each node."""
        self._vectors = None if graph.lengths is None else WeightVectors(graph)
        """What computes the similarity in a graph with weights. None in one without."""
        self.uses_kernels = _is_worth_compiling(graph)
        """Whether the graph repays the wait for numba. If not, NumPy gives the same results."""

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        u, v = self.nodes[p], self.nodes[q]
        swap = self.sizes[u] < self.sizes[v]
        larger, smaller = np.where(swap, v, u), np.where(swap, u, v)
        order = np.argsort(larger)
        floor = similarity_floor(cutoff)
        distance = np.empty(len(p))
        distance[order] = 1 - self.similarities(larger[order], smaller[order], floor)
        return np.where(u == v, 0, distance)

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        u, v = (p, q) if self.is_whole else (self.nodes[p], self.nodes[q])
        are_in_runs = (p[:-1] <= p[1:]).all()
        # Pairs as the index lists them need no sorting, and their counts may stop early.
        if not (are_in_runs and belongs_to_first(u, v, self.sizes[u], self.sizes[v]).all()):
            return super().test(p, q, eps)
        self.calls.value += len(p)
        floor = similarity_floor(eps)
        # The floor and the ceiling lie just on either side of 1 - eps, so a count stops as soon as
        # the answer is known.
        return 1 - self.similarities(u, v, floor, floor + 2 * _ROUNDING) <= eps

    def rank(self, rows: Rows) -> Rows:
        """The order in which these rows win ties."""
        if self._node_ranks is None:
            return rows
        return ranks(np.argsort(self._node_ranks[self.nodes[rows]]))

    def share(self, eps: float) -> float:
        """An upper bound on the fraction of all pairs within eps: those that are adjacent."""
        return len(self.graph.heads) / max(self.graph.n, 1) ** 2

    def similarities(
        self, u: Rows, v: Rows, floor: float = 0.0, ceiling: float = math.inf
    ) -> Floats:
        """The similarity of each two distinct nodes, or NaN unless they are adjacent.

        It is exact if it lies between the floor and the ceiling. Otherwise the count may stop
        early, at some value that is also below the floor or above the ceiling.
        """
        similarity = np.empty(len(u))
        for start in range(0, len(u), _PAIRS_PER_CALL):
            part = slice(start, start + _PAIRS_PER_CALL)
            if self._vectors is None:
                similarity[part] = self._unweighted(u[part], v[part], floor, ceiling)
            else:
                similarity[part] = self._vectors.cosines(u[part], v[part])
        return similarity

    def _unweighted(self, u: Rows, v: Rows, floor: float, ceiling: float) -> Floats:
        """`similarities` in a graph without weights. Only the kernel stops early."""
        if is_small(self.graph.n):
            common = self._count_common_by_bits(u, v)
        elif self.uses_kernels:
            indptr, heads, _ = self.graph
            common, marks = np.zeros(len(u), np.intp), np.zeros(self.graph.n, np.uint8)
            _count_common(u, v, indptr, heads, floor, ceiling, marks, common)
        else:
            common = self._count_common_by_search(u, v)
        scale = np.sqrt(self.sizes[u].astype(np.intp) * self.sizes[v])
        return np.where(common > 0, common / scale, np.nan)

    def _count_common_by_bits(self, u: Rows, v: Rows) -> Rows:
        """`|N[u] & N[v]|`, or 0 unless adjacent, from the adjacency matrix of a small graph."""
        words, masks = _word_and_mask(v)
        are_adjacent = self._adjacency_bits[words, u] & masks
        common = np.full(len(u), 2)  # The two nodes themselves.
        for word in self._adjacency_bits:
            common += np.bitwise_count(word[u] & word[v])
        return np.where(are_adjacent, common, 0)

    def _count_common_by_search(self, u: Rows, v: Rows) -> Rows:
        """`|N[u] & N[v]|`, or 0 unless adjacent, by a search from u for each neighbour of v."""
        graph = self.graph
        common = np.full(len(u), 2)  # The two nodes themselves.
        degrees = graph.degrees(v)
        for batch in batches(degrees, BLOCK // 8):
            around = graph.heads[ranges(graph.indptr[v[batch]], degrees[batch])]
            is_common = self._are_adjacent(np.repeat(u[batch], degrees[batch]), around)
            common_before_pair = offsets(is_common)[offsets(degrees[batch])]
            common[batch] += np.diff(common_before_pair)
        return np.where(self._are_adjacent(u, v), common, 0)

    def _are_adjacent(self, u: Rows, v: Array) -> Mask:
        keys = pack(u, v)
        return np.asarray(self._edge_keys[self._edge_keys.searchsorted(keys)] == keys)

    @functools.cached_property
    def _edge_keys(self) -> Rows:
        """The packed ends of all entries in ascending order, and then a number past them all."""
        keys = np.sort(pack(self.graph.tails(), self.graph.heads))
        return np.append(keys, np.iinfo(np.intp).max)

    @functools.cached_property
    def _adjacency_bits(self) -> Array:
        """The adjacency matrix, with a bit set in column u for each node adjacent to u."""
        bits = np.zeros((self.graph.n // _WORD_BITS + 1, self.graph.n), np.uint64)
        words, masks = _word_and_mask(self.graph.heads)
        np.add.at(bits, (words, self.graph.tails()), masks)
        return bits


def _is_worth_compiling(graph: Graph) -> bool:
    """Whether counting common neighbours in NumPy would take longer than the wait for kernels."""
    if is_small(graph.n):
        return False
    seconds = 0.0
    if policy.wait(_KERNELS, graph.n):
        # Each edge looks up the neighbours of its end of lower degree.
        p, q, _ = graph.sampled_edges()
        lookups = np.minimum(graph.degrees(p), graph.degrees(q))
        per_edge = rates.PAIR + _SEARCH_AN_EDGE * lookups.sum() / max(len(p), 1)
        seconds = len(graph.heads) / 2 * per_edge
    return policy.compiles(_KERNELS, graph.n, seconds)


def similarity_floor(eps: float) -> float:
    """A similarity that is just too low for a distance within eps."""
    return max(0, 1 - eps) - _ROUNDING


def _word_and_mask(nodes: Array) -> tuple[Array, Array]:
    """Where each node lies in a bit set."""
    return nodes // _WORD_BITS, 1 << (nodes % _WORD_BITS).astype(np.uint64)


@jitable
def belongs_to_first(u: Any, v: Any, size_u: Any, size_v: Any) -> Any:
    """An edge *belongs* to its end of higher degree, or in a tie to the lower node.

    The arguments are two nodes and their sizes, or arrays of those.
    """
    return size_v < size_u + (u < v)


@kernel
@borrowing
def _count_common(
    p: Rows,
    q: Rows,
    indptr: Rows,
    heads: Array,
    floor: float,
    ceiling: float,
    is_next_to_p: Array,
    common: Rows,
) -> None:
    """Set `common[i]` to `|N[p[i]] & N[q[i]]|` where those nodes are adjacent.

    A count stops once the similarity is known to be below the floor or above the ceiling.
    `is_next_to_p` is scratch space, with a 0 for each node.
    """
    for i in range(len(p)):
        u = p[i]
        v = q[i]
        if i == 0 or u != p[i - 1]:
            mark_neighbors(is_next_to_p, indptr, heads, u, 1)
        if is_next_to_p[v]:
            scale = math.sqrt((indptr[u + 1] - indptr[u] + 1) * (indptr[v + 1] - indptr[v] + 1))
            needed = math.ceil(floor * scale)
            # No similarity reaches 2, which stands in for an infinite ceiling.
            plenty = math.ceil(min(ceiling, 2.0) * scale)
            common[i] = count_marked(is_next_to_p, indptr, heads, v, needed, plenty)
        if i + 1 == len(p) or u != p[i + 1]:
            mark_neighbors(is_next_to_p, indptr, heads, u, 0)


@borrowing
def mark_neighbors(marks: Array, indptr: Rows, heads: Array, u: int, mark: int) -> None:
    """Set `marks[v]` to `mark` for each node v that is adjacent to u."""
    # Unsigned indices spare numba's test for negative ones.
    for e in range(np.uintp(indptr[u]), np.uintp(indptr[u + 1])):
        marks[np.uint32(heads[e])] = mark


@borrowing
def count_marked(marks: Array, indptr: Rows, heads: Array, v: int, needed: int, plenty: int) -> int:
    """`|N[u] & N[v]|`, where u is adjacent to v and its neighbours are marked.

    The count stops once it has got to `plenty`, or cannot get to `needed`.
    """
    e = indptr[v]
    end = indptr[v + 1]
    count = 2  # The two nodes themselves.
    while e < end and count + (end - e) >= needed and count < plenty:
        stop = min(end, e + _EDGES_PER_CHECK)
        for at in range(np.uintp(e), np.uintp(stop)):
            count += marks[np.uint32(heads[at])]
        e = stop
    return count
