"""`TreeSearch`, the search of the indexes "kdtree" and "grid": balls and nearest neighbours.

It hands DBSCAN's questions on to `tree_dbscan.py` and `tree_monotone.py`, and those of HDBSCAN and
OPTICS to `tree_hierarchy.py` and `tree_forest.py`.

Queries that share a leaf, their *home*, walk the tree together as a *packet* (Wald et al. 2001).
Each has one *lane* of a SIMD vector, and a *mask* is an integer with a bit for each lane. A node is
entered if its box is near any lane, and a leaf is measured against just those lanes.

A *position* is a point's place in the order of the tree. The kernel compares *sums*, which are
distances before their root is taken, with *limits*, which are radii in the same terms. Importing
this file imports numba.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Rows, low_half, pack, ranks, unpack
from gdbscan.domains.vectors.lanes import (
    LaneGeometry,
    at_most,
    first_lane,
    lane_floats,
    load,
    node_stack,
    not_equal,
    occupied,
    replace_largest,
    store,
    to_box,
    to_point,
    without_first,
)
from gdbscan.domains.vectors.refined import LabelledSearch
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.sums import SUM_MARGIN
from gdbscan.domains.vectors.tree import Labels, Tree, descend, push_children
from gdbscan.domains.vectors.tree_forest import minimum_forest
from gdbscan.domains.vectors.tree_hierarchy import (
    TreeEdges,
    common_labels,
    kth_distances,
    kth_sums,
    sums_above,
)
from gdbscan.domains.vectors.tree_monotone import tree_answers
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

_UNLABELLED = Labels(np.empty(0), np.empty(0))


class _Queries(NamedTuple):
    """The rows to search from, in the order of the tree."""

    rows: Rows
    positions: Rows
    """Each row's position. A new row has one that is near it."""
    limits: Floats
    """The largest sum that each row wants."""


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
        # Two caches, of `_limits` and of `kth_distances`. Each pairs the latest array of distances
        # by row with its sums by position, and serves only a caller that passes that very array.
        self._radii_and_limits = self._core_and_sums = np.empty(0), np.empty(0)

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
        queries = _Queries(rows, positions, np.full(len(rows), self.space.limit(eps)))
        return (pairs for _, pairs in self._search(queries, k=k if k < self.n else 0))

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """The pairs of these positions with later ones. `joined` gives each row's component."""
        limits = np.full(len(positions), self.space.limit(eps))
        return self._unjoined(positions, limits, joined, later_only=True)

    def within_radii(self, rows: Rows, radii: Floats) -> Iterator[Pairs]:
        positions = np.sort(self._positions[rows])
        queries = _Queries(self.tree.order[positions], positions, self._limits(radii)[positions])
        return (pairs.within(radii[pairs.p]) for _, pairs in self._search(queries))

    def pairs_within_radii(
        self, positions: Rows, radii: Floats, joined: Joined | None, once: bool
    ) -> Iterator[Pairs]:
        """Like `pairs`, with a radius for each row. With `once`, only later positions are found."""
        for pairs in self._unjoined(positions, self._limits(radii)[positions], joined, once):
            is_within = np.asarray(pairs.distance) <= radii[pairs.p]
            yield pairs.where(is_within & (pairs.p != pairs.q))

    def _limits(self, radii: Floats) -> Floats:
        """By position, a sum that covers the row's radius.

        The sum may be too large, so the callers test each pair against the radius again.
        """
        if self._radii_and_limits[0] is not radii:
            self._radii_and_limits = radii, sums_above(self.space, radii[self.tree.order])
        return self._radii_and_limits[1]

    def _unjoined(
        self, positions: Rows, limits: Floats, joined: Joined | None, later_only: bool
    ) -> Iterator[Pairs]:
        """The pairs of these positions within their limits. It may skip those in one component."""
        order = self.tree.order
        queries = _Queries(order[positions], positions, limits)
        if joined is None:
            yield from (pairs for _, pairs in self._search(queries, later_only=later_only))
            return
        labels = CachedLabels(_UNLABELLED, lambda: self._labelled(joined(order)), self.n / 2)
        # Labels let the kernel skip linked pairs, but looking them up takes a pass over all rows.
        # So they are refreshed after about n / 2 pairs. Charging the pairs that this call can
        # expect makes a dense search look them up at once.
        labels.charge(self._pairs_per_row * len(positions))
        for done, pairs in self._search(queries, labels.get, later_only=later_only):
            yield pairs
            labels.charge(pairs.size)
            self._pairs_per_row = max(self._pairs_per_row, pairs.size / done)

    def pairs_across(self, rows: Rows, limits: Floats, labels: Rows, run: Run) -> Iterator[Pairs]:
        """The pairs (p, q) with p in `rows`, different labels, and a sum up to `limits[p]`."""
        order = self.tree.order
        return self._across(np.sort(self._positions[rows]), limits[order], labels[order], run)

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        return tree_answers(self.space, self.tree, self._across, eps, balls, core, run)

    def kth_distances(self, k: int, eps: float, run: Run) -> Floats:
        sums = kth_sums(self.space, self.tree, k, eps, run)
        core = kth_distances(self.space, self.tree, sums, eps, run)
        self._core_and_sums = core, sums
        return core

    def minimum_forest(self, core: Floats, eps: float, run: Run) -> Pairs | None:
        """The whole forest, or None unless `core` is the array that `kth_distances` last gave."""
        own_core, sums = self._core_and_sums
        if core is not own_core:
            return None
        return minimum_forest(self.space, self.tree, sums, eps, run)

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm: the lightest edges from these rows' components."""
        if self._edges is None or self._edges.core is not forest.core:
            self._edges = TreeEdges(self.space, self.tree, forest.core)
        labels = self._labelled(forest.components[self.tree.order], run)
        is_query = np.zeros(self.n, bool)
        is_query[rows] = True
        positions = np.flatnonzero(is_query[self.tree.order])
        return self._edges.minimum_edges(positions, forest, labels, run)

    def extended(self, space: Space) -> Search | None:
        """A copy that takes new rows as queries, or None if their sums would not be exact."""
        vectors = space.view(Vectors)
        return self.over(vectors) if vectors is not None and vectors.is_exact else None

    def _labelled(self, by_position: Rows, run: Run | None = None) -> Labels:
        """These labels of the positions, in the form that the kernels take."""
        of_position = np.zeros(self.n + LANES)
        of_position[: self.n] = by_position
        return Labels(of_position, common_labels(self.tree, of_position, run or Run(n_jobs=1)))

    def _across(self, positions: Rows, limits: Floats, labels: Rows, run: Run) -> Iterator[Pairs]:
        """`pairs_across` for ascending positions, with the limits and labels by position."""
        prepared = self._labelled(labels, run)

        def search(some: Rows) -> Iterator[Pairs]:
            queries = _Queries(self.tree.order[some], some, limits[some])
            return (pairs for _, pairs in self._search(queries, lambda: prepared))

        return run.stream(search, positions, threads=True)

    def _search(
        self,
        queries: _Queries,
        labels: Callable[[], Labels] = lambda: _UNLABELLED,
        k: int = 0,
        later_only: bool = False,
    ) -> Iterator[tuple[int, Pairs]]:
        """For each call of the kernel: how many more queries are done, and their pairs.

        A query skips the rows with its own label. `labels` is asked before each call of the
        kernel, so that it can give fresher ones as the caller links rows.
        """
        space = self.space
        geometry = LaneGeometry.of(space.geometry)
        finish = space.norm.finish
        width = LANES  # The most queries in one packet.
        capacity = BLOCK // 4
        options = _Options(k, space.tie_margin, later_only)
        while len(queries.rows):
            packet = _Packet(np.zeros((1, space.d, LANES)), np.empty((width, max(k, 1))))
            found = _Results.empty(capacity, len(queries.rows))
            done, calls, size = _search_packets(
                self.tree, space.points, geometry, queries, labels(), options, packet, found
            )
            space.calls.value += calls
            if not done:  # The pairs of one packet did not fit, so make room or narrow the packet.
                if capacity < self.n:
                    capacity *= 4
                else:
                    width = max(1, width // 4)
                continue
            i = found.query[:size]
            pairs = Pairs(queries.rows[i], found.row[:size], finish(found.sum[:size]))
            if k:  # The kernel's margin for ties may have let in pairs past the k-th distance.
                pairs = pairs.within(finish(found.kth[:done])[i])
            yield done, pairs
            queries = _Queries._make(column[done:] for column in queries)

    @functools.cached_property
    def _positions(self) -> Rows:
        """The position of each row."""
        return ranks(self.tree.order)


class _Options(NamedTuple):
    """What `_search_packets` looks for."""

    k: int
    """How many nearest neighbours are wanted, or 0 for whole balls."""
    tie_margin: float
    """How far apart two sums with the same distance can be, beyond a relative error."""
    later_only: bool
    """Whether a query wants only the positions after its own."""


class _Packet(NamedTuple):
    """Scratch space for the queries that walk together."""

    points: Floats
    """`points[0, axis, lane]`."""
    heaps: Floats
    """A max-heap of each query's k least sums. A packet has at most as many queries as heaps."""


class _Results(NamedTuple):
    """Where `_search_packets` writes its results."""

    query: Rows
    """For each pair, the index of its query. `row` and `sum` are by pair too."""
    row: Rows
    sum: Floats
    kth: Floats
    """For each query, its k-th sum."""

    @classmethod
    def empty(cls, n_pairs: int, n_queries: int) -> "_Results":
        query, row = np.empty(n_pairs, np.intp), np.empty(n_pairs, np.intp)
        return cls(query, row, np.empty(n_pairs), np.empty(n_queries))


@kernel
@borrowing
def _search_packets(
    tree: Tree,
    points: Floats,
    geometry: LaneGeometry,
    queries: _Queries,
    labels: Labels,
    options: _Options,
    scratch: _Packet,
    results: _Results,
) -> tuple[int, int, int]:
    """Search for as many of the queries as fit, packet by packet.

    With `k`, each lane keeps its k least sums in a max-heap. Its limit falls to just above the
    largest of them, since a slightly larger sum may still give the same distance.

    It returns how many queries are done, how many sums were computed, and the number of pairs.
    """
    order, start, stop, right, low, high, block, blocks, _ = tree
    rows, positions, row_limits = queries
    of_position, of_node = labels
    k, tie_margin, later_only = options
    packet, heaps = scratch
    query, found, sums, kth = results
    width, capacity = len(heaps), len(sums)
    limits = lane_floats()
    own_labels = lane_floats()
    measured = lane_floats()
    stack = node_stack()
    done = size = steps = 0
    while done < len(rows) and steps * points.shape[1] < geometry.max_steps:
        # Gather the next queries that share a leaf into the packet.
        top = descend(stop, right, positions[done], stack)
        home = stack[top - 1]
        lanes = 0
        while lanes < width and done + lanes < len(rows) and positions[done + lanes] < stop[home]:
            for axis in range(points.shape[1]):
                packet[0, axis, lanes] = points[rows[done + lanes], axis]
            for rank in range(heaps.shape[1]):
                heaps[lanes, rank] = np.inf
            limits[lanes] = row_limits[done + lanes]
            own_labels[lanes] = of_position[positions[done + lanes]] if len(of_node) else 0
            lanes += 1

        end = size  # The packet's pairs lie from `size` up to here. It is -1 if they do not fit.
        while top and end >= 0:
            top -= 1
            node = stack[top]
            near = (1 << lanes) - 1
            if len(of_node):
                near &= not_equal(load(own_labels, 0), of_node[node])
            if not near or (later_only and node < home):
                continue
            near &= at_most(to_box(geometry, packet, 0, low, high, node), load(limits, 0))
            steps += 1
            if near and right[node]:
                top = push_children(right, node, home, stack, top)
                continue
            while near:  # The node is a leaf. Each lane that is near measures all its points.
                lane = first_lane(near)
                near = without_first(near)
                steps += 1
                to_leaf = to_point(geometry, blocks, block[node], packet, 0, lane)
                hits = at_most(to_leaf, limits[lane]) & occupied(start, stop, node)
                if not hits:
                    continue
                if end + stop[node] - start[node] > capacity:
                    end = -1
                    break
                if later_only and node == home:
                    own_lane = positions[done + lane] - start[node]
                    hits &= -2 << own_lane  # The lanes above the query's own.
                if len(of_node):
                    hits &= not_equal(load(of_position, start[node]), own_labels[lane])
                store(to_leaf, measured)
                while hits:
                    hit = first_lane(hits)
                    hits = without_first(hits)
                    query[end] = done + lane
                    found[end] = start[node] + hit
                    sums[end] = measured[hit]
                    end += 1
                    if k and measured[hit] < heaps[lane, 0]:
                        replace_largest(heaps, lane, measured[hit])
                        last_tie = heaps[lane, 0] * (1 + SUM_MARGIN) + tie_margin
                        limits[lane] = min(limits[lane], last_tie)
                        hits &= at_most(to_leaf, limits[lane])
        if end < 0:
            break

        # Keep the pairs that are within their lane's final limit, with no branch to mispredict.
        # This also turns the positions in `found` into rows.
        for i in range(size, end):
            keep = sums[i] <= limits[query[i] - done]
            query[size], found[size], sums[size] = query[i], order[found[i]], sums[i]
            size += keep
        for lane in range(lanes):
            kth[done + lane] = heaps[lane, 0]
        done += lanes
    return done, steps * LANES, size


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
