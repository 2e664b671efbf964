"""The index "bands": one string against 1,024 others at once, for wide radii and small alphabets.

A cell of the table of edit distances differs from the cells beside it by at most 1. So it takes
only a few bits, and a few logical operations compute it for a whole *block* of strings (bit
slicing). Only the band of diagonals that the radius allows is filled (Ukkonen 1985). There is no
filter that could fail to prune, so no data makes the index much slower.

The blocks hold the strings by descending length, and a string's *id* is its place in that order.
Characters are renumbered as *symbols*. Only in a very large alphabet do several share one symbol.

`band_blocks` lays out the blocks, `band_table` fills a block's edit table, and `band_sweep` takes
each query through the blocks. The last two import numba, and so are imported only for a search.
The base class `ShrinkingSearch` turns that one sweep into balls and nearest neighbours.
"""

import functools
import math

import numpy as np

from gdbscan.arrays import Mask, Rows, offsets, ranges, ranks
from gdbscan.domains.strings.band_blocks import (
    BLOCK_SIZE,
    MAX_HEIGHT,
    Letters,
    build_blocks,
    cut_into_blocks,
)
from gdbscan.domains.strings.bounds import Bounds, shortest_neighbors
from gdbscan.domains.strings.filtering import Filter, bounds_in, strings_in
from gdbscan.domains.strings.growing import GrowingStrings
from gdbscan.domains.strings.scorers import MISMATCHES
from gdbscan.domains.strings.space import StringSpace
from gdbscan.indexes.shrinking import Scan, ShrinkingSearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run

_QUERIES_PER_CALL = 4096  # A call may stop early, so preparing more queries could be a waste.
_TYPICAL_NEAREST = 0.3  # The nearest strings typically differ in this share of their characters.

# These shape the estimate of cost, which decides only which index is used.
_CHANCE_MATCHES = 0.9  # Over the root of the alphabet's size, the share of columns with no edit.
_BLOCKS_WITH_NEIGHBORS = 2  # A query is taken to have neighbours in so many blocks.

# The seconds for one query against one block, and for each character when the index is built.
_START_A_BLOCK = 30 * rates.OPERATION
_START_A_COLUMN = 8 * rates.OPERATION
_FILL_A_CELL = 2 * rates.OPERATION
_SLICE_A_CHARACTER = 10 * rates.OPERATION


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
        # A block's height is its longest length, and its pad is what its shortest lacks of that.
        first_ids, heights, pads = cut_into_blocks(text.histogram, bounds)
        sizes = np.diff(first_ids)
        limits = bounds.max_steps[heights]
        # The band has `limit` diagonals, and one more for every two characters of padding.
        band = 0 if bounds.step_kind == MISMATCHES else np.minimum(limits + pads / 2, heights)
        per_column = _START_A_COLUMN + _FILL_A_CELL * band

        # Past their common prefix, unlike strings gain edits at a steady rate. A block is left
        # when its last string is past the limit, and each further column leaves about one in
        # `thinning` of them. The half keeps that above 1 for an alphabet of one letter.
        edits_per_column = 1 - _CHANCE_MATCHES / text.alphabet_size**0.5
        thinning = text.alphabet_size + 0.5
        until_the_last = math.log(2 * BLOCK_SIZE, thinning)
        columns = text.common_prefix + limits / edits_per_column + until_the_last
        per_query = _START_A_BLOCK + per_column * np.minimum(heights, columns)
        per_query = np.where(heights > MAX_HEIGHT(), sizes * space.cost, per_query)

        # A block is queried by its own strings, and by the longer ones that fit.
        too_long = np.searchsorted(shortest_neighbors(bounds), heights, "right")
        not_too_long = offsets(text.histogram)[too_long]
        in_later_blocks = space.n - first_ids[1:]
        queries = not_too_long - in_later_blocks
        # A block that holds a neighbour is followed to its end.
        to_the_end = _BLOCKS_WITH_NEIGHBORS * sizes @ (per_column * heights)
        return float(queries @ per_query + to_the_end) + _SLICE_A_CHARACTER * len(text.codes)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        # `Filter.build` leaves out the strings that a key has emptied. The blocks do so anyway.
        return self.search(strings_in(space), need, run)

    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        return _BandSearch(space, need, run)


class _BandSearch(ShrinkingSearch):
    """The blocks of the first `self.n` rows. After `extended`, later rows can be queries too.

    The sweep gives only lower bounds, and the base class then measures what it finds, in 3 cases:

    - a block is too tall to have slices;
    - the scorer's distance is not just the number of edits that the sweep counts;
    - the query has a symbol that several characters share.

    The first two affect all queries.
    """

    space: StringSpace

    def __init__(self, space: StringSpace, need: Need, run: Run) -> None:
        super().__init__(space, need)
        self.most_per_query = space.n
        self._order, self._blocks = build_blocks(space, bounds_in(space, need.eps), run)
        heights = self._blocks.heights
        has_slices = heights <= MAX_HEIGHT()
        self._tallest = int(heights[has_slices].max(initial=0))
        scorer_is_counted = space.scorer.exact_up_to == math.inf
        self._all_get_bounds = not (has_slices.all() and scorer_is_counted)
        self.is_exact = not (self._all_get_bounds or self._order.is_shared.any())

    def scan(self, request: Scan, out: Pairs) -> tuple[int, int]:
        from gdbscan.domains.strings.band_sweep import sweep

        request = request.where(slice(_QUERIES_PER_CALL))
        if request.later_only:  # The queries are ids, and not rows.
            text = self._order.by_id.take(request.queries)
        else:
            text = self._letters(request.queries)
        return sweep(request, text, self.space.scorer, self._blocks, self._tallest, out)

    def are_exact(self, rows: Rows) -> Mask:
        """Which of these queries get true distances, and not lower bounds."""
        if self._all_get_bounds or not len(rows):
            return np.zeros(len(rows), bool)
        text = self._letters(rows)
        lengths = np.maximum(text.lengths, 0)  # A string that a key has emptied has the length -1.
        symbols = text.symbols[ranges(text.starts, lengths)]
        shared_so_far = offsets(self._order.is_shared[symbols])
        shared_per_query = np.diff(shared_so_far[offsets(lengths)])
        return np.asarray(shared_per_query == 0)

    def extended(self, space: Space) -> Search | None:
        """A copy for queries from new rows, or None for tokens, whose characters may change."""
        strings = space.view(GrowingStrings)
        return self.over(strings) if strings is not None and strings.is_text else None

    @functools.cached_property
    def positions(self) -> Rows:  # type: ignore[override]
        """Each row's id. The base class sorts the queries by it."""
        return ranks(self._order.rows)

    def _letters(self, rows: Rows) -> Letters:
        """These rows, old or new, in the symbols of the blocks."""
        if self.space.n == self.n:  # No row is new, so all have been translated already.
            return self._order.by_id.take(self.positions[rows])
        return self._order.letters_of(self.space.take(rows))
