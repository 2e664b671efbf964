"""`Snapshot`, the result of an `Incremental` at one moment.

The model's `State` has a table of *objects*, of which those that were not removed are *live*, and a
table of *points*, each of which stands for one object or for several equal ones. It keeps a lasting
*id* for the cluster of each core. A snapshot gives each live object that id, and a *label*, which
numbers the clusters from 0 as `dbscan` would.
"""

import functools
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.data import Data, Key
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.gdbscan import NOISE
from gdbscan.engine.textbook import Textbook
from gdbscan.incremental.state import State
from gdbscan.predicates.cores import MinWeight
from gdbscan.results import fields
from gdbscan.results.clustering import Clustering
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.run import Run

# The attributes that a snapshot makes on demand, and those that it makes them from.
_LAZY = "_data", "_recipe", "_weights"
_SOURCES = "_objects", "_rows", "_recipe_arguments", "_recipe_core"


def _ids_field(value: Any, n: int, n_clusters: int) -> Array:
    """The check that `load` applies to saved ids: an integer for each of the n rows."""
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
        self.cluster_ids = np.empty(0, np.intp)
        self.is_core = np.empty(0, bool)
        if points is not None:
            point_of_row = state.objects.table.point[self._rows]
            self.cluster_ids = points.table.cluster[point_of_row]
            self.is_core = self.cluster_ids != NOISE  # The table has ids for the cores alone.
            if border == "nearest":
                self.cluster_ids = points.cluster_ids(point_of_row, run)
        self.labels, self.n_clusters = _labels(self.cluster_ids, self.is_core)
        if self.n_clusters and border not in ("nearest", "noise"):
            self._assign_borders(border, run)
        self.stats = run.stats() | (points.balls.stats() if points else {})

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__() | {name: getattr(self, name) for name in _LAZY}
        # The sources are left out of a pickle, since they also hold objects that were deleted.
        return {name: value for name, value in state.items() if name not in _SOURCES}

    # `Clustering` sets these three when it is made. Here they wait until something reads them. The
    # recipe holds the predicates and arguments that `predict` and `explain` search with.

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
        """Apply `border="first"` or a function to all borders, since any update may sway those."""
        balls = self._searched  # The balls of the live objects, with a new index.
        rule = border_rule(border, balls, self._data)
        assert rule is not None
        for touching in Textbook(balls, None, run).borders(self.is_core):  # type: ignore[arg-type]
            chosen = rule.assign(touching, self.labels)
            self.cluster_ids[chosen.p] = self.cluster_ids[chosen.q]


def _labels(cluster_ids: Rows, is_core: Mask) -> tuple[Rows, int]:
    """Each row's label and the number of clusters, which are numbered by their first cores."""
    n = len(cluster_ids)
    largest_id = cluster_ids.max(initial=NOISE)
    if largest_id > 2 * n:  # Ids grow without bound, so their ranks keep the tables small.
        ranks = np.unique(cluster_ids, return_inverse=True)[1]
        return _labels(np.where(cluster_ids == NOISE, NOISE, ranks), is_core)
    # Both tables are by cluster id. Their last entry is for noise, whose id is -1.
    first_core = np.full(largest_id + 2, n)
    label_of_id = np.full(largest_id + 2, NOISE)
    cores = np.flatnonzero(is_core)
    np.minimum.at(first_core, cluster_ids[cores], cores)
    first_cores = np.sort(first_core[first_core < n])
    label_of_id[cluster_ids[first_cores]] = np.arange(len(first_cores))
    return label_of_id[cluster_ids], len(first_cores)
