"""Gower's distance (1971): the mean, over the columns that both records have, of a difference
from 0 to 1."""

import copy
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Rows, first_equal_in_all
from gdbscan.data import Data, is_frame
from gdbscan.domains.records.columns import Column, read_table
from gdbscan.protocols.spaces import Measure, Space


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
            if name in table or not data.n:
                return name
            if name not in positions:
                raise ValueError(f"No column {name!r}. There are {data.names or list(table)}.")
            return positions[name]

        named = [self.categorical] if isinstance(self.categorical, str) else self.categorical
        categorical = set(map(find, named))
        weights = {find(name): weight for name, weight in (self.weights or {}).items()}
        columns = [
            Column(name, cells, name in categorical, weights.get(name, 1))
            for name, cells in table.items()
        ]
        return GowerSpace(columns, data)


class GowerSpace(Space):
    tiles = False
    is_ratio = True

    def __init__(self, columns: list[Column], data: Data) -> None:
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

    def learnt(self) -> Hashable:
        return self.triangle, *((c.name, c.range, c.codes is None) for c in self.columns)

    def graph_snapshot(self, graph: Any) -> None:
        return None

    def twins(self, rows: Rows) -> Rows:
        values = self.values[:, rows]
        weights = np.array([column.weight for column in self.columns])
        # A record with no known value that counts is 1 away even from its equals.
        is_blank = np.isnan(values[weights > 0]).all(axis=0)
        own = np.where(is_blank, np.arange(len(rows)) + 1, 0)
        return first_equal_in_all([*(np.unique(v, return_inverse=True)[1] for v in values), own])

    def _hold(self, values: Floats) -> None:
        self.values, self.n = values, values.shape[1]
        self.triangle = not np.isnan(values).any() and any(c.weight for c in self.columns)

    def _read(self, data: Data) -> Floats:
        table = read_table(data)
        absent = [column.name for column in self.columns if column.name not in table]
        # A dict may leave out what it does not know.
        sparse = not is_frame(data.values) and table.keys() <= {c.name for c in self.columns}
        if absent and not sparse:
            raise ValueError(f"No column {absent[0]!r}. There are {list(table)}.")
        table |= {name: Data([None] * data.n) for name in absent}
        values = [c.read(table[c.name]) for c in self.columns]
        return np.reshape(values, (len(self.columns), data.n))
