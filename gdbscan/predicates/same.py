"""Neighbourhoods by keys: `Same`, which also serves `by=`, and its negation `Different`.

A key either picks a value from each object (a function or a column), or is itself a list with a
value for each row. `lists_values` tells which. `grouped.py` searches the groups of equal values.

The other methods serve a result, which must put new objects into those groups for `predict`:

- `snapshot` is the predicate that the result keeps, with its own copy of a list.
- `extender` relates new objects to the "members", the clustered rows that they may join.
- `graph_snapshot` is None, since no key reads a graph's edges.
"""

import dataclasses
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.data import Data, is_frame
from gdbscan.pairs import Pairs
from gdbscan.predicates.grouped import Grouped, first_in_group
from gdbscan.predicates.neighborhood import Extend, Fitted, Neighborhood
from gdbscan.predicates.one_way import tested_against_all
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime import rates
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

    def snapshot(self, data: Data, name: str = _VALUES) -> Neighborhood:
        """A list of values is copied into a `Given`. Messages call that list `name`."""
        # A subclass stays as it is, since `Given` would lose what it overrides.
        if type(self) is Same and lists_values(self.key, data):
            return Given(data.column(name, self.key).values)
        return self


@dataclass(frozen=True, eq=False)
class Given(Grouping):
    """The snapshot of `Same(values)`, where the user gave a list with a value for each row.

    A new object does not show its value. So `predict` takes a list of those too, and that list is
    the `new` of `values_of`.
    """

    values: Any

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        values = Data(self.values)
        if values.n != data.n:
            raise ValueError(f"{_VALUES} has {values.n} values for {data.n} rows. Give one a row.")
        return ValueGroups(values)

    def values_of(self, new: Data) -> Data:
        return new


@dataclass(frozen=True, eq=False)
class Different(Neighborhood):
    """Neighbours have different keys. Each object is still its own neighbour.

    Parameters
    ----------
    key : callable, column, list of columns, or a value for each row, optional
        What must differ. By default, the whole objects.

    Notes
    -----
    In `other & Different(key)` it only tests the pairs of the other part. Alone it tests all pairs.

    Examples
    --------
    >>> across_lists = gd.Ball(1) & gd.Different(["a", "b", "a", "a"])
    >>> gd.cluster([1, 2, 8, 9], across_lists, gd.MinPoints(2)).labels
    array([ 0,  0, -1, -1])
    """

    key: Any = None

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        return _AcrossGroups(Same(self.key).bind(data, run))

    def extender(self, fitted: Fitted) -> Extend:
        assert isinstance(fitted.bound, _AcrossGroups)
        if lists_values(self.key, fitted.data):
            raise TypeError(
                "predict needs the keys of the new objects, but those of Different were given as "
                "a list. Cluster with a column or a function as the key."
            )
        groups = Same(self.key).extender(fitted._replace(bound=fitted.bound.groups))
        return lambda new, run: _AcrossGroups(groups(new, run))

    def snapshot(self, data: Data) -> Neighborhood:
        """A list of keys is replaced by an array with the number of each row's group."""
        if not lists_values(self.key, data):
            return self
        keys = data.column(_VALUES, self.key).values
        return dataclasses.replace(self, key=Data(keys).groups("The key"))

    # The next two are asked of the snapshot, so any list of keys is that array by then.

    def own_key(self) -> Any:
        """The function or columns that it reads of each object, if any."""
        return None if isinstance(self.key, np.ndarray) else self.key

    def listed_values(self) -> list[Array]:
        """The group numbers, if any. Two rows are duplicates only if these are equal too."""
        return [self.key] if isinstance(self.key, np.ndarray) else []

    def graph_snapshot(self, bound: Neighborhoods, graph: Any) -> None:
        return None


def lists_values(key: Any, data: Data) -> bool:
    """Whether this key is a list with a value for each row, rather than a function or columns."""
    is_picker = key is None or callable(key) or isinstance(key, str | int)
    return not (is_picker or data.names_columns(key))


class ValueGroups(Grouped):
    """`Same`, bound: the groups of rows with equal `values`. A missing value is an error."""

    def __init__(self, values: Data) -> None:
        super().__init__(values.groups(_VALUE), None)
        self.values = values


class _MemberGroups:
    """The groups of the members, with one value for each group, for new objects to join."""

    def __init__(self, groups: ValueGroups, members: Rows) -> None:
        firsts, self._group_of_member = np.unique(groups.first[members], return_inverse=True)
        self._values = groups.values.as_column().boxed[firsts].tolist()
        self._column_names = groups.values.names if is_frame(groups.values.values) else None

    def extended(self, values: Data) -> Grouped:
        """The groups of the members, and then of new objects with these values."""
        # Keys of several columns are compared by position, so new ones are put in the same order.
        if self._column_names and set(self._column_names) == set(values.names or ()):
            values = values.select(self._column_names)
        values = values.as_column()
        # The new values are first checked alone, so that an error counts rows as the caller does.
        values.groups(_VALUE)
        # Group the new values behind one value of each member group. A group's number is its first
        # position, so a known value gets the number of its member group.
        group_of_new = Data(self._values + values.objects).groups(_VALUE)[len(self._values) :]
        return Grouped(first_in_group(np.append(self._group_of_member, group_of_new)), None)


class _AcrossGroups(Neighborhoods):
    """`Different`, bound: each row with itself and with all rows of other `groups`."""

    threads = True
    needs_check = False

    def __init__(self, groups: Neighborhoods) -> None:
        assert isinstance(groups, Grouped)
        self.n = groups.n
        self.groups = groups

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return tested_against_all(self, rows)

    def test(self, p: Rows, q: Rows) -> Mask:
        return np.asarray(~self.groups.test(p, q) | (p == q))

    def effort(self) -> float:
        """Expected seconds to list all pairs. In `a & b`, the part with less effort lists them."""
        return self.n**2 * rates.PAIR

    def subset_effort(self) -> float:
        """The cost of one row's search, in tests of a pair."""
        return self.n

    def take(self, rows: Rows) -> "_AcrossGroups":
        return _AcrossGroups(self.groups.take(rows))
