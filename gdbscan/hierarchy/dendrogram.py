"""The single-linkage dendrogram of a spanning forest, and two ways to walk through it.

Taken from the lightest up, each edge of the forest merges two sets of rows. A dendrogram has a leaf
for each row and a node for each merge, whose *height* is the weight of that edge. HDBSCAN condenses
one, `to_linkage` exports one, and `suggest_eps` scores one. `Ancestors` walks up from given nodes,
and `subtree_sums` adds up weights from the leaves to the root.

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
    p, q, weights = forest
    n_missing = max(n - 1, 0) - forest.size
    if n_missing:  # Edges from row 0 to every row join whatever is still apart.
        p = np.append(p, np.zeros(n, np.intp))
        q = np.append(q, np.arange(n))
    height = np.concatenate([core, np.asarray(weights), np.full(n_missing, np.inf)])
    parent = np.full(len(height), len(height) - 1)
    rows = np.arange(n, dtype=np.uint32)  # With 32 bits, more of the sets stay in the cache.
    # Each row starts as a set of size 1, whose node is the row's leaf.
    _link_nodes(p, q, rows, np.ones_like(rows), rows.copy(), parent)
    return Dendrogram(parent, height)


class Ancestors:
    """Finds the ancestor that holds a node at a given level, in a logarithmic number of steps.

    Beside its parent, each node has a *jump* to one higher ancestor (Myers 1983). A search takes
    the jump unless that leads too high, and otherwise steps to the parent.
    """

    def __init__(self, tree: Dendrogram) -> None:
        self._parent = tree.parent
        self._jump = tree.parent.copy()
        lengths = np.ones_like(tree.parent)
        lengths[-1] = 0
        _lengthen_jumps(tree.parent, self._jump, lengths)
        self._jump_height = tree.height[self._jump]
        self._parent_height = tree.height[tree.parent]
        self._parent_height[-1] = np.nan  # No level passes this, so every search ends at the root.

    def at(self, nodes: Rows, levels: Floats) -> Rows:
        """For each node, its highest ancestor that has formed by that level, or else itself."""
        found = nodes.copy()
        rising = np.arange(len(nodes))  # The positions in `found` of the searches that go on.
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
        total = weights[parent[node]] + weights[node]
        weights[parent[node]] = total if total < cap else cap
    return weights


@tiered
def _lengthen_jumps(parent: Rows, jump: Rows, length: Rows) -> None:
    """Where two jumps of one length follow a node's parent, let its own jump span them both.

    All arrays are by node. At first each jump leads to the parent, and its `length` is 1. Both
    `jump` and `length` are updated in place. Down a path from the root, the lengths become
    1, 1, 3, 1, 1, 3, 7, and so on.
    """
    for node in range(len(parent) - 2, -1, -1):
        above = parent[node]
        landing = jump[above]
        if length[above] == length[landing]:
            jump[node] = jump[landing]
            length[node] = 2 * length[above] + 1


@tiered
def _link_nodes(
    p: Rows, q: Rows, parent: Array, size: Array, node_of_set: Array, node_parent: Rows
) -> None:
    """Merge the rows along the edges from `p[i]` to `q[i]`, and fill in each node's parent.

    `parent` and `size` are a union-find of the rows, and `node_of_set` has each root's node.
    """
    node = len(parent)
    for i in range(len(p)):
        a = _root(parent, p[i])
        b = _root(parent, q[i])
        if a != b:
            node_parent[node_of_set[a]] = node_parent[node_of_set[b]] = node
            root = a if size[a] >= size[b] else b
            size[root] = size[a] + size[b]
            parent[a] = parent[b] = root
            node_of_set[root] = node
            node += 1


@borrowing
def _root(parent: Array, row: int) -> Any:
    """The root of a row's set, which also becomes the row's parent.

    A root is its own parent, so three steps never overshoot it. Taking them without a test is
    cheaper than a branch at each.
    """
    root = parent[parent[parent[row]]]
    while parent[root] != root:
        root = parent[root]
    parent[row] = root
    return root
