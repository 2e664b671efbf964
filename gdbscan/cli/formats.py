"""From a file to a table, and back with more columns."""

import codecs
import dataclasses
import io
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from gdbscan.cli import delimited, files
from gdbscan.cli.table import Reading, Table
from gdbscan.cli.terminal import count

WRITTEN = ("csv", "tsv", "jsonl", "parquet")
READ = (*WRITTEN, "lines")
_SUFFIXES = {f".{name}": name for name in WRITTEN} | {
    ".tab": "tsv",
    ".json": "jsonl",
    ".ndjson": "jsonl",
    ".pq": "parquet",
}
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def read(path: str, reading: Reading, wanted: Sequence[str]) -> Table:
    """`wanted` are the columns that the user has named, which show where the header is."""
    content, format = files.read(path), reading.format or _named_by(path)
    try:
        if format == "parquet" or (not format and content[:4] == content[-4:] == b"PAR1"):
            cells = pl.read_parquet(io.BytesIO(content))
            table = Table(cells, cells.columns, np.arange(cells.height) + 1, "parquet")
        else:
            table = _read_text(content, format, reading, wanted)
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"{path} cannot be read ({reason}). Is its --format right?") from None
    return dataclasses.replace(table, decimal=reading.decimal)


def output_format(path: str, asked: str | None, table: Table) -> str:
    return asked or _named_by(path) or (table.format if table.format in WRITTEN else "csv")


def write(table: Table, added: pl.DataFrame, path: str, format: str) -> None:
    with files.writing(path) as file:
        sink = _Sink(file)
        try:
            _write(table, added, format, sink)
        finally:
            if sink.error:
                raise sink.error


class _Sink(io.RawIOBase):
    """Keeps Polars from going round gzip to the descriptor, and from rewording a write's error."""

    error: BaseException | None = None

    def __init__(self, file: Any) -> None:
        self._file = file

    def write(self, content: Any) -> int:
        try:
            return int(self._file.write(content))
        except BaseException as error:
            self.error = error
            raise


def _write(table: Table, added: pl.DataFrame, format: str, file: Any) -> None:
    if format in delimited.SEPARATORS:
        delimited.write(table, added, format, file)
    elif format == "parquet":
        pl.DataFrame([*table.cells, *added]).write_parquet(file)
    elif table.records is None:
        pl.DataFrame([*table.cells, *added]).write_ndjson(file)
    else:  # each object keeps its own text
        start = table.records.str.head(-1).str.strip_chars_end()
        comma = pl.when(start != "{").then(pl.lit(",")).otherwise(pl.lit(""))
        lines = added.select(start + comma + pl.struct(pl.all()).struct.json_encode().str.slice(1))
        lines.write_csv(file, include_header=False, quote_style="never")


def _named_by(path: str) -> str | None:
    if files.suffix(path) in _WORKBOOKS:
        raise ValueError(f"{path} names a workbook, which gdbscan cannot read or write. Use CSV.")
    return _SUFFIXES.get(files.suffix(path))


def _read_text(
    content: bytes, format: str | None, reading: Reading, wanted: Sequence[str]
) -> Table:
    try:
        text = content.decode(reading.encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"Line {line} is not {reading.encoding} text. Name the file's --encoding, "
            "such as cp1252 or utf-16, or save it as UTF-8."
        ) from None
    if not text or text.isspace():
        raise ValueError("The input is empty. Check the step that made it.")
    if not format and (wanted or reading.separator):
        format = "jsonl" if re.match(r'\s*\{\s*"', text) else "csv"
    if format in delimited.SEPARATORS:
        table = delimited.read(text, format, reading, wanted)
        newline = "\r\n" if re.match(r"[^\r\n]*\r\n", text) else "\n"
        return dataclasses.replace(table, newline=newline, bom=content.startswith(codecs.BOM_UTF8))

    lines = pl.read_lines(io.StringIO(text, newline=None).read().encode()).to_series()
    filled = lines.str.contains(r"\S")
    lines, places = lines.filter(filled), np.flatnonzero(filled.to_numpy()) + 1
    notes = (
        [f"Left out {count(empty, 'empty line')}."] if (empty := len(filled) - len(lines)) else []
    )
    if format != "jsonl":
        return Table(lines.to_frame("text"), ["text"], places, "lines", notes)
    lines = lines.str.strip_chars()
    cells = _read_objects(lines, places.tolist())
    return Table(cells, cells.columns, places, "jsonl", notes, records=lines)


def _read_objects(lines: pl.Series, places: list[int]) -> pl.DataFrame:
    # Python writes NaN and Infinity, which JSON lacks. Here they are empty cells.
    if odd := lines.str.contains_any(["NaN", "Infinity"]).arg_true().to_list():
        lines = lines.clone().scatter(odd, [json.dumps(_object(lines[i], places[i])) for i in odd])
    try:
        return pl.read_ndjson(lines.str.join("\n").item().encode(), infer_schema_length=None)
    except pl.exceptions.PolarsError:
        for line, place in zip(lines, places, strict=True):
            _object(line, place)
        raise ValueError(
            "A key holds a list or an object in some lines, and another kind of value in others. "
            "Give it one kind."
        ) from None


def _object(line: str, place: int) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(line, parse_constant=lambda _: None), dict):
            return value
    except ValueError:
        pass
    raise ValueError(
        f"Line {place} is not a JSON object. JSON Lines has one whole object on each line, "
        "with no commas or brackets around them (`jq -c '.[]'` makes that from an array)."
    )
