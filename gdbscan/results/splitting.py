"""The work behind `Clustering.split`: each cluster is cut into *pieces* by average linkage.

`linkage` does the merging. This file prepares its input, applies the constraints, and numbers the
pieces. Two rows are a *forbidden pair*, which no piece may hold, if they are a pair of
`cannot_link`, have the same source, or belong to different entities (see `Origins`).

The pairs of `must_link` join whole pieces afterwards, so that a linked row brings the rows near it
along. Only if that would join a forbidden pair is a cluster cut again, this time with the linked
rows together from the start.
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
    """The labels after the cut. A piece with neither a core nor a must-link becomes noise.

    So does a row that the cut leaves alone, unless a single row is enough for a cluster.
    """
    n = len(labels)
    splitter = _Splitter(recipe, labels, origins, eps, run)
    pieces = splitter.pieces()

    def count_in_piece(is_counted: Mask) -> Rows:
        """For each row, how many of these rows its piece has."""
        return np.bincount(pieces[is_counted], minlength=n)[pieces]

    is_linked = np.zeros(n, bool)
    is_linked[splitter.constraints.must_link] = True
    has_core = count_in_piece(is_core) > 0
    is_kept = has_core | (count_in_piece(is_linked) > 0)
    if recipe.core != MinPoints(1):
        # A cluster of one row stays, unless it was a cannot-link that left the row alone.
        may_be_alone = np.bincount(labels + 1)[labels + 1] == 1
        may_be_alone[splitter.constraints.cannot_link] = False
        has_company = count_in_piece(np.ones(n, bool)) > 1
        is_kept &= may_be_alone | has_company

    # The pieces are numbered by their first cores, and those that have none come last.
    label_of_piece = np.full(n, NOISE)
    for is_leading in is_kept & is_core, is_kept & ~has_core:
        first_label = label_of_piece.max(initial=NOISE) + 1
        numbers = number_clusters(pieces, is_leading)
        label_of_piece[pieces[is_leading]] = first_label + numbers[is_leading]
    return label_of_piece[pieces]


class _Splitter:
    """Cuts the clusters of one result."""

    def __init__(
        self, recipe: Recipe, labels: Rows, origins: Origins, eps: float | None, run: Run
    ) -> None:
        none = np.empty((0, 2), np.intp)
        self.constraints = Constraints(*(recipe.constraints or (none, none)))
        self._recipe = recipe
        self._labels = labels
        self._origins = origins
        self._run = run
        self._n = len(labels)
        self._near = _measuring_part(recipe)
        self._eps = _height(recipe, self._near, eps, run)
        a, b = self.constraints.cannot_link.T
        self._forbidden = np.unique([pack(a, b), pack(b, a)])

    def pieces(self) -> Rows:
        """For each row, a row that stands for its piece."""
        every = np.arange(self._n)
        linked = self.constraints.groups(self._n).roots(every)
        self._refuse_shared_source(linked)
        sets = self.constraints.groups(self._n)
        rows = np.flatnonzero(self._labels != NOISE)
        sets.link(rows, self._cut(rows, None), np.ones(self._n, bool))
        pieces = sets.roots(every)
        # Where must-links have joined a forbidden pair, cut that whole cluster again.
        if len(self.constraints.must_link):
            rows = np.flatnonzero(
                np.isin(self._labels, self._labels[self._rows_of_forbidden_pairs(sets)])
            )
            pieces[rows] = self._cut(rows, linked)
        return pieces

    def _cut(self, rows: Rows, linked: Rows | None) -> Rows:
        """Cut the clusters that these rows make up, and return a row of each one's piece.

        If `linked` is given, the rows that have the same number in it start together.
        """
        if not len(rows):
            return rows
        duplicate_of = self._near.twins(rows)
        if duplicate_of is None:
            duplicate_of = np.arange(len(rows))
        firsts, item_of_row = self._interchangeable(rows, duplicate_of, linked)

        order = self._order_by_value(rows, duplicate_of, firsts)
        item_rows = rows[firsts[order]]
        if linked is None:
            starts_with = self._copies_across_sources(item_rows, duplicate_of[firsts[order]])
        else:
            starts_with = linked[item_rows]
        items = Items(
            rows=item_rows,
            weights=np.bincount(item_of_row)[order].astype(float),
            clusters=self._labels[item_rows],
            groups=item_rows[_first_equal(starts_with)],
        )
        merged = np.empty(len(firsts), np.intp)
        merged[order] = average_linkage(items, self._near, self._eps, self._is_forbidden, self._run)
        return merged[item_of_row]

    def _interchangeable(self, rows: Rows, duplicate_of: Rows, linked: Rows | None) -> Duplicates:
        """The sets of equal rows that no constraint tells apart. Each is one item of the linkage.

        `duplicate_of` has, for each of the rows, the position of the first with an equal value.
        """
        sources, entities = self._origins
        stands_alone = (sources[rows] != NONE) | np.isin(rows, self.constraints.cannot_link)
        # A row with a source or a cannot-link gets a number that no other row shares.
        own_number = np.where(stands_alone, rows, NONE)
        must_agree = [self._labels[rows], duplicate_of, entities[rows], own_number]
        if linked is not None:
            must_agree.append(linked[rows])
        return Duplicates.of(first_equal_in_all([_first_equal(column) for column in must_agree]))

    def _copies_across_sources(self, item_rows: Rows, duplicate_of: Rows) -> Rows:
        """A number for each item, which is equal for items that may start in one group.

        If several sources have the same value, the first copy in each belongs with the first in
        the others, the second with the second, and so on. They would merge at distance 0 anyway,
        but only after a tie between every two copies had been settled.
        """
        sources = self._origins.sources[item_rows]
        may_join = (sources != NONE) & ~np.isin(item_rows, self.constraints.cannot_link)
        value = _first_equal(pack(self._labels[item_rows], duplicate_of))
        copies = Groups(_first_equal(pack(value, sources + 1)))
        # Count 0, 1, 2, ... through the items that share a cluster, a value and a source.
        copy_number = ranks(copies.rows) - copies.starts[copies.labels]
        unique_number = -1 - item_rows
        return np.where(may_join, pack(value, copy_number), unique_number)

    def _order_by_value(self, rows: Rows, duplicate_of: Rows, firsts: Rows) -> Rows:
        """The order of `rows[firsts]` by cluster, value, source, entity and then whole object."""
        distinct, value = np.unique(duplicate_of[firsts], return_inverse=True)
        item_rows = rows[firsts]
        keys = [self._labels[item_rows], self._recipe.rank_by_value(rows[distinct])[value]]
        sources, entities = self._origins
        keys += [sources[item_rows], entities[item_rows]]
        if (sources != NONE).any():
            keys += sort_keys(self._recipe.data.take(item_rows))
        return np.lexsort(keys[::-1])

    def _is_forbidden(self, p: Rows, q: Rows) -> Mask:
        sources, entities = self._origins
        forbidden = (sources[p] == sources[q]) & (sources[p] != NONE)
        forbidden |= (entities[p] != entities[q]) & (np.minimum(entities[p], entities[q]) != NONE)
        if len(self._forbidden):
            forbidden |= np.isin(pack(p, q), self._forbidden)
        return np.asarray(forbidden)

    def _rows_of_forbidden_pairs(self, sets: DisjointSets) -> Rows:
        """At least one row from each of these sets that holds a forbidden pair.

        A set may mix entities, hold a pair of `cannot_link`, or have two rows of one source.
        """
        pieces = sets.roots(np.arange(self._n))
        entities = self._origins.entities
        known = np.flatnonzero(entities != NONE)
        first = known[_first_equal(pieces[known])]
        mixed = known[entities[known] != entities[first]]
        broken = self.constraints.broken_by(sets)[:, 0]
        return np.concatenate([mixed, broken, self._sharing_source(pieces)[:, 0]])

    def _sharing_source(self, groups: Rows) -> Rows:
        """Pairs of rows that have one source and lie in one of these groups."""
        sources = self._origins.sources
        known = np.flatnonzero(sources != NONE)
        first = known[
            first_equal_in_all([_first_equal(groups[known]), _first_equal(sources[known])])
        ]
        return np.column_stack([first, known])[first != known]

    def _refuse_shared_source(self, linked: Rows) -> None:
        shared = self._sharing_source(linked)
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
    """The largest average distance at which two groups merge."""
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
