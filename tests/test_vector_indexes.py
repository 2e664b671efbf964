"""Every index for rows of numbers, held to the definitions."""

import math

import numpy as np
import pytest
from oracle import expected_dbscan, outcome

import gdbscan as gd
from gdbscan.data import Data
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.run import Run
from gdbscan.indexes.base import Need
from gdbscan.registry import registry

TREES = ["grid", "kdtree"]
INDEXES = ["brute", *TREES, "blocks"]
POWERS = [1, 2, 3, 1.5, math.inf]


def blobs(seed, n, d, whole=True):
    """Clusters of varied density among noise. Whole numbers force duplicates and ties."""
    rng = np.random.default_rng(seed)
    centres, widths = rng.uniform(0, 60, (8, d)), rng.uniform(0.5, 5, (8, 1))
    which = rng.integers(8, size=n)
    points = centres[which] + widths[which] * rng.normal(size=(n, d))
    points[: n // 8] = rng.uniform(0, 60, (n // 8, d))
    return rng.permutation(points.round() if whole else points)


def minkowski(left, right, p=2):
    total = np.zeros((len(left), len(right)))
    for a, b in zip(left.T, right.T, strict=True):
        gaps = abs(a[:, None] - b)
        terms = gaps * gaps if p == 2 else np.float_power(gaps, p)
        total = np.maximum(total, gaps) if p == math.inf else total + terms
    return total if p == math.inf else np.sqrt(total) if p == 2 else np.float_power(total, 1 / p)


def radius(distances, k):
    """A distance that occurs, so that some pairs lie exactly on the threshold."""
    return np.sort(np.sort(distances)[:, k])[len(distances) // 2]


def search(index, points, metric="euclidean", k=0):
    space = gd.metric(metric).bind(Data(points))
    return registry.lookup("index", index).build(space, Need(math.inf, k), Run())


def triples(blocks):
    blocks = list(blocks)
    owners = np.concatenate([np.unique(block.p) for block in blocks])
    assert len(owners) == len(set(owners)), "a neighbourhood was split between blocks"
    return sorted(zip(*(part.tolist() for part in Pairs.concatenate(blocks)), strict=True))


def expected_triples(rows, distances, keep):
    return sorted((rows[i], j, distances[i, j]) for i, j in np.argwhere(keep).tolist())


@pytest.mark.parametrize("seed", range(20))
def test_labels_are_the_definitions(seed):
    rng = np.random.default_rng(seed)
    p, d = POWERS[seed % 5], [1, 2, 3, 7][seed % 4]
    points = blobs(seed, 500, d, whole=p == 3 or seed % 3 > 0)
    distances = minkowski(points, points, p)
    k = rng.choice([3, 10, 90])
    weights = rng.integers(0, 3, 500) if seed % 2 else None
    eps, border = radius(distances, k), ["nearest", "first"][seed % 7 == 0]
    want = expected_dbscan(distances, eps, k, border, points.tolist(), weights)
    for index in INDEXES:
        if index != "blocks" or p == 2:
            options = {"index": index, "weights": weights, "border": border}
            got = gd.dbscan(points, eps, k, metric=gd.metric("minkowski", p=p), **options)
            assert outcome(got) == want, index


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize(("d", "whole"), [(2, True), (5, False)])
def test_balls_and_nearest_neighbours_of_members_and_new_rows(index, d, whole):
    points = blobs(d, 700, d, whole)
    members = search(index, points[:600], k=5)
    extended = members.extended(members.space.extended(Data(points[600:])))
    for found, rows in [(members, np.arange(600)[::-2]), (extended, np.arange(550, 700))]:
        distances = minkowski(points[rows], points[:600])
        for eps in 0.0, radius(distances, 20), math.inf:
            ball = distances <= eps
            assert triples(found.within(rows, eps)) == expected_triples(rows, distances, ball)
            for k in 1, 6, 50, 1000:
                keep = ball & (distances <= np.sort(distances)[:, [min(k, 600) - 1]])
                assert triples(found.nearest(rows, k, eps)) == expected_triples(
                    rows, distances, keep
                )


@pytest.mark.parametrize("index", INDEXES)
def test_pairs_come_once_unless_joined(index):
    points = blobs(1, 900, 3)
    near = np.triu(minkowski(points, points) <= 25, 1)
    sets = np.where(points[:, 0] < 30, 0, np.arange(900) + 1)
    found = search(index, points)
    for joined in (lambda rows: rows), sets.__getitem__:
        seen = np.zeros((900, 900), int)
        for turns in np.array_split(np.arange(900), 7):
            for p, q, _ in found.pairs(turns, 25, joined):
                np.add.at(seen, (np.minimum(p, q), np.maximum(p, q)), 1)
        apart = joined(np.arange(900))[:, None] != joined(np.arange(900))
        assert (seen <= near).all() and (seen == near)[apart].all()
