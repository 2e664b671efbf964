"""The engine's three questions, answered from a tree without listing whole neighbourhoods."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from gdbscan.arrays import BLOCK, Array, Mask, Rows, batches
from gdbscan.domains.vectors.sums import row_sums
from gdbscan.domains.vectors.tree import LANES
from gdbscan.domains.vectors.tree_borders import NONE, SEVERAL, touch
from gdbscan.domains.vectors.tree_cores import node_weights, sighted_cores, units, weigh
from gdbscan.domains.vectors.tree_links import link_between, link_within, name_clusters, summaries
from gdbscan.domains.vectors.tree_search import TreeSearch
from gdbscan.engine.additive import Additive
from gdbscan.engine.textbook import Textbook
from gdbscan.pairs import Pairs
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run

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
        self._is_core = np.ones(search.n, bool)
        self._cores = np.zeros_like(search.tree.start)  # a mask for each leaf
        self._known = self.rows[:0], self.rows[:0]  # links from a smaller radius
        self._pieces = np.empty(search.n, np.uint32)
        self._seen: list[Array] | None = []  # the non-cores' neighbours, while they fit the budget

    def widened(self, eps: float) -> "TreeAnswers":
        """The answers at a larger radius, which start from the cores and links found so far."""
        wider = TreeAnswers(self._search, eps, self.neighborhoods, self.core, self.run)
        linked = np.flatnonzero(self.clusters.parent != self.rows)
        wider._cores, wider._known = self._cores.copy(), (linked, self.clusters.parent[linked])
        return wider

    def cores(self) -> Mask:
        tree, weights, threshold = self._tree, self.core.weights, self.core.threshold
        lightest, heaviest = int(weights.min()), int(weights.max())
        if lightest == heaviest > 0:  # counting is enough
            weights, threshold = weights[:0], -(-threshold // heaviest)
            of_node, mean = tree.stop - tree.start, 1.0
        else:
            weights, mean = weights[tree.order], float(weights.mean())
            of_node = node_weights(tree, weights, threshold)
        is_core = np.full(len(self.rows), of_node[0] >= threshold)
        if not is_core[0]:
            return is_core  # all points together are too light

        # A clique is a node whose points are all neighbours, and heavy enough to be all cores.
        power, limit = self._ball
        with np.errstate(over="ignore"):
            is_clique = (row_sums(tree.high - tree.low, power) <= limit) & (of_node >= threshold)
        self._units = units(tree, is_clique)
        self._leaves, room = self._units[~is_clique[self._units]], budget(len(self.rows))
        wholesale = threshold > 2 * LANES * mean
        arguments = weights, of_node, threshold, wholesale, self._cores, self._is_core, is_core
        for seen in self._for_each(self._leaves, weigh, *arguments):
            if seen is None or (room := room - len(seen)) < 0:
                self._seen = None
            elif self._seen is not None:
                self._seen.append(seen)
        return is_core

    def links(self, is_core: Mask) -> Rows:
        if not is_core.any():
            return self.rows
        tree, sets, cores, pieces = self._tree, self.clusters, self._cores, self._pieces
        list(self._for_each(self._units, link_within, self._is_core, cores, pieces, sets.parent))
        sets.link(*self._known, self._is_core)
        summary = self._summaries()
        links = self._for_each(self._units, link_between, cores, pieces, summary, sets.parent)
        p, q = map(np.concatenate, zip(*links, strict=True))
        sets.link(p, q, self._is_core)
        roots, step = np.empty_like(self.rows), BLOCK // 4
        self.run.map(
            lambda first: name_clusters(tree.order, sets.parent, first, first + step, roots),
            range(0, len(roots), step),
        )
        return roots

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        if self._seen is not None:
            return self._sighted(self._seen)
        return self._searched(np.flatnonzero(~self._is_core))

    def deciding_borders(self, is_core: Mask) -> Iterator[Pairs]:
        if self._seen is not None:
            yield from self._sighted(self._seen)
            return
        tree, touched = self._tree, np.full(len(self.rows), NONE)
        sets = self._cores, self._pieces, self._summaries(), self.clusters.parent
        list(self._for_each(self._leaves, touch, *sets, touched))
        clear = np.flatnonzero(touched >= 0)
        yield Pairs(clear, touched[clear]).renumbered(tree.order)
        yield from self._searched(np.flatnonzero(touched == SEVERAL))

    def _summaries(self) -> Rows:
        return summaries(self._tree, self._cores, self._pieces, self.clusters.parent)

    def _searched(self, places: Rows) -> Iterator[Pairs]:
        if len(places):
            search, labels = self._search, self._search.labelled(self._is_core)
            yield from self.run.stream(
                lambda some: search.search(self._tree.order[some], some, self._eps, 0, labels),
                places,
                threads=True,
            )

    def _sighted(self, seen: list[Array]) -> Iterator[Pairs]:
        # Blocks grow with n, since the border rule has a cost of that size for each.
        for batch in batches(np.array(list(map(len, seen))), BLOCK // 8 + len(self.rows) // 4):
            yield Pairs(*sighted_cores(self._tree, np.concatenate(seen[batch]), self._cores))

    def _for_each(
        self, nodes: Rows, work: Callable[..., tuple[int, int, T]], *arguments: Any
    ) -> Iterator[T]:
        """Run a kernel that returns how many nodes it has done, its steps, and a result."""

        def resumed(nodes: Rows) -> Iterator[T]:
            while len(nodes):
                done, steps, result = work(self._tree, *self._ball, nodes, *arguments)
                self._search.space.calls.value += steps * LANES
                nodes = nodes[done:]
                yield result

        return self.run.stream(resumed, nodes, threads=True)
