"""Checks for the fields of a saved result, which is not trusted, since a file may come from anyone.

A result class maps each of its saved attributes to a `Check`, which `Result.restore` calls. The
functions whose names end in `_field` are such checks, shared by several classes. The others are
their building blocks: each tests one value and returns it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import Array

Check = Callable[[Any, int, int], Any]
"""From what was read, and the numbers of rows and of clusters, to the attribute's value.

It raises if the value is not valid, and `load` then reports a damaged file.
"""

_LARGEST_COUNT = 2**62


def expect(holds: Any, what: str) -> None:
    """Raise unless the condition holds. `what` names the value that it is about."""
    if not holds:
        raise ValueError(f"{what} is wrong")


def sequence(items: Any) -> list[Any]:
    """A plain list."""
    expect(type(items) is list, "a list")
    return items


def mapping(fields: Any) -> dict[Any, Any]:
    """A plain dict."""
    expect(type(fields) is dict, "a mapping")
    return fields


def array(value: Any, kinds: str, *shape: int | None) -> Array:
    """An array of this shape and one of these NumPy kinds. A size of None allows any length."""
    expect(type(value) is np.ndarray and value.dtype.kind in kinds, "an array's type")
    fits = all(size in (None, found) for size, found in zip(shape, value.shape, strict=True))
    expect(fits, "an array's shape")
    return value


def rows(value: Any, length: int | None, stop: int, least: int = 0) -> Array:
    """Whole numbers from `least` to below `stop`. Compiled code indexes by them unchecked."""
    numbers = array(value, "i", length)
    expect(not len(numbers) or least <= numbers.min() <= numbers.max() < stop, "a row number")
    return numbers.astype(np.intp, copy=False)


def count_field(value: Any, n: int, n_clusters: int) -> int:
    """A whole number that is not negative."""
    expect(type(value) is int and 0 <= value < _LARGEST_COUNT, "a count")
    return int(value)


def scores_field(value: Any, n: int, n_clusters: int) -> Array:
    """A distance or score for each row, none of them negative."""
    expect((array(value, "f", n) >= 0).all(), "a distance or score")
    return np.asarray(value, np.float64)


def by_label_field(value: Any, n: int, n_clusters: int) -> list[Any]:
    """A list with an item for each cluster."""
    expect(len(sequence(value)) == n_clusters, "a list by label")
    return sequence(value)


def weights_field(value: Any, n: int, n_clusters: int) -> Array | None:
    """A finite weight for each row, or None."""
    if value is None:
        return None
    weights = array(value, "biufO", n)
    if weights.dtype == object:
        expect(set(map(type, weights)) <= {int}, "a weight")
    else:
        expect(np.isfinite(weights).all(), "a weight")
    return weights
