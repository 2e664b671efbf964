"""Every kind of core predicate gives the cores of its definition, and their clusters."""

import math
import pickle

import numba
import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import gdbscan as gd
from gdbscan.predicates.grouped import OWN_ANSWERS_FROM
from gdbscan.runtime import policy

EPS = 5


def scene(seed, n=600):
    """Whole coordinates in a dense patch and around it, so that ties and duplicates are common."""
    rng = np.random.default_rng(seed)
    spread = rng.choice([4, 12, 30], (n, 1))
    return np.round(rng.normal(size=(n, 2)) * spread), rng


def spread_out(obj, near, distances):
    return (1 / (1 + distances) > 0.2).sum() >= 7


def spread_out_batch(objects, near, starts, distances):
    return np.add.reduceat((1 / (1 + distances) > 0.2).astype(int), starts) >= 7


spread_out_compiled = numba.njit(spread_out)


def definitions(d, near, weights, rng):
    """Predicates with their cores. `near[p, q]` says whether q counts for p."""
    n = len(d)
    keys = rng.integers(40, size=n)
    own = rng.integers(4, size=n)
    mask = rng.random(n) < 0.3
    count = near @ weights
    density = np.array([math.fsum(row) for row in near * weights * np.exp(-(d**2) / 18)])
    close = (near & (d < 4)).sum(axis=1) >= 7
    yield mask, mask
    yield ~mask, ~mask
    yield mask & gd.MinPoints(6), mask & (count >= 6)
    yield gd.MinPoints(20) | mask, mask | (count >= 20)
    yield gd.MinPoints(6) & gd.MinWeight(14, own), (count >= 6) & (near @ own >= 14)
    yield gd.MinPoints(30) | gd.MinWeight(14, own), (count >= 30) | (near @ own >= 14)
    for total in 1, 4, 40:
        yield gd.MinDensity(total, 3), density >= total
    yield gd.MinDensity(4, 3) & ~mask | gd.MinPoints(50), (density >= 4) & ~mask | (count >= 50)
    yield gd.Core(spread_out, distances=True), close
    yield gd.Core(spread_out, True, distances=True) & ~mask, close & ~mask
    yield gd.Core(spread_out_batch, True, batch=True, distances=True), close
    yield gd.Core(spread_out_compiled, True, distances=True), close
    yield gd.Core(lambda obj, near: len(near) % 3 == 0), near.sum(axis=1) % 3 == 0
    yield gd.MinPoints(4).over(gd.Ball(2)), (near & (d <= 2)) @ weights >= 4
    if near.diagonal().all():
        distinct = np.array([len(set(keys[row])) for row in near])
        for least in 1, 5, 30:
            yield gd.MinDistinct(least, keys), distinct >= least


def assert_clusters(result, is_core, near, d):
    """The cores are these, linked as `near` says, and each border is with a nearest core."""
    np.testing.assert_array_equal(result.is_core, is_core)
    _, components = connected_components(near[is_core][:, is_core])
    np.testing.assert_array_equal(result.labels[is_core], components)
    to_cores = np.where(near & is_core, d, np.inf)
    least = to_cores.min(axis=1)
    np.testing.assert_array_equal(result.labels >= 0, least < np.inf)
    is_chosen = (to_cores == least[:, None]) & (result.labels == result.labels[:, None])
    assert is_chosen.any(axis=1)[least < np.inf].all()


@pytest.mark.parametrize("index", ["kdtree", "brute"])
@pytest.mark.parametrize("option", ["plain", "weights", "by", "once"])
def test_cores_follow_their_definitions(index, option, budget):
    points, rng = scene(len(option), 400)
    d = cdist(points, points)
    near = d <= EPS
    weights = np.ones(len(d))
    counted = np.ones(len(d), bool)
    options = {}
    if option == "weights":
        weights = options["weights"] = rng.integers(8, size=len(d)) / 4
    if option == "by":
        groups = options["by"] = rng.choice(3, len(d), p=[0.7, 0.25, 0.05])
        near &= groups == groups[:, None]
    if option == "once":
        options["duplicates"] = "once"
        counted = (d == 0).argmax(axis=1) == np.arange(len(d))
    with policy.using(overrides={OWN_ANSWERS_FROM: 150}):
        for core, is_core in definitions(d, near & counted, weights, rng):
            if option == "once" and "batch=True" in repr(core):
                continue  # Its `reduceat` cannot take an empty list.
            result = gd.cluster(points, gd.Ball(EPS, index=index), core, **options)
            assert_clusters(result, is_core, near, d)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine"])
def test_a_tree_gives_the_distances_of_other_metrics(metric):
    points = np.random.default_rng(0).normal(size=(900, 3))
    d = cdist(points, points, metric)
    eps = np.quantile(d, 0.1)
    density = ((d <= eps) * np.exp(-0.5 * (d / eps) ** 2)).sum(axis=1)
    total = density.mean()
    result = gd.cluster(points, gd.Ball(eps, metric, index="kdtree"), gd.MinDensity(total, eps))
    assert_clusters(result, density >= total, d <= eps, d)


def test_sweeps_and_hierarchies_agree_with_the_definitions():
    points, _ = scene(1, 150)
    d = cdist(points, points)
    by_radius = [
        definitions(d, d <= eps, np.ones(len(d)), np.random.default_rng(0)) for eps in (3, EPS)
    ]
    for (core, narrow), (_, wide) in zip(*by_radius, strict=True):
        sweep = gd.sweep(points, [3, EPS], core=core)
        for row, is_core, near in zip(sweep, (narrow, wide), (d <= 3, d <= EPS), strict=True):
            assert row["noise"] == (~near[:, is_core].any(axis=1)).sum()
            assert row["n_clusters"] == connected_components(near[is_core][:, is_core])[0]
        if getattr(core, "monotone", True):
            radii = gd.optics(points, core=core).core_distances
            np.testing.assert_array_equal([radii <= 3, radii <= EPS], [narrow, wide])


def test_over_takes_a_one_way_neighborhood_and_the_key():
    x = np.random.default_rng(0).integers(200, size=80)
    ahead = (x - x[:, None] >= 0) & (x - x[:, None] <= 6)
    core = gd.MinPoints(4).over(lambda a, b: 0 <= b - a <= 6)
    result = gd.cluster([{"x": value} for value in x.tolist()], gd.Ball(3), core, key="x")
    d = abs(x - x[:, None])
    assert_clusters(result, ahead.sum(axis=1) >= 4, d <= 3, d)


def test_a_density_at_its_threshold_depends_on_no_order():
    points, rng = scene(2)
    d = cdist(points, points)
    density = np.array([math.fsum(row) for row in (d <= EPS) * np.exp(-(d**2) / 18)])
    for total in np.sort(density)[[100, 300, 500]]:
        for index in "kdtree", "brute":
            order = rng.permutation(len(d))
            result = gd.cluster(points[order], gd.Ball(EPS, index=index), gd.MinDensity(total, 3))
            np.testing.assert_array_equal(result.is_core, density[order] >= total * (1 - 1e-12))


@pytest.mark.parametrize("bandwidth", [1e-200, 0.01, 0.7, 50, 1e200])
def test_the_bounds_on_a_density_hold_for_any_scale(bandwidth):
    points, rng = scene(3)
    weights = rng.lognormal(0, 4, len(points))
    d = cdist(points, points)
    with np.errstate(over="ignore"):
        density = ((d <= EPS) * np.exp(-0.5 * (d / bandwidth) ** 2)) @ weights
    for total in np.sort(density)[[100, 300, 500]] * (1 + 1e-9):
        core = gd.MinDensity(total, bandwidth)
        result = gd.cluster(points, gd.Ball(EPS, index="kdtree"), core, weights=weights)
        np.testing.assert_array_equal(result.is_core, density >= total)


def test_negative_weights_lower_a_density():
    result = gd.cluster([0, 0, 1, 9], gd.Ball(1), gd.MinDensity(2, 1), weights=[2, 1, -2, 2])
    assert result.is_core.tolist() == [False, False, False, True]


def test_distinct_keys_of_duplicates_all_count():
    core = gd.MinDistinct(2, ["a", "b", "a"])
    result = gd.cluster([0, 0, 9], gd.Ball(1), core, duplicates="once")
    assert result.is_core.tolist() == [True, True, False]


@pytest.mark.parametrize("index", ["kdtree", "brute"])
def test_many_duplicates_are_measured_once(index):
    rng = np.random.default_rng(0)
    points = np.round(rng.normal(size=(700, 2)) * 1.5) * 3
    d = cdist(points, points)
    near = d <= EPS
    weights = rng.integers(8, size=len(d)) / 4
    for core, is_core in definitions(d, near, weights, rng):
        if isinstance(core, gd.MinDensity | gd.MinDistinct):
            result = gd.cluster(points, gd.Ball(EPS, index=index), core, weights=weights)
            assert_clusters(result, is_core, near, d)
            assert index == "kdtree" or result.stats["distance_calls"] < len(d) ** 2 / 20


def test_a_tree_shows_a_monotone_function_few_neighbors():
    points = np.random.default_rng(0).random((4000, 2))
    shown = []

    def enough(objects, near, starts):
        shown.append(len(near))
        return np.diff(starts, append=len(near)) >= 5

    result = gd.cluster(points, gd.Ball(0.3, index="kdtree"), gd.Core(enough, True, batch=True))
    assert result.is_core.all()
    assert sum(shown) < 30 * len(points)  # A ball holds about 850.


def test_a_tree_still_checks_the_claim_to_be_monotone():
    points = np.random.default_rng(0).random((1000, 2))
    core = gd.Core(lambda obj, near: 3 <= len(near) <= 60, monotone=True)
    with pytest.raises(ValueError, match="not monotone"):
        gd.cluster(points, gd.Ball(0.3, index="kdtree"), core)


def test_a_series_of_cores_is_aligned_by_label():
    frame = pd.DataFrame({"x": [0, 5, 9]}, index=list("abc"))
    mask = pd.Series([True, False, False], index=list("cba"))
    for core in mask, mask & gd.MinPoints(1), gd.MinPoints(2) | mask:
        assert gd.cluster(frame, gd.Ball(1), core).is_core.tolist() == [False, False, True]


@pytest.mark.parametrize("n", [0, 1])
def test_tiny_inputs(n):
    cores = gd.MinDistinct(1, [7] * n), gd.MinDensity(1, 1), gd.MinPoints(1).over(gd.Ball(1))
    for core in *cores, np.ones(n, bool):
        assert gd.cluster(np.zeros((n, 2)), gd.Ball(1), core).labels.tolist() == [0] * n


@pytest.mark.parametrize(
    ("near", "core", "message"),
    [
        (gd.Ball(1), np.array([0, 1, 2]), "True or False"),
        (gd.Ball(1), pd.Series([True, None, False], dtype="boolean"), "True or False"),
        (gd.Ball(1), [True], "1 values for 3 rows"),
        (gd.Ball(1), gd.MinDistinct(2, ["a", None, "b"]), "missing"),
        (gd.Same(), gd.MinDensity(1, 1), "has none"),
        (gd.Ball(1), gd.MinDensity(1, 1).over(gd.Same()), "has none"),
    ],
)
def test_mistakes_name_their_cause(near, core, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gd.cluster([0, 1, 5], near, core)


def test_a_block_with_distances_has_three_fields():
    block = gd.Pairs.around(3, [5, 3], [2.0, 0.0]).by_row(distances=True)
    _, _, neighbors = copy = pickle.loads(pickle.dumps(block))
    assert neighbors.tolist() == [3, 5]
    assert copy.distances.tolist() == [0, 2]
    assert gd.Block(*block).distances is None
