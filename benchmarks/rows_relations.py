"""A radius for each point, and RNN-DBSCAN: the whole clustering against cKDTree's search alone."""

from functools import partial

import numpy as np
from harness import Race
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

import gdbscan as gd

N = 200_000
K = 10
MIN_POINTS = 5


def blobs():
    """Points in 2-D of uneven density, and radii that vary about tenfold."""
    rng = np.random.default_rng(0)
    centres = rng.random((50, 2)) * 100
    points = centres[rng.integers(50, size=N)] + rng.normal(size=(N, 2)) * 2
    return points, 0.15 * rng.lognormal(0, 0.5, N)


def as_matrix(lists):
    rows = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    return coo_array((np.ones(len(rows), int), (rows, np.concatenate(lists)))).tocsr()


def agrees(result, near, is_core):
    _, components = connected_components(near[is_core][:, is_core], directed=False)
    is_reached = near[is_core].sum(axis=0) > 0
    return (
        np.array_equal(result.is_core, is_core)
        and np.array_equal(result.labels[is_core], components)
        and np.array_equal(result.labels >= 0, is_reached)
    )


def own_radii(directed):
    points, radii = blobs()
    ball = gd.Ball(radii) if directed else gd.Ball(radii).symmetrized("both")

    def agree(result, lists):
        near = as_matrix(lists)
        near = near if directed else near.multiply(near.T)
        return agrees(result, near, near.sum(axis=1) >= MIN_POINTS)

    return Race(
        lambda: gd.cluster(points, ball, gd.MinPoints(MIN_POINTS), directed=directed),
        lambda: cKDTree(points).query_ball_point(points, radii, workers=-1, return_sorted=False),
        agree,
        2,
    )


def rnn_dbscan():
    points, _ = blobs()
    nearest = gd.Nearest(K)
    core = gd.MinPoints(K + 1).over(nearest.reversed())

    def agree(result, lists):
        near = as_matrix(lists)
        return agrees(result, near, near.sum(axis=0) >= K + 1)

    return Race(
        lambda: gd.cluster(points, nearest, core, directed=True),
        lambda: cKDTree(points).query(points, K + 1, workers=-1)[1],
        agree,
        2,
    )


ROWS = {
    "A radius for each point, both ways, 200k x 2, cKDTree's search": partial(own_radii, False),
    "A radius for each point, directed, 200k x 2, cKDTree's search": partial(own_radii, True),
    "RNN-DBSCAN, 200k x 2, cKDTree's search": rnn_dbscan,
}
