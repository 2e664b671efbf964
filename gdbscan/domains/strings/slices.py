"""A *slice* is a bit for each of 1,024 strings, as one value in kernels. This imports numba.

`&`, `|`, `^` and `~` on a slice become whatever SIMD the processor has. In an array of uint64, a
slice is a row. The functions here write LLVM instructions (see `runtime.simd.operation`), and
kernels call them without their first argument.
"""

import operator
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import lower_builtin, type_callable

from gdbscan.domains.strings.bands import WORDS_PER_SLICE
from gdbscan.runtime.simd import Code, operation, register_vector


class _SliceType(types.Type):
    """numba's type of a slice."""


_SLICE = _SliceType("slice_of_bits")
_VECTOR = ir.VectorType(ir.IntType(64), WORDS_PER_SLICE)
_ZEROS = _VECTOR(None)
_ONES = _VECTOR([-1] * WORDS_PER_SLICE)
register_vector(_SliceType, _VECTOR)


def _define_operator(symbol: Any, instruction: str, operands: int) -> None:
    """Let this Python operator on slices become this method of llvmlite's builder."""

    def unary_type(a: Any) -> Any:
        return a if a == _SLICE else None

    def binary_type(a: Any, b: Any) -> Any:
        return a if a == b == _SLICE else None

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*values)

    type_callable(symbol)(lambda context: unary_type if operands == 1 else binary_type)
    lower_builtin(symbol, *[_SliceType] * operands)(write)


_define_operator(operator.invert, "not_", 1)
_define_operator(operator.and_, "and_", 2)
_define_operator(operator.or_, "or_", 2)
_define_operator(operator.xor, "xor", 2)


def _address(code: Code, array: Any, row: Any) -> Any:
    first = code.ir.bitcast(code.pointer(array, 0, 0), _VECTOR.as_pointer())
    return code.ir.gep(first, [row])


@operation(_SLICE)
def get(code: Code, array: Any, row: Any) -> Any:
    """`array[row]` as a slice."""
    return code.ir.load(_address(code, array, row), align=8)


@operation(types.void)
def put(code: Code, array: Any, row: Any, bits: Any) -> None:
    """`array[row] = bits`."""
    code.ir.store(bits, _address(code, array, row), align=8)


@operation(_SLICE)
def filled(code: Code, bit: Any) -> Any:
    """The slice that has this bit, 0 or 1, for every string."""
    return code.ir.select(code.ir.trunc(bit, ir.IntType(1)), _ONES, _ZEROS)


@operation(types.boolean)
def is_empty(code: Code, bits: Any) -> Any:
    """Whether no bit is set."""
    nonzero_words = code.ir.icmp_unsigned("!=", bits, _ZEROS)
    flags = code.ir.bitcast(nonzero_words, ir.IntType(WORDS_PER_SLICE))
    return code.ir.icmp_unsigned("==", flags, flags.type(0))
