"""Clusters of Shapely geometries, by their distance, their intersections and their areas.

This module has the public classes, which hold only parameters, and the hooks that register them.
Every run of gdbscan imports it, so the modules that need Shapely are imported only on first use:

- `reading` takes the geometries and their coordinate reference system (CRS) from any container.
- `planar` measures in the plane, and `ellipsoid` measures longitudes and latitudes in metres.
- `search` finds neighbours in the plane with an STRtree.
"""

import math
import numbers
import sys
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import gdbscan as gd

__all__ = ["Distance", "Intersects", "MinArea", "STRtree"]

_SECONDS_PER_QUERY = 2e-6  # One geometry's share of building the tree, and its own search.
_MEASURED_PER_NEAREST = 4  # A search for the k nearest measures about this many pairs for each.


@gd.hookimpl
def gdbscan_metrics() -> dict[str, gd.Measure]:
    return {"geometry": Distance()}


@gd.hookimpl
def gdbscan_neighborhoods() -> dict[str, Callable[..., gd.Neighborhood]]:
    return {"intersects": Intersects}


@gd.hookimpl
def gdbscan_cores() -> dict[str, Callable[..., gd.CorePredicate]]:
    return {"min_area": MinArea}


@gd.hookimpl
def gdbscan_indexes() -> dict[str, gd.Index]:
    return {"strtree": STRtree()}


@dataclass(frozen=True)
class Distance(gd.Measure):
    """The metric "geometry": the shortest distance between two geometries, and 0 if they meet.

    It is the default metric for Shapely geometries, a GeoSeries and a GeoDataFrame. It is in the
    unit of the coordinates. Under a geographic CRS it is the geodesic distance in metres, and the
    geometries must be points. An empty or missing geometry is near no other.

    Parameters
    ----------
    crs : anything that `pyproj.CRS` takes, optional
        The CRS of geometries that come without one, such as a list. Nothing is reprojected, so
        data that has another CRS is an error.

    Examples
    --------
    >>> from shapely import LineString, Point
    >>> gd.dbscan([LineString([(0, 0), (100, 0)]), Point(50, 1), Point(50, 9)], 2, 2).labels
    array([ 0,  0, -1])
    """

    crs: Any = None

    def bind(self, data: gd.Data) -> gd.Space:
        from gdbscan_geo.ellipsoid import GeodesicSpace
        from gdbscan_geo.planar import PlanarSpace
        from gdbscan_geo.reading import read

        layer = read(data, self.crs)
        if layer.is_geographic:
            return GeodesicSpace(layer, is_declared=self.crs is not None)
        return PlanarSpace(layer)

    def is_default_for(self, data: gd.Data) -> bool:
        if "shapely" not in sys.modules:  # Then nothing can be a geometry.
            return False
        from gdbscan_geo.reading import holds_geometries

        return holds_geometries(data)


@dataclass(frozen=True)
class Intersects(gd.Neighborhood):
    """Neighbours have a point in common, be it only on their boundaries.

    It measures nothing, and so takes any CRS. An empty or missing geometry has no other neighbour.

    Parameters
    ----------
    key : callable or column, optional
        What picks the geometry of an object. By default it is the object itself, or the active
        geometry of a GeoDataFrame.
    index : str or Index, default "auto"
        The index that finds the neighbours.

    References
    ----------
    Sander, Ester, Kriegel and Xu (1998), "Density-based clustering in spatial databases: the
    algorithm GDBSCAN and its applications".

    Examples
    --------
    >>> from shapely import box
    >>> plots = [box(0, 0, 1, 1), box(1, 0, 2, 1), box(5, 0, 6, 1)]
    >>> gd.cluster(plots, Intersects(), gd.MinPoints(2)).labels
    array([ 0,  0, -1])
    """

    key: Any = None
    _: KW_ONLY
    index: str | gd.Index = "auto"

    def bind(self, data: gd.Data, run: gd.Run) -> gd.Neighborhoods:
        return self._ball.bind(data, run)

    def extender(self, fitted: gd.Fitted) -> Callable[[gd.Data, gd.Run], gd.Neighborhoods]:
        return self._ball.extender(fitted)

    @property
    def _ball(self) -> gd.Ball:
        """The same relation as a ball, which gets the indexes and `predict` from gdbscan."""
        return gd.Ball(0, _Contact(), key=self.key, index=self.index)


class _Contact(gd.Measure):
    """Geometries that intersect are at distance 0. Any others have no distance."""

    def bind(self, data: gd.Data) -> gd.Space:
        from gdbscan_geo.planar import ContactSpace
        from gdbscan_geo.reading import read

        return ContactSpace(read(data))


@dataclass(frozen=True)
class MinArea(gd.CorePredicate):
    """The areas of a core's neighbours, its own included, add up to at least `total`.

    Areas that overlap count twice. Points, lines, and empty or missing geometries have no area.
    Under the call's `weights=`, each area is multiplied by its weight.

    Parameters
    ----------
    total : float
        The least sum, in the square of the coordinates' unit. Under a geographic CRS it is in
        square metres on the ellipsoid.
    key : callable or column, optional
        What picks the geometry of an object. By default it is the call's `key`, or else the object
        itself, or the active geometry of a GeoDataFrame.
    crs : anything that `pyproj.CRS` takes, optional
        The CRS of geometries that come without one.

    References
    ----------
    Sander, Ester, Kriegel and Xu (1998), "Density-based clustering in spatial databases: the
    algorithm GDBSCAN and its applications".

    Examples
    --------
    >>> from shapely import box
    >>> plots = [box(0, 0, 2, 2), box(2, 0, 3, 1), box(5, 0, 6, 1), box(6, 0, 7, 1)]
    >>> gd.cluster(plots, Intersects(), MinArea(5)).labels
    array([ 0,  0, -1, -1])
    """

    total: float
    key: Any = None
    _: KW_ONLY
    crs: Any = None

    def __post_init__(self) -> None:
        if not (isinstance(self.total, numbers.Real) and not math.isnan(self.total)):
            raise TypeError(f"The least area must be a number, not {self.total!r}.")

    def bind(self, data: gd.Data, weights: Any) -> gd.Cores:
        from gdbscan_geo import ellipsoid, planar
        from gdbscan_geo.reading import read

        layer = read(data.select(self.key), self.crs)
        areas = ellipsoid.areas(layer) if layer.is_geographic else planar.areas(layer)
        return gd.MinWeight(self.total).bind(data, areas if weights is None else areas * weights)

    def bind_in(self, call: Any) -> gd.Cores:
        # gdbscan calls this in a run. `call.keys` are the objects after the call's own `key=`.
        return self.bind(call.keys if self.key is None else call.data, call.weights)


class STRtree(gd.Index):
    """The index "strtree": Shapely's R-tree over the bounding boxes of geometries in the plane.

    `index="auto"` picks it for all but the smallest and the densest data.

    References
    ----------
    Leutenegger, Lopez and Edgington (1997), "STR: a simple and efficient algorithm for R-tree
    packing".

    Examples
    --------
    >>> from shapely import Point
    >>> gd.dbscan([Point(0, 0), Point(0, 1), Point(9, 9)], 1, 2, index="strtree").labels
    array([ 0,  0, -1])
    """

    suits_any_radius = True  # The tree does not depend on the radius, so one serves them all.

    def refusal(self, space: gd.Space, need: gd.Need) -> str | None:
        # gdbscan asks this about every space, so it must not import Shapely. No `PlanarSpace` can
        # exist before `planar` has been imported.
        planar = sys.modules.get("gdbscan_geo.planar")
        if planar is None or space.view(planar.PlanarSpace) is None:
            return "it indexes only Shapely geometries in the plane"
        return None

    def cost(self, space: gd.Space, need: gd.Need) -> float:
        # These are the pairs measured for each row. `need.k` is 0 in a search by radius, where each
        # pair within the radius is measured for only one of its two rows.
        measured = _MEASURED_PER_NEAREST * need.k or space.share(need.eps) * space.n / 2
        return space.n * (_SECONDS_PER_QUERY + measured * space.cost)

    def build(self, space: gd.Space, need: gd.Need, run: gd.Run) -> gd.Search:
        from gdbscan_geo.search import TreeSearch

        return TreeSearch(space)
