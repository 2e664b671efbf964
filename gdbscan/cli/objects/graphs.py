"""--graph: read a file that lists edges, and make the graph whose nodes are clustered.

The graph is an `EdgeList`, or a NetworkX graph if the user names a metric or predicate, which may
read the columns of nodes and edges as attributes. `nodes` has the table that is written.

An edge has a value, which is 1 by default. It is the length (--length), which adds up along paths,
or the weight for SCAN (--edge-weight). It becomes the attribute "weight".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gdbscan.arrays import Array
from gdbscan.cli.objects import ObjectChoice, Objects, cells, numerals
from gdbscan.cli.objects.comparison import Comparison
from gdbscan.cli.objects.nodes import NodeTable, node_names
from gdbscan.cli.tables import formats
from gdbscan.cli.tables.table import Table, first_true
from gdbscan.cli.terminal import count, short
from gdbscan.data import edge_lengths
from gdbscan.data.edge_list import END_NAMES, EdgeList
from gdbscan.errors import UsageError
from gdbscan.protocols.command import Method, Reading

_USUAL_LENGTHS = ("weight", "length", "distance")  # These go before names such as km.


@dataclass(frozen=True)
class GraphChoice:
    """What the user has said of a graph. Each field holds the option of its name."""

    graph: bool = False
    length: str | None = None
    edge_weight: str | None = None
    nodes: str | None = None
    node_column: str | None = None

    def check(self, method_name: str, method: Method, choice: ObjectChoice) -> None:
        """Refuse options that do not go together."""
        if not self.graph:
            if self != GraphChoice() or method.counts_edges:
                raise UsageError("These options are for a list of edges. Add --graph.")
            return
        only_columns = ObjectChoice(choice.column, by=choice.by, weight=choice.weight)
        if choice != only_columns:
            raise UsageError("--graph takes no --as, --clean or other option for text.")
        if self.length is not None and method.counts_edges:
            raise UsageError(f"--method {method_name} takes no --length. Leave it out.")
        if self.edge_weight is not None and "edge_weight" not in method.accepted:
            raise UsageError(
                "--edge-weight is for SCAN: `cluster --method scan`, or `sweep --similarity`. For "
                "the edges' lengths use --length."
            )
        if self.nodes is None and (choice.by or choice.weight or self.node_column):
            raise UsageError(
                "--by, --weight and --node-column name columns of a file of --nodes. "
                "For the edges' lengths use --length."
            )


class GraphUse(NamedTuple):
    """What the run will do with the graph."""

    method_name: str
    method: Method
    comparison: Comparison
    has_calls: bool
    """Whether the user has named a metric or a predicate."""
    words: list[str]
    """The strings in those calls, some of which may name columns."""

    @property
    def needs_lengths(self) -> bool:
        """Whether a column of lengths must be looked for."""
        operands = self.comparison.operands
        return not self.method.counts_edges and any(each.needs_lengths for each in operands)


class _EdgeRows(NamedTuple):
    """The rows of a table that have two ends."""

    table: Table
    is_edge: pl.Series
    """Whether each of the table's rows is one of them."""
    p: Array
    q: Array
    """Like `p`, the number of the node at one end of each edge."""
    value_column: str | None

    def undirected(self, **columns: Array) -> pl.DataFrame:
        """A row for each edge, with its ends as `low` and `high`, and then these columns."""
        ends = {"low": np.minimum(self.p, self.q), "high": np.maximum(self.p, self.q)}
        return pl.DataFrame(ends | columns)


def gather(
    file: str, reading: Reading, choice: ObjectChoice, graph_choice: GraphChoice, use: GraphUse
) -> tuple[Table, Objects]:
    """The table of the nodes, and their graph as the objects to cluster."""
    usual = [name for pair in END_NAMES for name in pair]
    table = formats.read(file, reading, list(choice.column or usual), [])
    columns = _end_columns(table, choice.column)
    ends = [node_names(table.cells[name]) for name in columns]
    if graph_choice.nodes is None:
        nodes = NodeTable.of_edges(table, ends)
    else:
        nodes = NodeTable.read(
            graph_choice.nodes, graph_choice.node_column, reading, choice, use.words
        )
        nodes.check_listed(table, ends)

    is_edge = ends[0].is_not_null() & ends[1].is_not_null()
    # The physical value of an Enum is the position among the names, which is the node's number.
    p, q = (end.filter(is_edge).cast(pl.Enum(nodes.names)).to_physical().to_numpy() for end in ends)
    edges = _EdgeRows(table, is_edge, p, q, _value_column(table, columns, graph_choice, use))

    arguments = nodes.arguments(choice)
    if graph_choice.edge_weight is not None:
        _check_weights(edges)
        arguments["edge_weight"] = True
    if use.has_calls:
        graph = _as_networkx(edges, nodes, use)
    else:
        graph = _as_edge_list(edges, nodes)
        if not use.method.counts_edges:
            arguments["metric"] = "shortest_path"
    notes = [_note(edges, columns, use), *table.notes, *cells.alike(nodes.names, "nodes")]
    rows = np.arange(len(nodes.names))
    return nodes.table, Objects(
        graph, arguments, rows, columns, "nodes", texts=None, notes=notes, names=nodes.names
    )


def _note(edges: _EdgeRows, ends: list[str], use: GraphUse) -> str:
    """The summary's line about how the edges were read."""
    table = edges.table
    column = edges.value_column
    sentences = [f"Read {count(len(edges.p), 'edge')} between {short(' and '.join(ends))}."]
    if use.needs_lengths:
        sentences.append(f"Their lengths are in {column!r}." if column else "Each is 1 long.")
    elif column:
        sentences.append(f"Their weights are in {column!r}.")
    used = [*ends, column, *map(table.find, filter(table.has, use.words))]
    if unused := [name for name in table.cells.columns if name not in used]:
        sentences.append(f"Not used: {short(', '.join(map(repr, unused)))}.")
        if use.method.counts_edges and not column:
            sentences.append(f"Under --method {use.method_name} all edges count alike.")
            if "edge_weight" in use.method.accepted:
                sentences.append("--edge-weight names a column of weights.")
    if others := table.cells.height - len(edges.p):
        sentences.append(f"Found no edge in {count(others, 'row')} with an empty end.")
    return " ".join(sentences)


# The edges.


def _end_columns(table: Table, named: Sequence[str]) -> list[str]:
    """The two columns that hold an edge's ends.

    They are never guessed from their position, or a file with no header would lose its first edge.
    """
    if named:
        columns = table.select(named)
    elif not table.has_header:
        columns = table.cells.columns[:2]
    else:
        usual = next((pair for pair in END_NAMES if all(map(table.has, pair))), ())
        columns = list(map(table.find, usual))
    if len(columns) != 2:
        raise ValueError(
            "Name the two columns that hold an edge's ends, as in --column source,target. Pass "
            f"--no-header if the first row is an edge, or --separator. {table.listing()}"
        )
    return columns


def _value_column(table: Table, ends: list[str], choice: GraphChoice, use: GraphUse) -> str | None:
    """The column of the edges' lengths or weights, or None if each is 1."""
    if choice.length is not None and not use.needs_lengths:
        raise UsageError("This metric or predicate takes no --length. Leave it out.")
    if choice.edge_weight is not None:
        return table.find(choice.edge_weight)
    if choice.length is not None:
        return table.find(choice.length)
    return _guessed_lengths(table, ends) if use.needs_lengths else None


def _guessed_lengths(table: Table, ends: list[str]) -> str | None:
    """The one column that seems to hold lengths, if there is one."""
    columns = table.cells.columns
    others = [name for name in columns if name not in ends]
    if not table.has_header and ends == columns[:2]:  # Any third column will do.
        likely = [name for name in others if table.cells[name].count()]
    else:
        usual = [table.find(name) for name in _USUAL_LENGTHS if table.has(name)]
        likely = [name for name in usual or edge_lengths.length_names(columns) if name not in ends]
    found = likely or _numeric(table, edge_lengths.compound_length_names(others))
    if len(found) > 1:
        raise ValueError(
            f"Both {found[0]!r} and {found[1]!r} could be the lengths. Name one with --length."
        )
    if found:
        return found[0]
    if costs := _numeric(table, edge_lengths.cost_names(others)):
        raise ValueError(
            f"The column {costs[0]!r} may or may not hold the edges' lengths. Name it with "
            "--length to add it up along paths, or count edges with "
            "--metric 'shortest_path(weight=None)'."
        )
    return None


def _numeric(table: Table, names: list[str]) -> list[str]:
    """Those of these columns that hold numbers. A time stamp is no length."""
    columns = [table.cells[name] for name in names]
    return [
        each.name
        for each in columns
        if numerals.looks_numeric(each) and not numerals.looks_like_dates(each)
    ]


def _values(edges: _EdgeRows, what: str, remedy: str) -> Array:
    """The value of each edge. An empty or negative one is an error, which calls it `what`."""
    table = edges.table
    column = edges.value_column
    if column is None:
        return np.ones(len(edges.p))
    values = cells.floats(table, table.cells[column], remedy="Mend the cell.")
    at = first_true(edges.is_edge & (values < 0).fill_null(True))
    if at is not None:
        found = "empty" if values[at] is None else f"{values[at]:g}"
        raise ValueError(
            f"The {what} in row {table.row_numbers[at]} of the column {column!r} is {found}. It "
            f"must be 0 or more. Mend the cell, or {remedy}."
        )
    return values.filter(edges.is_edge).to_numpy()


def _check_weights(edges: _EdgeRows) -> None:
    """An edge may be listed again, as from its other end, but not with another weight."""
    listed = edges.undirected(
        weight=_values(edges, "weight", "leave out --edge-weight"),
        row=edges.table.row_numbers[edges.is_edge.to_numpy()],
    )
    first = pl.col("weight", "row").first().over("low", "high").name.prefix("first_")
    clashes = listed.with_columns(first).filter(pl.col("weight") != pl.col("first_weight"))
    if clashes.height:
        raise ValueError(
            f"Rows {clashes['first_row'][0]} and {clashes['row'][0]} give one edge two weights. "
            "Keep one row, with their sum or their mean."
        )


# The graph.


def _as_edge_list(edges: _EdgeRows, nodes: NodeTable) -> EdgeList:
    """The graph, with the shortest of the edges between two nodes."""
    listed = edges.undirected(length=_values(edges, "length", "count edges with --method adjacent"))
    low, high, shortest = listed.group_by("low", "high", maintain_order=True).min()
    p, q = low.to_numpy().astype(np.intp), high.to_numpy().astype(np.intp)
    return EdgeList(nodes.values(), p, q, {"weight": shortest.to_numpy})


def _as_networkx(edges: _EdgeRows, nodes: NodeTable, use: GraphUse) -> Any:
    """A graph whose attributes are the columns that the calls name. It is slower than a matrix."""
    import networkx

    on_nodes = _node_attributes(nodes, use)
    on_edges = _edge_attributes(edges, use.words)
    p, q = edges.p, edges.q
    is_simple = on_edges.keys() <= {"weight"}
    graph = networkx.Graph() if is_simple else networkx.MultiGraph()
    if is_simple and on_edges:
        # A simple graph is much faster. Of repeated edges it keeps the last: the shortest.
        order = on_edges["weight"].arg_sort(descending=True, nulls_last=True).to_numpy()
        p, q = p[order], q[order]
        on_edges = {"weight": on_edges["weight"].gather(order)}
    ids = nodes.names.to_numpy()
    graph.add_nodes_from(zip(ids, _records(on_nodes, len(ids)), strict=True))
    graph.add_edges_from(zip(ids[p], ids[q], _records(on_edges, len(p)), strict=True))
    return graph


def _node_attributes(nodes: NodeTable, use: GraphUse) -> dict[str, pl.Series]:
    table = nodes.table
    flags = use.comparison.core_flags
    named = [word for word in use.words if word not in flags and table.has(word)]
    attributes = {word: _attribute(table, table.column(word)) for word in named}
    nodes.check_filled(*attributes.values())
    return attributes | {word: cells.truths(table, table.column(word)) for word in flags}


def _edge_attributes(edges: _EdgeRows, words: list[str]) -> dict[str, pl.Series]:
    table = edges.table
    columns = {"weight": table.cells[edges.value_column]} if edges.value_column else {}
    columns |= {word: table.column(word) for word in words if table.has(word)}
    return {word: _attribute(table, each).filter(edges.is_edge) for word, each in columns.items()}


def _attribute(table: Table, column: pl.Series) -> pl.Series:
    """Numbers or text, as the cells look."""
    if column.dtype.is_nested():
        return column
    return cells.numbers(table, column) if numerals.looks_numeric(column) else cells.text(column)


def _records(columns: dict[str, pl.Series], size: int) -> list[dict[str, Any]]:
    return pl.DataFrame(columns).to_dicts() if columns else [{}] * size
