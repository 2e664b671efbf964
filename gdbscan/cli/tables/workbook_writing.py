"""Write a table as an Excel workbook (.xlsx) of one sheet, through openpyxl, for `formats`.

No value changes on the way: no text becomes a formula, and no number loses a digit. What Excel
would cut off is refused. Cells that came from a workbook keep their types and number formats.
"""

import io
import math
import re
from decimal import Decimal
from typing import Any

import polars as pl

from gdbscan.checks import brief
from gdbscan.cli.tables import values
from gdbscan.cli.tables.table import Table
from gdbscan.cli.tables.workbook_reading import MAX_ROWS, seen_value

# Excel's limits.
MAX_COLUMNS = 16_384
MAX_CHARACTERS = 32_767
_MAX_DIGITS = 15
_MAX_PLAIN_DIGITS = 11  # Longer numbers are shown with an exponent, unless they have a format.

# A number that reads the same when it is written again: 7, 1.5 and 2.0, but not 007 or 1.50.
_PLAIN_NUMBER = r"^(?:0|-?[1-9]\d*|-?(?:0|[1-9]\d*)\.(?:0|\d*[1-9]))$"
# XML lacks most control codes, so a workbook writes one as _x001B_. In a text that already looks
# like that, the first underscore is escaped too, as _x005F_.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_ESCAPE_LENGTH = len("_x001B_")


def check(table: Table, added_columns: int = 0) -> None:
    """Refuse what Excel would cut off."""
    remedy = "Write CSV or Parquet instead."
    header_rows = 1 if table.has_header else 0
    if table.cells.height + header_rows > MAX_ROWS():
        raise ValueError(
            f"{table.cells.height:,} rows are past Excel's limit of {MAX_ROWS():,} with the "
            f"header. {remedy}"
        )
    if table.cells.width + added_columns > MAX_COLUMNS:
        raise ValueError(f"The columns are past Excel's limit of {MAX_COLUMNS:,}. {remedy}")
    if any(len(name) > MAX_CHARACTERS for name in table.header):
        raise ValueError(f"A name is past Excel's limit of {MAX_CHARACTERS:,} characters. {remedy}")
    _check_lengths(table, table.cells)


def write(table: Table, added: pl.DataFrame, file: Any) -> None:
    """Write one sheet. The cells of a workbook keep their types and number formats."""
    import openpyxl

    check(table, added.width)
    _check_lengths(table, added)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Clusters")
    if table.has_header:
        sheet.append([_new_cell(sheet, name or None) for name in table.header + added.columns])
    original = table.original_in("xlsx")
    columns = [*_typed_columns(table), *added] if original is None else added
    for at, row in enumerate(zip(*map(_python_values, columns), strict=True)):
        copies = [] if original is None else [_copy(sheet, cell) for cell in original[at]]
        sheet.append(copies + [_new_cell(sheet, value) for value in row])
    packed = io.BytesIO()
    book.save(packed)
    file.write(packed.getbuffer())


def _check_lengths(table: Table, cells: pl.DataFrame) -> None:
    """Refuse a text that is too long for a cell."""
    for column in cells:
        if column.dtype.is_numeric() or column.dtype.is_temporal():
            continue
        texts = values.as_text(column)
        may_be_long = texts.str.len_bytes() > MAX_CHARACTERS // _ESCAPE_LENGTH
        for at in may_be_long.arg_true():
            # Excel counts in UTF-16, and openpyxl cuts off after escaping.
            if len(_escape(texts[at]).encode("utf-16-le")) > 2 * MAX_CHARACTERS:
                raise ValueError(
                    f"Row {table.row_numbers[at]} of the column {brief(column.name)} is past "
                    f"Excel's limit of {MAX_CHARACTERS:,} characters. Write CSV or Parquet instead."
                )


def _typed_columns(table: Table) -> list[pl.Series]:
    """The table's columns. A CSV has only text, so its numbers are recognized here."""
    if table.format in ("csv", "tsv"):
        return [_with_numbers(table, column) for column in table.cells]
    return table.cells.get_columns()


def _with_numbers(table: Table, cells: pl.Series) -> pl.Series:
    """A CSV's column as numbers, unless that would change a cell such as 007 or 1.50."""
    if cells.dtype != pl.String or not cells.str.contains(_PLAIN_NUMBER).all():
        return cells
    has_fractions = cells.str.contains(".", literal=True).any()
    has_decimal_comma = table.decimal == "," or (not table.decimal and table.separator == ";")
    if has_fractions and has_decimal_comma:  # Then 1.234 may be over a thousand.
        return cells
    if (cells.str.count_matches(r"\d") > _MAX_DIGITS).any():
        # Excel stores floats. So more than 15 digits are safe only if each cell is exactly how its
        # float is printed.
        floats = cells.cast(pl.Float64, strict=False)
        return floats if floats.cast(pl.String).equals(cells) else cells
    numbers = cells.cast(pl.Float64 if has_fractions else pl.Int64, strict=False)
    return numbers if numbers.null_count() == cells.null_count() else cells


def _python_values(cells: pl.Series) -> list[Any]:
    """The values to write: text where Excel has no such type, or would change a value."""
    kind = cells.dtype
    if kind.is_float():
        return cells.cast(pl.String).cast(pl.Float64).to_list()  # A Float32's 0.1 stays 0.1.
    if kind.is_numeric() or kind == pl.Boolean or _are_excel_times(cells):
        return cells.to_list()
    return values.as_text(cells).to_list()


def _are_excel_times(cells: pl.Series) -> bool:
    """Whether Excel can hold these: no zones, whole milliseconds, and the years 1900 to 9999."""
    kind = cells.dtype
    if kind not in (pl.Date, pl.Datetime, pl.Time) or getattr(kind, "time_zone", None):
        return False
    if kind != pl.Date and (cells.dt.nanosecond() % 1_000_000 != 0).any():
        return False
    return kind == pl.Time or bool(cells.dt.year().is_between(1900, 9999).all())


def _new_cell(sheet: Any, value: Any) -> Any:
    """What openpyxl must be given so that it writes just this value."""
    from openpyxl.cell import WriteOnlyCell

    if isinstance(value, float) and math.isfinite(value):
        cell = WriteOnlyCell(sheet, repr(value))  # openpyxl itself would drop the 17th digit.
        cell.data_type = "n"
        return cell
    if isinstance(value, int | Decimal):
        digits = len(Decimal(value).as_tuple().digits)
        if digits <= _MAX_PLAIN_DIGITS:
            return value
        if digits <= _MAX_DIGITS:
            cell = WriteOnlyCell(sheet, value)
            cell.number_format = "0" if isinstance(value, int) else "General"
            return cell
    if isinstance(value, str | float | int | Decimal):
        cell = WriteOnlyCell(sheet, _escape(str(value)))
        cell.data_type = "s"  # Else =1+1 would be a formula, and #N/A an error.
        return cell
    return value


def _copy(sheet: Any, old: Any) -> Any:
    """A cell of the input, with its value, type and number format."""
    from openpyxl.cell import WriteOnlyCell

    if old.value is None:
        return None
    value = seen_value(old) if isinstance(old.value, str) else old.value
    cell = _new_cell(sheet, value)
    if cell is value:  # A bare value could not take a number format.
        cell = WriteOnlyCell(sheet, value)
    if old.data_type == "e":
        cell.data_type = "e"
    if old.number_format != "General":
        cell.number_format = old.number_format
    return cell


def _escape(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
