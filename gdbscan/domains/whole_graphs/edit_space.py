"""Small graphs under their edit distance, with bounds that rule out most pairs at once."""

import copy
import math
from dataclasses import dataclass

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Rows, boxed, first_equal, offsets
from gdbscan.data import Data
from gdbscan.domains.sets.overlaps import paired_overlaps
from gdbscan.domains.sets.packed import Batch, Layers, Sets, Vocabulary
from gdbscan.domains.whole_graphs.edits import edit_distance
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

MAX_NODES = 30


@dataclass(frozen=True)
class GraphEdit(Measure):
    """The fewest insertions, deletions and relabellings of nodes and edges.

    Any distance past `cap` counts as `cap`. That is still a metric, and far quicker to find.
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
    triangle = True
    is_pairwise = True
    suits_pivots = False
    threads = False  # the search is Python, and only the main thread hears Ctrl-C
    tiles = False
    cost = 1e-4  # a blend: the bounds take a microsecond, and a search can take seconds
    _nodes: Sets
    _edges: Sets
    _degrees: Array

    def __init__(self, metric: GraphEdit, data: Data) -> None:
        super().__init__(0)
        self._metric, self._tables = metric, boxed([])
        self._ids: Layers = []
        self._append(data)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        cap = self._metric.cap
        cutoff = min(cutoff, np.nextafter(cap, 0))
        distance = self._lower_bounds(p, q)
        for i in np.flatnonzero((distance <= cutoff) & (p != q)):
            distance[i] = edit_distance(
                self._tables[p[i]], self._tables[q[i]], int(distance[i]), cutoff
            )
        return np.minimum(distance, cap)

    def keep(self, rows: Rows) -> None:
        self._tables, self._degrees = self._tables[rows], self._degrees[rows]
        self._nodes, self._edges = self._nodes.take(rows), self._edges.take(rows)

    def extended(self, data: Data) -> "EditSpace":
        space = copy.copy(self)
        space._append(data)
        return space

    def twins(self, rows: Rows) -> Rows:
        return first_equal(table.tobytes() for table in self._tables[rows])

    def _lower_bounds(self, p: Rows, q: Rows) -> Floats:
        """An edit mends one label, and an edit of an edge changes two degrees by one."""
        nodes, edges = (
            np.maximum(labels.sizes[p], labels.sizes[q]) - paired_overlaps(labels, p, q)
            for labels in (self._nodes, self._edges)
        )
        degrees = np.abs(self._degrees[p] - self._degrees[q]).sum(axis=1)
        return np.asarray(nodes + np.maximum(edges, np.ceil(degrees / 2)))

    def _append(self, data: Data) -> None:
        graphs, vocabulary = checked_graphs(data), Vocabulary(self._ids)
        for row, graph in enumerate(graphs):
            if len(graph) > MAX_NODES:
                raise ValueError(
                    f"Row {row} has {len(graph):,} nodes, past the edit distance's limit of "
                    f"{MAX_NODES}. Use metric='weisfeiler_lehman'."
                )
            if graph.is_multigraph():
                raise ValueError(
                    f"Row {row} is a multigraph. Make it a networkx.Graph with the number of "
                    "parallel edges as an attribute, and name that in edge_attr."
                )
        read = read_graphs(graphs, self._metric.node_attr, self._metric.edge_attr, vocabulary)
        tables = [*self._tables, *(table for some in read for table in _tables(some))]
        self.n, self._ids, self._tables = len(tables), vocabulary.layers(), boxed(tables)
        self._nodes = self._multisets([table[:, -1] for table in tables])
        self._edges = self._multisets(
            [table[np.nonzero(np.triu(table[:, :-1]))] for table in tables]
        )
        self._degrees = np.zeros((self.n, MAX_NODES), np.int8)
        for degrees, table in zip(self._degrees, tables, strict=True):
            degrees[: len(table)] = np.count_nonzero(table[:, :-1], axis=1)
        self._degrees.sort()

    def _multisets(self, labels: list[Array]) -> Sets:
        lengths = np.fromiter(map(len, labels), np.intp)
        batch = Batch(lengths, np.concatenate([lengths[:0], *labels]), repeats=True)
        return Sets.pack(batch, np.arange(len(Vocabulary(self._ids))))


class Bounded(Brute):
    """All pairs, each measured only as far as the radius.

    A metric tree would save calls, but one exact distance between far graphs costs more than all.
    """

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if space.view(EditSpace) else "it needs the graph edit distance"

    def cost(self, space: Space, need: Need) -> float:
        return 1e-6 * space.n


def _tables(graphs: Graphs) -> list[Array]:
    """Each graph in the form that `edit_distance` takes."""
    tables, nodes, edges = [], offsets(graphs.orders), offsets(graphs.degrees)
    owners = np.repeat(np.arange(nodes[-1]), graphs.degrees)
    for first, order in zip(nodes[:-1], graphs.orders, strict=True):
        table, at = np.zeros((order, order + 1), np.int32), slice(*edges[[first, first + order]])
        table[owners[at] - first, graphs.targets[at] - first] = graphs.edge_labels[at]
        table[:, -1] = graphs.node_labels[first : first + order]
        tables.append(table)
    return tables
