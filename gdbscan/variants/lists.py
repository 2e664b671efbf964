"""Lists of exactly so many nearest objects, with ties broken in a way that no index changes."""

from typing import Any

import numpy as np

from gdbscan.arrays import offsets, ranges
from gdbscan.engine.additive import Additive
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.variants.values import Nearest, Values


def nearest_lists(space: Space, length: int, index: str | Index, run: Run) -> Any:
    """A CSR matrix with a 1 for each of a row's nearest: `length` of them, if it can reach so many.

    A list holds its own row and that row's equals. Other ties go to the lowest rows.
    """
    from scipy import sparse

    values = Values(space)
    counts, starts = values.counts.clip(0, length), values.rows.starts
    table = np.full((values.n, length), -1, np.int32)
    for pairs in Nearest(values.space, Additive(counts, length), index, run):
        distance = np.where(pairs.p == pairs.q, -1, np.asarray(pairs.distance))
        pairs = pairs._replace(distance=distance)
        if values.n < space.n:
            q, sizes = pairs.q, counts[pairs.q]
            pairs = pairs.where(np.repeat(np.arange(pairs.size), sizes))
            pairs = pairs._replace(q=values.rows.rows[ranges(starts[q], sizes)])
        owners, indptr, members = cut(pairs, length).by_row()
        sizes = np.diff(indptr)
        table.ravel()[ranges(owners * length, sizes)] = members

    # More equals than a list holds each take those next to them, so that they chain together.
    table = table[values.of_row]
    places = np.flatnonzero(np.repeat(values.counts > length, values.counts))
    crowd = values.of_row[values.rows.rows[places]]
    first = np.clip(places - length // 2, starts[crowd], starts[crowd + 1] - length)
    table[values.rows.rows[places]] = values.rows.rows[first[:, None] + np.arange(length)]

    members, indptr = table[table >= 0], offsets((table >= 0).sum(axis=1))
    indptr = indptr.astype(np.int32) if len(members) < 2**31 else indptr
    return sparse.csr_array((np.ones(len(members), np.int32), members, indptr), (space.n,) * 2)


def cut(pairs: Pairs, length: int) -> Pairs:
    """The first `length` of each `p`, by distance and then by row."""
    is_long = np.bincount(pairs.p)[pairs.p] > length
    long = pairs.where(is_long)
    long = long.where(np.lexsort((long.q, np.asarray(long.distance), long.p)))
    rank = np.arange(long.size) - long.p.searchsorted(long.p)
    return Pairs.concatenate([pairs.where(~is_long), long.where(rank < length)])
