"""The plainest implementation of the engine's three questions, which `engine/gdbscan.py` states.

It finds the cores, the links between cores and the cores next to each other object by one pass over
the neighbourhoods each. That is right for any two predicates, so the quicker implementations
subclass it and override single steps.
"""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.engine.formulas import ungated
from gdbscan.engine.union_find import DisjointSets
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run

T = TypeVar("T")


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
        is_core, core = ungated(self.core, len(self.rows))
        if core is not None:
            for rows, passed in self.tests(core, np.flatnonzero(is_core)):
                is_core[rows] = passed
        return is_core

    def links(self, is_core: Mask) -> Rows:
        if is_core.any():
            for _ in self.map_pairs(lambda pairs: self.clusters.link(pairs.p, pairs.q, is_core)):
                pass
        return self.clusters.all_roots(self.run)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        def cores_near(rows: Rows) -> Iterator[Pairs]:
            for pairs in coalesced(self.neighborhoods.neighbors(rows)):
                yield pairs.where(is_core[pairs.q])

        return self.run.stream(cores_near, np.flatnonzero(~is_core), self.neighborhoods.threads)

    def tests(self, core: Cores, rows: Rows) -> Iterator[tuple[Rows, Mask]]:
        """These rows in blocks, and whether the whole neighbourhood of each passes the test."""

        def test(some: Rows) -> Iterator[tuple[Rows, Mask]]:
            for pairs in coalesced(self.neighborhoods.neighbors(some)):
                if core.needs_distances:
                    pairs = measured(pairs, self.neighborhoods)
                block = pairs.by_row(core.needs_distances)
                yield block.rows, core.test(block)

        return self.run.stream(test, rows, self.neighborhoods.threads and core.threads)

    def pairs(self) -> Iterator[Pairs]:
        """Each pair of neighbours once, except some that `clusters` has joined by then."""
        return self.run.stream(self.pairs_at, self.rows, self.neighborhoods.threads)

    def pairs_at(self, positions: Rows) -> Iterator[Pairs]:
        """One thread's share of `pairs`."""
        return self.neighborhoods.pairs(positions, self.clusters.roots)

    def map_pairs(self, step: Callable[[Pairs], T]) -> Iterator[T]:
        """`step` of each block of `pairs`, taken on the thread that found the block.

        A small input counts and links in NumPy, which only the calling thread may do.
        """
        if not self.clusters.suits_threads:
            return map(step, self.pairs())
        return self.run.stream(
            lambda positions: map(step, self.pairs_at(positions)),
            self.rows,
            self.neighborhoods.threads,
        )


def measured(pairs: Pairs, neighborhoods: Neighborhoods) -> Pairs:
    """The same pairs with their distances. A row is at 0 from itself."""
    if pairs.distance is not None:
        return pairs
    distance = np.zeros(pairs.size)
    others = np.flatnonzero(pairs.p != pairs.q)
    distance[others] = neighborhoods.distances(pairs.p[others], pairs.q[others])
    return pairs._replace(distance=distance)


def lists(neighborhoods: Neighborhoods, rows: Rows, run: Run) -> Iterator[Pairs]:
    """The neighbourhoods of these rows, searched on threads."""
    return run.stream(
        lambda chunk: coalesced(neighborhoods.neighbors(chunk)), rows, neighborhoods.threads
    )
