"""Small inputs with known answers: alone, and among distant objects that bring in fast paths."""

import functools
import itertools
import math
import os
import random
import subprocess
import sys

import numpy as np
import pytest

import gdbscan as gd

LONG = [
    (["a" * n, "a" * (n - 1) + "b", "b" + "a" * n, "a" * n + "bb"], 1, 2, [0, 0, 0, -1])
    for n in (63, 64, 65, 128, 300)
]
STRINGS = [
    (["cat", "cot", "cut", "zebra"], 1, 2, [0, 0, 0, -1]),
    (["aaa", "aab", "abb", "bbb"], 1, 2, [0, 0, 0, 0]),
    (["", "a", "b", "ab", "xyz"], 1, 3, [0, 0, 0, 0, -1]),
    (["", "ab", "xy"], 2, 3, [0, 0, 0]),
    (["ab", "ba"], 1, 2, [-1, -1]),
    (["aaaa", "aaa"], 1, 3, [-1, -1]),
    *LONG,
    (["a" * 256, "b" * 256], 1, 2, [-1, -1]),
    (["a" * 255, "a" * 256], 1, 2, [0, 0]),
    (["a\U0001f600", "a", "\u00e9x", "e\u0301x"], 1, 2, [0, 0, -1, -1]),
    (["\U0001f600", "\uf600", "A", "\u0141", "a", "a\0", "\ud800"], 0, 2, [-1] * 7),
    (["abc", "abd", "xyd"], 1.9, 2, [0, 0, -1]),
]
INDEXES = ["auto", "brute", "deletions", "segments", "signatures"]


@functools.cache
def strangers(n, letters="0123456789KLMNOPQRSTUVWXYZ", length=12):
    rng = random.Random(0)
    return ["".join(rng.choices(letters, k=length)) for _ in range(n)]


@pytest.mark.parametrize("padding", [0, 3200])
@pytest.mark.parametrize(("strings", "eps", "m", "labels"), STRINGS, ids=range(len(STRINGS)))
def test_strings(strings, eps, m, labels, padding):
    for index in [*INDEXES, "one_edit"] if eps < 2 else INDEXES:
        result = gd.dbscan(strangers(padding) + strings, eps, m, index=index)
        assert result.labels.tolist() == [-1] * padding + labels, index


@pytest.mark.parametrize("index", INDEXES)
def test_normalized_radii(index):
    options = {"metric": "normalized_levenshtein", "index": index}
    for padding in (0, 3200):
        strings = ["abcdefghij", "abcdefgxyz", *strangers(padding)]
        assert gd.dbscan(strings, 0.3, 2, **options).labels.tolist() == [0, 0] + [-1] * padding
    assert gd.dbscan(["abc", "xyz"], 2, 2, **options).labels.tolist() == [0, 0]


def test_duplicates_cost_no_distances():
    result = gd.dbscan(["CASS"] * 50_000 + ["CAST"], 1, 5)
    assert result.sizes.tolist() == [50_001]
    assert result.stats["distance_calls"] < 10


def test_few_edits_among_many_strings_do_not_take_all_pairs():
    strings = strangers(100_000)
    result = gd.dbscan(strings + [text[:5] + "x" + text[6:] for text in strings[:100]], 1, 2)
    assert result.labels.tolist() == [*range(100), *[-1] * 99_900, *range(100)]
    assert result.stats["distance_calls"] < 100_000


@pytest.mark.parametrize("index", [*INDEXES, "one_edit"])
def test_huge_buckets(index):
    barcodes = list(map("".join, itertools.product("ACGT", repeat=6)))
    assert gd.dbscan(barcodes, 1, 19, index=index).sizes.tolist() == [4096]
    assert gd.dbscan(barcodes, 1, 20, index=index).n_clusters == 0
    letters = list(map(chr, range(0x4E00, 0x4E00 + 8000)))
    assert gd.dbscan(letters, 1, 2, index=index).sizes.tolist() == [8000]


def test_the_medoid():
    assert gd.dbscan(["aa", "ab", "bb"], 1, 2).representatives().tolist() == [1]


@pytest.mark.parametrize("seed", ["1", "2"])
def test_the_hash_seed_changes_nothing(seed):
    script = (
        "import gdbscan as gd; result = gd.dbscan(['AAA', 'AAT', 'ATT', 'TTT'], 1, 2);"
        "print(result.labels, result.representatives())"
    )
    environment = {**os.environ, "PYTHONHASHSEED": seed}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "[0 0 0 0] [1]\n"


def gap(a, b):
    return abs(a - b)


TIED = [0, 1, 2, 10, 60, 59, 58, 50, 20, 40, 25, 30, 35]
NUMBERS = {
    "tied borders": (TIED, 10, 5, {}, [0, 0, 0, 0, 1, 1, 1, 1, 0, 2, 2, 2, 2]),
    "first": (TIED, 10, 5, {"border": "first"}, [0, 0, 0, 0, 1, 1, 1, 1, 0, 1, 2, 2, 2]),
    "no bridge": ([0, 1, 3, 4], 1, 2, {}, [0, 0, 1, 1]),
    "a bridge": ([0, 1, 3, 4, 2], 1, 2, {}, [0] * 5),
    "zero weight": ([0, 1, 2], 1, 2, {"weights": [1, 0, 1]}, [0, 0, 0]),
    "negative weight": ([0, 1, 2], 1, 2, {"weights": [1, 1, -1]}, [0, 0, -1]),
    "int8 weights": ([0, 0, 5], 1, 200, {"weights": np.full(3, 100, np.int8)}, [0, 0, -1]),
    "int64 weights": ([0, 1], 1, 2**63, {"weights": np.full(2, 2**62)}, [0, 0]),
    "tenths": (range(10), 9, 1.0, {"weights": [0.1] * 10}, [0] * 10),
    "rounded triangle": (
        [i / 10 for i in range(10)],
        0.1,
        2,
        {"metric": gd.Metric(gap, triangle=True)},
        [0, 0, 0, 0, 1, 1, 1, 1, 2, 2],
    ),
}


@pytest.mark.parametrize("padding", [0, 3200])
@pytest.mark.parametrize("name", NUMBERS)
def test_the_engines_rules(name, padding):
    points, eps, m, options, labels = NUMBERS[name]
    padding = padding // 10 if "metric" in options else padding
    if "weights" in options:
        weights = np.asarray(options["weights"])
        options = {"weights": np.concatenate([weights, np.zeros(padding, weights.dtype)])}
    result = gd.dbscan([*points, *range(100, 100 + 50 * padding, 50)], eps, m, **options)
    assert result.labels.tolist() == labels + [-1] * padding
    cores = {"tied borders": [3, 7, 11], "zero weight": [1], "negative weight": [0]}
    if name in cores:
        assert np.flatnonzero(result.is_core).tolist() == cores[name]


def test_dense_data():
    points, n = np.random.default_rng(0).random(2000), 2000
    near = gd.Metric(gap, batch=True)
    assert gd.dbscan(points, 2, 5, metric=near).sizes.tolist() == [n]
    assert gd.dbscan(points, 2, 5, metric=near, weights=np.full(n, 1 / n)).n_clusters == 0
    assert gd.dbscan(points, 2, n + 1, metric=near).n_clusters == 0


def test_a_metric_sees_only_the_users_objects():
    seen = set()
    gd.dbscan(range(100), 1, 2, metric=lambda a, b: seen.update({a, b}) or gap(a, b)).canonical()
    assert seen == set(range(100))
    assert set(map(type, seen)) == {int}


@pytest.mark.parametrize("copies", [1, 60])
def test_objects_that_python_calls_equal_are_not_collapsed(copies):
    result = gd.dbscan([1, 1.0, True] * copies, 0, 2, metric=lambda a, b: type(a) is not type(b))
    assert result.labels.tolist() == ([0, 1, 2] * copies if copies > 1 else [-1] * 3)


@pytest.mark.parametrize("index", ["pivots", "vptree", "mtree"])
@pytest.mark.parametrize("padding", [0, 3200])
def test_functions_under_the_metric_indexes(index, padding):
    distant = list(range(100, 100 + 50 * padding, 50))
    # Under a function, ties go to the lowest row, which here gives the labels of "first".
    for points, eps, m, _, labels in NUMBERS["first"], NUMBERS["rounded triangle"]:
        result = gd.dbscan(points + distant, eps, m, metric=gap, index=index)
        assert result.labels.tolist() == labels + [-1] * padding
    for strings, eps, m, labels in STRINGS[:6]:
        result = gd.dbscan(strangers(padding // 10) + strings, eps, m, index=index)
        assert result.labels.tolist() == [-1] * (padding // 10) + labels


@pytest.mark.parametrize("index", ["auto", "brute", "prefix"])
def test_sets_among_distant_ones(index):
    distant = [{(row, 0), (row, 1)} for row in range(3200)]
    for sets, eps, labels in [
        ([set(), set(), {1}], 0.5, [0, 0, -1]),
        ([set(range(10)), set(range(7))], 0.3, [0, 0]),
        ([{-1}, {-2}], 0.5, [-1, -1]),
    ]:
        assert (
            gd.dbscan(sets + distant, eps, 2, index=index).labels.tolist() == labels + [-1] * 3200
        )
    assert gd.dbscan([{1}, {2}, set(), *distant], 1, 3203, index=index).is_core.all()


@pytest.mark.parametrize("index", ["auto", "grid", "kdtree", "blocks"])
def test_angles_and_places_among_distant_ones(index):
    south = [(-80 + row // 80, 4 * (row % 80)) for row in range(3200)]
    for places, eps, m, labels in [
        ([(48, 2), (48.01, 2)], 5, 2, [0, 0]),
        ([(0, 179.99), (0, -179.99), (0, 0)], 3, 2, [0, 0, -1]),
        ([(90, 0), (90, 120), (89.99, -60), (89.9, 0)], 2, 3, [0, 0, 0, -1]),
    ]:
        result = gd.dbscan(places + south, eps, m, metric="haversine", index=index)
        assert result.labels.tolist() == labels + [-1] * 3200
    for eps, cores in (20_000, 3200), (20_100, 3202), (40_000, 3202):
        places = [(0, 0), (0, 180), *((10 + row / 100, 90) for row in range(3200))]
        assert gd.dbscan(places, eps, 3202, metric="haversine", index=index).is_core.sum() == cores
    leftwards = [(-1, row / 3200) for row in range(3200)]
    result = gd.dbscan(
        [(0, 0), (0, 0), (1, 0), (2, 0), *leftwards], 0.1, 2, metric="cosine", index=index
    )
    assert result.labels.tolist() == [0, 0, 1, 1] + [2] * 3200
    line = [0, 5, 1e100, *range(10, 3210)]
    assert [gd.dbscan(line, math.inf, m, index=index).n_clusters for m in (3203, 3204)] == [1, 0]


def test_a_small_metric_index_does_not_load_the_compiler():
    script = """
import sys, gdbscan as gd
result = gd.dbscan(range(3000), 0.5, 2, metric=gd.Metric(lambda a, b: abs(a - b), triangle=True))
assert result.stats["index"] == "pivots" and "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_equidistant_objects():
    one = gd.Metric(lambda a, b: 1, triangle=True)
    assert gd.dbscan(range(1200), 0.5, 2, metric=one).n_clusters == 0
    assert gd.dbscan(range(1200), 1, 2, metric=one).sizes.tolist() == [1200]


def test_a_function_may_skip_gaps():
    points = np.array([(0, math.nan), (0, 1), (9, 9)])
    result = gd.dbscan(points, 1, 2, metric=lambda a, b: np.nansum(abs(a - b)))
    assert result.labels.tolist() == [0, 0, -1]


def test_own_neighbourhoods():
    ring = gd.Ball(1, lambda a, b: min(gap(a, b), 10 - gap(a, b)))
    assert gd.cluster([0.25, 9.75, 5], ring, gd.MinPoints(2)).labels.tolist() == [0, 0, -1]
    events = [{"x": 3, "y": 4, "time": time} for time in (0, 1, 100)]
    near = gd.Ball(1, key=["x", "y"]) & gd.Ball(2, key="time")
    assert gd.cluster(events, near, gd.MinPoints(2)).labels.tolist() == [0, 0, -1]
