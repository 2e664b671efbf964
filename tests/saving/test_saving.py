"""`save` and `load`: all comes back, and nothing but a whole file of ours is read."""

import collections
import dataclasses
import datetime
import decimal
import fractions
import os
import pickle
import subprocess
import sys
import zoneinfo
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import rapidfuzz
from polars.testing import assert_frame_equal
from rapidfuzz.distance import Indel
from scipy import sparse

import gdbscan as gd

SAVED = Path(__file__).parents[1] / "saved"
WORDS = ["cat", "cot", "cut", "zebra"]
POINTS = np.random.default_rng(0).normal(size=(60, 3)) * [1, 1, 0.01]
KARATE = nx.karate_club_graph()
LINE = np.array([0, 0, 1, 10, 11, 30])
TOWNS = {"name": ["Ann", "ann.", "Bob", "Bob"], "town": list("aabb"), "age": [1, 2, 30, 31]}

CALLS = {
    "empty": lambda: gd.dbscan([], 1),
    "empty hierarchy": lambda: gd.hdbscan(np.empty((0, 2))),
    "empty valleys": lambda: gd.optics([]).xi(),
    "strings": lambda: gd.dbscan(WORDS, 1, 2, key=gd.text.clean, weights=[1, 2**70, 1, 1]),
    "rapidfuzz": lambda: gd.dbscan(WORDS, 0.4, 2, metric=Indel.normalized_distance, key=str.upper),
    "qgrams": lambda: gd.dbscan(WORDS, 0.8, 2, key=gd.text.qgrams(1), border="first"),
    "sets": lambda: gd.dbscan([{1, 2}, {1, 2, 3}, {"a"}], 0.5, 2),
    "learnt": lambda: gd.dbscan(POINTS, 1, 4, metric="mahalanobis", border="noise"),
    "options": lambda: gd.dbscan(POINTS, 0.5, 4, metric=gd.metric("seuclidean", V=[1, 2, 3])),
    "groups": lambda: gd.dbscan(POINTS, 0.7, 3, by=np.arange(60) % 2),
    "sparse rows": lambda: gd.dbscan(sparse.csr_matrix(POINTS), 0.1, 3, metric="cosine"),
    "matrix": lambda: gd.dbscan(abs(LINE[:, None] - LINE), 1, 2, metric="precomputed"),
    "half a sparse matrix": lambda: gd.dbscan(
        sparse.coo_array(([0.0, 1], ([1, 0], [2, 1])), (4, 4)), 1, 3, metric="precomputed"
    ),
    "gower": lambda: gd.dbscan(pd.DataFrame(TOWNS), 0.4, 2, metric="gower"),
    "polars": lambda: gd.cluster(
        pl.DataFrame(TOWNS),
        (gd.Ball(2, key="name") & gd.Same("town")) | gd.Ball(0, key="age"),
        lambda obj, near: len(near) > 1,
    ),
    "series": lambda: gd.dbscan(pd.Series(WORDS, list("wxyz")), 1, 2),
    "whole graphs": lambda: gd.dbscan([nx.path_graph(3), nx.path_graph(3), KARATE], 0.1, 2),
    "paths": lambda: gd.dbscan(KARATE, 2, 4, by="club"),
    "adjacency": lambda: gd.cluster(nx.adjacency_matrix(KARATE), gd.Adjacent(), gd.MinPoints(6)),
    "mutual nodes": lambda: gd.cluster(KARATE, gd.MutualNearest(3), gd.MinPoints(3)),
    "scan": lambda: gd.scan(KARATE),
    "hdbscan": lambda: gd.hdbscan(POINTS, 4, duplicates="once", weights=np.arange(60) % 3),
    "cut": lambda: gd.hdbscan(POINTS, 4).hierarchy.cut(0.5),
    "incremental": lambda: incremental(),
    "xi": lambda: gd.optics(POINTS, 3).xi(),
    "snn": lambda: gd.snn(POINTS, 6, 3, 3),
    "lsdbc": lambda: gd.lsdbc(POINTS, 4, 1),
    "predecon": lambda: gd.predecon(POINTS, 1, 3, delta=0.01),
    "four_c": lambda: gd.four_c(POINTS, 1, 3),
    "copac": lambda: gd.copac(POINTS, 9, 0.5, 3),
    "eric": lambda: gd.eric(POINTS, 9, 3),
    "subclu": lambda: gd.subclu(POINTS, 0.4, 4)[0, 1],
}


def gap(a, b):
    return abs(a - b)


def incremental():
    live = gd.Incremental(1, 2)
    live.remove(live.add(["cab", *WORDS])[:1])
    return live.result()


@dataclasses.dataclass(frozen=True)
class Thing:
    size: int


INNER = {"hierarchy", "ordering", "levels", "stabilities"}  # These objects have no equality.


def answers(result):
    """All that a result can be asked, with refusals."""

    def tried(ask, *args):
        try:
            return ask(*args)
        except TypeError as error:
            return str(error)

    rows = range(len(result.labels))
    pairs = [(row, result.representatives()[result.labels[row]]) for row in rows[:9]]
    # `neighborhoods` is the bound predicate, which is known by the answers below.
    # A file may leave out the core predicate, which has tests of its own.
    predicates = "neighborhoods", "core_predicate"
    names = [name for name in dir(result) if name[0] != "_" and name not in predicates]
    public = [name for name in names if not callable(getattr(result, name))]
    return {
        **{
            name: getattr(result, name)
            for name in {*public} - {"hierarchy", "ordering", "stabilities"}
        },
        "type": type(result).__name__,
        "view": result._repr_html_(),
        "representatives": result.representatives(),
        "memberships": [tried(result.memberships, row) for row in rows],
        "chains": [tried(result.explain, a, b) for a, b in pairs if result.labels[a] >= 0],
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.gdbscan"


def reloaded(result, path, **own):
    result.save(path)
    return gd.load(path, **own)


@pytest.mark.parametrize("name", CALLS)
def test_every_result_comes_back_whole(name, path):
    result = CALLS[name]()
    assert result.n_clusters or name.startswith("empty")
    wanted = answers(result)
    copies = [reloaded(result, path)]
    if name != "rapidfuzz" or not rapidfuzz.__version__.startswith("3."):  # It has no pickles.
        copies.append(pickle.loads(pickle.dumps(result)))
    for copy in copies:
        assert copy.__getstate__().keys() == result.__getstate__().keys()
        np.testing.assert_equal(answers(copy), wanted)
        np.testing.assert_equal(answers(reloaded(copy, path)), wanted)
        if list(CALLS).index(name) <= list(CALLS).index("xi") and name != "mutual nodes":
            by = np.arange(60) % 2 if name == "groups" else None
            assert copy.predict(result._data.values, by=by).tolist() == result.labels.tolist()


def test_hierarchies_can_be_cut_and_selected_again(path):
    hierarchy, ordering = gd.hdbscan(POINTS, 4).hierarchy, gd.optics(POINTS, 3)
    copy = reloaded(hierarchy.select(), path).hierarchy
    np.testing.assert_equal(copy.to_linkage(), hierarchy.to_linkage())
    np.testing.assert_equal(reloaded(hierarchy, path).select(3).labels, hierarchy.select(3).labels)
    copy = reloaded(ordering, path)
    np.testing.assert_equal(copy.xi(0.1).ranges, ordering.xi(0.1).ranges)
    np.testing.assert_equal(copy.cut(0.4).labels, gd.dbscan(POINTS, 0.4, 3).labels)


def test_in_a_new_process(path):
    gd.dbscan(WORDS, 1, 2).save(path)
    code = "import sys, gdbscan as gd; print(gd.load(sys.argv[1]).predict(['cit', 'moose']))"
    ran = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert ran.stdout == "[ 0 -1]\n"


def test_files_of_version_1():
    names = gd.load(SAVED / "names-1.gdbscan")
    assert names.to_frame().to_dict("list") == TOWNS | {
        "cluster": [0, 0, 1, 1],
        "role": ["core"] * 4,
    }
    assert names.predict(pd.DataFrame({"name": ["Bo", "Bo"], "town": ["b", "a"]})).tolist() == [
        1,
        -1,
    ]
    line = gd.load(SAVED / "hdbscan-1.gdbscan", metric=gap)
    assert line.labels.tolist() == [0, 0, 0, 1, 1, 1]
    assert line.predict([3, 49, 500]).tolist() == [0, 1, -1]
    assert line.hierarchy.cut(1).is_core.tolist() == [False, True, False] * 2
    karate = gd.load(SAVED / "scan-1.gdbscan")
    np.testing.assert_equal(karate.roles, gd.scan(KARATE).roles)


def test_values_keep_their_types(path):
    berlin = zoneinfo.ZoneInfo("Europe/Berlin")
    values = [
        *(None, True, 1, 1.0, -0.0, 10**30, float("inf"), float("nan"), 1j, b"\0\xff"),
        *("\ud83d\ude00", "\U0001f600", "\0", (1, [2, ()]), {1}, frozenset("a"), {"$": 1}),
        *({"a": {(1, 2): None}}, collections.Counter("aab"), decimal.Decimal("1.10")),
        *(fractions.Fraction(1, 3), datetime.date(2020, 1, 2), datetime.time(3, 4)),
        *(datetime.datetime(2020, 1, 2, tzinfo=berlin), datetime.timedelta(-1, 2, 3)),
        *(np.float32(0.1), np.datetime64("2020-01"), np.zeros((2, 0)), np.eye(2, dtype="u1").T),
        *(pd.NA, pd.NaT, pd.Timestamp("2020-01-02 03:04:05.123456789", tz="UTC")),
    ]
    result = gd.cluster(values, gd.Same([0] * len(values)), gd.MinPoints(1))
    assert list(map(repr, reloaded(result, path).clusters()[0])) == list(map(repr, values))


def test_frames_keep_their_types(path):
    days = pd.to_datetime(["2020-01-01", None])
    columns = {
        "x": [0, 1],
        "text": ["a", None],
        "day": days,
        "zoned": days.tz_localize("Asia/Tokyo"),
    }
    columns |= {"kind": pd.Categorical(["b", None], ["b", "a"], True), "list": [[1], [2, 3]]}
    columns |= {"count": pd.array([1, None], "Int8"), "span": days - days[0]}
    frame = pd.DataFrame(
        columns, pd.MultiIndex.from_tuples([("a", 1), ("b", 1)], names=["k", None])
    )
    result = gd.dbscan(frame, 1, 2, key="x")
    pd.testing.assert_frame_equal(reloaded(result, path).to_frame(), result.to_frame())
    columns = {"x": [0, 1], "text": ["a", None], "gap": [1, None], "list": [["a"], None]}
    frame = pl.DataFrame(columns).with_columns(
        day=pl.col("gap").cast(pl.Date),
        zoned=pl.col("gap").cast(pl.Datetime("ns", "Asia/Tokyo")),
        kind=pl.col("text").cast(pl.Categorical),
        level=pl.col("text").cast(pl.Enum(["b", "a"])),
        point=pl.Series(np.eye(2, dtype="f4")),
    )
    result = gd.dbscan(frame, 1, 2, key="x")
    assert_frame_equal(reloaded(result, path).to_frame(), result.to_frame())


def test_what_is_the_users_own_is_asked_for_by_name(path):
    own = {
        "data": [Thing(size) for size in (0, 1, 2, 9)],
        "metric": gap,
        "key": lambda thing: thing.size,
        "by": lambda thing: thing.size < 5,
        "border": lambda thing, cores: cores[0],
    }
    copy = reloaded(gd.dbscan(eps=1, min_samples=2, **own), path, **own)
    assert copy.predict([Thing(3), Thing(8)]).tolist() == [0, -1]
    with pytest.raises(
        ValueError, match=r"data \('Thing'\), metric \('gap'\), key .* by .* border"
    ):
        gd.load(path)
    with pytest.raises(ValueError, match="data has 1 objects, but 4"):
        gd.load(path, **own | {"data": [Thing(0)]})
    with pytest.raises(ValueError, match="does not ask for eps="):
        gd.load(path, **own, eps=1)

    near = gd.Ball(5) & (lambda a, b: abs(a - b) < 2)
    gd.cluster([0, 1, 5], near, gd.MinPoints(2)).save(path)
    with pytest.raises(ValueError, match=r"neighborhood=\.\.\."):
        gd.load(path)
    assert gd.load(path, neighborhood=near).predict([2, 4]).tolist() == [0, -1]


def test_a_plugins_metric_is_stored_by_name(path):
    class Plugin:
        @gd.hookimpl
        def gdbscan_metrics(self):
            return {"gap": gd.Metric(gap)}

    name = gd.register(Plugin())
    try:
        result = gd.dbscan([0, 1], 1, 2, metric=gd.metric("gap", triangle=True))
        assert reloaded(result, path).predict([2]).tolist() == [0]
    finally:
        gd.unregister(name)
    with pytest.raises(ValueError, match="metric 'gap', which no plugin here offers"):
        gd.load(path)


def test_no_field_is_lost_in_silence(path):
    class Special(gd.Clustering):
        pass

    result = gd.dbscan(WORDS, 1, 2)
    result.note = "mine"
    with pytest.raises(TypeError, match="attribute 'note'"):
        result.save(path)
    result.__class__ = Special
    with pytest.raises(TypeError, match="A Special cannot be saved"):
        result.save(path)
    assert not path.exists()


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    gd.dbscan(WORDS, 1, 2).save(path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        gd.dbscan(WORDS, 0, 2).save(path)
    assert gd.load(path).n_clusters == 1 and list(path.parent.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match="no folder"):
        gd.load(path).save(path.parent / "absent" / "x")
    with pytest.raises(ValueError, match="no regular file"):
        gd.load(path).save(path.parent)
