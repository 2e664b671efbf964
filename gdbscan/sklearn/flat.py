"""The scikit-learn estimators DBSCAN and GDBSCAN, which give one flat clustering.

Each `fit` reads X, calls `gdbscan.dbscan` or `gdbscan.cluster`, and copies the result into
scikit-learn's attributes. The last section exposes the fields of GDBSCAN's predicates as nested
parameters, such as `neighborhood__eps`.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import cluster
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils._param_validation import StrOptions

from gdbscan import api
from gdbscan.arrays import Mask, Rows
from gdbscan.data import Data, is_frame, is_sparse
from gdbscan.docstrings import documented
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.cores import MinPoints
from gdbscan.predicates.neighborhood import And
from gdbscan.results.clustering import Clustering
from gdbscan.sklearn.fitting import (
    Input,
    constraints_with_any_metric,
    falls_back_to,
    fit_by_sklearn,
    fitted_result,
    pick_rows,
    read_input,
    read_weights,
    run_options,
)
from gdbscan.sklearn.metrics import ball_of_numbers, directionless_rows, translate_metric

_DEFAULT_PREDICATES = {"neighborhood": Ball(0.5), "core": MinPoints(5)}


class DBSCAN(cluster.DBSCAN):
    """`sklearn.cluster.DBSCAN` with the same labels, for any objects and in linear memory.

    Parameters
    ----------
    eps : float or "auto", default 0.5
        The largest distance between two neighbours. "auto" is that of `gdbscan.suggest_eps`.
    min_samples : int, default 5
        The neighbours, or their total weight, that a core needs, itself included.
    metric : str, callable or Measure, default "euclidean"
        Any of scikit-learn's metrics or of gdbscan's. If X holds no numbers, the default follows
        the objects, such as Levenshtein for strings.
    metric_params : dict, optional
        Further arguments of the metric.
    algorithm : str, default "auto"
        It has no effect.
    leaf_size : int, default 30
        It has no effect.
    p : float, optional
        The power of the Minkowski metric. None is 2.
    n_jobs : int, optional
        The number of threads. None is one, outside a joblib context, and -1 is all cores.

    Attributes
    ----------
    labels_ : ndarray of int
        The cluster of each row. Noise is -1.
    core_sample_indices_ : ndarray of int
        The rows that are cores.
    components_ : ndarray, sparse matrix, data frame or list
        Those rows' objects.
    eps_ : float
        The radius that was used.
    result_ : Clustering or None
        gdbscan's own result, with `predict`, `explain` and the rest. It is None if scikit-learn's
        code ran, as it does for a precomputed matrix that is not symmetric.
    n_features_in_ : int
        The number of columns, if X has any.
    feature_names_in_ : ndarray of str
        Their names, if they have any.

    Notes
    -----
    The time is that of `gdbscan.dbscan`: near linear where an index prunes, and quadratic at worst.

    Examples
    --------
    >>> DBSCAN(eps=1, min_samples=2).fit_predict(["anna", "anne", "robert"])
    array([ 0,  0, -1])

    References
    ----------
    Ester, Kriegel, Sander and Xu (1996), "A density-based algorithm for discovering clusters in
    large spatial databases with noise".
    """

    _parameter_constraints: ClassVar = constraints_with_any_metric(cluster.DBSCAN) | {
        "eps": [*cluster.DBSCAN._parameter_constraints["eps"], StrOptions({"auto"})]
    }

    @falls_back_to(cluster.DBSCAN)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X.

        Parameters
        ----------
        X : array, sparse matrix, data frame, sequence or graph
            Rows of numbers, any other objects, or the distances under `metric="precomputed"`.
        y : None
            It is ignored.
        sample_weight : array or series, optional
            How many objects each row stands for.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> DBSCAN(eps=1, min_samples=3).fit([[0], [1], [5]], sample_weight=[2, 1, 1]).labels_
        array([ 0,  0, -1])
        """
        self._validate_params()
        given = read_input(self, X, self.metric)
        weights = read_weights(sample_weight, X, given)
        is_auto = self.eps == "auto"
        if self.metric == "precomputed" and not is_auto and _is_directed(given.checked, self.eps):
            # That is no neighbourhood in DBSCAN's sense, so only scikit-learn's own loop agrees.
            fit_by_sklearn(cluster.DBSCAN, self, given.checked, sample_weight=weights)
            self.eps_ = self.eps
            return self
        eps: float | str
        if given.is_numeric and not is_auto:
            metric, eps = ball_of_numbers(self, given.checked)
            groups = _isolating_groups(directionless_rows(self, given.checked))
        else:
            metric = translate_metric(self, given.is_numeric)
            eps = "auto" if is_auto else float(self.eps)
            groups = None
        result = api.dbscan(
            given.objects,
            eps,
            self.min_samples,
            metric=metric,
            by=groups,
            weights=weights,
            border="first",
            **run_options(self),
        )
        _set_fitted_attributes(self, result, given.checked)
        self.eps_ = result.eps if is_auto else self.eps
        return self

    def predict(self, X: Any) -> Rows:
        """Label new rows as if they were border objects. The clusters do not change.

        Parameters
        ----------
        X : array, sparse matrix, data frame, sequence or graph
            Like those of `fit`. Under `metric="precomputed"`, their distances to the fitted rows.

        Returns
        -------
        ndarray of int
            For each row, the lowest label among the cores within `eps`, or -1.

        Examples
        --------
        >>> DBSCAN(eps=1, min_samples=2).fit(["anna", "anne", "robert"]).predict(["ann", "bob"])
        array([ 0, -1])
        """
        result: Clustering = fitted_result(self)
        given = read_input(self, X, self.metric, reset=False)
        groups = None
        if result._recipe_for("predict").by is not None:
            # `fit` has isolated the directionless rows by groups. New ones go into group -1, which
            # has no fitted row, and so they are noise.
            groups = np.where(directionless_rows(self, given.checked), -1, 0)
        return result.predict(given.objects, by=groups, progress=False)


@documented
class GDBSCAN(ClusterMixin, BaseEstimator):
    """`gdbscan.cluster` as an estimator: DBSCAN under any two predicates.

    The predicates' own parameters are nested ones, such as `neighborhood__eps` and `core__n`, so
    that a grid search can vary them.

    Parameters
    ----------
    neighborhood : Neighborhood or callable, optional
        Which objects are neighbours. By default `Ball(0.5)`.
    core : core predicate, optional
        Which neighbourhoods make a core. By default `MinPoints(5)`.
    {key}
    {by}
    {duplicates}
    {border}
    directed : bool, default False
        Whether the neighbourhood may be one-way, as in `gdbscan.cluster`.
    priority : callable or column, optional
        Grow one cluster at a time, with the seeds taken by falling priority.
    n_jobs : int, optional
        The number of threads. None is one, outside a joblib context, and -1 is all cores.

    Attributes
    ----------
    labels_ : ndarray of int
        The cluster of each row. Noise is -1.
    core_sample_indices_ : ndarray of int
        The rows that are cores.
    components_ : ndarray, sparse matrix, data frame or list
        Those rows' objects.
    result_ : Clustering
        gdbscan's own result, with `predict`, `explain` and the rest.
    n_features_in_ : int
        The number of columns, if X has any.
    feature_names_in_ : ndarray of str
        Their names, if they have any.

    Notes
    -----
    Memory is linear. A neighbourhood that is a plain function is asked about every pair.

    Examples
    --------
    >>> GDBSCAN(lambda a, b: a[0] == b[0], gd.MinPoints(2)).fit_predict(["ann", "amy", "bob"])
    array([ 0,  0, -1])

    References
    ----------
    Sander, Ester, Kriegel and Xu (1998), "Density-based clustering in spatial databases: the
    algorithm GDBSCAN and its applications".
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
        directed: bool = False,
        priority: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.neighborhood = neighborhood
        self.core = core
        self.key = key
        self.by = by
        self.duplicates = duplicates
        self.border = border
        self.directed = directed
        self.priority = priority
        self.n_jobs = n_jobs

    @documented
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        must_link: Any = None,
        cannot_link: Any = None,
    ) -> Self:
        """Cluster X.

        Parameters
        ----------
        X : array, sparse matrix, data frame, sequence or graph
            Rows of numbers, any other objects, or the distances under `metric="precomputed"`.
        y : None
            It is ignored.
        sample_weight : array or series, optional
            How many objects each row stands for.
        {must_link}
        {cannot_link}

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> GDBSCAN(gd.Ball(1), gd.MinPoints(2)).fit([[0], [1], [5]]).labels_
        array([ 0,  0, -1])
        """
        given = self._read(X, reset=True)
        result = api.cluster(
            given.objects,
            _or_default("neighborhood", self.neighborhood),
            _or_default("core", self.core),
            key=self.key,
            by=self.by,
            weights=read_weights(sample_weight, X, given),
            duplicates=self.duplicates,
            border=self.border,
            directed=self.directed,
            priority=self.priority,
            must_link=must_link,
            cannot_link=cannot_link,
            **run_options(self),
        )
        _set_fitted_attributes(self, result, given.checked)
        return self

    def predict(self, X: Any) -> Rows:
        """Label new objects as if they were border objects. The clusters do not change.

        Parameters
        ----------
        X : array, sparse matrix, data frame, sequence or graph
            Like those of `fit`. If `by` was a list of groups, call `result_.predict(X, by=...)`.

        Returns
        -------
        ndarray of int
            For each object, the cluster that the border rule picks, or -1 if it is near no core.

        Examples
        --------
        >>> GDBSCAN(gd.Ball(1), gd.MinPoints(2)).fit([[0], [1], [5]]).predict([[2], [4]])
        array([ 0, -1])
        """
        result: Clustering = fitted_result(self)
        return result.predict(self._read(X, reset=False).objects, progress=False)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default True
            Whether to add those of the predicates, at any depth. The operands of `&` are named
            `0`, `1` and so on, and those of `|` are `first` and `second`.

        Returns
        -------
        dict
            The values by name.

        Examples
        --------
        >>> GDBSCAN().get_params()["neighborhood__eps"]
        0.5
        """
        params: dict[str, Any] = super().get_params(deep)
        if deep:
            for name in _DEFAULT_PREDICATES:
                params.update(_nested_parameters(name, _or_default(name, params[name])))
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Predicates are immutable, so one is replaced by a changed copy.

        Parameters
        ----------
        **params
            New values for any names of `get_params`.

        Returns
        -------
        self
            The estimator.

        Examples
        --------
        >>> GDBSCAN().set_params(neighborhood__eps=2).neighborhood.eps
        2
        """
        direct, nested = _split_changes(params)
        for name, changes in nested.items():
            if name in _DEFAULT_PREDICATES:
                predicate = _or_default(name, direct.get(name, vars(self)[name]))
                direct[name] = _with_changes(name, predicate, changes)
            else:  # scikit-learn sets it, or words the error.
                direct.update({f"{name}__{rest}": value for rest, value in changes.items()})
        super().set_params(**direct)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = _parameters(self.neighborhood).get("metric") == "precomputed"
        return tags

    def _read(self, X: Any, reset: bool) -> Input:
        """scikit-learn checks X as numbers only if a metric that it knows measures whole rows."""
        neighborhood = _or_default("neighborhood", self.neighborhood)
        has_keys = any(key is not None for key in (self.key, self.by, self.priority))
        if isinstance(neighborhood, Ball) and neighborhood.key is None and not has_keys:
            given = read_input(self, X, neighborhood.metric, reset)
        else:
            # scikit-learn knows no metric of this name, so X is passed on unchecked.
            given = read_input(self, X, "any", reset)
        # A frame stays one, since predicates may name its columns.
        return given._replace(objects=X) if is_frame(X) else given


def _set_fitted_attributes(estimator: Any, result: Clustering, X: Any) -> None:
    cores = np.flatnonzero(result.is_core)
    estimator.result_ = result
    estimator.labels_ = result.labels.copy()
    estimator.core_sample_indices_ = cores
    if is_sparse(X) and not len(cores):
        estimator.components_ = np.empty((0, X.shape[1]))  # scikit-learn gives a dense one too.
    elif is_frame(X):  # A list of its rows would take longer to make than the clusters did.
        estimator.components_ = Data(X).take(cores).values
    else:
        estimator.components_ = pick_rows(X, cores)


def _isolating_groups(is_isolated: Mask) -> Rows | None:
    """Groups for `by`: one of its own for each isolated row, from 1 up, and 0 for all others."""
    return np.where(is_isolated, np.cumsum(is_isolated), 0) if is_isolated.any() else None


def _is_directed(matrix: Any, eps: float) -> bool:
    """Whether a sparse matrix has a pair within eps one way only, as the k nearest may be."""
    if not is_sparse(matrix):
        return False
    near = matrix.copy()
    near.data = near.data <= eps
    return near.shape[0] == near.shape[1] and bool((near != near.T).nnz)


# Nested parameters.


def _or_default(name: str, predicate: Any) -> Any:
    return _DEFAULT_PREDICATES[name] if predicate is None else predicate


def _parameters(value: Any) -> dict[str, Any]:
    """The operands of an `&`, or the fields of a dataclass such as a predicate or a metric."""
    if isinstance(value, And):
        return {str(position): part for position, part in enumerate(value.parts)}
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return {}
    fields = dataclasses.fields(value)
    return {field.name: getattr(value, field.name) for field in fields if field.init}


def _nested_parameters(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The full name and value of each parameter within this one, at any depth."""
    for field, inner in _parameters(value).items():
        yield f"{name}__{field}", inner
        yield from _nested_parameters(f"{name}__{field}", inner)


def _with_changes(name: str, value: Any, changes: dict[str, Any]) -> Any:
    """A changed copy of the parameter `name`. The keys of `changes` are relative to it."""
    known = _parameters(value)
    direct, nested = _split_changes(changes)
    for field in direct.keys() | nested.keys():
        if field not in known:
            raise ValueError(
                f"Invalid parameter {field!r} for {name}={value!r}. "
                f"Valid parameters are: {list(known)}."
            )
    for field, inner in nested.items():
        direct[field] = _with_changes(f"{name}__{field}", direct.get(field, known[field]), inner)
    if isinstance(value, And):
        return And(tuple((known | direct).values()))
    return dataclasses.replace(value, **direct)


def _split_changes(changes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The changes of whole parameters and, by parameter, the changes within it."""
    direct: dict[str, Any] = {}
    nested: dict[str, dict[str, Any]] = {}
    for path, value in changes.items():
        name, _, rest = path.partition("__")
        if rest:
            nested.setdefault(name, {})[rest] = value
        else:
            direct[name] = value
    return direct, nested
