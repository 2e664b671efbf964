"""The compiled distances and their lower bounds. Past the cutoff, a distance may give infinity."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numba import njit
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@njit
def enveloped(series: Floats, window: int) -> Floats:
    """Three rows: the series, and its least and greatest values within the window of each step."""
    rows = np.empty((3, len(series)))
    for i in range(len(series)):
        if i == 0 or window < len(series):
            near = series[max(0, i - window) : i + window + 1]
            low, high = near.min(), near.max()
        rows[0, i], rows[1, i], rows[2, i] = series[i], low, high
    return rows


@functools.cache
def dtw(window: int) -> Callable[[Floats, Floats, float], float]:
    """The distance of two `enveloped` series. It skips the cells that are past the cutoff."""

    @njit
    def distance(a: Floats, b: Floats, cutoff: float) -> float:
        n, m, limit = a.shape[1], b.shape[1], cutoff * cutoff * (1 + 1e-9)
        behind, ahead = window + max(0, n - m), window + max(0, m - n)
        row = np.full(m + 1, math.inf)
        row[0], first, last = 0.0, 1, 0  # the previous row's first and last cells within the limit
        for i in range(1, n + 1):
            start, end, first = max(first, i - behind), last, 0
            diagonal, left, row[start - 1] = row[start - 1], math.inf, math.inf
            for j in range(start, min(m, i + ahead) + 1):
                left = (a[0, i - 1] - b[0, j - 1]) ** 2 + min(diagonal, row[j], left)
                diagonal = row[j]
                row[j] = left if left <= limit else math.inf
                if left <= limit:
                    first, last = first or j, j
                elif j > end:
                    break
            if not first:
                return math.inf
        return math.sqrt(row[m])

    return distance


@njit
def dtw_bound(a: Floats, b: Floats) -> float:
    """Every path holds both ends (LB_Kim), and matches each step between them (LB_Keogh)."""
    ends = (a[0, 0] - b[0, 0]) ** 2
    if a.shape[1] + b.shape[1] > 2:
        ends += (a[0, -1] - b[0, -1]) ** 2
    return math.sqrt(ends + max(_outside(a, b), _outside(b, a)))


@njit
def _outside(a: Floats, b: Floats) -> float:
    """How far a's inner steps lie outside b's envelope, as a sum of squares."""
    n, m, total = a.shape[1], b.shape[1], 0.0
    low, high = math.inf, -math.inf
    if n != m:  # the band is wider than the envelope's, so take b's whole range
        for j in range(m):
            low, high = min(low, b[0, j]), max(high, b[0, j])
    for i in range(1, n - 1):
        if n == m:
            low, high = b[1, i], b[2, i]
        total += max(low - a[0, i], a[0, i] - high, 0.0) ** 2
    return total


@njit
def erp(a: Floats, b: Floats, cutoff: float) -> float:
    """ERP with the gap value 0. Like `dtw`, it skips the cells that are past the cutoff."""
    row = np.full(len(b) + 1, math.inf)
    row[0], first, last = 0.0, 0, 0
    for i in range(len(a) + 1):  # row 0 has used nothing of a
        x = a[i - 1] if i else 0.0
        start, end, first = first, last, -1
        diagonal = left = math.inf
        for j in range(start, len(b) + 1):
            y = b[j - 1] if j else 0.0
            left = min(min(diagonal + abs(x - y), row[j] + abs(x)), left + abs(y))
            diagonal = row[j] if i else math.inf
            row[j] = left if left <= cutoff else math.inf
            if left <= cutoff:
                first, last = j if first < 0 else first, j
            elif j > end:
                break
        if first < 0:
            return math.inf
    return float(row[-1])


@njit
def erp_bound(a: Floats, b: Floats) -> float:
    """The triangle inequality by way of the empty series, less what the sums may have rounded."""
    from_a = from_b = 0.0
    for x in a:
        from_a += abs(x)
    for y in b:
        from_b += abs(y)
    return abs(from_a - from_b) - 1e-9 * (from_a + from_b)
