"""Hashable stand-ins for objects, by which equal ones are found."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from gdbscan.data.frames import Record


def by_value(value: Any) -> Any:
    """Equal sets and dicts give equal stand-ins, whatever their order."""
    if isinstance(value, Record | np.ndarray | list | tuple):
        return tuple(map(by_value, value.values() if isinstance(value, Record) else value))
    if isinstance(value, Mapping):
        return frozenset((name, by_value(item)) for name, item in value.items())
    return frozenset(value) if isinstance(value, set) else value


def by_type_and_value(value: Any) -> Any:
    """Tells 1 from 1.0 and True, as a user's function might. Unhashable objects are all unlike."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return dict, frozenset((name, by_type_and_value(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return list, *map(by_type_and_value, value)
    if isinstance(value, set):
        value = frozenset(value)
    return type(value), value if isinstance(value, Hashable) else id(value)
