"""Records in boxes of similar values, for Gower's distance with or without gaps.

A record's differences from a box, over the weight of all its own columns, bound its distance from
the box's records. A column in which one of those has a gap adds nothing to the bound.
"""

import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows, ranks
from gdbscan.domains.records.gower import GowerSpace
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.protocols import Joined
from gdbscan.engine.run import Run
from gdbscan.indexes.base import Index, Need, Search
from gdbscan.indexes.brute import BruteSearch
from gdbscan.indexes.metric.halves import Halves
from gdbscan.jit import kernel, startup_cost
from gdbscan.spaces.base import Space

_STEPS = 1 << 26  # the kernel returns after about this many, so that Ctrl-C is heard
_MARGIN = 1 + 1e-9


class Boxes(Index):
    def refusal(self, space: Space, need: Need) -> str | None:
        return None if isinstance(space, GowerSpace) else "it needs records under 'gower'"

    def cost(self, space: Space, need: Need) -> float:
        listing = space.share(need.eps) if need.k else 0
        return (
            startup_cost(space.n)
            + space.n * 1e-6
            + space.n**2 * (space.cost / 100 + 1e-7 * listing)
        )

    def build(self, space: Space, need: Need, run: Run) -> Search:
        assert isinstance(space, GowerSpace)
        return _BoxSearch(space) if space.n and space.columns else BruteSearch(space)


class _BoxSearch(Search):
    threads = True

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
        for done, pairs in self._search(self._places[rows], eps, None):
            itself = self._rows[done]
            yield Pairs.concatenate([Pairs(itself, itself, np.zeros(len(done))), pairs])

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        return (pairs for _, pairs in self._search(turns, eps, joined))

    def _search(
        self, places: Rows, eps: float, joined: Joined | None
    ) -> Iterator[tuple[Rows, Pairs]]:
        names, stale, room = self._rows, 0, min(BLOCK // 4, max(self.n, 1000))
        index = self._values, self._weights, self._ranges, self._starts, *self._box
        while len(places):
            if joined and stale > self.n:  # by now new names cost less than they save
                names, stale = joined(self._rows), 0
            out, distances = np.empty((2, room + self.n), np.intp), np.empty(room + self.n)
            ask = joined is not None, float(eps), names, room
            done, found, measured = _scan(places, *ask, out, distances, *index)
            self.space.calls.value += measured
            stale += found
            p, q = self._rows[out[:, :found]]
            yield places[:done], Pairs(p, q, distances[:found].copy())
            places = places[done:]


@kernel
def _scan(
    places: Rows,
    ahead: bool,
    eps: float,
    names: Rows,
    room: int,
    out: Array,
    distances: Floats,
    values: Floats,
    weights: Floats,
    ranges: Floats,
    starts: Rows,
    low: Floats,
    high: Floats,
) -> tuple[int, int, int]:
    """Returns how many places were done, pairs found, and pairs measured, as `measure` does."""
    boxes, found, measured = len(starts) - 1, 0, 0
    leaf = starts[-1] // boxes + 1
    bounds, totals, shared = np.empty(boxes), np.empty(leaf), np.empty(leaf)
    for turn, p in enumerate(places):
        bounds[:], whole, home = 0, 0.0, p // leaf if ahead else 0
        for c in range(len(weights)):
            own, weight, extent = values[c, p], weights[c], ranges[c]
            whole += weight * (own == own)
            for box in range(np.uint64(home), np.uint64(boxes)):
                gap = max(low[c, box] - own, own - high[c, box])
                bounds[box] += (weight * min(gap / extent, 1.0)) if gap > 0 else 0.0
        for b in range(home, boxes):
            first = max(starts[b], p + 1 if ahead else 0)
            size = starts[b + 1] - first
            if size <= 0 or bounds[b] > eps * whole * _MARGIN:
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
        if found >= room or (measured + turn * boxes) * len(weights) >= _STEPS:
            return turn + 1, found, measured
    return len(places), found, measured
