"""The balls of new objects among fixed members. Members are the first rows, and visitors follow."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Data
from gdbscan.indexes.brute import BruteSearch
from gdbscan.indexes.choice import Choice, choose_index
from gdbscan.pairs import Pairs, coalesced
from gdbscan.predicates.ball import Balls
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

Extend = Callable[[Data, Run], Neighborhoods]
"""From new objects to a relation in which they are the last rows. Only they may ask."""

_NOTICEABLE = 0.02  # seconds
_MANY = 200


class Host:
    """Searches members for visitors. It builds an index once scanning has cost as much as that."""

    def __init__(self, members: Space, need: Need, index: str | Index, k_in_group: int = 0) -> None:
        """With a `k` of 1, only the nearest member matters: of all, or of the visitor's group."""
        self._k_in_group = k_in_group
        self.members, self.need, self.index = members, need, index
        self._spent = 0.0
        self._built: Search | None = None
        self._extends = True

    def visits(self, new: Data, run: Run, has_distances: bool = True) -> "Visits":
        return Visits(self, self.members.extended(new), has_distances, run)

    def take(self, rows: Rows) -> "Host":
        return Host(self.members.take(rows), Need(self.need.eps, self._k_in_group), self.index)

    def scanning(self, space: Space) -> float:
        """Seconds to compare each visitor with each member."""
        return (space.n - self.members.n) * self.members.n * self.members.cost

    def search(self, space: Space, run: Run) -> tuple[Search, int]:
        """A search of an extended space, and its `k`. If that is 0, it may find visitors too."""
        scanning, members = self.scanning(space), self.members
        self._spent += scanning
        # New objects can void an index's proofs, as missing values do under Gower.
        if self._spent > _NOTICEABLE and space.triangle == members.triangle:
            choice = self._choice
            if (
                self._extends
                and not self._built
                and self._spent > choice.cost * choice.plan.building
            ):
                self._built = choice.build(members, self.need, run)
            if (built := self._built) and (search := built.extended(space)):
                return search, self.need.k
            if built:
                self._built, self._extends = None, False
            if not self._extends and scanning > _NOTICEABLE:
                need = Need(self.need.eps)
                choice = choose_index("auto", space, need, 1 - members.n / space.n)
                if choice.cost < scanning:
                    return choice.build(space, need, run), 0
        return BruteSearch(members).extended(space), self.need.k

    @functools.cached_property
    def _choice(self) -> Choice:
        # To name a tree declares the triangle inequality of a bare function.
        declared = self.members.opaque and not self.members.triangle
        return choose_index(self.index if declared else "auto", self.members, self.need)


class Visits(Balls):
    """Each visitor's neighbours among the members, and itself. Only visitors may ask."""

    def __init__(self, host: Host, space: Space, has_distances: bool, run: Run) -> None:
        super().__init__(space, host.need.eps, host.index, run)
        self._host, self.has_distances = host, has_distances

    def prepare(self) -> None:
        if 0 < self._host.members.n < self.n:
            self._search, self._k = self._host.search(self.space, self._run)
            self.threads = self.space.threads and self._search.threads

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        if not self._host.members.n:
            yield _themselves(rows)
            return
        search, eps = self._search, self.eps
        found = search.nearest(rows, self._k, eps) if self._k else search.within(rows, eps)
        owners = [np.empty(0, np.intp)]
        for pairs in found:
            pairs = self._confirmed(pairs.where(pairs.q < self._host.members.n))
            owners.append(np.unique(pairs.p))
            yield Pairs.concatenate([pairs, _themselves(owners[-1])])
        yield _themselves(np.setdiff1d(rows, np.concatenate(owners), assume_unique=True))

    def surroundings(self) -> Iterator[Pairs]:
        """Each visitor's ball; with a `k`, its k nearest and their ties, counting itself."""
        self.prepare()
        visitors, k = np.arange(self._host.members.n, self.n), self._host.need.k
        for pairs in self._run.stream(
            lambda r: coalesced(self.neighbors(r)), visitors, self.threads
        ):
            if pairs.size:
                yield pairs.nearest(k) if k else pairs

    def effort(self) -> float:
        return self._host.scanning(self.space)

    def take(self, rows: Rows) -> "Visits | None":  # type: ignore[override]
        """For a search in each group. That repays only many visitors, since none is kept."""
        first = self._host.members.n
        if self.n - first < max(_MANY, first // _MANY):
            return None
        host = self._host.take(rows[rows < first])
        return Visits(host, self.space.take(rows), self.has_distances, self._run)


class MutualVisits(Visits):
    """Only among a visitor's k nearest, and only those whose `radii` reach it."""

    def __init__(self, host: Host, new: Data, radii: Floats, run: Run) -> None:
        super().__init__(host, host.members.extended(new), True, run)
        self._radii = np.append(radii, np.zeros(new.n))

    def neighbors(self, rows: Rows) -> Iterator[Pairs]:
        lists = (pairs.nearest(self._host.need.k) for pairs in super().neighbors(rows))
        return (pairs.within(self._radii[pairs.q]) for pairs in lists)

    def test(self, p: Rows, q: Rows) -> Mask:
        return Neighborhoods.test(self, p, q)


def _themselves(rows: Rows) -> Pairs:
    return Pairs(rows, rows, np.zeros(len(rows)))
