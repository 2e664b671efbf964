"""An inverted index for sparse rows, after All-Pairs (Bayardo, Ma and Srikant 2007).

With the rarest columns first, a row's *prefix* holds so much of its length that no neighbour can
lack all of it. The rest is its *suffix*. A *short* row has too little length for that. It is all
prefix, and all short rows share one more column.

Invariant: the prefixes of two neighbours share a column. So a product of the prefixes finds them,
and the common columns, which make products slow, are seldom multiplied.

That search serves rows of any length. Rows of length 1, as under the cosine distance, have quicker
ones in `postings.py` and `similarity.py`.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Mask, Rows, batches, offsets, ranks, sample
from gdbscan.domains.vectors.csr import row_of_entry, without_unused_columns
from gdbscan.domains.vectors.prefixes import ColumnRanks, postings_met
from gdbscan.domains.vectors.similarity import ProductSearch
from gdbscan.domains.vectors.sparse import SparseVectors
from gdbscan.domains.vectors.sums import NEAR_OVERFLOW, SUM_MARGIN
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import prefers_kernel
from gdbscan.runtime.run import Run

# A suffix holds this share of the square that it could hold. A longer prefix rules out more pairs.
_SUFFIX_SHARE = 0.35
_TINY = 1e-150  # No product of such entries underflows, which would drop its pair.
_NEAREST_SIMILARITY = 0.45  # A guess at that of the k-th nearest.
_FEW_ROWS = 1000  # With no more than these, a look at a sample costs more than it saves.


class Inverted(Index):
    """Prefix filtering, for wide sparse rows such as TF-IDF vectors."""

    suits_trial = True

    def refusal(self, space: Space, need: Need) -> str | None:
        vectors = space.view(SparseVectors)
        if vectors is not None and vectors.power <= 2:
            return None
        return "it needs wide sparse rows, under 'cosine', 'hamming' or Minkowski's p up to 2"

    def cost(self, space: Space, need: Need) -> float:
        vectors = _sparse_rows(space)
        if _suits_postings(vectors):
            # For the nearest, a scan measures so many pairs again that it never wins.
            scanning = space.n**2 / 4 * space.cost if need.k else math.inf
            return min(_cost_of_postings(vectors, need), scanning)
        if vectors.has_unit_rows and need.k:
            # A plain scan measures many pairs again, and takes over ten times as long.
            return space.n**2 / 2 * space.cost / 10
        products = space.n**2.0
        if space.n > _FEW_ROWS and need.eps < math.inf:
            some = vectors.take(_sampled_rows(space.n))
            search = InvertedSearch(some, need.eps)
            with_others = search.products.sum() - search.prefixes.nnz
            products *= with_others / some.n**2
        operations = 150 * vectors.points.nnz + 5 * products
        return float(6 * rates.SETUP + operations * rates.OPERATION)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        vectors = _sparse_rows(space)
        if _suits_postings(vectors):
            from gdbscan.domains.vectors.postings import PostingSearch

            return PostingSearch(vectors, need.eps, run)
        if vectors.has_unit_rows and need.k:
            return ProductSearch(vectors)
        return InvertedSearch(vectors, need.eps)


def _suits_postings(vectors: SparseVectors) -> bool:
    return vectors.has_unit_rows and vectors.n > 0 and prefers_kernel(vectors.n)


def _sampled_rows(n: int) -> Rows:
    return sample(n, 100 + 4 * math.isqrt(n))


def _cost_of_postings(vectors: SparseVectors, need: Need) -> float:
    n, entries = vectors.n, vectors.points.nnz
    floor = 1 - vectors.limit(need.eps) / 2
    if need.k:
        floor = max(floor, _NEAREST_SIMILARITY)
    if floor <= 0:  # It lists all pairs.
        return n**2 * max(vectors.cost, rates.PAIR)
    some = vectors.points[_sampled_rows(n)]
    postings, met = postings_met(ColumnRanks(some).ranked(some, Run(1)), floor)
    scale = n / some.shape[0]
    # Each step reads the rest of a row.
    searching = (10 * postings * scale + met * scale**2 / 10) * (5 + entries / n)
    return rates.SETUP + (50 * entries + searching * (3 if need.k else 1)) * rates.OPERATION


class InvertedSearch(Search):
    """The rows' `prefixes` as a sparse matrix, and how many `products` each row's search takes."""

    threads = True
    space: SparseVectors

    @np.errstate(over="ignore", invalid="ignore")
    def __init__(self, space: SparseVectors, eps: float) -> None:
        from scipy import sparse

        super().__init__(space)
        (points,) = without_unused_columns(space.points)
        rows = _rarest_first(space.euclidean_bounds(points))
        in_prefix, is_short, squares, suffix_squares = _split(rows, space.safe_limit(eps))
        lengths = np.sqrt(np.stack([squares, suffix_squares]) + _TINY**2)
        self._norms = np.vstack([squares, lengths])  # As `_least_product` takes them.
        self._most_favourable = np.append(squares.min(), lengths.max(axis=1))

        indptr = offsets(in_prefix)[rows.indptr]
        entries = rows.data[in_prefix].clip(_TINY), rows.indices[in_prefix], indptr
        short_column = sparse.csr_array(is_short[:, None] * _TINY)
        self.prefixes = sparse.hstack([sparse.csr_array(entries, rows.shape), short_column], "csr")
        self._postings = self.prefixes.T.tocsr()
        sizes = np.diff(self._postings.indptr)
        self.products = np.diff(offsets(sizes[self.prefixes.indices])[self.prefixes.indptr])

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return (self.space.close(p, q, eps) for p, q in self._candidates(rows, eps))

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        for p, q in self._candidates(positions, eps):
            wanted = (p < q) & (joined(p) != joined(q))
            yield self.space.close(p[wanted], q[wanted], eps)

    def _candidates(self, rows: Rows, eps: float) -> Iterator[tuple[Rows, Rows]]:
        """In batches, the pairs whose prefixes have a large enough product."""
        limit = self.space.safe_limit(eps)
        for batch in batches(self.products[rows], BLOCK + self.n):
            some = rows[batch]
            shared = self.prefixes[some] @ self._postings
            # The first test is against the best that any row could do, which is one number a row.
            least = _least_product(self._norms[:, some], self._most_favourable, limit)
            at = np.flatnonzero(~(shared.data < np.repeat(least, np.diff(shared.indptr))))
            p = some[shared.indptr.searchsorted(at, "right") - 1]
            q = shared.indices[at]
            least = _least_product(self._norms.take(p, 1), self._norms.take(q, 1), limit)
            near = np.flatnonzero(~(shared.data[at] < least))
            yield p[near], q[near].astype(np.intp)


def _sparse_rows(space: Space) -> SparseVectors:
    vectors = space.view(SparseVectors)
    assert vectors is not None
    return vectors


def _rarest_first(rows: Any) -> Any:
    """The magnitudes of the same entries, with the columns renumbered from the rarest."""
    counts = np.bincount(rows.indices, minlength=1)
    entries = abs(rows.data), ranks(np.argsort(counts))[rows.indices], rows.indptr
    renumbered = type(rows)(entries, (rows.shape[0], len(counts)))
    return renumbered.tocsc().tocsr()  # The round trip sorts each row's entries.


def _split(rows: Any, limit: float) -> tuple[Mask, Mask, Array, Array]:
    """Which entries are in a prefix, which rows are short, and each row's and suffix's square."""
    n = rows.shape[0]
    row_of = row_of_entry(rows)
    entry_squares = rows.data**2
    squares = np.bincount(row_of, entry_squares, n)
    shortest = math.sqrt(squares.min())

    def is_enough(whole: Array, suffix: Array) -> Mask:
        """Whether a row that lacks the prefix is too far, however well it matches the suffix."""
        prefix = whole * (1 - SUM_MARGIN) - suffix
        return prefix + np.maximum(shortest - np.sqrt(suffix), 0) ** 2 > limit

    # One running sum over all rows is not exact, so the suffixes that it proposes are tested below.
    remaining = np.append(np.cumsum(entry_squares[::-1])[::-1], 0)
    remaining_in_row = remaining[:-1] - remaining[rows.indptr[1:]][row_of]
    in_prefix = ~is_enough(squares[row_of], remaining_in_row / _SUFFIX_SHARE)
    suffix_squares = np.bincount(row_of, entry_squares * ~in_prefix, n)
    is_short = ~is_enough(squares, suffix_squares) | (squares > NEAR_OVERFLOW)
    return in_prefix | is_short[row_of], is_short, squares, np.where(is_short, 0, suffix_squares)


@np.errstate(over="ignore", invalid="ignore")
def _least_product(x: Floats, y: Floats, limit: float) -> Floats:
    """The least product of the prefixes of two neighbours, from three norms of each.

    Past the end of the shorter prefix, the product is at most that of the lengths (Cauchy-Schwarz).
    """
    x_square, x_length, x_suffix_length = x
    y_square, y_length, y_suffix_length = y
    of_rows = ((x_square + y_square) * (1 - SUM_MARGIN) - limit) / 2
    least = of_rows - np.maximum(x_suffix_length * y_length, y_suffix_length * x_length)
    return np.where(least < math.inf, least, 0)
