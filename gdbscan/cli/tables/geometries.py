"""Recognize geometries in the command's input, so that they are refused and not taken for text.

The command cannot measure them, since its cells carry no coordinate reference system. `formats`
calls `check_file`, and `objects.rows` calls `check_column` for each column that is measured.
"""

import json
import re

import polars as pl

from gdbscan.cli.tables import files
from gdbscan.cli.tables.table import Table

_SUFFIXES = (".geojson", ".geojsonl", ".gpkg", ".shp", ".fgb")
_GEOJSON = re.compile(rb'\s*\{.{0,1000}"type"\s*:\s*"FeatureCollection"', re.DOTALL)
# The start of well-known text (WKT), such as POINT (1 2) or SRID=4326;MULTIPOLYGON Z (((1 2 3.
_WKT = r"(?i)^\s*(?:SRID=\d+;)?(?:MULTI)?(?:POINT|LINESTRING|POLYGON)[ ZM]*\([( ]*[-+.\de]+ [-+.\d]"
_TOP_CELLS = 100  # A column holds WKT if most of its first cells do.
_REMEDY = (
    "Cluster them in Python with the plugin gdbscan-geo, as in "
    "gdbscan.dbscan(geopandas.{}, eps, min_samples). For points, the command takes columns of "
    "coordinates: -c x,y, or -c lat,lon --metric haversine."
)


def check_file(path: str, content: bytes) -> None:
    """Refuse a file of geometries, such as GeoJSON."""
    if files.suffix(path) in _SUFFIXES or _GEOJSON.match(content):
        remedy = _REMEDY.format("read_file(path)")
        raise ValueError(f"The input holds geometries, which the command cannot measure. {remedy}")


def check_column(table: Table, name: str) -> None:
    """Refuse a column of GeoParquet's geometries, or of well-known text."""
    if name in _declared_columns(table):
        remedy = _REMEDY.format("read_parquet(path)")
    elif _is_wkt(table.cells[name]):
        remedy = _REMEDY.format("GeoSeries.from_wkt(column, crs=...)")
    else:
        return
    raise ValueError(
        f"The column {name!r} holds geometries, which the command cannot measure. {remedy}"
    )


def _declared_columns(table: Table) -> list[str]:
    """The columns that GeoParquet's metadata calls geometries."""
    try:
        return list(json.loads(table.metadata["geo"])["columns"])
    except (KeyError, TypeError, ValueError):
        return []


def _is_wkt(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return False
    top = cells.drop_nulls().head(_TOP_CELLS)
    return top.str.contains(_WKT).sum() * 2 > len(top)
