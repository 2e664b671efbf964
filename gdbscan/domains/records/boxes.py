"""The index "boxes", which finds the neighbours of records under Gower's distance.

A k-d tree sorts the records into *boxes* of similar values, which are its leaves. Each box knows
the range of each column. A search bounds its distance to every box, and measures the records only
in the boxes that may hold a neighbour. A *position* is a record's index in the order of the boxes.

Invariant: take a record's weighted differences from a box's ranges, and divide their sum by the
weight of all columns that the record has. That is a lower bound on its distance from each record in
the box. A column in which one of those has a missing cell adds nothing to the sum, so the bound
needs no triangle inequality.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows, batches, ranks
from gdbscan.domains.records.gower import GowerSpace
from gdbscan.engine.union_find import CachedLabels
from gdbscan.indexes.brute import BruteSearch
from gdbscan.indexes.metric.halves import Halves
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Forest, Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import borrowing, jitable, kernel
from gdbscan.runtime.run import Run

_STEPS_PER_CALL = 1 << 26  # The kernel returns after about this many, so that Ctrl-C is heard.
_MARGIN = 1 + 1e-9  # A bound is summed in another order than a distance, and may round otherwise.
_SAMPLED_PAIRS = 8  # So many pairs in each node of the tree choose the column that splits it.
_NO_CORE_DISTANCES = np.empty(0)

# These are for the estimate of cost.
_ACCESSES_PER_RECORD = 100  # Building the tree takes so many random accesses to memory.
_SPEED_UP = 100  # A search is about so many times as quick as comparing all pairs.
_NEAREST_PASSES = 3  # A hierarchy searches each record about so often.


class Boxes(Index):
    """Bounds the distance to each box, and scans those that may hold neighbours."""

    compiled = True  # It needs numba, so a small input avoids it.
    extends = False  # It cannot be asked about new objects.

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if space.view(GowerSpace) else "it needs records under 'gower'"

    def cost(self, space: Space, need: Need) -> float:
        building = space.n * _ACCESSES_PER_RECORD * rates.RANDOM_ACCESS
        searching = space.n**2 * space.cost / _SPEED_UP
        return (building + searching) * (_NEAREST_PASSES if need.k else 1)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        records = space.view(GowerSpace)
        assert records is not None
        return _BoxSearch(records) if records.n and records.columns else BruteSearch(space)


class _BoxedRecords(NamedTuple):
    """What the kernel reads."""

    values: Floats
    """By column and position."""
    weights: Floats
    """By column."""
    ranges: Floats
    """By column. It is 0 for categories."""
    starts: Rows
    """Box b has the positions `starts[b] : starts[b + 1]`. Sizes differ by 1 at most."""
    low: Floats
    """By column and box: the least value, or NaN if one is missing."""
    high: Floats
    """Likewise, the greatest value."""


def _split_values(space: GowerSpace, nodes: Rows, order: Rows, starts: Rows) -> Floats:
    """For `Halves`: each record's value in the column that differs most in a sample of its node.

    Node i of the tree's current level has the records `order[starts[i] : starts[i + 1]]`.
    """
    sizes = np.diff(starts)
    count = 2 * _SAMPLED_PAIRS
    # Evenly spaced records of each node. The first half is paired with the second.
    sampled = order[starts[:-1, None] + sizes[:, None] * np.arange(count) // count]
    spreads = []
    for column, values in zip(space.columns, space.values[:, sampled], strict=True):
        gaps = abs(values[:, _SAMPLED_PAIRS:] - values[:, :_SAMPLED_PAIRS])
        spreads.append(column.weight * np.fmax(column.differences(gaps), 0).sum(axis=1))
    widest_columns = np.argmax(spreads, axis=0)
    return space.values[np.repeat(widest_columns, sizes), order]


class _BoxSearch(Search):
    """Passes each kind of query to `_scan_boxes`, which skips the pairs within one *component*."""

    threads = finds_minimum_edges = True

    def __init__(self, space: GowerSpace) -> None:
        super().__init__(space)

        # Every search bounds all boxes, so their number and their size grow alike.
        box_size = 64 + math.isqrt(space.n) // 2
        tree = Halves(space.n, box_size, functools.partial(_split_values, space))
        self._rows = tree.order
        self._positions = ranks(tree.order)
        starts = tree.starts(tree.depth)
        values = np.ascontiguousarray(space.values[:, tree.order])
        self._boxes = _BoxedRecords(
            values=values,
            weights=space.weights,
            ranges=np.array([column.range for column in space.columns]),
            starts=starts,
            low=np.minimum.reduceat(values, starts[:-1], axis=1),
            high=np.maximum.reduceat(values, starts[:-1], axis=1),
        )

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self._balls(rows, np.full(len(rows), eps, float))

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """One thread's share of all pairs within eps. `joined` gives rows' components so far."""
        components = CachedLabels(self._rows, lambda: joined(self._rows), cost=self.n)
        radii = np.full(len(positions), eps, float)
        while len(positions):
            done, pairs = self._search(positions, radii, components.get(), only_later=True)
            components.charge(pairs.size)
            positions = positions[done:]
            yield pairs

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        # The k-th nearest in a window of positions around a row is no nearer than the true one.
        # A window of a few times k gives a radius that is seldom much too wide.
        width = min(4 * k + 16, self.n)
        for batch in batches(np.full(len(rows), width)):
            asked = rows[batch]
            starts = np.clip(self._positions[asked] - width // 2, 0, self.n - width)
            windows = self._rows[starts[:, None] + np.arange(width)].ravel()
            distances = self.space.distances(np.repeat(asked, width), windows).reshape(-1, width)
            radii = np.minimum(np.sort(distances)[:, min(k, width) - 1], eps)
            yield from (pairs.nearest(k) for pairs in self._balls(asked, radii))

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm: the lightest edges from these rows to other trees."""
        components = forest.components[self._rows]
        core = forest.core[self._rows]

        def search(rows: Rows) -> Iterator[Pairs]:
            while len(rows):
                done, pairs = self._search(
                    self._positions[rows], forest.radii(rows), components, core
                )
                rows = rows[done:]
                yield forest.best_edges(pairs)

        for group in forest.one_of_each_first(rows):
            yield from run.stream(search, group, threads=True)

    def _balls(self, rows: Rows, radii: Floats) -> Iterator[Pairs]:
        while len(rows):
            # In a component of its own, a record skips only itself.
            done, others = self._search(self._positions[rows], radii, components=self._rows)
            yield Pairs.concatenate([Pairs(rows[:done], rows[:done], np.zeros(done)), others])
            rows, radii = rows[done:], radii[done:]

    def _search(
        self,
        positions: Rows,
        radii: Floats,
        components: Rows,
        core: Floats = _NO_CORE_DISTANCES,
        only_later: bool = False,
    ) -> tuple[int, Pairs]:
        """One call of `_scan_boxes`: how many of the positions are done, and their pairs."""
        # One record can have n pairs, and the kernel returns before those might not fit.
        capacity = min(BLOCK // 4, max(self.n, 1000)) + self.n
        ends = np.empty((2, capacity), np.intp)
        distances = np.empty(capacity)
        done, found, measured = _scan_boxes(
            self._boxes, positions, radii, components, core, only_later, ends, distances
        )
        self.space.calls.value += measured
        p, q = self._rows[ends[:, :found]]
        return done, Pairs(p, q, distances[:found].copy())


@kernel
def _scan_boxes(
    boxes: _BoxedRecords,
    positions: Rows,
    radii: Floats,
    components: Rows,
    core: Floats,
    only_later: bool,
    ends: Array,
    distances: Floats,
) -> tuple[int, int, int]:
    """Write the pairs within `radii[i]` of each `positions[i]` to `ends` and `distances`.

    `components` and `core` are by position. Two records of one component are skipped, and with
    `only_later` so are those at earlier positions. With `core` distances, a radius shrinks to the
    least mutual reachability so far, as Borůvka's algorithm needs. The helpers' unsigned indices
    let the compiler vectorize their loops.

    Returns how many positions were done, pairs found, and pairs measured.
    """
    starts = boxes.starts
    n = starts[-1]
    n_boxes = len(starts) - 1
    bounds = np.empty(n_boxes)
    in_box = np.empty(n // n_boxes + 1)  # The distances of the records of one box.
    scratch = np.empty(n // n_boxes + 1)
    found = measured = 0
    for done, p in enumerate(positions):
        eps = radii[done]
        home = p * n_boxes // n  # The record's box, or for its first record maybe the one before.
        first_box = home if only_later else 0
        first_position = p + 1 if only_later else 0
        known_weight = _bound_boxes(boxes, p, first_box, bounds)

        # The record's own box comes first, where a shrinking radius gains most.
        for step in range(home, home + n_boxes - first_box):
            box = step if step < n_boxes else step - n_boxes
            first = max(starts[box], first_position)
            size = starts[box + 1] - first
            if size <= 0 or bounds[box] > min(eps, 1) * known_weight * _MARGIN:
                continue
            if not _has_another(components, components[p], first, size):
                continue
            measured += size
            _measure_box(boxes, p, first, size, in_box, scratch)
            for i in range(size):
                q = first + i
                if in_box[i] <= eps and components[q] != components[p]:
                    ends[0, found], ends[1, found] = p, q
                    distances[found] = in_box[i]
                    found += 1
                    if len(core):
                        eps = min(eps, max(in_box[i], core[p], core[q]))

        may_overflow = found + n >= len(distances)
        if may_overflow or (measured + done * n_boxes) * len(boxes.weights) >= _STEPS_PER_CALL:
            return done + 1, found, measured
    return len(positions), found, measured


@borrowing
def _bound_boxes(boxes: _BoxedRecords, p: int, first_box: int, bounds: Floats) -> float:
    """Sum p's weighted differences from each box into `bounds`. Return the weight of p's cells."""
    values, weights, ranges, _, low, high = boxes
    for box in range(len(bounds)):
        bounds[box] = 0
    known_weight = 0.0
    for c in range(len(weights)):
        value, weight, extent = values[c, p], weights[c], ranges[c]
        known_weight += 0.0 if np.isnan(value) else weight
        for b in range(np.uint64(first_box), np.uint64(len(bounds))):
            gap = max(low[c, b] - value, value - high[c, b])
            bounds[b] += _weighted_difference(gap, extent, weight)
    return known_weight


@borrowing
def _has_another(components: Rows, component: int, first: int, size: int) -> bool:
    """Whether one of `size` positions from `first` on lies outside this component."""
    found = False
    for i in range(size):
        found |= components[np.uint64(first + i)] != component
    return found


@borrowing
def _measure_box(
    boxes: _BoxedRecords, p: int, first: int, size: int, distances: Floats, shared_weights: Floats
) -> None:
    """Write p's distances from `size` positions from `first` on, as `GowerSpace.measure` would.

    `shared_weights` is scratch space.
    """
    values, weights, ranges, _, _, _ = boxes
    for i in range(size):
        distances[i] = shared_weights[i] = 0
    for c in range(len(weights)):
        value, weight, extent = values[c, p], weights[c], ranges[c]
        for i in range(size):
            gap = abs(values[c, np.uint64(first + i)] - value)
            distances[i] += _weighted_difference(gap, extent, weight)
            shared_weights[i] += 0.0 if np.isnan(gap) else weight
    for i in range(size):
        distances[i] = distances[i] / shared_weights[i] if shared_weights[i] > 0 else 1.0


@jitable
def _weighted_difference(gap: float, extent: float, weight: float) -> float:
    """One column's term. It is 0 for NaN, and the whole weight if the extent is 0."""
    return weight * min(gap / extent, 1.0) if gap > 0 else 0.0
