"""Groups that remember their values, so that new objects can join them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import Rows, first_equal_in_all
from gdbscan.data import Data, is_frame
from gdbscan.predicates.grouped import Grouped
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.predicates.same import Same
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run

_NAME = "The list of groups"


@dataclass(frozen=True, eq=False)
class Given(Neighborhood):
    """`Same` for a value in each row that the objects themselves do not show."""

    values: Any

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        if (values := Data(self.values)).n != data.n:
            raise ValueError(f"{_NAME} has {values.n} values for {data.n} rows. Give one a row.")
        return ValueGroups(values)


class ValueGroups(Grouped):
    def __init__(self, values: Data) -> None:
        super().__init__(values.groups("The group"), None)
        self.values = values


class Joining:
    """The groups of some rows, for new objects to join."""

    def __init__(self, groups: ValueGroups, rows: Rows) -> None:
        firsts, self._numbers = np.unique(groups.first[rows], return_inverse=True)
        self._values = groups.values.as_column().boxed[firsts].tolist()
        self._names = groups.values.names if is_frame(groups.values.values) else None

    def extended(self, values: Data) -> Grouped:
        if self._names and set(self._names) == set(values.names or ()):
            values = values.select(self._names)
        values = values.as_column()
        values.groups("The group")  # so that an error counts rows as the caller does
        numbers = Data(self._values + values.objects).groups("The group")[len(self._values) :]
        numbers = np.append(self._numbers, numbers)
        return Grouped(first_equal_in_all([numbers, np.zeros_like(numbers)]), None)


def with_own_values(predicate: Neighborhood, data: Data, name: str = _NAME) -> Neighborhood:
    """A `Same` that lists its values takes a snapshot of them."""
    if type(predicate) is not Same or (key := predicate.key) is None:
        return predicate
    if callable(key) or isinstance(key, str | int) or data.names_columns(key):
        return predicate
    return Given(data.column(name, key).values)


def bind_groups(same: Same, data: Data) -> ValueGroups:
    return ValueGroups(data.select(same.key))
