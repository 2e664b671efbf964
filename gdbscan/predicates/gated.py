"""Core tests that bar some objects, whatever their neighbours."""

import numpy as np

from gdbscan.arrays import Mask, Rows, offsets
from gdbscan.engine.additive import Additive
from gdbscan.engine.one_pass import OnePass
from gdbscan.pairs import Block
from gdbscan.protocols.predicates import Answers, Cores, Neighborhoods
from gdbscan.protocols.spaces import Workers
from gdbscan.runtime.run import Run


class Gated(Cores):
    """A core is `allowed`, and passes the test `core` if there is one."""

    def __init__(self, allowed: Mask, core: Cores | None = None) -> None:
        self.allowed, self.core = allowed, core
        self.threads, self.monotone = (core.threads, core.monotone) if core else (True, True)

    def test(self, block: Block) -> Mask:
        passed, sizes = self.allowed[block.rows], np.diff(block.indptr)
        if self.core:
            neighbors = block.neighbors[np.repeat(passed, sizes)]
            asked = Block(block.rows[passed], offsets(sizes[passed]), neighbors)
            passed[passed] = self.core.test(asked)
        return passed

    def use_workers(self, workers: Workers) -> None:
        if self.core:
            self.core.use_workers(workers)

    def counting(self, counted: Mask) -> Cores:
        return Gated(self.allowed, self.core and self.core.counting(counted))

    def merged(self, sets: Rows, n: int) -> Cores | None:
        allowed, core = np.zeros(n, bool), self.core and self.core.merged(sets, n)
        allowed[sets] = self.allowed
        if (self.core and not core) or not np.array_equal(allowed[sets], self.allowed):
            return None
        return Gated(allowed, core)

    def one_pass(self, neighborhoods: Neighborhoods, run: Run) -> Answers | None:
        """The answers for an additive test, which need no whole neighbourhoods."""
        if not isinstance(self.core, Additive):
            return None
        tally = _Tally(self.core, self.allowed)
        # OnePass would stop early if the own weights were too little, or pass all at 0.
        enough = tally.weights.sum(dtype=float) >= tally.threshold > 0
        return OnePass(neighborhoods, tally, run) if enough else None


class _Tally(Additive):
    """A barred row weighs nothing to itself and never has enough, but counts for others."""

    def __init__(self, core: Additive, allowed: Mask) -> None:
        super().__init__(core.weights * allowed, core.threshold)
        self._core, self._allowed = core, allowed

    def add(self, totals: Rows, reached: Mask, owners: Rows, rows: Rows) -> None:
        self._core.add(totals, reached, owners, rows)
        reached &= self._allowed
