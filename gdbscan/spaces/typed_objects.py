"""A user's objects in a form that compiled code can index quickly, for the loops of `calls.py`.

`typed_objects` packs the objects, and `item(borrowed(objects), i)` gives one of them in a loop.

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
    if len({(type(item), *_layout(item)) for item in data.objects}) != 1:
        return None
    first = data.objects[0]
    if isinstance(first, str):
        return _strings(StringColumn.of(data.objects))
    if type(first) is np.ndarray and first.ndim == 1:
        lengths = np.fromiter(map(len, data.objects), np.intp)
        return _Arrays(np.concatenate(data.objects), offsets(lengths))
    if isinstance(first, np.ndarray):
        return List(data.objects)
    if not isinstance(first, int | float):
        return None
    values = np.array(data.objects)
    return None if values.dtype == object else values


def _layout(item: Any) -> tuple[Any, ...]:
    """What makes two arrays different types to numba."""
    if not isinstance(item, np.ndarray):
        return ()
    return item.dtype, item.ndim, item.flags.c_contiguous, item.flags.writeable


def _strings(column: StringColumn) -> _Strings | _NarrowStrings:
    """Pack the strings, each with 1, 2 or 4 bytes per character as its highest code point needs.

    The buffer has a copy of the whole text for each width that occurs, the widest first to keep it
    aligned. Each string points into the copy of its own width. A narrower copy garbles it, but is
    never read there.
    """
    highest = np.maximum.reduceat(column.codes, column.starts[:-1])
    widths = np.select([highest < 2**8, highest < 2**16], [1, 2], 4)
    firsts = column.starts[:-1] * widths
    copies = []
    for width in (4, 2, 1):
        if (widths == width).any():
            copies.append(column.codes.astype(f"u{width}").view(np.uint8))
            firsts[widths < width] += len(copies[-1])  # Narrower strings lie behind this copy.
    is_ascii = highest < 2**7
    spans = np.column_stack([firsts, column.lengths.astype(np.intp), widths, is_ascii])
    kind = _NarrowStrings if (widths == 1).all() else _Strings
    return kind(np.concatenate(copies), spans)


def item(objects: Any, i: int) -> Any:
    """In compiled code, object i of `borrowed(typed_objects(data))`."""
    raise NotImplementedError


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


# An intrinsic is called with the types of its arguments. It returns `signature(result, *arguments)`
# and a function, here always `write`, that emits the LLVM code. numba releases the value that this
# returns, so `write` must add a reference (`incref`) to any counted value that it passes through.


@intrinsic
def borrowed(_: Any, objects: Any) -> Any:
    """In compiled code, the same objects with no count of references to their arrays."""

    def uncounted(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            fields = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
            uncounted_fields = [uncounted(context, builder, *field) for field in fields]
            return context.make_tuple(builder, kind, uncounted_fields)
        if not isinstance(kind, types.Array):
            context.nrt.incref(builder, kind, value)
            return value
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)  # `meminfo` holds the count.
        return array._getvalue()

    def write(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return uncounted(context, builder, objects, values[0])

    return signature(objects, objects), write


@intrinsic
def inlined(_: Any, result: Any) -> Any:
    """In compiled code, `inlined(fn(a, b))` is `fn(a, b)` with the function's body inlined.

    numba offers this only as an option of the function, which is the user's. So the call that has
    just been written is marked for LLVM instead.
    """

    def write(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        written = (each for block in builder.function.blocks for each in block.instructions)
        calls = list(filter(_calls_compiled_function, written))
        if calls:
            calls[-1].attributes.add("alwaysinline")
        context.nrt.incref(builder, result, values[0])
        return values[0]

    return signature(result, result), write


def _calls_compiled_function(instruction: Any) -> bool:
    # The names of numba's functions are mangled as in C++, unlike those of its runtime.
    return instruction.opname == "call" and instruction.callee.name.startswith("_ZN")


@intrinsic
def _string(_: Any, buffer: Any, first: Any, length: Any, width: Any, is_ascii: Any) -> Any:
    """The string that lies in the buffer from its `first` byte on."""

    def write(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        bytes_ = context.make_array(buffer)(context, builder, values[0]).data
        string = cgutils.create_struct_proxy(types.unicode_type)(context, builder)
        string.data = builder.gep(bytes_, [values[1]])
        string.length = values[2]
        string.kind = builder.trunc(values[3], string.kind.type)
        string.is_ascii = builder.trunc(values[4], string.is_ascii.type)
        string.hash = string.hash.type(_NOT_HASHED)
        return string._getvalue()

    return signature(types.unicode_type, buffer, first, length, width, is_ascii), write
