"""The undo log that lets an update of `Incremental` fail and change nothing.

An update works on `shallow` copies of the state's objects, which replace the originals only when it
has succeeded. The copies share their large arrays, the *columns*, with the originals. So the update
writes to a column through a `Journal`, which keeps the old values and can put them back.
"""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from gdbscan.arrays import Array, Rows, distinct

T = TypeVar("T")


class _OldValues(NamedTuple):
    """`column[rows]` held these `values` before it was written."""

    column: Array
    rows: Rows | slice
    values: Array


class Journal:
    """The old values of the cells that an update has written, in the order of the writes.

    An update may write the same cells many times. To bound the memory, the journal saves single
    cells only until they outnumber the column's rows. Then it saves the whole column once, which
    undoes all later writes too. So it holds at most twice the size of each column.
    """

    def __init__(self) -> None:
        self._entries: list[_OldValues] = []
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
        """Keep the present values of these cells, which are about to be written."""
        if self._is_saved_whole(column):
            return
        count = self._cells_saved.get(id(column), 0) + len(rows)
        self._cells_saved[id(column)] = count
        if count > len(column):
            self._entries.append(_OldValues(column, slice(None), column.copy()))
        else:
            self._entries.append(_OldValues(column, rows, column[rows]))

    def written(self, column: Array) -> Rows:
        """The distinct rows of a column that have been saved, and so may have changed, in order."""
        if self._is_saved_whole(column):
            return np.arange(len(column))
        rows = [entry.rows for entry in self._entries if entry.column is column]
        return distinct(np.concatenate([np.empty(0, np.intp), *rows]))

    def _is_saved_whole(self, column: Array) -> bool:
        return self._cells_saved.get(id(column), 0) > len(column)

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
