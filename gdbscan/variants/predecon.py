"""PreDeCon (Boehm, Kailing, Kriegel and Kroeger 2004): clusters that are thin in some columns.

A point *prefers* the columns in which its ball varies little, and weighs them more.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.api import cluster
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Key
from gdbscan.domains.vectors.space import Vectors
from gdbscan.engine.borders import BorderOption
from gdbscan.pairs import Block
from gdbscan.protocols.indexes import Index
from gdbscan.results.clustering import Clustering
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants import local
from gdbscan.variants.narrowed import Narrowing, dense_and_flat


@dataclass(frozen=True)
class PreDeCon(Narrowing):
    """Neighbours are within `eps` under each one's weights. See `predecon`."""

    def shape(self, space: Vectors) -> tuple[int, ...]:
        return (space.d,)

    def learn(self, points: Floats, block: Block, counts: Floats) -> Floats:
        """The variance in each column, about the point and not about the mean."""
        starts, sizes, sums = block.indptr[:-1], np.diff(block.indptr), []
        for column in points.T:
            gaps = column[block.neighbors] - np.repeat(column[block.rows], sizes)
            sums.append(np.add.reduceat(gaps * gaps * counts, starts))
        return np.transpose(sums / np.add.reduceat(counts, starts))

    def model(self, points: Floats, learnt: Floats, run: Run) -> local.Models:
        return _Preferences(points, learnt <= self.delta, float(self.kappa))


class _Preferences(local.Models):
    def __init__(self, points: Floats, preferred: Mask, kappa: float) -> None:
        super().__init__(points, preferred.sum(axis=1))
        self.preferred, self._weights = preferred, np.where(preferred, kappa, 1.0)

    @np.errstate(over="ignore")
    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        squares = np.square(self.gaps(p, q))
        from_p, from_q = (sum((self._weights.take(o, axis=0) * squares).T) for o in (p, q))
        return np.sqrt(np.maximum(from_p, from_q))


class Preferences(Clustering):
    """A `Clustering` whose clusters are thin in some columns."""

    preferred: list[tuple[Any, ...]]
    """By label, the columns that most of the cluster's cores prefer."""

    def __init__(self, clustering: Clustering, predicate: PreDeCon) -> None:
        vars(self).update(vars(clustering))
        models = predicate.models(self._data)
        votes = np.zeros((self.n_clusters, models.d), np.intp)
        for column, prefers in zip(votes.T, models.preferred[self.is_core].T, strict=True):
            np.add.at(column, self.labels[self.is_core], 2 * prefers - 1)
        names = local.column_names(self._data, predicate.key, models.d)
        self.preferred = [tuple(names[j] for j in np.flatnonzero(row > 0)) for row in votes]


def predecon(
    data: Any,
    eps: float,
    min_samples: int,
    *,
    delta: float,
    kappa: float = 20,
    max_dim: int | None = None,
    key: Key | None = None,
    index: str | Index = "auto",
    border: BorderOption = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> Preferences:
    """PreDeCon: clusters that are thin in some columns, which the result calls `preferred`.

    Args:
        delta: A point prefers a column if the variance of its ball there is at most this.
        kappa: The weight of a squared gap in a preferred column. Others weigh 1.
        max_dim: The paper's lambda: a core prefers at most this many columns.

    The other arguments are those of `dbscan`.
    """
    near = PreDeCon(eps, delta=delta, kappa=kappa, key=key, index=index)
    core = dense_and_flat(min_samples, max_dim)
    found = cluster(data, near, core, border=border, n_jobs=n_jobs, progress=progress)
    return Preferences(found, near)
