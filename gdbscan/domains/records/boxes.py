"""Records in boxes of similar values, for Gower's distance with or without gaps.

A record's differences from a box, over the weight of all its own columns, bound its distance from
the box's records. A column in which one of those has a gap adds nothing to the bound.
"""

import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows, batches, ranks
from gdbscan.domains.records.gower import GowerSpace
from gdbscan.indexes.brute import BruteSearch
from gdbscan.indexes.metric.halves import Halves
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Forest, Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.run import Run

_STEPS = 1 << 26  # the kernel returns after about this many, so that Ctrl-C is heard
_MARGIN = 1 + 1e-9
_NONE = np.empty(0)


class Boxes(Index):
    compiled = True

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if isinstance(space, GowerSpace) else "it needs records under 'gower'"

    def cost(self, space: Space, need: Need) -> float:
        seconds = 1e-6 * space.n + space.n**2 * space.cost / 100
        return seconds * (3 if need.k else 1)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        assert isinstance(space, GowerSpace)
        return _BoxSearch(space) if space.n and space.columns else BruteSearch(space)


class _BoxSearch(Search):
    threads = finds_minimum_edges = True

    def __init__(self, space: GowerSpace) -> None:
        super().__init__(space)
        self._weights = np.array([column.weight for column in space.columns])
        self._ranges = np.array([column.range for column in space.columns])

        def split(nodes: Rows, order: Rows, starts: Rows) -> Floats:
            """By the column that differs most in a sample of each node. Gaps go to one end."""
            sizes = np.diff(starts)
            some = space.values[:, order[starts[:-1, None] + sizes[:, None] * np.arange(16) // 16]]
            spread = [
                column.weight * np.fmax(column.differences(abs(v[:, 8:] - v[:, :8])), 0).sum(axis=1)
                for column, v in zip(space.columns, some, strict=True)
            ]
            return space.values[np.repeat(np.argmax(spread, axis=0), sizes), order]

        tree = Halves(space.n, 64 + math.isqrt(space.n) // 2, split)
        self._rows, self._places = tree.order, ranks(tree.order)
        self._starts = tree.starts(tree.depth)
        self._values = np.ascontiguousarray(space.values[:, tree.order])
        self._box = [
            f.reduceat(self._values, self._starts[:-1], 1) for f in (np.minimum, np.maximum)
        ]

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self._balls(rows, np.full(len(rows), eps, float))

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        names, stale, radii = self._rows, 0, np.full(len(turns), eps, float)
        while len(turns):
            if stale > self.n:  # by now new names cost less than they save
                names, stale = joined(self._rows), 0
            done, pairs = self._search(turns, radii, names, ahead=True)
            turns, stale = turns[done:], stale + pairs.size
            yield pairs

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        width = min(4 * k + 16, self.n)
        for batch in batches(np.full(len(rows), width)):
            # The k-th nearest of the records beside a row is no nearer than the true one.
            some = rows[batch]
            starts = np.clip(self._places[some] - width // 2, 0, self.n - width)
            beside = self._rows[starts[:, None] + np.arange(width)].ravel()
            near = self.space.distances(np.repeat(some, width), beside).reshape(-1, width)
            radii = np.minimum(np.sort(near)[:, min(k, width) - 1], eps)
            yield from (pairs.nearest(k) for pairs in self._balls(some, radii))

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        names, core = forest.components[self._rows], forest.core[self._rows]

        def search(rows: Rows) -> Iterator[Pairs]:
            while len(rows):
                done, pairs = self._search(self._places[rows], forest.radii(rows), names, core)
                rows = rows[done:]
                yield forest.best_edges(pairs)

        for group in forest.one_of_each_first(rows):
            yield from run.stream(search, group, threads=True)

    def _balls(self, rows: Rows, radii: Floats) -> Iterator[Pairs]:
        while len(rows):
            done, pairs = self._search(self._places[rows], radii, self._rows)
            yield Pairs.concatenate([Pairs(rows[:done], rows[:done], np.zeros(done)), pairs])
            rows, radii = rows[done:], radii[done:]

    def _search(
        self, places: Rows, radii: Floats, names: Rows, core: Floats = _NONE, ahead: bool = False
    ) -> tuple[int, Pairs]:
        """The pairs of as many places as there is room for, and how many those are."""
        room = min(BLOCK // 4, max(self.n, 1000)) + self.n
        out, distances = np.empty((2, room), np.intp), np.empty(room)
        index = self._values, self._weights, self._ranges, self._starts, *self._box
        done, found, measured = _scan(places, radii, names, core, ahead, out, distances, *index)
        self.space.calls.value += measured
        p, q = self._rows[out[:, :found]]
        return done, Pairs(p, q, distances[:found].copy())


@kernel
def _scan(
    places: Rows,
    radii: Floats,
    names: Rows,
    core: Floats,
    ahead: bool,
    out: Array,
    distances: Floats,
    values: Floats,
    weights: Floats,
    ranges: Floats,
    starts: Rows,
    low: Floats,
    high: Floats,
) -> tuple[int, int, int]:
    """Returns how many places were done, pairs found, and pairs measured, as `measure` does.

    Places of one name are no pair. With `core` distances, a radius shrinks to the lightest edge.
    """
    boxes, found, measured = len(starts) - 1, 0, 0
    leaf = starts[-1] // boxes + 1
    bounds, totals, shared = np.empty(boxes), np.empty(leaf), np.empty(leaf)
    for turn, p in enumerate(places):
        bounds[:], whole, home, eps = 0, 0.0, p * boxes // starts[-1], radii[turn]
        for c in range(len(weights)):
            own, weight, extent = values[c, p], weights[c], ranges[c]
            whole += weight * (own == own)
            for box in range(np.uint64(home * ahead), np.uint64(boxes)):
                gap = max(low[c, box] - own, own - high[c, box])
                bounds[box] += (weight * min(gap / extent, 1.0)) if gap > 0 else 0.0
        for step in range(boxes - home * ahead):
            b = home + step - boxes * (home + step >= boxes)
            first = max(starts[b], p + 1 if ahead else 0)
            size = starts[b + 1] - first
            if size <= 0 or bounds[b] > min(eps, 1) * whole * _MARGIN:
                continue
            others = False
            for i in range(size):
                others |= names[np.uint64(first + i)] != names[p]
            if not others:
                continue
            totals[:], shared[:], measured = 0, 0, measured + size
            for c in range(len(weights)):
                own, weight, extent = values[c, p], weights[c], ranges[c]
                for i in range(size):
                    gap = abs(values[c, np.uint64(first + i)] - own)
                    totals[i] += (weight * min(gap / extent, 1.0)) if gap > 0 else 0.0
                    shared[i] += weight if gap == gap else 0.0
            for i in range(size):
                totals[i] = totals[i] / shared[i] if shared[i] > 0 else 1.0
            for i in range(size):
                if totals[i] <= eps and names[first + i] != names[p]:
                    out[0, found], out[1, found], distances[found] = p, first + i, totals[i]
                    found += 1
                    if len(core):
                        eps = min(eps, max(totals[i], core[p], core[first + i]))
        if (
            found + len(names) >= len(distances)
            or (measured + turn * boxes) * len(weights) >= _STEPS
        ):
            return turn + 1, found, measured
    return len(places), found, measured
