"""Many strings in one buffer of code points, with no Python object for each string.

Such a column is quick to cut, join and pickle. The string indexes read its buffer, and Dask sends
it between processes. An *emptied* string is what text cleaning leaves of one such as "???". It is
marked, because it is near no other string, not even an empty one.
"""

import functools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Mask, Rows, boxed, offsets
from gdbscan.data import Data, frames
from gdbscan.emptied import EmptiedString, find_emptied
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.run import current_run

_CODES_PER_TASK = 1 << 19  # Searching fewer for NULs is not worth a thread.


class StringColumn:
    """A column of strings, with those methods of an array that the package uses.

    Attributes
    ----------
    codes : ndarray of unsigned int
        The code points of each string and then a NUL, in the narrowest type that holds them.
    lengths : ndarray of unsigned int
        The length of each string, without that NUL.
    emptied : ndarray of bool, or None
        Which strings cleaning has emptied, if any.
    """

    def __init__(self, codes: Array, lengths: Array, emptied: Mask | None = None) -> None:
        self.codes = codes
        self.lengths = lengths
        self.emptied = emptied
        self.nbytes = codes.nbytes + lengths.nbytes
        self._picked = 0  # How many strings `pick` has been asked for.

    @classmethod
    def of(cls, strings: list[str], joined: str | None = None) -> "StringColumn":
        """The column of these strings. If they are `joined` by NULs already, that saves a pass."""
        codes = _code_points(joined + "\0" if joined else "\0".join([*strings, ""]))

        def after_nuls(first: int) -> Rows:
            return np.flatnonzero(codes[first : first + _CODES_PER_TASK] == 0) + (first + 1)

        found = current_run().map(after_nuls, range(0, len(codes), _CODES_PER_TASK))
        starts = np.concatenate([[0], *found])
        if len(starts) != len(strings) + 1:  # Some strings hold NULs of their own.
            starts = offsets(np.fromiter(map(len, strings), np.intp) + 1)
        column = cls._from_starts(codes, starts)
        column.emptied = None if column.lengths.all() else find_emptied(strings)
        return column

    @classmethod
    def of_series(cls, series: Any) -> "StringColumn | None":
        """The strings of a pandas, Polars or Arrow series, read from Arrow's buffers on threads.

        It is None if the series keeps its strings in another way, or if any is missing.
        """
        array = _arrow_strings(series)
        if array is None:
            return None
        codes, starts, is_ascii = _utf8_with_nuls(array)
        if is_ascii:
            return cls._from_starts(codes, starts)
        from pyarrow import compute

        lengths = compute.utf8_length(array).to_numpy()
        return cls(_code_points(str(codes.data, "utf-8")), _narrowed(lengths))

    @classmethod
    def _from_starts(cls, codes: Array, starts: Rows) -> "StringColumn":
        def lengths(part: slice) -> Array:
            return _narrowed(starts[1:][part] - starts[part] - 1)

        column = cls(codes, np.concatenate(current_run().map_slices(lengths, len(starts) - 1)))
        column.starts = starts
        return column

    @classmethod
    def concatenate(cls, columns: list["StringColumn"]) -> "StringColumn":
        codes = np.concatenate([column.codes for column in columns])
        lengths = np.concatenate([column.lengths for column in columns])
        emptied = None
        if any(column.emptied is not None for column in columns):
            emptied = np.concatenate([column._is_emptied() for column in columns])
        return cls(codes, lengths, emptied)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle leaves out the cached offsets and Python strings."""
        return type(self), (self.codes, self.lengths, self.emptied)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> str:
        return self.pick(np.array([row]))[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._strings)

    def __array__(self, *_: Any, **__: Any) -> Array:
        return boxed(self._decode())

    @functools.cached_property
    def starts(self) -> Rows:
        """Where each string starts in `codes`, and then the end of the buffer."""
        return offsets(self.lengths.astype(np.intp) + 1)

    def joined(self) -> str:
        """All of the strings, with a NUL between each two."""
        if self.codes.itemsize == 1:
            return str(self.codes[:-1].data, "latin-1")
        return str(self.codes[:-1].astype("<u4").data, "utf-32-le", "surrogatepass")

    def take(self, rows: Rows, axis: int = 0) -> "StringColumn":
        """The column of these rows. It has the signature of `ndarray.take`."""
        lengths = self.lengths.take(rows)
        codes = np.empty(lengths.sum(dtype=np.intp) + len(rows), self.codes.dtype)
        _gather(rows, self.starts, self.codes, codes)
        return StringColumn(codes, lengths, None if self.emptied is None else self.emptied[rows])

    def pick(self, rows: Rows) -> list[str]:
        """These rows as Python strings.

        Once the calls have asked for as many as the column holds, all are decoded and cached.
        """
        self._picked += len(rows)
        if self._picked < len(self):
            return self.take(rows)._decode()
        return list(map(self._strings.__getitem__, rows.tolist()))

    @functools.cached_property
    def _strings(self) -> list[str]:
        return self._decode()

    def _decode(self) -> list[str]:
        text = self.joined()
        strings = text.split("\0")
        if len(strings) != len(self):  # Some strings hold NULs of their own.
            spans = zip(self.starts.tolist(), self.lengths.tolist(), strict=False)
            strings = [text[start : start + length] for start, length in spans]
        for row in np.flatnonzero(self._is_emptied()).tolist():
            strings[row] = EmptiedString()
        return strings

    def _is_emptied(self) -> Mask:
        return np.zeros(len(self), bool) if self.emptied is None else self.emptied


class ColumnData(Data):
    """A `Data` whose `values` are a column, so that a string metric can bind it undecoded.

    The strings must have passed that metric's checks before they were put in the column.
    """

    def __init__(self, column: StringColumn) -> None:
        super().__init__([])
        self.values = column
        self.n = len(column)


def has_string_series(data: Data) -> bool:
    """Whether the objects came as a series of a string type. The check converts none of them."""
    return data.series is not None and frames.has_string_type(data.series)


def _arrow_strings(series: Any) -> Any:
    """The series as one Arrow array with offsets, if that needs no Python objects. Else None."""
    arrow = sys.modules.get("pyarrow")  # Importing it would take longer than most lists do.
    storage = getattr(getattr(series, "dtype", None), "storage", "pyarrow")  # pandas has a choice.
    if arrow is None or storage != "pyarrow" or not len(series):
        return None
    column = series if isinstance(series, arrow.ChunkedArray) else frames.wrap(series).to_arrow()
    if isinstance(column, arrow.Array):
        column = arrow.chunked_array([column])
    # The chunks together may need 64-bit offsets, and string views have none at all.
    if column.num_chunks > 1 or column.type != arrow.string():
        try:
            column = column.cast(arrow.large_string())
        except NotImplementedError:  # Older versions cannot cast views.
            return None
    array = column.chunk(0) if column.num_chunks == 1 else arrow.concat_arrays(column.chunks)
    return None if array.null_count else array


def _utf8_with_nuls(array: Any) -> tuple[Array, Rows, bool]:
    """Arrow's bytes with a NUL after each string, their starts, and whether all are ASCII."""
    import pyarrow

    # Arrow's buffer 1 has each string's offset, and buffer 2 the UTF-8 with no separators. A
    # NUL goes after each string, so string i moves i bytes on: "ab", "c" at 0, 2 go to 0, 3.
    offset_type = np.int32 if array.type == pyarrow.string() else np.int64
    all_offsets = np.frombuffer(array.buffers()[1], offset_type)
    byte_starts = all_offsets[array.offset : array.offset + len(array) + 1]
    starts = np.empty(len(array) + 1, np.intp)
    starts[-1] = int(byte_starts[-1] - byte_starts[0]) + len(array)
    codes = np.empty(starts[-1], np.uint8)
    text = np.frombuffer(array.buffers()[2] or b"", np.uint8)

    def copy(part: slice) -> bool:
        """Fill in `codes` and `starts` for these rows, and return whether all are ASCII."""
        old_starts = byte_starts[part.start : part.stop + 1]
        new_starts = old_starts + np.arange(part.start, part.stop + 1) - byte_starts[0]
        starts[part] = new_starts[:-1]
        is_text = np.ones(new_starts[-1] - new_starts[0], bool)
        nuls = new_starts[1:] - (new_starts[0] + 1)  # Each comes just before the next start.
        is_text[nuls] = False
        target = codes[new_starts[0] : new_starts[-1]]
        target.fill(0)
        target[is_text] = text[old_starts[0] : old_starts[-1]]
        return bool(target.max() < 128)

    is_ascii = all(current_run().map_slices(copy, len(array)))
    return codes, starts, is_ascii


def _code_points(text: str) -> Array:
    """The characters as numbers, in the smallest type that holds them."""
    try:
        return np.frombuffer(bytearray(text, "latin-1"), np.uint8)
    except UnicodeEncodeError:
        return _narrowed(np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4"))


def _narrowed(numbers: Array) -> Array:
    """These non-negative numbers in the smallest type that holds them."""
    return numbers.astype(np.min_scalar_type(numbers.max(initial=0)))


@tiered
def _gather(rows: Rows, starts: Rows, codes: Array, out: Array) -> None:
    """Copy the codes of these rows to `out`, end to end."""
    # Unsigned indices spare numba's test for negative ones.
    to = 0
    for row in rows:
        for at in range(starts[row], starts[row + 1]):
            out[np.uint64(to)] = codes[np.uint64(at)]
            to += 1
