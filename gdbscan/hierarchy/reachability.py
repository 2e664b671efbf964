"""The mutual reachability graph (Campello, Moulavi and Sander 2013), for OPTICS and HDBSCAN.

A row's core distance is the smallest radius at which it is a core. The edge between p and q weighs
max(core(p), core(q), distance(p, q)). The graph is never stored: its core distances and a minimum
spanning forest say all that a hierarchy needs. A row's *core ball* is the set of rows within its
core distance. Equal rows are collapsed into one *vertex*, which has their total weight.

Invariant: two cores are in one DBSCAN cluster at a radius exactly when the forest joins them by
edges of at most that weight.
"""

import math

import numpy as np

from gdbscan import errors
from gdbscan.arrays import LARGEST, Floats
from gdbscan.engine.additive import Additive
from gdbscan.engine.duplicates import Duplicates, collapse
from gdbscan.hierarchy.forest import sorted_by_weight
from gdbscan.hierarchy.spanning import ForestBuilder, OnPairs, longer_than_cores
from gdbscan.indexes.core_distances import core_distances, counts_to, first_guess
from gdbscan.indexes.memoized import memoized_searches
from gdbscan.pairs import Block, Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.protocols.cores import Cores
from gdbscan.protocols.indexes import Need
from gdbscan.runtime.run import Run

_SEED_NEIGHBORS = 9  # About this many neighbours of each row are kept to start the forest.

SWEEP = errors.wording("gd.sweep", "`gdbscan sweep`")
"""The name of the sweep in error messages, as Python and the command line spell it."""


class ReachabilityGraph:
    """The graph of some balls under a monotone core predicate, with a vertex for each distinct row.

    Attributes
    ----------
    duplicates : Duplicates
        The rows that each vertex stands for.
    vertex_cores : Cores
        The core predicate over the vertices.
    may_have_cores : bool
        False if there are no rows, or all together weigh too little. `searches` is then not set.
    searches : ExpandingSearch
        The searches among the vertices. Its `need` has the largest radius `eps`, and the number `k`
        of neighbours to ask for at first. Its `widest` is the search at that radius.
    all_joined_at : float
        Usually infinite. But a metric may have a largest distance, such as 1 for Jaccard's, at
        which all rows are cores of one cluster. Then it is that distance. Very many pairs are just
        that far apart, so the searches stop short of it, and what they leave open is set to it.
    ball_sizes : ndarray of int
        By vertex: the number of rows within its core distance, once that is known. It stays 0 if
        the predicate is a sum of weights.
    """

    def __init__(self, balls: Balls, cores: Cores, run: Run) -> None:
        if not cores.monotone:
            raise ValueError(
                "A hierarchy needs a core predicate that stays true as the radius grows: no "
                "negative weights, and "
                + errors.wording("Core(fn, monotone=True)", "a monotone --core")
                + ". For any other, use "
                + SWEEP
                + "."
            )
        self.run = run
        collapsed = collapse(balls, cores)  # This is None if duplicates are too few to matter.
        self.duplicates, self.vertex_cores = collapsed or (Duplicates.none(balls.n), cores)
        vertices = balls.space.take(self.duplicates.firsts) if collapsed else balls.space
        self.ball_sizes = np.zeros(vertices.n, np.intp)

        is_out_of_reach = isinstance(cores, Additive) and cores.is_out_of_reach
        self.may_have_cores = vertices.n > 0 and not is_out_of_reach
        self.all_joined_at = math.inf
        if not self.may_have_cores:
            return
        eps = balls.eps
        if vertices.diameter <= min(eps, LARGEST) and _total_weight_suffices(cores, balls.n):
            self.all_joined_at = vertices.diameter
            eps = math.nextafter(vertices.diameter, 0)
        need = Need(eps, first_guess(self.vertex_cores, vertices.n))
        self.searches = memoized_searches(vertices, need, balls.index, run)

    def core_distances_by_row(self) -> Floats:
        """The core distance of every row, duplicates included, for a caller with no forest."""
        core, _ = self._search_core_balls(None)
        return np.minimum(core, self.all_joined_at)[self.duplicates.sets]

    def spanning_forest(
        self, on_balls: OnPairs | None = None, on_long_edges: OnPairs | None = None
    ) -> tuple[Floats, Pairs]:
        """The core distances of the vertices, and the forest's edges in order of weight.

        Parameters
        ----------
        on_balls : callable, optional
            It is shown each vertex's core ball with plain distances, whole and once, except for the
            centre and for vertices at `all_joined_at`. OPTICS and sweeps pass it.
        on_long_edges : callable, optional
            It is shown at least every edge that is longer than both its core distances and lies in
            any minimum forest. OPTICS passes it.
        """
        core, seeds = self._search_core_balls(on_balls)
        if not self.may_have_cores:
            return core, Pairs.concatenate([])
        with self.run.step("tree"):
            # An index may build the forest by itself, but shows no edges besides those it takes.
            # So the general builder serves `on_long_edges`, and the indexes that cannot.
            forest = None if on_long_edges else self._forest_of_index(core)
            if forest is None:
                builder = ForestBuilder(self.searches, core, on_long_edges)
                forest = builder.build(seeds, self.all_joined_at)
            if self.searches.space.opaque:
                # An opaque space has the user's own distances. `confirm` tests that they are the
                # same both ways, here on the forest's edges that lie outside the core balls.
                long_edges = longer_than_cores(forest, core)
                self.searches.space.confirm(long_edges, long_edges.longest)
        return np.minimum(core, self.all_joined_at), forest

    def with_duplicates(self, core: Floats, forest: Pairs) -> tuple[Floats, Pairs]:
        """From vertices to rows. A duplicate joins its first row at their core distance."""
        firsts, sets = self.duplicates
        if len(firsts) == len(sets):
            return core, forest
        core = core[sets]
        first = firsts[sets]
        later = np.flatnonzero((first != np.arange(len(sets))) & (core < np.inf))
        to_first = Pairs(first[later], later, core[later])
        return core, sorted_by_weight([forest.renumbered(firsts), to_first], self.run)

    def _forest_of_index(self, core: Floats) -> Pairs | None:
        """The sorted forest, if the index finds a whole one by itself."""
        searches = self.searches
        # Only an index that narrows its own radii as it searches (`shrinks`) is asked.
        if self.all_joined_at < math.inf or not searches.shrinks:
            return None
        forest = searches.widest.minimum_forest(core, searches.need.eps, self.run)
        return None if forest is None else sorted_by_weight([forest], self.run)

    def _search_core_balls(self, on_balls: OnPairs | None) -> tuple[Floats, list[Pairs]]:
        """The core distances, and a few pairs from each core ball to start the forest with.

        There are no such pairs if the index finds the distances without listing the balls.
        """
        if not self.may_have_cores:
            return np.full(len(self.duplicates.firsts), np.inf), []
        with self.run.step("cores"):
            core = None if on_balls else self._core_distances_of_index()
            return self._list_core_balls(on_balls) if core is None else (core, [])

    def _list_core_balls(self, on_balls: OnPairs | None) -> tuple[Floats, list[Pairs]]:
        """`_search_core_balls` for any index and predicate. It also fills in `ball_sizes`."""
        cores = self.vertex_cores
        is_shown = bool(on_balls)
        counts_rows = not isinstance(cores, Additive)
        rows_by_vertex = np.bincount(self.duplicates.sets) if counts_rows else None
        seeds: list[Pairs] = []

        def visit(balls: Pairs) -> None:
            others = balls.where(balls.p != balls.q)
            seeds.append(_seeds_among(others, n_balls=balls.size - others.size))
            if rows_by_vertex is not None:
                np.add.at(self.ball_sizes, balls.p, rows_by_vertex[balls.q])
            if on_balls:
                on_balls(others)

        # A ball that is shown or counted must be whole, with all the rows that tie at its edge.
        # `every_ball` also lists the balls of the vertices that can never be cores.
        ties = is_shown or counts_rows
        core = core_distances(self.searches, cores, visit, ties=ties, every_ball=is_shown)
        return core, seeds

    def _core_distances_of_index(self) -> Floats | None:
        """The core distances, if each is just the k-th distance and the index has a shortcut."""
        eps, k = self.searches.need
        is_kth_distance = counts_to(self.vertex_cores, k)
        return self.searches.widest.kth_distances(k, eps, self.run) if is_kth_distance else None


def _seeds_among(pairs: Pairs, n_balls: int) -> Pairs:
    """About `_SEED_NEIGHBORS` of these pairs for each ball, or all if they are fewer."""
    stride = pairs.size // (_SEED_NEIGHBORS * n_balls + 1) + 1
    # A sample is copied, so that it does not keep the whole block in memory.
    return Pairs(np.ascontiguousarray(pairs.p[::stride]), np.ascontiguousarray(pairs.q[::stride]))


def _total_weight_suffices(cores: Cores, n: int) -> bool:
    """Whether the predicate is a sum of weights, which all n rows together reach."""
    rows = np.arange(n)
    ball_of_all = Block(rows=rows[:1], indptr=np.array([0, n]), neighbors=rows)
    return isinstance(cores, Additive) and bool(cores.test(ball_of_all)[0])
