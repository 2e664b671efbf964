"""Parquet, whose cells keep their types."""

import contextlib
import os
from collections.abc import Iterator

import polars as pl

from gdbscan.cli.tables.table import Table, check_size

MARK = b"PAR1"


def read(content: bytes) -> Table:
    with _muted():
        stored = pl.scan_parquet(content)
        check_size(stored.select(pl.len()).collect().item(), len(stored.collect_schema()))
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
