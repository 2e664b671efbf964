"""`--graph`: the file lists edges, and the rows that are clustered and written are the nodes."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import click
import numpy as np
import polars as pl

from gdbscan.checks import brief
from gdbscan.cli.objects import cells, edges
from gdbscan.cli.objects.base import Choice, Objects
from gdbscan.cli.tables import formats
from gdbscan.cli.tables.table import Reading, Table
from gdbscan.cli.terminal import count, short

_UNWEIGHTED = ("scan", "adjacent")
_IDS = ("node", "id", "name")


@dataclass(frozen=True)
class Network:
    """What the user has said of a graph."""

    graph: bool = False
    length: str | None = None
    nodes: str | None = None
    node_column: str | None = None

    def check(self, method: str, choice: Choice) -> None:
        if not self.graph:
            if self != Network() or method in _UNWEIGHTED:
                raise click.UsageError("These options are for a list of edges. Add --graph.")
        elif choice != Choice(choice.column, by=choice.by, weight=choice.weight):
            raise click.UsageError("--graph takes no --as, --clean or other option for text.")
        elif self.length is not None and method in _UNWEIGHTED:
            raise click.UsageError(f"--method {method} takes no --length. Leave it out.")
        elif self.nodes is None and (choice.by or choice.weight or self.node_column):
            raise click.UsageError(
                "--by, --weight and --node-column name columns of a file of --nodes. "
                "For the edges' lengths use --length."
            )


def gather(
    file: str,
    reading: Reading,
    choice: Choice,
    network: Network,
    method: str,
    words: list[str] | None,
) -> tuple[Table, Objects]:
    """The nodes and their graph. `words` are those of the named predicates, if there are any."""
    usual = [name for pair in edges.ENDS for name in pair]
    table = formats.read(file, reading, list(choice.column or usual), [])
    columns = edges.end_columns(table, choice.column)
    ends = [edges.node_names(table.cells[name]) for name in columns]
    if network.nodes is None:
        nodes, names = _nodes_of(table, ends)
    else:
        nodes, names = _listed_nodes(network, reading, choice, words or [])
        _check_listed(table, ends, names)

    is_edge = ends[0].is_not_null() & ends[1].is_not_null()
    p, q = (end.filter(is_edge).cast(pl.Enum(names)).to_physical().to_numpy() for end in ends)
    length = None if method in _UNWEIGHTED else edges.length_column(table, network.length, columns)
    options = _node_options(nodes, choice)
    if words is None:
        lengths = length and edges.lengths(table, length, is_edge).filter(is_edge).to_numpy()
        graph = _matrix(len(names), p, q, lengths)
        options |= {} if method in _UNWEIGHTED else {"metric": "shortest_path"}
    else:
        named = {"weight": length} if length else {}
        named |= {word: table.find(word) for word in words if table.has(word)}
        on_edges = {
            k: cells.values(table, table.cells[c]).filter(is_edge) for k, c in named.items()
        }
        on_nodes = {word: nodes.find(word) for word in words if nodes.has(word)}
        values = {
            k: _filled(nodes, cells.values(nodes, nodes.cells[c])) for k, c in on_nodes.items()
        }
        graph = _with_attributes(names, p, q, values, on_edges)

    notes = [f"Read {count(len(p), 'edge')} between {short(' and '.join(columns))}."]
    if method not in _UNWEIGHTED:
        notes.append(f"Their lengths are in {length!r}." if length else "Each is 1 long.")
    if lone := len(is_edge) - len(p):
        notes.append(f"Found no edge in {count(lone, 'row')} with an empty end.")
    notes = [" ".join(notes), *table.notes, *cells.alike(names, "nodes")]
    rows = np.arange(len(names))
    return nodes, Objects(graph, options, rows, columns, "nodes", None, notes, names)


def _nodes_of(table: Table, ends: list[pl.Series]) -> tuple[Table, pl.Series]:
    """Each node once, in the order in which the edges name them, for a file like theirs."""
    in_turn = np.arange(2 * len(ends[0])).reshape(2, -1).T.ravel()
    names = pl.concat(ends).gather(in_turn).alias("node")
    first = (names.is_first_distinct() & names.is_not_null()).arg_true()
    names, kinds = names.gather(first), {table.cells[end.name].dtype for end in ends}
    shown = (
        names.cast(kinds.pop()) if len(kinds) == 1 and all(k.is_integer() for k in kinds) else names
    )
    places = table.places[first.to_numpy() // 2]
    changes: Any = {"header": ["node"], "notes": [], "has_header": True, "records": None}
    changes["separator"] = table.separator if table.separator != " " else None
    return dataclasses.replace(table, cells=shown.to_frame(), places=places, **changes), names


def _listed_nodes(
    network: Network, reading: Reading, choice: Choice, words: list[str]
) -> tuple[Table, pl.Series]:
    assert network.nodes is not None
    reading = Reading(None, reading.encoding, None, reading.decimal, False, reading.no_quotes)
    named = [*choice.by, *filter(None, [choice.weight, network.node_column])]
    try:
        table = formats.read(network.nodes, reading, named, [*_IDS, *words])
    except ValueError as error:
        raise ValueError(f"In the file of --nodes: {error}") from error
    name = network.node_column or next(filter(table.has, _IDS), None)
    if name is None and table.format != "lines":
        raise ValueError(f"Say which column names the nodes with --node-column. {table.listing()}")
    names = _filled(table, edges.node_names(table.cells[table.find(name or "text")]))
    for at in (~names.is_first_distinct()).arg_true().head(1):
        rows = table.places[(names == names[at]).arg_true().to_numpy()]
        raise ValueError(
            f"Rows {rows[0]} and {rows[1]} of the nodes both name {brief(names[at])}. Keep one."
        )
    return table, names


def _check_listed(table: Table, ends: list[pl.Series], names: pl.Series) -> None:
    for end in ends:
        for at in (~end.is_in(names.implode())).arg_true().head(1):
            raise ValueError(
                f"Row {table.places[at]} of the edges names {brief(end[at])}, which the nodes' "
                f"column {names.name!r} lacks. Add it there, or name another --node-column."
            )


def _filled(nodes: Table, column: pl.Series) -> pl.Series:
    """A node cannot be left out as other rows are: that would change the paths of the rest."""
    for at in column.is_null().arg_true().head(1):
        raise ValueError(f"Row {nodes.places[at]} of the nodes has no {column.name!r}. Fill it in.")
    return column


def _node_options(nodes: Table, choice: Choice) -> dict[str, Any]:
    options = {}
    if by := [_filled(nodes, cells.text(nodes.cells[name])) for name in nodes.select(choice.by)]:
        options["by"] = pl.DataFrame(by).to_struct().rank("dense").to_numpy()
    if choice.weight:
        weights = cells.numbers(
            nodes, nodes.cells[nodes.find(choice.weight)], remedy="Mend the cell."
        )
        options["weights"] = _filled(nodes, weights).to_numpy()
    return options


def _matrix(n: int, p: Any, q: Any, lengths: Any) -> Any:
    """In one triangle, so that an edge listed from both ends is two parallel ones."""
    from scipy import sparse

    ends = np.minimum(p, q).astype(np.intp), np.maximum(p, q).astype(np.intp)
    return sparse.coo_array((np.ones(len(p)) if lengths is None else lengths, ends), (n, n))


def _with_attributes(
    names: pl.Series, p: Any, q: Any, on_nodes: dict[str, Any], on_edges: dict[str, Any]
) -> Any:
    """Slower to make than a matrix, but predicates can name its attributes."""
    import networkx

    def records(columns: dict[str, Any], size: int) -> list[dict[str, Any]]:
        return pl.DataFrame(columns).to_dicts() if columns else [{}] * size

    graph, nodes = networkx.MultiGraph(), names.to_numpy()
    graph.add_nodes_from(zip(nodes, records(on_nodes, len(nodes)), strict=True))
    graph.add_edges_from(zip(nodes[p], nodes[q], records(on_edges, len(p)), strict=True))
    return graph
