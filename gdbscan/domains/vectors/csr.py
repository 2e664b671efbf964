"""Helpers for SciPy matrices in compressed sparse row (CSR) form.

The spaces of sparse rows and of sets use them to tidy and scale their input. A pass over a whole
matrix is cut into batches of rows, which run on the threads of the current call.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, batches, offsets
from gdbscan.runtime.run import SHORTEST_SLICE, current_run

# With fewer columns than this for each stored entry, it is quicker to keep the unused ones.
_COLUMNS_PER_ENTRY = 100


def row_batches(sizes: Rows) -> list[slice]:
    """Cut rows with these numbers of entries into slices, one at least.

    Each slice is large enough to be worth a thread, and small enough to fit the processor's cache.
    """
    return list(batches(sizes, 2 * SHORTEST_SLICE())) or [slice(0, 0)]


def _map_rows(function: Callable[[Any], Any], matrix: Any) -> Any:
    """Apply `function` to a copy of each batch of rows, and stack the results."""
    from scipy import sparse

    parts = row_batches(np.diff(matrix.indptr))
    mapped = current_run().map(lambda part: function(matrix[part]), parts)
    return sparse.vstack(mapped, "csr") if len(mapped) > 1 else mapped[0]


def canonical(matrix: Any, dtype: Any = None) -> Any:
    """A copy of any matrix in CSR form, with sorted columns and no repeated or zero entries."""
    from scipy import sparse

    def tidied(rows: Any) -> Any:
        rows.data = np.asarray(rows.data, dtype)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        return rows

    # Other forms add up their repeated entries as they are converted, which could overflow.
    is_csr = sparse.issparse(matrix) and matrix.format == "csr"
    return _map_rows(tidied, sparse.csr_array(matrix, dtype=None if is_csr else dtype))


def unit_rows(values: Any, weights: Floats | None = None) -> Any:
    """Scale each row to the Euclidean norm 1, with the same rounding as for dense rows.

    Each column is first multiplied by its weight, if any are given. A row of zeros cannot be
    scaled, so the result has one more column, in which only those rows have a 1.
    """

    def scaled(rows: Any) -> Any:
        if weights is not None:
            rows.data = rows.data * weights.take(rows.indices)
        sizes = np.diff(rows.indptr)
        if not sizes.all():
            empty = rows.indptr[:-1][sizes == 0]  # Where the entry of each empty row goes.
            rows.data = np.insert(rows.data, empty, 1)
            rows.indices = np.insert(rows.indices.astype(np.intp), empty, rows.shape[1])
            sizes = np.maximum(sizes, 1)
        kind = np.int32 if max(rows.shape[1], len(rows.data)) < 2**31 else np.int64
        starts: Array = offsets(sizes).astype(kind)
        # Dividing by the largest magnitude first makes parallel rows equal, and keeps the squares
        # from overflowing.
        rows.data /= np.repeat(np.maximum.reduceat(abs(rows.data), starts[:-1]), sizes)
        rows.data /= np.repeat(np.sqrt(row_totals(rows.data**2, starts)), sizes)
        entries = rows.data, rows.indices.astype(kind, copy=False), starts
        points = type(rows)(entries, (rows.shape[0], rows.shape[1] + 1))
        points.eliminate_zeros()  # An entry may have underflowed.
        return points

    return _map_rows(scaled, values)


def row_totals(cells: Floats, starts: Array) -> Floats:
    """The sum of each row's cells. A sparse product adds them in order, unlike NumPy's sums."""
    from scipy import sparse

    entries = cells, np.zeros(len(cells), starts.dtype), starts
    return np.asarray(sparse.csr_array(entries, (len(starts) - 1, 1)) @ np.ones(1))


def row_of_entry(matrix: Any) -> Rows:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def without_unused_columns(*matrices: Any) -> tuple[Any, ...]:
    """The matrices without the columns that none of them uses, if there are very many columns.

    A sparse product takes memory for every column, used or not.
    """
    if matrices[0].shape[1] < _COLUMNS_PER_ENTRY * sum(matrix.nnz for matrix in matrices):
        return matrices
    used = np.unique(np.concatenate([matrix.indices for matrix in matrices]))

    def narrowed(matrix: Any) -> Any:
        entries = matrix.data, used.searchsorted(matrix.indices), matrix.indptr
        return type(matrix)(entries, (matrix.shape[0], len(used)))

    return tuple(map(narrowed, matrices))
