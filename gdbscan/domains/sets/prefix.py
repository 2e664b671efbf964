"""The prefix filter (Chaudhuri et al. 2006), with the length and position filters of PPJoin.

Take tokens from the rarest on. Two sets have nothing in common before their first shared token,
so what is left of each from there must hold all the overlap that the radius asks for. Only the
rare tokens, a set's *prefix*, leave that much, and only those are indexed and looked up.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Groups, Rows, offsets, ranks, sample, sample_pairs
from gdbscan.domains.sets.overlaps import MARGIN
from gdbscan.domains.sets.packed import Sets
from gdbscan.domains.sets.probe import Postings, Query, probe, sign
from gdbscan.domains.sets.space import SetSpace
from gdbscan.engine.union_find import DisjointSets
from gdbscan.pairs import Pairs, kth_distances
from gdbscan.protocols.indexes import Forest, Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run

_NEAREST = 0.5  # a guess at how far away the k nearest are, for estimates
_WIDE = 0.9  # so wide a ball is asked for by hierarchies, which list it and pass over nothing
_SAMPLE = 64  # rows whose nearest neighbours show whether ties abound
_MANY_TIES = 200  # for each of those rows
_NO_JUMPS = np.empty(0, np.intp)


class Prefix(Index):
    compiled = True

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if isinstance(space, SetSpace) else "it needs sets under the Jaccard distance"

    def cost(self, space: Space, need: Need) -> float:
        assert isinstance(space, SetSpace)
        pairs = space.n**2 / 2
        if space.n < 2 or pairs * space.cost < rates.SETUP:
            return rates.SETUP  # all pairs take less; even the estimate would be a waste
        eps = min(need.eps, _NEAREST if need.k else 1)
        if eps == 1:
            return 2 * pairs * space.cost  # it can rule nothing out
        some = space.sets.take(sample(space.n, 500))
        holders = np.unique_counts(some.tokens[_rests(some) >= _least(some, 1 - eps)]).counts
        meetings = holders @ (holders - 1) / len(some.sizes) ** 2  # for each pair of rows
        length = len(some.tokens) / len(some.sizes)
        measured = min(float(meetings), 1) * eps**5  # signatures rule out less as the radius grows
        if meetings > 0 and eps < _WIDE:
            # Where the sets that meet are neighbours, they are soon joined and then passed over.
            near = float(np.mean(space.measure(*sample_pairs(space.n, 500), eps) <= eps))
            pairs *= max(0, 1 - near / min(float(meetings), 1))
        return float(
            1e-8 * space.n * length
            + pairs * (4e-10 * meetings + measured * (5e-9 + 5e-10 * length))
        )

    def build(self, space: Space, need: Need, run: Run) -> Search:
        assert isinstance(space, SetSpace)
        return _PrefixSearch(space, need)


@dataclass
class _Pass:
    """What the turns of one pass over all pairs share, so that none meets a whole cluster anew."""

    joined: Joined
    query: Query
    stale: int = 0
    """The work done since the names were last renewed."""


class _PrefixSearch(Search):
    threads = True
    space: SetSpace

    def __init__(self, space: SetSpace, need: Need) -> None:
        super().__init__(space)
        self._need = need
        self._pass: _Pass | None = None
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
        return self._search(rows, self._query(eps))

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        return self._search(rows, self._query(eps, k))

    def any_nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        """As `nearest`, but without most of the rows that only tie with the k-th."""
        return self._search(rows, self._query(eps, k)._replace(gap=self._gap))

    def pairs(self, turns: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        shared = self._pass
        if shared is None or shared.joined != joined or shared.query.eps != min(eps, 1):
            jumps = np.zeros(len(self._for_larger.rows), np.intp)
            query = self._query(eps)._replace(jumps=jumps, turns=ranks(self._largest_first))
            shared = self._pass = _Pass(joined, query)
        return self._search(self._largest_first[turns], shared.query, shared)

    @functools.cached_property
    def finds_minimum_edges(self) -> bool:  # type: ignore[override]
        """Whether ties abound, as among sets with a large common part. Else lists are quicker."""
        eps, k = self._need
        if not k or self.n < _MANY_TIES:
            return False
        room = _SAMPLE * (k + _MANY_TIES)
        for pairs in self.nearest(sample(self.n, _SAMPLE), max(k, 2), eps):
            room -= pairs.size
            if room < 0:
                return True
        return False

    def kth_distances(self, k: int, eps: float, run: Run) -> Floats | None:
        if not self.finds_minimum_edges:
            return None
        lists = run.stream(lambda rows: self.any_nearest(rows, k, eps), self._own_names, True)
        return kth_distances(lists, k, self.n)

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        return map(forest.best_edges, self._edges(rows, forest, self._need.eps, 0.0, run))

    def skeleton(self, core: Floats, eps: float, ties: bool, run: Run) -> Iterator[Pairs] | None:
        if ties or eps >= 1 or not self.finds_minimum_edges:
            return None
        return self._one_edge_a_tree(core, eps, run)

    def extended(self, space: Space) -> Search:
        assert isinstance(space, SetSpace)
        self._for_any  # noqa: B018 (built here once, not in each copy)
        added = np.zeros((space.n - self.n, self._signatures.shape[1]), np.uint64)
        sign(space.sets.take(np.arange(self.n, space.n)), added)
        search = self.over(space)
        vars(search).pop("_gap", None)  # a new set may be the largest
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

    @functools.cached_property
    def _gap(self) -> float:
        """Half the least difference of two distances, which are fractions of the union's size."""
        return 0.5 / (2.0 * float(self.space.sets.sizes.max())) ** 2

    def _query(self, eps: float, k: int = 0) -> Query:
        return Query(float(min(eps, 1)), self._own_names, _NO_JUMPS, int(k) if k < self.n else 0)

    def _one_edge_a_tree(self, core: Floats, eps: float, run: Run) -> Iterator[Pairs]:
        """Borůvka's rounds with no ties, of which two clusters can have one for each pair."""
        trees, everyone = DisjointSets(self.n), np.ones(self.n, bool)
        rows = names = self._own_names
        while len(rows):
            forest = Forest(names, core, np.full(self.n, np.inf))
            edges = Pairs.concatenate(self._edges(rows, forest, eps, self._gap, run))
            edges = forest.best_edges(edges)
            yield edges
            trees.link(edges.p, edges.q, everyone)
            names = trees.roots(self._own_names)
            # A tree that found no edge is complete, and the largest is found by the others.
            is_growing = np.zeros(self.n, bool)
            is_growing[names[edges.p]] = True
            is_growing[np.bincount(names).argmax()] = False
            rows = np.flatnonzero(is_growing[names])

    def _edges(
        self, rows: Rows, forest: Forest, eps: float, gap: float, run: Run
    ) -> Iterator[Pairs]:
        """Edges from these rows to other trees, among them the lightest of each tree."""
        query = self._query(eps, 1)._replace(
            names=forest.components,
            jumps=np.zeros(len(self._for_any.rows), np.intp),
            gap=gap,
            core=np.ascontiguousarray(forest.core),
            bounds=forest.bounds,
        )
        return run.stream(lambda some: self._search(some, query), rows, threads=True)

    def _search(self, rows: Rows, query: Query, shared: _Pass | None = None) -> Iterator[Pairs]:
        space = self.space
        index = space.sets, self._signatures, self._for_larger if shared else self._for_any
        # Fewer pairs at a time let later ones gain from what the earlier ones have joined.
        room = min(BLOCK // 4, max(self.n, 1000))
        scratch = np.zeros(self.n, np.int32), np.zeros(space.n_tokens, np.int32)
        rows = np.array(rows, np.intp)  # one array type, so that the kernel compiles once
        while len(rows):
            if shared and shared.stale > self.n // 4:  # by now new names cost less than they save
                shared.stale = 0
                shared.query = query._replace(names=shared.joined(self._own_names))
            out = np.empty(room + self.n, np.intp), np.empty(room + self.n)
            ends = np.empty(len(rows), np.intp)
            current = shared.query if shared else query
            done, measured = probe(rows, current, *index, *scratch, *out, ends)
            space.calls.value += measured
            if shared:
                shared.stale += measured + ends[done - 1]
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
