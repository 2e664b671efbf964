"""What the estimators' `fit` and `predict` share: reading `X`, and the fallback to scikit-learn.

Numbers go through scikit-learn's own validation, so that they get its errors and attributes. Other
objects, such as strings, are passed to gdbscan as they are. scikit-learn's own `fit` runs for the
few inputs and options that gdbscan does not take, and the estimator's `result_` is then None.
"""

import copy
import functools
import numbers
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from gdbscan.arrays import Array, Rows
from gdbscan.data import Data, frames, is_frame, is_graph, is_series, is_sparse
from gdbscan.data.containers import check_size
from gdbscan.protocols.spaces import Measure
from gdbscan.sklearn.metrics import EXACT_INTEGERS, is_known_to_sklearn

F = TypeVar("F", bound=Callable[..., Any])


def constraints_with_any_metric(base: Any) -> dict[str, Any]:
    """The constraints on the parameters of a scikit-learn class, widened to gdbscan's metrics."""
    return base._parameter_constraints | {"metric": [str, callable, Measure]}


def run_options(estimator: Any) -> dict[str, Any]:
    """gdbscan's arguments for a fit, which follows joblib's settings and shows no progress."""
    return {"n_jobs": effective_n_jobs(estimator.n_jobs), "progress": False}


def fitted_result(estimator: Any, purpose: str = "predict") -> Any:
    """An estimator's result, or an error that says why it has none for this purpose."""
    check_is_fitted(estimator, "result_")
    if estimator.result_ is None:
        raise ValueError(
            f"This estimator cannot {purpose}, since its fit ran scikit-learn's own code. That "
            "runs for a precomputed matrix that is not symmetric, and for an alpha other than 1. "
            "Fit it again without those."
        )
    return estimator.result_


def fit_by_sklearn(base: Any, estimator: Any, X: Any, *args: Any, **options: Any) -> None:
    """Run the `fit` of scikit-learn's class `base` on a copy of X, since it may write to that."""
    estimator.result_ = None
    base.fit(estimator, copy.deepcopy(X), *args, **options)


def falls_back_to(base: Any) -> Callable[[F], F]:
    """Let a `fit` pass a precomputed matrix that gdbscan refuses on to scikit-learn's `base`.

    scikit-learn also takes matrices that are not true distances, such as asymmetric ones. A warning
    gives the reason for the fallback.
    """

    def decorate(own_fit: F) -> F:
        @functools.wraps(own_fit)
        def fit(self: Any, X: Any, *args: Any, **options: Any) -> Any:
            try:
                return own_fit(self, X, *args, **options)
            except ValueError as error:
                if self.metric != "precomputed":
                    raise
                fit_by_sklearn(base, self, X, *args, **options)
                warnings.warn(f"{error} This fit ran scikit-learn's own code.", stacklevel=2)
                return self

        return cast(F, fit)

    return decorate


# Reading X.


class Input(NamedTuple):
    """`X` in its two forms."""

    objects: Any
    """What gdbscan clusters. A frame stays one, and integers keep their digits."""
    checked: Any
    """The matrix that scikit-learn makes of numbers, or else the objects."""
    is_numeric: bool

    @property
    def n(self) -> int:
        """The number of rows."""
        return int(self.checked.shape[0]) if is_sparse(self.checked) else len(self.checked)

    def take(self, rows: Rows) -> "Input":
        """These rows of numbers."""
        objects = frames.take(self.objects, rows) if is_frame(self.objects) else self.objects[rows]
        return Input(objects, self.checked[rows], self.is_numeric)


def read_input(estimator: Any, X: Any, metric: Any, reset: bool = True, **options: Any) -> Input:
    """Check X, and set the estimator's `n_features_in_` or, without `reset`, compare X with it.

    `options` are for scikit-learn's `validate_data`.
    """
    if hasattr(X, "__dask_graph__"):  # This is Dask's protocol for its collections.
        X = X.compute()
    # `readable` turns a lazy frame or a library's own array into a plain frame or series.
    X = list(X) if isinstance(X, Iterator) else frames.readable(X)
    if isinstance(X, np.ndarray) and X.ndim:
        check_size(X)  # This refuses more rows or columns than gdbscan can take.
    if _is_for_sklearn_to_check(X, metric):
        checked = validate_data(estimator, X, reset=reset, accept_sparse="csr", **options)
        # For the estimators that mirror scikit-learn's, Jaccard's distance takes a row as the set
        # of its non-zero columns. GDBSCAN has no `metric` attribute, and keeps gdbscan's meaning.
        if vars(estimator).get("metric") == "jaccard":
            return Input(checked != 0, checked, is_numeric=True)
        return Input(_numbers_to_cluster(X, checked, metric), checked, is_numeric=True)
    if reset:
        for name in "n_features_in_", "feature_names_in_":  # An earlier fit may have left them.
            vars(estimator).pop(name, None)
    if is_frame(X):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    if isinstance(X, np.ndarray) and X.shape[1:] == (1,) and X.dtype.kind in "OUS":
        X = X[:, 0]  # A pipeline hands one column on as a matrix.
    return Input(X, X, is_numeric=False)


def read_weights(sample_weight: Any, X: Any, given: Input) -> Any:
    """A checked weight for each row, or None. A series is matched with the index labels of X."""
    if sample_weight is None:
        return None
    if is_series(sample_weight) and (is_frame(X) or is_series(X)):
        sample_weight = Data(X).column("sample_weight", sample_weight).values
    stand_in = np.empty((given.n, 0))  # The check takes a matrix, but needs only its length.
    return _check_sample_weight(sample_weight, stand_in)


def pick_rows(X: Any, rows: Rows) -> Any:
    """These rows of a matrix, or a list of these objects."""
    return X[rows] if is_sparse(X) or isinstance(X, np.ndarray) else Data(X).boxed[rows].tolist()


def _numbers_to_cluster(X: Any, checked: Any, metric: Any) -> Any:
    """The form of these numbers that gdbscan should cluster.

    That is scikit-learn's `checked` matrix, unless it has lost something that X has: the names and
    categories of a frame's columns, or the last digits of very large integers.
    """
    if callable(metric):  # The user's function is always shown rows of floats.
        return checked.astype(np.float64, copy=False)
    if metric == "precomputed" or is_sparse(X):
        return checked
    if is_frame(X):
        has_categories = any(map(frames.is_categorical, frames.split(X)))
        is_readable = has_categories or _is_numeric_frame(X)  # Otherwise its cells need converting.
        return X if is_readable else checked
    if checked.dtype.kind != "f" or not (abs(checked) >= EXACT_INTEGERS).any():
        return checked
    cells = _as_array(X)
    is_exact = cells.dtype.kind in "iu" or (
        cells.dtype == object and all(isinstance(cell, numbers.Real) for cell in cells.flat)
    )
    return cells if is_exact else checked


def _is_for_sklearn_to_check(X: Any, metric: Any) -> bool:
    """Whether X is numbers, or is malformed so that scikit-learn should raise its usual error."""
    if not is_known_to_sklearn(metric) or is_graph(X):
        return False
    is_precomputed = isinstance(metric, str) and metric == "precomputed"
    if is_precomputed or is_sparse(X) or _is_numeric_frame(X):
        return True
    try:
        cells = _as_array(X)
    except ValueError:  # It holds arrays of unlike shapes.
        return False
    if cells.ndim != 2 and callable(metric):  # A function may compare objects of any shape.
        return False
    return not cells.size or _is_meant_as_matrix(cells, metric) or _are_numbers(cells)


def _is_numeric_frame(X: Any) -> bool:
    return is_frame(X) and frames.matrix(X) is not None


def _is_meant_as_matrix(cells: Array, metric: Any) -> bool:
    """Several columns are meant as numbers, unless the metric can compare rows of other things."""
    are_tokens = metric in ("jaccard", "hamming", None) and isinstance(cells.flat[0], str)
    return cells.ndim == 2 and cells.shape[1] > 1 and not (are_tokens or callable(metric))


def _are_numbers(cells: Array) -> bool:
    if cells.dtype.kind in "biufc":
        return True
    return all(issubclass(kind, numbers.Number | np.bool_) for kind in set(map(type, cells.flat)))


def _as_array(X: Any) -> Array:
    """The cells of X. Those of a list keep their own types."""
    return np.asarray(X, object if isinstance(X, list | tuple) else None)
