"""Balls and nearest neighbours from blocked products. Sketches propose; the reference decides."""

import copy
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Rows, ranges, run_starts
from gdbscan.domains.vectors.products import Askers, propose
from gdbscan.domains.vectors.sketch import Sketches
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import LANES
from gdbscan.engine.additive import Additive
from gdbscan.engine.one_pass import OnePass
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.protocols import Answers, Cores, Joined, Neighborhoods
from gdbscan.engine.run import Run
from gdbscan.indexes.base import Search
from gdbscan.spaces.base import Space

_ROWS = 192  # that search together: their sketches stay in the cache while the panels pass
_UNLABELLED = np.empty(0)


class _Proposals(NamedTuple):
    """The asker `i` and the row `q` have a square between `lower` and `upper`."""

    i: Rows
    q: Rows
    lower: Floats
    upper: Floats


class BlockSearch(Search):
    threads = True
    space: Vectors

    def __init__(self, space: Vectors) -> None:
        super().__init__(space)
        self._sketches = Sketches(space.points)
        self._frame, self._panels = self._sketches.frame, self._sketches.panels
        self._errors = self._frame.errors(self._panels.squares).ravel()

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self.nearest(rows, 0, eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        k = k if k < self.n else 0
        rows = rows[np.argsort(self._sketches.place[np.minimum(rows, self.n - 1)], kind="stable")]
        height = _ROWS
        while len(rows):
            pairs = self._whole_balls(rows[:height], k, eps)
            if pairs is None:
                height = max(1, height // 4)
            else:
                yield pairs.nearest(k) if k else pairs
                rows = rows[height:]

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        return (self._decided(*found, eps) for found in self._ahead(turns, eps, joined))

    def unmeasured_pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """`pairs` without distances: only a pair near the threshold is measured."""
        limit = self.space.limit(eps)
        for rows, (i, q, _, upper) in self._ahead(turns, eps, joined):
            near = upper < limit * self._frame.scale**2
            doubtful = np.flatnonzero(~near)
            near[doubtful] = self.space.sums(rows[i[doubtful]], q[doubtful]) <= limit
            yield Pairs(rows[i], q).where(near)

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        return _BlockPass(self, eps, balls, core, run) if isinstance(core, Additive) else None

    def extended(self, space: Space) -> Search:
        assert isinstance(space, Vectors)
        search = copy.copy(self)
        search.space = space
        return search

    def _whole_balls(self, rows: Rows, k: int, eps: float) -> Pairs | None:
        """None if these rows have too many neighbours for one block."""
        askers, found, size = self._askers(rows, k, eps), [], 0
        for proposals in self._scan(rows, askers, None):
            found.append(proposals)
            size += len(proposals.i)
            if size > 2 * BLOCK and len(rows) > 1:
                return None
        whole = _Proposals(*map(np.concatenate, zip(*found, strict=True)))
        keep = np.flatnonzero(~(whole.lower > askers.limits[whole.i]))
        return self._decided(rows, _Proposals(*(part[keep] for part in whole)), eps)

    def _ahead(self, turns: Rows, eps: float, joined: Joined) -> Iterator[tuple[Rows, _Proposals]]:
        """A turn is a row in the order of the places, and looks at later places."""
        ordered = self._sketches.rows[turns]
        starts = run_starts(self._sketches.group[ordered]).tolist()
        for start, stop in itertools.pairwise([*starts, len(ordered)]):
            for rows in np.array_split(ordered[start:stop], -((start - stop) // _ROWS)):
                askers = self._askers(rows, 0, eps)._replace(after=self._sketches.place[rows])
                yield from ((rows, found) for found in self._scan(rows, askers, joined))

    def _askers(self, rows: Rows, k: int, eps: float) -> Askers:
        if rows.max() < self.n:
            panel, lane = np.divmod(self._sketches.place[rows], LANES)
            sketches, squares = (
                self._panels.sketches[panel, :, lane],
                self._panels.squares[panel, :, lane],
            )
        else:
            sketches, squares = self._frame.sketch(self.space.points[rows])
        limit = self.space.limit(eps) * self._frame.scale**2 * (1 + 1e-6) + self._slack
        return Askers(
            np.ascontiguousarray(-2 * sketches),
            np.ascontiguousarray(squares),
            self._frame.errors(squares),
            np.full(len(rows), -1),
            np.full(len(rows), min(limit, 1e38), np.float32),
            np.full((len(rows), k), np.inf),
        )

    def _scan(self, rows: Rows, askers: Askers, joined: Joined | None) -> Iterator[_Proposals]:
        """Pass the panels that may be near before these rows, those of the nearest groups first."""
        sketches = self._sketches
        apart = np.zeros(len(sketches.apart))
        if rows.max() < self.n:
            homes = np.unique(sketches.group[rows])
            apart = sketches.apart[homes].min(axis=0)
            apart[homes] = -1
        groups = np.argsort(apart, kind="stable")
        sizes = np.diff(sketches.first_panel)[groups]
        panels, apart = ranges(sketches.first_panel[groups], sizes), np.repeat(apart[groups], sizes)
        later = panels >= askers.after.min() // LANES
        panels, apart = panels[later], apart[later]

        step, own, labels = 16, _UNLABELLED, _UNLABELLED
        while len(chosen := panels[:step][apart[:step] <= askers.limits.max()]):
            if joined and not np.array_equal(roots := joined(rows), rows):
                others = self._panels.order.reshape(-1, LANES)[chosen].ravel()
                own, labels = roots.astype(float), joined(np.maximum(others, 0)).astype(float)
            found = propose(self._panels, self._errors, chosen, askers, own, labels, self._slack)
            self.space.calls.value += len(rows) * len(chosen) * LANES
            yield _Proposals(*found)
            own = labels = _UNLABELLED
            panels, apart, step = panels[step:], apart[step:], BLOCK // (len(rows) * LANES) * 2

    def _decided(self, rows: Rows, found: _Proposals, eps: float) -> Pairs:
        p = rows[found.i]
        return Pairs(p, found.q, self.space.measure(p, found.q, eps)).within(eps)

    @property
    def _slack(self) -> float:
        """Squares that differ by no more than this may be one distance."""
        return 3 * (self.space.limit(0) + 1e-320) * self._frame.scale**2 + 1e-30


class _BlockPass(OnePass):
    def __init__(
        self, search: BlockSearch, eps: float, balls: Neighborhoods, core: Additive, run: Run
    ) -> None:
        super().__init__(balls, core, run)
        self._search, self._eps = search, eps

    def pairs(self) -> Iterator[Pairs]:
        return self.run.stream(
            lambda turns: self._search.unmeasured_pairs(turns, self._eps, self.clusters.roots),
            self.rows,
            threads=True,
        )
