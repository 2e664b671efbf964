"""Masked positions, for Hamming's distance.

Deal the positions into groups. k mismatches touch at most k groups, so two neighbours are equal
under some mask that hides k of them. More groups mean more masks, and fewer chance matches.
"""

import itertools
import math

import numpy as np
from rapidfuzz import distance as rf

from gdbscan.arrays import Array, Rows
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.filtering import STEPS, Filter, ProposingSearch
from gdbscan.domains.strings.packed import Packed
from gdbscan.domains.strings.space import StringSpace
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.run import Run

_MOST_MASKS = 40  # each takes 12 bytes a string
_HALF = np.uint64(32)


class Masks(Filter):
    building = 0.4

    def refusal(self, space: Space, need: Need) -> str | None:
        if not isinstance(space, StringSpace) or space.scorer.function is not rf.Hamming.distance:
            return "it needs strings under 'hamming'"
        if need.eps >= _MOST_MASKS:
            return f"it needs a radius below {_MOST_MASKS}"
        return None

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        return _plan(space, int(bounds.eps))[0]

    def search(self, space: Space, need: Need, run: Run) -> Search:
        return _Runs(space, need, run)


def _plan(space: StringSpace, k: int) -> tuple[float, int]:
    """The least seconds, and the number of groups that gives them."""
    text, plans = space.encoded, []
    lengths = np.flatnonzero(text.histogram)
    for groups in range(k + 1, k + 9):
        if (masks := math.comb(groups, k)) <= _MOST_MASKS:
            shown = lengths * (groups - k) / groups
            by_chance = text.histogram[lengths] @ text.variety**-shown * space.n / 2
            seconds = 5e-8 * space.n + 1e-9 * len(text.codes) + 2e-8 * by_chance
            plans.append((masks * float(seconds), groups))
    return min(plans)


class _Runs(ProposingSearch):
    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        k = int(self.bounds.eps)
        groups = _plan(self.space, k)[1]
        masks = list(itertools.combinations(range(groups), k))
        width = len(self.space.encoded.histogram)
        factors = np.random.default_rng(0).integers(2**64, size=width, dtype=np.uint64)
        # An entry is a hash in the upper half, and its string's place in the lower.
        self._entries = np.empty((len(masks), space.n), np.uint64)
        self._where = np.empty((len(masks), space.n), np.int32)

        def fill(mask: int) -> None:
            entries, hidden = self._entries[mask], np.isin(np.arange(width) % groups, masks[mask])
            _hash(self.text, factors * ~hidden, entries)
            entries.sort()
            self._where[mask, entries.astype(np.uint32)] = np.arange(space.n, dtype=np.int32)

        run.map(fill, range(len(masks)))

    def propose(
        self, places: Rows, ahead: bool, names: Array, ends: Rows, out: Array, room: int
    ) -> int:
        return _walk(places, ahead, ends, out, room, self._entries, self._where)


@kernel
def _hash(text: Packed, factors: Array, entries: Array) -> None:
    for place in range(len(entries)):
        at, key = text.starts[place], np.uint64(0)
        for i in range(text.starts[place + 1] - at):
            key += text.codes[np.uint64(at + i)] * factors[np.uint64(i)]
        entries[place] = key >> _HALF << _HALF | np.uint64(place)


@kernel
def _walk(
    places: Rows, ahead: bool, ends: Rows, out: Array, room: int, entries: Array, where: Array
) -> int:
    masks, n = entries.shape
    seen, keys = np.zeros(n, np.bool_), np.empty(masks, np.uint64)
    count = steps = 0
    for turn, p in enumerate(places):
        own, seen[p] = count, True
        for mask in range(masks):  # reads that wait for nothing overlap their cache misses
            keys[mask] = entries[mask, where[mask, p]] >> _HALF
        for mask in range(masks):
            at = np.intp(where[mask, p])
            while not ahead and at and entries[mask, at - 1] >> _HALF == keys[mask]:
                at -= 1
            while at < n and entries[mask, at] >> _HALF == keys[mask]:
                q = np.uint32(entries[mask, at])
                if not seen[q]:
                    out[count], seen[q] = q, True
                    count += 1
                at, steps = at + 1, steps + 1
        seen[p] = False
        for i in range(own, count):
            seen[out[i]] = False
        ends[turn] = count
        if count >= room or steps >= STEPS:
            return turn + 1
    return len(places)
