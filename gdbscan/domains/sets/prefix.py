"""The prefix filter (Chaudhuri et al. 2006), with the length and position filters of PPJoin.

Take tokens from the rarest on. Two sets have nothing in common before their first shared token,
so what is left of each from there must hold all the overlap that the radius asks for. Only the
rare tokens, a set's *prefix*, leave that much, and only those are indexed and looked up.
"""

import functools
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Groups, Rows, offsets, sample
from gdbscan.domains.sets.overlaps import MARGIN
from gdbscan.domains.sets.packed import Sets
from gdbscan.domains.sets.probe import Postings, probe, sign
from gdbscan.domains.sets.space import SetSpace
from gdbscan.engine.pairs import Pairs
from gdbscan.engine.protocols import Joined
from gdbscan.engine.run import Run
from gdbscan.indexes.base import Index, Need, Search
from gdbscan.jit import startup_cost
from gdbscan.spaces.base import Space

_NEAREST = 0.5  # a guess at how far away the k nearest are, for estimates


class Prefix(Index):
    def refusal(self, space: Space, need: Need) -> str | None:
        return None if isinstance(space, SetSpace) else "it needs sets under the Jaccard distance"

    def cost(self, space: Space, need: Need) -> float:
        assert isinstance(space, SetSpace)
        startup, pairs = startup_cost(space.n), space.n**2 / 2
        if space.n < 2 or pairs * space.cost < startup:
            return startup  # all pairs take less; even the estimate would be a waste
        eps = min(need.eps, _NEAREST if need.k else 1)
        if eps == 1:
            return startup + 2 * pairs * space.cost  # it can rule nothing out
        some = space.sets.take(sample(space.n, 500))
        holders = np.unique_counts(some.tokens[_rests(some) >= _least(some, 1 - eps)]).counts
        meetings = holders @ (holders - 1) / len(some.sizes) ** 2  # for each pair of rows
        length = len(some.tokens) / len(some.sizes)
        measured = min(float(meetings), 1) * eps**5  # signatures rule out less as the radius grows
        return float(
            startup
            + 1e-8 * space.n * length
            + pairs * (4e-10 * meetings + measured * (5e-9 + 5e-10 * length))
        )

    def build(self, space: Space, need: Need, run: Run) -> Search:
        assert isinstance(space, SetSpace)
        return _PrefixSearch(space, need)


class _PrefixSearch(Search):
    threads = True
    space: SetSpace

    def __init__(self, space: SetSpace, need: Need) -> None:
        super().__init__(space)
        self._similarity = max(0, 1 - need.eps)
        # About four bits for each token, so that few differences cancel.
        words = np.clip(len(space.sets.tokens) // (16 * space.n + 1) + 1, 2, 64)
        self._signatures = np.zeros((space.n, words), np.uint64)
        sign(space.sets, self._signatures)
        self._own_names = np.arange(space.n)
        # Sets with the same rarest token take turns together, and find the same rows in the cache.
        rarest = space.sets.tokens[space.sets.starts[1:] - 1]
        self._largest_first = np.argsort(-space.sets.sizes * space.n_tokens - rarest)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self._search(rows, eps, 0, None)

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        return self._search(rows, eps, k if k < self.n else 0, None)

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        return self._search(self._largest_first[turns], eps, 0, joined)

    def extended(self, space: Space) -> Search:
        assert isinstance(space, SetSpace)
        self._for_any  # noqa: B018 (built here once, not in each copy)
        added = np.zeros((space.n - self.n, self._signatures.shape[1]), np.uint64)
        sign(space.sets.take(np.arange(self.n, space.n)), added)
        search = self.over(space)
        search._signatures = np.vstack([self._signatures[: self.n], added])
        return search

    @functools.cached_property
    def _for_any(self) -> Postings:
        return self._postings(self._similarity)

    @functools.cached_property
    def _for_larger(self) -> Postings:
        """A set must share more of itself with a larger one, so a shorter prefix is enough."""
        return self._postings(2 * self._similarity / (1 + self._similarity))

    def _postings(self, share: float) -> Postings:
        order = self._largest_first[::-1]
        sets = self.space.sets.take(order)
        rests = _rests(sets)
        at = np.flatnonzero(rests >= _least(sets, share))
        by_token = Groups(sets.tokens[at].astype(np.intp), self.space.n_tokens)
        at = at[by_token.rows]
        rows = order[sets.owners()[at]]
        return Postings(
            by_token.starts,
            rows,
            self.space.sets.sizes[rows].astype(np.float64),
            rests[at].astype(np.float64),
            np.bitwise_xor.reduce(self._signatures, axis=1)[rows],
        )

    def _search(self, rows: Rows, eps: float, k: int, joined: Joined | None) -> Iterator[Pairs]:
        space, names, stale = self.space, self._own_names, 0
        postings = self._for_larger if joined else self._for_any
        # Fewer pairs at a time let later ones gain from what the earlier ones have joined.
        room = min(BLOCK // 4, max(self.n, 1000))
        scratch = np.zeros(self.n, np.int32), np.zeros(space.n_tokens, np.int32)
        jumps = np.zeros(len(postings.rows), np.intp)
        rows = np.array(rows, np.intp)  # one array type, so that the kernel compiles once
        while len(rows):
            if joined and stale > self.n // 4:  # by now new names cost less than they save
                names, stale = joined(self._own_names), 0
            out = np.empty(room + self.n, np.intp), np.empty(room + self.n)
            ends = np.empty(len(rows), np.intp)
            ask = float(min(eps, 1)), int(k), joined is not None
            done, measured = probe(
                rows,
                *ask,
                space.sets,
                self._signatures,
                postings,
                names,
                *scratch,
                jumps,
                *out,
                ends,
            )
            space.calls.value += measured
            stale += measured + ends[done - 1]
            p = np.repeat(rows[:done], np.diff(ends[:done], prepend=0))
            yield Pairs(p, out[0][: len(p)].copy(), out[1][: len(p)].copy())
            rows = rows[done:]


def _rests(sets: Sets) -> Rows:
    """For each entry, the size of its set without the rarer tokens."""
    totals = offsets(sets.counts)
    return totals[1:] - np.repeat(totals[sets.starts[:-1]], np.diff(sets.starts))


def _least(sets: Sets, share: float) -> Rows:
    """For each entry, the rest that it needs to be in the prefix."""
    return np.repeat(np.ceil(sets.sizes * (share - MARGIN)).astype(np.intp), np.diff(sets.starts))
