"""The result of `scan`: communities of a graph's nodes, with hubs and outliers between them.

As in SCAN (Xu, Yuruk, Feng and Schweiger 2007), a node that is in no cluster is a hub if it is
adjacent to two or more clusters, and otherwise an outlier.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Mask
from gdbscan.data import Data
from gdbscan.data.graph import Graph
from gdbscan.engine.gdbscan import NOISE
from gdbscan.results.clustering import Clustering
from gdbscan.results.fields import expect
from gdbscan.results.recipe import Recipe
from gdbscan.results.views import counted


class Communities(Clustering, saved_as="Communities"):
    """A `Clustering` of a graph's nodes whose noise is either a hub or an outlier.

    Parameters
    ----------
    clustering : Clustering
        The clusters of the nodes under `Structural`.

    Attributes
    ----------
    hubs, outliers : ndarray of bool
        For each row, whether it is noise of this kind.

    Examples
    --------
    >>> gd.scan(nx.barbell_graph(4, 1), 0.7).hubs.nonzero()
    (array([8]),)

    References
    ----------
    Xu, Yuruk, Feng and Schweiger (2007), "SCAN: a structural clustering algorithm for networks".
    """

    def __init__(self, clustering: Clustering) -> None:
        self.adopt(clustering)

    @functools.cached_property
    def hubs(self) -> Mask:
        """Whether each row is in no cluster, and is adjacent to two or more."""
        graph: Graph = self._recipe_for("hubs").edges[0]  # The call's snapshot of the graph.
        is_hub = np.zeros(len(self.labels), bool)
        one_label = np.empty_like(self.labels)
        for edges in graph.edges(np.flatnonzero(self.labels == NOISE)):
            p, q, _ = edges.where(self.labels[edges.q] != NOISE)
            # Each node notes any one adjacent cluster. It is a hub if another differs from that.
            one_label[p] = self.labels[q]
            is_hub[p[self.labels[q] != one_label[p]]] = True
        return is_hub

    @property
    def outliers(self) -> Mask:
        """Whether each row is in no cluster, and is no hub."""
        return np.asarray((self.labels == NOISE) & ~self.hubs)

    @property
    def roles(self) -> Array:
        """For each row, "core", "border", "hub" or "outlier"."""
        roles = super().roles
        roles[self.hubs] = "hub"
        roles[self.outliers] = "outlier"
        return roles

    def restore(self, stored: Mapping[str, Any], data: Data, recipe: Recipe | None) -> None:
        super().restore(stored, data, recipe)
        expect(recipe and recipe.edges and isinstance(recipe.edges[0], Graph), "the graph")

    def __repr__(self) -> str:
        hubs = int(self.hubs.sum())
        outliers = int(self.outliers.sum())
        kinds = f"{counted(hubs, 'hub')}, {counted(outliers, 'outlier')}"
        return super().__repr__().replace(f"{hubs + outliers:,} noise", kinds)
