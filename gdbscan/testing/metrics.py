"""`check_metric`, which tests that a metric is a distance and has each property that it declares.

Each method of its space is compared with one matrix, `d`: the distance of each two rows.

A space is a measure that is bound to objects. The other terms are the names of its methods, which
`protocols/spaces.py` declares. `show` describes a row for a message.
"""

import copy
import functools
import math
import pickle
from collections import Counter
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from gdbscan.arrays import Floats, Rows, sample
from gdbscan.data import Data, is_sparse
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import MetricOption, as_measure, default_metric
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.protocols.views import GraphView, HammingView, PointView, SetView, StringView
from gdbscan.spaces.claims import ROUNDING, check_triangles
from gdbscan.spaces.function import FunctionSpace
from gdbscan.testing.comparison import (
    Show,
    all_pairs,
    as_failure,
    assert_duplicates,
    assert_none,
    assert_same_pairs,
    check_size,
    differs,
    half_of,
)

_CORNERS = 60  # Every triangle with two corners among this many objects is tested.
_NEARLY_ZERO = 1e-12
_MARGIN = 1e-9  # Relative. A view's sums may be added in another order than the space's own.


def check_metric(metric: MetricOption, objects: Any) -> None:
    """Test a metric on all pairs of some objects.

    It must be symmetric, never negative, and 0 from an object to itself. It must also keep all that
    it declares: the triangle inequality, a lower bound, a cutoff, a diameter, subsets, duplicates,
    views, new objects, what it has learnt, the form in which objects travel, and what it keeps of
    a graph.

    Parameters
    ----------
    metric : str, Measure or callable
        Anything that `metric=` takes.
    objects : collection
        From 2 to 2,000 objects like the real ones, with ties and copies among them.

    Raises
    ------
    AssertionError
        With the first counter-example.

    Notes
    -----
    It measures each pair about a dozen times.

    Examples
    --------
    >>> check_metric(lambda a, b: abs(a - b), [0, 1, 5])
    >>> check_metric(gd.Metric(lambda a, b: (a - b) ** 2, triangle=True), [0, 1, 5])
    Traceback (most recent call last):
    AssertionError: The metric breaks the triangle inequality: ...
    """
    measure, data = read_for(metric, objects)
    space = measure.bind(data)
    with as_failure():
        d = distance_matrix(space)
        _check_axioms(space, d, data.show)
        radii = radii_for(d)
        for eps in radii:
            _check_radius(space, d, eps, data.show)
        _check_subsets(space, d, data.show)
        _check_views(space, d, radii, data.show)
        if data.graph is not None:
            _check_graph_snapshot(measure, space, data, d)
        if space.can_extend:
            _check_learning(measure, space, data, d)
            _check_portable(measure, space, data, d)


def read_for(metric: MetricOption, objects: Any) -> tuple[Measure, Data]:
    """The measure, and the objects as a run would read them for it."""
    measure = as_measure(default_metric(Data(objects)) if metric is None else metric)
    data = Data(objects, measure.reads_graph)
    check_size(data)
    return measure, data


def distance_matrix(space: Space) -> Floats:
    return all_pairs(space.n, space.distances)


def radii_for(d: Floats) -> list[float]:
    """Radii from tight to wide, each exactly some pair's distance."""
    apart = d[np.triu_indices(len(d), 1)]
    apart = np.append(apart[np.isfinite(apart)], 0)
    return sorted(set(np.quantile(apart, [0, 0.01, 0.05, 0.3], method="higher").tolist()))


def _check_axioms(space: Space, d: Floats, show: Show) -> None:
    rows = np.arange(space.n)
    to_itself = d.diagonal()
    if of_function := space.view(FunctionSpace):  # It gives 0 there without a call.
        to_itself = of_function.function.distances(rows, rows, math.inf, space.calls)
    tolerance = ROUNDING * radii_for(d)[-1] + _NEARLY_ZERO
    assert_none(
        ~(to_itself <= tolerance), lambda p: f"{show(p)} is {to_itself[p]} from itself, not 0."
    )
    assert_none(d < 0, lambda p, q: f"{show(p)} and {show(q)} are {d[p, q]} apart.")
    assert_none(
        differs(d, d.T),
        lambda p, q: f"Not symmetric: {d[p, q]} from {show(p)} to {show(q)}, {d[q, p]} back.",
    )
    p, q = np.triu_indices(space.n, 1)
    space.confirm(Pairs(p, q, d[p, q]), math.inf)
    if space.triangle:
        corners = sample(space.n, _CORNERS)
        for i, a in enumerate(corners):
            for b in corners[:i]:
                check_triangles(show, a, b, rows, d[a], d[b])
    if space.diameter < math.inf:
        assert_none(
            ~(d <= space.diameter),
            lambda p, q: f"{show(p)} and {show(q)} are {d[p, q]} apart, past the diameter.",
        )


def _check_radius(space: Space, d: Floats, eps: float, show: Show) -> None:
    """Check the searches at one radius.

    `space.radius` may widen eps only by a rounding error. A space that `uses_cutoff` must be exact
    up to the cutoff, and may give any larger value beyond it.
    """
    if not eps <= space.radius(eps) <= eps * (1 + ROUNDING):
        raise AssertionError(f"radius({eps}) is {space.radius(eps)}. It may forgive only rounding.")
    cut = all_pairs(space.n, functools.partial(space.distances, cutoff=eps))
    assert_none(
        np.where(d <= eps, cut != d, cut <= eps) if space.uses_cutoff else differs(cut, d),
        lambda p, q: (
            f"{show(p)} and {show(q)} are {d[p, q]} apart, but {cut[p, q]} with cutoff {eps}."
        ),
    )
    rows = np.arange(space.n)
    found = [space.within(rows, rows, eps)]
    assert_same_pairs(f"At radius {eps}, within", found, d <= eps, show, d)


def _check_subsets(space: Space, d: Floats, show: Show) -> None:
    """Check the methods that pick or group rows.

    `take` makes a subset, `twins` names duplicates, and `rank` breaks ties. `confined` measures
    only inside groups of rows, where it may lengthen a distance but never shorten one.
    """
    some = half_of(space.n)
    _assert_same_distances("In a subset", space.take(some), some, d, show)
    rows = np.arange(space.n)
    assert_duplicates(space.twins(rows), d, show)
    if len(np.unique(space.rank(rows))) < space.n:
        raise AssertionError("rank gives two rows one rank. Equal objects go by their position.")
    groups = rows % 2
    assert_none(
        (distance_matrix(space.confined(groups)) < d) & (groups[:, None] == groups),
        lambda p, q: f"confined brings {show(p)} and {show(q)} nearer than they are.",
    )


def _check_learning(measure: Measure, space: Space, data: Data, d: Floats) -> None:
    """Bind half of the objects alone. If that learns the same, it must measure the same.

    `learnt()` is what a metric takes from the data as a whole, such as the ranges of columns, or
    None. `learns_the_same_with` claims that some objects alone settle that value.
    """
    old = half_of(space.n)
    try:
        half = measure.bind(data.take(old))
    except ValueError:  # A metric may refuse to learn from so few objects.
        return
    if half.learnt() != space.learnt():
        if space.learns_the_same_with(lambda: data.take(old)):
            raise AssertionError("learns_the_same_with is true, but half the objects learn less.")
        return
    claim = "is_pairwise or learnt is wrong. Among half of the objects"
    _assert_same_distances(claim, half, old, d, data.show)
    new = np.setdiff1d(np.arange(space.n), old)
    extended = half.extended(data.take(new))
    _assert_same_distances("In the extended space", extended, np.append(old, new), d, data.show)


def _check_portable(measure: Measure, space: Space, data: Data, d: Floats) -> None:
    """Objects that are pickled in their `portable` form, as for Dask, must keep their distances.

    A metric that learns from the data is skipped, since a part of the data may teach it otherwise.
    """
    if space.learnt() is not None or is_sparse(data.values):
        return
    try:
        portable = space.portable(data)
    except ValueError:  # A space may refuse to travel.
        return
    some = half_of(space.n)
    sent = np.asarray(portable.take(some, 0))
    arrived = Data(pickle.loads(pickle.dumps(sent)))
    _assert_same_distances("In portable form", measure.bind(arrived), some, d, data.show)


def _check_graph_snapshot(measure: Measure, space: Space, data: Data, d: Floats) -> None:
    """A result keeps only `graph_snapshot` of a graph. That must give the same distances."""
    kept = copy.copy(data)
    kept.graph = space.graph_snapshot(data.graph)
    try:
        again = measure.bind(kept)
    except (AttributeError, TypeError) as error:
        raise AssertionError(f"The metric cannot bind to its graph_snapshot: {error}") from error
    _assert_same_distances("On its graph_snapshot", again, np.arange(space.n), d, data.show)


def _assert_same_distances(where: str, space: Space, rows: Rows, d: Floats, show: Show) -> None:
    """The rows of `space` stand for these rows of `d`."""
    assert_none(
        differs(distance_matrix(space), d[np.ix_(rows, rows)]),
        lambda p, q: f"{where}, {show(rows[p])} and {show(rows[q])} change their distance.",
    )


# Views. Each shows the objects in a form that an index can read, and promises a bound that all
# neighbours keep. Indexes prune by it, so a view that promises too much loses neighbours.


def _check_views(space: Space, d: Floats, radii: list[float], show: Show) -> None:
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
        ~np.isclose(values, d, rtol=_MARGIN, atol=0),
        lambda p, q: f"The {name} has {values[p, q]} for {show(p)} and {show(q)}, not {d[p, q]}.",
    )
