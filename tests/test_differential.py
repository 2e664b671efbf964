"""Random small cases: every index, metric, border rule and thread count against the oracle.

For a long run, with bounds checking in the kernels:

    export NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d)
    GDBSCAN_SEEDS=0:2500 pytest tests/test_differential*.py --capture=no
"""

import math
import os
from typing import NamedTuple

import networkx as nx
import numpy as np
import pytest
from hierarchy_oracle import core_distances, spanning_weights, textbook_optics
from oracle import expected_dbscan, outcome
from scipy import sparse

import gdbscan as gd
from gdbscan.registry import registry
from gdbscan.runtime.run import ALONE_SECONDS

pytestmark = pytest.mark.slow

SEEDS = range(*map(int, os.environ.get("GDBSCAN_SEEDS", "0:8").split(":")))
INDEXES = list({id(entry.value): entry for entry in registry.entries("index")}.values())


def strings(rng, n):
    letters = list(rng.choice(["ab", "abc ", "ACGT", "aé\U0001f600Ł"]))
    stem = "".join(rng.choice(letters, rng.choice([0, 0, 6, 62])))
    return [stem + "".join(rng.choice(letters, rng.integers(6))) for _ in range(n)]


def points(rng, n):
    shape = n, rng.choice([1, 2, 3, 5, 17])
    values = rng.integers(-3, 4, shape) if rng.random() < 0.6 else rng.normal(size=shape)
    values = values * rng.choice([1, 0.1, 1e-9, 1e12])
    if rng.random() < 0.3:  # so wide that the rows stay sparse
        filled = values * (rng.random(shape) < 0.6)
        return sparse.hstack([sparse.csr_array(filled), sparse.csr_array((n, 300))], "csr")
    return values


def reads(rng, n):
    """Strings of one length, as Hamming's own index wants them."""
    return list(map("".join, rng.choice(list("ACGT"), (n, rng.choice([3, 6, 9])))))


def spread_points(rng, n):
    """No constant row or column, and no column that follows from the others."""
    return np.vstack([np.eye(3) + 1, [[1, 2, 4]], rng.permuted(np.tile([1, 2, 5], (n, 1)), axis=1)])


def flags(rng, n):
    return np.hstack([rng.random((n, 5)) < 0.5, np.tile([True, False], (n, 1))])


def matrix(rng, n):
    upper = np.triu(rng.integers(8, size=(n, n)), 1)
    return upper + upper.T if rng.random() < 0.5 else sparse.csr_array(upper * (upper < 4))


def sets(rng, n):
    return [set(rng.choice(9, rng.integers(6)).tolist()) for _ in range(n)]


def graph(rng, n):
    network = nx.gnm_random_graph(n, rng.integers(3 * n), seed=int(rng.integers(2**31)))
    for edge in network.edges.values():
        edge["weight"] = int(rng.integers(5)) / 10
    return network


def small_graphs(rng, n):
    return [graph(rng, rng.integers(1, 5)) for _ in range(min(n, 9))]


def records(rng, n):
    return [{"x": int(rng.integers(9)), "c": str(rng.integers(3))} for _ in range(n)]


KINDS = {
    "levenshtein normalized_levenshtein damerau_levenshtein osa indel": strings,
    "jaro_winkler token_set tfidf names": strings,
    "hamming": lambda rng, n: (reads if rng.random() < 0.7 else strings)(rng, n),
    "hamming_bits": lambda rng, n: rng.choice([0, 1, 3, 255], (n, 3)).astype(np.uint8),
    "euclidean manhattan chebyshev cosine sqeuclidean": points,
    "sklearn_minkowski sklearn_hamming": points,
    "sklearn_cosine": spread_points,
    "sklearn_haversine": lambda rng, n: rng.integers(-3, 4, (n, 2)) / 2,
    "correlation mahalanobis seuclidean braycurtis canberra jensenshannon": spread_points,
    "dice rogerstanimoto russellrao sokalsneath yule": flags,
    "haversine": lambda rng, n: rng.integers(-3, 4, (n, 2)) * [30, 60],
    "days": lambda rng, n: rng.integers(99, size=n).astype("datetime64[h]"),
    "jaccard": sets,
    "shortest_path structural": graph,
    "weisfeiler_lehman graph_edit": small_graphs,
    "gower fellegi_sunter": records,
    "precomputed": matrix,
}
METRICS = {name: make for names, make in KINDS.items() for name in names.split()}
METRICS[gd.Fields({"x": "euclidean", "c": ("osa", 3)})] = records


class Case(NamedTuple):
    data: object
    distance: np.ndarray
    eps: float
    min_samples: int
    space: gd.Space

    def indexes(self, *needs):
        return [
            entry.name
            for entry in INDEXES
            if self.space.triangle or not entry.value.needs_triangle
            if not any(entry.value.refusal(self.space, need) for need in needs)
        ]


def case(metric, seed):
    rng = np.random.default_rng(seed)
    data = METRICS[metric](rng, int(rng.choice([2, 9, 20, 45])))
    space = gd.metric(metric).bind(gd.Data(data))
    distance = space.distances(*np.indices((space.n, space.n)).reshape(2, -1)).reshape(space.n, -1)
    eps = float(np.quantile(distance[np.isfinite(distance)], rng.random() ** 2, method="lower"))
    return Case(data, distance, eps, int(rng.integers(1, 7)), space)


def seeds(step, inject):
    """Cases this small end before a second thread starts, so every fourth starts them at once."""
    for seed in SEEDS[::step]:
        inject(overrides={ALONE_SECONDS: -1 if seed % 4 == 3 else 1})
        yield seed


def test_the_cases_reach_every_metric_and_index():
    tried = {gd.metric("fields" if isinstance(name, gd.Fields) else name) for name in METRICS}
    assert tried == {entry.value for entry in registry.entries("metric")}
    cases = [case(metric, seed) for metric in METRICS for seed in range(8)]
    reached = {index for some in cases for index in some.indexes(gd.Need(some.eps))}
    assert reached == {entry.name for entry in INDEXES}


@pytest.mark.parametrize("metric", METRICS)
def test_dbscan_by_every_index(metric, inject):
    runs = 0
    for seed in seeds(1, inject):
        data, distance, eps, min_samples, space = some = case(metric, seed)
        weights = np.random.default_rng(seed).integers(3, size=space.n) if seed % 4 == 0 else None
        order = space.rank(np.arange(space.n)).tolist()
        border = ["nearest", "first", "noise"][seed % 3]
        wanted = expected_dbscan(distance, eps, min_samples, border, order, weights)
        options = {"metric": metric, "border": border, "n_jobs": 1 + seed // 3 % 3}
        for index in some.indexes(gd.Need(eps)):
            result = gd.dbscan(data, eps, min_samples, index=index, weights=weights, **options)
            assert outcome(result) == wanted, (seed, index, options)
            runs += 1
    print(f"{metric}: {runs} runs")


@pytest.mark.parametrize("metric", METRICS)
def test_hierarchies_by_every_index(metric, inject):
    for seed in seeds(7, inject):
        data, distance, eps, min_samples, _ = some = case(metric, seed)
        eps = math.inf if seed % 2 else eps
        core = core_distances(distance, lambda p, near, m=min_samples: len(near) >= m, eps)
        options = {"metric": metric, "max_eps": eps, "n_jobs": 1 + seed % 3}
        for index in some.indexes(gd.Need(eps), gd.Need(eps, min_samples)):
            ordering = gd.optics(data, min_samples, index=index, **options)
            found = ordering.order, ordering.reachability, ordering.predecessor
            wanted = textbook_optics(distance, core, eps)
            assert tuple(part.tolist() for part in found) == wanted, (seed, index)
            tree = gd.hdbscan(data, 2, min_samples, index=index, **options).hierarchy.to_networkx()
            weights = sorted(weight for *_, weight in tree.edges(data="weight"))
            assert weights == spanning_weights(distance, core, eps), (seed, index)
