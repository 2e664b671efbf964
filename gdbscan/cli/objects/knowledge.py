"""What the user knows of the objects beforehand, apart from the cells that are compared.

That is the columns of --priority, --source and --truth, and the files of pairs of --must-link and
--cannot-link. `Request` reads each once it has the objects, and gets a value for each object, or
pairs of their positions. An empty cell here never leaves a row out of the clustering.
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
    """The table's rows that a file pairs, and what the summary says of them.

    `ids` has the name of each of the table's rows, and `kind` says what such a name is.
    """
    listed = formats.read(path, Reading(encoding=reading.encoding), ["1"], [])
    names = _names_in_pairs(listed)
    row_of = {name: row for row, name in enumerate(ids) if name is not None}
    rows = np.array([[row_of.get(name, _UNKNOWN) for name in pair] for pair in names], np.intp)
    # The top row is a header only if it names no row and holds no number. Otherwise it is a pair,
    # so a file without a header keeps its first one.
    has_numeral = any(str(name).lstrip("-").isdecimal() for name in names[0])
    has_header = (rows[0] == _UNKNOWN).all() and not has_numeral
    first = 1 if has_header else 0

    unknown = np.argwhere(rows[first:] == _UNKNOWN)
    if len(unknown):
        pair, side = unknown[0]
        pair += first
        place = f"Row {listed.row_numbers[pair - 1]}" if pair else "The first pair"
        raise ValueError(f"{place} has {_fault_of(names[pair, side], ids, kind)}")
    rows = rows[first:]
    repeated = rows[ids.is_duplicated().to_numpy()[rows]]
    if len(repeated):
        raise ValueError(
            f"{brief(ids[int(repeated[0])])} names several rows. Give each its own --id-column."
        )
    note = f"{count(len(rows), 'pair')}, each cell a {kind}."
    if has_header and listed.format in _WITH_TOP_ROW:
        note += f" Took {short(repr(', '.join(map(str, names[0]))))} for a header."
    return rows, " ".join([note, *listed.notes])


def _names_in_pairs(listed: Table) -> Array:
    """The cells of a file of pairs, of the shape (m, 2). The first row is the file's header."""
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
    return np.column_stack(columns)


def _fault_of(name: str | None, ids: pl.Series, kind: str) -> str:
    """The end of the error for a cell that names no row."""
    found = "an empty cell" if name is None else f"{brief(name)}, which is no {kind}"
    if kind != "row number":
        return f"{found}. Mend the cell."
    return (
        f"{found}. Count as a spreadsheet does, here from {ids.first()!s} to {ids.last()!s}, or "
        "name rows by an --id-column."
    )


def _among_objects(rows: Rows, table: Table, objects: Objects, must: bool) -> Rows:
    """Pairs of the table's rows as pairs of objects.

    A row that makes no object is in no cluster. So its cannot-links are dropped, and its must-links
    are an error.
    """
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
