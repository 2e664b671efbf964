"""From a file to a table, and back with more columns."""

import codecs
import dataclasses
import io
import re
from typing import Any

import polars as pl

from gdbscan.cli.tables import delimited, files, json_lines, lines, parquet
from gdbscan.cli.tables.table import Reading, Table, fold
from gdbscan.cli.terminal import short

WRITTEN = ("csv", "tsv", "jsonl", "parquet")
READ = (*WRITTEN, "lines")
_SUFFIXES = {f".{name}": name for name in WRITTEN} | {
    ".tab": "tsv",
    ".json": "jsonl",
    ".ndjson": "jsonl",
    ".pq": "parquet",
}
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def read(path: str, reading: Reading, names: list[str], words: list[str]) -> Table:
    """The user's `names` of columns, and `words` that may be such, show where the header is."""
    content, format = files.read(path), reading.format or _named_by(path)
    try:
        if format == "parquet" or (not format and content[:4] == content[-4:] == parquet.MARK):
            table = parquet.read(content)
        else:
            table = _read_text(content, format, reading, names, words)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = short(str(error).partition("\n")[0], 120)
        raise ValueError(
            f"{path} cannot be read ({reason}). Fetch it again, or name its --format."
        ) from None
    return dataclasses.replace(table, decimal=reading.decimal)


def output_format(path: str | None, asked: str | None, table: Table | None) -> str:
    own = table.format if table and table.format in WRITTEN else "csv"
    return asked or _named_by(path or files.STREAM) or own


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
    else:
        json_lines.write(table.records, added, file)


def _named_by(path: str) -> str | None:
    if files.suffix(path) in _WORKBOOKS:
        raise ValueError(f"{path} names a workbook, which gdbscan cannot read or write. Use CSV.")
    return _SUFFIXES.get(files.suffix(path))


def _read_text(
    content: bytes, format: str | None, reading: Reading, names: list[str], words: list[str]
) -> Table:
    try:
        text = content.decode(reading.encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"Line {line} is not {reading.encoding} text. Name the file's --encoding, "
            "such as cp1252 or utf-16, or save it as UTF-8."
        ) from None
    if format in ("csv", "tsv", "jsonl") and text.startswith("```"):
        raise ValueError("The input has a Markdown fence around it. Delete the ``` lines.")
    if not text or text.isspace():
        raise ValueError("The input is empty. Check the step that made it.")
    first_words = re.findall(r"\w+", fold(re.split("[\r\n]", text[:100_000], maxsplit=1)[0]))
    if not format and (names or reading.separator or set(map(fold, words)) & set(first_words)):
        format = "jsonl" if re.match(r'\s*\{\s*"', text) else "csv"
    if format in delimited.SEPARATORS:
        table = delimited.read(text, format, reading, names + words)
        newline = "\r\n" if re.match(r"[^\r\n]*\r\n", text) else "\n"
        return dataclasses.replace(table, newline=newline, bom=content.startswith(codecs.BOM_UTF8))

    return json_lines.read(lines.read(text)) if format == "jsonl" else lines.read(text)
