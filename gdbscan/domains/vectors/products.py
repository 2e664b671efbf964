"""The matrix product of some sketches with some panels, fused with the test of its result.

BLAS would have to finish each product and write it out. This one keeps a tile of `HEIGHT` rows by
`LANES` columns in registers, and drops it at the first stage that rules all its pairs out.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from gdbscan.arrays import BLOCK, Array, Floats, Rows
from gdbscan.domains.vectors.heaps import push
from gdbscan.domains.vectors.lanes import Code, load, lowest, operation, unlike
from gdbscan.domains.vectors.sketch import Panels
from gdbscan.domains.vectors.tree import LANES, PATIENCE
from gdbscan.runtime.jit import kernel

HEIGHT = 6


@operation(types.boolean)
def _tile(
    code: Code, rows: Any, own: Any, limits: Any, which: Any, first: Any,
    sketches: Any, squares: Any, panel: Any, ends: Any, tile: Any,
) -> Any:  # fmt: skip
    """|x|^2 + |y|^2 - 2xy into `tile`, for the rows `which[first:]`; False if all are past their
    limits. `rows` holds -2x, and `own` its squares by stage."""
    build = code.ir
    picked = [
        build.load(code.pointer(which, build.add(first, first.type(i)))) for i in range(HEIGHT)
    ]
    zeros = code.load(squares, panel, 0, 0).type(None)
    totals = [cgutils.alloca_once_value(build, zeros) for _ in picked]
    start = cgutils.alloca_once_value(build, cgutils.intp_t(0))
    is_open = cgutils.alloca_once_value(build, cgutils.true_bit)
    with cgutils.for_range(build, code.size(ends, 0)) as stage:
        stop = build.load(code.pointer(ends, stage.index))
        theirs = code.load(squares, panel, stage.index, 0)
        for row, total in zip(picked, totals, strict=True):
            both = build.fadd(theirs, code.item(own, row, stage.index))
            build.store(build.fadd(build.load(total), both), total)
        with cgutils.for_range(build, stop, build.load(start)) as axis:
            column = code.load(sketches, panel, axis.index, 0)
            for row, total in zip(picked, totals, strict=True):
                x = code.item(rows, row, axis.index)
                build.store(code.call("fmuladd", x, column, build.load(total)), total)
        build.store(stop, start)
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
    return code.mask(code.ir.fcmp_unordered("<=", code.load(tile, i, 0), code.item(limits, row)))


class Askers(NamedTuple):
    """The rows of one search."""

    sketches: Array
    """Times -2."""
    squares: Array
    errors: Floats
    """A pair's true square exceeds the computed one by less than its two errors."""
    after: Rows
    """Each wants only the places after this one."""
    limits: Array
    heaps: Floats
    """Upper bounds of each one's k least squares; k may be 0."""


@kernel
def propose(
    panels: Panels,
    chosen: Rows,
    apart: Floats,
    homes: Rows,
    askers: Askers,
    own: Floats,
    labels: Floats,
    slack: float,
) -> tuple[int, Rows, Rows, Floats, Floats]:
    """How many chosen panels are done; each asker and row that may be near; bounds of its square.

    `apart[homes[i], group]` is a lower bound for asker `i`. If there are `labels`, one
    for each place, pairs that share one are left out.
    """
    order, filled, group, sketches, squares, errors, ends = panels
    rows, own_squares, own_errors, after, limits, heaps = askers
    room = BLOCK // 8 + len(rows) * LANES
    p, q = np.empty(room, np.intp), np.empty(room, np.intp)
    lower, upper = np.empty(room), np.empty(room)
    which, wanted = np.zeros(len(rows) + HEIGHT, np.intp), np.empty(len(rows), np.intp)
    tile = np.empty((HEIGHT, LANES), np.float32)
    done = size = 0
    while done < len(chosen) and size < BLOCK // 8 and done * rows.size < PATIENCE:
        panel, asking = chosen[done], 0
        for row in range(len(rows)):
            mask = filled[panel] & -1 << min(max(after[row] + 1 - panel * LANES, 0), LANES)
            if len(labels):
                mask &= unlike(load(labels, panel * LANES), own[row])
            which[asking], wanted[row] = row, mask
            asking += (mask != 0) & (apart[homes[row], group[panel]] <= limits[row])
        done += 1

        for first in range(0, asking, HEIGHT):
            if not _tile(
                rows, own_squares, limits, which, first, sketches, squares, panel, ends, tile
            ):
                continue
            for i in range(min(HEIGHT, asking - first)):
                row = which[first + i]
                hits = wanted[row] & _not_above(tile, i, limits, row)
                while hits:
                    lane, hits = lowest(hits), hits & hits - 1
                    most = tile[i, lane] + own_errors[row] + errors[panel, lane]
                    p[size], q[size] = row, order[panel * LANES + lane]
                    lower[size], upper[size] = tile[i, lane], most
                    size += 1
                    if heaps.shape[1] and most < heaps[row, 0]:
                        push(heaps, row, most)
                        limits[row] = min(limits[row], heaps[row, 0] * (1 + 1e-6) + slack)
                        hits &= _not_above(tile, i, limits, row)
    return done, p[:size].copy(), q[:size].copy(), lower[:size].copy(), upper[:size].copy()
