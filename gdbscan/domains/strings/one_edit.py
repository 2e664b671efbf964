"""The index "one_edit", for the commonest radius: a hash join for each length and position.

Two strings of one length that differ only at position i are equal without it, and so is a shorter
string that lacks it. Each pair turns up in one join only, and a join is small enough for the cache.

In long strings, the positions are taken a *window* at a time. Only the few strings that equal
another outside the window then take part in its joins.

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
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import Tunable, budget
from gdbscan.runtime.run import Run

CHARACTERS_PER_TASK = Tunable(MAX_WORK)
"""The strings of a length with more characters than this are joined a few positions at a time."""

_OVERFLOW = -1
_WINDOW = 32
_SLOTS_PER_STRING = 16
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
        # Past the first window, few strings take part in a join.
        sizes = np.arange(1, len(text.histogram) + 1)
        joined = float(text.histogram @ np.minimum(sizes, _WINDOW + sizes / 8))
        return _JOIN_A_CHARACTER * joined + _START_A_LENGTH * lengths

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
    hashed_length = max(length - 1, 0)
    text = np.zeros((len(rows), length + 2), np.uint8)
    whole = np.empty(len(rows), np.uint32)  # The hashes at the start of a window.
    for s in range(len(rows)):
        at = np.uint64(starts[rows[s]])
        for j in range(np.uint64(length - (s >= count))):
            text[s, j] = codes[at + j]
        whole[s] = _weigh(text, s, 0, task.start, 0, factors)
        whole[s] += _weigh(text, s, task.start, hashed_length, s < count, factors)

    table = np.empty(3 * count, np.uint32)  # The last longer string in each slot.
    sharing = np.empty(_SLOTS_PER_STRING * len(rows) if length > _WINDOW else 0, np.uint8)
    members = np.empty(len(rows) + 1, np.uint32)  # The strings that take part, the longer first.
    hashes = np.empty(len(rows) + 1, np.uint32)
    earlier = np.empty(len(rows) + 1, np.uint32)  # The next longer string in each one's chain.
    left = np.empty(len(rows) + 1, np.uint32)  # Each string that follows a chain,
    right = np.empty(len(rows) + 1, np.uint32)  # and where it is in that.
    found = 0
    work = np.uint64(0)
    for start in range(task.start, task.stop, _WINDOW):
        stop = min(start + _WINDOW, task.stop)
        total, longer = _enter(text, count, start, stop, factors, whole, sharing, members, hashes)
        end = np.uint32(total)  # This marks the end of a chain.
        slots = 3 * longer
        for i in range(start, stop if longer else start):
            # The longer strings enter the chains, and the shorter ones only look them up.
            for k in range(np.uint64(slots)):
                table[k] = end
            for s in range(np.uint32(longer)):
                slot = hash_slot(hashes[s], slots)
                earlier[s] = table[slot]
                table[slot] = s
            for s in range(np.uint32(longer), end):
                earlier[s] = table[hash_slot(hashes[s], slots)]
            active = np.uint64(0)
            for s in range(end):
                left[active] = s
                right[active] = earlier[s]
                active += np.uint64(earlier[s] != end)

            while active:
                work += active
                if found + np.int64(active) >= len(out) or work > 32 * len(out) + text.size // 2:
                    return _OVERFLOW
                # Every string takes one step along its chain, and notes a pair if hashes agree.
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
                    p, q = members[np.uint32(out[k, 0])], members[np.uint32(out[k, 1])]
                    # Equal strings count at position 0 only, and a run loses only its first letter.
                    changed = text[q, i] != (text[p, i] if p < count else text[q, i - 1])
                    if (changed or i == 0) and _equal_but_at(text, p, q, i, p < count):
                        out[found, 0] = rows[p]
                        out[found, 1] = rows[q]
                        out[found, 2] = changed | (p >= count)
                        found += 1

            here, factor = np.uint64(i), factors[i]
            for s in range(np.uint32(longer)):  # Character i comes back, and the next one goes.
                p = members[s]
                hashes[s] += (np.int64(text[p, here]) - text[p, here + np.uint64(1)]) * factor
    return found


@borrowing
def _enter(
    text: Array,
    count: int,
    start: int,
    stop: int,
    factors: Array,
    whole: Array,
    sharing: Array,
    members: Array,
    hashes: Array,
) -> tuple[int, int]:
    """List the `members` of a window with their `hashes`, and move `whole` on to the next window.

    Returns how many they are, and how many of them are longer strings. `sharing` counts the
    strings by their hash outside the window. If it is empty, all take part in the only window.
    """
    if not len(sharing):
        for s in range(len(whole)):
            members[s] = s
            hashes[s] = whole[s]
        return len(whole), count
    for k in range(len(sharing)):
        sharing[k] = 0
    for s in range(len(whole)):
        hashes[s] = whole[s] - _weigh(text, s, start, stop - 1, s < count, factors)
        slot = hash_slot(hashes[s], len(sharing))
        sharing[slot] = min(sharing[slot] + 1, 2)
    total = longer = 0
    for s in range(len(whole)):
        takes_part = sharing[hash_slot(hashes[s], len(sharing))] > 1
        members[total] = s
        hashes[total] = whole[s]
        total += takes_part
        if s < count:
            longer = total
            whole[s] += _weigh(text, s, start, stop, 0, factors)
            whole[s] -= _weigh(text, s, start, stop, 1, factors)
    return total, longer


@borrowing
def _weigh(text: Array, s: int, start: int, stop: int, shift: int, factors: Array) -> np.uint32:
    """The part of a hash for these positions, whose characters lie `shift` further on."""
    total = np.uint32(0)
    for j in range(np.uint64(start), np.uint64(stop)):
        total = np.uint32(total + text[s, j + np.uint64(shift)] * factors[j])
    return total


@borrowing
def _equal_but_at(text: Array, p: int, q: int, i: int, shift: int) -> bool:
    """Whether q without its character i equals p, which loses its own too if `shift` is 1."""
    differs = np.uint8(0)
    for j in range(np.uint64(i)):
        differs = np.uint8(differs | text[p, j] ^ text[q, j])
    for j in range(np.uint64(i), np.uint64(max(text.shape[1] - 3, 0))):
        differs = np.uint8(differs | text[p, j + np.uint64(shift)] ^ text[q, j + np.uint64(1)])
    return differs == 0
