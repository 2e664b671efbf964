"""OPTICS' ordering (Ankerst, Breunig, Kriegel and Sander 1999), over the offers that matter.

Twins are one entry of the heap. They come out in row order, and only the first makes offers.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Groups, Rows
from gdbscan.domains.graphs.graph import Graph
from gdbscan.hierarchy.offers import Offers
from gdbscan.hierarchy.survey import Survey
from gdbscan.jit import borrowing, tiered

_ABSENT = -1


class Walked(NamedTuple):
    order: Rows
    reachability: Floats
    """By row, as is `predecessor`."""
    predecessor: Rows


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


def walk(survey: Survey, core: Floats, offers: Offers) -> Walked:
    firsts, sets = survey.twins
    n, m = len(sets), len(firsts)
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
    (reach, source, row, place, heap, counts), (order, reachability, predecessor) = state, walked
    for done, turn in enumerate(turns):
        while not counts[0] and (row[sets[counts[1]]] != counts[1]):
            counts[1] += 1
        p = heap[0] if counts[0] else sets[counts[1]]
        own = order[turn] = row[p]
        reachability[own], predecessor[own], row[p] = reach[p], source[p], following[own]
        if counts[0]:
            counts[0] -= row[p] < 0
            top = p if row[p] >= 0 else heap[counts[0]]
            place[top] = 0
            _settle(reach, row, place, heap, counts[0], top)
        if row[p] < 0:
            reach[p] = -np.inf  # it takes no more offers
        if own != firsts[p]:
            continue
        for at in range(starts[p] - 1, starts[p + 1]):
            q, offer = (p, core[p]) if at < starts[p] else (near[at], offers[at])  # twins first
            if offer < reach[q]:
                reach[q], source[q] = offer, own
                _enter(reach, row, place, heap, counts, q)
        if dropped[p] >= 0:
            return done + 1, p
    return len(turns), -1


@tiered
def _offer_all(near: Rows, offers: Floats, own: int, state: _State) -> None:
    reach, source, row, place, heap, counts = state
    for at, q in enumerate(near):
        if offers[at] < reach[q]:
            reach[q], source[q] = offers[at], own
            _enter(reach, row, place, heap, counts, q)


@borrowing
def _enter(reach: Floats, row: Rows, place: Rows, heap: Rows, counts: Rows, q: int) -> None:
    """Move q to its place in the heap, where it may be new."""
    if place[q] == _ABSENT:
        place[q] = counts[0]
        counts[0] += 1
    _settle(reach, row, place, heap, counts[0], q)


@borrowing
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
