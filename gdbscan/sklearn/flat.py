"""DBSCAN, and its generalization to any two predicates."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn import cluster
from sklearn.base import BaseEstimator, ClusterMixin

from gdbscan import api
from gdbscan.data import is_frame, is_sparse
from gdbscan.domains.vectors.metrics import Correlation, Cosine
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.cores import MinPoints
from gdbscan.results.clustering import Clustering
from gdbscan.sklearn.common import any_matrix_of, by_sklearn, running, with_any_metric
from gdbscan.sklearn.inputs import pick, read, read_weights
from gdbscan.sklearn.metrics import are_zeros, powered, translated
from gdbscan.sklearn.nested import nested, replaced, split

_DEFAULTS = {"neighborhood": Ball(0.5), "core": MinPoints(5)}


class DBSCAN(cluster.DBSCAN):
    """`sklearn.cluster.DBSCAN`, with the same labels, in linear memory.

    `metric` may also be any of gdbscan's, and `X` any objects. `algorithm` and `leaf_size` have
    no effect.
    """

    _parameter_constraints: ClassVar = with_any_metric(cluster.DBSCAN)

    @any_matrix_of(cluster.DBSCAN)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        self._validate_params()
        rows = read(self, X, self.metric)
        weights, X = read_weights(sample_weight, X, rows), rows.checked
        if self.metric == "precomputed" and is_sparse(X) and _is_directed(X, self.eps):
            # No neighbourhood in DBSCAN's sense, so only scikit-learn's own loop agrees.
            return by_sklearn(super().fit, X, sample_weight=weights)
        metric, eps = translated(self, rows.numeric), float(self.eps)
        if rows.numeric:
            metric, eps = powered(metric, eps, X)
        result = api.dbscan(
            rows.objects,
            eps,
            self.min_samples,
            metric=metric,
            by=_loners(X, metric, eps) if rows.numeric else None,
            weights=weights,
            border="first",
            **running(self),
        )
        _publish(self, result, X)
        return self


class GDBSCAN(ClusterMixin, BaseEstimator):
    """`gdbscan.cluster` as an estimator. By default `Ball(0.5)` and `MinPoints(5)`.

    The fitted attributes are those of `DBSCAN`.
    """

    def __init__(
        self,
        neighborhood: Any = None,
        core: Any = None,
        *,
        key: Any = None,
        by: Any = None,
        duplicates: str = "count",
        border: Any = "nearest",
        n_jobs: int | None = None,
    ) -> None:
        self.neighborhood, self.core, self.key, self.by = neighborhood, core, key, by
        self.duplicates, self.border, self.n_jobs = duplicates, border, n_jobs

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters and, if `deep`, those of the predicates, such as `neighborhood__eps`."""
        params: dict[str, Any] = super().get_params(deep)
        if deep:
            for name in _DEFAULTS:
                params.update(nested(name, self._predicate(name)))
        return params

    def set_params(self, **params: Any) -> Self:
        """Set any of `get_params`. A predicate is replaced by a changed copy."""
        whole, within = split(params)
        for name, changes in within.items():
            if name in _DEFAULTS:
                predicate = whole.get(name, getattr(self, name))
                predicate = _DEFAULTS[name] if predicate is None else predicate
                whole[name] = replaced(name, predicate, changes)
            else:
                whole.update({f"{name}__{rest}": value for rest, value in changes.items()})
        super().set_params(**whole)
        return self

    def _predicate(self, name: str) -> Any:
        predicate = getattr(self, name)
        return _DEFAULTS[name] if predicate is None else predicate

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        near = self._predicate("neighborhood")
        whole_rows = isinstance(near, Ball) and near.key is self.key is self.by is None
        rows = read(self, X, near.metric if whole_rows else "any")
        result = api.cluster(
            X if is_frame(X) else rows.objects,  # predicates may name its columns
            near,
            self._predicate("core"),
            key=self.key,
            by=self.by,
            weights=read_weights(sample_weight, X, rows),
            duplicates=self.duplicates,
            border=self.border,
            **running(self),
        )
        _publish(self, result, rows.checked)
        return self

    def __sklearn_tags__(self) -> Any:
        tags, metric = super().__sklearn_tags__(), getattr(self.neighborhood, "metric", None)
        tags.input_tags.sparse, tags.input_tags.pairwise = True, metric == "precomputed"
        return tags


def _publish(estimator: Any, result: Clustering, X: Any) -> None:
    cores = np.flatnonzero(result.is_core)
    estimator.result_, estimator.labels_ = result, result.labels.copy()
    estimator.core_sample_indices_ = cores
    no_rows = is_sparse(X) and not len(cores)
    estimator.components_ = np.empty((0, X.shape[1])) if no_rows else pick(X, cores)


def _is_directed(matrix: Any, eps: float) -> bool:
    """Whether some pair is within eps one way only, as in a graph of the k nearest."""
    near = matrix.copy()
    near.data = near.data <= eps
    return near.shape[0] == near.shape[1] and bool((near != near.T).nnz)


def _loners(X: Any, metric: Any, eps: float) -> Any:
    """A group for each row that has no direction: in scikit-learn it is near none of its like."""
    if isinstance(metric, Correlation) and not is_sparse(X):
        flat = (X[:, :1] == X).all(axis=1)
    elif type(metric) is Cosine and eps < 1:
        flat = are_zeros(X)
    else:
        return None
    return np.cumsum(flat) * flat if flat.any() else None
