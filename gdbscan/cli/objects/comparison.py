"""What the predicates of a run ask of each column: how to read it, and whether it may be empty.

A `Comparison` is made before any cell is converted, and the conversion consults it. A neighbourhood
is a formula of operands joined by `&` and `|`, as in `ball(1, key=x) & same(day)`. An operand reads
the columns of its `key`, or else the `compared` ones: those of --column.

The cells' looks give a column of records its type. The first of these that applies adjusts that:

    is_text          It is text, however it looks.
    takes_codes      It stays text if the file stores its digits as text, such as "10115" in JSON.
    is_only_grouped  It is text if it looks numeric, but some cell is no number.
    takes_times      Its times stay times. Otherwise they become numbers of days.

`comparable` then tells which rows are kept in spite of their empty cells.
"""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gdbscan as gd
from gdbscan.arrays import Mask
from gdbscan.cli.calls import parameters_of
from gdbscan.cli.tables.table import fold as folded_name
from gdbscan.predicates import neighborhood as predicates
from gdbscan.predicates.directions import Derived
from gdbscan.predicates.measures import as_measure
from gdbscan.predicates.neighborhood import Neighborhood


@dataclass(frozen=True)
class Operand:
    """One of the predicates that `&` and `|` combine."""

    predicate: Neighborhood

    @property
    def reads_groups(self) -> bool:
        """Whether it only asks if two cells are equal."""
        return isinstance(self.predicate, gd.Same | gd.Different)

    @functools.cached_property
    def measure(self) -> gd.Measure | None:
        """Its metric, or None if it has none or leaves it to the objects."""
        metric = parameters_of(self.predicate).get("metric")
        return None if metric is None else as_measure(metric)

    @property
    def takes_metric(self) -> bool:
        """Whether it has a parameter `metric`, given or not."""
        return "metric" in parameters_of(self.predicate)

    @property
    def skips_missing(self) -> bool:
        """Whether its metric compares records by the cells that both have."""
        return self.measure is not None and self.measure.skips_missing

    @property
    def key_columns(self) -> list[str]:
        """The columns that its `key` names."""
        key = parameters_of(self.predicate).get("key")
        names = key if isinstance(key, list | tuple) else [key]
        return [name for name in names if isinstance(name, str)]

    @property
    def radius_column(self) -> str | None:
        """The column that holds a radius for each row, if it names one."""
        eps = parameters_of(self.predicate).get("eps")
        return eps if isinstance(eps, str) else None

    @property
    def needs_lengths(self) -> bool:
        """Whether it adds up the lengths of a graph's edges, but names no column for them."""
        if self.key_columns or not self.takes_metric:
            return False
        # A graph's metric with weight="auto" takes whichever lengths the edges have.
        return self.measure is None or parameters_of(self.measure).get("weight") == "auto"

    def columns(self, compared: Sequence[str]) -> list[str]:
        """What it reads: the columns that it names, or else all that are compared."""
        return [name for leaf in _leaves(self.predicate) for name in leaf.key_columns or compared]

    def takes_any_type(self, compared: Sequence[str]) -> bool:
        """Whether it takes a column as it is, be it of text or of times."""
        if self.skips_missing or self.reads_groups:
            return True
        # With no metric named, one is chosen to suit a single column. Several make a point.
        has_default_metric = self.takes_metric and self.measure is None
        return has_default_metric and len(self.columns(compared)) == 1


@dataclass(frozen=True)
class Comparison:
    """How the rows will be compared, as far as that bears on how their cells are read."""

    neighborhood: Neighborhood
    """That of --neighborhood, or else a ball under --metric."""
    where: Neighborhood | None = None
    """That of --where."""
    mentioned: Sequence[str] = ()
    """The columns that any predicate names. They make each object a record."""
    core_columns: Sequence[str] = ()
    """Those that --core names. Every row needs them, and they take neither codes nor times."""
    core_flags: Sequence[str] = ()
    """Those that say outright which rows are cores."""

    @functools.cached_property
    def operands(self) -> list[Operand]:
        """Those of the neighbourhood and of --where, from left to right."""
        return _leaves(self.neighborhood) + self._operands_of_where

    @property
    def _operands_of_where(self) -> list[Operand]:
        return [] if self.where is None else _leaves(self.where)

    @property
    def measure(self) -> gd.Measure | None:
        """The metric for the compared columns."""
        for operand in _leaves(self.neighborhood):
            if not operand.key_columns and operand.measure is not None:
                return operand.measure
        return None

    def is_text(self, column: str) -> bool:
        """Whether a metric reads it as text, or names it in its option `categorical`."""
        for operand in self.operands:
            if operand.measure is not None and operand.measure.reads_text(column):
                return True
            names = parameters_of(operand.measure).get("categorical", ())
            if _is_among(column, [names] if isinstance(names, str) else names):
                return True
        return False

    def is_only_grouped(self, column: str, compared: Sequence[str]) -> bool:
        """Whether the column is read, but only to ask if two of its cells are equal."""
        readers = self._readers(column, compared)
        return bool(readers) and all(reader.reads_groups for reader in readers)

    def takes_codes(self, column: str, compared: Sequence[str]) -> bool:
        """Whether the column's digits may stay text."""
        return not _is_among(column, self.core_columns) and all(
            reader.takes_any_type(compared) for reader in self._readers(column, compared)
        )

    def takes_times(self, column: str, compared: Sequence[str]) -> bool:
        """Whether the column's times may stay times, and need not become numbers."""
        return not _is_among(column, self.core_columns) and all(
            reader.takes_any_type(compared) or reader.measure == gd.metric("days")
            for reader in self._readers(column, compared)
        )

    def comparable(self, is_filled: Mapping[str, Mask], compared: Sequence[str]) -> Mask:
        """The rows that could have a neighbour, given which cells of each column are filled.

        Under `a & b` a row needs the cells of both, and under `a | b` those of either.
        """

        def has_cells(predicate: Neighborhood) -> Mask:
            operand = Operand(predicate)
            masks = [is_filled[name] for name in operand.columns(compared) if name in is_filled]
            if not masks:  # Its columns are not known, so it may read any.
                masks = list(is_filled.values())
            return _any_of(masks) if operand.skips_missing else _all_of(masks)

        by_formula = predicates.fold(self.neighborhood, has_cells, _all_of, _any_of)
        required = [is_filled[name] for name in is_filled if self._is_required(name, compared)]
        return _all_of([by_formula, *required])

    def _is_required(self, column: str, compared: Sequence[str]) -> bool:
        """Whether every row needs this cell. Only the neighbourhood's formula can excuse one."""
        of_where = [name for each in self._operands_of_where for name in each.columns(compared)]
        if _is_among(column, [*of_where, *self.core_columns]):
            return True
        # No operand reads such a column as a key, but it may hold the radii, for example.
        return not self._readers(column, compared)

    def _readers(self, column: str, compared: Sequence[str]) -> list[Operand]:
        return [each for each in self.operands if _is_among(column, each.columns(compared))]


def _all_of(masks: list[Mask]) -> Mask:
    return functools.reduce(operator.and_, masks)


def _any_of(masks: list[Mask]) -> Mask:
    return functools.reduce(operator.or_, masks)


def _leaves(formula: Neighborhood) -> list[Operand]:
    """The operands of a formula, also those within a `Derived` one such as `(a | b).reversed()`."""
    leaves = []
    for each in predicates.operands(formula):
        leaves += _leaves(each.inner) if isinstance(each, Derived) else [Operand(each)]
    return leaves


def _is_among(column: str, names: Any) -> bool:
    return any(folded_name(column) == folded_name(str(name)) for name in names)
