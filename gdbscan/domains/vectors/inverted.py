"""The index "inverted", which finds the neighbours among wide sparse rows.

`Inverted` estimates the cost, and builds one of three searches:

- `PostingSearch` (`postings.py`) for rows of the norm 1, as under the cosine distance;
- `ProductSearch` (`similarity.py`) for the nearest among a few such rows, or to spare the compiler;
- `InvertedSearch`, in this file, for any other rows. It needs only SciPy.

`InvertedSearch` is the prefix filter of All-Pairs (Bayardo, Ma and Srikant 2007). The columns are
sorted from the rarest to the commonest. A row's *prefix* is its first entries, which hold so much
of its Euclidean norm that no neighbour can lack all of their columns. The rest is its *suffix*. A
*small* row is so near the origin that it has no such prefix. All of its entries count as its
prefix, and all small rows share one extra column.

Invariant: the prefixes of two neighbours share a column. So a sparse product of the prefixes finds
all candidates, and the common columns, which make products slow, are seldom multiplied. The space's
own distance then decides. A `limit` is the squared Euclidean distance that the radius allows.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Mask, Rows, batches, offsets, ranks, sample
from gdbscan.domains.vectors.csr import row_of_entry, without_unused_columns
from gdbscan.domains.vectors.prefixes import ColumnRanks, count_postings
from gdbscan.domains.vectors.similarity import ProductSearch
from gdbscan.domains.vectors.sparse import SparseVectors
from gdbscan.domains.vectors.sums import NEAR_OVERFLOW, SUM_MARGIN
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import policy, rates
from gdbscan.runtime.run import Run

# A suffix holds only this share of the squared norm that the invariant would allow it. The prefix
# is then longer, and its product rules out more pairs.
_SUFFIX_SHARE = 0.35
_TINY = 1e-150  # No product of such entries underflows, which would drop its pair.

_POSTINGS = "inverted", "postings"  # `policy` tracks the wait for `PostingSearch` by this key.

# The rest are for the estimates of cost, which decide only which index is used.
_FEW_ROWS = 1000  # With no more than these, a look at a sample costs more than it saves.
_NEAREST_SIMILARITY = 0.45  # This is a guess at the similarity of a row and its k-th nearest.
_NEAREST_PASSES = 3  # A hierarchy searches each row about this often.
_PRODUCT_SPEED_UP = 10  # `ProductSearch` is this many times quicker than a scan of all pairs.
_SPLIT_STEPS = 6  # Building an `InvertedSearch` takes this many steps with a fixed cost.
# These count machine operations, in the unit `rates.OPERATION`.
_SPLIT_AN_ENTRY = 150  # `InvertedSearch` sorts an entry, and puts it in a prefix or a suffix.
_MULTIPLY_TWO_ENTRIES = 5  # This is one step of SciPy's sparse product.
_RANK_AN_ENTRY = 50  # `PostingSearch` sorts an entry by the rarity of its column.
_SIGN_AN_ENTRY = 10  # `PostingSearch` sets an entry's bit in the signature of one posting.
_SCREEN_AN_ENTRY = 0.1  # `PostingSearch` tests an entry against one signature, with SIMD.
_ENTRIES_PER_ROW = 5  # Starting on a row takes as long as this many more entries.


class Inverted(Index):
    """Prefix filtering, for wide sparse rows such as TF-IDF vectors."""

    suits_trial = True  # index="auto" may time a few queries to predict the whole run.

    def refusal(self, space: Space, need: Need) -> str | None:
        vectors = space.view(SparseVectors)
        if vectors is not None and vectors.power <= 2:
            return None
        return "it needs wide sparse rows, under 'cosine', 'hamming' or Minkowski's p up to 2"

    def cost(self, space: Space, need: Need) -> float:
        vectors = _sparse_rows(space)
        if not _suits_postings(vectors, need):
            return _cost_without_compiler(vectors, need)
        # A scan for the nearest measures so many pairs again that it is never the quicker. So the
        # estimate is capped at half the time of a scan.
        half_a_scan = _cost_of_scan(space) / 2 if need.k else math.inf
        return min(_cost_of_postings(vectors, need), half_a_scan)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        vectors = _sparse_rows(space)
        if _suits_postings(vectors, need):
            from gdbscan.domains.vectors.postings import PostingSearch

            policy.current().warm_up.finish(_POSTINGS)
            return PostingSearch(vectors, need.eps, run)
        if _may_use_postings(vectors, need):
            # Only the wait for the compiler has ruled out `PostingSearch`. The time that is lost
            # without it is taken off that wait, so that repeated calls end up compiling it.
            lost = _job_without_compiler(vectors, need)
            run.at_end(lambda: policy.charge([_POSTINGS], space.n, lost))
        if vectors.has_unit_rows and need.k:
            return ProductSearch(vectors, run)
        return InvertedSearch(vectors, need.eps)


def _may_use_postings(vectors: SparseVectors, need: Need) -> bool:
    # For the nearest among a few rows, `ProductSearch` is quicker: it keeps all their products.
    is_few = bool(need.k) and policy.is_small(vectors.n)
    return vectors.has_unit_rows and vectors.n > 0 and not is_few


def _suits_postings(vectors: SparseVectors, need: Need) -> bool:
    """Whether `PostingSearch` can serve, and is worth the wait for its kernels."""
    if not _may_use_postings(vectors, need):
        return False
    wait = policy.wait(_POSTINGS, vectors.n)
    return not wait or wait < _job_without_compiler(vectors, need)


def _job_without_compiler(vectors: SparseVectors, need: Need) -> float:
    """The seconds of a whole call. For the nearest, that takes about as long as one plain scan."""
    return _cost_of_scan(vectors) if need.k else _cost_without_compiler(vectors, need)


def _cost_without_compiler(vectors: SparseVectors, need: Need) -> float:
    if vectors.has_unit_rows and need.k:
        return _cost_of_scan(vectors) / _PRODUCT_SPEED_UP
    return _cost_of_prefix_product(vectors, need.eps)


def _sampled_rows(n: int) -> Rows:
    """A sample whose pairs grow only as n does, so that an estimate takes linear time."""
    return sample(n, 100 + 4 * math.isqrt(n))


def _cost_of_scan(space: Space) -> float:
    """The seconds that it takes to measure all pairs."""
    return space.n**2 / 2 * space.cost


def _cost_of_prefix_product(vectors: SparseVectors, eps: float) -> float:
    """The seconds of an `InvertedSearch`, from the multiplications that a sample needs."""
    products = vectors.n**2.0
    if vectors.n > _FEW_ROWS and eps < math.inf:
        some = vectors.take(_sampled_rows(vectors.n))
        search = InvertedSearch(some, eps)
        with_other_rows = search.work.sum() - search.prefixes.nnz
        products *= with_other_rows / some.n**2
    operations = _SPLIT_AN_ENTRY * vectors.points.nnz + _MULTIPLY_TWO_ENTRIES * products
    return float(_SPLIT_STEPS * rates.SETUP + operations * rates.OPERATION)


def _cost_of_postings(vectors: SparseVectors, need: Need) -> float:
    """The seconds of a `PostingSearch`, from the postings that a sample has and compares."""
    n, entries = vectors.n, vectors.points.nnz
    least_similarity = 1 - vectors.limit(need.eps) / 2
    if need.k:
        least_similarity = max(least_similarity, _NEAREST_SIMILARITY)
    if least_similarity <= 0:  # The search then lists all pairs.
        return n**2 * max(vectors.cost, rates.PAIR)

    some = vectors.points[_sampled_rows(n)]
    ranked = ColumnRanks(some).ranked(some, Run(1))
    postings, comparisons = count_postings(ranked, least_similarity)
    scale = n / some.shape[0]
    per_entry = _SIGN_AN_ENTRY * postings * scale + _SCREEN_AN_ENTRY * comparisons * scale**2
    # Each signature, and each comparison with one, goes through the entries of a row.
    searching = per_entry * (_ENTRIES_PER_ROW + entries / n)
    passes = _NEAREST_PASSES if need.k else 1
    return rates.SETUP + (_RANK_AN_ENTRY * entries + searching * passes) * rates.OPERATION


class _Norms(NamedTuple):
    """For some rows, the norms that bound their products."""

    squared: Floats
    whole: Floats
    of_suffix: Floats

    def of(self, rows: Rows) -> "_Norms":
        return _Norms._make(norms.take(rows) for norms in self)


class InvertedSearch(Search):
    """Multiplies the prefixes of the rows that ask with those of all rows.

    Attributes
    ----------
    prefixes : sparse matrix
        The magnitudes of each row's prefix, and the extra column of the small rows.
    work : ndarray of int
        How many multiplications each row's search takes.
    """

    threads = True  # Several threads may search at once.
    space: SparseVectors

    @np.errstate(over="ignore", invalid="ignore")
    def __init__(self, space: SparseVectors, eps: float) -> None:
        from scipy import sparse

        super().__init__(space)
        (points,) = without_unused_columns(space.points)
        rows = _rarest_first(space.euclidean_bounds(points))
        in_prefix, is_small, squares, suffix_squares = _split_rows(rows, space.safe_limit(eps))
        norms, suffix_norms = np.sqrt(squares + _TINY**2), np.sqrt(suffix_squares + _TINY**2)
        self._norms = _Norms(squares, norms, suffix_norms)
        # No row needs a smaller product with its neighbours than one with these norms would.
        self._most_favourable = _Norms(squares.min(), norms.max(), suffix_norms.max())

        indptr = offsets(in_prefix)[rows.indptr]
        entries = rows.data[in_prefix].clip(_TINY), rows.indices[in_prefix], indptr
        small_column = sparse.csr_array(is_small[:, None] * _TINY)
        self.prefixes = sparse.hstack([sparse.csr_array(entries, rows.shape), small_column], "csr")
        self._postings = self.prefixes.T.tocsr()
        sizes = np.diff(self._postings.indptr)
        work_by_entry = sizes[self.prefixes.indices]
        self.work = np.diff(offsets(work_by_entry)[self.prefixes.indptr])

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return (self.space.close(p, q, eps) for p, q in self._candidates(rows, eps))

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """The pairs of these rows with later ones, but for those that `joined` has in one group."""
        for p, q in self._candidates(positions, eps):
            wanted = (p < q) & (joined(p) != joined(q))
            yield self.space.close(p[wanted], q[wanted], eps)

    def _candidates(self, rows: Rows, eps: float) -> Iterator[tuple[Rows, Rows]]:
        """In batches, the pairs whose prefixes have a large enough product."""
        limit = self.space.safe_limit(eps)
        for batch in batches(self.work[rows], BLOCK + self.n):
            some = rows[batch]
            products = self.prefixes[some] @ self._postings
            # The first test is against the best that any row could do, which is one number a row.
            # Both tests look for products that are too low, so that a NaN keeps its pair.
            least = _least_product(self._norms.of(some), self._most_favourable, limit)
            is_too_low = products.data < np.repeat(least, np.diff(products.indptr))
            at = np.flatnonzero(~is_too_low)
            p = some[products.indptr.searchsorted(at, "right") - 1]
            q = products.indices[at]
            least = _least_product(self._norms.of(p), self._norms.of(q), limit)
            is_too_low = products.data[at] < least
            kept = np.flatnonzero(~is_too_low)
            yield p[kept], q[kept].astype(np.intp)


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


def _split_rows(rows: Any, limit: float) -> tuple[Mask, Mask, Array, Array]:
    """Split each row into its prefix and its suffix.

    Returns which entries are in a prefix, which rows are small, and the squared norms of the rows
    and of their suffixes.
    """
    n = rows.shape[0]
    row_of = row_of_entry(rows)
    entry_squares = rows.data**2
    squares = np.bincount(row_of, entry_squares, n)
    least_norm = math.sqrt(squares.min())

    def is_enough(whole: Array, suffix: Array) -> Mask:
        """From squared norms: whether every row that lacks the prefix's columns is too far.

        Such a row differs by the whole prefix in those columns. In the others, it differs by at
        least its norm, which is `least_norm` or more, less the norm of the suffix.
        """
        prefix = whole * (1 - SUM_MARGIN) - suffix
        return prefix + np.maximum(least_norm - np.sqrt(suffix), 0) ** 2 > limit

    # One running sum over all rows is not exact, so the suffixes that it proposes are tested below.
    remaining = np.append(np.cumsum(entry_squares[::-1])[::-1], 0)
    remaining_in_row = remaining[:-1] - remaining[rows.indptr[1:]][row_of]
    in_prefix = ~is_enough(squares[row_of], remaining_in_row / _SUFFIX_SHARE)
    suffix_squares = np.bincount(row_of, entry_squares * ~in_prefix, n)
    is_small = ~is_enough(squares, suffix_squares) | (squares > NEAR_OVERFLOW)
    return in_prefix | is_small[row_of], is_small, squares, np.where(is_small, 0, suffix_squares)


@np.errstate(over="ignore", invalid="ignore")
def _least_product(x: _Norms, y: _Norms, limit: float) -> Floats:
    """The least product that the prefixes of two rows can have if the rows are neighbours.

    Since `|x - y|^2 = |x|^2 + |y|^2 - 2xy`, the limit gives the least product of the whole rows.
    The columns past the prefix that ends first add at most the norm of that row's suffix times the
    norm of the other row (Cauchy-Schwarz).
    """
    of_rows = ((x.squared + y.squared) * (1 - SUM_MARGIN) - limit) / 2
    least = of_rows - np.maximum(x.of_suffix * y.whole, y.of_suffix * x.whole)
    return np.where(least < math.inf, least, 0)
