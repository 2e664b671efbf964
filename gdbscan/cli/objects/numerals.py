"""Parse numbers and dates as people write them: with either decimal mark, NA, and any time zone.

The functions `looks_...` judge from a sample whether a column holds such values. To convert it,
`cells` brings it into `plain` form and then calls `parse`. Dates must be in ISO 8601, since
01/02/2024 can be read in two ways. A code is digits that are no quantity, such as 01234.
"""

from typing import Any

import polars as pl

from gdbscan.checks import brief
from gdbscan.cli.tables.table import Table

SAMPLE = 1000
"""A column is judged by this many of its cells."""
ISO_DATE = r"^\d{4}-\d\d-\d\d"
# By decimal mark, the pattern of a number. Groups of three digits may be set apart by the other
# mark, a space or an apostrophe.
WRITTEN = {
    ".": r"^[-+]?(?:\d*|[1-9]\d{0,2}(?:[, ']\d{3})+)(?:\.\d*)?(?:[eE][-+]?\d+)?$",  # 1,234.5
    ",": r"^[-+]?(?:\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d*)?(?:[eE][-+]?\d+)?$",  # 1.234,5
}
_MISSING = r"(?i)^(?:#?n/?a|nan|null|none|nat|)$"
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
LEADING_ZERO = r"^\s*0\d+\s*$"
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


def looks_numeric(cells: pl.Series) -> bool:
    """Whether most cells are numbers or times. Codes such as 007 are text."""
    if cells.dtype != pl.String:
        return cells.dtype.is_numeric() or cells.dtype.is_temporal()
    sample = sample_of(cells)
    if sample.str.contains(_CODE).any() or not _mostly(sample, _NUMERIC):
        return False
    if cells.str.contains(LEADING_ZERO).any():  # The sample may have missed it.
        return False
    # A float would round 16 digits, so such cells are numbers only if they fit in 64 bits.
    is_long = sample.str.contains(r"^\d{16,}$").any()
    return not is_long or integers(plain(cells)) is not None


def looks_like_dates(cells: pl.Series) -> bool:
    """Whether most cells are dates, with or without a time of day."""
    if cells.dtype != pl.String:
        return cells.dtype in (pl.Date, pl.Datetime)
    return _mostly(sample_of(cells), ISO_DATE)


def looks_like_words(cells: pl.Series) -> bool:
    """Whether most cells are neither numbers nor times, nor codes that could be numbers."""
    if cells.dtype != pl.String:
        return isinstance(cells.dtype, pl.Categorical | pl.Enum)
    sample = sample_of(cells)
    return not sample.is_empty() and not _mostly(sample, _NUMERIC)


def has_fractions(cells: pl.Series) -> bool:
    """Whether some cell is a number that is not whole."""
    if cells.dtype == pl.String:
        return sample_of(cells).str.contains(r"^[-+]?\d*[.,]\d*[1-9]").any()
    return cells.dtype.is_float() and (cells.fill_nan(None) % 1 != 0).any()


def sample_of(cells: pl.Series) -> pl.Series:
    """Evenly spaced cells that are not empty, in `plain` form."""
    cells = cells.drop_nulls()
    return plain(cells.gather_every(len(cells) // SAMPLE + 1)).drop_nulls()


def _mostly(sample: pl.Series, pattern: str) -> bool:
    """Whether at least half of the cells match."""
    return sample.str.contains(pattern).sum() * 2 >= max(len(sample), 1)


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
    marks = _proven_marks(cells)
    if len(marks) != 1:
        marks = set().union(*map(_proven_marks, others))
    if len(marks) == 1:
        return marks.pop()
    if not doubtful.str.contains("|".join(WRITTEN.values())).any():
        return "."  # None of them is a number either way.
    raise ValueError(
        f"The decimal mark of {brief(doubtful[0])} in the column {cells.name!r} is unclear. "
        "Pass --decimal . or --decimal ,"
    )


def _proven_marks(cells: pl.Series) -> set[str]:
    """The decimal marks that some cell proves, by being a number under that mark alone."""
    has_digit = cells.str.contains(r"\d")
    point = has_digit & cells.str.contains(WRITTEN["."])
    comma = has_digit & cells.str.contains(WRITTEN[","])
    fits_only = {".": point & ~comma, ",": comma & ~point}
    return {mark for mark, fits in fits_only.items() if fits.any()}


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
