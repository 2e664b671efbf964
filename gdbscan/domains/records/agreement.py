"""How far two cells agree: the comparison vectors of record linkage.

Each cell is read as cleaned text. A pair of cells gets a level, from equal to different.
Words and trigrams are known by their hashes, so new records need no vocabulary.
"""

from typing import NamedTuple

import numpy as np

from gdbscan import text
from gdbscan.arrays import Array, Floats, Mask, Rows, low_half, offsets, pack, ranges, run_starts
from gdbscan.data import Data
from gdbscan.domains.records.table import distinct_texts
from gdbscan.runtime.jit import borrowing, tiered

EQUAL = 0
"""But for case, accents, punctuation and spaces."""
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

_GRAM_BITS = 18
_STAMP_LENGTH = 12  # A date or a telephone number is shorter.
_SPACE = ord(" ")


class Values(NamedTuple):
    """Distinct cells, as the kernel reads them. Cell v has `starts[v] : starts[v + 1]` of each."""

    hashes: Rows
    """Of the characters without the spaces."""
    numbers: Rows
    """A Bloom filter of the runs of digits."""
    has_letters: Mask
    char_starts: Rows
    chars: Array
    gram_starts: Rows
    grams: Array
    """In ascending order for each cell."""
    weights: Array
    """Of the trigrams. Those of one cell have the norm 1."""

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
    """One column, cut into words and trigrams. Its distinct cells are numbered from 0.

    Attributes
    ----------
    cells : ndarray of int
        The cell of each row, or -1 if it is missing.
    fingerprints : ndarray of int
        A hash of each row's text, or 0 if it is missing.
    """

    def __init__(self, column: Data) -> None:
        texts, which = distinct_texts(column)
        texts = list(map(text.clean, texts))
        is_known = np.fromiter(map(bool, texts), bool, len(texts))
        self.cells = np.where(is_known, np.cumsum(is_known) - 1, -1)[which]
        texts = list(filter(None, texts))
        self._size = len(texts)

        # One space stands before, between and after all words.
        joined = " ".join(["", *texts, ""]).encode("utf-32-le", "surrogatepass")
        self._padded = np.frombuffer(joined, np.uint32)
        self._at = np.flatnonzero(self._padded != _SPACE)
        self._chars = self._padded[self._at]
        bounds = offsets(np.fromiter(map(len, texts), np.intp, len(texts)) + 1)
        self._char_starts = self._at.searchsorted(bounds)
        self._owners = np.repeat(np.arange(self._size), np.diff(self._char_starts))

        self._hashes = _hashed_runs(self._chars, self._char_starts)
        self._is_digit = (self._chars >= ord("0")) & (self._chars <= ord("9"))
        self._has_letters = np.bincount(self._owners[~self._is_digit], minlength=self._size) > 0
        self._starts_word = self._padded[self._at - 1] == _SPACE
        spelling = _hashed_runs(2 * self._chars + self._starts_word, self._char_starts)
        self.fingerprints = np.append(spelling, 0)[self.cells]

        before, after = self._padded[self._at - 1], self._padded[self._at + 1]
        trigrams = before.astype(np.intp) << 42 | self._chars.astype(np.intp) << 21 | after
        grams = np.sort(pack(self._owners, mixed(trigrams) & (1 << _GRAM_BITS) - 1))
        grams = grams[run_starts(grams)]
        self._gram_owners, self._grams = grams >> 32, low_half(grams)

    @property
    def is_stamp(self) -> bool:
        """Whether it holds long codes, such as times or UUIDs."""
        return self._is_numeric and len(self._chars) >= _STAMP_LENGTH * self._size

    @property
    def may_be_incidental(self) -> bool:
        """Whether it holds numbers or a few categories, which may say nothing of who is meant."""
        return self._is_numeric or len(np.unique(self._hashes)) ** 2 <= min(len(self.cells), 400)

    @property
    def _is_numeric(self) -> bool:
        return bool(self._is_digit.sum() >= 0.4 * len(self._chars))

    def idf(self, rows: Rows) -> Array:
        """The inverse frequency among these rows of each trigram's hash."""
        counts = np.bincount(self.cells[rows] + 1, minlength=self._size + 1)[1:]
        having = np.bincount(self._grams, counts[self._gram_owners], 1 << _GRAM_BITS)
        return 1 + np.log((1 + counts.sum()) / (1 + having), dtype=np.float32)

    def values(self, idf: Array) -> Values:
        """The distinct cells, with these weights for their trigrams."""
        weights = idf[self._grams].astype(float)
        weights /= np.sqrt(np.bincount(self._gram_owners, weights**2))[self._gram_owners]
        return Values(
            hashes=self._hashes,
            numbers=self._numbers(),
            has_letters=self._has_letters,
            char_starts=self._char_starts,
            chars=self._chars,
            gram_starts=offsets(np.bincount(self._gram_owners, minlength=self._size)),
            grams=self._grams.astype(np.int32),
            weights=weights.astype(np.float32),
        )

    def tokens(self) -> tuple[Rows, Rows]:
        """Rows, and the hashes of their words. A long cell is a token too, and a date only that."""
        word_starts = np.flatnonzero(self._starts_word)
        words = _hashed_runs(self._chars, np.append(word_starts, len(self._chars)))
        owners = self._owners[word_starts]
        is_whole = ~self._has_letters | (np.bincount(owners, minlength=self._size) > 2)
        is_kept = self._has_letters[owners]
        sizes = np.bincount(owners[is_kept], minlength=self._size)
        rows = np.flatnonzero(self.cells >= 0)
        cells = self.cells[rows]
        words = words[is_kept][ranges(offsets(sizes)[cells], sizes[cells])]
        return (
            np.concatenate([np.repeat(rows, sizes[cells]), rows[is_whole[cells]]]),
            np.concatenate([words, self._hashes[cells[is_whole[cells]]]]),
        )

    def _numbers(self) -> Rows:
        digits = np.flatnonzero(self._is_digit)
        starts = run_starts(self._at[digits] - np.arange(len(digits)))
        hashes = _hashed_runs(self._chars[digits], np.append(starts, len(digits)))
        filters = np.zeros(self._size, np.intp)
        bits = 1 << (hashes & 63) | 1 << (hashes >> 6 & 63)
        np.bitwise_or.at(filters, self._owners[digits[starts]], bits)
        return filters


def mixed(numbers: Rows) -> Rows:
    """A hash of each number, after SplitMix64."""
    bits = numbers.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> shift
        bits *= np.uint64(factor)
    return (bits ^ bits >> 31).view(np.intp)


def _hashed_runs(chars: Array, starts: Rows) -> Rows:
    """A hash of each `chars[starts[i] : starts[i + 1]]`. None of them is empty."""
    places = np.arange(len(chars)) - np.repeat(starts[:-1], np.diff(starts))
    return np.add.reduceat(mixed(pack(places, chars)), starts[:-1])


def compare(cells: Rows, values: Values, p: Rows, q: Rows) -> Array:
    """The level of each pair in each column. `cells[row, column]` is one of the values, or -1."""
    levels = np.empty((len(p), cells.shape[1]), np.uint8)
    left, right = cells[p].ravel(), cells[q].ravel()
    _compare(left, right, cells.shape[1], values, levels.ravel())
    return levels


@tiered
def _compare(left: Rows, right: Rows, width: int, values: Values, levels: Array) -> None:
    hashes, numbers, has_letters, char_starts, chars, gram_starts, grams, weights = values
    agreeing = 0
    for i in range(len(left)):
        a, b = left[i], right[i]
        if a < 0 or b < 0:
            level = MISSING
        elif hashes[a] == hashes[b]:
            level = EQUAL
        elif _within_one_edit(chars, char_starts, a, b):
            level = ONE_EDIT if numbers[a] == numbers[b] else ONE_DIGIT
        else:
            cosine = _cosine(grams, weights, gram_starts, a, b)
            if numbers[a] & ~numbers[b] and numbers[b] & ~numbers[a]:
                level = OTHER_NUMBER if cosine >= 0.4 else DIFFERENT
            elif cosine >= 0.2:
                level = max(NEARLY_EQUAL, BARELY_SIMILAR + 1 - int(5 * cosine))
            else:
                level = DIFFERENT
        levels[i] = level
        agreeing += level <= NEARLY_EQUAL
        if i % width < width - 1:
            continue

        # At a pair's last column, look for swaps. Few pairs agree enough to be searched for typos.
        for j in range(i + 1 - width, i + 1):
            for k in range(j + 1, i + 1):
                if levels[j] <= HALF_SIMILAR or levels[k] <= HALF_SIMILAR:
                    continue
                found = 0
                for a, b in (left[j], right[k]), (left[k], right[j]):
                    if a >= 0 and b >= 0 and has_letters[a] and has_letters[b]:
                        is_equal = hashes[a] == hashes[b]
                        found += is_equal or (
                            agreeing > 1 and _within_one_edit(chars, char_starts, a, b)
                        )
                # One coincidence is evidence only once.
                if found == 2:
                    levels[j] = levels[k] = SWAPPED
                elif found:
                    levels[k if levels[j] == MISSING else j] = SWAPPED
        agreeing = 0


@borrowing
def _within_one_edit(chars: Array, starts: Rows, a: int, b: int) -> bool:
    """Whether one edit makes the two equal. Single characters are too short for that."""
    i, i_end, j, j_end = starts[a], starts[a + 1], starts[b], starts[b + 1]
    if abs(i_end - i - j_end + j) > 1 or max(i_end - i, j_end - j) < 2:
        return False
    while i < i_end and j < j_end and chars[i] == chars[j]:
        i, j = i + 1, j + 1
    while i < i_end and j < j_end and chars[i_end - 1] == chars[j_end - 1]:
        i_end, j_end = i_end - 1, j_end - 1
    if i_end - i == 2 and j_end - j == 2:
        return bool(chars[i] == chars[j + 1] and chars[i + 1] == chars[j])
    return bool(i_end - i < 2 and j_end - j < 2)


@borrowing
def _cosine(grams: Array, weights: Floats, starts: Rows, a: int, b: int) -> float:
    i, i_end, j, j_end = starts[a], starts[a + 1], starts[b], starts[b + 1]
    total = 0.0
    while i < i_end and j < j_end:
        x, y = grams[np.uint64(i)], grams[np.uint64(j)]
        if x == y:
            total += np.float64(weights[i]) * np.float64(weights[j])
        i += x <= y
        j += y <= x
    return total
