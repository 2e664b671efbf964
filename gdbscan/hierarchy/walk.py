"""OPTICS' ordering (Ankerst, Breunig, Kriegel and Sander 1999), over the offers that matter.

Twins are one entry of the heap. They come out in row order, and only the first makes offers.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Groups, Rows, interleaved
from gdbscan.data.graph import Graph
from gdbscan.hierarchy.offers import Offers
from gdbscan.hierarchy.survey import Survey
from gdbscan.runtime.jit import borrowing, tiered

_SET = 0xFFFFFFFF


class Walked(NamedTuple):
    order: Rows
    reachability: Floats
    """By row, as is `predecessor`."""
    predecessor: Rows


class _State(NamedTuple):
    """By set of twins, except the heap and its levels."""

    reach: Floats
    source: Rows
    """The row that gave the reachability."""
    row: Rows
    """The lowest row that is not in the order yet."""
    place: Rows
    """In the heap, or -1."""
    heap: Rows
    """Each entry is a set's `row` and then the set, in 32 bits each."""
    levels: Floats
    """The `reach` of each entry, kept beside it for the cache."""
    counts: Rows
    """The size of the heap, and a row below which all are in the order."""


def walk(survey: Survey, core: Floats, offers: Offers) -> Walked:
    firsts, sets = survey.twins
    n, m = len(sets), len(firsts)
    by_set, following = Groups(sets).rows, np.full(n, -1)
    same = sets[by_set[1:]] == sets[by_set[:-1]]
    following[by_set[:-1][same]] = by_set[1:][same]
    nobody = np.full(m, -1)
    reach, source, row, place, core, firsts = interleaved(
        np.full(m, np.inf), nobody, firsts, nobody, core, firsts
    )
    state = _State(
        reach, source, row, place, np.empty(m, np.intp), np.empty(m), np.zeros(2, np.intp)
    )
    walked = Walked(np.empty(n, np.intp), np.full(n, np.inf), np.full(n, -1))
    starts, near, levels = Graph.of_blocks(m, offers.kept)
    fixed = (
        starts,
        near,
        np.asarray(levels),
        offers.dropped,
        state,
        core,
        sets,
        firsts,
        following,
        walked,
    )

    def steps(turns: Rows) -> Iterator[None]:
        while len(turns):
            done, p = _steps(turns, *fixed)
            if p >= 0:
                radius = min(offers.dropped[p], survey.searches.need.eps)
                for ball in survey.searches.widest.within(np.array([p]), radius):
                    _offer_all(
                        ball.q, np.maximum(np.asarray(ball.distance), core[p]), firsts[p], state
                    )
            turns = turns[done:]
            yield None

    if survey.top < np.inf:  # row 0 comes first, and offers that much to all
        _offer_all(np.arange(m), np.full(m, survey.top), 0, state)
    for _ in survey.run.stream(steps, np.arange(n), threads=False):
        pass
    walked.reachability[:1], walked.predecessor[:1] = np.inf, -1
    return walked


@tiered
def _steps(
    turns: Rows,
    starts: Rows,
    near: Array,
    offers: Floats,
    dropped: Floats,
    state: _State,
    core: Floats,
    sets: Rows,
    firsts: Rows,
    following: Rows,
    walked: Walked,
) -> tuple[int, int]:
    """In each turn the best row joins the order, and makes its offers.

    Returns how many turns are done, and the set that stopped it with `dropped` offers, or -1.
    """
    reach, source, row, place, heap, levels, counts = state
    order, reachability, predecessor = walked
    for done, turn in enumerate(turns):
        while not counts[0] and (row[sets[counts[1]]] != counts[1]):
            counts[1] += 1
        p = heap[0] & _SET if counts[0] else sets[counts[1]]
        own = order[turn] = row[p]
        reachability[own], predecessor[own], row[p] = reach[p], source[p], following[own]
        if row[p] < 0:
            reach[p] = -np.inf  # it takes no more offers
        if counts[0] and row[p] < 0:
            last = counts[0] = counts[0] - 1
            _settle(place, heap, levels, last, 0, levels[last], heap[last])
        elif counts[0]:
            _settle(place, heap, levels, counts[0], 0, reach[p], row[p] << 32 | p)
        if own != firsts[p]:
            continue
        for at in range(starts[p] - 1, starts[p + 1]):
            q, offer = (p, core[p]) if at < starts[p] else (near[at], offers[at])  # twins first
            if offer < reach[q]:
                reach[q], source[q] = offer, own
                _enter(place, heap, levels, counts, offer, row[q] << 32 | q)
        if dropped[p] >= 0:
            return done + 1, p
    return len(turns), -1


@tiered
def _offer_all(near: Rows, offers: Floats, own: int, state: _State) -> None:
    reach, source, row, place, heap, levels, counts = state
    for at, q in enumerate(near):
        if offers[at] < reach[q]:
            reach[q], source[q] = offers[at], own
            _enter(place, heap, levels, counts, offers[at], row[q] << 32 | q)


@borrowing
def _enter(place: Rows, heap: Rows, levels: Floats, counts: Rows, level: float, entry: int) -> None:
    """Give an entry, which may be new, a lower level."""
    at = place[entry & _SET]
    if at < 0:
        at, counts[0] = counts[0], counts[0] + 1
    _settle(place, heap, levels, counts[0], at, level, entry)


@borrowing
def _settle(
    place: Rows, heap: Rows, levels: Floats, size: int, at: int, level: float, entry: int
) -> None:
    """Put an entry into the heap, up or down from `at`: by level and then by row."""
    while at:
        to = (at - 1) >> 1
        if (level, entry) >= (levels[to], heap[to]):
            break
        place[heap[to] & _SET], heap[at], levels[at], at = at, heap[to], levels[to], to
    while 2 * at + 1 < size:
        a, b = 2 * at + 1, min(2 * at + 2, size - 1)
        to = a + ((levels[b] < levels[a]) | (levels[b] == levels[a]) & (heap[b] < heap[a]))
        if (level, entry) <= (levels[to], heap[to]):
            break
        place[heap[to] & _SET], heap[at], levels[at], at = at, heap[to], levels[to], to
    place[entry & _SET], heap[at], levels[at] = at, entry, level
