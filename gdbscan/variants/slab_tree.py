"""The slabs of large inputs, from trees: a subspace misses most of their boxes."""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Groups, Rows
from gdbscan.domains.vectors.tree import PATIENCE, Tree, build_tree
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Search
from gdbscan.protocols.predicates import Joined
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.variants.pca import Subspaces


class SlabTrees(Search):
    """A tree for each dimensionality. A *turn* is a place in those trees, end to end."""

    threads = True
    space: Subspaces

    def __init__(self, space: Subspaces, run: Run) -> None:
        super().__init__(space)
        self._by_dim, self._places = Groups(space.dims, space.d + 1), np.zeros(space.n, np.intp)
        self._trees: dict[int, tuple[Tree, Rows, Floats]] = {}
        for dim in np.flatnonzero(self._by_dim.sizes[:-1]).tolist():
            tree = build_tree(space.points[self._by_dim[dim]], run)
            rows = self._by_dim[dim][tree.order]
            self._trees[dim] = tree, rows, space.points[rows]
            self._places[rows] = np.arange(len(rows))

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        dims = self.space.dims[rows]
        alone = rows[dims == self.space.d]
        yield Pairs(alone, alone, np.zeros(len(alone)))
        for dim in self._trees:
            yield from self._search(dim, self._places[rows[dims == dim]], eps, None)

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        for dim in self._trees:
            start, stop = self._by_dim.starts[dim : dim + 2]
            yield from self._search(
                dim, turns[(start <= turns) & (turns < stop)] - start, eps, joined
            )

    def _search(self, dim: int, places: Rows, eps: float, joined: Joined | None) -> Iterator[Pairs]:
        tree, rows, points = self._trees[dim]
        while len(places):
            names = joined(rows) if joined else rows[:0]
            done, p, q = _walk(tree, rows, points, self.space.axes, dim, eps, places, names)
            yield self.space.close(p, q, eps)
            places = places[done:]


@kernel
def _walk(
    tree: Tree,
    rows: Rows,
    points: Floats,
    axes: Floats,
    dim: int,
    eps: float,
    places: Rows,
    names: Rows,
) -> tuple[int, Rows, Rows]:
    """How many of the places are done, and the rows near their subspaces.

    With `names`, a place looks only ahead, and past the places and nodes that have its name.
    """
    start, stop, right, low, high = tree.start, tree.stop, tree.right, tree.low, tree.high
    common, stack = np.empty(len(start), np.intp), np.empty(len(start), np.intp)
    for node in range(len(start) - 1 if len(names) else -1, -1, -1):
        common[node] = names[start[node]]
        if right[node] and not common[node] == common[node + 1] == common[right[node]]:
            common[node] = -1
        for place in range(start[node], start[node] if right[node] else stop[node]):
            if names[place] != common[node]:
                common[node] = -1

    ps, qs = np.empty(BLOCK // 4 + len(rows), np.intp), np.empty(BLOCK // 4 + len(rows), np.intp)
    limit, done, size, steps = eps * eps * (1 + 1e-9) + 1e-300, 0, 0, 0
    while done < len(places) and size < BLOCK // 4 and steps * points.shape[1] ** 2 < PATIENCE:
        own, done, stack[0], top = places[done], done + 1, 0, 1
        first, weak, x = own + 1 if len(names) else 0, axes[rows[own], dim:], points[own]
        while top:
            top, steps = top - 1, steps + 1
            node = stack[top]
            if stop[node] <= first or (len(names) and common[node] == names[own]):
                continue
            if not _reaches(weak, x, low, high, node, limit):
                continue
            if right[node]:
                stack[top], stack[top + 1], top = right[node], node + 1, top + 2
                continue
            for place in range(max(start[node], first), stop[node]):
                steps += 1
                if not (len(names) and names[place] == names[own]):
                    ps[size], qs[size] = rows[own], rows[place]
                    size += _reaches(weak, x, points, points, place, limit)
    return done, ps[:size], qs[:size]


@borrowing
def _reaches(weak: Floats, x: Floats, low: Floats, high: Floats, box: int, limit: float) -> bool:
    """Whether a point of the box may have a squared offset from x's subspace within the limit.

    These are the steps of `weak_squares`, and rounding never reverses an order.
    """
    total = 0.0
    for axis in range(len(weak)):
        least = most = 0.0
        for j in range(len(x)):
            a, b = weak[axis, j] * (low[box, j] - x[j]), weak[axis, j] * (high[box, j] - x[j])
            least, most = least + min(a, b), most + max(a, b)
        gap = max(least, -most, 0.0)
        total += gap * gap
        if total > limit:
            return False
    return True
