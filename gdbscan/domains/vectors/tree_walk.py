"""What the searches of the k-d tree share: how a kernel is called, and how it walks the tree.

A *walk* is a depth-first search for the points of one leaf, their *home*, each of which has one
*lane* of a SIMD vector. It starts with `descend`, and then pops nodes from its stack:

    top = descend(tree, tree.start[home], stack)
    while top:
        top -= 1
        node = stack[top]
        near = at_most(to_box(tree, geometry, home, node), limit)  # It has a bit for each lane.
        if near and tree.right[node]:
            top = push_children(tree, node, home, stack, top)
            continue
        for lane in each_lane(near):  # The node is a leaf.
            sums = to_point(tree, geometry, node, home, lane)

A *step* is one such call of `to_box` or `to_point`. A *position* is a point's place in the order
of the tree. Importing this file imports numba.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Rows
from gdbscan.domains.vectors.lanes import load, not_equal, occupied
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.sums import MAX_MULTIPLIED_POWER
from gdbscan.domains.vectors.tree import MAX_STEPS, Tree, bottom_up
from gdbscan.domains.vectors.tree_sums import LaneGeometry
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES

Walk = Callable[..., tuple[int, int]]
"""A kernel `walk(tree, geometry, nodes, *arguments)` that walks from the first few of the nodes.
It returns how many of them it has done, and its steps."""

_LEAVES_PER_TASK = 2048  # For a search along one axis. See `TreeWalker.tasks`.
_MIN_LEAVES_PER_TASK = 4


class TreeWalker:
    """A space with its tree. It calls kernels on them, and counts the distances that they take."""

    def __init__(self, space: Vectors, tree: Tree) -> None:
        self.space = space
        self.tree = tree
        power, faces = space.geometry
        max_steps = math.ceil(MAX_STEPS / _slowdown(power) / space.d)
        self.geometry = LaneGeometry(None if power == 2 else power, faces, max_steps)

    def count(self, steps: int) -> None:
        self.space.calls.value += steps * LANES

    def walk(self, walk: Walk, nodes: Rows, *arguments: Any) -> None:
        """Walk from all these nodes, on the calling thread."""
        while len(nodes):
            nodes = self._walk_some(walk, nodes, arguments)

    def walk_on_threads(self, run: Run, walk: Walk, nodes: Rows, *arguments: Any) -> None:
        """Walk from all these nodes, which the run shares out as it learns how long they take."""

        def in_short_calls(nodes: Rows) -> Iterator[None]:
            while len(nodes):
                nodes = self._walk_some(walk, nodes, arguments)
                yield  # The run can stop here, after Ctrl-C.

        for _ in run.stream(in_short_calls, nodes, threads=True):
            pass

    def tasks(self, effort: int = 1) -> list[Rows]:
        """The leaves, cut into tasks that each take a thread about a millisecond or more.

        A leaf's walk slows with about the square of the axes, and with the caller's `effort`.
        """
        leaves = self.tree.leaves
        size = max(_MIN_LEAVES_PER_TASK, _LEAVES_PER_TASK // self.space.d**2 // effort)
        return [leaves[first : first + size] for first in range(0, len(leaves), size)]

    def _walk_some(self, walk: Walk, nodes: Rows, arguments: tuple[Any, ...]) -> Rows:
        """Call the kernel once, and return the nodes that it has left."""
        done, steps = walk(self.tree, self.geometry, nodes, *arguments)
        self.count(steps)
        return nodes[done:]


def _slowdown(power: float) -> int:
    """How many times as long as with squares a step may take."""
    if power in (0, 1, 2, math.inf):
        return 1
    if power % 1 == 0 and power <= MAX_MULTIPLIED_POWER:
        return 8  # A term takes up to 15 products.
    return 100  # A term takes a call of `pow` for each lane.


@borrowing
def descend(tree: Tree, position: int, stack: Rows) -> int:
    """Fill the stack for a walk from a position, and return its size.

    It gets the subtrees beside the path from the root, and on top the position's own leaf. Together
    they are the whole tree, and a walk that pops them meets near points first.
    """
    stop, right = tree.stop, tree.right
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
def push_children(tree: Tree, node: int, home: int, stack: Rows, size: int) -> int:
    """Stack a node's children, the one towards the leaf `home` on top. Return the new size."""
    left, right = node + 1, tree.right[node]
    # Nodes are in preorder, so the left child is the nearer one if the node comes after `home`.
    nearer = left if node > home else right
    stack[size] = left + right - nearer  # The other child.
    stack[size + 1] = nearer
    return size + 2


# Labels, by which a walk skips whole nodes.


class Labels(NamedTuple):
    """A label for each point, such as its component. A walk skips the points with its own label.

    Labels are floats, so that kernels compare them with the same SIMD operations as distances.
    """

    of_position: Floats
    """It has `LANES` further entries at the end, so that a whole vector loads from any leaf."""
    of_node: Floats
    """The label of all points of a node, or NaN if they differ."""


def label_nodes(tree: Tree, of_position: Floats, run: Run, parent: Rows | None = None) -> Labels:
    """These labels of the positions, with those of the nodes.

    Given a union-find array, the same pass first replaces each label by its root, in place.
    """
    labels = Labels(of_position, np.empty(len(tree.start)))
    bottom_up(tree, functools.partial(_label_nodes, tree, labels, parent), run)
    return labels


@kernel
@borrowing
def _label_nodes(tree: Tree, labels: Labels, parent: Rows | None, nodes: Rows) -> None:
    """Fill in `labels.of_node` for these ascending nodes, children first."""
    of_position, of_node = labels
    for i in range(len(nodes) - 1, -1, -1):
        node = nodes[i]
        if tree.right[node]:
            label = of_node[node + 1]
            of_node[node] = label if label == of_node[tree.right[node]] else np.nan
            continue
        first = tree.start[node]
        points = occupied(tree, node)
        if parent is not None:
            is_mixed = not_equal(load(of_position, first), of_position[first]) & points
            old = np.uintp(of_position[first])
            if is_mixed or parent[old] != np.intp(old):  # Otherwise all have their root already.
                _replace_by_roots(of_position, first, tree.stop[node], parent)
        is_mixed = not_equal(load(of_position, first), of_position[first]) & points
        of_node[node] = np.nan if is_mixed else of_position[first]


@borrowing
def _replace_by_roots(labels: Floats, first: int, stop: int, parent: Rows) -> None:
    """Replace each of `labels[first:stop]`. Unsigned indices spare numba's test for a sign."""
    for position in range(np.uintp(first), np.uintp(stop)):
        old = np.uintp(labels[position])
        root = parent[old]
        while parent[np.uintp(root)] != root:
            root = parent[root]
            parent[old] = root  # This spares the label's other points the climb.
        labels[position] = root
