"""Builds a k-d tree (Bentley 1975) with bounding boxes, held in flat arrays.

The indexes "kdtree" and "grid" both use this tree. "kdtree" splits each node along its widest axis.
"grid" first sorts the points by the *Morton codes* of their cells (see `z_order.py`), and takes
its splits from those. A leaf holds at most `LANES` points, one in each *lane* of a SIMD vector, so
a kernel measures them all at once.

Invariant: each node's box is tight around its points. Searches rely on the boxes alone, so the
choice of splits can change the speed but no result.

The searches are in the files named `tree_*.py`.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, batches, pack, unpack
from gdbscan.domains.vectors.z_order import Cells
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES, aligned_empty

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
    """The index in `blocks` and `leaves` of the last leaf up to this node: for a leaf, its own."""
    blocks: Floats
    """`blocks[block[leaf], axis, position - start[leaf]]`. Spare lanes repeat the last point."""
    leaves: Rows
    """The nodes that are leaves, in order."""


def build_tree(points: Floats, run: Run, cells: Cells | None = None) -> Tree:
    """A tree over these points. Given their `cells`, it splits those apart first."""
    n, d = points.shape
    # Until they are in order, nodes are the rows (start, stop) of arrays.
    root = np.array([[0, n]])
    if cells is None:
        order = np.arange(n)
        nodes = _split_by_axes(points, order, root, run)
    else:
        order = cells.order
        nodes, crowded_cells = _split_by_cells(cells.codes, root, run)
        nodes += _split_by_axes(points, order, crowded_cells, run)
    # Preorder sorts the nodes by their start, and among equals puts the largest first.
    start, stop = np.concatenate([root, *nodes]).T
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
                if (code ^ first_code) < (code ^ last_code):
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

    # A large node is split only once, so that other threads can take its halves.
    halves = []
    level = nodes
    while large := list(level[_sizes(level) > _TASK_SIZE]):
        level = np.concatenate(run.map(split_once, large))
        halves.append(level)
    top = np.concatenate([nodes, *halves])
    subtrees = top[(_sizes(top) > LANES) & (_sizes(top) <= _TASK_SIZE)]
    return halves + run.map(lambda task: _descendants(split, task, LANES), _as_tasks(subtrees))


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
            axis, midpoint = _widest_axis(points, order, start, stop)
            for position in range(start, stop):
                keys[position] = points[order[position], axis]
            middle = _split_keys(keys, order, start, stop, midpoint)
            queue[size, 0], queue[size, 1] = start, middle
            queue[size + 1, 0], queue[size + 1, 1] = middle, stop
            size += 2
    return size


@borrowing
def _widest_axis(points: Floats, order: Rows, start: int, stop: int) -> tuple[int, float]:
    """The axis along which a sample of a node varies most, and the sample's midpoint along it."""
    step = (stop - start) // _SAMPLE_SIZE  # It is at least 1, since the node is larger than a leaf.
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
    return widest, midpoint


@borrowing
def _split_keys(keys: Floats, order: Rows, start: int, stop: int, midpoint: float) -> int:
    """Partition a node's keys, with `order`, and return where the second part starts.

    A large node is split at the midpoint, which tends to lie between clusters. If that is too
    uneven, or the node is small, quickselect (Hoare 1961) splits it near the median.
    """
    size = stop - start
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
        other = 0 if is_leaf else after[node + 1]
        right[node] = other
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
