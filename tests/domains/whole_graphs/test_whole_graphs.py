"""The Weisfeiler-Lehman and edit distances of whole graphs, against their definitions."""

import _thread
import csv
import itertools
import pickle
import random
import threading
from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from oracle import expected_dbscan, outcome

import gdbscan as gd
from gdbscan.domains.whole_graphs import branch_and_bound
from gdbscan.testing import check_metric

pytestmark = pytest.mark.slow

LABELLED = {"node_attr": "atom", "edge_attr": "bond"}
METRICS = ["weisfeiler_lehman", "graph_edit"]


def random_graphs(seed, n, most, kind=nx.Graph, loops=True):
    """With nodes in any order, and some graphs empty."""
    rng, graphs = random.Random(seed), []
    for _ in range(n):
        graph, nodes = kind(), rng.sample([*range(most), "z", (0, 1)], rng.randint(0, most))
        graph.add_nodes_from((u, {"atom": rng.choice("CCCO"), "ion": u == 0}) for u in nodes)
        for _ in range(rng.randint(0, 2 * len(nodes))):
            u, v = rng.choices(nodes, k=2)
            if u != v or (loops and rng.random() < 0.3):
                graph.add_edge(u, v, bond=rng.choice([1, 1, 2]))
        graphs.append(graph)
    return graphs


def subtrees(graph, rounds=3, node_attr=None, edge_attr=None):
    names = node_attr if isinstance(node_attr, list) else [node_attr]
    label = {u: tuple(map(data.get, names)) for u, data in graph.nodes(data=True)}
    found = Counter(label.values() if node_attr else ())
    for _ in range(rounds):
        label = {
            u: (
                label[u],
                frozenset(
                    Counter(
                        (data.get(edge_attr), label[v]) for _, v, data in graph.edges(u, data=True)
                    ).items()
                ),
            )
            for u in graph
        }
        found.update(label.values())
    return found


def subtree_distances(graphs, **options):
    ids = {}
    bags = [
        Counter({ids.setdefault(tree, len(ids)): n for tree, n in subtrees(g, **options).items()})
        for g in graphs
    ]
    return np.array(
        [[((a - b) + (b - a)).total() / max((a | b).total(), 1) for b in bags] for a in bags]
    )


def fewest_edits(g, h, node_attr=None, edge_attr=None):
    """Try every way to match nodes, with blanks to stand for deleted and inserted ones."""
    order = max(len(g), len(h))

    def table(graph):
        nodes = [*graph, *[None] * order][:order]
        labels = [u in graph and (graph.nodes[u].get(node_attr),) for u in nodes]
        return labels, [
            [graph.has_edge(u, v) and (graph[u][v].get(edge_attr),) for v in nodes] for u in nodes
        ]

    (nodes_g, edges_g), (nodes_h, edges_h) = table(g), table(h)
    return min(
        sum(nodes_g[u] != nodes_h[to[u]] for u in range(order))
        + sum(edges_g[u][v] != edges_h[to[u]][to[v]] for u in range(order) for v in range(u + 1))
        for to in itertools.permutations(range(order))
    )


def all_distances(space, cutoff=np.inf):
    return space.distances(*np.indices((space.n,) * 2).reshape(2, -1), cutoff).reshape(space.n, -1)


def bound(name, graphs, **options):
    return gd.metric(name, **options).bind(gd.Data(graphs))


@pytest.mark.parametrize("kind", [nx.Graph, nx.MultiGraph])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rounds": 1},
        {"rounds": 0, "node_attr": "atom"},
        {"rounds": 2, "edge_attr": "bond"},
        {"rounds": 2, "node_attr": ["atom", "ion"]},
        LABELLED,
    ],
)
def test_weisfeiler_lehman_counts_subtrees(kind, options):
    graphs = random_graphs(1, 60, 6, kind)
    distance = subtree_distances(graphs, **options)
    assert np.array_equal(all_distances(bound("weisfeiler_lehman", graphs, **options)), distance)
    metric = gd.metric("weisfeiler_lehman", **options)
    for index in ("brute", "prefix"):
        result = gd.dbscan(graphs, 0.6, 3, metric=metric, index=index)
        assert outcome(result) == expected_dbscan(distance, 0.6, 3)


def test_labels_agree_across_batches():
    paths = [nx.path_graph(order) for order in (40_000, 5, 40_001)]
    space = bound("weisfeiler_lehman", [*paths, nx.path_graph("edcba")])
    assert space.distances(np.array([0, 1]), np.array([2, 3])).tolist() == [1 / 40_001, 0]


@pytest.fixture(scope="module", params=[{}, LABELLED], ids=["plain", "labelled"])
def small(request):
    graphs = random_graphs(2, 20, 6)
    distance = np.zeros((20, 20))
    for p, q in itertools.combinations(range(20), 2):
        distance[p, q] = distance[q, p] = fewest_edits(graphs[p], graphs[q], **request.param)
    return graphs, request.param, distance


def test_edit_distance_is_the_fewest_edits(small):
    graphs, options, distance = small
    space = bound("graph_edit", graphs, **options)
    assert np.array_equal(all_distances(space), distance)
    assert np.array_equal(np.minimum(all_distances(space, 3.5), 4), np.minimum(distance, 4))
    for cap in (3, 3.5):
        capped = bound("graph_edit", graphs, cap=cap, **options)
        assert np.array_equal(all_distances(capped), np.minimum(distance, cap))


@pytest.mark.parametrize("few_ways", [2000, np.inf])
def test_the_search_is_exact_where_bounds_decide_nothing(small, inject, few_ways):
    graphs, options, distance = small
    inject(
        overrides={branch_and_bound.FEW_ASSIGNMENTS: few_ways, branch_and_bound.BOUNDING_ROUNDS: 0}
    )
    p, q = np.arange(19), np.arange(1, 20)
    assert np.array_equal(bound("graph_edit", graphs, **options).distances(p, q), distance[p, q])


def test_trees_whose_leaves_are_interchangeable(inject):
    inject(overrides={branch_and_bound.FEW_ASSIGNMENTS: 1})
    trees = [*nx.nonisomorphic_trees(7), nx.complete_bipartite_graph(3, 3), nx.cycle_graph(7)]
    p, q = np.triu_indices(len(trees), 4)
    expected = [fewest_edits(trees[i], trees[j]) for i, j in zip(p, q, strict=True)]
    assert bound("graph_edit", trees).distances(p, q).tolist() == expected


@pytest.mark.parametrize("name", METRICS)
def test_the_kit_for_plugins_finds_no_fault(name):
    check_metric(gd.metric(name, **LABELLED), random_graphs(5, 20, 5))


def test_edit_distance_agrees_with_plain_networkx():
    graphs = random_graphs(3, 24, 7, loops=False)
    theirs = [
        nx.graph_edit_distance(g, h, lambda u, v: u["atom"] == v["atom"], dict.__eq__)
        for g, h in itertools.pairwise(graphs)
    ]
    ours = bound("graph_edit", graphs, **LABELLED).distances(np.arange(23), np.arange(1, 24))
    assert ours.tolist() == theirs


@pytest.mark.parametrize("eps", [0, 2, 3])
def test_clusters_by_edit_distance(small, eps):
    graphs, options, distance = small
    rows = [*range(20), *[0, 1, 2] * 5]  # twins
    result = gd.dbscan([graphs[r] for r in rows], eps, 4, metric=gd.metric("graph_edit", **options))
    assert outcome(result) == expected_dbscan(distance[np.ix_(rows, rows)], eps, 4)
    assert result.stats["index"] == "edit_bounds"


def test_only_the_edit_distance_tells_a_hexagon_from_two_triangles():
    graphs = [nx.cycle_graph(6), nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(3))]
    assert [all_distances(bound(name, graphs))[0, 1] for name in METRICS] == [0, 4]


@pytest.mark.parametrize("name", METRICS)
def test_new_graphs_and_new_labels(name):
    graphs = random_graphs(4, 14, 5)
    graphs[-1].add_node("new", atom="Xe")
    space = pickle.loads(pickle.dumps(bound(name, graphs[:7], **LABELLED)))
    expected = all_distances(bound(name, graphs, **LABELLED))
    assert np.array_equal(all_distances(space.extended(gd.Data(graphs[7:]))), expected)
    assert np.array_equal(all_distances(space), expected[:7, :7])


@pytest.mark.parametrize("name", METRICS)
def test_containers(name):
    graphs = [nx.path_graph(3), nx.complete_graph(4), nx.path_graph(9).subgraph([4, 5, 6])]
    for data in (graphs, pd.DataFrame({"graph": pd.Series(graphs)})):
        assert gd.dbscan(data, 0, 2, metric=name).labels.tolist() == [0, -1, 0]
    assert gd.dbscan(graphs, 0, 2, metric=name).canonical() == [graphs[0], graphs[1], graphs[0]]
    assert gd.dbscan([], 0, metric=name).n_clusters == 0


def one_atom(value):
    graph = nx.Graph()
    graph.add_node(0, atom=value)
    return graph


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize(
    ("second", "options", "error", "message"),
    [
        ([(0, 1)], {}, TypeError, "row 1 .* no NetworkX graph"),
        (nx.DiGraph([(0, 1)]), {}, ValueError, "Row 1 .*to_undirected"),
        (one_atom("C"), {"node_attr": "atm"}, ValueError, r"row 0 .* 'atm', only \['atom'\]"),
        (nx.path_graph(2), {"edge_attr": "bond"}, ValueError, "edge of row 1 .* 'bond'"),
        (one_atom(float("nan")), {"node_attr": "atom"}, ValueError, "missing in row 1"),
        (one_atom([1]), {"node_attr": "atom"}, TypeError, "row 1 cannot be a label"),
        (one_atom("C"), {"node_attr": len}, TypeError, "node_attr must be"),
    ],
)
def test_bad_input_names_the_cause(name, second, options, error, message):
    with pytest.raises(error, match=message):
        gd.dbscan([one_atom("C"), second], 1, metric=gd.metric(name, **options))


def test_limits():
    assert gd.dbscan([nx.path_graph(30), nx.cycle_graph(30)], 1, 2, metric="graph_edit").n_clusters
    with pytest.raises(ValueError, match=r"31 nodes.* limit of 30"):
        gd.dbscan([nx.path_graph(31)], 1, metric="graph_edit")
    with pytest.raises(ValueError, match="multigraph"):
        gd.dbscan([nx.MultiGraph()], 1, metric="graph_edit")
    for rounds in (0, 1.5, 101):
        with pytest.raises(ValueError, match="rounds"):
            gd.metric("weisfeiler_lehman", rounds=rounds)


def test_ctrl_c_stops_a_hopeless_search():
    graphs = [nx.random_regular_graph(5, 30, seed) for seed in (0, 1)]
    timer = threading.Timer(0.5, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        try:
            gd.dbscan(graphs, 40, 2, metric="graph_edit")
        finally:
            timer.cancel()


def test_real_molecules_match_the_definition(shared):
    graphs = []
    with open(shared / "data" / "smallgraphs_mutag.csv", newline="") as file:
        for row in csv.DictReader(file):
            graphs.append(graph := nx.Graph())
            graph.add_nodes_from((u, {"atom": a}) for u, a in enumerate(row["node_labels"].split()))
            for edge, bond in zip(row["edges"].split(), row["edge_labels"].split(), strict=True):
                graph.add_edge(*map(int, edge.split("-")), bond=bond)
    result = gd.dbscan(graphs, 0.4, 3, metric=gd.metric("weisfeiler_lehman", **LABELLED))
    assert outcome(result) == expected_dbscan(subtree_distances(graphs, **LABELLED), 0.4, 3)
    assert result.n_clusters > 1
