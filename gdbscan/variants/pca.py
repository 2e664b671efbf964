"""Principal component analysis (PCA) of the points around each point, for 4C, COPAC and ERiC.

The eigenvectors of their covariance matrix are the point's *axes*. The first few, along which those
points spread, are *strong*, and span the point's *subspace*. The rest are *weak*. A *filter* takes
the eigenvalues, a descending row for each point, and says how many are strong. The *offset* of a
vector is the length of its part along the weak axes.

Each kernel has a NumPy form beside it, which serves while it is quicker than waiting for the
compiler. The two do the same operations in the same order, and agree to the last bit.

`Correlations`, the result of those three methods, applies the same PCA to whole clusters.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import cast

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Groups, Mask, Rows, cached_slices
from gdbscan.domains.vectors.eigen import eigh
from gdbscan.domains.vectors.space import Vectors
from gdbscan.engine.additive import Additive
from gdbscan.pairs import Block
from gdbscan.protocols.indexes import Need
from gdbscan.results import fields
from gdbscan.results.base import Column
from gdbscan.results.clustering import Clustering
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run
from gdbscan.variants.local import LocalModels, LocalNeighborhood, models_of
from gdbscan.variants.nearest import DistinctValues, NearestBalls, check_enough_rows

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


@dataclass(frozen=True)
class NearestPCA(LocalNeighborhood):
    """A neighbourhood whose models come from each point's `k` nearest, with all ties."""

    k: int
    _: KW_ONLY
    alpha: float = 0.85
    weighting: str | None = None
    filter: str = "percentage"

    def __post_init__(self) -> None:
        checks.whole("k", self.k, least=2)
        checks.number("alpha", self.alpha, least=0)
        checks.one_of("weighting", self.weighting, WEIGHTINGS)
        checks.one_of("filter", self.filter, FILTERS)
        if (self.alpha > 1) != (self.filter == "relative"):
            wanted = "above 1, such as 1.1" if self.filter == "relative" else "from 0 to 1"
            raise ValueError(f"filter={self.filter!r} takes an alpha {wanted}, not {self.alpha}.")

    @property
    def surroundings(self) -> Need:
        return Need(np.inf, int(self.k))

    def learn(self, points: Floats, block: Block, counts: Floats) -> Floats:
        """The covariance matrix of each row's nearest, each of which occurs `counts` times."""
        return covariances(points, block, neighbor_weights(points, block, counts, self.weighting))

    @abstractmethod
    def model(self, points: Floats, summaries: Floats, run: Run) -> Subspaces:
        """The subspaces of these points, from their covariances."""

    def count_strong(self, eigenvalues: Floats) -> Rows:
        return FILTERS[self.filter](eigenvalues, self.alpha)

    def subspaces(self, space: Vectors, run: Run) -> Subspaces:
        """The `model` of each point."""
        k = int(self.k)
        check_size(space)
        check_enough_rows(k, k, space.n)
        values = DistinctValues(space)
        points = cast(Vectors, values.space).points
        # Each distinct point is searched once. Its ball must hold k points, counting copies.
        k_points = Additive(values.counts.clip(0, k), k)
        summaries = np.empty((values.n, space.d, space.d))
        for pairs in NearestBalls(values.space, k_points, self.index, run):
            block = pairs.by_row()
            counts = values.counts[block.neighbors].astype(float)
            summaries[block.rows] = self.learn(points, block, counts)
        models = self.model(points, summaries, run)
        return models if values.n == space.n else models.take(values.of_row)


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


class Correlations(Clustering, saved_as="Correlations"):
    """A `Clustering` with the subspace of each cluster, by label.

    Parameters
    ----------
    clustering : Clustering
        A result whose neighbourhood has local models, such as `FourC`.
    weighted : bool, default False
        Whether a member counts less for its cluster's axes, the farther it is from the centre.

    Attributes
    ----------
    dimensionality : ndarray of int
        1 for a line, 2 for a plane, and so on: the commonest among its cores, or the lower.
    centers : ndarray of float64, shape (n_clusters, d)
        The mean of its members.
    directions : list of ndarray
        Its members' first `dimensionality` principal axes, as rows of unit length.

    Examples
    --------
    >>> result = gd.four_c([[0, 0], [1, 0], [2, 0]], 1.5, 2)
    >>> result.dimensionality, result.centers
    (array([1]), array([[1., 0.]]))
    """

    dimensionality: Rows
    centers: Floats
    directions: list[Floats]

    # What a saved file holds, with the check that each attribute must pass when it is loaded.
    # A check gets the value, the number of rows n, and the number of clusters k.
    saved_fields = Clustering.saved_fields | {
        "dimensionality": lambda value, n, k: fields.array(value, "i", k),
        "centers": lambda value, n, k: fields.array(value, "f", k, None),
        "_axes": lambda value, n, k: fields.array(value, "f", k, None, None),
        "directions": fields.by_label_field,
    }

    def __init__(self, clustering: Clustering, weighted: bool = False) -> None:
        self.adopt(clustering)  # This shares its labels and the rest, in place of `__init__`.
        models = models_of(self.neighborhoods)
        votes = np.zeros((self.n_clusters, models.d + 1), np.intp)
        np.add.at(votes, (self.labels[self.is_core], models.dims[self.is_core]), 1)
        self.dimensionality = votes.argmax(axis=1)
        # `origin` was subtracted from the points when they were read, and is added back here.
        self.centers = self._means(models.points) + models.origin
        self._axes = _principal_axes(models.points, self._members(), weighted)
        self.directions = [
            axes[:dim] for axes, dim in zip(self._axes, self.dimensionality, strict=True)
        ]

    def columns(self, names: Sequence[str] | None = None) -> dict[str, Column]:
        dimensionality = Column.by_label(self.dimensionality, self.labels, int)
        return super().columns(names) | {"dimensionality": dimensionality}

    def _members(self) -> Block:
        """Each cluster's members, as the neighbours of its first member."""
        groups = Groups(self.labels + 1, 1)  # Group 0 is the noise.
        n_noise = groups.sizes[0]
        members = groups.rows[n_noise:]
        indptr = groups.starts[1:] - n_noise
        return Block(members[indptr[:-1]], indptr, members)

    def _means(self, points: Floats) -> Floats:
        """The mean of each cluster's points."""
        _, indptr, members = self._members()
        return np.add.reduceat(points[members], indptr[:-1]) / np.diff(indptr)[:, None]


def _principal_axes(points: Floats, clusters: Block, weighted: bool) -> Floats:
    """For each cluster, its axes as rows, from that of the most variance down."""
    counts = np.ones(len(clusters.neighbors))
    weights = neighbor_weights(points, clusters, counts, "erfc_centroid" if weighted else None)
    matrices = covariances(points, clusters, weights)
    # Only the axes are wanted, so the filter is a dummy.
    _, axes = decompose(matrices, lambda eigenvalues: np.zeros(len(eigenvalues), np.intp), Run(1))
    # An eigenvector's sign is arbitrary, so its largest number is made positive.
    largest = np.take_along_axis(axes, abs(axes).argmax(axis=2)[..., None], axis=2)
    return axes * np.sign(largest)
