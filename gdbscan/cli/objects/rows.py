"""Make an object of each row of a table. A row that lacks a cell that it needs makes none.

`Request` and `predict` call `gather`. The compared columns are those of --column, and the mentioned
ones are those that a predicate names, as `same(day)` does. If any column is mentioned, or the kind
is "records", each object is a record with a field for each column. Otherwise it is plain: a text,
a number, a point, a series or a set.

The kind describes only the compared columns, so a record may also have the kind "text". A key is a
function such as that of --clean. For plain objects the library applies it, and for records this
module does. The `Comparison` tells which predicates read a column, and so what type it needs.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.cli.objects import (
    ColumnTypes,
    ObjectChoice,
    Objects,
    cells,
    is_nonempty,
    kinds,
    numerals,
)
from gdbscan.cli.objects.comparison import Comparison
from gdbscan.cli.tables import geometries
from gdbscan.cli.tables.table import Table, fold
from gdbscan.cli.terminal import count


def gather(
    table: Table, choice: ObjectChoice, comparison: Comparison, types: ColumnTypes | None = None
) -> Objects:
    """The objects of a table's rows, with the `key`, `by` and `weights` that go with them.

    `predict` passes the `types` of a saved model's rows. If it is None, the cells decide the types.
    """
    # The table's column for each name that a predicate mentions.
    mentioned = {name: table.find(name) for name in comparison.mentioned}
    frame = _chosen_columns(table, choice, mentioned)
    if choice.kind is None and choice.named_key is None:  # Either says how to read the cells.
        _refuse_geometries(table, [*frame.columns, *mentioned.values()], comparison, frame.columns)
    reader = _CellReader(table, choice, comparison, frame.columns, types)
    if choice.kind:
        kind = choice.kind
    elif mentioned and not choice.column:
        kind = "records"
    else:
        kind = kinds.guess(table, frame, choice, comparison.measure, reader.objects)
    _check_options(choice, kind, frame)

    # Read each column that is compared or mentioned. Records get their key cell by cell.
    compared = reader.compared(frame, kind)
    key = choice.key_of(kind)
    are_records = bool(mentioned) or kind == "records"
    fields = {column.name: _keyed(column, key if are_records else None) for column in compared}
    for name, column in mentioned.items():
        if name in comparison.masks:  # The column says which rows are cores.
            fields[name] = cells.truths(table, table.cells[column])
        elif column in fields:
            fields[name] = fields[column]
        else:
            fields[name] = reader.field(table.cells[column])
    read_group = cells.groups if types is None or types.trims_groups else cells.text
    by = [read_group(table.cells[name]) for name in table.select(choice.by)]
    weights = cells.floats(table, table.cells[table.find(choice.weight)]) if choice.weight else None

    # Find the rows that have all the cells that they need.
    has_cell = {name: column.is_not_null().to_numpy() for name, column in fields.items()}
    filled = comparison.comparable(has_cell, compared.columns)
    for needed in [*by, weights]:
        if needed is not None:
            filled = filled & needed.is_not_null().to_numpy()

    # Make the objects of those rows, and the library's arguments that go with them.
    options: dict[str, Any] = {}
    notes = [note for column in by for note in cells.alike(column, "groups")]
    groups = pl.DataFrame(by).filter(filled).to_struct() if by else None
    if groups is not None:
        options["by"] = groups.rank("dense").to_numpy()
    if weights is not None:
        options["weights"] = weights.filter(filled).to_numpy()
    if are_records:
        data = pl.DataFrame({name: column.filter(filled) for name, column in fields.items()})
        gapped = [column.name for column in data if column.has_nulls()]
        # Under `a | b`, a row that was kept may lack a cell that only `a` reads. The neighbourhood
        # is then replaced by one in which `a` skips that row.
        neighborhood = comparison.around_gaps(gapped, compared.columns)
        if neighborhood is not None:
            options["neighborhood"] = neighborhood
        if key and all(map(_is_quantity, compared)):
            notes.append("No compared column holds text, so none was cleaned, masked or cut.")
    else:
        data = reader.plain(compared.filter(filled), kind)
        if key:
            options["key"] = key
    return Objects(
        data,
        options,
        rows=np.flatnonzero(filled),
        columns=compared.columns,
        kind=kind,
        texts=compared.to_series() if kind == "text" else None,
        notes=notes,
        sources=frame.columns,
        groups=groups,
        types=_types_of(fields, data),
    )


def _types_of(fields: dict[str, pl.Series], data: Any) -> ColumnTypes:
    return ColumnTypes(
        numeric={fold(name): _is_quantity(column) for name, column in fields.items()},
        times=[fold(name) for name, column in fields.items() if column.dtype.is_temporal()],
        is_frame=isinstance(data, pl.DataFrame),
    )


def _chosen_columns(table: Table, choice: ObjectChoice, mentioned: dict[str, str]) -> pl.DataFrame:
    """Those of --column, else those that predicates mention, else the table's only one."""
    columns = table.select(choice.column) or list(dict.fromkeys(mentioned.values()))
    if not columns and table.cells.width != 1:
        raise ValueError(f"Name what to cluster with --column. {table.listing()}")
    return pl.DataFrame([table.cells[name] for name in columns or table.cells.columns])


class _CellReader:
    """Makes objects of the cells of the `compared` columns.

    `gather` converts the columns with `compared` and `field`, drops the incomplete rows, and then
    calls `plain` unless it makes records. `objects` does all of that at once for `kinds.guess`,
    which tries the metric on a few rows.
    """

    def __init__(
        self,
        table: Table,
        choice: ObjectChoice,
        comparison: Comparison,
        compared: list[str],
        types: ColumnTypes | None,
    ) -> None:
        self._table = table
        self._choice = choice
        self._comparison = comparison
        self._compared = compared
        self._types = types

    def objects(self, frame: pl.DataFrame, kind: str) -> Any:
        """What the metric would see of these rows if they were of this kind."""
        first = frame.to_series()
        if kind == "text" and isinstance(first.dtype, pl.List | pl.Array):
            frame = cells.tokens(cells.lists(first, None)).list.join(" ").to_frame()
        converted = self.compared(frame, kind).drop_nulls()
        if kind == "records":
            return converted
        data = self.plain(converted, kind)
        key = self._choice.key_of(kind)
        return list(map(key, data)) if key else data

    def compared(self, frame: pl.DataFrame, kind: str) -> pl.DataFrame:
        """The columns that are compared. Several columns make one text, series or set."""
        table = self._table
        name = " ".join(frame.columns)
        if kind == "records":
            return pl.DataFrame(list(map(self.field, frame)))
        if kind == "numbers":
            return pl.DataFrame(list(map(self._quantities, frame)))
        if kind == "hashes":
            return cells.hashes(table, frame.to_series()).to_frame()
        if kind == "text":
            joined = pl.concat_str(list(map(cells.text, frame)), separator=" ", ignore_nulls=True)
            return pl.select(joined.replace("", None).alias(name))
        if frame.width == 1:
            lists = cells.lists(frame.to_series(), self._choice.split)
        else:
            lists = pl.select(pl.concat_list(list(map(cells.text, frame)))).to_series()
        lists = lists.alias(name)
        return (cells.series(table, lists) if kind == "series" else cells.tokens(lists)).to_frame()

    def field(self, column: pl.Series) -> pl.Series:
        """One column of records: numbers, times or text."""
        if column.dtype.is_nested():
            return column
        if self._types and fold(column.name) in self._types.numeric:
            is_numeric = self._types.numeric[fold(column.name)]
            return self._quantities(column) if is_numeric else cells.text(column)
        # Digits that a typed file stores as text stay text, unless a predicate needs numbers.
        is_code = cells.is_typed_as_codes(self._table, column) and self._takes_any_type(column.name)
        if is_code or self._comparison.is_text(column.name):
            return cells.text(column)
        if not cells.looks_numeric(column):
            return cells.text(column)
        readers = self._comparison.readers(column.name, self._compared)
        if readers and all(reader.reads_groups for reader in readers):  # Only equality counts.
            with contextlib.suppress(ValueError):  # Groups may be named by numbers and by words.
                return self._quantities(column)
            return cells.text(column)
        return self._quantities(column)

    def plain(self, frame: pl.DataFrame, kind: str) -> Any:
        """The objects of rows that are no records: an array, a frame of numbers, or a list."""
        column = frame.to_series()
        if kind == "numbers" and frame.width > 1:
            measure = self._comparison.measure
            reads_names = measure is not None and measure.reads_names
            is_frame = self._types.is_frame if self._types else reads_names
            if is_frame:
                return frame
            if any(dtype.is_integer() for dtype in frame.dtypes):  # Floats would round them.
                return gd.Data(frame).matrix()
            return frame.to_numpy(order="c")
        if kind in ("numbers", "hashes"):
            return column.to_numpy()
        if kind == "series" and column.list.len().n_unique() == 1:
            return column.explode().to_numpy().reshape(len(column), -1)
        return column.to_list()

    def _quantities(self, column: pl.Series) -> pl.Series:
        """Numbers or times. Times become days, unless their predicates take them as they are."""
        values = cells.quantities(self._table, column)
        if not values.dtype.is_temporal():
            was_time = self._types is not None and fold(column.name) in self._types.times
            if was_time and not values.count():  # Empty cells alone do not show their type.
                return values.cast(pl.Int64).cast(pl.Datetime)
            return values
        if self._types:
            return values if fold(column.name) in self._types.times else numerals.days(values)
        stays_time = self._takes_any_type(column.name, gd.metric("days"))
        return values if stays_time else numerals.days(values)

    def _takes_any_type(self, name: str, measure: gd.Measure | None = None) -> bool:
        """Whether all predicates that read this column take it as it is, or have this metric.

        The answer is always no for a column that --core names.
        """
        return not self._comparison.is_counted(name) and all(
            reader.takes_any_type(self._compared) or (measure and reader.measure == measure)
            for reader in self._comparison.readers(name, self._compared)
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


def _refuse_geometries(
    table: Table, names: list[str], comparison: Comparison, compared: list[str]
) -> None:
    """Refuse geometries in these columns, unless they are only tested for equality."""
    for name in names:
        readers = comparison.readers(name, compared)
        if not (readers and all(reader.reads_groups for reader in readers)):
            geometries.check_column(table, name)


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
