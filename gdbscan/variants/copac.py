"""COPAC (Achtert, Boehm, Kriegel, Kroeger and Zimek 2007): points on one line, plane and so on.

Only the distance across a subspace counts, so a cluster may have gaps of any length.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.api import cluster
from gdbscan.arrays import Array, Floats, Rows
from gdbscan.data import Data, Key
from gdbscan.domains.vectors.space import Vectors
from gdbscan.engine.borders import BorderOption
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.cores import MinPoints
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.predicates import Cores
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants.correlations import Correlations
from gdbscan.variants.pca import NearestPCA, Subspaces
from gdbscan.variants.slabs import Slabs


@dataclass(frozen=True)
class COPAC(NearestPCA):
    """Neighbours have subspaces of one dimensionality, each within `eps` of the other point."""

    eps: float

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("eps", self.eps, least=0)

    def fit(self, space: Vectors, run: Run) -> Balls:
        return Offsets.balls(self.subspaces(space, run), self.eps, run)

    def model(self, points: Floats, learnt: Floats, run: Run) -> "Offsets":
        return Offsets(points, *self.directions(learnt, run))


class Offsets(Subspaces):
    """The larger offset of two points from each other's subspace. Infinite for unlike ones."""

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        gaps = self.gaps(p, q)
        alike = (self.dims[p] == self.dims[q]) & (self.dims[p] < self.d) | (p == q)
        return np.where(alike, np.maximum(self.off(p, gaps), self.off(q, gaps)), np.inf)

    def twins(self, rows: Rows) -> Rows:
        # A point with no weak direction is not even a neighbour of its equal.
        return np.where(self.dims[rows] < self.d, super().twins(rows), np.arange(len(rows)))

    def balls(self, eps: float, run: Run) -> Balls:
        return Balls(self, min(float(eps), np.finfo(float).max / 2), Slabs(), run)


@dataclass(frozen=True)
class MinCorrelated(MinPoints):
    """A core has `n` neighbours that have a weak direction. So points with none are noise."""

    of: NearestPCA

    def bind(self, data: Data, weights: Array | None) -> Cores:
        models = self.of.models(data)
        return super().bind(data, weights).counting(models.dims < models.d)


def copac(
    data: Any,
    k: int,
    eps: float,
    min_samples: int,
    *,
    alpha: float = 0.85,
    weighting: str | None = None,
    filter: str = "percentage",
    key: Key | None = None,
    index: str | Index = "auto",
    border: BorderOption = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> Correlations:
    """COPAC: clusters of points in one subspace, each with its `dimensionality` and `directions`.

    Args:
        k: A point's subspace is the PCA of its k nearest, itself included.
        eps: How far a neighbour may lie from that subspace.
        alpha: The filter's threshold: by default, the share of variance that a subspace explains.
        weighting: None, or weights that fall with the distance from the point ("erfc") or from
            the mean of its nearest ("erfc_centroid").
        filter: What makes a direction strong: "percentage", "relative" or "progressive".

    The other arguments are those of `dbscan`.
    """
    near = COPAC(k, eps, alpha=alpha, weighting=weighting, filter=filter, key=key, index=index)
    core = MinCorrelated(min_samples, near)
    found = cluster(data, near, core, border=border, n_jobs=n_jobs, progress=progress)
    return Correlations(found, near)
