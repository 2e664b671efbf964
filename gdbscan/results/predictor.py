"""`predict`: new objects go through the engine's border step, and become no cores.

The fitted rows that a new object may join are the members. Each operand of the neighbourhood
relates new objects to them by its own `extender`, and the call's border rule then picks a cluster.

Invariant: a fitted object that is passed again gets its own label back.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Floats, Mask, Rows, first_equal_in_all, run_starts
from gdbscan.checks import brief
from gdbscan.data import Data, frames, is_frame, is_sparse
from gdbscan.engine.borders import Border, border_rule
from gdbscan.engine.duplicates import Duplicates
from gdbscan.engine.gdbscan import NOISE
from gdbscan.engine.priority import in_seed_order
from gdbscan.indexes.core_distances import weighted_radii
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.checked import unchecked
from gdbscan.predicates.combined import Subset
from gdbscan.predicates.grouped import Grouped
from gdbscan.predicates.neighborhood import Extend, Fitted, Neighborhood
from gdbscan.predicates.one_way import reverse
from gdbscan.predicates.precomputed import is_matrix, is_same_matrix
from gdbscan.predicates.same import Given, Grouping, ValueGroups
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.run import Run
from gdbscan.spaces.precomputed import column_order

_MOST_WEIGHED = 256  # Under weights, a core distance is sought among no more neighbours than this.
_EQUAL = -1.0  # The level of a member at distance 0, which comes before all others.
_NEW_NODE = -1


class Reach(NamedTuple):
    """Where a new object would attach to a hierarchy, if it changed nothing there.

    It attaches to the row of least mutual reachability (Campello, Moulavi and Sander 2013), and
    joins that row's cluster if this level is within the cluster's limit.
    """

    limits: Floats
    """By label: the highest level at which an object joins. The last entry is for noise."""
    radii: Floats
    """By row: its core distance."""
    masses: Floats
    """By row: its weight."""
    min_samples: float
    """The weight within a core distance, of which the new object is 1."""

    @property
    def k(self) -> int:
        """How many nearest rows to ask for."""
        most = len(self.masses) if self.masses.max(initial=1) <= 1 else _MOST_WEIGHED
        return max(1, math.ceil(min(self.min_samples - 1, most)))

    def lowest(self, lists: Pairs, k: int) -> tuple[Pairs, Floats]:
        """For each new object `p`, the rows `q` of least mutual reachability, and that level.

        `lists` has the k nearest rows of each object, sorted by `p` and then by distance. Only
        rows within the object's core distance count.
        """
        distance = np.asarray(lists.distance)
        starts = run_starts(lists.p)
        sizes = np.diff(starts, append=lists.size)
        radii = weighted_radii(lists, self.masses, self.min_samples - 1)
        # A list of full length counts as heavy enough, since no more neighbours are sought.
        farthest = np.where(sizes >= k, distance[starts + sizes - 1], np.inf)
        core_distance = np.repeat(np.minimum(radii, farthest), sizes)

        levels = np.maximum(core_distance, self.radii[lists.q])
        levels[distance > core_distance] = np.inf
        levels[distance == 0] = _EQUAL
        is_lowest = levels == np.repeat(np.minimum.reduceat(levels, starts), sizes)
        return lists.where(is_lowest), levels[is_lowest]


class Extender:
    """Relates new objects to some rows of a recipe, under its whole neighbourhood and its `by`.

    Neighbours past `eps` may be left out. If `k` is not 0, the k nearest members are enough.
    """

    def __init__(self, recipe: Recipe, members: Rows, eps: float = math.inf, k: int = 0) -> None:
        self._recipe = recipe
        self._members = members
        self._extenders: list[Extend] = []
        grouped = recipe.by is not None
        for (predicate, data), part in zip(recipe.fitted_inputs(), recipe.parts, strict=True):
            # In a formula, another operand may reject the nearest members.
            own_k = k if predicate is recipe.neighborhood and recipe.where is None else 0
            # The radius is in the units of the hierarchy's metric, and not in those of `where`.
            own_eps = eps if predicate is recipe.neighborhood else math.inf
            fitted = Fitted(unchecked(part), data, members, own_eps, own_k, grouped)
            self._extenders.append(predicate.extender(fitted))

    def __call__(self, inputs: list[tuple[Neighborhood, Data]], run: Run) -> Neighborhoods:
        """The relation over the members and then the new objects. See `new_inputs`."""
        parts = []
        for i, (predicate, new) in enumerate(inputs):
            extend = self._extenders[i]
            if predicate is not self._recipe.predicates[i]:
                extend = self._by_given_groups
            parts.append(extend(new, run))
        return self._recipe.neighborhoods(parts)

    @functools.cached_property
    def _by_given_groups(self) -> Extend:
        """For a call whose `by` was a key, if the new objects' groups are given all the same."""
        groups = self._recipe.parts[-1]
        assert isinstance(groups, ValueGroups)
        return Given(groups.values).extender(Fitted(groups, groups.values, self._members))


def new_inputs(recipe: Recipe, new: Data, by: Any = None) -> list[tuple[Neighborhood, Data]]:
    """Each of the recipe's predicates, with what it sees of new objects whose groups are `by`."""
    inputs = recipe.seeing(new, new.select(recipe.key))
    given = [i for i, predicate in enumerate(recipe.predicates) if isinstance(predicate, Given)]
    if len(given) > 1:
        raise TypeError("predict cannot take two lists of groups. Cluster by one list of tuples.")
    if by is None and given:
        remedy = errors.wording(
            "Pass those of the new objects as by=", "Predict in Python, or save with the command"
        )
        raise ValueError("The groups were given as a list. " + remedy + ".")
    if by is None:
        return inputs
    if not given and recipe.by is None:
        raise ValueError(f"by={brief(by)} has no meaning: the objects were clustered with none.")
    groups = new.column("by", by)
    if given:
        inputs[given[0]] = recipe.predicates[given[0]], groups
    else:
        inputs[-1] = Given(groups), groups
    return inputs


class Predictor:
    """Labels new objects by the `members` near them. It keeps its indexes between calls.

    With a `reach`, all rows are members, and an object attaches to one as in their hierarchy.
    """

    def __init__(
        self, recipe: Recipe, labels: Rows, members: Mask, reach: Reach | None = None
    ) -> None:
        self._recipe = recipe
        self._labels = labels
        self._rows = np.flatnonzero(members)
        self._reach = reach

    def __call__(self, objects: Any, by: Any, run: Run) -> Rows:
        recipe = self._recipe
        new = _with_fitted_columns(Data(objects), recipe)
        if self._needs_graph(new):
            are_edges = is_sparse(objects) or (is_frame(objects) and self._follows_edges)
            nodes = Data(objects, True) if are_edges else new
            return self._label_nodes(nodes, by, run)
        extender = self._extender  # A predicate that cannot predict refuses even no objects.
        if not new.n:
            return np.empty(0, np.intp)
        if is_matrix(recipe.parts[0]) and by is None and is_same_matrix(recipe.data, new):
            return self._labels.copy()
        inputs = new_inputs(recipe, new, by)
        if not len(self._members):
            return np.full(new.n, NOISE)

        labels, is_doubtful = self._label(extender(inputs, run), new, run)
        if is_doubtful.any():
            groups = [part.values_of(data) for part, data in inputs if isinstance(part, Grouping)]
            identities = _identities(new, groups)
            for row in np.flatnonzero(is_doubtful).tolist():
                labels[row] = self._fitted_labels.get(identities[row], labels[row])
        return labels

    def _label(self, near: Neighborhoods, new: Data, run: Run) -> tuple[Rows, Mask]:
        """The new objects' labels, and where a fitted object might not have got its own back."""
        border = self._recipe.border
        n_members = len(self._members)
        new_rows = np.arange(n_members, near.n)
        labels = np.append(self._labels[self._members], np.full(new.n, NOISE))
        rule = self._border_rule(near, new)

        # One of each set of duplicates is asked, unless a border function might tell them apart.
        first = None if callable(border) else near.twins(new_rows)
        duplicates = Duplicates.none(new.n) if first is None else Duplicates.of(first)
        distinct = new_rows[duplicates.firsts]

        # A user's function need not put an object near itself, nor only equal ones at distance 0.
        may_miss = border == "noise" or near.twins(new_rows[:1]) is None
        may_miss |= self._recipe.parts_neighbors
        is_doubtful = np.full(near.n, may_miss and not is_matrix(self._recipe.parts[0]))

        for pairs in _members_near(near, distinct, n_members, run):
            if border == "noise":  # Only a core's duplicate is then in its cluster.
                is_equal = near.distances(pairs.p, pairs.q) == 0
                pairs = pairs.where(is_equal & near.has_distances)
            if self._reach is not None and pairs.size:
                if pairs.distance is None:  # A formula keeps them only from its proposer.
                    pairs = pairs._replace(distance=near.distances(pairs.p, pairs.q))
                pairs = self._attached(pairs, rule, labels, is_doubtful)
            rule.assign(pairs, labels)
        asked = distinct[duplicates.sets]
        return labels[asked], is_doubtful[asked]

    def _border_rule(self, near: Neighborhoods, new: Data) -> Border:
        border = self._recipe.border
        objects = new
        if callable(border):
            objects = Data(self._recipe.data.boxed[self._members].tolist() + new.objects)
        ranked = _Ranked(near, lambda rows: self._whole.rank(self._members[rows]))
        if self._recipe.priority is not None:
            return _FirstGrown(ranked, self._growth_order)
        rule = border_rule("nearest" if border == "noise" else border, ranked, objects)
        assert rule is not None
        return rule

    def _attached(self, pairs: Pairs, rule: Border, labels: Rows, is_doubtful: Mask) -> Pairs:
        """The member to which each object attaches, if it does so within that cluster's limit."""
        assert self._reach is not None
        k = self._nearest_needed
        lowest, levels = self._members_reach.lowest(pairs.nearest(k), k)
        # An object that equals members of several clusters may be any one of them.
        equal = lowest.where(levels == _EQUAL)
        differs = (np.diff(equal.p) == 0) & (np.diff(labels[equal.q]) != 0)
        is_doubtful[equal.p[1:][differs]] = True

        chosen = rule.choose(lowest, labels)
        level = levels[lowest.p.searchsorted(chosen.p)]
        return chosen.where(level <= self._reach.limits[labels[chosen.q]])

    def _needs_graph(self, new: Data) -> bool:
        """Whether only a graph can say where these objects lie."""
        return self._follows_edges or (bool(self._recipe.attributes) and not new.are_nodes)

    @property
    def _follows_edges(self) -> bool:
        recipe = self._recipe
        return any(predicate.follows_edges(recipe.keys) for predicate in recipe.predicates)

    def _label_nodes(self, nodes: Data, by: Any, run: Run) -> Rows:
        """Fitted nodes keep their labels. New ones need the graph in which they have edges."""
        fitted_rows = np.array([self._row_of(node) for node in nodes.objects], np.intp)
        labels = np.append(self._labels, NOISE)[fitted_rows]
        new = np.flatnonzero(fitted_rows == _NEW_NODE)
        if not len(new):
            return labels
        if not nodes.are_nodes or nodes.n - len(new) < len(self._labels):
            raise ValueError(
                "predict takes nodes of the graph that was clustered, and "
                + nodes.show(new[0])
                + " is none. To place new nodes, pass that whole graph with them and their edges "
                "added."
            )
        recipe = dataclasses.replace(self._recipe, data=nodes, attributes={}, edges=[])
        new_inputs(recipe, nodes, by)  # This raises if `by` is missing, or has no meaning.
        if by is not None:
            recipe.by = Given(nodes.column("by", by).values)
        if len(self._members):
            # The new nodes sort first, and the fitted ones follow in their old order.
            members = np.argsort(fitted_rows)[len(new) :][self._members]
            near = Subset(reverse(recipe.neighborhoods(), run), np.append(members, new))
            labels[new], _ = self._label(near, Data(nodes.boxed[new].tolist()), run)
        return labels

    def _row_of(self, node: Any) -> int:
        return self._node_rows.get(node, _NEW_NODE) if isinstance(node, Hashable) else _NEW_NODE

    @functools.cached_property
    def _node_rows(self) -> dict[Any, int]:
        return {node: row for row, node in enumerate(self._recipe.data.objects)}

    @functools.cached_property
    def _whole(self) -> Neighborhoods:
        return self._recipe.neighborhoods()

    @functools.cached_property
    def _duplicates(self) -> Duplicates:
        """The duplicates of one label among `_rows`, unless a border function must see them all."""
        rows = self._rows
        first = None if callable(self._recipe.border) or not len(rows) else self._whole.twins(rows)
        if first is None:
            return Duplicates.none(len(rows))
        labels = self._labels[rows]
        if (labels != labels[first]).any():
            first = first_equal_in_all([labels + 1, first])
        return Duplicates.of(first)

    @functools.cached_property
    def _members(self) -> Rows:
        """The rows that are searched: one of each set of duplicates."""
        return self._rows[self._duplicates.firsts]

    @functools.cached_property
    def _members_reach(self) -> Reach:
        """The reach among `_members`, each of which carries the weight of its duplicates."""
        reach = self._reach
        assert reach is not None
        masses = np.bincount(self._duplicates.sets, reach.masses).astype(float)
        return reach._replace(radii=reach.radii[self._members], masses=masses)

    @functools.cached_property
    def _nearest_needed(self) -> int:
        """How many of the nearest members decide a label, or 0 if all in the ball may."""
        if self._recipe.border not in ("nearest", "noise") or self._recipe.priority is not None:
            return 0
        return 1 if self._reach is None else self._reach.k

    @functools.cached_property
    def _growth_order(self) -> Rows:
        """By label, when that cluster grew under the call's `priority`."""
        recipe = self._recipe
        assert recipe.priority is not None
        cores = in_seed_order(self._rows, recipe.priority, recipe.rank_by_value)
        return np.unique(self._labels[cores], return_index=True)[1]

    @functools.cached_property
    def _extender(self) -> Extender:
        eps = math.inf if self._reach is None else float(self._reach.limits.max())
        return Extender(self._recipe, self._members, eps, self._nearest_needed)

    @functools.cached_property
    def _fitted_labels(self) -> dict[Hashable, int]:
        """The label of each fitted object, by its value and its groups."""
        recipe = self._recipe
        groups = [
            part.values
            for predicate, part in zip(recipe.predicates, recipe.parts, strict=True)
            if isinstance(predicate, Grouping) and isinstance(part, ValueGroups)
        ]
        return dict(zip(_identities(recipe.data, groups), self._labels.tolist(), strict=True))


class _FirstGrown(Border):
    """The cluster that would have taken the object: the one that is first in `growth_order`."""

    def __init__(self, neighborhoods: Neighborhoods, growth_order: Rows) -> None:
        super().__init__(neighborhoods)
        self._growth_order = growth_order

    def choose(self, touching: Pairs, labels: Rows) -> Pairs:
        order = self._growth_order[labels[touching.q]].astype(float)
        return touching._replace(distance=order).nearest(1) if touching.size else touching


class _Ranked(Neighborhoods):
    """A relation in which members that tie keep the order that they had as fitted rows."""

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


def _with_fitted_columns(new: Data, recipe: Recipe) -> Data:
    """Named columns in the order in which they were fitted, since metrics read by position."""
    old = recipe.data
    if old.names is None or new.names is None:
        return new
    names = old.names
    order = column_order(old) if any(map(is_matrix, recipe.parts)) else None
    if order is not None:
        names = [names[column] for column in order]
    # Dicts are read by name, and may lack any.
    if names == new.names or _holds_dicts(old) or _holds_dicts(new):
        return new
    absent = [name for name in old.names if name not in new.names]
    if not absent:
        return _with_only(names, new)
    if recipe.key is None and any(part.reads_all_columns() for part in recipe.predicates):
        raise ValueError(
            f"The new rows have no column {absent[0]!r}. Pass the columns {old.names}."
        )
    return new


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
