"""Strings as arrays of bytes, which is what the kernels of the string indexes read.

`Encoded` has them in row order, with the statistics that cost estimates need. `Packed` has them
sorted by descending length. A string's *id* is its position in that order. `as_words` gives a third
form, with a few bits for each character, for Hamming's distance.

Past 256 distinct characters, some must share a byte. Strings then only look closer than they are,
so no filter loses a pair.

Indices are cast to unsigned types, for which numba skips its test for a negative index.
"""

from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Prefix

from gdbscan.arrays import Array, Rows, bits_for, offsets, packed_words, ranges, sample
from gdbscan.data.strings import StringColumn
from gdbscan.protocols.views import HammingView
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run, current_run

WORD_BITS = 64
"""The bits in a machine word."""
BYTE_VALUES = 256

_STRINGS_PER_TASK = 10_000


class Encoded(NamedTuple):
    """Strings in row order. A row has the bytes `codes[starts[row] :][: lengths[row]]`.

    A NUL follows each string.
    """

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
        codes, exact = _renumbered(points)
    codes.flags.writeable = False  # With one array type, each kernel compiles once.
    lengths = np.empty(len(column), np.intp)

    def count_lengths(part: slice) -> Rows:
        lengths[part] = column.lengths[part]
        return np.bincount(lengths[part])

    counted = current_run().map_slices(count_lengths, len(column))
    histogram = np.zeros(max(map(len, counted)), np.intp)
    for counts in counted:
        histogram[: len(counts)] += counts
    statistics = _alphabet_size(codes, points), _common_prefix(codes, column.starts, lengths)
    return Encoded(codes, column.starts, lengths, exact, histogram, *statistics)


def _renumbered(points: Array) -> tuple[Array, bool]:
    """A byte for each of these code points, and whether different ones have different bytes."""
    run = current_run()
    is_used = np.zeros(int(points.max()) + 1, bool)
    run.map_slices(lambda part: is_used.put(points[part], np.True_), len(points))
    byte_of_point = np.cumsum(is_used).astype(np.uint8)
    codes = np.empty(len(points), np.uint8)
    run.map_slices(lambda part: byte_of_point.take(points[part], out=codes[part]), len(points))
    return codes, bool(is_used.sum() <= BYTE_VALUES)


def _alphabet_size(codes: Array, points: Array) -> float:
    """`Encoded.alphabet_size`, from a sample of the characters without the NULs between strings."""
    some = sample(max(len(codes) - 1, 0), 2000)
    counts = np.bincount(codes[some][points[some] > 0])
    # Two characters are equal with the chance sum(share**2), and this is its inverse.
    return float((1 + counts.sum() ** 2) / (1 + counts @ counts))


def _common_prefix(codes: Array, starts: Rows, lengths: Rows) -> float:
    """`Encoded.common_prefix`, as the mean over 31 random pairs."""
    rows = sample(len(lengths), 32)
    spans = zip(starts[rows], np.minimum(lengths[rows], 1000), strict=True)
    heads = [codes[start : start + length].tobytes() for start, length in spans]
    return float(sum(map(Prefix.similarity, heads, heads[1:])) / 31)


def pack_by_length(text: Encoded, run: Run) -> Packed:
    """Sort these strings by length, in a counting sort for which each thread takes some rows."""
    n, counts = len(text.lengths), text.histogram
    first_of_length = n - np.cumsum(counts)
    characters = counts * np.arange(len(counts))
    total = int(characters.sum())
    start_of_length = total - np.cumsum(characters)

    # Each part has a counter for each length, which together must not outgrow the text.
    parts = slices_for_threads(n, min(4 * run.workers, len(text.codes) // max(len(counts), 1)))
    sizes = np.array(
        run.map(lambda part: np.bincount(text.lengths[part], minlength=len(counts)), parts)
    )
    # `next_ids[part, length]` is the id of that part's first string of that length.
    next_ids = first_of_length + np.cumsum(sizes, axis=0) - sizes

    codes = np.empty(total + 9, np.uint8)  # The last octets reach past the last string.
    starts = np.empty(n + 1, np.intp)
    starts[n] = total
    rows = np.empty(n, np.intp)
    # A string starts at `origins[length] + id * length`.
    origins = start_of_length - first_of_length * np.arange(len(counts))

    target = Packed(codes, starts, rows, first_of_length, octets_of(codes), text.exact)

    def fill(i: int) -> None:
        first, last = parts[i].start, parts[i].stop
        _place(text.codes, text.starts, first, last, next_ids[i], sizes[i], origins, target)

    run.map(fill, range(len(parts)))
    return target


def octets_of(codes: Array) -> Array:
    """A view whose item i is `codes[i : i + 8]` as one number, the first in the lowest byte."""
    return np.ndarray(len(codes) - 7, "<u8", codes, strides=(1,))


def slices_for_threads(n: int, most: int) -> list[slice]:
    """Consecutive slices of n strings: one at least, and at most so many."""
    count = max(min(n // _STRINGS_PER_TASK, most), 1)
    return [slice(n * i // count, n * (i + 1) // count) for i in range(count)]


def as_words(text: Encoded, emptied: Rows | None) -> HammingView:
    """These strings padded to one length and packed into machine words, for the index "masks".

    The rare ones that are far longer than the mean are cut short, which keeps the memory linear.
    The view's distances are then only lower bounds. `emptied`, if given, has a number from 0 for
    each string that must be near no other, and -1 for the rest.
    """
    n = len(text.lengths)
    longest = max(len(text.histogram) - 1, 0)
    # A string keeps at most 64 characters more than four times the mean length.
    width = min(longest, WORD_BITS + 4 * len(text.codes) // max(n, 1))
    is_padded = bool(text.lengths.min(initial=width) < width)
    symbols = _numbered_bytes(text, first=1 if is_padded else 0)  # Padding takes the 0.
    largest = max(int(symbols[-1]), 0)
    bits = bits_for(min(largest, BYTE_VALUES - 1))

    def words_of(part: slice) -> Array:
        starts = text.starts[part.start : part.stop + 1]
        size = starts[-1] - starts[0]
        codes = np.zeros(size + width + 1, np.uint8)
        codes[:size] = symbols.astype(np.uint8).take(text.codes[starts[0] : starts[-1]])
        rows = np.lib.stride_tricks.sliding_window_view(codes, width)[starts[:-1] - starts[0]]
        if is_padded:  # A short string's window runs on into the next strings.
            rows *= np.arange(width) < text.lengths[part, None]
        return packed_words(rows, bits)

    words = np.concatenate(current_run().map_slices(words_of, n))
    if emptied is not None:  # Random words keep these strings from being candidates.
        factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
        words[emptied >= 0] = (emptied[emptied >= 0, None] + 1).astype(np.uint64) * factors
    is_exact = text.exact and largest < BYTE_VALUES and width == longest and emptied is None
    positions = words.shape[1] * WORD_BITS // bits
    return HammingView(words, bits, np.arange(positions + 1.0), is_exact)


def _numbered_bytes(text: Encoded, first: int) -> Rows:
    """A number for each byte. Those that occur are numbered without gaps, to fit in few bits."""

    def count(rows: slice) -> Rows:
        codes = text.codes[text.starts[rows.start] : text.starts[rows.stop]]
        return np.bincount(codes, minlength=BYTE_VALUES)

    n = len(text.lengths)
    counts = sum(current_run().map_slices(count, n), np.zeros(BYTE_VALUES))
    counts[0] -= n  # Each string ends with a NUL.
    return np.cumsum(counts > 0) - 1 + first


@kernel
@borrowing
def _place(
    source: Array,
    source_starts: Rows,
    first_row: int,
    last_row: int,
    next_ids: Rows,
    sizes: Rows,
    origins: Rows,
    target: Packed,
) -> None:
    """Give each row in this range the next id of its length, and copy it to the `target`.

    `sizes` says how many of the rows have each length. They are copied one length at a time, so
    that the processor can predict the loops. `next_ids` is advanced in place.
    """
    codes, starts, rows = target.codes, target.starts, target.rows
    for row in range(np.uint64(first_row), np.uint64(last_row)):
        row_length = np.uint64(source_starts[row + np.uint64(1)] - source_starts[row] - 1)
        rows[np.uint64(next_ids[row_length])] = row
        next_ids[row_length] += 1
    for length in range(len(sizes)):
        for p in range(next_ids[length] - sizes[length], next_ids[length]):
            at = np.uint64(source_starts[np.uint64(rows[p])])
            starts[p] = origins[length] + p * length
            to = np.uint64(starts[p])
            for i in range(np.uint64(length)):
                codes[to + i] = source[at + i]
