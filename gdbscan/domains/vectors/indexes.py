"""The indexes for dense rows, and what each expects to cost. Their kernels load on first use."""

import math
from abc import abstractmethod
from weakref import WeakKeyDictionary

import numpy as np

from gdbscan.arrays import ranges, sample, sample_pairs
from gdbscan.domains.vectors.grid import sort_by_cell
from gdbscan.domains.vectors.refined import RefinedSearch, Rough
from gdbscan.domains.vectors.sketch import rounding
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import Tree, build_tree
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_FEW_AXES = 10  # with no more than these, a tree wins on any data
_MANY_AXES = 200
_SLOW_CELLS = 10**6  # under a fractional power, one leaf takes about a second against this many
_FEW_ROWS = 1000  # with no more than these, a look at the data costs more than it saves

_probed: WeakKeyDictionary[Space, tuple[Tree | None, float, Need]] = WeakKeyDictionary()
"""What `_probe` found, until an index is built."""


class _Compiled(Index):
    compiled = True
    most_axes = math.inf

    @abstractmethod
    def seconds(self, space: Vectors, need: Need, met: float) -> float:
        """The cost, if a k-d tree would measure each row against `met` others."""

    @abstractmethod
    def search(self, space: Vectors, run: Run) -> Search: ...

    def takes_squares(self, space: Vectors) -> bool:
        """Whether squares, and not the largest gap, propose pairs if sums are not exact."""
        return space.power == 2 and not (space.is_huge or space.is_tiny)

    def refusal(self, space: Space, need: Need) -> str | None:
        if not isinstance(space, Vectors):
            return "it needs dense rows of numbers under a metric such as 'euclidean' or 'cosine'"
        if space.d > self.most_axes:
            return f"it takes at most {self.most_axes:,} dimensions"
        return None

    def cost(self, space: Space, need: Need) -> float:
        assert isinstance(space, Vectors)
        return self.seconds(space, need, _met(space, need))

    def build(self, space: Space, need: Need, run: Run) -> Search:
        assert isinstance(space, Vectors)
        if space.is_exact:
            search = self.search(space, run)
        else:
            rough = Rough(space, self.takes_squares(space))
            search = RefinedSearch(rough, self.search(rough.space, run))
        _probed.pop(space, None)
        return search


class KDTree(_Compiled):
    def seconds(self, space: Vectors, need: Need, met: float) -> float:
        pair = (10 + space.d * space.slowness) * (1 + space.d / 1000) * 4e-11
        # A kernel hears Ctrl-C only between leaves, and among so many axes a leaf meets all rows.
        if space.slowness > 2 and space.d > _MANY_AXES and space.n * space.d > _SLOW_CELLS:
            pair = 2 * space.cost
        return space.n * (1.5e-7 + 5e-9 * space.d + met * pair)

    def search(self, space: Vectors, run: Run) -> Search:
        tree = _probed[space][0] if space in _probed else None
        return _tree_search(space, tree or build_tree(space.points, run))


class Grid(KDTree):
    most_axes = 8

    def seconds(self, space: Vectors, need: Need, met: float) -> float:
        return 2e-3 + super().seconds(space, need, met) * (0.7 if space.d <= 3 else 1.2)

    def search(self, space: Vectors, run: Run) -> Search:
        return _tree_search(space, build_tree(space.points, run, sort_by_cell(space.points, run)))


class Blocks(_Compiled):
    most_axes = 100_000  # beyond this, float32 sums are too rough to rule anything out

    def takes_squares(self, space: Vectors) -> bool:
        return True

    def refusal(self, space: Space, need: Need) -> str | None:
        if isinstance(space, Vectors) and space.power != 2:
            return "it needs a metric built on squares, such as 'euclidean' or 'cosine'"
        return super().refusal(space, need)

    def seconds(self, space: Vectors, need: Need, met: float) -> float:
        n, d = space.n, space.d
        met = min(n if met > n else n / 2, met * (1 + 30 / d))  # pivots gain on boxes as d grows
        pair = (d + 10) * 1e-11
        # Where the radius is lost in float32's rounding of the spread, the reference must decide.
        spread = (
            np.median(space.sums(*sample_pairs(n, 15))) if n > _FEW_ROWS and space.is_exact else 0
        )
        rough = float(spread) * rounding(d) > space.limit(need.eps) / 30
        return 1e-3 + n * (4e-6 + 1.2e-8 * d + met * pair + rough * min(met, 100) * d * 3e-10)

    def search(self, space: Vectors, run: Run) -> Search:
        from gdbscan.domains.vectors.block_search import BlockSearch

        return BlockSearch(space)


def _tree_search(space: Vectors, tree: Tree) -> Search:
    from gdbscan.domains.vectors.tree_search import TreeSearch

    return TreeSearch(space, tree)


def _met(space: Vectors, need: Need) -> float:
    """How many rows a k-d tree measures each against. Where the choice hangs on it, try one."""
    if space.d <= _FEW_AXES:
        return min(space.n / 2, 60 * 1.5**space.d)
    if (
        space.power != 2
        or not space.is_exact
        or space.n <= _FEW_ROWS
        or KDTree().startup(space, need)
    ):
        return space.n / 2
    if space not in _probed or _probed[space][2] != need:
        _probed[space] = *_probe(space, need), need
    return _probed[space][1]


def _probe(space: Vectors, need: Need) -> tuple[Tree | None, float]:
    """Search a few leaves' rows: in the real tree if that is cheap, or else in a sample's."""
    size = max(1500, space.n * 32 // space.d)
    part = space if size >= space.n else space.take(sample(space.n, size))
    tree, before = build_tree(part.points, Run(n_jobs=1)), space.calls.value
    leaves = tree.leaves[sample(len(tree.leaves), 3 + min(part.n // 2000, 20))]
    few = np.minimum(tree.stop[leaves] - tree.start[leaves], max(4, 512 // space.d))
    rows = tree.order[ranges(tree.start[leaves], few)]
    for _ in _tree_search(part, tree).nearest(rows, need.k or 10, need.eps):
        pass
    met = (space.calls.value - before) / len(rows)
    met += max(met - 150, 0) * (space.n / part.n - 1)  # the nearest few leaves do not multiply
    return tree if part is space else None, met * (1 if need.k else 0.65)  # a count stops early
