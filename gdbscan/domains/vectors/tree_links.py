"""Links between the cores of a tree: first within each leaf, then from each leaf to earlier ones.

A *piece* is the mask of a leaf's cores that are linked within it. A node whose cores are all one
set is summarised by one of them, and skipped whole by the lanes that are in that set.

Threads share `parent` without a lock. A link always points to a lower place, so no cycle can
form, and it is always true. One may be overwritten, so each is also returned to be made again.
"""

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.domains.vectors.lanes import at_most, load, lowest, to_box, to_point, unlike
from gdbscan.domains.vectors.tree import LANES, Tree, descend
from gdbscan.domains.vectors.tree_search import PATIENCE
from gdbscan.engine.disjoint_sets import find, union
from gdbscan.jit import jitable, kernel

_NO_CORES, _SEVERAL_SETS = -2, -1


@kernel
def link_within_leaves(
    tree: Tree,
    power: float,
    limit: float,
    leaves: Rows,
    is_core: Mask,
    cores: Rows,
    pieces: Array,
    parent: Rows,
) -> tuple[int, int, None]:
    """Set each leaf's mask of `cores`, and each core's piece, whose first place is its parent."""
    _, start, stop, _, _, _, block, blocks, _ = tree
    steps = 0
    for leaf in leaves:
        first, b, left = start[leaf], block[leaf], 0
        for lane in range(stop[leaf] - first):
            left |= is_core[first + lane] << lane
        cores[leaf] = left
        while left:
            leader = lowest(left)
            piece = seeds = 1 << leader
            left ^= piece
            while seeds and left:
                hits = left & at_most(to_point(power, blocks, b, blocks, b, lowest(seeds)), limit)
                seeds, piece, left = seeds & seeds - 1 | hits, piece | hits, left ^ hits
                steps += 1
            members = piece
            while members:
                place, members = first + lowest(members), members & members - 1
                pieces[place], parent[place] = piece, first + leader
    return len(leaves), steps, None


@kernel
def summaries(right: Rows, cores: Rows) -> Rows:
    """What is known of each node before any two leaves are linked."""
    summary = np.empty(len(right), np.intp)
    for node in range(len(right) - 1, -1, -1):
        if right[node]:
            summary[node] = max(summary[node + 1], summary[right[node]])
        else:
            summary[node] = _SEVERAL_SETS if cores[node] else _NO_CORES
    return summary


@kernel
def link_leaves(
    tree: Tree,
    power: float,
    limit: float,
    leaves: Rows,
    cores: Rows,
    pieces: Array,
    summary: Rows,
    parent: Rows,
) -> tuple[int, int, tuple[Rows, Rows]]:
    """Link the cores of these leaves to those of earlier leaves, and return the links made."""
    _, start, stop, right, low, high, block, blocks, _ = tree
    stack, roots = np.empty(len(start), np.intp), np.empty(LANES)
    p, q = np.empty(len(parent), np.intp), np.empty(len(parent), np.intp)
    done = steps = size = 0
    while done < len(leaves) and steps * blocks.shape[1] < PATIENCE:
        home, done = leaves[done], done + 1
        if not cores[home]:
            continue
        first, packet = start[home], block[home]
        for lane in range(stop[home] - first):
            roots[lane] = parent[first + lane]
        top = descend(stop, right, first, stack) - 1

        while top:
            top -= 1
            node = stack[top]
            if node > home or summary[node] == _NO_CORES:
                continue
            near = cores[home] & at_most(to_box(power, blocks, packet, low, high, node), limit)
            steps += 1
            if not near:
                continue
            if summary[node] == _SEVERAL_SETS:
                if right[node]:
                    _merge_summaries(summary, parent, node, right[node])
                else:
                    _summarise_leaf(summary, parent, pieces, node, start[node], cores[node])
            sole = find(parent, summary[node]) if summary[node] >= 0 else _SEVERAL_SETS
            near &= unlike(load(roots, 0), float(sole))
            if near and right[node]:
                stack[top], stack[top + 1] = node + 1, right[node]
                top += 2
                continue

            while near:
                lane, near, steps = lowest(near), near & near - 1, steps + 1
                hits = at_most(to_point(power, blocks, block[node], blocks, packet, lane), limit)
                hits &= cores[node]
                while hits:
                    other = start[node] + lowest(hits)
                    hits ^= hits & pieces[other]
                    a, b = find(parent, first + lane), find(parent, other)
                    root = min(a, b)
                    if a != b:
                        parent[max(a, b)], p[size], q[size] = root, a, b
                        size += 1
                    if roots[lane] != root:
                        stale = roots[lane]
                        for i in range(LANES):
                            roots[i] = root if roots[i] == stale else roots[i]
                    if sole >= 0:
                        near &= unlike(load(roots, 0), float(root))
                        break
    return done, steps, (p[:size].copy(), q[:size].copy())


@jitable
def _merge_summaries(summary: Rows, parent: Rows, node: int, right: int) -> None:
    a, b = summary[node + 1], summary[right]
    if min(a, b) == _NO_CORES or (min(a, b) >= 0 and find(parent, a) == find(parent, b)):
        summary[node] = max(a, b)


@jitable
def _summarise_leaf(
    summary: Rows, parent: Rows, pieces: Array, leaf: int, first: int, cores: int
) -> None:
    root = find(parent, first + lowest(cores))
    while cores and find(parent, first + lowest(cores)) == root:
        cores ^= pieces[first + lowest(cores)]
    if not cores:
        summary[leaf] = root


@kernel
def name_clusters(order: Rows, parent: Rows, size: Rows, p: Rows, q: Rows) -> Rows:
    """Make the links again, on one thread, and return each row's root."""
    for i in range(len(p)):
        union(parent, size, p[i], q[i])
    roots = np.empty(len(order), np.intp)
    for place in range(len(order)):
        roots[np.uintp(order[place])] = find(parent, place)
    return roots
