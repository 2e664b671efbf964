"""The arithmetic of local PCA. Small inputs take NumPy's way, and never wait for the compiler."""

import numpy as np

from gdbscan.arrays import Floats, Rows, cached_slices
from gdbscan.pairs import Block
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.policy import is_small

_WIDE = 24  # from this many columns on, a matrix product for each point beats a loop


def covariances(points: Floats, block: Block, weights: Floats) -> Floats:
    """Of each row's neighbours, about their mean. Gaps from the row keep equal numbers exact."""
    d = points.shape[1]
    if not is_small(len(points)) and d < _WIDE:
        return _covariances(points, *block, weights)
    found = np.empty((len(block.rows), d, d))
    for i, p in enumerate(block.rows):
        span = slice(block.indptr[i], block.indptr[i + 1])
        gaps, w = points[block.neighbors[span]] - points[p], weights[span]
        gaps -= w @ gaps / w.sum()
        found[i] = gaps.T * w @ gaps / w.sum()
    return found


def weak_squares(axes: Floats, dims: Rows, p: Rows, vectors: Floats) -> Floats:
    """The squared length of each vector along the axes of `p[i]` past its first `dims`.

    Both ways do the same operations in the same order, and agree to the last bit.
    """
    if not is_small(len(axes)):
        return _weak_squares(axes, dims, np.ascontiguousarray(p), np.ascontiguousarray(vectors))
    squares, d = np.zeros(len(p)), axes.shape[1]
    for part in cached_slices(len(p), d):
        own = p[part]
        first = dims[own].min()
        along = sum(axes[own, first:, j] * vectors[part, j, None] for j in range(d))
        squares[part] = sum((np.square(along) * (np.arange(first, d) >= dims[own, None])).T)
    return squares


@kernel
def _covariances(
    points: Floats, rows: Rows, indptr: Rows, neighbors: Rows, weights: Floats
) -> Floats:
    d, longest = points.shape[1], 0
    for i in range(len(rows)):
        longest = max(longest, indptr[i + 1] - indptr[i])
    found, gaps = np.empty((len(rows), d, d)), np.empty((d, longest))
    for i in range(len(rows)):
        near, w = neighbors[indptr[i] : indptr[i + 1]], weights[indptr[i] : indptr[i + 1]]
        total = w.sum()
        for a in range(d):
            mean, origin = 0.0, points[rows[i], a]
            for j in range(len(near)):
                gaps[a, j] = gap = points[np.uintp(near[j]), a] - origin
                mean += w[j] * gap
            mean /= total
            for j in range(len(near)):
                gaps[a, j] -= mean
            for b in range(a + 1):
                moment = 0.0
                for j in range(len(near)):
                    moment += w[j] * gaps[a, j] * gaps[b, j]
                found[i, a, b] = found[i, b, a] = moment / total
    return found


@kernel
def _weak_squares(axes: Floats, dims: Rows, p: Rows, vectors: Floats) -> Floats:
    squares, d = np.zeros(len(p)), np.uintp(axes.shape[1])
    for i in range(len(p)):
        own, total = np.uintp(p[i]), 0.0
        for axis in range(np.uintp(dims[own]), d):
            along = 0.0
            for j in range(d):
                along += axes[own, axis, j] * vectors[i, j]
            total += along * along
        squares[i] = total
    return squares
