"""The part of `check_metric` that tests a space's views, such as its `PointView`.

A view shows the objects in a form that an index can read, and promises a bound that all neighbours
keep. Indexes prune by that bound, so a view that promises too much loses neighbours.
"""

import math
from collections import Counter

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from gdbscan.arrays import Floats, Rows
from gdbscan.protocols.spaces import Space
from gdbscan.protocols.views import GraphView, HammingView, PointView, SetView, StringView
from gdbscan.testing.comparison import Show, assert_none

_MARGIN = 1e-9  # Relative. Sums may be added in another order than the space's own.


def check_views(space: Space, d: Floats, radii: list[float], show: Show) -> None:
    """Check each view that the space offers against `d`, the matrix of its distances."""
    if (points := space.view(PointView)) is not None:
        sums = np.array([_sums(points, row) for row in range(space.n)])
        for eps in radii:
            _assert_bounded("PointView", sums, points.limit(eps) * (1 + _MARGIN), d, eps, show)
    if (strings := space.view(StringView)) is not None:
        listed = list(strings.strings)
        edits = cdist(listed, listed, scorer=Levenshtein.distance)
        for eps in radii:
            _assert_bounded("StringView", edits, strings.max_edits(eps), d, eps, show)
    if (packed := space.view(HammingView)) is not None:
        mismatches = np.array([_mismatches(packed, row) for row in range(space.n)])
        counted = mismatches.astype(np.float64)
        for eps in radii:
            _assert_bounded("HammingView", counted, packed.max_mismatches(eps), d, eps, show)
        if packed.is_exact:
            _assert_close("HammingView", packed.distances[mismatches], d, show)
    if (sets := space.view(SetView)) is not None:
        _assert_close("SetView", _jaccard(sets), d, show)
    if (graph := space.view(GraphView)) is not None:
        _check_graph(graph, d, show)


def _sums(view: PointView, row: int) -> Floats:
    """For each point, `sum(abs(difference) ** power)` from this row, which `limit` bounds."""
    with np.errstate(over="ignore"):
        gaps = abs(view.points - view.points[row])
        if view.power == math.inf:
            return np.asarray(gaps.max(axis=1))
        terms = gaps > 0 if view.power == 0 else gaps**view.power
    return np.asarray(terms.sum(axis=1))


def _mismatches(view: HammingView, row: int) -> Rows:
    """For each row, at how many symbols it differs from this one. A symbol has `view.bits` bits."""
    bits = np.unpackbits((view.words ^ view.words[row]).view(np.uint8), axis=1)
    return np.asarray(bits.reshape(len(bits), -1, view.bits).any(axis=2).sum(axis=1))


def _jaccard(view: SetView) -> Floats:
    """The Jaccard distance of each two of the view's multisets."""
    sets = [
        Counter(dict(zip(view.elements[a:b].tolist(), view.counts[a:b].tolist(), strict=True)))
        for a, b in zip(view.indptr[:-1], view.indptr[1:], strict=True)
    ]
    return np.array(
        [[1 - (a & b).total() / (a | b).total() if a or b else 0 for b in sets] for a in sets]
    )


def _check_graph(view: GraphView, d: Floats, show: Show) -> None:
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    n = len(view.indptr) - 1
    lengths = np.ones(len(view.heads)) if view.lengths is None else view.lengths
    matrix = csr_array((lengths, view.heads, view.indptr), shape=(n, n))
    paths = dijkstra(matrix, indices=view.nodes)[:, view.nodes]
    if view.lengths is None:
        # A view without lengths promises that only adjacent nodes have a finite distance.
        _assert_bounded("GraphView", paths, 1, d, math.inf, show)
    else:
        _assert_close("GraphView", paths, np.fmin(d, np.inf), show)


def _assert_bounded(
    name: str, values: Floats, bound: float, d: Floats, eps: float, show: Show
) -> None:
    assert_none(
        (d <= eps) & (values > bound),
        lambda p, q: (
            f"The {name} rules out {show(p)} and {show(q)} at radius {eps}: they have "
            f"{values[p, q]} there, past its bound of {bound}. But they are {d[p, q]} apart."
        ),
    )


def _assert_close(name: str, values: Floats, d: Floats, show: Show) -> None:
    assert_none(
        ~np.isclose(values, d, _MARGIN, 0),
        lambda p, q: f"The {name} has {values[p, q]} for {show(p)} and {show(q)}, not {d[p, q]}.",
    )
