"""The index "masks", for Hamming's distance on strings such as barcodes.

The positions of a string are dealt into groups, and a *mask* hides k of the groups. Since k
mismatches touch at most k groups, two strings within k are equal under at least one mask. This is
the pigeonhole scheme of Manku, Jain and Das Sarma (2007).

For example, take k = 1 and two groups, the even and the odd positions. "ACGT" and "ACCT" differ
under the mask that shows "A.G." and "A.C.", but both are ".C.T" under the other.

For each mask, the strings are hashed as it shows them, and sorted by that hash. A string's
candidates are those that have its hash under any mask. More groups mean more masks, but each mask
then shows more of a string, and so fewer strings are equal by chance.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from rapidfuzz import distance as rf

from gdbscan.arrays import Array
from gdbscan.domains.strings.bounds import Bounds
from gdbscan.domains.strings.filtering import (
    HASH_BITS,
    MAX_WORK,
    CandidateSearch,
    Filter,
    entry_hash,
    entry_id,
    make_entry,
)
from gdbscan.domains.strings.packed import Packed
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.strings.verify import Candidates, FilterQuery
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import rates
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.run import Run

_MAX_MASKS = 40  # Each takes 12 bytes for each string.
_MAX_SHOWN_GROUPS = 8
_SORT_A_STRING = 5 * rates.RANDOM_ACCESS
_HASH_A_CHARACTER = rates.OPERATION
_TEST_A_CANDIDATE = 2 * rates.RANDOM_ACCESS


class Masks(Filter):
    """Proposes the strings that are equal outside some k groups of positions."""

    building = 0.4

    def refusal(self, space: Space, need: Need) -> str | None:
        strings = space.view(StringSpace)
        if strings is None or strings.scorer.function is not rf.Hamming.distance:
            return "it needs strings under 'hamming'"
        if need.eps >= _MAX_MASKS:
            return f"it needs a radius below {_MAX_MASKS}"
        return None

    def estimate(self, space: StringSpace, bounds: Bounds) -> float:
        return _best_plan(space, int(bounds.eps)).seconds

    def search(self, space: StringSpace, need: Need, run: Run) -> Search:
        return _MaskSearch(space, need, run)


class _MaskPlan(NamedTuple):
    seconds: float
    groups: int


def _best_plan(space: StringSpace, k: int) -> _MaskPlan:
    """The number of groups with which a search for k mismatches is expected to be quickest."""
    text = space.encoded
    lengths = np.flatnonzero(text.histogram)
    to_build = _SORT_A_STRING * space.n + _HASH_A_CHARACTER * len(text.codes)
    plans = []
    for groups in range(k + 1, k + _MAX_SHOWN_GROUPS + 1):
        masks = math.comb(groups, k)
        if masks <= _MAX_MASKS:
            shown_characters = lengths * (groups - k) / groups
            chance_of_equal = text.alphabet_size**-shown_characters
            candidates = float(text.histogram[lengths] @ chance_of_equal) * space.n / 2
            plans.append(_MaskPlan(masks * (to_build + _TEST_A_CANDIDATE * candidates), groups))
    return min(plans)


class _MaskTables(NamedTuple):
    """A sorted table for each mask."""

    entries: Array
    """`entries[mask]` has each string's hash and id (see `make_entry`), in ascending order."""
    positions: Array
    """`positions[mask, id]` is where that string lies in `entries[mask]`."""


class _MaskSearch(CandidateSearch):
    def __init__(self, space: StringSpace, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        k = int(self.bounds.eps)
        groups = _best_plan(space, k).groups
        hidden_groups = list(itertools.combinations(range(groups), k))
        width = len(space.encoded.histogram)
        group_of_position = np.arange(width) % groups
        factors = np.random.default_rng(0).integers(2**64, size=width, dtype=np.uint64)
        shape = len(hidden_groups), space.n
        self._tables = _MaskTables(np.empty(shape, np.uint64), np.empty(shape, np.int32))

        def fill_table(mask: int) -> None:
            is_hidden = np.isin(group_of_position, hidden_groups[mask])
            entries = self._tables.entries[mask]
            _hash_strings(self.text, np.where(is_hidden, np.uint64(0), factors), entries)
            entries.sort()
            ids = entries.astype(np.uint32)
            self._tables.positions[mask, ids] = np.arange(space.n, dtype=np.int32)

        run.map(fill_table, range(len(hidden_groups)))

    def propose(self, request: FilterQuery, candidates: Candidates) -> int:
        return _equal_under_a_mask(request, self._tables, candidates)


@kernel
def _hash_strings(text: Packed, factors: Array, entries: Array) -> None:
    """Write each string's entry. Its hash weighs each position by a factor, or 0 if hidden."""
    for p in range(len(entries)):
        start = text.starts[p]
        total = np.uint64(0)
        for i in range(text.starts[p + 1] - start):
            total += text.codes[np.uint64(start + i)] * factors[np.uint64(i)]
        entries[p] = make_entry(total >> HASH_BITS, p)


@kernel
def _equal_under_a_mask(request: FilterQuery, tables: _MaskTables, candidates: Candidates) -> int:
    """`propose`: read the run of equal hashes in which the query lies, in each mask's table."""
    entries, positions = tables
    ids, ends = candidates
    masks, n = entries.shape
    is_listed = np.zeros(n, np.bool_)
    hashes = np.empty(masks, np.uint64)
    count = work = 0
    for i, p in enumerate(request.queries):
        first = count
        is_listed[p] = True  # A string is no candidate of its own.
        for mask in range(masks):  # In a loop of their own, these cache misses overlap.
            hashes[mask] = entry_hash(entries[mask, positions[mask, p]])
        for mask in range(masks):
            # A run is in order of id, so the later strings follow the query.
            at = np.intp(positions[mask, p])
            if not request.later_only:
                while at and entry_hash(entries[mask, at - 1]) == hashes[mask]:
                    at -= 1
            while at < n and entry_hash(entries[mask, at]) == hashes[mask]:
                q = entry_id(entries[mask, at])
                if not is_listed[q]:
                    is_listed[q] = True
                    ids[count] = q
                    count += 1
                at += 1
                work += 1
        is_listed[p] = False
        for listed in range(first, count):
            is_listed[ids[listed]] = False
        ends[i] = count
        if count >= request.capacity or work >= MAX_WORK:
            return i + 1
    return len(request.queries)
