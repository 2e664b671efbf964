"""The compiled search of the index "prefix", which finds the sets within a Jaccard distance.

It is the prefix filter (Chaudhuri, Ganti and Kaushik 2006), with the length and position filters of
PPJoin (Xiao, Wang, Lin and Yu 2008). A *token* is the number of an element, and the *overlap* of
two sets is the size of their intersection.

Take a set's tokens from the rarest on. The *suffix* at a token is that token and all commoner ones.
Two sets have nothing in common before their first shared token, so the suffix of each, from there
on, must hold all the overlap that the radius asks for. Only the first few tokens, a set's *prefix*,
have so large a suffix. Each token has a posting list of the sets with that token in their prefix,
and a query reads only the lists of its own prefix.

Each set also has a *signature*, in which each element flips one hashed bit. Two sets differ in at
least as many elements as their signatures differ in bits, which rules out most candidates before
their overlap is counted. A *component* is a group of rows that the caller has linked already.

One kernel, `_probe`, answers every kind of `_Query`: balls, nearest neighbours, all pairs (a
*self-join*), and the edges of a round of Borůvka's algorithm. Importing this file imports numba.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import (
    BLOCK,
    Array,
    Floats,
    Rows,
    low_half,
    offsets,
    pack,
    ranges,
    ranks,
    sample,
)
from gdbscan.domains.sets.multisets import MARGIN, Multisets, SetSpace
from gdbscan.domains.vectors.csr import row_batches
from gdbscan.domains.vectors.lanes import replace_largest
from gdbscan.engine.union_find import CachedLabels, DisjointSets
from gdbscan.pairs import Pairs, kth_distances
from gdbscan.protocols.indexes import Forest, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import sorting
from gdbscan.runtime.jit import borrowing, kernel, popcount, trailing_zeros
from gdbscan.runtime.run import Run, current_run

_WORD = 64  # The bits in a machine word.
_MAX_WORK = 1 << 24  # `_probe` returns after about this many steps, so that Ctrl-C is heard.
_STEPS_PER_TOKEN = 10  # Finding the postings of one token counts as this many steps.
_OCCURRENCES = 32  # A signature records at most this many occurrences of one token.
_BITS_PER_TOKEN = 4  # With this many bits of a signature for each token, few differences cancel.
_FEWEST_WORDS, _MOST_WORDS = 2, 64  # These limit the size of a signature.
_TIE_SAMPLE = 64  # The nearest neighbours of this many rows show whether ties abound.
_MANY_TIES = 200  # Ties abound if those rows average this many neighbours beyond their k nearest.


class _Postings(NamedTuple):
    """The rows with a token in their prefix: `rows[starts[token] : starts[token + 1]]`.

    Each list is in order of size. The other arrays hold what `_screen` needs for each posting, so
    that it reads memory in sequence.
    """

    starts: Rows
    rows: Rows
    sizes: Floats
    suffix_sizes: Floats
    """The size of the set without the tokens that are rarer than this one."""
    folded: Array
    """The set's signature, folded into one word by XOR."""


class _Indexed(NamedTuple):
    """What `_probe` searches."""

    sets: Multisets
    signatures: Array
    """A row of words for each set."""
    postings: _Postings


class _Query(NamedTuple):
    """What `_probe` looks for. An empty array stands for a field that is not given.

    - With the defaults, it finds each row's whole ball.
    - With `k`, it finds each row's nearest neighbours.
    - With `positions` and `jumps`, it does a self-join.
    - With `core`, `bounds`, `jumps` and k = 1, it finds edges for a round of Borůvka's algorithm.

    The kernel writes to `jumps` and `bounds`, which all threads share.
    """

    eps: float
    components: Rows
    """Rows with equal labels are joined already. With `positions` or `core`, they are skipped."""
    jumps: Rows = np.empty(0, np.intp)
    """For skipping, by posting: where a run of joined rows ends if that is known, or else 0."""
    k: int = 0
    """If above 0, a row's radius shrinks to its k-th least distance so far."""
    gap: float = 0.0
    """The radius shrinks this much further, which leaves out the rows that only tie."""
    positions: Rows = np.empty(0, np.intp)
    """If given, each row's position by descending size. Only the earlier row finds a pair."""
    core: Floats = np.empty(0)
    """If given, each row's core distance. Mutual reachability then replaces the distance."""
    bounds: Floats = np.empty(0)
    """With `core`, by component: its least outgoing edge so far, which limits its rows' radius."""


class _Workspace(NamedTuple):
    """The arrays that `_probe` writes. Later calls use them again, with no need to clear them."""

    stamp: Rows
    """One number, which each query raises by 1."""
    seen_by: Array
    """For each row, the stamp of the last query that met it."""
    query_counts: Array
    """For each token, its count in the current query. It starts and ends as zeros."""
    found: Rows
    distances: Floats
    asking: Rows
    """Pair i is the query `asking[i]` and the row `found[i]`, at `distances[i]`."""


class _SelfJoin(NamedTuple):
    """What the calls of one pass over all pairs share, so that none meets a whole cluster anew."""

    joined: Joined
    query: _Query
    components: CachedLabels[Rows]


class PrefixSearch(Search):
    """Signs the sets, builds their posting lists on first use, and passes queries to `_probe`."""

    threads = True  # Several threads may search at once.
    space: SetSpace

    def __init__(self, space: SetSpace, need: Need, run: Run) -> None:
        super().__init__(space)
        sets = space.sets
        self._need = need
        self._similarity = max(0, 1 - need.eps)
        self._all_rows = np.arange(space.n)
        self._self_join: _SelfJoin | None = None
        wanted_bits = _BITS_PER_TOKEN * len(sets.tokens) // max(space.n, 1)
        words = np.clip(-(-wanted_bits // _WORD), _FEWEST_WORDS, _MOST_WORDS)
        self._signatures = np.zeros((space.n, words), np.uint64)
        self._folded = np.empty(space.n, np.uint64)
        self._idle: list[_Workspace] = []  # The workspaces that no thread is using.
        keys = np.empty(space.n, np.intp)

        def prepare(rows: slice) -> None:
            _sign(sets, rows.start, self._signatures[rows], self._folded[rows])
            # Sets with the same rarest token come together, and find the same rows in the cache.
            rarest = sets.tokens[sets.starts[1:][rows] - 1]
            keys[rows] = -sets.sizes[rows] * space.n_tokens - rarest

        run.map(prepare, row_batches(np.diff(sets.starts)))
        self._largest_first = np.argsort(keys)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self._search(rows, self._query(eps))

    def nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        return self._search(rows, self._query(eps, k))

    def any_nearest(self, rows: Rows, k: int, eps: float) -> Iterator[Pairs]:
        """As `nearest`, but rows that only tie with the k-th may be left out."""
        return self._search(rows, self._query(eps, k)._replace(gap=self._gap))

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """One thread's share of a self-join. `joined` gives rows' components, to skip pairs."""
        # The state is made anew only when another pass begins, with another `joined` or radius.
        join = self._self_join
        if join is None or join.joined != joined or join.query.eps != min(eps, 1):
            jumps = np.zeros(len(self._postings_for_larger.rows), np.intp)
            query = self._query(eps)._replace(jumps=jumps, positions=ranks(self._largest_first))
            rows = self._all_rows
            components = CachedLabels(rows, lambda: joined(rows), cost=self.n // 4)
            join = self._self_join = _SelfJoin(joined, query, components)
        return self._search(self._largest_first[positions], join.query, join.components)

    @functools.cached_property
    def finds_minimum_edges(self) -> bool:  # type: ignore[override]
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
        if not self.finds_minimum_edges:
            return None
        lists = run.stream(lambda rows: self.any_nearest(rows, k, eps), self._all_rows, True)
        return kth_distances(lists, k, self.n)

    def minimum_edges(self, rows: Rows, forest: Forest, run: Run) -> Iterator[Pairs]:
        """One round of Borůvka's algorithm: the lightest edges from these rows to other trees."""
        return map(forest.best_edges, self._edges(rows, forest, self._need.eps, 0.0, run))

    def skeleton(self, core: Floats, eps: float, ties: bool, run: Run) -> Iterator[Pairs] | None:
        """Edges that contain a minimum spanning forest, or None to let the caller find them."""
        if ties or eps >= 1 or not self.finds_minimum_edges:
            return None
        return self._boruvka_without_ties(core, eps, run)

    def extended(self, space: Space) -> Search:
        """A copy in which the space's new rows can be queries. They find only the old rows."""
        sets = space.view(SetSpace)
        assert sets is not None
        added = np.zeros((sets.n - self.n, self._signatures.shape[1]), np.uint64)
        _sign(sets.sets, self.n, added, np.empty(len(added), np.uint64))
        search = self.over(sets)
        search._postings = self._postings  # They are built here once, and not in each copy.
        search._signatures = np.vstack([self._signatures[: self.n], added])
        search._idle = []  # New sets may have new tokens.
        vars(search).pop("_gap", None)  # A new set may be the largest.
        return search

    @functools.cached_property
    def _postings(self) -> _Postings:
        """The postings for queries of any size."""
        return self._index_prefixes(self._similarity)

    @functools.cached_property
    def _postings_for_larger(self) -> _Postings:
        """The postings for queries that are no smaller than the sets that they find.

        A set must share more of itself with a larger one, so a shorter prefix is enough. For the
        similarity t, the overlap is at least t / (1 + t) of both sizes' sum, and so at least
        2t / (1 + t) of the smaller size.
        """
        return self._index_prefixes(2 * self._similarity / (1 + self._similarity))

    def _index_prefixes(self, share: float) -> _Postings:
        """The postings that find a set if this share of it lies in the query."""
        run, all_sets = current_run(), self.space.sets
        batches = row_batches(np.diff(all_sets.starts))
        lengths = np.empty(self.n, np.intp)

        def prefixes(batch: slice) -> tuple[Array, Rows]:
            """The token and suffix size of each posting of these rows. It fills in `lengths`."""
            sets = all_sets.sliced(batch)
            entries, suffix_sizes = sets.prefix_entries(share)
            lengths[batch] = np.diff(entries.searchsorted(sets.starts))
            return sets.tokens[entries], suffix_sizes

        found = run.map(prefixes, batches)
        # Postings are numbered row by row, from the smallest set on. A sort of keys that have the
        # token above that number then makes the lists, each in order of size.
        smallest_first = self._largest_first[::-1]
        numbers = offsets(lengths[smallest_first])
        first_number = np.empty(self.n, np.intp)
        first_number[smallest_first] = numbers[:-1]
        count = numbers[-1]
        keys, rows, suffix_sizes = (np.empty(count, np.intp) for _ in range(3))

        def fill_keys(i: int) -> None:
            batch, (tokens, sizes) = batches[i], found[i]
            at = ranges(first_number[batch], lengths[batch])
            keys[at] = pack(tokens.astype(np.intp), at)
            rows[at] = np.repeat(np.arange(batch.start, batch.stop), lengths[batch])
            suffix_sizes[at] = sizes

        run.map(fill_keys, range(len(batches)))
        sorting.sort(keys, run)
        starts = keys.searchsorted(np.arange(self.space.n_tokens + 1) << 32)
        # `keys` is reused as `postings.rows`: `fill` overwrites each key with its row.
        postings = _Postings(starts, keys, np.empty(count), np.empty(count), np.empty(count, "u8"))

        def fill(part: slice) -> None:
            at = low_half(keys[part])
            postings.rows[part] = owners = rows[at]
            postings.sizes[part] = all_sets.sizes[owners]
            postings.suffix_sizes[part] = suffix_sizes[at]
            postings.folded[part] = self._folded[owners]

        run.map_slices(fill, count)
        return postings

    @functools.cached_property
    def _gap(self) -> float:
        """A step so small that taking it off a distance passes no other distance.

        A distance is a fraction whose denominator, the union's size, is at most u = twice the
        largest size. Two different such fractions are at least 1 / u**2 apart. This is half that.
        """
        return 0.5 / (2.0 * float(self.space.sets.sizes.max())) ** 2

    def _query(self, eps: float, k: int = 0) -> _Query:
        return _Query(float(min(eps, 1)), self._all_rows, k=int(k) if k < self.n else 0)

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
        query = self._query(eps, 1)._replace(
            components=forest.components,
            jumps=np.zeros(len(self._postings.rows), np.intp),
            gap=gap,
            core=np.ascontiguousarray(forest.core),
            bounds=forest.bounds,
        )
        return run.stream(lambda some: self._search(some, query), rows, threads=True)

    def _search(
        self, rows: Rows, query: _Query, components: CachedLabels[Rows] | None = None
    ) -> Iterator[Pairs]:
        """Call `_probe` until all of these rows are done. A self-join passes its `components`."""
        space = self.space
        postings = self._postings if components is None else self._postings_for_larger
        rows = np.array(rows, np.intp)  # With one array type, the kernel compiles once.
        while len(rows):
            if components is not None:
                query = query._replace(components=components.get())
            out = self._workspace()
            heap = np.empty((1, query.k))
            index = _Indexed(space.sets, self._signatures, postings)
            done, count, measured = _probe(rows, query, index, heap, out)
            space.calls.value += measured
            if components is not None:
                components.charge(measured + count)
            asking, found = out.asking[:count].copy(), out.found[:count].copy()
            pairs = Pairs(asking, found, out.distances[:count].copy())
            if out.stamp[0] < 2**30:  # Past that, the next call's stamps could overflow.
                self._idle.append(out)
            yield pairs
            rows = rows[done:]

    def _workspace(self) -> _Workspace:
        """An idle workspace, or else a new one. So there is at most one for each thread."""
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        # Fewer pairs at a time let later ones gain from what the earlier ones have joined. There is
        # space for n more, since the last row of a call may have all rows as its neighbours.
        pairs = min(BLOCK // 4, max(self.n, 1000))
        return _Workspace(
            stamp=np.zeros(1, np.intp),
            seen_by=np.zeros(self.n, np.int32),
            query_counts=np.zeros(self.space.n_tokens, np.int32),
            found=np.empty(pairs + self.n, np.intp),
            distances=np.empty(pairs + self.n),
            asking=np.empty(pairs + self.n, np.intp),
        )


@kernel
@borrowing
def _sign(sets: Multisets, first: int, signatures: Array, folded: Array) -> None:
    """Fill in the `signatures` of the rows from `first` on, and the same `folded` into one word.

    Each occurrence of a token counts as an element. It flips one bit, by multiplicative hashing.
    """
    bits = np.uint64(_WORD * signatures.shape[1])
    for row in range(len(signatures)):
        folded[row] = 0
        for at in range(sets.starts[first + row], sets.starts[first + row + 1]):
            for occurrence in range(min(sets.counts[at], _OCCURRENCES)):
                element = np.uint64(sets.tokens[at] + 1_000_003 * occurrence)
                hashed = element * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
                bit = hashed * bits >> np.uint64(32)
                flip = np.uint64(1) << bit % np.uint64(_WORD)
                signatures[row, bit // np.uint64(_WORD)] ^= flip
                folded[row] ^= flip


@kernel
@borrowing
def _probe(
    rows: Rows, query: _Query, index: _Indexed, heap: Floats, out: _Workspace
) -> tuple[int, int, int]:
    """Search around `rows` while `out` has space. Returns the rows done, pairs found and measured.

    `heap[0]` is scratch space for a row's `query.k` least distances.
    """
    starts, tokens, counts, _ = index.sets
    n = len(out.seen_by)
    done = count = measured = work = 0
    while done < len(rows) and count + n <= len(out.found) and work < _MAX_WORK:
        p = rows[done]
        out.stamp[0] += 1
        for at in range(query.k):
            heap[0, at] = np.inf
        for at in range(starts[p], starts[p + 1]):
            out.query_counts[tokens[at]] = counts[at]
        end, radius, overlaps, steps = _search_prefix(p, query, index, heap, out, count)
        for at in range(starts[p], starts[p + 1]):
            out.query_counts[tokens[at]] = 0

        if radius >= 1:  # Sets with no shared token are within it too, but no list leads to them.
            end = _add_disjoint(p, query, out, end)
            work += n
        count = _keep_within(p, heap[0, 0] if query.k else np.inf, out, count, end)
        measured += overlaps
        work += steps + _STEPS_PER_TOKEN * (starts[p + 1] - starts[p])
        done += 1
    return done, count, measured


@borrowing
def _search_prefix(
    p: int, query: _Query, index: _Indexed, heap: Floats, out: _Workspace, end: int
) -> tuple[int, float, int, int]:
    """Read the posting lists of p's prefix, and write the near rows to `out` from `end` on.

    Returns their new end, the radius by then, the overlaps counted and the steps taken.
    """
    sets, signatures, postings = index
    is_self_join, wants_edges = len(query.positions) > 0, len(query.core) > 0
    # The component -1 means that no rows are skipped as joined.
    component = query.components[p] if is_self_join or wants_edges else -1
    radius = min(query.eps, query.bounds[component] - query.gap) if wants_edges else query.eps
    # No mutual reachability is below p's core distance, so a smaller radius ends the search.
    least_distance = query.core[p] if wants_edges else 0.0
    size = suffix_size = sets.sizes[p]
    folded = np.uint64(0)
    for word in range(signatures.shape[1]):
        folded ^= signatures[p, word]

    measured = steps = 0
    at = sets.starts[p + 1] - 1  # The rarest token comes first.
    while at >= sets.starts[p] and radius >= least_distance:
        similarity, share = _required(radius)
        if suffix_size < similarity * size:
            break
        # The overlap, at most `suffix_size`, must reach `share * (size + the other's size)`.
        largest = min(suffix_size / share - size, size if is_self_join else np.inf)
        low, high = _postings_of_sizes(postings, sets.tokens[at], similarity * size, largest)
        # The postings are screened 64 at a time. Those that pass are tested by their whole
        # signatures, and only then measured.
        while low < high and radius >= least_distance:
            if component >= 0:
                low = _skip_joined(postings, low, high, query.components, component, query.jumps)
            length = max(min(high - low, _WORD), 0)
            passed = _screen(postings, low, length, size, share, folded)
            radius_before = radius
            while passed:
                q = postings.rows[low + trailing_zeros(passed)]
                passed &= passed - np.uint64(1)
                if out.seen_by[q] == out.stamp[0] or _is_skipped(p, q, query):
                    continue
                out.seen_by[q] = out.stamp[0]
                if _differing_bits(signatures, p, q) > (1 - 2 * share) * (size + sets.sizes[q]):
                    continue
                distance = _distance(out.query_counts, size, sets, q)
                measured += 1
                steps += sets.starts[q + 1] - sets.starts[q]
                if wants_edges:
                    distance = max(distance, max(least_distance, query.core[q]))
                if distance <= radius:
                    out.found[end] = q
                    out.distances[end] = distance
                    end += 1
                    radius = _shrunk(radius, distance, component, query, heap)
            low += _WORD
            steps += _WORD
            if radius < radius_before:  # The larger sets may no longer fit.
                similarity, share = _required(radius)
                high = _first_above(postings.sizes, low, high, suffix_size / share - size)
        suffix_size -= sets.counts[at]
        at -= 1
    return end, radius, measured, steps


@borrowing
def _required(radius: float) -> tuple[float, float]:
    """The similarity that a radius asks for, and the overlap as a `share` of both sizes' sum.

    Two sets with that overlap differ in at most `1 - 2 * share` times that sum.
    """
    similarity = max(1 - radius - MARGIN, 0.0)
    return similarity, similarity / (1 + similarity)


@borrowing
def _shrunk(radius: float, distance: float, component: int, query: _Query, heap: Floats) -> float:
    """Record that a row was found at this distance, and return the radius for the rest."""
    if len(query.core):
        query.bounds[component] = min(query.bounds[component], distance)
    if not query.k:
        return radius
    replace_largest(heap, np.intp(0), distance)  # type: ignore[arg-type]
    return float(min(radius, heap[0, 0] - query.gap))


@borrowing
def _add_disjoint(p: int, query: _Query, out: _Workspace, end: int) -> int:
    """Add the rows that p has not met, which share nothing with it and so are at the distance 1."""
    for q in range(len(out.seen_by)):
        if out.seen_by[q] != out.stamp[0] and not _is_skipped(p, q, query):
            out.found[end] = q
            out.distances[end] = 1.0
            end += 1
    return end


@borrowing
def _postings_of_sizes(
    postings: _Postings, token: int, smallest: float, largest: float
) -> tuple[int, int]:
    """Where the token's rows of these sizes start and end."""
    if token + 1 >= len(postings.starts):  # Only new objects have this token.
        return 0, 0
    low, high = postings.starts[token], postings.starts[token + 1]
    low = _first_above(postings.sizes, low, high, np.ceil(smallest) - 1)
    return low, _first_above(postings.sizes, low, high, largest)


@borrowing
def _first_above(ordered: Floats, low: int, high: int, value: float) -> int:
    """The first position in `low:high` whose item is above the value, or else `high`."""
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if ordered[middle] > value else (middle + 1, high)
    return low


@borrowing
def _skip_joined(
    postings: _Postings, start: int, end: int, components: Rows, component: int, jumps: Rows
) -> int:
    """The first posting outside this component. Rows stay joined, so `jumps[start]` records it."""
    at = start
    while at < end and components[postings.rows[at]] == component:
        at = max(at + 1, jumps[at])
    if at > start:
        jumps[start] = at
    return at


@borrowing
def _screen(
    postings: _Postings, start: int, length: int, size: int, share: float, folded: np.uint64
) -> np.uint64:
    """A bit for each posting whose suffix size and folded signature pass. The loop vectorizes."""
    sizes, suffix_sizes, words = postings.sizes, postings.suffix_sizes, postings.folded
    passed = np.uint64(0)
    for j in range(np.uint64(length)):
        at = np.uint64(start) + j
        total = size + sizes[at]
        is_alike = popcount(words[at] ^ folded) <= (1 - 2 * share) * total
        passed |= np.uint64(is_alike & (suffix_sizes[at] >= share * total)) << j
    return passed


@borrowing
def _is_skipped(p: int, q: int, query: _Query) -> bool:
    """Whether the query leaves this pair out: it is joined already, or is q's to report."""
    if len(query.positions) and query.positions[p] >= query.positions[q]:
        return True
    skips_joined = len(query.positions) > 0 or len(query.core) > 0
    return skips_joined and bool(query.components[p] == query.components[q])


@borrowing
def _differing_bits(signatures: Array, p: int, q: int) -> int:
    differing = 0
    for word in range(signatures.shape[1]):
        differing += popcount(signatures[p, word] ^ signatures[q, word])
    return differing


@borrowing
def _distance(query_counts: Array, size: int, sets: Multisets, q: int) -> float:
    """The Jaccard distance of the set q from the query, which has this size."""
    overlap = 0
    for at in range(np.uint64(sets.starts[q]), np.uint64(sets.starts[q + 1])):
        overlap += min(query_counts[np.uint32(sets.tokens[at])], sets.counts[at])
    union = size + sets.sizes[q] - overlap
    return float((union - overlap) / union)


@borrowing
def _keep_within(p: int, radius: float, out: _Workspace, first: int, last: int) -> int:
    """Drop what p found before its radius shrank past it, and return the new end."""
    end = first
    for at in range(first, last):
        distance = out.distances[at]
        out.asking[end] = p
        out.found[end] = out.found[at]
        out.distances[end] = distance
        end += distance <= radius
    return end
