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

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, batches, pack, sample, unpack
from gdbscan.engine.union_find import find
from gdbscan.runtime.atomics import compare_and_swap
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES, aligned_empty
from gdbscan.runtime.sorting import sort

MAX_STEPS = 50_000_000
"""A kernel returns after this many SIMD operations on one axis, so that Ctrl-C is heard."""

MAX_DEPTH = 1200
"""No tree is deeper, even with 2**32 points. A path has at most 63 splits between cells, one for
each bit of a Morton code. Each split of a large node then sheds at least one in `_MAX_IMBALANCE` of
its points, which can happen about 1,057 times. A few splits of small nodes follow."""

_TASK_SIZE = 1 << 14  # A subtree with up to this many points is one task for a thread.
_SMALL_NODE = 8 * LANES  # A node of up to this many points is always split near its median.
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
    # Until they are in order, nodes are the rows (start, stop) of arrays.
    root = np.array([[0, n]])
    found: list[Rows] = []
    if cells is None:
        order, unsplit = np.arange(n), root
    else:
        order, codes = cells
        found, unsplit = _split_by_cells(codes, root, run)
    found += _split_by_axes(points, order, unsplit, run)
    # Preorder sorts the nodes by their start, and among equals puts the largest first.
    start, stop = np.concatenate([root, *found]).T
    start, from_end = unpack(np.sort(pack(start, n - stop)))
    stop = n - from_end

    is_leaf = stop - start <= LANES
    leaves = np.flatnonzero(is_leaf)
    low, high = np.empty((2, len(start), d))
    tree = Tree(
        order=order,
        start=start,
        stop=stop,
        right=np.empty_like(start),
        low=low,
        high=high,
        block=np.cumsum(is_leaf) - 1,
        blocks=aligned_empty((len(leaves), d, LANES), np.float64),
        leaves=leaves,
    )
    after = np.empty_like(start)
    bottom_up(tree, lambda nodes: _fill_nodes(tree, points, after, nodes), run)
    return tree


def _sizes(nodes: Rows) -> Rows:
    return nodes[:, 1] - nodes[:, 0]


def _descendants(split: Callable[[Rows, int, int], int], nodes: Rows, grain: int) -> Rows:
    """The nodes that a kernel makes by splitting these into parts of at most `grain` points.

    `split(queue, size, grain)` takes the first `size` rows of a queue of nodes. It appends the
    children of each node that it splits, splits those in turn, and returns the final size.
    """
    queue = np.empty((2 * int(_sizes(nodes).sum()) + len(nodes), 2), np.intp)
    queue[: len(nodes)] = nodes
    return queue[len(nodes) : split(queue, len(nodes), grain)].copy()


def _as_tasks(nodes: Rows) -> list[Rows]:
    """These disjoint nodes in groups of about `_TASK_SIZE` points."""
    return [nodes[part] for part in batches(_sizes(nodes), _TASK_SIZE)] if len(nodes) else []


def _split_by_cells(codes: Rows, root: Rows, run: Run) -> tuple[list[Rows], Rows]:
    """Split between cells. It returns the new nodes, and those that are one cell but no leaf."""
    split = functools.partial(_split_between_cells, codes)

    def is_one_cell(nodes: Rows) -> Mask:
        return np.asarray(codes[nodes[:, 0]] == codes[nodes[:, 1] - 1])

    def split_to_leaves(task: Rows) -> tuple[Rows, Rows]:
        below = _descendants(split, task, LANES)
        large = np.concatenate([task, below[_sizes(below) > LANES]])
        return below, large[is_one_cell(large)]

    top = _descendants(split, root, _TASK_SIZE)
    nodes = np.concatenate([root, top])
    subtrees = nodes[(_sizes(nodes) <= _TASK_SIZE) | is_one_cell(nodes)]
    below, unsplit = zip(*run.map(split_to_leaves, _as_tasks(subtrees)), strict=True)
    return [top, *below], np.concatenate(unsplit)


@kernel
@borrowing
def _split_between_cells(codes: Rows, queue: Rows, size: int, grain: int) -> int:
    """A kernel for `_descendants`. `codes` are the ascending Morton codes of the positions.

    A node is split where the highest bit in which its codes differ turns from 0 to 1. Under XOR, a
    code before that place is nearer to the node's first code than to its last.
    """
    done = 0
    while done < size:
        start, stop = queue[done, 0], queue[done, 1]
        done += 1
        first_code, last_code = codes[start], codes[stop - 1]
        if stop - start > grain and first_code != last_code:
            low, high = start, stop - 1
            while high - low > 1:
                middle = (low + high) >> 1
                code = codes[middle]
                if code ^ first_code < code ^ last_code:
                    low = middle
                else:
                    high = middle
            queue[size, 0], queue[size, 1] = start, high
            queue[size + 1, 0], queue[size + 1, 1] = high, stop
            size += 2
    return size


def _split_by_axes(points: Floats, order: Rows, nodes: Rows, run: Run) -> list[Rows]:
    """Split these disjoint nodes down to leaves, rearranging `order`. It returns the new nodes."""
    split = functools.partial(_split_along_axes, points, order, np.empty(len(points)))

    def split_once(node: Rows) -> Rows:
        return _descendants(split, node[None], int(node[1] - node[0]) - 1)

    found = []
    subtrees = []
    # A large node is split only once, so that other threads can take its halves.
    while len(nodes):
        sizes = _sizes(nodes)
        subtrees.append(nodes[(sizes > LANES) & (sizes <= _TASK_SIZE)])
        nodes = np.concatenate([nodes[:0], *run.map(split_once, list(nodes[sizes > _TASK_SIZE]))])
        found.append(nodes)
    tasks = _as_tasks(np.concatenate([nodes, *subtrees]))
    return found + run.map(lambda task: _descendants(split, task, LANES), tasks)


@kernel
@borrowing
def _split_along_axes(
    points: Floats, order: Rows, keys: Floats, queue: Rows, size: int, grain: int
) -> int:
    """A kernel for `_descendants`. `keys` is scratch space with an entry for each position."""
    done = 0
    while done < size:
        start, stop = queue[done, 0], queue[done, 1]
        done += 1
        if stop - start > grain:
            middle = _split_widest_axis(points, order, keys, start, stop)
            queue[size, 0], queue[size, 1] = start, middle
            queue[size + 1, 0], queue[size + 1, 1] = middle, stop
            size += 2
    return size


@borrowing
def _split_widest_axis(points: Floats, order: Rows, keys: Floats, start: int, stop: int) -> int:
    """Split along the axis on which a sample varies most, and return the second part's start.

    A large node is split at the sample's midpoint, which tends to lie between clusters. If that is
    too uneven, or the node is small, quickselect (Hoare 1961) splits it near the median.
    """
    size = stop - start
    step = size // _SAMPLE_SIZE  # It is at least 1, since the node is larger than a leaf.
    widest = 0
    largest_spread = -1.0
    midpoint = 0.0
    # The spread is the sample's sum of squared deviations from its mean.
    for axis in range(points.shape[1]):
        low = high = origin = points[order[start], axis]
        total = squares = count = 0.0
        for position in range(start, stop, step):
            x = points[order[position], axis]
            low = x if x < low else low
            high = x if x > high else high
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
        least_part = size // _MAX_IMBALANCE
        if is_large_midpoint_split and start + least_part < cut < stop - least_part:
            return cut
        if cut == first:  # No key is below the pivot, so those that equal it are set aside.
            cut = partition(keys, order, first, last, np.nextafter(pivot, np.inf))
            if cut > median:
                return median
        if cut == median:
            return median
        if cut < median:
            first = cut
        else:
            last = cut
        pivot = keys[pseudorandom(first, last, cut, 13)]


@borrowing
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


@borrowing
def pseudorandom(start: int, stop: int, seed: int, offset: int) -> int:
    """A number from `start` up to `stop` for a pivot. `seed` and `offset` only scatter it."""
    return start + (seed * _PRIME + offset) % (stop - start)


@kernel
@borrowing
def _fill_nodes(tree: Tree, points: Floats, after: Rows, nodes: Rows) -> None:
    """Set the box and right child of these nodes, last first, and copy the leaves' points.

    `after[node]` becomes the first node past its subtree.
    """
    order, start, stop, right, low, high, block, blocks, _ = tree
    for i in range(len(nodes) - 1, -1, -1):
        node = nodes[i]
        first, last = start[node], stop[node] - 1
        is_leaf = last - first < LANES
        other = right[node] = 0 if is_leaf else after[node + 1]
        after[node] = node + 1 if is_leaf else after[other]
        b = block[node]
        for axis in range(points.shape[1]):
            if is_leaf:
                least, most = np.inf, -np.inf
                for lane in range(LANES):
                    position = first + lane if first + lane < last else last
                    x = points[np.uintp(order[np.uintp(position)]), axis]
                    blocks[b, axis, lane] = x
                    least, most = min(least, x), max(most, x)
            else:
                least = min(low[node + 1, axis], low[other, axis])
                most = max(high[node + 1, axis], high[other, axis])
            low[node, axis], high[node, axis] = least, most


# What every traversal needs.


def bottom_up(tree: Tree, fill: Callable[[Rows], None], run: Run) -> None:
    """Call `fill` on groups of ascending nodes, so that going backwards it meets children first.

    In preorder, the nodes between two large ones are whole subtrees. So threads take those, and
    the few large nodes come last.
    """
    n_nodes = len(tree.start)
    large = np.flatnonzero(tree.stop - tree.start > 2 * _TASK_SIZE)
    ends = itertools.pairwise([-1, *large.tolist(), n_nodes])
    subtrees = [(before + 1, after) for before, after in ends if before + 1 < after]
    run.map(lambda bounds: fill(np.arange(*bounds)), subtrees)
    fill(large)


def leaves_by_task(tree: Tree, effort: int = 1) -> list[Rows]:
    """Cut the leaves into tasks that each take a thread about a millisecond or more.

    A leaf's search slows with about the square of the axes, and with the caller's `effort`.
    """
    d = tree.low.shape[1]
    size = max(_MIN_LEAVES_PER_TASK, _LEAVES_PER_TASK // d**2 // effort)
    return [tree.leaves[first : first + size] for first in range(0, len(tree.leaves), size)]


@borrowing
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


@borrowing
def push_children(right: Rows, node: int, home: int, stack: Rows, size: int) -> int:
    """Stack a node's children, the one towards the leaf `home` on top. Return the new size."""
    # Nodes are in preorder, so the left child is the nearer one if the node comes after `home`.
    nearer = node + 1 if node > home else right[node]
    stack[size] = node + 1 + right[node] - nearer  # The other child.
    stack[size + 1] = nearer
    return size + 2


@borrowing
def link_to_lower(parent: Rows, p: int, q: int) -> tuple[int, int]:
    """Join two sets of a union-find array that threads share, under the lower of their roots.

    It returns that root and the one that was linked to it, which are equal if the sets were one.
    """
    while True:
        p, q = find(parent, p), find(parent, q)
        if q < p:
            p, q = q, p
        if p == q or compare_and_swap(parent, q, q, p):  # It fails if q has just been linked.
            return p, q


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
@borrowing
def _fill_keys(points: Floats, first: int, grid: _MortonGrid, row_bits: int, keys: Rows) -> None:
    """Write the sort keys of these points, which are the rows from `first` on.

    A key has the Morton code in its high bits, and the row in its low `row_bits`.
    """
    corner, scale, bits, spread = grid
    d = points.shape[1]
    last_cell = (1 << bits) - 1.0
    # A cell's number is spread out in two halves, each by one look-up. Shifting the code by one bit
    # for each axis then interleaves the axes: x = 0b11 and y = 0b00 give 0b1010.
    upper_shift = _TABLE_BITS * d if bits > _TABLE_BITS else 0
    for i in range(len(points)):
        code = 0
        for axis in range(d):
            x = (points[i, axis] / 4 - corner[axis]) * scale
            cell = np.intp(min(max(x, 0.0), last_cell))
            upper = spread[cell >> _TABLE_BITS] << upper_shift
            lower = spread[cell & ((1 << _TABLE_BITS) - 1)]
            code = (code << 1) | upper | lower
        keys[first + i] = (code << row_bits) | (first + i)
