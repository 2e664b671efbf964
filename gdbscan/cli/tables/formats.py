"""From a file to a table, and back with more columns."""

import dataclasses
import io
import re
from typing import Any

import polars as pl

from gdbscan.cli.tables import (
    delimited,
    encodings,
    files,
    json_lines,
    lines,
    parquet,
    sequences,
    workbooks,
)
from gdbscan.cli.tables.table import Reading, Table, fold
from gdbscan.cli.terminal import short

WRITTEN = ("csv", "tsv", "jsonl", "parquet", "xlsx")
READ = (*WRITTEN, "lines", "fasta", "fastq")
_SUFFIXES = {
    **{f".{name}": name for name in WRITTEN},
    **dict.fromkeys([".json", ".ndjson"], "jsonl"),
    **dict.fromkeys([".fasta", ".fa", ".fas", ".fna", ".faa", ".ffn"], "fasta"),
    **dict.fromkeys([".fastq", ".fq"], "fastq"),
    ".tab": "tsv",
    ".pq": "parquet",
    ".xlsm": "xlsx",
}
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods")


def read(path: str, reading: Reading, names: list[str], words: list[str]) -> Table:
    """The user's `names` of columns, and `words` that may be such, show where the header is."""
    content = files.read(path)
    format = reading.format or _named_by(path) or _marked_by(content)
    try:
        if format == "parquet":
            table = parquet.read(content)
        elif format == "xlsx":
            table = workbooks.read(content, reading, names + words)
        else:
            table = _read_text(content, format, reading, names, words)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = short(str(error).partition("\n")[0], 120)
        raise ValueError(
            f"{path} cannot be read ({reason}). Fetch it again, or name its --format."
        ) from None
    return dataclasses.replace(table, decimal=reading.decimal)


def output_format(path: str | None, asked: str | None, table: Table | None) -> str:
    """The format to write. Call this before the run: it refuses a table that would not fit."""
    if path is None:
        return "csv"
    own = table.format if table and table.format in WRITTEN else "csv"
    if own == "xlsx" and files.is_stream(path):
        own = "csv"
    format = asked or _named_by(path) or own
    if format not in WRITTEN or (not asked and files.suffix(path) == ".xlsm"):
        raise ValueError(f"{path} names a format that is only read. End it in .csv, or pass --to.")
    if table and table.format == "parquet" and format != "parquet":
        parquet.check_convertible(table)
    if format == "xlsx" and table:
        workbooks.check(table)
    return format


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

    def writable(self) -> bool:
        return True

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
        parquet.write(table, added, file)
    elif format == "xlsx":
        workbooks.write(table, added, file)
    else:
        json_lines.write(table, added, file)


def _named_by(path: str) -> str | None:
    if files.suffix(path) in _OTHER_WORKBOOKS:
        raise ValueError(f"{path} names a kind of workbook that gdbscan lacks. Use .xlsx or CSV.")
    return _SUFFIXES.get(files.suffix(path))


def _marked_by(content: bytes) -> str | None:
    if content.startswith(parquet.MARK) and content.endswith(parquet.MARK):
        return "parquet"
    return "xlsx" if content.startswith(workbooks.MARK) else None


def _read_text(
    content: bytes, format: str | None, reading: Reading, names: list[str], words: list[str]
) -> Table:
    text, needs_mark = encodings.decode(content, reading.encoding)
    if format in ("csv", "tsv", "jsonl") and text.startswith("```"):
        raise ValueError("The input has a Markdown fence around it. Delete the ``` lines.")
    if not text or text.isspace():
        raise ValueError("The input is empty. Check the step that made it.")
    if not format and (resembled := sequences.resembled_by(text)):
        raise ValueError(
            f"The input looks like {resembled.upper()}. Pass --format {resembled}, "
            "or --format lines if each line is one string."
        )
    first_line = re.split("[\r\n]", text[:100_000], maxsplit=1)[0]
    has_names = set(map(fold, words)) & set(re.findall(r"\w+", fold(first_line)))
    if not format and (names or reading.separator or has_names):
        # Excel saves "Unicode text" with tabs, but does not split a .csv at them.
        delimited_format = "tsv" if needs_mark and "\t" in text[:100_000] else "csv"
        format = "jsonl" if re.match(r'\s*\{\s*"', text) else delimited_format

    if format in delimited.SEPARATORS:
        table = delimited.read(text, format, reading, names + words)
        if text.startswith("\r\n", len(first_line)):
            table = dataclasses.replace(table, newline="\r\n")
    elif format == "jsonl":
        table = json_lines.read(lines.read(text))
    elif format in ("fasta", "fastq"):
        table = sequences.read(lines.read(text), format)
    else:
        table = lines.read(text)
    return dataclasses.replace(table, bom=needs_mark)
