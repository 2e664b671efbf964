"""The index for the structural distance: only the two ends of an edge can be neighbours."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Array, Rows, batches, run_starts
from gdbscan.data.graph import Graph
from gdbscan.domains.graphs.structural import StructuralSpace
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import jitable, kernel
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run


class Edges(Index):
    def refusal(self, space: Space, need: Need) -> str | None:
        return None if space.view(StructuralSpace) else "it needs the structural distance"

    def cost(self, space: Space, need: Need) -> float:
        return 1e-6 * space.n

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return _SortedEdges(space, need.eps, run) if need.k else _PrunedEdges(space)


class _PrunedEdges(Search):
    """Tests each edge once, unless the degrees rule it out or its ends are joined already."""

    threads = True

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        space = self.space.view(StructuralSpace)
        assert space is not None
        for batch in batches(space.sizes[space.nodes[rows]]):
            edges = Pairs.concatenate(space.graph.edges(space.nodes[rows[batch]]))
            p, q, _ = space.as_rows(edges)
            yield Pairs.concatenate([self.space.close(p, q, eps), _themselves(rows[batch])])

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        for pairs in _candidates(self.space, turns, eps):
            pairs = pairs.where(joined(pairs.p) != joined(pairs.q))
            yield pairs.where(self.space.test(pairs.p, pairs.q, eps))


class _SortedEdges(Search):
    """Measures each edge once, and keeps each row's neighbours in the order of distance."""

    threads = True

    def __init__(self, space: Space, eps: float, run: Run) -> None:
        super().__init__(space)

        def close(turns: Rows) -> Iterator[Pairs]:
            return (space.close(p, q, eps) for p, q, _ in _candidates(space, turns, eps))

        rows = np.arange(space.n)
        blocks = list(run.stream(close, rows, threads=True))
        blocks += [*map(Pairs.flipped, blocks), _themselves(rows)]
        self._graph = Graph.of_blocks(space.n, blocks).shortest_first()
        starts = np.zeros(len(self._graph.heads) + 1, bool)
        starts[run_starts(np.asarray(self._graph.lengths))] = starts[self._graph.indptr] = True
        self._ties = np.flatnonzero(starts)  # where each run of one row and one distance starts

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self.nearest(rows, self.n, eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        starts = self._graph.indptr[rows]
        ends = self._ties[
            self._ties.searchsorted(starts + np.minimum(self._graph.degrees(rows), k))
        ]
        for pairs in self._graph.edges(rows, ends - starts):
            yield pairs.where(np.asarray(pairs.distance) <= eps)


def _themselves(rows: Rows) -> Pairs:
    return Pairs(rows, rows, np.zeros(len(rows)))


def _candidates(outer: Space, turns: Rows, eps: float) -> Iterator[Pairs]:
    """The edges from these rows to lower degrees that could be within eps."""
    space = outer.view(StructuralSpace)
    assert space is not None
    graph, nodes, ratio = space.graph, space.nodes[turns], max(space.floor(eps), 0) ** 2
    if is_small(graph.n):
        for edges in graph.edges(nodes):
            yield space.as_rows(edges.where(_could_pass(edges.p, edges.q, space.sizes, ratio)))
    else:
        for batch in batches(space.sizes[nodes], BLOCK // 2):
            found = _passing(nodes[batch], graph.indptr, graph.heads, space.sizes, ratio)
            yield space.as_rows(Pairs(*found))


@jitable
def _could_pass(u: Any, v: Any, sizes: Array, ratio: float) -> Any:
    """A similarity is at most `sqrt(|N[v]| / |N[u]|)`. Each edge belongs to its larger end."""
    return (sizes[v] >= ratio * sizes[u]) & (sizes[v] < sizes[u] + (u < v))


@kernel
def _passing(
    nodes: Rows, indptr: Rows, heads: Array, sizes: Array, ratio: float
) -> tuple[Rows, Rows]:
    room = 1
    for u in nodes:
        room += sizes[u]
    p, q, found = np.empty(room, np.intp), np.empty(room, np.intp), 0
    for u in nodes:
        for e in range(indptr[u], indptr[u + 1]):
            p[found], q[found] = u, heads[e]
            found += _could_pass(u, heads[e], sizes, ratio)
    return p[:found], q[:found]
