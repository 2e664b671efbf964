"""The work behind `Clustering.split`: each cluster is cut into *pieces* by average linkage.

`linkage` does the merging. This file prepares its input, applies the constraints, and numbers the
pieces. Two rows are a *forbidden pair*, which no piece may hold, if they are a pair of
`cannot_link`, have the same source, or belong to different entities (see `Origins`).

The pairs of `must_link` join whole pieces afterwards, so that a linked row brings the rows near it
along. Only if that would join a forbidden pair is a cluster cut again, this time with the linked
rows together from the start.

An *item* of the linkage is a set of equal rows that no constraint tells apart. A *recipe* is the
record of the clustering call.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import Groups, Mask, Rows, first_equal_in_all, pack, ranks
from gdbscan.data import Data
from gdbscan.data.order import sort_keys
from gdbscan.engine.constraints import Constraints
from gdbscan.engine.duplicates import Duplicates
from gdbscan.engine.gdbscan import NOISE, number_clusters
from gdbscan.engine.union_find import DisjointSets
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.checked import unchecked
from gdbscan.predicates.cores import MinPoints
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.results.linkage import Items, average_linkage
from gdbscan.results.recipe import Recipe
from gdbscan.runtime.run import Run

NONE = -1
"""The source or entity of a row that has none."""


class Origins(NamedTuple):
    """Where each row comes from. Both arrays have a number below n for each row, or `NONE`."""

    sources: Rows
    """The list that the row is from. A list has no duplicates, so its rows must stay apart."""
    entities: Rows
    """The row's cluster in an earlier run of `dedupe`. Such clusters must stay apart."""

    @classmethod
    def read(cls, source: Any, data: Data) -> "Origins":
        """From the argument `source`. The sources are numbered in their order by value."""
        unknown = np.full(data.n, NONE)
        if source is None:
            return cls(unknown, unknown)
        values = data.column("source", source)
        firsts, sources = np.unique(values.groups("source"), return_inverse=True)
        order = np.lexsort([firsts, *reversed(sort_keys(values.take(firsts)))])
        return cls(np.argsort(order)[sources], unknown)


def split_labels(
    recipe: Recipe, labels: Rows, is_core: Mask, eps: float | None, origins: Origins, run: Run
) -> Rows:
    """The labels after the cut."""
    no_pairs = np.empty((0, 2), np.intp)
    constraints = Constraints(*(recipe.constraints or (no_pairs, no_pairs)))
    pieces = _Splitter(recipe, labels, origins, constraints, eps, run).pieces()

    # A piece with neither a core nor a must-link becomes noise.
    has_core = _is_in_piece_of(np.flatnonzero(is_core), pieces)
    is_kept = has_core | _is_in_piece_of(constraints.must_link, pieces)
    if recipe.core != MinPoints(1):  # Under `min_samples=1`, a single row is a cluster.
        is_kept &= ~_is_left_alone(pieces, labels, constraints)

    # The pieces are numbered by their first cores, and those that have none come last.
    label_of_piece = np.full(len(labels), NOISE)
    for is_leading in is_kept & is_core, is_kept & ~has_core:
        first_label = label_of_piece.max(initial=NOISE) + 1
        numbers = number_clusters(pieces, is_leading)
        label_of_piece[pieces[is_leading]] = first_label + numbers[is_leading]
    return label_of_piece[pieces]


def _is_in_piece_of(rows: Rows, pieces: Rows) -> Mask:
    """For every row, whether its piece holds one of these rows."""
    holds_one = np.zeros(len(pieces), bool)
    holds_one[pieces[rows]] = True
    return holds_one[pieces]


def _is_left_alone(pieces: Rows, labels: Rows, constraints: Constraints) -> Mask:
    """The rows that are a piece by themselves, through the cut or through a cannot-link."""
    had_company = np.bincount(labels + 1)[labels + 1] > 1
    # A cannot-link may have left a row alone before the cut, while the clusters were formed.
    had_company[constraints.cannot_link] = True
    return np.asarray(had_company & (np.bincount(pieces)[pieces] == 1))


class _ForbiddenPairs:
    """The pairs of rows that no piece may hold. A new kind needs a place in these methods."""

    def __init__(self, origins: Origins, constraints: Constraints) -> None:
        self._sources, self._entities = origins
        self._constraints = constraints
        a, b = constraints.cannot_link.T
        self._cannot_link = np.unique([pack(a, b), pack(b, a)])

    def test(self, p: Rows, q: Rows) -> Mask:
        """Whether each pair of `p[i]` and `q[i]` is forbidden."""
        sources, entities = self._sources, self._entities
        share_source = (sources[p] == sources[q]) & (sources[p] != NONE)
        have_entities = np.minimum(entities[p], entities[q]) != NONE
        is_forbidden = share_source | (have_entities & (entities[p] != entities[q]))
        if len(self._cannot_link):
            is_forbidden |= np.isin(pack(p, q), self._cannot_link)
        return np.asarray(is_forbidden)

    def traits(self, rows: Rows) -> list[Rows]:
        """Numbers by row. Rows that agree in all of them may pair up, and with the same others."""
        stands_alone = (self._sources[rows] != NONE) | np.isin(rows, self._constraints.cannot_link)
        return [self._entities[rows], np.where(stands_alone, rows, NONE)]

    def may_join_other_sources(self, rows: Rows) -> Mask:
        """Whether each row has a source, and may start together with its copies in the others."""
        return (self._sources[rows] != NONE) & ~np.isin(rows, self._constraints.cannot_link)

    def rows_in(self, sets: DisjointSets) -> Rows:
        """At least one row from each of these sets that holds a forbidden pair."""
        entities = self._entities
        pieces = sets.roots(np.arange(len(entities)))
        known = np.flatnonzero(entities != NONE)
        first_in_piece = known[_first_equal(pieces[known])]
        of_other_entity = known[entities[known] != entities[first_in_piece]]
        cannot_link = self._constraints.broken_by(sets)
        same_source = self.sharing_source(pieces)
        return np.concatenate([of_other_entity, cannot_link[:, 0], same_source[:, 0]])

    def sharing_source(self, groups: Rows) -> Rows:
        """Pairs of rows, of shape (m, 2), that have one source and lie in one of these groups."""
        known = np.flatnonzero(self._sources != NONE)
        first = known[_first_equal(pack(groups[known], self._sources[known]))]
        return np.column_stack([first, known])[first != known]


class _Splitter:
    """Cuts the clusters of one result."""

    def __init__(
        self,
        recipe: Recipe,
        labels: Rows,
        origins: Origins,
        constraints: Constraints,
        eps: float | None,
        run: Run,
    ) -> None:
        self._recipe = recipe
        self._labels = labels
        self._origins = origins
        self._constraints = constraints
        self._run = run
        self._near = _measuring_part(recipe)
        self._eps = _height(recipe, self._near, eps, run)
        self._forbidden = _ForbiddenPairs(origins, constraints)

    def pieces(self) -> Rows:
        """For each row, a row that stands for its piece."""
        labels = self._labels
        n = len(labels)
        sets = self._constraints.groups(n)  # A union-find, in which the must-links are joined.
        linked = sets.roots(np.arange(n))
        self._refuse_shared_source(linked)
        rows = np.flatnonzero(labels != NOISE)
        sets.link(rows, self._cut(rows, None), np.ones(n, bool))
        pieces = sets.roots(np.arange(n))
        # Where must-links have joined a forbidden pair, cut that whole cluster again.
        if len(self._constraints.must_link):
            rows = np.flatnonzero(np.isin(labels, labels[self._forbidden.rows_in(sets)]))
            pieces[rows] = self._cut(rows, linked)
        return pieces

    def _cut(self, rows: Rows, linked: Rows | None) -> Rows:
        """Cut the clusters that these rows make up, and return a row of each one's piece.

        If `linked` is given, the rows that have the same number in it start together.
        """
        if not len(rows):
            return rows
        value = np.arange(len(self._labels))  # By row: the first of `rows` with an equal value.
        first = self._near.twins(rows)  # This is None if the relation cannot tell duplicates.
        if first is not None:
            value[rows] = rows[first]
        item_rows, item_of_row = self._items(rows, value, linked)
        start = (
            self._copies_across_sources(item_rows, value) if linked is None else linked[item_rows]
        )
        items = Items(
            rows=item_rows,
            weights=np.bincount(item_of_row).astype(float),
            clusters=self._labels[item_rows],
            groups=item_rows[_first_equal(start)],
        )
        pieces = average_linkage(items, self._near, self._eps, self._forbidden.test, self._run)
        return pieces[item_of_row]

    def _items(self, rows: Rows, value: Rows, linked: Rows | None) -> tuple[Rows, Rows]:
        """The first row of each item, in the order that the linkage takes, and each row's item."""
        must_agree = [self._labels[rows], value[rows], *self._forbidden.traits(rows)]
        if linked is not None:
            must_agree.append(linked[rows])
        items = Duplicates.of(first_equal_in_all([_first_equal(column) for column in must_agree]))
        item_rows = rows[items.firsts]
        order = self._order_by_value(item_rows, value)
        return item_rows[order], ranks(order)[items.sets]

    def _order_by_value(self, rows: Rows, value: Rows) -> Rows:
        """The order of these rows by cluster, value, source, entity and then whole object."""
        distinct, which = np.unique(value[rows], return_inverse=True)
        value_ranks = self._recipe.rank_by_value(distinct)[which]
        sources, entities = self._origins
        keys = [self._labels[rows], value_ranks, sources[rows], entities[rows]]
        if (sources != NONE).any():
            keys += sort_keys(self._recipe.data.take(rows))
        return np.lexsort(keys[::-1])

    def _copies_across_sources(self, item_rows: Rows, value: Rows) -> Rows:
        """A number for each item, which is equal for items that start in one group.

        If several sources have the same value, the first copy in each belongs with the first in
        the others, the second with the second, and so on. They would merge at distance 0 anyway,
        but only after a tie between every two copies had been settled.
        """
        value_in_cluster = _first_equal(pack(self._labels[item_rows], value[item_rows]))
        source = self._origins.sources[item_rows] + 1  # `pack` takes no negative numbers.
        copy_number = _times_seen_before(pack(value_in_cluster, source))
        shared_number = pack(value_in_cluster, copy_number)
        own_number = -1 - item_rows  # It is negative, and so equals no shared number.
        may_join = self._forbidden.may_join_other_sources(item_rows)
        return np.where(may_join, shared_number, own_number)

    def _refuse_shared_source(self, linked: Rows) -> None:
        shared = self._forbidden.sharing_source(linked)
        if len(shared):
            a, b = map(self._recipe.data.show, shared[0])
            raise ValueError(
                errors.argument("must_link")
                + " joins "
                + a
                + " and "
                + b
                + ", which have the same "
                + errors.argument("source")
                + ". Drop a pair, or mend the sources."
            )


def _first_equal(values: Rows) -> Rows:
    """For each value, the position of the first that equals it."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return firsts[inverse]


def _times_seen_before(values: Rows) -> Rows:
    """For each value, how many earlier ones equal it. [7, 9, 7, 7] gives [0, 0, 1, 2]."""
    equal = Groups(_first_equal(values))
    return np.asarray(ranks(equal.rows) - equal.starts[equal.labels])


def _measuring_part(recipe: Recipe) -> Neighborhoods:
    """The first operand of the neighbourhood that has distances."""
    for part in recipe.parts:
        if part.has_distances:
            return unchecked(part)
    raise TypeError(
        "split needs distances, but this neighbourhood only says which objects are neighbours. "
        "Cluster with a gd.Ball in it."
    )


def _height(recipe: Recipe, near: Neighborhoods, eps: float | None, run: Run) -> float:
    """The largest average distance at which two groups merge.

    That is `eps` if it is given, or else the call's radius. If the call had none, it is the longest
    distance between two neighbours.
    """
    if eps is not None:
        checks.number("eps", eps, least=0)
        return float(eps) if near.space is None else near.space.radius(eps)
    if isinstance(near, Balls):
        if near.eps == math.inf:
            raise ValueError(
                "These clusters have no one radius, as those of HDBSCAN have none. Pass the "
                "largest average distance that may hold a cluster together: split(eps=...)."
            )
        return near.eps
    whole = recipe.neighborhoods()
    whole.prepare()
    blocks = run.stream(whole.neighbors, np.arange(whole.n), whole.threads)
    return max((float(near.distances(p, q).max(initial=0)) for p, q, _ in blocks), default=0.0)
