import math
import subprocess
import sys

import numpy as np
import pytest
from gdbscan_bktree import BKTree

import gdbscan as gd
from gdbscan.testing import check_index


def words(n, length=5):
    rng = np.random.default_rng(0)
    return ["".join(rng.choice(list("acgt"), rng.integers(1, length + 1))) for _ in range(n)]


def bits(a, b):
    return (a ^ b).bit_count()


@pytest.mark.parametrize(
    ("objects", "metric"),
    [
        (words(150), "levenshtein"),
        (list(range(0, 300, 3)), bits),
        (["same"] * 40, "levenshtein"),
        (list(range(30)), lambda a, b: a != b),
        (list(range(40)), lambda a, b: abs(a - b) if a % 3 == b % 3 else math.inf),
    ],
    ids=["words", "function", "copies", "equidistant", "disconnected"],
)
def test_it_finds_what_all_pairs_do(objects, metric):
    check_index("bktree", objects, metric, radii=[0, 1, 2.5, 6])


def test_it_spares_most_calls():
    codes = np.random.default_rng(0).integers(2**16, size=1500).tolist()
    tree, brute = (gd.dbscan(codes, 1, 2, metric=bits, index=i) for i in ("bktree", "brute"))
    assert tree.labels.tolist() == brute.labels.tolist()
    assert tree.stats["distance_calls"] < brute.stats["distance_calls"] / 4


def test_fractions_are_refused():
    with pytest.raises(ValueError, match="whole numbers, unlike"):
        gd.dbscan(np.random.default_rng(0).random((50, 2)), 0.1, index="bktree")


def test_a_fraction_that_the_sample_misses_is_reported_and_does_no_harm():
    numbers = [*range(0, 4000, 2), 100.5]
    with pytest.warns(UserWarning, match="whole numbers"):
        result = gd.dbscan(numbers, 0.5, 2, index="bktree")
    assert result.clusters() == [[100, 100.5]]


def test_what_is_no_metric_is_refused():
    with pytest.raises(ValueError, match="triangle inequality"):
        gd.dbscan([[0], [1], [2]], 1, metric="sqeuclidean", index="bktree")


def test_the_cost_grows_with_the_radius():
    space = gd.metric("levenshtein").bind(gd.Data(words(5000, length=20)))
    costs = [BKTree().cost(space, gd.Need(eps)) for eps in (0, 1, 2, 3, math.inf)]
    assert costs == sorted(costs) and costs[0] < costs[1] < costs[2] < costs[-1]


def test_by_name_from_the_command():
    command = [sys.executable, "-m", "gdbscan", "cluster", "-", "--index", "bktree"]
    options = ["--eps", "1", "--min-samples", "2"]
    out = subprocess.check_output(command + options, input="Meyer\nOkafor\nMeier\n", text=True)
    assert [line.split(",")[1] for line in out.splitlines()] == ["cluster", "0", "-1", "0"]


def test_being_installed_does_not_break_empty_input():
    assert gd.cluster([], gd.MutualNearest(1), gd.MinPoints(2)).n_clusters == 0
