"""Each point's distance to its k-th nearest, from a k-d tree, without listing the neighbours.

These are the core distances of HDBSCAN and OPTICS. The kernels compare *sums*, which are distances
before their root is taken, and the *limit* is the largest sum within eps.

A *position* is a point's place in the order of the tree. The points of one leaf, their *home*, walk
the tree together as `tree_walk.py` shows, each in one *lane* of a SIMD vector. A *mask* has a bit
for each lane. Importing this file imports numba.
"""

import numpy as np

from gdbscan.arrays import LARGEST, Floats, Rows
from gdbscan.domains.vectors.lanes import (
    at_most,
    below,
    count_lanes,
    each_lane,
    insert_sorted,
    lane_floats,
    lane_integers,
    load,
    node_stack,
    occupied,
    store,
)
from gdbscan.domains.vectors.tree import MAX_STEPS, Tree, partition, pseudorandom
from gdbscan.domains.vectors.tree_sums import LaneGeometry, to_box, to_point
from gdbscan.domains.vectors.tree_walk import TreeWalker, descend, push_children
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES, aligned_empty

_MAX_SORTED = 64  # An insertion takes k steps, so past this k selection is quicker.


def kth_sums(walker: TreeWalker, k: int, eps: float, run: Run) -> Floats:
    """The k-th least sum of each position. If that is beyond eps, it is any sum beyond eps.

    `LANES` spare entries follow, so that a vector loads from any leaf.
    """
    n = walker.space.n
    sums = np.zeros(n + LANES)
    limit = min(walker.space.limit(eps), LARGEST)
    walk = _kth_by_insertion if k <= _MAX_SORTED else _kth_by_selection
    sums_per_lane = k if k <= _MAX_SORTED else 2 * k + LANES

    def search(leaves: Rows) -> None:
        least = aligned_empty((sums_per_lane * LANES,), np.float64)
        walker.walk(walk, leaves, limit, k, least, sums)

    run.map(search, walker.tasks(effort=1 + k // _MAX_SORTED), rows=n)
    return sums


def distances_by_row(walker: TreeWalker, sums: Floats, eps: float, run: Run) -> Floats:
    """Turn each position's sum into its row's distance, or infinity past eps."""
    space = walker.space
    limit = min(space.limit(eps), LARGEST)
    distances = np.empty(space.n)

    def finish(part: slice) -> None:
        finished = space.norm.finish(np.minimum(sums[part], limit))
        distances[walker.tree.order[part]] = np.where(sums[part] <= limit, finished, np.inf)

    run.map_slices(finish, space.n)
    return distances


@kernel
@borrowing
def _kth_by_insertion(
    tree: Tree,
    geometry: LaneGeometry,
    leaves: Rows,
    limit: float,
    k: int,
    least: Floats,
    kth_sums: Floats,
) -> tuple[int, int]:
    """Fill in `kth_sums` for some of these leaves. Return how many, and the steps of their walks.

    `least[rank * LANES + lane]` keeps each lane's k least sums in order. A new point is inserted
    in all lanes at once, so there is no heap and no branch.
    """
    stack = node_stack()
    beyond = np.nextafter(limit, np.inf)
    kth = (k - 1) * LANES  # Where the k-th sums start in `least`.
    done = steps = 0
    while done < len(leaves) and steps < geometry.max_steps and steps * k < MAX_STEPS:
        home = leaves[done]
        done += 1
        lanes = occupied(tree, home)
        for i in range(len(least)):
            least[i] = beyond
        top = descend(tree, tree.start[home], stack)
        while top:
            top -= 1
            steps += 1
            node = stack[top]
            near = lanes & below(to_box(tree, geometry, home, node), load(least, kth))
            if not near:
                continue
            if tree.right[node]:
                top = push_children(tree, node, home, stack, top)
                continue
            points = occupied(tree, node)
            # With few lanes near, it pays to find out first which points matter to them.
            if 2 * count_lanes(near) < count_lanes(points):
                hits = 0
                for lane in each_lane(near):
                    steps += 1
                    hits |= at_most(to_point(tree, geometry, node, home, lane), least[kth + lane])
                points &= hits
            for point in each_lane(points):
                steps += 1
                sums = to_point(tree, geometry, home, node, point)
                if lanes & below(sums, load(least, kth)):
                    insert_sorted(sums, least)
        for lane in range(tree.stop[home] - tree.start[home]):
            kth_sums[tree.start[home] + lane] = least[kth + lane]
    return done, steps


@kernel
@borrowing
def _kth_by_selection(
    tree: Tree,
    geometry: LaneGeometry,
    leaves: Rows,
    limit: float,
    k: int,
    least: Floats,
    kth_sums: Floats,
) -> tuple[int, int]:
    """Fill in `kth_sums` as `_kth_by_insertion` does, but quicker for a large k.

    Each lane gathers sums, and keeps the k least whenever it has 2 k. A lane's sums are the
    `sizes[lane]` from `least[lane * capacity]` on, in no order.
    """
    stack = node_stack()
    capacity = len(least) // LANES
    limits = lane_floats()
    measured = lane_floats()
    sizes = lane_integers()
    done = steps = 0
    while done < len(leaves) and steps < geometry.max_steps and steps * LANES < MAX_STEPS:
        home = leaves[done]
        done += 1
        for lane in range(LANES):
            limits[lane] = limit
            sizes[lane] = 0
        top = descend(tree, tree.start[home], stack)
        while top:
            top -= 1
            steps += 1
            node = stack[top]
            near = at_most(to_box(tree, geometry, home, node), load(limits, 0))
            near &= occupied(tree, home)
            if near and tree.right[node]:
                top = push_children(tree, node, home, stack, top)
                continue
            for lane in each_lane(near):  # The node is a leaf.
                steps += 1
                sums = to_point(tree, geometry, node, home, lane)
                hits = at_most(sums, limits[lane]) & occupied(tree, node)
                end = lane * capacity + sizes[lane]
                sizes[lane] += count_lanes(hits)
                store(sums, measured)
                for hit in each_lane(hits):
                    least[np.uintp(end)] = measured[hit]
                    end += 1
                if sizes[lane] >= 2 * k:
                    kth = _select(least, lane * capacity, sizes[lane], k)
                    limits[lane] = np.nextafter(kth, -1)  # More ties would change nothing.
                    sizes[lane] = k
        for lane in range(tree.stop[home] - tree.start[home]):
            kth = _select(least, lane * capacity, sizes[lane], k) if sizes[lane] >= k else np.inf
            kth_sums[tree.start[home] + lane] = kth
    return done, steps


@borrowing
def _select(values: Floats, first: int, size: int, k: int) -> float:
    """Move the k least of `values[first : first + size]` to the front, and return the k-th."""
    low, high = first, first + size
    wanted = first + k
    pivot = 0.0
    while low < wanted:
        pivot = values[pseudorandom(low, high, size, low + high)]
        cut = partition(values, None, low, high, pivot)
        if cut == low:  # No value is below the pivot, so those that equal it are set aside.
            low = partition(values, None, low, high, np.nextafter(pivot, np.inf))
        elif cut < wanted:
            low = cut
        else:
            high = cut
    return pivot
