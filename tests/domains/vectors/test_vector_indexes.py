"""Every index for rows of numbers, held to the definitions."""

import math

import numpy as np
import pytest
from oracle import expected, expected_dbscan, outcome
from scipy import sparse
from sklearn.cluster import DBSCAN

import gdbscan as gd
from gdbscan.arrays import BLOCK
from gdbscan.data import Data
from gdbscan.domains.vectors.scipy_tree import scipy_search
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Need
from gdbscan.registry import registry
from gdbscan.runtime.policy import WarmUp
from gdbscan.runtime.run import Run

TREES = ["grid", "kdtree"]
INDEXES = ["brute", "ckdtree", *TREES, "blocks"]
POWERS = [1, 2, 3, 1.5, math.inf]


def blobs(seed, n, d, whole=True):
    """Clusters of varied density among noise. Whole numbers force duplicates and ties."""
    rng = np.random.default_rng(seed)
    centres, widths = rng.uniform(0, 60, (8, d)), rng.uniform(0.5, 5, (8, 1))
    which = rng.integers(8, size=n)
    points = centres[which] + widths[which] * rng.normal(size=(n, d))
    points[: n // 8] = rng.uniform(0, 60, (n // 8, d))
    return rng.permutation(points.round() if whole else points)


def minkowski(left, right, p=2):
    total = np.zeros((len(left), len(right)))
    for a, b in zip(left.T, right.T, strict=True):
        gaps = abs(a[:, None] - b)
        terms = gaps * gaps if p == 2 else np.float_power(gaps, p)
        total = np.maximum(total, gaps) if p == math.inf else total + terms
    return total if p == math.inf else np.sqrt(total) if p == 2 else np.float_power(total, 1 / p)


def radius(distances, k):
    """A distance that occurs, so that some pairs lie exactly on the threshold."""
    return np.sort(np.sort(distances)[:, k])[len(distances) // 2]


def search(index, points, metric="euclidean", k=0):
    space = gd.metric(metric).bind(Data(points))
    return registry.lookup("index", index).build(space, Need(math.inf, k), Run())


def triples(blocks):
    blocks = list(blocks)
    owners = np.concatenate([np.unique(block.p) for block in blocks])
    assert len(owners) == len(set(owners)), "a neighbourhood was split between blocks"
    p, q, distance = Pairs.concatenate(blocks)
    return in_order(p, q, distance)


def expected_triples(rows, distances, keep):
    i, j = np.nonzero(keep)
    return in_order(rows[i], j, distances[i, j])


def in_order(p, q, distance):
    """A digest, since pytest would take minutes to show how such long lists differ."""
    table = np.column_stack([p, q, distance])[np.argsort(p << 32 | q)]
    return len(table), hash(table.tobytes())


@pytest.mark.parametrize("seed", range(20))
def test_labels_are_the_definitions(seed):
    rng = np.random.default_rng(seed)
    p, d = POWERS[seed % 5], [1, 2, 3, 7][seed % 4]
    points = blobs(seed, 350, d, whole=p == 3 or seed % 3 > 0)
    distances = minkowski(points, points, p)
    k = rng.choice([3, 10, 90])
    weights = rng.integers(0, 3, 350) if seed % 2 else None
    eps, border = radius(distances, k), ["nearest", "first"][seed % 7 == 0]
    want = expected_dbscan(distances, eps, k, border, points.tolist(), weights)
    for index in INDEXES:
        if index != "blocks" or p == 2:
            options = {"index": index, "weights": weights, "border": border}
            got = gd.dbscan(points, eps, k, metric=gd.metric("minkowski", p=p), **options)
            assert outcome(got) == want, index


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize(("d", "whole"), [(2, True), (5, False)])
def test_balls_and_nearest_neighbours_of_members_and_new_rows(index, d, whole):
    points = blobs(d, 700, d, whole)
    members = search(index, points[:600], k=5)
    extended = members.extended(members.space.extended(Data(points[600:])))
    for found, rows in [(members, np.arange(600)[::-2]), (extended, np.arange(550, 700))]:
        distances = minkowski(points[rows], points[:600])
        for eps in 0.0, radius(distances, 20), math.inf:
            ball = distances <= eps
            assert triples(found.within(rows, eps)) == expected_triples(rows, distances, ball)
            for k in 1, 6, 50, 1000:
                keep = ball & (distances <= np.sort(distances)[:, [min(k, 600) - 1]])
                assert triples(found.nearest(rows, k, eps)) == expected_triples(
                    rows, distances, keep
                )


@pytest.mark.parametrize("index", INDEXES)
def test_pairs_come_once_unless_joined(index):
    points = blobs(1, 900, 3)
    near = np.triu(minkowski(points, points) <= 25, 1)
    sets = np.where(points[:, 0] < 30, 0, np.arange(900) + 1)
    found = search(index, points)
    for joined in (lambda rows: rows), sets.__getitem__:
        seen = np.zeros((900, 900), int)
        for positions in np.array_split(np.arange(900), 7):
            for p, q, _ in found.pairs(positions, 25, joined):
                np.add.at(seen, (np.minimum(p, q), np.maximum(p, q)), 1)
        apart = joined(np.arange(900))[:, None] != joined(np.arange(900))
        assert (seen <= near).all() and (seen == near)[apart].all()


@pytest.mark.parametrize("p", POWERS)
@pytest.mark.parametrize(("d", "scale"), [(1, 0.1), (2, 1), (3, 1e-3), (7, 0.3)])
def test_scipy_s_tree_loses_no_pair_at_the_radius_or_far_out(d, scale, p):
    points, rows = blobs(d, 400, d) * scale, np.arange(400)
    points[:40] += np.repeat([1e5, -1e7, 1e12, 1e40], 10)[:, None]
    space = gd.metric("minkowski", p=p).bind(Data(points))
    distances = space.distances(np.repeat(rows, 400), np.tile(rows, 400)).reshape(400, 400)
    for eps in 0.0, scale, radius(distances, 20), 1e300:
        found, ball = scipy_search(space), distances <= eps
        assert triples(found.within(rows, eps)) == expected_triples(rows, distances, ball)
        chunks = (found.pairs(positions, eps, lambda r: r) for positions in np.array_split(rows, 3))
        a, b, gaps = Pairs.concatenate(pairs for chunk in chunks for pairs in chunk)
        once = in_order(np.minimum(a, b), np.maximum(a, b), gaps)
        assert once == expected_triples(rows, distances, np.triu(ball, 1))


@pytest.mark.parametrize("seed", range(4))
def test_small_inputs_before_the_compiler_has_started(seed, inject):
    inject(warm_up=WarmUp())
    points = blobs(seed, 900, seed + 1, whole=False)
    distances, weights = minkowski(points, points), np.arange(900) % 3 if seed % 2 else None
    weights, eps = weights * 1.75 if seed == 3 else weights, radius(distances, 6)
    want = expected_dbscan(distances, eps, 5, "nearest", points.tolist(), weights)
    assert outcome(gd.dbscan(points, eps, 5, weights=weights, index="ckdtree")) == want


def by_scikit_learn(points, eps, total, weights=None):
    fit = DBSCAN(eps, min_samples=total, algorithm="kd_tree").fit(points, sample_weight=weights)
    return fit.labels_.tolist(), np.isin(np.arange(len(points)), fit.core_sample_indices_).tolist()


@pytest.mark.parametrize(
    ("n", "d", "eps", "total", "weighted"),
    [
        (80_000, 2, 0.12, 8, False),  # several tasks to a build, and links on several threads
        (20_000, 3, 0.95, 12, True),
        (12_000, 2, 2.5, 40, False),  # cliques
        (12_000, 2, 6, 1200, True),  # nodes inside balls, and borders by a search of their own
        (6_000, 12, 11, 60, False),
    ],
)
def test_larger_inputs(n, d, eps, total, weighted):
    points = blobs(d, n, d, whole=False)
    weights = np.random.default_rng(0).integers(0, 4, n) if weighted else None
    want = by_scikit_learn(points, eps, total, weights)
    for index in ["kdtree", "grid" if d < 9 else "blocks"]:
        got = gd.dbscan(points, eps, total, weights=weights, index=index, border="first", n_jobs=4)
        assert outcome(got) == want, index


@pytest.mark.parametrize("offset", [0, 1e7])
def test_wide_rows_near_the_threshold_and_far_outliers(offset):
    indexes = "brute", "kdtree", "blocks"
    rng = np.random.default_rng(0)
    points = blobs(0, 900, 6) @ rng.integers(-1, 2, (6, 100))
    points += rng.normal(size=points.shape) * 1e-7 + offset * rng.integers(2, size=(900, 1))
    points[:6] = np.array([1e18, 1e18, 1e40, -1e40, 1e120, 1e120])[:, None]
    distances = minkowski(points, points)
    for k in 3, 30:
        eps = radius(distances, k)
        want = expected_dbscan(distances, eps, k, values=points.tolist())
        for index in indexes:
            assert outcome(gd.dbscan(points, eps, k, index=index)) == want, index
    rows, keep = np.arange(900), distances <= np.sort(distances)[:, [4]]
    for index in indexes:
        found = search(index, points, k=5).nearest(rows, 5, math.inf)
        assert triples(found) == expected_triples(rows, distances, keep), index


@pytest.mark.parametrize("index", [*TREES, "blocks"])
def test_huge_balls_come_whole_in_bounded_blocks(index):
    n = 150_000 if index in TREES else 40_000
    found = search(index, np.random.default_rng(0).random((n, 2)))
    rows = np.argsort(found.space.points.sum(axis=1))[:40]
    sizes = []
    for pairs in found.within(rows, 2):
        assert pairs.size <= 2 * BLOCK
        sizes += np.unique(pairs.p, return_counts=True)[1].tolist()
    assert sizes == [n] * 40


@pytest.mark.parametrize("index", [*TREES, "blocks"])
def test_groups_custom_cores_and_combinations(index):
    points = blobs(3, 600, 3)
    place, time = minkowski(points[:, :2], points[:, :2]), minkowski(points[:, 2:], points[:, 2:])
    groups = np.arange(600) % 3
    near = (place <= 4) & (time <= 3) & (groups[:, None] == groups)
    balls = gd.Ball(4, key=[0, 1], index=index) & gd.Ball(3, key=2, index=index)
    want = expected(near, lambda p, rows: len(rows) >= 4, "first")
    for core in gd.MinPoints(4), lambda p, rows: len(rows) >= 4:
        assert outcome(gd.cluster(points, balls, core, by=groups, border="first")) == want


def test_dense_groups_are_not_listed_pair_by_pair():
    points = np.random.default_rng(0).random((40_000, 2))
    result = gd.dbscan(points, 2, by=np.arange(40_000) % 2)
    assert result.n_clusters == 2 and result.stats["distance_calls"] < 500 * 40_000


@pytest.mark.parametrize("copies", [1, 3])
def test_borders_of_large_balls_between_clusters(copies):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(1500, 2)) + rng.integers(2, size=(1500, 2)) * 3.6
    points = points.repeat(copies, axis=0)[: 1500 + 300 * (copies - 1)]
    distances, least = minkowski(points, points), 75 + 30 * (copies - 1)
    for border in "nearest", "first":
        want = expected_dbscan(distances, 0.9, least, border, points.tolist())
        for index in TREES:
            assert outcome(gd.dbscan(points, 0.9, least, index=index, border=border)) == want
    met = []

    def first_core(row, cores):
        met.append(len(cores))
        return cores[0]

    for index in TREES:
        met.clear()
        result = gd.dbscan(points, 0.9, least, index=index, border=first_core)
        touching = (distances <= 0.9)[~result.is_core] & result.is_core
        assert sum(met) == touching.sum()
        assert any(len(set(result.labels[cores])) > 1 for cores in touching)


def documents(seed, n):
    """Counts of common words and of a topic's, with some rows empty, equal, negative or huge."""
    rng = np.random.default_rng(seed)
    words = (3000 ** rng.random((n, 12))).astype(int)
    words[:, :8] = rng.integers(3000, size=(n // 10, 8))[rng.integers(n // 10, size=n)]
    counts = rng.integers(-1, 4, words.shape) * (rng.random(words.shape) < rng.random((n, 1)) + 0.4)
    counts = counts * np.where(np.arange(n) == 50, [1, 1e9, 1e200][seed % 3], 1)[:, None]
    counts[: seed % 2 * 5], words[10:20], counts[10:20] = 0, words[10], counts[10]
    return sparse.csr_array((counts.ravel(), (np.arange(n).repeat(12), words.ravel())))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan", "hamming"])
def test_sparse_rows_lose_no_pair(metric, seed):
    space, rows = gd.metric(metric).bind(Data(documents(seed, 250))), np.arange(250)
    distances = space.distances(rows.repeat(250), np.tile(rows, 250)).reshape(250, 250)
    for eps in 0.0, radius(distances, 1), radius(distances, 5), radius(distances, 100), math.inf:
        for index in "inverted", "brute":
            found = registry.lookup("index", index).build(space, Need(eps), Run())
            want = expected_triples(rows, distances, distances <= eps)
            assert triples(found.within(rows, eps)) == want


def test_many_sparse_rows():
    rows = documents(0, 4000)
    got = gd.dbscan(rows, 0.4, 3, metric="cosine")
    assert got.stats["index"] == "inverted" and got.stats["distance_calls"] < 50 * 4000
    assert outcome(got) == outcome(gd.dbscan(rows, 0.4, 3, metric="cosine", index="brute"))
    space, (p, q) = gd.metric("cosine").bind(Data(rows)), np.arange(4000).reshape(2, -1)
    few = space.take(np.append(p[:500], q[:500]))
    assert (space.sums(p, q)[:500] == few.sums(p[:500], p[:500] + 500)).all()
    equal = np.unique(rows[:400].toarray(), axis=0, return_index=True, return_inverse=True)
    assert (space.twins(p[:400]) == equal[1][equal[2]]).all()


def test_auto_follows_the_data():
    rng = np.random.default_rng(0)
    for points, eps, index in [
        (rng.random((100_000, 2)), 0.001, "grid"),
        (blobs(0, 8000, 40), 5, "kdtree"),
        (rng.normal(size=(8000, 100)), 10, "blocks"),
    ]:
        assert gd.dbscan(points, eps).stats["index"] == index
