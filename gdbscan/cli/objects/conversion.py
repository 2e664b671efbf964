"""`CellReader`: convert the columns of a table to the types that the metric and predicates need.

`rows.gather` converts the columns and drops the incomplete rows. If the objects are records, which
have a named field for each column, that frame is the data. Otherwise `to_objects` unpacks it. The
kind is that of --as, such as "text" or "numbers". A code is digits that are no quantity, such as
the postal code 01234.
"""

import json
from dataclasses import dataclass
from typing import Any

import polars as pl

import gdbscan as gd
from gdbscan.cli.objects import ColumnTypes, ObjectChoice, cells, numerals
from gdbscan.cli.objects.comparison import Comparison
from gdbscan.cli.tables.table import Table, fold


@dataclass(frozen=True)
class CellReader:
    """Makes objects of the cells of one table."""

    table: Table
    choice: ObjectChoice
    comparison: Comparison
    columns: list[str]
    """The table's columns that are compared."""
    saved_types: ColumnTypes | None
    """Under `predict`, the types of the model's rows. They overrule what the cells suggest."""

    def convert_compared(self, frame: pl.DataFrame, kind: str) -> pl.DataFrame:
        """The compared columns in `frame`, converted. Several make one text, series or set."""
        name = " ".join(frame.columns)
        match kind:
            case "records":
                return pl.DataFrame(list(map(self.convert_field, frame)))
            case "numbers":
                return pl.DataFrame(list(map(self._quantities, frame)))
            case "hashes":
                return cells.hashes(self.table, frame.to_series()).to_frame()
            case "text":
                texts = list(map(cells.text, frame))
                joined = pl.concat_str(texts, separator=" ", ignore_nulls=True)
                return pl.select(joined.replace("", None).alias(name))
            case "series":
                return cells.series(self.table, self._lists(frame).alias(name)).to_frame()
            case _:  # Sets and tokens.
                return cells.tokens(self._lists(frame).alias(name)).to_frame()

    def convert_field(self, column: pl.Series) -> pl.Series:
        """One column of records, as numbers, times or text."""
        if column.dtype.is_nested():
            return column
        if self.saved_types and fold(column.name) in self.saved_types.numeric:
            is_numeric = self.saved_types.numeric[fold(column.name)]
            return self._quantities(column) if is_numeric else cells.text(column)
        if self._is_text(column):
            return cells.text(column)
        try:
            return self._quantities(column)
        except ValueError:
            if self.comparison.is_only_grouped(column.name, self.columns):
                return cells.text(column)  # Groups may be named by numbers and by words.
            raise

    def to_objects(self, converted: pl.DataFrame, kind: str) -> Any:
        """The objects of rows that are no records: an array, a frame of numbers, or a list."""
        if kind == "numbers" and converted.width > 1:
            return self._points(converted)
        column = converted.to_series()
        if kind in ("numbers", "hashes"):
            return column.to_numpy()
        if kind == "series" and column.list.len().n_unique() == 1:
            return column.explode().to_numpy().reshape(len(column), -1)
        return column.to_list()

    def _points(self, converted: pl.DataFrame) -> Any:
        """A matrix of coordinates, or the frame itself if the metric reads its names."""
        measure = self.comparison.measure
        reads_names = measure is not None and measure.reads_names
        stays_frame = self.saved_types.is_frame if self.saved_types else reads_names
        if stays_frame:
            return converted
        if any(dtype.is_integer() for dtype in converted.dtypes):
            # `to_numpy` might round long integers to floats. `matrix` picks a type that holds them.
            return gd.Data(converted).matrix()
        return converted.to_numpy(order="c")

    def _lists(self, frame: pl.DataFrame) -> pl.Series:
        """The items of each row: the pieces of its one cell, or else its cells."""
        if frame.width == 1:
            return cells.lists(frame.to_series(), self.choice.split)
        return pl.select(pl.concat_list(list(map(cells.text, frame)))).to_series()

    def _is_text(self, column: pl.Series) -> bool:
        name = column.name
        are_codes = is_typed_as_codes(self.table, column)
        if are_codes and self.comparison.takes_codes(name, self.columns):
            return True
        return self.comparison.is_text(name) or not numerals.looks_numeric(column)

    def _quantities(self, column: pl.Series) -> pl.Series:
        """Numbers or times. Times become days, unless their predicates take them as they are."""
        values = cells.quantities(self.table, column)
        if values.dtype.is_temporal():
            return values if self._keeps_times(column.name) else numerals.days(values)
        # Empty cells do not show that a column holds times, so it gets the model's type.
        is_empty = not values.count()
        if is_empty and self.saved_types and self._keeps_times(column.name):
            return values.cast(pl.Int64).cast(pl.Datetime)
        return values

    def _keeps_times(self, name: str) -> bool:
        if self.saved_types:
            return fold(name) in self.saved_types.times
        return self.comparison.takes_times(name, self.columns)


def is_typed_as_codes(table: Table, column: pl.Series) -> bool:
    """Whether the file's own types say that these cells, even if all digits, are no quantities."""
    if column.dtype != pl.String:
        return column.name in _categorical_in_pandas(table)
    if table.format == "parquet":  # Its strings are codes, unless they spell dates or fractions.
        has_dates = numerals.sample_of(column).str.contains(numerals.ISO_DATE).any()
        return not has_dates and not numerals.has_fractions(column)
    if table.format == "jsonl":  # "123" is a code, where 123 would be a number.
        return column.str.contains(r"^\d*$").all()
    return False


def _categorical_in_pandas(table: Table) -> list[str]:
    """The columns that pandas' metadata calls categories. Parquet stores them as plain numbers."""
    try:
        columns = json.loads(table.metadata["pandas"])["columns"]
        return [each["field_name"] for each in columns if each["pandas_type"] == "categorical"]
    except (KeyError, TypeError, ValueError):
        return []
