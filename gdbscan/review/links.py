"""The pairs that a reviewer should see: each cluster's weakest link, and the near misses.

`cli/report.py` calls `doubtful_links`, and `page` shows what it finds. A group is a cluster, or one
noise row. A weakest link is the longest edge of a cluster's minimum spanning tree, and so its
widest gap. A near miss is the shortest pair from a group to any other, if it is not much longer
than the radius. Ties go to the lowest rows, so threads change nothing.

All lengths are the metric's plain distances, even for a result of HDBSCAN. Near misses are found by
searching the result's own predicate again, with a wider radius in place of its own.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Floats, Groups, Rows, batches, pack, ranges, ranks, run_starts
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import lengths_of
from gdbscan.engine.gdbscan import NOISE
from gdbscan.hierarchy.reachability import ReachabilityGraph
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.checked import unchecked
from gdbscan.predicates.combined import among
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.results.clustering import Clustering
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run

INDEXED_FROM = Tunable(256)
"""The size of cluster from which an index finds its tree. In smaller ones each pair is measured."""

_WIDER = 1.25  # Near misses are sought up to this many times the radius.
# The search also stops at this share of the way from the radius to the metric's largest distance.
_SHARE_OF_REST = 0.25


class Known(NamedTuple):
    """What needs no review. Pairs are arrays of the shape (m, 2)."""

    same: Rows
    different: Rows
    sources: Rows | None
    """A number for each row's list. Two rows of one list are different."""


class Links(NamedTuple):
    """Pairs of positions among the reviewed rows, with their distances."""

    weakest: Pairs
    """One for each cluster that has a gap."""
    misses: Pairs
    """The shortest first."""
    reach: float
    """The distance up to which near misses were sought."""


def groups_of(labels: Rows) -> Rows:
    """The labels, with a new one for each noise row."""
    is_noise = labels == NOISE
    return np.where(is_noise, labels.max(initial=NOISE) + np.cumsum(is_noise), labels)


def doubtful_links(result: Clustering, rows: Rows, known: Known, run: Run) -> Links:
    """The links among some ascending rows, or none if the result has no metric.

    The pairs in `known` and in the links are positions in `rows`.
    """
    recipe = result._recipe
    # The recipe is the record of the call, if the result has one. Its parts are the bound operands
    # of `&` and `|`. The first with a metric is widened below, and the others apply as they are.
    parts = list(recipe.parts) if recipe else [result.neighborhoods]
    at = next((i for i, part in enumerate(parts) if part.has_distances), 0)
    measured = unchecked(parts[at])  # A wrapper that checks a predicate would hide its class.
    if measured.space is None or not len(rows):
        return Links(Pairs.concatenate([]), Pairs.concatenate([]), 0)

    groups = groups_of(result.labels[rows])
    eps = measured.eps if isinstance(measured, Balls) else math.inf
    weakest = _weakest_links(measured.space.take(rows), eps, groups, known.same, run)
    reach = _reach(eps, np.asarray(weakest.distance), measured.space.diameter)
    parts[at] = Balls(measured.space, reach, "auto", run)
    near = among(recipe.neighborhoods(parts) if recipe else parts[0], rows)
    return Links(weakest, _near_misses(near, groups, known, run), reach)


def _reach(eps: float, gaps: Floats, diameter: float) -> float:
    """The distance up to which near misses are sought: a little more than the radius."""
    if eps >= diameter:  # There is no radius, as in HDBSCAN, so the median gap stands for it.
        eps = float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else 0
    are_whole_numbers = not (np.append(gaps, eps) % 1).any()
    if are_whole_numbers and math.isinf(diameter):  # Such a metric counts edits or hops.
        return max(eps + 1, math.floor(_WIDER * eps))
    # Towards the diameter nearly all pairs are near, and a search would list them.
    return min(_WIDER * eps, eps + (diameter - eps) * _SHARE_OF_REST)


def _weakest_links(space: Space, eps: float, groups: Rows, same: Rows, run: Run) -> Pairs:
    """The longest edge of each group's tree. A pair that is known to be the `same` is no gap.

    Such a pair enters as an edge of length 0. Merging it with its group's tree drops the longest
    edge on the path between its two rows.
    """
    settled = Pairs(same[:, 0], same[:, 1], np.zeros(len(same)))
    edges = [
        settled.where(groups[settled.p] == groups[settled.q]),
        *_trees(space, eps, groups, run),
    ]
    forest = _minimum_forest(Pairs.concatenate(edges), space.n)
    forest = forest.where(np.asarray(forest.distance) > 0)
    # The least negated length is the longest edge.
    return _least_per_key(groups[forest.p], -np.asarray(forest.distance), forest)


def _trees(space: Space, eps: float, groups: Rows, run: Run) -> list[Pairs]:
    """The edges of each group's minimum spanning tree, in blocks."""
    clusters = Groups(groups)
    is_large = clusters.sizes >= INDEXED_FROM()
    trees = []
    for label in np.flatnonzero(is_large).tolist():
        members = clusters[label]
        trees.append(_indexed_tree(space.take(members), eps, run).renumbered(members))
    small = np.flatnonzero(~is_large & (clusters.sizes > 1))
    for batch in batches(clusters.sizes[small] ** 2):
        members = clusters.members(small[batch])
        p, q, _ = _pairs_within(clusters.sizes[small[batch]])
        pairs = Pairs(p, q, space.distances(members[p], members[q]))
        trees.append(_minimum_forest(pairs, len(members)).renumbered(members))
    return trees


def _pairs_within(sizes: Rows) -> Pairs:
    """Each pair of positions once, within consecutive runs of these sizes.

    The sizes [3, 2] give (0, 1), (0, 2), (1, 2) and (3, 4).
    """
    positions = np.arange(sizes.sum())
    n_later = np.repeat(np.cumsum(sizes), sizes) - positions - 1
    return Pairs(np.repeat(positions, n_later), ranges(positions + 1, n_later))


def _indexed_tree(space: Space, eps: float, run: Run) -> Pairs:
    """The minimum spanning tree of a space, which is HDBSCAN's if each row is a core."""
    balls = Balls(space, eps, "auto", run)
    # Each row weighs 1 and a core needs 1. So core distances are 0, and mutual reachability is the
    # plain distance. The graph merges equal rows, which `with_duplicates` puts back.
    graph = ReachabilityGraph(balls, Additive(np.ones(space.n, np.intp), 1), run)
    _, forest = graph.with_duplicates(*graph.spanning_forest())
    # A search with no radius is slow, so it is made only if the tree is still in pieces. A cluster
    # has a gap wider than the radius if a must-link joins it, or `filled` has added a noise row.
    is_whole = forest.size == space.n - 1 or eps == math.inf
    return forest if is_whole else _indexed_tree(space, math.inf, run)


def _minimum_forest(edges: Pairs, n: int) -> Pairs:
    """The edges of a minimum spanning forest. Those without a finite length are left out."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    edges = _ascending(edges.where(np.isfinite(np.asarray(edges.distance))))
    edges = _least_per_key(edges.keys(), np.asarray(edges.distance), edges)  # Drop repeated edges.
    order = np.argsort(np.asarray(edges.distance), kind="stable")
    # SciPy takes a weight of 0 for no edge, so it gets the ranks from 1.
    ends = edges.p.astype(np.int32), edges.q.astype(np.int32)
    tree = minimum_spanning_tree(csr_array((ranks(order) + 1.0, ends), shape=(n, n)))
    kept_ranks = tree.data.astype(np.intp) - 1
    return edges.where(order[kept_ranks])


def _near_misses(near: Neighborhoods, groups: Rows, known: Known, run: Run) -> Pairs:
    """For each group, its shortest pair of neighbours with another that it might be joined to."""
    near.prepare()
    search = functools.partial(_candidates, near, groups, known)
    blocks: list[Pairs] = []
    n_added = 0
    for pairs in run.stream(search, np.arange(near.n), near.threads):
        blocks.append(pairs)
        n_added += pairs.size
        if n_added > near.n:  # Thinning the pairs out from time to time holds the memory linear.
            blocks = [_shortest_per_group(blocks, groups)]
            n_added = 0
    found = _ascending(_shortest_per_group(blocks, groups))
    # Two groups that are each other's nearest have one near miss between them.
    low, high = np.sort([groups[found.p], groups[found.q]], axis=0)
    found = _least_per_key(pack(low, high), np.asarray(found.distance), found)
    return found.where(np.lexsort((found.keys(), np.asarray(found.distance))))


def _candidates(near: Neighborhoods, groups: Rows, known: Known, share: Rows) -> Iterator[Pairs]:
    """One thread's `share` of the neighbours whose groups are not known to be different."""
    marked_p, marked_q = groups[known.different.T]
    marked_different = np.append(pack(marked_p, marked_q), pack(marked_q, marked_p))
    # Told each row's group, `pairs` may leave out the pairs within one, but need not.
    for pairs in coalesced(near.pairs(share, lambda rows: groups[rows])):
        of_p, of_q = groups[pairs.p], groups[pairs.q]
        may_match = (of_p != of_q) & ~np.isin(pack(of_p, of_q), marked_different)
        if known.sources is not None:
            may_match &= known.sources[pairs.p] != known.sources[pairs.q]
        pairs = pairs.where(may_match)
        yield Pairs(pairs.p, pairs.q, lengths_of(pairs, near))


def _shortest_per_group(blocks: list[Pairs], groups: Rows) -> Pairs:
    """Each group's shortest pair, with the group's own row as `p`."""
    pairs = Pairs.concatenate([*blocks, *map(Pairs.flipped, blocks)])
    return _least_per_key(groups[pairs.p], np.asarray(pairs.distance), pairs)


def _ascending(pairs: Pairs) -> Pairs:
    """The same pairs, each with its lower row as `p`."""
    return Pairs(np.minimum(pairs.p, pairs.q), np.maximum(pairs.p, pairs.q), pairs.distance)


def _least_per_key(keys: Rows, scores: Floats, pairs: Pairs) -> Pairs:
    """Of the pairs that share a key, the one with the least score, in the order of the keys."""
    order = np.lexsort((pairs.keys(), scores, keys))
    return pairs.where(order[run_starts(keys[order])])
