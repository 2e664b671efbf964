"""Spaces whose `extended` takes time for the new objects only, and what a metric has learnt."""

import copy
from collections.abc import Hashable
from typing import Self

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.data import Data
from gdbscan.domains.records.gower import GowerSpace
from gdbscan.domains.sets.jaccard import Jaccard, matrix_width
from gdbscan.domains.sets.packed import Sets
from gdbscan.domains.sets.space import SetSpace
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.vectors.space import NormSpace, Vectors
from gdbscan.domains.vectors.whitened import Mahalanobis, StandardizedEuclidean
from gdbscan.engine.pairs import Pairs
from gdbscan.incremental.strings import GrowingStrings
from gdbscan.incremental.table import Table
from gdbscan.spaces.base import Measure, Space


def growing(space: Space, keys: Data) -> Space:
    if type(space).extended is Space.extended:
        raise TypeError(
            "Incremental needs a metric that can measure new objects, which a distance matrix or "
            "a graph cannot. Add row numbers or nodes, with a function of two of them as metric."
        )
    if type(space) is SetSpace:
        return GrowingSets(space)
    if type(space) is Vectors:
        return GrowingVectors(space)
    return GrowingStrings(space, keys) if type(space) is StringSpace else space


def learnt(measure: Measure, space: Space, keys: Data) -> Hashable:
    """What this space has taken from its objects, or None if its distances depend on no others."""
    if isinstance(measure, Mahalanobis) and measure.VI is None:
        return object()  # equal to nothing, since any change moves a covariance
    if isinstance(measure, StandardizedEuclidean) and measure.V is None:
        return object()
    if isinstance(measure, Jaccard) and isinstance(keys.values, list):
        # Lists of 0 and 1 are rows of a matrix only while all lists are such.
        return matrix_width(keys)
    if isinstance(space, GowerSpace):
        return space.triangle, *((c.name, c.range, c.codes is None) for c in space._columns)
    return getattr(space.norm, "unit", None) if isinstance(space, NormSpace) else None


class GrowingVectors(Vectors):
    def __init__(self, space: Vectors) -> None:
        vars(self).update(vars(space))
        self._table: Table | None = None

    def keep(self, rows: Rows) -> None:
        super().keep(rows)
        self._table = None

    def extended(self, data: Data) -> Self:
        new, space = Vectors.extended(self.take(np.empty(0, np.intp)), data), copy.copy(self)
        names = ["points"] if self.points is self.values else ["points", "values"]
        table = self._table or Table(**{name: getattr(self, name) for name in names})
        table = table.appended(new.n, **{name: getattr(new, name) for name in names})
        space.n, space._table = table.n, table
        space.points, space.values = table.points, getattr(table, names[-1])
        return space


class GrowingSets(SetSpace):
    def __init__(self, space: SetSpace) -> None:
        vars(self).update(vars(space))
        self._tables: tuple[Table, Table, Table] | None = None

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        """A product of these rows alone, since one of all would be made anew after each `add`."""
        names = np.append(rows, others)
        places = np.arange(len(names))
        pairs = SetSpace.within(self.take(names), places[: len(rows)], places[len(rows) :], eps)
        return pairs.renumbered(names)

    def keep(self, rows: Rows) -> None:
        super().keep(rows)
        self._tables = None

    def extended(self, data: Data) -> SetSpace:
        space, old = SetSpace.extended(self.take(np.empty(0, np.intp)), data), self.sets
        assert isinstance(space, GrowingSets)
        new, (cuts, entries, rows) = (
            space.sets,
            self._tables
            or (
                Table(starts=old.starts),
                Table(tokens=old.tokens, counts=old.counts),
                Table(sizes=old.sizes),
            ),
        )
        cuts = cuts.appended(data.n, starts=new.starts[1:] + entries.n)
        entries = entries.appended(len(new.tokens), tokens=new.tokens, counts=new.counts)
        rows = rows.appended(data.n, sizes=new.sizes)
        space.n, space._tables = rows.n, (cuts, entries, rows)
        space.sets = Sets(cuts.starts, entries.tokens, entries.counts, rows.sizes)
        return space
