"""Parse numbers and dates as people write them: with either decimal mark, NA, and any time zone.

`cells` first brings a column of text into `plain` form, and then calls `parse`. Dates must be in
ISO 8601, since 01/02/2024 can be read in two ways.
"""

from typing import Any

import polars as pl

from gdbscan.checks import brief
from gdbscan.cli.tables.table import Table

SAMPLE = 1000
"""A column is judged by this many of its cells."""
ISO_DATE = r"^\d{4}-\d\d-\d\d"
# By decimal mark, the pattern of a number. Groups of three digits may be set apart by the other
# mark, a space or an apostrophe: 1,234.5 under ".", and 1.234,5 under ",".
WRITTEN = {
    mark: rf"^[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?$"
    for mark, other in (".,", ",.")
}
_MISSING = r"(?i)^(?:#?n/?a|nan|null|none|nat|)$"
_TRUTHS = {"false": 0.0, "true": 1.0}
_TIMES = [f"%Y-%m-%dT{time}{zone}" for time in ("%H:%M:%S%.f", "%H:%M") for zone in ("", "%#z")]
_TICKS_A_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}


def plain(cells: pl.Series) -> pl.Series:
    """These cells in ASCII's digits and signs, with null for words such as NA."""
    if not is_ascii(cells):
        cells = cells.str.normalize("NFKC").str.replace("−", "-", literal=True)
    cells = cells.str.strip_chars()
    return cells.set(cells.str.contains(_MISSING).fill_null(False), None)


def is_ascii(cells: pl.Series) -> bool:
    """Whether all cells are ASCII, and so need no normalisation."""
    return cells.str.len_bytes().sum() == cells.str.len_chars().sum()


def parse(table: Table, cells: pl.Series) -> pl.Series:
    """Floats or times from `plain` cells, and null for each that is none."""
    # The first cell tells whether the column holds times, truth values or numbers.
    first = cells.drop_nulls().head(1)
    if first.str.contains(ISO_DATE).any():
        return _times(cells)
    if first.str.to_lowercase().is_in(list(_TRUTHS)).any():
        return cells.str.to_lowercase().replace_strict(_TRUTHS, default=None)
    mark = table.decimal or _decimal_mark(table, cells)
    digits = cells.str.replace_all("[, ']" if mark == "." else "[. ']", "").str.replace(",", ".")
    values = digits.cast(pl.Float64, strict=False)
    return values.set(~cells.str.contains(WRITTEN[mark]).fill_null(False), None)


def _decimal_mark(table: Table, cells: pl.Series) -> str:
    """The decimal mark of a column.

    1,234 can be read in two ways. Other cells of the column, or else of the table, may tell which.
    """
    doubtful = cells.filter(cells.str.contains("[.,]" if table.separator == ";" else ","))
    if doubtful.is_empty():
        return "."
    others = table.cells.head(SAMPLE).select(pl.col(pl.String))
    for evidence in [cells], others.get_columns():
        marks = {mark for column in evidence for mark in _proven_marks(column)}
        if len(marks) == 1:
            return marks.pop()
    if not doubtful.str.contains("|".join(WRITTEN.values())).any():
        return "."  # None of them is a number either way.
    raise ValueError(
        f"The decimal mark of {brief(doubtful[0])} in the column {cells.name!r} is unclear. "
        "Pass --decimal . or --decimal ,"
    )


def _proven_marks(cells: pl.Series) -> list[str]:
    """The decimal marks that some cell proves, by being a number under that mark alone."""
    point, comma = (cells.str.contains(WRITTEN[mark]) & cells.str.contains(r"\d") for mark in ".,")
    fits_only = {".": point & ~comma, ",": comma & ~point}
    return [mark for mark, fits in fits_only.items() if fits.any()]


def integers(cells: pl.Series) -> pl.Series | None:
    """These `plain` cells as integers of 64 bits, if all are such."""
    digits = cells.str.replace(r"\.0*$", "")
    for dtype in pl.Int64, pl.UInt64:
        values = digits.cast(dtype, strict=False)
        if values.null_count() == cells.null_count():
            return values
    return None


def in_utc(times: pl.Series) -> pl.Series:
    """Dates and times as instants in UTC with no zone. A time of day becomes a duration."""
    if isinstance(times.dtype, pl.Datetime):
        return times.to_physical().cast(pl.Datetime(times.dtype.time_unit))
    if times.dtype == pl.Time:
        return times.to_physical().cast(pl.Duration("ns"))
    return times.cast(pl.Datetime("us")) if times.dtype == pl.Date else times


def days(times: pl.Series) -> pl.Series:
    """Times that are `in_utc`, as a float number of days since 1970."""
    ticks = times.to_physical()
    in_a_day = _TICKS_A_SECOND[times.dtype.time_unit] * 86_400  # type: ignore[attr-defined]
    return ticks / in_a_day


def _times(written: pl.Series) -> pl.Series:
    """ISO 8601 dates and times, in UTC.

    The unit is the nanosecond only where some cell needs it, since that type spans few centuries.
    """
    cells = written
    unit: Any = "ns" if cells.str.contains(r"\.\d{7}").any() else "us"
    found = cells.str.to_datetime("%Y-%m-%d", time_unit=unit, strict=False)
    if found.null_count() > cells.null_count():
        cells = cells.str.replace("UTC", "Z").str.replace(" ", "T").str.replace_all(" ", "")
    # Each form is tried only while some cells are still unread.
    for form in _TIMES:
        if found.null_count() > cells.null_count():
            times = cells.str.to_datetime(form, time_unit=unit, strict=False)
            found = found.fill_null(in_utc(times))
    _check_zones(written.filter(found.is_not_null()))
    return found


def _check_zones(times: pl.Series) -> None:
    """Refuse a column in which only some times have a zone."""
    # After the first colon of a time, a sign, a Z or the U of UTC starts a zone.
    is_zoned = times.str.contains(r":\d.*[-+ZU]")
    if is_zoned.any() and not is_zoned.all():
        raise ValueError(
            f"In the column {times.name!r}, {brief(times.filter(is_zoned)[0])} has a time zone, "
            f"but {brief(times.filter(~is_zoned)[0])} has none. Give one to all, such as Z for UTC."
        )
