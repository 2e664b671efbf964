"""`predict` where a new object's neighbours depend on what lies around it."""

import pickle

import networkx as nx
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gdbscan as gd
from gdbscan.runtime.run import Run


def lines(n, seed):
    rng = np.random.default_rng(seed)
    points = rng.random((n, 2)) * 10
    points[::3, 0], points[1::3, 0] = 2 + points[::3, 0] / 300, 7 + points[1::3, 0] / 300
    return points


def by_border_rule(result, distances, are_near):
    distances = np.where(are_near & result.is_core, distances, np.inf)
    labels = np.where(distances.min(axis=1) < np.inf, result.labels[distances.argmin(axis=1)], -1)
    assert len(set(labels)) > 2
    return labels.tolist()


@pytest.mark.parametrize("n", [300, 3500])
def test_mutual_nearest(n):
    old, new = lines(n, 0), lines(200, 1)
    result = gd.cluster(old, gd.MutualNearest(4), gd.MinPoints(4))
    across, radii = cdist(new, old), np.sort(cdist(old, old))[:, 4]
    near = (across <= np.sort(across)[:, 3:4]) & (across <= radii)
    assert result.predict(new).tolist() == by_border_rule(result, across, near)
    assert (result.predict(old) == result.labels).all()
    both = gd.cluster(old, gd.Ball(0.3) & gd.MutualNearest(4), gd.MinPoints(4))
    assert both.predict(new).tolist() == by_border_rule(both, across, near & (across <= 0.3))


@pytest.mark.parametrize("duplicates", ["count", "once"])
@pytest.mark.parametrize("mutual", [True, False])
def test_shared_nearest(mutual, duplicates):
    old, new, k = lines(300, 0), lines(200, 1), 8
    result = gd.snn(old, k, 6, 5, mutual=mutual, duplicates=duplicates)
    across, within = cdist(new, old), cdist(old, old)
    radii = np.sort(within)[:, k - 1 + mutual]
    lists, own = within <= radii[:, None], across <= np.sort(across)[:, k - 2 + mutual, None]
    common = own.astype(int) @ lists.T
    near = (common >= 6) & (own & (across < radii) if mutual else True)
    result = pickle.loads(pickle.dumps(result))
    assert result.predict(new).tolist() == by_border_rule(result, -common, near)
    assert (result.predict(old) == result.labels).all()


@pytest.mark.parametrize(
    ("near", "eps"),
    [
        (gd.PreDeCon(0.6, delta=0.01), 0.6),
        (gd.FourC(0.6), 0.6),
        (gd.COPAC(8, 0.05, weighting="erfc"), 0.05),
        (gd.ERiC(8, tau=0.05), 0.05),
    ],
)
def test_a_new_point_gets_the_model_that_it_would_have_if_it_came_alone(near, eps):
    old, new = lines(300, 0), lines(40, 1)
    result, fitted = gd.cluster(old, near, gd.MinPoints(4)), near.bind(gd.Data(old), Run()).space
    distances = []
    for point in new:
        own = near.bind(gd.Data(np.vstack([old, point])), Run()).space.take(np.array([300]))
        distances.append(fitted.followed_by(own).distances(np.full(300, 300), np.arange(300)))
    distances = np.array(distances)
    assert result.predict(new).tolist() == by_border_rule(result, distances, distances <= eps)
    assert (result.predict(old) == result.labels).all()


def test_new_nodes_come_with_their_graph():
    graph = nx.Graph([*nx.complete_graph("abcd").edges, *nx.complete_graph("wxyz").edges])
    results = gd.dbscan(graph, 1, 4), gd.scan(graph, 0.5, 4)
    larger = nx.Graph([("n", "x"), ("n", "y"), ("far", "n"), *graph.edges])
    larger.add_edge("a", "m")
    for result in results:
        labels = dict(zip(larger, result.predict(larger).tolist(), strict=True))
        assert labels == result.to_dict() | {"n": 1, "far": -1, "m": 0}
        with pytest.raises(ValueError, match="whole graph"):
            result.predict(larger.subgraph("nxy"))
    matrix = nx.to_scipy_sparse_array(larger, [*graph, "n", "far"])
    result = gd.dbscan(matrix[:8, :8], 1, 4, metric="shortest_path", by=[0] * 8)
    assert result.predict(matrix, by=[0] * 10).tolist() == [0] * 4 + [1] * 5 + [-1]
    assert result.predict(matrix, by=[0] * 8 + [1, 1]).tolist()[8:] == [-1, -1]


@pytest.mark.parametrize("metric", [None, "structural"])
def test_snn_places_the_nodes_of_a_graph(metric, tmp_path):
    graph = nx.disjoint_union(nx.complete_graph(6), nx.complete_graph(6))
    result = gd.snn(graph, 6, 3, 3, metric=metric)
    result.save(tmp_path / "snn")
    grown = nx.Graph([*graph.edges, *(("new", node) for node in range(6, 12))])
    for fitted in result, gd.load(tmp_path / "snn"):
        assert fitted.predict([0, 7]).tolist() == [0, 1]
        assert fitted.predict(grown).tolist() == [0] * 6 + [1] * 7


def test_lists_from_a_matrix_refuse_new_objects_with_a_remedy():
    matrix = abs(np.subtract.outer(np.arange(9), np.arange(9)))
    with pytest.raises(TypeError, match="old and the new objects together"):
        gd.snn(matrix, 3, 1, 2, metric="precomputed").predict(matrix[:2])
