"""`filled` against its definition."""

import math
import pickle

import networkx as nx
import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist as string_distances
from saved_cases import SAVED
from scipy.spatial.distance import cdist

import gdbscan as gd


def nearest_labels(labels, distances, values):
    """`distances[p, q]` is infinite where p may not join q."""
    expected = labels.copy()
    members = np.flatnonzero(labels >= 0)
    for row in np.flatnonzero(labels < 0):
        least = distances[row, members].min(initial=np.inf)
        if least < np.inf:
            tied = members[distances[row, members] == least]
            expected[row] = labels[min(tied, key=lambda member: values[member])]
    return expected


def assert_filled(result, distances, values):
    before = result.labels.copy()
    filled = result.filled()
    assert (before < 0).any() and result.n_clusters > 1
    assert np.array_equal(filled.labels, nearest_labels(before, distances, values))
    assert np.array_equal(result.labels, before)
    assert np.array_equal(filled.is_core, result.is_core)


def lattice(n, seed=0):
    return np.random.default_rng(seed).integers(0, int(1.6 * n**0.5), (n, 2)).astype(float)


@pytest.mark.parametrize("n", [80, 2500])
@pytest.mark.parametrize("border", ["nearest", "noise"])
def test_noise_joins_the_nearest_clustered_point(n, border):
    X = lattice(n)
    assert_filled(gd.dbscan(X, 1, 4, border=border), cdist(X, X), X.tolist())


@pytest.mark.parametrize("n_groups", [2, 30])
def test_no_object_leaves_its_group(n_groups):
    X = lattice(1500)
    groups = np.random.default_rng(1).integers(0, n_groups, len(X))
    groups[:3] = -5  # This group has no cluster.
    distances = np.where(groups[:, None] == groups, cdist(X, X), np.inf)
    assert_filled(gd.dbscan(X, n_groups**0.5, 4, by=groups), distances, X.tolist())


@pytest.mark.parametrize("n", [100, 1200])
def test_the_other_operands_still_hold(n):
    X = np.column_stack([lattice(n) // 4, np.random.default_rng(2).integers(0, 60, n)])
    near = gd.Ball(1, key=[0, 1]) & gd.Ball(1, key=2)
    distances = np.where(abs(X[:, 2:] - X[:, 2]) <= 1, cdist(X[:, :2], X[:, :2]), np.inf)
    assert_filled(gd.cluster(X, near, gd.MinPoints(3)), distances, X.tolist())


@pytest.mark.parametrize("n", [100, 600])
def test_a_one_way_operand_must_lead_from_the_cluster(n):
    X = lattice(n)
    leads_right = gd.Where(lambda a, b: a[:, 0] <= b[:, 0], batch=True)
    result = gd.cluster(X, gd.Ball(1) & leads_right, gd.MinPoints(3), directed=True)
    assert_filled(result, np.where(X[:, :1] >= X[:, 0], cdist(X, X), np.inf), X.tolist())


@pytest.mark.parametrize(
    "run",
    [
        lambda X: gd.hdbscan(X, 6),
        lambda X: gd.optics(X, 4).cut(1),
        lambda X: gd.snn(X, 6, 4, 4),
        lambda X: gd.lsdbc(X, 4, 4),
        lambda X: gd.cluster(X, gd.MutualNearest(3), gd.MinPoints(5)),
    ],
)
def test_hierarchies_and_variants_fill_by_their_metric(run):
    X = np.vstack([lattice(400), [[200.0, 200.0]]])
    assert_filled(run(X), cdist(X, X), X.tolist())


def test_strings_sets_functions_and_matrices():
    rng = np.random.default_rng(3)
    words = ["".join(rng.choice(list("abcde"), rng.integers(5, 8))) for _ in range(900)]
    distances = string_distances(words, words, scorer=Levenshtein.distance).astype(float)
    assert_filled(gd.dbscan(words, 1, 2), distances, words)
    assert_filled(gd.dbscan(distances, 1, 2, metric="precomputed"), distances, range(900))

    X = rng.random((300, 2))
    assert_filled(gd.dbscan(X, 0.04, 3, metric=math.dist), cdist(X, X), X.tolist())

    sets = [set(rng.choice(30, 5).tolist()) for _ in range(500)]
    distances = np.array([[1 - len(a & b) / len(a | b) for b in sets] for a in sets])
    result = gd.dbscan(sets, 0.4, 2)
    filled = result.filled().labels
    for row in np.flatnonzero(result.labels < 0):
        own = distances[row, result.labels == filled[row]].min()
        assert own == pytest.approx(distances[row, result.labels >= 0].min())


def test_a_relation_without_a_metric_is_followed():
    result = gd.cluster([0, 1, 1, 2, 3, 4, 9], lambda a, b: abs(a - b) <= 1, gd.MinPoints(4))
    assert result.labels.tolist() == [0, 0, 0, 0, 0, -1, -1]
    assert result.filled().labels.tolist() == [0, 0, 0, 0, 0, 0, -1]


@pytest.mark.parametrize("data", [[], [1], [1, 1], [1, 9]])
def test_nothing_to_fill(data):
    result = gd.dbscan(data, 1, 2)
    assert np.array_equal(result.filled().labels, result.labels)


def shuffled_graph(n, seed):
    graph = nx.random_geometric_graph(n, (1.6 / n) ** 0.5, seed=1)
    rng = np.random.default_rng(seed)
    shuffled = nx.Graph()
    shuffled.add_nodes_from(rng.permutation(n).tolist())
    shuffled.add_weighted_edges_from((u, v, (u + v) % 3) for u, v in graph.edges)
    return shuffled


@pytest.mark.parametrize("n", [150, 4000])
def test_communities_grow_by_similarity(n):
    graph = shuffled_graph(n, 0)
    result = gd.scan(graph, 0.85, 4)
    closed = {node: {node, *graph[node]} for node in graph}
    labels = {node: label for node, label in result.to_dict().items() if label >= 0}
    while True:
        layer = {}
        for node in graph.nodes - labels.keys():
            totals = {}
            for other in sorted(set(graph[node]) & labels.keys()):
                scale = math.sqrt(len(closed[node]) * len(closed[other]))
                similarity = len(closed[node] & closed[other]) / scale
                totals[labels[other]] = totals.get(labels[other], 0) + similarity
            if totals:
                layer[node] = max(totals, key=lambda label: round(totals[label], 7))
        if not layer:
            break
        labels |= layer
    assert len(labels) > np.count_nonzero(result.labels >= 0)
    assert result.filled().to_dict() == {node: labels.get(node, -1) for node in graph}


@pytest.mark.parametrize("grouped", [False, True])
def test_nodes_join_by_the_shortest_path(grouped):
    graph = shuffled_graph(300, 1)
    distances = nx.floyd_warshall_numpy(graph)
    nodes = np.array(graph)
    if grouped:
        distances[nodes[:, None] % 2 != nodes % 2] = np.inf
    result = gd.dbscan(graph, 1, 6, by=nodes % 2 if grouped else None)
    assert_filled(result, distances, nodes)


def test_a_loaded_result_fills_alike_and_a_filled_one_is_saved(tmp_path):
    result = gd.scan(shuffled_graph(150, 0), 0.85, 4)
    result.save(tmp_path / "a")
    gd.load(tmp_path / "a").filled().save(tmp_path / "b")
    assert gd.load(tmp_path / "b").to_dict() == result.filled().to_dict()


def test_a_result_of_lsdbc_is_filled_alike_from_a_file_and_a_pickle(tmp_path):
    result = gd.lsdbc([0, 1, 2, 9, 30, 100, 110, 120, 190, 400], 2, 1)
    wanted = result.filled()
    assert (result.labels < 0).any()
    assert (wanted.labels >= 0).all()
    result.save(tmp_path / "saved")
    for kept in gd.load(tmp_path / "saved"), pickle.loads(pickle.dumps(result)):
        kept.filled().save(tmp_path / "filled")
        for filled in kept.filled(), gd.load(tmp_path / "filled").filled():
            assert np.array_equal(filled.labels, wanted.labels)
            assert filled.canonical() == wanted.canonical()
        assert np.array_equal(kept.labels, result.labels)


def test_an_old_file_of_lsdbc_says_why_it_cannot_be_filled():
    with pytest.raises(ValueError, match="Cluster the objects again"):
        gd.load(SAVED / "0.2.0" / "lsdbc.gdbscan").filled()
