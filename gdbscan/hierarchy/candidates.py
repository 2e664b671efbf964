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

        def note_denser(pairs: Pairs) -> None:
            _note_denser_neighbors(pairs.p, pairs.q, np.asarray(pairs.distance), clusters)

        def pruned(pairs: Pairs) -> Pairs:
            edges = _pruned_edges(pairs.p, pairs.q, np.asarray(pairs.distance), clusters)
            return _in_32_bits(Pairs(*edges))

        def add_as_found(pairs: Pairs) -> None:
            pairs = _in_32_bits(pairs)
            note_denser(pairs)
            note_denser(pairs.flipped())  # The balls of the rows `q` may be yet to come.
            candidates.add(pruned(pairs))

        if may_fit and not balls.overflowed:
            graph.run.map(note_denser, balls.blocks)
            while balls.blocks:  # A few blocks are taken at a time, and freed as edges are added.
                count = min(len(balls.blocks), _BLOCKS_PER_THREAD * graph.run.workers)
                for edges in graph.run.map(pruned, [balls.blocks.pop() for _ in range(count)]):
                    candidates.add(edges)
        else:
            # The core distances are known already. This call serves only to list the balls again.
            core_distances(graph.searches, graph.cores, add_as_found, ties=True)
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
    # At first each row is its own root, is reached only from itself, and has no denser neighbour.
    columns = interleaved(core, rows, np.full(n, np.inf), rows, core, np.full(n, n))
    clusters = _NestedClusters(*columns)
    sets = DisjointSets(n)
    _record_merges(
        forest.p, forest.q, np.asarray(forest.distance), sets.parent, sets.size, clusters
    )
    return clusters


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


@borrowing
def _cluster_below(parent: Rows, merge_level: Floats, row: int, level: float) -> int:
    """The row that represents this row's cluster just below the level."""
    while merge_level[row] < level:
        row = parent[row]
    return row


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
    """The sources, targets and levels of the candidate edges in whole core balls of `p`.

    Each pair gives the edge from `p` to `q`, and perhaps the reversed edge. An edge is dropped if,
    just below its level, the target lies in the cluster of a core that is processed `earlier`.
    """
    core, parent, merge_level, reached_from, reached_level, first_denser = clusters
    ends = np.empty((2, 2 * len(p)), np.intp)
    levels = np.empty(2 * len(p))
    size = 0
    for i in range(len(p)):
        # If p is in the core ball of q as well, that ball gives the edge back to p.
        directions = 2 if core[q[i]] < distance[i] else 1
        for is_reversed in range(directions):
            source, target = (q[i], p[i]) if is_reversed else (p[i], q[i])
            level = max(core[source], distance[i])
            # `earlier` is a core that is processed before this edge could be followed. For a
            # reversed edge, that is the source itself. Otherwise it is the lowest denser row in the
            # source's ball, if that row is below the target: the source reaches its whole ball at
            # one level, and among equal levels the lowest row goes first.
            earlier = source if is_reversed else first_denser[source]
            if reached_level[target] < level and (is_reversed or earlier < target):
                cluster = _cluster_below(parent, merge_level, reached_from[target], level)
                if cluster == _cluster_below(parent, merge_level, earlier, level):
                    continue
            if level < np.inf and source != target:
                ends[0, size] = source
                ends[1, size] = target
                levels[size] = level
                size += 1
    return ends[0, :size], ends[1, :size], levels[:size].copy()
