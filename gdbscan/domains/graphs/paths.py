"""The shortest-path metric."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, sample
from gdbscan.checks import brief
from gdbscan.data import Data
from gdbscan.data.graph import AUTO, Graph
from gdbscan.domains.graphs import dijkstra, hubs
from gdbscan.domains.graphs.nodes import NodeMeasure, NodeSpace
from gdbscan.domains.graphs.reading import read_graph
from gdbscan.pairs import Pairs

_MANY_PAIRS = 64
_WHOLE_GRAPH = 3000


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
        return data.are_nodes


class PathSpace(NodeSpace):
    rounding: float
    """A bound on the relative error of a path's length, in any order of summing."""

    def __init__(self, graph: Graph) -> None:
        lengths = np.ones(len(graph.heads)) if graph.lengths is None else graph.lengths
        super().__init__(graph._replace(lengths=lengths))
        self.edges = graph.indptr, graph.heads, lengths
        self._bypasses: dict[
            float, tuple[Rows, Floats, PathSpace] | None
        ] = {}  # shared with subsets
        exact = graph.lengths is None or _sums_are_exact(lengths)
        self.rounding = 0.0 if exact else (graph.n + 8) * 2.0**-49
        # Equal lengths add up to the same from both ends.
        self.margin = 0.0 if exact or lengths.min() == lengths.max() else self.rounding

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        # One search serves all pairs of a node, so start at the end that is in more of them.
        _, which, counts = np.unique(np.append(p, q), return_inverse=True, return_counts=True)
        swap = counts[which[: len(p)]] < counts[which[len(p) :]]
        asked = Pairs(np.where(swap, q, p), np.where(swap, p, q)).renumbered(self.nodes)
        keys, which = np.unique(asked.keys(), return_inverse=True)
        options = keys >> 32, keys & 0xFFFFFFFF, cutoff * (1 + self.margin), self.margin
        parts = dijkstra.rounds(dijkstra.between, len(keys), self.edges, *options)
        return np.concatenate([np.empty(0), *parts])[which]

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        if len(p) < _MANY_PAIRS or not (bypass := self._bypass(eps)):
            return super().test(p, q, eps)
        found, table, rest = bypass
        a, b = self.nodes[p], self.nodes[q]
        through = np.full(len(p), np.nan)
        for row in table:
            np.fmin(through, row[a] + row[b], out=through)
        self.calls.value += len(p)
        holds = np.asarray(through * (1 + self.rounding) <= eps)
        # Summed from a hub, a length may round otherwise than from the path's ends.
        in_doubt = ~holds & (through * (1 - self.rounding) <= eps)
        if in_doubt.any():
            holds[in_doubt] = hubs.two_edges(found, self.graph, a[in_doubt], b[in_doubt]) <= eps
            in_doubt &= ~holds
            holds[in_doubt] = self.measure(p[in_doubt], q[in_doubt], eps) <= eps
        far = ~holds & ~in_doubt
        holds[far] = rest.measure(a[far], b[far], eps) <= eps
        return holds

    def _bypass(self, eps: float) -> "tuple[Rows, Floats, PathSpace] | None":
        """If the graph has hubs: those, the distances from them, and the space without them."""
        if eps not in self._bypasses:
            found = hubs.find_hubs(self.graph)
            bypass = None
            if len(found):
                table = hubs.distances_from(found, self.graph, eps * (1 + 2 * self.rounding))
                bypass = found, table, PathSpace(hubs.without(found, self.graph))
            self._bypasses[eps] = bypass
        return self._bypasses[eps]

    def confined(self, groups: Rows) -> "PathSpace":
        """The same rows, with only the edges whose ends are in one group."""
        if self.n <= _WHOLE_GRAPH:
            return self
        of_node = np.full(self.graph.n, -1)
        of_node[self.nodes] = groups
        inner = self.graph.changed(lambda edges: edges.where(of_node[edges.p] == of_node[edges.q]))
        return PathSpace(inner).take(self.nodes)

    def share(self, eps: float) -> float:
        sources = self.nodes[sample(self.n, 16)]
        found = sum(self.as_rows(pairs).size for pairs in self.balls(sources, eps))
        return (found - len(sources)) / max(len(sources) * self.n, 1)

    def subset_effort(self, eps: float) -> float:
        # A search crosses its whole ball in the graph, and a test takes as long as a few nodes.
        return self.share(eps) * self.n / 4

    def balls(
        self,
        sources: Rows,
        eps: float,
        weights: Rows | None = None,
        enough: int = 1,
        ties: bool = True,
    ) -> Iterator[Pairs]:
        """The nodes within eps of these; only as far as it takes for them to weigh `enough`."""
        weights = np.zeros(self.graph.n, np.intp) if weights is None else weights
        share = self.margin if ties or self.margin else -1.0
        options = sources, eps * (1 + self.margin), weights, enough, share, self.margin
        for p, q, distance in dijkstra.rounds(dijkstra.balls, len(sources), self.edges, *options):
            pairs = Pairs(p, q, distance)
            yield pairs.where(distance <= eps) if self.margin else pairs


def _sums_are_exact(lengths: Floats) -> bool:
    """Whether these are whole multiples of 1/1024, and all together fit in a float's digits."""
    if lengths.max(initial=0) >= 2.0**42 / max(len(lengths), 1):
        return False
    units = lengths * 1024
    return np.array_equal(units, np.rint(units))
