"""The metric "shortest_path" on a graph's nodes, and its space.

`PathSpace` measures given pairs, and lists the *ball* of nodes within a radius of a source. Both
run the bounded searches of `dijkstra.py`. A *hub* is a node of very high degree, which would make
such a search visit much of the graph. So `test` looks up the paths through hubs in a `_HubTable`.

The length of a path is a sum of floats, which depends on the end at which it starts. The smaller
of the two sums is the distance.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, sample, unpack
from gdbscan.checks import brief
from gdbscan.data import Data
from gdbscan.data.edge_lengths import AUTO
from gdbscan.data.graph import Graph
from gdbscan.domains.graphs import dijkstra
from gdbscan.domains.graphs.dijkstra import Limits, Quota
from gdbscan.domains.graphs.nodes import NodeMeasure, NodeSpace
from gdbscan.domains.graphs.reading import read_graph
from gdbscan.pairs import Pairs

_ROUNDING_PER_EDGE = 2.0**-49  # A generous bound on the relative error of one addition.
_SAMPLED_SOURCES = 16  # The balls of this many nodes show what share of all pairs are neighbours.
_NODES_PER_TEST = 4  # Testing one pair takes as long as settling this many nodes.
_SMALL_GRAPH = 3000  # Up to this many nodes, each of them can afford a search of the whole graph.

_MANY_PAIRS = 64  # Fewer pairs do not repay a table of the distances from hubs.
_MOST_HUBS = 32  # The table has a row as long as the graph for each.
# A hub's degree is above this number, and above this multiple of the mean degree.
_LEAST_HUB_DEGREE = 256
_HUB_TO_MEAN_DEGREE = 16


@dataclass(frozen=True)
class ShortestPath(NodeMeasure):
    """The length of the shortest path. Nodes that no path joins are never neighbours.

    `weight` names the edge attribute that holds lengths, and None counts edges. "auto" takes the
    attribute "weight", or else one such as "length" or "distance", or the values of a matrix.
    """

    weight: Hashable = AUTO

    def __post_init__(self) -> None:
        if callable(self.weight) or not isinstance(self.weight, Hashable):
            raise TypeError(f"weight must name an edge attribute, not be {brief(self.weight)}.")

    def bind(self, data: Data) -> "PathSpace":
        return PathSpace(read_graph(data, self.weight))

    def is_default_for(self, data: Data) -> bool:
        """`metric=None` means this metric if the objects are a graph's nodes."""
        return data.are_nodes


class PathSpace(NodeSpace):
    """Nodes under the shortest-path metric. Without lengths, each edge counts 1.

    The space may be a subset of the graph. `p` and `q` are then its rows, and `self.nodes` has the
    node of each row.
    """

    sums_paths = True  # Distances are sums of the graph's `lengths`.
    suits_workers = False  # The index measures no pairs, so other processes would have no work.

    rounding: float
    """A bound on the relative error of a path's length, in any order of summing."""
    margin: float
    """A bound on the relative difference between the sums from a path's two ends."""

    def __init__(self, graph: Graph) -> None:
        lengths = np.ones(len(graph.heads)) if graph.lengths is None else graph.lengths
        super().__init__(graph._replace(lengths=lengths))
        self.weighted = dijkstra.WeightedGraph(graph.indptr, graph.heads, lengths)
        self._hub_tables: dict[float, _HubTable | None] = {}  # By radius. Subsets share it.
        is_exact = graph.lengths is None or _sums_are_exact(lengths)
        # A path has fewer edges than the graph has nodes. The 8 allows for a few more additions.
        self.rounding = 0.0 if is_exact else (graph.n + 8) * _ROUNDING_PER_EDGE
        # Equal lengths add up to the same from both ends.
        self.margin = 0.0 if is_exact or lengths.min() == lengths.max() else self.rounding

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        """The distance of each `p[i]` and `q[i]`. It may be NaN if it is past the cutoff."""
        # One search serves all pairs of a node, so start at the end that is in more of them.
        _, ends, counts = np.unique(np.append(p, q), return_inverse=True, return_counts=True)
        swap = counts[ends[: len(p)]] < counts[ends[len(p) :]]
        asked = Pairs(np.where(swap, q, p), np.where(swap, p, q)).renumbered(self.nodes)
        distinct, which = np.unique(asked.keys(), return_inverse=True)
        sources, targets = unpack(distinct)
        parts = dijkstra.run_kernel(
            dijkstra.between, len(distinct), self.weighted, sources, targets, self._limits(cutoff)
        )
        return np.concatenate([np.empty(0), *parts])[which]

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        """Whether each pair is within eps, by a path through a hub or else by one that has none."""
        hubs = self._hub_table(eps) if len(p) >= _MANY_PAIRS else None
        if hubs is None:
            return super().test(p, q, eps)
        self.calls.value += len(p)
        u, v = self.nodes[p], self.nodes[q]
        through_hub = hubs.shortest_through(u, v)
        # Summed from a hub, a length may round otherwise than from the path's ends.
        is_near = np.asarray(through_hub * (1 + self.rounding) <= eps)
        may_be_near = through_hub * (1 - self.rounding) <= eps

        doubtful = np.flatnonzero(may_be_near & ~is_near)
        if len(doubtful):
            is_near[doubtful] = hubs.shortest_of_two_edges(u[doubtful], v[doubtful]) <= eps
            doubtful = doubtful[~is_near[doubtful]]
            is_near[doubtful] = self.measure(p[doubtful], q[doubtful], eps) <= eps

        rest = np.flatnonzero(~may_be_near)
        is_near[rest] = hubs.without_hubs.measure(u[rest], v[rest], eps) <= eps
        return is_near

    def confined(self, groups: Rows) -> "PathSpace":
        """The same rows in a graph with only the edges whose two ends are in one of these groups.

        It serves to pick each cluster's central row, for which longer distances will do.
        Where there are hubs, a search across even a small group would otherwise reach most of the
        graph. A small graph can afford that, and is returned as it is.
        """
        if self.n <= _SMALL_GRAPH:
            return self
        group = np.full(self.graph.n, -1)
        group[self.nodes] = groups
        inner = self.graph.changed(lambda edges: edges.where(group[edges.p] == group[edges.q]))
        return PathSpace(inner).take(self.nodes)

    def share(self, eps: float) -> float:
        """An estimate of the fraction of all pairs that are within eps."""
        sources = self.nodes[sample(self.n, _SAMPLED_SOURCES)]
        found = sum(self.as_rows(pairs).size for pairs in self.balls(sources, eps))
        return (found - len(sources)) / max(len(sources) * self.n, 1)

    def subset_effort(self, eps: float) -> float:
        """The least cost of one row's search in a subset of this space, in tests of a pair."""
        # A search crosses its whole ball in the graph, however few of those nodes are rows.
        return self.share(eps) * self.n / _NODES_PER_TEST

    def balls(self, sources: Rows, eps: float, quota: Quota | None = None) -> Iterator[Pairs]:
        """The nodes within eps of these nodes. With a quota, only the nearest that meet it."""
        quota = quota or Quota.unreachable(self.graph.n)
        for pairs in self.search(sources, self._limits(eps), quota):
            yield pairs.within(eps) if self.margin else pairs

    def search(self, sources: Rows, limits: Limits, quota: Quota) -> Iterator[Pairs]:
        """All nodes that Dijkstra's algorithm settles from these nodes."""
        blocks = dijkstra.run_kernel(
            dijkstra.balls, len(sources), self.weighted, sources, limits, quota
        )
        return (Pairs(*block) for block in blocks)

    def _limits(self, eps: float) -> Limits:
        """The limits that take in each path whose sum from either end is within eps."""
        return Limits(float(eps) * (1 + self.margin), self.margin)

    def _hub_table(self, eps: float) -> "_HubTable | None":
        """The table for this radius, or None if the graph has no hubs."""
        if eps not in self._hub_tables:
            hubs = _find_hubs(self.graph)
            radius = eps * (1 + 2 * self.rounding)
            self._hub_tables[eps] = _HubTable(self, hubs, radius) if len(hubs) else None
        return self._hub_tables[eps]


class _HubTable:
    """The distances from a graph's hubs, up to a radius.

    A search from one end of a pair would visit all that lies around a hub. Instead, a path through
    a hub is two distances from this table, and only the paths that avoid all hubs are searched.
    """

    def __init__(self, space: PathSpace, hubs: Rows, radius: float) -> None:
        graph = space.graph
        self._graph = space.weighted
        self._hubs = hubs
        self._distances = np.full((len(hubs), graph.n), np.nan)
        quota = Quota.unreachable(graph.n)
        for row, hub in zip(self._distances, hubs, strict=True):
            for pairs in space.search(np.array([hub]), Limits(float(radius)), quota):
                row[pairs.q] = pairs.distance

        is_hub = np.zeros(graph.n, bool)
        is_hub[hubs] = True
        rest = graph.changed(lambda edges: edges.where(~(is_hub[edges.p] | is_hub[edges.q])))
        self.without_hubs = PathSpace(rest)

    def shortest_through(self, u: Rows, v: Rows) -> Floats:
        """The shortest path through a hub, summed from the hub, or NaN."""
        shortest = np.full(len(u), np.nan)
        for row in self._distances:
            np.fmin(shortest, row[u] + row[v], out=shortest)
        return shortest

    def shortest_of_two_edges(self, u: Rows, v: Rows) -> Floats:
        """The shortest path of two edges through a hub, whose sum is the same from both ends."""
        indptr, heads, lengths = self._graph
        shortest = np.full(len(u), np.nan)
        for hub in self._hubs:
            edges = slice(indptr[hub], indptr[hub + 1])
            from_hub = np.full(len(indptr) - 1, np.nan)
            from_hub[heads[edges]] = lengths[edges]
            np.fmin(shortest, from_hub[u] + from_hub[v], out=shortest)
        return shortest


def _find_hubs(graph: Graph) -> Rows:
    """The few nodes whose degree is far above the mean."""
    degrees = np.diff(graph.indptr)
    mean_degree = len(graph.heads) / max(graph.n, 1)
    hubs = np.flatnonzero(degrees > max(_LEAST_HUB_DEGREE, _HUB_TO_MEAN_DEGREE * mean_degree))
    return hubs[np.argsort(-degrees[hubs], kind="stable")[:_MOST_HUBS]]


def _sums_are_exact(lengths: Floats) -> bool:
    """Whether no sum of these rounds: they are multiples of 2**-10, and total less than 2**42."""
    if lengths.max(initial=0) >= 2.0**42 / max(len(lengths), 1):
        return False
    units = lengths * 2**10
    return np.array_equal(units, np.rint(units))
