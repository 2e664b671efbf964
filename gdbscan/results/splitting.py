"""`split`: which rows stay together when average linkage cuts each cluster, under constraints.

Must-links join the pieces afterwards, so that a linked row brings its like with it. Only where that
would join a forbidden pair is a cluster cut again, with the linked rows together from the start.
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


class Origins(NamedTuple):
    """What is known of each row beside its value, as a number below n, or `NONE`."""

    sources: Rows
    """Two rows of one source differ."""
    entities: Rows
    """Two rows of unlike entities differ."""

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
    """The labels after the cut. A lone row is noise, as is a piece with no core or must-link."""
    n = len(labels)
    splitter = _Splitter(recipe, labels, origins, eps, run)
    pieces = splitter.pieces()
    is_linked = np.zeros(n, bool)
    is_linked[splitter.constraints.must_link] = True
    has_core = np.bincount(pieces, is_core, n)[pieces] > 0
    is_kept = has_core | (np.bincount(pieces, is_linked, n)[pieces] > 0)
    if recipe.core != MinPoints(1):
        was_alone = np.bincount(labels + 1)[labels + 1] == 1
        was_alone[splitter.constraints.cannot_link] = False
        is_kept &= was_alone | (np.bincount(pieces, minlength=n)[pieces] > 1)
    # The pieces are numbered by their first cores, and those that have none come last.
    leaders = np.flatnonzero(is_kept & is_core)
    label_of = np.full(n, NOISE)
    label_of[pieces[leaders]] = number_clusters(pieces, is_kept & is_core)[leaders]
    others = is_kept & ~has_core
    label_of[pieces[others]] = (
        label_of.max(initial=NOISE) + 1 + number_clusters(pieces, others)[others]
    )
    return label_of[pieces]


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
        self._near = _measuring(recipe)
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
        if len(self.constraints.must_link):
            rows = np.flatnonzero(np.isin(self._labels, self._labels[self._misplaced(sets)]))
            pieces[rows] = self._cut(rows, linked)
        return pieces

    def _cut(self, rows: Rows, linked: Rows | None) -> Rows:
        """For these rows of whole clusters, the first row by value of each one's piece."""
        if not len(rows):
            return rows
        sources, entities = self._origins
        twins = self._near.twins(rows)
        twins = np.arange(len(rows)) if twins is None else twins
        is_alone = (sources[rows] != NONE) | np.isin(rows, self.constraints.cannot_link)
        marks = [self._labels[rows], twins, entities[rows], np.where(is_alone, rows, NONE)]
        marks += [] if linked is None else [linked[rows]]
        firsts, sets = Duplicates.of(first_equal_in_all([_numbered(mark) for mark in marks]))

        order = self._by_value(rows, twins, firsts)
        heads = rows[firsts[order]]
        starts = self._layers(heads, twins[firsts[order]]) if linked is None else linked[heads]
        groups = heads[_numbered(starts)]
        items = Items(heads, np.bincount(sets)[order].astype(float), self._labels[heads], groups)
        merged = np.empty(len(firsts), np.intp)
        merged[order] = average_linkage(items, self._near, self._eps, self._is_forbidden, self._run)
        return merged[sets]

    def _layers(self, heads: Rows, twins: Rows) -> Rows:
        """Equal numbers for the k-th copies of a value in all sources, which would merge first.

        Starting from these saves sorting out a tie between each two copies.
        """
        sources = self._origins.sources[heads]
        is_free = (sources != NONE) & ~np.isin(heads, self.constraints.cannot_link)
        value = _numbered(pack(self._labels[heads], twins))
        copies = Groups(_numbered(pack(value, sources + 1)))
        places = ranks(copies.rows) - copies.starts[copies.labels]
        return np.where(is_free, pack(value, places), -1 - heads)

    def _by_value(self, rows: Rows, twins: Rows, firsts: Rows) -> Rows:
        """The order of `rows[firsts]` by cluster, then by what is compared, then by the rest."""
        distinct, value = np.unique(twins[firsts], return_inverse=True)
        heads = rows[firsts]
        keys = [self._labels[heads], self._recipe.rank_by_value(rows[distinct])[value]]
        sources, entities = self._origins
        keys += [sources[heads], entities[heads]]
        if (sources != NONE).any():
            keys += sort_keys(self._recipe.data.take(heads))
        return np.lexsort(keys[::-1])

    def _is_forbidden(self, p: Rows, q: Rows) -> Mask:
        sources, entities = self._origins
        forbidden = (sources[p] == sources[q]) & (sources[p] != NONE)
        forbidden |= (entities[p] != entities[q]) & (np.minimum(entities[p], entities[q]) != NONE)
        if len(self._forbidden):
            forbidden |= np.isin(pack(p, q), self._forbidden)
        return np.asarray(forbidden)

    def _misplaced(self, sets: DisjointSets) -> Rows:
        """Some rows of each of these sets that holds a forbidden pair."""
        pieces = sets.roots(np.arange(self._n))
        entities = self._origins.entities
        known = np.flatnonzero(entities != NONE)
        first = known[_numbered(pieces[known])]
        mixed = known[entities[known] != entities[first]]
        broken = self.constraints.broken_by(sets)[:, 0]
        return np.concatenate([mixed, broken, self._sharing_source(pieces)[:, 0]])

    def _sharing_source(self, groups: Rows) -> Rows:
        """Pairs of rows that have one source and lie in one of these groups."""
        sources = self._origins.sources
        known = np.flatnonzero(sources != NONE)
        first = known[first_equal_in_all([_numbered(groups[known]), _numbered(sources[known])])]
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


def _numbered(values: Rows) -> Rows:
    """For each value, the position of the first that equals it."""
    _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
    return firsts[inverse]


def _measuring(recipe: Recipe) -> Neighborhoods:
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
