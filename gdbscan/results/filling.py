"""The work behind `Clustering.filled`: each noise object joins the nearest cluster in its reach.

What "nearest" means depends on the call's neighbourhood, and `_by_recipe` picks one of four rules:

- Under a relation with no metric, the clusters grow in layers of neighbours (`_along_relation`).
- In a graph whose edges have no lengths, as for SCAN, they grow in breadth-first layers, and a node
  joins the one that it is most similar to (`_along_edges`). A similarity is 1 less the distance.
- In a graph whose edges have lengths, it is the end of the shortest path (`_along_paths`).
- Under any other metric, it is the nearest clustered row at any distance (`_in_space`). Any other
  operands of an `&` still hold, and act as *filters*.

A *member* is a row that is in a cluster. Throughout, `order` lists all rows sorted by value. A
*recipe* is the record of the clustering call, and its `parts` are the operands, bound to the data.

Invariant: only members are read, or rows of earlier layers, and a tie goes to the row that is first
in `order`. So the order in which noise is visited does not matter.
"""

import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Floats, Groups, Mask, Rows, ranges, ranks, run_starts
from gdbscan.data import Data
from gdbscan.data.graph import Graph
from gdbscan.engine.duplicates import Duplicates
from gdbscan.engine.gdbscan import NOISE
from gdbscan.indexes.queries import QueryIndex
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.checked import unchecked
from gdbscan.predicates.combined import among
from gdbscan.predicates.grouped import Grouped
from gdbscan.predicates.measures import MetricNeighborhood, bind_space
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.protocols.views import GraphView
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.jit import tiered
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run

INDEXED_FROM = Tunable(256)
"""The size of group from which an index finds the nearest rows. Smaller ones test each pair."""

# How many nearest members are fetched for a noise row if filters may reject some of them.
_CANDIDATES = 16
_UNITS = 2**32  # Similarities are added as whole numbers of 1 / _UNITS, so sums are exact.


def filled_labels(source: Recipe | Neighborhoods, data: Data, labels: Rows, run: Run) -> Rows:
    """The labels, with those of noise filled in.

    `source` is the result's recipe or, if it has none, its balls of infinite radius.
    """
    is_noise = labels == NOISE
    if is_noise.all() or not is_noise.any():
        return labels.copy()
    if not isinstance(source, Recipe):
        assert source.space is not None
        order = np.argsort(source.rank(np.arange(data.n)))
        return _in_space(source.space, source, labels, order, run, has_filters=False)
    labels = _by_recipe(source, labels, run)
    if source.constraints is not None:
        _check_constraints(*source.constraints, labels, data)
    return labels


def _check_constraints(must_link: Rows, cannot_link: Rows, labels: Rows, data: Data) -> None:
    """Refuse labels that part a pair which must be linked, or join one which cannot be."""
    is_parted = labels[must_link[:, 0]] != labels[must_link[:, 1]]
    first, second = labels[cannot_link.T]
    is_joined = (first == second) & (first != NOISE)
    broken = {"must_link": must_link[is_parted], "cannot_link": cannot_link[is_joined]}
    for name, pairs in broken.items():
        if len(pairs):
            a, b = pairs[0]
            raise ValueError(
                f"Filling in the nearest clusters would break {name} for "
                + data.show(a)
                + " and "
                + data.show(b)
                + ". Give them must_link pairs with the clusters that they belong to."
            )


def _by_recipe(recipe: Recipe, labels: Rows, run: Run) -> Rows:
    """The filled labels, by the rule that suits the first operand that has distances."""
    parts = recipe.parts
    position = next((i for i, part in enumerate(parts) if part.has_distances), 0)
    space = _space_of(recipe, position, run)
    order = np.argsort(recipe.rank_by_value(np.arange(len(labels))))
    if space is None:
        return _along_relation(recipe.neighborhoods(), labels, order, run)

    # Lift the radius of the operand that measures, so that only the other operands restrict a pair.
    widened = list(parts)
    widened[position] = Balls(space, math.inf, "auto", run)
    near = recipe.neighborhoods(widened)
    graph = space.view(GraphView)  # This is None unless the rows are a graph's nodes.
    is_only_operand = len(parts) == 1
    if graph is not None and graph.lengths is None:
        return _along_edges(graph, space, None if is_only_operand else near, labels, order, run)
    if graph is not None and is_only_operand:
        return _along_paths(graph, labels, order)
    # The groups of `by` are no filter, since `_in_space` searches each group separately.
    has_filters = sum(not isinstance(part, Grouped) for part in parts) > 1
    return _in_space(space, near, labels, order, run, has_filters)


def _space_of(recipe: Recipe, position: int, run: Run) -> Space | None:
    """The space in which the operand with this position measures, if there is one."""
    part = recipe.parts[position]
    if not part.has_distances:
        # The predicate `Adjacent` relates the ends of each edge, and has no distances. If it is the
        # only operand, its graph still serves as the space.
        is_bare_graph = len(recipe.parts) == 1 and part.space and part.space.view(GraphView)
        return part.space if is_bare_graph else None
    predicate, data = recipe.fitted_inputs()[position]
    space = unchecked(part).space
    # A relation such as SNN's keeps no space, so its metric is bound again.
    if space is None and isinstance(predicate, MetricNeighborhood):
        return bind_space(predicate.metric, data.select(predicate.key), run)
    return space


class _NearestSoFar:
    """For each row `p`, the nearest row `q` that has been offered. Ties go by `order`."""

    def __init__(self, order: Rows) -> None:
        self._order = order
        self._ranks = ranks(order)
        self._distances = np.full(len(order), np.inf)
        self._best = np.full(len(order), len(order))  # The rank of that row, or n for none.

    def offer(self, p: Rows, q: Rows, distance: Floats) -> None:
        """Note each `q` that is nearer to its `p` than any before, or as near and of lower rank."""
        earlier = self._distances[p]
        np.fmin.at(self._distances, p, distance)
        # A row that has found a smaller distance forgets its earlier choice.
        self._best[p[self._distances[p] < earlier]] = len(self._order)
        is_least = (distance == self._distances[p]) & np.isfinite(distance)
        np.minimum.at(self._best, p[is_least], self._ranks[q[is_least]])

    def has_choice(self, rows: Rows) -> Mask:
        return np.isfinite(self._distances[rows])

    def assign(self, rows: Rows, labels: Rows) -> Rows:
        """Write the label of each row's choice into `labels`, and return the rows that have one."""
        rows = rows[self.has_choice(rows)]
        labels[rows] = labels[self._order[self._best[rows]]]
        return rows


# Metric spaces.


def _in_space(
    space: Space, near: Neighborhoods, labels: Rows, order: Rows, run: Run, has_filters: bool
) -> Rows:
    """Each noise row joins the nearest member that `near` relates to it.

    `near` has no radius, only the call's groups and filters.
    """
    nearest = _NearestSoFar(order)
    is_noise = labels == NOISE
    first_duplicate = _first_duplicates(near, is_noise, order)
    distinct = np.flatnonzero(first_duplicate == np.arange(len(labels)))
    noise = distinct[is_noise[distinct]]
    members = distinct[~is_noise[distinct]]
    # By row: its group of `by`, which `first` names by its first row. Otherwise all are group 0.
    group = near.first if isinstance(near, Grouped) else np.zeros(len(labels), np.intp)
    groups = Groups(group[distinct])
    is_large = groups.sizes >= INDEXED_FROM()

    # In a large group an index finds the nearest members, though filters may reject them all.
    k = _CANDIDATES if has_filters else 1
    for large in np.flatnonzero(is_large).tolist():
        rows = distinct[groups[large]]
        for pairs in _nearest_members(space, rows[~is_noise[rows]], rows[is_noise[rows]], k, run):
            if has_filters:
                pairs = pairs.where(near.test(pairs.q, pairs.p))
            nearest.offer(pairs.p, pairs.q, np.asarray(pairs.distance))

    # The noise that is left is measured against every member that it is related to.
    in_small_group = ~is_large[group[noise]]
    was_rejected = has_filters & ~nearest.has_choice(noise)
    left = noise[in_small_group | was_rejected]
    members_of_their_groups = members[np.isin(group[members], group[left])]
    compared = np.sort(np.append(left, members_of_their_groups))
    for p, q, _ in _related_members(near, compared, is_noise[compared], run):
        nearest.offer(p, q, space.distances(p, q))

    labels = labels.copy()
    nearest.assign(noise, labels)
    labels[is_noise] = labels[first_duplicate[is_noise]]
    return labels


def _first_duplicates(near: Neighborhoods, is_noise: Mask, order: Rows) -> Rows:
    """For each row, the first in `order` that equals it and is likewise noise, or a member.

    Only that row has to search for a member, and only that one can be chosen.
    """
    first_duplicate = np.arange(len(order))
    for rows in order[is_noise[order]], order[~is_noise[order]]:
        first = near.twins(rows)  # This is None if the relation cannot tell duplicates.
        duplicates = Duplicates.none(len(rows)) if first is None else Duplicates.of(first)
        first_duplicate[rows] = rows[duplicates.firsts][duplicates.sets]
    return first_duplicate


def _nearest_members(space: Space, members: Rows, rows: Rows, k: int, run: Run) -> Iterator[Pairs]:
    """The k nearest members `q` of each of these other rows `p`, with their ties."""
    if not (len(members) and len(rows)):
        return
    everyone = np.append(members, rows)
    extended = space.take(everyone)
    index = QueryIndex(space.take(members), Need(math.inf, k), "auto")
    search = index.search_for_new(extended, run)

    def ask(batch: Rows) -> Iterator[Pairs]:
        return coalesced(search.nearest(batch, k, math.inf))

    asking = np.arange(len(members), len(everyone))
    for pairs in run.stream(ask, asking, search.threads and space.threads):
        yield pairs.renumbered(everyone)


def _related_members(near: Neighborhoods, rows: Rows, is_noise: Mask, run: Run) -> Iterator[Pairs]:
    """Among these rows: noise `p`, and each clustered `q` in whose neighbourhood it lies."""
    if is_noise.all() or not is_noise.any():
        return
    near = among(near, rows)
    near.prepare()
    asking = np.flatnonzero(is_noise if near.symmetric else ~is_noise)
    for pairs in coalesced(run.stream(near.neighbors, asking, near.threads)):
        pairs = pairs.where(is_noise[pairs.p] != is_noise[pairs.q]).renumbered(rows)
        yield pairs if near.symmetric else pairs.flipped()


# Graphs and bare relations.


def _along_relation(near: Neighborhoods, labels: Rows, order: Rows, run: Run) -> Rows:
    """Layer by layer, the noise in a clustered row's neighbourhood joins its cluster."""
    labels = labels.copy()
    nearest = _NearestSoFar(order)
    near.prepare()
    layer = np.flatnonzero(labels != NOISE)
    while len(layer):
        reached = [np.empty(0, np.intp)]
        for pairs in coalesced(run.stream(near.neighbors, layer, near.threads)):
            # The ends are swapped, so that `p` is the noise row and `q` the member, as elsewhere.
            q, p, _ = pairs.where(labels[pairs.q] == NOISE)
            reached.append(np.unique(p[~nearest.has_choice(p)]))
            nearest.offer(p, q, near.distances(q, p) if near.has_distances else np.zeros(len(p)))
        layer = nearest.assign(np.unique(np.concatenate(reached)), labels)
    return labels


def _along_paths(view: GraphView, labels: Rows, order: Rows) -> Rows:
    """Each noise node joins the cluster to which it has the shortest path."""
    n = len(labels)
    graph = Graph(view.indptr, view.heads, view.lengths)
    members = np.flatnonzero(labels != NOISE)
    distances = _distances_from(graph, members)
    p = graph.tails()
    q = graph.heads
    is_on_path = (distances[p] + np.asarray(graph.lengths) == distances[q]) & (labels[q] == NOISE)
    is_on_path &= np.isfinite(distances[q])

    # A second search settles the ties. It starts at a new node, whose edge to a member is as long
    # as that one's rank, and it follows the shortest paths at no cost.
    paths = Pairs(p, q, np.zeros(len(p))).where(is_on_path)
    starts = Pairs.around(n, members, ranks(order)[members])
    least = _distances_from(Graph.of(n + 1, Pairs.concatenate([paths, starts])), np.array([n]))[:n]
    # So `least` is, for each node, the lowest rank among its nearest members.
    is_reached = np.isfinite(least)
    nearest_members = order[least[is_reached].astype(np.intp)]
    labels = labels.copy()
    labels[is_reached] = labels[nearest_members]
    return labels


def _along_edges(
    view: GraphView,
    space: Space,
    allowed: Neighborhoods | None,
    labels: Rows,
    order: Rows,
    run: Run,
) -> Rows:
    """Layer by layer, each noise node joins the cluster with which it has the most similarity.

    That is the sum over its edges to the layer before. If `allowed` is given, only its pairs count.
    """
    n = len(labels)
    blocks = Graph(view.indptr, view.heads).edges(np.flatnonzero(labels == NOISE))
    if allowed is not None:
        blocks = (block.where(allowed.test(block.q, block.p)) for block in blocks)
    edges = Pairs.concatenate(blocks)  # They lead from each noise node `p`.
    outwards = Graph.of(n, edges.flipped().where(np.argsort(edges.q)))
    layers = _distances_from(outwards, np.flatnonzero(labels != NOISE))  # In edges from a member.
    edges = edges.where(layers[edges.q] < layers[edges.p])
    inwards = Graph.of(n, edges)
    similarities = _similarities(inwards, space, run)
    nodes = np.flatnonzero(np.diff(inwards.indptr))
    nodes = nodes[np.argsort(layers[nodes])]
    labels = labels.copy()
    _join_most_similar(nodes, inwards.indptr, edges.q, similarities, ranks(order), labels)
    return labels


def _similarities(graph: Graph, space: Space, run: Run) -> Rows:
    """By edge: 1 less its distance, in `_UNITS`. A node's only edge is no choice, and gets 0."""

    def measure(nodes: Rows) -> Iterator[tuple[Rows, Floats]]:
        """The positions of these nodes' edges, and the distances along them."""
        for p, q, _ in graph.edges(nodes):
            tails = p[run_starts(p)]
            yield ranges(graph.indptr[tails], graph.degrees(tails)), space.distances(p, q)

    similarities = np.zeros(len(graph.heads), np.int64)
    choosing = np.flatnonzero(np.diff(graph.indptr) > 1)
    for positions, distances in run.stream(measure, choosing, space.threads):
        similarities[positions] = np.rint(_UNITS * np.fmax(1 - distances, 0))
    return similarities


def _distances_from(graph: Graph, sources: Rows) -> Floats:
    """The shortest path to each node from any of the sources. Without lengths, each edge is 1."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    lengths = np.ones(len(graph.heads)) if graph.lengths is None else graph.lengths
    indptr = graph.indptr.astype(graph.heads.dtype)
    matrix = csr_array((lengths, graph.heads, indptr), shape=(graph.n, graph.n))
    return np.asarray(dijkstra(matrix, indices=sources, min_only=True))


@tiered
def _join_most_similar(
    nodes: Rows, indptr: Rows, heads: Rows, similarities: Rows, rank: Rows, labels: Rows
) -> None:
    """Write into `labels`, node by node, the label with the most similarity over its edges.

    `indptr`, `heads` and `similarities` are a graph in CSR form. `rank` and `labels` are by node.
    A tie goes to the label of the head of lowest rank.
    """
    totals = np.zeros(len(labels), np.int64)
    for node in nodes:
        start = indptr[node]
        stop = indptr[node + 1]
        for edge in range(start, stop):
            totals[labels[heads[edge]]] += similarities[edge]
        best = heads[start]
        for edge in range(start + 1, stop):
            other = heads[edge]
            lead = totals[labels[other]] - totals[labels[best]]
            if lead > 0 or (lead == 0 and rank[other] < rank[best]):
                best = other
        for edge in range(start, stop):
            totals[labels[heads[edge]]] = 0
        labels[node] = labels[best]
