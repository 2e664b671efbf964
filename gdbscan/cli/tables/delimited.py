"""CSV and TSV as people save them: any common separator, and perhaps a title above the header."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gdbscan.cli.tables import values
from gdbscan.cli.tables.table import (
    TOP_ROWS,
    Table,
    column_names,
    count_named,
    reading_notes,
    wanted_names,
)
from gdbscan.protocols.command import Reading
from gdbscan.runtime.policy import Tunable

SEPARATORS = {"csv": ",;\t|", "tsv": "\t,;|"}
"""By format, the separators that a file may have. The first is the usual one."""
_NO_SEPARATOR = "\x1f"  # For a single column, whose commas then need no quotes.
_TOP_CHARACTERS = 1 << 20  # The header is looked for among these.
BATCH = Tunable(1 << 14)
"""The cells that are converted at once: few enough to stay in the processor's cache."""
_FORMULA = r"^(?:[\t\r]|\s*[=+\-@＝＋－＠])"
_NEGATIVE = r"^-[0-9]*[.,]?[0-9]+(?:[eE][-+]?[0-9]+)?$"


class _Header(NamedTuple):
    """A row that may be the header, as one separator cuts it."""

    cells: list[str]
    separator: str
    rows_above: int
    lines_above: int
    """This differs from `rows_above` if a quoted cell holds a line break."""


def read(text: str, reading: Reading) -> Table:
    """The rows below the header, without the empty ones. Every cell is a string or null."""
    csv.field_size_limit(2**31 - 1)
    format = reading.format or "csv"
    newline = "\r\n" if text.startswith("\r\n", len(first_line(text))) else "\n"
    separators = reading.separator or SEPARATORS[format]
    header = _find_header(text[:_TOP_CHARACTERS], separators, reading)
    if header.lines_above:
        text = re.split(r"\r\n|\r|\n", text, maxsplit=header.lines_above)[-1]
    cells = _parse(text, header, reading)

    header_rows = 0 if reading.no_header else 1
    names = [name or "" for name in cells.row(0)]
    if reading.no_header:
        names = [str(number + 1) for number in range(cells.width)]
    cells = cells.slice(header_rows)
    # In a table of one column, "" is an empty cell and a blank line is an empty row.
    blank = pl.all().str.contains(r"^\s*$" if cells.width > 1 else r"^\s+$").fill_null(True)
    filled = ~cells.select(pl.all_horizontal(blank)).to_series()
    cells = cells.filter(filled)
    cells.columns = column_names(names)

    row_numbers = np.flatnonzero(filled.to_numpy()) + header.rows_above + header_rows + 1
    notes = reading_notes(cells, row_numbers, header.rows_above, len(filled) - cells.height)
    separator = header.separator if cells.width > 1 else None
    return Table(
        cells,
        names,
        row_numbers,
        format,
        notes,
        separator,
        newline=newline,
        has_header=not reading.no_header,
        records=cells,
    )


def write(table: Table, added: pl.DataFrame, format: str, file: Any) -> None:
    """Write the cells of a CSV as they were, and any others so that none passes for a formula."""
    names = pl.Series([name or None for name in table.header], dtype=pl.String)
    cells = table.cells.get_columns()
    if table.format not in SEPARATORS or table.records is None:
        names = _without_formulas(names)
        cells = list(map(_without_formulas, cells))
    header = [*names, *_without_formulas(pl.Series(added.columns, dtype=pl.String))]
    frames = [pl.DataFrame([*cells, *map(_without_formulas, added)])]
    if table.has_header:
        frames.insert(0, pl.DataFrame([header], orient="row"))

    separator = SEPARATORS[format][0]
    if table.format == format and table.separator:
        separator = table.separator
    style: dict[str, Any] = {"separator": separator, "line_terminator": table.newline}
    if table.bom:
        file.write(codecs.BOM_UTF8)
    for frame in frames:
        frame.write_csv(file, include_header=False, **style)


def first_line(text: str) -> str:
    """The text up to its first line break of any kind."""
    return re.split("[\r\n]", text[:_TOP_CHARACTERS], maxsplit=1)[0]


def _without_formulas(cells: pl.Series) -> pl.Series:
    """These cells with a ' before each text that a spreadsheet would take for a formula."""
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time):
        return cells
    texts = values.as_text(cells)
    is_formula = texts.str.contains(_FORMULA)
    if not is_formula.any():
        return texts
    is_formula &= ~texts.str.contains(_NEGATIVE)
    return ("'" + texts).zip_with(is_formula, texts).alias(cells.name)


def _find_header(top: str, separators: str, reading: Reading) -> _Header:
    """The first row that has the most of the wanted names, and is as wide as the table."""
    names = wanted_names(reading.wanted)
    candidates = []
    for separator in separators:
        rows = list(_top_rows(top, separator, reading))
        widths = Counter(len(row.cells) for row in rows)
        eligible = rows[:1] if reading.no_header else rows
        for row in eligible:
            width = len(row.cells)
            filled = [name for name in row.cells if name.strip()]
            named = 0 if reading.no_header else count_named(filled, names)
            # A separator that splits few of the rows is only a character in some cells.
            typical = widths[width] * 2 >= len(rows) and len(filled) * 2 >= width
            rank = (named, typical, widths[width]) if width > 1 else (named, False, 0)
            candidates.append((rank, row))
    if not candidates:
        raise ValueError("The input has only empty cells. Check the step that made it.")
    first = candidates[0][1]
    (named, is_table, _), best = max(candidates, key=lambda candidate: candidate[0])
    header = best if named or is_table else first
    return header if len(header.cells) > 1 else header._replace(separator=_NO_SEPARATOR)


def _top_rows(top: str, separator: str, reading: Reading) -> Iterator[_Header]:
    """The first rows that are not empty, as this separator cuts them."""
    rows = _reader(top, separator, reading, skipinitialspace=True)
    lines = 0
    for number, cells in enumerate(itertools.islice(rows, TOP_ROWS)):
        if any(map(str.strip, cells)):
            yield _Header(cells, separator, number, lines)
        lines = rows.line_num


def _parse(text: str, header: _Header, reading: Reading) -> pl.DataFrame:
    """All rows, the header first. Polars misreads a quote in a cell, as in 5" disk."""
    width = len(header.cells)
    cells = itertools.chain.from_iterable(_rows(text, header, reading))
    batches = []
    while batch := list(itertools.islice(cells, BATCH())):
        batches.append(pl.Series(batch, dtype=pl.String))
    flat = pl.concat(batches, rechunk=True)
    if width > 1:
        flat = flat.set((flat == "").fill_null(False), None)
    return pl.DataFrame({str(at): flat.gather_every(width, at) for at in range(width)})


def _rows(text: str, header: _Header, reading: Reading) -> Iterator[Sequence[str | None]]:
    """The cells of each row, padded to the header's width. A wider row is an error."""
    width = len(header.cells)
    # Spaces after separators stay in the cells, unless quotes follow them.
    spaced = header.separator + " " in first_line(text) and header.separator + ' "' in text
    rows = _reader(text, header.separator, reading, skipinitialspace=spaced, strict=True)
    lines_read = 0
    try:
        for cells in rows:
            if len(cells) == width:
                yield cells
            elif not any(map(str.strip, cells[width:])):
                yield [*cells, *[None] * width][:width]
            else:
                raise ValueError(
                    f"Line {header.lines_above + lines_read + 1} has {len(cells)} cells, but the "
                    f"header has {width}. Put quotes around cells that hold "
                    f"{header.separator!r}, or name another --separator."
                )
            lines_read = rows.line_num
    except csv.Error as error:
        raise ValueError(
            f"Line {header.lines_above + lines_read + 1} has a quoted cell that does not end at "
            f"its closing quote ({error}). Mend it, or pass --no-quotes if quotes are ordinary "
            "characters in this file."
        ) from None


def _reader(text: str, separator: str, reading: Reading, **style: Any) -> Any:
    """Python's CSV reader for this text."""
    style["quoting"] = csv.QUOTE_NONE if reading.no_quotes else csv.QUOTE_MINIMAL
    # A StringIO would take four bytes for each character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    return csv.reader(lines, delimiter=separator, **style)
