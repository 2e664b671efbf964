"""Translating an estimator's `metric`, `metric_params` and `p` into a metric of gdbscan.

Some of scikit-learn's metrics differ from gdbscan's of the same name: its haversine takes radians,
for one, and its Hamming distance is a share. For those, metrics named `sklearn_*` are registered.

Invariant: the translated metric measures in scikit-learn's units, and decides a pair at exactly eps
as scikit-learn does.
"""

import functools
import math
from typing import Any

import numpy as np
from sklearn.neighbors import VALID_METRICS

from gdbscan import api
from gdbscan.arrays import Array, Floats, Mask
from gdbscan.data import is_sparse
from gdbscan.protocols.spaces import Measure
from gdbscan.spaces.function import Metric

EXACT_INTEGERS = 2**53
"""From this size on, a float no longer holds every integer."""

_LARGEST_EXPONENT = 200  # Beyond 1e200, or below 1e-200, `eps ** p` might overflow or underflow.
_ALIASES = {
    "p": "minkowski",
    "infinity": "chebyshev",
    "matching": "hamming",
    "nan_euclidean": "euclidean",  # No row with a NaN gets this far.
    "sokalmichener": "rogerstanimoto",
}
_SKLEARN_NAMES = {*VALID_METRICS["brute"], *_ALIASES}


def is_known_to_sklearn(metric: Any) -> bool:
    """Whether this is one of scikit-learn's names, a function or None, as opposed to gdbscan's.

    A `metric` of None comes from a `Ball` that leaves the choice of the metric to the data.
    """
    return metric in _SKLEARN_NAMES if isinstance(metric, str) else not isinstance(metric, Measure)


def translate_metric(estimator: Any, is_numeric: bool) -> Any:
    """What gdbscan takes as `metric=` for this estimator, over numbers or over other objects."""
    options = dict(estimator.metric_params or {})
    name = _name(estimator)
    if name is None:
        if options and isinstance(estimator.metric, Measure):
            raise ValueError("metric_params cannot change a Measure. Give it the options itself.")
        return functools.partial(estimator.metric, **options) if options else estimator.metric
    if not is_numeric and name in ("euclidean", "minkowski"):
        return None  # These are scikit-learn's defaults, so gdbscan's default follows the objects.
    if name == "minkowski":
        p = options["p"] = _minkowski_p(estimator)
        w = options.pop("w", None)
        if w is not None:
            weighted = functools.partial(_weighted_minkowski, np.asarray(w, float), p)
            return Metric(weighted, triangle=bool(p >= 1), batch=True)
    elif name in _SKLEARN_NAMES:
        options.pop("p", None)  # scikit-learn ignores it too.
    if name == "haversine" and is_numeric:
        return api.metric("sklearn_haversine")
    if name == "hamming" and is_numeric:
        return api.metric("sklearn_hamming", **options)
    if name == "mahalanobis" and "V" in options:
        options["VI"] = np.linalg.inv(options.pop("V"))
    return api.metric(name, **options)


def ball_of_numbers(estimator: Any, X: Any) -> tuple[Any, float]:
    """The metric and radius of DBSCAN over these rows, which scikit-learn has validated.

    scikit-learn compares `sum(abs(a - b) ** p)` with `eps ** p`, and takes no root. Rounding can
    then decide a pair at exactly eps differently. So this returns a metric with no root and the
    radius `eps ** p`, unless the powers would lose digits.
    """
    metric = translate_metric(estimator, is_numeric=True)
    eps = float(estimator.eps)
    name = _name(estimator)
    if name not in ("euclidean", "l2", "minkowski") or isinstance(metric, Metric):
        return metric, eps
    if metric.box is not None:  # scikit-learn has no periodic box, and so no ties to follow.
        return metric, eps
    p = _minkowski_p(estimator) if name == "minkowski" else 2
    if p in (1, math.inf):
        return metric, eps
    cells = X.data if is_sparse(X) else X
    has_long_integers = (
        cells.size and max(float(cells.max()), -float(cells.min())) >= EXACT_INTEGERS
    )
    if has_long_integers or abs(math.log10(eps)) * p > _LARGEST_EXPONENT:
        return metric, eps
    return api.metric("sklearn_minkowski", p=p), eps * eps if p == 2 else eps**p


def directionless_rows(estimator: Any, X: Any) -> Mask:
    """Which checked rows are constant under the correlation distance, or 0 under the cosine.

    In scikit-learn's DBSCAN such a row has no neighbours, whereas in gdbscan it is a neighbour of
    other such rows. So the estimator puts each in a `by` group of its own.
    """
    name = _name(estimator)
    if name == "correlation" and not is_sparse(X):
        return np.asarray((X[:, :1] == X).all(axis=1))
    if name == "cosine" and estimator.eps < 1:
        return _is_zero_row(X)
    return np.zeros(X.shape[0], bool)


def hierarchy_metric(estimator: Any, X: Any, is_numeric: bool) -> Any:
    """The metric of OPTICS or HDBSCAN over these checked rows.

    Under scikit-learn's cosine distance, a row of zeros is 1 even from another row of zeros. That
    takes a special metric, which is needed only if there are two such rows.
    """
    metric = translate_metric(estimator, is_numeric)
    if is_numeric and _name(estimator) == "cosine":
        zeros = int(_is_zero_row(X).sum())
        if zeros > 1:
            return api.metric("sklearn_cosine", columns=X.shape[1], zeros=zeros)
    return metric


def _name(estimator: Any) -> str | None:
    """gdbscan's name for the estimator's metric, or None for a function or a `Measure`."""
    metric = estimator.metric
    return _ALIASES.get(metric, metric) if isinstance(metric, str) else None


def _minkowski_p(estimator: Any) -> Any:
    """The power: that of `metric_params`, or else the estimator's `p`, or else 2."""
    parameter = vars(estimator).get("p")  # HDBSCAN has no such parameter.
    p = (estimator.metric_params or {}).get("p", parameter)
    return 2 if p is None else p


def _is_zero_row(X: Any) -> Mask:
    return np.asarray((X != 0).sum(axis=1)).ravel() == 0


def _weighted_minkowski(w: Floats, p: float, a: Array, b: Array) -> Any:
    """The distance of each row of `a` from the same row of `b`, with a weight for each column."""
    if w.shape != a.shape[1:] or (w < 0).any():
        raise ValueError(f"w must hold a weight of 0 or more for each of {a.shape[1]} columns.")
    gaps = abs(np.subtract(a, b, dtype=float))
    if p == math.inf:
        return (gaps * (w > 0)).max(axis=1)
    return (w * gaps**p).sum(axis=1) ** (1 / p)
