"""SciPy's other metrics. SciPy defines them, and no index but those for any metric serves them."""

import copy
import sys
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gdbscan.arrays import Array, Floats, Groups, Rows, first_equal_rows
from gdbscan.data import Data
from gdbscan.domains.vectors.digits import fits_floats
from gdbscan.domains.vectors.rows import (
    as_plain_numbers,
    cell_names,
    in_order,
    rank_rows,
    read_rows,
    refuse,
)
from gdbscan.domains.vectors.space import check_width
from gdbscan.domains.vectors.sparse import densified
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Measure, Space

BOOLEAN = ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
NAMES = ("braycurtis", "canberra", "jensenshannon", *BOOLEAN)
_ROUND = "Use 'manhattan', which keeps all digits, or convert the numbers with .astype(float)."
_TRUE_METRICS = ("canberra", "rogerstanimoto", "sokalsneath")


@dataclass(frozen=True)
class SciPyMetric(Measure):
    name: str

    def bind(self, data: Data) -> Space:
        return _SciPySpace(self.name, _read(self.name, data), cell_names(data))

    def as_saved(self, data: Data) -> Data | None:
        return as_plain_numbers(data)


class _SciPySpace(Space):
    is_ratio = is_pairwise = True

    def __init__(self, name: str, values: Array, names: list[Any] | None) -> None:
        super().__init__(len(values))
        self._names = names
        self._name, self.triangle = name, name in _TRUE_METRICS
        self.cost = 1e-9 * (4 + values.shape[1] * (30 if name == "jensenshannon" else 1))
        self._hold(values)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        distances = np.empty(len(p))
        p, q = sorted((p, q), key=lambda rows: len(np.unique(rows)))  # a call for each distinct p
        rows, which = np.unique(p, return_inverse=True)
        groups = Groups(which)
        for i in range(len(rows)):
            distances[groups[i]] = self._tile(rows[i : i + 1], q[groups[i]])[0]
        return self._mended(p, q, distances)

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        self.calls.value += len(rows) * len(others)
        tile = self._tile(rows, others)
        far = tile > eps
        if self._name in ("russellrao", "jensenshannon"):  # may part a row from itself
            far &= self._same[rows][:, None] != self._same[others]
        i, j = np.divmod(np.flatnonzero(~far), len(others))
        return Pairs(rows[i], others[j], self._mended(rows[i], others[j], tile[i, j])).within(eps)

    def keep(self, rows: Rows) -> None:
        self._hold(self._values[rows])

    def extended(self, data: Data) -> Self:
        space = copy.copy(self)
        if data.n:
            values = _read(self._name, data)
            check_width(values, self._values)
            values = in_order(values, cell_names(data), self._names)
            space.n += data.n
            space._hold(np.concatenate([self._values, values]))
        return space

    def rank(self, rows: Rows) -> Rows:
        return rank_rows(self._values[rows])

    def twins(self, rows: Rows) -> Rows | None:
        return None if self._name == "russellrao" else first_equal_rows(self._values[rows])

    def _hold(self, values: Array) -> None:
        self._values = values
        # SciPy gives NaN for two zero rows. Only Russell-Rao really parts equal rows.
        self._same = np.arange(self.n) if self._name == "russellrao" else first_equal_rows(values)

    def _tile(self, rows: Rows, others: Rows) -> Floats:
        from scipy.spatial.distance import cdist

        left, right = self._values[rows], self._values[others]
        tile = cdist(left, right, self._name)
        if self._name == "jensenshannon":  # its rounding is not symmetric, and can fall below 0
            tile = np.nan_to_num(np.minimum(tile, cdist(right, left, self._name).T))
        return tile

    def _mended(self, p: Rows, q: Rows, distances: Floats) -> Floats:
        distances[self._same[p] == self._same[q]] = 0
        for i in np.flatnonzero(np.isnan(distances))[:1]:
            raise ValueError(
                f"{self._name} is not defined for rows {p[i]} and {q[i]}. "
                "Drop one of them, or choose another metric."
            )
        return distances


def _read(name: str, data: Data) -> Array:
    first = data.values[0] if isinstance(data.values, list) and data.n else None
    if name in BOOLEAN and isinstance(first, set | frozenset):
        same = ": its eps=2 * d / (1 + d) gives the neighbours of Dice's d" * (name == "dice")
        raise TypeError(f"metric={name!r} takes rows of 0 and 1. Sets need 'jaccard'{same}.")
    values = densified(read_rows(data, takes_categories=name in BOOLEAN))
    if name == "jensenshannon":
        bad = np.flatnonzero((values < 0).any(axis=1) | ~values.any(axis=1))
        refuse(data, bad, "is no distribution. Give numbers of 0 or more, not all 0.")
    if name in BOOLEAN:
        return values != 0
    rounded = values.astype(np.float64)
    if not fits_floats(values):
        merged = np.flatnonzero((values[first_equal_rows(rounded)] != values).any(axis=1))
        refuse(
            data, merged, f"equals another row in float64, in which {name} is computed. {_ROUND}"
        )
    largest = abs(rounded).max(axis=1, initial=0)
    huge = np.flatnonzero(largest > sys.float_info.max / (2 * values.shape[1]))
    refuse(data, huge, f"is so large that the sums of {name} overflow. Scale the rows down.")
    return rounded
