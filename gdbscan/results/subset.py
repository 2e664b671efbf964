"""Any neighbourhoods, among some of their rows."""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.pairs import Pairs
from gdbscan.protocols.predicates import Neighborhoods


def distinct(neighborhoods: Neighborhoods, rows: Rows) -> Rows:
    """The first of each set of twins among these rows."""
    first = neighborhoods.twins(rows) if len(rows) else None
    return rows if first is None else rows[first == np.arange(len(rows))]


def among(neighborhoods: Neighborhoods, rows: Rows) -> Neighborhoods:
    """`take`, also where the predicate offers none."""
    return neighborhoods.take(rows) or Subset(neighborhoods, rows)


class Subset(Neighborhoods):
    def __init__(self, whole: Neighborhoods, rows: Rows) -> None:
        self.n, self.has_distances = len(rows), whole.has_distances
        self._whole, self._rows, self._places = whole, rows, np.full(whole.n, -1)
        self._places[rows] = np.arange(self.n)

    def prepare(self) -> None:
        self._whole.prepare()

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        for pairs in self._whole.neighbors(self._rows[rows]):
            yield pairs.where(self._places[pairs.q] >= 0).renumbered(self._places)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self._whole.test(self._rows[p], self._rows[q])

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self._whole.distances(self._rows[p], self._rows[q])
