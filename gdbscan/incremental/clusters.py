"""Which cluster each core is in, as cores are lost and gained."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.engine.gdbscan import NOISE
from gdbscan.engine.union_find import find, union
from gdbscan.incremental.table import Journal, rows_with
from gdbscan.pairs import Pairs


class Outgrown(Exception):
    """A fresh start would serve better than this update."""


class Clusters:
    """Writes `cluster`: a stable id for a core, and NOISE for any other site."""

    def __init__(self, cluster: Rows, ids: int, journal: Journal) -> None:
        self._cluster, self._write = cluster, journal.write
        self.ids = ids
        """How many ids have been given out."""

    def lose(self, lost: Rows, ball: Callable[[int], list[int]], patience: float) -> None:
        """Make these cores none, one by one, and split the clusters that only they held.

        It is `Outgrown` once its pace shows that it would take more seconds than `patience`.
        """
        cluster, deadline = self._cluster.data, time.perf_counter() + patience / 4

        def cores_near(site: int) -> set[int]:
            if time.perf_counter() > deadline:
                raise Outgrown
            return {other for other in ball(site) if cluster[other] != NOISE}

        self._write(self._cluster, lost, self._cluster[lost])
        piece_of: dict[int, int] = {}
        pieces = 0
        for site in lost.tolist():
            cluster[site], deadline = NOISE, deadline + patience / len(lost)
            piece_of.pop(site, None)
            for piece in _cut_off(cores_near(site), cores_near):
                piece_of.update(dict.fromkeys(piece, pieces))
                pieces += 1
        if piece_of:
            sites, ids = np.fromiter(piece_of, np.intp), sorted({cluster[s] for s in piece_of})
            cores = rows_with(self._cluster, ids)
            old = self._cluster[cores]
            parts = pieces + np.searchsorted(ids, old)
            parts[cores.searchsorted(sites)] = list(piece_of.values())
            self.name(cores, parts, old)

    def gain(self, gained: Rows, balls: Iterable[Pairs]) -> None:
        """Make these sites cores, and merge the clusters that they join."""
        cluster, own = self._cluster, range(self.ids, self.ids + len(gained))
        self._write(cluster, gained, own)  # for now, each is a cluster of its own
        parent: Any = _Parents()
        size: Any = defaultdict(lambda: 1)
        for p, q, _ in balls:
            for a, b in set(zip(cluster[p].tolist(), cluster[q].tolist(), strict=True)):
                if NOISE < b < a:
                    union(parent, size, a, b)
        roots = [find(parent, name) for name in own]
        names = self._merge({old: find(parent, old) for old in list(parent) if old < self.ids})
        for root in roots:
            if root not in names:
                names[root], self.ids = self.ids, self.ids + 1
        cluster[gained] = [names[root] for root in roots]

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

    def _merge(self, groups: dict[int, int]) -> dict[int, int]:
        """The id of each group of clusters: that of its largest, or of equals the oldest."""
        names = {group: old for old, group in groups.items()}
        if len(names) < len(groups):
            torn = {group for old, group in groups.items() if names[group] != old}
            cores = rows_with(
                self._cluster, [old for old, group in groups.items() if group in torn]
            )
            ids, sizes = np.unique(old_ids := self._cluster[cores], return_counts=True)
            names |= {groups[old]: old for old in ids[np.lexsort((-ids, sizes))].tolist()}
            heirs = np.array([names[groups[old]] for old in ids.tolist()])
            self._write(self._cluster, cores, heirs[ids.searchsorted(old_ids)])
        return names


def _cut_off(seeds: set[int], near: Callable[[int], set[int]]) -> Iterator[set[int]]:
    """All but one of the connected pieces that these cores are in.

    Of two floods the smaller spreads, until it meets the other or runs dry. So the largest piece
    is never searched whole, and in dense data a few balls join many seeds.
    """
    if not seeds:
        return
    large = _Flood(seeds.pop())
    while seeds:
        small = _Flood(seeds.pop())
        while small.frontier:
            new = near(small.frontier.popleft()) - small.seen
            seeds -= new
            small.take_in(new, new)
            if not new.isdisjoint(large.seen):
                large.take_in(small.seen, small.frontier)
                break
            if len(small.seen) > len(large.seen):
                small, large = large, small
        else:
            yield small.seen


class _Flood:
    def __init__(self, seed: int) -> None:
        self.seen, self.frontier = {seed}, deque([seed])

    def take_in(self, seen: set[int], frontier: Iterable[int]) -> None:
        self.seen |= seen
        self.frontier.extend(frontier)


class _Parents(dict[int, int]):
    """Disjoint sets of the few ids that an update meets."""

    def __missing__(self, name: int) -> int:
        return self.setdefault(name, name)
