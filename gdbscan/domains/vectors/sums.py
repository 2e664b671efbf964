"""The reference sum of two points: their gaps, each to a power, added left to right.

The power 0 counts the gaps that are not 0, and the power inf takes the largest. `lanes.py` does
the same operations in the same order, so NumPy and the kernels agree to the last bit.
"""

import math
from collections.abc import Iterable

import numpy as np

from gdbscan.arrays import Floats, Rows, cached_slices
from gdbscan.runtime.jit import kernel

MULTIPLIED = 16
"""Whole powers up to this one are products, which are many times faster than `pow`."""

LEAST_SUM, GREATEST_SUM = 2.0**-960, 2.0**1000
"""Between these, a sum has lost nothing to underflow or overflow."""

ROUGH_POWERS = {0: "hamming", 1: "cityblock", 2: "sqeuclidean", math.inf: "chebyshev"}
"""Those for which `maybe_within` has a quick way, with SciPy's name for their sum."""


def terms(gaps: Floats, power: float) -> Floats:
    """What each gap adds to the sum. Overwrites `gaps`."""
    if power == 2:
        return np.multiply(gaps, gaps, out=gaps)
    np.abs(gaps, out=gaps)
    if power == 0:
        return np.sign(gaps, out=gaps)
    if power in (1, math.inf):
        return gaps
    if power % 1 == 0 and power <= MULTIPLIED:
        return math.prod([gaps] * (int(power) - 1), start=gaps)
    return np.float_power(gaps, power)  # the C library's, as in a kernel; `power` is not


@np.errstate(over="ignore")
def roots(sums: Floats, power: float) -> Floats:
    """The root by `pow` or the inverse of `terms`, whichever is less. Neither ever falls.

    `pow` alone will not do: since 1/5 is rounded, it puts the fifth root of 10**5 above 10.
    """
    found = np.array(np.float_power(sums, 1 / power))
    is_normal = (np.minimum(sums, found) > LEAST_SUM) & (np.maximum(sums, found) < GREATEST_SUM)
    goals, near = sums[is_normal], found[is_normal]
    near += near * (goals / terms(near.copy(), power) - 1) / power  # a step of Newton's method
    if power < 2:  # several gaps may have one term, and the least of them is wanted
        goals = np.nextafter(goals, 0)
    # Settle on the largest number whose term is at most the goal.
    moving = np.arange(len(near))
    while len(moving := moving[terms(near[moving], power) > goals[moving]]):
        near[moving] = np.nextafter(near[moving], 0)
    moving = np.arange(len(near))
    while len(moving := moving[terms(np.nextafter(near[moving], np.inf), power) <= goals[moving]]):
        near[moving] = np.nextafter(near[moving], np.inf)
    inverses = np.nextafter(near, np.inf) if power < 2 else near
    found[is_normal] = np.minimum(found[is_normal], inverses)
    return found


@np.errstate(over="ignore")
def row_sums(gaps: Floats, power: float) -> Floats:
    """The sum of each row of gaps. Overwrites them."""
    added = terms(gaps, power)
    if len(gaps) > 8:  # NumPy adds in order along any axis but the one that is fastest in memory
        return _adder(power).reduce(np.ascontiguousarray(added.T))
    return _adder(power).accumulate(added, axis=1)[:, -1]


@np.errstate(over="ignore")
def paired_sums(points: Floats, p: Rows, q: Rows, power: float) -> Floats:
    """The sum of each `p[i]` and `q[i]`."""
    sums, d = np.empty(len(p)), points.shape[1]
    for part in cached_slices(len(p), d):
        sums[part] = row_sums(points.take(p[part], axis=0) - points.take(q[part], axis=0), power)
    return sums


@np.errstate(over="ignore")
def crossed_sums(left: Floats, right: Floats, power: float) -> Floats:
    """The sum of each row of `left` with each of `right`."""
    sums, columns = np.empty((len(left), len(right))), np.ascontiguousarray(right.T)
    for part in cached_slices(len(left), len(right)):
        gaps = map(np.subtract.outer, left[part].T, columns)
        sums[part] = _total((terms(gap, power) for gap in gaps), power)
    return sums


@np.errstate(over="ignore", invalid="ignore")
def maybe_within(left: Floats, right: Floats, power: float, limit: float) -> Rows:
    """The cells of `crossed_sums` that a rougher sum, less its rounding, cannot rule out."""
    d = left.shape[1]
    if power != 2:
        from scipy.spatial.distance import cdist

        most = limit / (d if power == 0 else 1) * (1 + (d + 8) * 2.0**-51)
        return np.flatnonzero(cdist(left, right, ROUGH_POWERS[power]) <= most)
    # One product gives xy - |y|^2 / 2, since each side has one more column.
    x, y = np.ones((len(left), d + 1)), np.empty((len(right), d + 1))
    halves = []
    for points, moved in (left, x[:, :d]), (right, y[:, :d]):
        np.subtract(points, left[0], out=moved)
        half = np.einsum("ij,ij->i", moved, moved) * (0.5 - (d + 8) * 2.0**-50)
        halves.append(np.where(half > 1e300, np.nan, half))  # may overflow: the reference decides
    y[:, d] = -halves[1]
    return np.flatnonzero(~(x @ y.T < (halves[0] - limit * (0.5 + 1e-9) - 1e-300)[:, None]))


@kernel
def paired_squares(points: Floats, p: Rows, q: Rows) -> Floats:
    """`paired_sums` for the power 2. Two pairs at a time, since each sum waits on itself."""
    sums = np.empty(len(p))
    for i in range(0, len(p), 2):
        j = min(i + 1, len(p) - 1)
        a, b, c, d = points[p[i]], points[q[i]], points[p[j]], points[q[j]]
        first = second = 0.0
        for axis in range(len(a)):
            first += (a[axis] - b[axis]) * (a[axis] - b[axis])
            second += (c[axis] - d[axis]) * (c[axis] - d[axis])
        sums[i], sums[j] = first, second
    return sums


def _adder(power: float) -> np.ufunc:
    return np.maximum if power == math.inf else np.add


def _total(columns: Iterable[Floats], power: float) -> Floats:
    rest, add = iter(columns), _adder(power)
    total = np.ascontiguousarray(next(rest))
    for column in rest:
        add(total, column, out=total)
    return total
