"""The metric "gower" (Gower 1971), for records that mix numbers, dates and categories.

The distance is the weighted mean, over the columns that both records have, of a difference from 0
to 1. A `Field` first reads each column as floats. A category becomes an integer code. A number,
date or duration becomes its offset from the column's *origin*, which is 0 unless the values are
too large for floats to hold exactly. The index for this metric is in `boxes.py`.
"""

import copy
import datetime
import decimal
import enum
import functools
import math
import numbers
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Array, Floats, Rows, first_equal, first_equal_in_all
from gdbscan.data import Data
from gdbscan.domains.records.table import read_columns, read_table
from gdbscan.emptied import Emptied
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.runtime import rates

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
        # Tuples have their columns by position, but a key or their class may name them too.
        positions = {name: position for position, name in enumerate(data.names or [])}

        def find(name: Hashable) -> Hashable:
            """The key in `table` of a column that the user has named."""
            if name in table or not data.n:
                return name
            if name not in positions:
                raise ValueError(f"No column {name!r}. There are {data.names or list(table)}.")
            return positions[name]

        named = [self.categorical] if isinstance(self.categorical, str) else self.categorical
        categorical = set(map(find, named))
        weights = {find(name): weight for name, weight in (self.weights or {}).items()}
        columns = [
            Field(name, cells, name in categorical, weights.get(name, 1))
            for name, cells in table.items()
        ]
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
        return self.triangle, *((c.name, c.range, c.codes is None) for c in self.columns)

    def graph_snapshot(self, graph: Any) -> None:
        """A result need keep no graph, since this metric reads none."""
        return None

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position of its first duplicate."""
        values = self.values[:, rows]
        # A record with no known value that counts is 1 away even from its equals.
        is_blank = np.isnan(values[self.weights > 0]).all(axis=0)
        distinct_if_blank = np.where(is_blank, np.arange(len(rows)) + 1, 0)
        codes = [np.unique(column, return_inverse=True)[1] for column in values]
        return first_equal_in_all([*codes, distinct_if_blank])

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


class Field:
    """One column of the records. It turns cells into numbers, with NaN for those that are missing.

    Its kind, origin and range are learnt from the first cells, and stay for those read later.
    """

    def __init__(self, name: Hashable, cells: Data, categorical: bool, weight: float) -> None:
        checks.number(f"The weight of the column {name!r}", weight, least=0)
        if weight == math.inf:
            raise ValueError(f"The weight of the column {name!r} must be finite.")
        self.name = name
        self.weight = float(weight)
        self._kind = None if categorical or cells.is_categorical else _kind_in(cells.values)
        self.codes: dict[Any, int] | None = None if self._kind else {}
        """The number of each category, or None if the column holds quantities."""
        self._origin: int | None = None
        """Subtracted before a value becomes a float, so that close large ones stay apart."""
        values = self.read(cells)
        known = values[~np.isnan(values)]
        self.range = float(known.max()) - float(known.min()) if self._kind else 0.0
        if self.range == math.inf:
            raise self._overflow()

    def read(self, cells: Data) -> Floats:
        """A number for each cell."""
        values = cells.values
        if self.codes is not None:
            return self._coded(values, self.codes)
        is_typed = isinstance(values, np.ndarray) and _kind_in(values) == self._kind
        offsets = self._offsets_of_array(values) if is_typed else None
        return self._offsets(cells.objects) if offsets is None else offsets

    def differences(self, gaps: Floats) -> Floats:
        """From the absolute gaps between such numbers to differences from 0 to 1. NaN stays."""
        if not self.range:  # For categories, and for a constant column, any gap counts in full.
            return np.minimum(np.ceil(gaps), 1)
        # A new object may lie outside the range, and counts as no further than all of it.
        return np.minimum(gaps / self.range, 1)

    def _coded(self, cells: Array | list[Any], codes: dict[Any, int]) -> Floats:
        """The code of each cell's category. New categories are added to `codes`."""
        if isinstance(cells, np.ndarray):
            distinct, which = np.unique_inverse(cells)
            return self._coded(list(distinct), codes)[which]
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
                values[row] = codes.setdefault(cells[row], len(codes))
        return values[first]

    def _offsets_of_array(self, array: Array) -> Floats | None:
        """What `_offsets` gives, in a few NumPy calls, or None if those would not be exact.

        Like `_offsets`, it sets the origin on the first call.
        """
        if array.dtype.kind not in "mM":
            return self._small_numbers(array)
        unit, multiple = np.datetime_data(array.dtype)
        if unit not in _NANOSECONDS or np.isnat(array).any() or self._origin is not None:
            return None
        ticks = array.astype(np.int64)
        tick = _NANOSECONDS[unit] * multiple
        # Offsets must be rounded only once: as they become floats, or as they are scaled.
        if int(ticks.max()) - int(ticks.min()) >= (2**63 if tick == 1 else _EXACT):
            return None
        self._origin = int(ticks.min()) * tick
        return np.asarray((ticks - ticks.min()) * float(tick))

    def _small_numbers(self, cells: Any) -> Floats | None:
        """These numbers as floats, which fixes the origin at 0, or None if another is needed."""
        try:
            values = np.array(cells, np.float64)
        except OverflowError:
            raise self._overflow() from None
        if self._origin or (np.abs(values) >= _EXACT).any():
            return None
        self._origin = 0
        return values

    def _offsets(self, cells: list[Any]) -> Floats:
        """Each cell less the origin, subtracted exactly. The first call chooses the origin."""
        if self._kind == "numbers" and set(map(type, cells)) <= _PLAIN_NUMBERS:
            small = self._small_numbers(cells)
            if small is not None:
                return small
        rows = [row for row, cell in enumerate(cells) if not checks.is_missing(cell)]
        self._check(cells, rows)
        exact = [_exact(cells[row]) for row in rows]
        if self._origin is None:
            is_small = self._kind == "numbers" and all(-_EXACT < value < _EXACT for value in exact)
            self._origin = 0 if is_small else math.floor(min(exact))
        values = np.full(len(cells), np.nan)
        try:
            values[rows] = [float(value - self._origin) for value in exact]
        except OverflowError:
            raise self._overflow() from None
        return values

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


def _exact(cell: Any) -> int | Fraction:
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
