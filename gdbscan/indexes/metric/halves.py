"""A balanced binary tree that halves rows again and again by a key, as a k-d tree does.

The caller supplies each node's keys, such as the distances to one pivot or the values of one
column. Halving by rank, and not at a value, keeps the tree balanced however many keys tie. A row's
"position" is its index in `order`, and a "span" is a range of positions.

Invariant: the rows of a node lie together in `order`, and the keys by which its parent was split
lie between the node's `low` and `high`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Rows
from gdbscan.spaces.claims import shell

QueryKey = Callable[[Rows, Rows], Floats]
"""`key(queries, nodes)`: the key of each query at the node beside it."""


class Spans(NamedTuple):
    """Query `queries[i]` must look at `members[starts[i] : stops[i]]`. Queries ascend."""

    queries: Rows
    starts: Rows
    stops: Rows
    members: Rows

    def part(self, start: int, stop: int) -> "Spans":
        cut = slice(start, stop)
        return Spans(self.queries[cut], self.starts[cut], self.stops[cut], self.members)


class Halves:
    """A tree in heap order: the root is node 1, and node i has the children 2i and 2i + 1.

    Parameters
    ----------
    n : int
        The number of rows.
    leaf : int
        The most rows in a leaf.
    split : callable
        `split(nodes, order, starts)` gives the key of each row of `order`, for one level's nodes.
        Node `nodes[i]` has the rows `order[starts[i] : starts[i + 1]]`.
    """

    def __init__(self, n: int, leaf: int, split: Callable[[Rows, Rows, Rows], Floats]) -> None:
        # This is the least depth at which `leaf * 2**depth` reaches n.
        self.depth = (max(n - 1, 0) // leaf).bit_length()
        self.order = np.random.default_rng(0).permutation(n)
        self._low = np.zeros(2 ** (self.depth + 1))
        self._high = np.zeros(2 ** (self.depth + 1))
        for level in range(self.depth):
            nodes = _nodes_of(level)
            starts = self.starts(level)
            keys = split(nodes, self.order, starts)
            by_key = np.lexsort((keys, np.repeat(nodes, np.diff(starts))))
            self.order = self.order[by_key]
            keys = keys[by_key]
            children = _nodes_of(level + 1)
            child_starts = self.starts(level + 1)
            self._low[children] = keys[child_starts[:-1]]
            self._high[children] = keys[child_starts[1:] - 1]

    def starts(self, level: int) -> Rows:
        """Where each node of a level starts in `order`, and then where the last one stops."""
        return self._start(np.arange(2**level, 2 ** (level + 1) + 1), level)

    def spans(self, key: QueryKey, radii: Floats, after: Rows, spared: int = 0) -> Spans:
        """For each query, the leaves whose keys are within its radius of its own key.

        Only positions past `after[query]` are included. The key must differ between two objects by
        no more than their distance. The lowest `spared` levels are not descended, but taken whole.
        """
        depth = max(self.depth - spared, 0)
        queries = np.arange(len(radii))
        nodes = np.ones(len(radii), np.intp)
        for level in range(1, depth + 1):
            low, high = shell(key(queries, nodes), radii[queries])
            children = 2 * nodes[:, None] + (0, 1)
            keep = (self._low[children] <= high[:, None]) & (self._high[children] >= low[:, None])
            # A child stops where the next node starts. It must have a position past `after`.
            keep &= self._start(children + 1, level) > after[queries, None] + 1
            queries = queries[np.nonzero(keep)[0]]
            nodes = children[keep]
        starts = np.maximum(self._start(nodes, depth), after[queries] + 1)
        return Spans(queries, starts, self._start(nodes + 1, depth), self.order)

    def locate(self, key: QueryKey, count: int) -> Rows:
        """For each of `count` queries, the middle position of the leaf that its keys lead to."""
        queries = np.arange(count)
        nodes = np.ones(count, np.intp)
        for _ in range(self.depth):
            goes_right = key(queries, nodes) > self._high[2 * nodes]
            nodes = 2 * nodes + goes_right
        # The middle of a leaf is where its right child would start.
        return self._start(2 * nodes + 1, self.depth + 1)

    def _start(self, nodes: Rows, level: int) -> Rows:
        """The position of each node's first row. The nodes of a level share the rows evenly."""
        places_in_level = nodes - 2**level
        return (places_in_level * len(self.order)) >> level


def _nodes_of(level: int) -> Rows:
    return np.arange(2**level, 2 ** (level + 1))
