"""Reads one number for each edge of a graph from the edge's attributes, and checks it.

`reading.py` combines two kinds of object from this file. An `Attributes` says where the attributes
are stored: in NetworkX's dicts, or in the columns of a list of edges. A `Quantity` says what to
read: a `Length` for shortest paths, a `Weight` for SCAN, or whether the edge is `Passing` a test.
"""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import chain, repeat
from operator import contains, itemgetter
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import LARGEST, Array, Floats, Rows, boxed
from gdbscan.checks import brief, is_missing
from gdbscan.data import Record
from gdbscan.data.edge_lengths import AUTO, compound_length_names, cost_names, length_names
from gdbscan.data.edge_list import EdgeList, as_records


class Attributes(ABC):
    """The attributes of some edges. Edge i joins `nodes[p[i]]` and `nodes[q[i]]`, which differ."""

    names: list[Any]
    """Every attribute that some edge has."""

    def __init__(self, nodes: list[Any], p: Rows, q: Rows) -> None:
        self._nodes = nodes
        self._p = p
        self._q = q
        self.size = len(p)

    @abstractmethod
    def values(self, name: Hashable) -> Iterable[Any]:
        """This attribute of each edge. It may raise a KeyError if one lacks it."""

    @abstractmethod
    def records(self) -> Iterable[dict[Any, Any]]:
        """The attributes of each edge."""

    def has(self, name: Hashable) -> bool:
        return name in self.names

    def show(self, edge: int) -> str:
        return show_edge(self._nodes[self._p[edge]], self._nodes[self._q[edge]])


class InDicts(Attributes):
    """Attributes in one dict for each edge, as NetworkX keeps them."""

    def __init__(self, nodes: list[Any], p: Rows, q: Rows, dicts: list[Any]) -> None:
        super().__init__(nodes, p, q)
        self._dicts = dicts

    @functools.cached_property
    def names(self) -> list[Any]:  # type: ignore[override]
        return list(dict.fromkeys(chain.from_iterable(self._dicts)))

    def has(self, name: Hashable) -> bool:
        return any(map(contains, self._dicts, repeat(name)))

    def values(self, name: Hashable) -> Iterable[Any]:
        return map(itemgetter(name), self._dicts)

    def records(self) -> Iterable[dict[Any, Any]]:
        return self._dicts


class InColumns(Attributes):
    """Attributes in the columns of a list of edges. `kept` has the positions of those to read."""

    def __init__(self, edges: EdgeList, kept: Rows) -> None:
        super().__init__(edges.names, edges.p[kept], edges.q[kept])
        self._columns = edges.edge_columns
        self._kept = kept
        self.names = list(self._columns)

    def values(self, name: Hashable) -> Array:
        values = self._columns[name]()
        return (values if isinstance(values, np.ndarray) else boxed(values))[self._kept]

    def records(self) -> Iterable[dict[Any, Any]]:
        columns = {name: functools.partial(self.values, name) for name in self.names}
        return as_records(columns, self.size)


class Quantity(ABC):
    """What is read of each edge."""

    @abstractmethod
    def read(self, edges: Attributes) -> Floats | None:
        """Its value for each edge, or None if the edges have none."""

    def merged(self, values: Floats, starts: Rows) -> Floats:
        """One value, by default the least, for the run of parallel edges at each of `starts`."""
        return np.minimum.reduceat(values, starts)


@dataclass(frozen=True)
class Number(Quantity, ABC):
    """A number from 0 to `most`, under the attribute `name`."""

    name: Hashable

    noun = ""
    """What error messages call the number."""
    most = np.inf
    remedy = ""
    """The advice in the error for an edge that lacks the attribute."""

    def are_valid(self, values: Array) -> Array:
        return (values >= 0) & (values <= self.most)

    def invalid(self, edge: str, value: Any) -> ValueError:
        kind = "number" if self.most == np.inf else "finite number"
        return ValueError(
            f"The {edge} has the {self.noun} {value}. It must be a {kind}, 0 or more; mend or "
            "remove the edge."
        )

    def _numbers(self, edges: Attributes, name: Hashable) -> Floats:
        """This attribute of each edge as a float. It raises for a missing or invalid value."""
        if not edges.size:
            return np.empty(0)
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
            numbers = _as_floats(edges.values(name), edges.size)
            if self.are_valid(numbers).all():
                return numbers
        # Some value is missing or wrong. A slow pass finds the edge, for the message.
        faults = (self._fault(edges, i, record, name) for i, record in enumerate(edges.records()))
        raise next(filter(None, faults))

    def _fault(self, edges: Attributes, i: int, record: Any, name: Hashable) -> ValueError | None:
        """The error for edge i, whose attributes are `record`, or None if its value is valid."""
        if name not in record:
            return ValueError(
                f"The {edges.show(i)} has no attribute {name!r}; it has {list(record)}. "
                + self.remedy
            )
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if self.are_valid(_as_floats([record[name]], 1)).all():
                return None
        return self.invalid(edges.show(i), brief(record[name]))


class Length(Number):
    """The length of an edge in a path. Of parallel edges, the shortest counts."""

    noun = "length"
    remedy = (
        "Give every edge a length, and name it in gd.metric('shortest_path', weight=...). "
        "weight=None counts edges."
    )

    def read(self, edges: Attributes) -> Floats | None:
        name = _length_attribute(edges) if self.name == AUTO else self.name
        return None if name is None else self._numbers(edges, name)


class Weight(Number):
    """The strength of a tie. Parallel edges add up."""

    noun = "weight"
    most = LARGEST
    remedy = "Give every edge a weight, and name it in weight=. Those of nodes go in weights=."

    def read(self, edges: Attributes) -> Floats:
        name = self.name
        if name is True:  # This stands for "weight", or else for that word in any case.
            others = (name for name in edges.names if str(name).lower() == "weight")
            name = "weight" if edges.has("weight") else next(others, "weight")
        return self._numbers(edges, name)

    def merged(self, values: Floats, starts: Rows) -> Floats:
        # They are added from the least up, so that the order of the edges changes no sum.
        runs = np.repeat(starts, np.diff(starts, append=len(values)))
        with np.errstate(over="ignore"):
            sums = np.add.reduceat(values[np.lexsort((values, runs))], starts)
        if not self.are_valid(sums).all():
            raise ValueError("The weights of parallel edges add up to infinity. Scale them down.")
        return sums


@dataclass(frozen=True)
class Passing(Quantity):
    """The length 1 for an edge that passes the test, and else infinity, which is no edge."""

    test: Callable[[Any], Any]

    def read(self, edges: Attributes) -> Floats:
        passes: list[bool] = []
        try:
            for record in edges.records():
                verdict = self.test(Record(record))
                if type(verdict) is not bool and is_missing(verdict):
                    verdict = False
                passes.append(bool(verdict))
        except Exception as error:
            error.add_note(
                "Raised by "
                + errors.argument("where")
                + f", which was given the attributes of the {edges.show(len(passes))}."
            )
            raise
        return np.where(passes, 1.0, np.inf)


def show_edge(u: Any, v: Any) -> str:
    return f"edge between {brief(u)} and {brief(v)}"


def _as_floats(values: Iterable[Any], size: int) -> Floats:
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return values.astype(np.float64)
    return np.fromiter(values.tolist() if isinstance(values, np.ndarray) else values, float, size)


def _length_attribute(edges: Attributes) -> str | None:
    """The attribute that weight="auto" means, or None to count edges. It raises if in doubt.

    That is "weight" if any edge has it, or else a name that stands for a length. Several such names
    must agree on every edge. A name that stands for a cost is not taken unasked.
    """
    if edges.has("weight"):
        return "weight"
    names = sorted(length_names(edges.names)) or _numeric(compound_length_names(edges.names), edges)
    if not names:
        costs = _numeric(cost_names(edges.names), edges)
        if costs:
            raise ValueError(
                f"The edge attribute {costs[0]!r} may or may not be the edges' length. Pass "
                f"metric=gd.metric('shortest_path', weight={costs[0]!r}) to add it up along "
                "paths, or weight=None there to count edges."
            )
        return None
    for other in names[1:]:
        if any(edge.get(other) != edge.get(names[0]) for edge in edges.records()):
            raise ValueError(
                f"Both {names[0]!r} and {other!r} could be the lengths of the edges. Name one in "
                "metric=gd.metric('shortest_path', weight=...). weight=None counts edges."
            )
    return names[0]


def _numeric(names: list[str], edges: Attributes) -> list[str]:
    """Those of these attributes, in order, that hold a number on some edge."""
    return [
        name
        for name in sorted(names)
        if any(_is_number(edge.get(name)) for edge in edges.records())
    ]


def _is_number(value: Any) -> bool:
    """Numerals count too, since some file formats give every attribute as text."""
    if isinstance(value, bool | np.bool_):
        return False
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True
