"""The metric "fellegi_sunter": the probability that two records describe different things.

The model is learnt from the records themselves, without labels. `DistinctRecords` puts its parts
together. `blocking.py` gives each record a few *keys* made of its rarest words, and two records
that share a key are *partners*. `agreement.py` gives each pair of cells a *level* of agreement. The
*rarity* of a value says how unlikely two records are to share it by chance. `mixture.py` turns a
pair's levels and rarities into a probability.

Only partners are compared, and all other pairs are 1 apart. That is part of the definition, so the
index "blocking", at the end of this file, is exact.

Invariant: neither the order of the rows nor that of the columns changes a distance. Both are sorted
by their hashes before anything is sampled or summed.
"""

import copy
import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdbscan.arrays import (
    Array,
    Floats,
    Mask,
    Rows,
    batches,
    cached_slices,
    first_equal_rows,
    offsets,
    pack,
    ranges,
    ranks,
    run_starts,
    sample_pairs,
    unpack,
)
from gdbscan.data import Data
from gdbscan.domains.records.agreement import EQUAL, MISSING, compare
from gdbscan.domains.records.blocking import MOST_ROWS, Blocking, Keys, look_up
from gdbscan.domains.records.cells import TextColumn, Values, mixed
from gdbscan.domains.records.mixture import Mixture, Sample
from gdbscan.domains.records.table import distinct_texts, read_columns, read_texts
from gdbscan.indexes.brute import BruteSearch
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Measure, Space
from gdbscan.runtime import rates
from gdbscan.runtime.run import Run

# The model is learnt from about so many random pairs, and so many pairs of partners.
_RANDOM_PAIRS = 30_000
_BLOCKED_PAIRS = 15_000
_STRATA = 5  # Partners share 1, 2 to 3, 4 to 7, 8 to 15, or 16 and more keys.
_PAIRS_PER_STEP = 1 << 15  # A search compares so many at a time, which bounds its memory.

# These are guesses, for the estimates of cost.
_ACCESSES_PER_CELL = 5  # Comparing two cells takes so many random accesses to memory.
_PARTNERS_PER_RECORD = 20


@dataclass(frozen=True)
class FellegiSunter(Measure):
    """One minus the probability that two records match, under a model that is learnt from them."""

    # The command line passes it named columns, and lets cells be missing.
    reads_names = skips_missing = True

    def reads_text(self, column: str) -> bool:
        """The command line should pass every column as text, even one of digits."""
        return True

    def bind(self, data: Data) -> Space:
        if data.n >= MOST_ROWS:
            raise ValueError(f"{data.n:,} records are past the limit of {MOST_ROWS - 1:,}.")
        return LinkageSpace(data)


class DistinctRecords:
    """The distinct records of a table, and the model that is learnt from them.

    A record with copies counts twice and no more, so that it cannot drown the rest.
    `followed_by` must extend every attribute that has an item for each record or value.

    Attributes
    ----------
    of_rows : ndarray of int
        The record of each row of the table.
    fingerprints : ndarray of int
        A hash of each record, which is 0 if all of its cells are missing.
    """

    def __init__(self, data: Data) -> None:
        self.names, columns = _sorted_columns(data)
        self.fingerprints, first_rows, self.of_rows, copies = np.unique_all(_fingerprints(columns))
        has_copy = (copies > 1) & (self.fingerprints != 0)
        counted_rows = np.append(first_rows, first_rows[has_copy])

        self._idf = [column.idf(counted_rows) for column in columns]
        by_column = self._values_by_column(columns)
        self._frequencies = [
            _Frequencies(values.hashes, column.cells[counted_rows])
            for column, values in zip(columns, by_column, strict=True)
        ]
        self._values = Values.concatenate(by_column)
        """The distinct cells of all columns."""
        self._cells = _cells(columns, by_column, first=0)[first_rows]
        """By record and column: one of those values, or -1 for a missing cell."""
        self._rarity = self._rarities(by_column)
        """By value, and last a 0, which the missing cells pick with their -1."""

        self._blocking = Blocking(columns, first_rows, has_copy)
        self.keys = self._blocking.keys
        self._is_ignored = np.zeros(len(columns), bool)
        self.mixture = self._learnt_mixture(columns, self._sample(has_copy))

    @functools.cached_property
    def partners(self) -> Any:
        """A sparse matrix of how many keys each two records share."""
        return self.keys.partners()

    def compared(self, p: Rows, q: Rows) -> Floats:
        """The model's distances, as if all of these pairs shared a key."""
        return self.mixture.distances(*self._evidence(p, q))

    def followed_by(self, data: Data) -> "DistinctRecords":
        """These records and new ones, under the same model. `of_rows` is about the new ones."""
        columns = [TextColumn(*distinct_texts(c)) for c in read_columns(data, self.names).values()]
        distinct, first_rows, which, _ = np.unique_all(_fingerprints(columns))
        # A record that is known keeps its number, and the others get the next ones.
        order = np.argsort(self.fingerprints, kind="stable")
        records = look_up(self.fingerprints[order], order, distinct, default=-1)
        is_new = records < 0
        records[is_new] = len(order) + np.arange(is_new.sum())

        by_column = self._values_by_column(columns)
        new_cells = _cells(columns, by_column, first=len(self._values.hashes))[first_rows[is_new]]
        keys = self._blocking.keys_of(columns, first_rows[is_new])

        more = copy.copy(self)
        vars(more).pop("partners", None)  # The cached matrix lacks the new records.
        more.of_rows = records[which]
        more.fingerprints = np.append(self.fingerprints, distinct[is_new])
        more._values = Values.concatenate([self._values, *by_column])
        more._cells = np.vstack([self._cells, new_cells])
        without_last_zero = self._rarity[:-1]
        more._rarity = np.append(without_last_zero, self._rarities(by_column))
        more.keys = Keys(
            np.vstack([self.keys.tokens, keys.tokens]), np.vstack([self.keys.is_kept, keys.is_kept])
        )
        return more

    def _values_by_column(self, columns: list[TextColumn]) -> list[Values]:
        """Each column's distinct cells, under the weights of trigrams that were learnt for it."""
        return [column.values(idf) for column, idf in zip(columns, self._idf, strict=True)]

    def _evidence(self, p: Rows, q: Rows) -> tuple[Array, Floats]:
        """By pair and column: the level, and the rarity of the value if the cells are equal."""
        levels = compare(self._cells, self._values, p, q)
        levels[:, self._is_ignored] = MISSING
        return levels, self._rarity[self._cells[p]] * (levels == EQUAL)

    def _rarities(self, by_column: list[Values]) -> Floats:
        """The rarity of each value of all columns, and last a 0 for the missing cells (-1)."""
        pairs = zip(self._frequencies, by_column, strict=True)
        return np.concatenate([*(each.rarity(values.hashes) for each, values in pairs), [0]])

    def _sample(self, has_copy: Mask) -> Sample:
        """A stratified sample of all pairs: copies, partners, and random other pairs."""
        strata = self._strata(has_copy)
        sizes = [len(drawn) for drawn, _ in strata]
        # Each drawn pair of a stratum stands for so many.
        units = [total / max(len(drawn), 1) for drawn, total in strata]
        p, q = unpack(np.concatenate([drawn for drawn, _ in strata]))
        # A record with a copy stands for two.
        multiples = np.where(p == q, 1, 2.0 ** has_copy[p] * 2.0 ** has_copy[q])
        weights = np.repeat(units, sizes) * multiples
        return Sample(*self._evidence(p, q), weights, unit=max(units[-1], 1)).merged()

    def _strata(self, has_copy: Mask) -> list[tuple[Rows, int]]:
        """The packed pairs drawn from each stratum, and its size. The random pairs come last."""
        copies = np.flatnonzero(has_copy)
        partners = _partners_by_stratum(self.partners)
        blocked = [pack(copies, copies), *partners]
        size_of_each = _BLOCKED_PAIRS // max(sum(len(pairs) > 0 for pairs in blocked), 1)
        strata = [(_thinned(pairs, size_of_each), len(pairs)) for pairs in blocked]

        n = len(has_copy)
        p, q = sample_pairs(n, _RANDOM_PAIRS)
        n_others = n * (n - 1) // 2 - sum(map(len, partners))
        return [*strata, (pack(p, q)[~self.keys.share_one(p, q)], n_others)]

    def _learnt_mixture(self, columns: list[TextColumn], sample: Sample) -> Mixture:
        """The model, in which columns that say nothing of a record's identity count as missing.

        It marks those columns in `_is_ignored`, and blanks them in `sample` itself.
        """
        kinds = np.array([column.kind() for column in columns])
        while True:
            mixture = Mixture(sample, len(self.fingerprints), kinds)
            incidental = mixture.incidental() & ~self._is_ignored
            if not incidental.any():
                return mixture
            self._is_ignored |= incidental
            sample.levels[:, incidental], sample.rarity[:, incidental] = MISSING, 0


def _sorted_columns(data: Data) -> tuple[list[Hashable], list[TextColumn]]:
    """The names and the columns, in an order that follows their contents. There is one at least."""
    table = read_texts(data) or {0: distinct_texts(Data([None] * data.n))}
    columns = {name: TextColumn(*texts) for name, texts in table.items()}
    names = sorted(columns, key=lambda name: (columns[name].fingerprints.sum(), str(name)))
    return names, [columns[name] for name in names]


def _partners_by_stratum(partners: Any) -> list[Rows]:
    """The packed pairs of partners, in groups by the bit length of the number of keys they share.

    Most share few keys. So that the others are sampled too, each group gets an equal part.
    """
    owners = np.repeat(np.arange(partners.shape[0], dtype=np.int32), np.diff(partners.indptr))
    is_later = owners < partners.indices
    pairs = pack(owners[is_later].astype(np.intp), partners.indices[is_later])
    _, bit_lengths = np.frexp(partners.data[is_later].astype(np.float32))
    return [pairs[bit_lengths == length] for length in range(1, _STRATA + 1)]


def _thinned(pairs: Rows, size: int) -> Rows:
    """At most about `size` of these packed pairs, picked by their hashes."""
    one_in = len(pairs) // size + 1
    return np.sort(pairs[mixed(pairs) % one_in == 0])


class _Frequencies:
    """How often each value occurs in one column. Agreement on a rare one says more."""

    def __init__(self, hashes: Rows, cells: Rows) -> None:
        distinct, counts = np.unique_counts(hashes[cells[cells >= 0]])
        self._repeated, self._counts = distinct[counts > 1], counts[counts > 1]
        self._known = max(counts.sum(), 2)

    def rarity(self, hashes: Rows) -> Floats:
        """Minus the log of the chance that two records agree on each of these values by accident.

        The chance is taken as the share of the other cells that have the value, times the share of
        all cells whose value is repeated. A value that is new or occurs once counts as occurring
        twice.
        """
        counts = look_up(self._repeated, self._counts, hashes, default=2)
        repeated_share = max(self._counts.sum(), 2) / self._known
        return np.asarray(-np.log((counts - 1) / (self._known - 1) * repeated_share))


def _cells(columns: list[TextColumn], by_column: list[Values], first: int) -> Rows:
    """By row and column: the cell among the values of all columns, or -1."""
    cells = np.column_stack([column.cells for column in columns])
    starts = first + offsets(np.array([len(values.hashes) for values in by_column]))[:-1]
    return np.where(cells < 0, -1, cells + starts)


def _fingerprints(columns: list[TextColumn]) -> Rows:
    """A hash of each row's cells, to which a missing cell adds nothing."""
    hashes = (mixed(c.fingerprints + i) * (c.cells >= 0) for i, c in enumerate(columns))
    return np.asarray(sum(hashes))


class LinkageSpace(Space):
    """Rows under "fellegi_sunter". `record[row]` is one of the `distinct` records."""

    diameter = 1.0
    # Pairs are no cheaper in rectangles, with a cutoff, or on the workers of an executor.
    tiles = uses_cutoff = suits_workers = False

    def __init__(self, data: Data) -> None:
        super().__init__(data.n)
        self.distinct = DistinctRecords(data)
        self.record = self.distinct.of_rows
        self.cost = len(self.distinct.names) * _ACCESSES_PER_CELL * rates.RANDOM_ACCESS

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        first, second = self.record[p], self.record[q]
        distances = np.ones(len(p))
        for part in cached_slices(len(p), 1):
            are_partners = self.distinct.keys.share_one(first[part], second[part])
            at = part.start + np.flatnonzero(are_partners)
            distances[at] = self.distinct.compared(first[at], second[at])
        # Copies are one thing, unless they are blank.
        is_copy = (first == second) & (self.distinct.fingerprints[first] != 0)
        distances[is_copy | (p == q)] = 0
        return distances

    def keep(self, rows: Rows) -> None:
        self.record = self.record[rows]

    def extended(self, data: Data) -> Space:
        space = copy.copy(self)
        space.n += data.n
        space.distinct = self.distinct.followed_by(data)
        space.record = np.append(self.record, space.distinct.of_rows)
        return space

    def twins(self, rows: Rows) -> Rows:
        """For each row, the position of its first duplicate. A blank record is nobody's."""
        records = self.record[rows]
        is_blank = self.distinct.fingerprints[records] == 0
        unique_if_blank = np.where(is_blank, -1 - np.arange(len(rows)), records)
        return first_equal_rows(unique_if_blank[:, None])

    def rank(self, rows: Rows) -> Rows:
        """An order for breaking ties, which does not depend on the order of the rows."""
        return ranks(np.argsort(self.distinct.fingerprints[self.record[rows]], kind="stable"))

    def graph_snapshot(self, graph: Any) -> None:
        """A result need keep no graph, since this metric reads none."""
        return None


class SharedKeys(Index):
    """The index "blocking". It compares the records that share a key."""

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if space.view(LinkageSpace) else "it needs records under 'fellegi_sunter'"

    def cost(self, space: Space, need: Need) -> float:
        return space.n * space.cost * (_PARTNERS_PER_RECORD if need.eps < 1 else space.n)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        records = space.view(LinkageSpace)
        assert records is not None
        return _KeySearch(records) if need.eps < 1 else BruteSearch(space)


class _KeySearch(Search):
    """Compares distinct records with their partners, and then lists the rows of the near ones.

    Several rows may be copies of one record. To give each pair once, `_near_records` goes from the
    lower record to the higher, and `_among_rows` from the lower row to the higher among copies.
    """

    threads = True
    space: LinkageSpace

    def __init__(self, space: LinkageSpace) -> None:
        super().__init__(space)
        self._partners = space.distinct.partners
        # All rows in the order of their records, and the record of each.
        self._rows = np.argsort(space.record)
        self._records = space.record[self._rows]

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return self._search(rows, eps, each_once=False)

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        return self._search(self._rows[positions], eps, each_once=True)

    def _search(self, rows: Rows, eps: float, each_once: bool) -> Iterator[Pairs]:
        """The pairs within eps that start at these rows. With `each_once`, only one way round."""
        records = self.space.record[rows]
        indptr = self._partners.indptr
        n_partners = (indptr[records + 1] - indptr[records]).astype(np.intp)
        for batch in batches(n_partners + 1, _PAIRS_PER_STEP):
            positions, near = self._near_records(records[batch], n_partners[batch], eps, each_once)
            yield from self._among_rows(rows[batch][positions], near, eps, each_once)

    def _near_records(
        self, records: Rows, n_partners: Rows, eps: float, each_once: bool
    ) -> tuple[Rows, Rows]:
        """Pairs of a position in `records` and that record or a near partner, by position."""
        positions = np.repeat(np.arange(len(records)), n_partners)
        entries = ranges(self._partners.indptr[records], n_partners)
        others = self._partners.indices[entries].astype(np.intp)
        is_wanted = others > records[positions] if each_once else others != records[positions]
        positions, others = positions[is_wanted], others[is_wanted]
        self.space.calls.value += len(positions)
        is_near = self.space.distinct.compared(records[positions], others) <= eps

        positions = np.append(positions[is_near], np.arange(len(records)))
        near = np.append(others[is_near], records)
        order = np.argsort(positions, kind="stable")
        return positions[order], near[order]

    def _among_rows(self, p: Rows, records: Rows, eps: float, each_once: bool) -> Iterator[Pairs]:
        """The rows of `records[i]` that are near the row `p[i]`. A row's entries are adjacent."""
        starts = self._records.searchsorted(records)
        sizes = self._records.searchsorted(records, "right") - starts
        bounds = np.append(run_starts(p), len(p))
        for batch in batches(np.add.reduceat(sizes, bounds[:-1])):
            at = slice(bounds[batch.start], bounds[batch.stop])
            first, second = np.repeat(p[at], sizes[at]), self._rows[ranges(starts[at], sizes[at])]
            if each_once:
                is_once = (first < second) | (self.space.record[first] != self.space.record[second])
                first, second = first[is_once], second[is_once]
            # `partners` goes by hashes, which may collide. So the space measures the pairs again.
            yield self.space.close(first, second, eps)
