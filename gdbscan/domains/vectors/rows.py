"""Reads the user's objects as a matrix of numbers, with a row for each object.

The objects may come in an array, a sparse matrix, a frame, or a list of numbers, sequences or
mappings. The metrics for vectors call `read_rows`. This file also tells whether objects look like
numbers or times, for the choice of a default metric, and lines up the columns of new rows.

Invariant: reading rounds no integer. A cell that is not a finite real number raises an error that
shows its row.
"""

import contextlib
import datetime as dt
import numbers
import sys
from collections.abc import Mapping
from operator import length_hint
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Array, Rows, ranks
from gdbscan.checks import is_missing
from gdbscan.data import Data, frames, is_frame, is_sparse
from gdbscan.data.containers import check_dimensions
from gdbscan.data.strings import StringColumn, has_string_series
from gdbscan.domains.vectors.csr import canonical
from gdbscan.domains.vectors.sums import MAX_EXACT_INTEGER, by_parts, fits_floats

DURATIONS = dt.timedelta, np.timedelta64
TIMES = dt.date, np.datetime64, *DURATIONS
KEY = errors.wording("key=", "--column")
"""How a message names the option that picks columns."""

_SEQUENCES = list, tuple, np.ndarray
_MAX_EXACT_CELLS = 2**24  # A sparse matrix of huge integers is made dense up to this many cells.
_TOO_LONG = "has an integer past the limit of 1,023 bits. Scale it down, or pass a hash as text."
_NOT_FINITE = "has a missing or infinite number. Fill it in or drop the row."


# Reading.


def read_rows(data: Data, takes_categories: bool = False) -> Any:
    """Finite real numbers, in an array or a canonical CSR matrix. It must not be written to.

    Integers keep all their digits, if need be in an array of Python's numbers.
    """
    if not takes_categories:
        _refuse_categories(data)
    if is_sparse(data.values):
        return _read_sparse(data)
    values = _read_dense(data)
    if values.dtype.itemsize > 8:  # A long double may be finite only while it is that wide.
        with np.errstate(over="ignore"):
            values = values.astype(np.float64)
    values = values.reshape(data.n, -1 if data.n else 1)
    if not values.shape[1]:
        raise ValueError("The rows have no columns. Give each at least one number.")
    check_dimensions(values.shape[1])
    _check_finite(values, data)
    return values


def as_plain_numbers(data: Data) -> Data:
    """The rows without their columns' names, and with categories read as numbers."""
    return Data(read_rows(data, takes_categories=True))


def refuse(data: Data, rows: Rows, complaint: str) -> None:
    """Raise an error that shows the first of these rows, if there are any."""
    if len(rows):
        raise ValueError(data.show(rows[0]) + " " + complaint)


def _refuse_categories(data: Data) -> None:
    names = categorical_columns(data)
    if not names or not data.n:
        return
    subject = "The column" if names[0] is None else f"The column {names[0]!r}"
    raise TypeError(
        f"{subject} is categorical: its values are labels, and have no gaps to measure. Use "
        + errors.argument("metric", "gower")
        + " or 'hamming', group with "
        + errors.wording("by=", "--by")
        + ", or leave it out with "
        + KEY
        + ". If they are quantities, convert the column to numbers."
    )


def _check_finite(values: Array, data: Data) -> None:
    if values.dtype.kind in "biu":
        return
    if values.dtype == object:
        with np.errstate(invalid="ignore"):
            is_finite = abs(values) <= sys.float_info.max
    elif all(by_parts(lambda part: np.isfinite(values[part]).all(), *values.shape)):
        return
    else:
        is_finite = np.isfinite(values)
    if not is_finite.all():
        rows = np.flatnonzero(~is_finite.all(axis=1))
        cell = values[rows[0], is_finite[rows[0]].argmin()]
        refuse(data, rows, _TOO_LONG if isinstance(cell, int) else _NOT_FINITE)


def _read_dense(data: Data) -> Array:
    """The numbers by one conversion where that loses nothing, and otherwise cell by cell."""
    if is_frame(data.values):
        matrix = data.matrix()
        if matrix is not None:
            return matrix
        if data.values.shape[1] != 1:
            return _read_cells(data)
        data = data.unwrapped()  # The column may hold whole vectors.
    is_list = isinstance(data.values, list)
    if is_list and data.n:  # Rows past the limit are refused before they are copied.
        first = data.values[0]
        check_dimensions(first.size if isinstance(first, np.ndarray) else length_hint(first))
    try:
        values = np.asarray(data.values)
    except ValueError:  # The rows differ in length.
        return _read_cells(data)
    if values.dtype.kind not in "biuf":
        return _read_cells(data)
    # NumPy rounds long integers that stand beside a float or an integer of another type.
    if is_list and values.dtype == np.float64 and abs(values).max(initial=0) >= MAX_EXACT_INTEGER:
        return _read_cells(data)
    return values


def _read_sparse(data: Data) -> Any:
    """A CSR matrix of float64, or a dense array if float64 would round some integer."""
    if data.values.dtype.kind not in "biuf":
        raise TypeError(f"Expected real numbers, not {data.values.dtype}. Convert them.")
    rows = data.values if data.values.ndim == 2 else data.values.reshape(data.n, -1)
    if rows.dtype.kind in "iu" and not fits_floats(rows.tocoo().data[:, None]):
        if rows.shape[0] * rows.shape[1] <= _MAX_EXACT_CELLS:
            return rows.toarray()
        raise ValueError(
            "Sparse rows are measured in float64, which would round their integers beyond 2**53. "
            "Pass a dense array, or convert them with .astype(float) if that does no harm."
        )
    values = canonical(rows, np.float64)
    bad_entries = np.flatnonzero(~np.isfinite(values.data))
    # An entry's row is the last one that starts at or before it.
    refuse(data, np.searchsorted(values.indptr, bad_entries, "right") - 1, _NOT_FINITE)
    return values


def _read_cells(data: Data) -> Array:
    """All cells in a flat array. This is the slow way, which can say what is wrong."""
    objects = data.objects
    if data.names and data.n and isinstance(objects[0], Mapping):
        objects = [[item.get(name) for name in data.names] for item in objects]
    rows = list(map(_cells, objects))
    for row, cells in enumerate(rows):
        if any(map(is_missing, cells)):
            raise ValueError(data.show(row) + f" {_NOT_FINITE}")
        if not all(map(_is_number, cells)):
            raise TypeError(
                data.show(row) + " is not all numbers. Pass " + KEY + " to pick the numeric "
                "columns, or convert text to numbers and dates to days or seconds."
            )
        if len(cells) != len(rows[0]):
            raise ValueError(
                data.show(row)
                + f" has {len(cells)} numbers, but row "
                + errors.row_number(0)
                + f" has {len(rows[0])}. Give all rows one length."
            )
    cells = [_python_number(cell) for row in rows for cell in row]
    if all(isinstance(cell, int) for cell in cells):
        for dtype in np.int64, np.uint64:
            with contextlib.suppress(OverflowError):
                return np.array(cells, dtype)
    is_long = any(isinstance(cell, int) and abs(cell) > MAX_EXACT_INTEGER for cell in cells)
    return np.array(cells, object if is_long else np.float64)


def _python_number(cell: Any) -> int | float:
    """The cell as an int or a float. A long whole Decimal or Fraction keeps its digits."""
    if isinstance(cell, numbers.Integral):
        return int(cell)
    number = float(cell)
    if isinstance(cell, float | np.floating) or not MAX_EXACT_INTEGER <= abs(number) < np.inf:
        return number
    return int(cell) if int(cell) == cell else number


def _cells(item: Any) -> list[Any]:
    """The cells of one object. A bare value is a row of one."""
    if isinstance(item, Mapping):
        return list(item.values())
    if isinstance(item, np.void) and item.dtype.names:
        return list(item)  # type: ignore[call-overload]
    if isinstance(item, np.ndarray):
        return list(item.flat)
    return list(item) if isinstance(item, list | tuple) else [item]


def _is_number(cell: Any) -> bool:
    if isinstance(cell, complex | np.complexfloating | np.timedelta64):
        return False
    return isinstance(cell, numbers.Number | np.bool_)


# What the objects look like, for the choice of a metric.


def are_times(data: Data) -> bool:
    """Whether the objects look like dates or durations."""
    if data.are_nodes:
        return False
    values = data.unwrapped().values
    if isinstance(values, list):
        return isinstance(_first_present(values), TIMES)
    return isinstance(values, np.ndarray) and values.dtype.kind in "mM"


def are_numbers(data: Data) -> bool:
    """Whether the objects look like numbers or rows of numbers. Most frames do."""
    if data.are_nodes or are_times(data):
        return False
    if is_frame(data.values) and frames.extension_types(data.values) and data.matrix() is None:
        return False  # Another library's type of column, such as geometries, is left to its plugin.
    values = data.unwrapped().values
    if not isinstance(values, list):
        return not isinstance(values, StringColumn)
    first = _first_present(values)
    if isinstance(first, _SEQUENCES):
        rows = (item for item in values if isinstance(item, _SEQUENCES))
        first = next((row[0] for row in rows if len(row)), None)
    return isinstance(first, numbers.Number | np.bool_)


def starts_with_number(data: Data) -> bool:
    """Whether the first cell of the first object is a number, even in a frame or a record."""
    if has_string_series(data.unwrapped()):  # Reading its values would make a list of them all.
        return False
    if is_frame(data.values):
        data = data.select(frames.column_names(data.values)[:1])
    if not isinstance(data.values, list):
        return not isinstance(data.values, StringColumn)
    cells = _cells(data.values[0]) if data.n else []
    return bool(cells) and _is_number(cells[0])


def _first_present(objects: list[Any]) -> Any:
    return next((item for item in objects if not is_missing(item)), None)


# Columns.


def cell_names(data: Data) -> list[Any] | None:
    """The names of each row's numbers. A lone column may hold records with names of their own."""
    return data.unwrapped().names or data.names


def categorical_columns(data: Data) -> list[Any]:
    """The names of the columns that hold categories, with None for a series."""
    if not is_frame(data.values):
        return [None] if data.is_categorical else []
    columns = zip(data.names or [], frames.split(data.values), strict=True)
    return [name for name, series in columns if frames.is_categorical(series)]


def check_width(new: Any, old: Any) -> None:
    """Refuse new rows that have another number of columns than the clustered ones."""
    if new.shape[1] != old.shape[1]:
        raise ValueError(
            f"The new rows have {new.shape[1]} numbers each, but the clustered ones have "
            f"{old.shape[1]}. Pass a collection of rows like those."
        )


def in_order(values: Any, names: list[Any] | None, wanted: list[Any] | None) -> Any:
    """New rows with their columns as the clustered ones have them, if both have the same names."""
    if not names or not wanted or names == wanted or set(names) != set(wanted):
        return values
    if not len(set(names)) == len(names) == len(wanted) == values.shape[1]:
        return values
    columns = {name: column for column, name in enumerate(names)}
    return values[:, [columns[name] for name in wanted]]


def rank_rows(values: Array) -> Rows:
    """Each row's rank in lexicographic order."""
    return ranks(np.lexsort(values.T[::-1])) if len(values) else np.empty(0, np.intp)
