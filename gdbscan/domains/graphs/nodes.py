"""The base classes of the two metrics on a graph's nodes, shortest paths and structural similarity.

The engine numbers its objects as *rows*. At first, row i is node i. A subset of the space has fewer
rows but keeps the whole graph, since a distance may depend on nodes outside the subset.
"""

from abc import ABC
from typing import Any, cast

import numpy as np

from gdbscan.arrays import Rows, ranks
from gdbscan.data.graph import Graph
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Measure, Space, V
from gdbscan.protocols.views import GraphView
from gdbscan.runtime import rates


class NodeMeasure(Measure, ABC):
    """A metric that reads edges, and so takes a sparse matrix as a graph."""

    reads_graph = True


class NodeSpace(Space, ABC):
    """Some nodes of a graph. Those that can never be neighbours, at any radius, are NaN apart."""

    cost = 1000 * rates.RANDOM_ACCESS  # As a guess, one pair takes a visit to a thousand edges.
    sums_paths = False
    """Whether distances are sums of the graph's `lengths`. If not, only adjacent nodes have one."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.n)
        self.graph = graph
        self.nodes = np.arange(graph.n)
        """The node of each row."""
        self.is_whole = True
        """Whether this is no subset, so that row i is node i."""

    def keep(self, rows: Rows) -> None:
        """Narrow this copy of the space to these rows, and prepare the look-up of `as_rows`."""
        self.nodes = self.nodes[rows]
        self.is_whole = False
        self._rows_by_node = np.argsort(self.nodes)
        # The last entry is a sentinel, so that a binary search never falls off the end.
        self._sorted_nodes = np.append(self.nodes[self._rows_by_node], self.graph.n)

    def view(self, kind: type[V]) -> V | None:
        """Offer the graph's arrays to an index that asks for a `GraphView`."""
        if kind is GraphView:
            indptr, heads, lengths = self.graph
            return cast(
                V, GraphView(indptr, heads, lengths if self.sums_paths else None, self.nodes)
            )
        return super().view(kind)

    def graph_snapshot(self, graph: Any) -> Graph:
        """What a result keeps in place of the user's graph, to measure its nodes again later."""
        return self.graph

    def as_rows(self, pairs: Pairs) -> Pairs:
        """Pairs of nodes as pairs of rows, without those whose `q` is no row."""
        if self.is_whole:
            return pairs
        # A table from nodes to rows would take the whole graph's size for each of many subsets.
        p = self._sorted_nodes.searchsorted(pairs.p)
        q = self._sorted_nodes.searchsorted(pairs.q)
        is_row = self._sorted_nodes[q] == pairs.q
        return Pairs(p, q, pairs.distance).where(is_row).renumbered(self._rows_by_node)


def ranks_by_name(nodes: list[Any]) -> Rows:
    """The place of each node in sorted order, or its row if the nodes cannot be compared."""
    try:
        return ranks(sorted(range(len(nodes)), key=nodes.__getitem__))
    except (TypeError, ValueError):
        return np.arange(len(nodes))
