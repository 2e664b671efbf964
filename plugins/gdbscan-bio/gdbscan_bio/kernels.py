"""The compiled loops of `columnwise` and `substitution`. They release the GIL."""

import math

import numpy as np
from numba import njit

from gdbscan_bio.sequences import Bytes, Floats, Rows

LANES = 256
"""The rows that are measured side by side, each in one byte of a vector."""
_FULL_BYTE = 255
_AT_ONCE = 4  # This many profiles are added in one pass over the sums.
_ZEROS = 0  # The number of the profile in which nothing costs anything.


@njit(nogil=True, cache=True)
def sums_within(
    batch: Bytes, codes: Bytes, others: Rows, costs: Bytes, limit: int, pairs: Rows, found: Bytes
) -> int:
    """Find the pairs of a row of `batch` and one of `others` whose sum is at most `limit`.

    `batch` has the codes of up to `LANES` rows, and `codes` those of all rows. `costs[a, b]` is the
    cost of two codes, and `limit` is below 255. It writes `position in others * LANES + lane` to
    `pairs` and the sums to `found`, and returns how many there are.

    A profile holds the costs of the whole batch against one code in one column, as in the
    vectorised alignment of Rognes and Seeberg (2000). Adding one profile for each column measures
    another row against the batch, with no look-up for each pair. A profile is made when it is
    first needed. A *lane* is the position of a row in the batch.
    """
    width = codes.shape[1]
    profiles = np.empty((1 + width * len(costs), LANES), np.uint8)
    profile_of = np.empty((width, len(costs)), np.intp)  # By column and code; -1 until it is made.
    profile_of.fill(-1)
    profiles[_ZEROS].fill(0)
    n_profiles = 1
    needed = np.empty(width + _AT_ONCE, np.intp)
    sums = np.empty(LANES, np.uint8)
    is_within = np.empty(LANES, np.uint8)
    any_within = is_within.view(np.uint64)  # One word for each eight lanes.
    count = 0
    for position, other in enumerate(others):
        # List the profiles to add, and pad the list to a whole number of passes.
        n_needed = 0
        for column in range(width):
            code = codes[other, column]
            if profile_of[column, code] < 0:
                has_costs = _make_profile(profiles, n_profiles, batch, column, costs[code])
                profile_of[column, code] = n_profiles if has_costs else _ZEROS
                n_profiles += has_costs
            needed[n_needed] = profile_of[column, code]
            n_needed += needed[n_needed] != _ZEROS  # A profile of zeros is not worth adding.
        for at in range(n_needed, n_needed + _AT_ONCE):
            needed[at] = _ZEROS

        for lane in range(LANES):
            sums[lane] = 0
        for at in range(0, n_needed, _AT_ONCE):
            a, b, c, d = needed[at], needed[at + 1], needed[at + 2], needed[at + 3]
            for lane in range(LANES):
                first = _saturated_sum(profiles[a, lane], profiles[b, lane])
                second = _saturated_sum(profiles[c, lane], profiles[d, lane])
                sums[lane] = _saturated_sum(sums[lane], _saturated_sum(first, second))

        least = np.uint8(_FULL_BYTE)
        for lane in range(LANES):
            is_within[lane] = sums[lane] <= np.uint8(limit)
            least = min(least, sums[lane])
        if least > limit:
            continue
        for word in range(len(any_within)):
            if any_within[word]:
                for lane in range(8 * word, min(8 * word + 8, len(batch))):
                    if is_within[lane]:
                        pairs[count] = position * LANES + lane
                        found[count] = sums[lane]
                        count += 1
    return count


@njit(nogil=True, cache=True, inline="always")
def _saturated_sum(a: np.uint8, b: np.uint8) -> np.uint8:
    """`min(a + b, 255)`, in a form that stays within bytes and so becomes one instruction."""
    return np.uint8(a + min(b, np.uint8(_FULL_BYTE - a)))


@njit(nogil=True, cache=True, inline="always")
def _make_profile(profiles: Bytes, number: int, batch: Bytes, column: int, costs: Bytes) -> bool:
    """Write the cost of each code in a column of the batch, and say whether any is above 0."""
    has_costs = False
    for lane in range(len(batch)):
        profiles[number, lane] = costs[batch[lane, column]]
        has_costs |= profiles[number, lane] != 0
    for lane in range(len(batch), LANES):
        profiles[number, lane] = _FULL_BYTE  # This puts the unused lanes past any limit.
    return has_costs


@njit(nogil=True, cache=True)
def edit_distances(
    codes: Bytes,
    starts: Rows,
    ends: Rows,
    costs: Floats,
    gap: float,
    p: Rows,
    q: Rows,
    cutoff: float,
) -> Floats:
    """The weighted edit distance of each `p[i]` and `q[i]`, or any value past the cutoff.

    Row r is the sequence `codes[starts[r] : ends[r]]`.
    """
    longest = 0
    for row in q:
        longest = max(longest, ends[row] - starts[row])
    line = np.empty(longest + 1)
    distances = np.empty(len(p))
    for i in range(len(p)):
        a = codes[starts[p[i]] : ends[p[i]]]
        b = codes[starts[q[i]] : ends[q[i]]]
        distances[i] = _edit_distance(a, b, costs, gap, cutoff, line)
    return distances


@njit(nogil=True, cache=True, inline="always")
def _edit_distance(
    a: Bytes, b: Bytes, costs: Floats, gap: float, cutoff: float, line: Floats
) -> float:
    """Wagner and Fischer's table, one `line` at a time, within Ukkonen's band.

    After step i, `line[j]` is the distance of `a[:i]` and `b[:j]` if that is within the cutoff.
    `left`, `above` and `diagonal` are the three cells of the table from which the next is computed.
    """
    # A path within the cutoff has at most this many gaps. The 1 is a margin for rounding.
    band = int(min(cutoff / gap + 1, len(a) + len(b)))
    if abs(len(a) - len(b)) > band:
        return math.inf
    line[0] = 0.0
    for j in range(1, len(b) + 1):
        line[j] = line[j - 1] + gap if j <= band else math.inf
    for i in range(1, len(a) + 1):
        first = max(1, i - band)
        diagonal = line[first - 1]
        left = diagonal + gap if first == 1 else math.inf
        line[first - 1] = least = left
        for j in range(first, min(len(b), i + band) + 1):
            above = line[j]
            left = min(diagonal + costs[a[i - 1], b[j - 1]], min(left, above) + gap)
            line[j] = left
            least = min(least, left)
            diagonal = above
        if least > cutoff:
            return math.inf
    return float(line[len(b)])
