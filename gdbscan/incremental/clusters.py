"""Which cluster each core is in, as cores are lost and gained."""

from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import Groups, Mask, Rows, ranges
from gdbscan.engine.disjoint_sets import DisjointSets
from gdbscan.engine.gdbscan import NOISE
from gdbscan.engine.pairs import Pairs
from gdbscan.incremental.table import Journal, Table, distinct

_FEW = 32  # balls that cost little more than one
_ROWS_A_ROUND = 500  # a round's overhead would pay for the balls of this many rows


class Clusters:
    """Writes the column `cluster`: a stable id for a core, and NOISE for any other site.

    `slot` is scratch: 0, or a site's number from 1 in the disjoint sets of the step under way.
    """

    def __init__(
        self, sites: Table, balls: Callable[[Rows], Iterator[Pairs]], journal: Journal, ids: int
    ) -> None:
        self._cluster, self._slot = sites.cluster, sites.slot
        self._balls, self._write = balls, journal.write
        self.ids = ids
        """How many ids have been given out."""

    def lose(self, lost: Rows) -> None:
        """Make these cores none, and split the clusters that only they held together."""
        cluster, slot = self._cluster, self._slot
        # A gap is a connected set of lost cores. Each core next to one is a seed.
        gaps, found, gap_of = DisjointSets(len(lost) + 1), [], []
        self._write(slot, lost, np.arange(1, len(lost) + 1))
        for pairs in self._cores_near(lost):
            new, first = np.unique(pairs.q[slot[pairs.q] == 0], return_index=True)
            gap_of.append(slot[pairs.p[slot[pairs.q] == 0][first]])
            self._write(slot, new, gap_of[-1])
            found.append(new)
            _join(gaps, slot[pairs.p], slot[pairs.q])
        seeds = np.concatenate(found)
        self._write(slot, np.append(lost, seeds), 0)
        self._write(cluster, lost, NOISE)
        if len(seeds) > 1:
            self._split(seeds, gaps.roots(np.concatenate(gap_of)))

    def gain(self, gained: Rows) -> None:
        """Make these sites cores, and merge the clusters that they join."""
        cluster, slot = self._cluster, self._slot
        sets, met = DisjointSets(len(gained) + 1), dict[int, int]()
        self._write(slot, gained, np.arange(1, len(gained) + 1))
        for p, q, _ in self._balls(gained):
            p, other, old = slot[p], slot[q], cluster[q]
            _join(sets, p[other > p], other[other > p])
            if len(at := np.flatnonzero(old != NOISE)):
                ids, first, which = np.unique(old[at], True, True)
                firsts = map(met.setdefault, ids.tolist(), p[at[first]].tolist())
                _join(sets, p[at], np.fromiter(firsts, np.intp)[which])
        self._write(slot, gained, 0)
        pieces = sets.roots(np.arange(1, len(gained) + 1))
        ids = np.array(sorted(met), np.intp)
        joined = sets.roots(np.array([met[i] for i in ids.tolist()], np.intp))
        names = np.full(len(gained) + 1, NOISE)
        names[joined] = ids
        if (merging := names[joined] != ids).any():
            names[joined[merging]] = NOISE
        plain = names[pieces] != NOISE
        if not plain.all():
            cores = self._cores_of(ids[names[joined] == NOISE])
            sites = np.append(cores, gained[~plain])
            pieces_of = np.append(joined[ids.searchsorted(cluster[cores])], pieces[~plain])
            self.name(sites, pieces_of, cluster[sites])
        self._write(cluster, gained[plain], names[pieces[plain]])

    def name(self, cores: Rows, pieces: Rows, old: Rows) -> None:
        """Give each piece an id. An old one goes to the piece with most of its cores, and a piece
        keeps the one that brings it most. Ties favour the older id, and the earlier piece."""
        first = np.full(pieces.max(initial=0) + 1, len(self._cluster))
        np.minimum.at(first, pieces, cores)
        width = self.ids + 1
        votes, counts = np.unique((pieces * width + old)[old != NOISE], return_counts=True)
        heirs, ids = np.divmod(votes, width)
        order = np.lexsort((first[heirs], ids, -counts))
        heirs, ids = heirs[order], ids[order]
        best = np.sort(np.unique(ids, return_index=True)[1])
        best = best[np.unique(heirs[best], return_index=True)[1]]
        names = np.full(len(first), NOISE)
        names[heirs[best]] = ids[best]
        new = np.flatnonzero((names == NOISE) & (first < len(self._cluster)))
        names[new[np.argsort(first[new])]] = self.ids + np.arange(len(new))
        self.ids += len(new)
        changed = np.flatnonzero(names[pieces] != self._cluster[cores])
        self._write(self._cluster, cores[changed], names[pieces[changed]])

    def _split(self, seeds: Rows, gaps: Rows) -> None:
        """Search from all seeds at one pace, so that the largest piece is never searched whole.

        A search that ends has found a piece. That is as good as lost to the rest, so its gaps
        are one. What remains is connected once no gap has two searches going.
        """
        slot, count = self._slot, len(seeds)
        searches, around = DisjointSets(count), DisjointSets(int(gaps.max()) + 1)
        self._write(slot, seeds, np.arange(1, count + 1))
        seen, frontier = [seeds], seeds
        for rounds in range(20 + len(slot) // _ROWS_A_ROUND):
            roots = searches.roots(np.arange(count))
            owners, going = roots[slot[frontier] - 1], np.zeros(count, bool)
            going[owners] = True
            if len(ended := np.flatnonzero(~going[roots])):
                _join(around, gaps[ended], gaps[roots[ended]])
            busy = _contested(around.roots(gaps), roots, going)
            if not busy.any():
                break
            turn = _in_turn(owners, busy, gaps[slot[frontier] - 1], 2 ** min(rounds, 30))
            asking, frontier = np.sort(frontier[turn]), np.delete(frontier, turn)
            for p, q, _ in self._cores_near(asking):
                unseen = slot[q] == 0
                self._write(slot, q[unseen], slot[p[unseen]])
                seen.append(distinct(q[unseen]))
                frontier = np.append(frontier, seen[-1])
                _join(searches, slot[p] - 1, slot[q] - 1)
        else:  # long, thin pieces: it is cheaper to link all their cores at once
            self._write(slot, np.concatenate(seen), 0)
            return self._relink(self._cores_of(distinct(self._cluster[seeds])))
        if len(ended):
            ids = distinct(self._cluster[seeds[ended]])
            cores = self._cores_of(ids)
            old, pieces = self._cluster[cores], roots[slot[cores] - 1]
            rest = (slot[cores] == 0) | going[pieces]
            self.name(cores, np.where(rest, count + ids.searchsorted(old), pieces), old)
        self._write(slot, np.concatenate(seen), 0)

    def _relink(self, cores: Rows) -> None:
        sets = DisjointSets(len(self._cluster))
        for p, q, _ in self._cores_near(cores):
            _join(sets, p, q)
        self.name(cores, sets.roots(cores), self._cluster[cores])

    def _cores_near(self, sites: Rows) -> Iterator[Pairs]:
        return (pairs.where(self._cluster[pairs.q] != NOISE) for pairs in self._balls(sites))

    def _cores_of(self, ids: Rows) -> Rows:
        return np.flatnonzero(np.isin(self._cluster, ids)) if len(ids) else ids


def _join(sets: DisjointSets, p: Rows, q: Rows) -> None:
    if len(p):
        sets.link(p, q, np.ones(len(sets.parent), bool))


def _contested(gaps: Rows, roots: Rows, going: Mask) -> Mask:
    """For each search, whether it is going and shares a gap with another that is."""
    gaps, roots = gaps[going[roots]], roots[going[roots]]
    size = gaps.max(initial=0) + 1
    some, shared, busy = np.empty(size, np.intp), np.zeros(size, bool), np.zeros_like(going)
    some[gaps] = roots
    shared[gaps[some[gaps] != roots]] = True
    busy[roots[shared[gaps]]] = True
    return busy


def _in_turn(owners: Rows, busy: Mask, gaps: Rows, share: int) -> Rows:
    """Places in the frontier: a share for each busy search, and a few shares at most for a gap.

    In dense data a few balls join a gap's many seeds.
    """
    places = np.flatnonzero(busy[owners])
    if len(places) <= _FEW:
        return places
    turns = _occurrences(owners[places])
    places = places[turns < share][np.argsort(turns[turns < share], kind="stable")]
    return places[_occurrences(gaps[places]) < 3 * share]


def _occurrences(values: Rows) -> Rows:
    """For each value, how often it came before."""
    groups, counts = Groups(values), np.empty_like(values)
    counts[groups.rows] = ranges(np.zeros_like(groups.sizes), groups.sizes)
    return counts
