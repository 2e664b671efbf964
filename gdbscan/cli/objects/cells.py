"""What a column's cells mean: text, numbers or lists. An empty cell is null."""

from typing import TypeVar

import numpy as np
import polars as pl

from gdbscan.arrays import Rows
from gdbscan.checks import brief
from gdbscan.cli.objects import numerals
from gdbscan.cli.tables.table import Table

Cells = TypeVar("Cells", pl.Series, pl.Expr)

_REMEDY = "Mend or empty the cell, or pass --as text to compare spellings."
# Also what was meant as a number or a date, so that it is refused and not compared by spelling.
_NUMERIC = (
    r"^[-+−(]?[$€£]?[\d.,\s]*\d\.?(?:[eE][-+]?\d+)?\s?[-)%€]?$"
    r"|^\d{4}[-/]\d\d?[-/]\d\d?(?:[T ][\d:.+Z-]+)?$|^\d\d?[-/ ](?:\d\d?|\w{3})[-/ ]\d{4}$"
)
_CODE = r"^0\d+$|^\d{16,}$|^\d{1,3}\.\d{1,2}\.\d{1,3}$|^\d{1,3}(?:\.\d{1,3}){3}$"


def text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested():
        raise ValueError(
            f"The column {cells.name!r} holds lists or objects, not single values. Name another."
        )
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    cells = cells.cast(pl.String)
    cells = cells.str.strip_chars() if numerals.is_ascii(cells) else _as_seen(cells)
    return cells.replace("", None)


def looks_numeric(cells: pl.Series) -> bool:
    """Whether most cells are numbers or dates. Codes such as 007 are text."""
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric() or cells.dtype in (pl.Date, pl.Datetime)
    sample = _sample(cells)
    is_code = sample.str.contains(_CODE).any()
    return not is_code and sample.str.contains(_NUMERIC).sum() * 2 >= max(len(sample), 1)


def looks_like_series(cells: pl.Series, bracketed: bool) -> bool:
    """Whether most cells hold several numbers, and in brackets if that is asked."""
    if cells.dtype != pl.String:
        return False
    sample = _sample(cells.head(100))
    items = lists(sample, None)
    several = (items.list.len() > 1) & ~sample.str.contains(
        "|".join([*numerals.WRITTEN.values(), numerals.ISO_DATE])
    )
    several = sample.str.starts_with("[") | (several & (not bracketed))
    return several.sum() * 2 > len(sample) and looks_numeric(items.explode())


def numbers(
    table: Table, cells: pl.Series, rows: Rows | None = None, remedy: str = _REMEDY
) -> pl.Series:
    """Finite floats; dates are days. `rows` is each cell's row, if some rows have several."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return numerals.days(cells)
    if cells.dtype.is_numeric():
        values = cells.cast(pl.Float64).fill_nan(None)
        wrong = values.is_infinite()
    else:
        cells = cells if cells.dtype == pl.String else text(cells)
        values = cells.cast(pl.Float64, strict=False)
        plain = cells
        if values.null_count() > cells.null_count() or not values.is_finite().all():
            plain = numerals.plain(cells)
        if plain is not cells or table.separator == ";" or table.decimal == ",":
            values = numerals.parse(table, plain)
        wrong = plain.is_not_null() & ~values.is_finite().fill_null(False)
    for at in wrong.arg_true().head(1):
        raise ValueError(
            f"{brief(cells[at])} in row {table.places[at if rows is None else rows[at]]} of the "
            f"column {cells.name!r} is not a finite number or a date such as 2024-01-31. " + remedy
        )
    return values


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
    items = _as_seen(pl.element())
    lists = lists.list.eval(items.filter(items != ""))
    return pl.select(pl.when(lists.list.len() > 0).then(lists)).to_series()


def series(table: Table, lists: pl.Series) -> pl.Series:
    """Lists of numbers. Empty items at the end shorten a series; a gap leaves it unknown."""
    lengths = lists.list.len().fill_null(0).to_numpy()
    rows = np.repeat(np.arange(len(lists)), lengths)
    items = numbers(table, lists.explode(empty_as_null=False, keep_nulls=False), rows)
    known = items.is_not_null().to_numpy()
    lengths = np.bincount(rows[known], minlength=len(lists))
    lengths[rows[1:][known[1:] & ~known[:-1] & (rows[1:] == rows[:-1])]] = 0
    kept = known & (lengths[rows] > 0)
    found = pl.DataFrame({"row": rows[kept], "item": items.filter(kept)}).set_sorted("row")
    series = found.group_by("row", maintain_order=True).agg("item")["item"].extend_constant(None, 1)
    return series.gather(np.where(lengths, np.cumsum(lengths > 0) - 1, -1)).alias(lists.name)


def values(table: Table, cells: pl.Series, is_numeric: bool | None = None) -> pl.Series:
    """Numbers or text, as the cells look unless `is_numeric` says."""
    if cells.dtype.is_nested():
        return cells
    is_numeric = looks_numeric(cells) if is_numeric is None else is_numeric
    return numbers(table, cells) if is_numeric else text(cells)


def alike(column: pl.Series, what: str) -> list[str]:
    """Groups or nodes that may have been meant as one."""
    distinct = column.drop_nulls().unique(maintain_order=True).to_frame("value")
    folded = pl.col("value").str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    groups = distinct.group_by(folded.alias("folded"), maintain_order=True).agg("value")["value"]
    return [
        f"{brief(a)} and {brief(b)} in the column {column.name!r} are separate {what}."
        for a, b, *_ in groups.filter(groups.list.len() > 1).head(1)
    ]


def _as_seen(cells: Cells) -> Cells:
    """Without differences that nobody can see: outer and no-break spaces, and split accents."""
    plain = cells.cast(pl.String).str.strip_chars().str.replace_all("\xa0", " ", literal=True)
    return plain.str.normalize("NFC")


def _sample(cells: pl.Series) -> pl.Series:
    cells = cells.drop_nulls()
    return numerals.plain(cells.gather_every(len(cells) // numerals.SAMPLE + 1)).drop_nulls()
