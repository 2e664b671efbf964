"""Tell which format a file has, and call that format's reader or writer.

The rest of the command reads and writes tables only through `read` and `write`. The built-in
readers enter by the hook `gdbscan_readers`, as those of a plugin do. A plugin's reader returns a
dict of columns. A built-in one returns a whole `Table`, whose rows can be written back unchanged.
"""

import dataclasses
import io
import re
from collections.abc import Callable
from typing import Any

import polars as pl

from gdbscan.cli.tables import (
    delimited,
    files,
    geometries,
    json_lines,
    lines,
    parquet,
    workbook_reading,
    workbook_writing,
)
from gdbscan.cli.tables.table import Table, fold
from gdbscan.cli.terminal import short
from gdbscan.protocols.command import Reader, Reading
from gdbscan.protocols.hooks import hookimpl
from gdbscan.registry import PluginError, registry

WRITERS: dict[str, Callable[[Table, pl.DataFrame, Any], None]] = {
    "csv": lambda table, added, file: delimited.write(table, added, "csv", file),
    "tsv": lambda table, added, file: delimited.write(table, added, "tsv", file),
    "jsonl": json_lines.write,
    "parquet": parquet.write,
    "xlsx": workbook_writing.write,
}
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods")
_TOP_CHARACTERS = 100_000  # These show whether a text has tabs.


@hookimpl
def gdbscan_readers() -> dict[str, Reader]:
    return {
        "csv": Reader(delimited.read, [".csv"]),
        "tsv": Reader(delimited.read, [".tsv", ".tab"]),
        "jsonl": Reader(json_lines.read, [".jsonl", ".ndjson", ".json"]),
        "parquet": Reader(
            parquet.read, [".parquet", ".pq"], binary=True, recognizes=parquet.recognizes
        ),
        "xlsx": Reader(
            workbook_reading.read,
            [".xlsx", ".xlsm"],
            binary=True,
            recognizes=workbook_reading.recognizes,
        ),
        "lines": Reader(lines.read),
    }


def read(path: str, reading: Reading, names: list[str], words: list[str]) -> Table:
    """The table in a file, in the format that the user, its name or its content tells.

    `names` are those of the columns that the user has asked for, and `words` may be such names.
    Both show where the header is.
    """
    raw = files.read(path)
    format = reading.format or _format_by_name(path) or _format_by_content(raw)
    may_be_geojson = reading.format is None and files.suffix(path) == ".json"
    if format is None or may_be_geojson:
        geometries.check_file(path, raw)
    reading = dataclasses.replace(reading, format=format, wanted=names + words)
    if format is not None and registry.lookup("reader", format).binary:
        return _parsed(path, raw, reading)

    decoded = files.decode(raw, reading.encoding)
    _check_text(decoded.text, format)
    format = format or _format_of_text(decoded, reading, names, words)
    table = _parsed(path, decoded.text, dataclasses.replace(reading, format=format))
    return dataclasses.replace(table, bom=table.bom or decoded.needs_mark)


def _parsed(path: str, content: bytes | str, reading: Reading) -> Table:
    """What the reader of `reading.format` makes of a file's content."""
    format = str(reading.format)
    reader = registry.lookup("reader", format)
    try:
        table = _as_table(reader.read(content, reading), format)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = short(str(error).partition("\n")[0], 120)
        raise ValueError(
            f"{path} cannot be read ({reason}). Fetch it again, or name its --format."
        ) from None
    return dataclasses.replace(table, decimal=reading.decimal, default_column=reader.default_column)


def output_format(path: str | None, asked: str | None, table: Table | None) -> str:
    """The format to write. Call this before the run: it refuses a table that would not fit."""
    if path is None:
        return "csv"
    default = table.format if table and table.format in WRITERS else "csv"
    if default == "xlsx" and files.is_stream(path):
        default = "csv"
    format = asked or _format_by_name(path) or default
    if format not in WRITERS or (not asked and files.suffix(path) == ".xlsm"):
        raise ValueError(f"{path} names a format that is only read. End it in .csv, or pass --to.")
    if table and table.format == "parquet" and format != "parquet":
        parquet.check_convertible(table)
    if format == "xlsx" and table:
        workbook_writing.check(table)
    return format


def write(table: Table, added: pl.DataFrame, path: str, format: str) -> None:
    """Write the table's rows with the `added` columns after their own."""
    with files.writing(path) as file:
        sink = _Sink(file)
        try:
            WRITERS[format](table, added, sink)
        finally:
            if sink.error:
                raise sink.error


class _Sink(io.RawIOBase):
    """A file that offers only `write`, and remembers the error that it raised.

    Given a real file, Polars would write to its descriptor and so bypass gzip. It also turns a
    write's error into one of its own.
    """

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


def _as_table(found: Any, format: str) -> Table:
    """What a reader has returned, as a table."""
    if isinstance(found, Table):
        return found
    if not isinstance(found, dict):
        raise PluginError(f"The reader {format!r} must return a dict from names to lists of cells.")
    return Table.of(pl.DataFrame(found, strict=False), format)


def _format_by_name(path: str) -> str | None:
    suffix = files.suffix(path)
    for entry in registry.entries("reader"):
        if suffix in map(str.lower, entry.value.suffixes):
            return entry.name
    if suffix in _OTHER_WORKBOOKS:
        raise ValueError(f"{path} names a kind of workbook that gdbscan lacks. Use .xlsx or CSV.")
    return None


def _format_by_content(content: bytes) -> str | None:
    for entry in registry.entries("reader"):
        if entry.value.recognizes is not None and entry.value.recognizes(content):
            return entry.name
    return None


def _check_text(text: str, format: str | None) -> None:
    if format in ("csv", "tsv", "jsonl") and text.startswith("```"):
        raise ValueError("The input has a Markdown fence around it. Delete the ``` lines.")
    if not text or text.isspace():
        raise ValueError("The input is empty. Check the step that made it.")


def _format_of_text(
    decoded: files.Decoded, reading: Reading, names: list[str], words: list[str]
) -> str:
    """A text whose name does not tell is a table if the user speaks of columns, and else lines."""
    text = decoded.text
    if resembled := lines.resembled_by(text):
        has_reader = any(entry.name == resembled for entry in registry.entries("reader"))
        remedy = f"Pass --format {resembled}" if has_reader else "Install the plugin gdbscan-bio"
        raise ValueError(
            f"The input looks like {resembled.upper()}. {remedy}, or pass --format lines if each "
            "line is one string."
        )
    first_words = re.findall(r"\w+", fold(delimited.first_line(text)))
    has_named_column = not set(first_words).isdisjoint(map(fold, words))
    if not (names or reading.separator or has_named_column):
        return "lines"
    if re.match(r'\s*\{\s*"', text):
        return "jsonl"
    # Excel saves "Unicode text" with tabs, but does not split a .csv at them.
    return "tsv" if decoded.needs_mark and "\t" in text[:_TOP_CHARACTERS] else "csv"
