"""Neighbourhoods that the user lists, from an index or a graph of their own."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Rows
from gdbscan.data import Data
from gdbscan.engine.pairs import Pairs, coalesced
from gdbscan.engine.protocols import Neighborhoods
from gdbscan.engine.run import Run
from gdbscan.engine.stored import Stored
from gdbscan.predicates.neighborhood import Neighborhood


@dataclass(frozen=True)
class Neighbors(Neighborhood):
    """`fn(row)` gives the row numbers of a row's neighbours. It need not list the row itself."""

    fn: Callable[[int], Iterable[int]]

    def __post_init__(self) -> None:
        checks.function("Neighbors' first argument", self.fn)

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        listed = _Listed(self.fn, data)
        blocks = listed.checked(run)
        stored = Stored.if_small(data.n, blocks)
        for _ in blocks:  # the check needs every row, even if they are too many to store
            pass
        return stored or listed


class _Listed(Neighborhoods):
    def __init__(self, fn: Callable[[int], Iterable[int]], data: Data) -> None:
        self.n, self._fn, self._data = data.n, fn, data

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return coalesced(Pairs.around(row, self._listed(row)) for row in rows.tolist())

    def checked(self, run: Run) -> Iterator[Pairs]:
        """Each pair once, and at the end an error if some were listed one way only."""
        # A random token for each row: who lists me must add up to whom I list.
        token = np.random.default_rng(0).integers(2**62, size=self.n)
        balance = np.zeros(self.n, np.int64)
        for pairs in run.stream(self.neighbors, np.arange(self.n), threads=False):
            np.add.at(balance, pairs.p, token[pairs.q])
            np.subtract.at(balance, pairs.q, token[pairs.p])
            yield pairs.where(pairs.p < pairs.q)
        for a in np.flatnonzero(balance)[:1].tolist():
            own = self._listed(a)
            b = next(b for b in range(self.n) if (b in own) != (a in self._listed(b)))
            a, b = (a, b) if b in own else (b, a)
            raise ValueError(
                f"The neighbourhood is not symmetric: {self._data.show(a)} lists "
                f"{self._data.show(b)}, which does not list it. List each pair from both ends."
            )

    def _listed(self, row: int) -> Rows:
        returned = self._fn(row)
        rows = np.array(list(returned) if np.iterable(returned) else returned)
        if rows.ndim != 1 or (rows.size and not _are_rows(rows, self.n)):
            raise ValueError(
                f"Neighbors' function gave {checks.brief(returned)} for row {row}. "
                f"It must give row numbers from 0 to {self.n - 1}."
            )
        return np.unique(np.append(rows.astype(np.intp), row))


def _are_rows(rows: Rows, n: int) -> bool:
    return bool(rows.dtype.kind in "iu" and rows.min() >= 0 and rows.max() < n)
