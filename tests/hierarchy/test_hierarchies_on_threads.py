"""The steps of HDBSCAN that share their work among threads, cut into many small slices."""

import math

import numpy as np
import pytest
from hierarchy_oracle import spanning_weights
from scipy.spatial.distance import cdist

import gdbscan as gd
from gdbscan.hierarchy.forest import sorted_by_weight
from gdbscan.runtime.policy import using
from gdbscan.runtime.run import ALONE_SECONDS, SHORTEST_SLICE

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def short_slices():
    with using(overrides={SHORTEST_SLICE: 50, ALONE_SECONDS: 0}):
        yield


def lattice_points(n, d):
    """Distinct whole numbers, denser in some places, so that very many edges tie."""
    rng = np.random.default_rng(d)
    points = rng.normal(size=(n, d)) * rng.choice([4, 15], (n, 1)) + 60 * rng.integers(
        3, size=(n, 1)
    )
    return rng.permutation(np.unique(points.round(), axis=0))


@pytest.mark.parametrize(("d", "k", "max_eps"), [(2, 1, math.inf), (2, 6, 3), (3, 70, math.inf)])
def test_the_tree_grows_a_minimum_forest(d, k, max_eps):
    points = lattice_points(700, d)
    distance = cdist(points, points)
    core = np.sort(np.where(distance <= max_eps, distance, np.inf))[:, k - 1]
    tree = gd.hdbscan(points, 5, k, max_eps=max_eps, index="kdtree", n_jobs=4).hierarchy
    edges = list(tree.to_networkx().edges(data="weight"))
    assert np.array_equal(tree.core_distances, core)
    assert all(weight == max(core[p], core[q], distance[p, q]) for p, q, weight in edges)
    assert np.array_equal(sorted(w for _, _, w in edges), spanning_weights(distance, core, max_eps))


def test_no_index_or_thread_count_changes_a_result(tmp_path):
    points = lattice_points(2500, 2)
    wanted = gd.hdbscan(points, 5, index="brute", n_jobs=1)
    found = [gd.hdbscan(points, 5, index="grid", n_jobs=n_jobs) for n_jobs in (1, 3, 16)]
    found[-1].save(tmp_path / "saved")
    found.append(gd.load(tmp_path / "saved").hierarchy.select())
    for result in found:
        for field in "labels", "selected", "probabilities", "outlier_scores":
            assert np.array_equal(getattr(result, field), getattr(wanted, field))


def test_weights_that_differ_in_their_last_bits_are_sorted():
    rng = np.random.default_rng(0)
    weights = rng.integers(3, size=500) * (1 + rng.integers(2000, size=500) * 2.0**-52)
    rows = np.arange(500)
    edges = sorted_by_weight([gd.Pairs(rows, rows + 1, weights)], gd.Run(4))
    assert np.array_equal(edges.distance, np.sort(weights))
    assert np.array_equal(weights[edges.p], edges.distance)
    assert np.array_equal(np.sort(edges.q), rows + 1)


def test_slices_condense_weighted_rows_as_they_do_repeated_ones():
    points = lattice_points(900, 2)
    repeats = np.random.default_rng(0).choice([1, 2, 3, 14], len(points), p=[0.6, 0.2, 0.15, 0.05])
    wanted = gd.hdbscan(np.repeat(points, repeats, axis=0), 12, 4, n_jobs=1)
    firsts = np.cumsum(repeats) - repeats
    # Fractions become integers near 2**61, whose sums wrap around.
    for unit in 1, 0.3:
        found = gd.hdbscan(points, 12 * unit, 4 * unit, weights=repeats * unit, n_jobs=4)
        assert found.n_clusters > 5
        assert np.array_equal(found.labels, wanted.labels[firsts])
        assert np.allclose(found.probabilities, wanted.probabilities[firsts])


def test_optics_prunes_blocks_of_balls_on_threads_as_it_does_in_turn():
    points = np.random.default_rng(0).integers(300, size=(9000, 2)).astype(float)
    found = gd.optics(points, 30, index="kdtree", n_jobs=4)
    with using(pair_budget=lambda n: 6 * n):  # The balls do not fit, and are pruned as they come.
        wanted = gd.optics(points, 30, index="kdtree", n_jobs=1)
    for field in "order", "reachability", "predecessor":
        assert np.array_equal(getattr(found, field), getattr(wanted, field))
