"""The three questions, answered from whole neighbourhoods. Right for any two predicates."""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.engine.union_find import DisjointSets
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.predicates import Answers, Cores, Neighborhoods
from gdbscan.runtime.run import Run


class Textbook(Answers):
    """A pass over the data for each question. A fast path overrides the ones it does better."""

    def __init__(self, neighborhoods: Neighborhoods, core: Cores, run: Run) -> None:
        self.neighborhoods, self.core, self.run = neighborhoods, core, run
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
