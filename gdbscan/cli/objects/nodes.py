"""The table that has a row for each node of a graph: the user's own, or one made of the edges."""

import dataclasses
from typing import Any

import numpy as np
import polars as pl

from gdbscan.checks import brief
from gdbscan.cli.objects import cells, edges
from gdbscan.cli.objects.base import Choice
from gdbscan.cli.tables import formats
from gdbscan.cli.tables.table import Reading, Table

_IDS = ("node", "id", "name")


def of_edges(table: Table, ends: list[pl.Series]) -> tuple[Table, pl.Series]:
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


def listed(
    path: str, column: str | None, reading: Reading, choice: Choice, words: list[str]
) -> tuple[Table, pl.Series]:
    """The file of --nodes, and its `column` that names them."""
    reading = dataclasses.replace(reading, format=None, sheet=None, separator=None, no_header=False)
    named = [*choice.by, *filter(None, [choice.weight, column])]
    try:
        table = formats.read(path, reading, named, [*_IDS, *words])
    except ValueError as error:
        raise ValueError(f"In the file of --nodes: {error}") from error
    name = column or next(filter(table.has, _IDS), None)
    if name is None and table.format != "lines":
        raise ValueError(f"Say which column names the nodes with --node-column. {table.listing()}")
    names = filled(table, edges.node_names(table.cells[table.find(name or "text")]))
    for at in (~names.is_first_distinct()).arg_true().head(1):
        rows = table.places[(names == names[at]).arg_true().to_numpy()]
        raise ValueError(
            f"Rows {rows[0]} and {rows[1]} of the nodes both name {brief(names[at])}. Keep one."
        )
    return table, names


def check_listed(table: Table, ends: list[pl.Series], names: pl.Series) -> None:
    for end in ends:
        for at in (~end.is_in(names.implode())).arg_true().head(1):
            raise ValueError(
                f"Row {table.places[at]} of the edges names {brief(end[at])}, which the nodes' "
                f"column {names.name!r} lacks. Add it there, or name another --node-column."
            )


def filled(table: Table, column: pl.Series) -> pl.Series:
    """A node cannot be left out as other rows are: that would change the paths of the rest."""
    for at in column.is_null().arg_true().head(1):
        raise ValueError(f"Row {table.places[at]} of the nodes has no {column.name!r}. Fill it in.")
    return column


def options(table: Table, choice: Choice) -> dict[str, Any]:
    """`by` and `weights`, where the user has named their columns."""
    found = {}
    if by := [filled(table, cells.groups(table.cells[name])) for name in table.select(choice.by)]:
        found["by"] = pl.DataFrame(by).to_struct().rank("dense").to_numpy()
    if choice.weight:
        weights = cells.floats(
            table, table.cells[table.find(choice.weight)], remedy="Mend the cell."
        )
        found["weights"] = filled(table, weights).to_numpy()
    return found
