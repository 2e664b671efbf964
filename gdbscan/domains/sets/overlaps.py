"""The sizes of intersections, with no compiled code of our own: small inputs need not wait."""

import numpy as np

from gdbscan.arrays import BLOCK, Array, Rows, batches, offsets
from gdbscan.domains.sets.packed import Sets

MARGIN = 1e-9
"""Filters ask for this much less similarity than the radius does, so rounding loses no pair."""


def paired_overlaps(sets: Sets, p: Rows, q: Rows) -> Rows:
    """How much `p[i]` and `q[i]` have in common."""
    overlaps = np.empty(len(p), np.intp)
    for batch in batches(sets.lengths(p) + sets.lengths(q)):
        a, b = sets.take(p[batch]), sets.take(q[batch])
        wanted, held = a.owners() << 32 | a.tokens, b.owners() << 32 | b.tokens
        at = np.searchsorted(held[:-1], wanted)
        shared = np.minimum(a.counts, b.counts[at]) * (held[at] == wanted)
        overlaps[batch] = np.diff(offsets(shared)[a.starts])
    return overlaps


def all_overlaps(a: Sets, b: Sets) -> Array:
    """How much each of `a` has in common with each of `b`, as a matrix.

    A sum of minima is a matrix product too. Each token and count that occurs in `a` is a feature:
    a row of `a` has it or not, and a row of `b` offers its own count of the token, up to that one.
    """
    from scipy import sparse

    dtype = np.min_scalar_type(max(a.sizes.max(initial=0), b.sizes.max(initial=0)))
    of_a, of_b = np.isin(a.tokens, b.tokens), np.isin(b.tokens, a.tokens)
    keys = a.tokens[of_a].astype(np.intp) << 32 | a.counts[of_a]
    features, feature = np.unique(keys, return_inverse=True)
    tokens, limits = features >> 32, (features & 0xFFFFFFFF).astype(dtype)
    has = sparse.csr_array(
        (np.ones(len(keys), dtype), feature, offsets(of_a)[a.starts]), (len(a.sizes), len(features))
    )
    holders = sparse.csr_array(
        (b.counts[of_b].astype(dtype), b.tokens[of_b], offsets(of_b)[b.starts]),
        (len(b.sizes), tokens.max(initial=0) + 1),
    ).T.tocsr()

    overlaps = np.zeros((len(a.sizes), len(b.sizes)), dtype)
    step = 1 + 8 * BLOCK // (len(b.sizes) + 1)
    for first in range(0, len(features), step):
        some = slice(first, first + step)
        offers = holders[tokens[some]].toarray()
        overlaps += has[:, some] @ np.minimum(offers, limits[some, None], out=offers)
    return overlaps
