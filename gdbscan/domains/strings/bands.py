"""The edit distance from one string to 1,024 others at once, for wide radii and small alphabets.

A cell of the table of distances differs from the cells beside it by at most 1, so it is a few bits,
and a few logical operations find it for a whole block. Only the band of diagonals that the radius
allows is filled (Ukkonen 1985). It rules nothing out unseen, so no data makes it much slower.
"""

import math
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, offsets, ranks
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.filtering import Filter, FilterSearch
from gdbscan.domains.strings.scorers import MISMATCHES
from gdbscan.domains.strings.space import StringSpace
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

WORDS = 16
_WIDTH = 64 * WORDS
_TALLEST = 1 << 13  # longer strings get no slices, and are always proposed
_BYTES = 1 << 28  # in a larger table, rare characters share their slices


class Blocks(NamedTuple):
    """Consecutive places, whose strings are padded to the length of the first."""

    firsts: Rows
    """The first place of each block, and then the number of places."""
    heights: Rows
    """The length of each one's longest string."""
    pads: Rows
    """The padding of its shortest."""
    starts: Rows
    """Where its slices start. A block with no slices has an empty range."""
    kinds: Rows
    """For each byte, a number from 1 up. Kind 0 is any character but padding."""
    table: Array
    """`table[start + kind * height + i]` says which strings have that kind at position i."""
    exact: bool
    """Whether each byte has a kind of its own."""


class Bands(Filter):
    building = 0.02
    skips_joined = True

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        text = space.encoded
        firsts, heights, pads = _cut(text.histogram)
        sizes, limits = np.diff(firsts), bounds.limit[heights]
        width = np.minimum(limits + pads / 2, heights) * (bounds.steps != MISMATCHES)
        column = 8e-9 + 2e-9 * width
        # Past what all have in common, unlike strings part at a steady rate, and the last later.
        rate, luck = 1 - 0.9 / text.variety**0.5, math.log(2 * _WIDTH, text.variety + 0.5)
        seconds = 3e-8 + column * np.minimum(heights, text.alike + limits / rate + luck)
        seconds = np.where(heights > _TALLEST, sizes * space.cost, seconds)
        reach = np.searchsorted(np.arange(len(bounds.loss)) - bounds.loss, heights, "right")
        asking = offsets(text.histogram)[reach] - (space.n - firsts[1:])
        # A block that holds a neighbour is followed to its end.
        return float(asking @ seconds + 2 * sizes @ (column * heights)) + 2e-9 * len(text.codes)

    def search(self, space: Space, need: Need, run: Run) -> Search:
        return _Sweep(space, need, run)


def _cut(counts: Rows) -> tuple[Rows, Rows, Rows]:
    """The firsts, heights and pads of the blocks. Much padding would widen the band."""
    at_least = np.cumsum(counts[::-1])
    firsts, n = [0], int(counts.sum())
    while (first := firsts[-1]) < n:
        height = len(counts) - 1 - int(at_least.searchsorted(first, "right"))
        whole = (int(at_least[-1 - height]) - first) // _WIDTH * _WIDTH
        firsts += range(first + _WIDTH, first + whole + 1, _WIDTH)
        if not whole:
            firsts.append(min(first + _WIDTH, int(at_least[-1 - math.floor(0.7 * height)])))
    cuts = np.array(firsts)
    longest, shortest = len(counts) - 1 - at_least.searchsorted([cuts[:-1], cuts[1:] - 1], "right")
    return cuts, longest, longest - shortest


def _aligned(slices: int) -> Array:
    """Zeros, with each slice in a cache line of its own."""
    words = np.zeros(WORDS * slices + 8, np.uint64)
    return words[-words.ctypes.data % 64 // 8 :][: WORDS * slices].reshape(slices, WORDS)


class _Sweep(FilterSearch):
    def __init__(self, space: Space, need: Need, run: Run) -> None:
        from gdbscan.domains.strings.band_sweep import fill

        super().__init__(space, need, run)
        firsts, heights, pads = _cut(self.space.encoded.histogram)
        rows = np.where(heights > _TALLEST, 0, heights)
        counts = np.zeros(256, np.intp)
        np.add.at(counts, self.text.codes[: self.text.starts[-1]], 1)
        used = int(np.count_nonzero(counts))
        count = min(used, max(_BYTES // (8 * WORDS * int(rows.sum()) + 1), 32))
        kinds = 1 + np.minimum(ranks(np.argsort(-counts)), count - 1)
        starts = offsets(rows * (count + 1))
        table = _aligned(starts[-1])
        self._blocks = blocks = Blocks(firsts, heights, pads, starts, kinds, table, count == used)
        self._rows = int(rows.max(initial=0))
        parts = np.array_split(np.arange(len(rows)), 1 + len(self.text.codes) // 2**18)
        run.map(lambda part: fill(part, self.text, blocks, self.bounds.steps != MISMATCHES), parts)

    def find(self, places: Rows, ahead: bool, names: Array, room: int) -> tuple[int, Array, int]:
        from gdbscan.domains.strings.band_sweep import sweep

        out, scratch = (
            np.empty((3, room + self.n), np.intp),
            (_aligned(32), _aligned(3 * self._rows)),
        )
        index = self.text, self.bounds, self._blocks
        done, found = sweep(places, ahead, names, room, out, *index, *scratch)
        return done, out[:, :found].copy(), found
