"""The condensed tree (Campello, Moulavi and Sander 2013), with equal edges removed together."""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.engine.additive import Additive
from gdbscan.engine.union_find import DisjointSets, find, union
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import tiered


class Linkage(NamedTuple):
    """Single linkage. Rows are the nodes below n, and each later node merges two earlier ones."""

    up: Rows
    """Each node's parent. The root is last, and its own parent."""
    height: Floats
    """Where a node falls apart. For a row, that is its core distance."""


class Condensed(NamedTuple):
    """Cluster 0 is the root, and a parent comes before its children. Levels are distances."""

    parent: Rows
    birth: Floats
    home: Rows
    """By row: the last cluster that holds it."""
    exit: Floats
    """By row: the level at which it falls out of that cluster."""


def linkage(forest: Pairs, core: Floats) -> Linkage:
    """The trees of the forest, whose edges are sorted, meet at infinity."""
    n = len(core)
    sets, up = DisjointSets(n), np.arange(2 * n - 1)
    _merge(forest.p, forest.q, sets.parent, sets.size, up)
    return Linkage(
        up,
        np.concatenate([core, np.asarray(forest.distance), np.full(n - 1 - forest.size, np.inf)]),
    )


def condense(tree: Linkage, large: Additive) -> Condensed:
    """`large` says which sets of rows are large enough to be clusters."""
    n = len(large.weights)
    weights = np.concatenate([large.weights, np.zeros(n - 1, np.intp)])
    parent, birth, home, exit_ = _condense(
        *tree, sums_below(tree.up, weights, large.threshold) >= large.threshold
    )
    return Condensed(parent, birth, home[:n].copy(), exit_[:n].copy())


@tiered
def sums_below(up: Rows, weights: Rows, most: int) -> Rows:
    """Add each node's weight to its ancestors', up to `most`."""
    for node in range(len(up) - 1):
        weights[up[node]] = min(weights[up[node]] + weights[node], most)
    return weights


@tiered
def _merge(p: Rows, q: Rows, parent: Rows, size: Rows, up: Rows) -> None:
    n = len(parent)
    top, other = np.arange(n), 0
    for i in range(n - 1):
        if i < len(p):
            a, b = find(parent, p[i]), find(parent, q[i])
        else:
            while find(parent, other) == find(parent, 0):
                other += 1
            a, b = find(parent, 0), find(parent, other)
        up[top[a]] = up[top[b]] = n + i
        union(parent, size, a, b)
        top[find(parent, a)] = n + i


@tiered
def _condense(up: Rows, height: Floats, is_large: Mask) -> tuple[Rows, Floats, Rows, Floats]:
    # A node as high as its parent is no part of its own: they fall apart together, as `whole`.
    root = len(up) - 1
    whole, large_parts = np.full(len(up), root, np.int32), np.zeros(len(up), np.int32)
    for node in range(root - 1, -1, -1):
        if is_large[node]:
            is_part = height[node] != height[up[node]]
            whole[node] = node if is_part else whole[up[node]]
            large_parts[whole[up[node]]] += is_part

    parent, birth = [0], [np.inf]
    home, exit_ = np.zeros(len(up), np.intp), height.copy()
    for node in range(root - 1, -1, -1):
        above = up[node]
        home[node] = home[above]
        if whole[node] != node:
            exit_[node] = exit_[above]
        elif large_parts[whole[above]] > 1:
            home[node] = len(parent)
            parent.append(home[above])
            birth.append(height[above])
    return np.array(parent), np.array(birth), home, exit_
