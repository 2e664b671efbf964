"""The searches among sparse rows of the norm 1, held to the distances of all pairs."""

import math

import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import normalize

import gdbscan as gd
from gdbscan import testing
from gdbscan.runtime.policy import WarmUp
from gdbscan.runtime.run import SHORTEST_SLICE
from gdbscan.testing.metrics import distance_matrix

pytestmark = pytest.mark.slow


@pytest.fixture(params=["postings", "products"])
def route(request, inject):
    if request.param == "products":  # This is the route of a process that has not started numba.
        inject(warm_up=Cold())
    else:
        inject(small=0)


class Cold(WarmUp):
    has_started = property(lambda self: False, lambda self, value: None)

    def wait(self, key, compiling=0):
        return np.inf


def documents(n, signed=False, width=3000, length=12):
    """Counts of common words and of a topic's. Some rows are equal, short, or all but parallel."""
    rng = np.random.default_rng(0)
    words = (3000 ** rng.random((n, length))).astype(int)
    words[:, :8] = rng.integers(3000, size=(n // 10, 8))[rng.integers(n // 10, size=n)]
    counts = rng.choice([1.0, 2, -1] if signed else [1.0, 2, 1e-30], words.shape)
    counts[:, 1:] *= rng.random((n, length - 1)) < rng.random((n, 1)) + 0.3
    words[10:20], counts[10:20] = words[10], counts[10]
    counts[15:20, 0] += np.arange(5) * 1e-3
    entries = counts.ravel(), (np.arange(n).repeat(length), words.ravel() * (width // 3000))
    return sparse.csr_array(entries, (n, width))


@pytest.mark.parametrize(
    ("rows", "metric", "radii"),
    [
        (documents(90), "cosine", [0, 0.5, math.nextafter(1, 0), 1]),
        (documents(60, signed=True, width=2**30), "cosine", [0.5, 1.2]),
        (normalize(documents(60, signed=True).astype("f4")), "euclidean", [1, math.inf]),
    ],
    ids=["counts", "signed and hashed", "scaled by the user"],
)
def test_every_query(route, rows, metric, radii):
    testing.check_index("inverted", rows, metric, radii)


def test_long_rows_lose_no_pair_and_keep_their_right_angles(route):
    rng = np.random.default_rng(0)
    cells = rng.random((40, 3000)) * (rng.random((40, 3000)) < rng.random((40, 1)))
    cells *= np.arange(40)[:, None] % 2 == np.arange(3000) % 2
    rows = sparse.csr_array(np.pad(cells, [(0, 0), (0, 9000)]))
    space = gd.metric("cosine").bind(gd.Data(rows))
    assert (distance_matrix(space)[::2, 1::2] == 1).all()
    testing.check_index("inverted", rows, "cosine", [0.5])


def test_new_strings_with_unseen_q_grams(route):
    rng = np.random.default_rng(0)
    strings = ["".join(rng.choice(list("abcd"), 8)) for _ in range(150)]
    new = [text[:5] + "xy" for text in strings[:20]] + ["zzzz"]
    space = gd.metric("tfidf").bind(gd.Data(strings)).extended(gd.Data(new))
    d = distance_matrix(space)[150:, :150]
    lookup = gd.Lookup(strings, metric="tfidf", index="inverted")
    for found, row in zip(lookup.nearest(3, new), d, strict=True):
        assert sorted(found.rows) == np.flatnonzero(row <= np.sort(row)[2]).tolist()
    for found, row in zip(lookup.within(0.7, new), d, strict=True):
        assert sorted(found.rows) == np.flatnonzero(row <= 0.7).tolist()


def test_large_clusters_are_skipped_once_they_are_joined():
    rng = np.random.default_rng(0)
    stems = ["".join(rng.choice(list("abcdefgh"), 60)) for _ in range(3)]
    strings = [f"{stems[i % 3]} {i}" for i in range(3300)]
    result = gd.dbscan(strings, 0.5, 3, metric="tfidf", index="inverted", n_jobs=1)
    assert (result.labels == np.arange(3300) % 3).all()
    assert result.stats["distance_calls"] < 20 * 3300


def test_sparse_rows_are_ranked_as_dense_ones():
    rows = documents(60, signed=True)
    measure, some = gd.metric("euclidean"), np.arange(59, 4, -1)
    ranks = [measure.bind(gd.Data(x)).rank(some) for x in (rows, rows.toarray())]
    assert (ranks[0] == ranks[1]).all()


@pytest.mark.parametrize(("metric", "index"), [("cosine", "inverted"), ("jaccard", "prefix")])
def test_rows_are_read_and_indexed_alike_in_many_batches(inject, metric, index):
    rows = documents(300).multiply(np.arange(300)[:, None] % 50 > 0).tocsr()
    whole = gd.dbscan(rows, 0.5, 3, metric=metric, index="brute")
    inject(overrides={SHORTEST_SLICE: 40})
    in_batches = gd.dbscan(rows, 0.5, 3, metric=metric, index=index, n_jobs=2)
    assert whole.n_clusters > 5 and (whole.labels == in_batches.labels).all()
