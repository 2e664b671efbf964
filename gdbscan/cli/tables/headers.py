"""What CSV and workbooks share: a header that may have a title above it, and rows left out."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from gdbscan.arrays import Array
from gdbscan.cli.tables.table import fold, unique
from gdbscan.cli.terminal import count

TOP_ROWS = 60  # among which the header is looked for


def wanted_names(wanted: Sequence[str]) -> set[str]:
    """The names in the user's lists and ranges, except numbers, which data has too."""
    names = {fold(part) for name in wanted for part in [name, *re.split(r",|\.\.", name)]}
    return {name for name in names if name.strip("0123456789,.")}


def count_named(cells: Iterable[str], names: set[str]) -> int:
    return len(names.intersection(map(fold, cells)))


def column_names(header: Sequence[str]) -> list[str]:
    return unique(name or f"column_{i + 1}" for i, name in enumerate(header))


def notes(cells: pl.DataFrame, places: Array, rows_above: int, empty_rows: int) -> list[str]:
    found = []
    if rows_above:
        found.append(f"Left out {count(rows_above, 'row')} above the header.")
    if empty_rows:
        found.append(f"Left out {count(empty_rows, 'empty row')}.")
    if cells.height and fold(str(cells[-1, 0])).rstrip(":") in ("total", "grand total", "sum"):
        found.append(f"Row {places[-1]} looks like a row of totals, but was read as data.")
    return found
