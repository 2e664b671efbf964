"""4C (Boehm, Kailing, Kroeger and Zimek 2004): connected clusters along lines, planes and so on.

A PCA of each point's Euclidean ball gives its *strong* directions, in which the ball spreads, and
the *weak* rest. The point then measures distances with the squared gaps in its weak directions
multiplied by kappa. Two points are neighbours if each finds the other within eps.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan.api import cluster
from gdbscan.arrays import Floats, Rows
from gdbscan.data import Key
from gdbscan.docstrings import documented
from gdbscan.domains.vectors.space import Vectors
from gdbscan.engine.borders import BorderOption
from gdbscan.pairs import Block
from gdbscan.predicates.ball import Balls
from gdbscan.protocols.indexes import Index
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants import pca
from gdbscan.variants.correlations import Correlations
from gdbscan.variants.local import LocalModels
from gdbscan.variants.local_ball import WeightedBall, dense_and_flat


@documented
@dataclass(frozen=True)
class FourC(WeightedBall):
    """4C's neighbours: within `eps` once each one's weak directions are stretched.

    Parameters
    ----------
    eps : float
        The radius of the ball from which a point learns, and of its neighbourhood.
    delta : float, default 0.1
        A direction is strong if a ball's variance along it is this share of the largest.
    kappa : float, default 20
        The weight of a squared gap in a weak direction. Strong ones weigh 1.
    {key}
    {index}

    Notes
    -----
    It costs two searches of every Euclidean ball and a PCA for each point, and keeps
    `n * d * d` numbers.

    References
    ----------
    Böhm, Kailing, Kröger and Zimek (2004), "Computing clusters of correlation connected objects".

    Examples
    --------
    >>> cross = [[x, 0] for x in range(4)] + [[9, y] for y in range(4)]
    >>> gd.cluster(cross, gd.FourC(1.5), gd.MinPoints(3)).labels
    array([0, 0, 0, 0, 1, 1, 1, 1])
    """

    _: KW_ONLY
    delta: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delta > 1:
            raise ValueError(f"delta is a share of the largest variance: 0 to 1, not {self.delta}.")

    def fit(self, space: Vectors, run: Run) -> Balls:
        pca.check_size(space)
        return super().fit(space, run)

    def summary_shape(self, d: int) -> tuple[int, ...]:
        return d, d

    def learn(self, points: Floats, block: Block, counts: Floats) -> Floats:
        """The covariance matrix of each row's ball. `counts` says how often a neighbour occurs."""
        return pca.covariances(points, block, counts)

    def model(self, points: Floats, summaries: Floats, run: Run) -> LocalModels:
        """Each point's strong and weak directions, from the matrices that `learn` gave."""
        dims, axes = pca.decompose(summaries, self._count_strong, run)
        return _Stretched(points, dims, axes, float(self.kappa))

    def _count_strong(self, eigenvalues: Floats) -> Rows:
        """How many directions are strong, given a row of descending eigenvalues for each point."""
        return np.count_nonzero(eigenvalues >= self.delta * eigenvalues[:, :1], axis=1)


class _Stretched(pca.Subspaces):
    """The larger of two points' distances when weak directions weigh `kappa`."""

    def __init__(self, points: Floats, dims: Rows, axes: Floats, kappa: float) -> None:
        super().__init__(points, dims, axes)
        self._kappa = kappa

    @np.errstate(over="ignore")
    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        # The paper's squared distance is strong + kappa * weak, where strong + weak is the squared
        # Euclidean length. Written as that length + (kappa - 1) * weak, it cannot round below the
        # Euclidean distance, by which the index finds the candidates.
        gaps = self.gaps(p, q)
        weak = np.maximum(self.squared_offset(p, gaps), self.squared_offset(q, gaps))
        squared_length = sum(np.square(gaps).T)  # Python's `sum` adds the columns in a fixed order.
        return np.sqrt(squared_length + (self._kappa - 1) * weak)


@documented
def four_c(
    data: Any,
    eps: float,
    min_samples: int,
    *,
    delta: float = 0.1,
    kappa: float = 20,
    max_dim: int | None = None,
    key: Key | None = None,
    index: str | Index = "auto",
    border: BorderOption = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> Correlations:
    """4C: connected clusters along lines, planes and so on.

    Parameters
    ----------
    data : array, data frame or sequence of rows
        The points, in Euclidean space. The input is never changed.
    eps : float
        The radius of the ball from which a point learns, and of its neighbourhood.
    min_samples : int
        The least number of neighbours of a core, itself included.
    delta : float, default 0.1
        A direction is strong if a ball's variance along it is this share of the largest.
    kappa : float, default 20
        The weight of a squared gap in a weak direction. Strong ones weigh 1.
    max_dim : int, optional
        The paper's lambda: a core has at most this many strong directions.
    {key}
    {index}
    {border}
    {n_jobs}
    {progress}

    Returns
    -------
    Correlations
        A `Clustering` with the `dimensionality`, `centers` and `directions` of its clusters.

    Notes
    -----
    It costs two searches of every Euclidean ball and a PCA for each point, and keeps
    `n * d * d` numbers.

    References
    ----------
    Böhm, Kailing, Kröger and Zimek (2004), "Computing clusters of correlation connected objects".

    Examples
    --------
    >>> cross = [[x, 0] for x in range(4)] + [[9, y] for y in range(4)]
    >>> result = gd.four_c(cross, 1.5, 3)
    >>> result.labels, result.dimensionality
    (array([0, 0, 0, 0, 1, 1, 1, 1]), array([1, 1]))
    """
    near = FourC(eps, delta=delta, kappa=kappa, key=key, index=index)
    core = dense_and_flat(min_samples, max_dim)
    found = cluster(data, near, core, border=border, n_jobs=n_jobs, progress=progress)
    return Correlations(found)
