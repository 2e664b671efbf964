"""Prepares the cells of a column as text, for the metric "fellegi_sunter".

A `TextColumn` cleans the distinct cells, and cuts them into character trigrams and *tokens*, which
are mostly words. `agreement.py` compares the cells, and `blocking.py` uses the tokens. Trigrams
and tokens are known by their hashes, so new records need no vocabulary.

Most pairs of cells are plainly equal or plainly different. Each cell therefore has a *summary* of
eight integers, which settles those pairs without a look at the characters.
"""

import enum
import re
from typing import NamedTuple

import numpy as np

from gdbscan import text
from gdbscan.arrays import Array, Mask, Rows, batches, offsets, pack, ranges, run_starts, unpack
from gdbscan.checks import is_placeholder

_GRAM_BITS = 18  # A trigram is hashed to so many bits.
# A trigram is *weighty* if its squared weight is above this share of the mean in its cell. An
# ending that all cells share is not.
_WEIGHTY = 0.4
_CHARS_PER_STEP = 1 << 15  # NumPy's temporaries then stay in the processor's cache.
_SPACE = ord(" ")
_SEPARATOR = "|"  # It stands between texts that are cleaned together, and cleaning keeps it.

# These tell the `Content` of a column.
_MOST_CATEGORIES = 20  # Categories are also no more than the square root of the rows.
_DIGITS_IN_CODES = 0.4  # With this share of digits, a column holds dates, numbers or stamps.
_STAMP_LENGTH = 12  # A date or a telephone number is shorter.
_WORDS_IN_PROSE = 4  # Names have fewer words, on average.
# This matches 1961-04-07 and 19610407, and also 7/4/1961 and 07.04.1961.
_DATE = re.compile(r"(19|20)\d\d(\W?)[01]\d\2[0-3]\d|\d\d?\W\d\d?\W(19|20)\d\d")

# The positions in a cell's summary, which fills one cache line.
HASH = 0  # A hash of the characters without the spaces.
NUMBERS = 1  # A Bloom filter of the runs of digits.
ALPHABET = 2  # A Bloom filter of the characters.
SKETCH = 3  # A Bloom filter of the weighty trigrams, in this word and the next.
SKETCH_SIZE = 5  # How many of its bits are set.
LENGTH = 6
HAS_LETTERS = 7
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
    """Distinct cells, as `agreement.py` compares them.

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
        return self.summaries[:, HASH]

    @classmethod
    def concatenate(cls, parts: list["Values"]) -> "Values":
        """The cells of all parts, end to end."""
        return cls(
            summaries=np.concatenate([part.summaries for part in parts]),
            char_starts=offsets(np.concatenate([np.diff(part.char_starts) for part in parts])),
            chars=np.concatenate([part.chars for part in parts]),
            gram_starts=offsets(np.concatenate([np.diff(part.gram_starts) for part in parts])),
            grams=np.concatenate([part.grams for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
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
        cut = self._cut = _Pieces(*map(np.concatenate, zip(*parts, strict=True)))
        self._size = len(cut.summaries)  # The cells that cleaning has not emptied.
        self._texts = texts
        self.cells = np.where(cut.is_known, np.cumsum(cut.is_known) - 1, -1)[which]
        self.fingerprints = np.append(cut.spellings, 0)[self.cells]

    def kind(self) -> Content:
        """A guess at what the column holds, from its number of values, its digits and its words."""
        cut, rows = self._cut, int(np.count_nonzero(self.cells >= 0))
        distinct = len(run_starts(np.sort(cut.spellings)))
        if distinct <= _MOST_CATEGORIES and distinct**2 <= rows and distinct < rows:
            return Content.CATEGORIES
        if np.count_nonzero(_are_digits(cut.chars)) >= _DIGITS_IN_CODES * len(cut.chars):
            n_dates = sum(map(bool, map(_DATE.fullmatch, self._texts)))
            if n_dates > self._size / 2:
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
        # The low bits of a trigram's hash pick one of the sketch's two words, and a bit in it.
        word_of_gram, bit_of_gram = (cut.grams >> 6) & 1, cut.grams & 63
        for word in range(2):
            bits = (is_weighty & (word_of_gram == word)).astype(np.intp) << bit_of_gram
            sketch = np.bitwise_or.reduceat(bits, starts[:-1])
            summaries[:, SKETCH + word] = sketch
            summaries[:, SKETCH_SIZE] += np.bitwise_count(sketch.view(np.uint64))
        char_starts = offsets(cut.summaries[:, LENGTH])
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
    joined = _cleaned_and_joined(texts)
    kept = np.flatnonzero((joined != _SPACE) & (joined != ord(_SEPARATOR)))
    before, chars, after = joined[kept - 1], joined[kept], joined[kept + 1]
    ends = kept.searchsorted(np.flatnonzero(joined == ord(_SEPARATOR)))
    lengths = np.diff(ends, prepend=0)
    is_known = lengths > 0
    lengths = lengths[is_known]
    n = len(lengths)
    starts = offsets(lengths)[:-1]
    owners = np.repeat(np.arange(n), lengths)  # This is the text of each character.

    is_digit = _are_digits(chars)
    has_letters = np.logical_or.reduceat(~is_digit, starts)
    summaries = np.zeros((n, _SUMMARY), np.intp)
    summaries[:, HASH] = _hashed_runs(chars, starts)
    summaries[:, NUMBERS] = _number_filters(before, chars, is_digit, owners, n)
    summaries[:, ALPHABET] = np.bitwise_or.reduceat(1 << (chars.astype(np.intp) % 61), starts)
    summaries[:, LENGTH] = lengths
    summaries[:, HAS_LETTERS] = has_letters

    gram_owners, grams = _distinct_trigrams(before, chars, after, owners)
    starts_word = before == _SPACE
    starts_text = np.diff(owners, prepend=-1) > 0
    token_starts = np.flatnonzero(starts_text | (starts_word & has_letters[owners]))
    return _Pieces(
        is_known=is_known,
        summaries=summaries,
        spellings=_hashed_runs(2 * chars + starts_word, starts),
        chars=chars,
        gram_counts=np.bincount(gram_owners, minlength=n),
        grams=grams.astype(np.int32),
        token_counts=np.bincount(owners[token_starts], minlength=n),
        tokens=_hashed_runs(chars, token_starts),
    )


def _cleaned_and_joined(texts: list[str]) -> Array:
    """The code points of all cleaned texts. Each stands between spaces, before a separator."""
    # One call cleans all texts. A character that cleans to the separator would add a text.
    cleaned = text.clean(f" {_SEPARATOR} ".join([*texts, ""]))
    if cleaned.count(_SEPARATOR) != len(texts):
        each = (text.clean(cell).replace(_SEPARATOR, " ") for cell in texts)
        cleaned = f" {_SEPARATOR} ".join([*each, ""])
    return np.frombuffer(f" {cleaned} ".encode("utf-32-le", "surrogatepass"), np.uint32)


def _number_filters(before: Array, chars: Array, is_digit: Mask, owners: Rows, n: int) -> Rows:
    """For each of n texts, a Bloom filter in which each run of digits sets two bits."""
    digits = np.flatnonzero(is_digit)
    number_starts = np.flatnonzero(~_are_digits(before[digits]))
    hashes = _hashed_runs(chars[digits], number_starts)
    bits = (1 << (hashes & 63)) | (1 << ((hashes >> 6) & 63))
    filters = np.zeros(n, np.intp)
    np.bitwise_or.at(filters, owners[digits[number_starts]], bits)
    return filters


def _distinct_trigrams(
    before: Array, chars: Array, after: Array, owners: Rows
) -> tuple[Rows, Rows]:
    """Each distinct pair of a text and the hash of one of its trigrams, in ascending order."""
    # A code point has 21 bits, so one integer holds a trigram.
    trigrams = (before.astype(np.intp) << 42) | (chars.astype(np.intp) << 21) | after
    hashes = mixed(trigrams) & ((1 << _GRAM_BITS) - 1)
    keys = np.sort(pack(owners, hashes))
    return unpack(keys[run_starts(keys)])


def mixed(numbers: Rows) -> Rows:
    """A hash of each number, after SplitMix64."""
    bits = numbers.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> shift
        bits *= np.uint64(factor)
    return (bits ^ (bits >> 31)).view(np.intp)


def _are_digits(chars: Array) -> Mask:
    return (chars >= ord("0")) & (chars <= ord("9"))


def _hashed_runs(chars: Array, starts: Rows) -> Rows:
    """A hash of the characters from each start to the next."""
    lengths = np.diff(starts, append=len(chars))
    places = np.arange(len(chars)) - np.repeat(starts, lengths)
    factors = mixed(np.arange(lengths.max(initial=0)))
    return mixed(np.add.reduceat(factors[places] * chars, starts))
