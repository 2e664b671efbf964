"""The single-linkage dendrogram of a spanning forest, and two ways to walk through it.

Taking the forest's edges from the lightest up, each merges two sets of rows. A dendrogram has a
leaf for each row and a node for each merge, whose *height* is the weight of that edge. HDBSCAN
condenses one, `to_linkage` exports one, and `suggest_eps` scores one.

Invariant: a node comes after its children, and is no lower than they are.
"""

from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Rows
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import borrowing, tiered


class Dendrogram(NamedTuple):
    """A tree as two arrays by node. The leaves come first, and the root is last."""

    parent: Rows
    """The root is its own parent."""
    height: Floats
    """The level at which the node forms. For a leaf, that is its row's core distance."""


def single_linkage(forest: Pairs, core: Floats) -> Dendrogram:
    """The dendrogram of a forest whose edges are sorted. Its components merge at infinity."""
    n = len(core)
    parent = _link_nodes(forest.p, forest.q, n) if n else np.empty(0, np.intp)
    unconnected = np.full(max(n - 1, 0) - forest.size, np.inf)
    return Dendrogram(parent, np.concatenate([core, np.asarray(forest.distance), unconnected]))


class Ancestors:
    """Finds the ancestor that holds a node at a given level, in a logarithmic number of steps.

    Beside its parent, each node has a *jump* to one higher ancestor (Myers 1983). A search takes
    the jump unless that leads too high, and otherwise steps to the parent.
    """

    def __init__(self, tree: Dendrogram) -> None:
        self._parent = tree.parent
        self._jump = _jumps(tree.parent)
        self._jump_height = tree.height[self._jump]
        self._parent_height = tree.height[tree.parent]
        self._parent_height[-1] = np.nan  # No level passes this, so every search ends at the root.

    def at(self, nodes: Rows, levels: Floats) -> Rows:
        """For each node, its highest ancestor that has formed by that level, or else itself."""
        found = nodes.copy()
        rising = np.arange(len(nodes))
        while len(can_rise := (self._parent_height[nodes] <= levels).nonzero()[0]):
            rising, nodes, levels = rising[can_rise], nodes[can_rise], levels[can_rise]
            can_jump = self._jump_height[nodes] <= levels
            nodes = np.where(can_jump, self._jump[nodes], self._parent[nodes])
            found[rising] = nodes
        return found


@tiered
def subtree_sums(parent: Rows, weights: Array, cap: float) -> Array:
    """Add the weight of each node of a dendrogram to its ancestors', in place and up to `cap`."""
    for node in range(len(parent) - 1):
        above = parent[node]
        weights[above] = min(weights[above] + weights[node], cap)
    return weights


@tiered
def _jumps(parent: Rows) -> Rows:
    """Each node's jump. Two jumps of one length that follow its parent make one that spans both."""
    jump = parent.copy()
    length = np.ones(len(parent), np.intp)
    length[-1] = 0
    for node in range(len(parent) - 2, -1, -1):
        above = parent[node]
        landing = jump[above]
        if length[above] == length[landing]:
            jump[node] = jump[landing]
            length[node] = 2 * length[above] + 1
    return jump


@tiered
def _link_nodes(p: Rows, q: Rows, n: int) -> Rows:
    """The parent of each of the 2n - 1 nodes, from the sorted edges `p[i]` to `q[i]` of n rows."""
    node_parent = np.empty(2 * n - 1, np.intp)
    node_parent[-1] = 2 * n - 2
    # This is a union-find of the rows. With 32-bit entries, more of it stays in the cache.
    parent = np.arange(n).astype(np.uint32)
    size = np.ones(n, np.uint32)
    node_of_set = parent.copy()
    unconnected = 0
    for i in range(n - 1):
        if i < len(p):
            a = _root(parent, p[i])
            b = _root(parent, q[i])
        else:  # The edges have run out, so the remaining components join that of row 0.
            a = _root(parent, 0)
            while _root(parent, unconnected) == a:
                unconnected += 1
            b = _root(parent, unconnected)
        node_parent[node_of_set[a]] = node_parent[node_of_set[b]] = n + i
        root = a if size[a] >= size[b] else b
        size[root] = size[a] + size[b]
        parent[a] = parent[b] = root
        node_of_set[root] = n + i
    return node_parent


@borrowing
def _root(parent: Array, row: int) -> Any:
    """The root of a row's set. The first steps are taken untested, as a branch would cost more."""
    root = parent[parent[parent[row]]]
    while parent[root] != root:
        root = parent[root]
    parent[row] = root
    return root
