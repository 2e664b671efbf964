"""The sizes of intersections, with no compiled code of our own: small inputs need not wait."""

import numpy as np

from gdbscan.arrays import BLOCK, Array, Rows, batches, offsets, ranges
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


class Product:
    """The overlaps of many rows with many, as a matrix product.

    A sum of minima is one too. Each token and count that occurs is a feature: one row has it or
    not, and the other offers its own count of the token, up to the feature's.
    """

    def __init__(self, sets: Sets) -> None:
        from scipy import sparse

        self._sets, self._dtype = sets, np.min_scalar_type(sets.sizes.max(initial=0))
        if sets.counts.max(initial=1) == 1:  # plain sets need no sort, which Ctrl-C would wait for
            features, feature = np.arange(sets.tokens.max(initial=0) + 1) << 32 | 1, sets.tokens
        else:
            features, feature = np.unique_inverse(sets.tokens.astype(np.intp) << 32 | sets.counts)
        self._limits = (features & 0xFFFFFFFF).astype(self._dtype)
        self._tokens = features >> 32
        ones = np.ones(len(feature), self._dtype)
        self._has = sparse.csr_array((ones, feature, sets.starts), (len(sets.sizes), len(features)))

    def overlaps(self, rows: Rows, others: Rows) -> Array:
        """A row for each of `others`, and a column for each of `rows`."""
        has, overlaps = self._has[others], np.zeros((len(others), len(rows)), self._dtype)
        sets = self._sets.take(rows)
        tokens, token = np.unique_inverse(sets.tokens)
        owners, first = sets.owners(), np.searchsorted(self._tokens, tokens)
        number = np.searchsorted(self._tokens, tokens, "right") - first
        for some in batches(number * len(rows), 16 * BLOCK):
            at = np.flatnonzero((some.start <= token) & (token < some.stop))
            counts = np.zeros((some.stop - some.start, len(rows)), self._dtype)
            counts[token[at] - some.start, owners[at]] = sets.counts[at]
            features = ranges(first[some], number[some])
            offers = np.minimum(np.repeat(counts, number[some], 0), self._limits[features, None])
            overlaps += has[:, features] @ offers
        return overlaps
