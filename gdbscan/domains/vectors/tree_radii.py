"""Each row's k-th distance, without the neighbours: core distances at a fraction of the cost.

A leaf keeps its rows' k least sums sorted, in lanes. A new point passes down all lanes at once,
swapping places with each larger sum, so there is no heap and no branch. That takes k steps, so
for a large k each row gathers its sums instead, and halves them by selection when it has 2 k.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import LARGEST, Floats, Rows
from gdbscan.domains.vectors.lanes import (
    at_most,
    count,
    load,
    lowest,
    sift,
    store,
    to_box,
    to_point,
)
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import (
    LANES,
    Tree,
    aligned,
    branch,
    descend,
    filled,
    partition,
    patience,
)
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run

_MOST_SIFTED = 64


def kth_distances(space: Vectors, tree: Tree, k: int, eps: float, run: Run) -> Floats:
    sums, limit = np.empty(space.n), min(space.limit(eps), LARGEST)

    def search(leaves: Rows) -> Iterator[int]:
        walk, size = (_sifting, k) if k <= _MOST_SIFTED else (_selecting, 2 * k + LANES)
        least = aligned((size * LANES,), np.float64)
        while len(leaves):
            done, calls = walk(tree, space.power, limit, leaves, least, sums)
            leaves = leaves[done:]
            yield calls

    space.calls.value += sum(run.stream(search, tree.leaves, threads=True))
    return np.where(sums <= limit, space.norm.finish(np.minimum(sums, limit)), np.inf)


@kernel
def _sifting(
    tree: Tree, power: float, limit: float, leaves: Rows, least: Floats, sums: Floats
) -> tuple[int, int]:
    order, start, stop, right, low, high, block, blocks, _ = tree
    stack, last = np.empty(len(start), np.intp), len(least) - LANES
    done = steps = 0
    while done < len(leaves) and steps * (blocks.shape[1] + len(least) // LANES) < patience(power):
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


@kernel
def _selecting(
    tree: Tree, power: float, limit: float, leaves: Rows, least: Floats, sums: Floats
) -> tuple[int, int]:
    order, start, stop, right, low, high, block, blocks, _ = tree
    stack, room = np.empty(len(start), np.intp), len(least) // LANES
    limits, measured, sizes = np.empty(LANES), np.empty(LANES), np.empty(LANES, np.intp)
    done, steps, k = 0, 0, (room - LANES) // 2
    while done < len(leaves) and steps * (blocks.shape[1] + LANES) < patience(power):
        home, done = leaves[done], done + 1
        for lane in range(LANES):
            limits[lane], sizes[lane] = limit, 0
        top = descend(stop, right, start[home], stack)
        while top:
            top, steps = top - 1, steps + 1
            node, near = stack[top], filled(start, stop, home)
            near &= at_most(to_box(power, blocks, block[home], low, high, node), load(limits, 0))
            if near and right[node]:
                top = branch(right, node, home, stack, top)
                continue
            while near:
                lane, near, steps = lowest(near), near & near - 1, steps + 1
                to_leaf = to_point(power, blocks, block[node], blocks, block[home], lane)
                hits = at_most(to_leaf, limits[lane]) & filled(start, stop, node)
                at, sizes[lane] = lane * room + sizes[lane], sizes[lane] + count(hits)
                store(to_leaf, measured)
                while hits:
                    least[np.uintp(at)], at, hits = measured[lowest(hits)], at + 1, hits & hits - 1
                if sizes[lane] >= 2 * k:  # more sums that equal the k-th would change nothing
                    kth = _select(least, lane * room, sizes[lane], k)
                    limits[lane], sizes[lane] = np.nextafter(kth, -1), k
        for lane in range(stop[home] - start[home]):
            kth = _select(least, lane * room, sizes[lane], k) if sizes[lane] >= k else np.inf
            sums[order[start[home] + lane]] = kth
    return done, steps * LANES


@borrowing
def _select(values: Floats, first: int, size: int, k: int) -> float:
    """Move the k least of `values[first : first + size]` to the front, and return the k-th."""
    low, high, wanted = first, first + size, first + k
    pivot = 0.0
    while low < wanted:
        pivot = values[low + (size * 7919 + low + high) % (high - low)]
        cut = partition(values, None, low, high, pivot)
        if cut == low:  # none is below the pivot: set those that equal it aside
            low = partition(values, None, low, high, np.nextafter(pivot, np.inf))
        else:
            low, high = (cut, high) if cut < wanted else (low, cut)
    return pivot
