"""PreDeCon (Boehm, Kailing, Kriegel and Kroeger 2004): clusters that are thin in some columns.

A point *prefers* the columns in which its Euclidean ball has a variance of at most delta. It then
measures distances with the squared gaps in those columns multiplied by kappa. Two points are
neighbours if each finds the other within eps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from gdbscan.api import cluster
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Key
from gdbscan.docstrings import documented
from gdbscan.engine.borders import BorderOption
from gdbscan.pairs import Block
from gdbscan.protocols.indexes import Index
from gdbscan.results.base import Column
from gdbscan.results.clustering import Clustering
from gdbscan.results.fields import by_label_field
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants.local import LocalModels, column_names, models_of
from gdbscan.variants.local_ball import WeightedBall, dense_and_flat


@documented
@dataclass(frozen=True)
class PreDeCon(WeightedBall):
    """PreDeCon's neighbours: within `eps` under each one's weights of the columns.

    Parameters
    ----------
    eps : float
        The radius of the ball from which a point learns, and of its neighbourhood.
    delta : float
        A point prefers a column if the variance of its ball there is at most this.
    kappa : float, default 20
        The weight of a squared gap in a preferred column. Others weigh 1.
    {key}
    {index}

    Notes
    -----
    It costs two searches of every Euclidean ball.

    References
    ----------
    Böhm, Kailing, Kriegel and Kröger (2004), "Density connected clustering with local subspace
    preferences".

    Examples
    --------
    >>> cross = [[x, 0] for x in range(4)] + [[9, y] for y in range(4)]
    >>> gd.cluster(cross, gd.PreDeCon(1.5, delta=0.1), gd.MinPoints(3)).labels
    array([0, 0, 0, 0, 1, 1, 1, 1])
    """

    def summary_shape(self, d: int) -> tuple[int, ...]:
        return (d,)

    def learn(self, points: Floats, block: Block, counts: Floats) -> Floats:
        """The variance of each row's ball in each column, about the point and not the mean.

        `block` lists the balls in CSR form, and `counts` says how often each neighbour occurs.
        """
        starts = block.indptr[:-1]
        sizes = np.diff(block.indptr)
        sums = []
        for column in points.T:
            gaps = column[block.neighbors] - np.repeat(column[block.rows], sizes)
            sums.append(np.add.reduceat(gaps * gaps * counts, starts))
        return np.transpose(sums / np.add.reduceat(counts, starts))

    def model(self, points: Floats, summaries: Floats, run: Run) -> LocalModels:
        """Each point's preferred columns, from the variances that `learn` gave."""
        return _WeightedColumns(points, summaries <= self.delta, float(self.kappa))


class _WeightedColumns(LocalModels):
    """The larger of two points' distances when their preferred columns weigh `kappa`."""

    def __init__(self, points: Floats, preferred: Mask, kappa: float) -> None:
        super().__init__(points, preferred.sum(axis=1))
        self.preferred = preferred
        self._weights = np.where(preferred, kappa, 1.0)

    @np.errstate(over="ignore")
    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        squares = np.square(self.gaps(p, q))
        # Python's `sum` adds the columns in one fixed order, which NumPy's does not promise.
        from_p = sum((self._weights.take(p, axis=0) * squares).T)
        from_q = sum((self._weights.take(q, axis=0) * squares).T)
        return np.sqrt(np.maximum(from_p, from_q))


class Preferences(Clustering, saved_as="Preferences"):
    """A `Clustering` whose clusters are thin in some columns.

    Parameters
    ----------
    clustering : Clustering
        A result whose neighbourhood is `PreDeCon`.

    Attributes
    ----------
    preferred : list of tuple
        By label, the columns that most of the cluster's cores prefer: names, or else positions.

    Examples
    --------
    >>> gd.predecon([[0, 0], [1, 0], [2, 0]], 1.5, 2, delta=0.1).preferred
    [(1,)]
    """

    preferred: list[tuple[Any, ...]]

    # What a saved file holds, with the check that each attribute must pass when it is loaded.
    saved_fields = Clustering.saved_fields | {"preferred": by_label_field}

    def __init__(self, clustering: Clustering) -> None:
        self.adopt(clustering)  # This shares its labels and the rest, in place of `__init__`.
        models = cast(_WeightedColumns, models_of(self.neighborhoods))
        labels = self.labels[self.is_core]
        # In each column, a core votes 1 if it prefers that column, and otherwise -1.
        votes = np.zeros((self.n_clusters, models.d), np.intp)
        for column, prefers in zip(votes.T, models.preferred[self.is_core].T, strict=True):
            np.add.at(column, labels, np.where(prefers, 1, -1))
        names = column_names(self._data, models.predicate.key, models.d)
        self.preferred = [tuple(names[j] for j in np.flatnonzero(row > 0)) for row in votes]

    def columns(self, names: Sequence[str] | None = None) -> dict[str, Column]:
        """The output table's columns, with the preferences of each row's cluster as text."""

        def name_of(column: Any) -> str:
            return names[column] if names is not None and isinstance(column, int) else str(column)

        listed = [",".join(map(name_of, columns)) for columns in self.preferred]
        return super().columns(names) | {"preferred": Column.by_label(listed, self.labels)}


@documented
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
    """PreDeCon: clusters that are thin in some columns.

    Parameters
    ----------
    data : array, data frame or sequence of rows
        The points, in Euclidean space. The input is never changed.
    eps : float
        The radius of the ball from which a point learns, and of its neighbourhood.
    min_samples : int
        The least number of neighbours of a core, itself included.
    delta : float
        A point prefers a column if the variance of its ball there is at most this.
    kappa : float, default 20
        The weight of a squared gap in a preferred column. Others weigh 1.
    max_dim : int, optional
        The paper's lambda: a core prefers at most this many columns.
    {key}
    {index}
    {border}
    {n_jobs}
    {progress}

    Returns
    -------
    Preferences
        A `Clustering` with the columns in which each cluster is thin, as `preferred`.

    Notes
    -----
    It costs two searches of every Euclidean ball.

    References
    ----------
    Böhm, Kailing, Kriegel and Kröger (2004), "Density connected clustering with local subspace
    preferences".

    Examples
    --------
    >>> cross = [[x, 0] for x in range(4)] + [[9, y] for y in range(4)]
    >>> gd.predecon(cross, 1.5, 3, delta=0.1).preferred
    [(1,), (0,)]
    """
    near = PreDeCon(eps, delta=delta, kappa=kappa, key=key, index=index)
    core = dense_and_flat(min_samples, max_dim)
    found = cluster(data, near, core, border=border, n_jobs=n_jobs, progress=progress)
    return Preferences(found)
