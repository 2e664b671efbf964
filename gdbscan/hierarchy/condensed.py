"""HDBSCAN's condensed tree (Campello, Moulavi and Sander 2013), from a minimum spanning forest.

A *level* is a radius. As it falls, the forest loses its heaviest edges and its components come
apart. A part is *large* if it weighs at least `min_cluster_size`. Where a cluster comes apart into
several large parts, each is a new cluster. Where just one part is large, it carries the cluster on.
The rows of the other parts *fall out*.

Merging all n rows one edge at a time would be a long serial loop. So the forest is first
contracted, as in PANDORA (Sao, Prokopenko and Lebrun-Grandié 2024):

1. Each row follows its lightest edge. Those paths lead downhill to a few *bottom* rows, and the
   rows that share a bottom are a *basin*. The edges between basins are *bridges*.
2. Only the bridges are merged one at a time, which gives a dendrogram whose leaves are the basins.
3. At the level of its lightest edge, a row joins whichever node of that dendrogram then holds its
   basin. So a node grows by single rows, from its own height until that of its parent.

Invariant: edges of equal weight are removed together, so no order of the rows changes the tree.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, low_half, pack, ranks, run_starts, unpack
from gdbscan.engine.additive import Additive
from gdbscan.engine.gdbscan import NOISE
from gdbscan.hierarchy.dendrogram import Ancestors, Dendrogram, single_linkage, subtree_sums
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.run import SHORTEST_SLICE, Run
from gdbscan.runtime.sorting import sort

ROOT = 0
"""The cluster of all rows."""

_BELOW_ALL = -1.0  # No edge or core distance is as low as this level.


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

    def bottom_up(self) -> Iterator[tuple[int, int]]:
        """Each cluster but the root with its parent, children first."""
        return zip(range(len(self.parent) - 1, 0, -1), self.parent[:0:-1].tolist(), strict=True)

    def topmost(self, is_chosen: list[bool] | Mask) -> Rows:
        """By cluster: its highest chosen ancestor, itself included, or -1."""
        return _topmost(self.parent, np.asarray(is_chosen))

    def smallest_clusters(self, labels: Rows) -> Rows:
        """By label: the smallest cluster that holds all rows with that label."""
        members = np.flatnonzero(labels != NOISE)
        pairs = np.unique(pack(labels[members], self.last_cluster[members]))
        parent = self.parent.tolist()
        smallest: dict[int, int] = {}
        for label, cluster in zip(*(half.tolist() for half in unpack(pairs)), strict=True):
            found = smallest.get(label, cluster)
            while found != cluster:  # The one with the higher number is no ancestor of the other.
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
    """The condensed tree of a sorted forest. A set of rows is large if it passes this test."""
    n = len(core)
    basins = _find_basins(forest, large_enough, run)
    dendrogram = single_linkage(basins.bridges, core[basins.bottoms])
    node_of_row = _joined_nodes(basins, dendrogram, run)
    large_from = _levels_of_becoming_large(basins, dendrogram, node_of_row, large_enough, run)
    # The root is a cluster even if it never becomes large. All rows then leave it at once.
    if np.isnan(large_from[-1]):
        large_from[-1] = max(dendrogram.height[-1], basins.join_level.max())
    first_nodes, cluster_of_node, enclosing = _clusters_of_nodes(dendrogram, large_from, run)

    above = dendrogram.parent[first_nodes]
    birth_level = dendrogram.height[above]
    birth_level[ROOT] = np.inf
    tree = CondensedTree(cluster_of_node[above], birth_level, np.empty(n, np.intp), np.empty(n))
    lowest_exit = large_from[enclosing]

    def place_rows(part: slice) -> None:
        # A row falls out when it leaves its node, or when the part that it is in stops being large.
        nodes = node_of_row[part]
        tree.last_cluster[part] = cluster_of_node[nodes]
        tree.exit_level[part] = np.maximum(basins.join_level[part], lowest_exit[nodes])

    run.map_slices(place_rows, n)
    is_merge = first_nodes >= len(basins.bottoms)
    first_heights = np.where(is_merge, dendrogram.height[first_nodes], _BELOW_ALL)
    return _renumbered(tree, first_heights, basins.join_level, run)


class _Basins(NamedTuple):
    """A forest in which each row has been contracted along its lightest edge."""

    bottoms: Rows
    """By basin: its bottom row."""
    bridges: Pairs
    """The edges between basins, in order of weight. Their ends are the numbers of basins."""
    basin: Rows
    """By row."""
    join_edge: Rows
    """By row: the position of its lightest edge in the sorted forest."""
    join_level: Floats
    """By row: the weight of that edge. A bottom is in its basin from `_BELOW_ALL` on."""


def _find_basins(forest: Pairs, large_enough: Additive, run: Run) -> _Basins:
    """Contract the forest. A row is a bottom if it has no edge or is large by itself.

    Where two small rows have the same lightest edge, the end `p` of that edge is a bottom as well.
    """
    n = len(large_enough.weights)
    positions = np.arange(forest.size)

    def first_edge_at(ends: Rows) -> Rows:
        first = np.full(n, forest.size)
        np.minimum.at(first, ends, positions)
        return first

    as_p, as_q = side_by_side(
        run, n, lambda: first_edge_at(forest.p), lambda: first_edge_at(forest.q)
    )
    downhill = np.arange(n)  # By row: the other end of its lightest edge, or itself for a bottom.
    join_edge = np.empty(n, np.intp)
    join_level = np.full(n, _BELOW_ALL)

    def follow_edges(part: slice) -> Rows:
        edge = np.minimum(as_p[part], as_q[part], out=join_edge[part])
        is_small = large_enough.weights[part] < large_enough.threshold
        rows = part.start + (is_small & (edge < forest.size)).nonzero()[0]
        edge = join_edge[rows]
        p, q, level = forest.where(edge)
        other = p + q - rows
        is_mutual = np.minimum(as_p[other], as_q[other]) == edge
        stays = is_mutual & (rows == p) & (large_enough.weights[other] < large_enough.threshold)
        downhill[rows] = np.where(stays, rows, other)
        join_level[rows] = np.where(stays, _BELOW_ALL, np.asarray(level))
        return part.start + (join_level[part] == _BELOW_ALL).nonzero()[0]

    bottoms = np.concatenate(run.map_slices(follow_edges, n))
    bottom_of_row = _ends_of_paths(downhill, run)
    basin = np.empty(n, np.intp)
    basin[bottoms] = np.arange(len(bottoms))

    def number_basins(part: slice) -> None:
        basin[part] = basin[bottom_of_row[part]]

    def bridges_in(part: slice) -> Pairs:
        edges = forest.where(part).renumbered(basin)
        return edges.where(edges.p != edges.q)

    run.map_slices(number_basins, n)
    bridges = Pairs.concatenate(run.map_slices(bridges_in, forest.size))
    return _Basins(bottoms, bridges, basin, join_edge, join_level)


def _joined_nodes(basins: _Basins, dendrogram: Dendrogram, run: Run) -> Rows:
    """By row: the node of the basins' dendrogram that it joins. A bottom stays in its leaf."""
    ancestors = Ancestors(dendrogram)
    nodes = np.empty(len(basins.basin), np.intp)

    def join(part: slice) -> None:
        nodes[part] = ancestors.at(basins.basin[part], basins.join_level[part])

    run.map_slices(join, len(nodes))
    return nodes


def _levels_of_becoming_large(
    basins: _Basins, dendrogram: Dendrogram, node_of_row: Rows, large_enough: Additive, run: Run
) -> Floats:
    """By node: the lowest level at which it is large, or NaN if it merges before that."""
    weights, threshold = large_enough.weights, large_enough.threshold
    n = len(weights)
    parent = dendrogram.parent
    joining_weight = _capped_sums(node_of_row, large_enough, len(parent), run)
    final_weight = subtree_sums(parent, joining_weight, threshold)
    initial_weight = np.zeros(len(parent), np.intp)
    initial_weight[: len(basins.bottoms)] = weights[basins.bottoms]
    np.add.at(initial_weight, parent[:-1], final_weight[:-1])
    large_from = np.where(initial_weight >= threshold, dendrogram.height, np.nan)

    # The other large nodes become so as rows join them. Sort those rows by node, and then by level.
    is_growing = (initial_weight < threshold) & (final_weight >= threshold)
    row_of_edge = np.empty(n, np.intp)

    def keys_of_joining_rows(part: slice) -> Rows:
        joins = is_growing[node_of_row[part]] & (basins.join_level[part] != _BELOW_ALL)
        rows = part.start + joins.nonzero()[0]
        edges = basins.join_edge[rows]
        row_of_edge[edges] = rows
        return pack(node_of_row[rows], edges)

    keys = np.concatenate(run.map_slices(keys_of_joining_rows, n))
    sort(keys, run)

    def find_decisive_rows(part: slice) -> None:
        # Both ends of the slice move back to the first key of a node, so that no node is cut.
        start, stop = (
            keys.searchsorted(keys[end] - low_half(keys[end])) if end < len(keys) else end
            for end in (part.start, part.stop)
        )
        nodes, edges = unpack(keys[start:stop])
        rows = row_of_edge[edges]
        starts = run_starts(nodes)
        added = weights[rows]
        # These sums may wrap around, but not before their own node has reached the threshold.
        running = added.cumsum()
        sizes = np.append(starts, len(rows))[1:] - starts
        weight = initial_weight[nodes] + running - (running - added)[starts].repeat(sizes)
        levels = np.where(weight >= threshold, basins.join_level[rows], np.inf)
        large_from[nodes[starts]] = np.minimum.reduceat(levels, starts)

    run.map_slices(find_decisive_rows, len(keys))
    return large_from


def _capped_sums(groups: Rows, large_enough: Additive, n_groups: int, run: Run) -> Rows:
    """The total weight of the rows in each group, or the threshold if that is less."""
    weights, threshold = large_enough.weights, large_enough.threshold
    exact = np.zeros(n_groups, np.intp)
    rough, _ = side_by_side(
        run,
        len(groups),
        lambda: np.bincount(groups, weights, n_groups),
        lambda: np.add.at(exact, groups, weights),
    )
    # An exact sum may have wrapped around, but only if it is far above the threshold.
    return np.where(rough > 2.0 * threshold, threshold, np.minimum(exact, threshold))


def _clusters_of_nodes(
    dendrogram: Dendrogram, large_from: Floats, run: Run
) -> tuple[Rows, Rows, Rows]:
    """The highest node of each cluster, and by node its cluster and its *enclosing* node.

    A node is a large part if it is large just below the height of its parent. One that has the same
    height as its parent is no part at all, since the two come apart together. A node's enclosing
    node is the nearest large part at or above it. Clusters are numbered from the root down.
    """
    parent, height = dendrogram
    nodes = np.arange(len(parent))
    is_large_part = ~np.isnan(large_from) & (height < height[parent])
    enclosing = _ends_of_paths(np.where(is_large_part, nodes, parent), run)

    parts = is_large_part.nonzero()[0]
    wholes = enclosing[parent[parts]]
    has_large_sibling = np.bincount(wholes)[wholes] > 1
    first_nodes = np.append(nodes[-1], parts[has_large_sibling][::-1])

    upwards = enclosing[parent]
    upwards[first_nodes] = first_nodes
    cluster_of_first = np.empty(len(parent), np.intp)
    cluster_of_first[first_nodes] = np.arange(len(first_nodes))
    return first_nodes, cluster_of_first[_ends_of_paths(upwards, run)], enclosing


def _renumbered(
    tree: CondensedTree, first_heights: Floats, join_level: Floats, run: Run
) -> CondensedTree:
    """The tree with numbers that depend only on its clusters, and not on which forest gave them.

    Clusters go by the level of their heaviest edge, and then by their lowest row, both descending.
    `first_heights` has that of each cluster's heaviest bridge. The arrays by row change in place.
    """
    n = len(join_level)
    heaviest = first_heights.copy()
    lowest_row = np.full(len(heaviest), n)
    side_by_side(
        run,
        n,
        lambda: np.maximum.at(heaviest, tree.last_cluster, join_level),
        lambda: np.minimum.at(lowest_row, tree.last_cluster, np.arange(n)),
    )
    _pass_minimum_up(tree.parent, lowest_row)
    heaviest[ROOT] = np.inf  # Any other cluster has a finite level, as it is below its birth.
    order = np.lexsort((-lowest_row, -heaviest))
    number = ranks(order)

    def renumber(part: slice) -> None:
        tree.last_cluster[part] = number[tree.last_cluster[part]]

    run.map_slices(renumber, n)
    return tree._replace(parent=number[tree.parent[order]], birth_level=tree.birth_level[order])


def _ends_of_paths(pointers: Rows, run: Run) -> Rows:
    """For each item, the item that points to itself at the end of its path of pointers.

    Each round doubles the distance that a pointer spans. The input is overwritten.
    """
    further = np.empty_like(pointers)

    def double(part: slice) -> bool:
        further[part] = pointers[pointers[part]]
        return bool((further[part] != pointers[part]).any())

    while any(run.map_slices(double, len(pointers))):
        pointers, further = further, pointers
    return pointers


def side_by_side(run: Run, n: int, *passes: Callable[[], Any]) -> list[Any]:
    """The results of independent passes over n rows, each on its own thread if n repays that.

    This is for sums and extremes by group. Cutting one into slices would make it depend on their
    number, or take an array of all groups for each.
    """
    if n <= SHORTEST_SLICE():
        return [one() for one in passes]
    return run.map(lambda one: one(), passes)


@tiered
def _pass_minimum_up(parent: Rows, values: Rows) -> None:
    """Give each cluster the least value of itself and all below it."""
    for cluster in range(len(parent) - 1, ROOT, -1):
        values[parent[cluster]] = min(values[parent[cluster]], values[cluster])


@tiered
def _topmost(parent: Rows, is_chosen: Mask) -> Rows:
    ancestor = np.full(len(parent), NOISE)
    for cluster in range(len(parent)):
        if ancestor[parent[cluster]] != NOISE:
            ancestor[cluster] = ancestor[parent[cluster]]
        elif is_chosen[cluster]:
            ancestor[cluster] = cluster
    return ancestor
