"""A graph's nodes: against SciPy's sparse product and NetworkX's searches, with scikit-learn."""

from functools import partial

import numpy as np
from harness import Claim, Race
from inputs import column
from peers import same_clusters, sklearn_on_graph

import gdbscan as gd


def adjacency(p, q):
    from scipy import sparse

    p, q = np.asarray(p, np.int32), np.asarray(q, np.int32)
    n, p, q = max(p.max(), q.max()) + 1, p[p != q], q[p != q]
    matrix = sparse.csr_array((np.ones(len(p), bool), (p, q)), (n, n))
    return (matrix + matrix.T).astype(np.int32)


def ends(name):
    return (list(map(int, column(f"{name}_edges.csv.gz", end))) for end in ("source", "target"))


def power_law():
    import networkx

    return adjacency(*zip(*networkx.powerlaw_cluster_graph(100_000, 5, 0.5, 0).edges, strict=True))


def nearest_towns(k=36):
    """Each of 235k towns is joined to its k nearest: about 5M edges."""
    from scipy.spatial import KDTree

    places = np.array([column("geo_cities500.csv.gz", name) for name in ("latitude", "longitude")])
    places = places.T.astype(float)
    _, nearest = KDTree(places).query(places, k + 1, workers=-1)
    return adjacency(np.repeat(np.arange(len(places)), k + 1), nearest.ravel())


def communities_and_hubs(n=1_000_000, edges=10_600_000):
    """Most edges stay in groups of 25 nodes. The rest go to hubs, by a power law."""
    rng = np.random.default_rng(0)
    p = rng.integers(n, size=edges * 4 // 3)
    inside, hubs = p - p % 25 + rng.integers(25, size=len(p)), n * rng.random(len(p)) ** 3
    shuffled = rng.permutation(n)
    q = np.where(rng.random(len(p)) < 0.75, inside, hubs.astype(int))
    return adjacency(shuffled[p], shuffled[q])


def product_and_sklearn(matrix, similarity, min_samples):
    from scipy import sparse

    closed = matrix + sparse.eye_array(matrix.shape[0], dtype=matrix.dtype, format="csr")
    sizes = np.diff(closed.indptr).astype(float)
    common = (closed @ closed).multiply(closed).tocoo()
    near = common.data / np.sqrt(sizes[common.row] * sizes[common.col]) >= similarity
    graph = sparse.csr_array((near[near], (common.row[near], common.col[near])), matrix.shape)
    return sklearn_on_graph(graph, min_samples)


def against_product(name, similarity, min_samples, target):
    matrix = adjacency(*ends(name)) if name else power_law()
    return Race(
        lambda: gd.scan(matrix, similarity, min_samples),
        lambda: product_and_sklearn(matrix, similarity, min_samples),
        same_clusters,
        target,
    )


def ten_million_edges():
    matrix = communities_and_hubs()

    def judge(result):
        """The definition, on a sample of nodes."""

        def closed(u):
            return {u, *matrix.indices[matrix.indptr[u] : matrix.indptr[u + 1]].tolist()}

        def agrees(u):
            own = closed(u)
            near = [
                v for v in own if len(own & closed(v)) / (len(own) * len(closed(v))) ** 0.5 >= 0.5
            ]
            labels = {result.labels[v] for v in near if result.is_core[v]} or {-1}
            is_core = len(near) >= 3
            fits = result.labels[u] in labels and (len(labels) == 1 or not is_core)
            return fits and result.is_core[u] == is_core

        figure = f"{matrix.nnz // 2:,} edges, {result.n_clusters:,} clusters"
        return figure, "report", True, all(map(agrees, range(300)))

    return Claim(lambda: gd.scan(matrix, 0.5, 3), judge)


def bremen():
    import networkx

    lengths = map(float, column("roads_bremen_edges.csv.gz", "weight"))
    graph = networkx.Graph()
    graph.add_weighted_edges_from(zip(*ends("roads_bremen"), lengths, strict=True))
    return graph


def street_grid():
    """Nodes are pairs of numbers and lengths are any floats, so sums depend on the direction."""
    import networkx

    graph, rng = networkx.grid_2d_graph(250, 250), np.random.default_rng(0)
    graph.remove_edges_from([edge for edge in graph.edges if rng.random() < 0.25])
    for _, _, attributes in graph.edges(data=True):
        attributes["weight"] = rng.lognormal(4, 0.7)
    return graph


def networkx_and_sklearn(graph, eps, min_samples):
    import networkx
    from scipy import sparse

    rows = {node: row for row, node in enumerate(graph)}
    indices, indptr = [], [0]
    for node in graph:
        indices += map(rows.get, networkx.single_source_dijkstra_path_length(graph, node, eps))
        indptr.append(len(indices))
    near = sparse.csr_array((np.ones(len(indices)), indices, indptr), (len(rows),) * 2)
    return sklearn_on_graph(near, min_samples)


def against_networkx(make, eps, min_samples):
    graph = make()
    return Race(
        lambda: gd.dbscan(graph, eps, min_samples),
        lambda: networkx_and_sklearn(graph, eps, min_samples),
        same_clusters,
        target=15,
    )


ROWS = {
    **{
        f"SCAN {similarity}, {title}; SciPy": partial(against_product, name, similarity, *rest)
        for title, name, similarity, *rest in [
            ("Slashdot, 504k edges", "graph_slashdot", 0.3, 3, 20),
            ("GitHub, 289k edges", "graph_github", 0.5, 3, 20),
            ("power law, 500k edges", None, 0.4, 3, 20),
            ("ego-Facebook, 88k edges", "graph_ego_facebook", 0.5, 5, 3),
        ]
    },
    "SCAN 0.5, 10M edges": ten_million_edges,
    "Shortest path 200, roads of Bremen; NetworkX": partial(against_networkx, bremen, 200, 10),
    "Shortest path 500, roads of Bremen; NetworkX": partial(against_networkx, bremen, 500, 50),
    "Shortest path 200, 62k street grid; NetworkX": partial(against_networkx, street_grid, 200, 20),
}
