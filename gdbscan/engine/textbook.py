"""The three questions, answered from whole neighbourhoods. Right for any two predicates."""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.engine.union_find import DisjointSets
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run


class Textbook(Answers):
    """The engine's three questions, answered by a pass over the neighbourhoods for each.

    This is right for any two predicates. An index that knows better subclasses it, overrides some
    answers, and returns an instance from `Search.answers`.

    Parameters
    ----------
    neighborhoods : Neighborhoods
        The prepared neighbourhoods.
    core : Cores
        The bound core test.
    run : Run
        The threads to work on.

    Attributes
    ----------
    clusters : DisjointSets
        The cores that are linked so far.

    Examples
    --------
    >>> near = gd.Ball(1).bind(gd.Data([0, 1, 5]), gd.Run())
    >>> near.prepare()
    >>> gd.Textbook(near, gd.Additive(np.ones(3, int), 2), gd.Run()).cores()
    array([ True,  True, False])
    """

    def __init__(self, neighborhoods: Neighborhoods, core: Cores, run: Run) -> None:
        self.neighborhoods = neighborhoods
        self.core = core
        self.run = run
        self.rows = np.arange(neighborhoods.n)
        self.clusters = DisjointSets(neighborhoods.n)

    def cores(self) -> Mask:
        is_core = np.zeros(len(self.rows), bool)

        def tests(rows: Rows) -> Iterator[tuple[Rows, Mask]]:
            for block in map(Pairs.by_row, coalesced(self.neighborhoods.neighbors(rows))):
                yield block.rows, self.core.test(block)

        threads = self.neighborhoods.threads and self.core.threads
        for rows, passed in self.run.stream(tests, self.rows, threads):
            is_core[rows] = passed
        return is_core

    def links(self, is_core: Mask) -> Rows:
        if is_core.any():
            for pairs in self.pairs():
                self.clusters.link(pairs.p, pairs.q, is_core)
        return self.clusters.roots(self.rows)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        def cores_near(rows: Rows) -> Iterator[Pairs]:
            for pairs in coalesced(self.neighborhoods.neighbors(rows)):
                yield pairs.where(is_core[pairs.q])

        return self.run.stream(cores_near, np.flatnonzero(~is_core), self.neighborhoods.threads)

    def pairs(self) -> Iterator[Pairs]:
        """Each pair of neighbours once, except some that `clusters` has joined by then."""
        return self.run.stream(
            lambda positions: self.neighborhoods.pairs(positions, self.clusters.roots),
            self.rows,
            self.neighborhoods.threads,
        )
