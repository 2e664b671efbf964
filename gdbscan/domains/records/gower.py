"""Gower's distance (1971): the mean, over the columns that both records have, of a difference
from 0 to 1."""

import copy
import datetime
import decimal
import functools
import math
import numbers
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Rows, first_equal, first_equal_in_all
from gdbscan.data import Data, is_frame
from gdbscan.spaces.base import Measure, Space

_EPOCH = datetime.datetime(1970, 1, 1)
_NUMBERS = {int, float, np.int64, np.float64, type(None)}


@dataclass(frozen=True, eq=False)
class Gower(Measure):
    """Numbers and dates differ by a share of their column's range, the rest by 0 or 1.

    `categorical` names columns of numbers that are only codes. `weights` is by column, and 1
    where it says nothing.
    """

    categorical: Collection[Hashable] = ()
    weights: Mapping[Hashable, float] | None = None
    skips_missing = True

    def bind(self, data: Data) -> Space:
        table, weights = _columns(data), self.weights or {}
        categorical = [self.categorical] if isinstance(self.categorical, str) else self.categorical
        for name in [*categorical, *weights] if data.n else []:
            if name not in table:
                raise ValueError(f"No column {name!r}. There are {list(table)}.")
        columns = [
            _Column(name, cells, name in categorical, weights.get(name, 1))
            for name, cells in table.items()
        ]
        return GowerSpace(columns, data)


class _Column:
    """Turns cells into numbers, with NaN for those that are missing."""

    def __init__(self, name: Hashable, cells: list[Any], categorical: bool, weight: float) -> None:
        checks.number(f"The weight of the column {name!r}", weight, least=0)
        if weight == math.inf:
            raise ValueError(f"The weight of the column {name!r} must be finite.")
        self.name, self.weight = name, float(weight)
        ordered = (_is_ordered(cell.__class__) and not checks.is_missing(cell) for cell in cells)
        self.codes: dict[Any, int] | None = None if any(ordered) and not categorical else {}
        values = self.read(cells)
        known = values[~np.isnan(values)]
        self.range = float(known.max()) - float(known.min()) if self.codes is None else 0.0
        if self.range == math.inf:
            raise ValueError(f"The range of the column {name!r} overflows. Scale it down.")

    def read(self, cells: list[Any]) -> Floats:
        if self.codes is None and set(map(type, cells)) <= _NUMBERS:
            values = np.array(cells, np.float64)
            if not np.isinf(values).any():
                return values
        values, first = np.full(len(cells), np.nan), _first_alike(cells)
        for row in np.unique(first).tolist():
            cell = cells[row]
            if checks.is_missing(cell):
                continue
            if not isinstance(cell, Hashable):
                raise TypeError(
                    f"The column {self.name!r} has {checks.brief(cell)} in row {row}, which is "
                    "no number, date or category. Leave the column out, or make it a tuple."
                )
            if self.codes is not None:
                values[row] = self.codes.setdefault(cell, len(self.codes))
            elif _is_ordered(cell.__class__) and np.isfinite(number := _number(cell)):
                values[row] = number
            else:
                raise ValueError(
                    f"The column {self.name!r} holds numbers or dates, but row {row} has "
                    f"{checks.brief(cell)}. Mend it, or name the column in categorical=."
                )
        return values[first]

    def differences(self, gaps: Floats) -> Floats:
        # A new object may lie outside the range, and counts as no further than all of it.
        return np.minimum(gaps / self.range, 1) if self.range else np.minimum(np.ceil(gaps), 1)


class GowerSpace(Space):
    tiles = False
    is_ratio = True

    def __init__(self, columns: list[_Column], data: Data) -> None:
        super().__init__(data.n)
        self.columns, self.cost = columns, 5e-9 * (len(columns) + 2)
        self._hold(self._read(data))

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        total, weight = np.zeros((2, len(p)))
        for column, values in zip(self.columns, self.values, strict=True):
            differences = column.differences(np.abs(values[p] - values[q]))
            total += column.weight * np.fmax(differences, 0)
            weight += column.weight * (differences == differences)
        # Records with no column in common are as far apart as can be.
        return np.divide(total, weight, out=(p != q).astype(float), where=weight > 0)

    def keep(self, rows: Rows) -> None:
        self._hold(self.values[:, rows])

    def extended(self, data: Data) -> Space:
        space = copy.copy(self)
        space._hold(np.hstack([self.values, self._read(data)]))
        return space

    def twins(self, rows: Rows) -> Rows | None:
        if not self.triangle:
            return None
        return first_equal_in_all(
            [np.unique(v[rows], False, True)[1] for v in self.values] + [0 * rows]
        )

    def _hold(self, values: Floats) -> None:
        self.values, self.n = values, values.shape[1]
        self.triangle = not np.isnan(values).any() and any(c.weight for c in self.columns)

    def _read(self, data: Data) -> Floats:
        table = _columns(data)
        absent = [column.name for column in self.columns if column.name not in table]
        # A dict may leave out what it does not know.
        sparse = not is_frame(data.values) and table.keys() <= {c.name for c in self.columns}
        if absent and not sparse:
            raise ValueError(f"No column {absent[0]!r}. There are {list(table)}.")
        values = [c.read(table.get(c.name, [None] * data.n)) for c in self.columns]
        return np.reshape(values, (len(self.columns), data.n))


def _columns(data: Data) -> dict[Hashable, list[Any]]:
    if is_frame(data.values):
        return {name: data.values[name].to_list() for name in data.values.columns}
    table: dict[Hashable, list[Any]] = {}
    for row, record in enumerate(data.objects):
        if not isinstance(record, Mapping | list | tuple | np.ndarray):
            raise TypeError(f"{data.show(row)} is no record. Pass a data frame, dicts or tuples.")
        for name, cell in record.items() if isinstance(record, Mapping) else enumerate(record):
            if name not in table:
                table[name] = [None] * data.n
            table[name][row] = cell
    return table


def _first_alike(cells: list[Any]) -> Rows:
    """For each cell the first of its type and value, so that each is looked at once."""
    try:
        return first_equal(zip(map(type, cells), cells, strict=True))
    except TypeError:
        return np.arange(len(cells))


@functools.cache
def _is_ordered(kind: Any) -> bool:
    kinds = numbers.Real | decimal.Decimal | datetime.date | datetime.timedelta | np.datetime64
    return issubclass(kind, kinds) and kind is not bool


def _number(cell: Any) -> float:
    if isinstance(cell, np.datetime64):
        cell = cell - np.datetime64(0, "s")
    if isinstance(cell, np.timedelta64):
        return float(cell / np.timedelta64(1, "s"))
    if isinstance(cell, datetime.datetime):
        return cell.timestamp() if cell.tzinfo else (cell - _EPOCH).total_seconds()
    if isinstance(cell, datetime.date):
        cell -= _EPOCH.date()
    return cell.total_seconds() if isinstance(cell, datetime.timedelta) else float(cell)
