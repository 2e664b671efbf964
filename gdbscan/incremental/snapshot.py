"""The clustering of the live objects at one moment."""

import functools
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.data import Data, Key
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.gdbscan import NOISE
from gdbscan.engine.textbook import Textbook
from gdbscan.incremental.state import State
from gdbscan.results.clustering import Clustering
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.run import Run

_GATHERED = "_data", "_recipe", "_weights"


class Snapshot(Clustering):
    """A `Clustering` whose rows are the live objects, oldest first. Later updates do not show.

    The objects are gathered, and the metric bound to them, only if something asks for that.
    """

    ids: Rows
    """For each row, the id that `add` gave it."""
    cluster_ids: Rows
    """For each row, its cluster's id, which stays while the cluster lasts. Noise is -1."""

    def __init__(self, state: State, key: Key | None, border: BorderOption, run: Run) -> None:
        ledger, sites = state.ledger, state.sites
        self._ledger, self._rows = ledger, ledger.live()
        self._options = state.settings.ball, key, None, border, run.n_jobs
        self.ids, at = ledger.table.id[self._rows], ledger.table.site[self._rows]
        self.cluster_ids = sites.table.cluster[at] if sites else at
        self.is_core = self.cluster_ids != NOISE
        if sites and border == "nearest":
            self.cluster_ids = sites.clusters_of(at, run)
        ids, self.labels = _numbered(self.cluster_ids, np.flatnonzero(self.is_core))
        self.n_clusters = len(ids)
        if len(ids) and border not in ("nearest", "noise"):
            self._choose_borders(border, run)
            self.cluster_ids = np.append(ids, NOISE)[self.labels]
        self.stats = run.stats() | (sites.members.stats() if sites else {})

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__() | {name: getattr(self, name) for name in _GATHERED}
        # The ledger also has objects that were removed.
        return {name: state[name] for name in state if name not in ("_ledger", "_rows", "_options")}

    @functools.cached_property
    def _data(self) -> Data:  # type: ignore[override]
        return self._ledger.form.holding(self._ledger.table.item[self._rows])

    @functools.cached_property
    def _recipe(self) -> Recipe:  # type: ignore[override]
        return Recipe(self._data, *self._options)

    @functools.cached_property
    def _weights(self) -> Array:  # type: ignore[override]
        return self._ledger.table.weight[self._rows]

    def _choose_borders(self, border: BorderOption, run: Run) -> None:
        """These rules look at whole clusters or ask the user, so no earlier answer holds."""
        balls = self._searched
        rule = border_rule(border, balls, self._data)
        assert rule is not None
        for touching in Textbook(balls, None, run).borders(self.is_core):  # type: ignore[arg-type]
            chosen = rule.choose(touching, self.labels)
            self.labels[chosen.p] = self.labels[chosen.q]


def _numbered(cluster_ids: Rows, cores: Rows) -> tuple[Rows, Rows]:
    """The ids in the order of their first cores, and each row's place in that order."""
    n, names = len(cluster_ids), cluster_ids
    if names.max(initial=0) > 2 * n:  # keep the tables linear in n, however old the set is
        names = np.where(names == NOISE, NOISE, np.unique(names, return_inverse=True)[1])
    first = np.full(names.max(initial=0) + 2, n)
    np.minimum.at(first, names[cores], cores)
    firsts, labels = np.sort(first[first < n]), np.full(len(first), NOISE)
    labels[names[firsts]] = np.arange(len(firsts))
    return cluster_ids[firsts], labels[names]
