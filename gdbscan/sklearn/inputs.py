"""`X`: rows of numbers, which scikit-learn checks in its own way, or any other objects."""

import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import _check_sample_weight, validate_data

from gdbscan.arrays import Rows
from gdbscan.data import Data, frames, is_frame, is_graph, is_series, is_sparse
from gdbscan.data.holders import check_size
from gdbscan.domains.vectors.digits import WHOLE
from gdbscan.sklearn.metrics import is_sklearns


class Input(NamedTuple):
    objects: Any
    """What gdbscan clusters. A frame stays one, and integers keep their digits."""
    checked: Any
    """The matrix that scikit-learn makes of numbers, or else the objects."""
    numeric: bool

    def take(self, rows: Rows) -> "Input":
        """These rows of numbers."""
        objects = frames.take(self.objects, rows) if is_frame(self.objects) else self.objects[rows]
        return Input(objects, self.checked[rows], self.numeric)


def read(estimator: Any, X: Any, metric: Any, **options: Any) -> Input:
    if hasattr(X, "__dask_graph__"):
        X = X.compute()
    X = list(X) if isinstance(X, Iterator) else frames.readable(X)
    if isinstance(X, np.ndarray) and X.ndim:
        check_size(X)
    if is_sklearns(metric) and not is_graph(X) and _holds_numbers(X, metric):
        checked = validate_data(estimator, X, accept_sparse="csr", **options)
        if getattr(estimator, "metric", None) == "jaccard":
            return Input(checked != 0, checked, True)  # each column is an element
        return Input(_exact(X, checked, metric), checked, True)
    for name in "n_features_in_", "feature_names_in_":  # those of an earlier fit
        vars(estimator).pop(name, None)
    if is_frame(X):
        validate_data(estimator, X, skip_check_array=True)
    if isinstance(X, np.ndarray) and X.shape[1:] == (1,) and X.dtype.kind in "OUS":
        X = X[:, 0]  # a pipeline hands one column on as a matrix
    return Input(X, X, False)


def read_weights(sample_weight: Any, given: Any, X: Input) -> Any:
    """`given` is X as it was passed, whose labels a series of weights is matched with."""
    if sample_weight is None:
        return None
    if is_series(sample_weight) and (is_frame(given) or is_series(given)):
        sample_weight = Data(given).column("sample_weight", sample_weight).values
    return _check_sample_weight(sample_weight, np.empty((count(X.checked), 0)))


def count(X: Any) -> int:
    return int(X.shape[0]) if is_sparse(X) else len(X)


def pick(X: Any, rows: Rows) -> Any:
    """These rows of a matrix, or a list of these objects."""
    return X[rows] if is_sparse(X) or isinstance(X, np.ndarray) else Data(X).boxed[rows].tolist()


def _exact(X: Any, checked: Any, metric: Any) -> Any:
    """The numbers with the names and digits that scikit-learn's conversion would take away."""
    if callable(metric):
        return checked.astype(np.float64, copy=False)
    if metric == "precomputed" or is_sparse(X):
        return checked
    if is_frame(X):
        has_categories = any(map(frames.is_categorical, frames.split(X)))
        return X if has_categories or frames.matrix(X) is not None else checked
    if checked.dtype.kind != "f" or not (abs(checked) >= WHOLE).any():
        return checked
    cells = np.asarray(X, object if isinstance(X, list | tuple) else None)
    is_exact = cells.dtype.kind in "iu" or (
        cells.dtype == object and all(isinstance(cell, numbers.Real) for cell in cells.flat)
    )
    return cells if is_exact else checked


def _holds_numbers(X: Any, metric: Any) -> bool:
    """What is neither numbers nor objects counts as numbers, so that scikit-learn refuses it."""
    if is_sparse(X) or (isinstance(metric, str) and metric == "precomputed"):
        return True
    if is_frame(X) and frames.matrix(X) is not None:
        return True
    try:
        cells = np.asarray(X, object if isinstance(X, list | tuple) else None)
    except ValueError:  # arrays of unlike shapes
        return False
    if cells.ndim != 2 and callable(metric):
        return False
    if cells.dtype.kind in "biufc" or not cells.size:
        return True
    tokens = metric in ("jaccard", "hamming", None) and isinstance(cells.flat[0], str)
    if cells.ndim == 2 and cells.shape[1] > 1 and not (tokens or callable(metric)):
        return True
    return all(issubclass(kind, numbers.Number | np.bool_) for kind in set(map(type, cells.flat)))
