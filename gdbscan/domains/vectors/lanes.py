"""Small SIMD operations for kernels: vectors of `LANES` floats, masks, and scratch arrays.

A *lane* is one element of a SIMD vector. In the k-d tree it holds one point of a leaf. A *mask* is
an integer with one bit for each lane.

A function marked `@operation` runs once, at compile time, and writes LLVM instructions through its
first argument, `code`. A kernel calls it without that argument. A named tuple arrives as the list
of its fields. Importing this file imports numba.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir  # type: ignore[import-untyped]
from numba import njit, types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin
from numba.np.arrayobj import populate_array

from gdbscan.domains.vectors.tree import MAX_DEPTH, Tree
from gdbscan.runtime.simd import LANES, Code, operation, register_vector

F = TypeVar("F", bound=Callable[..., Any])

DOUBLES = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    """numba's type for a float64 in each lane."""


lanes_type = _Lanes("lanes")
register_vector(_Lanes, DOUBLES)


def inlined(step: F) -> F:
    """Mark a step of a kernel, whose code numba pastes into the caller before it compiles that.

    A `borrowing` helper is also compiled on its own, which would repeat its SIMD operations.
    """
    return cast(F, njit(inline="always")(step))


@operation(lanes_type)
def larger(code: Code, values: Any, others: Any) -> Any:
    """The larger in each lane. `others` may be one number."""
    return code.maximum(values, _in_lanes(code, others))


@operation(lanes_type)
def replaced(code: Code, values: Any, old: Any, new: Any) -> Any:
    """The values, with the number `new` in each lane that has the number `old`."""
    is_old = code.ir.fcmp_ordered("==", values, code.broadcast(old))
    return code.ir.select(is_old, code.broadcast(new), values)


def _in_lanes(code: Code, values: Any) -> Any:
    return values if values.type == DOUBLES else code.broadcast(values)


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


@operation(lanes_type)
def load(code: Code, array: Any, start: Any) -> Any:
    """`array[start : start + LANES]`, which must exist."""
    return code.load(array, start)


@operation(types.void)
def store(code: Code, values: Any, array: Any) -> None:
    """`array[:LANES] = values`, which may be one number."""
    code.store(_in_lanes(code, values), array, 0)


# Masks.


@operation(types.intp)
def occupied(code: Code, tree: Any, leaf: Any) -> Any:
    """The mask of the lanes that hold a leaf's points: the first `stop[leaf] - start[leaf]`."""
    tree = Tree(*tree)
    build = code.ir
    start, stop = (build.load(code.pointer(ends, leaf)) for ends in (tree.start, tree.stop))
    size = build.sub(stop, start)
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
def below(code: Code, values: Any, limit: Any) -> Any:
    """The mask of `values < limit`, in which NaN passes."""
    return code.mask(code.ir.fcmp_unordered("<", _in_lanes(code, values), _in_lanes(code, limit)))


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


class _LaneIterator(types.SimpleIteratorType):
    """numba's type for `each_lane`. Its value is the address of the mask of the lanes to come."""


register_vector(_LaneIterator, cgutils.intp_t.as_pointer())


@operation(_LaneIterator("lane iterator", types.intp))
def each_lane(code: Code, mask: Any) -> Any:
    """The lanes that a mask has now, in ascending order, for a `for` loop."""
    return cgutils.alloca_once_value(code.ir, mask)


@lower_builtin("iternext", _LaneIterator)
@iternext_impl(RefType.UNTRACKED)
def _next_lane(context: Any, build: Any, signature: Any, arguments: Any, result: Any) -> None:
    """numba calls this to write one step of such a loop."""
    (address,) = arguments
    mask = build.load(address)
    result.set_valid(cgutils.is_not_null(build, mask))
    result.yield_(build.cttz(mask, cgutils.true_bit))
    build.store(build.and_(mask, build.sub(mask, mask.type(1))), address)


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
