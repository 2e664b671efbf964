"""What cannot be written, and what must hold of all that is read: a file may come from anyone."""

from typing import Any

import numpy as np

from gdbscan.arrays import Array

MAX_DEPTH = 8  # of nested types in a column, through which native code recurses
MAX_WIDTH = 2**13  # of a cell of fixed size, which takes its room even if it is null

_COLLISIONS = 256


class Foreign(TypeError):
    """A value of the user's own, which the format has no way to hold."""

    def __init__(self, value: Any) -> None:
        named = value if hasattr(value, "__qualname__") else type(value)
        super().__init__(str(named.__qualname__))


class Refused(ValueError):
    """A reason to stop loading that is worded for the user."""


def expect(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} is wrong")


def sequence(items: Any) -> list[Any]:
    expect(type(items) is list, "a list")
    return items


def mapping(fields: Any) -> dict[Any, Any]:
    expect(type(fields) is dict, "a mapping")
    return fields


def hashable(items: Any) -> list[Any]:
    """Items for a set or dict. Many unlike ones with one hash would take quadratic time there."""
    if len(sequence(items)) > _COLLISIONS and len(set(map(hash, items))) < len(items) - _COLLISIONS:
        by_hash: dict[int, set[Any]] = {}
        for item in items:
            (alike := by_hash.setdefault(hash(item), set())).add(item)
            expect(len(alike) <= _COLLISIONS, "a set")
    return items


def array(value: Any, kinds: str, *shape: int | None) -> Array:
    """An array of one of these NumPy kinds. None is any length."""
    expect(type(value) is np.ndarray and value.dtype.kind in kinds, "an array's type")
    fits = all(size in (None, own) for size, own in zip(shape, value.shape, strict=True))
    expect(fits, "an array's shape")
    return value


def rows(value: Any, length: int | None, stop: int, least: int = 0) -> Array:
    """Whole numbers from `least` to below `stop`. Compiled code indexes by them unchecked."""
    numbers = array(value, "i", length)
    expect(not len(numbers) or least <= numbers.min() <= numbers.max() < stop, "a row number")
    return numbers.astype(np.intp, copy=False)
