"""`check_index`, which tests that a plugin's index finds exactly what a scan of all pairs does.

Each method that the search offers is compared with one matrix, `d`: the distance of each two rows.
A search's "members" are the rows over which it is built. Any later rows stand for new objects.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.engine.gdbscan import gdbscan
from gdbscan.indexes.choice import choose_index
from gdbscan.pairs import Pairs, kth_distances
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.measures import MetricOption
from gdbscan.predicates.weights import weight_at_least
from gdbscan.protocols.indexes import Forest, Index, Need, Search, reachability
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.testing.comparison import (
    Show,
    assert_none,
    assert_same_pairs,
    check_and_shrink,
    right_clusters,
)
from gdbscan.testing.metrics import distance_matrix, radii_for, read_for
from gdbscan.testing.predicates import check_bound

_K = 4  # The nearest neighbours that are asked for, and the count that makes a core.
_LEAST_RECALL = 0.9  # An approximate index must find this share of the neighbours.
_TREES = 5  # The components between which `minimum_edges` must find edges.


def check_index(
    index: str | Index,
    objects: Any,
    metric: MetricOption = None,
    radii: Iterable[float] | None = None,
) -> None:
    """Test an index against all pairs of some objects.

    It asks for balls, pairs, clusters and nearest neighbours, for the shortcuts of hierarchies
    (`kth_distances`, `minimum_edges` and `skeleton`), and about new, inserted and deleted objects.

    An index that declares itself `approximate` may lose a tenth of the neighbours, and must report
    its recall. All that it does give must be true: neighbours, distances, cores and links.

    Parameters
    ----------
    index : str or Index
        A registered name or an instance.
    objects : collection
        From 2 to 2,000 objects like the real ones, with ties and copies among them.
    metric : str, Measure or callable, optional
        Anything that `metric=` takes. By default it follows the objects.
    radii : iterable of float, optional
        By default, four from tight to wide, each exactly some pair's distance.

    Raises
    ------
    AssertionError
        With a counter-example, and the few objects that it needs.
    ValueError
        If the index refuses this metric or a radius.

    Notes
    -----
    Time and memory are quadratic in the number of objects.

    Examples
    --------
    >>> check_index("vptree", "rain ruin run rein snow slow show sun sun".split())
    """
    measure, data = read_for(metric, objects)
    space = measure.bind(data)
    distances = distance_matrix(space)
    radii = radii_for(distances) if radii is None else list(map(float, radii))
    # These choices raise if the index refuses, which is the test's mistake and not a failure.
    plans = [choose_index(index, space, Need(eps)).plan for eps in radii]

    def check(rows: Rows) -> None:
        subset = space.take(rows)
        d = distances[np.ix_(rows, rows)]
        for eps, plan in zip(radii, plans, strict=True):
            case = _Case(index, subset, d, eps, lambda row: data.show(rows[row]), Run())
            try:
                if plan.approximate:
                    _check_approximate(case)
                else:
                    _check_exact(case)
            except AssertionError as error:
                raise AssertionError(f"At radius {eps}: {error}") from None

    check_and_shrink(data, check)


class _Case(NamedTuple):
    """One index, space and radius."""

    option: str | Index
    space: Space
    d: Floats
    eps: float
    show: Show
    run: Run

    @property
    def most_rows(self) -> int:
        """A number of members that leaves a fifth of the rows for new objects."""
        return self.space.n - self.space.n // 5

    def search(self, n_members: int) -> Search:
        """The index, built over the first rows."""
        need = Need(self.eps, _K)
        choice = choose_index(self.option, self.space, need)
        return choice.build(self.space.take(np.arange(n_members)), need, self.run)

    def balls(self) -> Balls:
        return Balls(self.space, self.eps, self.option, self.run)

    def are_nearest(self, d: Floats) -> Mask:
        """In each row of a matrix, the `_K` least distances within eps, and their ties."""
        kth = np.sort(d, axis=1)[:, min(_K, d.shape[1]) - 1]
        return d <= np.fmin(kth, self.eps)[:, None]

    def distances_within(self) -> Floats:
        """`d`, with infinity past eps."""
        return np.where(self.d <= self.eps, self.d, np.inf)

    def core_distances(self) -> Floats:
        return np.sort(self.distances_within(), axis=1)[:, _K - 1]


# An approximate index.


def _check_approximate(case: _Case) -> None:
    """Ask about members and new objects, and then for clusters and hierarchies."""
    search = case.search(case.most_rows)
    if not 0 <= case.run.notes.get("recall", -1) <= 1:
        raise AssertionError('An approximate index must set run.notes["recall"], from 0 to 1.')
    search = search.extended(case.space) or search
    rows = np.arange(search.space.n)
    d = case.d[: len(rows), : case.most_rows]
    _check_recall(case, "within", search.within(rows, case.eps), d, d <= case.eps)
    _check_recall(case, f"nearest {_K}", search.nearest(rows, _K, case.eps), d, case.are_nearest(d))
    _check_approximate_clusters(case)
    if case.space.n >= _K:
        _check_approximate_hierarchy(case)


def _check_recall(case: _Case, what: str, blocks: Iterable[Pairs], d: Floats, wanted: Mask) -> None:
    """Each pair must come once, lie within eps and have its distance, and few may be missing."""
    pairs = Pairs.concatenate(blocks)
    found = np.zeros(d.shape, bool)
    found[pairs.p, pairs.q] = True
    assert_same_pairs(what, [pairs], found & (d <= case.eps), case.show, d)
    assert_none(~found.diagonal(), lambda p: f"{case.show(p)} is not its own neighbour.")
    recall = found[wanted].mean()
    if recall < _LEAST_RECALL:
        raise AssertionError(f"{what} finds only {recall:.0%} of the neighbours.")


def _check_approximate_clusters(case: _Case) -> None:
    """Each core must be a true one, and each cluster's cores must share a true cluster."""
    ones = np.ones(case.space.n, np.intp)
    labels, is_core = gdbscan(case.balls(), weight_at_least(_K, ones), None, case.run)
    true_labels, true_cores = right_clusters(case.d <= case.eps, ones, _K)
    assert_none(is_core & ~true_cores, lambda p: f"{case.show(p)} is wrongly made a core.")
    assert_none(
        is_core & (labels[:, None] == labels) & (true_labels[:, None] != true_labels),
        lambda p, q: f"{case.show(p)} and {case.show(q)} are wrongly put in one cluster.",
    )


def _check_approximate_hierarchy(case: _Case) -> None:
    """No core distance and no edge of a skeleton may be too short."""
    search = case.search(case.space.n)
    core = case.core_distances()
    if (found := search.kth_distances(_K, case.eps, case.run)) is not None:
        _assert_core_distances("kth_distances", np.minimum(found, core), core, case.show)
    if (blocks := search.skeleton(core, case.eps, False, case.run)) is not None:
        edges = Pairs.concatenate(blocks)
        if edges.distance is not None:
            assert_none(
                edges.distance < case.d[edges.p, edges.q],
                lambda i: f"skeleton gives an edge of {case.show(edges.p[i])} too short a length.",
            )


# An exact index.


def _check_exact(case: _Case) -> None:
    check_bound(case.balls(), case.d <= case.eps, case.d, case.show, case.run)
    search = case.search(case.most_rows)
    _check_queries(case, search.extended(case.space) or search, case.most_rows)
    if search.is_dynamic:
        _check_insert_and_delete(case, search)
    if case.space.n >= _K:
        _check_hierarchy(case)


def _check_queries(case: _Case, search: Search, n_members: int) -> None:
    """Ask for the balls of a smaller radius, and for the nearest."""
    rows = np.arange(search.space.n)
    d = case.d[: len(rows), :n_members]
    smaller = float(d[d <= case.eps / 2].max())
    assert_same_pairs(f"within {smaller}", search.within(rows, smaller), d <= smaller, case.show, d)
    found = search.nearest(rows, _K, case.eps)
    assert_same_pairs(f"nearest {_K}", found, case.are_nearest(d), case.show, d)


def _check_insert_and_delete(case: _Case, search: Search) -> None:
    """Add the last rows to a search over `most_rows`, and take them out again."""
    kept = case.most_rows
    search.insert(case.space)
    _check_queries(case, search, case.space.n)
    search.delete(np.arange(kept, case.space.n))
    wanted = case.d[:kept] <= case.eps
    wanted[:, kept:] = False
    found = search.within(np.arange(kept), case.eps)
    assert_same_pairs("After delete, within", found, wanted, case.show)


def _check_hierarchy(case: _Case) -> None:
    """Check each shortcut to core distances and spanning forests that the search offers."""
    n = case.space.n
    search = case.search(n)
    core = case.core_distances()
    lists = search.any_nearest(np.arange(n), _K, case.eps)
    _assert_core_distances("any_nearest", kth_distances(lists, _K, n), core, case.show)
    if (found := search.kth_distances(_K, case.eps, case.run)) is not None:
        _assert_core_distances("kth_distances", found, core, case.show)
        core = found  # `minimum_forest` may know this very array.

    # The mutual reachability of each two rows.
    weights = np.maximum(case.distances_within(), np.maximum.outer(core, core))
    if search.finds_minimum_edges:
        _check_minimum_edges(case, search, core, weights)
    if (forest := search.minimum_forest(core, case.eps, case.run)) is not None:
        _check_forest(case, forest, core, weights)
    for ties in (False, True):
        if (blocks := search.skeleton(core, case.eps, ties, case.run)) is not None:
            _check_skeleton(case, Pairs.concatenate(blocks), core, weights, ties)


def _assert_core_distances(what: str, found: Floats, core: Floats, show: Show) -> None:
    assert_none(
        found != core,
        lambda p: f"{what} puts neighbour {_K} of {show(p)} at {found[p]}, not at {core[p]}.",
    )


def _check_minimum_edges(case: _Case, search: Search, core: Floats, weights: Floats) -> None:
    """Deal the rows into a few trees, and ask for each tree's minimum outgoing edge."""
    components = np.arange(len(core)) % _TREES
    outgoing = np.where(components[:, None] != components, weights, np.inf)
    wanted = np.full(_TREES, np.inf)
    np.minimum.at(wanted, components, outgoing.min(axis=1))

    cores = np.flatnonzero(np.isfinite(core))
    forest = Forest(components, core, np.full(_TREES, case.eps))
    edges = Pairs.concatenate(search.minimum_edges(cores, forest, case.run) if len(cores) else [])
    found_weights = np.asarray(edges.distance)
    assert_none(
        found_weights != outgoing[edges.p, edges.q],
        lambda i: (
            f"minimum_edges gives an edge of weight {found_weights[i]} from "
            f"{case.show(edges.p[i])} to {case.show(edges.q[i])}, which is none."
        ),
    )
    found = np.full(_TREES, np.inf)
    np.minimum.at(found, components[edges.p], found_weights)
    assert_none(
        found != wanted,
        lambda tree: (
            f"minimum_edges finds {found[tree]} for the tree of {case.show(tree)}, whose minimum "
            f"outgoing edge weighs {wanted[tree]}."
        ),
    )


def _check_forest(case: _Case, forest: Pairs, core: Floats, weights: Floats) -> None:
    """Fail unless this is a minimum spanning forest, with the true weights and no cycle."""
    assert_none(
        np.asarray(forest.distance) != weights[forest.p, forest.q],
        lambda i: f"minimum_forest gives an edge of {case.show(forest.p[i])} a wrong weight.",
    )
    _check_skeleton(case, forest, core, weights, ties=False)
    # A spanning forest has one edge for each row that is connected to some earlier row.
    is_linked = np.tril(_minimax_distances(weights) < np.inf, -1)
    if forest.size != is_linked.any(axis=1).sum():
        raise AssertionError("minimum_forest has a cycle.")


def _check_skeleton(case: _Case, pairs: Pairs, core: Floats, weights: Floats, ties: bool) -> None:
    """Fail unless these pairs contain a minimum spanning forest.

    They do if, between any two rows, the best path over them has the same heaviest edge as the best
    path over all pairs. That weight is the minimax distance.
    """
    if pairs.distance is None:
        pairs = case.space.close(pairs.p, pairs.q, case.eps)
    edges = reachability(pairs, core).within(case.eps)
    offered = np.full(weights.shape, np.inf)
    np.minimum.at(offered, (edges.p, edges.q), np.asarray(edges.distance))
    offered = np.minimum(offered, offered.T)
    found = _minimax_distances(offered)
    wanted = _minimax_distances(weights)
    assert_none(
        found != wanted,
        lambda p, q: (
            f"skeleton joins {case.show(p)} and {case.show(q)} at {found[p, q]}, but all pairs "
            f"join them at {wanted[p, q]}."
        ),
    )
    if ties:
        in_some_forest = np.isfinite(weights) & (weights == wanted)
        assert_none(
            in_some_forest & (weights > np.maximum.outer(core, core)) & (offered != weights),
            lambda p, q: f"skeleton lost the tied edge of {case.show(p)} and {case.show(q)}.",
        )


def _minimax_distances(weights: Floats) -> Floats:
    """For each two rows, the least possible heaviest edge of a path, by Prim's algorithm."""
    n = len(weights)
    heights = np.zeros((n, n))
    is_reached = np.zeros(n, bool)
    best = np.full(n, np.inf)
    parent = np.zeros(n, np.intp)
    for _ in range(n):
        unreached = np.flatnonzero(~is_reached)
        row = unreached[best[unreached].argmin()]
        through_parent = np.maximum(heights[parent[row], is_reached], best[row])
        heights[row, is_reached] = heights[is_reached, row] = through_parent
        is_reached[row] = True
        is_nearer = weights[row] < best
        best[is_nearer] = weights[row, is_nearer]
        parent[is_nearer] = row
    return heights
