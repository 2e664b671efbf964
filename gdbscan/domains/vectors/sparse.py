"""Sparse rows, such as TF-IDF vectors, which stay sparse."""

import math
from typing import Any

import numpy as np

from gdbscan.arrays import (
    Array,
    Floats,
    Rows,
    batches,
    first_equal,
    first_equal_rows,
    offsets,
    ranks,
)
from gdbscan.data import Data, is_sparse
from gdbscan.data.holders import check_dimensions
from gdbscan.domains.vectors.digits import fits_floats
from gdbscan.domains.vectors.gaps import Gaps
from gdbscan.domains.vectors.space import Norm, NormSpace
from gdbscan.domains.vectors.sums import terms
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.policy import is_small

_MAX_CELLS = 2**28  # of a sparse matrix that has to be made dense
_ODD = np.uint64(0x9E3779B97F4A7C15)  # a product with it mixes bits


def stays_sparse(norm: Norm, values: Any) -> bool:
    """Narrow or well filled rows are better off dense, where the indexes serve them."""
    n, d = values.shape
    return n * d > 8 * (values.nnz + 4 * n) and norm.embed_sparse(values[:1]) is not None


def densified(values: Any) -> Array:
    if not is_sparse(values):
        return values
    if math.prod(values.shape) > max(_MAX_CELLS, 40 * values.nnz):
        raise ValueError(
            f"This metric needs dense rows, and {values.shape[0]:,} by {values.shape[1]:,} is past "
            f"the limit of {_MAX_CELLS:,} cells. Use 'cosine' or 'euclidean', or fewer columns."
        )
    check_dimensions(values.shape[1], subject="a metric that needs dense rows")
    return values.toarray()


def narrowed(*sides: Any) -> tuple[Any, ...]:
    """Without the unused columns, if there are many: a product takes memory for each column."""
    if sides[0].shape[1] < 100 * sum(side.nnz for side in sides):
        return sides
    used = np.unique(np.concatenate([side.indices for side in sides]))
    return tuple(
        type(s)((s.data, used.searchsorted(s.indices), s.indptr), (s.shape[0], len(used)))
        for s in sides
    )


class SparseVectors(NormSpace):
    def __init__(self, norm: Norm, values: Any, data: Data) -> None:
        super().__init__(norm, values, data)
        filled = self.points.nnz / self.n
        shared = np.unique(self.points.indices, return_counts=True)[1] / self.n
        self.cost = 1e-8 * (1 + float(shared @ shared)) if self.power <= 2 else 3e-8 * (2 + filled)

    @np.errstate(over="ignore")
    def roots(self, points: Any) -> Any:
        """For a power up to 2: rows whose squared distance is never above these points' sum."""
        if self.power == 2:
            return points
        entries = np.sqrt(terms(points.data.copy(), self.power)), points.indices, points.indptr
        return type(points)(entries, points.shape)

    def most(self, eps: float) -> float:
        """`limit`, with a margin for rounding."""
        return self.limit(eps) * (1 + 1e-9) + 1e-290

    @np.errstate(over="ignore")
    def sums(self, p: Rows, q: Rows) -> Floats:
        sums, starts = np.zeros(len(p)), self.points.indptr
        if self.power == 2 and not is_small(self.n) and len(p) > 1000:
            entries = starts, self.points.indices, self.points.data
            return _paired_squares(*entries, np.ascontiguousarray(p), np.ascontiguousarray(q))
        for part in batches(starts[p + 1] - starts[p] + starts[q + 1] - starts[q] + 1):
            gaps = self.points[p[part]] - self.points[q[part]]
            owners = np.repeat(np.arange(gaps.shape[0]), np.diff(gaps.indptr))
            add = np.maximum if self.power == math.inf else np.add
            add.at(sums[part], owners, terms(gaps.data, self.power))
        return sums

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        if self.is_exact or not isinstance(self.norm, Gaps):
            return super().measure(p, q, cutoff)
        distances, starts = np.empty(len(p)), self.points.indptr
        for part in batches(starts[p + 1] - starts[p] + starts[q + 1] - starts[q] + 1):
            gaps = self.points[p[part]] - self.points[q[part]]
            owners = np.repeat(np.arange(gaps.shape[0]), np.diff(gaps.indptr))
            distances[part] = self.norm.mended(self.sums(p[part], q[part]), gaps.data, owners)
        return distances

    @np.errstate(over="ignore", invalid="ignore")
    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        if self.power > 2:
            return super().within(rows, others, eps)
        left, right = map(self.roots, narrowed(self.points[rows], self.points[others]))
        squares = [side.power(2).sum(axis=1) * (1 - 1e-9) for side in (left, right)]
        least = (right @ left.T).toarray()  # only the few `rows` are transposed
        least *= -2
        least += squares[0]
        least += squares[1][:, None]
        ruled_out = (least > self.most(eps)) & (least < math.inf)
        j, i = np.divmod(np.flatnonzero(~ruled_out), len(rows))
        self.calls.value += least.size - len(i)
        return self.close(rows[i], others[j], eps)

    def rank(self, rows: Rows) -> Rows:
        def key(columns: Array, cells: Floats) -> list[tuple[float, ...]]:
            # As dense rows sort: an earlier entry counts for more, and the end is all zeros.
            signs = np.sign(cells)
            return [*zip(signs, -signs * columns, cells, strict=True), (0,)]

        keys = [key(*entries) for entries in self._entries(rows)]
        return ranks(sorted(range(len(rows)), key=keys.__getitem__))

    def twins(self, rows: Rows) -> Rows:
        some = self.values[rows]
        bits = some.data.view(np.uint64) + some.indices.astype(np.uint64) * _ODD
        bits = (bits ^ bits >> 32) * _ODD
        hashes = np.diff(offsets((bits ^ bits >> 29).view(np.intp))[some.indptr])
        first = first_equal_rows(hashes[:, None])
        later = np.flatnonzero(first != np.arange(len(rows)))
        clashes = later[np.diff((some[later] != some[first[later]]).indptr) > 0]
        entries = ((at.tobytes(), cells.tobytes()) for at, cells in self._entries(rows[clashes]))
        first[clashes] = clashes[first_equal(entries)]
        return first

    def _entries(self, rows: Rows) -> list[tuple[Array, Floats]]:
        starts = self.values.indptr
        spans = map(slice, starts[rows].tolist(), starts[rows + 1].tolist())
        return [(self.values.indices[span], self.values.data[span]) for span in spans]

    def _read(self, values: Any, data: Data) -> tuple[Any, Any]:
        from scipy import sparse

        if not is_sparse(values):
            if not fits_floats(values):
                raise ValueError(
                    "The clustered rows are sparse, and cannot hold the new rows' integers beyond "
                    "2**53. Cluster dense rows, or convert the new ones with .astype(float)."
                )
            values = sparse.csr_array(values.astype(np.float64))
        return values, self.norm.embed_sparse(values)

    def _stack(self, upper: Any, lower: Any) -> Any:
        from scipy import sparse

        return sparse.vstack([upper, lower], "csr")


@kernel
def _paired_squares(starts: Array, columns: Array, cells: Floats, p: Rows, q: Rows) -> Floats:
    """`SparseVectors.sums` for the power 2: both rows are merged in the order of their columns."""
    sums = np.empty(len(p))
    for pair in range(len(p)):
        i, j, total = np.uintp(starts[p[pair]]), np.uintp(starts[q[pair]]), 0.0
        last_i, last_j = np.uintp(starts[p[pair] + 1]), np.uintp(starts[q[pair] + 1])
        while i < last_i and j < last_j:
            left, right = columns[i] <= columns[j], columns[j] <= columns[i]
            gap = cells[i] * left - cells[j] * right
            i, j, total = i + np.uintp(left), j + np.uintp(right), total + gap * gap
        for cell in cells[i:last_i] if i < last_i else cells[j:last_j]:
            total += cell * cell
        sums[pair] = total
    return sums
