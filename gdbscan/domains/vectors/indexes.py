"""The indexes for dense rows, and what each expects to cost.

"kdtree" and "grid" build one kind of tree in two ways. "blocks" multiplies *sketches*, which are
16-bit copies of the rows, and measures only the pairs that these cannot rule out. Their searches
import numba, so they are loaded on first use. "ckdtree" is SciPy's tree, for jobs that are too
short to wait for the compiler.

A space turns its rows into points, whose *sum* is `sum(abs(x - y) ** power)`. Sums are *exact* if
they alone give the distances. Otherwise a search only proposes pairs for the space to measure.

A `Need` says what a search will be asked: balls up to `eps`, and for a hierarchy each row's `k`
nearest. For balls alone, `k` is 0. `space.cost` is the seconds that brute force takes for a pair.

Every estimate starts from the number of *candidates*: the rows that a k-d tree would measure each
row against. With many axes that depends on the data, so a *probe* counts them in a short search.
The other numbers in the estimates are counts of operations, fitted to `benchmarks/choices.py`.
"""

import math
import sys
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import ranges, sample, sample_pairs
from gdbscan.domains.vectors.refined import Approximation, RefinedSearch
from gdbscan.domains.vectors.scipy_tree import SPARE_NEIGHBORS, is_measured_alike, scipy_search
from gdbscan.domains.vectors.sketch import relative_error
from gdbscan.domains.vectors.space import NEEDS_DENSE_ROWS, NEEDS_OPEN_SPACE, Vectors, dense_rows
from gdbscan.domains.vectors.tree import Tree, build_tree
from gdbscan.domains.vectors.z_order import sort_by_cell
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.protocols.views import HammingView
from gdbscan.runtime import policy, rates
from gdbscan.runtime.run import Run

_FEW_AXES = 10  # With no more than these, a tree wins on any data.
_MANY_AXES = 200  # With more than these, a leaf is measured against nearly all rows.
_SLOW_CELLS = 10**6  # Under a fractional power, one leaf takes about a second against this many.
_PROBE_SHARE = 0.2  # A probe may wait for the compiler for this share of the time that is at stake.
_FEW_ROWS = 1000  # With no more than these, a look at the data costs more than it saves.
_NEARBY_ROWS = 150  # The rows of the nearest few leaves, which any search measures.
_SAMPLED_SQUARES = 15  # The median of so many pairs gives a typical square.
_COARSE_SHARE = 1 / 30  # Sketches are too coarse if their error exceeds this share of the limit.
_PROBE_ROWS = 1500  # A probe's tree holds at least so many rows, if there are as many.
_PROBE_NUMBERS_PER_LEAF = 512  # The rows that it searches from in a leaf hold about so many.
_ROWS_PER_PROBED_LEAF = 2000  # It searches from one more leaf for each so many rows.
_SAMPLED_ROWS = 32  # The balls of so many rows give an estimate of the number of pairs.
_SAMPLED_COLUMNS = 50_000  # They are searched among at most so many rows.


class _Compiled(Index):
    """What the compiled indexes share. They serve inexact sums through a `RefinedSearch`."""

    compiled = True  # They need numba, so a small input avoids them.
    suits_any_radius = True  # A search that was built for a wide radius serves a narrow one.
    max_axes = math.inf

    @abstractmethod
    def seconds(self, space: Vectors, need: Need, candidates: float) -> float:
        """The cost, given that a k-d tree would measure each row against so many candidates."""

    @abstractmethod
    def search(self, space: Vectors, run: Run) -> Search:
        """The search over rows whose sums are exact."""

    def proposes_by_squares(self, space: Vectors) -> bool:
        """For inexact sums: whether the sum of squares proposes pairs, or else the largest gap."""
        return space.power == 2 and not (space.is_huge or space.is_tiny)

    def refusal(self, space: Space, need: Need) -> str | None:
        vectors = space.view(Vectors)
        if vectors is None:
            return NEEDS_DENSE_ROWS
        if vectors.d > self.max_axes:
            return f"it takes at most {self.max_axes:,} dimensions"
        return None

    def cost(self, space: Space, need: Need) -> float:
        vectors = dense_rows(space)
        return self.seconds(vectors, need, _candidates(vectors, need))

    def build(self, space: Space, need: Need, run: Run) -> Search:
        vectors = dense_rows(space)
        if vectors.is_exact:
            search = self.search(vectors, run)
        else:
            approximation = Approximation(vectors, self.proposes_by_squares(vectors))
            search = RefinedSearch(approximation, self.search(approximation.space, run))
        vectors.probe = None  # Its tree takes as much memory as the points.
        return search


class KDTree(_Compiled):
    """A k-d tree, which wins wherever the data has few intrinsic dimensions."""

    def seconds(self, space: Vectors, need: Need, candidates: float) -> float:
        n, d = space.n, space.d
        cache_misses = 1 + d / 1000  # A leaf of long rows outgrows the fastest cache.
        # A pair has a fixed part and a term for each axis, and each takes four vector operations.
        # `term_cost` is the relative cost of one axis under this power.
        per_pair = 4 * (10 + d * space.term_cost) * cache_misses * rates.SIMD_LANE
        # A kernel hears Ctrl-C only between leaves, so brute force must win if a leaf is very slow.
        # To that end, the price is set to twice that of brute force.
        if space.term_cost > 2 and d > _MANY_AXES and n * d > _SLOW_CELLS:
            per_pair = 2 * space.cost
        # To build, each row is partitioned once for each level of the tree, and copied.
        building = (150 + 5 * d) * rates.OPERATION
        return n * (building + candidates * per_pair)

    def search(self, space: Vectors, run: Run) -> Search:
        tree = space.probe.tree if space.probe else None
        return _tree_search(space, tree or build_tree(space.points, run))


class Grid(KDTree):
    """The same tree, split along a Z-order curve. That takes one sort, but suits few axes only."""

    max_axes = 8

    def seconds(self, space: Vectors, need: Need, candidates: float) -> float:
        # The sort is quicker than the k-d tree's splits, but its boxes are looser with more axes.
        relative_time = 0.7 if space.d <= 3 else 1.2
        return 2 * rates.SETUP + relative_time * super().seconds(space, need, candidates)

    def search(self, space: Vectors, run: Run) -> Search:
        return _tree_search(space, build_tree(space.points, run, sort_by_cell(space.points, run)))


class Blocks(_Compiled):
    """A blocked product of 16-bit sketches, which wins where a tree would prune little."""

    max_axes = 100_000  # Beyond this, the sketches are too inexact to rule anything out.

    def proposes_by_squares(self, space: Vectors) -> bool:
        return True

    def refusal(self, space: Space, need: Need) -> str | None:
        vectors = space.view(Vectors)
        if vectors is not None and vectors.power != 2:
            return "it needs a metric built on squares, such as 'euclidean' or 'cosine'"
        if vectors is not None and vectors.is_periodic:
            return NEEDS_OPEN_SPACE
        return super().refusal(space, need)

    def seconds(self, space: Vectors, need: Need, candidates: float) -> float:
        n, d = space.n, space.d
        # Only a probe gives over n candidates, as it counts boxes too. The tree then prunes next to
        # nothing, and each pair is priced from both of its ends. Otherwise it is priced once.
        prunes_nothing = candidates > n
        most_candidates = n if prunes_nothing else n / 2
        # Its groups of rows around centres prune less than a tree's boxes, but catch up as d grows.
        candidates = min(most_candidates, candidates * (1 + 30 / d))
        # Each row is rotated to the principal axes, rounded, and assigned to a centre.
        sketching = (4000 + 12 * d) * rates.OPERATION
        products = candidates * (d + 10) * rates.SIMD_LANE
        measuring = 0.0
        if _sketches_are_too_coarse(space, need.eps):  # Up to a hundred pairs a row stay in doubt.
            measuring = min(candidates, 100) * 0.3 * d * rates.OPERATION
        return rates.SETUP + n * (sketching + products + measuring)

    def search(self, space: Vectors, run: Run) -> Search:
        from gdbscan.domains.vectors.block_search import BlockSearch

        return BlockSearch(space, run)


class SciPyTree(Index):
    """SciPy's `cKDTree`. It is slower than the compiled trees, but needs no compiler."""

    suits_any_radius = True  # The tree does not depend on the radius.

    def refusal(self, space: Space, need: Need) -> str | None:
        vectors = space.view(Vectors)
        if vectors is None or vectors.power == 0:
            return NEEDS_DENSE_ROWS
        return NEEDS_OPEN_SPACE if vectors.is_periodic else None

    def startup(self, space: Space, need: Need) -> float:
        """The seconds of waiting to import SciPy, less those already lost by avoiding waits."""
        if "scipy.spatial" in sys.modules:
            return 0.0
        return policy.current().warm_up.unpaid(rates.LIBRARY_IMPORT)

    def cost(self, space: Space, need: Need) -> float:
        vectors = dense_rows(space)
        n, d = vectors.n, vectors.d
        # The leaves that a search visits multiply with each axis, until it visits them all.
        candidates = min(n, 30 * 1.6 ** min(d, 50))
        if need.k == 0:
            per_row = (1500 + candidates * (4 + d)) * rates.OPERATION
            # A compiled tree that is ready wins anyway, so a look at the data would be a waste.
            compiled_trees_wait = all(tree.startup(space, need) > 0 for tree in (Grid(), KDTree()))
            degree = _mean_degree(vectors, need.eps) if compiled_trees_wait else 0
            return n * (per_row + degree * 1.5 * rates.PAIR)
        if not is_measured_alike(vectors):  # Brute force would do the work.
            return n**2 * space.cost
        # As in the other indexes, this is the cost of one of a hierarchy's passes.
        listing_neighbors = 40 * (need.k + SPARE_NEIGHBORS) + candidates * (0.3 + d / 18)
        # A few rows start a component that outgrows its lists, and looks at all rows.
        searching_beyond_lists = n * d / 400
        return n * (listing_neighbors + searching_beyond_lists) * rates.OPERATION

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return scipy_search(dense_rows(space))


def _mean_degree(space: Vectors, eps: float) -> float:
    """About how many neighbours a row has."""
    rows = sample(space.n, min(_SAMPLED_ROWS, space.n // 100 + 1))
    columns = np.arange(0, space.n, space.n // _SAMPLED_COLUMNS + 1)
    return space.within(rows, columns, eps).size / len(rows) * space.n / len(columns)


def _tree_search(space: Vectors, tree: Tree) -> Search:
    from gdbscan.domains.vectors.tree_search import TreeSearch

    return TreeSearch(space, tree)


def _sketches_are_too_coarse(space: Vectors, eps: float) -> bool:
    """Whether a typical square's rounding is so large that many pairs stay in doubt."""
    if space.n <= _FEW_ROWS or not space.is_exact:
        return False
    typical = float(np.median(space.sums(*sample_pairs(space.n, _SAMPLED_SQUARES))))
    return typical * relative_error(space.d) > space.limit(eps) * _COARSE_SHARE


class _Probe(NamedTuple):
    """What a probe has found. It depends on the space and the need alone."""

    need: Need
    candidates: float
    tree: Tree | None
    """The probe's tree, if it holds all rows."""


def _candidates(space: Vectors, need: Need) -> float:
    """How many rows a k-d tree measures each against. Where the choice hangs on it, try one."""
    if space.d <= _FEW_AXES:
        # A search visits a few leaves, and half as many again for each further axis.
        return min(space.n / 2, 60 * 1.5**space.d)
    rivals_blocks = space.power == 2 and space.is_exact and space.n > _FEW_ROWS
    is_hamming = space.view(HammingView) is not None
    if not rivals_blocks or is_hamming:
        return space.n / 2
    wait = KDTree().startup(space, need)
    if wait > 0 and wait > _PROBE_SHARE * Blocks().seconds(space, need, space.n / 2):
        return space.n / 2
    probe: _Probe | None = space.probe
    if probe is None or probe.need != need:
        probe = space.probe = _probe(space, need)
    return probe.candidates


def _probe(space: Vectors, need: Need) -> _Probe:
    """Search from a few rows of a few leaves: in the real tree if that is cheap, or a sample's."""
    # The sample holds as many numbers as n rows of 32 axes, which bounds the time to build.
    size = max(_PROBE_ROWS, space.n * 32 // space.d)
    part = space if size >= space.n else space.take(sample(space.n, size))
    tree = build_tree(part.points, Run(n_jobs=1))
    n_leaves = 3 + min(part.n // _ROWS_PER_PROBED_LEAF, 20)
    leaves = tree.leaves[sample(len(tree.leaves), n_leaves)]
    most_rows = max(4, _PROBE_NUMBERS_PER_LEAF // space.d)
    rows_per_leaf = np.minimum(tree.stop[leaves] - tree.start[leaves], most_rows)
    rows = tree.order[ranges(tree.start[leaves], rows_per_leaf)]

    calls_before = space.calls.value
    for _ in _tree_search(part, tree).nearest(rows, need.k or 10, need.eps):
        pass
    candidates = (space.calls.value - calls_before) / len(rows)
    # Only the candidates beyond the nearest few leaves multiply with the rows.
    candidates += max(candidates - _NEARBY_ROWS, 0) * (space.n / part.n - 1)
    if need.k == 0:
        candidates *= 0.65  # The test for a core stops as soon as it has enough.
    return _Probe(need, candidates, tree if part is space else None)
