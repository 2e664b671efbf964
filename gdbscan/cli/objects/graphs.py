"""--graph: the file lists edges, and the rows that are clustered and written are the nodes.

`Request` calls `gather`. The nodes have a table of their own: the file of --nodes, or one that is
made from the edges. The graph is a sparse matrix, or a NetworkX graph if the user names a metric or
predicate, which may read the columns of nodes and edges as attributes.

An edge carries at most one built-in value. That is its length (--length), which adds up along
paths, or its weight for SCAN (--edge-weight). Both travel as `_EdgeRows.length_column`, and both
become the matrix's entries or NetworkX's attribute "weight". --weight belongs to the nodes.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gdbscan.arrays import Array
from gdbscan.checks import brief
from gdbscan.cli.objects import ObjectChoice, Objects, cells
from gdbscan.cli.objects.comparison import Comparison
from gdbscan.cli.tables import formats
from gdbscan.cli.tables.table import Table, first_true
from gdbscan.cli.terminal import count, short
from gdbscan.data import edge_lengths
from gdbscan.data.edge_list import END_NAMES
from gdbscan.errors import UsageError
from gdbscan.protocols.command import Method, Reading

_USUAL_LENGTHS = ("weight", "length", "distance")  # These go before names such as km.
_NODE_COLUMNS = ("node", "id", "name")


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
        elif choice != ObjectChoice(choice.column, by=choice.by, weight=choice.weight):
            # Some option other than --column, --by and --weight was given.
            raise UsageError("--graph takes no --as, --clean or other option for text.")
        elif self.length is not None and method.counts_edges:
            raise UsageError(f"--method {method_name} takes no --length. Leave it out.")
        elif self.edge_weight is not None and "edge_weight" not in method.accepted:
            raise UsageError(
                "--edge-weight is for SCAN: `cluster --method scan`, or `sweep --similarity`. For "
                "the edges' lengths use --length."
            )
        elif self.nodes is None and (choice.by or choice.weight or self.node_column):
            raise UsageError(
                "--by, --weight and --node-column name columns of a file of --nodes. "
                "For the edges' lengths use --length."
            )


class GraphUse(NamedTuple):
    """What the run will do with the graph."""

    method_name: str
    counts_edges: bool
    """Whether the method goes by the edges alone, and needs no lengths."""
    takes_weights: bool
    """Whether it accepts --edge-weight."""
    comparison: Comparison
    words: list[str] | None
    """The strings in the calls of a named metric or predicate, or None if there is no such call."""


class _EdgeRows(NamedTuple):
    """The rows of a table that have two ends."""

    table: Table
    is_edge: pl.Series
    """Whether each of the table's rows is one of them."""
    p: Array
    """The number of the node at one end of each edge."""
    q: Array
    length_column: str | None
    """The column of their lengths or, for SCAN, of their weights. With None, each is 1."""


def gather(
    file: str, reading: Reading, choice: ObjectChoice, graph_choice: GraphChoice, use: GraphUse
) -> tuple[Table, Objects]:
    """The table of the nodes, and their graph as the objects to cluster."""
    usual = [name for pair in END_NAMES for name in pair]
    table = formats.read(file, reading, list(choice.column or usual), [])
    columns = _end_columns(table, choice.column)
    ends = [_node_names(table.cells[name]) for name in columns]
    words = use.words or []
    if graph_choice.nodes is None:
        nodes, names = _nodes_of_edges(table, ends)
    else:
        nodes, names = _read_nodes(
            graph_choice.nodes, graph_choice.node_column, reading, choice, words
        )
        _check_listed(table, ends, names)

    # An operand is a simple predicate. Its `lengths` is "auto" if it leaves the column to us.
    operands = use.comparison.operands
    needs_lengths = not use.counts_edges and any(each.lengths == "auto" for each in operands)
    if graph_choice.length is not None and not needs_lengths:
        raise UsageError("This metric or predicate takes no --length. Leave it out.")
    length = _length_column(table, graph_choice.length, columns) if needs_lengths else None
    if graph_choice.edge_weight is not None:
        length = table.find(graph_choice.edge_weight)
    is_edge = ends[0].is_not_null() & ends[1].is_not_null()
    # The physical value of an Enum is the position in `names`, which is the node's number.
    p, q = (end.filter(is_edge).cast(pl.Enum(names)).to_physical().to_numpy() for end in ends)
    edges = _EdgeRows(table, is_edge, p, q, length)

    options = _groups_and_weights(nodes, choice)
    if graph_choice.edge_weight is not None:
        _check_weights(edges)
        options["edge_weight"] = True
    if use.words is None:  # No metric or predicate is named, so none can read attributes.
        graph = _as_matrix(edges, len(names))
        if not use.counts_edges:
            options["metric"] = "shortest_path"
    else:
        graph = _as_networkx(edges, nodes, names, words, use.comparison.masks)
    notes = [_note(edges, columns, needs_lengths, use), *table.notes, *cells.alike(names, "nodes")]
    rows = np.arange(len(names))
    return nodes, Objects(
        graph, options, rows, columns, "nodes", texts=None, notes=notes, names=names
    )


def _note(edges: _EdgeRows, ends: list[str], needs_lengths: bool, use: GraphUse) -> str:
    """The summary's line about how the edges were read."""
    table = edges.table
    length = edges.length_column
    sentences = [f"Read {count(len(edges.p), 'edge')} between {short(' and '.join(ends))}."]
    if needs_lengths:
        sentences.append(f"Their lengths are in {length!r}." if length else "Each is 1 long.")
    elif length:
        sentences.append(f"Their weights are in {length!r}.")
    used = [*ends, length, *map(table.find, filter(table.has, use.words or []))]
    if unused := [name for name in table.cells.columns if name not in used]:
        sentences.append(f"Not used: {short(', '.join(map(repr, unused)))}.")
        if use.counts_edges and not length:
            sentences.append(f"Under --method {use.method_name} all edges count alike.")
            if use.takes_weights:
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


def _length_column(table: Table, named: str | None, ends: list[str]) -> str | None:
    """The column that holds the edges' lengths, or None if each is 1 long."""
    if named is not None:
        return table.find(named)
    others = [name for name in table.cells.columns if name not in ends]
    # Try the usual names, then units such as km, and then names that only hold such a word.
    found = [table.find(name) for name in _USUAL_LENGTHS if table.has(name)]
    found = found or edge_lengths.length_names(table.cells.columns)
    if not table.has_header and ends == table.cells.columns[:2]:  # Any third column will do.
        found = [name for name in table.cells.columns if table.cells[name].count()]
    found = [name for name in found if name not in ends]
    found = found or _numeric(table, edge_lengths.compound_length_names(others))
    costs = _numeric(table, edge_lengths.cost_names(others))
    if costs and not found:
        raise ValueError(
            f"The column {costs[0]!r} may or may not hold the edges' lengths. Name it with "
            "--length to add it up along paths, or count edges with "
            "--metric 'shortest_path(weight=None)'."
        )
    if len(found) > 1:
        raise ValueError(
            f"Both {found[0]!r} and {found[1]!r} could be the lengths. Name one with --length."
        )
    return found[0] if found else None


def _numeric(table: Table, names: list[str]) -> list[str]:
    """Those of these columns that hold numbers. A time stamp is no length."""
    columns = [table.cells[name] for name in names]
    return [
        each.name
        for each in columns
        if cells.looks_numeric(each) and not cells.looks_like_dates(each)
    ]


def _lengths(
    edges: _EdgeRows, what: str = "length", remedy: str = "count edges with --method adjacent"
) -> Array:
    """The length or weight of each edge. An empty or negative one is an error."""
    table = edges.table
    column = edges.length_column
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
    listed = pl.DataFrame(
        {
            "low": np.minimum(edges.p, edges.q),
            "high": np.maximum(edges.p, edges.q),
            "weight": _lengths(edges, "weight", "leave out --edge-weight"),
            "row": edges.table.row_numbers[edges.is_edge.to_numpy()],
        }
    )
    first = pl.col("weight", "row").first().over("low", "high").name.prefix("first_")
    clashes = listed.with_columns(first).filter(pl.col("weight") != pl.col("first_weight"))
    if clashes.height:
        raise ValueError(
            f"Rows {clashes['first_row'][0]} and {clashes['row'][0]} give one edge two weights. "
            "Keep one row, with their sum or their mean."
        )


# The nodes.


def _node_names(column: pl.Series) -> pl.Series:
    """Names are text, so 007 is not 7. But whole numbers that were all saved as 7.0 lose the .0."""
    names = cells.text(column)
    if names.str.contains(r"^-?\d+[.,]0+$").all():
        return names.str.replace(r"[.,]0+$", "")
    return names


def _nodes_of_edges(table: Table, ends: list[pl.Series]) -> tuple[Table, pl.Series]:
    """A table of the nodes, and their names, in the order in which the edges first name them."""
    # This interleaves the two columns: both ends of the first edge, then of the second, and so on.
    row_by_row = np.arange(2 * table.cells.height).reshape(2, -1).T.ravel()
    mentions = pl.concat(ends).gather(row_by_row).alias("node")
    first = (mentions.is_first_distinct() & mentions.is_not_null()).arg_true()
    names = mentions.gather(first)
    one_type, other_type = (table.cells[end.name].dtype for end in ends)
    shown = names.cast(one_type) if one_type == other_type and one_type.is_integer() else names
    # The rest comes from the edges' table, so that the output is a file like theirs.
    nodes = dataclasses.replace(
        table,
        cells=shown.to_frame(),
        header=["node"],
        row_numbers=table.row_numbers[first.to_numpy() // 2],
        notes=[],
        separator=None if table.separator == " " else table.separator,
        has_header=True,
        records=None,
    )
    return nodes, names


def _read_nodes(
    path: str, column: str | None, reading: Reading, choice: ObjectChoice, words: list[str]
) -> tuple[Table, pl.Series]:
    """The file of --nodes, and the names in its `column`."""
    reading = dataclasses.replace(reading, format=None, sheet=None, separator=None, no_header=False)
    named = [*choice.by, *filter(None, [choice.weight, column])]
    try:
        table = formats.read(path, reading, named, [*_NODE_COLUMNS, *words])
    except ValueError as error:
        raise ValueError(f"In the file of --nodes: {error}") from error
    name = column or next(filter(table.has, _NODE_COLUMNS), None)
    if name is None and table.format != "lines":
        raise ValueError(f"Say which column names the nodes with --node-column. {table.listing()}")
    names = _filled(table, _node_names(table.cells[table.find(name or "text")]))
    repeat = first_true(~names.is_first_distinct())
    if repeat is not None:
        rows = table.row_numbers[(names == names[repeat]).to_numpy()]
        raise ValueError(
            f"Rows {rows[0]} and {rows[1]} of the nodes both name {brief(names[repeat])}. Keep one."
        )
    return table, names


def _check_listed(table: Table, ends: list[pl.Series], names: pl.Series) -> None:
    """Refuse an edge whose end the file of --nodes lacks."""
    for end in ends:
        at = first_true(~end.is_in(names.implode()))
        if at is not None:
            raise ValueError(
                f"Row {table.row_numbers[at]} of the edges names {brief(end[at])}, which the "
                f"nodes' column {names.name!r} lacks. Add it there, or name another --node-column."
            )


def _filled(nodes: Table, column: pl.Series) -> pl.Series:
    """Refuse an empty cell in a column of the nodes, and return the column.

    Such a node cannot just be left out, since that would change the paths between others.
    """
    at = first_true(column.is_null())
    if at is not None:
        raise ValueError(
            f"Row {nodes.row_numbers[at]} of the nodes has no {column.name!r}. Fill it in."
        )
    return column


def _groups_and_weights(nodes: Table, choice: ObjectChoice) -> dict[str, Any]:
    """The arguments `by` and `weights`, where the user has named their columns."""
    options = {}
    if by := [_filled(nodes, cells.groups(nodes.cells[name])) for name in nodes.select(choice.by)]:
        options["by"] = pl.DataFrame(by).to_struct().rank("dense").to_numpy()
    if choice.weight:
        column = nodes.cells[nodes.find(choice.weight)]
        weights = cells.floats(nodes, column, remedy="Mend the cell.")
        options["weights"] = _filled(nodes, weights).to_numpy()
    return options


# The graph.


def _as_matrix(edges: _EdgeRows, n: int) -> Any:
    """One triangle of the adjacency matrix, with the shortest of the edges between two nodes."""
    from scipy import sparse

    listed = pl.DataFrame(
        {
            "low": np.minimum(edges.p, edges.q),
            "high": np.maximum(edges.p, edges.q),
            "length": _lengths(edges),
        }
    )
    low, high, shortest = listed.group_by("low", "high", maintain_order=True).min()
    ends = low.to_numpy().astype(np.intp), high.to_numpy().astype(np.intp)
    return sparse.coo_array((shortest.to_numpy(writable=True), ends), (n, n))


def _as_networkx(
    edges: _EdgeRows, nodes: Table, names: pl.Series, words: list[str], masks: Sequence[str]
) -> Any:
    """A graph whose attributes are the columns that `words` name. It is slower than a matrix.

    `masks` name the columns that say which nodes are cores, and so are read as true or false.
    """
    import networkx

    values = _attributes(nodes, [word for word in words if word not in masks])
    on_nodes = {word: _filled(nodes, column) for word, column in values.items()}
    on_nodes |= {word: cells.truths(nodes, nodes.cells[nodes.find(word)]) for word in masks}
    on_edges = _attributes(edges.table, words)
    if edges.length_column:
        lengths = cells.values(edges.table, edges.table.cells[edges.length_column])
        on_edges = {"weight": lengths} | on_edges
    on_edges = {word: column.filter(edges.is_edge) for word, column in on_edges.items()}

    p, q = edges.p, edges.q
    is_simple = on_edges.keys() <= {"weight"}
    graph = networkx.Graph() if is_simple else networkx.MultiGraph()
    if is_simple and on_edges:
        # A simple graph is much faster. Of repeated edges it keeps the last: the shortest.
        order = on_edges["weight"].arg_sort(descending=True, nulls_last=True).to_numpy()
        p, q = p[order], q[order]
        on_edges = {"weight": on_edges["weight"].gather(order)}
    ids = names.to_numpy()
    graph.add_nodes_from(zip(ids, _records(on_nodes, len(ids)), strict=True))
    graph.add_edges_from(zip(ids[p], ids[q], _records(on_edges, len(p)), strict=True))
    return graph


def _attributes(table: Table, words: list[str]) -> dict[str, pl.Series]:
    """The columns that these words name."""
    named = filter(table.has, words)
    return {word: cells.values(table, table.cells[table.find(word)]) for word in named}


def _records(columns: dict[str, pl.Series], size: int) -> list[dict[str, Any]]:
    return pl.DataFrame(columns).to_dicts() if columns else [{}] * size
