"""Which search serves new objects that ask for their neighbours among fixed members.

The *members* are the objects that a result or a `Lookup` holds. `predict` and `Lookup` get new
objects in batches, and do not know how many will come. A batch takes the cheapest of three routes:

1. What exists already: an index of the members, perhaps for a larger radius or k, or else a scan.
2. An index for just this radius and k, which is kept. It is built once route 1 has cost as much as
   building does, which is the break-even rule for ski rental.
3. A *joint* index over the members and the batch, for that batch alone. A large one may repay an
   index that takes no new objects.

`QueryIndex` picks the route. `MemberIndex` is a `Lookup`'s main index, which may serve in route 1,
and which alone takes insertions and deletions.

An `extended` space is the members' space with the new objects as further rows. A search's method
`extended` gives one that takes those rows as queries, or None if it cannot.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.growable import appended
from gdbscan.indexes.brute import BruteSearch, query_cost
from gdbscan.indexes.choice import Choice, choose_index
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import policy, rates
from gdbscan.runtime.run import Run

CHOOSING = policy.Tunable(3 * rates.SETUP)
"""Searches that take fewer seconds than this do not repay even the choice of an index."""

# A trial times rival indexes, and is sized as if every member asked. A batch that takes fewer
# seconds than this gets none.
_WORTH_A_TRIAL = 200 * rates.SETUP
_WORTH_A_SECOND_CHOICE = 10  # The joint choice is made again for each batch, so it must save more.
_READ_A_MEMBER = 3 * rates.PAIR  # A choice for the members and a batch together reads all of them.


class MemberIndex:
    """The index for a `Lookup`'s widest `need`, built at its first use. `index` is its `index=`.

    `insert` and `delete` need a dynamic index, such as the M-tree. A deleted member keeps its row.
    """

    def __init__(self, members: Space, need: Need, index: str | Index) -> None:
        self.members = members
        self.need = need
        self.index = index
        self.is_live = np.ones(members.n, bool)
        """Which members are not deleted."""
        self.has_deleted = False
        self.built: Choice | None = None

    def __getstate__(self) -> dict[str, Any]:
        """The index is left out, and built again when it is needed."""
        return vars(self) | {"built": None}

    @property
    def is_named(self) -> bool:
        """Whether this index must serve all queries, so that none other may be chosen."""
        return self.index != "auto"

    def ensure_built(self, run: Run) -> Choice:
        """The index, which is built now if it is not yet."""
        if self.built is None:
            choice = choose_index(self.index, self.members, self.need)
            choice = choice.with_search(self.members, self.need, run)
            if self.has_deleted:
                _search_of(choice).delete(np.flatnonzero(~self.is_live))
            self.built = choice
        return self.built

    def reused_for(self, choice: Choice, need: Need) -> Choice:
        """This choice for a narrower need, with the built search in it if that can stand in."""
        if self.built is None or self.built.name != choice.name:
            return choice
        if choice.plan.suits_any_radius or need.eps == self.need.eps:
            return choice._replace(search=self.built.search)
        return choice

    def insert(self, space: Space, run: Run) -> None:
        """Make members of the new rows of an `extended` space. If it fails, none is added."""
        choice = self.ensure_built(run)
        self.built = None  # If the insertion fails halfway, the index is built again.
        _search_of(choice).insert(space)
        self.built = choice
        self.is_live = appended(self.is_live, np.ones(space.n - self.members.n, bool))
        self.members = space

    def delete(self, rows: Rows, run: Run) -> None:
        """Find these members no more."""
        choice = self.ensure_built(run)
        _search_of(choice).delete(rows)
        self.is_live[rows] = False
        self.has_deleted = True
        if not self.is_named:
            self.index = choice.name  # Any other index would still find the deleted rows.


class QueryIndex:
    """Finds the neighbours of new objects among fixed `members`, for any number of batches.

    `need` is what they ask, and `index` is what `index=` names. `wider` is an index of the same
    members whose need takes in this one.
    """

    def __init__(
        self, members: Space, need: Need, index: str | Index, wider: MemberIndex | None = None
    ) -> None:
        self.members = members
        self.need = need
        self.index = index
        self._wider = wider
        self._kept: Choice | None = None  # The index of route 2, once it is built.
        self._spent = 0.0  # The seconds that all batches would have taken by what existed already.

    def __getstate__(self) -> dict[str, Any]:
        """The index is left out, and built again when it is needed."""
        return vars(self) | {"_kept": None}

    def scan_cost(self, space: Space) -> float:
        """Seconds to compare each new row of an `extended` space with each member."""
        return (space.n - self.members.n) * query_cost(self.members, self.need.k)

    def search_for_new(self, space: Space, run: Run) -> Search:
        """A search for the new rows of an `extended` space. It finds members only."""
        # New objects can void an index's proofs, as missing values do under Gower's distance.
        if space.triangle != self.members.triangle:
            return self._scan(space, run)
        if self._kept and self._kept.is_outdated(self.members, self.need):
            # An index that was passed over for the compiler's wait is ready now, so choose again.
            self._kept = None
            del self._choice  # This clears the cached property.

        existing = self._existing_for(space)
        existing_cost = self._query_cost(existing, space) if existing else self.scan_cost(space)
        self._charge(existing_cost, space, run)
        if existing and self.index != "auto":  # A named index is not replaced while it can serve.
            return existing.build(space, self.need, run)

        to_keep = self._worth_keeping()
        to_beat = self._keeping_cost(to_keep, space) if to_keep else existing_cost
        if joint := self._joint_search(space, to_beat, run):  # Route 3.
            return joint
        if to_keep:  # Route 2.
            return self._keep(to_keep, space, run)
        return existing.build(space, self.need, run) if existing else self._scan(space, run)

    def _existing_for(self, space: Space) -> Choice | None:
        """An index that is built already, extended to the new rows. None if there is none such."""
        built = self._kept or (self._wider.built if self._wider else None)
        if built is None:
            return None
        search = _search_of(built).extended(space)
        return built._replace(search=search) if search else None

    def _charge(self, seconds: float, space: Space, run: Run) -> None:
        """Count a batch's time by route 1 towards building, and towards compiling."""
        self._spent += seconds
        if self._kept:
            self._kept.charge_waiting(space, self.need, seconds, run)

    def _keep(self, choice: Choice, space: Space, run: Run) -> Search:
        """Build and keep this index of the members, and return a search for the new rows."""
        if self._keeping_cost(choice, space) < _WORTH_A_TRIAL:
            choice = choice._replace(rivals=())  # Without rivals there is no trial.
        self._kept = choice.with_search(self.members, self.need, run)
        # Only now does it show whether the index can take these objects.
        if search := _search_of(self._kept).extended(space):
            return search
        return self._joint_search(space, self.scan_cost(space), run) or self._scan(space, run)

    @functools.cached_property
    def _choice(self) -> Choice:
        """The best index to keep."""
        return choose_index(self.index, self.members, self.need, asking=1, extending=True)

    def _worth_keeping(self) -> Choice | None:
        """`_choice`, if it is time to build that, or if the wider index can stand for it."""
        if self._kept or self._spent <= CHOOSING():
            return None
        choice = self._choice
        if not choice.plan.extends:  # The user has named an index that takes no new objects.
            return None
        if self._wider:
            choice = self._wider.reused_for(choice, self.need)
        return choice if choice.is_built or self._spent > choice.building_cost else None

    def _keeping_cost(self, choice: Choice, space: Space) -> float:
        """Seconds for this batch by route 2."""
        return (0 if choice.is_built else choice.building_cost) + self._query_cost(choice, space)

    def _query_cost(self, choice: Choice, space: Space) -> float:
        """Seconds for the new rows, by an index that was chosen for all members."""
        # `asking` is the share of the members for which `choice` was priced. Listing all pairs
        # costs as much as the balls of half of them.
        asking = 0.5 if choice.asking is None else choice.asking
        return choice.query_cost * (space.n / self.members.n - 1) / asking

    def _joint_search(self, space: Space, to_beat: float, run: Run) -> Search | None:
        """An index over members and new rows together, if it takes fewer seconds than these."""
        choosing = _WORTH_A_SECOND_CHOICE * CHOOSING() + _READ_A_MEMBER * space.n
        if to_beat <= choosing or self.need.eps == math.inf:
            return None
        need = Need(self.need.eps)
        if self.index != "auto" and self._choice.plan.refusal(space, need):
            return None
        choice = choose_index(self.index, space, need, asking=1 - self.members.n / space.n)
        # An index that takes new objects is left to route 2, unless that has its index already.
        is_better_kept = choice.plan.extends and not self._kept
        if is_better_kept or choice.cost >= to_beat:
            return None
        return _MembersOnly(choice.build(space, need, run), self._is_member(space))

    def _scan(self, space: Space, run: Run) -> Search:
        run.choices.append(("brute", "no index would repay its building for these new objects"))
        scan = BruteSearch(self.members).extended(space)
        if self._wider is None or not self._wider.has_deleted:
            return scan
        return _MembersOnly(scan, self._is_member(space))

    def _is_member(self, space: Space) -> Mask:
        is_member = np.zeros(space.n, bool)
        is_member[: self.members.n] = self._wider.is_live if self._wider else True
        return is_member


def _search_of(built: Choice) -> Search:
    assert built.search is not None
    return built.search


class _MembersOnly(Search):
    """Another search, with the rows that are no members left out of its answers."""

    def __init__(self, search: Search, is_member: Mask) -> None:
        super().__init__(search.space)
        self.threads = search.threads
        self._search = search
        self._is_member = is_member

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        for pairs in self._search.within(rows, eps):
            yield pairs.where(self._is_member[pairs.q])
