"""An index over a set of rows, the "members", that may grow after the index is built.

The set changes in one of two ways:

- `Lookup` calls `insert` and `delete`, which change the index in place. They need a dynamic index,
  such as the M-tree. A deleted member keeps its row, but no search finds it.
- `Incremental` calls `grown` for a copy with more members, and `balls` to search that. This works
  under any index: it serves the rows that it holds, and a scan serves the later ones. The index is
  built again once those scans have taken as long as a build does. This is the break-even rule for
  ski rental, so at most about half of the time is wasted.

An `extended` space is the members' space with new objects as further rows. An `extended` search
takes those rows as queries, but still finds only the indexed rows.

Invariant: the indexed rows are the first rows of the space, and together with the scanned rows they
hold each member exactly once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.indexes.brute import TILE_HEIGHT, tile_area
from gdbscan.indexes.choice import Choice, choose_index
from gdbscan.pairs import Pairs, coalesced
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import policy
from gdbscan.runtime.run import Run

SCANS_PER_BUILD = policy.Tunable(1.0)
"""How many times as long as the last build the scans may take, before the next build."""


@dataclass
class _Built:
    """An index over the first `search.n` members. While `balls` runs, it is in one of three states.

    - Complete: `search.n == members.n`. Nothing is scanned.
    - Extended: `search.n` is less, and `search.space is members`. Every row asks the index, and
      scans the unindexed members.
    - Behind: `search.n` is less, and `search.space` is an earlier space, since the search could not
      be extended. Indexed rows do as above, but unindexed rows must scan all members.
    """

    choice: Choice
    search: Search
    credit: float
    """The seconds that the build took, less those spent since on scanning the later members."""


class MemberIndex:
    """An index over the members of a set, which is built when it is needed.

    Parameters
    ----------
    members : Space
        A row for each member.
    need : Need
        What the searches will be asked.
    index : str or Index
        What `index=` names.
    """

    def __init__(self, members: Space, need: Need, index: str | Index) -> None:
        self.members = members
        self.need = need
        self.index = index
        self._built: _Built | None = None
        self._is_live: Mask | None = None  # None until a member is deleted.

    def __getstate__(self) -> dict[str, Any]:
        """The index is left out, and built again when it is needed."""
        return vars(self) | {"_built": None}

    @property
    def built_choice(self) -> Choice | None:
        """The index that serves now, if one is built."""
        return self._built.choice if self._built else None

    def choice(self, run: Run) -> Choice:
        """The index that serves, with its search. It is built now if it is not yet."""
        built = self._built or self._rebuild(run)
        return built.choice

    def search(self, run: Run) -> Search:
        """The search of `choice`."""
        return (self._built or self._rebuild(run)).search

    def reused_for(self, choice: Choice, need: Need) -> Choice:
        """This choice for a narrower need, with the built search in it if that can stand in.

        It can if it is the same index, and either has the same radius or suits any radius.
        """
        built = self._built
        if built is None or built.choice.name != choice.name:
            return choice
        if choice.plan.suits_any_radius or need.eps == self.need.eps:
            return choice._replace(search=built.search)
        return choice

    def is_member(self, space: Space) -> Mask:
        """Which rows of an `extended` space are members that are not deleted."""
        is_member = np.zeros(space.n, bool)
        is_member[: self.members.n] = True if self._is_live is None else self._is_live
        return is_member

    # Changes to a dynamic index, such as the M-tree.

    def live_rows(self) -> Rows:
        """The members that are not deleted."""
        return np.flatnonzero(self.is_member(self.members))

    @property
    def has_deleted(self) -> bool:
        return self._is_live is not None

    def is_live(self, row: int) -> bool:
        return row < self.members.n and (self._is_live is None or bool(self._is_live[row]))

    def insert(self, space: Space, run: Run) -> None:
        """Make members of the new rows of an `extended` space. If it fails, none is added."""
        self._insert(self._built or self._rebuild(run), space)
        if self._is_live is not None:
            self._is_live = np.append(self._is_live, np.ones(space.n - self.members.n, bool))
        self.members = space

    def delete(self, rows: Rows, run: Run) -> None:
        """Find these members no more. They keep their rows."""
        self.search(run).delete(rows)
        if self._is_live is None:
            self._is_live = np.ones(self.members.n, bool)
        self._is_live[rows] = False

    def _insert(self, built: _Built, space: Space) -> None:
        self._built = None  # If the insertion fails halfway, the index is built again.
        built.search.insert(space)
        self._built = built

    # New objects that join under any index.

    def grown(self, space: Space, run: Run) -> "MemberIndex":
        """A copy whose members include the new rows of an `extended` space. `balls` searches it.

        The new rows stay out of the index until the next call, so the copy may be dropped.
        """
        built = self._caught_up(run)
        # `copy.copy` would go through `__getstate__`, which drops the index.
        grown = object.__new__(MemberIndex)
        vars(grown).update(vars(self))
        grown.members = space
        grown._built = _Built(built.choice, built.search, built.credit)
        return grown

    def balls(self, rows: Rows, run: Run) -> Iterator[Pairs]:
        """Each pair of these members' balls once. A ball may come in several blocks."""
        space, eps = self.members, self.need.eps
        # Test on a sample what a user claims of a metric, such as the triangle inequality. A build
        # does so too, but the last one may have had a single object, and so no pair to test.
        space.spot_check(eps)
        built = self._ready_for(rows, run)
        is_extended = built.search.space is space and built.search.n < space.n
        scan = built.search.scanner() if is_extended else space.within
        if len(rows) == 1:
            blocks = self._balls(built, scan, rows)
        else:
            threads = space.threads and built.search.threads
            blocks = run.stream(lambda r: coalesced(self._balls(built, scan, r)), rows, threads)
        for pairs in blocks:
            space.confirm(pairs, eps)  # This raises if a user's metric is not symmetric on them.
            yield pairs

    def _caught_up(self, run: Run) -> _Built:
        """The index, after it has taken in the unindexed members or been rebuilt, if that pays.

        This is the first of two rules for rebuilding. `grown` applies it before an update, to the
        old members, so the work is kept even if the copy is dropped. It has to guess the scans.
        """
        built = self._built
        if built is None:
            return self._rebuild(run)
        unindexed = self.members.n - built.search.n
        if unindexed and built.search.is_dynamic:
            self._insert(built, self.members)
            return built
        # The next update will scan the unindexed rows about twice.
        next_scans = 2 * unindexed * self.members.cost
        return self._rebuild(run) if next_scans > built.credit else built

    def _ready_for(self, rows: Rows, run: Run) -> _Built:
        """The index, rebuilt if the scans for these rows would use up its credit.

        This is the second rule. `balls` applies it once the asking rows are known, so that a large
        update does not scan for far longer than a build would take.
        """
        built, space = self._built, self.members
        if built is None:
            return self._rebuild(run)
        indexed = built.search.n
        if indexed == space.n:
            return built
        if built.search.space is not space:
            # The extended search replaces the other, so that what it caches is kept.
            built.search = built.search.extended(space) or built.search
        scanned_pairs = len(rows) * (space.n - indexed)
        if built.search.space is not space:
            # The index is behind, so unindexed rows must scan the indexed ones too. A single such
            # row is not counted. Where objects come one by one, each is unindexed when it arrives,
            # so a rebuild would spare only this one scan.
            unindexed_rows = np.count_nonzero(rows >= indexed)
            if unindexed_rows > 1:
                scanned_pairs += int(unindexed_rows) * indexed
        return self._rebuild(run) if scanned_pairs * space.cost > built.credit else built

    def _balls(
        self, built: _Built, scan: Callable[[Rows, Rows, float], Pairs], rows: Rows
    ) -> Iterator[Pairs]:
        """The balls of these rows: from the index, and by `scan` among the unindexed members."""
        search, space, eps = built.search, self.members, self.need.eps
        if search.space is not space:  # The index is behind, and answers only for indexed rows.
            for some, others in self._tiles(rows[rows >= search.n], 0):
                yield space.within(some, others, eps)
            rows = rows[rows < search.n]
        if not len(rows):
            return
        yield from search.within(rows, eps)
        clock = policy.current().clock
        for some, others in self._tiles(rows, search.n):
            started = clock()
            pairs = scan(some, others, eps)
            built.credit -= clock() - started
            yield pairs

    def _tiles(self, rows: Rows, first: int) -> Iterator[tuple[Rows, Rows]]:
        """Tiles that pair these rows with each member from `first` on."""
        area = tile_area(self.members)
        height = max(1, min(len(rows), area, TILE_HEIGHT))
        width = area // height
        for top in range(0, len(rows), height):
            for left in range(first, self.members.n, width):
                yield rows[top : top + height], np.arange(left, min(left + width, self.members.n))

    # Building.

    def _rebuild(self, run: Run) -> _Built:
        """Choose again for the members as they are now, and build."""
        clock = policy.current().clock
        started = clock()
        index = self.index
        if self._built and self._built.choice.plan.refusal(self.members, self.need):
            index = "auto"  # Objects that are members already must not be refused.
        choice = choose_index(index, self.members, self.need).built(self.members, self.need, run)
        assert choice.search is not None
        if self._is_live is not None:
            choice.search.delete(np.flatnonzero(~self._is_live))
        self._built = _Built(choice, choice.search, (clock() - started) * SCANS_PER_BUILD())
        return self._built
