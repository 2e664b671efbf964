"""Builds the arrays by which objects can be sorted by value.

Results pass the arrays of `sort_keys` to `np.lexsort`, in reverse, to break ties between rows. A
tie then goes the same way for any order of the rows.
"""

from collections.abc import Set
from typing import Any

import numpy as np

from gdbscan.arrays import Array, first_equal, ranks
from gdbscan.data.containers import is_sparse
from gdbscan.data.rows import Data


def sort_keys(data: Data) -> list[Array]:
    """Sort keys with an entry for each object, the most significant first.

    A column whose values have no order gives no key, so the list may be empty.
    """
    if is_sparse(data.values):
        return []
    return [key for column in data.columns() for key in _column_keys(column)]


def _column_keys(column: Data) -> list[Array]:
    """The columns of an array that NumPy can sort, or else the ranks of the objects, or nothing."""
    values = column.values
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufmMSU":
        return list(values.reshape(column.n, -1).T)
    objects: list[Any] = column.objects
    kinds = set(map(type, objects))
    if any(issubclass(kind, Set) for kind in kinds):
        return []  # For sets, `<` is no total order.
    if kinds & {list, np.ndarray}:
        objects = [_as_tuple(item) for item in objects]
    try:
        return [_dense_ranks(objects)]
    except (TypeError, ValueError):  # They cannot be hashed or compared.
        return []


def _dense_ranks(objects: list[Any]) -> Array:
    """Each object's rank among the distinct objects, with None first.

    For example, ["b", None, "a", "b"] gives [2, 0, 1, 2].
    """
    first = first_equal(objects)  # For each row, the first row with an equal object.
    distinct = np.flatnonzero(first == np.arange(len(objects)))
    missing = [row for row in distinct.tolist() if objects[row] is None]
    present = [row for row in distinct.tolist() if objects[row] is not None]
    in_order = missing + sorted(present, key=objects.__getitem__)
    # `distinct` holds ascending rows, so `searchsorted` turns such a row into its position there.
    positions_in_order = distinct.searchsorted(in_order)
    position_of_row = distinct.searchsorted(first)
    return ranks(positions_in_order)[position_of_row]  # `ranks` inverts a permutation.


def _as_tuple(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return tuple(item.ravel().tolist())
    return tuple(item) if isinstance(item, list) else item
