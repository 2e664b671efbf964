"""Compares one pair of strings in compiled code, for the loops of `verify`.

Myers' algorithm is the quickest for Levenshtein's distance within one machine word. Ukkonen's suits
long strings with few edits, and counts swaps and indels too. Jaro's distance gets only a necessary
test.

The two strings, the `query` and the `other`, lie in one array of bytes, `codes`. The array `octets`
is a view of it whose item i is `codes[i : i + 8]` as one number, the first in the lowest byte.
Indices are cast to unsigned types, for which numba skips its test for a negative index.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bounds import Bounds, jaro_radius, unmatched_in_both
from gdbscan.domains.strings.jaro import MAX_PREFIX
from gdbscan.domains.strings.packed import WORD_BITS
from gdbscan.domains.strings.scorers import INDELS, SWAPS
from gdbscan.runtime.jit import borrowing, popcount, trailing_zeros

UNSURE = -1
"""Stands for a count that was not made, so that rapidfuzz must measure the pair."""
UKKONEN_MAX_STEPS = 40
"""Ukkonen's time is the square of the steps. Past so many, rapidfuzz is the quicker."""
UKKONEN_DIAGONALS = 2 * UKKONEN_MAX_STEPS + 3
"""The diagonals that so many steps reach, and one more on each side."""

_READ_TO_THE_END = 16  # In so short a string, that is quicker than an unpredictable early stop.
_ONE = np.uint64(1)
_BYTE_BITS = np.uint64(8)


class Span(NamedTuple):
    """The string `codes[start : start + length]`."""

    start: int
    length: int


@borrowing
def span_of(starts: Rows, string_id: int) -> Span:
    at = np.uint32(string_id)
    return Span(starts[at], starts[at + _ONE] - starts[at])


@borrowing
def mark_positions(positions: Array, codes: Array, previous: Span, query: Span) -> None:
    """Change the table `positions` from the previous query to this one.

    Bit i of `positions[byte]` says that the query has this byte at position i, for i below 64.
    """
    for i in range(min(previous.length, WORD_BITS)):
        positions[codes[np.uint64(previous.start + i)]] = 0
    for i in range(min(query.length, WORD_BITS)):
        positions[codes[np.uint64(query.start + i)]] |= _ONE << np.uint64(i)


@borrowing
def mismatches(codes: Array, query: Span, other: Span) -> int:
    """Hamming's distance. Each character past the end of the shorter string counts as one."""
    count = abs(query.length - other.length)
    for i in range(min(query.length, other.length)):
        count += codes[np.uint64(query.start + i)] != codes[np.uint64(other.start + i)]
    return count


@borrowing
def myers(positions: Array, codes: Array, query: Span, other: Span, limit: int) -> int:
    """Levenshtein's distance by bit vectors (Myers 1999; Hyyrö 2003).

    It is only a lower bound past the limit, or if the query is longer than a machine word.

    The table of distances has a row for each character of the query, and a column for each of the
    other. A word has a bit for each cell of the current column. With Hyyrö's names, they say that:

    - `equal` (PM): the cell's two characters are equal;
    - `above_is_less` (VP) and `above_is_more` (VN): the cell above is 1 less, or 1 more;
    - `left_is_less` (HP) and `left_is_more` (HN): the same of the cell on the left;
    - `diagonal_is_same` (D0): the cell above and to the left has the same value.

    The count follows the diagonal that ends in the last cell, along which values never fall.
    """
    if other.length <= _READ_TO_THE_END:
        limit = WORD_BITS
    excess = query.length - other.length  # That diagonal is in the row `column + excess`.
    distance = abs(excess)
    above_is_less = ~np.uint64(0)
    above_is_more = np.uint64(0)
    for column in range(min(other.length, WORD_BITS - excess)):
        equal = positions[codes[np.uint64(other.start + column)]]
        # The addition carries each match down the run of rising cells below it.
        carried = (equal & above_is_less) + above_is_less
        diagonal_is_same = (carried ^ above_is_less) | (equal | above_is_more)
        row = column + excess
        if row >= 0:
            distance += not ((diagonal_is_same >> np.uint64(row)) & _ONE)
            if distance > limit:
                break
        # The shifts bring each cell the bits of the one above it. HP is kept inverted.
        left_is_not_less = ((carried | (above_is_less | equal)) & ~above_is_more) << _ONE
        left_is_more = (diagonal_is_same & above_is_less) << _ONE
        above_is_less = left_is_more | (left_is_not_less & ~diagonal_is_same)
        above_is_more = diagonal_is_same & ~left_is_not_less
    return distance


@borrowing
def ukkonen(octets: Array, query: Span, other: Span, limit: int, kind: int, furthest: Rows) -> int:
    """The number of edits of this kind, by diagonal transition (Ukkonen 1985).

    Past the limit it returns `limit + 1`, and past `UKKONEN_MAX_STEPS` it returns `UNSURE`.

    Diagonal d aligns the query's character i with the other's i + d. After each round of one more
    step, `furthest[middle + d]` is how many characters of the query can be aligned, ending on d.
    """
    most = min(limit, UKKONEN_MAX_STEPS)
    goal = other.length - query.length  # On this diagonal, both strings end together.
    middle = UKKONEN_DIAGONALS // 2
    unreached = -2 - UKKONEN_MAX_STEPS  # This stays negative, although each round may add 1.
    replaced = 0 if kind == INDELS else 1  # One step along a diagonal passes so many characters.
    furthest[middle] = -replaced  # So round 0 starts at the first character.
    for steps in range(most + 1):
        furthest[middle - steps - 1] = furthest[middle + steps + 1] = unreached
        # From the other diagonals, the steps that are left cannot reach the goal.
        low = max(-steps, goal - most + steps, -query.length)
        high = min(steps, goal + most - steps, other.length)
        # `left`, `here` and `right` are the last round's values for d - 1, d and d + 1.
        left = furthest[np.uint64(middle + min(low, steps + 1) - 1)]
        for d in range(low, high + 1):
            here = furthest[np.uint64(middle + d)]
            right = furthest[np.uint64(middle + d + 1)]
            # The last step is an insertion, a deletion or a replacement, in this order.
            aligned = max(left, right + 1, here + replaced)
            end = min(query.length, other.length - d)
            can_swap = kind == SWAPS and 0 <= here < end - 1
            if can_swap and _are_swapped(octets, query.start + here, other.start + d + here):
                aligned = max(aligned, here + 2)
            aligned = _slide(octets, query.start, other.start + d, aligned, end)
            furthest[np.uint64(middle + d)] = aligned
            left = here
            if d == goal and aligned == end:
                return steps
    return UNSURE if most < limit else limit + 1


@borrowing
def _are_swapped(octets: Array, a: int, b: int) -> bool:
    """Whether the two characters at a are those at b in reverse."""
    x, y = octets[np.uint64(a)], octets[np.uint64(b)]
    first_is_second = np.uint8(x ^ (y >> _BYTE_BITS)) == 0
    return bool(first_is_second and np.uint8(y ^ (x >> _BYTE_BITS)) == 0)


@borrowing
def _slide(octets: Array, a: int, b: int, i: int, end: int) -> int:
    """The first offset from i on at which the strings at a and b differ, or else the `end`."""
    while i < end:
        differing = octets[np.uint64(a + i)] ^ octets[np.uint64(b + i)]
        i += trailing_zeros(differing) >> 3  # These are the equal bytes, up to all eight.
        if differing:
            break
    return min(i, end)


@borrowing
def jaro_may_pass(
    positions: Array, codes: Array, query: Span, other: Span, bounds: Bounds, exact: bool
) -> bool:
    """Whether enough characters match within Jaro's window, and few of them are transposed.

    Transpositions are counted only if the bytes are `exact`, so that no two characters share one.
    """
    a, b = query.length, other.length
    prefix = 0
    while (
        prefix < min(a, b, MAX_PREFIX)
        and codes[query.start + prefix] == codes[other.start + prefix]
    ):
        prefix += 1
    if max(a, b) > WORD_BITS or min(a, b) == 0:  # Only the lengths are tested.
        return unmatched_in_both(bounds, a, b, prefix) >= abs(a - b)

    # With m matches and t transpositions, Jaro's distance is (2 - m/a - m/b + t/m) / 3. It is
    # within the radius if t/m is at most `spare`.
    in_query, in_other = _jaro_matches(positions, codes, query, other)
    matches = popcount(in_query)
    spare = matches / a + matches / b - 2 + 3 * jaro_radius(bounds, prefix)
    if spare < 0 or not exact:
        return spare >= 0
    misplaced = 0
    while in_query:  # The k-th match of one string is compared with the k-th of the other.
        x = codes[np.uint64(query.start + trailing_zeros(in_query))]
        y = codes[np.uint64(other.start + trailing_zeros(in_other))]
        misplaced += x != y
        in_query &= in_query - _ONE
        in_other &= in_other - _ONE
    transpositions = misplaced // 2
    return transpositions <= spare * matches


@borrowing
def _jaro_matches(
    positions: Array, codes: Array, query: Span, other: Span
) -> tuple[np.uint64, np.uint64]:
    """A bit for each matched position of the query, and the same for the other string.

    Each character of the other takes the first free equal one that is at most `reach` away.
    """
    reach = max(max(query.length, other.length) // 2 - 1, 0)
    window = (_ONE << np.uint64(reach + 1)) - _ONE
    in_query = in_other = np.uint64(0)
    for j in range(other.length):
        free = positions[codes[np.uint64(other.start + j)]] & window & ~in_query
        first_free = free & (~free + _ONE)
        in_query |= first_free
        in_other |= np.uint64(free != 0) << np.uint64(j)
        window = (window << _ONE) | np.uint64(j < reach)
    return in_query, in_other
