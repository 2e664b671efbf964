"""What holds in every algorithm: a forgiven radius, any scale, many small groups, and pickles."""

import copy
import math
import pickle

import networkx as nx
import numpy as np
import pytest
from oracle import outcome

import gdbscan as gd
from gdbscan.domains.graphs import dijkstra

FIFTHS = {
    "jaccard": [set("abcde"), set("abcd"), set("xyz")],
    "normalized_levenshtein": ["abcde", "abcd", "xyz"],
}


@pytest.mark.parametrize("metric", FIFTHS)
@pytest.mark.parametrize(("eps", "label"), [(1 - 0.8, 0), (0.2, 0), (0.2 - 1e-12, -1)])
def test_a_ratio_forgives_the_radius_its_last_bits(metric, eps, label):
    objects, labels = FIFTHS[metric], [label, label, -1]
    model = gd.Incremental(eps, 2, metric=metric)
    for item in objects:
        model.add([item])
    for result in [
        gd.dbscan(objects, eps, 2, metric=metric),
        gd.dbscan(objects, eps, 2, metric=metric, by=[0, 0, 0]),
        gd.optics(objects, 2, metric=metric).cut(eps),
        gd.optics(objects, 2, metric=metric, max_eps=eps).cut(eps),
        gd.hdbscan(objects, 2, metric=metric, max_eps=eps, allow_single_cluster=True),
        model.result(),
    ]:
        assert result.labels.tolist() == labels
    assert gd.sweep(objects, [eps, 0.5], 2, metric=metric).n_clusters[0] == label + 1
    assert gd.dbscan(objects[:1], eps, 1, metric=metric).predict(objects[1:2]) == [label]
    for lookup in gd.Lookup(objects, metric), gd.Lookup(objects, metric, max_eps=eps):
        assert len(lookup.within(eps)[0].rows) == label + 2


def test_the_limits_of_forgiveness():
    sets = FIFTHS["jaccard"]
    assert gd.optics(sets, 2, max_eps=1 - 0.8).cut(0.2).n_clusters == 1
    assert len(gd.Lookup(sets, max_eps=1 - 0.8).within(0.2)[0].rows) == 2
    assert gd.dbscan(sets, math.nextafter(1, 0), 2).labels.tolist() == [0, 0, -1]
    assert gd.dbscan([0, 0.2], 1 - 0.8, 2).n_clusters == 0


def test_the_epsilon_of_a_selection_is_forgiven_too():
    sets = [set("abcdefghij")] * 2 + [set("abcdefg")] * 2 + [set("xyz")] * 2
    for epsilon, count in (0.3, 3), (1 - 0.7, 3), (0.31, 2):
        assert gd.hdbscan(sets, 2, cluster_selection_epsilon=epsilon).n_clusters == count


@pytest.mark.parametrize("exponent", [-1074, -1070, -600, 1013])
def test_the_unit_of_distance_changes_nothing(exponent):
    rng = np.random.default_rng(0)
    few = np.array([0, 1, 2, 12, 13, 14, 100, 101, 102.0])
    many = np.r_[rng.integers(30, size=30), rng.integers(100, 300, size=30), 900.0]

    def findings(x):
        result = gd.hdbscan(x, 3, 2)
        valleys = gd.optics(x, 3).xi(0.13)
        scores = [gd.dbcv(x, result), gd.suggest_eps(x, 3).share]
        return np.r_[
            result.labels, result.probabilities, result.outlier_scores, valleys.labels, scores
        ]

    assert gd.hdbscan(np.ldexp(few, exponent), 3, 2).n_clusters == 3
    for x in few, many:
        assert np.allclose(findings(np.ldexp(x, exponent)), findings(x), 1e-12, 0)


@pytest.mark.parametrize("lengths", [[1], [0.1, 0.2, 0.3], [0.1]])
@pytest.mark.parametrize("group", [5, 100])
def test_small_groups_in_a_graph_with_hubs(lengths, group):
    rng, n = np.random.default_rng(0), 700
    graph = nx.gnm_random_graph(n, 500, seed=0)
    graph.add_edges_from([(0, 1), *((v % 2, v) for v in range(2, 600))])
    for *_, attributes in graph.edges(data=True):
        attributes["weight"] = float(rng.choice(lengths))
    by = rng.permutation(n) // group
    for eps in 2 * lengths[0], 3 * lengths[0]:
        near = gd.Lookup(graph, max_eps=eps).within(eps)
        listed = gd.Neighbors(lambda row, near=near: near[row].rows)
        found = gd.dbscan(graph, eps, 3, by=by, border="first")
        assert outcome(found) == outcome(
            gd.cluster(graph, listed, gd.MinPoints(3), by=by, border="first")
        )


@pytest.mark.parametrize("group", [5, 100])
@pytest.mark.parametrize("length", [1, 0.1])
def test_the_groups_of_a_star_do_not_each_search_all_of_it(monkeypatch, group, length):
    steps = []

    def counted(search):
        def run(*args):
            result = search(*args)
            steps.append(result[1])
            return result

        return run

    for name in ("between", "balls"):
        monkeypatch.setattr(dijkstra, name, counted(getattr(dijkstra, name)))
    n = 4000
    star = nx.star_graph(n - 1)
    nx.set_edge_attributes(star, length, "weight")
    assert gd.dbscan(star, 2 * length, 3, by=np.arange(n) // group).n_clusters == n // group
    assert 0 < sum(steps) < 200 * n


def gap(a, b):
    return abs(a - b)


RNG = np.random.default_rng(0)
WORDS = ["".join(letters) for letters in RNG.choice(list("abc"), (60, 5))]
KINDS = {
    "euclidean": (RNG.random((60, 2)), 0.1),
    "cosine": (RNG.random((60, 3)), 0.01),
    "mahalanobis": (RNG.random((60, 2)), 0.4),
    "haversine": (RNG.random((60, 2)), 10),
    "levenshtein": (WORDS, 1),
    "jaro_winkler": (WORDS, 0.1),
    "jaccard": ([set(word) for word in WORDS], 0.3),
    "gower": ([{"name": word[0], "size": i} for i, word in enumerate(WORDS)], 0.05),
    gap: (list(range(60)), 1),
}


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("metric", KINDS)
def test_all_that_a_user_gets_can_be_pickled(metric):
    objects, eps = KINDS[metric]
    lookup = gd.Lookup(objects, metric)
    wanted = [found.rows.tolist() for found in lookup.within(eps, objects)]
    twin = pickled(lookup)
    assert twin.stats == lookup.stats
    assert [found.rows.tolist() for found in twin.within(eps, objects)] == wanted

    model = gd.Incremental(eps, 3, metric=metric)
    model.add(objects[:40])
    model = pickled(model)
    model.add(objects[40:])
    ordering = gd.optics(objects, 3, metric=metric)
    flat = gd.dbscan(objects, eps, 3, metric=metric)
    assert outcome(pickled(ordering).cut(eps)) == outcome(model.result()) == outcome(flat)
    for result in flat, model.result(), ordering.xi(), gd.hdbscan(objects, 3, metric=metric):
        predicted = result.predict(objects).tolist()
        result.representatives()
        twin = pickled(result)
        assert outcome(twin) == outcome(result)
        assert twin.predict(objects).tolist() == predicted
    table = gd.sweep(objects, [eps], 3, metric=metric)
    assert repr(pickled(table)) == repr(table)


def test_results_of_graphs_can_be_pickled():
    graph = nx.karate_club_graph()
    for result in gd.scan(graph), gd.dbscan(graph, 2, 3), gd.hdbscan(graph, 3):
        result.representatives()
        assert outcome(pickled(result)) == outcome(result)
    assert pickled(gd.Lookup(graph)).nearest(2)[0].rows[0] == 0


@pytest.mark.parametrize("duplicate", [pickled, copy.copy])
def test_a_copy_of_a_lookup_has_its_own_members(duplicate):
    lookup = gd.Lookup([0, 1, 2], gap, index="mtree")
    lookup.add([3])
    lookup.remove([1])
    twin = duplicate(lookup)
    twin.remove([0])
    twin.add([4])
    assert twin.within(9, [0])[0].rows.tolist() == [2, 3, 4]
    assert lookup.within(9, [0])[0].rows.tolist() == [0, 2, 3]


def test_weighted_sets_that_all_tie_need_no_list_of_the_ties():
    def run(n, **options):
        sets = [set("abcdefgh") | {i} for i in range(n)]
        return gd.hdbscan(sets, 5, weights=np.arange(n) % 7 + 1, **options)

    found, wanted = (run(300, index=index).hierarchy for index in ("prefix", "brute"))
    assert np.array_equal(found.core_distances, wanted.core_distances)
    assert np.array_equal(found.to_linkage()[:, 2], wanted.to_linkage()[:, 2])
