"""A graph gives the same results in every form, and `Adjacent` can choose among its edges."""

import functools
import random

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gdbscan as gd

NAMES = {
    "small": lambda i: i - 5,
    "sparse": lambda i: i * 10**12,
    "text": lambda i: f"n{i}",
}


def triples(kind):
    """With a loop, and with some edges listed again from their other end."""
    rng = random.Random(0)
    name = NAMES[kind]
    shape = nx.powerlaw_cluster_graph(50, 2, 0.8, 0)
    edges = [(name(u), name(v), rng.randrange(1, 4)) for u, v in [*shape.edges, (7, 7)]]
    edges += [(v, u, weight) for u, v, weight in edges[:9]]
    return rng.sample(edges, len(edges))


def columns(edges, *names):
    return dict(zip(names, map(list, zip(*edges, strict=True)), strict=True))


def as_networkx(edges):
    graph = nx.Graph()
    graph.add_weighted_edges_from(edges)
    return graph


FORMS = {
    "triples": list,
    "iterator": iter,
    "dicts": lambda edges: [(u, v, {"weight": weight}) for u, v, weight in edges],
    "array": np.array,
    "unnamed": pd.DataFrame,
    "pandas": lambda edges: pd.DataFrame(columns(edges, "Source", "Target", "weight")).iloc[
        :, ::-1
    ],
    "categories": lambda edges: pd.DataFrame(edges).astype({0: "category", 1: "category"}),
    "polars": lambda edges: pl.DataFrame(columns(edges, "a", "b", "weight")),
    "arrow": lambda edges: pa.table(columns(edges, "from", "to", "weight")),
    "igraph": lambda edges: pytest.importorskip("igraph").Graph.from_networkx(as_networkx(edges)),
}
CALLS = [
    lambda graph: gd.scan(graph, 0.6),
    lambda graph: gd.scan(graph, 0.6, weight=True),
    lambda graph: gd.scan(graph, "auto", weight="weight").filled(),
    lambda graph: gd.dbscan(graph, 2, 6, metric="shortest_path"),
    lambda graph: gd.hdbscan(graph, 3, 2, metric="structural"),
    lambda graph: gd.cluster(graph, gd.Adjacent(), gd.MinPoints(7)),
    lambda graph: gd.cluster(
        graph, gd.Adjacent(where=lambda edge: float(edge["weight"]) > 2), gd.MinPoints(3)
    ),
]


@functools.cache
def result_of_networkx(call, kind):
    return call(as_networkx(triples(kind)))


@pytest.mark.parametrize("kind", NAMES)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_result_of_networkx(form, kind):
    edges = triples(kind)
    for call in CALLS:
        wanted = result_of_networkx(call, kind)
        assert wanted.n_clusters
        assert list(call(FORMS[form](edges)).to_dict().items()) == list(wanted.to_dict().items())


@pytest.mark.parametrize(
    "form", [list, np.array, lambda pairs: np.array(pairs, float), pd.DataFrame]
)
def test_pairs(form, tmp_path):
    pairs = [edge[:2] for edge in triples("small")]
    gd.scan(form(pairs), 0.6).save(tmp_path / "saved")
    assert gd.load(tmp_path / "saved").to_frame().equals(gd.scan(nx.Graph(pairs), 0.6).to_frame())


def test_the_edges_of_a_networkx_graph():
    graph = nx.les_miserables_graph()
    assert (
        gd.scan(graph.edges, weight=True).to_dict()
        == gd.scan(list(graph.edges.data("weight")), weight=True).to_dict()
    )


def test_the_vertices_of_igraph_have_names_and_attributes(tmp_path):
    graph = pytest.importorskip("igraph").Graph([(0, 1), (1, 2), (2, 3), (0, 1)], n=5)
    assert gd.dbscan(graph, 1, 3).clusters() == [{0, 1, 2, 3}]
    graph.vs["name"] = list("edcba")
    graph.vs["age"] = [1, 2, 8, 9, 9]
    peers = gd.Adjacent() & gd.Ball(1, key="age")
    result = gd.cluster(graph, peers, gd.MinWeight(4), weights="age")
    graph.vs["age"] = 0
    result.save(tmp_path / "saved")
    loaded = gd.load(tmp_path / "saved")
    assert loaded.clusters() == [{"c", "b"}, {"a"}]
    assert loaded.explain(2, 3) == [2, 3]
    graph.vs[4]["name"] = "e"
    with pytest.raises(ValueError, match="Vertex 4 has no name of its own"):
        gd.scan(graph)
    with pytest.raises(ValueError, match="as_undirected"):
        gd.scan(graph.as_directed())


@pytest.mark.parametrize("hops", [1, 2])
def test_adjacent_follows_only_the_edges_that_pass(hops):
    rng = random.Random(hops)
    graph = nx.MultiGraph(nx.empty_graph(40))
    graph.add_weighted_edges_from(
        (*rng.choices(range(40), k=2), rng.uniform(-2, 1)) for _ in range(120)
    )
    passing = nx.empty_graph(40)
    passing.add_edges_from((u, v) for u, v, weight in graph.edges(data="weight") if weight > 0)
    wanted = gd.cluster(passing, gd.Adjacent(hops), gd.MinPoints(3 * hops)).labels.tolist()
    friendly = gd.Adjacent(hops, where=lambda edge: edge["weight"] > 0)
    assert gd.cluster(graph, friendly, gd.MinPoints(3 * hops)).labels.tolist() == wanted


def test_a_result_of_adjacent_keeps_the_edges_that_passed(tmp_path):
    graph = as_networkx([(0, 1, 1), (1, 2, 1), (0, 2, -1)])
    friendly = gd.Adjacent(where=lambda edge: edge["weight"] > 0)
    gd.cluster(nx.adjacency_matrix(graph), friendly, gd.MinPoints(2)).save(tmp_path / "saved")
    assert gd.load(tmp_path / "saved", neighborhood=friendly).explain(0, 2) == [0, 1, 2]


def test_a_failing_test_names_its_edge():
    with pytest.raises(KeyError) as caught:
        gd.cluster([("a", "b")], gd.Adjacent(where=lambda edge: edge["year"]), gd.MinPoints(2))
    assert "between 'a' and 'b'" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (np.ones((3, 3)), "adjacency matrix or a list of edges"),
        ([[0, 1], [1, 0]], "adjacency matrix or a list of edges"),
        (nx.to_pandas_adjacency(nx.path_graph(4)), "adjacency matrix or a list of edges"),
        (pl.DataFrame({"": ["a", "b"], "a": [0, 1], "b": [1, 0]}), "adjacency matrix"),
        (np.ones((2, 9), int), "Transpose"),
        (np.full((5, 2), 0.5), "would end at 0.5"),
        ([(0, 1), (1, None)], "row 1 lacks an end"),
        (pd.DataFrame({"source": [0, 1, 2], "target": [1, 2, None]}), "row 2 lacks an end"),
        (pl.DataFrame({"a": ["x", None, "y"], "b": ["y", "x", "z"]}), "row 1 lacks an end"),
        ([("a", "b"), ("a", "")], "row 1 lacks an end"),
        (pd.DataFrame({"weight": [1], "a": [2], "b": [3]}), "unclear which of the columns"),
        (pd.DataFrame({"id": [1], "a": [2], "target": [3]}), "unclear which of the columns"),
        (pd.DataFrame({"a": [1, 2]}), "a column for each end"),
        ([(0, 1), (1, 2, 3)], "all pairs or all triples, unlike that in row 1"),
        ([([0], [1])], "hashable"),
        ([(0, 1, 1), (1, 0, 2)], "listed with the weights 1.0 and 2.0"),
        (["ab", "bc"], "Expected a graph"),
        ({0: [1]}, "Expected a graph"),
    ],
)
def test_what_is_no_clear_graph(graph, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gd.scan(graph, weight=True)
