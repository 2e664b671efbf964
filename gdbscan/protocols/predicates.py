"""What the engine needs of a neighbourhood predicate, once it is bound to a data set.

Few methods are abstract. The others have defaults that follow from it, and are
overridden only to save time: no override may change a result.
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
"""Gives a number for each row. Rows with equal numbers are cores of one cluster already."""


class Neighborhoods(ABC):
    """A neighbourhood predicate that is bound to the rows below `n`. Each row is in its own.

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
        """Each neighbour of each of these distinct rows once, the row itself included.

        A block holds whole neighbourhoods, and not many more than `BLOCK` pairs.
        """

    def prepare(self) -> None:  # noqa: B027
        """Build what a search needs. Comes before `neighbors`, `pairs` and `answers`."""

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        """A share of all pairs of neighbours, for consecutive `positions` in an order of its own.

        The positions below n together yield each pair once, either way round.
        A one-way relation yields each `p` with each other `q` in N(p).
        A pair that is `joined` may be left out, unmeasured.
        """
        for pairs in coalesced(self.neighbors(positions)):
            yield pairs.where(pairs.p < pairs.q if self.symmetric else pairs.p != pairs.q)

    def answers(self, core: Cores, run: Run) -> Answers | None:
        """Better answers to the engine's questions than `neighbors` and `pairs` can give."""
        return None

    def test(self, p: Rows, q: Rows) -> Mask:
        """Whether `q[i]` is a neighbour of `p[i]`. Needs no `prepare`."""
        self.prepare()
        asked = Pairs(p, q).keys()
        found = np.zeros(len(p), bool)
        for pairs in coalesced(self.neighbors(np.unique(p))):
            found |= np.isin(asked, pairs.keys())
        return found

    def effort(self) -> float:
        """Expected seconds to list all pairs. In `a & b` the part with the least proposes."""
        return 0

    def subset_effort(self) -> float:
        """How many pair tests one row's search costs in a subset, however few rows that has."""
        return 0

    def distances(self, p: Rows, q: Rows) -> Floats:
        """How far apart any two rows are. By default 0 for neighbours and 1 for the rest."""
        return np.where(self.test(p, q), 0.0, 1.0)

    def rank(self, rows: Rows) -> Rows:
        """The order of these distinct rows as cores that tie for a border object."""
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
        """The relation within each of the groups 0, 1, ..., if one search can serve them all."""
        return None

    def extended(self, data: Data) -> "Neighborhoods":
        """The same relation with new objects as rows n and up. `predict` needs it."""
        raise NotImplementedError

    @property
    def can_extend(self) -> bool:
        """Whether it has `extended`."""
        return type(self).extended is not Neighborhoods.extended
