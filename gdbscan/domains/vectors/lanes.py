"""SIMD operations that measure `LANES` points at once, for the kernels of the k-d tree.

A *lane* is one element of a SIMD vector, and here holds one point. A *block* stores `LANES` points
by axis, as `blocks[b, axis, lane]`. A *mask* is an integer with one bit for each lane. The *sum* of
two points is the total of their *gaps*, or differences, along the axes, each raised to the metric's
power: with the power 2, it is the squared Euclidean distance.

A function marked `@operation` runs once, at compile time, and writes LLVM instructions through its
first argument, `code`. A kernel calls it without that argument. The file also gives kernels their
scratch arrays.

Invariant: each lane does the same operations in the same order as `sums.py`, so both agree to the
last bit. Importing this file imports numba.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from gdbscan.arrays import Floats
from gdbscan.domains.vectors.sums import MAX_MULTIPLIED_POWER, Geometry
from gdbscan.domains.vectors.tree import MAX_DEPTH, MAX_STEPS
from gdbscan.runtime.jit import borrowing
from gdbscan.runtime.simd import LANES, Code, operation, register_vector

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_ZEROS = ir.Constant(_DOUBLES, None)


class _Lanes(types.Type):
    """numba's type for a float64 in each lane."""


_lanes = _Lanes("lanes")
register_vector(_Lanes, _DOUBLES)


class LaneGeometry(NamedTuple):
    """`Geometry` as kernels take it. A field that is None gets a kernel compiled without it."""

    power: float | None
    """None stands for 2, so that the commonest metrics get code that is short and quick."""
    faces: Floats | None
    """In a periodic box, each axis runs from `-faces[axis]` to `faces[axis]`, where it wraps."""
    max_steps: int
    """A kernel returns after measuring this many blocks along one axis, so that Ctrl-C is heard."""

    @classmethod
    def of(cls, geometry: Geometry) -> "LaneGeometry":
        power, faces = geometry
        if power in (0, 1, 2, math.inf):
            slowdown = 1
        elif power % 1 == 0 and power <= MAX_MULTIPLIED_POWER:
            slowdown = 8  # A term takes up to 15 products.
        else:
            slowdown = 100  # A term takes a call of `pow` for each lane.
        return cls(None if power == 2 else power, faces, MAX_STEPS // slowdown)


# Sums of gaps.


@operation(_lanes)
def to_point(code: Code, geometry: Any, blocks: Any, b: Any, others: Any, o: Any, lane: Any) -> Any:
    """The sums of the points of `blocks[b]` with the point in one lane of `others[o]`."""
    power, faces, _ = geometry

    def gap(axis: Any) -> Any:
        x, y = code.load(blocks, b, axis, 0), code.item(others, o, axis, lane)
        return _or_around(code, code.call("fabs", code.ir.fsub(x, y)), faces, axis, (x, x), (y, y))

    return _sum_of_powers(code, power, code.size(blocks, 1), gap)


@operation(_lanes)
def to_box(code: Code, geometry: Any, blocks: Any, b: Any, low: Any, high: Any, node: Any) -> Any:
    """The least sums of the points of `blocks[b]` with any point of the node's box.

    With `low` and `high` swapped, it bounds the largest sums. A smaller gap never rounds to a
    larger term, so the bounds hold for the computed sums too. Pruning by them thus loses no
    neighbour, and needs no margin.
    """
    power, faces, _ = geometry

    def gap(axis: Any) -> Any:
        x = code.load(blocks, b, axis, 0)
        ends = code.item(low, node, axis), code.item(high, node, axis)
        return _between_intervals(code, faces, axis, (x, x), ends)

    return _sum_of_powers(code, power, code.size(blocks, 1), gap)


@operation(_lanes)
def between_boxes(code: Code, geometry: Any, low: Any, high: Any, a: Any, b: Any) -> Any:
    """The least sum of a point of node a's box with a point of node b's, in every lane."""
    power, faces, _ = geometry

    def gap(axis: Any) -> Any:
        ends = ((code.item(low, node, axis), code.item(high, node, axis)) for node in (a, b))
        return _between_intervals(code, faces, axis, *ends)

    return _sum_of_powers(code, power, code.size(low, 1), gap)


def _between_intervals(code: Code, faces: Any, axis: Any, a: Any, b: Any) -> Any:
    """Write the least gap between two intervals, each of which is a pair of its ends."""
    apart = code.maximum(code.ir.fsub(b[0], a[1]), code.ir.fsub(a[0], b[1]))
    return _or_around(code, code.maximum(apart, _ZEROS), faces, axis, a, b)


def _or_around(code: Code, gap: Any, faces: Any, axis: Any, a: Any, b: Any) -> Any:
    """Write the least of the direct gap and the two ways round through a periodic box's faces.

    A way round runs from one interval's upper end to the upper face, and on from the lower face to
    the other's lower end. With faces at -5 and 5, the way from 4 to -3 is 1 + 2.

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
    """Write the sum over the axes of `gap(axis)` to the power, or squared if that is None."""
    build = code.ir
    total = cgutils.alloca_once_value(build, _ZEROS)

    def add_up(term: Callable[[Any], Any]) -> None:
        with cgutils.for_range(build, axes) as axis:
            added = term(gap(axis.index))
            build.store(build.fadd(build.load(total), added), total)

    if power is None:
        add_up(lambda gaps: build.fmul(gaps, gaps))
        return build.load(total)
    is_manhattan = build.fcmp_ordered("==", power, power.type(1))
    with build.if_else(is_manhattan) as (manhattan, otherwise):
        with manhattan:  # It is common enough for a loop of its own, with no branch inside.
            add_up(lambda gaps: gaps)
        with otherwise, cgutils.for_range(build, axes) as axis:
            _add_term(code, total, gap(axis.index), power)
    return build.load(total)


def _add_term(code: Code, total: Any, gaps: Any, power: Any) -> None:
    """Write the step that adds the gaps to any power to `total`, with a branch for each kind."""
    build = code.ir
    term = cgutils.alloca_once(build, _DOUBLES)
    is_small = build.fcmp_ordered("<=", power, power.type(MAX_MULTIPLIED_POWER))
    whole = build.fptosi(build.select(is_small, power, power.type(0)), cgutils.intp_t)
    is_whole = build.fcmp_ordered("==", power, build.sitofp(whole, power.type))

    def power_is(value: float) -> Any:
        return build.fcmp_ordered("==", power, power.type(value))

    def counted() -> Any:
        return build.uitofp(build.fcmp_ordered(">", gaps, _ZEROS), _DOUBLES)

    def multiplied() -> Any:
        build.store(gaps, term)
        with cgutils.for_range(build, build.sub(whole, whole.type(1))):
            build.store(build.fmul(build.load(term), gaps), term)
        return build.load(term)

    def by_pow() -> Any:
        """`pow` has no SIMD form, so this is a loop over the lanes."""
        by_lane = cgutils.alloca_once_value(build, gaps)
        scalar_pow = build.module.declare_intrinsic("llvm.pow", [power.type])
        with cgutils.for_range(build, cgutils.intp_t(LANES)) as lane:
            item = build.gep(build.bitcast(by_lane, power.type.as_pointer()), [lane.index])
            build.store(build.call(scalar_pow, [build.load(item), power]), item)
        return build.load(by_lane)

    end = build.append_basic_block()
    for applies, add, write_term in [
        (power_is(math.inf), code.maximum, lambda: gaps),
        (power_is(0), build.fadd, counted),
        (is_whole, build.fadd, multiplied),
        (cgutils.true_bit, build.fadd, by_pow),
    ]:
        with build.if_then(applies):
            added = write_term()
            build.store(add(build.load(total), added), total)
            build.branch(end)
    build.unreachable()
    build.position_at_end(end)


@operation(_lanes)
def larger(code: Code, values: Any, others: Any) -> Any:
    """The larger in each lane. `others` may be one number."""
    return code.maximum(values, _in_lanes(code, others))


@operation(_lanes)
def replaced(code: Code, values: Any, old: Any, new: Any) -> Any:
    """The values, with the number `new` in each lane that has the number `old`."""
    is_old = code.ir.fcmp_ordered("==", values, code.broadcast(old))
    return code.ir.select(is_old, code.broadcast(new), values)


def _in_lanes(code: Code, values: Any) -> Any:
    return values if values.type == _DOUBLES else code.broadcast(values)


# Memory.


def _on_call_stack(dtype: Any, size: int) -> Any:
    """A function for kernels that gives an uninitialized array, which lasts until they return.

    A kernel that allocates nothing else can be `borrowing`, and then compiles much sooner.
    """
    kind = types.Array(dtype, 1, "C")

    def generate(context: Any, build: Any, *_: Any) -> Any:
        item = context.get_data_type(dtype)
        data = cgutils.alloca_once(build, item, size)
        data.align = 64  # A cache line, so that no vector straddles two.
        itemsize = cgutils.intp_t(context.get_abi_sizeof(item))
        array = context.make_array(kind)(context, build)
        populate_array(array, data, [cgutils.intp_t(size)], [itemsize], itemsize, meminfo=None)
        return array._getvalue()

    return intrinsic(lambda _: (kind(), generate))


lane_floats = _on_call_stack(types.float64, LANES)
lane_integers = _on_call_stack(types.intp, LANES)
# A traversal starts with at most one entry for each level, and gains one for each level that it
# goes down. A dual-tree traversal goes down on two sides.
node_stack = _on_call_stack(types.intp, 3 * MAX_DEPTH)


@operation(_lanes)
def load(code: Code, array: Any, start: Any) -> Any:
    """`array[start : start + LANES]`, which must exist."""
    return code.load(array, start)


@operation(types.void)
def store(code: Code, values: Any, array: Any) -> None:
    """`array[:LANES] = values`, which may be one number."""
    code.store(_in_lanes(code, values), array, 0)


# Masks.


@operation(types.intp)
def occupied(code: Code, start: Any, stop: Any, leaf: Any) -> Any:
    """The mask of the lanes that hold a leaf's points: the first `stop[leaf] - start[leaf]`."""
    build = code.ir
    size = build.sub(build.load(code.pointer(stop, leaf)), build.load(code.pointer(start, leaf)))
    one = size.type(1)
    return build.sub(build.shl(one, size), one)


@operation(types.intp)
def count_lanes(code: Code, mask: Any) -> Any:
    """How many lanes a mask has."""
    return code.ir.ctpop(mask)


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


@borrowing
def replace_largest(heaps: Floats, i: int, value: float) -> None:
    """Replace the root of the max-heap `heaps[i]` by a smaller value, and sift that down."""
    k = heaps.shape[1]
    at = 0
    while 2 * at + 1 < k:
        child = 2 * at + 1
        child += heaps[i, child + (child + 1 < k)] > heaps[i, child]  # The larger, with no branch.
        if heaps[i, child] <= value:
            break
        heaps[i, at] = heaps[i, child]
        at = child
    heaps[i, at] = value
