"""Sorts objects by their values, so that ties are broken alike for any order of the rows.

The results call `sort_keys`, and pass its arrays to a lexicographic sort.
"""

from collections.abc import Set
from typing import Any

import numpy as np

from gdbscan.arrays import Array, first_equal, ranks
from gdbscan.data.containers import is_sparse
from gdbscan.data.rows import Data


def sort_keys(data: Data) -> list[Array]:
    """Arrays that sort these objects, the most significant first. Empty if they have no order."""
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
    """Each object's rank among the distinct objects. None comes first."""
    first = first_equal(objects)
    distinct = np.flatnonzero(first == np.arange(len(objects)))
    missing = [row for row in distinct.tolist() if objects[row] is None]
    present = [row for row in distinct.tolist() if objects[row] is not None]
    in_order = missing + sorted(present, key=objects.__getitem__)
    rank_of_distinct = ranks(distinct.searchsorted(in_order))
    return rank_of_distinct[distinct.searchsorted(first)]


def _as_tuple(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return tuple(item.ravel().tolist())
    return tuple(item) if isinstance(item, list) else item
