"""The clustering of the live objects at one moment."""

import functools
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.data import Data, Key
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.gdbscan import NOISE, number_clusters
from gdbscan.engine.textbook import Textbook
from gdbscan.incremental.state import State
from gdbscan.predicates.cores import MinWeight
from gdbscan.results import fields
from gdbscan.results.clustering import Clustering
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.run import Run

_LAZY = "_data", "_recipe", "_weights"
# What the lazy attributes are made from.
_SOURCES = "_objects", "_rows", "_recipe_arguments", "_recipe_core"


def _ids_field(value: Any, n: int, n_clusters: int) -> Array:
    return fields.array(value, "i", n)


class Snapshot(Clustering, saved_as="Snapshot"):
    """A `Clustering` whose rows are the live objects, oldest first. Later updates do not show.

    Attributes
    ----------
    ids : ndarray of int
        For each row, the id that `Incremental.add` gave it.
    cluster_ids : ndarray of int
        For each row, its cluster's id, which stays while the cluster lasts. Noise is -1.

    Notes
    -----
    The objects are gathered, and the metric is bound to them, only if something asks for that.

    Examples
    --------
    >>> model = gd.Incremental(1, 2)
    >>> model.remove(model.add([0, 1, 10, 11])[:2])
    >>> result = model.result()
    >>> result.ids, result.labels
    (array([2, 3]), array([0, 0]))
    """

    ids: Rows
    cluster_ids: Rows

    saved_fields = Clustering.saved_fields | {"ids": _ids_field, "cluster_ids": _ids_field}

    def __init__(self, state: State, key: Key | None, border: BorderOption, run: Run) -> None:
        points = state.points
        self._objects = state.objects
        self._rows = state.objects.live_rows()
        self._recipe_arguments = state.settings.ball, key, None, border, run.n_jobs
        self._recipe_core = MinWeight(state.settings.min_samples)
        self.ids = state.objects.table.id[self._rows]
        point_of_row = state.objects.table.point[self._rows]
        self.cluster_ids = points.table.cluster[point_of_row] if points else np.empty(0, np.intp)
        self.is_core = self.cluster_ids != NOISE
        if points and border == "nearest":
            self.cluster_ids = points.cluster_ids(point_of_row, run)
        self.labels = _labels(self.cluster_ids, self.is_core)
        self.n_clusters = int(self.labels.max(initial=NOISE)) + 1
        if self.n_clusters and border not in ("nearest", "noise"):
            self._assign_borders(border, run)
        self.stats = run.stats() | (points.balls.stats() if points else {})

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__() | {name: getattr(self, name) for name in _LAZY}
        # The sources also hold objects that were deleted.
        return {name: value for name, value in state.items() if name not in _SOURCES}

    @functools.cached_property
    def _data(self) -> Data:  # type: ignore[override]
        return self._objects.items(self._rows)

    @functools.cached_property
    def _recipe(self) -> Recipe:  # type: ignore[override]
        return Recipe(self._data, *self._recipe_arguments, core=self._recipe_core)

    @functools.cached_property
    def _weights(self) -> Array:  # type: ignore[override]
        return self._objects.table.weight[self._rows]

    def _assign_borders(self, border: BorderOption, run: Run) -> None:
        """Apply a rule that looks at whole clusters or asks the user. No earlier answer holds."""
        balls = self._searched
        rule = border_rule(border, balls, self._data)
        assert rule is not None
        for touching in Textbook(balls, None, run).borders(self.is_core):  # type: ignore[arg-type]
            chosen = rule.assign(touching, self.labels)
            self.cluster_ids[chosen.p] = self.cluster_ids[chosen.q]


def _labels(cluster_ids: Rows, is_core: Mask) -> Rows:
    """The engine's label for each row's cluster id."""
    n = len(cluster_ids)
    components = cluster_ids
    if cluster_ids.max(initial=NOISE) >= n:  # The engine takes numbers below n.
        ranks = np.unique(cluster_ids, return_inverse=True)[1]
        components = np.where(cluster_ids == NOISE, NOISE, ranks)
    label_of = np.full(n + 1, NOISE)  # The last entry is for noise.
    np.maximum.at(label_of, components, number_clusters(components, is_core))
    return label_of[components]
