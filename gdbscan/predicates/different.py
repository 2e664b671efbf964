"""`Different`: the neighbourhood of unequal keys, which restricts another one.

It binds `Same` with its key, and negates the test. Besides `bind`, it has the hooks that a result
needs later: `extender` relates new objects for `predict`, `snapshot` turns a list of keys into a
private array of group numbers, and `listed_values` gives that array, so that rows which differ in
it are not taken for duplicates. `graph_snapshot` is None, since no edges are read.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.data import Data
from gdbscan.pairs import Pairs
from gdbscan.predicates.grouped import Grouped
from gdbscan.predicates.neighborhood import Extend, Fitted, Neighborhood
from gdbscan.predicates.one_way import tested_against_all
from gdbscan.predicates.same import Given, Same, lists_values
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run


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

    def own_key(self) -> Any:
        return None if isinstance(self.key, np.ndarray) else self.key

    def listed_values(self) -> list[Array]:
        return [self.key] if isinstance(self.key, np.ndarray) else []

    def snapshot(self, data: Data) -> Neighborhood:
        same = Same(self.key).snapshot(data)
        if not isinstance(same, Given):
            return self
        return dataclasses.replace(self, key=Data(same.values).groups("The key"))

    def graph_snapshot(self, bound: Neighborhoods, graph: Any) -> None:
        return None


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
