"""Small inputs with known answers, real files, and bad input."""

import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracle import outcome
from scipy import sparse
from sklearn.cluster import DBSCAN

import gdbscan as gd

INDEXES = ["brute", "cells", "grid", "kdtree", "blocks"]
SIDE = 5.773502691896258
STRIDED = np.arange(12.0).reshape(4, 3)[::-1, ::2]
READ_ONLY = STRIDED.copy()
READ_ONLY.flags.writeable = False
TIED = [0, 1, 2, 10, 60, 59, 58, 50, 20, 40, 25, 30, 35]

CASES = [
    (TIED, 10, 5, [0, 0, 0, 0, 1, 1, 1, 1, 0, 2, 2, 2, 2]),
    ([0.4, 0.5], 0.1, 2, [0, 0]),
    ([0.7, 1.0], 0.3, 2, [-1, -1]),
    ([(0, 0, 0), (1, 1, 1)], math.sqrt(3), 2, [0, 0]),
    ([0, 1, 3, 4], 1, 2, [0, 0, 1, 1]),
    ([0, 1, 3, 4, 2], 1, 2, [0] * 5),
    ([(0, 0), (0.5, 0), (1e19, 0), (2e19, 0), (-1e150, 0)], 1, 2, [0, 0, -1, -1, -1]),
    ([(0, 0), (0.5, 0), (1.7e308, 0), (-1.7e308, 1e308)], 1, 2, [0, 0, -1, -1]),
    ([(0, 0), (0, 2**32), (2**32, 0), (2**32, 2**32)], 1, 2, [-1] * 4),
    ([0, 1e-30, 1, 1, 2], 1e-30, 2, [0, 0, 1, 1, -1]),
    ([0.0, -0.0, 1, 1 + 2**-52], 0, 2, [0, 0, -1, -1]),
    ([(0, 0, 0), (SIDE, SIDE, SIDE)], 10, 2, [-1, -1]),
    ([(0, 0), (0.7, 0), (1.5, 0)], 1, 2, [0, 0, 0]),
    ([(0, 0, 0, 0), (0.49, 0, 0, 0), (1.49, 0, 0, 0)], 1, 2, [0, 0, 0]),
    ([(3, 3)] * 3, 1, 3, [0, 0, 0]),
    ([7], 1, 1, [0]),
    (np.float32([0, 0.1]), 0.1, 2, [-1, -1]),
    ([0, 0.1], 0.1, 2, [0, 0]),
    (np.uint8([0, 255, 1]), 1, 2, [0, -1, 0]),
    (np.int64([-(2**63), 2**63 - 1, 0, 2**32]), 1, 2, [-1] * 4),
    *((rows, 4.25, 3, [0] * 4) for rows in (STRIDED, READ_ONLY, np.asfortranarray(STRIDED))),
    (STRIDED.astype(">f8"), 4.25, 3, [0] * 4),
    (list(np.ndindex(5, 5)), 1, 5, [-(x % 4 == 0 == y % 4) for x, y in np.ndindex(5, 5)]),
]
METRIC_CASES = [
    ("euclidean", [0, 5, 1e100], math.inf, 3, [0, 0, 0]),
    ("euclidean", [0, 5, 1e100], math.inf, 4, [-1, -1, -1]),
    ("euclidean", [0, 1e200, 3e200], 1e200, 2, [0, 0, -1]),
    ("euclidean", [0, 1e-200, 3e-200], 1e-200, 2, [0, 0, -1]),
    ("euclidean", [], 1, 1, []),
    ("cosine", [(0, 0), (0, 0), (1, 0), (2, 0)], 0.1, 2, [0, 0, 1, 1]),
    ("cosine", [(0, 0, 0), (1, 1, 1)], 1, 2, [0, 0]),
    ("cosine", [(0, 0, 0), (1, 1, 1)], 0.999, 2, [-1, -1]),
    ("cosine", [(1, 1, 0), (1, 0, 1)], 0.5, 2, [0, 0]),
    ("cosine", [(1, 2, 3), (7, 14, 21), (1e-200, 2e-200, 3e-200)], 0, 3, [0, 0, 0]),
    ("cosine", [(1, 1, 1), (-1, -1, -1)], 2, 2, [0, 0]),
    ("correlation", [(1.7e308, -1.7e308), (5, 4), (0.1, 0.1)], 0, 2, [0, 0, -1]),
    ("haversine", [(48, 2), (48.01, 2)], 5, 2, [0, 0]),
    ("haversine", [(0, 179.99), (0, -179.99), (0, 0)], 3, 2, [0, 0, -1]),
    ("haversine", [(90, 0), (90, 120), (89.99, -60), (89.9, 0)], 2, 3, [0, 0, 0, -1]),
    ("haversine", [(90, 0), (90, 120), (5, 180), (5, -180)], 0, 2, [0, 0, 1, 1]),
    ("haversine", [(0, 0), (0, 180)], 20_000, 2, [-1, -1]),
    ("haversine", [(0, 0), (0, 180)], 20_100, 2, [0, 0]),
    ("haversine", [(0, 0), (0, 180)], 40_000, 2, [0, 0]),
    ("haversine", [], 1, 1, []),
    ("mahalanobis", [], 1, 1, []),
    ("mahalanobis", [(1, 2)], 1, 1, [0]),
]


@pytest.mark.parametrize("index", INDEXES)
def test_known_answers_alone_and_among_distant_rows(index):
    for rows, eps, min_samples, labels in CASES:
        assert gd.dbscan(rows, eps, min_samples, index=index).labels.tolist() == labels, rows
        rows = np.reshape(rows, (len(rows), -1))
        distant = 1e4 + 100 * np.arange(200 * rows.shape[1]).reshape(200, -1)
        padded = gd.dbscan(np.concatenate([rows, distant]), eps, min_samples, index=index)
        assert padded.labels[: len(rows)].tolist() == labels, rows
    for metric, rows, eps, min_samples, labels in METRIC_CASES:
        result = gd.dbscan(rows, eps, min_samples, metric=metric, index=index)
        assert result.labels.tolist() == labels, (metric, rows, eps)


@pytest.mark.parametrize("index", INDEXES)
def test_weights(index):
    for rows, weights, eps, total, want in [
        ([0, 1, 2], [1, 0, 1], 1, 2, ([0, 0, 0], [False, True, False])),
        ([0, 0, 5], np.int8([100] * 3), 1, 200, ([0, 0, -1], [True, True, False])),
        ([0, 1], [2**62] * 2, 1, 2**63, ([0, 0], [True] * 2)),
        (range(10), [0.1] * 10, 9, 1.0, ([0] * 10, [True] * 10)),
        ([0, 1, 2], [1, 1, -1], 1, 2, ([0, 0, -1], [True, False, False])),
        ([0, 5], [1, 2], 1, 0, ([0, 1], [True, True])),
        ([0, 1], [0, 0], 1, 1, ([-1, -1], [False, False])),
    ]:
        assert outcome(gd.dbscan(rows, eps, total, weights=weights, index=index)) == want


@pytest.mark.parametrize("index", ["grid", "kdtree"])
def test_all_neighbours_take_few_distances(index):
    n = 100_000
    points = np.random.default_rng(0).random((n, 2))
    for total, weights, label in (5, None, 0), (n, None, 0), (n + 1, None, -1), (5, 1 / n, -1):
        weights = weights and np.full(n, weights)
        result = gd.dbscan(points, 2, total, weights=weights, index=index)
        assert set(result.labels) == {label} and result.stats["distance_calls"] < n


@pytest.mark.parametrize(
    ("name", "eps", "min_samples"),
    [
        ("points2d_chameleon_t4_8k.csv", 8.5, 15),
        ("points2d_chameleon_t7_10k.csv.gz", 10, 12),
        ("points2d_aggregation.csv", 1.5, 8),
        ("points2d_compound.csv", 1.5, 4),
        ("points2d_spiral.csv", 2, 3),
        ("points2d_hdbscan.csv", 0.03, 15),
        ("points2d_worms_2.csv.gz", 10.01, 20),
        ("vectors_letter.csv.gz", 3, 10),
        ("vectors_protein_casp.csv.gz", 0.3, 10),
    ],
)
def test_labels_equal_scikit_learns(shared, name, eps, min_samples):
    frame = pd.read_csv(shared / "data" / name, nrows=12_000)
    frame = frame.drop(columns="label", errors="ignore")
    if "casp" in name:
        frame = (frame - frame.mean()) / frame.std()
    theirs = DBSCAN(eps, min_samples=min_samples).fit(frame.to_numpy()).labels_
    for index in "auto", "kdtree", "blocks":
        ours = gd.dbscan(frame, eps, min_samples, border="first", index=index)
        assert np.array_equal(ours.labels, theirs), index


@pytest.mark.parametrize("index", INDEXES)
def test_reference_cases(shared, index):
    folder = shared / "reference"
    cases = json.loads((folder / "cases.json").read_text())
    cases = [case for case in cases if case["algorithm"] in ("dbscan", "gdbscan")]
    assert len(cases) >= 5
    for case in cases:
        points = pd.read_csv(folder / case["data"]).drop(columns="truth")
        eps, min_samples = case["parameters"]["eps"], case["parameters"]["min_pts"]
        ours = gd.dbscan(points, eps, min_samples, border="first", index=index)
        theirs = np.loadtxt(folder / case["labels"], int)
        matched = set(zip(ours.labels, theirs, strict=True))
        assert len(matched) == len(set(theirs)) == len(set(ours.labels)) and (-1, -1) in matched
        assert ours.is_core.sum() == case["n_core"]


def test_containers_give_one_result():
    rows = [[0, 1], [1, 1], [5, 5], [5, 6], [9, 0]]
    for data in [
        rows,
        map(tuple, rows),
        list(np.array(rows)),
        np.array(rows, object),
        np.array(rows, np.float16),
        np.array(rows).reshape(5, 2, 1),
        pd.DataFrame(rows, index=[4, 3, 2, 1, 0]),
        pd.DataFrame(rows).astype({0: "Int64", 1: "float32"}),
        pd.Series(rows),
        pl.DataFrame(rows, orient="row"),
        sparse.coo_matrix(rows),
    ]:
        assert gd.dbscan(data, 1, 2).labels.tolist() == [0, 0, 1, 1, -1]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([(0, 0), (1, math.nan)], {}, "row 1 .* missing or infinite"),
        (np.float32([0, 1, -np.inf]), {}, "row 2 .* missing or infinite"),
        (np.array([0, "1e400"]).astype(np.longdouble), {}, "row 1 .* missing or infinite"),
        ([(0, 0), (1, None)], {}, "row 1 .* missing"),
        (pd.DataFrame({"x": [1, 2], "y": pd.array([1, None])}), {}, "row 1 .* missing"),
        (
            sparse.csr_array([[0, 0], [0, 1], [math.nan, 0]]),
            {"metric": "cosine"},
            "(?s)row 2 .* missing",
        ),
        ([(0, 0), (1, 2, 3)], {}, "row 1 .* has 3 numbers, but row 0 has 2"),
        (pd.DataFrame({"x": [1], "name": ["a"]}), {}, "row 0 .* key="),
        (["1", "2"], {"metric": "euclidean"}, "row 0 .* not all numbers"),
        (np.array(["2020-01-01"], "datetime64[D]"), {"metric": "euclidean"}, "dates to days"),
        (np.array([1j, 2]), {}, "row 0 .* not all numbers"),
        (np.empty((3, 0)), {}, "no columns"),
        ([(0, 0), (90.5, 0)], {"metric": "haversine"}, "row 1 .* latitude beyond 90"),
        ([(0, 0, 0)], {"metric": "haversine"}, "two columns"),
        ([(0, 1), (0, 0)], {"metric": "jensenshannon"}, "row 1 .* no distribution"),
        ([(0, 1)], {"metric": gd.metric("mahalanobis", VI=np.eye(3))}, r"shape \(2, 2\)"),
        ([(0, 1)], {"metric": gd.metric("mahalanobis", VI=-np.eye(2))}, "positive semi-definite"),
        ([(0, 1)], {"metric": gd.metric("seuclidean", V=[1, 0])}, "positive variance"),
        ([(0, 1)], {"metric": "manhattan", "index": "blocks"}, "built on squares"),
        ([(0, 1)], {"metric": "canberra", "index": "kdtree"}, "cannot serve"),
        (np.ones((2, 9)), {"index": "grid"}, "at most 8 dimensions"),
        (sparse.eye_array(10**5), {"metric": "correlation"}, "needs dense rows"),
    ],
)
def test_bad_input_names_its_cause(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gd.dbscan(data, 1, **options)


def test_small_inputs_do_not_load_the_compiler():
    script = """
import sys, numpy as np, gdbscan as gd
for d in 2, 40:
    gd.dbscan(np.random.default_rng(0).random((3000, d)), 0.01)
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
