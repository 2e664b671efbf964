"""Long integers, tiny and huge gaps, and hashes, against exact arithmetic."""

import decimal
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracle import expected_dbscan, outcome
from scipy import sparse

import gdbscan as gd
from gdbscan.data import Data

T = 1_700_000_000_000_000_000
YEAR = 365 * 86_400 * 10**9
INDEXES = ["brute", "cells", "grid", "kdtree", "blocks"]
CONTAINERS = [
    list,
    np.array,
    lambda cells: np.array(cells, np.uint64),
    lambda cells: np.array(cells, object),
    lambda cells: [cell + 10**40 for cell in cells],
    lambda cells: [-cell for cell in cells],
    lambda cells: [Decimal(cell) for cell in cells],
    lambda cells: [(cell, 0.5) for cell in cells],
    lambda cells: pd.Series(cells, dtype="Int64"),
    lambda cells: pd.DataFrame({"t": cells, "x": 0.5}),
    lambda cells: pl.DataFrame(
        {"t": cells, "u": pl.Series([2**64 - 1] * len(cells), dtype=pl.UInt64)}
    ),
    lambda cells: pa.table({"t": cells}),
    lambda cells: sparse.csr_array(np.array(cells)[:, None]),
]


def labels(data, eps, **options):
    return gd.dbscan(data, eps, 2, **options).labels.tolist()


def all_distances(space):
    p, q = np.divmod(np.arange(space.n**2), space.n)
    return space.distances(p, q).reshape(space.n, space.n)


def minkowski(a, b, p):
    with decimal.localcontext(prec=25):
        gaps = [abs(Decimal(x) - Decimal(y)) for x, y in zip(a, b, strict=True)]
        if p == math.inf:
            return float(max(gaps))
        return float(sum(gap ** Decimal(p) for gap in gaps) ** (1 / Decimal(p)))


@pytest.mark.parametrize("hold", CONTAINERS)
def test_long_integers_keep_their_digits(hold):
    for far in [], [1, T + YEAR + 1]:
        cells = [T, T + 100, T + 127, T + 129, *far]
        want = [-1, -1, 0, 0] + [-1] * len(far)
        for metric in "euclidean", "manhattan", "chebyshev", "sqeuclidean":
            assert labels(hold(cells), 10, metric=metric) == want
        new = hold([T + 139, T + 140, T + 3 * YEAR + 1])
        assert gd.dbscan(hold(cells), 10, 2).predict(new).tolist() == [0, -1, -1]


def test_new_rows_may_have_more_digits_or_range_than_the_old():
    for index in INDEXES:
        lookup = gd.Lookup([0.0, float(T), 1.0], index=index, max_eps=5)
        assert [found.distances.tolist() for found in lookup.within(5, [T + 3, T + 6])] == [[3], []]
        lookup = gd.Lookup([0.0, 1.0], index=index)
        found = lookup.nearest(1, [1e-200, -1e200])
        assert [each.distances[0] for each in found] == [1e-200, 1e200]
    growing = gd.Incremental(10, 2)
    for cells in [0.5], [T, T + 100], [T + 127, T + YEAR + 1], [T + 129]:
        growing.add(cells)
    assert growing.result().labels.tolist() == [-1, -1, -1, 0, -1, 0]


def test_the_other_metrics_keep_them_too_or_refuse():
    for far in [], [1, 3]:
        cells, rest = [T, T + 100, T + 127, T + 129, T + YEAR + 1], [-1] * len(far)
        for metric in gd.metric("seuclidean", V=[1]), gd.metric("mahalanobis", VI=[[1]]):
            assert labels(cells + [T - YEAR * k + 1 for k in far], 10, metric=metric) == [
                -1,
                -1,
                0,
                0,
                -1,
                *rest,
            ]
    rows = np.array([[0, 1, 2], [0, 2, 4], [2, 1, 0]]) + T
    assert labels(rows, 0.01, metric="correlation") == [0, 0, -1]
    assert labels([(T, 1), (T + 1, 1), (T + 1, 1), (1, 1)], 0, metric="hamming") == [-1, 0, 0, -1]
    with pytest.raises(ValueError, match="equals another row in float64"):
        labels([T, T + 1], 0, metric="canberra")
    with pytest.raises(ValueError, match="overflow"):
        labels([1.7e308, 1e308], 0, metric="braycurtis")


@pytest.mark.parametrize(
    ("kind", "p"),
    [("long", 1), ("long", 2), ("long", math.inf), ("mixed", 2), ("mixed", 3), ("mixed", 100)],
)
def test_every_index_agrees_with_exact_arithmetic(kind, p):
    rng = np.random.default_rng(0)
    steps = rng.integers(0, 30, (150, 2))
    if kind == "long":
        values, radii = steps + rng.choice([T, T + 3 * YEAR, -T], (150, 1)), [4, 5000, 4 * YEAR]
    else:
        values = steps * rng.choice([2.0**-700, 1, 2.0**700], (150, 1))
        radii = [4 * 2.0**-700, 4, 4 * 2.0**700]
    metric = gd.metric("minkowski", p=p)
    distances = all_distances(metric.bind(Data(values)))
    rows = values.tolist()
    exact = [[minkowski(a, b, p) for b in rows[:40]] for a in rows[:20]]
    assert np.allclose(distances[:20, :40], exact, rtol=1e-14, atol=0)
    fourth = np.sort(distances)[:, 3]
    hierarchy = gd.hdbscan(values, 5, metric=metric, index="brute").labels.tolist()
    for index in INDEXES if p == 2 else INDEXES[:-1]:
        for eps in radii:
            want = expected_dbscan(distances, eps, 4, values=rows)
            assert outcome(gd.dbscan(values, eps, 4, metric=metric, index=index)) == want, index
        for row, found in enumerate(gd.Lookup(values, metric, index=index).nearest(4)):
            assert set(found.rows) == set(np.flatnonzero(distances[row] <= fourth[row])), index
        assert gd.hdbscan(values, 5, metric=metric, index=index).labels.tolist() == hierarchy


@pytest.mark.parametrize("scales", [[2.0**-700, 2.0**-700, 1], [2.0**-1074]])
def test_blocks_serve_rows_that_are_mostly_tiny(scales):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 30, (200, 2)) * rng.choice(scales, (200, 1))
    for eps in 2 * scales[0], 2 * scales[-1]:
        found = [outcome(gd.dbscan(values, eps, 4, index=index)) for index in ("brute", "blocks")]
        assert found[0] == found[1]


def test_a_year_of_nanoseconds_is_not_listed_pair_by_pair():
    n = 20_000
    times = T + np.random.default_rng(0).integers(YEAR, size=n)
    result = gd.dbscan(times, YEAR // 4, 5, index="kdtree")
    assert result.n_clusters == 1 and result.stats["distance_calls"] < n**2 / 20
    assert gd.hdbscan(times, index="kdtree").stats["distance_calls"] < n**2 / 10


@pytest.mark.parametrize(
    "hold", [np.array, lambda rows: sparse.csr_array(np.pad(rows, [(0, 0), (0, 99)]))]
)
def test_powers_of_gaps_neither_vanish_nor_overflow(hold):
    for name, options, cells, eps, want in [
        ("minkowski", {"p": 100}, [1, 1 + 1e-4], 1e-5, [-1, -1]),
        ("minkowski", {"p": 50}, [1, 1e7], 2e7, [0, 0]),
        ("minkowski", {"p": 5000}, [0, 3, 7], 3, [0, 0, -1]),
        ("euclidean", {}, [0, 1e-200, 3e-200, 1], 1e-200, [0, 0, -1, -1]),
        ("euclidean", {}, [1, 1e200, 4e200], 2e200, [0, 0, -1]),
        ("euclidean", {}, [0, 5e-324, 1], 0, [-1, -1, -1]),
        ("sqeuclidean", {}, [0, 1e-200, 1, 1], 0, [-1, -1, 0, 0]),
        ("seuclidean", {}, [0, 1e-200, 9e-200], 1, [0, 0, -1]),
        ("mahalanobis", {}, [0, 1e200, 9e200], 1, [0, 0, -1]),
    ]:
        rows = hold(np.array(cells, float)[:, None])
        assert labels(rows, eps, metric=gd.metric(name, **options)) == want, (name, cells)


def test_a_distant_middle_row_swallows_no_gap():
    metric = gd.metric("seuclidean", V=[1])
    assert labels([0, 3, 1e20, 1e20, 1e20], 1, metric=metric) == [-1, -1, 0, 0, 0]


@pytest.mark.parametrize("p", [0.3, 0.5, 1.5, 3, 5, 7, 10, 20.5])
def test_a_lone_gap_of_exactly_eps_is_near(p):
    gaps = np.concatenate([np.arange(100.0), 10.0 ** np.arange(-5, 9)])
    distances = all_distances(gd.metric("minkowski", p=p).bind(Data(gaps)))[0]
    assert (distances <= gaps).all() and np.allclose(distances, gaps, rtol=2e-15, atol=0)


def test_variants_keep_digits_or_refuse():
    line = np.arange(30)[:, None] * [3, 4]
    values = np.vstack([line, line + np.array([40, 0])])
    for call in [
        lambda rows: gd.four_c(rows, 11, 3),
        lambda rows: gd.predecon(rows, 11, 3, delta=1),
        lambda rows: gd.copac(rows, 4, 1, 3),
        lambda rows: gd.eric(rows, 4, 3),
        lambda rows: gd.subclu(rows, 11, 3)[0, 1],
    ]:
        plain, long = call(values), call(values + T)
        assert long.n_clusters == 2 and outcome(long) == outcome(plain)
        assert long.predict(values[:40] + T).tolist() == plain.predict(values[:40]).tolist()
    assert np.allclose(gd.four_c(values + T, 11, 3).centers, T, rtol=1e-15)
    with pytest.raises(ValueError, match="spans more than"):
        gd.four_c(np.vstack([values + T, [1, 1]]), 11, 3)
    with pytest.raises(ValueError, match="Scale the columns up"):
        gd.four_c(values * 1e-200, 11e-200, 3)


def test_one_column_of_integers_is_compared_by_bits():
    hashes = [0b1111, 0b1110, 2**40]
    for data in [
        hashes,
        np.array(hashes, np.uint64),
        np.array(hashes)[:, None],
        pd.DataFrame({"hash": hashes}),
        pl.Series(hashes),
        [~number for number in hashes],
        [number + 2**63 for number in hashes],
        [number << 200 for number in hashes],
        [-1, 2**64 - 2, 0],
        np.int8([1, -127, 6]),
    ]:
        result = gd.dbscan(data, 1, 2, metric="hamming")
        assert result.labels.tolist() == result.predict(data).tolist() == [0, 0, -1]
    for data in [7, 7, 6], [0.5, 0.5, 2], [True, True, False]:
        assert labels(data, 0.5, metric="hamming") == [0, 0, -1]
    with pytest.raises(ValueError, match="last bits of a hash"):
        labels([2.0**60, 1], 1, metric="hamming")
    with pytest.raises(ValueError, match="limit of 1,023 bits"):
        labels([1, 2**2000], 1, metric="hamming")
    with pytest.raises(ValueError, match="does not fit in the 64 bits"):
        gd.dbscan(hashes, 1, 2, metric="hamming").predict([2**70])


@pytest.mark.parametrize("index", ["brute", "kdtree", "blocks"])
def test_hashes_agree_with_counted_bits(index):
    rng = np.random.default_rng(0)
    flips = np.uint64(1) << rng.integers(64, size=(3, 200), dtype=np.uint64)
    hashes = (
        rng.integers(2**64, size=5, dtype=np.uint64).repeat(40) ^ flips[0] ^ flips[1] ^ flips[2]
    )
    distances = np.bitwise_count(hashes[:, None] ^ hashes).astype(float)
    want = expected_dbscan(distances, 4, 5, values=hashes.tolist())
    assert outcome(gd.dbscan(hashes, 4, 5, metric="hamming", index=index)) == want
