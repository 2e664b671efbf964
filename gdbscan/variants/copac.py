"""COPAC (Achtert, Boehm, Kriegel, Kroeger and Zimek 2007): points on one line, plane and so on.

A PCA of each point's k nearest gives its *strong* directions, in which they spread, and the *weak*
rest. The point's *subspace* runs through it along the strong directions, and its dimensionality is
their number. The *offset* of another point is its distance from that subspace.

Two points are neighbours if they have the same dimensionality and each has a small offset from the
other. Distance along the subspace does not count, so a cluster may have gaps of any length.
"""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

import numpy as np

from gdbscan import checks
from gdbscan.api import cluster
from gdbscan.arrays import LARGEST, Array, Floats, Rows
from gdbscan.data import Data, Key
from gdbscan.docstrings import documented
from gdbscan.domains.vectors.space import Vectors
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import BorderOption
from gdbscan.pairs import Block
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.cores import MinPoints
from gdbscan.protocols.cores import Cores
from gdbscan.protocols.indexes import Index, Need
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants import pca
from gdbscan.variants.correlations import Correlations
from gdbscan.variants.local import LocalNeighborhood
from gdbscan.variants.nearest import DistinctValues, NearestBalls, check_enough_rows
from gdbscan.variants.pca import Subspaces
from gdbscan.variants.slabs import Slabs


@dataclass(frozen=True)
class NearestPCA(LocalNeighborhood):
    """What COPAC and ERiC share: subspaces from a PCA of each point's `k` nearest, with all ties.

    The base class calls `fit` once, and `learn` and `model` again for new points in `predict`.
    """

    k: int
    _: KW_ONLY
    alpha: float = 0.85
    weighting: str | None = None
    filter: str = "percentage"

    def __post_init__(self) -> None:
        checks.whole("k", self.k, least=2)
        checks.number("alpha", self.alpha, least=0)
        checks.one_of("weighting", self.weighting, pca.WEIGHTINGS)
        checks.one_of("filter", self.filter, pca.FILTERS)
        if (self.alpha > 1) != (self.filter == "relative"):
            wanted = "above 1, such as 1.1" if self.filter == "relative" else "from 0 to 1"
            raise ValueError(f"filter={self.filter!r} takes an alpha {wanted}, not {self.alpha}.")

    @property
    def surroundings(self) -> Need:
        return Need(np.inf, int(self.k))

    def learn(self, points: Floats, block: Block, counts: Floats) -> Floats:
        """The covariance matrix of each row's nearest, each of which occurs `counts` times."""
        return pca.covariances(
            points, block, pca.neighbor_weights(points, block, counts, self.weighting)
        )

    @abstractmethod
    def model(self, points: Floats, summaries: Floats, run: Run) -> Subspaces:
        """The subspaces of these points, from their covariances."""

    def count_strong(self, eigenvalues: Floats) -> Rows:
        return pca.FILTERS[self.filter](eigenvalues, self.alpha)

    def subspaces(self, space: Vectors, run: Run) -> Subspaces:
        """The `model` of each point."""
        k = int(self.k)
        pca.check_size(space)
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


@documented
@dataclass(frozen=True)
class COPAC(NearestPCA):
    """COPAC's neighbours: subspaces of one dimensionality, each within `eps` of the other point.

    Parameters
    ----------
    k : int
        A point's subspace is the PCA of its k nearest, itself included.
    eps : float
        How far a neighbour may lie from that subspace.
    alpha : float, default 0.85
        The filter's threshold: by default, the share of variance that a subspace explains.
    weighting : {None, "erfc", "erfc_centroid"}
        Weights in the PCA that fall with the distance from the point, or from its neighbours' mean.
    filter : {"percentage", "relative", "progressive"}, default "percentage"
        What makes a direction strong.
    {key}
    {index}

    Notes
    -----
    It costs a search for the k nearest and a PCA for each point, and keeps `n * d * d` numbers.
    Neighbours may be far apart, so at worst all pairs of one dimensionality are compared.

    References
    ----------
    Achtert, Böhm, Kriegel, Kröger and Zimek (2007), "Robust, complete, and efficient correlation
    clustering".

    Examples
    --------
    >>> dashes = [[x, 0] for x in (0, 1, 2, 50, 51, 52)] + [[x, 9] for x in (0, 1, 2)]
    >>> gd.cluster(dashes, gd.COPAC(3, 0.1), gd.MinPoints(3)).labels
    array([0, 0, 0, 0, 0, 0, 1, 1, 1])
    """

    eps: float

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("eps", self.eps, least=0)

    def fit(self, space: Vectors, run: Run) -> Balls:
        """Learn each point's subspace, and return the neighbourhoods under `Offsets`."""
        return slab_balls(self.subspaces(space, run), self.eps, run)

    def model(self, points: Floats, summaries: Floats, run: Run) -> "Offsets":
        """Each point's subspace, from the covariance matrix of its k nearest in `summaries`."""
        return Offsets(points, *pca.decompose(summaries, self.count_strong, run))


class Offsets(Subspaces):
    """The larger offset of two points from each other's subspace.

    It is infinite unless both have the same dimensionality, and a weak direction. `dims` holds each
    point's dimensionality, and `d` is the number of columns, so `dims < d` means a weak direction.
    """

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        gaps = self.gaps(p, q)
        are_comparable = (self.dims[p] == self.dims[q]) & (self.dims[p] < self.d)
        offsets = np.maximum(self.offset(p, gaps), self.offset(q, gaps))
        return np.where(are_comparable | (p == q), offsets, np.inf)

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position of the first that has the same neighbours."""
        # A point with no weak direction is not even a neighbour of its equal.
        return np.where(self.dims[rows] < self.d, super().twins(rows), np.arange(len(rows)))


def slab_balls(subspaces: Subspaces, eps: float, run: Run) -> Balls:
    """The balls of `Offsets`. The radius is kept finite, so that it takes in no infinite offset."""
    return Balls(subspaces, min(float(eps), LARGEST / 2), Slabs(), run)


@dataclass(frozen=True)
class MinCorrelated(MinPoints):
    """A core has `n` neighbours that have a weak direction. So points with none are noise."""

    of: NearestPCA
    """The predicate, such as `COPAC`, whose subspaces say which directions are weak."""

    def bind(self, data: Data, weights: Array | None) -> Cores:
        return self.bind_beside([], data, weights)

    def bind_beside(self, parts: list[Neighborhoods], data: Data, weights: Array | None) -> Cores:
        """Bind, and reuse the subspaces if `parts`, the call's bound neighbourhoods, have them."""
        models = self.of.reuse_or_fit(parts, data)
        # `counting` makes the test ignore all neighbours outside this mask.
        return super().bind(data, weights).counting(models.dims < models.d)


@documented
def copac(
    data: Any,
    k: int,
    eps: float,
    min_samples: int,
    *,
    alpha: float = 0.85,
    weighting: str | None = None,
    filter: str = "percentage",
    key: Key | None = None,
    index: str | Index = "auto",
    border: BorderOption = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> Correlations:
    """COPAC: clusters of points in one subspace, with gaps of any length.

    Parameters
    ----------
    data : array, data frame or sequence of rows
        The points, in Euclidean space. The input is never changed.
    k : int
        A point's subspace is the PCA of its k nearest, itself included.
    eps : float
        How far a neighbour may lie from that subspace.
    min_samples : int
        The least number of neighbours of a core, itself included.
    alpha : float, default 0.85
        The filter's threshold: by default, the share of variance that a subspace explains.
    weighting : {None, "erfc", "erfc_centroid"}
        Weights in the PCA that fall with the distance from the point, or from its neighbours' mean.
    filter : {"percentage", "relative", "progressive"}, default "percentage"
        What makes a direction strong.
    {key}
    {index}
    {border}
    {n_jobs}
    {progress}

    Returns
    -------
    Correlations
        A `Clustering` with the `dimensionality`, `centers` and `directions` of its clusters.

    Notes
    -----
    It costs a search for the k nearest and a PCA for each point, and keeps `n * d * d` numbers.
    Neighbours may be far apart, so at worst all pairs of one dimensionality are compared.

    References
    ----------
    Achtert, Böhm, Kriegel, Kröger and Zimek (2007), "Robust, complete, and efficient correlation
    clustering".

    Examples
    --------
    >>> dashes = [[x, 0] for x in (0, 1, 2, 50, 51, 52)] + [[x, 9] for x in (0, 1, 2)]
    >>> gd.copac(dashes, 3, 0.1, 3).labels
    array([0, 0, 0, 0, 0, 0, 1, 1, 1])
    """
    near = COPAC(k, eps, alpha=alpha, weighting=weighting, filter=filter, key=key, index=index)
    core = MinCorrelated(min_samples, near)
    found = cluster(data, near, core, border=border, n_jobs=n_jobs, progress=progress)
    return Correlations(found, weighted=weighting is not None)
