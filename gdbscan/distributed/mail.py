"""Columns of arrays, as the tasks on a Dask collection keep them and send them to each other."""

import itertools
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from gdbscan.arrays import Array, Rows, run_starts, sample
from gdbscan.data.strings import StringColumn
from gdbscan.pairs import Pairs

Table = dict[str, Any]
"""Equally long arrays by name. A `StringColumn` may stand in for one."""
Mail = dict[int, list[Table]]
"""By addressee, in the order of the senders."""


def take(table: Table, at: Rows) -> Table:
    return {name: column.take(at, axis=0) for name, column in table.items()}


def stack(tables: list[Table]) -> Table:
    def joined(columns: list[Any]) -> Any:
        packed = all(isinstance(column, StringColumn) for column in columns)
        return (StringColumn if packed else np).concatenate(columns)

    return {name: joined([table[name] for table in tables]) for name in tables[0]}


def addressed(table: Table, keys: Array, starts: Rows) -> Mail:
    """Addressee `i` gets the rows whose keys, which are in order, lie from `starts[i]` on."""
    ends = itertools.pairwise(keys.searchsorted(starts).tolist())
    return {to: [take(table, np.arange(a, b))] for to, (a, b) in enumerate(ends) if a < b}


def distinct(pairs: Pairs) -> Pairs:
    keys = np.sort(pairs.keys())
    keys = keys[run_starts(keys)]
    return Pairs(keys >> 32, keys & 0xFFFFFFFF)


def weigh(table: Table) -> int:
    """Bytes. Those of Python objects are estimated from the pickle of a few."""
    total = 0
    for column in table.values():
        if isinstance(column, np.ndarray) and column.dtype == object and len(column):
            some = column[sample(len(column), 32)].tolist()
            total += len(cloudpickle.dumps(some)) * len(column) // len(some)
        else:
            total += column.nbytes
    return total


class Outcome:
    """A task's result: what it keeps for a later step, sends to others, and tells the caller."""

    def __init__(self, kept: dict[str, Table], mail: Mail, **told: Any) -> None:
        self.kept, self.mail = kept, mail
        self.told = told | {"bytes": sum(map(weigh, itertools.chain(*mail.values())))}
        self._size = int(self.told["bytes"]) + sum(map(weigh, kept.values()))

    def __sizeof__(self) -> int:
        return self._size  # Dask moves tasks to their largest input, and spills by size


def opened(inbox: list[Outcome]) -> list[Table]:
    return [table for held in inbox for tables in held.mail.values() for table in tables]
