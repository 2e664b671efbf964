"""`Fields`: a metric over records that is made of a metric for each column.

The distance of two records is the weighted mean of their cells' distances, over the columns that
both have. A `Space` is a metric that is bound to some objects, and measures them by row number.
Each `MeasuredColumn` has one for its cells, and `FieldsSpace` combines those. Its index is in
`columns.py`.
"""

import copy
import datetime
import functools
import numbers
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Floats, Mask, Rows, ranks
from gdbscan.data import Data
from gdbscan.domains.records.table import (
    as_text,
    column_key,
    column_weight,
    first_equal_records,
    read_columns,
    read_table,
)
from gdbscan.emptied import Emptied
from gdbscan.predicates.measures import as_measure
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.runtime import rates
from gdbscan.spaces.function import Metric

MARGIN = 1 + 1e-9
"""A factor that widens a bound on a mean, so that rounding in its sum loses no pair."""

_MISSING = -1  # In place of a row of a column's space.
_READ_AS_TEXT = numbers.Number, datetime.date, np.datetime64  # By a metric for strings.


@dataclass(frozen=True, eq=False)
class Fields(Measure):
    """The weighted mean of the columns' distances, over the cells that both records have.

    Parameters
    ----------
    columns : dict
        For each column, a metric or a pair of a metric and a weight. A metric is a registered name,
        a `Metric` or a function of two cells. The weight is 1 by default.

    Notes
    -----
    Each distance counts in its own units. None, NaN and NaT are missing, and records that have no
    cell in common are infinitely far apart. A metric for strings reads numbers and dates as text.

    The index "columns" finds the neighbours through the indexes of the columns' own metrics.

    Examples
    --------
    >>> people = [
    ...     {"name": "Martha", "born": "1961-04-07"},
    ...     {"name": "Marhta", "born": None},
    ...     {"name": "Mark", "born": "1990-11-23"},
    ... ]
    >>> metric = gd.Fields({"name": "jaro_winkler", "born": ("osa", 2)})
    >>> gd.dbscan(people, 0.1, 2, metric=metric).labels
    array([ 0,  0, -1])
    """

    columns: Mapping[Hashable, Any] = field(default_factory=dict)
    # The command passes it named columns, and lets cells be missing.
    reads_names = skips_missing = True

    def __post_init__(self) -> None:
        if not isinstance(self.columns, Mapping):
            raise TypeError(
                "Fields takes a dict with a metric for each column, such as {'name': 'osa'}, not "
                f"{checks.brief(self.columns)}."
            )
        object.__setattr__(self, "columns", dict(self.columns))
        if self.columns and not self._empty_columns():
            raise ValueError("Every weight of Fields is 0. Give a column a weight above 0.")

    def reads_text(self, column: str) -> bool:
        """Whether the command should pass this column as text, even if it is digits."""
        return any(
            str(each.name).casefold() == column.casefold() and _is_for_text(each.measure)
            for each in self._empty_columns()
        )

    def bind(self, data: Data) -> Space:
        if not self.columns:
            example = errors.wording(
                "gd.Fields({'name': 'jaro_winkler'})", "'fields(columns={name: jaro_winkler})'"
            )
            raise ValueError("Name a metric for each column, as in " + example + ".")
        table = read_table(data)
        columns = []
        for column in self._empty_columns():
            key = column_key(column.name, table, data)
            columns.append(column._replace(name=key).followed_by(table.get(key, Data([]))))
        return FieldsSpace(columns)

    def _empty_columns(self) -> list["MeasuredColumn"]:
        """The columns that weigh anything, as yet without cells.

        They are sorted by name, so that the order of the dict cannot change how a sum rounds.
        """
        columns = [
            _read_option(name, self.columns[name]) for name in sorted(self.columns, key=repr)
        ]
        return [column for column in columns if column.weight]


class MeasuredColumn(NamedTuple):
    """One column of the records, under its metric."""

    name: Hashable
    measure: Measure
    weight: float
    space: Space | None = None
    """It has a row for each cell that is not missing. It is None until there is such a cell."""
    space_rows: Rows = np.empty(0, np.intp)
    """For each record, the row of its cell in `space`, or `_MISSING`."""

    def followed_by(self, cells: Data) -> "MeasuredColumn":
        """This column with the cells of more records."""
        is_known = np.array([not _is_blank(cell) for cell in cells.objects], bool)
        first = 0 if self.space is None else self.space.n
        new_rows = np.full(cells.n, _MISSING)
        new_rows[is_known] = np.arange(first, first + np.count_nonzero(is_known))
        longer = self._replace(space_rows=np.append(self.space_rows, new_rows))
        if not is_known.any():
            return longer
        known = cells if is_known.all() else Data(cells.boxed[is_known].tolist())
        return longer._replace(space=self._space_with(known))

    def has_cell(self, records: Rows | slice = slice(None)) -> Mask:
        return np.asarray(self.space_rows[records] != _MISSING)

    def distances(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        """The distances of the cells of the records `p[i]` and `q[i]`, which must all have one."""
        assert self.space is not None
        return self.space.distances(self.space_rows[p], self.space_rows[q], cutoff)

    def codes(self, records: Rows) -> Rows:
        """A row of `space` for each record's cell, the same for equal cells, or -1 if missing."""
        codes = self.space_rows[records]
        is_known = codes != _MISSING
        if self.space is not None and is_known.any():
            first_equal = self.space.twins(codes[is_known])
            if first_equal is not None:
                codes[is_known] = codes[is_known][first_equal]
        return codes

    def sort_keys(self, records: Rows) -> Rows:
        """Integers that sort as these records' cells do, with the missing ones first."""
        keys, which = np.unique_inverse(self.codes(records))
        is_known = keys != _MISSING
        if self.space is not None and is_known.any():
            keys[is_known] = self.space.rank(keys[is_known])
        return keys[which]

    def _space_with(self, cells: Data) -> Space:
        """`space` with a further row for each of these cells."""
        needs_text = any(issubclass(kind, _READ_AS_TEXT) for kind in set(map(type, cells.objects)))
        if needs_text and _is_for_text(self.measure):
            cells = Data(list(map(as_text, cells.objects)))
        try:
            return self.measure.bind(cells) if self.space is None else self.space.extended(cells)
        except (TypeError, ValueError) as error:
            error.add_note(f"In the column {self.name!r}, whose missing cells are not counted.")
            raise


def _read_option(name: Hashable, option: Any) -> MeasuredColumn:
    """A column from its entry in `Fields`: a metric, or a pair of a metric and a weight."""
    is_pair = isinstance(option, tuple | list) and len(option) == 2
    metric, weight = option if is_pair else (option, 1)
    weight = column_weight(name, weight)
    measure = as_measure(metric)
    if measure.reads_graph:
        raise ValueError(f"The metric of the column {name!r} needs a graph. Use another.")
    return MeasuredColumn(name, measure, weight)


def _is_blank(cell: Any) -> bool:
    """Whether the cell is missing, or is a text of which cleaning has left nothing."""
    return type(cell) is not str and (isinstance(cell, Emptied) or checks.is_missing(cell))


def _is_for_text(measure: Measure) -> bool:
    """Whether this registered metric takes strings. A function gets the cells as they are."""
    if isinstance(measure, Metric):
        return False
    try:
        measure.bind(Data(["one", "two"]))
    except (TypeError, ValueError):
        return False
    return True


class FieldsSpace(Space):
    """Records under `Fields`."""

    is_ratio = True  # A mean is a ratio, so a radius is widened by a rounding error.
    # Pairs are no cheaper in rectangles, and far ones not much cheaper than near ones.
    tiles = rejects_cheaply = False

    def __init__(self, columns: list[MeasuredColumn]) -> None:
        super().__init__(len(columns[0].space_rows))
        self._set_columns(columns)

    @functools.cached_property
    def cost(self) -> float:  # type: ignore[override]
        # A column measures listed pairs, which adds `PAIR` to the cost in its own scan. About half
        # of the columns are skipped, since the sum is past the cutoff by then.
        return sum(space.cost + rates.PAIR for space in self._spaces) / 2 + rates.PAIR

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        """The mean of each pair. A pair skips the remaining columns once it is past the cutoff."""
        shared = [column.has_cell(p) & column.has_cell(q) for column in self.columns]
        weights = np.zeros(len(p))
        for column, both_have in zip(self.columns, shared, strict=True):
            weights += column.weight * both_have
        largest_sums = np.where(weights > 0, cutoff, 0) * weights * MARGIN

        sums = np.zeros(len(p))
        for column, both_have in zip(self.columns, shared, strict=True):
            at = np.flatnonzero(both_have & (sums <= largest_sums))
            if len(at):
                column_cutoff = largest_sums[at].max() / column.weight
                sums[at] += column.weight * column.distances(p[at], q[at], column_cutoff)

        if_none_shared = np.where(p == q, 0, np.inf)
        return np.divide(sums, weights, out=if_none_shared, where=weights > 0)

    def keep(self, rows: Rows) -> None:
        """Narrow this copy of the space to these records."""
        self._set_columns([c._replace(space_rows=c.space_rows[rows]) for c in self.columns])

    def extended(self, data: Data) -> Space:
        """A copy with these new records after the old ones."""
        table = read_columns(data, [column.name for column in self.columns])
        space = copy.copy(self)
        space._set_columns([column.followed_by(table[column.name]) for column in self.columns])
        return space

    @property
    def can_extend(self) -> bool:
        return all(space.can_extend for space in self._spaces)

    def learnt(self) -> Hashable:
        """What was taken from the records as a whole. Equal values mean equal distances."""
        return self.triangle, *(space.learnt() for space in self._spaces)

    def graph_snapshot(self, graph: Any) -> None:
        """A result need keep no graph, since this metric reads none."""
        return None

    def spot_check(self, eps: float) -> None:
        """Before a search, test on a sample what the authors of the columns' metrics claim."""
        for space in self._spaces:
            space.spot_check(eps)

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position of its first duplicate."""
        codes = np.array([column.codes(rows) for column in self.columns])
        return first_equal_records(codes, is_blank=(codes == _MISSING).all(axis=0))

    def rank(self, rows: Rows) -> Rows:
        """The order of these rows by the values of their columns. It breaks ties."""
        return ranks(np.lexsort([column.sort_keys(rows) for column in self.columns]))

    def _set_columns(self, columns: list[MeasuredColumn]) -> None:
        """Take these columns, and the properties that follow from theirs."""
        self.columns = columns
        self.n = len(columns[0].space_rows)
        self._spaces = [column.space for column in columns if column.space is not None]
        self.threads = all(space.threads for space in self._spaces)
        self.suits_workers = any(space.suits_workers for space in self._spaces)
        # With missing cells, pairs are compared by different columns, which breaks the inequality.
        is_full = all(column.has_cell().all() for column in columns)
        self.triangle = is_full and all(space.triangle for space in self._spaces)
