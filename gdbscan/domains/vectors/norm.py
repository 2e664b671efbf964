"""`Norm`, the base class of the metrics that the indexes for vectors can serve.

A `Norm` computes a distance in three steps:

1. `embed` turns each row of the user's numbers, its *values*, into a *point* of float64.
2. The *gaps* of two points are their differences along the axes. Each is raised to `power`, and
   the total is their *sum*. With the power 2, that is the squared Euclidean distance.
3. `finish` turns the sum into the distance. It must be monotone.

So a radius is the same as a limit on the sum, and an index compares sums without knowing the
metric. To add a metric, subclass `Norm` as `metrics.py` does, and name it in `plugin.py`.

Rarely, the sums are not exact: the points had to be rounded, or a power of a gap has left the range
of float64. `Gaps.distances` then measures from the values, and an index only proposes candidates
(see `refined.py`).
"""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from gdbscan.arrays import Array, Floats
from gdbscan.data import Data, is_sparse
from gdbscan.domains.vectors.rows import as_plain_numbers, cell_names, in_order, read_rows
from gdbscan.domains.vectors.sums import (
    EPSILON,
    GREATEST_SUM,
    LEAST_SUM,
    as_floats,
    differences,
    fits_floats,
    gaps_between,
    long_columns,
    row_sums,
    terms,
    wrapped,
)
from gdbscan.protocols.spaces import Measure, Space


class Norm(Measure):
    """An embedding, a power and a finish. Only `finish` is required."""

    rescales: ClassVar[bool] = False
    """Whether `distances` is right where a power of a gap leaves float64's range."""
    has_coordinates: ClassVar[bool] = True
    """Whether plugins may index the points, through a `PointView`."""
    sides: Floats | None = None
    """The side lengths of a periodic box, if there is one. An axis that does not wrap has inf."""
    is_angular: ClassVar[bool] = False
    """Whether every point has the length 1, so that a right angle has the sum 2."""

    @property
    def power(self) -> float:
        return 2.0

    # The space copies these three attributes.

    @property
    def triangle(self) -> bool:
        """Whether the triangle inequality holds, so that metric trees may prune."""
        return True

    @property
    def is_ratio(self) -> bool:
        """Whether distances are ratios, so that a radius is widened by a rounding error."""
        return False

    @property
    def is_pairwise(self) -> bool:
        """Whether a distance depends on its two rows alone, and not on the rest of the data."""
        return True

    def bind(self, data: Data) -> Space:
        # The spaces import this file, so they cannot be imported at its top.
        from gdbscan.domains.vectors.sparse import SparseVectors, densified, stays_sparse

        values = self.read(data)
        names = cell_names(data)
        values = self.arranged(values, names, names)
        if is_sparse(values) and stays_sparse(self, values):
            return SparseVectors(self.fitted(values), values, data)
        return self.dense_space(densified(values), data)

    def dense_space(self, values: Array, data: Data) -> Space:
        """The space of these dense rows."""
        from gdbscan.domains.vectors.space import Vectors

        return Vectors(self.fitted(values), values, data)

    def read_leniently(self, data: Data) -> Data | None:
        """For loading a saved result: the rows as numbers, even if `bind` would refuse them."""
        return as_plain_numbers(data)

    # The steps from objects to distances, in order.

    def read(self, data: Data) -> Any:
        """The objects as rows of numbers: their *values*."""
        return read_rows(data)

    def arranged(self, values: Any, names: list[Any] | None, clustered: list[Any] | None) -> Any:
        """The values, with their columns in the order that `embed` takes.

        `names` are the names of these columns, and `clustered` those of the rows that were
        clustered. They can differ where `predict` reads new rows.
        """
        return in_order(values, names, clustered)

    def fitted(self, values: Any) -> "Norm":
        """This metric with whatever it learns from the rows."""
        return self

    def embed(self, values: Array, data: Data) -> Floats:
        """Each row's point, which depends on no other row. `data` is for error messages."""
        return np.ascontiguousarray(values, np.float64)

    def embed_sparse(self, values: Any) -> Any:
        """The points of sparse rows, or None if the points would be dense."""
        return None

    @abstractmethod
    def finish(self, sums: Floats) -> Floats:
        """The distances of these sums."""

    def largest_sum_within(self, eps: float) -> float:
        """The exact inverse of the monotone `finish`, by a radix search over the bits of the sum.

        Positive floats are ordered as their bits are. So each byte, from the highest on, is the
        largest with which the distance is still at most eps.
        """
        bits = 0
        for shift in range(56, -1, -8):
            choices = np.arange(128 if shift == 56 else 256)  # The highest bit is the sign.
            sums = (bits + (choices << shift)).view(np.float64)
            with np.errstate(over="ignore", invalid="ignore"):
                byte = int(np.count_nonzero(self.finish(sums) <= eps)) - 1
            bits += byte << shift
        return float(np.int64(bits).view(np.float64))

    # For sums that may not be exact.

    def rounding(self, values: Array, points: Floats) -> float:
        """How far a point may be off along an axis, or 0 if the points define the distances."""
        return 0

    def distances(self, left: Array, right: Array) -> Floats:
        """The distances of paired rows of values. It is needed with `rounding` or `rescales`."""
        raise NotImplementedError

    def longest(self, eps: Any) -> Any:
        """How far apart two points are if their distance is eps. It is needed with `distances`."""
        raise NotImplementedError

    # For Dask.

    def check_portable(self) -> None:
        """Raise if other processes, which have other rows, would not measure alike."""


class Gaps(Norm):
    """Wraps a metric that depends on the gaps alone, so that no digit of a gap is lost.

    The points are the rows less an origin. That brings integers beyond 2**53, which float64 would
    round, into its exact range wherever they lie close together.
    """

    rescales = True

    def __init__(self, metric: Norm, values: Any) -> None:
        self._metric = metric
        self._origin = np.zeros(1, int) if is_sparse(values) else _origin_of_long_columns(values)

    @property
    def origin(self) -> Floats:
        """Where the points' zero lies among the values."""
        return self._origin.astype(np.float64)

    @property
    def power(self) -> float:
        return self._metric.power

    @property
    def triangle(self) -> bool:
        return self._metric.triangle

    @property
    def is_ratio(self) -> bool:
        return self._metric.is_ratio

    @property
    def is_pairwise(self) -> bool:
        return self._metric.is_pairwise

    def convert_radius(self, eps: Any) -> float | None:
        return self._metric.convert_radius(eps)

    def read(self, data: Data) -> Any:
        return self._metric.read(data)

    def embed(self, values: Array, data: Data) -> Floats:
        points, _ = _shifted(values, self._origin)
        return points

    def embed_sparse(self, values: Any) -> Any:
        return values

    def finish(self, sums: Floats) -> Floats:
        return self._metric.finish(sums)

    def rounding(self, values: Array, points: Floats) -> float:
        if points is values:
            return 0
        _, is_exact = _shifted(values, self._origin)
        return 0 if is_exact else float(abs(points).max()) * EPSILON

    def gaps(self, left: Array, right: Array) -> Floats:
        """The gaps of paired rows of values, in the units of the points."""
        gaps, _ = differences(left, right)
        return gaps

    def distances(self, left: Array, right: Array) -> Floats:
        gaps = self.gaps(left, right)
        pair_of_gap = np.repeat(np.arange(len(gaps)), gaps.shape[1])
        return self.finish_any(row_sums(gaps.copy(), self.power), gaps.ravel(), pair_of_gap)

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def finish_any(self, sums: Floats, gaps: Floats, pair_of_gap: Array) -> Floats:
        """`finish`, even for sums out of range. As in `hypot`, their gaps are rescaled first.

        `gaps[i]` belongs to `sums[pair_of_gap[i]]`.
        """
        distances = self.finish(sums)
        is_out_of_range = (sums < LEAST_SUM) | (sums > GREATEST_SUM)
        if self.power in (0, 1, math.inf) or not is_out_of_range.any():
            return distances
        wanted = is_out_of_range[pair_of_gap] & (gaps != 0)
        gaps = abs(gaps[wanted])
        pairs = pair_of_gap[wanted]
        units = np.zeros(len(sums))  # The largest gap of each pair, by which its gaps are divided.
        np.maximum.at(units, pairs, gaps)
        if self.power == 2:  # A power of two rescales exactly.
            units = np.ldexp(0.5, np.frexp(units)[1])
        totals: Array = np.bincount(pairs, terms(gaps / units[pairs], self.power), len(sums))
        scaled = np.nan_to_num(totals, nan=1.0)  # An infinite gap is one infinite unit.
        rescaled = self.rescaled(self.finish(scaled), units)
        return np.where(is_out_of_range, rescaled, distances)

    def rescaled(self, distances: Floats, units: Floats) -> Floats:
        """The distances of gaps that are `units` times as long."""
        return distances * units

    def longest(self, eps: Any) -> Any:
        return eps


class PeriodicGaps(Gaps):
    """`Gaps` in a periodic box, where each gap is taken the shorter way round."""

    has_coordinates = False  # Points in a periodic box are not offered to plugins.
    sides: Floats

    def __init__(self, metric: Norm, values: Array, box: float | tuple[float, ...]) -> None:
        super().__init__(metric, values)
        n, d = values.shape
        if n and isinstance(box, tuple) and len(box) != d:
            raise ValueError(
                f"The box has {len(box)} sides, but the rows have {d} numbers each. Give one side "
                "for all axes, or one for each, with inf for an axis that does not wrap."
            )
        self.sides = np.resize(box, d)

    def embed(self, values: Array, data: Data) -> Floats:
        if not fits_floats(values):
            raise ValueError(
                "A periodic box is measured in float64, which would round integers beyond 2**53. "
                "Subtract an origin from them first, or take their remainders with %."
            )
        return wrapped(values, self.sides)

    def rounding(self, values: Array, points: Floats) -> float:
        return 0

    def gaps(self, left: Array, right: Array) -> Floats:
        return gaps_between(wrapped(left, self.sides), wrapped(right, self.sides), self.sides / 2)


class SquaredGaps(Gaps):
    """`Gaps` for a metric that is a squared length, such as the squared Euclidean distance."""

    def rescaled(self, distances: Floats, units: Floats) -> Floats:
        # Rows that differ are never at 0, however small the square.
        return np.where(distances > 0, np.maximum(distances * units * units, math.ulp(0)), 0)

    def longest(self, eps: Any) -> Any:
        return np.sqrt(eps + math.ulp(0))


def _origin_of_long_columns(values: Array) -> Array:
    """A middle value of each column that float64 would round, and 0 for the others."""
    origin = np.zeros(values.shape[1], values.dtype)
    middle = len(values) // 2
    for column in np.flatnonzero(long_columns(values)):
        cells = values[:, column]
        _, is_exact = differences(cells, origin[[column]])
        if not is_exact:
            origin[column] = cells[np.argpartition(cells.astype(np.float64), middle)[middle]]
    return origin


def _shifted(values: Array, origin: Array) -> tuple[Floats, bool]:
    """The rows less the origin, and whether that rounded nothing."""
    columns = np.flatnonzero(long_columns(values) | (origin != 0))
    if not len(columns):
        return as_floats(values), True
    points = values.astype(np.float64, order="C")
    points[:, columns], is_exact = differences(values[:, columns], origin[columns])
    return points, is_exact
