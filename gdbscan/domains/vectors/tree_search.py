"""Balls and nearest neighbours from a tree.

Rows that share a leaf walk it together, as a *packet* with a lane for each. A node is entered if
its box is near any lane, and a leaf is measured against just those lanes.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Rows, ranks
from gdbscan.domains.vectors.crowds import Crowds
from gdbscan.domains.vectors.heaps import push
from gdbscan.domains.vectors.lanes import at_most, load, lowest, store, to_box, to_point, unlike
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import LANES, Tree, branch, descend, filled, patience
from gdbscan.domains.vectors.tree_edges import TreeEdges
from gdbscan.domains.vectors.tree_radii import kth_distances
from gdbscan.engine.additive import Additive
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Forest, Search
from gdbscan.protocols.predicates import Answers, Cores, Joined, Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.run import Run


class Labels(NamedTuple):
    """A search leaves out the places that share the asking row's label."""

    of_place: Floats
    """With `LANES` to spare at the end."""
    of_node: Floats
    """NaN where a node's places differ."""


_UNLABELLED = Labels(np.empty(0), np.empty(0))


class TreeSearch(Search):
    threads = finds_minimum_edges = True
    space: Vectors

    def __init__(self, space: Vectors, tree: Tree) -> None:
        super().__init__(space)
        self.tree = tree
        self._crowds = Crowds(space.n)
        self._edges: TreeEdges | None = None

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self.nearest(rows, 0, eps)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        places, is_new = self._places[np.minimum(rows, self.n - 1)], rows >= self.n
        if is_new.any():
            places[is_new] = _closest_places(self.tree, self.space.points[rows[is_new]])
        keys = np.sort(places << 32 | rows)
        return self.search(keys & 0xFFFFFFFF, keys >> 32, eps, k=k if k < self.n else 0)

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        order = self.tree.order  # a turn is a place
        return self._crowds.pairs(
            turns,
            lambda: self.labelled(joined(order)),
            lambda turns, labels: self._steps(
                order[turns], turns, self.space.limit(eps), 0, True, labels or _UNLABELLED
            ),
        )

    def kth_distances(self, k: int, eps: float, run: Run) -> Floats:
        return kth_distances(self.space, self.tree, k, eps, run)

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        if not self._edges or self._edges.core is not forest.core:
            self._edges = TreeEdges(self.space, self.tree, forest.core)
        labels = self.labelled(forest.components[self.tree.order])
        asking = np.zeros(self.n, bool)
        asking[rows] = True
        return self._edges.minimum_edges(
            np.flatnonzero(asking[self.tree.order]), forest, labels, run
        )

    def answers(self, balls: Neighborhoods, eps: float, core: Cores, run: Run) -> Answers | None:
        from gdbscan.domains.vectors.tree_answers import TreeAnswers

        return TreeAnswers(self, eps, balls, core, run) if isinstance(core, Additive) else None

    def extended(self, space: Space) -> Search | None:
        return self.over(space) if isinstance(space, Vectors) and space.is_exact else None

    def labelled(self, labels: Rows) -> Labels:
        """Prepare a label for each place."""
        of_place = np.zeros(self.n + LANES)
        of_place[: self.n] = labels
        return Labels(of_place, _common_labels(self.tree, of_place))

    def search(
        self, rows: Rows, places: Rows, eps: float, k: int = 0, labels: Labels = _UNLABELLED
    ) -> Iterator[Pairs]:
        """The balls of rows at or near these ascending places; with `k`, their nearest."""
        steps = self._steps(rows, places, self.space.limit(eps), k, False, labels)
        return (pairs for _, pairs in steps)

    def unlike(self, rows: Rows, limits: Floats, names: Rows, run: Run) -> Iterator[Pairs]:
        """Each row's pairs with rows of other names, up to its own limit on the sum."""
        order, labels = self.tree.order, self.labelled(names[self.tree.order])

        def search(places: Rows) -> Iterator[Pairs]:
            steps = self._steps(order[places], places, limits[order[places]], 0, False, labels)
            return (pairs for _, pairs in steps)

        return run.stream(search, np.sort(self._places[rows]), threads=True)

    def _steps(
        self, rows: Rows, places: Rows, limit: float | Floats, k: int, ahead: bool, labels: Labels
    ) -> Iterator[tuple[int, Pairs]]:
        """How many more rows are done, and their pairs."""
        space, width, room = self.space, LANES, BLOCK // 4
        finish, slack = space.norm.finish, space.limit(0)
        limits = np.full(len(rows), limit)
        while len(rows):
            done, calls, i, q, sums, kth = _search(
                self.tree, space.points, space.power, limits, rows, places,
                k, slack, ahead, labels, width, room,
            )  # fmt: skip
            space.calls.value += calls
            if not done:  # one packet overflowed
                width, room = (width, 4 * room) if room < self.n else (max(1, width // 4), room)
                continue
            distance = finish(sums)
            pairs = Pairs(rows[i], q, distance)
            yield done, pairs.where(distance <= finish(kth)[i]) if k else pairs
            rows, places, limits = rows[done:], places[done:], limits[done:]

    @functools.cached_property
    def _places(self) -> Rows:
        return ranks(self.tree.order)


@kernel
def _closest_places(tree: Tree, points: Floats) -> Rows:
    """For each new point, a leaf to start from."""
    places = np.empty(len(points), np.intp)
    for i, point in enumerate(points):
        node = 0
        while tree.right[node]:
            lead = 0.0  # of the left child's box over the right one's
            for child, sign in ((node + 1, -1), (np.intp(tree.right[node]), 1)):
                for axis, x in enumerate(point):
                    lead += sign * max(tree.low[child, axis] - x, x - tree.high[child, axis], 0.0)
            node = node + 1 if lead >= 0 else tree.right[node]
        places[i] = tree.start[node]
    return places


@kernel
def _search(
    tree: Tree,
    points: Floats,
    power: float,
    row_limits: Floats,
    rows: Rows,
    places: Rows,
    k: int,
    slack: float,
    ahead: bool,
    labels: Labels,
    width: int,
    room: int,
) -> tuple[int, int, Rows, Rows, Floats, Floats]:
    """Search for as many of the rows as there is room for, in packets of at most `width`.

    `ahead` keeps only later places. With `k`, a lane's limit falls to just above its k-th sum:
    sums a little larger, by a share or by the `slack`, may still finish as the same distance.
    """
    order, start, stop, right, low, high, block, blocks, _ = tree
    of_place, of_node = labels
    asker, found, sums = np.empty(room, np.intp), np.empty(room, np.intp), np.empty(room)
    packet, heaps = np.zeros((1, points.shape[1], LANES)), np.empty((width, max(k, 1)))
    limits, own, measured = np.empty(LANES), np.empty(LANES), np.empty(LANES)
    stack, kth = np.empty(len(start), np.intp), np.empty(len(rows))
    done = size = steps = 0
    while done < len(rows) and steps * points.shape[1] < patience(power):
        top = descend(stop, right, places[done], stack)
        home, lanes, end = stack[top - 1], 0, size
        while lanes < width and done + lanes < len(rows) and places[done + lanes] < stop[home]:
            for axis in range(points.shape[1]):
                packet[0, axis, lanes] = points[rows[done + lanes], axis]
            for rank in range(heaps.shape[1]):
                heaps[lanes, rank] = np.inf
            limits[lanes] = row_limits[done + lanes]
            own[lanes] = of_place[places[done + lanes]] if len(of_node) else 0
            lanes += 1

        while top and end >= 0:
            top -= 1
            node, near = stack[top], (1 << lanes) - 1
            if len(of_node):
                near &= unlike(load(own, 0), of_node[node])
            if not near or (ahead and node < home):
                continue
            near &= at_most(to_box(power, packet, 0, low, high, node), load(limits, 0))
            steps += 1
            if near and right[node]:
                top = branch(right, node, home, stack, top)
                continue
            while near:
                lane, near, steps = lowest(near), near & near - 1, steps + 1
                to_leaf = to_point(power, blocks, block[node], packet, 0, lane)
                hits = at_most(to_leaf, limits[lane]) & filled(start, stop, node)
                if not hits:
                    continue
                if end + stop[node] - start[node] > room:
                    end = -1
                    break
                if ahead and node == home:
                    hits &= -2 << places[done + lane] - start[node]
                if len(of_node):
                    hits &= unlike(load(of_place, start[node]), own[lane])
                store(to_leaf, measured)
                while hits:
                    hit, hits = lowest(hits), hits & hits - 1
                    asker[end], found[end], sums[end] = (
                        done + lane,
                        start[node] + hit,
                        measured[hit],
                    )
                    end += 1
                    if k and measured[hit] < heaps[lane, 0]:
                        push(heaps, lane, measured[hit])
                        limits[lane] = min(limits[lane], heaps[lane, 0] * (1 + 1e-9) + 3 * slack)
                        hits &= at_most(to_leaf, limits[lane])

        if end < 0:
            break
        for i in range(size, end):
            keep = sums[i] <= limits[asker[i] - done]
            asker[size], found[size], sums[size] = asker[i], order[found[i]], sums[i]
            size += keep
        for lane in range(lanes):
            kth[done + lane] = heaps[lane, 0]
        done += lanes
    return done, steps * LANES, asker[:size], found[:size], sums[:size], kth[:done]


@kernel
def _common_labels(tree: Tree, of_place: Floats) -> Floats:
    _, start, stop, right, _, _, _, _, _ = tree
    of_node = np.empty(len(start))
    for node in range(len(start) - 1, -1, -1):
        label = of_place[start[node]]
        if right[node]:
            same = of_node[node + 1] == of_node[right[node]]
        else:
            same = not unlike(load(of_place, start[node]), label) & filled(start, stop, node)
        of_node[node] = label if same else np.nan
    return of_node
