"""A bit for each of 1,024 strings, as one value in kernels. Importing this file imports numba.

`&`, `|`, `^` and `~` on a slice become whatever SIMD the processor has. In an array of uint64 a
slice is a row.
"""

import operator
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from gdbscan.domains.strings.bands import WORDS
from gdbscan.domains.vectors.lanes import Code, operation

_WORDS = ir.VectorType(ir.IntType(64), WORDS)


class _Slice(types.Type):
    """numba's name for it."""


_slice = _Slice("slice_of_bits")
register_model(_Slice)(lambda manager, kind: models.PrimitiveModel(manager, kind, _WORDS))


def _define(symbol: Any, instruction: str, typer: Any, operands: int) -> None:
    type_callable(symbol)(lambda context: typer)
    lower_builtin(symbol, *[_Slice] * operands)(
        lambda context, builder, signature, values: getattr(builder, instruction)(*values)
    )


_define(operator.invert, "not_", lambda a: a if a == _slice else None, 1)
for _symbol in operator.and_, operator.or_, operator.xor:
    _define(_symbol, _symbol.__name__, lambda a, b: a if a == b == _slice else None, 2)


def _row(code: Code, array: Any, row: Any) -> Any:
    return code.ir.gep(code.ir.bitcast(code.pointer(array, 0, 0), _WORDS.as_pointer()), [row])


@operation(_slice)
def get(code: Code, array: Any, row: Any) -> Any:
    return code.ir.load(_row(code, array, row), align=8)


@operation(types.void)
def put(code: Code, array: Any, row: Any, bits: Any) -> None:
    code.ir.store(bits, _row(code, array, row), align=8)


@operation(_slice)
def filled(code: Code, bit: Any) -> Any:
    """This bit, an integer, for every string."""
    return code.ir.select(code.ir.trunc(bit, ir.IntType(1)), _WORDS([-1] * WORDS), _WORDS(None))


@operation(types.boolean)
def none(code: Code, bits: Any) -> Any:
    flags = code.ir.bitcast(code.ir.icmp_unsigned("!=", bits, _WORDS(None)), ir.IntType(WORDS))
    return code.ir.icmp_unsigned("==", flags, flags.type(0))
