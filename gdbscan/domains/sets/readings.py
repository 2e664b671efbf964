"""Equally long rows of numbers can be a matrix, with a column for each element, or list elements.

An array is read in the first way and lists in the second. So that the container never changes a
result, the values must bear that reading out, and no values bear out both.
"""

import numbers
from typing import Any

import numpy as np

from gdbscan.arrays import Array


def check_matrix(table: Array, multiset: bool) -> None:
    """Refuse a dense matrix whose rows may as well list their elements."""
    if multiset or table.dtype == bool or len(table) < 2 or _looks_like_counts(table):
        return
    if np.isin(table, (0, 1)).all():
        return
    if np.isnan(table).any():  # reading it gives an error that names the row
        return
    raise ValueError(
        "Under Jaccard these rows could list their elements, or have a column for each element "
        "with 0 where it is absent. For the first, pass key=set, or for a frame "
        "key=lambda row: set(row.values()). For the second, pass data != 0 or a sparse matrix."
    )


def check_lists(rows: list[Any], multiset: bool) -> None:
    """Refuse lists of elements that may as well be the rows of a matrix."""
    table = _stacked(rows)
    if table is None or not (multiset or _looks_like_counts(table)):
        return
    raise ValueError(
        "Under Jaccard these equally long rows could list their elements, or have a count for "
        f"each element. For the first, pass key={'collections.Counter' if multiset else 'set'}. "
        "For the second, stack them with numpy.array(rows)."
    )


def _stacked(rows: list[Any]) -> Array | None:
    """The matrix of several equally long rows of numbers, or None."""
    if len(rows) < 2 or not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        return None
    try:
        if len(set(map(len, rows))) > 1 or not isinstance(rows[0][0], numbers.Real):
            return None
        table = np.array(rows)
    except (TypeError, ValueError, IndexError):  # empty rows, or elements of other shapes
        return None
    return table if table.ndim == 2 and table.dtype.kind in "iuf" else None


def _looks_like_counts(table: Array) -> bool:
    """Counts have many zeros and repeat within a row. The numbers of elements seldom do."""
    zeros = table.size - np.count_nonzero(table)
    if not zeros or _is_padded(table):
        return False
    if 5 * zeros >= table.size and zeros > len(table):  # the usual case needs no sort
        return True
    if (table != table.round()).any():
        return True
    ordered = np.sort(table)
    repeats = np.count_nonzero(ordered[:, 1:] == ordered[:, :-1])
    return bool(3 * repeats >= table.size or (repeats and 5 * zeros >= table.size))


def _is_padded(table: Array) -> bool:
    """Whether each row is distinct large numbers and then zeros, as padded lists of ids are."""
    if not table[:, 0].all() or table.max() <= table.shape[1]:
        return False
    if ((table[:, :-1] == 0) & (table[:, 1:] != 0)).any():
        return False
    ordered = np.sort(table)
    return not ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != 0)).any()
