"""The BK-tree (Burkhard and Keller 1973): an index for metrics whose values are whole numbers.

A node has one child for each distance, and everything below that child lies at that distance from
the node. So a query at distance d from the node needs only the children from d - eps to d + eps.
"""

import math
import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

import gdbscan as gd

Rows = NDArray[np.intp]
Floats = NDArray[np.float64]

_MOST_PAIRS = 2**20  # in memory at once
_ROUNDING = 1e-6


@gd.hookimpl
def gdbscan_indexes() -> dict[str, gd.Index]:
    return {"bktree": BKTree()}


class BKTree(gd.Index):
    needs_triangle = True

    def refusal(self, space: gd.Space, need: gd.Need) -> str | None:
        return _fraction(_sample(space)) if space.n else None

    def cost(self, space: gd.Space, need: gd.Need) -> float:
        if not space.n:
            return 0
        distances = _sample(space)
        gaps = abs(np.subtract.outer(*[np.minimum(distances, 1e300)] * 2))
        # A step down keeps the share `one` of the rows, and a query follows the share `followed`.
        one, followed = np.mean(gaps == 0), np.mean(gaps <= need.eps)
        exponent = 1 - math.log(followed) / math.log(one) if one < 1 else 1
        visits = min(space.n, space.n**exponent * math.log2(space.n + 1))
        seconds = space.cost * (20 if space.tiles else 1) + 2e-7
        return float(space.n * (visits + math.log2(space.n + 1)) * seconds)

    def build(self, space: gd.Space, need: gd.Need, run: gd.Run) -> gd.Search:
        return BKSearch(space)


class BKSearch(gd.Search):
    """Each row is a node, and row 0 is the root. Both loops take a whole level at a time."""

    def __init__(self, space: gd.Space) -> None:
        super().__init__(space)
        parent, self.edge = np.zeros(space.n, np.intp), np.zeros(space.n)
        rows = np.arange(1, space.n)
        while len(rows):
            self.edge[rows] = space.distances(rows, parent[rows])
            rows = rows[self.edge[rows] > 0]  # copies stay as leaves, or they would form a chain
            # Of the rows with one parent and one distance, the first stays and takes in the rest.
            branches = np.column_stack([parent[rows], self.edge[rows]])
            _, first, branch = np.unique(branches, axis=0, return_index=True, return_inverse=True)
            child = rows[first][branch.ravel()]
            rows, child = rows[rows != child], child[rows != child]
            parent[rows] = child
        # Node i has the children children[starts[i] : starts[i + 1]].
        self.children = 1 + np.argsort(parent[1:])
        self.starts = np.searchsorted(parent[self.children], np.arange(space.n + 1))
        if fraction := _fraction(self.edge):  # no error: "auto" may have chosen this index
            warnings.warn(f"The BK-tree is exact but may be slow: {fraction}.", stacklevel=2)

    def within(self, rows: Rows, eps: float) -> Iterator[gd.Pairs]:
        step = max(1, _MOST_PAIRS // self.n)
        for start in range(0, len(rows), step):
            yield gd.Pairs.concatenate(self._descend(rows[start : start + step], eps))

    def extended(self, space: gd.Space) -> gd.Search:
        return self.over(space)

    def _descend(self, queries: Rows, eps: float) -> Iterator[gd.Pairs]:
        nodes = np.zeros_like(queries)
        while len(queries):
            distance = self.space.distances(queries, nodes)
            yield gd.Pairs(queries, nodes, distance).within(eps)
            counts = self.starts[nodes + 1] - self.starts[nodes]
            shifts = np.repeat(self.starts[nodes + 1] - np.cumsum(counts), counts)
            nodes = self.children[shifts + np.arange(len(shifts))]
            queries, distance = np.repeat(queries, counts), np.repeat(distance, counts)
            edge = self.edge[nodes]
            reach = (np.minimum(edge, distance) + eps) * (1 + _ROUNDING)
            follow = np.maximum(edge, distance) <= reach
            queries, nodes = queries[follow], nodes[follow]


def _sample(space: gd.Space) -> Floats:
    p, q = np.random.default_rng(0).integers(space.n, size=(2, 32))
    return space.distances(p, q)


def _fraction(distances: Floats) -> str | None:
    for distance in distances[distances != np.floor(distances)][:1]:
        return f"it needs distances that are whole numbers, unlike {distance}"
    return None
