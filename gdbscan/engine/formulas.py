"""Core tests that combine others, as `a & b` and `a | b` do once they are bound to data.

They are classes of the engine so that it can take them apart, and decide each operand in the
quickest way. `engine/cores_first.py` does that.

The methods after `test` are those of `Cores`, and each passes on to the operands. `counting`
ignores some neighbours, `merged` tests sets of duplicates, and `take` tests a subset of the rows.
"""

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.pairs import Block
from gdbscan.protocols.cores import Cores
from gdbscan.protocols.spaces import Workers


class ShortCircuit(Cores):
    """`first & second` if `ask_if` is True, and `first | second` if it is False.

    The second test is asked only about the rows for which the first gives `ask_if`.
    """

    def __init__(self, first: Cores, second: Cores, ask_if: bool) -> None:
        self.first = first
        self.second = second
        self.ask_if = ask_if
        self.threads = first.threads and second.threads
        self.monotone = first.monotone and second.monotone
        self.needs_distances = first.needs_distances or second.needs_distances

    def test(self, block: Block) -> Mask:
        passed = self.first.test(block)
        undecided = passed == self.ask_if
        passed[undecided] = self.second.test(block.of_rows(undecided))
        return passed

    def use_workers(self, workers: Workers) -> None:
        self.first.use_workers(workers)
        self.second.use_workers(workers)

    def counting(self, counted: Mask) -> Cores:
        first = self.first.counting(counted)
        return ShortCircuit(first, self.second.counting(counted), self.ask_if)

    def merged(self, sets: Rows, n: int) -> Cores | None:
        first = self.first.merged(sets, n)
        second = self.second.merged(sets, n)
        if first is None or second is None:
            return None
        return ShortCircuit(first, second, self.ask_if)


class Gated(Cores):
    """A test behind a mask: a row is a core if it is `allowed` and passes the test `core`.

    Without a test, the mask itself gives the cores.
    """

    def __init__(self, allowed: Mask, core: Cores | None = None) -> None:
        self.allowed = allowed
        self.core = core
        self.threads = core is None or core.threads
        self.monotone = core is None or core.monotone
        self.needs_distances = core is not None and core.needs_distances

    def test(self, block: Block) -> Mask:
        passed = self.allowed[block.rows]
        if self.core:
            passed[passed] = self.core.test(block.of_rows(passed))
        return passed

    def use_workers(self, workers: Workers) -> None:
        if self.core:
            self.core.use_workers(workers)

    def counting(self, counted: Mask) -> Cores:
        return Gated(self.allowed, self.core.counting(counted) if self.core else None)

    def merged(self, sets: Rows, n: int) -> Cores | None:
        allowed = np.zeros(n, bool)
        allowed[sets] = self.allowed
        if not np.array_equal(allowed[sets], self.allowed):
            return None  # Some set has both allowed and barred rows.
        if self.core is None:
            return Gated(allowed)
        core = self.core.merged(sets, n)
        return None if core is None else Gated(allowed, core)

    def take(self, rows: Rows) -> Cores:
        return Gated(self.allowed[rows], self.core.take(rows) if self.core else None)


def ungated(core: Cores, n: int) -> tuple[Mask, Cores | None]:
    """Split a test into a new mask of the rows that it allows, and the test behind that, if any."""
    allowed = np.ones(n, bool)
    rest: Cores | None = core
    while isinstance(rest, Gated):
        allowed &= rest.allowed
        rest = rest.core
    return allowed, rest
