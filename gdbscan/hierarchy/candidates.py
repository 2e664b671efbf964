"""The candidate edges of OPTICS: the few pairs that can decide a step of the cluster ordering.

The edge from a core p to a row q has the *level* max(core(p), distance(p, q)), the reachability
distance of Ankerst, Breunig, Kriegel and Sander (1999). A row's *core ball* is the set of rows
within its core distance, and one row is *denser* than another if its core distance is smaller. The
textbook algorithm updates its seed list along all edges. Two facts rule out most of them:

1. When the ordering steps from p to q, one of them lies in the other's core ball, or else the edge
   is in a minimum spanning forest of mutual reachability. So only those two kinds are collected.
2. Once the ordering has processed a core, it processes that core's whole DBSCAN cluster below a
   level, borders included, before it follows any edge at that level. So an edge is useless if its
   target lies in such a cluster of a core that is processed earlier.

The forest is that of the module `reachability`, in which an edge weighs the greatest of its length
and both core distances. Equal rows are collapsed there, so a row here is a vertex of that graph.

Invariant: no edge that is left out can change the order, a reachability or a predecessor.
"""

from typing import NamedTuple, cast

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, interleaved
from gdbscan.engine.union_find import DisjointSets, find, union
from gdbscan.hierarchy.reachability import ReachabilityGraph
from gdbscan.indexes.core_distances import core_distances
from gdbscan.pairs import PairBuffer, Pairs
from gdbscan.runtime.jit import borrowing, tiered
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run

# `budget(n)` is how many pairs a run may usually keep. A buffer here holds this multiple of it,
# with its rows as 32-bit integers.
_BUDGETS = 4
_BLOCKS_PER_THREAD = 4  # With several each, the threads finish a batch at about the same time.


class CandidateEdges:
    """Directed edges with their reachability distance, kept for as long as they fit."""

    def __init__(self, n: int) -> None:
        self.buffer = PairBuffer(_BUDGETS * budget(n), keep_partial=True)
        self.longest_dropped = np.full(n, -np.inf)
        """By row: its longest edge that did not fit. The ordering must search that far again."""

    def add(self, edges: Pairs) -> None:
        if self.buffer.overflowed or not self.buffer.add(_in_32_bits(edges)):
            np.maximum.at(self.longest_dropped, edges.p, np.asarray(edges.distance))

    def add_both_ways(self, edges: Pairs) -> None:
        self.add(edges)
        self.add(edges.flipped())


def forest_and_candidates(graph: ReachabilityGraph) -> tuple[Floats, Pairs, CandidateEdges]:
    """The core distances, the spanning forest, and the candidate edges of the graph's vertices.

    The core balls can be pruned only once the forest is known. If they are too many to keep until
    then, they are searched again.
    """
    n = len(graph.duplicates.firsts)
    candidates = CandidateEdges(n)
    capacity = _BUDGETS * budget(n)
    balls = PairBuffer(capacity)
    # A core ball has about `need.k` rows, the number of neighbours that its search first asks for.
    may_fit = not graph.may_have_cores or n * graph.searches.need.k <= capacity

    def keep(pairs: Pairs) -> None:
        balls.add(_in_32_bits(pairs))

    # The forest's edges that lie outside the core balls become candidates as they are found.
    core, forest = graph.spanning_forest(keep if may_fit else None, candidates.add_both_ways)
    with graph.run.step("order"):
        clusters = _nested_clusters(core, forest)
        if may_fit and not balls.overflowed:
            _add_kept_balls(balls.blocks, clusters, candidates, graph.run)
        else:
            _add_searched_balls(graph, clusters, candidates)
    return core, forest, candidates


class _NestedClusters(NamedTuple):
    """What is known of each row's cluster at every level. All arrays are by row."""

    core: Floats
    parent: Rows
    """Its parent in a union-find without path compression."""
    merge_level: Floats
    """The level at which its set joined that of its parent, or infinity for a root."""
    reached_from: Rows
    """A core whose cluster holds this row, perhaps as a border object, from `reached_level` on."""
    reached_level: Floats
    """The lowest level at which it is known to lie in a cluster."""
    first_denser: Rows
    """The lowest row in its core ball that has a smaller core distance, or n."""


def _nested_clusters(core: Floats, forest: Pairs) -> _NestedClusters:
    """The clusters that the forest alone shows. `_note_denser_neighbors` adds the borders."""
    n = len(core)
    rows = np.arange(n)
    unmerged = _NestedClusters(
        core,
        parent=rows,
        merge_level=np.full(n, np.inf),
        reached_from=rows,
        reached_level=core,
        first_denser=np.full(n, n),
    )
    clusters = _NestedClusters(*interleaved(*unmerged))  # One cache miss fetches a row's fields.
    sets = DisjointSets(n)
    _record_merges(
        forest.p, forest.q, np.asarray(forest.distance), sets.parent, sets.size, clusters
    )
    return clusters


def _add_kept_balls(
    blocks: list[Pairs], clusters: _NestedClusters, candidates: CandidateEdges, run: Run
) -> None:
    """Add the edges of these core balls. The list is emptied on the way, to free its memory."""
    run.map(lambda balls: _note_denser(balls, clusters), blocks)
    while blocks:
        some = [blocks.pop() for _ in range(min(len(blocks), _BLOCKS_PER_THREAD * run.workers))]
        for edges in run.map(lambda balls: _pruned(balls, clusters), some):
            candidates.add(edges)


def _add_searched_balls(
    graph: ReachabilityGraph, clusters: _NestedClusters, candidates: CandidateEdges
) -> None:
    """Search the core balls again, and add their edges as they are found."""

    def add(balls: Pairs) -> None:
        balls = _in_32_bits(balls)
        _note_denser(balls, clusters)
        _note_denser(balls.flipped(), clusters)  # The balls of the rows `q` may be yet to come.
        candidates.add(_pruned(balls, clusters))

    # The core distances are known already. This call serves only to list the balls.
    core_distances(graph.searches, graph.vertex_cores, add, ties=True)


def _note_denser(balls: Pairs, clusters: _NestedClusters) -> None:
    _note_denser_neighbors(balls.p, balls.q, np.asarray(balls.distance), clusters)


def _pruned(balls: Pairs, clusters: _NestedClusters) -> Pairs:
    edges = _pruned_edges(balls.p, balls.q, np.asarray(balls.distance), clusters)
    return _in_32_bits(Pairs(*edges))


def _in_32_bits(pairs: Pairs) -> Pairs:
    p = np.asarray(pairs.p, np.int32)
    q = np.asarray(pairs.q, np.int32)
    return Pairs(cast(Rows, p), cast(Rows, q), pairs.distance)


@tiered
def _record_merges(
    p: Rows, q: Rows, weights: Floats, parent: Rows, size: Rows, clusters: _NestedClusters
) -> None:
    """Link the forest's sorted edges in a union-find, and note each merge in `clusters`."""
    merged_into = clusters.parent
    merge_level = clusters.merge_level
    for i in range(len(p)):
        a = find(parent, p[i])
        b = find(parent, q[i])
        union(parent, size, a, b)
        root = parent[a]
        absorbed = b if root == a else a
        merged_into[absorbed] = root
        merge_level[absorbed] = weights[i]


@tiered
def _note_denser_neighbors(p: Array, q: Array, distance: Floats, clusters: _NestedClusters) -> None:
    """Update `first_denser`, `reached_from` and `reached_level` of each `p` from its denser `q`.

    Only entries of `p` are written, so threads may share `clusters` if they have different balls.
    """
    core, _, _, reached_from, reached_level, first_denser = clusters
    for i in range(len(p)):
        centre, other = p[i], q[i]
        if core[other] < core[centre]:
            first_denser[centre] = min(first_denser[centre], other)
            level = max(core[other], distance[i])
            if level < reached_level[centre]:
                reached_from[centre] = other
                reached_level[centre] = level


@tiered
def _pruned_edges(
    p: Array, q: Array, distance: Floats, clusters: _NestedClusters
) -> tuple[Rows, Rows, Floats]:
    """The sources, targets and levels of the candidate edges in whole core balls of `p`."""
    core = clusters.core
    sources = np.empty(2 * len(p), np.intp)
    targets = np.empty(2 * len(p), np.intp)
    levels = np.empty(2 * len(p))
    size = 0
    for i in range(len(p)):
        centre, other = p[i], q[i]
        # The centre reaches its whole ball at one level, at which the lowest row goes first. So a
        # denser row of the ball that is lower than `other` is processed before it.
        level = max(core[centre], distance[i])
        earlier = clusters.first_denser[centre]
        is_useless = earlier < other and _is_reached_below(level, other, earlier, clusters)
        if level < np.inf and centre != other and not is_useless:
            sources[size], targets[size], levels[size] = centre, other, level
            size += 1

        # The edge back is due here, unless the centre is in the core ball of `other` as well.
        level = distance[i]
        if core[other] < level < np.inf and not _is_reached_below(level, centre, other, clusters):
            sources[size], targets[size], levels[size] = other, centre, level
            size += 1
    return sources[:size], targets[:size], levels[:size].copy()


@borrowing
def _is_reached_below(level: float, row: int, core_row: int, clusters: _NestedClusters) -> bool:
    """Whether the row is known to lie in the cluster of `core_row` just below the level."""
    if clusters.reached_level[row] >= level:
        return False
    parent, merge_level = clusters.parent, clusters.merge_level
    cluster = _cluster_below(parent, merge_level, clusters.reached_from[row], level)
    return cluster == _cluster_below(parent, merge_level, core_row, level)


@borrowing
def _cluster_below(parent: Rows, merge_level: Floats, row: int, level: float) -> int:
    """The row that represents this row's cluster just below the level."""
    while merge_level[row] < level:
        row = parent[row]
    return row
