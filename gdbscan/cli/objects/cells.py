"""Convert one column of a table to text, numbers, truth values or lists. An empty cell is null.

The functions `looks_...`, `is_...` and `could_...` judge a column, mostly by a sample, for `kinds`.
The others convert all of it, for `rows` and `graphs`, and raise an error that names the first cell
that does not fit. A code is digits that are no quantity, such as the postal code 01234. A hash is
an integer that is compared by its bits.
"""

import json
from typing import TypeVar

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
# This also matches what was only meant as a number or a date, such as $5 or 31/01/2024, so that it
# is refused and not compared by spelling.
_NUMERIC = "|".join(
    [
        r"^[-+−(]?[$€£]?[\d.,\s]*\d\.?(?:[eE][-+]?\d+)?\s?[-)%€]?$",  # 1.5, 1e3, ($5), 7 %
        r"^\d{4}[-/]\d\d?[-/]\d\d?(?:[T ][\d:.+Z -]+(?:UTC)?)?$",  # 2024-01-31 12:00
        r"^\d\d?[-/ ](?:\d\d?|\w{3})[-/ ]\d{4}$",  # 31/01/2024, 31 Jan 2024
    ]
)
# Digits that are no quantity: 007, a version such as 1.2.3, or an IP address.
_CODE = r"^0\d+$|^\d{1,3}\.\d{1,2}\.\d{1,3}$|^\d{1,3}(?:\.\d{1,3}){3}$"
_LEADING_ZERO = r"^\s*0\d+\s*$"
_SHORTEST_HASH = len(str(2**32 - 1))  # In digits: most hashes of 32 bits are as long.
_LONGEST_HASH = len(str(2**64 - 1))
# Near hashes differ in few bits but many digits. A carry does that to plain numbers too, as from
# 9998 to 10000. So only an excess of more than this many digits is taken as a sign of hashes.
_LONGEST_CARRY = 4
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


def looks_numeric(cells: pl.Series) -> bool:
    """Whether most cells are numbers or times. Codes such as 007 are text."""
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric() or cells.dtype.is_temporal()
    sample = _sample(cells)
    if sample.str.contains(_CODE).any() or not _mostly(sample, _NUMERIC):
        return False
    if cells.str.contains(_LEADING_ZERO).any():  # The sample may have missed it.
        return False
    # A float would round 16 digits, so such cells are numbers only if they fit in 64 bits.
    is_long = sample.str.contains(r"^\d{16,}$").any()
    return not is_long or numerals.integers(numerals.plain(cells)) is not None


def looks_like_dates(cells: pl.Series) -> bool:
    """Whether most cells are dates, with or without a time of day."""
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Date, pl.Datetime)
    return _mostly(_sample(cells), numerals.ISO_DATE)


def looks_like_words(cells: pl.Series) -> bool:
    """Whether most cells are neither numbers nor times, nor codes that could be numbers."""
    if cells.dtype != pl.String:
        return isinstance(cells.dtype, pl.Categorical | pl.Enum)
    sample = _sample(cells)
    return not sample.is_empty() and not _mostly(sample, _NUMERIC)


def is_typed_as_hashes(table: Table, cells: pl.Series) -> bool:
    """Whether the file itself declares unsigned integers of 64 bits."""
    return table.format == "parquet" and cells.dtype == pl.UInt64


def could_be_hashes(cells: pl.Series) -> bool:
    """Whether these may be hashes, which differ in bits, as well as codes, which differ in digits.

    Only the values count, so that each file format gives the same answer.
    """
    written = numerals.plain(text(cells)).drop_nulls()
    values = numerals.integers(written)
    if values is None or written.is_empty():
        return False
    if written.str.contains(_LEADING_ZERO).any() or written.str.contains("^[01]+$").all():
        return False
    digits = values.cast(pl.String).str.strip_prefix("-").str.len_bytes().to_numpy()
    # Over half of all 64-bit hashes have fewer than 20 digits. So if every cell has 20, these are
    # taken for codes, unless two of them look like near hashes.
    if (digits == _LONGEST_HASH).all():
        return _has_pair_near_only_in_bits(values.head(numerals.SAMPLE))
    return bool(digits.max() >= _SHORTEST_HASH)


def _has_pair_near_only_in_bits(values: pl.Series) -> bool:
    """Whether two of these equally long integers differ in far fewer bits than digits."""
    numbers = values.to_numpy()
    bits = np.unpackbits(numbers.view(np.uint8).reshape(len(numbers), -1), axis=1)
    digits = np.array([list(str(number)) for number in numbers])
    for row in range(len(numbers)):
        bits_apart = (bits != bits[row]).sum(axis=1)
        digits_apart = (digits != digits[row]).sum(axis=1)
        if (digits_apart - bits_apart > _LONGEST_CARRY).any():
            return True
    return False


def is_typed_as_codes(table: Table, cells: pl.Series) -> bool:
    """Whether a file that has types stores these as text or categories, though they are digits."""
    if cells.dtype != pl.String:
        return cells.name in _categorical_in_pandas(table)
    if table.format == "parquet":
        return not has_fractions(cells) and not _sample(cells).str.contains(numerals.ISO_DATE).any()
    return table.format == "jsonl" and cells.str.contains(r"^\d*$").all()


def has_fractions(cells: pl.Series) -> bool:
    """Whether some cell is a number that is not whole."""
    if cells.dtype == pl.String:
        return _sample(cells).str.contains(r"^[-+]?\d*[.,]\d*[1-9]").any()
    return cells.dtype.is_float() and (cells.fill_nan(None) % 1 != 0).any()


def looks_like_series(cells: pl.Series, bracketed: bool) -> bool:
    """Whether most cells hold several numbers, and in brackets if that is asked."""
    if cells.dtype != pl.String:
        return False
    sample = _sample(cells.head(100))
    items = lists(sample, None)
    several = sample.str.starts_with("[")
    if not bracketed:
        is_single = sample.str.contains("|".join([*numerals.WRITTEN.values(), numerals.ISO_DATE]))
        several |= (items.list.len() > 1) & ~is_single
    return several.sum() * 2 > len(sample) and looks_numeric(items.explode())


def quantities(
    table: Table, cells: pl.Series, rows: Rows | None = None, remedy: str = _REMEDY
) -> pl.Series:
    """Times, finite floats, or the integers that floats would round.

    `rows` is each cell's row, if some rows have several.
    """
    if cells.dtype.is_temporal():
        return numerals.in_utc(cells)
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        plain = cells
        values = cells.cast(pl.Float64).fill_nan(None)
        wrong = values.is_infinite()
    else:
        cells = cells if cells.dtype == pl.String else text(cells)
        plain, values = _parsed(table, cells)
        is_read = values.is_finite() if values.dtype.is_float() else values.is_not_null()
        wrong = plain.is_not_null() & ~is_read.fill_null(False)
    at = first_true(wrong)
    if at is not None:
        row = at if rows is None else rows[at]
        raise ValueError(
            f"{brief(cells[at])} in row {table.row_numbers[row]} of the "
            f"column {cells.name!r} is not a finite number or a date such as 2024-01-31. " + remedy
        )
    if (
        values.dtype.is_float()
        and not cells.dtype.is_float()
        and (values.abs() >= _EXACT_FLOATS).any()
    ):
        return _unrounded(plain.cast(pl.String), values)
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
            f"{brief(cells[at])} in row {table.row_numbers[at]} of the column {cells.name!r} is "
            "neither true nor false. Write true, yes or 1, or else false, no or 0."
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
    raise ValueError(
        f"{brief(cells[at])} in row {table.row_numbers[at]} of the column {cells.name!r} is not an "
        f"integer from 0 to 2^64 - 1. {_REMEDY}"
    )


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
    known = items.is_not_null().to_numpy()

    # Drop the empty items, and all items of a row in which a number follows an empty one.
    lengths = np.bincount(rows[known], minlength=len(lists))
    follows_gap = known[1:] & ~known[:-1] & (rows[1:] == rows[:-1])
    lengths[rows[1:][follows_gap]] = 0
    kept = known & (lengths[rows] > 0)

    found = pl.DataFrame({"row": rows[kept], "item": items.filter(kept)}).set_sorted("row")
    series = found.group_by("row", maintain_order=True).agg("item")["item"].extend_constant(None, 1)
    # Each row's position among those that have items. The others pick the null at the end.
    positions = np.where(lengths, np.cumsum(lengths > 0) - 1, -1)
    return series.gather(positions).alias(lists.name)


def values(table: Table, cells: pl.Series) -> pl.Series:
    """Numbers or text, as the cells look."""
    if cells.dtype.is_nested():
        return cells
    return numbers(table, cells) if looks_numeric(cells) else text(cells)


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


def _parsed(table: Table, cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Text cells in `plain` form, and their numbers or times, with null for any that is none."""
    # A cast is quick, and serves unless it fails or the decimal mark is in doubt.
    values = cells.cast(pl.Float64, strict=False)
    has_failed = values.null_count() > cells.null_count() or not values.is_finite().all()
    plain = numerals.plain(cells) if has_failed else cells
    if has_failed or table.separator == ";" or table.decimal == ",":
        values = numerals.parse(table, plain)
    return plain, values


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


def _categorical_in_pandas(table: Table) -> list[str]:
    """The columns that pandas' metadata calls categories. Parquet stores them as plain numbers."""
    try:
        columns = json.loads(table.metadata["pandas"])["columns"]
        return [each["field_name"] for each in columns if each["pandas_type"] == "categorical"]
    except (KeyError, TypeError, ValueError):
        return []


def _mostly(sample: pl.Series, pattern: str) -> bool:
    """Whether at least half of the cells match."""
    return sample.str.contains(pattern).sum() * 2 >= max(len(sample), 1)


def _as_seen(cells: SeriesOrExpr) -> SeriesOrExpr:
    """Without differences that nobody can see: outer and no-break spaces, and split accents."""
    plain = cells.cast(pl.String).str.strip_chars().str.replace_all("\xa0", " ", literal=True)
    return plain.str.normalize("NFC")


def _sample(cells: pl.Series) -> pl.Series:
    """Evenly spaced cells that are not empty, in `plain` form."""
    cells = cells.drop_nulls()
    return numerals.plain(cells.gather_every(len(cells) // numerals.SAMPLE + 1)).drop_nulls()
