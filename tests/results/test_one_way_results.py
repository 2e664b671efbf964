"""Saving, `predict`, `explain`, `memberships` and `filled` beyond symmetric balls."""

import itertools
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import gdbscan as gd

RNG = np.random.default_rng(0)
X = RNG.random((150, 2))
NEW = RNG.random((200, 2))
RADII = RNG.uniform(0.03, 0.1, len(X))
KINDS = RNG.integers(0, 3, len(X))
PAIRS = np.argwhere(cdist(X, X) < 0.06)
BALL = gd.Ball(0.07)
NEAR = gd.Nearest(3)
THREE = gd.MinPoints(3)

CALLS = {
    "nearest": (NEAR, gd.MinPoints(5).over(NEAR.reversed()), {"directed": True}),
    "reversed": (NEAR.reversed(), gd.MinPoints(5), {"directed": True}),
    "radii": (gd.Ball(RADII), THREE, {"directed": True}),
    "both": (gd.Ball(RADII).symmetrized("both"), THREE, {}),
    "either": ((gd.Ball(RADII) & BALL).symmetrized("either"), THREE, {}),
    "different": (BALL & gd.Different(KINDS), THREE, {}),
    "pairs": (gd.Neighbors(PAIRS), THREE, {}),
    "distinct": (BALL, gd.MinDistinct(2, KINDS) & gd.MinWeight(4, KINDS + 1), {}),
    "density": (BALL, gd.MinDensity(2, 0.05) | gd.MinPoints(6), {}),
    "known": (BALL, KINDS == 0, {}),
    "priority": (gd.Ball(RADII), THREE, {"priority": KINDS}),
    "constrained": (
        BALL,
        THREE,
        {"must_link": [(0, 1)], "cannot_link": PAIRS[PAIRS[:, 0] > PAIRS[:, 1]][:9]},
    ),
}


def outcome(ask, result):
    try:
        return np.asarray(ask(result)).tolist()
    except (TypeError, ValueError) as error:
        return str(error)


@pytest.mark.parametrize("name", CALLS)
def test_a_loaded_result_answers_alike(name, tmp_path):
    near, core, options = CALLS[name]
    result = gd.cluster(X, near, core, **options)
    result.save(tmp_path / "result")
    loaded = gd.load(tmp_path / "result")
    assert loaded.package_version == gd.__version__
    again = gd.cluster(X, near, loaded.core_predicate, **options)
    assert np.array_equal(again.is_core, result.is_core)
    a, *_, b = np.flatnonzero(result.labels == result.sizes.argmax())
    for other in loaded, pickle.loads(pickle.dumps(result)):
        assert np.array_equal(other.labels, result.labels)
        for ask in (
            lambda each: each.predict(NEW),
            lambda each: each.explain(a, b),
            lambda each: each.filled().labels,
            lambda each: each.representatives(),
            lambda each: [each.memberships(row) for row in range(20)],
        ):
            assert outcome(ask, other) == outcome(ask, result)


def test_a_core_function_is_left_out_and_not_asked_for(tmp_path):
    result = gd.cluster(X, BALL, THREE & (lambda x, near: x[0] < 0.5))
    assert result.core_predicate.first == THREE
    result.save(tmp_path / "result")
    for other in gd.load(tmp_path / "result"), pickle.loads(pickle.dumps(result)):
        assert other.core_predicate is None
        assert np.array_equal(other.predict(NEW), result.predict(NEW))


def test_the_version_is_that_of_the_release_which_made_it(tmp_path, request):
    old = gd.load(request.config.rootpath / "tests" / "saved" / "0.2.0" / "points.gdbscan")
    old.save(tmp_path / "again")
    for result in old, gd.load(tmp_path / "again"):
        assert result.package_version is None
        assert result.core_predicate is None
    gd.hdbscan(X, 5, 4).save(tmp_path / "new")
    assert gd.load(tmp_path / "new").core_predicate == gd.MinPoints(4)


def reaches(a, b):
    return np.hypot(*(a - b)) <= 0.03 + 0.1 * a[0]


ONE_WAY = {
    "radii": (gd.Ball(RADII), RADII),
    "nearest": (gd.Nearest(2), np.sort(cdist(X, X))[:, 2]),
    "function": (gd.Ball(0.2) & reaches, 0.03 + 0.1 * X[:, 0]),
}


@pytest.mark.parametrize("name", ONE_WAY)
def test_directed_results_look_from_the_cores(name):
    near, radii = ONE_WAY[name]
    result = gd.cluster(X, near, (np.arange(len(X)) % 3 > 0), directed=True)
    labels, is_core = result.labels, result.is_core

    distances = cdist(X, NEW)
    distances[(distances > radii[:, None]) | ~is_core[:, None]] = np.inf
    expected = np.where(np.isinf(distances.min(axis=0)), -1, labels[distances.argmin(axis=0)])
    assert np.array_equal(result.predict(NEW), expected)
    assert np.array_equal(result.predict(X), labels)

    covers = (cdist(X, X) <= radii[:, None] + 1e-12) & is_core[:, None]
    for row in np.flatnonzero(~is_core):
        assert result.memberships(row) == set(labels[covers[:, row]])
    for label in range(result.n_clusters):
        for a, b in itertools.pairwise(np.flatnonzero(labels == label)):
            chain = result.explain(a, b)
            assert (chain[0], chain[-1]) == (a, b) and is_core[chain[1:-1]].all()
            assert all(covers[p, q] or covers[q, p] for p, q in itertools.pairwise(chain))


@pytest.mark.parametrize("radii", [RADII, 0.08])
def test_under_a_priority_a_new_object_joins_the_cluster_that_grew_first(radii):
    result = gd.cluster(X, gd.Ball(radii), gd.MinPoints(4), priority=KINDS)
    expected = np.full(len(NEW), -1)
    covers = cdist(X, NEW) <= np.reshape(radii, (-1, 1))
    seeds = sorted(np.flatnonzero(result.is_core), key=lambda row: (-KINDS[row], *X[row]))
    for label in dict.fromkeys(result.labels[seeds]):
        is_reached = covers[result.is_core & (result.labels == label)].any(axis=0)
        expected[is_reached & (expected < 0)] = label
    assert np.array_equal(result.predict(NEW), expected)
    assert np.array_equal(result.predict(X), result.labels)


def test_constrained_results():
    points = [0, 1, 2, 3, 10, 11, 12, 20]
    result = gd.dbscan(points, 1, 3, must_link=[(1, 5)], cannot_link=[(0, 1)])
    assert result.labels.tolist() == [-1, 0, 0, 0, 0, 0, 0, -1]
    assert np.array_equal(result.predict(points), result.labels)
    assert result.memberships(0) == {0}
    assert result.explain(1, 3) == [1, 2, 3]
    with pytest.raises(ValueError, match="must_link"):
        result.explain(2, 6)
    with pytest.raises(ValueError, match="would break cannot_link for row 0"):
        result.filled()


@pytest.mark.parametrize("similarity", [0.5, "auto"])
def test_weighted_communities_are_saved(similarity, tmp_path):
    graph = nx.karate_club_graph()
    result = gd.scan(graph, similarity, weight="weight")
    result.save(tmp_path / "result")
    loaded = gd.load(tmp_path / "result")
    assert np.array_equal(loaded.roles, result.roles)
    assert loaded.filled().to_dict() == result.filled().to_dict()
    assert result.filled().labels.min() == 0
    assert np.array_equal(loaded.predict(list(graph)), result.labels)


def test_a_lower_bound_by_name_is_given_again_with_its_metric(tmp_path):
    metric = gd.Metric(
        lambda a, b: 0 if a == b else 1 + (a[1:] != b[1:]) * 9, lower_bound="levenshtein"
    )
    gd.dbscan(["cat", "bat", "dog"], 1, 2, metric=metric).save(tmp_path / "result")
    loaded = gd.load(tmp_path / "result", metric=metric)
    assert loaded.predict(["rat", "cot"]).tolist() == [0, -1]
    assert loaded.filled().labels.tolist() == [0, 0, 0]


def test_new_nodes_may_come_in_a_frame_of_edges():
    edges = [*nx.barbell_graph(4, 0).edges]
    result = gd.scan(edges, 0.7)
    grown = pd.DataFrame([*edges, (8, 0), (8, 1), (8, 2)], columns=["source", "target"])
    assert result.predict(grown).tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 0]


@pytest.mark.parametrize("is_function", [False, True])
def test_a_restricted_hierarchy_is_saved_and_filled(is_function, tmp_path):
    frame = pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "day": 5 * KINDS})
    where = (lambda a, b: abs(a["day"] - b["day"]) <= 1) if is_function else gd.Ball(1, key="day")
    result = gd.hdbscan(frame, 4, key=["x", "y"], where=where, max_eps=0.2)
    result.save(tmp_path / "result")
    loaded = gd.load(tmp_path / "result", **({"where": where} if is_function else {}))
    assert np.array_equal(loaded.predict(frame), result.labels)
    assert np.array_equal(loaded.predict(frame.assign(day=99)), np.full(len(X), -1))

    distances = cdist(X, X)
    distances[(KINDS[:, None] != KINDS) | (result.labels < 0)] = np.inf
    assert result.labels.min() == -1
    assert np.array_equal(loaded.filled().labels, result.labels[distances.argmin(axis=1)])
