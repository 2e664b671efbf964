"""A registered lower bound changes the calls of a function, and none of its results."""

import pickle

import numba
import numpy as np
import pytest
from rapidfuzz.distance import OSA, Levenshtein

import gdbscan as gd
from gdbscan import testing

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
WORDS = ["".join(rng.choice(list("abcd"), rng.integers(3, 7))) for _ in range(260)]
POINTS = [tuple(point) for point in rng.integers(0, 25, (260, 2)) / 10]


def costly_gaps(a, b):
    return Levenshtein.distance(a, b, weights=(3, 3, 2)) / 2


def city_block(a, b):
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


def widest(a, b):
    return max(abs(a[0] - b[0]), abs(a[1] - b[1]))


CASES = {
    "name": (WORDS, costly_gaps, "levenshtein", 2, "deletions"),
    "measure": (POINTS, city_block, gd.metric("euclidean"), 0.3, "kdtree"),
    "own metric": (POINTS, city_block, gd.Metric(widest, triangle=True), 0.3, "vptree"),
}


@pytest.fixture(params=CASES)
def case(request):
    objects, fn, bound, eps, index = CASES[request.param]
    return objects, fn, gd.Metric(fn, lower_bound=bound), eps, index


def test_flat_clusters_and_new_objects(case, budget):
    objects, fn, metric, eps, index = case
    old, new = objects[:200], objects[200:]
    by = np.arange(200) % 2
    for options in [{}, {"by": by}]:
        expected = gd.dbscan(old, eps, 4, metric=fn, **options)
        for name in ("auto", index):
            found = gd.dbscan(old, eps, 4, metric=metric, index=name, **options)
            assert found.labels.tolist() == expected.labels.tolist()
            groups = {"by": by[:60]} if options else {}
            assert found.predict(new, **groups).tolist() == expected.predict(new, **groups).tolist()
            assert found.stats["distance_calls"] < expected.stats["distance_calls"] / 2
    assert index in found.stats["index"]


@pytest.mark.parametrize("is_bounded", [True, False])
def test_hierarchies(case, budget, is_bounded):
    objects, fn, metric, eps, index = case
    max_eps = eps if is_bounded else np.inf
    objects = objects if is_bounded else objects[:80]
    matrix = np.array([[fn(a, b) for b in objects] for a in objects])
    expected = gd.optics(matrix, 4, metric="precomputed", max_eps=max_eps)
    index = index if is_bounded else "brute"
    found = gd.optics(objects, 4, metric=metric, max_eps=max_eps, index=index)
    assert found.core_distances.tolist() == expected.core_distances.tolist()
    assert found.reachability.tolist() == expected.reachability.tolist()
    tree = gd.hdbscan(objects, 4, metric=metric, max_eps=max_eps, index=index)
    assert tree._density._forest.distance.tolist() == expected._forest.distance.tolist()


def test_a_hierarchy_measures_few_of_the_candidates():
    metric = gd.Metric(costly_gaps, lower_bound="levenshtein")
    candidates = sum(Levenshtein.distance(a, b) <= 3 for a in WORDS for b in WORDS) / 2
    assert gd.hdbscan(WORDS, 3, metric=metric, max_eps=3).stats["distance_calls"] < candidates / 2


def test_sweep_and_mutual_nearest(case):
    objects, fn, metric, eps, _ = case
    radii = [eps / 2, eps]
    swept = [gd.sweep(objects, radii, 4, metric=each).n_clusters.tolist() for each in (fn, metric)]
    assert swept[0] == swept[1]
    mutual = [gd.cluster(objects, gd.MutualNearest(3, m), gd.MinPoints(3)) for m in (fn, metric)]
    assert mutual[0].labels.tolist() == mutual[1].labels.tolist()


def test_lookup_with_changes(case):
    objects, fn, metric, eps, _ = case
    answers = []
    for each in (fn, metric):
        lookup = gd.Lookup(
            objects[:100], gd.Metric(fn, True) if each is fn else each, index="mtree"
        )
        lookup.add(objects[100:150])
        lookup.remove([3, 120])
        found = lookup.within(eps, objects[150:170]) + lookup.nearest(3, objects[170:190])
        answers.append([(one.rows.tolist(), one.distances.tolist()) for one in found])
    assert answers[0] == answers[1]


def test_incremental(case):
    objects, fn, metric, eps, index = case
    growing = gd.Incremental(eps, 4, metric=metric, index=index)
    for part in (objects[:1], objects[1:150], objects[150:151], objects[151:]):
        growing.add(part)
    expected = gd.dbscan(objects, eps, 4, metric=fn)
    assert pickle.loads(pickle.dumps(growing)).result().labels.tolist() == expected.labels.tolist()


def test_the_checks_for_plugins_pass(case):
    objects, _, metric, eps, index = case
    testing.check_metric(metric, objects[:30])
    testing.check_index(index, objects[:60], metric, [eps])


@pytest.mark.parametrize("duplicates", ["count", "once"])
def test_copies_are_merged_unless_the_function_parts_them(duplicates):
    def with_unread(a, b):
        return costly_gaps(a, b) + 2 * ("d" in a or "d" in b)

    copies = WORDS[:40] * 6
    options = {"duplicates": duplicates, "metric": with_unread}
    expected = gd.dbscan(copies, 2, 3, **options), gd.optics(copies, 3, max_eps=3, **options)
    options["metric"] = gd.Metric(with_unread, lower_bound="levenshtein")
    assert gd.dbscan(copies, 2, 3, **options).labels.tolist() == expected[0].labels.tolist()
    ordering = gd.optics(copies, 3, max_eps=3, **options)
    assert ordering.reachability.tolist() == expected[1].reachability.tolist()
    growing = gd.Incremental(2, 3, **options)
    growing.add(copies[:100])
    growing.add(copies[100:])
    assert growing.result().labels.tolist() == expected[0].labels.tolist()


def test_copies_cost_a_call_or_two_each():
    metric = gd.Metric(costly_gaps, lower_bound="levenshtein")
    assert gd.dbscan(WORDS[:5] * 400, 1, metric=metric).stats["distance_calls"] < 3 * 2000


def test_the_bound_measures_prepared_objects():
    metric = gd.Metric(costly_gaps, lower_bound="levenshtein", prepare=str.lower)
    found = gd.dbscan(["ABC", "abd", "xyz"], 1, 2, metric=metric)
    assert found.labels.tolist() == [0, 0, -1]
    assert found.predict(["ABX", "Q"]).tolist() == [0, -1]


def test_a_false_bound_is_an_error_though_it_hides_few_pairs():
    # Each word has an alphabet of its own, so only its swapped twin shows the fault.
    words = ["".join(map(chr, range(start, start + 4))) for start in range(256, 4256, 4)]
    swapped = [word[1] + word[0] + word[2:] for word in words]
    metric = gd.Metric(lambda a, b: OSA.distance(a, b), lower_bound="levenshtein")
    with pytest.raises(ValueError, match=r"lower_bound gives 2\.0 .* only 1\.0"):
        gd.dbscan(words + swapped, 1, 2, metric=metric)


@pytest.mark.parametrize(
    ("bound", "words"), [("levenstein", "Did you"), ("shortest_path", "graph")]
)
def test_a_bound_that_cannot_serve(bound, words):
    with pytest.raises(ValueError, match=words):
        gd.dbscan(WORDS, 1, metric=gd.Metric(costly_gaps, lower_bound=bound))


def test_compiled_code_sees_each_kind_of_string_as_it_is():
    from gdbscan.spaces.typed_objects import borrowed, item, typed_objects

    strings = ["", "plain", "é", "a\0b", "λx", "plain", "😀y"]

    @numba.njit
    def equals(typed, i, string):
        seen = item(borrowed(typed), i)
        return seen == string and hash(seen) == hash(string) and seen.isascii() == string.isascii()

    typed = typed_objects(gd.Data(strings))
    assert all(equals(typed, i, string) for i, string in enumerate(strings))
