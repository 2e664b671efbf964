"""Merging and splitting clusters as cores come and go (Ester et al. 1998, section 4).

`PointSet` finds which points have become cores or have ceased to be, and calls `ClusterIds` with
them. The *update seeds* of such a point are the cores in its ball, which are those within eps.

- Insertion. If the seeds of a new core are in no cluster yet, a cluster is created. If they are in
  one, that absorbs it. If they are in several, those merge.
- Deletion. If a lost core has no seeds, its cluster is removed. If its seeds are still connected,
  the cluster is only reduced. Otherwise it splits.

Invariant: two cores have one id exactly when a chain of neighbouring cores joins them. An id stays
with the cluster that has most of its cores, and is never given out twice.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import Rows, rows_with
from gdbscan.engine.gdbscan import NOISE
from gdbscan.engine.union_find import find, union
from gdbscan.incremental.journal import Journal
from gdbscan.pairs import Pairs
from gdbscan.runtime import policy

# Each lost core moves a deletion's deadline on by an equal part of the time limit. The deadline
# starts this share of the limit ahead, so that one slow core at the start does not end the update.
_HEAD_START = 0.25


class FreshStartDue(Exception):
    """Clustering all points again would serve better than finishing this update."""


class ClusterIds:
    """Updates an array that holds the cluster id of each core, and NOISE for any other point.

    Attributes
    ----------
    next_id : int
        The first id that has never been given out.
    """

    def __init__(self, cluster: Rows, next_id: int, journal: Journal) -> None:
        self.next_id = next_id
        self._cluster = cluster
        self._journal = journal

    def begin_insertion(self, new_cores: Rows) -> "_Insertion":
        """Make each of these points a core, at first in a cluster of its own."""
        provisional = range(self.next_id, self.next_id + len(new_cores))
        self._journal.write(self._cluster, new_cores, provisional)
        return _Insertion(self._cluster, new_cores, provisional)

    def end_insertion(self, insertion: "_Insertion") -> None:
        """Give the new cores their ids, once all are linked: creation, absorption or merge."""
        roots = [find(insertion.parent, own) for own in insertion.provisional]
        old_ids = [old for old in insertion.parent if old < self.next_id]
        id_of_root = self._merge({old: find(insertion.parent, old) for old in old_ids})
        for root in roots:
            if root not in id_of_root:  # These new cores touch no old cluster, so they form one.
                id_of_root[root] = self.next_id
                self.next_id += 1
        self._cluster[insertion.cores] = [id_of_root[root] for root in roots]

    def delete_cores(self, lost: Rows, ball: Callable[[int], list[int]], time_limit: float) -> None:
        """Demote these cores one by one, and split the clusters that they alone held together.

        It raises `FreshStartDue` once its pace shows that it would exceed `time_limit` seconds.
        """
        cluster = self._cluster.data  # A memoryview gives plain integers quickly.
        clock = policy.current().clock
        deadline = clock() + _HEAD_START * time_limit

        def cores_near(point: int) -> set[int]:
            if clock() > deadline:
                raise FreshStartDue
            return {other for other in ball(point) if cluster[other] != NOISE}

        self._journal.save(self._cluster, lost)
        part_of: dict[int, int] = {}  # For each core that has been split off, a number of its part.
        parts = 0
        for point in lost.tolist():
            deadline += time_limit / len(lost)
            cluster[point] = NOISE
            part_of.pop(point, None)
            update_seeds = cores_near(point)
            for part in _split_off(update_seeds, cores_near):
                part_of.update(dict.fromkeys(part, parts))
                parts += 1
        if part_of:
            self._split(part_of, parts)

    def assign(self, cores: Rows, components: Rows, old_ids: Rows) -> None:
        """Give each component of these cores an id: an old one that it inherits, or a new one.

        `components` and `old_ids` have an entry for each core. New ids are given out in the order
        of the components' first cores.
        """
        absent = len(self._cluster)  # The first core of a component number that is not in use.
        first_core = np.full(components.max(initial=0) + 1, absent)
        np.minimum.at(first_core, components, cores)
        id_of = self._inherited(components, old_ids, first_core)

        created = np.flatnonzero((id_of == NOISE) & (first_core != absent))
        id_of[created[np.argsort(first_core[created])]] = self.next_id + np.arange(len(created))
        self.next_id += len(created)

        new_ids = id_of[components]
        changed = np.flatnonzero(new_ids != self._cluster[cores])
        self._journal.write(self._cluster, cores[changed], new_ids[changed])

    def _inherited(self, components: Rows, old_ids: Rows, first_core: Rows) -> Rows:
        """The old id that each component keeps, or NOISE."""
        # A claim is a component and an old id, and is as strong as the number of cores they share.
        shape = len(first_core), self.next_id + 1
        had_id = old_ids != NOISE
        claims = np.ravel_multi_index((components[had_id], old_ids[had_id]), shape)
        claims, strengths = np.unique(claims, return_counts=True)
        claimants, ids = np.unravel_index(claims, shape)
        # Of equally strong claims, the older id goes first, and then the earlier component.
        order = np.lexsort((first_core[claimants], ids, -strengths))
        # Each id goes to its strongest claim, and a component that wins several keeps the best.
        won = order[_first_occurrences(ids[order])]
        kept = won[_first_occurrences(claimants[won])]
        id_of = np.full(len(first_core), NOISE)
        id_of[claimants[kept]] = ids[kept]
        return id_of

    def _split(self, part_of: dict[int, int], parts: int) -> None:
        """Give ids to the parts that were split off, and to the rest of their clusters.

        `part_of` has a number below `parts` for each core that was split off.
        """
        split_ids = sorted({self._cluster.data[core] for core in part_of})
        cores = rows_with(self._cluster, split_ids)
        old_ids = self._cluster[cores]
        # The parts keep their numbers, and the rest of each cluster gets one above those.
        components = parts + np.searchsorted(split_ids, old_ids)
        split_off = cores.searchsorted(np.fromiter(part_of, np.intp))
        components[split_off] = list(part_of.values())
        self.assign(cores, components, old_ids)

    def _merge(self, root_of: dict[int, int]) -> dict[int, int]:
        """Merge the old clusters that share a root, and return the id for each root.

        That is the id of the cluster with most cores or, among equals, the oldest.
        """
        id_of_root = {root: old for old, root in root_of.items()}
        if len(id_of_root) == len(root_of):  # No two old clusters share a root.
            return id_of_root
        shared_roots = {root for old, root in root_of.items() if id_of_root[root] != old}
        merging = [old for old, root in root_of.items() if root in shared_roots]
        cores = rows_with(self._cluster, merging)
        old_ids = self._cluster[cores]
        ids, sizes = np.unique(old_ids, return_counts=True)
        for old in ids[np.lexsort((-ids, sizes))].tolist():  # The winner comes last.
            id_of_root[root_of[old]] = old
        new_ids = np.array([id_of_root[root_of[old]] for old in ids.tolist()])
        self._journal.write(self._cluster, cores, new_ids[ids.searchsorted(old_ids)])
        return id_of_root


class _Insertion:
    """A union-find over the provisional ids of new cores, and the few old ids that they meet."""

    def __init__(self, cluster: Rows, cores: Rows, provisional: range) -> None:
        self.cores = cores
        self.provisional = provisional
        self.parent: Any = _SparseParents()
        self._size: Any = defaultdict(lambda: 1)
        self._cluster = cluster

    def link(self, balls: Pairs) -> None:
        """Unite each new core `p` with its update seeds, which are the cores among `q`."""
        ids = zip(self._cluster[balls.p].tolist(), self._cluster[balls.q].tolist(), strict=True)
        for own, seed in set(ids):
            # Old ids are below all provisional ones. Two new cores meet from both sides, and are
            # united only from the side of the higher id.
            if NOISE < seed < own:
                union(self.parent, self._size, own, seed)


def _split_off(seeds: set[int], cores_near: Callable[[int], set[int]]) -> Iterator[set[int]]:
    """All but one of the connected components that these update seeds are in.

    Of two breadth-first searches the smaller advances, until it meets the other or has seen its
    whole component. So the largest component is never searched whole, and in dense data a few
    balls connect many seeds. The set `seeds` is emptied along the way.
    """
    if not seeds:
        return
    larger = _BreadthFirst(seeds.pop())
    while seeds:
        smaller = _BreadthFirst(seeds.pop())
        have_met = False
        while smaller.queue and not have_met:
            new = cores_near(smaller.queue.popleft()) - smaller.seen
            seeds -= new
            smaller.add(new, new)
            have_met = not new.isdisjoint(larger.seen)
            if have_met:
                larger.add(smaller.seen, smaller.queue)
            elif len(smaller.seen) > len(larger.seen):
                smaller, larger = larger, smaller
        if not have_met:
            yield smaller.seen


class _BreadthFirst:
    """The cores that a search has seen, and the queue of those whose balls it has yet to read."""

    def __init__(self, seed: int) -> None:
        self.seen = {seed}
        self.queue = deque([seed])

    def add(self, seen: set[int], queued: Iterable[int]) -> None:
        self.seen |= seen
        self.queue.extend(queued)


class _SparseParents(dict[int, int]):
    """The parents of a union-find, in which an id starts as a root when it is first read."""

    def __missing__(self, cluster: int) -> int:
        return self.setdefault(cluster, cluster)


def _first_occurrences(values: Rows) -> Rows:
    """The ascending positions at which each value first occurs."""
    return np.sort(np.unique(values, return_index=True)[1])
