"""The kernels that search a graph for shortest paths, for `paths.py` and `path_index.py`.

All of them call `search`, which stops at a radius, so that its cost follows the nodes found and not
the size of the graph. It is Dijkstra's algorithm in the form of Spira (1973): a settled node has
only its shortest unused edge in the heap, so a hub costs only those of its edges that are used.
Each node's edges must come shortest first. Invariant: nodes are settled in the order of distance.

The length of a path is a sum of floats, which depends on the end at which it starts. The smaller of
the two sums is the distance. `margin` bounds their relative difference, and `rounding` bounds the
relative error of a sum in any order. Both are 0 where sums are exact.

`weights` has a weight for each node, as in DBSCAN's core test, and a search may stop once the nodes
that it has settled weigh `enough`. A *ball* is the nodes within the radius of a source.

The kernels search from many sources. So that Ctrl-C is heard, each starts at item `i`, stops after
about `budget` steps, and returns the next item, its steps and its results: see `run_kernel`.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Mask, Rows
from gdbscan.engine.union_find import union
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import borrowing, jitable, kernel

PairArrays = tuple[Rows, Rows, Floats]
"""Sources, the nodes that they reach, and the distances."""

NO_TIES = -1.0
"""As `tie_margin`: stop at the node that brings enough weight."""

INTERPRETED_STEP = policy.Tunable(2 * rates.PYTHON_CALL)
"""The seconds that one step of a kernel takes without the compiler."""

_COMPILING = 3 * rates.COMPILE_LOOP  # The seconds to compile a kernel with `search` in it.


class WeightedGraph(NamedTuple):
    """A `Graph` that has lengths, with each node's edges shortest first."""

    indptr: Rows
    heads: Array
    lengths: Floats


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

    The kernel is interpreted for as long as the items that are left seem to take less time that
    way than the wait for the compiler would. `warm_up.charge` takes the time so spent off that
    wait, so that repeated calls end up compiled.
    """
    warm_up = policy.current().warm_up
    i = 0
    steps_per_item = 1 + len(graph.heads) / len(graph.indptr)  # At first, guess one node's edges.
    while i < items:
        # One search cannot be cut short, and may cross the whole graph.
        expected = max((items - i) * steps_per_item, len(graph.heads)) * INTERPRETED_STEP()
        if expected < policy.wait(function, len(graph.indptr) - 1, _COMPILING):
            first = i
            i, steps, found = function.__wrapped__(i, BLOCK // 16, graph, *args)
            steps_per_item = steps / max(i - first, 1)
            warm_up.charge(function, steps * INTERPRETED_STEP())
        else:
            i, _, found = function(i, BLOCK, graph, *args)
            warm_up.finish(function)
        yield found


@kernel
def mark_cores(
    i: int,
    budget: int,
    graph: WeightedGraph,
    sources: Rows,
    eps: float,
    weights: Rows,
    enough: int,
    rounding: float,
    is_core: Mask,
) -> tuple[int, int, PairArrays]:
    """Mark the sources that have `enough` weight within eps, and return the others' balls.

    Distances are summed from the source only. A ball with a distance just past eps is in doubt:
    the sum from the other end may be within eps, so the caller must measure that ball again.
    Threads share `is_core`, since a mark that comes late costs only time.
    """
    tree = _new_tree(len(weights))
    p, q, distance = _new_pairs(budget + len(weights))
    surely_within = eps * (1 - rounding)
    possibly_within = eps * (1 + rounding)
    size = steps = 0
    while i < len(sources) and steps < budget:
        source = sources[i]
        i += 1
        if is_core[source]:
            continue
        count, work, reached = search(
            tree, graph, source, possibly_within, weights, enough, NO_TIES, _no_pruning(graph)
        )
        steps += work
        core_distance = tree.distance[count - 1]
        if reached and core_distance <= eps:
            is_core[source] = True
            # A node close by reaches the same weight through the source, so it is a core too.
            for s in range(count):
                if tree.distance[s] + core_distance > surely_within:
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
    graph: WeightedGraph,
    sources: Rows,
    radius: float,
    weights: Rows,
    enough: int,
    tie_margin: float,
    margin: float,
) -> tuple[int, int, PairArrays]:
    """Each source's ball, as far as `search` goes with these arguments."""
    tree = _new_tree(len(weights))
    p, q, distance = _new_pairs(budget + len(weights))
    size = steps = 0
    while i < len(sources) and steps < budget:
        count, work, _ = search(
            tree, graph, sources[i], radius, weights, enough, tie_margin, _no_pruning(graph)
        )
        steps += work
        for s in range(count):
            p[size], q[size], distance[size] = sources[i], tree.node[s], tree.distance[s]
            if margin:
                distance[size], work = _symmetric_distance(tree, count, graph, s, margin)
                steps += work
            size += 1
        i += 1
    return i, steps, (p[:size], q[:size], distance[:size])


@kernel
def skeleton(
    i: int, budget: int, graph: WeightedGraph, sources: Rows, eps: float, core: Floats, tiny: float
) -> tuple[int, int, PairArrays]:
    """The paths from each source that a minimum spanning forest may need, summed from there only.

    `core` holds the core distances. A path through a node that is a core at the path's length is
    needless, since its two halves link its ends. A half of at most the length `tiny` may be lost in
    rounding. The path may then tie with its other half, and is kept.
    """
    tree = _new_tree(len(core))
    p, q, distance = _new_pairs(budget + len(core))
    no_weights = np.zeros(len(core), np.intp)
    size = steps = 0
    while i < len(sources) and steps < budget:
        count, work, _ = search(
            tree, graph, sources[i], eps, no_weights, len(core), 0.0, (core, tiny)
        )
        steps += work
        for s in range(1, count):
            p[size], q[size], distance[size] = sources[i], tree.node[s], tree.distance[s]
            size += 1
        i += 1
    return i, steps, (p[:size], q[:size], distance[:size])


@kernel
def between(
    i: int, budget: int, graph: WeightedGraph, p: Rows, q: Rows, radius: float, margin: float
) -> tuple[int, int, Floats]:
    """The distances of distinct pairs that come in the order of `p`. NaN past the radius."""
    tree = _new_tree(len(graph.indptr))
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
        count, work, _ = search(
            tree, graph, p[i], radius, is_target, end - i, margin, _no_pruning(graph)
        )
        steps += work
        # The budget is stretched, because stopping among these pairs means searching again.
        limit = steps + work // 2 + budget
        while i < end and steps < limit:
            is_target[q[i]] = 0
            s = _slot_of(tree.slot, tree.node, count, q[i])
            distance[i - first] = np.nan if s < 0 else tree.distance[s]
            if margin and s >= 0:
                distance[i - first], work = _symmetric_distance(tree, count, graph, s, margin)
                steps += work
            i += 1
    return i, steps, distance[: i - first]


@kernel
def link_cells(
    i: int,
    budget: int,
    graph: WeightedGraph,
    nearest_core: Rows,
    to_core: Floats,
    surely_within: float,
    possibly_within: float,
    parent: Rows,
    size: Rows,
) -> tuple[int, int, tuple[Rows, Rows]]:
    """Link the nearest cores of each edge's ends if the path between them is surely short enough.

    `to_core` is each node's distance from its nearest core, or NaN. `parent` and `size` are those
    of a `DisjointSets`. The result is the edges whose path is only possibly short enough.
    """
    indptr, heads, lengths = graph
    p, q, _ = _new_pairs(budget + len(nearest_core))
    doubtful = steps = 0
    while i < len(nearest_core) and steps < budget:
        for e in range(indptr[i], indptr[i + 1]):
            path = to_core[i] + lengths[e] + to_core[heads[e]]
            if i < heads[e] and path <= surely_within:
                union(parent, size, nearest_core[i], nearest_core[heads[e]])
            elif i < heads[e] and path <= possibly_within:
                p[doubtful], q[doubtful] = i, heads[e]
                doubtful += 1
        steps += indptr[i + 1] - indptr[i]
        i += 1
    return i, steps, (p[:doubtful].copy(), q[:doubtful].copy())


@jitable
def search(
    tree: PathTree,
    graph: WeightedGraph,
    source: int,
    radius: float,
    weights: Rows,
    enough: int,
    tie_margin: float,
    pruning: tuple[Floats, float],
) -> tuple[int, int, bool]:
    """Settle nodes within the radius until they weigh `enough`, and then those that tie.

    A node ties if it is farther than the last by no more than the share `tie_margin`. The settled
    nodes are written to `tree`. Returns their number, the steps taken, and whether they weigh
    enough.

    `pruning` has `core` and `tiny`, and only `skeleton` passes any core distances. A path then goes
    on through a node only if that has a larger core distance than the source, and only as far as
    that core distance. This rule is waived where the path so far, or its next edge, is no longer
    than `tiny`.
    """
    slot, node, distance, second_best, parent, edge = tree
    indptr, heads, lengths = graph
    core, tiny = pruning
    # An entry is a path's length, the slot of its last node but one, and its last edge.
    heap = [(0.0, -1, -1)]
    count = steps = total = 0
    limit = float(radius)
    while heap and heap[0][0] <= limit:
        length, tail, last_edge = heappop(heap)
        v = source if tail < 0 else heads[last_edge]
        known = _slot_of(slot, node, count, v)
        if known < 0:
            slot[v] = count
            node[count] = v
            distance[count] = length
            second_best[count] = np.inf
            parent[count] = tail
            edge[count] = last_edge
            count += 1
            steps += 1
            total += weights[v]
            if total >= enough:
                if tie_margin < 0:
                    break
                limit = min(limit, length * (1 + tie_margin))
        else:
            second_best[known] = min(second_best[known], length)

        # Up to two edges now enter the heap. Pass 0 replaces the edge just taken with the next one
        # of its tail, which is the node that it leaves. Pass 1 pushes the first edge of v, if v is
        # newly settled. Both skip the edges that lead to settled nodes.
        first_pass = 1 if tail < 0 else 0
        last_pass = 1 if known < 0 else 0
        for this_pass in range(first_pass, last_pass + 1):
            s = count - 1 if this_pass else tail
            first_edge = indptr[v] if this_pass else last_edge + 1
            for e in range(first_edge, indptr[node[s] + 1]):
                longer = distance[s] + lengths[e]
                if longer > limit:
                    break
                if len(core) and s and min(distance[s], lengths[e]) > tiny:
                    core_distance = core[node[s]]
                    if longer > core_distance or core_distance <= core[source]:
                        break
                steps += 1
                head = _slot_of(slot, node, count, heads[e])
                if head < 0:
                    heappush(heap, (longer, s, e))
                    break
                second_best[head] = min(second_best[head], longer)
    return count, steps, total >= enough


@jitable
def _symmetric_distance(
    tree: PathTree, count: int, graph: WeightedGraph, s: int, margin: float
) -> tuple[float, int]:
    """The smaller of a slot's distances from and to the source, and the steps that this took.

    The way back can only follow paths that are shortest but for rounding. Mostly there is just one,
    which is summed backwards along the tree.
    """
    slot, node, distance, second_best, parent, edge = tree
    indptr, heads, lengths = graph
    forward = distance[s]
    slack = forward * margin
    backward = 0.0
    # These steps are counted in eighths of one of `search`, which uses the heap.
    eighths = 0
    while s and second_best[s] > distance[s] + slack:
        backward += lengths[edge[s]]
        s = parent[s]
        eighths += 1
    if s:
        # Several paths nearly tie, so the rest is a search of its own among those.
        # The third item gives the heap the type of that in `search`, so numba compiles only one.
        heap = [(backward, s, -1)]
        seen = np.zeros(count, np.bool_)
        eighths += count // 256  # This is for clearing `seen`.
        while s:
            backward, s, _ = heappop(heap)
            if s and not seen[s]:
                seen[s] = True
                eighths += 8
                if second_best[s] > distance[s] + slack:
                    heappush(heap, (backward + lengths[edge[s]], parent[s], -1))
                    continue
                for e in range(indptr[node[s]], indptr[node[s] + 1]):
                    t = _slot_of(slot, node, count, heads[e])
                    if t >= 0 and distance[t] + lengths[e] <= distance[s] + slack:
                        heappush(heap, (backward + lengths[e], t, -1))
    return min(forward, backward), eighths // 8


@borrowing
def _slot_of(slot: Rows, node: Rows, count: int, v: int) -> int:
    """The slot of node v, or -1 if it is not settled.

    `slot[v]` may be stale or uninitialised, so it counts only if that slot is in use and holds v.
    """
    s = slot[v]
    return s if 0 <= s < count and node[s] == v else -1


@jitable
def _new_tree(n: int) -> PathTree:
    return PathTree(
        slot=np.empty(n, np.intp),
        node=np.empty(n, np.intp),
        distance=np.empty(n),
        second_best=np.empty(n),
        parent=np.empty(n, np.intp),
        edge=np.empty(n, np.intp),
    )


@jitable
def _no_pruning(graph: WeightedGraph) -> tuple[Floats, float]:
    return graph.lengths[:0], 0.0


@jitable
def _new_pairs(size: int) -> PairArrays:
    return np.empty(size, np.intp), np.empty(size, np.intp), np.empty(size)
