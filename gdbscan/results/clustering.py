"""The result of a run."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Groups, Mask, Rows
from gdbscan.data import Data
from gdbscan.engine.gdbscan import NOISE
from gdbscan.predicates.ball import Ball
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results import fields, views
from gdbscan.results.base import Column, Result
from gdbscan.results.chains import chain
from gdbscan.results.predictor import Predictor
from gdbscan.results.recipe import Recipe
from gdbscan.results.representatives import confined, representatives
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run


class Clustering(Result, saved_as="Clustering"):
    """Which cluster each object is in. Arrays are in the order of the input's rows."""

    labels: Rows
    """The cluster of each row, numbered from 0 by first core. Noise is -1."""
    is_core: Mask
    n_clusters: int
    stats: dict[str, Any]
    """The `index` that was used and the `reason`, `distance_calls`, and `seconds` by step."""

    saved_fields = Result.saved_fields | {
        "labels": lambda value, n, k: fields.rows(value, n, k, NOISE),
        "is_core": lambda value, n, k: fields.array(value, "b", n),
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
        """If no predicate made the clusters, bound neighbourhoods find their central rows."""
        self.labels, self.is_core, self.stats = labels, is_core, stats
        self.n_clusters = int(labels.max(initial=NOISE)) + 1
        self._data, self._weights = data, weights
        self._recipe = recipe if isinstance(recipe, Recipe) else None
        if not isinstance(recipe, Recipe):
            self._neighborhoods = recipe

    def adopt(self, clustering: "Clustering") -> None:
        """Take over another result's clusters. A subclass calls this in place of `__init__`."""
        vars(self).update(vars(clustering))

    @property
    def neighborhoods(self) -> Neighborhoods:
        """The neighbourhood predicate, bound to the clustered objects. It holds no index."""
        return self._neighborhoods

    @property
    def sizes(self) -> Rows:
        """The number of rows in each cluster."""
        return np.bincount(self.labels + 1, minlength=1)[1:]

    @property
    def roles(self) -> Array:
        """For each row, "core", "border" or "noise"."""
        names = np.array(["noise", "border", "core"], object)
        return names[(self.labels != NOISE).astype(int) + self.is_core]

    def clusters(self, singletons: bool = False) -> list[Any]:
        """The objects of each cluster, by label: a list or, for a graph's nodes, a set.

        Noise is left out. With `singletons` each noise object follows as a cluster of its own.
        """
        groups = Groups(self.labels + 1, 1)
        objects, cuts = self._data.boxed[groups.rows].tolist(), groups.starts[1:].tolist()
        clusters = [objects[start:stop] for start, stop in itertools.pairwise(cuts)]
        clusters += [[item] for item in objects[: cuts[0] * singletons]]
        return list(map(set, clusters)) if self._data.are_nodes else clusters

    def to_dict(self) -> dict[Any, int]:
        """The label of each object. Rows of numbers become tuples."""
        return views.as_dict(self._data, self.labels)

    def to_frame(self) -> Any:
        """The input's columns (or `object`), then `cluster` and `role`.

        Polars and Arrow input give a frame of that library, and a pandas index is kept.
        A graph's nodes are both the index and the column `node`.
        """
        added = {"cluster": self.labels.copy(), "role": self.roles.tolist()}
        return views.as_frame(self._data, self._recipe and self._recipe.series, added)

    def representatives(self) -> Rows:
        """A row for each cluster: its most frequent or heaviest value, then the most central.

        A row's value is what was compared, so columns that no `key` picked do not count.
        """
        return self._representatives.copy()

    def canonical(self) -> list[Any]:
        """For each row, the object that represents its cluster. Noise stands for itself."""
        rows = np.arange(len(self.labels))
        clustered = self.labels != NOISE
        rows[clustered] = self._representatives[self.labels[clustered]]
        return list(self._data.boxed[rows].tolist())

    def memberships(self, row: int) -> set[int]:
        """The labels of all clusters that have a core in this row's neighbourhood."""
        row = self._row(row)
        if self.is_core[row]:
            return {int(self.labels[row])}
        if self.labels[row] == NOISE and not (self._recipe and self._recipe.border == "noise"):
            return set()
        return {
            label
            for _, q, _ in self._searched.neighbors(np.array([row]))
            for label in np.unique(self.labels[q[self.is_core[q]]]).tolist()
        }

    def explain(self, a: int, b: int) -> list[int]:
        """Why two rows are together: a chain of neighbours from `a` through cores to `b`."""
        a, b = self._row(a), self._row(b)
        if self.labels[a] != self.labels[b] or self.labels[a] == NOISE:
            first, second = (
                f"{self._data.show(row)} is {'noise' if label < 0 else f'in cluster {label}'}"
                for row, label in zip((a, b), self.labels[[a, b]], strict=True)
            )
            raise ValueError(f"No chain joins them: {first}, and {second}.")
        rows = [a] if a == b else self._chain(a, b).tolist()
        if not rows:
            raise ValueError(f"The rows {a} and {b} share a label, but no chain joins them.")
        return list(rows)

    def predict(self, objects: Any, *, by: Any = None, progress: ProgressOption = None) -> Rows:
        """The label of each new object, as if it were a border object. Nothing changes.

        `by` gives their groups, if the call had a list of groups.
        """
        with Run(self._made_by("predict").n_jobs, progress) as run:
            return self._predictor(objects, by, run)

    def columns(self, names: Sequence[str] | None = None) -> dict[str, Column]:
        return {
            "cluster": Column(self.labels, int, NOISE),
            "role": Column(self.roles, str, "noise"),
        }

    def restore(self, stored: Mapping[str, Any], data: Data, recipe: Recipe | None) -> None:
        super().restore(stored, data, recipe)
        self._data = data
        sizes = np.bincount(self.labels + 1, minlength=self.n_clusters + 1)[1:]
        fields.expect(sizes.all(), "a label")
        fields.expect((self.labels[self.is_core] != NOISE).all(), "a core's label")
        if recipe is None:
            self._representatives = fields.rows(stored["representatives"], self.n_clusters, data.n)

    def _saved_attributes(self) -> list[str]:
        names = super()._saved_attributes()
        return names if self._recipe else [*names, "_representatives"]

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state if self._recipe else state | {"_representatives": self._representatives}

    def _repr_html_(self) -> str:
        return views.as_html(repr(self).strip("<>"), self._data, self.labels, self.sizes)

    def __repr__(self) -> str:
        return f"<Clustering of {views.as_text(self.sizes, self.is_core, self._has_eps())}>"

    def _has_eps(self) -> bool:
        return bool(self._recipe and isinstance(self._recipe.neighborhood, Ball))

    @functools.cached_property
    def _representatives(self) -> Rows:
        weights = np.ones(self._data.n) if self._weights is None else self._weights.astype(float)
        if recipe := self._recipe:
            near = recipe.neighborhoods([confined(part, self.labels) for part in recipe.parts])
        else:
            near = confined(self._neighborhoods, self.labels)
        return representatives(self._data, recipe, self.labels, weights, near)

    @functools.cached_property
    def _neighborhoods(self) -> Neighborhoods:
        return self._made_by("distances").neighborhoods()

    @functools.cached_property
    def _searched(self) -> Neighborhoods:
        neighborhoods = self._made_by("memberships").neighborhoods()
        neighborhoods.prepare()
        return neighborhoods

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._made_by("predict"), self.labels, self.is_core)

    def _chain(self, a: int, b: int) -> Rows:
        cores = np.flatnonzero(self.is_core & (self.labels == self.labels[a]))
        neighborhoods = self._made_by("explain").neighborhoods()
        return chain(neighborhoods, cores, a, b, bool(self.is_core[[a, b]].any()))

    def _made_by(self, wanted: str) -> Recipe:
        if self._recipe is None:
            raise TypeError(
                f"This result has no {wanted}: its clusters do not come from one neighbourhood "
                "predicate. Those of LSDBC, for one, follow from the order in which they grew."
            )
        return self._recipe

    def _row(self, row: Any) -> int:
        checks.whole("A row (an object's position in the input, or in graph.nodes)", row, least=0)
        if row >= len(self.labels):
            raise ValueError(f"There is no row {row} among {len(self.labels):,}, counted from 0.")
        return int(row)
