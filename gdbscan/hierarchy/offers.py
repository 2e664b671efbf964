"""The few offers that can decide a step of OPTICS. A core p offers q max(core(p), distance).

When the walk steps from p to q, either one lies within the other's core distance, or no edge out
of the visited set has a lower mutual reachability, so that this one is in a minimum spanning
forest. No other pair can change the order, a reachability or a predecessor.

Most of these cannot either. Once the walk has visited a core, it takes no offer of some level
before it has been through that core's whole cluster below the level, borders included.
"""

from typing import NamedTuple, cast

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, interleaved
from gdbscan.engine.union_find import DisjointSets, find, union
from gdbscan.hierarchy.survey import Survey
from gdbscan.indexes.core_distances import core_distances
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import borrowing, tiered
from gdbscan.runtime.policy import budget


class Offers:
    """Pairs with the offer as their distance, for as long as there is room."""

    def __init__(self, n: int) -> None:
        self.room, self.kept = 4 * budget(n), list[Pairs]()
        self.dropped = np.full(n, -np.inf)
        """By row: its highest offer that found no room. The walk must search that far again."""

    def add(self, pairs: Pairs) -> None:
        self.room -= pairs.size
        if self.room >= 0:
            self.kept.append(_narrow(pairs))
        else:
            np.maximum.at(self.dropped, pairs.p, np.asarray(pairs.distance))

    def add_both_ways(self, pairs: Pairs) -> None:
        self.add(pairs)
        self.add(pairs.flipped())


def measure_offers(survey: Survey) -> tuple[Floats, Pairs, Offers]:
    """The core distances, the forest and the offers. Balls too many to keep are listed again."""
    n = len(survey.twins.firsts)
    balls, offers = Offers(n), Offers(n)
    may_fit = not survey.has_cores or n * survey.searches.need.k <= balls.room
    core, forest = survey.measure(balls.add if may_fit else None, offers.add_both_ways)
    with survey.run.step("order"):
        sets, rows = DisjointSets(n), np.arange(n)
        known = _Known(*interleaved(core, rows, np.full(n, np.inf), rows, core, np.full(n, n)))
        _record(forest.p, forest.q, np.asarray(forest.distance), sets.parent, sets.size, known)

        def sift(pairs: Pairs) -> None:
            p, q, distance = _narrow(pairs)
            offers.add(Pairs(*_needed(p, q, np.asarray(distance), known)))

        if may_fit and balls.room >= 0:
            while balls.kept:
                sift(balls.kept.pop())
        else:
            balls.kept.clear()
            core_distances(survey.searches, survey.core, sift, ties=True)
    return core, forest, offers


class _Known(NamedTuple):
    """By row."""

    core: Floats
    above: Rows
    """The clusters at every level: it is part of that of this row from `level` on."""
    level: Floats
    anchor: Rows
    """It lies in the cluster of this row, if only as a border, from the level `best` on."""
    best: Floats
    first: Rows
    """The lowest denser row in its ball, which takes its offer before any higher row does."""


def _narrow(pairs: Pairs) -> Pairs:
    p, q = (np.asarray(rows, np.int32) for rows in pairs[:2])
    return Pairs(cast(Rows, p), cast(Rows, q), pairs.distance)


@tiered
def _record(p: Rows, q: Rows, weights: Floats, parent: Rows, size: Rows, known: _Known) -> None:
    above, level = known.above, known.level
    for i in range(len(p)):
        a, b = find(parent, p[i]), find(parent, q[i])
        union(parent, size, a, b)
        lesser = a + b - parent[a]
        above[lesser], level[lesser] = parent[a], weights[i]


@borrowing
def _cluster(above: Rows, level: Floats, row: int, below: float) -> int:
    while level[row] < below:
        row = above[row]
    return row


@tiered
def _needed(p: Array, q: Array, distance: Floats, known: _Known) -> tuple[Rows, Rows, Floats]:
    """The offers that matter among whole balls of `p`."""
    core, above, level, anchor, best, first = known
    for i in range(len(p)):
        a, b = p[i], q[i]
        if core[b] < core[a]:
            first[a] = min(first[a], b)
            if max(core[b], distance[i]) < best[a]:
                anchor[a], best[a] = b, max(core[b], distance[i])
        elif core[a] < best[b]:
            anchor[b], best[b] = a, core[a]

    ends, offers, size = np.empty((2, 2 * len(p)), np.intp), np.empty(2 * len(p)), 0
    for i in range(len(p)):
        for way in range(1 + (core[q[i]] < distance[i])):  # or else it is in q's ball too
            a, b = (q[i], p[i]) if way else (p[i], q[i])
            offer, visited = max(core[a], distance[i]), a if way else first[a]
            if best[b] < offer and (way or visited < b):
                home = _cluster(above, level, anchor[b], offer)
                if home == _cluster(above, level, visited, offer):
                    continue
            ends[0, size], ends[1, size], offers[size] = a, b, offer
            size += offer < np.inf and a != b
    return ends[0, :size], ends[1, :size], offers[:size].copy()
