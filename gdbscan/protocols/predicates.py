"""The interface of a neighbourhood predicate that is bound to a data set.

N(p) is the neighbourhood of the row p. The engine needs only `neighbors`, which lists it. Every
other method has a default, and is overridden to save time or to add a feature such as `predict`. No
override may change a result.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Data
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

Joined = Callable[[Rows], Rows]
"""Maps rows to numbers. Rows with equal numbers are "joined": cores of one cluster already."""


def nothing_joined(rows: Rows) -> Rows:
    """The `Joined` under which `pairs` leaves out no pair."""
    return rows


class Neighborhoods(ABC):
    """A neighbourhood predicate, bound to the rows below `n`. Each row is its own neighbour.

    Only `neighbors` is required. `gdbscan.testing.check_neighborhood` tests the rest against it.

    Attributes
    ----------
    n : int
        The number of rows.
    symmetric : bool
        Whether q is in N(p) exactly when p is in N(q). If not, the relation is one-way.
    threads : bool
        Whether several threads may search at once.
    has_distances : bool
        Whether `distances` is more than the default.
    calls_function : bool
        Whether it asks a user's function about pairs. In `a & b` the other parts then go first.
    needs_check : bool
        Whether a run must add each row to its own list, drop repeats, and check the symmetry.
    space : Space or None
        The space whose distances define the relation, if one does.

    Examples
    --------
    >>> class Chain(gd.Neighborhoods):
    ...     n = 4
    ...     def neighbors(self, rows):
    ...         for row in rows:
    ...             yield gd.Pairs.around(row, range(max(row - 1, 0), min(row + 2, self.n)))
    >>> Chain().test(np.array([0, 0]), np.array([1, 2]))
    array([ True, False])
    """

    n: int
    symmetric = True
    threads = False
    has_distances = False
    calls_function = False
    needs_check = True
    space: Space | None = None

    @abstractmethod
    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        """List the neighbours `q` of each of these distinct rows `p`, the row itself included.

        Each neighbour comes once. A block holds whole neighbourhoods, and not many more than
        `arrays.BLOCK` pairs.
        """

    def prepare(self) -> None:  # noqa: B027
        """Build any index. It is called before `neighbors`, `pairs` and `answers`."""

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        """List one thread's share of all pairs of different rows that are neighbours.

        The engine cuts the numbers below n into runs of consecutive `positions`, and calls this for
        each run. The predicate decides which pairs a position stands for. Together the calls must
        yield each pair once, either way round. A one-way relation yields each `p` with each other
        `q` in N(p). A pair whose rows are `joined` may be left out.
        """
        for pairs in coalesced(self.neighbors(positions)):
            yield pairs.where(pairs.p < pairs.q if self.symmetric else pairs.p != pairs.q)

    def answers(self, core: Cores, run: Run) -> Answers | None:
        """Find the cores, links and borders by a method of its own. None lets the engine do it."""
        return None

    def test(self, p: Rows, q: Rows) -> Mask:
        """Whether `q[i]` is a neighbour of `p[i]`. The caller need not call `prepare` first."""
        self.prepare()
        asked = Pairs(p, q).keys()
        found = np.zeros(len(p), bool)
        for pairs in coalesced(self.neighbors(np.unique(p))):
            found |= np.isin(asked, pairs.keys())
        return found

    def effort(self) -> float:
        """Expected seconds to list all pairs. In `a & b` the cheaper part lists the candidates."""
        return 0

    def subset_effort(self) -> float:
        """The least cost of one row's search in a subset made by `take`, in tests of a pair.

        It is above 0 where a subset still searches a structure of full size, such as a graph.
        """
        return 0

    def distances(self, p: Rows, q: Rows) -> Floats:
        """How far apart any two rows are. By default 0 for neighbours and 1 for the rest."""
        return np.where(self.test(p, q), 0.0, 1.0)

    def rank(self, rows: Rows) -> Rows:
        """A sort key for these distinct rows. Of equally near cores, a border joins the lowest."""
        return rows

    def twins(self, rows: Rows) -> Rows | None:
        """For each of these rows, the position of its first duplicate, or None if unknown.

        Duplicates have the same neighbours, and the same distances from them.
        """
        return None

    def take(self, rows: Rows) -> "Neighborhoods | None":
        """The same relation among these rows alone, numbered from 0. Needed with `twins`."""
        return None

    def within_groups(self, groups: Rows) -> "Neighborhoods | None":
        """The relation restricted to pairs with equal `groups[row]`, or None.

        Groups are numbered from 0. With None, the caller searches each group by itself.
        """
        return None

    def extended(self, data: Data) -> "Neighborhoods":
        """The same relation with new objects as rows n and up. `predict` needs it."""
        raise NotImplementedError

    @property
    def can_extend(self) -> bool:
        """Whether it has `extended`."""
        return type(self).extended is not Neighborhoods.extended
