"""Balls in a space that grows: an ordinary index for the older rows, and a scan of the rest.

The index is built anew once the scans have cost as much as that does. Removed rows stay in it.
"""

import copy
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Rows
from gdbscan.data import Data
from gdbscan.engine.pairs import Pairs, budget, coalesced
from gdbscan.engine.run import Run
from gdbscan.indexes.base import Index, Need, Search
from gdbscan.indexes.choice import Choice, choose_index
from gdbscan.indexes.metric.pruning import PivotSearch
from gdbscan.predicates.ball import Balls
from gdbscan.spaces.base import Space
from gdbscan.spaces.claims import shell

_TILE_SECONDS = 0.05  # how long a scan may be deaf to Ctrl-C


@dataclass
class _Built:
    choice: Choice
    search: Search
    rows: Rows
    credit: float
    """The seconds that it took to build, less those of the scans since."""
    coordinates: Floats | None = None
    """Under an index with pivots, the distances to them from the later rows."""


class Members:
    def __init__(self, space: Space, eps: float, index: str | Index) -> None:
        self.space, self.eps, self._index = space, eps, index
        self._built: _Built | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_built": None}

    def extended(self, data: Data) -> "Members":
        members = Members(self.space.extended(data), self.eps, self._index)
        members._built = copy.copy(self._built)
        return members

    def stats(self) -> dict[str, Any]:
        name, _, _, reason = self._built.choice if self._built else (None, 0, 0, "none is built")
        return {"index": name, "reason": reason, "distance_calls": self.space.calls.value}

    def within(self, rows: Rows, run: Run) -> Iterator[Pairs]:
        """Each pair of these distinct rows' balls once. A ball may come in several blocks."""
        if not len(rows):
            return
        built = self._ready(rows, run)
        threads = self.space.threads and built.search.threads
        for pairs in run.stream(lambda some: coalesced(self._balls(built, some)), rows, threads):
            self.space.confirm(pairs, self.eps)
            yield pairs

    def for_engine(self, run: Run) -> Balls:
        return Balls(self.space, self.eps, self._index, run)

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
        self._built = _Built(choice, search, np.arange(space.n), time.perf_counter() - started)
        return self._built

    def _balls(self, built: _Built, rows: Rows) -> Iterator[Pairs]:
        search = built.search
        known = rows if search.space is self.space else rows[rows < search.n]
        if len(known):
            yield from search.within(known, self.eps)
        if len(known) < len(rows):
            for some, others in self._tiles(rows[rows >= search.n], built.rows):
                yield self.space.within(some, others, self.eps)
        for some, others in self._tiles(rows, np.arange(search.n, self.space.n)):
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


class Queries:
    """Queries for the length of one update. It keeps the first one's answer, if that is small."""

    def __init__(self, members: Members, run: Run) -> None:
        self.members, self.run = members, run
        self._kept: tuple[Rows, list[Pairs]] | None = None

    def __call__(self, rows: Rows) -> Iterator[Pairs]:
        """`rows` are distinct and ascending."""
        if self._kept is None:
            yield from self._keeping(rows)
            return
        asked, blocks = self._kept
        known = asked[np.minimum(asked.searchsorted(rows), len(asked) - 1)] == rows
        if (count := np.count_nonzero(known)) == len(asked):
            yield from blocks
        elif count:
            yield from (pairs.where(np.isin(pairs.p, rows[known])) for pairs in blocks)
        yield from self.members.within(rows[~known], self.run)

    def _keeping(self, rows: Rows) -> Iterator[Pairs]:
        blocks, room = [], budget(self.members.space.n)
        for pairs in self.members.within(rows, self.run):
            room -= pairs.size
            blocks.append(pairs)
            if room < 0:
                blocks.clear()
            yield pairs
        if room >= 0 and len(rows):
            self._kept = rows, blocks
