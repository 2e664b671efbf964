"""`TreeSearch`, the search of the indexes "kdtree" and "grid".

It translates each question from rows to *positions*, which are places in the order of the tree, and
hands it on:

- balls and nearest neighbours to `tree_balls.py`;
- DBSCAN's cores, links and borders to `tree_dbscan.py` or `tree_monotone.py`;
- core distances to `tree_kth.py`, and the spanning forest to `tree_forest.py` or `tree_edges.py`.

Those compare *sums*, which are distances before their root is taken, with *limits*, which are radii
in the same terms. Importing this file imports numba.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Rows, low_half, pack, ranks, unpack
from gdbscan.domains.vectors.limits import sums_above
from gdbscan.domains.vectors.refined import LabelledSearch
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import Tree
from gdbscan.domains.vectors.tree_balls import NO_LABELS, TreeQueries, search_balls
from gdbscan.domains.vectors.tree_dbscan import TreeAnswers
from gdbscan.domains.vectors.tree_edges import TreeEdges
from gdbscan.domains.vectors.tree_forest import minimum_forest
from gdbscan.domains.vectors.tree_kth import distances_by_row, kth_sums
from gdbscan.domains.vectors.tree_monotone import MonotoneAnswers
from gdbscan.domains.vectors.tree_walk import Labels, TreeWalker, label_nodes
from gdbscan.engine.additive import Additive
from gdbscan.engine.union_find import CachedLabels
from gdbscan.pairs import Pairs
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.indexes import Forest, Search
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.radii import AnyRadiusSearch
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES


class _KeptSums(NamedTuple):
    """The sums, by position, of one array of distances by row. They serve that very array alone."""

    distances: Floats
    sums: Floats


class TreeSearch(LabelledSearch, AnyRadiusSearch):
    """The search that the indexes "kdtree" and "grid" build.

    `self.n` counts the rows in the tree. After `extended`, the space also has *new* rows, from n
    on, which can be queries but are never found.

    A spanning forest is built in one of two ways. `minimum_forest` builds all of it from the sums
    that `kth_distances` has kept. Where it declines, or ties are wanted, the caller runs Borůvka's
    rounds itself through `minimum_edges`, which takes any core distances.
    """

    threads = True
    finds_minimum_edges = True
    space: Vectors

    def __init__(self, space: Vectors, tree: Tree) -> None:
        super().__init__(space)
        self.tree = tree
        self._edges: TreeEdges | None = None  # `minimum_edges` keeps it from round to round.
        self._pairs_per_row = 0.0  # The most that `pairs` has found so far.
        self._radii = _KeptSums(np.empty(0), np.empty(0))  # The latest that `_limits` was given.
        self._core = _KeptSums(np.empty(0), np.empty(0))  # The latest that `kth_distances` gave.

    def arranged(self, rows: Rows) -> Rows:
        """These rows in the order of the tree. New rows, from n on, sort with row n - 1."""
        return low_half(np.sort(pack(self._positions[np.minimum(rows, self.n - 1)], rows)))

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self.nearest(rows, 0, eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        """Each row's k nearest within eps, with their ties. With k = 0, its whole ball."""
        positions = self._positions[np.minimum(rows, self.n - 1)]
        is_new = rows >= self.n
        if is_new.any():
            closest = np.empty(np.count_nonzero(is_new), np.intp)
            _find_closest_leaves(self.tree, self.space.points[rows[is_new]], closest)
            positions[is_new] = closest
        positions, rows = unpack(np.sort(pack(positions, rows)))
        queries = TreeQueries(rows, positions, np.full(len(rows), self.space.limit(eps)))
        return self._balls(queries, k=k if k < self.n else 0)

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """The pairs of these positions with later ones. `joined` gives each row's component."""
        limits = np.full(len(positions), self.space.limit(eps))
        return self._unjoined(positions, limits, joined, later_only=True)

    def within_radii(self, rows: Rows, radii: Floats) -> Iterator[Pairs]:
        positions = np.sort(self._positions[rows])
        queries = TreeQueries(self.tree.order[positions], positions, self._limits(radii)[positions])
        return (pairs.within(radii[pairs.p]) for pairs in self._balls(queries))

    def pairs_within_radii(
        self, positions: Rows, radii: Floats, joined: Joined | None, once: bool
    ) -> Iterator[Pairs]:
        """Like `pairs`, with a radius for each row. With `once`, only later positions are found."""
        for pairs in self._unjoined(positions, self._limits(radii)[positions], joined, once):
            is_within = np.asarray(pairs.distance) <= radii[pairs.p]
            yield pairs.where(is_within & (pairs.p != pairs.q))

    def pairs_across(self, rows: Rows, limits: Floats, labels: Rows, run: Run) -> Iterator[Pairs]:
        """The pairs (p, q) with p in `rows`, different labels, and a sum up to `limits[p]`."""
        order = self.tree.order
        return self._across(np.sort(self._positions[rows]), limits[order], labels[order], run)

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        # A tree over an approximation of the balls' space does not know their distances.
        if not core.monotone or (core.needs_distances and balls.space is not self.space):
            return None
        kind = TreeAnswers if isinstance(core, Additive) else MonotoneAnswers
        return kind(self._walker, self._across, eps, balls, core, run)

    def kth_distances(self, k: int, eps: float, run: Run) -> Floats:
        sums = kth_sums(self._walker, k, eps, run)
        core = distances_by_row(self._walker, sums, eps, run)
        self._core = _KeptSums(core, sums)
        return core

    def minimum_forest(self, core: Floats, eps: float, run: Run) -> Pairs | None:
        """The whole forest, or None unless `core` is the array that `kth_distances` last gave."""
        if core is not self._core.distances:
            return None
        return minimum_forest(self._walker, self._core.sums, eps, run)

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm: the lightest edges from these rows' components."""
        if self._edges is None or self._edges.core is not forest.core:
            self._edges = TreeEdges(self._walker, forest.core)
        labels = self._labelled(forest.components[self.tree.order], run)
        is_query = np.zeros(self.n, bool)
        is_query[rows] = True
        positions = np.flatnonzero(is_query[self.tree.order])
        return self._edges.minimum_edges(positions, labels, forest.bounds, run)

    def extended(self, space: Space) -> Search | None:
        """A copy that takes new rows as queries, or None if their sums would not be exact."""
        vectors = space.view(Vectors)
        return self.over(vectors) if vectors is not None and vectors.is_exact else None

    def _labelled(self, by_position: Rows, run: Run | None = None) -> Labels:
        """These labels of the positions, in the form that the kernels take."""
        of_position = np.zeros(self.n + LANES)
        of_position[: self.n] = by_position
        return label_nodes(self.tree, of_position, run or Run(n_jobs=1))

    def _limits(self, radii: Floats) -> Floats:
        """By position, a sum that covers the row's radius.

        The sum may be too large, so the callers test each pair against the radius again.
        """
        if self._radii.distances is not radii:
            self._radii = _KeptSums(radii, sums_above(self.space, radii[self.tree.order]))
        return self._radii.sums

    def _unjoined(
        self, positions: Rows, limits: Floats, joined: Joined | None, later_only: bool
    ) -> Iterator[Pairs]:
        """The pairs of these positions within their limits. It may skip those in one component."""
        order = self.tree.order
        queries = TreeQueries(order[positions], positions, limits)
        if joined is None:
            yield from self._balls(queries, later_only=later_only)
            return
        labels = CachedLabels(NO_LABELS, lambda: self._labelled(joined(order)), self.n / 2)
        # Labels let the kernel skip linked pairs, but looking them up takes a pass over all rows.
        # So they are refreshed after about n / 2 pairs. Charging the pairs that this call can
        # expect makes a dense search look them up at once.
        labels.charge(self._pairs_per_row * len(positions))
        for done, pairs in search_balls(self._walker, queries, labels.get, later_only=later_only):
            yield pairs
            labels.charge(pairs.size)
            self._pairs_per_row = max(self._pairs_per_row, pairs.size / done)

    def _across(self, positions: Rows, limits: Floats, labels: Rows, run: Run) -> Iterator[Pairs]:
        """`pairs_across` for ascending positions, with the limits and labels by position."""
        prepared = self._labelled(labels, run)

        def search(some: Rows) -> Iterator[Pairs]:
            queries = TreeQueries(self.tree.order[some], some, limits[some])
            return self._balls(queries, labels=lambda: prepared)

        return run.stream(search, positions, threads=True)

    def _balls(self, queries: TreeQueries, **options: Any) -> Iterator[Pairs]:
        return (pairs for _, pairs in search_balls(self._walker, queries, **options))

    @property
    def _walker(self) -> TreeWalker:
        """It is not stored, since `extended` copies this search and replaces its space."""
        return TreeWalker(self.space, self.tree)

    @functools.cached_property
    def _positions(self) -> Rows:
        """The position of each row."""
        return ranks(self.tree.order)


@kernel
@borrowing
def _find_closest_leaves(tree: Tree, points: Floats, positions: Rows) -> None:
    """For each new point, write the start of the leaf that it reaches by the nearer children."""
    for i in range(len(points)):
        node = 0
        while tree.right[node]:
            lead = 0.0  # How much nearer the left child's box is than the right one's.
            left, right = node + 1, tree.right[node]
            for axis in range(points.shape[1]):
                x = points[i, axis]
                lead += max(tree.low[right, axis] - x, x - tree.high[right, axis], 0.0)
                lead -= max(tree.low[left, axis] - x, x - tree.high[left, axis], 0.0)
            node = left if lead >= 0 else right
        positions[i] = tree.start[node]
