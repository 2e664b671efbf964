"""Numbers and dates as people write them."""

import polars as pl

from gdbscan.checks import brief
from gdbscan.cli.tables.table import Table

SAMPLE = 1000  # cells, by which a column is judged
ISO_DATE = r"^\d{4}-\d\d-\d\d"
# A number under each decimal mark, with or without marks between thousands.
WRITTEN = {
    mark: rf"^[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?$"
    for mark, other in (".,", ",.")
}
_MISSING = r"(?i)^(?:#?n/?a|nan|null|none|)$"


def plain(cells: pl.Series) -> pl.Series:
    """In ASCII's digits and signs, and null for words such as NA."""
    if not is_ascii(cells):
        cells = cells.str.normalize("NFKC").str.replace("−", "-", literal=True)
    cells = cells.str.strip_chars()
    return cells.set(cells.str.contains(_MISSING).fill_null(False), None)


def is_ascii(cells: pl.Series) -> bool:
    return cells.str.len_bytes().sum() == cells.str.len_chars().sum()


def parse(table: Table, cells: pl.Series) -> pl.Series:
    """Floats from `plain` cells, and null for each that is no number. Dates are days."""
    if cells.drop_nulls().head(1).str.contains(ISO_DATE).any():
        found = cells.str.to_date("%Y-%m-%d", strict=False).cast(pl.Float64)
        for form in ("%Y-%m-%dT%H:%M:%S%.f", "%+", "%Y-%m-%dT%H:%M"):
            if found.null_count() > cells.null_count():
                times = cells.str.replace(" ", "T").str.to_datetime(form, strict=False)
                found = found.fill_null(days(times))
        return found
    mark = table.decimal or _decimal_mark(table, cells)
    digits = cells.str.replace_all("[, ']" if mark == "." else "[. ']", "").str.replace(",", ".")
    values = digits.cast(pl.Float64, strict=False)
    return values.set(~cells.str.contains(WRITTEN[mark]).fill_null(False), None)


def _decimal_mark(table: Table, cells: pl.Series) -> str:
    """1,234 can be read in two ways. Other cells of the column, or of the table, may tell which."""
    doubtful = cells.filter(cells.str.contains("[.,]" if table.separator == ";" else ","))
    if doubtful.is_empty():
        return "."
    others = table.cells.head(SAMPLE).select(pl.col(pl.String))
    for evidence in [cells], others.get_columns():
        marks = {mark for column in evidence for mark in _proven_marks(column)}
        if len(marks) == 1:
            return marks.pop()
    if not doubtful.str.contains("|".join(WRITTEN.values())).any():
        return "."  # no number either way
    raise ValueError(
        f"The decimal mark of {brief(doubtful[0])} in the column {cells.name!r} is unclear. "
        "Pass --decimal . or --decimal ,"
    )


def _proven_marks(cells: pl.Series) -> list[str]:
    point, comma = (cells.str.contains(WRITTEN[mark]) & cells.str.contains(r"\d") for mark in ".,")
    return ["."] * (point & ~comma).any() + [","] * (comma & ~point).any()


def days(times: pl.Series) -> pl.Series:
    return times.dt.epoch("us") / 86_400e6
