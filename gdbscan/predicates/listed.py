"""Neighbourhoods that the user lists, from an index or a graph of their own."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Rows
from gdbscan.data import Data
from gdbscan.pairs import Pairs
from gdbscan.predicates.checked import Checked
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run


@dataclass(frozen=True)
class Neighbors(Neighborhood):
    """`fn(row)` gives the row numbers of a row's neighbours. It need not list the row itself."""

    fn: Callable[[int], Iterable[int]]

    def __post_init__(self) -> None:
        checks.function("Neighbors' first argument", self.fn)

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        listed = Checked(_Listed(self.fn, data.n), data.show, run)
        listed.prepare()
        return listed


class _Listed(Neighborhoods):
    def __init__(self, fn: Callable[[int], Iterable[int]], n: int) -> None:
        self.n, self._fn = n, fn

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return (Pairs.around(row, self._listed(row)) for row in rows.tolist())

    def _listed(self, row: int) -> Rows:
        returned = self._fn(row)
        rows = np.array(list(returned) if np.iterable(returned) else returned)
        if rows.ndim != 1 or (rows.size and not _are_rows(rows, self.n)):
            raise ValueError(
                f"Neighbors' function gave {checks.brief(returned)} for row {row}. "
                f"It must give row numbers from 0 to {self.n - 1}."
            )
        return rows


def _are_rows(rows: Rows, n: int) -> bool:
    return bool(rows.dtype.kind in "iu" and rows.min() >= 0 and rows.max() < n)
