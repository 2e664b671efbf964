"""The reference arithmetic for distances between rows of numbers, in NumPy.

The *gap* of two points along an axis is the difference of their coordinates. Its absolute value to
the metric's power is a *term*, and the *sum* of two points is the total of their terms, added from
the first axis to the last. With the power 2 it is the squared Euclidean distance. With the power 0
it counts the gaps that are not 0, and with the power inf it is the largest gap. A *limit* is the
largest sum that lies within a radius.

`space.py` measures with these functions. The compiled trees use `tree_sums.py`, which does the same
operations in the same order, so that both agree to the last bit.

A *long* number is an integer that float64 would round, such as a timestamp in nanoseconds. It stays
in an array of 64-bit integers or of Python's numbers, and only its differences are rounded.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows, cached_slices, common_type
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import current_run

T = TypeVar("T")

MAX_EXACT_INTEGER = 2**53
"""float64 holds every integer up to this one."""

EPSILON = 2.0**-52
"""More than the relative error of one rounding."""

SUM_MARGIN = 1e-9
"""More than the relative error of any sum, in whatever order it is added."""

UNDERFLOW_MARGIN = 1e-300
"""More than a sum can lose by underflow."""

NEAR_OVERFLOW = 1e300
"""A bound that is computed from a larger square may overflow."""

LEAST_SUM, GREATEST_SUM = 2.0**-960, 2.0**1000
"""Between these, a sum has lost nothing to underflow or overflow."""

MAX_MULTIPLIED_POWER = 16
"""Whole powers up to this one are products, which are many times faster than `pow`."""

FILTERED_POWERS = {0: "hamming", 1: "cityblock", 2: "sqeuclidean", math.inf: "chebyshev"}
"""The powers for which `maybe_within` has a quick way, with SciPy's name for their sum."""

_CELLS_PER_TASK = 1 << 17  # This many float64 take 1 MB, and fit the cache of one core.


class Geometry(NamedTuple):
    """All that is needed to compute the sum of two points."""

    power: float
    faces: Floats | None = None
    """In a periodic box, each axis runs from `-faces[axis]` to `faces[axis]`, where it wraps."""


def by_parts(function: Callable[[slice], T], n: int, width: int) -> list[T]:
    """Apply `function` to small slices of n rows of `width` numbers, on the current threads."""
    height = max(1, _CELLS_PER_TASK // max(width, 1))
    return current_run().map(function, [slice(top, top + height) for top in range(0, n, height)])


def as_floats(values: Array) -> Floats:
    """These rows as a contiguous array of float64. They are copied only if need be."""
    if values.dtype == np.float64 and values.flags.c_contiguous:
        return values
    points = np.empty(values.shape)
    by_parts(lambda part: np.copyto(points[part], values[part], "unsafe"), *values.shape)
    return points


def magnitude_range(numbers: Floats) -> tuple[float, float]:
    """The least absolute value that is not 0, or else infinity, and the greatest."""

    def extremes(part: slice) -> tuple[float, float]:
        sizes = abs(numbers[part])
        least = sizes.min()
        if least == 0:
            # Sizes sort as their bits do. Subtracting 1 wraps 0 round to the largest unsigned
            # integer, so the minimum skips the zeros.
            bits = (sizes.view(np.uint64) - np.uint64(1)).min(keepdims=True) + np.uint64(1)
            least = bits.view(np.float64)[0] or math.inf
        return float(least), float(sizes.max())

    ranges = by_parts(extremes, len(numbers), 1)
    least = min((low for low, _ in ranges), default=math.inf)
    greatest = max((high for _, high in ranges), default=0.0)
    return least, greatest


# Gaps.


def wrapped(points: Floats, sides: Floats) -> Floats:
    """Each point's image in the periodic box around the origin. No step of this rounds."""
    images = np.empty(points.shape)

    def wrap(part: slice) -> None:
        images[part] = points[part]
        for x, side in zip(images[part].T, sides.tolist(), strict=True):
            if side < math.inf:
                np.fmod(x, side, out=x, where=abs(x) >= side)
                x -= side * (x >= side / 2)
                x += side * (x < -side / 2)

    by_parts(wrap, *points.shape)
    return images


@np.errstate(over="ignore")
def gaps_between(left: Floats, right: Floats, faces: Any) -> Floats:
    """The gaps of these coordinates, the shorter way round if they are in a periodic box."""
    if faces is None:
        return left - right
    low, high = np.minimum(left, right), np.maximum(left, right)
    # In this order, a short way through a face loses no digits.
    return np.asarray(np.minimum(high - low, (faces - high) + (faces + low)))


@np.errstate(over="ignore")
def differences(left: Array, right: Array) -> tuple[Floats, bool]:
    """The floats that are nearest to `left - right`, and whether all long gaps stayed exact."""
    dtype = common_type([left, right]) if left.dtype != right.dtype else left.dtype
    if dtype.kind in "iu":
        # The unsigned difference of the larger and the smaller cannot overflow.
        larger, smaller = np.maximum(left, right), np.minimum(left, right)
        sizes = larger.astype(np.uint64) - smaller.astype(np.uint64)
        rounded = sizes.astype(np.float64)
        converted_back = np.minimum(rounded, np.nextafter(2.0**64, 0)).astype(np.uint64)
        return np.where(left < right, -rounded, rounded), bool((converted_back == sizes).all())
    mixes_floats_and_integers = (left.dtype.kind == "f") != (right.dtype.kind == "f")
    if dtype.kind != "O" and not mixes_floats_and_integers:
        return np.subtract(left, right, dtype=np.float64), True
    exact = np.frompyfunc(_difference, 2, 1)(left.astype(object), right.astype(object))
    rounded = exact.astype(np.float64)
    return rounded, bool((exact == rounded).all())


def _difference(left: Any, right: Any) -> Any:
    """The exact difference of two Python numbers, even of a long integer and a float."""
    return left - right if type(left) is type(right) else Fraction(left) - Fraction(right)


def long_columns(values: Array) -> Mask:
    """Which columns may hold a long number."""
    most = MAX_EXACT_INTEGER
    if values.dtype.kind not in "iuO" or values.dtype.itemsize < 8:
        return np.zeros(values.shape[1], bool)
    if values.max(initial=0) <= most and values.min(initial=0) >= -most:
        return np.zeros(values.shape[1], bool)
    return np.asarray((values.max(axis=0) > most) | (values.min(axis=0) < -most))


def fits_floats(values: Array) -> bool:
    """Whether float64 holds these rows as they are."""
    _, is_exact = differences(values[:, long_columns(values)], np.zeros(1, values.dtype))
    return is_exact


# Sums.


def terms(gaps: Floats, power: float) -> Floats:
    """What each gap adds to the sum. It overwrites `gaps`."""
    if power == 2:
        return np.multiply(gaps, gaps, out=gaps)
    np.abs(gaps, out=gaps)
    if power == 0:
        return np.sign(gaps, out=gaps)
    if power in (1, math.inf):
        return gaps
    if power % 1 == 0 and power <= MAX_MULTIPLIED_POWER:
        return math.prod([gaps] * (int(power) - 1), start=gaps)
    return np.float_power(gaps, power)  # Unlike `np.power`, it is the C library's, as in a kernel.


def adder(power: float) -> np.ufunc:
    """The operation that combines two terms of a sum."""
    return np.maximum if power == math.inf else np.add


@np.errstate(over="ignore")
def row_sums(gaps: Floats, power: float) -> Floats:
    """The sum of each row of gaps. It overwrites them."""
    added = terms(gaps, power)
    if len(gaps) > 8:  # NumPy adds in order along any axis but the one that is fastest in memory.
        return adder(power).reduce(np.ascontiguousarray(added.T))
    return adder(power).accumulate(added, axis=1)[:, -1]


@np.errstate(over="ignore")
def paired_sums(points: Floats, p: Rows, q: Rows, geometry: Geometry) -> Floats:
    """The sum of each `p[i]` and `q[i]`."""
    sums = np.empty(len(p))
    for part in cached_slices(len(p), points.shape[1]):
        left, right = points.take(p[part], axis=0), points.take(q[part], axis=0)
        sums[part] = row_sums(gaps_between(left, right, geometry.faces), geometry.power)
    return sums


def paired_squares(points: Floats, p: Rows, q: Rows) -> Floats:
    """`paired_sums` for the power 2, by a kernel."""
    sums = np.empty(len(p))
    _write_paired_squares(points, p, q, sums)
    return sums


@kernel
@borrowing
def _write_paired_squares(points: Floats, p: Rows, q: Rows, sums: Floats) -> None:
    """Write the squared distance of each `p[i]` and `q[i]` into `sums`.

    Each addition has to wait for the one before, so four pairs are summed side by side.
    """
    last = len(p) - 1
    for i in range(0, len(p), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        first = second = third = fourth = 0.0
        for axis in range(points.shape[1]):
            first += (points[p[i], axis] - points[q[i], axis]) ** 2
            second += (points[p[j], axis] - points[q[j], axis]) ** 2
            third += (points[p[k], axis] - points[q[k], axis]) ** 2
            fourth += (points[p[m], axis] - points[q[m], axis]) ** 2
        sums[i], sums[j], sums[k], sums[m] = first, second, third, fourth


@np.errstate(over="ignore")
def crossed_sums(left: Floats, right: Floats, geometry: Geometry) -> Floats:
    """The sum of each row of `left` with each of `right`."""
    sums = np.empty((len(left), len(right)))
    columns = np.ascontiguousarray(right.T)
    power = geometry.power
    faces = [None] * len(columns) if geometry.faces is None else geometry.faces
    add = adder(power)
    for part in cached_slices(len(left), len(right)):
        gaps_by_axis = map(gaps_between, left[part].T[..., None], columns, faces)
        total = np.ascontiguousarray(terms(next(gaps_by_axis), power))
        for gaps in gaps_by_axis:
            add(total, terms(gaps, power), out=total)
        sums[part] = total
    return sums


@np.errstate(over="ignore", invalid="ignore")
def maybe_within(left: Floats, right: Floats, power: float, limit: float) -> Rows:
    """The pairs whose sums may be at most the limit, as flat indices into `crossed_sums`.

    This is a filter. It adds in another order, which is quicker, and allows for the rounding.
    """
    d = left.shape[1]
    error = (d + 8) * EPSILON  # One rounding for each axis, and a few more.
    if power != 2:
        from scipy.spatial.distance import cdist

        if power == 0:  # SciPy divides the count by the number of columns.
            limit /= d
        return np.flatnonzero(cdist(left, right, FILTERED_POWERS[power]) <= limit * (1 + 2 * error))

    def half_squares(points: Floats, moved: Floats) -> Floats:
        """Write the points less `left[0]` into `moved`, and bound each |x|^2 / 2 from below."""
        np.subtract(points, left[0], out=moved)
        half = np.einsum("ij,ij->i", moved, moved) * (0.5 - 4 * error)
        return np.where(half > NEAR_OVERFLOW, np.nan, half)  # NaN rules nothing out.

    # |x - y|^2 <= limit is the same as xy - |y|^2 / 2 >= |x|^2 / 2 - limit / 2. With one more
    # column on each side, one matrix product gives the left side of that for all pairs.
    x = np.ones((len(left), d + 1))
    y = np.empty((len(right), d + 1))
    least = half_squares(left, x[:, :d]) - limit * (0.5 + SUM_MARGIN) - UNDERFLOW_MARGIN
    y[:, d] = -half_squares(right, y[:, :d])
    return np.flatnonzero(~(x @ y.T < least[:, None]))


@np.errstate(over="ignore")
def roots(sums: Floats, power: float) -> Floats:
    """The `power`-th roots of these sums, such that a single gap comes back no larger than it was.

    `pow` alone will not do: since 1/5 is rounded, it puts the fifth root of 10**5 above 10. So the
    result is the smaller of `pow` and the exact inverse of `terms`. Both are monotone.
    """
    found = np.array(np.float_power(sums, 1 / power))
    is_normal = (np.minimum(sums, found) > LEAST_SUM) & (np.maximum(sums, found) < GREATEST_SUM)
    goals = sums[is_normal]
    near = found[is_normal]
    near += near * (goals / terms(near.copy(), power) - 1) / power  # One step of Newton's method.
    if power < 2:  # Several gaps may have one term, and the least of them is wanted.
        inverses = np.nextafter(_largest_base(near, np.nextafter(goals, 0), power), np.inf)
    else:
        inverses = _largest_base(near, goals, power)
    found[is_normal] = np.minimum(found[is_normal], inverses)
    return found


def _largest_base(near: Floats, goals: Floats, power: float) -> Floats:
    """Step the estimates `near`, in place, to the largest floats with terms at most the goals."""
    moving = np.arange(len(near))
    while len(moving):
        moving = moving[terms(near[moving], power) > goals[moving]]
        near[moving] = np.nextafter(near[moving], 0)
    moving = np.arange(len(near))
    while len(moving):
        moving = moving[terms(np.nextafter(near[moving], np.inf), power) <= goals[moving]]
        near[moving] = np.nextafter(near[moving], np.inf)
    return near
