"""The index for `Fields`, which borrows the indexes of the columns' own metrics.

Invariant: take any columns that two records both have, with the weight w of their W. If the mean is
within eps, one of those columns is within `eps * W / w`. So its index proposes the pair.

Which columns serve best depends on the cells that a pair has. Records are therefore grouped by
their *pattern*: a bit for each of the most selective columns, which is set if they have the cell.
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
"""How many times its estimate a scan counts, beside the columns' indexes."""

_MOST_COLUMNS = 6
_PLANNING = 20 * rates.SETUP  # Seconds for each column.
_SAMPLED_PAIRS = 10_000
_ROWS_PER_STEP = 4096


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
        return float(self._sample.searchsorted(radius, "right") + 0.1) / (len(self._sample) + 1)


class _ColumnFilter(NamedTuple):
    """A column, and the multiple of eps at which it is searched."""

    column: int
    factor: float


class _ColumnPlan:
    """For the pairs that have each pattern in common: the filters that propose them, or a scan."""

    def __init__(self, space: FieldsSpace, eps: float) -> None:
        self.eps = eps
        weight = sum(column.weight for column in space.columns)
        columns = [_DistinctCells(c, eps, weight) for c in space.columns if (c.cells >= 0).any()]
        self.columns = sorted(columns, key=lambda column: column.share(eps))[:_MOST_COLUMNS]
        self._other_weight = sum(c.weight for c in columns if c not in self.columns)
        self.patterns = np.zeros(space.n, np.intp)
        for bit, column in enumerate(self.columns):
            self.patterns |= (column.values >= 0) << bit
        self._pair_cost = space.cost
        self.choice = functools.cache(self._choice)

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
            factor = weight / sum(self.columns[bit].weight for bit in some) * MARGIN
            share = sum(self.columns[bit].share(self.eps * factor) for bit in some)
            options.append((share, [_ColumnFilter(bit, factor) for bit in some]))

        best: list[_ColumnFilter] | None = None if weight else []
        best_share = 1.0 if weight else 0.0
        best_cost = best_share * pairs * self._pair_cost * SCAN_PENALTY()
        for share, filters in sorted(options):
            cost = share * pairs * self._pair_cost
            for new in (each for each in filters if each not in self.used):
                # Even the choice of an index takes time, and is skipped if it cannot pay.
                cost += _PLANNING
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
    """Candidates are ranges of `_members`, which lists all records once in each useful order."""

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
        yield (np.empty(0, np.intp),) * 3
        plan, groups = self._plan, self._groups
        own = plan.patterns[rows]
        present = np.flatnonzero(groups.sizes).tolist()
        wanted = {each: np.zeros((len(groups), len(groups)), bool) for each in self._searches}
        is_scanned = np.zeros((len(groups), len(groups)), bool)
        for first, second in itertools.product(np.unique(own).tolist(), present):
            filters = plan.filters[first & second]
            is_scanned[first, second] = filters is None
            for each in filters or []:
                wanted[each][first, second] = True

        asking, patterns = np.nonzero(is_scanned[own])
        yield asking, len(plan.columns) * self.n + groups.starts[patterns], groups.sizes[patterns]
        for each, is_wanted in wanted.items():
            asking, patterns = np.nonzero(is_wanted[own])
            if not len(asking):
                continue
            values, which = np.unique_inverse(plan.columns[each.column].values[rows[asking]])
            near = Pairs.concatenate(self._searches[each].within(values, eps * each.factor))
            balls = Groups(values.searchsorted(near.p), len(values))
            keys = pack(near.q[balls.members(which)], np.repeat(patterns, balls.sizes[which]))
            starts = self._keys[each.column].searchsorted(keys)
            sizes = self._keys[each.column].searchsorted(keys, "right") - starts
            asking = np.repeat(asking, balls.sizes[which])
            yield asking[sizes > 0], each.column * self.n + starts[sizes > 0], sizes[sizes > 0]
