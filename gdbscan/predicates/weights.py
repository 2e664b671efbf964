"""Weights, and sums of them that depend on no order."""

import itertools
import math
import numbers
from decimal import Decimal
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.data import Data
from gdbscan.engine.additive import MAX_THRESHOLD, Additive
from gdbscan.pairs import Block
from gdbscan.protocols.predicates import Cores

ROUNDING = 1e-12  # a total of fractions passes if it is short by no more than this share


def read_weights(spec: Any, data: Data) -> Array:
    """A finite number for each row, from a function, a column, or the numbers themselves."""
    column = data.column("weights", spec)
    values = column.values
    if isinstance(values, list) and (types := set(map(type, values))) in ({int}, {float}):
        values = _integers(values) if types == {int} else np.array(values)
    is_numeric = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iubf"
    if is_numeric and np.isfinite(values).all():
        return np.asarray(values)
    for row, weight in enumerate(column.objects):
        if not (isinstance(weight, numbers.Real | Decimal | np.bool_) and _is_finite(weight)):
            hint = f" weights={spec} names a column; or pass a number for each row."
            raise ValueError(
                f"A weight must be a finite number, unlike that of {column.show(row)}."
                + hint * isinstance(spec, int)
            )
    if any(weight != int(weight) for weight in column.objects):
        return np.array(column.objects, np.float64)
    return _integers(list(map(int, column.objects)))


def weight_at_least(total: float, weights: Array) -> Cores:
    """The test that neighbours weigh `total`, as an `Additive` wherever that is exact."""
    total = int(total) if isinstance(total, numbers.Integral) else float(total)
    if weights.dtype.kind == "f":
        weights = weights.astype(np.float64)
        if np.all((weights % 1 == 0) & (abs(weights) <= 2**53)):
            weights = weights.astype(np.int64)
    exact = weights.dtype.kind != "f"
    if weights.min(initial=0) >= 0:
        if total <= 0 or total == math.inf:
            return Additive(np.zeros(len(weights), np.intp), int(total > 0))
        if not exact:
            shares = np.minimum(weights, total) / total
            threshold = int(MAX_THRESHOLD * (1 - ROUNDING))
            return Additive(
                np.minimum(np.rint(shares * MAX_THRESHOLD).astype(np.intp), threshold), threshold
            )
        if total <= MAX_THRESHOLD and weights.max(initial=0) <= MAX_THRESHOLD:
            threshold = math.ceil(total)
            return Additive(np.minimum(weights.astype(np.intp), threshold), threshold)
    return _WholeSum(total, weights, exact)


def _integers(values: list[int]) -> Array:
    """Left to choose the type, NumPy would round some integers past 63 bits to floats."""
    return np.array(values, np.int64 if max(map(abs, values), default=0) < 2**63 else object)


def _is_finite(weight: Any) -> bool:
    return isinstance(weight, int) or math.isfinite(weight)


class _WholeSum(Cores):
    """For negative weights, which rule out stopping early, and for huge integers."""

    def __init__(self, total: float, weights: Array, exact: bool) -> None:
        self._weights, self._sum = weights, sum if exact else math.fsum
        self._total = total if exact or math.isinf(total) else total - ROUNDING * abs(total)
        self.monotone = bool(weights.min(initial=0) >= 0)

    def test(self, block: Block) -> Mask:
        weights = self._weights[block.neighbors].tolist()
        spans = itertools.pairwise(block.indptr.tolist())
        return np.array([self._sum(weights[a:b]) >= self._total for a, b in spans], bool)

    def merged(self, sets: Rows, n: int) -> Cores | None:
        if self._sum is not sum:
            return None  # partial sums of fractions would be rounded
        totals = np.zeros(n, object)
        np.add.at(totals, sets, self._weights.astype(object))
        return _WholeSum(self._total, totals, exact=True)
