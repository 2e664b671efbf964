"""Random small cases: every index, metric, border rule and thread count against the oracle.

For a long run, with bounds checking in the kernels:

    export NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d)
    GDBSCAN_SEEDS=5000 pytest tests/test_differential.py
"""

import os

import networkx as nx
import numpy as np
import pytest
from oracle import expected_dbscan, outcome

import gdbscan as gd
from gdbscan.registry import registry

SEEDS = int(os.environ.get("GDBSCAN_SEEDS", 12))


def strings(rng, n):
    letters = list(rng.choice(["ab", "abc ", "ACGT", "aé\U0001f600Ł"]))
    stem = "".join(rng.choice(letters, rng.choice([0, 0, 6, 62])))
    return [stem + "".join(rng.choice(letters, rng.integers(6))) for _ in range(n)]


def points(rng, n):
    shape = n, rng.choice([1, 2, 3, 5, 17])
    values = rng.integers(-3, 4, shape) if rng.random() < 0.6 else rng.normal(size=shape)
    return values * rng.choice([1, 0.1, 1e-9, 1e12])


def sets(rng, n):
    return [set(rng.choice(9, rng.integers(6)).tolist()) for _ in range(n)]


def graph(rng, n):
    network = nx.gnm_random_graph(n, rng.integers(3 * n), seed=int(rng.integers(2**31)))
    for edge in network.edges.values():
        edge["weight"] = int(rng.integers(5)) / 10
    return network


def records(rng, n):
    return [{"x": int(rng.integers(9)), "c": str(rng.integers(3))} for _ in range(n)]


METRICS = {
    **dict.fromkeys(
        ["levenshtein", "normalized_levenshtein", "hamming", "damerau_levenshtein"], strings
    ),
    **dict.fromkeys(["osa", "indel", "jaro_winkler", "token_set"], strings),
    **dict.fromkeys(["euclidean", "manhattan", "chebyshev", "cosine", "sqeuclidean"], points),
    "haversine": lambda rng, n: rng.integers(-3, 4, (n, 2)) * [30, 60],
    "jaccard": sets,
    "shortest_path": graph,
    "structural": graph,
    "gower": records,
}


def check(metric, seed):
    """Run one data set through each index that can serve it. Returns the number of runs."""
    rng = np.random.default_rng(seed)
    n = int(rng.choice([2, 9, 20, 45]))
    data, runs = METRICS[metric](rng, n), 0
    space, everyone = gd.metric(metric).bind(gd.Data(data)), np.arange(n)
    distance = space.distances(*np.indices((n, n)).reshape(2, -1)).reshape(n, n)
    eps = float(np.nanquantile(distance[np.isfinite(distance)], rng.random() ** 2, method="lower"))
    weights = rng.integers(3, size=n) if seed % 3 == 0 else None
    min_samples, order = int(rng.integers(1, 7)), space.rank(everyone).tolist()
    indexes = [
        entry.name
        for entry in registry.entries("index")
        if space.triangle or not entry.value.needs_triangle
        if not entry.value.refusal(space, gd.Need(eps))
    ]
    for border in ("nearest", "first", "noise"):
        wanted = expected_dbscan(distance, eps, min_samples, border, order, weights)
        for index in indexes:
            options = {"index": index, "border": border, "n_jobs": 1 + (runs + seed) % 3}
            result = gd.dbscan(data, eps, min_samples, metric=metric, weights=weights, **options)
            assert outcome(result) == wanted, (metric, seed, options)
            runs += 1
    return runs


@pytest.mark.parametrize("metric", METRICS)
def test_every_index_gives_the_oracle_s_result(metric):
    assert sum(check(metric, seed) for seed in range(SEEDS)) >= 3 * SEEDS
