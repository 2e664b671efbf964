"""The columns that the command adds to the user's table, such as `cluster` and `role`.

A result has a value for each object, but the table may have more rows: one with an empty cell
makes no object. Such a row is written as noise. For text, the column `canonical` has the spelling
of the representative of each row's cluster.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.cli.objects import Objects
from gdbscan.cli.tables.table import Table, unique
from gdbscan.results.base import Column

_TYPES = {int: pl.Int64, float: pl.Float64, str: pl.String}


def of_result(
    table: Table, objects: Objects, result: gd.Clustering, unfilled: gd.Clustering
) -> pl.DataFrame:
    """`cluster`, `role`, for text `canonical`, and then any columns of the method's own.

    `unfilled` is the result before --fill, which alone has the method's own columns.
    """
    of_method = unfilled.columns(_axis_names(objects))
    if result is not unfilled:
        of_method |= result.columns()
    added = {name: _by_row(table, objects, of_method.pop(name)) for name in ("cluster", "role")}
    if objects.texts is not None:
        added["canonical"] = _canonical(spellings(objects, result), added["cluster"], objects.texts)
    added |= {name: _by_row(table, objects, column) for name, column in of_method.items()}
    return _beside(table, added)


def of_prediction(
    table: Table, objects: Objects, predicted: dict[str, Column], spellings: list[str] | None
) -> pl.DataFrame:
    """The `predicted` columns, of which one is `cluster`, and for text `canonical`."""
    added = {name: _by_row(table, objects, column) for name, column in predicted.items()}
    if spellings is not None and objects.texts is not None:
        added["canonical"] = _canonical(spellings, added["cluster"], objects.texts)
    return _beside(table, added)


def spellings(objects: Objects, result: gd.Clustering) -> pl.Series:
    """The canonical text of each cluster."""
    assert objects.texts is not None
    if isinstance(result, gd.Deduplication):  # Under --previous, it may be from an earlier file.
        return pl.Series(result.history._data.boxed[result.representatives()], dtype=pl.String)
    return objects.texts.gather(objects.rows[result.representatives()])


def _axis_names(objects: Objects) -> list[str]:
    """The names of the objects' coordinates. Those of a series are counted from 1."""
    if objects.kind == "series" and len(objects.data):
        return [str(axis + 1) for axis in range(len(objects.data[0]))]
    return objects.columns


def _by_row(table: Table, objects: Objects, column: Column) -> pl.Series:
    """A column of the objects, spread over all rows of the table."""
    values = np.asarray(column.values)
    cells = pl.Series(
        values if values.dtype.kind in "iuf" else values.tolist(), dtype=_TYPES[column.kind]
    )
    # A row with no object picks the cell that is appended here.
    positions = np.full(table.cells.height, len(values))
    positions[objects.rows] = np.arange(len(values))
    cells = cells.extend_constant(column.missing, 1).gather(positions)
    return cells.fill_nan(None) if column.kind is float else cells


def _canonical(spellings: Iterable[str], labels: pl.Series, texts: pl.Series) -> pl.Series:
    """The spelling of each row's cluster. Noise stands for itself."""
    # Noise has the label -1, which picks the null at the end.
    by_label = pl.Series(spellings, dtype=pl.String).extend_constant(None, 1)
    return by_label.gather(labels).fill_null(texts)


def _beside(table: Table, added: dict[str, pl.Series]) -> pl.DataFrame:
    """These columns, under names that the table does not have."""
    names = unique(added, table.cells.columns)
    return pl.DataFrame(dict(zip(names, added.values(), strict=True)))
