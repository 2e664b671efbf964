"""The index "one_edit", for the commonest radius: a hash join for each length and position.

Two strings of one length that differ only at position i are equal without it, and so is a shorter
string that lacks it. Each pair turns up in one join only, and a join is small enough for the cache.
All pairs are listed at once. If they outgrow their budget, the deletion index takes over.
"""

import math
import threading
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Groups, Rows
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.deletions import Deletions
from gdbscan.domains.strings.filtering import MAX_WORK, bounds_in, decide, hash_slot, strings_in
from gdbscan.domains.strings.scorers import INDELS, MISMATCHES
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import UNSURE
from gdbscan.indexes.precomputed import EntrySearch
from gdbscan.pairs import PairBuffer, Pairs
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.policy import Tunable, budget
from gdbscan.runtime.run import Run

CHARACTERS_PER_TASK = Tunable(MAX_WORK)
"""The strings of a length with more characters than this are joined a few positions at a time."""

_OVERFLOW = -1
_JOIN_A_CHARACTER = 4 * rates.OPERATION
_START_A_LENGTH = 30 * rates.PYTHON_CALL


class OneEdit(Deletions):
    """Lists all pairs of strings that are equal but for one position."""

    building = 1

    def refusal(self, space: Space, need: Need) -> str | None:
        if refusal := super().refusal(space, need):
            return refusal
        bounds = bounds_in(strings_in(space), need.eps)
        if bounds.edit_factor * bounds.max_unmatched[-1] > 1:
            return "the radius is more than one edit"
        return None

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        text = space.encoded
        lengths = int(np.count_nonzero(text.histogram))
        return _JOIN_A_CHARACTER * len(text.codes) + _START_A_LENGTH * lengths

    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        pairs = _all_pairs(space, need.eps, run)
        if pairs is None:
            return super().search(space, need, run)
        return EntrySearch(space, pairs, need.eps)


class _JoinTask(NamedTuple):
    """The joins for the positions from `start` up to `stop`, in strings of this length."""

    length: int
    start: int
    stop: int


def _tasks(counts: Rows, workers: int) -> list[_JoinTask]:
    """All joins, the largest first, so that the threads end together."""
    work = counts * np.arange(1, len(counts) + 1)
    work_per_task = min(CHARACTERS_PER_TASK(), int(work.sum()) // workers + 1)
    tasks = []
    for length in np.argsort(-work)[: np.count_nonzero(work)].tolist():
        positions = max(length, 1)  # Empty strings too must find their duplicates.
        step = math.ceil(positions / (int(work[length]) // work_per_task + 1))
        for start in range(0, positions, step):
            tasks.append(_JoinTask(length, start, min(start + step, positions)))
    return tasks


def _all_pairs(space: StringSpace, eps: float, run: Run) -> Pairs | None:
    """Each pair within eps once, or None if they are past the budget."""
    text = space.encoded
    by_length = Groups(text.lengths + 1)  # Group 0 is empty: no string is shorter than "".
    factors = np.random.default_rng(0).integers(2**32, size=len(by_length), dtype=np.uint32)
    capacity = budget(space.n)
    buffer = PairBuffer(capacity)
    lock = threading.Lock()

    def run_task(task: _JoinTask) -> None:
        longer, shorter = by_length[task.length + 1], by_length[task.length]
        rows = np.concatenate([longer, shorter])
        size = 4 * len(rows) + 1000
        while not buffer.overflowed:
            free = max(capacity - buffer.size, 0)
            out = np.empty((min(size, free), 3), np.intp)
            found = _join(rows, len(longer), task, text.codes, text.starts, factors, out)
            if found != _OVERFLOW:
                pairs = _measured(space, out[:found].T.copy(), eps)
                with lock:
                    buffer.add(pairs)
                return
            if size >= free:
                buffer.overflowed = True
            size *= 4

    run.map(run_task, _tasks(text.histogram, run.workers))
    return None if buffer.overflowed else buffer.concatenated()


def _measured(space: StringSpace, found: Array, eps: float) -> Pairs:
    """Those of a join's pairs that are within eps under the space's own distance."""
    p, q, steps = found
    space.calls.value += len(p)
    lengths = space.encoded.lengths
    if space.scorer.step_kind == INDELS:  # A replacement takes two of its steps.
        steps[lengths[p] == lengths[q]] = UNSURE
    elif space.scorer.step_kind == MISMATCHES:  # An insertion shifts all later characters.
        steps[lengths[p] != lengths[q]] = UNSURE
    return decide(space, found, eps, None)


@kernel
def _join(
    rows: Rows, count: int, task: _JoinTask, codes: Array, starts: Rows, factors: Array, out: Array
) -> int:
    """Write two rows and their edits to each row of `out`. Returns how many, or `_OVERFLOW`.

    The first `count` of the `rows` have the task's length, and the rest are one shorter. At
    position i, `hashes` has the sum of `code * factors[position]` for each longer string without
    its character i, and for each shorter string whole.

    Chains are unpredictable, so the loops have few branches: they write every item, and advance
    their counter only past those that they keep.
    """
    length = task.length
    total = np.uint32(len(rows))
    hashed_length = np.uint64(max(length - 1, 0))
    text = np.zeros((total, length + 2), np.uint8)
    hashes = np.zeros(total, np.uint32)
    for s in range(total):
        at = np.uint64(starts[rows[s]])
        skipped = np.uint64(task.start if s < count else length)
        for j in range(np.uint64(length if s < count else length - 1)):
            text[s, j] = codes[at + j]
        for j in range(hashed_length):
            hashes[s] += text[s, j + np.uint64(j >= skipped)] * factors[j]

    end = total  # This marks the end of a chain.
    table = np.empty(3 * count, np.uint32)  # The last longer string in each slot.
    earlier = np.empty(total, np.uint32)  # For each string, the next longer one in its chain.
    left, right = np.empty((2, total + 1), np.uint32)  # Each string, and where it is in its chain.
    found = 0
    work = np.uint64(0)
    for i in range(np.uint64(task.start), np.uint64(task.stop)):
        # The longer strings enter the chains, and the shorter ones only look them up.
        table[:] = end
        for s in range(np.uint32(count)):
            slot = hash_slot(hashes[s], len(table))
            earlier[s] = table[slot]
            table[slot] = s
        for s in range(np.uint32(count), total):
            earlier[s] = table[hash_slot(hashes[s], len(table))]
        active = np.uint64(0)
        for s in range(total):
            left[active] = s
            right[active] = earlier[s]
            active += np.uint64(earlier[s] != end)

        while active:
            work += active
            if found + np.int64(active) >= len(out) or work > 32 * len(out):
                return _OVERFLOW
            # Every string takes one step along its chain, and notes a pair if the hashes agree.
            noted = found
            still_active = np.uint64(0)
            for k in range(active):
                s, t = left[k], right[k]
                out[np.uint64(noted), 0] = s
                out[np.uint64(noted), 1] = t
                noted += hashes[s] == hashes[t]
                left[still_active] = s
                right[still_active] = earlier[t]
                still_active += np.uint64(earlier[t] != end)
            active = still_active
            # The characters confirm those pairs. Of p and q, only p can be a shorter string.
            for k in range(np.uint64(found), np.uint64(noted)):
                p, q = np.uint32(out[k, 0]), np.uint32(out[k, 1])
                gap = np.uint64(i if p < count else hashed_length)
                differs = 0
                for j in range(hashed_length):
                    differs |= text[p, j + np.uint64(j >= gap)] ^ text[q, j + np.uint64(j >= i)]
                # Equal strings count at position 0 only, and a run loses only its first letter.
                changed = text[q, i] != (text[p, i] if p < count else text[q, int(i) - 1])
                at = np.uint64(found)
                out[at, 0] = rows[p]
                out[at, 1] = rows[q]
                out[at, 2] = changed | (p >= count)
                found += (differs == 0) & (changed | (i == 0))

        for s in range(np.uint32(count)):  # Character i comes back, and the next one goes.
            hashes[s] += (np.int64(text[s, i]) - text[s, i + np.uint64(1)]) * factors[i]
    return found
