"""The communities of a graph without a threshold of similarity, for `scan(graph, "auto")`.

`find_communities` takes three steps:

1. As in SHRINK (Huang et al. 2010), nodes gather into small *groups*, by raising the modularity of
   the graph whose edge weights are the structural similarities.
2. Unlike there, the groups then merge by the modularity of the graph's own edges, since similarity
   says little where triangles are few. Modularity has a parameter, the *resolution*, and a higher
   one gives smaller communities. Several are tried. The best is the one whose communities give the
   shortest description of the graph under a planted partition model.
3. Nodes that are only weakly tied to their community become noise, as SCAN's hubs and outliers.

A `Network` is a graph with integer weights, and a node's *strength* is the weight of its edges.
"""

import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Mask, Rows, batches, pack, ranks
from gdbscan.data.graph import Graph
from gdbscan.domains.graphs.modularity import Network, aggregate, louvain, move_nodes, sums_by_node
from gdbscan.engine.gdbscan import NOISE
from gdbscan.runtime.jit import borrowing, tiered
from gdbscan.runtime.run import Run

_STEP = math.sqrt(2)  # Resolutions that differ by a smaller factor are not told apart.
_MAX_STEPS = 6  # The resolution is raised, and lowered, at most this often, to bound the time.
_DECISIVE = math.log(100)  # Odds of 100 to 1, as a difference of description lengths.


def find_communities(
    graph: Graph, similarity: Floats, rank: Rows, min_samples: float, run: Run
) -> tuple[Rows, Mask]:
    """The label of each node, and whether it is a core. Clusters are numbered by their first core.

    `similarity` has a value for each entry of `graph.heads`. So has `graph.lengths`, if the edges
    have weights. `rank` is each node's place in the order of names, which breaks ties.
    """
    if not len(graph.heads):
        return np.full(graph.n, NOISE), np.zeros(graph.n, bool)
    with run.step("communities"):
        similar = Network.of(graph, similarity, rank)
        groups = move_nodes(similar, 1.0, similar.singletons())

        # In `network`, node u is `place[u]`. Each group is consecutive, which spares cache misses.
        place = ranks(np.argsort(pack(groups, similar.singletons())))
        network = aggregate(Network.of(graph, graph.lengths, place), place)
        labels = np.sort(groups)
        if not _are_separated(similar, groups):
            labels = _best_partition(network, labels)
        is_member, is_core = _members_and_cores(network, labels, min_samples)
    return _numbered(labels[place], is_member[place], is_core[place]), is_core[place]


def _numbered(labels: Rows, is_member: Mask, is_core: Mask) -> Rows:
    """The members' labels, renumbered by first core. A community without a core becomes noise."""
    kept, first_core = np.unique(labels[is_core], return_index=True)
    numbers = np.full(len(labels), NOISE)
    numbers[kept] = ranks(np.argsort(first_core))
    return np.where(is_member, numbers[labels], NOISE)


def _are_separated(similar: Network, groups: Rows) -> bool:
    """Whether every edge inside a group is more similar than every edge between two.

    The groups are then final. The model would merge small cliques, as too costly to describe.
    """
    is_inside = np.repeat(groups, np.diff(similar.indptr)) == groups[similar.heads]
    most_between = np.max(similar.weights * ~is_inside)
    return not np.any(is_inside & (similar.weights <= most_between))


class _Partition(NamedTuple):
    """Communities that were found at some resolution, as a planted partition model sees them."""

    labels: Rows
    resolution: float
    communities: Network
    """A node for each community."""
    length: float
    """The description length of the graph, relative to that with a single community."""

    @classmethod
    def of(cls, network: Network, labels: Rows, resolution: float) -> "_Partition":
        communities = aggregate(network, labels)
        sizes = np.bincount(labels)[communities.strengths > 0]  # Isolated nodes say nothing.
        length = _description_length(communities, sizes, len(network.heads) // 2)
        return cls(labels, resolution, communities, length)


def _best_partition(network: Network, groups: Rows) -> Rows:
    """From resolution 1, go up and then down for as long as the description gets shorter."""
    standard = _Partition.of(network, louvain(network, 1.0, groups), 1.0)
    best = _coarser(network, _finer(network, groups, standard))
    # If the model decisively prefers a single community even to the best partition, it cannot judge
    # the resolution either, so the standard one is kept.
    return best.labels if best.length < _DECISIVE else standard.labels


def _finer(network: Network, groups: Rows, best: _Partition) -> _Partition:
    """Merge the groups anew, at the resolution that the best partition so far suggests."""

    def at(resolution: float) -> _Partition:
        return _Partition.of(network, louvain(network, resolution, groups), resolution)

    for _ in range(_MAX_STEPS):
        estimate = _estimate_resolution(best.communities, len(network.heads) // 2)
        if estimate < best.resolution * _STEP:
            break
        finer = at(estimate)
        if finer.length >= best.length:
            # The estimate is often too high in sparse graphs.
            halfway = math.sqrt(estimate * best.resolution)
            if halfway < best.resolution * _STEP:
                return best
            return min(best, at(halfway), key=lambda partition: partition.length)
        best = finer
    return best


def _coarser(network: Network, best: _Partition) -> _Partition:
    """Merge communities at ever lower resolutions, but never into a single one."""
    for _ in range(_MAX_STEPS):
        resolution = best.resolution / _STEP
        merged = louvain(best.communities, resolution, best.communities.singletons())
        if merged.max() + 1 == len(merged):
            break
        labels = move_nodes(network, resolution, merged[best.labels])
        coarser = _Partition.of(network, labels, resolution)
        if coarser.length >= best.length or np.count_nonzero(coarser.communities.strengths) == 1:
            break
        best = coarser
    return best


def _shares_inside(communities: Network) -> tuple[Floats, Floats]:
    """The share of all weight that lies in each community, and the share that chance would give."""
    total = communities.strengths.sum()
    leaving = sums_by_node(communities.indptr, communities.weights)
    return (communities.strengths - leaving) / total, (communities.strengths / total) ** 2


def _estimate_resolution(communities: Network, edges: int) -> float:
    """The resolution at which modularity is the likelihood of the fitted model (Newman 2016)."""
    observed, expected = map(math.fsum, _shares_inside(communities))
    observed = min(observed, edges / (edges + 1))  # With no edge between, the estimate would be 0.
    if observed <= expected:
        return 0.0
    inside = observed / expected
    between = (1 - observed) / (1 - expected)
    return (inside - between) / math.log(inside / between)


def _description_length(communities: Network, sizes: Rows, edges: int) -> float:
    """The information in nats to state the partition and then the edges, given the partition.

    That for a single community is subtracted, so a negative length speaks for these communities.
    `sizes` has the number of nodes in each.

    The model is the degree-corrected planted partition. As in Zhang and Peixoto (2020), either all
    communities have one density or each has its own, whichever is shorter. Unlike there, the edges
    cost their maximum likelihood, and each further density what Schwarz's criterion charges.
    """
    observed, expected = _shares_inside(communities)
    between = _divergence(1 - observed.sum(), 1 - expected.sum())
    one_density = -edges * (between + _divergence(observed.sum(), expected.sum()))
    own_densities = -edges * (between + _divergence(observed, expected))
    own_densities += np.log1p(edges * observed).sum() / 2

    n = sizes.sum()
    # For k communities, these are the logarithms of (n - 1 choose k - 1) and of n! / prod(size!).
    choice_of_sizes = _log_factorials(n - 1) - _log_factorials(len(sizes) - 1, n - len(sizes))
    choice_of_members = _log_factorials(n) - _log_factorials(*sizes.tolist())
    return float(choice_of_sizes + choice_of_members + min(one_density, own_densities))


def _divergence(observed: Floats | float, expected: Floats | float) -> float:
    """These shares' terms of the Kullback-Leibler divergence."""
    p, q = np.atleast_1d(observed, expected)
    has_term = (p > 0) & (q > 0)
    return float(np.sum(p[has_term] * np.log(p[has_term] / q[has_term])))


def _log_factorials(*numbers: int) -> float:
    """The logarithm of the product of these numbers' factorials."""
    return math.fsum(math.lgamma(number + 1) for number in numbers)


def _members_and_cores(network: Network, labels: Rows, min_samples: float) -> tuple[Mask, Mask]:
    """Which nodes stay in their community, and which are cores.

    A core has `min_samples - 1` edges into its community, and at least one, as `_count_inside`
    counts them. Any other member has two such edges, one of them to a core.
    """
    indptr, heads = network.indptr, network.heads
    nodes = np.arange(len(labels))
    parts = [nodes[batch] for batch in batches(np.diff(indptr))]
    scratch = np.zeros(len(labels), np.int64)
    counts = [_count_inside(heads, network, part, labels, scratch) for part in parts]
    inside = np.concatenate(counts)
    is_core = (inside > 0) & (inside + 1 >= min_samples)

    is_member = is_core.copy()
    for p, q, _ in Graph(indptr, heads).edges(np.flatnonzero(~is_core & (inside >= 2))):
        is_member[p[is_core[q] & (labels[p] == labels[q])]] = True
    return is_member, is_core


@tiered
def _count_inside(
    heads: Array, network: Network, nodes: Rows, labels: Rows, weight_to: Rows
) -> Rows:
    """Each node's edges into its community, or 0 if another has nearly as much of its weight.

    "Nearly" means by less than the mean weight of the node's edges, which without weights is a tie.
    A leaf, which is a node with one edge, is always in its neighbour's community. So edges to
    leaves count only for a star: a node with more leaves than other neighbours.

    `heads` comes first because `tiered` judges by the first argument's length when to compile.
    `weight_to` is scratch space, with a 0 for each label.
    """
    indptr, weights = network.indptr, network.weights
    inside = np.zeros(len(nodes), np.intp)
    for i, u in enumerate(nodes):
        edges = range(indptr[u], indptr[u + 1])
        leaves = 0
        for e in edges:
            leaves += int(_is_leaf(indptr, heads[e]))
        is_star = 2 * leaves > len(edges)
        skips_leaves = leaves > 0 and not is_star

        n_edges = total_weight = rival_weight = 0
        for e in edges:
            v = heads[e]
            if skips_leaves and _is_leaf(indptr, v):
                continue
            n_edges += 1
            total_weight += weights[e]
            weight_to[labels[v]] += weights[e]
            if labels[v] == labels[u]:
                inside[i] += 1
            else:
                rival_weight = max(rival_weight, weight_to[labels[v]])
        lead = weight_to[labels[u]] - rival_weight
        if n_edges and lead < total_weight // n_edges:
            inside[i] = 0

        for e in edges:
            weight_to[labels[heads[e]]] = 0
    return inside


@borrowing
def _is_leaf(indptr: Rows, u: int) -> bool:
    return indptr[u + 1] - indptr[u] == 1
