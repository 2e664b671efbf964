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
    """The distinct cells of one column. `codes[record]` is a row of `space`, or -1 if missing."""

    def __init__(self, column: MeasuredColumn, eps: float, total_weight: float) -> None:
        assert column.space is not None
        self.weight = column.weight
        self.codes = column.codes(np.arange(len(column.space_rows)))
        is_known = column.has_cell()
        distinct, cells = np.unique_inverse(self.codes[is_known])
        self.codes[is_known] = cells  # The codes now number only the cells that occur.
        self.space = column.space.take(distinct)

        size = min(_SAMPLED_PAIRS, int(_PLANNING / self.space.cost) + 1)
        p, q = sample_pairs(len(cells), size)
        widest = eps * total_weight / self.weight * MARGIN
        self._sample = np.sort(self.space.distances(cells[p], cells[q], widest))

    def share(self, radius: float) -> float:
        """An estimate of the fraction of pairs of cells within this radius."""
        # The 0.1 keeps the estimate above 0 where the sample has no such pair.
        return float(self._sample.searchsorted(radius, "right") + 0.1) / (len(self._sample) + 1)


class _ColumnFilter(NamedTuple):
    """A column, and the multiple of eps at which it is searched."""

    column: int
    factor: float


class _Route(NamedTuple):
    """A way to find the pairs that have one pattern in common."""

    share: float
    """An estimate of the fraction of those pairs that it measures."""
    filters: list[_ColumnFilter]
    is_scan: bool = False
    """Whether it measures them all, with no filter."""


class _ColumnPlan:
    """Chooses the cheapest route for each pattern that two records have in common.

    Attributes
    ----------
    columns : list of _DistinctCells
        The most selective columns. Column i has bit i of a pattern.
    patterns : ndarray of int
        The pattern of each record.
    routes : dict
        The route of each common pattern.
    used : set of _ColumnFilter
        The filters of all routes. Each is built only once.
    cost, candidates : float
        Estimates of the seconds, and of the pairs that will be measured.
    """

    def __init__(self, space: FieldsSpace, eps: float) -> None:
        self.eps = eps
        self._pair_cost = space.cost
        self._choices: dict[_ColumnFilter, Choice] = {}
        weight = sum(column.weight for column in space.columns)
        columns = [_DistinctCells(c, eps, weight) for c in space.columns if c.has_cell().any()]
        self.columns = sorted(columns, key=lambda column: column.share(eps))[:_MOST_COLUMNS]
        # The columns without a bit are taken as shared. That can only widen a filter's radius.
        self._other_weight = sum(c.weight for c in columns if c not in self.columns)
        self.patterns = np.zeros(space.n, np.intp)
        for bit, column in enumerate(self.columns):
            self.patterns |= (column.codes >= 0) << bit

        self.routes: dict[int, _Route] = {}
        self.used: set[_ColumnFilter] = set()
        self.cost = self.candidates = 0.0
        for pattern, pairs in _common_patterns(self.patterns):
            route, cost = self._cheapest_route(pattern, pairs)
            self.routes[pattern] = route
            self.used.update(route.filters)
            self.cost += cost
            self.candidates += route.share * pairs

    def choice(self, searched: _ColumnFilter) -> Choice:
        """The index that serves this filter."""
        if searched not in self._choices:
            space, need = self.columns[searched.column].space, Need(self.eps * searched.factor)
            # `asking` is the share of cells that will ask for their balls, which is all of them.
            self._choices[searched] = choose_index("auto", space, need, asking=1)
        return self._choices[searched]

    def _cheapest_route(self, pattern: int, pairs: float) -> tuple[_Route, float]:
        """The route for so many pairs with this pattern in common, and the seconds that it adds."""
        shared = [bit for bit in range(len(self.columns)) if (pattern >> bit) & 1]
        if not shared and not self._other_weight:  # Such records are never neighbours.
            return _Route(0.0, []), 0.0
        best = _Route(1.0, [], is_scan=True)
        best_cost = pairs * self._pair_cost * SCAN_PENALTY()
        for route in sorted(self._filtered_routes(shared)):  # The least share comes first.
            cost = route.share * pairs * self._pair_cost
            for new in (each for each in route.filters if each not in self.used):
                cost += _PLANNING
                if cost < best_cost:  # Otherwise even the choice of an index is not worth its time.
                    # An index is priced for meeting each pair once, but here both ends search.
                    cost += 2 * self.choice(new).cost
            if cost < best_cost:
                best, best_cost = route, cost
        return best, best_cost

    def _filtered_routes(self, shared: list[int]) -> Iterator[_Route]:
        """Filters on each of the shared columns alone, and on the few most selective together."""
        weight = self._other_weight + sum(self.columns[bit].weight for bit in shared)
        alone = [[bit] for bit in shared]
        together = [shared[:k] for k in range(2, len(shared) + 1)]
        for taken in alone + together:
            # This is W / w of the invariant at the top of the file.
            factor = weight / sum(self.columns[bit].weight for bit in taken) * MARGIN
            share = sum(self.columns[bit].share(self.eps * factor) for bit in taken)
            yield _Route(share, [_ColumnFilter(bit, factor) for bit in taken])


def _common_patterns(patterns: Rows) -> list[tuple[int, float]]:
    """Each pattern that two records have in common, and about how many pairs do, most first."""
    distinct, sizes = np.unique_counts(patterns)
    common = (distinct[:, None] & distinct).ravel()
    pairs = np.bincount(common, np.outer(sizes, sizes).ravel() / 2)
    found = [(pattern, pairs[pattern]) for pattern in np.unique(common).tolist()]
    return sorted(found, key=lambda item: -item[1])


class _MemberSpans(NamedTuple):
    """A step's row at `positions[i]` has `sizes[i]` candidates from `_members[starts[i]]` on."""

    positions: Rows
    starts: Rows
    sizes: Rows


class _ColumnSearch(Search):
    """Runs the filters of a plan, and measures the records that they propose.

    `_members` is several *lists* of all n records, end to end. Each column of the plan has one that
    is sorted by cell and then by pattern, and the last is sorted by pattern alone. So the records
    with one key in a list are a *span* of `_members`, which `_look_up` finds.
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
        self._present_patterns = np.unique(plan.patterns).tolist()
        keys = [*(pack(column.codes, plan.patterns) for column in plan.columns), plan.patterns]
        orders = list(map(np.argsort, keys))
        self._sorted_keys = [key[order] for key, order in zip(keys, orders, strict=True)]
        self._members = np.concatenate(orders)
        # A step takes as many rows as are expected to have one block of candidates.
        self._height = int(min(_ROWS_PER_STEP, 1 + BLOCK * self.n / (2 * plan.candidates + 1)))

    def within(self, rows: Rows, eps: float) -> Iterator[Pairs]:
        return (self.space.close(p, q, eps) for p, q in self._candidates(rows, eps))

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """The pairs of these rows with later ones, but for those that `joined` has linked."""
        for p, q in self._candidates(positions, eps):
            p, q = p[p < q], q[p < q]
            is_open = joined(p) != joined(q)
            yield self.space.close(p[is_open], q[is_open], eps)

    def _candidates(self, rows: Rows, eps: float) -> Iterator[tuple[Rows, Rows]]:
        """Each row with itself and the records that may be near it, in blocks of distinct pairs."""
        for top in range(0, len(rows), self._height):
            step = rows[top : top + self._height]
            yield from self._listed(step, self._spans(step, eps))

    def _listed(self, rows: Rows, spans: _MemberSpans) -> Iterator[tuple[Rows, Rows]]:
        """Pair each row with itself and with the members of its spans, which may overlap."""
        by_row = Groups(spans.positions, len(rows))
        counts = np.bincount(spans.positions, spans.sizes, len(rows)).astype(np.intp) + 1
        for batch in batches(counts, tile_area(self.space)):
            at = by_row.rows[by_row.starts[batch.start] : by_row.starts[batch.stop]]
            p = np.repeat(rows[spans.positions[at]], spans.sizes[at])
            q = self._members[ranges(spans.starts[at], spans.sizes[at])]
            keys = np.sort(np.append(pack(p, q), pack(rows[batch], rows[batch])))
            yield unpack(keys[run_starts(keys)])

    def _spans(self, rows: Rows, eps: float) -> _MemberSpans:
        """The candidates of these rows. A row makes one *query* for each pattern on a route."""
        own_patterns = self._plan.patterns[rows]
        is_scanned, is_filtered = self._routes(np.unique(own_patterns))

        positions, other_patterns = np.nonzero(is_scanned[own_patterns])
        last_list = len(self._plan.columns)
        found = [self._look_up(last_list, other_patterns, positions)]
        for each, uses_filter in is_filtered.items():
            positions, other_patterns = np.nonzero(uses_filter[own_patterns])
            if len(positions):
                queries, cells = self._near_cells(each, rows[positions], eps)
                keys = pack(cells, other_patterns[queries])
                found.append(self._look_up(each.column, keys, positions[queries]))
        return _MemberSpans(*map(np.concatenate, zip(*found, strict=True)))

    def _routes(self, own_patterns: Rows) -> tuple[Mask, dict[_ColumnFilter, Mask]]:
        """Which pairs of patterns are scanned, and which use each filter.

        Each mask is indexed by two patterns, and filled in where the first is one of these.
        """
        n_patterns = 1 << len(self._plan.columns)
        is_scanned = np.zeros((n_patterns, n_patterns), bool)
        is_filtered = {each: np.zeros_like(is_scanned) for each in self._searches}
        for own, other in itertools.product(own_patterns.tolist(), self._present_patterns):
            route = self._plan.routes[own & other]
            is_scanned[own, other] = route.is_scan
            for each in route.filters:
                is_filtered[each][own, other] = True
        return is_scanned, is_filtered

    def _near_cells(self, searched: _ColumnFilter, rows: Rows, eps: float) -> tuple[Rows, Rows]:
        """Pairs of a query i and a cell that the filter finds near that of `rows[i]`."""
        cells, cell_of_query = np.unique_inverse(self._plan.columns[searched.column].codes[rows])
        near = Pairs.concatenate(self._searches[searched].within(cells, eps * searched.factor))
        by_cell = Groups(cells.searchsorted(near.p), len(cells))
        queries = np.repeat(np.arange(len(rows)), by_cell.sizes[cell_of_query])
        return queries, near.q[by_cell.members(cell_of_query)]

    def _look_up(self, which_list: int, keys: Rows, positions: Rows) -> _MemberSpans:
        """For the row at `positions[i]`, the span of one list's records with `keys[i]`, if any."""
        starts = self._sorted_keys[which_list].searchsorted(keys)
        sizes = self._sorted_keys[which_list].searchsorted(keys, "right") - starts
        found = sizes > 0
        return _MemberSpans(positions[found], which_list * self.n + starts[found], sizes[found])
