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
from gdbscan.domains.strings.chains import END, find_heads, follow, link_variants
from gdbscan.domains.strings.filtering import Filter, ProposingSearch, bounds_in
from gdbscan.domains.strings.space import StringSpace
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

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

    def search(self, space: Space, need: Need, run: Run) -> Search:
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
        self._links[END] = END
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
        return follow(places, ends, out, room, self._links, starts, *layout)

    @functools.cached_property
    def _heads(self) -> Array:
        """The first entry of each entry's chain. Strided like a column, so one kernel serves."""
        heads = np.arange(len(self._links) - 1, -1, -1, dtype=np.int32)[::-1]
        for start in range(1, len(heads), _STRETCH):
            find_heads(self._links, heads, start, min(start + _STRETCH, len(heads)))
        return heads

    def _link_table(self, size: int) -> Iterator[bool]:
        """Pauses after every `_STRETCH` entries, so that Ctrl-C is heard."""
        table = np.zeros(2 * _entries(self._counts, size, self._tables[size]), np.int32)
        # Scattered writes to a large fresh table would fault in all of its pages in one stretch.
        for start in range(4 * _STRETCH, len(table), 4 * _STRETCH):
            table[start : start + 4 * _STRETCH] = END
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
                link_variants(*strings, deleted, self._factors, entry, each, table, self._links)
                if (linked := linked + count * len(deleted)) > _STRETCH:
                    linked = 0
                    yield True
