"""A measure is a metric's parameters; a space is a measure bound to objects."""

import copy
import math
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, sample_pairs
from gdbscan.data import Data
from gdbscan.engine.pairs import Pairs

_LAST_BITS = 2.0**-50  # a few roundings of a number near 1, as in `1 - 0.8`
_MOST_FORGIVEN = 2.0**-20  # of the radius, so that a tiny one keeps its meaning


class Measure(ABC):
    """What `metric=` names. Immutable; if it is a dataclass, `gd.metric` can set its fields."""

    skips_missing = False
    """Whether it compares records by the columns that both have, so that cells may be missing."""
    reads_names = False
    """Whether the names of columns mean something to it. The command then passes it a frame."""

    @abstractmethod
    def bind(self, data: Data) -> "Space":
        """Check the objects and prepare to measure them."""


class Counter:
    """Distance calls, shared by a space and its subsets."""

    value = 0


class Space(ABC):
    """Distances between the rows below `n`. Symmetric, and 0 from a row to itself."""

    triangle = False
    """Whether the triangle inequality holds, so that metric trees may prune."""
    opaque = False
    """Whether the distances are the user's, who may declare that inequality by naming an index."""
    threads = True
    """Whether several threads may measure at once."""
    tiles = True
    """Whether `within` is cheap enough for each pair that measuring some twice does no harm."""
    sifts = True
    """Whether `within` passes over far pairs much more cheaply than it measures near ones."""
    heeds_cutoff = True
    """False if `measure` takes as long, and is as exact, whatever the cutoff."""
    diameter = math.inf
    """If finite: every pair has a distance, none is larger, and very many are just this."""
    is_ratio = False
    """Whether the distances are ratios, so that `radius` forgives a user's radius its last bits."""
    cost = 1e-6
    """Seconds for each pair that `within` compares."""

    def __init__(self, n: int) -> None:
        self.n, self.calls = n, Counter()

    @abstractmethod
    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        """The reference distance of each `p[i]` and `q[i]`. Past the cutoff, any value past it."""

    @abstractmethod
    def keep(self, rows: Rows) -> None:
        """Narrow a shallow copy's objects to these rows. Replace attributes; do not alter them."""

    def radius(self, eps: float) -> float:
        """The largest distance that a user's radius takes in. Every other method is exact.

        `1 - 0.8` is just below 0.2, and yet it is meant to take in the ratio 1/5.
        """
        eps = float(eps)
        if not self.is_ratio:
            return eps
        wider = eps + min(_LAST_BITS * max(eps, 1), _MOST_FORGIVEN * eps)
        # A radius just below the diameter asks for the pairs that have anything in common.
        return min(wider, math.nextafter(self.diameter, 0)) if eps < self.diameter else wider

    def distances(self, p: Rows, q: Rows, cutoff: float = math.inf) -> Floats:
        """`measure`, counted."""
        self.calls.value += len(p)
        return self.measure(p, q, cutoff)

    def close(self, p: Rows, q: Rows, eps: float) -> Pairs:
        """Those of the pairs `p[i]`, `q[i]` that are within eps."""
        return Pairs(p, q, self.distances(p, q, eps)).within(eps)

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        """The pairs of one of `rows` and one of `others` that are within eps."""
        return self.close(np.repeat(rows, len(others)), np.tile(others, len(rows)), eps)

    def within_taken(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        """`within`, asked of a space of these rows alone."""
        names = np.concatenate([rows, others])
        places = np.arange(len(names))
        pairs = self.take(names).within(places[: len(rows)], places[len(rows) :], eps)
        return pairs.renumbered(names)

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        """Whether each pair is within eps."""
        return self.distances(p, q, eps) <= eps

    def share(self, eps: float) -> float:
        """An estimate of the fraction of all pairs that are within eps."""
        p, q = sample_pairs(self.n, min(self.n, 2000))
        return float((self.distances(p, q, eps) <= eps).sum() / max(len(p), 1))

    def subset_effort(self, eps: float) -> float:
        """How many pair tests one row's search costs in a subset, however few rows that has."""
        return 0

    def take(self, rows: Rows) -> Self:
        """The space of these rows alone, numbered from 0."""
        subset = copy.copy(self)
        subset.n = len(rows)
        subset.keep(rows)
        return subset

    def extended(self, data: Data) -> "Space":
        """This space with new objects as rows n and up. What it learnt from the data stays."""
        raise TypeError(
            f"This metric ({type(self).__name__}) cannot measure new objects here. Cluster the "
            "old and the new objects together."
        )

    def show(self, row: int) -> str:
        """This row, for a message."""
        return f"row {row}"

    def spot_check(self, eps: float) -> None:  # noqa: B027
        """Before a search: test on a sample what the metric's author has only claimed."""

    def confirm(self, pairs: Pairs, eps: float) -> None:  # noqa: B027
        """After a search: test the accepted pairs for symmetry, if that is in doubt."""

    def rank(self, rows: Rows) -> Rows:
        """The order of these rows by value, if the objects have one."""
        return rows

    def twins(self, rows: Rows) -> Rows | None:
        """For each of these rows, the position of the first that is equal, if that is known."""
        return None
