"""--graph: the table of the nodes, whose rows are clustered and written.

It is the file of --nodes or, without one, it is made from the edges. `graphs` then numbers each
node by its row here. The `ends` are the two columns of the edges' table, as `node_names`.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gdbscan.checks import brief
from gdbscan.cli.objects import ObjectChoice, cells
from gdbscan.cli.tables import formats
from gdbscan.cli.tables.table import Table, first_true
from gdbscan.protocols.command import Reading

_USUAL_COLUMNS = ("node", "id", "name")


class NodeTable(NamedTuple):
    """A row for each node of a graph."""

    table: Table
    names: pl.Series

    @classmethod
    def of_edges(cls, edges: Table, ends: list[pl.Series]) -> "NodeTable":
        """The nodes in the order in which the edges first name them."""
        # This interleaves the columns: both ends of the first edge, then of the second, and so on.
        row_by_row = np.arange(2 * edges.cells.height).reshape(2, -1).T.ravel()
        mentions = pl.concat(ends).gather(row_by_row).alias("node")
        first = (mentions.is_first_distinct() & mentions.is_not_null()).arg_true()
        names = mentions.gather(first)
        one_type, other_type = (edges.cells[end.name].dtype for end in ends)
        shown = names.cast(one_type) if one_type == other_type and one_type.is_integer() else names
        # The rest comes from the edges' table, so that the output is a file like theirs.
        table = dataclasses.replace(
            edges,
            cells=shown.to_frame(),
            header=["node"],
            row_numbers=edges.row_numbers[first.to_numpy() // 2],
            notes=[],
            separator=None if edges.separator == " " else edges.separator,
            has_header=True,
            original=None,
        )
        return cls(table, names)

    @classmethod
    def read(
        cls, path: str, column: str | None, reading: Reading, choice: ObjectChoice, words: list[str]
    ) -> "NodeTable":
        """The file of --nodes, whose `column` names them. `words` may name other columns."""
        # These options describe the file of the edges alone.
        reading = dataclasses.replace(
            reading, format=None, sheet=None, separator=None, no_header=False
        )
        named = [*choice.by, *filter(None, [choice.weight, column])]
        try:
            table = formats.read(path, reading, named, [*_USUAL_COLUMNS, *words])
        except ValueError as error:
            raise ValueError(f"In the file of --nodes: {error}") from error
        name = column or next(filter(table.has, _USUAL_COLUMNS), None)
        if name is None and table.format != "lines":
            raise ValueError(
                f"Say which column names the nodes with --node-column. {table.listing()}"
            )
        nodes = cls(table, node_names(table.column(name or "text")))
        nodes.check_filled(nodes.names)
        nodes._check_distinct()
        return nodes

    def values(self) -> list[int] | list[str]:
        """The names as Python would read them, so that ties between nodes are broken as there."""
        integers = self.names.cast(pl.Int64, strict=False)
        are_integers = integers.cast(pl.String).equals(self.names)  # "007" is not an integer.
        return (integers if are_integers else self.names).to_list()

    def arguments(self, choice: ObjectChoice) -> dict[str, Any]:
        """The library's `by` and `weights`, where the user has named their columns."""
        arguments = {}
        if by := [cells.groups(self.table.cells[name]) for name in self.table.select(choice.by)]:
            self.check_filled(*by)
            arguments["by"] = pl.DataFrame(by).to_struct().rank("dense").to_numpy()
        if choice.weight:
            weights = cells.floats(self.table, self.table.column(choice.weight), "Mend the cell.")
            self.check_filled(weights)
            arguments["weights"] = weights.to_numpy()
        return arguments

    def check_filled(self, *columns: pl.Series) -> None:
        """Refuse an empty cell. Leaving its node out would change the paths between others."""
        for column in columns:
            at = first_true(column.is_null())
            if at is not None:
                row = self.table.row_numbers[at]
                raise ValueError(f"Row {row} of the nodes has no {column.name!r}. Fill it in.")

    def check_listed(self, edges: Table, ends: list[pl.Series]) -> None:
        """Refuse an edge whose end is none of these nodes."""
        for end in ends:
            at = first_true(~end.is_in(self.names.implode()))
            if at is not None:
                raise ValueError(
                    f"Row {edges.row_numbers[at]} of the edges names {brief(end[at])}, which the "
                    f"nodes' column {self.names.name!r} lacks. Add it there, or name another "
                    "--node-column."
                )

    def _check_distinct(self) -> None:
        repeat = first_true(~self.names.is_first_distinct())
        if repeat is not None:
            name = self.names[repeat]
            rows = self.table.row_numbers[(self.names == name).to_numpy()]
            raise ValueError(
                f"Rows {rows[0]} and {rows[1]} of the nodes both name {brief(name)}. Keep one."
            )


def node_names(column: pl.Series) -> pl.Series:
    """Names are text, so 007 is not 7. But whole numbers that were all saved as 7.0 lose the .0."""
    names = cells.text(column)
    if names.str.contains(r"^-?\d+[.,]0+$").all():
        return names.str.replace(r"[.,]0+$", "")
    return names
