"""SNN (Ertoz, Steinbach and Kumar 2003): neighbours share many of their nearest objects.

Each object has a *list* of its nearest. The paper's lists are *open*: they leave out the object
itself. Those here are *closed*, and hold it. They are the rows of a sparse matrix of ones, so the
product of two rows counts the objects that they share.

This file finds the lists, and breaks their ties in a way that no index changes. `sharing.py` has
the relations between lists, which the engine then clusters.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.api import cluster
from gdbscan.arrays import Array, Floats, batches, offsets, ranges
from gdbscan.binding import at_least
from gdbscan.data import Data, Key
from gdbscan.docstrings import documented
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import BorderOption
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import MetricNeighborhood, MetricOption, bind_space
from gdbscan.predicates.neighborhood import Extend, Fitted
from gdbscan.predicates.queries import BallQueries
from gdbscan.protocols.indexes import Index, Need
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.results.clustering import Clustering
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants.nearest import DistinctValues, NearestBalls, check_enough_rows
from gdbscan.variants.sharing import MutualSharing, OverDuplicates, Sharing


@documented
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

    The "nearest" core of a border object is the one that shares most with it.

    Parameters
    ----------
    {data}
    k : int
        The length of each object's list of its nearest. Ties go to the lowest row.
    shared : int
        How many objects the lists of two neighbours have in common, at least.
    min_samples : int or float
        The least number of neighbours of a core, itself included, or their least weight.
    mutual : bool, default True
        True is the paper's form, and R's: a list holds k others, neighbours are in each other's
        lists, and that counts as one more shared. False is ELKI's: a list holds the object itself,
        and any two may be neighbours.
    {metric}
    {key}
    {index}
    weights : callable, column, or a number for each row, optional
        They count towards `min_samples`, and leave the lists as they are.
    duplicates : {"count", "once"}, default "count"
        Whether every row counts, or each distinct value only once. That holds for the lists too.
    {border}
    {n_jobs}
    {progress}

    Returns
    -------
    Clustering
        The label and role of each object.

    Notes
    -----
    It costs one search for the k nearest of each object, and about `n * k * k` further steps.

    References
    ----------
    Ertöz, Steinbach and Kumar (2003), "Finding clusters of different sizes, shapes, and densities
    in noisy, high dimensional data".

    Examples
    --------
    >>> gd.snn([0, 1, 2, 100, 110, 120], 2, 2, 3).labels
    array([0, 0, 0, 1, 1, 1])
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


@documented
@dataclass(frozen=True)
class SharedNearest(MetricNeighborhood):
    """SNN's neighbours: they have `shared` of their `k` nearest in common.

    Parameters
    ----------
    k : int
        The length of each object's list of its nearest. Ties go to the lowest row.
    shared : int
        How many objects the lists of two neighbours have in common, at least.
    {metric}
    mutual : bool, default True
        True is the paper's form, and R's: a list holds k others, neighbours are in each other's
        lists, and that counts as one more shared. False is ELKI's: a list holds the object itself,
        and any two may be neighbours.
    duplicates : {"count", "once"}, default "count"
        Whether every row counts, or each distinct value only once. That holds for the lists too.
    {key}
    {index}

    Notes
    -----
    It costs one search for the k nearest of each object, and about `n * k * k` further steps.

    References
    ----------
    Ertöz, Steinbach and Kumar (2003), "Finding clusters of different sizes, shapes, and densities
    in noisy, high dimensional data".

    Examples
    --------
    >>> gd.cluster([0, 1, 2, 100, 110, 120], gd.SharedNearest(2, 2), gd.MinPoints(3)).labels
    array([0, 0, 0, 1, 1, 1])
    """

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

    @property
    def _length(self) -> int:
        """The length of a closed list. In the paper's form, k does not count the object itself."""
        return int(self.k) + 1 if self.mutual else int(self.k)

    def bind(self, data: Data, run: Run) -> Neighborhoods:
        keys = data.select(self.key)
        space = bind_space(self.metric, keys, run)
        if self.duplicates == "count":
            return self._relation(space, run)
        values = DistinctValues(space, keys)
        return OverDuplicates(self._relation(values.space, run), values.of_row)

    def _relation(self, space: Space, run: Run) -> Neighborhoods:
        check_enough_rows(self.k, self._length, space.n)
        lists = _nearest_lists(space, self._length, self.index, run)
        if not self.mutual:
            return Sharing(lists, self.shared)
        # The paper asks that open + 1 >= shared, where open is what the two open lists share. The
        # closed lists of a mutual pair also share the pair itself, so they need shared + 1.
        list_each_other = lists.multiply(lists.T).tocsr()
        return MutualSharing(lists, self.shared + 1, list_each_other)

    def extender(self, fitted: Fitted) -> Extend:
        """For `predict`. A new object gets a list of fitted ones, whose own lists stay.

        It counts as being in a fitted object's list if it is nearer than the last one there.
        """
        space = bind_space(self.metric, fitted.data.select(self.key), Run())
        if not isinstance(fitted.bound, OverDuplicates):
            relate = self._relation_with_new(space, fitted.bound)
            return lambda new, run: fitted.among_members(relate(new, run))

        # The lists are those of distinct values. Each new object is a further value.
        value_of_row = fitted.bound.value_of_row
        _, first_rows = np.unique(value_of_row, return_index=True)
        relate = self._relation_with_new(space.take(first_rows), fitted.bound.inner)

        def extend(new: Data, run: Run) -> Neighborhoods:
            values = np.append(value_of_row, len(first_rows) + np.arange(new.n))
            return fitted.among_members(OverDuplicates(relate(new, run), values))

        return extend

    def _relation_with_new(
        self, space: Space, old: Neighborhoods
    ) -> Callable[[Data, Run], Sharing]:
        """A function that adds new objects to the `old` relation, as rows `space.n` and up."""
        from scipy import sparse

        assert isinstance(old, Sharing)
        # Only the mutual form asks whether a new object would be in a fitted object's list.
        radii = _list_radii(space, old.lists, self._length) if self.mutual else None
        queries = BallQueries(space, Need(np.inf, self._length), self.index)

        def relate(new: Data, run: Run) -> Sharing:
            n = space.n + new.n
            nearest = queries.balls(new.select(self.key), run).surroundings()
            listed = Pairs.concatenate(_truncated(_self_first(b), self._length) for b in nearest)
            no_lists = sparse.csr_array((new.n, new.n), dtype=np.int32)
            lists = sparse.block_diag([old.lists, no_lists], "csr") + _as_matrix(listed, n)
            if radii is None:
                return Sharing(lists, self.shared)
            # `within` includes its limit, but a new object must be strictly inside a radius.
            just_inside = np.nextafter(np.append(radii, np.zeros(new.n)), -1)
            mutual = listed.within(just_inside[listed.q])
            # The fitted list lacks the new object, so the two share one fewer than in a fit.
            return MutualSharing(lists, self.shared, _as_matrix(mutual, n))

        return relate


def _nearest_lists(space: Space, length: int, index: str | Index, run: Run) -> Any:
    """A CSR matrix with a 1 for each of a row's nearest: `length` of them, if it can reach so many.

    A list holds its own row and that row's duplicates. Other ties go to the lowest rows.
    """
    from scipy import sparse

    values = DistinctValues(space)
    table = _lists_of_values(values, length, index, run)[values.of_row]
    _chain_duplicates(table, values)

    is_filled = table >= 0
    listed = table[is_filled]
    index_type = np.int32 if len(listed) < 2**31 else np.intp
    starts = offsets(is_filled.sum(axis=1)).astype(index_type)
    return sparse.csr_array((np.ones(len(listed), np.int32), listed, starts), (space.n, space.n))


def _lists_of_values(values: DistinctValues, length: int, index: str | Index, run: Run) -> Array:
    """For each distinct value, its `length` nearest rows. A shorter list is padded with -1."""
    counts = values.counts.clip(0, length)
    has_duplicates = values.n < len(values.of_row)
    table = np.full((values.n, length), -1, np.int32)
    for pairs in NearestBalls(values.space, Additive(counts, length), index, run):
        pairs = _self_first(pairs)
        if has_duplicates:  # Each listed value becomes its first rows.
            sizes = counts[pairs.q]
            rows = values.groups.rows[ranges(values.groups.starts[pairs.q], sizes)]
            pairs = pairs.where(np.repeat(np.arange(pairs.size), sizes))._replace(q=rows)
        owners, indptr, members = _truncated(pairs, length).by_row()
        row_starts = owners * length
        table.ravel()[ranges(row_starts, np.diff(indptr))] = members
    return table


def _chain_duplicates(table: Array, values: DistinctValues) -> None:
    """Rewrite, in `table`, the lists of the rows whose value has more rows than a list holds.

    Each lists a window of those rows around itself. So it is in its own list, and the windows
    overlap, which chains all of them together. With lists of 3 and the equal rows 0 to 4, rows 0
    and 1 list [0, 1, 2], row 2 lists [1, 2, 3], and rows 3 and 4 list [2, 3, 4].
    """
    length = table.shape[1]
    by_value, starts = values.groups.rows, values.groups.starts
    positions = np.flatnonzero(np.repeat(values.counts > length, values.counts))
    rows = by_value[positions]
    value = values.of_row[rows]
    window_starts = np.clip(positions - length // 2, starts[value], starts[value + 1] - length)
    table[rows] = by_value[window_starts[:, None] + np.arange(length)]


def _self_first(pairs: Pairs) -> Pairs:
    """The same pairs, with each row nearer to itself than to any other."""
    return pairs._replace(distance=np.where(pairs.p == pairs.q, -1, np.asarray(pairs.distance)))


def _truncated(pairs: Pairs, length: int) -> Pairs:
    """The first `length` of each `p`, by distance and then by row."""
    is_long = np.bincount(pairs.p)[pairs.p] > length
    long = pairs.where(is_long)
    long = long.where(np.lexsort((long.q, np.asarray(long.distance), long.p)))
    rank = np.arange(long.size) - long.p.searchsorted(long.p)  # Each pair's place in its list.
    return Pairs.concatenate([pairs.where(~is_long), long.where(rank < length)])


def _list_radii(space: Space, lists: Any, length: int) -> Floats:
    """How far each list reaches. One that is not full would take anything."""
    sizes = np.diff(lists.indptr)
    radii = np.zeros(space.n)
    for batch in batches(sizes):
        p, q = (rows.astype(np.intp) for rows in lists[batch].tocoo().coords)
        p += batch.start
        np.maximum.at(radii, p, space.distances(p, q))
    return np.where(sizes < length, np.inf, radii)


def _as_matrix(pairs: Pairs, n: int) -> Any:
    from scipy import sparse

    return sparse.csr_array((np.ones(pairs.size, np.int32), (pairs.p, pairs.q)), (n, n))
