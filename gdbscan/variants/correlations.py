"""The result of 4C, COPAC and ERiC: clusters that each lie along a line, a plane or the like."""

import numpy as np

from gdbscan.arrays import Floats, Groups, Rows
from gdbscan.pairs import Block
from gdbscan.results.clustering import Clustering
from gdbscan.runtime.run import Run
from gdbscan.variants.local import Local, Models
from gdbscan.variants.moments import covariances
from gdbscan.variants.pca import NearestPCA, decompose, weigh


class Correlations(Clustering):
    """A `Clustering` with the subspace of each cluster, by label."""

    dimensionality: Rows
    """1 for a line, 2 for a plane, and so on: the commonest among its cores, or the lower."""
    centers: Floats
    """The mean of its members."""
    directions: list[Floats]
    """Its members' first `dimensionality` principal axes, as rows of unit length."""

    def __init__(self, clustering: Clustering, near: Local) -> None:
        vars(self).update(vars(clustering))
        models = near.models(self._data)
        votes = np.zeros((self.n_clusters, models.d + 1), np.intp)
        np.add.at(votes, (self.labels[self.is_core], models.dims[self.is_core]), 1)
        self.dimensionality = votes.argmax(axis=1)

        members, indptr = self._by_cluster()
        block = Block(members[indptr[:-1]], indptr, members)
        self.centers = self._means(models) + models.origin
        weighting = "erfc_centroid" if isinstance(near, NearestPCA) and near.weighting else None
        weights = weigh(models.points, block, np.ones(len(members)), weighting)
        spreads = covariances(models.points, block, weights)
        _, axes = decompose(spreads, lambda values: np.zeros(len(values), np.intp), Run(1))
        # An eigenvector's sign is arbitrary, so its largest number is made positive.
        self._axes = axes * np.sign(np.take_along_axis(axes, abs(axes).argmax(2)[..., None], 2))
        self.directions = [
            own[:dim] for own, dim in zip(self._axes, self.dimensionality, strict=True)
        ]

    def _by_cluster(self) -> tuple[Rows, Rows]:
        """The clustered rows by label, and where each cluster starts among them."""
        groups = Groups(self.labels + 1, 1)
        return groups.rows[groups.sizes[0] :], groups.starts[1:] - groups.sizes[0]

    def _means(self, models: Models) -> Floats:
        """The centres, less the models' origin."""
        members, indptr = self._by_cluster()
        return np.add.reduceat(models.points[members], indptr[:-1]) / np.diff(indptr)[:, None]
