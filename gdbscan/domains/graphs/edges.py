"""The index "edges", for SCAN's structural distance: only the ends of an edge can be neighbours.

The graph is in CSR form, and lists each edge from both ends. Each listing is an *entry*: node u has
the entries `indptr[u] : indptr[u + 1]`, and `heads` has their far ends. So that each edge is
measured once, it *belongs* to its end of higher degree. A node's *size* is its degree plus 1.

A `StructuralSpace` may be a subset of its graph. Its `nodes` turn rows into nodes, and `as_rows`
turns pairs of nodes back. `pscan.py` has a quicker pass for all nodes of a large graph.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows, batches, run_starts
from gdbscan.data.graph import Graph
from gdbscan.domains.graphs.structural import StructuralSpace, belongs_to_first, similarity_floor
from gdbscan.engine.additive import Additive
from gdbscan.pairs import Pairs
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import jitable, kernel, tiered
from gdbscan.runtime.run import Run

_EDGES_PER_NODE = 10  # This is a guess, for the estimate of cost.


class Edges(Index):
    """The index "edges".

    Its searches take the edges from the `structure`, but measure in the `space` that they are
    given. That is the same object, or a wrapper that sends the work to other processes.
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
            edges = Pairs.concatenate(structure.graph.edges(nodes[batch]))
            p, q, _ = structure.as_rows(edges)
            yield Pairs.concatenate([self.space.close(p, q, eps), _self_pairs(rows[batch])])

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """The similar edges that belong to these rows. `joined` gives rows' clusters so far."""
        for pairs in _candidate_edges(self._structure, positions, eps):
            pairs = pairs.where(joined(pairs.p) != joined(pairs.q))
            yield pairs.where(self.space.test(pairs.p, pairs.q, eps))

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        """The compiled pass of `pscan.py` if it applies, or None to let the engine use `pairs`."""
        structure = self._structure
        has_weights = structure.graph.lengths is not None
        # That pass reads the graph itself, so it cannot serve a wrapper, a subset or edge weights.
        if self.space is not structure or not structure.is_whole or has_weights:
            return None
        if not structure.uses_kernels or not isinstance(core, Additive):
            return None
        from gdbscan.domains.graphs.pscan import EdgePass

        return EdgePass(structure, eps, balls, core, run)


class _SortedEdges(Search):
    """Measures each edge once, and keeps each row's neighbours in the order of distance."""

    threads = True

    def __init__(self, space: Space, structure: StructuralSpace, eps: float, run: Run) -> None:
        super().__init__(space)

        def close_edges(rows: Rows) -> Iterator[Pairs]:
            return (space.close(p, q, eps) for p, q, _ in _candidate_edges(structure, rows, eps))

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


def edge_similarities(space: StructuralSpace, run: Run) -> Floats:
    """The similarity of the two ends of each entry of the whole graph."""
    graph, sizes = space.graph, space.sizes
    mirror = np.empty(len(graph.heads), np.intp)
    _find_mirrors(graph.heads, graph.indptr, mirror)
    similarity = np.empty(len(graph.heads))

    def measure(nodes: slice) -> None:
        first, end = graph.indptr[nodes.start], graph.indptr[nodes.stop]
        u = np.repeat(np.arange(nodes.start, nodes.stop), sizes[nodes] - 1)
        v = graph.heads[first:end].astype(np.intp)
        owned = np.flatnonzero(belongs_to_first(u, v, sizes[u], sizes[v]))
        entries = first + owned
        similarity[entries] = similarity[mirror[entries]] = space.similarities(u[owned], v[owned])

    run.map(measure, graph.parts(run), rows=graph.n)
    return similarity


def _candidate_edges(space: StructuralSpace, rows: Rows, eps: float) -> Iterator[Pairs]:
    """The edges that belong to these rows, and whose degrees allow a distance within eps."""
    graph, sizes = space.graph, space.sizes
    nodes = space.nodes[rows]
    has_weights = graph.lengths is not None  # The degrees then set no bound.
    ratio = 0.0 if has_weights else max(similarity_floor(eps), 0.0) ** 2
    if space.uses_kernels:
        for batch in batches(sizes[nodes], BLOCK // 2):
            u, v = _list_candidates(nodes[batch], graph.indptr, graph.heads, sizes, ratio)
            yield space.as_rows(Pairs(u, v))
    else:
        for u, v, _ in graph.edges(nodes):
            yield space.as_rows(Pairs(u, v).where(is_candidate(u, v, sizes[u], sizes[v], ratio)))


def _self_pairs(rows: Rows) -> Pairs:
    return Pairs(rows, rows, np.zeros(len(rows)))


@jitable
def is_candidate(u: Any, v: Any, size_u: Any, size_v: Any, ratio: float) -> Any:
    """Whether the edge belongs to u, and the two sizes allow it to be similar enough.

    A similarity is at most `sqrt(size_v / size_u)`. `ratio` is the least similarity, squared.
    """
    return (size_v >= ratio * size_u) & belongs_to_first(u, v, size_u, size_v)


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
    entry_to_v = np.empty(len(indptr), np.intp)  # By tail, for one v at a time.
    for v in range(len(indptr) - 1):
        for at in range(indptr[v], indptr[v + 1]):
            u, place = arriving[at, 0], arriving[at, 1]
            entry_to_v[u] = indptr[u] + place
        for e in range(indptr[v], indptr[v + 1]):
            mirror[e] = entry_to_v[heads[e]]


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
