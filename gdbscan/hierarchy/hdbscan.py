"""HDBSCAN's results: the hierarchy, and flat clusters selected from it."""

import functools
import math
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, Floats, Groups, Mask, Rows
from gdbscan.binding import Bound
from gdbscan.engine.additive import Additive
from gdbscan.hierarchy.condensed import Condensed, Linkage, condense, linkage, sums_below
from gdbscan.hierarchy.density import Density, Flat
from gdbscan.hierarchy.selection import Levels, Options
from gdbscan.pairs import Pairs
from gdbscan.predicates.weights import weight_at_least
from gdbscan.results.reach import Reach


class Selection(Flat):
    """HDBSCAN's clusters. All their members count as cores: there are no borders."""

    probabilities: Floats
    """By row: how late it leaves its cluster, from 0 (noise) to 1."""
    outlier_scores: Floats
    """By row: GLOSH, from 0 to 1."""
    options: Options
    selected: Rows
    """By label: its cluster in the condensed tree."""

    _density: "Hierarchy"

    def __init__(self, hierarchy: "Hierarchy", options: Options) -> None:
        self.options, self._density = options, hierarchy
        enough = hierarchy._masses.sum(dtype=float) >= options.min_cluster_size * (1 - 1e-12)
        clusters = self.levels.members(
            options if enough else options._replace(allow_single_cluster=False),
            hierarchy._slack(options.cluster_selection_epsilon),
        )
        numbers = np.cumsum(np.bincount(clusters + 1, minlength=1)[1:] > 0) - 1
        super().__init__(hierarchy, np.append(numbers, -1)[clusters])
        self.probabilities = self.levels.probabilities(clusters)
        self.outlier_scores = self.levels.glosh()
        selected = np.zeros(self.n_clusters + 1, np.intp)
        selected[self.labels] = clusters
        self.selected = selected[:-1]

    @property
    def hierarchy(self) -> "Hierarchy":
        return self._density

    @functools.cached_property
    def levels(self) -> Levels:
        hierarchy = self.hierarchy
        tree = hierarchy._condensed(self.options.min_cluster_size)
        return Levels(tree, hierarchy._masses.astype(float), hierarchy._least)

    def condensed_tree(self) -> Any:
        """A NetworkX tree of clusters from the root 0, with `birth` and `death` (as lambdas),
        `size`, `stability`, `label` (-1 unless selected) and the `rows` that fall out of each."""
        import networkx

        levels, tree = self.levels, networkx.DiGraph()
        labels = dict(zip(self.selected.tolist(), range(self.n_clusters), strict=True))
        rows = Groups(levels.tree.home, len(levels.birth))
        for cluster, parent in enumerate(levels.tree.parent.tolist()):
            fields = {
                name: float(getattr(levels, name)[cluster])
                for name in ("birth", "death", "size", "stability")
            }
            tree.add_node(
                cluster, **fields, label=labels.get(cluster, -1), rows=rows[cluster].tolist()
            )
            tree.add_edges_from([(parent, cluster)] * bool(cluster))
        return tree

    def _reach(self) -> Reach:
        """Up to the level of its birth or, where that is infinite, its last member's joining."""
        tree, members = self.levels.tree, np.flatnonzero(self.is_core)
        widest, birth = np.zeros(self.n_clusters), tree.birth[self.selected]
        exits = tree.exit[members]
        np.maximum.at(widest, self.labels[members], np.where(exits < np.inf, exits, 0))
        limits = np.append(np.where(birth < np.inf, np.nextafter(birth, 0), widest), 0)
        density, masses = self.hierarchy, self.hierarchy._masses.astype(float)
        return Reach(limits, density.core_distances, masses, density.min_samples or 1)


class Hierarchy(Density):
    """The single-linkage tree of mutual reachability. Nothing here measures it again."""

    options: Options
    """Those of the call that made it."""
    min_samples: float | None
    """None under another core predicate."""
    counted: Mask | None
    """Under `duplicates="once"`, the rows that count."""

    def __init__(
        self,
        bound: Bound,
        radii: Floats,
        forest: Pairs,
        stats: dict[str, Any],
        options: Options,
        min_samples: float | None,
    ) -> None:
        super().__init__(bound, radii, forest, stats)
        self.min_samples = min_samples
        self.options, self.counted, self._weights = options, bound.counted, bound.weights

    def select(self, min_cluster_size: float | None = None, **options: Any) -> Selection:
        """Select again. Takes `hdbscan`'s options for that; the others stay as in the call."""
        if min_cluster_size is not None:
            options["min_cluster_size"] = min_cluster_size
        for name in options:
            checks.one_of("An option of select", name, Options._fields)
        chosen = self.options._replace(**options).checked(self._weights is not None)
        return Selection(self, chosen)

    def to_linkage(self) -> Floats:
        """SciPy's linkage matrix. Parts that nothing connects merge at infinity."""
        n = len(self.core_distances)
        if n < 2:
            return np.empty((0, 4))
        up, height = self._linkage
        sizes = sums_below(up, (np.arange(len(up)) < n).astype(np.intp), n)
        children = np.argsort(up[:-1], kind="stable").reshape(-1, 2)
        return np.column_stack([children, height[n:], sizes[n:]])

    def to_networkx(self) -> Any:
        """The spanning forest over rows or a graph's nodes. `weight` is mutual reachability."""
        import networkx

        data = self._recipe.data
        nodes = data.objects if data.are_nodes else range(data.n)
        forest = networkx.Graph()
        radii = self.core_distances.tolist()
        forest.add_nodes_from(
            (node, {"core_distance": radius}) for node, radius in zip(nodes, radii, strict=True)
        )
        edges = zip(*(np.asarray(part).tolist() for part in self._forest), strict=True)
        forest.add_weighted_edges_from((nodes[p], nodes[q], weight) for p, q, weight in edges)
        return forest

    def __repr__(self) -> str:
        return f"<Hierarchy of {len(self.core_distances):,} objects>"

    def _slack(self, eps: float) -> float:
        """How much the metric forgives of this radius."""
        return self._widest.space.radius(eps) - eps if 0 < eps < math.inf else 0

    def _condensed(self, min_cluster_size: float) -> Condensed:
        if not len(self.core_distances):
            return Condensed(
                np.zeros(1, np.intp), np.full(1, np.inf), np.zeros(0, np.intp), np.zeros(0)
            )
        is_too_large = min_cluster_size > 2 * self._masses.sum(dtype=float)
        large = weight_at_least(math.inf if is_too_large else min_cluster_size, self._masses)
        if not isinstance(large, Additive):
            raise ValueError("HDBSCAN takes weights up to 2^61. Divide them all by one number.")
        return condense(self._linkage, large)

    @functools.cached_property
    def _linkage(self) -> Linkage:
        return linkage(self._forest, self.core_distances)

    @functools.cached_property
    def _masses(self) -> Array:
        masses = (
            np.ones(len(self.core_distances), np.intp) if self._weights is None else self._weights
        )
        return masses if self.counted is None else masses * self.counted

    @property
    def _least(self) -> float:
        """The lightest edge above 0, as if a row of weight 2 were two rows."""
        parts = np.asarray(self._forest.distance), self.core_distances[self._masses > 1]
        return min(float(part.min(initial=np.inf, where=part > 0)) for part in parts)
