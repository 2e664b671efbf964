"""Adding and removing objects. Each gives a new state, and journals what it writes in the old.

A fresh start binds the metric to the live objects alone. It frees the removed ones, lets the
metric learn again, and is rare enough to add a constant share to the time.
"""

from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, first_equal
from gdbscan.data import Data
from gdbscan.engine.gdbscan import NOISE
from gdbscan.incremental.clusters import Clusters, Outgrown
from gdbscan.incremental.learning import is_settled, learnt
from gdbscan.incremental.ledger import NOWHERE, Ledger
from gdbscan.incremental.members import Members
from gdbscan.incremental.scale import Scale, count_odd
from gdbscan.incremental.sites import Sites, Tally
from gdbscan.incremental.table import Journal, Table, distinct, rows_with, shallow
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.measures import as_measure, default_metric
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run

NO_NEW_OBJECTS = (
    "Incremental needs a metric that can measure new objects, which a distance matrix or a graph "
    "cannot. Add row numbers or nodes, with a function of two as metric."
)
_GROWTH = 8  # a fresh start follows growth by this factor, for new spot checks and estimates
_SWEEP = 64  # a batch of this share of the set is worth a pass over all of it
_NOBODY = Table(row=np.empty(0, np.intp))


class Settings(NamedTuple):
    ball: Ball
    min_samples: float
    once: bool


class State:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.ledger, self.journal = settings, Ledger(), Journal()
        self.sites: Sites | None = None
        self._cluster_ids = self._size_at_start = 0
        self._learnt: Any = None
        self._has_twins, self._odd = False, (0, 0)
        self._leaving = _NOBODY

    def restore(self) -> None:
        """Take back what an update wrote, if it gave no new state."""
        if self.sites and self.journal:
            self.sites.members.graph.forget()
        self.journal.undo()

    def added(self, data: Data, keys: Data, weights: Array, run: Run) -> "State":
        new = self._next(self.ledger.appended(data, keys, weights))
        new._odd = count_odd(weights, self._odd)
        if self.sites is None or new._is_outgrown(data.n):
            return new._started(run, keys if self.sites is None else None)
        old, rows = self.sites.members, np.arange(self.ledger.table.n, new.ledger.table.n)
        members = old.extended(keys, run)
        at, own = new._place(rows, old.space.n, members, run)
        if len(own) < len(rows):
            members = old  # first, so that the next can grow where that one did
            members = old.extended(new.ledger.keys(rows[own]), run) if len(own) else old
        new.ledger.table.site[rows], new.sites = at, self.sites.extended(members)
        sites, table = distinct(at), new.sites.table
        tally = Tally(table.objects[sites], table.oldest[sites], table.weight[sites])
        return new._updated(sites, tally, rows, old.space.n, run, self.journal)

    def removed(self, rows: Rows, run: Run) -> "State":
        """Removals wait to be `settled` together, unless a user's function could make one fail."""
        assert self.sites is not None
        new = self._next(shallow(self.ledger))
        self.journal.write(self.ledger.table.live, rows, False)
        new.ledger.size -= len(rows)
        new._leaving = self._leaving.appended(len(rows), row=rows)
        return new.settled(run, self.journal) if self.sites.members.space.opaque else new

    def settled(self, run: Run, journal: Journal) -> "State":
        if not self._leaving.n:
            return self
        assert self.sites is not None
        new, table, rows = self._next(self.ledger), self.ledger.table, self._leaving.row
        new._leaving, new.sites = _NOBODY, shallow(self.sites)
        new._odd = count_odd(table.weight[rows], self._odd, -1)
        if new._is_outgrown(len(rows)):
            return new._started(run)
        sites, left = distinct(table.site[rows]), rows[:0]
        if sum(self.sites.table.objects[sites].tolist()) > len(rows):
            left = rows_with(table.site, sites)
            left = left[table.live[left]]
        tally = Tally.nothing(len(sites), self.sites.scale)
        return new._updated(sites, tally, left, self.sites.table.n, run, journal)

    def _next(self, ledger: Ledger) -> "State":
        new = shallow(self)
        new.ledger, new.journal = ledger, Journal()
        return new

    def _updated(
        self, sites: Rows, tally: Tally, rows: Rows, old: int, run: Run, journal: Journal
    ) -> "State":
        """The sites are to hold this tally, and these rows of the ledger."""
        assert self.sites is not None
        if len(rows):
            table = self.ledger.table
            units = self.sites.scale.units(table.weight[rows])
            tally.add(sites.searchsorted(table.site[rows]), rows, units, self.settings.once)
        try:
            self.sites.update(sites, tally, old, run, journal)
        except Outgrown:
            return self._started(run)
        return self

    def _is_outgrown(self, count: int) -> bool:
        """Whether a fresh start is due, now that so many objects have come or gone."""
        assert self.sites is not None
        ledger = self.ledger
        if ledger.table.n > 2 * ledger.size or ledger.size > _GROWTH * self._size_at_start:
            return True
        if (2 * count > ledger.size and not is_small(ledger.size)) or self.sites.is_outgrown_by(
            count
        ):
            return True
        if self.sites.scale != Scale.of(self._odd, self.settings.min_samples):
            return True
        if is_settled(
            self._learnt, lambda: ledger.keys(ledger.table.live.argmax(0, keepdims=True))
        ):
            return False
        return bool(self._learnt != self._bind(ledger.keys(ledger.live()))[1])

    def _bind(self, keys: Data) -> tuple[Space, Any]:
        metric = self.settings.ball.metric
        measure = as_measure(default_metric(keys) if metric is None else metric)
        space = measure.bind(keys)
        if type(space).extended is Space.extended:
            raise TypeError(NO_NEW_OBJECTS)
        return space, learnt(measure, space, keys)

    def _started(self, run: Run, keys: Data | None = None) -> "State":
        ball, min_samples, once = self.settings
        ledger = self.ledger = self.ledger.compacted()
        table, before = ledger.table, np.full(ledger.size, NOISE)
        if self.sites is not None:
            placed = table.site != NOWHERE
            before[placed] = self.sites.table.cluster[table.site[placed]]
            self._cluster_ids = self.sites.ids
        self.sites, self._size_at_start, rows = None, ledger.size, np.arange(ledger.size)
        if not ledger.size:
            return self
        space, self._learnt = self._bind(keys or ledger.keys(rows))
        self._has_twins = once or space.twins(rows[:1]) is not None
        table.site[:], own = self._numbered(space, rows[:0], rows, 0)
        members = Members(space.take(own) if len(own) < space.n else space, ball)
        tally = Tally.nothing(len(own), scale := Scale.of(self._odd, min_samples))
        tally.add(table.site, rows, scale.units(table.weight), once)
        self.sites = Sites(members, scale, tally, run)

        cluster, inherited = self.sites.table.cluster, np.full(len(own), NOISE)
        np.maximum.at(inherited, table.site, before)
        cores = np.flatnonzero(cluster != NOISE)
        clusters = Clusters(cluster, self._cluster_ids, Journal())
        clusters.name(cores, cluster[cores], inherited[cores])
        self.sites.ids = clusters.ids
        return self

    def _place(self, rows: Rows, old: int, members: Members, run: Run) -> tuple[Rows, Rows]:
        """`_numbered`, once the old sites are found that the new objects might equal."""
        rivals = rows[:0]
        if self._has_twins and len(rows) * max(_SWEEP, len(rows) / _SWEEP) >= old:
            rivals = np.arange(old)
        elif self._has_twins:
            for _, q, distance in members.within(np.arange(old, old + len(rows)), run):
                rivals = distinct(np.concatenate([rivals, q[(distance == 0) & (q < old)]]))
        return self._numbered(members.space, rivals, rows, old)

    def _numbered(self, space: Space, rivals: Rows, rows: Rows, old: int) -> tuple[Rows, Rows]:
        """The site of each new object, and which of them get one of their own.

        The objects are the rows of the space from `old` on.
        """
        own = np.arange(len(rows))
        if not self._has_twins or len(rivals) + len(rows) == 1:
            return old + own, own
        first = space.twins(np.append(rivals, old + own))
        if first is None:
            known = self.sites.table.oldest[rivals] if self.sites else rivals
            first = first_equal(self.ledger.keys(np.append(known, rows)).hashables())
        first = first[len(rivals) :]
        is_first = first == len(rivals) + own
        return np.append(rivals, old + np.cumsum(is_first) - 1)[first], own[is_first]
