"""`Neighbors`: the neighbourhood that a user lists by row numbers, or has a function list.

Given pairs are bound as `_GivenPairs`. A function is bound as `_Listed`, inside `Checked`, which
adds each row to its own list and checks the symmetry. `bind_one_way` is `bind` for a call that
allows a one-way relation. `snapshot` gives the predicate that a result keeps, which must not change
if the user later changes their matrix.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Mask, Rows, run_starts, unpack
from gdbscan.data import Data, is_sparse
from gdbscan.data.graph import Graph
from gdbscan.pairs import Pairs
from gdbscan.predicates.checked import Checked
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run


@dataclass(frozen=True)
class Neighbors(Neighborhood):
    """Neighbours are the rows that you list, as from an index or a graph of your own.

    Parameters
    ----------
    fn : callable, array of shape (m, 2), or sparse matrix
        A function from a row number to the row numbers of its neighbours, which must list each
        pair from both ends. Or pairs of row numbers, or a square matrix with an entry for each
        pair, where once is enough. No row need be listed with itself. With `directed=True` or a
        `priority`, each pair holds only as it is listed: (p, q) makes q a neighbour of p.

    Notes
    -----
    A function costs a call for each row, or a few calls if the lists are too long to keep. Pairs
    cost one sort.

    Examples
    --------
    >>> links = [[1], [0, 2], [1], []]
    >>> gd.cluster(list("abcd"), gd.Neighbors(links.__getitem__), gd.MinPoints(3)).labels
    array([ 0,  0,  0, -1])
    >>> gd.cluster(list("abcd"), gd.Neighbors([(0, 1), (1, 2)]), gd.MinPoints(3)).labels
    array([ 0,  0,  0, -1])
    """

    fn: Any

    def __post_init__(self) -> None:
        if not (callable(self.fn) or is_sparse(self.fn)):
            object.__setattr__(self, "fn", _read_pairs(self.fn))

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        if not callable(self.fn):
            return _GivenPairs(data.n, self._pairs(data.n), symmetric=True)
        listed = Checked(_Listed(self.fn, data.n), data.show, run)
        listed.prepare()
        return listed

    def bind_one_way(self, data: Data, run: Run) -> Neighborhoods:
        if not callable(self.fn):
            return _GivenPairs(data.n, self._pairs(data.n), symmetric=False)
        return Checked(_Listed(self.fn, data.n), data.show, run, one_way=True)

    def snapshot(self, data: Data) -> Neighborhood:
        if not is_sparse(self.fn):
            return self
        p, q, _ = self._pairs(data.n)
        return Neighbors(np.column_stack([p, q]))

    def graph_snapshot(self, bound: Neighborhoods, graph: Any) -> None:
        """A result need keep no graph, since the lists are of row numbers."""

    def _pairs(self, n: int) -> Pairs:
        if is_sparse(self.fn):
            return _entries(self.fn, n)
        outside = self.fn[((self.fn < 0) | (self.fn >= n)).any(axis=1)]
        if len(outside):
            raise ValueError(
                f"Neighbors has the pair {tuple(outside[0].tolist())}. It must have row numbers "
                f"from 0 to {n - 1}."
            )
        return Pairs(self.fn[:, 0], self.fn[:, 1])


def _read_pairs(given: Any) -> Rows:
    """A copy of these pairs of integers, with a row for each."""
    try:
        pairs = np.asarray(given if hasattr(given, "__array__") else list(given))
    except (TypeError, ValueError):
        pairs = np.array(None)  # This fails the test of the shape below.
    if pairs.shape in ((0,), (0, 2)):
        return np.empty((0, 2), np.intp)
    if pairs.shape[1:] != (2,) or pairs.dtype.kind not in "iu":
        raise TypeError(
            "Neighbors' first argument must be a function, whole row numbers of the shape (m, 2) "
            f"or a sparse matrix, not {checks.brief(given)}. For a dense matrix, pass "
            "numpy.argwhere(matrix)."
        )
    return pairs.astype(np.intp)


def _entries(matrix: Any, n: int) -> Pairs:
    """The pairs that a sparse matrix has an entry for."""
    if matrix.shape != (n, n):
        raise ValueError(f"Neighbors' matrix must have the shape {(n, n)}, not {matrix.shape}.")
    stored = matrix.tocoo()
    pairs = Pairs(stored.row.astype(np.intp), stored.col.astype(np.intp))
    is_zero = (stored.data == 0) & (pairs.p != pairs.q)
    if is_zero.any() and stored.dtype != bool:
        raise ValueError(
            "Neighbors' matrix stores zeros, which may mean no pair or a pair at distance 0. For "
            "the first call matrix.eliminate_zeros(), and for the second set matrix.data[:] = 1."
        )
    return pairs.where(~is_zero)


class _GivenPairs(Neighborhoods):
    """The relation that holds for these pairs and, if it is `symmetric`, for their reverses."""

    threads = True
    needs_check = False

    def __init__(self, n: int, pairs: Pairs, symmetric: bool) -> None:
        self.n = n
        self.symmetric = symmetric
        blocks = [pairs, Pairs(np.arange(n), np.arange(n))]
        if symmetric:
            blocks.append(pairs.flipped())
        keys = np.sort(np.concatenate([block.keys() for block in blocks]))
        self._keys = keys[run_starts(keys)]
        self._lists = Graph.of(n, Pairs(*unpack(self._keys)))

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return self._lists.edges(rows)

    def test(self, p: Rows, q: Rows) -> Mask:
        # The last row's pair with itself has the largest key, so no search ends past it.
        asked = Pairs(p, q).keys()
        return np.asarray(self._keys[self._keys.searchsorted(asked)] == asked)

    def effort(self) -> float:
        return len(self._keys) * rates.PAIR


class _Listed(Neighborhoods):
    """The lists as the function gives them. `Checked` makes a relation of them."""

    def __init__(self, fn: Callable[[int], Iterable[int]], n: int) -> None:
        self.n = n
        self._fn = fn

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return (Pairs.around(row, self._listed(row)) for row in rows.tolist())

    def _listed(self, row: int) -> Rows:
        returned = self._fn(row)
        rows = np.array(list(returned) if np.iterable(returned) else returned)
        if rows.ndim != 1 or (rows.size and not _are_rows(rows, self.n)):
            raise ValueError(
                f"Neighbors' function gave {checks.brief(returned)} for row "
                + errors.row_number(row)
                + f". It must give row numbers from 0 to {self.n - 1}."
            )
        return rows


def _are_rows(rows: Rows, n: int) -> bool:
    return bool(rows.dtype.kind in "iu" and rows.min() >= 0 and rows.max() < n)
