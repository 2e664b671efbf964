"""Indexes sparse rows of the norm 1 for the prefix filter of L2AP (Anastasiu and Karypis 2014).

`postings.py` searches the index, and `inverted.py` estimates from a sample what that would cost.

The *similarity* of two rows is their dot product, and neighbours must reach a least similarity, the
*floor*. Each row's entries are sorted from the rarest column to the commonest. The *suffix norm* of
an entry is the Euclidean norm of the row from that entry on. Two rows have nothing in common before
their first shared column, so their similarity is at most the product of their suffix norms there.
That column is therefore in each row's *prefix*: the entries whose suffix norm reaches the floor.

Each column has a posting list, with a *posting* for each row that has the column in its prefix. A
posting's *signature* has a bit for each hashed column of its row from that entry on.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, ranks
from gdbscan.domains.vectors.csr import row_batches
from gdbscan.domains.vectors.similarity import in_float32
from gdbscan.runtime import sorting
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run

_SUM_ERROR = 1e-9  # Squared suffix norms are raised by this, so that rounding leaves none too low.
# With more columns than this for each stored entry, as hashed features have, a table by column
# would be too large. The used columns are then found by binary search.
_COLUMNS_PER_ENTRY = 10

_LEVELS = 255  # A posting's suffix norm is rounded up to a multiple of 1 / _LEVELS, to sort it.
LONGEST_SUFFIX = 256
"""For a suffix of more entries, a signature would rule out nothing."""

# The width of a signature is a power of two. It is at most this many bits for each entry of an
# average row, which leaves few bits set by chance.
_BITS_PER_ENTRY = 17
_SIGNATURE_BITS = 1 << 32  # All signatures together have at most this many bits, if widths allow.
_LEAST_WIDTH = 64
_GREATEST_WIDTH = 1024

_BLOCK_POSTINGS = 32  # A block has a posting for each bit of a word, and for each SIMD lane.
_WORDS_PER_LINE = 16  # A cache line holds this many such words.
_BATCH = 512 * _BLOCK_POSTINGS  # With whole blocks, no two threads write one word of a signature.


class RankedRows(NamedTuple):
    """Rows in CSR form, whose columns are renumbered and sorted from the rarest on."""

    starts: Rows
    """A row has the entries `starts[row] : starts[row + 1]` of the other three arrays."""
    columns: Array
    cells: Array
    """The values, in float32 like the norms."""
    suffix_norms: Array


class PostingLists(NamedTuple):
    """The posting lists of all columns, end to end."""

    starts: Rows
    """A column has the postings `starts[column] : starts[column + 1]` of the next four arrays."""
    entries: Rows
    """The position of the posting's entry in the `RankedRows`."""
    rows: Array
    suffix_norms: Array
    """Unlike those of `RankedRows`, these are rounded up to a multiple of `1 / _LEVELS`."""
    peaks: Array
    """The largest magnitude in the suffix."""
    signatures: Array
    """`signatures[bit, block]` has that bit of each of the block's postings."""


class ColumnRanks:
    """Numbers a matrix's columns from the rarest, which gets 1. All unused columns get 0."""

    def __init__(self, points: Any) -> None:
        self._used: Array | None = None  # If set, `_ranks` is by position among these columns.
        if points.shape[1] > _COLUMNS_PER_ENTRY * points.nnz:
            self._used, counts = np.unique_counts(points.indices)
        else:
            counts = np.bincount(points.indices, minlength=points.shape[1])
        used = np.flatnonzero(counts)
        self.count = len(used) + 1
        # The extra last rank, 0, is for columns of new rows that the table does not cover.
        self._ranks = np.zeros(len(counts) + 1, np.int32)
        self._ranks[used] = 1 + ranks(np.argsort(counts[used]))

    def ranked(self, points: Any, run: Run) -> RankedRows:
        """These rows with their columns renumbered. They need not be rows of the matrix."""
        starts = points.indptr.astype(np.intp)
        rows = RankedRows(starts, *(np.empty(points.nnz, kind) for kind in ("i4", "f4", "f4")))

        def fill(batch: slice) -> None:
            at = slice(starts[batch.start], starts[batch.stop])
            indptr = (starts[batch.start : batch.stop + 1] - at.start).astype(np.int32)
            entries = in_float32(points.data[at]), self._rank(points.indices[at]), indptr
            some = type(points)(entries, (len(indptr) - 1, self.count))
            some.sort_indices()
            rows.columns[at], rows.cells[at] = some.indices, some.data
            rows.suffix_norms[at] = _suffix_norms(some.data, indptr)

        run.map(fill, row_batches(np.diff(starts)))
        return rows

    def _rank(self, columns: Array) -> Array:
        if self._used is not None:
            at = self._used.searchsorted(columns)
            columns = np.where(self._used.take(at, mode="clip") == columns, at, len(self._used))
        return self._ranks.take(columns, mode="clip")


def _suffix_norms(cells: Array, indptr: Array) -> Array:
    squares = np.square(cells, dtype=np.float64)
    totals = np.cumsum(squares)
    totals_at_row_end = np.repeat(totals[indptr[1:] - 1], np.diff(indptr))
    return np.asarray(np.sqrt(totals_at_row_end - totals + squares + _SUM_ERROR))


def count_postings(rows: RankedRows, floor: float) -> tuple[int, int]:
    """How many entries are in prefixes, and how many ordered pairs of them a search compares.

    It compares two entries of one column if the product of their suffix norms reaches the floor.
    """
    floor = max(floor, 0)
    in_prefix = rows.suffix_norms >= floor
    norms = rows.suffix_norms[in_prefix]
    # Norms are below 2. With columns 4 apart, a sum of the two sorts by column and then by norm.
    columns = 4.0 * rows.columns[in_prefix]
    keys = np.sort(columns + norms)
    # An entry's partners are those of its column with a norm from `floor / norms` up.
    partners = keys.searchsorted(columns + 2) - keys.searchsorted(columns + floor / norms)
    with_itself = np.count_nonzero(norms**2 >= floor)
    return len(keys), int(partners.sum() - with_itself)


def posting_lists(members: RankedRows, n_columns: int, floor: float, run: Run) -> PostingLists:
    """The postings of the entries whose suffix norm reaches the floor."""
    starts, columns, _, suffix_norms = members
    entry_bits = len(columns).bit_length()
    column_shift = entry_bits + _LEVELS.bit_length()

    sizes = np.diff(starts)
    row_of_entry = np.empty(len(columns), np.int32)

    def keys_of(rows: slice) -> Rows:
        """A sort key for each posting of these rows: its column, falling norm, and entry."""
        part = slice(starts[rows.start], starts[rows.stop])
        row_of_entry[part] = np.repeat(np.arange(rows.start, rows.stop), sizes[rows])
        entries = part.start + np.flatnonzero(suffix_norms[part] >= floor)
        levels = np.minimum(np.ceil(suffix_norms[entries] * _LEVELS), _LEVELS).astype(np.intp)
        column_part = columns[entries].astype(np.intp) << column_shift
        norm_part = (_LEVELS - levels) << entry_bits
        return column_part | norm_part | entries

    keys = np.concatenate(run.map(keys_of, row_batches(sizes)))
    sorting.sort(keys, run)
    list_starts = keys.searchsorted(np.arange(n_columns + 1) << column_shift)

    bits = min(_BITS_PER_ENTRY * sizes.mean(), _SIGNATURE_BITS / len(keys), _GREATEST_WIDTH)
    width = max(_LEAST_WIDTH, 2 ** int(np.log2(bits)))
    # A row of `signatures` is padded to an odd number of cache lines. The rows then fall into
    # different sets of the cache.
    words = len(keys) // _BLOCK_POSTINGS + 1
    blocks = (math.ceil(words / _WORDS_PER_LINE) | 1) * _WORDS_PER_LINE
    lists = PostingLists(
        starts=list_starts,
        entries=keys,  # `_fill` strips each key down to its entry, in place.
        rows=np.zeros(blocks * _BLOCK_POSTINGS, np.int32),
        suffix_norms=np.zeros(blocks * _BLOCK_POSTINGS, np.float32),
        peaks=np.zeros(blocks * _BLOCK_POSTINGS, np.float32),
        signatures=np.zeros((width, blocks), np.uint32),
    )

    def fill(first: int) -> None:
        _fill(first, min(first + _BATCH, len(keys)), entry_bits, members, row_of_entry, lists)

    run.map(fill, range(0, len(keys), _BATCH))
    return lists


@kernel
@borrowing
def _fill(
    first: int,
    last: int,
    entry_bits: int,
    members: RankedRows,
    row_of_entry: Array,
    lists: PostingLists,
) -> None:
    """Complete these postings, whose `entries` still hold their sort keys."""
    starts, columns, cells, _ = members
    _, entries, rows, suffix_norms, peaks, signatures = lists
    mask = np.uint32(len(signatures) - 1)
    for at in range(first, last):
        norm_part = (entries[at] >> entry_bits) & _LEVELS
        suffix_norms[at] = 1 - norm_part / _LEVELS
        entries[at] &= (1 << entry_bits) - 1
        rows[at] = row_of_entry[entries[at]]
    for at in range(first, last):
        block, lane = np.uint64(at // _BLOCK_POSTINGS), np.uint32(1 << (at % _BLOCK_POSTINGS))
        end = starts[rows[at] + 1]
        if end - entries[at] > LONGEST_SUFFIX:  # Set all bits, and bound the peak by the norm.
            peaks[at] = suffix_norms[at]
            for bit in range(len(signatures)):
                signatures[bit, block] |= lane
            continue
        peak = np.float32(0)
        for entry in range(np.uint64(entries[at]), np.uint64(end)):
            signatures[np.uint32(columns[entry]) & mask, block] |= lane
            peak = max(peak, abs(cells[entry]))
        peaks[at] = peak
