"""Dates, times and durations: points on a line, measured in days."""

import datetime as dt
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats
from gdbscan.checks import is_missing
from gdbscan.data import Data
from gdbscan.domains.vectors.digits import WHOLE
from gdbscan.domains.vectors.gaps import Gaps
from gdbscan.domains.vectors.rows import DURATIONS, TIMES, are_times, refuse
from gdbscan.domains.vectors.space import Norm, Vectors
from gdbscan.protocols.spaces import Space

__all__ = ["DURATIONS", "TIMES"]

_DAY = 86_400 * 10**6  # microseconds
_FINER = ("ns", "ps", "fs", "as")
_EPOCH = dt.datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=dt.UTC)
_NAIVE, _AWARE, _DURATION = "a date with no time zone", "a date with a time zone", "a duration"
_TOO_WIDE = (
    "These times do not fit in 64 bits of microseconds or, if one has them, of nanoseconds. "
    "Round them, or pass numbers."
)
_MISSING = "is missing. Fill it in or drop the row."


@dataclass(frozen=True)
class Days(Norm):
    """Whole microseconds apart, or nanoseconds if a time has them, and then one division. So a gap
    of exactly `eps` is near."""

    power = 1.0

    def is_default_for(self, data: Data) -> bool:
        return are_times(data)

    def convert_radius(self, eps: Any) -> float | None:
        return in_days(eps) if isinstance(eps, DURATIONS) else None

    def read(self, data: Data) -> Array:
        """One column of datetime64 or timedelta64, in microseconds or nanoseconds."""
        data = data.unwrapped()
        values = (data if data.series is None else data.columns()[0]).values
        if isinstance(values, np.ndarray) and values.dtype.kind in "mM" and values.size == data.n:
            refuse(data, np.flatnonzero(np.isnat(values)), _MISSING)
            return _in_usual_unit(values.reshape(-1, 1))
        times = [_time(data, row) for row in range(data.n)]
        for row, (kind, _) in enumerate(times):
            if kind != times[0][0]:
                raise TypeError(
                    f"{data.show(row)} is {kind}, but row 0 is {times[0][0]}. Make them alike."
                )
        counts, unit = [count for _, count in times], "ns"
        if not any(count % 1000 for count in counts):
            counts, unit = [count // 1000 for count in counts], "us"
        if max(map(abs, counts), default=0) >= 2**63:
            raise ValueError(_TOO_WIDE)
        letter = "m" if times and times[0][0] == _DURATION else "M"
        return np.array(counts, np.int64).view(f"{letter}8[{unit}]").reshape(-1, 1)

    def bind(self, data: Data) -> Space:
        values = self.read(data)
        return Vectors(_Ticks(self, values, _kind(data, values)), values, data)

    def finish(self, sums: Floats) -> Floats:
        return sums / _DAY


class _Ticks(Gaps):
    """Points count the unit of the clustered times. New times may come in the other unit."""

    def __init__(self, metric: Days, values: Array, kind: str | None) -> None:
        super().__init__(metric, values.view(np.int64))
        self._dtype, self._kind, self._day = values.dtype, kind, _ticks_a_day(values)

    def read(self, data: Data) -> Array:
        values: Array = super().read(data)
        kind = _kind(data, values)
        if self._kind and kind != self._kind:
            raise TypeError(
                f"{data.show(0)} is {kind}, but each old row is {self._kind}. Make them alike."
            )
        return values

    def embed(self, values: Array, data: Data) -> Floats:
        if values.dtype == self._dtype:
            return super().embed(values.view(np.int64), data)
        ticks = values.view(np.int64).astype(object) * self._day
        day = _ticks_a_day(values)
        return ((ticks - int(self._origin[0]) * day) / day).astype(np.float64)

    def rounding(self, values: Array, points: Floats) -> float:
        if values.dtype == self._dtype:
            return super().rounding(values.view(np.int64), points)
        largest = float(abs(points).max())
        return 0 if _ticks_a_day(values) <= self._day and largest < WHOLE else largest * 2.0**-52

    def distances(self, left: Array, right: Array) -> Floats:
        gaps = self.gaps(left.view(np.int64), right.view(np.int64))
        return abs(gaps[:, 0]) / _ticks_a_day(left)

    def finish(self, sums: Floats) -> Floats:
        return sums / self._day

    def longest(self, eps: Any) -> Any:
        return eps * self._day


def is_in_days(space: Space) -> bool:
    return isinstance(space, Vectors) and isinstance(space.norm, _Ticks)


def in_days(duration: Any) -> float:
    if isinstance(duration, np.timedelta64) and (
        np.isnat(duration) or np.datetime_data(duration.dtype)[0] in ("Y", "M", "generic")
    ):
        raise ValueError(f"{duration!r} has no fixed length. Give it in days or a smaller unit.")
    count = _nanoseconds(duration)
    # As a distance is: rounded to float64, and then divided.
    return float(count) / (1000 * _DAY) if count % 1000 else float(count // 1000) / _DAY


def _ticks_a_day(times: Array) -> int:
    return _DAY * (1000 if np.datetime_data(times.dtype)[0] == "ns" else 1)


def _in_usual_unit(times: Array) -> Array:
    """In microseconds if that loses nothing, and otherwise in nanoseconds."""
    for unit in "us", "ns":
        converted = times.astype(f"{times.dtype.kind}8[{unit}]")
        if (converted.astype(times.dtype) == times).all():
            return converted
    if np.datetime_data(times.dtype)[0] in _FINER:
        raise ValueError("Times are measured to the nanosecond. Round them, or pass integers.")
    raise ValueError(_TOO_WIDE)


def _kind(data: Data, values: Array) -> str | None:
    """What kind of time all these rows are, if there are any."""
    if not data.n:
        return None
    data = data.unwrapped()
    if isinstance(data.values, np.ndarray):
        return _NAIVE if values.dtype.kind == "M" else _DURATION
    return _time(data, 0)[0]


def _nanoseconds(time: Any) -> int:
    """Of a duration, or of a datetime64 since 1970."""
    if isinstance(time, dt.timedelta):  # pandas' kind has more digits
        microseconds = (time.days * 86_400 + time.seconds) * 10**6 + time.microseconds
        return int(1000 * microseconds + getattr(time, "nanoseconds", 0))
    usual = _in_usual_unit(np.array([time]))
    return int(usual.view(np.int64)[0]) * (1000 * _DAY // _ticks_a_day(usual))


def _time(data: Data, row: int) -> tuple[str, int]:
    """What kind of time this row is, and its nanoseconds."""
    item = data.objects[row]
    if is_missing(item):
        raise ValueError(f"{data.show(row)} {_MISSING}")
    if isinstance(item, dt.datetime):
        if item.utcoffset() is None:
            return _NAIVE, _nanoseconds(item - _EPOCH)
        return _AWARE, _nanoseconds(item - _EPOCH_UTC)
    if isinstance(item, dt.date):
        return _NAIVE, _nanoseconds(item - _EPOCH.date())
    if isinstance(item, DURATIONS):
        return _DURATION, _nanoseconds(item)
    if isinstance(item, np.datetime64):
        return _NAIVE, _nanoseconds(item)
    raise TypeError(
        f"{data.show(row)} is no date or duration. Pass key= to pick one column of them, parse "
        "text with pandas.to_datetime, or give eps as a number for numbers."
    )
