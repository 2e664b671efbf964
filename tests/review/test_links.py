"""Weakest links and near misses are those of their definitions."""

import itertools

import numpy as np
import pytest
from rapidfuzz.distance.Levenshtein import distance

import gdbscan as gd
from gdbscan.review import links
from gdbscan.runtime import policy
from gdbscan.runtime.run import Run

NO_PAIRS = np.empty((0, 2), np.intp)
NOTHING = links.Known(NO_PAIRS, NO_PAIRS, None)


def found_in(result, known=NOTHING):
    with Run(1) as run:
        return links.doubtful_links(result, np.arange(len(result.labels)), known, run)


def widest_gap(words):
    """The least radius at which a chain joins all the words."""
    reached, left, widest = [words[0]], list(words[1:]), 0
    while left:
        gap, word = min((distance(a, b), b) for a in reached for b in left)
        widest = max(widest, gap)
        left.remove(word)
        reached.append(word)
    return widest


@pytest.mark.parametrize("indexed_from", [3, 256])
@pytest.mark.parametrize("seed", range(3))
def test_the_definitions(seed, indexed_from):
    rng = np.random.default_rng(seed)
    words = ["".join(rng.choice(list("abcd"), rng.integers(5, 9))) for _ in range(70)]
    by = rng.integers(2, size=len(words))
    result = gd.dbscan(words, 2, 2, by=by)
    with policy.using(overrides={links.INDEXED_FROM: indexed_from}):
        weakest, misses, reach = found_in(result)

    gaps = {label: widest_gap(cluster) for label, cluster in enumerate(result.clusters())}
    assert dict(zip(result.labels[weakest.p], weakest.distance, strict=True)) == {
        label: gap for label, gap in gaps.items() if gap
    }
    groups = links.groups_of(result.labels)
    nearest = {}
    for p, q in itertools.permutations(range(len(words)), 2):
        if groups[p] != groups[q] and by[p] == by[q] and distance(words[p], words[q]) <= reach:
            nearest[groups[p]] = min(nearest.get(groups[p], reach), distance(words[p], words[q]))
    assert reach == 3 and nearest
    assert set(groups[misses.p]) | set(groups[misses.q]) == set(nearest)
    for p, q, length in [*zip(*misses, strict=True), *zip(*weakest, strict=True)]:
        assert length == distance(words[p], words[q]) and by[p] == by[q]


def test_each_group_has_its_nearest_miss_and_the_shortest_come_first():
    _, misses, _ = found_in(gd.dbscan([0, 10, 20.5, 30, 42, 100], 10, 2))
    assert list(zip(*misses, strict=True)) == [(1, 2, 10.5), (3, 4, 12)]


def test_what_is_known_needs_no_review():
    same, different = np.array([[1, 3]]), np.array([[0, 4]])
    result = gd.dbscan([0, 1, 50, 52, -2], 2, 2, must_link=same, cannot_link=different)
    weakest, misses, _ = found_in(result)
    assert (weakest.distance.tolist(), misses.size) == ([49], 1)
    weakest, misses, _ = found_in(result, links.Known(same, different, None))
    assert (weakest.distance.tolist(), misses.size) == ([2], 0)
    assert not found_in(result, NOTHING._replace(sources=np.zeros(5, int))).misses.size
