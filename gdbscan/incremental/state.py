"""Adding and removing objects. Each gives a new state, and journals what it writes in the old.

A fresh start binds the metric to the live objects alone. It frees the removed ones, lets the
metric learn again, and is rare enough to add a constant share to the time.
"""

import copy
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, first_equal
from gdbscan.data import Data
from gdbscan.engine.gdbscan import NOISE
from gdbscan.engine.run import Run
from gdbscan.incremental.clusters import Clusters
from gdbscan.incremental.learning import learnt
from gdbscan.incremental.ledger import Ledger
from gdbscan.incremental.members import Members, Queries
from gdbscan.incremental.scale import Scale, is_small
from gdbscan.incremental.sites import Sites
from gdbscan.incremental.table import Journal, Table, distinct
from gdbscan.jit import SMALL
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.measures import as_measure, default_metric
from gdbscan.spaces.base import Space

_GROWTH = 8  # a fresh start follows growth by this factor, for new spot checks and estimates
_PAIRS_A_ROW = 100  # about what a fresh start costs in dense data
_SWEEP = 64  # a batch of this share of the set is worth a pass over all of it


class Settings(NamedTuple):
    ball: Ball
    min_samples: float
    once: bool


class State:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.ledger, self.journal = settings, Ledger(), Journal()
        self.sites: Sites | None = None
        self.cluster_ids = self._bound = self._placed = 0
        self._learnt: Any = None
        self._leaving = Table(row=np.empty(0, np.intp))

    def added(self, data: Data, keys: Data, weights: Array, run: Run) -> "State":
        new = self._next(self.ledger.appended(data, keys, weights))
        if self.sites is None or new._is_outgrown(weights):
            new._start(run, keys if self.sites is None else None)
            return new
        old, rows = self.sites.members, np.arange(self.ledger.table.n, new.ledger.table.n)
        balls = Queries(old.extended(keys), run)
        sites, kept = new._place(rows, old.space.n, balls)
        if len(kept) < len(rows):
            own = new.ledger.keys(rows[kept])
            balls = Queries(old.extended(own) if len(kept) else old, run)
        new.ledger.table.site[rows] = sites
        new._update(distinct(sites), rows, True, balls, self.journal)
        return new

    def removed(self, rows: Rows, run: Run) -> "State":
        """Removals wait to be `settled` together, unless a user's function could make one fail."""
        assert self.sites is not None
        new = self._next(copy.copy(self.ledger))
        self.journal.write(self.ledger.table.live, rows, False)
        new.ledger.size -= len(rows)
        new._leaving = self._leaving.appended(len(rows), row=rows)
        return new.settled(run, self.journal) if self.sites.members.space.opaque else new

    def settled(self, run: Run, journal: Journal) -> "State":
        if not self._leaving.n:
            return self
        assert self.sites is not None
        new, table, rows = self._next(self.ledger), self.ledger.table, self._leaving.row
        new._leaving = Table(row=np.empty(0, np.intp))
        if new._is_outgrown(table.weight[rows]):
            new._start(run)
            return new
        sites, counts = np.unique(table.site[rows], return_counts=True)
        left = shared = sites[self.sites.table.count[sites] > counts]
        if len(shared):
            left = np.flatnonzero(np.isin(table.site, shared) & table.live)
        new._update(sites, left, False, Queries(self.sites.members, run), journal)
        return new

    def _next(self, ledger: Ledger) -> "State":
        new = copy.copy(self)
        new.ledger, new.journal = ledger, Journal()
        return new

    def _is_outgrown(self, weights: Array) -> bool:
        """Whether a fresh start is due, now that objects of these weights have come or gone."""
        assert self.sites is not None
        ledger, scale, total = self.ledger, self.sites.scale, self.settings.min_samples
        if ledger.table.n > 2 * ledger.size or ledger.size > _GROWTH * self._bound:
            return True
        if len(weights) * self.sites.density > _PAIRS_A_ROW:
            return True
        if 2 * len(weights) > ledger.size > SMALL:  # the batch itself may be dense
            return True
        if not is_small(weights):
            # A fraction changes the threshold, so only the first to come and the last to go do.
            weights = ledger.table.weight
            if scale != Scale.of(weights[ledger.table.live], total):
                return True
        return (
            self._learnt is not None and self._learnt != self._bind(ledger.keys(ledger.live()))[1]
        )

    def _bind(self, keys: Data) -> tuple[Space, Any]:
        metric = self.settings.ball.metric
        measure = as_measure(default_metric(keys) if metric is None else metric)
        space = measure.bind(keys)
        if type(space).extended is Space.extended:
            raise TypeError(
                "Incremental needs a metric that can measure new objects, which a distance matrix "
                "or a graph cannot. Add row numbers or nodes, with a function of two as metric."
            )
        return space, learnt(measure, space, keys)

    def _start(self, run: Run, keys: Data | None = None) -> None:
        before, ids = np.full(self.ledger.size, NOISE), self.cluster_ids
        ledger = self.ledger = self.ledger.compacted()
        if self.sites is not None:
            old = ledger.table.id < self._placed
            before[old] = self.sites.table.cluster[ledger.table.site[old]]
        self.sites, self._bound, rows = None, ledger.size, np.arange(ledger.size)
        if not ledger.size:
            return
        keys, ball, scratch = keys or ledger.keys(rows), self.settings.ball, Journal()
        space, self._learnt = self._bind(keys)
        members = Members(space, float(ball.eps), ball.index)
        ledger.table.site[:], kept = self._place(rows, 0, Queries(members, run))
        if len(kept) < len(rows):
            members.space = members.space.take(kept)
        scale = Scale.of(ledger.table.weight, self.settings.min_samples)
        self.sites, balls = Sites(members, scale, self.settings.once), Queries(members, run)
        self._update(np.arange(len(kept)), rows, False, balls, scratch)

        table, inherited = self.sites.table, np.full(len(kept), NOISE)
        np.maximum.at(inherited, ledger.table.site, before)
        cores, clusters = (
            np.flatnonzero(table.cluster != NOISE),
            Clusters(table, balls, scratch, ids),
        )
        clusters.name(cores, table.cluster[cores], inherited[cores])
        self.cluster_ids = self.sites.ids = clusters.ids

    def _place(self, rows: Rows, old: int, balls: Queries) -> tuple[Rows, Rows]:
        """The site of each new object, and which of them get one of their own.

        The objects are the rows of the space from `old` on.
        """
        space, own = balls.members.space, np.arange(len(rows))
        if not self.settings.once and space.twins(own[:1]) is None:
            return old + own, own
        if len(rows) * max(_SWEEP, len(rows) / _SWEEP) >= old:
            rivals = np.arange(old)
        else:
            found = (q[(distance == 0) & (q < old)] for _, q, distance in balls(old + own))
            rivals = np.empty(0, np.intp)
            for some in found:
                rivals = np.union1d(rivals, some)
        if len(rivals) + len(rows) == 1:
            return old + own, own
        first = space.twins(np.append(rivals, old + own))
        if first is None:
            assert self.sites is not None or not old
            known = self.sites.table.oldest[rivals] if self.sites else rivals
            first = first_equal(self.ledger.keys(np.append(known, rows)).hashables())
        first = first[len(rivals) :]
        is_first = first == len(rivals) + own
        return np.append(rivals, old + np.cumsum(is_first) - 1)[first], own[is_first]

    def _update(
        self, sites: Rows, rows: Rows, keep: bool, balls: Queries, journal: Journal
    ) -> None:
        assert self.sites is not None
        table = self.ledger.table
        which = sites.searchsorted(table.site[rows])
        new = self.sites.updated(sites, which, rows, table.weight[rows], keep, balls, journal)
        if new is None:
            return self._start(balls.run)
        self.sites, self.cluster_ids, self._placed = new, new.ids, self.ledger.ids
