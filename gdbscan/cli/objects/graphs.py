"""`--graph`: the file lists edges, and the rows that are clustered and written are the nodes."""

from dataclasses import dataclass
from typing import Any

import click
import numpy as np
import polars as pl

from gdbscan.cli.objects import cells, edges, nodes
from gdbscan.cli.objects.base import Choice, Objects
from gdbscan.cli.objects.comparison import Comparison
from gdbscan.cli.tables import formats
from gdbscan.cli.tables.table import Reading, Table
from gdbscan.cli.terminal import count, short

_UNWEIGHTED = ("scan", "adjacent")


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
    comparison: Comparison,
    words: list[str] | None,
) -> tuple[Table, Objects]:
    """The nodes and their graph. `words` are those of the named predicates, if there are any."""
    usual = [name for pair in edges.ENDS for name in pair]
    table = formats.read(file, reading, list(choice.column or usual), [])
    columns = edges.end_columns(table, choice.column)
    ends = [edges.node_names(table.cells[name]) for name in columns]
    if network.nodes is None:
        listed, names = nodes.of_edges(table, ends)
    else:
        listed, names = nodes.listed(
            network.nodes, network.node_column, reading, choice, words or []
        )
        nodes.check_listed(table, ends, names)

    is_edge = ends[0].is_not_null() & ends[1].is_not_null()
    p, q = (end.filter(is_edge).cast(pl.Enum(names)).to_physical().to_numpy() for end in ends)
    asked = [] if method in _UNWEIGHTED else [operand.lengths for operand in comparison.operands]
    if network.length is not None and "auto" not in asked:
        raise click.UsageError("This metric or predicate takes no --length. Leave it out.")
    length = edges.length_column(table, network.length, columns) if "auto" in asked else None
    options = nodes.options(listed, choice)
    if words is None:
        lengths = length and edges.lengths(table, length, is_edge).filter(is_edge).to_numpy()
        graph = _matrix(len(names), p, q, lengths)
        options |= {} if method in _UNWEIGHTED else {"metric": "shortest_path"}
    else:
        on_nodes = {k: nodes.filled(listed, c) for k, c in _attributes(listed, words).items()}
        on_edges = {"weight": cells.values(table, table.cells[length])} if length else {}
        on_edges = {k: c.filter(is_edge) for k, c in (on_edges | _attributes(table, words)).items()}
        graph = _with_attributes(names, p, q, on_nodes, on_edges)

    notes = [f"Read {count(len(p), 'edge')} between {short(' and '.join(columns))}."]
    if "auto" in asked:
        notes.append(f"Their lengths are in {length!r}." if length else "Each is 1 long.")
    used = [*columns, length, *(table.find(word) for word in words or [] if table.has(word))]
    if unused := [name for name in table.cells.columns if name not in used]:
        notes.append(f"Not used: {short(', '.join(map(repr, unused)))}.")
        if method in _UNWEIGHTED:
            notes.append(f"Under --method {method} all edges count alike.")
    if lone := len(is_edge) - len(p):
        notes.append(f"Found no edge in {count(lone, 'row')} with an empty end.")
    notes = [" ".join(notes), *table.notes, *cells.alike(names, "nodes")]
    rows = np.arange(len(names))
    return listed, Objects(graph, options, rows, columns, "nodes", None, notes, names)


def _attributes(table: Table, words: list[str]) -> dict[str, pl.Series]:
    """The columns that these words name."""
    named = filter(table.has, words)
    return {word: cells.values(table, table.cells[table.find(word)]) for word in named}


def _matrix(n: int, p: Any, q: Any, lengths: Any) -> Any:
    """In one triangle, with the shortest of the edges between two nodes."""
    from scipy import sparse

    lengths = np.ones(len(p)) if lengths is None else lengths
    listed = pl.DataFrame({"low": np.minimum(p, q), "high": np.maximum(p, q), "length": lengths})
    low, high, shortest = listed.group_by("low", "high", maintain_order=True).min()
    ends = low.to_numpy().astype(np.intp), high.to_numpy().astype(np.intp)
    return sparse.coo_array((shortest.to_numpy(writable=True), ends), (n, n))


def _with_attributes(
    names: pl.Series, p: Any, q: Any, on_nodes: dict[str, Any], on_edges: dict[str, Any]
) -> Any:
    """Slower to make than a matrix, but predicates can name its attributes."""
    import networkx

    def records(columns: dict[str, Any], size: int) -> list[dict[str, Any]]:
        return pl.DataFrame(columns).to_dicts() if columns else [{}] * size

    graph, ids = networkx.MultiGraph(), names.to_numpy()
    if on_edges.keys() <= {"weight"}:  # a simple graph is much faster, and keeps the last edge
        graph = networkx.Graph()
        if (lengths := on_edges.get("weight")) is not None:
            order = lengths.arg_sort(descending=True, nulls_last=True).to_numpy()
            p, q, on_edges = p[order], q[order], {"weight": lengths.gather(order)}
    graph.add_nodes_from(zip(ids, records(on_nodes, len(ids)), strict=True))
    graph.add_edges_from(zip(ids[p], ids[q], records(on_edges, len(p)), strict=True))
    return graph
