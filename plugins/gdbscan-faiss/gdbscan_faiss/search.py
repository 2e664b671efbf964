"""gdbscan's queries, answered from an HNSW graph.

The graph proposes a row's nearest rows, its "candidates", and the space measures them. If even the
farthest is within the radius, the list is "full", and the search is repeated for more.

DBSCAN and HDBSCAN do not list whole neighbourhoods, which can hold most pairs. They connect rows
over a sparse set of edges: each row's first candidates, and the long links of the graph's upper
layers. HNSW picks those in diverse directions, so they bridge the gaps between dense groups, where
all nearest neighbours stay inside their own group. `bridges.py` then shortens the best of them.

Invariant: each reported pair has its exact distance. So a core is a true core, a core distance is
never too small, and two cores that are joined here are joined in the exact result too.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import gdbscan as gd
from gdbscan_faiss.bridges import Bridges
from gdbscan_faiss.graph import NONE, Floats, Graph, Rows

Mask = NDArray[np.bool_]

_SPARE = 3  # Candidates beyond the k wanted. They show ties, and make up for the graph's rounding.
_WIDTH = 1.5  # A row has this many first candidates for each one wanted. The rest serve as edges.
# The bounds on how many nearest rows the first search from a row asks for. The upper one keeps the
# table of these "first candidates" linear in size.
_FEWEST_NEAREST = 10
_MOST_NEAREST = 64
_GROWTH = 4  # A full list is searched again for this many times more candidates.
_SCAN_FROM = 1 / 8  # A list of this share of all rows is found sooner by a scan.
_BLOCK = 1 << 15  # The pairs that are measured in one call.
_RECALL_SAMPLE = 200  # A sample of this many rows gives the recall to within about 0.01.
_FRAGMENT = 100  # A cluster with fewer cores than this lists their whole balls, for missed links.


def points_of(space: gd.Space) -> Floats:
    """The vector of each row of a space that the index has not refused."""
    view = space.view(gd.PointView)
    assert view is not None
    return view.points


class _Candidates(NamedTuple):
    """Two matrices with a line for each query, nearest first. Short lines end in NONE."""

    rows: Rows
    distances: Floats
    """Infinity where the row is NONE."""

    def pairs(self, queries: Rows, radii: Floats) -> gd.Pairs:
        """Each query with its candidates that lie within its radius."""
        i, j = np.nonzero((self.distances <= radii[:, None]) & (self.rows != NONE))
        return gd.Pairs(queries[i], self.rows[i, j], self.distances[i, j])


class GraphSearch(gd.Search):
    """A search that will be asked for about `k` nearest rows. `ef` is the index's `ef_search`."""

    threads = True

    def __init__(self, space: gd.Space, graph: Graph, ef: int, k: int) -> None:
        super().__init__(space)
        self._graph = graph
        self._ef = ef
        self._k = min(max(k, _FEWEST_NEAREST), _MOST_NEAREST)
        # Several steps of a run need each row's first candidates, so they are kept once found.
        self._width = max(int(_WIDTH * self._k), 1 + graph.links)
        shape = self.n, self._width
        self._table = _Candidates(np.empty(shape, np.intp), np.empty(shape))
        self._is_in_table = np.zeros(self.n, bool)

    def within(self, rows: Rows, eps: float) -> Iterator[gd.Pairs]:
        return self.lists(rows, self._k, eps, lambda _, found: np.full(len(found.rows), eps))

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[gd.Pairs]:
        def kth_distance(_: Rows, found: _Candidates) -> Floats:
            return np.minimum(found.distances[:, k - 1], eps)

        return (pairs.nearest(k) for pairs in self.lists(rows, k, eps, kth_distance) if pairs.size)

    def kth_distances(self, k: int, eps: float, run: gd.Run) -> Floats | None:
        """Each row's k-th distance (infinity past eps), or None if the table is too narrow."""
        if k > self._k:
            return None
        distances = self.tabulate(run).distances[:, k - 1]
        return np.where(distances <= eps, distances, np.inf)

    def skeleton(self, core: Floats, eps: float, ties: bool, run: gd.Run) -> Iterator[gd.Pairs]:
        """The few pairs from which a hierarchy takes its spanning forest."""
        return self.edges(core, eps, run)

    def answers(
        self, balls: gd.Neighborhoods, eps: float, core: gd.Cores, run: gd.Run
    ) -> gd.Textbook | None:
        """A shortcut for DBSCAN if the core test is a sum of weights, or else None."""
        # Under any other test the cores may be sparse, and would need their whole neighbourhoods.
        return _Answers(self, eps, balls, core, run) if isinstance(core, gd.Additive) else None

    def extended(self, space: gd.Space) -> gd.Search | None:
        """A copy that shares the graph, for a space with new objects after the old rows."""
        return None if space.view(gd.PointView) is None else self.over(space)

    def recall(self, run: gd.Run) -> float:
        """The share of their nearest other rows that the search finds for a sample of rows."""
        k = min(self._k, self.n)
        if k < 2:
            return 1.0
        rows = np.random.default_rng(0).choice(self.n, min(self.n, _RECALL_SAMPLE), replace=False)
        points = points_of(self.space)
        truth = self._measured(rows, self._graph.scan(points[rows], k, run))
        found = self._candidates(rows, self._width)
        # Distances are compared, and not rows, since any of several that tie is as good.
        # Column 0 is the row itself, and the last column of `truth` is the true k-th distance.
        hits = (found.distances[:, 1:k] <= truth.distances[:, -1:]).mean()
        return round(float(hits), 4)

    def tabulate(self, run: gd.Run) -> _Candidates:
        """The first candidates of all rows."""

        def fill(rows: Rows) -> Iterator[_Candidates]:
            return (self._candidates(batch, self._width) for batch in _batches(rows, self._width))

        for _ in run.stream(fill, np.flatnonzero(~self._is_in_table), self.space.threads):
            pass
        return self._table

    def edges(self, core: Floats, eps: float, run: gd.Run) -> Iterator[gd.Pairs]:
        """The pairs of cores within eps that are first candidates, long links or bridges.

        `core` has each row's core distance, which is infinite unless the row is a core.
        """
        is_core = core < np.inf
        table = self.tabulate(run)
        for batch in _batches(np.flatnonzero(is_core), table.rows.shape[1]):
            found = _Candidates(table.rows[batch], table.distances[batch])
            pairs = found.pairs(batch, np.full(len(batch), eps))
            yield pairs.where(is_core[pairs.q])

        links = self._graph.long_links
        links = links.where(is_core[links.p] & is_core[links.q])
        # Each link becomes one integer, lower row first, so that sorting shows the repeats.
        links = gd.Pairs(np.minimum(links.p, links.q), np.maximum(links.p, links.q))
        keys = np.sort(links.p * self.n + links.q)
        keys = keys[np.diff(keys, prepend=-1) > 0]

        def measure(positions: Rows) -> Iterator[gd.Pairs]:
            for batch in _batches(positions, 1):
                p, q = np.divmod(keys[batch], self.n)
                is_new = (table.rows[p] != q[:, None]).all(axis=1)  # Others were yielded above.
                yield self.space.close(p[is_new], q[is_new], eps)

        yield from run.stream(measure, np.arange(len(keys)), self.space.threads)

        distinct_links = gd.Pairs(*np.divmod(keys, self.n))
        yield from Bridges(self.space, table.rows, core).shortened(distinct_links, eps, run)

    def lists(
        self, rows: Rows, k: int, eps: float, radii_of: Callable[[Rows, _Candidates], Floats]
    ) -> Iterator[gd.Pairs]:
        """Each row's neighbours within a radius of its own, which is at most eps.

        The first search is for k nearest or more. `radii_of(rows, candidates)` gives the radii.
        """
        width = max(k + _SPARE, self._width)
        while len(rows):
            full = []
            for batch in _batches(rows, width):
                found = self._candidates(batch, width)
                radii = radii_of(batch, found)
                is_full = found.distances[:, -1] <= radii
                full.append(batch[is_full])
                # A full list yields nothing yet, since its row is searched again.
                yield found.pairs(batch, np.where(is_full, -np.inf, radii))
            rows = np.concatenate(full)
            width *= _GROWTH
            if width > _SCAN_FROM * self.n:
                break
        # The rows that are left scan all rows. They get their whole balls of radius eps.
        for batch in _batches(rows, self.n):
            yield self.space.within(batch, np.arange(self.n), eps)

    def _candidates(self, rows: Rows, width: int) -> _Candidates:
        """`width` candidates for each row, from the table if it can hold them."""
        if width != self._width or (rows >= self.n).any():
            return self._searched(rows, width)
        table = self._table
        if len(missing := rows[~self._is_in_table[rows]]):
            table.rows[missing], table.distances[missing] = self._searched(missing, width)
            self._is_in_table[missing] = True
        return _Candidates(table.rows[rows], table.distances[rows])

    def _searched(self, rows: Rows, width: int) -> _Candidates:
        """Search the graph. Rows from n on are new objects, which it does not hold."""
        is_new = rows >= self.n
        points = points_of(self.space)
        found = np.empty((len(rows), width), np.intp)
        if is_new.any():
            found[is_new] = self._graph.near_points(points[rows[is_new]], width, self._ef)
        if len(own := rows[~is_new]):
            near = self._graph.near_rows(own, points, width, self._ef)
            # A row must list itself, and many duplicates may have crowded it out.
            lacks_itself = (near != own[:, None]).all(axis=1)
            near[lacks_itself, -1] = own[lacks_itself]
            found[~is_new] = near
        return self._measured(rows, found)

    def _measured(self, rows: Rows, found: Rows) -> _Candidates:
        """Measure each row against its line of `found`, and sort the lines."""
        i, j = np.nonzero(found != NONE)
        distances = np.full(found.shape, np.inf)
        distances[i, j] = self.space.distances(rows[i], found[i, j])
        order = distances.argsort(axis=1, kind="stable")
        lines = np.arange(len(rows))[:, None]
        return _Candidates(found[lines, order], distances[lines, order])


class _Answers(gd.Textbook):
    """DBSCAN's cores and links, without listing the whole neighbourhood of each core."""

    core: gd.Additive

    def __init__(
        self, search: GraphSearch, eps: float, balls: gd.Neighborhoods, core: gd.Cores, run: gd.Run
    ) -> None:
        super().__init__(balls, core, run)
        self._search = search
        self._eps = eps
        self._has_small_ball = np.zeros(len(self.rows), bool)
        """Whether the search that decided on a row has seen the whole of its ball."""

    def cores(self) -> Mask:
        is_core = np.zeros(len(self.rows), bool)

        def mark(pairs: gd.Pairs) -> None:
            block = pairs.by_row()
            is_core[block.rows] = self.core.test(block)

        def radii_of(rows: Rows, found: _Candidates) -> Floats:
            """Mark the rows that their candidates make cores. Only the others search further."""
            mark(found.pairs(rows, np.full(len(rows), self._eps)))
            self._has_small_ball[rows] = found.distances[:, -1] > self._eps
            return np.where(is_core[rows], -np.inf, self._eps)

        def search(rows: Rows) -> Iterator[None]:
            return map(mark, self._search.lists(rows, 0, self._eps, radii_of))

        for _ in self.run.stream(search, self.rows, self.neighborhoods.threads):
            pass
        return is_core

    def links(self, is_core: Mask) -> Rows:
        for pairs in self._search.edges(np.where(is_core, 0, np.inf), self._eps, self.run):
            self.clusters.link(pairs.p, pairs.q, is_core)
        # Those edges can miss a thin neck of a cluster, or cut off a fragment at its rim. So the
        # cores in sparse regions and in small clusters also link over their whole balls.
        roots = self.clusters.roots(self.rows)
        is_in_fragment = np.bincount(roots)[roots] < _FRAGMENT
        listed = np.flatnonzero(is_core & (self._has_small_ball | is_in_fragment))
        near = self.neighborhoods
        for pairs in self.run.stream(near.neighbors, listed, near.threads):
            self.clusters.link(pairs.p, pairs.q, is_core)
        return self.clusters.roots(self.rows)


def _batches(rows: Rows, pairs_per_row: int) -> Iterator[Rows]:
    """These rows, in batches of about `_BLOCK` pairs."""
    size = max(1, _BLOCK // max(pairs_per_row, 1))
    return (rows[start : start + size] for start in range(0, len(rows), size))
