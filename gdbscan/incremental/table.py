"""Columns that grow without being copied, and a journal that takes back what was written."""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gdbscan.arrays import Array, Rows, run_starts

T = TypeVar("T")


def shallow(value: T) -> T:
    """`copy.copy`, in a fifth of the time and without asking for a pickle's state."""
    other = object.__new__(type(value))
    vars(other).update(vars(value))
    return other


def distinct(rows: Rows) -> Rows:
    """`np.unique`, which takes several times as long by hashing."""
    if len(rows) < 50:
        return np.array(sorted(set(rows.tolist())), np.intp)
    rows = np.sort(rows)
    return rows[run_starts(rows)]


def rows_with(column: Array, values: Rows | list[int]) -> Rows:
    # With a few values, "sort" makes NumPy compare with each, which is several times faster.
    return np.flatnonzero(np.isin(column, values, kind="sort" if len(values) < 8 else None))


class Table:
    """Named columns of `n` rows. Each is the start of a longer array, which leaves it room."""

    def __init__(self, **columns: Array) -> None:
        self.n, self._room = len(next(iter(columns.values()))), columns
        vars(self).update(columns)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Array: ...

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_room": {name: getattr(self, name) for name in self._room}}

    def appended(self, count: int, after: int | None = None, **columns: Any) -> "Table":
        """A table of the first rows, or of all, and then more: 0 where no values are given.

        The rows that it shares stay valid here, but not an earlier table that was made from this.
        """
        table, start = object.__new__(Table), self.n if after is None else after
        fields, n, rooms = vars(table), start + count, dict(self._room)
        for name, room in self._room.items():
            values, dtype = columns.get(name, 0), room.dtype
            if getattr(values, "dtype", dtype) != dtype:
                dtype = np.result_type(room, values)
            if n > len(room) or dtype != room.dtype:
                rooms[name] = np.empty(n + start // 2, dtype)
                rooms[name][:start], room = room[:start], rooms[name]
            room[start:n], fields[name] = values, room[:n]
        table.n, table._room = n, rooms
        return table


class Journal:
    """What some cells held before they were written. At most about two copies of a column."""

    def __init__(self) -> None:
        self._entries: list[tuple[Array, Rows | slice, Array]] = []
        self._saved: dict[int, int] = {}

    def __bool__(self) -> bool:
        return bool(self._entries)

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
