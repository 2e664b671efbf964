"""Tests the candidate pairs that a string index has proposed, with no call into Python.

Signatures rule out most candidates (see `packed`). For the rest, a kernel counts the *steps*, which
are edits of the kind that the scorer declares (see `scorers`). Myers' kernel is the quickest for
Levenshtein's distance within one machine word, and Ukkonen's for long strings with few edits and
for the other kinds of edit. Jaro's distance gets only a necessary test, and rapidfuzz decides.

Throughout, the query has `a` characters from `codes[a_start]` on, and the candidate has `b` from
`codes[b_start]` on. Indices are cast to uint64 because numba then skips its test for negative ones.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bounds import Bounds, jaro_radius, unmatched_in_both
from gdbscan.domains.strings.jaro import MAX_PREFIX
from gdbscan.domains.strings.packed import BYTE_VALUES, WORD, Packed
from gdbscan.domains.strings.scorers import EDITS, INDELS, MISMATCHES, SWAPS
from gdbscan.runtime.jit import borrowing, kernel, popcount, trailing_zeros

UNSURE = -1
"""Stands for the steps of a pair that rapidfuzz must measure."""

# Ukkonen's kernel takes the square of the steps. It beats Myers' up to `_FEW_STEPS`, except on
# strings of up to `_SHORT` characters. Past `_MANY_STEPS`, rapidfuzz beats it.
_FEW_STEPS = 4
_MANY_STEPS = 40
_SHORT = 16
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


class Candidates(NamedTuple):
    """The candidates of query i are `ids[ends[i - 1] : ends[i]]`, and the first start at 0."""

    ids: Array
    ends: Rows


@kernel
def verify(
    request: FilterQuery, candidates: Candidates, text: Packed, bounds: Bounds, out: Array
) -> tuple[int, int]:
    """Write the pairs that may be neighbours to the columns of `out`: two rows, and the steps.

    Returns how many pairs were written, and how many were measured.
    """
    queries, components = request.queries, request.components
    ids, ends = candidates
    codes, starts, octets = text.codes, text.starts, text.octets
    _drop_by_signature(queries, ids, ends, text, bounds)

    # For each byte, a bit for each of the first 64 positions at which the query has it.
    positions = np.zeros(BYTE_VALUES, np.uint64)
    furthest = np.empty(2 * _MANY_STEPS + 3, np.intp)  # The working array of `_ukkonen`.
    found = measured = start = 0
    for i in range(len(ends)):
        p, end = queries[i], ends[i]
        a_start = starts[p]
        a = starts[p + 1] - a_start
        if end > start:
            skips_myers = (
                bounds.edit_factor > 0 and bounds.max_steps[a] <= _FEW_STEPS and a > _SHORT
            )
            marked = 0 if skips_myers else min(a, WORD)
            for k in range(marked):
                positions[codes[a_start + k]] |= _ONE << np.uint64(k)
            for j in range(start, end):
                q = np.uint64(ids[j])
                if components[p] == components[q]:
                    continue
                b_start = starts[q]
                b = starts[q + _ONE] - b_start
                measured += 1
                limit = bounds.max_steps[max(a, b)]
                steps = UNSURE
                if not bounds.edit_factor:
                    near = _jaro_allows(
                        positions, codes, a_start, a, b_start, b, bounds, text.exact
                    )
                elif bounds.step_kind == MISMATCHES:
                    steps = _hamming(codes, a_start, a, b_start, b)
                    near = steps <= limit
                elif bounds.step_kind == EDITS and a <= WORD and not skips_myers:
                    steps = _myers(positions, codes, a, b_start, b, limit)
                    near = steps <= limit
                else:  # Myers' kernel gives a quick lower bound, and Ukkonen's the steps.
                    edits = bounds.edit_factor * bounds.max_unmatched[max(a, b)]
                    near = skips_myers or _myers(positions, codes, a, b_start, b, edits) <= edits
                    if near:
                        kind = bounds.step_kind
                        steps = _ukkonen(octets, a_start, a, b_start, b, limit, kind, furthest)
                        near = steps <= limit
                # Writing every pair, and keeping only the near ones, avoids a branch.
                out[0, found] = text.rows[p]
                out[1, found] = q
                out[2, found] = steps
                found += near
            for k in range(marked):
                positions[codes[a_start + k]] = 0
        start = end
    for i in range(found):
        out[1, i] = text.rows[out[1, i]]
    return found, measured


@borrowing
def _drop_by_signature(queries: Rows, ids: Array, ends: Rows, text: Packed, bounds: Bounds) -> None:
    """Remove, in place, the candidates whose signatures differ too much from their query's.

    This is a loop of its own, with no branch, so that its cache misses overlap.
    """
    starts, signatures = text.starts, text.signatures
    kept = start = 0
    for i in range(len(ends)):
        p = queries[i]
        most = 2 * bounds.max_unmatched[starts[p + 1] - starts[p]] if bounds.edit_factor else WORD
        for j in range(start, ends[i]):
            q = np.uint64(ids[j])
            ids[kept] = q
            # The query's bound does not hold for a longer string, which has a lower id.
            kept += (popcount(signatures[p] ^ signatures[q]) <= most) | (q < p)
        start = ends[i]
        ends[i] = kept


@borrowing
def _myers(positions: Array, codes: Array, a: int, b_start: int, b: int, limit: int) -> int:
    """Levenshtein's distance by bit vectors (Myers 1999; Hyyrö 2003).

    `up` and `down` say where a column of the table rises and falls, and `level` where a cell equals
    the one before it on its diagonal. The count follows the diagonal that ends in the answer, whose
    values never fall. So it may stop past the limit, and if a > WORD it gives a lower bound.
    """
    distance = abs(a - b)
    up = ~np.uint64(0)
    down = np.uint64(0)
    for j in range(min(b, WORD - (a - b))):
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
    align on diagonal d. Past the limit it returns `limit + 1`, and past `_MANY_STEPS` `UNSURE`.
    """
    most = min(limit, _MANY_STEPS)
    goal = b - a
    middle = _MANY_STEPS + 1
    unreached = -2 - _MANY_STEPS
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
            i = max(left, right + 1, here + replaces)
            end = min(a, b - d)
            if kind == SWAPS and 0 <= here < end - 1:
                x = octets[np.uint64(a_start + here)]
                y = octets[np.uint64(b_start + here + d)]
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
def _hamming(codes: Array, a_start: int, a: int, b_start: int, b: int) -> int:
    distance = abs(a - b)
    for i in range(min(a, b)):
        distance += codes[np.uint64(a_start + i)] != codes[np.uint64(b_start + i)]
    return distance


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
    if max(a, b) > WORD or min(a, b) == 0:
        return unmatched_in_both(bounds, a, b, prefix) >= abs(a - b)

    # Each character of the candidate takes the first free equal one in its window.
    reach = max(max(a, b) // 2 - 1, 0)
    window = (_ONE << np.uint64(reach + 1)) - _ONE
    matched_a = matched_b = np.uint64(0)
    for j in range(b):
        free = positions[codes[np.uint64(b_start + j)]] & window & ~matched_a
        matched_a |= free & (~free + _ONE)
        matched_b |= np.uint64(free != 0) << np.uint64(j)
        window = window << _ONE | np.uint64(j < reach)
    matches = popcount(matched_a)

    # The radius leaves this much for the share of the matches that are transposed.
    spare = matches / a + matches / b - 2 + 3 * jaro_radius(bounds, prefix)
    misplaced = 0
    while matched_a and spare >= 0 and exact:
        x = np.uint64(a_start + trailing_zeros(matched_a))
        y = np.uint64(b_start + trailing_zeros(matched_b))
        misplaced += codes[x] != codes[y]
        matched_a &= matched_a - _ONE
        matched_b &= matched_b - _ONE
    return misplaced // 2 <= spare * matches and spare >= 0
