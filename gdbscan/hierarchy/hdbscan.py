"""HDBSCAN (Campello, Moulavi and Sander 2013): the call, its hierarchy, and the selected clusters.

`reachability` finds the spanning forest, and `condensed` has the rules of the selection.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Groups, Rows
from gdbscan.binding import Bound, bind, core_or_count
from gdbscan.data import Key
from gdbscan.distributed.pool import employing
from gdbscan.docstrings import documented
from gdbscan.engine.additive import Additive
from gdbscan.engine.gdbscan import NOISE
from gdbscan.hierarchy.condensed import (
    ROOT,
    CondensedTree,
    Dendrogram,
    SelectionOptions,
    Stabilities,
    condense,
    single_linkage,
    subtree_sums,
    with_ties_in_order,
)
from gdbscan.hierarchy.density import Density, FlatClustering, widest_ball
from gdbscan.hierarchy.parts import spanning_forest
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import MetricOption
from gdbscan.predicates.weights import weight_at_least
from gdbscan.protocols.indexes import Index
from gdbscan.results import fields
from gdbscan.results.base import Column
from gdbscan.results.predictor import Reach
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run, current_run

SelectionRule = Callable[[Stabilities, SelectionOptions, float], Rows]
"""A function like `Stabilities.select`."""

_SUM_ROUNDING = 1e-12  # The share by which a sum of weights may fall short through rounding.


@documented
def hdbscan(
    data: Any,
    min_cluster_size: float = 5,
    min_samples: float | None = None,
    *,
    max_eps: float = math.inf,
    core: Any = None,
    cluster_selection_method: str = "eom",
    cluster_selection_epsilon: float = 0,
    allow_single_cluster: bool = False,
    metric: MetricOption = None,
    key: Key | None = None,
    index: str | Index = "auto",
    by: Any = None,
    where: Any = None,
    weights: Any = None,
    duplicates: str = "count",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
    executor: Any = None,
) -> "Selection":
    """Find the clusters that last longest as the radius shrinks, each at its own density.

    The clusters of DBSCAN at all radii form a tree. HDBSCAN drops the parts that are smaller than
    `min_cluster_size`, and selects from the rest the clusters of greatest total stability.

    Parameters
    ----------
    {data}
    min_cluster_size : float, default 5
        The least number of objects in a cluster or, with `weights`, their least total weight.
    min_samples : float, optional
        The neighbours that a core needs, itself included. By default `min_cluster_size`.
    max_eps : float or timedelta, default infinity
        Nothing further apart is linked. A smaller radius saves time.
    core : core predicate, optional
        In place of `min_samples`. It must stay true as the radius grows.
    cluster_selection_method : {"eom", "leaf"}, default "eom"
        The most stable clusters (excess of mass), or those that split no further.
    cluster_selection_epsilon : float, default 0
        Clusters that part only below this radius stay together.
    allow_single_cluster : bool, default False
        Whether all objects together may be the one cluster.
    {metric}
    {key}
    {index}
    {by}
    {where}
    {weights}
    {duplicates}
    {n_jobs}
    {progress}
    {executor}

    Returns
    -------
    Selection
        A `Clustering` with `probabilities`, `outlier_scores` and the whole `hierarchy`.

    Notes
    -----
    Memory is linear. The time is that of a search for each object's `min_samples` nearest, and of
    a minimum spanning tree: about n log n where an index prunes well, and quadratic at worst.
    Edges of equal weight are removed together, so the order of the rows changes no cluster.

    Examples
    --------
    >>> gd.hdbscan([0, 1, 2, 3, 40, 50, 60, 70, 500], min_cluster_size=3).labels
    array([ 0,  0,  0,  0,  1,  1,  1,  1, -1])

    References
    ----------
    Campello, Moulavi and Sander (2013), "Density-based clustering based on hierarchical density
    estimates".
    """
    ball = widest_ball(max_eps, metric, index)
    options = SelectionOptions(
        min_cluster_size, cluster_selection_method, cluster_selection_epsilon, allow_single_cluster
    ).checked(weighted=weights is not None)
    with Run(n_jobs, progress) as run, employing(executor, run):
        predicate = core_or_count(core, min_samples, min_cluster_size, weights)
        bound = bind(data, ball, predicate, key, by, weights, duplicates, run, where=where)
        core_distances, forest = spanning_forest(bound, run)
        forest, dendrogram = with_ties_in_order(forest, core_distances)
        if core is None:
            min_samples = float(min_cluster_size if min_samples is None else min_samples)
        hierarchy = Hierarchy(bound, core_distances, forest, run.stats(), options, min_samples)
        hierarchy._dendrogram = dendrogram
        return Selection(hierarchy, options)


def _options_field(value: Any, n: int, n_clusters: int) -> SelectionOptions:
    return SelectionOptions(*value).checked(weighted=True)


class Hierarchy(Density, saved_as="Hierarchy"):
    """The single-linkage tree of mutual reachability, which `hdbscan(...).hierarchy` holds.

    It selects and exports clusters without measuring any distance again.

    Attributes
    ----------
    core_distances : ndarray of float64
        By row: the smallest radius at which it is a core, or infinity.
    max_eps : float
        The largest radius at which it can be cut.
    options : named tuple
        The call's `min_cluster_size`, `cluster_selection_method`, `cluster_selection_epsilon` and
        `allow_single_cluster`.
    min_samples : float or None
        None under another core predicate.
    counted : ndarray of bool or None
        Under `duplicates="once"`, the rows that count.
    stats : dict
        The `index` that was used and the `reason`, `distance_calls`, and `seconds` by step.

    Examples
    --------
    >>> hierarchy = gd.hdbscan([0, 1, 2, 10, 12, 14], min_cluster_size=3).hierarchy
    >>> hierarchy.core_distances
    array([2., 1., 2., 4., 2., 4.])
    """

    saved_fields = Density.saved_fields | {
        "options": _options_field,
        "min_samples": lambda value, n, k: None if value is None else float(value),
        "counted": lambda value, n, k: None if value is None else fields.array(value, "b", n),
        "_weights": fields.weights_field,
    }

    def __init__(
        self,
        bound: Bound,
        core: Floats,
        forest: Pairs,
        stats: dict[str, Any],
        options: SelectionOptions,
        min_samples: float | None,
    ) -> None:
        super().__init__(bound, core, forest, stats)
        self.options = options
        self.min_samples = min_samples
        self.counted = bound.counted
        self._weights = bound.weights

    def select(self, min_cluster_size: float | None = None, **options: Any) -> "Selection":
        """Select clusters again from the same tree. What is not given stays as in the call.

        Parameters
        ----------
        min_cluster_size : float, optional
            The least number of objects in a cluster or, with weights, their least total weight.
            It does not change `min_samples`.
        **options
            `cluster_selection_method` ("eom" or "leaf"), `cluster_selection_epsilon` (clusters
            that part only below this radius stay together), and `allow_single_cluster`.

        Returns
        -------
        Selection
            The clusters, found in linear time.

        Examples
        --------
        >>> hierarchy = gd.hdbscan([0, 1, 2, 6, 7, 8, 50, 51, 52], 3, 1).hierarchy
        >>> hierarchy.select(cluster_selection_epsilon=10).labels
        array([0, 0, 0, 0, 0, 0, 1, 1, 1])
        """
        if min_cluster_size is not None:
            options["min_cluster_size"] = min_cluster_size
        for name in options:
            checks.one_of("An option of select", name, SelectionOptions._fields)
        chosen = self.options._replace(**options).checked(weighted=self._weights is not None)
        with Run(self._recipe.n_jobs):
            return Selection(self, chosen)

    def to_linkage(self) -> Floats:
        """Return the tree as SciPy's linkage matrix.

        Returns
        -------
        ndarray of shape (n - 1, 4)
            For each merge: its two parts, its height, and its number of rows. Parts that nothing
            connects merge at infinity.

        Examples
        --------
        >>> gd.hdbscan([0, 1, 5], 2, 1).hierarchy.to_linkage()
        array([[0., 1., 1., 2.],
               [2., 3., 4., 3.]])
        """
        n = len(self.core_distances)
        if n < 2:
            return np.empty((0, 4))
        parent, height = self._dendrogram
        is_row = np.arange(len(parent)) < n
        sizes = subtree_sums(parent, is_row.astype(np.intp), n)
        children = np.argsort(parent[:-1], kind="stable").reshape(-1, 2)
        return np.column_stack([children, height[n:], sizes[n:]])

    def to_networkx(self) -> Any:
        """Return the minimum spanning forest.

        Returns
        -------
        networkx.Graph
            Its nodes are the row numbers, or the nodes of a graph that was clustered. Each has its
            `core_distance`, and each edge its mutual reachability as `weight`.

        Examples
        --------
        >>> gd.hdbscan([0, 1, 5], 2, 1).hierarchy.to_networkx().size(weight="weight")
        5.0
        """
        import networkx

        data = self._recipe.data
        nodes = data.objects if data.are_nodes else range(data.n)
        forest = networkx.Graph()
        for node, core in zip(nodes, self.core_distances.tolist(), strict=True):
            forest.add_node(node, core_distance=core)
        edges = zip(*(np.asarray(column).tolist() for column in self._forest), strict=True)
        forest.add_weighted_edges_from((nodes[p], nodes[q], weight) for p, q, weight in edges)
        return forest

    def __repr__(self) -> str:
        return f"<Hierarchy of {len(self.core_distances):,} objects>"

    def _slack(self, eps: float) -> float:
        """How much the metric forgives of this radius, as `Space.radius` does for a ratio."""
        return self._widest.space.radius(eps) - eps if 0 < eps < math.inf else 0

    def _stabilities(self, min_cluster_size: float) -> Stabilities:
        tree = self._condensed(min_cluster_size)
        return Stabilities(tree, self._masses.astype(float), self._lowest_level())

    def _condensed(self, min_cluster_size: float) -> CondensedTree:
        if not len(self.core_distances):
            return CondensedTree.empty()
        # A size far past the total weight could overflow the integers in which weights are summed.
        if min_cluster_size > 2 * self._masses.sum(dtype=float):
            min_cluster_size = math.inf
        large_enough = weight_at_least(min_cluster_size, self._masses)
        if not isinstance(large_enough, Additive):
            raise ValueError("HDBSCAN takes weights up to 2^61. Divide them all by one number.")
        return condense(self._dendrogram, large_enough, current_run())

    def _lowest_level(self) -> float:
        """The least edge weight above 0, as if a row of weight 2 were two rows with an edge."""
        weights = np.asarray(self._forest.distance)
        levels = (
            weights[weights.searchsorted(0, "right") :][:1],
            self.core_distances[self._masses > 1],
        )
        return min(float(some.min(initial=np.inf, where=some > 0)) for some in levels)

    @functools.cached_property
    def _dendrogram(self) -> Dendrogram:
        return single_linkage(self._forest, self.core_distances)

    @functools.cached_property
    def _masses(self) -> Array:
        """What each row adds to the size of a cluster."""
        masses = self._weights
        if masses is None:
            masses = np.ones(len(self.core_distances), np.intp)
        return masses if self.counted is None else masses * self.counted


class Selection(FlatClustering, saved_as="Selection"):
    """The clusters that HDBSCAN selects. It is a `Clustering` in which all members are cores.

    Attributes
    ----------
    labels : ndarray of int
        The cluster of each row, numbered from 0 by first member. Noise is -1.
    probabilities : ndarray of float64
        By row: how late it leaves its cluster, from 0 (noise) to 1.
    outlier_scores : ndarray of float64
        By row: the GLOSH score, from 0 to 1.
    hierarchy : Hierarchy
        The tree from which they were selected.
    options : named tuple
        The arguments of the selection, as in `Hierarchy`.
    selected : ndarray of int
        By label: its node in `condensed_tree()`.

    Examples
    --------
    >>> result = gd.hdbscan([0, 1, 2, 4, 50, 51, 52], 3, 1)
    >>> result.probabilities
    array([1. , 1. , 1. , 0.5, 1. , 1. , 1. ])
    """

    _density: Hierarchy

    saved_fields = FlatClustering.saved_fields | {
        "options": _options_field,
        "probabilities": fields.scores_field,
        "outlier_scores": fields.scores_field,
        "selected": lambda value, n, k: fields.rows(value, k, 2 * n),
    }
    saved_results = {"_density": "Hierarchy"}  # noqa: RUF012

    def __init__(
        self,
        hierarchy: Hierarchy,
        options: SelectionOptions,
        rule: SelectionRule = Stabilities.select,
    ) -> None:
        self.options = options
        self._density = hierarchy
        total = hierarchy._masses.sum(dtype=float)
        if total < options.min_cluster_size * (1 - _SUM_ROUNDING):
            options = options._replace(allow_single_cluster=False)
        slack = hierarchy._slack(options.cluster_selection_epsilon)
        clusters = rule(self.stabilities, options, slack)
        super().__init__(hierarchy, _numbered_densely(clusters))
        self.probabilities = np.empty(len(clusters))
        self.outlier_scores = np.empty(len(clusters))
        selected = np.zeros(self.n_clusters + 1, np.intp)  # The last is for noise.

        def score(rows: slice) -> None:
            self.probabilities[rows] = self.stabilities.probabilities(clusters, rows)
            self.outlier_scores[rows] = self.stabilities.glosh(rows)
            selected[self.labels[rows]] = clusters[rows]

        current_run().map_slices(score, len(clusters))
        self.selected = selected[:-1]

    @property
    def hierarchy(self) -> Hierarchy:
        """The tree from which the clusters were selected. It selects and cuts again."""
        return self._density

    @functools.cached_property
    def stabilities(self) -> Stabilities:
        """The condensed tree as arrays. `condensed_tree()` is the documented form."""
        return self.hierarchy._stabilities(self.options.min_cluster_size)

    def condensed_tree(self) -> Any:
        """Return the tree of all clusters of at least `min_cluster_size`.

        Returns
        -------
        networkx.DiGraph
            Edges lead from the root 0 to the smaller clusters. Each node has `birth` and `death`
            (as lambdas, one over the radius), `size`, `stability`, `label` (-1 unless it is
            selected), and the `rows` that fall out of it.

        Examples
        --------
        >>> tree = gd.hdbscan([0, 1, 2, 50, 51, 52], 3, 1).condensed_tree()
        >>> dict(tree.nodes(data="size"))
        {0: 6.0, 1: 3.0, 2: 3.0}
        """
        import networkx

        scores = self.stabilities
        labels = {cluster: label for label, cluster in enumerate(self.selected.tolist())}
        rows = Groups(scores.tree.last_cluster, len(scores.birth))
        tree = networkx.DiGraph()
        for cluster, parent in enumerate(scores.tree.parent.tolist()):
            tree.add_node(
                cluster,
                birth=float(scores.birth[cluster]),
                death=float(scores.death[cluster]),
                size=float(scores.size[cluster]),
                stability=float(scores.stability[cluster]),
                label=labels.get(cluster, NOISE),
                rows=rows[cluster].tolist(),
            )
            if cluster != ROOT:
                tree.add_edge(parent, cluster)
        return tree

    def columns(self, names: Sequence[str] | None = None) -> dict[str, Column]:
        return super().columns(names) | {
            "probability": Column(self.probabilities, float),
            "outlier_score": Column(self.outlier_scores, float),
        }

    def _reach(self) -> Reach:
        """A new object joins a cluster below the level of its birth.

        If that is infinite, the limit is the highest level at which one of its members joins.
        """
        tree = self.stabilities.tree
        members = np.flatnonzero(self.is_core)
        exits = tree.exit_level[members]
        highest_exit = np.zeros(self.n_clusters)
        np.maximum.at(highest_exit, self.labels[members], np.where(exits < np.inf, exits, 0))
        birth = tree.birth_level[self.selected]
        limits = np.where(birth < np.inf, np.nextafter(birth, 0), highest_exit)
        hierarchy = self.hierarchy
        return Reach(
            np.append(limits, 0),  # The last is for noise.
            hierarchy.core_distances,
            hierarchy._masses.astype(float),
            hierarchy.min_samples or 1,
        )


def _numbered_densely(clusters: Rows) -> Rows:
    """The same groups of rows, numbered from 0 without gaps. -1 stays."""
    is_used = np.zeros(clusters.max(initial=0) + 2, bool)  # The last is for noise.
    is_used[clusters] = True
    return np.append(np.cumsum(is_used[:-1]) - 1, NOISE)[clusters]
