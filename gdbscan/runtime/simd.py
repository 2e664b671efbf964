"""What kernels need for explicit SIMD: aligned arrays, and operations written as LLVM vectors.

numba does not vectorize short loops, so the few operations that matter are written as LLVM
instructions, which become whatever SIMD the processor has. Importing this file is cheap, but
defining an operation or a vector type imports numba.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array

LANES = 32
"""How many numbers a vector of `Code` holds. A *mask* is an integer with a bit for each lane."""

_CACHE_LINE = 64  # In bytes.


def aligned_empty(shape: tuple[int, ...], dtype: type) -> Array:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    padding = -raw.ctypes.data % _CACHE_LINE
    return raw[padding : padding + size].view(dtype).reshape(shape)


class ArrayArgument(NamedTuple):
    """An array as an operation receives it: numba's type, and the structure with its fields."""

    kind: Any
    fields: Any


class Code:
    """Writes the instructions of one operation. For any other, use `ir`, llvmlite's builder."""

    def __init__(self, context: Any, builder: Any) -> None:
        from llvmlite import ir  # type: ignore[import-untyped]
        from numba.core import cgutils

        self.ir = builder
        self._context = context
        self._llvm = ir
        self._cgutils = cgutils

    def array(self, kind: Any, value: Any) -> ArrayArgument:
        return ArrayArgument(kind, self._context.make_array(kind)(self._context, self.ir, value))

    def size(self, array: ArrayArgument, axis: int) -> Any:
        """`array.shape[axis]`."""
        return self.ir.extract_value(array.fields.shape, axis)

    def pointer(self, array: ArrayArgument, *indices: Any) -> Any:
        """The address of `array[indices]`. An index is a Python integer or an LLVM value."""
        indices = tuple(self._cgutils.intp_t(i) if isinstance(i, int) else i for i in indices)
        return self._cgutils.get_item_pointer(self._context, self.ir, *array, indices)

    def load(self, array: ArrayArgument, *indices: Any) -> Any:
        """The vector of `LANES` numbers that starts at `array[indices]`."""
        return self.ir.load(self._vector_pointer(array, *indices), align=4)

    def store(self, vector: Any, array: ArrayArgument, *indices: Any) -> None:
        """The inverse of `load`."""
        self.ir.store(vector, self._vector_pointer(array, *indices), align=4)

    def broadcast(self, value: Any) -> Any:
        """A vector with this number in every lane."""
        int32 = self._cgutils.int32_t
        # A shuffle whose indices are all 0 copies lane 0 to every lane. `None` makes a zero vector.
        empty = self._llvm.VectorType(value.type, LANES)(None)
        first = self.ir.insert_element(empty, value, int32(0))
        return self.ir.shuffle_vector(first, empty, self._llvm.VectorType(int32, LANES)(None))

    def item(self, array: ArrayArgument, *indices: Any) -> Any:
        """A vector with `array[indices]` in every lane."""
        return self.broadcast(self.ir.load(self.pointer(array, *indices)))

    def call(self, name: str, *vectors: Any) -> Any:
        """LLVM's intrinsic of this name, such as "fabs", lane by lane."""
        kind = vectors[0].type
        name = f"llvm.{name}.v{LANES}{kind.element.intrinsic_name}"
        signature = self._llvm.FunctionType(kind, [kind] * len(vectors))
        function = self._cgutils.get_or_insert_function(self.ir.module, signature, name)
        return self.ir.call(function, vectors)

    def maximum(self, a: Any, b: Any) -> Any:
        """The larger of two floats in each lane."""
        return self.ir.select(self.ir.fcmp_ordered(">", a, b), a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        """The smaller of two floats in each lane."""
        return self.ir.select(self.ir.fcmp_ordered("<", a, b), a, b)

    def mask(self, flags: Any) -> Any:
        """The result of a comparison of vectors, as a mask."""
        bits = self.ir.bitcast(flags, self._llvm.IntType(LANES))
        return self.ir.zext(bits, self._cgutils.intp_t)

    def flags(self, word: Any) -> Any:
        """The inverse of `mask`, from an integer of `LANES` bits."""
        return self.ir.bitcast(word, self._llvm.VectorType(self._llvm.IntType(1), LANES))

    def _vector_pointer(self, array: ArrayArgument, *indices: Any) -> Any:
        pointer = self.pointer(array, *indices)
        vector = self._llvm.VectorType(pointer.type.pointee, LANES)
        return self.ir.bitcast(pointer, vector.as_pointer())


def register_vector(kind: type, vector: Any) -> None:
    """Tell numba to hold the values of this `numba.types.Type` as this LLVM vector."""
    from numba.extending import models, register_model

    register_model(kind)(lambda manager, own: models.PrimitiveModel(manager, own, vector))


def operation(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `write(code, *arguments)` a function that kernels call with those arguments.

    `write` runs once, at compile time, and returns the LLVM value of numba's type `result`. It
    gets each array as an `ArrayArgument`, each integer as an intp, and a named tuple as a list.
    """
    from numba import types
    from numba.extending import intrinsic

    def unpacked(code: Code, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.BaseNamedTuple):
            fields = enumerate(kind)
            return [unpacked(code, own, code.ir.extract_value(value, i)) for i, own in fields]
        if isinstance(kind, types.Array):
            return code.array(kind, value)
        return None if kind == types.none else value

    def decorate(write: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            code = Code(context, builder)
            arguments = (unpacked(code, *both) for both in zip(signature.args, values, strict=True))
            return write(code, *arguments) or context.get_dummy_value()

        # numba calls `typed` with the types of the arguments, and then `generate` to write the
        # code.
        def typed(_: Any, *kinds: Any) -> Any:
            widened = (types.intp if isinstance(kind, types.Integer) else kind for kind in kinds)
            return result(*widened), generate

        typed.__name__ = write.__name__
        typed.__signature__ = inspect.signature(write)  # type: ignore[attr-defined]
        return intrinsic(typed)

    return decorate
