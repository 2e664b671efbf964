"""Read a file of one string a line, and FASTA and FASTQ, whose records are runs of such lines.

`formats` registers these readers, and asks `resembled_by` about a file whose name does not tell
its format. All lines are handled at once, as a column of Polars.
"""

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from gdbscan.cli.tables.table import Table, first_true
from gdbscan.cli.terminal import count
from gdbscan.protocols.command import Reading

_TOP_CHARACTERS = 1_000_000  # The first record is looked for among these.
_LETTERS = r"[A-Za-z*.\-]"
# How the first record of each format looks.
_STARTS = {
    "fasta": rf">.*\n{_LETTERS}+[ \r]*(?:\n>|\n{_LETTERS}+[ \r]*(?:\n|\Z)|\s*\Z|\n\s*\n>)",
    "fastq": rf"@.*\n(?:{_LETTERS}+[ \r]*\n)+\+",
}


def read(text: str, reading: Reading) -> Table:
    """The lines that are not blank, as the one column `text`."""
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    # A blank line goes first, since Polars takes a text that starts with "x^" for compressed.
    lines = pl.read_lines(b"\n" + text.encode(), name="text").slice(1)
    filled = lines["text"].str.contains(r"\S")
    empty = len(filled) - int(filled.sum())
    notes = [f"Left out {count(empty, 'empty line')}."] if empty else []
    row_numbers = np.flatnonzero(filled.to_numpy()) + 1
    return Table(lines.filter(filled), ["text"], row_numbers, "lines", notes)


def resembled_by(text: str) -> str | None:
    """The format whose first record this text seems to start with."""
    top = text[:_TOP_CHARACTERS].lstrip()
    return next((format for format, start in _STARTS.items() if re.match(start, top)), None)


def read_fasta(text: str, reading: Reading) -> Table:
    """A row for each record: a line that starts with >, and the lines of its sequence."""
    return _sequences(read(text, reading), "fasta", _fasta_parts)


def read_fastq(text: str, reading: Reading) -> Table:
    """A row for each record of four lines: @name, sequence, + and qualities."""
    return _sequences(read(text, reading), "fastq", _fastq_parts)


def _sequences(
    lines: Table, format: str, find: Callable[[pl.Series, Table], tuple[pl.Series, pl.Series]]
) -> Table:
    """The columns `name` and `sequence`. `find` tells which lines hold the one and the other."""
    texts = lines.cells.to_series().str.strip_chars()
    is_name, is_sequence = find(texts, lines)
    letters = texts.str.replace_all(" ", "", literal=True)
    _refuse(is_sequence & ~letters.str.contains(f"^{_LETTERS}+$"), lines, "is not a sequence")

    # Lower case marks repeats or doubt, and stands for the same bases.
    parts = pl.DataFrame({"record": is_name.cum_sum(), "sequence": letters.str.to_uppercase()})
    parts = parts.with_columns(pl.when(is_sequence).then("sequence"))
    by_record = parts.group_by("record", maintain_order=True)
    sequences = by_record.agg(pl.col("sequence").str.join())["sequence"].replace("", None)
    cells = pl.DataFrame({"name": texts.filter(is_name).str.slice(1), "sequence": sequences})
    row_numbers = lines.row_numbers[is_name.to_numpy()]
    return Table(cells, cells.columns, row_numbers, format)


def _fasta_parts(texts: pl.Series, lines: Table) -> tuple[pl.Series, pl.Series]:
    """Names start with >, comments with a semicolon, and all other lines are sequence."""
    is_name = texts.str.starts_with(">")
    _refuse(~is_name.head(1), lines, "does not start with >, as FASTA does")
    return is_name, ~is_name & ~texts.str.starts_with(";")


def _fastq_parts(texts: pl.Series, lines: Table) -> tuple[pl.Series, pl.Series]:
    """Names and sequences go by position, since a line of qualities may start with @ or + too."""
    # A read that trimming has emptied has two blank lines, which `lines` lacks.
    is_emptied = texts.str.starts_with("+") & texts.shift(1).str.starts_with("@")
    is_emptied = is_emptied.fill_null(False).to_numpy() & (
        np.diff(lines.row_numbers, prepend=0) == 2
    )
    # So its + and the next name each lie two positions after the line before them.
    follows_blank = is_emptied | np.append(False, is_emptied[:-1])
    steps = np.where(follows_blank, 2, 1)
    position = pl.Series((np.cumsum(steps) - 1) % 4)

    is_name = position == 0
    lengths = texts.str.len_chars()
    is_wrong = is_name & ~texts.str.starts_with("@")
    is_wrong |= (position == 2) & ~texts.str.starts_with("+")
    is_wrong |= (position == 3) & (lengths != lengths.shift(2))
    _refuse(is_wrong, lines, "breaks FASTQ's four lines: @name, sequence, + and as many qualities")
    if position[-1] != 3 and not is_emptied[-1]:
        raise ValueError(
            f"The last record is cut off at line {lines.row_numbers[-1]}. Fetch it again."
        )
    return is_name, position == 1


def _refuse(is_wrong: pl.Series, lines: Table, fault: str) -> None:
    at = first_true(is_wrong)
    if at is not None:
        raise ValueError(
            f"Line {lines.row_numbers[at]} {fault}. "
            "Mend it, or pass --format lines if each line is one string."
        )
