"""The engine's three questions, answered from a tree without listing whole neighbourhoods."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.domains.vectors.tree import LANES
from gdbscan.domains.vectors.tree_cores import node_weights, sighted_cores, weigh
from gdbscan.domains.vectors.tree_links import (
    link_leaves,
    link_within_leaves,
    name_clusters,
    summaries,
)
from gdbscan.domains.vectors.tree_search import TreeSearch
from gdbscan.engine.additive import Additive
from gdbscan.engine.pairs import Pairs, budget
from gdbscan.engine.protocols import Neighborhoods
from gdbscan.engine.run import Run
from gdbscan.engine.textbook import Textbook

T = TypeVar("T")


class TreeAnswers(Textbook):
    """Works on places, not rows, so that near points are near in memory."""

    core: Additive

    def __init__(
        self, search: TreeSearch, eps: float, balls: Neighborhoods, core: Additive, run: Run
    ) -> None:
        super().__init__(balls, core, run)
        self._search, self._tree, self._eps = search, search.tree, eps
        self._ball = search.space.power, search.space.limit(eps)
        self._is_core = np.zeros(search.n, bool)
        self._cores = np.zeros_like(search.tree.start)  # a mask for each leaf
        self._seen: list[Array] | None = []  # the non-cores' neighbours, while they fit the budget

    def cores(self) -> Mask:
        tree, weights, threshold = self._tree, self.core.weights, self.core.threshold
        lightest, heaviest = int(weights.min()), int(weights.max())
        if lightest == heaviest > 0:  # counting is enough
            weights, threshold = weights[:0], -(-threshold // heaviest)
            of_node, mean = tree.stop - tree.start, 1.0
        else:
            weights, mean = weights[tree.order], float(weights.mean())
            of_node = node_weights(tree, weights, threshold)
        is_core = np.zeros(len(self.rows), bool)
        if of_node[0] >= threshold:
            wholesale = threshold > 2 * LANES * mean
            arguments = weights, of_node, threshold, wholesale, self._is_core, is_core
            room = budget(len(self.rows))
            for seen in self._for_leaves(weigh, *arguments):
                if seen is None or (room := room - len(seen)) < 0:
                    self._seen = None
                elif self._seen is not None:
                    self._seen.append(seen)
        return is_core

    def links(self, is_core: Mask) -> Rows:
        tree, parent = self._tree, self.clusters.parent
        cores, pieces = self._cores, np.empty(len(self.rows), np.uint32)
        list(self._for_leaves(link_within_leaves, self._is_core, cores, pieces, parent))
        summary = summaries(tree.right, cores)
        p, q = zip(*self._for_leaves(link_leaves, cores, pieces, summary, parent), strict=True)
        return name_clusters(tree.order, parent, self.clusters.size, *map(np.concatenate, (p, q)))

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        if self._seen is not None:
            return (Pairs(*sighted_cores(self._tree, seen, self._cores)) for seen in self._seen)
        search, labels = self._search, self._search.labelled(self._is_core)
        return self.run.stream(
            lambda places: search.search(self._tree.order[places], places, self._eps, 0, labels),
            np.flatnonzero(~self._is_core),
            threads=True,
        )

    def _for_leaves(self, work: Callable[..., tuple[int, int, T]], *arguments: Any) -> Iterator[T]:
        """Run a kernel that returns how many leaves it has done, its steps, and a result."""

        def resumed(leaves: Rows) -> Iterator[T]:
            while len(leaves):
                done, steps, result = work(self._tree, *self._ball, leaves, *arguments)
                self._search.space.calls.value += steps * LANES
                leaves = leaves[done:]
                yield result

        return self.run.stream(resumed, self._tree.leaves, threads=True)
