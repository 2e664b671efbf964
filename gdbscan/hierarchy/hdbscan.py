"""HDBSCAN (Campello, Moulavi and Sander 2013): the function, its `Hierarchy`, and a `Selection`.

The function finds each row's core distance and a minimum spanning forest (`parts`), which make the
hierarchy. A selection condenses that forest into a tree of clusters (`condensed`), and picks the
most stable of them (`stabilities`). A *level* is a radius in that tree, and its *lambda* is one
over it. The *mutual reachability* of two rows, which weighs the forest's edges, is the greatest of
their distance and their two core distances. `predictor` does the work of `predict`.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Groups, Rows
from gdbscan.binding import Bound, bind, core_or_count
from gdbscan.data import Data, Key
from gdbscan.distributed.pool import employing
from gdbscan.docstrings import documented
from gdbscan.engine.additive import Additive
from gdbscan.engine.gdbscan import NOISE
from gdbscan.hierarchy.condensed import ROOT, CondensedTree, condense
from gdbscan.hierarchy.dendrogram import single_linkage, subtree_sums
from gdbscan.hierarchy.density import Density, FlatClustering, widest_ball
from gdbscan.hierarchy.membership import membership_vectors
from gdbscan.hierarchy.parts import spanning_forest
from gdbscan.hierarchy.predictor import CoreRule, Prediction, SelectionPredictor
from gdbscan.hierarchy.stabilities import (
    SUM_ROUNDING,
    SelectionOptions,
    Stabilities,
    check_max_cluster_size,
    lowest_level,
)
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import MetricOption
from gdbscan.predicates.weights import weight_at_least
from gdbscan.protocols.indexes import Index
from gdbscan.results import fields
from gdbscan.results.base import Column
from gdbscan.results.recipe import Recipe
from gdbscan.results.views import recall_note
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run, current_run

SelectionRule = Callable[[Stabilities, SelectionOptions, float, float], Rows]
"""From the options, the largest size and the slack of epsilon, each row's selected cluster or -1.

The default is `Stabilities.select`. The scikit-learn estimator passes that library's rule instead.
"""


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
    max_cluster_size: float | None = None,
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
    max_cluster_size : float, optional
        No cluster of more objects or, with `weights`, of more weight is selected. The clusters
        inside such a one take its place, and if there are none its objects are noise.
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
    check_max_cluster_size(max_cluster_size, min_cluster_size)
    with Run(n_jobs, progress) as run, employing(executor, run):
        predicate = core_or_count(core, min_samples, min_cluster_size, weights)
        bound = bind(data, ball, predicate, key, by, weights, duplicates, run, where=where)
        core_distances, forest = spanning_forest(bound, run)
        if core is None:
            min_samples = float(min_cluster_size if min_samples is None else min_samples)
        hierarchy = Hierarchy(
            bound, core_distances, forest, run.stats(), options, max_cluster_size, min_samples
        )
        return Selection(hierarchy, options, max_cluster_size)


def _options_field(value: Any, n: int, n_clusters: int) -> SelectionOptions:
    return SelectionOptions(*value).checked(weighted=True)


def _optional_number_field(value: Any, n: int, n_clusters: int) -> float | None:
    return None if value is None else float(value)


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
    max_cluster_size : float or None
        That of the call.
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

    max_cluster_size: float | None = None

    # The attributes that a file stores, each with a function `(value, n_rows, n_clusters)` that
    # checks it on loading.
    saved_fields = Density.saved_fields | {
        "options": _options_field,
        "max_cluster_size": _optional_number_field,
        "min_samples": _optional_number_field,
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
        max_cluster_size: float | None,
        min_samples: float | None,
    ) -> None:
        super().__init__(bound, core, forest, stats)
        self.options = options
        self.max_cluster_size = max_cluster_size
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
            that part only below this radius stay together), `allow_single_cluster`, and
            `max_cluster_size` (None for no limit).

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
            checks.one_of("An option of select", name, (*self.options._fields, "max_cluster_size"))
        max_cluster_size = options.pop("max_cluster_size", self.max_cluster_size)
        chosen = self.options._replace(**options).checked(weighted=self._weights is not None)
        check_max_cluster_size(max_cluster_size, chosen.min_cluster_size)
        with Run(self._recipe.n_jobs):
            return Selection(self, chosen, max_cluster_size)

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
        parent, height = single_linkage(self._forest, self.core_distances)
        is_row = np.arange(len(parent)) < n
        sizes = subtree_sums(parent, is_row.astype(np.intp), n)
        # Each merge has two children, so sorting the nodes by parent lists them in pairs.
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
        return f"<Hierarchy of {len(self.core_distances):,} objects{recall_note(self.stats)}>"

    def _slack(self, eps: float) -> float:
        """How far above eps a level may be and still equal it, for a metric that rounds ratios."""
        return self._widest.space.radius(eps) - eps if 0 < eps < math.inf else 0

    def _stabilities(self, min_cluster_size: float) -> Stabilities:
        """The condensed tree for this least size of a cluster, with its scores."""
        run = current_run()
        core = self.core_distances
        if len(core):
            tree = condense(self._forest, core, self._size_test(min_cluster_size), run)
        else:
            tree = CondensedTree.empty()
        lowest = lowest_level(self._forest, core, self._row_weights)
        return Stabilities(tree, self._row_weights, lowest, run)

    def _size_test(self, min_cluster_size: float) -> Additive:
        """The test that some rows are enough for a cluster, with their weights as integers."""
        n = len(self.core_distances)
        if self._weights is None and self.counted is None:
            return Additive(np.ones(n, np.intp), int(min(min_cluster_size, n + 1)))
        # A size far past the total weight could overflow the integers in which weights are summed.
        if min_cluster_size > 2 * float(self._row_weights.sum()):
            min_cluster_size = math.inf
        weights = np.ones(n, np.intp) if self._weights is None else self._weights
        if self.counted is not None:
            weights = weights * self.counted
        large_enough = weight_at_least(min_cluster_size, weights)
        if not isinstance(large_enough, Additive):
            raise ValueError("HDBSCAN takes weights up to 2^61. Divide them all by one number.")
        return large_enough

    @functools.cached_property
    def _row_weights(self) -> Floats:
        """What each row adds to the size of a cluster."""
        n = len(self.core_distances)
        weights = np.ones(n) if self._weights is None else self._weights.astype(float)
        return weights if self.counted is None else weights * self.counted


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
    max_cluster_size : float or None
        That of the selection.
    selected : ndarray of int
        By label: its node in `condensed_tree()`.

    Examples
    --------
    >>> result = gd.hdbscan([0, 1, 2, 4, 50, 51, 52], 3, 1)
    >>> result.probabilities
    array([1. , 1. , 1. , 0.5, 1. , 1. , 1. ])
    """

    _density: Hierarchy
    max_cluster_size: float | None = None

    saved_fields = FlatClustering.saved_fields | {
        "options": _options_field,
        "max_cluster_size": _optional_number_field,
        "probabilities": fields.scores_field,
        "outlier_scores": fields.scores_field,
        "selected": lambda value, n, k: fields.rows(value, k, 2 * n),
    }
    # A file stores the whole hierarchy inside the selection.
    saved_results = {"_density": "Hierarchy"}  # noqa: RUF012

    def __init__(
        self,
        hierarchy: Hierarchy,
        options: SelectionOptions,
        max_cluster_size: float | None,
        rule: SelectionRule = Stabilities.select,
    ) -> None:
        self.options = options
        self.max_cluster_size = max_cluster_size
        self._density = hierarchy
        # All rows together cannot be the one cluster if even they weigh too little.
        if hierarchy._row_weights.sum() < options.min_cluster_size * (1 - SUM_ROUNDING):
            options = options._replace(allow_single_cluster=False)
        slack = hierarchy._slack(options.cluster_selection_epsilon)
        # By row: its selected node of the condensed tree, or -1. The base class makes the labels.
        nodes = rule(self.stabilities, options, max_cluster_size or math.inf, slack)
        super().__init__(hierarchy, _numbered_densely(nodes))
        self.probabilities, self.outlier_scores = self.stabilities.row_scores(nodes, current_run())
        self.selected = _node_by_label(nodes, self.labels, self.n_clusters)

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

    @documented
    def membership_vectors(self, *, progress: ProgressOption = None) -> Floats:
        """Return how strongly each row belongs to each cluster.

        A row's memberships are in proportion to the inverse square of its mutual reachability to
        each cluster. That to its own cluster is its core distance. That to another is measured to
        the nearest of up to 16 members, which are evenly spaced in their order by value.

        Parameters
        ----------
        {progress}

        Returns
        -------
        ndarray of shape (n, n_clusters)
            Numbers from 0 to 1. Those of a member add up to 1, and the largest is that of its
            label. Those of a noise row add up to 1 less its outlier score. A cluster that is out
            of reach under `max_eps`, `by` or `where` gets 0.

        Notes
        -----
        Each entry costs up to 16 distances.

        Examples
        --------
        >>> result = gd.hdbscan([0, 1, 2, 10, 11, 12, 30], min_cluster_size=3)
        >>> result.membership_vectors()[[0, 3, 6]].round(2)
        array([[0.96, 0.04],
               [0.06, 0.94],
               [0.03, 0.07]])
        """
        hierarchy = self.hierarchy
        with Run(hierarchy._recipe.n_jobs, progress) as run:
            return membership_vectors(
                hierarchy._recipe, self.labels, hierarchy.core_distances, self.outlier_scores, run
            )

    @overload
    def predict(
        self,
        objects: Any,
        *,
        scores: Literal[False] = False,
        by: Any = None,
        progress: ProgressOption = None,
    ) -> Rows: ...

    @overload
    def predict(
        self,
        objects: Any,
        *,
        scores: Literal[True],
        by: Any = None,
        progress: ProgressOption = None,
    ) -> Prediction: ...

    @documented
    def predict(
        self,
        objects: Any,
        *,
        scores: bool = False,
        by: Any = None,
        progress: ProgressOption = None,
    ) -> Rows | Prediction:
        """Label new objects by where they would attach to the hierarchy. Nothing changes.

        Among the rows within its own core distance, an object attaches to the one of least mutual
        reachability. It joins that row's cluster if it attaches below the radius at which the
        cluster split off. An object that was clustered gets its own label and scores back.

        Parameters
        ----------
        objects : sequence, array, series, data frame, sparse matrix or graph
            Objects of the kind that was clustered. The call's metric, `key`, `by` and `where`
            apply to them.
        scores : bool, default False
            Whether to return strengths and outlier scores too.
        by : a value for each object, optional
            Their groups. It is needed if the call had a list of groups.
        {progress}

        Returns
        -------
        ndarray of int, or a named tuple
            A label for each object, or -1. With `scores`, the arrays `labels`, `strengths` and
            `outlier_scores`. The last two are defined as `probabilities` and `outlier_scores` are.

        Notes
        -----
        It costs a search for each object's `min_samples` nearest rows, so pass many at a time.

        Examples
        --------
        >>> result = gd.hdbscan([0, 1, 2, 50, 51, 52], 3, 1)
        >>> result.predict([4, 900])
        array([ 0, -1])
        >>> labels, strengths, outlier_scores = result.predict([1.5, 4], scores=True)
        >>> strengths
        array([1. , 0.5])
        """
        with Run(self.hierarchy._recipe.n_jobs, progress) as run:
            if scores:
                return self._scoring_predictor.with_scores(objects, by, run)
            return self._predictor(objects, by, run)

    def restore(self, stored: Mapping[str, Any], data: Data, recipe: Recipe | None) -> None:
        """Load the attributes from a file."""
        super().restore(stored, data, recipe)
        # Only a file of format 1 has no version. It numbered tied nodes of the tree in any order,
        # so its `selected` may not fit the tree that is computed now.
        if self.package_version is None:
            self.selected = self.stabilities.tree.smallest_clusters(self.labels)

    def columns(self, names: Sequence[str] | None = None) -> dict[str, Column]:
        """The columns that the command line adds to the user's table."""
        return super().columns(names) | {
            "probability": Column(self.probabilities, float),
            "outlier_score": Column(self.outlier_scores, float),
        }

    @functools.cached_property
    def _predictor(self) -> SelectionPredictor:
        return self._new_predictor(places_noise=False)

    @functools.cached_property
    def _scoring_predictor(self) -> SelectionPredictor:
        return self._new_predictor(places_noise=True)

    def _new_predictor(self, places_noise: bool) -> SelectionPredictor:
        hierarchy = self.hierarchy
        # Under another core predicate there is no `min_samples`. With 1, a new object attaches to
        # its nearest row.
        min_samples = hierarchy.min_samples or 1
        cores = CoreRule(hierarchy.core_distances, hierarchy._row_weights, min_samples)
        return SelectionPredictor(
            hierarchy._recipe, self.labels, cores, self.stabilities, self.selected, places_noise
        )


def _numbered_densely(clusters: Rows) -> Rows:
    """The same groups of rows, numbered without gaps: [5, -1, 2, 5] gives [1, -1, 0, 1]."""
    is_used = np.zeros(clusters.max(initial=0) + 2, bool)  # The last is for noise.
    is_used[clusters] = True
    return np.append(np.cumsum(is_used[:-1]) - 1, NOISE)[clusters]


def _node_by_label(nodes: Rows, labels: Rows, n_clusters: int) -> Rows:
    """By label: the node that its rows have in `nodes`."""
    node_of_label = np.zeros(n_clusters + 1, np.intp)  # The last is for noise.

    def note(rows: slice) -> None:
        node_of_label[labels[rows]] = nodes[rows]

    current_run().map_slices(note, len(nodes))
    return node_of_label[:-1]
