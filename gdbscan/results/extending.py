"""A recipe's neighbourhoods over some of its rows, the members, and then new objects."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.checks import brief
from gdbscan.data import Data, frames, is_frame
from gdbscan.domains.graphs.nodes import NodeMeasure, NodeSpace
from gdbscan.predicates.ball import Ball, Balls
from gdbscan.predicates.combined import Subset
from gdbscan.predicates.measures import as_measure
from gdbscan.predicates.mutual import MutualNearest
from gdbscan.predicates.neighborhood import Fitted, Neighborhood
from gdbscan.predicates.same import Same
from gdbscan.predicates.where import Where
from gdbscan.protocols.indexes import Need
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results.across import Across
from gdbscan.results.groups import Given, Joining, ValueGroups
from gdbscan.results.recipe import Recipe
from gdbscan.results.visitors import Extend, Host, MutualVisits
from gdbscan.runtime.run import Run
from gdbscan.spaces.precomputed import DenseSpace, SparseSpace, column_order


class Extending:
    """No ball is searched past `need.eps`, nor a lone ball past its `need.k` nearest."""

    def __init__(self, recipe: Recipe, members: Rows, need: Need) -> None:
        self._recipe, self._members, self._need = recipe, members, need
        self._parts = list(map(self._extend, recipe.predicates, recipe.parts))

    def __call__(self, seen: list[Data], run: Run) -> Neighborhoods:
        """`seen` is what each part sees of the new objects."""
        parts = [extend(new, run) for extend, new in zip(self._parts, seen, strict=True)]
        return self._recipe.neighborhoods(parts)

    def _extend(self, predicate: Neighborhood, part: Neighborhoods) -> Extend:
        members = self._members
        if isinstance(part, ValueGroups):
            joining = Joining(part, members)
            return lambda new, run: joining.extended(new)
        if part.can_extend or type(predicate).extender is not Neighborhood.extender:
            return predicate.extender(
                Fitted(part, self._recipe.objects.select(self._recipe.key), members)
            )
        if type(predicate) is Ball and isinstance(part, Balls):
            return self._extend_ball(predicate, part)
        if type(predicate) is Where and isinstance(part, Balls):
            host = Host(part.space.take(members), Need(0), "brute")
            return lambda new, run: host.visits(new, run, has_distances=False)
        visit = _visit_all(predicate, part, self._recipe)
        return lambda new, run: Subset(
            visit(new, run), np.append(members, part.n + np.arange(new.n))
        )

    def _extend_ball(self, ball: Ball, balls: Balls) -> Extend:
        eps, recipe = min(balls.eps, self._need.eps), self._recipe
        if is_matrix(balls):
            return lambda new, run: Across(new.select(ball.key), balls.n, self._members, eps)
        k = self._need.k * (recipe.neighborhood is ball and recipe.border in ("nearest", "noise"))
        space = balls.space.take(self._members)
        host = Host(space, Need(eps, k if recipe.by is None else 0), balls.index, k)
        return lambda new, run: host.visits(new.select(ball.key), run)


def _visit_all(predicate: Neighborhood, part: Any, recipe: Recipe) -> Extend:
    """For predicates under which a new object's neighbours depend on all the rows around it."""
    if type(predicate) is MutualNearest:
        host = Host(part.space, Need(np.inf, int(predicate.k) + 1), predicate.index)
        return lambda new, run: MutualVisits(host, new.select(predicate.key), part.radii, run)
    if hasattr(predicate, "visited"):
        return predicate.visited(part, recipe.objects.select(recipe.key))
    raise TypeError(
        f"{type(predicate).__name__} cannot place new objects: it knows only the rows that it was "
        "given, and has no rule for others. Cluster the old and the new objects together."
    )


def aligned(new: Data, recipe: Recipe) -> Data:
    """Named columns in the order in which they were fitted, since metrics read by position."""
    old = recipe.data
    if old.names is None or new.names is None:
        return new
    names = old.names
    if any(map(is_matrix, recipe.parts)) and (order := column_order(old)) is not None:
        names = [names[column] for column in order]
    if names == new.names:
        return new
    if any(isinstance(d.values, list) and isinstance(d.values[0], Mapping) for d in (old, new)):
        return new  # dicts are read by name, and may lack any
    absent = [name for name in old.names if name not in new.names]
    if not absent:
        return _with_only(names, new)
    balls = [part for part in recipe.predicates if hasattr(part, "metric")]
    if recipe.key is None and any(getattr(part, "key", None) is None for part in balls):
        raise ValueError(
            f"The new rows have no column {absent[0]!r}. Pass the columns {old.names}."
        )
    return new


def _with_only(names: list[Any], data: Data) -> Data:
    if is_frame(data.values):
        return Data(frames.select(data.values, names))
    if isinstance(data.values, np.ndarray):
        return Data(data.values[names])
    row = collections.namedtuple("Row", names, rename=True)  # type: ignore[misc]
    return Data([row(*(getattr(item, name) for name in names)) for item in data.values])


def new_groups(recipe: Recipe, new: Data, keys: Data, by: Any) -> list[Data]:
    """What each part sees of new objects: for a part that groups them, their groups."""
    given = [part for part in recipe.predicates if isinstance(part, Given)]
    if len(given) > 1:
        raise TypeError("predict cannot take two lists of groups. Cluster by one list of tuples.")
    listed = given[0] if given else recipe.by
    if by is None and given:
        raise ValueError("The groups were given as a list. Pass those of the new objects as by=.")
    if by is not None and listed is None:
        raise ValueError(f"by={brief(by)} has no meaning: the objects were clustered with none.")

    def seen(part: Neighborhood, data: Data) -> Data:
        if part is listed and by is not None:
            return new.column("by", by)
        return data.select(part.key) if type(part) is Same else data

    return [seen(*pair) for pair in recipe.seeing(new, keys)]


def is_matrix(part: Neighborhoods) -> bool:
    return isinstance(getattr(part, "space", None), DenseSpace | SparseSpace)


def takes_nodes(recipe: Recipe, new: Data) -> bool:
    """Whether only the fitted graph can say where these objects lie."""
    spaces = (getattr(part, "space", None) for part in recipe.parts)
    if any(isinstance(space, NodeSpace) for space in spaces):
        return True
    if recipe.data.are_nodes and recipe.key is None and any(map(_on_edges, recipe.predicates)):
        return True
    return bool(recipe.attributes and not new.are_nodes)


def _on_edges(predicate: Any) -> bool:
    """Whether it measures a graph's nodes by their edges, though its part may keep no space."""
    if not hasattr(predicate, "metric") or getattr(predicate, "key", None) is not None:
        return False
    return predicate.metric is None or isinstance(as_measure(predicate.metric), NodeMeasure)
