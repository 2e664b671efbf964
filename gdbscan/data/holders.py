"""Lists, arrays, frames, sparse matrices and graphs, recognised without importing their library."""

import collections
import copy
import math
import sys
from collections.abc import Iterable, Sized
from typing import Any

import numpy as np

from gdbscan.arrays import Array
from gdbscan.checks import brief

MAX_OBJECTS = 2**31 - 1  # indexes hold row numbers in 32 bits
MAX_DIMENSIONS = 2**24
_LARGE_MATRIX = 2000


class Record(dict[Any, Any]):
    """A row of a data frame: `record["name"]` or `record.name`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"No column {name!r} among {list(self)}.") from None


def is_graph(value: Any) -> bool:
    networkx = sys.modules.get("networkx")  # nobody has a graph unless it is imported
    return isinstance(value, getattr(networkx, "Graph", ()))


def is_frame(values: Any) -> bool:
    return hasattr(values, "columns") and hasattr(values, "shape")


def is_sparse(values: Any) -> bool:
    return hasattr(values, "tocoo")


def check_size(source: Any) -> None:
    is_scalar = isinstance(source, np.ndarray) and not source.ndim
    if is_scalar or isinstance(source, str | bytes) or not isinstance(source, Iterable):
        raise TypeError(f"Expected a collection of objects, such as a list, not {brief(source)}.")
    n = source.shape[0] if is_sparse(source) else len(source) if isinstance(source, Sized) else 0  # type: ignore[attr-defined]
    if n > MAX_OBJECTS:
        raise ValueError(f"{n:,} objects are past the limit of {MAX_OBJECTS:,}. Split the data.")
    if isinstance(source, np.ndarray):
        check_dimensions(math.prod(source.shape[1:]))


def check_dimensions(d: int, most: int = MAX_DIMENSIONS, subject: str = "dense rows") -> None:
    if d > most:
        raise ValueError(
            f"{d:,} dimensions are past the limit of {most:,} for {subject}. "
            "Each row is one object: transpose the data, or keep fewer columns."
        )


def snapshot(source: Any) -> Any:
    """A copy that later changes do not reach: a list, a numeric array, a matrix or a frame."""
    if is_sparse(source):
        return copy.deepcopy(source)
    if is_frame(source):
        return copy.copy(source)
    if hasattr(source, "to_list") and hasattr(source, "to_numpy"):
        if not str(source.dtype).lower().startswith(("int", "uint", "float")):
            return source.to_list()
        source = source.to_numpy()
    if isinstance(source, np.ndarray):
        if source.dtype.kind in "OUST" or _has_masked_cells(source):
            return source.tolist()
        # A distance matrix is not copied: that would take memory quadratic in n.
        is_matrix = source.ndim == 2 and source.shape[0] == source.shape[1] > _LARGE_MATRIX
        return np.asarray(source) if is_matrix else np.array(source, order="C")
    return list(source)


def records(frame: Any) -> list[Record]:
    names = list(frame.columns)
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}. Rename or drop all but one.")
    rows = zip(*(frame[name].to_list() for name in names), strict=True)
    return [Record(zip(names, row, strict=True)) for row in rows]


def _has_masked_cells(array: Array) -> bool:
    """If so, `tolist` makes them None, which is missing to every metric."""
    return hasattr(array, "mask") and not array.dtype.names and np.ma.is_masked(array)
