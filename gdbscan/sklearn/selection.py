"""scikit-learn's choice of clusters from a condensed tree, where it is not that of `gd.hdbscan`."""

import copy
import math

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.engine.gdbscan import NOISE
from gdbscan.hierarchy.hdbscan import Selection
from gdbscan.hierarchy.selection import Levels, Options


def reselected(selection: Selection, max_cluster_size: int | None) -> Selection:
    """The selection that scikit-learn makes from the same tree, with the same options."""
    own = copy.copy(selection)
    own.levels = _Levels(selection.levels, max_cluster_size or math.inf)
    Selection.__init__(own, selection.hierarchy, selection.options)
    own.levels = selection.levels
    return own


class _Levels(Levels):
    def __init__(self, levels: Levels, largest: float) -> None:
        vars(self).update(vars(levels))
        # The root counts as large as its child clusters together.
        sizes = self.size.copy()
        sizes[0] = sizes[1:][self.tree.parent[1:] == 0].sum()
        self.stability = np.where(sizes > largest, -math.inf, self.stability)

    def members(self, options: Options, slack: float) -> Rows:
        epsilon, tree = options.cluster_selection_epsilon, self.tree
        # The root is no leaf, even if it has no children.
        may_be_root = options.allow_single_cluster and options.cluster_selection_method == "eom"
        clusters = super().members(
            options._replace(cluster_selection_epsilon=0, allow_single_cluster=may_be_root), 0
        )
        if epsilon:
            clusters = self._merged(clusters, epsilon, slack, options.allow_single_cluster)
        if (clusters == 0).any():
            # A single cluster keeps the rows that stay until epsilon, or else until its end.
            stays = tree.exit <= epsilon + slack if epsilon else self.exit >= self.death[0]
            clusters[~stays] = NOISE
        return clusters

    def _merged(self, clusters: Rows, epsilon: float, slack: float, may_be_root: bool) -> Rows:
        """Each cluster born below epsilon gives way to its first ancestor born above it."""
        birth, wanted = self.tree.birth.tolist(), [False] * len(self.tree.birth)
        rising = wanted.copy()
        for cluster in np.unique(clusters[clusters != NOISE]).tolist():
            wanted[cluster] = True
            rising[cluster] = birth[cluster] < epsilon - slack
        # One born at epsilon exactly stays, even within another that is selected.
        stays = (clusters != NOISE) & ~np.array(rising)[clusters]
        for cluster, parent in self._upwards():
            if rising[cluster] and (parent or may_be_root):
                wanted[parent] = True
                rising[parent] = birth[parent] <= epsilon + slack
        return np.where(stays, clusters, self._topmost(wanted)[self.tree.home])
