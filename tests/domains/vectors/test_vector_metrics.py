"""Each metric against SciPy's or scikit-learn's, and each shortcut against the metric itself."""

import math

import numpy as np
import pytest
from oracle import expected_dbscan, outcome
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

import gdbscan as gd
from gdbscan.arrays import first_equal_rows
from gdbscan.data import Data
from gdbscan.domains.vectors import scipy_metrics
from gdbscan.domains.vectors.sparse import SparseVectors
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Need
from gdbscan.registry import registry
from gdbscan.runtime.run import Run

N = 150
ALL = np.arange(N)
RNG = np.random.default_rng(0)
COUNTS = RNG.integers(0, 3, (N, 6)) + np.eye(6, dtype=int)[RNG.integers(6, size=N)] * 3
COUNTS[-10:] = COUNTS[:10]
PLACES = RNG.uniform([-90, -180], [90, 360], (N, 2)).round(-1)
VI = np.linalg.inv(np.cov(RNG.normal(size=(6, 12))))
SCIPY = [
    *((name, {}) for name in ["euclidean", "cityblock", "chebyshev", "sqeuclidean", "hamming"]),
    *((name, {}) for name in ["cosine", "correlation", *scipy_metrics.NAMES]),
    *(("minkowski", {"p": p}) for p in (0.5, 2.5, 4)),
    ("mahalanobis", {"VI": VI}),
    ("seuclidean", {"V": np.arange(1.0, 7)}),
]


def matrix(space):
    return space.distances(np.repeat(ALL, N), np.tile(ALL, N)).reshape(N, N)


@pytest.mark.parametrize(("name", "options"), [*SCIPY, ("haversine", {})])
def test_metric(name, options):
    metric, values = gd.metric(name, **options), PLACES if name == "haversine" else COUNTS
    space = metric.bind(Data(values))
    distances = matrix(space)
    if name == "haversine":
        theirs = haversine_distances(np.radians(values)) * 6371.0088
        assert np.allclose(distances, theirs, rtol=1e-7, atol=1e-9)
    else:
        same = values != 0 if name in scipy_metrics.BOOLEAN else values
        theirs = cdist(same, same, name, **options) * (1 - np.eye(N))
        assert np.allclose(distances, theirs, rtol=1e-12, atol=1e-12)
    assert (distances == distances.T).all() and not distances.diagonal().any()
    if space.triangle:
        assert (distances[:, None] <= (distances[..., None] + distances) * (1 + 1e-7)).all()

    grown = metric.bind(Data(values[:100])).extended(Data(values[100:]))
    assert np.allclose(matrix(grown), distances, rtol=1e-12, atol=0)
    assert (matrix(space.take(ALL[::-1])) == distances[::-1, ::-1]).all()

    eps = np.sort(distances.ravel())[5 * N]
    want = expected_dbscan(distances, eps, 6, values=values.tolist())
    kept = distances <= np.sort(distances)[:, [3]]
    for index in "brute", "grid", "kdtree", "blocks":
        plan = registry.lookup("index", index)
        if plan.refusal(space, Need(eps)) is None:
            assert outcome(gd.dbscan(values, eps, 6, metric=metric, index=index)) == want, index
            search = plan.build(space, Need(math.inf, 4), Run())
            p, q, distance = Pairs.concatenate(search.nearest(ALL, 4, math.inf))
            assert len(p) == kept.sum() and kept[p, q].all(), index
            assert (distance == distances[p, q]).all(), index


@pytest.mark.parametrize("name", ["mahalanobis", "seuclidean"])
def test_variances_are_learnt_once_and_constant_columns_ignored(name):
    values = RNG.normal(size=(N, 3)) @ RNG.normal(size=(3, 3)) * [1e-6, 1, 1e6]
    seen = values[:100]
    fitted = (
        {"VI": np.linalg.inv(np.cov(seen.T))}
        if name == "mahalanobis"
        else {"V": seen.var(axis=0, ddof=1)}
    )
    padded = np.column_stack([values, np.full(N, 0.1)])
    space = gd.metric(name).bind(Data(padded[:100])).extended(Data(padded[100:]))
    assert np.allclose(matrix(space), cdist(values, values, name, **fitted))
    with pytest.raises(ValueError, match="have 3 numbers each"):
        space.extended(Data(values))


@pytest.mark.parametrize("name", ["cosine", "euclidean", "manhattan", "chebyshev", "hamming"])
def test_sparse_rows_act_as_dense_ones(name):
    dense = np.zeros((N, 500))
    dense[5:, ::90] = (COUNTS[5:] - 1) * (RNG.random((N - 5, 6)) < 0.6)
    stored = sparse.csr_array(dense)
    ours, theirs = (gd.metric(name).bind(Data(values)) for values in (stored, dense))
    distances = matrix(theirs)
    assert isinstance(ours, SparseVectors) and (matrix(ours) == distances).all()
    assert (ours.twins(ALL) == theirs.twins(ALL)).all()
    assert (ours.rank(ALL) == theirs.rank(ALL)).all()
    grown = gd.metric(name).bind(Data(stored[:100])).extended(Data(dense[100:]))
    assert (matrix(grown) == distances).all()
    for eps in np.sort(distances.ravel())[[0, 8 * N, -1]]:
        want = expected_dbscan(distances, eps, 9, values=dense.tolist())
        assert outcome(gd.dbscan(stored, eps, 9, metric=name)) == want


def test_hamming_counts_letters_but_is_a_fraction_of_columns():
    assert gd.dbscan(["abcd", "abcx", "axyx"], 1, 2, metric="hamming").labels.tolist() == [0, 0, -1]
    bits = [[1, 1, 1, 1], [1, 1, 1, 0], [1, 0, 0, 0]]
    for data in bits, np.array(bits, bool):
        assert gd.dbscan(data, 0.25, 2, metric="hamming").labels.tolist() == [0, 0, -1]


def test_duplicates_are_equal_rows_even_when_hashes_clash():
    values = RNG.choice([0.0, -0.0, 1.0, 2.5], (400, 3))
    want = [values.tolist().index(row) for row in values.tolist()]
    assert first_equal_rows(values).tolist() == want
    assert first_equal_rows(values, lambda rows: np.zeros(len(rows), np.uint64)).tolist() == want
