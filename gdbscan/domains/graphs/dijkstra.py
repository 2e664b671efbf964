"""Bounded searches for shortest paths in a graph, for `paths.py` and `path_index.py`.

`search` is Dijkstra's algorithm in the form of Spira (1973): a settled node has only its shortest
unused edge in the heap, so a hub costs only those of its edges that are used. It stops at its
`Limits` or its `Quota`, so its cost follows the nodes found and not the size of the graph.
Invariant: nodes are settled in the order of distance.

The length of a path is a sum of floats, which depends on the end at which it starts. The smaller of
the two sums is the distance. A *ball* is the nodes within the radius of a source.

The kernels `balls` and `between` search from many sources. So that Ctrl-C is heard, each starts at
item `i`, stops after about `budget` steps, and returns the next item, its steps and its results.
`run_kernel` calls one until it is done.
"""

import math
from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import borrowing, jitable, kernel

PairArrays = tuple[Rows, Rows, Floats]
"""Sources, the nodes that they reach, and the distances."""

INTERPRETED_STEP = policy.Tunable(2 * rates.PYTHON_CALL)
"""The seconds that one step of a kernel takes without the compiler."""

_COMPILING = 3 * rates.COMPILE_LOOP  # The seconds to compile a kernel with `search` in it.
_NONE = -1  # In place of a slot or an edge.
_EDGES_PER_STEP = 8  # Following so many edges of a tree takes as long as one step with the heap.
_CLEARED_PER_STEP = 2048  # So does clearing this many flags.


class WeightedGraph(NamedTuple):
    """Node u has the edges `indptr[u] : indptr[u + 1]`, shortest first. They lead to `heads`."""

    indptr: Rows
    heads: Array
    lengths: Floats


class Limits(NamedTuple):
    """Which paths a search follows."""

    radius: float
    margin: float = 0.0
    """A bound on the relative difference of the sums from a path's two ends. With 0, lengths are
    summed from the source only."""
    core_distances: Floats = np.empty(0)
    """By node. Only `_is_needless` reads them, to prune a search for a spanning forest."""
    tiny: float = math.inf
    """No part of a path up to this length is pruned. So by default nothing is."""


class Quota(NamedTuple):
    """A search ends once the nodes that it has settled weigh `enough`, as in DBSCAN's core test."""

    weights: Rows
    enough: int
    with_ties: bool
    """Whether it goes on to the nodes that are as far as the last one, but for the margin."""

    @classmethod
    def unreachable(cls, n: int) -> "Quota":
        """The quota of a search that only its limits end, in a graph of n nodes."""
        return cls(np.zeros(n, np.intp), 1, True)


class PathTree(NamedTuple):
    """The nodes that a search has settled, each in a slot, in the order of distance.

    Slot 0 is the source. Nothing is cleared between searches: see `_slot_of`.
    """

    slot: Rows
    """By node. All other arrays are by slot."""
    node: Rows
    distance: Floats
    second_best: Floats
    """The length of the shortest path that was seen to arrive by another edge."""
    parent: Rows
    """The slot from which the node was reached."""
    edge: Rows
    """The edge by which the node was reached."""


def run_kernel(function: Any, items: int, graph: WeightedGraph, *args: Any) -> Iterator[Any]:
    """Call a kernel until it has done all of its items, and yield the result of each call.

    The kernel is interpreted while the items that are left seem to take less time that way than
    the wait for the compiler. `policy.compiles` cannot decide this: it charges an estimate made in
    advance, and the work of a search is known only afterwards.
    """
    warm_up = policy.current().warm_up
    n = len(graph.indptr) - 1
    i = 0
    steps_per_item = 1 + len(graph.heads) / (n + 1)  # At first, guess one node's edges.
    while i < items:
        # One search cannot be cut short, and may cross the whole graph.
        steps_left = max((items - i) * steps_per_item, len(graph.heads))
        if steps_left * INTERPRETED_STEP() < policy.wait(function, n, _COMPILING):
            first = i
            i, steps, found = function.__wrapped__(i, BLOCK // 16, graph, *args)
            steps_per_item = steps / max(i - first, 1)
            warm_up.charge(function, steps * INTERPRETED_STEP())
        else:
            i, _, found = function(i, BLOCK, graph, *args)
            warm_up.finish(function)
        yield found


@kernel
def balls(
    i: int, budget: int, graph: WeightedGraph, sources: Rows, limits: Limits, quota: Quota
) -> tuple[int, int, PairArrays]:
    """The nodes that `search` settles from each source, with their distances."""
    tree = new_tree(graph)
    p, q, distance = new_pairs(budget + len(graph.indptr))
    size = steps = 0
    while i < len(sources) and steps < budget:
        count, work, _ = search(tree, graph, sources[i], limits, quota)
        steps += work
        for s in range(count):
            p[size], q[size], distance[size] = sources[i], tree.node[s], tree.distance[s]
            if limits.margin:
                distance[size], work = _symmetric_distance(tree, count, graph, s, limits.margin)
                steps += work
            size += 1
        i += 1
    return i, steps, (p[:size], q[:size], distance[:size])


@kernel
def between(
    i: int, budget: int, graph: WeightedGraph, p: Rows, q: Rows, limits: Limits
) -> tuple[int, int, Floats]:
    """The distances of distinct pairs that come in the order of `p`. NaN past the radius."""
    tree = new_tree(graph)
    # Each target weighs 1, so a search ends when it has found them all.
    is_target = np.zeros(len(graph.indptr), np.intp)
    distance = np.empty(len(p) - i)
    first = i
    steps = 0
    while i < len(p) and steps < budget:
        end = i
        while end < len(p) and p[end] == p[i]:
            is_target[q[end]] = 1
            end += 1
        count, work, _ = search(tree, graph, p[i], limits, Quota(is_target, end - i, True))
        steps += work
        # Stopping among these pairs means searching again, so they get more steps.
        stretched_budget = steps + work // 2 + budget
        while i < end and steps < stretched_budget:
            is_target[q[i]] = 0
            s = _slot_of(tree, count, q[i])
            distance[i - first] = np.nan if s == _NONE else tree.distance[s]
            if limits.margin and s != _NONE:
                distance[i - first], work = _symmetric_distance(
                    tree, count, graph, s, limits.margin
                )
                steps += work
            i += 1
    return i, steps, distance[: i - first]


@jitable
def search(
    tree: PathTree, graph: WeightedGraph, source: int, limits: Limits, quota: Quota
) -> tuple[int, int, bool]:
    """Settle the nodes around the source into `tree`, nearest first.

    Returns their number, the steps taken, and whether they meet the quota.
    """
    # An entry is a path: its length, the slot of its last node but one, and its last edge.
    heap = [(0.0, _NONE, _NONE)]
    count = steps = total_weight = 0
    radius = limits.radius
    while heap and heap[0][0] <= radius:
        length, tail, edge = heappop(heap)
        v = source if tail == _NONE else graph.heads[edge]
        known = _slot_of(tree, count, v)
        if known == _NONE:
            _settle(tree, count, v, length, tail, edge)
            count += 1
            steps += 1
            total_weight += quota.weights[v]
            if total_weight >= quota.enough:
                if not quota.with_ties:
                    break
                radius = min(radius, length * (1 + limits.margin))
        else:
            tree.second_best[known] = min(tree.second_best[known], length)

        if tail != _NONE:  # The tail's next edge replaces the one that was just taken.
            e, longer, work = _next_edge(tree, count, graph, tail, edge + 1, radius, limits)
            steps += work
            if e != _NONE:
                heappush(heap, (longer, tail, e))
        if known == _NONE:  # A newly settled node adds its first edge.
            s = count - 1
            e, longer, work = _next_edge(tree, count, graph, s, graph.indptr[v], radius, limits)
            steps += work
            if e != _NONE:
                heappush(heap, (longer, s, e))
    return count, steps, total_weight >= quota.enough


@borrowing
def _settle(tree: PathTree, s: int, v: int, distance: float, parent: int, edge: int) -> None:
    """Put the node v in the slot s."""
    tree.slot[v] = s
    tree.node[s] = v
    tree.distance[s] = distance
    tree.second_best[s] = np.inf
    tree.parent[s] = parent
    tree.edge[s] = edge


@borrowing
def _next_edge(
    tree: PathTree,
    count: int,
    graph: WeightedGraph,
    s: int,
    first: int,
    radius: float,
    limits: Limits,
) -> tuple[int, float, int]:
    """Slot s's next edge from `first` on that leads to an unsettled node, or `_NONE`.

    It also returns the length of the path that ends with that edge, and the steps taken. The edges
    to settled nodes that it passes update `tree.second_best`.
    """
    indptr, heads, lengths = graph
    so_far = tree.distance[s]
    steps = 0
    for e in range(first, indptr[tree.node[s] + 1]):
        longer = so_far + lengths[e]
        if longer > radius:
            break
        may_prune = so_far > limits.tiny and lengths[e] > limits.tiny
        if may_prune and _is_needless(tree, s, longer, limits.core_distances):
            break
        steps += 1
        head = _slot_of(tree, count, heads[e])
        if head == _NONE:
            return e, longer, steps
        tree.second_best[head] = min(tree.second_best[head], longer)
    return _NONE, np.inf, steps


@borrowing
def _is_needless(tree: PathTree, s: int, length: float, core_distances: Floats) -> bool:
    """Whether a minimum spanning forest can do without a path of this length through slot s.

    It can if that node is a core at the path's length, or wherever the source is one. The two
    halves of the path then link its ends.
    """
    if s == 0:
        return False
    on_the_way = core_distances[tree.node[s]]
    return bool(on_the_way < length or on_the_way <= core_distances[tree.node[0]])


@jitable
def _symmetric_distance(
    tree: PathTree, count: int, graph: WeightedGraph, s: int, margin: float
) -> tuple[float, int]:
    """The smaller of slot s's distances from and to the source, and the steps that this took.

    The way back can only follow paths that are shortest but for rounding. Mostly there is just one,
    which is summed backwards along the tree.
    """
    forward = tree.distance[s]
    slack = forward * margin
    backward = 0.0
    edges = 0
    while s != 0 and tree.second_best[s] > tree.distance[s] + slack:
        backward += graph.lengths[tree.edge[s]]
        s = tree.parent[s]
        edges += 1
    steps = edges // _EDGES_PER_STEP
    if s != 0:
        backward, work = _search_back(tree, count, graph, s, backward, slack)
        steps += work
    return min(forward, backward), steps


@jitable
def _search_back(
    tree: PathTree, count: int, graph: WeightedGraph, s: int, length: float, slack: float
) -> tuple[float, int]:
    """Extend a path of this length from slot s to the source, where several ways nearly tie.

    It is Dijkstra's algorithm over the edges that lie within `slack` of a shortest path. Returns
    the least length, and the steps taken.
    """
    indptr, heads, lengths = graph
    # The third item gives the heap the type of that in `search`, so numba compiles only one.
    heap = [(length, s, _NONE)]
    is_seen = np.zeros(count, np.bool_)
    steps = count // _CLEARED_PER_STEP
    while True:
        length, s, _ = heappop(heap)
        if s == 0:
            return length, steps
        if is_seen[s]:
            continue
        is_seen[s] = True
        steps += 1
        longest = tree.distance[s] + slack
        if tree.second_best[s] > longest:
            heappush(heap, (length + lengths[tree.edge[s]], tree.parent[s], _NONE))
            continue
        for e in range(indptr[tree.node[s]], indptr[tree.node[s] + 1]):
            before = _slot_of(tree, count, heads[e])
            if before != _NONE and tree.distance[before] + lengths[e] <= longest:
                heappush(heap, (length + lengths[e], before, _NONE))


@borrowing
def _slot_of(tree: PathTree, count: int, v: int) -> int:
    """The slot of node v, or `_NONE` unless it is one of the `count` settled nodes.

    `tree.slot[v]` may be stale or uninitialised, so it counts only if that slot holds v.
    """
    s = tree.slot[v]
    return s if 0 <= s < count and tree.node[s] == v else _NONE


@jitable
def new_tree(graph: WeightedGraph) -> PathTree:
    n = len(graph.indptr) - 1
    return PathTree(
        slot=np.empty(n, np.intp),
        node=np.empty(n, np.intp),
        distance=np.empty(n),
        second_best=np.empty(n),
        parent=np.empty(n, np.intp),
        edge=np.empty(n, np.intp),
    )


@jitable
def new_pairs(size: int) -> PairArrays:
    return np.empty(size, np.intp), np.empty(size, np.intp), np.empty(size)
