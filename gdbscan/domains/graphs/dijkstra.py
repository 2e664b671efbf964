"""Searches from many sources, in parts that each take a moment.

Each kernel starts at an item `i` and stops after about `budget` steps. It returns the next item,
its steps, and its results.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Mask, Rows
from gdbscan.domains.graphs.growth import Edges, either_way, grow, new_tree, slot_of
from gdbscan.engine.union_find import union
from gdbscan.runtime.jit import jitable, kernel
from gdbscan.runtime.policy import is_small

Found = tuple[int, int, tuple[Rows, Rows, Floats]]

_PATIENCE = 400_000  # steps that take about as long to interpret as a kernel takes to compile
_steps: Counter[Any] = Counter()


def rounds(search: Any, size: int, edges: Edges, *args: Any) -> Iterator[Any]:
    """The results of a kernel for `size` items. Small graphs start without the compiler."""
    i = 0
    while i < size:
        if is_small(len(edges[0]) - 1) and _steps[search] < _PATIENCE:
            i, steps, found = search.__wrapped__(i, BLOCK // 16, edges, *args)
            _steps[search] += steps
        else:
            i, _, found = search(i, BLOCK, edges, *args)
            _steps[search] = _PATIENCE
        yield found


@kernel
def light_balls(
    i: int,
    budget: int,
    edges: Edges,
    sources: Rows,
    eps: float,
    weights: Rows,
    enough: int,
    rounding: float,
    is_core: Mask,
) -> Found:
    """Mark the sources that have `enough` weight within eps, and give the others' balls.

    Distances are summed from the source only. One past eps shows that its ball is in doubt.
    Threads share the marks, since one that comes late costs only time.
    """
    tree, (p, q, distance) = new_tree(len(weights)), _new_pairs(budget + len(weights))
    sure, possible = eps * (1 - rounding), eps * (1 + rounding)
    size = steps = 0
    while i < len(sources) and steps < budget:
        source, i = sources[i], i + 1
        if is_core[source]:
            continue
        count, work, reached = grow(tree, edges, source, possible, weights, enough, -1.0)
        far, steps = tree.distance[count - 1], steps + work
        if reached and far <= eps:
            is_core[source] = True
            for s in range(count):  # a node close by reaches the same weight through the source
                if tree.distance[s] + far > sure:
                    break
                is_core[tree.node[s]] = True
        else:
            for s in range(count):
                p[size], q[size], distance[size] = source, tree.node[s], tree.distance[s]
                size += 1
    return i, steps, (p[:size], q[:size], distance[:size])


@kernel
def balls(
    i: int,
    budget: int,
    edges: Edges,
    sources: Rows,
    radius: float,
    weights: Rows,
    enough: int,
    ties: float,
    margin: float,
) -> Found:
    """Each source's ball, as far as the `ties` of the node that brings `enough` weight."""
    tree, (p, q, distance) = new_tree(len(weights)), _new_pairs(budget + len(weights))
    size = steps = 0
    while i < len(sources) and steps < budget:
        count, work, _ = grow(tree, edges, sources[i], radius, weights, enough, ties)
        for s in range(count):
            p[size], q[size], distance[size] = sources[i], tree.node[s], tree.distance[s]
            if margin:
                distance[size], more = either_way(tree, count, edges, s, margin)
                work += more
            size += 1
        i, steps = i + 1, steps + work
    return i, steps, (p[:size], q[:size], distance[:size])


@kernel
def skeleton(
    i: int, budget: int, edges: Edges, sources: Rows, eps: float, core: Floats, tiny: float
) -> Found:
    """The paths from each source that a minimum forest may need, summed from there only.

    A path through a node that is a core by then is needless: its two halves link its ends.
    """
    tree, (p, q, distance) = new_tree(len(core)), _new_pairs(budget + len(core))
    size, steps, weights = 0, 0, np.zeros(len(core), np.intp)
    while i < len(sources) and steps < budget:
        count, work, _ = grow(tree, edges, sources[i], eps, weights, 1, 0.0, core, tiny)
        for s in range(1, count):
            p[size], q[size], distance[size] = sources[i], tree.node[s], tree.distance[s]
            size += 1
        i, steps = i + 1, steps + work
    return i, steps, (p[:size], q[:size], distance[:size])


@kernel
def between(
    i: int, budget: int, edges: Edges, p: Rows, q: Rows, radius: float, margin: float
) -> tuple[int, int, Floats]:
    """The distances of distinct pairs in the order of `p`. NaN past the radius."""
    tree, wanted = new_tree(len(edges[0])), np.zeros(len(edges[0]), np.intp)
    first, distance = i, np.empty(len(p) - i)
    steps = 0
    while i < len(p) and steps < budget:
        end = i
        while end < len(p) and p[end] == p[i]:
            wanted[q[end]] = 1
            end += 1
        count, work, _ = grow(tree, edges, p[i], radius, wanted, end - i, margin)
        limit = steps + work + work // 2 + budget  # a search that is cut short must be repeated
        steps += work
        while i < end and steps < limit:
            wanted[q[i]], s = 0, slot_of(tree.slot, tree.node, count, q[i])
            distance[i - first] = np.nan if s < 0 else tree.distance[s]
            if margin and s >= 0:
                distance[i - first], more = either_way(tree, count, edges, s, margin)
                steps += more
            i += 1
    return i, steps, distance[: i - first]


@kernel
def link_cells(
    i: int,
    budget: int,
    edges: Edges,
    owner: Rows,
    away: Floats,
    sure: float,
    possible: float,
    parent: Rows,
    size: Rows,
) -> tuple[int, int, tuple[Rows, Rows]]:
    """Link the owners of each edge's ends if the path between them is surely short enough.

    Gives the edges for which it only possibly is.
    """
    (indptr, heads, lengths), (p, q, _) = edges, _new_pairs(budget + len(owner))
    doubts = steps = 0
    while i < len(owner) and steps < budget:
        for e in range(indptr[i], indptr[i + 1]):
            path = away[i] + lengths[e] + away[heads[e]]
            if i < heads[e] and path <= sure:
                union(parent, size, owner[i], owner[heads[e]])
            elif i < heads[e] and path <= possible:
                p[doubts], q[doubts] = i, heads[e]
                doubts += 1
        i, steps = i + 1, steps + indptr[i + 1] - indptr[i]
    return i, steps, (p[:doubts].copy(), q[:doubts].copy())


@jitable
def _new_pairs(size: int) -> tuple[Rows, Rows, Floats]:
    return np.empty(size, np.intp), np.empty(size, np.intp), np.empty(size)
