"""The work behind `Clustering.predict`: new objects are labelled as if they were border objects.

The objects that were clustered are the *fitted* rows, and the `Recipe` is the record of that call.
Its `parts` are the call's `predicates`, bound to those rows. The fitted rows that a new object may
join, usually the cores, are the *members*. `Predictor.place` takes these steps:

1. The new objects' columns are put in the order of the fitted ones.
2. The call's neighbourhood is applied to the members followed by the new objects. That relation is
   always called `near`. An `Extender` builds it or, for the nodes of a graph, `_place_nodes` does.
3. `_search` lets the call's border rule pick a member for each new object, which takes its label.
4. A fitted object that is passed again must get its own label back. Where the search cannot promise
   that, the object is *doubtful*, and `_look_up` finds it among the fitted ones by its value.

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
from gdbscan.predicates.same import Given, Grouping, Same, ValueGroups
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results.base import without_cached
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.run import Run
from gdbscan.spaces.precomputed import column_order

EQUAL = -1.0
"""The level at which an object joins a fitted row that it equals. It comes before all others."""

_NO_ROW = -1

Inputs = list[tuple[Neighborhood, Data]]
"""Each predicate of a recipe, with what it sees of the new objects."""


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


class _BorderNeeds(NamedTuple):
    """All that the search must know of the call's border rule. `border_rule` builds it."""

    only_nearest: bool
    """Whether the nearest member decides. Otherwise the rule is shown all members in reach."""
    only_equal: bool
    """Whether an object may join only a member that it equals. "noise" (DBSCAN*) has no borders."""
    objects: bool
    """Whether it is a user's function, which is shown the objects themselves, duplicates too."""

    @classmethod
    def of(cls, recipe: Recipe) -> "_BorderNeeds":
        return cls(
            only_nearest=recipe.border in ("nearest", "noise") and recipe.priority is None,
            only_equal=recipe.border == "noise",
            objects=callable(recipe.border),
        )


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
        self._rule_needs = _BorderNeeds.of(recipe)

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
            doubtful = np.flatnonzero(is_doubtful)
            fitted_rows = self._look_up(doubtful, new, inputs)
            is_fitted = fitted_rows != _NO_ROW
            placement.rows[doubtful[is_fitted]] = fitted_rows[is_fitted]
            placement.levels[doubtful[is_fitted]] = EQUAL
        return placement

    # The search. Row i of `near` is the fitted row `_members[i]`, and the new objects follow those.

    def _search(self, near: Neighborhoods, new: Data, run: Run) -> tuple[Placement, Mask]:
        """The placement of the new objects, and whether each is doubtful."""
        n_members = len(self._members)
        labels_in_near = np.append(self._labels[self._members], np.full(new.n, NOISE))
        rule = self._border_rule(near, new)
        # Of new objects that are duplicates, only the first searches.
        duplicates = Duplicates.of(self._first_duplicates(near, np.arange(n_members, near.n)))

        fitted_rows, levels = Placement.nowhere(new.n)
        is_doubtful = np.full(new.n, self._doubts_all(near))
        for pairs in _members_near(near, n_members + duplicates.firsts, n_members, run):
            if pairs.size:
                chosen, doubtful = self._pick(pairs, near, rule, labels_in_near)
                fitted_rows[chosen.p - n_members] = self._members[chosen.q]
                levels[chosen.p - n_members] = chosen.distance
                is_doubtful[doubtful - n_members] = True
        first = duplicates.firsts[duplicates.sets]  # By new object: the one that searched for it.
        return Placement(fitted_rows[first], levels[first]), is_doubtful[first]

    def _first_duplicates(self, near: Neighborhoods, rows: Rows) -> Rows:
        """For each row, the position of the first that nothing can tell apart from it."""
        first = near.twins(rows) if len(rows) and not self._rule_needs.objects else None
        return np.arange(len(rows)) if first is None else first

    def _pick(
        self, pairs: Pairs, near: Neighborhoods, rule: Border, labels: Rows
    ) -> tuple[Pairs, Rows]:
        """Pick among the members `q` near each new object `p`. All rows are those of `near`.

        It returns the chosen pairs, with their levels as `distance`, and the objects that this pick
        leaves doubtful. Only a hierarchy has any of those.
        """
        if self._rule_needs.only_equal:
            is_equal = near.distances(pairs.p, pairs.q) == 0
            pairs = pairs.where(is_equal & near.has_distances)
        p, q, _ = rule.choose(pairs, labels)
        return Pairs(p, q, np.zeros(len(p))), np.empty(0, np.intp)

    def _border_rule(self, near: Neighborhoods, new: Data) -> Border:
        """The call's rule for picking among members, which here takes the rows of `near`."""
        recipe = self._recipe
        ranked = _Ranked(near, lambda rows: self._fitted_neighborhoods.rank(self._members[rows]))
        if recipe.priority is not None:
            return _FirstGrown(ranked, self._growth_order)
        objects = new
        if self._rule_needs.objects:
            objects = Data(recipe.data.boxed[self._members].tolist() + new.objects)
        # Several members may equal an object, so even then a rule must pick one.
        option = "nearest" if self._rule_needs.only_equal else recipe.border
        rule = border_rule(option, ranked, objects)
        assert rule is not None
        return rule

    # The lookup of doubtful objects. An *identity* is a hashable of an object's value and groups.

    def _doubts_all(self, near: Neighborhoods) -> bool:
        """Whether any fitted object that is passed again could get another label by the search."""
        recipe = self._recipe
        if is_matrix(recipe.parts[0]):
            return False  # Rows of distances have no value by which to look them up.
        # `twins` gives None if the relation cannot name duplicates, and any one row shows that.
        # Such a relation may be a user's function, which may put an object far from itself, or
        # unequal objects at distance 0.
        knows_duplicates = near.twins(np.array([near.n - 1])) is not None
        has_exceptions = self._rule_needs.only_equal or recipe.separates_neighbors
        return self._looks_up_all or has_exceptions or not knows_duplicates

    def _look_up(self, rows: Rows, new: Data, inputs: Inputs) -> Rows:
        """For these of the new objects, the fitted row of the same identity, or -1."""
        groups = []
        for position in self._fitted_groups:
            predicate, seen = inputs[position]
            assert isinstance(predicate, Grouping)
            groups.append(predicate.values_of(seen))
        identities = _identities(new, groups)
        known = self._row_of_identity
        return np.array([known.get(identities[row], _NO_ROW) for row in rows.tolist()], np.intp)

    @functools.cached_property
    def _row_of_identity(self) -> dict[Hashable, int]:
        identities = _identities(self._recipe.data, list(self._fitted_groups.values()))
        return {identity: row for row, identity in enumerate(identities)}

    @property
    def _fitted_groups(self) -> dict[int, Data]:
        """By the position of each predicate that groups rows, as `by` does: each row's group."""
        recipe = self._recipe
        return {
            position: part.values
            for position, part in enumerate(recipe.parts)
            if isinstance(recipe.predicates[position], Grouping) and isinstance(part, ValueGroups)
        }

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
        """Fitted nodes keep their places. New ones need the whole graph, with their edges in it."""
        fitted_rows = np.array([self._row_of(node) for node in nodes.objects], np.intp)
        placement = Placement.as_fitted(fitted_rows.copy())
        new_nodes = np.flatnonzero(fitted_rows == _NO_ROW)
        if not len(new_nodes):
            return placement
        old_nodes = np.flatnonzero(fitted_rows != _NO_ROW)
        if not nodes.are_nodes or len(old_nodes) < len(self._labels):
            raise ValueError(
                "predict takes nodes of the graph that was clustered, and "
                + nodes.show(new_nodes[0])
                + " is none. To place new nodes, pass that whole graph with them and their edges "
                "added."
            )
        # The predicates are bound anew to this graph, without the snapshots of the old one.
        recipe = dataclasses.replace(self._recipe, data=nodes, attributes={}, edges=[])
        _check_by(recipe, by)
        if by is not None:
            recipe.by = Given(nodes.column("by", by).values)
        if len(self._members):
            node_of_fitted_row = old_nodes[np.argsort(fitted_rows[old_nodes])]
            members = node_of_fitted_row[self._members]
            # A node joins a member that has it as a neighbour, so a one-way relation is reversed.
            near = Subset(reverse(recipe.neighborhoods(), run), np.append(members, new_nodes))
            found, _ = self._search(near, Data(nodes.boxed[new_nodes].tolist()), run)
            placement.rows[new_nodes], placement.levels[new_nodes] = found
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
        return 1 if self._rule_needs.only_nearest else 0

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

    def __call__(self, inputs: Inputs, run: Run) -> Neighborhoods:
        """The relation over the members and then the new objects, from their `new_inputs`."""
        extenders = list(self._extenders)
        last_predicate, _ = inputs[-1]
        is_key_replaced = isinstance(self._recipe.by, Same) and isinstance(last_predicate, Given)
        if is_key_replaced:
            extenders[-1] = self._by_without_key
        parts = [extend(new, run) for extend, (_, new) in zip(extenders, inputs, strict=True)]
        return self._recipe.neighborhoods(parts)

    @functools.cached_property
    def _by_without_key(self) -> Extend:
        """The `Extend` of the call's `by`, which takes the groups themselves and applies no key."""
        groups = self._recipe.parts[-1]
        assert isinstance(groups, ValueGroups)
        return Given(groups.values).extender(Fitted(groups, groups.values, self._members))


def new_inputs(recipe: Recipe, new: Data, by: Any = None) -> Inputs:
    """The `Inputs` for new objects. `by` has their groups, if `predict` was told them.

    A call groups its rows by a key (the predicate `Same`) or by a list with a group for each row
    (`Given`). A list says nothing of new objects, so `by` must replace it. A key finds their groups
    by itself, but `by` may replace that of the call's `by`, which is the last predicate.
    """
    inputs = recipe.with_inputs(new, new.select(recipe.key))
    _check_by(recipe, by)
    if by is not None:
        groups = new.column("by", by)
        lists = _positions_of_lists(recipe)
        replaced = lists[0] if lists else len(inputs) - 1
        inputs[replaced] = Given(groups), groups
    return inputs


def _positions_of_lists(recipe: Recipe) -> list[int]:
    return [i for i, predicate in enumerate(recipe.predicates) if isinstance(predicate, Given)]


def _check_by(recipe: Recipe, by: Any) -> None:
    """Refuse groups for the new objects if they have no meaning, and ask for them if needed."""
    lists = _positions_of_lists(recipe)
    if len(lists) > 1:
        raise TypeError("predict cannot take two lists of groups. Cluster by one list of tuples.")
    if by is None and lists:
        remedy = errors.wording(
            "Pass those of the new objects as by=", "Predict in Python, or save with the command"
        )
        raise ValueError("The groups were given as a list. " + remedy + ".")
    if by is not None and not lists and recipe.by is None:
        raise ValueError(f"by={brief(by)} has no meaning: the objects were clustered with none.")


class _FirstGrown(Border):
    """The border rule under `priority`: of the clusters near an object, the one that grew first."""

    def __init__(self, neighborhoods: Neighborhoods, growth_order: Rows) -> None:
        super().__init__(neighborhoods)
        self._growth_order = growth_order

    def choose(self, touching: Pairs, labels: Rows) -> Pairs:
        grown_at = self._growth_order[labels[touching.q]].astype(float)
        # With that as the distance, the nearest members are those of the earliest cluster.
        return touching._replace(distance=grown_at).nearest(1) if touching.size else touching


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
    if isinstance(near, Grouped):  # It searches group by group, so a batch should span few.
        rows = rows[np.argsort(near.first[rows], kind="stable")]
    return run.stream(search, rows, near.threads)


def _identities(data: Data, groups: list[Data]) -> list[Hashable]:
    """For each row, a key that is equal for equal objects in the same groups."""
    if not groups:
        return data.hashables()
    return list(zip(*(column.hashables() for column in (data, *groups)), strict=True))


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
