"""A scan of signatures among strings of fitting length, for radii too wide to look anything up.

It visits many pairs, but spends a fraction of a nanosecond on each.
"""

import math

import numpy as np

from gdbscan.arrays import Array, Rows, offsets, sample
from gdbscan.domains.strings.bounds import Bounds, unpaired
from gdbscan.domains.strings.filtering import STEPS, Filter, ProposingSearch
from gdbscan.domains.strings.jaro import MAX_PREFIX
from gdbscan.domains.strings.packed import Packed, pack
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import WORD
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import kernel, popcount, trailing_zeros
from gdbscan.runtime.run import Run


class Signatures(Filter):
    building = 0.005
    skips_joined = True

    def refusal(self, space: Space, need: Need) -> str | None:
        if isinstance(space, StringSpace) and space.scorer.prefix_weight is not None:
            return None
        return super().refusal(space, need)

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        counts = space.encoded.histogram
        lengths, shorter = np.arange(len(counts)), offsets(counts)
        least = lengths - bounds.loss if bounds.edits else lengths // 2
        pairs = float(counts @ (shorter[1:] - shorter[least] - counts / 2))
        if bounds.edits and bounds.limit[-1] <= 1:  # a join is quicker, whatever a sample shows
            return 1e-9 * pairs
        some = pack(space.encoded.take(sample(space.n, 40 + math.isqrt(space.n) // 2)), Run(1))
        sizes, (p, q) = np.diff(some.starts), np.triu_indices(len(some.rows), 1)
        most = np.array([unpaired(bounds, size, size, 0) for size in sizes.tolist()])[p]
        differing = np.bitwise_count(some.signatures[p] ^ some.signatures[q])
        a = sizes[p[(differing <= most) & (least[sizes[p]] <= sizes[q])]]
        # Past a word, a check follows the diagonals, or leaves Jaro's distance to rapidfuzz.
        more = 1e-9 * bounds.limit[a] ** 2 if bounds.edits else 3 * space.cost
        check = (4e-8 + more * (a > WORD)).sum() / max(len(p), 1)
        return 2.5e-10 * pairs + float(check) * space.n**2 / 2

    def search(self, space: Space, need: Need, run: Run) -> Search:
        return _Scan(space, need, run)


class _Scan(ProposingSearch):
    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        self._initials = self.text.codes[self.text.starts[:-1]]
        self._lengths = np.flatnonzero(self.space.encoded.histogram)[::-1].copy()

    def propose(
        self, places: Rows, ahead: bool, names: Array, ends: Rows, out: Array, room: int
    ) -> int:
        return _scan(
            places,
            ahead,
            names,
            ends,
            out,
            room,
            self.text,
            self.bounds,
            self._lengths,
            self._initials,
        )


@kernel
def _scan(
    places: Rows,
    ahead: bool,
    names: Array,
    ends: Rows,
    out: Array,
    room: int,
    text: Packed,
    bounds: Bounds,
    lengths: Rows,
    initials: Array,
) -> int:
    signatures, count, steps = text.signatures, 0, 0
    for i, p in enumerate(places):
        a = text.starts[p + 1] - text.starts[p]
        signature, name, initial = signatures[p], names[p], initials[p]
        for b in lengths:
            if ahead and b > a:
                continue
            # Only strings with the same initial can have Winkler's bonus.
            wide, narrow = unpaired(bounds, a, b, MAX_PREFIX), unpaired(bounds, a, b, 0)
            if wide < abs(a - b):
                if b < a:
                    break
                continue
            first = max(text.longer[b], p + 1 if ahead else 0)
            last = text.longer[b - 1] if b else len(names)
            steps += last - first + 10
            for start in range(first, last, 64):
                passed = np.uint64(0)
                for k in range(np.uint64(min(64, last - start))):
                    q = np.uint64(start) + k
                    most = wide if initials[q] == initial else narrow
                    passes = (popcount(signatures[q] ^ signature) <= most) & (names[q] != name)
                    passed |= np.uint64(passes) << k
                while passed:
                    out[count] = start + trailing_zeros(passed)
                    count, passed = count + 1, passed & (passed - np.uint64(1))
        ends[i] = count
        if count >= room or steps >= STEPS:
            return i + 1
    return len(places)
