"""Arithmetic on `LANES` points at once, for kernels. Importing this file imports numba.

numba does not vectorize loops this short, so these few operations are written as LLVM vectors,
which become whatever SIMD the processor has. Each lane does exactly what `sums.py` does.

A *block* is `blocks[b, axis, lane]`. A *mask* is an integer with a bit for each lane.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from gdbscan.domains.vectors.sums import MULTIPLIED
from gdbscan.domains.vectors.tree import LANES

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_ZEROS = ir.Constant(_DOUBLES, None)


class _Lanes(types.Type):
    """numba's name for a float64 in each lane."""


lanes = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


class Code:
    """Writes the instructions of one operation."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.ir = context, builder

    def array(self, kind: Any, value: Any) -> Any:
        return kind, self.context.make_array(kind)(self.context, self.ir, value)

    def size(self, array: Any, axis: int) -> Any:
        return self.ir.extract_value(array[1].shape, axis)

    def pointer(self, array: Any, *indices: Any) -> Any:
        indices = tuple(cgutils.intp_t(i) if isinstance(i, int) else i for i in indices)
        return cgutils.get_item_pointer(self.context, self.ir, *array, indices)

    def load(self, array: Any, *indices: Any) -> Any:
        """`LANES` numbers, from this one on."""
        return self.ir.load(self._wide(self.pointer(array, *indices)), align=4)

    def store(self, vector: Any, array: Any, *indices: Any) -> None:
        self.ir.store(vector, self._wide(self.pointer(array, *indices)), align=4)

    def spread(self, value: Any) -> Any:
        """One number in every lane."""
        empty = ir.Constant(ir.VectorType(value.type, LANES), None)
        first = self.ir.insert_element(empty, value, cgutils.int32_t(0))
        return self.ir.shuffle_vector(first, empty, ir.VectorType(cgutils.int32_t, LANES)(None))

    def item(self, array: Any, *indices: Any) -> Any:
        return self.spread(self.ir.load(self.pointer(array, *indices)))

    def call(self, name: str, *vectors: Any) -> Any:
        kind = vectors[0].type
        name = f"llvm.{name}.v{LANES}{kind.element.intrinsic_name}"
        signature = ir.FunctionType(kind, [kind] * len(vectors))
        return self.ir.call(
            cgutils.get_or_insert_function(self.ir.module, signature, name), vectors
        )

    def larger(self, a: Any, b: Any) -> Any:
        return self.ir.select(self.ir.fcmp_ordered(">", a, b), a, b)

    def mask(self, flags: Any) -> Any:
        return self.ir.zext(self.ir.bitcast(flags, ir.IntType(LANES)), cgutils.intp_t)

    def sums(self, power: Any, by_axis: Any, gap: Callable[[Any], Any]) -> Any:
        """Add up `gap(axis)` to the power. There is a loop for each kind of power."""
        build = self.ir
        total, term = (cgutils.alloca_once(build, _DOUBLES) for _ in range(2))
        build.store(_ZEROS, total)

        def equals(value: float) -> Any:
            return build.fcmp_ordered("==", power, power.type(value))

        def multiplied(gaps: Any) -> Any:
            build.store(gaps, term)
            with cgutils.for_range(build, build.sub(whole, whole.type(1))):
                build.store(build.fmul(build.load(term), gaps), term)
            return build.load(term)

        def counted(gaps: Any) -> Any:
            return build.uitofp(build.fcmp_ordered(">", gaps, _ZEROS), _DOUBLES)

        small = build.fcmp_ordered("<=", power, power.type(MULTIPLIED))
        whole = build.fptosi(build.select(small, power, power.type(0)), cgutils.intp_t)
        is_whole = build.fcmp_ordered("==", power, build.sitofp(whole, power.type))
        end = build.append_basic_block()
        for applies, add, raised in [
            (equals(2), build.fadd, lambda gaps: build.fmul(gaps, gaps)),
            (equals(math.inf), self.larger, lambda gaps: gaps),
            (equals(0), build.fadd, counted),
            (is_whole, build.fadd, multiplied),
            (cgutils.true_bit, build.fadd, lambda gaps: self.call("pow", gaps, self.spread(power))),
        ]:
            with build.if_then(applies):
                with cgutils.for_range(build, self.size(by_axis, 1)) as axis:
                    added = raised(gap(axis.index))
                    build.store(add(build.load(total), added), total)
                build.branch(end)
        build.unreachable()
        build.position_at_end(end)
        return build.load(total)

    def _wide(self, pointer: Any) -> Any:
        return self.ir.bitcast(pointer, ir.VectorType(pointer.type.pointee, LANES).as_pointer())


def operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `write(code, *arguments)` a function that kernels call with those arguments."""

    def decorate(write: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            code = Code(context, builder)
            arguments = [
                code.array(kind, value) if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return write(code, *arguments) or context.get_dummy_value()

        def typed(_: Any, *kinds: Any) -> Any:
            widened = (types.intp if isinstance(kind, types.Integer) else kind for kind in kinds)
            return result(*widened), generate

        typed.__name__ = write.__name__
        typed.__signature__ = inspect.signature(write)  # type: ignore[attr-defined]
        return intrinsic(typed)

    return decorate


@operation(lanes)
def to_point(code: Code, power: Any, blocks: Any, b: Any, others: Any, o: Any, lane: Any) -> Any:
    """The sums of block `b` with one lane of `others[o]`."""

    def gap(axis: Any) -> Any:
        gaps = code.ir.fsub(code.load(blocks, b, axis, 0), code.item(others, o, axis, lane))
        return code.call("fabs", gaps)

    return code.sums(power, blocks, gap)


@operation(lanes)
def to_box(code: Code, power: Any, blocks: Any, b: Any, low: Any, high: Any, node: Any) -> Any:
    """The least sums of block `b` with a point of the node's box.

    With `low` and `high` swapped, the largest. Rounding never reverses an order, so these bounds
    hold for the computed sums too, and need no margin.
    """

    def gap(axis: Any) -> Any:
        x = code.load(blocks, b, axis, 0)
        below = code.ir.fsub(code.item(low, node, axis), x)
        above = code.ir.fsub(x, code.item(high, node, axis))
        return code.larger(code.larger(below, above), _ZEROS)

    return code.sums(power, blocks, gap)


@operation(lanes)
def between_boxes(code: Code, power: Any, low: Any, high: Any, a: Any, b: Any) -> Any:
    """The least sum of a point of one box with a point of another, in every lane."""

    def gap(axis: Any) -> Any:
        below = code.ir.fsub(code.item(low, a, axis), code.item(high, b, axis))
        above = code.ir.fsub(code.item(low, b, axis), code.item(high, a, axis))
        return code.larger(code.larger(below, above), _ZEROS)

    return code.sums(power, low, gap)


@operation(lanes)
def load(code: Code, array: Any, start: Any) -> Any:
    """`array[start : start + LANES]`, which must exist."""
    return code.load(array, start)


@operation(types.void)
def store(code: Code, values: Any, array: Any) -> None:
    code.store(values, array, 0)


@operation(types.void)
def sift(code: Code, values: Any, ordered: Any) -> None:
    """Sort the values into the lanes of `ordered`, a flat array of rows. The largest drop out."""
    build = code.ir
    carried, step = cgutils.alloca_once_value(build, values), cgutils.intp_t(LANES)
    with cgutils.for_range_slice(build, step.type(0), code.size(ordered, 0), step) as (at, _):
        old, new = code.load(ordered, at), build.load(carried)
        code.store(build.select(build.fcmp_ordered("<", new, old), new, old), ordered, at)
        build.store(code.larger(new, old), carried)


@operation(types.intp)
def at_most(code: Code, values: Any, limit: Any) -> Any:
    """The mask of `values <= limit`. The limit is one number, or one in each lane."""
    limits = limit if limit.type == _DOUBLES else code.spread(limit)
    return code.mask(code.ir.fcmp_ordered("<=", values, limits))


@operation(types.intp)
def unlike(code: Code, values: Any, value: Any) -> Any:
    """The mask of `values != value`."""
    return code.mask(code.ir.fcmp_unordered("!=", values, code.spread(value)))


@operation(types.intp)
def lowest(code: Code, mask: Any) -> Any:
    """The first lane of a mask that is not 0."""
    return code.ir.cttz(mask, cgutils.true_bit)


@operation(types.intp)
def count(code: Code, mask: Any) -> Any:
    return code.ir.ctpop(mask)
