"""The indexes for dense rows, and what each expects to cost. Their kernels load on first use."""

import math

from gdbscan.domains.vectors.grid import sort_by_cell
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import build_tree
from gdbscan.engine.run import Run
from gdbscan.indexes.base import Index, Need, Search
from gdbscan.jit import startup_cost
from gdbscan.spaces.base import Space

_GRID_AXES = 8
_BLOCK_AXES = 100_000  # beyond this, float32 sums are too rough to rule anything out


class KDTree(Index):
    def refusal(self, space: Space, need: Need) -> str | None:
        if isinstance(space, Vectors):
            return None
        return "it needs dense rows of numbers under a metric such as 'euclidean' or 'cosine'"

    def cost(self, space: Space, need: Need) -> float:
        assert isinstance(space, Vectors)
        n, d = space.n, space.d
        met = min(n / 2, 40 * 1.6 ** min(d, 50))
        return startup_cost(n) + n * (6e-9 * math.log2(n + 1) + met * d * 3e-11 * space.slowness)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        from gdbscan.domains.vectors.tree_search import TreeSearch

        assert isinstance(space, Vectors)
        return TreeSearch(space, build_tree(space.points, run))


class Grid(KDTree):
    def refusal(self, space: Space, need: Need) -> str | None:
        if isinstance(space, Vectors) and space.d > _GRID_AXES:
            return f"it takes at most {_GRID_AXES} dimensions"
        return super().refusal(space, need)

    def cost(self, space: Space, need: Need) -> float:
        assert isinstance(space, Vectors)
        return super().cost(space, need) * (0.6 if space.d <= 4 else 1.1)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        from gdbscan.domains.vectors.tree_search import TreeSearch

        assert isinstance(space, Vectors)
        return TreeSearch(space, build_tree(space.points, run, sort_by_cell(space.points, run)))


class Blocks(KDTree):
    def refusal(self, space: Space, need: Need) -> str | None:
        if isinstance(space, Vectors) and space.power != 2:
            return "it needs a metric built on squares, such as 'euclidean' or 'cosine'"
        if isinstance(space, Vectors) and space.d > _BLOCK_AXES:
            return f"it takes at most {_BLOCK_AXES:,} dimensions"
        return super().refusal(space, need)

    def cost(self, space: Space, need: Need) -> float:
        assert isinstance(space, Vectors)
        n, d = space.n, space.d
        return startup_cost(n) + n * (1e-6 + d * 1e-8 + n / 2 * (d + 8) * 8e-12)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        from gdbscan.domains.vectors.block_search import BlockSearch

        assert isinstance(space, Vectors)
        return BlockSearch(space)
