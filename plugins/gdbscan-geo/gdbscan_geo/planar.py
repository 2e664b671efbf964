"""Distances, intersections and areas of geometries in the plane, which GEOS computes for Shapely.

A *space* is gdbscan's name for a metric that is bound to the objects, which it numbers by row. The
*gap* of two geometries is the distance between their bounding boxes. It never exceeds their own
distance, so GEOS is asked only about the pairs whose gap is small enough.

An empty geometry has a box of NaN, and no distance from any other. Heights (z) are ignored.
"""

import copy
from typing import Self

import numpy as np
import shapely  # type: ignore[import-untyped]

import gdbscan as gd
from gdbscan_geo.reading import Floats, Geometries, Layer, Mask, Rows, copies, read_more

# GEOS takes about these seconds for one pair of geometries, and for each pair of their vertices.
_SECONDS_PER_PAIR = 1e-6
_SECONDS_PER_VERTEX_PAIR = 2e-9
_MANY_VERTEX_PAIRS = 150**2  # From here on, an index of one geometry's edges repays its building.
_MARGIN = 1e-12  # Rounding moves a distance by less than this share of the largest coordinate.
# With these weights of a box's four sides, unlike boxes rarely have the same sum.
_SIDE_WEIGHTS = np.sqrt([2, 3, 5, 7])


class PlanarSpace(gd.Space):
    """The shortest distance between two geometries.

    It breaks the triangle inequality: a long line is near two points that are far apart.

    Attributes
    ----------
    geometries : ndarray of object, shape (n,)
    bounds : ndarray of float64, shape (n, 4)
        Each geometry's bounding box: the least x and y, and then the greatest.
    """

    is_pairwise = True  # A distance depends on its two geometries alone.
    tiles = False  # Pairs are too costly for a search to measure any of them twice.
    threads = shapely.geos_version >= (3, 12)  # Before, GEOS wrote to a geometry as it read it.

    def __init__(self, layer: Layer) -> None:
        super().__init__(len(layer.geometries))
        self.crs = layer.crs
        self.geometries = layer.geometries
        self.bounds = shapely.bounds(layer.geometries)
        self._vertices = shapely.get_num_coordinates(layer.geometries)
        mean_vertices = self._vertices.sum() / max(self.n, 1)
        self.cost = _SECONDS_PER_PAIR + _SECONDS_PER_VERTEX_PAIR * mean_vertices**2

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        first, second = self.bounds.take(p, axis=0), self.bounds.take(q, axis=0)
        distances = _gaps(first, second)
        # The gap of two points is their distance already.
        are_points = (self._vertices[p] == 1) & (self._vertices[q] == 1)
        near = np.flatnonzero((distances <= cutoff) & ~are_points & (p != q))
        exact = self._between(p[near], q[near])
        # Rounding must not take a distance below the gap, by which an index prunes.
        distances[near] = np.maximum(exact, distances[near])
        distances[p == q] = 0
        return distances

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        """Whether each pair is within eps. Most pairs of many vertices need no distance for it."""
        holds = np.zeros(len(p), bool)
        is_open = np.ones(len(p), bool)  # The pairs that are not decided yet.
        is_intricate = self._vertices[p] * self._vertices[q].astype(float) > _MANY_VERTEX_PAIRS
        if eps < np.inf and is_intricate.any():
            holds[is_intricate], is_open[is_intricate] = self._test_prepared(
                p[is_intricate], q[is_intricate], eps
            )
        holds[is_open] = super().test(p[is_open], q[is_open], eps)
        return holds

    def keep(self, rows: Rows) -> None:
        """Narrow a shallow copy of the space to these rows, for `take`."""
        self.geometries = self.geometries[rows]
        self.bounds = self.bounds[rows]
        self._vertices = self._vertices[rows]

    def extended(self, data: gd.Data) -> Self:
        """This space with new geometries as rows n and up, as for `predict`."""
        new = type(self)(read_more(data, self.crs))
        both = copy.copy(self)
        both.n = self.n + new.n
        both.geometries = np.concatenate([self.geometries, new.geometries])
        both.bounds = np.concatenate([self.bounds, new.bounds])
        both._vertices = np.concatenate([self._vertices, new._vertices])
        return both

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position of the first with the same geometry."""
        first: dict[bytes, int] = {}
        encoded = _encoded(self.geometries[rows])
        positions = np.array([first.setdefault(code, i) for i, code in enumerate(encoded)], np.intp)
        # Two empty geometries are no neighbours, and so are no duplicates.
        return np.where(self._vertices[rows] > 0, positions, np.arange(len(rows)))

    def rank(self, rows: Rows) -> Rows:
        """The order of these rows by their least x, then by their least y, then by all vertices."""
        by_vertices = np.argsort(_encoded(self.geometries[rows]), kind="stable")
        x, y = self.bounds[rows[by_vertices], :2].T
        return np.argsort(by_vertices[np.lexsort((y, x))])

    def portable(self, data: gd.Data) -> Geometries:
        """The geometries as an array that can be sent to other processes."""
        return self.geometries

    def _test_prepared(self, p: Rows, q: Rows, eps: float) -> tuple[Mask, Mask]:
        """Which pairs are surely within eps, and which are too near to eps to tell.

        A *prepared* geometry has an index of its edges, so GEOS need not compare all pairs of
        those. It may round differently from the distance, and is not safe to share among threads.
        So copies are prepared, and tested at eps plus a margin and at eps minus that margin.
        """
        rows, which = np.unique(p, return_inverse=True)
        prepared = copies(self.geometries[rows])
        shapely.prepare(prepared)
        first, second = prepared[which], self.geometries[q]
        margin = _MARGIN * (eps + abs(self.bounds[p]).max(axis=1) + abs(self.bounds[q]).max(axis=1))
        may_hold = shapely.dwithin(first, second, eps + margin)
        asked = np.flatnonzero(may_hold & (eps >= margin))
        holds = np.zeros(len(p), bool)
        holds[asked] = shapely.dwithin(first[asked], second[asked], eps - margin[asked])
        return holds, may_hold & ~holds

    def _between(self, p: Rows, q: Rows) -> Floats:
        """GEOS' distance of each pair, which is the same whichever of the two comes first.

        GEOS does not promise that to the last digit. So the geometry whose box has the lower sum
        goes first, and a pair with equal sums is measured both ways.
        """
        sum_of_p = sum((self.bounds[p] * _SIDE_WEIGHTS).T)
        sum_of_q = sum((self.bounds[q] * _SIDE_WEIGHTS).T)
        first = self.geometries[np.where(sum_of_p <= sum_of_q, p, q)]
        second = self.geometries[np.where(sum_of_p <= sum_of_q, q, p)]
        distances: Floats = shapely.distance(first, second)
        tied = np.flatnonzero((sum_of_p == sum_of_q) & (distances > 0))
        distances[tied] = np.minimum(distances[tied], shapely.distance(second[tied], first[tied]))
        return distances


class ContactSpace(PlanarSpace):
    """Geometries that intersect are at distance 0, and any others have no distance (NaN).

    GEOS decides that exactly, whereas a distance may round to 0 for geometries that just miss.
    """

    uses_cutoff = False  # `measure` does the same work whatever the cutoff.

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        distances = super().measure(p, q, 0)
        return np.where(distances == 0, 0, np.nan)

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        return self.distances(p, q) == 0

    def _between(self, p: Rows, q: Rows) -> Floats:
        return np.where(shapely.intersects(self.geometries[p], self.geometries[q]), 0, np.nan)


def areas(layer: Layer) -> Floats:
    return np.asarray(shapely.area(layer.geometries))


def _gaps(first: Floats, second: Floats) -> Floats:
    """The distance between the boxes `first[i]` and `second[i]`."""
    dx = np.maximum(first[:, 0] - second[:, 2], second[:, 0] - first[:, 2]).clip(0)
    dy = np.maximum(first[:, 1] - second[:, 3], second[:, 1] - first[:, 3]).clip(0)
    return np.asarray(np.sqrt(dx * dx + dy * dy))


def _encoded(geometries: Geometries) -> Geometries:
    """The bytes of each geometry, in the format WKB."""
    return np.asarray(shapely.to_wkb(geometries, output_dimension=2))
