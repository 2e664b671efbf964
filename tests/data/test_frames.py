"""Awkward holders of ordinary data, and the limits on their size."""

from collections import namedtuple
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from rapidfuzz import fuzz
from scipy import sparse

import gdbscan as gd

POINTS = np.array([[0, 0], [0, 1], [1, 1], [9, 9.0]])
FRAME = pd.DataFrame(POINTS, columns=["x", "y"]).assign(w=1)
GRAPH = nx.Graph([(0, 1), (1, 2), (2, 3)])
nx.set_node_attributes(GRAPH, dict(enumerate("aaab")), "group")


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (FRAME, {"key": FRAME.columns[:2]}),
        (FRAME, {"key": np.array(["x", "y"])}),
        (FRAME, {"weights": FRAME[["w"]]}),
        (POINTS, {"weights": pd.Series(1, ["columns", "shape", "tocoo", "labels"])}),
        (pd.DataFrame(POINTS), {}),
        (pd.DataFrame(POINTS, columns=[0, 0]), {}),
        (FRAME.set_axis([2, 1, 0], axis=1), {"key": [2, 1], "weights": 0, "by": [0]}),
        (pd.concat({"at": FRAME}, axis=1), {"key": [("at", "x"), ("at", "y")]}),
        (pd.concat({"at": FRAME}, axis=1), {"key": ("at", "y")}),
        (FRAME.astype("Sparse[float]"), {}),
        (POINTS, {"weights": np.ones((4, 1))}),
        (np.c_[POINTS, np.ones(4)], {"weights": np.int64(2)}),
        (np.ma.masked_invalid(POINTS), {}),
        (pd.DataFrame({"embedding": list(POINTS)}), {}),
        (list(map(Decimal, "0129")), {}),
        (GRAPH, {"by": GRAPH.nodes(data="group")}),
        (np.array([["cat"], ["cot"], ["cut"], ["zebra"]]), {"key": 0}),
    ],
)
def test_holders(data, options):
    assert gd.dbscan(data, 1, 2, **options).labels.tolist() == [0, 0, 0, -1]


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan", "jaccard"])
def test_sparse_rows_cost_nothing_for_unused_columns(metric):
    columns = [5, 2**39, 5, 2**39, 7]
    rows = sparse.csr_array((np.ones(5), columns, [0, 2, 4, 5]), shape=(3, 2**40))
    assert gd.dbscan(rows, 0.5, 2, metric=metric).labels.tolist() == [0, 0, -1]
    assert gd.dbscan(sparse.csr_array((0, 3)), 0.5, metric=metric).labels.tolist() == []


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.array([["cat"], ["zebra"]]), {}, "one column.*ravel"),
        (np.ma.masked_equal(POINTS, 9), {}, "row 3 .* missing"),
        (POINTS, {"weights": np.ma.masked_equal([1, 1, -9, 1], -9)}, "weight .* row 2"),
        (FRAME[["x", "x"]], {"metric": lambda a, b: 0}, "2 columns are named 'x'"),
        (FRAME, {"key": FRAME.x}, "column's name, not its values"),
        (GRAPH, {"key": dict.fromkeys(GRAPH, "a")}, "pass its .get"),
        (["cat"], {"metric": gd.Metric(fuzz.ratio)}, "is a similarity"),
        (FRAME.to_dict("list"), {}, "looks like a table"),
        (FRAME, {"by": {1, 2, 3, 4}}, "has no order"),
        (POINTS, {"key": 2}, "No column 2.* 0 to 1"),
        (np.array(3.0), {}, "collection of objects"),
        (range(2**31), {}, "past the limit of 2,147,483,647"),
        (sparse.coo_array((2**31, 2**31)), {"metric": "shortest_path"}, "past the limit"),
        (sparse.coo_array((2**31, 2)), {}, "past the limit"),
        (np.broadcast_to(0.0, (10**6, 2**24 + 1)), {}, "past the limit of 16,777,216"),
        ([np.broadcast_to(0.0, 2**24 + 1)] * 10**5, {}, "past the limit of 16,777,216"),
        (np.zeros((2, 4097)), {"metric": "mahalanobis"}, "past the limit of 4,096"),
    ],
)
def test_bad_input_names_its_cause(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gd.dbscan(data, 1, **options)


SHOPS = pd.DataFrame({"x": 0, "town": list("aabb"), "staff": [1, 1, 5, 5]})
NAMED = SHOPS.set_axis(list("pqrs"))
LEVELS = SHOPS.set_axis(pd.MultiIndex.from_product([[1, 2], [1, 2]], names=["year", "shop"]))
MIXED = [0, 2, 1, 3]


@pytest.mark.parametrize(
    ("data", "by", "labels"),
    [
        (SHOPS.iloc[MIXED], SHOPS["town"], [0, 1, 0, 1]),
        (SHOPS.iloc[MIXED], SHOPS[["town", "staff"]], [0, 1, 0, 1]),
        (SHOPS, SHOPS["town"].iloc[MIXED], [0, 0, 1, 1]),
        (SHOPS.iloc[MIXED], SHOPS["town"].iloc[MIXED].reset_index(drop=True), [0, 1, 0, 1]),
        (NAMED, NAMED["town"].iloc[MIXED].rename("other"), [0, 0, 1, 1]),
        (NAMED["x"].iloc[MIXED], NAMED["town"], [0, 1, 0, 1]),
        (SHOPS.iloc[[3, 0, 2]], SHOPS["town"].rename("other"), [0, -1, 0]),
        (SHOPS.head(3), SHOPS["town"], [0, 0, -1]),
        (SHOPS.iloc[[3, 0, 2]], pd.Series(list("aab")), [0, 0, -1]),
        (SHOPS.set_axis([0, 1, 0, 1]), pd.Series(list("aabb")), [0, 0, 1, 1]),
        (SHOPS, pd.Series(list("abab"), [9, 3, 7, 0]), [0, 1, 0, 1]),
        (NAMED, pd.Series(list("abab"), list("wxyz")), [0, 1, 0, 1]),
        (SHOPS.iloc[[1, 0, 3, 2]], pd.Series(list("aabb")), [0, 0, 1, 1]),
        (LEVELS, LEVELS["town"].swaplevel().iloc[MIXED], [0, 0, 1, 1]),
        (np.zeros(4), SHOPS["town"].iloc[MIXED], [0, 1, 0, 1]),
        (nx.complete_graph("prqs"), NAMED["town"], [0, 1, 0, 1]),
    ],
)
def test_a_series_goes_by_label_or_else_by_position(data, by, labels):
    key = "x" if isinstance(data, pd.DataFrame) else None
    assert gd.dbscan(data, 1, 2, key=key, by=by).labels.tolist() == labels


@pytest.mark.parametrize(
    ("data", "by", "message"),
    [
        (SHOPS.iloc[MIXED], pd.Series(list("aabb")), "another order.*to_numpy"),
        (SHOPS, pd.Series(list("aabb"), MIXED), "another order.*to_numpy"),
        (NAMED, pd.Series(list("aabb"), list("qpzs")), "lacks some"),
        (NAMED.set_axis(list("ppqq")), pd.Series(list("aabb"), list("pqpq")), "repeats"),
        (SHOPS.iloc[1:].reset_index(drop=True), SHOPS["town"], "4 values for 3 rows"),
    ],
)
def test_a_series_with_two_readings_is_refused(data, by, message):
    with pytest.raises(ValueError, match=message):
        gd.dbscan(data, 1, 2, key="x", by=by)


def test_every_argument_with_a_value_for_each_row_is_aligned():
    data, town, staff = NAMED.iloc[MIXED], NAMED["town"], NAMED["staff"]
    near = gd.Ball(1, key="x") & gd.Same(town)
    assert gd.cluster(data, near, gd.MinWeight(3, staff)).labels.tolist() == [-1, 0, -1, 0]
    result = gd.dbscan(data, 1, 3, key="x", by=town, weights=staff)
    assert result.labels.tolist() == [-1, 0, -1, 0]
    assert result.predict(NAMED.iloc[::-1], by=town).tolist() == [0, 0, -1, -1]
    assert gd.sweep(data, [1], 2, key="staff", truth=town)["ari"].tolist() == [1]


BERLIN = ZoneInfo("Europe/Berlin")
# The clock shows 02:30 at both of these instants.
EARLY, LATE = (datetime(2026, 10, 25, hour, 30, tzinfo=UTC) for hour in (0, 1))
TWICE = [time.astimezone(BERLIN) for time in (EARLY, LATE, EARLY, LATE)]
NANOSECONDS = np.array([1, 2, 1, 2], "M8[ns]")


@pytest.mark.parametrize(
    "by",
    [
        TWICE,
        [*TWICE[:2], EARLY, pd.Timestamp(LATE)],
        [(time, "a") for time in TWICE],
        [{"at": time} for time in TWICE],
        pl.Series(TWICE),
        pl.DataFrame({"at": TWICE, "b": 1}),
        pa.array(TWICE),
        pl.Series(NANOSECONDS),
        pl.DataFrame({"at": NANOSECONDS, "b": 1}),
        [2**53, 2**53 + 1, float(2**53), np.int64(2**53 + 1)],
        pd.DataFrame({"id": pd.array([2**60, 2**60 + 1] * 2, "Int64"), "b": 0.5}),
        pl.Series([2**100, 2**100 + 1] * 2, dtype=pl.Int128),
    ],
)
def test_groups_keep_instants_and_digits(by):
    assert gd.dbscan(np.zeros(4), 1, 2, by=by).labels.tolist() == [0, 1, 0, 1]
    assert gd.cluster(by, gd.Same(), gd.MinPoints(2)).labels.tolist() == [0, 1, 0, 1]


DAYS = [date(2026, 1, 1) + timedelta(i) for i in (0, 0, 1, 1)]


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (np.array(DAYS, "M8[ns]"), DAYS[1:3]),
        (pl.Series(DAYS), pd.to_datetime(DAYS[1:3])),
        (sorted(TWICE, key=datetime.timestamp), [EARLY, LATE]),
        (SHOPS[["town"]], ["a", "b"]),
        (np.array([[1], [1], [2], [2]]), [1, 2]),
        (SHOPS[["town", "staff"]], pl.DataFrame({"staff": [1, 5], "town": ["a", "b"]})),
    ],
)
def test_new_objects_join_groups_from_another_container(fitted, new):
    assert gd.dbscan(np.zeros(4), 1, 2, by=fitted).predict([0, 0], by=new).tolist() == [0, 1]


def test_groups_that_cleaning_has_emptied_stay_apart():
    result = gd.dbscan(["-", "?", "", ""], 9, 2, by=gd.text.clean)
    assert result.labels.tolist() == [-1, -1, 0, 0]


SPELLINGS = ["Meier", "Meyer", "Meyer", "Maier", "Meiers"]
PEOPLE = {"id": list(range(5)), "name": SPELLINGS}


@pytest.mark.parametrize(
    ("data", "key"),
    [
        (pd.DataFrame(PEOPLE), "name"),
        (pa.table(PEOPLE), lambda row: row.name),
        (list(enumerate(SPELLINGS)), 1),
        ([f"{i} {name}" for i, name in enumerate(SPELLINGS)], lambda line: line[2:]),
    ],
)
def test_an_id_does_not_hide_the_most_frequent_value(data, key):
    results = [
        gd.dbscan(data, 1, 2, key=key),
        gd.cluster(data, gd.Ball(1, key=key), gd.MinPoints(2)),
        gd.optics(data, 2, key=key).cut(1),
    ]
    assert [result.representatives().tolist() for result in results] == [[1]] * 3


@pytest.mark.parametrize("missing", [None, float("nan")])
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_rows_with_the_same_gap_are_one_value(make, missing):
    frame = make({"x": [2.0, 1, 1, 3, 4], "y": [0.0, missing, missing, 0, 0]})
    result = gd.dbscan(frame, 1, 2, metric=lambda a, b: abs(a.x - b.x))
    assert result.representatives().tolist() == [1]


def test_equal_sparse_rows_are_one_value():
    rows = np.array([[2.0], [1], [1], [3], [4]])
    assert gd.dbscan(sparse.csr_array(rows), 1, 2).representatives().tolist() == [1]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_views_of_a_frame(make):
    frame = make({"name": ["cat", "cot", "zebra"], "cluster": [7, 8, 9]})
    result = gd.dbscan(frame, 1, 2, key="name")
    assert type(result.to_frame()) is type(frame)
    assert pa.table(result.to_frame()).to_pydict() == {
        "name": ["cat", "cot", "zebra"],
        "cluster": [7, 8, 9],
        "cluster_": [0, 0, -1],
        "role": ["core", "core", "noise"],
    }
    assert "zebra" in result._repr_html_()
    column = gd.dbscan(frame["name"], 1, 2).to_frame()
    assert type(column) is type(frame)
    assert pa.table(column).column_names == ["object", "cluster", "role"]


def test_times_in_nanoseconds_stay_times_in_a_dict():
    times = np.array(DAYS, "M8[ns]")
    assert gd.dbscan(times, 0.5, 2).to_dict() == {times[0]: 0, times[2]: 1}


@pytest.mark.parametrize("dtype", ["Float64", "float64[pyarrow]"])
def test_nullable_frames_are_read_without_a_record_for_each_row(dtype):
    result = gd.dbscan(FRAME.astype(dtype), 1, 2)
    assert result.representatives().tolist() == [1]
    assert "objects" not in vars(result._data)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frames_matrix_keeps_every_digit(make):
    data = gd.Data(make({"id": [2**60 + 1, 1], "x": [0.5, 1.5]}))
    assert data.matrix().tolist() == [[2**60 + 1, 0.5], [1, 1.5]]
    assert gd.Data(make({"x": [1], "name": ["a"]})).matrix() is None


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"zip": pd.Categorical([10115, 10117, 99999, 10115])}),
        pa.table({"zip": pa.array([10115, 10117, 99999, 10115]).dictionary_encode()}),
    ],
)
def test_categories_stay_categories_in_batches(frame):
    growing = gd.Incremental(0.3, 2, metric="gower")
    growing.add(frame[:3])
    growing.add(frame[3:])
    assert growing.result().labels.tolist() == [0, -1, -1, 0]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_result_shares_no_memory_with_a_frame(make):
    numbers = np.array([0.0, 1.0])
    result = gd.dbscan(make({"x": numbers}), 1, 2, key="x")
    numbers[0] = 77
    assert result.clusters() == [[{"x": 0}, {"x": 1}]]


def test_new_named_tuples_are_matched_by_name():
    point = namedtuple("Point", "y x")
    result = gd.dbscan(pd.DataFrame({"x": [0, 10], "y": 0}), 10, 2)
    assert result.predict([point(y=0, x=19), point(y=19, x=0)]).tolist() == [0, -1]


def test_a_lazy_frame_that_is_not_collected_says_so():
    import dask.dataframe

    with pytest.raises(TypeError, match=r"lazy.*Compute it"):
        gd.dbscan(FRAME, 1, 2).predict(dask.dataframe.from_pandas(FRAME, 1))
