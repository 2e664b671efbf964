"""The cores of a tree: each leaf's points walk it together, until they have weight enough."""

import numpy as np

from gdbscan.arrays import Array, Mask, Rows, offsets
from gdbscan.domains.vectors.lanes import at_most, count, lowest, to_box, to_point
from gdbscan.domains.vectors.tree import LANES, Tree, branch, descend, filled, patience
from gdbscan.runtime.jit import kernel

_SIGHTINGS = 1 << 17


def node_weights(tree: Tree, weights: Rows, threshold: int) -> Rows:
    """The weight of each node, up to the threshold. The high bits show where a sum has wrapped."""
    totals = offsets(weights), offsets(weights >> 30)
    exact, high = (total[tree.stop] - total[tree.start] for total in totals)
    return np.where(high > threshold >> 30, threshold, np.minimum(exact, threshold))


def units(tree: Tree, is_clique: Mask) -> Rows:
    """The largest nodes that are cliques, and the leaves that lie in none."""
    covered = np.maximum.accumulate(np.append(0, tree.stop * is_clique))[:-1]
    return np.flatnonzero((tree.start >= covered) & (is_clique | (tree.right == 0)))


@kernel
def weigh(
    tree: Tree,
    power: float,
    limit: float,
    leaves: Rows,
    weights: Rows,
    of_node: Rows,
    threshold: int,
    wholesale: bool,
    cores: Rows,
    by_place: Mask,
    by_row: Mask,
) -> tuple[int, int, Array | None]:
    """Unmark those points of these leaves that are no cores, unless the mask in `cores` has them.

    With no `weights`, points are counted. `wholesale` adds the nodes that lie inside a ball at
    one stroke, which pays only if the threshold takes many points.

    A light point's walk meets all its neighbours. They are returned as *sightings*, each a place,
    a leaf and a mask, unless that would be too many.
    """
    order, start, stop, right, low, high, block, blocks, _ = tree
    stack, asking = np.empty(len(start), np.intp), np.empty(len(start), np.intp)
    totals = np.empty(LANES, np.intp)
    seen = np.empty((_SIGHTINGS + 1, 3), np.uint32)
    done = steps = size = 0
    whole = not wholesale
    while (
        done < len(leaves) and steps * blocks.shape[1] < patience(power) and size < _SIGHTINGS // 2
    ):
        home, done = leaves[done], done + 1
        packet, light = block[home], filled(start, stop, home) ^ cores[home]
        top, end = descend(stop, right, start[home], stack), size
        for i in range(top):
            asking[i] = light
        for lane in range(LANES):
            totals[lane] = 0

        while top and light:
            top, steps = top - 1, steps + 1
            node, near = stack[top], asking[top] & light
            near &= at_most(to_box(power, blocks, packet, low, high, node), limit)
            if near and wholesale:
                inside = near & at_most(to_box(power, blocks, packet, high, low, node), limit)
                near ^= inside
                while inside:
                    lane, inside = lowest(inside), inside & inside - 1
                    totals[lane] += of_node[node]
                    light ^= (totals[lane] >= threshold) << lane
            if near and right[node]:
                asking[top] = asking[top + 1] = near
                top = branch(right, node, home, stack, top)
                continue
            while near:
                lane, near, steps = lowest(near), near & near - 1, steps + 1
                hits = at_most(to_point(power, blocks, block[node], blocks, packet, lane), limit)
                hits &= filled(start, stop, node)
                seen[end, 0], seen[end, 1], seen[end, 2] = start[home] + lane, node, hits
                end = min(end + (hits != 0), _SIGHTINGS)
                if len(weights):
                    while hits and totals[lane] < threshold:
                        totals[lane] += weights[start[node] + lowest(hits)]
                        hits &= hits - 1
                else:
                    totals[lane] += count(hits)
                light ^= (totals[lane] >= threshold) << lane

        unmarked = light
        while unmarked:
            place, unmarked = start[home] + lowest(unmarked), unmarked & unmarked - 1
            by_place[place] = by_row[order[place]] = False
        whole &= end < _SIGHTINGS
        for i in range(size, end if light and whole else size):
            place = seen[i, 0]
            seen[size, 0], seen[size, 1], seen[size, 2] = place, seen[i, 1], seen[i, 2]
            size += not by_place[place]
    return done, steps, seen[:size].copy() if whole else None


@kernel
def sighted_cores(tree: Tree, seen: Array, cores: Rows) -> tuple[Rows, Rows]:
    """The pairs of rows in these sightings that end in a core. `cores` is a mask for each leaf."""
    order, start, _, _, _, _, _, _, _ = tree
    size = 0
    for i in range(len(seen)):
        size += count(seen[i, 2] & cores[seen[i, 1]])
    p, q = np.empty(size, np.intp), np.empty(size, np.intp)
    for i in range(len(seen)):
        hits = seen[i, 2] & cores[seen[i, 1]]
        while hits:
            size -= 1
            p[size], q[size] = order[seen[i, 0]], order[start[seen[i, 1]] + lowest(hits)]
            hits &= hits - 1
    return p, q
