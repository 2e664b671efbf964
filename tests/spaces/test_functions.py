"""The forms of users' functions, their claims, mixed records and mutual nearest neighbours."""

import datetime
import math
import random

import numba
import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracle import expected, expected_dbscan, outcome
from rapidfuzz.distance import Levenshtein

import gdbscan as gd

pytestmark = pytest.mark.slow

POINTS = np.random.default_rng(0).integers(40, size=(400, 2)).astype(float)
MANHATTAN = abs(POINTS[:, None] - POINTS).sum(axis=2)
_rng = random.Random(0)
WORDS = ["".join(_rng.choices("abc", k=_rng.randint(1, 12))) for _ in range(300)]
EDITS = np.array([[Levenshtein.distance(a, b) for b in WORDS] for a in WORDS])


def manhattan(a, b):
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


def batched(a, b):
    return abs(a - b).sum(axis=1)


COMPILED = numba.njit(manhattan)


@pytest.mark.parametrize("index", ["brute", "pivots", "mtree"])
@pytest.mark.parametrize(
    "metric", [gd.Metric(batched, batch=True), COMPILED], ids=["batch", "compiled"]
)
def test_forms_of_a_metric(metric, index):
    result = gd.dbscan(POINTS, 2, 5, metric=metric, index=index)
    assert outcome(result) == expected_dbscan(MANHATTAN, 2, 5)


@pytest.mark.parametrize(
    ("where", "core"),
    [
        (
            gd.Where(lambda a, b: batched(a, b) <= 2, batch=True),
            gd.Core(lambda p, near, starts: np.add.reduceat(near[:, 0], starts) >= 100, batch=True),
        ),
        (
            numba.njit(lambda a, b: COMPILED(a, b) <= 2),
            numba.njit(lambda p, near: near[:, 0].sum() >= 100),
        ),
    ],
    ids=["batch", "compiled"],
)
def test_forms_of_where_and_core(where, core):
    wanted = expected(MANHATTAN <= 2, lambda p, near: POINTS[near, 0].sum() >= 100)
    assert outcome(gd.cluster(POINTS, where, core)) == wanted


def test_compiled_functions_of_strings():
    longer = numba.njit(lambda a, b: abs(len(a) - len(b)) + (a[0] != b[0]) * 9)
    crowded = numba.njit(lambda word, near: len(near) > 3 * len(word))
    distance = np.array([[longer.py_func(a, b) for b in WORDS] for a in WORDS])
    wanted = expected(
        distance <= 1, lambda p, near: len(near) > 3 * len(WORDS[p]), distance=distance
    )
    assert outcome(gd.cluster(WORDS, gd.Ball(1, longer), crowded)) == wanted


def test_a_compiled_function_s_faults_reach_the_caller():
    @numba.njit
    def faulty(a, b):
        if a + b == 15:
            raise KeyError("fifteen")
        return np.nan if a + b == 2 else 1.0

    with pytest.raises(KeyError, match="fifteen"):
        gd.dbscan([7, 8, 9], 1, metric=faulty)
    with pytest.raises(ValueError, match=r"nan for row . \(.\) and row"):
        gd.dbscan([0, 2], 1, metric=faulty)


def test_a_batch_core_must_answer_for_each_object():
    with pytest.raises(ValueError, match="one value for each"):
        gd.cluster(POINTS, gd.Ball(2), gd.Core(lambda *_: True, batch=True))


@pytest.mark.parametrize("index", ["brute", "pivots"])
def test_a_lower_bound_spares_calls(index):
    def edits(a, b):
        return Levenshtein.distance(a, b)

    plain = gd.dbscan(WORDS, 1, 4, metric=edits, index=index)
    metric = gd.Metric(
        edits, lower_bound=lambda a, b: max(abs(a.count(c) - b.count(c)) for c in "abc")
    )
    bounded = gd.dbscan(WORDS, 1, 4, metric=metric, index=index)
    assert outcome(bounded) == expected_dbscan(EDITS, 1, 4)
    assert index != "brute" or 4 * bounded.stats["distance_calls"] < plain.stats["distance_calls"]


def test_a_lower_bound_that_is_too_high_is_an_error():
    metric = gd.Metric(lambda a, b: abs(a - b), lower_bound=lambda a, b: 2 * abs(a - b))
    with pytest.raises(ValueError, match=r"lower_bound gives .* row"):
        gd.dbscan(range(100), 1, metric=metric)


@pytest.mark.parametrize("index", ["brute", "vptree"])
@pytest.mark.parametrize("form", ["required", "declared", "positional", "unrelated"])
def test_a_cutoff_is_passed_to_functions_that_ask(index, form):
    cutoffs = set()

    def edits(a, b, limit):
        cutoffs.add(limit)
        return Levenshtein.distance(a, b, score_cutoff=int(min(limit, 99)))

    metric = {
        "required": lambda a, b, *, cutoff: edits(a, b, cutoff),
        "declared": gd.Metric(lambda a, b, cutoff=99: edits(a, b, cutoff), cutoff=True),
        "positional": gd.Metric(edits, cutoff=True),
        "unrelated": lambda a, b, cutoff=99: edits(a, b, cutoff),
    }[form]
    assert outcome(gd.dbscan(WORDS, 2, 9, metric=metric, index=index)) == expected_dbscan(
        EDITS, 2, 9
    )
    # The spot check also passes some pairs' own distances.
    assert cutoffs == {99} if form == "unrelated" else cutoffs >= {2, math.inf}


def test_a_function_that_returns_its_cutoff_is_an_error():
    with pytest.raises(ValueError, match="past it something larger"):
        gd.dbscan(range(100), 1, metric=lambda a, b, cutoff: min(abs(a - b), cutoff))


def test_a_false_claim_of_monotony_is_an_error():
    few = gd.Core(lambda p, near: len(near) <= 3, monotone=True)
    with pytest.raises(ValueError, match=r"not monotone: row \d+ .* but not with"):
        gd.cluster(range(50), gd.Ball(4), few)


def test_a_custom_core_keeps_the_index():
    result = gd.cluster(WORDS, gd.Ball(1, index="deletions"), lambda word, near: len(near) >= 4)
    assert result.stats["index"] == "deletions"
    assert outcome(result) == expected_dbscan(EDITS, 1, 4, values=WORDS)


@pytest.mark.parametrize("flip", [False, True])
def test_the_most_selective_part_proposes(flip):
    calls = []
    rows = [{"x": float(x), "y": float(x % 2)} for x in range(1000)]
    parts = [gd.Ball(2, key="y"), gd.Where(lambda a, b: not calls.append(a)), gd.Ball(1, key="x")]
    a, b, c = parts[::-1] if flip else parts
    assert gd.cluster(rows, a & b & c, gd.MinPoints(3)).n_clusters == 1
    assert len(calls) < 4000


def table(n, gaps):
    rng = random.Random(1)
    return [
        {
            "age": None if rng.random() < gaps else rng.randrange(20, 60),
            "town": None if rng.random() < gaps else rng.choice("ABC"),
            "zip": rng.choice([10, 11, 99]),
            "member": rng.random() < 0.5,
            "since": datetime.date(2020, 1, 1) + datetime.timedelta(rng.randrange(64)),
        }
        for _ in range(n)
    ]


@pytest.mark.parametrize(
    ("holder", "gaps", "index"),
    [
        (list, 0, "pivots"),
        (list, 0.2, "auto"),
        (pd.DataFrame, 0, "auto"),
        (pd.DataFrame, 0.2, "boxes"),
        (pl.DataFrame, 0, "auto"),
        (pl.DataFrame, 0.2, "boxes"),
    ],
)
def test_gower(holder, gaps, index):
    rows, weights = table(200, gaps), {"age": 2, "town": 1, "zip": 1, "member": 0.5, "since": 1}
    known = {
        name: [row[name] for row in rows if row[name] is not None] for name in ("age", "since")
    }
    ranges = {name: max(values) - min(values) for name, values in known.items()}

    def gower(a, b):
        shared = [name for name in a if a[name] is not None and b[name] is not None]
        differences = [abs(a[c] - b[c]) / ranges[c] if c in known else a[c] != b[c] for c in shared]
        total = sum(weights[c] * d for c, d in zip(shared, differences, strict=True))
        return total / sum(weights[c] for c in shared)

    metric = gd.metric("gower", categorical=["zip"], weights={"age": 2, "member": 0.5})
    distance = np.array([[gower(a, b) for b in rows] for a in rows])
    result = gd.dbscan(holder(rows), 0.13, 5, metric=metric, index=index)
    assert outcome(result) == expected_dbscan(distance, 0.13, 5)
    assert result.n_clusters > 2


@pytest.mark.parametrize("gaps", [0, 0.02, 0.7])
def test_boxes_find_the_pairs_and_distances_of_a_scan(gaps):
    records = [row | {"same": 3} for row in table(500, gaps)]
    metric = gd.metric("gower", weights={"age": 2, "member": 0})
    rows = np.arange(len(records))

    def pairs(index, eps):
        balls = gd.Ball(eps, metric, index=index).bind(gd.Data(records), gd.Run())
        balls.prepare()
        whole = gd.Pairs.concatenate(balls.neighbors(rows))
        once = gd.Pairs.concatenate(balls.pairs(rows, lambda some: some))
        assert 2 * once.size + len(rows) == whole.size
        return np.array(whole.where(np.argsort(whole.keys())))

    for eps in 0, 0.05, 0.2, 1:
        assert np.array_equal(pairs("boxes", eps), pairs("brute", eps))
    ours, scan = (gd.optics(records, 4, metric=metric, index=i) for i in ("boxes", "brute"))
    assert np.array_equal(ours.order, scan.order)
    assert np.array_equal(ours.reachability, scan.reachability)


def test_gower_keeps_its_ranges_for_new_records():
    lookup = gd.Lookup([{"x": 0, "c": "a"}, {"x": 10, "c": "b"}], "gower")
    found = lookup.nearest(2, [{"c": "a", "x": 5}, {"x": 99, "c": "new"}])
    assert [near.distances.tolist() for near in found] == [[0.25, 0.75], [1, 1]]


def test_gower_names_what_is_wrong():
    with pytest.raises(ValueError, match=r"'x' holds numbers.*row 1 has 'n/a'.*categorical="):
        gd.dbscan([{"x": 1}, {"x": "n/a"}], 0.1, metric="gower")
    with pytest.raises(ValueError, match="No column 'y'"):
        gd.dbscan([{"x": 1}], 0.1, metric=gd.metric("gower", weights={"y": 2}))
    with pytest.raises(ValueError, match="triangle"):
        gd.dbscan([{"x": 1}, {"x": None}], 0.1, metric="gower", index="vptree")


@pytest.mark.parametrize("room", [None, -1200], ids=["stored", "over budget"])
@pytest.mark.parametrize("k", [1, 3, 500])
@pytest.mark.parametrize(
    ("objects", "metric", "distance", "index"),
    [
        (POINTS, "manhattan", MANHATTAN, "auto"),
        (POINTS[:120], manhattan, MANHATTAN[:120, :120], "vptree"),
        (WORDS[:150], None, EDITS[:150, :150], "auto"),
    ],
)
def test_mutual_nearest(objects, metric, distance, index, k, room, inject):
    if room:
        inject(pair_budget=lambda n: room)
    kth = np.sort(distance, axis=1)[:, min(k, len(distance) - 1)]
    near = distance <= np.minimum(kth[:, None], kth)
    result = gd.cluster(objects, gd.MutualNearest(k, metric, index=index), gd.MinPoints(4))
    assert outcome(result) == expected(near, lambda p, rows: len(rows) >= 4, distance=distance)


def test_a_compiled_function_gets_its_cutoff_past_other_parameters():
    scaled = numba.njit(lambda a, b, scale=1.0, cutoff=np.inf: abs(a - b) * scale)
    result = gd.dbscan([0.0, 0.5, 1.5], 0.5, 2, metric=gd.Metric(scaled, cutoff=True))
    assert result.labels.tolist() == [0, 0, -1]


def test_a_cutoff_may_be_positional_only():
    result = gd.dbscan([1, 2, 5], 1, 2, metric=lambda a, b, cutoff, /: abs(a - b))
    assert result.labels.tolist() == [0, 0, -1]


def test_a_compiled_function_reads_a_frame_of_numbers():
    frame = pd.DataFrame({"x": [0, 1, 5], "y": [0.0, 0.0, 0.0], "name": list("abc")})
    metric = numba.njit(lambda a, b: abs(a[0] - b[0]) + abs(a[1] - b[1]))
    assert gd.dbscan(frame, 1, 2, metric=metric, key=["x", "y"]).labels.tolist() == [0, 0, -1]


def test_a_cutoff_that_leaves_out_its_own_value_is_caught():
    def open_ball(a, b, cutoff):
        return abs(a - b) if abs(a - b) < cutoff else np.inf

    with pytest.raises(ValueError, match="With the cutoff"):
        gd.dbscan(range(2000), 1, 2, metric=open_ball)


def test_a_bound_that_is_wrong_for_near_pairs_alone_is_caught():
    metric = gd.Metric(lambda a, b: abs(a - b), lower_bound=lambda a, b: max(abs(a - b), 2))
    with pytest.raises(ValueError, match="lower_bound gives 2"):
        gd.dbscan(range(2000), 1, 2, metric=metric)


def test_a_claim_is_true_or_false():
    with pytest.raises(ValueError, match="triangle must be"):
        gd.Metric(max, "no")


def test_prepare_converts_each_object_once_and_new_ones_too():
    seen = []
    metric = gd.Metric(lambda a, b: abs(a - b), prepare=lambda text: seen.append(text) or int(text))
    assert gd.dbscan(["1", "2", "9"], 1, 2, metric=metric).clusters() == [["1", "2"]]
    assert seen == ["1", "2", "9"]
    assert gd.Lookup(["1", "2", "9"], metric).nearest(1, ["7"])[0].rows.tolist() == [2]


def test_a_lookup_checks_what_it_finds_for_symmetry():
    def one_way(a, b):
        return 0.5 if b == a + 150 else abs(a - b)

    with pytest.raises(ValueError, match="not symmetric"):
        gd.Lookup(range(170), one_way).within(0.5)


def test_an_add_that_fails_halfway_adds_nothing():
    calls_left = [np.inf]

    def gap(a, b):
        calls_left[0] -= 1
        if not calls_left[0]:
            raise KeyboardInterrupt
        return abs(a - b)

    lookup = gd.Lookup(range(500), gap, index="mtree")
    lookup.remove([499])
    calls_left[0] = 600
    with pytest.raises(KeyboardInterrupt):
        lookup.add(range(1000, 1050))
    assert lookup.nearest(1, [1000])[0].rows.tolist() == [498]
    assert lookup.add([2000]).tolist() == [500]


def test_a_new_record_with_a_missing_value_loses_no_neighbor():
    cells = np.random.default_rng(0).random((300, 2))
    lookup = gd.Lookup([{"a": a, "b": b} for a, b in cells], "gower", index="mtree")
    near = np.flatnonzero(abs(cells[:, 0] - 0.5) / np.ptp(cells[:, 0]) <= 0.05)
    lookup.remove(near[:3])
    for new in ({"a": 0.5, "b": None}, {"a": 0.5}):
        assert sorted(lookup.within(0.05, [new])[0].rows) == near[3:].tolist()
        with pytest.raises(ValueError, match="triangle inequality"):
            lookup.add([new])


def test_gower_measures_numpy_s_dates():
    days = [(np.datetime64("2020-01-01") + day,) for day in (0, 1, 4)]
    assert gd.Lookup(days, "gower").within(1)[0].distances.tolist() == [0, 0.25, 1]


@pytest.mark.parametrize(
    ("records", "weights", "message"),
    [
        ([([1],), ([2],)], None, "no number, date or category"),
        ([(1e308,), (-1e308,)], None, "overflows"),
        ([(1,), (2,)], {0: np.inf}, "must be finite"),
    ],
)
def test_gower_refuses_what_it_cannot_measure(records, weights, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gd.dbscan(records, 0.1, metric=gd.metric("gower", weights=weights))


@pytest.mark.parametrize("prepare", [None, lambda word: np.array([*map(ord, word)])])
def test_tiles_of_a_compiled_function_ask_for_each_pair_once(inject, prepare):
    def gap(a, b):
        return abs(len(a) - len(b)) + 3 * (a[0] != b[0]) + (a[-1] != b[-1])

    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcλ"), length)) for length in rng.integers(1, 40, 150)]
    inject(small=0, clock=lambda: 0.0)
    result = gd.dbscan(words, 1, 4, metric=gd.Metric(numba.njit(gap), prepare=prepare))
    expected = gd.dbscan([[gap(a, b) for b in words] for a in words], 1, 4, metric="precomputed")
    assert np.array_equal(result.is_core, expected.is_core)
    assert np.array_equal(result.labels[result.is_core], expected.labels[result.is_core])
    assert result.stats["distance_calls"] < 150 * 149 / 2 + 2000


@pytest.mark.parametrize("last", ["é", "😀"])
def test_a_compiled_function_indexes_strings_of_any_width(last):
    def gap(a, b):
        return abs(ord(a[1]) - ord(b[1])) + (a[0] != b[0])

    words = ["aa", "ab", "éb", "az", "a" + last]
    space = gd.Metric(numba.njit(gap)).bind(gd.Data(words))
    p, q = np.triu_indices(len(words), 1)
    assert space.distances(p, q).tolist() == [
        gap(words[a], words[b]) for a, b in zip(p, q, strict=True)
    ]
    with pytest.raises(IndexError):
        space.extended(gd.Data(["a"])).distances(np.array([0]), np.array([5]))
