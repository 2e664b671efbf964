"""Balls and nearest neighbours from blocked products. Sketches propose; the reference decides."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Rows, ranges
from gdbscan.domains.vectors.crowds import Crowds
from gdbscan.domains.vectors.products import Askers, propose
from gdbscan.domains.vectors.sketch import Sketches
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import LANES
from gdbscan.engine.additive import Additive
from gdbscan.engine.one_pass import OnePass
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.indexes import Forest, Search
from gdbscan.protocols.predicates import Answers, Cores, Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_ROWS = 192  # that search together: their sketches stay in the cache while the panels pass
_UNLABELLED = np.empty(0)


class _Proposals(NamedTuple):
    """The asker `i` and the row `q` have a square between `lower` and `upper`."""

    i: Rows
    q: Rows
    lower: Floats
    upper: Floats


class BlockSearch(Search):
    threads = finds_minimum_edges = True
    space: Vectors

    def __init__(self, space: Vectors) -> None:
        super().__init__(space)
        self._sketches = Sketches(space.points)
        self._frame, self._panels = self._sketches.frame, self._sketches.panels
        self._crowds = Crowds(space.n)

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

    def pairs(
        self, turns: Rows, eps: float, joined: Joined, measured: bool = True
    ) -> Iterator[Pairs]:
        """Unless they must be `measured`, only the pairs near the threshold are."""
        found = self._crowds.pairs(
            turns,
            lambda: joined(np.maximum(self._panels.order, 0)).astype(np.float64),
            lambda turns, labels: self._ahead(turns, eps, labels, measured),
        )
        return coalesced(found)

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        labels = forest.components[np.maximum(self._panels.order, 0)].astype(np.float64)

        def search(rows: Rows, k: int) -> Iterator[Pairs]:
            for some in np.array_split(rows, len(rows) // _ROWS + 1):
                radii, which = np.unique(forest.radii(some), return_inverse=True)
                askers = self._askers(some, k, radii[-1])
                askers.limits[:] = np.array(list(map(self._limit, radii.tolist())))[which]
                for i, q, lower, _ in self._scan(some, askers, labels):
                    keep = ~(lower > askers.limits[i]) & (forest.core[q] <= forest.radii(some[i]))
                    yield forest.best_edges(self._measured(some[i[keep]], q[keep], radii[-1]))

        # The nearest outsider of any one row gives a bound to a tree that has none.
        scouts = forest.one_of_each_first(rows[forest.radii(rows) == np.inf])[0]
        for k, group in ((1, scouts), (0, rows)):
            group = group[np.argsort(self._sketches.place[group])]
            yield from run.stream(functools.partial(search, k=k), group, threads=True)

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        return _BlockPass(self, eps, balls, core, run) if isinstance(core, Additive) else None

    def extended(self, space: Space) -> Search | None:
        return self.over(space) if isinstance(space, Vectors) and space.is_exact else None

    def _whole_balls(self, rows: Rows, k: int, eps: float) -> Pairs | None:
        """None if these rows have too many neighbours for one block."""
        askers, found, size = self._askers(rows, k, eps), [], 0
        for proposals in self._scan(rows, askers, _UNLABELLED):
            found.append(proposals)
            size += len(proposals.i)
            if size > 2 * BLOCK and len(rows) > 1:
                return None
        whole = _Proposals(*map(np.concatenate, zip(*found, strict=True)))
        keep = ~(whole.lower > askers.limits[whole.i])
        return self._measured(rows[whole.i[keep]], whole.q[keep], eps)

    def _ahead(
        self, turns: Rows, eps: float, labels: Floats | None, measured: bool
    ) -> Iterator[tuple[int, Pairs]]:
        """A turn is a row in the order of the places, and looks at later places."""
        ordered, limit = self._sketches.rows[turns], self.space.limit(eps)
        for top in range(0, len(ordered), _ROWS):
            rows = ordered[top : top + _ROWS]
            askers = self._askers(rows, 0, eps)._replace(after=self._sketches.place[rows])
            for i, q, _, upper in self._scan(
                rows, askers, _UNLABELLED if labels is None else labels
            ):
                if measured:
                    yield 0, self._measured(rows[i], q, eps)
                    continue
                near = upper < limit * self._frame.scale**2
                doubtful = np.flatnonzero(~near)
                near[doubtful] = self.space.sums(rows[i[doubtful]], q[doubtful]) <= limit
                yield 0, Pairs(rows[i], q).where(near)
            yield len(rows), Pairs.around(0, [], [])

    def _askers(self, rows: Rows, k: int, eps: float) -> Askers:
        if rows.max() < self.n:
            panel, lane = np.divmod(self._sketches.place[rows], LANES)
            sketches, squares = (
                self._panels.sketches[panel, :, lane],
                self._panels.squares[panel, :, lane],
            )
        else:
            sketches, squares = self._frame.sketch(self.space.points[rows])
        return Askers(
            np.ascontiguousarray(-2 * sketches),
            np.ascontiguousarray(squares),
            self._frame.errors(squares),
            np.full(len(rows), -1),
            np.full(len(rows), self._limit(eps), np.float32),
            np.full((len(rows), k), np.inf),
        )

    def _limit(self, eps: float) -> float:
        return min(self.space.limit(eps) * self._frame.scale**2 * (1 + 1e-6) + self._slack, 1e38)

    def _scan(self, rows: Rows, askers: Askers, labels: Floats) -> Iterator[_Proposals]:
        """Pass the panels that may be near before these rows, those of the nearest groups first."""
        sketches, first = self._sketches, self._sketches.first_panel
        apart, homes = np.zeros((1, len(first) - 1)), np.zeros_like(rows)
        if rows.max() < self.n:
            groups, homes = np.unique(sketches.group[rows], return_inverse=True)
            apart = sketches.apart[groups]
        least = apart.min(axis=0)
        groups = np.flatnonzero(
            (least <= askers.limits.max()) & (first[1:] * LANES > askers.after[0])
        )
        groups = groups[np.argsort(least[groups], kind="stable")]
        chosen = ranges(first[groups], first[groups + 1] - first[groups])
        own = labels[sketches.place[rows]] if len(labels) else labels
        while len(chosen):
            done, *found = propose(
                self._panels, chosen, apart, homes, askers, own, labels, self._slack
            )
            self.space.calls.value += len(rows) * done * LANES
            yield _Proposals._make(found)
            chosen = chosen[done:]

    def _measured(self, p: Rows, q: Rows, eps: float) -> Pairs:
        return Pairs(p, q, self.space.measure(p, q, eps)).within(eps)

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
            lambda turns: self._search.pairs(turns, self._eps, self.clusters.roots, measured=False),
            self.rows,
            threads=True,
        )
