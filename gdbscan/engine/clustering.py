"""The result of a run."""

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Groups, Mask, Rows, first_equal, first_equal_in_all
from gdbscan.data import Data, is_frame
from gdbscan.engine.gdbscan import NOISE
from gdbscan.engine.protocols import Neighborhoods
from gdbscan.engine.representatives import representatives


class Clustering:
    """Which cluster each object is in. Arrays are in the order of the input's rows."""

    labels: Rows
    """The cluster of each row, numbered from 0 by first core. Noise is -1."""
    is_core: Mask
    n_clusters: int
    stats: dict[str, Any]
    """The `index` that was used and the `reason`, `distance_calls`, and `seconds` by step."""

    def __init__(
        self,
        labels: Rows,
        is_core: Mask,
        data: Data,
        neighborhoods: Neighborhoods,
        weights: Array | None,
        stats: dict[str, Any],
    ) -> None:
        self.labels, self.is_core, self.stats = labels, is_core, stats
        self.n_clusters = int(labels.max(initial=NOISE)) + 1
        self._data, self._neighborhoods, self._weights = data, neighborhoods, weights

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
        clusters = [groups[label + 1] for label in range(self.n_clusters)]
        return list(
            map(self._data.collect, [*clusters, *groups[0][:, None]] if singletons else clusters)
        )

    def to_dict(self) -> dict[Any, int]:
        """The label of each object. Rows of numbers become tuples."""
        result: dict[Any, int] = {}
        for row, label in enumerate(self.labels.tolist()):
            item = self._data.objects[row]
            item = item.tolist() if isinstance(item, np.ndarray | np.generic) else item
            item = tuple(item) if isinstance(item, list) else item
            item = frozenset(item) if isinstance(item, set) else item
            if not isinstance(item, Hashable):
                raise TypeError(f"{self._data.show(row)} cannot be a key. Use to_frame().")
            if result.setdefault(item, label) != label:
                raise ValueError(
                    f"{self._data.show(row)} equals an earlier row in another cluster, "
                    "so a dict would lose one of them. Use to_frame()."
                )
        return result

    def to_frame(self) -> Any:
        """The input's columns (or `object`), then `cluster` and `role`. Polars in, Polars out.

        A graph's nodes are both the index and the column `node`.
        """
        added: dict[str, Any] = {"cluster": self.labels.copy(), "role": self.roles.tolist()}
        frame = self._data.values
        if not is_frame(frame):
            import pandas

            if self._data.are_nodes:
                nodes = pandas.Index(self._data.objects, tupleize_cols=False)
                return pandas.DataFrame({"node": nodes, **added}, index=nodes)
            return pandas.DataFrame({"object": self._data.objects, **added})
        for name in list(added):
            free = name
            while free in frame.columns:
                free += "_"
            added[free] = added.pop(name)
        if hasattr(frame, "assign"):
            return frame.assign(**added)
        return frame.hstack(type(frame)(added))

    def representatives(self) -> Rows:
        """A row for each cluster: its most frequent or heaviest value, then the most central."""
        return self._representatives.copy()

    def canonical(self) -> list[Any]:
        """For each row, the object that represents its cluster. Noise stands for itself."""
        rows = np.arange(len(self.labels))
        clustered = self.labels != NOISE
        rows[clustered] = self._representatives[self.labels[clustered]]
        return list(self._data.boxed[rows])

    def __repr__(self) -> str:
        n, cores, noise = len(self.labels), self.is_core.sum(), (self.labels == NOISE).sum()
        text = (
            f"{n:,} object{'s' * (n != 1)} in {self.n_clusters:,} "
            f"cluster{'s' * (self.n_clusters != 1)}: "
            f"{cores:,} core, {n - cores - noise:,} border, {noise:,} noise"
        )
        largest = ", ".join(f"{size:,}" for size in np.sort(self.sizes)[:-4:-1])
        return f"<Clustering of {text}{'; largest ' * bool(largest)}{largest}>"

    @functools.cached_property
    def _representatives(self) -> Rows:
        same = first_equal_in_all([self.labels + 1, first_equal(self._data.hashables())])
        weights = np.ones(len(same)) if self._weights is None else self._weights.astype(float)
        return representatives(self.labels, same, weights, self._neighborhoods.distances)
