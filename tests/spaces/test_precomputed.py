"""Distances from a dense or sparse matrix."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from oracle import expected_dbscan, outcome
from scipy.spatial.distance import cdist, pdist

import gdbscan as gd


def dbscan(matrix, eps, min_samples=2, **options):
    return gd.dbscan(matrix, eps, min_samples, metric="precomputed", **options)


def gaps(x):
    return abs(np.subtract.outer(x, x)).astype(float)


def stored(matrix, keep):
    return sp.coo_array((matrix[keep], np.nonzero(keep)), shape=matrix.shape)


FORMS = {
    "array": np.array,
    "lists": np.ndarray.tolist,
    "float32": lambda d: d.astype(np.float32),
    "uint8": lambda d: d.clip(0, 255).astype(np.uint8),
    "fortran": np.asfortranarray,
    "inf": lambda d: np.where(d > 3, np.inf, d),
    "pandas": pd.DataFrame,
    "nullable": lambda d: pd.DataFrame(d).convert_dtypes(),
    "polars": pl.DataFrame,
    "coo": lambda d: stored(d, d <= 3),
    "csr matrix": lambda d: sp.csr_matrix(stored(d, d <= 3)),
    "csc": lambda d: stored(d, d <= 3).tocsc(),
    "lil": lambda d: stored(d, d <= 3).tolil(),
    "dok": lambda d: stored(d, d <= 3).todok(),
    "lower triangle": lambda d: stored(d, np.tril(d <= 3, -1)),
}


@pytest.mark.parametrize(
    ("form", "groups"),
    [(form, None) for form in FORMS]
    + [(form, groups) for form in ("array", "uint8", "coo", "lower triangle") for groups in (2, 9)],
)
def test_every_form_gives_the_same_clusters(form, groups):
    rng = np.random.default_rng(0)
    distance = gaps(rng.integers(200 // (groups or 1), size=200))
    matrix, by = FORMS[form](distance.copy()), groups and rng.integers(groups, size=200)
    if groups:
        distance[by[:, None] != by] = np.inf
    for border in ("nearest", "first"):
        result = dbscan(matrix, 2, 7, by=by, border=border)
        assert outcome(result) == expected_dbscan(distance, 2, 7, border)
    assert set(result.roles) == {"core", "border", "noise"}


@pytest.mark.parametrize("index", ["entries", "brute"])
def test_a_stored_zero_is_an_edge_and_a_missing_entry_is_none(index, budget):
    matrix = sp.coo_array(([0.0, 5.0], ([0, 3], [1, 2])), shape=(5, 5))
    assert dbscan(matrix, 0, index=index).labels.tolist() == [0, 0, -1, -1, -1]
    assert dbscan(matrix, np.inf, index=index).labels.tolist() == [0, 0, 1, 1, -1]
    assert dbscan(sp.csr_array((3, 3)), np.inf, 1, index=index).labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize("form", ["array", "coo"])
def test_a_subset_in_any_order_keeps_its_distances(form):
    distance = gaps(np.arange(12))
    space = gd.metric("precomputed").bind(gd.Data(FORMS[form](distance)))
    for rows in (np.array([7, 2, 11, 0, 9, 3]), np.array([4]), np.arange(0)):
        p, q = np.indices((len(rows), len(rows))).reshape(2, -1)
        assert np.array_equal(space.take(rows).test(p, q, 2), distance[rows[p], rows[q]] <= 2)


def test_the_input_is_not_changed():
    dense = gaps([0, 1, 2, 50])
    dense[0, 1] += 1e-9
    dense.flags.writeable = False
    assert dbscan(dense, 1).labels.tolist() == [0, 0, 0, -1]  # the smaller direction counts
    arrays = [1.0, 3.0], [2, 1], [0, 2, 2, 2]  # unsorted
    raw = sp.csr_array(arrays, shape=(3, 3))
    assert dbscan(raw, 1).labels.tolist() == [0, -1, 0]
    assert (raw.data.tolist(), raw.indices.tolist(), raw.indptr.tolist()) == arrays


def test_float32_is_widened_before_it_is_compared():
    matrix = gaps([0, 0.1]).astype(np.float32)
    assert dbscan(matrix, 0.1).n_clusters == dbscan(sp.csr_array(matrix), 0.1).n_clusters == 0


@pytest.mark.parametrize("form", [np.array, lambda d: stored(d, d < 9)])
def test_the_rounding_of_other_libraries_is_forgiven(form):
    from sklearn.metrics import pairwise_distances

    rng = np.random.default_rng(0)
    points = np.repeat(rng.normal(size=(20, 30)), 3, axis=0) + rng.normal(size=(60, 30)) * 1e-7
    unit = (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float32)
    cosine = 1 - unit @ unit.T
    assert cosine.min() < 0
    for matrix in (pairwise_distances(points), cdist(points, points, "cosine"), cosine):
        assert np.array_equal(dbscan(form(matrix), 0.01).labels, np.arange(60) // 3)


def changed(matrix, *entries):
    matrix = matrix.copy()
    for p, q, value in entries:
        matrix[p, q] = value
    return matrix


LINE = gaps(np.arange(600))
NEVER = np.where(LINE > 2, 1e9, LINE)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.eye(3), "diagonal.*row 0"),
        (changed(NEVER, (5, 5, 1)), "diagonal.*row 5"),
        (changed(LINE, (5, 5, np.nan)), "row.* 5 .*nan"),
        (changed(LINE, (590, 3, 586)), "not symmetric: rows 3 and 590"),
        (changed(NEVER, (4, 3, 1.01)), "not symmetric: rows 3 and 4"),
        (changed(LINE * 1e-9, (4, 3, 2e-9)), "not symmetric: rows 3 and 4"),
        (changed(LINE, (590, 3, np.nan)), "rows 3 and 590 is nan"),
        (changed(LINE, (1, 2, -1), (2, 1, -1)), "rows 1 and 2 is -1"),
        (np.ones((2, 3)), r"square.*\(2, 3\)"),
    ],
)
def test_a_bad_matrix_is_an_error_that_names_the_fault(matrix, message, form):
    with pytest.raises(ValueError, match=message):
        dbscan(form(matrix), 1)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.triu(gaps([0, 10, 20])), r"not symmetric.*D \+ D.T"),
        (pdist(np.eye(3)), "squareform"),
        ([[0], [1, 0]], "square matrix"),
        ([["0", "1"], ["1", "0"]], "of numbers"),
        (pd.DataFrame({"name": ["a", "b"], "a": [0, 1], "b": [1, 0]}), "of numbers"),
        ([[0, None], [None, 0]], "rows 0 and 1 is nan"),
    ],
)
def test_what_is_no_full_matrix(matrix, message):
    with pytest.raises(ValueError, match=message):
        dbscan(matrix, 1)


@pytest.mark.parametrize("matrix", [[], np.empty((0, 0)), sp.csr_array((0, 0))])
def test_an_empty_matrix(matrix):
    assert outcome(dbscan(matrix, 1)) == ([], [])


@pytest.mark.parametrize("form", ["inf", "coo"])
def test_the_representative_is_central_though_some_distances_are_unknown(form):
    assert dbscan(FORMS[form](gaps(np.arange(9))), 1).representatives().tolist() == [3]


def test_representatives_need_no_object_for_each_entry():
    matrix = gaps(np.arange(1001))
    result = dbscan(matrix, 1)
    tracemalloc.start()
    (row,) = result.representatives()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert abs(row - 500) < 20
    assert peak < 3 * matrix.nbytes


def test_an_entry_that_is_stored_twice():
    coo = sp.coo_array(([0.3, 0.3], ([0, 0], [1, 1])), shape=(2, 2))
    layout = [0.3, 0.3], [1, 1], [0, 2, 2]
    for matrix in coo, sp.csr_array(layout, shape=(2, 2)), sp.csc_matrix(layout, shape=(2, 2)):
        with pytest.raises(ValueError, match=r"more than once.*sum_duplicates"):
            dbscan(matrix, 0.5)
    assert dbscan(coo.tocsr(), 0.5).n_clusters == 0
    with pytest.raises(ValueError, match="more than once"):
        dbscan(gaps([0, 1]), 1).predict(coo)


def test_zeros_that_only_fill_a_format_are_no_distances():
    matrix = sp.coo_array(([1.0, 9.0], ([0, 1], [2, 3])), shape=(4, 4))
    for name in "csr", "csc", "lil", "dok", "dia":
        assert dbscan(matrix.asformat(name), 1).labels.tolist() == [0, -1, 0, -1]
    assert dbscan(matrix.tobsr((1, 1)), 1).labels.tolist() == [0, -1, 0, -1]
    with pytest.raises(ValueError, match=r"BSR.*eliminate_zeros"):
        dbscan(matrix.tobsr((2, 2)), 1)


def test_a_frames_columns_are_matched_to_its_rows_by_label():
    frame = pd.DataFrame(gaps([0, 1, 9, 10]), index=list("abcd"), columns=list("abcd"))
    shuffled = frame[list("cadb")]
    numbered = shuffled.set_axis([1, 2, 3, 4]).set_axis(list("3142"), axis=1)
    unlabelled = frame.reset_index(drop=True).set_axis([2, 0, 3, 1], axis=1)
    for matrix in shuffled, shuffled.astype("Float64"), numbered, unlabelled:
        result = dbscan(matrix, 1)
        assert result.labels.tolist() == [0, 0, 1, 1]
        assert result.predict(matrix.iloc[[3, 0]]).tolist() == [1, 0]
