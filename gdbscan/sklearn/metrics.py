"""scikit-learn's metrics, in its units and with its options."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.neighbors import VALID_METRICS

from gdbscan import api
from gdbscan.arrays import Array, Floats, Mask
from gdbscan.data import Data, is_sparse
from gdbscan.domains.vectors.digits import WHOLE
from gdbscan.domains.vectors.gaps import Gaps
from gdbscan.domains.vectors.metrics import Cosine, Hamming, Haversine, Minkowski
from gdbscan.domains.vectors.rows import read_rows
from gdbscan.domains.vectors.space import Norm
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.spaces.function import Metric

_ALIASES = {
    "p": "minkowski",
    "infinity": "chebyshev",
    "matching": "hamming",
    "nan_euclidean": "euclidean",  # no row with a NaN gets this far
    "sokalmichener": "rogerstanimoto",
}
_NAMES = {*VALID_METRICS["brute"], *_ALIASES}


def is_sklearns(metric: Any) -> bool:
    """Whether scikit-learn would take this metric too. None stands for the data's default."""
    return metric in _NAMES if isinstance(metric, str) else not isinstance(metric, Measure)


def translated(estimator: Any, numeric: bool) -> Any:
    """What gdbscan takes for an estimator's `metric`, `metric_params` and `p`."""
    metric, options = estimator.metric, dict(estimator.metric_params or {})
    if not isinstance(metric, str):
        if options and isinstance(metric, Measure):
            raise ValueError("metric_params cannot change a Measure. Give it the options itself.")
        return functools.partial(metric, **options) if options else metric
    name = _ALIASES.get(metric, metric)
    if not numeric and name in ("euclidean", "minkowski"):
        return None  # the default, which follows the objects
    if name == "minkowski":
        p = options.pop("p", getattr(estimator, "p", None))
        options["p"] = p = 2 if p is None else p
        if (w := options.pop("w", None)) is not None:
            weighted = functools.partial(_weighted, np.asarray(w, float), p)
            return Metric(weighted, triangle=bool(p >= 1), batch=True)
    elif name in _NAMES:
        options.pop("p", None)  # scikit-learn ignores it too
    if name == "haversine" and numeric:
        return Radians(1.0)
    if name == "hamming" and numeric:
        return Mismatches(**options)
    if name == "mahalanobis" and "V" in options:
        options["VI"] = np.linalg.inv(options.pop("V"))
    return api.metric(name, **options)


@dataclass(frozen=True)
class Radians(Haversine):
    """Any two angles: scikit-learn does not ask that the first be a latitude."""

    def embed(self, values: Array, data: Data) -> Floats:
        if values.shape[1] != 2:
            raise ValueError("haversine is only valid in 2 dimensions: latitude and longitude.")
        north, east = values.T.astype(np.float64)
        ring = np.cos(north)
        return np.stack([ring * np.cos(east), ring * np.sin(east), np.sin(north)], 1)


@dataclass(frozen=True)
class Powered(Minkowski):
    """A Minkowski distance to its power p. scikit-learn compares that with `eps ** p`, which
    rounds otherwise than the root does, and so decides some ties the other way."""

    triangle = False

    def fitted(self, values: Any) -> Norm:
        return self

    def finish(self, sums: Floats) -> Floats:
        return sums


def powered(metric: Any, eps: float, X: Any) -> tuple[Any, float]:
    """A ball as scikit-learn tests it, unless its powers would lose digits or leave the range."""
    if type(metric) is not Minkowski or metric.p in (1, math.inf):
        return metric, eps
    cells = X.data if is_sparse(X) else X
    is_long = cells.size and max(float(cells.max()), -float(cells.min())) >= WHOLE
    if is_long or abs(math.log10(eps)) * metric.p > 200:
        return metric, eps
    return Powered(metric.p), eps * eps if metric.p == 2 else eps**metric.p


@dataclass(frozen=True)
class Mismatches(Hamming):
    """The fraction of the columns that differ, even if there is one column of integers."""

    def read(self, data: Data) -> Any:
        return read_rows(data, takes_categories=True)

    def fitted(self, values: Any) -> Norm:
        return Gaps(replace(self, columns=values.shape[1]), values)


@dataclass(frozen=True)
class LoneZeros(Cosine):
    """scikit-learn's cosine distance, under which a row of zeros is 1 from every other row.

    Each such row gets an axis of its own, after the `columns` of the data.
    """

    columns: int
    zeros: int

    def bind(self, data: Data) -> Space:
        values = sparse.csr_array(super().read(data))
        rows = np.flatnonzero(are_zeros(values))
        axes = sparse.csr_array(
            (np.ones(len(rows)), (rows, np.arange(len(rows)))), (data.n, self.zeros)
        )
        return super().bind(Data(sparse.hstack([values, axes], "csr")))

    def read(self, data: Data) -> Any:
        values = super().read(data)
        if values.shape[1] != self.columns:
            return values
        padding = sparse.csr_array((data.n, self.zeros))
        return sparse.hstack([sparse.csr_array(values), padding], "csr")


CONVENTIONS: dict[str, Callable[..., Measure]] = {
    kind.__name__: kind for kind in (Radians, Powered, Mismatches, LoneZeros)
}
"""What a saved result may name."""


def are_zeros(X: Any) -> Mask:
    return np.asarray((X != 0).sum(axis=1)).ravel() == 0


def with_lone_zeros(metric: Any, X: Any) -> Any:
    """The metric of a hierarchy over these checked rows."""
    if type(metric) is Cosine and (zeros := int(are_zeros(X).sum())) > 1:
        return LoneZeros(X.shape[1], zeros)
    return metric


def _weighted(w: Floats, p: float, a: Array, b: Array) -> Any:
    if w.shape != a.shape[1:] or (w < 0).any():
        raise ValueError(f"w must hold a weight of 0 or more for each of {a.shape[1]} columns.")
    gaps = abs(np.subtract(a, b, dtype=float))
    return (gaps * (w > 0)).max(axis=1) if p == math.inf else (w * gaps**p).sum(axis=1) ** (1 / p)
