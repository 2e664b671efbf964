"""Tells whether the objects of the metric "jaccard" are the rows of a matrix, or collections.

A *matrix* has a column for each element, with 0 where it is absent. A *collection*, such as a set
or a list of tokens, holds the elements themselves. Equally long rows of numbers could be either.

An array is read as a matrix. Lists are read as collections, unless all are equally long and hold
only 0 and 1, which makes them a matrix too. Input is refused only where its values show plainly
that the other reading was meant.
"""

import itertools
import numbers
from collections import Counter
from typing import Any

import numpy as np

from gdbscan.arrays import Array
from gdbscan.data import Data, is_frame, is_sparse

_SMALL_COUNT = 3  # The median of a matrix of counts is seldom larger.
_HIGHEST_RATING = 10  # Integers with a larger median are more likely ids than ratings.
_FEWEST_IDS = 6  # This many values that all differ are ids rather than counts or ratings.
_COMPARED_ROWS = 32  # This many rows are measured under both readings, to see if they differ.


def matrix_width(data: Data) -> int | None:
    """The number of columns if the objects are the rows of a matrix, or else None."""
    values = data.values
    if not isinstance(values, list):
        return values.shape[1] if len(values.shape) == 2 else None
    if not values:
        return None
    if all(map(is_sparse, values)):
        return int(values[0].shape[-1])
    # As tokens, equally long lists of 0 and 1 would nearly all be the same set.
    if all(_is_binary_row(row) and len(row) == len(values[0]) for row in values):
        return len(values[0])
    return None


def _is_binary_row(row: Any) -> bool:
    if isinstance(row, np.ndarray) and row.ndim == 1:
        row = row.tolist()
    try:
        return isinstance(row, list | tuple) and len(row) > 0 and {0, 1}.issuperset(row)
    except TypeError:  # It has an element that cannot be hashed.
        return False


def refuse_if_misread(data: Data, width: int | None, multiset: bool) -> None:
    """Raise if these objects, with this `matrix_width`, are plainly meant the other way."""
    if isinstance(data.values, list):
        if width is None:
            _refuse_lists_of_counts(data.values, multiset)
    elif width is not None and not is_sparse(data.values) and not multiset:
        table = data.matrix() if is_frame(data.values) else data.values
        if table is not None:
            _refuse_matrix_of_ids(table)


def _refuse_matrix_of_ids(table: Array) -> None:
    """Refuse an array of ids, whose rows would all be the same set if they were read by column."""
    if table.dtype.kind not in "iu" or len(table) < 2:
        return
    present = table != 0
    if (present != present[0]).any() or (table == table[0]).all() or not _is_padded(table):
        return
    values = table[present]
    are_distinct = len(values) >= _FEWEST_IDS and len(np.unique(values)) == len(values)
    if are_distinct or np.median(values) > _HIGHEST_RATING:
        raise ValueError(
            "Under Jaccard these rows could list their elements, or have a column for each element "
            "with 0 where it is absent. For the first, pass key=set, or for a frame "
            "key=lambda row: set(row.values()). For the second, pass data != 0 or a sparse matrix."
        )


def _refuse_lists_of_counts(rows: list[Any], multiset: bool) -> None:
    """Refuse lists that are plainly rows of counts, if reading them as tokens would matter."""
    table = _stacked(rows)
    if table is not None and _looks_like_counts(table) and _readings_differ(table, multiset):
        key = "collections.Counter" if multiset else "set"
        raise ValueError(
            "Under Jaccard these equally long rows could list their elements, or have a count for "
            f"each element. For the first, pass key={key}. "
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
    except (TypeError, ValueError, IndexError):  # The rows are empty, or hold other shapes.
        return None
    return table if table.ndim == 2 and table.dtype.kind in "iuf" else None


def _is_padded(table: Array) -> bool:
    """Whether the zeros, if any, only fill up the ends of all rows, or only their starts."""
    is_zero = table == 0
    zero_before_value = is_zero[:, :-1] & ~is_zero[:, 1:]
    zero_after_value = ~is_zero[:, :-1] & is_zero[:, 1:]
    return not (zero_before_value.any() and zero_after_value.any())


def _looks_like_counts(table: Array) -> bool:
    """Counts are small, have zeros among them, and are often 0 or repeat within a row."""
    if _is_padded(table) or not np.median(np.abs(table)) <= _SMALL_COUNT:
        return False
    ordered = np.sort(table)
    return bool(np.mean(table == 0) >= 1 / 4 or (ordered[:, 1:] == ordered[:, :-1]).any())


def _readings_differ(table: Array, multiset: bool) -> bool:
    """Whether some of the distinct rows are at other distances as tokens than by column."""
    rows = np.unique(table, axis=0)[:_COMPARED_ROWS].tolist()
    if multiset:
        as_tokens = [Counter(row) for row in rows]
        by_column = [Counter(dict(enumerate(row))) for row in rows]
    else:
        as_tokens = [Counter(set(row)) for row in rows]
        by_column = [Counter(np.flatnonzero(row).tolist()) for row in rows]
    return _similarities(as_tokens) != _similarities(by_column)


def _similarities(multisets: list[Counter[Any]]) -> list[float]:
    pairs = itertools.combinations(multisets, 2)
    return [(a & b).total() / ((a | b).total() or 1) for a, b in pairs]
