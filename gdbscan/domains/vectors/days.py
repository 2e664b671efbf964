"""Dates, times and durations: points on a line, measured in days."""

import datetime as dt
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats
from gdbscan.checks import is_missing
from gdbscan.data import Data
from gdbscan.domains.vectors.rows import refuse
from gdbscan.domains.vectors.space import Norm, NormSpace
from gdbscan.spaces.base import Space

DURATIONS = dt.timedelta, np.timedelta64
TIMES = dt.date, np.datetime64, *DURATIONS

_MICROSECOND = dt.timedelta(microseconds=1)
_DAY = dt.timedelta(days=1) / _MICROSECOND
_EPOCH = dt.datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=dt.UTC)
_NAIVE, _AWARE, _DURATION = "a date with no time zone", "a date with a time zone", "a duration"
_MISSING = "is missing. Fill it in or drop the row."


@dataclass(frozen=True)
class Days(Norm):
    """Whole microseconds apart, and then one division, so that a gap of exactly `eps` is near."""

    power = 1.0

    def read(self, data: Data) -> Array:
        data = data.unwrapped()
        values = data.values
        if isinstance(values, np.ndarray) and values.dtype.kind in "mM" and values.size == data.n:
            refuse(data, np.flatnonzero(np.isnat(values)), _MISSING)
            return _microseconds(values).reshape(-1, 1)
        times = [_time(data, row) for row in range(data.n)]
        for row, (kind, _) in enumerate(times):
            if kind != times[0][0]:
                raise TypeError(
                    f"{data.show(row)} is {kind}, but row 0 is {times[0][0]}. Make them alike."
                )
        return np.array([time for _, time in times], np.float64).reshape(-1, 1)

    def finish(self, sums: Floats) -> Floats:
        return sums / _DAY


def is_in_days(space: Space) -> bool:
    return isinstance(space, NormSpace) and isinstance(space.norm, Days)


def in_days(duration: Any) -> float:
    if isinstance(duration, dt.timedelta):
        return duration // _MICROSECOND / _DAY
    if np.isnat(duration) or np.datetime_data(duration.dtype)[0] in ("Y", "M", "generic"):
        raise ValueError(f"{duration!r} has no fixed length. Give it in days or a smaller unit.")
    return float(_microseconds(duration)) / _DAY


def _microseconds(times: Any) -> Any:
    return times.astype(f"{times.dtype.kind}8[us]").astype(np.int64).astype(np.float64)


def _time(data: Data, row: int) -> tuple[str, float]:
    """What kind of time this row is, and its microseconds."""
    item = data.objects[row]
    if is_missing(item):
        raise ValueError(f"{data.show(row)} {_MISSING}")
    if isinstance(item, dt.datetime):
        if item.utcoffset() is None:
            return _NAIVE, (item - _EPOCH) // _MICROSECOND
        return _AWARE, (item - _EPOCH_UTC) // _MICROSECOND
    if isinstance(item, dt.date):
        return _NAIVE, (item - _EPOCH.date()) // _MICROSECOND
    if isinstance(item, dt.timedelta):
        return _DURATION, item // _MICROSECOND
    if isinstance(item, np.datetime64 | np.timedelta64):
        return _NAIVE if item.dtype.kind == "M" else _DURATION, _microseconds(item)
    raise TypeError(
        f"{data.show(row)} is no date or duration. Pass key= to pick one column of them, parse "
        "text with pandas.to_datetime, or give eps as a number for numbers."
    )
