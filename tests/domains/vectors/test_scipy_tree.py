"""The route that needs no compiler, held to the definitions at sizes that reach all its steps."""

import math

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gdbscan as gd
from gdbscan.arrays import BLOCK
from gdbscan.domains.vectors.scipy_tree import scipy_search
from gdbscan.runtime.policy import WarmUp

METRICS = {"euclidean": "euclidean", "manhattan": "cityblock", "chebyshev": "chebyshev"}


@pytest.fixture(autouse=True)
def _before_the_compiler(inject):
    inject(eager=False, warm_up=WarmUp(), clock=lambda: 0.0)


def islands(seed, n, d):
    """Whole numbers, so ties abound, in clusters that outgrow their lists of neighbours."""
    rng = np.random.default_rng(seed)
    which = (12 * rng.random(n) ** 3).astype(int)
    widths = rng.uniform(1, 8, (12, 1))
    return (rng.uniform(0, 200, (12, d))[which] + widths[which] * rng.normal(size=(n, d))).round()


def prim(weights):
    """The finite weights of a minimum spanning forest of a complete graph, in order."""
    best = np.full(len(weights), np.inf)
    left = np.ones(len(weights), bool)
    taken = []
    while left.any():
        row = np.flatnonzero(left)[best[left].argmin()]
        taken.append(best[row])
        left[row] = False
        best = np.minimum(best, weights[row])
    return sorted(weight for weight in taken if weight < np.inf)


@pytest.mark.parametrize("seed", range(12))
def test_core_distances_and_the_forest_are_the_definitions(seed):
    metric = list(METRICS)[seed % 3]
    points = islands(seed, 900, [1, 2, 3, 8][seed % 4])
    k, eps = [1, 2, 5, 14, 70][seed % 5], [math.inf, 20.0][seed % 7 > 4]
    distances = cdist(points, points, METRICS[metric])
    distances[distances > eps] = np.inf
    core = np.sort(distances)[:, k - 1]
    weights = np.maximum(distances, np.maximum.outer(core, core))

    search, run = scipy_search(gd.metric(metric).bind(gd.Data(points))), gd.Run()
    found = search.kth_distances(k, eps, run)
    assert found is None if k == 70 else np.array_equal(found, core)
    forest = search.minimum_forest(core, eps, run)
    assert np.array_equal(weights[forest.p, forest.q], forest.distance)
    assert sorted(forest.distance) == prim(weights)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "chebyshev", gd.metric("l2", p=3)])
def test_hierarchies_equal_those_of_brute_force(metric):
    points = islands(5, 700, 3) + 1
    ours, brute = (gd.optics(points, 4, metric=metric, index=name) for name in ("ckdtree", "brute"))
    assert np.array_equal(ours.order, brute.order)
    assert np.array_equal(ours.reachability, brute.reachability)
    ours, brute = (gd.hdbscan(points, metric=metric, index=name) for name in ("ckdtree", "brute"))
    assert np.array_equal(ours.labels, brute.labels)


def test_dense_balls_come_in_bounded_blocks():
    points = np.random.default_rng(0).random((5000, 2))
    search = scipy_search(gd.metric("euclidean").bind(gd.Data(points)))
    sizes = [pairs.size for pairs in search.within(np.arange(1024), 2)]
    assert sum(sizes) == 1024 * 5000
    assert max(sizes) <= 8 * BLOCK


@pytest.mark.parametrize("weight", [1, 2.0**59])
def test_a_large_input_is_counted_and_linked_in_numpy(weight, inject):
    points = islands(0, 30_000, 2) + np.random.default_rng(0).random((30_000, 2))
    weights = np.full(len(points), weight)
    ours = gd.dbscan(points, 0.3, 4 * weight, weights=weights, index="ckdtree")
    assert not gd.runtime.policy.current().warm_up.has_started
    compiled = gd.dbscan(points, 0.3, 4 * weight, weights=weights, index="grid")
    assert np.array_equal(ours.labels, compiled.labels)
    assert np.array_equal(ours.is_core, compiled.is_core)
