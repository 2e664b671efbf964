"""Balls with a radius for each row: q is a neighbour of p if d(p, q) <= radii[p].

`Ball(radii)` is given the radii, and `Nearest` finds them. `VariableBalls` is the bound form of
both. No search uses the largest radius for all rows, so a few huge radii cost only their own
neighbours.

`predict` asks the reverse question: in whose balls does a new object lie? Such a ball "covers" it.
`CoverQueries` keeps the indexes for that, over the "members": the clustered rows that a new object
may join. `Covering` is the relation for one batch of new objects.
"""

import copy
import functools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from gdbscan import checks
from gdbscan.arrays import LARGEST, Floats, Groups, Mask, Rows, first_equal_in_all, sample_pairs
from gdbscan.data import Data
from gdbscan.indexes.choice import choose_index
from gdbscan.indexes.queries import QueryIndex
from gdbscan.pairs import PairBuffer, Pairs, coalesced
from gdbscan.predicates.checked import self_pairs
from gdbscan.predicates.measures import MetricOption, converted_radius
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined, Neighborhoods
from gdbscan.protocols.radii import AnyRadiusSearch
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run
from gdbscan.spaces.function import FunctionSpace

# Each level of `_Levels` leaves the largest quarter of the remaining radii to later levels.
_LEVEL_SHRINKAGE = 4
_CLASSES_PER_DOUBLING = 4  # Radii within a factor of 2**(1/4) share a query.
_SAMPLED_PAIRS = 2000  # These estimate the share of all pairs that are neighbours.


def read_radii(spec: Any, data: Data, metric: MetricOption) -> Floats:
    """A number of 0 or more for each row, from a function, a column, or the radii themselves."""
    column = data.column("eps", spec)
    radii = column.values
    is_numeric = isinstance(radii, np.ndarray) and radii.ndim == 1 and radii.dtype.kind in "iuf"
    if is_numeric and (radii >= 0).all():
        return np.array(radii, np.float64)
    converted = np.empty(column.n)
    for row, radius in enumerate(column.objects):
        try:
            number, _ = converted_radius(radius, metric)
            checks.number("eps", number, least=0)
        except (TypeError, ValueError):
            raise ValueError(
                "A radius must be a number of 0 or more, unlike that of "
                + column.show(row)
                + ". Use inf for a ball that holds everything."
            ) from None
        converted[row] = number
    return converted


def exact_radii(radii: Floats, space: Space) -> Floats:
    """`Space.radius` of each of a user's radii."""
    if not space.is_ratio:
        return radii
    distinct, which = np.unique(radii, return_inverse=True)
    return np.array([space.radius(radius) for radius in distinct.tolist()], np.float64)[which]


class VariableBalls(Neighborhoods):
    """Each row's ball of its own radius. After `mutual`, a pair must be within both radii."""

    symmetric = False
    has_distances = True
    needs_check = False
    space: Space

    def __init__(self, space: Space, radii: Floats, index: str | Index, run: Run) -> None:
        self.n = space.n
        self.threads = space.threads
        self.calls_function = space.view(FunctionSpace) is not None
        self.space = space
        self.index = index
        self._radii = radii
        self._run = run

    @property
    def radii(self) -> Floats:
        """The radius of each row."""
        return self._radii

    def mutual(self) -> Self:
        """The pairs in which each row is in the other's ball."""
        balls = copy.copy(self)
        balls.symmetric = True
        return balls

    def prepare(self) -> None:
        self.threads = self.space.threads and self._search.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        return map(self._confirmed, self._search.within_radii(rows, self.radii))

    def pairs(self, positions: Rows, joined: Joined) -> Iterator[Pairs]:
        # A mutual pair is in both of its balls, so one of them is enough.
        found = self._search.pairs_within_radii(positions, self.radii, joined, self.symmetric)
        return map(self._confirmed, found)

    def test(self, p: Rows, q: Rows) -> Mask:
        radii = np.minimum(self.radii[p], self.radii[q]) if self.symmetric else self.radii[p]
        cutoff = float(radii.max(initial=0))
        pairs = Pairs(p, q, self.space.distances(p, q, cutoff))
        holds = np.asarray(pairs.distance) <= radii
        if self.calls_function:
            self.space.confirm(pairs.where(holds), cutoff)
        return holds

    def effort(self) -> float:
        p, q = sample_pairs(self.n, min(self.n, _SAMPLED_PAIRS))
        share = self.test(p, q).sum() / max(len(p), 1)
        typical = Need(_median(self.radii))
        search_cost = choose_index(self.index, self.space, typical, asking=1).cost
        return float(search_cost + share * self.n**2 * rates.PAIR)

    def distances(self, p: Rows, q: Rows) -> Floats:
        # A pair that has no distance gives NaN, and counts as infinitely far.
        return np.fmin(self.space.distances(p, q), np.inf)

    def rank(self, rows: Rows) -> Rows:
        return self.space.rank(rows)

    def twins(self, rows: Rows) -> Rows | None:
        first = self.space.twins(rows)
        if first is None:
            return None
        _, same_radius = np.unique(self.radii[rows], return_inverse=True)
        return first_equal_in_all([first, same_radius])

    def take(self, rows: Rows) -> "VariableBalls | None":
        subset = VariableBalls(self.space.take(rows), self.radii[rows], self.index, self._run)
        return subset.mutual() if self.symmetric else subset

    @functools.cached_property
    def _search(self) -> AnyRadiusSearch:
        need = Need(_median(self.radii))
        first = choose_index(self.index, self.space, need).build(self.space, need, self._run)
        if isinstance(first, AnyRadiusSearch):
            return first
        return _Levels(first, self.space, self.radii, self.index, self._run)

    def _confirmed(self, pairs: Pairs) -> Pairs:
        """The pairs that hold, of those within the radius of `p`."""
        if self.symmetric:
            pairs = pairs.within(self.radii[pairs.q])
        if self.calls_function:
            self.space.confirm(pairs, pairs.longest)
        return pairs


class _Levels(AnyRadiusSearch):
    """A search for any radius, made of ordinary searches that each have a largest one.

    `first` serves up to the median radius. Each further level serves a range of larger radii, with
    an index that is chosen for the ever fewer rows that will ask it.
    """

    def __init__(
        self, first: Search, space: Space, radii: Floats, index: str | Index, run: Run
    ) -> None:
        super().__init__(space)
        self._order = np.argsort(radii, kind="stable")
        self._largest = [_median(radii)]
        self._searches = [first]
        wider = radii[self._order]
        while len(wider := wider[wider > self._largest[-1]]):
            left_for_later = len(wider) // _LEVEL_SHRINKAGE
            need = Need(float(wider[-1 - left_for_later]))
            choice = choose_index(index, space, need, asking=len(wider) / space.n)
            self._searches.append(choice.build(space, need, run))
            self._largest.append(need.eps)
        self.threads = all(search.threads for search in self._searches)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self._searches[np.searchsorted(self._largest, eps)].within(rows, eps)

    def within_radii(self, rows: Rows, radii: Floats) -> Iterator[Pairs]:
        levels = np.searchsorted(self._largest, radii[rows])
        for level in np.unique(levels).tolist():
            of_level = rows[levels == level]
            for alike in _radius_classes(radii[of_level], _CLASSES_PER_DOUBLING):
                asked = of_level[alike]
                for pairs in self.within(asked, float(radii[asked].max())):
                    yield pairs.within(radii[pairs.p])

    def pairs_within_radii(
        self, positions: Rows, radii: Floats, joined: Joined | None, once: bool
    ) -> Iterator[Pairs]:
        for pairs in coalesced(self.within_radii(self._order[positions], radii)):
            p, q, _ = pairs
            # With `once`, a pair is listed only from the row with the smaller radius, or with the
            # lower number if they tie.
            follows = (radii[p] < radii[q]) | ((radii[p] == radii[q]) & (p < q))
            yield pairs.where(follows if once else p != q)


def _median(radii: Floats) -> float:
    return float(np.quantile(radii, 0.5, method="lower")) if len(radii) else 0.0


def _radius_classes(radii: Floats, classes_per_doubling: int) -> list[Rows]:
    """Group the positions of these radii, so that each group spans a small ratio of radii."""
    with np.errstate(divide="ignore"):
        classes = np.floor(np.log2(np.minimum(radii, LARGEST)) * classes_per_doubling)
    groups = Groups(np.unique(classes, return_inverse=True)[1])
    return [groups[label] for label in range(len(groups))]


class CoverQueries:
    """Finds the members whose own balls hold a new object, for any number of batches.

    Members whose radii are within a factor of two form a class, and share an index. A new object
    searches each class at its largest radius.
    """

    def __init__(self, balls: VariableBalls, members: Rows) -> None:
        self.members = balls.space.take(members)
        self.radii = balls.radii[members]
        self.classes = [
            (rows, QueryIndex(self.members.take(rows), Need(self.radii[rows].max()), "auto"))
            for rows in _radius_classes(self.radii, 1)
        ]


class Covering(Neighborhoods):
    """For each new object, the members whose balls hold it. Only the new rows may be asked."""

    symmetric = False
    has_distances = True
    space: Space

    def __init__(self, queries: CoverQueries, new: Data, run: Run) -> None:
        self.space = queries.members.extended(new)
        self.n = self.space.n
        self.calls_function = self.space.view(FunctionSpace) is not None
        self._queries = queries
        self._radii = np.append(queries.radii, np.zeros(new.n))
        self._new = new
        self._run = run

    def prepare(self) -> None:
        self._searches: list[tuple[Rows, Search, float]] = []
        for members, index in self._queries.classes:
            search = index.search_for_new(index.members.extended(self._new), self._run)
            self._searches.append((members, search, index.need.eps))
        self.threads = self.space.threads and all(s.threads for _, s, _ in self._searches)

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        # A block must hold whole lists from all classes, so rows are halved until theirs fit.
        waiting = [rows]
        while waiting:
            asked = waiting.pop()
            buffer = PairBuffer(budget(self.n) + self.n)
            if buffer.extend(self._found(asked)):
                yield Pairs.concatenate([*buffer.blocks, self_pairs(asked)])
            else:
                waiting += np.array_split(asked, 2)

    def test(self, p: Rows, q: Rows) -> Mask:
        return self.space.distances(p, q) <= self._radii[q]

    def distances(self, p: Rows, q: Rows) -> Floats:
        return np.fmin(self.space.distances(p, q), np.inf)

    def twins(self, rows: Rows) -> Rows | None:
        return self.space.twins(rows)

    def _found(self, rows: Rows) -> Iterator[Pairs]:
        for members, search, eps in self._searches:
            # In the space of a class, the new rows follow just its own members.
            shift = self._queries.members.n - len(members)
            for pairs in search.within(rows - shift, eps):
                p, q, distance = pairs.where(pairs.q < len(members))
                yield Pairs(p + shift, members[q], distance).within(self._radii[members[q]])
