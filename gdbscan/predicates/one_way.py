"""Searches of one-way relations, in which q may be a neighbour of p without the reverse.

An "arc" is a pair (p, q) of different rows where q is a neighbour of p. `StoredArcs` holds such a
relation in memory. `reverse`, `BothWays` and `EitherWay` are the bound forms of `.reversed()` and
`.symmetrized()`.

The method `pairs` lists arcs in any order, so reversing it is free. The method `neighbors` must
list each row's arcs together, so reversing that takes a pass over all arcs.
"""

import functools
import threading
from collections.abc import Iterable, Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Mask, Rows, batches
from gdbscan.data.graph import Graph
from gdbscan.pairs import PairBuffer, Pairs, coalesced
from gdbscan.predicates.checked import self_pairs
from gdbscan.predicates.combined import Either
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.runtime import rates
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run


class StoredArcs(Neighborhoods):
    """The one-way relation that has these blocks of arcs, each arc given once."""

    symmetric = False
    threads = True

    def __init__(self, n: int, blocks: Iterable[Pairs]) -> None:
        self.n = n
        self.blocks = list(blocks)

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        is_measured = all(arcs.distance is not None for arcs in self.blocks)
        for pairs in self._lists.edges(rows):
            yield pairs if is_measured else Pairs(pairs.p, pairs.q)

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        # Each thread gets a run of the positions below n, and lists the same share of the blocks.
        # So each block is listed exactly once.
        start = int(positions[0]) * len(self.blocks) // self.n
        stop = (int(positions[-1]) + 1) * len(self.blocks) // self.n
        return iter(self.blocks[start:stop])

    @functools.cached_property
    def _lists(self) -> Graph:
        blocks = [
            arcs._replace(distance=np.zeros(arcs.size)) if arcs.distance is None else arcs
            for arcs in self.blocks
        ]
        return Graph.of_blocks(self.n, [*blocks, self_pairs(np.arange(self.n))])


class _Redirected(Neighborhoods):
    """A relation that differs from `inner` only in the direction of its pairs."""

    needs_check = False

    def __init__(self, inner: Neighborhoods, run: Run) -> None:
        self.n = inner.n
        self.has_distances = inner.has_distances
        self.calls_function = inner.calls_function
        self.threads = inner.threads
        self.space = inner.space
        self.inner = inner
        self._run = run

    def prepare(self) -> None:
        self.inner.prepare()
        self.threads = self.inner.threads

    def effort(self) -> float:
        return self.inner.effort()

    def subset_effort(self) -> float:
        return self.inner.subset_effort()

    def rank(self, rows: Rows) -> Rows:
        return self.inner.rank(rows)

    def twins(self, rows: Rows) -> Rows | None:
        return self.inner.twins(rows)


def reverse(bound: Neighborhoods, run: Run) -> Neighborhoods:
    """The relation in which q is a neighbour of p if p is one of q here."""
    if bound.symmetric:
        return bound
    return bound.inner if isinstance(bound, _Transposed) else _Transposed(bound, run)


class _Transposed(_Redirected):
    """A one-way relation, reversed.

    The neighbours of a row come from a pass over all arcs. If the arcs outgrow the memory budget,
    the rows are cut into ranges ("windows") whose arcs fit, and one window is kept at a time. A row
    outside it is tested against all rows, until such tests have cost as much as the pass that loads
    its window.
    """

    symmetric = False

    def __init__(self, inner: Neighborhoods, run: Run) -> None:
        super().__init__(inner, run)
        self._lock = threading.Lock()
        self._window_of: Rows | None = None
        self._kept: dict[int, StoredArcs] = {}
        self._tests_per_pass = 0.0
        self._tests = 0

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        with self._lock:
            if self._window_of is None:
                self._window_of = self._plan_windows()
        windows = self._window_of[rows]
        for window in np.unique(windows).tolist():
            asked = rows[windows == window]
            with self._lock:
                stored = self._stored(window, len(asked))
            yield from stored.neighbors(asked) if stored else tested_against_all(self, asked)

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        return map(Pairs.flipped, self.inner.pairs(positions, joined))

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.inner.test(q, p)

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self.inner.distances(q, p)

    def take(self, rows: Rows) -> Neighborhoods | None:
        subset = self.inner.take(rows)
        return subset and reverse(subset, self._run)

    def _arcs(self) -> Iterator[Pairs]:
        def search(positions: Rows) -> Iterator[Pairs]:
            # With the identity as `joined`, no two rows count as linked, so no arc is skipped.
            return coalesced(self.pairs(positions, lambda rows: rows))

        return self._run.stream(search, np.arange(self.n), self.threads)

    def _plan_windows(self) -> Rows:
        """The window of each row. If one holds them all, it is loaded on the way."""
        sizes = np.ones(self.n, np.intp)
        buffer = PairBuffer(budget(self.n))
        for arcs in self._arcs():
            np.add.at(sizes, arcs.p, 1)
            buffer.add(arcs)
        window_of = np.zeros(self.n, np.intp)
        if not buffer.overflowed:
            self._kept = {0: StoredArcs(self.n, buffer.blocks)}
            return window_of
        for window, rows in enumerate(batches(sizes, max(budget(self.n), self.n))):
            window_of[rows] = window
        self._tests_per_pass = max(float(sizes.sum()), self.effort() / rates.PAIR)
        return window_of

    def _stored(self, window: int, asking: int) -> StoredArcs | None:
        """The arcs of a window, or None if it is still cheaper to test `asking` more rows.

        Loading a window drops the one that was kept before.
        """
        if window not in self._kept:
            self._tests += asking * self.n
            if self._tests < self._tests_per_pass:
                return None
            self._tests = 0
            self._kept = {}  # The old window is freed before the new one is filled.
            is_inside = np.asarray(self._window_of) == window
            blocks = coalesced(arcs.where(is_inside[arcs.p]) for arcs in self._arcs())
            self._kept = {window: StoredArcs(self.n, blocks)}
        return self._kept[window]


def tested_against_all(bound: Neighborhoods, rows: Rows) -> Iterator[Pairs]:
    """`neighbors`, by a `test` of these rows against every row."""
    for batch in batches(np.full(len(rows), bound.n), BLOCK // 8):
        p = np.repeat(rows[batch], bound.n)
        q = np.tile(np.arange(bound.n), len(rows[batch]))
        yield Pairs(p, q).where(bound.test(p, q))


class BothWays(_Redirected):
    """The pairs of a one-way relation that hold in both directions."""

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return map(self._mutual, coalesced(self.inner.neighbors(rows)))

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        for arcs in coalesced(self.inner.pairs(positions, joined)):
            yield self._mutual(arcs.where(arcs.p < arcs.q))

    def test(self, p: Rows, q: Rows) -> Mask:
        holds = self.inner.test(p, q)
        undecided = np.flatnonzero(holds)
        holds[undecided] = self.inner.test(q[undecided], p[undecided])
        return holds

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self.inner.distances(p, q) if self.has_distances else super().distances(p, q)

    def take(self, rows: Rows) -> Neighborhoods | None:
        subset = self.inner.take(rows)
        return subset and BothWays(subset, self._run)

    def _mutual(self, arcs: Pairs) -> Pairs:
        """Those of these arcs that hold the other way too."""
        return arcs.where(self.inner.test(arcs.q, arcs.p))


class EitherWay(_Redirected):
    """The pairs of a one-way relation that hold in at least one direction."""

    def __init__(self, inner: Neighborhoods, run: Run) -> None:
        super().__init__(inner, run)
        self._union = Either([inner, reverse(inner, run)])

    def prepare(self) -> None:
        self._union.prepare()
        self.threads = self.inner.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return self._union.neighbors(rows)

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        for arcs in coalesced(self.inner.pairs(positions, joined)):
            # A pair that holds both ways comes twice. So an arc from a higher row to a lower one is
            # kept only if its reverse does not hold.
            keep = arcs.p < arcs.q
            descending = np.flatnonzero(~keep)
            keep[descending] = ~self.inner.test(arcs.q[descending], arcs.p[descending])
            yield arcs.where(keep)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self._union.test(p, q)

    def distances(self, p: Rows, q: Rows) -> Floats:
        if not self.has_distances:
            return super().distances(p, q)
        # `a & b` gives infinity where a built-in operand rejects the arc. The reverse arc may pass.
        distance = self.inner.distances(p, q)
        refused = np.flatnonzero(distance == np.inf)
        distance[refused] = self.inner.distances(q[refused], p[refused])
        return distance

    def take(self, rows: Rows) -> Neighborhoods | None:
        subset = self.inner.take(rows)
        return subset and EitherWay(subset, self._run)
