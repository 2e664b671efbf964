"""`Fields`: a metric over records that is made of a metric for each column.

Binding it gives each column a space of its own, a `MeasuredColumn`, which holds the cells that are
not missing. `FieldsSpace` takes the weighted mean of those spaces' distances. Its index is in
`columns.py`.
"""

import copy
import datetime
import functools
import math
import numbers
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Floats, Rows, first_equal_in_all, ranks
from gdbscan.data import Data
from gdbscan.domains.records.table import as_text, read_columns, read_table
from gdbscan.emptied import Emptied
from gdbscan.predicates.measures import as_measure
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.runtime import rates
from gdbscan.spaces.function import Metric

MARGIN = 1 + 1e-9
"""A factor that widens a bound on a mean, so that rounding in its sum loses no pair."""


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
        if self.columns and not self._weighted():
            raise ValueError("Every weight of Fields is 0. Give a column a weight above 0.")

    def reads_text(self, column: str) -> bool:
        """Whether the command should pass this column as text, even if it is digits."""
        return any(
            str(name).casefold() == column.casefold() and _is_for_text(measure)
            for name, measure, _ in self._weighted()
        )

    def bind(self, data: Data) -> Space:
        if not self.columns:
            example = errors.wording(
                "gd.Fields({'name': 'jaro_winkler'})", "'fields(columns={name: jaro_winkler})'"
            )
            raise ValueError("Name a metric for each column, as in " + example + ".")
        table = read_table(data)
        # Tuples have their columns by position, but a key or their class may name them too.
        positions = {name: position for position, name in enumerate(data.names or [])}
        columns = []
        for name, measure, weight in self._weighted():
            found = name if name in table or not data.n else positions.get(name, name)
            if found not in table and data.n:
                raise ValueError(f"No column {name!r}. There are {data.names or list(table)}.")
            empty = MeasuredColumn(found, measure, weight, None, np.empty(0, np.intp))
            columns.append(empty.followed_by(table.get(found, Data([]))))
        return FieldsSpace(columns)

    def _weighted(self) -> list[tuple[Hashable, Measure, float]]:
        """The columns that count, in an order that is not the dict's, since sums depend on it."""
        found = []
        for name, option in sorted(self.columns.items(), key=lambda item: repr(item[0])):
            is_pair = isinstance(option, tuple | list) and len(option) == 2
            metric, weight = option if is_pair else (option, 1)
            checks.number(f"The weight of the column {name!r}", weight, least=0)
            if weight == math.inf:
                raise ValueError(f"The weight of the column {name!r} must be finite.")
            measure = as_measure(metric)
            if measure.reads_graph:
                raise ValueError(f"The metric of the column {name!r} needs a graph. Use another.")
            if weight:
                found.append((name, measure, float(weight)))
        return found


class MeasuredColumn(NamedTuple):
    """One column under its metric."""

    name: Hashable
    measure: Measure
    weight: float
    space: Space | None
    """The space of the cells that are not missing, or None if all are."""
    cells: Rows
    """Each record's row in that space, or -1."""

    def followed_by(self, column: Data) -> "MeasuredColumn":
        """This column with more cells."""
        is_known = np.array([not _is_blank(cell) for cell in column.objects], bool)
        first = 0 if self.space is None else self.space.n
        cells = np.append(self.cells, np.where(is_known, first + np.cumsum(is_known) - 1, -1))
        if not is_known.any():
            return self._replace(cells=cells)
        known = column if is_known.all() else Data(column.boxed[is_known].tolist())
        needs_text = any(issubclass(kind, _READ_AS_TEXT) for kind in set(map(type, known.objects)))
        if needs_text and _is_for_text(self.measure):
            known = Data(list(map(as_text, known.objects)))
        try:
            space = self.measure.bind(known) if self.space is None else self.space.extended(known)
        except (TypeError, ValueError) as error:
            error.add_note(f"In the column {self.name!r}, whose missing cells are not counted.")
            raise
        return self._replace(space=space, cells=cells)

    def values(self, rows: Rows) -> Rows:
        """`cells` for these records, but with the same row of the space for all equal cells."""
        cells = self.cells[rows]
        known = cells[cells >= 0]
        twins = self.space.twins(known) if self.space is not None and len(known) else None
        cells[cells >= 0] = known if twins is None else known[twins]
        return cells


# A metric for strings gets cells of these types as text.
_READ_AS_TEXT = numbers.Number, datetime.date, np.datetime64


def _is_blank(cell: Any) -> bool:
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
        super().__init__(len(columns[0].cells))
        self._set(columns)

    @functools.cached_property
    def cost(self) -> float:  # type: ignore[override]
        # A column measures listed pairs, which adds `PAIR` to the cost in its own scan. About half
        # of the columns are skipped, since the sum is past the cutoff by then.
        return sum(space.cost + rates.PAIR for space in self._spaces) / 2 + rates.PAIR

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        are_shared = [(c.cells[p] >= 0) & (c.cells[q] >= 0) for c in self.columns]
        weights = sum(c.weight * shared for c, shared in zip(self.columns, are_shared, strict=True))
        # The mean is past the cutoff once the sum is past this limit. The pair then skips the
        # remaining columns.
        limits = np.where(weights > 0, cutoff, 0) * weights * MARGIN
        totals = np.zeros(len(p))
        for column, is_shared in zip(self.columns, are_shared, strict=True):
            at = np.flatnonzero(is_shared & (totals <= limits))
            if column.space is not None and len(at):
                own_cutoff = limits[at].max() / column.weight
                cells = column.cells[p[at]], column.cells[q[at]]
                totals[at] += column.weight * column.space.distances(*cells, own_cutoff)
        return np.divide(totals, weights, out=np.where(p == q, 0, np.inf), where=weights > 0)

    def keep(self, rows: Rows) -> None:
        self._set([column._replace(cells=column.cells[rows]) for column in self.columns])

    def extended(self, data: Data) -> Space:
        table = read_columns(data, [column.name for column in self.columns])
        space = copy.copy(self)
        space._set([column.followed_by(table[column.name]) for column in self.columns])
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
        for space in self._spaces:
            space.spot_check(eps)

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position of its first duplicate."""
        values = np.array([column.values(rows) for column in self.columns])
        # A record whose cells are all missing is near no other, and so is nobody's twin.
        distinct_if_blank = np.where((values < 0).all(axis=0), np.arange(len(rows)) + 1, 0)
        codes = [np.unique_inverse(column)[1] for column in values]
        return first_equal_in_all([*codes, distinct_if_blank])

    def rank(self, rows: Rows) -> Rows:
        """The order of these rows by the values of their columns. It breaks ties."""
        keys = []
        for column in self.columns:
            distinct, which = np.unique_inverse(column.values(rows))
            is_known = distinct >= 0
            if column.space is not None and is_known.any():
                distinct[is_known] = column.space.rank(distinct[is_known])
            keys.append(distinct[which])
        return ranks(np.lexsort(keys))

    def _set(self, columns: list[MeasuredColumn]) -> None:
        self.columns = columns
        self.n = len(columns[0].cells)
        self._spaces = [column.space for column in columns if column.space is not None]
        self.threads = all(space.threads for space in self._spaces)
        self.suits_workers = any(space.suits_workers for space in self._spaces)
        # With missing cells, pairs are compared by different columns, which breaks the inequality.
        is_full = all((column.cells >= 0).all() for column in columns)
        self.triangle = is_full and all(space.triangle for space in self._spaces)
