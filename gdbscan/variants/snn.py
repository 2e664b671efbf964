"""SNN (Ertoz, Steinbach and Kumar 2003): neighbours share many of their nearest objects.

Each object has a *list* of its nearest. The paper's lists are *open*: they leave out the object
itself. Those here are *closed*, and hold it. They are the rows of a sparse matrix of ones, so the
product of two rows counts the objects that they share.

The file has three layers: the public function and predicate, the search for the lists, and the
relations between lists that the engine then clusters. `_Sharing` is the relation for `mutual=False`
and `_MutualSharing` that for the default. Under `duplicates="once"` either one relates distinct
values, and `_OverDuplicates` wraps it to relate rows.
"""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.api import cluster
from gdbscan.arrays import BLOCK, Array, Floats, Groups, Mask, Rows, batches, offsets, ranges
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
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.results.clustering import Clustering
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants.nearest import DistinctValues, NearestBalls, check_enough_rows

_OPERATIONS_PER_PRODUCT = 3  # For one multiply-add of a sparse matrix product.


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
        return _OverDuplicates(self._relation(values.space, run), values.of_row)

    def _relation(self, space: Space, run: Run) -> Neighborhoods:
        check_enough_rows(self.k, self._length, space.n)
        lists = _nearest_lists(space, self._length, self.index, run)
        if not self.mutual:
            return _Sharing(lists, self.shared)
        # The paper asks that open + 1 >= shared, where open is what the two open lists share. The
        # closed lists of a mutual pair also share the pair itself, so they need shared + 1.
        # Multiplying the matrix by its transpose, entry by entry, marks the mutual pairs.
        return _MutualSharing(lists, self.shared + 1, lists.multiply(lists.T).tocsr())

    def extender(self, fitted: Fitted) -> Extend:
        """For `predict`. A new object gets a list of fitted ones, whose own lists stay.

        It counts as being in a fitted object's list if it is nearer than the last one there.
        """
        from scipy import sparse

        space = bind_space(self.metric, fitted.data.select(self.key), Run())
        relation = fitted.bound
        value_of_row = None  # It stays None unless duplicates="once".
        if isinstance(relation, _OverDuplicates):
            value_of_row = relation.value_of_row
            # The lists are those of distinct values, so keep the first row of each value.
            space = space.take(np.unique(value_of_row, return_index=True)[1])
            relation = relation.inner
        assert isinstance(relation, _Sharing)
        old_lists = relation.lists
        # Only the mutual form asks whether a new object would be in a fitted object's list.
        radii = _list_radii(space, old_lists, self._length) if self.mutual else None
        queries = BallQueries(space, Need(np.inf, self._length), self.index)

        def extend(new: Data, run: Run) -> Neighborhoods:
            n = space.n + new.n
            # These are blocks of each new object's nearest. New objects are the rows from
            # `space.n` on, and each counts among its own nearest.
            found = queries.balls(new.select(self.key), run).surroundings()
            listed = Pairs.concatenate(_truncated(_self_first(b), self._length) for b in found)
            # The matrix gets a row and a column for each new object.
            no_lists = sparse.csr_array((new.n, new.n), dtype=np.int32)
            lists = sparse.block_diag([old_lists, no_lists], "csr") + _as_matrix(listed, n)
            extended: Neighborhoods
            if radii is None:
                extended = _Sharing(lists, self.shared)
            else:
                # `within` includes its limit, but a new object must be strictly inside a radius.
                just_inside = np.nextafter(np.append(radii, np.zeros(new.n)), -1)
                mutual = listed.within(just_inside[listed.q])
                # The fitted list lacks the new object, so the two share one fewer than in a fit.
                extended = _MutualSharing(lists, self.shared, _as_matrix(mutual, n))
            if value_of_row is not None:
                extended = _OverDuplicates(extended, np.append(value_of_row, np.arange(space.n, n)))
            return fitted.among_members(extended)

        return extend


# The lists. Their ties are broken in a way that no index changes.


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
        # This writes each owner's members to the start of its row of the table.
        table.ravel()[ranges(owners * length, np.diff(indptr))] = members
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


# The relations.


class _Sharing(Neighborhoods):
    """Neighbours' lists have at least `least` objects in common. The more, the nearer."""

    threads = has_distances = True
    needs_check = False  # The relation is symmetric and lists each row itself, by construction.

    def __init__(self, lists: Any, least: int) -> None:
        self.n = lists.shape[0]
        self.lists = lists
        self._least = least
        self._length = int(np.diff(lists.indptr).max(initial=0))

    def prepare(self) -> None:
        self._reverse_lists = self.lists.T.tocsr()  # For each object, the lists that hold it.
        # For each row: how many multiply-adds its product with all lists takes.
        self._work = self.lists @ np.diff(self._reverse_lists.indptr).astype(np.intp)

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        for batch in batches(self._work[rows], 4 * BLOCK):
            asked = rows[batch]
            common = self.lists[asked] @ self._reverse_lists  # What each shares with every row.
            entries = np.flatnonzero(common.data >= self._least)
            # The CSR row in which each entry lies tells which row asked.
            p = asked[common.indptr.searchsorted(entries, "right") - 1]
            q = common.indices[entries].astype(np.intp)
            yield Pairs.concatenate([Pairs(asked, asked), Pairs(p, q).where(p != q)])

    def test(self, p: Rows, q: Rows) -> Mask:
        return (self._common(p, q) >= self._least) | (p == q)

    def effort(self) -> float:
        """The expected seconds to list all pairs."""
        return self.n * self._length**2 * _OPERATIONS_PER_PRODUCT * rates.OPERATION

    def distances(self, p: Rows, q: Rows) -> Floats:
        """How many objects short of a full list the two share. This is not the metric's value."""
        return np.where(p == q, 0.0, self._length - self._common(p, q))

    def _common(self, p: Rows, q: Rows) -> Rows:
        """How many objects the lists of `p[i]` and `q[i]` share."""
        common = np.empty(len(p), np.intp)
        in_scipy = len(p) * self._length * rates.RANDOM_ACCESS
        # The kernel and SciPy count the same. `in_scipy` estimates SciPy's seconds, from which
        # `compiles` decides whether compiling pays.
        if not is_small(self.n) and policy.compiles(
            _count_common, self.n, in_scipy, rates.COMPILE_LOOP
        ):
            # Stacking makes both contiguous and of one type, so the kernel is compiled once.
            p, q = np.array([p, q])
            is_marked = np.zeros(self.n, np.uint8)
            _count_common(self.lists.indptr, self.lists.indices, p, q, is_marked, common)
            return common
        for batch in batches(np.full(len(p), self._length)):
            common[batch] = np.diff(self.lists[p[batch]].multiply(self.lists[q[batch]]).indptr)
        return common


class _MutualSharing(_Sharing):
    """`_Sharing` among only the pairs that list each other, which the matrix `mutual` marks."""

    def __init__(self, lists: Any, least: int, mutual: Any) -> None:
        super().__init__(lists, least)
        self._mutual = mutual

    def prepare(self) -> None:
        """The mutual pairs are the candidates, so no reverse lists are needed."""

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        for pairs in self._candidates(rows):
            yield pairs.where(super().test(pairs.p, pairs.q))

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        for pairs in self._candidates(positions):
            pairs = pairs.where(pairs.p < pairs.q)
            pairs = pairs.where(joined(pairs.p) != joined(pairs.q))
            yield pairs.where(super().test(pairs.p, pairs.q))

    def test(self, p: Rows, q: Rows) -> Mask:
        holds = self._mutual[p, q] > 0 if len(p) else np.zeros(0, bool)
        holds[holds] = super().test(p[holds], q[holds])
        return holds

    def _candidates(self, rows: Rows) -> Iterator[Pairs]:
        """The mutual pairs of these rows, in blocks that take a bounded time to test."""
        steps_per_row = np.full(len(rows), self._length**2)
        for batch in batches(steps_per_row, 32 * BLOCK):
            i, q = self._mutual[rows[batch]].tocoo().coords
            yield Pairs(rows[batch][i], q.astype(np.intp))


class _OverDuplicates(Neighborhoods):
    """A relation between distinct values, as one between the rows that have them."""

    threads = has_distances = True
    needs_check = False

    def __init__(self, inner: Neighborhoods, value_of_row: Rows) -> None:
        self.n = len(value_of_row)
        self.inner = inner
        self.value_of_row = value_of_row

    def prepare(self) -> None:
        self.inner.prepare()
        self._rows_by_value = Groups(self.value_of_row, self.inner.n)

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        """Find the neighbours of the rows' values, and expand both ends of each pair to rows."""
        asked_by_value = Groups(self.value_of_row[rows], self.inner.n)
        for pairs in self.inner.neighbors(np.flatnonzero(asked_by_value.sizes)):
            pairs_by_value = Groups(pairs.p, self.inner.n)
            # For each value: how many rows are its neighbours.
            sizes = np.bincount(pairs.p, self._rows_by_value.sizes[pairs.q], len(pairs_by_value))
            sizes = sizes.astype(np.intp)
            values_in_block = np.flatnonzero(pairs_by_value.sizes)
            asked = rows[asked_by_value.members(values_in_block)]
            for batch in batches(sizes[self.value_of_row[asked]]):
                values = self.value_of_row[asked[batch]]
                near_values = pairs.q[pairs_by_value.members(values)]
                q = self._rows_by_value.members(near_values)
                yield Pairs(np.repeat(asked[batch], sizes[values]), q)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.inner.test(self.value_of_row[p], self.value_of_row[q])

    def effort(self) -> float:
        return self.inner.effort()

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self.inner.distances(self.value_of_row[p], self.value_of_row[q])

    def twins(self, rows: Rows) -> Rows:
        """For each of these rows, the position of the first with the same value."""
        _, first, which = np.unique(self.value_of_row[rows], return_index=True, return_inverse=True)
        return first[which]

    def take(self, rows: Rows) -> "_OverDuplicates":
        return _OverDuplicates(self.inner, self.value_of_row[rows])


@kernel
@borrowing
def _count_common(
    indptr: Array, members: Array, p: Rows, q: Rows, is_marked: Array, common: Rows
) -> None:
    """Fill `common` with how many members the CSR lists of `p[i]` and `q[i]` share.

    `is_marked` starts as zeros. It marks the list of `p[i]`, and is reused while `p` repeats.
    """
    marked_row = -1
    for i in range(len(p)):
        # Unsigned indices spare numba's test for negative ones.
        if p[i] != marked_row:
            if marked_row >= 0:
                for entry in range(indptr[marked_row], indptr[marked_row + 1]):
                    is_marked[np.uintp(members[np.uintp(entry)])] = 0
            marked_row = p[i]
            for entry in range(indptr[marked_row], indptr[marked_row + 1]):
                is_marked[np.uintp(members[np.uintp(entry)])] = 1
        total = 0
        for entry in range(indptr[q[i]], indptr[q[i] + 1]):
            total += is_marked[np.uintp(members[np.uintp(entry)])]
        common[i] = total
