"""Jaccard, its input forms and its indexes, against the definition."""

import os
import pickle
import random
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracle import expected_dbscan, outcome
from scipy import sparse

import gdbscan as gd
from gdbscan.registry import registry
from gdbscan.testing import check_index, check_metric

INDEXES = ["brute", "prefix"]
MULTISET = gd.metric("jaccard", multiset=True)


def jaccard(a, b):
    a, b = Counter(a), Counter(b)
    union = (a | b).total()
    return (union - (a & b).total()) / union if union else 0.0


def matrix_of(objects, others=None):
    return np.array([[jaccard(a, b) for b in others or objects] for a in objects])


def families(seed, n, length, alphabet, most=1):
    """Counters near a few ancestors, with empty and equal ones among them."""
    rng = random.Random(seed)

    def fresh(size):
        return {int(alphabet * rng.random() ** 2): rng.randint(1, most) for _ in range(size)}

    ancestors = [fresh(rng.randint(0, length)) for _ in range(n // 8)]
    return [
        Counter({e: c for e, c in old.items() if rng.random() < 0.85} | fresh(rng.randint(0, 2)))
        for old in rng.choices(ancestors, k=n)
    ]


KINDS = {
    "small sets": (4, 12, 1),
    "sets": (25, 200, 1),
    "large sets": (300, 10**6, 1),
    "multisets": (10, 30, 5),
    "huge counts": (5, 10, 2**31 - 1),
}


@pytest.fixture(scope="module", params=KINDS)
def case(request):
    objects = families(1, 64 if request.param == "large sets" else 160, *KINDS[request.param])
    return objects, matrix_of(objects)


def search_over(objects, index, need):
    space = gd.metric("jaccard").bind(gd.Data(objects))
    return registry.lookup("index", index).build(space, need, gd.Run())


def listed(blocks):
    return sorted(zip(*(a.tolist() for a in gd.Pairs.concatenate(blocks)), strict=True))


def entries(distance, keep, first=0):
    return [(p + first, q, distance[p, q]) for p, q in np.argwhere(keep).tolist()]


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("eps", [0, 0.2, 1 / 3, 0.5, 0.8, 1 - 1e-12, 1, np.inf])
def test_balls_and_pairs_are_those_of_the_definition(case, index, eps):
    objects, distance = case
    rows = np.arange(len(objects))
    for widest in (eps, np.inf):
        search = search_over(objects, index, gd.Need(widest))
        assert listed(search.within(rows, eps)) == entries(distance, distance <= eps)
        once = [(min(p, q), max(p, q), d) for p, q, d in listed(search.pairs(rows, eps, np.array))]
        assert sorted(once) == entries(distance, np.triu(distance <= eps, 1))


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize(("k", "eps"), [(1, np.inf), (4, np.inf), (4, 0.4), (30, 1), (999, 0.9)])
def test_nearest_includes_ties(case, index, k, eps):
    objects, distance = case
    found = search_over(objects, index, gd.Need(eps, k)).nearest(np.arange(len(objects)), k, eps)
    kth = np.sort(distance)[:, min(k, len(objects)) - 1, None]
    assert listed(found) == entries(distance, distance <= np.minimum(kth, eps))


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("eps", [0.4, 1])
def test_new_objects_find_members_only(case, index, eps):
    old = case[0][:50]
    new = [*case[0][50:], old[0] + Counter("x"), Counter("xy"), Counter()]
    search = search_over(old, index, gd.Need(eps, 3))
    longer = search.extended(search.space.extended(gd.Data(new)))
    rows, distance = np.arange(len(new)) + 50, matrix_of(new, old)
    assert listed(longer.within(rows, eps)) == entries(distance, distance <= eps, 50)
    kth = np.minimum(np.sort(distance)[:, 2, None], eps)
    assert listed(longer.nearest(rows, 3, eps)) == entries(distance, distance <= kth, 50)
    assert search.space.n == len(search.space.sets.sizes) == 50


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize(("eps", "min_samples"), [(0.25, 3), (0.5, 8), (0.75, 20), (1, 5)])
def test_clusters_are_those_of_the_paper(case, index, eps, min_samples):
    objects, distance = case
    result = gd.dbscan(objects, eps, min_samples, metric="jaccard", index=index)
    assert outcome(result) == expected_dbscan(distance, eps, min_samples)


def test_the_kit_for_plugins_finds_no_fault():
    bags = families(5, 80, 10, 30, 3)
    check_metric("jaccard", bags)
    check_index("prefix", bags, metric="jaccard")


def test_distances_and_duplicates(case):
    objects, distance = case
    space = pickle.loads(pickle.dumps(gd.metric("jaccard").bind(gd.Data(objects))))
    p, q = np.indices(distance.shape).reshape(2, -1)
    assert np.array_equal(space.distances(p, q), distance.ravel())
    assert np.array_equal(space.twins(np.arange(space.n)), distance.argmin(axis=1))


@pytest.mark.parametrize("eps", [0.3, 0.7, 1])
def test_many_sets_on_threads(eps):
    sets = list(map(set, families(2, 3500, 30, 300)))
    rows = np.array([[e in item for e in range(300)] for item in sets], np.float32)
    overlap = (rows @ rows.T).astype(float)
    union = rows.sum(1) + rows.sum(1)[:, None] - overlap
    distance = (union - overlap) / np.maximum(union, 1)
    expected = outcome(gd.dbscan(distance, eps, 6, metric="precomputed"))
    for index in INDEXES:
        assert outcome(gd.dbscan(sets, eps, 6, index=index)) == expected


def test_auto_spares_small_inputs_the_compiler_and_large_ones_all_pairs():
    sets = list(map(set, families(3, 30_000, 40, 5000)))  # several batches
    assert gd.dbscan(sets[:3000], 0.3).stats["index"] == "brute"
    result = gd.dbscan([*sets, {"a", "b"}, {"a", "b"}], 0.3, 2)
    assert result.stats["index"] == "prefix"
    assert result.stats["distance_calls"] < 20 * len(sets)
    assert result.labels[-1] == result.labels[-2] == result.n_clusters - 1


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize(
    ("sets", "eps", "min_samples", "labels"),
    [
        ([set(), set(), {1}], 0.5, 2, [0, 0, -1]),
        ([set(range(10)), set(range(7))], 0.3, 2, [0, 0]),
        ([{1}, {2}, set()], 1, 3, [0, 0, 0]),
        ([{-1}, {-2}], 0.5, 2, [-1, -1]),
        ([{"a"}, {97}, {"97"}, {b"a"}], 0.5, 2, [-1] * 4),
        ([Counter(a=0), set(), Counter(a=2), {"a"}, {"a": 2.0}], 0, 2, [0, 0, 1, -1, 1]),
        ([{1}], 0, 1, [0]),
        ([], 0.5, 2, []),
    ],
)
def test_small_cases(index, sets, eps, min_samples, labels):
    assert (
        gd.dbscan(sets, eps, min_samples, metric="jaccard", index=index).labels.tolist() == labels
    )


@pytest.mark.parametrize("metric", ["jaccard", "tanimoto"])
@pytest.mark.parametrize("index", [*INDEXES, "pivots", "vptree"])
def test_a_radius_from_a_similarity_takes_in_the_threshold(index, metric):
    for shared in range(1, 20):
        sets = [set(range(20)), set(range(shared))]
        for eps, label in (1 - shared / 20, 0), (1 - shared / 20 - 1e-12, -1):
            assert gd.dbscan(sets, eps, 2, metric=metric, index=index).labels[0] == label


def with_common_parts(seed, n):
    """Sets that are one of a few common parts and some elements of their own, and a few others."""
    rng = random.Random(seed)
    parts = [set(rng.sample("abcdefghijklm", rng.randint(7, 9))) for _ in range(seed % 3 + 1)]
    parts = [parts[0], *parts, *[set("uvwxyz")] * (seed % 2)]
    sets = [rng.choice(parts) | {(i, j) for j in range(rng.choice([1, 1, 2]))} for i in range(n)]
    others = {frozenset(rng.sample("abcdnopqrst", 3)) for _ in range(20 * (seed > 0))}
    return [*sets, *others, {"alone"}]


@pytest.mark.parametrize("seed", range(6))
def test_hierarchies_of_sets_with_a_common_part_are_those_of_all_pairs(seed):
    sets, k = with_common_parts(seed, 1400), [5, 1, 2, 9, 3, 12][seed]
    assert search_over(sets, "prefix", gd.Need(0.9, k)).finds_minimum_edges
    for max_eps in np.inf, 0.6:
        ours, plain = (gd.hdbscan(sets, 8, k, max_eps=max_eps, index=i) for i in INDEXES[::-1])
        assert np.array_equal(ours.labels, plain.labels)
        assert np.array_equal(ours.probabilities, plain.probabilities)
    ours, plain = (gd.optics(sets, k, index=index) for index in INDEXES[::-1])
    assert np.array_equal(ours.order, plain.order)
    assert np.array_equal(ours.reachability, plain.reachability)
    ours, plain = (gd.dbscan(sets, 0.3, k, index=index) for index in INDEXES[::-1])
    assert outcome(ours) == outcome(plain)


@pytest.mark.parametrize("parts", [["abcdefgh"], ["abcdefgh", "efghijkl", "stuvwxyz"]])
def test_a_common_part_takes_linear_work(parts):
    sets = [set(parts[i % len(parts)]) | {i} for i in range(30_000)]
    flat = gd.dbscan(sets, 0.25, n_jobs=1)
    assert flat.n_clusters == len(parts)
    assert flat.stats["distance_calls"] < 20 * len(sets)
    assert gd.hdbscan(sets, 5, n_jobs=1).stats["distance_calls"] < 300 * len(sets)


def all_distances(data, metric):
    space = metric.bind(gd.Data(data))
    return space.distances(*np.indices((space.n,) * 2).reshape(2, -1)).reshape(space.n, -1)


def test_every_form_of_input_gives_the_same_distances():
    bags = families(4, 40, 6, 15, 3)
    table = np.array([[bag[e] for e in range(15)] for bag in bags])
    lists = [list(bag.elements()) for bag in bags]
    either = [
        lists,
        list(map(np.array, lists)),
        pd.Series(lists),
        pl.DataFrame({"items": lists}),
        table,
        table.astype(">f4"),
        pd.DataFrame(table),
        sparse.coo_matrix(table),
        list(sparse.csr_matrix(table)),
        sparse.hstack([sparse.csr_array(table), sparse.csr_array((40, 2**20))]),
    ]
    present = table > 0
    binary = [present, present.tolist(), list(present.astype(int)), pl.DataFrame(present)]
    as_sets, as_multisets = matrix_of(list(map(set, bags))), matrix_of(bags)
    for data in either + binary:
        assert np.array_equal(all_distances(data, gd.metric("jaccard")), as_sets)
    for data in [*either, bags, bags[:20] + lists[20:]]:
        assert np.array_equal(all_distances(data, MULTISET), as_multisets)


def random_rows(draw, *args):
    return getattr(np.random.default_rng(0), draw)(*args)


def as_arrays(rows):
    table = np.array(rows)
    return [table, pd.DataFrame(table), pl.DataFrame(table, orient="row")]


def as_lists(rows):
    return [rows, list(np.array(rows)), pd.Series(rows), pl.Series(rows)]


@pytest.mark.parametrize(
    "table",
    [
        random_rows("poisson", 2, (60, 4)),
        random_rows("poisson", 6, (60, 4)),
        random_rows("integers", 1, 6, (60, 4)),
        random_rows("random", (60, 4)),
        np.array([[17, 25, 0, 0], [31, 42, 9, 0]]),
    ],
)
def test_counts_ratings_and_fractions_are_read_by_column(table):
    wanted = matrix_of([set(np.flatnonzero(row)) for row in table])
    for data in as_arrays(table):
        assert np.array_equal(all_distances(data, gd.metric("jaccard")), wanted)
    growing = gd.Incremental(0.3, 3, metric="jaccard")
    for row in range(len(table)):
        growing.add(table[row : row + 1])
    assert outcome(growing.result()) == outcome(gd.dbscan(wanted, 0.3, 3, metric="precomputed"))


@pytest.mark.parametrize("multiset", [False, True])
@pytest.mark.parametrize(
    "rows",
    [
        [[10, 20, 30], [40, 50, 60]],
        [[1, 1, 2], [1, 2, 2]],
        [[0, 1, 2], [0, 1, 3], [4, 5, 6]],
        [[1, 2, 0, 0], [3, 3, 1, 0]],
        [[0, 0, 1, 2], [0, 3, 3, 1]],
        [[2, 0, 1], [2, 0, 1]],
        random_rows("integers", 0, 50, (30, 8)).tolist(),
    ],
)
def test_equally_long_lists_are_tokens(rows, multiset):
    wanted = matrix_of(rows if multiset else list(map(set, rows)))
    for data in as_lists(rows):
        assert np.array_equal(all_distances(data, gd.metric("jaccard", multiset=multiset)), wanted)


@pytest.mark.parametrize(
    "data",
    [
        *as_arrays([[10, 20, 30], [40, 50, 60]]),
        *as_arrays([[1, 2, 3], [4, 5, 6]]),
        *as_arrays([[11, 12, 0, 0], [45, 46, 0, 0], [7, 7, 0, 0]]),
        *as_lists([[2, 1, 0, 0], [0, 0, 1, 2], [3, 1, 0, 0]]),
        *as_lists([[2, 1, 0], [1, 0, 2], [0, 1, 2]]),
        *as_lists(random_rows("poisson", 2, (30, 10)).tolist()),
    ],
)
def test_rows_that_plainly_mean_the_other_reading_are_refused(data):
    with pytest.raises(ValueError, match=r"could list their elements, or have .*key="):
        all_distances(data, gd.metric("jaccard"))


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("key", [gd.text.words, gd.text.qgrams(3, clean=True)])
def test_strings_that_cleaning_empties_share_nothing(key, index):
    result = gd.dbscan(["-", "???", "...", "Li", "li!"] * 2, 0.9, 2, key=key, index=index)
    assert result.labels.tolist() == [-1, -1, -1, 0, 0] * 2
    assert result.predict(["-", "LI"]).tolist() == [-1, 0]


def test_stored_zeros_are_absent_and_the_matrix_is_kept():
    matrix = sparse.csr_array(([1, 0, 1, 1], [0, 1, 0, 0], [0, 2, 4]), (2, 2))
    assert gd.dbscan(matrix, 0, 2, metric="jaccard").labels.tolist() == [0, 0]
    assert gd.dbscan(matrix, 0.4, 2, metric=MULTISET).labels.tolist() == [-1, -1]
    assert matrix.data.tolist() == [1, 0, 1, 1]


def test_new_objects_are_read_as_the_first_were():
    first, new = np.array([0]), np.array([2])
    rows = gd.metric("jaccard").bind(gd.Data([[0, 1, 1], [0, 0, 1]]))
    assert rows.extended(gd.Data([[1, 1, 0]])).distances(first, new) == 2 / 3
    with pytest.raises(ValueError, match="3 columns"):
        rows.extended(gd.Data([[1, 1]]))
    tokens = gd.metric("jaccard").bind(gd.Data([[0, 1, 2], [5]]))
    assert tokens.extended(gd.Data([[1, 1, 0]])).distances(first, new) == 1 / 3


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (["ab", "cd"], TypeError, "row 0 .*gd.text.qgrams"),
        ([{1}, None], ValueError, "row 1 .* missing"),
        ([{1}, 5], TypeError, "row 1 .* no set"),
        (np.arange(3), TypeError, "row 0 .* no set"),
        ([[1], [[2]]], TypeError, "row 1 .* tuple"),
        ([["a"], ["b", float("nan")]], ValueError, "row 1 .* missing"),
        ([{"a": 1}, {"a": -1}], ValueError, "Row 1 has the count -1"),
        ([{"a": 1}, {"a": 0.5}], ValueError, "Row 1 has the count 0.5"),
        ([{"a": 1}, {"a": "2"}], ValueError, "Row 1 has the count '2'"),
        ([{"a": 2**31}], ValueError, "2,147,483,647"),
        (np.array([[1, 0], [np.nan, 1]]), ValueError, "Row 1 holds NaN"),
        (pd.DataFrame({"a": ["x"], "b": [1]}), TypeError, "key="),
    ],
)
def test_bad_input_names_the_cause(data, error, message):
    with pytest.raises(error, match=message):
        gd.dbscan(data, 0.5, metric="jaccard")


def test_the_index_refuses_other_metrics():
    with pytest.raises(ValueError, match="needs sets"):
        gd.dbscan(["a", "b"], 1, index="prefix")


def test_keys_for_strings():
    assert gd.text.qgrams(2)("abab") == {"ab", "ba"}
    assert gd.text.qgrams(3, clean=True)("Él-a") == {"el ", "l a"}
    assert gd.text.words("The cat, the HAT.") == {"the", "cat", "hat"}
    assert gd.dbscan(["a", "b", "a", ""], 0.5, 2, key=gd.text.qgrams(3)).labels.tolist() == [
        *(0, -1, 0, -1)
    ]
    for key in (gd.text.words, gd.text.qgrams(4, clean=True)):
        assert pickle.loads(pickle.dumps(key)) == key
        with pytest.raises(ValueError, match=r"row 1 .* missing"):
            gd.dbscan(["abc", None], 0.5, key=key)
    with pytest.raises(TypeError, match=r"qgrams\(3\)"):
        gd.dbscan(["abc"], 0.5, key=gd.text.qgrams)
    with pytest.raises(ValueError, match="q must be 1 or more"):
        gd.text.qgrams(0)


def test_the_hash_seed_changes_nothing_and_numba_stays_unloaded():
    script = """
import itertools, random, sys, gdbscan as gd
sets = random.Random(0).sample(list(map(set, itertools.combinations("abcdefghijklm", 4))), 90)
result = gd.dbscan(sets, 0.4, 7)
assert result.n_clusters > 1 and "numba" not in sys.modules
print(result.labels.tolist(), result.representatives())
"""
    run = [sys.executable, "-c", script]
    assert (
        len({subprocess.check_output(run, env=os.environ | {"PYTHONHASHSEED": s}) for s in "12"})
        == 1
    )


def test_dice_on_sets_points_to_jaccard():
    with pytest.raises(TypeError, match=r"'jaccard'.*2 \* d / \(1 \+ d\)"):
        gd.dbscan([{1, 2}, {2, 3}], 0.2, metric="dice")


@pytest.mark.parametrize(("repeat", "labels"), [(1, [0, 0, -1]), (-1, [-1, 0, 0])])
def test_repeated_entries_of_a_matrix_add_up(repeat, labels):
    columns = [2, 1, 0, 0, 1, 2, 2, 1, 0]
    rows = sparse.csr_array(([1, 1, 1, 1, 1, 1, repeat, 1, 1], columns, [0, 3, 7, 9]))
    assert gd.dbscan(rows, 0, 2, metric="jaccard").labels.tolist() == labels
    assert rows.indices.tolist() == columns
