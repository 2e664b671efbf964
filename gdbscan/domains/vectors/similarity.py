"""Searches among sparse rows of length 1, such as TF-IDF vectors under the cosine distance.

The dot product of two such rows is their *similarity*, and their squared distance is 2 less twice
that. A search computes similarities in float32, and proposes the pairs that reach a least
similarity, the *floor*. The radius sets the floor at first. It rises as a row finds its k nearest,
or as a component of a spanning forest finds a better edge.

`SimilaritySearch` is the base of `ProductSearch`, below, and of the search in `postings.py`.
`inverted.py` chooses between them.

Invariant: a floor lies `margin` below the similarity that it stands for, so that rounding loses no
pair. The exact distance then decides.
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows
from gdbscan.domains.vectors.csr import without_unused_columns
from gdbscan.domains.vectors.sparse import SparseVectors
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.indexes import Forest, Search
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run
from gdbscan.runtime.threads import blas_limit

_DENSE_SHARE = 1 / 24  # A column that over this share of the rows use is multiplied as dense.
_GROUPS = 256  # A row's k-th similarity is bounded from the maxima of this many groups of rows.
_BAND = 250  # Rows multiplied at once. They fit the cache, and a power of two would thrash it.
_TINY = 1e-18  # The product of two such entries is not 0 in float32.
_FLOAT32_STEP = 2.0**-23  # More than one rounding of a similarity.
_SUMS = 4 * np.linspace(0, 1, 1025) ** 2  # A table of squared distances of unit vectors.


class Wanted(NamedTuple):
    """Which pairs to propose. With the defaults, all that reach the floor."""

    floor: float
    k: int = 0
    """If above 0, only a row's k most similar."""
    components: Rows = np.empty(0, np.intp)
    """If given, pairs with equal labels are left out."""
    ceilings: Floats = np.empty(0)
    """If given, by row: the similarity at its core distance, which limits that of its edges."""
    best: Floats = np.empty(0)
    """With `ceilings`, by component: its best edge so far. Worse ones are left out."""


def in_float32(cells: Floats) -> Array:
    """These entries, none so small that a product would underflow and hide a shared column."""
    rounded = cells.astype(np.float32)
    tiny = np.flatnonzero(abs(rounded) < _TINY)
    rounded[tiny] = _TINY
    return rounded


class SimilaritySearch(Search):
    """Answers balls, nearest neighbours and Borůvka's edges from one method, `_proposed`."""

    threads = True
    finds_minimum_edges = True
    space: SparseVectors
    margin = 1e-4
    """How far floors are lowered. It covers lengths that are only nearly 1, and a few hundred
    roundings in float32."""

    def floor(self, eps: float) -> float:
        """The least computed similarity within eps. It is above 0 if rows must share a column."""
        floor = 1 - min(self.space.limit(eps), 4) / 2 - self.margin
        # Rows that share no column have the similarity 0, and lie at the space's `diameter`. Any
        # shared column gives at least `_TINY**2`, so half of that separates the two cases.
        must_share_column = eps < self.space.diameter < np.inf
        return max(floor, _TINY**2 / 2) if must_share_column else floor

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self._measured(rows, Wanted(self.floor(eps)), eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        wanted = Wanted(self.floor(eps), int(k) if k < self.n else 0)
        return (pairs.nearest(k) for pairs in self._measured(rows, wanted, eps))

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        eps = float(forest.radii(rows).max(initial=0))
        wanted = Wanted(
            self.floor(eps),
            components=np.array(forest.components, np.intp),
            ceilings=self._similarities(forest.core),
            best=self._similarities(forest.bounds),
        )
        # The densest rows go first, since their edges are the likeliest to raise a floor.
        rows = rows[np.argsort(forest.core[rows])]
        found = run.stream(lambda some: self._measured(some, wanted, eps), rows, self.threads)
        return map(forest.best_edges, found)

    @abstractmethod
    def _proposed(self, rows: Rows, wanted: Wanted) -> Iterator[Pairs]:
        """Pairs that include the wanted ones, with all of a row's in one block."""

    def _similarities(self, distances: Floats) -> Floats:
        """The similarities at these distances, interpolated from a table."""
        return np.asarray(np.interp(distances, self.space.norm.finish(_SUMS), 1 - _SUMS / 2))

    def _measured(self, rows: Rows, wanted: Wanted, eps: float) -> Iterator[Pairs]:
        return (self.space.close(p, q, eps) for p, q, _ in self._proposed(rows, wanted))


class ProductSearch(SimilaritySearch):
    """Multiplies a few rows with all. It needs no compiler, and so serves small inputs."""

    def __init__(self, space: SparseVectors, run: Run) -> None:
        super().__init__(space)
        self.margin += _FLOAT32_STEP * int(np.diff(space.points.indptr).max(initial=0))
        (points,) = without_unused_columns(space.points)
        entries = in_float32(points.data), points.indices, points.indptr
        by_column = type(points)(entries, points.shape).tocsc()
        is_dense = np.diff(by_column.indptr) > _DENSE_SHARE * self.n
        self._dense = by_column[:, is_dense].toarray("C")
        self._sparse = by_column[:, ~is_dense].tocsr()
        self._height = max(1, BLOCK // 2 // max(self.n, 1))  # The rows that one scan takes.
        # A hierarchy makes several passes, so all products are kept if they fit. The `budget`
        # counts pairs, and four products take less memory than one pair.
        self._kept = None
        if self.n**2 <= 4 * budget(self.n):
            self._kept = self._all_products(run)
            self.threads = False  # The work that remains is too short for threads.

    def _proposed(self, rows: Rows, wanted: Wanted) -> Iterator[Pairs]:
        tops = range(0, len(rows), self._height)
        return coalesced(self._scanned(rows[top : top + self._height], wanted) for top in tops)

    def _scanned(self, rows: Rows, wanted: Wanted) -> Pairs:
        """Multiply these rows with all, raise the floor of each, and return what reaches it."""
        products = self._products(0, rows).T if self._kept is None else self._kept[rows]
        if wanted.k:
            needed = _at_most_kth(products, wanted.k)
        elif len(wanted.ceilings):
            _weigh_as_edges(products, rows, wanted)
            components = wanted.components[rows]
            best_edges = np.minimum(products.max(axis=1), wanted.ceilings[rows])
            np.maximum.at(wanted.best, components, best_edges)  # Later scans start from these.
            needed = wanted.best[components]
        else:
            needed = np.full(len(rows), -np.inf)
        floors = np.maximum(needed - self.margin, wanted.floor).astype(np.float32)
        i, q = np.divmod(np.flatnonzero(products >= floors[:, None]), self.n)
        return Pairs(rows[i], q)

    def _products(self, first: int, rows: Rows | slice) -> Any:
        """The similarities of all rows from `first` on, with a column for each of `rows`."""
        products = (self._sparse[first:] @ self._sparse[rows].T).toarray()
        if self._dense.size:
            products += self._dense[first:] @ self._dense[rows].T
        return products

    def _all_products(self, run: Run) -> Any:
        """The similarities of all pairs, of which only one triangle is computed."""
        products = np.empty((self.n, self.n), np.float32)

        def fill(top: int) -> None:
            band = slice(top, top + _BAND)
            products[top:, band] = lower = self._products(top, band)
            products[band, top:] = lower.T

        with blas_limit.single():
            run.map(fill, range(0, self.n, _BAND))
        return products


def _at_most_kth(products: Array, k: int) -> Array:
    """A lower bound of each row's k-th highest product: the k-th among the maxima of groups."""
    height, n = products.shape
    n_groups = min(max(_GROUPS, 8 * k), n)
    grouped = products[:, : n - n % n_groups].reshape(height, -1, n_groups)
    return np.sort(grouped.max(axis=1))[:, -k]


def _weigh_as_edges(products: Array, rows: Rows, wanted: Wanted) -> None:
    """Lower each product to its far end's ceiling, and to minus infinity within a component."""
    components = wanted.components.astype(np.int32)
    np.minimum(products, wanted.ceilings.astype(np.float32), out=products)
    np.copyto(products, -np.inf, where=components[rows, None] == components)
