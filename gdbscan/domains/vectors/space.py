"""Every indexed metric has one form: embed each row as a point, sum the gaps of two points to a
power, and finish that sum into a distance by a function that never falls.

So a radius is exactly a `limit` on the sum, and indexes compare sums and know no metric.
Where the sums are not exact (see `gaps.py`), indexes only propose pairs (see `refined.py`).
"""

import copy
import functools
import math
from abc import abstractmethod
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, cached_slices, common_type, first_equal_rows
from gdbscan.data import Data, is_sparse
from gdbscan.domains.vectors.rows import (
    as_plain_numbers,
    cell_names,
    in_order,
    rank_rows,
    read_rows,
)
from gdbscan.domains.vectors.sums import (
    GREATEST_SUM,
    LEAST_SUM,
    ROUGH_POWERS,
    crossed_sums,
    maybe_within,
    paired_squares,
    paired_sums,
)
from gdbscan.growable import appended, with_capacity
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.protocols.views import PointView
from gdbscan.runtime.policy import is_small

V = TypeVar("V")

_WIDE = 6  # from this many columns on, a tile is quicker if a rough sum rules most of it out
_BYTES = np.arange(256)


class Norm(Measure):
    """A metric of that form."""

    rescales: ClassVar[bool] = False
    """Whether `distances` is right where a power of a gap leaves float64's range."""
    has_coordinates: ClassVar[bool] = True
    """Whether the points are worth showing as a `PointView`."""

    @property
    def is_pairwise(self) -> bool:
        return True

    def check_portable(self) -> None:
        """Raise if other processes, with other rows, would not measure alike."""

    def as_saved(self, data: Data) -> Data | None:
        return as_plain_numbers(data)

    @property
    def power(self) -> float:
        return 2.0

    @property
    def triangle(self) -> bool:
        return True

    @property
    def is_ratio(self) -> bool:
        return False

    @abstractmethod
    def finish(self, sums: Floats) -> Floats:
        """The distances of these sums."""

    def read(self, data: Data) -> Any:
        """The objects as rows of numbers."""
        return read_rows(data)

    def arranged(self, values: Any, names: list[Any] | None, clustered: list[Any] | None) -> Any:
        """The columns in the order that `embed` takes. `clustered` names the old rows' own."""
        return in_order(values, names, clustered)

    def fitted(self, values: Any) -> "Norm":
        """This metric with whatever it learns from the rows."""
        return self

    def embed(self, values: Array, data: Data) -> Floats:
        """Each row's point, which depends on no other row. `data` is for error messages."""
        return np.ascontiguousarray(values, np.float64)

    def embed_sparse(self, values: Any) -> Any:
        """The same for sparse rows, or None if the points would be dense."""
        return None

    def rounding(self, values: Array, points: Floats) -> float:
        """How far a point may be off along an axis, or 0 if the points define the distances."""
        return 0

    def distances(self, left: Array, right: Array) -> Floats:
        """The distances of paired rows of values. Needed with `rounding` or `rescales`."""
        raise NotImplementedError

    def longest(self, eps: Any) -> Any:
        """The length of the points' gaps at these distances. Needed with `distances`."""
        raise NotImplementedError

    def bind(self, data: Data) -> Space:
        from gdbscan.domains.vectors.sparse import SparseVectors, densified, stays_sparse

        values = self.arranged(self.read(data), cell_names(data), cell_names(data))
        if is_sparse(values) and stays_sparse(self, values):
            return SparseVectors(self.fitted(values), values, data)
        values = densified(values)
        return Vectors(self.fitted(values), values, data)


class NormSpace(Space):
    """What dense and sparse rows share. `values` are the user's, and `points` their embedding."""

    values: Any
    points: Any
    rounding = 0.0
    """How far a point may be off along an axis."""
    is_huge = False
    """Whether a sum may overflow."""
    is_tiny = False
    """Whether the sum of two rows that differ may underflow."""
    _has_small_cells = False

    def __init__(self, norm: Norm, values: Any, data: Data) -> None:
        super().__init__(data.n)
        self.norm, self.power, self.triangle = norm, norm.power, norm.triangle
        self.is_ratio, self.names = norm.is_ratio, cell_names(data)
        self.values, self.points = self._read(values, data)
        self.is_pairwise = norm.is_pairwise
        self._limits: dict[float, float] = {}
        self._inspect(self.values, self.points)

    @property
    def is_exact(self) -> bool:
        """Whether the sums of the points give the distances."""
        return not (self.rounding or self.is_huge or self.is_tiny)

    @abstractmethod
    def sums(self, p: Rows, q: Rows) -> Floats:
        """The reference sum of each `p[i]` and `q[i]`."""

    @abstractmethod
    def _read(self, values: Any, data: Data) -> tuple[Any, Any]:
        """The values in this space's format, and their points."""

    @abstractmethod
    def _stack(self, upper: Any, lower: Any) -> Any: ...

    def _inspect(self, values: Any, points: Any) -> None:
        """Note what these rows, the last ones, do to the exactness of the sums."""
        if not is_sparse(values):
            self.rounding = max(self.rounding, self.norm.rounding(values, points))
        if not self.norm.rescales or self.power in (0, 1, math.inf):
            return
        least, greatest = _sizes(points.data if is_sparse(points) else points.reshape(-1))
        with np.errstate(over="ignore"):
            widest = np.float_power(2 * greatest, self.power) * points.shape[1]
        self.is_huge |= bool(widest > GREATEST_SUM)
        # A number of this size is so far from any other that the power of their gap is in range.
        safe = LEAST_SUM ** (1 / self.power) * 2.0**54
        self._has_small_cells |= least < safe
        if self._has_small_cells and self.is_exact:
            self.is_tiny = is_sparse(points) or _differ_only_below(self.points, safe)

    def radius(self, eps: Any) -> float:
        converted = self.norm.convert_radius(eps)
        return super().radius(eps if converted is None else converted)

    def limit(self, eps: float) -> float:
        """The largest sum whose distance is at most eps."""

        if eps not in self._limits:
            bits = 0  # floats of one sign are in the order of their bits
            for shift in range(56, -1, -8):
                sums = (bits + (_BYTES[: 128 if shift == 56 else 256] << shift)).view(np.float64)
                with np.errstate(over="ignore", invalid="ignore"):
                    bits += int(np.count_nonzero(self.norm.finish(sums) <= eps)) - 1 << shift
            self._limits[eps] = float(np.int64(bits).view(np.float64))
        return self._limits[eps]

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        return self.norm.finish(self.sums(p, q))

    def keep(self, rows: Rows) -> None:
        same = self.points is self.values
        self.values = self.values[rows]
        self.points = self.values if same else self.points[rows]

    def extended(self, data: Data) -> Self:
        space = copy.copy(self)
        if data.n:
            values = self.norm.read(data)
            check_width(values, self.values)
            values = self.norm.arranged(values, cell_names(data), self.names)
            values, points = self._read(values, data)
            space.n += data.n
            space.values = self._stack(self.values, values)
            if points is values and self.points is self.values:
                space.points = space.values
            else:
                space.points = self._stack(self.points, points)
            space._inspect(values, points)
        return space


class Vectors(NormSpace):
    """Dense rows."""

    values: Array
    points: Floats

    def __init__(self, norm: Norm, values: Array, data: Data) -> None:
        super().__init__(norm, values, data)
        self.d = self.points.shape[1]
        self._by_rough_sums = self.power in ROUGH_POWERS and self.d >= _WIDE
        self.slowness = 1 if self.power in (0, 1, 2, math.inf) else 30 if self.power % 1 else 2
        per_axis = 0.8 * self.slowness
        if self._by_rough_sums:
            per_axis = 0.1 + 30 / (self.n + 1) if self.power == 2 else 0.4
        self.cost = 1e-9 * (3 + self.d * per_axis)
        if self.rounding or self.is_huge:
            self.cost = 2e-8 * (1 + self.d)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        if self.is_exact:
            return super().measure(p, q, cutoff)
        distances, lost = np.empty(len(p)), np.arange(len(p))
        if not self.rounding:  # most sums are in range
            sums = self.sums(p, q)
            distances = self.norm.finish(sums)
            lost = np.flatnonzero((sums < LEAST_SUM) | (sums > GREATEST_SUM))
        for part in cached_slices(len(lost), self.d):
            left, right = self.values[p[lost[part]]], self.values[q[lost[part]]]
            distances[lost[part]] = self.norm.distances(left, right)
        return distances

    def view(self, kind: type[V]) -> V | None:
        if kind is PointView and self.norm.has_coordinates:
            # The rows that `embed` gets have been checked, so no message will show them.
            embed = functools.partial(self.norm.embed, data=Data([]))
            return cast(V, PointView(self.points, self.power, self._largest_sum, embed))
        return super().view(kind)

    def portable(self, data: Data) -> Array:
        self.norm.check_portable()
        return self.values

    @np.errstate(over="ignore")
    def _largest_sum(self, eps: float) -> float:
        """`limit`, widened by what inexact points or sums may add."""
        if self.is_exact or self.power == 0:
            return self.limit(eps)
        length = self.widest_gap(eps)
        error = 2 * self.rounding
        if self.power == math.inf:
            return length + error
        if self.power < 1:  # Such a power is subadditive.
            return float(length**self.power + self.d * error**self.power)
        length += error * self.d ** (1 / self.power)
        return max(float(np.float_power(length, self.power)), LEAST_SUM)

    def widest_gap(self, eps: float) -> float:
        """No two points within eps are farther apart along an axis, but for their `rounding`."""
        if self.norm.rescales:
            return float(self.norm.longest(eps)) * (1 + 1e-9) + 1e-300
        side = self.limit(eps) * (1 + 1e-9) + 1e-300  # a smaller power of a gap may underflow
        with np.errstate(over="ignore"):
            return side if self.power == math.inf else float(np.float_power(side, 1 / self.power))

    def sums(self, p: Rows, q: Rows) -> Floats:
        if self.power == 2 and not is_small(self.n) and len(p) * self.d > 1 << 15:
            return paired_squares(self.points, np.ascontiguousarray(p), np.ascontiguousarray(q))
        return paired_sums(self.points, p, q, self.power)

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        if self.rounding or self.is_huge:
            return super().within(rows, others, eps)
        if not self.is_tiny:
            return self._within_limit(rows, others, self.limit(eps))
        p, q, _ = self._within_limit(rows, others, max(self.limit(eps), LEAST_SUM))
        return self.close(p, q, eps)

    def _within_limit(self, rows: Rows, others: Rows, limit: float) -> Pairs:
        self.calls.value += len(rows) * len(others)
        left, right = self.points[rows], self.points[others]
        if self._by_rough_sums and len(rows) > 1:
            i, j = np.divmod(maybe_within(left, right, self.power, limit), len(others))
            p, q = rows[i], others[j]
            sums = self.sums(p, q)
            return Pairs(p, q, self.norm.finish(sums)).where(sums <= limit)
        sums = crossed_sums(left, right, self.power).ravel()
        found = np.flatnonzero(sums <= limit)
        i, j = np.divmod(found, len(others))
        return Pairs(rows[i], others[j], self.norm.finish(sums[found]))

    def extended(self, data: Data) -> Self:
        # Moved once to where they can grow, these rows are not copied for each `predict`.
        values = with_capacity(self.values)
        self.points = values if self.points is self.values else with_capacity(self.points)
        self.values = values
        return super().extended(data)

    def rank(self, rows: Rows) -> Rows:
        return rank_rows(self.values[rows])

    def twins(self, rows: Rows) -> Rows:
        return first_equal_rows(self.values.take(rows, axis=0))

    def _read(self, values: Any, data: Data) -> tuple[Array, Floats]:
        values = values.toarray() if is_sparse(values) else values
        # One layout and one flag, so that each kernel is compiled once.
        return values, np.require(self.norm.embed(values, data), np.float64, ["C", "A", "W"])

    def _stack(self, upper: Array, lower: Array) -> Array:
        if upper.dtype != lower.dtype:
            dtype = _common_type(upper, lower)
            upper, lower = upper.astype(dtype, copy=False), lower.astype(dtype, copy=False)
        return appended(upper, lower)


def _common_type(upper: Array, lower: Array) -> Any:
    """One that holds both exactly."""
    if upper.dtype.kind not in "mM":
        return common_type([upper, lower])
    dtype = np.result_type(upper, lower)
    if any((times.astype(dtype).astype(times.dtype) != times).any() for times in (upper, lower)):
        raise ValueError("Nanoseconds cannot span these times. Round all of them to microseconds.")
    return dtype


def _sizes(cells: Floats) -> tuple[float, float]:
    """The least size of a cell that is not 0, and the greatest."""
    least, greatest = math.inf, 0.0
    for part in cached_slices(len(cells), 1):
        sizes = abs(cells[part])
        greatest = max(greatest, float(sizes.max()))
        smallest = sizes.min()
        if smallest == 0:  # as an unsigned integer, 0 less 1 is the largest of all
            bits = (sizes.view(np.uint64) - np.uint64(1)).min(keepdims=True) + np.uint64(1)
            smallest = bits.view(np.float64)[0] or math.inf
        least = min(least, float(smallest))
    return least, greatest


def _differ_only_below(points: Floats, size: float) -> bool:
    """Whether two rows differ, but only in cells below this size."""
    coarse = np.where(abs(points) < size, 0, points)
    return bool((points[first_equal_rows(coarse)] != points).any())


def check_width(new: Any, old: Any) -> None:
    if new.shape[1] != old.shape[1]:
        raise ValueError(
            f"The new rows have {new.shape[1]} numbers each, but the clustered ones have "
            f"{old.shape[1]}. Pass a collection of rows like those."
        )
