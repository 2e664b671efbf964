"""Tests the candidate pairs that a string index has proposed, with no call into Python.

A kernel counts the *steps* of each pair, which are edits of the kind that the scorer declares (see
`scorers`). Myers' kernel is the quickest for Levenshtein's distance within one machine word, and
Ukkonen's for long strings with few edits and for the other kinds of edit. Jaro's distance gets only
a necessary test, and rapidfuzz decides. A run compiles only the kernels that it needs.

Candidates come in an array `pairs`, with a row for each: the ids of the query and the candidate
(see `packed`), and then their steps. A query's rows are consecutive. Each kernel moves the rows
that pass to the front, and returns how many they are. To avoid a branch, it writes every row, and
advances only past those that pass.

Throughout, the query has `a` characters from `codes[a_start]` on, and the candidate has `b` from
`codes[b_start]` on. Indices are cast to uint64 because numba then skips its test for negative ones.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bounds import Bounds, jaro_radius, unmatched_in_both
from gdbscan.domains.strings.jaro import MAX_PREFIX
from gdbscan.domains.strings.packed import BYTE_VALUES, WORD_BITS, Packed
from gdbscan.domains.strings.scorers import EDITS, INDELS, MISMATCHES, SWAPS
from gdbscan.runtime.jit import borrowing, kernel, popcount, trailing_zeros

UNSURE = -1
"""Stands for the steps of a pair that rapidfuzz must measure."""
P, Q, STEPS = range(3)
"""The columns of `pairs`."""
FETCHED_AHEAD = 256
"""So many scattered reads are made in a row before they are needed, to overlap the cache misses."""

# Ukkonen's kernel takes the square of the steps. It beats Myers' up to `_FEW_STEPS`, except on
# strings of up to `_SHORT` characters. Past `_MANY_STEPS`, rapidfuzz beats it.
_FEW_STEPS = 4
_MANY_STEPS = 40
_SHORT = 16
_FEW_PAIRS = 30  # rapidfuzz measures so many quickly, which may spare compiling a kernel.
_ONE = np.uint64(1)
_BYTE = np.uint64(8)


class FilterQuery(NamedTuple):
    """What a filter is asked. It answers the queries in order, and may stop after any of them."""

    queries: Rows
    """The ids of the strings whose neighbours are wanted."""
    later_only: bool
    """Whether only neighbours with a higher id are wanted, so that each pair is found once."""
    components: Array
    """A label for each id. Strings with equal labels are joined already, and need no test."""
    capacity: int
    """The filter must stop once it has written this many results."""


def verify(pairs: Array, text: Packed, bounds: Bounds) -> Array:
    """The pairs that may be neighbours, with their steps or `UNSURE`. `pairs` is overwritten."""
    codes, starts = text.codes, text.starts
    # For each byte, a bit for each of the first 64 positions at which the query has it.
    positions = np.zeros(BYTE_VALUES, np.uint64)
    if not bounds.edit_factor:  # Only Jaro's and Winkler's distances come here with no such factor.
        return pairs[: _test_jaro(pairs, codes, starts, bounds, text.exact, positions)]
    if bounds.step_kind == MISMATCHES:
        return pairs[: _test_hamming(pairs, codes, starts, bounds.max_steps)]

    # Myers' kernel goes first where it is the quicker. It counts Levenshtein's edits, so for other
    # kinds of step it only drops pairs. Ukkonen's kernel then counts the pairs that are `UNSURE`.
    mean_length = starts[-1] // len(text.rows)
    if mean_length <= _SHORT or bounds.max_steps[mean_length] > _FEW_STEPS:
        max_edits = bounds.edit_factor * bounds.max_unmatched
        is_final = bounds.step_kind == EDITS and bounds.edit_factor == 1
        pairs = pairs[: _test_myers(pairs, codes, starts, max_edits, is_final, positions)]
        if np.count_nonzero(pairs[:, STEPS] == UNSURE) <= _FEW_PAIRS:
            return pairs
    else:
        pairs[:, STEPS] = UNSURE
    furthest = np.empty(2 * _MANY_STEPS + 3, np.intp)
    kind = bounds.step_kind
    return pairs[: _test_ukkonen(pairs, text.octets, starts, bounds.max_steps, kind, furthest)]


@kernel
@borrowing
def drop_joined(pairs: Array, components: Array) -> int:
    """Keep the pairs whose strings are in different components."""
    kept = 0
    for j in range(len(pairs)):
        p, q = np.uint32(pairs[j, P]), np.uint32(pairs[j, Q])
        pairs[np.uint64(kept), P] = p
        pairs[np.uint64(kept), Q] = q
        kept += components[p] != components[q]
    return kept


@kernel
@borrowing
def _test_myers(
    pairs: Array, codes: Array, starts: Rows, max_edits: Rows, is_final: bool, positions: Array
) -> int:
    """Keep the pairs within `max_edits[longer length]` of Levenshtein's edits.

    Those are the steps if the count `is_final` and the query fits in a machine word.
    """
    kept = a_start = a = 0
    query = -1
    for j in range(len(pairs)):
        if j % FETCHED_AHEAD == 0:
            _fetch(pairs, j, codes, starts)
        p, q = pairs[j, P], np.uint32(pairs[j, Q])
        if p != query:
            query = p
            a_start, a = _mark(positions, codes, starts, query, a_start, a)
        b_start = starts[q]
        b = starts[q + _ONE] - b_start
        limit = max_edits[np.uint64(max(a, b))]
        edits = _myers(positions, codes, a, b_start, b, limit)
        _write(pairs, kept, p, q, edits if is_final and a <= WORD_BITS else UNSURE)
        kept += edits <= limit
    return kept


@kernel
@borrowing
def _test_ukkonen(
    pairs: Array, octets: Array, starts: Rows, max_steps: Rows, kind: int, furthest: Rows
) -> int:
    """Count the steps that are `UNSURE`, and keep the pairs within `max_steps[longer length]`."""
    kept = 0
    for j in range(len(pairs)):
        if j % FETCHED_AHEAD == 0:
            _fetch(pairs, j, octets, starts)
        p, q, steps = pairs[j, P], np.uint32(pairs[j, Q]), int(pairs[j, STEPS])
        a_start, b_start = starts[p], starts[q]
        a, b = starts[p + 1] - a_start, starts[q + _ONE] - b_start
        limit = max_steps[max(a, b)]
        if steps == UNSURE:
            steps = _ukkonen(octets, a_start, a, b_start, b, limit, kind, furthest)
        _write(pairs, kept, p, q, steps)
        kept += steps <= limit
    return kept


@kernel
@borrowing
def _test_hamming(pairs: Array, codes: Array, starts: Rows, max_steps: Rows) -> int:
    """Keep the pairs with at most `max_steps[longer length]` mismatches."""
    kept = 0
    for j in range(len(pairs)):
        if j % FETCHED_AHEAD == 0:
            _fetch(pairs, j, codes, starts)
        p, q = pairs[j, P], np.uint32(pairs[j, Q])
        a_start, b_start = starts[p], starts[q]
        a, b = starts[p + 1] - a_start, starts[q + _ONE] - b_start
        steps = abs(a - b)
        for i in range(min(a, b)):
            steps += codes[np.uint64(a_start + i)] != codes[np.uint64(b_start + i)]
        _write(pairs, kept, p, q, steps)
        kept += steps <= max_steps[max(a, b)]
    return kept


@kernel
@borrowing
def _test_jaro(
    pairs: Array, codes: Array, starts: Rows, bounds: Bounds, exact: bool, positions: Array
) -> int:
    """Keep the pairs that may be within the radius under Jaro's or Winkler's distance."""
    kept = a_start = a = 0
    query = -1
    for j in range(len(pairs)):
        p, q = pairs[j, P], np.uint32(pairs[j, Q])
        if p != query:
            query = p
            a_start, a = _mark(positions, codes, starts, query, a_start, a)
        b_start = starts[q]
        b = starts[q + _ONE] - b_start
        pairs[np.uint64(kept), P] = p
        pairs[np.uint64(kept), Q] = q
        pairs[np.uint64(kept), STEPS] = UNSURE
        kept += _jaro_allows(positions, codes, a_start, a, b_start, b, bounds, exact)
    return kept


@borrowing
def _write(pairs: Array, at: int, p: int, q: np.uint32, steps: int) -> None:
    pairs[np.uint64(at), P] = p
    pairs[np.uint64(at), Q] = q
    pairs[np.uint64(at), STEPS] = steps


@borrowing
def _fetch(pairs: Array, first: int, codes: Array, starts: Rows) -> None:
    """Read the first character of the next candidates, which brings them into the cache."""
    total = np.uint64(0)
    for j in range(first, min(first + FETCHED_AHEAD, len(pairs))):
        total += codes[np.uint64(starts[np.uint32(pairs[j, Q])])]
    # The compiler would drop reads that have no effect, so they decide a write. That write is
    # harmless: the pair's steps are not counted yet, or will be counted again.
    if total == _ONE:
        pairs[first, STEPS] = UNSURE


@borrowing
def _mark(
    positions: Array, codes: Array, starts: Rows, query: int, old_start: int, old_length: int
) -> tuple[int, int]:
    """Change `positions` from the previous query to this one. Returns its start and length."""
    for k in range(min(old_length, WORD_BITS)):
        positions[codes[np.uint64(old_start + k)]] = 0
    start = starts[query]
    length = starts[query + 1] - start
    for k in range(min(length, WORD_BITS)):
        positions[codes[np.uint64(start + k)]] |= _ONE << np.uint64(k)
    return start, length


@borrowing
def _myers(positions: Array, codes: Array, a: int, b_start: int, b: int, limit: int) -> int:
    """Levenshtein's distance by bit vectors (Myers 1999; Hyyrö 2003).

    `up` and `down` say where a column of the table rises and falls, and `level` where a cell equals
    the one before it on its diagonal. The count follows the diagonal that ends in the answer, whose
    values never fall. So it may stop once it is past the limit. If the query is longer than a
    machine word, the result is a lower bound.
    """
    distance = abs(a - b)
    if b <= _SHORT:  # Reading on is quicker than a stop that the processor cannot predict.
        limit = WORD_BITS
    up = ~np.uint64(0)
    down = np.uint64(0)
    for j in range(min(b, WORD_BITS - (a - b))):
        equal = positions[codes[np.uint64(b_start + j)]]
        carried = (equal & up) + up
        level = (carried ^ up) | (equal | down)
        if j + a >= b:
            distance += not level >> np.uint64(j + a - b) & _ONE
            if distance > limit:
                break
        no_rise = ((carried | (up | equal)) & ~down) << _ONE
        up = (level & up) << _ONE | (no_rise & ~level)
        down = level & ~no_rise
    return distance


@borrowing
def _ukkonen(
    octets: Array, a_start: int, a: int, b_start: int, b: int, limit: int, kind: int, furthest: Rows
) -> int:
    """The steps between two strings, by diagonal transition (Ukkonen 1985; Landau and Vishkin).

    After each round, `furthest[middle + d]` is how many characters of the query so many steps can
    align on diagonal d, which pairs the query's character i with the candidate's i + d. Past the
    limit it returns `limit + 1`, and past `_MANY_STEPS` it returns `UNSURE`.
    """
    most = min(limit, _MANY_STEPS)
    goal = b - a
    middle = _MANY_STEPS + 1
    unreached = -2 - _MANY_STEPS  # This stays negative, although each round may add 1.
    replaces = kind != INDELS
    furthest[middle] = -1 if replaces else 0
    for taken in range(most + 1):
        furthest[middle - taken - 1] = furthest[middle + taken + 1] = unreached
        # From the other diagonals, the steps that are left cannot reach the goal.
        low = max(-taken, goal - most + taken, -a)
        high = min(taken, goal + most - taken, b)
        left = furthest[np.uint64(middle + min(low, taken + 1) - 1)]
        for d in range(low, high + 1):
            here = furthest[np.uint64(middle + d)]
            right = furthest[np.uint64(middle + d + 1)]
            # The last step is an insertion, a deletion or a replacement, in this order.
            i = max(left, right + 1, here + replaces)
            end = min(a, b - d)
            if kind == SWAPS and 0 <= here < end - 1:
                x = octets[np.uint64(a_start + here)]
                y = octets[np.uint64(b_start + here + d)]
                # The next two characters are swapped if each one's first is the other's second.
                if np.uint8(x ^ y >> _BYTE) == 0 and np.uint8(y ^ x >> _BYTE) == 0:
                    i = max(i, here + 2)
            while i < end:  # Slide along the equal characters, eight at a time.
                differing = octets[np.uint64(a_start + i)] ^ octets[np.uint64(b_start + i + d)]
                i += trailing_zeros(differing) >> 3
                if differing:
                    break
            furthest[np.uint64(middle + d)] = min(i, end)
            left = here
            if d == goal and i >= end:
                return taken
    return UNSURE if most < limit else limit + 1


@borrowing
def _jaro_allows(
    positions: Array,
    codes: Array,
    a_start: int,
    a: int,
    b_start: int,
    b: int,
    bounds: Bounds,
    exact: bool,
) -> bool:
    """Whether enough characters match within Jaro's window, and few of them are transposed.

    Transpositions are counted only if the bytes are `exact`, so that no two characters share one.
    """
    prefix = 0
    while prefix < min(a, b, MAX_PREFIX) and codes[a_start + prefix] == codes[b_start + prefix]:
        prefix += 1
    if max(a, b) > WORD_BITS or min(a, b) == 0:
        return unmatched_in_both(bounds, a, b, prefix) >= abs(a - b)

    # Each character of the candidate takes the first free equal one in its window.
    reach = max(max(a, b) // 2 - 1, 0)
    window = (_ONE << np.uint64(reach + 1)) - _ONE
    matched_a = matched_b = np.uint64(0)
    for j in range(b):
        free = positions[codes[np.uint64(b_start + j)]] & window & ~matched_a
        matched_a |= free & (~free + _ONE)  # This is the lowest bit of `free`.
        matched_b |= np.uint64(free != 0) << np.uint64(j)
        window = window << _ONE | np.uint64(j < reach)
    matches = popcount(matched_a)

    # With m matches and t transpositions, Jaro's distance is (2 - m/a - m/b + t/m) / 3. It is
    # within the radius if t/m is at most `spare`. Two misplaced matches are one transposition.
    spare = matches / a + matches / b - 2 + 3 * jaro_radius(bounds, prefix)
    misplaced = 0
    while matched_a and spare >= 0 and exact:
        x = np.uint64(a_start + trailing_zeros(matched_a))
        y = np.uint64(b_start + trailing_zeros(matched_b))
        misplaced += codes[x] != codes[y]
        matched_a &= matched_a - _ONE
        matched_b &= matched_b - _ONE
    return misplaced // 2 <= spare * matches and spare >= 0
