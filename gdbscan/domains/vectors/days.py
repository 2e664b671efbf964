"""The metric "days", for dates, times and durations.

Each time becomes a point on a line, counted in *ticks*. A tick is a microsecond, or a nanosecond if
some time needs them. `Days` reads the times, and `_Ticks` is that metric once the unit is known.

Invariant: two times are a whole number of ticks apart, and only the division that turns ticks into
days rounds. A radius is converted in the same way, so a gap of exactly `eps` is within it.
"""

import datetime as dt
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Array, Floats
from gdbscan.checks import is_missing
from gdbscan.data import Data
from gdbscan.domains.vectors.norm import Gaps, Norm
from gdbscan.domains.vectors.rows import DURATIONS, KEY, are_times, refuse
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.sums import EPSILON, MAX_EXACT_INTEGER
from gdbscan.protocols.spaces import Space

_MICROSECONDS_A_DAY = 86_400 * 10**6
_NANOSECONDS_A_DAY = 1000 * _MICROSECONDS_A_DAY
_FINE_UNITS = ("ns", "ps", "fs", "as")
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
    """The days between two dates or times, or between two durations."""

    power = 1.0

    def is_default_for(self, data: Data) -> bool:
        """Whether `metric=None` should mean this metric: it does for dates and durations."""
        return are_times(data)

    def convert_radius(self, eps: Any) -> float | None:
        """A radius that is a duration, in days. None leaves any other radius as it is."""
        return _in_days(eps) if isinstance(eps, DURATIONS) else None

    def read(self, data: Data) -> Array:
        """One column of datetime64 or timedelta64, in microseconds or nanoseconds."""
        data = data.unwrapped()
        column = data if data.series is None else data.columns()[0]
        values = column.values
        if isinstance(values, np.ndarray) and values.dtype.kind in "mM" and values.size == data.n:
            refuse(data, np.flatnonzero(np.isnat(values)), _MISSING)
            return _in_usual_unit(values.reshape(-1, 1))
        return _read_objects(data).reshape(-1, 1)

    def bind(self, data: Data) -> Space:
        values = self.read(data)
        return Vectors(_Ticks(self, values, _kind(data, values)), values, data)

    def finish(self, sums: Floats) -> Floats:
        return sums / _MICROSECONDS_A_DAY


class _Ticks(Gaps):
    """`Days` for given times, whose unit becomes the tick.

    Times that are added later, as by `predict`, may come in the other unit, and are converted.
    """

    def __init__(self, metric: Days, values: Array, kind: str | None) -> None:
        super().__init__(metric, values.view(np.int64))
        self._dtype = values.dtype
        self._kind = kind
        self._day = _ticks_a_day(values)  # The length of a day, in ticks.

    def read(self, data: Data) -> Array:
        values: Array = super().read(data)
        kind = _kind(data, values)
        if self._kind and kind != self._kind:
            raise TypeError(
                data.show(0) + f" is {kind}, but each old row is {self._kind}. Make them alike."
            )
        return values

    def embed(self, values: Array, data: Data) -> Floats:
        """Each time as the ticks since `_origin`, which `Gaps` sets to keep large counts exact."""
        if values.dtype == self._dtype:
            return super().embed(values.view(np.int64), data)
        # Python's integers convert the other unit exactly, and only the division rounds.
        ticks = values.view(np.int64).astype(object) * self._day
        day = _ticks_a_day(values)
        return ((ticks - int(self._origin[0]) * day) / day).astype(np.float64)

    def rounding(self, values: Array, points: Floats) -> float:
        """How many ticks a point may be off, or 0 if float64 holds them all exactly."""
        if values.dtype == self._dtype:
            return super().rounding(values.view(np.int64), points)
        largest = float(abs(points).max())
        are_whole_ticks = _ticks_a_day(values) <= self._day
        return 0 if are_whole_ticks and largest < MAX_EXACT_INTEGER else largest * EPSILON

    def distances(self, left: Array, right: Array) -> Floats:
        """The days between paired times, measured from their integers and not their points."""
        gaps = self.gaps(left.view(np.int64), right.view(np.int64))
        return abs(gaps[:, 0]) / _ticks_a_day(left)

    def finish(self, sums: Floats) -> Floats:
        return sums / self._day

    def longest(self, eps: Any) -> Any:
        """How many ticks are in eps days."""
        return eps * self._day


def _in_days(duration: Any) -> float:
    """A duration as a radius."""
    if isinstance(duration, np.timedelta64) and (
        np.isnat(duration) or np.datetime_data(duration.dtype)[0] in ("Y", "M", "generic")
    ):
        raise ValueError(f"{duration!r} has no fixed length. Give it in days or a smaller unit.")
    count = _nanoseconds(duration)
    # Its ticks are rounded to float64 and then divided, just as those of a distance are.
    if count % 1000:
        return float(count) / _NANOSECONDS_A_DAY
    return float(count // 1000) / _MICROSECONDS_A_DAY


def _read_objects(data: Data) -> Array:
    """Python's times as NumPy's, one by one."""
    times = [_time(data, row) for row in range(data.n)]
    kinds = [kind for kind, _ in times]
    for row, kind in enumerate(kinds):
        if kind != kinds[0]:
            raise TypeError(
                data.show(row)
                + f" is {kind}, but row "
                + errors.row_number(0)
                + f" is {kinds[0]}. Make them alike."
            )
    ticks = [nanoseconds for _, nanoseconds in times]
    unit = "ns"
    if not any(count % 1000 for count in ticks):
        ticks = [count // 1000 for count in ticks]
        unit = "us"
    if max(map(abs, ticks), default=0) >= 2**63:
        raise ValueError(_TOO_WIDE)
    dtype = "timedelta64" if _DURATION in kinds else "datetime64"
    return np.array(ticks, np.int64).view(f"{dtype}[{unit}]")


def _ticks_a_day(times: Array) -> int:
    unit, _ = np.datetime_data(times.dtype)
    return _NANOSECONDS_A_DAY if unit == "ns" else _MICROSECONDS_A_DAY


def _in_usual_unit(times: Array) -> Array:
    """The times in microseconds if that loses nothing, and otherwise in nanoseconds."""
    for unit in "us", "ns":
        converted = times.astype(f"{times.dtype.kind}8[{unit}]")
        if (converted.astype(times.dtype) == times).all():
            return converted
    if np.datetime_data(times.dtype)[0] in _FINE_UNITS:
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
    """The nanoseconds of a duration, or of a datetime64 since 1970."""
    if isinstance(time, dt.timedelta):  # The subclass of pandas also has nanoseconds.
        microseconds = (time.days * 86_400 + time.seconds) * 10**6 + time.microseconds
        return int(1000 * microseconds + getattr(time, "nanoseconds", 0))
    usual = _in_usual_unit(np.array([time]))
    return int(usual.view(np.int64)[0]) * (_NANOSECONDS_A_DAY // _ticks_a_day(usual))


def _time(data: Data, row: int) -> tuple[str, int]:
    """What kind of time this row is, and its nanoseconds."""
    item = data.objects[row]
    if is_missing(item):
        raise ValueError(data.show(row) + f" {_MISSING}")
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
        data.show(row) + " is no date or duration. Pass " + KEY + " to pick one column of them, "
        "parse text with pandas.to_datetime, or give eps as a number for numbers."
    )
