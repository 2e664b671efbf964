import copy
import itertools
import pickle
import sys
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracle import expected_dbscan, outcome
from scipy import sparse

import gdbscan as gd
from gdbscan.incremental.duplicates import POINTS_PER_SEARCH
from gdbscan.incremental.points import SPARE_NEIGHBORS, SPLIT_TIME_LIMIT
from gdbscan.indexes.growing import SCANS_PER_BUILD


def point(rng, side=9):
    return rng.integers(side, size=2).tolist()


def word(rng, letters="abcd", longest=6):
    return "".join(rng.choice(list(letters), rng.integers(longest + 1)))


def basket(rng):
    return set(rng.integers(7, size=rng.integers(1, 5)).tolist())


def record(rng):
    size = None if rng.random() < 0.02 else int(rng.integers(12))
    return {"size": size, "kind": word(rng, "ab", 1), "age": int(rng.integers(6))}


def weighted(*weights):
    return lambda rng: (*point(rng, 7), weights[rng.integers(len(weights))])


def taxicab(a, b):
    return abs(a[0] - b[0]) + abs(a[1] - b[1])


def frame(kind):
    return lambda rows: kind({"x": [row[0] for row in rows], "y": [row[1] for row in rows]})


BY_WEIGHT = {"eps": 1, "key": [0, 1], "weights": 2}
TRUE_METRIC = gd.Metric(taxicab, triangle=True)
CASES = {
    "points": (point, np.array, {"eps": 1, "min_samples": 4}),
    "chains": (lambda rng: int(rng.integers(70)), list, {"eps": 1, "min_samples": 1}),
    "k-d tree": (point, list, {"eps": 1.5, "min_samples": 5, "index": "kdtree"}),
    "once": (point, list, {"eps": 1, "min_samples": 4, "duplicates": "once"}),
    "first": (point, list, {"eps": 1, "min_samples": 4, "border": "first"}),
    "no borders": (point, list, {"eps": 1, "min_samples": 4, "border": "noise"}),
    "chosen": (point, list, {"eps": 1, "min_samples": 4, "border": lambda p, cores: cores[-1]}),
    "cosine": (point, np.array, {"eps": 0.002, "min_samples": 4, "metric": "cosine"}),
    "canberra": (point, np.array, {"eps": 0.15, "min_samples": 4, "metric": "canberra"}),
    "sparse": (point, sparse.csr_array, {"eps": 1, "min_samples": 4}),
    "pandas": (point, frame(pd.DataFrame), {"eps": 1, "min_samples": 4}),
    "polars": (point, frame(pl.DataFrame), {"eps": 0, "key": "x", "weights": "y"}),
    "mahalanobis": (point, np.array, {"eps": 0.5, "min_samples": 4, "metric": "mahalanobis"}),
    "gower": (record, list, {"eps": 0.11, "min_samples": 4, "metric": "gower"}),
    "words": (word, list, {"eps": 1, "min_samples": 4}),
    "bytes": (word, list, {"eps": 1, "min_samples": 4, "key": str.encode}),
    "tokens": (word, list, {"eps": 1, "min_samples": 5, "key": tuple, "duplicates": "once"}),
    "sets": (basket, list, {"eps": 0.34, "min_samples": 5}),
    "prefix": (basket, list, {"eps": 0.34, "min_samples": 5, "index": "prefix"}),
    "function": (point, list, {"eps": 1, "min_samples": 4, "metric": taxicab}),
    "function, once": (point, list, {"eps": 2, "metric": taxicab, "duplicates": "once"}),
    "m-tree": (point, list, {"eps": 1, "min_samples": 4, "metric": TRUE_METRIC, "index": "mtree"}),
    "whole weights": (weighted(0, 1, 3), list, {"min_samples": 6, **BY_WEIGHT}),
    "fractions": (weighted(0.1, 0.2, 0.1, 0.3, 1e18), list, {"min_samples": 0.8, **BY_WEIGHT}),
    "negative": (weighted(-2, 1, 2), list, {"min_samples": 2, **BY_WEIGHT}),
    "heaviest": (weighted(-1, 1, 2.5), list, {"min_samples": 3, "duplicates": "once", **BY_WEIGHT}),
    "huge": (weighted(2**70, 1), list, {"min_samples": 2**71 + 1, **BY_WEIGHT}),
}


@pytest.fixture(params=["scans", "rebuilds"])
def route(request, inject):
    """The clock decides when the index is built anew. Here it is never, or always."""
    if request.param == "rebuilds":
        inject(overrides={SCANS_PER_BUILD: -1}, pair_budget=lambda n: 2 * n)
    else:
        inject(overrides={SCANS_PER_BUILD: np.inf, POINTS_PER_SEARCH: 0.5, SPARE_NEIGHBORS: 1})


def cores_by_cluster(result):
    return dict(zip(*(a[result.is_core].tolist() for a in (result.ids, result.cluster_ids))))  # noqa: B905


def check_ids(before, after, used):
    """A cluster that shares cores with just one earlier one, and it with no other, keeps its id."""
    heirs = {(before[i], after[i]) for i in before.keys() & after.keys()}
    splits, merges = Counter(old for old, _ in heirs), Counter(new for _, new in heirs)
    assert all(old == new for old, new in heirs if splits[old] == merges[new] == 1)
    assert not (set(after.values()) - set(before.values())) & used
    used.update(after.values())


@pytest.mark.parametrize("case", CASES)
def test_any_sequence_of_updates_gives_a_fresh_run(case, route):
    make, holder, options = CASES[case]
    rng, live, cores, used = np.random.default_rng(len(case)), {}, {}, set()
    model = gd.Incremental(**options)
    for step in range(32):
        size = rng.choice([1, 1, 5, 20]) if step else 30
        if len(live) < rng.integers(20, 110):
            objects = [make(rng) for _ in range(size)]
            live.update(zip(model.add(holder(objects)).tolist(), objects, strict=True))
        else:
            ids = rng.permutation(list(live))[: size if step != 28 else None]
            model.remove(ids)
            live = {i: item for i, item in live.items() if i not in ids}
        result = model.result()
        assert result.ids.tolist() == list(live)
        if live:
            assert outcome(result) == outcome(gd.dbscan(holder(list(live.values())), **options))
        pairs = set(zip(result.labels, result.cluster_ids, strict=True))
        assert len(pairs) == len(set(result.labels)) == len(set(result.cluster_ids))
        check_ids(cores, cores := cores_by_cluster(result), used)
    assert model.cluster_ids(result.ids[::-3]).tolist() == result.cluster_ids[::-3].tolist()
    assert len(used) > 1


def test_small_updates_of_a_tangled_set_match_the_definition(route):
    """Near the threshold of percolation, where most removals split something."""
    rng = np.random.default_rng(0)
    points = rng.random((900, 2)) * 21
    model = gd.Incremental(1, 3)
    model.add(points[:600])
    for step in range(30):
        model.remove(rng.permutation(model.result().ids)[: [1, 3, 11][step % 3]])
        model.add(points[600 + 5 * step :][:5])
        result = model.result()
        assert outcome(result) == outcome(gd.dbscan(points[result.ids], 1, 3))
    live = points[result.ids]
    distance = np.linalg.norm(live[:, None] - live, axis=2)
    assert outcome(result) == expected_dbscan(distance, 1, 3)


@pytest.mark.parametrize(
    ("metric", "eps"),
    [("levenshtein", 1), ("normalized_levenshtein", 0.25), ("jaro_winkler", 0.08), ("osa", 1)],
)
def test_signatures_lose_no_neighbour(metric, eps, inject, route):
    inject(small=0)
    rng = np.random.default_rng(1)
    words = [word(rng, "abc!ŁA", 6) for _ in range(450)]
    model = gd.Incremental(eps, 4, metric=metric)
    model.add(words[:400])
    for i in range(400, 450, 2):
        model.add(words[i : i + 2])
        model.remove(i - 400)
    result = model.result()
    assert outcome(result) == outcome(
        gd.dbscan([words[i] for i in result.ids], eps, 4, metric=metric)
    )


def test_the_larger_part_keeps_the_id_through_splits_and_merges():
    model = gd.Incremental(1, 1)
    model.add(range(300))
    model.remove([100])
    assert model.cluster_ids([0, 99, 101, 299]).tolist() == [1, 1, 0, 0]
    model.remove([297])
    assert model.cluster_ids([0, 101, 299]).tolist() == [1, 0, 2]
    model.remove(range(120, 297))  # and a fresh start
    model.add([100])
    assert model.cluster_ids([0, 101, 299]).tolist() == [1, 1, 2]


def test_a_piece_between_two_gaps_does_not_hide_the_split_of_the_rest():
    model = gd.Incremental(1, 1)
    model.add(range(200))
    model.remove([98, 101])
    assert model.result().sizes.tolist() == [98, 2, 98]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_call_that_fails_at_any_point_changes_nothing(error, route):
    fuse = [-1]

    def fragile(a, b):
        fuse[0] -= 1
        if not fuse[0]:
            raise error
        return taxicab(a, b)

    rng = np.random.default_rng(0)
    points, model = [point(rng, 6) for _ in range(60)], gd.Incremental(1, 4, metric=fragile)
    model.add(points[:40])
    updates = [(model.add, points[40:43]), (model.remove, range(6)), (model.remove, range(6, 30))]
    for update, argument in [*updates, (model.add, points[43:])]:
        before = model.result()
        for calls in itertools.count(1, 47):
            fuse[0] = calls
            try:
                update(argument)
                break
            except error:
                fuse[0] = -1
            after = model.result()
            assert (after.ids == before.ids).all() and (after.is_core == before.is_core).all()
            assert (after.cluster_ids == before.cluster_ids).all()
        assert calls > 100
        fuse[0] = -1
        result = model.result()
        fresh = gd.dbscan([points[i] for i in result.ids], 1, 4, metric=taxicab)
        assert outcome(result) == outcome(fresh)


def test_ctrl_c_at_any_line_changes_nothing():
    def interrupted(work, lines):
        visits = Counter()

        def trace(frame, event, _):
            nonlocal lines
            module = frame.f_globals["__name__"]
            is_traced = module.startswith(("gdbscan.incremental.", "gdbscan.indexes.growing"))
            if not is_traced or module.endswith(".api"):
                return None
            visits[module, frame.f_lineno] += 1
            if visits[module, frame.f_lineno] > 2:  # Later rounds of a loop are like the second.
                return trace
            if not (lines := lines - 1):
                raise KeyboardInterrupt
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            work()
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(previous)
        return False

    values, model = [*range(20), *range(21, 30), 20, 40, 3], gd.Incremental(1, 3)
    model.add(values[:-3])
    before = model.result().cluster_ids.tolist()
    for lines in itertools.count(1):
        if not interrupted(lambda: model.add(values[-3:]), lines):
            break
        assert model.result().cluster_ids.tolist() == before
    model.remove([3, 10])
    assert (
        sum(1 for _ in itertools.takewhile(partial(interrupted, model.result), range(1, 9999, 7)))
        > 30
    )
    result = model.result()
    assert lines > 200 and result.n_clusters == 2
    assert outcome(result) == outcome(gd.dbscan([values[i] for i in result.ids], 1, 3))


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("remove", [1, 99], "id 99 was never given out"),
        ("remove", [1, 0], "id 0 is removed already"),
        ("remove", np.array([-1]), "never given out"),
        ("remove", [1.5], "whole number"),
        ("remove", np.array([True, False]), "must be a number"),
        ("remove", "1", "must be a number"),
        ("add", [[0, 1], [np.nan, 1]], "row 1 .* missing"),
        ("add", [[0, 1, 2]], "3 numbers"),
        ("add", ["word"], "not all numbers"),
        ("add", pd.DataFrame({"x": [0], "y": [0]}), "came as a list or an array"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(method, argument, message):
    model = gd.Incremental(1, 2)
    model.add([[0, 0], [0, 1], [0, 2], [5, 5]])
    model.remove(0)
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(model, method)(argument)
    assert model.add([[5, 6]]).tolist() == [4]
    assert model.result().labels.tolist() == [0, 0, 1, 1]


def test_a_series_of_another_librarys_type_is_named_when_it_cannot_follow_an_array():
    class OwnType(pd.Int64Dtype):
        name = "own"

    class OwnArray(pd.arrays.IntegerArray):
        dtype = OwnType()

    model = gd.Incremental(1, 2)
    model.add(np.array([0, 1]))
    with pytest.raises(ValueError, match="an array, but these as a series of the type own"):
        model.add(pd.Series(OwnArray(np.array([2, 3]), np.zeros(2, bool))))


def test_what_cannot_work_is_refused():
    with pytest.raises(TypeError, match="measure new objects"):
        gd.Incremental(1, metric="precomputed").add(np.zeros((2, 2)))
    with pytest.raises(TypeError, match=r"add\(objects, weights"):
        gd.Incremental(1, weights=[1, 2])
    with pytest.raises(ValueError, match="not symmetric"):
        model = gd.Incremental(1, metric=lambda a, b: max(a - b, 0))
        model.add([0])
        model.add([5])
    model = gd.Incremental(1)
    model.add(pd.DataFrame({"x": [0], "y": [1]}))
    with pytest.raises(ValueError, match="columns"):
        model.add(pd.DataFrame({"y": [1], "x": [0]}))


def test_a_result_is_a_whole_clustering_that_later_updates_leave_alone():
    model = gd.Incremental(1, 2, key="name")
    assert model.result().labels.tolist() == model.add([]).tolist() == []
    model.add(pd.DataFrame({"name": ["ann", "anne", "bob", "anne"], "age": [1, 2, 3, 4]}))
    result = model.result()
    model.remove([0, 1, 3])
    model.add(pd.DataFrame({"name": ["rob"], "age": [5]}), weights=[2])
    assert result.to_frame().cluster.tolist() == [0, 0, -1, 0]
    assert [row.age for row in result.canonical()] == [2, 2, 3, 2]
    assert result.predict([{"name": "anna"}, {"name": "rob"}]).tolist() == [0, -1]
    assert b"anne" not in (stored := pickle.dumps(model.result()))
    assert pickle.loads(stored).to_frame().age.tolist() == [3, 5]


def test_tokens_are_not_read_as_bits_because_the_first_ones_looked_like_them():
    model = gd.Incremental(0, 2, metric="jaccard")
    model.add([[0, 1]])
    model.add([[3, 4], [5, 6]])
    assert model.result().n_clusters == 0


def test_a_buffer_may_be_used_again():
    model, buffer = gd.Incremental(1, 1), np.zeros(2)
    for x in range(20):
        buffer[0] = 3 * x
        model.add([buffer])
    assert model.result().n_clusters == 20


def test_objects_are_prepared_about_once():
    seen = []
    model = gd.Incremental(1, metric=gd.Metric(taxicab, prepare=lambda p: seen.append(p) or p))
    model.add([(x, 0) for x in range(50)])
    model.add([(0, 1)])
    assert len(seen) == 51


@pytest.mark.parametrize("clone", [copy.copy, lambda model: pickle.loads(pickle.dumps(model))])
@pytest.mark.parametrize("make", [point, word])
def test_a_copy_goes_its_own_way(clone, make):
    rng = np.random.default_rng(0)
    objects, model = [make(rng) for _ in range(70)], gd.Incremental(1, 4)
    model.add(objects[:50])
    model.add(objects[50:52])
    other = clone(model)
    other.add(objects[52:60])
    model.add(objects[60:])
    assert outcome(other.result()) == outcome(gd.dbscan(objects[:60], 1, 4))
    assert outcome(model.result()) == outcome(gd.dbscan(objects[:52] + objects[60:], 1, 4))


def test_threads_update_one_at_a_time():
    points, model = np.random.default_rng(0).random((200, 2)) * 10, gd.Incremental(1, 4)
    with ThreadPoolExecutor(4) as pool:
        ids = np.concatenate(list(pool.map(model.add, points[:, None])))
    assert outcome(model.result()) == outcome(gd.dbscan(points[np.argsort(ids)], 1, 4))


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_equal_objects_cost_no_pairs():
    model = gd.Incremental(1, 50_000)
    model.add(["same"] * 49_999)
    model.add(["same", "sane"])
    model.remove([0])
    result = model.result()
    assert result.is_core.all() and result.stats["distance_calls"] < 100


def test_dense_data_takes_few_of_its_pairs_and_its_bounds_run_out_safely(inject):
    rng = np.random.default_rng(0)
    model = gd.Incremental(2)
    model.add(rng.random((20_000, 2)))
    assert model.result().stats["distance_calls"] < 20_000**2 / 10

    inject(overrides={SPARE_NEIGHBORS: 3})
    points = np.vstack([rng.random((200, 2)), 9 + rng.random((600, 2))])
    model = gd.Incremental(2, 190)
    model.add(points)
    for removed in range(1, 15):
        model.remove(removed)
        assert model.result().n_clusters == 1 + (removed <= 10)


def test_memory_does_not_grow_with_the_pairs_or_with_the_past(inject):
    inject(pair_budget=lambda n: 8 * n)
    inject(overrides={SPARE_NEIGHBORS: 10**9})
    points, model = np.random.default_rng(0).random((3000, 2)), gd.Incremental(2, 2000, n_jobs=1)
    gd.Incremental(2).add(points[:500])  # compiles
    assert peak_bytes(lambda: model.add(points)) < 3000**2 * 24 * 0.7
    for _ in range(20):
        model.remove(model.result().ids[100:])
        model.add(points[:100] + np.random.default_rng(len(model)).random())
    assert len(pickle.dumps(model)) < 200_000


@pytest.mark.parametrize("index", ["auto", "mtree"])
def test_a_removal_calls_no_metric(index, inject):
    rng = np.random.default_rng(0)
    points, model = (
        [point(rng, 14) for _ in range(200)],
        gd.Incremental(1, 4, metric=TRUE_METRIC, index=index),
    )
    model.add(points[:150])
    for one in points[150:]:
        model.add([one])
    calls = model.result().stats["distance_calls"]
    inject(clock=lambda: 0.0)  # no pause may look like a long split
    for i in range(0, 200, 3):
        model.remove(i)
    result = model.result()
    assert result.stats["distance_calls"] == calls
    assert outcome(result) == outcome(
        gd.dbscan([points[i] for i in result.ids], 1, 4, metric=taxicab)
    )


def test_a_split_that_takes_too_long_gives_the_same_ids(inject):
    def ids_after_each_removal():
        rng, model = np.random.default_rng(0), gd.Incremental(1, 3)
        model.add(rng.random((400, 2)) * 14)
        for ids in rng.permutation(400)[:120].reshape(-1, 4):
            model.remove(ids)
            yield model.result().cluster_ids.tolist()

    local = list(ids_after_each_removal())
    inject(overrides={SPLIT_TIME_LIMIT: -1})
    assert list(ids_after_each_removal()) == local


@pytest.mark.parametrize("metric", [None, "shortest_path", "structural"])
def test_a_graph_is_not_taken_for_its_nodes_names(metric):
    with pytest.raises(TypeError, match="function of two"):
        gd.Incremental(1, 2, metric=metric).add(nx.path_graph(5))


TIED = [("a", "x"), ("a", "x", "p"), ("a", "x", "q"), (1, "y"), (1, "y", "p"), (1, "y", "q")]


@pytest.mark.parametrize(
    ("leaving", "staying", "eps", "m", "metric"),
    [
        ([5, 7, 9], [[0, 1], [1, 0]], 0.4, 2, "jaccard"),
        ((1,) * 9, [*TIED, ("a", "y")], 1, 4, "levenshtein"),
    ],
)
def test_a_removed_object_has_no_say_in_how_the_others_are_read(leaving, staying, eps, m, metric):
    model = gd.Incremental(eps, m, metric=metric)
    model.add([leaving, *staying])
    model.remove([0])
    fresh = gd.dbscan(staying, eps, m, metric=metric)
    assert model.result().labels.tolist() == fresh.labels.tolist()


def test_a_polars_column_that_is_whole_in_one_batch_only():
    model = gd.Incremental(1, 2)
    for batch in [1, 2], [2.5, 9.0], [3] * 20:
        model.add(pl.DataFrame({"x": batch}))
    assert model.result().to_frame()[:4].rows() == [
        *((x, 0, "core") for x in (1, 2, 2.5)),
        (9, -1, "noise"),
    ]


def test_results_show_a_reused_buffer_as_it_was_added():
    model, buffer = gd.Incremental(1, 2), [0]
    for buffer[0] in range(3):
        model.add([buffer])
    assert model.result().clusters() == [[[0], [1], [2]]]


class StandardizedLine(gd.Space):
    """A plugin's space, which learns the range of its numbers and does not say so."""

    def __init__(self, data):
        super().__init__(data.n)
        self.x = np.array(data.objects, float)
        self.range = np.ptp(self.x) or 1.0

    def measure(self, p, q, cutoff):
        return abs(self.x[p] - self.x[q]) / self.range

    def keep(self, rows):
        self.x = self.x[rows]

    def extended(self, data):
        space = copy.copy(self)
        space.x = np.append(self.x, data.objects)
        space.n = len(space.x)
        return space


class DeclaredLine(StandardizedLine):
    def learnt(self):
        return self.range


@pytest.mark.parametrize("space", [StandardizedLine, DeclaredLine])
def test_a_plugins_metric_that_learns_gives_a_fresh_run(space):
    class Standardized(gd.Measure):
        def bind(self, data):
            return space(data)

    values = [*range(0, 40, 4), 1, 1000]
    model = gd.Incremental(0.05, 3, metric=Standardized())
    model.add(values[:10])
    counts = []
    for update, argument in (model.add, [1]), (model.add, [1000]), (model.remove, 11):
        update(argument)
        result = model.result()
        fresh = gd.dbscan([values[i] for i in result.ids], 0.05, 3, metric=Standardized())
        assert outcome(result) == outcome(fresh)
        counts.append(result.n_clusters)
    assert counts == [0, 1, 0]


def test_weights_of_other_types_may_follow_each_other():
    model = gd.Incremental(1, 3)
    points, weights = [0, 10, 20, 30, 40, 40, 50], [1, 3, 2, 2**70, 2.75, 0.25, 2.75]
    for point, weight in zip(points, weights, strict=True):
        model.add([point], weights=[weight])
    assert model.result().labels.tolist() == [-1, 0, -1, 1, 2, 2, -1]
    model.remove([3, 5])
    assert model.result().labels.tolist() == [-1, 0, -1, -1, -1]
