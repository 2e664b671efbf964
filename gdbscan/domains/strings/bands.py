"""The index "bands": one string against 1,024 others at once, for wide radii and small alphabets.

A cell of the table of edit distances differs from the cells beside it by at most 1. So it is a few
bits, and a few logical operations find it for a whole *block* of strings. A *slice* is one such bit
for each string of a block. Only the band of diagonals that the radius allows is filled (Ukkonen
1985). The index rules nothing out unseen, so no data makes it much slower.

This file lays out the blocks, and `band_kernels` fills the tables.
"""

import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, offsets, ranks
from gdbscan.domains.strings.bounds import Bounds, shortest_neighbors
from gdbscan.domains.strings.filtering import Filter, FilterSearch, FoundPairs
from gdbscan.domains.strings.packed import BYTE_VALUES, WORD
from gdbscan.domains.strings.scorers import MISMATCHES
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import FilterQuery
from gdbscan.protocols.indexes import Need, Search
from gdbscan.runtime import rates
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import aligned_empty

WORDS_PER_SLICE = 16
MAX_HEIGHT = Tunable(1 << 13)
"""Longer strings get no slices, and are always candidates."""
MAX_TABLE_BYTES = Tunable(1 << 28)
"""In a larger table, rare characters share their slices."""

_BLOCK_SIZE = WORD * WORDS_PER_SLICE
_SHORTEST_IN_BLOCK = 0.7  # This is a share of the longest. More padding would widen the band.
_MIN_SYMBOLS = 32
_COUNTER_DIGITS = 32
_CHARACTERS_PER_TASK = 2**18
_START_A_BLOCK = 30 * rates.OPERATION
_START_A_COLUMN = 8 * rates.OPERATION
_FILL_A_CELL = 2 * rates.OPERATION
_SLICE_A_CHARACTER = 2 * rates.OPERATION


class StringBlocks(NamedTuple):
    """Blocks of strings with consecutive ids, each padded to the length of its block's first."""

    first_ids: Rows
    """The first id of each block, and then the number of strings."""
    heights: Rows
    """The length of each block's longest string."""
    pads: Rows
    """The padding of its shortest string."""
    starts: Rows
    """Where its slices start in `table`. A block with no slices has an empty range."""
    symbols: Rows
    """For each byte, a number from 1 up. Symbol 0 stands for any character but padding."""
    table: Array
    """`table[start + symbol * height + i]` says which strings have that symbol at position i."""
    exact: bool
    """Whether each byte has a symbol of its own."""


class Bands(Filter):
    """Counts the edits between the query and every string of a fitting length."""

    building = 0.02
    skips_joined = True

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        text = space.encoded
        first_ids, heights, pads = _cut_into_blocks(text.histogram)
        sizes = np.diff(first_ids)
        limits = bounds.max_steps[heights]
        band = 0 if bounds.step_kind == MISMATCHES else np.minimum(limits + pads / 2, heights)
        per_column = _START_A_COLUMN + _FILL_A_CELL * band

        # Past their common prefix, unlike strings gain edits at a steady rate. A block is left
        # when its last string is past the limit, which takes some columns more.
        edits_per_column = 1 - 0.9 / text.alphabet_size**0.5
        until_the_last = math.log(2 * _BLOCK_SIZE, text.alphabet_size + 0.5)
        columns = text.common_prefix + limits / edits_per_column + until_the_last
        per_query = _START_A_BLOCK + per_column * np.minimum(heights, columns)
        per_query = np.where(heights > MAX_HEIGHT(), sizes * space.cost, per_query)

        too_long = np.searchsorted(shortest_neighbors(bounds), heights, "right")
        queries = offsets(text.histogram)[too_long] - (space.n - first_ids[1:])
        # A block that holds a neighbour is followed to its end.
        to_the_end = 2 * sizes @ (per_column * heights)
        return float(queries @ per_query + to_the_end) + _SLICE_A_CHARACTER * len(text.codes)

    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        return _BandSearch(space, need, run)


def _cut_into_blocks(counts: Rows) -> tuple[Rows, Rows, Rows]:
    """The `first_ids`, `heights` and `pads` of the blocks, from the histogram of lengths."""
    n = int(counts.sum())
    at_least = np.cumsum(counts[::-1])[::-1]  # By length: how many strings are so long or longer.

    def length_of(ids: int | Rows) -> Rows:
        return np.asarray(len(counts) - 1 - at_least[::-1].searchsorted(ids, "right"))

    cuts = [0]
    while cuts[-1] < n:
        first = cuts[-1]
        height = int(length_of(first))
        full_blocks = (int(at_least[height]) - first) // _BLOCK_SIZE
        if full_blocks:
            cuts += [first + _BLOCK_SIZE * (i + 1) for i in range(full_blocks)]
        else:
            long_enough = int(at_least[math.floor(_SHORTEST_IN_BLOCK * height)])
            cuts.append(min(first + _BLOCK_SIZE, long_enough))
    first_ids = np.array(cuts)
    heights = length_of(first_ids[:-1])
    return first_ids, heights, heights - length_of(first_ids[1:] - 1)


def _zero_slices(count: int) -> Array:
    slices = aligned_empty((int(count), WORDS_PER_SLICE), np.uint64)
    slices.fill(0)
    return slices


class _BandSearch(FilterSearch):
    def __init__(self, space: StringSpace, need: Need, run: Run) -> None:
        from gdbscan.domains.strings.band_kernels import fill_slices

        super().__init__(space, need, run)
        first_ids, heights, pads = _cut_into_blocks(space.encoded.histogram)
        sliced_heights = np.where(heights > MAX_HEIGHT(), 0, heights)
        self._tallest = int(sliced_heights.max(initial=0))

        # The most frequent bytes get a symbol each, and the last symbol takes all the rest.
        frequencies = np.zeros(BYTE_VALUES, np.intp)
        np.add.at(frequencies, self.text.codes[: self.text.starts[-1]], 1)
        used = int(np.count_nonzero(frequencies))
        bytes_per_symbol = _BLOCK_SIZE // 8 * int(sliced_heights.sum()) + 1
        count = min(used, max(MAX_TABLE_BYTES() // bytes_per_symbol, _MIN_SYMBOLS))
        symbols = 1 + np.minimum(ranks(np.argsort(-frequencies)), count - 1)

        starts = offsets(sliced_heights * (count + 1))
        table = _zero_slices(starts[-1])
        self._blocks = StringBlocks(first_ids, heights, pads, starts, symbols, table, count == used)
        pads_in_front = self.bounds.step_kind != MISMATCHES
        tasks = 1 + len(self.text.codes) // _CHARACTERS_PER_TASK
        run.map(
            lambda some: fill_slices(some, self.text, self._blocks, pads_in_front),
            np.array_split(np.arange(len(heights)), tasks),
        )

    def find(self, request: FilterQuery) -> FoundPairs:
        from gdbscan.domains.strings.band_kernels import sweep

        out = np.empty((3, request.capacity + self.n), np.intp)
        counter = _zero_slices(_COUNTER_DIGITS)
        column = _zero_slices(3 * self._tallest)
        done, count = sweep(request, self.text, self.bounds, self._blocks, counter, column, out)
        return FoundPairs(done, out[:, :count].copy(), measured=count)
