"""A spanning forest's dendrogram in contracted form, which HDBSCAN can condense on many threads.

Merging all n rows one edge at a time would be a long serial loop. So the forest is first
contracted, as in PANDORA (Sao, Prokopenko and Lebrun-Grandié 2024):

1. Each row follows its lightest edge. Those paths lead downhill to a few *bottom* rows, and the
   rows that share a bottom are a *basin*. The edges between basins are *bridges*.
2. Only the bridges are merged one at a time, which gives a dendrogram whose leaves are the basins.
3. At the weight of its lightest edge, its *level*, a row *joins* whichever node of that dendrogram
   then holds its basin. So a node grows by single rows, from its own height until its parent's.

Each pass over the rows is a local function of a slice, which `run.map_slices` shares among threads.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Rows
from gdbscan.engine.additive import Additive
from gdbscan.hierarchy.dendrogram import Ancestors, Dendrogram, single_linkage
from gdbscan.pairs import Pairs
from gdbscan.runtime.run import SHORTEST_SLICE, Run

BELOW_ALL = -1.0
"""A level that is lower than every edge and core distance."""


class _Basins(NamedTuple):
    """A forest in which each row has been contracted along its lightest edge."""

    bottoms: Rows
    """By basin: its bottom row."""
    bridges: Pairs
    """The edges between basins, in order of weight. Their ends are the numbers of basins."""
    rows: Rows
    """All rows: the bottoms, and then the others in the order of their lightest edges."""
    levels: Floats
    """For each of `rows`, the weight of that edge, or `BELOW_ALL` for a bottom."""
    basin_of_row: Rows


class Joins(NamedTuple):
    """How the rows join the dendrogram of the basins. The arrays are in order of level."""

    rows: Rows
    levels: Floats
    nodes: Rows
    weights: Rows


def contracted_dendrogram(
    forest: Pairs, core: Floats, large_enough: Additive, run: Run
) -> tuple[Dendrogram, Joins]:
    """The dendrogram of a sorted forest's basins, and the node of it that each row joins.

    A row is *large* if its entry of `large_enough.weights` reaches the `threshold`.
    """
    basins = _find_basins(forest, large_enough, run)
    dendrogram = single_linkage(basins.bridges, core[basins.bottoms])
    return dendrogram, _join_nodes(basins, dendrogram, large_enough, run)


def _find_basins(forest: Pairs, large_enough: Additive, run: Run) -> _Basins:
    """Contract the forest. A row is a bottom if it has no edge or is large by itself.

    Where two small rows have the same lightest edge, the end `p` of that edge is a bottom as well.
    """
    n = len(large_enough.weights)
    lightest = _lightest_edges(forest, n, run)
    # No edge has the position `forest.size`, so a row that is large by itself follows none.
    lightest[large_enough.weights >= large_enough.threshold] = forest.size
    downhill = np.arange(n)  # By row: the other end of its lightest edge, or itself for a bottom.
    is_bottom = np.ones(n, bool)

    def follow_edges(part: slice) -> tuple[Rows, Floats, Pairs]:
        """The rows that follow one of these edges, the weights of those edges, and the bridges."""
        edges = forest.where(part)
        p, q, weights = edges
        positions = np.arange(part.start, part.stop)
        q_follows = lightest[q] == positions
        is_followed = q_follows | (lightest[p] == positions)
        followers = np.where(q_follows, q, p)[is_followed]
        downhill[followers] = np.where(q_follows, p, q)[is_followed]
        is_bottom[followers] = False
        return followers, np.asarray(weights)[is_followed], edges.where(~is_followed)

    followers, levels, bridges = zip(*run.map_slices(follow_edges, forest.size), strict=True)
    bottoms = is_bottom.nonzero()[0]
    basin_of_row = numbers_of_ends(downhill, bottoms, run)
    return _Basins(
        bottoms,
        Pairs.concatenate(bridges).renumbered(basin_of_row),
        np.concatenate([bottoms, *followers]),
        np.concatenate([np.full(len(bottoms), BELOW_ALL), *levels]),
        basin_of_row,
    )


def _lightest_edges(forest: Pairs, n: int, run: Run) -> Array:
    """By row: the position of its first edge in the sorted forest, or else the forest's size."""

    def first_edge_at(ends: Rows) -> Array:
        first = np.full(n, forest.size, np.int32)  # With 32 bits, more of it stays in the cache.
        np.minimum.at(first, ends, np.arange(forest.size, dtype=np.int32))
        return first

    as_p, as_q = side_by_side(
        run, n, lambda: first_edge_at(forest.p), lambda: first_edge_at(forest.q)
    )
    return np.asarray(np.minimum(as_p, as_q, out=as_p))


def _join_nodes(basins: _Basins, dendrogram: Dendrogram, large_enough: Additive, run: Run) -> Joins:
    """Find the node of the basins' dendrogram that each row joins. A bottom stays in its leaf."""
    n = len(basins.rows)
    joins = Joins(basins.rows, basins.levels, np.empty(n, np.intp), np.empty(n, np.intp))
    ancestors = Ancestors(dendrogram)

    def join(part: slice) -> None:
        rows = joins.rows[part]
        joins.nodes[part] = ancestors.at(basins.basin_of_row[rows], joins.levels[part])
        joins.weights[part] = large_enough.weights[rows]

    run.map_slices(join, n)
    return joins


def ends_of_paths(pointers: Rows, run: Run) -> Rows:
    """For each item, the item that points to itself at the end of its path of pointers.

    Each round doubles the distance that a pointer spans. The input is overwritten.
    """
    further = np.empty_like(pointers)

    def double(part: slice) -> bool:
        pointers.take(pointers[part], out=further[part], mode="clip")  # This mode needs no buffer.
        return bool((further[part] != pointers[part]).any())

    while any(run.map_slices(double, len(pointers))):
        pointers, further = further, pointers
    return pointers


def numbers_of_ends(pointers: Rows, ends: Rows, run: Run) -> Rows:
    """`ends_of_paths`, with each end given as its position in `ends`."""
    number_of_end = np.empty(len(pointers), np.intp)
    number_of_end[ends] = np.arange(len(ends))
    found = ends_of_paths(pointers, run)

    def renumber(part: slice) -> None:
        found[part] = number_of_end[found[part]]

    run.map_slices(renumber, len(found))
    return found


def side_by_side(run: Run, n: int, *passes: Callable[[], Any]) -> list[Any]:
    """The results of independent passes over n rows, each on its own thread if n repays that.

    This is for sums and extremes by group, which do not split well. Slices of one such pass would
    each need an array of all groups, or the result would depend on the number of slices.
    """
    if n <= SHORTEST_SLICE():
        return [one() for one in passes]
    return run.map(lambda one: one(), passes)
