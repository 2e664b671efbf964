"""An inverted index for sparse rows, after All-Pairs (Bayardo, Ma and Srikant 2007).

With the rarest columns first, a row's *prefix* holds so much of its length that no neighbour can
lack all of it. So neighbours' prefixes share a column, and common columns are seldom multiplied.
A *light* row is too short for that. It is all prefix, and all light rows share one more column.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Mask, Rows, batches, offsets, ranks, sample
from gdbscan.domains.vectors.sparse import SparseVectors, narrowed
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_REST = (
    0.35  # of the square that a prefix could leave out: a longer one rules out more of its pairs
)
_TINY = 1e-150  # no product underflows, which would drop its pair


class Inverted(Index):
    def refusal(self, space: Space, need: Need) -> str | None:
        if isinstance(space, SparseVectors) and space.power <= 2:
            return None
        return "it needs wide sparse rows, under 'cosine', 'hamming' or Minkowski's p up to 2"

    def cost(self, space: Space, need: Need) -> float:
        assert isinstance(space, SparseVectors)
        work = space.n**2.0
        if space.n > 1000 and need.eps < math.inf:
            some = space.take(sample(space.n, 100 + 4 * math.isqrt(space.n)))
            search = InvertedSearch(some, need.eps)
            work *= (search.work.sum() - search.prefixes.nnz) / some.n**2
        return float(6e-3 + 1.5e-7 * space.points.nnz + 5e-9 * work)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        assert isinstance(space, SparseVectors)
        return InvertedSearch(space, need.eps)


class InvertedSearch(Search):
    threads = True
    space: SparseVectors

    @np.errstate(over="ignore", invalid="ignore")
    def __init__(self, space: SparseVectors, eps: float) -> None:
        from scipy import sparse

        super().__init__(space)
        rows = _rarest_first(space.roots(*narrowed(space.points)))
        owners, squares = np.repeat(np.arange(self.n), np.diff(rows.indptr)), rows.data**2
        whole, limit = np.bincount(owners, squares, self.n), space.most(eps)
        shortest = math.sqrt(whole.min())

        def is_enough(whole: Array, rest: Array) -> Mask:
            """Whether a row that lacks the prefix is too far, however well it matches the rest."""
            return whole * (1 - 1e-9) - rest + np.maximum(shortest - np.sqrt(rest), 0) ** 2 > limit

        after = np.append(np.cumsum(squares[::-1])[::-1], 0)  # rough, so it is tested below
        kept = ~is_enough(whole[owners], (after[:-1] - after[rows.indptr[1:]][owners]) / _REST)
        rest = np.bincount(owners, squares * ~kept, self.n)
        is_light = ~is_enough(whole, rest) | (whole > 1e300)
        kept |= is_light[owners]
        lengths = np.sqrt(np.stack([whole, np.where(is_light, 0, rest)]) + _TINY**2)
        self._sizes, self._best = (
            np.vstack([whole, lengths]),
            np.append(whole.min(), lengths.max(1)),
        )

        entries = rows.data[kept].clip(_TINY), rows.indices[kept], offsets(kept)[rows.indptr]
        parts = sparse.csr_array(entries, rows.shape), sparse.csr_array(is_light[:, None] * _TINY)
        self.prefixes = sparse.hstack(parts, "csr")
        self._listers = self.prefixes.T.tocsr()
        sizes = np.diff(self._listers.indptr)
        self.work = np.diff(offsets(sizes[self.prefixes.indices])[self.prefixes.indptr])
        """The products that each row's search takes."""

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return (self.space.close(p, q, eps) for p, q in self._proposals(rows, eps))

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        for p, q in self._proposals(turns, eps):
            wanted = (p < q) & (joined(p) != joined(q))
            yield self.space.close(p[wanted], q[wanted], eps)

    def _proposals(self, rows: Rows, eps: float) -> Iterator[tuple[Rows, Rows]]:
        limit = self.space.most(eps)
        for some in (rows[batch] for batch in batches(self.work[rows], BLOCK + self.n)):
            shared = self.prefixes[some] @ self._listers
            # First against the best that any row could do, which is one number for each.
            least = _least_product(self._sizes[:, some], self._best, limit)
            at = np.flatnonzero(~(shared.data < np.repeat(least, np.diff(shared.indptr))))
            p, q = some[shared.indptr.searchsorted(at, "right") - 1], shared.indices[at]
            least = _least_product(self._sizes.take(p, 1), self._sizes.take(q, 1), limit)
            near = np.flatnonzero(~(shared.data[at] < least))
            yield p[near], q[near].astype(np.intp)


@np.errstate(over="ignore", invalid="ignore")
def _least_product(x: Floats, y: Floats, limit: float) -> Floats:
    """Of the prefixes of two neighbours. Each has its square, its length and that of its rest.

    Past the end of the shorter prefix, the product is at most that of the lengths.
    """
    least = ((x[0] + y[0]) * (1 - 1e-9) - limit) / 2 - np.maximum(x[2] * y[1], y[2] * x[1])
    return np.where(least < math.inf, least, 0)


def _rarest_first(rows: Any) -> Any:
    """The sizes of the same rows, with the columns renumbered from the rarest."""
    counts = np.bincount(rows.indices, minlength=1)
    entries = abs(rows.data), ranks(np.argsort(counts))[rows.indices], rows.indptr
    return type(rows)(entries, (rows.shape[0], len(counts))).tocsc().tocsr()  # which sorts
