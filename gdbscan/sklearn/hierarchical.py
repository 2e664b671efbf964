"""OPTICS and HDBSCAN."""

import functools
import math
import numbers
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured
from sklearn import cluster

from gdbscan.arrays import Array, Floats, Groups, Rows, batches
from gdbscan.data import Data, is_sparse
from gdbscan.engine.gdbscan import NOISE, number_clusters
from gdbscan.hierarchy.api import hdbscan, optics
from gdbscan.predicates.measures import bind_space
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.sklearn.common import any_matrix_of, by_sklearn, running, with_any_metric
from gdbscan.sklearn.inputs import Input, count, pick, read
from gdbscan.sklearn.metrics import translated, with_lone_zeros
from gdbscan.sklearn.selection import reselected

_INFINITE, _MISSING = -2, -3  # scikit-learn's labels for rows that hold such a number
_MERGE = np.dtype(
    [("left_node", int), ("right_node", int), ("value", float), ("cluster_size", int)]
)


class OPTICS(cluster.OPTICS):
    """`sklearn.cluster.OPTICS`. gdbscan orders the objects; scikit-learn's rules cut the order.

    `metric` may also be any of gdbscan's, and `X` any objects. `algorithm`, `leaf_size` and
    `memory` have no effect.
    """

    _parameter_constraints: ClassVar = with_any_metric(cluster.OPTICS)

    @any_matrix_of(cluster.OPTICS)
    def fit(self, X: Any, y: Any = None) -> Self:
        self._validate_params()
        eps = self.max_eps if self.eps is None else self.eps
        if self.cluster_method == "dbscan" and eps > self.max_eps:
            raise ValueError(f"Specify an epsilon smaller than {self.max_eps}. Got {eps}.")
        given = read(self, X, self.metric, dtype=np.float64)
        n, least = count(given.checked), self.min_samples
        least = int(least) if isinstance(least, numbers.Integral) else max(2, int(least * n))
        _check_enough(least, n)
        metric = _metric(self, given)
        result = self.result_ = optics(
            given.objects, least, max_eps=self.max_eps, metric=metric, **running(self)
        )
        self.ordering_, self.reachability_ = result.order.copy(), result.reachability.copy()
        self.core_distances_ = result.core_distances.copy()
        self.predecessor_ = result.predecessor.copy()
        if np.isinf(self.reachability_).all():
            warnings.warn(
                "All reachability values are inf. Set a larger max_eps or all data will be "
                "considered outliers.",
                stacklevel=3,
            )
        plot = {"reachability": self.reachability_, "ordering": self.ordering_}
        if self.cluster_method == "dbscan":
            self.labels_ = cluster.cluster_optics_dbscan(
                **plot, core_distances=self.core_distances_, eps=eps
            )
            return self
        with np.errstate(divide="ignore"):  # between equal objects
            self.labels_, self.cluster_hierarchy_ = cluster.cluster_optics_xi(
                **plot,
                predecessor=self.predecessor_,
                min_samples=least,
                min_cluster_size=self.min_cluster_size,
                xi=self.xi,
                predecessor_correction=self.predecessor_correction,
            )
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.pairwise = True, self.metric == "precomputed"
        return tags


class HDBSCAN(cluster.HDBSCAN):
    """`sklearn.cluster.HDBSCAN`, with clusters that do not depend on the order of the rows.

    `metric` may also be any of gdbscan's, and `X` any objects. `algorithm`, `leaf_size` and `copy`
    have no effect.
    """

    _parameter_constraints: ClassVar = with_any_metric(cluster.HDBSCAN)

    @any_matrix_of(cluster.HDBSCAN)
    def fit(self, X: Any, y: Any = None) -> Self:
        self._validate_params()
        self.__dict__.pop("_single_linkage_tree_", None)
        if self.alpha != 1:  # gdbscan has no such variant
            return by_sklearn(super().fit, X)
        if self.metric == "precomputed" and self.store_centers:
            raise ValueError("Cannot store centers when using a precomputed distance matrix.")
        given = read(self, X, self.metric, dtype=np.float64, ensure_all_finite=False)
        labels = np.full(count(given.checked), NOISE)
        if given.numeric and self.metric != "precomputed":
            with np.errstate(invalid="ignore"):
                sums = np.asarray(given.checked.sum(axis=1)).ravel()
            labels[np.isinf(sums)], labels[np.isnan(sums)] = _INFINITE, _MISSING
        rows = np.flatnonzero(labels == NOISE)
        if len(rows) < len(labels):
            given = given.take(rows)
        metric = _metric(self, given)
        _check_enough(self.min_samples or self.min_cluster_size, len(rows))
        result = hdbscan(
            given.objects,
            self.min_cluster_size,
            self.min_samples,
            cluster_selection_method=self.cluster_selection_method,
            cluster_selection_epsilon=self.cluster_selection_epsilon,
            allow_single_cluster=self.allow_single_cluster,
            metric=metric,
            **running(self),
        )
        if self.max_cluster_size or self.cluster_selection_epsilon or self.allow_single_cluster:
            result = reselected(result, self.max_cluster_size)
        self.result_, self.labels_ = result, labels
        self.probabilities_ = np.where(labels == _MISSING, np.nan, 0.0)
        self.labels_[rows], self.probabilities_[rows] = result.labels, result.probabilities
        if self.store_centers:
            self._store_centers(given, metric, result.labels, result.probabilities)
        return self

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Rows:
        """DBSCAN* just below this radius, without the clusters that are too small."""
        if self.result_ is None:
            return super().dbscan_clustering(cut_distance, min_cluster_size)
        parts = self.result_.hierarchy.cut(math.nextafter(cut_distance, 0), "noise").labels
        alone = parts == NOISE
        parts[alone] = parts.max() + 1 + np.arange(alone.sum())
        labels = self.labels_.copy()
        large = np.bincount(parts)[parts] >= min_cluster_size
        labels[labels >= NOISE] = number_clusters(parts, large)
        return labels

    @functools.cached_property
    def _single_linkage_tree_(self) -> Array:
        """Private in scikit-learn, but the way to its dendrogram. Of the finite rows."""
        return unstructured_to_structured(self.result_.hierarchy.to_linkage(), _MERGE)

    def _store_centers(self, given: Input, metric: Any, labels: Rows, strength: Floats) -> None:
        X = given.checked
        groups = Groups(labels + 1)
        clusters = [groups[label] for label in range(1, len(groups))]
        if self.store_centers != "medoid":
            if not given.numeric:
                raise ValueError("Only numbers have a centroid. Pass store_centers='medoid'.")
            centroids = [strength[rows] @ X[rows] / strength[rows].sum() for rows in clusters]
            self.centroids_ = np.reshape(centroids, (-1, X.shape[1]))
        if self.store_centers != "centroid":
            space = bind_space(metric, Data(given.objects), Run())
            medoids = pick(X, np.array([_medoid(space, c, strength) for c in clusters], np.intp))
            self.medoids_ = medoids.toarray() if is_sparse(medoids) else medoids


def _metric(estimator: Any, given: Input) -> Any:
    metric = translated(estimator, given.numeric)
    return with_lone_zeros(metric, given.checked) if given.numeric else metric


def _check_enough(min_samples: Any, n: int) -> None:
    if n < 2 or min_samples > n:
        raise ValueError(
            f"min_samples ({min_samples}) must be at most the number of samples, and that must be "
            f"more than one, but n_samples={n}."
        )


def _medoid(space: Space, rows: Rows, strength: Floats) -> int:
    space, strength = space.take(rows), strength[rows]
    places, sums = np.arange(len(rows)), np.zeros(len(rows))
    for batch in batches(np.full(len(rows), len(rows))):
        p, q, distance = space.within(places[batch], places, math.inf)
        sums += np.bincount(p, np.asarray(distance) * strength[q], len(rows))
    return int(rows[sums.argmin()])
