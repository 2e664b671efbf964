"""Measures all points of a leaf of the k-d tree at once, against one point or one box, by SIMD.

The *sum* of two points is the total of their *gaps*, or differences, along the axes, each raised
to the metric's power: with the power 2, it is the squared distance. Each point of the leaf has one
*lane* of the SIMD vector.

A function marked `@operation` runs once, at compile time, and writes LLVM instructions through its
first argument, `code`. A kernel calls it without that argument. A named tuple arrives as the list
of its fields.

Invariant: each lane does the same operations in the same order as `sums.py`, so both agree to the
last bit. Importing this file imports numba.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils

from gdbscan.arrays import Floats
from gdbscan.domains.vectors.lanes import DOUBLES, lanes_type
from gdbscan.domains.vectors.sums import MAX_MULTIPLIED_POWER
from gdbscan.domains.vectors.tree import Tree
from gdbscan.runtime.simd import LANES, Code, operation

_ZEROS = ir.Constant(DOUBLES, None)


class LaneGeometry(NamedTuple):
    """The metric as kernels take it. A field that is None gets a kernel compiled without it."""

    power: float | None
    """None stands for 2, so that the commonest metrics get code that is short and quick."""
    faces: Floats | None
    """In a periodic box, each axis runs from `-faces[axis]` to `faces[axis]`, where it wraps."""
    max_steps: int
    """A kernel returns after about this many of the operations below, so that Ctrl-C is heard."""


# Sums. A smaller gap never rounds to a larger term, so the bounds from a box hold for the computed
# sums too. Pruning by them loses no neighbour, and needs no margin.


@operation(lanes_type)
def to_point(code: Code, tree: Any, geometry: Any, leaf: Any, other_leaf: Any, lane: Any) -> Any:
    """The sums of a leaf's points with the point in one lane of the other leaf."""
    tree = Tree(*tree)
    point = _block_of(code, tree, other_leaf)
    return _with_point(code, geometry, _block_of(code, tree, leaf), point, lane)


@operation(lanes_type)
def to_query(code: Code, tree: Any, geometry: Any, leaf: Any, packet: Any, lane: Any) -> Any:
    """The sums of a leaf's points with the point `packet[0, :, lane]`."""
    return _with_point(code, geometry, _block_of(code, Tree(*tree), leaf), (packet, 0), lane)


@operation(lanes_type)
def to_box(code: Code, tree: Any, geometry: Any, leaf: Any, node: Any) -> Any:
    """The least sums of a leaf's points with any point of the node's box."""
    tree = Tree(*tree)
    return _with_box(code, geometry, _block_of(code, tree, leaf), tree.low, tree.high, node)


@operation(lanes_type)
def packet_to_box(code: Code, tree: Any, geometry: Any, packet: Any, node: Any) -> Any:
    """`to_box` for the points `packet[0, :, lane]`."""
    tree = Tree(*tree)
    return _with_box(code, geometry, (packet, 0), tree.low, tree.high, node)


@operation(lanes_type)
def to_far_corner(code: Code, tree: Any, geometry: Any, leaf: Any, node: Any) -> Any:
    """Upper bounds of the sums of a leaf's points with any point of the node's box."""
    tree = Tree(*tree)
    # With the corners swapped, each gap is that to the farther side.
    return _with_box(code, geometry, _block_of(code, tree, leaf), tree.high, tree.low, node)


@operation(lanes_type)
def between_boxes(code: Code, tree: Any, geometry: Any, a: Any, b: Any) -> Any:
    """The least sum of a point of node a's box with a point of node b's, in every lane."""
    tree = Tree(*tree)
    power, faces, _ = geometry

    def ends(node: Any, axis: Any) -> tuple[Any, Any]:
        return code.item(tree.low, node, axis), code.item(tree.high, node, axis)

    def gap(axis: Any) -> Any:
        return _between_intervals(code, faces, axis, ends(a, axis), ends(b, axis))

    return _sum_of_powers(code, power, code.size(tree.low, 1), gap)


def _block_of(code: Code, tree: Any, leaf: Any) -> tuple[Any, Any]:
    """A leaf's *block*: an array and an index, such that `array[index, axis, lane]` is a point."""
    return tree.blocks, code.ir.load(code.pointer(tree.block, leaf))


def _with_point(code: Code, geometry: Any, block: Any, other_block: Any, lane: Any) -> Any:
    """Write the sums of a block's points with one point of the other block."""
    power, faces, _ = geometry

    def gap(axis: Any) -> Any:
        x, y = code.load(*block, axis, 0), code.item(*other_block, axis, lane)
        return _or_around(code, code.call("fabs", code.ir.fsub(x, y)), faces, axis, (x, x), (y, y))

    return _sum_of_powers(code, power, code.size(block[0], 1), gap)


def _with_box(code: Code, geometry: Any, block: Any, low: Any, high: Any, node: Any) -> Any:
    """Write the least sums of a block's points with the box from `low[node]` to `high[node]`."""
    power, faces, _ = geometry

    def gap(axis: Any) -> Any:
        x = code.load(*block, axis, 0)
        ends = code.item(low, node, axis), code.item(high, node, axis)
        return _between_intervals(code, faces, axis, (x, x), ends)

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
    term = cgutils.alloca_once(build, DOUBLES)
    is_small = build.fcmp_ordered("<=", power, power.type(MAX_MULTIPLIED_POWER))
    whole = build.fptosi(build.select(is_small, power, power.type(0)), cgutils.intp_t)
    is_whole = build.fcmp_ordered("==", power, build.sitofp(whole, power.type))

    def power_is(value: float) -> Any:
        return build.fcmp_ordered("==", power, power.type(value))

    def counted() -> Any:
        return build.uitofp(build.fcmp_ordered(">", gaps, _ZEROS), DOUBLES)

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
