"""Each row's k-th distance, without the neighbours: core distances at a fraction of the cost.

A leaf keeps its rows' k least sums sorted, in lanes. A new point passes down all lanes at once,
swapping places with each larger sum, so there is no heap and no branch.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Floats, Rows
from gdbscan.domains.vectors.lanes import at_most, count, load, lowest, sift, to_box, to_point
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import LANES, PATIENCE, Tree, aligned, branch, descend, filled
from gdbscan.engine.run import Run
from gdbscan.jit import kernel

MOST_K = 256
"""Past this, heaps do better."""


def kth_distances(space: Vectors, tree: Tree, k: int, eps: float, run: Run) -> Floats:
    sums, limit = np.empty(space.n), space.limit(eps)

    def search(leaves: Rows) -> Iterator[int]:
        least = aligned((k * LANES,), np.float64)
        while len(leaves):
            done, calls = _search(tree, space.power, limit, leaves, least, sums)
            leaves = leaves[done:]
            yield calls

    space.calls.value += sum(run.stream(search, tree.leaves, threads=True))
    return np.where(sums <= limit, space.norm.finish(np.minimum(sums, limit)), np.inf)


@kernel
def _search(
    tree: Tree, power: float, limit: float, leaves: Rows, least: Floats, sums: Floats
) -> tuple[int, int]:
    order, start, stop, right, low, high, block, blocks, _ = tree
    stack, last = np.empty(len(start), np.intp), len(least) - LANES
    done = steps = 0
    while done < len(leaves) and steps * (blocks.shape[1] + len(least) // LANES) < PATIENCE:
        home = leaves[done]
        own, lanes = block[home], filled(start, stop, home)
        least[:] = np.nextafter(limit, np.inf)
        top = descend(stop, right, start[home], stack)
        while top:
            top, steps = top - 1, steps + 1
            node, kth = stack[top], load(least, last)
            near = lanes & ~at_most(kth, to_box(power, blocks, own, low, high, node))
            if near and right[node]:
                top = branch(right, node, home, stack, top)
            elif near:
                points = filled(start, stop, node)
                if 2 * count(near) < count(points):  # it pays to find those that matter first
                    hits = 0
                    while near:
                        lane, near, steps = lowest(near), near & near - 1, steps + 1
                        to_leaf = to_point(power, blocks, block[node], blocks, own, lane)
                        hits |= at_most(to_leaf, least[last + lane])
                    points &= hits
                while points:
                    point, points, steps = lowest(points), points & points - 1, steps + 1
                    new = to_point(power, blocks, own, blocks, block[node], point)
                    if lanes & ~at_most(load(least, last), new):
                        sift(new, least)
        for lane in range(stop[home] - start[home]):
            sums[order[start[home] + lane]] = least[last + lane]
        done += 1
    return done, steps * LANES
