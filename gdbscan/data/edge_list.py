"""Reads a graph that comes as its edges: from igraph, a frame, an array, or a list of tuples.

`Data` calls `read_edges`, which picks the reader `_from_...` for the container. The result is an
`EdgeList`, whose nodes are numbered from 0.

An igraph graph keeps its own numbers. Otherwise `number_nodes` numbers them in the order in which
the edges first mention them.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from numbers import Number
from operator import itemgetter
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Array, boxed, first_equal
from gdbscan.checks import brief
from gdbscan.data import frames
from gdbscan.data.containers import check_size, is_graph, is_igraph
from gdbscan.data.edge_lengths import length_names
from gdbscan.data.node_numbers import as_list, number_nodes

END_NAMES = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("u", "v"),
    ("node1", "node2"),
    ("# FromNodeId", "ToNodeId"),  # The Stanford collection has these.
)
"""The usual names of the columns that hold an edge's ends."""

DIRECTED = "The graph is directed, but being neighbours must be mutual. Make it undirected: "

_VERTEX_NAMES = "name", "_nx_name"  # The second is what igraph's `from_networkx` writes.

Columns = Mapping[Any, Callable[[], Array | list[Any]]]
"""For each attribute, a function that reads its values. Most are never needed."""


@dataclass(eq=False, repr=False)
class EdgeList:
    """Edge i joins the nodes `names[p[i]]` and `names[q[i]]`. Loops and repeats are still in."""

    names: list[Any]
    p: Array
    q: Array
    edge_columns: Columns = field(default_factory=dict)
    node_columns: Columns = field(default_factory=dict)
    is_multigraph: bool = False
    """Whether a repeat is an edge of its own, and not one edge that is listed again."""

    @cached_property
    def nodes(self) -> dict[Any, dict[Any, Any]]:
        """The attributes of each node, as in NetworkX."""
        return dict(zip(self.names, as_records(self.node_columns, len(self.names)), strict=True))

    def to_networkx(self) -> Any:
        """The same nodes and edges, with their attributes."""
        import networkx

        graph = networkx.MultiGraph() if self.is_multigraph else networkx.Graph()
        graph.add_nodes_from(self.nodes.items())
        names = boxed(self.names)
        records = as_records(self.edge_columns, len(self.p))
        graph.add_edges_from(zip(names[self.p], names[self.q], records, strict=True))
        return graph

    def copy(self) -> Any:
        """A snapshot, which can be saved."""
        return self.to_networkx()


def has_named_nodes(graph: Any) -> bool:
    """Whether nodes have names and attributes. Those of an adjacency matrix have only numbers."""
    return is_graph(graph) or isinstance(graph, EdgeList)


def as_records(columns: Columns, size: int) -> Iterable[dict[Any, Any]]:
    """A dict of attributes for each of `size` nodes or edges."""
    if not columns:
        return (frames.Record() for _ in range(size))
    rows = zip(*(as_list(read()) for read in columns.values()), strict=True)
    return (frames.Record(zip(columns, row, strict=True)) for row in rows)


def read_edges(source: Any) -> EdgeList:
    """The edges of anything but a NetworkX graph or a sparse matrix."""
    if isinstance(source, EdgeList):
        return source
    if is_igraph(source):
        return _from_igraph(source)
    if frames.is_frame(source):
        return _from_frame(source)
    if isinstance(source, np.ndarray) and source.ndim == 2:
        return _from_array(source)
    if type(source).__name__.endswith("EdgeView"):  # NetworkX's `graph.edges`, which is a mapping.
        return _from_tuples(list(source(data=True)))
    if isinstance(source, Mapping | str | bytes) or not isinstance(source, Iterable):
        raise _no_graph(source)
    check_size(source)
    return _from_tuples(list(frames.objects_in(source) if frames.is_series(source) else source))


def _from_igraph(graph: Any) -> EdgeList:
    if graph.is_directed():
        raise ValueError(
            DIRECTED + "graph.as_undirected(mode='each'), or mode='mutual' to keep only the edges "
            "that go both ways."
        )
    names = _vertex_names(graph)
    edge_columns, node_columns = _igraph_columns(graph.es), _igraph_columns(graph.vs)
    ends = np.fromiter(chain.from_iterable(graph.get_edgelist()), np.intp, 2 * graph.ecount())
    return EdgeList(names, ends[::2], ends[1::2], edge_columns, node_columns, is_multigraph=True)


def _igraph_columns(elements: Any) -> Columns:
    """The attributes of igraph's sequence of vertices or edges."""

    def read(name: Any) -> list[Any]:
        values: list[Any] = elements[name]
        return values

    return {name: partial(read, name) for name in elements.attributes()}


def _vertex_names(graph: Any) -> list[Any]:
    """The distinct names of an igraph graph's vertices, or their numbers if they have none."""
    attribute = next((name for name in _VERTEX_NAMES if name in graph.vs.attributes()), None)
    if attribute is None:
        return list(range(graph.vcount()))
    names: list[Any] = graph.vs[attribute]
    is_repeat = first_equal(names) != np.arange(len(names))
    if is_repeat.any() or None in names:
        vertex = names.index(None) if None in names else int(np.argmax(is_repeat))
        raise ValueError(
            f"Vertex {vertex} has no name of its own: it is called {brief(names[vertex])}. "
            f"Give each vertex one, or go by their numbers: del graph.vs[{attribute!r}]."
        )
    return names


def _from_frame(frame: Any) -> EdgeList:
    names = frames.column_names(frame)
    if len(names) < 2:
        raise ValueError(f"A table of edges needs a column for each end, but this has {names}.")
    ends = _named_ends(names)
    if ends is None:
        _check_first_two_are_ends(frame, names)
        ends = 0, 1
    columns = frames.split(frame)
    if names == [0, 1, 2]:  # A frame of triples, which had no names.
        names[2] = "weight"
    attributes = {
        name: partial(frames.objects_in, column)
        for position, (name, column) in enumerate(zip(names, columns, strict=True))
        if position not in ends
    }
    sources, targets = (frames.objects_in(columns[position]) for position in ends)
    return _from_ends(sources, targets, attributes)


def _named_ends(names: list[Any]) -> tuple[int, int] | None:
    """The positions of the two columns that are named like an edge's ends, in any letter case."""
    folded = list(map(_folded, names))
    for pair in END_NAMES:
        source, target = map(_folded, pair)
        if source in folded and target in folded:
            if folded.count(source) + folded.count(target) > 2:
                raise ValueError(f"Several of the columns {names} name the same end. Keep one.")
            return folded.index(source), folded.index(target)
    return None


def _check_first_two_are_ends(frame: Any, names: list[Any]) -> None:
    """Refuse a frame that may be a matrix, or whose names suggest other columns for the ends."""
    height, width = frame.shape
    is_matrix = height == width and frames.matrix(frame) is not None
    if height + 1 == width:  # The first column may hold the labels of a matrix's rows.
        is_matrix = frames.wrap(frames.split(frame)[0]).to_list() == names[1:]
    if is_matrix:
        raise _may_be_matrix(height, "name two columns source and target")
    usual = {_folded(name) for pair in END_NAMES for name in pair}
    if length_names(names[:2]) or usual.intersection(map(_folded, names[2:])):
        raise ValueError(
            f"It is unclear which of the columns {names} hold the ends of the edges. Name those "
            "two source and target."
        )


def _from_array(array: Array) -> EdgeList:
    # As objects, the masked cells of an array are None, and so are missing.
    array = np.array(array.tolist(), object) if hasattr(array, "mask") else np.asarray(array)
    height, width = array.shape
    if height == width and array.dtype.kind in "biuf":
        raise _may_be_matrix(height, "pass a list of tuples")
    if width not in (2, 3):
        raise ValueError(
            f"An array of edges has the shape (m, 2), or (m, 3) with weights, not {array.shape}. "
            "Transpose it if each column is an edge."
        )
    attributes = {"weight": lambda: array[:, 2]} if width == 3 else {}
    return _from_ends(array[:, 0], array[:, 1], attributes)


def _from_tuples(edges: list[Any]) -> EdgeList:
    kinds = set(map(type, edges))
    if not all(issubclass(kind, tuple | list | np.ndarray) for kind in kinds):
        raise _no_graph(edges)
    widths = set(map(len, edges))
    is_square = widths == {len(edges)} and not any(issubclass(kind, tuple) for kind in kinds)
    if is_square and all(isinstance(cell, Number) for cell in chain.from_iterable(edges)):
        raise _may_be_matrix(len(edges), "pass a list of tuples")
    if widths not in (set(), {2}, {3}):
        width = 3 if len(edges[0]) == 3 else 2
        row = next(row for row, edge in enumerate(edges) if len(edge) != width)
        raise ValueError(
            "Edges must be all pairs or all triples, unlike that in row "
            + errors.row_number(row)
            + f", {brief(edges[row])}. For more attributes, pass a data frame."
        )

    def column(position: int) -> list[Any]:
        return list(map(itemgetter(position), edges))

    attributes: dict[Any, Callable[[], list[Any]]] = {}
    if widths == {3} and all(issubclass(kind, Mapping) for kind in set(map(type, column(2)))):
        for name in dict.fromkeys(chain.from_iterable(column(2))):
            attributes[name] = partial(_values_of, name, edges)
    elif widths == {3}:
        attributes["weight"] = partial(column, 2)
    return _from_ends(column(0), column(1), attributes)


def _values_of(name: Any, edges: list[Any]) -> list[Any]:
    """One attribute of triples that end in a dict, as NetworkX lists them."""
    return [edge[2].get(name) for edge in edges]


def _from_ends(sources: Any, targets: Any, attributes: Columns) -> EdgeList:
    return EdgeList(*number_nodes(sources, targets), attributes)


def _folded(name: Any) -> str:
    return str(name).strip().lower()


def _may_be_matrix(n: int, remedy: str) -> ValueError:
    return ValueError(
        f"These {n} rows of {n} numbers could be an adjacency matrix or a list of edges. For a "
        f"matrix, pass scipy.sparse.csr_array(numbers). For edges, {remedy}."
    )


def _no_graph(source: Any) -> TypeError:
    return TypeError(
        f"Expected a graph, not {brief(source)}. "
        + errors.wording(
            "Pass a NetworkX or igraph graph, a SciPy sparse adjacency matrix, or the edges as a "
            "data frame, an array or a list of tuples.",
            "Pass --graph if the file lists edges.",
        )
    )
