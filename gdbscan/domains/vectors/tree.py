"""Builds a k-d tree (Bentley 1975) with bounding boxes, held in flat arrays.

The indexes "kdtree" and "grid" both use this tree. "kdtree" splits each node along its widest axis.
"grid" first sorts the points along a Z-order curve, and takes its splits from that order. A leaf
holds at most `LANES` points, one in each *lane* of a SIMD vector, so a kernel measures them all at
once.

Invariant: each node's box is tight around its points. Searches rely on the boxes alone, so the
choice of splits can change the speed but no result.

The file has three parts: building, helpers for traversals, and the Z-order sort. The searches are
in the files named `tree_*.py`.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Rows, pack, sample, unpack
from gdbscan.domains.vectors.sums import MAX_MULTIPLIED_POWER
from gdbscan.runtime.jit import jitable, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES, aligned_empty
from gdbscan.runtime.sorting import sort

MAX_STEPS = 50_000_000
"""A kernel returns after this many SIMD operations on one axis, so that Ctrl-C is heard."""

_TASK_SIZE = 1 << 14  # The most points that one call of a kernel splits down to leaves, or copies.
_SMALL_NODE = 8 * LANES  # Up to this size a split fills leaves. Above it, it looks for a gap.
_MAX_IMBALANCE = 64  # A split at the midpoint leaves over one in this many points on each side.
_SAMPLE_SIZE = 24  # About this many points choose the axis of a split.
_LEAVES_PER_TASK = 2048  # For a search along one axis. See `leaves_by_task`.
_MIN_LEAVES_PER_TASK = 4
_PRIME = 7919  # Any large prime scatters the pivots of quickselect.


class Tree(NamedTuple):
    """Nodes are in preorder: the root is 0, and a node's left child is the next node.

    A *position* is an index into `order`. Node `i` holds the positions from `start[i]` up to
    `stop[i]`. A leaf holds at most `LANES` points, which kernels measure all at once.
    """

    order: Rows
    """The row at each position."""
    start: Rows
    stop: Rows
    right: Rows
    """Each node's right child, or 0 for a leaf."""
    low: Floats
    """`low[node, axis]` and `high[node, axis]` are the corners of its box."""
    high: Floats
    block: Rows
    """For a leaf, its index in `blocks` and `leaves`. For another node, the previous leaf's."""
    blocks: Floats
    """`blocks[block[leaf], axis, position - start[leaf]]`. Spare lanes repeat the last point."""
    leaves: Rows
    """The nodes that are leaves, in order."""


class Labels(NamedTuple):
    """A label for each point, such as its component. A search skips the query's own label.

    Labels are floats, so that kernels compare them with the same SIMD operations as distances.
    """

    of_position: Floats
    """It has `LANES` further entries at the end, so that a whole vector loads from any leaf."""
    of_node: Floats
    """The label of all points of a node, or NaN if they differ."""


# Building.


def build_tree(points: Floats, run: Run, cells: tuple[Rows, Rows] | None = None) -> Tree:
    """A tree over these points. Given the result of `sort_by_cell`, it splits cells apart first."""
    n, d = points.shape
    order, codes = cells or (np.arange(n), np.zeros(n, np.intp))
    start, stop = _split_all(points, order, codes, run)

    is_leaf = stop - start <= LANES
    leaves = np.flatnonzero(is_leaf)
    low, high = np.empty((2, len(start), d))
    tree = Tree(
        order=order,
        start=start,
        stop=stop,
        right=np.zeros_like(start),
        low=low,
        high=high,
        block=np.cumsum(is_leaf) - 1,
        blocks=aligned_empty((len(leaves), d, LANES), np.float64),
        leaves=leaves,
    )
    step = _TASK_SIZE // LANES
    run.map(lambda i: _fill_leaves(tree, points, leaves[i : i + step]), range(0, len(leaves), step))
    _fill_inner_nodes(tree)
    return tree


def _split_all(points: Floats, order: Rows, codes: Rows, run: Run) -> tuple[Rows, Rows]:
    """Rearrange `order` on threads, and return the start and stop of every node, in preorder."""
    n = len(points)
    keys = np.empty(n)

    def split(start: int, stop: int) -> tuple[Rows, list[list[int]]]:
        """Split a node into parts of at most `grain` points.

        It returns the new nodes, and those of them that another task must split further.
        """
        size = stop - start
        if size <= _TASK_SIZE:
            grain = LANES
        elif codes[start] != codes[stop - 1]:  # Splits between cells move no points, so are quick.
            grain = _TASK_SIZE
        else:  # One split, so that other threads can take the halves.
            grain = size - 1
        nodes = _split(points, order, codes, keys, start, stop, grain)
        sizes = nodes[:, 1] - nodes[:, 0]
        return nodes, nodes[(sizes > LANES) & (sizes <= grain)].tolist()

    tasks = [[0, n]]
    found = [np.array(tasks)]
    while tasks:
        parts = run.map(lambda task: split(*task), tasks)
        found += [nodes for nodes, _ in parts]
        tasks = [task for _, more in parts for task in more]
    start, stop = np.concatenate(found).T
    # Preorder sorts the nodes by their start, and among equals puts the largest first.
    start, from_end = unpack(np.sort(pack(start, n - stop)))
    return start, n - from_end


@kernel
def _split(
    points: Floats, order: Rows, codes: Rows, keys: Floats, start: int, stop: int, grain: int
) -> Rows:
    """The (start, stop) of the nodes below this one, breadth first, down to `grain` points.

    `codes` holds the cell at each position, and `keys` is scratch space of the same length.
    """
    nodes = np.empty((2 * (stop - start), 2), np.intp)
    size = done = 0
    while True:
        if stop - start > grain:
            if codes[start] != codes[stop - 1]:
                middle = _split_between_cells(codes, start, stop)
            else:
                middle = _split_widest_axis(points, order, keys, start, stop)
            nodes[size, 0], nodes[size, 1] = start, middle
            nodes[size + 1, 0], nodes[size + 1, 1] = middle, stop
            size += 2
        if done == size:
            return nodes[:size].copy()
        start, stop = nodes[done, 0], nodes[done, 1]
        done += 1


@jitable
def _split_between_cells(codes: Rows, start: int, stop: int) -> int:
    """Where to split these ascending Morton codes, found by binary search.

    The highest bit in which they differ is 0 in the first part and 1 in the second. Under XOR, a
    code of the first part is nearer to the first code than to the last.
    """
    low, high = start, stop - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if codes[middle] ^ codes[start] < codes[middle] ^ codes[stop - 1]:
            low = middle
        else:
            high = middle
    return high


@jitable
def _split_widest_axis(points: Floats, order: Rows, keys: Floats, start: int, stop: int) -> int:
    """Split along the axis on which a sample varies most, and return the second part's start.

    A large node is split at the sample's midpoint, which tends to lie between clusters. If that is
    too uneven, or the node is small, quickselect (Hoare 1961) splits it near the median.
    """
    size = stop - start
    step = max(1, size // _SAMPLE_SIZE)
    widest = 0
    largest_spread = -1.0
    midpoint = 0.0
    # The spread is the sample's sum of squared deviations from its mean.
    for axis in range(points.shape[1]):
        low = high = origin = points[order[start], axis]
        total = squares = count = 0.0
        for position in range(start, stop, step):
            x = points[order[position], axis]
            low, high = min(low, x), max(high, x)
            total += x - origin
            squares += (x - origin) * (x - origin)
            count += 1
        spread = squares - total * total / count
        if not spread <= largest_spread:  # A spread that has overflowed to NaN is large too.
            widest = axis
            largest_spread = spread
            midpoint = low / 2 + high / 2
    for position in range(start, stop):
        keys[position] = points[order[position], widest]

    # The median is rounded to whole leaves, so that few lanes stay empty.
    median = start + (size + LANES) // (2 * LANES) * LANES
    pivot = midpoint
    first, last = start, stop
    while True:
        cut = partition(keys, order, first, last, pivot)
        is_large_midpoint_split = last - first == size and size > _SMALL_NODE
        if is_large_midpoint_split and min(cut - start, stop - cut) > size // _MAX_IMBALANCE:
            return cut
        if cut == first:  # No key is below the pivot, so those that equal it are set aside.
            cut = min(median, partition(keys, order, first, last, np.nextafter(pivot, np.inf)))
        if cut == median:
            return median
        if cut < median:
            first = cut
        else:
            last = cut
        pivot = keys[pseudorandom(first, last, cut, 13)]


@jitable
def partition(keys: Floats, order: Rows | None, start: int, stop: int, pivot: float) -> int:
    """Move the keys below the pivot to the front, with `order`, and return where they end.

    This is Lomuto's scheme with no branch to mispredict. Unsigned indices spare numba's test for
    negative ones.
    """
    cut = np.uintp(start)
    for position in range(cut, np.uintp(stop)):
        key = keys[position]
        keys[position], keys[cut] = keys[cut], key
        if order is not None:
            order[position], order[cut] = order[cut], order[position]
        cut += np.uintp(key < pivot)
    return np.intp(cut)  # type: ignore[return-value]


@jitable
def pseudorandom(start: int, stop: int, seed: int, offset: int) -> int:
    """A number from `start` up to `stop` that follows no pattern of the data, for a pivot."""
    return start + (seed * _PRIME + offset) % (stop - start)


@kernel
def _fill_leaves(tree: Tree, points: Floats, leaves: Rows) -> None:
    """Copy the points of these leaves into their blocks, and set their boxes."""
    order, start, stop, _, low, high, block, blocks, _ = tree
    for leaf in leaves:
        b = block[leaf]
        first, last = start[leaf], stop[leaf] - 1
        for axis in range(points.shape[1]):
            least, most = np.inf, -np.inf
            for lane in range(LANES):
                row = order[np.uintp(min(first + lane, last))]
                x = points[np.uintp(row), axis]
                blocks[b, axis, lane] = x
                least, most = min(least, x), max(most, x)
            low[leaf, axis], high[leaf, axis] = least, most


@kernel
def _fill_inner_nodes(tree: Tree) -> None:
    """Set the right child and the box of each inner node, children first."""
    _, start, stop, right, low, high, _, _, _ = tree
    after = np.empty(len(start), np.intp)  # The first node past each subtree.
    for node in range(len(start) - 1, -1, -1):
        after[node] = node + 1
        if stop[node] - start[node] > LANES:
            right[node] = other = after[node + 1]
            after[node] = after[other]
            for axis in range(low.shape[1]):
                low[node, axis] = min(low[node + 1, axis], low[other, axis])
                high[node, axis] = max(high[node + 1, axis], high[other, axis])


# What every traversal needs.


def leaves_by_task(tree: Tree, effort: int = 1) -> list[Rows]:
    """Cut the leaves into tasks that each take a thread about a millisecond or more.

    A leaf's search slows with about the square of the axes, and with the caller's `effort`.
    """
    d = tree.low.shape[1]
    size = max(_MIN_LEAVES_PER_TASK, _LEAVES_PER_TASK // d**2 // effort)
    return [tree.leaves[first : first + size] for first in range(0, len(tree.leaves), size)]


@jitable
def max_steps(power: float) -> int:
    """How many steps a kernel may take before it returns. Some powers have slower steps."""
    if power == 0 or power == 1 or power == 2 or power == np.inf:
        return MAX_STEPS
    is_product = power % 1 == 0 and power <= MAX_MULTIPLIED_POWER
    slowdown = 8 if is_product else 100  # Up to 15 products, or a call of `pow` for each lane.
    return MAX_STEPS // slowdown


@jitable
def descend(stop: Rows, right: Rows, position: int, stack: Rows) -> int:
    """Fill the stack for a search from a position, and return its size.

    It gets the subtrees beside the path from the root, and on top the position's own leaf. Together
    they are the whole tree, and a search that pops them meets near points first.
    """
    node = size = 0
    while right[node]:
        if position < stop[node + 1]:
            stack[size] = right[node]
            node += 1
        else:
            stack[size] = node + 1
            node = right[node]
        size += 1
    stack[size] = node
    return size + 1


@jitable
def push_children(right: Rows, node: int, home: int, stack: Rows, size: int) -> int:
    """Stack a node's children, the one towards the leaf `home` on top. Return the new size."""
    nearer = node + 1 if node > home else right[node]
    stack[size] = node + 1 + right[node] - nearer  # The other child.
    stack[size + 1] = nearer
    return size + 2


@jitable
def occupied(start: Rows, stop: Rows, leaf: int) -> int:
    """The mask of the lanes that hold a leaf's points."""
    return int((1 << (stop[leaf] - start[leaf])) - 1)


# The grid: points sorted by the cells of a fine grid, along a Z-order curve (Morton 1966).
#
# Each prefix of a cell's Morton code is a cell of a coarser grid, so one sort gives all the splits
# of a tree. Cells decide no distance: a far outlier is put in an edge cell and does no harm.

_TABLE_BITS = 11  # One look-up spreads out this many bits. An axis has up to twice as many.
_OUTLIERS = 500  # The grid's extent ignores one in this many points at each end of an axis.


class _MortonGrid(NamedTuple):
    """Along an axis, x is in the cell `(x / 4 - corner) * scale`.

    Coordinates are divided by 4 so that their differences cannot overflow.
    """

    corner: Floats
    scale: float
    bits: int
    """How many bits a cell's number has along one axis."""
    spread: Rows
    """A table for interleaving: `spread[i]` is i with its bit b moved to bit `b * d`."""


def sort_by_cell(points: Floats, run: Run) -> tuple[Rows, Rows]:
    """The rows in the order of their cells, and those cells' Morton codes."""
    n, d = points.shape
    row_bits = n.bit_length()
    grid = _fit_grid(points, bits=min((63 - row_bits) // d, 2 * _TABLE_BITS))
    keys = np.empty(n, np.intp)
    order = np.empty(n, np.intp)

    def separate(part: slice) -> None:
        """Move the row out of each key's low bits, which leaves the Morton code."""
        np.bitwise_and(keys[part], (1 << row_bits) - 1, out=order[part])
        keys[part] >>= row_bits

    run.map_slices(lambda part: _fill_keys(points[part], part.start, grid, row_bits, keys), n)
    sort(keys, run)
    run.map_slices(separate, n)
    return order, keys


def _fit_grid(points: Floats, bits: int) -> _MortonGrid:
    """A cube around most of a sample, with a border of a quarter of its width on each side."""
    n, d = points.shape
    some = np.sort(points[sample(n, 1000)], axis=0) / 4
    low = some[len(some) // _OUTLIERS]
    high = some[-1 - len(some) // _OUTLIERS]
    width = float((high - low).max())
    side = max(width * 1.5, 1e-290)  # The scale must stay finite.
    numbers = np.arange(1 << _TABLE_BITS)
    moved = [((numbers >> bit) & 1) << (bit * d) for bit in range(min(bits, _TABLE_BITS))]
    return _MortonGrid(low - (side - width) / 2, 2**bits / side, bits, np.sum(moved, axis=0))


@kernel
def _fill_keys(points: Floats, first: int, grid: _MortonGrid, row_bits: int, keys: Rows) -> None:
    """Write the sort keys of these points, which are the rows from `first` on.

    A key has the Morton code in its high bits, and the row in its low `row_bits`.
    """
    corner, scale, bits, spread = grid
    d = points.shape[1]
    last_cell = 2.0**bits - 1
    for i in range(len(points)):
        code = 0
        for axis in range(d):
            cell = int(min(max((points[i, axis] / 4 - corner[axis]) * scale, 0.0), last_cell))
            upper = spread[cell >> _TABLE_BITS] << min(_TABLE_BITS * d, 63)
            lower = spread[cell & ((1 << _TABLE_BITS) - 1)]
            code = (code << 1) | upper | lower
        keys[first + i] = (code << row_bits) | (first + i)
