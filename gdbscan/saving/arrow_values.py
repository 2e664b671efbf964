"""How a saved file holds the tables, arrays and scalars of Arrow.

A table is stored as its schema, and each column's cells in a *plain* type: numbers, strings, lists
and dicts, with times as whole numbers. Arrow's record batches are not used: they may be compressed,
or claim any number of nulls, so a small file could ask for any amount of memory.

`encode` gives a value's tag and fields, or raises `Foreign` if the format cannot hold it. On
loading, the entry of `DECODERS` for that tag gets those fields. A file may come from anyone, so a
decoder checks them: `expect`, `sequence` and `array` raise for a wrong value.
"""

from collections.abc import Callable
from typing import Any

from gdbscan.results.fields import array, expect, sequence
from gdbscan.saving.checked import MAX_DEPTH, MAX_WIDTH, Description, Foreign


def encode(value: Any) -> Description:
    """An Arrow table, array or scalar."""
    import pyarrow as pa

    try:
        if isinstance(value, pa.Table):
            columns = [_cells(column) for column in value.columns]
            return "arrow_table", {"schema": bytes(value.schema.serialize()), "columns": columns}
        if isinstance(value, pa.Array | pa.ChunkedArray):
            schema = bytes(pa.schema([("", value.type)]).serialize())
            return "arrow_array", {"schema": schema, "column": _cells(value)}
        if isinstance(value, pa.Scalar):
            return "arrow_scalar", {"column": pa.repeat(value, 1)}
    except pa.ArrowException as error:
        raise Foreign(getattr(value, "type", value)) from error
    raise Foreign(value)


def _cells(column: Any) -> Any:
    """A column as an array of numbers, a list of plain cells, or indices and a dictionary."""
    import pyarrow as pa

    kind = column.type
    is_vector = pa.types.is_fixed_size_list(kind) and kind.list_size and not column.null_count
    is_encoded = pa.types.is_dictionary(kind)
    is_extension = isinstance(kind, pa.BaseExtensionType)
    # Only these three kinds are joined into one array. The strings of others may not fit one.
    if isinstance(column, pa.ChunkedArray) and (is_vector or is_encoded or is_extension):
        column = column.combine_chunks()
    if is_encoded:
        return {
            "indices": _cells(column.indices),
            "dictionary": _cells(column.dictionary),
        }
    if is_extension:
        return _cells(column.storage)
    if is_vector:
        flat = column.flatten()
        if _are_numbers(flat):
            return flat.to_numpy().reshape(len(column), kind.list_size)
    plain = column.cast(_plain_type(kind))
    plain.cast(kind)  # This raises now if the column could not be loaded again.
    return plain.to_numpy() if _are_numbers(plain) else plain.to_pylist()


def _are_numbers(column: Any) -> bool:
    from pyarrow import types

    is_numeric = types.is_integer(column.type) or types.is_floating(column.type)
    return is_numeric and not column.null_count


def _plain_type(kind: Any, depth: int = 0, width: int = 1) -> Any:
    """The plain type that the cells of this type are saved in, such as int64 for a timestamp.

    `depth` counts the types around this one, and `width` how many of its values one cell has.
    """
    import pyarrow as pa

    types = pa.types
    if types.is_fixed_size_list(kind):
        width *= kind.list_size
    elif types.is_fixed_size_binary(kind):
        width *= kind.byte_width
    elif types.is_struct(kind):
        width *= kind.num_fields
    if depth > MAX_DEPTH or width > MAX_WIDTH:
        raise Foreign(kind)

    def plain(field: Any) -> Any:
        return field.with_type(_plain_type(field.type, depth + 1, width))

    if types.is_dictionary(kind):
        return _plain_type(kind.value_type, depth + 1, width)
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_type(kind.storage_type, depth + 1, width)
    if types.is_temporal(kind) and not types.is_interval(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    if types.is_struct(kind):
        return pa.struct(map(plain, kind))
    if types.is_map(kind):
        return pa.map_(plain(kind.key_field), plain(kind.item_field))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.large_list(plain(kind.value_field))
    return kind


def _column(cells: Any, kind: Any) -> Any:
    """The inverse of `_cells`."""
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        indices = _column(cells["indices"], kind.index_type)
        dictionary = _column(cells["dictionary"], kind.value_type)
        return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=kind.ordered)
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(_column(cells, kind.storage_type))
    if type(cells) is list:
        return pa.array(cells, _plain_type(kind)).cast(kind)
    if pa.types.is_fixed_size_list(kind):
        expect(kind.list_size > 0, "a column's type")
        flat = array(cells, "iuf", None, kind.list_size).reshape(-1)
        return pa.FixedSizeListArray.from_arrays(pa.array(flat, kind.value_type), type=kind)
    return pa.array(array(cells, "iuf", None), _plain_type(kind)).cast(kind)


def _table(schema: bytes, columns: Any) -> Any:
    import pyarrow as pa

    fields = pa.ipc.read_schema(pa.py_buffer(schema))
    pairs = zip(sequence(columns), fields.types, strict=True)
    table = pa.Table.from_arrays([_column(*pair) for pair in pairs], schema=fields)
    table.validate(full=True)
    return table


DECODERS: dict[str, Callable[..., Any]] = {
    "arrow_table": _table,
    "arrow_array": lambda schema, column: _table(schema, [column]).column(0),
    "arrow_scalar": lambda column: column[0],
}
