"""What the user knows of the objects beforehand, apart from the cells that are compared.

That is the columns of --priority, --source and --truth, and the files of pairs of --must-link and
--cannot-link. `FileJob` reads each once it has the objects, and gets a value for each object, or
pairs of their positions. An empty cell here never leaves a row out of the clustering. Remarks for
the summary are added to the objects' `notes`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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
_ROW_NUMBER = "row number"
_WITH_TOP_ROW = ("csv", "tsv", "xlsx")  # In other formats the names of columns are no cells.


@dataclass(frozen=True)
class Knowledge:
    """What the user has said of these things. Each field holds the option of its name."""

    priority: str | None = None
    must_link: str | None = None
    cannot_link: str | None = None
    id_column: str | None = None
    truth: str | None = None
    noise: str | None = None
    source: str | None = None
    corrections: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.id_column is not None and not self.pair_files:
            raise UsageError("--id-column is for the pairs of --must-link or --cannot-link.")
        if self.noise is not None and self.truth is None:
            raise UsageError("--noise is for the scores against known clusters. Add --truth.")

    @property
    def noise_rule(self) -> str:
        """How the scores against the known clusters count the noise."""
        return self.noise or "singletons"

    @property
    def pair_files(self) -> dict[str, str]:
        """The path for each of the library's arguments that takes pairs."""
        paths = {"must_link": self.must_link, "cannot_link": self.cannot_link}
        return {name: path for name, path in paths.items() if path is not None}

    @property
    def argument_names(self) -> list[str]:
        """The keys that `arguments` will have."""
        return [*self.pair_files] if self.priority is None else [*self.pair_files, "priority"]

    @property
    def columns(self) -> dict[str, str]:
        """The column that each option names."""
        options = ["priority", "id_column", "truth", "source"]
        names = {option: getattr(self, option) for option in options}
        return {option: name for option, name in names.items() if name is not None}

    def arguments(self, table: Table, objects: Objects, reading: Reading) -> dict[str, Any]:
        """The library's `priority`, `must_link` and `cannot_link`."""
        found: dict[str, Any] = {}
        if self.priority is not None:
            column = table.column(self.priority)
            column = cells.numbers(table, column, remedy="Mend the cell.").alias(column.name)
            found["priority"] = _filled(table, objects, column, "priority")
        for name, path in self.pair_files.items():
            ids = _RowIds.of(table, objects, self.id_column)
            try:
                rows, note = _read_pairs(path, reading, ids)
                found[name] = _among_objects(rows, table, objects, must=name == "must_link")
            except ValueError as error:
                raise ValueError(f"In the file of {flag_of(name)}: {error}") from error
            objects.notes.append(f"{flag_of(name)}: {note}")
        return found

    def sources(self, table: Table, objects: Objects) -> Rows | None:
        """A number for each object's list, from the column of --source."""
        if self.source is None:
            return None
        column = cells.groups(table.column(self.source))
        objects.notes.extend(cells.alike(column, "lists"))
        return _filled(table, objects, column.rank("dense"), "source")

    def classes(self, table: Table, objects: Objects) -> list[Any] | None:
        """The known cluster of each object, from the column of --truth. -1 is noise."""
        if self.truth is None:
            return None
        labels = cells.groups(table.column(self.truth)).gather(objects.rows)
        return [-1 if label == "-1" else label for label in labels.to_list()]


def _filled(table: Table, objects: Objects, column: pl.Series, what: str) -> Array:
    """The objects' cells in a column of which none may be empty."""
    values = column.gather(objects.rows)
    at = first_true(values.is_null())
    if at is not None:
        row = table.row_numbers[objects.rows[at]]
        raise ValueError(f"Row {row} has no {what} in the column {column.name!r}. Fill it in.")
    return values.to_numpy()


class _RowIds(NamedTuple):
    """How a file of pairs names the rows of the table."""

    names: pl.Series
    """That of each row."""
    kind: str
    """What such a name is called in a message."""

    @classmethod
    def of(cls, table: Table, objects: Objects, id_column: str | None) -> "_RowIds":
        if id_column is not None:
            column = table.column(id_column)
            return cls(cells.groups(column), f"value of the column {column.name!r}")
        if objects.names is not None:
            return cls(cells.groups(objects.names), "node")
        return cls(pl.Series(table.row_numbers).cast(pl.String), _ROW_NUMBER)

    def rows_of(self, pairs: Array) -> Rows:
        """The row of each name in these pairs, or `_UNKNOWN`."""
        row_of = {name: row for row, name in enumerate(self.names) if name is not None}
        return np.array([[row_of.get(name, _UNKNOWN) for name in pair] for pair in pairs], np.intp)

    def check_unique(self, rows: Rows) -> None:
        """Refuse a row whose name another row has too."""
        repeated = rows[self.names.is_duplicated().to_numpy()[rows]]
        if len(repeated):
            name = brief(self.names[int(repeated[0])])
            raise ValueError(f"{name} names several rows. Give each its own --id-column.")

    def fault_of(self, name: str | None) -> str:
        """The end of the error for a cell that names no row."""
        found = "an empty cell" if name is None else f"{brief(name)}, which is no {self.kind}"
        if self.kind != _ROW_NUMBER:
            return f"{found}. Mend the cell."
        return (
            f"{found}. Count as a spreadsheet does, here from {self.names.first()!s} to "
            f"{self.names.last()!s}, or name rows by an --id-column."
        )


def _read_pairs(path: str, reading: Reading, ids: _RowIds) -> tuple[Rows, str]:
    """The table's rows that a file pairs, and what the summary says of them."""
    listed = formats.read(path, Reading(encoding=reading.encoding), ["1"], [])
    names = _names_in_pairs(listed)
    rows = ids.rows_of(names)
    # The top row is a header only if it names no row and holds no number. Otherwise it is a pair,
    # so a file without a header keeps its first one.
    has_numeral = any(str(name).lstrip("-").isdecimal() for name in names[0])
    has_header = (rows[0] == _UNKNOWN).all() and not has_numeral

    for pair, side in np.argwhere(rows == _UNKNOWN):
        if pair > 0:
            raise ValueError(
                f"Row {listed.row_numbers[pair - 1]} has {ids.fault_of(names[pair, side])}"
            )
        if not has_header:
            raise ValueError(f"The first pair has {ids.fault_of(names[pair, side])}")
    if has_header:
        rows = rows[1:]
    ids.check_unique(rows)
    note = f"{count(len(rows), 'pair')}, each cell a {ids.kind}."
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
