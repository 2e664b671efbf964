"""Threads count, link, number and assign at once, and no number of them changes a result."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import gdbscan as gd
from gdbscan.engine.gdbscan import number_clusters
from gdbscan.engine.union_find import DisjointSets
from gdbscan.runtime import sorting
from gdbscan.runtime.run import ALONE_SECONDS, SHORTEST_SLICE


@pytest.fixture(autouse=True)
def eager(inject):
    inject(small=0, overrides={ALONE_SECONDS: 0, SHORTEST_SLICE: 16})


def test_no_link_and_no_weight_is_lost():
    n = 200_000
    p, q = np.random.default_rng(0).integers(n, size=(2, n))
    sets = DisjointSets(n)
    core = gd.Additive(np.ones(n, np.intp), 2**61)
    totals = np.zeros(4, np.intp)

    def step(_):
        core.add(totals, np.zeros(4, bool), p % 4, q)
        sets.link(p, q, np.ones(n, bool))

    run = gd.Run(8)
    run.map(step, range(8))
    assert totals.tolist() == (8 * np.bincount(p % 4)).tolist()
    _, expected = connected_components(sparse.coo_array((np.ones(n), (p, q)), (n, n)))
    assert np.array_equal(number_clusters(sets.all_roots(run), np.ones(n, bool), run), expected)


@pytest.mark.parametrize("border", ["nearest", "first"])
def test_listed_pairs_give_the_clusters_of_the_definition(budget, border):
    n = 2000
    pairs = np.random.default_rng(1).integers(n, size=(2 * n, 2))
    near = np.eye(n, dtype=bool)
    near[pairs[:, 0], pairs[:, 1]] = near[pairs[:, 1], pairs[:, 0]] = True
    cores = np.flatnonzero(near.sum(axis=1) >= 7)
    expected = np.full(n, -1)
    expected[cores] = connected_components(near[np.ix_(cores, cores)])[1]
    for row in np.setdiff1d(np.flatnonzero(near[:, cores].any(axis=1)), cores):
        touched = expected[cores[near[row, cores]]]
        expected[row] = touched[0] if border == "nearest" else touched.min()
    for n_jobs in (1, 2, 64):
        result = gd.cluster(
            np.arange(n), gd.Neighbors(pairs), gd.MinPoints(7), border=border, n_jobs=n_jobs
        )
        assert result.labels.tolist() == expected.tolist()


@pytest.mark.parametrize("n_jobs", [1, 3, 64])
@pytest.mark.parametrize("n", [0, 33, 5000])
def test_sorting(n, n_jobs):
    keys = np.random.default_rng(n).integers(100, size=n)
    expected = sorted(keys.tolist())
    sorting.sort(keys, gd.Run(n_jobs))
    assert keys.tolist() == expected


def test_an_error_on_any_thread_ends_a_map():
    with pytest.raises(IndexError):
        gd.Run(4).map([0, 1, 2].__getitem__, range(100))
