"""SIMD operations that measure `LANES` points at once, for the kernels of the k-d tree.

A *lane* is one element of a SIMD vector, and here holds one point. A *block* stores `LANES` points
by axis, as `blocks[b, axis, lane]`. A *mask* is an integer with one bit for each lane. The *sum* of
two points is the total of their *gaps*, or differences, along the axes, each raised to the metric's
power: with the power 2, it is the squared Euclidean distance.

A function marked `@operation` runs once, at compile time, and writes LLVM instructions through its
first argument, `code`. A kernel calls it without that argument.

Invariant: each lane does the same operations in the same order as `sums.py`, so both agree to the
last bit. Importing this file imports numba.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils

from gdbscan.arrays import Floats
from gdbscan.domains.vectors.sums import MAX_MULTIPLIED_POWER
from gdbscan.runtime.jit import jitable
from gdbscan.runtime.simd import LANES, Code, operation, register_vector

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_ZEROS = ir.Constant(_DOUBLES, None)


class _Lanes(types.Type):
    """numba's type for a float64 in each lane."""


_lanes = _Lanes("lanes")
register_vector(_Lanes, _DOUBLES)


# Sums of gaps.


@operation(_lanes)
def to_point(code: Code, geometry: Any, blocks: Any, b: Any, others: Any, o: Any, lane: Any) -> Any:
    """The sums of the points of `blocks[b]` with the point in one lane of `others[o]`."""
    power, faces = geometry

    def gap(axis: Any) -> Any:
        x, y = code.load(blocks, b, axis, 0), code.item(others, o, axis, lane)
        return _or_around(code, code.call("fabs", code.ir.fsub(x, y)), faces, axis, (x, x), (y, y))

    return _sum_of_powers(code, power, code.size(blocks, 1), gap)


@operation(_lanes)
def to_box(code: Code, geometry: Any, blocks: Any, b: Any, low: Any, high: Any, node: Any) -> Any:
    """The least sums of the points of `blocks[b]` with any point of the node's box.

    With `low` and `high` swapped, it bounds the largest. Rounding never reverses an order, so these
    bounds hold for the computed sums too, and need no margin.
    """
    power, faces = geometry

    def gap(axis: Any) -> Any:
        x = code.load(blocks, b, axis, 0)
        ends = code.item(low, node, axis), code.item(high, node, axis)
        return _between_intervals(code, faces, axis, (x, x), ends)

    return _sum_of_powers(code, power, code.size(blocks, 1), gap)


@operation(_lanes)
def between_boxes(code: Code, geometry: Any, low: Any, high: Any, a: Any, b: Any) -> Any:
    """The least sum of a point of node a's box with a point of node b's, in every lane."""
    power, faces = geometry

    def gap(axis: Any) -> Any:
        ends = ((code.item(low, node, axis), code.item(high, node, axis)) for node in (a, b))
        return _between_intervals(code, faces, axis, *ends)

    return _sum_of_powers(code, power, code.size(low, 1), gap)


def _between_intervals(code: Code, faces: Any, axis: Any, a: Any, b: Any) -> Any:
    """Write the least gap between two intervals, each of which is a pair of its ends."""
    apart = code.maximum(code.ir.fsub(b[0], a[1]), code.ir.fsub(a[0], b[1]))
    return _or_around(code, code.maximum(apart, _ZEROS), faces, axis, a, b)


def _or_around(code: Code, gap: Any, faces: Any, axis: Any, a: Any, b: Any) -> Any:
    """Write the least of this gap and the intervals' two through the faces of a periodic box.

    Without a box it writes nothing, so open space pays nothing for it.
    """
    if faces is None:
        return gap
    face = code.item(faces, axis)
    for (_, leaving), (entering, _) in (a, b), (b, a):
        around = code.ir.fadd(code.ir.fsub(face, leaving), code.ir.fadd(face, entering))
        gap = code.minimum(around, gap)
    return gap


def _sum_of_powers(code: Code, power: Any, axes: Any, gap: Callable[[Any], Any]) -> Any:
    """Write the sum of `gap(axis)` to the power, with a loop of its own for each kind of power."""
    build = code.ir
    total = cgutils.alloca_once(build, _DOUBLES)
    product = cgutils.alloca_once(build, _DOUBLES)
    build.store(_ZEROS, total)
    is_small = build.fcmp_ordered("<=", power, power.type(MAX_MULTIPLIED_POWER))
    whole = build.fptosi(build.select(is_small, power, power.type(0)), cgutils.intp_t)
    is_whole = build.fcmp_ordered("==", power, build.sitofp(whole, power.type))

    def power_is(value: float) -> Any:
        return build.fcmp_ordered("==", power, power.type(value))

    def multiplied(gaps: Any) -> Any:
        build.store(gaps, product)
        with cgutils.for_range(build, build.sub(whole, whole.type(1))):
            build.store(build.fmul(build.load(product), gaps), product)
        return build.load(product)

    def counted(gaps: Any) -> Any:
        return build.uitofp(build.fcmp_ordered(">", gaps, _ZEROS), _DOUBLES)

    end = build.append_basic_block()
    for applies, add, term in [
        (power_is(2), build.fadd, lambda gaps: build.fmul(gaps, gaps)),
        (power_is(math.inf), code.maximum, lambda gaps: gaps),
        (power_is(0), build.fadd, counted),
        (is_whole, build.fadd, multiplied),
        (cgutils.true_bit, build.fadd, lambda gaps: code.call("pow", gaps, code.broadcast(power))),
    ]:
        with build.if_then(applies):
            with cgutils.for_range(build, axes) as axis:
                added = term(gap(axis.index))
                build.store(add(build.load(total), added), total)
            build.branch(end)
    build.unreachable()
    build.position_at_end(end)
    return build.load(total)


@operation(_lanes)
def larger(code: Code, values: Any, others: Any) -> Any:
    """The larger in each lane. `others` may be one number."""
    return code.maximum(values, _in_lanes(code, others))


def _in_lanes(code: Code, values: Any) -> Any:
    return values if values.type == _DOUBLES else code.broadcast(values)


# Memory.


@operation(_lanes)
def load(code: Code, array: Any, start: Any) -> Any:
    """`array[start : start + LANES]`, which must exist."""
    return code.load(array, start)


@operation(types.void)
def store(code: Code, values: Any, array: Any) -> None:
    """`array[:LANES] = values`."""
    code.store(values, array, 0)


# Masks.


@operation(types.intp)
def at_most(code: Code, values: Any, limit: Any) -> Any:
    """The mask of `values <= limit`. Each is one number, or one in each lane."""
    return code.mask(code.ir.fcmp_ordered("<=", _in_lanes(code, values), _in_lanes(code, limit)))


@operation(types.intp)
def not_equal(code: Code, values: Any, value: Any) -> Any:
    """The mask of `values != value`. NaN equals nothing."""
    return code.mask(code.ir.fcmp_unordered("!=", values, code.broadcast(value)))


@operation(types.intp)
def first_lane(code: Code, mask: Any) -> Any:
    """The lowest lane of a mask, which must not be empty."""
    return code.ir.cttz(mask, cgutils.true_bit)


@operation(types.intp)
def without_first(code: Code, mask: Any) -> Any:
    """The mask without its lowest lane."""
    return code.ir.and_(mask, code.ir.sub(mask, mask.type(1)))


# Keeping the k least sums of each lane.


@operation(types.void)
def insert_sorted(code: Code, values: Any, ordered: Any) -> None:
    """Insert each lane's value into that lane's ascending list. The largest of each drops out.

    `ordered[rank * LANES + lane]` holds the lists.
    """
    build = code.ir
    carried = cgutils.alloca_once_value(build, values)
    step = cgutils.intp_t(LANES)
    with cgutils.for_range_slice(build, step.type(0), code.size(ordered, 0), step) as (at, _):
        old = code.load(ordered, at)
        new = build.load(carried)
        code.store(code.minimum(new, old), ordered, at)
        build.store(code.maximum(new, old), carried)


@jitable
def replace_largest(heaps: Floats, i: int, value: float) -> None:
    """Replace the root of the max-heap `heaps[i]` by a smaller value, and sift that down."""
    k = heaps.shape[1]
    at = 0
    while 2 * at + 1 < k:
        child = 2 * at + 1
        child += heaps[i, min(child + 1, k - 1)] > heaps[i, child]  # The larger, with no branch.
        if heaps[i, child] <= value:
            break
        heaps[i, at] = heaps[i, child]
        at = child
    heaps[i, at] = value
