"""The index "prefix", for sets under the Jaccard distance: its cost, and its kinds of search.

It is the prefix filter of Chaudhuri, Ganti and Kaushik (2006). A *token* is the number of an
element, and a set's *prefix* is its few rarest tokens. The prefixes of two neighbours must share a
token, so only such sets are *candidates*. A bit signature of each set rules out most of those, and
the rest are measured.

`prefix_postings` lists the sets under the tokens of their prefixes. The one kernel, in
`prefix_probe`, finds balls, nearest neighbours, all pairs (a *self-join*), or Borůvka's edges.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Rows, ranks, sample, sample_pairs
from gdbscan.domains.sets.multisets import SetSpace
from gdbscan.domains.sets.prefix_postings import Postings, build_postings, sign, signature_words
from gdbscan.domains.sets.prefix_probe import (
    BALLS,
    EDGES,
    SELF_JOIN,
    Indexed,
    PrefixQuery,
    Workspace,
    probe,
)
from gdbscan.domains.vectors.csr import row_batches
from gdbscan.engine.union_find import CachedLabels, DisjointSets
from gdbscan.pairs import Pairs, kth_distances
from gdbscan.protocols.indexes import Forest, Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run

_TIE_SAMPLE = 64  # The nearest neighbours of this many rows show whether ties abound.
_MANY_TIES = 200  # Ties abound if those rows average this many neighbours beyond their k nearest.
_ROWS_PER_MEASURE = 4  # Looking up the components of this many rows counts as measuring one pair.

# These are for the estimate of cost, which decides only which index is used.
_COST_SAMPLE = 500  # The estimate samples this many rows, and as many pairs.
_NEAREST_RADIUS = 0.5  # This is a guess at how far away the k nearest are.
# A radius this wide is taken to come from a hierarchy. Unlike DBSCAN, a hierarchy cannot skip the
# pairs that are in one cluster already.
_WIDE_RADIUS = 0.9
_SIGNATURE_POWER = 5  # The share of candidates whose signatures pass is about eps to this power.
# These are the seconds of each step. An entry is one token of one set. A posting is an entry of a
# prefix, as listed under its token.
_INDEX_AN_ENTRY = rates.RANDOM_ACCESS
_SCREEN_A_POSTING = 40 * rates.SIMD_LANE
_MEASURE_A_PAIR = 5 * rates.OPERATION
_MEASURE_AN_ENTRY = rates.OPERATION / 2


class Prefix(Index):
    """Looks up the sets that share one of the query's rarest elements."""

    compiled = True  # The search needs numba.
    suits_trial = True  # index="auto" may time a few queries to predict the whole run.

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if space.view(SetSpace) else "it needs sets under the Jaccard distance"

    def cost(self, space: Space, need: Need) -> float:
        """The expected seconds to build and search. `space.cost` is those of one pair in a scan."""
        space = _sets_in(space)
        pairs = space.n**2 / 2
        if space.n < 2 or pairs * space.cost < rates.SETUP:
            return rates.SETUP  # All pairs take less, so even the estimate would be a waste.
        eps = min(need.eps, _NEAREST_RADIUS if need.k else 1)
        if eps == 1:
            return 2 * pairs * space.cost  # At this radius all pairs are neighbours.

        some = space.sets.take(sample(space.n, _COST_SAMPLE))
        length = len(some.tokens) / len(some.sizes)
        in_prefix, _ = some.prefix_entries(1 - eps)
        list_sizes = np.unique_counts(some.tokens[in_prefix]).counts
        # A token in m prefixes is shared by m * (m - 1) ordered pairs. For an average pair, these
        # are the shared prefix tokens, the chance of being a candidate, and that of being measured.
        shared_tokens = float(list_sizes @ (list_sizes - 1)) / len(some.sizes) ** 2
        candidates = min(shared_tokens, 1)
        measured = candidates * eps**_SIGNATURE_POWER
        unskipped = 1.0  # The share of the candidates that the search does not skip.
        if candidates > 0 and eps < _WIDE_RADIUS:
            # Where the candidates are neighbours, they are soon in one cluster and then skipped.
            p, q = sample_pairs(space.n, _COST_SAMPLE)
            neighbors = float(np.mean(space.measure(p, q, eps) <= eps))
            unskipped = max(0, 1 - neighbors / candidates)
        screening = _SCREEN_A_POSTING * shared_tokens
        measuring = measured * (_MEASURE_A_PAIR + _MEASURE_AN_ENTRY * length)
        return _INDEX_AN_ENTRY * space.n * length + pairs * unskipped * (screening + measuring)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return _PrefixSearch(_sets_in(space), need, run)


def _sets_in(space: Space) -> SetSpace:
    sets = space.view(SetSpace)
    assert sets is not None
    return sets


class _SelfJoin(NamedTuple):
    """What the calls of one pass over all pairs share, so that none meets a whole cluster anew."""

    joined: Joined
    query: PrefixQuery
    components: CachedLabels[Rows]


class _PrefixSearch(Search):
    """Signs the sets, builds their posting lists on first use, and passes queries to `probe`.

    A hierarchy takes one of three routes:

    - Where few neighbours tie, it lists them, through `nearest` and `within`.
    - Where many tie, it calls `kth_distances` and `skeleton`, which leave the ties out.
    - If `skeleton` declines, as when the tied edges are needed, the hierarchy runs Borůvka's rounds
      itself, and calls `minimum_edges` for each.
    """

    threads = True  # Several threads may search at once.
    space: SetSpace

    def __init__(self, space: SetSpace, need: Need, run: Run) -> None:
        super().__init__(space)
        sets = space.sets
        self._need = need
        self._all_rows = np.arange(space.n)
        self._self_join: _SelfJoin | None = None  # That of the latest pass.
        self._signatures = np.zeros((space.n, signature_words(sets)), np.uint64)
        self._folded = np.empty(space.n, np.uint64)  # Each signature, folded into one word.
        self._idle: list[Workspace] = []  # The workspaces that no thread is using.
        keys = np.empty(space.n, np.intp)

        def prepare(rows: slice) -> None:
            sign(sets, rows.start, self._signatures[rows], self._folded[rows])
            # The keys sort by descending size, and then by rarest token. Sets with the same one
            # thus come together, and find the same rows in the cache.
            rarest = sets.tokens[sets.starts[1:][rows] - 1]
            keys[rows] = -sets.sizes[rows] * space.n_tokens - rarest

        run.map(prepare, row_batches(np.diff(sets.starts)))
        self._largest_first = np.argsort(keys)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self._search(rows, self._balls(eps))

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        return self._search(rows, self._balls(eps, k))

    def any_nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        """As `nearest`, but rows that only tie with the k-th may be left out."""
        return self._search(rows, self._balls(eps, k)._replace(gap=self._gap))

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """One thread's share of a self-join. `joined` gives rows' components, to skip pairs.

        The rows that ask are those at these `positions` of `_largest_first`.
        """
        # The state is made anew only when another pass begins, with another `joined` or radius.
        join = self._self_join
        if join is None or join.joined != joined or join.query.eps != min(eps, 1):
            join = self._self_join = self._start_self_join(float(min(eps, 1)), joined)
        return self._join(self._largest_first[positions], join)

    def _start_self_join(self, eps: float, joined: Joined) -> _SelfJoin:
        jumps = np.zeros(len(self._postings_for_larger.rows), np.intp)
        position_of_row = ranks(self._largest_first)
        query = PrefixQuery(SELF_JOIN, eps, jumps=jumps, positions=position_of_row)
        rows = self._all_rows
        components = CachedLabels(rows, lambda: joined(rows), cost=self.n // _ROWS_PER_MEASURE)
        return _SelfJoin(joined, query, components)

    @property
    def finds_minimum_edges(self) -> bool:  # type: ignore[override]
        """Whether a hierarchy may call `minimum_edges`."""
        return self._has_many_ties

    @functools.cached_property
    def _has_many_ties(self) -> bool:
        """Whether many neighbours tie, as among sets with a large common part.

        Only then are Borůvka's rounds quicker than listing each row's nearest neighbours.
        """
        eps, k = self._need
        if not k or self.n < _MANY_TIES:
            return False
        listed = 0
        for pairs in self.nearest(sample(self.n, _TIE_SAMPLE), max(k, 2), eps):
            listed += pairs.size
            if listed > _TIE_SAMPLE * (k + _MANY_TIES):
                return True
        return False

    def kth_distances(self, k: int, eps: float, run: Run) -> Floats | None:
        """Each row's k-th distance without listing ties, or None if `nearest` does as well."""
        if not self._has_many_ties:
            return None
        lists = run.stream(lambda rows: self.any_nearest(rows, k, eps), self._all_rows, True)
        return kth_distances(lists, k, self.n)

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm: the lightest edges from these rows to other trees."""
        return map(forest.best_edges, self._edges(rows, forest, self._need.eps, 0.0, run))

    def skeleton(self, core: Floats, eps: float, ties: bool, run: Run) -> Iterator[Pairs] | None:
        """Edges that contain a minimum spanning forest, or None to let the caller find them."""
        if ties or eps >= 1 or not self._has_many_ties:
            return None
        return self._boruvka_without_ties(core, eps, run)

    def extended(self, space: Space) -> Search:
        """A copy in which the space's new rows can be queries. They find only the old rows."""
        sets = _sets_in(space)
        added = np.zeros((sets.n - self.n, self._signatures.shape[1]), np.uint64)
        sign(sets.sets, self.n, added, np.empty(len(added), np.uint64))
        search = self.over(sets)
        search._postings = self._postings  # They are built here once, and not in each copy.
        search._signatures = np.vstack([self._signatures[: self.n], added])
        search._idle = []  # New sets may have new tokens.
        vars(search).pop("_gap", None)  # A new set may be the largest.
        return search

    @functools.cached_property
    def _postings(self) -> Postings:
        """The postings for queries of any size."""
        return self._postings_for(max(0, 1 - self._need.eps))

    @functools.cached_property
    def _postings_for_larger(self) -> Postings:
        """The postings for queries that are no smaller than the sets that they find.

        A set must share more of itself with a larger one, so a shorter prefix is enough. For the
        similarity t, the overlap is at least t / (1 + t) of both sizes' sum, and so at least
        2t / (1 + t) of the smaller size.
        """
        t = max(0, 1 - self._need.eps)
        return self._postings_for(2 * t / (1 + t))

    def _postings_for(self, share: float) -> Postings:
        """The postings that find a set if at least this share of it lies in the query."""
        return build_postings(self.space, share, self._largest_first[::-1], self._folded)

    @functools.cached_property
    def _gap(self) -> float:
        """A step so small that taking it off a distance passes no other distance.

        A distance is a fraction whose denominator, the union's size, is at most u = twice the
        largest size. Two different such fractions are at least 1 / u**2 apart. This is half that.
        """
        return 0.5 / (2.0 * float(self.space.sets.sizes.max())) ** 2

    def _balls(self, eps: float, k: int = 0) -> PrefixQuery:
        return PrefixQuery(BALLS, float(min(eps, 1)), k=int(k) if k < self.n else 0)

    def _boruvka_without_ties(self, core: Floats, eps: float, run: Run) -> Iterator[Pairs]:
        """A minimum spanning forest by Borůvka's rounds, without the edges that only tie.

        Listing those could take an edge for each pair of rows from two clusters.
        """
        trees = DisjointSets(self.n)
        everyone = np.ones(self.n, bool)
        rows = components = self._all_rows
        while len(rows):
            forest = Forest(components, core, np.full(self.n, np.inf))
            edges = Pairs.concatenate(self._edges(rows, forest, eps, self._gap, run))
            edges = forest.best_edges(edges)
            yield edges
            trees.link(edges.p, edges.q, everyone)
            components = trees.roots(self._all_rows)
            # A tree that found no edge is complete, and the largest is found by the others.
            is_growing = np.zeros(self.n, bool)
            is_growing[components[edges.p]] = True
            is_growing[np.bincount(components).argmax()] = False
            rows = np.flatnonzero(is_growing[components])

    def _edges(
        self, rows: Rows, forest: Forest, eps: float, gap: float, run: Run
    ) -> Iterator[Pairs]:
        """Edges from these rows to other trees, among them each tree's minimum outgoing edge."""
        query = self._balls(eps, 1)._replace(
            kind=EDGES,
            components=forest.components,
            jumps=np.zeros(len(self._postings.rows), np.intp),
            gap=gap,
            core=np.ascontiguousarray(forest.core),
            bounds=forest.bounds,
        )
        return run.stream(lambda some: self._search(some, query), rows, threads=True)

    def _search(self, rows: Rows, query: PrefixQuery) -> Iterator[Pairs]:
        rows = np.array(rows, np.intp)  # With one array type, the kernel compiles once.
        while len(rows):
            done, pairs, _ = self._probe(rows, query, self._postings)
            yield pairs
            rows = rows[done:]

    def _join(self, rows: Rows, join: _SelfJoin) -> Iterator[Pairs]:
        """As `_search`, but the components are looked up again as the work goes on."""
        while len(rows):
            query = join.query._replace(components=join.components.get())
            done, pairs, measured = self._probe(rows, query, self._postings_for_larger)
            join.components.charge(measured + pairs.size)
            yield pairs
            rows = rows[done:]

    def _probe(self, rows: Rows, query: PrefixQuery, postings: Postings) -> tuple[int, Pairs, int]:
        """One call of the kernel: how many rows it did, their pairs, and how many it measured."""
        out = self._workspace()
        index = Indexed(self.space.sets, self._signatures, postings)
        done, count, measured = probe(rows, query, index, np.empty(query.k), out)
        self.space.calls.value += measured
        pairs = Pairs(
            out.asking[:count].copy(), out.found[:count].copy(), out.distances[:count].copy()
        )
        if out.stamp[0] < 2**30:  # Past that, the next call's stamps could overflow.
            self._idle.append(out)
        return done, pairs, measured

    def _workspace(self) -> Workspace:
        """An idle workspace, or else a new one. So there is at most one for each thread."""
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        # Fewer pairs at a time let later ones gain from what the earlier ones have joined.
        return Workspace.of(self.n, self.space.n_tokens, pairs=min(BLOCK // 4, max(self.n, 1000)))
