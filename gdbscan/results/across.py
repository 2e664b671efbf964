"""New objects under metric="precomputed": a row of distances to the fitted objects for each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows, batches, ranges, run_starts
from gdbscan.data import Data, is_frame, is_sparse
from gdbscan.pairs import Pairs
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.spaces.precomputed import stored_entries

_ROUNDING = 1e-6  # as in `1 - similarity`


class Across(Neighborhoods):
    """The balls of visitors among members, which are some of the `n` fitted rows."""

    has_distances = threads = True

    def __init__(self, matrix: Data, n: int, members: Rows, eps: float) -> None:
        values = _cells(matrix)
        try:
            values = values if is_sparse(values) else np.asarray(values, np.float64)
        except (TypeError, ValueError):
            values = matrix.boxed
        if values.shape != (matrix.n, n):
            raise ValueError(
                "Under metric='precomputed', each new object is a row of distances to the "
                f"{n} clustered ones. Pass numbers of the shape ({matrix.n}, {n}), not "
                f"{values.shape}."
            )
        least = (values.tocoo().data if is_sparse(values) else values).min(initial=0)
        if not least >= -_ROUNDING:
            raise ValueError(f"A distance is {least}. It must be 0 or more; use inf for never.")
        self.n, self._members, self._eps = len(members) + matrix.n, members, eps
        self._dense = None if is_sparse(values) else values
        if self._dense is None:
            stored, places = stored_entries(values), np.full(n, -1)
            places[members] = np.arange(len(members))
            p, q = stored.coords[0].astype(np.intp) + len(members), places[stored.coords[1]]
            pairs = Pairs(p, q, stored.data.astype(np.float64).clip(0)).where(q >= 0)
            pairs = pairs.where(np.lexsort((np.asarray(pairs.distance), pairs.keys())))
            self._stored = pairs.where(run_starts(pairs.keys()))
            self._keys = np.append(self._stored.keys(), np.iinfo(np.intp).max)
            self._values = np.append(np.asarray(self._stored.distance), np.nan)

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        starts, sizes = np.zeros_like(rows), np.full(len(rows), len(self._members))
        if self._dense is None:
            starts = self._stored.p.searchsorted(rows)
            sizes = self._stored.p.searchsorted(rows + 1) - starts
        for batch in batches(sizes):
            own, q = rows[batch], ranges(starts[batch], sizes[batch])
            q = np.append(self._stored.q[q] if self._dense is None else q, own)
            p = np.append(np.repeat(own, sizes[batch]), own)
            yield Pairs(p, q, self.distances(p, q)).within(self._eps)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.distances(p, q) <= self._eps

    def distances(self, p: Rows, q: Rows) -> Floats:
        first, distance = len(self._members), np.where(p == q, 0, np.nan)
        known = np.flatnonzero((p >= first) & (q < first))
        p, q = p[known], q[known]
        if self._dense is not None:
            distance[known] = self._dense[p - first, self._members[q]].clip(0)
        else:
            at = self._keys.searchsorted(asked := Pairs(p, q).keys())
            distance[known] = np.where(self._keys[at] == asked, self._values[at], np.nan)
        return distance


def is_same_matrix(first: Data, second: Data) -> bool:
    """Whether both hold one matrix. Only as a whole does it show its symmetry and its diagonal."""
    a, b = _cells(first), _cells(second)
    if first.n != second.n or is_sparse(a) != is_sparse(b):
        return False
    if not is_sparse(a):
        return np.array_equal(a, b)
    return a.shape == b.shape and all(map(np.array_equal, _entries(a), _entries(b)))


def _cells(data: Data) -> Any:
    if not is_frame(data.values):
        return data.values
    matrix = data.matrix()
    return [list(record.values()) for record in data.objects] if matrix is None else matrix


def _entries(matrix: Any) -> list[Array]:
    stored = matrix.tocoo()
    order = np.lexsort(stored.coords)
    return [column[order] for column in (*stored.coords, stored.data)]
