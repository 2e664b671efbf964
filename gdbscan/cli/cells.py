"""What a column's cells mean: text, numbers or lists. An empty cell is null."""

from typing import TypeVar

import polars as pl

from gdbscan.checks import brief
from gdbscan.cli.table import Table

Cells = TypeVar("Cells", pl.Series, pl.Expr)

_MISSING = r"(?i)^(?:#?n/?a|nan|null|none|)$"
_SAMPLE = 1000
_REMEDY = "Mend or empty the cell, or pass --as text to compare spellings."
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
# Also what was meant as a number or a date, so that it is refused and not compared by spelling.
_NUMERIC = (
    r"^[-+−(]?[$€£]?[\d.,\s]*\d\.?(?:[eE][-+]?\d+)?\s?[-)%€]?$"
    r"|^\d{4}[-/]\d\d?[-/]\d\d?(?:[T ][\d:.+Z-]+)?$|^\d\d?[-/ ](?:\d\d?|\w{3})[-/ ]\d{4}$"
)
_CODE = r"^0\d+$|^\d{16,}$|^\d{1,3}\.\d{1,2}\.\d{1,3}$|^\d{1,3}(?:\.\d{1,3}){3}$"
# A number under each decimal mark, with or without marks between thousands.
_WRITTEN = {
    mark: rf"^[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?$"
    for mark, other in (".,", ",.")
}


def text(cells: pl.Series) -> pl.Series:
    if cells.dtype.is_nested():
        raise ValueError(f"The column {cells.name!r} holds lists or objects, not single values.")
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
    cells = cells.cast(pl.String)
    is_ascii = cells.str.len_bytes().sum() == cells.str.len_chars().sum()
    return (cells.str.strip_chars() if is_ascii else _as_seen(cells)).replace("", None)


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
        "|".join([*_WRITTEN.values(), _ISO_DATE])
    )
    several = sample.str.starts_with("[") | (several & (not bracketed))
    return several.sum() * 2 > len(sample) and looks_numeric(items.explode())


def numbers(
    table: Table, cells: pl.Series, rows: pl.Series | None = None, remedy: str = _REMEDY
) -> pl.Series:
    """Finite floats; dates are days. `rows` is each cell's row, if some rows have several."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return _days(cells)
    if cells.dtype.is_numeric():
        values = cells.cast(pl.Float64).fill_nan(None)
        wrong = values.is_infinite()
    else:
        cells = cells if cells.dtype == pl.String else text(cells)
        values = cells.cast(pl.Float64, strict=False)
        plain = cells
        if values.null_count() > cells.null_count() or not values.is_finite().all():
            plain = _plain(cells)
        if plain is not cells or table.separator == ";" or table.decimal == ",":
            values = _parse(table, plain)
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
    return _unless_empty(lists.list.eval(items.filter(items != "")))


def series(table: Table, lists: pl.Series) -> pl.Series:
    """Lists of numbers. Empty items at the end shorten a series; a gap leaves it unknown."""
    items = lists.to_frame("item").with_row_index("row").explode("item")
    items = items.with_columns(item=numbers(table, items["item"].alias(lists.name), items["row"]))
    item = pl.col("item")
    found = items.group_by("row", maintain_order=True).agg(item)
    known = item.list.drop_nulls()
    whole = item.list.head(known.list.len()) == known
    return _unless_empty(found.select(pl.when(whole).then(known).alias(lists.name)).to_series())


def _as_seen(cells: Cells) -> Cells:
    """Without differences that nobody can see: outer and no-break spaces, and split accents."""
    plain = cells.cast(pl.String).str.strip_chars().str.replace_all("\xa0", " ", literal=True)
    return plain.str.normalize("NFC")


def _unless_empty(lists: pl.Series) -> pl.Series:
    return pl.select(pl.when(lists.list.len() > 0).then(lists)).to_series()


def _sample(cells: pl.Series) -> pl.Series:
    cells = cells.drop_nulls()
    return _plain(cells.gather_every(len(cells) // _SAMPLE + 1)).drop_nulls()


def _plain(cells: pl.Series) -> pl.Series:
    cells = cells.str.normalize("NFKC").str.strip_chars().str.replace("−", "-", literal=True)
    return cells.set(cells.str.contains(_MISSING).fill_null(False), None)


def _parse(table: Table, cells: pl.Series) -> pl.Series:
    if cells.drop_nulls().head(1).str.contains(_ISO_DATE).any():
        days = cells.str.to_date("%Y-%m-%d", strict=False).cast(pl.Float64)
        for form in ("%+", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M"):
            if days.null_count() > cells.null_count():
                times = cells.str.replace(" ", "T").str.to_datetime(form, strict=False)
                days = days.fill_null(_days(times))
        return days
    mark = table.decimal or _decimal_mark(table, cells)
    digits = cells.str.replace_all("[, ']" if mark == "." else "[. ']", "").str.replace(",", ".")
    values = digits.cast(pl.Float64, strict=False)
    return values.set(~cells.str.contains(_WRITTEN[mark]).fill_null(False), None)


def _decimal_mark(table: Table, cells: pl.Series) -> str:
    """1,234 can be read in two ways. Other cells of the column, or of the table, may tell which."""
    doubtful = cells.filter(cells.str.contains("[.,]" if table.separator == ";" else ","))
    if doubtful.is_empty():
        return "."
    others = table.cells.head(_SAMPLE).select(pl.col(pl.String))
    for evidence in [cells], others.get_columns():
        marks = {mark for column in evidence for mark in _proven_marks(column)}
        if len(marks) == 1:
            return marks.pop()
    if not doubtful.str.contains("|".join(_WRITTEN.values())).any():
        return "."  # no number either way
    raise ValueError(
        f"The decimal mark of {brief(doubtful[0])} in the column {cells.name!r} is unclear. "
        "Pass --decimal . or --decimal ,"
    )


def _proven_marks(cells: pl.Series) -> list[str]:
    point, comma = (cells.str.contains(_WRITTEN[mark]) & cells.str.contains(r"\d") for mark in ".,")
    return ["."] * (point & ~comma).any() + [","] * (comma & ~point).any()


def _days(times: pl.Series) -> pl.Series:
    return times.dt.epoch("us") / 86_400e6
