"""Reads a graph that comes as its edges: from igraph, a frame, an array, or a list of tuples.

`Data` calls `read_edges`, which picks the reader `_from_...` for the container. The result is an
`EdgeList`, whose nodes are numbered from 0.

An igraph graph keeps its own numbers. Otherwise each end of an edge is a *mention* of a node: edge
i has the mentions 2 i and 2 i + 1. Nodes are numbered in the order of their first mentions, which
is the order that NetworkX would give them.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from numbers import Number
from operator import itemgetter
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import BLOCK, Array, Rows, boxed, earliest, first_equal
from gdbscan.checks import brief, is_missing
from gdbscan.data import frames
from gdbscan.data.containers import check_size, is_igraph
from gdbscan.data.edge_lengths import length_names
from gdbscan.data.graph import takes_kernels
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.run import Run, current_run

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
# Integer nodes index a table directly, if that takes at most this many entries for each edge.
_TABLE_ENTRIES_PER_EDGE = 8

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

    @functools.cached_property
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


def as_records(columns: Columns, size: int) -> Iterable[dict[Any, Any]]:
    """A dict of attributes for each of `size` nodes or edges."""
    if not columns:
        return (frames.Record() for _ in range(size))
    rows = zip(*(_as_list(read()) for read in columns.values()), strict=True)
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
    node_columns = {
        name: functools.partial(graph.vs.__getitem__, name) for name in graph.vs.attributes()
    }
    edge_columns = {
        name: functools.partial(graph.es.__getitem__, name) for name in graph.es.attributes()
    }
    attribute = next((name for name in _VERTEX_NAMES if name in node_columns), None)
    names = list(range(graph.vcount())) if attribute is None else graph.vs[attribute]
    if attribute is not None:
        is_repeat = first_equal(names) != np.arange(len(names))
        if is_repeat.any() or None in names:
            vertex = names.index(None) if None in names else int(np.argmax(is_repeat))
            raise ValueError(
                f"Vertex {vertex} has no name of its own: it is called {brief(names[vertex])}. "
                f"Give each vertex one, or go by their numbers: del graph.vs[{attribute!r}]."
            )
    ends = np.fromiter(chain.from_iterable(graph.get_edgelist()), np.intp, 2 * graph.ecount())
    return EdgeList(names, ends[::2], ends[1::2], edge_columns, node_columns, is_multigraph=True)


def _from_frame(frame: Any) -> EdgeList:
    names = frames.column_names(frame)
    if len(names) < 2:
        raise ValueError(f"A table of edges needs a column for each end, but this has {names}.")
    ends = _named_ends(names) or _first_two(frame, names)
    columns = frames.split(frame)
    if names == [0, 1, 2]:  # A frame of triples, which had no names.
        names[2] = "weight"
    attributes = {
        name: functools.partial(frames.objects_in, column)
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


def _first_two(frame: Any, names: list[Any]) -> tuple[int, int]:
    """Take the first two columns for the ends, or refuse a frame that suggests otherwise."""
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
    return 0, 1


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
            attributes[name] = functools.partial(_values_of, name, edges)
    elif widths == {3}:
        attributes["weight"] = functools.partial(column, 2)
    return _from_ends(column(0), column(1), attributes)


def _values_of(name: Any, edges: list[Any]) -> list[Any]:
    """One attribute of triples that end in a dict, as NetworkX lists them."""
    return [edge[2].get(name) for edge in edges]


def _from_ends(sources: Any, targets: Any, attributes: Columns) -> EdgeList:
    """The edges from `sources[i]` to `targets[i]`, with nodes numbered by their first mention."""
    sources, targets = _as_nodes(sources), _as_nodes(targets)
    if isinstance(sources, np.ndarray) and isinstance(targets, np.ndarray):
        return EdgeList(*_number_integers(sources, targets, current_run()), attributes)
    ends = np.column_stack([boxed(_as_list(sources)), boxed(_as_list(targets))]).ravel()
    # Ctrl-C is heard between the blocks.
    blocks = (ends[start : start + BLOCK].tolist() for start in range(0, len(ends), BLOCK))
    try:
        first = first_equal(chain.from_iterable(blocks))
    except TypeError as error:
        raise TypeError(
            f"A node must be hashable, such as a number, string or tuple: {error}."
        ) from None
    is_first = first == np.arange(len(first))
    names = ends[is_first].tolist()
    _check_present(names, np.flatnonzero(is_first) // 2)
    node_of_mention = (np.cumsum(is_first) - 1)[first]
    return EdgeList(names, node_of_mention[::2], node_of_mention[1::2], attributes)


def _as_nodes(ends: Array | list[Any]) -> Array | list[Any]:
    """These nodes as an array of 64-bit integers if they all fit one, and otherwise as a list."""
    if isinstance(ends, list):
        if set(map(type, ends)) == {int}:
            with contextlib.suppress(OverflowError):
                return _as_nodes(np.fromiter(ends, np.int64, len(ends)))
        return ends
    if ends.dtype.kind == "i":
        return ends.astype(np.int64, copy=False)
    if ends.dtype.kind == "f":
        is_fraction = np.isfinite(ends) & (ends != np.rint(ends))
        if is_fraction.any():
            row = int(np.argmax(is_fraction))
            raise ValueError(
                "Expected a graph, but the edge in row "
                + errors.row_number(row)
                + f" would end at {ends[row]}. Nodes must be whole numbers or names."
            )
    if ends.dtype.kind in "uf" and (np.abs(ends.astype(float)) < 2.0**62).all():
        return ends.astype(np.int64)
    return _as_list(ends)


def _number_integers(sources: Array, targets: Array, run: Run) -> tuple[list[int], Array, Array]:
    """The nodes in the order of their first mention, and the numbers of each edge's ends.

    This is the fast path for integer nodes. They index a table, so that nothing is hashed.
    """
    m = len(sources)
    if not m:
        return [], sources, targets

    # The bitwise or of all nodes is at least as large as each, and is negative if any is.
    bits = run.map_slices(lambda part: np.bitwise_or.reduce(sources[part] | targets[part]), m)
    bound = int(np.bitwise_or.reduce(bits))
    if not 0 <= bound < _TABLE_ENTRIES_PER_EDGE * m:
        # The nodes are negative or too large for a table, so their ranks are numbered instead.
        distinct, ranks = np.unique(np.concatenate([sources, targets]), return_inverse=True)
        names, p, q = _number_integers(ranks[:m], ranks[m:], run)
        return distinct[names].tolist(), p, q

    first_mention = np.full(bound + 1, 2 * m)  # By node. It starts past every mention.
    is_compiled = takes_kernels(bound + 1, m)

    def candidates(part: slice) -> Rows:
        """Mentions by these edges, among which are all first mentions."""
        if not is_compiled:
            return np.arange(2 * part.start, 2 * part.stop)
        return _earliest_mentions(sources, targets, part.start, part.stop, first_mention)

    def nodes_of(mentions: Rows) -> Rows:
        edges, is_target = mentions >> 1, mentions & 1
        return np.where(is_target, targets[edges], sources[edges])

    # Threads share the table and may undo each other's writes, so one last pass decides.
    mentions = np.concatenate(run.map_slices(candidates, m))
    first_mentions = earliest(first_mention, nodes_of(mentions), mentions)
    nodes = nodes_of(first_mentions)
    number = np.empty(len(first_mention), np.int32)
    number[nodes] = np.arange(len(nodes))
    p, q = np.empty((2, m), np.int32)

    def renumber(part: slice) -> None:
        number.take(sources[part], out=p[part], mode="clip")
        number.take(targets[part], out=q[part], mode="clip")

    run.map_slices(renumber, m)
    return nodes.tolist(), p, q


@kernel
def _earliest_mentions(sources: Rows, targets: Rows, start: int, stop: int, first: Rows) -> Rows:
    """The mentions by edges `start:stop` that are the earliest of their node so far.

    `first` has the earliest known mention of each node, and is updated in place.
    """
    mentions = np.empty(2 * (stop - start), np.intp)
    found = 0
    for mention in range(2 * start, 2 * stop):
        edge = np.uintp(mention >> 1)  # Unsigned indices spare numba's test for negative ones.
        node = np.uintp(targets[edge] if mention & 1 else sources[edge])
        if mention < first[node]:
            first[node] = mentions[found] = mention
            found += 1
    return mentions[:found].copy()


def _check_present(names: list[Any], rows: Rows) -> None:
    """Refuse a node that is a missing value or "". `rows` has the first edge of each node."""
    for name, row in zip(names, rows.tolist(), strict=True):
        is_absent = not name if isinstance(name, str) else is_missing(name)
        if is_absent:
            raise ValueError(
                "The edge in row "
                + errors.row_number(row)
                + " lacks an end. Fill it or drop the row."
            )


def _as_list(values: Array | list[Any]) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else values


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
