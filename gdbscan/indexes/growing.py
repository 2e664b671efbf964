"""An index over a set of rows, the "members", that goes on growing. `Incremental` uses it.

Any index can serve. It holds the first rows of the space, and a scan serves the later, "unindexed"
ones. The index is built again once those scans have taken as long as a build does. This is the
break-even rule for ski rental, so at most about half of the time is wasted. The rule is applied
twice in an update: by `_caught_up` before it, and by `_ready_for` once the asking rows are known.

An `extended` space is the members' space with new objects as further rows. An `extended` search
takes those rows as queries, but still finds only the indexed rows. A search that cannot be extended
is "behind": its space is an earlier one, so the unindexed rows must scan all members.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdbscan.arrays import Rows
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
    """An index over the first `search.n` members."""

    choice: Choice
    search: Search
    credit: float
    """The seconds that the build took, less those spent since on scanning the later members."""


class GrowingIndex:
    """Finds the balls of radius `need.eps` among `members`. `index` is what `index=` names."""

    def __init__(self, members: Space, need: Need, index: str | Index) -> None:
        self.members = members
        self.need = need
        self.index = index
        self._built: _Built | None = None

    def __getstate__(self) -> dict[str, Any]:
        """The index is left out, and built again when it is needed."""
        return vars(self) | {"_built": None}

    @property
    def built_choice(self) -> Choice | None:
        """The index that serves now, if one is built."""
        return self._built.choice if self._built else None

    def grown(self, space: Space, run: Run) -> "GrowingIndex":
        """A copy whose members include the new rows of an `extended` space. `balls` searches it.

        The new rows stay out of the index until the next call, so the copy may be dropped.
        """
        grown = GrowingIndex(space, self.need, self.index)
        # `balls` changes the `search` and `credit`, so the copy needs its own.
        grown._built = replace(self._caught_up(run))
        return grown

    def balls(self, rows: Rows, run: Run) -> Iterator[Pairs]:
        """Each pair of these members' balls once. A ball may come in several blocks."""
        space, eps = self.members, self.need.eps
        # Test on a sample what a user claims of a metric, such as the triangle inequality. A build
        # does so too, but the last one may have had a single object, and so no pair to test.
        space.spot_check(eps)
        built = self._ready_for(rows, run)
        # An extended search may have a quicker scan: a table of pivots rules out most pairs.
        is_extended = built.search.n < space.n and not self._is_behind(built)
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

        It sees only the old members, so it has to guess the scans. But its work is kept even if
        the copy that `grown` makes is dropped.
        """
        built = self._built
        if built is None:
            return self._rebuild(run)
        unindexed = self.members.n - built.search.n
        if unindexed and built.search.is_dynamic:
            self._built = None  # If the insertion fails halfway, the index is built again.
            built.search.insert(self.members)
            self._built = built
            return built
        # The next update will scan the unindexed rows about twice.
        next_scans = 2 * unindexed * self.members.cost
        return self._rebuild(run) if next_scans > built.credit else built

    def _ready_for(self, rows: Rows, run: Run) -> _Built:
        """The index, rebuilt if the scans for these rows would use up its credit.

        So a large update does not scan for far longer than a build would take.
        """
        built = self._built
        if built is None:
            return self._rebuild(run)
        if built.search.n == self.members.n:
            return built
        self._try_to_extend(built)
        scans = self._pairs_to_scan(built, rows) * self.members.cost
        return self._rebuild(run) if scans > built.credit else built

    def _try_to_extend(self, built: _Built) -> None:
        """Replace a search that is behind, if it can be extended. What it then caches is kept."""
        if self._is_behind(built):
            built.search = built.search.extended(self.members) or built.search

    def _pairs_to_scan(self, built: _Built, rows: Rows) -> int:
        """How many pairs a rebuild would spare the balls of these rows."""
        indexed = built.search.n
        n_pairs = len(rows) * (self.members.n - indexed)
        if not self._is_behind(built):
            return n_pairs
        # Unindexed rows scan the indexed ones too. A single one is not counted: where objects come
        # one by one, a rebuild would spare only this one scan.
        n_unindexed = int(np.count_nonzero(rows >= indexed))
        return n_pairs + n_unindexed * indexed if n_unindexed > 1 else n_pairs

    def _is_behind(self, built: _Built) -> bool:
        return built.search.space is not self.members

    def _balls(
        self, built: _Built, scan: Callable[[Rows, Rows, float], Pairs], rows: Rows
    ) -> Iterator[Pairs]:
        """The balls of these rows: from the index, and by `scan` among the unindexed members."""
        search, space, eps = built.search, self.members, self.need.eps
        if self._is_behind(built):
            # This scan costs no credit, since a new object needs it however recent the build is.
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

    def _rebuild(self, run: Run) -> _Built:
        """Choose again for the members as they are now, and build."""
        clock = policy.current().clock
        started = clock()
        index = self.index
        if self._built and self._built.choice.plan.refusal(self.members, self.need):
            index = "auto"  # Objects that are members already must not be refused.
        choice = choose_index(index, self.members, self.need)
        choice = choice.with_search(self.members, self.need, run)
        assert choice.search is not None
        self._built = _Built(choice, choice.search, (clock() - started) * SCANS_PER_BUILD())
        return self._built
