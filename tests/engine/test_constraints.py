"""`must_link=` and `cannot_link=`, against their definition over all pairs."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gdbscan as gd
from gdbscan.runtime.policy import using


def definition(points, near, is_core, must, cannot, border="nearest"):
    n = len(points)
    gaps = cdist(points, points)
    rank = np.argsort(np.lexsort(points.T[::-1]))
    sets = np.arange(n)
    first, second = np.reshape(cannot, (-1, 2)).astype(int).T

    def join(a, b):
        joined = np.where(sets == sets[a], sets[b], sets)
        if not (joined[first] == joined[second]).any():
            sets[:] = joined

    for a, b in must:
        join(a, b)
    links = np.argwhere(np.triu(near | near.T, 1) & is_core & is_core[:, None]).tolist()
    for a, b in sorted(links, key=lambda ends: (gaps[*ends], *sorted(rank[ends]))):
        if sets[a] != sets[b]:
            join(a, b)
    label = {}
    for row in np.flatnonzero(is_core):
        label.setdefault(sets[row], len(label))

    def order(pair):
        core, row = pair
        lowest = min(label[sets[other]] for other in np.flatnonzero(near[:, row] & is_core))
        return border == "first" and label[sets[core]] != lowest, gaps[*pair], *rank[pair]

    touching = np.argwhere(near & is_core[:, None] & ~is_core).tolist()
    for core, row in sorted(touching * (border != "noise"), key=order):
        if sets[row] not in label:
            join(row, core)
    for row in sorted(itertools.chain(*must)):
        label.setdefault(sets[row], len(label))
    return [label.get(owner, -1) for owner in sets]


def some_constraints(rng, n, count):
    """Pairs that agree with a hidden partition, and so never contradict each other."""
    hidden = rng.integers(4, size=n)
    pairs = rng.integers(n, size=(count, 2))
    agrees = hidden[pairs[:, 0]] == hidden[pairs[:, 1]]
    return pairs[agrees].tolist(), pairs[~agrees].tolist()


@pytest.mark.parametrize("budget", [lambda n: 10**6, lambda n: 0])
@pytest.mark.parametrize("border", ["nearest", "first", "noise"])
def test_constraints_are_their_definition(border, budget):
    for seed in range(36):
        rng = np.random.default_rng(seed)
        n = [1, 3, 40, 90][seed % 4]
        points = rng.integers(rng.choice([3, 9, 14]), size=(n, 2)).astype(float)
        weights = rng.integers(3, size=n)
        groups = rng.integers(1 + seed % 3, size=n)
        eps, least = rng.choice([1, 2, 3]), rng.integers(1, 9)
        must, cannot = some_constraints(rng, n, rng.choice([2, 8, 50]))
        must = [(a, b) for a, b in must if groups[a] == groups[b]]
        near = (cdist(points, points) <= eps) & (groups[:, None] == groups)
        is_core = near @ weights >= least
        options = {"must_link": must, "cannot_link": cannot, "border": border}
        with using(pair_budget=budget):
            result = gd.dbscan(points, eps, least, weights=weights, by=groups, **options)
        labels = result.labels
        assert result.is_core.tolist() == is_core.tolist()
        assert labels.tolist() == definition(points, near, is_core, must, cannot, border)
        assert all(labels[a] == labels[b] != -1 for a, b in must)
        assert all(labels[a] != labels[b] or labels[a] == -1 for a, b in cannot)


@pytest.mark.parametrize("seed", range(6))
def test_dense_data_is_linked_at_growing_radii(seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(400, 2)).round(1 + seed % 2)
    must, cannot = some_constraints(rng, 400, [3, 10, 200][seed % 3])
    near = cdist(points, points) <= 1.234
    with using(small=0):
        result = gd.dbscan(points, 1.234, 30, must_link=must, cannot_link=cannot)
    assert result.labels.tolist() == definition(points, near, near.sum(1) >= 30, must, cannot)


@pytest.mark.parametrize("seed", range(6))
def test_a_one_way_relation_takes_constraints(seed):
    rng = np.random.default_rng(seed)
    points = rng.random((120, 2))
    must, cannot = some_constraints(rng, 120, 12)
    near = (cdist(points, points) <= 0.3) & (points[:, :1] <= points[:, 0])
    rightwards = gd.Ball(0.3) & (lambda a, b: a[0] <= b[0])
    options = {"directed": True, "must_link": must, "cannot_link": cannot}
    result = gd.cluster(points, rightwards, gd.MinPoints(9), **options)
    assert result.labels.tolist() == definition(points, near, near.sum(1) >= 9, must, cannot)


def test_the_order_of_rows_does_not_change_the_partition():
    words = ["".join(letters) for letters in itertools.product("abc", repeat=3)]
    partitions = set()
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(words).tolist()
        cannot = [(order.index("bbb"), order.index(word)) for word in ("aac", "cca")]
        clusters = gd.dbscan(order, 1, 2, cannot_link=cannot).clusters()
        partitions.add(frozenset(map(frozenset, clusters)))
    assert len(partitions) == 1


def test_a_contradiction_shows_its_chain():
    with pytest.raises(ValueError, match=r"row 0 \('a'\).*row 3 \('d'\).*rows 0 - 2 - 1 - 3\."):
        gd.dbscan(list("abcd"), 1, must_link={(1, 2), (3, 1), (0, 2)}, cannot_link=[(0, 3)])
    with pytest.raises(ValueError, match="from itself"):
        gd.dbscan(list("abcd"), 1, cannot_link=[(2, 2)])


def test_a_must_link_may_not_cross_groups():
    with pytest.raises(ValueError, match=r"row 0 .*row 2 .*groups"):
        gd.dbscan(list("abc"), 1, by=[1, 1, 2], must_link=[(0, 1), (0, 2)])


@pytest.mark.parametrize(
    "pairs", [(0, 1), [(0, 1, 2)], [(0, 1), (2,)], [("a", "b")], [(0.5, 1)], 3, [(0, 3)], [(-1, 0)]]
)
def test_what_is_no_pair_of_rows_is_an_error(pairs):
    with pytest.raises(ValueError, match=r"cannot_link (takes pairs|names the row)"):
        gd.dbscan(list("abc"), 1, cannot_link=pairs)
