"""Tests of proposed pairs: a signature, one machine word of the table, and then its diagonals."""

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bounds import Bounds, jaro_radius, unpaired
from gdbscan.domains.strings.jaro import MAX_PREFIX
from gdbscan.domains.strings.packed import Packed
from gdbscan.domains.strings.scorers import EDITS, INDELS, MISMATCHES, SWAPS
from gdbscan.runtime.jit import borrowing, kernel, popcount, trailing_zeros

WORD = 64
UNSURE = -1
_FEW, _MANY = 4, 40  # steps: the diagonals take their square, and rapidfuzz does better past that
_SHORT = 16  # for so few characters the word is quicker even then
_ONE = np.uint64(1)


@kernel
def verify(
    places: Rows,
    ends: Rows,
    proposed: Array,
    text: Packed,
    bounds: Bounds,
    names: Array,
    out: Array,
) -> tuple[int, int]:
    """Write the rows and the steps (or UNSURE) of the pairs that may be neighbours.

    The proposals for `places[i]` end at `ends[i]`. Places with equal names need no test.
    Returns how many pairs were written, and how many were measured.
    """
    codes, starts, signatures = text.codes, text.starts, text.signatures
    octets, positions, far = text.octets, np.zeros(256, np.uint64), np.empty(2 * _MANY + 3, np.intp)
    kept = start = 0
    for i in range(len(ends)):  # reads that wait for nothing overlap their cache misses
        p = places[i]
        most = 2 * bounds.loss[starts[p + 1] - starts[p]] if bounds.edits else WORD
        for j in range(start, ends[i]):
            q = np.uint64(proposed[j])
            proposed[kept] = q
            kept += (popcount(signatures[p] ^ signatures[q]) <= most) | (q < p)
        start, ends[i] = ends[i], kept

    found = measured = start = 0
    for i in range(len(ends)):
        p, end = places[i], ends[i]
        at, a = starts[p], starts[p + 1] - starts[p]
        if end > start:
            is_few = bounds.edits > 0 and bounds.limit[a] <= _FEW and a > _SHORT
            for k in range(0 if is_few else min(a, WORD)):
                positions[codes[at + k]] |= _ONE << np.uint64(k)
            for j in range(start, end):
                q = np.uint64(proposed[j])
                if names[p] == names[q]:
                    continue
                bt, b = starts[q], starts[q + _ONE] - starts[q]
                measured += 1
                limit, steps = bounds.limit[max(a, b)], UNSURE
                if not bounds.edits:
                    near = _jaro_allows(positions, at, a, codes, bt, b, bounds, text.exact)
                elif bounds.steps == MISMATCHES:
                    steps = _hamming(codes, at, a, bt, b)
                    near = steps <= limit
                elif bounds.steps == EDITS and a <= WORD and not is_few:
                    steps = _levenshtein(positions, a, codes, bt, b, limit)
                    near = steps <= limit
                else:
                    edits = bounds.edits * bounds.loss[max(a, b)]
                    near = is_few or _levenshtein(positions, a, codes, bt, b, edits) <= edits
                    if near:
                        steps = _furthest(octets, at, a, bt, b, limit, bounds.steps, far)
                        near = steps <= limit
                out[0, found], out[1, found], out[2, found] = text.rows[p], q, steps
                found += near
            for k in range(0 if is_few else min(a, WORD)):
                positions[codes[at + k]] = 0
        start = ends[i]
    for i in range(found):
        out[1, i] = text.rows[out[1, i]]
    return found, measured


@borrowing
def _levenshtein(positions: Array, a: int, codes: Array, bt: int, b: int, limit: int) -> int:
    """Myers' algorithm (1999), following the diagonal that ends in the answer (Hyyrö 2003).

    Values on a diagonal never fall. So it may stop past the limit, and if a > WORD, the value
    where the diagonal leaves the word is a lower bound.
    """
    distance = abs(a - b)
    up, down = ~np.uint64(0), np.uint64(0)
    for j in range(min(b, WORD - (a - b))):
        equal = positions[codes[np.uint64(bt + j)]]
        carried = (equal & up) + up
        level = (carried ^ up) | (equal | down)
        if j + a >= b:
            distance += not level >> np.uint64(j + a - b) & _ONE
            if distance > limit:
                break
        no_rise = ((carried | (up | equal)) & ~down) << _ONE
        up, down = (level & up) << _ONE | (no_rise & ~level), level & ~no_rise
    return distance


@borrowing
def _furthest(
    octets: Array, at: int, a: int, bt: int, b: int, limit: int, steps: int, far: Rows
) -> int:
    """How far each number of steps leads along each diagonal (Ukkonen 1985; Landau and Vishkin).

    Returns the number that leads to the end, anything past the limit, or UNSURE past `_MANY`.
    """
    most, goal, middle = min(limit, _MANY), b - a, _MANY + 1
    far[middle] = -1 if steps != INDELS else 0
    for taken in range(most + 1):
        far[middle - taken - 1] = far[middle + taken + 1] = -2 - _MANY
        low = max(-taken, goal - most + taken, -a)
        left = far[np.uint64(middle + min(low, taken + 1) - 1)]
        for d in range(low, min(taken, goal + most - taken, b) + 1):
            here = far[np.uint64(middle + d)]
            i, end = (
                max(left, far[np.uint64(middle + d + 1)] + 1, here + (steps != INDELS)),
                min(a, b - d),
            )
            if steps == SWAPS and 0 <= here < end - 1:
                x, y = octets[np.uint64(at + here)], octets[np.uint64(bt + here + d)]
                if np.uint8(x ^ y >> np.uint64(8)) == 0 and np.uint8(y ^ x >> np.uint64(8)) == 0:
                    i = max(i, here + 2)
            while i < end:
                differing = octets[np.uint64(at + i)] ^ octets[np.uint64(bt + i + d)]
                i += trailing_zeros(differing) >> 3
                if differing:
                    break
            far[np.uint64(middle + d)], left = min(i, end), here
            if d == goal and i >= end:
                return taken
    return UNSURE if most < limit else limit + 1


@borrowing
def _hamming(codes: Array, at: int, a: int, bt: int, b: int) -> int:
    distance = abs(a - b)
    for i in range(min(a, b)):
        distance += codes[np.uint64(at + i)] != codes[np.uint64(bt + i)]
    return distance


@borrowing
def _jaro_allows(
    positions: Array, at: int, a: int, codes: Array, bt: int, b: int, bounds: Bounds, exact: bool
) -> bool:
    """Whether enough characters match within Jaro's window, and few of them are transposed."""
    prefix = 0
    while prefix < min(a, b, MAX_PREFIX) and codes[at + prefix] == codes[bt + prefix]:
        prefix += 1
    if max(a, b) > WORD or min(a, b) == 0:
        return unpaired(bounds, a, b, prefix) >= abs(a - b)
    reach = max(max(a, b) // 2 - 1, 0)
    window, in_a, in_b = (_ONE << np.uint64(reach + 1)) - _ONE, np.uint64(0), np.uint64(0)
    for j in range(b):
        free = positions[codes[np.uint64(bt + j)]] & window & ~in_a
        in_a |= free & (~free + _ONE)
        in_b |= np.uint64(free != 0) << np.uint64(j)
        window = window << _ONE | np.uint64(j < reach)
    matches, misplaced = popcount(in_a), 0
    spare = matches / a + matches / b - 2 + 3 * jaro_radius(bounds, prefix)
    while in_a and spare >= 0 and exact:
        x, y = np.uint64(at + trailing_zeros(in_a)), np.uint64(bt + trailing_zeros(in_b))
        misplaced += codes[x] != codes[y]
        in_a, in_b = in_a & (in_a - _ONE), in_b & (in_b - _ONE)
    return misplaced // 2 <= spare * matches and spare >= 0
