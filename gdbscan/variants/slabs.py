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

from gdbscan.arrays import BLOCK, Floats, Groups, Rows, cached_slices
from gdbscan.domains.vectors.tree import MAX_STEPS, Tree, build_tree
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import policy, rates
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run
from gdbscan.variants.pca import Subspaces

_TILE_ROWS = 32  # The rows in a tile, which are compared with all others at once.
_OPERATIONS_PER_PAIR = 3  # A tile takes a product, an absolute value and a comparison of each.
_PAIRS_PER_CALL = BLOCK // 4  # The kernel starts no new query once it has written this many.
_MARGIN = 1 + 1e-9  # A bound may round differently, since it is summed in another order.
_UNDERFLOW = 1e-150  # The square of a smaller offset may vanish.
_PRODUCT_ROUNDING = 2.0**-48  # A generous bound on the relative error of one term of a product.
_MIXED = -1  # In place of the component of a tree node whose points are in several.


class Slabs(Index):
    """Serves a space in which a distance is at least each point's offset from the other."""

    def cost(self, space: Space, need: Need) -> float:
        """The seconds that the tiles take. The trees take less."""
        return space.n**2 * _OPERATIONS_PER_PAIR * rates.OPERATION

    def build(self, space: Space, need: Need, run: Run) -> Search:
        subspaces = space.view(Subspaces)  # type: ignore[type-abstract]
        assert subspaces is not None
        n = space.n
        if not is_small(n) and policy.compiles(_search_slabs, n, self.cost(space, need)):
            return _SlabTrees(space, subspaces, run)
        return _SlabTiles(space, subspaces)


class _SlabTiles(Search):
    """With no compiler: a matrix product compares a few rows, a *tile*, with all others.

    A point's *plane* runs through it at right angles to its weakest axis, and so holds its
    subspace. The height of another point above that plane is at most its offset.
    """

    def __init__(self, space: Space, subspaces: Subspaces) -> None:
        super().__init__(space)
        self._subspaces = subspaces
        self._by_dim = Groups(subspaces.dims, subspaces.d + 1)
        points = subspaces.points - np.median(subspaces.points, axis=0)
        normals = subspaces.axes[:, -1]
        # With these extra columns, a plane times a point is the point's height above the plane.
        self._planes = np.column_stack([normals, -np.einsum("ij,ij->i", normals, points)])
        self._points = np.column_stack([points, np.ones(self.n)])
        # A height is a sum of about d rounded terms, each at most d times the largest coordinate.
        self._rounding = abs(points).max() * (subspaces.d + 8) ** 2 * _PRODUCT_ROUNDING

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        # A point of full dimensionality has no weak axis, and no neighbour but itself.
        alone = rows[self._subspaces.dims[rows] == self._subspaces.d]
        yield Pairs(alone, alone, np.zeros(len(alone)))
        for tile, alike in self._tiles(rows):
            p, q = self._candidates(tile, alike, eps)
            yield self.space.close(p, q, eps)

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        for tile, alike in self._tiles(positions):
            later = alike[alike.searchsorted(tile.min()) :]
            components = joined(tile)
            # A tile that lies in one component need not meet that component's rows.
            if (components == components[0]).all():
                later = later[joined(later) != components[0]]
            p, q = self._candidates(tile, later, eps)
            is_wanted = (p < q) & (joined(p) != joined(q))
            yield self.space.close(p[is_wanted], q[is_wanted], eps)

    def _tiles(self, rows: Rows) -> Iterator[tuple[Rows, Rows]]:
        """A few of these rows at a time, with all rows that have their dimensionality."""
        asking = Groups(self._subspaces.dims[rows], self._subspaces.d)
        for dim in range(self._subspaces.d):  # Points of full dimensionality have no neighbours.
            of_dim = rows[asking[dim]]
            for start in range(0, len(of_dim), _TILE_ROWS):
                yield of_dim[start : start + _TILE_ROWS], self._by_dim[dim]

    def _candidates(self, tile: Rows, others: Rows, eps: float) -> tuple[Rows, Rows]:
        """The pairs of a row in `tile` and one in `others` that are near each other's planes."""
        reach = eps * _MARGIN + self._rounding + _UNDERFLOW
        planes = self._planes[tile]
        found = []
        for part in cached_slices(len(others), len(tile)):
            heights = self._points.take(others[part], axis=0) @ planes.T
            j, i = np.divmod(np.flatnonzero(np.abs(heights, out=heights) <= reach), len(tile))
            found.append(Pairs(tile[i], others[part][j]))
        # Each q is near the plane of its p. Now test p against the plane of q.
        p, q, _ = Pairs.concatenate(found)
        heights = np.einsum("ij,ij->i", self._planes.take(q, axis=0), self._points.take(p, axis=0))
        is_near = abs(heights) <= reach
        return p[is_near], q[is_near]


class _SlabTree(NamedTuple):
    """The points of one dimensionality. A *position* is an index into its `rows` and `points`."""

    tree: Tree
    rows: Rows
    points: Floats


class _SlabTrees(Search):
    """For large inputs: a tree for each dimensionality, most of whose boxes a subspace misses.

    `pairs` gets its share of the work as numbers below n. Here they count through the positions of
    all trees, from the lowest dimensionality up.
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
        """The neighbours of these positions in one tree, in blocks of bounded size."""
        slab_tree = self._trees[dim]
        tree, rows, _ = slab_tree
        axes = self._subspaces.axes
        limit = eps * eps * _MARGIN + _UNDERFLOW**2
        # Scratch space for the kernel: the nodes that a query has yet to visit.
        stack = np.empty(len(tree.start), np.intp)
        while len(positions):
            components = (
                _TreeComponents() if joined is None else _TreeComponents.of(tree, joined(rows))
            )
            # The last query may pass the limit by a pair for each row of the tree.
            found = np.empty((2, _PAIRS_PER_CALL + len(rows)), np.intp)
            done, size = _search_slabs(
                slab_tree, axes, dim, limit, positions, components, stack, found
            )
            yield self.space.close(found[0, :size], found[1, :size], eps)
            positions = positions[done:]


class _TreeComponents(NamedTuple):
    """The components so far in a pass over all pairs. In a search for balls, it is empty."""

    by_position: Rows = np.empty(0, np.intp)
    by_node: Rows = np.empty(0, np.intp)
    """The component of all of a tree node's positions, or else `_MIXED`."""

    @classmethod
    def of(cls, tree: Tree, by_position: Rows) -> "_TreeComponents":
        changes = np.flatnonzero(by_position[1:] != by_position[:-1])
        # A node is mixed if one of those changes lies between its first and its last position.
        is_mixed = changes.searchsorted(tree.start) < changes.searchsorted(tree.stop - 1)
        return cls(by_position, np.where(is_mixed, _MIXED, by_position[tree.start]))


@kernel
@borrowing
def _search_slabs(
    slab_tree: _SlabTree,
    axes: Floats,
    dim: int,
    limit: float,
    positions: Rows,
    components: _TreeComponents,
    stack: Rows,
    found: Rows,
) -> tuple[int, int]:
    """Write to the two rows of `found` the pairs of each position with the points in its slab.

    It returns how many positions are done, and how many pairs it wrote. `axes` is by row, and
    `limit` is on the squared offset. In a pass over all pairs, a point looks only at later
    positions, and skips its own component.
    """
    tree, rows, points = slab_tree
    is_all_pairs = len(components.by_position) > 0
    # Testing a box or a point takes up to d * d products. `MAX_STEPS` limits their total, so
    # that the kernel returns to Python in time for Ctrl-C.
    step_cost = points.shape[1] * points.shape[1]
    done = size = steps = 0
    while done < len(positions) and size < _PAIRS_PER_CALL and steps * step_cost < MAX_STEPS:
        query = positions[done]
        done += 1
        first = query + 1 if is_all_pairs else 0
        own = components.by_position[query] if is_all_pairs else 0
        weak_axes = axes[rows[query], dim:]
        x = points[query]
        stack[0] = 0
        top = 1
        while top:
            top -= 1
            steps += 1
            node = stack[top]
            if tree.stop[node] <= first or (is_all_pairs and components.by_node[node] == own):
                continue
            if not _meets_slab(weak_axes, x, tree.low, tree.high, node, limit):
                continue
            if tree.right[node]:
                stack[top] = tree.right[node]
                stack[top + 1] = node + 1  # The left child follows its parent.
                top += 2
                continue
            for other in range(max(tree.start[node], first), tree.stop[node]):
                steps += 1
                if is_all_pairs and components.by_position[other] == own:
                    continue
                # Every pair is written, but `size` moves past it only if it is in the slab.
                # A point is a box of no width, so `points` serves as both corners.
                found[0, size], found[1, size] = rows[query], rows[other]
                size += _meets_slab(weak_axes, x, points, points, other, limit)
    return done, size


@borrowing
def _meets_slab(
    weak_axes: Floats, x: Floats, low: Floats, high: Floats, box: int, limit: float
) -> bool:
    """Whether a point of the box may have a squared offset from x's subspace within the limit.

    The box has the corners `low[box]` and `high[box]`. Along each weak axis, its points lie between
    `least` and `most` from x, so `gap` is a lower bound on their offset along that axis.

    The arithmetic has the same order as in `Subspaces.squared_offset`, and rounding never turns a
    smaller number into a larger result. So the bound cannot exceed the computed offset of any point
    in the box, and no true neighbour is pruned.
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
