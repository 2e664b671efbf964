"""`split` against average linkage, written out over a full matrix."""

import itertools

import numpy as np
import pytest

import gdbscan as gd
from gdbscan.results.linkage import LISTED
from gdbscan.runtime.policy import using

ROUTES = {
    "listed": {},
    "searched": {"overrides": {LISTED: 3}},
    "over budget": {"overrides": {LISTED: 3}, "pair_budget": lambda n: 24},
}


def partition(labels, names=None):
    names = np.arange(len(labels)) if names is None else np.asarray(names)
    return sorted(sorted(names[labels == label].tolist()) for label in set(labels) - {-1})


def average_linkage(distance, labels, eps):
    groups = [[row] for row in np.flatnonzero(labels >= 0).tolist()]
    distance = np.where(labels[:, None] == labels, distance, np.inf)
    while len(groups) > 1:
        pairs = itertools.combinations(groups, 2)
        height, a, b = min((distance[a][:, b].mean(), a, b) for a, b in pairs)
        if height > eps:
            break
        groups = [a + b, *(group for group in groups if group not in (a, b))]
    return sorted(sorted(group) for group in groups if len(group) > 1)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("has_sources", [False, True])
def test_it_is_average_linkage(route, has_sources):
    rng = np.random.default_rng(has_sources)
    points = rng.random((36, 2))
    source = rng.integers(4, size=36) if has_sources else None
    if not has_sources:
        points[-9:] = points[rng.integers(4, size=9)]
    distance = np.linalg.norm(points[:, None] - points, axis=2)
    if has_sources:
        distance[source[:, None] == source] = np.inf
    result = gd.dbscan(points, 0.3, 2)
    with using(**ROUTES[route]):
        split = result.split(source=source)
    assert split.n_clusters > result.n_clusters
    assert partition(split.labels) == average_linkage(distance, result.labels, 0.3)


@pytest.mark.parametrize("route", ROUTES)
def test_no_order_of_rows_changes_how_ties_fall(route):
    rng = np.random.default_rng(0)
    words = np.array(["".join(rng.choice(list("abc"), 4)) for _ in range(70)])
    source = rng.choice(list("xyz"), 70)
    found = []
    for order in np.arange(70), rng.permutation(70):
        with using(**ROUTES[route]):
            result = gd.dbscan(words[order].tolist(), 2, 2)
            cuts = result.split(), result.split(source=source[order])
        found.append([partition(cut.labels, np.char.add(words, source)[order]) for cut in cuts])
    assert found[0] == found[1]


def test_constraints_hold():
    points = [0, 1, 4, 5, 8, 9]
    assert gd.dbscan(points, 3, 2, must_link=[(0, 5)]).split().labels.tolist() == [0, 0, 1, 1, 0, 0]
    labels = gd.dbscan(points, 3, 2, must_link=[(0, 5)]).split(source=list("abcdbe")).labels
    assert labels[0] == labels[5] != -1
    assert labels[1] == -1 or labels[1] != labels[4]
    with pytest.raises(ValueError, match="same source"):
        gd.dbscan(points, 3, 2, must_link=[(0, 5)]).split(source=list("abcdea"))


def test_a_row_that_was_cut_off_is_predicted_as_noise(tmp_path):
    gd.dbscan([0, 1, 4, 5, 8], 3, 2).split().save(tmp_path / "split")
    assert gd.load(tmp_path / "split").predict([8, 7, 0]).tolist() == [-1, 1, 0]


def test_other_kinds_of_result():
    points = np.array([[0.0], [1], [4], [5], [8.5], [40], [41]])
    assert gd.dbscan(points, 3.5, 1).split().labels.tolist() == [0, 0, 1, 1, 2, 3, 3]
    mutual = gd.cluster(points[:4], gd.MutualNearest(2), gd.MinPoints(2))
    assert mutual.split().labels.tolist() == [0, 0, 1, 1]
    hierarchy = gd.hdbscan(points, 2)
    assert partition(hierarchy.split(1).labels) == [[0, 1], [2, 3], [5, 6]]
    with pytest.raises(ValueError, match="eps="):
        hierarchy.split()
    with pytest.raises(TypeError, match="needs distances"):
        gd.cluster([1, 1], gd.Same(), gd.MinPoints(2)).split()
