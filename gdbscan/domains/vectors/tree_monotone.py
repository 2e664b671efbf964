"""Finds cores with a k-d tree under any monotone core test, without listing whole neighbourhoods.

A test is *monotone* if a neighbourhood passes whenever a part of it does. So each point is tested
on the first k neighbours that a walk from its leaf meets, and only those that fail are tested again
with a larger k. Two kinds of test have a quicker first step:

- An *aggregate*, such as a sum over the neighbours, is tested once for a whole leaf. That test sees
  the neighbours that all its points share, each at its greatest distance.
- A Gaussian kernel density has the bounds of `tree_density.py`.

Links and borders then come from `TreeAnswers`. A *position* is a point's place in the order of the
tree. A *sum* is a distance before its root is taken, and the *limit* is the largest sum within eps.
The kernels walk the tree as `tree_walk.py` shows.

Invariant: a point is a non-core only if its whole ball has failed the test. Importing this file
imports numba.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Mask, Rows, ranges, sample
from gdbscan.domains.vectors.lanes import (
    at_most,
    each_lane,
    inlined,
    lane_floats,
    node_stack,
    occupied,
    store,
)
from gdbscan.domains.vectors.tree import Tree
from gdbscan.domains.vectors.tree_cores import TreeCores, choose_units, node_totals
from gdbscan.domains.vectors.tree_dbscan import TreeAnswers
from gdbscan.domains.vectors.tree_density import bound_densities, can_bound
from gdbscan.domains.vectors.tree_sums import LaneGeometry, to_box, to_far_corner, to_point
from gdbscan.domains.vectors.tree_walk import TreeWalker, Walk, descend, push_children
from gdbscan.engine.density import KernelDensity
from gdbscan.engine.formulas import ungated
from gdbscan.pairs import Block, Pairs
from gdbscan.protocols.cores import Cores
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run

_SAMPLED = 32  # The first k is chosen to decide three quarters of a sample of this size.
_LEAST_K = 4  # The search for that k starts here.
_GROWTH = 3  # Each round lists this many times more neighbours.
_ENTRIES = BLOCK // 16  # One test gets about this many neighbours in all, which fit the cache.
_NO_POSITIONS = np.empty(0, np.intp)


class MonotoneAnswers(TreeAnswers):
    """The answers for a monotone test that is more than a count or a sum of weights."""

    def widened(self, eps: float) -> None:
        """None, since these answers cannot be carried over to a larger radius."""
        return None

    def cores(self) -> Mask:
        # `core` is the test that remains for the rows that may be cores at all.
        may_be_core, core = ungated(self.core, self._n)
        if core is None:
            return may_be_core
        order = self._tree.order
        tests = _GrowingTests(self._walker, _list_own, self._limit, core, self.run)
        if isinstance(core, KernelDensity) and can_bound(self._walker.space, core):
            undecided = bound_densities(self._walker, self._limit, core, may_be_core, self.run)
        elif core.is_aggregate:
            undecided = self._left_by_shared_neighbors(core, may_be_core[order])
        else:
            undecided = np.flatnonzero(may_be_core[order])
            # A user's function has its claim to be monotone checked on the first large block that
            # it tests. This call offers whole balls for that check, and its result is not needed.
            tests.test(_sampled(undecided), k=self._n + 1)
        may_be_core[order[tests.failures(undecided)]] = False
        return may_be_core

    def links(self, is_core: Mask) -> Rows:
        by_position = is_core[self._tree.order]
        has_only_cores = node_totals(self._tree, ~by_position) == 0
        units = choose_units(self._walker, self._limit, has_only_cores, self.run)
        self._cores = TreeCores(is_core, by_position, units, records=None)
        return super().links(is_core)

    def _left_by_shared_neighbors(self, core: Cores, is_asked: Mask) -> Rows:
        """Those of the asked positions whose leaf's shared neighbours fail. The others pass."""
        tree = self._tree
        leaves = tree.leaves[node_totals(tree, is_asked)[tree.leaves] > 0]
        starts = tree.start[leaves]
        tests = _GrowingTests(self._walker, _list_shared, self._limit, core, self.run)
        failed = leaves[starts.searchsorted(tests.failures(starts))]
        positions = ranges(tree.start[failed], tree.stop[failed] - tree.start[failed])
        return positions[is_asked[positions]]


class _GrowingTests(NamedTuple):
    """Tests positions on ever more of their neighbours, until they pass or have no more."""

    walker: TreeWalker
    list_neighbors: Walk
    """`_list_own` or `_list_shared`."""
    limit: float
    core: Cores
    run: Run

    def failures(self, positions: Rows) -> Rows:
        """The positions that fail the test with all their neighbours, in ascending order."""
        k = self._first_k(positions)
        failures = [_NO_POSITIONS]
        while len(positions):
            failed, positions = self.test(positions, k)
            failures.append(failed)
            k *= _GROWTH
        return np.sort(np.concatenate(failures))

    def test(self, positions: Rows, k: int) -> tuple[Rows, Rows]:
        """Test up to k neighbours of each position, and return those that fail, in two arrays.

        The first have no further neighbours. The second may still pass with more.
        """

        def test_part(part: Rows) -> Iterator[tuple[Rows, Rows]]:
            while len(part):
                lists = self._some_lists(part, k)
                sizes = np.diff(lists.indptr)
                done, part = part[: len(sizes)], part[len(sizes) :]
                fails = ~self.core.test(self._block(done, lists))
                yield done[fails & (sizes < k)], done[fails & (sizes == k)]

        failed, undecided = [_NO_POSITIONS], [_NO_POSITIONS]
        for whole, cut_short in self.run.stream(test_part, positions, self.core.threads):
            failed.append(whole)
            undecided.append(cut_short)
        return np.concatenate(failed), np.sort(np.concatenate(undecided))

    def _first_k(self, positions: Rows) -> int:
        """A number of neighbours that decides most of a sample of these positions."""
        k = _LEAST_K
        undecided = _sampled(positions)
        while True:
            _, undecided = self.test(undecided, k)
            if len(undecided) <= _SAMPLED // 4:
                return k
            k += k // 2

    def _some_lists(self, positions: Rows, k: int) -> "_Lists":
        """The lists of as many of the first positions as one call of the kernel takes."""
        tree, geometry = self.walker.tree, self.walker.geometry
        lists = _Lists.empty(len(positions), min(k, len(tree.order)))
        done, steps = self.list_neighbors(tree, geometry, positions, self.limit, k, lists)
        self.walker.count(steps)
        return lists.first(done)

    def _block(self, positions: Rows, lists: "_Lists") -> Block:
        """The lists of these positions as the test takes them."""
        indptr, neighbors, sums = lists
        needs_distances = self.core.needs_distances
        distances = self.walker.space.norm.finish(sums) if needs_distances else None
        if not self.core.is_aggregate:  # Such a test may read the order, so sort each list.
            owners = np.repeat(np.arange(len(positions)), np.diff(indptr))
            ordered = Pairs(owners, neighbors, distances).by_row(needs_distances)
            neighbors, distances = ordered.neighbors, ordered.distances
        return Block(self.walker.tree.order[positions], indptr, neighbors).with_distances(distances)


def _sampled(positions: Rows) -> Rows:
    return positions[sample(len(positions), _SAMPLED)]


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
def _list_own(
    tree: Tree, geometry: LaneGeometry, positions: Rows, limit: float, k: int, lists: _Lists
) -> tuple[int, int]:
    """List up to k neighbours of each position, itself first. Return how many fit, and steps."""
    measured = lane_floats()
    stack = node_stack()
    first_stack = node_stack()  # Each point of the leaf `home` starts its walk with this stack.
    home = first_top = done = size = steps = 0
    while done < len(positions) and size < _ENTRIES and steps < geometry.max_steps:
        position = positions[done]
        if not done or not tree.start[home] <= position < tree.stop[home]:
            top = descend(tree, position, stack)
            home = stack[top - 1]
            first_top = 0
            for node in stack[:top]:  # Leave out the nodes that are far from all its points.
                first_stack[first_top] = node
                first_top += at_most(to_box(tree, geometry, home, node), limit) != 0
        top = first_top
        for i in range(top):
            stack[i] = first_stack[i]

        lane = position - tree.start[home]
        full = size + k
        lists.found[size], lists.sums[size] = tree.order[position], 0
        size += 1
        while top and size < full:
            top -= 1
            steps += 1
            node = stack[top]
            if not at_most(to_box(tree, geometry, home, node), limit) & (1 << lane):
                continue
            if tree.right[node]:
                top = push_children(tree, node, home, stack, top)
                continue
            sums = to_point(tree, geometry, node, home, lane)
            hits = at_most(sums, limit) & occupied(tree, node)
            if node == home:  # The point itself is listed already.
                hits &= ~(1 << lane)
            store(sums, measured)
            size = _append(tree, node, hits, measured, lists, size, full)
        done += 1
        lists.indptr[done] = size
    return done, steps


@kernel
@borrowing
def _list_shared(
    tree: Tree, geometry: LaneGeometry, positions: Rows, limit: float, k: int, lists: _Lists
) -> tuple[int, int]:
    """Like `_list_own`, but list rows that are near the whole box of each position's leaf.

    Each comes with its largest sum to that box.
    """
    measured = lane_floats()
    stack = node_stack()
    done = size = steps = 0
    while done < len(positions) and size < _ENTRIES and steps < geometry.max_steps:
        top = descend(tree, positions[done], stack)
        home = stack[top - 1]
        full = size + k
        while top and size < full:
            top -= 1
            steps += 1
            node = stack[top]
            if occupied(tree, home) & ~at_most(to_box(tree, geometry, home, node), limit):
                continue  # Some point of the leaf is far from this node.
            if tree.right[node]:
                top = push_children(tree, node, home, stack, top)
                continue
            sums = to_far_corner(tree, geometry, node, home)
            hits = at_most(sums, limit) & occupied(tree, node)
            store(sums, measured)
            size = _append(tree, node, hits, measured, lists, size, full)
        done += 1
        lists.indptr[done] = size
    return done, steps


@inlined
def _append(
    tree: Tree, leaf: int, hits: int, sums: Floats, lists: _Lists, size: int, full: int
) -> int:
    """Write the lanes `hits` of a leaf into the lists from `size` up to `full`. Return the end."""
    for lane in each_lane(hits):
        lists.found[size] = tree.order[tree.start[leaf] + lane]
        lists.sums[size] = sums[lane]
        size += 1
        if size == full:
            break
    return size
