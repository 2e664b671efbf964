"""The index of COPAC and ERiC, whose neighbours may be any distance apart.

Each point has a *subspace*, such as a line or a plane through it, and *weak axes*, which are at
right angles to that. A vector's *offset* is its length along the weak axes. A point's neighbours
have subspaces of as many dimensions as its own, and lie in its *slab*: the region with an offset of
at most eps. The searches here only propose the points in that slab, and the space's distance
decides.

`within` lists whole neighbourhoods. `pairs` lists each pair once, and may skip those that are
`joined`: in one component of linked cores already.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Groups, Mask, Rows
from gdbscan.domains.vectors.tree import MAX_STEPS, Tree, build_tree
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import borrowing, jitable, kernel
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run
from gdbscan.variants.pca import Subspaces

_TILE_ROWS = 32  # So many rows are compared with all others at once.
_PAIRS_PER_CALL = BLOCK // 4
_MARGIN = 1 + 1e-9  # A bound may round differently, since it is summed in another order.
_UNDERFLOW = 1e-150  # The square of a smaller offset may vanish.
_PRODUCT_ROUNDING = 2.0**-48  # A generous bound on the relative error of one term of a product.
_MIXED = -1  # The label of a tree node whose points are in several components.


class Slabs(Index):
    """For subspaces whose distance is at least the offset of each point from the other."""

    def cost(self, space: Space, need: Need) -> float:
        return space.n**2 * rates.OPERATION

    def build(self, space: Space, need: Need, run: Run) -> Search:
        subspaces = space.view(Subspaces)  # type: ignore[type-abstract]
        assert subspaces is not None
        if is_small(space.n):
            return _SlabTiles(space, subspaces)
        return _SlabTrees(space, subspaces, run)


class _SlabTiles(Search):
    """For small inputs: a matrix product measures a tile of pairs along their weakest axes."""

    def __init__(self, space: Space, subspaces: Subspaces) -> None:
        super().__init__(space)
        self._subspaces = subspaces
        points = subspaces.points - np.median(subspaces.points, axis=0)
        normals = subspaces.axes[:, -1]
        # With these extra columns, a plane times a point is the point's height above the plane.
        self._planes = np.column_stack([normals, -np.einsum("ij,ij->i", normals, points)])
        self._points = np.column_stack([points, np.ones(self.n)])
        # A height is a sum of about d rounded terms, each at most d times the largest coordinate.
        self._rounding = abs(points).max() * (subspaces.d + 8) ** 2 * _PRODUCT_ROUNDING

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for start in range(0, len(rows), _TILE_ROWS):
            tile = rows[start : start + _TILE_ROWS]
            others = self._close(tile, tile[:, None] != np.arange(self.n), eps)
            yield Pairs.concatenate([Pairs(tile, tile, np.zeros(len(tile))), others])

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        rows = np.arange(self.n)
        for start in range(0, len(positions), _TILE_ROWS):
            tile = positions[start : start + _TILE_ROWS]
            labels = joined(rows)
            is_later = tile[:, None] < rows
            yield self._close(tile, is_later & (labels[tile, None] != labels), eps)

    def _close(self, tile: Rows, wanted: Mask, eps: float) -> Pairs:
        """The pairs within eps, among those of `tile[i]` and `q` for which `wanted[i, q]`."""
        dims = self._subspaces.dims
        reach = eps * _MARGIN + self._rounding + _UNDERFLOW
        near = wanted & (dims[tile, None] == dims) & (dims < self._subspaces.d)
        near &= abs(self._planes[tile] @ self._points.T) <= reach
        near &= abs(self._points[tile] @ self._planes.T) <= reach
        i, q = np.divmod(np.flatnonzero(near), self.n)
        return self.space.close(tile[i], q, eps)


class _SlabTree(NamedTuple):
    """The points of one dimensionality. A *position* is an index into its `rows` and `points`."""

    tree: Tree
    rows: Rows
    points: Floats


class _SlabTrees(Search):
    """For large inputs: a tree for each dimensionality, most of whose boxes a subspace misses.

    The positions of `pairs` are those of the trees, end to end.
    """

    threads = True

    def __init__(self, space: Space, subspaces: Subspaces, run: Run) -> None:
        super().__init__(space)
        self._subspaces = subspaces
        self._by_dim = Groups(subspaces.dims, subspaces.d + 1)
        self._position = np.zeros(space.n, np.intp)
        self._trees: dict[int, _SlabTree] = {}
        # Points of full dimensionality have no neighbours, and so no tree.
        for dim in np.flatnonzero(self._by_dim.sizes[:-1]).tolist():
            tree = build_tree(subspaces.points[self._by_dim[dim]], run)
            rows = self._by_dim[dim][tree.order]
            self._trees[dim] = _SlabTree(tree, rows, subspaces.points[rows])
            self._position[rows] = np.arange(len(rows))

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        dims = self._subspaces.dims[rows]
        alone = rows[dims == self._subspaces.d]
        yield Pairs(alone, alone, np.zeros(len(alone)))
        for dim in self._trees:
            yield from self._search(dim, self._position[rows[dims == dim]], eps, None)

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        for dim in self._trees:
            start, stop = self._by_dim.starts[dim : dim + 2]
            in_tree = positions[(start <= positions) & (positions < stop)]
            yield from self._search(dim, in_tree - start, eps, joined)

    def _search(
        self, dim: int, positions: Rows, eps: float, joined: Joined | None
    ) -> Iterator[Pairs]:
        tree, rows, points = self._trees[dim]
        while len(positions):
            labels = joined(rows) if joined else np.empty(0, np.intp)
            axes = self._subspaces.axes
            done, p, q = _search_slabs(tree, rows, points, axes, dim, eps, positions, labels)
            yield self.space.close(p, q, eps)
            positions = positions[done:]


@kernel
def _search_slabs(
    tree: Tree,
    rows: Rows,
    points: Floats,
    axes: Floats,
    dim: int,
    eps: float,
    positions: Rows,
    labels: Rows,
) -> tuple[int, Rows, Rows]:
    """How many of the positions are done, and the pairs of each with the rows in its slab.

    `axes` is by row. `labels` is empty, or holds the component at each position: a point then
    looks only at later positions, and skips its own component.
    """
    start, stop, right, low, high = tree.start, tree.stop, tree.right, tree.low, tree.high
    has_labels = len(labels) > 0
    node_labels = np.empty(len(start), np.intp)
    if has_labels:
        _label_nodes(tree, labels, node_labels)

    stack = np.empty(len(start), np.intp)
    p = np.empty(_PAIRS_PER_CALL + len(rows), np.intp)
    q = np.empty(_PAIRS_PER_CALL + len(rows), np.intp)
    limit = eps * eps * _MARGIN + _UNDERFLOW**2
    step_cost = points.shape[1] ** 2
    done = size = steps = 0
    while done < len(positions) and size < _PAIRS_PER_CALL and steps * step_cost < MAX_STEPS:
        query = positions[done]
        done += 1
        first = query + 1 if has_labels else 0
        weak_axes = axes[rows[query], dim:]
        x = points[query]
        stack[0] = 0
        top = 1
        while top:
            top -= 1
            steps += 1
            node = stack[top]
            if stop[node] <= first or (has_labels and node_labels[node] == labels[query]):
                continue
            if not _meets_slab(weak_axes, x, low, high, node, limit):
                continue
            if right[node]:
                stack[top] = right[node]
                stack[top + 1] = node + 1  # The left child follows its parent.
                top += 2
                continue
            for other in range(max(start[node], first), stop[node]):
                steps += 1
                if not (has_labels and labels[other] == labels[query]):
                    # Every pair is written, and the next overwrites one that fails.
                    p[size], q[size] = rows[query], rows[other]
                    size += _meets_slab(weak_axes, x, points, points, other, limit)
    return done, p[:size], q[:size]


@jitable
def _label_nodes(tree: Tree, labels: Rows, node_labels: Rows) -> None:
    """Give each node the label that all its points have, or else `_MIXED`. Children come first."""
    for node in range(len(tree.start) - 1, -1, -1):
        label = labels[tree.start[node]]
        if tree.right[node]:
            if not label == node_labels[node + 1] == node_labels[tree.right[node]]:
                label = _MIXED
        else:
            for position in range(tree.start[node], tree.stop[node]):
                if labels[position] != label:
                    label = _MIXED
        node_labels[node] = label


@borrowing
def _meets_slab(
    weak_axes: Floats, x: Floats, low: Floats, high: Floats, box: int, limit: float
) -> bool:
    """Whether a point of the box may have a squared offset from x's subspace within the limit.

    These are the steps of `Subspaces.squared_offset`, and rounding never reverses an order.
    """
    total = 0.0
    for axis in range(len(weak_axes)):
        least = most = 0.0
        for j in range(len(x)):
            at_low = weak_axes[axis, j] * (low[box, j] - x[j])
            at_high = weak_axes[axis, j] * (high[box, j] - x[j])
            least += min(at_low, at_high)
            most += max(at_low, at_high)
        gap = max(least, -most, 0.0)
        total += gap * gap
        if total > limit:
            return False
    return True
