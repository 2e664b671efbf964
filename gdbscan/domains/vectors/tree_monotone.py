"""Cores from a k-d tree under any monotone test, and links and borders for known cores.

If a part of a neighbourhood passes a monotone test, so does the whole. The parts are the first k
neighbours that a walk from the point's leaf meets, for growing k. An aggregate is first tested once
for each leaf, on the neighbours that all its points share, each at its greatest distance.
A kernel density has closer bounds of its own.

Invariant: a point is no core only if its whole ball has failed. Importing this file imports numba.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Mask, Rows, offsets, ranges, sample
from gdbscan.domains.vectors.lanes import (
    at_most,
    first_lane,
    store,
    to_box,
    to_point,
    without_first,
)
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.sums import Geometry
from gdbscan.domains.vectors.tree import Tree, descend, max_steps, occupied, push_children
from gdbscan.domains.vectors.tree_dbscan import SearchAcross, TreeAnswers
from gdbscan.domains.vectors.tree_density import bound_arguments, bound_densities, can_bound
from gdbscan.engine.additive import Additive
from gdbscan.engine.density import KernelDensity
from gdbscan.engine.formulas import ungated
from gdbscan.pairs import Block, Pairs
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.jit import jitable, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES

_SAMPLED = 32  # The first k is one that decides most of this many positions.
_LEAST_K = 4
_GROWTH = 3  # Each round lists this many times more neighbours.
_ENTRIES = BLOCK // 16  # A block of about this size stays in the cache.


def tree_answers(
    space: Vectors,
    tree: Tree,
    search_across: SearchAcross,
    eps: float,
    balls: Neighborhoods,
    core: Cores,
    run: Run,
) -> Answers | None:
    """The tree's own answers, if it has any for this test."""
    # A tree over an approximation of the balls' space does not know their distances.
    if not core.monotone or (core.needs_distances and balls.space is not space):
        return None
    kind = TreeAnswers if isinstance(core, Additive) else _MonotoneAnswers
    return kind(space, tree, search_across, eps, balls, core, run)


class _MonotoneAnswers(TreeAnswers):
    """Its links and borders take any mask of cores."""

    def widened(self, eps: float) -> None:
        return None

    def cores(self) -> Mask:
        allowed, core = ungated(self.core, len(self.rows))
        if core is None:
            return allowed
        tree = self._tree
        positions = np.flatnonzero(allowed[tree.order])
        if isinstance(core, KernelDensity) and can_bound(self._space, core):
            is_open = allowed[tree.order]
            test = bound_arguments(tree, core)
            list(self._run(bound_densities, tree.leaves, test, is_open, allowed))
            positions = np.flatnonzero(is_open)
        elif core.is_aggregate:
            leaves = tree.leaves[_count_by_node(tree, allowed[tree.order])[tree.leaves] > 0]
            failed = self._failures(core, tree.start[leaves], shared=True)
            leaves = leaves[tree.start[leaves].searchsorted(failed)]
            positions = ranges(tree.start[leaves], tree.stop[leaves] - tree.start[leaves])
            positions = positions[allowed[tree.order[positions]]]
        else:
            # A claim to be monotone is checked on the first block, which whole balls make telling.
            self._test_parts(core, _sampled(positions), len(self.rows) + 1, shared=False)
        allowed[tree.order[self._failures(core, positions, shared=False)]] = False
        return allowed

    def links(self, is_core: Mask) -> Rows:
        tree = self._tree
        self._is_core = is_core[tree.order]
        self._records = None
        self._choose_units(_count_by_node(tree, ~self._is_core) == 0)
        return super().links(is_core)

    def _failures(self, core: Cores, positions: Rows, shared: bool) -> Rows:
        """Those of these positions that fail with all their neighbours, or their leaf's."""
        k = _LEAST_K
        undecided = _sampled(positions)
        while len(undecided := self._test_parts(core, undecided, k, shared)[1]) > _SAMPLED // 4:
            k += k // 2
        failures = [positions[:0]]
        while len(positions):
            failed, positions = self._test_parts(core, positions, k, shared)
            failures.append(failed)
            k *= _GROWTH
        return np.sort(np.concatenate(failures))

    def _test_parts(self, core: Cores, positions: Rows, k: int, shared: bool) -> tuple[Rows, Rows]:
        """Test k neighbours of each. Of the positions that fail: those with no more, the others."""
        space = self._space

        def test(some: Rows) -> Iterator[tuple[Rows, Rows]]:
            while len(some):
                steps, indptr, found, sums = _some_neighbors(
                    self._tree, space.geometry, self._limit, some, k, shared
                )
                space.calls.value += steps * LANES
                sizes = np.diff(indptr)
                done = some[: len(sizes)]
                some = some[len(sizes) :]
                distances = space.norm.finish(sums) if core.needs_distances else None
                if not core.is_aggregate:
                    lists = Pairs(np.repeat(np.arange(len(done)), sizes), found, distances)
                    ordered = lists.by_row(core.needs_distances)
                    found = ordered.neighbors
                    distances = ordered.distances
                block = Block(self._tree.order[done], indptr, found).with_distances(distances)
                fails = ~core.test(block)
                yield done[fails & (sizes < k)], done[fails & (sizes == k)]

        results = [(positions[:0], positions[:0]), *self.run.stream(test, positions, core.threads)]
        failed, undecided = map(np.concatenate, zip(*results, strict=True))
        return failed, np.sort(undecided)


def _sampled(positions: Rows) -> Rows:
    return positions[sample(len(positions), _SAMPLED)]


def _count_by_node(tree: Tree, by_position: Mask) -> Rows:
    """How many marked positions each node holds."""
    totals = offsets(by_position)
    return totals[tree.stop] - totals[tree.start]


@kernel
def _some_neighbors(
    tree: Tree, geometry: Geometry, limit: float, positions: Rows, k: int, shared: bool
) -> tuple[int, Rows, Rows, Floats]:
    """For as many of the positions as fit: k rows of the ball, its own first, or all if fewer.

    With `shared`, the rows are in the ball of every point of the leaf's box, and have the greatest
    sum with any. It returns its steps, and the lists in CSR form with the sum of each entry.
    """
    order, start, stop, right, low, high, block, blocks, _ = tree
    indptr = np.zeros(min(len(positions), _ENTRIES) + 1, np.intp)
    found = np.empty(_ENTRIES + min(k, len(order)), np.intp)
    sums = np.empty(len(found))
    measured = np.empty(LANES)
    path = np.empty(len(start), np.intp)  # The first stack of every point of the leaf `home`.
    stack = np.empty(len(start), np.intp)
    home = depth = done = size = steps = 0
    while (
        done < len(positions)
        and size < _ENTRIES
        and steps * blocks.shape[1] < max_steps(geometry.power)
    ):
        position = positions[done]
        if not (depth and start[home] <= position < stop[home]):
            depth = descend(stop, right, position, path)
            home = path[depth - 1]
            depth = _drop_far_nodes(tree, geometry, limit, home, path[:depth])
        lane = position - start[home]
        for i in range(depth):
            stack[i] = path[i]
        top = depth
        full = size + k
        lanes = occupied(start, stop, home) if shared else 1 << lane
        if not shared:
            found[size] = order[position]
            sums[size] = 0
            size += 1
        while top and size < full:
            top -= 1
            steps += 1
            node = stack[top]
            if lanes & ~at_most(to_box(geometry, blocks, block[home], low, high, node), limit):
                continue
            if right[node]:
                top = push_children(right, node, home, stack, top)
                continue
            if shared:
                to_leaf = to_box(geometry, blocks, block[node], high, low, home)
            else:
                to_leaf = to_point(geometry, blocks, block[node], blocks, block[home], lane)
            hits = at_most(to_leaf, limit) & occupied(start, stop, node)
            if node == home and not shared:
                hits &= ~lanes
            store(to_leaf, measured)
            while hits and size < full:
                hit = first_lane(hits)
                hits = without_first(hits)
                found[size] = order[start[node] + hit]
                sums[size] = measured[hit]
                size += 1
        done += 1
        indptr[done] = size
    return steps, indptr[: done + 1], found[:size], sums[:size]


@jitable
def _drop_far_nodes(tree: Tree, geometry: Geometry, limit: float, home: int, nodes: Rows) -> int:
    """Move to the front the nodes that are near some point of the leaf, and count them."""
    size = 0
    for node in nodes:
        nodes[size] = node
        sums = to_box(geometry, tree.blocks, tree.block[home], tree.low, tree.high, node)
        size += at_most(sums, limit) != 0
    return size
