"""The indexes that belong to no domain."""

from gdbscan.hookspecs import hookimpl
from gdbscan.indexes.base import Index
from gdbscan.indexes.brute import Brute
from gdbscan.indexes.entries import Entries


@hookimpl
def gdbscan_indexes() -> dict[str, Index]:
    return {"brute": Brute(), "entries": Entries()}
