"""The result of 4C, COPAC and ERiC, which describes each cluster as a line, a plane and so on.

Those methods give each point a local model, with a dimensionality. A cluster takes the commonest
among its cores, and its directions from a principal component analysis of its members.
"""

from collections.abc import Sequence

import numpy as np

from gdbscan.arrays import Floats, Groups, Rows
from gdbscan.pairs import Block
from gdbscan.results import fields
from gdbscan.results.base import Column
from gdbscan.results.clustering import Clustering
from gdbscan.runtime.run import Run
from gdbscan.variants.local import models_of
from gdbscan.variants.pca import covariances, decompose, neighbor_weights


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
