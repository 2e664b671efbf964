"""The metrics of SciPy that no index for vectors can serve, such as Canberra and Dice.

They are not sums of powers of differences, as a `Norm` is. SciPy's `cdist` computes them, a *tile*
of rows against other rows at a time, and only the indexes that take any metric serve them. To
offer another of SciPy's metrics, add it to `NAMES`.
"""

import copy
import sys
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Array, Floats, Groups, Rows, first_equal_rows
from gdbscan.data import Data
from gdbscan.domains.vectors.rows import (
    as_plain_numbers,
    cell_names,
    check_width,
    in_order,
    rank_rows,
    read_rows,
    refuse,
)
from gdbscan.domains.vectors.sparse import densified
from gdbscan.domains.vectors.sums import fits_floats
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.runtime import rates

BOOLEAN = ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
NAMES = ("braycurtis", "canberra", "jensenshannon", *BOOLEAN)
_KEEP_DIGITS = (
    "Use 'manhattan', which keeps all digits, or convert the numbers with .astype(float)."
)
_TRUE_METRICS = ("canberra", "rogerstanimoto", "sokalsneath")  # They keep the triangle inequality.


@dataclass(frozen=True)
class SciPyMetric(Measure):
    """The metric that SciPy has under this name."""

    name: str

    def bind(self, data: Data) -> Space:
        return _SciPySpace(self.name, _read(self.name, data), cell_names(data))

    def read_leniently(self, data: Data) -> Data | None:
        """For loading a saved result: the rows as numbers, even if `bind` would refuse them."""
        return as_plain_numbers(data)


class _SciPySpace(Space):
    """Dense rows, measured a tile at a time, since each call of `cdist` has a fixed cost."""

    is_ratio = True  # A radius is widened by a rounding error, so that `1 - 0.8` takes in 1/5.
    is_pairwise = True  # A distance depends on its two rows alone.
    suits_workers = False  # It measures in compiled code, so `executor=` would gain nothing.

    def __init__(self, name: str, values: Array, column_names: list[Any] | None) -> None:
        super().__init__(len(values))
        self._column_names = column_names
        self._name = name
        self.triangle = name in _TRUE_METRICS
        per_column = 30 if name == "jensenshannon" else 1  # It takes logarithms.
        self.cost = (4 + values.shape[1] * per_column) * rates.OPERATION
        self._set_values(values)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        distances = np.empty(len(p))
        if len(np.unique(q)) < len(np.unique(p)):  # Each distinct p takes a call of `cdist`.
            p, q = q, p
        rows, which = np.unique(p, return_inverse=True)
        groups = Groups(which)
        for i in range(len(rows)):
            distances[groups[i]] = self._tile(rows[i : i + 1], q[groups[i]])[0]
        return self._corrected(p, q, distances)

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        self.calls.value += len(rows) * len(others)
        tile = self._tile(rows, others)
        far = tile > eps
        if self._name in ("russellrao", "jensenshannon"):  # SciPy may put a row far from itself.
            far &= self._first_equal[rows][:, None] != self._first_equal[others]
        i, j = np.divmod(np.flatnonzero(~far), len(others))
        p, q = rows[i], others[j]
        return Pairs(p, q, self._corrected(p, q, tile[i, j])).within(eps)

    def keep(self, rows: Rows) -> None:
        """Narrow this copy of the space to these rows."""
        self._set_values(self._values[rows])

    def extended(self, data: Data) -> Self:
        """A copy of this space with the new objects as rows n and up."""
        space = copy.copy(self)
        if data.n:
            values = _read(self._name, data)
            check_width(values, self._values)
            values = in_order(values, cell_names(data), self._column_names)
            space.n += data.n
            space._set_values(np.concatenate([self._values, values]))
        return space

    def rank(self, rows: Rows) -> Rows:
        """The rank of each of these rows by value, which breaks ties."""
        return rank_rows(self._values[rows])

    def twins(self, rows: Rows) -> Rows | None:
        """For each of these rows, the index of its first duplicate. Russell-Rao has none."""
        return None if self._name == "russellrao" else first_equal_rows(self._values[rows])

    def _set_values(self, values: Array) -> None:
        self._values = values
        # Equal rows are 0 apart, though SciPy gives NaN for two rows of zeros. Only under
        # Russell-Rao do equal rows have a distance, so there each row equals itself alone.
        self._first_equal = (
            np.arange(self.n) if self._name == "russellrao" else first_equal_rows(values)
        )

    def _tile(self, rows: Rows, others: Rows) -> Floats:
        from scipy.spatial.distance import cdist

        left, right = self._values[rows], self._values[others]
        tile = cdist(left, right, self._name)
        if self._name == "jensenshannon":  # Its rounding is not symmetric, and can fall below 0.
            tile = np.nan_to_num(np.minimum(tile, cdist(right, left, self._name).T))
        return tile

    def _corrected(self, p: Rows, q: Rows, distances: Floats) -> Floats:
        """SciPy's distances with 0 for equal rows. Any NaN that remains is an error."""
        distances[self._first_equal[p] == self._first_equal[q]] = 0
        undefined = np.flatnonzero(np.isnan(distances))
        if len(undefined):
            raise ValueError(
                f"{self._name} is not defined for rows "
                + errors.row_number(p[undefined[0]])
                + " and "
                + errors.row_number(q[undefined[0]])
                + ". Drop one of them, or choose another metric."
            )
        return distances


def _read(name: str, data: Data) -> Array:
    """The rows as this metric takes them: as truth values or float64."""
    first = data.values[0] if isinstance(data.values, list) and data.n else None
    if name in BOOLEAN and isinstance(first, set | frozenset):
        remedy = "Sets need 'jaccard'"
        if name == "dice":
            remedy += ": its eps=2 * d / (1 + d) gives the neighbours of Dice's d"
        raise TypeError(errors.argument("metric", name) + f" takes rows of 0 and 1. {remedy}.")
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
            data,
            merged,
            f"equals another row in float64, in which {name} is computed. {_KEEP_DIGITS}",
        )
    largest = abs(rounded).max(axis=1, initial=0)
    huge = np.flatnonzero(largest > sys.float_info.max / (2 * values.shape[1]))
    refuse(data, huge, f"is so large that the sums of {name} overflow. Scale the rows down.")
    return rounded
