"""A table as a list of edges: which columns hold their ends and lengths, and what these mean."""

from collections.abc import Sequence

import polars as pl

from gdbscan.cli.objects import cells
from gdbscan.cli.tables.table import Table
from gdbscan.domains.graphs.lengths import length_names

ENDS = (
    ("source", "target"),
    ("from", "to"),
    ("src", "dst"),
    ("u", "v"),
    ("node1", "node2"),
    ("# FromNodeId", "ToNodeId"),  # as in the Stanford collection
)
_USUAL_LENGTHS = ("weight", "length", "distance")  # which go before those such as km


def end_columns(table: Table, named: Sequence[str]) -> list[str]:
    """Never guessed from a position: a file with no header would lose its first edge."""
    if named:
        columns = table.select(named)
    elif not table.has_header:
        columns = table.cells.columns[:2]
    else:
        columns = list(map(table.find, next((p for p in ENDS if all(map(table.has, p))), ())))
    if len(columns) != 2:
        raise ValueError(
            "Name the two columns that hold an edge's ends, as in --column source,target. Pass "
            f"--no-header if the first row is an edge, or --separator. {table.listing()}"
        )
    return columns


def length_column(table: Table, named: str | None, ends: list[str]) -> str | None:
    if named is not None:
        return table.find(named)
    found = [table.find(name) for name in _USUAL_LENGTHS if table.has(name)]
    found = found or length_names(table.cells.columns)
    if not table.has_header and ends == table.cells.columns[:2]:
        found = [name for name in table.cells.columns if table.cells[name].count()]
    found = [name for name in found if name not in ends]
    if len(found) > 1:
        raise ValueError(
            f"Both {found[0]!r} and {found[1]!r} could be the lengths. Name one with --length."
        )
    return found[0] if found else None


def lengths(table: Table, column: str, is_edge: pl.Series) -> pl.Series:
    values = cells.floats(table, table.cells[column], remedy="Mend the cell.")
    for at in (is_edge & (values < 0).fill_null(True)).arg_true().head(1):
        found = "empty" if values[at] is None else f"{values[at]:g}"
        raise ValueError(
            f"The length in row {table.places[at]} of the column {column!r} is {found}. It must "
            "be 0 or more. Mend the cell, or count edges with --method adjacent."
        )
    return values


def node_names(column: pl.Series) -> pl.Series:
    """Text, so 007 is not 7. But a column of whole numbers that was saved as 7.0 names 7."""
    names = cells.text(column)
    return (
        names.str.replace(r"[.,]0+$", "") if names.str.contains(r"^-?\d+[.,]0+$").all() else names
    )
