"""The option `box` of the Minkowski metrics, held to the distance to the nearest image."""

import itertools
import math

import numpy as np
import pytest
from command import run  # noqa: F401
from oracle import expected_dbscan, outcome
from scipy import sparse

import gdbscan as gd
from gdbscan.testing import check_index, check_metric

pytestmark = pytest.mark.slow

# Eighths make every gap exact, so many pairs lie on the radius. Some points are outside the box.
POINTS = np.random.default_rng(0).integers(-40, 80, (500, 2)) / 8
SLAB = gd.metric("euclidean", box=[5, None])


def to_nearest_image(points, box, p=2):
    shifts = [[0] if side is None else side * np.arange(-4, 5) for side in np.resize(box, 2)]
    gaps = points[:, None] - points
    images = itertools.product(*shifts)
    return np.min([np.linalg.norm(gaps + image, p, axis=2) for image in images], axis=0)


@pytest.mark.parametrize(
    ("name", "p", "box", "eps"),
    [
        ("euclidean", 2, 9, 0.375),
        ("manhattan", 1, [7, 11], 0.5),
        ("chebyshev", math.inf, [5, None], 0.375),
        ("euclidean", 2, 4, 3),
    ],
)
def test_clusters_are_those_of_the_nearest_images(name, p, box, eps):
    metric = gd.metric(name, box=box)
    wanted = expected_dbscan(to_nearest_image(POINTS, box, p), eps, 4, "first")
    for index in "brute", "grid", "kdtree", "vptree":
        found = gd.dbscan(POINTS, eps, 4, metric=metric, index=index, border="first")
        assert outcome(found) == wanted


@pytest.mark.parametrize(("p", "scale"), [(3, 1), (2, 1e-200), (2, 1e200)])
def test_the_tree_agrees_with_all_pairs_at_any_scale(p, scale):
    points = np.random.default_rng(1).uniform(-4, 8, (150, 2)) * scale
    metric = gd.metric("minkowski", p=p, box=[3 * scale, 4.1 * scale])
    check_metric(metric, points[:30])
    check_index("kdtree", points, metric)


def test_images_of_one_point_keep_the_triangle_inequality():
    points = [0.1, 1.1, 2.1, -0.9, 0, 1, -1e-17, 4e-17, 1 - 1e-16, 0.5, -0.5, 0.5 + 1e-16]
    check_metric(gd.metric("euclidean", box=1), points)


def test_a_short_gap_is_the_same_as_in_open_space():
    for a, b in (-0.1, -0.3), (4.9, 5.2), (9.6, 9.7):
        space = gd.metric("manhattan", box=10).bind(gd.Data([a, b]))
        assert space.distances(np.array([0]), np.array([1])) == abs(a - b)


@pytest.mark.parametrize("index", ["brute", "grid"])
def test_a_hierarchy_is_that_of_the_matrix(index):
    wanted = gd.hdbscan(to_nearest_image(POINTS, [5, None]), 8, metric="precomputed")
    assert np.array_equal(gd.hdbscan(POINTS, 8, metric=SLAB, index=index).labels, wanted.labels)


def test_a_saved_result_predicts_through_the_faces(tmp_path):
    gd.dbscan([(0.1, 0), (0.2, 0)], 1, 2, metric=SLAB).save(tmp_path / "slab")
    assert gd.load(tmp_path / "slab").predict([(4.9, 0), (0.1, 5)]).tolist() == [0, -1]


def test_other_interfaces_wrap_too():
    import dask.array

    from gdbscan.sklearn import DBSCAN

    wanted = gd.dbscan(POINTS, 0.375, 4, metric=SLAB)
    assert np.array_equal(
        gd.dbscan(sparse.csr_array(POINTS), 0.375, 4, metric=SLAB).labels, wanted.labels
    )
    chunked = gd.dbscan(dask.array.from_array(POINTS, (120, 2)), 0.375, 4, metric=SLAB)
    assert np.array_equal(chunked.labels.compute(), wanted.labels)
    estimator = DBSCAN(0.375, min_samples=4, metric_params={"box": [5, None]}).fit(POINTS)
    assert np.array_equal(estimator.core_sample_indices_, np.flatnonzero(wanted.is_core))
    stream = gd.Incremental(0.375, 4, metric=SLAB)
    for some in np.array_split(POINTS, 5):
        stream.add(some)
    assert np.array_equal(stream.result().labels, wanted.labels)


def test_the_command_takes_a_box(run):  # noqa: F811
    options = "-c x,y --metric 'euclidean(box=[10, inf])' --eps 1"
    assert run.labels("x,y\n0.1,0\n9.9,0\n0.1,10\n", options) == [0, 0, -1]


@pytest.mark.parametrize("box", [0, -1, math.nan, True, "9", [], [[1, 2]], {1: 2}])
def test_a_box_must_be_lengths(box):
    with pytest.raises(ValueError, match="positive length"):
        gd.metric("euclidean", box=box)


@pytest.mark.parametrize(
    ("points", "index", "message"),
    [
        ([[0, 0, 0]], "auto", "2 sides"),
        ([[2**60 + 1, 0]], "auto", "remainders"),
        ([[0, 0]], "blocks", "periodic"),
        ([[0, 0]], "cells", "periodic"),
    ],
)
def test_what_cannot_wrap_is_refused(points, index, message):
    with pytest.raises(ValueError, match=message):
        gd.dbscan(points, 1, metric=SLAB, index=index)
