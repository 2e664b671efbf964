"""Hashable stand-ins for objects, by which equal ones are found."""

import itertools
from collections.abc import Hashable, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from gdbscan.checks import is_missing
from gdbscan.data.frames import Record
from gdbscan.emptied import Emptied

_PLAIN = {str, int, float, bool, bytes}
_PLAIN_ALONE = {date, np.int64, np.float64, np.str_}  # unless they meet another class
_TIMES = (date, timedelta, np.datetime64, np.timedelta64)
_EPOCH = datetime(1970, 1, 1)


def all_by_value(values: list[Any]) -> list[Any]:
    """`by_value` of each. Most values stand for themselves, which is quickly seen."""
    kinds = set(map(type, values))
    if kinds == {tuple}:
        kinds = set(map(type, itertools.chain.from_iterable(values)))
    is_uniform = len(kinds) == 1 and kinds <= _PLAIN_ALONE
    return values if kinds <= _PLAIN or is_uniform else [by_value(value) for value in values]


def by_value(value: Any) -> Any:
    """Equal sets, dicts, numbers and times give equal stand-ins, whatever their order or class."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Emptied):
        return object()  # it equals no other
    if isinstance(value, _TIMES):
        return _by_instant(value)
    if isinstance(value, Record | np.ndarray | np.void | list | tuple):
        items: Any = value.values() if isinstance(value, Record) else value
        return tuple(map(by_value, items))
    if isinstance(value, Mapping):
        return frozenset((name, by_value(item)) for name, item in value.items())
    if isinstance(value, set | frozenset):
        return frozenset(map(by_value, value))
    # NumPy would round a large integer to compare it with a float.
    return value.item() if isinstance(value, np.generic) else value


def by_type_and_value(value: Any) -> Any:
    """Tells 1 from 1.0 and True, as a user's function might. Unhashable objects are all unlike."""
    if isinstance(value, Emptied):
        return object()
    if isinstance(value, np.ndarray | np.void):
        value = value.tolist()
    if isinstance(value, Mapping):
        return dict, frozenset((name, by_type_and_value(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return list, *map(by_type_and_value, value)
    if isinstance(value, datetime) and value.tzinfo is not None:
        return type(value), _by_instant(value), value.utcoffset()
    if isinstance(value, float) and value != value:
        return type(value), None  # NaN does not equal itself
    if isinstance(value, set):
        value = frozenset(value)
    return type(value), value if isinstance(value, Hashable) else id(value)


def sparse_rows(matrix: Any) -> list[Hashable]:
    """A stand-in for each row, however its entries are stored."""
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    spans = itertools.pairwise(matrix.indptr.tolist())
    return [(matrix.indices[a:b].tobytes(), matrix.data[a:b].tobytes()) for a, b in spans]


def _by_instant(value: Any) -> Any:
    """The kind of a time and its nanoseconds, or None if it is missing.

    Python compares times of one zone by the clock, which shows an hour twice in autumn.
    """
    if is_missing(value):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        if not isinstance(value.item(), int):
            return _by_instant(value.item())
        kind = "time" if isinstance(value, np.datetime64) else "duration"
        return timedelta, kind, int(value.astype(value.dtype.char + "8[ns]").astype(np.int64))
    if isinstance(value, timedelta):
        kind, span = "duration", value
    elif not isinstance(value, datetime):
        kind, span = "time", value - _EPOCH.date()
    elif value.utcoffset() is None:
        kind, span = "time", datetime.__sub__(value, _EPOCH)
    else:
        kind, span = "instant", datetime.__sub__(value, _EPOCH.replace(tzinfo=UTC))
    microseconds = (span.days * 86_400 + span.seconds) * 10**6 + span.microseconds
    finer = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)  # as pandas has
    return timedelta, kind, microseconds * 1000 + finer
