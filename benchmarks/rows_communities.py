"""`scan(graph, "auto").filled()`: against igraph's Leiden, which maximises modularity.

Neither side has one right answer. Results agree if ours is as good by the adjusted Rand index
(ARI), or, where the communities are not known, if ours leaves next to no node out.
"""

import random
from functools import partial

import numpy as np
from harness import Claim, Race
from inputs import shared
from rows_graphs import adjacency, ends

import gdbscan as gd

LABELLED = ["karate", "football", "email_eu_core", "facebook_pages", "github"]


def ours(matrix):
    return gd.scan(matrix, "auto").filled().labels


def as_igraph(matrix):
    import igraph
    from scipy import sparse

    return igraph.Graph(matrix.shape[0], np.transpose(sparse.triu(matrix).coords))


def leiden(graph):
    random.seed(0)  # igraph draws from Python's generator.
    return graph.community_leiden("modularity").membership


def ari(truth, labels):
    from sklearn.metrics import adjusted_rand_score

    return adjusted_rand_score(truth, labels)


def labelled(name):
    import pandas as pd

    suffix = ".gz" if name == "github" else ""
    truth = pd.read_csv(shared(f"graph_{name}_labels.csv{suffix}"), index_col=0).iloc[:, 0]
    suffix = ".gz" if name in ("github", "facebook_pages") else ""
    edges = pd.read_csv(shared(f"graph_{name}_edges.csv{suffix}"))
    matrix = adjacency(truth.index.get_indexer(edges.source), truth.index.get_indexer(edges.target))
    matrix.resize(len(truth), len(truth))
    return matrix, truth


def lfr(n, degree, sizes, mixing):
    import networkx

    graph = networkx.LFR_benchmark_graph(
        n,
        tau1=2.5,
        tau2=1.5,
        mu=mixing,
        average_degree=degree,
        max_degree=50,
        min_community=sizes[0],
        max_community=sizes[1],
        seed=7,
    )
    truth = [min(graph.nodes[node]["community"]) for node in range(n)]
    return adjacency(*zip(*graph.edges, strict=True)), truth


def labelled_graphs():
    return [labelled(name) for name in LABELLED]


def lfr_graphs():
    shapes = [(1000, 20, (20, 100)), (2000, 12, (50, 400)), (10_000, 15, (20, 200))]
    return [lfr(*shape, mixing) for shape in shapes for mixing in (0.1, 0.2, 0.3, 0.4, 0.5)]


def quality(make):
    matrices, truths = zip(*make(), strict=True)

    def judge(results):
        mine = np.mean(list(map(ari, truths, results)))
        theirs = np.mean(list(map(ari, truths, map(leiden, map(as_igraph, matrices)))))
        return f"ARI {mine:.2f}", f"{theirs:.2f}", mine >= theirs, mine >= theirs

    return Claim(lambda: list(map(ours, matrices)), judge)


def race(matrix, agree):
    """Each side starts from its own form of the graph."""
    graph = as_igraph(matrix)
    return Race(lambda: ours(matrix), lambda: leiden(graph), agree, target=1)


def large_lfr():
    matrix, truth = lfr(50_000, 20, (30, 300), 0.3)
    return race(matrix, lambda mine, theirs: ari(truth, mine) >= ari(truth, theirs))


def large_network(name):
    return race(adjacency(*ends(name)), lambda mine, _: np.mean(mine < 0) < 0.01)


ROWS = {
    "SCAN auto, 5 labelled networks; Leiden": partial(quality, labelled_graphs),
    "SCAN auto, 15 LFR graphs; Leiden": partial(quality, lfr_graphs),
    "SCAN auto, LFR graph of 50k nodes; Leiden": large_lfr,
    "SCAN auto, Slashdot, 504k edges; Leiden": partial(large_network, "graph_slashdot"),
    "SCAN auto, GitHub, 289k edges; Leiden": partial(large_network, "graph_github"),
}
