"""Reading weights, and the one rule by which their sum is compared with a total.

Invariant: whether a neighbourhood weighs enough depends on no order of addition. So a `WeightScale`
converts weights to integer "units", whose sums are exact. Which scale applies depends on all
weights of the data set, so a caller that sees them in parts adds up their `WeightKinds` first.

A scale has two kinds of user, which must agree on every sum:

- `weight_at_least` makes the core test of a whole data set. It uses the units if they fit an int64.
  For the two `_Long` scales it adds up the weights themselves instead, in `_FullSum`.
- Incremental and distributed clustering keep their own sums of units.

Under `duplicates="once"`, some rows add nothing to a sum. `one_of_each` picks those that do.
"""

import itertools
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Mask, Rows, boxed, first_equal, first_equal_in_all, run_starts
from gdbscan.data import Data
from gdbscan.engine.additive import MAX_THRESHOLD, Additive
from gdbscan.pairs import Block
from gdbscan.protocols.cores import Cores
from gdbscan.protocols.predicates import Neighborhoods

ROUNDING = 1e-12
"""A sum of fractions passes if it falls short of the total by no more than this share."""

_LARGEST_WHOLE_FLOAT = 2**53
_FLOAT_UNITS = 2**1074  # Every float is a whole multiple of 2**-1074, a "float unit".


def read_weights(spec: Any, data: Data) -> Array:
    """A finite number for each row, from a function, a column, or the numbers themselves."""
    column = data.column("weights", spec)
    values = column.values
    if isinstance(values, list):
        types = set(map(type, values))
        if types == {int}:
            values = _integers(values)
        elif types == {float}:
            values = np.array(values)
    is_numeric = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iubf"
    if is_numeric and np.isfinite(values).all():
        return np.asarray(values)
    for row, weight in enumerate(column.objects):
        if not _is_finite_number(weight):
            message = "A weight must be a finite number, unlike that of " + column.show(row) + "."
            if isinstance(spec, int):
                message += f" weights={spec} names a column; or pass a number for each row."
            raise ValueError(message)
    if any(weight != int(weight) for weight in column.objects):
        return np.array(column.objects, np.float64)
    return _integers(list(map(int, column.objects)))


class WeightKinds(NamedTuple):
    """How many weights there are of each kind that changes the unit."""

    fractions: int = 0
    """Floats that are not whole, or are too large to be told from their rounding."""
    negative: int = 0
    huge: int = 0
    """Weights past `MAX_THRESHOLD`, the largest total that the engine adds up to in an int64."""

    @classmethod
    def of(cls, weights: Array) -> "WeightKinds":
        fractions = 0
        if weights.dtype.kind == "f":
            weights = weights.astype(np.float64, copy=False)
            is_whole = (weights % 1 == 0) & (abs(weights) <= _LARGEST_WHOLE_FLOAT)
            fractions = int(np.count_nonzero(~is_whole))
        negative = int(np.count_nonzero(weights < 0))
        huge = int(np.count_nonzero(weights > MAX_THRESHOLD))
        return cls(fractions, negative, huge)

    def plus(self, other: "WeightKinds") -> "WeightKinds":
        return WeightKinds(*(own + more for own, more in zip(self, other, strict=True)))

    def minus(self, other: "WeightKinds") -> "WeightKinds":
        return WeightKinds(*(own - less for own, less in zip(self, other, strict=True)))


@dataclass(frozen=True)
class WeightScale(ABC):
    """Weights as integers: rows weigh `total` exactly if their `units` add up to `threshold`.

    Two scales that are equal give the same units.
    """

    total: float

    is_additive = True
    """Whether the units are int64 from 0 to the threshold, as the engine's `Additive` needs."""

    @staticmethod
    def of(total: float, kinds: WeightKinds) -> "WeightScale":
        """The scale for a data set with these kinds of weight."""
        total = int(total) if isinstance(total, numbers.Integral) else float(total)
        if kinds.negative:
            return _LongFractions(total) if kinds.fractions else _LongIntegers(total)
        if total <= 0 or total == math.inf:
            return _AllOrNone(total)
        if kinds.fractions:
            return _Shares(total)
        return _LongIntegers(total) if kinds.huge or total > MAX_THRESHOLD else _Integers(total)

    @property
    @abstractmethod
    def threshold(self) -> Any:
        """The least sum of units that passes: an integer, or for some infinite totals a float."""

    @abstractmethod
    def units(self, weights: Array) -> Array:
        """Any of the data set's weights, as integers."""


class _AllOrNone(WeightScale):
    """No weight is negative, and so every sum reaches this total, or none does."""

    @property
    def threshold(self) -> int:
        return int(self.total > 0)

    def units(self, weights: Array) -> Array:
        return np.zeros(len(weights), np.intp)


class _Integers(WeightScale):
    """Whole weights are their own units."""

    @property
    def threshold(self) -> int:
        return math.ceil(self.total)

    def units(self, weights: Array) -> Array:
        return np.minimum(weights.astype(np.intp), self.threshold)


class _Shares(WeightScale):
    """A weight becomes its share of the total, in units of 1 / `MAX_THRESHOLD`, which is 2**-61."""

    @property
    def threshold(self) -> int:
        return int(MAX_THRESHOLD * (1 - ROUNDING))

    def units(self, weights: Array) -> Array:
        shares = np.minimum(weights.astype(np.float64, copy=False), self.total) / self.total
        return np.minimum(np.rint(shares * MAX_THRESHOLD).astype(np.intp), self.threshold)


class _LongIntegers(WeightScale):
    """Whole weights that may be negative or huge, as Python's integers."""

    is_additive = False

    @property
    def threshold(self) -> Any:
        return self.total if abs(self.total) == math.inf else math.ceil(self.total)

    def units(self, weights: Array) -> Array:
        return boxed(list(map(int, weights.tolist())))


class _LongFractions(WeightScale):
    """Fractions that may be negative, as Python's integers that count float units."""

    is_additive = False

    @property
    def threshold(self) -> Any:
        if abs(self.total) == math.inf:
            return self.total
        return _least_that_rounds_to(_less_rounding(self.total))

    def units(self, weights: Array) -> Array:
        return boxed(list(map(_in_float_units, weights.tolist())))


def weight_at_least(total: float, weights: Array, kinds: WeightKinds | None = None) -> Cores:
    """The test that neighbours weigh `total`, as an `Additive` wherever that is exact.

    If `weights` are only a part of the data set's, pass the `kinds` of the whole.
    """
    scale = WeightScale.of(total, WeightKinds.of(weights) if kinds is None else kinds)
    if scale.is_additive:
        return Additive(scale.units(weights), scale.threshold)
    if isinstance(scale, _LongFractions):
        return _FullSum(_less_rounding(scale.total), weights.astype(np.float64))
    if weights.dtype.kind == "f":
        weights = weights.astype(np.int64)
    return _FullSum(scale.total, weights)


class _FullSum(Cores):
    """Adds up every neighbour. Negative weights rule out stopping early, and huge ones int64."""

    def __init__(self, total: float, weights: Array) -> None:
        self._total = total
        self._weights = weights
        self._has_fractions = weights.dtype.kind == "f"
        self.monotone = bool(weights.min(initial=0) >= 0)

    def test(self, block: Block) -> Mask:
        # `fsum` rounds the exact sum once, so its result depends on no order.
        add_up = math.fsum if self._has_fractions else sum
        weights = self._weights[block.neighbors].tolist()
        spans = itertools.pairwise(block.indptr.tolist())
        return np.array([add_up(weights[a:b]) >= self._total for a, b in spans], bool)

    def merged(self, sets: Rows, n: int) -> Cores | None:
        """The test in which each of n sets of duplicates is one row, with their total weight."""
        if self._has_fractions:
            return None  # Partial sums would be rounded.
        totals = np.zeros(n, object)
        np.add.at(totals, sets, self._weights.astype(object))
        return _FullSum(self._total, totals)


def _less_rounding(total: float) -> float:
    """The least sum of fractions that counts as this total."""
    return total if math.isinf(total) else total - ROUNDING * abs(total)


def _in_float_units(number: float) -> int:
    numerator, denominator = float(number).as_integer_ratio()
    return numerator * _FLOAT_UNITS // denominator


def _least_that_rounds_to(total: float) -> int:
    """In float units, the least exact sum for which `math.fsum` gives this total.

    Sums above the midpoint between `total` and the float below it round up to `total`. The midpoint
    itself may round either way, so it is tried.
    """
    middle = (_in_float_units(math.nextafter(total, -math.inf)) + _in_float_units(total)) // 2
    return middle if middle / _FLOAT_UNITS >= total else middle + 1


def _integers(values: list[int]) -> Array:
    """An array of int64 if all values fit, or else of Python's integers.

    Left to choose the type, NumPy would round some integers past 63 bits to floats.
    """
    return np.array(values, np.int64 if max(map(abs, values), default=0) < 2**63 else object)


def _is_finite_number(weight: Any) -> bool:
    if not isinstance(weight, numbers.Real | Decimal | np.bool_):
        return False
    return isinstance(weight, int) or math.isfinite(weight)


def one_of_each(
    parts: list[Neighborhoods], keys: Data, weights: Array | None, listed: Sequence[Array] = ()
) -> Mask:
    """Mark the one row that counts of each set of duplicates: the first of the heaviest.

    `parts` has the bound neighbourhood, and then whatever restricts it, such as `by=`. Rows are
    duplicates if no part tells them apart, and they are equal in each of the `listed` arrays.
    Where a part cannot say, their `keys` are compared.
    """
    first = _first_duplicates(parts, keys, listed)
    if weights is None:
        return np.asarray(first == np.arange(keys.n))
    heaviest_first = np.lexsort((-weights.astype(float), first))
    counted = np.zeros(keys.n, bool)
    counted[heaviest_first[run_starts(first[heaviest_first])]] = True
    return counted


def _first_duplicates(parts: list[Neighborhoods], keys: Data, listed: Sequence[Array]) -> Rows:
    """For each row, the first row that is its duplicate."""
    rows = np.arange(keys.n)
    # A user's function is not asked: equal values count once even if it puts them apart.
    by_part = [part.twins(rows) for part in parts if not part.calls_function]
    firsts = [first for first in by_part if first is not None]
    some_part_cannot_say = len(firsts) < len(parts)
    # A neighbourhood with no distances, such as `Same`, takes a whole group for duplicates.
    merges_unequal_keys = not parts[0].has_distances
    if some_part_cannot_say or merges_unequal_keys:
        firsts.append(first_equal(keys.hashables()))
    firsts += [first_equal(values.tolist()) for values in listed]
    return first_equal_in_all(firsts)
