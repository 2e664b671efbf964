"""The scikit-learn estimators OPTICS and HDBSCAN.

gdbscan computes the ordering or the hierarchy. The clusters are then extracted by scikit-learn's
rules, which differ from gdbscan's in a few corners, so that the estimators can replace its own.
In each `fit`, `given` is X as `fitting.read_input` has checked it. The last two functions hold
scikit-learn's rule of selection. A *level* there is a radius in the condensed tree.
"""

import functools
import math
import numbers
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.lib.recfunctions import unstructured_to_structured
from sklearn import cluster

from gdbscan.arrays import Array, Floats, Groups, Rows, batches
from gdbscan.data import Data, is_sparse
from gdbscan.engine.gdbscan import NOISE, number_clusters
from gdbscan.hierarchy.condensed import ROOT, CondensedTree
from gdbscan.hierarchy.hdbscan import Selection, hdbscan
from gdbscan.hierarchy.optics import optics
from gdbscan.hierarchy.predictor import Prediction, cut_predictor, valley_predictor
from gdbscan.hierarchy.stabilities import SelectionOptions, Stabilities
from gdbscan.predicates.measures import bind_space
from gdbscan.protocols.spaces import Space
from gdbscan.registry import registry
from gdbscan.runtime.run import Run
from gdbscan.sklearn.fitting import (
    Input,
    constraints_with_any_metric,
    falls_back_to,
    fit_by_sklearn,
    fitted_result,
    pick_rows,
    read_input,
    run_options,
)
from gdbscan.sklearn.metrics import hierarchy_metric

# scikit-learn's labels for rows that hold an infinity, or a NaN.
_INFINITE = -2
_MISSING = -3
_SKLEARN_ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
# A row of scikit-learn's dendrogram.
_MERGE = np.dtype(
    [("left_node", int), ("right_node", int), ("value", float), ("cluster_size", int)]
)


class OPTICS(cluster.OPTICS):
    """`sklearn.cluster.OPTICS` for any objects: gdbscan's ordering, with scikit-learn's cuts.

    Parameters
    ----------
    min_samples : int or float, default 5
        The neighbours that a core needs, itself included. A float is a share of all rows.
    max_eps : float, default infinity
        The largest radius. A smaller one saves time.
    metric : str, callable or Measure, default "minkowski"
        Any of scikit-learn's metrics or of gdbscan's. If X holds no numbers, the default follows
        the objects, such as Levenshtein for strings.
    metric_params : dict, optional
        Further arguments of the metric.
    p : float, default 2
        The power of the Minkowski metric.
    cluster_method : {"xi", "dbscan"}, default "xi"
        Whether clusters are the plot's steep valleys, or those at one radius.
    eps : float, optional
        The radius for "dbscan". By default `max_eps`.
    xi : float, default 0.05
        For "xi": the share by which a step must rise or fall to be steep.
    predecessor_correction : bool, default True
        For "xi": whether a valley leaves out last rows that were reached from outside it.
    min_cluster_size : int or float, optional
        For "xi": the least number, or share, of rows in a cluster. By default `min_samples`.
    algorithm : str, default "auto"
        It has no effect.
    leaf_size : int, default 30
        It has no effect.
    memory : str or joblib.Memory, optional
        It has no effect.
    n_jobs : int, optional
        The number of threads. None is one, outside a joblib context, and -1 is all cores.

    Attributes
    ----------
    labels_ : ndarray of int
        The cluster of each row. Noise is -1.
    ordering_ : ndarray of int
        The rows in the cluster ordering.
    reachability_, core_distances_ : ndarray of float64
        By row.
    predecessor_ : ndarray of int
        By row: the row from which it was reached, or -1.
    cluster_hierarchy_ : ndarray of int
        For "xi": the first and last position in the ordering of each cluster, nested ones first.
    result_ : Ordering or None
        gdbscan's own result. It is None if scikit-learn's code ran, as it does for a precomputed
        matrix that is not symmetric.
    n_features_in_ : int
        The number of columns, if X has any.
    feature_names_in_ : ndarray of str
        Their names, if they have any.

    Notes
    -----
    Memory is linear. The time is about n log n where an index prunes well, and quadratic at worst.

    Examples
    --------
    >>> OPTICS(min_samples=2).fit_predict(["anna", "anne", "robert", "roberta"])
    array([0, 0, 1, 1])

    References
    ----------
    Ankerst, Breunig, Kriegel and Sander (1999), "OPTICS: ordering points to identify the
    clustering structure".
    """

    _parameter_constraints: ClassVar = constraints_with_any_metric(cluster.OPTICS)

    @falls_back_to(cluster.OPTICS)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Order X, and extract its clusters.

        Parameters
        ----------
        X : array, sparse matrix, data frame, sequence or graph
            Rows of numbers, any other objects, or the distances under `metric="precomputed"`.
        y : None
            It is ignored.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> OPTICS(min_samples=2).fit([[0], [50], [1], [51]]).ordering_
        array([0, 2, 1, 3])
        """
        self._validate_params()
        eps = self.max_eps if self.eps is None else self.eps
        if self.cluster_method == "dbscan" and eps > self.max_eps:
            raise ValueError(f"Specify an epsilon smaller than {self.max_eps}. Got {eps}.")
        given = read_input(self, X, self.metric, dtype=np.float64)
        if isinstance(self.min_samples, numbers.Integral):
            min_samples = int(self.min_samples)
        else:
            min_samples = max(2, int(self.min_samples * given.n))
        _check_enough_rows(min_samples, given.n)
        metric = hierarchy_metric(self, given.checked, given.is_numeric)
        result = optics(
            given.objects, min_samples, max_eps=self.max_eps, metric=metric, **run_options(self)
        )
        self.result_ = result
        self.ordering_ = result.order.copy()
        self.reachability_ = result.reachability.copy()
        self.core_distances_ = result.core_distances.copy()
        self.predecessor_ = result.predecessor.copy()
        if np.isinf(self.reachability_).all():
            warnings.warn(
                "All reachability values are inf. Set a larger max_eps or all data will be "
                "considered outliers.",
                stacklevel=3,
            )
        recipe = result._recipe  # The record of the call, from which `predict` searches.
        plot = {"reachability": self.reachability_, "ordering": self.ordering_}
        if self.cluster_method == "dbscan":
            self.labels_ = cluster.cluster_optics_dbscan(
                **plot, core_distances=self.core_distances_, eps=eps
            )
            self._predictor = cut_predictor(recipe, self.labels_, result.core_distances, float(eps))
            return self
        with np.errstate(divide="ignore"):  # Equal objects have the reachability 0.
            self.labels_, self.cluster_hierarchy_ = cluster.cluster_optics_xi(
                **plot,
                predecessor=self.predecessor_,
                min_samples=min_samples,
                min_cluster_size=self.min_cluster_size,
                xi=self.xi,
                predecessor_correction=self.predecessor_correction,
            )
        self._predictor = valley_predictor(recipe, self.labels_, result.order, result.reachability)
        return self

    def predict(self, X: Any) -> Rows:
        """Label new rows. The clusters do not change, and a fitted row gets its own label back.

        Parameters
        ----------
        X : array, sparse matrix, data frame, sequence or graph
            Like those of `fit`. Under `metric="precomputed"`, their distances to the fitted rows.

        Returns
        -------
        ndarray of int
            The label of each row, or -1. For "xi", it is that of the nearest fitted row, if that is
            within the highest reachability inside its cluster. For "dbscan", it is that of the
            nearest core within `eps`.

        Examples
        --------
        >>> OPTICS(min_samples=2).fit([[0], [2], [50], [52]]).predict([[51], [20]])
        array([ 1, -1])
        """
        fitted_result(self)
        given = read_input(self, X, self.metric, reset=False, dtype=np.float64)
        with Run(**run_options(self)) as run:
            return self._predictor(given.objects, None, run)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags


class HDBSCAN(cluster.HDBSCAN):
    """`sklearn.cluster.HDBSCAN` for any objects, with clusters that no order of the rows changes.

    Parameters
    ----------
    min_cluster_size : int, default 5
        The least number of rows in a cluster.
    min_samples : int, optional
        The neighbours that a core needs, itself included. By default `min_cluster_size`.
    cluster_selection_epsilon : float, default 0
        Clusters that part only below this radius stay together.
    max_cluster_size : int, optional
        For "eom": no larger cluster is selected.
    metric : str, callable or Measure, default "euclidean"
        Any of scikit-learn's metrics or of gdbscan's. If X holds no numbers, the default follows
        the objects, such as Levenshtein for strings.
    metric_params : dict, optional
        Further arguments of the metric.
    alpha : float, default 1
        A divisor of the distances. Under any other value, scikit-learn's own code runs.
    algorithm : str, default "auto"
        The name of a registered index, such as "hnsw" of the plugin gdbscan-faiss. Each of
        scikit-learn's own values leaves the choice to gdbscan.
    leaf_size : int, default 40
        It has no effect.
    n_jobs : int, optional
        The number of threads. None is one, outside a joblib context, and -1 is all cores.
    cluster_selection_method : {"eom", "leaf"}, default "eom"
        The most stable clusters (excess of mass), or those that split no further.
    allow_single_cluster : bool, default False
        Whether all rows together may be the one cluster.
    store_centers : {"centroid", "medoid", "both"}, optional
        Which centres to compute. Only numbers have a centroid.
    copy : bool
        It has no effect, as the input is never changed.

    Attributes
    ----------
    labels_ : ndarray of int
        The cluster of each row. Noise is -1, a row with an infinity -2, and one with a NaN -3.
    probabilities_ : ndarray of float64
        By row: how late it leaves its cluster, from 0 (noise) to 1.
    centroids_, medoids_ : ndarray or list
        By label, if `store_centers` asks for them. Rows count by their probabilities.
    result_ : Selection or None
        gdbscan's own result, for the finite rows. It is None if scikit-learn's code ran.
    n_features_in_ : int
        The number of columns, if X has any.
    feature_names_in_ : ndarray of str
        Their names, if they have any.

    Notes
    -----
    Memory is linear. The time is about n log n where an index prunes well, and quadratic at worst.
    A medoid takes time quadratic in the size of its cluster.

    Examples
    --------
    >>> names = ["anna", "anne", "ann", "robert", "roberta", "roberto"]
    >>> HDBSCAN(min_cluster_size=3, store_centers="medoid").fit(names).medoids_
    ['anna', 'robert']

    References
    ----------
    Campello, Moulavi and Sander (2013), "Density-based clustering based on hierarchical density
    estimates".
    """

    _parameter_constraints: ClassVar = constraints_with_any_metric(cluster.HDBSCAN) | {
        "algorithm": [str]
    }

    @falls_back_to(cluster.HDBSCAN)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster X.

        Parameters
        ----------
        X : array, sparse matrix, data frame, sequence or graph
            Rows of numbers, any other objects, or the distances under `metric="precomputed"`.
        y : None
            It is ignored.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> HDBSCAN(min_cluster_size=2).fit([[0], [1], [50], [51], [np.nan]]).labels_
        array([ 0,  0,  1,  1, -3])
        """
        self._validate_params()
        index = _index_for(self.algorithm)
        self.__dict__.pop("_single_linkage_tree_", None)  # An earlier fit may have left it.
        if self.alpha != 1:  # gdbscan has no such variant.
            fit_by_sklearn(cluster.HDBSCAN, self, X)
            return self
        if self.metric == "precomputed" and self.store_centers:
            raise ValueError("Cannot store centers when using a precomputed distance matrix.")
        given = read_input(self, X, self.metric, dtype=np.float64, ensure_all_finite=False)
        labels = self._marked_non_finite(given)
        given = _finite_rows(given, labels)
        metric = hierarchy_metric(self, given.checked, given.is_numeric)
        _check_enough_rows(self.min_samples or self.min_cluster_size, given.n)
        result = hdbscan(
            given.objects,
            self.min_cluster_size,
            self.min_samples,
            cluster_selection_method=self.cluster_selection_method,
            cluster_selection_epsilon=self.cluster_selection_epsilon,
            allow_single_cluster=self.allow_single_cluster,
            metric=metric,
            index=index,
            **run_options(self),
        )
        # With these options the two libraries' rules differ, so select again by scikit-learn's.
        if self.max_cluster_size or self.cluster_selection_epsilon or self.allow_single_cluster:
            hierarchy = result.hierarchy
            hierarchy.max_cluster_size = self.max_cluster_size
            result = Selection(hierarchy, result.options, self.max_cluster_size, _select_as_sklearn)
        self.result_ = result
        labels[labels == NOISE] = result.labels
        self.labels_ = labels
        self.probabilities_ = _for_all_rows(result.probabilities, labels, infinite=0)
        if self.store_centers:
            self._store_centers(given, metric, result.labels, result.probabilities)
        return self

    def predict(self, X: Any, *, scores: bool = False) -> Any:
        """Label new rows by where they would attach to the fitted hierarchy, which does not change.

        Parameters
        ----------
        X : array, sparse matrix, data frame, sequence or graph
            Like those of `fit`. Under `metric="precomputed"`, their distances to the fitted rows.
        scores : bool, default False
            Whether to return strengths and outlier scores too.

        Returns
        -------
        ndarray of int, or a named tuple
            The label of each row, as in `labels_`. A fitted row gets its own label back. With
            `scores`, the arrays `labels`, `strengths` (like `probabilities_`) and `outlier_scores`.
            A row with an infinity has the scores 0 and 1, and one with a NaN has NaN.

        Examples
        --------
        >>> HDBSCAN(min_cluster_size=2).fit([[0], [1], [50], [51]]).predict([[49], [900]])
        array([ 1, -1])
        """
        result: Selection = fitted_result(self)
        given = read_input(
            self, X, self.metric, reset=False, dtype=np.float64, ensure_all_finite=False
        )
        labels = self._marked_non_finite(given)
        objects = _finite_rows(given, labels).objects
        if not scores:
            labels[labels == NOISE] = result.predict(objects, progress=False)
            return labels
        found = result.predict(objects, scores=True, progress=False)
        labels[labels == NOISE] = found.labels
        strengths = _for_all_rows(found.strengths, labels, infinite=0)
        outlier_scores = _for_all_rows(found.outlier_scores, labels, infinite=1)
        return Prediction(labels, strengths, outlier_scores)

    def membership_vectors(self) -> Floats:
        """Return how strongly each fitted row belongs to each cluster.

        Returns
        -------
        ndarray of shape (n, n_clusters)
            Those of `Selection.membership_vectors`. A row with an infinity has zeros, and one with
            a NaN has NaN.

        Examples
        --------
        >>> HDBSCAN(min_cluster_size=2).fit([[0], [1], [4], [5]]).membership_vectors()[1].round(2)
        array([0.9, 0.1])
        """
        result: Selection = fitted_result(self, "give membership vectors")
        return _for_all_rows(result.membership_vectors(progress=False), self.labels_, infinite=0)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Rows:
        """Cut the fitted hierarchy just below a radius, as DBSCAN* does, with no border objects.

        Parameters
        ----------
        cut_distance : float
            Rows are linked if their mutual reachability is less than this.
        min_cluster_size : int, default 5
            Smaller clusters become noise.

        Returns
        -------
        ndarray of int
            The label of each row, found in linear time.

        Examples
        --------
        >>> HDBSCAN(min_cluster_size=2).fit([[0], [1], [50], [55]]).dbscan_clustering(2, 2)
        array([ 0,  0, -1, -1])
        """
        if self.result_ is None:
            return super().dbscan_clustering(cut_distance, min_cluster_size)
        parts = self.result_.hierarchy.cut(math.nextafter(cut_distance, 0), "noise").labels
        # A row that is no core is a part of its own, and so a cluster if the least size is 1.
        is_alone = parts == NOISE
        parts[is_alone] = parts.max() + 1 + np.arange(is_alone.sum())
        is_large = np.bincount(parts)[parts] >= min_cluster_size
        labels = self.labels_.copy()
        was_finite = labels >= NOISE
        labels[was_finite] = number_clusters(parts, is_large)
        return labels

    @functools.cached_property
    def _single_linkage_tree_(self) -> Array:
        """The dendrogram of the finite rows. It is private in scikit-learn, yet widely read."""
        return unstructured_to_structured(self.result_.hierarchy.to_linkage(), _MERGE)

    def _marked_non_finite(self, given: Input) -> Rows:
        """Labels that mark the rows with an infinity or a NaN. All other rows have -1."""
        labels = np.full(given.n, NOISE)
        if given.is_numeric and self.metric != "precomputed":
            with np.errstate(invalid="ignore"):
                # As in scikit-learn, a row's sum shows whether it holds an infinity or a NaN.
                sums = np.asarray(given.checked.sum(axis=1)).ravel()
            labels[np.isinf(sums)] = _INFINITE
            labels[np.isnan(sums)] = _MISSING
        return labels

    def _store_centers(self, given: Input, metric: Any, labels: Rows, strength: Floats) -> None:
        X = given.checked
        groups = Groups(labels + 1)
        clusters = [groups[label] for label in range(1, len(groups))]
        if self.store_centers != "medoid":
            if not given.is_numeric:
                raise ValueError("Only numbers have a centroid. Pass store_centers='medoid'.")
            centroids = [strength[rows] @ X[rows] / strength[rows].sum() for rows in clusters]
            self.centroids_ = np.reshape(centroids, (-1, X.shape[1]))
        if self.store_centers != "centroid":
            space = bind_space(metric, Data(given.objects), Run())
            medoid_rows = [_medoid(space, rows, strength) for rows in clusters]
            medoids = pick_rows(X, np.array(medoid_rows, np.intp))
            self.medoids_ = medoids.toarray() if is_sparse(medoids) else medoids


def _finite_rows(given: Input, labels: Rows) -> Input:
    """The input without the rows whose labels mark an infinity or a NaN."""
    is_finite = labels >= NOISE
    return given if is_finite.all() else given.take(np.flatnonzero(is_finite))


def _for_all_rows(values: Floats, labels: Rows, infinite: float) -> Floats:
    """The values of the finite rows, with `infinite` or NaN put in for those that `labels` mark."""
    spread = np.full((len(labels), *values.shape[1:]), float(infinite))
    spread[labels == _MISSING] = np.nan
    spread[labels >= NOISE] = values
    return spread


def _index_for(algorithm: str) -> str:
    """The name of the index that `algorithm` asks for."""
    if algorithm in _SKLEARN_ALGORITHMS:
        return "auto"
    registry.lookup("index", algorithm)  # This refuses an unknown name.
    return algorithm


def _check_enough_rows(min_samples: Any, n: int) -> None:
    if n < 2 or min_samples > n:
        raise ValueError(
            f"min_samples ({min_samples}) must be at most the number of samples, and that must be "
            f"more than one, but n_samples={n}."
        )


def _medoid(space: Space, rows: Rows, strength: Floats) -> int:
    """The one of these rows whose distances to the others, weighted by strength, sum to least."""
    space = space.take(rows)
    strength = strength[rows]
    positions = np.arange(len(rows))
    sums = np.zeros(len(rows))
    for batch in batches(np.full(len(rows), len(rows))):
        p, q, distance = space.within(positions[batch], positions, math.inf)
        sums += np.bincount(p, np.asarray(distance) * strength[q], len(rows))
    return int(rows[sums.argmin()])


def _select_as_sklearn(
    scores: Stabilities, options: SelectionOptions, max_cluster_size: float, slack: float
) -> Rows:
    """Each row's cluster in the condensed tree, or -1, by scikit-learn's rules.

    They differ from those of `Stabilities.select` in when the root may be selected and which rows
    it keeps, in a cluster that is born at exactly epsilon, and in that `max_cluster_size` binds
    only the excess of mass. Levels that differ by no more than `slack` count as equal.
    """
    tree = scores.tree
    epsilon = options.cluster_selection_epsilon
    if options.cluster_selection_method == "eom":
        sizes = scores.size.copy()
        sizes[ROOT] = sizes[1:][tree.parent[1:] == ROOT].sum()  # Only its child clusters count.
        is_allowed = sizes <= max_cluster_size
        is_allowed[ROOT] &= bool(options.allow_single_cluster)
        is_chosen = scores.most_stable(is_allowed)
    else:
        is_chosen = tree.is_leaf
        is_chosen[ROOT] = False  # The root is no leaf, even if it has no children.
    clusters = scores.clusters_of_rows(is_chosen)
    if epsilon:
        clusters = _merged_below(tree, clusters, epsilon, slack, options.allow_single_cluster)
    if (clusters == ROOT).any():
        # A single cluster keeps the rows that stay until epsilon, or else until its end.
        stays = tree.exit_level <= epsilon + slack if epsilon else scores.exit >= scores.death[ROOT]
        clusters[~stays] = NOISE
    return clusters


def _merged_below(
    tree: CondensedTree, clusters: Rows, epsilon: float, slack: float, may_be_root: bool
) -> Rows:
    """Each row's cluster, once those born below epsilon give way to an ancestor born above it."""
    birth = tree.birth_level.tolist()
    is_chosen = [False] * len(birth)
    gives_way = [False] * len(birth)
    for node in np.unique(clusters[clusters != NOISE]).tolist():
        is_chosen[node] = True
        gives_way[node] = birth[node] < epsilon - slack
    # A cluster born at epsilon exactly stays, even within another that is selected.
    stays = (clusters != NOISE) & ~np.array(gives_way)[clusters]
    for node, parent in tree.bottom_up():
        if gives_way[node] and (parent != ROOT or may_be_root):
            is_chosen[parent] = True
            gives_way[parent] = birth[parent] <= epsilon + slack
    return np.where(stays, clusters, tree.topmost(is_chosen)[tree.last_cluster])
