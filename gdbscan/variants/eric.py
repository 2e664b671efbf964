"""ERiC (Achtert, Boehm, Kriegel, Kroeger and Zimek 2007): subspaces, and which lies in which.

As in COPAC, a PCA of each point's k nearest gives its *strong* directions, which span its
*subspace*. The *offset* of a vector is the length of its part outside that subspace.

One subspace *lies in* another if its point has an offset of at most tau from that, and each of its
strong directions one of at most delta. Two points are neighbours if their subspaces lie in each
other. The same test between the clusters' subspaces then arranges the clusters in a hierarchy.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.api import cluster
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Key
from gdbscan.docstrings import documented
from gdbscan.domains.vectors.space import Vectors
from gdbscan.engine.borders import BorderOption
from gdbscan.engine.gdbscan import NOISE
from gdbscan.predicates.ball import Balls
from gdbscan.protocols.indexes import Index
from gdbscan.results.base import Column
from gdbscan.results.clustering import Clustering
from gdbscan.results.fields import by_label_field
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants.copac import MinCorrelated, NearestPCA, Offsets, slab_balls
from gdbscan.variants.correlations import Correlations
from gdbscan.variants.local import models_of
from gdbscan.variants.pca import decompose


@documented
@dataclass(frozen=True)
class ERiC(NearestPCA):
    """ERiC's neighbours: subspaces of one dimensionality that lie in each other.

    Parameters
    ----------
    k : int
        A point's subspace is the PCA of its k nearest, itself included.
    delta : float, default 0.1
        The sine of the angle by which a neighbour's directions may leave a subspace.
    tau : float, default 0.1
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
    Achtert, Böhm, Kriegel, Kröger and Zimek (2007), "On exploring complex relationships of
    correlation clusters".

    Examples
    --------
    >>> dashes = [[x, 0] for x in (0, 1, 2, 50, 51, 52)] + [[x, 9] for x in (0, 1, 2)]
    >>> gd.cluster(dashes, gd.ERiC(3), gd.MinPoints(3)).labels
    array([0, 0, 0, 0, 0, 0, 1, 1, 1])
    """

    _: KW_ONLY
    delta: float = 0.1
    tau: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("delta", self.delta, least=0)
        checks.number("tau", self.tau, least=0)

    def fit(self, space: Vectors, run: Run) -> Balls:
        """Learn each point's subspace, and return the neighbourhoods under `_Aligned`."""
        return slab_balls(self.subspaces(space, run), self.tau, run)

    def model(self, points: Floats, summaries: Floats, run: Run) -> Offsets:
        """Each point's subspace, from the covariance matrix of its k nearest in `summaries`."""
        return _Aligned(points, *decompose(summaries, self.count_strong, run), self.delta)


class _Aligned(Offsets):
    """The larger offset of two points from each other's subspace, or infinity if they diverge.

    Row p has the point `points[p]`, and the first `dims[p]` vectors in `axes[p]` are its strong
    directions. A row is a point of the data, or in `CorrelationHierarchy` a whole cluster.
    """

    def __init__(self, points: Floats, dims: Rows, axes: Floats, delta: float) -> None:
        super().__init__(points, dims, axes)
        self._delta = delta

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        offsets = super().measure(p, q, cutoff)
        near = np.flatnonzero((offsets <= cutoff) & (offsets < np.inf))
        aligned = self.runs_along(p[near], q[near]) & self.runs_along(q[near], p[near])
        offsets[near[~aligned]] = np.inf
        return offsets

    def runs_along(self, inner: Rows, outer: Rows) -> Mask:
        """Whether no strong direction of `inner[i]` leaves those of `outer[i]` by over delta."""
        holds = np.ones(len(inner), bool)
        if self._delta >= 1:  # No unit vector has an offset above 1.
            return holds
        # Equal points of one dimensionality pass untested, lest rounding part them.
        differ = self.gaps(outer, inner).any(axis=1) | (self.dims[outer] != self.dims[inner])
        pending = np.flatnonzero(differ)
        for axis in range(self.dims[inner].max(initial=0)):
            is_strong = axis < self.dims[inner[pending]]
            pending = pending[holds[pending] & is_strong]
            directions = self.axes[inner[pending], axis]
            holds[pending] = self.offset(outer[pending], directions) <= self._delta
        return holds

    def lies_in(self, inner: int, outer: Rows, tau: float) -> Mask:
        """Whether the subspace of one row lies in that of each of these."""
        repeated = np.full(len(outer), inner)
        is_close = self.offset(outer, self.gaps(outer, repeated)) <= tau
        return is_close & self.runs_along(repeated, outer)

    def least_above(self, child: int, tau: float) -> list[int]:
        """The parents of `child`: the rows of more dimensions that it lies in most directly."""
        higher = np.flatnonzero(self.dims > self.dims[child])
        higher = higher[np.argsort(self.dims[higher], kind="stable")]
        ancestors = higher[self.lies_in(child, higher, tau)]
        parents = []
        while len(ancestors):
            # The ancestor of fewest dimensions is a parent. Those that hold it are farther up.
            parent, rest = int(ancestors[0]), ancestors[1:]
            parents.append(parent)
            ancestors = rest[~self.lies_in(parent, rest, tau)]
        return parents


class CorrelationHierarchy(Correlations, saved_as="CorrelationHierarchy"):
    """`Correlations` that know which cluster lies in which.

    Parameters
    ----------
    clustering : Clustering
        A result whose neighbourhood is `predicate`.
    predicate : ERiC
        Its `delta` and `tau` decide for clusters as they do for points.

    Attributes
    ----------
    parents : list of list of int
        By label, the least clusters of more dimensions in which it lies, or else [-1], the root.

    Examples
    --------
    >>> gd.eric([[0, 0], [1, 0], [2, 0]], 3, 3).parents
    [[-1]]
    """

    parents: list[list[int]]

    # What a saved file holds, with the check that each attribute must pass when it is loaded.
    saved_fields = Correlations.saved_fields | {"parents": by_label_field}

    def __init__(self, clustering: Clustering, predicate: ERiC) -> None:
        super().__init__(clustering, weighted=predicate.weighting is not None)
        means = self._means(models_of(self.neighborhoods).points)
        # A cluster's subspace runs through its mean, along its members' principal `_axes`.
        clusters = _Aligned(means, self.dimensionality, self._axes, predicate.delta)
        self.parents = [
            clusters.least_above(child, predicate.tau) or [NOISE] for child in range(clusters.n)
        ]

    def columns(self, names: Sequence[str] | None = None) -> dict[str, Column]:
        """The columns of the output table, with the parents of each row's cluster as text."""
        listed = [" ".join(map(str, parents)) for parents in self.parents]
        return super().columns(names) | {"parents": Column.by_label(listed, self.labels)}


@documented
def eric(
    data: Any,
    k: int,
    min_samples: int,
    *,
    delta: float = 0.1,
    tau: float = 0.1,
    alpha: float = 0.85,
    weighting: str | None = None,
    filter: str = "percentage",
    key: Key | None = None,
    index: str | Index = "auto",
    border: BorderOption = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> CorrelationHierarchy:
    """ERiC: clusters of points in one subspace, and the clusters in which each of them lies.

    Parameters
    ----------
    data : array, data frame or sequence of rows
        The points, in Euclidean space. The input is never changed.
    k : int
        A point's subspace is the PCA of its k nearest, itself included.
    min_samples : int
        The least number of neighbours of a core, itself included.
    delta : float, default 0.1
        The sine of the angle by which a neighbour's directions may leave a subspace.
    tau : float, default 0.1
        How far a neighbour may lie from that subspace.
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
    CorrelationHierarchy
        A `Clustering` with the `dimensionality`, `directions` and `parents` of its clusters.

    Notes
    -----
    It costs a search for the k nearest and a PCA for each point, and keeps `n * d * d` numbers.
    Neighbours may be far apart, so at worst all pairs of one dimensionality are compared.

    References
    ----------
    Achtert, Böhm, Kriegel, Kröger and Zimek (2007), "On exploring complex relationships of
    correlation clusters".

    Examples
    --------
    >>> dashes = [[x, 0] for x in (0, 1, 2, 50, 51, 52)] + [[x, 9] for x in (0, 1, 2)]
    >>> gd.eric(dashes, 3, 3).labels
    array([0, 0, 0, 0, 0, 0, 1, 1, 1])
    """
    near = ERiC(
        k,
        delta=delta,
        tau=tau,
        alpha=alpha,
        weighting=weighting,
        filter=filter,
        key=key,
        index=index,
    )
    core = MinCorrelated(min_samples, near)
    found = cluster(data, near, core, border=border, n_jobs=n_jobs, progress=progress)
    return CorrelationHierarchy(found, near)
