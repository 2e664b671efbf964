"""A file's rows, as they were written, and how the user names its columns."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from gdbscan.arrays import Array
from gdbscan.checks import brief


@dataclass(frozen=True)
class Reading:
    """What the user has said of the input."""

    format: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    no_header: bool = False
    no_quotes: bool = False


@dataclass(frozen=True)
class Table:
    cells: pl.DataFrame
    """Under names that are unique. From a text file, every cell is a string."""
    header: list[str]
    """The names as they were written."""
    places: Array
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
    records: Any = None
    """The rows as their own format writes them back: a CSV's cells, the text of JSON objects, a
    sheet's cells or an Arrow table. None if they are not a file's own rows."""
    metadata: dict[str, str] = field(default_factory=dict)
    """A Parquet file's."""
    default_column: str | None = None
    """What is compared unless the user names a column."""

    @classmethod
    def of(cls, cells: pl.DataFrame, format: str) -> "Table":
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

    def select(self, specs: Iterable[str]) -> list[str]:
        """The columns of these names, lists `a,b` and ranges `a..z`."""
        columns, found = self.cells.columns, []
        for spec in specs:
            for part in [spec] if self.has(spec) else spec.split(","):
                ends = [part] if self.has(part) else part.split("..", 1)
                positions = [columns.index(self.find(end)) for end in ends]
                found += columns[min(positions) : max(positions) + 1]
        return list(dict.fromkeys(found))

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def listing(self) -> str:
        more = f" and {len(self.header) - 12:,} more" if len(self.header) > 12 else ""
        return f"The columns are {', '.join(map(brief, self.header[:12]))}{more}."

    def _matches(self, name: str) -> list[str]:
        pairs = list(zip(self.cells.columns, self.header, strict=True))
        exact = [column for column, written in pairs if written == name]
        return exact or [column for column, written in pairs if fold(written) == fold(name)]


def fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def unique(names: Iterable[str], taken: Sequence[str] = ()) -> list[str]:
    """These names, each with as many `_` after it as it needs to differ from those before."""
    seen, result = set(map(fold, taken)), []
    last: dict[str, str] = {}  # from which the next of one name goes on
    for name in names:
        free = last.get(name, name)
        while (folded := fold(free)) in seen:
            free += "_"
        seen.add(folded)
        result.append(free)
        last[name] = free
    return result
