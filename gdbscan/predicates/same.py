"""Neighbourhoods of equal keys: `Same`, and the groups of `by=`.

`grouped.py` searches the groups. Here they also keep their values, so that `predict` can put a new
object in the group with its value. The "members" are the clustered rows that such an object may
join.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.data import Data, is_frame
from gdbscan.predicates.grouped import Grouped, first_in_group
from gdbscan.predicates.neighborhood import Extend, Fitted, Neighborhood
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run

# What error messages call all of the values, and one of them.
_VALUES = "The list of groups"
_VALUE = "The group"


class Grouping(Neighborhood):
    """The base of predicates that split the rows into groups of equal values."""

    @abstractmethod
    def values_of(self, new: Data) -> Data:
        """The value of each new object, by which it joins a group."""

    def extender(self, fitted: Fitted) -> Extend:
        assert isinstance(fitted.bound, ValueGroups)
        groups = _MemberGroups(fitted.bound, fitted.members)
        return lambda new, run: groups.extended(self.values_of(new))

    def graph_snapshot(self, bound: Neighborhoods, graph: Any) -> None:
        return None

    def reversed(self) -> Neighborhood:
        return self

    def symmetrized(self, how: str) -> Neighborhood:
        super().symmetrized(how)  # This checks the argument.
        return self


@dataclass(frozen=True, eq=False)
class Same(Grouping):
    """Neighbours have equal keys.

    Parameters
    ----------
    key : callable, column, list of columns, or a value for each row, optional
        What must be equal. By default, the whole objects.

    Notes
    -----
    Keys are hashed, in linear time. In `Same(key) & other`, each group is searched on its own.

    Examples
    --------
    >>> gd.cluster(["ab", "cd", "efg"], gd.Same(len), gd.MinPoints(2)).labels
    array([ 0,  0, -1])
    """

    key: Any = None

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        if lists_values(self.key, data):
            return ValueGroups(data.column(_VALUES, self.key))
        return ValueGroups(data.select(self.key))

    def values_of(self, new: Data) -> Data:
        return new.select(self.key)

    def snapshot(self, data: Data) -> Neighborhood:
        return with_own_values(self, data)


@dataclass(frozen=True, eq=False)
class Given(Grouping):
    """`Same` for a value in each row that the objects themselves do not show.

    So `predict` must be told the values of new objects, and passes those in place of the objects.
    """

    values: Any

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        values = Data(self.values)
        if values.n != data.n:
            raise ValueError(f"{_VALUES} has {values.n} values for {data.n} rows. Give one a row.")
        return ValueGroups(values)

    def values_of(self, new: Data) -> Data:
        return new


def with_own_values(predicate: Neighborhood, data: Data, name: str = _VALUES) -> Neighborhood:
    """The predicate, with its own copy of any values for each row. Messages call them `name`."""
    if type(predicate) is Same and lists_values(predicate.key, data):
        return Given(data.column(name, predicate.key).values)
    return predicate if isinstance(predicate, Same) else predicate.snapshot(data)


def lists_values(key: Any, data: Data) -> bool:
    """Whether this holds a value for each row, and is no way to pick one from an object."""
    is_picker = key is None or callable(key) or isinstance(key, str | int)
    return not (is_picker or data.names_columns(key))


class ValueGroups(Grouped):
    """The groups of rows with equal `values`."""

    def __init__(self, values: Data) -> None:
        super().__init__(values.groups(_VALUE), None)
        self.values = values


class _MemberGroups:
    """The groups of some rows, with one value for each, for new objects to join."""

    def __init__(self, groups: ValueGroups, members: Rows) -> None:
        firsts, self._group_of_member = np.unique(groups.first[members], return_inverse=True)
        self._values = groups.values.as_column().boxed[firsts].tolist()
        self._names = groups.values.names if is_frame(groups.values.values) else None

    def extended(self, values: Data) -> Grouped:
        """The groups of the members, and then of new objects with these values."""
        if self._names and set(self._names) == set(values.names or ()):
            values = values.select(self._names)
        values = values.as_column()
        # The new values are first checked alone, so that an error counts rows as the caller does.
        values.groups(_VALUE)
        # Group the new values behind one value of each member group. A group's number is its first
        # position, so a known value gets the number of its member group.
        group_of_new = Data(self._values + values.objects).groups(_VALUE)[len(self._values) :]
        return Grouped(first_in_group(np.append(self._group_of_member, group_of_new)), None)
