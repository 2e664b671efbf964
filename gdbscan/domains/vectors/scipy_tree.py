"""The searches of the index "ckdtree", in SciPy's k-d tree. They need no compiler.

SciPy rounds in its own way, so its tree only proposes pairs, at a slightly wider radius. The
space's reference distance decides.

Balls come from dual-tree searches. A hierarchy lists each row's few nearest neighbours once, and
most steps of Borůvka's algorithm need no more than these lists. A component that has outgrown
them is compared with the rows around it, as far as the triangle inequality demands.

A `Forest` is the state of one such step: each row's component and `core` distance, and `bounds`,
the weight of each component's lightest edge so far. `radii` gives the bounds by row. `best_edges`
weighs pairs, keeps the lightest, and lowers the bounds in place. An `AnyForest` wants no `ties`.

A space turns its rows into *points*. The *sum* of two points is `sum(abs(x - y) ** power)`, and
their distance grows with it. A *length* is SciPy's Minkowski distance between two points.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, LARGEST, Array, Floats, Rows, ranks, run_starts
from gdbscan.domains.vectors.space import Vectors, dense_rows
from gdbscan.domains.vectors.sums import SUM_MARGIN, UNDERFLOW_MARGIN
from gdbscan.indexes.brute import BruteSearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import AnyForest, Forest, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import policy
from gdbscan.runtime.run import Run
from gdbscan.runtime.threads import blas_limit

_CLIP = 1e140  # SciPy refuses sums that overflow. Clipping the points lengthens no gap.
_TINY_GAP = UNDERFLOW_MARGIN**0.5  # The square of a smaller gap may underflow.
SPARE_NEIGHBORS = 8  # A list has so many more rows than a core needs, for Borůvka's algorithm.
_LONGEST_LIST = 64  # Longer lists of all rows are not kept.
_BLOCK_ROWS = 1024  # So many rows search for their balls together, unless these are too large.
_MAX_PROPOSALS = 8 * BLOCK  # No block is larger, unless it is the ball of one row.
_GROUP = 256  # So many rows of a component look for other components together.
_FIRST_CANDIDATES = 256  # A group first meets so many of the rows that are nearest to it.


def scipy_search(space: Vectors) -> Search:
    """The search that answers the most questions for this space."""
    if is_measured_alike(space):
        return SciPySearch(space, space.power)
    return _SciPyBalls(space, math.inf)  # Under any metric, a neighbour is near along each axis.


class _SciPyBalls(BruteSearch):
    """Balls from SciPy's tree, whose lengths have this `power`. The rest is left to brute force.

    A *position* is an index into the rows in the order of the tree's leaves. Rows at consecutive
    positions lie close together.
    """

    exhaustive = False
    space: Vectors

    def __init__(self, space: Vectors, power: float) -> None:
        super().__init__(space)
        self._power = power
        self._tree = _kd_tree(self._for_scipy(space.points))
        self._order: Rows = self._tree.indices

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for p, q, _ in self._proposals(rows, eps):
            yield self.space.close(p, q, eps)

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        for proposed in self._proposals(self._order[positions], eps):
            p, q, _ = proposed.where(proposed.p < proposed.q)
            yield self.space.close(p, q, eps)

    def arranged(self, rows: Rows) -> Rows:
        """These rows in the order of the leaves, unless they are few or some are new."""
        if len(rows) < _GROUP or rows.max() >= self.n:
            return rows
        return rows[np.argsort(ranks(self._order)[rows])]

    def _proposals(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        """Pairs that include each row's ball, in blocks of bounded size."""
        radius = self._radius(eps)
        waiting = [rows[top : top + _BLOCK_ROWS] for top in range(0, len(rows), _BLOCK_ROWS)]
        while waiting:
            some = waiting.pop()
            tree = _kd_tree(self._for_scipy(self.space.points.take(some, axis=0)))
            if len(some) > 1 and self._has_too_many(tree, radius):
                waiting += np.array_split(some, min(len(some), 4))
                continue
            found = tree.sparse_distance_matrix(self._tree, radius, self._power, "ndarray")
            self.space.calls.value += len(found)
            yield Pairs(some[found["i"]], np.ascontiguousarray(found["j"]))

    def _has_too_many(self, tree: Any, radius: float) -> bool:
        """Whether the balls of this tree's points should be split into smaller blocks."""
        if tree.n * self.n <= BLOCK:
            return False
        # A cube around the points gives a quick bound, which spares most blocks a count. That bound
        # is loose, so it is held to a higher limit than the count.
        centre = (tree.mins + tree.maxes) / 2
        half_side = (tree.maxes - tree.mins).max() / 2 + radius
        nearby = self._tree.query_ball_point(centre, half_side, math.inf, return_length=True)
        if tree.n * nearby <= _MAX_PROPOSALS:
            return False
        return bool(tree.count_neighbors(self._tree, radius, self._power) > BLOCK)

    def _for_scipy(self, points: Floats) -> Floats:
        return np.clip(points, -_CLIP, _CLIP)

    def _radius(self, eps: float) -> float:
        """The radius to give SciPy, so that it misses no pair of rows within eps."""
        # Two points that differ along one axis alone have that gap as their length, under any
        # power. Where the points were rounded, each may be off by `rounding`.
        length = self.space.widest_gap(eps) + 2 * self.space.rounding
        return length * (1 + SUM_MARGIN) + _TINY_GAP


class _NearestLists(NamedTuple):
    """Some rows' nearest neighbours. Each array has a line for each of the rows."""

    neighbors: Array
    distances: Array
    """The reference distances, in no exact order. A place with no neighbour has infinity."""
    reach: Floats
    """No row that is missing from the line is nearer than this."""


class SciPySearch(_SciPyBalls):
    """Also nearest neighbours and forests, where SciPy's lengths have the space's own power."""

    def __init__(self, space: Vectors, power: float) -> None:
        super().__init__(space, power)
        # The lists of all rows, by row. `kth_distances` or else `minimum_edges` makes them.
        self._lists: _NearestLists | None = None

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        # A row whose k-th neighbour may tie with one that is not listed asks for a longer list.
        size = k + 1
        while len(rows):
            unfinished = []
            for some in np.array_split(rows, min(len(rows), len(rows) * size // BLOCK + 1)):
                lists = self._query(some, size, eps)
                radii = np.minimum(_kth_smallest(lists.distances, k), min(eps, LARGEST))
                is_whole = radii < lists.reach
                i, j = np.nonzero(is_whole[:, None] & (lists.distances <= radii[:, None]))
                yield Pairs(some[i], lists.neighbors[i, j], lists.distances[i, j])
                unfinished.append(some[~is_whole])
            rows = np.concatenate(unfinished)
            size *= 4

    def kth_distances(self, k: int, eps: float, run: Run) -> Floats | None:
        """Each row's k-th distance (infinity past eps), or None to make the caller use `nearest`.

        It keeps the lists of neighbours for `minimum_edges`.
        """
        if k + SPARE_NEIGHBORS > _LONGEST_LIST:
            return None
        lists = self._lists = self._all_lists(k + SPARE_NEIGHBORS, eps, run)
        radii = _kth_smallest(lists.distances, k)
        # Where an unlisted row could be as near as the k-th, `nearest` settles the distance.
        in_doubt = np.flatnonzero(np.minimum(radii, eps) >= lists.reach)
        radii[in_doubt] = np.inf
        for pairs in self.nearest(in_doubt, k, eps):
            pairs = pairs.where(np.lexsort((np.asarray(pairs.distance), pairs.p)))
            starts = run_starts(pairs.p)
            has_enough = np.diff(starts, append=pairs.size) >= k
            kth = pairs.where(starts[has_enough] + k - 1)
            radii[kth.p] = kth.distance
        return np.where(radii <= eps, radii, np.inf)

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm: the lightest edges from these rows to other components.

        The lists come first. A row searches further only if an edge that its list lacks could be as
        light as the best of its component so far.
        """
        if self._lists is None:
            self._lists = self._all_lists(2 * SPARE_NEIGHBORS, math.inf, run)
        listed = self._listed_edges(rows, self._lists, forest)
        yield listed
        groups = self._groups(_rows_beyond_lists(rows, self._lists, listed, forest), forest)
        if not groups:
            return
        # With few rows, the calls are so short that threads would only wait for each other.
        threads = Run(n_jobs=1) if policy.is_small(self.n) else run
        with blas_limit.single():
            found = threads.map(lambda group: list(self._edges_across(group, forest)), groups)
        yield from itertools.chain.from_iterable(found)

    def minimum_forest(self, core: Floats, eps: float, run: Run) -> Pairs:
        """The whole forest, by Borůvka's rounds in whole-array steps.

        The hierarchy's own rounds merge edge by edge, which is slower without the compiler.
        """
        rows = np.flatnonzero(core <= min(eps, LARGEST))
        components = np.arange(self.n)
        taken = []
        while True:
            sizes = np.bincount(components)
            forest = AnyForest(components, core, np.full(len(sizes), float(eps)))
            # Every edge between two components has an end outside the largest.
            asking = rows[components[rows] != sizes.argmax()]
            if not len(asking):
                break
            edges = Pairs.concatenate(self.minimum_edges(asking, forest, run))
            if not edges.size:
                break
            edges, components = _contracted(edges.within(forest.radii(edges.p)), components)
            taken.append(edges)
        return Pairs.concatenate(taken)

    def extended(self, space: Space) -> Search:
        """A copy that takes new rows as queries. It scans if SciPy would measure them wrongly."""
        if not is_measured_alike(dense_rows(space)):
            return BruteSearch(self.space).over(space)
        return self.over(space)

    # Nearest neighbours.

    def _query(self, rows: Rows, size: int, eps: float) -> _NearestLists:
        """Lists of so many neighbours. They may hold some that are a little farther than eps."""
        size = min(size, self.n)
        points = self.space.points.take(rows, axis=0)
        lengths, neighbors = self._tree.query(
            points, size, p=self._power, distance_upper_bound=self._radius(eps)
        )
        lengths = lengths.reshape(len(rows), size)
        # SciPy fills a short list with the row n. The row 0 is one that can be measured.
        is_missing = lengths == np.inf
        neighbors = np.where(is_missing, 0, neighbors.reshape(lengths.shape))
        distances = self.space.distances(np.repeat(rows, size), neighbors.ravel())
        distances = np.where(is_missing, np.inf, distances.reshape(lengths.shape))
        is_complete = is_missing[:, -1] | (size == self.n)
        reach = np.where(is_complete, np.inf, self._least_distance(lengths[:, -1]))
        return _NearestLists(neighbors, distances, reach)

    def _all_lists(self, size: int, eps: float, run: Run) -> _NearestLists:
        """The lists of all rows, searched on threads."""
        parts = np.array_split(self._order, self.n // 1024 + 1)
        found = run.map(lambda rows: self._query(rows, size, eps), parts, self.n)
        positions = ranks(self._order)
        return _NearestLists(
            *(np.concatenate(field)[positions] for field in zip(*found, strict=True))
        )

    # Borůvka's step.

    def _groups(self, rows: Rows, forest: Forest) -> list[Rows]:
        """These rows in small groups, each of which is close together and in one component."""
        rows = self.arranged(rows)
        rows = rows[np.argsort(forest.components[rows], kind="stable")]
        return [
            component[top : top + _GROUP]
            for component in np.split(rows, run_starts(forest.components[rows])[1:])
            for top in range(0, len(component), _GROUP)
        ]

    def _listed_edges(self, rows: Rows, lists: _NearestLists, forest: Forest) -> Pairs:
        """The lightest edges to other components that the lists of these rows hold."""
        neighbors = lists.neighbors[rows]
        is_apart = forest.components[neighbors] != forest.components[rows, None]
        i, j = np.nonzero(is_apart)
        return forest.best_edges(Pairs(rows[i], neighbors[i, j], lists.distances[rows[i], j]))

    def _edges_across(self, rows: Rows, forest: Forest) -> Iterator[Pairs]:
        """The lightest edges from these rows of one component, which lie close together.

        It meets the other components' rows in growing batches, the nearest to these rows' centre
        first. Each call of `best_edges` may lower the component's bound, which drops more of them.
        """
        from scipy.spatial.distance import cdist

        component = forest.components[rows[0]]
        points = self.space.points
        centre = points[rows].mean(axis=0, keepdims=True)
        from_centre = cdist(centre, points, "minkowski", p=self._power)[0]
        spread = from_centre[rows].max()
        is_wanted = (forest.components != component) & (forest.core <= forest.bounds[component])
        others = np.flatnonzero(is_wanted)
        if not len(others):
            return
        # The row that is nearest to the centre has a light edge, which bounds the search.
        nearest = np.full(len(rows), others[from_centre[others].argmin()])
        yield forest.best_edges(Pairs(rows, nearest, self.space.distances(rows, nearest)))
        for turn in itertools.count():
            # By the triangle inequality, no row that is farther from the centre can have an edge.
            bound = forest.bounds[component]
            radius = self._radius(bound)
            others = others[from_centre[others] <= (spread + radius) * (1 + SUM_MARGIN)]
            if not len(others):
                return
            size = _FIRST_CANDIDATES * 8**turn
            order = np.argpartition(from_centre[others], min(size, len(others) - 1))
            batch, others = others[order[:size]], others[order[size:]]
            if turn == 0:  # For so few pairs, the setup of a scan would not pay.
                lengths = cdist(points[rows], points[batch], "minkowski", p=self._power)
                i, j = np.nonzero(lengths <= radius)
                found = [self.space.close(rows[i], batch[j], bound)]
            else:
                found = list(self._tiles(rows, batch, bound))  # The scan of `BruteSearch`.
            yield from map(forest.best_edges, found)

    # SciPy's lengths and the space's distances.

    def _for_scipy(self, points: Floats) -> Floats:
        return points  # `is_measured_alike` has checked their range.

    def _least_distance(self, lengths: Floats) -> Floats:
        """A lower bound on the distance of two rows whose length in SciPy is at least this."""
        lengths = np.maximum(lengths * (1 - SUM_MARGIN) - _TINY_GAP, 0)
        return self.space.norm.finish(lengths**2 if self._power == 2 else lengths)


def _rows_beyond_lists(rows: Rows, lists: _NearestLists, listed: Pairs, forest: Forest) -> Rows:
    """Those of the rows that may have a wanted edge which is not among the `listed` ones."""
    lightest_unlisted = np.maximum(forest.core[rows], lists.reach[rows])
    bounds = forest.radii(rows)
    # An edge that only ties with the bound is needless if its component has a listed edge, unless
    # the forest wants all ties.
    has_listed_edge = np.zeros(len(forest.bounds), bool)
    has_listed_edge[forest.components[listed.p]] = True
    wants_ties = forest.ties | ~has_listed_edge
    may_tie = (lightest_unlisted == bounds) & wants_ties[forest.components[rows]]
    return rows[(lightest_unlisted < bounds) | may_tie]


def _contracted(edges: Pairs, components: Rows) -> tuple[Pairs, Rows]:
    """Merge each component along one of its lightest edges. Returns these, and the new components.

    Each component points to the one that its edge leads to. The pointers end in cycles, whose
    edges all weigh the same. So the lowest component of each cycle drops its edge.
    """
    numbers = np.arange(components.max() + 1)
    edge_of = np.full(len(numbers), -1)
    edge_of[components[edges.p]] = np.arange(edges.size)
    ahead = np.where(edge_of >= 0, components[edges.q[edge_of]], numbers)
    # After the loop, `ahead` has reached a cycle, and there `lowest` is the lowest of that cycle.
    lowest = numbers
    for _ in range(len(numbers).bit_length()):  # Each step doubles the path that is looked along.
        lowest = np.minimum(lowest, lowest[ahead])
        ahead = ahead[ahead]
    roots = lowest[ahead]
    is_root = roots == numbers
    new_numbers = np.cumsum(is_root) - 1
    return edges.where(edge_of[~is_root]), new_numbers[roots][components]


def _kd_tree(points: Floats) -> Any:
    from scipy.spatial import cKDTree

    # Splits at the midpoint build in half the time of those at the median, and search as quickly.
    # With more axes a box rules out less, so larger leaves are quicker.
    return cKDTree(points, 16 if points.shape[1] <= 3 else 48, balanced_tree=False)


def is_measured_alike(space: Vectors) -> bool:
    """Whether SciPy's length of a gap gives the space's sum, but for a small relative error."""
    if space.power not in (1, 2, math.inf) or not space.is_exact:
        return False
    return bool(space.points.min(initial=0) > -_CLIP and space.points.max(initial=0) < _CLIP)


def _kth_smallest(lines: Array, k: int) -> Floats:
    """The k-th smallest number in each line, or infinity if the lines are shorter."""
    if k > lines.shape[1]:
        return np.full(len(lines), np.inf)
    return np.sort(lines, axis=1)[:, k - 1].copy()
