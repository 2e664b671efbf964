"""How far two cells of a table agree: the comparison vectors of record linkage.

For the metric "fellegi_sunter", `compare` gives each pair of cells a *level* of agreement, from
`EQUAL` to `DIFFERENT`. The levels are the constants below.

The cells come as `Values`, in which `cells.py` has prepared their characters and trigrams. A cell
is a number there, and -1 is a missing one. Its *summary* is a row of eight integers, which settles
most pairs without a look at the characters.

The kernel `_compare` has a twin in NumPy, with which a short job need not wait for the compiler.
"""

import itertools
from typing import Any

import numpy as np

from gdbscan.arrays import (
    Array,
    Floats,
    Mask,
    Rows,
    batches,
    pack,
    ranges,
    unpack,
)
from gdbscan.domains.records.cells import (
    ALPHABET,
    HAS_LETTERS,
    HASH,
    LENGTH,
    NUMBERS,
    SKETCH,
    SKETCH_SIZE,
    Values,
)
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import borrowing, jitable, kernel, popcount

EQUAL = 0
"""The cells are equal but for case, accents, punctuation and spaces."""
SWAPPED = 1
"""The other record has the cell in another column."""
ONE_EDIT = 2
"""An insertion, deletion, substitution or transposition that changes no number."""
NEARLY_EQUAL, SIMILAR, HALF_SIMILAR, BARELY_SIMILAR = 3, 4, 5, 6
"""The cosine of their trigrams under TF-IDF reaches 0.8, 0.6, 0.4 or 0.2."""
ONE_DIGIT = 7
"""One edit that changes a number, which is as likely to name something else as to be an error."""
OTHER_NUMBER = 8
"""They would be half similar or more, but each has a number that the other lacks."""
DIFFERENT = 9
MISSING = 10

_TRIGRAMS_PER_STEP = 1 << 15  # NumPy's temporaries then stay in the processor's cache.
_COMPILING = 4 * rates.COMPILE_LOOP  # The seconds that `_compare` takes to compile.
_CALLS_PER_COLUMN_PAIR = 50  # Its twin makes so many NumPy calls for each two columns.


def compare(cells: Rows, values: Values, p: Rows, q: Rows) -> Array:
    """The level of each pair in each column. `cells[row, column]` is one of the values, or -1."""
    left, right, width = cells[p], cells[q], cells.shape[1]
    without = (left.size + _CALLS_PER_COLUMN_PAIR * width**2) * rates.PYTHON_CALL
    if not policy.compiles(_compare, len(cells), without, _COMPILING):
        return _compare_in_numpy(left, right, values)
    levels = np.empty(left.shape, np.uint8)
    _compare(levels.ravel(), left.ravel(), right.ravel(), width, values)
    return levels


@kernel
def _compare(levels: Array, left: Rows, right: Rows, width: int, values: Values) -> None:
    """Fill in `levels[i]` for the cells `left[i]` and `right[i]`. A pair has `width` of them."""
    suspects = np.empty(width, np.intp)
    for first in range(0, len(levels), width):
        for i in range(first, first + width):
            a, b = left[i], right[i]
            levels[i] = MISSING if a < 0 or b < 0 else _level_of_cells(values, a, b)
        # Two columns of words that disagree may have been swapped.
        n_suspects = 0
        for i in range(first, first + width):
            if levels[i] > HALF_SIMILAR and _either_has_letters(values, left[i], right[i]):
                suspects[n_suspects] = i
                n_suspects += 1
        for k in range(n_suspects):
            for other in range(k + 1, n_suspects):
                _mark_if_swapped(levels, left, right, suspects[k], suspects[other], values)


@borrowing
def _level_of_cells(values: Values, a: int, b: int) -> int:
    summaries = values.summaries
    if summaries[a, HASH] == summaries[b, HASH]:
        return EQUAL
    if _may_be_one_edit(summaries, a, b) and _is_one_edit(values.chars, values.char_starts, a, b):
        return ONE_EDIT if summaries[a, NUMBERS] == summaries[b, NUMBERS] else ONE_DIGIT
    if _sketches_overlap(summaries, a, b):
        cosine = _cosine(values.grams, values.weights, values.gram_starts, a, b)
        return _level_of_cosine(cosine, summaries[a, NUMBERS], summaries[b, NUMBERS])
    return DIFFERENT


@borrowing
def _either_has_letters(values: Values, a: int, b: int) -> bool:
    summaries = values.summaries
    return bool((a >= 0 and summaries[a, HAS_LETTERS]) or (b >= 0 and summaries[b, HAS_LETTERS]))


@borrowing
def _mark_if_swapped(
    levels: Array, left: Rows, right: Rows, i: int, j: int, values: Values
) -> None:
    """Set `SWAPPED` in the columns i and j of a pair, if their cells are within one edit crosswise.

    If only one cell is found in the other column, that counts for one column alone.
    """
    found = 0
    for a, b in (left[i], right[j]), (left[j], right[i]):
        if a >= 0 and b >= 0 and _may_be_one_edit(values.summaries, a, b):
            found += _is_one_edit(values.chars, values.char_starts, a, b)
    if found == 2:
        levels[i] = levels[j] = SWAPPED
    elif found and levels[i] != SWAPPED and levels[j] != SWAPPED:
        levels[j if levels[i] == MISSING else i] = SWAPPED


def _compare_in_numpy(left: Rows, right: Rows, values: Values) -> Array:
    """The levels that `_compare` gives. All three arrays have a row for each pair."""
    is_known = (left >= 0) & (right >= 0)
    levels = np.full(left.shape, MISSING, np.uint8)
    levels[is_known] = _levels_in_numpy(values, left[is_known], right[is_known])

    has_letters = np.zeros(left.shape, bool)
    for cells in left, right:
        has_letters[cells >= 0] |= values.summaries[cells[cells >= 0], HAS_LETTERS] > 0
    is_suspect = (levels > HALF_SIMILAR) & has_letters
    for i, j in itertools.combinations(range(left.shape[1]), 2):  # This is `_mark_if_swapped`.
        at = np.flatnonzero(is_suspect[:, i] & is_suspect[:, j])
        one = _are_one_edit(values, left[at, i], right[at, j])
        other = _are_one_edit(values, left[at, j], right[at, i])
        both = at[one & other]
        levels[both, i] = levels[both, j] = SWAPPED
        single = at[(one | other) & (levels[at, i] != SWAPPED) & (levels[at, j] != SWAPPED)]
        levels[single, np.where(levels[single, i] == MISSING, j, i)] = SWAPPED
    return levels


def _levels_in_numpy(values: Values, a: Rows, b: Rows) -> Array:
    """`_level_of_cells` for each of these pairs of cells."""
    numbers_a, numbers_b = values.summaries[a, NUMBERS], values.summaries[b, NUMBERS]
    levels = np.where(values.hashes[a] == values.hashes[b], EQUAL, DIFFERENT)

    unequal = np.flatnonzero(levels == DIFFERENT)
    edited = unequal[_are_one_edit(values, a[unequal], b[unequal])]
    levels[edited] = np.where(numbers_a[edited] == numbers_b[edited], ONE_EDIT, ONE_DIGIT)

    alike = np.flatnonzero((levels == DIFFERENT) & _sketches_overlap(values.summaries, a, b))
    cosines = _cosines(values, a[alike], b[alike])
    numbers = numbers_a[alike].tolist(), numbers_b[alike].tolist()
    levels[alike] = list(map(_level_of_cosine, cosines.tolist(), *numbers))
    return levels


def _are_one_edit(values: Values, a: Rows, b: Rows) -> Mask:
    """`_is_one_edit` for each of these pairs of cells, and false where one is missing."""
    found = (a >= 0) & (b >= 0)
    found[found] = _may_be_one_edit(values.summaries, a[found], b[found])
    pairs = zip(a[found].tolist(), b[found].tolist(), strict=True)
    found[found] = [_is_one_edit(values.chars, values.char_starts, *pair) for pair in pairs]
    return found


def _cosines(values: Values, a: Rows, b: Rows) -> Floats:
    """`_cosine` for each of these pairs of cells. The terms are added in the same order."""
    starts = values.gram_starts

    def trigrams(cells: Rows) -> tuple[Rows, Floats]:
        """Each trigram of these cells, packed with the position of its cell, and its weight."""
        sizes = starts[cells + 1] - starts[cells]
        at = ranges(starts[cells], sizes)
        positions = np.repeat(np.arange(len(cells)), sizes)
        return pack(positions, values.grams[at]), values.weights[at].astype(float)

    cosines = np.empty(len(a))
    sizes = (starts[a + 1] - starts[a]) + (starts[b + 1] - starts[b])
    for batch in batches(sizes, _TRIGRAMS_PER_STEP):
        (keys_a, weights_a), (keys_b, weights_b) = trigrams(a[batch]), trigrams(b[batch])
        shared, i, j = np.intersect1d(keys_a, keys_b, assume_unique=True, return_indices=True)
        pairs, _ = unpack(shared)
        cosines[batch] = np.bincount(pairs, weights_a[i] * weights_b[j], len(a[batch]))
    return cosines


@jitable
def _level_of_cosine(cosine: float, numbers: int, other_numbers: int) -> int:
    """The level of two cells, from the cosine of their trigrams and their filters of numbers."""
    # Each filter has a bit that the other lacks, so each cell has a number that the other lacks.
    if (numbers & ~other_numbers) and (other_numbers & ~numbers):
        return OTHER_NUMBER if cosine >= 0.4 else DIFFERENT
    fifths = int(5 * cosine)  # Each fifth past the first is one level better.
    return DIFFERENT if cosine < 0.2 else max(NEARLY_EQUAL, BARELY_SIMILAR + 1 - fifths)


@borrowing
def _may_be_one_edit(summaries: Rows, a: Any, b: Any) -> Any:
    """Whether their lengths and alphabets allow it. Two single characters never count.

    `a` and `b` are two cells, or two arrays of cells. The same holds for `_sketches_overlap`.
    """
    # One edit removes one character and adds one at most, so it changes at most two bits.
    unlike = popcount(np.int64(summaries[a, ALPHABET] ^ summaries[b, ALPHABET]).view(np.uint64))
    length, other = summaries[a, LENGTH], summaries[b, LENGTH]
    return (unlike <= 2) & (abs(length - other) <= 1) & (length + other > 2)


@borrowing
def _is_one_edit(chars: Array, starts: Rows, a: int, b: int) -> bool:
    """Whether at most one edit makes the two cells equal.

    Without their common prefix and suffix, each must have at most one character left, or both the
    same two in opposite orders.
    """
    i, i_end, j, j_end = starts[a], starts[a + 1], starts[b], starts[b + 1]
    while i < i_end and j < j_end and chars[i] == chars[j]:
        i, j = i + 1, j + 1
    while i < i_end and j < j_end and chars[i_end - 1] == chars[j_end - 1]:
        i_end, j_end = i_end - 1, j_end - 1
    if i_end - i == 2 and j_end - j == 2:
        return bool(chars[i] == chars[j + 1] and chars[i + 1] == chars[j])
    return bool(i_end - i < 2 and j_end - j < 2)


@borrowing
def _sketches_overlap(summaries: Rows, a: Any, b: Any) -> Any:
    """Whether they may share a third of one's weighty trigrams. If not, they are different."""
    shared = 0
    for word in range(SKETCH, SKETCH + 2):
        shared += popcount(np.int64(summaries[a, word] & summaries[b, word]).view(np.uint64))
    return (3 * shared >= summaries[a, SKETCH_SIZE]) | (3 * shared >= summaries[b, SKETCH_SIZE])


@borrowing
def _cosine(grams: Array, weights: Floats, starts: Rows, a: int, b: int) -> float:
    """The dot product of two cells' weights, by merging their sorted trigrams."""
    i, i_end, j, j_end = starts[a], starts[a + 1], starts[b], starts[b + 1]
    total = 0.0
    while i < i_end and j < j_end:
        x, y = grams[np.uint64(i)], grams[np.uint64(j)]
        if x == y:
            total += np.float64(weights[i]) * np.float64(weights[j])
        i += x <= y
        j += y <= x
    return total
