"""`scan(graph, "auto")`: known answers, the definitions of its parts, and determinism."""

import itertools
from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import gdbscan as gd
from gdbscan.data.graph import Graph
from gdbscan.domains.graphs.modularity import Network, aggregate, louvain, move_nodes
from gdbscan.runtime import policy


def parts(result):
    return {frozenset(nodes) for nodes in result.clusters()}


def sets(*groups):
    return set(map(frozenset, groups))


def having(graph, mask):
    return set(itertools.compress(graph, mask))


def network_of(graph):
    matrix = nx.to_scipy_sparse_array(graph, sorted(graph), float)
    edges = Graph(matrix.indptr.astype(np.intp), matrix.indices.astype(np.int32))
    return Network.of(edges, matrix.data, None)


def modularity(graph, labels, resolution):
    groups = nx.utils.groups(dict(enumerate(labels))).values()
    return nx.community.modularity(graph, groups, resolution=resolution)


def random_graph(seed, size=12):
    graph = nx.planted_partition_graph(4, size, 4 / size, 0.4 / size, seed)
    rng = np.random.default_rng(seed)
    for edge in graph.edges.values():
        edge["weight"] = int(rng.choice([1, 2, 4]))
    return graph


def test_the_example_of_the_scan_paper():
    graph = nx.Graph()
    lists = {0: [1, 4, 5, 6], 1: [2, 5], 2: [3, 5], 3: [4, 5, 6], 4: [5, 6], 6: [7, 10, 11]}
    lists |= {7: [8, 11, 12], 8: [9, 12], 9: [10, 12, 13], 10: [11, 12], 11: [12]}
    graph.add_edges_from((u, v) for u in lists for v in lists[u])
    result = gd.scan(graph, "auto")
    assert parts(result) == sets(range(6), range(7, 13))
    assert having(graph, result.hubs) == {6}
    assert having(graph, result.outliers) == {13}
    assert result.filled().labels.min() == 0


@pytest.mark.parametrize("sizes", [(3, 3), (4, 4), (5, 9), (30, 30)])
@pytest.mark.parametrize("pendant_on", [1, "hub"])
def test_a_hub_between_cliques_and_a_pendant_node(sizes, pendant_on):
    graph = nx.disjoint_union_all(map(nx.complete_graph, sizes))
    graph.add_edges_from([("hub", 0), ("hub", sizes[0]), ("pendant", pendant_on)])
    result = gd.scan(graph, "auto")
    assert parts(result) == sets(range(sizes[0]), range(sizes[0], sum(sizes)))
    assert having(graph, result.hubs) == {"hub"}
    assert having(graph, result.outliers) == {"pendant"}


@pytest.mark.parametrize("count, size", [(2, 4), (3, 3), (10, 4), (30, 5), (200, 3)])
def test_the_cliques_of_a_ring_stay_apart(count, size):
    result = gd.scan(nx.ring_of_cliques(count, size), "auto")
    assert parts(result) == sets(*np.arange(count * size).reshape(count, size).tolist())


def test_components_are_split_however_many_there_are():
    graph = nx.disjoint_union_all([nx.barbell_graph(7, 1)] * 60)
    result = gd.scan(graph, "auto")
    assert (result.n_clusters, result.hubs.sum()) == (120, 60)


def test_large_sparse_communities_stay_whole_whatever_nodes_are_isolated():
    graph = nx.planted_partition_graph(2, 400, 0.025, 0.004, seed=0)
    labels = gd.scan(graph, "auto").filled().labels
    assert adjusted_rand_score(np.arange(800) // 400, labels) > 0.85
    graph.add_nodes_from(range(800, 2000))
    assert gd.scan(graph, "auto").filled().labels.tolist() == [*labels, *[-1] * 1200]


@pytest.mark.parametrize(
    "graph, labels",
    [
        (nx.empty_graph(0), []),
        (nx.empty_graph(2), [-1, -1]),
        (nx.path_graph(2), [-1, -1]),
        (nx.complete_graph(3), [0, 0, 0]),
        (nx.complete_graph(20), [0] * 20),
        (nx.star_graph(3), [0, -1, -1, -1]),
    ],
)
def test_graphs_with_one_community_or_none(graph, labels):
    assert gd.scan(graph, "auto").labels.tolist() == labels


def test_min_samples_counts_the_neighbours_in_the_community():
    graph = nx.disjoint_union(nx.wheel_graph(6), nx.complete_graph(4))
    result = gd.scan(graph, "auto", 5)
    assert result.labels.tolist() == [0] * 6 + [-1] * 4
    assert having(graph, result.is_core) == {0}


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_weights_show_communities_in_a_complete_graph(scale):
    graph = nx.complete_graph(18)
    for (u, v), edge in graph.edges.items():
        edge["weight"] = scale * (5 if u % 3 == v % 3 else 1)
    result = gd.scan(graph, "auto", weight="weight")
    assert result.labels.tolist() == [0, 1, 2] * 6


@pytest.mark.parametrize("weight", [None, "weight"])
@pytest.mark.parametrize("seed", range(4))
def test_neither_order_nor_threads_nor_container_matter(seed, weight):
    graph = random_graph(seed, 30)
    if seed < 2:  # These are full of ties.
        graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(9, 9, periodic=seed))
        nx.set_edge_attributes(graph, 0.1, "weight")
    rng = np.random.default_rng(seed)
    edges = list(graph.edges(data=True))
    shuffled = nx.empty_graph(rng.permutation(len(graph)).tolist())
    shuffled.add_edges_from(edges[i] for i in rng.permutation(len(edges)))
    expected = gd.scan(graph, "auto", weight=weight, n_jobs=1)
    assert expected.n_clusters > 1
    for other in shuffled, nx.to_scipy_sparse_array(graph, sorted(graph)):
        result = gd.scan(other, "auto", weight=weight, n_jobs=3)
        assert parts(result) == parts(expected)
        assert parts(result.filled()) == parts(expected.filled())


def test_compiled_and_interpreted_loops_agree():
    graph = random_graph(0, 40)
    with policy.using(warm_up=policy.WarmUp(), clock=lambda: 0.0) as stopped:
        interpreted = gd.scan(graph, "auto", weight="weight")
        assert not stopped.warm_up.has_started
    with policy.using(warm_up=policy.WarmUp(), clock=itertools.count(step=1000).__next__):
        assert parts(gd.scan(graph, "auto", weight="weight")) == parts(interpreted)


@pytest.mark.parametrize("seed", range(3))
def test_no_community_has_more_of_a_member_s_edges_than_its_own(seed):
    graph = nx.k_core(random_graph(seed, 30), 2)
    labels = gd.scan(graph, "auto").to_dict()
    assert -1 in labels.values()
    for node in (node for node in graph if labels[node] >= 0):
        # An unclustered neighbour may have counted for this community.
        votes = Counter(labels[other] for other in graph[node])
        own = votes.pop(labels[node], 0) + votes.pop(-1, 0)
        assert own > max([1, *votes.values()])


@pytest.mark.parametrize("resolution", [0.5, 1, 3])
@pytest.mark.parametrize("seed", range(3))
def test_moves_and_merges_raise_modularity(seed, resolution):
    graph = random_graph(seed)
    network = network_of(graph)
    steps = [network.singletons()]
    steps.append(move_nodes(network, resolution, steps[-1]))
    steps.append(louvain(network, resolution, steps[-1]))
    start, moved, merged = (modularity(graph, labels, resolution) for labels in steps)
    assert start < moved <= merged
    peer = nx.community.louvain_communities(graph, resolution=resolution, seed=0)
    assert merged > nx.community.modularity(graph, peer, resolution=resolution) - 0.02


def test_aggregation_adds_up_the_edges_between_communities():
    rng = np.random.default_rng(0)
    graph = nx.gnm_random_graph(60, 300, seed=0)
    labels = rng.permutation(60) % 7
    network = network_of(graph)
    merged = aggregate(network, labels)
    members = np.eye(7, dtype=int)[labels]
    expected = members.T @ nx.to_numpy_array(graph, dtype=int) @ members * network.weights[0]
    assert merged.strengths.tolist() == expected.sum(axis=1).tolist()
    found = np.diag(np.diag(expected))
    found[np.repeat(np.arange(7), np.diff(merged.indptr)), merged.heads] = merged.weights
    assert found.tolist() == expected.tolist()


def test_a_graph_of_many_blocks():
    from scipy import sparse

    rng = np.random.default_rng(0)
    n = 40_000
    p = np.repeat(np.arange(n), 16)
    inside = p % 1000 + 1000 * rng.integers(40, size=len(p))
    q = np.where(rng.random(len(p)) < 0.7, inside, rng.integers(n, size=len(p)))
    result = gd.scan(sparse.coo_array((np.ones(len(p), bool), (p, q)), (n, n)), "auto")
    assert adjusted_rand_score(np.arange(n) % 1000, result.filled().labels) > 0.99


@pytest.mark.parametrize(
    "name, least", [("karate", 0.75), ("football", 0.85), ("email_eu_core", 0.4)]
)
def test_labelled_networks(shared, name, least):
    """Modularity at resolution 1 gives about 0.54, 0.81 and 0.3."""
    truth = pd.read_csv(shared / "data" / f"graph_{name}_labels.csv", index_col=0).iloc[:, 0]
    edges = pd.read_csv(shared / "data" / f"graph_{name}_edges.csv")
    graph = nx.empty_graph(truth.index)
    graph.add_edges_from(zip(edges.source, edges.target, strict=True))
    assert adjusted_rand_score(truth, gd.scan(graph, "auto").filled().labels) > least
