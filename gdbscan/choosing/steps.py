"""The engine's answers at many radii, from pairs that are stored once. `radii.py` uses them.

A *step* is the position of a radius among the ascending radii. Each stored pair counts from some
step on. A pair waits until both of its ends are cores, and then links them.

Clusters only merge from one step to the next, so each step starts from those of the last. But if
the core predicate is not monotone, a core may stop being one. All pairs are then linked anew.
"""

import functools
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Array, Floats, Groups, Mask, Rows, batches, offsets, ranges
from gdbscan.engine.additive import Additive
from gdbscan.engine.textbook import Textbook
from gdbscan.engine.union_find import DisjointSets
from gdbscan.hierarchy.reachability import ReachabilityGraph
from gdbscan.pairs import Block, PairBuffer, Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run


class _Overflow(Exception):
    """Stops a search whose pairs have outgrown the budget."""


def from_all_pairs(
    radii: Floats, balls: Neighborhoods, core: Cores, run: Run
) -> "StoredSteps | None":
    """Answers from every pair within the largest radius, or None if those do not fit."""
    buffer = PairBuffer(budget(balls.n))
    with run.step("pairs"):
        balls.prepare()
        for pairs in Textbook(balls, core, run).pairs():
            if not buffer.add(with_distances(pairs, balls)):
                return None
    pairs = buffer.concatenated()
    by_step = _PairsByStep(balls.n, len(radii), pairs, first_steps(radii, pairs))
    if isinstance(core, Additive):
        return StoredSteps(by_step, _cores_by_sums(by_step, core))
    return StoredSteps(by_step, _cores_by_tests(by_step, core, run))


def from_forest(radii: Floats, balls: Balls, core: Cores, run: Run) -> "StoredSteps | None":
    """Answers from a spanning forest and the core balls, or None if those do not fit.

    The forest's edges link the cores, and their `distance` is the mutual reachability. A core ball,
    the rows within a row's core distance, has plain distances and serves to place border objects.
    """
    core_balls = PairBuffer(budget(balls.n))

    def keep(pairs: Pairs) -> None:
        if not core_balls.add(pairs):
            raise _Overflow

    try:
        core_distances, forest = ReachabilityGraph(balls, core, run).spanning_forest(keep)
    except _Overflow:
        return None
    core_from = radii.searchsorted(core_distances)  # By row: the first step at which it is a core.
    kept = [forest]
    steps = [first_steps(radii, forest)]
    for pairs in core_balls.blocks:
        # A pair matters only while p is a border object, with q as one of its cores.
        start = np.maximum(first_steps(radii, pairs), core_from[pairs.q])
        matters = start < core_from[pairs.p]
        kept.append(pairs.where(matters))
        steps.append(start[matters])
    by_step = _PairsByStep(balls.n, len(radii), Pairs.concatenate(kept), np.concatenate(steps))
    return StoredSteps(by_step, (core_from <= step for step in range(len(radii))))


def with_distances(pairs: Pairs, balls: Neighborhoods) -> Pairs:
    if pairs.distance is not None:
        return pairs
    return pairs._replace(distance=balls.distances(pairs.p, pairs.q))


def first_steps(radii: Floats, pairs: Pairs) -> Rows:
    """For each pair, the first step whose radius takes it in."""
    return radii.searchsorted(np.asarray(pairs.distance))


class _PairsByStep:
    """Pairs of the rows below n, sorted by the step from which each counts."""

    def __init__(self, n: int, n_steps: int, pairs: Pairs, steps: Rows) -> None:
        groups = Groups(steps, n_steps)
        self.n = n
        self.n_steps = n_steps
        self.pairs = pairs.where(groups.rows)
        self.starts = groups.starts

    def new_at(self, step: int) -> Pairs:
        return self.pairs.where(slice(self.starts[step], self.starts[step + 1]))

    def up_to(self, step: int) -> Pairs:
        return self.pairs.where(slice(self.starts[step + 1]))


class StoredSteps:
    """The stored pairs, and an iterator over the cores at each of `n_steps` steps."""

    def __init__(self, by_step: _PairsByStep, cores_by_step: Iterator[Mask]) -> None:
        self.n_steps = by_step.n_steps
        self._by_step = by_step
        self._cores_by_step = cores_by_step

    def answers(self, run: Run) -> Iterator[Answers]:
        """The answers of each step in turn."""
        by_step = self._by_step
        last = None
        for step in range(self.n_steps):
            with run.step("cores"):
                is_core = next(self._cores_by_step)
            with run.step("links"):
                if last is None or (last.is_core & ~is_core).any():
                    sets = DisjointSets(by_step.n)
                    roots = np.arange(by_step.n)
                    blocks = [by_step.up_to(step)]
                else:
                    blocks = [last.waiting, by_step.new_at(step)]
                waiting = [pairs.where(~sets.link(pairs.p, pairs.q, is_core)) for pairs in blocks]
                roots = sets.roots(roots)
                last = _StepAnswers(is_core, roots, Pairs.concatenate(waiting))
            del blocks, waiting
            yield last


class _StepAnswers(Answers):
    """The answers of one step, with the pairs that are `waiting` for a second core."""

    def __init__(self, is_core: Mask, roots: Rows, waiting: Pairs) -> None:
        self.is_core = is_core
        self.waiting = waiting
        self._roots = roots

    def cores(self) -> Mask:
        return self.is_core

    def links(self, is_core: Mask) -> Rows:
        return self._roots

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        # A waiting pair has at most one core, so if `q` is that core, `p` is a border object.
        both_ways = self.waiting, self.waiting.flipped()
        yield Pairs.concatenate(pairs.where(is_core[pairs.q]) for pairs in both_ways)


def _cores_by_sums(by_step: _PairsByStep, core: Additive) -> Iterator[Mask]:
    """The cores at each step, from a running total of each row's neighbours' weights."""
    totals = core.weights.copy()
    is_core = totals >= core.threshold
    for step in range(by_step.n_steps):
        pairs = by_step.new_at(step)
        core.add(totals, is_core, pairs.p, pairs.q)
        core.add(totals, is_core, pairs.q, pairs.p)
        yield is_core.copy()


def _cores_by_tests(by_step: _PairsByStep, core: Cores, run: Run) -> Iterator[Mask]:
    """The cores at each step. A row is tested again only if a new neighbour can change that."""
    balls = _BallsByStep(by_step, core.needs_distances)

    def test(rows: Rows, step: int) -> Iterator[tuple[Rows, Mask]]:
        return ((block.rows, core.test(block)) for block in balls.at(step, rows))

    is_core = np.zeros(by_step.n, bool)
    for step in range(by_step.n_steps):
        needs_test = np.full(by_step.n, step == 0)
        pairs = by_step.new_at(step)
        needs_test[pairs.p] = True
        needs_test[pairs.q] = True
        if core.monotone:
            needs_test &= ~is_core
        test_now = functools.partial(test, step=step)
        for rows, passed in run.stream(test_now, np.flatnonzero(needs_test), core.threads):
            is_core[rows] = passed
        yield is_core.copy()


class _BallsByStep:
    """Each row's ball at the largest radius, as adjacency lists. An entry knows its first step."""

    def __init__(self, by_step: _PairsByStep, keeps_distances: bool) -> None:
        # The entries are each pair, each pair flipped, and each row with itself.
        p, q, distance = by_step.pairs
        rows = np.arange(by_step.n)
        entries = Pairs(np.concatenate([p, q, rows]), np.concatenate([q, p, rows]))
        order = np.argsort(entries.keys())

        def by_entry(by_pair: Array) -> Array:
            return np.concatenate([by_pair, by_pair, np.zeros(by_step.n, by_pair.dtype)])[order]

        steps = np.repeat(np.arange(by_step.n_steps, dtype=np.int32), np.diff(by_step.starts))
        self._steps = by_entry(steps)
        self._distances = by_entry(np.asarray(distance)) if keeps_distances else None
        self._neighbors = entries.q[order]
        self._sizes = np.bincount(entries.p)
        self._starts = offsets(self._sizes)

    def at(self, step: int, rows: Rows) -> Iterator[Block]:
        """The balls of these rows at a step."""
        for batch in batches(self._sizes[rows]):
            some = rows[batch]
            entries = ranges(self._starts[some], self._sizes[some])
            is_near = self._steps[entries] <= step
            # At the start of each row's list, count the near entries that come before it.
            indptr = offsets(is_near)[offsets(self._sizes[some])]
            entries = entries[is_near]
            distances = None if self._distances is None else self._distances[entries]
            yield Block(some, indptr, self._neighbors[entries]).with_distances(distances)
