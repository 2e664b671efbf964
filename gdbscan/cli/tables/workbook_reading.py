"""Read one sheet of an Excel workbook (.xlsx) through openpyxl, for `formats`.

The steps are: choose the sheet, find its header, and give each column a type. A file that would
exhaust the memory is refused. The table keeps openpyxl's cells too, for `workbook_writing`.
"""

import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from gdbscan.checks import brief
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

MAX_ROWS = Tunable(1_048_576)
"""Excel's own limit."""

# Our limits on what is read.
MAX_CELLS = 20_000_000
MAX_UNPACKED = 2**30
MAX_RATIO = 100  # Of unpacked to packed bytes. Real workbooks stay below 30.
_SMALL = 2**24  # Up to this many unpacked bytes, any ratio is allowed.

_ZIP_MARK = b"PK\x03\x04"
# XML lacks most control codes, so a workbook writes one as _x001B_.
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
            rows = dict(_stored_rows(sheet))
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
    rows = (row for _, row in _stored_rows(sheet) if not all(map(_is_empty, row)))
    top = itertools.islice(rows, TOP_ROWS)
    return [str(cell.value) for row in top for cell in row if not _is_empty(cell)]


def _stored_rows(sheet: Any) -> Iterator[tuple[int, SheetRow]]:
    """Each row of which the file stores a cell, even an empty one, with its number."""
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
    """The table of these rows, which are given by their numbers from 1."""
    header_row = 0 if reading.no_header else _find_header(rows, reading.wanted)
    row_numbers = [number for number in rows if number > header_row]
    if reading.no_header:
        body = _without_empty_columns(list(rows.values()))
        names = [str(at + 1) for at in range(len(body[0]))]
    else:
        header, *body = _without_empty_columns([rows[n] for n in [header_row, *row_numbers]])
        names = ["" if _is_empty(cell) else _text(seen_value(cell)) for cell in header]

    columns = [_column([seen_value(row[at]) for row in body]) for at in range(len(names))]
    cells = pl.DataFrame(dict(zip(column_names(names), columns, strict=True)))
    numbers = np.array(row_numbers, int)
    n_empty = max(rows) - header_row - len(body)
    notes = reading_notes(cells, numbers, max(header_row - 1, 0), n_empty)
    has_header = not reading.no_header
    return Table(
        cells, names, numbers, "xlsx", notes, bom=True, has_header=has_header, original=body
    )


def _without_empty_columns(rows: list[SheetRow]) -> list[SheetRow]:
    """Rows of one width, with only the columns in which some row has a value."""
    from openpyxl.cell.read_only import EMPTY_CELL

    used = sorted({at for row in rows for at, cell in enumerate(row) if not _is_empty(cell)})
    return [[row[at] if at < len(row) else EMPTY_CELL for at in used] for row in rows]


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


def seen_value(cell: Any) -> Any:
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
    return _text_column(cells)


def _text_column(cells: list[Any]) -> pl.Series:
    texts = [None if cell is None else _text(cell) for cell in cells]
    # Beside the text 1,5, the number 1.234 could be read as 1234. Written as 1.2340, it cannot.
    if any(isinstance(cell, str) and "," in cell for cell in cells):
        for at, cell in enumerate(cells):
            if isinstance(cell, float) and re.search(r"\.\d{3}$", repr(cell)):
                texts[at] = f"{cell!r}0"
    return pl.Series(texts, dtype=pl.String)


def _text(value: Any) -> str:
    text = str(value)
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else text
