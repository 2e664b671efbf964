"""SNN (Ertoz, Steinbach and Kumar 2003): neighbours share many of their nearest objects.

Each list here is *closed*: it holds its own object. The lists are the rows of a sparse matrix of
ones, so the objects that two lists share are a product of rows.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.api import cluster
from gdbscan.arrays import BLOCK, Array, Floats, Mask, Rows, batches
from gdbscan.binding import at_least
from gdbscan.data import Data, Key
from gdbscan.engine.borders import BorderOption
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.progress import ProgressOption
from gdbscan.engine.protocols import Joined, Neighborhoods
from gdbscan.engine.run import Run
from gdbscan.indexes.base import Index, Need
from gdbscan.jit import SMALL, kernel
from gdbscan.predicates.measures import MetricOption, bind_space
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.results.clustering import Clustering
from gdbscan.results.visitors import Extend, Host
from gdbscan.spaces.base import Space
from gdbscan.variants.lists import Spread, cut, nearest_lists
from gdbscan.variants.values import Values, check_enough_rows


@dataclass(frozen=True)
class SharedNearest(Neighborhood):
    """Neighbours have `shared` of their `k` nearest in common. See `snn`."""

    k: int
    shared: int
    metric: MetricOption = None
    _: KW_ONLY
    mutual: bool = True
    duplicates: str = "count"
    key: Key | None = None
    index: str | Index = "auto"

    def __post_init__(self) -> None:
        checks.whole("k", self.k)
        checks.whole("shared", self.shared)
        checks.one_of("mutual", self.mutual, (True, False))
        checks.one_of("duplicates", self.duplicates, ("count", "once"))
        if self.shared > self.k:
            raise ValueError(f"Lists of k={self.k} cannot share {self.shared}. Lower shared.")

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        keys = data.select(self.key)
        space = bind_space(self.metric, keys, run)
        values = Values(space, keys) if self.duplicates == "once" else None
        space, length = values.space if values else space, int(self.k) + self.mutual
        check_enough_rows(self.k, length, space.n)
        lists = nearest_lists(space, length, self.index, run)
        # The paper counts what two open lists share, plus 1. Mutual closed lists share 2 more.
        near = _Mutual(lists, self.shared + 1) if self.mutual else _Shared(lists, self.shared)
        return Spread(near, values.of_row) if values else near

    def visited(self, bound: Any, data: Data) -> Extend:
        """A new object lists the fitted ones. It is in the list of those whose last it beats."""
        from scipy import sparse

        spread = bound if isinstance(bound, Spread) else None
        space, length = bind_space(self.metric, data.select(self.key), Run()), self.k + self.mutual
        if spread:
            space, bound = space.take(np.unique(spread.of_row, True)[1]), spread.inner
        host, n = Host(space, Need(np.inf, length), self.index), space.n
        lists, radii = bound.lists, _radii(space, bound.lists, length) if self.mutual else None

        def extend(new: Data, run: Run) -> Neighborhoods:
            def matrix(pairs: Pairs) -> Any:
                ones = np.ones(pairs.size, np.int32)
                return sparse.csr_array((ones, pairs[:2]), (n + new.n,) * 2)

            found = host.visits(new.select(self.key), run).surroundings()
            own = Pairs.concatenate(
                cut(Pairs(p, q, np.where(p == q, -1, np.asarray(d))), length) for p, q, d in found
            )
            old = sparse.block_diag(
                [lists, sparse.csr_array((new.n, new.n), dtype=np.int32)], "csr"
            )
            near = _Shared(old + matrix(own), self.shared)
            if radii is not None:  # the new object itself is the one more that they must share
                admitted = own.within(np.nextafter(np.append(radii, np.zeros(new.n)), -1)[own.q])
                near = _Mutual(near.lists, self.shared, matrix(admitted))
            return Spread(near, np.append(spread.of_row, n + np.arange(new.n))) if spread else near

        return extend


def _radii(space: Space, lists: Any, length: int) -> Floats:
    """How far each list reaches. One that is not full would take anything."""
    sizes, radii = np.diff(lists.indptr), np.zeros(space.n)
    for batch in batches(sizes):
        p, q = (rows.astype(np.intp) for rows in lists[batch].tocoo().coords)
        np.maximum.at(radii, p + batch.start, space.distances(p + batch.start, q))
    return np.where(sizes < length, np.inf, radii)


class _Shared(Neighborhoods):
    """Lists that have at least `least` in common. The more, the nearer."""

    threads = has_distances = True

    def __init__(self, lists: Any, least: int) -> None:
        self.n, self.lists, self._least = lists.shape[0], lists, least
        self._length = int(np.diff(lists.indptr).max(initial=0))

    def prepare(self) -> None:
        self._listers = self.lists.T.tocsr()
        self._work = self.lists @ np.diff(self._listers.indptr).astype(np.intp)

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        for batch in batches(self._work[rows], 4 * BLOCK):
            some = rows[batch]
            common = self.lists[some] @ self._listers
            found = np.flatnonzero(common.data >= self._least)
            p, q = some[common.indptr.searchsorted(found, "right") - 1], common.indices[found]
            others = Pairs(p, q.astype(np.intp)).where(p != q)
            yield Pairs.concatenate([Pairs(some, some), others])

    def test(self, p: Rows, q: Rows) -> Mask:
        return (self._common(p, q) >= self._least) | (p == q)

    def effort(self) -> float:
        return 3e-9 * self.n * self._length**2

    def distances(self, p: Rows, q: Rows) -> Floats:
        return np.where(p == q, 0.0, self._length - self._common(p, q))

    def _common(self, p: Rows, q: Rows) -> Rows:
        if self.n > SMALL:
            return _count_common(self.lists.indptr, self.lists.indices, *np.array([p, q]))
        common = np.empty(len(p), np.intp)
        for batch in batches(np.full(len(p), self._length)):
            common[batch] = np.diff(self.lists[p[batch]].multiply(self.lists[q[batch]]).indptr)
        return common


class _Mutual(_Shared):
    """The same, for objects that are in each other's lists."""

    def __init__(self, lists: Any, least: int, mutual: Any = None) -> None:
        super().__init__(lists, least)
        self._mutual = lists.multiply(lists.T).tocsr() if mutual is None else mutual

    def prepare(self) -> None:
        pass

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return (pairs.where(_Shared.test(self, *pairs[:2])) for pairs in self._listed(rows))

    def pairs(self, turns: Rows, joined: Joined) -> Iterator[Pairs]:
        for pairs in self._listed(turns):
            pairs = pairs.where(pairs.p < pairs.q)
            pairs = pairs.where(joined(pairs.p) != joined(pairs.q))
            yield pairs.where(super().test(pairs.p, pairs.q))

    def test(self, p: Rows, q: Rows) -> Mask:
        holds = self._mutual[p, q] > 0 if len(p) else np.zeros(0, bool)
        holds[holds] = super().test(p[holds], q[holds])
        return holds

    def _listed(self, rows: Rows) -> Iterator[Pairs]:
        for batch in batches(np.full(len(rows), self._length**2), 32 * BLOCK):
            i, q = self._mutual[rows[batch]].tocoo().coords
            yield Pairs(rows[batch][i], q.astype(np.intp))


@kernel
def _count_common(indptr: Array, members: Array, p: Rows, q: Rows) -> Rows:
    """The list of `p[i]` is marked, and stays so while `p` repeats."""
    common, marked = np.empty(len(p), np.intp), np.zeros(len(indptr), np.uint8)
    for i in range(len(p)):
        if i == 0 or p[i] != p[i - 1]:
            for row, mark in (p[max(i - 1, 0)], 0), (p[i], 1):
                for member in members[indptr[row] : indptr[row + 1]]:
                    marked[np.uintp(member)] = mark
        total = 0
        for member in members[indptr[q[i]] : indptr[q[i] + 1]]:
            total += marked[np.uintp(member)]
        common[i] = total
    return common


def snn(
    data: Any,
    k: int,
    shared: int,
    min_samples: float,
    *,
    mutual: bool = True,
    metric: MetricOption = None,
    key: Key | None = None,
    index: str | Index = "auto",
    weights: Any = None,
    duplicates: str = "count",
    border: BorderOption = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> Clustering:
    """Shared nearest neighbours: clusters of unlike densities, with no radius to choose.

    Args:
        k: The length of each object's list of its nearest. Ties go to the lowest row.
        shared: How many objects the lists of two neighbours have in common, at least.
        mutual: True is the paper's form, and R's: a list holds k others, neighbours are in each
            other's lists, and that counts as one more shared. False is ELKI's: a list holds the
            object itself, and any two may be neighbours.
        weights: They count towards `min_samples`, and leave the lists as they are.
        duplicates: With "once", the lists too hold each distinct value once.

    The other arguments are those of `dbscan`. The "nearest" core is the one that shares most.
    """
    return cluster(
        data,
        SharedNearest(k, shared, metric, mutual=mutual, duplicates=duplicates, index=index),
        at_least(min_samples, weights),
        key=key,
        weights=weights,
        duplicates=duplicates,
        border=border,
        n_jobs=n_jobs,
        progress=progress,
    )
