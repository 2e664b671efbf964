"""Greedy maximisation of modularity: the Louvain method with multilevel refinement.

`communities.py` calls it. The method is that of Blondel, Guillaume, Lambiotte and Lefebvre (2008),
and the refinement that of Rotta and Noack (2011).

A node's *strength* is the total weight of its edges, and a community's *volume* is the total
strength of its nodes. A node moves to the community with the greatest gain: the weight of its edges
into it, less `resolution * strength * volume / total strength`.

Nothing is random. Weights are integers, so that sums are exact, and ties go to the lower label. So
the order in which a node's edges are stored has no effect.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows, batches, offsets, ranks
from gdbscan.data.graph import Graph
from gdbscan.runtime.jit import jitable, tiered

_MAX_SWEEPS = 32  # This bounds the time. Later sweeps move very few nodes.
_HEAVIEST = 2**30  # The heaviest edge is scaled to this. A sum of 2**33 of them fits in 64 bits.


class Network(NamedTuple):
    """A graph with positive integer weights, whose nodes may stand for whole communities.

    Node u has the edges `indptr[u] : indptr[u + 1]`, which lead to `heads`.
    """

    indptr: Rows
    heads: Array
    weights: Rows
    strengths: Rows
    """The weight of each node's edges, with those inside it, which are not listed."""
    order: Rows
    """The nodes in the order in which they are visited."""

    @classmethod
    def of(cls, graph: Graph, weights: Floats | None, rank: Rows | None) -> "Network":
        """The graph with its weights scaled and rounded up to integers.

        Nodes are visited in the order of rising strength, and equal ones in the order of `rank`.
        """
        if weights is None or not weights.any():
            units = np.ones(len(graph.heads), np.int64)
        else:
            units = np.ceil(weights / weights.max() * _HEAVIEST).clip(1).astype(np.int64)
        strengths = sums_by_node(graph.indptr, units)
        by_rank = np.arange(graph.n) if rank is None else np.argsort(rank)
        order = by_rank[np.argsort(strengths[by_rank], kind="stable")]
        return cls(graph.indptr, graph.heads, units, strengths, order)

    def volumes(self, labels: Array) -> Rows:
        """The total strength of the nodes with each label."""
        volumes = np.zeros(len(labels), np.int64)
        np.add.at(volumes, labels, self.strengths)
        return volumes

    def singletons(self) -> Rows:
        """A label for each node: its place in the order."""
        return ranks(self.order)


def sums_by_node(indptr: Rows, weights: Rows) -> Rows:
    """The total weight of each node's edges."""
    return np.diff(offsets(weights)[indptr])


def louvain(network: Network, resolution: float, labels: Rows) -> Rows:
    """Improve a partition: move nodes, then ever larger groups, and then the smaller ones again."""
    levels = []
    labels = move_nodes(network, resolution, labels)
    while labels.max() + 1 < len(labels):
        levels.append((network, labels))
        network = aggregate(network, labels)
        labels = move_nodes(network, resolution, network.singletons())
    for finer, groups in reversed(levels):
        labels = move_nodes(finer, resolution, labels[groups])
    return labels


def move_nodes(network: Network, resolution: float, labels: Rows) -> Rows:
    """Move each node to its best adjacent community, until none gains.

    The new labels are numbered from 0 without gaps.
    """
    n = len(labels)
    labels = labels.astype(np.uint32)
    volumes = network.volumes(labels)
    penalty = resolution / network.strengths.sum()
    is_pending = np.ones(n, bool)
    scratch = (np.zeros(n, np.int64), np.empty(n + 1, np.uint32))
    degrees = np.diff(network.indptr)
    parts = [network.order[batch] for batch in batches(degrees[network.order])]
    for _ in range(_MAX_SWEEPS):
        for nodes in parts:
            _sweep(network.heads, network, nodes, penalty, labels, volumes, is_pending, *scratch)
        if not is_pending.any():
            break
    used_labels_below = offsets(np.bincount(labels) > 0)
    return used_labels_below[labels]


def aggregate(network: Network, labels: Rows) -> Network:
    """The network with a node for each community."""
    indptr, heads, weights = network.indptr, network.heads, network.weights
    count = labels.max() + 1
    members = np.argsort(labels)
    degrees = np.zeros(count, np.intp)
    new_heads = np.empty_like(heads)
    new_weights = np.empty_like(weights)
    entry_of = np.full(count, -1)
    new = degrees, new_heads, new_weights
    size = 0
    for batch in batches(np.diff(indptr)[members]):
        size = _merge_edges(heads, indptr, weights, members[batch], labels, entry_of, size, *new)
    strengths = network.volumes(labels)[:count]
    order = np.arange(count)
    return Network(
        offsets(degrees), new_heads[:size].copy(), new_weights[:size].copy(), strengths, order
    )


@jitable
def _entries(indptr: Rows, u: int) -> range:
    """The positions of a node's edges. Unsigned indices spare numba's test for negative ones."""
    return range(np.uintp(indptr[u]), np.uintp(indptr[u + 1]))


@tiered
def _sweep(
    heads: Array,
    network: Network,
    nodes: Rows,
    penalty: float,
    labels: Array,
    volumes: Rows,
    is_pending: Mask,
    weight_to: Rows,
    adjacent: Array,
) -> None:
    """Move each of these nodes that is pending. Its neighbours in other communities then are too.

    It updates `labels`, `volumes` and `is_pending`. `penalty` is the resolution over the total
    strength. The last two arguments are scratch space: one node's weight to each label, left at 0,
    and the labels that it touches. `heads` comes first because `tiered` judges by the first
    argument's length when to compile.
    """
    indptr, weights, strengths = network.indptr, network.weights, network.strengths
    for u in nodes:
        if not is_pending[u]:
            continue
        is_pending[u] = False
        count = 0
        for e in _entries(indptr, u):
            label = labels[np.uint32(heads[e])]
            # Every label is written, and the next overwrites a repeat. This spares a branch.
            adjacent[count] = label
            count += int(weight_to[label] == 0)
            weight_to[label] += weights[e]

        own = labels[u]
        volumes[own] -= strengths[u]
        rate = penalty * strengths[u]
        best = own
        best_gain = weight_to[own] - rate * volumes[own]
        for i in range(count):
            label = adjacent[i]
            gain = weight_to[label] - rate * volumes[label]
            weight_to[label] = 0
            if gain > best_gain or (gain == best_gain and best != own and label < best):
                best = label
                best_gain = gain
        volumes[best] += strengths[u]

        if best != own:
            labels[u] = best
            for e in _entries(indptr, u):
                is_pending[heads[e]] |= labels[np.uint32(heads[e])] != best


@tiered
def _merge_edges(
    heads: Array,
    indptr: Rows,
    weights: Rows,
    members: Rows,
    labels: Rows,
    entry_of: Rows,
    size: int,
    degrees: Rows,
    new_heads: Array,
    new_weights: Rows,
) -> int:
    """Add the edges of `members`, which are sorted by label, to the edges between communities.

    It writes those to `new_heads` and `new_weights`, which hold `size` so far, counts them in
    `degrees`, and returns the new size. `entry_of` holds the latest new edge that leads to each
    community. If that lies before `first`, it leaves an earlier community, so a new one is needed.
    """
    for u in members:
        own = labels[u]
        first = size - degrees[own]
        for e in _entries(indptr, u):
            label = labels[np.uint32(heads[e])]
            if label == own:
                continue
            if entry_of[label] < first:
                entry_of[label] = size
                new_heads[size] = label
                new_weights[size] = 0
                size += 1
            new_weights[entry_of[label]] += weights[e]
        degrees[own] = size - first
    return size
