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
    def of(cls, odd: tuple[int, int], min_samples: Any) -> "Scale":
        """`odd` is what `count_odd` finds in all the weights."""
        total, (fractions, large) = np.asarray(min_samples).item(), odd
        small = not (fractions or large)
        if total in (math.inf, -math.inf):
            return cls(small, total)
        if small:
            return cls(True, math.ceil(total))
        return cls(False, _fixed(total - ROUNDING * abs(total) if fractions else math.ceil(total)))

    @property
    def dtype(self) -> type:
        return np.int64 if self.small else object

    def units(self, weights: Array) -> Array:
        if self.small:
            return weights.astype(np.int64)
        return boxed(list(map(_fixed, weights.tolist())))


def count_odd(weights: Array, before: tuple[int, int] = (0, 0), sign: int = 1) -> tuple[int, int]:
    """How many weights are fractions, and how many are large, once these have come or gone."""
    fractions = np.count_nonzero(weights % 1)
    large = np.count_nonzero((weights <= -_LARGE) | (weights >= _LARGE))
    return before[0] + sign * int(fractions), before[1] + sign * int(large)


def _fixed(number: float) -> int:
    numerator, denominator = number.as_integer_ratio()
    return (numerator << _SHIFT) // denominator
