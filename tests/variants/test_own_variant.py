"""A variant can be written with public names alone."""

from dataclasses import dataclass

import numpy as np
import pytest
from oracle import outcome

import gdbscan as gd


class Ellipsoids(gd.LocalModels):
    """The distance of 4C as its paper gives it: the larger of two quadratic forms."""

    def __init__(self, points, dims, forms):
        super().__init__(points, dims)
        self.forms = forms

    def measure(self, p, q, cutoff):
        gaps = self.gaps(p, q)
        squares = [np.einsum("ni,nij,nj->n", gaps, self.forms[end], gaps) for end in (p, q)]
        return np.sqrt(np.maximum(*squares))


@dataclass(frozen=True)
class OwnFourC(gd.LocalBall):
    delta: float = 0.1
    kappa: float = 20

    def summary_shape(self, d):
        return d, d

    def learn(self, points, block, counts):
        cuts = block.indptr[1:-1]
        balls = zip(np.split(block.neighbors, cuts), np.split(counts, cuts), strict=True)
        return np.array([np.cov(points[ball].T, aweights=w, bias=True) for ball, w in balls])

    def model(self, points, summaries, run):
        variances, axes = np.linalg.eigh(summaries)
        is_strong = variances >= self.delta * variances[:, -1:]
        forms = axes * np.where(is_strong, 1, self.kappa)[:, None] @ axes.mT
        return Ellipsoids(points, is_strong.sum(axis=1), forms)


def lines_and_a_blob(seed):
    rng = np.random.default_rng(seed)
    along = rng.random((80, 1))
    shapes = [along * [1, 1, 0], along * [1, 0, -1] + 2, rng.random((80, 3)) / 2 - 1]
    return np.vstack(shapes) + rng.normal(0, 0.005, (240, 3))


@pytest.mark.parametrize("index", ["auto", "brute", "kdtree", "grid"])
def test_4c_in_public_names(index):
    points, new = lines_and_a_blob(0), lines_and_a_blob(1)
    own = gd.cluster(points, OwnFourC(0.2, index=index), gd.MinPoints(5) & gd.MaxDim(1))
    built_in = gd.four_c(points, 0.2, 5, max_dim=1, index=index)
    assert own.n_clusters == 2 and outcome(own) == outcome(built_in)
    assert own.stats["index"] == gd.dbscan(points, 0.2, 5, index=index).stats["index"]
    assert own.predict(new).tolist() == built_in.predict(new).tolist()
