"""Balls in a space that grows: an ordinary index for the older rows, and a scan of the rest.

A dynamic index, such as the M-tree, takes in those rows at the next update. Any other is built anew
once the scans have cost as much as that does. Removed rows stay in it.
"""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Rows
from gdbscan.data import Data
from gdbscan.incremental.graph import Graph
from gdbscan.incremental.table import distinct, shallow
from gdbscan.indexes.choice import Choice, choose_index
from gdbscan.indexes.metric.pivot_table import PivotSearch
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.ball import Ball, Balls
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import shell

_TILE_SECONDS = 0.05  # how long a scan may be deaf to Ctrl-C


@dataclass
class _Built:
    choice: Choice
    search: Search
    credit: float
    """The seconds that it took to build, less those of the scans since."""
    coordinates: Floats | None = None
    """Under an index with pivots, the distances to them from the later rows."""


class Members:
    def __init__(self, space: Space, ball: Ball) -> None:
        self.space, self.eps, self._index = space, space.radius(ball.eps), ball.index
        self.graph = Graph(space.n)
        self._built: _Built | None = None
        self._all = np.arange(space.n)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_built": None}

    def extended(self, data: Data, run: Run) -> "Members":
        """Only the new rows may ask for their balls until the graph has `announce`d them."""
        built = self._caught_up(run)
        members = shallow(self)
        members.space, members._built = self.space.extended(data), shallow(built)
        if len(self._all) < members.space.n:
            members._all = np.arange(members.space.n * 5 // 4)
        self.graph.extend(self.space.n, data.n)
        return members

    def stats(self) -> dict[str, Any]:
        name, _, _, reason = (
            self._built.choice[:4] if self._built else (None, 0, 0, "none is built")
        )
        return {"index": name, "reason": reason, "distance_calls": self.space.calls.value}

    def within(self, rows: Rows, run: Run) -> Iterator[Pairs]:
        """Each pair of these ascending rows' balls once. A ball may come in several blocks."""
        known = self.graph.knows(rows)
        if count := np.count_nonzero(known):
            yield from self.graph.balls(rows[known])
        if count < len(rows):
            yield from self.graph.learning(rows[~known], self._search(rows[~known], run))

    def ball(self, row: int, run: Run) -> list[int]:
        """The same for a loop in Python."""
        if (ball := self.graph.ball(row)) is None:
            ball = Pairs.concatenate(self.within(np.array([row]), run)).q.tolist()
        return ball

    def expect(self, rows: Rows, run: Run) -> None:
        """Search at once for balls that would be asked for one by one."""
        if len(unknown := rows[~self.graph.knows(rows)]):
            deque(self.within(distinct(unknown), run), 0)

    def for_engine(self, run: Run) -> Balls:
        return Balls(self.space, self.eps, self._index, run)

    def _search(self, rows: Rows, run: Run) -> Iterator[Pairs]:
        self.space.spot_check(self.eps)  # the index may date from a time of one object
        built = self._ready(rows, run)
        threads = self.space.threads and built.search.threads
        blocks = (
            run.stream(lambda some: coalesced(self._balls(built, some)), rows, threads)
            if len(rows) > 1
            else self._balls(built, rows)
        )
        for pairs in blocks:
            self.space.confirm(pairs, self.eps)
            yield pairs

    def _caught_up(self, run: Run) -> _Built:
        """The index's upkeep, before new rows come that may not stay."""
        built, space = self._built, self.space
        if built and built.search.n < space.n and type(built.search).insert is not Search.insert:
            self._built = None  # half an insertion is built anew
            built.search.insert(space)
            self._built = _Built(built.choice, built.search, built.credit)
        elif built and 2 * (space.n - built.search.n) * space.cost > built.credit:
            return self._build(run)
        return self._built or self._build(run)

    def _ready(self, rows: Rows, run: Run) -> _Built:
        built, space = self._built, self.space
        if built is None:
            return self._build(run)
        old = built.search.n
        if old == space.n:
            return built
        # The extended search replaces the other, so that what it caches is kept.
        if built.search.space is not space:
            built.search = built.search.extended(space) or built.search
        strangers = 0 if built.search.space is space else np.count_nonzero(rows >= old)
        seconds = (len(rows) * (space.n - old) + strangers * old * (strangers > 1)) * space.cost
        if seconds > built.credit:
            return self._build(run)
        if isinstance(built.search, PivotSearch) and built.search.space is space:
            pivots = built.search.pivots
            known = pivots.table[:0] if built.coordinates is None else built.coordinates
            if len(new := np.arange(old + len(known), space.n)):
                built.coordinates = np.vstack([known, pivots.coordinates(space, new)])
        return built

    def _build(self, run: Run) -> _Built:
        started, space, need = time.perf_counter(), self.space, Need(self.eps)
        # Objects that are members already must not be refused for the named index's sake.
        unfit = self._built is not None and self._built.choice.plan.refusal(space, need)
        choice = choose_index("auto" if unfit else self._index, space, need)
        search = choice.build(space, need, run)
        self._built = _Built(choice, search, time.perf_counter() - started)
        return self._built

    def _balls(self, built: _Built, rows: Rows) -> Iterator[Pairs]:
        search, n = built.search, self.space.n
        known = rows if search.space is self.space else rows[rows < search.n]
        if len(known) < len(rows):
            for some, others in self._tiles(rows[rows >= search.n], self._all[:n]):
                yield self.space.within(some, others, self.eps)
        if not len(known):
            return
        yield from search.within(known, self.eps)
        for some, others in self._tiles(known, self._all[search.n : n]):
            started = time.perf_counter()
            pairs = self._recent(built, some, others)
            built.credit -= time.perf_counter() - started
            yield pairs

    def _recent(self, built: _Built, rows: Rows, others: Rows) -> Pairs:
        search, table = built.search, built.coordinates
        if table is None or not isinstance(search, PivotSearch):
            return self.space.within(rows, others, self.eps)
        own = search.pivots.table[np.minimum(rows, search.n - 1)]
        own[rows >= search.n] = table[rows[rows >= search.n] - search.n]
        low, high = shell(own, self.eps)
        possible = np.ones((len(rows), len(others)), bool)
        for least, most, column in zip(low.T, high.T, table[others - search.n].T, strict=True):
            possible &= (least[:, None] <= column) & (column <= most[:, None])
        i, j = np.nonzero(possible)
        return self.space.close(rows[i], others[j], self.eps)

    def _tiles(self, rows: Rows, others: Rows) -> Iterator[tuple[Rows, Rows]]:
        area = int(min(2 * BLOCK, _TILE_SECONDS / self.space.cost + 1))
        height = min(len(rows), area, 256)
        for top in range(0, len(rows), height):
            for left in range(0, len(others), area // height):
                yield rows[top : top + height], others[left : left + area // height]
