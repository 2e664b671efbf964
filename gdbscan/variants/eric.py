"""ERiC (Achtert, Boehm, Kriegel, Kroeger and Zimek 2007): subspaces, and which lies in which.

It is COPAC with a test of directions as well as of offsets, and then the same test of clusters.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.api import cluster
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Key
from gdbscan.domains.vectors.space import Vectors
from gdbscan.engine.borders import BorderOption
from gdbscan.engine.gdbscan import NOISE
from gdbscan.predicates.ball import Balls
from gdbscan.protocols.indexes import Index
from gdbscan.results.clustering import Clustering
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants.copac import MinCorrelated, Offsets
from gdbscan.variants.correlations import Correlations
from gdbscan.variants.pca import NearestPCA


@dataclass(frozen=True)
class ERiC(NearestPCA):
    """Neighbours have subspaces of one dimensionality that lie in each other. See `eric`."""

    _: KW_ONLY
    delta: float = 0.1
    tau: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("delta", self.delta, least=0)
        checks.number("tau", self.tau, least=0)

    def fit(self, space: Vectors, run: Run) -> Balls:
        return Offsets.balls(self.subspaces(space, run), self.tau, run)

    def model(self, points: Floats, learnt: Floats, run: Run) -> Offsets:
        return _Aligned(points, *self.directions(learnt, run), self.delta)


class _Aligned(Offsets):
    def __init__(self, points: Floats, dims: Rows, axes: Floats, delta: float) -> None:
        super().__init__(points, dims, axes)
        self._delta = delta

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        offsets = super().measure(p, q, cutoff)
        near = np.flatnonzero((offsets <= cutoff) & (offsets < np.inf))
        aligned = self.runs_along(p[near], q[near]) & self.runs_along(q[near], p[near])
        offsets[near[~aligned]] = np.inf
        return offsets

    def runs_along(self, q: Rows, p: Rows) -> Mask:
        """Whether no strong direction of `q[i]` leaves those of `p[i]` by more than delta."""
        holds = np.ones(len(p), bool)
        if self._delta < 1:
            # Equal points have one subspace, whatever rounding says.
            asked = np.flatnonzero(self.gaps(p, q).any(axis=1) | (self.dims[p] != self.dims[q]))
            for axis in range(self.dims[q].max(initial=0)):
                asked = asked[holds[asked] & (axis < self.dims[q[asked]])]
                holds[asked] = self.off(p[asked], self.axes[q[asked], axis]) <= self._delta
        return holds


class CorrelationHierarchy(Correlations):
    """`Correlations` that know which cluster lies in which."""

    parents: list[list[int]]
    """By label, the least clusters of more dimensions in which it lies, or else [-1], the root."""

    def __init__(self, clustering: Clustering, near: ERiC) -> None:
        super().__init__(clustering, near)
        means = self._means(near.models(self._data))
        clusters = _Aligned(means, self.dimensionality, self._axes, near.delta)

        def lies_in(inner: int, outer: Rows) -> Mask:
            q = np.full(len(outer), inner)
            close = clusters.off(outer, clusters.gaps(outer, q)) <= near.tau
            return close & clusters.runs_along(q, outer)

        lowest_first, self.parents = np.argsort(self.dimensionality, kind="stable"), []
        for child, dim in enumerate(self.dimensionality):
            higher, parents = lowest_first[self.dimensionality[lowest_first] > dim], []
            higher = higher[lies_in(child, higher)]
            while len(higher):
                parents.append(int(higher[0]))
                higher = higher[1:][~lies_in(higher[0], higher[1:])]
            self.parents.append(parents or [NOISE])


def eric(
    data: Any,
    k: int,
    min_samples: int,
    *,
    delta: float = 0.1,
    tau: float = 0.1,
    alpha: float = 0.85,
    weighting: str | None = None,
    filter: str = "percentage",
    key: Key | None = None,
    index: str | Index = "auto",
    border: BorderOption = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> CorrelationHierarchy:
    """ERiC: clusters of points in one subspace, and the `parents` in which each of them lies.

    Args:
        delta: The sine of the angle by which a neighbour's directions may leave a subspace.
        tau: How far a neighbour may lie from that subspace.

    The other arguments are those of `copac`.
    """
    near = ERiC(
        k,
        delta=delta,
        tau=tau,
        alpha=alpha,
        weighting=weighting,
        filter=filter,
        key=key,
        index=index,
    )
    core = MinCorrelated(min_samples, near)
    found = cluster(data, near, core, border=border, n_jobs=n_jobs, progress=progress)
    return CorrelationHierarchy(found, near)
