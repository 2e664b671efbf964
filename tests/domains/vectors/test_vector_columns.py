"""What the names and types of columns say."""

import _thread
import collections
import signal
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gdbscan as gd
from gdbscan.data import Data

LON, LAT = [11.5, 11.6], [48.1, 48.1]  # 7 km apart, but 11 km if they are swapped
Place = collections.namedtuple("Place", ["lon", "lat"])


def places(data, **options):
    return gd.dbscan(data, 10, 2, metric="haversine", **options)


@pytest.mark.parametrize(
    "names",
    [
        "lon lat",
        "LNG LAT",
        "Long Lat",
        "pickup_longitude pickup_latitude",
        "decimalLongitude decimalLatitude",
        "GPSLongitude GPSLatitude",
        "lon_deg lat_deg",
        "geo.lng1 geo.lat1",
        "startlon startlat",
        "INTPTLONG INTPTLAT",
        "Längengrad Breitengrad",
        "longitud latitud",
        "lon north",
        "east lat",
    ],
)
def test_names_tell_longitude_from_latitude(names):
    lon, lat = names.split()
    frame = pd.DataFrame({lon: LON, lat: LAT})
    for key in None, [lon, lat], [lat, lon]:
        assert places(frame, key=key).labels.tolist() == [0, 0]


def test_they_do_in_any_container_and_for_new_rows():
    columns = {"lon": LON, "lat": LAT}
    frame = pd.DataFrame(columns)
    containers = [
        frame,
        frame[["lat", "lon"]],
        pl.DataFrame(columns),
        pa.table(columns),
        frame.to_dict("records"),
        frame.to_records(index=False),
        list(map(Place, LON, LAT)),
    ]
    for data in containers:
        assert places(data, key=["lon", "lat"]).labels.tolist() == [0, 0]
        result, lookup = places(data), gd.Lookup(data, "haversine")
        for new in containers:
            assert result.predict(new).tolist() == [0, 0]
            assert [len(found.rows) for found in lookup.within(10, new)] == [2, 2]
    assert places(pl.DataFrame({"place": frame.to_dict("records")})).n_clusters == 1
    assert places(frame).predict([(11.5, 48.1), (48.1, 11.5)]).tolist() == [0, -1]
    assert places(np.column_stack([LAT, LON])).predict(frame).tolist() == [0, 0]
    growing = gd.Incremental(10, 2, metric="haversine", key=["lon", "lat"])
    for record in frame.to_dict("records"):
        growing.add([record])
    assert growing.result().labels.tolist() == [0, 0]


def test_other_names_leave_the_latitude_first_unless_they_leave_doubt():
    for names in ["a", "b"], ["y", "x"], ["x", "y"], ["flat", "gallon"], [0, 1]:
        assert places(pd.DataFrame(zip(LAT, LON, strict=True), columns=names)).n_clusters == 1
    frame = pd.DataFrame({"y": LON, "x": LAT})
    assert places(frame, key=["x", "y"]).n_clusters == 1
    assert places(frame, key=["y", "x"]).n_clusters == 0
    with pytest.raises(ValueError, match="both latitudes"):
        places(pd.DataFrame({"lat1": LON, "lat2": LAT}))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "canberra"])
def test_new_rows_are_matched_by_their_names(metric):
    frame = pd.DataFrame({"a": [1, 9], "b": [9, 1]})
    found = gd.Lookup(frame, metric).nearest(1, frame[["b", "a"]])
    assert [each.rows.tolist() for each in found] == [[0], [1]]


def test_categories_are_no_quantities():
    codes = pd.Categorical([10115, 10114, 10115])
    for data in codes, pd.DataFrame({"zip": codes, "x": 0}), pa.array(codes):
        for metric in None, "cosine", "mahalanobis", "canberra":
            with pytest.raises(TypeError, match=r"is categorical.*gower"):
                gd.dbscan(data, 5, metric=metric)
        assert gd.dbscan(data, 0.4, 2, metric="hamming").labels.tolist() == [0, -1, 0]
    with pytest.raises(TypeError, match="'zip' is categorical"):
        gd.four_c(pd.DataFrame({"zip": codes, "x": 0}), 5, 2)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_times_beside_numbers_are_refused(kind):
    frame = kind({"time": np.array(["2026-01-01", "2026-01-02"], "M8[us]"), "x": [1, 1]})
    with pytest.raises(TypeError, match="dates to days"):
        gd.dbscan(frame, 1, 2)


@pytest.mark.parametrize("dtype", ["Float64", "Int64", "float64[pyarrow]"])
def test_nullable_frames_are_not_read_row_by_row(dtype, monkeypatch):
    monkeypatch.setattr(Data, "objects", property(lambda _: pytest.fail("read by rows")))
    frame = pd.DataFrame({"x": [0, 1, 5], "y": 0}).astype(dtype)
    assert gd.dbscan(frame, 1, 2).labels.tolist() == [0, 0, -1]


@pytest.mark.parametrize(
    ("metric", "rows", "eps"),
    [
        ("hamming", [[1, 1, 1, 1, 1], [1, 1, 1, 1, 0]], 1 - 0.8),
        ("dice", [[1, 1, 1, 1, 1, 0], [1, 1, 1, 1, 0, 1]], 1 - 0.8),
        ("braycurtis", [[3], [2]], 1 - 0.8),
        ("cosine", [[1, 0], [4, 3]], 1 - 0.8),
    ],
)
def test_a_ratio_forgives_the_radius_its_last_bits(metric, rows, eps):
    assert gd.dbscan(rows, eps, 2, metric=metric).labels.tolist() == [0, 0]


def test_ctrl_c_does_not_wait_for_lapack(monkeypatch, request):
    # A process that a shell starts in the background ignores Ctrl-C.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    released, finished = threading.Event(), threading.Event()

    def deaf(matrix):
        assert threading.current_thread() is not threading.main_thread()
        _thread.interrupt_main()
        released.wait(20)
        finished.set()

    monkeypatch.setattr(np.linalg, "eigh", deaf)
    with pytest.raises(KeyboardInterrupt):
        gd.dbscan(np.eye(5, 800), 1, metric="mahalanobis")
    assert not finished.is_set()
    released.set()
