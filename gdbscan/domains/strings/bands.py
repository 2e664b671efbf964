"""The index "bands": one string against 1,024 others at once, for wide radii and small alphabets.

A cell of the table of edit distances differs from the cells beside it by at most 1. So it takes
only a few bits, and a few logical operations compute it for a whole *block* of strings (bit
slicing). A *slice* holds one such bit for each string of a block. Only the band of diagonals that
the radius allows is filled (Ukkonen 1985). There is no filter that could fail to prune, so no data
makes the index much slower.

The strings are sorted by descending length, and then by their first characters. A string's *id* is
its position in that order. The strings of a block thus start alike, and most queries are too far
from all of them after a few characters. A block's *height* is the length of its longest string, to
which the others are padded. Characters are renumbered as *symbols*, the most frequent first.
An *emptied* string is one that a key has cleaned down to nothing, and it is near no other.

This file lays out the blocks. `band_kernels` fills the tables, and is apart from it because
importing it imports numba. `shrinking` turns that one scan into balls and nearest neighbours.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows, offsets, ranges, ranks
from gdbscan.data.strings import StringColumn
from gdbscan.domains.strings.bounds import Bounds, shortest_neighbors
from gdbscan.domains.strings.filtering import Filter, bounds_in, strings_in
from gdbscan.domains.strings.packed import WORD_BITS
from gdbscan.domains.strings.scorers import INDELS, MISMATCHES, SWAPS
from gdbscan.domains.strings.space import StringSpace
from gdbscan.indexes.shrinking import Scan, ShrinkingSearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import aligned_empty

WORDS_PER_SLICE = 16
BLOCK_SIZE = WORD_BITS * WORDS_PER_SLICE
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
_QUERIES_PER_CALL = 4096  # A call may stop early, so preparing more queries could be a waste.
_COUNTER_DIGITS = 32  # No count of edits has more binary digits.
_CHARACTERS_PER_TASK = 2**18
_TYPICAL_NEAREST = 0.3  # The nearest strings typically differ in this share of their characters.

# The seconds for one query against one block, and for each character when the index is built.
_START_A_BLOCK = 30 * rates.OPERATION
_START_A_COLUMN = 8 * rates.OPERATION
_FILL_A_CELL = 2 * rates.OPERATION
_SLICE_A_CHARACTER = 10 * rates.OPERATION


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
    offsets: Array
    """`offsets[block, symbol]` is where a symbol's slices start, counted from the block's."""
    table: Array
    """`table[start + offset + i]` says which strings have that symbol at position i.

    At the offset 0 are the slices for any character but padding. They are followed by empty ones,
    which stand for all symbols that the block lacks.
    """
    rows: Rows
    """The row of each id. The emptied strings come last, and are in no block."""
    lengths: Rows
    """The length of each id."""


class Letters(NamedTuple):
    """Some strings. One has the symbols `symbols[start:][:length]`."""

    symbols: Array
    starts: Rows
    lengths: Rows
    """An emptied string has -1."""
    homes: Rows
    """The block in which each lies, or would lie."""


class Steps(NamedTuple):
    """Which edits a kernel counts, and how they bound the distance: four fields of `Scorer`."""

    kind: int
    factor: float
    is_ratio: bool
    divides_by_sum: bool


class BandScratch(NamedTuple):
    """What one call of a kernel works in."""

    heap: Floats
    """The k least distances so far, for `shrinking.offer`."""
    counter: Array
    """A slice for each binary digit of the strings' counts of edits."""
    column: Array
    """Three slices for each cell of the current column of the table."""
    block_labels: Rows
    """For each block, the label that all of its strings have, if they do."""
    failed_limits: Rows
    """For each block, a limit within which it has no string for the query, or -1."""
    failed_prefixes: Rows
    """For each block, the length of the query's prefix that sufficed to rule the block out."""


class Bands(Filter):
    """Counts the edits between the query and every string of a fitting length."""

    building = 0.02  # Building the index takes this share of the estimated time.
    extends = True  # The built blocks answer queries about new strings too.
    skips_joined = True  # Pairs within one cluster are skipped, so dense data costs no more.

    def cost(self, space: Space, need: Need) -> float:
        if not need.k:
            return super().cost(space, need)
        # The radius soon shrinks to that of the nearest. Each pair is met from both ends.
        strings = strings_in(space)
        length = len(strings.encoded.codes) / max(space.n, 1)
        typical = _TYPICAL_NEAREST if strings.scorer.normalized else _TYPICAL_NEAREST * length + 1
        return rates.SETUP + 2 * self.estimate(strings, bounds_in(strings, min(need.eps, typical)))

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        text = space.encoded
        first_ids, heights, pads = _cut_into_blocks(text.histogram, bounds)
        sizes = np.diff(first_ids)
        limits = bounds.max_steps[heights]
        band = 0 if bounds.step_kind == MISMATCHES else np.minimum(limits + pads / 2, heights)
        per_column = _START_A_COLUMN + _FILL_A_CELL * band

        # Past their common prefix, unlike strings gain edits at a steady rate. A block is left
        # when its last string is past the limit, which takes some columns more.
        edits_per_column = 1 - 0.9 / text.alphabet_size**0.5
        until_the_last = math.log(2 * BLOCK_SIZE, text.alphabet_size + 0.5)
        columns = text.common_prefix + limits / edits_per_column + until_the_last
        per_query = _START_A_BLOCK + per_column * np.minimum(heights, columns)
        per_query = np.where(heights > MAX_HEIGHT(), sizes * space.cost, per_query)

        # A block is queried by its own strings, and by the longer ones that fit.
        too_long = np.searchsorted(shortest_neighbors(bounds), heights, "right")
        queries = offsets(text.histogram)[too_long] - (space.n - first_ids[1:])
        # A block that holds a neighbour is followed to its end.
        to_the_end = 2 * sizes @ (per_column * heights)
        return float(queries @ per_query + to_the_end) + _SLICE_A_CHARACTER * len(text.codes)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        # Unlike other filters, this one handles emptied strings itself.
        return self.search(strings_in(space), need, run)

    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        return _BandSearch(space, need, run)


def _cut_into_blocks(counts: Rows, bounds: Bounds) -> tuple[Rows, Rows, Rows]:
    """The `first_ids`, `heights` and `pads` of the blocks, from the histogram of lengths."""
    n = int(counts.sum())
    at_least = np.cumsum(counts[::-1])[::-1]  # By length: how many strings are so long or longer.

    def length_of(ids: int | Rows) -> Rows:
        return np.asarray(len(counts) - 1 - at_least[::-1].searchsorted(ids, "right"))

    cuts = [0]
    while cuts[-1] < n:
        first = cuts[-1]
        height = int(length_of(first))
        full_blocks = (int(at_least[height]) - first) // BLOCK_SIZE
        if full_blocks:  # These hold one length, and need no padding.
            cuts += [first + BLOCK_SIZE * (i + 1) for i in range(full_blocks)]
        else:  # Shorter strings fill the block, as long as they do not widen its band much.
            long_enough = int(at_least[math.floor(_SHORTEST_IN_BLOCK * height)])
            in_band = int(at_least[max(height - int(bounds.max_steps[height]), 0)])
            narrow = max(in_band, first + _FEWEST_IN_BLOCK)
            cuts.append(min(first + BLOCK_SIZE, long_enough, narrow))
    first_ids = np.array(cuts)
    heights = length_of(first_ids[:-1])
    return first_ids, heights, heights - length_of(first_ids[1:] - 1)


def _zero_slices(count: int) -> Array:
    slices = aligned_empty((int(count), WORDS_PER_SLICE), np.uint64)
    slices.fill(0)
    return slices


def _sort_keys(symbols: Array, starts: Rows, lengths: Rows) -> Rows:
    """Numbers that order strings as their ids do. `symbols` goes on past the last string."""
    keys = -lengths
    for i in range(_SORTED_LETTERS):
        keys = keys << 8 | np.minimum(symbols[i:][starts], 255)
    return keys


def _assign_symbols(frequencies: Rows, most: int) -> tuple[Array, Rows]:
    """The symbol of each code point, and how many of those that occur share each symbol.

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
    return symbols, np.bincount(symbols[present], minlength=count + 1)


def _symbols_in_blocks(text: Letters, first_ids: Rows, count: int) -> Mask:
    """For each block and each of so many symbols, whether it gets slices. The last never does."""
    has_slices = np.full((len(first_ids) - 1, count), count <= _FEW_SYMBOLS)
    if count > _FEW_SYMBOLS:
        for block, (first, last) in enumerate(itertools.pairwise(first_ids.tolist())):
            present = text.symbols[ranges(text.starts[first:last], text.lengths[first:last])]
            has_slices[block, present] = True
    has_slices[:, -1] = False
    return has_slices


class _BandSearch(ShrinkingSearch):
    """Builds the blocks of the first `self.n` rows, and passes queries to the kernel `sweep`.

    After `extended`, the space has more rows than that. The new ones can be queries, but are in no
    block.

    The kernel's distances may be only lower bounds, and the base class then measures what it finds.
    That happens to all queries if a block is too tall for slices or the scorer's steps are not its
    distance (`_counts_exactly` is False). Otherwise it happens only to a query with a symbol that
    several characters share (`_is_shared`). `is_exact` says that it happens to none.
    """

    space: StringSpace

    def __init__(self, space: StringSpace, need: Need, run: Run) -> None:
        from gdbscan.domains.strings.band_kernels import fill_slices

        super().__init__(space, need)
        self.most_per_query = space.n
        scorer, column = space.scorer, space.column
        self._steps = Steps(
            scorer.step_kind, float(scorer.step_factor), scorer.normalized, scorer.divides_by_sum
        )
        lengths = self._lengths_in(space)
        counts = np.bincount(lengths[lengths >= 0])
        first_ids, heights, pads = _cut_into_blocks(counts, bounds_in(space, need.eps))
        sliced_heights = np.where(heights > MAX_HEIGHT(), 0, heights)
        self._tallest = int(sliced_heights.max(initial=0))

        frequencies = np.bincount(column.codes, minlength=1)
        frequencies[0] -= space.n  # Each string ends with a NUL.
        # If the table would be too large, the strings are arranged again with fewer symbols.
        rows, has_slices = self._arrange(frequencies, _MAX_SYMBOLS, first_ids)
        # Two more sets of slices in each block stand for any symbol, and for none.
        if _SLICE_BYTES * sliced_heights @ (has_slices.sum(axis=1) + 2) > MAX_TABLE_BYTES():
            affordable = MAX_TABLE_BYTES() // (_SLICE_BYTES * int(sliced_heights.sum()))
            most = min(max(affordable, _MIN_SYMBOLS), _MAX_SYMBOLS)
            rows, has_slices = self._arrange(frequencies, most, first_ids)
        self._counts_exactly = (sliced_heights == heights).all() and scorer.exact_up_to == math.inf
        self.is_exact = bool(self._counts_exactly and not self._is_shared.any())

        # A block has sets of `height` slices: set 0 for any symbol, set 1 for the symbols that it
        # lacks, and then a set for each that it has. `places[block, symbol]` is the symbol's set.
        places = np.where(has_slices, 1 + np.cumsum(has_slices, axis=1), 1)
        starts = offsets(sliced_heights * (has_slices.sum(axis=1) + 2))
        self._blocks = StringBlocks(
            first_ids=first_ids,
            heights=heights,
            pads=pads,
            starts=starts,
            offsets=(places * sliced_heights[:, None]).astype(np.uint32),
            table=_zero_slices(starts[-1]),
            rows=rows,
            lengths=self._by_id.lengths,
        )
        pads_in_front = scorer.step_kind != MISMATCHES
        tasks = 1 + len(column.codes) // _CHARACTERS_PER_TASK
        run.map(
            lambda some: fill_slices(some, self._by_id, self._blocks, pads_in_front),
            np.array_split(np.arange(len(heights)), tasks),
        )

    def _arrange(self, frequencies: Rows, most_symbols: int, first_ids: Rows) -> tuple[Rows, Mask]:
        """Choose the symbols and sort the strings, and store both in this search.

        Returns the row of each id, and for each block and symbol whether it gets slices.
        """
        column, lengths = self.space.column, self._lengths_in(self.space)
        self._symbols, sharers = _assign_symbols(frequencies, most_symbols)
        self._is_shared = sharers > 1
        symbols = self._translated(column)
        keys = _sort_keys(symbols, column.starts[:-1], lengths)
        rows = np.argsort(keys)
        # The last key of each block but the final one shows where a new string would lie.
        self._last_keys = keys[rows[first_ids[1:-1] - 1]]
        homes = np.repeat(np.arange(len(first_ids)), np.diff(first_ids, append=self.n))
        self._by_id = Letters(symbols, column.starts[rows], lengths[rows], homes)
        return rows, _symbols_in_blocks(self._by_id, first_ids, len(sharers))

    def scan(self, request: Scan, out: Pairs) -> tuple[int, int]:
        from gdbscan.domains.strings.band_kernels import sweep

        request = request.where(slice(_QUERIES_PER_CALL))
        text = self._letters(request.queries, request.later_only)
        scratch = BandScratch(
            np.empty(max(request.k, 1)),
            aligned_empty((_COUNTER_DIGITS, WORDS_PER_SLICE), np.uint64),
            _zero_slices(3 * self._tallest),
            *np.zeros((3, len(self._blocks.heights)), np.intp),
        )
        # numba drops the branches for an argument that is None, and so compiles only one kind.
        kinds = [self._steps.kind == kind or None for kind in (SWAPS, INDELS, MISMATCHES)]
        return sweep(request, text, self._steps, self._blocks, scratch, out, *kinds)

    def are_exact(self, rows: Rows) -> Mask:
        # A symbol that two characters share misleads only the queries that hold it.
        if not self._counts_exactly or not len(rows):
            return np.zeros(len(rows), bool)
        symbols, starts, lengths, _ = self._letters(rows)
        lengths = np.maximum(lengths, 0)
        # A running count of shared symbols is equal at both ends of a query that has none.
        shared_before = offsets(self._is_shared[symbols[ranges(starts, lengths)]])
        return np.asarray(np.diff(shared_before[offsets(lengths)]) == 0)

    def extended(self, space: Space) -> Search | None:
        """A copy for queries from new rows, or None for tokens, whose characters may change."""
        strings = space.view(StringSpace)
        return self.over(strings) if strings is not None and strings.is_text else None

    @functools.cached_property
    def positions(self) -> Rows:  # type: ignore[override]
        """The id of each row."""
        return ranks(self._blocks.rows)

    def _letters(self, queries: Rows, are_ids: bool = False) -> Letters:
        """These rows, old or new, in the symbols of the blocks."""
        if self.space.n == self.n:  # No row is new, so all have been translated already.
            ids = queries if are_ids else self.positions[queries]
            symbols, *by_id = self._by_id
            return Letters(symbols, *(column[ids] for column in by_id))
        space = self.space.take(queries)
        symbols = self._translated(space.column)
        starts, lengths = space.column.starts[:-1], self._lengths_in(space)
        homes = self._last_keys.searchsorted(_sort_keys(symbols, starts, lengths))
        return Letters(symbols, starts, lengths, homes)

    def _translated(self, column: StringColumn) -> Array:
        """The column's characters as symbols, with spare ones at the end for `_sort_keys`."""
        symbols = np.zeros(len(column.codes) + _SORTED_LETTERS, np.uint16)
        self._symbols.take(column.codes, out=symbols[: len(column.codes)], mode="clip")
        return symbols

    @staticmethod
    def _lengths_in(space: StringSpace) -> Rows:
        """Each row's length, or -1 if it is emptied, which sorts it after all others."""
        lengths = space.column.lengths.astype(np.intp)
        return lengths if space.emptied is None else np.where(space.emptied < 0, lengths, -1)
