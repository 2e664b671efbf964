"""Read a file of one string a line.

`formats` registers this reader. It also asks `resembled_by` whether a text is FASTA or FASTQ, whose
names and qualities must not pass for strings. The plugin gdbscan-bio reads those formats.
"""

import re

import numpy as np
import polars as pl

from gdbscan.cli.tables.table import Table
from gdbscan.cli.terminal import count
from gdbscan.protocols.command import Reading

_TOP_CHARACTERS = 1_000_000  # The first record is looked for among these.
_LETTERS = r"[A-Za-z*.\-]"
# How the first record of each format looks. In FASTA, a > line and a line of letters are followed
# by the next > line, more letters or the end. In FASTQ, an @ line and lines of letters are followed
# by a +.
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
