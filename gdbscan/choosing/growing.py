"""The engine's three questions, asked again at each step of a growing radius."""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Groups, Mask, Rows, batches, offsets, ranges
from gdbscan.engine.additive import Additive
from gdbscan.engine.union_find import DisjointSets
from gdbscan.pairs import Block, Pairs
from gdbscan.protocols.predicates import Answers, Cores
from gdbscan.runtime.run import Run


class Growing(Answers):
    """Each pair arrives at its step, and waits until both of its ends are cores.

    Clusters only merge until a core stops being one. Then they are linked anew.
    """

    masks: Iterator[Mask]
    """The cores at each step."""

    def __init__(self, n: int, steps: int, pairs: Pairs, arrivals: Rows) -> None:
        by_step = Groups(arrivals, steps)
        self.n, self.steps = n, steps
        self.pairs, self.starts = pairs.where(by_step.rows), by_step.starts
        self._step, self._was_core = -1, np.ones(n, bool)

    def arriving(self, step: int) -> Pairs:
        return self.pairs.where(slice(self.starts[step], self.starts[step + 1]))

    def cores(self) -> Mask:
        self._step += 1
        return next(self.masks)

    def links(self, is_core: Mask) -> Rows:
        if self._step == 0 or (self._was_core & ~is_core).any():
            self._sets, self._roots = DisjointSets(self.n), np.arange(self.n)
            blocks = [self.pairs.where(slice(self.starts[self._step + 1]))]
        else:
            blocks = [self._waiting, self.arriving(self._step)]
        self._waiting: Pairs = Pairs.concatenate(
            pairs.where(~self._sets.link(pairs.p, pairs.q, is_core)) for pairs in blocks
        )
        self._was_core, self._roots = is_core, self._sets.roots(self._roots)
        return self._roots

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        both_ways = self._waiting, self._waiting.flipped()
        yield Pairs.concatenate(way.where(is_core[way.q]) for way in both_ways)


def cores_by_radius(growing: Growing, core: Cores, run: Run) -> Iterator[Mask]:
    """The cores at each step, where `growing` has every pair of neighbours."""
    return _added(growing, core) if isinstance(core, Additive) else _tested(growing, core, run)


def _added(growing: Growing, core: Additive) -> Iterator[Mask]:
    totals = core.weights.copy()
    is_core = totals >= core.threshold
    for pairs in map(growing.arriving, range(growing.steps)):
        core.add(totals, is_core, pairs.p, pairs.q)
        core.add(totals, is_core, pairs.q, pairs.p)
        yield is_core.copy()


def _tested(growing: Growing, core: Cores, run: Run) -> Iterator[Mask]:
    """A row is tested again only if it has gained a neighbour, and that can change the answer."""
    n, (p, q, _), rows = growing.n, growing.pairs, np.arange(growing.n)
    arrivals = np.repeat(np.arange(growing.steps, dtype=np.int32), np.diff(growing.starts))
    arrivals = np.concatenate([arrivals, arrivals, np.zeros(n, np.int32)])
    every = Pairs(np.concatenate([p, q, rows]), np.concatenate([q, p, rows]))
    order, sizes = np.argsort(every.keys()), np.bincount(every.p)
    neighbors, arrivals, starts = every.q[order], arrivals[order], offsets(sizes)
    del every, order

    def tests(rows: Rows) -> Iterator[tuple[Rows, Mask]]:
        for some in (rows[batch] for batch in batches(sizes[rows])):
            places = ranges(starts[some], sizes[some])
            near = arrivals[places] <= step
            block = Block(some, offsets(near)[offsets(sizes[some])], neighbors[places[near]])
            yield some, core.test(block)

    is_core = np.zeros(n, bool)
    for step in range(growing.steps):
        changed, pairs = np.full(n, step == 0), growing.arriving(step)
        changed[pairs.p] = changed[pairs.q] = True
        changed &= ~(is_core & core.monotone)
        for some, passed in run.stream(tests, np.flatnonzero(changed), core.threads):
            is_core[some] = passed
        yield is_core.copy()
