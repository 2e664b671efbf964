"""Core predicates that sum up a neighbourhood: its number of different keys, or its density.

Both are monotone, which means that more neighbours never unmake a core. Neither looks at the object
itself, so an index may test the common neighbours of several close objects once for them all.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Mask, Rows
from gdbscan.data import Data
from gdbscan.engine.density import KernelDensity
from gdbscan.engine.duplicates import Duplicates
from gdbscan.pairs import Block
from gdbscan.predicates.cores import CorePredicate
from gdbscan.predicates.weights import WeightKinds, weight_at_least
from gdbscan.protocols.cores import Cores
from gdbscan.runtime.jit import tiered


@dataclass(frozen=True, eq=False)
class MinDistinct(CorePredicate):
    """A core's neighbours, itself included, have at least `n` different keys.

    Parameters
    ----------
    n : int
        The least number of keys. Neither `weights=` nor `duplicates=` changes the count.
    key : callable, column, list of columns, or a value for each row
        What must differ, such as the owner of a photo. It is picked from the whole object.

    Notes
    -----
    Counting stops at `n`, so a tree lists no core's neighbourhood whole.

    Examples
    --------
    >>> owners = ["ann", "bob", "eve", "eve"]
    >>> gd.cluster([1, 2, 8, 9], gd.Ball(1), gd.MinDistinct(2, owners)).labels
    array([ 0,  0, -1, -1])

    References
    ----------
    Kisilevich, Mansmann and Keim (2010), "P-DBSCAN: a density based clustering algorithm for
    exploration and analysis of attractive areas using collections of geo-tagged photos".
    """

    n: int
    key: Any

    def __post_init__(self) -> None:
        checks.whole("The number of different keys", self.n)

    def bind(self, data: Data, weights: Array | None) -> Cores:
        keys = data if self.key is None else data.column("MinDistinct's key", self.key)
        return _Distinct(_numbered(keys), int(self.n))


@dataclass(frozen=True)
class MinDensity(CorePredicate):
    """A core's neighbours, itself included, have a Gaussian kernel density of at least `total`.

    A neighbour at the distance d adds its weight times `exp(-d**2 / (2 * bandwidth**2))`. The
    weights are those of the call, or else 1.

    Parameters
    ----------
    total : float
        The least sum. As in `MinWeight`, a sum may fall short of it by a relative 1e-12.
    bandwidth : float
        The width of the kernel, in the units of the neighbourhood's distances.

    Notes
    -----
    The terms are added exactly, so their order does not matter. Unless a weight is negative, a
    tree lists no more of a neighbourhood than it takes to reach `total`.

    Examples
    --------
    >>> gd.cluster([1, 1.1, 3], gd.Ball(2), gd.MinDensity(1.5, bandwidth=1)).is_core
    array([ True,  True, False])

    References
    ----------
    Hinneburg and Keim (1998), "An efficient approach to clustering in large multimedia databases
    with noise".
    """

    total: float
    bandwidth: float

    def __post_init__(self) -> None:
        checks.number("The total density", self.total)
        checks.number("The bandwidth", self.bandwidth)
        if not 0 < self.bandwidth < np.inf:
            raise ValueError(f"The bandwidth must be finite and above 0, not {self.bandwidth}.")

    def bind(self, data: Data, weights: Array | None) -> Cores:
        weights = np.ones(data.n) if weights is None else weights.astype(np.float64)
        # The kernel's terms are fractions even if all weights are whole.
        kinds = WeightKinds(fractions=1, negative=int(np.count_nonzero(weights < 0)))
        enough = functools.partial(weight_at_least, self.total, kinds=kinds)
        return KernelDensity(self.total, float(self.bandwidth), weights, enough)


def _numbered(keys: Data) -> Rows:
    """A number for each row's key, from 0 up."""
    values = keys.values
    if not (isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "iu"):
        return Duplicates.of(keys.groups("MinDistinct's key")).sets
    # Hashing integers one by one would take longer than all the rest of a run.
    return np.unique(values, return_inverse=True)[1]


class _Distinct(Cores):
    """`MinDistinct`, bound. Each row's key is a number from 0 up."""

    # `is_aggregate` tells an index that the test reads only the neighbours, and not the row itself.
    threads = monotone = is_aggregate = True

    def __init__(self, keys: Rows, least: int) -> None:
        self._keys = keys
        self._n_keys = int(keys.max(initial=0)) + 1
        # Any number above `_n_keys` fails alike, so a huge one is capped to fit a machine integer.
        self._least = min(least, self._n_keys + 1)

    def test(self, block: Block) -> Mask:
        keys = self._keys[block.neighbors]
        return _has_distinct(keys, block.indptr, self._n_keys, self._least)

    def counting(self, counted: Mask) -> Cores:
        # Under `duplicates="once"`, `counted` marks one row of each set of duplicates. It is
        # ignored here: duplicates may have different keys, so counting only one of them would make
        # the result depend on the order of the rows.
        return self


@tiered
def _has_distinct(keys: Rows, indptr: Rows, n_keys: int, least: int) -> Mask:
    """Whether each list of keys has `least` different ones."""
    passed = np.zeros(len(indptr) - 1, np.bool_)
    # By key: the last list in which it was seen, counted from 1. This spares a reset for each list.
    last_list = np.zeros(n_keys, np.int32)
    for i in range(len(passed)):
        count = 0
        for entry in range(indptr[i], indptr[i + 1]):
            key = keys[entry]
            count += int(last_list[key] != i + 1)
            last_list[key] = i + 1
            if count == least:
                passed[i] = True
                break
    return passed
