"""Strings in one buffer, which is cut, joined, pickled and indexed with no object for each."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Mask, Rows, boxed, offsets
from gdbscan.data import Data
from gdbscan.emptied import EmptiedString, find_emptied
from gdbscan.runtime.jit import tiered


class StringColumn:
    """Stands in for an array of strings. `codes` has the code points of each, and then a NUL."""

    def __init__(self, codes: Array, lengths: Array, emptied: Mask | None = None) -> None:
        self.codes, self.lengths, self.nbytes = codes, lengths, codes.nbytes + lengths.nbytes
        self.emptied = emptied
        self._picked = 0

    @classmethod
    def of(cls, strings: list[str]) -> "StringColumn":
        text = "\0".join([*strings, ""])
        try:
            codes: Array = np.frombuffer(bytearray(text, "latin-1"), np.uint8)
        except UnicodeEncodeError:
            codes = _narrowed(np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4"))
        lengths = np.diff(np.flatnonzero(codes == 0), prepend=-1) - 1
        if len(lengths) != len(strings):  # some hold NULs of their own
            lengths = np.fromiter(map(len, strings), np.intp)
        return cls(codes, _narrowed(lengths), None if lengths.all() else find_emptied(strings))

    @classmethod
    def concatenate(cls, columns: list["StringColumn"]) -> "StringColumn":
        codes, lengths = zip(*((column.codes, column.lengths) for column in columns), strict=True)
        emptied = None
        if any(column.emptied is not None for column in columns):
            emptied = np.concatenate([column._is_emptied() for column in columns])
        return cls(np.concatenate(codes), np.concatenate(lengths), emptied)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.codes, self.lengths, self.emptied)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> str:
        return self.pick(np.array([row]))[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._strings)

    def __array__(self, *_: Any, **__: Any) -> Array:
        return boxed(self._split())

    @functools.cached_property
    def starts(self) -> Rows:
        return offsets(self.lengths.astype(np.intp) + 1)

    def joined(self) -> str:
        """With a NUL between each two."""
        if self.codes.itemsize == 1:
            return str(self.codes[:-1].data, "latin-1")
        return str(self.codes[:-1].astype("<u4").data, "utf-32-le", "surrogatepass")

    def take(self, rows: Rows, axis: int = 0) -> "StringColumn":
        lengths = self.lengths.take(rows)
        codes = np.empty(lengths.sum(dtype=np.intp) + len(rows), self.codes.dtype)
        _gather(rows, self.starts, self.codes, codes)
        return StringColumn(codes, lengths, None if self.emptied is None else self.emptied[rows])

    def pick(self, rows: Rows) -> list[str]:
        """These strings. All are made and kept once as many have been asked for."""
        self._picked += len(rows)
        if self._picked < len(self):
            return self.take(rows)._split()
        return list(map(self._strings.__getitem__, rows.tolist()))

    @functools.cached_property
    def _strings(self) -> list[str]:
        return self._split()

    def _split(self) -> list[str]:
        text = self.joined()
        strings = text.split("\0")
        if len(strings) != len(self):
            spans = zip(self.starts.tolist(), self.lengths.tolist(), strict=False)
            strings = [text[start : start + length] for start, length in spans]
        for row in np.flatnonzero(self._is_emptied()).tolist():
            strings[row] = EmptiedString()
        return strings

    def _is_emptied(self) -> Mask:
        return np.zeros(len(self), bool) if self.emptied is None else self.emptied


class ColumnData(Data):
    """For a `StringMetric` to bind. The strings must have passed its checks before."""

    def __init__(self, column: StringColumn) -> None:
        super().__init__([])
        self.values, self.n = column, len(column)


def _narrowed(numbers: Array) -> Array:
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


@tiered
def _gather(rows: Rows, starts: Rows, codes: Array, out: Array) -> None:
    to = 0
    for row in rows:
        for at in range(starts[row], starts[row + 1]):
            out[np.uint64(to)] = codes[np.uint64(at)]
            to += 1
