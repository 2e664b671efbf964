"""The engine's three questions, answered from a tree without listing whole neighbourhoods."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.domains.vectors.lanes import at_most, count, lowest, to_box, to_point
from gdbscan.domains.vectors.tree import LANES, Tree, descend
from gdbscan.domains.vectors.tree_links import (
    link_leaves,
    link_within_leaves,
    name_clusters,
    summaries,
)
from gdbscan.domains.vectors.tree_search import PATIENCE, TreeSearch
from gdbscan.engine.additive import Additive
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.protocols import Neighborhoods
from gdbscan.engine.run import Run
from gdbscan.engine.textbook import Textbook
from gdbscan.jit import kernel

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

    def cores(self) -> Mask:
        tree, weights, threshold = self._tree, self.core.weights, self.core.threshold
        lightest, heaviest = int(weights.min()), int(weights.max())
        if lightest == heaviest > 0:  # counting is enough
            weights, threshold = weights[:0], -(-threshold // heaviest)
            of_node, mean = tree.stop - tree.start, 1.0
        else:
            weights, mean = weights[tree.order], float(weights.mean())
            of_node = _node_weights(tree, weights, threshold)
        is_core = np.zeros(len(self.rows), bool)
        if of_node[0] >= threshold:
            wholesale = threshold > 2 * LANES * mean
            arguments = weights, of_node, threshold, wholesale, self._is_core, is_core
            self._for_leaves(_weigh, *arguments)
        return is_core

    def links(self, is_core: Mask) -> Rows:
        tree, parent = self._tree, self.clusters.parent
        cores, pieces = np.zeros_like(tree.start), np.empty(len(self.rows), np.uint32)
        self._for_leaves(link_within_leaves, self._is_core, cores, pieces, parent)
        links = self._for_leaves(link_leaves, cores, pieces, summaries(tree, cores), parent)
        # Threads can overwrite each other's links, so all of them are made again here.
        for p, q in links:
            self.clusters.link(p, q, self._is_core)
        return name_clusters(tree.order, parent)

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        search, labels = self._search, self._search.labelled(self._is_core)
        return self.run.stream(
            lambda places: search.search(self._tree.order[places], places, self._eps, 0, labels),
            np.flatnonzero(~self._is_core),
            threads=True,
        )

    def _for_leaves(self, work: Callable[..., tuple[int, int, T]], *arguments: Any) -> list[T]:
        """Run a kernel that returns how many leaves it has done, its steps, and a result."""

        def resumed(leaves: Rows) -> Iterator[T]:
            while len(leaves):
                done, steps, result = work(self._tree, *self._ball, leaves, *arguments)
                self._search.space.calls.value += steps * LANES
                leaves = leaves[done:]
                yield result

        return list(self.run.stream(resumed, self._tree.leaves, threads=True))


@kernel
def _node_weights(tree: Tree, weights: Rows, threshold: int) -> Rows:
    _, start, stop, right, _, _, _, _, _ = tree
    totals = np.zeros(len(start), np.intp)
    for node in range(len(start) - 1, -1, -1):
        if right[node]:
            totals[node] = min(totals[node + 1] + totals[right[node]], threshold)
        else:
            for place in range(start[node], stop[node]):
                totals[node] = min(totals[node] + weights[place], threshold)
    return totals


@kernel
def _weigh(
    tree: Tree,
    power: float,
    limit: float,
    leaves: Rows,
    weights: Rows,
    of_node: Rows,
    threshold: int,
    wholesale: bool,
    by_place: Mask,
    by_row: Mask,
) -> tuple[int, int, None]:
    """Mark the cores of these leaves. A lane leaves the walk once it has weight enough.

    With no `weights`, points are counted. `wholesale` adds the nodes that lie inside a ball at
    one stroke, which pays only if the threshold takes many points.
    """
    order, start, stop, right, low, high, block, blocks, _ = tree
    stack, asking = np.empty(len(start), np.intp), np.empty(len(start), np.intp)
    totals = np.empty(LANES, np.intp)
    done = steps = 0
    while done < len(leaves) and steps * blocks.shape[1] < PATIENCE:
        home, done = leaves[done], done + 1
        packet, light = block[home], (1 << stop[home] - start[home]) - 1
        top = descend(stop, right, start[home], stack)
        for i in range(top):
            asking[i] = light
        for lane in range(LANES):
            totals[lane] = 0

        while top and light:
            top, steps = top - 1, steps + 1
            node, near = stack[top], asking[top] & light
            near &= at_most(to_box(power, blocks, packet, low, high, node), limit)
            if near and wholesale:
                inside = near & at_most(to_box(power, blocks, packet, high, low, node), limit)
                near ^= inside
                while inside:
                    lane, inside = lowest(inside), inside & inside - 1
                    totals[lane] += of_node[node]
                    light ^= (totals[lane] >= threshold) << lane
            if near and right[node]:
                nearer = node + 1 if node > home else right[node]
                stack[top], stack[top + 1] = node + 1 + right[node] - nearer, nearer
                asking[top] = asking[top + 1] = near
                top += 2
                continue
            while near:
                lane, near, steps = lowest(near), near & near - 1, steps + 1
                hits = at_most(to_point(power, blocks, block[node], blocks, packet, lane), limit)
                hits &= (1 << stop[node] - start[node]) - 1
                if len(weights):
                    while hits and totals[lane] < threshold:
                        totals[lane] += weights[start[node] + lowest(hits)]
                        hits &= hits - 1
                else:
                    totals[lane] += count(hits)
                light ^= (totals[lane] >= threshold) << lane

        for place in range(start[home], stop[home]):
            by_place[place] = by_row[order[place]] = not light >> place - start[home] & 1
    return done, steps, None
