"""Principal component analysis (PCA) of the points around each point, for 4C, COPAC and ERiC.

The eigenvectors of their covariance matrix are the point's *axes*. The first few, along which those
points spread, are *strong*, and span the point's *subspace*. The rest are *weak*. A *filter* takes
the eigenvalues, a descending row for each point, and says how many are strong. The *offset* of a
vector is the length of its part along the weak axes.

Each kernel has a NumPy form beside it, which serves while it is quicker than waiting for the
compiler. The two do the same operations in the same order, and agree to the last bit.

A `Block` lists the points around some rows in CSR form: those of `rows[i]` are
`neighbors[indptr[i] : indptr[i + 1]]`.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, cached_slices
from gdbscan.domains.vectors.eigen import eigh
from gdbscan.domains.vectors.space import Vectors
from gdbscan.pairs import Block
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run
from gdbscan.variants.local import LocalModels

MAX_NUMBERS = 500_000_000
"""The axes of n points in d columns are n * d * d numbers. This many take 4 GB."""

WEIGHTINGS = (None, "erfc", "erfc_centroid")
_ERFC_IS_A_TENTH = 1.1630871536766736  # erfc of this is 0.1, the weight of the farthest neighbour.
_ROUNDING = 1e-14  # An eigenvalue below this share of the largest is 0.
_WEAK_ALPHA = 0.95  # To `progressive`, an eigenvalue below this share of the mean is small.
_OPERATIONS_PER_PRODUCT = 4  # NumPy gathers, multiplies and adds in separate passes.
_MANY_COLUMNS = 24  # From here on, a matrix product for each point beats a compiled loop.


def percentage(eigenvalues: Floats, alpha: float) -> Rows:
    """The strong axes are the fewest that explain the share `alpha` of the variance."""
    return _count_to_first(_explained(eigenvalues) >= alpha, eigenvalues.shape[1])


def relative(eigenvalues: Floats, alpha: float) -> Rows:
    """The strong axes end with the last eigenvalue that stands out from the smaller ones.

    One stands out if it is above 0, and at least `alpha` times the mean of itself and all smaller
    ones. Of [9, 4, 1, 1] under an alpha of 1.1, the last is 4, against a mean of 2: two are strong.
    """
    d = eigenvalues.shape[1]
    ascending = eigenvalues[:, ::-1]
    means = np.cumsum(ascending, axis=1) / np.arange(1, d + 1)
    stands_out = (ascending >= alpha * means) & (ascending > 0)
    # The smallest eigenvalue is its own mean, so it is not tested. If none stands out, all count.
    n_weak = _count_to_first(stands_out[:, 1:], otherwise=0)
    return d - n_weak


def progressive(eigenvalues: Floats, alpha: float) -> Rows:
    """The strong axes are the fewest that explain a share which rises with their number.

    The first m of d must explain `alpha + (1 - alpha) * m / d` of the variance. If the last of them
    is small beside the mean eigenvalue, all d count as strong.
    """
    n, d = eigenvalues.shape
    required = alpha + (1 - alpha) * np.arange(1, d + 1) / d
    dims = _count_to_first(_explained(eigenvalues) >= required, d)
    last_strong = eigenvalues[np.arange(n), dims - 1]
    return np.where(last_strong < _WEAK_ALPHA * eigenvalues.mean(axis=1), d, dims)


FILTERS = {"percentage": percentage, "relative": relative, "progressive": progressive}


@np.errstate(invalid="ignore")
def _explained(eigenvalues: Floats) -> Floats:
    """The share of the variance that the first 1, 2, ... eigenvalues of each row explain."""
    totals = np.cumsum(eigenvalues, axis=1)
    return totals / totals[:, -1:]


def _count_to_first(holds: Mask, otherwise: int) -> Rows:
    """In each row, the position of the first true entry, counted from 1, or else `otherwise`."""
    misses = (np.cumsum(holds, axis=1) == 0).sum(axis=1)
    return np.where(misses < holds.shape[1], misses + 1, otherwise)


class Subspaces(LocalModels):
    """`axes[p]` has a unit vector in each row, of which the first `dims[p]` are strong."""

    def __init__(self, points: Floats, dims: Rows, axes: Floats) -> None:
        super().__init__(points, dims)
        self.axes = axes

    def offset(self, p: Rows, vectors: Floats) -> Floats:
        """How far each vector leaves the strong directions of `p[i]`."""
        return np.sqrt(self.squared_offset(p, vectors))

    def squared_offset(self, p: Rows, vectors: Floats) -> Floats:
        """The squared length of each vector along the weak axes of `p[i]`."""
        squares = np.zeros(len(p))
        if _compiles(_squared_offsets, self.n, len(p) * self.d**2):
            contiguous = np.ascontiguousarray(p), np.ascontiguousarray(vectors)
            _squared_offsets(self.axes, self.dims, *contiguous, squares)
            return squares
        for part in cached_slices(len(p), self.d):
            rows = p[part]
            first = self.dims[rows].min()  # No earlier axis is weak for any of these rows.
            # `along[i, a]` is the length of vector i along its row's axis `first + a`. Python's
            # `sum` adds the terms in the kernel's order, which NumPy's does not promise.
            along = sum(self.axes[rows, first:, j] * vectors[part, j, None] for j in range(self.d))
            is_weak = np.arange(first, self.d) >= self.dims[rows, None]
            squares[part] = sum((np.square(along) * is_weak).T)
        return squares


def check_size(space: Vectors) -> None:
    """Refuse points whose axes would not fit in memory."""
    if space.n * space.d**2 > MAX_NUMBERS:
        raise ValueError(
            f"Local PCA of {space.n:,} rows in {space.d:,} columns would keep "
            f"{space.n * space.d**2:,} numbers, past the limit of {MAX_NUMBERS:,}. "
            "Use fewer columns, such as the leading principal components."
        )


def neighbor_weights(points: Floats, block: Block, counts: Floats, weighting: str | None) -> Floats:
    """The weight in the PCA of each of the block's neighbours, which stands for `counts` points.

    Under a weighting it falls with the distance from the row's point, or from the neighbours' mean.
    """
    if weighting is None:
        return counts
    from scipy.special import erfc

    starts = block.indptr[:-1]
    sizes = np.diff(block.indptr)
    totals = np.add.reduceat(counts, starts)
    squares = np.zeros(len(counts))
    for column in points.T:
        gaps = column[block.neighbors] - np.repeat(column[block.rows], sizes)
        if weighting == "erfc_centroid":
            gaps -= np.repeat(np.add.reduceat(gaps * counts, starts) / totals, sizes)
        squares += gaps * gaps
    farthest = np.repeat(np.maximum.reduceat(squares, starts), sizes)
    relative_distances = np.sqrt(squares / np.where(farthest > 0, farthest, 1))
    return counts * erfc(_ERFC_IS_A_TENTH * relative_distances)


def covariances(points: Floats, block: Block, weights: Floats) -> Floats:
    """The weighted covariance matrix of each row's neighbours.

    The row's own point is subtracted first, so that a constant column has exactly no variance.
    """
    d = points.shape[1]
    matrices = np.empty((len(block.rows), d, d))
    if d >= _MANY_COLUMNS:
        _covariances_by_products(points, block, weights, matrices)
    elif _compiles(_covariances, len(points), len(weights) * d**2):
        gaps = np.empty((d, np.diff(block.indptr).max(initial=0)))
        _covariances(points, *block, weights, gaps, matrices)
    else:
        _covariances_by_columns(points, block, weights, matrices)
    return matrices


def _covariances_by_columns(
    points: Floats, block: Block, weights: Floats, matrices: Floats
) -> None:
    """Fill one entry of all matrices at a time. This is the NumPy form of `_covariances`."""
    owners = np.repeat(np.arange(len(block.rows)), np.diff(block.indptr))

    def sum_by_row(terms: Floats) -> Floats:
        # Unlike `sum`, this adds the terms in their order, as the kernel does.
        return np.asarray(np.bincount(owners, terms, len(block.rows)), np.float64)

    totals = sum_by_row(weights)
    gaps = []  # From the mean, by column and neighbour.
    for a, column in enumerate(points.T):
        from_point = column[block.neighbors] - column[block.rows][owners]
        means = sum_by_row(weights * from_point) / totals
        gaps.append(from_point - means[owners])
        weighted = weights * gaps[a]
        for b in range(a + 1):
            matrices[:, a, b] = matrices[:, b, a] = sum_by_row(weighted * gaps[b]) / totals


def _covariances_by_products(
    points: Floats, block: Block, weights: Floats, matrices: Floats
) -> None:
    """Fill one whole matrix at a time."""
    for i, p in enumerate(block.rows):
        span = slice(block.indptr[i], block.indptr[i + 1])
        w = weights[span]
        gaps = points[block.neighbors[span]] - points[p]
        gaps -= w @ gaps / w.sum()
        matrices[i] = gaps.T * w @ gaps / w.sum()


def decompose(
    matrices: Floats, count_strong: Callable[[Floats], Rows], run: Run
) -> tuple[Rows, Floats]:
    """The number of strong axes of each covariance matrix, and its axes. It overwrites `matrices`.

    Where nothing varies, no direction is weaker than another, so all are strong.
    """
    n, d, _ = matrices.shape

    def solve(rows: Rows) -> Iterator[tuple[Rows, Rows, Floats]]:
        for part in cached_slices(len(rows), d * d):
            ascending, vectors = eigh(matrices[rows[part]])
            is_nonzero = ascending > _ROUNDING * ascending[:, -1:]
            eigenvalues = np.where(is_nonzero, ascending, 0)[:, ::-1]
            strong = np.where(eigenvalues[:, 0] > 0, count_strong(eigenvalues), d)
            yield rows[part], strong, vectors.mT[:, ::-1]

    dims = np.empty(n, np.intp)
    for rows, strong, axes in run.stream(solve, np.arange(n), threads=True):
        dims[rows] = strong
        matrices[rows] = axes
    return dims, matrices


def _compiles(compiled: Callable[..., None], n: int, multiplications: int) -> bool:
    """Whether a step on n points should take this kernel, and not its NumPy form."""
    in_numpy = multiplications * _OPERATIONS_PER_PRODUCT * rates.OPERATION
    return not is_small(n) and policy.compiles(compiled, n, in_numpy, rates.COMPILE_LOOP)


@kernel
@borrowing
def _covariances(
    points: Floats,
    rows: Rows,
    indptr: Rows,
    neighbors: Rows,
    weights: Floats,
    gaps: Floats,
    matrices: Floats,
) -> None:
    """Fill `matrices`, given the three arrays of a block and a weight for each neighbour.

    `gaps` is scratch space for one row's neighbours, by column and neighbour.
    """
    for i in range(len(rows)):
        start = np.uintp(indptr[i])  # Unsigned indices spare numba's test for negative ones.
        size = np.uintp(indptr[i + 1] - indptr[i])
        total = 0.0
        for j in range(size):
            total += weights[start + j]
        for a in range(points.shape[1]):
            origin = points[rows[i], a]
            mean = 0.0
            for j in range(size):
                gaps[a, j] = gap = points[np.uintp(neighbors[start + j]), a] - origin
                mean += weights[start + j] * gap
            mean /= total
            for j in range(size):
                gaps[a, j] -= mean
            for b in range(a + 1):
                moment = 0.0
                for j in range(size):
                    moment += weights[start + j] * gaps[a, j] * gaps[b, j]
                matrices[i, a, b] = matrices[i, b, a] = moment / total


@kernel
@borrowing
def _squared_offsets(axes: Floats, dims: Rows, p: Rows, vectors: Floats, squares: Floats) -> None:
    """Fill `squares` as `Subspaces.squared_offset` does."""
    d = np.uintp(axes.shape[1])  # Unsigned indices spare numba's test for negative ones.
    for i in range(len(p)):
        row = np.uintp(p[i])
        total = 0.0
        for axis in range(np.uintp(dims[row]), d):
            along = 0.0
            for j in range(d):
                along += axes[row, axis, j] * vectors[i, j]
            total += along * along
        squares[i] = total
