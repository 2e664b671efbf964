"""The metric "fellegi_sunter": the probability that two records describe different things.

The model is learnt from the records themselves. Only pairs that share a key of `blocking` are
compared, and the others are 1 apart. That is part of the definition, so the index is exact.

Invariant: neither the order of the rows nor that of the columns changes a distance. Both are sorted
by their hashes before anything is sampled or summed.
"""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows, batches, first_equal_rows, pack, sample_pairs
from gdbscan.data import Data
from gdbscan.domains.records.agreement import EQUAL, MISSING, TextColumn, Values, compare, mixed
from gdbscan.domains.records.blocking import Blocking, Keys
from gdbscan.domains.records.mixture import Mixture, Sample
from gdbscan.domains.records.table import read_columns, read_table
from gdbscan.indexes.brute import BruteSearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run

_RANDOM_PAIRS = 30_000
_BLOCKED_PAIRS = 20_000
_PAIRS_PER_STEP = 1 << 14  # So many keep NumPy's temporaries in the processor's cache.
_ACCESSES_PER_CELL = 10
_CANDIDATES_PER_RECORD = 30


@dataclass(frozen=True)
class FellegiSunter(Measure):
    """One minus the probability that two records match, under a model that is learnt from them."""

    reads_names = skips_missing = True

    def reads_text(self, column: str) -> bool:
        return True

    def bind(self, data: Data) -> Space:
        return LinkageSpace(data)


class LinkageSpace(Space):
    """Records under a model of record linkage. `cells[row, column]` is one of `values`, or -1."""

    diameter = 1.0
    tiles = uses_cutoff = suits_workers = False

    def __init__(self, data: Data) -> None:
        super().__init__(data.n)
        table = read_table(data) or {0: Data([None] * data.n)}
        read = [(name, TextColumn(cells)) for name, cells in table.items()]
        read.sort(key=lambda item: (item[1].fingerprints.sum(), str(item[0])))
        self._names, columns = map(list, zip(*read, strict=True))
        self.cost = len(columns) * _ACCESSES_PER_CELL * rates.RANDOM_ACCESS
        self._fingerprints = _fingerprints(columns)

        # A row counts at most twice, so that one with very many copies does not drown the rest.
        order = np.argsort(self._fingerprints)
        ordered = self._fingerprints[order]
        learning = np.delete(order, np.flatnonzero(ordered[2:] == ordered[:-2]) + 2)
        self._idf = [column.idf(learning) for column in columns]
        parts = [column.values(idf) for column, idf in zip(columns, self._idf, strict=True)]
        self._frequencies = [
            _Frequencies(part.hashes, column.cells[learning])
            for column, part in zip(columns, parts, strict=True)
        ]
        self._values = Values.concatenate(parts)
        self._cells = _cells(columns, parts, 0)
        self._rarity = self._rarities(parts)
        self._blocking = Blocking(columns, data.n, learning)
        self.keys = self._blocking.keys
        self._is_ignored = np.zeros(len(columns), bool)
        self.mixture = self._learnt_mixture(columns, learning)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        distances = np.ones(len(p))
        for top in range(0, len(p), _PAIRS_PER_STEP):
            at = np.arange(top, min(top + _PAIRS_PER_STEP, len(p)))
            at = at[self.keys.share_one(p[at], q[at])]
            distances[at] = self.compared(p[at], q[at])
        distances[(p == q) | self._are_copies(p, q)] = 0
        return distances

    def compared(self, p: Rows, q: Rows) -> Floats:
        """The model's distances, as if all of these pairs shared a key."""
        return self.mixture.distances(*self._evidence(p, q))

    def keep(self, rows: Rows) -> None:
        self._cells = self._cells[rows]
        self._fingerprints = self._fingerprints[rows]
        self.keys = self.keys.take(rows)

    def extended(self, data: Data) -> Space:
        columns = list(map(TextColumn, read_columns(data, self._names).values()))
        parts = [column.values(idf) for column, idf in zip(columns, self._idf, strict=True)]
        keys = self._blocking.keys_of(columns, data.n)
        space = copy.copy(self)
        space.n += data.n
        space._values = Values.concatenate([self._values, *parts])
        space._cells = np.vstack([self._cells, _cells(columns, parts, len(self._values.hashes))])
        space._rarity = np.append(self._rarity[:-1], self._rarities(parts))
        space._fingerprints = np.append(self._fingerprints, _fingerprints(columns))
        space.keys = Keys._make(map(np.vstack, zip(self.keys, keys, strict=True)))
        return space

    def twins(self, rows: Rows) -> Rows:
        fingerprints = self._fingerprints[rows]
        distinct_if_blank = np.where(fingerprints == 0, np.arange(len(rows)), -1)
        return first_equal_rows(np.column_stack([fingerprints, distinct_if_blank]))

    def rank(self, rows: Rows) -> Rows:
        return np.argsort(np.argsort(self._fingerprints[rows], kind="stable"))

    def graph_snapshot(self, graph: Any) -> None:
        return None

    def _are_copies(self, p: Rows, q: Rows) -> Array:
        return np.asarray(
            (self._fingerprints[p] == self._fingerprints[q]) & (self._fingerprints[p] != 0)
        )

    def _evidence(self, p: Rows, q: Rows) -> tuple[Array, Floats]:
        levels = compare(self._cells, self._values, p, q)
        levels[:, self._is_ignored] = MISSING
        return levels, self._rarity[self._cells[p]] * (levels == EQUAL)

    def _rarities(self, parts: list[Values]) -> Floats:
        """Of each value, and then a 0 for missing cells."""
        pairs = zip(self._frequencies, parts, strict=True)
        return np.concatenate([*(each.rarity(part.hashes) for each, part in pairs), [0]])

    def _learnt_mixture(self, columns: list[TextColumn], learning: Rows) -> Mixture:
        """The model, in which columns that say nothing of a record's identity count as missing."""
        sample = self.take(learning)._sample()
        may_be_incidental = np.array([column.may_be_incidental for column in columns])
        is_stamp = np.array([column.is_stamp for column in columns])
        while True:
            mixture = Mixture(sample, len(learning))
            incidental = mixture.incidental(may_be_incidental, is_stamp) & ~self._is_ignored
            if not incidental.any():
                return mixture
            self._is_ignored |= incidental
            sample.levels[:, incidental], sample.rarity[:, incidental] = MISSING, 0

    def _sample(self) -> Sample:
        """Pairs that share keys, the more likely the more they share, and random other pairs."""
        from scipy import sparse

        incidence = self.keys.incidence()
        shared = sparse.triu(incidence.tocsr() @ incidence.T, 1, format="coo")
        p, q = shared.row.astype(np.intp), shared.col.astype(np.intp)
        chances = _chances(shared.data)
        is_drawn = mixed(pack(p, q)).view(np.uint64) / 2.0**64 < chances
        order = np.flatnonzero(is_drawn)[np.argsort(pack(p[is_drawn], q[is_drawn]))]
        others = np.array(sample_pairs(self.n, _RANDOM_PAIRS))
        others = others[:, ~self.keys.share_one(*others)]
        weight = (self.n * (self.n - 1) / 2 - len(p)) / max(others.shape[1], 1)
        p, q = np.hstack([[p[order], q[order]], others])
        weights = np.append(1 / chances[order], np.full(others.shape[1], weight))
        levels, rarity = self._evidence(p, q)
        # Most random pairs look alike, and are merged.
        first = first_equal_rows(np.hstack([levels, rarity]))
        kept = np.unique(first)
        return Sample(levels[kept], rarity[kept], np.bincount(first, weights)[kept], max(weight, 1))


class _Frequencies:
    """How often each value occurs in one column. Agreement on a rare one says more."""

    def __init__(self, hashes: Rows, cells: Rows) -> None:
        self._hashes, self._counts = np.unique_counts(hashes[cells[cells >= 0]])
        self._repeated = max(self._counts[self._counts > 1].sum(), 2)
        self._known = max(self._counts.sum(), 2)

    def rarity(self, hashes: Rows) -> Floats:
        at = self._hashes.searchsorted(hashes)
        counts = np.append(self._counts, 0)[at] * (np.append(self._hashes, 0)[at] == hashes)
        chance = np.maximum(counts - 1, 1) / (self._known - 1) * self._repeated / self._known
        return np.asarray(-np.log(chance))


def _chances(shared: Array) -> Floats:
    """Each pair's chance to be drawn, so that pairs with each number of shared keys get a part."""
    strata = np.log2(shared).astype(np.intp)
    sizes = np.bincount(strata)
    return np.minimum(1, _BLOCKED_PAIRS / max(np.count_nonzero(sizes), 1) / sizes[strata])


def _cells(columns: list[TextColumn], parts: list[Values], first: int) -> Rows:
    starts = itertools.accumulate((len(part.hashes) for part in parts), initial=first)
    return np.column_stack(
        [
            np.where(c.cells < 0, -1, c.cells + start)
            for c, start in zip(columns, starts, strict=False)
        ]
    )


def _fingerprints(columns: list[TextColumn]) -> Rows:
    """A hash of each row, which is 0 if all of its cells are missing."""
    hashes = [mixed(c.fingerprints + i) * (c.cells >= 0) for i, c in enumerate(columns)]
    return np.asarray(np.sum(hashes, axis=0))


class SharedKeys(Index):
    """The index "blocking". It lists the pairs that share a key by a sparse product."""

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if space.view(LinkageSpace) else "it needs records under 'fellegi_sunter'"

    def cost(self, space: Space, need: Need) -> float:
        return space.n * space.cost * (_CANDIDATES_PER_RECORD if need.eps < 1 else space.n)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        records = space.view(LinkageSpace)
        assert records is not None
        return _KeySearch(records) if need.eps < 1 and space.n else BruteSearch(space)


class _KeySearch(Search):
    threads = True
    space: LinkageSpace

    def __init__(self, space: LinkageSpace) -> None:
        from scipy import sparse

        super().__init__(space)
        # Copies are 0 apart even if all their keys were dropped, so they get one of their own.
        rows = np.arange(space.n)
        copies = sparse.csc_array((np.ones(space.n, np.int8), (rows, space.twins(rows))))
        incidence = sparse.hstack([space.keys.incidence(), copies], format="csc")
        self._keys, self._blocks = incidence.tocsr(), incidence.T
        self._work = self._keys @ np.diff(self._blocks.indptr).astype(np.intp)

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return (self._close(*pairs, eps) for pairs in self._candidates(rows))

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        return (self._close(p[p < q], q[p < q], eps) for p, q in self._candidates(positions))

    def _candidates(self, rows: Rows) -> Iterator[tuple[Rows, Rows]]:
        for batch in batches(self._work[rows], BLOCK // 4):
            shared = self._keys[rows[batch]] @ self._blocks
            yield np.repeat(rows[batch], np.diff(shared.indptr)), shared.indices.astype(np.intp)

    def _close(self, p: Rows, q: Rows, eps: float) -> Pairs:
        # Two keys may have one hash, so the few pairs that pass are measured by the definition.
        self.space.calls.value += len(p)
        passes = (self.space.compared(p, q) <= eps) | (p == q) | self.space._are_copies(p, q)
        return self.space.close(p[passes], q[passes], eps)
