"""FASTA and FASTQ, as a table with a name and a sequence for each record."""

import re

import numpy as np
import polars as pl

from gdbscan.cli.tables.table import Table

_LETTERS = r"[A-Za-z*.\-]"
_STARTS = {
    "fasta": rf">.*\n{_LETTERS}+[ \r]*(?:\n>|\n{_LETTERS}+[ \r]*(?:\n|\Z)|\s*\Z|\n\s*\n>)",
    "fastq": rf"@.*\n(?:{_LETTERS}+[ \r]*\n)+\+",
}


def resembled_by(text: str) -> str | None:
    """The format whose first record this text seems to start with."""
    top = text[:1_000_000].lstrip()
    return next((format for format, start in _STARTS.items() if re.match(start, top)), None)


def read(lines: Table, format: str) -> Table:
    """From a table of lines."""
    texts = lines.cells.to_series().str.strip_chars()
    find = _fasta_parts if format == "fasta" else _fastq_parts
    is_name, is_sequence = find(texts, lines)
    letters = texts.str.replace_all(" ", "", literal=True)
    _refuse(is_sequence & ~letters.str.contains(f"^{_LETTERS}+$"), lines, "is not a sequence")

    # Lower case marks repeats or doubt, and stands for the same bases.
    parts = pl.DataFrame({"record": is_name.cum_sum(), "sequence": letters.str.to_uppercase()})
    parts = parts.with_columns(pl.when(is_sequence).then("sequence"))
    by_record = parts.group_by("record", maintain_order=True)
    sequences = by_record.agg(pl.col("sequence").str.join())["sequence"].replace("", None)
    cells = pl.DataFrame({"name": texts.filter(is_name).str.slice(1), "sequence": sequences})
    places = lines.places[is_name.to_numpy()]
    return Table(cells, cells.columns, places, format, default_column="sequence")


def _fasta_parts(texts: pl.Series, lines: Table) -> tuple[pl.Series, pl.Series]:
    is_name = texts.str.starts_with(">")
    _refuse(~is_name.head(1), lines, "does not start with >, as FASTA does")
    return is_name, ~is_name & ~texts.str.starts_with(";")


def _fastq_parts(texts: pl.Series, lines: Table) -> tuple[pl.Series, pl.Series]:
    """By position, since a line of qualities may start with @ or + too."""
    # A read that trimming has emptied has two blank lines, which `lines` lacks.
    is_emptied = texts.str.starts_with("+") & texts.shift(1).str.starts_with("@")
    is_emptied = is_emptied.fill_null(False).to_numpy() & (np.diff(lines.places, prepend=0) == 2)
    steps = 1 + is_emptied.astype(int)
    steps[1:] += is_emptied[:-1]
    position = pl.Series((np.cumsum(steps) - 1) % 4)

    is_name = position == 0
    lengths = texts.str.len_chars()
    is_wrong = is_name & ~texts.str.starts_with("@")
    is_wrong |= (position == 2) & ~texts.str.starts_with("+")
    is_wrong |= (position == 3) & (lengths != lengths.shift(2))
    _refuse(is_wrong, lines, "breaks FASTQ's four lines: @name, sequence, + and as many qualities")
    if position[-1] != 3 and not is_emptied[-1]:
        raise ValueError(f"The last record is cut off at line {lines.places[-1]}. Fetch it again.")
    return is_name, position == 1


def _refuse(is_wrong: pl.Series, lines: Table, fault: str) -> None:
    if is_wrong.any():
        raise ValueError(
            f"Line {lines.places[is_wrong.arg_true()[0]]} {fault}. "
            "Mend it, or pass --format lines if each line is one string."
        )
