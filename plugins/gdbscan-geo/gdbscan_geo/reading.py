"""Takes the geometries, and their coordinate reference system (CRS), from the user's container.

That may be a list or an array of Shapely geometries, a GeoSeries, or a frame with a column of
geometries. Only GeoPandas' containers know a CRS. A missing geometry becomes an empty one here, so
that the other modules have one case less.
"""

from typing import Any, NamedTuple

import numpy as np
import shapely  # type: ignore[import-untyped]
from numpy.typing import NDArray

import gdbscan as gd

Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]
Geometries = NDArray[np.object_]

_LARGEST_COORDINATE = 1e150  # The squares of gaps then stay finite.


class Layer(NamedTuple):
    """A geometry for each row of the `data`, and the `pyproj.CRS` of them all, or None."""

    geometries: Geometries
    crs: Any
    data: gd.Data

    @property
    def is_geographic(self) -> bool:
        """Whether x is a longitude and y a latitude."""
        return self.crs is not None and bool(self.crs.is_geographic)

    def refuse(self, rows: Rows, cause: str) -> None:
        """Raise an error about the first of these rows, if there is one."""
        if len(rows):
            raise ValueError(f"The geometry in {self.data.show(rows[0])} {cause}")


def holds_geometries(data: gd.Data) -> bool:
    """Whether the first object that is present is a geometry, or a frame has a column of them."""
    if _is_pandas_frame(data) and _geometry_columns(data):
        return True
    column = data.unwrapped()
    if _is_geometry_series(column.series):
        return True
    if not isinstance(column.values, list):
        return False
    present = (item for item in column.values if not _is_missing(item))
    return isinstance(next(present, None), shapely.Geometry)


def read(data: gd.Data, crs: Any = None) -> Layer:
    """The geometries of these objects. If they have no CRS of their own, they are in `crs`."""
    column = _geometry_column(data)
    own_crs = column.series.array.crs if _is_geometry_series(column.series) else None
    layer = Layer(_geometries(column), _common_crs(own_crs, crs), column)
    coordinates, rows = shapely.get_coordinates(layer.geometries, return_index=True)
    is_usable = abs(coordinates) <= _LARGEST_COORDINATE  # This is false for NaN.
    if not is_usable.all():
        cause = "has a coordinate that is not finite, or is too large. Mend it or drop the row."
        layer.refuse(rows[~is_usable.all(axis=1)], cause)
    return layer


def read_more(data: gd.Data, crs: Any) -> Layer:
    """New geometries, which are to be compared with others that are in `crs`, or have none."""
    layer = read(data, crs)
    if crs is None and layer.is_geographic:
        raise ValueError(
            f"The new geometries are in {layer.crs.name}, but those that were clustered had no "
            "CRS, and were measured in a plane. Give both the same CRS."
        )
    return layer


def copies(geometries: Geometries) -> Geometries:
    """Copies that are not prepared: they lack the index of edges that `shapely.prepare` adds.

    `set_srid` returns such copies. Nothing here reads the SRID that it sets.
    """
    return np.asarray(shapely.set_srid(geometries, 0))


def _geometry_column(data: gd.Data) -> gd.Data:
    """The active geometry of a frame, or its only column of geometries. Other data stays."""
    names = _geometry_columns(data) if _is_pandas_frame(data) else []
    active = getattr(data.values, "active_geometry_name", None) if names else None
    if active in names:
        return data.select([active])
    if len(names) > 1:
        raise ValueError(f"The columns {names} all hold geometries. Pick one with key=.")
    return data.select(names) if names else data.unwrapped()


def _geometries(column: gd.Data) -> Geometries:
    geometries = column.boxed.copy()
    for row in np.flatnonzero(~shapely.is_geometry(geometries)):
        if not _is_missing(geometries[row]):
            raise TypeError(
                f"Expected Shapely geometries, but got {column.show(row)}. In Python, pick them "
                "with key=, or parse them, as with key=shapely.from_wkt. The gdbscan command "
                "cannot read geometries."
            )
        geometries[row] = shapely.Point()
    # A geometry that the user has prepared caches what it learns, which is unsafe on threads.
    is_prepared = shapely.is_prepared(geometries)
    geometries[is_prepared] = copies(geometries[is_prepared])
    return geometries


def _common_crs(own: Any, expected: Any) -> Any:
    """The CRS that the geometries have, or else the one that they are expected to have."""
    if expected is None:
        return own
    import pyproj

    expected = pyproj.CRS.from_user_input(expected)
    # GeoPandas has the longitude first, whichever order the CRS gives to its axes.
    if own is not None and not own.equals(expected, ignore_axis_order=True):
        raise ValueError(
            f"These geometries are in {own.name}, but {expected.name} is expected. Convert them "
            f"with .to_crs({expected.to_string()!r})."
        )
    return expected


def _geometry_columns(frame: gd.Data) -> list[Any]:
    return [name for name, dtype in frame.values.dtypes.items() if dtype.name == "geometry"]


def _is_pandas_frame(data: gd.Data) -> bool:
    return hasattr(data.values, "iloc")


def _is_geometry_series(series: Any) -> bool:
    return hasattr(series, "iloc") and series.dtype.name == "geometry"


def _is_missing(item: Any) -> bool:
    """Whether this is None, NaN, or pandas' NA."""
    is_nan = isinstance(item, float) and item != item
    return item is None or is_nan or type(item).__name__ == "NAType"
