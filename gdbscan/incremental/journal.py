"""What lets an update fail and change nothing.

An update works on shallow copies of the state's parts, which replace the originals only at its
end. The large arrays are shared, so writes to them go through an undo journal.
"""

from typing import Any, TypeVar

import numpy as np

from gdbscan.arrays import Array, Rows, run_starts

T = TypeVar("T")

_FEW_ROWS = 50  # For fewer rows than this, a Python set beats NumPy's calls.


class Journal:
    """What some cells held before they were written. It keeps at most two copies of a column."""

    def __init__(self) -> None:
        self._entries: list[tuple[Array, Rows | slice, Array]] = []
        self._cells_saved: dict[int, int] = {}  # By the `id` of the column.

    def __bool__(self) -> bool:
        return bool(self._entries)

    def write(self, column: Array, rows: Rows, values: Any) -> None:
        self.save(column, rows)
        column[rows] = values

    def add(self, column: Array, rows: Rows, values: Array) -> None:
        self.save(column, rows)
        np.add.at(column, rows, values)

    def save(self, column: Array, rows: Rows) -> None:
        """Record these cells. Once more have been saved than the column has, record it whole."""
        saved = self._cells_saved.get(id(column), 0)
        if saved <= len(column):
            saved += len(rows)
            self._cells_saved[id(column)] = saved
            where = rows if saved <= len(column) else slice(None)
            self._entries.append((column, where, column[where].copy()))

    def written(self, column: Array) -> Rows:
        """The distinct rows that may have changed, in order."""
        if self._cells_saved.get(id(column), 0) > len(column):
            return np.arange(len(column))
        rows = [rows for saved, rows, _ in self._entries if saved is column]
        return distinct(np.concatenate([np.empty(0, np.intp), *rows]))

    def undo(self) -> None:
        """Restore every cell. It may be interrupted, and called again."""
        while self._entries:
            column, rows, values = self._entries[-1]
            column[rows] = values
            self._entries.pop()
        self._cells_saved.clear()


def shallow(value: T) -> T:
    """`copy.copy`, in a fifth of the time and without asking for a pickle's state."""
    other = object.__new__(type(value))
    vars(other).update(vars(value))
    return other


def distinct(rows: Rows) -> Rows:
    """`np.unique`, which takes several times as long by hashing."""
    if len(rows) < _FEW_ROWS:
        return np.array(sorted(set(rows.tolist())), np.intp)
    rows = np.sort(rows)
    return rows[run_starts(rows)]


def rows_with(column: Array, values: Rows | list[int]) -> Rows:
    """The rows of a column that hold one of these values."""
    # With a few values, "sort" makes NumPy compare with each, which is several times faster.
    return np.flatnonzero(np.isin(column, values, kind="sort" if len(values) < 8 else None))
