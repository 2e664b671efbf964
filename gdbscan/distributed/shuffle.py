"""Carries tables from each of many Dask tasks to each of many others: a shuffle.

A task returns an `Output`, whose *outbox* has tables for numbered receivers. `shuffle` adds the
small tasks that pick each receiver's tables from every outbox, which make up its *inbox*. They stay
in the order of the senders, so rows that are sent in ascending order also arrive so.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from gdbscan.arrays import Array, Rows, sample
from gdbscan.data.strings import StringColumn
from gdbscan.runtime.policy import Tunable

K = TypeVar("K")

Table = dict[str, Any]
"""Equally long arrays by name. A `StringColumn` may stand in for one."""
Outbox = dict[int, list[Table]]
"""Tables by receiver."""

MOST_DIRECT = Tunable(1024)
"""Past this many pairs of sender and receiver, a shuffle takes two stages."""

_FEWEST_TO_GROUP = 4  # With fewer senders or receivers, a second stage would save no tasks.
_SIZED_OBJECTS = 32  # This many of a column's objects are pickled to estimate its size.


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


def _nbytes(table: Table) -> int:
    """The size of a table in bytes. That of Python objects is estimated from a sample."""
    total = 0
    for column in table.values():
        if isinstance(column, np.ndarray) and column.dtype == object and len(column):
            some = column[sample(len(column), _SIZED_OBJECTS)].tolist()
            total += len(cloudpickle.dumps(some)) * len(column) // len(some)
        else:
            total += column.nbytes
    return total


class Output:
    """A task's result.

    Attributes
    ----------
    state : dict
        Tables by name, which stay on the worker for a later step of the same chunk or part.
    outbox : dict
        Tables for other tasks.
    report : dict
        Small values for the caller.
    """

    def __init__(
        self, state: dict[str, Table] | None = None, outbox: Outbox | None = None, **report: Any
    ) -> None:
        self.state = state or {}
        self.outbox = outbox or {}
        sent = sum(map(_nbytes, itertools.chain(*self.outbox.values())))
        self.report: dict[str, Any] = report | {"bytes": sent}
        self._size = sent + sum(map(_nbytes, self.state.values()))

    def __sizeof__(self) -> int:
        return self._size  # Dask moves tasks to their largest input, and spills by size.


def received(inbox: list[Output]) -> list[Table]:
    """All tables in one receiver's inbox, in the order of the senders."""
    return [table for output in inbox for tables in output.outbox.values() for table in tables]


def shuffle(
    add_task: Callable[[Callable[..., Output], Any], K],
    senders: list[K],
    receivers: range,
    is_small: bool,
) -> list[list[K]]:
    """Add the tasks of a shuffle, and return for each receiver the keys of its inbox.

    A *key* is the name of a task in Dask's graph. `add_task(function, key or keys)` adds a task
    that calls the function on the results of those, and returns its key. A shuffle `is_small` if
    one task can hold all of its tables.
    """

    def select(sources: Sequence[K], wanted: range) -> list[K]:
        return [add_task(partial(_select, wanted), source) for source in sources]

    def inboxes(sources: Sequence[K], wanted: range) -> list[list[K]]:
        return [select(sources, range(to, to + 1)) for to in wanted]

    if is_small:  # One task gathers all tables, and each receiver picks its own from that.
        return inboxes([add_task(_combine, select(senders, receivers))], receivers)
    is_narrow = min(len(senders), len(receivers)) < _FEWEST_TO_GROUP
    if is_narrow or len(senders) * len(receivers) <= MOST_DIRECT():
        return inboxes(senders, receivers)
    # With a stage between groups of each, n senders and receivers need n sqrt(n) tasks, not n**2.
    found = []
    for wanted in _groups(receivers):
        combined = [add_task(_combine, select(group, wanted)) for group in _groups(senders)]
        found += inboxes(combined, wanted)
    return found


def _groups(items: Any) -> list[Any]:
    """About sqrt(n) consecutive slices of a list or range."""
    size = math.isqrt(len(items))
    return [items[start : start + size] for start in range(0, len(items), size)]


def _select(receivers: range, sender: Output) -> Output:
    return Output(outbox={to: sender.outbox[to] for to in receivers if to in sender.outbox})


def _combine(senders: list[Output]) -> Output:
    outbox: Outbox = {}
    for sender in senders:
        for to, tables in sender.outbox.items():
            outbox.setdefault(to, []).extend(tables)
    return Output(outbox=outbox)
