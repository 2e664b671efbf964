"""SNN (Ertoz, Steinbach and Kumar 2003): neighbours share many of their nearest objects.

Each list here is *closed*: it holds its own object.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.api import cluster
from gdbscan.arrays import Floats, batches
from gdbscan.binding import at_least
from gdbscan.data import Data, Key
from gdbscan.engine.borders import BorderOption
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import MetricOption, bind_space
from gdbscan.predicates.neighborhood import Neighborhood
from gdbscan.protocols.indexes import Index, Need
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.results.clustering import Clustering
from gdbscan.results.visitors import Extend, Host
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants.lists import cut, nearest_lists
from gdbscan.variants.shared import Mutual, Shared, Spread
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
        checks.duplicates(self.duplicates)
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
        near = Mutual(lists, self.shared + 1) if self.mutual else Shared(lists, self.shared)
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
            near = Shared(old + matrix(own), self.shared)
            if radii is not None:  # the new object itself is the one more that they must share
                admitted = own.within(np.nextafter(np.append(radii, np.zeros(new.n)), -1)[own.q])
                near = Mutual(near.lists, self.shared, matrix(admitted))
            return Spread(near, np.append(spread.of_row, n + np.arange(new.n))) if spread else near

        return extend


def _radii(space: Space, lists: Any, length: int) -> Floats:
    """How far each list reaches. One that is not full would take anything."""
    sizes, radii = np.diff(lists.indptr), np.zeros(space.n)
    for batch in batches(sizes):
        p, q = (rows.astype(np.intp) for rows in lists[batch].tocoo().coords)
        np.maximum.at(radii, p + batch.start, space.distances(p + batch.start, q))
    return np.where(sizes < length, np.inf, radii)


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
