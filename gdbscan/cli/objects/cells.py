"""Convert one column of a table to text, numbers, truth values or lists. An empty cell is null.

A cell that does not fit is an error that names its row. `numerals` parses the numbers and dates.
"""

from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from gdbscan.arrays import Rows
from gdbscan.checks import brief
from gdbscan.cli.objects import numerals
from gdbscan.cli.tables.table import Table, first_true
from gdbscan.cli.tables.values import as_text

SeriesOrExpr = TypeVar("SeriesOrExpr", pl.Series, pl.Expr)

OR_AS_TEXT = ", or pass --as text to compare spellings"
_YES = ["true", "yes", "1"]
_NO = ["false", "no", "0"]
_REMEDY = f"Mend or empty the cell{OR_AS_TEXT}."
_EXACT_FLOATS = 2**53  # Floats hold every integer up to this.


def text(cells: pl.Series) -> pl.Series:
    """Each cell as a string, without differences that nobody can see."""
    if cells.dtype.is_nested():
        raise ValueError(
            f"The column {cells.name!r} holds lists or objects, not single values. Name another."
        )
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    cells = as_text(cells)
    cells = cells.str.strip_chars() if numerals.is_ascii(cells) else _as_seen(cells)
    return cells.replace("", None)


def groups(cells: pl.Series) -> pl.Series:
    """The names of groups. They are text, so 007 is not 7, but 7.0 is."""
    return text(cells).str.replace(r"^(-?\d+)\.0+$", "${1}")


def quantities(
    table: Table, cells: pl.Series, rows: Rows | None = None, remedy: str = _REMEDY
) -> pl.Series:
    """Times, finite floats, or the integers that floats would round.

    `rows` is each cell's row in the table, if some rows have several. `remedy` ends the error.
    """
    if cells.dtype.is_temporal():
        return numerals.in_utc(cells)
    if not cells.dtype.is_numeric() and cells.dtype not in (pl.Boolean, pl.String):
        cells = text(cells)
    written, values, is_wrong = _parsed(table, cells) if cells.dtype == pl.String else _cast(cells)
    at = first_true(is_wrong)
    if at is not None:
        cell = _cited(table, cells, at, rows)
        raise ValueError(f"{cell} is not a finite number or a date such as 2024-01-31. {remedy}")
    became_floats = values.dtype.is_float() and not cells.dtype.is_float()
    if became_floats and (values.abs() >= _EXACT_FLOATS).any():
        return _unrounded(written.cast(pl.String), values)
    return values


def numbers(
    table: Table, cells: pl.Series, rows: Rows | None = None, remedy: str = _REMEDY
) -> pl.Series:
    """`quantities`, with times in days."""
    values = quantities(table, cells, rows, remedy)
    return numerals.days(values) if values.dtype.is_temporal() else values


def floats(table: Table, cells: pl.Series, remedy: str = _REMEDY) -> pl.Series:
    """`numbers` as floats, for weights and lengths."""
    return numbers(table, cells, remedy=remedy).cast(pl.Float64)


def truths(table: Table, cells: pl.Series) -> pl.Series:
    """Yes or no, in the usual words or as 1 and 0. An empty cell says no."""
    words = groups(cells).str.to_lowercase()
    at = first_true(~words.is_in([*_YES, *_NO]))
    if at is not None:
        raise ValueError(
            f"{_cited(table, cells, at)} is neither true nor false. "
            "Write true, yes or 1, or else false, no or 0."
        )
    return words.is_in(_YES).fill_null(False)


def hashes(table: Table, cells: pl.Series) -> pl.Series:
    """Integers of 64 bits. A negative one stands for its two's complement."""
    written = numerals.plain(text(cells))
    values = numerals.integers(written)
    if values is not None:
        return values.cast(pl.UInt64, wrap_numerical=True) if values.dtype == pl.Int64 else values
    unsigned = written.cast(pl.UInt64, strict=False)
    at = (written.is_not_null() & unsigned.is_null()).arg_true()[0]
    raise ValueError(f"{_cited(table, cells, at)} is not an integer from 0 to 2^64 - 1. {_REMEDY}")


def lists(cells: pl.Series, separator: str | None) -> pl.Series:
    """The items of each cell, between separators; by default, spaces, commas and brackets."""
    if isinstance(cells.dtype, pl.Array):
        return cells.arr.to_list()
    if isinstance(cells.dtype, pl.List):
        return cells
    if separator is None:
        return text(cells).str.extract_all(r"[^\s,;|\[\]]+")
    return text(cells).str.strip_chars("[]").str.split(separator)


def tokens(lists: pl.Series) -> pl.Series:
    """Lists of strings, without empty items. An empty list is null."""
    items = _as_seen(pl.element())
    lists = lists.list.eval(items.filter(items != ""))
    return pl.select(pl.when(lists.list.len() > 0).then(lists)).to_series()


def series(table: Table, lists: pl.Series) -> pl.Series:
    """Lists of numbers. Empty items at the end shorten a series; a gap leaves it unknown."""
    lengths = lists.list.len().fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(lists)), lengths)  # The row of each item.
    items = numbers(table, lists.explode(empty_as_null=False, keep_nulls=False), rows)
    is_number = items.is_not_null().to_numpy()
    follows_gap = is_number[1:] & ~is_number[:-1] & (rows[1:] == rows[:-1])
    has_gap = np.zeros(len(lists), bool)
    has_gap[rows[1:][follows_gap]] = True
    is_kept = is_number & ~has_gap[rows]
    return _by_row(items.filter(is_kept), rows[is_kept], len(lists)).alias(lists.name)


def _by_row(items: pl.Series, rows: Rows, n_rows: int) -> pl.Series:
    """A list of the items of each row, or null if it has none. `rows` is ascending."""
    frame = pl.DataFrame({"row": rows, "item": items}).set_sorted("row")
    found = frame.group_by("row", maintain_order=True).agg("item")
    positions = np.full(n_rows, found.height)  # This picks the null that is appended below.
    positions[found["row"].to_numpy()] = np.arange(found.height)
    return found["item"].extend_constant(None, 1).gather(positions)


def alike(column: pl.Series, what: str) -> list[str]:
    """A note on the first two values that differ only in case or a dot, if there are such."""
    distinct = column.drop_nulls().unique(maintain_order=True).to_frame("value")
    folded = pl.col("value").str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    groups = distinct.group_by(folded.alias("folded"), maintain_order=True).agg("value")["value"]
    at = first_true(groups.list.len() > 1)
    if at is None:
        return []
    a, b, *_ = groups[at]
    return [f"{brief(a)} and {brief(b)} in the column {column.name!r} are separate {what}."]


class _Converted(NamedTuple):
    """A column on its way to numbers or times."""

    written: pl.Series
    """The cells with all their digits."""
    values: pl.Series
    is_wrong: pl.Series
    """Which cells are filled, but have no finite value."""


def _cast(cells: pl.Series) -> _Converted:
    """Cells that have a numeric type already."""
    values = cells.cast(pl.Float64).fill_nan(None)
    return _Converted(cells, values, values.is_infinite())


def _parsed(table: Table, cells: pl.Series) -> _Converted:
    """Cells of text. A cast is quick, and serves unless it fails or the decimal mark is unsure."""
    values = cells.cast(pl.Float64, strict=False)
    has_failed = values.null_count() > cells.null_count() or not values.is_finite().all()
    written = numerals.plain(cells) if has_failed else cells
    if has_failed or table.separator == ";" or table.decimal == ",":
        values = numerals.parse(table, written)
    is_read = values.is_finite() if values.dtype.is_float() else values.is_not_null()
    return _Converted(written, values, written.is_not_null() & ~is_read.fill_null(False))


def _cited(table: Table, cells: pl.Series, at: int, rows: Rows | None = None) -> str:
    """The cell `at` and its place, as the start of an error. `rows` is as for `quantities`."""
    row = at if rows is None else rows[at]
    return f"{brief(cells[at])} in row {table.row_numbers[row]} of the column {cells.name!r}"


def _unrounded(written: pl.Series, rounded: pl.Series) -> pl.Series:
    """Large numbers as integers if all are such, and else as floats that keep them apart."""
    integers = numerals.integers(written)
    if integers is not None:
        return integers
    is_whole = written.str.contains(r"^-?[1-9]\d*$").fill_null(False)
    if rounded.filter(is_whole).n_unique() < written.filter(is_whole).n_unique():
        raise ValueError(
            f"The column {written.name!r} has integers that no float tells apart, beside numbers "
            "that are no integers of 64 bits. Subtract a common offset, or pass --as text."
        )
    return rounded


def _as_seen(cells: SeriesOrExpr) -> SeriesOrExpr:
    """Without differences that nobody can see: outer and no-break spaces, and split accents."""
    plain = cells.cast(pl.String).str.strip_chars().str.replace_all("\xa0", " ", literal=True)
    return plain.str.normalize("NFC")
