"""Bounded searches for shortest paths, whose cost follows the nodes found and not the graph.

As in Spira's form of Dijkstra's algorithm, a settled node offers one edge at a time, shortest
first, so a hub costs only those of its edges that are used.

A path's length is a sum of floats, which depends on the end at which it starts; the smaller one
counts. `margin` bounds the relative difference, and is 0 where there can be none.

Each kernel starts at an item `i` and stops after about `budget` steps. It returns the next item,
its steps, and its results.
"""

from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows
from gdbscan.jit import SMALL, jitable, kernel

Edges = tuple[Rows, Array, Floats]
Tree = tuple[Rows, Rows, Floats, Floats, Rows, Rows]
"""`slot` by node. By slot, in the order of settling: `node`, `distance`, the `second` best
distance that was offered, and the `parent` slot and `edge` by which the node was reached."""

_patience = 600_000  # steps left to interpret: in all about as long as the compiler takes


def rounds(search: Callable[..., Any], size: int, edges: Edges, *args: Any) -> Iterator[Any]:
    """The results of a kernel for `size` items, in parts that take a moment each."""
    global _patience
    i = 0
    while i < size:
        if len(edges[0]) - 1 <= SMALL and _patience > 0:
            i, steps, found = search.__wrapped__(i, BLOCK // 16, edges, *args)  # type: ignore[attr-defined]
            _patience -= steps
        else:
            i, _, found = search(i, BLOCK, edges, *args)
        yield found


@kernel
def reach(
    i: int, budget: int, edges: Edges, sources: Rows, radius: float, weights: Rows, enough: int
) -> tuple[int, int, tuple[Rows, Rows, Floats]]:
    """For each source with `enough` weight in its ball: the node that completes it, and how far."""
    tree, (p, q, distance) = _new_tree(edges), _new_pairs(budget)
    size = steps = 0
    while i < len(sources) and steps < budget:
        count, work, reached = _grow(tree, edges, sources[i], radius, weights, enough, -1.0)
        if reached:
            p[size], q[size], distance[size] = sources[i], tree[1][count - 1], tree[2][count - 1]
            size += 1
        i, steps = i + 1, steps + work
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
    margin: float,
) -> tuple[int, int, tuple[Rows, Rows, Floats]]:
    """Each source's ball, as far as the ties of the node that brings `enough` weight."""
    tree, (p, q, distance) = _new_tree(edges), _new_pairs(budget + len(edges[0]))
    size = steps = 0
    while i < len(sources) and steps < budget:
        count, work, _ = _grow(tree, edges, sources[i], radius, weights, enough, margin)
        for s in range(count):
            p[size], q[size], distance[size] = sources[i], tree[1][s], tree[2][s]
            if margin:
                distance[size], more = _either_way(tree, count, edges, s, margin)
                work += more
            size += 1
        i, steps = i + 1, steps + work
    return i, steps, (p[:size], q[:size], distance[:size])


@kernel
def between(
    i: int, budget: int, edges: Edges, p: Rows, q: Rows, radius: float, margin: float
) -> tuple[int, int, Floats]:
    """The distances of distinct pairs in the order of `p`. NaN past the radius."""
    tree, wanted = _new_tree(edges), np.zeros(len(edges[0]), np.intp)
    first, distance = i, np.empty(len(p) - i)
    steps = 0
    while i < len(p) and steps < budget:
        end = i
        while end < len(p) and p[end] == p[i]:
            wanted[q[end]] = 1
            end += 1
        count, work, _ = _grow(tree, edges, p[i], radius, wanted, end - i, margin)
        limit = steps + 2 * work + 8 * budget  # a search that is cut short must be repeated
        steps += work
        while i < end and steps < limit:
            wanted[q[i]], s = 0, tree[0][q[i]]
            if not 0 <= s < count or tree[1][s] != q[i]:
                distance[i - first] = np.nan
            elif margin:
                distance[i - first], more = _either_way(tree, count, edges, s, margin)
                steps += more
            else:
                distance[i - first] = tree[2][s]
            i += 1
    return i, steps, distance[: i - first]


@jitable
def _new_tree(edges: Edges) -> Tree:
    # Nothing is ever cleared: a slot counts only if it is in use and names its node in turn.
    n = len(edges[0])
    node, parent, edge = np.empty(n, np.intp), np.empty(n, np.intp), np.empty(n, np.intp)
    return np.empty(n, np.intp), node, np.empty(n), np.empty(n), parent, edge


@jitable
def _new_pairs(size: int) -> tuple[Rows, Rows, Floats]:
    return np.empty(size, np.intp), np.empty(size, np.intp), np.empty(size)


@jitable
def _grow(
    tree: Tree, edges: Edges, source: int, radius: float, weights: Rows, enough: int, ties: float
) -> tuple[int, int, bool]:
    """Settle nodes until they weigh `enough`, then those within the share `ties` of the last.

    Returns how many nodes that is, the steps, and whether they weigh enough.
    """
    (slot, node, distance, second, parent, edge), (indptr, heads, lengths) = tree, edges
    heap = [(0.0, 0, -1)]  # a distance, and the slot and edge that offer it
    count = steps = total = 0
    limit = float(radius)
    while heap and heap[0][0] <= limit:
        far, tail, taken = heappop(heap)
        v = source if taken < 0 else heads[taken]
        is_new = not 0 <= slot[v] < count or node[slot[v]] != v
        if is_new:
            slot[v], node[count], distance[count], second[count] = count, v, far, np.inf
            parent[count], edge[count] = tail, taken
            count, steps, total = count + 1, steps + 1, total + weights[v]
            if total >= enough:
                if ties < 0:
                    break
                limit = min(limit, far * (1 + ties))
        else:
            second[slot[v]] = min(second[slot[v]], far)

        # The tail offers its next edge, and a new node its first.
        for turn in range(1 if taken < 0 else 0, 2 if is_new else 1):
            s, start = (count - 1, indptr[v]) if turn else (tail, taken + 1)
            for e in range(start, indptr[node[s] + 1]):
                offer, known = distance[s] + lengths[e], slot[heads[e]]
                if offer > limit:
                    break
                steps += 1
                if not 0 <= known < count or node[known] != heads[e]:
                    heappush(heap, (offer, s, e))
                    break
                second[known] = min(second[known], offer)
    return count, steps, total >= enough


@jitable
def _either_way(tree: Tree, count: int, edges: Edges, s: int, margin: float) -> tuple[float, int]:
    """The smaller of a slot's distances from and to the source, and the steps that this took.

    The way back can only follow paths that are shortest but for rounding: mostly just one.
    """
    (slot, node, distance, second, parent, edge), (indptr, heads, lengths) = tree, edges
    there, slack = distance[s], distance[s] * margin
    back, steps = 0.0, 0
    while s and second[s] > distance[s] + slack:
        back, s, steps = back + lengths[edge[s]], parent[s], steps + 1
    if s:
        heap, seen = [(back, s)], np.zeros(count, np.bool_)
        while s:
            back, s = heappop(heap)
            if s and not seen[s]:
                seen[s] = True
                tied = second[s] <= distance[s] + slack
                if not tied:
                    heappush(heap, (back + lengths[edge[s]], parent[s]))
                for e in range(indptr[node[s]], indptr[node[s] + tied]):
                    t = slot[heads[e]]
                    known = 0 <= t < count and node[t] == heads[e]
                    if known and distance[t] + lengths[e] <= distance[s] + slack:
                        heappush(heap, (back + lengths[e], t))
                steps += 8
    return min(there, back), steps // 8
