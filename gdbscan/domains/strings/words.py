"""Shared words and shared characters, for `"token_set"`.

That distance is the least of two. One compares the shared words with the whole of either string,
and an inverted list gives their length. The other is the Indel distance of the other words over
the sum of both lengths, and a character without a partner takes one of its steps.
"""

import itertools
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Groups, Rows, first_equal, offsets, ranks, sample
from gdbscan.domains.strings.bounds import MARGIN, Bounds
from gdbscan.domains.strings.filtering import STEPS, Filter, FilterSearch
from gdbscan.domains.strings.packed import encode
from gdbscan.domains.strings.scorers import TOKEN_SET
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import UNSURE
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import kernel, trailing_zeros
from gdbscan.runtime.run import Run

_KINDS = 48  # of characters: rare ones are counted together
_STRETCH = 2048


class _Table(NamedTuple):
    lengths: Array
    """Of each string's distinct words with spaces between, or 0 if they are in doubt."""
    counts: Array
    """`counts[kind, string]` characters."""
    starts: Rows
    words: Rows
    """A string has `words[starts[string] : starts[string + 1]]`."""
    sizes: Rows
    """For each of `words`, its length with a space."""
    firsts: Rows
    holders: Rows
    """A word is in the strings `holders[firsts[word] : firsts[word + 1]]`."""


class Words(Filter):
    building = 0.01
    skips_joined = True

    def refusal(self, space: Space, need: Need) -> str | None:
        if isinstance(space, StringSpace) and space.scorer == TOKEN_SET:
            return None
        return "it needs strings under 'token_set'"

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        some = _tabled([space.strings[row] for row in sample(space.n, 50).tolist()])
        a, b = np.meshgrid(some.lengths, some.lengths)
        partners = np.minimum(some.counts[:, None], some.counts[..., None]).sum(axis=0)
        passing = np.triu((2 * partners >= (1 - bounds.eps) * (a + b)) | (a * b == 0), 1).mean()
        return 3e-6 * space.n + space.n**2 * (4e-10 + 2 * space.cost * float(passing))

    def search(self, space: Space, need: Need, run: Run) -> Search:
        return _Scan(space, need, run)


def _tabled(strings: list[str]) -> _Table:
    split = [set() if len(text) >= 2**16 else set(text.split()) for text in strings]
    joined, words = list(map(" ".join, split)), list(itertools.chain.from_iterable(split))
    text, everyone = encode(joined, "\0".join(joined)), np.arange(len(strings))
    codes = np.delete(text.codes, text.starts[1:-1] - 1)
    kinds = ranks(np.argsort(-np.bincount(codes, minlength=256))) % _KINDS * len(strings)
    counts = np.zeros((_KINDS, len(strings)), np.uint16)
    np.add.at(counts.ravel(), kinds[codes] + np.repeat(everyone, text.lengths), np.uint16(1))
    starts = offsets(np.fromiter(map(len, split), np.intp))
    by_word, owners = Groups(first_equal(words)), np.repeat(everyone, np.diff(starts))
    sizes = np.fromiter(map(len, words), np.intp) + 1
    lists = starts, by_word.labels, sizes, by_word.starts, owners[by_word.rows]
    return _Table(text.lengths.astype(np.float64), counts, *lists)


class _Scan(FilterSearch):
    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        self._table = _tabled([self.space.strings[row] for row in self.text.rows.tolist()])

    def find(self, places: Rows, ahead: bool, names: Array, room: int) -> tuple[int, Array, int]:
        out = np.empty((2, room + self.n), np.intp)
        eps = min(self.bounds.eps, 1) + MARGIN
        done, found = _scan(places, ahead, names, room, out, self._table, eps)
        return done, np.vstack([self.text.rows[out[:, :found]], np.full(found, UNSURE)]), 0


@kernel
def _scan(
    places: Rows, ahead: bool, names: Array, room: int, out: Array, table: _Table, eps: float
) -> tuple[int, int]:
    lengths, counts, starts, words, sizes, firsts, holders = table
    n, found = len(lengths), 0
    shared, partners = np.zeros(n, np.int32), np.empty(_STRETCH, np.uint16)
    for turn, p in enumerate(places):
        a, name, first = lengths[p], names[p], p + 1 if ahead else 0
        for at in range(starts[p], starts[p + 1]):
            for k in range(np.uint64(firsts[words[at]]), np.uint64(firsts[words[at] + 1])):
                shared[np.uint64(holders[k])] += sizes[at]
        for start in range(first, n, _STRETCH):
            size = min(_STRETCH, n - start)
            partners[:] = 0
            for kind in range(_KINDS):
                own = counts[kind, p]
                if own:
                    others = counts[kind, start : start + size]
                    for i in range(size):
                        partners[i] += min(others[i], own)
            for part in range(0, size, 64):
                passed = np.uint64(0)
                for k in range(np.uint64(min(64, size - part))):
                    q = np.uint64(start + part) + k
                    b, alike = lengths[q], partners[np.uint64(part) + k]
                    within = (1 + eps) * max(shared[q] - 1, 0) >= (1 - eps) * min(a, b)
                    passes = (within | (2 * alike >= (1 - eps) * (a + b))) & (names[q] != name)
                    passed |= np.uint64(passes) << k
                while passed:
                    out[0, found], out[1, found] = p, start + part + trailing_zeros(passed)
                    found, passed = found + 1, passed & (passed - np.uint64(1))
        shared[:] = 0
        if found >= room or turn * n >= STEPS:
            return turn + 1, found
    return len(places), found
