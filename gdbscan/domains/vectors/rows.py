"""The user's numbers as a matrix with a row for each object, whatever held them."""

import functools
import numbers
from operator import length_hint
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Rows, first_equal, ranks, run_starts
from gdbscan.checks import is_missing
from gdbscan.data import Data, is_frame, is_sparse
from gdbscan.data.holders import check_dimensions


def read_rows(data: Data) -> Any:
    """Finite real numbers, in an array or a canonical CSR matrix. Not to be written to."""
    if is_frame(data.values) and data.n and data.values.shape[1] == 1:
        data = data.unwrapped()  # the column may hold whole vectors
    if is_sparse(data.values):
        return _sparse(data)
    if isinstance(data.values, list) and data.n:  # before the rows are copied
        first = data.values[0]
        check_dimensions(first.size if isinstance(first, np.ndarray) else length_hint(first))
    try:
        values = np.asarray(data.values.to_numpy() if is_frame(data.values) else data.values)
    except ValueError:  # rows of unlike lengths
        values = np.empty(0, object)
    if values.dtype.kind not in "biuf":
        values = _converted(data)
    if values.dtype.itemsize > 8:  # may be finite only while it is that wide
        with np.errstate(over="ignore"):
            values = values.astype(np.float64)
    values = values.reshape(data.n, -1 if data.n else 1)
    if not values.shape[1]:
        raise ValueError("The rows have no columns. Give each at least one number.")
    check_dimensions(values.shape[1])
    if not np.isfinite(values).all():
        refuse(data, np.flatnonzero(~np.isfinite(values).all(axis=1)), _NOT_FINITE)
    return values


def refuse(data: Data, rows: Rows, complaint: str) -> None:
    """Raise an error that shows the first of these rows, if there are any."""
    for row in rows[:1]:
        raise ValueError(f"{data.show(row)} {complaint}")


def holds_numbers(data: Data) -> bool:
    """Whether the first object is a number or a row that starts with one."""
    if is_frame(data.values):
        data = data.select([data.values.columns[0]])
    if not isinstance(data.values, list):
        return True
    return bool(data.n) and all(map(_is_number, _cells(data.values[0])[:1] or [None]))


def first_equal_rows(values: Array) -> Rows:
    """For each row, the position of the first that equals it."""
    n, d = values.shape
    shift = n.bit_length()
    keys = np.sort(_hashes(values) >> shift << shift | np.arange(n, dtype=np.uint64))
    order, starts = (keys & (1 << shift) - 1).astype(np.intp), run_starts(keys >> shift)
    first = np.empty(n, np.intp)
    first[order] = np.repeat(order[starts], np.diff(starts, append=n))
    clashes = np.unique(np.flatnonzero(values.take(first, axis=0) != values) // d)
    first[clashes] = clashes[first_equal(map(tuple, values[clashes].tolist()))]
    return first


def rank_rows(values: Array) -> Rows:
    return ranks(np.lexsort(values.T[::-1])) if len(values) else np.empty(0, np.intp)


def cached_slices(n: int, width: int) -> list[slice]:
    """Slices of n rows, so small that NumPy's temporaries stay in the processor's cache."""
    height = max(1, (1 << 15) // max(width, 1))
    return [slice(top, top + height) for top in range(0, n, height)]


_NOT_FINITE = "has a missing or infinite number. Fill it in or drop the row."


def _hashes(values: Array) -> Array:
    n, d = values.shape
    hashes = np.empty(n, np.uint64)
    for part in cached_slices(n, d):
        # Adding 0.0 makes -0.0 the same as 0.0.
        bits = np.add(values[part], 0.0, dtype=np.float64, order="C").view(np.uint64)
        hashes[part] = (bits ^ bits >> 32) @ _factors(d)
    return hashes


@functools.lru_cache(1)
def _factors(d: int) -> Array:
    return np.random.default_rng(0).integers(2**63, size=d, dtype=np.uint64) * 2 + 1


def _sparse(data: Data) -> Any:
    from scipy import sparse

    if data.values.dtype.kind not in "biuf":
        raise TypeError(f"Expected real numbers, not {data.values.dtype}. Convert them.")
    rows = data.values if data.values.ndim == 2 else data.values.reshape(data.n, -1)
    values = sparse.csr_array(rows, dtype=np.float64, copy=True)
    values.sum_duplicates()
    values.eliminate_zeros()
    bad = np.flatnonzero(~np.isfinite(values.data))
    refuse(data, np.searchsorted(values.indptr, bad, "right") - 1, _NOT_FINITE)
    return values


def _converted(data: Data) -> Array:
    """The slow way, which can say what is wrong."""
    rows = list(map(_cells, data.objects))
    for row, cells in enumerate(rows):
        if any(map(is_missing, cells)):
            raise ValueError(f"{data.show(row)} {_NOT_FINITE}")
        if not all(map(_is_number, cells)):
            raise TypeError(
                f"{data.show(row)} is not all numbers. Pass key= to pick the numeric columns, or "
                "convert text to numbers and dates to days or seconds."
            )
        if len(cells) != len(rows[0]):
            raise ValueError(
                f"{data.show(row)} has {len(cells)} numbers, but row 0 has {len(rows[0])}. "
                "Give all rows one length."
            )
    return np.array(rows, np.float64)


def _cells(item: Any) -> list[Any]:
    if isinstance(item, dict):
        return list(item.values()) if type(item) is not dict else [item]  # a frame's record
    if isinstance(item, np.ndarray):
        return list(item.flat)
    return list(item) if isinstance(item, list | tuple) else [item]


def _is_number(cell: Any) -> bool:
    return isinstance(cell, numbers.Number | np.bool_) and not isinstance(
        cell, complex | np.complexfloating | np.timedelta64
    )
