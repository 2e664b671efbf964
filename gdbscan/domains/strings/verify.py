"""Bit-parallel tests of proposed pairs. A machine word holds one string's first 64 characters."""

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bounds import MAX_PREFIX, Bounds, jaro_radius, unpaired
from gdbscan.domains.strings.packed import Packed
from gdbscan.jit import jitable, kernel, popcount

WORD = 64
UNSURE = -1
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
    """Write the rows and Levenshtein distance (or UNSURE) of the pairs that may be neighbours.

    The proposals for `places[i]` end at `ends[i]`. Places with equal names need no test.
    Returns how many pairs were written, and how many were measured.
    """
    codes, starts, signatures = text.codes, text.starts, text.signatures
    positions = np.zeros(256, np.uint64)
    found = measured = start = 0
    for i in range(len(ends)):
        p, end = places[i], start
        at, a = starts[p], starts[p + 1] - starts[p]
        most = 2 * bounds.loss[a] if bounds.edits else WORD
        for j in range(start, ends[i]):
            q = np.uint64(proposed[j])
            proposed[end] = q
            end += (popcount(signatures[p] ^ signatures[q]) <= most) | (q < p)
        if end > start:
            for k in range(min(a, WORD)):
                positions[codes[at + k]] |= _ONE << np.uint64(k)
            for j in range(start, end):
                q = np.uint64(proposed[j])
                if names[p] == names[q]:
                    continue
                bt, b = starts[q], starts[q + _ONE] - starts[q]
                measured += 1
                if bounds.edits:
                    limit = bounds.edits * bounds.loss[max(a, b)]
                    edits = _levenshtein(positions, a, codes, bt, b, limit)
                    near, edits = edits <= limit, edits if a <= WORD else UNSURE
                else:
                    near, edits = _jaro_allows(positions, at, a, codes, bt, b, bounds), UNSURE
                out[0, found], out[1, found], out[2, found] = text.rows[p], q, edits
                found += near
            for k in range(min(a, WORD)):
                positions[codes[at + k]] = 0
        start = ends[i]
    for i in range(found):
        out[1, i] = text.rows[out[1, i]]
    return found, measured


@jitable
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


@jitable
def _jaro_allows(
    positions: Array, at: int, a: int, codes: Array, bt: int, b: int, bounds: Bounds
) -> bool:
    """Whether enough characters match within Jaro's window, even with no transposition."""
    prefix = 0
    while prefix < min(a, b, MAX_PREFIX) and codes[at + prefix] == codes[bt + prefix]:
        prefix += 1
    if max(a, b) > WORD or min(a, b) == 0:
        return unpaired(bounds, a, b, prefix) >= abs(a - b)
    reach = max(max(a, b) // 2 - 1, 0)
    window, matched = (_ONE << np.uint64(reach + 1)) - _ONE, np.uint64(0)
    for j in range(b):
        free = positions[codes[np.uint64(bt + j)]] & window & ~matched
        matched |= free & (~free + _ONE)
        window = window << _ONE | np.uint64(j < reach)
    return popcount(matched) * (a + b) >= (2 - 3 * jaro_radius(bounds, prefix)) * a * b
