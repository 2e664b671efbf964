"""Whether a point that is no core touches no cluster, one, or several.

Once a lane has met a cluster, it skips each node whose cores are all in it. So the walk is short
however many cores lie in the ball.
"""

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.vectors.lanes import at_most, load, lowest, to_box, to_point, unlike
from gdbscan.domains.vectors.tree import LANES, Tree, branch, descend, filled, patience
from gdbscan.domains.vectors.tree_links import NO_CORES
from gdbscan.engine.union_find import find
from gdbscan.runtime.jit import kernel

NONE, SEVERAL = -1, -2


@kernel
def touch(
    tree: Tree,
    power: float,
    limit: float,
    leaves: Rows,
    cores: Rows,
    pieces: Array,
    summary: Rows,
    parent: Rows,
    touched: Rows,
) -> tuple[int, int, None]:
    """Change `touched[place]` from `NONE` to the place of a core in its ball, or to `SEVERAL`."""
    _, start, stop, right, low, high, block, blocks, _ = tree
    stack, roots = np.empty(len(start), np.intp), np.empty(LANES)
    done = steps = 0
    while done < len(leaves) and steps * blocks.shape[1] < patience(power):
        home, done = leaves[done], done + 1
        packet, asking = block[home], filled(start, stop, home) ^ cores[home]
        top = descend(stop, right, start[home], stack)
        for lane in range(LANES):
            roots[lane] = np.nan
        while top and asking:
            top, steps = top - 1, steps + 1
            node = stack[top]
            near = asking & unlike(load(roots, 0), float(summary[node]))
            if not near or summary[node] == NO_CORES:
                continue
            near &= at_most(to_box(power, blocks, packet, low, high, node), limit)
            if near and right[node]:
                top = branch(right, node, home, stack, top)
                continue
            while near:
                lane, near, steps = lowest(near), near & near - 1, steps + 1
                sums = to_point(power, blocks, block[node], blocks, packet, lane)
                hits, place = cores[node] & at_most(sums, limit), start[home] + lane
                while hits:
                    core = start[node] + lowest(hits)
                    hits ^= hits & pieces[core]
                    root = find(parent, core)
                    if touched[place] == NONE:
                        touched[place], roots[lane] = core, root
                    elif root != roots[lane]:
                        touched[place], asking, hits = SEVERAL, asking ^ 1 << lane, 0
    return done, steps, None
