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
from gdbscan.protocols.predicates import Joined, Neighborhoods, nothing_joined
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
        """The arcs by row. A graph needs lengths, so arcs that have none get zeros."""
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
    """A one-way relation, reversed."""

    symmetric = False

    def __init__(self, inner: Neighborhoods, run: Run) -> None:
        super().__init__(inner, run)
        self._lock = threading.Lock()
        self._windows: _Windows | None = None  # The first call of `neighbors` makes them.

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        with self._lock:
            if self._windows is None:
                self._windows = _Windows(self.inner, self._run)
        window_of = self._windows.of_row[rows]
        for window in np.unique(window_of).tolist():
            asked = rows[window_of == window]
            with self._lock:
                stored = self._windows.arcs_if_worthwhile(window, len(asked))
            yield from stored.neighbors(asked) if stored else tested_against_all(self, asked)

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        return map(Pairs.flipped, self.inner.pairs(positions, joined))

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.inner.test(q, p)

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self.inner.distances(q, p)

    def take(self, rows: Rows) -> Neighborhoods | None:
        subset = self.inner.take(rows)
        return None if subset is None else reverse(subset, self._run)


class _Windows:
    """The reversed arcs of `forward`, by row, for one range of rows (a "window") at a time.

    Each window's arcs fit the memory budget, and loading one takes a pass over all arcs. So the
    caller tests rows of other windows against all rows, until that has cost as much as a pass.
    """

    def __init__(self, forward: Neighborhoods, run: Run) -> None:
        n = self._n = forward.n
        self._forward = forward
        self._run = run
        self.of_row = np.zeros(n, np.intp)
        self._loaded: dict[int, StoredArcs] = {}  # It has at most one window.
        self._tests_since_loading = 0
        sizes = np.ones(n, np.intp)
        buffer = PairBuffer(budget(n))
        for arcs in self._all_arcs():
            np.add.at(sizes, arcs.p, 1)
            buffer.add(arcs)
        if not buffer.overflowed:  # One window holds them all.
            self._loaded[0] = StoredArcs(n, buffer.blocks)
            return
        for window, rows in enumerate(batches(sizes, max(budget(n), n))):
            self.of_row[rows] = window
        self._tests_per_pass = max(float(sizes.sum()), forward.effort() / rates.PAIR)

    def arcs_if_worthwhile(self, window: int, n_asking: int) -> StoredArcs | None:
        """The arcs of a window, or None if it is still cheaper to test so many more rows."""
        if window not in self._loaded:
            self._tests_since_loading += n_asking * self._n
            if self._tests_since_loading >= self._tests_per_pass:
                self._load(window)
        return self._loaded.get(window)

    def _load(self, window: int) -> None:
        self._tests_since_loading = 0
        self._loaded.clear()  # The old window is freed before the new one is filled.
        is_inside = self.of_row == window
        blocks = coalesced(arcs.where(is_inside[arcs.p]) for arcs in self._all_arcs())
        self._loaded[window] = StoredArcs(self._n, blocks)

    def _all_arcs(self) -> Iterator[Pairs]:
        def search(positions: Rows) -> Iterator[Pairs]:
            return coalesced(map(Pairs.flipped, self._forward.pairs(positions, nothing_joined)))

        return self._run.stream(search, np.arange(self._n), self._forward.threads)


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
        return None if subset is None else BothWays(subset, self._run)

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
        return None if subset is None else EitherWay(subset, self._run)
