"""Short edges between groups of rows that few nearest neighbours connect, or none.

A *group* is a component of the graph that joins each row to its two nearest, and an edge out of a
group is a *bridge*. The long links of the HNSW graph give some bridges, but only between sampled
rows. They are longer than the shortest ones, so a hierarchy would join the groups too late. A
greedy descent shortens them: each end in turn moves to one of its nearest rows, for as long as
that makes the bridge lighter.

The *weight* of an edge is its mutual reachability: its length, or the core distance of either end
if that is larger.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import gdbscan as gd
from gdbscan_faiss.graph import NONE, Floats, Rows

_GROUPED = 3  # A row is in one group with this many of its nearest rows, counting itself.
# A descent ends in a local minimum, so it starts from many bridges of each group. All groups
# together get a share of n starts, which keeps this a small part of the run.
_MOST_STARTS = 128
_STARTS_PER_ROW = 0.3
_MOST_STEPS = 10
_BATCH = 256  # The bridges that descend together.


class Bridges:
    """Line i of `nearest` has the nearest rows of row i, and `core` has each core distance."""

    def __init__(self, space: gd.Space, nearest: Rows, core: Floats) -> None:
        self._space = space
        self._core = core
        n = len(nearest)
        self._nearest = np.where(nearest == NONE, np.arange(n)[:, None], nearest)
        joined = self._nearest[:, :_GROUPED]
        edges = np.ones(joined.size), joined.ravel(), joined.shape[1] * np.arange(n + 1)
        graph = sparse.csr_array(edges, (n, n))
        n_groups, self._group = connected_components(graph, connection="weak")
        self._starts = min(_MOST_STARTS, _STARTS_PER_ROW * n / max(n_groups, 1))

    def shortened(self, links: gd.Pairs, eps: float, run: gd.Run) -> list[gd.Pairs]:
        """The bridges within eps that descents reach from the lightest bridges among `links`."""
        p, q = self._lightest_of_each_group(links)

        def descend(start: int) -> gd.Pairs:
            batch = slice(start, start + _BATCH)
            return self._space.close(*self._descend(p[batch].copy(), q[batch].copy()), eps)

        starts = range(0, len(p), _BATCH)
        return run.map(descend, starts) if self._space.threads else list(map(descend, starts))

    def _lightest_of_each_group(self, links: gd.Pairs) -> tuple[Rows, Rows]:
        """The ends of the links from which the descents start."""
        p, q, _ = links.where(self._group[links.p] != self._group[links.q])
        weights = np.tile(self._weights(p, q), 2)
        p, q = np.append(p, q), np.append(q, p)  # A link leads out of the groups at both ends.
        order = np.lexsort((weights, self._group[p]))
        groups = self._group[p[order]]
        rank_in_group = np.arange(len(groups)) - groups.searchsorted(groups)
        kept = order[rank_in_group < self._starts]
        return p[kept], q[kept]

    def _descend(self, p: Rows, q: Rows) -> tuple[Rows, Rows]:
        """Move the ends, in place, until no step makes a bridge lighter."""
        moving = np.arange(len(p))
        for _ in range(_MOST_STEPS):
            old_p, old_q = p[moving], q[moving]
            p[moving] = self._best_near(old_p, old_q)
            q[moving] = self._best_near(old_q, p[moving])
            moving = moving[(p[moving] != old_p) | (q[moving] != old_q)]
        return p, q

    def _best_near(self, ends: Rows, others: Rows) -> Rows:
        """Among the nearest rows of each end, the one with the lightest edge to its other end."""
        options = self._nearest[ends]  # Each row is among its own nearest, so it may stay.
        weights = self._weights(options.ravel(), others.repeat(options.shape[1]))
        best = weights.reshape(options.shape).argmin(axis=1)
        return options[np.arange(len(ends)), best]

    def _weights(self, p: Rows, q: Rows) -> Floats:
        return np.maximum(self._space.distances(p, q), np.maximum(self._core[p], self._core[q]))
