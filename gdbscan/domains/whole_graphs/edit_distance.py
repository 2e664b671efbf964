"""The metric "graph_edit": the fewest insertions, deletions and relabellings of nodes and edges.

A graph of n nodes is stored as an n by n + 1 *table* of label ids. Cell (u, v) has the label of the
edge between u and v, or 0 if there is none. The last column has the labels of the nodes.

Counts of labels and degrees give a lower bound, which rules out most pairs at once. For the rest,
`branch_and_bound` tries each distance in turn from that bound up.
"""

import copy
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Array, Floats, Rows, boxed, first_equal, offsets
from gdbscan.data import Data
from gdbscan.domains.sets.multisets import Batch, Layers, Multisets, Vocabulary, paired_overlaps
from gdbscan.domains.whole_graphs.branch_and_bound import MAX_NODES, edit_distance
from gdbscan.domains.whole_graphs.reading import (
    Attribute,
    Graphs,
    check_attribute,
    checked_graphs,
    read_graphs,
)
from gdbscan.indexes.brute import Brute
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.runtime import rates


@dataclass(frozen=True)
class GraphEdit(Measure):
    """The fewest insertions, deletions and relabellings of nodes and edges.

    Parameters
    ----------
    node_attr, edge_attr : hashable or list, optional
        The attributes that label the nodes and the edges. By default there are no labels.
    cap : float, default infinity
        Any larger distance counts as this. That is still a metric, and far quicker to find.

    Examples
    --------
    >>> graphs = [nx.path_graph(4), nx.cycle_graph(4), nx.complete_graph(5)]
    >>> gd.dbscan(graphs, 1, 2, metric="graph_edit").labels
    array([ 0,  0, -1])
    """

    node_attr: Attribute = None
    edge_attr: Attribute = None
    cap: float = math.inf

    def __post_init__(self) -> None:
        check_attribute("node_attr", self.node_attr)
        check_attribute("edge_attr", self.edge_attr)
        checks.number("cap", self.cap, least=1)

    def bind(self, data: Data) -> Space:
        return EditSpace(self, data)


class EditSpace(Space):
    """Small graphs as tables, with what their lower bounds need."""

    triangle = True
    is_pairwise = True  # A distance depends on its two graphs alone.
    suits_pivots = False  # The exact distance of a far pair costs far more than a bounded one.
    threads = False  # The search is Python, and only the main thread hears Ctrl-C.
    tiles = False  # A rectangle of pairs is no cheaper than its pairs one by one.
    cost = 100 * rates.PYTHON_CALL  # An average of many quick bounds and a few long searches.
    _node_labels: Multisets
    _edge_labels: Multisets
    _sorted_degrees: Array

    def __init__(self, metric: GraphEdit, data: Data) -> None:
        super().__init__(0)
        self._metric = metric
        self._tables = boxed([])
        self._ids: Layers = []  # The id of each label so far, which new graphs must share.
        self._append(data)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        cap = self._metric.cap
        # A distance of `cap` or more counts as `cap`, so only smaller ones need be exact.
        cutoff = min(cutoff, np.nextafter(cap, 0))
        distance = self._lower_bounds(p, q)
        for i in np.flatnonzero((distance <= cutoff) & (p != q)):
            a, b = self._tables[p[i]], self._tables[q[i]]
            distance[i] = edit_distance(a, b, int(distance[i]), cutoff)
        return np.minimum(distance, cap)

    def keep(self, rows: Rows) -> None:
        self._tables = self._tables[rows]
        self._node_labels = self._node_labels.take(rows)
        self._edge_labels = self._edge_labels.take(rows)
        self._sorted_degrees = self._sorted_degrees[rows]

    def extended(self, data: Data) -> Self:
        space = copy.copy(self)
        space._append(data)
        return space

    def twins(self, rows: Rows) -> Rows:
        return first_equal(table.tobytes() for table in self._tables[rows])

    def _lower_bounds(self, p: Rows, q: Rows) -> Floats:
        """A lower bound on each pair's edits of nodes, plus one on its edits of edges.

        Each label without an equal in the other graph takes an edit. Also, an edit of an edge
        changes two degrees by one, so edges take half the difference of the sorted degrees.
        """

        def unmatched(labels: Multisets) -> Rows:
            larger = np.maximum(labels.sizes[p], labels.sizes[q])
            return np.asarray(larger - paired_overlaps(labels, p, q))

        degrees = np.abs(self._sorted_degrees[p] - self._sorted_degrees[q]).sum(axis=1)
        edge_edits = np.maximum(unmatched(self._edge_labels), np.ceil(degrees / 2))
        return np.asarray(unmatched(self._node_labels) + edge_edits)

    def _append(self, data: Data) -> None:
        graphs = checked_graphs(data)
        _check_small_and_simple(graphs)
        vocabulary = Vocabulary(self._ids)
        tables = list(self._tables)
        for some in read_graphs(graphs, self._metric.node_attr, self._metric.edge_attr, vocabulary):
            tables += _as_tables(some)
        self.n = len(tables)
        self._tables = boxed(tables)
        self._ids = vocabulary.layers()

        node_labels = [table[:, -1] for table in tables]
        edge_labels = [table[np.nonzero(np.triu(table[:, :-1]))] for table in tables]
        self._node_labels = _as_multisets(node_labels, len(vocabulary))
        self._edge_labels = _as_multisets(edge_labels, len(vocabulary))
        self._sorted_degrees = np.zeros((self.n, MAX_NODES), np.int8)
        for degrees, table in zip(self._sorted_degrees, tables, strict=True):
            degrees[: len(table)] = np.count_nonzero(table[:, :-1], axis=1)
        self._sorted_degrees.sort()


class Bounded(Brute):
    """The index "edit_bounds": all pairs, each measured only as far as the radius.

    A metric tree would save calls, but it needs exact distances between far graphs. One of those
    can cost more than all the bounded calls together.
    """

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if space.view(EditSpace) else "it needs the graph edit distance"

    def cost(self, space: Space, need: Need) -> float:
        return rates.PYTHON_CALL * space.n  # This is less than any other index asks.


def _check_small_and_simple(graphs: list[Any]) -> None:
    for row, graph in enumerate(graphs):
        if len(graph) > MAX_NODES:
            raise ValueError(
                "Row "
                + errors.row_number(row)
                + f" has {len(graph):,} nodes, past the edit distance's limit of {MAX_NODES}. Use "
                + errors.argument("metric", "weisfeiler_lehman")
                + "."
            )
        if graph.is_multigraph():
            raise ValueError(
                "Row " + errors.row_number(row) + " is a multigraph. Make it a networkx.Graph with "
                "the number of parallel edges as an attribute, and name that in edge_attr."
            )


def _as_tables(graphs: Graphs) -> list[Array]:
    first_nodes = offsets(graphs.orders)
    first_edges = offsets(graphs.degrees)
    sources = np.repeat(np.arange(first_nodes[-1]), graphs.degrees)
    tables = []
    for first, order in zip(first_nodes[:-1], graphs.orders, strict=True):
        edges = slice(first_edges[first], first_edges[first + order])
        table = np.zeros((order, order + 1), np.int32)
        table[sources[edges] - first, graphs.targets[edges] - first] = graphs.edge_labels[edges]
        table[:, -1] = graphs.node_labels[first : first + order]
        tables.append(table)
    return tables


def _as_multisets(labels: list[Array], n_ids: int) -> Multisets:
    lengths = np.fromiter(map(len, labels), np.intp)
    ids = np.concatenate([np.empty(0, np.intp), *labels])
    return Multisets.of(Batch(lengths, ids, repeats=True), np.arange(n_ids))
