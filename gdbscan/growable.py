"""Arrays that grow at their ends, in amortized constant time for each row.

An array is a prefix of a longer buffer, which is replaced by a larger one when it is full.
`appended` is for arrays that anyone may share, such as those of a space that is `extended`.
It writes into the spare capacity only if no longer prefix of the buffer is still in use. `Columns`
is for arrays with one owner, who needs no such check.
"""

import threading
import weakref
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gdbscan.arrays import Array


class _SharedBuffer(np.ndarray):
    """A buffer that knows which of its prefixes are still in use."""

    prefixes: list[weakref.ref[Array]]
    """The arrays that were handed out, the shortest first."""
    lock: threading.Lock


def appended(array: Array, more: Array) -> Array:
    """`np.concatenate`, without a copy if `array` is the longest live prefix of a shared buffer."""
    n = len(array) + len(more)
    dtype = np.result_type(array, more)
    buffer = _buffer_of(array)
    if buffer is not None and n < len(buffer) and dtype == buffer.dtype:
        with buffer.lock:
            buffer.prefixes = [prefix for prefix in buffer.prefixes if prefix() is not None]
            if buffer.prefixes[-1]() is array:
                return _hand_out(buffer, n, more)
    larger = _reallocated(array, n, dtype, _SharedBuffer)
    larger.prefixes = []
    larger.lock = threading.Lock()
    return _hand_out(larger, n, more)


def with_capacity(array: Array) -> Array:
    """The same values in a shared buffer, so that a later `appended` need not copy them."""
    no_rows = array[:0]
    return appended(array, no_rows) if _buffer_of(array) is None else array


class Columns:
    """Named arrays of `n` rows, which grow together. Each is an attribute."""

    def __init__(self, **columns: Array) -> None:
        self.n = len(next(iter(columns.values())))
        self._buffers = columns
        vars(self).update(columns)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Array: ...

    def __getstate__(self) -> dict[str, Any]:
        """The spare capacity is left out."""
        return vars(self) | {"_buffers": {name: vars(self)[name] for name in self._buffers}}

    def selected(self, rows: Array) -> "Columns":
        """A copy of these rows."""
        return Columns(**{name: vars(self)[name][rows] for name in self._buffers})

    def appended(self, count: int, after: int | None = None, **values: Any) -> "Columns":
        """The first `after` rows, or all, and then `count` more: 0 where no values are given.

        The new rows are written into buffers that this object shares with the result. So a second
        call on this object may overwrite the rows that the first call added.
        """
        kept = self.n if after is None else after
        n = kept + count
        grown = object.__new__(Columns)
        columns = vars(grown)
        buffers = dict(self._buffers)
        for name, buffer in self._buffers.items():
            more = values.get(name, 0)
            dtype = buffer.dtype
            if isinstance(more, np.ndarray) and more.dtype != dtype:
                dtype = np.result_type(buffer, more)
            if n > len(buffer) or dtype != buffer.dtype:
                buffer = buffers[name] = _reallocated(buffer[:kept], n, dtype, np.ndarray)
            buffer[kept:n] = more
            columns[name] = buffer[:n]
        grown.n = n
        grown._buffers = buffers
        return grown


def _buffer_of(array: Array) -> _SharedBuffer | None:
    """The buffer of which `_hand_out` has made this array a prefix, or None for any other array."""
    prefix = array.base  # This is the slice `buffer[:n]`, whose own base is the whole buffer.
    return cast(_SharedBuffer, prefix.base) if isinstance(prefix, _SharedBuffer) else None


def _reallocated(array: Array, n: int, dtype: np.dtype[Any], kind: type[Array]) -> Any:
    """A buffer that starts with the array, and has capacity for n rows and a quarter more."""
    buffer = kind((n + len(array) // 4, *array.shape[1:]), dtype)
    buffer[: len(array)] = array
    return buffer


def _hand_out(buffer: _SharedBuffer, n: int, more: Array) -> Array:
    """The first n rows of the buffer, which end with `more`."""
    # NumPy makes this view the base of its own slices, so it lives as long as any of them.
    prefix = buffer[:n].view(np.ndarray)
    prefix[n - len(more) :] = more
    buffer.prefixes.append(weakref.ref(prefix))
    return prefix
