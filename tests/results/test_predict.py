"""`predict` against the border rule written out, and results that pickle."""

import gc
import pickle
import weakref

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from rapidfuzz.distance import Levenshtein
from scipy import sparse
from scipy.spatial.distance import cdist

import gdbscan as gd
from gdbscan.indexes.brute import Brute


def gap(a, b):
    return abs(a - b)


def near(a, b):
    return abs(a - b) <= 2


def last_core(obj, cores):
    return cores[-1]


def third(x):
    return x % 3


def words(n, seed, length=5):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list("abcd"), rng.integers(3, length + 1))) for _ in range(n)]


def by_definition(result, touches, distance, border="nearest", values=None):
    labels = []
    for row, distances in zip(touches, distance, strict=True):
        cores = np.flatnonzero(row & result.is_core).tolist()
        ranked = {
            "nearest": lambda q, d=distances: (d[q], values and values[q], q),
            "first": lambda q: result.labels[q],
            last_core: lambda q: -q,
        }[border]
        labels.append(result.labels[min(cores, key=ranked)] if cores else -1)
    return labels


def test_strings():
    result = gd.dbscan(["cat", "cot", "cut", "zebra"], 1, 2)
    assert result.predict(["cit", "moose"]).tolist() == [0, -1]
    assert result.predict(["zebra", "zebro", "zebri"]).tolist() == [-1, -1, -1]  # no new cores
    assert result.predict([]).tolist() == []
    assert result.labels.tolist() == [0, 0, 0, -1]
    with pytest.raises(TypeError, match="collection"):
        result.predict("cit")


@pytest.mark.parametrize("border", ["nearest", "first", last_core])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "canberra"])
def test_vectors_with_ties(border, metric):
    old, new = np.random.default_rng(0).integers(1, 30, (2, 300, 2))
    eps = 0.08 if metric == "canberra" else 2
    result = gd.dbscan(old, eps, 6, metric=metric, border=border)
    distance = cdist(new, old, metric)
    wanted = by_definition(result, distance <= eps, distance, border, old.tolist())
    assert len(set(wanted)) > 4
    assert result.predict(new).tolist() == wanted
    assert result.predict(old).tolist() == result.labels.tolist()


@pytest.mark.parametrize("kind", ["vectors", "strings", "sets"])
def test_many_objects_go_through_an_index(kind):
    rng = np.random.default_rng(1)
    data, eps = {
        "vectors": lambda: (rng.integers(0, 170, (12_000, 2)), 2),
        "strings": lambda: (words(12_000, 1, 11), 1),
        "sets": lambda: ([set(row) for row in rng.integers(0, 40, (12_000, 4)).tolist()], 0.25),
    }[kind]()
    result = gd.dbscan(data, eps, 4)
    assert result.n_clusters > 10 and "border" in result.roles
    for some in (slice(None, None, -1), slice(5), slice(3000)):
        assert result.predict(data[some]).tolist() == result.labels[some].tolist()


@pytest.mark.parametrize("border", ["nearest", "first", last_core])
def test_combinations(border):
    rng = np.random.default_rng(2)
    old, new = rng.integers(0, 250, (2, 150)).tolist()
    d = abs(np.subtract.outer(new, old))
    same = np.equal.outer(np.mod(new, 3), np.mod(old, 3))
    for predicate, by, touches, distance in [
        (near, None, d <= 2, 0 * d),
        (gd.Ball(2, gap), None, d <= 2, d),
        (gd.Ball(9), third, (d <= 9) & same, d),
        (gd.Same(third), None, same, 0 * d),
        (gd.Ball(1) | (gd.Same(third) & gd.Ball(6)), None, (d <= 1) | (same & (d <= 6)), d),
        (gd.Where(near) & gd.Ball(5), None, d <= 2, d),
    ]:
        result = gd.cluster(old, predicate, gd.MinPoints(4), by=by, border=border)
        wanted = by_definition(result, touches, distance, border, old if by else None)
        for copy in (result, pickle.loads(pickle.dumps(result))):
            assert copy.predict(new).tolist() == wanted
            assert copy.predict(old).tolist() == result.labels.tolist()


@pytest.mark.parametrize("border", ["nearest", "first"])
def test_many_objects_in_groups_of_all_sizes(border):
    rng = np.random.default_rng(5)
    old, new = (np.c_[rng.integers(0, 40, (1500, 2)), rng.geometric(0.3, 1500)] for _ in "ab")
    new[:100, 2], new[new[:, 2] == 2, 2] = (
        99,
        1,
    )  # a group with no members, and one with no new objects
    distance = cdist(new[:, :2], old[:, :2])
    touches = (distance <= 3) & (new[:, 2:] == old[:, 2])
    result = gd.dbscan(old, 3, 6, key=[0, 1], by=2, border=border)
    wanted = by_definition(result, touches, distance, border, old[:, :2].tolist())
    assert result.predict(new).tolist() == wanted
    assert result.predict(new[200:250]).tolist() == wanted[200:250]


@pytest.mark.parametrize("holder", [np.array, np.ndarray.tolist, pd.DataFrame])
@pytest.mark.parametrize("metric", [None, lambda a, b: np.abs(np.subtract(a, b)).sum()])
def test_one_bare_row_is_refused_with_the_remedy(holder, metric):
    X = np.array([[0.0, 0, 0], [0, 0, 1], [9, 9, 9], [9, 9, 8]])
    result = gd.dbscan(holder(X) if metric is None else X, 1, 2, metric=metric)
    for fitted in result, gd.hdbscan(holder(X), 2):
        for row in X[0], X[0].tolist(), pd.Series(X[0]):
            with pytest.raises(ValueError, match=r"single row of 3 numbers. Pass \[row\]"):
                fitted.predict(row)
        assert fitted.predict([X[2]]).tolist() == fitted.predict(X[2:3]).tolist() == [1]


def test_numbers_are_objects_where_a_row_has_one():
    assert gd.dbscan(np.array([[0], [1]]), 1, 2).predict([2]).tolist() == [0]
    assert gd.dbscan(np.array([[0], [1]]), 1, 2).predict([2, 9]).tolist() == [0, -1]


def test_without_borders_only_cores_have_a_label():
    for options in ({}, {"metric": gap}):
        result = gd.dbscan([0, 1, 2, 3], 1, 3, border="noise", **options)
        assert result.predict([0, 1, 2, 3, 1.5, 2.0]).tolist() == [-1, 0, 0, -1, -1, 0]
    result = gd.cluster([0, 2, 4], near, gd.MinPoints(3), border="noise")
    assert result.predict([4, 2, 3]).tolist() == [-1, 0, -1]


def test_a_rule_that_is_false_for_an_object_and_itself():
    result = gd.cluster([0, 1, 2], lambda a, b: abs(a - b) == 1, gd.MinPoints(3))
    assert result.predict([1, 0, 7]).tolist() == [0, 0, -1]


def test_listed_groups():
    groups = ["x", "x", "y", "y"]
    result = gd.dbscan([0, 1, 0, 1], 1, 2, by=groups)
    groups.reverse()
    assert result.predict([2, 2, 2], by=["y", "x", "z"]).tolist() == [1, 0, -1]
    with pytest.raises(ValueError, match="as by="):
        result.predict([2])
    with pytest.raises(ValueError, match="clustered with none"):
        gd.dbscan([0, 1], 1, 2).predict([2], by=["x"])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_go_by_column_name(frame):
    result = gd.dbscan(frame({"x": [0, 1], "y": [50, 50]}), 1, 2)
    assert result.predict(frame({"y": [50, 0], "z": [1, 1], "x": [0, 50]})).tolist() == [0, -1]
    with pytest.raises(ValueError, match="no column 'y'"):
        result.predict(frame({"x": [0], "z": [50]}))
    table = frame({"name": ["Ann", "ANN.", "Ann", "ann"], "town": list("aabb"), "id": range(4)})
    result = gd.dbscan(table, 0, 2, key=lambda row: gd.text.clean(row.name), by="town")
    assert result.predict(frame({"town": ["b", "c"], "name": ["aNN"] * 2})).tolist() == [1, -1]


def test_what_the_metric_learnt_stays():
    old = np.random.default_rng(3).normal(size=(200, 2)) * [1, 100]
    new = np.vstack([old[:50] + 0.1, [[1e6, 0]]])
    result = gd.dbscan(old, 0.25, 4, metric="seuclidean")
    distance = cdist(new, old, "seuclidean", V=old.var(axis=0, ddof=1))
    wanted = by_definition(result, distance <= 0.25, distance)
    assert pickle.loads(pickle.dumps(result)).predict(new).tolist() == wanted


@pytest.mark.parametrize("form", [np.array, sparse.coo_array])
def test_precomputed(form):
    old, new = np.array([0, 1, 2, 10, 11, 12]), np.array([2.5, 6, 9.5])
    matrix = form(abs(old[:, None] - old))
    across = form(abs(new[:, None] - old))
    for result, wanted in [
        (gd.dbscan(matrix, 1, 2, metric="precomputed"), [0, -1, 1]),
        (gd.hdbscan(matrix, 3, metric="precomputed"), [0, 0, 1]),
    ]:
        assert result.predict(across).tolist() == wanted
        assert result.predict(matrix).tolist() == [0, 0, 0, 1, 1, 1]
        with pytest.raises(ValueError, match=r"shape \(6, 6\), not \(6, 3\)"):
            result.predict(across.T)
        with pytest.raises(ValueError, match="0 or more"):
            result.predict(-across)


def test_graphs_keep_what_was_read_and_answer_for_their_nodes():
    graph = nx.path_graph("abcde")
    nx.set_edge_attributes(graph, dict(zip(graph.edges, [0, 1, 5, 1], strict=True)), "km")
    nx.set_node_attributes(graph, dict(zip(graph, [0, 1, 9, 9, 9], strict=True)), "age")
    roads = gd.Ball(1, gd.metric("shortest_path", weight="km"))
    results = [
        gd.cluster(graph, predicate, gd.MinPoints(2))
        for predicate in (roads, gd.Adjacent() & gd.Ball(1, key="age"), gd.Ball(1, key="age"))
    ]
    graph.clear()
    for result in results:
        copy = pickle.loads(pickle.dumps(result))
        assert copy.predict(["e", "a"]).tolist() == [1, 0]
        assert copy.canonical() == result.canonical()
        with pytest.raises(ValueError, match="nodes of the graph"):
            copy.predict(["z"])


def test_predicates_that_have_no_meaning_for_new_objects():
    with pytest.raises(TypeError, match="Neighbors cannot place"):
        gd.cluster(range(9), gd.Neighbors(lambda row: [row]), gd.MinPoints(2)).predict([1])
    with pytest.raises(TypeError, match="no predict"):
        gd.lsdbc(np.arange(9.0), 2, 1).predict([1])


def test_a_predicate_of_ones_own_may_offer_extended():
    class Parity(gd.Neighborhood):
        def bind(self, data, run):
            return Bound(np.array(data.objects))

    class Bound(gd.Neighborhoods):
        def __init__(self, values):
            self.n, self.values = len(values), values

        def neighbors(self, rows):
            for row in rows:
                yield gd.Pairs.around(
                    row, np.flatnonzero((self.values - self.values[row]) % 2 == 0)
                )

        def extended(self, data):
            return Bound(np.append(self.values, data.objects))

    assert gd.cluster([1, 2, 4], Parity(), gd.MinPoints(2)).predict([7, 8]).tolist() == [-1, 0]


def test_merge_threshold():
    points = [0, 1, 2, 6, 7, 8, 100, 101, 102, 106, 107, 108]
    result = gd.hdbscan(points, 3, 1, cluster_selection_epsilon=10)
    assert result.predict(points).tolist() == [0] * 6 + [1] * 6
    assert result.predict([4, 104, 1000]).tolist() == [0, 1, -1]
    single = gd.hdbscan(points[:3], 3, 1, allow_single_cluster=True)
    assert single.predict([3, 50]).tolist() == [0, -1]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("metric", [None, "token_set", lambda a, b: Levenshtein.distance(a, b)])
def test_hierarchies_repeat_their_labels(metric, seed):
    data = [" ".join(word) if metric == "token_set" else word for word in words(120, seed)]
    ordering = gd.optics(data, 3, metric=metric)
    for result in (gd.hdbscan(data, 3, metric=metric), ordering.cut(1), ordering.cut(0)):
        for copy in [result] if callable(metric) else [result, pickle.loads(pickle.dumps(result))]:
            assert copy.predict(data[::-1]).tolist() == result.labels[::-1].tolist()


@pytest.mark.parametrize("size", [200, 4000])
def test_new_objects_hang_in_the_hierarchy_by_mutual_reachability(size):
    rng = np.random.default_rng(6)
    old, new = rng.random((size, 3)), rng.random((500, 3))
    weights = rng.integers(1, 3, size)
    result = gd.hdbscan(old, 8, weights=weights, cluster_selection_method="leaf")
    tree, wanted = result.condensed_tree(), []
    births = {
        node["label"]: 1 / node["birth"] for _, node in tree.nodes(data=True) if node["birth"]
    }
    for distance in cdist(new, old):
        core = np.sort(np.repeat(distance, weights))[8 - 2]
        levels = np.maximum(core, result.hierarchy.core_distances)
        level, _, q = min((levels[q], distance[q], q) for q in np.flatnonzero(distance <= core))
        wanted.append(result.labels[q] if level < births[result.labels[q]] * (1 - 1e-12) else -1)
    assert len(set(wanted)) > 4
    assert result.predict(new).tolist() == wanted


def test_cuts_and_valleys():
    old, new = np.random.default_rng(4).normal(size=(2, 300, 2))
    ordering = pickle.loads(pickle.dumps(gd.optics(old, 5)))
    wanted = gd.dbscan(old, 0.2, 5).predict(new).tolist()
    assert ordering.cut(0.2).predict(new).tolist() == wanted
    valleys = ordering.xi()
    assert valleys.predict([*old, [9, 9]]).tolist() == [*valleys.labels, -1]


def test_an_index_is_built_only_for_a_question_and_then_once():
    built = []

    class Watched(Brute):
        def build(self, space, need, run):
            built.append(weakref.ref(search := super().build(space, need, run)))
            return search

    result = gd.dbscan([0, 1, 2, 3], 1, 3, index=Watched())
    gc.collect()
    assert [search() for search in built] == [None]
    assert result.memberships(0) == result.memberships(3) == {0}
    assert len(built) == 2
