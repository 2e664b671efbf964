"""One bounded search for shortest paths, whose cost follows the nodes found and not the graph.

As in Spira's form of Dijkstra's algorithm, a settled node offers one edge at a time, shortest
first, so a hub costs only those of its edges that are used.

A path's length is a sum of floats, which depends on the end at which it starts; the smaller one
counts. `margin` bounds the relative difference, and is 0 where there can be none.
"""

from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Rows
from gdbscan.runtime.jit import jitable

Edges = tuple[Rows, Array, Floats]


class Tree(NamedTuple):
    """The nodes that a search has settled, each in a slot, in the order of distance.

    Nothing is ever cleared: `slot[v]` counts only if it is in use and holds `v`.
    """

    slot: Rows
    node: Rows
    distance: Floats
    second: Floats
    """The second best distance that was offered."""
    parent: Rows
    """The slot from which the node was reached."""
    edge: Rows
    """The edge by which the node was reached."""


@jitable
def new_tree(n: int) -> Tree:
    rows, floats = np.empty((4, n), np.intp), np.empty((2, n))
    return Tree(rows[0], rows[1], floats[0], floats[1], rows[2], rows[3])


@jitable
def slot_of(slot: Rows, node: Rows, count: int, v: int) -> int:
    """The slot of a node, or -1 if it is not settled."""
    s = slot[v]
    return s if 0 <= s < count and node[s] == v else -1


@jitable
def grow(
    tree: Tree,
    edges: Edges,
    source: int,
    radius: float,
    weights: Rows,
    enough: int,
    ties: float,
    core: Floats | None = None,
    tiny: float = 0,
) -> tuple[int, int, bool]:
    """Settle nodes until they weigh `enough`, then those within the share `ties` of the last.

    A negative `ties` stops at once. Returns how many nodes that is, the steps, and whether
    they weigh enough.

    Given `core` distances, a path goes on only from nodes that are less dense than the source, and
    stays within their core distance, unless it is `tiny` up to there or its next edge is.
    """
    (slot, node, distance, second, parent, edge), (indptr, heads, lengths) = tree, edges
    heap = [(0.0, -1, -1)]  # a distance, and the slot and edge that offer it
    count = steps = total = 0
    limit = float(radius)
    while heap and heap[0][0] <= limit:
        far, tail, taken = heappop(heap)
        v = source if tail < 0 else heads[taken]
        known = slot_of(slot, node, count, v)
        if known < 0:
            slot[v], node[count], distance[count], second[count] = count, v, far, np.inf
            parent[count], edge[count] = tail, taken
            count, steps, total = count + 1, steps + 1, total + weights[v]
            if total >= enough:
                if ties < 0:
                    break
                limit = min(limit, far * (1 + ties))
        else:
            second[known] = min(second[known], far)

        # The tail offers its next edge, and a new node its first.
        for turn in range(1 if tail < 0 else 0, 2 if known < 0 else 1):
            s, start = (count - 1, indptr[v]) if turn else (tail, taken + 1)
            for e in range(start, indptr[node[s] + 1]):
                offer = distance[s] + lengths[e]
                if offer > limit:
                    break
                if core is not None and s and min(distance[s], lengths[e]) > tiny:
                    cap = core[node[s]]
                    if offer > cap or cap <= core[source]:
                        break
                steps, head = steps + 1, slot_of(slot, node, count, heads[e])
                if head < 0:
                    heappush(heap, (offer, s, e))
                    break
                second[head] = min(second[head], offer)
    return count, steps, total >= enough


@jitable
def either_way(tree: Tree, count: int, edges: Edges, s: int, margin: float) -> tuple[float, int]:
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
        steps += count // 256
        while s:
            back, s = heappop(heap)
            if s and not seen[s]:
                seen[s], steps = True, steps + 8
                if second[s] > distance[s] + slack:
                    heappush(heap, (back + lengths[edge[s]], parent[s]))
                    continue
                for e in range(indptr[node[s]], indptr[node[s] + 1]):
                    t = slot_of(slot, node, count, heads[e])
                    if t >= 0 and distance[t] + lengths[e] <= distance[s] + slack:
                        heappush(heap, (back + lengths[e], t))
    return min(there, back), steps // 8
