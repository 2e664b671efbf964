"""Lays out strings for the index "bands", in *blocks* of up to 1,024 that are compared at once.

The strings are sorted by descending length, and then by their first characters. A string's *id* is
its position in that order. The strings of a block thus start alike, and most queries are too far
from all of them after a few characters. A block's *height* is the length of its longest string, to
which the others are padded.

Characters are renumbered as *symbols*, the most frequent first. A *slice* has one bit for each
string of a block. For each symbol and position, a slice says which strings have that symbol there.
A *strip* is one symbol's slices for all positions of a block.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Mask, Rows, offsets, ranges, ranks
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.packed import WORD_BITS
from gdbscan.domains.strings.scorers import MISMATCHES
from gdbscan.domains.strings.space import StringSpace
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import aligned_empty

WORDS_PER_SLICE = 16
BLOCK_SIZE = WORD_BITS * WORDS_PER_SLICE
EMPTIED = -1
"""The length of a string that a key has cleaned down to nothing. It is in no block."""
MAX_HEIGHT = Tunable(1 << 13)
"""Longer strings get no slices, and are always candidates."""
MAX_TABLE_BYTES = Tunable(1 << 28)
"""In a larger table, rare characters share their slices."""

_SHORTEST_IN_BLOCK = 0.7  # This is a share of the longest. More padding would widen the band.
_FEWEST_IN_BLOCK = BLOCK_SIZE // 8  # No block is cut to fewer strings just for a narrower band.
_MIN_SYMBOLS = 32  # So many are kept even past `MAX_TABLE_BYTES`, or too many strings look alike.
_MAX_SYMBOLS = 1 << 14  # Each block has an offset for each symbol, which limits their number.
_FEW_SYMBOLS = 64  # Nearly every block has all of so few symbols, so each gets slices for all.
_SORTED_LETTERS = 5  # A 64-bit sort key holds the length, and a byte each for so many symbols.
_SLICE_BYTES = BLOCK_SIZE // 8
_CHARACTERS_PER_TASK = 2**18

# A block's first strip is for any character but padding. Its second is empty, and stands for all
# symbols that the block lacks. The strips of single symbols follow.
_EMPTY_STRIP = 1
_RESERVED_STRIPS = 2


class StringBlocks(NamedTuple):
    """Blocks of strings with consecutive ids, and their slices."""

    first_ids: Rows
    """The first id of each block, and then the number of strings in blocks."""
    heights: Rows
    pads: Rows
    """How much each block's shortest string lacks of the height."""
    starts: Rows
    """Where its slices start in `table`. A block with no slices has an empty range."""
    symbol_offsets: Array
    """By block and symbol: where the symbol's strip starts, counted from the block's start."""
    table: Array
    """`table[start + offset + i]` says which strings have that symbol at position i.

    `_fill_slices` writes it, and `band_table` reads it.
    """
    rows: Rows
    """The row of each id. The emptied strings come last."""
    lengths: Rows
    """The length of each id."""


class Letters(NamedTuple):
    """Some strings. One has the symbols `symbols[start:][:length]`."""

    symbols: Array
    starts: Rows
    lengths: Rows
    homes: Rows
    """The block in which each lies, or would lie."""

    def take(self, at: Rows) -> "Letters":
        return Letters(self.symbols, self.starts[at], self.lengths[at], self.homes[at])


class Order:
    """The symbols and the sorted order of a space's strings.

    Attributes
    ----------
    rows : ndarray of int
        The row of each id.
    by_id : Letters
        The strings in that order.
    is_shared : ndarray of bool
        For each symbol, whether it stands for several characters.
    has_slices : ndarray of bool
        For each block and symbol, whether it gets slices of its own.
    """

    def __init__(self, space: StringSpace, first_ids: Rows, most_symbols: int) -> None:
        frequencies = np.bincount(space.column.codes, minlength=1)
        frequencies[0] -= space.n  # Each string ends with a NUL.
        self._symbol_of_code, self.is_shared = _assign_symbols(frequencies, most_symbols)
        symbols, starts, lengths = self._translate(space)
        keys = _sort_keys(symbols, starts, lengths)
        self.rows = rows = np.argsort(keys)
        # The last key of each block but the final one shows where a new string would lie.
        self._last_keys = keys[rows[first_ids[1:-1] - 1]]
        sizes = np.diff(first_ids, append=space.n)  # The emptied strings count as one more block.
        homes = np.repeat(np.arange(len(sizes)), sizes)
        self.by_id = Letters(symbols, starts[rows], lengths[rows], homes)
        self.has_slices = _symbols_in_blocks(self.by_id, first_ids, len(self.is_shared))

    def letters_of(self, space: StringSpace) -> Letters:
        """Other strings in the same symbols, by row."""
        symbols, starts, lengths = self._translate(space)
        homes = self._last_keys.searchsorted(_sort_keys(symbols, starts, lengths))
        return Letters(symbols, starts, lengths, homes)

    def _translate(self, space: StringSpace) -> tuple[Array, Rows, Rows]:
        """The first three fields of `Letters`, with spare symbols at the end for `_sort_keys`."""
        column = space.column
        symbols = np.zeros(len(column.codes) + _SORTED_LETTERS, np.uint16)
        self._symbol_of_code.take(column.codes, out=symbols[: len(column.codes)], mode="clip")
        return symbols, column.starts[:-1], _lengths_in(space)


def build_blocks(space: StringSpace, bounds: Bounds, run: Run) -> tuple[Order, StringBlocks]:
    """Sort the strings, cut them into blocks that suit this radius, and fill in their slices."""
    lengths = _lengths_in(space)
    first_ids, heights, pads = cut_into_blocks(np.bincount(lengths[lengths != EMPTIED]), bounds)
    sliced_heights = np.where(heights > MAX_HEIGHT(), 0, heights)

    order = Order(space, first_ids, _MAX_SYMBOLS)
    if _SLICE_BYTES * _slice_counts(order, sliced_heights).sum() > MAX_TABLE_BYTES():
        affordable = MAX_TABLE_BYTES() // (_SLICE_BYTES * int(sliced_heights.sum()))
        order = Order(space, first_ids, min(max(affordable, _MIN_SYMBOLS), _MAX_SYMBOLS))

    starts = offsets(_slice_counts(order, sliced_heights))
    own_strips = (_RESERVED_STRIPS - 1) + np.cumsum(order.has_slices, axis=1)
    strips = np.where(order.has_slices, own_strips, _EMPTY_STRIP)
    blocks = StringBlocks(
        first_ids=first_ids,
        heights=heights,
        pads=pads,
        starts=starts,
        symbol_offsets=(strips * sliced_heights[:, None]).astype(np.uint32),
        table=zero_slices(starts[-1]),
        rows=order.rows,
        lengths=order.by_id.lengths,
    )
    pads_in_front = bounds.step_kind != MISMATCHES  # Hamming's distance aligns strings' starts.
    tasks = np.array_split(
        np.arange(len(heights)), 1 + len(space.column.codes) // _CHARACTERS_PER_TASK
    )
    run.map(lambda some: _fill_slices(some, order.by_id, blocks, pads_in_front), tasks)
    return order, blocks


def _slice_counts(order: Order, heights: Rows) -> Rows:
    """How many slices each block has."""
    return np.asarray(heights * (_RESERVED_STRIPS + order.has_slices.sum(axis=1)))


def _lengths_in(space: StringSpace) -> Rows:
    lengths = space.column.lengths.astype(np.intp)
    return lengths if space.emptied is None else np.where(space.emptied < 0, lengths, EMPTIED)


def cut_into_blocks(counts: Rows, bounds: Bounds) -> tuple[Rows, Rows, Rows]:
    """The `first_ids`, `heights` and `pads` of the blocks, from the histogram of lengths."""
    n = int(counts.sum())
    # By length: how many strings are so long or longer, which is also the first shorter id.
    at_least = np.cumsum(counts[::-1])[::-1]

    def length_of(ids: int | Rows) -> Rows:
        """The lengths of these ids: for each, the greatest whose `at_least` is above it."""
        return np.asarray(len(counts) - 1 - at_least[::-1].searchsorted(ids, "right"))

    cuts = [0]
    while cuts[-1] < n:
        first = cuts[-1]
        height = int(length_of(first))
        full_blocks = (int(at_least[height]) - first) // BLOCK_SIZE
        if full_blocks:  # These hold one length, and need no padding.
            cuts += [first + BLOCK_SIZE * (i + 1) for i in range(full_blocks)]
        else:  # Shorter strings fill the block, as long as they do not widen its band much.
            end_by_length = int(at_least[math.floor(_SHORTEST_IN_BLOCK * height)])
            shortest_in_band = max(height - int(bounds.max_steps[height]), 0)
            end_by_band = max(int(at_least[shortest_in_band]), first + _FEWEST_IN_BLOCK)
            cuts.append(min(first + BLOCK_SIZE, end_by_length, end_by_band))
    first_ids = np.array(cuts)
    heights = length_of(first_ids[:-1])
    return first_ids, heights, heights - length_of(first_ids[1:] - 1)


def zero_slices(count: int) -> Array:
    slices = aligned_empty((int(count), WORDS_PER_SLICE), np.uint64)
    slices.fill(0)
    return slices


def _sort_keys(symbols: Array, starts: Rows, lengths: Rows) -> Rows:
    """Numbers that order strings as their ids do. `symbols` goes on past the last string."""
    keys = -lengths
    for i in range(_SORTED_LETTERS):
        keys = (keys << 8) | np.minimum(symbols[i:][starts], 255)
    return keys


def _assign_symbols(frequencies: Rows, most: int) -> tuple[Array, Mask]:
    """The symbol of each code point, and for each symbol whether several code points share it.

    If there are more than the `most`, the frequent ones get a symbol each, and the rest share the
    last quarter of the symbols. One more symbol stands for every code point that does not occur.
    It also ends the first array, so a clipped look-up of a larger code point finds it.
    """
    present = np.flatnonzero(frequencies)
    count = min(len(present), most)
    rank = ranks(np.argsort(-frequencies[present], kind="stable"))
    shared = max(count // 4, 1)
    symbols = np.full(len(frequencies) + 1, count, np.uint16)
    symbols[present] = np.where(rank < count, rank, count - 1 - (rank - count) % shared)
    return symbols, np.bincount(symbols[present], minlength=count + 1) > 1


def _symbols_in_blocks(text: Letters, first_ids: Rows, count: int) -> Mask:
    """For each block and each of so many symbols, whether it gets slices. The last never does."""
    has_slices = np.full((len(first_ids) - 1, count), count <= _FEW_SYMBOLS)
    if count > _FEW_SYMBOLS:
        for block, (first, last) in enumerate(itertools.pairwise(first_ids.tolist())):
            present = text.symbols[ranges(text.starts[first:last], text.lengths[first:last])]
            has_slices[block, present] = True
    has_slices[:, -1] = False
    return has_slices


@kernel
@borrowing
def _fill_slices(some: Rows, text: Letters, blocks: StringBlocks, pads_in_front: bool) -> None:
    """Set the bits of `blocks.table` for some of the blocks. `text` has the strings by id."""
    for block in some:
        start, height = blocks.starts[block], blocks.heights[block]
        if start == blocks.starts[block + 1]:
            continue
        for place in range(blocks.first_ids[block + 1] - blocks.first_ids[block]):
            p = blocks.first_ids[block] + place
            word = place // WORD_BITS
            bit = np.uint64(1) << np.uint64(place % WORD_BITS)
            at, length = text.starts[p], text.lengths[p]
            top = start + height - length if pads_in_front else start
            for i in range(length):
                symbol = text.symbols[np.uint64(at + i)]
                blocks.table[np.uint64(top + i), word] |= bit  # The strip for any character.
                offset = blocks.symbol_offsets[block, symbol]
                blocks.table[np.uint64(top + i + offset), word] |= bit
