"""The nodes of a graph: every path to a result, against the definitions."""

import math
import pickle
import random
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest
from oracle import expected, outcome
from scipy import sparse

import gdbscan as gd
from gdbscan.domains.graphs import dijkstra
from gdbscan.registry import registry

LENGTHS = {
    "unit": lambda rng: 1,
    "whole": lambda rng: rng.randrange(4),
    "tenths": lambda rng: rng.randrange(5) / 10,
    "equal": lambda rng: 0.1,
    "any": lambda rng: rng.random() * 0.4,
}


def random_graph(seed, lengths="unit"):
    """About 60 nodes in shuffled order, with loops and some nodes on their own."""
    rng = random.Random(seed)
    shape = [
        nx.gnm_random_graph(56, 80, seed),
        nx.convert_node_labels_to_integers(nx.grid_2d_graph(7, 8)),
        nx.powerlaw_cluster_graph(56, 3, 0.7, seed),
        nx.planted_partition_graph(2, 28, 0.75, 0.05, seed),
    ][seed % 4]
    graph = nx.Graph()
    graph.add_nodes_from(rng.sample(range(60), 60))
    for u, v in [*shape.edges, (0, 0), (59, 59)]:
        graph.add_edge(u, v, weight=LENGTHS[lengths](rng))
    return graph


def padded(graph, compiled):
    """Lone nodes at the end make a graph large enough for the compiled searches."""
    graph = graph.copy()
    graph.add_nodes_from(range(1000, 1000 + 3000 * compiled))
    return graph


def path_distances(graph, weight="weight"):
    found = dict(nx.all_pairs_dijkstra_path_length(graph, weight=weight))
    there = np.array([[found[u].get(v, np.nan) for v in graph] for u in graph], float)
    return np.minimum(there, there.T)


def similarities(graph):
    closed = {u: {u, *graph[u]} for u in graph}

    def similarity(u, v):
        shared = len(closed[u] & closed[v])
        return shared / math.sqrt(len(closed[u]) * len(closed[v])) if v in closed[u] else np.nan

    return np.array([[similarity(u, v) for v in graph] for u in graph])


def distances(graph, metric):
    return path_distances(graph) if metric == "shortest_path" else 1 - similarities(graph)


def check(result, near, least, distance=None, border="nearest", weights=None):
    weights = [1] * len(near) if weights is None else weights
    wanted = expected(near, lambda p, qs: sum(weights[q] for q in qs) >= least, border, distance)
    assert tuple(part[: len(near)] for part in outcome(result)) == wanted


def counting(least):
    """`MinPoints` in a form that has no fast path."""
    return gd.Core(lambda node, near: len(near) >= least)


@pytest.fixture(params=[False, True], ids=["small", "compiled"])
def compiled(request, inject):
    """Small graphs would turn to the compiler too, after so many runs."""
    inject(overrides={dijkstra.INTERPRETED_STEP: math.inf if request.param else 0})
    return request.param


@pytest.mark.parametrize("lengths", LENGTHS)
def test_shortest_path_balls(lengths, compiled):
    for seed in range(4 if compiled else 2):
        graph, rng = random_graph(seed, lengths), random.Random(seed)
        distance, data = path_distances(graph), padded(graph, compiled and seed == 0)
        radii = np.unique(distance[distance >= 0])
        for eps in [0, math.inf, *rng.choices(radii[: len(radii) // 3 + 1].tolist(), k=4)]:
            sizes = (distance <= eps).sum(1)
            least = max(2, int(np.quantile(sizes, rng.random())))
            border = rng.choice(["nearest", "first"])
            result = gd.dbscan(data, eps, least, border=border)
            assert result.stats["index"] == "dijkstra"
            check(result, distance <= eps, least, distance, border)
        check(gd.cluster(data, gd.Ball(eps), counting(least)), distance <= eps, least, distance)
        check(gd.dbscan(graph, eps, least, index="brute"), distance <= eps, least, distance)


@pytest.mark.parametrize("eps", [0.6, 0.7, 0.9, 1.0])
@pytest.mark.parametrize("capacity", [10**6, 0])
def test_rounding_decides_links_between_far_cores(eps, capacity, inject):
    inject(pair_budget=lambda n: capacity)
    for seed in range(15):
        rng = random.Random(seed)
        graph = nx.Graph((u, u + 1, {"weight": rng.randint(1, 3) / 10}) for u in range(30))
        weights = [int(rng.random() < 0.3) for _ in graph]
        distance = path_distances(graph)
        result = gd.dbscan(graph, eps, 3, weights=weights)
        check(result, distance <= eps, 3, distance, weights=weights)


def test_adjacent(compiled):
    for seed in range(4):
        graph = random_graph(seed, "any")
        distance = path_distances(graph, None)
        for hops in range(3):
            least = max(2, int(np.quantile((distance <= hops).sum(1), 0.8)))
            result = gd.cluster(padded(graph, compiled), gd.Adjacent(hops), gd.MinPoints(least))
            check(result, distance <= hops, least, distance)


def test_scan_and_the_structural_metric(compiled):
    for seed in range(4):
        graph, rng = random_graph(seed, "any"), random.Random(seed)
        similarity, data = similarities(graph), padded(graph, compiled)
        distance, edges = 1 - similarity, similarity > 0
        for s in [0, 1, 0.5, *rng.choices(similarity[edges].tolist(), k=4)]:
            least = rng.randint(2, 5)
            result = gd.scan(data, s, least)
            check(result, similarity >= s, least, distance)
            touched = [set(result.labels[:60][row]) - {-1} for row in edges]
            hubs = [result.labels[p] == -1 and len(touched[p]) > 1 for p in range(60)]
            assert result.hubs[:60].tolist() == hubs
            assert np.array_equal(result.hubs ^ result.outliers, result.labels == -1)
            result = gd.dbscan(data, 1 - s, least, metric="structural")
            check(result, distance <= 1 - s, least, distance)
        check(gd.cluster(data, gd.Structural(s), counting(least)), similarity >= s, least, distance)
        for index, eps in [("auto", math.inf), ("brute", math.inf), ("brute", 0.5)]:
            result = gd.dbscan(graph, eps, 4, metric="structural", index=index)
            check(result, distance <= eps, 4, distance)


@pytest.mark.parametrize("metric", ["shortest_path", "structural"])
def test_distances_balls_and_nearest_neighbours(metric, compiled):
    index = {"shortest_path": "dijkstra", "structural": "edges"}[metric]
    index = registry.lookup("index", index)
    for seed, lengths in enumerate(["tenths", *LENGTHS] if compiled else ["tenths"]):
        graph = random_graph(seed, lengths)
        whole = gd.metric(metric).bind(gd.Data(padded(graph, compiled)))
        some = np.random.default_rng(seed).permutation(60)[:40]
        for space, rows in [(whole, np.arange(60)), (whole.take(some), some)]:
            distance = distances(graph, metric)[np.ix_(rows, rows)]
            p, q = np.indices(distance.shape).reshape(2, -1)
            np.testing.assert_array_equal(space.distances(p, q), distance.ravel())
            for k, eps in [(0, 0.6), (1, math.inf), (4, math.inf), (4, 0.6), (99, math.inf)]:
                search, asked = index.build(space, gd.Need(eps, k), gd.Run()), np.arange(len(rows))
                found = search.nearest(asked, k, eps) if k else search.within(asked, eps)
                kth = np.sort(distance)[:, min(k, len(rows)) - 1, None]
                near = (distance <= eps) & ~(distance > kth)
                wanted = sorted(zip(*np.nonzero(near), distance[near], strict=True))
                assert sorted(zip(*gd.Pairs.concatenate(found), strict=True)) == wanted


@pytest.mark.parametrize("metric", ["shortest_path", "structural"])
def test_topology_with_attributes(metric):
    rng = random.Random(0)
    graph = nx.powerlaw_cluster_graph(200, 3, 0.8, 0)
    for node in graph:
        graph.add_node(node, age=rng.randrange(10), size=rng.randrange(3), side=rng.choice("aabbc"))
    age, size, side = ([a[name] for a in graph.nodes.values()] for name in ["age", "size", "side"])
    apart, same = abs(np.subtract.outer(age, age)), np.equal.outer(side, side)
    eps = {"shortest_path": 2, "structural": 0.6}[metric]
    distance, ball, four = distances(graph, metric), gd.Ball(eps, metric), gd.MinPoints(4)
    near, adjacent = distance <= eps, path_distances(graph) <= 1

    for by, weights in [
        ("side", "size"),
        (dict(reversed(list(enumerate(side)))), size.__getitem__),
    ]:
        result = gd.dbscan(graph, eps, 4, metric=metric, by=by, weights=weights)
        check(result, near & same, 4, distance, weights=size)
    check(gd.cluster(graph, ball & gd.Ball(1, key="age"), four), near & (apart <= 1), 4, distance)
    check(gd.cluster(graph, gd.Ball(1) & ball, four, key="age"), near & (apart <= 1), 4, apart)
    result = gd.cluster(graph, gd.Adjacent() & gd.Ball(3, key=["age"]), four)
    check(result, adjacent & (apart <= 3), 4, apart)
    result = gd.cluster(graph, gd.Ball(0, key="age") | ball, gd.MinPoints(25))
    check(result, near | (apart == 0), 25, apart)
    matrix = nx.to_scipy_sparse_array(graph)
    result = gd.cluster(matrix, gd.Ball(1, key=age.__getitem__) & ball, four)
    check(result, near & (apart <= 1), 4, apart)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "upper", "mixed", "old"])
def test_a_matrix_is_its_graph(form):
    for seed in range(4):
        graph = random_graph(seed, "whole")
        if seed % 2:
            graph.remove_edges_from(list(nx.selfloop_edges(graph)))
        matrix = nx.to_scipy_sparse_array(graph, format="coo")
        (p, q), lengths = matrix.coords, matrix.data
        if form in ("upper", "mixed"):
            keep = (p <= q) ^ ((p + q) % 2 == 1) if form == "mixed" else p <= q
            matrix = sparse.csr_array((lengths[keep], (p[keep], q[keep])), matrix.shape)
        else:
            matrix = sparse.csr_matrix(matrix) if form == "old" else matrix.asformat(form)
        for run in [
            lambda data: gd.scan(data, 0.5),
            lambda data: gd.dbscan(data, 1, 6, metric="shortest_path"),
            lambda data: gd.cluster(data, gd.Adjacent() & gd.Ball(1), gd.MinPoints(3)),
        ]:
            result = run(matrix)
            assert outcome(result) == outcome(run(graph))
        assert result.to_dict() == dict(enumerate(result.labels))


def test_a_one_way_cycle_is_not_taken_for_symmetric():
    cycle = sparse.csr_array(([1, 1, 1], [1, 2, 0], [0, 1, 2, 3]))
    assert gd.scan(cycle, 1, 3).labels.tolist() == [0, 0, 0]


def test_repeated_entries_are_not_guessed_and_stay_unchanged():
    matrix = sparse.csr_array(([5.0, 1, 1, 5], [1, 1, 0, 0], [0, 2, 4, 4]), (3, 3))
    for form in matrix, matrix.tocoo(), matrix.T:
        with pytest.raises(ValueError, match=r"adds that up to 6.0, but the shortest .* is 1.0"):
            gd.dbscan(form, 1, 2, metric="shortest_path")
    assert gd.cluster(matrix, gd.Adjacent(), gd.MinPoints(2)).labels.tolist() == [0, 0, -1]
    assert gd.scan(matrix, 1, 3).n_clusters == 0
    assert matrix.data.tolist() == [5, 1, 1, 5]


def path(*lengths):
    return nx.Graph((u, u + 1, {"weight": length}) for u, length in enumerate(lengths))


def parallel():
    return nx.MultiGraph([(0, 1, {"weight": 1}), (0, 1, {"weight": 5}), (2, 2, {"weight": 1})])


def unordered():
    graph = nx.empty_graph(["z", 3, (0, 1)])
    graph.add_edge("z", (0, 1))
    return graph


@pytest.mark.parametrize(
    ("graph", "eps", "least", "labels", "cores"),
    [
        (nx.star_graph(50), 1, 3, [0] * 51, 1),
        (nx.star_graph(50), 2, 51, [0] * 51, 51),
        (path(1, 0, 0, 1, 3), 2, 5, [0, 0, 0, 0, 0, -1], 5),
        (parallel(), 1, 2, [0, 0, -1], 2),
        (parallel(), 1, 3, [-1, -1, -1], 0),
        (unordered(), 1, 2, [0, -1, 0], 2),
        (unordered(), math.inf, 2, [0, -1, 0], 2),
        (path(0.1, 0.2, 0.3), 0.6, 4, [0, 0, 0, 0], 4),
        (path(1, math.inf), math.inf, 2, [0, 0, -1], 2),
        (nx.Graph([(0, 1, {"weight": 1}), (1, 1)]), 1, 2, [0, 0], 2),
        (nx.Graph(), 1, 2, [], 0),
    ],
)
def test_paths_in_odd_graphs(graph, eps, least, labels, cores, compiled):
    result = gd.dbscan(padded(graph, compiled), eps, least)
    assert (result.labels[: len(graph)].tolist(), result.is_core.sum()) == (labels, cores)


@pytest.mark.parametrize(
    ("graph", "similarity", "least", "clusters"),
    [
        (nx.path_graph(2), 1, 2, 1),
        (nx.MultiGraph([(0, 1), (0, 1), (1, 1)]), 1, 2, 1),
        (nx.complete_graph(3), 1, 3, 1),
        (nx.star_graph(7), 0.5, 3, 1),
        (nx.star_graph(8), 0.5, 3, 0),
        (nx.Graph(), 0.5, 3, 0),
    ],
)
def test_scan_on_the_threshold(graph, similarity, least, clusters, compiled):
    result = gd.scan(padded(graph, compiled), similarity, least)
    assert result.clusters() == [set(graph)] * clusters
    assert not result.hubs.any()


def test_a_border_tie_counts_the_smaller_direction(compiled):
    graph = path(0.7, 0.3, 0.2, 0.1, 0.6, 0.7)  # from node 4, both cores lie at 0.6
    result = gd.dbscan(graph, 0.7, 1, weights=[1, 0, 0, 0, 0, 0, 1])
    assert result.labels.tolist() == [0, 0, 0, 0, 0, 1, 1]


def test_a_hub_of_100_000_leaves():
    n = 100_001
    lengths = 1 + np.random.default_rng(0).random(n - 1) / 10
    star = sparse.coo_array((lengths, (np.zeros(n - 1, int), np.arange(1, n))), (n, n))
    for eps, cores in [(1.1, 1), (2.2, n)]:
        result = gd.dbscan(star, eps, 51, metric="shortest_path")
        assert (result.sizes.tolist(), result.is_core.sum()) == ([n], cores)
    assert gd.cluster(star, gd.Adjacent(2), gd.MinPoints(51)).is_core.all()
    assert gd.scan(star, 0.004).sizes.tolist() == [n]


def test_joined_cores_are_not_tested():
    graph = nx.to_scipy_sparse_array(nx.complete_graph(400))
    assert gd.scan(graph, n_jobs=1).stats["distance_calls"] < 400 * 399 / 2 / 2


def test_a_saved_result_leaves_the_graph_behind():
    graph = nx.path_graph(5)
    graph.graph["unsaved"] = lambda: None
    assert pickle.loads(pickle.dumps(gd.Data(graph))).are_nodes


def test_views_of_a_graph():
    graph = random_graph(2, "whole")
    for view in [graph.subgraph(range(5, 25)), nx.DiGraph(graph).to_undirected(as_view=True)]:
        assert gd.dbscan(view, 2, 4).to_dict() == gd.dbscan(nx.Graph(view), 2, 4).to_dict()
    assert gd.dbscan(parallel().subgraph([0, 1]), 1, 2).labels.tolist() == [0, 0]


@pytest.mark.parametrize("shared_dict", [False, True])
def test_edges_whose_two_ends_have_no_dict_of_their_own(shared_dict):
    graph, one = nx.Graph([(0, 1), (1, 2), (3, 4), (5, 5)]), {}
    for _, around in graph.adjacency():
        around.update({node: one if shared_dict else {} for node in around})
    assert gd.dbscan(graph, 1, 2).labels.tolist() == [0, 0, 0, 1, 1, -1]


def test_results_are_keyed_by_node_and_are_snapshots():
    graph = nx.Graph([("a", "b"), ("b", "c"), ("c", "a"), ((0, 1), 7), (7, 8), (8, (0, 1))])
    graph.add_edges_from([("hub", "a"), ("hub", 7), ("hub", "x"), ("hub", "y")])
    whole, result, paths = graph.copy(), gd.scan(graph, 0.7), gd.dbscan(graph, 1, 2)
    graph.clear()
    assert result.clusters() == [{"a", "b", "c"}, {(0, 1), 7, 8}]
    assert nx.community.is_partition(whole, result.clusters(singletons=True))
    assert result.to_dict() == dict(zip(whole, [0, 0, 0, 1, 1, 1, -1, -1, -1], strict=True))
    frame = result.to_frame()
    assert list(frame.index) == list(frame.node) == list(whole)
    assert frame.loc[["a", "hub", "x"], "role"].tolist() == ["core", "hub", "outlier"]
    assert "6 core, 0 border, 1 hub, 2 outliers" in repr(result)
    assert paths.canonical() == ["hub"] * 9


def test_the_weight_is_chosen_by_name():
    graph = nx.Graph([(0, 1, {"weight": 1, "km": 9}), (1, 2, {"weight": 9, "km": 1})])
    for weight, labels in [("weight", [0, 0, -1]), ("km", [-1, 0, 0]), (None, [0, 0, 0])]:
        metric = gd.metric("shortest_path", weight=weight)
        assert gd.dbscan(graph, 1, 2, metric=metric).labels.tolist() == labels


def road(*names, kind=nx.Graph):
    return kind([(u, u + 1, dict.fromkeys(names, d)) for u, d in enumerate([100, 100, 2000])])


@pytest.mark.parametrize("kind", [nx.Graph, nx.MultiGraph])
@pytest.mark.parametrize("name", ["length", "Weight", "distance", "length_m", "Dist (km)", "km"])
def test_lengths_are_found_by_their_name(name, kind):
    assert gd.dbscan(road(name, "lanes", kind=kind), 150, 3).labels.tolist() == [0, 0, 0, -1]


@pytest.mark.parametrize(
    "name",
    ["edge_length", "road_length", "len", "roadLength", "pathlength", "Shape_Leng", "road_km"],
)
def test_a_name_that_contains_a_word_for_a_length_is_one(name):
    assert gd.dbscan(road(name, "cost", "lanes"), 150, 3).labels.tolist() == [0, 0, 0, -1]
    graph = road("length")
    nx.set_edge_attributes(graph, 1, name)
    assert gd.dbscan(graph, 150, 3).labels.tolist() == [0, 0, 0, -1]


@pytest.mark.parametrize("kind", [nx.Graph, nx.MultiGraph])
@pytest.mark.parametrize("name", ["cost", "travel_time", "traveltime", "Duration", "minutes"])
def test_a_cost_may_or_may_not_be_a_length(name, kind):
    graph = road(name, kind=kind)
    with pytest.raises(ValueError, match=f"weight='{name}'.*weight=None"):
        gd.dbscan(graph, 150, 3)
    for weight, last in [(name, -1), (None, 0)]:
        metric = gd.metric("shortest_path", weight=weight)
        assert gd.dbscan(graph, 150, 3, metric=metric).labels.tolist() == [0, 0, 0, last]
    assert gd.cluster(graph, gd.Adjacent(), gd.MinPoints(3)).labels.tolist() == [0] * 4


def test_attributes_that_are_no_lengths_leave_edges_counted():
    graph = road("year", "id", "colour", "dist_id", "km_per_hour", "timestamp", "calendar", 7)
    nx.set_edge_attributes(graph, "morning", "time")
    nx.set_edge_attributes(graph, "long", "trip_length")
    nx.set_edge_attributes(graph, True, "toll")
    assert gd.dbscan(graph, 1, 3).labels.tolist() == [0] * 4


def test_several_or_partial_lengths_are_not_guessed():
    assert gd.dbscan(road("year", "wavelength"), 1, 3).labels.tolist() == [0] * 4
    graph = road("length", "distance")
    assert gd.dbscan(graph, 150, 3).labels.tolist() == [0, 0, 0, -1]
    graph.edges[0, 1]["distance"] = 5
    with pytest.raises(ValueError, match="Both 'distance' and 'length'"):
        gd.dbscan(graph, 150, 3)
    nx.set_edge_attributes(graph, 1, "weight")
    assert gd.dbscan(graph, 1, 3).labels.tolist() == [0] * 4
    graph = road("length")
    graph.add_edge(3, 4)
    with pytest.raises(ValueError, match="between 3 and 4 has no attribute 'length'"):
        gd.dbscan(graph, 150, 3)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("shared", [3, 7, 8, 9])
def test_scan_and_the_structural_ball_agree_on_the_threshold(shared, compiled):
    graph = nx.Graph([("u", "v")])
    graph.add_edges_from((end, i) for end in "uv" for i in range(shared - 2))
    graph.add_edges_from((end, (end, i)) for end in "uv" for i in range(10 - shared))
    graph = padded(graph, compiled)
    similarity, eps = shared / 10, (10 - shared) / 10
    results = [gd.scan(graph, s, 2) for s in (similarity, 1 - eps, shared * 0.1)]
    results += [gd.dbscan(graph, e, 2, metric="structural") for e in (eps, 1 - similarity)]
    for result in results:
        assert result.labels[0] == result.labels[1] == 0
        assert outcome(result) == outcome(results[0])


def test_the_padding_of_a_matrix_is_no_edge():
    matrix = sparse.csr_array(([5.0, 5], ([0, 2], [2, 0])), (4, 4))
    flags = sparse.csr_array(([False, True, False, True], ([0, 0, 1, 2], [1, 2, 0, 0])), (4, 4))
    for form in matrix.tobsr((2, 2)), matrix.todia(), flags:
        assert gd.dbscan(form, 5, 2, metric="shortest_path").labels.tolist() == [0, -1, 0, -1]
        assert gd.scan(form, 0.5, 2).labels.tolist() == [0, -1, 0, -1]


def by_length(graph, weight="auto"):
    return gd.dbscan(graph, 1, metric=gd.metric("shortest_path", weight=weight))


def shuffled_series():
    import pandas

    return pandas.Series({1: 1, 0: 5})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gd.scan(nx.DiGraph([(0, 1)])), r"to_undirected\(\)"),
        (lambda: gd.dbscan(nx.DiGraph([(0, 1)]), 1), r"to_undirected\(\)"),
        (lambda: by_length(path(1), "wieght"), r"no attribute 'wieght'; it has \['weight'\]"),
        (lambda: by_length(nx.path_graph(2), "weight"), "no attribute 'weight'"),
        (lambda: by_length(nx.Graph([(0, 1, {"weight": 2}), (1, 2)])), "between 1 and 2 has no"),
        (lambda: by_length(path(1, -1)), "between 1 and 2 has the length -1"),
        (lambda: by_length(path(1, None)), "between 1 and 2 has"),
        (lambda: by_length(path("far")), "has the length 'far'"),
        (lambda: by_length(sparse.csr_array([[0, 1], [2, 0]])), "directed"),
        (lambda: by_length(sparse.csr_array([[0, -1], [0, 0]])), "0 or more"),
        (lambda: by_length(sparse.csr_array([[0, 1], [1, 0]]), "km"), "no edge attribute 'km'"),
        (lambda: by_length(path(1), len), "must name an edge attribute"),
        (lambda: gd.scan(sparse.csr_array((2, 3))), "square"),
        (lambda: gd.scan(np.eye(2)), "csr_array"),
        (lambda: gd.scan(path(1), 50), "between 0 and 1"),
        (lambda: gd.Adjacent(1.5), "whole number"),
        (lambda: gd.dbscan(path(1), 1, weights="size"), "node 0 has no attribute 'size'"),
        (lambda: gd.dbscan(path(1), 1, weights={0: 1}), "no value for the node 1"),
        (lambda: gd.dbscan(path(1), 1, weights=shuffled_series()), r"to_dict\(\)"),
        (lambda: gd.dbscan([1, 2], 1, index="dijkstra"), "needs shortest paths"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_small_graphs_need_no_compiler_and_importing_needs_no_graph_library():
    script = """
import sys, gdbscan as gd
assert not {"networkx", "scipy"} & set(sys.modules)
import networkx as nx
graph = nx.powerlaw_cluster_graph(3000, 4, 0.5, 0)
assert gd.scan(graph, 0.4).n_clusters and gd.dbscan(graph, 2, 10).n_clusters
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_football(shared):
    import pandas
    from sklearn.metrics import adjusted_rand_score

    graph = nx.from_pandas_edgelist(pandas.read_csv(shared / "data/graph_football_edges.csv"))
    truth = pandas.read_csv(shared / "data/graph_football_labels.csv")
    result = gd.scan(graph, 0.52, 2)
    found = {u: i for i, nodes in enumerate(result.clusters(singletons=True)) for u in nodes}
    assert (result.n_clusters, result.hubs.sum()) == (12, 6)
    assert round(adjusted_rand_score(truth.label, truth.node.map(found)), 3) == 0.928


def test_bremen(shared):
    import pandas

    edges = pandas.read_csv(shared / "data/roads_bremen_edges.csv.gz")
    result = gd.dbscan(nx.from_pandas_edgelist(edges, edge_attr="weight"), 200, 10)
    assert (result.n_clusters, (result.labels == -1).sum()) == (316, 7825)


@pytest.mark.parametrize("paths", [2, 600])
@pytest.mark.parametrize("by", [None, lambda node: 0])
def test_representatives_of_a_large_graph_follow_paths_inside_their_cluster(paths, by):
    """The hub is too far to be a neighbour, but its shortcuts move the centre of each path."""
    graph = nx.Graph()
    for first in range(0, 7 * paths, 7):
        nx.add_path(graph, range(first, first + 7), weight=1)
    hub = 7 * paths
    graph.add_weighted_edges_from((hub, node, 1.01) for node in range(hub) if node % 7 in (1, 5, 6))
    result = gd.dbscan(graph, 1, 2, by=by)
    whole = dict(nx.all_pairs_dijkstra_path_length(graph.subgraph([*range(7), hub])))
    medoid = min(range(7), key=lambda node: sum(whole[node][other] for other in range(7)))
    assert medoid != 3
    assert (result.representatives() % 7).tolist() == [3 if hub > 3000 else medoid] * paths


class Forwarding(gd.Space):
    """A wrapper, such as one that measures in other processes."""

    def __init__(self, inner):
        super().__init__(inner.n)
        self.inner = inner

    def view(self, kind):
        return self.inner.view(kind)

    def measure(self, p, q, cutoff):
        return self.inner.measure(p, q, cutoff)

    def keep(self, rows):
        self.inner = self.inner.take(rows)


@pytest.mark.parametrize(
    ("metric", "eps", "index"), [("shortest_path", 1, "dijkstra"), ("structural", 0.5, "edges")]
)
def test_a_wrapped_space_is_served_by_its_index(metric, eps, index):
    class Wrapped(gd.Measure):
        reads_graph = True

        def bind(self, data):
            return Forwarding(gd.metric(metric).bind(data))

    graph = random_graph(2)
    result = gd.dbscan(nx.to_scipy_sparse_array(graph), eps, 4, metric=Wrapped())
    assert result.n_clusters and result.stats["index"] == index
    assert outcome(result) == outcome(gd.dbscan(graph, eps, 4, metric=metric))


def test_a_snapshot_binds_as_its_graph_did():
    graph = road("km")
    for weight, far in [("km", 2200), ("auto", 2200), (None, 3)]:
        metric, data = gd.metric("shortest_path", weight=weight), gd.Data(graph)
        data.graph = metric.bind(data).graph_snapshot(graph)
        space = metric.bind(data)
        assert space.distances(np.array([0]), np.array([3])).tolist() == [far]
        assert space.view(gd.GraphView).indptr.tolist() == [0, 1, 3, 5, 6]
