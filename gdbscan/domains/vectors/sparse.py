"""Sparse rows, such as TF-IDF vectors, which stay sparse."""

import math
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, batches, first_equal, ranks
from gdbscan.data import Data, is_sparse
from gdbscan.domains.vectors.rows import MAX_DIMENSIONS, check_dimensions
from gdbscan.domains.vectors.space import Norm, NormSpace
from gdbscan.domains.vectors.sums import terms
from gdbscan.engine.pairs import Pairs

_MAX_CELLS = 2**28  # of a sparse matrix that has to be made dense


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
    check_dimensions(values, MAX_DIMENSIONS, "a metric that needs dense rows")
    return values.toarray()


def _narrowed(left: Any, right: Any) -> tuple[Any, Any]:
    """Without the unused columns, if there are many: a product takes memory for each column."""
    if left.shape[1] < 100 * (left.nnz + right.nnz):
        return left, right
    used = np.union1d(left.indices, right.indices)
    left, right = (
        type(side)((side.data, used.searchsorted(side.indices), side.indptr), (n, len(used)))
        for side, n in [(left, left.shape[0]), (right, right.shape[0])]
    )
    return left, right


class SparseVectors(NormSpace):
    def __init__(self, norm: Norm, values: Any, data: Data) -> None:
        super().__init__(norm, values, data)
        filled = self.points.nnz / self.n
        shared = np.unique(self.points.indices, return_counts=True)[1] / self.n
        self.cost = 1e-8 * (1 + float(shared @ shared)) if self.power == 2 else 3e-8 * (2 + filled)

    @np.errstate(over="ignore")
    def sums(self, p: Rows, q: Rows) -> Floats:
        sums, starts = np.zeros(len(p)), self.points.indptr
        for part in batches(starts[p + 1] - starts[p] + starts[q + 1] - starts[q] + 1):
            gaps = self.points[p[part]] - self.points[q[part]]
            owners = np.repeat(np.arange(gaps.shape[0]), np.diff(gaps.indptr))
            add = np.maximum if self.power == math.inf else np.add
            add.at(sums[part], owners, terms(gaps.data, self.power))
        return sums

    @np.errstate(over="ignore", invalid="ignore")
    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        if self.power != 2:
            return super().within(rows, others, eps)
        left, right = _narrowed(self.points[rows], self.points[others])
        squares = [side.power(2).sum(axis=1) * (1 - 1e-9) for side in (left, right)]
        least = (right @ left.T).toarray()  # only the few `rows` are transposed
        least *= -2
        least += squares[0]
        least += squares[1][:, None]
        ruled_out = (least > self.limit(eps) * (1 + 1e-9) + 1e-300) & (least < math.inf)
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
        return first_equal((where.tobytes(), what.tobytes()) for where, what in self._entries(rows))

    def _entries(self, rows: Rows) -> list[tuple[Array, Floats]]:
        starts = self.values.indptr
        spans = map(slice, starts[rows].tolist(), starts[rows + 1].tolist())
        return [(self.values.indices[span], self.values.data[span]) for span in spans]

    def _read(self, values: Any, data: Data) -> tuple[Any, Any]:
        from scipy import sparse

        values = values if is_sparse(values) else sparse.csr_array(values.astype(np.float64))
        return values, self.norm.embed_sparse(values)

    def _stack(self, upper: Any, lower: Any) -> Any:
        from scipy import sparse

        return sparse.vstack([upper, lower], "csr")
