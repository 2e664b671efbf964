"""The shape of the k-d tree, on which all its searches rely."""

import numpy as np
import pytest

from gdbscan.domains.vectors.tree import MAX_DEPTH, build_tree
from gdbscan.domains.vectors.z_order import sort_by_cell
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES

N = 70_000  # Enough for several tasks, and for nodes that are too large for one.

POINTS = {
    "one leaf": lambda rng: rng.normal(size=(LANES, 2)),
    "normal": lambda rng: rng.normal(size=(N, 2)),
    "all equal": lambda rng: np.ones((N, 2)),
    "full cells": lambda rng: rng.integers(3, size=(N, 2)) + 1e-12 * rng.integers(9, size=(N, 2)),
    "many full cells": lambda rng: rng.integers(40, size=(N, 2)).astype(float),
    "lopsided midpoints": lambda rng: np.arange(1.0, N)[:, None] ** [45, 0],
}


@pytest.mark.parametrize("by_cell", [False, True])
@pytest.mark.parametrize("name", POINTS)
def test_children_partition_their_parent_and_boxes_are_tight(name, by_cell):
    points = POINTS[name](np.random.default_rng(0))
    run = Run(n_jobs=3)
    tree = build_tree(points, run, sort_by_cell(points, run) if by_cell else None)
    assert np.array_equal(np.sort(tree.order), np.arange(len(points)))
    assert (tree.start[0], tree.stop[0]) == (0, len(points))

    inner = np.flatnonzero(tree.right)
    left, right = inner + 1, tree.right[inner]
    assert np.array_equal(tree.start[left], tree.start[inner])
    assert np.array_equal(tree.stop[left], tree.start[right])
    assert np.array_equal(tree.stop[right], tree.stop[inner])
    assert np.array_equal(tree.low[inner], np.minimum(tree.low[left], tree.low[right]))
    assert np.array_equal(tree.high[inner], np.maximum(tree.high[left], tree.high[right]))

    assert np.array_equal(tree.leaves, np.flatnonzero(tree.right == 0))
    starts, stops = tree.start[tree.leaves], tree.stop[tree.leaves]
    assert set(stops - starts) <= set(range(1, LANES + 1))
    by_position = points[tree.order]
    assert np.array_equal(tree.low[tree.leaves], np.minimum.reduceat(by_position, starts))
    assert np.array_equal(tree.high[tree.leaves], np.maximum.reduceat(by_position, starts))

    # Kernels keep their stacks in arrays of a fixed size.
    depth = np.zeros(len(tree.start), int)
    for node in inner:
        depth[[node + 1, tree.right[node]]] = depth[node] + 1
    assert depth.max() <= MAX_DEPTH
