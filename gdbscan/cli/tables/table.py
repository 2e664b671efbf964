"""`Table`: the cells of an input file as they were written, whatever its format.

Each reader makes one, `objects` converts its cells, and a writer puts them out again with the
added columns. It also finds the columns that the user names. The end of this file has what the
readers of CSV and of workbooks share.
"""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from gdbscan.arrays import Array
from gdbscan.checks import brief
from gdbscan.cli.terminal import count

TOP_ROWS = 60
"""The header is looked for among this many rows, since a title may stand above it."""
_LISTED = 12  # The columns that an error lists.


@dataclass(frozen=True)
class Table:
    """The cells of a file, with what is needed to write them back as they were."""

    cells: pl.DataFrame
    """Under names that are unique. From a text file, every cell is a string."""
    header: list[str]
    """The names as they were written."""
    row_numbers: Array
    """The number of each row as a spreadsheet or an editor shows it."""
    format: str
    notes: list[str] = field(default_factory=list)
    """What the summary should tell of the reading."""
    separator: str | None = None
    decimal: str | None = None
    newline: str = "\n"
    bom: bool = False
    """Whether a CSV of these rows starts with a byte-order mark, which Excel needs."""
    has_header: bool = True
    original: Any = None
    """What the reader keeps for the writer of its own format. See `original_in`."""
    metadata: dict[str, str] = field(default_factory=dict)
    """The key-value metadata of a Parquet file."""
    default_column: str | None = None
    """What is compared unless the user names a column."""

    @classmethod
    def of(cls, cells: pl.DataFrame, format: str) -> "Table":
        """A table of cells that need no header to be found, with rows numbered from 1."""
        return cls(cells, cells.columns, np.arange(cells.height) + 1, format)

    def find(self, name: str) -> str:
        """The column of this name, or else the one that differs only in case and outer spaces."""
        found = self._matches(name)
        if len(found) > 1:
            raise ValueError(f"{len(found)} columns are named {name!r}. Rename all but one.")
        if not found:
            close = difflib.get_close_matches(name, self.header, 1)
            advice = f"Did you mean {close[0]!r}? " if close else ""
            raise ValueError(f"No column {name!r}. {advice}{self.listing()}")
        return found[0]

    def column(self, name: str) -> pl.Series:
        """The cells of the column that `find` gives."""
        return self.cells[self.find(name)]

    def select(self, specs: Iterable[str]) -> list[str]:
        """The columns of these names, lists `a,b` and ranges `a..z`."""
        columns = self.cells.columns
        found = []
        for spec in specs:
            for part in [spec] if self.has(spec) else spec.split(","):
                ends = [part] if self.has(part) else part.split("..", 1)
                positions = [columns.index(self.find(end)) for end in ends]
                found += columns[min(positions) : max(positions) + 1]
        return list(dict.fromkeys(found))

    def has(self, name: str) -> bool:
        """Whether `find` knows this name."""
        return bool(self._matches(name))

    def as_written(self, columns: Iterable[str]) -> list[str]:
        """The names that these columns have in the header."""
        written = dict(zip(self.cells.columns, self.header, strict=True))
        return [written[column] for column in columns]

    def original_in(self, *formats: str) -> Any:
        """The `original`, if these are the rows of a file in one of these formats, or else None."""
        return self.original if self.format in formats else None

    def listing(self) -> str:
        """A sentence that names the columns, for an error."""
        unlisted = len(self.header) - _LISTED
        more = f" and {unlisted:,} more" if unlisted > 0 else ""
        return f"The columns are {', '.join(map(brief, self.header[:_LISTED]))}{more}."

    def _matches(self, name: str) -> list[str]:
        pairs = list(zip(self.cells.columns, self.header, strict=True))
        exact = [column for column, written in pairs if written == name]
        return exact or [column for column, written in pairs if fold(written) == fold(name)]


def fold(name: str) -> str:
    """A name without the differences of case, outer spaces and Unicode form."""
    return unicodedata.normalize("NFKC", name).casefold().strip()


def unique(names: Iterable[str], taken: Sequence[str] = ()) -> list[str]:
    """These names, each with as many `_` after it as it needs to differ from those before."""
    seen = set(map(fold, taken))
    result = []
    last: dict[str, str] = {}  # Going on from a name's last form keeps many repeats quick.
    for name in names:
        free = last.get(name, name)
        while fold(free) in seen:
            free += "_"
        seen.add(fold(free))
        result.append(free)
        last[name] = free
    return result


def first_true(mask: pl.Series) -> int | None:
    """The position of the first cell that is true, such as the first faulty one."""
    positions = mask.arg_true()
    return int(positions[0]) if len(positions) else None


# What CSV and workbooks share: finding the header, and telling what was left out.


def wanted_names(wanted: Sequence[str]) -> set[str]:
    """The folded names in the user's lists and ranges, except numbers, which data has too."""
    names = {fold(part) for name in wanted for part in [name, *re.split(r",|\.\.", name)]}
    return {name for name in names if name.strip("0123456789,.")}


def count_named(cells: Iterable[str], names: set[str]) -> int:
    """How many of the `wanted_names` are among these cells."""
    return len(names.intersection(map(fold, cells)))


def column_names(header: Sequence[str]) -> list[str]:
    """A unique name for each cell of a header, even for an empty one."""
    return unique(name or f"column_{at + 1}" for at, name in enumerate(header))


def reading_notes(
    cells: pl.DataFrame, row_numbers: Array, rows_above: int, empty_rows: int
) -> list[str]:
    """The summary's lines about rows that were left out, or perhaps should have been."""
    found = []
    if rows_above:
        found.append(f"Left out {count(rows_above, 'row')} above the header.")
    if empty_rows:
        found.append(f"Left out {count(empty_rows, 'empty row')}.")
    if cells.height and fold(str(cells[-1, 0])).rstrip(":") in ("total", "grand total", "sum"):
        found.append(f"Row {row_numbers[-1]} looks like a row of totals, but was read as data.")
    return found
