"""Finds cores with a k-d tree under any monotone core test, without listing whole neighbourhoods.

A test is *monotone* if a neighbourhood passes whenever a part of it does. So each point is tested
on the first k neighbours that a walk from its leaf meets, and only those that fail are tested again
with a larger k. Two kinds of test have a quicker first step:

- An *aggregate*, such as a sum over the neighbours, is tested once for a whole leaf. That test sees
  the neighbours that all its points share, each at its greatest distance.
- A Gaussian kernel density has the bounds of `tree_density.py`.

Links and borders then come from `TreeAnswers`. A *position* is a point's place in the order of the
tree. A *sum* is a distance before its root is taken, and the *limit* is the largest sum within eps.

Invariant: a point is a non-core only if its whole ball has failed the test. Importing this file
imports numba.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Mask, Rows, offsets, ranges, sample
from gdbscan.domains.vectors.lanes import (
    LaneGeometry,
    at_most,
    first_lane,
    lane_floats,
    node_stack,
    occupied,
    store,
    to_box,
    to_point,
    without_first,
)
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import Tree, descend, push_children
from gdbscan.domains.vectors.tree_dbscan import SearchAcross, TreeAnswers
from gdbscan.domains.vectors.tree_density import bound_densities, can_bound, density_test
from gdbscan.engine.additive import Additive
from gdbscan.engine.density import KernelDensity
from gdbscan.engine.formulas import ungated
from gdbscan.pairs import Block, Pairs
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES

_SAMPLED = 32  # The first k is chosen to decide three quarters of a sample of this size.
_LEAST_K = 4  # The search for that k starts here.
_GROWTH = 3  # Each round lists this many times more neighbours.
_ENTRIES = BLOCK // 16  # One test gets about this many neighbours in all, which fit the cache.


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
    """The answers for a monotone test that is more than a count or a sum of weights.

    Its `cores` leaves no state behind. So `links` sets up, from the mask that it is given, what
    `TreeAnswers.cores` would have left. `_run` and `_limit` come from `TreeAnswers` too.
    """

    def widened(self, eps: float) -> None:
        """None, since these answers cannot be carried over to a larger radius."""
        return None

    def cores(self) -> Mask:
        # `allowed` marks the rows that may be cores at all, and `core` is the test that remains.
        # Each step below clears the rows that fail from `allowed`.
        allowed, core = ungated(self.core, len(self.rows))
        if core is None:
            return allowed
        order = self._tree.order
        if isinstance(core, KernelDensity) and can_bound(self._space, core):
            positions = self._left_by_density_bounds(core, allowed)
        elif core.is_aggregate:
            positions = self._left_by_shared_neighbors(core, allowed)
        else:
            positions = np.flatnonzero(allowed[order])
            # A user's function has its claim to be monotone checked on the first large block that
            # it tests. This call offers whole balls for that check, and its result is not needed.
            self._test_parts(core, _sampled(positions), len(self.rows) + 1, shared=False)
        allowed[order[self._failures(core, positions, shared=False)]] = False
        return allowed

    def links(self, is_core: Mask) -> Rows:
        tree = self._tree
        self._is_core = is_core[tree.order]
        self._records = None
        # A small node is a clique, and is linked without a search, if it holds no non-core.
        self._choose_units(_count_by_node(tree, ~self._is_core) == 0)
        return super().links(is_core)

    def _left_by_density_bounds(self, core: KernelDensity, allowed: Mask) -> Rows:
        """The allowed positions that the bounds leave open. Sure non-cores leave `allowed`."""
        tree = self._tree
        is_open = allowed[tree.order]
        list(self._run(bound_densities, tree.leaves, density_test(tree, core), is_open, allowed))
        return np.flatnonzero(is_open)

    def _left_by_shared_neighbors(self, core: Cores, allowed: Mask) -> Rows:
        """The allowed positions in the leaves whose shared neighbours fail the test.

        The allowed points of all other leaves are cores. These positions need a test of their own.
        """
        tree = self._tree
        leaves = tree.leaves[_count_by_node(tree, allowed[tree.order])[tree.leaves] > 0]
        failed = self._failures(core, tree.start[leaves], shared=True)
        leaves = leaves[tree.start[leaves].searchsorted(failed)]
        positions = ranges(tree.start[leaves], tree.stop[leaves] - tree.start[leaves])
        return positions[allowed[tree.order[positions]]]

    def _first_k(self, core: Cores, positions: Rows, shared: bool) -> int:
        """A number of neighbours that decides most of a sample of these positions."""
        k = _LEAST_K
        undecided = _sampled(positions)
        while True:
            _, undecided = self._test_parts(core, undecided, k, shared)
            if len(undecided) <= _SAMPLED // 4:
                return k
            k += k // 2

    def _failures(self, core: Cores, positions: Rows, shared: bool) -> Rows:
        """The positions that fail the test with all their neighbours.

        With `shared`, each position is the first of a leaf, and stands for that leaf. It is then
        tested on the neighbours that all the leaf's points have in common.
        """
        k = self._first_k(core, positions, shared)
        failures = [positions[:0]]
        while len(positions):
            failed, positions = self._test_parts(core, positions, k, shared)
            failures.append(failed)
            k *= _GROWTH
        return np.sort(np.concatenate(failures))

    def _test_parts(self, core: Cores, positions: Rows, k: int, shared: bool) -> tuple[Rows, Rows]:
        """Test up to k neighbours of each position, and return those that fail, in two arrays.

        The first have no further neighbours. The second may still pass with more.
        """
        space = self._space
        geometry = LaneGeometry.of(space.geometry)

        def test(some: Rows) -> Iterator[tuple[Rows, Rows]]:
            while len(some):
                lists = _Lists.empty(len(some), min(k, len(self.rows)))
                count, steps = _some_neighbors(
                    self._tree, geometry, self._limit, some, k, shared, lists
                )
                space.calls.value += steps * LANES
                indptr, found, sums = lists.first(count)
                sizes = np.diff(indptr)
                done = some[: len(sizes)]
                some = some[len(sizes) :]
                distances = space.norm.finish(sums) if core.needs_distances else None
                if not core.is_aggregate:  # Such a test may read the order, so sort each list.
                    pairs = Pairs(np.repeat(np.arange(len(done)), sizes), found, distances)
                    ordered = pairs.by_row(core.needs_distances)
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


class _Lists(NamedTuple):
    """Lists of neighbours in CSR form: list i is `found[indptr[i] : indptr[i + 1]]`."""

    indptr: Rows
    found: Rows
    sums: Floats
    """The sum of each entry of `found`."""

    @classmethod
    def empty(cls, count: int, longest: int) -> "_Lists":
        """Room for `count` lists with `_ENTRIES` entries in all, and `longest` more to spare."""
        size = _ENTRIES + longest
        return cls(np.zeros(count + 1, np.intp), np.empty(size, np.intp), np.empty(size))

    def first(self, count: int) -> "_Lists":
        size = self.indptr[count]
        return _Lists(self.indptr[: count + 1], self.found[:size], self.sums[:size])


@kernel
@borrowing
def _some_neighbors(
    tree: Tree,
    geometry: LaneGeometry,
    limit: float,
    positions: Rows,
    k: int,
    shared: bool,
    lists: _Lists,
) -> tuple[int, int]:
    """List up to k neighbours of each position, itself first, for as many positions as fit.

    With `shared`, a position stands for its whole leaf. Only the rows within the limit of the whole
    box of that leaf are listed, each with its largest sum to the box.

    It fills `lists` with rows, and returns how many positions are done and the steps taken.
    """
    order, start, stop, right, low, high, block, blocks, _ = tree
    indptr, found, sums = lists
    measured = lane_floats()
    path = node_stack()  # The stack with which each point of the leaf `home` starts its walk.
    stack = node_stack()
    home = depth = done = size = steps = 0
    while (
        done < len(positions) and size < _ENTRIES and steps * blocks.shape[1] < geometry.max_steps
    ):
        position = positions[done]
        is_in_home = depth > 0 and start[home] <= position < stop[home]
        if not is_in_home:
            depth = descend(stop, right, position, path)
            home = path[depth - 1]
            depth = _drop_far_nodes(tree, geometry, limit, home, path[:depth])
        lane = position - start[home]
        for i in range(depth):
            stack[i] = path[i]
        top = depth
        full = size + k
        # A node is skipped unless its box is near all of these lanes.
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
                # With its corners swapped, a box gives its largest sums.
                to_leaf = to_box(geometry, blocks, block[node], high, low, home)
            else:
                to_leaf = to_point(geometry, blocks, block[node], blocks, block[home], lane)
            hits = at_most(to_leaf, limit) & occupied(start, stop, node)
            if node == home and not shared:  # The point itself is listed already.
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
    return done, steps


@borrowing
def _drop_far_nodes(
    tree: Tree, geometry: LaneGeometry, limit: float, home: int, nodes: Rows
) -> int:
    """Move to the front the nodes that are near some point of the leaf, and count them."""
    size = 0
    for node in nodes:
        nodes[size] = node
        sums = to_box(geometry, tree.blocks, tree.block[home], tree.low, tree.high, node)
        size += at_most(sums, limit) != 0
    return size
