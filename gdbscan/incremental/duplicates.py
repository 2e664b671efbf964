"""Lets equal objects of an `Incremental` share one *point*, so that they cost no pairs.

A point is a row of the metric's space, and its *ball* holds the points within eps. `Matcher` finds
the point of each new object, and `Contents` adds up the objects that a point stands for.
"""

from typing import Literal, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, distinct, first_equal
from gdbscan.engine.duplicates import Duplicates
from gdbscan.incremental.balls import CachedBalls
from gdbscan.incremental.objects import ObjectTable
from gdbscan.predicates.weights import WeightScale
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run

POINTS_PER_SEARCH = Tunable(64.0)
"""Testing this many points for duplicates takes about as long as the search for one ball."""

_LARGEST_INT64_UNIT = 2**31  # 2**31 weights of this size still add up within 64 bits.


class Contents(NamedTuple):
    """What some points stand for. Each array has an entry for each point."""

    objects: Rows
    """How many objects. It is 0 once they are all deleted."""
    oldest: Rows
    """The oldest of those, as a row of the `ObjectTable`."""
    weight: Array
    """Their weight, in the units of the scale."""

    @classmethod
    def empty(cls, n: int, scale: WeightScale) -> "Contents":
        """The contents of n points with no objects. Huge weights are kept as Python's integers."""
        fits = scale.is_additive and scale.threshold < _LARGEST_INT64_UNIT
        weight = np.zeros(n, np.int64 if fits else object)
        return cls(np.zeros(n, np.intp), np.zeros(n, np.intp), weight)

    def add(self, at: Rows, rows: Rows, units: Array, once: bool) -> None:
        """Put the object `rows[i]` into entry `at[i]`. With `once`, only the heaviest counts."""
        units = units.astype(self.weight.dtype, copy=False)
        was_empty = self.objects[at] == 0
        self.oldest[at[was_empty]] = rows[was_empty]
        np.minimum.at(self.oldest, at, rows)
        if once:
            self.weight[at[was_empty]] = units[was_empty]
            np.maximum.at(self.weight, at, units)
        else:
            np.add.at(self.weight, at, units)
        np.add.at(self.objects, at, 1)


class Matches(NamedTuple):
    """Where some new objects go."""

    points: Rows
    """The point of each object."""
    founders: Rows
    """The positions of the objects that get a new point, in the order of those points."""


class Matcher:
    """Tells which objects are equal. If `once`, equal objects count once, and so must be found.

    It compares them in one of three ways:

    - "metric": it asks the metric's `twins`. If that cannot tell, it compares the keys.
    - "keys": it compares only the keys, which are what the metric is given of each object.
    - "nothing": each object gets a point of its own.
    """

    def __init__(self, space: Space, once: bool) -> None:
        self._compares: Literal["metric", "keys", "nothing"]
        if once and space.opaque:  # The metric is a user's function, and may put equal keys apart.
            self._compares = "keys"
        elif once or _finds_twins(space):
            self._compares = "metric"
        else:
            self._compares = "nothing"

    def place_all(self, objects: ObjectTable, space: Space) -> Matches:
        """Points for all objects. The space has a row for each."""
        rows = np.arange(space.n)
        if self._compares == "nothing" or space.n == 1:
            return Matches(points=rows, founders=rows)
        first = self._twins(space, rows)
        if first is None:
            first = _first_equal_key(objects, rows)
        equal = Duplicates.of(first)  # It numbers the sets of equal rows, by their first rows.
        return Matches(points=equal.sets, founders=equal.firsts)

    def place_new(
        self, objects: ObjectTable, oldest: Rows, balls: CachedBalls, run: Run
    ) -> Matches:
        """Points for the last objects of the table. `oldest` has an object of each old point.

        The balls have a row for each old point, and then one for each new object. In the comments,
        "b" is at point 9 of 10, and the new objects are "b", "c" and "c".
        """
        n_old = len(oldest)
        new = np.arange(n_old, balls.space.n)  # [10, 11, 12]
        equal = self._first_equal_rows(new, objects, oldest, balls, run)  # [9, 11, 11]
        founders = np.flatnonzero(equal == new)  # [1]
        # The k-th founder gets the point n_old + k, as do the objects that equal it.
        new_points = n_old + new[founders].searchsorted(equal)
        points = np.where(equal < n_old, equal, new_points)  # [9, 10, 10]
        return Matches(points, founders)

    def _first_equal_rows(
        self, new: Rows, objects: ObjectTable, oldest: Rows, balls: CachedBalls, run: Run
    ) -> Rows:
        """For each `new` row of the balls, the first row that equals it, which may be itself."""
        if self._compares == "nothing":
            return new
        old = _possibly_equal(balls, new, run)
        compared = np.append(old, new)
        if len(compared) == 1:
            return new
        first = self._twins(balls.space, compared)
        if first is None:
            new_objects = np.arange(objects.table.n - len(new), objects.table.n)
            first = _first_equal_key(objects, np.append(oldest[old], new_objects))
        return compared[first[len(old) :]]

    def _twins(self, space: Space, points: Rows) -> Rows | None:
        """For each point the position of the first equal one, or None if the keys must tell."""
        return space.twins(points) if self._compares == "metric" else None


def _finds_twins(space: Space) -> bool:
    """Whether the metric can tell duplicates. One that cannot gives None, even for a single row."""
    return space.twins(np.arange(1)) is not None


def _first_equal_key(objects: ObjectTable, rows: Rows) -> Rows:
    return first_equal(objects.keys(rows).hashables())


def _possibly_equal(balls: CachedBalls, new: Rows, run: Run) -> Rows:
    """The earlier points that a new one may equal: those at distance 0, or all if quicker."""
    n_old = int(new[0])
    # A large batch also searches its own rows, so that each of its searches takes longer. Testing
    # one point is taken to cost as much as searching through `POINTS_PER_SEARCH` of those rows.
    per_search = max(POINTS_PER_SEARCH(), len(new) / POINTS_PER_SEARCH())
    if len(new) * per_search >= n_old:
        return np.arange(n_old)
    found = np.empty(0, np.intp)
    for _, q, distance in balls.within(new, run):
        found = distinct(np.concatenate([found, q[(distance == 0) & (q < n_old)]]))
    return found
