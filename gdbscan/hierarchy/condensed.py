"""HDBSCAN's condensed tree, and the selection of clusters (Campello, Moulavi and Sander 2013).

The spanning forest gives a single-linkage dendrogram. Condensing it keeps only the splits into
parts that are large enough to be clusters. A level is a distance, and its lambda is one over it.

Invariant: edges of equal weight are removed together, so no order of the rows changes the tree.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Mask, Rows
from gdbscan.engine.additive import Additive
from gdbscan.engine.gdbscan import NOISE
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import borrowing, tiered
from gdbscan.runtime.run import Run

ROOT = 0
"""The cluster of all rows."""

_STABILITY_ROUNDING = 1e-10  # Stabilities this close are equal, in whatever order they were summed.


class SelectionOptions(NamedTuple):
    """The arguments of `hdbscan` that pick clusters from a hierarchy."""

    min_cluster_size: float
    cluster_selection_method: str
    cluster_selection_epsilon: float
    allow_single_cluster: bool

    def checked(self, weighted: bool) -> "SelectionOptions":
        if weighted:
            checks.number("min_cluster_size", self.min_cluster_size, least=math.ulp(0))
        else:
            checks.whole("min_cluster_size", self.min_cluster_size, least=2)
        checks.one_of("cluster_selection_method", self.cluster_selection_method, ("eom", "leaf"))
        checks.number("cluster_selection_epsilon", self.cluster_selection_epsilon, least=0)
        return self


class Dendrogram(NamedTuple):
    """Single linkage. Rows are the nodes below n, and each later node merges two earlier ones."""

    parent: Rows
    """By node. The root is last, and its own parent."""
    height: Floats
    """By node: the level at which it falls apart. For a row, that is its core distance."""


def with_ties_in_order(forest: Pairs, core: Floats) -> tuple[Pairs, Dendrogram]:
    """A sorted forest, whose edges of one weight follow the lowest row of the cluster they make.

    Which of several minimum forests a run finds is up to its threads. In this order they all give
    the clusters of the condensed tree the same numbers. The forest is changed in place, and comes
    with its dendrogram.
    """
    n = len(core)
    parent, height = dendrogram = single_linkage(forest, core)
    edges, keys = _ties_out_of_order(parent, height, n, forest.size)
    order = edges[np.argsort(keys, kind="stable")]
    for column in forest.p, forest.q, parent[n:]:
        column[edges] = column[order]
    is_moved = np.zeros(len(parent), bool)
    is_moved[n + edges] = True
    children = np.flatnonzero(is_moved[parent])
    new_node = np.empty(len(parent), np.intp)
    new_node[n + order] = n + edges
    parent[children] = new_node[parent[children]]
    return forest, dendrogram


def single_linkage(forest: Pairs, core: Floats) -> Dendrogram:
    """The dendrogram of a forest whose edges are sorted. Its components merge at infinity."""
    n = len(core)
    parent = _link_nodes(forest.p, forest.q, n) if n else np.empty(0, np.intp)
    unconnected = np.full(max(n - 1, 0) - forest.size, np.inf)
    return Dendrogram(parent, np.concatenate([core, np.asarray(forest.distance), unconnected]))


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


def condense(dendrogram: Dendrogram, large_enough: Additive, run: Run) -> CondensedTree:
    """The condensed tree, whose clusters are the sets of rows that pass this test of weight."""
    n = len(large_enough.weights)
    parent, birth_level, split, cluster = _condense(
        *dendrogram, large_enough.weights, large_enough.threshold
    )
    tree = CondensedTree(parent, birth_level, np.empty(n, np.intp), np.empty(n))

    def place_rows(part: slice) -> None:
        splits = split[part].astype(np.intp)
        tree.last_cluster[part] = cluster[splits]
        tree.exit_level[part] = dendrogram.height[splits]

    run.map_slices(place_rows, n)
    return tree


class Stabilities:
    """A condensed tree in terms of lambda, and the scores that follow from it.

    Parameters
    ----------
    tree : CondensedTree
    weights : ndarray of float64
        By row.
    lowest_level : float
        The lowest level above 0. Level 0 takes twice its lambda, in place of infinity.

    Attributes
    ----------
    birth, death : ndarray of float64
        By cluster: the lambdas at which it appears, and at which it splits or vanishes.
    exit : ndarray of float64
        By row: the lambda at which it falls out of its last cluster.
    size : ndarray of float64
        By cluster: the weight of its rows at its birth.
    stability : ndarray of float64
        By cluster: its relative excess of mass, the sum over its rows of how long each stays.
    """

    def __init__(self, tree: CondensedTree, weights: Floats, lowest_level: float) -> None:
        self.tree = tree
        unit = math.ldexp(1, _excess_exponent(math.frexp(lowest_level)[1], -1000, 500))
        at_zero = 2 * unit / lowest_level if lowest_level < math.inf else 1.0
        with np.errstate(divide="ignore", over="ignore"):
            self.birth = np.minimum(unit / tree.birth_level, at_zero)
            self.exit = unit / tree.exit_level
        np.minimum(self.exit, at_zero, out=self.exit)
        self.death = self.birth.copy()
        np.maximum.at(self.death, tree.last_cluster, self.exit)
        np.maximum.at(self.death, tree.parent[1:], self.birth[1:])

        self.size = np.asarray(np.bincount(tree.last_cluster, weights, len(tree.parent)), float)
        self._last_death = self.death.copy()  # That of the cluster or of any below it.
        _pass_up(tree.parent, self.size, self._last_death)
        self.stability = self._relative_excess_of_mass(weights)

    def select(self, options: SelectionOptions, slack: float) -> Rows:
        """By row: its selected cluster, or -1. A level within `slack` of the epsilon equals it."""
        tree = self.tree
        epsilon = options.cluster_selection_epsilon
        if options.cluster_selection_method == "eom":
            is_chosen = _beats_descendants(tree.parent, self.stability)
        else:
            n_children = np.bincount(tree.parent[1:], minlength=len(tree.parent))
            is_chosen = n_children == 0
        if not options.allow_single_cluster:
            is_chosen[ROOT] = False
        selected = tree.topmost(is_chosen)

        if epsilon:
            # A cluster born below epsilon gives way to its parent (Malzer and Baum 2020).
            is_chosen = selected == np.arange(len(selected))
            is_below = (tree.birth_level < epsilon - slack).tolist()
            for cluster, parent in tree.bottom_up():
                is_allowed = parent != ROOT or options.allow_single_cluster
                if is_chosen[cluster] and is_below[cluster] and is_allowed:
                    is_chosen[parent] = True
            selected = tree.topmost(is_chosen)

        clusters = selected[tree.last_cluster]
        if is_chosen[ROOT]:
            # The root is born at infinity, so it also holds rows that nothing connects.
            limit = max(epsilon + slack, self._root_death_level()) if epsilon else math.inf
            clusters[(tree.exit_level > limit) | (self.exit == 0)] = NOISE
        return clusters

    def probabilities(self, clusters: Rows, rows: slice) -> Floats:
        """Each row's exit as a share of the death of its selected cluster, or 0 for noise."""
        clusters = clusters[rows]
        death = self.death[clusters]
        is_defined = (clusters != NOISE) & (death > 0)
        return np.divide(
            np.minimum(self.exit[rows], death), death, np.zeros(len(death)), where=is_defined
        )

    def glosh(self, rows: slice) -> Floats:
        """These rows' outlier scores, after Campello, Moulavi, Zimek and Sander (2015)."""
        last_death = self._last_death[self.tree.last_cluster[rows]]
        return 1 - np.divide(
            self.exit[rows], last_death, np.zeros(len(last_death)), where=last_death > 0
        )

    def _relative_excess_of_mass(self, weights: Floats) -> Floats:
        tree = self.tree
        sizes = self.size
        exponent = math.frexp(sizes[ROOT])[1] + math.frexp(self._last_death[ROOT])[1]
        if excess := _excess_exponent(exponent, -500, 1000):
            weights = np.ldexp(weights, -excess)
            sizes = np.ldexp(sizes, -excess)
        # A row stays until it falls out, or else until it passes into a child cluster.
        of_rows = self.birth[tree.last_cluster]
        np.subtract(self.exit, of_rows, out=of_rows)
        of_rows *= weights
        of_children = sizes * (self.birth - self.birth[tree.parent])
        count = len(tree.parent)
        fallen_out = np.bincount(tree.last_cluster, of_rows, count)
        return np.asarray(fallen_out + np.bincount(tree.parent, of_children, count), float)

    def _root_death_level(self) -> float:
        """The level at which the root splits or, if it never does, loses its last row."""
        if len(self.tree.parent) > 1:
            return float(self.tree.birth_level[1])
        return float(self.tree.exit_level.min(initial=math.inf))


def _excess_exponent(exponent: int, lowest: int, highest: int) -> int:
    """How far a binary exponent lies outside this range.

    Lambdas and stabilities that would leave the range of floats are all scaled by that power of
    two, which changes no comparison and no ratio.
    """
    return exponent - min(max(exponent, lowest), highest)


@tiered
def subtree_sums(parent: Rows, weights: Array, cap: float) -> Array:
    """Add the weight of each node of a dendrogram to its ancestors', in place and up to `cap`."""
    for node in range(len(parent) - 1):
        weights[parent[node]] = min(weights[parent[node]] + weights[node], cap)
    return weights


@tiered
def _ties_out_of_order(parent: Rows, height: Floats, n: int, n_edges: int) -> tuple[Rows, Rows]:
    """The edges of each weight at which the clusters do not follow their lowest rows, and keys.

    A key sorts by weight, and then by the lowest row of the cluster that all those edges make.
    """
    lowest = np.full(len(parent), n, np.int32)
    for node in range(n + n_edges):
        lowest[node] = min(lowest[node], node)
        lowest[parent[node]] = min(lowest[parent[node]], lowest[node])
    edges = np.empty(n_edges, np.intp)
    keys = np.empty(n_edges, np.intp)
    size = 0
    stop = n + n_edges  # Where the nodes of the current height end.
    is_sorted = True
    for node in range(n + n_edges - 1, n - 1, -1):
        lowest[node] = lowest[parent[node] if parent[node] < stop else node]
        is_sorted &= (node + 1 == stop) | (lowest[node] <= lowest[min(node + 1, stop - 1)])
        is_first = (node == n) | (height[node - 1] != height[node])
        if is_first & (not is_sorted):
            for tied in range(stop - 1, node - 1, -1):
                size += 1
                edges[-size] = tied - n
                keys[-size] = node * n + np.intp(lowest[tied])
            is_sorted = True
        stop = node if is_first else stop
    return edges[n_edges - size :], keys[n_edges - size :]


@tiered
def _link_nodes(p: Rows, q: Rows, n: int) -> Rows:
    """The parent of each node of a dendrogram. Its union-find is narrow, to stay in the cache."""
    node_parent = np.empty(2 * n - 1, np.intp)
    node_parent[-1] = 2 * n - 2
    parent = np.arange(n).astype(np.uint32)
    node_of_set = parent.copy()
    size = np.ones(n, np.uint32)
    unconnected = 0
    for i in range(n - 1):
        if i < len(p):
            a = _root(parent, p[i])
            b = _root(parent, q[i])
        else:  # The edges have run out, so the remaining components join that of row 0.
            while _root(parent, unconnected) == _root(parent, 0):
                unconnected += 1
            a = _root(parent, 0)
            b = _root(parent, unconnected)
        node_parent[node_of_set[a]] = node_parent[node_of_set[b]] = n + i
        root = a if size[a] >= size[b] else b
        size[root] = size[a] + size[b]
        parent[a] = parent[b] = root
        node_of_set[root] = n + i
    return node_parent


@borrowing
def _root(parent: Array, row: int) -> Any:
    """`find`, but the first steps are taken blindly, since a branch would often be mispredicted."""
    root = parent[parent[parent[np.uintp(row)]]]
    while parent[root] != root:
        root = parent[root]
    parent[np.uintp(row)] = root
    return root


@tiered
def _condense(
    node_parent: Rows, height: Floats, weights: Rows, threshold: int
) -> tuple[Rows, Floats, Array, Array]:
    """From a `Dendrogram`: each cluster's parent and birth level, and each node's split.

    Large nodes of one height fall apart together. The topmost is the *split* of all of them, and
    of the small nodes below. The last array has the cluster of each split.
    """
    n = len(weights)
    root = len(node_parent) - 1
    totals = np.zeros(n, np.intp)  # Those of the nodes from n on.
    is_large = np.empty(root, np.bool_)
    for node in range(root):
        total = weights[node] if node < n else totals[node - n]
        merge = np.uintp(node_parent[node] - n)
        totals[merge] = min(totals[merge] + total, threshold)
        is_large[node] = total >= threshold

    split = np.empty(root + 1, np.uint32)
    split[root] = root
    n_large_parts = np.zeros(root + 1, np.uint8)  # It stops at 2.
    splits = np.empty(root + 1, np.uint32)
    n_splits = 0
    for node in range(root - 1, -1, -1):
        above = split[np.uintp(node_parent[node])]
        split[node] = above
        if is_large[node] and height[node] != height[above]:
            split[node] = splits[n_splits] = node
            n_splits += 1
            n_large_parts[above] = min(n_large_parts[above] + 1, 2)

    parent = np.empty(n_splits + 1, np.intp)
    parent[ROOT] = ROOT
    birth_level = np.empty(n_splits + 1)
    birth_level[ROOT] = np.inf
    cluster = np.empty(root + 1, np.uint32)
    cluster[root] = ROOT
    count = 1
    for node in splits[:n_splits]:
        above = split[np.uintp(node_parent[node])]
        cluster[node] = cluster[above]
        if n_large_parts[above] > 1:  # A lone large part would carry on the cluster.
            cluster[node] = count
            parent[count] = cluster[above]
            birth_level[count] = height[above]
            count += 1
    return parent[:count].copy(), birth_level[:count].copy(), split, cluster


@tiered
def _pass_up(parent: Rows, size: Floats, death: Floats) -> None:
    """Give each cluster the total size and the latest death of itself and all below it."""
    for cluster in range(len(parent) - 1, ROOT, -1):
        size[parent[cluster]] += size[cluster]
        death[parent[cluster]] = max(death[parent[cluster]], death[cluster])


@tiered
def _beats_descendants(parent: Rows, stability: Floats) -> Mask:
    """Whether each cluster is at least as stable as the best selection below it."""
    best_below = np.zeros(len(parent))
    beats = np.empty(len(parent), np.bool_)
    for cluster in range(len(parent) - 1, -1, -1):
        beats[cluster] = stability[cluster] * (1 + _STABILITY_ROUNDING) >= best_below[cluster]
        best_below[parent[cluster]] += max(stability[cluster], best_below[cluster])
    return beats


@tiered
def _topmost(parent: Rows, is_chosen: Mask) -> Rows:
    ancestor = np.full(len(parent), NOISE)
    for cluster in range(len(parent)):
        if ancestor[parent[cluster]] != NOISE:
            ancestor[cluster] = ancestor[parent[cluster]]
        elif is_chosen[cluster]:
            ancestor[cluster] = cluster
    return ancestor
