"""Any neighbourhood, core predicate and border rule give what the paper's loop gives."""

import gc
import itertools
import random
import tracemalloc
import weakref
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse
from oracle import expected, expected_dbscan, outcome
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

import gdbscan as gd


class Item(NamedTuple):
    row: int
    word: str
    x: int
    few: int
    many: str
    weight: int


def make_items(rng, n):
    """Small whole numbers and short words, so that twins and ties are common."""
    words = ["".join(rng.choices("abc", k=rng.randint(2, 6))) for _ in range(rng.choice([20, n]))]
    span = rng.choice([10, n, 3 * n])
    return [
        Item(
            row,
            rng.choice(words),
            rng.randrange(span),
            rng.choice([0, 0, 0, 1, 2]),
            str(rng.randrange(n // 4)),
            rng.randrange(4),
        )
        for row in range(n)
    ]


class Relation(NamedTuple):
    """A predicate, and what it means."""

    predicate: object
    near: np.ndarray
    distance: np.ndarray | None = None
    values: list | None = None


def simple_relation(rng, items):
    _, word, x, few, many, _ = map(np.array, zip(*items, strict=True))
    gap = abs(x[:, None] - x)
    edits = process.cdist(word.tolist(), word.tolist(), scorer=Levenshtein.distance)
    eps = rng.randint(0, 2)
    one_way = (x[:, None] + 3 * x) % 17 == 0
    listed = np.random.default_rng(rng.randrange(99)).random(gap.shape) < 1.5 / len(x)
    listed |= listed.T

    def rule(a, b):
        return (a.x + 3 * b.x) % 17 == 0

    return rng.choice(
        [
            Relation(gd.Ball(1, key="word"), edits <= 1, edits, word.tolist()),
            Relation(gd.Ball(eps, key="x"), gap <= eps, gap, x.tolist()),
            Relation(gd.Ball(eps, lambda a, b: abs(a.x - b.x)), gap <= eps, gap),
            Relation(gd.Where(lambda a, b: abs(a.x - b.x) <= 4, threads=True), gap <= 4),
            Relation(gd.Where(rule, symmetrize="either"), one_way | one_way.T),
            Relation(gd.Where(rule, symmetrize="both"), one_way & one_way.T),
            Relation(gd.Neighbors(lambda row: np.flatnonzero(listed[row])), listed),
            Relation(gd.Same("few"), few[:, None] == few),
            Relation(gd.Same(lambda item: item.many), many[:, None] == many),
        ]
    )


def relation(rng, items, depth):
    if depth == 0:
        return simple_relation(rng, items)
    a, b = (relation(rng, items, d) for d in rng.sample([depth - 1, rng.randrange(depth)], 2))
    distance = b.distance if a.distance is None else a.distance
    if rng.random() < 0.4:
        return Relation(a.predicate | b.predicate, a.near | b.near, distance)
    # Groups alone leave one ball in charge of ties.
    values = (
        a.values if only_groups(b.predicate) else b.values if only_groups(a.predicate) else None
    )
    return Relation(a.predicate & b.predicate, a.near & b.near, distance, values)


def only_groups(predicate):
    return all(isinstance(part, gd.Same) for part in getattr(predicate, "parts", [predicate]))


def core_test(rng, items, m):
    """A core predicate, and the same test over rows."""

    def weighs(near, shift=0):
        return sum(items[q].weight + shift for q in near)

    def mixed(p, near):
        return len({items[q].few for q in near}) > 1 and p % 3 > 0

    user = gd.Core(lambda item, near: mixed(item.row, [other.row for other in near]))
    return rng.choice(
        [
            *[(gd.MinPoints(m), lambda p, near: len(near) >= m)] * 3,
            (gd.MinWeight(1.5 * m, "weight"), lambda p, near: weighs(near) >= 1.5 * m),
            (gd.MinWeight(m / 2, lambda i: i.weight - 1), lambda p, ns: weighs(ns, -1) >= m / 2),
            (user, mixed),
            (gd.MinPoints(m) & user, lambda p, near: len(near) >= m and mixed(p, near)),
            (user.fn | gd.MinPoints(m), lambda p, near: len(near) >= m or mixed(p, near)),
        ]
    )


def last_core(obj, cores):
    return cores[-1]


@pytest.mark.parametrize("seed", range(36))
def test_any_two_predicates(seed, budget):
    rng = random.Random(seed)
    items = make_items(rng, rng.choice([30, 130]))
    predicate, near, distance, values = relation(rng, items, depth=seed % 3)
    core, min_weight = core_test(rng, items, int(np.quantile(near.sum(axis=1), 0.7)) + 1)
    for border in ("nearest", "first", "noise", last_core):
        result = gd.cluster(items, predicate, core, border=border, n_jobs=1 + seed % 4)
        assert outcome(result) == expected(near, min_weight, border, distance, values)
    assert result.labels[result.representatives()].tolist() == list(range(result.n_clusters))


def words_and_edits(seed, n, distinct=None):
    rng = random.Random(seed)
    words = ["".join(rng.choices("abc", k=rng.randint(3, 6))) for _ in range(distinct or n)]
    words = rng.choices(words, k=n) if distinct else words
    return words, process.cdist(words, words, scorer=Levenshtein.distance, dtype=float)


@pytest.mark.parametrize("groups", [1, 3, 40], ids=["one", "large", "small"])
@pytest.mark.parametrize("distinct", [None, 60], ids=["distinct", "twins"])
def test_clusters_stay_within_groups(groups, distinct, budget):
    words, edits = words_and_edits(groups, 300, distinct)
    by = np.random.default_rng(0).integers(groups, size=300)
    edits[by[:, None] != by] = np.inf
    m = int(np.quantile((edits <= 1).sum(axis=1), 0.8)) + 1
    for border in ("nearest", "first", last_core):
        result = gd.dbscan(words, 1, m, by=by, border=border)
        assert outcome(result) == expected_dbscan(edits, 1, m, border, words)
    assert set(result.roles) == {"core", "border", "noise"}


@pytest.mark.parametrize("core", [gd.MinPoints(300), lambda p, near: len(near) >= 300])
def test_large_groups_in_a_union(core, budget):
    x = np.random.default_rng(0).integers(400, size=650)
    group = np.repeat([0, 1, 2, 3], [298, 270, 2, 80])
    gap = abs(x[:, None] - x)
    result = gd.cluster(x, gd.Same(group) | gd.Ball(1), core)
    near = (group[:, None] == group) | (gap <= 1)
    assert outcome(result) == expected(near, lambda p, near: len(near) >= 300, distance=gap)


def test_a_large_group_in_a_union_is_not_listed_pair_by_pair():
    class Counted(gd.Neighborhood, gd.Neighborhoods):
        """No neighbours, and a count of the pairs that it is asked about."""

        n, asked = 5000, 0

        def bind(self, data, run):
            return self

        def neighbors(self, rows):
            yield gd.Pairs(rows, rows)

        def test(self, p, q):
            self.asked += len(p)
            return p == q

    counted = Counted()
    result = gd.cluster(range(5000), counted | gd.Same(lambda i: i % 2), gd.MinPoints(3))
    assert result.labels.tolist() == [0, 1] * 2500
    assert counted.asked < 50_000


WEIGHTS = {
    "whole": ([0, 1, 2, 5], 20),
    "whole floats": ([0.0, 1.0, 3.0], 12.5),
    "flags": ([True, False], 4),
    "negative": ([-2, 1, 3], 6),
    "negative total": ([-2, -1, 1], -3),
    "fractions": ([0.125, 0.5, 1.75], 7.5),
    "negative fractions": ([-0.5, 0.25, 1.5], 3.25),
    "exact fractions": ([Fraction(1, 3), Fraction(1, 7)], Fraction(44, 21)),
    "tiny": ([2.0**-1000, 2.0**-999], 13 * 2.0**-1000),
    "huge floats": ([2.0**1000, 2.0**1001], 13 * 2.0**1000),
    "one outweighs": ([1, 1, 1, 1, 1, 1, 1, 2**62], 12),
    "64 bits": ([2**63 + 1, 2**63, 1], 5 * 2**63 + 4),
    "past floats": ([10**400, 1], 4 * 10**400 + 4),
}


@pytest.mark.parametrize("distinct", [None, 50], ids=["distinct", "twins"])
@pytest.mark.parametrize("kind", WEIGHTS)
def test_weights(kind, distinct, budget):
    words, edits = words_and_edits(1, 200, distinct)
    choices, total = WEIGHTS[kind]
    weights = random.Random(0).choices(choices, k=200)
    result = gd.dbscan(words, 1, total, weights=weights)
    assert outcome(result) == expected_dbscan(edits, 1, total, values=words, weights=weights)
    assert 0 < result.is_core.sum() < 200


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i4", "u8", "f2", "f4", "f8", "O"])
def test_weights_of_any_type(dtype):
    weights = np.ones(301, dtype)
    for total, label in [(300, 0), (np.float32(300), 0), (300.5, -1), (np.inf, -1), (2**70, -1)]:
        result = gd.dbscan([0] * 300 + [9], 1, total, weights=weights)
        assert result.labels.tolist() == [label] * 300 + [-1]
    assert gd.dbscan(range(301), 0, 0, weights=weights).is_core.all()


def test_whole_weights_equal_repeated_rows():
    words, _ = words_and_edits(2, 150)
    weights = np.random.default_rng(0).integers(1, 5, size=150)
    repeated = gd.dbscan(np.repeat(words, weights), 1, 15)
    weighted = gd.dbscan(words, 1, 15, weights=weights)
    assert np.array_equal(np.repeat(weighted.labels, weights), repeated.labels)
    assert np.repeat(weighted.canonical(), weights).tolist() == repeated.canonical()


@pytest.mark.parametrize("weight", [0.3, -0.3])
def test_fractions_pass_within_rounding_and_no_further(weight):
    def cores(total):
        return gd.dbscan([0, 0, 0], 1, total, weights=[weight] * 3).is_core.tolist()

    assert cores(3 * weight + 1e-13) == [True] * 3
    assert cores(3 * weight + 1e-11) == [False] * 3


@pytest.mark.parametrize("metric", ["levenshtein", lambda a, b: Levenshtein.distance(a, b)])
@pytest.mark.parametrize("core", [gd.MinPoints(3), lambda p, near: len(near) >= 3])
def test_duplicates_count_once_in_each_group(metric, core, budget):
    words, edits = words_and_edits(3, 200, 70)
    by = [row % 2 for row in range(200)]
    edits[np.not_equal.outer(by, by)] = np.inf
    cased = [word.upper() if row % 3 else word for row, word in enumerate(words)]
    result = gd.cluster(cased, gd.Ball(1, metric), core, key=str.lower, by=by, duplicates="once")
    values = None if callable(metric) else words
    assert outcome(result) == expected(
        edits <= 1, lambda p, near: len({words[q] for q in near}) >= 3, "nearest", edits, values
    )


def test_a_duplicate_that_counts_once_has_its_greatest_weight():
    def labels(total):
        options = {"weights": [1, 4, 2], "duplicates": "once"}
        return gd.dbscan(["a", "a", "b"], 1, total, **options).labels.tolist()

    assert (labels(6), labels(7)) == ([0, 0, 0], [-1, -1, -1])


@pytest.mark.parametrize("groups", [None, 2, 12])
@pytest.mark.parametrize("copies", [1, 4], ids=["distinct", "twins"])
@pytest.mark.parametrize("kind", ["by value", "by row", "by the second part", "no distances"])
def test_border_objects_between_clusters(kind, copies, groups, budget):
    # Places of weight 0 lie between clusters: 2 from one core, and 1 or 2 from the other.
    rng = np.random.default_rng(0)
    cells = [[0, 2, 4, 6, 8], [0, 2, 4, 5, 7], [0, 2, 3, 5, 7]] * 4
    order = rng.permutation(60 * copies) % 60
    x = (np.array(cells) + 20 * np.arange(12)[:, None]).ravel()[order]
    weights = np.tile([2, 1, 0, 1, 2], 12)[order]
    by = groups and x // 20 % groups
    gap = abs(x[:, None] - x)
    predicate, distance, values = {
        "by value": (gd.Ball(2), gap, x.tolist()),
        "by row": (gd.Ball(2, lambda a, b: abs(a - b)), gap, None),
        "by the second part": (gd.Where(lambda a, b: abs(a - b) <= 2) & gd.Ball(50), gap, None),
        "no distances": (gd.Neighbors(lambda row: np.flatnonzero(gap[row] <= 2)), None, None),
    }[kind]

    def heavy(p, near):
        return weights[near].sum() >= 3 * copies

    seen = set()
    for border in ("nearest", "first", last_core):
        result = gd.cluster(x, predicate, gd.MinWeight(3 * copies, weights), by=by, border=border)
        assert outcome(result) == expected(gap <= 2, heavy, border, distance, values)
        seen.add(tuple(result.labels))
    assert len(seen) == 3


@pytest.mark.parametrize("form", [str, str.encode, list, lambda word: tuple(map(ord, word))])
def test_a_tie_goes_to_the_smallest_string_in_any_order_of_rows(form):
    weights = {"zzzz": 2, "zzzb": 1, "zzbb": 0, "zbbb": 1, "bbbb": 2}
    for words in itertools.permutations(weights):
        options = {"metric": "levenshtein", "key": form, "weights": weights.get}
        labels = gd.dbscan(words, 1, 3, **options).to_dict()
        assert labels["zzbb"] == labels["zbbb"] != labels["zzzb"]


def test_first_gives_the_labels_of_scikit_learn():
    from sklearn.cluster import DBSCAN

    words, edits = words_and_edits(5, 300)
    weights = np.random.default_rng(0).integers(-1, 4, size=300)
    peer = DBSCAN(1, min_samples=14, metric="precomputed").fit(edits, sample_weight=weights)
    result = gd.dbscan(words, 1, 14, weights=weights, border="first")
    assert np.array_equal(result.labels, peer.labels_)
    assert np.array_equal(np.flatnonzero(result.is_core), peer.core_sample_indices_)


def test_a_border_object_with_no_distance_to_its_cores_still_joins_one():
    matrix = scipy.sparse.coo_array(([1.0, 1.0], ([0, 2], [1, 3])), shape=(5, 5))
    listed = gd.Neighbors([[4], [], [4], [], [0, 2]].__getitem__)
    core = gd.MinWeight(2, [1, 1, 1, 1, -1]) | gd.MinWeight(2, [0, 2, 0, 2, 0])
    result = gd.cluster(matrix, gd.Ball(1, "precomputed") | listed, core)
    assert result.labels.tolist() == [0, 0, 1, 1, 0]


@pytest.mark.parametrize("min_samples", [5, 3900])
def test_dense_data_needs_no_room_for_its_pairs(min_samples, inject):
    inject(pair_budget=lambda n: 8 * n)
    near = gd.Where(lambda a, b: abs(a - b) < 2, batch=True)
    points = np.linspace(0, 1, 4000)
    gd.cluster(points[:800], near, gd.MinPoints(800))  # the compiler's memory does not count
    tracemalloc.start()
    result = gd.cluster(points, near, gd.MinPoints(min_samples))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.is_core.all()
    assert result.n_clusters == 1
    assert peak < 8 * 4000**2 / 8  # a quarter of one number for each pair


def test_different_values_in_one_group_are_no_duplicates():
    result = gd.cluster(["a1", "a2", "b1", "b1"], gd.Same(0), gd.MinPoints(2), duplicates="once")
    assert result.labels.tolist() == [0, 0, -1, -1]


@pytest.mark.parametrize(
    "core", [gd.MinPoints(3) & gd.MinWeight(2, len), gd.MinWeight(2, lambda word: len(word) - 2)]
)
def test_twins_are_collapsed_under_any_sums_of_whole_weights(core):
    result = gd.cluster(["aaa"] * 2000 + ["aab", "z"], gd.Ball(1), core)
    assert result.labels.tolist() == [0] * 2001 + [-1]
    assert result.stats["distance_calls"] < 100


@pytest.mark.parametrize("border", ["nearest", "first"])
def test_large_groups_use_their_index_s_own_answers(border, inject):
    from gdbscan.predicates import grouped

    inject(overrides={grouped.OWN_ANSWERS_FROM: 150})
    rng = np.random.default_rng(0)
    points = rng.integers(25, size=(600, 2)) + rng.random((600, 2)).round(1)
    groups = rng.choice(4, 600, p=[0.4, 0.35, 0.2, 0.05])
    apart = np.sqrt(((points[:, None] - points) ** 2).sum(axis=2))
    distance = np.where(groups[:, None] == groups, apart, np.inf)
    result = gd.dbscan(points, 2, 5, by=groups, index="kdtree", border=border)
    assert outcome(result) == expected_dbscan(distance, 2, 5, border, points.tolist())


def test_a_finished_run_leaves_its_index_to_no_garbage_collector():
    searches = []

    class Scan(gd.Search):
        def within(self, rows, eps):
            yield self.space.within(rows, np.arange(self.n), eps)

    class Scanning(gd.Index):
        def cost(self, space, need):
            return 0

        def build(self, space, need, run):
            search = Scan(space)
            searches.append(weakref.ref(search))
            return search

    gc.disable()
    try:
        gd.dbscan([0, 1, 2, 9], 1, 3, index=Scanning())
        assert [search() for search in searches] == [None]
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("call", "kind", "remedy"),
    [
        (lambda: gd.DBSCAN, AttributeError, "from gdbscan.sklearn import DBSCAN"),
        (lambda: gd.HDBSCAN, AttributeError, "from gdbscan.sklearn import HDBSCAN"),
        (lambda: gd.nothing, AttributeError, "has no attribute 'nothing'$"),
        (lambda: gd.dbscan([0, 1], 1, sample_weight=[1, 2]), TypeError, "as weights="),
        (lambda: gd.dbscan([0, 1]), TypeError, "needs eps.*eps='auto'"),
        (lambda: gd.dbscan([0, 1], min_samples=2), TypeError, "needs eps"),
    ],
)
def test_the_habits_of_scikit_learn_get_a_remedy(call, kind, remedy):
    with pytest.raises(kind, match=remedy):
        call()
