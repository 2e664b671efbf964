"""The command refuses geometries, which it could only compare by their spelling."""

import json
import struct
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import run  # noqa: F401

WKT = "x,shape\n0,POINT (0 0)\n1,POINT (0 0)\n9,POINT (9 0)\n"


@pytest.mark.parametrize(
    "options", ["-c shape --eps 1", "-c x --eps 1 --where 'ball(1, key=shape)'"]
)
def test_well_known_text_is_refused(run, options):
    assert "'shape' holds geometries" in run.error(WKT, options)


@pytest.mark.parametrize("options", ["-c shape --eps 0 --as text", "--neighborhood 'same(shape)'"])
def test_well_known_text_may_be_compared_as_text_on_request(run, options):
    assert run.labels(WKT, options) == [0, 0, -1]


def test_geoparquet_is_clustered_only_by_its_other_columns(run):
    xs = [0.0, 1.0, 9.0]
    points = [struct.pack("<BIdd", 1, 1, x, 0) for x in xs]
    geo = json.dumps({"columns": {"shape": {"encoding": "WKB"}}})
    pq.write_table(pa.table({"x": xs, "shape": points}, metadata={"geo": geo}), "in.parquet")
    content = Path("in.parquet").read_bytes()
    assert "geopandas.read_parquet" in run.error(content, "-c shape --eps 1", name="in.parquet")
    run.written(content, "-c x --eps 1", name="in.parquet", output="out.parquet")
    written = pq.read_table("out.parquet")
    assert written["cluster"].to_pylist() == [0, 0, -1]
    assert written["shape"].to_pylist() == points
    assert written.schema.metadata[b"geo"] == geo.encode()


@pytest.mark.parametrize("name", ["in.geojson", "in.json", "in"])
def test_geojson_is_refused_unless_its_format_is_named(run, name):
    content = json.dumps({"type": "FeatureCollection", "features": []}, indent=1)
    assert "geopandas.read_file" in run.error(content, "--eps 1", name=name)
    assert len(run.labels(content, "--eps 1 --format lines", name=name)) == 4
