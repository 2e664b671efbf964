"""Recognizes the containers that may hold a user's objects, checks their size, and copies them.

These are lists, arrays, data frames, sparse matrices and graphs. `Data` calls this on every input.
No optional library is imported here: if the user has not imported it, no input can be of its class.
"""

import copy
import math
import sys
from collections.abc import Iterable, Sized
from typing import Any

import numpy as np

from gdbscan.arrays import Array
from gdbscan.checks import brief
from gdbscan.data import frames

MAX_OBJECTS = 2**31 - 1  # Indexes hold row numbers in 32 bits.
MAX_DIMENSIONS = 2**24  # A dense row that is longer than this is taken for a mistake.
_LARGE_MATRIX = 2000  # A square array with more rows than this is taken for a distance matrix.


def is_graph(value: Any) -> bool:
    """Whether this is a NetworkX graph."""
    # Without NetworkX, the class is the empty tuple, of which nothing is an instance.
    return isinstance(value, getattr(sys.modules.get("networkx"), "Graph", ()))


def is_igraph(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("igraph"), "Graph", ()))


def is_sparse(values: Any) -> bool:
    """Whether this is a SciPy sparse matrix or array."""
    # The class is asked, because a pandas frame has an attribute for each of its columns.
    return hasattr(type(values), "tocoo")


def check_size(source: Any) -> None:
    """Refuse what is no collection, or has too many rows or columns."""
    is_scalar = isinstance(source, np.ndarray) and not source.ndim
    is_collection = isinstance(source, Iterable) or frames.is_frame(source)
    if is_scalar or isinstance(source, str | bytes) or not is_collection:
        raise TypeError(f"Expected a collection of objects, such as a list, not {brief(source)}.")
    n = _known_length(source)
    if n > MAX_OBJECTS:
        raise ValueError(f"{n:,} objects are past the limit of {MAX_OBJECTS:,}. Split the data.")
    if isinstance(source, np.ndarray):
        check_dimensions(math.prod(source.shape[1:]))


def _known_length(source: Any) -> int:
    """The number of rows, or 0 for an iterator, which cannot tell."""
    if is_sparse(source):
        return int(source.shape[0])
    return len(source) if isinstance(source, Sized) else 0


def check_dimensions(d: int, most: int = MAX_DIMENSIONS, subject: str = "dense rows") -> None:
    if d > most:
        raise ValueError(
            f"{d:,} dimensions are past the limit of {most:,} for {subject}. "
            "Each row is one object: transpose the data, or keep fewer columns."
        )


def snapshot(source: Any) -> Any:
    """A copy of the container: a list, a numeric array, a sparse matrix or a frame.

    Later changes to the source do not reach it, unless the source is a large square array. The
    objects in a list are not copied.
    """
    if is_sparse(source):
        return copy.deepcopy(source)
    if frames.is_frame(source):
        return frames.copied(source)
    if frames.is_series(source):
        source = frames.objects_in(source)
    if isinstance(source, np.ndarray):
        holds_objects_or_strings = source.dtype.kind in "OUST"
        if holds_objects_or_strings or _has_masked_cells(source):
            return source.tolist()  # Masked cells become None, which every metric takes as missing.
        # A distance matrix is not copied: that would take memory quadratic in n.
        is_matrix = source.ndim == 2 and source.shape[0] == source.shape[1] > _LARGE_MATRIX
        return np.asarray(source) if is_matrix else np.array(source, order="C")
    return list(source)


def _has_masked_cells(array: Array) -> bool:
    return hasattr(array, "mask") and not array.dtype.names and np.ma.is_masked(array)
