"""The index "one_edit", for the commonest radius. It lists all pairs when it is built.

The positions of each length of string are cut into a few *windows*, and `windows` finds the pairs
whose one edit lies in a given window. This file deals the windows out to threads, and collects the
pairs. If those outgrow their budget, the index "deletions" takes over, or "segments" for long
strings.
"""

import threading

import numpy as np

from gdbscan.arrays import Array, batches, offsets, ranges
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.compare import UNSURE
from gdbscan.domains.strings.deletions import Deletions
from gdbscan.domains.strings.filtering import MAX_WORK, Filter, bounds_in, strings_in
from gdbscan.domains.strings.packed import Packed, pack_by_length
from gdbscan.domains.strings.scorers import INDELS, MISMATCHES
from gdbscan.domains.strings.segments import Segments
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import STEPS, P, Q, decide
from gdbscan.domains.strings.windows import WIDEST_WINDOW, join_windows, window_counts
from gdbscan.indexes.precomputed import EntrySearch
from gdbscan.pairs import PairBuffer, Pairs
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.policy import Tunable, budget
from gdbscan.runtime.run import Run

LEAST_PER_TASK = Tunable(1 << 16)
"""A thread's task takes windows until so many strings have been hashed for them."""

# These are seconds: for one string in one window, and for each distinct length.
_JOIN_IN_A_WINDOW = 2 * rates.RANDOM_ACCESS
_START_A_LENGTH = 5 * rates.PYTHON_CALL


class OneEdit(Filter):
    """Lists all pairs of strings that are equal but for one position."""

    building = 1  # All of the estimated time goes into building, which lists the pairs.

    def refusal(self, space: Space, need: Need) -> str | None:
        if refusal := super().refusal(space, need):
            return refusal
        bounds = bounds_in(strings_in(space), need.eps)
        if bounds.max_edits[-1] > 1:
            return "the radius is more than one edit"
        return None

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        counts = space.encoded.histogram
        lengths = np.flatnonzero(counts)
        windows = float(counts[lengths] @ window_counts(lengths))
        return _JOIN_IN_A_WINDOW * windows + _START_A_LENGTH * len(lengths)

    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        pairs = _all_pairs(space, need.eps, run)
        if pairs is not None:
            return EntrySearch(space, pairs, need.eps)
        fallback = Segments() if Deletions().refusal(space, need) else Deletions()
        return fallback.search(space, need, run)


def _all_pairs(space: StringSpace, eps: float, run: Run) -> Pairs | None:
    """Each pair within eps once, or None if they are past the budget."""
    text = pack_by_length(space.encoded, run)
    histogram = space.encoded.histogram
    distinct_lengths = np.flatnonzero(histogram)
    per_length = window_counts(distinct_lengths)
    # These have an item for each window. It takes the strings of its length, and of one less.
    lengths = np.repeat(distinct_lengths, per_length)
    numbers = ranges(np.zeros_like(per_length), per_length)
    strings = histogram[lengths] + np.where(lengths > 0, histogram[lengths - 1], 0)

    capacity = budget(space.n)
    buffer = PairBuffer(capacity)
    lock = threading.Lock()

    def run_task(task: slice) -> None:
        most_strings = int(strings[task].max())
        # The number of pairs is a guess. If it is too low, the task runs again with a higher one.
        guess = int(strings[task].sum()) + 1000
        while not buffer.overflowed:
            free = max(capacity - buffer.size, 0)
            found = join_windows(text, lengths[task], numbers[task], most_strings, min(guess, free))
            if found is not None:
                pairs = _measured(space, text, found, eps)
                with lock:
                    buffer.add(pairs)
                return
            if guess >= free:
                buffer.overflowed = True
            guess *= 4

    # Several tasks for each thread let the threads end together.
    fair_share = int(strings.sum()) // (8 * run.workers)
    per_task = min(max(fair_share, LEAST_PER_TASK()), MAX_WORK // WIDEST_WINDOW)
    run.map(run_task, list(batches(strings, per_task)))
    return None if buffer.overflowed else _concatenated(buffer.blocks, run)


def _measured(space: StringSpace, text: Packed, found: Array, eps: float) -> Pairs:
    """Those of a join's pairs that are within eps under the space's own distance.

    A join counts Levenshtein's edits. Where the scorer's differ, the pair is left to rapidfuzz.
    """
    p, q, steps = text.rows.take(found[:, P]), text.rows.take(found[:, Q]), found[:, STEPS]
    space.calls.value += len(p)
    lengths = space.encoded.lengths
    if space.scorer.step_kind == INDELS:  # A replacement takes two indels.
        steps[lengths[p] == lengths[q]] = UNSURE
    elif space.scorer.step_kind == MISMATCHES:  # An insertion shifts all later characters.
        steps[lengths[p] != lengths[q]] = UNSURE
    return decide(space, p, q, steps, eps, None)


def _concatenated(blocks: list[Pairs], run: Run) -> Pairs:
    """`Pairs.concatenate`, on threads."""
    starts = offsets(np.array([block.size for block in blocks], np.intp))
    columns = [np.empty(starts[-1], kind) for kind in (np.intp, np.intp, np.float64)]

    def copy(i: int) -> None:
        for column, part in zip(columns, blocks[i], strict=True):
            column[starts[i] : starts[i + 1]] = part

    run.map(copy, range(len(blocks)))
    return Pairs(*columns)
