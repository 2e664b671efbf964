"""An `extended` space measures as one that was bound to all the objects, and spoils no other."""

import numpy as np
import pytest
from rapidfuzz.distance import DamerauLevenshtein

import gdbscan as gd
from gdbscan.growable import appended
from gdbscan.predicates.measures import as_measure
from gdbscan.runtime.run import Run


def words(n, letters="abc!ŁA\0"):
    rng = np.random.default_rng(0)
    return ["".join(letters[i] for i in rng.integers(7, size=rng.integers(9))) for _ in range(n)]


def found(space, rows, others, eps):
    return sorted(zip(*space.within(rows, others, eps), strict=True))


def test_an_array_grows_in_place_only_where_no_other_is_in_use():
    base = appended(np.zeros(100), np.zeros(1))
    tail = appended(base, np.ones(2))[-2:]
    assert np.shares_memory(tail.base, base)
    assert appended(base, np.full(2, 7))[-3:].tolist() == [0, 7, 7]
    assert tail.tolist() == [1, 1]
    del tail
    assert np.shares_memory(appended(base, np.ones(2)), base)
    assert appended(appended(np.arange(9), np.arange(1)), np.array([0.5]))[-1] == 0.5


@pytest.mark.parametrize(
    ("metric", "eps", "convert"),
    [
        ("levenshtein", 1, str),
        ("levenshtein", 7, str),
        ("normalized_levenshtein", 0.3, str.encode),
        ("jaro_winkler", 0.1, tuple),
        (DamerauLevenshtein.distance, 1, str),
        ("jaccard", 0.3, set),
        ("euclidean", 1, lambda word: [len(word), word.count("a")]),
    ],
)
def test_two_extensions_of_one_space_are_each_whole(metric, eps, convert):
    objects, measure = list(map(convert, words(3300))), as_measure(metric)
    base = measure.bind(gd.Data(objects[:3100])).extended(gd.Data(objects[3100:3200]))
    tails = objects[3200:3250], objects[3250:]
    for space, tail in zip([base.extended(gd.Data(tail)) for tail in tails], tails, strict=True):
        whole, rows = measure.bind(gd.Data(objects[:3200] + tail)), np.arange(3230, 3250)
        for others in np.arange(3250), np.arange(3000, 3240), np.arange(3250)[::-7]:
            assert found(space, rows, others, eps) == found(whole, rows, others, eps)


def test_only_new_objects_are_prepared():
    seen = []
    metric = gd.Metric(lambda a, b: abs(a - b), prepare=lambda x: seen.append(x) or 2 * x)
    space = metric.bind(gd.Data([1, 2, 3])).take(np.array([2])).extended(gd.Data([7]))
    assert space.distances(np.array([0]), np.array([1])).tolist() == [8]
    assert seen == [1, 2, 3, 7]


def test_a_test_of_two_objects_stays_one():
    space = gd.Where(lambda a, b: a > b, symmetrize="either").bind(gd.Data([1, 2]), Run()).space
    distances = space.extended(gd.Data([2])).distances(np.arange(2), np.full(2, 2))
    assert distances.tolist() == [0, 1]
