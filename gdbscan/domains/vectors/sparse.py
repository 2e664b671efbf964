"""The space of wide sparse rows, such as TF-IDF vectors, which are never made dense.

`Norm.bind` picks this space where `stays_sparse` says so. As in the dense `NormSpace`, the user's
rows are the `values`, and the metric turns them into `points`, for example by scaling them to the
norm 1. The *sum* of two points adds `abs(x - y) ** power` over their columns, and their distance is
an increasing function of that sum. So a radius is a *limit* on the sum.

Invariant: a sum is added in the order of the columns, and so is rounded as for dense rows.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import (
    Array,
    Floats,
    Mask,
    Rows,
    batches,
    first_equal,
    first_equal_rows,
    offsets,
    ranks,
    runs_as_bytes,
    sample,
)
from gdbscan.data import Data, is_sparse
from gdbscan.data.containers import check_dimensions
from gdbscan.domains.vectors.csr import row_of_entry, row_totals, without_unused_columns
from gdbscan.domains.vectors.norm import Gaps, Norm
from gdbscan.domains.vectors.space import NormSpace
from gdbscan.domains.vectors.sums import SUM_MARGIN, fits_floats, terms
from gdbscan.growable import appended
from gdbscan.pairs import Pairs
from gdbscan.runtime import rates
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.policy import doing_without, prefers_kernel

# A matrix may be made dense if it then has at most this many cells in all, or per stored entry.
_MAX_CELLS = 2**28
_MAX_CELLS_PER_ENTRY = 40
# A matrix stays sparse only with more cells than this for each stored entry. Each row counts as a
# few further entries, for the fixed cost of handling it.
_LEAST_CELLS_PER_ENTRY = 8
_ENTRIES_PER_ROW = 4

_SAMPLE = 500  # A sample of this many rows shows which columns are common.
_UNDERFLOW_MARGIN = 1e-290  # This is more than underflow can take from the sum of a wide row.
_UNIT_ERROR = 2e-6  # The squared norm of a row that was scaled in float32 is this near to 1.
_SIGN_BIT = np.uint64(1 << 63)
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # A product with this odd number mixes bits.


class SparseVectors(NormSpace):
    """Rows in a CSR matrix with sorted columns and no stored zeros."""

    has_unit_rows = True
    """Whether the sums are squared distances of rows whose norm is about 1.

    An angular metric, such as the cosine, scales its rows so. Other rows are checked when added.
    """
    _has_negatives = False

    def __init__(self, norm: Norm, values: Any, data: Data) -> None:
        super().__init__(norm, values, data)
        # `cost` is the seconds for each pair in `within`, estimated from its memory accesses.
        if self.power <= 2:  # A product visits the columns that two rows share.
            some = self.points if self.n <= _SAMPLE else self.points[sample(self.n, _SAMPLE)]
            frequencies = np.unique_counts(some.indices).counts / max(some.shape[0], 1)
            accesses = 1 + float(frequencies @ frequencies)
        else:  # A difference reads two rows and writes a third.
            accesses = 3 * (2 + self.points.nnz / self.n)
        self.cost = accesses * rates.RANDOM_ACCESS

    @np.errstate(over="ignore")
    def euclidean_bounds(self, points: Any) -> Any:
        """Rows whose squared Euclidean distance is a lower bound on the sum of these points.

        The power must be at most 2. Below 2, each entry x becomes `abs(x) ** (power / 2)`.
        """
        if self.power == 2:
            return points
        entries = np.sqrt(terms(points.data.copy(), self.power)), points.indices, points.indptr
        return type(points)(entries, points.shape)

    def safe_limit(self, eps: float) -> float:
        """The largest sum within eps, plus a margin so that rounding in a bound loses no pair."""
        return self.limit(eps) * (1 + SUM_MARGIN) + _UNDERFLOW_MARGIN

    @np.errstate(over="ignore")
    def sums(self, p: Rows, q: Rows) -> Floats:
        """The sum of each `p[i]` and `q[i]`."""
        points = self.points
        if self.power == 2 and prefers_kernel(self.n):
            p, q = np.array(p, np.intp), np.array(q, np.intp)
            sums, share_a_column = _paired_squares(points.indptr, points.indices, points.data, p, q)
        else:
            with doing_without():  # This time counts towards compiling the kernel.
                sums, share_a_column = self._sums_by_scipy(p, q)
        if self.norm.is_angular:
            # Unit rows with no shared column are at a right angle, where the sum is exactly 2.
            # Only negative entries allow a wider angle, up to opposite rows with the sum 4.
            sums[~share_a_column] = 2
            np.minimum(sums, 4 if self._has_negatives else 2, out=sums)
        return sums

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        """The distances. `finish_any` redoes a sum that is out of range from rescaled gaps."""
        # With `is_exact`, no sum is. Only a `Gaps` norm depends on the gaps (differences) alone.
        if self.is_exact or not isinstance(self.norm, Gaps):
            return super().measure(p, q, cutoff)
        distances = np.empty(len(p))
        for part, gaps in self._gaps(p, q):
            sums = self.sums(p[part], q[part])
            distances[part] = self.norm.finish_any(sums, gaps.data, row_of_entry(gaps))
        return distances

    @np.errstate(over="ignore", invalid="ignore")
    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        if self.power > 2:
            return super().within(rows, others, eps)
        # |x|^2 + |y|^2 - 2xy bounds each sum from below, and `close` measures the pairs left.
        sides = without_unused_columns(self.points[rows], self.points[others])
        left, right = map(self.euclidean_bounds, sides)
        # `least[j, i]` is the bound for `others[j]` and `rows[i]`: only the few `rows` are
        # transposed. It is large, and so is built in place.
        least = (right @ left.T).toarray()
        least *= -2
        least += left.power(2).sum(axis=1) * (1 - SUM_MARGIN)
        least += right.power(2).sum(axis=1)[:, None] * (1 - SUM_MARGIN)
        ruled_out = (least > self.safe_limit(eps)) & (least < math.inf)
        j, i = np.divmod(np.flatnonzero(~ruled_out), len(rows))
        self.calls.value += least.size - len(i)  # `close` counts the rest.
        return self.close(rows[i], others[j], eps)

    def rank(self, rows: Rows) -> Rows:
        """Each row's place in the order of dense rows: by the first column in which two differ."""
        keys = _sort_keys(self.values[rows])
        return ranks(sorted(range(len(rows)), key=keys.__getitem__))

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position of the first that equals it."""
        # Rows are grouped by hash. The few that differ from their group's first are compared whole.
        some = self.values[rows]
        first = first_equal_rows(_row_hashes(some)[:, None])
        later = np.flatnonzero(first != np.arange(len(rows)))
        differences = some[later] != some[first[later]]
        clashes = later[np.diff(differences.indptr) > 0]
        first[clashes] = clashes[first_equal(_sort_keys(some[clashes]))]
        return first

    @np.errstate(over="ignore")
    def _note_exactness(self, values: Any, points: Any) -> None:
        """Also update `diameter`, `_has_negatives` and `has_unit_rows`.

        The base class calls this for the first rows, and again for those that `extended` adds.
        """
        super()._note_exactness(values, points)
        if self.norm.is_angular:
            self._has_negatives |= bool(points.data.min(initial=0) < 0)
            self.diameter = math.inf if self._has_negatives else 1.0
        else:
            errors = abs(row_totals(points.data**2, points.indptr) - 1)
            self.has_unit_rows &= self.power == 2 and bool((errors < _UNIT_ERROR).all())

    def _sums_by_scipy(self, p: Rows, q: Rows) -> tuple[Floats, Mask]:
        """The sum of each pair, and whether its rows share a column."""
        sums, share_a_column = np.zeros(len(p)), np.ones(len(p), bool)
        distinct = np.flatnonzero(p != q)
        for part, gaps in self._gaps(p[distinct], q[distinct]):
            at = distinct[part]
            added = terms(gaps.data, self.power)
            if self.power == math.inf:
                np.maximum.at(sums, at[row_of_entry(gaps)], added)
            else:
                sums[at] = row_totals(added, gaps.indptr)
            # In a shared column, two entries leave at most one in the difference.
            share_a_column[at] = np.diff(gaps.indptr) < self._count_entries(p[at], q[at])
        return sums, share_a_column

    def _count_entries(self, p: Rows, q: Rows) -> Rows:
        """How many entries the two rows of each pair have together."""
        starts = self.points.indptr
        return np.asarray(starts[p + 1] - starts[p] + starts[q + 1] - starts[q])

    def _gaps(self, p: Rows, q: Rows) -> Iterator[tuple[slice, Any]]:
        """Batches of these pairs, each with the sparse differences of its points."""
        for part in batches(self._count_entries(p, q) + 1):
            yield part, self.points[p[part]] - self.points[q[part]]

    def _embedded(self, values: Any, data: Data) -> tuple[Any, Any]:
        """These values as a sparse matrix, and their points. New rows may come dense."""
        from scipy import sparse

        if not is_sparse(values):
            if not fits_floats(values):
                raise ValueError(
                    "The clustered rows are sparse, and cannot hold the new rows' integers beyond "
                    "2**53. Cluster dense rows, or convert the new ones with .astype(float)."
                )
            values = sparse.csr_array(values.astype(np.float64))
        return values, self.norm.embed_sparse(values)

    def _stacked(self, upper: Any, lower: Any) -> Any:
        """The rows of `upper` and then those of `lower`, which may have more columns."""
        starts = lower.indptr[1:].astype(np.intp) + upper.nnz
        kind = np.int32 if max(starts[-1], lower.shape[1]) < 2**31 else np.int64
        entries = (
            appended(upper.data, lower.data),
            appended(upper.indices, lower.indices.astype(kind)),
            appended(upper.indptr, starts.astype(kind)),
        )
        return type(upper)(entries, (upper.shape[0] + lower.shape[0], lower.shape[1]))


def stays_sparse(norm: Norm, values: Any) -> bool:
    """Whether to keep a matrix sparse. Narrow or well filled rows have better indexes if dense."""
    n, d = values.shape
    is_mostly_zeros = n * d > _LEAST_CELLS_PER_ENTRY * (values.nnz + _ENTRIES_PER_ROW * n)
    return is_mostly_zeros and norm.embed_sparse(values[:1]) is not None


def densified(values: Any) -> Array:
    """The rows as an array, unless that would be past the limits."""
    if not is_sparse(values):
        return values
    if math.prod(values.shape) > max(_MAX_CELLS, _MAX_CELLS_PER_ENTRY * values.nnz):
        raise ValueError(
            f"This metric needs dense rows, and {values.shape[0]:,} by {values.shape[1]:,} is past "
            f"the limit of {_MAX_CELLS:,} cells. Use 'cosine' or 'euclidean', or fewer columns."
        )
    check_dimensions(values.shape[1], subject="a metric that needs dense rows")
    return values.toarray()


def _sort_keys(matrix: Any) -> list[bytes]:
    """A byte string for each row. These sort as the dense rows would.

    An entry gives two integers: how early its column is, and the bits of its magnitude. Both take
    the entry's sign, and two zeros end the row. So [0, 5, -2] gives (2, bits(5)), (-1, -bits(2)),
    (0, 0).
    """
    n, d = matrix.shape
    signs = np.sign(matrix.data).astype(np.intp)
    earliness = d - matrix.indices.astype(np.intp)
    magnitudes = abs(matrix.data).view(np.intp)
    entries = np.column_stack([signs * earliness, signs * magnitudes])
    integers = np.insert(entries, matrix.indptr[1:], 0, axis=0)
    # With the sign bit flipped and in big-endian order, the bytes sort as the integers do.
    words = (integers.view(np.uint64) ^ _SIGN_BIT).astype(">u8").ravel()
    row_starts = 2 * (matrix.indptr + np.arange(n + 1))
    return list(runs_as_bytes(words, row_starts))


def _row_hashes(matrix: Any) -> Rows:
    """For each row, the sum of a hash of each entry's column and value."""
    bits = matrix.data.view(np.uint64) + matrix.indices.astype(np.uint64) * _MIXER
    bits = (bits ^ (bits >> 32)) * _MIXER
    bits ^= bits >> 29
    return np.diff(offsets(bits.view(np.intp))[matrix.indptr])


@kernel
def _paired_squares(
    starts: Array, columns: Array, cells: Floats, p: Rows, q: Rows
) -> tuple[Floats, Mask]:
    """The squared distance of each pair, by merging both rows in the order of their columns.

    The first three arrays are those of the CSR matrix. It also tells which pairs share a column.
    """
    sums = np.empty(len(p))
    share_a_column = np.empty(len(p), np.bool_)
    for pair in range(len(p)):
        i, last_i = np.uintp(starts[p[pair]]), np.uintp(starts[p[pair] + 1])
        j, last_j = np.uintp(starts[q[pair]]), np.uintp(starts[q[pair] + 1])
        total = 0.0
        shares = False
        while i < last_i and j < last_j:
            # Which row has the next column is too random to branch on. Both may have it.
            in_left, in_right = columns[i] <= columns[j], columns[j] <= columns[i]
            gap = cells[i] * in_left - cells[j] * in_right
            total += gap * gap
            shares |= in_left & in_right
            i += np.uintp(in_left)
            j += np.uintp(in_right)
        rest = cells[i:last_i] if i < last_i else cells[j:last_j]
        for cell in rest:
            total += cell * cell
        sums[pair] = total
        share_a_column[pair] = shares
    return sums, share_a_column
