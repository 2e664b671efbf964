"""What the engine needs of two predicates, once they are bound to a data set.

Few methods are abstract. The others have defaults that follow from it, and are
overridden only to save time: no override may change a result.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, offsets
from gdbscan.data import Data
from gdbscan.pairs import Block, Pairs, coalesced
from gdbscan.protocols.spaces import Space, Workers
from gdbscan.runtime.run import Run

Joined = Callable[[Rows], Rows]
"""Gives a number for each row. Rows with equal numbers are cores of one cluster already."""


class Answers(ABC):
    """The engine's three questions, asked once each and in this order.

    `Textbook` answers them for any two predicates. Subclass that, and override what you know
    better. The methods after the first three are shortcuts, whose defaults are always right.

    Examples
    --------
    >>> run = gd.Run()
    >>> data = gd.Data([1, 2, 9])
    >>> balls = gd.Ball(1).bind(data, run)
    >>> balls.prepare()
    >>> gd.Textbook(balls, gd.MinPoints(2).bind(data, None), run).cores()
    array([ True,  True, False])
    """

    @abstractmethod
    def cores(self) -> Mask:
        """Which objects are cores?"""

    @abstractmethod
    def links(self, is_core: Mask) -> Rows:
        """Which cores are linked? A number below n for each row, shared by linked cores."""

    @abstractmethod
    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        """Which cores `q` does each other object `p` touch? All of one `p` in one block."""

    def deciding_borders(self, is_core: Mask) -> Iterator[Pairs]:
        """As `borders`, but one core may stand for all that `p` touches if they share a cluster."""
        return self.borders(is_core)

    def unlinked(self) -> list[Pairs] | None:
        """After `links`: each pair with an end that is no core, if they have all been kept."""
        return None

    def widened(self, eps: float) -> "Answers | None":
        """Answers for balls of a radius no smaller than any so far, if the same search serves."""
        return None


class Neighborhoods(ABC):
    """A neighbourhood predicate that is bound to the rows below `n`. Reflexive and symmetric.

    Only `neighbors` is required. `gdbscan.testing.check_neighborhood` tests the rest against it.

    Attributes
    ----------
    n : int
        The number of rows.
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
        A pair that is `joined` may be left out, unmeasured.
        """
        for pairs in coalesced(self.neighbors(positions)):
            yield pairs.where(pairs.p < pairs.q)

    def answers(self, core: "Cores", run: Run) -> Answers | None:
        """Better answers to the engine's questions than `neighbors` and `pairs` can give."""
        return None

    def test(self, p: Rows, q: Rows) -> Mask:
        """Whether `p[i]` and `q[i]` are neighbours. Needs no `prepare`."""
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

    def extended(self, data: Data) -> "Neighborhoods":
        """The same relation with new objects as rows n and up. `predict` needs it."""
        raise NotImplementedError

    @property
    def can_extend(self) -> bool:
        """Whether it has `extended`."""
        return type(self).extended is not Neighborhoods.extended


class Cores(ABC):
    """A core predicate that is bound to a data set. Only `test` is required.

    Attributes
    ----------
    threads : bool
        Whether several threads may test at once.
    monotone : bool
        Whether a core stays one when it gains neighbours. Hierarchies need this.

    Examples
    --------
    >>> class Lowest(gd.Cores, gd.CorePredicate):
    ...     def bind(self, data, weights):
    ...         return self
    ...     def test(self, block):
    ...         return block.rows == block.neighbors[block.indptr[:-1]]
    >>> gd.cluster([1, 2, 9], gd.Ball(1), Lowest()).is_core
    array([ True, False,  True])
    """

    threads = False
    monotone = False

    @abstractmethod
    def test(self, block: Block) -> Mask:
        """Whether each row of the block is a core."""

    def counting(self, counted: Mask) -> "Cores":
        """The same test, blind to the neighbours that are not counted."""
        return _Counting(self, counted)

    def use_workers(self, workers: Workers) -> None:  # noqa: B027
        """Let these workers make the calls of a user's function, if the test has one."""

    def merged(self, sets: Rows, n: int) -> "Cores | None":
        """The same test where each row is merged into `sets[row]`, below n, if there is one."""
        return None


class _Counting(Cores):
    """A test that sees only the counted rows of each neighbourhood."""

    def __init__(self, core: Cores, counted: Mask) -> None:
        self._core = core
        self._counted = counted
        self.threads = core.threads
        self.monotone = core.monotone

    def use_workers(self, workers: Workers) -> None:
        self._core.use_workers(workers)

    def test(self, block: Block) -> Mask:
        keep = self._counted[block.neighbors]
        return self._core.test(
            Block(block.rows, offsets(keep)[block.indptr], block.neighbors[keep])
        )
