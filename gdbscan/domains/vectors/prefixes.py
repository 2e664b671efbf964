"""The prefixes of sparse rows of length 1, as in L2AP (Anastasiu and Karypis 2014).

With a row's rarest columns first, an entry's *rest* is the length of the row from there on. Two
rows have nothing in common before their first shared column, so their similarity is at most the
product of their rests there. A row's *prefix* is its entries whose rest reaches the floor.
"""

from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, ranks
from gdbscan.domains.vectors.csr import row_batches
from gdbscan.domains.vectors.similarity import in_float32
from gdbscan.runtime.run import Run

_SUM_ERROR = 1e-9  # More than a running sum over one batch can lose.


class RankedRows(NamedTuple):
    """Rows in CSR form, whose columns are renumbered and sorted from the rarest on."""

    starts: Rows
    columns: Array
    cells: Array
    rests: Array


class ColumnRanks:
    """Numbers a matrix's columns from the rarest, at 1. A column that it does not use is 0."""

    def __init__(self, points: Any) -> None:
        self._used: Array | None = None
        if points.shape[1] > 10 * points.nnz:  # Hashed features have too many for a table.
            self._used, counts = np.unique_counts(points.indices)
        else:
            counts = np.bincount(points.indices, minlength=points.shape[1])
        used = np.flatnonzero(counts)
        self.count = len(used) + 1
        self._ranks = np.zeros(len(counts) + 1, np.int32)
        self._ranks[used] = 1 + ranks(np.argsort(counts[used]))

    def ranked(self, points: Any, run: Run) -> RankedRows:
        """These rows, which may be new ones."""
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
            remaining = np.repeat(totals[indptr[1:] - 1], np.diff(indptr)) - totals + squares
            rows.rests[at] = np.sqrt(remaining + _SUM_ERROR)

        run.map(fill, row_batches(np.diff(starts)))
        return rows

    def _rank(self, columns: Array) -> Array:
        if self._used is not None:
            at = self._used.searchsorted(columns)
            columns = np.where(self._used.take(at, mode="clip") == columns, at, len(self._used))
        return self._ranks.take(columns, mode="clip")


def postings_met(rows: RankedRows, floor: float) -> tuple[int, int]:
    """The entries in prefixes, and the ordered pairs of them in a column whose rests reach it."""
    floor = max(floor, 0)
    in_prefix = rows.rests >= floor
    columns, rests = 4.0 * rows.columns[in_prefix], rows.rests[in_prefix]
    keys = np.sort(columns + rests)
    met = keys.searchsorted(columns + 2) - keys.searchsorted(columns + floor / rests)
    return len(keys), int(met.sum() - np.count_nonzero(rests**2 >= floor))
