"""4C (Boehm, Kailing, Kroeger and Zimek 2004): connected clusters along lines, planes and so on.

It is PreDeCon with the weak eigenvectors of a point's ball in place of its preferred columns.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan.api import cluster
from gdbscan.arrays import Floats, Rows
from gdbscan.data import Key
from gdbscan.domains.vectors.space import Vectors
from gdbscan.engine.borders import BorderOption
from gdbscan.pairs import Block
from gdbscan.protocols.indexes import Index
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants import local, pca
from gdbscan.variants.correlations import Correlations
from gdbscan.variants.moments import covariances
from gdbscan.variants.narrowed import Narrowing, dense_and_flat


@dataclass(frozen=True)
class FourC(Narrowing):
    """Neighbours are within `eps` once each one's weak directions are stretched. See `four_c`."""

    _: KW_ONLY
    delta: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delta > 1:
            raise ValueError(f"delta is a share of the largest variance: 0 to 1, not {self.delta}.")

    def shape(self, space: Vectors) -> tuple[int, ...]:
        pca.check_size(space)
        return space.d, space.d

    def learn(self, points: Floats, block: Block, counts: Floats) -> Floats:
        return covariances(points, block, counts)

    def model(self, points: Floats, learnt: Floats, run: Run) -> local.Models:
        dims, axes = pca.decompose(learnt, lambda e: (e >= self.delta * e[:, :1]).sum(axis=1), run)
        return _Stretched(points, dims, axes, float(self.kappa))


class _Stretched(pca.Subspaces):
    def __init__(self, points: Floats, dims: Rows, axes: Floats, kappa: float) -> None:
        super().__init__(points, dims, axes)
        self._kappa = kappa

    @np.errstate(over="ignore")
    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        # The paper's sum over all axes, arranged so that rounding cannot take it below Euclid's.
        gaps = self.gaps(p, q)
        weak = np.maximum(self.off_squared(p, gaps), self.off_squared(q, gaps))
        return np.sqrt(sum(np.square(gaps).T) + (self._kappa - 1) * weak)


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
    """4C: connected clusters, each with its `dimensionality` and `directions`.

    Args:
        delta: A direction is strong if a ball's variance along it is this share of the largest.
        kappa: The weight of a squared gap in a weak direction. Strong ones weigh 1.
        max_dim: The paper's lambda: a core has at most this many strong directions.

    The other arguments are those of `dbscan`.
    """
    near = FourC(eps, delta=delta, kappa=kappa, key=key, index=index)
    core = dense_and_flat(min_samples, max_dim)
    found = cluster(data, near, core, border=border, n_jobs=n_jobs, progress=progress)
    return Correlations(found, near)
