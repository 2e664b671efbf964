"""The metric "gower" (Gower 1971), for records that mix numbers, dates and categories.

The distance is the weighted mean, over the columns that both records have, of a difference from 0
to 1. A `Field` first reads each column as floats. A category becomes an integer code. A number,
date or duration becomes its offset from the column's *origin*, so that values which are too large
for floats keep their differences. The index for this metric is in `boxes.py`.
"""

import copy
import datetime
import decimal
import enum
import functools
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Array, Floats, Rows, first_equal
from gdbscan.data import Data
from gdbscan.domains.records.table import (
    column_key,
    column_weight,
    first_equal_records,
    read_columns,
    read_table,
)
from gdbscan.emptied import Emptied
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.runtime import rates

_Rational = int | Fraction

_OPERATIONS_PER_CELL = 5  # `measure` makes about so many NumPy passes for each column.

_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_PLAIN_NUMBERS = {int, float, np.int64, np.float64, type(None)}
_EXACT = 2**53  # Floats hold every integer below this.
_NANOSECONDS = {"W": 604_800 * 10**9, "D": 86_400 * 10**9, "h": 3600 * 10**9, "m": 60 * 10**9}
_NANOSECONDS |= {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True, eq=False)
class Gower(Measure):
    """Numbers and dates differ by a share of their column's range, the rest by 0 or 1.

    `categorical` names columns of numbers that are only codes, as those of a categorical
    type are. `weights` is by column, and 1 where it says nothing.
    """

    categorical: Collection[Hashable] = ()
    weights: Mapping[Hashable, float] | None = None
    skips_missing = True  # Cells may be missing.

    def bind(self, data: Data) -> Space:
        table = read_table(data)
        named = [self.categorical] if isinstance(self.categorical, str) else self.categorical
        categorical = {column_key(name, table, data) for name in named}
        weights = {column_key(name, table, data): w for name, w in (self.weights or {}).items()}
        columns: list[Field] = []
        for name, cells in table.items():
            weight = column_weight(name, weights.get(name, 1))
            kind = None if name in categorical or cells.is_categorical else _kind_in(cells.values)
            if kind is None:
                columns.append(_CategoryField(name, weight))
            else:
                columns.append(_QuantityField(name, weight, kind, cells))
        return GowerSpace(columns, data)


class GowerSpace(Space):
    """Records under Gower's distance. `values[c, row]` is a cell as a number, or NaN if missing."""

    tiles = False  # A rectangle of pairs is no cheaper than its pairs one by one.
    is_ratio = True  # A mean is a ratio, so a radius is widened by a rounding error.

    def __init__(self, columns: list["Field"], data: Data) -> None:
        super().__init__(data.n)
        self.columns = columns
        self.weights = np.array([column.weight for column in columns])
        # The final division costs about as much as two more columns.
        self.cost = (len(columns) + 2) * _OPERATIONS_PER_CELL * rates.OPERATION
        self._set_values(self._read(data))

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        total, weight = np.zeros((2, len(p)))
        for column, values in zip(self.columns, self.values, strict=True):
            differences = column.differences(np.abs(values[p] - values[q]))
            total += column.weight * np.fmax(differences, 0)
            weight += column.weight * ~np.isnan(differences)
        # Records with no column in common are as far apart as can be.
        return np.divide(total, weight, out=(p != q).astype(float), where=weight > 0)

    def keep(self, rows: Rows) -> None:
        self._set_values(self.values[:, rows])

    def extended(self, data: Data) -> Space:
        space = copy.copy(self)
        space._set_values(np.hstack([self.values, self._read(data)]))
        return space

    def learnt(self) -> Hashable:
        """What was taken from the records as a whole. Equal values mean equal distances."""
        return self.triangle, *((c.name, c.range, type(c)) for c in self.columns)

    def graph_snapshot(self, graph: Any) -> None:
        """A result need keep no graph, since this metric reads none."""
        return None

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position of its first duplicate."""
        values = self.values[:, rows]
        is_blank = np.asarray(np.isnan(values[self.weights > 0]).all(axis=0))
        return first_equal_records(values, is_blank)

    def _set_values(self, values: Floats) -> None:
        self.values = values
        self.n = values.shape[1]
        # With missing cells, pairs are compared by different columns, which breaks the inequality.
        self.triangle = not np.isnan(values).any() and bool(self.weights.any())

    def _read(self, data: Data) -> Floats:
        """The `values` of these records, read as the fitted ones were."""
        table = read_columns(data, [column.name for column in self.columns])
        values = [c.read(table[c.name]) for c in self.columns]
        return np.reshape(values, (len(self.columns), data.n))


class Field(ABC):
    """One column of the records."""

    range = 0.0
    """The gap that counts as a difference of 1. If it is 0, any gap does."""

    def __init__(self, name: Hashable, weight: float) -> None:
        self.name = name
        self.weight = weight

    @abstractmethod
    def read(self, cells: Data) -> Floats:
        """A number for each cell, with NaN for those that are missing."""

    def differences(self, gaps: Floats) -> Floats:
        """From the absolute gaps between such numbers to differences from 0 to 1. NaN stays."""
        if not self.range:
            return np.minimum(np.ceil(gaps), 1)
        # A new object may lie outside the range, and counts as no further than all of it.
        return np.minimum(gaps / self.range, 1)


class _CategoryField(Field):
    """A column whose cells are equal or not. Each category gets a code when it is first read."""

    def __init__(self, name: Hashable, weight: float) -> None:
        super().__init__(name, weight)
        self._codes: dict[Any, int] = {}

    def read(self, cells: Data) -> Floats:
        if isinstance(cells.values, np.ndarray):
            distinct, which = np.unique_inverse(cells.values)
            return self._coded(list(distinct))[which]
        return self._coded(cells.values)

    def _coded(self, cells: list[Any]) -> Floats:
        kinds: set[Any] = set(map(type, cells))
        if any(issubclass(kind, Emptied) or _kind(kind) not in (None, "numbers") for kind in kinds):
            cells = list(map(_category, cells))
        try:
            first = first_equal(cells)
        except TypeError:
            row = next(row for row, cell in enumerate(cells) if not _is_hashable(cell))
            raise TypeError(
                f"The column {self.name!r} has {checks.brief(cells[row])} in row "
                + errors.row_number(row)
                + ", which is no number, date or category. "
                "Leave the column out, or make it a tuple."
            ) from None
        values = np.full(len(cells), np.nan)
        for row in np.unique(first).tolist():
            if not checks.is_missing(cells[row]):
                values[row] = self._codes.setdefault(cells[row], len(self._codes))
        return values[first]


class _QuantityField(Field):
    """A column of one `kind`: "numbers", "dates" or "durations". Times count in nanoseconds.

    Its origin and range are learnt from the first cells, and stay for those read later. A cell's
    offset from the origin is exact until it is rounded, once, to a float.
    """

    def __init__(self, name: Hashable, weight: float, kind: str, cells: Data) -> None:
        super().__init__(name, weight)
        self._kind = kind
        least, greatest = self._extremes(cells)
        is_small = kind == "numbers" and least > -_EXACT and greatest < _EXACT
        self._origin = 0 if is_small else math.floor(least)
        low, high = self._offsets([least, greatest])
        self.range = high - low
        if self.range == math.inf:
            raise self._overflow()

    def read(self, cells: Data) -> Floats:
        if self._origin == 0 and (small := self._small_numbers(cells)) is not None:
            return small
        if self._is_time_array(cells.values):
            offsets = _time_offsets(cells.values, self._origin)
            if offsets is not None:
                return offsets
        rows, exact = self._exact_cells(cells.objects)
        values = np.full(cells.n, np.nan)
        values[rows] = self._offsets(exact)
        return values

    def _extremes(self, cells: Data) -> tuple[_Rational, _Rational]:
        """The least and the greatest cell."""
        if (small := self._small_numbers(cells)) is not None:
            return _exact(np.nanmin(small)), _exact(np.nanmax(small))
        if self._is_time_array(cells.values):
            return _exact(np.min(cells.values)), _exact(np.max(cells.values))
        _, exact = self._exact_cells(cells.objects)
        return min(exact), max(exact)

    def _small_numbers(self, cells: Data) -> Floats | None:
        """The cells as floats if they are plain numbers, all below 2**53. Otherwise None."""
        if self._kind != "numbers":
            return None
        is_typed = isinstance(cells.values, np.ndarray) and _kind_in(cells.values) == "numbers"
        if not (is_typed or set(map(type, cells.objects)) <= _PLAIN_NUMBERS):
            return None
        try:
            values = np.array(cells.values if is_typed else cells.objects, np.float64)
        except OverflowError:
            raise self._overflow() from None
        return None if (np.abs(values) >= _EXACT).any() else values

    def _is_time_array(self, values: Any) -> bool:
        """Whether these are NumPy's times of this column's kind, and none of them is missing."""
        is_time = isinstance(values, np.ndarray) and values.dtype.kind in "mM"
        return is_time and _kind_in(values) == self._kind and not np.isnat(values).any()

    def _exact_cells(self, cells: list[Any]) -> tuple[list[int], list[_Rational]]:
        """The rows whose cell is not missing, and the value of each."""
        rows = [row for row, cell in enumerate(cells) if not checks.is_missing(cell)]
        self._check(cells, rows)
        return rows, [_exact(cells[row]) for row in rows]

    def _offsets(self, values: list[_Rational]) -> list[float]:
        try:
            return [float(value - self._origin) for value in values]
        except OverflowError:
            raise self._overflow() from None

    def _check(self, cells: list[Any], rows: list[int]) -> None:
        """Refuse cells of another kind, infinite ones, and times that cannot be compared."""
        for row in rows:
            cell = cells[row]
            kind = _kind(cell.__class__)
            if kind != self._kind or (kind == "numbers" and abs(cell) == math.inf):
                raise ValueError(
                    f"The column {self.name!r} holds {self._kind}, but row "
                    + errors.row_number(row)
                    + f" has {checks.brief(cell)}. Mend it, or "
                    + errors.wording(
                        "name the column in categorical=",
                        "pass --metric 'gower(categorical=[NAME])'",
                    )
                    + "."
                )
        times = (cells[row] for row in rows if isinstance(cells[row], datetime.datetime))
        if len({time.tzinfo is None for time in times}) > 1:
            raise ValueError(
                f"The column {self.name!r} has times with a zone and times without one. Give "
                "them all a zone."
            )

    def _overflow(self) -> ValueError:
        return ValueError(f"The range of the column {self.name!r} overflows. Scale it down.")


def _time_offsets(times: Any, origin: int) -> Floats | None:
    """The nanoseconds from the origin to each of NumPy's times, or None if not exact enough."""
    unit, multiple = np.datetime_data(times.dtype)
    if unit not in _NANOSECONDS:
        return None
    tick = _NANOSECONDS[unit] * multiple
    first_tick, remainder = divmod(origin, tick)
    ticks = times.astype(np.int64)
    farthest = max(int(ticks.max()) - first_tick, first_tick - int(ticks.min()))
    # A count of ticks may round as it becomes a float, or as it is scaled, but not in both steps.
    if remainder or abs(first_tick) >= 2**63 or farthest >= (2**63 if tick == 1 else _EXACT):
        return None
    return np.asarray((ticks - first_tick) * float(tick))


def _kind_in(cells: Array | list[Any]) -> str | None:
    """The kind of the first cell that has an order, or None if all are categories."""
    kinds = (
        _kind(cell.__class__)
        for cell in cells
        if _kind(cell.__class__) and not checks.is_missing(cell)
    )
    return next(kinds, None)


@functools.cache
def _kind(cls: Any) -> str | None:
    """What the values of this class measure, or None if they are categories."""
    if issubclass(cls, datetime.date | np.datetime64):
        return "dates"
    if issubclass(cls, datetime.timedelta | np.timedelta64):
        return "durations"
    if issubclass(cls, numbers.Real | decimal.Decimal) and not issubclass(cls, bool | enum.Enum):
        return "numbers"
    return None


def _exact(cell: Any) -> _Rational:
    """A number with all its digits, a duration in nanoseconds, or a time as that since 1970."""
    if isinstance(cell, np.datetime64):
        cell = cell - np.datetime64(0, "D")  # Months and years become days.
    if isinstance(cell, np.timedelta64):
        unit, multiple = np.datetime_data(cell.dtype)
        if unit not in _NANOSECONDS:
            return int(cell.astype("m8[ns]").astype(np.int64))
        return int(cell.astype(np.int64)) * multiple * _NANOSECONDS[unit]
    if hasattr(cell, "asm8"):  # The times of pandas have nanoseconds, and this form is in UTC.
        return _exact(cell.asm8)
    if isinstance(cell, datetime.datetime):
        # Python compares two times of one zone by the clock, which goes back in the autumn.
        cell = cell - (_EPOCH.replace(tzinfo=datetime.UTC) if cell.tzinfo else _EPOCH)
    elif isinstance(cell, datetime.date):
        cell = cell - _EPOCH.date()
    if isinstance(cell, datetime.timedelta):
        return cell // _MICROSECOND * 1000
    if isinstance(cell, numbers.Integral):
        return int(cell)
    return Fraction(cell if isinstance(cell, decimal.Decimal | Fraction) else float(cell))


def _category(cell: Any) -> Any:
    """A cell as a category. Equal times become equal, and an emptied cell equals no other."""
    if isinstance(cell, Emptied):
        return object()
    kind = _kind(cell.__class__)
    return cell if kind in (None, "numbers") or checks.is_missing(cell) else (kind, _exact(cell))


def _is_hashable(cell: Any) -> bool:
    try:
        hash(cell)
    except TypeError:
        return False
    return True
