"""Columns that grow without being copied, and a journal that takes back what was written."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from gdbscan.arrays import Array, Rows, run_starts


def distinct(rows: Rows) -> Rows:
    """`np.unique`, which takes several times as long by hashing."""
    rows = np.sort(rows)
    return rows[run_starts(rows)] if len(rows) > 1 else rows


class Table:
    """Named columns of `n` rows. Each is the start of a longer array, which leaves it room."""

    def __init__(self, **columns: Array) -> None:
        self.n, self._room = len(next(iter(columns.values()))), columns
        vars(self).update(columns)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Array: ...

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_room": {name: getattr(self, name) for name in self._room}}

    def appended(self, count: int, **columns: Any) -> "Table":
        """A table with more rows, 0 where no values are given.

        This table stays valid, but an earlier one that was made from it does not.
        """
        table = copy.copy(self)
        table.n, table._room = self.n + count, dict(self._room)
        for name, room in self._room.items():
            values = columns.get(name, 0)
            dtype = np.result_type(room, values) if isinstance(values, np.ndarray) else room.dtype
            if table.n > len(room) or dtype != room.dtype:
                room = table._room[name] = np.empty((table.n + self.n // 2, *room.shape[1:]), dtype)
                room[: self.n] = getattr(self, name)
            room[self.n : table.n] = values
            setattr(table, name, room[: table.n])
        return table

    def __copy__(self) -> "Table":
        table = object.__new__(Table)
        vars(table).update(vars(self))
        return table


class Journal:
    """What some cells held before they were written. At most about two copies of a column."""

    def __init__(self) -> None:
        self._entries: list[tuple[Array, Rows | slice, Array]] = []
        self._saved: dict[int, int] = {}

    def write(self, column: Array, rows: Rows, values: Any) -> None:
        self._save(column, rows)
        column[rows] = values

    def add(self, column: Array, rows: Rows, values: Array) -> None:
        self._save(column, rows)
        np.add.at(column, rows, values)

    def written(self, column: Array) -> Rows:
        """The distinct rows that may have changed, in order."""
        if self._saved.get(id(column), 0) > len(column):
            return np.arange(len(column))
        rows = [rows for saved, rows, _ in self._entries if saved is column]
        return distinct(np.concatenate([np.empty(0, np.intp), *rows]))

    def undo(self) -> None:
        """May be interrupted, and called again."""
        while self._entries:
            column, rows, values = self._entries[-1]
            column[rows] = values
            self._entries.pop()
        self._saved.clear()

    def _save(self, column: Array, rows: Rows) -> None:
        saved = self._saved.get(id(column), 0)
        if saved <= len(column):
            self._saved[id(column)] = saved = saved + len(rows)
            where = rows if saved <= len(column) else slice(None)
            self._entries.append((column, where, column[where].copy()))
