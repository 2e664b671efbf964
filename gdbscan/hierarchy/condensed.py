"""HDBSCAN's condensed tree (Campello, Moulavi and Sander 2013), from a minimum spanning forest.

A *level* is a radius. As it falls, the forest loses its heaviest edges and its components come
apart. A part is *large* if it weighs at least `min_cluster_size`. Where a cluster comes apart into
several large parts, each is a new cluster. Where just one part is large, it carries the cluster on.
The rows of the other parts *fall out*. Clusters are numbered from `ROOT`, and `NOISE` (-1) is none.

`condense` works on the contracted dendrogram of the module `basins`. Its *nodes* are merges of
whole groups of rows, and single rows *join* each node until that merges in turn. `Joins` has an
entry for each row, in ascending order of level: the row, its level, its node and its weight.

1. Find the level at which each node becomes large.
2. Find each node's *enclosing* part: the nearest node at or above it that is a large part.
3. Where a node comes apart into several large parts, each of those is the *top node* of a cluster.
4. Number the clusters, and note where each row falls out.

In this example, with each node's final weight, a part is large from a weight of 5::

    root --+-- A (12) --+-- C (9)    A and B are top nodes. C has no large sibling, so it
           |            +-- D (2)    carries on the cluster of A. D is enclosed by A, and
           +-- B (6)                 its rows fall out of that cluster at the height of A.

Invariant: edges of equal weight are removed together, so no order of the rows changes the tree.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, low_half, pack, ranks, run_starts, unpack
from gdbscan.engine.additive import Additive
from gdbscan.engine.gdbscan import NOISE
from gdbscan.hierarchy.basins import (
    BELOW_ALL,
    Joins,
    contracted_dendrogram,
    ends_of_paths,
    numbers_of_ends,
    side_by_side,
)
from gdbscan.hierarchy.dendrogram import Ancestors, Dendrogram, subtree_sums
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.run import Run
from gdbscan.runtime.sorting import sort

ROOT = 0
"""The cluster of all rows."""


class CondensedTree(NamedTuple):
    """The clusters at all levels. A parent comes before its children, and `ROOT` is its own."""

    parent: Rows
    """By cluster."""
    birth_level: Floats
    """By cluster: the level at which it splits from its parent."""
    last_cluster: Rows
    """By row: the smallest cluster that holds it."""
    exit_level: Floats
    """By row: the level at which it falls out of that cluster."""

    @classmethod
    def empty(cls) -> "CondensedTree":
        """The tree of no rows."""
        return cls(np.zeros(1, np.intp), np.full(1, np.inf), np.zeros(0, np.intp), np.zeros(0))

    @property
    def is_leaf(self) -> Mask:
        """By cluster: whether it never splits."""
        return np.bincount(self.parent[1:], minlength=len(self.parent)) == 0

    def bottom_up(self) -> Iterator[tuple[int, int]]:
        """Each cluster but the root with its parent, children first."""
        clusters = np.arange(len(self.parent) - 1, ROOT, -1)
        return zip(clusters.tolist(), self.parent[clusters].tolist(), strict=True)

    def topmost(self, is_chosen: list[bool] | Mask) -> Rows:
        """By cluster: its highest chosen ancestor, itself included, or -1."""
        ancestor = np.where(is_chosen, np.arange(len(self.parent)), NOISE)
        _pass_choices_down(self.parent, ancestor)
        return ancestor

    def smallest_clusters(self, labels: Rows) -> Rows:
        """By label: the smallest cluster that holds all rows with that label."""
        members = np.flatnonzero(labels != NOISE)
        keys = np.unique(pack(labels[members], self.last_cluster[members]))
        parent = self.parent.tolist()
        smallest: dict[int, int] = {}
        for label, cluster in np.column_stack(unpack(keys)).tolist():
            found = smallest.get(label, cluster)
            while found != cluster:
                # An ancestor has a lower number, so the higher of the two must step up.
                found, cluster = min(found, cluster), parent[max(found, cluster)]
            smallest[label] = found
        return np.array(list(smallest.values()), np.intp)

    def ancestors_at(self, clusters: Rows, levels: Floats) -> Rows:
        """For each cluster, the smallest of itself and its ancestors that exists at that level."""
        # A dendrogram is numbered the other way round, and a cluster forms where its children end.
        last = len(self.parent) - 1
        height = np.zeros(last + 1)
        height[self.parent[1:]] = self.birth_level[1:]
        reversed_tree = Dendrogram(last - self.parent[::-1], height[::-1])
        return last - Ancestors(reversed_tree).at(last - clusters, levels)


def condense(forest: Pairs, core: Floats, large_enough: Additive, run: Run) -> CondensedTree:
    """The condensed tree of a sorted forest, whose rows have the core distances `core`.

    A set of rows is large if its integer `large_enough.weights` add up to the `threshold`. Every
    pass over the rows is a local function of a slice, which `run.map_slices` shares among threads.
    """
    dendrogram, joins = contracted_dendrogram(forest, core, large_enough, run)
    large_from = _levels_of_becoming_large(joins, dendrogram, large_enough.threshold, run)
    # The root is a cluster even if it never becomes large. All rows then leave it at once.
    if np.isnan(large_from[-1]):
        large_from[-1] = max(dendrogram.height[-1], joins.levels[-1])
    enclosing = _enclosing_parts(dendrogram, large_from, run)
    top_nodes = _top_nodes(dendrogram, enclosing)
    cluster_of_node = _clusters_of_nodes(dendrogram, enclosing, top_nodes, run)

    order = _cluster_order(top_nodes, cluster_of_node, joins, dendrogram, run)
    cluster_of_node = ranks(order)[cluster_of_node]  # Renumber the clusters in that order.
    above = dendrogram.parent[top_nodes[order]]  # By cluster: the node that it splits from.
    birth_level = dendrogram.height[above]
    birth_level[ROOT] = np.inf
    n = len(core)
    tree = CondensedTree(cluster_of_node[above], birth_level, np.empty(n, np.intp), np.empty(n))
    lowest_exit = large_from[enclosing]  # By node: below this level, its rows are in no cluster.

    def place_rows(span: slice) -> None:
        # A row falls out when it leaves its node, or when the part that it is in stops being large.
        rows, nodes = joins.rows[span], joins.nodes[span]
        tree.last_cluster[rows] = cluster_of_node[nodes]
        tree.exit_level[rows] = np.maximum(joins.levels[span], lowest_exit[nodes])

    run.map_slices(place_rows, n)
    return tree


def _levels_of_becoming_large(
    joins: Joins, dendrogram: Dendrogram, threshold: int, run: Run
) -> Floats:
    """By node: the lowest level at which it is large, or NaN if it merges before that."""
    parent, height = dendrogram
    # A node forms with the final weights of its children, and then grows until it merges.
    joining_weight = _joining_weights(joins, len(parent), threshold, run)
    final_weight = subtree_sums(parent, joining_weight, threshold)  # In place, up to the threshold.
    initial_weight = np.zeros(len(parent), np.intp)
    np.add.at(initial_weight, parent[:-1], final_weight[:-1])
    large_from = np.where(initial_weight >= threshold, height, np.nan)

    # The other large nodes become so as rows join them.
    grows_large = (initial_weight < threshold) & (final_weight >= threshold)
    keys = _joins_by_node(joins, grows_large, run)

    def note_grown_nodes(span: slice) -> None:
        grown, levels = _first_levels_reaching(
            threshold, initial_weight, _of_whole_nodes(keys, span), joins
        )
        # A row that is large by itself is so from its core distance on, which is its leaf's height.
        large_from[grown] = np.maximum(levels, height[grown])

    run.map_slices(note_grown_nodes, len(keys))
    return large_from


def _first_levels_reaching(
    threshold: int, initial_weight: Rows, keys: Rows, joins: Joins
) -> tuple[Rows, Floats]:
    """The nodes in these keys, and for each the level of the join that makes it weigh enough."""
    nodes, positions = unpack(keys)
    starts = run_starts(nodes)
    weight = initial_weight[nodes] + _running_sums(joins.weights[positions], starts)
    levels = np.where(weight >= threshold, joins.levels[positions], np.inf)
    return nodes[starts], np.minimum.reduceat(levels, starts)


def _joins_by_node(joins: Joins, is_wanted: Mask, run: Run) -> Rows:
    """The joins of the wanted nodes, by node and level. A *key* packs a node and a join's place."""

    def keys_of(span: slice) -> Rows:
        positions = span.start + is_wanted[joins.nodes[span]].nonzero()[0]
        return pack(joins.nodes[positions], positions)

    keys = np.concatenate(run.map_slices(keys_of, len(joins.rows)))
    sort(keys, run)
    return keys


def _of_whole_nodes(keys: Rows, span: slice) -> Rows:
    """The keys in a slice whose ends have been moved back to where a node's keys start."""

    def start_of_node(at: int) -> int:
        # Without its low half, a key is the least that its node can have.
        return at if at == len(keys) else int(keys.searchsorted(keys[at] - low_half(keys[at])))

    return keys[start_of_node(span.start) : start_of_node(span.stop)]


def _running_sums(values: Rows, starts: Rows) -> Rows:
    """Cumulative sums that begin anew at each start. An overflow in one run spoils no other."""
    sums = values.cumsum()
    before_run = sums[starts] - values[starts]
    sizes = np.append(starts, len(values))[1:] - starts
    return np.asarray(sums - before_run.repeat(sizes))


def _joining_weights(joins: Joins, n_nodes: int, threshold: int, run: Run) -> Rows:
    """By node: the total weight of the rows that join it, or the threshold if that is less."""
    exact = np.zeros(n_nodes, np.intp)
    rough, _ = side_by_side(
        run,
        len(joins.rows),
        lambda: np.bincount(joins.nodes, joins.weights, n_nodes),
        lambda: np.add.at(exact, joins.nodes, joins.weights),
    )
    # An integer sum may have overflowed, but only far above the threshold. The rough sum, in
    # floats, tells where that can be so.
    return np.where(rough > 2.0 * threshold, threshold, np.minimum(exact, threshold))


def _enclosing_parts(dendrogram: Dendrogram, large_from: Floats, run: Run) -> Rows:
    """By node: the nearest large part at or above it, or else the root.

    A node is a large part if it is large just below the height of its parent. One that has the same
    height as its parent is no part at all, since the two come apart together.
    """
    parent, height = dendrogram
    is_large_part = ~np.isnan(large_from) & (height < height[parent])
    return ends_of_paths(np.where(is_large_part, np.arange(len(parent)), parent), run)


def _top_nodes(dendrogram: Dendrogram, enclosing: Rows) -> Rows:
    """By cluster, from the root down: its highest node, a large part with a large sibling."""
    root = len(enclosing) - 1
    parts = (enclosing[:root] == np.arange(root)).nonzero()[0]
    split_from = enclosing[dendrogram.parent[parts]]
    has_large_sibling = np.bincount(split_from)[split_from] > 1
    return np.append(root, parts[has_large_sibling][::-1])


def _clusters_of_nodes(dendrogram: Dendrogram, enclosing: Rows, top_nodes: Rows, run: Run) -> Rows:
    """By node: the cluster of the nearest top node at or above it."""
    upwards = enclosing[dendrogram.parent]
    upwards[top_nodes] = top_nodes
    return numbers_of_ends(upwards, top_nodes, run)


def _cluster_order(
    top_nodes: Rows, cluster_of_node: Rows, joins: Joins, dendrogram: Dendrogram, run: Run
) -> Rows:
    """An order of the clusters that does not depend on which minimum forest was found.

    They go by the weight of their heaviest edge, and then by their lowest row, both descending.
    """
    parent, height = dendrogram
    n = len(joins.rows)
    heaviest = height.copy()
    n_leaves = (len(parent) + 1) // 2
    heaviest[:n_leaves] = BELOW_ALL  # A leaf's height is a core distance, and no edge's weight.
    heaviest[-1] = np.inf  # The root comes first. No other cluster holds an infinite edge.
    lowest_of_node = np.full(len(parent), n)
    side_by_side(
        run,
        n,
        lambda: np.maximum.at(heaviest, joins.nodes, joins.levels),
        lambda: np.minimum.at(lowest_of_node, joins.nodes, joins.rows),
    )
    lowest_row = np.full(len(top_nodes), n)
    np.minimum.at(lowest_row, cluster_of_node, lowest_of_node)
    _pass_minimum_up(cluster_of_node[parent[top_nodes]], lowest_row)
    return np.lexsort((-lowest_row, -heaviest[top_nodes]))


@tiered
def _pass_minimum_up(parent: Rows, values: Rows) -> None:
    """Give each cluster the least value of itself and all below it."""
    for cluster in range(len(parent) - 1, ROOT, -1):
        if values[cluster] < values[parent[cluster]]:
            values[parent[cluster]] = values[cluster]


@tiered
def _pass_choices_down(parent: Rows, choice: Rows) -> None:
    """Give each cluster its parent's choice, unless that is `NOISE`."""
    for cluster in range(len(parent)):
        if choice[parent[cluster]] != NOISE:
            choice[cluster] = choice[parent[cluster]]
