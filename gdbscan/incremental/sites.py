"""Density at each site: a row of the space, which stands for one object or for many equal ones."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, run_starts
from gdbscan.engine.gdbscan import NOISE
from gdbscan.incremental import start
from gdbscan.incremental.clusters import Clusters, Outgrown
from gdbscan.incremental.members import Members
from gdbscan.incremental.scale import Scale
from gdbscan.incremental.table import Journal, Table, distinct, shallow
from gdbscan.pairs import Pairs
from gdbscan.runtime.run import Run

_STALE = -2
_SECONDS_AN_OBJECT, _SECONDS_A_PAIR = 2e-5, 2e-7  # of an update, beside its searches
_FEW = 64  # balls that cost little more to search than one


class Tally(NamedTuple):
    """What some sites hold."""

    objects: Rows
    """How many; 0 once they are removed."""
    oldest: Rows
    """Of those, as a row of the ledger."""
    weight: Array

    @classmethod
    def nothing(cls, n: int, scale: Scale) -> "Tally":
        return cls(np.zeros(n, np.intp), np.zeros(n, np.intp), np.zeros(n, scale.dtype))

    def add(self, at: Rows, rows: Rows, units: Array, once: bool) -> None:
        first = self.objects[at] == 0
        self.oldest[at[first]] = rows[first]
        np.minimum.at(self.oldest, at, rows)
        if once:
            self.weight[at[first]] = units[first]
        (np.maximum if once else np.add).at(self.weight, at, units)
        np.add.at(self.objects, at, 1)


class Sites:
    def __init__(self, members: Members, scale: Scale, tally: Tally, run: Run) -> None:
        started, n = time.perf_counter(), members.space.n
        self.members, self.scale, self.ids = members, scale, 0
        self.table = Table(
            **tally._asdict(),
            total=np.zeros(n, scale.dtype),  # of the weights in its ball
            partial=np.zeros(n, bool),  # whether that is only a lower bound
            cluster=np.full(n, NOISE),
            anchor=np.full(n, _STALE),  # the core that a border site joins, or NOISE for none
        )
        self._density = start.density(self.table, scale, members)
        """Above 0 if some totals may be partial."""
        (start.load_dense if self._density else start.load)(
            self.table, scale.threshold, members, run
        )
        self._seconds_a_site = (time.perf_counter() - started) / n

    def is_outgrown_by(self, count: int) -> bool:
        """Whether an update of so many objects would take longer than a fresh start."""
        ball = self._density * self.table.n
        return count * (_SECONDS_AN_OBJECT + ball * _SECONDS_A_PAIR) > self._patience

    def extended(self, members: Members) -> "Sites":
        """With an empty site for each new row."""
        new, count = shallow(self), members.space.n - self.table.n
        new.members = members
        new.table = self.table.appended(count, cluster=NOISE, anchor=_STALE)
        return new

    def update(self, sites: Rows, tally: Tally, old: int, run: Run, journal: Journal) -> None:
        """Let these ascending sites hold this. Those from `old` on are new. May be `Outgrown`."""
        table, change = self.table, tally.weight - self.table.weight[sites]
        for column, values in zip((table.objects, table.oldest, table.weight), tally, strict=True):
            journal.write(column, sites, values)
        if old < table.n:
            self.members.expect(np.arange(old, table.n), run)
            self.members.graph.announce(old)
        # Each change is passed on to the totals around it, but a new site adds up its own.
        journal.write(table.total, sites, table.total[sites])  # so that these are looked at
        for p, q, _ in self._unsettling(sites, run):
            more = change[sites.searchsorted(p)]
            if old < table.n:
                journal.add(table.total, p, table.weight[q] * (p >= old))
                more *= q < old
            journal.add(table.total, q, more)
        self._recluster(journal.written(table.total), run, journal)

    def clusters_of(self, sites: Rows, run: Run) -> Rows:
        """The cluster of each site: a core's own, or that of the nearest core in its ball."""
        cluster, anchor = self.table.cluster, self.table.anchor
        ids = cluster[sites]
        if not len(at := (ids == NOISE).nonzero()[0]):
            return ids
        others = sites[at]
        if len(stale := distinct(others[anchor[others] == _STALE])):
            anchor[stale] = self._anchors(stale, run)
        anchors = anchor[others]
        ids[at] = np.where(anchors == NOISE, NOISE, cluster[anchors])
        return ids

    @property
    def _patience(self) -> float:
        """The seconds that a fresh start would take, and a few more so that it stays rare."""
        return 0.01 + self._seconds_a_site * self.table.n

    def _recluster(self, sites: Rows, run: Run, journal: Journal) -> None:
        table, members = self.table, self.members
        live = table.objects[sites] > 0
        is_core = live & (table.total[sites] >= self.scale.threshold)
        if self._density and (table.partial[sites] & live & ~is_core).any():
            raise Outgrown
        was_core, clusters = (
            table.cluster[sites] != NOISE,
            Clusters(table.cluster, self.ids, journal),
        )
        if len(lost := sites[was_core > is_core]):
            seeds = lost[:0]
            for _, q, _ in self._unsettling(lost, run):
                if len(seeds) + len(q) < _FEW * len(lost):
                    seeds = np.concatenate([seeds, q[table.cluster[q] != NOISE]])
            members.expect(seeds, run)
            clusters.lose(lost, lambda site: members.ball(site, run), self._patience)
        if len(gained := sites[is_core > was_core]):
            clusters.gain(gained, self._unsettling(gained, run))
        self.ids = clusters.ids

    def _unsettling(self, sites: Rows, run: Run) -> Iterator[Pairs]:
        """Balls, whose sites then look for their nearest core again when they are next asked."""
        for pairs in self.members.within(sites, run):
            self.table.anchor[pairs.q] = _STALE  # never wrong, so it needs no journal
            yield pairs

    def _anchors(self, sites: Rows, run: Run) -> Rows:
        anchors, best = np.full(len(sites), NOISE), None
        for pairs in self.members.within(sites, run):
            if len(cores := (self.table.cluster[pairs.q] != NOISE).nonzero()[0]):
                pairs = pairs.where(cores)
                best = Pairs.concatenate([best, pairs]) if best else pairs
                best = self._nearest(best) if best.size > 2 * len(sites) else best
        if best:
            best = self._nearest(best)
            anchors[sites.searchsorted(best.p)] = best.q
        return anchors

    def _nearest(self, touching: Pairs) -> Pairs:
        """One core for each `p`. Ties go as in a fresh run: by value, or else to the oldest."""
        near = touching.nearest(1) if touching.size > 1 else touching
        if len(run_starts(near.p)) == near.size:
            return near
        _, first, which = np.unique(self.table.oldest[near.q], True, True)
        rank = self.members.space.take(near.q[first]).rank(np.arange(len(first)))
        near = near.where(np.lexsort((rank[which], near.p)))
        return near.where(run_starts(near.p))
