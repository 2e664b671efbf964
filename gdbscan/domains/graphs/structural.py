"""The structural similarity of SCAN (Xu, Yuruk, Feng and Schweiger 2007), and its index "edges".

For adjacent nodes the similarity is `|N[u] & N[v]| / sqrt(|N[u]| * |N[v]|)`, where `N[u]` is `u`
and all nodes that are adjacent to it. A node's *size* is `|N[u]|`. The distance is 1 minus the
similarity. Nodes that are not adjacent are never neighbours, so the index only needs to go through
the edges. `pscan.py` has a quicker pass for a large graph, and `cosine.py` the form with weights.

The graph is in CSR form, and lists each edge from both ends. Each listing is an *entry*: node `u`
has the entries `indptr[u] : indptr[u + 1]`, and `heads` has their far ends. So that each edge is
tested once, it *belongs* to its end of higher degree.
"""

import functools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import (
    BLOCK,
    Array,
    Floats,
    Mask,
    Rows,
    batches,
    offsets,
    pack,
    ranges,
    ranks,
    run_starts,
)
from gdbscan.checks import brief
from gdbscan.data import Data
from gdbscan.data.graph import Graph
from gdbscan.domains.graphs.cosine import WeightVectors
from gdbscan.domains.graphs.nodes import NodeMeasure, NodeSpace
from gdbscan.domains.graphs.reading import read_weighted
from gdbscan.engine.additive import Additive
from gdbscan.pairs import Pairs
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import borrowing, jitable, kernel, tiered
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run

_ROUNDING = 1e-12  # This margin is far more than the rounding error of a similarity.
_PAIRS_PER_CALL = BLOCK // 8  # Ctrl-C is heard between calls of a kernel.
_EDGES_PER_CHECK = 16  # A count takes this many edges between two checks of whether it may stop.
_EDGES_PER_NODE = 10  # This is a guess, for the estimate of cost.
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
        return StructuralSpace(
            graph, None if graph.lengths is None else ranks_by_name(data.objects)
        )


class StructuralSpace(NodeSpace):
    """Nodes under the structural distance. The graph's `lengths`, if it has any, are weights.

    Counting common neighbours is quickest if the pairs come in runs of one `p`, and `p` is the
    end of higher degree: its neighbours are marked once, and the other end's are looked up.

    The space may be a subset of the graph. Its methods take rows `p` and `q`, which `self.nodes`
    turns into nodes `u` and `v`. `as_rows` turns pairs of nodes back.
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

    def edge_similarities(self, run: Run) -> Floats:
        """The similarity of the two ends of each entry of the whole graph."""
        indptr, heads, _ = self.graph
        mirror = np.empty(len(heads), np.intp)
        _find_mirrors(heads, indptr, mirror)
        similarity = np.empty(len(heads))

        # This fills in `similarity`. It yields only because `run.stream` takes a generator.
        def measure(nodes: Rows) -> Iterator[None]:
            for batch in batches(self.sizes[nodes], _PAIRS_PER_CALL):
                first, last = nodes[batch][[0, -1]]
                u = np.repeat(nodes[batch], self.sizes[first : last + 1] - 1)
                v = heads[indptr[first] : indptr[last + 1]].astype(np.intp)
                owned = np.flatnonzero(_belongs_to_first(u, v, self.sizes[u], self.sizes[v]))
                found = self._similarities(u[owned], v[owned], 0.0, math.inf)
                entries = owned + indptr[first]
                similarity[entries] = similarity[mirror[entries]] = found
                yield None

        for _ in run.stream(measure, np.arange(self.graph.n), threads=True):
            pass
        return similarity

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        u, v = self.nodes[p], self.nodes[q]
        swap = self.sizes[u] < self.sizes[v]
        pairs = Pairs(np.where(swap, v, u), np.where(swap, u, v))
        order = np.argsort(pairs.p)
        distance = np.empty(len(p))
        distance[order] = self._distances(pairs.where(order), similarity_floor(cutoff), math.inf)
        return np.where(u == v, 0, distance)

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        pairs = Pairs(p, q) if self.is_whole else Pairs(p, q).renumbered(self.nodes)
        are_in_runs = (p[:-1] <= p[1:]).all()
        u, v, _ = pairs
        # Pairs as `candidates` lists them need no sorting, and their counts may stop early.
        if not (are_in_runs and _belongs_to_first(u, v, self.sizes[u], self.sizes[v]).all()):
            return super().test(p, q, eps)
        self.calls.value += len(p)
        floor = similarity_floor(eps)
        # The floor and the ceiling lie just on either side of 1 - eps, so a count stops as soon as
        # the answer is known.
        return self._distances(pairs, floor, floor + 2 * _ROUNDING) <= eps

    def rank(self, rows: Rows) -> Rows:
        """The order in which these rows win ties."""
        if self._node_ranks is None:
            return rows
        return ranks(np.argsort(self._node_ranks[self.nodes[rows]]))

    def share(self, eps: float) -> float:
        """An upper bound on the fraction of all pairs within eps: those that are adjacent."""
        return len(self.graph.heads) / max(self.graph.n, 1) ** 2

    def candidates(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        """The edges that belong to these rows, and whose degrees allow a distance within eps."""
        graph = self.graph
        nodes = self.nodes[rows]
        # With weights, the degrees set no bound.
        ratio = 0.0 if self._vectors else max(similarity_floor(eps), 0.0) ** 2
        if not self.uses_kernels:
            for p, q, _ in graph.edges(nodes):
                is_kept = is_candidate(p, q, self.sizes[p], self.sizes[q], ratio)
                yield self.as_rows(Pairs(p, q).where(is_kept))
        else:
            for batch in batches(self.sizes[nodes], BLOCK // 2):
                found = _list_candidates(nodes[batch], graph.indptr, graph.heads, self.sizes, ratio)
                yield self.as_rows(Pairs(*found))

    def _distances(self, pairs: Pairs, floor: float, ceiling: float) -> Floats:
        """The distances of pairs of distinct nodes.

        A distance is exact if the similarity lies between the floor and the ceiling. Otherwise the
        count may stop early, at some value that is also below the floor or above the ceiling.
        """
        similarity = np.empty(pairs.size)
        for start in range(0, pairs.size, _PAIRS_PER_CALL):
            part = slice(start, start + _PAIRS_PER_CALL)
            u, v, _ = pairs.where(part)
            similarity[part] = self._similarities(u, v, floor, ceiling)
        return 1 - similarity

    def _similarities(self, u: Rows, v: Rows, floor: float, ceiling: float) -> Floats:
        """NaN for nodes that are not adjacent. `_distances` explains the floor and the ceiling."""
        if self._vectors:
            return self._vectors.cosines(u, v)
        # There are three ways to count. A small graph can afford an adjacency matrix of bits. A
        # larger one takes the kernel if that repays compiling, and else binary searches in NumPy.
        # Only the kernel stops early.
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


def ranks_by_name(nodes: list[Any]) -> Rows:
    """The place of each node in sorted order, or its row if the nodes cannot be compared."""
    try:
        return ranks(sorted(range(len(nodes)), key=nodes.__getitem__))
    except (TypeError, ValueError):
        return np.arange(len(nodes))


class Edges(Index):
    """The index for the structural distance: only the two ends of an edge can be neighbours.

    Its searches take the edges from the `StructuralSpace`, but measure in the space that they are
    given, which may be a wrapper that sends the work to other processes.
    """

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if space.view(StructuralSpace) else "it needs the structural distance"

    def cost(self, space: Space, need: Need) -> float:
        return space.n * _EDGES_PER_NODE * rates.PAIR

    def build(self, space: Space, need: Need, run: Run) -> Search:
        structure = space.view(StructuralSpace)
        assert structure is not None
        if need.k:  # Nearest neighbours will be asked for, and not only balls.
            return _SortedEdges(space, structure, need.eps, run)
        return _PrunedEdges(space, structure)


class _PrunedEdges(Search):
    """Tests each edge once, unless the degrees rule it out or its ends are joined already."""

    threads = True

    def __init__(self, space: Space, structure: StructuralSpace) -> None:
        super().__init__(space)
        self._structure = structure

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        structure = self._structure
        nodes = structure.nodes[rows]
        for batch in batches(structure.sizes[nodes]):
            p, q, _ = structure.as_rows(Pairs.concatenate(structure.graph.edges(nodes[batch])))
            yield Pairs.concatenate([self.space.close(p, q, eps), _self_pairs(rows[batch])])

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """The similar edges that belong to these rows. `joined` gives rows' clusters so far."""
        for pairs in self._structure.candidates(positions, eps):
            pairs = pairs.where(joined(pairs.p) != joined(pairs.q))
            yield pairs.where(self.space.test(pairs.p, pairs.q, eps))

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        """The compiled pass of `pscan.py` if it applies, or None to let the engine use `pairs`."""
        structure = self._structure
        # That pass reads the graph itself, so it cannot serve a wrapper, a subset or edge weights.
        # It also needs a core test that adds up the neighbours' weights, which is `Additive`.
        is_plain = (
            self.space is structure and structure.is_whole and structure.graph.lengths is None
        )
        if not (is_plain and structure.uses_kernels) or not isinstance(core, Additive):
            return None
        from gdbscan.domains.graphs.pscan import EdgePass

        return EdgePass(structure, eps, balls, core, run)


class _SortedEdges(Search):
    """Measures each edge once, and keeps each row's neighbours in the order of distance."""

    threads = True

    def __init__(self, space: Space, structure: StructuralSpace, eps: float, run: Run) -> None:
        super().__init__(space)

        def close_edges(rows: Rows) -> Iterator[Pairs]:
            return (space.close(p, q, eps) for p, q, _ in structure.candidates(rows, eps))

        rows = np.arange(space.n)
        blocks = list(run.stream(close_edges, rows, threads=True))
        blocks += [*map(Pairs.flipped, blocks), _self_pairs(rows)]
        self._lists = Graph.of_blocks(space.n, blocks).shortest_first()

        # A run of ties is the entries of one row at one distance.
        starts_run = np.zeros(len(self._lists.heads) + 1, bool)
        starts_run[run_starts(np.asarray(self._lists.lengths))] = True
        starts_run[self._lists.indptr] = True
        self._run_starts = np.flatnonzero(starts_run)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self.nearest(rows, self.n, eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        starts = self._lists.indptr[rows]
        after_kth = starts + np.minimum(self._lists.degrees(rows), k)
        after_ties = self._run_starts[self._run_starts.searchsorted(after_kth)]
        return (pairs.within(eps) for pairs in self._lists.edges(rows, after_ties - starts))


def similarity_floor(eps: float) -> float:
    """A similarity that is just too low for a distance within eps."""
    return max(0, 1 - eps) - _ROUNDING


def _self_pairs(rows: Rows) -> Pairs:
    return Pairs(rows, rows, np.zeros(len(rows)))


def _word_and_mask(nodes: Array) -> tuple[Array, Array]:
    """Where each node lies in a bit set."""
    return nodes // _WORD_BITS, 1 << (nodes % _WORD_BITS).astype(np.uint64)


@jitable
def _belongs_to_first(u: Any, v: Any, size_u: Any, size_v: Any) -> Any:
    """An edge belongs to its end of higher degree, or in a tie to the lower node."""
    return size_v < size_u + (u < v)


@jitable
def is_candidate(u: Any, v: Any, size_u: Any, size_v: Any, ratio: float) -> Any:
    """Whether the edge belongs to u, and the two sizes allow it to be similar enough.

    A similarity is at most `sqrt(size_v / size_u)`. `ratio` is the least similarity, squared.
    """
    return (size_v >= ratio * size_u) & _belongs_to_first(u, v, size_u, size_v)


@tiered
def _find_mirrors(heads: Array, indptr: Rows, mirror: Rows) -> None:
    """For each entry, write that of the same edge at its other end."""
    # A counting sort lists the edges that arrive at each node: their tails, and places there.
    arriving = np.empty((len(heads), 2), np.int32)
    next_free = indptr.copy()
    for u in range(len(indptr) - 1):
        for e in range(indptr[u], indptr[u + 1]):
            at = next_free[heads[e]]
            arriving[at, 0] = u
            arriving[at, 1] = e - indptr[u]
            next_free[heads[e]] += 1
    entry_from = np.empty(len(indptr), np.intp)
    for v in range(len(indptr) - 1):
        for at in range(indptr[v], indptr[v + 1]):
            u = arriving[at, 0]
            entry_from[u] = indptr[u] + arriving[at, 1]
        for e in range(indptr[v], indptr[v + 1]):
            mirror[e] = entry_from[heads[e]]


@kernel
def _list_candidates(
    nodes: Rows, indptr: Rows, heads: Array, sizes: Array, ratio: float
) -> tuple[Rows, Rows]:
    """The two ends of each edge from these nodes that passes `is_candidate`."""
    capacity = 1
    for u in nodes:
        capacity += sizes[u]
    p = np.empty(capacity, np.intp)
    q = np.empty(capacity, np.intp)
    found = 0
    for u in nodes:
        for e in range(indptr[u], indptr[u + 1]):
            # Every edge is written, and the next overwrites one that fails. This spares a branch.
            p[found], q[found] = u, heads[e]
            found += is_candidate(u, heads[e], sizes[u], sizes[heads[e]], ratio)
    return p[:found], q[:found]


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
    while e < end and count + end - e >= needed and count < plenty:
        stop = min(end, e + _EDGES_PER_CHECK)
        for at in range(np.uintp(e), np.uintp(stop)):
            count += marks[np.uint32(heads[at])]
        e = stop
    return count
