"""Parquet, whose cells keep their types."""

import contextlib
import os
from collections.abc import Iterator

import polars as pl

from gdbscan.cli.tables.table import Table

MARK = b"PAR1"
MAX_CELLS = 500_000_000  # since a small file can hold billions of equal ones


def read(content: bytes) -> Table:
    with _muted():
        stored = pl.scan_parquet(content)
        height, width = stored.select(pl.len()).collect().item(), len(stored.collect_schema())
        if height * width > MAX_CELLS:
            raise ValueError(
                f"{height:,} rows of {width:,} columns are past the limit of {MAX_CELLS:,} cells. "
                "Keep only the columns that are needed, or call gdbscan from Python."
            )
        return Table.of(stored.collect(), "parquet")


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    """Some damage makes Polars print a panic on standard error before it raises."""
    with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as own:
        try:
            os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(own.fileno(), 2)
