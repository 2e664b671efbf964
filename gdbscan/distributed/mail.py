"""Columns of arrays, and their way from each task of one step to each task of the next."""

import itertools
import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
from dask.task_spec import List, Task, TaskRef

from gdbscan.arrays import Array, Rows, run_starts, sample
from gdbscan.engine.pairs import Pairs

Table = dict[str, Array]
Mail = dict[int, list[Table]]
"""By addressee, in the order of the senders."""
Key = tuple[str, int]

DIRECT = 1024  # pairs of sender and addressee. Past this, mail is bundled on the way


def take(table: Table, at: Rows | slice) -> Table:
    if isinstance(at, slice):
        return {name: column[at] for name, column in table.items()}
    return {name: column.take(at, axis=0) for name, column in table.items()}


def stack(tables: list[Table]) -> Table:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def by_origin(table: Table, starts: Rows) -> Mail:
    """Address rows, which are in order, to the chunks that they came from."""
    ends = itertools.pairwise(table["row"].searchsorted(starts).tolist())
    return {chunk: [take(table, slice(a, b))] for chunk, (a, b) in enumerate(ends) if a < b}


def distinct(pairs: Pairs) -> Pairs:
    keys = np.sort(pairs.keys())
    keys = keys[run_starts(keys)]
    return Pairs(keys >> 32, keys & 0xFFFFFFFF)


def weigh(table: Table) -> int:
    """Bytes. Those of Python objects are estimated from the pickle of a few."""
    total = 0
    for column in table.values():
        if column.dtype == object and len(column):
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


class Graph:
    """Tasks for any of Dask's schedulers."""

    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        self._token, self._count = uuid.uuid4().hex, itertools.count()

    def add(self, step: str, function: Callable[..., Any], *inputs: Any) -> Key:
        """Each input is a key, or a list of keys."""
        key = f"{step}-{self._token}", next(self._count)
        refs = [List(*map(TaskRef, k)) if isinstance(k, list) else TaskRef(k) for k in inputs]
        self.tasks[key] = Task(key, function, *refs)
        return key

    def exchange(self, step: str, senders: list[Key], addressees: range) -> list[list[Key]]:
        """For each addressee, the tasks that hold its mail, in the order of the senders."""

        def pick(senders: Sequence[Key], addressees: range) -> list[Key]:
            return [self.add(step, partial(_pick, addressees), sender) for sender in senders]

        if len(senders) * len(addressees) <= DIRECT or min(len(senders), len(addressees)) < 4:
            return [pick(senders, range(to, to + 1)) for to in addressees]
        # As at a post office: n senders and addressees need n sqrt(n) tasks, not n squared.
        inboxes = []
        for district in _bundles(addressees):
            sacks = [self.add(step, _pool, pick(some, district)) for some in _bundles(senders)]
            inboxes += [pick(sacks, range(to, to + 1)) for to in district]
        return inboxes


def opened(inbox: list[Outcome]) -> list[Table]:
    return [table for held in inbox for tables in held.mail.values() for table in tables]


def _bundles(items: Any) -> list[Any]:
    size = math.isqrt(len(items))
    return [items[start : start + size] for start in range(0, len(items), size)]


def _pick(addressees: range, sender: Outcome) -> Outcome:
    return Outcome({}, {to: sender.mail[to] for to in addressees if to in sender.mail})


def _pool(senders: list[Outcome]) -> Outcome:
    mail: Mail = {}
    for sender in senders:
        for to, tables in sender.mail.items():
            mail.setdefault(to, []).extend(tables)
    return Outcome({}, mail)
