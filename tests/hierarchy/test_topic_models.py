"""A largest cluster size, soft memberships, and the scores of new objects, by their definitions."""

import math
import pickle

import networkx as nx
import numpy as np
import pytest
from hierarchy_oracle import mutual_reachability, partition
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import gdbscan as gd


def blobs(seed, n=90):
    """Six blobs in three pairs, and some noise."""
    rng = np.random.default_rng(seed)
    centres = np.array([[0, 0], [4, 0], [30, 0], [30, 5], [0, 40], [3, 43]])
    points = centres[rng.integers(6, size=n)] + rng.normal(size=(n, 2))
    points[: n // 9] = rng.uniform(-15, 55, (n // 9, 2))
    return points


def rows_below(tree, node):
    nodes = [node, *nx.descendants(tree, node)]
    return sorted(row for inner in nodes for row in tree.nodes[inner]["rows"])


def best_selection(tree, node, method, largest):
    """The total stability and the nodes of the best selection at or below this node."""
    below = [best_selection(tree, child, method, largest) for child in tree.successors(node)]
    total = sum(stability for stability, _ in below)
    own = tree.nodes[node]
    wins = own["stability"] >= total if method == "eom" else not below
    if node and wins and own["size"] <= largest:
        return own["stability"], [node]
    return total, [inner for _, nodes in below for inner in nodes]


@pytest.mark.parametrize("method", ["eom", "leaf"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_best_clusters_within_the_largest_size_are_selected(method, weighted):
    points = blobs(0)
    weights = np.random.default_rng(1).uniform(0.5, 1.5, len(points)) if weighted else None
    options = {"weights": weights, "cluster_selection_method": method}
    whole = gd.hdbscan(points, 4, **options)
    tree = whole.condensed_tree()
    outcomes = set()
    for largest in 4, 7, 12, 20, 30, 1000:
        labels = np.full(len(points), -1)
        for node in best_selection(tree, 0, method, largest)[1]:
            labels[rows_below(tree, node)] = node
        called = gd.hdbscan(points, 4, max_cluster_size=largest, **options)
        assert partition(called.labels) == partition(labels)
        assert np.array_equal(
            whole.hierarchy.select(max_cluster_size=largest).labels, called.labels
        )
        assert np.array_equal(called.hierarchy.select().labels, called.labels)
        assert np.array_equal(called.hierarchy.select(max_cluster_size=None).labels, whole.labels)
        outcomes.add(tuple(called.labels))
    assert len(outcomes) >= 3


def test_neither_epsilon_nor_a_single_cluster_passes_the_largest_size():
    line = [0, 1, 2, 6, 7, 8, 100, 101, 102, 106, 107, 108]
    options = {"cluster_selection_epsilon": 1000, "allow_single_cluster": True}
    for largest, sizes in (12, [12]), (11, [6, 6]), (6, [6, 6]), (5, [3] * 4):
        assert gd.hdbscan(line, 3, 1, max_cluster_size=largest, **options).sizes.tolist() == sizes


@pytest.mark.parametrize("largest", [0, 4, -1, "many", math.nan])
def test_a_largest_size_that_allows_no_cluster_is_refused(largest):
    with pytest.raises((TypeError, ValueError), match="max_cluster_size"):
        gd.hdbscan([0, 1, 2], 5, max_cluster_size=largest)


def defined_memberships(result, points, distance, max_eps):
    core = result.hierarchy.core_distances
    weights = mutual_reachability(distance, core, max_eps)
    levels = np.empty((len(points), result.n_clusters))
    for label in range(result.n_clusters):
        members = sorted(np.flatnonzero(result.labels == label), key=lambda row: tuple(points[row]))
        exemplars = {members[(2 * i + 1) * len(members) // 32] for i in range(16)}
        levels[:, label] = weights[:, list(exemplars)].min(axis=1)
        levels[members, label] = core[members]
    closeness = levels**-2.0
    shares = closeness / np.maximum(closeness.sum(axis=1, keepdims=True), 1e-300)
    return shares * np.where(result.labels < 0, 1 - result.outlier_scores, 1)[:, None]


@pytest.mark.parametrize(("max_eps", "grouped"), [(math.inf, False), (9, False), (math.inf, True)])
def test_memberships_follow_their_definition(max_eps, grouped):
    points = blobs(2, 200)
    groups = points[:, 1] > 20
    distance = cdist(points, points)
    if grouped:
        distance[groups[:, None] != groups] = np.nan
    result = gd.hdbscan(points, 5, max_eps=max_eps, by=groups if grouped else None)
    assert result.sizes.max() > 16
    wanted = defined_memberships(result, points, distance, max_eps)
    assert np.allclose(result.membership_vectors(), wanted, rtol=1e-9, atol=0)


@pytest.mark.parametrize("seed", range(12))
def test_memberships_are_finite_and_agree_with_the_labels_among_duplicates_and_ties(seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(rng.choice([3, 12]), size=(80, 2)) * rng.choice([1e-200, 1, 1e150])
    options = {
        "max_eps": [math.inf, points.max() / 8][seed % 2],
        "allow_single_cluster": seed % 3 == 0,
        "metric": "manhattan",
    }
    result = gd.hdbscan(points, 4, 1 + seed % 4, **options)
    vectors = result.membership_vectors()
    is_member = result.labels >= 0
    assert vectors.shape == (80, result.n_clusters)
    assert ((vectors >= 0) & (vectors <= 1)).all()
    assert np.allclose(vectors[is_member].sum(axis=1), 1)
    assert all(vectors[row].argmax() == result.labels[row] for row in np.flatnonzero(is_member))
    order = rng.permutation(80)
    shuffled = gd.hdbscan(points[order], 4, 1 + seed % 4, **options).membership_vectors()
    assert np.allclose(np.sort(shuffled), np.sort(vectors[order]))


@pytest.mark.parametrize("data", [[], [1], [1, 2, 3]])
def test_without_clusters_there_are_no_memberships_and_no_strength(data):
    result = gd.hdbscan(data, 5)
    assert result.membership_vectors().shape == (len(data), 0)
    assert [part.tolist() for part in result.predict([7], scores=True)] == [[-1], [0], [1]]


def defined_scores(result, points, new, min_samples):
    """The label, strength and outlier score of one new point, from the matrix of all rows."""
    core = result.hierarchy.core_distances
    distance = cdist([new], points)[0]
    nearest = np.argsort(distance)[: max(min_samples - 1, 1)]
    level, _, row = min((max(distance[nearest[-1]], core[q]), distance[q], q) for q in nearest)

    tree = result.condensed_tree()
    exit_lambdas = result.stabilities.exit
    leaves_at = min(1 / level, exit_lambdas[row])
    # Its last cluster holds the rows that are connected to it where that cluster is born.
    holding = [node for node in tree if row in rows_below(tree, node)]
    births = [tree.nodes[node]["birth"] for node in holding]
    birth = max(birth for birth in births if birth < leaves_at)
    weights = mutual_reachability(cdist(points, points), core, math.inf)
    component = connected_components(weights * birth < 1 - 1e-12)[1]
    outlier_score = 1 - leaves_at / exit_lambdas[component == component[row]].max()
    for node in holding:
        cluster = tree.nodes[node]
        if cluster["label"] >= 0 and cluster["birth"] < leaves_at:
            return cluster["label"], min(leaves_at / cluster["death"], 1), outlier_score
    return -1, 0, outlier_score


@pytest.mark.parametrize("min_samples", [1, 2, 5])
def test_the_scores_of_new_objects_follow_their_definition(min_samples):
    points = blobs(3)
    new = np.vstack([blobs(4, 36), [[500, 500]]])
    result = gd.hdbscan(points, 4, min_samples)
    found = result.predict(new, scores=True)
    wanted = [defined_scores(result, points, point, min_samples) for point in new]
    assert np.allclose(np.transpose(found), wanted)
    assert np.array_equal(found.labels, result.predict(new))
    assert 0 < (found.labels < 0).sum() < 20


def gap(a, b):
    return abs(a - b)


LINE = [0, 0, 1, 2, 4, 20, 21, 23, 24, 40, 90]
WORDS = ["anna", "anne", "ann", "hanna", "anna", "robert", "roberta", "roberto", "rupert", "xyzzy"]
KINDS = {
    "points": (blobs(5), {"max_cluster_size": 20}),
    "limited": (blobs(5), {"max_eps": 3}),
    "weighted": (LINE, {"weights": [1, 2, 1, 1, 0.5, 1, 3, 1, 1, 1, 4]}),
    "strings": (WORDS, {}),
    "function": (LINE, {"metric": gap}),
    "matrix": (abs(np.subtract.outer(LINE, LINE)), {"metric": "precomputed"}),
    "graph": (nx.barbell_graph(4, 3), {"min_samples": 4}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_fitted_objects_get_their_own_scores_also_from_a_file(kind, tmp_path):
    data, options = KINDS[kind]
    result = gd.hdbscan(data, 3, **options)
    assert result.n_clusters > 1
    result.save(tmp_path / "saved")
    loaded = gd.load(tmp_path / "saved", **({"metric": gap} if kind == "function" else {}))
    for each in result, loaded, pickle.loads(pickle.dumps(result)):
        labels, strengths, outlier_scores = each.predict(data, scores=True)
        assert np.array_equal(labels, result.labels)
        assert np.array_equal(strengths, result.probabilities)
        assert np.array_equal(outlier_scores, result.outlier_scores)
        vectors = each.membership_vectors()
        assert np.array_equal(vectors, result.membership_vectors())
        assert np.array_equal(vectors.argmax(axis=1)[labels >= 0], labels[labels >= 0])
        assert each.max_cluster_size == options.get("max_cluster_size")
        assert np.array_equal(each.hierarchy.select().labels, labels)


def test_a_file_of_format_1_may_number_its_nodes_otherwise(tmp_path):
    points = np.random.default_rng(0).integers(25, size=(200, 2))
    result = gd.hdbscan(points, 4)
    wanted = result.selected
    result.package_version, result.selected = None, wanted[::-1].copy()
    result.save(tmp_path / "saved")
    assert len(wanted) > 5
    assert np.array_equal(gd.load(tmp_path / "saved").selected, wanted)
