"""The index "masks", for Hamming's distance on hashes, rows of categories and barcodes.

The positions of a row are split into groups, and a *mask* hides k of the groups. Since k mismatches
touch at most k groups, two rows within k are equal under at least one mask. This is the pigeonhole
scheme of Manku, Jain and Das Sarma (2007).

For example, take k = 1 and two groups, the even and the odd positions. "ACGT" and "ACCT" differ
under the mask that shows "A.G." and "A.C.", but both are ".C.T" under the other.

For each mask, the rows are sorted into buckets by the hash of what it shows. A row is compared with
those in its own buckets, a machine word at a time. More groups mean more masks, but each mask then
shows more of a row, and so fewer rows are equal by chance. For a wide radius one mask hides all,
which makes the search a scan.

The rows come from the space's `HammingView`, as 64-bit words with `view.bits` bits for each
position. `shrinking` turns the one kernel, `_scan`, into balls and nearest neighbours.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, sample_pairs
from gdbscan.indexes.shrinking import Scan, ShrinkingSearch, finish_query, offer, start_query
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.protocols.views import HammingView
from gdbscan.runtime import rates
from gdbscan.runtime.jit import borrowing, kernel, popcount, trailing_zeros
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run

COMPARE_A_WORD = Tunable(20 * rates.SIMD_LANE)
"""Seconds for one word of one candidate. The slower that is, the more masks pay."""

_WORD_BITS = 64
_CHUNK = 64  # A scan takes so many rows at a time, with a bit of one word for each.
_MAX_MASKS = 40  # Each takes a copy of the words, and up to 8 more bytes for each row.
_MAX_SHOWN_GROUPS = 8  # With more groups than this, a mask shows hardly more of a row.
_MAX_WORK = 1 << 26  # A kernel returns after so many words, so that Ctrl-C is heard.
_WORK_PER_PAIR = 20  # Reporting a pair takes about as long as comparing so many words.
_SAMPLED_WORDS = 512  # About so many words of random pairs show how often a position is equal.
_SORT_AND_LOOK_UP = 2 * rates.RANDOM_ACCESS  # Seconds for one row under one mask.
_HASH_AND_COPY = 3 * rates.OPERATION  # Seconds for one word of that row.
_BUCKET_SLOWDOWN = 4  # A comparison in a short bucket takes this many times one in a long scan.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, for Fibonacci hashing.
_HALF = np.uint64(32)


class Masks(Index):
    """Compares the rows that are equal outside some k groups of positions."""

    compiled = True  # It needs numba.
    building = 0.02  # Building the index takes this share of the estimated time.

    def refusal(self, space: Space, need: Need) -> str | None:
        if space.view(HammingView) is None:
            return "it needs strings, hashes or rows of small integers under 'hamming'"
        return None

    def cost(self, space: Space, need: Need) -> float:
        plan = _best_plan(space, need)
        # Nearest neighbours meet each pair from both ends, and again in Borůvka's rounds.
        return rates.SETUP / 4 + plan.seconds * (4 if need.k else 1)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return _MaskSearch(space, need, run)


class _Plan(NamedTuple):
    """A set of masks, and the expected time of a search with them."""

    seconds: float
    masks: Array
    """For each mask and word, the bits that it shows."""
    share: float
    """The share of all pairs that are equal under a typical mask."""


def _best_plan(space: Space, need: Need) -> _Plan:
    """The masks with which a search is expected to be quickest."""
    view = space.view(HammingView)
    assert view is not None
    n, width = view.words.shape
    all_pairs = n**2 / 2 * width * COMPARE_A_WORD()
    # The plan to beat is a scan: one mask that shows nothing.
    best = _Plan(all_pairs, np.zeros((1, width), np.uint64), 1.0)
    k = view.max_mismatches(need.eps)
    seconds_per_mask = n * (_SORT_AND_LOOK_UP + width * _HASH_AND_COPY)
    if k >= _MAX_MASKS or (k + 1) * seconds_per_mask >= all_pairs:
        return best

    p, q = sample_pairs(n, _SAMPLED_WORDS // width + 64)
    differences = view.words[p] ^ view.words[q]
    shifts = np.arange(0, _WORD_BITS, view.bits, dtype=np.uint64)
    fields = np.uint64(2**view.bits - 1) << shifts  # The bits of each position in a word.
    # The information of a position is minus the logarithm of its chance to be equal in two rows.
    equal = np.count_nonzero((differences[:, :, None] & fields) == 0, axis=0).ravel()
    information = -np.log((equal + 1) / (len(p) + 1))

    most_shown = _MAX_SHOWN_GROUPS if k else 1  # With k = 0, one mask shows everything.
    for groups in range(k + 1, k + most_shown + 1):
        count = math.comb(groups, k)
        if count > _MAX_MASKS or count * seconds_per_mask >= best.seconds:
            break
        masks = _masks(information, fields, groups, k)
        # A mask shows (groups - k) / groups of the information, which gives `by_chance`. Positions
        # that depend on each other are equal more often, so the sample's share counts if larger.
        by_chance = math.exp(-information.sum() * (groups - k) / groups)
        in_sample = 1 - float((differences[:, None] & masks).any(axis=2).mean())
        share = max(by_chance, in_sample)
        seconds = count * (seconds_per_mask + _BUCKET_SLOWDOWN * share * all_pairs)
        if seconds < best.seconds:
            best = _Plan(seconds, masks, share)
    return best


def _masks(information: Floats, fields: Array, groups: int, k: int) -> Array:
    """Every mask that hides k of so many groups, as a row of words.

    The positions join the groups in turn, by falling `information`, so that all get a fair share.
    """
    positions = np.argsort(-information, kind="stable")
    is_member = np.zeros((groups, len(positions)), np.uint64)
    is_member[np.arange(len(positions)) % groups, positions] = 1
    # Positions have disjoint bits, so these sums are unions: first by group, then by mask.
    group_bits = is_member.reshape(groups, -1, len(fields)) @ fields
    shown_groups = list(itertools.combinations(range(groups), groups - k))
    return np.asarray(group_bits[shown_groups].sum(axis=1))


class _Tables(NamedTuple):
    """For each mask, the rows in the order of their buckets."""

    masks: Array
    words: Array
    """`words[mask, word, place]` is that word of the row at this place."""
    rows: Array
    """`rows[mask, place]` is the row at this place."""
    starts: Array
    """`starts[mask, bucket]` is where a bucket starts, and the bucket before it ends."""
    tops: np.uint64
    """A word with the highest bit of each position set."""


class _MaskScratch(NamedTuple):
    heap: Floats
    """For `offer`, which keeps the current radius in `heap[0]`."""
    query: Array
    """The words of the current query."""
    rest: Rows
    """For each row of a chunk, its mismatches in all words but the first."""


class _MaskSearch(ShrinkingSearch):
    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space, need)
        view = space.view(HammingView)
        assert view is not None
        self._view = view
        self.is_exact = view.is_exact
        _, masks, share = _best_plan(space, need)
        n, width = view.words.shape
        self.most_per_query = len(masks) * n
        # Four buckets for each value that a mask typically shows make collisions rare.
        buckets = int(min(2 * n + 1, 4 / (share + 1e-12)))
        self._tables = _Tables(
            masks=masks,
            words=np.empty((len(masks), width, n), np.uint64),
            rows=np.empty((len(masks), n), np.int32),
            starts=np.zeros((len(masks), buckets + 2), np.int32),
            tops=np.uint64(sum(1 << top for top in range(view.bits - 1, _WORD_BITS, view.bits))),
        )
        run.map(
            lambda mask: _sort_by_bucket(view.words, self._tables, mask, np.empty(n, np.uint32)),
            range(len(masks)),
        )

    def scan(self, request: Scan, out: Pairs) -> tuple[int, int]:
        view = self._view
        scratch = _MaskScratch(
            heap=np.empty(max(request.k, 1)),
            query=np.empty(view.words.shape[1], np.uint64),
            rest=np.zeros(_CHUNK, np.intp),
        )
        return _scan(request, view.words, view.distances, self._tables, scratch, out)

    def extended(self, space: Space) -> Search | None:
        # The tables serve new rows too, if the larger space codes the old rows in the same words.
        if self._view.coding is None:
            return None
        view = space.view(HammingView)
        if view is None or view.coding != self._view.coding:
            return None
        search = self.over(space)
        search._view = view
        return search


@borrowing
def _mix(hashed: np.uint64, word: np.uint64) -> np.uint64:
    """Add one more word to a hash."""
    hashed = (hashed ^ word) * _MULTIPLIER
    return (hashed ^ (hashed >> _HALF)) * _MULTIPLIER


@borrowing
def _bucket(hashed: np.uint64, tables: _Tables) -> int:
    """Scale the upper half of a hash to the number of buckets."""
    buckets = np.uint64(tables.starts.shape[1] - 2)
    return np.intp(((hashed >> _HALF) * buckets) >> _HALF)  # type: ignore[return-value]


@borrowing
def _mismatches(difference: np.uint64, tops: np.uint64) -> int:
    """How many positions of a word are not 0."""
    # This addition carries into a position's highest bit if any of its lower bits is set.
    carried = (difference & ~tops) + ~tops
    return popcount((carried | difference) & tops)


@kernel
@borrowing
def _sort_by_bucket(words: Array, tables: _Tables, mask: int, buckets: Array) -> None:
    """Fill one mask's table by a counting sort. `buckets` has room for the bucket of each row."""
    n, width = words.shape
    starts = tables.starts
    for row in range(n):
        hashed = np.uint64(0)
        for w in range(width):
            hashed = _mix(hashed, words[row, w] & tables.masks[mask, w])
        buckets[row] = _bucket(hashed, tables)
    # Bucket b is counted at b + 2, so the running sum leaves its start at b + 1. Placing its rows
    # advances that item to the bucket's end, which is the start of bucket b + 1, as it should be.
    for row in range(n):
        starts[mask, buckets[row] + np.uint32(2)] += 1
    for bucket in range(2, starts.shape[1]):
        starts[mask, bucket] += starts[mask, bucket - 1]
    for row in range(n):
        at = np.uint32(starts[mask, buckets[row] + np.uint32(1)])
        starts[mask, buckets[row] + np.uint32(1)] += 1
        tables.rows[mask, at] = row
        for w in range(width):
            tables.words[mask, w, at] = words[row, w]


@kernel
@borrowing
def _scan(
    request: Scan,
    words: Array,
    distances: Floats,
    tables: _Tables,
    scratch: _MaskScratch,
    out: Pairs,
) -> tuple[int, int]:
    """Write each query's neighbours to `out`. Returns the numbers of answered queries and of pairs.

    `words` has the rows, and `distances[m]` is the least distance of rows with m mismatches.
    """
    heap, query, rest = scratch
    found = work = 0
    limit = 0  # The most mismatches within the radius. Most queries can keep the last one's.
    for i in range(len(request.queries)):
        start_query(request, i, heap)
        while limit + 1 < len(distances) and distances[limit + 1] <= heap[0]:
            limit += 1
        first = found
        for mask in range(len(tables.masks)):
            p, start, stop = _look_up(request, i, words, tables, mask, query)
            work += (stop - start + _CHUNK) * len(query)
            for chunk in range(start, stop, _CHUNK):
                while limit > 0 and distances[limit] > heap[0]:  # The radius has shrunk.
                    limit -= 1
                passed = _screen(tables, mask, chunk, stop, query, limit, rest)
                first_word = query[0]
                while passed:
                    k = trailing_zeros(passed)
                    passed &= passed - np.uint64(1)
                    at = chunk + k
                    work += _WORK_PER_PAIR
                    # A pair may be equal under several masks, and is reported under the first.
                    if _first_equal_mask(tables, mask, at, query) == mask:
                        difference = tables.words[mask, 0, at] ^ first_word
                        count = rest[k] + _mismatches(difference, tables.tops)
                        q = tables.rows[mask, at]
                        found = offer(request, heap, p, q, distances[count], out, found)
        found = finish_query(request, heap, out, first, found)
        if found >= request.capacity or work >= _MAX_WORK:
            return i + 1, found
    return len(request.queries), found


@borrowing
def _look_up(
    request: Scan, i: int, words: Array, tables: _Tables, mask: int, query: Array
) -> tuple[int, int, int]:
    """Copy the words of query i to `query`. Returns its row, and its candidates' range of places.

    With `later_only`, a query is a place and not a row. In each mask's table, the row at that place
    meets only the later ones of its bucket.
    """
    asking = request.queries[i]
    hashed = np.uint64(0)
    for w in range(len(query)):
        query[w] = tables.words[mask, w, asking] if request.later_only else words[asking, w]
        hashed = _mix(hashed, query[w] & tables.masks[mask, w])
    bucket = _bucket(hashed, tables)
    row, start = asking, tables.starts[mask, bucket]
    if request.later_only:
        row, start = tables.rows[mask, asking], asking + 1
    return row, start, tables.starts[mask, bucket + 1]


@borrowing
def _screen(
    tables: _Tables, mask: int, start: int, stop: int, query: Array, limit: int, rest: Rows
) -> np.uint64:
    """A bit for each of a range's first 64 rows that has at most `limit` mismatches. Fills `rest`.

    With no branch, and with unsigned indices, the loops over the rows vectorize.
    """
    words, tops = tables.words, tables.tops
    base, size = np.uint64(start), np.uint64(min(_CHUNK, stop - start))
    for w in range(1, len(query)):
        word = query[w]
        for k in range(size):
            more = _mismatches(words[mask, w, base + k] ^ word, tops)
            rest[k] = more + (rest[k] if w > 1 else 0)
    passed = np.uint64(0)
    word = query[0]
    for k in range(size):
        count = rest[k] + _mismatches(words[mask, 0, base + k] ^ word, tops)
        passed |= np.uint64(count <= limit) << k
    return passed


@borrowing
def _first_equal_mask(tables: _Tables, table: int, at: int, query: Array) -> int:
    """The first mask under which the row at this place of a table equals `query`, or -1."""
    for mask in range(table + 1):
        shown = np.uint64(0)
        for w in range(len(query)):
            shown |= (tables.words[table, w, at] ^ query[w]) & tables.masks[mask, w]
        if not shown:
            return mask
    return -1
