"""The result of SCAN, which tells two kinds of unclustered node apart."""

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


class Communities(Clustering, saved_as="Communities"):
    """A `Clustering` of a graph's nodes whose noise is either a hub or an outlier."""

    def __init__(self, clustering: Clustering) -> None:
        vars(self).update(vars(clustering))

    @functools.cached_property
    def hubs(self) -> Mask:
        """Whether each row is in no cluster, and is adjacent to two or more."""
        hubs, seen = np.zeros(len(self.labels), bool), np.empty_like(self.labels)
        graph = self._neighborhoods.space.graph  # type: ignore[attr-defined]
        for edges in graph.edges(np.flatnonzero(self.labels == NOISE)):
            p, q, _ = edges.where(self.labels[edges.q] != NOISE)
            seen[p] = self.labels[q]
            hubs[p[self.labels[q] != seen[p]]] = True
        return hubs

    @property
    def outliers(self) -> Mask:
        """Whether each row is in no cluster, and is no hub."""
        return np.asarray((self.labels == NOISE) & ~self.hubs)

    @property
    def roles(self) -> Array:
        """For each row, "core", "border", "hub" or "outlier"."""
        roles = super().roles
        roles[self.hubs], roles[self.outliers] = "hub", "outlier"
        return roles

    def restore(self, stored: Mapping[str, Any], data: Data, recipe: Recipe | None) -> None:
        super().restore(stored, data, recipe)
        expect(recipe and recipe.edges and isinstance(recipe.edges[0], Graph), "the graph")

    def __repr__(self) -> str:
        hubs, outliers = int(self.hubs.sum()), int(self.outliers.sum())
        kinds = f"{hubs:,} hub{'s' * (hubs != 1)}, {outliers:,} outlier{'s' * (outliers != 1)}"
        return super().__repr__().replace(f"{hubs + outliers:,} noise", kinds)
