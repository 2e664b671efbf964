"""Splitting a hierarchy's rows into independent *parts*, and joining the parts' results.

OPTICS, HDBSCAN and `suggest_eps` get their reachability graphs here. Without `by=`, all rows are
one part. With it, each large group is a part and gets an index of its own. The small groups
together are one more part, in which the pairs inside each group are simply listed. A *mask* is the
relation that says which pairs `by=` and `where=` allow. The module `masked` applies it within a
part. A `Bound` holds the data and predicates of a call, and its `Recipe` can bind them again.

Invariant: no pair between two parts has a distance, so their forests together are that of all rows.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Floats, Groups, Rows
from gdbscan.binding import Bound
from gdbscan.hierarchy.forest import sorted_by_weight
from gdbscan.hierarchy.masked import MaskedIndex, masked
from gdbscan.hierarchy.reachability import SWEEP, ReachabilityGraph
from gdbscan.pairs import Pairs
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.combined import both
from gdbscan.predicates.grouped import Grouped
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run

LARGEST_LISTED = Tunable(128)
"""Up to this size, listing a group's pairs costs less than choosing and building an index."""


def balls_and_mask(recipe: Recipe) -> tuple[Balls, Neighborhoods | None]:
    """A call's balls of radius `max_eps`, and its mask, or None if it has no `where` or `by`."""
    balls, *restrictions = recipe.bound_formulas()
    assert isinstance(balls, Balls)
    return balls, both(restrictions) if restrictions else None


def parts(bound: Bound, run: Run) -> Iterator[tuple[Rows, ReachabilityGraph]]:
    """Each part's rows in ascending order, and its graph, in which they are numbered from 0.

    There is at least one part. They come one at a time, so that their indexes need not all be kept.
    """
    _check_weights(bound)
    balls, mask = balls_and_mask(bound.recipe)
    for rows, own_mask in _split(balls.n, mask):
        is_whole = len(rows) == balls.n
        own_balls = balls if is_whole else balls.take(rows)
        if own_mask is not None:
            own_balls = masked(own_balls, own_mask, run)
        cores = bound.cores if is_whole else bound.cores.take(rows)
        yield rows, ReachabilityGraph(own_balls, cores, run)
    # The statistics should name the indexes that did the work, and not the wrapper around them.
    run.choices[:] = [choice for choice in run.choices if choice[0] != MaskedIndex.__name__]


def core_distances(bound: Bound, run: Run) -> Floats:
    """Each row's core distance."""
    core = np.empty(bound.data.n)
    for rows, graph in parts(bound, run):
        core[rows] = graph.core_distances_by_row()
    return core


def spanning_forest(bound: Bound, run: Run) -> tuple[Floats, Pairs]:
    """Each row's core distance, and the minimum spanning forest with its edges in order."""
    forests = [
        (rows, *graph.with_duplicates(*graph.spanning_forest()))
        for rows, graph in parts(bound, run)
    ]
    return joined_forests(bound.data.n, forests)


def joined_forests(n: int, forests: list[tuple[Rows, Floats, Pairs]]) -> tuple[Floats, Pairs]:
    """The core distances and the forest of all n rows.

    `forests` has the rows, core distances and forest of each part. A part numbers its rows from 0.
    """
    if len(forests) == 1:
        _, core, forest = forests[0]
        return core, forest
    core = np.empty(n)
    for rows, own_core, _ in forests:
        core[rows] = own_core
    return core, sorted_by_weight(forest.renumbered(rows) for rows, _, forest in forests)


def _split(n: int, mask: Neighborhoods | None) -> Iterator[tuple[Rows, Neighborhoods | None]]:
    """The rows of each part, and the mask that remains among them."""
    if not n or not isinstance(mask, Grouped):  # `Grouped` is a mask that includes a `by=`.
        yield np.arange(n), mask if n else None
        return
    # `first` names each row's group by its first row, and `inner` is the mask within the groups.
    groups = Groups(mask.first)
    is_large = groups.sizes > LARGEST_LISTED()
    for group in np.flatnonzero(is_large).tolist():
        rows = groups[group]
        yield rows, None if mask.inner is None else mask.inner.take(rows)
    rest = np.flatnonzero(~is_large[mask.first])
    if len(rest):
        yield rest, mask.take(rest)


def _check_weights(bound: Bound) -> None:
    """Refuse negative weights, under which a core could stop being one as the radius grows."""
    if bound.weights is not None and (bound.weights < 0).any():
        row = int(np.argmax(bound.weights < 0))
        raise ValueError(
            "The weight of "
            + bound.data.show(row)
            + " is negative, so a wider ball can weigh less. A hierarchy cannot have that; "
            + "use dbscan or "
            + SWEEP
            + "."
        )
