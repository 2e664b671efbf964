"""Read one sheet of an Excel workbook (.xlsx) and write one, through openpyxl, for `formats`.

Cells keep their types and number formats, and no text becomes a formula. Reading refuses a file
that would exhaust the memory, and writing refuses what Excel would cut off.
"""

import datetime
import io
import itertools
import math
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from gdbscan.checks import brief
from gdbscan.cli.tables import values
from gdbscan.cli.tables.table import (
    TOP_ROWS,
    Table,
    column_names,
    count_named,
    reading_notes,
    wanted_names,
)
from gdbscan.cli.terminal import short
from gdbscan.protocols.command import Reading
from gdbscan.runtime.policy import Tunable

# Excel's limits.
MAX_ROWS = Tunable(1_048_576)
MAX_COLUMNS = 16_384
MAX_CHARACTERS = 32_767
_MAX_DIGITS = 15
_MAX_PLAIN_DIGITS = 11  # Longer numbers are shown with an exponent, unless they have a format.

# Our limits on what is read.
MAX_CELLS = 20_000_000
MAX_UNPACKED = 2**30
MAX_RATIO = 100  # Of unpacked to packed bytes. Real workbooks stay below 30.
_SMALL = 2**24  # Up to this many unpacked bytes, any ratio is allowed.

_ZIP_MARK = b"PK\x03\x04"
_ESCAPE_LENGTH = len("_x001B_")
# A number that reads the same when it is written again: 7, 1.5 and 2.0, but not 007 or 1.50.
_PLAIN_NUMBER = r"^(?:0|-?[1-9]\d*|-?(?:0|[1-9]\d*)\.(?:0|\d*[1-9]))$"
# XML lacks most control codes, so a workbook writes one as _x001B_. In a text that already looks
# like that, the first underscore is escaped too, as _x005F_.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_")

SheetRow = Sequence[Any]
"""A row of openpyxl's cells."""


class _Refusal(ValueError):
    """Our own message, as opposed to the library's errors."""


def recognizes(content: bytes) -> bool:
    """Whether these bytes are a zip archive, as a workbook is."""
    return content.startswith(_ZIP_MARK)


def read(content: bytes, reading: Reading) -> Table:
    """The rows of one sheet below its header, with the stored results of formulas."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and charts.
            _check_packing(content)
            book = _open(content, results=True)
            sheet = _choose_sheet(book, reading.sheet, reading.wanted)
            rows = dict(_filled_rows(sheet))
            _check_formulas(content, sheet.title, rows)
    except (_Refusal, MemoryError):
        raise
    except Exception as error:  # openpyxl has no error of its own for damage.
        raise ValueError(
            f"The input cannot be read as a workbook ({short(str(error), 120)}). "
            "Save it again as .xlsx with no password, or name its --format."
        ) from None
    rows = {number: row for number, row in rows.items() if not all(map(_is_empty, row))}
    if not rows:
        raise ValueError(f"The sheet {brief(sheet.title)} is empty. Name another --sheet.")
    table = _table(rows, reading)
    if len(book.sheetnames) > 1:
        table.notes.insert(0, f"Read the sheet {brief(sheet.title)}.")
    return table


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
    is_original = table.format == "xlsx" and table.records is not None
    columns = list(map(_python_values, added))
    if not is_original:
        typed = table.cells.get_columns()
        if table.format in ("csv", "tsv"):
            typed = [_with_numbers(table, column) for column in typed]
        columns = [*map(_python_values, typed), *columns]

    if table.has_header:
        sheet.append([_new_cell(sheet, name or None) for name in table.header + added.columns])
    for at, row in enumerate(zip(*columns, strict=True)):
        copies = [_copy(sheet, cell) for cell in table.records[at]] if is_original else []
        sheet.append(copies + [_new_cell(sheet, value) for value in row])
    packed = io.BytesIO()
    book.save(packed)
    file.write(packed.getbuffer())


# Reading.


def _check_packing(content: bytes) -> None:
    """Refuse a zip bomb. `zipfile` unpacks no more than a member declares."""
    size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
    if size > min(MAX_UNPACKED, max(_SMALL, MAX_RATIO * len(content))):
        raise _Refusal(
            f"The workbook unpacks to {size:,} bytes, past the limit of {MAX_UNPACKED:,} or "
            f"{MAX_RATIO} times its size. Save the sheet as CSV."
        )


def _open(content: bytes, results: bool) -> Any:
    """The workbook, with either the formulas' stored `results` or their text."""
    import openpyxl

    file = io.BytesIO(content)
    book = openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some writers state them wrongly.
    return book


def _choose_sheet(book: Any, name: str | None, wanted: Sequence[str]) -> Any:
    """The sheet that is named, or else the only visible one that has the wanted columns."""
    sheets = book.worksheets
    if name is None:
        names = wanted_names(wanted)
        tops = {sheet: _top_texts(sheet) for sheet in sheets if sheet.sheet_state == "visible"}
        filled = [sheet for sheet, top in tops.items() if top]
        matching = [sheet for sheet in filled if count_named(tops[sheet], names)]
        found = matching or filled or sheets[:1]
    else:
        found = [sheet for sheet in sheets if sheet.title.casefold() == name.casefold()]
    if len(found) == 1:
        return found[0]
    fault = "The workbook has several sheets" if name is None else f"No sheet {brief(name)}"
    listing = short(", ".join(brief(sheet.title) for sheet in found or sheets), 300)
    raise _Refusal(f"{fault}. Name one of {listing} with --sheet.")


def _top_texts(sheet: Any) -> list[str]:
    """The cells of a sheet's first rows, among which its header must be."""
    rows = (row for _, row in _filled_rows(sheet) if not all(map(_is_empty, row)))
    top = itertools.islice(rows, TOP_ROWS)
    return [str(cell.value) for row in top for cell in row if not _is_empty(cell)]


def _filled_rows(sheet: Any) -> Iterator[tuple[int, SheetRow]]:
    """Each row that has a value or perhaps a formula, with its number."""
    height = width = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        if row:
            height += 1
        width = max(width, len(row))
        if number > MAX_ROWS() or height * width > MAX_CELLS:
            raise _Refusal(
                f"The sheet {brief(sheet.title)} is past the limit of {MAX_ROWS():,} rows or "
                f"{MAX_CELLS:,} cells. Delete what is not needed, or save it as CSV."
            )
        if row:
            yield number, row


def _check_formulas(content: bytes, title: str, rows: dict[int, SheetRow]) -> None:
    """Refuse a formula that has no stored result, since it would pass for an empty cell."""
    from openpyxl.cell.read_only import EMPTY_CELL

    # A formula with no result reads as a numeric cell with no value. If there are such cells, the
    # workbook is opened again with the formulas' text, to see whether any holds one.
    blanks = {
        (number, cell.column)
        for number, row in rows.items()
        for cell in row
        if cell.value is None and cell is not EMPTY_CELL and cell.data_type == "n"
    }
    if not blanks:
        return
    for row in _open(content, results=False)[title].iter_rows(max_row=max(blanks)[0]):
        for cell in row:
            if cell.data_type == "f" and (cell.row, cell.column) in blanks:
                raise _Refusal(
                    f"The formula in {cell.coordinate} has no stored result. "
                    "Open the workbook in a spreadsheet and save it."
                )


def _is_empty(cell: Any) -> bool:
    return cell.value is None or (isinstance(cell.value, str) and not cell.value.strip())


def _table(rows: dict[int, SheetRow], reading: Reading) -> Table:
    """The table of these rows, which are given by number. Empty columns are left out."""
    from openpyxl.cell.read_only import EMPTY_CELL

    # The number of the header's row, or 0 if there is none.
    top = 0 if reading.no_header else _find_header(rows, reading.wanted)
    rows = {number: row for number, row in rows.items() if number >= top}
    filled = {at for row in rows.values() for at, cell in enumerate(row) if not _is_empty(cell)}
    used = sorted(filled)  # The positions of the columns that are not empty.
    rows = {
        number: [row[at] if at < len(row) else EMPTY_CELL for at in used]
        for number, row in rows.items()
    }
    names = [str(at + 1) for at in range(len(used))]
    if top:
        names = ["" if _is_empty(cell) else _text(_value(cell)) for cell in rows.pop(top)]
    records = list(rows.values())
    columns = [_column([_value(row[at]) for row in records]) for at in range(len(used))]
    cells = pl.DataFrame(dict(zip(column_names(names), columns, strict=True)))
    row_numbers = np.array(list(rows), int)
    empty = max(rows, default=top) - top - len(rows)
    notes = reading_notes(cells, row_numbers, max(top - 1, 0), empty)
    return Table(
        cells, names, row_numbers, "xlsx", notes, bom=True, has_header=bool(top), records=records
    )


def _find_header(rows: dict[int, SheetRow], wanted: Sequence[str]) -> int:
    """The first row that has the most of the wanted names, and fills most of the table's width."""
    names = wanted_names(wanted)
    texts = {
        number: [str(cell.value) for cell in rows[number] if not _is_empty(cell)]
        for number in list(rows)[:TOP_ROWS]
    }
    width = max(map(len, texts.values()))

    def rank(number: int) -> tuple[int, bool]:
        return count_named(texts[number], names), len(texts[number]) * 2 > width

    return max(texts, key=rank)


def _value(cell: Any) -> Any:
    """A cell's value as the user sees it."""
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value) or None
    # Postal codes are often numbers that only their format pads with zeros.
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return value


def _column(cells: list[Any]) -> pl.Series:
    """A column of the cells' type if they share one, and else of text, as if from a CSV."""
    kinds = set(map(type, cells)) - {type(None)}
    largest = max((abs(cell) for cell in cells if type(cell) is int), default=0)
    if kinds == {int, float} and largest <= 2**53:
        return pl.Series(cells, dtype=pl.Float64)
    if kinds == {datetime.datetime}:
        times = pl.Series(cells)
        return times.dt.date() if (times.dt.time() == datetime.time()).all() else times
    if len(kinds) == 1 and largest < 2**63:
        return pl.Series(cells)
    # Beside the text 1,5, the number 1.234 could be read as 1234. Written as 1.2340, it cannot.
    has_comma = any(isinstance(cell, str) and "," in cell for cell in cells)
    texts = [None if cell is None else _text(cell) for cell in cells]
    if has_comma:
        for at, cell in enumerate(cells):
            if isinstance(cell, float) and re.search(r"\.\d{3}$", repr(cell)):
                texts[at] = f"{cell!r}0"
    return pl.Series(texts, dtype=pl.String)


def _text(value: Any) -> str:
    text = str(value)
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else text


# Writing.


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
    value = _value(old) if isinstance(old.value, str) else old.value
    cell = _new_cell(sheet, value)
    if cell is value:
        cell = WriteOnlyCell(sheet, value)
    if old.data_type == "e":
        cell.data_type = "e"
    if old.number_format != "General":
        cell.number_format = old.number_format
    return cell


def _escape(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
