"""How far two cells of a table agree: the comparison vectors of record linkage.

The metric "fellegi_sunter" reads each column into a `TextColumn`, which cleans the cells as text
and cuts them into words and character trigrams. `compare` then gives each pair of cells a *level*
of agreement, from `EQUAL` to `DIFFERENT`. The levels are the constants below.

Most pairs of cells are plainly equal or plainly different. Each distinct cell therefore has a
*summary* of eight integers, which settles those pairs without a look at the characters. Words and
trigrams are known by their hashes, so new records need no vocabulary.

The kernel `_compare` has a twin in NumPy, with which a short job need not wait for the compiler.
"""

import enum
import itertools
import re
from typing import Any, NamedTuple

import numpy as np

from gdbscan import text
from gdbscan.arrays import (
    Array,
    Floats,
    Mask,
    Rows,
    batches,
    low_half,
    offsets,
    pack,
    ranges,
    run_starts,
)
from gdbscan.checks import is_placeholder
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

_GRAM_BITS = 18  # A trigram is hashed to so many bits.
# A trigram is *weighty* if its squared weight is above this share of the mean in its cell. An
# ending that all cells share is not.
_WEIGHTY = 0.4
_CHARS_PER_STEP = 1 << 15  # NumPy's temporaries then stay in the processor's cache.
_SPACE = ord(" ")
_SEPARATOR = "|"  # It stands between texts that are cleaned together, and cleaning keeps it.
_COMPILING = 4 * rates.COMPILE_LOOP  # The seconds that `_compare` takes to compile.
_CALLS_PER_COLUMN_PAIR = 50  # Its twin makes so many NumPy calls for each two columns.

# These tell the `Content` of a column.
_MOST_CATEGORIES = 20  # Categories are also no more than the square root of the rows.
_DIGITS_IN_CODES = 0.4  # With this share of digits, a column holds dates, numbers or stamps.
_STAMP_LENGTH = 12  # A date or a telephone number is shorter.
_WORDS_IN_PROSE = 4  # Names have fewer words, on average.
# This matches 1961-04-07 and 19610407, and also 7/4/1961 and 07.04.1961.
_DATE = re.compile(r"(19|20)\d\d(\W?)[01]\d\2[0-3]\d|\d\d?\W\d\d?\W(19|20)\d\d")

# The positions in a cell's summary, which fills one cache line.
_HASH = 0  # A hash of the characters without the spaces.
_NUMBERS = 1  # A Bloom filter of the runs of digits.
_ALPHABET = 2  # A Bloom filter of the characters.
_SKETCH = 3  # A Bloom filter of the weighty trigrams, in this word and the next.
_SKETCH_SIZE = 5  # How many of its bits are set.
_LENGTH = 6
_HAS_LETTERS = 7
_SUMMARY = 8  # The number of positions.


class Content(enum.Enum):
    """What a column holds."""

    NAMES = enum.auto()
    PROSE = enum.auto()
    CATEGORIES = enum.auto()
    DATES = enum.auto()
    NUMBERS = enum.auto()
    SERIALS = enum.auto()
    """Numbers that are all distinct."""
    STAMPS = enum.auto()
    """Long codes, such as times or UUIDs."""


class Values(NamedTuple):
    """Distinct cells, as the kernel reads them.

    Cell v has `char_starts[v] : char_starts[v + 1]` of `chars`, which leave out the spaces, and
    `gram_starts[v] : gram_starts[v + 1]` of `grams` and `weights`.
    """

    summaries: Rows
    """A row for each cell."""
    char_starts: Rows
    chars: Array
    gram_starts: Rows
    grams: Array
    """In ascending order for each cell."""
    weights: Array
    """Of the trigrams. Those of one cell have the norm 1."""

    @property
    def hashes(self) -> Rows:
        return self.summaries[:, _HASH]

    @classmethod
    def concatenate(cls, parts: list["Values"]) -> "Values":
        """The cells of all parts, end to end."""
        return cls._make(
            offsets(np.concatenate([np.diff(array) for array in arrays]))
            if name.endswith("starts")
            else np.concatenate(arrays)
            for name, arrays in zip(cls._fields, zip(*parts, strict=True), strict=True)
        )


class TextColumn:
    """One column, cut into words and trigrams. Row i has the text `texts[which[i]]`.

    Attributes
    ----------
    cells : ndarray of int
        For each row, its cell among the distinct ones, or -1 if it is missing.
    fingerprints : ndarray of int
        A hash of each row's text, or 0 if it is missing.
    """

    def __init__(self, texts: list[str], which: Rows) -> None:
        # Two records that both say "n/a" do not agree, so such a cell is missing.
        texts = ["" if is_placeholder(cell) else cell for cell in texts]
        sizes = np.fromiter(map(len, texts), np.intp, len(texts)) + 1
        parts = [_cut(texts[batch]) for batch in batches(sizes, _CHARS_PER_STEP)] or [_cut([])]
        self._cut = cut = _Pieces._make(map(np.concatenate, zip(*parts, strict=True)))
        self._size = len(cut.summaries)
        self._texts = texts
        self.cells = np.where(cut.is_known, np.cumsum(cut.is_known) - 1, -1)[which]
        self.fingerprints = np.append(cut.spellings, 0)[self.cells]

    def kind(self) -> Content:
        """A guess at what the column holds, from its number of values, its digits and its words."""
        cut, rows = self._cut, int(np.count_nonzero(self.cells >= 0))
        distinct = len(run_starts(np.sort(cut.spellings)))
        if distinct**2 <= min(rows, _MOST_CATEGORIES**2) and distinct < rows:
            return Content.CATEGORIES
        if np.count_nonzero(_are_digits(cut.chars)) >= _DIGITS_IN_CODES * len(cut.chars):
            if 2 * sum(map(bool, map(_DATE.fullmatch, self._texts))) > self._size:
                return Content.DATES
            if len(cut.chars) >= _STAMP_LENGTH * self._size:
                return Content.STAMPS
            return Content.SERIALS if distinct == rows else Content.NUMBERS
        return Content.PROSE if len(cut.tokens) >= _WORDS_IN_PROSE * self._size else Content.NAMES

    def idf(self, rows: Rows) -> Array:
        """The inverse frequency among these rows of each trigram's hash."""
        counts = np.bincount(self.cells[rows] + 1, minlength=self._size + 1)[1:]
        each = np.repeat(counts.astype(float), self._cut.gram_counts)
        having = np.bincount(self._cut.grams, each, 1 << _GRAM_BITS).astype(np.float32)
        return np.asarray(1 + np.log(np.float32(1 + counts.sum()) / (1 + having)))

    def values(self, idf: Array) -> Values:
        """The distinct cells, with these weights for their trigrams."""
        cut = self._cut
        starts, weights = offsets(cut.gram_counts), idf[cut.grams]
        weights /= np.repeat(np.sqrt(np.add.reduceat(weights**2, starts[:-1])), cut.gram_counts)
        # The squares of a cell's weights add up to 1, so their mean is 1 over their number.
        is_weighty = weights**2 * np.repeat(cut.gram_counts, cut.gram_counts) > _WEIGHTY
        summaries = cut.summaries.copy()
        for word in range(2):
            # Bit 6 of a hash picks one of the two words of the sketch, and bits 0 to 5 a bit in it.
            bits = (is_weighty & (cut.grams >> 6 & 1 == word)).astype(np.intp) << (cut.grams & 63)
            summaries[:, _SKETCH + word] = sketch = np.bitwise_or.reduceat(bits, starts[:-1])
            summaries[:, _SKETCH_SIZE] += np.bitwise_count(sketch.view(np.uint64))
        char_starts = offsets(cut.summaries[:, _LENGTH])
        return Values(summaries, char_starts, cut.chars, starts, cut.grams, weights)

    def tokens(self, rows: Rows) -> tuple[Rows, Rows]:
        """Positions in `rows`, and the hashes of the tokens there."""
        positions = np.flatnonzero(self.cells[rows] >= 0)
        cells = self.cells[rows[positions]]
        sizes = self._cut.token_counts[cells]
        at = ranges(offsets(self._cut.token_counts)[cells], sizes)
        return np.repeat(positions, sizes), self._cut.tokens[at]


class _Pieces(NamedTuple):
    """Texts in pieces. All but `is_known` are about the texts that cleaning has not emptied."""

    is_known: Mask
    summaries: Rows
    spellings: Rows
    """Hashes that also tell where the words start."""
    chars: Array
    gram_counts: Rows
    grams: Array
    token_counts: Rows
    tokens: Rows
    """The hashes of a text's words, or of all of it if it has no letters."""


def _cut(texts: list[str]) -> _Pieces:
    """Clean these texts, and find their summaries, trigrams and words."""
    # One call cleans all texts. A character that cleans to the separator would add a text.
    cleaned = text.clean(f" {_SEPARATOR} ".join([*texts, ""]))
    if cleaned.count(_SEPARATOR) != len(texts):
        each = (text.clean(cell).replace(_SEPARATOR, " ") for cell in texts)
        cleaned = f" {_SEPARATOR} ".join([*each, ""])
    padded = np.frombuffer(f" {cleaned} ".encode("utf-32-le", "surrogatepass"), np.uint32)
    ends = np.flatnonzero(padded == ord(_SEPARATOR))
    at = np.flatnonzero((padded != _SPACE) & (padded != ord(_SEPARATOR)))
    before, chars, after = padded[at - 1], padded[at], padded[at + 1]
    lengths = np.diff(at.searchsorted(ends), prepend=0)
    is_known = lengths > 0
    lengths = lengths[is_known]
    starts, n = offsets(lengths)[:-1], len(lengths)
    owners = np.repeat(np.arange(n), lengths)  # This is the text of each character.

    summaries = np.zeros((n, _SUMMARY), np.intp)
    is_digit, starts_word = _are_digits(chars), before == _SPACE
    has_letters = np.logical_or.reduceat(~is_digit, starts)
    summaries[:, _HASH] = _hashed_runs(chars, starts)
    summaries[:, _LENGTH], summaries[:, _HAS_LETTERS] = lengths, has_letters
    summaries[:, _ALPHABET] = np.bitwise_or.reduceat(1 << chars.astype(np.intp) % 61, starts)

    # Each run of digits sets two bits of its text's Bloom filter.
    digits = np.flatnonzero(is_digit)
    number_starts = np.flatnonzero(~_are_digits(before[digits]))
    numbers = _hashed_runs(chars[digits], number_starts)
    bits = 1 << (numbers & 63) | 1 << (numbers >> 6 & 63)
    np.bitwise_or.at(summaries[:, _NUMBERS], owners[digits[number_starts]], bits)

    # A code point has 21 bits, so one integer holds a trigram. A text keeps its distinct ones.
    grams = mixed(before.astype(np.intp) << 42 | chars.astype(np.intp) << 21 | after)
    grams = np.sort(pack(owners, grams & (1 << _GRAM_BITS) - 1))
    grams = grams[run_starts(grams)]

    starts_text = np.diff(owners, prepend=-1) > 0
    token_starts = np.flatnonzero(starts_text | (starts_word & has_letters[owners]))
    return _Pieces(
        is_known=is_known,
        summaries=summaries,
        spellings=_hashed_runs(2 * chars + starts_word, starts),
        chars=chars,
        gram_counts=np.bincount(grams >> 32, minlength=n),
        grams=low_half(grams).astype(np.int32),
        token_counts=np.bincount(owners[token_starts], minlength=n),
        tokens=_hashed_runs(chars, token_starts),
    )


def mixed(numbers: Rows) -> Rows:
    """A hash of each number, after SplitMix64."""
    bits = numbers.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> shift
        bits *= np.uint64(factor)
    return (bits ^ bits >> 31).view(np.intp)


def _are_digits(chars: Array) -> Mask:
    return (chars >= ord("0")) & (chars <= ord("9"))


def _hashed_runs(chars: Array, starts: Rows) -> Rows:
    """A hash of the characters from each start to the next."""
    lengths = np.diff(starts, append=len(chars))
    places = np.arange(len(chars)) - np.repeat(starts, lengths)
    factors = mixed(np.arange(lengths.max(initial=0)))
    return mixed(np.add.reduceat(factors[places] * chars, starts))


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
    summaries, char_starts, chars, gram_starts, grams, weights = values
    suspects = np.empty(width, np.intp)
    for first in range(0, len(levels), width):
        for i in range(first, first + width):
            a, b = left[i], right[i]
            if a < 0 or b < 0:
                levels[i] = MISSING
            elif summaries[a, _HASH] == summaries[b, _HASH]:
                levels[i] = EQUAL
            elif _may_be_one_edit(summaries, a, b) and _is_one_edit(chars, char_starts, a, b):
                is_renumbered = summaries[a, _NUMBERS] != summaries[b, _NUMBERS]
                levels[i] = ONE_DIGIT if is_renumbered else ONE_EDIT
            elif _sketches_overlap(summaries, a, b):
                cosine = _cosine(grams, weights, gram_starts, a, b)
                levels[i] = _level(cosine, summaries[a, _NUMBERS], summaries[b, _NUMBERS])
            else:
                levels[i] = DIFFERENT

        # Two columns of words that disagree are swapped if their cells agree crosswise.
        count = 0
        for i in range(first, first + width):
            a, b = left[i], right[i]
            if levels[i] > HALF_SIMILAR and (
                (a >= 0 and summaries[a, _HAS_LETTERS]) or (b >= 0 and summaries[b, _HAS_LETTERS])
            ):
                suspects[count] = i
                count += 1
        for k in range(count):
            for other in range(k + 1, count):
                i, j = suspects[k], suspects[other]
                found = 0
                # `found` counts the crosswise pairs of cells that are within one edit, from 0 to 2.
                for a, b in (left[i], right[j]), (left[j], right[i]):
                    if a >= 0 and b >= 0 and _may_be_one_edit(summaries, a, b):
                        found += _is_one_edit(chars, char_starts, a, b)
                # If only one cell is found in the other column, that counts for one column alone.
                if found == 2:
                    levels[i] = levels[j] = SWAPPED
                elif found and levels[i] != SWAPPED and levels[j] != SWAPPED:
                    levels[j if levels[i] == MISSING else i] = SWAPPED


def _compare_in_numpy(left: Rows, right: Rows, values: Values) -> Array:
    """The levels that `_compare` gives. All three arrays have a row for each pair."""
    summaries = values.summaries
    is_known = (left >= 0) & (right >= 0)
    a, b = left[is_known], right[is_known]
    numbers, other_numbers = summaries[a, _NUMBERS], summaries[b, _NUMBERS]
    known = np.where(values.hashes[a] == values.hashes[b], EQUAL, DIFFERENT)
    at = np.flatnonzero(known == DIFFERENT)
    at = at[_are_one_edit(values, a[at], b[at])]
    known[at] = np.where(numbers[at] != other_numbers[at], ONE_DIGIT, ONE_EDIT)
    at = np.flatnonzero((known == DIFFERENT) & _sketches_overlap(summaries, a, b))
    cosines = _cosines(values, a[at], b[at]).tolist()
    known[at] = list(map(_level, cosines, numbers[at].tolist(), other_numbers[at].tolist()))
    levels = np.full(left.shape, MISSING, np.uint8)
    levels[is_known] = known

    has_letters = np.zeros(left.shape, bool)
    for cells in left, right:
        has_letters[cells >= 0] |= summaries[cells[cells >= 0], _HAS_LETTERS] > 0
    is_suspect = (levels > HALF_SIMILAR) & has_letters
    for i, j in itertools.combinations(range(left.shape[1]), 2):
        at = np.flatnonzero(is_suspect[:, i] & is_suspect[:, j])
        one = _are_one_edit(values, left[at, i], right[at, j])
        other = _are_one_edit(values, left[at, j], right[at, i])
        both = at[one & other]
        levels[both, i] = levels[both, j] = SWAPPED
        single = at[(one | other) & (levels[at, i] != SWAPPED) & (levels[at, j] != SWAPPED)]
        levels[single, np.where(levels[single, i] == MISSING, j, i)] = SWAPPED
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
    starts, cosines = values.gram_starts, np.empty(len(a))
    sizes = starts[a + 1] - starts[a], starts[b + 1] - starts[b]
    for batch in batches(sizes[0] + sizes[1], _CHARS_PER_STEP):
        pairs, keys, weights = np.arange(len(a[batch])), [], []
        for cells, counts in zip((a, b), sizes, strict=True):
            at = ranges(starts[cells[batch]], counts[batch])
            keys.append(pack(np.repeat(pairs, counts[batch]), values.grams[at]))
            weights.append(values.weights[at].astype(float))
        shared, i, j = np.intersect1d(keys[0], keys[1], assume_unique=True, return_indices=True)
        cosines[batch] = np.bincount(shared >> 32, weights[0][i] * weights[1][j], len(pairs))
    return cosines


@jitable
def _level(cosine: float, numbers: int, other_numbers: int) -> int:
    """The level of two cells, from the cosine of their trigrams and their filters of numbers."""
    # Each filter has a bit that the other lacks, so each cell has a number that the other lacks.
    if numbers & ~other_numbers and other_numbers & ~numbers:
        return OTHER_NUMBER if cosine >= 0.4 else DIFFERENT
    fifths = int(5 * cosine)  # Each fifth past the first is one level better.
    return DIFFERENT if cosine < 0.2 else max(NEARLY_EQUAL, BARELY_SIMILAR + 1 - fifths)


@borrowing
def _may_be_one_edit(summaries: Rows, a: Any, b: Any) -> Any:
    """Whether their lengths and alphabets allow it. Two single characters never count.

    `a` and `b` are two cells, or two arrays of cells. The same holds for `_sketches_overlap`.
    """
    # One edit removes one character and adds one at most, so it changes at most two bits.
    unlike = popcount(np.int64(summaries[a, _ALPHABET] ^ summaries[b, _ALPHABET]).view(np.uint64))
    length, other = summaries[a, _LENGTH], summaries[b, _LENGTH]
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
    for word in range(_SKETCH, _SKETCH + 2):
        shared += popcount(np.int64(summaries[a, word] & summaries[b, word]).view(np.uint64))
    return (3 * shared >= summaries[a, _SKETCH_SIZE]) | (3 * shared >= summaries[b, _SKETCH_SIZE])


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
