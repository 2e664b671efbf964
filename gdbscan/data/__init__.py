"""The user's objects, whatever holds them, as rows numbered from 0."""

from gdbscan.data.containers import is_graph, is_sparse
from gdbscan.data.frames import Record, is_frame, is_series
from gdbscan.data.keys import Key
from gdbscan.data.rows import Data

__all__ = ["Data", "Key", "Record", "is_frame", "is_graph", "is_series", "is_sparse"]
