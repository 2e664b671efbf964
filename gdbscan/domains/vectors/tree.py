"""A binary tree of boxes over points, as arrays, and how it is built.

Splits only choose an order. Searches rely on the boxes alone, which are tight around the points.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Rows
from gdbscan.domains.vectors.sums import MULTIPLIED
from gdbscan.runtime.jit import jitable, kernel
from gdbscan.runtime.run import Run

LANES = 32
"""The most points in a leaf, which kernels measure all at once."""

PATIENCE = 50_000_000
"""After this many steps over one axis of a leaf, a kernel returns, so that Ctrl-C is heard."""

_TASK = 1 << 16  # the most points that one call splits all the way down, or copies
_SMALL_NODE = 8 * LANES  # up to this size, a split fills leaves; above it, it looks for a gap
_SAMPLE = 24


class Tree(NamedTuple):
    """Nodes are in preorder: the root is 0, and a node's left child is the next node.

    A *place* is an index into `order`. Node `i` holds the places from `start[i]` to `stop[i]`.
    """

    order: Rows
    """The row at each place."""
    start: Rows
    stop: Rows
    right: Rows
    """Each node's right child, or 0 for a leaf."""
    low: Floats
    """`low[node, axis]` and `high[node, axis]` are the corners of its box."""
    high: Floats
    block: Rows
    """For a leaf, its index in `blocks` and `leaves`."""
    blocks: Floats
    """`blocks[block[leaf], axis, place - start[leaf]]`. Spare lanes repeat the last point."""
    leaves: Rows


def build_tree(points: Floats, run: Run, cells: tuple[Rows, Rows] | None = None) -> Tree:
    """A k-d tree. Given an order and its ascending cell numbers, it splits between cells first."""
    n, d = points.shape
    order, codes = cells or (np.arange(n), np.zeros(n, np.intp))
    keys = np.empty(n)

    def split(start: int, stop: int) -> tuple[Rows, list[list[int]]]:
        """Some of the nodes below this one, and those of them that are still to be split."""
        size, is_cheap = stop - start, codes[start] != codes[stop - 1]
        grain = LANES if size <= _TASK else _TASK if is_cheap else size - 1
        nodes = _split(points, order, codes, keys, start, stop, grain)
        sizes = nodes[:, 1] - nodes[:, 0]
        return nodes, nodes[(sizes > LANES) & (sizes <= grain)].tolist()

    found, tasks = [np.array([[0, n]])], [[0, n]]
    while tasks:
        parts = run.map(lambda task: split(*task), tasks)
        found += [nodes for nodes, _ in parts]
        tasks = [task for _, more in parts for task in more]
    start, stop = np.concatenate(found).T
    preorder = np.sort(start << 32 | n - stop)
    start, stop = preorder >> 32, n - (preorder & 0xFFFFFFFF)

    is_leaf = stop - start <= LANES
    leaves = np.flatnonzero(is_leaf)
    low, high = np.empty((2, len(start), d))
    blocks = aligned((len(leaves), d, LANES), np.float64)
    right, block = np.zeros_like(start), np.cumsum(is_leaf) - 1
    tree = Tree(order, start, stop, right, low, high, block, blocks, leaves)
    step = _TASK // LANES
    run.map(lambda i: _fill_leaves(tree, points, leaves[i : i + step]), range(0, len(leaves), step))
    _join_boxes(tree)
    return tree


def aligned(shape: tuple[int, ...], dtype: type) -> Array:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


@jitable
def patience(power: float) -> int:
    """`PATIENCE`, less for the powers whose steps take longer."""
    if power == 0 or power == 1 or power == 2 or power == np.inf:
        return PATIENCE
    return PATIENCE // (8 if power % 1 == 0 and power <= MULTIPLIED else 100)


@jitable
def descend(stop: Rows, right: Rows, place: int, stack: Rows) -> int:
    """Stack the subtrees beside the path to a place, and its leaf on top. Returns their number.

    A search that pops them meets near points first.
    """
    node = size = 0
    while right[node]:
        if place < stop[node + 1]:
            stack[size], node = right[node], node + 1
        else:
            stack[size], node = node + 1, right[node]
        size += 1
    stack[size] = node
    return size + 1


@jitable
def branch(right: Rows, node: int, home: int, stack: Rows, size: int) -> int:
    """Stack a node's children, with the one on the side of the leaf `home` on top."""
    nearer = node + 1 if node > home else right[node]
    stack[size], stack[size + 1] = node + 1 + right[node] - nearer, nearer
    return size + 2


@jitable
def filled(start: Rows, stop: Rows, leaf: int) -> int:
    """The mask of the lanes that hold a leaf's points."""
    return int((1 << stop[leaf] - start[leaf]) - 1)


@kernel
def _split(
    points: Floats, order: Rows, codes: Rows, keys: Floats, start: int, stop: int, grain: int
) -> Rows:
    """The (start, stop) of the nodes below this one, down to `grain` points."""
    nodes = np.empty((2 * (stop - start), 2), np.intp)
    size = done = 0
    while True:
        if stop - start > grain:
            if codes[start] != codes[stop - 1]:
                middle = _between_cells(codes, start, stop)
            else:
                middle = _across_widest(points, order, keys, start, stop)
            nodes[size, 0], nodes[size, 1] = start, middle
            nodes[size + 1, 0], nodes[size + 1, 1] = middle, stop
            size += 2
        if done == size:
            return nodes[:size].copy()
        start, stop = nodes[done, 0], nodes[done, 1]
        done += 1


@jitable
def _between_cells(codes: Rows, start: int, stop: int) -> int:
    """Where the highest bit in which these codes differ turns to 1."""
    low, high = start, stop - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if codes[middle] ^ codes[start] < codes[middle] ^ codes[stop - 1]:
            low = middle
        else:
            high = middle
    return high


@jitable
def _across_widest(points: Floats, order: Rows, keys: Floats, start: int, stop: int) -> int:
    """Split on the axis where a sample varies most. Its midpoint tends to lie between clusters."""
    size, step = stop - start, max(1, (stop - start) // _SAMPLE)
    widest, most, midpoint = 0, -1.0, 0.0
    for axis in range(points.shape[1]):
        low = high = origin = points[order[start], axis]
        total = squares = taken = 0.0
        for place in range(start, stop, step):
            x = points[order[place], axis]
            low, high, taken = min(low, x), max(high, x), taken + 1
            total, squares = total + (x - origin), squares + (x - origin) * (x - origin)
        if not squares - total * total / taken <= most:
            widest, most, midpoint = axis, squares - total * total / taken, low / 2 + high / 2
    for place in range(start, stop):
        keys[place] = points[order[place], widest]

    half = start + (size + LANES) // (2 * LANES) * LANES
    pivot, low_end, high_end = midpoint, start, stop
    while True:  # quickselect, which leaves at the first cut if that is good enough
        cut = partition(keys, order, low_end, high_end, pivot)
        if high_end - low_end == size > _SMALL_NODE and min(cut - start, stop - cut) > size >> 6:
            return cut
        if cut == low_end:  # none is below the pivot: set those that equal it aside
            cut = min(half, partition(keys, order, low_end, high_end, np.nextafter(pivot, np.inf)))
        if cut == half:
            return half
        low_end, high_end = (cut, high_end) if cut < half else (low_end, cut)
        pivot = keys[low_end + (cut * 7919 + 13) % (high_end - low_end)]


@jitable
def partition(keys: Floats, order: Rows | None, start: int, stop: int, pivot: float) -> int:
    """Move the keys below the pivot to the front, with no branch to mispredict."""
    cut = np.uintp(start)
    for place in range(cut, np.uintp(stop)):
        key = keys[place]
        keys[place], keys[cut] = keys[cut], key
        if order is not None:
            order[place], order[cut] = order[cut], order[place]
        cut += np.uintp(key < pivot)
    return np.intp(cut)  # type: ignore[return-value]


@kernel
def _fill_leaves(tree: Tree, points: Floats, leaves: Rows) -> None:
    order, start, stop, _, low, high, block, blocks, _ = tree
    for leaf in leaves:
        b, first, last = block[leaf], start[leaf], stop[leaf] - 1
        for axis in range(points.shape[1]):
            least, most = np.inf, -np.inf
            for lane in range(LANES):
                x = points[np.uintp(order[np.uintp(min(first + lane, last))]), axis]
                blocks[b, axis, lane], least, most = x, min(least, x), max(most, x)
            low[leaf, axis], high[leaf, axis] = least, most


@kernel
def _join_boxes(tree: Tree) -> None:
    _, start, stop, right, low, high, _, _, _ = tree
    after = np.empty(len(start), np.intp)  # the first node past each subtree
    for node in range(len(start) - 1, -1, -1):
        after[node] = node + 1
        if stop[node] - start[node] > LANES:
            right[node] = other = after[node + 1]
            after[node] = after[other]
            for axis in range(low.shape[1]):
                low[node, axis] = min(low[node + 1, axis], low[other, axis])
                high[node, axis] = max(high[node + 1, axis], high[other, axis])
