"""Turns any object into a hashable *stand-in*, so that a dict can find the equal objects.

There are two notions of equality. `by_value` serves the groups of `by=` and `Same`, in which 1 and
1.0, or a date and its midnight, belong together. `by_type_and_value` serves the search for
duplicates, which must not merge objects that a user's function could tell apart.

An `Emptied` value is what text cleaning leaves of a string such as "???". It equals no other.
"""

import itertools
from collections.abc import Hashable, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np

from gdbscan.arrays import Array
from gdbscan.checks import is_missing
from gdbscan.data.frames import Record
from gdbscan.emptied import Emptied

# Values of these classes are their own stand-ins.
_PLAIN = {str, int, float, bool, bytes}
# So are values of one of these, as long as all values have that same class.
_PLAIN_IF_UNMIXED = {date, np.int64, np.float64, np.str_}
_TIMES = (date, timedelta, np.datetime64, np.timedelta64)
_EPOCH = datetime(1970, 1, 1)


def all_by_value(values: list[Any]) -> list[Any]:
    """`by_value` of each value. Their classes often show at once that none needs a change."""
    kinds = set(map(type, values))
    if kinds == {tuple}:  # A tuple is its own stand-in if its items are.
        kinds = set(map(type, itertools.chain.from_iterable(values)))
    is_unmixed = len(kinds) == 1 and kinds <= _PLAIN_IF_UNMIXED
    return values if kinds <= _PLAIN or is_unmixed else [by_value(value) for value in values]


def row_stand_ins(array: Array) -> list[Any]:
    """`by_value` of each row. That of a matrix or a structured array becomes a tuple."""
    rows: list[Any] = array.tolist()
    is_flat = array.ndim == 1 and not array.dtype.names
    return rows if is_flat else all_by_value(list(map(tuple, rows)))


def by_value(value: Any) -> Any:
    """Equal sets, dicts, numbers and times give equal stand-ins, whatever their order or class."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Emptied):
        return object()
    if isinstance(value, _TIMES):
        return _time_stand_in(value)
    if isinstance(value, Record | np.ndarray | np.void | list | tuple):
        items: Any = value.values() if isinstance(value, Record) else value
        return tuple(map(by_value, items))
    if isinstance(value, Mapping):
        return frozenset((name, by_value(item)) for name, item in value.items())
    if isinstance(value, set | frozenset):
        return frozenset(map(by_value, value))
    # NumPy would round a large integer to compare it with a float.
    return value.item() if isinstance(value, np.generic) else value


def all_by_type_and_value(values: list[Any]) -> list[Hashable]:
    """Stand-ins that are equal where those of `by_type_and_value` are, but are often quicker."""
    kinds = set(map(type, values))
    if kinds <= {str, int}:
        return values
    if kinds <= {set, frozenset}:
        return [frozenset(value) for value in values]  # `map` would not hear Ctrl-C.
    return list(map(by_type_and_value, values))


def by_type_and_value(value: Any) -> Any:
    """A stand-in that tells 1 from 1.0 and True. An unknown unhashable object equals no other."""
    if isinstance(value, Emptied):
        return object()
    if isinstance(value, np.ndarray | np.void):
        value = value.tolist()
    if isinstance(value, Mapping):
        return dict, frozenset((name, by_type_and_value(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return list, *map(by_type_and_value, value)
    if isinstance(value, datetime) and value.tzinfo is not None:
        return type(value), _time_stand_in(value), value.utcoffset()
    if isinstance(value, float) and value != value:
        return type(value), None  # NaN would not equal itself.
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


def _time_stand_in(value: Any) -> Any:
    """The kind of a date, time or duration and its nanoseconds, or None if it is missing."""
    if is_missing(value):
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        kind, nanoseconds = _measure_numpy_time(value)
    else:
        kind, nanoseconds = _measure_time(value)
    # The class `timedelta` is only a marker, so that a user's tuple ("time", 0) equals no time.
    return timedelta, kind, nanoseconds


def _measure_numpy_time(value: np.datetime64 | np.timedelta64) -> tuple[str, int]:
    """`_measure_time` for NumPy's classes."""
    # `item` gives one of Python's classes if that can hold the value, and otherwise an integer.
    converted = value.item()
    if not isinstance(converted, int):
        return _measure_time(converted)
    if isinstance(value, np.datetime64):
        return "time", int(value.astype("datetime64[ns]").astype(np.int64))
    return "duration", int(value.astype("timedelta64[ns]").astype(np.int64))


def _measure_time(value: Any) -> tuple[str, int]:
    """A "duration" and its nanoseconds, or a "time" or "instant" and its nanoseconds since 1970.

    An instant has a time zone, and is measured in UTC. Python would compare two of one zone by
    their clock time, and so confuse the two hours that a clock shows alike in autumn.
    """
    # `datetime.__sub__` is Python's own subtraction, which pandas' timestamps override.
    if isinstance(value, timedelta):
        kind, span = "duration", value
    elif not isinstance(value, datetime):  # A date stands for its midnight.
        kind, span = "time", value - _EPOCH.date()
    elif value.utcoffset() is None:
        kind, span = "time", datetime.__sub__(value, _EPOCH)
    else:
        kind, span = "instant", datetime.__sub__(value, _EPOCH.replace(tzinfo=UTC))
    microseconds = (span.days * 86_400 + span.seconds) * 10**6 + span.microseconds
    # Only pandas' timestamps and durations have nanoseconds.
    nanoseconds = getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0)
    return kind, microseconds * 1000 + nanoseconds
