"""A function or class in the wrong role is an error, and what only looks like one keeps working."""

import datetime
import functools
import math
import re

import networkx as nx
import numba
import numpy as np
import pytest
from oracle import outcome

import gdbscan as gd

PAIR = gd.MinPoints(2)
SETS = [{1, 2, 3}, {1, 2, 3}, {7, 8}]
X = [0, 1, 50, 51]


def shared(a, b):
    return len(a & b) / len(a | b)


def one_by_one(metric):
    model = gd.Incremental(0.3, 2, metric=metric)
    for item in SETS[::-1]:
        model.add([item])


@pytest.mark.parametrize(
    "call",
    [
        lambda metric: gd.dbscan(SETS, 0.3, 2, metric=metric),
        lambda metric: gd.dbscan(SETS[:2], 0.3, 2, metric=metric),
        lambda metric: gd.dbscan([*SETS] * 50, 0.3, 2, metric=gd.Metric(metric, triangle=True)),
        lambda metric: gd.dbscan(SETS, 0.3, 2, metric=metric, by=[0, 0, 0]),
        lambda metric: gd.cluster(SETS, gd.Ball(1) & gd.Ball(0.3, metric), PAIR),
        lambda metric: gd.cluster(SETS, gd.MutualNearest(1, metric), PAIR),
        lambda metric: gd.hdbscan(SETS, 2, metric=metric),
        lambda metric: gd.optics(SETS, 2, metric=metric),
        lambda metric: gd.sweep(SETS, [0.3], 2, metric=metric),
        lambda metric: gd.suggest_eps(SETS, 2, metric=metric),
        lambda metric: gd.dbcv(SETS * 2, [0, 0, 1] * 2, metric=metric),
        lambda metric: gd.Lookup(SETS[:1], metric).within(0.3, SETS[1:]),
        one_by_one,
    ],
)
@pytest.mark.parametrize("metric", [shared, lambda a, b: len(a & b)])
def test_a_similarity_is_no_metric(call, metric):
    with pytest.raises(ValueError, match=r"looks like a similarity.*1 - similarity"):
        call(metric)


def test_nor_in_another_form():
    def kernel(a, b):
        return np.exp(-np.abs(a - b))

    x = np.array(X, float)
    for metric in numba.njit(kernel), gd.Metric(kernel, batch=True):
        with pytest.raises(ValueError, match="similarity"):
            gd.dbscan(x, 0.3, 2, metric=metric)
    with pytest.raises(ValueError, match="similarities"):
        gd.dbscan(kernel(x[:, None], x), 0.3, 2, metric="precomputed")


def test_distances_that_are_not_0_for_an_object_and_itself():
    def unread(a, b):
        return sum(x != y or x == "N" for x, y in zip(a, b, strict=True))

    def labels(objects, metric):
        return gd.dbscan(objects, 1, 2, metric=metric).labels.tolist()

    assert labels(["ACGN", "ACGT", "NNNN"], unread) == [0, 0, -1]
    assert labels(["ACGN", "ACGN", "TTTN"], unread) == [0, 0, -1]
    assert labels(["NNNN", "NNNN", "ACGT"], unread) == [-1, -1, -1]
    assert labels(X, lambda a, b: math.inf if a % 2 == b % 2 else abs(a - b)) == [0, 0, 1, 1]
    table = {frozenset((a, b)): abs(a - b) for a in X for b in X if a != b}
    assert labels(X, lambda a, b: table[frozenset((a, b))]) == [0, 0, 1, 1]
    assert labels(X, lambda a, b: 1 if abs(a - b) == 1 else 99) == [0, 0, 1, 1]
    assert labels(X, lambda a, b: abs(a - b) or -1e-16) == [0, 0, 1, 1]


def gap(a, b):
    return abs(a - b)


@pytest.mark.parametrize(
    ("objects", "near"),
    [
        (X, gap),
        (X, gd.Ball(99) & gap),
        (X, gd.Where(gap, symmetrize="either")),
        (np.array(X), gd.Where(gap, batch=True)),
        (np.array(X)[:, None], gap),
        (np.array(X), numba.njit(gap)),
        ([datetime.date(2020, 1, 1) + datetime.timedelta(day) for day in X], gap),
        (X, lambda a, b: 2 - abs(a - b)),
        (X, lambda a, b: 1 / (1 + abs(a - b))),
        (X, lambda a, b: math.nan),
    ],
)
def test_a_measure_is_no_neighborhood(objects, near):
    with pytest.raises(ValueError, match=r"no truth value.*Ball\(eps, fn\)"):
        gd.cluster(objects, near, PAIR)


def test_what_objects_have_in_common_is_a_truth_value():
    adjacent = np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])
    for objects, near in [
        (SETS, lambda a, b: a & b),
        (SETS, lambda a, b: len(a & b)),
        ([6, 14, 1], lambda a, b: a & b),
        (["ab", "ac", "x"], lambda a, b: re.match(a[0], b)),
        ([(0, 2), (1.5, 4), (8, 9)], lambda a, b: max(0, min(a[1], b[1]) - max(a[0], b[0]))),
        (range(3), lambda a, b: adjacent[a, b]),
    ]:
        assert gd.cluster(objects, near, PAIR).labels.tolist() == [0, 0, -1]


@pytest.mark.parametrize(
    "core",
    [
        lambda p, near: len(near),
        lambda p, near: sum(near),
        lambda p, near: np.std(near),
        lambda p, near: len(near) - 5,
        numba.njit(lambda p, near: len(near)),
        gd.Core(lambda p, near, starts: np.add.reduceat(near, starts), batch=True),
    ],
)
def test_a_size_is_no_core_test(core):
    with pytest.raises(ValueError, match=r"no truth value.*threshold"):
        gd.cluster(np.array(X), gd.Ball(1), core)


def test_a_count_of_special_neighbours_is_a_core_test():
    result = gd.cluster(X, gd.Ball(1), lambda p, near: sum(q > 10 for q in near))
    assert result.labels.tolist() == [-1, -1, 0, 0]


class Lists(gd.Neighborhood):
    def __init__(self, near, bound):
        self.near, self.bound = near, bound

    def bind(self, data, run):
        return self.bound(self.near)


class Listing(gd.Neighborhoods):
    def __init__(self, near):
        self.n, self.near = len(near), near

    def neighbors(self, rows):
        return (gd.Pairs.around(row, np.flatnonzero(self.near[row])) for row in rows)


class Pairing(Listing):
    def pairs(self, positions, joined):
        return super().pairs(positions, joined)


class Filtering(Listing):
    def test(self, p, q):
        return self.near[p, q]

    def effort(self):
        return math.inf


class Splitting(Listing):
    def take(self, rows):
        return Splitting(self.near[np.ix_(rows, rows)])


POINTS = np.random.default_rng(0).random(300)
GAPS = abs(POINTS[:, None] - POINTS)
USES = [
    lambda near, core: gd.cluster(POINTS, near, core),
    lambda near, core: gd.cluster(POINTS, near & gd.Ball(0.5), core),
    lambda near, core: gd.cluster(POINTS, gd.Ball(0) | near, core),
    lambda near, core: gd.cluster(POINTS, near, core, by=POINTS > 0.1),
]


@pytest.mark.parametrize("bound", [Listing, Pairing, Filtering, Splitting])
@pytest.mark.parametrize("use", USES)
def test_a_class_must_be_symmetric_and_need_not_list_the_row(bound, use):
    nearest = np.sort(GAPS)[:, [3]] >= GAPS
    with pytest.raises(ValueError, match=r"not symmetric: row \d+ .* lists row"):
        use(Lists(nearest, bound), PAIR)
    others = Lists((GAPS > 0) & (GAPS <= 0.004), bound)
    for core in gd.MinPoints(3), lambda p, near: len(near) >= 3:
        found, wanted = use(others, core), use(gd.Ball(0.004), core)
        assert np.array_equal(found.is_core, wanted.is_core)
        assert found.n_clusters == wanted.n_clusters > 1


@pytest.mark.parametrize("by", [None, lambda u: u % 2, lambda u: u // 10])
@pytest.mark.parametrize("kind", ["where", "metric", "either"])
def test_a_function_sees_only_the_pairs_that_the_other_parts_accept(by, kind):
    graph = nx.gnm_random_graph(150, 1500, seed=0)
    strangers = []

    def length(u, v):
        if u != v and (not graph.has_edge(u, v) or (by and by(u) != by(v))):
            strangers.append((u, v))
        return 0 if u == v else 1 + (u + v) % 5

    short = gd.Where(lambda u, v: length(u, v) <= 3)
    own = {
        "where": short,
        "metric": gd.Ball(3, gd.Metric(length, lower_bound=length)),
        "either": short | gd.Same(lambda u: u),
    }[kind]
    kept = nx.restricted_view(graph, [], [(u, v) for u, v in graph.edges if (u + v) % 5 > 2])
    wanted = gd.cluster(kept, gd.Adjacent(), gd.MinPoints(3), by=by, border="first")
    for near in gd.Adjacent() & own, own & gd.Adjacent():
        result = gd.cluster(graph, near, gd.MinPoints(3), by=by, border="first")
        assert outcome(result) == outcome(wanted)
        result.representatives()
    assert not strangers


def test_predict_keeps_the_guards():
    def near(a, b):
        assert abs(a - b) <= 1
        return True

    result = gd.cluster(list(range(100)), near & gd.Ball(1), PAIR)
    assert result.predict([0.5, 500]).tolist() == [0, -1]


def test_an_option_for_a_metric_that_has_none():
    with pytest.raises(ValueError, match=r"'precomputed' has no options\. Leave out p"):
        gd.metric("precomputed", p=3)


def test_a_function_never_sees_what_cleaning_has_emptied():
    def lengths(a, b):
        assert (a and b) or a is b
        return abs(len(a) - len(b))

    names = ["-", "???", "Li", "Lu"]
    for near in gd.Ball(2, lengths), lambda a, b: lengths(a, b) <= 2:
        result = gd.cluster(names, near, PAIR, key=gd.text.clean)
        assert result.labels.tolist() == [-1, -1, 0, 0]


def test_a_distance_is_no_test_even_if_its_signature_shows_a_cutoff():
    def gap(a, b, cutoff):
        return min(abs(a - b), cutoff)

    @functools.wraps(gap)
    def capped(a, b):
        return gap(a, b, 9)

    with pytest.raises(ValueError, match="no truth value"):
        gd.cluster([0, 2, 5], gd.Where(capped), gd.MinPoints(2))
