"""The work behind `Clustering.predict`: new objects are labelled as if they were border objects.

The objects that were clustered are the *fitted* rows, and the `Recipe` is the record of that call.
Its `parts` are the call's `predicates`, bound to those rows. The fitted rows that a new object may
join, usually the cores, are the *members*. The steps are:

1. The new objects' columns are put in the order of the fitted ones.
2. An `Extender` applies the call's neighbourhood to the members followed by the new objects. That
   relation is always called `near`, and `_members` leads from its first rows back to fitted rows.
3. The call's border rule picks one member for each new object, which takes that member's label.
4. Where that might not give a fitted object its own label back, the new object is *doubtful*, and
   is looked up among the fitted ones by its value.

HDBSCAN and OPTICS pick the member in another way. All of that is in `hierarchy.predictor`.
"""

import collections
import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Floats, Mask, Rows, first_equal_in_all
from gdbscan.checks import brief
from gdbscan.data import Data, frames, is_frame, is_sparse
from gdbscan.engine.borders import Border, border_rule
from gdbscan.engine.duplicates import Duplicates
from gdbscan.engine.gdbscan import NOISE
from gdbscan.engine.priority import in_seed_order
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.checked import unchecked
from gdbscan.predicates.combined import Subset
from gdbscan.predicates.grouped import Grouped
from gdbscan.predicates.neighborhood import Extend, Fitted, Neighborhood
from gdbscan.predicates.one_way import reverse
from gdbscan.predicates.precomputed import is_matrix, is_same_matrix
from gdbscan.predicates.same import Given, Grouping, ValueGroups
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results.base import without_cached
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.run import Run
from gdbscan.spaces.precomputed import column_order

EQUAL = -1.0
"""The level at which an object joins a fitted row that it equals. It comes before all others."""

_NO_ROW = -1


class Placement(NamedTuple):
    """Where each new object joins the fitted rows."""

    rows: Rows
    """The fitted row that it joins, or -1 for none."""
    levels: Floats
    """The radius at which it does so in a hierarchy, or `EQUAL`. Flat clusters have just 0."""

    @classmethod
    def nowhere(cls, n: int) -> "Placement":
        return cls(np.full(n, _NO_ROW), np.full(n, np.inf))

    @classmethod
    def as_fitted(cls, rows: Rows) -> "Placement":
        """That of objects which are these fitted rows themselves. -1 is an object that is none."""
        return cls(rows, np.where(rows == _NO_ROW, np.inf, EQUAL))


class Picks(NamedTuple):
    """What a predictor makes of the members near some new objects. The rows are those of `near`."""

    chosen: Pairs
    """New objects `p`, each with the member `q` that it joins, and its level as `distance`."""
    doubtful: Rows


class Predictor:
    """Labels new objects by the members near them. It keeps its indexes between calls.

    `labels` and `is_member` are by fitted row. Members farther away than `eps` may be ignored. Pass
    `looks_up_all` if the labels of some fitted rows do not follow from the border rule.

    A hierarchy's predictor overrides `labels_at`, `_pick` and `_nearest_needed`.
    """

    def __init__(
        self,
        recipe: Recipe,
        labels: Rows,
        is_member: Mask,
        eps: float = math.inf,
        looks_up_all: bool = False,
    ) -> None:
        self._recipe = recipe
        self._labels = labels
        self._all_members = np.flatnonzero(is_member)
        self._eps = eps
        self._looks_up_all = looks_up_all

    def __call__(self, objects: Any, by: Any, run: Run) -> Rows:
        """The label of each new object. `by` has their groups, if the call was given a list."""
        return self.labels_at(self.place(objects, by, run))

    def labels_at(self, placement: Placement) -> Rows:
        """The labels of the objects that have this placement."""
        labels = np.full(len(placement.rows), NOISE)
        is_placed = placement.rows != _NO_ROW
        labels[is_placed] = self._labels[placement.rows[is_placed]]
        return labels

    def place(self, objects: Any, by: Any, run: Run) -> Placement:
        """The fitted row that each new object joins."""
        new = _with_fitted_columns(Data(objects), self._recipe)
        if not self._needs_graph(new):
            return self._place_objects(new, by, run)
        # The input may be a graph in the form of an adjacency matrix or a table of edges.
        are_edges = is_sparse(objects) or (is_frame(objects) and self._follows_edges)
        return self._place_nodes(Data(objects, expects_graph=True) if are_edges else new, by, run)

    def __getstate__(self) -> dict[str, Any]:
        return without_cached(self)  # A pickle cannot hold the indexes.

    def _place_objects(self, new: Data, by: Any, run: Run) -> Placement:
        recipe = self._recipe
        extender = self._extender  # A predicate that cannot predict refuses even no objects.
        if not new.n:
            return Placement.nowhere(0)
        _refuse_single_row(new, recipe.data)
        # The precomputed matrix that was clustered has been passed again.
        if is_matrix(recipe.parts[0]) and by is None and is_same_matrix(recipe.data, new):
            return Placement.as_fitted(np.arange(new.n))
        inputs = new_inputs(recipe, new, by)
        if not len(self._members):
            return Placement.nowhere(new.n)

        placement, is_doubtful = self._search(extender(inputs, run), new, run)
        if is_doubtful.any():
            groups = [part.values_of(data) for part, data in inputs if isinstance(part, Grouping)]
            identities = _identities(new, groups)
            for row in np.flatnonzero(is_doubtful).tolist():
                if identities[row] in self._row_of_identity:
                    placement.rows[row] = self._row_of_identity[identities[row]]
                    placement.levels[row] = EQUAL
        return placement

    # The search. Its rows are the members, and then the new objects.

    def _search(self, near: Neighborhoods, new: Data, run: Run) -> tuple[Placement, Mask]:
        """Place the new objects, the last rows of `near`, and mark those that are doubtful."""
        n_members = len(self._members)
        new_rows = np.arange(n_members, near.n)
        labels = np.append(self._labels[self._members], np.full(new.n, NOISE))
        rule = self._border_rule(near, new)
        duplicates = Duplicates.of(self._first_duplicates(near, new_rows))
        distinct = new_rows[duplicates.firsts]

        rows, levels = Placement.nowhere(near.n)
        is_doubtful = np.full(near.n, self._may_miss_fitted_objects(near))
        for pairs in _members_near(near, distinct, n_members, run):
            if pairs.size:
                chosen, doubtful = self._pick(pairs, near, rule, labels)
                rows[chosen.p] = self._members[chosen.q]
                levels[chosen.p] = chosen.distance
                is_doubtful[doubtful] = True
        asked = distinct[duplicates.sets]  # For each new object, the row that stood for it.
        return Placement(rows[asked], levels[asked]), is_doubtful[asked]

    def _first_duplicates(self, near: Neighborhoods, rows: Rows) -> Rows:
        """For each row, the position of the first that nothing can tell apart from it."""
        may_collapse = len(rows) and not callable(self._recipe.border)  # A function sees each.
        first = near.twins(rows) if may_collapse else None
        return np.arange(len(rows)) if first is None else first

    def _pick(self, pairs: Pairs, near: Neighborhoods, rule: Border, labels: Rows) -> Picks:
        """Pick among the members `q` near each new object `p`."""
        if self._recipe.border == "noise":  # Only a core's duplicate is then in its cluster.
            is_equal = near.distances(pairs.p, pairs.q) == 0
            pairs = pairs.where(is_equal & near.has_distances)
        p, q, _ = rule.choose(pairs, labels)
        return Picks(Pairs(p, q, np.zeros(len(p))), doubtful=np.empty(0, np.intp))

    def _may_miss_fitted_objects(self, near: Neighborhoods) -> bool:
        """Whether a fitted object that is passed again could get another label from the search."""
        recipe = self._recipe
        if is_matrix(recipe.parts[0]):
            return False  # Rows of distances have no value by which to look them up.
        # `twins` gives None if the relation cannot name duplicates, and any one row shows that.
        # Such a relation may be a user's function, which may put an object far from itself, or
        # unequal objects at distance 0.
        knows_duplicates = near.twins(np.array([near.n - 1])) is not None
        has_exceptions = recipe.border == "noise" or recipe.separates_neighbors
        return self._looks_up_all or has_exceptions or not knows_duplicates

    def _border_rule(self, near: Neighborhoods, new: Data) -> Border:
        """The call's rule for picking among members, which here takes the rows of `near`."""
        border = self._recipe.border
        objects = new
        if callable(border):  # The user's function is shown objects, by their rows in `near`.
            objects = Data(self._recipe.data.boxed[self._members].tolist() + new.objects)
        ranked = _Ranked(near, lambda rows: self._fitted_neighborhoods.rank(self._members[rows]))
        if self._recipe.priority is not None:
            return _FirstGrown(ranked, self._growth_order)
        # Under "noise", `_pick` keeps only equal members, and a rule must pick one of those.
        rule = border_rule("nearest" if border == "noise" else border, ranked, objects)
        assert rule is not None
        return rule

    # The nodes of a graph.

    def _needs_graph(self, new: Data) -> bool:
        """Whether only a graph can say where these objects lie."""
        reads_node_attributes = bool(self._recipe.attributes)
        return self._follows_edges or (reads_node_attributes and not new.are_nodes)

    @property
    def _follows_edges(self) -> bool:
        recipe = self._recipe
        return any(predicate.follows_edges(recipe.keys) for predicate in recipe.predicates)

    def _place_nodes(self, nodes: Data, by: Any, run: Run) -> Placement:
        """Fitted nodes keep their places. New ones need the graph in which they have edges.

        No `Extender` is used here: the predicates are bound anew to that whole graph.
        """
        fitted_rows = np.array([self._row_of(node) for node in nodes.objects], np.intp)
        placement = Placement.as_fitted(fitted_rows.copy())
        new = np.flatnonzero(fitted_rows == _NO_ROW)
        if not len(new):
            return placement
        # There are new nodes, so the input must be a graph that also has every fitted node.
        if not nodes.are_nodes or nodes.n - len(new) < len(self._labels):
            raise ValueError(
                "predict takes nodes of the graph that was clustered, and "
                + nodes.show(new[0])
                + " is none. To place new nodes, pass that whole graph with them and their edges "
                "added."
            )
        recipe = dataclasses.replace(self._recipe, data=nodes, attributes={}, edges=[])
        _check_by(recipe, by)
        if by is not None:
            recipe.by = Given(nodes.column("by", by).values)
        if len(self._members):
            # The new nodes sort first, and the fitted ones follow in their old order.
            node_of_fitted_row = np.argsort(fitted_rows)[len(new) :]
            members = node_of_fitted_row[self._members]
            # A node joins a member that has it as a neighbour, so a one-way relation is reversed.
            near = Subset(reverse(recipe.neighborhoods(), run), np.append(members, new))
            found, _ = self._search(near, Data(nodes.boxed[new].tolist()), run)
            placement.rows[new], placement.levels[new] = found
        return placement

    def _row_of(self, node: Any) -> int:
        return self._node_rows.get(node, _NO_ROW) if isinstance(node, Hashable) else _NO_ROW

    @functools.cached_property
    def _node_rows(self) -> dict[Any, int]:
        return {node: row for row, node in enumerate(self._recipe.data.objects)}

    # What is computed once for all calls.

    @functools.cached_property
    def _fitted_neighborhoods(self) -> Neighborhoods:
        return self._recipe.neighborhoods()

    @functools.cached_property
    def _duplicates(self) -> Duplicates:
        """The sets of members that have one value and one label."""
        first = self._first_duplicates(self._fitted_neighborhoods, self._all_members)
        labels = self._labels[self._all_members]
        if (labels != labels[first]).any():
            first = first_equal_in_all([labels + 1, first])
        return Duplicates.of(first)

    @functools.cached_property
    def _members(self) -> Rows:
        """The members that are searched: one of each set of duplicates."""
        return self._all_members[self._duplicates.firsts]

    @functools.cached_property
    def _nearest_needed(self) -> int:
        """How many of the nearest members decide a label. 0 means that the whole ball is needed."""
        recipe = self._recipe
        return 1 if recipe.border in ("nearest", "noise") and recipe.priority is None else 0

    @functools.cached_property
    def _growth_order(self) -> Rows:
        """By label: when that cluster grew under the call's `priority`."""
        recipe = self._recipe
        assert recipe.priority is not None
        cores = in_seed_order(self._all_members, recipe.priority, recipe.rank_by_value)
        return np.unique(self._labels[cores], return_index=True)[1]

    @functools.cached_property
    def _extender(self) -> "Extender":
        return Extender(self._recipe, self._members, self._eps, self._nearest_needed)

    @functools.cached_property
    def _row_of_identity(self) -> dict[Hashable, int]:
        """The row of each fitted object, by its value and its groups."""
        recipe = self._recipe
        groups = [
            part.values
            for predicate, part in zip(recipe.predicates, recipe.parts, strict=True)
            if isinstance(predicate, Grouping) and isinstance(part, ValueGroups)
        ]
        return {identity: row for row, identity in enumerate(_identities(recipe.data, groups))}


class Extender:
    """Relates new objects to some rows of a recipe, under its whole neighbourhood and its `by`.

    Neighbours past `eps` may be left out. If `k` is not 0, the k nearest members are enough.
    Each predicate supplies an `Extend`, a function from new objects to its part of the relation.
    """

    def __init__(self, recipe: Recipe, members: Rows, eps: float = math.inf, k: int = 0) -> None:
        self._recipe = recipe
        self._members = members
        self._extenders: list[Extend] = []
        grouped = recipe.by is not None
        for (predicate, data), part in zip(recipe.fitted_inputs(), recipe.parts, strict=True):
            # In a formula, another operand may reject the nearest members.
            operand_k = k if predicate is recipe.neighborhood and recipe.where is None else 0
            # The radius is in the units of the hierarchy's metric, and not in those of `where`.
            operand_eps = eps if predicate is recipe.neighborhood else math.inf
            fitted = Fitted(unchecked(part), data, members, operand_eps, operand_k, grouped)
            self._extenders.append(predicate.extender(fitted))

    def __call__(self, inputs: list[tuple[Neighborhood, Data]], run: Run) -> Neighborhoods:
        """The relation over the members and then the new objects. See `new_inputs`."""
        extenders = list(self._extenders)
        by_now, _ = inputs[-1]
        by_then = self._recipe.predicates[-1]
        if isinstance(by_now, Given) and not isinstance(by_then, Given):
            extenders[-1] = self._by_given_groups
        parts = [extend(new, run) for extend, (_, new) in zip(extenders, inputs, strict=True)]
        return self._recipe.neighborhoods(parts)

    @functools.cached_property
    def _by_given_groups(self) -> Extend:
        """For a call whose `by` was a key, if the new objects' groups are given all the same."""
        groups = self._recipe.parts[-1]
        assert isinstance(groups, ValueGroups)
        return Given(groups.values).extender(Fitted(groups, groups.values, self._members))


def new_inputs(recipe: Recipe, new: Data, by: Any = None) -> list[tuple[Neighborhood, Data]]:
    """Each of the recipe's predicates, with what it sees of new objects whose groups are `by`."""
    inputs = recipe.with_inputs(new, new.select(recipe.key))
    _check_by(recipe, by)
    if by is not None:
        groups = new.column("by", by)
        # They replace the call's list of groups, or else its `by`, which is the last predicate.
        listed = _listed_groups(recipe)
        inputs[listed[0] if listed else -1] = Given(groups), groups
    return inputs


def _listed_groups(recipe: Recipe) -> list[int]:
    """The positions of the predicates that hold a list with a group for each fitted row."""
    return [i for i, predicate in enumerate(recipe.predicates) if isinstance(predicate, Given)]


def _check_by(recipe: Recipe, by: Any) -> None:
    """Refuse groups for the new objects if they have no meaning, and ask for them if needed."""
    listed = _listed_groups(recipe)
    if len(listed) > 1:
        raise TypeError("predict cannot take two lists of groups. Cluster by one list of tuples.")
    if by is None and listed:
        remedy = errors.wording(
            "Pass those of the new objects as by=", "Predict in Python, or save with the command"
        )
        raise ValueError("The groups were given as a list. " + remedy + ".")
    if by is not None and not listed and recipe.by is None:
        raise ValueError(f"by={brief(by)} has no meaning: the objects were clustered with none.")


class _FirstGrown(Border):
    """The border rule under `priority`: of the clusters near an object, the one that grew first."""

    def __init__(self, neighborhoods: Neighborhoods, growth_order: Rows) -> None:
        super().__init__(neighborhoods)
        self._growth_order = growth_order

    def choose(self, touching: Pairs, labels: Rows) -> Pairs:
        grown_at = self._growth_order[labels[touching.q]]
        earliest = np.full(touching.p.max(initial=0) + 1, grown_at.max(initial=0))
        np.minimum.at(earliest, touching.p, grown_at)
        return touching.where(grown_at == earliest[touching.p])


class _Ranked(Neighborhoods):
    """`near` as a border rule reads it: members that tie keep the rank they had as fitted rows."""

    def __init__(self, near: Neighborhoods, rank: Callable[[Rows], Rows]) -> None:
        self.n = near.n
        self.has_distances = near.has_distances
        self._near = near
        self._rank = rank

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return self._near.neighbors(rows)

    def distances(self, p: Rows, q: Rows) -> Floats:
        return self._near.distances(p, q)

    def rank(self, rows: Rows) -> Rows:
        return self._rank(rows)


def _members_near(near: Neighborhoods, rows: Rows, n_members: int, run: Run) -> Iterator[Pairs]:
    """The members in the neighbourhood of each of these new rows."""

    def search(batch: Rows) -> Iterator[Pairs]:
        for pairs in coalesced(near.neighbors(batch)):
            yield pairs.where(pairs.q < n_members)

    near.prepare()
    if isinstance(near, Grouped):  # In this order, a batch asks few groups.
        rows = rows[np.argsort(near.first[rows], kind="stable")]
    return run.stream(search, rows, near.threads)


def _identities(data: Data, groups: list[Data]) -> list[Hashable]:
    """For each row, a key that is equal for equal objects in the same groups."""
    if not groups:
        return data.hashables()
    return list(zip(*(part.hashables() for part in (data, *groups)), strict=True))


# Reading the new objects.


def _refuse_single_row(new: Data, fitted: Data) -> None:
    """Refuse one bare row of numbers, each of which would be taken for an object."""
    first = new.values[0] if isinstance(new.values, list | np.ndarray) else None
    if isinstance(first, numbers.Real | np.bool_) and new.n > 1 and new.n == _width(fitted):
        raise ValueError(
            f"predict takes a collection of rows, but got a single row of {new.n:,} numbers. Pass "
            "[row], or a slice such as X[:1]."
        )


def _width(data: Data) -> int:
    """The number of items in a row, or 0 if the objects are no rows."""
    values = data.values
    if not isinstance(values, list):
        return int(values.shape[1]) if len(values.shape) == 2 else 0
    return len(values[0]) if values and isinstance(values[0], list | tuple | np.ndarray) else 0


def _with_fitted_columns(new: Data, recipe: Recipe) -> Data:
    """Named columns in the order in which they were fitted, since metrics read by position."""
    old = recipe.data
    if old.names is None or new.names is None:
        return new
    if _holds_dicts(old) or _holds_dicts(new):  # Dicts are read by name, and may lack any.
        return new
    absent = [name for name in old.names if name not in new.names]
    if absent and recipe.key is None and any(p.reads_all_columns() for p in recipe.predicates):
        raise ValueError(
            f"The new rows have no column {absent[0]!r}. Pass the columns {old.names}."
        )
    # The columns of a precomputed matrix were read in the order of its rows.
    order = column_order(old) if any(map(is_matrix, recipe.parts)) else None
    names = old.names if order is None else [old.names[column] for column in order]
    return new if absent or names == new.names else _with_only(names, new)


def _holds_dicts(data: Data) -> bool:
    return isinstance(data.values, list) and isinstance(data.values[0], Mapping)


def _with_only(names: list[Any], data: Data) -> Data:
    """These columns of a frame, a structured array, or a list of named tuples."""
    if is_frame(data.values):
        return Data(frames.select(data.values, names))
    if isinstance(data.values, np.ndarray):
        return Data(data.values[names])
    row = collections.namedtuple("Row", names, rename=True)  # type: ignore[misc]
    return Data([row(*(getattr(item, name) for name in names)) for item in data.values])
