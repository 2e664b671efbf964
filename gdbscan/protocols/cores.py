"""The interface of a core predicate that is bound to a data set, and of the engine's steps.

A core is an object whose neighbourhood is dense enough. `Cores` tests that. `Answers` has a method
for each of the three questions of `engine/gdbscan.py`: which objects are cores, which cores are
linked, and which cores each other object "touches", that is, has as neighbours.

Few methods are abstract. The others have defaults that follow from those, and are overridden only
to save time. No override may change a result.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Groups, Mask, Rows, batches, offsets
from gdbscan.pairs import Block, Pairs
from gdbscan.protocols.spaces import Workers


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
        """Which cores `q` does each other object `p` touch? All pairs of one `p` share a block."""

    def deciding_borders(self, is_core: Mask) -> Iterator[Pairs]:
        """As `borders`, but one core may stand for all that `p` touches if they share a cluster."""
        return self.borders(is_core)

    def unlinked(self) -> list[Pairs] | None:
        """After `links`: all pairs of neighbours that are not both cores, or None if not kept."""
        return None

    def widened(self, eps: float) -> "Answers | None":
        """The answers for balls of the radius eps, or None if this search cannot give them.

        No earlier radius was larger than eps.
        """
        return None


class Cores(ABC):
    """A core predicate that is bound to a data set. Only `test` is required.

    Attributes
    ----------
    threads : bool
        Whether several threads may test at once.
    monotone : bool
        Whether a core stays one when it gains neighbours. Hierarchies need this, and an index may
        then test a part of a neighbourhood before the whole.
    needs_distances : bool
        Whether `test` reads `block.distances`.
    is_aggregate : bool
        Whether it is monotone, reads neither `block.rows` nor the order of the neighbours, and
        never loses by a shorter distance. Rows that are close can then share one test of their
        common neighbours, whose list may lack the rows themselves, or be empty.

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
    needs_distances = False
    is_aggregate = False

    @abstractmethod
    def test(self, block: Block) -> Mask:
        """Whether each row of the block is a core."""

    def counting(self, counted: Mask) -> "Cores":
        """The same test, blind to the neighbours that are not counted."""
        return _Counting(self, counted)

    def use_workers(self, workers: Workers) -> None:  # noqa: B027
        """Let these workers make the calls of a user's function, if the test has one."""

    def merged(self, sets: Rows, n: int) -> "Cores | None":
        """The same test over sets of duplicates, or None if it cannot be made.

        `sets[row]` is the set of each row, a number below n. The new test takes sets as its rows.
        """
        return _Merged(self, Groups(sets, n)) if self.is_aggregate else None

    def take(self, rows: Rows) -> "Cores":
        """The same test among these ascending rows alone, numbered from 0."""
        return _Renumbered(self, rows)


class _Adapter(Cores):
    """A test that changes each block, and hands it to another."""

    def __init__(self, core: Cores) -> None:
        self._core = core
        self.threads = core.threads
        self.monotone = core.monotone
        self.needs_distances = core.needs_distances
        self.is_aggregate = core.is_aggregate

    def use_workers(self, workers: Workers) -> None:
        self._core.use_workers(workers)


class _Counting(_Adapter):
    """A test that sees only the counted rows of each neighbourhood."""

    def __init__(self, core: Cores, counted: Mask) -> None:
        super().__init__(core)
        self._counted = counted

    def test(self, block: Block) -> Mask:
        return self._core.test(block.of_neighbors(self._counted[block.neighbors]))


class _Merged(_Adapter):
    """A test over sets of duplicates. It expands each set to its rows, and tests those."""

    def __init__(self, core: Cores, sets: Groups) -> None:
        super().__init__(core)
        self._sets = sets

    def test(self, block: Block) -> Mask:
        set_sizes = self._sets.sizes
        expanded_indptr = offsets(set_sizes[block.neighbors])[block.indptr]
        passed = np.empty(len(block.rows), bool)
        for batch in batches(np.diff(expanded_indptr)):
            part = sliced(block, batch)
            indptr = expanded_indptr[batch.start : batch.stop + 1]
            # `rows` keeps the numbers of the sets. That is safe, since an aggregate never reads it.
            expanded = Block(part.rows, indptr - indptr[0], self._sets.members(part.neighbors))
            if part.distances is not None:
                distances = np.repeat(part.distances, set_sizes[part.neighbors])
                expanded = expanded.with_distances(distances)
            passed[batch] = self._core.test(expanded)
        return passed


class _Renumbered(_Adapter):
    """A test of some rows, which have numbers of their own."""

    def __init__(self, core: Cores, rows: Rows) -> None:
        super().__init__(core)
        self._rows = rows

    def test(self, block: Block) -> Mask:
        renumbered = Block(self._rows[block.rows], block.indptr, self._rows[block.neighbors])
        return self._core.test(renumbered.with_distances(block.distances))


def sliced(block: Block, rows: slice) -> Block:
    """The neighbourhoods of a run of the block's rows."""
    indptr = block.indptr[rows.start : rows.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    part = Block(block.rows[rows], indptr - indptr[0], block.neighbors[entries])
    return part.with_distances(None if block.distances is None else block.distances[entries])
