import collections
import itertools
import math
import subprocess
import sys

import numpy as np
import pytest

import gdbscan as gd
from gdbscan.testing import check_index, check_metric

rng = np.random.default_rng(0)
RAGGED = [rng.integers(-2, 3, rng.integers(1, 10)).cumsum().tolist() for _ in range(60)]
EVEN = rng.normal(size=(40, 12)).cumsum(axis=1)


def dtw(a, b, window):
    window = math.inf if window is None else window
    cost = collections.defaultdict(lambda: math.inf, {(-1, -1): 0})
    for (i, x), (j, y) in itertools.product(enumerate(a), enumerate(b)):
        if min(0, len(b) - len(a)) - window <= j - i <= max(0, len(b) - len(a)) + window:
            cost[i, j] = (x - y) ** 2 + min(cost[i - 1, j - 1], cost[i - 1, j], cost[i, j - 1])
    return math.sqrt(cost[len(a) - 1, len(b) - 1])


def erp(a, b, gap):
    cost = collections.defaultdict(lambda: math.inf, {(0, 0): 0})
    for (i, x), (j, y) in itertools.product(enumerate([gap, *a]), enumerate([gap, *b])):
        if i or j:
            skips = cost[i - 1, j] + abs(x - gap), cost[i, j - 1] + abs(y - gap)
            cost[i, j] = min(cost[i - 1, j - 1] + abs(x - y), *skips)
    return cost[len(a), len(b)]


@pytest.mark.parametrize("series", [RAGGED, EVEN], ids=["ragged", "even"])
@pytest.mark.parametrize(
    ("definition", "options"),
    [(dtw, {"window": w}) for w in (None, 0, 2)] + [(erp, {"gap": g}) for g in (0, -1.5)],
)
def test_distances_bounds_and_cutoffs_follow_the_definition(series, definition, options):
    metric = gd.metric(definition.__name__, **options)
    check_metric(metric, series)
    p, q = np.triu_indices(len(series), 1)
    wanted = [definition(series[i], series[j], **options) for i, j in zip(p, q, strict=True)]
    assert metric.bind(gd.Data(series)).distances(p, q) == pytest.approx(wanted, rel=1e-12)


@pytest.mark.parametrize("index", ["pivots", "vptree", "mtree"])
def test_the_metric_indexes_serve_erp_but_not_dtw(index):
    check_index(index, RAGGED, "erp")
    with pytest.raises(ValueError, match="triangle inequality"):
        gd.dbscan(RAGGED, 2, metric="dtw", index=index)


@pytest.mark.parametrize("metric", ["dtw", "erp"])
def test_bounds_spare_most_calls(metric):
    walks = np.random.default_rng(0).normal(size=(300, 30)).cumsum(axis=1)
    result = gd.dbscan(walks, 4, metric=metric, index="brute")
    assert result.stats["distance_calls"] < 300**2 / 2 / 5


def test_new_series_may_be_lists_of_any_length():
    lookup = gd.Lookup([[0, 1, 2], [5, 5, 5]], "dtw")
    assert [found.rows.tolist() for found in lookup.within(0, [[0, 0, 1, 2], [5]])] == [[0], [1]]


@pytest.mark.parametrize("bad", [[], [1, math.nan], [[1, 2]], 3])
def test_a_bad_series_is_named(bad):
    with pytest.raises(ValueError, match=r"(?s)finite numbers.*row 1"):
        gd.dbscan([[1, 2], bad], 1, metric="erp")


@pytest.mark.parametrize(
    ("metric", "wanted"), [("dtw(window=2)", ["0", "0", "-1"]), ("erp", ["0", "-1", "0"])]
)
def test_by_name_from_the_command(metric, wanted):
    command = [sys.executable, "-m", "gdbscan", "cluster", "-", "--metric", metric]
    options = ["--eps", "0.5", "--min-samples", "2"]
    out = subprocess.check_output(command + options, input="1 2 3\n1 2 2 3\n1 2 0 3\n", text=True)
    assert [line.split(",")[1] for line in out.splitlines()[1:]] == wanted
