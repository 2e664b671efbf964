"""Balls and nearest neighbours from a blocked matrix product. Importing this file imports numba.

A squared distance is |x|^2 + |y|^2 - 2xy. BLAS would have to finish each product and write it out.
This kernel keeps a tile of `_TILE_HEIGHT` queries by `LANES` rows in registers, as in Goto and van
de Geijn (2008), and drops it at the first stage that rules all its pairs out.

Invariant: the sketches (see `sketch.py`) only bound each square. Wherever those bounds leave
doubt, the reference distance decides.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from gdbscan.arrays import BLOCK, Array, Floats, Rows, ranges
from gdbscan.domains.vectors.lanes import (
    first_lane,
    load,
    not_equal,
    replace_largest,
    without_first,
)
from gdbscan.domains.vectors.sketch import UNDERFLOW, Panels, Sketches
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import MAX_STEPS
from gdbscan.engine.additive import Additive
from gdbscan.engine.one_pass import OnePass
from gdbscan.engine.union_find import CachedLabels
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.indexes import Forest, Search
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES, Code, operation

_BATCH = 192  # So many rows search together, and their sketches stay in the cache.
_TILE_HEIGHT = 6
_FLOAT32_MARGIN = 1e-6  # More than the relative error of storing a limit as float32.
_FLOAT32_LARGE = 1e38
_SUBNORMAL = 3e-320  # More than a float64 sum loses by underflow.
_UNLABELLED = np.empty(0)


class _SketchQueries(NamedTuple):
    """The rows of one batch. All squares are in the units of the sketches."""

    sketches: Array
    """Their sketches times -2."""
    squares: Array
    """Their squared lengths, by stage."""
    errors: Floats
    """A pair's true square exceeds the computed one by less than its two errors."""
    after: Rows
    """Each wants only the positions after this one."""
    limits: Array
    """The largest square that each wants. The kernel lowers them as it fills the heaps."""
    heaps: Floats
    """Upper bounds of each one's k least squares. For whole balls, k is 0."""


class _SketchFilter(NamedTuple):
    """What rules out a query and a panel before any product."""

    separation: Floats
    """`separation[home[query], group]` is a lower bound of their squares."""
    home: Rows
    labels: Floats
    """By position, or empty. A query skips the rows that share its label."""
    own_labels: Floats


class _Proposals(NamedTuple):
    """The query `i` and the row `q` have a square between `lower` and `upper`."""

    i: Rows
    q: Rows
    lower: Floats
    upper: Floats


class BlockSearch(Search):
    """The search that the index "blocks" builds."""

    threads = True
    finds_minimum_edges = True
    space: Vectors

    def __init__(self, space: Vectors) -> None:
        super().__init__(space)
        self._sketches = Sketches(space.points)
        self._projection = self._sketches.projection
        self._panels = self._sketches.panels
        self._square_scale = self._projection.scale**2
        # Squares that differ by no more than this may be one distance.
        self._tie_margin = (space.tie_margin + _SUBNORMAL) * self._square_scale + UNDERFLOW
        self._pairs_per_row = 0.0  # The most that `pairs` has found so far.

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self.nearest(rows, 0, eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        if k >= self.n:
            k = 0
        positions = self._sketches.position[np.minimum(rows, self.n - 1)]
        rows = rows[np.argsort(positions, kind="stable")]
        size = _BATCH
        while len(rows):
            pairs = self._whole_balls(rows[:size], k, eps)
            if pairs is None:
                size = max(1, size // 4)
            else:
                yield pairs.nearest(k) if k else pairs
                rows = rows[size:]

    def pairs(
        self, positions: Rows, eps: float, joined: Joined, with_distances: bool = True
    ) -> Iterator[Pairs]:
        """Without distances, only the pairs near the radius need to be measured."""
        return coalesced(
            self._later_pairs(self._sketches.rows[positions], eps, joined, with_distances)
        )

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        labels = self._labelled(forest.components.take)

        def search(rows: Rows, k: int) -> Iterator[Pairs]:
            for batch in np.array_split(rows, len(rows) // _BATCH + 1):
                radii, which = np.unique(forest.radii(batch), return_inverse=True)
                queries = self._queries(batch, k, radii[-1])
                queries.limits[:] = np.array([self._limit(eps) for eps in radii.tolist()])[which]
                for i, q, lower, _ in self._scan(batch, queries, labels):
                    keep = ~(lower > queries.limits[i]) & (forest.core[q] <= forest.radii(batch[i]))
                    yield forest.best_edges(self._measured(batch[i[keep]], q[keep], radii[-1]))

        # The nearest outsider of any one row gives a bound to a component that has none.
        firsts, _ = forest.one_of_each_first(rows[forest.radii(rows) == np.inf])
        for k, some in ((1, firsts), (0, rows)):
            ordered = some[np.argsort(self._sketches.position[some])]
            yield from run.stream(functools.partial(search, k=k), ordered, threads=True)

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        return _BlockPass(self, eps, balls, core, run) if isinstance(core, Additive) else None

    def extended(self, space: Space) -> Search | None:
        vectors = space.view(Vectors)
        return self.over(vectors) if vectors is not None and vectors.is_exact else None

    def _whole_balls(self, rows: Rows, k: int, eps: float) -> Pairs | None:
        """The balls of one batch, or with `k` at least their nearest. None if too large."""
        queries = self._queries(rows, k, eps)
        found = []
        size = 0
        for proposals in self._scan(rows, queries, _UNLABELLED):
            found.append(proposals)
            size += len(proposals.i)
            if size > 2 * BLOCK and len(rows) > 1:
                return None
        whole = _Proposals(*map(np.concatenate, zip(*found, strict=True)))
        keep = ~(whole.lower > queries.limits[whole.i])
        return self._measured(rows[whole.i[keep]], whole.q[keep], eps)

    def _later_pairs(
        self, rows: Rows, eps: float, joined: Joined, with_distances: bool
    ) -> Iterator[Pairs]:
        """The pairs of these rows, which are in the order of their positions, with later ones."""
        labels = CachedLabels(_UNLABELLED, lambda: self._labelled(joined), self.n / 2)
        # Where earlier calls have found many pairs, the labels pay from the start.
        labels.charge(self._pairs_per_row * len(rows))
        for top in range(0, len(rows), _BATCH):
            batch = rows[top : top + _BATCH]
            queries = self._queries(batch, 0, eps)._replace(after=self._sketches.position[batch])
            found = 0
            for i, q, _, upper in self._scan(batch, queries, labels.get()):
                if with_distances:
                    pairs = self._measured(batch[i], q, eps)
                else:
                    pairs = self._confirmed(batch[i], q, upper, eps)
                found += pairs.size
                yield pairs
            labels.charge(found)
            self._pairs_per_row = max(self._pairs_per_row, found / len(batch))

    def _labelled(self, labels_of: Joined) -> Floats:
        """The label at each position. Floats are compared in the same lanes as sums."""
        return labels_of(np.maximum(self._panels.order, 0)).astype(np.float64)

    def _queries(self, rows: Rows, k: int, eps: float) -> _SketchQueries:
        if rows.max() < self.n:
            panel, lane = np.divmod(self._sketches.position[rows], LANES)
            sketches = self._panels.sketches[panel, :, lane]
            squares = self._panels.squares[panel, :, lane]
        else:  # New rows have no sketches yet.
            sketches, squares = self._projection.sketch(self.space.points[rows])
        return _SketchQueries(
            sketches=np.ascontiguousarray(-2 * sketches),
            squares=np.ascontiguousarray(squares),
            errors=self._projection.errors(squares),
            after=np.full(len(rows), -1),
            limits=np.full(len(rows), self._limit(eps), np.float32),
            heaps=np.full((len(rows), k), np.inf),
        )

    def _limit(self, eps: float) -> float:
        """The largest square of two sketches whose rows may be within eps."""
        square = self.space.limit(eps) * self._square_scale
        return min(square * (1 + _FLOAT32_MARGIN) + self._tie_margin, _FLOAT32_LARGE)

    def _scan(self, rows: Rows, queries: _SketchQueries, labels: Floats) -> Iterator[_Proposals]:
        """Multiply a batch with the panels that may be near it, the nearest groups' first."""
        sketches = self._sketches
        first_panel = sketches.first_panel
        if rows.max() < self.n:
            own_groups, home = np.unique(sketches.group[rows], return_inverse=True)
            separation = sketches.separation[own_groups]
        else:  # New rows are in no group.
            home = np.zeros_like(rows)
            separation = np.zeros((1, len(first_panel) - 1))
        own_labels = labels[sketches.position[rows]] if len(labels) else labels
        filtering = _SketchFilter(separation, home, labels, own_labels)

        least = separation.min(axis=0)
        is_later = first_panel[1:] * LANES > queries.after[0]
        groups = np.flatnonzero((least <= queries.limits.max()) & is_later)
        groups = groups[np.argsort(least[groups], kind="stable")]
        chosen = ranges(first_panel[groups], first_panel[groups + 1] - first_panel[groups])
        while len(chosen):
            done, *found = _propose(self._panels, chosen, queries, filtering, self._tie_margin)
            self.space.calls.value += len(rows) * done * LANES
            yield _Proposals._make(found)
            chosen = chosen[done:]

    def _measured(self, p: Rows, q: Rows, eps: float) -> Pairs:
        """The pairs that are within eps, with their distances. `_scan` has counted them."""
        return Pairs(p, q, self.space.measure(p, q, eps)).within(eps)

    def _confirmed(self, p: Rows, q: Rows, upper: Floats, eps: float) -> Pairs:
        """The same without distances. An `upper` bound below the limit needs no measuring."""
        limit = self.space.limit(eps)
        is_near = upper < limit * self._square_scale
        doubtful = np.flatnonzero(~is_near)
        is_near[doubtful] = self.space.sums(p[doubtful], q[doubtful]) <= limit
        return Pairs(p, q).where(is_near)


class _BlockPass(OnePass):
    """The engine's single pass over all pairs, spared the distances that it does not need."""

    def __init__(
        self, search: BlockSearch, eps: float, balls: Neighborhoods, core: Additive, run: Run
    ) -> None:
        super().__init__(balls, core, run)
        self._search = search
        self._eps = eps

    def pairs_at(self, positions: Rows) -> Iterator[Pairs]:
        return self._search.pairs(positions, self._eps, self.clusters.roots, with_distances=False)


@kernel
def _propose(
    panels: Panels,
    chosen: Rows,
    queries: _SketchQueries,
    filtering: _SketchFilter,
    tie_margin: float,
) -> tuple[int, Rows, Rows, Floats, Floats]:
    """How many of the `chosen` panels are done, and the fields of their `_Proposals`."""
    order, occupied, group, sketches, squares, errors, stage_ends = panels
    rows, own_squares, own_errors, after, limits, heaps = queries
    separation, home, labels, own_labels = filtering
    capacity = BLOCK // 8 + len(rows) * LANES
    p = np.empty(capacity, np.intp)
    q = np.empty(capacity, np.intp)
    lower = np.empty(capacity)
    upper = np.empty(capacity)
    active = np.zeros(len(rows) + _TILE_HEIGHT, np.intp)  # The queries that need this panel.
    wanted = np.empty(len(rows), np.intp)  # For each query, the mask of the lanes that it needs.
    tile = np.empty((_TILE_HEIGHT, LANES), np.float32)
    done = size = 0
    while done < len(chosen) and size < BLOCK // 8 and done * rows.size < MAX_STEPS:
        panel = chosen[done]
        done += 1
        count = 0
        for row in range(len(rows)):
            skipped = min(max(after[row] + 1 - panel * LANES, 0), LANES)
            mask = occupied[panel] & (-1 << skipped)
            if len(labels):
                mask &= not_equal(load(labels, panel * LANES), own_labels[row])
            wanted[row] = mask
            active[count] = row  # It is kept only if the count moves on, which takes no branch.
            count += (mask != 0) & (separation[home[row], group[panel]] <= limits[row])

        for first in range(0, count, _TILE_HEIGHT):
            if not _fill_tile(
                rows, own_squares, limits, active, first, sketches, squares, panel, stage_ends, tile
            ):
                continue
            for i in range(min(_TILE_HEIGHT, count - first)):
                row = active[first + i]
                hits = wanted[row] & _not_above(tile, i, limits, row)
                while hits:
                    lane = first_lane(hits)
                    hits = without_first(hits)
                    most = tile[i, lane] + own_errors[row] + errors[panel, lane]
                    p[size], q[size] = row, order[panel * LANES + lane]
                    lower[size], upper[size] = tile[i, lane], most
                    size += 1
                    if heaps.shape[1] and most < heaps[row, 0]:
                        replace_largest(heaps, row, most)
                        last_tie = heaps[row, 0] * (1 + _FLOAT32_MARGIN) + tie_margin
                        limits[row] = min(limits[row], last_tie)
                        hits &= _not_above(tile, i, limits, row)
    return done, p[:size].copy(), q[:size].copy(), lower[:size].copy(), upper[:size].copy()


@operation(types.boolean)
def _fill_tile(
    code: Code,
    rows: Any,
    own_squares: Any,
    limits: Any,
    active: Any,
    first: Any,
    sketches: Any,
    squares: Any,
    panel: Any,
    stage_ends: Any,
    tile: Any,
) -> Any:
    """Write the squares of the queries from `active[first]` on with one panel into `tile`.

    It returns False, and writes nothing, as soon as all are past their limits. The arrays are
    those of `_SketchQueries` and `Panels`.
    """
    build = code.ir
    picked = [
        build.load(code.pointer(active, build.add(first, first.type(i))))
        for i in range(_TILE_HEIGHT)
    ]
    zeros = code.load(squares, panel, 0, 0).type(None)
    totals = [cgutils.alloca_once_value(build, zeros) for _ in picked]
    start = cgutils.alloca_once_value(build, cgutils.intp_t(0))
    is_open = cgutils.alloca_once_value(build, cgutils.true_bit)
    with cgutils.for_range(build, code.size(stage_ends, 0)) as stage:
        # Add |x|^2 + |y|^2 of this stage.
        stop = build.load(code.pointer(stage_ends, stage.index))
        theirs = code.load(squares, panel, stage.index, 0)
        for row, total in zip(picked, totals, strict=True):
            both = build.fadd(theirs, code.item(own_squares, row, stage.index))
            build.store(build.fadd(build.load(total), both), total)
        # Add -2xy along its axes.
        with cgutils.for_range(build, stop, build.load(start)) as axis:
            column = code.load(sketches, panel, axis.index, 0)
            for row, total in zip(picked, totals, strict=True):
                x = code.item(rows, row, axis.index)
                build.store(code.call("fmuladd", x, column, build.load(total)), total)
        build.store(stop, start)
        # Stop if no pair is left.
        flags = (
            build.fcmp_unordered("<=", build.load(total), code.item(limits, row))
            for row, total in zip(picked, totals, strict=True)
        )
        near = code.mask(functools.reduce(build.or_, flags))
        with build.if_then(cgutils.is_null(build, near)):
            build.store(cgutils.false_bit, is_open)
            stage.do_break()
    with build.if_then(build.load(is_open)):
        for i, total in enumerate(totals):
            code.store(build.load(total), tile, i, 0)
    return build.load(is_open)


@operation(types.intp)
def _not_above(code: Code, tile: Any, i: Any, limits: Any, row: Any) -> Any:
    """The mask of the lanes of `tile[i]` that are at most `limits[row]`, or NaN."""
    return code.mask(code.ir.fcmp_unordered("<=", code.load(tile, i, 0), code.item(limits, row)))
