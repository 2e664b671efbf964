"""Sets and whole graphs: against a blocked sparse product with scikit-learn."""

import gzip
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from harness import Race
from inputs import column, shared, some
from peers import same_clusters, sklearn_on_graph

import gdbscan as gd


def fingerprints(n=None):
    bits = column("sets_fingerprints_hiv.csv.gz", "bits")
    return [set(map(int, row.split())) for row in (some(bits, n) if n else bits)]


def groceries():
    with gzip.open(shared("sets_groceries.txt.gz"), "rt", encoding="utf-8") as file:
        return [set(line.split(",")) for line in file.read().splitlines()]


def place_names():
    return list(map(gd.text.qgrams(3), some(column("names_places_europe.csv.gz", "name"), 50_000)))


def titles():
    return list(map(gd.text.words, column("titles_dblp_acm.csv.gz", "title")))


def product_and_sklearn(sets, eps, min_samples):
    """Overlaps from a sparse product, a block of rows at a time, on every core."""
    from scipy import sparse

    ids = {}
    columns = np.array([ids.setdefault(e, len(ids)) for item in sets for e in item], np.int32)
    sizes = np.array(list(map(len, sets)), np.int32)
    starts = np.append(0, np.cumsum(sizes)).astype(np.int32)
    matrix = sparse.csr_array((np.ones(len(columns), np.int32), columns, starts))
    transposed = matrix.T.tocsr()

    def block(top):
        shared = matrix[top : top + 128] @ transposed
        least = np.floor(sizes[top : top + 128] * (1 - eps)).astype(np.int32)
        at = np.flatnonzero(shared.data >= np.repeat(least, np.diff(shared.indptr)))
        p, q = top + np.searchsorted(shared.indptr, at, "right") - 1, shared.indices[at]
        union = sizes[p] + sizes[q] - shared.data[at]
        near = (union - shared.data[at]) / union <= eps
        return p[near], q[near]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        p, q = map(np.concatenate, zip(*pool.map(block, range(0, len(sets), 128)), strict=True))
    graph = sparse.csr_array((np.ones(len(p)), (p, q)), (len(sets),) * 2)
    return sklearn_on_graph(graph, min_samples)


def against_product(load, eps, min_samples, target):
    sets = load()
    return Race(
        lambda: gd.dbscan(sets, eps, min_samples),
        lambda: product_and_sklearn(sets, eps, min_samples),
        same_clusters,
        target,
    )


def reddit_threads():
    import networkx as nx

    edges = column("smallgraphs_reddit_threads.csv.gz", "edges")
    return [nx.Graph(tuple(map(int, edge.split("-"))) for edge in row.split()) for row in edges]


def hashes_and_product(graphs, eps, min_samples):
    """Each occurrence of a label is an element of its own, which makes sets of multisets."""
    import networkx as nx

    def elements(graph):
        by_node = nx.weisfeiler_lehman_subgraph_hashes(
            graph, node_attr="degree", iterations=2, include_initial_labels=True
        ).values()
        counts = Counter(label for labels in by_node for label in enumerate(labels))
        return [(label, i) for label, count in counts.items() for i in range(count)]

    return product_and_sklearn(list(map(elements, graphs)), eps, min_samples)


def against_networkx(eps):
    graphs = reddit_threads()
    # NetworkX's own first round joins degrees with nothing between: 1 and 12 read as 11 and 2.
    for graph in graphs:
        for node, neighbors in graph.adjacency():
            graph.nodes[node]["degree"] = f"{len(neighbors):03}"
    return Race(
        lambda: gd.dbscan(graphs, eps, 5, metric="weisfeiler_lehman"),
        lambda: hashes_and_product(graphs, eps, 5),
        same_clusters,
        target=5,
    )


ROWS = {
    f"Jaccard {eps}, {name}; sparse product": partial(against_product, load, eps, least, target)
    for name, load, eps, least, target in [
        ("42k fingerprints", fingerprints, 0.35, 5, 5),
        ("10k baskets", groceries, 0.35, 10, 5),
        ("10k fingerprints", partial(fingerprints, 10_000), 0.7, 5, 2),
        ("3k fingerprints", partial(fingerprints, 3000), 0.35, 5, 2),
        ("3-grams of 50k place names", place_names, 0.5, 5, 2),
        ("words of 5k titles", titles, 0.3, 2, 2),
    ]
} | {
    f"Weisfeiler-Lehman {eps}, 10k reply graphs; NetworkX": partial(against_networkx, eps)
    for eps in (0.3, 0.6)
}
