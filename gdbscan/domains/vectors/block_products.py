"""Proposes near pairs from a blocked matrix product of 16-bit copies of the points, the *sketches*.

A *square*, or squared distance, is |x|^2 + |y|^2 - 2xy. `sketch.py` stores the sketches by *group*
of nearby rows, in *panels* with one row in each *lane* of a SIMD vector. A *position* is
`panel * LANES + lane`, and a *mask* has a bit for each lane. The axes are cut into *stages*, with
the most telling axes first, and the square up to the end of any stage is a lower bound.

A *cell* is an int32 that holds a sketch's integers for two axes. Each sketch has a scale factor in
`units`, and two of those multiplied include the 2 of 2xy.

BLAS would have to finish each product and write it out. This kernel keeps a *tile* of
`_TILE_HEIGHT` queries by one panel in registers, as in Goto and van de Geijn (2008). After each
stage, only the queries that may still have a neighbour in the panel stay *active*.

A function marked `@operation` runs at compile time, and emits LLVM instructions through its first
argument, `code`. The kernel calls it without that argument, and a named tuple arrives as the list
of its fields. Importing this file imports numba.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils

from gdbscan.arrays import BLOCK, Array, Floats, Mask, Rows
from gdbscan.domains.vectors.lanes import (
    first_lane,
    inlined,
    load,
    not_equal,
    without_first,
)
from gdbscan.domains.vectors.sketch import SLACK, Panels, Sketched
from gdbscan.domains.vectors.tree import MAX_STEPS
from gdbscan.indexes.shrinking import replace_largest
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.simd import LANES, Code, aligned_empty, operation

_TILE_HEIGHT = 6  # The products of this many queries with a panel fit the SIMD registers.
_ENOUGH_PAIRS = BLOCK // 8  # With this many, the kernel starts no further panel.
FLOAT32_MARGIN = 1e-6  # More than the relative error of storing a limit as float32.


class SketchQueries(NamedTuple):
    """The rows of one batch. All squares are in the units of the sketches."""

    sketched: Sketched
    after: Rows
    """For each query, a position past which it searches, or -1 for all. The first is the least."""
    limits: Array
    """The largest square that each wants. The kernel lowers them as it fills the heaps."""
    heaps: Floats
    """Upper bounds of each one's k least squares. For whole balls, k is 0."""
    tie_margin: float
    """Squares that differ by no more than this may be one distance."""


class SketchFilter(NamedTuple):
    """What rules out a query and a panel before any product."""

    separation: Floats
    """`separation[home[query], group]` is at most the query's square with any row of the group."""
    home: Rows
    """For each query, its row of `separation`."""
    labels: Floats
    """By position, or empty. A query skips the rows that share its label."""
    own_labels: Floats
    """By query, or empty."""


class Proposals(NamedTuple):
    """The query `i` of a batch and the row `q` have a square between `lower` and `upper`."""

    i: Rows
    q: Rows
    lower: Floats
    upper: Floats

    def are_within(self, limits: Array) -> Mask:
        """Which may still be within their query's limit, which can have fallen since. NaN may."""
        return ~(self.lower > limits[self.i])


class _PanelState(NamedTuple):
    """What the kernel notes about the current panel."""

    active: Rows
    """The queries that still need it."""
    products: Array
    """`products[i, lane]` is the product of the query `active[i]` with a row, so far."""
    wanted: Rows
    """For each query, the mask of the lanes that it needs."""
    squares: Array
    """The squares of one query, by lane."""


class _Tile(NamedTuple):
    """The `_TILE_HEIGHT` queries from `active[first]` on, which are multiplied together."""

    first: int
    n_active: int
    kept: int
    """How many of the earlier queries stay active. They have been moved to the front."""


def propose(
    panels: Panels, chosen: Rows, queries: SketchQueries, filtering: SketchFilter
) -> Iterator[tuple[int, Proposals]]:
    """For each call of the kernel: how many more of the chosen panels are done, and their pairs."""
    n_queries = len(queries.limits)
    padded = n_queries + _TILE_HEIGHT  # The last tile may reach past the last query.
    scratch = _PanelState(
        active=np.zeros(padded, np.intp),
        products=aligned_empty((padded, LANES), np.int32),
        wanted=np.empty(n_queries, np.intp),
        squares=np.empty(LANES, np.float32),
    )
    capacity = _ENOUGH_PAIRS + n_queries * LANES
    found = Proposals(*np.empty((2, capacity), np.intp), *np.empty((2, capacity)))
    while len(chosen):
        done, size = _scan_panels(panels, chosen, queries, filtering, scratch, found)
        yield done, Proposals._make(column[:size].copy() for column in found)
        chosen = chosen[done:]


@kernel
@borrowing
def _scan_panels(
    panels: Panels,
    chosen: Rows,
    queries: SketchQueries,
    filtering: SketchFilter,
    scratch: _PanelState,
    found: Proposals,
) -> tuple[int, int]:
    """Write the pairs of the first few chosen panels. Return the numbers of panels and of pairs."""
    n_stages = len(panels.stage_ends)
    products_per_panel = queries.sketched.cells.size
    first_tested = 0  # The stages before this one are multiplied with it, and have no own test.
    done = size = 0
    while done < len(chosen) and size < _ENOUGH_PAIRS and done * products_per_panel < MAX_STEPS:
        panel = chosen[done]
        done += 1
        n_active = _activate(panels, panel, queries, filtering, scratch)
        cells_done = 0
        for stage in range(first_tested, n_stages):
            kept = 0
            for first in range(0, n_active, _TILE_HEIGHT):
                tile = _Tile(first, n_active, kept)
                kept = _multiply(panels, panel, queries, scratch, tile, cells_done, stage)
            is_first_test = cells_done == 0
            if is_first_test:  # This changes where the next panel starts, and not this loop.
                first_tested = _next_first_tested(first_tested, n_stages, kept, n_active)
            cells_done = panels.stage_ends[stage]
            n_active = kept
        for i in range(n_active):
            size = _write_pairs(panels, panel, queries, scratch, i, found, size)
    return done, size


@inlined
def _next_first_tested(stage: int, n_stages: int, kept: int, n_active: int) -> int:
    """Move the first test by up to one stage, so that it stops about half of the queries."""
    later = int(3 * kept > 2 * n_active)  # It has kept most of them.
    earlier = int(4 * kept < n_active)  # It has kept few.
    return min(max(stage + later - earlier, 0), n_stages - 1)


@inlined
def _activate(
    panels: Panels,
    panel: int,
    queries: SketchQueries,
    filtering: SketchFilter,
    scratch: _PanelState,
) -> int:
    """List the queries that need this panel in `scratch`, and return how many they are."""
    separation, home, labels, own_labels = filtering
    count = 0
    for query in range(len(queries.limits)):
        skipped = min(max(queries.after[query] + 1 - panel * LANES, 0), LANES)
        wanted = panels.occupied[panel] & (-1 << skipped)
        if len(labels):
            wanted &= not_equal(load(labels, panel * LANES), own_labels[query])
        scratch.wanted[query] = wanted
        scratch.active[count] = query  # It stays only if the count moves on, which takes no branch.
        is_near = separation[home[query], panels.group[panel]] <= queries.limits[query]
        count += (wanted != 0) & is_near
    return count


@inlined
def _write_pairs(
    panels: Panels,
    panel: int,
    queries: SketchQueries,
    scratch: _PanelState,
    i: int,
    found: Proposals,
    size: int,
) -> int:
    """Write the pairs of the i-th active query, which has passed every stage. Return the size."""
    limits, heaps = queries.limits, queries.heaps
    query = scratch.active[i]
    _write_squares(panels, panel, queries, query, scratch, i)
    hits = scratch.wanted[query] & _not_above(scratch.squares, limits, query)
    while hits:
        lane = first_lane(hits)
        hits = without_first(hits)
        lower = scratch.squares[lane]
        # The lower bound was shrunk to allow for rounding. This widens it into an upper bound.
        upper = lower * SLACK**2 + queries.sketched.errors[query] + panels.errors[panel, lane]
        found.i[size], found.q[size] = query, panels.order[panel * LANES + lane]
        found.lower[size], found.upper[size] = lower, upper
        size += 1
        if heaps.shape[1] and upper < heaps[query, 0]:
            replace_largest(heaps, query, upper)
            last_tie = heaps[query, 0] * (1 + FLOAT32_MARGIN) + queries.tie_margin
            limits[query] = min(limits[query], last_tie)
            hits &= _not_above(scratch.squares, limits, query)
    return size


@operation(types.intp)
def _multiply(
    code: Code,
    panels: Any,
    panel: Any,
    queries: Any,
    scratch: Any,
    tile: Any,
    start: Any,
    stage: Any,
) -> Any:
    """Add to a tile's products the cells from `start` to a stage's end. Return the new `kept`.

    Each query is moved up to the slot `kept`, which moves on only if some square is within the
    query's limit. So there is no branch to mispredict.
    """
    panels, queries = Panels(*panels), SketchQueries(*queries)
    query_sketches: Any = Sketched(*queries.sketched)
    active, products, _, _ = scratch
    first, n_active, kept = tile
    build = code.ir
    slots = [build.add(first, first.type(i)) for i in range(_TILE_HEIGHT)]  # In `active`.
    tile_queries = [build.load(code.pointer(active, slot)) for slot in slots]

    # Start from the products of the earlier stages, and add those of this one.
    is_first = cgutils.is_null(build, start)
    totals = []
    for slot in slots:
        earlier = code.load(products, slot, 0)
        zero = ir.Constant(earlier.type, None)
        totals.append(cgutils.alloca_once_value(build, build.select(is_first, zero, earlier)))
    stop = build.load(code.pointer(panels.stage_ends, stage))
    with cgutils.for_range(build, stop, start) as loop:
        panel_cells = code.load(panels.cells, panel, loop.index, 0)
        for query, total in zip(tile_queries, totals, strict=True):
            query_cell = code.item(query_sketches.cells, query, loop.index)
            added = _paired_products(code, query_cell, panel_cells)
            build.store(build.add(build.load(total), added), total)

    # Keep the queries that may still have a neighbour in the panel.
    are_near = []
    for query, total in zip(tile_queries, totals, strict=True):
        squares = _squares(code, panels, panel, query_sketches, query, build.load(total), stage)
        near = code.mask(build.fcmp_unordered("<=", squares, code.item(queries.limits, query)))
        are_near.append(cgutils.is_not_null(build, near))
    for slot, query, total, is_near in zip(slots, tile_queries, totals, are_near, strict=True):
        build.store(query, code.pointer(active, kept))
        code.store(build.load(total), products, kept, 0)
        stays = build.and_(is_near, build.icmp_signed("<", slot, n_active))
        kept = build.add(kept, build.zext(stays, kept.type))
    return kept


@operation(types.void)
def _write_squares(
    code: Code, panels: Any, panel: Any, queries: Any, query: Any, scratch: Any, i: Any
) -> None:
    """Fill in `scratch.squares` from the finished products of the i-th active query."""
    panels, queries, scratch = Panels(*panels), SketchQueries(*queries), _PanelState(*scratch)
    last_stage = code.ir.sub(code.size(panels.stage_ends, 0), panel.type(1))
    products = code.load(scratch.products, i, 0)
    squares = _squares(
        code, panels, panel, Sketched(*queries.sketched), query, products, last_stage
    )
    code.store(squares, scratch.squares, 0)


def _squares(
    code: Code, panels: Any, panel: Any, query_sketches: Any, query: Any, products: Any, stage: Any
) -> Any:
    """Emit |x|^2 + |y|^2 - 2xy for one query and a panel, given their products up to a stage."""
    build = code.ir
    both = build.fadd(
        code.load(panels.squares, panel, stage, 0), code.item(query_sketches.squares, query, stage)
    )
    # The result is `both - products * panel's units * query's unit`.
    scaled = build.fmul(build.sitofp(products, both.type), code.load(panels.units, panel, 0))
    return code.call("fmuladd", build.fneg(scaled), code.item(query_sketches.units, query), both)


def _paired_products(code: Code, x: Any, y: Any) -> Any:
    """Emit the dot product of two cells in each lane. On x86 it is one step."""
    build = code.ir
    narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    products = build.mul(*(build.sext(build.bitcast(cells, narrow), wide) for cells in (x, y)))
    halves = (ir.Constant(x.type, list(range(first, 2 * LANES, 2))) for first in (0, 1))
    return build.add(*(build.shuffle_vector(products, products, half) for half in halves))


@operation(types.intp)
def _not_above(code: Code, squares: Any, limits: Any, query: Any) -> Any:
    """The mask of the squares that are at most `limits[query]`, or NaN."""
    return code.mask(code.ir.fcmp_unordered("<=", code.load(squares, 0), code.item(limits, query)))
