"""`Fields` is the weighted mean over shared cells, and its index finds just what a scan does."""

import datetime
import math
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from rapidfuzz.distance import OSA, JaroWinkler

import gdbscan as gd
from gdbscan.domains.records.columns import SCAN_PENALTY
from gdbscan.testing import check_index, check_metric

DEFINITIONS = {
    "name": (JaroWinkler.distance, 1),
    "code": (OSA.distance, 2),
    "size": (lambda a, b: abs(a - b), 0.5),
}
METRIC = gd.Fields({"name": "jaro_winkler", "code": ("osa", 2), "size": ["euclidean", 0.5]})


def records(n, missing, seed=0):
    rng = random.Random(seed)
    cells = {
        "name": lambda: "".join(rng.choices("abc", k=rng.randint(3, 5))),
        "code": lambda: "".join(rng.choices("012", k=3)),
        "size": lambda: rng.randrange(9),
    }
    return [
        {name: None if rng.random() < missing else make() for name, make in cells.items()}
        for _ in range(n)
    ]


def defined(a, b):
    shared = [name for name in DEFINITIONS if a[name] is not None and b[name] is not None]
    total = sum(DEFINITIONS[name][1] * DEFINITIONS[name][0](a[name], b[name]) for name in shared)
    return total / sum(DEFINITIONS[name][1] for name in shared) if shared else math.inf


@pytest.mark.parametrize("container", [list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_the_distance_is_the_weighted_mean_over_shared_cells(container):
    rows = records(30, 0.3)
    p, q = np.triu_indices(30, 1)
    found = METRIC.bind(gd.Data(container(rows))).distances(p, q)
    assert found == pytest.approx([defined(rows[i], rows[j]) for i, j in zip(p, q, strict=True)])


@pytest.mark.parametrize(("missing", "penalty"), [(0, 1e9), (0.3, 1e9), (0.3, 1)])
def test_the_index_finds_what_a_scan_does(missing, penalty, inject):
    inject(overrides={SCAN_PENALTY: penalty})
    assert check_index("columns", records(40, missing), METRIC, [0, 0.2, 0.6]) is None


def test_the_index_measures_few_pairs_even_with_many_columns(inject):
    inject(overrides={SCAN_PENALTY: 1e9})
    rng = np.random.default_rng(0)
    cells = np.repeat(rng.integers(10**4, size=(200, 8)), 2, axis=0) + rng.random((400, 8))
    table = pd.DataFrame(np.where(rng.random(cells.shape) < 0.1, np.nan, cells))
    metric = gd.Fields(dict.fromkeys(range(8), "euclidean"))
    found, scanned = (
        gd.dbscan(table, 0.3, 2, metric=metric, index=name) for name in ("columns", "brute")
    )
    assert found.n_clusters > 20
    assert found.labels.tolist() == scanned.labels.tolist()
    assert found.stats["distance_calls"] < scanned.stats["distance_calls"] / 10


def test_it_keeps_the_protocol_with_missing_cells_and_a_function():
    metric = gd.Fields({"name": "osa", "size": lambda a, b: abs(a - b)})
    assert check_metric(metric, records(30, 0.3)) is None


def test_a_saved_result_predicts_and_a_hierarchy_agrees(tmp_path):
    rows, new = records(60, 0.1), records(20, 0.1, seed=1)
    result = gd.dbscan(rows, 0.2, 2, metric=METRIC)
    result.save(tmp_path / "fields.gdbscan")
    predicted = gd.load(tmp_path / "fields.gdbscan").predict(new)
    cores = [row for row, is_core in zip(rows, result.is_core, strict=True) if is_core]
    reached = [any(defined(row, core) <= 0.2 + 1e-12 for core in cores) for row in new]
    assert (predicted >= 0).tolist() == reached
    assert gd.optics(rows, 2, metric=METRIC).cut(0.2).labels.tolist() == result.labels.tolist()


def test_a_metric_for_strings_reads_numbers_and_dates_as_text():
    days = [datetime.date(1961, 4, 7), datetime.date(1961, 4, 9), None]
    table = pd.DataFrame({"zip": [60601, 60610, None], "born": pd.to_datetime(days)})
    space = gd.Fields({"zip": "osa", "born": "osa"}).bind(gd.Data(table))
    assert space.distances(np.array([0, 0]), np.array([1, 2])).tolist() == [1, math.inf]


@pytest.mark.parametrize(
    ("columns", "complaint"),
    [
        ({}, "Name a metric"),
        ({"nmae": "osa"}, "No column 'nmae'"),
        ({"name": ("osa", -1)}, "weight of the column 'name'"),
        ({"name": ("osa", 0)}, "Every weight"),
        ({"name": "shortest_path"}, "needs a graph"),
        (["name"], "takes a dict"),
    ],
)
def test_mistakes_are_named(columns, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        gd.dbscan(records(5, 0), 1, metric=gd.Fields(columns))
