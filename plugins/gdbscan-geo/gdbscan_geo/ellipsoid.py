"""Distances and areas in metres, for geometries whose coordinates are longitudes and latitudes.

They are measured on the ellipsoid of the coordinate reference system (CRS), by pyproj's `Geod`,
which follows Karney (2013), "Algorithms for geodesics". A *geodesic* is the shortest path on that
surface, and a *chord* is the straight line through the Earth. `Geod` has no distance for lines or
polygons, so those are refused.
"""

import copy
import math
from typing import Any, Self

import numpy as np
import shapely  # type: ignore[import-untyped]

import gdbscan as gd
from gdbscan_geo.reading import Floats, Layer, Rows, read, read_more

_FAR_FROM_EARTH = 1e8  # Metres. Empty geometries are put at multiples of this.
_POLE = 90 + 1e-9  # The conversion from another unit of angle may round past 90 degrees.


class GeodesicSpace(gd.Space):
    """The length of the geodesic between two points. An empty point has no distance (NaN).

    A chord is never longer than its geodesic. So the points in three dimensions are this space's
    `lower_bound`, and gdbscan's own indexes for those find the candidates for neighbours.

    `is_declared` says that the metric names the CRS, which then need not travel with the points.
    """

    is_pairwise = True  # A distance depends on its two points alone.
    tiles = False  # Pairs are too costly for a search to measure any of them twice.
    lower_bound: gd.Space

    def __init__(self, layer: Layer, is_declared: bool) -> None:
        super().__init__(len(layer.geometries))
        self.crs = layer.crs
        self._geod = layer.crs.get_geod()
        self._is_declared = is_declared
        self._degrees = _points_in_degrees(layer)
        self.lower_bound = gd.metric("euclidean").bind(_cartesian(self._degrees, self._geod, 0))

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        distances = np.array(self.lower_bound.measure(p, q, math.inf))
        near = np.flatnonzero(distances <= cutoff)
        (x1, y1), (x2, y2) = self._degrees[p[near]].T, self._degrees[q[near]].T
        # pyproj takes an array of one number for a scalar, so it gets lists.
        geodesics = self._geod.inv(x1.tolist(), y1.tolist(), x2.tolist(), y2.tolist())[2]
        # Rounding must not take a geodesic below its chord, by which an index prunes.
        distances[near] = np.maximum(geodesics, distances[near])
        distances[np.isnan(self._degrees[p, 0] + self._degrees[q, 0])] = np.nan
        distances[p == q] = 0
        return distances

    def keep(self, rows: Rows) -> None:
        """Narrow a shallow copy of the space to these rows, for `take`."""
        self._degrees = self._degrees[rows]
        self.lower_bound = self.lower_bound.take(rows)

    def extended(self, data: gd.Data) -> Self:
        """This space with new points as rows n and up, as for `predict`."""
        degrees = _points_in_degrees(read_more(data, self.crs))
        both = copy.copy(self)
        both.n = self.n + data.n
        both._degrees = np.concatenate([self._degrees, degrees])
        both.lower_bound = self.lower_bound.extended(_cartesian(degrees, self._geod, self.n))
        return both

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position of the first at the same place."""
        # Each place becomes one complex number, so that `unique` compares both coordinates.
        # NaN equals nothing here, so two empty points are no duplicates.
        as_complex = self._degrees[rows].view(np.complex128).ravel()
        _, first, which = np.unique(as_complex, True, True, equal_nan=False)
        return first[which]

    def rank(self, rows: Rows) -> Rows:
        """The order of these rows by longitude, and then by latitude."""
        longitudes, latitudes = self._degrees[rows].T
        return np.argsort(np.lexsort((latitudes, longitudes)))

    def portable(self, data: gd.Data) -> Any:
        """The geometries as an array that can be sent to other processes."""
        if not self._is_declared:
            raise ValueError(
                "Geometries travel to other processes without their CRS, and would be measured in "
                f"degrees there. Pass metric=gd.metric('geometry', crs={self.crs.to_string()!r})."
            )
        return read(data).geometries


def areas(layer: Layer) -> Floats:
    """The area of each geometry in square metres. The edges of a polygon are geodesics."""
    geod = layer.crs.get_geod()
    parts, rows = layer.geometries, np.arange(len(layer.geometries))
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, owners = shapely.get_parts(parts, return_index=True)  # Collections may be nested.
        rows = rows[owners]

    # Only polygons have rings. The first ring of each is its shell, and any others are holes.
    rings, polygons = shapely.get_rings(parts, return_index=True)
    is_shell = np.diff(polygons, prepend=-1) > 0
    coordinates, owners = shapely.get_coordinates(rings, return_index=True)
    # `owners` leads from a coordinate to its ring, `polygons` on to its part, `rows` to its row.
    degrees = _in_degrees(coordinates, rows[polygons[owners]], layer)
    starts = owners.searchsorted(np.arange(len(rings) + 1))
    ring_areas = np.empty(len(rings))
    for ring in range(len(rings)):
        longitudes, latitudes = degrees[starts[ring] : starts[ring + 1]].T
        # The sign says only which way round the ring runs.
        ring_areas[ring] = abs(geod.polygon_area_perimeter(longitudes, latitudes)[0])

    totals = np.zeros(len(layer.geometries))
    np.add.at(totals, rows[polygons], np.where(is_shell, ring_areas, -ring_areas))
    return totals.clip(0)


def _points_in_degrees(layer: Layer) -> Floats:
    """The longitude and latitude of each point, or NaN if it is empty."""
    is_point = shapely.get_type_id(layer.geometries) == shapely.GeometryType.POINT
    layer.refuse(
        np.flatnonzero(~is_point & ~shapely.is_empty(layer.geometries)),
        f"is no point, and only points can be measured in {layer.crs.name}, whose coordinates are "
        "degrees. Project the data first, as with data.to_crs(data.estimate_utm_crs()).",
    )
    coordinates = shapely.bounds(layer.geometries)[:, :2]
    return _in_degrees(coordinates, np.arange(len(coordinates)), layer)


def _in_degrees(coordinates: Floats, rows: Rows, layer: Layer) -> Floats:
    """These coordinates, which belong to these rows, as checked longitudes and latitudes."""
    degrees = coordinates * _degrees_per_unit(layer.crs)
    layer.refuse(
        rows[abs(degrees[:, 1]) > _POLE],
        f"has a latitude past a pole, so it cannot be in {layer.crs.name}. Set the right CRS, or "
        "make x the longitude and y the latitude.",
    )
    degrees[:, 1] = degrees[:, 1].clip(-90, 90)
    return degrees


def _degrees_per_unit(crs: Any) -> float:
    """This is 1 unless the CRS has another unit of angle, such as the grad."""
    radians_per_unit = crs.axis_info[0].unit_conversion_factor
    return round(math.degrees(radians_per_unit), 12)


def _cartesian(degrees: Floats, geod: Any, first_row: int) -> gd.Data:
    """The points as x, y and z in metres from the centre of the ellipsoid.

    `first_row` is the row of the first of them in its space, which keeps empty points apart.
    """
    longitudes, latitudes = np.radians(degrees.T)
    # This is the radius of curvature in the prime vertical. `es` is the squared eccentricity.
    radii = geod.a / np.sqrt(1 - geod.es * np.sin(latitudes) ** 2)
    x = radii * np.cos(latitudes) * np.cos(longitudes)
    y = radii * np.cos(latitudes) * np.sin(longitudes)
    z = radii * (1 - geod.es) * np.sin(latitudes)
    points = np.column_stack([x, y, z])
    # An empty point needs some place too. It gets one of its own, so that it is no one's candidate.
    empty = np.flatnonzero(np.isnan(longitudes))
    points[empty] = _FAR_FROM_EARTH * (first_row + empty[:, None] + 1)
    return gd.Data(points)
