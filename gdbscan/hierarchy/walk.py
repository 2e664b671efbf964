"""OPTICS' ordering (Ankerst, Breunig, Kriegel and Sander 1999), over the few edges that matter.

When the walk steps from p to q, either one lies within the other's core distance, or no edge out
of the visited set has a lower mutual reachability, so that this one is in a minimum spanning
forest. No other pair can change the order, a reachability or a predecessor.

Twins are one entry of the heap. They come out in row order, and only the first makes offers.
"""

from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Groups, Rows, ranks
from gdbscan.engine.pairs import Pairs, budget
from gdbscan.hierarchy.survey import Survey
from gdbscan.jit import jitable, tiered

_ABSENT, _DONE = -1, -2


class Offers:
    """Collects those edges or, if they outgrow their budget, only each row's longest."""

    def __init__(self, n: int) -> None:
        self.radii, self.room = np.zeros(n), 4 * budget(n)
        self._kept: list[tuple[Array, Array, Floats]] = []
        self._arrival = np.full(n, self.room)

    def add(self, pairs: Pairs) -> None:
        np.minimum.at(self._arrival, pairs.p, np.arange(-self.room, pairs.size - self.room))
        self.room -= pairs.size
        self._kept.append(
            (pairs.p.astype(np.int32), pairs.q.astype(np.int32), np.asarray(pairs.distance))
        )
        while self.room < 0 and self._kept:
            *ends, distance = self._kept.pop()
            for rows in ends:
                np.maximum.at(self.radii, rows, distance)

    def arrival(self) -> Rows:
        """Indexes answer for near rows together, so this order suits the cache."""
        return np.argsort(self._arrival)

    def lists(self, core: Floats, numbers: Rows) -> tuple[Rows, Array, Floats]:
        """Who offers to whom in CSR form, with `numbers` in place of the rows."""
        ends, nowhere = np.zeros(len(core) + 1, np.intp), (np.empty(0, np.int32), np.empty(0))
        for p, q, distance in self._kept:
            p[:], q[:] = numbers[p], numbers[q]
            _deal(p, q, distance, core, ends[1:], *nowhere)
        starts = np.cumsum(ends)
        free, lists = starts.copy(), (np.empty(starts[-1], np.int32), np.empty(starts[-1]))
        while self._kept:
            _deal(*self._kept.pop(), core, free, *lists)
        return starts, *lists


@tiered
def _deal(
    p: Array, q: Array, distance: Floats, core: Floats, free: Rows, near: Array, far: Floats
) -> None:
    """Count or, given room, write each edge. One within q's core distance is in q's list anyway."""
    for i in range(len(p)):
        for way in range(1 + (core[q[i]] < distance[i])):
            a, b = (q[i], p[i]) if way else (p[i], q[i])
            if len(near):
                near[free[a]], far[free[a]] = b, distance[i]
            free[a] += 1


class _State(NamedTuple):
    """By set of twins, except the heap itself."""

    reach: Floats
    source: Rows
    """The row that gave the reachability."""
    row: Rows
    """The lowest row that is not in the order yet."""
    place: Rows
    """In the heap."""
    heap: Rows
    counts: Rows
    """The size of the heap, and a row below which all are in the order."""


def walk(survey: Survey, core: Floats, offers: Offers) -> tuple[Rows, Floats, Rows]:
    """The order and, by row, reachability and predecessor."""
    (firsts, sets), run = survey.twins, survey.run
    n, m = len(sets), len(firsts)
    arrival = offers.arrival()
    numbers = ranks(arrival)
    firsts, sets, core = firsts[arrival], numbers[sets], core[arrival]
    by_set, following = Groups(sets).rows, np.full(n, -1)
    same = sets[by_set[1:]] == sets[by_set[:-1]]
    following[by_set[:-1][same]] = by_set[1:][same]
    state = _State(
        np.full(m, np.inf),
        np.full(m, -1),
        firsts.copy(),
        np.full(m, _ABSENT),
        np.empty(m, np.intp),
        np.zeros(2, np.intp),
    )
    out = np.empty(n, np.intp), np.full(n, np.inf), np.full(n, -1)
    fixed: tuple[Any, ...] = state, core, sets, firsts, following, *out

    if offers.room >= 0:
        lists = offers.lists(core, numbers)
        for _ in run.stream(lambda turns: [_steps(turns, *lists, *fixed)], np.arange(n), False):
            pass
        return out

    search, starts = survey.searches.widest, np.zeros(m + 1, np.intp)
    run.progress.expect(n)
    for turn in range(n):
        last = out[0][turn - 1] if turn else 0
        own, ball = sets[last], Pairs.concatenate([])
        if turn and last == firsts[own] and core[own] < np.inf:
            ball = Pairs.concatenate(search.within(arrival[[own]], offers.radii[arrival[own]]))
        starts[own], starts[own + 1] = 0, ball.size
        _steps(
            np.array([turn]),
            starts,
            numbers[ball.q].astype(np.int32),
            np.asarray(ball.distance),
            *fixed,
        )
        run.progress.advance(1, "order")
    return out


@tiered
def _steps(
    turns: Rows,
    starts: Rows,
    near: Array,
    distance: Floats,
    state: _State,
    core: Floats,
    sets: Rows,
    firsts: Rows,
    following: Rows,
    order: Rows,
    reachability: Floats,
    predecessor: Rows,
) -> None:
    """In each turn the last row of the order makes its offers, and the best row follows it."""
    reach, source, row, place, heap, counts = state
    for turn in turns:
        p = sets[order[turn - 1]] if turn else 0
        if turn and order[turn - 1] == firsts[p]:
            for at in range(starts[p] - 1, starts[p + 1]):
                q = p if at < starts[p] else near[at]  # its own twins come first
                offer = core[p] if q == p else max(core[p], distance[at])
                if offer < reach[q] and place[q] != _DONE:
                    reach[q], source[q] = offer, firsts[p]
                    if place[q] == _ABSENT:
                        place[q] = counts[0]
                        counts[0] += 1
                    _settle(reach, row, place, heap, counts[0], q)

        while not counts[0] and (row[sets[counts[1]]] != counts[1]):
            counts[1] += 1
        q = heap[0] if counts[0] else sets[counts[1]]
        order[turn], reachability[row[q]], predecessor[row[q]] = row[q], reach[q], source[q]
        row[q] = following[row[q]]
        if row[q] < 0:
            place[q] = _DONE
        if counts[0]:
            if row[q] < 0:
                counts[0] -= 1
                q = heap[counts[0]]
            if counts[0]:
                place[q] = 0
                _settle(reach, row, place, heap, counts[0], q)


@jitable
def _settle(reach: Floats, row: Rows, place: Rows, heap: Rows, size: int, q: int) -> None:
    """Move q up or down from its place, by reachability and then by row."""
    at, key = place[q], (reach[q], row[q])
    while at:
        above = heap[(at - 1) // 2]
        if key >= (reach[above], row[above]):
            break
        heap[at], place[above], at = above, at, (at - 1) // 2
    while 2 * at + 1 < size:
        child = 2 * at + 1
        a, b = heap[child], heap[min(child + 1, size - 1)]
        if (reach[b], row[b]) < (reach[a], row[a]):
            a, child = b, child + 1
        if key <= (reach[a], row[a]):
            break
        heap[at], place[a], at = a, at, child
    heap[at], place[q] = q, at
