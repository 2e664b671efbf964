"""A user's objects in a form that compiled code can index quickly, for the loops of `calls.py`.

`typed_objects` packs the objects, and `item(borrowed(objects), i)` gives one of them in a loop.
A new kind of object needs a form in `typed_objects` and, unless `form[i]` reads it, a body in
`_item`. The second half of the file has the few steps that must be written as LLVM code.

numba counts the references to each array and string by atomic steps, which take longer than a short
function does, and far longer when threads contend for one count. So the objects lie end to end in
one buffer, and a function gets views of it that have no count. The caller's own reference keeps the
buffer alive, and a function returns only a number, so no view outlives it.

This module imports numba, and so is imported only for a function that numba has compiled.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing import signature
from numba.extending import intrinsic, overload
from numba.typed import List

from gdbscan.arrays import Array, Rows, offsets
from gdbscan.data import Data, is_frame
from gdbscan.data.strings import StringColumn

_NOT_HASHED = -1  # What numba stores in a string whose hash has not been computed yet.
_FIRST_BYTE, _LENGTH, _WIDTH, _IS_ASCII = range(4)  # The columns of `spans`.


class _Arrays(NamedTuple):
    """Array i is `values[starts[i] : starts[i + 1]]`."""

    values: Array
    starts: Rows


class _Strings(NamedTuple):
    """Strings as Python stores them, each in the width that its highest code point needs."""

    buffer: Array
    spans: Rows
    """A row for each string. Its width is the number of bytes for a character."""


class _NarrowStrings(NamedTuple):
    """`_Strings` that all have one byte for a character.

    The width is then a constant to the compiler. Together with `inlined`, that reduces `s[i]` to
    little more than reading a byte.
    """

    buffer: Array
    spans: Rows


def typed_objects(data: Data) -> Any:
    """The objects in a form that `item` can index, or None if they have none."""
    if isinstance(data.values, np.ndarray):
        return data.values if data.values.dtype.isnative else None
    if is_frame(data.values):  # Compiled code can read no record, only its numbers.
        table = data.matrix()
        return None if table is None or table.dtype == object else np.ascontiguousarray(table)
    # A compiled loop needs all objects to have one type.
    if len(set(map(_type_in_numba, data.objects))) != 1:
        return None
    first = data.objects[0]
    if isinstance(first, str):
        return _packed_strings(StringColumn.of(data.objects))
    if type(first) is np.ndarray and first.ndim == 1:
        lengths = np.fromiter(map(len, data.objects), np.intp)
        return _Arrays(np.concatenate(data.objects), offsets(lengths))
    if isinstance(first, np.ndarray):
        return List(data.objects)
    if not isinstance(first, int | float):
        return None
    values = np.array(data.objects)
    return None if values.dtype == object else values


def _type_in_numba(obj: Any) -> tuple[Any, ...]:
    """What two objects must share to have one type in compiled code."""
    if not isinstance(obj, np.ndarray):
        return (type(obj),)
    return type(obj), obj.dtype, obj.ndim, obj.flags.c_contiguous, obj.flags.writeable


def _packed_strings(column: StringColumn) -> _Strings | _NarrowStrings:
    """Pack the strings, each with 1, 2 or 4 bytes per character as its highest code point needs.

    The buffer has a copy of the whole text for each width that occurs, the widest first to keep it
    aligned. Each string points into the copy of its own width. A narrower copy garbles it, but is
    never read there.
    """
    starts = column.starts[:-1]
    highest = np.maximum.reduceat(column.codes, starts)
    widths = np.select([highest < 2**8, highest < 2**16], [1, 2], 4)
    first_bytes = starts * widths
    copies = []
    for width in (4, 2, 1):
        if (widths == width).any():
            copy = column.codes.astype(f"u{width}").view(np.uint8)
            copies.append(copy)
            first_bytes[widths < width] += len(copy)  # Narrower strings lie behind this copy.
    is_ascii = highest < 2**7
    spans = np.column_stack([first_bytes, column.lengths.astype(np.intp), widths, is_ascii])
    form = _NarrowStrings if (widths == 1).all() else _Strings
    return form(np.concatenate(copies), spans)


def item(objects: Any, i: int) -> Any:
    """In compiled code, object i of `borrowed(typed_objects(data))`."""
    raise NotImplementedError  # Python never calls it, and numba takes its body from `_item`.


@overload(item, jit_options={"forceinline": True})
def _item(objects: Any, i: Any) -> Any:
    """Pick the body of `item`. numba calls this while it compiles, with the arguments' types."""

    def array(objects: Any, i: Any) -> Any:
        return objects.values[objects.starts[i] : objects.starts[i + 1]]

    def string(objects: Any, i: Any) -> Any:
        buffer, spans = objects
        width = spans[i, _WIDTH]
        return _string(buffer, spans[i, _FIRST_BYTE], spans[i, _LENGTH], width, spans[i, _IS_ASCII])

    def narrow_string(objects: Any, i: Any) -> Any:
        buffer, spans = objects
        width = np.intp(1)
        return _string(buffer, spans[i, _FIRST_BYTE], spans[i, _LENGTH], width, spans[i, _IS_ASCII])

    def element(objects: Any, i: Any) -> Any:
        return objects[i]

    tuple_class = getattr(objects, "instance_class", None)  # Only a named tuple's type has one.
    bodies: dict[Any, Any] = {_Arrays: array, _Strings: string, _NarrowStrings: narrow_string}
    return bodies.get(tuple_class, element)


# numba calls an intrinsic while it compiles, with the TYPES of the arguments. It returns
# `signature(result, *arguments)` and a function, here always `write`, that emits the LLVM code.
# `write` gets the arguments' `values`, LLVM's `builder` of instructions, and numba's `context`.
# numba later releases what `write` returns, so a counted value that is passed on needs an `incref`.


def _uncounted(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
    """Emit the value with no count on it if it is an array, or on the arrays of a tuple."""
    if isinstance(value_type, types.Array):
        array = context.make_array(value_type)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)  # `meminfo` holds the count.
        return array._getvalue()
    if isinstance(value_type, types.BaseTuple):
        fields = zip(value_type, cgutils.unpack_tuple(builder, value), strict=True)
        uncounted_fields = [_uncounted(context, builder, *field) for field in fields]
        return context.make_tuple(builder, value_type, uncounted_fields)
    context.nrt.incref(builder, value_type, value)  # A `List` keeps its count.
    return value


@intrinsic
def borrowed(_: Any, objects_type: Any) -> Any:
    """In compiled code, the same objects with no count of references to their arrays."""

    def write(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        (objects,) = values
        return _uncounted(context, builder, objects_type, objects)

    return signature(objects_type, objects_type), write


@intrinsic
def inlined(_: Any, result_type: Any) -> Any:
    """In compiled code, `inlined(fn(a, b))` is `fn(a, b)` with the function's body inlined.

    numba offers this only as an option of the function, which is the user's. So the call that has
    just been written is marked for LLVM instead.
    """

    def write(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        (result,) = values
        emitted = (each for block in builder.function.blocks for each in block.instructions)
        calls = list(filter(_calls_compiled_function, emitted))
        if calls:
            call_of_fn = calls[-1]
            call_of_fn.attributes.add("alwaysinline")
        context.nrt.incref(builder, result_type, result)
        return result

    return signature(result_type, result_type), write


def _calls_compiled_function(instruction: Any) -> bool:
    # The names of numba's functions are mangled as in C++, unlike those of its runtime.
    return instruction.opname == "call" and instruction.callee.name.startswith("_ZN")


@intrinsic
def _string(
    _: Any, buffer_type: Any, first_type: Any, length_type: Any, width_type: Any, ascii_type: Any
) -> Any:
    """In compiled code, the string that lies in the buffer from its first byte on."""

    def write(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        buffer, first_byte, length, width, is_ascii = values
        address = context.make_array(buffer_type)(context, builder, buffer).data
        # The struct starts as zeros, so the string has no count.
        string = cgutils.create_struct_proxy(types.unicode_type)(context, builder)
        string.data = builder.gep(address, [first_byte])  # This is `address + first_byte`.
        string.length = length
        string.kind = builder.trunc(width, string.kind.type)  # `trunc` casts to fewer bits.
        string.is_ascii = builder.trunc(is_ascii, string.is_ascii.type)
        string.hash = string.hash.type(_NOT_HASHED)
        return string._getvalue()

    argument_types = buffer_type, first_type, length_type, width_type, ascii_type
    return signature(types.unicode_type, *argument_types), write
