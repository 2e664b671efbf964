"""Weights as integers, so that a total is the same however they have come and gone."""

import math
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, boxed
from gdbscan.predicates.weights import ROUNDING

_SHIFT = 1074  # every float is a whole multiple of 2**-1074
_LARGE = 2**31  # that many smaller weights add up within 64 bits


class Scale(NamedTuple):
    small: bool
    """Whether all weights are whole and fit NumPy's integers. If not, totals are Python's."""
    threshold: Any

    @classmethod
    def of(cls, weights: Array, min_samples: Any) -> "Scale":
        total = np.asarray(min_samples).item()
        if total in (math.inf, -math.inf):
            return cls(is_small(weights), total)
        if is_small(weights):
            return cls(True, math.ceil(total))
        whole = not np.any(weights % 1)
        return cls(False, _fixed(math.ceil(total) if whole else total - ROUNDING * abs(total)))

    @property
    def dtype(self) -> type:
        return np.int64 if self.small else object

    def units(self, weights: Array) -> Array:
        if self.small:
            return weights.astype(np.int64)
        return boxed(list(map(_fixed, weights.tolist())))


def is_small(weights: Array) -> bool:
    small = (weights % 1 == 0) & (weights > -_LARGE) & (weights < _LARGE)
    return np.count_nonzero(small) == len(weights)


def _fixed(number: float) -> int:
    numerator, denominator = number.as_integer_ratio()
    return (numerator << _SHIFT) // denominator
