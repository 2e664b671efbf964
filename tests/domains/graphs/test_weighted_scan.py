"""SCAN with the weights of edges, and with no threshold."""

import functools
import random
from decimal import Decimal, localcontext
from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
from oracle import expected, outcome

import gdbscan as gd
from gdbscan import testing
from gdbscan.domains.graphs.edges import edge_similarities
from gdbscan.domains.graphs.reading import read_weighted
from gdbscan.domains.graphs.structural import StructuralSpace

WEIGHTS = {
    "whole": lambda rng: rng.randrange(4),
    "tenths": lambda rng: rng.randrange(1, 4) / 10,
    "any": lambda rng: rng.random(),
    "extreme": lambda rng: rng.random() * 10.0 ** rng.choice([-300, 0, 300]),
}


@pytest.fixture(params=[False, True], ids=["small", "compiled"])
def route(request, inject):
    if request.param:
        inject(small=0)


def weighted_graph(seed, kind):
    rng = random.Random(seed)
    graph = nx.empty_graph(42)
    for u, v in [*nx.powerlaw_cluster_graph(40, 1 + seed % 3, 0.8, seed).edges, (3, 3)]:
        graph.add_edge(u, v, weight=WEIGHTS[kind](rng))
    return graph


def shuffled(graph, seed):
    rng = random.Random(seed)
    other = nx.Graph()
    other.add_nodes_from(rng.sample(list(graph), len(graph)))
    other.add_edges_from(rng.sample(list(graph.edges(data=True)), graph.size()))
    return other


def squared_cosine(graph, u, v):
    def vector(node):
        weights = {x: Fraction(edge["weight"]) for x, edge in graph[node].items() if x != node}
        return weights | {node: max(weights.values())}

    a, b = vector(u), vector(v)
    dot = sum(a[x] * b[x] for x in a.keys() & b.keys())
    return dot and dot**2 / sum(w * w for w in a.values()) / sum(w * w for w in b.values())


def cosines(graph):
    """Each is the float nearest to the true value."""
    found = np.full((len(graph), len(graph)), np.nan)
    with localcontext(prec=60):
        for u, v in graph.edges - nx.selfloop_edges(graph):
            square = Fraction(squared_cosine(graph, u, v))
            found[u, v] = found[v, u] = (Decimal(square.numerator) / square.denominator).sqrt()
    np.fill_diagonal(found, 1)
    return found


@functools.cache
def graph_and_cosines(seed, kind):
    graph = weighted_graph(seed, kind)
    return graph, cosines(graph)


def partition(result):
    return set(map(frozenset, result.clusters()))


@pytest.mark.parametrize("kind", WEIGHTS)
def test_weighted_scan_is_the_definition(kind, route, budget):
    for seed in range(2):
        graph, cosine = graph_and_cosines(seed, kind)
        space = gd.metric("structural", weight=True).bind(gd.Data(graph))
        p, q = np.indices(cosine.shape).reshape(2, -1)
        np.testing.assert_array_equal(space.distances(p, q), 1 - cosine.ravel())
        tie = np.sort(cosine[cosine < 1])[seed * 20 + 30]
        for similarity, border in (0, "first"), (0.5, "noise"), (tie, "nearest"), (1, "nearest"):
            near = cosine >= similarity - 1e-15 * (similarity < 1)
            result = gd.scan(graph, similarity, 3, weight="weight", border=border)
            assert outcome(result) == expected(near, lambda p, qs: len(qs) >= 3, border, 1 - cosine)


def test_the_weighted_forms_keep_the_protocols(route):
    graph = weighted_graph(1, "whole")
    testing.check_metric(gd.metric("structural", weight=True), graph)
    testing.check_neighborhood(gd.Structural(0.5, weight=True), graph)


def test_the_similarity_of_every_entry(route):
    graph = weighted_graph(2, "any")
    read = read_weighted(gd.Data(graph), True)
    found = edge_similarities(StructuralSpace(read), gd.Run())
    assert found.tolist() == cosines(graph)[read.tails(), read.heads].tolist()
    nx.set_edge_attributes(graph, 0.1, "weight")
    found = edge_similarities(StructuralSpace(read._replace(lengths=None)), gd.Run())
    np.testing.assert_allclose(found, cosines(graph)[read.tails(), read.heads], rtol=1e-15)


@pytest.mark.parametrize("similarity", [0.4, 0.6, "auto"])
def test_no_order_of_nodes_changes_a_partition(similarity):
    for seed in range(6):
        graph = weighted_graph(seed, "tenths")
        results = [gd.scan(shuffled(graph, i), similarity, 4, weight=True) for i in range(3)]
        assert partition(results[0]) == partition(results[1]) == partition(results[2])


def test_a_border_tie_goes_to_the_first_name():
    graph = nx.barbell_graph(4, 1)
    nx.set_edge_attributes(graph, 0.3, "weight")
    for seed in range(6):
        labels = gd.scan(shuffled(graph, seed), 0.5, 4, weight=True).to_dict()
        assert labels[4] == labels[0] != labels[8]


def test_parallel_edges_add_up():
    graph = nx.MultiGraph([(0, 1, {"w": 1}), (1, 0, {"w": 2}), (1, 2, {"w": 4})])
    space = gd.metric("structural", weight="w").bind(gd.Data(graph))
    # The vectors of nodes 0 and 1 are (3, 3, 0) and (3, 4, 4).
    assert space.distances(np.array([0]), np.array([1])) == pytest.approx(1 - 21 / 738**0.5)


@pytest.mark.parametrize("similarity", [0.6, "auto"])
@pytest.mark.parametrize("weight", [None, "weight"])
def test_a_saved_result_answers_alike(similarity, weight, tmp_path):
    result = gd.scan(nx.les_miserables_graph(), similarity, weight=weight)
    result.save(tmp_path / "saved")
    loaded = gd.load(tmp_path / "saved")
    assert loaded.roles.tolist() == result.roles.tolist()
    assert loaded.filled().to_dict() == result.filled().to_dict()
    assert loaded.representatives().tolist() == result.representatives().tolist()
    assert (result.filled().labels >= 0).all()


def test_auto_tells_hubs_from_outliers():
    graph = nx.disjoint_union(nx.complete_graph(6), nx.complete_graph(6))
    graph.add_edges_from([("hub", 0), ("hub", 6)])
    graph.add_node("alone")
    result = gd.scan(graph, "auto")
    assert result.clusters() == [set(range(6)), set(range(6, 12))]
    assert result.roles[-2:].tolist() == ["hub", "outlier"]


@pytest.mark.parametrize("similarity", [0.5, "auto"])
@pytest.mark.parametrize("graph", [nx.Graph(), nx.empty_graph(2), [], [(1, 1)]])
def test_graphs_without_edges(graph, similarity):
    assert gd.scan(graph, similarity, weight=True).n_clusters == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "weight"}, "To weigh the edges, pass weight='weight'"),
        ({"weights": True}, "pass weight=True"),
        ({"weight": "club"}, "no attribute 'club'.*nodes go in weights="),
        ({"weight": [1] * 34}, "each node goes in weights="),
        ({"similarity": "best"}, "or 'auto'"),
        ({"similarity": "auto", "weights": "weight"}, "pass weight="),
        ({"similarity": "auto", "border": "noise"}, "border has no meaning"),
        ({"similarity": "auto", "min_samples": -1}, "-1"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gd.scan(nx.karate_club_graph(), **options)


@pytest.mark.parametrize("bad", [-1, np.inf, np.nan])
@pytest.mark.parametrize("form", [list, nx.Graph, lambda e: nx.adjacency_matrix(nx.Graph(e))])
def test_bad_weights(bad, form):
    with pytest.raises(ValueError, match=r"between 1 and 2 has the weight .* finite number"):
        gd.scan(form([(0, 1, {"weight": 1}), (1, 2, {"weight": bad})]), weight=True)
