"""Atomic operations on flat arrays of integers, for kernels whose threads write to one array.

Each is a plain function, which the compiler replaces with one instruction. Interpreted, it is not
atomic, and need not be: `tiered` never interprets a loop while another thread runs it.
"""

import functools
from typing import Any

from gdbscan.arrays import Array


def compare_and_swap(array: Array, i: int, expected: int, new: int) -> bool:
    """Set `array[i]` to `new` if it is `expected`, and say whether it was."""
    if array[i] != expected:
        return False
    array[i] = new
    return True


def fetch_and_add(array: Array, i: int, amount: int) -> int:
    """Add to `array[i]`, and return what it was before."""
    before = int(array[i])
    array[i] += amount
    return before


@functools.cache
def register() -> None:
    """Teach numba the two operations.

    For each, `type_callable` gives the type of the result, and `lower_builtin` writes the LLVM
    instruction.
    """
    from numba import types
    from numba.extending import lower_builtin, type_callable

    def operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
        """The address of the item, and the other numbers in its type."""
        kind, index_kind, *kinds = signature.args
        array, index, *numbers = values
        start = context.make_array(kind)(context, builder, array).data
        address = builder.gep(start, [context.cast(builder, index, index_kind, types.intp)])
        casts = zip(numbers, kinds, strict=True)
        return [address, *(context.cast(builder, *cast, kind.dtype) for cast in casts)]

    @type_callable(compare_and_swap)
    def swap_type(_: Any) -> Any:
        return lambda array, i, expected, new: types.boolean if array.is_c_contig else None

    @lower_builtin(compare_and_swap, types.Array, types.Integer, types.Integer, types.Integer)
    def swap(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        outcome = builder.cmpxchg(*operands(context, builder, signature, values), "seq_cst")
        return builder.extract_value(outcome, 1)  # The outcome is (old value, whether swapped).

    @type_callable(fetch_and_add)
    def add_type(_: Any) -> Any:
        return lambda array, i, amount: array.dtype if array.is_c_contig else None

    @lower_builtin(fetch_and_add, types.Array, types.Integer, types.Integer)
    def add(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", *operands(context, builder, signature, values), "seq_cst")
