import itertools
import math
import subprocess
import sys

import numpy as np
import pytest

import gdbscan as gd
from gdbscan.testing import check_core, check_index, check_metric, check_neighborhood

CELLS = np.random.default_rng(0).integers(12, size=(80, 3)).tolist()
EVENTS = [{"x": x, "y": y, "day": day} for x, y, day in CELLS]
POINTS = np.random.default_rng(0).uniform(-4, 8, (80, 2))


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


@pytest.mark.parametrize("box", [4, [4, 3], [4, math.inf]])
def test_periodic_is_the_distance_to_the_nearest_image(box):
    shifts = [[0] if s == math.inf else s * np.arange(-4, 5) for s in np.resize(box, 2)]
    images = np.array(list(itertools.product(*shifts)))
    metric = gd.metric("periodic", box=box)
    check_metric(metric, POINTS)
    check_index("vptree", POINTS, metric)
    check_neighborhood(
        gd.Ball(0.7, metric), POINTS, lambda a, b: np.hypot(*(a - b + images).T).min() <= 0.7
    )


def test_images_of_one_point_keep_the_triangle_inequality():
    check_metric("periodic", [0.1, 1.1, 2.1, -0.9, 0, 1, -1e-17, 4e-17, 6e-17, 1 - 1e-16])


def test_new_points_wrap_too():
    hours = gd.Lookup([23.5, 0.25, 12], gd.metric("periodic", box=24))
    assert [found.rows.tolist() for found in hours.within(1, [48, 11])] == [[1, 0], [2]]


def test_empty_input_gives_an_empty_result():
    metric = gd.metric("periodic", box=[1, 2])
    assert gd.cluster([], gd.Ball(1, metric), gd.core("lasting", 1, "day")).n_clusters == 0


@pytest.mark.parametrize(
    ("points", "box", "message"),
    [
        ([[0, 0]], 0, "positive"),
        ([[0, 0]], [1, 2, 3], "3 sides"),
        ([[0, 0], [1, math.nan]], 1, "row 1 .* not finite"),
        (["north"], 1, "numbers"),
    ],
)
def test_bad_input_is_named(points, box, message):
    with pytest.raises(ValueError, match=message):
        gd.dbscan(points, 1, metric=gd.metric("periodic", box=box))


def test_predicates_by_name_from_the_command():
    table = "x,y,date\n0,0,2024-01-01\n1,0,2024-01-03\n0,0,2024-06-01\n1,0,2024-06-01\n"
    options = ["--neighborhood", "spacetime(1, 7, [x, y], date)", "--core"]
    assert labels(table, *options, "min_points(2)") == [0, 0, 1, 1]
    assert labels(table, *options, "lasting(2, date)") == [0, 0, -1, -1]


def test_the_metric_by_name_from_the_command():
    options = ["-c", "x,y", "--metric", "periodic(box=[10, inf])", "--eps=1", "--min-samples=2"]
    assert labels("x,y\n0.1,0\n9.9,0\n0.1,10\n", *options) == [0, 0, -1]
