"""What the user knows of the objects beforehand: priorities, sources, pairs and classes.

Each is read once the objects are, and is numbered as they are. None decides which rows have one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from gdbscan.arrays import Array, Rows
from gdbscan.checks import brief
from gdbscan.cli.objects import Objects, cells
from gdbscan.cli.tables import formats
from gdbscan.cli.tables.table import Table, first_true
from gdbscan.cli.terminal import count, flag_of, short
from gdbscan.errors import UsageError
from gdbscan.protocols.command import Reading

_UNKNOWN = -1  # The row of a name that the table lacks.
_WITH_TOP_ROW = ("csv", "tsv", "xlsx")  # In other formats the names of columns are no cells.


@dataclass(frozen=True)
class Knowledge:
    """What the user has said of these things. Each field holds the option of its name."""

    priority: str | None = None
    must_link: str | None = None
    cannot_link: str | None = None
    id_column: str | None = None
    truth: str | None = None
    source: str | None = None
    corrections: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.id_column is not None and not self.pair_files:
            raise UsageError("--id-column is for the pairs of --must-link or --cannot-link.")

    @property
    def pair_files(self) -> dict[str, str]:
        """The path for each of the library's arguments that takes pairs."""
        paths = {"must_link": self.must_link, "cannot_link": self.cannot_link}
        return {name: path for name, path in paths.items() if path is not None}

    @property
    def columns(self) -> dict[str, str]:
        """The column that each option names."""
        options = ["priority", "id_column", "truth", "source"]
        names = {option: getattr(self, option) for option in options}
        return {option: name for option, name in names.items() if name is not None}

    def arguments(
        self, table: Table, objects: Objects, reading: Reading
    ) -> tuple[dict[str, Any], list[str]]:
        """The library's `priority`, `must_link` and `cannot_link`, and lines for the summary."""
        found: dict[str, Any] = {}
        notes = []
        if self.priority is not None:
            column = table.cells[table.find(self.priority)]
            column = cells.numbers(table, column, remedy="Mend the cell.").alias(column.name)
            found["priority"] = _filled(table, objects, column, "priority")
        for name, path in self.pair_files.items():
            ids, kind = _ids(table, objects, self.id_column)
            try:
                rows, note = _read_pairs(path, reading, ids, kind)
                found[name] = _among_objects(rows, table, objects, must=name == "must_link")
            except ValueError as error:
                raise ValueError(f"In the file of {flag_of(name)}: {error}") from error
            notes.append(f"{flag_of(name)}: {note}")
        return found, notes

    def sources(self, table: Table, objects: Objects) -> Rows | None:
        """A number for each object's list, from the column of --source."""
        if self.source is None:
            return None
        column = cells.groups(table.cells[table.find(self.source)])
        objects.notes.extend(cells.alike(column, "lists"))
        return _filled(table, objects, column.rank("dense"), "source")

    def classes(self, table: Table, objects: Objects) -> list[Any] | None:
        """The known cluster of each object, from the column of --truth. -1 is noise."""
        if self.truth is None:
            return None
        labels = cells.groups(table.cells[table.find(self.truth)]).gather(objects.rows)
        return [-1 if label == "-1" else label for label in labels.to_list()]


def _filled(table: Table, objects: Objects, column: pl.Series, what: str) -> Array:
    """The objects' cells in a column of which none may be empty."""
    values = column.gather(objects.rows)
    at = first_true(values.is_null())
    if at is not None:
        row = table.row_numbers[objects.rows[at]]
        raise ValueError(f"Row {row} has no {what} in the column {column.name!r}. Fill it in.")
    return values.to_numpy()


def _ids(table: Table, objects: Objects, column: str | None) -> tuple[pl.Series, str]:
    """How a file of pairs names each of the table's rows, and what such a name is called."""
    if column is not None:
        name = table.find(column)
        return cells.groups(table.cells[name]), f"value of the column {name!r}"
    if objects.names is not None:
        return cells.groups(objects.names), "node"
    return pl.Series(table.row_numbers).cast(pl.String), "row number"


def _read_pairs(path: str, reading: Reading, ids: pl.Series, kind: str) -> tuple[Rows, str]:
    """The table's rows that a file pairs, and what the summary says of them."""
    listed = formats.read(path, Reading(encoding=reading.encoding), ["1"], [])
    # The header counts as a row unless it names none, so that a bare list loses no pair.
    has_top_row = listed.format in _WITH_TOP_ROW
    columns = []
    for column, name in zip(listed.cells, listed.header, strict=True):
        top = pl.Series([name if has_top_row else None], dtype=pl.String)
        columns.append(pl.concat([cells.groups(top), cells.groups(column)]).to_numpy())
    columns = [column for column in columns if any(column)]
    if len(columns) != 2:
        raise ValueError(
            f"Each row must be a pair, but this has {count(len(columns), 'column')}. Keep two, "
            "with a comma, a semicolon or a tab between them."
        )
    names = np.column_stack(columns)
    row_of = {name: row for row, name in enumerate(ids) if name is not None}
    rows = np.array([[row_of.get(name, _UNKNOWN) for name in pair] for pair in names], np.intp)
    is_numeral = np.array([str(name).lstrip("-").isdecimal() for name in names[0]])
    has_header = (rows[0] == _UNKNOWN).all() and not is_numeral.any()
    first = int(has_header)

    unknown = np.argwhere(rows[first:] == _UNKNOWN)
    if len(unknown):
        i = first + unknown[0, 0]
        name = names[i, unknown[0, 1]]
        found = "an empty cell" if name is None else f"{brief(name)}, which is no {kind}"
        remedy = "Mend the cell."
        if kind == "row number":
            remedy = (
                f"Count as a spreadsheet does, here from {ids.first()!s} to {ids.last()!s}, or "
                "name rows by an --id-column."
            )
        place = f"Row {listed.row_numbers[i - 1]}" if i else "The first pair"
        raise ValueError(f"{place} has {found}. {remedy}")
    rows = rows[first:]
    repeated = rows[ids.is_duplicated().to_numpy()[rows]]
    if len(repeated):
        raise ValueError(
            f"{brief(ids[int(repeated[0])])} names several rows. Give each its own --id-column."
        )
    note = f"{count(len(rows), 'pair')}, each cell a {kind}."
    if has_header and has_top_row:
        note += f" Took {short(repr(', '.join(map(str, names[0]))))} for a header."
    return rows, " ".join([note, *listed.notes])


def _among_objects(rows: Rows, table: Table, objects: Objects, must: bool) -> Rows:
    """Pairs of the table's rows as pairs of objects. A row with none is apart from all anyway."""
    position = np.full(table.cells.height, _UNKNOWN)
    position[objects.rows] = np.arange(len(objects.rows))
    pairs = position[rows]
    if must and (pairs == _UNKNOWN).any():
        row = table.row_numbers[rows[pairs == _UNKNOWN][0]]
        raise ValueError(
            f"Row {row} of the input has an empty cell, and so is in no cluster. Fill it in, or "
            "drop its pairs."
        )
    return pairs[(pairs != _UNKNOWN).all(axis=1)]
