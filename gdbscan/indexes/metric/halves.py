"""Rows halved again and again by a key. Halving by rank keeps the tree balanced whatever ties."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Rows
from gdbscan.spaces.claims import shell


class Spans(NamedTuple):
    """Query `queries[i]` must look at `members[starts[i] : stops[i]]`. Queries ascend."""

    queries: Rows
    starts: Rows
    stops: Rows
    members: Rows


class Halves:
    """Node i has the children 2i and 2i + 1; the root is 1. A node's rows lie together in `order`.

    `split(nodes, order, starts)` gives the key of each row of `order`, for one level's nodes.
    """

    def __init__(self, n: int, leaf: int, split: Callable[[Rows, Rows, Rows], Floats]) -> None:
        self.depth = (max(n - 1, 0) // leaf).bit_length()
        self.order = np.random.default_rng(0).permutation(n)
        self._low, self._high = np.zeros((2, 2 << self.depth))
        for level in range(self.depth):
            starts, halves = self.starts(level), self.starts(level + 1)
            nodes = np.arange(1 << level, 2 << level)
            keys = split(nodes, self.order, starts)
            by_key = np.lexsort((keys, np.repeat(nodes, np.diff(starts))))
            self.order, keys = self.order[by_key], keys[by_key]
            self._low[2 << level : 4 << level] = keys[halves[:-1]]
            self._high[2 << level : 4 << level] = keys[halves[1:] - 1]

    def starts(self, level: int) -> Rows:
        return np.arange((1 << level) + 1) * len(self.order) >> level

    def spans(
        self, key: Callable[[Rows, Rows], Floats], radii: Floats, after: Rows, spared: int = 0
    ) -> Spans:
        """The leaves, past the place `after`, with keys within each query's radius of its own.

        `key(queries, nodes)` must differ between two objects by no more than their distance.
        The lowest `spared` levels are taken whole.
        """
        n, depth = len(self.order), max(self.depth - spared, 0)
        queries, nodes = np.arange(len(radii)), np.ones(len(radii), np.intp)
        for level in range(1, depth + 1):
            low, high = shell(key(queries, nodes), radii[queries])
            nodes = 2 * nodes[:, None] + (0, 1)
            keep = (self._low[nodes] <= high[:, None]) & (self._high[nodes] >= low[:, None])
            keep &= (nodes - (1 << level) + 1) * n >> level > after[queries, None] + 1
            queries, nodes = queries[np.nonzero(keep)[0]], nodes[keep]
        leaves = nodes - (1 << depth)
        starts = np.maximum(leaves * n >> depth, after[queries] + 1)
        return Spans(queries, starts, (leaves + 1) * n >> depth, self.order)

    def homes(self, key: Callable[[Rows, Rows], Floats], count: int) -> Rows:
        """For each query, a place among rows with keys like its own."""
        queries, nodes = np.arange(count), np.ones(count, np.intp)
        for _ in range(self.depth):
            nodes = 2 * nodes + (key(queries, nodes) > self._high[2 * nodes])
        return (2 * (nodes - (1 << self.depth)) + 1) * len(self.order) >> self.depth + 1
