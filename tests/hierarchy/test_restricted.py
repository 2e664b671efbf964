"""`by=` and `where=`: hierarchies, curves and sweeps against those of the masked matrix."""

import itertools
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hierarchy_oracle import (
    core_distances,
    mutual_reachability,
    spanning_weights,
    textbook_hdbscan,
    textbook_optics,
)
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

import gdbscan as gd
from gdbscan.hierarchy import masked
from gdbscan.hierarchy.parts import LARGEST_LISTED
from gdbscan.hierarchy.spanning import ForestBuilder
from gdbscan.pairs import Pairs

N = 150
RESTRICTIONS = ["by", "where", "both", "function", "either"]


def events(rng, n=N):
    """Whole numbers, so that there are many ties and duplicates."""
    group = np.minimum(rng.geometric(0.4, n), 9)
    x, y = rng.integers(6, size=(2, n)) + 20 * rng.integers(2, size=n)
    word = ["".join(rng.choice(list("ab"), rng.integers(1, 7))) for _ in range(n)]
    return pd.DataFrame({"x": x, "y": y, "word": word, "day": rng.integers(8, size=n), "g": group})


def distances(frame, kind):
    if kind == "words":
        words = frame.word.tolist()
        return process.cdist(words, words, scorer=Levenshtein.distance, dtype=float), "word"
    x, y = frame.x.to_numpy(), frame.y.to_numpy()
    return np.sqrt((x[:, None] - x) ** 2 + (y[:, None] - y) ** 2), ["x", "y"]


def restriction(frame, name):
    """The call's arguments, and the matrix of the pairs that they allow."""
    day, group = frame.day.to_numpy(), frame.g.to_numpy()
    soon = abs(day[:, None] - day) <= 2
    same = group[:, None] == group
    where = gd.Ball(2, key="day")
    return {
        "by": ({"by": "g"}, same),
        "where": ({"where": where}, soon),
        "both": ({"by": "g", "where": where}, soon & same),
        "function": ({"by": "g", "where": lambda a, b: abs(a.day - b.day) <= 2}, soon & same),
        "either": ({"where": where | gd.Same("g")}, soon | same),
    }[name]


def flat(frame, key, eps, options, min_samples=4, **more):
    near = gd.Ball(eps, key=key)
    if "where" in options:
        near = near & options["where"]
    return gd.cluster(frame, near, gd.MinPoints(min_samples), by=options.get("by"), **more)


@pytest.fixture(params=["mask proposes", "metric proposes"])
def route(request, inject):
    by_metric = request.param == "metric proposes"
    pair_cost = 1e3 if by_metric else -1e3
    inject(overrides={LARGEST_LISTED: 10 if by_metric else 40, masked.MASK_PAIR_COST: pair_cost})


@pytest.mark.parametrize("name", RESTRICTIONS)
@pytest.mark.parametrize("kind, max_eps", [("points", np.inf), ("words", 2)])
def test_the_hierarchy_is_that_of_the_masked_matrix(route, name, kind, max_eps):
    frame = events(np.random.default_rng(len(name)))
    distance, key = distances(frame, kind)
    options, allowed = restriction(frame, name)
    distance[~allowed] = np.nan
    core = core_distances(distance, lambda p, near: len(near) >= 4, max_eps)
    call = {"key": key, "max_eps": max_eps, **options}

    ordering = gd.optics(frame, 4, **call)
    assert ordering.core_distances.tolist() == core
    found = ordering.order.tolist(), ordering.reachability.tolist(), ordering.predecessor.tolist()
    assert found == textbook_optics(distance, core, max_eps)

    result = gd.hdbscan(frame, 5, 4, **call)
    heights = result.hierarchy.to_linkage()[:, 2]
    assert heights[heights < np.inf].tolist() == spanning_weights(distance, core, max_eps)
    labels, probabilities, _ = textbook_hdbscan(distance, core, max_eps, 5, "eom")
    assert result.labels.tolist() == labels
    assert np.allclose(result.probabilities, probabilities)
    assert "Masked" not in str(result.stats["index"])
    a, *_, b = np.flatnonzero(result.labels == 0).tolist()
    chain = result.explain(a, b)
    assert (mutual_reachability(distance, core, max_eps)[chain[:-1], chain[1:]] < np.inf).all()

    assert gd.suggest_eps(frame, 4, duplicates="count", **call).curve.tolist() == sorted(core)
    for eps, border in (0, "nearest"), (1, "first"), (2, "nearest"), (2, "noise"):
        expected = flat(frame, key, eps, options, border=border)
        assert ordering.cut(eps, border).labels.tolist() == expected.labels.tolist()
        assert result.hierarchy.cut(eps, border).labels.tolist() == expected.labels.tolist()


@pytest.mark.parametrize("name", ["by", "both"])
def test_weights_and_any_monotone_core_see_the_rows_of_the_whole(route, name):
    rng = np.random.default_rng(1)
    frame = events(rng).assign(w=rng.integers(4, size=N))
    distance, key = distances(frame, "points")
    options, allowed = restriction(frame, name)
    distance[~allowed] = np.nan
    weights = frame.w.to_numpy()
    core = core_distances(distance, lambda p, near: weights[near].sum() >= 6, np.inf)
    heavy = gd.Core(lambda p, near: sum(row.w for row in near) >= 6, monotone=True)
    for arguments in {"min_samples": 6, "weights": "w"}, {"core": heavy}:
        ordering = gd.optics(frame, key=key, **arguments, **options)
        assert ordering.core_distances.tolist() == core
        assert ordering.order.tolist() == textbook_optics(distance, core, np.inf)[0]


def test_both_sides_propose_in_one_large_run():
    rng = np.random.default_rng(2)
    n = 4000
    frame = pd.DataFrame(
        {"x": rng.normal(size=n) + 30 * rng.integers(5, size=n), "day": rng.random(n)}
    )
    x, day = frame.x.to_numpy(), frame.day.to_numpy()
    distance = np.where(abs(day[:, None] - day) <= 0.3, abs(x[:, None] - x), np.inf)
    core = np.partition(distance, 4, axis=1)[:, 4]
    result = gd.hdbscan(frame, 5, key="x", where=gd.Ball(0.3, key="day"))
    assert np.array_equal(result.hierarchy.core_distances, core)
    assert np.array_equal(result.labels, gd.hdbscan(distance, 5, metric="precomputed").labels)
    assert result.stats["distance_calls"] < n**2


def test_objects_that_where_tells_apart_are_no_duplicates():
    frame = pd.DataFrame({"x": [0, 0, 0, 0], "day": [1, 2, 2, 3]})
    for where in gd.Ball(1, key="day"), lambda a, b: abs(a.day - b.day) <= 1:
        assert gd.suggest_eps(frame, 2, key="x", where=where).curve.tolist() == [0, 0, 0]


def test_the_work_is_linear_in_many_small_groups():
    def calls(n):
        points = np.random.default_rng(0).random((n, 2))
        return gd.hdbscan(points, 3, by=np.arange(n) // 10).stats["distance_calls"]

    assert calls(20_000) < 12 * calls(2000)


@pytest.mark.parametrize("call", [gd.hdbscan, gd.optics, gd.suggest_eps])
def test_a_function_measures_no_pair_that_is_ruled_out(route, call):
    def gap(a, b):
        assert a % 2 == b % 2 and abs(a - b) <= 20
        return abs(a - b)

    call(list(range(60)), 3, metric=gap, by=lambda x: x % 2, where=gd.Ball(20))


@pytest.mark.parametrize("name", ["by", "where", "both"])
def test_a_new_object_attaches_only_where_it_is_allowed(name):
    rng = np.random.default_rng(3)
    frame = events(rng).assign(x=rng.random(N) * 9)
    options, allowed = restriction(frame, name)
    result = gd.hdbscan(frame, 4, key=["x", "y"], **options)
    valleys = gd.optics(frame, 4, key=["x", "y"], **options).xi()
    for fitted in result, valleys, result.hierarchy.select(6), result.hierarchy.cut(3):
        assert fitted.n_clusters > 1
        assert np.array_equal(fitted.predict(frame), fitted.labels)
        assert (fitted.predict(frame.assign(g=99, day=99)) == -1).all()
        near = fitted.predict(frame.assign(x=frame.x + 1e-6))
        assert np.mean(near == fitted.labels) > 0.7
        joins = near >= 0
        assert (allowed & (fitted.labels == near[:, None]))[joins].any(axis=1).all()
        assert fitted.labels[fitted.representatives()].tolist() == list(range(fitted.n_clusters))


@pytest.mark.parametrize("name", RESTRICTIONS)
def test_predictions_are_those_of_the_masked_matrix(name):
    rng = np.random.default_rng(7)
    # The distances are far smaller than the radius of `where`, which they must not narrow.
    frame = events(rng, 2 * N).assign(x=rng.random(2 * N) / 100)
    frame = frame.assign(y=frame.y / 1000)
    distance, key = distances(frame, "points")
    options, allowed = restriction(frame, name)
    distance[~allowed] = np.inf
    expected = gd.hdbscan(distance[:N, :N], 4, metric="precomputed").predict(distance[N:, :N])
    assert (expected >= 0).sum() > N / 4
    found = gd.hdbscan(frame.head(N), 4, key=key, **options).predict(frame.tail(N))
    assert found.tolist() == expected.tolist()


def test_a_saved_hierarchy_keeps_its_restrictions(tmp_path):
    frame = events(np.random.default_rng(4))
    options, _ = restriction(frame, "both")
    result = gd.hdbscan(frame, 4, key=["x", "y"], **options)
    result.save(tmp_path / "result.gd")
    expected = flat(frame, ["x", "y"], 2, options).labels
    moved = frame.assign(x=frame.x + 0.1)
    for copy in gd.load(tmp_path / "result.gd"), pickle.loads(pickle.dumps(result)):
        assert np.array_equal(copy.hierarchy.cut(2).labels, expected)
        assert np.array_equal(copy.predict(moved), result.predict(moved))


@pytest.mark.parametrize("n", [0, 1, 2])
@pytest.mark.parametrize("name", ["by", "where", "both"])
def test_tiny_inputs(n, name):
    frame = events(np.random.default_rng(0)).head(n)
    options, _ = restriction(frame, name)
    assert gd.hdbscan(frame, key="x", **options).labels.tolist() == [-1] * n
    assert gd.optics(frame, key="x", **options).order.tolist() == list(range(n))
    assert gd.sweep(frame, [1], key="x", **options).noise.tolist() == [n]


@pytest.mark.parametrize(
    "name, kind", list(zip(RESTRICTIONS, itertools.cycle(["points", "words"])))
)
def test_each_row_of_a_sweep_is_that_of_cluster(name, kind, budget):
    frame = events(np.random.default_rng(5), 100)
    _, key = distances(frame, kind)
    options, _ = restriction(frame, name)
    truth = flat(frame, key, 1, options)
    table = gd.sweep(frame, [0, 1, 2, 30], 4, key=key, truth=truth, **options)
    assert table.ari[1] == 1
    for row in table:
        expected = flat(frame, key, row.eps, options)
        assert (row.n_clusters, row.noise) == (expected.n_clusters, (expected.labels < 0).sum())


@pytest.mark.parametrize("weight", [None, "weight"])
def test_a_sweep_of_similarities_is_scan_at_each(weight):
    graph = nx.les_miserables_graph()
    similarities = [1, 0.8, 0.7, 0.6, 0.5, 0.3, 0]
    truth = gd.scan(graph, 0.6, weight=weight)
    table = gd.sweep(graph, similarities=similarities, weight=weight, truth=truth)
    assert table.similarity.tolist() == sorted(similarities)
    assert table.best().similarity == 0.6
    for row in table:
        expected = gd.scan(graph, row.similarity, weight=weight)
        assert (row.n_clusters, row.noise) == (expected.n_clusters, (expected.labels < 0).sum())


@pytest.mark.parametrize(
    "options, message",
    [
        ({"radii": [1], "similarities": [0.5]}, "Leave out the radii"),
        ({"similarities": [0.5, 2]}, "between 0 and 1"),
        ({"radii": [1], "weight": "w"}, "goes with similarities"),
        ({"radii": [1], "by": [0, 0, 1], "dbcv": True}, "DBCV needs"),
    ],
)
def test_a_sweep_refuses_what_has_no_meaning(options, message):
    with pytest.raises(ValueError, match=message):
        gd.sweep(nx.path_graph(3), **options)


@pytest.mark.parametrize("where", [lambda a, b: a <= b, gd.Nearest(1)])
def test_a_one_way_where_is_refused(where):
    with pytest.raises(ValueError, match="symmetric"):
        gd.hdbscan([0, 1, 3, 7, 8, 20], 2, where=where)


def test_the_nodes_are_numbered_alike_whichever_tied_edges_are_found(monkeypatch):
    rng = np.random.default_rng(6)
    words = ["".join(rng.choice(list("abcd"), 6)) for _ in range(300)]
    build = ForestBuilder.build

    def shuffled(*arguments):
        forest = build(*arguments)
        return Pairs.where(forest, np.lexsort((rng.random(forest.size), forest.distance)))

    monkeypatch.setattr(ForestBuilder, "build", shuffled)
    first, *others = (gd.hdbscan(words, 3, 2, index=index) for index in ("auto", "auto", "brute"))
    assert first.n_clusters > 5
    for other in others:
        assert np.array_equal(other.selected, first.selected)
        assert nx.utils.graphs_equal(other.condensed_tree(), first.condensed_tree())
