"""Differences of numbers that float64 would round, such as timestamps in nanoseconds.

Such numbers stay in an array of 64-bit integers or of Python's numbers. They are subtracted
exactly, and only the difference is rounded.
"""

from fractions import Fraction
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, common_type

WHOLE = 2**53
"""float64 holds every integer up to this one."""


def long_columns(values: Array) -> Mask:
    """Which columns may hold an integer that float64 would round."""
    if values.dtype.kind not in "iuO" or values.dtype.itemsize < 8:
        return np.zeros(values.shape[1], bool)
    if values.max(initial=0) <= WHOLE and values.min(initial=0) >= -WHOLE:
        return np.zeros(values.shape[1], bool)
    return np.asarray((values.max(axis=0) > WHOLE) | (values.min(axis=0) < -WHOLE))


def origin_of(values: Array) -> Array:
    """A middle value of each column that float64 would round, and 0 for the others."""
    origin, middle = np.zeros(values.shape[1], values.dtype), len(values) // 2
    for column in np.flatnonzero(long_columns(values)):
        cells = values[:, column]
        if not differences(cells, origin[[column]])[1]:
            origin[column] = cells[np.argpartition(cells.astype(np.float64), middle)[middle]]
    return origin


def shifted(values: Array, origin: Array) -> tuple[Floats, bool]:
    """The rows less the origin, and whether that rounded nothing."""
    columns = np.flatnonzero(long_columns(values) | (origin != 0))
    if not len(columns):
        return np.ascontiguousarray(values, np.float64), True
    points = values.astype(np.float64, order="C")
    points[:, columns], is_exact = differences(values[:, columns], origin[columns])
    return points, is_exact


def fits_floats(values: Array) -> bool:
    """Whether float64 holds these rows as they are."""
    columns = values[:, long_columns(values)]
    return differences(columns, np.zeros(1, values.dtype))[1]


@np.errstate(over="ignore")
def differences(left: Array, right: Array) -> tuple[Floats, bool]:
    """The floats that are nearest to `left - right`, and whether each is just that."""
    dtype = common_type([left, right]) if left.dtype != right.dtype else left.dtype
    if dtype.kind in "iu":
        # The unsigned difference of the larger and the smaller cannot overflow.
        larger, smaller = np.maximum(left, right), np.minimum(left, right)
        sizes = larger.astype(np.uint64) - smaller.astype(np.uint64)
        rounded = sizes.astype(np.float64)
        back = np.minimum(rounded, np.nextafter(2.0**64, 0)).astype(np.uint64)
        return np.where(left < right, -rounded, rounded), bool((back == sizes).all())
    if dtype.kind != "O" and not _mixes_floats_and_integers(left, right):
        return np.subtract(left, right, dtype=np.float64), True
    exact = np.frompyfunc(_difference, 2, 1)(left.astype(object), right.astype(object))
    rounded = exact.astype(np.float64)
    return rounded, bool((exact == rounded).all())


def _mixes_floats_and_integers(left: Array, right: Array) -> bool:
    return (left.dtype.kind == "f") != (right.dtype.kind == "f")


def _difference(left: Any, right: Any) -> Any:
    return left - right if type(left) is type(right) else Fraction(left) - Fraction(right)
