"""CSV and TSV as people save them: any common separator, and perhaps a title above the header."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gdbscan.cli.tables.table import Reading, Table, fold, unique
from gdbscan.cli.terminal import count

SEPARATORS = {"csv": ",;\t|", "tsv": "\t,;|"}
_NO_SEPARATOR = "\x1f"  # for one column, whose commas then need no quotes
_TOP_ROWS, _TOP_CHARACTERS = 60, 1 << 20
_FORMULA = r"^(?:[\t\r]|\s*[=+\-@＝＋－＠])"


class _Header(NamedTuple):
    cells: list[str]
    separator: str
    rows_above: int
    lines_above: int


def read(text: str, format: str, reading: Reading, wanted: Sequence[str]) -> Table:
    csv.field_size_limit(2**31 - 1)
    separators = reading.separator or SEPARATORS[format]
    header = _find_header(text[:_TOP_CHARACTERS], separators, reading, wanted)
    if header.lines_above:
        text = re.split(r"\r\n|\r|\n", text, maxsplit=header.lines_above)[-1]
    cells = _parse(text, header, reading)

    first = int(not reading.no_header)
    names = [name or "" for name in cells.row(0)]
    if reading.no_header:
        names = [str(number + 1) for number in range(cells.width)]
    cells = cells.slice(first)
    # In a table of one column, "" is an empty cell and a blank line is an empty row.
    blank = pl.all().str.contains(r"^\s*$" if cells.width > 1 else r"^\s+$").fill_null(True)
    filled = ~cells.select(pl.all_horizontal(blank)).to_series()
    cells = cells.filter(filled)
    cells.columns = unique(name or f"column_{i + 1}" for i, name in enumerate(names))

    notes = []
    if header.rows_above:
        notes.append(f"Left out {count(header.rows_above, 'row')} above the header.")
    if empty := len(filled) - cells.height:
        notes.append(f"Left out {count(empty, 'empty row')}.")
    places = np.flatnonzero(filled.to_numpy()) + header.rows_above + first + 1
    if cells.height and fold(cells[-1, 0] or "").rstrip(":") in ("total", "grand total", "sum"):
        notes.append(f"Row {places[-1]} looks like a row of totals, but was read as data.")
    separator = header.separator if cells.width > 1 else None
    return Table(cells, names, places, format, notes, separator, has_header=bool(first))


def write(table: Table, added: pl.DataFrame, format: str, file: Any) -> None:
    """The user's cells as they were, then ours, which no spreadsheet will take for formulas."""
    cells = table.cells
    for name, kind in cells.schema.items():
        if kind.is_nested():  # as JSON
            text = pl.struct(_=cells[name]).struct.json_encode().str.slice(5).str.head(-1)
            cells = cells.with_columns(pl.when(cells[name].is_not_null()).then(text).alias(name))
    ours = pl.col(pl.String)
    is_formula = ours.str.contains(_FORMULA) & ~ours.str.contains(r"^-[0-9]+(?:[.,][0-9]+)?$")
    added = added.with_columns(pl.when(is_formula).then("'" + ours).otherwise(ours).name.keep())
    header = pl.DataFrame([[name or None for name in table.header + added.columns]], orient="row")
    separator = (table.format == format and table.separator) or SEPARATORS[format][0]
    style: dict[str, Any] = {"separator": separator, "line_terminator": table.newline}
    file.write(b"\xef\xbb\xbf" * table.bom)
    for frame in [header] * table.has_header + [pl.DataFrame([*cells, *added])]:
        frame.write_csv(file, include_header=False, **style)


def _find_header(top: str, separators: str, reading: Reading, wanted: Sequence[str]) -> _Header:
    """The first row that has the most of the wanted names, and is as wide as the table."""
    names = {fold(part) for name in wanted for part in [name, *re.split(r",|\.\.", name)]}
    names = {name for name in names if name.strip("0123456789,.")}  # data has numbers too
    candidates = []
    for separator in separators:
        rows = list(_top_rows(top, separator, reading))
        widths = Counter(len(row.cells) for row in rows)
        for row in rows[:1] if reading.no_header else rows:
            width = len(row.cells)
            filled = [name for name in map(fold, row.cells) if name]
            named = 0 if reading.no_header else len(names.intersection(filled))
            # A separator that splits few of the rows is only a character in some cells.
            typical = widths[width] * 2 >= len(rows) and len(filled) * 2 >= width
            candidates.append(((named, typical and width > 1, widths[width] * (width > 1)), row))
    if not candidates:
        raise ValueError("The input has only empty cells. Check the step that made it.")
    first = candidates[0][1]
    (named, is_table, _), best = max(candidates, key=lambda candidate: candidate[0])
    header = best if named or is_table else first
    return header if len(header.cells) > 1 else header._replace(separator=_NO_SEPARATOR)


def _top_rows(top: str, separator: str, reading: Reading) -> Iterator[_Header]:
    rows, lines = _reader(top, separator, reading, skipinitialspace=True), 0
    for number, cells in enumerate(itertools.islice(rows, _TOP_ROWS)):
        if any(map(str.strip, cells)):
            yield _Header(cells, separator, number, lines)
        lines = rows.line_num


def _parse(text: str, header: _Header, reading: Reading) -> pl.DataFrame:
    """Polars is fast, but defined only for RFC 4180. `csv` reads the rest, or finds its fault."""
    schema = {str(i): pl.String for i in range(len(header.cells))}
    separator = f"\\x{ord(header.separator):02x}"
    cell = f"[^{separator}\r\n]*"
    if not reading.no_quotes:
        cell = f'"(?:[^"]|"")*"|[^"{separator}\r\n]*'
    if pl.Series([text]).str.contains(f"\\A(?:(?:{cell})(?:{separator}|\r?\n|\\z))*\\z").item():
        try:
            return pl.read_csv(
                b"\n" + text.encode(),  # else Polars takes a start such as "x^" for zlib's
                skip_lines=1,
                has_header=False,
                schema=schema,
                separator=header.separator,
                quote_char=None if reading.no_quotes else '"',
            )
        except pl.exceptions.PolarsError:
            pass  # a row is too long
    flat = list(itertools.chain.from_iterable(_loose_rows(text, header, reading)))
    cells = pl.DataFrame({name: flat[int(name) :: len(schema)] for name in schema}, schema)
    return cells.select(pl.all().replace("", None)) if cells.width > 1 else cells


def _loose_rows(text: str, header: _Header, reading: Reading) -> Iterator[Sequence[str | None]]:
    width, line = len(header.cells), header.lines_above + 1
    spaced = header.separator + " " in re.split("[\r\n]", text, maxsplit=1)[0]
    rows = _reader(text, header.separator, reading, skipinitialspace=spaced, strict=True)
    try:
        for cells in rows:
            if len(cells) > width and any(map(str.strip, cells[width:])):
                raise ValueError(
                    f"Line {line} has {len(cells)} cells, but the header has {width}. Put quotes "
                    f"around cells that hold {header.separator!r}, or name another --separator."
                )
            yield cells if len(cells) == width else [*cells, *[None] * width][:width]
            line = header.lines_above + rows.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"Line {line} has a quoted cell that does not end at its closing quote ({error}). "
            "Mend it, or pass --no-quotes if quotes are ordinary characters in this file."
        ) from None


def _reader(text: str, separator: str, reading: Reading, **style: Any) -> Any:
    style["quoting"] = csv.QUOTE_NONE if reading.no_quotes else csv.QUOTE_MINIMAL
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, **style)
