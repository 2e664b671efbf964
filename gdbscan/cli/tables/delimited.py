"""CSV and TSV as people save them: any common separator, and perhaps a title above the header.

`formats` calls `read` and `write`. Reading first finds the header row and the separator from the
top of the file, and then parses the rest. Polars parses a file that follows RFC 4180. Python's
slower `csv` module parses any other, or names the line that is at fault.
"""

import codecs
import contextlib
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
# A spreadsheet runs a cell that starts like this, unless it is only a negative number.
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

    if reading.no_header:
        names = [str(number + 1) for number in range(cells.width)]
        first_row = header.rows_above + 1
    else:
        names = [name or "" for name in cells.row(0)]
        cells = cells.slice(1)
        first_row = header.rows_above + 2
    is_empty = _are_empty(cells)
    cells = cells.filter(~is_empty)
    cells.columns = column_names(names)
    row_numbers = first_row + np.flatnonzero(~is_empty.to_numpy())
    return Table(
        cells,
        names,
        row_numbers,
        format,
        notes=reading_notes(cells, row_numbers, header.rows_above, int(is_empty.sum())),
        separator=header.separator if cells.width > 1 else None,
        newline=newline,
        has_header=not reading.no_header,
        original=cells,
    )


def write(table: Table, added: pl.DataFrame, format: str, file: Any) -> None:
    """Write the cells of a CSV as they were, and any others so that none passes for a formula."""
    names = pl.Series([name or None for name in table.header], dtype=pl.String)
    cells = table.cells.get_columns()
    if table.original_in("csv", "tsv") is None:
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


def _are_empty(cells: pl.DataFrame) -> pl.Series:
    """Which rows hold nothing. In a table of one column, "" is an empty cell and no empty row."""
    blank = r"^\s*$" if cells.width > 1 else r"^\s+$"
    return cells.select(pl.all_horizontal(pl.all().str.contains(blank).fill_null(True))).to_series()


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


class _HeaderRank(NamedTuple):
    """How much a row looks like the header. The fields count in this order."""

    n_wanted: int
    """How many of the names that the user has asked for are among its cells."""
    is_typical: bool
    """Whether it fills half of the used columns, and half of the rows are as wide as it is."""
    n_as_wide: int
    """How many of the top rows have its width, or 0 if it is one cell."""


def _find_header(top: str, separators: str, reading: Reading) -> _Header:
    """The first row of the best rank, under any of the separators."""
    names = set() if reading.no_header else wanted_names(reading.wanted)
    candidates = []
    for separator in separators:
        rows = list(_top_rows(top, separator, reading))
        widths = Counter(len(row.cells) for row in rows)
        n_used = len({at for row in rows for at, cell in enumerate(row.cells) if cell.strip()})
        eligible = rows[:1] if reading.no_header else rows
        candidates += [(_rank(row, names, widths, n_used), row) for row in eligible]
    if not candidates:
        raise ValueError("The input has only empty cells. Check the step that made it.")
    rank, header = max(candidates, key=lambda candidate: candidate[0])
    if not (rank.n_wanted or rank.is_typical):
        _, header = candidates[0]  # Nothing speaks against the first row and the usual separator.
    return header if len(header.cells) > 1 else header._replace(separator=_NO_SEPARATOR)


def _rank(row: _Header, names: set[str], widths: Counter[int], n_used: int) -> _HeaderRank:
    """`widths` counts the top rows by their number of cells. They fill `n_used` columns."""
    width = len(row.cells)
    filled = [cell for cell in row.cells if cell.strip()]
    n_wanted = count_named(filled, names)
    if width == 1:
        return _HeaderRank(n_wanted, False, 0)
    # A separator that splits few of the rows is only a character in some cells.
    is_typical = widths[width] * 2 >= widths.total() and len(filled) * 2 >= min(width, n_used)
    return _HeaderRank(n_wanted, is_typical, widths[width])


def _top_rows(top: str, separator: str, reading: Reading) -> Iterator[_Header]:
    """The first rows that are not empty, as this separator cuts them."""
    rows = _reader(top, separator, reading, skipinitialspace=True)
    lines = 0
    for number, cells in enumerate(itertools.islice(rows, TOP_ROWS)):
        if any(map(str.strip, cells)):
            yield _Header(cells, separator, number, lines)
        lines = rows.line_num


def _parse(text: str, header: _Header, reading: Reading) -> pl.DataFrame:
    """All rows, the header first. Empty cells are null, except for "" in a single column."""
    cells = None
    if _follows_rfc_4180(text, header.separator, reading):
        with contextlib.suppress(pl.exceptions.PolarsError):  # Some row is wider than the header.
            cells = _parse_with_polars(text, header, reading)
    if cells is None:
        cells = _parse_with_python(text, header, reading)
    return cells.select(pl.all().replace("", None)) if cells.width > 1 else cells


def _follows_rfc_4180(text: str, separator: str, reading: Reading) -> bool:
    """Whether quotes only enclose whole cells, and no line ends in a bare carriage return.

    Polars misreads any other text without an error, such as the cell 5" disk.
    """
    escaped = rf"\x{ord(separator):02x}"
    quoted = '"(?:[^"]|"")*"'
    unquoted = rf'[^"{escaped}\r\n]*'
    cell = rf"[^{escaped}\r\n]*" if reading.no_quotes else f"{quoted}|{unquoted}"
    # The whole text is cells, each of which ends at a separator, a line break or the end.
    whole = rf"\A(?:(?:{cell})(?:{escaped}|\r?\n|\z))*\z"
    return bool(pl.Series([text]).str.contains(whole).item())


def _parse_with_polars(text: str, header: _Header, reading: Reading) -> pl.DataFrame:
    # A blank line goes first, since Polars takes a text that starts with "x^" for compressed.
    return pl.read_csv(
        b"\n" + text.encode(),
        skip_lines=1,
        has_header=False,
        schema={str(at): pl.String for at in range(len(header.cells))},
        separator=header.separator,
        quote_char=None if reading.no_quotes else '"',
    )


def _parse_with_python(text: str, header: _Header, reading: Reading) -> pl.DataFrame:
    width = len(header.cells)
    cells = itertools.chain.from_iterable(_rows(text, header, reading))
    batches = []
    while batch := list(itertools.islice(cells, BATCH())):
        batches.append(pl.Series(batch, dtype=pl.String))
    flat = pl.concat(batches, rechunk=True)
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
                padding = [None] * (width - len(cells))
                yield [*cells[:width], *padding]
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
