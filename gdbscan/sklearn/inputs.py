"""`X`: rows of numbers, which scikit-learn checks in its own way, or any other objects."""

import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import _check_sample_weight, validate_data

from gdbscan.arrays import Rows
from gdbscan.data import Data, is_frame, is_graph, is_sparse
from gdbscan.data.holders import check_size
from gdbscan.sklearn.metrics import is_sklearns


def read(estimator: Any, X: Any, metric: Any, **options: Any) -> tuple[Any, bool]:
    """Something that gdbscan takes, and whether it is a checked matrix of numbers."""
    X = list(X) if isinstance(X, Iterator) else X
    if isinstance(X, np.ndarray) and X.ndim:
        check_size(X)
    if is_sklearns(metric) and not is_graph(X) and _holds_numbers(X, metric):
        return validate_data(estimator, X, accept_sparse="csr", **options), True
    for name in "n_features_in_", "feature_names_in_":  # those of an earlier fit
        vars(estimator).pop(name, None)
    if is_frame(X):
        validate_data(estimator, X, skip_check_array=True)
    if isinstance(X, np.ndarray) and X.shape[1:] == (1,) and X.dtype.kind in "OUS":
        X = X[:, 0]  # a pipeline hands one column on as a matrix
    return X, False


def read_weights(sample_weight: Any, X: Any) -> Any:
    if sample_weight is None:
        return None
    return _check_sample_weight(sample_weight, np.empty((count(X), 0)))


def count(X: Any) -> int:
    return int(X.shape[0]) if is_sparse(X) else len(X)


def pick(X: Any, rows: Rows) -> Any:
    """These rows of a matrix, or a list of these objects."""
    return X[rows] if is_sparse(X) or isinstance(X, np.ndarray) else Data(X).boxed[rows].tolist()


def _holds_numbers(X: Any, metric: Any) -> bool:
    """What is neither numbers nor objects counts as numbers, so that scikit-learn refuses it."""
    if is_sparse(X) or (isinstance(metric, str) and metric == "precomputed"):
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
