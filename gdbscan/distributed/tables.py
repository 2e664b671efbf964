"""What the Dask tasks of one clustering return, and send to each other.

A task returns an `Output`, whose *outbox* has tables for numbered receivers. A receiver gets an
*inbox*: a list of outputs that hold only its own tables. Those stay in the order of the senders, so
rows that are sent in ascending order also arrive so.
"""

import itertools
from collections.abc import Iterable
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from gdbscan.arrays import Array, Rows, sample
from gdbscan.data.strings import StringColumn

Table = dict[str, Any]
"""Equally long arrays by name. A `StringColumn` may stand in for one."""
Outbox = dict[int, list[Table]]
"""Tables by receiver."""

_SIZED_OBJECTS = 32  # This many of a column's objects are pickled to estimate its size.


class Output:
    """A task's result.

    Attributes
    ----------
    state : table, tuple or None
        What stays on the worker for a later task on the same objects.
    outbox : dict
        Tables for other tasks.
    report : dict
        Small values for the caller.
    """

    def __init__(self, state: Any = None, outbox: Outbox | None = None, **report: Any) -> None:
        self.state = state
        self.outbox = outbox or {}
        sent = _nbytes(self.outbox)
        self.report: dict[str, Any] = report | {"bytes": sent}
        self._size = sent + _nbytes(state)

    def __sizeof__(self) -> int:
        return self._size  # Dask moves tasks to their largest input, and spills by size.


def received(inbox: list[Output]) -> list[Table]:
    """All tables in one receiver's inbox, in the order of the senders."""
    return [table for output in inbox for tables in output.outbox.values() for table in tables]


def join_outboxes(outboxes: Iterable[Outbox]) -> Outbox:
    joined: Outbox = {}
    for outbox in outboxes:
        for to, tables in outbox.items():
            joined.setdefault(to, []).extend(tables)
    return joined


def select(table: Table, *names: str) -> Table:
    """Those of the named columns that the table has."""
    return {name: table[name] for name in names if name in table}


def take(table: Table, rows: Rows) -> Table:
    return {name: column.take(rows, axis=0) for name, column in table.items()}


def concatenate(tables: list[Table]) -> Table:
    def joined(columns: list[Any]) -> Any:
        if all(isinstance(column, StringColumn) for column in columns):
            return StringColumn.concatenate(columns)
        return np.concatenate(columns)

    return {name: joined([table[name] for table in tables]) for name in tables[0]}


def split_by_range(table: Table, keys: Array, starts: Rows) -> Outbox:
    """Receiver i gets the rows whose keys lie in `starts[i] : starts[i + 1]`. Keys are sorted."""
    spans = itertools.pairwise(keys.searchsorted(starts).tolist())
    return {to: [take(table, np.arange(a, b))] for to, (a, b) in enumerate(spans) if a < b}


def _nbytes(value: Any) -> int:
    """The bytes of the arrays in nested containers. Python objects are estimated from a sample."""
    if isinstance(value, dict):
        return sum(map(_nbytes, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(_nbytes, value))
    if isinstance(value, np.ndarray) and value.dtype == object and len(value):
        some = value[sample(len(value), _SIZED_OBJECTS)].tolist()
        return len(cloudpickle.dumps(some)) * len(value) // len(some)
    return getattr(value, "nbytes", 0)
