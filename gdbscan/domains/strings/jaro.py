"""The Jaro and Jaro-Winkler distances as exact ratios, rounded once.

With m matches and t transpositions, strings of lengths a and b have the Jaro similarity
(m/a + m/b + (m - t)/m) / 3. If that is more than 7/10, Winkler takes a tenth off the distance for
each of up to four characters of a common prefix.

rapidfuzz's versions round these differently, and at exactly 7/10 some grant the bonus. So its score
serves only to recover m and t. `measuring` passes every such score through `exact_distances`.
"""

from collections.abc import Iterable

import numpy as np

from gdbscan.arrays import Array, Floats, Rows

MAX_PREFIX = 4
"""Winkler's bonus counts so many characters of a common prefix."""
BONUS_BELOW = 0.3
"""Only a Jaro distance below this gets the bonus."""

# A score with a bonus is at most 0.27, and one that is denied it is 0.3 or more. This lies between.
_HAS_BONUS = 0.285
_ROUNDING = 1e-14  # The error of a score is less than this.


def initials_of(strings: Iterable[str]) -> Array:
    """`initials[i, row]` is the code of a string's character i, or 0 past its end."""
    padded = np.array(list(strings), f"U{MAX_PREFIX}")
    return padded.view(np.uint32).reshape(-1, MAX_PREFIX).T.copy()


def exact_distances(
    scores: Floats, p: Rows, q: Rows, lengths: Rows, initials: Array | None
) -> Floats:
    """The distances behind rapidfuzz's scores of the pairs of rows `p[i]` and `q[i]`.

    `lengths` and `initials` are those of all rows. The latter is None for Jaro's plain distance.
    """
    at = np.flatnonzero((scores > 0) & (scores < 1))
    if not len(at):
        return scores
    p, q = p[at], q[at]
    score = scores[at]
    a = lengths[p].astype(np.float64)
    b = lengths[q].astype(np.float64)

    prefix = np.zeros(len(at))
    if initials is not None:
        is_common = score < _HAS_BONUS
        for codes in initials:
            is_common &= codes[p] == codes[q]
            prefix += is_common
        prefix = np.minimum(prefix, np.minimum(a, b))

    without_bonus = score / (1 - prefix / 10)
    m, t = _matches_and_transpositions(1 - without_bonus, a, b)
    # Jaro's distance, (2 - m/a - m/b + t/m) / 3, is the ratio of these two whole numbers.
    product = a * b
    denominator = 3 * product * m
    numerator = product * (2 * m + t) - m * m * (a + b)
    prefix[10 * numerator >= 3 * denominator] = 0  # This is `BONUS_BELOW`, in whole numbers.
    distances = scores.copy()
    distances[at] = numerator * (10 - prefix) / (10 * denominator)
    return distances


def _matches_and_transpositions(similarity: Floats, a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The fewest matches that give this similarity with a whole number of transpositions."""
    gain = 1 / a + 1 / b
    total = 3 * similarity - 1  # This is m * gain - t / m.
    # Since t >= 0, m is at least total / gain.
    m = np.maximum(np.ceil((total - _ROUNDING) / gain), 1)
    t = m * (m * gain - total)
    most = np.minimum(a, b)
    # Where t is not whole, try one match more.
    left = np.flatnonzero(np.abs(t - np.rint(t)) > _ROUNDING * m)
    while len(left):
        more = m[left] + 1
        needed = more * (more * gain[left] - total[left])
        m[left] = more
        t[left] = needed
        left = left[(np.abs(needed - np.rint(needed)) > _ROUNDING * more) & (more < most[left])]
    return m, np.rint(t)
