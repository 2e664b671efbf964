"""`BlockSearch`, the search of the index "blocks", which suits points with many dimensions.

It finds neighbours from a matrix product, since a *square*, or squared distance, is
|x|^2 + |y|^2 - 2xy. It multiplies the *sketches* of `sketch.py`, which are the points rounded to 16
bits. They are stored by *group* of nearby rows, in *panels* of `LANES` rows, with one row in each
*lane* of a SIMD vector. A *position* is `panel * LANES + lane`, and a *mask* has a bit for each
lane. The axes are cut into *stages*, with the most telling axes first.

BLAS would have to finish each product and write it out. This kernel keeps a *tile* of
`_TILE_HEIGHT` queries by one panel in registers, as in Goto and van de Geijn (2008). After each
stage, only the queries that may still have a neighbour in the panel go on.

Invariant: the sketches only bound each square. Wherever those bounds leave doubt, the exact
distance decides.

A function marked `@operation` runs at compile time, and writes LLVM instructions through its first
argument, `code`. The kernel calls it without that argument. Importing this file imports numba.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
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
from gdbscan.domains.vectors.sketch import SLACK, UNDERFLOW, Panels, Sketched, Sketches
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import MAX_STEPS
from gdbscan.domains.vectors.tree_hierarchy import sums_above
from gdbscan.engine.additive import Additive
from gdbscan.engine.one_pass import OnePass
from gdbscan.engine.union_find import CachedLabels
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.indexes import Forest, Search
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES, Code, aligned_empty, operation

_BATCH = 384  # This many rows search together, so that their sketches stay in the cache.
_TILE_HEIGHT = 6  # The products of this many queries with a panel fit the SIMD registers.
_ENOUGH_PROPOSALS = BLOCK // 8  # With this many, the kernel starts no further panel.
_FLOAT32_MARGIN = 1e-6  # More than the relative error of storing a limit as float32.
_FLOAT32_LARGE = 1e38  # A larger limit is cut to this, which float32 holds.
_SUBNORMAL = 3e-320  # More than a float64 sum loses by underflow.
_UNLABELLED = np.empty(0)


class _SketchQueries(NamedTuple):
    """The rows of one batch. All squares are in the units of the sketches."""

    sketched: Sketched
    after: Rows
    """For each query, a position past which it searches, or -1 for all. The first is the least."""
    limits: Array
    """The largest square that each wants. The kernel lowers them as it fills the heaps."""
    heaps: Floats
    """Upper bounds of each one's k least squares. For whole balls, k is 0."""


class _SketchFilter(NamedTuple):
    """What rules out a query and a panel before any product."""

    separation: Floats
    """`separation[home[query], group]` is at most the query's square with any row of the group."""
    home: Rows
    """For each query, its row of `separation`."""
    labels: Floats
    """By position, or empty. A query skips the rows that share its label."""
    own_labels: Floats
    """By query, or empty."""


class _Tile(NamedTuple):
    """The `_TILE_HEIGHT` queries from `active[first]` on, which are multiplied together."""

    active: Rows
    """The queries that still need the current panel."""
    products: Array
    """`products[i, lane]` is the product of the query `active[i]` with a row, so far."""
    first: int
    size: int
    """How many entries of `active` are in use."""
    kept: int
    """How many of the earlier queries go on. They have been moved to the front."""


class _Proposals(NamedTuple):
    """The query `i` of a batch and the row `q` have a square between `lower` and `upper`."""

    i: Rows
    q: Rows
    lower: Floats
    upper: Floats

    @classmethod
    def empty(cls, size: int) -> "_Proposals":
        return cls(*np.empty((2, size), np.intp), *np.empty((2, size)))


class _Scratch(NamedTuple):
    """What the kernel notes about the current panel. `_Tile` describes the first two."""

    active: Rows
    products: Array
    wanted: Rows
    """For each query, the mask of the lanes that it needs."""
    measured: Array
    """The squares of one query, by lane."""

    @classmethod
    def empty(cls, n_queries: int) -> "_Scratch":
        padded = n_queries + _TILE_HEIGHT  # The last tile may reach past the last query.
        return cls(
            active=np.zeros(padded, np.intp),
            products=aligned_empty((padded, LANES), np.int32),
            wanted=np.empty(n_queries, np.intp),
            measured=np.empty(LANES, np.float32),
        )


class BlockSearch(Search):
    """The search that the index "blocks" builds.

    Every question takes three steps. `_queries` prepares a batch of rows, `_scan` proposes pairs
    from the sketches, and `_measured` decides them. `_confirmed` replaces the last step for
    `_BlockPass`, which needs no distances.

    Squares in the kernel are the space's *sums* times `_square_scale`. After `extended`, the space
    has *new* rows, from `self.n` on, which can be queries but are never found.
    """

    threads = True
    finds_minimum_edges = True
    space: Vectors

    def __init__(self, space: Vectors, run: Run) -> None:
        super().__init__(space)
        self._sketches = Sketches(space.points, run)
        self._projection = self._sketches.projection
        self._panels = self._sketches.panels
        self._square_scale = self._projection.scale**2
        # Squares that differ by no more than this may be one distance.
        self._tie_margin = (space.tie_margin + _SUBNORMAL) * self._square_scale + UNDERFLOW
        self._pairs_per_row = 0.0  # The most that `pairs` has found so far.

    def arranged(self, rows: Rows) -> Rows:
        """These rows in the order of their positions. New rows, from n on, sort with row n - 1."""
        return rows[
            np.argsort(self._sketches.position[np.minimum(rows, self.n - 1)], kind="stable")
        ]

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self.nearest(rows, 0, eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        """Each row's k nearest within eps, with their ties. With k = 0, its whole ball."""
        if k >= self.n:
            k = 0
        rows = self.arranged(rows)
        size = _BATCH
        while len(rows):
            pairs = self._whole_balls(rows[:size], k, eps)
            if pairs is None:  # The batch has too many pairs to hold, so try a smaller one.
                size = max(1, size // 4)
            else:
                yield pairs.nearest(k) if k else pairs
                rows = rows[size:]

    def pairs(
        self, positions: Rows, eps: float, joined: Joined, with_distances: bool = True
    ) -> Iterator[Pairs]:
        """The pairs of some rows with later ones. `joined` gives each row's component so far.

        Here `positions` index the rows in their stored order, without the panels' empty lanes.
        Without distances, only the pairs near the radius need to be measured.
        """
        return coalesced(
            self._later_pairs(self._sketches.rows[positions], eps, joined, with_distances)
        )

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm: the lightest edges from these rows' components."""
        labels = self._labelled(forest.components.take)

        def search(rows: Rows, k: int) -> Iterator[Pairs]:
            for batch in np.array_split(rows, len(rows) // _BATCH + 1):
                radii = forest.radii(batch)
                queries = self._queries(batch, k, sums_above(self.space, radii))
                for i, q, lower, _ in self._scan(batch, queries, labels):
                    # An edge weighs at least its length and the core distance of q. `best_edges`
                    # lowers the radii, so they are read again for each block of proposals.
                    keep = ~(lower > queries.limits[i]) & (forest.core[q] <= forest.radii(batch[i]))
                    yield forest.best_edges(self._measured(batch[i[keep]], q[keep], radii.max()))

        # There are two passes. With k = 1, one row of each component that has no bound yet finds
        # its nearest outsider, which gives a bound. With k = 0, all rows search within the bounds.
        firsts, _ = forest.one_of_each_first(rows[forest.radii(rows) == np.inf])
        for k, some in ((1, firsts), (0, rows)):
            yield from run.stream(functools.partial(search, k=k), self.arranged(some), threads=True)

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        return _BlockPass(self, eps, balls, core, run) if isinstance(core, Additive) else None

    def extended(self, space: Space) -> Search | None:
        """A copy that takes new rows as queries, or None if their sums would not be exact."""
        vectors = space.view(Vectors)
        return self.over(vectors) if vectors is not None and vectors.is_exact else None

    def _whole_balls(self, rows: Rows, k: int, eps: float) -> Pairs | None:
        """The balls of one batch or, with `k`, a part that holds the nearest. None if too many."""
        queries = self._queries(rows, k, self.space.limit(eps))
        found = []
        size = 0
        for proposals in self._scan(rows, queries, _UNLABELLED):
            found.append(proposals)
            size += len(proposals.i)
            if size > 2 * BLOCK and len(rows) > 1:
                return None
        whole = _Proposals(*map(np.concatenate, zip(*found, strict=True)))
        # The limits may have fallen since a pair was proposed. A NaN bound keeps its pair.
        keep = ~(whole.lower > queries.limits[whole.i])
        return self._measured(rows[whole.i[keep]], whole.q[keep], eps)

    def _later_pairs(
        self, rows: Rows, eps: float, joined: Joined, with_distances: bool
    ) -> Iterator[Pairs]:
        """The pairs of these rows, which are in the order of their positions, with later ones."""
        labels = CachedLabels(_UNLABELLED, lambda: self._labelled(joined), self.n / 2)
        # Labels let the kernel skip linked pairs, but looking them up takes a pass over all rows.
        # So they are refreshed after about n / 2 pairs. Charging the pairs that this call can
        # expect makes a dense search look them up at once.
        labels.charge(self._pairs_per_row * len(rows))
        for top in range(0, len(rows), _BATCH):
            batch = rows[top : top + _BATCH]
            queries = self._queries(batch, 0, self.space.limit(eps))
            queries = queries._replace(after=self._sketches.position[batch])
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
        """The label at each position, as a float, so that `lanes.py` can compare it."""
        # An empty lane has the row -1. It gets the label of row 0, and the kernel masks it out.
        return labels_of(np.maximum(self._panels.order, 0)).astype(np.float64)

    @np.errstate(over="ignore")
    def _queries(self, rows: Rows, k: int, sums: float | Floats) -> _SketchQueries:
        """The queries of these rows. `sums` are their largest wanted squares, before scaling."""
        if rows.max() < self.n:
            sketched = self._sketches.by_row.take(rows)
        else:  # New rows have no sketches yet.
            sketched = self._projection.empty(len(rows))
            self._projection.sketch(self.space.points[rows], sketched)
        limits = sums * self._square_scale * (1 + _FLOAT32_MARGIN) + self._tie_margin
        return _SketchQueries(
            sketched=sketched,
            after=np.full(len(rows), -1),
            limits=np.full(len(rows), np.minimum(limits, _FLOAT32_LARGE), np.float32),
            heaps=np.full((len(rows), k), np.inf),
        )

    def _scan(self, rows: Rows, queries: _SketchQueries, labels: Floats) -> Iterator[_Proposals]:
        """Multiply a batch with the panels that may be near it, the nearest groups' first."""
        sketches = self._sketches
        first_panel = sketches.first_panel
        if rows.max() < self.n:
            own_groups, home = np.unique(sketches.group[rows], return_inverse=True)
            separation = sketches.separation[own_groups]
            spacing = sketches.spacing[own_groups].min(axis=0)
        else:  # New rows are in no group.
            home = np.zeros_like(rows)
            separation = np.zeros((1, len(first_panel) - 1))
            spacing = separation[0]
        own_labels = labels[sketches.position[rows]] if len(labels) else labels
        filtering = _SketchFilter(separation, home, labels, own_labels)

        least = separation.min(axis=0)
        is_later = first_panel[1:] * LANES > queries.after[0]
        groups = np.flatnonzero((least <= queries.limits.max()) & is_later)
        groups = groups[np.argsort(spacing[groups], kind="stable")]
        chosen = ranges(first_panel[groups], first_panel[groups + 1] - first_panel[groups])
        scratch = _Scratch.empty(len(rows))
        found = _Proposals.empty(_ENOUGH_PROPOSALS + len(rows) * LANES)
        while len(chosen):
            done, size = _propose(
                self._panels, chosen, queries, filtering, self._tie_margin, scratch, found
            )
            self.space.calls.value += len(rows) * done * LANES
            yield _Proposals._make(column[:size].copy() for column in found)
            chosen = chosen[done:]

    def _measured(self, p: Rows, q: Rows, eps: float) -> Pairs:
        """The pairs that are within eps, with their exact distances."""
        return Pairs(p, q, self.space.measure(p, q, eps)).within(eps)

    def _confirmed(self, p: Rows, q: Rows, upper: Floats, eps: float) -> Pairs:
        """The pairs within eps, without distances. It measures those that `upper` leaves open."""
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
@borrowing
def _propose(
    panels: Panels,
    chosen: Rows,
    queries: _SketchQueries,
    filtering: _SketchFilter,
    tie_margin: float,
    scratch: _Scratch,
    found: _Proposals,
) -> tuple[int, int]:
    """Multiply the queries with some of the `chosen` panels, and list the pairs that may be near.

    It returns how many panels are done, and how many pairs it has written into `found`.
    """
    order, occupied, group, _, _, _, errors, stage_ends = panels
    (own_cells, _, _, own_errors), after, limits, heaps = queries
    separation, home, labels, own_labels = filtering
    active, products, wanted, measured = scratch
    p, q, lower, upper = found
    first_stage = 0  # The stages before this one are not tested on their own.
    done = size = 0
    while done < len(chosen) and size < _ENOUGH_PROPOSALS and done * own_cells.size < MAX_STEPS:
        panel = chosen[done]
        done += 1
        # List the queries that need this panel.
        count = 0
        for query in range(len(own_cells)):
            skipped = min(max(after[query] + 1 - panel * LANES, 0), LANES)
            mask = occupied[panel] & (-1 << skipped)
            if len(labels):
                mask &= not_equal(load(labels, panel * LANES), own_labels[query])
            wanted[query] = mask
            active[count] = query  # It is kept only if the count moves on, which takes no branch.
            count += (mask != 0) & (separation[home[query], group[panel]] <= limits[query])

        # Multiply stage by stage. Each stage drops the queries that are too far from every row.
        start = 0
        for stage in range(first_stage, len(stage_ends)):
            kept = 0
            for first in range(0, count, _TILE_HEIGHT):
                tile = _Tile(active, products, first, count, kept)
                kept = _multiply(queries, tile, panels, panel, start, stage)
            # After a panel's first test, adapt `first_stage` for the next panels, so that the test
            # stops about half of the queries.
            if not start:
                kept_most = 3 * kept > 2 * count
                kept_few = 4 * kept < count
                first_stage += kept_most - kept_few
                first_stage = min(max(first_stage, 0), len(stage_ends) - 1)
            start = stage_ends[stage]
            count = kept

        # Write out the pairs of the queries that have passed every stage.
        for i in range(count):
            query = active[i]
            _write_squares(queries, query, products, i, panels, panel, measured)
            hits = wanted[query] & _not_above(measured, limits, query)
            while hits:
                lane = first_lane(hits)
                hits = without_first(hits)
                # `measured` is a lower bound of the true square, and `most` an upper bound.
                most = measured[lane] * SLACK**2 + own_errors[query] + errors[panel, lane]
                p[size], q[size] = query, order[panel * LANES + lane]
                lower[size], upper[size] = measured[lane], most
                size += 1
                if heaps.shape[1] and most < heaps[query, 0]:
                    replace_largest(heaps, query, most)
                    last_tie = heaps[query, 0] * (1 + _FLOAT32_MARGIN) + tie_margin
                    limits[query] = min(limits[query], last_tie)
                    hits &= _not_above(measured, limits, query)
    return done, size


@operation(types.intp)
def _multiply(
    code: Code, queries: Any, tile: Any, panels: Any, panel: Any, start: Any, stage: Any
) -> Any:
    """Add to a tile's products the axes from `start` to a stage's end. Return the new `kept`.

    Each query is moved up to the place `kept`, which moves on only if some square is within the
    query's limit. So there is no branch to mispredict.
    """
    (own_cells, _, _, _), _, limits, _ = queries
    active, products, first, count, kept = tile
    _, _, _, cells, _, _, _, stage_ends = panels
    build = code.ir
    places = [build.add(first, first.type(i)) for i in range(_TILE_HEIGHT)]
    in_tile = [build.load(code.pointer(active, place)) for place in places]

    # Start from the products of the earlier stages, and add those of this one.
    is_first = cgutils.is_null(build, start)
    earlier = (code.load(products, place, 0) for place in places)
    totals = [
        cgutils.alloca_once_value(build, build.select(is_first, product.type(None), product))
        for product in earlier
    ]
    with cgutils.for_range(build, build.load(code.pointer(stage_ends, stage)), start) as axes:
        column = code.load(cells, panel, axes.index, 0)
        for query, total in zip(in_tile, totals, strict=True):
            added = _paired_products(code, code.item(own_cells, query, axes.index), column)
            build.store(build.add(build.load(total), added), total)

    # Keep the queries that may still have a neighbour in the panel.
    are_near = []
    for query, total in zip(in_tile, totals, strict=True):
        squares = _squares(code, queries, query, build.load(total), panels, panel, stage)
        near = code.mask(build.fcmp_unordered("<=", squares, code.item(limits, query)))
        are_near.append(cgutils.is_not_null(build, near))
    for place, query, total, is_near in zip(places, in_tile, totals, are_near, strict=True):
        build.store(query, code.pointer(active, kept))
        code.store(build.load(total), products, kept, 0)
        stays = build.and_(is_near, build.icmp_signed("<", place, count))
        kept = build.add(kept, build.zext(stays, kept.type))
    return kept


@operation(types.void)
def _write_squares(
    code: Code, queries: Any, query: Any, products: Any, i: Any, panels: Any, panel: Any, out: Any
) -> None:
    """Write into `out` the squares of a query with a panel, from their finished `products[i]`."""
    last = code.ir.sub(code.size(panels[-1], 0), panel.type(1))
    code.store(
        _squares(code, queries, query, code.load(products, i, 0), panels, panel, last), out, 0
    )


def _squares(
    code: Code, queries: Any, query: Any, products: Any, panels: Any, panel: Any, stage: Any
) -> Any:
    """Write |x|^2 + |y|^2 - 2xy for one query and a panel, given their products up to a stage."""
    (_, own_units, own_squares, _), _, _, _ = queries
    _, _, _, _, units, squares, _, _ = panels
    build = code.ir
    both = build.fadd(code.load(squares, panel, stage, 0), code.item(own_squares, query, stage))
    xy = build.fmul(build.sitofp(products, both.type), code.load(units, panel, 0))
    return code.call("fmuladd", build.fneg(xy), code.item(own_units, query), both)


def _paired_products(code: Code, x: Any, y: Any) -> Any:
    """Write the dot product of two int16 with two others in each lane. On x86 it is one step."""
    build = code.ir
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    products = build.mul(*(build.sext(build.bitcast(cells, narrow), wide) for cells in (x, y)))
    halves = (ir.Constant(x.type, list(range(first, 2 * LANES, 2))) for first in (0, 1))
    return build.add(*(build.shuffle_vector(products, products, half) for half in halves))


@operation(types.intp)
def _not_above(code: Code, squares: Any, limits: Any, query: Any) -> Any:
    """The mask of the squares that are at most `limits[query]`, or NaN."""
    return code.mask(code.ir.fcmp_unordered("<=", code.load(squares, 0), code.item(limits, query)))
