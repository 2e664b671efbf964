"""Balls with a radius for each row: q is a neighbour of p if d(p, q) <= radii[p].

`VariableBalls` searches them. `Ball(radii)` binds its subclass `GivenRadii`, and `Nearest` another,
which finds the radii. No search uses the largest radius for all rows, so a few huge radii cost only
their own neighbours.
"""

import copy
import functools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from gdbscan import checks, errors
from gdbscan.arrays import LARGEST, Floats, Groups, Mask, Rows, first_equal_in_all, sample_pairs
from gdbscan.data import Data
from gdbscan.indexes.choice import choose_index
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.measures import InSpace, MetricOption, converted_radius
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.radii import AnyRadiusSearch
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run

# Each level of `_Levels` leaves the largest quarter of the remaining radii to later levels.
_LEVEL_SHRINKAGE = 4
_CLASSES_PER_DOUBLING = 4  # Radii within a factor of 2**(1/4) share a query.
_SAMPLED_PAIRS = 2000  # These estimate the share of all pairs that are neighbours.


def read_radii(spec: Any, data: Data, metric: MetricOption) -> Floats:
    """A number of 0 or more for each row, from a function, a column, or the radii themselves."""
    if isinstance(spec, str) and not _may_have(data, spec):
        raise TypeError(
            errors.argument("eps")
            + f" must be a number or a column's name, not {checks.brief(spec)}."
        )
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


def _may_have(data: Data, name: str) -> bool:
    """Whether the objects are of a kind that could have a column or attribute of this name."""
    return bool(data.names or data.are_nodes or not data.n or hasattr(data.objects[0], name))


def exact_radii(radii: Floats, space: Space) -> Floats:
    """A user's radii as `Space.radius` reads them: under ratios, wider by a rounding error."""
    if not space.is_ratio:
        return radii
    distinct, which = np.unique(radii, return_inverse=True)
    return np.array([space.radius(radius) for radius in distinct.tolist()], np.float64)[which]


class VariableBalls(InSpace):
    """Each row's ball of its own radius. If `symmetric`, a pair must be within both radii."""

    symmetric = False

    def __init__(self, space: Space, index: str | Index, run: Run) -> None:
        super().__init__(space, run)
        self.index = index

    @property
    @abstractmethod
    def radii(self) -> Floats:
        """The radius of each row."""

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
        found = self._search.pairs_within_radii(positions, self.radii, joined, once=self.symmetric)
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
        """Expected seconds to list all pairs."""
        p, q = sample_pairs(self.n, min(self.n, _SAMPLED_PAIRS))
        share = self.test(p, q).sum() / max(len(p), 1)
        typical = Need(_median(self.radii))
        search_cost = choose_index(self.index, self.space, typical, asking=1).cost
        return float(search_cost + share * self.n**2 * rates.PAIR)

    def twins(self, rows: Rows) -> Rows | None:
        """The position of each row's first duplicate, which must have the same radius too."""
        first = self.space.twins(rows)
        if first is None:
            return None
        _, same_radius = np.unique(self.radii[rows], return_inverse=True)
        return first_equal_in_all([first, same_radius])

    def take(self, rows: Rows) -> "VariableBalls | None":
        subset = GivenRadii(self.space.take(rows), self.radii[rows], self.index, self._run)
        return subset.mutual() if self.symmetric else subset

    @functools.cached_property
    def _search(self) -> AnyRadiusSearch:
        need = Need(_median(self.radii))
        first = choose_index(self.index, self.space, need).build(self.space, need, self._run)
        if isinstance(first, AnyRadiusSearch):
            return first
        return _Levels(first, self.space, self.radii, self.index, self._run)

    def _confirmed(self, pairs: Pairs) -> Pairs:
        """The pairs that hold, of those within the radius of `p`. A function's are checked."""
        if self.symmetric:
            pairs = pairs.within(self.radii[pairs.q])
        if self.calls_function:
            self.space.confirm(pairs, pairs.longest)
        return pairs


class GivenRadii(VariableBalls):
    """Balls whose radii are known from the start."""

    def __init__(self, space: Space, radii: Floats, index: str | Index, run: Run) -> None:
        super().__init__(space, index, run)
        self._radii = radii

    @property
    def radii(self) -> Floats:
        return self._radii


class _Levels(AnyRadiusSearch):
    """A search for any radius, made of ordinary searches that each have a largest one.

    `first` serves up to the median radius. Each further level serves a range of larger radii, with
    an index that is chosen for the ever fewer rows that will ask it.
    """

    def __init__(
        self, first: Search, space: Space, radii: Floats, index: str | Index, run: Run
    ) -> None:
        super().__init__(space)
        self._by_radius = np.argsort(radii, kind="stable")
        self._searches = [first]
        self._largest = [_median(radii)]  # The largest radius that each of `_searches` serves.
        ascending = radii[self._by_radius]
        unserved = ascending[ascending > self._largest[0]]
        while len(unserved):
            left_for_later = len(unserved) // _LEVEL_SHRINKAGE
            need = Need(float(unserved[-1 - left_for_later]))
            choice = choose_index(index, space, need, asking=len(unserved) / space.n)
            self._searches.append(choice.build(space, need, run))
            self._largest.append(need.eps)
            unserved = unserved[unserved > need.eps]
        self.threads = all(search.threads for search in self._searches)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self._searches[np.searchsorted(self._largest, eps)].within(rows, eps)

    def within_radii(self, rows: Rows, radii: Floats) -> Iterator[Pairs]:
        levels = np.searchsorted(self._largest, radii[rows])
        for level in np.unique(levels).tolist():
            of_level = rows[levels == level]
            for alike in radius_classes(radii[of_level], _CLASSES_PER_DOUBLING):
                asked = of_level[alike]
                for pairs in self.within(asked, float(radii[asked].max())):
                    yield pairs.within(radii[pairs.p])

    def pairs_within_radii(
        self, positions: Rows, radii: Floats, joined: Joined | None, once: bool
    ) -> Iterator[Pairs]:
        """The balls of the rows at these positions in the order by radius, and then by number."""
        for pairs in coalesced(self.within_radii(self._by_radius[positions], radii)):
            p, q, _ = pairs
            q_is_later = (radii[p] < radii[q]) | ((radii[p] == radii[q]) & (p < q))
            yield pairs.where(q_is_later if once else p != q)


def _median(radii: Floats) -> float:
    return float(np.quantile(radii, 0.5, method="lower")) if len(radii) else 0.0


def radius_classes(radii: Floats, classes_per_doubling: int) -> list[Rows]:
    """Group the positions of these radii, so that each group spans a small ratio of radii."""
    with np.errstate(divide="ignore"):
        classes = np.floor(np.log2(np.minimum(radii, LARGEST)) * classes_per_doubling)
    groups = Groups(np.unique(classes, return_inverse=True)[1])
    return [groups[label] for label in range(len(groups))]
