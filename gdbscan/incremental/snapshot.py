"""The clustering of the live objects at one moment."""

import functools
from typing import Any

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.data import Data
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.clustering import Clustering
from gdbscan.engine.gdbscan import NOISE
from gdbscan.engine.protocols import Neighborhoods
from gdbscan.engine.run import Run
from gdbscan.engine.textbook import Textbook
from gdbscan.incremental.state import State


class Snapshot(Clustering):
    """A `Clustering` whose rows are the live objects, oldest first. Later updates do not show.

    The objects are gathered, and the metric bound to them, only if something asks for that.
    """

    ids: Rows
    """For each row, the id that `add` gave it."""
    cluster_ids: Rows
    """For each row, its cluster's id, which stays while the cluster lasts. Noise is -1."""

    def __init__(self, state: State, border: BorderOption, run: Run) -> None:
        ledger, sites = state.ledger, state.sites
        self._ledger, self._ball, self._rows = ledger, state.settings.ball, ledger.live()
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

    @functools.cached_property
    def _data(self) -> Data:  # type: ignore[override]
        return self._ledger.form.holding(self._ledger.table.item[self._rows])

    @functools.cached_property
    def _neighborhoods(self) -> Neighborhoods:  # type: ignore[override]
        return self._ball.bind(self._ledger.keys(self._rows), Run())

    @functools.cached_property
    def _weights(self) -> Any:  # type: ignore[override]
        return self._ledger.table.weight[self._rows]

    def _choose_borders(self, border: BorderOption, run: Run) -> None:
        """These rules look at whole clusters or ask the user, so no earlier answer holds."""
        balls: Any = self._neighborhoods
        rule = border_rule(border, balls, self._data)
        assert rule is not None
        balls.prepare()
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
