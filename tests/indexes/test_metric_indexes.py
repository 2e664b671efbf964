"""The indexes for any metric find what all pairs do, with fewer calls."""

import math
import random

import numpy as np
import pytest
from oracle import expected_dbscan, outcome
from rapidfuzz.distance import Levenshtein

import gdbscan as gd
from gdbscan.indexes.metric import mtree
from gdbscan.runtime.run import Run

TREES = ["pivots", "mtree"]


def points(rng, n):
    return [(rng.gauss(rng.randrange(4) * 9, 1), rng.gauss(0, 2)) for _ in range(n)]


def islands(a, b):
    return abs(a - b) if a % 3 == b % 3 else math.inf


KINDS = {
    "points": (points, math.dist, [0.3, 2]),
    "lattice": (
        lambda rng, n: [(rng.randrange(15), rng.randrange(15)) for _ in range(n)],
        math.dist,
        [0, 1, math.sqrt(2)],
    ),
    "tenths": (
        lambda rng, n: [rng.randrange(900) / 10 for _ in range(n)],
        lambda a, b: abs(a - b),
        [0.1, 0.3],
    ),
    "float32": (
        lambda rng, n: [np.float32(1000 + rng.randrange(900) / 7) for _ in range(n)],
        lambda a, b: abs(a - b) / np.float32(3),
        [float(np.float32(1 / 7) / np.float32(3)), 0.2],
    ),
    "words": (
        lambda rng, n: ["".join(rng.choices("abc", k=rng.randint(0, 9))) for _ in range(n)],
        lambda a, b: Levenshtein.distance(a, b),
        [1, 3],
    ),
    "islands": (lambda rng, n: [rng.randrange(999) for _ in range(n)], islands, [6, 1e300]),
}


def matrix(queries, objects, distance):
    return np.array([[distance(a, b) for b in objects] for a in queries], float)


def assert_found(found, distances, wanted):
    for (rows, near), all_, keep in zip(found, distances, wanted, strict=True):
        assert list(zip(near, rows, strict=True)) == sorted(
            zip(all_[keep], np.flatnonzero(keep), strict=True)
        )


def assert_answers(lookup, queries, distances, eps, k):
    assert_found(lookup.within(eps, queries), distances, distances <= eps)
    ordered = np.sort(distances, axis=1)
    kth = np.fmin(ordered[:, min(k, ordered.shape[1]) - 1], np.inf)
    assert_found(lookup.nearest(k, queries), distances, distances <= kth[:, None])


@pytest.mark.parametrize("index", TREES)
@pytest.mark.parametrize("kind", KINDS)
def test_clusters_are_those_of_the_paper(index, kind):
    make, distance, radii = KINDS[kind]
    objects = make(random.Random(1), 300)
    distances = matrix(objects, objects, distance)
    for eps in radii:
        for min_samples, threads in [(4, False), (25, True)]:
            metric = gd.Metric(distance, threads=threads)
            result = gd.dbscan(objects, eps, min_samples, metric=metric, index=index)
            assert outcome(result) == expected_dbscan(distances, eps, min_samples)


@pytest.mark.parametrize("kind", KINDS)
def test_the_compiled_sieve_loses_nothing(kind, inject):
    inject(small=0)
    make, distance, radii = KINDS[kind]
    objects = make(random.Random(1), 250)
    distances = matrix(objects, objects, distance)
    result = gd.dbscan(objects, radii[0], 4, metric=distance, index="pivots")
    assert outcome(result) == expected_dbscan(distances, radii[0], 4)
    lookup = gd.Lookup(objects[:20], distance, index="mtree")
    lookup.add(objects[20:])
    assert_answers(lookup, objects[:30], distances[:30], radii[-1], 5)


@pytest.mark.parametrize("index", [*TREES, "brute"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [1, 3, 200])
def test_queries_for_members_and_new_objects(index, kind, n):
    make, distance, radii = KINDS[kind]
    rng = random.Random(2)
    objects, new = make(rng, n), make(rng, 30)
    lookup = gd.Lookup(objects, distance, index=index)
    assert_answers(lookup, None, matrix(objects, objects, distance), radii[-1], 5)
    assert_answers(lookup, new, matrix(new, objects, distance), radii[0], 70)


@pytest.mark.parametrize("index", [*TREES, "brute", "auto"])
@pytest.mark.parametrize("kind", ["points", "words"])
def test_built_in_metrics_are_served_too(index, kind):
    make, distance, radii = KINDS[kind]
    rng = random.Random(3)
    objects, new = [tuple(map(round, p)) if kind == "points" else p for p in make(rng, 700)], None
    new = objects[:20]
    lookup = gd.Lookup(objects, index=index)
    assert_answers(lookup, new, matrix(new, objects, distance), radii[-1], 3)


@pytest.mark.parametrize(
    ("kind", "start", "capacity", "most"),
    [
        *((kind, start, 8, 150) for kind in KINDS for start in (1, 100)),
        ("tenths", 300, mtree.CAPACITY.default, 1700),
    ],
)
def test_the_m_tree_follows_insertions_and_deletions(kind, start, capacity, most, inject):
    inject(overrides={mtree.CAPACITY: capacity})
    make, distance, radii = KINDS[kind]
    rng = random.Random(4)
    objects = make(rng, start)
    lookup, live = gd.Lookup(objects, distance, index="mtree"), set(range(start))
    for more, share in [(1, 0), (40, 0.3), (most, 0.9), (5, 1), (60, 0.1)]:
        new = make(rng, more)
        assert lookup.add(new).tolist() == list(range(len(objects), len(objects) + more))
        live |= set(range(len(objects), len(objects) + more))
        objects += new
        for removing in (False, True):
            if removing:
                lookup.remove(gone := rng.sample(sorted(live), int(share * len(live))))
                live -= set(gone)
            queries = make(rng, 10)
            distances = matrix(queries, objects, distance)
            distances[:, [row not in live for row in range(len(objects))]] = np.nan
            assert_answers(lookup, queries, distances, radii[-1], 4)


def test_the_m_tree_splits_stay_balanced_and_its_radii_cover(inject):
    inject(overrides={mtree.CAPACITY: 8})
    objects = points(random.Random(5), 500)
    lookup = gd.Lookup(objects[:1], math.dist, index="mtree")
    lookup.add(objects[1:])
    tree = lookup._index.ensure_built(Run()).search

    def members(node, routing, level):
        found = []
        for row, child, radius, to_parent in tree.entries[node, : tree.sizes[node]].tolist():
            assert (child == -1) == (level == 0)
            assert routing is None or to_parent == math.dist(objects[row], objects[routing])
            below = members(child, row, level - 1) if level else [row]
            assert max(math.dist(objects[row], objects[q]) for q in below) <= radius + 1e-9
            found += below
        return found

    assert tree.height >= 2
    assert sorted(members(tree.root, None, tree.height)) == list(range(500))


@pytest.mark.parametrize("index", TREES)
def test_equidistant_objects(index):
    for eps, label in [(0.5, -1), (1, 0)]:
        result = gd.dbscan(range(600), eps, 2, metric=lambda a, b: a != b, index=index)
        assert set(result.labels) == {label}


def test_equidistant_objects_split_the_m_tree():
    lookup = gd.Lookup([0], lambda a, b: a != b, index="mtree")
    lookup.add(range(1, 400))
    assert lookup.within(1, [7])[0].rows.tolist() == [7, *range(7), *range(8, 400)]


@pytest.mark.parametrize("index", ["auto", *TREES])
def test_a_triangle_broken_only_by_rounding_is_no_error(index):
    metric = gd.Metric(lambda a, b: abs(a - b), triangle=True)
    result = gd.dbscan([i / 10 for i in range(10)], 0.1, 2, metric=metric, index=index)
    assert result.labels.tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("index", "triangle"), [("auto", True), *((tree, False) for tree in TREES)]
)
def test_a_false_triangle_claim_shows_the_objects(index, triangle):
    metric = gd.Metric(lambda a, b: (a - b) ** 2, triangle)
    with pytest.raises(ValueError, match=r"triangle inequality: row \d+ \(\d+\) and .* by way of"):
        gd.dbscan(range(50), 4, metric=metric, index=index)


@pytest.mark.parametrize("index", TREES)
def test_a_built_in_that_is_no_metric_is_refused(index):
    with pytest.raises(ValueError, match=r"triangle inequality.*index='auto'"):
        gd.dbscan(["a", "b"], 0.1, metric="jaro_winkler", index=index)


def test_auto_prunes_only_where_the_triangle_is_declared_and_counts_its_calls():
    objects, seen = points(random.Random(6), 1000), []

    def distance(a, b):
        seen.append((a, b))
        return math.dist(a, b)

    bare = gd.dbscan(objects, 0.2, metric=distance)
    assert (bare.stats["index"], bare.stats["distance_calls"]) == ("brute", len(seen))
    assert len(seen) - len(set(seen)) < 200  # the spot checks; symmetry is asked the other way
    seen.clear()
    pruned = gd.dbscan(objects, 0.2, metric=gd.Metric(distance, triangle=True))
    assert (pruned.stats["index"], pruned.stats["distance_calls"]) == ("pivots", len(seen))
    assert "brute" in pruned.stats["reason"]
    assert len(seen) < bare.stats["distance_calls"] / 20
    assert outcome(pruned) == outcome(bare)


def test_lookup_errors():
    lookup = gd.Lookup(["ab", "ac"], index="vptree", max_eps=1)
    with pytest.raises(TypeError, match="index='mtree'"):
        lookup.add(["b"])
    with pytest.raises(ValueError, match="max_eps"):
        lookup.within(2)
    with pytest.raises(ValueError, match="Row 2 is no member"):
        gd.Lookup(["ab", "ac"], index="mtree").remove([0, 2])


def test_a_hierarchy_of_few_objects_needs_not_many_more_calls_than_all_pairs():
    rng = random.Random(0)
    founders = [rng.choices("ACGT", k=60) for _ in range(30)]
    reads = ["".join(c if rng.random() < 0.97 else "N" for c in f) for f in founders * 10]
    ours = gd.hdbscan(reads, metric=gd.Metric(KINDS["words"][1]), index="pivots")
    assert ours.stats["distance_calls"] < 1.5 * 300**2 / 2
    assert np.array_equal(ours.labels, gd.hdbscan(reads).labels)
