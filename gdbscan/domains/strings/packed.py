"""Strings as arrays of bytes, which is what the kernels of the string indexes read.

`Encoded` has them in row order, with the statistics that cost estimates need. `Packed` has them
sorted by descending length. A string's *id* is its position in that order.

Past 256 distinct characters, some must share a byte. Strings then only look closer than they are,
so no filter loses a pair.

A *signature* is a 64-bit summary of a string's characters. Each bit stands for a *feature* such as
"has a second e". If two signatures differ in a bit, one string has a character that no alignment
can match in the other. So the number of differing bits bounds the edit distance from below.
"""

import itertools
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Prefix

from gdbscan.arrays import Array, Rows, bits_for, offsets, packed_words, ranges, sample
from gdbscan.data.strings import StringColumn
from gdbscan.protocols.views import HammingView
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run

WORD = 64
"""The bits in a machine word."""
BYTE_VALUES = 256

_OCCURRENCES = 32  # A signature tells so many occurrences of one character apart.
_UNSHARED_BITS = 48  # The best features get a bit each, and rare ones share the other bits.
_RARE = 0.2  # A feature is rare if it holds for less than this share of the strings.
_STRINGS_PER_TASK = 10_000


class Encoded(NamedTuple):
    """Strings in row order. A row has the bytes `codes[starts[row] :][: lengths[row]]`."""

    codes: Array
    starts: Rows
    lengths: Rows
    exact: bool
    """Whether different characters have different bytes."""
    histogram: Rows
    """How many strings have each length."""
    alphabet_size: float
    """The size of a uniform alphabet in which two characters would be equal as often by chance."""
    common_prefix: float
    """How many characters two strings typically share at their start."""

    def take(self, rows: Rows) -> "Encoded":
        lengths = self.lengths[rows]
        starts = offsets(lengths + 1)
        codes = np.zeros(starts[-1], np.uint8)
        codes[ranges(starts[:-1], lengths)] = self.codes[ranges(self.starts[rows], lengths)]
        codes.flags.writeable = False
        histogram = np.bincount(lengths)
        return self._replace(codes=codes, starts=starts, lengths=lengths, histogram=histogram)


class Packed(NamedTuple):
    """Strings by id, the longest first. One has the bytes `codes[starts[id] : starts[id + 1]]`."""

    codes: Array
    starts: Rows
    signatures: Array
    rows: Rows
    """The row of each id."""
    first_of_length: Rows
    """For each length, the first id that has it, which is the number of longer strings."""
    octets: Array
    """`octets[i]` is `codes[i : i + 8]` as one number, the first in the lowest byte."""
    exact: bool
    """Whether different characters have different bytes."""


def encode(column: StringColumn) -> Encoded:
    """These strings with one byte for each character."""
    points = column.codes
    if points.itemsize == 1:
        codes = points.view()
        exact = True
    else:
        used = np.zeros(int(points.max()) + 1, bool)
        used[points] = True
        codes = np.cumsum(used).astype(np.uint8)[points]
        exact = bool(used.sum() <= BYTE_VALUES)
    codes.flags.writeable = False  # With one array type, each kernel compiles once.
    lengths = column.lengths.astype(np.intp)

    histogram = np.bincount(lengths)
    statistics = _alphabet_size(codes, points), _common_prefix(codes, column.starts, lengths)
    return Encoded(codes, column.starts, lengths, exact, histogram, *statistics)


def _alphabet_size(codes: Array, points: Array) -> float:
    """`Encoded.alphabet_size`, from a sample of the characters without the NULs between strings."""
    some = sample(max(len(codes) - 1, 0), 2000)
    counts = np.bincount(codes[some][points[some] > 0])
    return float((1 + counts.sum() ** 2) / (1 + counts @ counts))


def _common_prefix(codes: Array, starts: Rows, lengths: Rows) -> float:
    """`Encoded.common_prefix`, as the mean over 31 random pairs."""
    rows = sample(len(lengths), 32)
    spans = zip(starts[rows], np.minimum(lengths[rows], 1000), strict=True)
    heads = [codes[start : start + length].tobytes() for start, length in spans]
    return float(sum(map(Prefix.similarity, heads, heads[1:])) / 31)


def pack_by_length(text: Encoded, run: Run) -> Packed:
    """Sort these strings by length, and find their signatures."""
    n = len(text.lengths)
    first_of_length = n - np.cumsum(text.histogram)
    rows = np.empty(n, np.intp)
    starts = np.zeros(n + 1, np.intp)
    _counting_sort(text.lengths, first_of_length.copy(), rows, starts)

    codes = np.empty(starts[-1] + 9, np.uint8)  # The last octets reach past the last string.
    octets = np.ndarray(len(codes) - 7, "<u8", codes, strides=(1,))
    signatures = np.empty(n, np.uint64)
    packed = Packed(codes, starts, signatures, rows, first_of_length, octets, text.exact)

    bits = _fitted_bits(text)
    tasks = min(1 + n // _STRINGS_PER_TASK, 4 * run.workers)
    cuts = np.linspace(0, n, tasks + 1).astype(np.intp)
    run.map(
        lambda span: _fill(span[0], span[1], text.codes, text.starts, bits, packed),
        list(itertools.pairwise(cuts)),
    )
    return packed


def as_words(text: Encoded, emptied: Rows | None) -> HammingView:
    """These strings padded to one length and packed into machine words, for the index "masks".

    The rare ones that are far longer than the mean are cut short, which keeps the memory linear.
    The view's distances are then only lower bounds. `emptied` is that of the `StringSpace`.
    """
    n = len(text.lengths)
    longest = max(len(text.histogram) - 1, 0)
    width = min(longest, WORD + 4 * len(text.codes) // max(n, 1))
    is_padded = bool(text.lengths.min(initial=width) < width)

    # The bytes that occur are numbered without gaps, to fit in few bits. Padding takes the 0.
    is_used = np.zeros(BYTE_VALUES, bool)
    is_used[text.codes] = True
    is_used[0] = np.count_nonzero(text.codes == 0) > n  # Each string ends with a NUL.
    symbols = np.cumsum(is_used) - 1 + is_padded
    largest = max(int(symbols[-1]), 0)

    codes = np.append(symbols.astype(np.uint8)[text.codes], np.zeros(width + 1, np.uint8))
    rows = np.lib.stride_tricks.sliding_window_view(codes, width)[text.starts[:-1]]
    if is_padded:
        rows *= np.arange(width) < text.lengths[:, None]
    bits = bits_for(min(largest, BYTE_VALUES - 1))
    words = packed_words(rows, bits)
    if emptied is not None:
        # They are near no other string, so random words keep them from being candidates.
        factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
        words[emptied >= 0] = (emptied[emptied >= 0, None] + 1).astype(np.uint64) * factors
    is_exact = text.exact and largest < BYTE_VALUES and width == longest and emptied is None
    return HammingView(words, bits, np.arange(words.shape[1] * WORD // bits + 1.0), is_exact)


def fixed_signatures(codes: Array, starts: Rows, lengths: Array) -> Array:
    """Signatures whose bits do not depend on the data, so that strings can be added later."""
    return _signatures(codes, starts, lengths, _FIXED_BITS)


def _fixed_bits() -> Array:
    """`bits[byte, k]` is the bit of the feature "has this byte more than k times".

    Each further occurrence is 27 bits on, so that it misses the bits of the other letters.
    """
    byte, occurrence = np.indices((BYTE_VALUES, _OCCURRENCES), np.uint64)
    return np.asarray(np.uint64(1) << (byte + 27 * (occurrence + 1)) % WORD)


_FIXED_BITS = _fixed_bits()


def _fitted_bits(text: Encoded) -> Array:
    """As `_fixed_bits`, but the features that split a sample most evenly get their own bits."""
    rows = sample(len(text.lengths), 1000)
    counts = np.zeros((BYTE_VALUES, _OCCURRENCES))
    _count_features(rows, text.codes, text.starts, counts)
    share = counts.ravel() / len(rows)
    best_first = np.argsort(-share * (1 - share), kind="stable")

    rank = np.arange(len(best_first))
    is_unshared = rank < _UNSHARED_BITS
    bit = np.where(is_unshared, rank, _UNSHARED_BITS + rank % (WORD - _UNSHARED_BITS))
    # A common feature would set a shared bit in nearly every signature, so it gets none.
    has_bit = is_unshared | (share[best_first] < _RARE)
    bits = np.zeros(len(best_first), np.uint64)
    bits[best_first] = np.where(has_bit, np.uint64(1) << bit.astype(np.uint64), 0)
    return bits.reshape(counts.shape)


@kernel
def _counting_sort(lengths: Rows, next_id: Rows, rows: Rows, starts: Rows) -> None:
    """Fill in the `rows` and `starts` of `Packed`. `next_id` has the first id of each length."""
    for row in range(len(lengths)):
        p = next_id[lengths[row]]
        next_id[lengths[row]] += 1
        rows[p] = row
        starts[p + 1] = lengths[row]
    for p in range(len(lengths)):
        starts[p + 1] += starts[p]


@kernel
def _count_features(rows: Rows, codes: Array, starts: Rows, counts: Array) -> None:
    """Count in `counts[byte, k]` those of the rows that have this byte more than k times."""
    seen = np.zeros(BYTE_VALUES, np.intp)
    for row in rows:
        for i in range(starts[row], starts[row + 1] - 1):
            if seen[codes[i]] < _OCCURRENCES:
                counts[codes[i], seen[codes[i]]] += 1
            seen[codes[i]] += 1
        for i in range(starts[row], starts[row + 1] - 1):
            seen[codes[i]] = 0


@kernel
def _fill(
    first: int, last: int, source: Array, source_starts: Rows, bits: Array, packed: Packed
) -> None:
    """Copy the strings with these ids from their row order, and write their signatures."""
    codes, starts = packed.codes, packed.starts
    seen = np.zeros(BYTE_VALUES, np.uint64)
    for p in range(first, last):
        at = np.uint64(source_starts[packed.rows[p]])
        to = np.uint64(starts[p])
        length = np.uint64(starts[p + 1] - starts[p])
        for i in range(length):
            codes[to + i] = source[at + i]
        packed.signatures[p] = _signature(source, at, length, bits, seen)


@kernel
def _signatures(codes: Array, starts: Rows, lengths: Array, bits: Array) -> Array:
    signatures = np.empty(len(lengths), np.uint64)
    seen = np.zeros(BYTE_VALUES, np.uint64)
    for row in range(len(lengths)):
        at = np.uint64(starts[row])
        signatures[row] = _signature(codes, at, np.uint64(lengths[row]), bits, seen)
    return signatures


@borrowing
def _signature(
    codes: Array, at: np.uint64, length: np.uint64, bits: Array, seen: Array
) -> np.uint64:
    """The signature of `codes[at : at + length]`. `seen` counts bytes, and is left all zeros."""
    signature = np.uint64(0)
    for i in range(length):
        code = codes[at + i]
        signature |= bits[code, min(seen[code], np.uint64(_OCCURRENCES - 1))]
        seen[code] += np.uint64(1)
    for i in range(length):
        seen[codes[at + i]] = 0
    return signature
