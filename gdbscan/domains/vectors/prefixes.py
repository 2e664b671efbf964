"""Prepares sparse rows of the norm 1 for the prefix filter of L2AP (Anastasiu and Karypis 2014).

`postings.py` searches these rows, and `inverted.py` estimates from a sample what that would cost.

The *similarity* of two rows is their dot product, and neighbours must reach a least similarity, the
*floor*. Each row's entries are sorted from the rarest column to the commonest. The *suffix norm* of
an entry is the Euclidean norm of the row from that entry on. Two rows have nothing in common before
their first shared column, so their similarity is at most the product of their suffix norms there.
That column is therefore in each row's *prefix*: the entries whose suffix norm reaches the floor.
"""

from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, ranks
from gdbscan.domains.vectors.csr import row_batches
from gdbscan.domains.vectors.similarity import in_float32
from gdbscan.runtime.run import Run

_SUM_ERROR = 1e-9  # Squared suffix norms are raised by this, so that rounding leaves none too low.
# With more columns than this for each stored entry, as hashed features have, a table by column
# would be too large. The used columns are then found by binary search.
_COLUMNS_PER_ENTRY = 10


class RankedRows(NamedTuple):
    """Rows in CSR form, whose columns are renumbered and sorted from the rarest on."""

    starts: Rows
    """A row has the entries `starts[row] : starts[row + 1]` of the other three arrays."""
    columns: Array
    cells: Array
    """The values, in float32 like the norms."""
    suffix_norms: Array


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
            squares = np.square(some.data, dtype=np.float64)
            totals = np.cumsum(squares)
            totals_at_row_end = np.repeat(totals[indptr[1:] - 1], np.diff(indptr))
            remaining = totals_at_row_end - totals + squares
            rows.suffix_norms[at] = np.sqrt(remaining + _SUM_ERROR)

        run.map(fill, row_batches(np.diff(starts)))
        return rows

    def _rank(self, columns: Array) -> Array:
        if self._used is not None:
            at = self._used.searchsorted(columns)
            columns = np.where(self._used.take(at, mode="clip") == columns, at, len(self._used))
        return self._ranks.take(columns, mode="clip")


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
