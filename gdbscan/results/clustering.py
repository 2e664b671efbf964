"""`Clustering`, the result of a run: a label for each row, and the questions that it can answer.

This file has the public methods and their checks. The work of the larger ones is done elsewhere:
`predictor` (predict), `filling`, `splitting`, `chains` (explain), `representatives`, `scores` and
`views`. Those that search for neighbours again do so through the result's `Recipe`, the record of
the call that made it.

A few results, such as LSDBC's, have no recipe. They are given balls that only measure distances,
which is enough for `representatives` and `filled`. A file or a pickle cannot hold those balls, and
stores these two answers in their place.
"""

import copy
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Groups, Mask, Rows
from gdbscan.data import Data
from gdbscan.docstrings import documented
from gdbscan.engine.gdbscan import NOISE
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Ball
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results import fields, views
from gdbscan.results.base import Column, Result
from gdbscan.results.chains import chain
from gdbscan.results.filling import filled_labels
from gdbscan.results.predictor import Predictor
from gdbscan.results.recipe import Recipe
from gdbscan.results.representatives import confined, representatives
from gdbscan.results.scores import Truth
from gdbscan.results.splitting import Origins, split_labels
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run


class Clustering(Result, saved_as="Clustering"):
    """Which cluster each object is in. Arrays are in the order of the input's rows.

    The clustering functions make these. A result is a snapshot: later changes to the input's
    container do not show in it.

    Attributes
    ----------
    labels : ndarray of int
        The cluster of each row, numbered from 0 by first core. Noise is -1.
    is_core : ndarray of bool
        Whether each row is a core.
    n_clusters : int
        The number of clusters, apart from noise.
    stats : dict
        The `index` that was used and the `reason`, `distance_calls`, and `seconds` by step.

    Examples
    --------
    >>> result = gd.dbscan(["cat", "cot", "cog", "zebra"], 1, 3)
    >>> result
    <Clustering of 4 objects in 1 cluster: 1 core, 2 border, 1 noise; largest 3>
    >>> result.labels
    array([ 0,  0,  0, -1])
    """

    labels: Rows
    is_core: Mask
    n_clusters: int
    _given_balls: Neighborhoods | None = None  # What it has in place of a recipe, if anything.

    saved_fields = Result.saved_fields | {
        "labels": lambda value, n, n_clusters: fields.rows(value, n, n_clusters, NOISE),
        "is_core": lambda value, n, n_clusters: fields.array(value, "b", n),
        "n_clusters": fields.count_field,
        "_weights": fields.weights_field,
    }

    def __init__(
        self,
        labels: Rows,
        is_core: Mask,
        data: Data,
        recipe: Recipe | Neighborhoods,
        weights: Array | None,
        stats: dict[str, Any],
    ) -> None:
        self.labels = labels
        self.is_core = is_core
        self.n_clusters = int(labels.max(initial=NOISE)) + 1
        self.stats = stats
        self._data = data
        self._weights = weights
        if isinstance(recipe, Recipe):
            self._recipe = recipe
        else:
            self._recipe = None
            self._given_balls = recipe

    @property
    def sizes(self) -> Rows:
        """The number of rows in each cluster, by label."""
        return np.bincount(self.labels + 1, minlength=self.n_clusters + 1)[1:]

    @property
    def roles(self) -> Array:
        """For each row, "core", "border" or "noise"."""
        names = np.array(["noise", "border", "core"], object)
        is_clustered = self.labels != NOISE
        return names[is_clustered.astype(int) + self.is_core]  # A core is clustered too, so 2.

    @property
    def eps(self) -> float | None:
        """The radius, also if `"auto"` chose it. It is None unless one ball made the clusters."""
        ball = self._recipe.neighborhood if self._recipe else None
        return ball.eps if isinstance(ball, Ball) and ball.has_one_radius else None

    def clusters(self, singletons: bool = False) -> list[Any]:
        """The objects of each cluster.

        Parameters
        ----------
        singletons : bool, default False
            Whether each noise object follows as a cluster of its own. Otherwise it is left out.

        Returns
        -------
        list
            By label, a list of objects or, for a graph's nodes, a set.

        Examples
        --------
        >>> gd.dbscan(["cat", "cot", "zebra"], 1, 2).clusters(singletons=True)
        [['cat', 'cot'], ['zebra']]
        """
        groups = Groups(self.labels + 1, self.n_clusters + 1)  # Noise is the first group.
        objects = self._data.boxed[groups.rows].tolist()
        starts = groups.starts[1:].tolist()
        clusters = [objects[start:stop] for start, stop in itertools.pairwise(starts)]
        if singletons:
            clusters += [[item] for item in objects[: starts[0]]]
        return list(map(set, clusters)) if self._data.are_nodes else clusters

    def to_dict(self) -> dict[Any, int]:
        """The label of each object.

        Returns
        -------
        dict
            Rows of numbers become tuples. Equal objects with unlike labels are an error.

        Examples
        --------
        >>> gd.dbscan(["cat", "cot", "zebra"], 1, 2).to_dict()
        {'cat': 0, 'cot': 0, 'zebra': -1}
        """
        return views.as_dict(self._data, self.labels)

    def to_frame(self) -> Any:
        """The input's columns, or else `object`, and then `cluster` and `role`.

        Returns
        -------
        data frame
            Of Polars or Arrow if the input was, and otherwise of pandas, whose index is kept.
            A graph's nodes are both the index and the column `node`.

        Examples
        --------
        >>> gd.dbscan(["cat", "cot", "zebra"], 1, 2).to_frame()
          object  cluster   role
        0    cat        0   core
        1    cot        0   core
        2  zebra       -1  noise
        """
        added = {"cluster": self.labels.copy(), "role": self.roles.tolist()}
        series = self._recipe.series if self._recipe else None
        return views.as_frame(self._data, series, added)

    def representatives(self) -> Rows:
        """A row for each cluster: its most frequent or heaviest value, then the most central.

        A row's value is what was compared, so columns that no `key` picked do not count.

        Returns
        -------
        ndarray of int
            A row number for each label.

        Notes
        -----
        Up to 256 values in a cluster, each pair of them may be measured. Among more, the most
        central is estimated from samples, in linear time.

        Examples
        --------
        >>> gd.dbscan(["cat", "cot", "cog"], 1, 2).representatives()
        array([1])
        """
        return self._representatives.copy()

    def canonical(self) -> list[Any]:
        """Each object replaced with the one that represents its cluster.

        Returns
        -------
        list
            An object for each row. Noise stands for itself.

        Examples
        --------
        >>> gd.dbscan(["cat", "cot", "cot", "zebra"], 1, 2).canonical()
        ['cot', 'cot', 'cot', 'zebra']
        """
        rows = np.arange(len(self.labels))
        clustered = self.labels != NOISE
        rows[clustered] = self._representatives[self.labels[clustered]]
        return list(self._data.boxed[rows].tolist())

    @documented
    def filled(self, *, progress: ProgressOption = None) -> "Clustering":
        """The same clusters, which each noise object that can reach one has joined.

        Under a metric, it joins the cluster of the nearest clustered object, at any distance. `by`
        and the other operands of `&` still hold. Under SCAN, the clusters grow outwards along the
        edges, and a node joins the one to which its similarities add up to most. Under a relation
        with no metric, they grow from neighbour to neighbour. Ties go by value.

        Parameters
        ----------
        {progress}

        Returns
        -------
        Clustering
            A new result with the same cores. The objects that joined count as border objects.

        Notes
        -----
        It costs a search for each noise object's nearest neighbour, or a pass over the edges.

        Examples
        --------
        >>> gd.dbscan([0, 1, 4, 10, 11, 90], 1, 2).filled().labels
        array([0, 0, 0, 1, 1, 1])
        """
        source = self._recipe or self._given_balls
        if source is None:
            return self._filled_as_saved()
        with Run(self._recipe.n_jobs if self._recipe else -1, progress) as run:
            labels = filled_labels(source, self._data, self.labels, run)
        is_core = self.is_core.copy()
        return Clustering(labels, is_core, self._data, source, self._weights, dict(self.stats))

    @documented
    def split(
        self, eps: float | None = None, *, source: Any = None, progress: ProgressOption = None
    ) -> "Clustering":
        """The same clusters, cut where only a chain holds them together.

        Inside each cluster, the two groups of rows that are nearest on average are merged for as
        long as that average is within `eps`: average linkage. Each row counts once, and ties go by
        value. The call's `must_link` and `cannot_link` still hold.

        Parameters
        ----------
        eps : float, optional
            The largest average distance. By default it is the call's radius or, for a
            neighbourhood without one, the longest distance between neighbours.
        source : callable, column, or a value for each row, optional
            The list that each row came from, if no list has duplicates of its own. A cluster then
            has at most one row of each.
        {progress}

        Returns
        -------
        Clustering
            A new result. A row that is left alone becomes noise, unless `min_samples` was 1, and
            so does a piece that has no core.

        Notes
        -----
        Memory is linear. Large clusters are searched again, and every two distinct objects that
        end up together are measured.

        References
        ----------
        Sokal and Michener (1958), "A statistical method for evaluating systematic relationships".

        Examples
        --------
        >>> gd.dbscan([0, 1, 4, 5, 8], 3, 2).labels
        array([0, 0, 0, 0, 0])
        >>> gd.dbscan([0, 1, 4, 5, 8], 3, 2).split().labels
        array([ 0,  0,  1,  1, -1])
        """
        recipe = self._recipe_for("split")
        with Run(recipe.n_jobs, progress) as run:
            return self._split(eps, Origins.read(source, recipe.objects), run)

    def score(self, truth: Any, *, noise: str = "singletons") -> dict[str, float]:
        """How well the clusters agree with known classes.

        Parameters
        ----------
        truth : callable, column, Clustering, dict by node, or a label for each row
            The classes. -1 is noise, and a row whose label is missing is not scored.
        noise : {"singletons", "class"}, default "singletons"
            Whether each noise row is a cluster of its own, or all are one.

        Returns
        -------
        dict
            `ari` is the adjusted Rand index. `pair_precision` is the share of the pairs within
            clusters that share a class, and `pair_recall` the share of the pairs within classes
            that share a cluster. A share of no pairs is 1. `pair_f` is their harmonic mean.

        Notes
        -----
        It costs one sort of the rows.

        References
        ----------
        Hubert and Arabie (1985), "Comparing partitions".

        Examples
        --------
        >>> gd.dbscan([0, 1, 10, 11], 1, 2).score(["a", "a", "a", "a"])["pair_precision"]
        1.0
        """
        return Truth(truth, self._data, noise).scores(self.labels)

    def memberships(self, row: int) -> set[int]:
        """All clusters that have a core in whose neighbourhood a row lies.

        Parameters
        ----------
        row : int
            The object's position in the input.

        Returns
        -------
        set of int
            Their labels. Only an object that is no core can have several.

        Notes
        -----
        The first call that has to search builds an index, and keeps it. Under a one-way
        relation, each call tests the row against every core.

        Examples
        --------
        >>> gd.dbscan([0, 1, 2, 10, 20, 30, 38, 39, 40], 10, 5).memberships(4)
        {0, 1}
        """
        row = self._checked_row(row)
        if self.is_core[row]:
            return {int(self.labels[row])}
        recipe = self._recipe
        # A noise row is next to no core, unless the border rule, a split or a constraint has kept
        # it out of that core's cluster.
        noise_may_touch = recipe and (recipe.border == "noise" or recipe.separates_neighbors)
        if self.labels[row] == NOISE and not noise_may_touch:
            return set()
        return set(np.unique(self.labels[self._cores_reaching(row)]).tolist())

    def explain(self, a: int, b: int) -> list[int]:
        """Why two rows are together: a chain of neighbours from one through cores to the other.

        Parameters
        ----------
        a, b : int
            The positions in the input of two objects of one cluster.

        Returns
        -------
        list of int
            The rows of the chain, from `a` to `b`.

        Notes
        -----
        It costs one search of that cluster, in linear memory. The chain is a shortest one unless
        the cluster has millions of pairs of neighbours.

        Examples
        --------
        >>> gd.dbscan(["cat", "dog", "cot", "cog"], 1, 2).explain(0, 1)
        [0, 2, 3, 1]
        """
        a = self._checked_row(a)
        b = self._checked_row(b)
        if self.labels[a] != self.labels[b] or self.labels[a] == NOISE:
            raise ValueError(
                "No chain joins them: " + self._where_is(a) + ", and " + self._where_is(b) + "."
            )
        rows = [a] if a == b else self._chain(a, b).tolist()
        if not rows and self._recipe and self._recipe.constraints:
            raise ValueError(f"No chain of neighbours joins the rows {a} and {b}: must_link does.")
        if not rows:
            raise ValueError(f"The rows {a} and {b} share a label, but no chain joins them.")
        return list(rows)

    @documented
    def predict(self, objects: Any, *, by: Any = None, progress: ProgressOption = None) -> Rows:
        """Label new objects as if they were border objects. Nothing changes.

        Parameters
        ----------
        objects : sequence, array, series, data frame, sparse matrix or graph
            Objects of the kind that was clustered. The call's metric, `key`, `by` and border rule
            apply to them.
        by : a value for each object, optional
            Their groups. It is needed if the call had a list of groups.
        {progress}

        Returns
        -------
        ndarray of int
            A label for each object, or -1 if it is near no core.

        Notes
        -----
        The cores are scanned until that has cost as much as an index, which is then built and
        kept. Each call also passes once over the cores' labels, so pass many objects at a time.

        Examples
        --------
        >>> gd.dbscan(["cat", "cot", "cog"], 1, 2).predict(["cut", "moose"])
        array([ 0, -1])
        """
        with Run(self._recipe_for("predict").n_jobs, progress) as run:
            return self._predictor(objects, by, run)

    # What subclasses use and override.

    def adopt(self, clustering: "Clustering") -> None:
        """Take over another result's clusters. A subclass calls this in place of `__init__`.

        Parameters
        ----------
        clustering : Clustering
            The result of a run, whose arrays are then shared.

        Examples
        --------
        >>> class Sized(gd.Clustering):
        ...     def __init__(self, clustering):
        ...         self.adopt(clustering)
        ...         self.largest = int(self.sizes.max())
        >>> Sized(gd.dbscan([1, 2, 9], 1, 2)).largest
        2
        """
        vars(self).update(vars(clustering))

    @property
    def neighborhoods(self) -> Neighborhoods:
        """The neighbourhood predicate, bound to the clustered objects."""
        return self._neighborhoods

    def columns(self, names: Sequence[str] | None = None) -> dict[str, Column]:
        return {
            "cluster": Column(self.labels, int, missing=NOISE),
            "role": Column(self.roles, str, missing="noise"),
        }

    def restore(self, stored: Mapping[str, Any], data: Data, recipe: Recipe | None) -> None:
        super().restore(stored, data, recipe)
        self._data = data
        sizes = np.bincount(self.labels + 1, minlength=self.n_clusters + 1)[1:]
        fields.expect(sizes.all(), "a label")
        fields.expect((self.labels[self.is_core] != NOISE).all(), "a core's label")
        if recipe is not None:
            return
        self._representatives = fields.rows(stored["representatives"], self.n_clusters, data.n)
        if stored.get("filling") is not None:
            labels, rows = stored["filling"]
            self._filling = (
                fields.rows(labels, data.n, self.n_clusters, NOISE),
                fields.rows(rows, self.n_clusters, data.n),
            )

    def _saved_attributes(self) -> list[str]:
        # Without a recipe, a loaded result can measure nothing, so it is given these two answers.
        names = super()._saved_attributes()
        return names if self._recipe else [*names, "_representatives", "_filling"]

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self._recipe:
            return state
        state.pop("_given_balls", None)
        return state | {"_representatives": self._representatives, "_filling": self._filling}

    def _repr_html_(self) -> str:
        return views.as_html(repr(self).strip("<>"), self._data, self.labels, self.sizes)

    def __repr__(self) -> str:
        counts = views.as_text(self.sizes, self.is_core, self._advises_on_eps())
        return f"<Clustering of {counts}{views.recall_note(self.stats)}>"

    def _split(self, eps: float | None, origins: Origins, run: Run) -> "Clustering":
        """`split` within a run that is open already. `dedupe` calls this too."""
        recipe = self._recipe_for("split").marked_as_split()
        with run.step("split"):
            labels = split_labels(recipe, self.labels, self.is_core, eps, origins, run)
        is_core = self.is_core & (labels != NOISE)
        return Clustering(labels, is_core, self._data, recipe, self._weights, dict(self.stats))

    def _filled_as_saved(self) -> "Clustering":
        """`filled` for a result with no recipe that comes from a file or a pickle."""
        if self._filling is None:
            raise ValueError(
                "This result was saved by an earlier release, which kept no way to measure its "
                "distances. Cluster the objects again to fill in its noise."
            )
        filled = copy.copy(self)
        labels, rows = self._filling
        filled.labels = labels.copy()
        filled._representatives = rows.copy()
        return filled

    def _advises_on_eps(self) -> bool:
        """Whether `repr` suggests another radius if it finds no cluster, or one huge cluster."""
        return self.eps is not None

    def _cores_reaching(self, row: int) -> Rows:
        """The cores in whose neighbourhood this row lies."""
        if self._recipe and not self._neighborhoods.symmetric:
            # The row's own neighbourhood does not say which cores have it in theirs.
            cores = np.flatnonzero(self.is_core)
            return cores[self._neighborhoods.test(cores, np.full(len(cores), row))]
        neighbors = Pairs.concatenate(self._searched.neighbors(np.array([row]))).q
        return neighbors[self.is_core[neighbors]]

    def _chain(self, a: int, b: int) -> Rows:
        """`explain` for distinct rows of one cluster. It is empty if there is no chain."""
        cores = np.flatnonzero(self.is_core & (self.labels == self.labels[a]))
        neighborhoods = self._recipe_for("explain").neighborhoods()
        return chain(neighborhoods, cores, a, b)

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._recipe_for("predict"), self.labels, self.is_core)

    @functools.cached_property
    def _representatives(self) -> Rows:
        """By label. Only rows of one cluster are compared, which `confined` may make quicker."""
        weights = np.ones(self._data.n) if self._weights is None else self._weights.astype(float)
        recipe = self._recipe
        if recipe:
            near = recipe.neighborhoods([confined(part, self.labels) for part in recipe.parts])
        else:
            near = confined(self._neighborhoods, self.labels)
        return representatives(self._data, recipe, self.labels, weights, near)

    @functools.cached_property
    def _filling(self) -> tuple[Rows, Rows] | None:
        """The labels and representatives of `filled()`, or None if they can no longer be found."""
        if self._given_balls is None:
            return None
        filled = self.filled(progress=False)
        return filled.labels, filled._representatives

    @functools.cached_property
    def _neighborhoods(self) -> Neighborhoods:
        """The relation, to test and measure given pairs. To list neighbours, use `_searched`."""
        return self._given_balls or self._recipe_for("distances").neighborhoods()

    @functools.cached_property
    def _searched(self) -> Neighborhoods:
        """The neighbourhoods with their index built."""
        neighborhoods = self._recipe_for("memberships").neighborhoods()
        neighborhoods.prepare()
        return neighborhoods

    def _recipe_for(self, feature: str) -> Recipe:
        """The recipe, or an error that names the feature which needs one."""
        if self._recipe is None:
            raise TypeError(
                f"This result has no {feature}: its clusters do not come from one neighbourhood "
                "predicate. Those of LSDBC, for one, follow from the order in which they grew."
            )
        return self._recipe

    def _where_is(self, row: int) -> str:
        label = self.labels[row]
        return self._data.show(row) + (" is noise" if label == NOISE else f" is in cluster {label}")

    def _checked_row(self, row: Any) -> int:
        checks.whole("A row (an object's position in the input, or in graph.nodes)", row, least=0)
        if row >= len(self.labels):
            raise ValueError(f"There is no row {row} among {len(self.labels):,}, counted from 0.")
        return int(row)
