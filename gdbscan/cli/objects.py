"""From a table's columns to the objects that are clustered. A row with an empty cell has none."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.arrays import Rows
from gdbscan.cli import cells
from gdbscan.cli.table import Table

KINDS = ("text", "numbers", "series", "sets", "records")


@dataclass(frozen=True)
class Choice:
    """What the user has said of the objects."""

    column: Sequence[str] = ()
    kind: str | None = None
    clean: bool = False
    mask_numbers: bool = False
    split: str | None = None
    by: Sequence[str] = ()
    weight: str | None = None

    @property
    def names(self) -> list[str]:
        return [*self.column, *self.by, *filter(None, [self.weight])]

    def key(self) -> Callable[[Any], Any] | None:
        """What is compared of a text."""
        steps = [gd.text.mask_numbers] * self.mask_numbers + [gd.text.clean] * self.clean
        return functools.reduce(lambda f, g: lambda text: g(f(text)), steps) if steps else None


@dataclass(frozen=True)
class Objects:
    data: Any
    options: dict[str, Any]
    """Those of `key`, `by` and `weights` that apply."""
    rows: Rows
    """The table's row of each object."""
    columns: list[str]
    kind: str
    texts: pl.Series | None
    """For each of the table's rows, if the objects have a spelling."""


def gather(
    table: Table, choice: Choice, metric: Any = None, mentioned: Sequence[str] = ()
) -> Objects:
    """`mentioned` are the columns that predicates name. They make each object a record."""
    columns = table.select(choice.column) or list(dict.fromkeys(map(table.find, mentioned)))
    if not columns and table.cells.width != 1:
        raise ValueError(f"Name what to cluster with --column. {table.listing()}")
    frame = pl.DataFrame([table.cells[name] for name in columns or table.cells.columns])
    kind = choice.kind or ("records" if mentioned and not choice.column else None)
    kind = kind or _kind(frame, choice, metric)
    key = choice.key()
    if key and kind in ("numbers", "series"):
        raise ValueError(f"Only text can be cleaned, masked or cut into words, not {kind}.")

    own = _read(table, frame, kind, choice.split)
    named = {name: table.find(name) for name in mentioned}
    extra = {name: _value(table, table.cells[c]) for name, c in named.items() if c not in frame}
    by = [cells.text(table.cells[name]) for name in table.select(choice.by)]
    weights = [cells.numbers(table, table.cells[table.find(w)]) for w in [choice.weight] if w]
    needed = [*own, *extra.values(), *by, *weights]
    filled = np.logical_and.reduce([column.is_not_null().to_numpy() for column in needed])

    options: dict[str, Any] = {}
    if by:
        groups = pl.DataFrame(by).filter(filled).select(pl.struct(pl.all()).rank("dense"))
        options["by"] = groups.to_series().to_numpy()
    if weights:
        options["weights"] = weights[0].filter(filled).to_numpy()
    if kind == "sets":
        key = functools.partial(_set, key or str)
    if mentioned or kind == "records":
        fields = {column.name: _keyed(column.filter(filled), key) for column in own}
        fields |= {name: fields[column] for name, column in named.items() if column in fields}
        data = pl.DataFrame(fields | {name: c.filter(filled) for name, c in extra.items()})
    else:
        data = _plain(own.filter(filled), kind)
        options |= {"key": key} if key else {}
    texts = own.to_series() if kind == "text" else None
    return Objects(data, options, np.flatnonzero(filled), own.columns, kind, texts)


def _kind(frame: pl.DataFrame, choice: Choice, metric: Any) -> str:
    """What the options ask for, else what the metric can measure, else what the cells look like."""
    first = frame.to_series()
    if choice.split is not None or isinstance(first.dtype, pl.List | pl.Array):
        items = cells.lists(first.head(100), choice.split).explode()
        is_series = cells.looks_numeric(items) and not _takes(metric, [{"a"}, {"b"}])
        return "series" if is_series and not choice.key() else "sets"
    if choice.key():
        return "text"
    takes_text = _takes(metric, ["a", "b"])
    numeric = list(map(cells.looks_numeric, frame))
    if takes_text and not (frame.width > 1 and all(numeric) and _takes(metric, np.eye(2))):
        return "text"
    if metric is None or isinstance(metric, gd.Metric):
        return "numbers" if any(numeric) else "text"
    if _takes(metric, [{"a"}, {"b"}]) and frame.width == 1:
        raise ValueError("This metric compares sets. Make them with --words, --qgrams or --split.")
    return "series" if frame.width == 1 and not any(numeric) else "numbers"


def _takes(metric: Any, objects: Any) -> bool:
    """Whether a metric that checks its objects accepts these."""
    if metric is None or isinstance(metric, gd.Metric):
        return False
    try:
        metric.bind(gd.Data(objects))
    except (TypeError, ValueError):
        return False
    return True


def _read(table: Table, frame: pl.DataFrame, kind: str, split: str | None) -> pl.DataFrame:
    """The columns that are compared. Several columns make one text, series or set."""
    name = " ".join(frame.columns)
    if kind == "numbers":
        return pl.DataFrame([cells.numbers(table, column) for column in frame])
    if kind == "records":
        return pl.DataFrame([_value(table, column) for column in frame])
    if kind == "text":
        joined = pl.concat_str(list(map(cells.text, frame)), separator=" ", ignore_nulls=True)
        return pl.select(joined.replace("", None).alias(name))
    if frame.width == 1:
        lists = cells.lists(frame.to_series(), split)
    else:
        lists = pl.select(pl.concat_list(list(map(cells.text, frame)))).to_series()
    lists = lists.alias(name)
    return (cells.series(table, lists) if kind == "series" else cells.sets(lists)).to_frame()


def _value(table: Table, column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        return column
    return cells.numbers(table, column) if cells.looks_numeric(column) else cells.text(column)


def _plain(frame: pl.DataFrame, kind: str) -> Any:
    if kind == "numbers":
        return frame.to_numpy(order="c")
    column = frame.to_series()
    if kind == "series" and (lengths := column.list.len()).n_unique() == 1:
        return column.explode().to_numpy().reshape(-1, lengths[0])
    return column.to_list()


def _keyed(column: pl.Series, key: Callable[[Any], Any] | None) -> pl.Series:
    if key is None or column.dtype.is_numeric():
        return column
    return pl.Series(column.name, list(map(key, column.to_list())), pl.Object)


def _set(key: Callable[[str], Any], items: list[str]) -> frozenset[Any]:
    return frozenset(map(key, items))
