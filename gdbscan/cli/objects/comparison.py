"""What the predicates of a run ask of each column: how to read it, and whether it may be empty.

`Request` and `predict` make a `Comparison` before any cell is converted, and `rows` and `graphs`
consult it. A neighbourhood is a formula of operands joined by `&` and `|`, as in `ball(1, key=x) &
same(day)`. An operand reads the columns of its `key`, or else the compared ones: those of --column.
A gap is an empty cell.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import gdbscan as gd
from gdbscan.arrays import Mask
from gdbscan.cli.calls import parameters_of
from gdbscan.cli.objects.gaps import WhereFilled
from gdbscan.cli.tables.table import fold
from gdbscan.predicates import neighborhood as predicates
from gdbscan.predicates.measures import as_measure
from gdbscan.predicates.neighborhood import Derived, Neighborhood

T = TypeVar("T")


@dataclass(frozen=True)
class Operand:
    """One of the predicates that `&` and `|` combine."""

    predicate: Neighborhood

    @property
    def leaves(self) -> list["Operand"]:
        """Itself or, if it reverses or symmetrizes a formula, the operands of that."""
        return _leaves(self.predicate.inner) if isinstance(self.predicate, Derived) else [self]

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
    def key(self) -> list[str]:
        """The columns that it names."""
        key = parameters_of(self.predicate).get("key")
        names = key if isinstance(key, list | tuple) else [key]
        return [name for name in names if isinstance(name, str)]

    @property
    def radii(self) -> str | None:
        """The column that holds a radius for each row, if it names one."""
        eps = parameters_of(self.predicate).get("eps")
        return eps if isinstance(eps, str) else None

    @property
    def lengths(self) -> str | None:
        """What it takes for the lengths of edges: a column's name, "auto", or None for nothing."""
        if self.key or not self.takes_metric:
            return None
        return "auto" if self.measure is None else parameters_of(self.measure).get("weight")

    def columns(self, compared: Sequence[str]) -> list[str]:
        """What it reads: the columns that it names, or else all that are compared."""
        return [name for leaf in self.leaves for name in leaf.key or compared]

    def takes_any_type(self, compared: Sequence[str]) -> bool:
        """Whether it takes a column as it is, be it of text or of times."""
        if self.skips_missing or self.reads_groups:
            return True
        is_default = self.takes_metric and self.measure is None
        return is_default and len(self.columns(compared)) == 1


@dataclass(frozen=True)
class Comparison:
    """How the rows will be compared, as far as that bears on how their cells are read."""

    neighborhood: Neighborhood
    """That of --neighborhood, or else a ball under --metric."""
    mentioned: Sequence[str] = ()
    """The columns that predicates name. They make each object a record."""
    counted: Sequence[str] = ()
    """Those of them that the core predicate names."""
    where: Neighborhood | None = None
    """That of --where."""
    masks: Sequence[str] = ()
    """The columns that say which rows are cores."""

    @functools.cached_property
    def operands(self) -> list[Operand]:
        """The simple predicates, from left to right."""
        return _leaves(self.neighborhood) + self._restrictions

    @property
    def _restrictions(self) -> list[Operand]:
        return [] if self.where is None else _leaves(self.where)

    @property
    def measure(self) -> gd.Measure | None:
        """The metric for what --column gives."""
        measures = (operand.measure for operand in _leaves(self.neighborhood) if not operand.key)
        return next((measure for measure in measures if measure is not None), None)

    def readers(self, column: str, compared: Sequence[str]) -> list[Operand]:
        """The operands that read this column. `compared` are the columns of --column."""
        return [each for each in self.operands if _is_among(column, each.columns(compared))]

    def is_text(self, column: str) -> bool:
        """Whether a metric reads it as text, or names it in its option `categorical`."""
        for operand in self.operands:
            if operand.measure is not None and operand.measure.reads_text(column):
                return True
            names = parameters_of(operand.measure).get("categorical", ())
            if _is_among(column, [names] if isinstance(names, str) else names):
                return True
        return False

    def is_counted(self, column: str) -> bool:
        """Whether the core predicate reads this column."""
        return _is_among(column, self.counted)

    def comparable(self, filled: Mapping[str, Mask], compared: Sequence[str]) -> Mask:
        """The rows that could have a neighbour, given which cells of each column are filled."""

        def has_cells(operand: Operand) -> Mask:
            masks = [filled[name] for name in operand.columns(compared) if name in filled]
            join = operator.or_ if operand.skips_missing else operator.and_
            return functools.reduce(join, masks or filled.values())

        rows: Mask = self._fold(has_cells, operator.and_, operator.or_)
        # Some columns are needed whatever the formula: those of --where or --core, and any others.
        for name, mask in filled.items():
            restricts = any(_is_among(name, each.columns(compared)) for each in self._restrictions)
            if restricts or self.is_counted(name) or not self.readers(name, compared):
                rows = rows & mask
        return rows

    def around_gaps(self, gapped: Sequence[str], compared: Sequence[str]) -> Neighborhood | None:
        """The neighbourhood, in which each operand skips the rows that lack a cell that it reads.

        `gapped` names the columns that have empty cells. The answer is None if no operand needs
        that.
        """

        def gaps_of(operand: Operand) -> tuple[str, ...]:
            columns = [] if operand.skips_missing else operand.columns(compared)
            return tuple(name for name in columns if name in gapped)

        def guarded(operand: Operand) -> Neighborhood:
            gaps = gaps_of(operand)
            return WhereFilled(operand.predicate, gaps) if gaps else operand.predicate

        if not self._fold(gaps_of, operator.add, operator.add):
            return None
        return self._fold(guarded, operator.and_, operator.or_)

    def _fold(self, of_operand: Callable[[Operand], Any], both: Any, either: Any) -> Any:
        """A value for each operand, combined by `both` at each `&` and by `either` at each `|`."""
        return predicates.fold(
            self.neighborhood,
            lambda predicate: of_operand(Operand(predicate)),
            functools.partial(functools.reduce, both),
            functools.partial(functools.reduce, either),
        )


def parts_of(predicate: Any, kind: type[T]) -> list[T]:
    """The predicates of this class within a core predicate."""
    if isinstance(predicate, kind):
        return [predicate]
    return [found for part in parameters_of(predicate).values() for found in parts_of(part, kind)]


def measuring(predicate: Any, columns: list[str]) -> Any:
    """A copy of a predicate in which each metric that has no key gets these columns as one."""
    parameters = parameters_of(predicate)
    if "metric" in parameters and "key" in parameters:
        has_key = parameters["key"] is not None
        return predicate if has_key else dataclasses.replace(predicate, key=columns)
    if isinstance(predicate, predicates.And):
        return predicates.And(tuple(measuring(part, columns) for part in predicate.parts))
    inner = {
        name: measuring(value, columns)
        for name, value in parameters.items()
        if isinstance(value, Neighborhood | gd.CorePredicate)
    }
    return dataclasses.replace(predicate, **inner) if inner else predicate


def _leaves(formula: Neighborhood) -> list[Operand]:
    return [leaf for each in predicates.operands(formula) for leaf in Operand(each).leaves]


def _is_among(column: str, names: Any) -> bool:
    return any(fold(column) == fold(str(name)) for name in names)
