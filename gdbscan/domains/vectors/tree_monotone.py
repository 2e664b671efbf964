"""Cores from a k-d tree under any monotone test, and links and borders for known cores.

If a part of a neighbourhood passes a monotone test, so does the whole. The parts that are tried:

1. For an aggregate, the nodes whose points are all neighbours. One test serves all their points.
2. The first k neighbours that a walk from the point's leaf meets, for growing k.

Invariant: a point is no core only if its whole ball has failed. Importing this file imports numba.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Mask, Rows, batches, offsets, ranges, sample
from gdbscan.domains.vectors.lanes import (
    at_most,
    first_lane,
    store,
    to_box,
    to_point,
    without_first,
)
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.sums import SUM_MARGIN
from gdbscan.domains.vectors.tree import Tree, descend, max_steps, occupied, push_children
from gdbscan.domains.vectors.tree_dbscan import SearchAcross, TreeAnswers, find_units
from gdbscan.engine.additive import Additive
from gdbscan.engine.formulas import ungated
from gdbscan.pairs import Block, Pairs
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES

_SAMPLED_ROWS = 32  # These choose the first k.
_LEAST_K = 4
_GROWTH = 3  # Each round lists this many times more neighbours.
_CLIQUE_LEVELS = 4  # A test of distances is tried on cliques of eps, and of eps halved in turn.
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
        order = self._tree.order
        is_open = allowed[order]
        if core.is_aggregate:
            self._close_cliques(core, is_open)
        positions = np.flatnonzero(is_open)
        k = self._first_k(core, positions)
        while len(positions):
            too_few = []
            for tested, passed, is_whole in self._test_parts(core, positions, k):
                allowed[order[tested[~passed & is_whole]]] = False
                too_few.append(tested[~passed & ~is_whole])
            positions = np.sort(np.concatenate(too_few))
            k *= _GROWTH
        return allowed

    def links(self, is_core: Mask) -> Rows:
        tree = self._tree
        self._is_core = is_core[tree.order]
        self._records = None
        self._choose_units(_count_by_node(tree, ~self._is_core) == 0)
        return super().links(is_core)

    def _close_cliques(self, core: Cores, is_open: Mask) -> None:
        """Unmark the positions in each clique that passes as if all its distances were longest."""
        tree = self._tree
        diameters = self._space.norm.finish(self._diagonals()) * (1 + SUM_MARGIN)
        widest = self._space.norm.finish(np.array([self._limit]))[0]
        fits = self._diagonals() <= self._limit
        for level in range(_CLIQUE_LEVELS if core.needs_distances else 1):
            is_clique = fits & (diameters <= widest / 2**level) if level else fits
            nodes = find_units(tree, is_clique)
            nodes = nodes[is_clique[nodes] & (_count_by_node(tree, is_open)[nodes] > 0)]
            sizes = tree.stop[nodes] - tree.start[nodes]
            for batch in batches(sizes, _ENTRIES):
                starts = tree.start[nodes[batch]]
                members = ranges(starts, sizes[batch])
                block = Block(tree.order[starts], offsets(sizes[batch]), tree.order[members])
                if core.needs_distances:
                    block = block.with_distances(np.repeat(diameters[nodes[batch]], sizes[batch]))
                is_open[members[np.repeat(core.test(block), sizes[batch])]] = False

    def _first_k(self, core: Cores, positions: Rows) -> int:
        """A number of neighbours that decides most of a sample of these positions."""
        k = _LEAST_K
        if not len(positions):
            return k
        undecided = positions[sample(len(positions), _SAMPLED_ROWS)]
        if not core.is_aggregate:
            # A claim to be monotone is checked on the first block, which whole balls make telling.
            list(self._test_parts(core, undecided, len(self.rows) + 1))
        while True:
            results = self._test_parts(core, undecided, k)
            undecided = np.concatenate([at[~(passed | whole)] for at, passed, whole in results])
            if len(undecided) <= _SAMPLED_ROWS // 4:
                return k
            undecided.sort()
            k += k // 2

    def _test_parts(
        self, core: Cores, positions: Rows, k: int
    ) -> Iterator[tuple[Rows, Mask, Mask]]:
        """Some of the positions, whether k of their neighbours pass, and whether those were all."""
        space = self._space
        order = self._tree.order

        def test(some: Rows) -> Iterator[tuple[Rows, Mask, Mask]]:
            while len(some):
                steps, indptr, found, sums = _some_neighbors(
                    self._tree, space.power, self._limit, some, k
                )
                space.calls.value += steps * LANES
                sizes = np.diff(indptr)
                done, some = np.split(some, [len(sizes)])
                distances = space.norm.finish(sums) if core.needs_distances else None
                if not core.is_aggregate:
                    lists = Pairs(np.repeat(np.arange(len(done)), sizes), found, distances)
                    ordered = lists.by_row(core.needs_distances)
                    found, distances = ordered.neighbors, ordered.distances
                block = Block(order[done], indptr, found).with_distances(distances)
                yield done, core.test(block), sizes < k

        return self.run.stream(test, positions, core.threads)


def _count_by_node(tree: Tree, by_position: Mask) -> Rows:
    """How many marked positions each node holds."""
    totals = offsets(by_position)
    return totals[tree.stop] - totals[tree.start]


@kernel
def _some_neighbors(
    tree: Tree, power: float, limit: float, positions: Rows, k: int
) -> tuple[int, Rows, Rows, Floats]:
    """For as many of the positions as fit: k rows of the ball, its own first, or all if fewer.

    It returns its steps, and the lists in CSR form with the sum of each entry.
    """
    order, start, stop, right, low, high, block, blocks, _ = tree
    indptr = np.zeros(min(len(positions), _ENTRIES) + 1, np.intp)
    found = np.empty(_ENTRIES + min(k, len(order)), np.intp)
    sums = np.empty(len(found))
    measured = np.empty(LANES)
    path = np.empty(len(start), np.intp)  # The first stack of every point of the leaf `home`.
    stack = np.empty(len(start), np.intp)
    home = depth = done = size = steps = 0
    while done < len(positions) and size < _ENTRIES and steps * blocks.shape[1] < max_steps(power):
        position = positions[done]
        if not (depth and start[home] <= position < stop[home]):
            depth = descend(stop, right, position, path)
            home = path[depth - 1]
        lane = position - start[home]
        for i in range(depth):
            stack[i] = path[i]
        top = depth
        full = size + k
        found[size] = order[position]
        sums[size] = 0
        size += 1
        while top and size < full:
            top -= 1
            steps += 1
            node = stack[top]
            if not at_most(to_box(power, blocks, block[home], low, high, node), limit) >> lane & 1:
                continue
            if right[node]:
                top = push_children(right, node, home, stack, top)
                continue
            to_leaf = to_point(power, blocks, block[node], blocks, block[home], lane)
            hits = at_most(to_leaf, limit) & occupied(start, stop, node)
            if node == home:
                hits &= ~(1 << lane)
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
