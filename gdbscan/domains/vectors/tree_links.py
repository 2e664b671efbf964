"""Links between the cores of a tree: first within each unit, then from each unit to earlier ones.

A *unit* is a leaf, or a larger node that is a clique. A *piece* is the mask of a leaf's cores that
are linked within it. A node whose cores are all one set is summarised by one of them, and skipped
whole by the lanes that are in that set.

Threads share `parent` without a lock. A link always points to a lower place, so no cycle can
form, and it is always true. One may be overwritten, so each is also returned to be made again.
"""

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.domains.vectors.lanes import (
    at_most,
    between_boxes,
    load,
    lowest,
    to_box,
    to_point,
    unlike,
)
from gdbscan.domains.vectors.tree import LANES, Tree, descend, filled, patience
from gdbscan.engine.union_find import find
from gdbscan.runtime.jit import jitable, kernel

NO_CORES, _SEVERAL_SETS = -2, -1


@kernel
def link_within(
    tree: Tree,
    power: float,
    limit: float,
    units: Rows,
    is_core: Mask,
    cores: Rows,
    pieces: Array,
    parent: Rows,
) -> tuple[int, int, None]:
    """Set each leaf's mask of `cores`, and each core's piece, whose first place is its parent."""
    _, start, stop, right, _, _, block, blocks, leaves = tree
    steps = 0
    for unit in units:
        if right[unit]:
            b, place = block[unit] + 1, start[unit]
            while place < stop[unit]:
                leaf, b = leaves[b], b + 1
                cores[leaf], place = filled(start, stop, leaf), stop[leaf]
                for member in range(start[leaf], place):
                    pieces[member], parent[member] = cores[leaf], start[unit]
            continue
        first, b, left = start[unit], block[unit], 0
        for lane in range(stop[unit] - first):
            left |= is_core[first + lane] << lane
        cores[unit] = left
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
    return len(units), steps, None


@kernel
def summaries(tree: Tree, cores: Rows, pieces: Array, parent: Rows) -> Rows:
    """What is known of each node before any two units are linked."""
    _, start, _, right, _, _, _, _, _ = tree
    summary = np.full(len(right), _SEVERAL_SETS)
    for node in range(len(right) - 1, -1, -1):
        if right[node]:
            _merge_summaries(summary, parent, node, right[node])
        elif cores[node]:
            _summarise_leaf(summary, parent, pieces, node, start[node], cores[node])
        else:
            summary[node] = NO_CORES
    return summary


@kernel
def link_between(
    tree: Tree,
    power: float,
    limit: float,
    units: Rows,
    cores: Rows,
    pieces: Array,
    summary: Rows,
    parent: Rows,
) -> tuple[int, int, tuple[Rows, Rows]]:
    """Link the cores of these units to those of earlier ones, and return the links made."""
    _, start, stop, right, low, high, block, blocks, _ = tree
    theirs, ours = np.empty(len(start) + 1, np.intp), np.empty(len(start) + 1, np.intp)
    p, q = np.empty(len(parent), np.intp), np.empty(len(parent), np.intp)
    roots = np.empty(LANES)  # a recent root of each lane; one that is stale only costs time
    done = steps = size = 0
    while done < len(units) and steps * blocks.shape[1] < patience(power):
        unit, done = units[done], done + 1
        if summary[unit] == NO_CORES:
            continue
        if summary[unit] >= 0:
            roots[:] = find(parent, summary[unit])
        else:
            for lane in range(stop[unit] - start[unit]):
                roots[lane] = parent[start[unit] + lane]
        top = descend(stop, right, start[unit], theirs)
        ours[:top] = unit

        while top:
            top -= 1
            node, own = theirs[top], ours[top]
            if node >= unit or summary[node] == NO_CORES:
                continue
            if right[own]:
                near = at_most(between_boxes(power, low, high, own, node), limit)
            else:
                near = cores[own] & at_most(
                    to_box(power, blocks, block[own], low, high, node), limit
                )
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
            if near and (right[node] or right[own]):  # halve the larger of the two
                theirs[top + 1], ours[top + 1] = node, own
                if right[node] and stop[node] - start[node] >= stop[own] - start[own]:
                    theirs[top], theirs[top + 1] = node + 1, right[node]
                else:
                    ours[top], ours[top + 1] = right[own], own + 1
                top += 2
                continue

            while near:
                lane, near, steps = lowest(near), near & near - 1, steps + 1
                sums = to_point(power, blocks, block[node], blocks, block[own], lane)
                hits = cores[node] & at_most(sums, limit)
                while hits:
                    other = start[node] + lowest(hits)
                    hits ^= hits & pieces[other]
                    a, b = find(parent, start[own] + lane), find(parent, other)
                    root, stale = min(a, b), roots[lane]
                    if a != b:
                        parent[max(a, b)], p[size], q[size] = root, a, b
                        size += 1
                    if stale != root:
                        for i in range(LANES):
                            roots[i] = root if roots[i] == stale else roots[i]
                    if sole >= 0:
                        near &= unlike(load(roots, 0), float(root))
                        break
    return done, steps, (p[:size].copy(), q[:size].copy())


@jitable
def _merge_summaries(summary: Rows, parent: Rows, node: int, right: int) -> None:
    a, b = summary[node + 1], summary[right]
    if min(a, b) == NO_CORES or (min(a, b) >= 0 and find(parent, a) == find(parent, b)):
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
def name_clusters(order: Rows, parent: Rows, first: int, stop: int, roots: Rows) -> None:
    """Give the rows at these places their roots."""
    for place in range(first, min(stop, len(order))):
        roots[np.uintp(order[place])] = find(parent, place)
