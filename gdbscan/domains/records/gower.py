"""Gower's distance (1971) between records that mix numbers, dates and categories.

It is the weighted mean, over the columns that both records have, of a difference from 0 to 1.
"""

import copy
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Rows, first_equal_in_all
from gdbscan.data import Data, is_frame
from gdbscan.domains.records.columns import Field, read_table
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.runtime import rates

_OPERATIONS_PER_CELL = 5


@dataclass(frozen=True, eq=False)
class Gower(Measure):
    """Numbers and dates differ by a share of their column's range, the rest by 0 or 1.

    `categorical` names columns of numbers that are only codes, as those of a categorical
    type are. `weights` is by column, and 1 where it says nothing.
    """

    categorical: Collection[Hashable] = ()
    weights: Mapping[Hashable, float] | None = None
    skips_missing = True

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

    tiles = False
    is_ratio = True

    def __init__(self, columns: list[Field], data: Data) -> None:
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
        return self.triangle, *((c.name, c.range, c.codes is None) for c in self.columns)

    def graph_snapshot(self, graph: Any) -> None:
        return None

    def twins(self, rows: Rows) -> Rows:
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
        table = read_table(data)
        absent = [column.name for column in self.columns if column.name not in table]
        # A dict may leave out what it does not know.
        may_omit = not is_frame(data.values) and table.keys() <= {c.name for c in self.columns}
        if absent and not may_omit:
            raise ValueError(f"No column {absent[0]!r}. There are {list(table)}.")
        table |= {name: Data([None] * data.n) for name in absent}
        values = [c.read(table[c.name]) for c in self.columns]
        return np.reshape(values, (len(self.columns), data.n))
