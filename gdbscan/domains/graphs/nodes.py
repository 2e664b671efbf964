"""What the metrics on a graph's nodes share."""

from abc import ABC
from typing import Any, cast

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.data.graph import Graph
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Measure, Space, V
from gdbscan.protocols.views import GraphView


class NodeMeasure(Measure, ABC):
    """A metric that reads edges, and so takes a sparse matrix as a graph."""

    reads_graph = True


class NodeSpace(Space, ABC):
    """Rows are nodes. A subset keeps the whole graph, so no distance changes.

    Nodes that can never be neighbours, at any radius, are NaN apart.
    """

    cost = 1e-5

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.n)
        self.graph = graph
        self.nodes = np.arange(graph.n)
        """The node of each row."""
        self.whole = True
        """Whether each row is the node of its own number."""

    def keep(self, rows: Rows) -> None:
        self.nodes, self.whole = self.nodes[rows], False
        self._order = np.argsort(self.nodes)
        self._sorted = np.append(self.nodes[self._order], self.graph.n)

    def view(self, kind: type[V]) -> V | None:
        if kind is GraphView:
            return cast(
                V, GraphView(self.graph.indptr, self.graph.heads, self.graph.lengths, self.nodes)
            )
        return super().view(kind)

    def graph_snapshot(self, graph: Any) -> Graph:
        return self.graph

    def as_rows(self, pairs: Pairs) -> Pairs:
        """Pairs of nodes as pairs of rows, without those whose `q` is no row."""
        if self.whole:
            return pairs
        # A table from nodes to rows would take the whole graph's size for each of many subsets.
        q = self._sorted.searchsorted(pairs.q)
        found = Pairs(self._sorted.searchsorted(pairs.p), q, pairs.distance)
        return found.where(self._sorted[q] == pairs.q).renumbered(self._order)
