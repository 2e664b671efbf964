"""One edit, the commonest radius: a join for each length and position, small enough for the cache.

Strings of one length that differ at position i are equal without it, and so is a string that lacks
it. Each pair turns up in one join only. All pairs are listed at once; if they outgrow their
budget, the deletion index takes over.
"""

import numpy as np

from gdbscan.arrays import Array, Groups, Rows
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.deletions import Deletions
from gdbscan.domains.strings.filtering import STEPS, bounds_in, decided
from gdbscan.domains.strings.scorers import INDELS, MISMATCHES
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import UNSURE
from gdbscan.indexes.entries import EntrySearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run


class OneEdit(Deletions):
    building = 1

    def refusal(self, space: Space, need: Need) -> str | None:
        if refusal := super().refusal(space, need):
            return refusal
        assert isinstance(space, StringSpace)
        bounds = bounds_in(space, need.eps)
        return None if bounds.edits * bounds.loss[-1] <= 1 else "the radius is more than one edit"

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        counts = space.encoded.histogram
        return 4e-9 * len(space.encoded.codes) + 3e-5 * np.count_nonzero(counts)

    def search(self, space: Space, need: Need, run: Run) -> Search:
        assert isinstance(space, StringSpace)
        text, room = space.encoded, budget(space.n)
        lost = []
        by_length = Groups(text.lengths + 1)
        factors = np.random.default_rng(0).integers(2**32, size=len(by_length), dtype=np.uint32)

        def join(task: tuple[int, int, int]) -> Pairs:
            nonlocal room
            longer, shorter = by_length[task[0] + 1], by_length[task[0]]
            rows = np.concatenate([longer, shorter])
            size = min(4 * len(rows) + 1000, room)
            while room > 0:
                out = np.empty((size, 3), np.intp)
                found = _join(rows, len(longer), *task, text.codes, text.starts, factors, out)
                if found >= 0:
                    room -= found
                    space.calls.value += found
                    pairs = out[:found].T.copy()
                    if space.scorer.steps in (INDELS, MISMATCHES):  # an edit may take more steps
                        replaced = text.lengths[pairs[0]] == text.lengths[pairs[1]]
                        pairs[2, replaced == (space.scorer.steps == INDELS)] = UNSURE
                    return decided(space, pairs, need.eps, None)
                if size >= room:
                    room = 0
                size = min(4 * size, room)
            lost.append(task)
            return Pairs.concatenate([])

        blocks = run.map(join, _tasks(text.histogram, run.workers))
        if lost:
            return super().search(space, need, run)
        return EntrySearch(space, Pairs.concatenate(blocks), need.eps)


def _tasks(counts: Rows, workers: int) -> list[tuple[int, int, int]]:
    """Lengths and ranges of positions, the largest first, so that threads end together."""
    work = counts * np.arange(1, len(counts) + 1)
    most = min(STEPS, int(work.sum()) // workers + 1)
    tasks = []
    for length in np.argsort(-work)[: np.count_nonzero(work)].tolist():
        positions = max(length, 1)
        step = -(-positions // (int(work[length]) // most + 1))
        tasks += [(length, i, min(i + step, positions)) for i in range(0, positions, step)]
    return tasks


@kernel
def _join(
    rows: Rows,
    count: int,
    length: int,
    first: int,
    last: int,
    codes: Array,
    starts: Rows,
    factors: Array,
    out: Array,
) -> int:
    """Write the pairs and edits that these positions find. Returns how many, or -1 if too many.

    The first `count` rows have this length, and the rest are one shorter.
    """
    total, kept = np.uint32(len(rows)), np.uint64(max(length - 1, 0))
    text, hashes = np.zeros((total, length + 2), np.uint8), np.zeros(total, np.uint32)
    for s in range(total):
        at, skip = np.uint64(starts[rows[s]]), np.uint64(first if s < count else length)
        for j in range(np.uint64(length - (s >= count))):
            text[s, j] = codes[at + j]
        for j in range(kept):
            hashes[s] += text[s, j + np.uint64(j >= skip)] * factors[j]

    # `total` marks the end of a chain. The loops have few branches, since chains are unpredictable.
    table, earlier = np.empty(3 * count, np.uint32), np.empty(total, np.uint32)
    left, right = np.empty((2, total + 1), np.uint32)
    size, found, steps = np.uint64(len(table)), 0, np.uint64(0)
    for i in range(np.uint64(first), np.uint64(last)):
        table[:] = total
        for s in range(np.uint32(count)):
            slot = hashes[s] * size >> np.uint64(32)
            earlier[s], table[slot] = table[slot], s
        for s in range(np.uint32(count), total):
            earlier[s] = table[hashes[s] * size >> np.uint64(32)]
        active = np.uint64(0)
        for s in range(total):
            left[active], right[active] = s, earlier[s]
            active += np.uint64(earlier[s] != total)
        while active:
            start, alive = found, np.uint64(0)
            steps += active
            if found + np.int64(active) >= len(out) or steps > 32 * len(out):
                return -1
            for k in range(active):
                s, t = left[k], right[k]
                out[np.uint64(found), 0], out[np.uint64(found), 1] = s, t
                found += hashes[s] == hashes[t]
                left[alive], right[alive] = s, earlier[t]
                alive += np.uint64(earlier[t] != total)
            active, matched, found = alive, found, start
            for k in range(np.uint64(start), np.uint64(matched)):
                p, q = np.uint32(out[k, 0]), np.uint32(out[k, 1])
                gap, differs = np.uint64(i if p < count else kept), 0
                for j in range(kept):
                    differs |= text[p, j + np.uint64(j >= gap)] ^ text[q, j + np.uint64(j >= i)]
                # Equal strings count at the first position, and a run loses its first letter.
                changed = text[q, i] != (text[p, i] if p < count else text[q, int(i) - 1])
                at = np.uint64(found)
                out[at, 0], out[at, 1], out[at, 2] = rows[p], rows[q], changed | (p >= count)
                found += (differs == 0) & (changed | (i == 0))
        for s in range(np.uint32(count)):  # letter i comes back, and the next one goes
            hashes[s] += (np.int64(text[s, i]) - text[s, i + np.uint64(1)]) * factors[i]
    return found
