"""What goes in, and what a `Clustering` gives back."""

import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracle import outcome

import gdbscan as gd

NAMES = ["Meier", "Okafor", "Meyer", "Meyer", "Meyers", "Li", "Lin", "Liu"]
LABELS = [0, -1, 0, 0, 0, 1, 1, 1]
COLUMNS = {"name": NAMES, "town": list("aaaabaaa"), "count": [9, 1, 1, 1, 1, 1, 1, 3]}
Person = dataclasses.make_dataclass("Person", list(COLUMNS))
BACKWARDS = range(8, 0, -1)


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        iter,
        np.array,
        lambda names: np.array(names, object),
        lambda names: np.array(names, "T"),
        lambda names: np.array(names, "S"),
        lambda names: pd.Series(names, index=BACKWARDS),
        lambda names: pd.Series(names, dtype="category"),
        lambda names: pd.DataFrame({"name": names}),
        pd.Index,
        pl.Series,
        lambda names: pl.Series(names, dtype=pl.Categorical),
        lambda names: pl.DataFrame({"name": names}),
    ],
)
def test_strings_in_any_container(form):
    assert gd.dbscan(form(NAMES), 1, 3).labels.tolist() == LABELS


TABLES = {
    "pandas": lambda: pd.DataFrame(COLUMNS, index=BACKWARDS),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "dicts": lambda: pl.DataFrame(COLUMNS).to_dicts(),
    "objects": lambda: list(map(Person, *COLUMNS.values())),
}


@pytest.mark.parametrize("table", TABLES)
def test_columns_as_key_groups_and_weights(table):
    data = TABLES[table]()
    assert gd.dbscan(data, 1, 3, key="name").labels.tolist() == LABELS
    result = gd.dbscan(data, 1, 3, key="name", by="town", weights="count")
    assert result.labels.tolist() == [0, -1, 0, 0, -1, 1, 1, 1]
    assert result.representatives().tolist() == [0, 7]
    result = gd.cluster(data, gd.Same(["name", "town"]), gd.MinPoints(2))
    assert result.labels.tolist() == [-1, -1, 0, 0, -1, -1, -1, -1]


@pytest.mark.parametrize("table", ["pandas", "polars"])
def test_a_frame_is_read_by_position_and_comes_back_with_two_columns(table):
    frame = TABLES[table]()
    by_name = gd.dbscan(frame, 1, 3, key=lambda row: row.name, by="town", weights="count")
    by_series = gd.dbscan(frame["name"], 1, 3, by=frame["town"], weights=frame["count"])
    assert outcome(by_name) == outcome(by_series)
    out = by_name.to_frame()
    assert type(out) is type(frame)
    assert list(out.columns) == [*frame.columns, "cluster", "role"] == [*COLUMNS, "cluster", "role"]
    assert out["cluster"].to_list() == by_name.labels.tolist()
    again = gd.dbscan(out, 0, 1, key="town").to_frame()
    assert again["cluster"].to_list() == out["cluster"].to_list()
    assert again["cluster_"].to_list() == [0, 0, 0, 0, 1, 0, 0, 0]
    with pytest.raises(ValueError, match=r"No column 'Name'.*'name'"):
        gd.dbscan(frame, 1, key="Name")


@pytest.mark.parametrize(
    "series",
    [
        pd.Series([1, None, 1]),
        pd.Series([1, None, 1], dtype="Int64"),
        pd.Series(["a", None, "a"], dtype="string"),
        pd.Series(pd.to_datetime(["2020", None, "2020"])),
        pl.Series([1, None, 1]),
        pl.Series(["a", None, "a"]),
    ],
)
def test_a_gap_in_a_series_is_an_error(series):
    with pytest.raises(ValueError, match="missing in row 1 "):
        gd.dbscan(["a", "b", "c"], 1, by=series)
    with pytest.raises(ValueError, match="finite number"):
        gd.dbscan(["a", "b", "c"], 1, weights=series)


def test_every_view_of_a_result():
    result = gd.dbscan([name.upper() for name in NAMES], 1, 4, key=str.title)
    assert result.labels.tolist() == [0, -1, 0, 0, 0, -1, -1, -1]
    assert result.is_core.tolist() == [False, False, True, True, False, False, False, False]
    assert (result.n_clusters, result.sizes.tolist()) == (1, [4])
    assert result.clusters() == [["MEIER", "MEYER", "MEYER", "MEYERS"]]
    assert result.to_dict() == {"MEIER": 0, "MEYER": 0, "MEYERS": 0} | dict.fromkeys(
        ["OKAFOR", "LI", "LIN", "LIU"], -1
    )
    assert result.representatives().tolist() == [2]
    assert result.canonical() == ["MEYER", "OKAFOR", *["MEYER"] * 3, "LI", "LIN", "LIU"]
    assert result.to_frame().head(3).to_dict("list") == {
        "object": ["MEIER", "OKAFOR", "MEYER"],
        "cluster": [0, -1, 0],
        "role": ["border", "noise", "core"],
    }
    assert repr(result) == (
        "<Clustering of 8 objects in 1 cluster: 2 core, 2 border, 4 noise; largest 4>"
    )
    assert result.stats["index"] == "brute"
    assert "cheapest" in result.stats["reason"]
    assert result.stats["distance_calls"] > 0
    assert list(result.stats["seconds"]) == ["bind", "index", "cores", "links", "borders"]


def test_the_repr_stays_short():
    result = gd.cluster(np.repeat(range(5), [2, 1500, 1, 7, 30]), gd.Same(), gd.MinPoints(2))
    assert repr(result) == (
        "<Clustering of 1,540 objects in 4 clusters: 1,539 core, 0 border, 1 noise; "
        "largest 1,500, 30, 7>"
    )


def test_a_dict_loses_no_row():
    assert gd.dbscan(np.array([[0, 0], [0, 1]]), 1, 2).to_dict() == {(0, 0): 0, (0, 1): 0}
    with pytest.raises(ValueError, match=r"row 1 .*to_frame"):
        gd.dbscan(["a", "a"], 1, 1, by=[0, 1]).to_dict()
    with pytest.raises(TypeError, match=r"row 0 .*to_frame"):
        gd.dbscan([{"name": "a"}], 1, key="name").to_dict()


@pytest.mark.parametrize("form", [list, np.array, pd.Series])
def test_a_result_is_a_snapshot(form):
    data = form([0.0, 1.0, 2.0])
    result = gd.dbscan(data, 1, 2)
    data[1] = 99.0
    result.representatives()[0] = 0
    assert result.canonical() == [1, 1, 1]


def test_the_most_frequent_original_value_represents():
    names = ["ACME", "Acme.", "acme", "Acme.", "acne"]
    assert set(gd.dbscan(names, 1, 2, key=gd.text.clean).canonical()) == {"Acme."}
    weights = [1, 1, 1, 1, 2.5]
    assert set(gd.dbscan(names, 1, 2, key=gd.text.clean, weights=weights).canonical()) == {"acne"}


@pytest.mark.parametrize("size", [3, 41, 255])
def test_among_equally_frequent_values_the_medoid_represents(size):
    x = np.random.default_rng(size).permutation(np.r_[:size, 1000 : 1000 + size])
    result = gd.dbscan(x, 1, 2, metric=lambda a, b: abs(a - b))
    assert sorted(x[result.representatives()]) == [size // 2, 1000 + size // 2]


def test_a_large_cluster_has_a_central_representative():
    x = np.random.default_rng(0).permutation(1500)
    (row,) = gd.dbscan(x, 1, 2).representatives()
    assert abs(x[row] - 750) < 100


def test_without_distances_the_value_with_most_neighbours_represents():
    result = gd.cluster([0, 4, 2, 3], lambda a, b: abs(a - b) <= 2, gd.MinPoints(2))
    assert result.canonical() == [2] * 4


@pytest.mark.parametrize(
    "run",
    [
        lambda: gd.dbscan([], 1),
        lambda: gd.dbscan(iter([]), 1, metric="jaro_winkler", key=gd.text.clean),
        lambda: gd.dbscan(np.empty((0, 2)), 1),
        lambda: gd.dbscan([], 1, by=[], weights=[], duplicates="once"),
        lambda: gd.dbscan(pd.DataFrame(COLUMNS)[:0], 1, key="name", by="town", weights="count"),
        lambda: gd.dbscan(pl.DataFrame(COLUMNS)[:0], 1, key="name", by="town", weights="count"),
        lambda: gd.cluster([], max, max, border=max),
        lambda: gd.cluster([], gd.Neighbors(list) & gd.Same() | gd.Ball(1), gd.MinPoints(1)),
    ],
)
def test_empty_input_gives_an_empty_result(run):
    result = run()
    assert outcome(result) == ([], [])
    assert result.labels.dtype.kind == "i"
    assert result.clusters() == result.canonical() == result.representatives().tolist() == []
    assert (result.to_dict(), len(result.to_frame())) == ({}, 0)
    assert repr(result) == "<Clustering of 0 objects in 0 clusters: 0 core, 0 border, 0 noise>"


def test_all_noise_stands_for_itself():
    result = gd.dbscan(["a", "xyz"], 1)
    assert (result.clusters(), result.canonical()) == ([], ["a", "xyz"])


@pytest.mark.parametrize("data", ["names.csv", 5, None])
def test_what_is_no_collection(data):
    with pytest.raises(TypeError, match="collection of objects"):
        gd.dbscan(data, 1)


def test_representatives_follow_the_weights_of_the_core_predicate():
    words, own = ["aa", "ab", "bb"], gd.MinWeight(2, [1, 1, 5])
    for core in (own, gd.MinPoints(1) & own):
        assert gd.cluster(words, gd.Ball(1), core).canonical() == ["bb"] * 3
        assert gd.optics(words, core=core).cut(1).canonical() == ["bb"] * 3
    assert gd.cluster(words, gd.Ball(1), own, weights=[5, 1, 1]).canonical() == ["aa"] * 3


def test_a_series_keeps_its_index_and_its_library():
    series = pd.Series(["cat", "cot", "zebra"], [7, 5, 3], name="word")
    result = gd.dbscan(series, 1, 2)
    series[7] = "changed"
    assert result.to_frame()["object"].to_dict() == {7: "cat", 5: "cot", 3: "zebra"}
    assert result.to_frame()["cluster"].to_dict() == {7: 0, 5: 0, 3: -1}
    assert gd.dbscan(series.index, 2, 2).to_frame()["object"].tolist() == [7, 5, 3]
    frame = gd.dbscan(pl.Series([1, 2, 9]), 1, 2).to_frame()
    assert frame.rows() == [(1, 0, "core"), (2, 0, "core"), (9, -1, "noise")]


def test_the_summary_says_what_to_try():
    assert "Nothing is a core: try a larger eps" in repr(gd.dbscan(range(30), 0.5))
    assert "nearly everything: try a smaller eps" in repr(gd.dbscan(range(30), 5))
    assert "try" not in repr(gd.dbscan([0, 9] * 15, 1)) + repr(gd.hdbscan(range(30), 20))


@pytest.mark.parametrize("metric", ["cityblock", lambda a, b: abs(a - b).sum()])
def test_representatives_are_medoids_in_clusters_of_every_size(metric):
    rng = np.random.default_rng(0)
    sizes = [1, 2, 3, 7, 48, 49, 256, 900]
    points = np.vstack([rng.integers(2**20, size=(n, 2)) + i * 2**23 for i, n in enumerate(sizes)])
    result = gd.dbscan(points := rng.permutation(points), 2**21, 1, metric=metric)
    assert sorted(result.sizes) == sizes
    for label, chosen in enumerate(result.representatives()):
        rows = np.flatnonzero(result.labels == label)
        totals = abs(points[rows, None] - points[rows]).sum(axis=(1, 2))
        assert chosen == rows[totals.argmin()] or len(rows) > 256
        assert totals[rows == chosen] < 1.15 * totals.min() + 1


def test_an_estimator_s_attribute_is_refused_with_the_result_s_own():
    line = [0, 1, 2, 10, 11, 12]
    flat, ordering = gd.dbscan(line, 1, 2), gd.optics(line, 2)
    for result, name, remedy in [
        (flat, "labels_", "Use .labels, or"),
        (flat, "core_sample_indices_", "Use .is_core, or"),
        (flat, "components_", "Fit an estimator from gdbscan.sklearn"),
        (gd.hdbscan(line, 2), "probabilities_", "Use .probabilities, or"),
        (ordering, "ordering_", "Use .order, or"),
    ]:
        with pytest.raises(AttributeError, match=f"no '{name}'.*no estimator.*{remedy}"):
            getattr(result, name)
    with pytest.raises(AttributeError, match="'Clustering' object has no attribute 'lables'"):
        _ = flat.lables
