"""The spaces that measure rows of numbers under a `Norm`.

`NormSpace` is what dense and sparse rows share, and `Vectors` is the space of dense rows.
`Norm.bind` creates them, and the indexes read their points.

The *values* are the user's numbers, and the *points* are their embedding in float64. The *sum* of
two points is the total of their *gaps*, or differences, along the axes, each raised to the norm's
power. `norm.finish` turns a sum into a distance.

Invariant: where `is_exact` holds, two rows are within eps exactly if their sum is at most
`limit(eps)`. Otherwise only `measure` decides. Sums can be inexact in three ways:

- `rounding`: the points were rounded, so no sum is trusted, and all pairs are measured from values.
- `is_huge`: a sum may overflow. The pairs whose sums are out of range are measured from values.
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
    by_parts,
    crossed_sums,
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
_KERNEL_CELLS = 1 << 15  # For more gaps than this, `sums` calls a compiled loop in place of NumPy.
_BYTES = np.arange(256)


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
    _has_small_cells = False
    """Whether some coordinate is so near 0 that a gap to it may underflow."""

    def __init__(self, norm: Norm, values: Any, data: Data) -> None:
        super().__init__(data.n)
        self.norm = norm
        self.power = norm.power
        self.triangle = norm.triangle
        self.is_ratio = norm.is_ratio
        self.is_pairwise = norm.is_pairwise
        self.names = cell_names(data)
        self._limits: dict[float, float] = {}
        self._hold(values, data)

    @property
    def is_exact(self) -> bool:
        """Whether the sums of the points give the distances."""
        return not (self.rounding or self.is_huge or self.is_tiny)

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
            self._limits[eps] = _largest_sum_within(self.norm, eps)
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
        """Take in the first rows."""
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
        if not self.norm.rescales or self.power in (0, 1, math.inf):
            return
        least, greatest = _magnitudes(points.data if is_sparse(points) else points.reshape(-1))
        with np.errstate(over="ignore"):
            largest_sum = np.float_power(2 * greatest, self.power) * points.shape[1]
        self.is_huge |= bool(largest_sum > GREATEST_SUM)
        # A float of the size x differs from any other by at least x / 2**54. So from the size
        # `safe` on, a gap raised to the power is at least `LEAST_SUM`, and does not underflow.
        safe = LEAST_SUM ** (1 / self.power) * 2.0**54
        self._has_small_cells |= least < safe
        # Small cells do harm only if two rows differ in nothing else. Sparse rows are not checked.
        if self._has_small_cells and self.is_exact:
            self.is_tiny = is_sparse(points) or _differ_only_below(self.points, safe)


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
        self.geometry = Geometry(self.power, None if norm.sides is None else norm.sides / 2)
        self.is_periodic = norm.sides is not None
        self._is_filtered = (
            self.power in FILTERED_POWERS and self.d >= _FILTERED_AXES and not self.is_periodic
        )
        self.cost = self._operations_per_pair() * rates.OPERATION

    def sums(self, p: Rows, q: Rows) -> Floats:
        is_euclidean = self.power == 2 and not self.is_periodic
        is_large = not is_small(self.n) and len(p) * self.d > _KERNEL_CELLS
        if is_euclidean and is_large and prefers_kernel(self.n):
            return paired_squares(self.points, np.ascontiguousarray(p), np.ascontiguousarray(q))
        return paired_sums(self.points, p, q, self.geometry)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        if self.is_exact:
            return super().measure(p, q, cutoff)
        if self.rounding:
            distances = np.empty(len(p))
            inexact = np.arange(len(p))
        else:  # Most sums are in range.
            sums = self.sums(p, q)
            distances = self.norm.finish(sums)
            inexact = np.flatnonzero((sums < LEAST_SUM) | (sums > GREATEST_SUM))
        for part in cached_slices(len(inexact), self.d):
            some = inexact[part]
            distances[some] = self.norm.distances(self.values[p[some]], self.values[q[some]])
        return distances

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        if self.rounding or self.is_huge:  # `Space.within` calls `measure` on every pair.
            return super().within(rows, others, eps)
        if not self.is_tiny:
            return self._within_limit(rows, others, self.limit(eps))
        # A sum below `LEAST_SUM` is unreliable, so all such pairs go on to be measured.
        p, q, _ = self._within_limit(rows, others, max(self.limit(eps), LEAST_SUM))
        return self.close(p, q, eps)

    def widest_gap(self, eps: float) -> float:
        """The largest gap along one axis of two points within eps, not counting `rounding`."""
        if self.norm.rescales:  # Its sums may be out of range, so the norm converts eps itself.
            return float(self.norm.longest(eps)) * (1 + SUM_MARGIN) + UNDERFLOW_MARGIN
        term = self.limit(eps) * (1 + SUM_MARGIN) + UNDERFLOW_MARGIN
        with np.errstate(over="ignore"):
            return term if self.power == math.inf else float(np.float_power(term, 1 / self.power))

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
        return first_equal_rows(self.values.take(rows, axis=0))

    def _operations_per_pair(self) -> float:
        """What `within` takes for one pair, in `rates.OPERATION`. The numbers fit timings."""
        if self.rounding or self.is_huge:  # Each pair is measured from its values.
            return 20 * (1 + self.d)
        if not self._is_filtered:
            per_axis = 0.8 * self.term_cost + 3 * self.is_periodic
        elif self.power == 2:  # A matrix product is quick, once its factors are prepared.
            per_axis = 0.1 + 30 / (self.n + 1)
        else:
            per_axis = 0.4
        per_pair = 3  # The comparison with the limit, and the search for those that pass.
        return per_pair + self.d * per_axis

    def _within_limit(self, rows: Rows, others: Rows, limit: float) -> Pairs:
        """The pairs of one of `rows` and one of `others` whose sum is at most the limit."""
        self.calls.value += len(rows) * len(others)
        left, right = self.points[rows], self.points[others]
        if self._is_filtered and len(rows) > 1:
            i, j = np.divmod(maybe_within(left, right, self.power, limit), len(others))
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
        if self.power == 0:
            return self.limit(eps)
        if self.is_exact:  # The term of a gap may have underflowed.
            return self.limit(eps) + UNDERFLOW_MARGIN
        length = self.widest_gap(eps)
        error = 2 * self.rounding
        if self.power == math.inf:
            return length + error
        if self.power < 1:  # Such a power is subadditive.
            return float(length**self.power + self.d * error**self.power)
        length += error * self.d ** (1 / self.power)  # This is Minkowski's inequality.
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


def _largest_sum_within(norm: Norm, eps: float) -> float:
    """Invert the monotone `finish` exactly, by a radix search over the bits of the sum.

    Positive floats are ordered as their bits are. So each byte, from the highest on, is the
    largest with which the distance is still at most eps. Eight calls of `finish` settle all.
    """
    bits = 0
    for shift in range(56, -1, -8):
        choices = _BYTES[:128] if shift == 56 else _BYTES  # The highest bit is the sign.
        sums = (bits + (choices << shift)).view(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            byte = int(np.count_nonzero(norm.finish(sums) <= eps)) - 1
        bits += byte << shift
    return float(np.int64(bits).view(np.float64))


def _term_cost(power: float) -> int:
    """How many times as long as a square it takes to raise a gap to this power."""
    if power in (0, 1, 2, math.inf):
        return 1
    return 30 if power % 1 else 2  # A fraction needs `pow`, and a whole power a few products.


def _common_type(upper: Array, lower: Array) -> Any:
    """A type that holds both arrays exactly."""
    if upper.dtype.kind not in "mM":
        return common_type([upper, lower])
    dtype = np.result_type(upper, lower)
    if any((times.astype(dtype).astype(times.dtype) != times).any() for times in (upper, lower)):
        raise ValueError("Nanoseconds cannot span these times. Round all of them to microseconds.")
    return dtype


def _magnitudes(cells: Floats) -> tuple[float, float]:
    """The least magnitude of a cell that is not 0, and the greatest."""

    def extremes(part: slice) -> tuple[float, float]:
        sizes = abs(cells[part])
        smallest = sizes.min()
        if smallest == 0:
            # Sizes sort as their bits do. Subtracting 1 wraps 0 round to the largest unsigned
            # integer, so the minimum skips the zeros.
            bits = (sizes.view(np.uint64) - np.uint64(1)).min(keepdims=True) + np.uint64(1)
            smallest = bits.view(np.float64)[0] or math.inf
        return float(smallest), float(sizes.max())

    least, greatest = zip((math.inf, 0.0), *by_parts(extremes, len(cells), 1), strict=True)
    return min(least), max(greatest)


def _differ_only_below(points: Floats, size: float) -> bool:
    """Whether two rows differ, but only in cells below this size."""
    coarse = np.where(abs(points) < size, 0, points)
    return bool((points[first_equal_rows(coarse)] != points).any())
