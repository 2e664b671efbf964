"""Numbers where a user's function should give truth values. A count is one, a distance is not."""

import datetime
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Mask

NEARLY_ZERO = 1e-3
"""Rounding leaves less than this of a distance of 0, even in an arccos of float32."""

_TRUTHS = {bool, np.bool_}


def truths(results: list[Any] | Array) -> Mask:
    if isinstance(results, np.ndarray):
        return results.astype(bool)
    return np.fromiter(map(bool, results), bool)


def amounts(results: list[Any] | Array) -> Floats:
    """The results that are numbers other than 0 and 1. Those two may just say no and yes."""
    if isinstance(results, np.ndarray) and results.dtype.kind in "biuf":
        values = results.astype(float)
    elif set(map(type, results)) <= _TRUTHS:
        return np.zeros(len(results))
    else:
        values = np.array([amount(result) or 0.0 for result in results])
    return np.where(values == 1, 0, values)


def amount(result: Any) -> float | None:
    """A result as a number, or None if it is something else, such as a bool, a set or a match."""
    if isinstance(result, np.ndarray) and result.size == 1:
        result = result.flat[0]
    if isinstance(result, datetime.timedelta):
        return result.total_seconds()
    if isinstance(result, np.timedelta64):
        return float(result.astype(np.int64))
    if isinstance(result, bool | complex) or not isinstance(result, numbers.Number):
        return None
    try:
        return float(result)  # type: ignore[arg-type]
    except OverflowError:  # a long mask of bits
        return None


def probe(ask: Callable[[], list[Any] | Array], count: int) -> Floats:
    """The numbers from calls that a function need not be ready for. NaN where there are none."""
    try:
        with np.errstate(all="ignore"):
            return np.array([amount(result) for result in ask()], float)
    except Exception:
        return np.full(count, np.nan)
