"""The index "columns" for the metric `Fields`, which is a weighted mean of columns' distances.

It searches one or a few columns with the indexes of their own metrics, and measures only the pairs
of records that those propose.

Invariant: let the columns that two records both have weigh W in all, and take any of them that
weigh w together. If the records are within eps, at least one of the columns taken is within
`eps * W / w`. So searches of those columns at that radius find the pair. Each such search is a
*filter*.

Which columns serve best depends on the cells that a pair has. A record's *pattern* has a bit for
each of the most selective columns, which is set unless the cell is missing. `_ColumnPlan` chooses
the filters for each pattern that two records can have in common, and `_ColumnSearch` runs them.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import (
    BLOCK,
    Groups,
    Mask,
    Rows,
    batches,
    pack,
    ranges,
    run_starts,
    sample_pairs,
    unpack,
)
from gdbscan.domains.records.fields import MARGIN, FieldsSpace, MeasuredColumn
from gdbscan.indexes.brute import BruteSearch, tile_area
from gdbscan.indexes.choice import Choice, choose_index
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Index, Need, Search
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime import policy, rates
from gdbscan.runtime.run import Run

SCAN_PENALTY = policy.Tunable(1.0)
"""The estimated cost of a scan is multiplied by this. Tests raise it to force the filters."""

_MOST_COLUMNS = 6  # Patterns have so many bits, and the plan grows as 2 to this power.
_PLANNING = 20 * rates.SETUP  # Sampling a column, or choosing its index, takes so many seconds.
_SAMPLED_PAIRS = 10_000  # At most so many pairs of cells show how selective a column is.
_ROWS_PER_STEP = 4096  # At most so many records are searched at a time, which bounds the memory.


class ColumnIndexes(Index):
    """The index "columns"."""

    def refusal(self, space: Space, need: Need) -> str | None:
        return None if space.view(FieldsSpace) else "it needs records under gd.Fields"

    def cost(self, space: Space, need: Need) -> float:
        records = space.view(FieldsSpace)
        assert records is not None
        scan, planning = space.n**2 / 2 * space.cost, len(records.columns) * _PLANNING
        is_hopeless = scan < planning or need.eps == math.inf
        return planning + (scan if is_hopeless else _ColumnPlan(records, need.eps).cost)

    def build(self, space: Space, need: Need, run: Run) -> Search:
        records = space.view(FieldsSpace)
        assert records is not None
        if need.eps == math.inf or not space.n:
            return BruteSearch(space)
        return _ColumnSearch(space, _ColumnPlan(records, need.eps), run)


class _DistinctCells:
    """The distinct cells of one column. `values[row]` is a row of `space`, or -1."""

    def __init__(self, column: MeasuredColumn, eps: float, total_weight: float) -> None:
        assert column.space is not None
        self.weight = column.weight
        self.values = column.values(np.arange(len(column.cells)))
        is_known = self.values >= 0
        distinct, known = np.unique_inverse(self.values[is_known])
        self.values[is_known] = known
        self.space = column.space.take(distinct)
        size = min(_SAMPLED_PAIRS, int(_PLANNING / self.space.cost) + 1)
        p, q = sample_pairs(len(known), size)
        widest = eps * total_weight / self.weight * MARGIN
        self._sample = np.sort(self.space.distances(known[p], known[q], widest))

    def share(self, radius: float) -> float:
        """An estimate of the fraction of pairs of cells within this radius."""
        # The 0.1 keeps the estimate above 0 where the sample has no such pair.
        return float(self._sample.searchsorted(radius, "right") + 0.1) / (len(self._sample) + 1)


class _ColumnFilter(NamedTuple):
    """A column, and the multiple of eps at which it is searched."""

    column: int
    factor: float


class _ColumnPlan:
    """Chooses the cheapest way to find the pairs that have each pattern in common.

    Attributes
    ----------
    columns : list of _DistinctCells
        The most selective columns. Column i has bit i of a pattern.
    patterns : ndarray of int
        The pattern of each record.
    filters : dict
        For each common pattern, its filters, or None if all of its pairs are to be measured.
    used : set of _ColumnFilter
        The filters of all patterns. Each is built only once.
    cost, candidates : float
        Estimates of the seconds, and of the pairs that will be measured.
    """

    def __init__(self, space: FieldsSpace, eps: float) -> None:
        self.eps = eps
        weight = sum(column.weight for column in space.columns)
        columns = [_DistinctCells(c, eps, weight) for c in space.columns if (c.cells >= 0).any()]
        self.columns = sorted(columns, key=lambda column: column.share(eps))[:_MOST_COLUMNS]
        # The columns without a bit are taken as shared. That can only widen a filter's radius.
        self._other_weight = sum(c.weight for c in columns if c not in self.columns)
        self.patterns = np.zeros(space.n, np.intp)
        for bit, column in enumerate(self.columns):
            self.patterns |= (column.values >= 0) << bit
        self._pair_cost = space.cost
        self.choice = functools.cache(self._choice)

        # `pairs[pattern]` is about how many pairs of records have just that pattern in common.
        patterns, sizes = np.unique_counts(self.patterns)
        common = (patterns[:, None] & patterns).ravel()
        pairs = np.bincount(common, np.outer(sizes, sizes).ravel() / 2)
        self.filters: dict[int, list[_ColumnFilter] | None] = {}
        self.used: set[_ColumnFilter] = set()
        self.cost = self.candidates = 0.0
        for pattern in sorted(np.unique(common).tolist(), key=lambda pattern: -pairs[pattern]):
            self._add(pattern, pairs[pattern])

    def _add(self, pattern: int, pairs: float) -> None:
        """Choose among a scan, each single column, and the few most selective ones together."""
        shared = [bit for bit in range(len(self.columns)) if pattern >> bit & 1]
        weight = self._other_weight + sum(self.columns[bit].weight for bit in shared)
        options = []
        for some in [[bit] for bit in shared] + [shared[:k] for k in range(2, len(shared) + 1)]:
            # This is W / w of the invariant at the top of the file.
            factor = weight / sum(self.columns[bit].weight for bit in some) * MARGIN
            share = sum(self.columns[bit].share(self.eps * factor) for bit in some)
            options.append((share, [_ColumnFilter(bit, factor) for bit in some]))

        # The choice to beat is a scan. Records with no column in common need not even that.
        best: list[_ColumnFilter] | None = None if weight else []
        best_share = 1.0 if weight else 0.0
        best_cost = best_share * pairs * self._pair_cost * SCAN_PENALTY()
        for share, filters in sorted(options):
            cost = share * pairs * self._pair_cost
            for new in (each for each in filters if each not in self.used):
                # Even the choice of an index takes time, and is skipped if it cannot pay.
                cost += _PLANNING
                # An index is priced for meeting each pair once, but here both ends search for it.
                cost += 2 * self.choice(new).cost if cost < best_cost else 0
            if cost < best_cost:
                best, best_share, best_cost = filters, share, cost
        self.filters[pattern] = best
        self.used.update(best or [])
        self.cost += best_cost
        self.candidates += best_share * pairs

    def _choice(self, searched: _ColumnFilter) -> Choice:
        need = Need(self.eps * searched.factor)
        return choose_index("auto", self.columns[searched.column].space, need, asking=1)


class _ColumnSearch(Search):
    """Runs the filters of a plan, and measures the records that they propose.

    `_members` lists all n records several times over: for each column of the plan, sorted by their
    cell in it and then by pattern, and at last sorted by pattern alone. So the records with one
    cell and one pattern, or with one pattern, are a range of `_members`.
    """

    def __init__(self, space: Space, plan: _ColumnPlan, run: Run) -> None:
        super().__init__(space)
        self._plan = plan
        chosen = len(run.choices)
        self._searches = {
            each: plan.choice(each).build(
                plan.columns[each.column].space, Need(plan.eps * each.factor), run
            )
            for each in sorted(plan.used)
        }
        del run.choices[chosen:]  # The run's statistics name this index alone.
        self.threads = all(search.threads for search in self._searches.values())
        self._groups = Groups(plan.patterns)
        keys = [pack(column.values, plan.patterns) for column in plan.columns]
        orders = list(map(np.argsort, keys))
        self._keys = [key[order] for key, order in zip(keys, orders, strict=True)]
        self._members = np.concatenate([*orders, self._groups.rows])
        # A step takes as many rows as are expected to have one block of candidates.
        self._height = int(min(_ROWS_PER_STEP, 1 + BLOCK * self.n / (2 * plan.candidates + 1)))

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return (self.space.close(p, q, eps) for p, q in self._candidates(rows, eps))

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        for p, q in self._candidates(positions, eps):
            p, q = p[p < q], q[p < q]
            is_open = joined(p) != joined(q)
            yield self.space.close(p[is_open], q[is_open], eps)

    def _candidates(self, rows: Rows, eps: float) -> Iterator[tuple[Rows, Rows]]:
        """Each row with itself and the records that may be near it."""
        for top in range(0, len(rows), self._height):
            some = rows[top : top + self._height]
            found = self._ranges(some, eps)
            asking, starts, sizes = map(np.concatenate, zip(*found, strict=True))
            by_row = Groups(asking, len(some))
            counts = np.bincount(asking, sizes, len(some)).astype(np.intp) + 1
            for batch in batches(counts, tile_area(self.space)):
                at = by_row.rows[by_row.starts[batch.start] : by_row.starts[batch.stop]]
                others = self._members[ranges(starts[at], sizes[at])]
                pairs = pack(np.repeat(some[asking[at]], sizes[at]), others)
                pairs = np.sort(np.append(pairs, pack(some[batch], some[batch])))
                yield unpack(pairs[run_starts(pairs)])

    def _ranges(self, rows: Rows, eps: float) -> Iterator[tuple[Rows, Rows, Rows]]:
        """Positions in `rows`, each with the start and the size of a range of candidates."""
        row_patterns = self._plan.patterns[rows]
        is_scanned, is_filtered = self._routes(np.unique(row_patterns))

        asking, patterns = np.nonzero(is_scanned[row_patterns])
        by_pattern = len(self._plan.columns) * self.n  # The last list in `_members` starts here.
        yield asking, by_pattern + self._groups.starts[patterns], self._groups.sizes[patterns]
        for each, uses_filter in is_filtered.items():
            asking, patterns = np.nonzero(uses_filter[row_patterns])
            if len(asking):
                at, starts, sizes = self._filtered(each, rows[asking], patterns, eps)
                yield asking[at], starts, sizes

    def _routes(self, patterns: Rows) -> tuple[Mask, dict[_ColumnFilter, Mask]]:
        """Which pairs of patterns are scanned, and which use each filter.

        Each mask is indexed by two patterns, and filled in where the first is one of these.
        """
        shape = len(self._groups), len(self._groups)
        is_scanned = np.zeros(shape, bool)
        is_filtered = {each: np.zeros(shape, bool) for each in self._searches}
        present = np.flatnonzero(self._groups.sizes).tolist()
        for first, second in itertools.product(patterns.tolist(), present):
            filters = self._plan.filters[first & second]
            is_scanned[first, second] = filters is None
            for each in filters or []:
                is_filtered[each][first, second] = True
        return is_scanned, is_filtered

    def _filtered(
        self, searched: _ColumnFilter, rows: Rows, patterns: Rows, eps: float
    ) -> tuple[Rows, Rows, Rows]:
        """`_ranges` for the records that have `patterns[i]` and a cell near that of `rows[i]`."""
        column = searched.column
        values, which = np.unique_inverse(self._plan.columns[column].values[rows])
        near = Pairs.concatenate(self._searches[searched].within(values, eps * searched.factor))
        balls = Groups(values.searchsorted(near.p), len(values))
        at = np.repeat(np.arange(len(rows)), balls.sizes[which])
        # Each near cell, with the wanted pattern, is a range of this column's list in `_members`.
        keys = pack(near.q[balls.members(which)], patterns[at])
        starts = self._keys[column].searchsorted(keys)
        sizes = self._keys[column].searchsorted(keys, "right") - starts
        return at[sizes > 0], column * self.n + starts[sizes > 0], sizes[sizes > 0]
