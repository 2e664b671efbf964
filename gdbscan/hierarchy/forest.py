"""A spanning forest while it grows: its edges, and the component of each row.

`spanning` decides which edges to look for, and adds them here. An edge is a pair of rows in
`Pairs`, whose `distance` is the edge's weight. No weight is negative.

Invariant: the components are numbered from 0 with no gaps, and so anew after each `add`.
"""

from collections.abc import Callable, Iterable

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows, ranges
from gdbscan.engine.union_find import DisjointSets, find, union
from gdbscan.pairs import Pairs
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run
from gdbscan.runtime.sorting import sort

# What Kruskal's algorithm does with an edge. See `_kruskal_verdicts`.
_REJECTED = 0
_TIED = 1
_TAKEN = 2


class PartialForest:
    """A forest over n rows, which has no edges at first."""

    def __init__(self, n: int) -> None:
        self.component = np.arange(n)
        """By row."""
        self.largest = 0
        """The component that has the most rows."""
        self._sizes = np.ones(n, np.intp)
        self._edges = [Pairs.concatenate([])]

    @property
    def n_components(self) -> int:
        return len(self._sizes)

    def add(self, edges: Pairs) -> None:
        """Add these edges, except those that would close a cycle."""
        components = np.arange(self.n_components)
        root = components.copy()
        is_taken = np.empty(edges.size, bool)
        _link_components(edges.p, edges.q, self.component, root, self._sizes, is_taken)
        self._edges.append(edges.where(is_taken))
        is_root = root == components
        number_of_root = np.cumsum(is_root) - 1
        self.component = number_of_root[root][self.component]
        self._sizes = self._sizes[is_root]
        self.largest = int(self._sizes.argmax())

    def sorted_edges(self, run: Run) -> Pairs:
        return sorted_by_weight(self._edges, run)

    def between_components(self, pairs: Pairs) -> Pairs:
        """Those of these pairs whose ends are still apart."""
        return pairs.where(self.component[pairs.p] != self.component[pairs.q])

    def kruskal(self, blocks: Iterable[Pairs]) -> tuple[Pairs, Pairs]:
        """Of these edges, one minimum forest of the components, and all that lie in any such."""
        edges = sorted_by_weight(blocks)
        sets = DisjointSets(self.n_components)
        p, q, weights = edges.renumbered(self.component)
        verdicts = _kruskal_verdicts(p, q, np.asarray(weights), sets.parent, sets.size)
        return edges.where(verdicts == _TAKEN), edges.where(verdicts != _REJECTED)

    def parallel_edge_filter(self) -> Callable[[Pairs], Pairs]:
        """A function that drops each edge heavier than one seen between the same two components.

        It needs a table of all pairs of components, and drops nothing if that would be too large.
        """
        component = self.component
        n_components = self.n_components
        if n_components**2 > budget(len(component)):
            return lambda edges: edges
        lightest = np.full(n_components**2, np.inf)

        def without_parallel_edges(edges: Pairs) -> Pairs:
            cells = component[edges.p] * n_components + component[edges.q]
            np.minimum.at(lightest, cells, np.asarray(edges.distance))
            return edges.within(lightest[cells])

        return without_parallel_edges


def sorted_by_weight(blocks: Iterable[Pairs], run: Run | None = None) -> Pairs:
    """These edges as one block, lightest first.

    NumPy's `sort` is several times quicker than its `argsort`. So each edge gets an integer key:
    the bits of its weight, with the lowest bits replaced by its position. Floats that are not
    negative sort as their bits do.
    """
    run = run or Run(n_jobs=1)
    blocks = list(blocks)
    edges = blocks[0] if len(blocks) == 1 else Pairs.concatenate(blocks)
    position_mask = (1 << edges.size.bit_length()) - 1
    keys, p, q = (np.empty(edges.size, np.intp) for _ in range(3))
    weights = np.empty(edges.size)

    def fill_keys(part: slice) -> None:
        # `abs` clears the sign bit of -0.0.
        bits = np.abs(np.asarray(edges.distance)[part], dtype=np.float64).view(np.intp)
        keys[part] = (bits & ~position_mask) | np.arange(part.start, part.stop)

    def gather(part: slice) -> None:
        p[part], q[part], weights[part] = edges.where(keys[part] & position_mask)

    run.map_slices(fill_keys, edges.size)
    sort(keys, run)
    run.map_slices(gather, edges.size)

    # Weights that differ only in the replaced bits may have come out in the wrong order.
    places = _disordered_runs(keys, weights, position_mask)
    order = places[weights[places].argsort()]
    for column in p, q, weights:
        column[places] = column[order]
    return Pairs(p, q, weights)


def _disordered_runs(keys: Rows, weights: Floats, position_mask: int) -> Rows:
    """The places of each run of sorted keys with equal high bits, in which a weight falls."""
    falling = keys[1:][weights[1:] < weights[:-1]]
    high_bits = np.unique(falling & ~position_mask)
    starts = keys.searchsorted(high_bits)
    stops = keys.searchsorted(high_bits | position_mask, "right")
    return ranges(starts, stops - starts)


@tiered
def _link_components(
    p: Rows, q: Rows, component_of: Rows, parent: Rows, size: Rows, is_taken: Mask
) -> None:
    """Merge the components along these edges, and mark the edges that close no cycle.

    `parent` and `size` are a union-find of the components. At the end, each parent is a root.
    """
    for i in range(len(p)):
        a = find(parent, component_of[p[i]])
        b = find(parent, component_of[q[i]])
        union(parent, size, a, b)
        is_taken[i] = a != b
    for component in range(len(parent)):
        parent[component] = find(parent, component)


@tiered
def _kruskal_verdicts(p: Rows, q: Rows, weights: Floats, parent: Rows, size: Rows) -> Array:
    """Kruskal's algorithm over sorted edges between the sets of a union-find.

    An edge is `_TAKEN` unless it closes a cycle, and `_TIED` if it does so only with edges of its
    own weight. So each run of equal weights is first judged as a whole, and then linked.
    """
    verdicts = np.full(len(p), _REJECTED, np.int8)
    run_start = 0
    for i in range(len(p)):
        if find(parent, p[i]) != find(parent, q[i]):
            verdicts[i] = _TIED
        if i + 1 == len(p) or weights[i + 1] != weights[i]:
            for j in range(run_start, i + 1):
                if verdicts[j] == _TIED and find(parent, p[j]) != find(parent, q[j]):
                    union(parent, size, p[j], q[j])
                    verdicts[j] = _TAKEN
            run_start = i + 1
    return verdicts
