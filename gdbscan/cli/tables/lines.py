"""One string a line."""

import numpy as np
import polars as pl

from gdbscan.cli.tables.table import Table
from gdbscan.cli.terminal import count


def read(text: str) -> Table:
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    # After a blank line, since Polars would take a text that starts with "x^" for compressed.
    lines = pl.read_lines(b"\n" + text.encode(), name="text").slice(1)
    filled = lines["text"].str.contains(r"\S")
    empty = len(filled) - int(filled.sum())
    notes = [f"Left out {count(empty, 'empty line')}."] if empty else []
    places = np.flatnonzero(filled.to_numpy()) + 1
    return Table(lines.filter(filled), ["text"], places, "lines", notes)
