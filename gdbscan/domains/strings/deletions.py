"""Deletion variants (FastSS; Bocek, Hunt and Stiller 2007), for short strings and few edits.

If two strings are within k edits, then deleting k characters of the longer gives a variant that
the shorter also has. Variants are hashed and never stored: each gets an *entry*, and the entries
that hash alike form a chain in order of place. A string finds its proposals along its chains.
"""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.filtering import STEPS, Filter, ProposingSearch, bounds_in
from gdbscan.domains.strings.space import StringSpace
from gdbscan.engine.run import Run
from gdbscan.indexes.base import Need, Search
from gdbscan.jit import kernel
from gdbscan.spaces.base import Space

_END = 0  # entries count from 1, so that fresh memory is an empty table
_BATCH = 256
_STRETCH = 1 << 22


class Deletions(Filter):
    building = 0.6

    def refusal(self, space: Space, need: Need) -> str | None:
        if refusal := super().refusal(space, need):
            return refusal
        assert isinstance(space, StringSpace)
        counts, loss = space.encoded.histogram, bounds_in(space, need.eps).loss
        limit, total = min(2**24 + 128 * space.n, 2**31 - 2), 0
        for length in np.flatnonzero(counts)[::-1].tolist():
            depth = min(int(loss[length]), length // 2, 32)
            total += int(counts[length]) * math.comb(length, depth)
            if total > limit:
                return f"the strings have more than {limit:,} deletion variants at this radius"
        return None

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        seconds = 0.0
        for size, lengths in _tables(space.encoded.histogram, bounds.loss).items():
            entries = _entries(space.encoded.histogram, size, lengths)
            by_chance = entries**2 / 2 * space.encoded.variety**-size
            seconds += 2e-8 * entries + 8e-9 * by_chance + 2e-5 * len(lengths)
        return seconds

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return _Chains(space, need, run)


def _tables(counts: Rows, loss: Rows) -> dict[int, list[int]]:
    """For each size of variant that some string looks up: the lengths that have such variants."""
    lengths = np.flatnonzero(counts)
    least = lengths - loss[lengths]
    return {
        size: lengths[(least <= size) & (size <= lengths)].tolist() for size in set(least.tolist())
    }


def _entries(counts: Rows, size: int, lengths: list[int]) -> int:
    return sum(int(counts[length]) * math.comb(length, size) for length in lengths)


class _Chains(ProposingSearch):
    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        self._counts = self.space.encoded.histogram
        self._tables = _tables(self._counts, self.bounds.loss)
        # A string's entries lie together, first those of the variants that it looks up.
        self._each, self._looked_up = np.zeros((2, len(self._counts)), np.intp)
        self._offset = {}
        for size in sorted(self._tables):
            for length in self._tables[size]:
                self._offset[size, length] = self._each[length]
                self._each[length] += math.comb(length, size)
                self._looked_up[length] = self._looked_up[length] or self._each[length]
        totals = self._each * self._counts
        self._first = 1 + totals.sum() - np.cumsum(totals)
        self._links = np.empty((1 + totals.sum(), 2), np.int32)
        self._links[_END] = _END
        self._factors = np.random.default_rng(0).integers(2**64, size=len(totals), dtype=np.uint64)
        by_work = sorted(
            self._tables, key=lambda size: -_entries(self._counts, size, self._tables[size])
        )
        tables = list(map(self._link_table, by_work))
        while tables:
            paused = run.map(lambda table: next(table, False), tables)
            tables = list(itertools.compress(tables, paused))

    def propose(
        self, places: Rows, ahead: bool, names: Array, ends: Rows, out: Array, room: int
    ) -> int:
        starts, used = (self._links[:, 1], self._looked_up) if ahead else (self._heads, self._each)
        layout = self.text.starts, self.text.longer, self._first, self._each, used
        return _follow(places, ends, out, room, self._links, starts, *layout)

    @functools.cached_property
    def _heads(self) -> Array:
        """The first entry of each entry's chain. Strided like a column, so one kernel serves."""
        heads = np.arange(len(self._links) - 1, -1, -1, dtype=np.int32)[::-1]
        for start in range(1, len(heads), _STRETCH):
            _find_heads(self._links, heads, start, min(start + _STRETCH, len(heads)))
        return heads

    def _link_table(self, size: int) -> Iterator[bool]:
        """Pauses after every `_STRETCH` entries, so that Ctrl-C is heard."""
        table = np.zeros(2 * _entries(self._counts, size, self._tables[size]), np.int32)
        # Scattered writes to a large fresh table would fault in all of its pages in one stretch.
        for start in range(4 * _STRETCH, len(table), 4 * _STRETCH):
            table[start : start + 4 * _STRETCH] = _END
            yield True
        linked = 0
        for length in self._tables[size]:
            deleted = np.array(
                list(itertools.combinations(range(length), length - size)), np.uint64
            )
            each, step = self._each[length], 1 + _STRETCH // len(deleted)
            for skipped in reversed(range(0, self._counts[length], step)):
                place = self.text.longer[length] + skipped
                count = min(step, int(self._counts[length]) - skipped)
                entry = self._first[length] + self._offset[size, length] + skipped * each
                strings = self.text.codes[self.text.starts[place] :], place, count, length
                _link(*strings, deleted, self._factors, entry, each, table, self._links)
                if (linked := linked + count * len(deleted)) > _STRETCH:
                    linked = 0
                    yield True


@kernel
def _link(
    codes: Array,
    place: int,
    count: int,
    length: int,
    deleted: Array,
    factors: Array,
    entry: int,
    each: int,
    table: Array,
    links: Array,
) -> None:
    """Put the variants of `count` strings of one length at the front of their chains.

    A variant's hash is the sum of `code * factor[position]`. Its j-th deletion moves all later
    characters one position back, which adds `shift[j, where]` whatever the other deletions are.
    """
    variants, depth = deleted.shape
    shift = np.empty((depth, length), np.uint64)
    slots = np.empty(1024 + variants, np.uint64)
    waiting = 0
    for s in range(count - 1, -1, -1):
        text = codes[s * length :]
        whole = np.uint64(0)
        for i in range(length):
            whole += text[i] * factors[i]
        slots[waiting : waiting + variants] = whole
        for j in range(depth):
            later = np.uint64(0)
            for i in range(length - 1, j - 1, -1):
                own = text[np.uint64(i)] * factors[np.uint64(i - j)]
                shift[j, np.uint64(i)] = later - own
                later += text[np.uint64(i)] * factors[np.uint64(max(i - j - 1, 0))] - own
            for v in range(variants):
                slots[np.uint64(waiting + v)] += shift[j, deleted[v, j]]
        waiting += variants
        if waiting < 1024 and s:
            continue
        # Many look-ups in a row, with no branch between them, overlap their cache misses.
        batch = waiting // variants
        for t in range(batch):
            string = s + batch - 1 - t
            first = entry + string * each
            for v in range(variants):
                high = slots[np.uint64(t * variants + v)] >> np.uint64(32)
                slot = high * np.uint64(len(table)) >> np.uint64(32)
                old, new = np.int64(table[slot]), first + v
                repeated = np.uint64(old - first) < np.uint64(variants)
                links[np.uint64(new), 0] = place + string
                links[np.uint64(new), 1] = _END if repeated else old
                table[slot] = old if repeated else new
        waiting = 0


@kernel
def _find_heads(links: Array, heads: Array, start: int, stop: int) -> None:
    for entry in range(start, stop):
        heads[links[entry, 1]] = heads[entry]


@kernel
def _follow(
    places: Rows,
    ends: Rows,
    out: Array,
    room: int,
    links: Array,
    starts: Array,
    text_starts: Rows,
    longer: Rows,
    first: Rows,
    each: Rows,
    used: Rows,
) -> int:
    seen = np.zeros(len(text_starts), np.bool_)
    chains = np.empty(_BATCH + used.max() + 1, np.uint32)
    tails = np.empty(_BATCH + 1, np.uint32)
    count = steps = np.uint64(0)
    done = 0
    while done < len(places):
        # Most variants have no mate. Collect the other ones for many strings at once.
        batch, active, tails[0] = 0, np.uint64(0), 0
        while active < _BATCH and batch < min(_BATCH, len(places) - done):
            p = places[done + batch]
            length = text_starts[p + 1] - text_starts[p]
            entry = first[length] + (p - longer[length]) * each[length]
            for k in range(used[length]):
                chains[active] = start = starts[np.uint64(entry + k)]
                active += np.uint64(start != _END)
            batch += 1
            tails[batch] = active
        # Reads that wait for nothing overlap, and bring the chains' first links into the cache.
        for k in range(active):
            link = chains[k]
            for _ in range(4):
                link = np.uint32(links[link, 1])
            steps += np.uint64(link != _END)
        for i in range(batch):
            p, own = places[done], count
            seen[p] = True
            for k in range(tails[i], tails[i + 1]):
                link = chains[k]
                while link != _END:
                    q = np.uint32(links[link, 0])
                    link = np.uint32(links[link, 1])
                    if not seen[q]:
                        out[count], seen[q] = q, True
                        count += np.uint64(1)
                    steps += np.uint64(1)
            seen[p] = False
            for k in range(own, count):
                seen[np.uint32(out[k])] = False
            ends[done] = count
            done += 1
            if count >= room or steps >= STEPS:
                return done
    return done
