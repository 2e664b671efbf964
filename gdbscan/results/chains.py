"""The search behind `Clustering.explain`: a chain of neighbouring cores from one row to another.

A dense cluster has too many pairs of neighbours to store. So the chain is a shortest path in a
subgraph, which keeps a few edges into each row, plus any that join two of its components. A row's
ball is the set of its neighbours.

Invariant: the subgraph connects all rows that the pairs searched so far connect. If the cluster has
few pairs, the subgraph has them all, and the chain is a shortest one.
"""

import numpy as np

from gdbscan.arrays import BLOCK, Mask, Rows, sample
from gdbscan.engine.duplicates import Duplicates
from gdbscan.engine.union_find import DisjointSets
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.combined import among
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.policy import Tunable, budget

PAIRS_PER_BATCH = Tunable(BLOCK)
"""About how many pairs one batch of rows should list."""

_MOST_ROWS_PER_BATCH = 2**16
_LEAST_DEGREE = 4  # However small the memory budget, this many edges into each row are kept.
_GROWTH = 4  # After each round, a row must lie in this many times more balls to be postponed.

# The two ends of the chain are the first rows of the subgraph.
_START = 0
_END = 1


def chain(neighborhoods: Neighborhoods, cores: Rows, a: int, b: int) -> Rows:
    """The rows of a chain from `a` to `b`, which differ. `cores` are those of their cluster.

    Of any two rows that follow each other, one is a core and has the other in its neighbourhood.
    """
    # Of each set of duplicates, one is enough for a chain.
    between = cores[(cores != a) & (cores != b)]
    first_duplicate = neighborhoods.twins(between) if len(between) else None
    if first_duplicate is not None:
        between = between[Duplicates.of(first_duplicate).firsts]
    rows = np.concatenate([[a, b], between])
    near = among(neighborhoods, rows)
    is_core = np.isin(rows, cores)
    ends = np.array([_START, _END])
    # The ends need no chain if one of them is a core that has the other in its ball.
    direct = Pairs(ends, ends[::-1]).where(is_core[ends])
    if direct.size and near.test(direct.p, direct.q).any():
        return rows[ends]
    near.prepare()
    edges = _Subgraph(near, is_core).connect_ends()
    return rows[path(edges, near.n, _START, _END)]


def path(edges: Pairs, n: int, a: int, b: int) -> Rows:
    """The rows of a path from `a` to `b` with the fewest edges. It is empty if there is none."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    graph = csr_array((np.ones(edges.size, bool), (edges.p, edges.q)), shape=(n, n))
    _, predecessors = breadth_first_order(graph, b, directed=False)
    towards_b = predecessors.tolist()
    rows = [a]
    while towards_b[rows[-1]] >= 0:
        rows.append(towards_b[rows[-1]])
    return np.array(rows if rows[-1] == b else [], np.intp)


class _Subgraph:
    """Finds enough pairs of neighbours to connect the two ends through other rows.

    In a dense cluster, a row that lies in many searched balls is postponed, since its own ball has
    little that is new. Such rows are searched in later rounds, while the ends are still apart.
    """

    def __init__(self, near: Neighborhoods, is_core: Mask) -> None:
        self._near = near
        # By row: whether its ball gives edges. Under a one-way relation, only a core's does.
        self._may_link = is_core | near.symmetric
        self._max_degree = max(_LEAST_DEGREE, budget(near.n) // near.n)
        self._components = DisjointSets(near.n)
        self._times_found = np.zeros(near.n, np.intp)  # By row: the searched balls that hold it.
        self._all_rows = np.ones(near.n, bool)
        self._edges: list[Pairs] = []

    def connect_ends(self) -> Pairs:
        """Search until the ends are connected or no row is left, and return the edges."""
        waiting = sample(self._near.n, self._near.n)  # Shuffled rows reach all regions sooner.
        limit = self._max_degree
        while len(waiting) and not self._joins_ends():
            waiting = self._search_round(waiting, limit)
            limit *= _GROWTH
        return Pairs.concatenate(self._edges)

    def _joins_ends(self) -> bool:
        start, end = self._components.roots(np.array([_START, _END]))
        return bool(start == end)

    def _search_round(self, rows: Rows, limit: int) -> Rows:
        """Search the rows that lie in fewer than `limit` balls so far, and return the others."""
        postponed = []
        size = 1
        while len(rows):
            batch, rows = rows[:size], rows[size:]
            is_postponed = self._times_found[batch] >= limit
            postponed.append(batch[is_postponed])
            n_pairs = self._search(batch[~is_postponed])
            # The next batch at most doubles, and should list about `PAIRS_PER_BATCH` pairs.
            fitting = size * PAIRS_PER_BATCH() // (n_pairs + 1)
            size = max(1, min(2 * size, fitting, _MOST_ROWS_PER_BATCH))
        return np.concatenate(postponed)

    def _search(self, rows: Rows) -> int:
        """Add edges from the balls of these rows, and return how many pairs the balls held."""
        n_pairs = 0
        if len(rows):
            for pairs in coalesced(self._near.neighbors(np.sort(rows))):
                n_pairs += pairs.size
                self._add_edges(pairs)
        return n_pairs

    def _add_edges(self, pairs: Pairs) -> None:
        """Keep the pairs that lead to rows with few edges so far, or that join two components."""
        p, q, _ = pairs
        # The pair of the two ends is left out: `chain` has found that it is no valid link.
        has_inner_row = np.maximum(p, q) > _END
        pairs = Pairs(p, q).where((p != q) & has_inner_row & self._may_link[p])
        has_room = self._times_found[pairs.q] < self._max_degree
        edges = pairs.where(has_room | self._bridges(pairs, ~has_room))
        np.add.at(self._times_found, pairs.q, 1)
        self._components.link(edges.p, edges.q, self._all_rows)
        self._edges.append(edges)

    def _bridges(self, pairs: Pairs, is_candidate: Mask) -> Mask:
        """Among the candidates, one pair for each two components that they join."""
        roots = Pairs(self._components.roots(pairs.p), self._components.roots(pairs.q))
        crossing = np.flatnonzero((roots.p != roots.q) & is_candidate)
        _, firsts = np.unique(roots.where(crossing).keys(), return_index=True)
        is_bridge = np.zeros(pairs.size, bool)
        is_bridge[crossing[firsts]] = True
        return is_bridge
