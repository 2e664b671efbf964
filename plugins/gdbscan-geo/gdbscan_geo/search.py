"""Finds the neighbours of geometries in the plane, with Shapely's STRtree over their boxes.

A row's *candidates* are the rows whose bounding boxes meet its own, once that is widened by the
radius. They include all of its neighbours, and the space's distance then decides. An STRtree
returns all candidates of a call at once, so the rows ask in batches whose number of candidates is
bounded beforehand. That keeps the memory linear, however many geometries overlap.

`within` and `pairs` serve DBSCAN. `nearest` and `minimum_edges` serve HDBSCAN and OPTICS.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import shapely  # type: ignore[import-untyped]

import gdbscan as gd
from gdbscan_geo.planar import PlanarSpace
from gdbscan_geo.reading import Floats, Rows

_MOST_CANDIDATES = 1 << 19  # One call of the tree returns this many, plus at most one row's.
_STEP_SECONDS = 0.01  # Pairs are measured in steps of about this length, so that Ctrl-C is heard.
_MARGIN = 1e-12  # A box is widened by this share more, to allow for rounding.
_UNDERFLOW = 1e-150  # A shorter distance may round to 0, since its square does.
_WIDEST = 1e152  # This radius takes in all coordinates that are accepted, and cannot overflow.
_MANY_CANDIDATES = 256  # With more than these, a row's search among all rows stops paying.


class TreeSearch(gd.Search):
    """The search over the rows of a `PlanarSpace`. New rows of an extended space may ask too."""

    threads = True
    finds_minimum_edges = True

    def __init__(self, space: gd.Space) -> None:
        super().__init__(space)
        self._tree = _Tree(self._planar, np.arange(space.n))
        self._step = int(_STEP_SECONDS / space.cost) + 1  # The pairs in one step.

    def within(self, rows: Rows, eps: float) -> Iterator[gd.Pairs]:
        return self._balls(self._tree, rows, np.full(len(rows), eps))

    def pairs(
        self, positions: Rows, eps: float, joined: Callable[[Rows], Rows]
    ) -> Iterator[gd.Pairs]:
        """Each pair within eps once, except those that `joined` puts in one cluster already."""
        for _, found in self._tree.candidates(self._planar, positions, eps):
            found = found.where(found.p < found.q)
            found = found.where(joined(found.p) != joined(found.q))
            # Each step may join clusters, and so spare the later steps their distances.
            for start in range(0, max(found.size, 1), self._step):
                some = found.where(slice(start, start + self._step))
                some = some.where(joined(some.p) != joined(some.q))
                yield some.where(self.space.test(some.p, some.q, eps))

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[gd.Pairs]:
        """The k nearest of each row within eps, with all that tie.

        The farthest of any k rows bounds the distance of the k-th nearest. The k whose boxes have
        the nearest centres give a tight bound, and the ball of that radius is then searched.
        """
        height = self._step // k + 1  # The rows in one step.
        for start in range(0, len(rows), height):
            some = rows[start : start + height]
            radii = np.minimum(self._radii_holding(some, k), eps)
            for balls in self._balls(self._tree, some, radii):
                yield balls.nearest(k) if balls.size else balls

    def minimum_edges(self, rows: Rows, forest: gd.Forest, run: gd.Run) -> Iterator[gd.Pairs]:
        """One round of Borůvka's algorithm: each component's lightest edge to another.

        Most rows need only a search nearby. A row deep inside a large component would meet only
        that component there, so it searches trees that hold just the other components.

        `forest.core` has the core distances. `forest.radii(rows)` is the weight of the lightest
        edge so far out of each row's component, and `forest.best_edges` lowers it.
        """
        unsettled = [rows[:0]]

        def search_nearby(some: Rows) -> Iterator[gd.Pairs]:
            return self._edges_nearby(some, forest, unsettled)

        yield from run.stream(search_nearby, rows, self.space.threads)
        is_core = np.isfinite(forest.core)  # Any other row has no edges.
        for asking, others in _bipartitions(np.concatenate(unsettled), forest.components):
            tree = _Tree(self._planar, others[is_core[others]])
            yield from self._edges_to(tree, asking, forest, run)

    def extended(self, space: gd.Space) -> gd.Search:
        """A copy that shares the tree, and answers for the new rows of this larger space."""
        return self.over(space)

    @property
    def _planar(self) -> PlanarSpace:
        """The geometries behind `space`, which may be a wrapper that measures on other workers."""
        planar = self.space.view(PlanarSpace)
        assert planar is not None
        return planar

    def _balls(self, tree: "_Tree", rows: Rows, radii: Floats) -> Iterator[gd.Pairs]:
        """The members of this tree within each row's own radius, in blocks of whole balls."""
        for positions, found in tree.candidates(self._planar, rows, radii):
            for batch in _whole_runs(positions, self._step):
                p, q, _ = found.where(batch)
                limits = radii[positions[batch]]
                yield gd.Pairs(p, q, self.space.distances(p, q, limits.max())).within(limits)
        # The tree leaves out the empty geometries, each of which is its own neighbour.
        empty = rows[np.isnan(self._planar.bounds[rows, 0]) & (rows < self.n)]
        yield gd.Pairs(empty, empty, np.zeros(len(empty)))

    def _radii_holding(self, rows: Rows, k: int) -> Floats:
        """For each row, a radius within which it has k members, or infinity."""
        radii = np.full(len(rows), np.inf)
        centres = _centres(self._planar.bounds[rows])
        present = np.flatnonzero(~np.isnan(centres[:, 0]))
        if k <= len(self._tree.members):
            others = self._tree.with_nearest_centres(centres[present], k)
            distances = self.space.distances(rows[present].repeat(k), others.ravel())
            # `fmin` turns NaN, which stands for no distance, into infinity.
            radii[present] = np.fmin(distances.reshape(-1, k).max(axis=1), np.inf)
        return radii

    def _edges_nearby(
        self, rows: Rows, forest: gd.Forest, unsettled: list[Rows]
    ) -> Iterator[gd.Pairs]:
        """Double each row's radius until it passes its component's bound on the lightest edge.

        A row that meets many candidates before then is appended to `unsettled`.
        """
        bounds = self._planar.bounds[rows]
        sizes = (bounds[:, 2:] - bounds[:, :2]).max(axis=1)
        radii = forest.core[rows] + sizes
        # A point among its duplicates has no scale to start from.
        radii[~(radii > 0)] = self._tree.spacing
        many = min(_MANY_CANDIDATES, len(self._tree.members) - 1)
        is_open = ~np.isnan(sizes)  # The rows that still search. Empty geometries never do.
        while is_open.any():
            rows = rows[is_open]
            radii = np.minimum(radii[is_open], forest.radii(rows))
            counts = np.zeros(len(rows), np.intp)
            for positions, found in self._tree.candidates(self._planar, rows, radii):
                np.add.at(counts, positions, 1)
                yield from self._best_edges(found, forest)
            is_open = radii < forest.radii(rows)
            unsettled.append(rows[is_open & (counts > many)])
            is_open &= counts <= many
            radii *= 2

    def _edges_to(
        self, tree: "_Tree", rows: Rows, forest: gd.Forest, run: gd.Run
    ) -> Iterator[gd.Pairs]:
        """The lightest edges from these rows to a tree that holds none of their components."""
        if not len(tree.members):
            return
        least = np.full(self.n, np.inf)  # By row: its distance from the tree's nearest member.

        def edges_to_nearest(some: Rows) -> Iterator[gd.Pairs]:
            nearest = tree.nearest_members(self._planar, some)
            least[some] = self.space.distances(some, nearest)
            yield forest.best_edges(gd.Pairs(some, nearest, least[some]))

        def edges_within_bounds(some: Rows) -> Iterator[gd.Pairs]:
            for _, found in tree.candidates(self._planar, some, forest.radii(some)):
                yield from self._best_edges(found, forest)

        # The edges to the nearest members lower the bounds. But an edge weighs at least the core
        # distances of its ends, so a longer one may be lighter. The few rows whose nearest member
        # is still within their bound therefore search all of that radius.
        yield from run.stream(edges_to_nearest, rows, self.space.threads)
        rows = rows[least[rows] <= tree.widened(forest.radii(rows))]
        yield from run.stream(edges_within_bounds, rows, self.space.threads)

    def _best_edges(self, found: gd.Pairs, forest: gd.Forest) -> Iterator[gd.Pairs]:
        """Measure those of these candidates that could be a component's lightest edge."""
        found = found.where(forest.components[found.p] != forest.components[found.q])
        for start in range(0, max(found.size, 1), self._step):
            some = found.where(slice(start, start + self._step))
            p, q, _ = some.where(forest.core[some.q] <= forest.radii(some.p))
            yield forest.best_edges(self.space.close(p, q, forest.radii(p).max(initial=0)))


class _Tree:
    """An STRtree over some rows of a space. Its `members` are those that are not empty."""

    def __init__(self, space: PlanarSpace, rows: Rows) -> None:
        self.members = rows[~np.isnan(space.bounds[rows, 0])]
        self._tree = shapely.STRtree(space.geometries[self.members])
        self._bounds = space.bounds[self.members]
        # Four rows, each sorted by itself: the boxes' least x and y, then their greatest x and y.
        self._sorted_sides = np.sort(self._bounds.T, axis=1)
        self._rounding = _MARGIN * abs(self._bounds).max(initial=0) + _UNDERFLOW

    def widened(self, radii: Floats | float) -> Floats:
        """These radii, with a margin for the rounding of distances from the members."""
        return np.asarray(np.minimum(radii, _WIDEST) * (1 + _MARGIN) + self._rounding)

    @property
    def spacing(self) -> float:
        """A positive length that is about the distance between evenly spread members."""
        extent = np.ptp(self._sorted_sides, axis=1).max() if len(self.members) else 0
        return float(extent / np.sqrt(len(self.members) + 1)) or 1.0

    def candidates(
        self, space: PlanarSpace, rows: Rows, radii: Floats | float
    ) -> Iterator[tuple[Rows, gd.Pairs]]:
        """Each row `p` with its candidates `q`, and beside the pairs each `p`'s position in `rows`.

        The positions ascend, and all candidates of one row are in one block.
        """
        boxes = space.bounds[rows] + np.multiply.outer(self.widened(radii), [-1, -1, 1, 1])
        for batch in _batches(self._most_candidates(boxes), _MOST_CANDIDATES):
            # Shapely makes None of a box of NaN, and finds nothing for that.
            positions, found = self._tree.query(shapely.box(*boxes[batch].T))
            positions += batch.start
            yield positions, gd.Pairs(rows[positions], self.members[found])

    def nearest_members(self, space: PlanarSpace, rows: Rows) -> Rows:
        """One nearest member for each of these rows, none of which is empty."""
        return np.asarray(self.members[self._tree.nearest(space.geometries[rows])])

    def with_nearest_centres(self, points: Floats, k: int) -> Rows:
        """For each point, the k members whose boxes have the nearest centres."""
        return np.asarray(self.members[self._centre_tree.query(points, k)[1]])

    @functools.cached_property
    def _centre_tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(_centres(self._bounds))

    def _most_candidates(self, boxes: Floats) -> Rows:
        """An upper bound for each box: the members that overlap it in x or, if fewer, in y."""
        counts = []
        for axis in 0, 1:
            # Count the members that start before the box ends, less those that end before it.
            starting = self._sorted_sides[axis].searchsorted(boxes[:, axis + 2], "right")
            ended = self._sorted_sides[axis + 2].searchsorted(boxes[:, axis])
            counts.append(starting - ended)
        return np.asarray(np.minimum(*counts))


def _bipartitions(rows: Rows, components: Rows) -> Iterator[tuple[Rows, Rows]]:
    """Pairs of some of these rows, and of rows that are in none of their components.

    Each of `rows` meets every row of every other component in at least one pair. For that, the
    components of `rows` are numbered from 1, and all others get 0. Two unlike numbers differ in
    some bit, so it is enough to split the rows by each bit in turn.
    """
    asking = np.unique(components[rows])
    numbers = np.zeros(len(components), np.intp)
    numbers[asking] = np.arange(1, len(asking) + 1)
    for bit in range(len(asking).bit_length()):
        sides = (numbers[components] >> bit) & 1
        for side in 0, 1:
            if len(on_side := rows[sides[rows] == side]):
                yield on_side, np.flatnonzero(sides != side)


def _centres(bounds: Floats) -> Floats:
    return (bounds[:, :2] + bounds[:, 2:]) / 2


def _batches(sizes: Rows, limit: int) -> Iterator[slice]:
    """Slices of consecutive items whose sizes add up to the limit, or to one item more."""
    batch_of_item = (np.cumsum(sizes) - sizes) // limit
    starts = np.flatnonzero(np.diff(batch_of_item, prepend=-1)).tolist()
    return itertools.starmap(slice, itertools.pairwise([*starts, len(sizes)]))


def _whole_runs(ascending: Rows, limit: int) -> Iterator[slice]:
    """Slices of about `limit` of these values, which never part two equal ones."""
    starts = np.unique(ascending.searchsorted(ascending[::limit])).tolist()
    return itertools.starmap(slice, itertools.pairwise([*starts, len(ascending)]))
