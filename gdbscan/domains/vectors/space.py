"""The spaces that measure rows of numbers under a `Norm`.

`NormSpace` is what dense and sparse rows share, and `Vectors` is the space of dense rows.
`Norm.bind` creates them, and the indexes read their points.

The *values* are the user's numbers, and the *points* are their embedding in float64. The *gaps* of
two points are their differences along the axes, a *term* is a gap raised to the norm's power, and
their *sum* is the total of the terms. `norm.finish` turns a sum into a distance, and `limit` turns
a radius into a sum. `p` and `q` are arrays of row numbers, which are paired up.

Invariant: where `is_exact` holds, as it nearly always does, two rows are within eps exactly if
their sum is at most `limit(eps)`. Otherwise only `measure` decides. Sums are inexact in three ways:

- `rounding > 0`: the points had to be rounded. `measure` takes every distance from the values.
- `is_huge`: a sum may overflow. `measure` turns to the values where a sum is out of range.
- `is_tiny`: a sum may underflow. The same applies, but a large sum can still rule a pair out.
"""

import copy
import functools
import math
from abc import abstractmethod
from typing import Any, Self, TypeVar, cast

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, cached_slices, common_type, first_equal_rows
from gdbscan.data import Data, is_sparse
from gdbscan.domains.vectors.norm import Norm
from gdbscan.domains.vectors.rows import cell_names, check_width, rank_rows
from gdbscan.domains.vectors.sums import (
    FILTERED_POWERS,
    GREATEST_SUM,
    LEAST_SUM,
    SUM_MARGIN,
    UNDERFLOW_MARGIN,
    Geometry,
    crossed_sums,
    magnitude_range,
    maybe_within,
    paired_squares,
    paired_sums,
)
from gdbscan.growable import appended, with_capacity
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import Space
from gdbscan.protocols.views import PointView
from gdbscan.runtime import rates
from gdbscan.runtime.policy import is_small, prefers_kernel

V = TypeVar("V")

NEEDS_DENSE_ROWS = "it needs dense rows of numbers under a metric such as 'euclidean' or 'cosine'"
"""The refusal of an index that finds no `Vectors`."""
NEEDS_OPEN_SPACE = "it does not wrap around a periodic box"

_FILTERED_AXES = 6  # From this many axes on, `within` first rules out pairs with `maybe_within`.
_KERNEL_GAPS = 1 << 15  # For more gaps than this, `sums` calls a compiled loop in place of NumPy.


class NormSpace(Space):
    """What dense and sparse rows share. `values` are the user's, and `points` their embedding.

    The two may be one object, `points is values`. `keep` and `extended` preserve that, so that
    the rows are held only once.
    """

    suits_workers = False  # It measures on threads, so `executor=` would gain nothing.
    values: Any
    points: Any
    rounding = 0.0
    """How far a point may be off along an axis."""
    is_huge = False
    """Whether a sum may overflow."""
    is_tiny = False
    """Whether the sum of two rows that differ may underflow."""
    _has_small_coordinates = False
    """Whether some coordinate is so near 0 that the term of a gap to it may underflow."""

    def __init__(self, norm: Norm, values: Any, data: Data) -> None:
        super().__init__(data.n)
        self.norm = norm
        self.power = norm.power
        self.triangle = norm.triangle
        self.is_ratio = norm.is_ratio
        self.is_pairwise = norm.is_pairwise
        self.names = cell_names(data)  # Of the columns. New rows are put in this order.
        self._limits: dict[float, float] = {}
        self._hold(values, data)

    @property
    def is_exact(self) -> bool:
        """Whether the sums of the points give the distances."""
        return self.rounding == 0 and not self.is_huge and not self.is_tiny

    @property
    def tie_margin(self) -> float:
        """How far apart two sums with the same distance can be, beyond a relative error.

        It is 0 unless `finish` rounds to fixed steps, as the cosine's does. `limit(0)` is then half
        a step, so three times that covers a whole step.
        """
        return 3 * self.limit(0)

    @abstractmethod
    def sums(self, p: Rows, q: Rows) -> Floats:
        """The sum of each `p[i]` and `q[i]`, which every index must agree with."""

    def limit(self, eps: float) -> float:
        """The largest sum whose distance is at most eps."""
        if eps not in self._limits:
            self._limits[eps] = self.norm.largest_sum_within(eps)
        return self._limits[eps]

    def radius(self, eps: Any) -> float:
        """The radius to search with, for a user's eps, which may be a duration."""
        converted = self.norm.convert_radius(eps)
        return super().radius(eps if converted is None else converted)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        return self.norm.finish(self.sums(p, q))

    def keep(self, rows: Rows) -> None:
        """Narrow this copy of the space to these rows."""
        is_shared = self.points is self.values
        self.values = self.values[rows]
        self.points = self.values if is_shared else self.points[rows]

    def extended(self, data: Data) -> Self:
        """A copy of this space with the new objects as rows n and up."""
        space = copy.copy(self)
        if not data.n:
            return space
        values = self.norm.read(data)
        check_width(values, self.values)
        values = self.norm.arranged(values, cell_names(data), self.names)
        values, points = self._embedded(values, data)
        space.n += data.n
        space.values = self._stacked(self.values, values)
        if points is values and self.points is self.values:
            space.points = space.values
        else:
            space.points = self._stacked(self.points, points)
        space._note_exactness(values, points)
        return space

    def _hold(self, values: Any, data: Data) -> None:
        """Set `values` and `points` to the first rows. `PackedRows` overrides it to skip points."""
        self.values, self.points = self._embedded(values, data)
        self._note_exactness(self.values, self.points)

    @abstractmethod
    def _embedded(self, values: Any, data: Data) -> tuple[Any, Any]:
        """The values in this space's format, and their points."""

    @abstractmethod
    def _stacked(self, upper: Any, lower: Any) -> Any:
        """The rows of one matrix, and then those of the other."""

    def _note_exactness(self, values: Any, points: Any) -> None:
        """Update `rounding`, `is_huge` and `is_tiny` for rows that have just been added."""
        if not is_sparse(values):
            self.rounding = max(self.rounding, self.norm.rounding(values, points))
        # Sums out of range are noted only if the norm can measure such pairs from their values,
        # and only if a term can be much larger or smaller than its gap.
        if self.norm.rescales and self.power not in (0, 1, math.inf):
            self._note_range(points)

    def _note_range(self, points: Any) -> None:
        """Update `is_huge` and `is_tiny` for points that have just been added."""
        coordinates = points.data if is_sparse(points) else points.reshape(-1)
        least, greatest = magnitude_range(coordinates)
        with np.errstate(over="ignore"):
            largest_sum = np.float_power(2 * greatest, self.power) * points.shape[1]
        self.is_huge |= bool(largest_sum > GREATEST_SUM)

        least_safe_gap = LEAST_SUM ** (1 / self.power)
        # A float of the size x differs from any other by at least x / 2**54.
        least_safe_size = least_safe_gap * 2.0**54
        self._has_small_coordinates |= least < least_safe_size
        # They do harm only if two rows differ in nothing else. Sparse rows are assumed to.
        if self._has_small_coordinates and self.is_exact:
            self.is_tiny = is_sparse(points) or _differ_only_below(self.points, least_safe_size)


class Vectors(NormSpace):
    """Dense rows, whose points have `d` axes."""

    values: Array
    points: Floats
    d: int
    probe: Any = None
    """`indexes.py` caches the result of its trial search here. It is reset when the rows change."""

    def __init__(self, norm: Norm, values: Array, data: Data) -> None:
        super().__init__(norm, values, data)
        self.term_cost = _term_cost(self.power)
        self.is_periodic = norm.sides is not None
        half_sides = None if norm.sides is None else norm.sides / 2
        self.geometry = Geometry(self.power, half_sides)
        self._is_filtered = (
            self.power in FILTERED_POWERS and self.d >= _FILTERED_AXES and not self.is_periodic
        )
        self.cost = self._operations_per_pair() * rates.OPERATION  # In seconds.

    @property
    def _sums_rule_out_pairs(self) -> bool:
        """Whether a large sum proves that two rows are far apart."""
        return self.rounding == 0 and not self.is_huge

    def sums(self, p: Rows, q: Rows) -> Floats:
        is_euclidean = self.power == 2 and not self.is_periodic
        is_large = not is_small(self.n) and len(p) * self.d > _KERNEL_GAPS
        if is_euclidean and is_large and prefers_kernel(self.n):
            return paired_squares(self.points, np.ascontiguousarray(p), np.ascontiguousarray(q))
        return paired_sums(self.points, p, q, self.geometry)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        if self.is_exact:
            return super().measure(p, q, cutoff)
        if self.rounding > 0:
            return self._from_values(p, q)
        sums = self.sums(p, q)
        distances = self.norm.finish(sums)
        out_of_range = np.flatnonzero((sums < LEAST_SUM) | (sums > GREATEST_SUM))
        distances[out_of_range] = self._from_values(p[out_of_range], q[out_of_range])
        return distances

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        """The pairs of one of `rows` and one of `others` that are within eps."""
        if self.is_exact:
            return self._within_limit(rows, others, self.limit(eps))
        if not self._sums_rule_out_pairs:
            return super().within(rows, others, eps)  # It calls `measure` on every pair.
        # A sum below `LEAST_SUM` is unreliable, so `close` measures all such pairs again.
        p, q, _ = self._within_limit(rows, others, max(self.limit(eps), LEAST_SUM))
        return self.close(p, q, eps)

    def widest_gap(self, eps: float) -> float:
        """The largest gap along one axis of two points within eps, not counting `rounding`."""
        if self.norm.rescales:  # Its sums may be out of range, so the norm converts eps itself.
            return float(self.norm.longest(eps)) * (1 + SUM_MARGIN) + UNDERFLOW_MARGIN
        largest_term = self.limit(eps) * (1 + SUM_MARGIN) + UNDERFLOW_MARGIN
        if self.power == math.inf:
            return largest_term
        with np.errstate(over="ignore"):
            return float(np.float_power(largest_term, 1 / self.power))

    def view(self, kind: type[V]) -> V | None:
        """Offer the points to an index that asks for a `PointView`."""
        if kind is PointView and self.norm.has_coordinates:
            # The rows that `embed` gets have been checked, so no message will show them.
            embed = functools.partial(self.norm.embed, data=Data([]))
            return cast(V, PointView(self.points, self.power, self._limit_of_points, embed))
        return super().view(kind)

    def portable(self, data: Data) -> Array:
        """The rows as an array that can be sent to other processes, such as Dask's workers."""
        self.norm.check_portable()
        return self.values

    def keep(self, rows: Rows) -> None:
        super().keep(rows)
        self.probe = None

    def extended(self, data: Data) -> Self:
        # The old rows move once into buffers with spare room, so `predict` does not copy them.
        values = with_capacity(self.values)
        self.points = values if self.points is self.values else with_capacity(self.points)
        self.values = values
        space = super().extended(data)
        space.probe = None
        return space

    def rank(self, rows: Rows) -> Rows:
        """The rank of each of these rows by value, which breaks ties."""
        return rank_rows(self.values[rows])

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the index among them of the first one that equals it."""
        is_all = len(rows) == self.n and np.array_equal(rows, np.arange(self.n))
        return first_equal_rows(self.values if is_all else self.values.take(rows, axis=0))

    def _operations_per_pair(self) -> float:
        """What `within` takes for one pair, in `rates.OPERATION`. The numbers fit timings."""
        if not self._sums_rule_out_pairs:  # Each pair goes through `measure`.
            return 20 * (1 + self.d)
        if not self._is_filtered:
            per_axis = 0.8 * self.term_cost + 3 * self.is_periodic
        elif self.power == 2:  # A matrix product is quick, once its factors are prepared.
            per_axis = 0.1 + 30 / (self.n + 1)
        else:
            per_axis = 0.4
        per_pair = 3  # The comparison with the limit, and the search for those that pass.
        return per_pair + self.d * per_axis

    def _from_values(self, p: Rows, q: Rows) -> Floats:
        """The distances of these pairs, by the slow way that needs no points."""
        distances = np.empty(len(p))
        for part in cached_slices(len(p), self.d):
            distances[part] = self.norm.distances(self.values[p[part]], self.values[q[part]])
        return distances

    def _within_limit(self, rows: Rows, others: Rows, limit: float) -> Pairs:
        """The pairs of one of `rows` and one of `others` whose sum is at most the limit."""
        self.calls.value += len(rows) * len(others)
        left, right = self.points[rows], self.points[others]
        if self._is_filtered and len(rows) > 1:
            candidates = maybe_within(left, right, self.power, limit)
            i, j = np.divmod(candidates, len(others))  # They index the flattened table of pairs.
            p, q = rows[i], others[j]
            sums = self.sums(p, q)
            return Pairs(p, q, self.norm.finish(sums)).where(sums <= limit)
        sums = crossed_sums(left, right, self.geometry).ravel()
        found = np.flatnonzero(sums <= limit)
        i, j = np.divmod(found, len(others))
        return Pairs(rows[i], others[j], self.norm.finish(sums[found]))

    @np.errstate(over="ignore")
    def _limit_of_points(self, eps: float) -> float:
        """The limit that a `PointView` offers to indexes that see only the points.

        It is `limit`, widened by what inexact points or sums may add, so that no pair is lost.
        """
        if self.power == 0:  # Rounding never makes equal numbers differ.
            return self.limit(eps)
        if self.is_exact:  # The term of a gap may have underflowed.
            return self.limit(eps) + UNDERFLOW_MARGIN
        length = self.widest_gap(eps)  # It is also the greatest length of all gaps together.
        gap_error = 2 * self.rounding  # Both points may be off.
        if self.power == math.inf:
            return length + gap_error
        if self.power < 1:  # Such a power is subadditive.
            return float(length**self.power + self.d * gap_error**self.power)
        length += gap_error * self.d ** (1 / self.power)  # This is Minkowski's inequality.
        return max(float(np.float_power(length, self.power)), LEAST_SUM)

    def _hold(self, values: Any, data: Data) -> None:
        super()._hold(values, data)
        self.d = self.points.shape[1]

    def _embedded(self, values: Any, data: Data) -> tuple[Array, Floats]:
        if is_sparse(values):
            values = values.toarray()
        # With one layout and one set of flags, each kernel is compiled once.
        return values, np.require(self.norm.embed(values, data), np.float64, ["C", "A", "W"])

    def _stacked(self, upper: Array, lower: Array) -> Array:
        if upper.dtype != lower.dtype:
            dtype = _common_type(upper, lower)
            upper, lower = upper.astype(dtype, copy=False), lower.astype(dtype, copy=False)
        return appended(upper, lower)


def dense_rows(space: Space) -> Vectors:
    """The `Vectors` of a space that an index has not refused, even behind a wrapper."""
    vectors = space.view(Vectors)
    assert vectors is not None
    return vectors


def _term_cost(power: float) -> int:
    """How many times as long as a square it takes to raise a gap to this power."""
    if power in (0, 1, 2, math.inf):
        return 1
    return 30 if power % 1 else 2  # A fraction needs `pow`, and a whole power a few products.


def _common_type(upper: Array, lower: Array) -> Any:
    """A type that holds both arrays exactly."""
    holds_times = upper.dtype.kind in "mM"
    if not holds_times:
        return common_type([upper, lower])
    dtype = np.result_type(upper, lower)
    if any((times.astype(dtype).astype(times.dtype) != times).any() for times in (upper, lower)):
        raise ValueError("Nanoseconds cannot span these times. Round all of them to microseconds.")
    return dtype


def _differ_only_below(points: Floats, size: float) -> bool:
    """Whether two rows differ, but only in coordinates below this size."""
    coarse = np.where(abs(points) < size, 0, points)
    return bool((points[first_equal_rows(coarse)] != points).any())
