"""Density at each site: a row of the space, which stands for one object or for many equal ones.

A site keeps the total weight in its ball and no list of neighbours, so memory is linear.
"""

import copy
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.engine.gdbscan import NOISE
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.run import Run
from gdbscan.incremental import dense
from gdbscan.incremental.clusters import Clusters
from gdbscan.incremental.members import Members, Queries
from gdbscan.incremental.scale import Scale
from gdbscan.incremental.table import Journal, Table, distinct

_STALE = -2


class Sites:
    density = 0.0
    """Above 0 if some totals may be partial."""

    def __init__(self, members: Members, scale: Scale, once: bool) -> None:
        self.members, self.scale, self._once, self.ids = members, scale, once, 0
        rows, units = np.empty(0, np.intp), scale.units(np.empty(0, np.intp))
        self.table = Table(
            count=rows,  # of its objects; 0 once they are removed
            oldest=rows,  # of its objects, as a row of the ledger
            weight=units,
            total=units,
            partial=np.empty(0, bool),  # whether the total is only a lower bound
            change=units,  # scratch
            slot=rows,
            cluster=rows,
            anchor=rows,  # the core that a border site joins: NOISE for none, or _STALE
        )

    def updated(
        self, sites: Rows, which: Rows, rows: Rows, weights: Array, keep: bool, balls: Queries,
        journal: Journal,
    ) -> "Sites | None":  # fmt: skip
        """With the object `rows[i]` at `sites[which[i]]`. Unless `keep`, they have no others.

        None means that it takes a fresh start.
        """
        new = copy.copy(self)
        new.members, added = balls.members, balls.members.space.n - self.table.n
        table = new.table = (
            self.table.appended(added, cluster=NOISE, anchor=_STALE) if added else self.table
        )
        count = table.count[sites] * keep
        oldest, units = table.oldest[sites], self.scale.units(weights)
        weight, first = table.weight[sites] * (count > 0), count[which] == 0
        oldest[which[first]] = rows[first]
        np.minimum.at(oldest, which, rows)
        if self._once:
            weight[which[first]] = units[first]
        (np.maximum if self._once else np.add).at(weight, which, units)
        np.add.at(count, which, 1)

        born = sites[(table.count[sites] == 0) & (count > 0)]
        table.change[sites] = weight - table.weight[sites]
        for column, values in (table.count, count), (table.oldest, oldest), (table.weight, weight):
            journal.write(column, sites, values)
        if not self.table.n and (share := dense.density(table, self.scale, balls)):
            dense.load(table, self.scale.threshold, balls)
            new.density, new.ids = share, int(table.cluster.max()) + 1
            return new
        new._spread(sites, born, balls, journal)
        sites = journal.written(table.total)
        live = table.count[sites] > 0
        is_core = live & (table.total[sites] >= self.scale.threshold)
        if self.density and (table.partial[sites] & live & ~is_core).any():
            return None
        new._recluster(sites, is_core, balls, journal)
        return new

    def clusters_of(self, sites: Rows, run: Run) -> Rows:
        """The cluster of each site: a core's own, or that of the nearest core in its ball."""
        cluster, anchor = self.table.cluster, self.table.anchor
        ids = cluster[sites]
        at = np.flatnonzero(ids == NOISE)
        others = sites[at]
        if len(stale := distinct(others[anchor[others] == _STALE])):
            anchors, best = np.full(len(stale), NOISE), Pairs.concatenate([])
            for pairs in self.members.within(stale, run):
                best = Pairs.concatenate([best, pairs.where(cluster[pairs.q] != NOISE)])
                best = self._nearest(best) if best.size > 2 * len(stale) else best
            best = self._nearest(best)
            anchors[stale.searchsorted(best.p)] = best.q
            anchor[stale] = anchors
        anchors = anchor[others]
        ids[at] = np.where(anchors == NOISE, NOISE, cluster[anchors])
        return ids

    def _spread(self, sites: Rows, born: Rows, balls: Queries, journal: Journal) -> None:
        """Pass each change of weight on to the totals around it. New sites add up their own."""
        table = self.table
        journal.write(table.total, sites, table.total[sites])  # so that these are looked at
        journal.write(table.total, born, 0)
        journal.write(table.partial, born, False)
        journal.write(table.slot, born, 1)
        for p, q, _ in self._unsettling(balls, sites):
            if len(born):
                adding = np.flatnonzero(table.slot[p])
                journal.add(table.total, p[adding], table.weight[q[adding]])
                told = np.flatnonzero(table.slot[q] == 0)
                p, q = p[told], q[told]
            journal.add(table.total, q, table.change[p])
        journal.write(table.slot, born, 0)

    def _recluster(self, sites: Rows, is_core: Mask, balls: Queries, journal: Journal) -> None:
        table = self.table
        was_core = table.cluster[sites] != NOISE
        clusters = Clusters(table, lambda some: self._unsettling(balls, some), journal, self.ids)
        if len(lost := sites[was_core & ~is_core]):
            clusters.lose(lost)
        if len(gained := sites[is_core & ~was_core]):
            clusters.gain(gained)
        self.ids = clusters.ids

    def _unsettling(self, balls: Queries, sites: Rows) -> Iterator[Pairs]:
        """Balls, whose sites then look for their nearest core again when they are next asked."""
        for pairs in balls(sites):
            self.table.anchor[pairs.q] = _STALE  # never wrong, so it needs no journal
            yield pairs

    def _nearest(self, touching: Pairs) -> Pairs:
        """One core for each `p`. Ties go as in a fresh run: by value, or else to the oldest."""
        if not touching.size:
            return touching
        near = touching.nearest(1)
        _, first, which = np.unique(self.table.oldest[near.q], True, True)
        if len(first) > 1:
            rank = self.members.space.take(near.q[first]).rank(np.arange(len(first)))
            near = near.where(np.argsort(rank[which]))
        return near.where(np.unique(near.p, return_index=True)[1])
