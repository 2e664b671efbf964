"""A sparse matrix of distances is its own index."""

from collections.abc import Iterator

from gdbscan.arrays import Rows
from gdbscan.engine.stored import Stored
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.spaces.precomputed import SparseSpace


class Entries(Index):
    def refusal(self, space: Space, need: Need) -> str | None:
        return None if isinstance(space, SparseSpace) else "it needs a sparse precomputed matrix"

    def cost(self, space: Space, need: Need) -> float:
        return 1e-8 * space.n

    def build(self, space: Space, need: Need, run: Run) -> Search:
        assert isinstance(space, SparseSpace)
        return EntrySearch(space, space.entries, need.eps)


class EntrySearch(Search):
    """A search among pairs that are listed already, each once and with its distance."""

    threads = True

    def __init__(self, space: Space, entries: Pairs, eps: float) -> None:
        super().__init__(space)
        self._stored = Stored(space.n, entries.within(eps))

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return (pairs.within(eps) for pairs in self._stored.neighbors(rows))

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        return (pairs.within(eps) for pairs in self._stored.pairs(turns, joined))
