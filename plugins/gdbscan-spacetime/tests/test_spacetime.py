import math
import subprocess
import sys

import numpy as np
import pytest

import gdbscan as gd
from gdbscan.testing import check_core, check_neighborhood

CELLS = np.random.default_rng(0).integers(12, size=(80, 3)).tolist()
EVENTS = [{"x": x, "y": y, "day": day} for x, y, day in CELLS]


def labels(table, *options):
    command = [sys.executable, "-m", "gdbscan", "cluster", "-", *options]
    out = subprocess.check_output(command, input=table, text=True)
    return [int(line.split(",")[-2]) for line in out.splitlines()[1:]]


def test_neighbors_are_near_in_place_and_time():
    def near(a, b):
        return math.hypot(a["x"] - b["x"], a["y"] - b["y"]) <= 5 and abs(a["day"] - b["day"]) <= 2

    check_neighborhood(gd.neighborhood("spacetime", 5, 2, ["x", "y"], "day"), EVENTS, near)


def test_a_lasting_core_spans_the_duration():
    def lasts(event, near):
        return max(e["day"] for e in near) - min(e["day"] for e in near) >= 7

    check_core(gd.core("lasting", 7, "day"), EVENTS, lasts)


def test_empty_input_gives_an_empty_result():
    assert gd.cluster([], gd.Ball(1, "euclidean"), gd.core("lasting", 1, "day")).n_clusters == 0


@pytest.mark.parametrize(("day", "message"), [(math.nan, "not finite"), ("Monday", "numbers")])
def test_a_bad_time_is_named(day, message):
    with pytest.raises(ValueError, match=message):
        gd.cluster([{"x": 0, "day": day}], gd.Ball(1, key="x"), gd.core("lasting", 1, "day"))


def test_predicates_by_name_from_the_command():
    table = "x,y,date\n0,0,2024-01-01\n1,0,2024-01-03\n0,0,2024-06-01\n1,0,2024-06-01\n"
    options = ["--neighborhood", "spacetime(1, 7, [x, y], date)", "--core"]
    assert labels(table, *options, "min_points(2)") == [0, 0, 1, 1]
    assert labels(table, *options, "lasting(2, date)") == [0, 0, -1, -1]
