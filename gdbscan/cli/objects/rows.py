"""Make an object of each row of a table. A row that lacks a cell that it needs makes none.

The compared columns are those of --column, and the mentioned ones are those that a predicate names,
as `same(day)` does. If any column is mentioned, or the kind is "records", each object is a record
with a field for each column. Otherwise it is plain: a text, a number, a point, a series or a set.

The kind describes only the compared columns, so a record may also have the kind "text". A key is a
function such as that of --clean. For plain objects the library applies it, and for records this
module does.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from gdbscan.arrays import Mask
from gdbscan.cli.objects import ColumnTypes, ObjectChoice, Objects, cells, is_nonempty, kinds
from gdbscan.cli.objects.comparison import Comparison
from gdbscan.cli.objects.conversion import CellReader
from gdbscan.cli.objects.gaps import skipping_gaps
from gdbscan.cli.tables import geometries
from gdbscan.cli.tables.table import Table, fold
from gdbscan.cli.terminal import count


def gather(
    table: Table, choice: ObjectChoice, comparison: Comparison, types: ColumnTypes | None = None
) -> Objects:
    """The objects of a table's rows, with the `key`, `by` and `weights` that go with them.

    `predict` passes the `types` of a saved model's rows. Without them, the cells decide the types.
    """
    frame = _compared_columns(table, choice, comparison)
    reader = CellReader(table, choice, comparison, frame.columns, types)
    kind = _kind(reader, frame)
    _check_options(choice, kind, frame)

    # Convert every column that is needed.
    compared = reader.convert_compared(frame, kind)
    key = choice.key_of(kind)
    are_records = bool(comparison.mentioned) or kind == "records"
    fields = _record_fields(reader, compared, key) if are_records else compared.to_dict()
    read_group = cells.groups if types is None or types.trims_groups else cells.text
    by = [read_group(table.cells[name]) for name in table.select(choice.by)]
    weights = cells.floats(table, table.column(choice.weight)) if choice.weight else None

    # Keep the rows that have all the cells that they need.
    is_filled = {name: _is_filled(column) for name, column in fields.items()}
    is_kept = comparison.comparable(is_filled, compared.columns)
    for column in [*by, weights]:
        if column is not None:
            is_kept = is_kept & _is_filled(column)

    groups = pl.DataFrame(by).filter(is_kept).to_struct() if by else None
    arguments: dict[str, Any] = {
        "by": None if groups is None else groups.rank("dense").to_numpy(),
        "weights": None if weights is None else weights.filter(is_kept).to_numpy(),
    }
    notes = [note for column in by for note in cells.alike(column, "groups")]
    if are_records:
        data = pl.DataFrame({name: column.filter(is_kept) for name, column in fields.items()})
        gapped = [column.name for column in data if column.has_nulls()]
        arguments["neighborhood"] = skipping_gaps(comparison.neighborhood, gapped, compared.columns)
        if key and all(map(_is_quantity, compared)):
            notes.append("No compared column holds text, so none was cleaned, masked or cut.")
    else:
        data = reader.to_objects(compared.filter(is_kept), kind)
        arguments["key"] = key
    return Objects(
        data,
        {name: value for name, value in arguments.items() if value is not None},
        rows=np.flatnonzero(is_kept),
        columns=compared.columns,
        kind=kind,
        texts=compared.to_series() if kind == "text" else None,
        notes=notes,
        table_columns=frame.columns,
        groups=groups,
        types=_types_of(fields, data),
    )


def _compared_columns(table: Table, choice: ObjectChoice, comparison: Comparison) -> pl.DataFrame:
    """Those of --column, else those that predicates mention, else the table's only one."""
    mentioned = dict.fromkeys(map(table.find, comparison.mentioned))
    columns = table.select(choice.column) or list(mentioned)
    if not columns and table.cells.width != 1:
        raise ValueError(f"Name what to cluster with --column. {table.listing()}")
    return pl.DataFrame([table.cells[name] for name in columns or table.cells.columns])


def _kind(reader: CellReader, frame: pl.DataFrame) -> str:
    """That of --as, or else a guess. Geometries are refused, lest they pass for text."""
    table, choice, comparison = reader.table, reader.choice, reader.comparison
    if choice.kind:
        return choice.kind
    if choice.named_key is None:  # A plugin's key may know how to read them.
        for name in [*frame.columns, *map(table.find, comparison.mentioned)]:
            if not comparison.is_only_grouped(name, frame.columns):
                geometries.check_column(table, name)
    if comparison.mentioned and not choice.column:
        return "records"
    return kinds.guess(reader, frame)


def _record_fields(
    reader: CellReader, compared: pl.DataFrame, key: Callable[[Any], Any] | None
) -> dict[str, pl.Series]:
    """The compared columns after the key, and the mentioned ones as the predicates spell them."""
    fields = {column.name: _keyed(column, key) for column in compared}
    for name in dict.fromkeys(reader.comparison.mentioned):
        column = reader.table.column(name)
        if name in reader.comparison.core_flags:
            fields[name] = cells.truths(reader.table, column)
        elif column.name in fields:
            fields[name] = fields[column.name]
        else:
            fields[name] = reader.convert_field(column)
    return fields


def _is_filled(column: pl.Series) -> Mask:
    return column.is_not_null().to_numpy()


def _types_of(fields: dict[str, pl.Series], data: Any) -> ColumnTypes:
    return ColumnTypes(
        numeric={fold(name): _is_quantity(column) for name, column in fields.items()},
        times=[fold(name) for name, column in fields.items() if column.dtype.is_temporal()],
        is_frame=isinstance(data, pl.DataFrame),
    )


def _check_options(choice: ObjectChoice, kind: str, frame: pl.DataFrame) -> None:
    """Refuse the options that do not apply to objects of this kind."""
    if choice.text_key() and kind in ("numbers", "hashes", "series"):
        raise ValueError(
            f"Only text can be cleaned, masked or cut into words, not {kind}. Pass --as text."
        )
    if kind == "hashes" and frame.width > 1:
        raise ValueError(f"--as hashes reads one column, not {frame.width}. Name only one.")
    if choice.split is not None and (frame.width > 1 or kind not in ("series", "sets", "tokens")):
        raise ValueError(
            "--split cuts the cells of one --column into a series, a set or tokens, and these "
            f"are {count(frame.width, 'column')} of {kind}. Leave it out, or name one column."
        )


def _is_quantity(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype.is_temporal()


def _keyed(column: pl.Series, key: Callable[[Any], Any] | None) -> pl.Series:
    """A column of text with the key applied. A cell of which it leaves nothing is empty."""
    if key is None or _is_quantity(column):
        return column
    keys = [None if cell is None else key(cell) for cell in column.to_list()]
    keys = [value if is_nonempty(value) else None for value in keys]
    is_text = all(isinstance(value, str | None) for value in keys)
    return pl.Series(column.name, keys, pl.String if is_text else pl.Object)
