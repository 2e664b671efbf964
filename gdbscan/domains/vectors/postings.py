"""The compiled search of the index "inverted", for sparse rows of the norm 1.

It is the prefix filter of L2AP (Anastasiu and Karypis 2014), with bit signatures added. The
*similarity* of two rows is their dot product, and the *floor* is the least similarity that is
wanted. Entries are sorted from the rarest column on. An entry's *suffix* is its row from there on,
and a row's *prefix* is its entries whose suffix has a norm that reaches the floor.

`prefixes.py` builds a list for each column, with a *posting* for each row whose prefix has it. A
query reads the lists of its own prefix. A posting must pass four tests, each dearer than the last:

1. The product of the two suffix norms reaches the floor. Lists are sorted by falling suffix norm,
   so the first failure ends a list.
2. `_screen` bounds the similarity by the posting's *signature*, which has a bit for each hashed
   column of its suffix. It tests a *block* of `LANES` postings at once.
3. `_hashed_product` bounds it by the row's own entries.
4. `_product_from` computes it in float32. The space's exact distance has the last word.

Invariant: a pair is proposed only in its first shared column. So no query marks the rows that it
has met, and no thread needs memory for each row.

A *component* is a set of rows that the caller has linked already, and whose pairs are skipped.
Importing this file imports numba.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from gdbscan.arrays import BLOCK, Array, Floats, Mask, Rows, ranges
from gdbscan.domains.vectors.prefixes import (
    LONGEST_SUFFIX,
    ColumnRanks,
    PostingLists,
    RankedRows,
    posting_lists,
)
from gdbscan.domains.vectors.similarity import SimilaritySearch, Wanted
from gdbscan.domains.vectors.sparse import SparseVectors
from gdbscan.engine.union_find import CachedLabels
from gdbscan.indexes.shrinking import replace_largest
from gdbscan.pairs import Pairs
from gdbscan.protocols.predicates import Joined
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.jit import borrowing, kernel, trailing_zeros
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES, Code, operation

_TABLE = 2048  # A query's entries are hashed into this many cells, which stay in the fastest cache.
_MAX_WORK = 1 << 24  # `_probe` returns after about this many steps, so that Ctrl-C is heard.
_STEPS_PER_LOOK_UP = 64  # This many of those steps take as long as finding one row's component.
# Once more postings of a block than this were in the query's component, all of it is checked.
_FEW_SKIPPED = 3
_NO_BLOCKS = np.empty(0, np.int32)


class _ProbeOutput(NamedTuple):
    """The arrays that `_probe` writes. Only the pairs `p[i]`, `q[i]` are its result."""

    p: Rows
    q: Rows
    # The rest is scratch for the current task.
    similarities: Floats
    """Of the query and `q[i]`. In a search for edges, it is capped by both rows' ceilings."""
    table: Floats
    """The query's magnitudes by hashed column. It is zeros between two queries."""
    is_hashed: Mask
    """One flag: whether `table` is filled. Most queries never get far enough to need it."""
    heaps: Floats
    """The query's k highest similarities, negated. `replace_largest` takes a heap as a row."""


class _ProbeInput(NamedTuple):
    """What `_probe` is asked, and the index that it searches."""

    queries: RankedRows
    wanted: Wanted
    """The `floor`, and four fields that are 0 or empty unless the search needs them: the number `k`
    of nearest rows, `components` by row, and for edges `ceilings` by row and `best` by component.
    """
    margin: float
    """A floor stays this far below the similarity that raised it."""
    members: RankedRows
    """The indexed rows."""
    lists: PostingLists
    block_witnesses: Array
    """`_PostingJoin.block_witnesses` in a pass over all pairs (a self-join), and else empty."""


class _QuerySuffix(NamedTuple):
    """One task of `_probe`: the entries `first:end` of the row p of `queries`."""

    p: int
    first: int
    end: int
    component: int
    """That of p, or -1 if no components are given."""


class _PostingJoin(NamedTuple):
    """What the calls of one pass over all pairs share."""

    joined: Joined
    components: CachedLabels[Rows]
    block_witnesses: Array
    """By block: 0, or 1 more than a *witness*, a row whose component has all the block's rows.

    A query of that component skips the block. A row serves for this, since labels change.
    """


class PostingSearch(SimilaritySearch):
    """Builds the posting lists for radii up to eps, and passes every query to `_probe`.

    The base class answers balls, nearest neighbours and Borůvka's edges through `_proposed`. It
    supplies `floor(eps)`, and `margin`, by which floors are lowered so that rounding loses no pair.
    """

    def __init__(self, space: SparseVectors, eps: float, run: Run) -> None:
        super().__init__(space)
        self._ranks = ColumnRanks(space.points)
        self._members = self._ranks.ranked(space.points, run)
        self._lists = posting_lists(self._members, self._ranks.count, self.floor(eps), run)
        # `pairs` keeps its state here between calls. Another `joined` function starts a new pass.
        self._join: _PostingJoin | None = None

    def pairs(self, positions: Rows, eps: float, joined: Joined) -> Iterator[Pairs]:
        """One thread's share of all pairs within eps. `joined` gives the components of rows."""
        floor = self.floor(eps)
        if floor <= 0:  # Rows that share no column may be neighbours, and no list pairs them.
            yield from super().pairs(positions, eps, joined)
            return
        join = self._join
        if join is None or join.joined != joined:
            rows = np.arange(self.n)
            components = CachedLabels(rows, lambda: joined(rows), cost=self.n)
            block_witnesses = np.zeros(self._lists.signatures.shape[1], np.int32)
            join = self._join = _PostingJoin(joined, components, block_witnesses)
        # The pass goes by posting and not by row, so that a list stays in the cache for all of its
        # pairs. Each of the n positions stands for an equal share of the postings.
        count = self._lists.starts[-1]
        firsts = positions * count // self.n
        postings = ranges(firsts, (positions + 1) * count // self.n - firsts)
        for p, q, _ in self._probed(postings, self._members, Wanted(floor), join):
            apart = joined(p) != joined(q)
            yield self.space.close(p[apart], q[apart], eps)

    def extended(self, space: Space) -> "PostingSearch | None":
        """A copy in which the space's new rows can be queries, or None unless their norm is 1."""
        vectors = space.view(SparseVectors)
        return self.over(vectors) if vectors is not None and vectors.has_unit_rows else None

    def _proposed(self, rows: Rows, wanted: Wanted) -> Iterator[Pairs]:
        """Candidates that include the wanted pairs. Rows from n on are new, and not indexed."""
        if rows.max(initial=0) < self.n:
            return self._probed(rows, self._members, wanted)
        queries = self._ranks.ranked(self.space.points[rows], Run(1))
        found = self._probed(np.arange(len(rows)), queries, wanted)
        return (Pairs(rows[p], q) for p, q, _ in found)

    def _probed(
        self, tasks: Rows, queries: RankedRows, wanted: Wanted, join: _PostingJoin | None = None
    ) -> Iterator[Pairs]:
        """Call `_probe` until all are done. A task is a row of `queries`, or a join's posting."""
        tasks = np.array(tasks, np.intp)  # With one array type, the kernel compiles once.
        # There is space for n more pairs, since the last task may find all rows. Pages that are
        # not written to take no memory.
        capacity = min(BLOCK // 16, max(self.n, 1000)) + self.n
        out = _ProbeOutput(
            p=np.empty(capacity, np.intp),
            q=np.empty(capacity, np.intp),
            similarities=np.empty(capacity),
            table=np.zeros(_TABLE),
            is_hashed=np.zeros(1, bool),
            heaps=np.empty((1, wanted.k)),
        )
        block_witnesses = _NO_BLOCKS if join is None else join.block_witnesses
        while len(tasks):
            if join is not None:
                wanted = wanted._replace(components=join.components.get())
            request = _ProbeInput(
                queries, wanted, self.margin, self._members, self._lists, block_witnesses
            )
            done, count, work = _probe(tasks, request, out)
            if join is not None:
                join.components.charge(work // _STEPS_PER_LOOK_UP + count)
            yield Pairs(out.p[:count].copy(), out.q[:count].copy())
            tasks = tasks[done:]


@kernel
@borrowing
def _probe(tasks: Rows, request: _ProbeInput, out: _ProbeOutput) -> tuple[int, int, int]:
    """Do tasks while `out` has space. Returns the tasks done, the pairs found and the steps taken.

    There are three kinds of search:

    - A self-join (`is_join`). A task is a posting, which meets the earlier postings of its list.
    - Balls or nearest neighbours. A task is a row of `queries`. If `wanted.k` is above 0, the floor
      rises to the k-th highest similarity so far.
    - Borůvka's edges (`seeks_edges`). A task is a row, and the floor rises to the best edge so far
      that leaves its component. A row's ceiling is the similarity at its core distance, which none
      of its edges can exceed.

    Each takes its candidates from `_search_list`, unless the floor stays at 0 or below. Then
    `_keep_reaching` lists all rows.
    """
    queries, wanted, margin, members, lists, block_witnesses = request
    is_join = len(block_witnesses) > 0
    seeks_edges = len(wanted.ceilings) > 0
    has_components = len(wanted.components) > 0
    n = len(members.starts) - 1
    done = count = work = 0
    while done < len(tasks) and count + n < len(out.q) and work < _MAX_WORK:
        task = tasks[done]
        done += 1
        p: Any = np.intp(lists.rows[task]) if is_join else task
        first = lists.entries[task] if is_join else queries.starts[p]
        component = wanted.components[p] if has_components else -1
        query = _QuerySuffix(p, first, queries.starts[p + 1], component)
        floor = wanted.floor
        if seeks_edges:
            floor = max(floor, wanted.best[component] - margin)
            if wanted.ceilings[p] < floor:
                continue
        for at in range(wanted.k):
            out.heaps[0, at] = np.inf

        first_pair = count
        work += query.end - first
        for entry in range(first, first + 1 if is_join else query.end):
            if queries.suffix_norms[entry] < floor:  # The prefix has ended.
                break
            stop = task if is_join else lists.starts[queries.columns[entry] + 1]
            count, floor, steps = _search_list(query, entry, stop, floor, request, out, count)
            work += steps
        _clear_table(query, queries, out)
        count = _keep_reaching(p, floor, wanted, n, out, first_pair, count)
    return done, count, work


@borrowing
def _search_list(
    query: _QuerySuffix,
    entry: int,
    stop: int,
    floor: float,
    request: _ProbeInput,
    out: _ProbeOutput,
    count: int,
) -> tuple[int, float, int]:
    """Read the list of one entry of the query, up to the posting `stop`.

    The similar rows are written to `out` from `count` on. Returns the new count, the floor by then,
    and the steps taken.
    """
    queries, wanted, _, members, lists, block_witnesses = request
    columns, cells, suffix_norms = queries.columns, queries.cells, queries.suffix_norms
    components = wanted.components
    is_join = len(block_witnesses) > 0
    seeks_edges = len(wanted.ceilings) > 0
    has_components = len(components) > 0
    # `_screen` reads the query's entries up to `last`. Those past it count only by their norm.
    last = min(query.end, entry + LONGEST_SUFFIX)
    unscreened = suffix_norms[last] if last < query.end else np.float32(0)
    start = lists.starts[columns[entry]]
    work = 0
    while start < stop and lists.suffix_norms[start] * suffix_norms[entry] >= floor:
        block = start // LANES
        base = block * LANES
        candidates = _bits_between(start - base, min(stop - base, LANES))  # A bit for each posting.
        start = base + LANES
        work += 1
        witness_plus_1 = block_witnesses[block] if is_join else 0
        if witness_plus_1 and components[witness_plus_1 - 1] == query.component:
            continue
        work += last - entry
        candidates &= _screen(
            lists.signatures, lists.peaks, lists.suffix_norms, block,
            columns, cells, entry, last, unscreened, np.float32(floor),
        )  # fmt: skip
        n_linked = 0
        while candidates:
            posting = base + trailing_zeros(np.uint64(candidates))
            candidates &= candidates - 1  # This clears the lowest bit.
            q = lists.rows[posting]
            if has_components and components[q] == query.component:
                n_linked += 1
                continue
            if seeks_edges and wanted.ceilings[q] < floor:
                continue
            _fill_table(query, queries, out)
            q_first, q_end = lists.entries[posting], members.starts[q + 1]
            work += q_end - q_first
            if _hashed_product(out.table, members, q_first, q_end) >= floor:
                similarity = _product_from(entry, queries, query.p, members, q)
                if similarity >= floor:
                    floor = _record(query.p, q, similarity, floor, request, out, count)
                    count += 1
        work += n_linked
        may_be_whole = is_join and n_linked > _FEW_SKIPPED
        if may_be_whole and _all_in(components, query.component, lists.rows, base):
            block_witnesses[block] = query.p + 1  # The query is the witness.
    return count, floor, work


@borrowing
def _fill_table(query: _QuerySuffix, rows: RankedRows, out: _ProbeOutput) -> None:
    """Hash the query's entries into `out.table`, unless they are there."""
    if not out.is_hashed[0]:
        for entry in range(np.uint64(query.first), np.uint64(query.end)):
            out.table[rows.columns[entry] & (_TABLE - 1)] += abs(rows.cells[entry])
        out.is_hashed[0] = True


@borrowing
def _clear_table(query: _QuerySuffix, rows: RankedRows, out: _ProbeOutput) -> None:
    if out.is_hashed[0]:
        for entry in range(query.first, query.end):
            out.table[rows.columns[entry] & (_TABLE - 1)] = 0
        out.is_hashed[0] = False


@borrowing
def _record(
    p: int,
    q: int,
    similarity: float,
    floor: float,
    request: _ProbeInput,
    out: _ProbeOutput,
    at: int,
) -> float:
    """Write q and its similarity to `out`, and return the raised floor. `_keep_reaching` writes p.

    In a search for edges, the similarity becomes that of the pair's mutual reachability, and
    raises `wanted.best` in place.
    """
    _, k, components, ceilings, best = request.wanted
    seeks_edges = len(ceilings) > 0
    if seeks_edges:
        similarity = min(similarity, min(ceilings[p], ceilings[q]))
        if similarity > best[components[p]]:
            best[components[p]] = similarity
        floor = max(floor, similarity - request.margin)
    elif k and -similarity < out.heaps[0, 0]:
        replace_largest(out.heaps, 0, -similarity)
        floor = max(floor, -out.heaps[0, 0] - request.margin)
    out.q[at] = q
    out.similarities[at] = similarity
    return floor


@borrowing
def _keep_reaching(
    p: int, floor: float, wanted: Wanted, n: int, out: _ProbeOutput, first: int, last: int
) -> int:
    """Keep those of p's pairs `first:last` that reach its final floor, and return their end.

    Their similarities are not read again, and so are not moved with them.
    """
    seeks_edges = len(wanted.ceilings) > 0
    end = first
    if floor > 0:
        for at in range(first, last):
            out.p[end], out.q[end] = p, out.q[at]
            end += out.similarities[at] >= floor
    else:  # Rows that share no column reach it too, so all n rows are listed.
        for row in range(n):
            out.p[end], out.q[end] = p, row
            end += not seeks_edges or wanted.components[row] != wanted.components[p]
    return end


@operation(types.intp)
def _screen(
    code: Code,
    signatures: Any,
    peaks: Any,
    suffix_norms: Any,
    block: Any,
    columns: Any,
    cells: Any,
    first: Any,
    last: Any,
    unscreened: Any,
    floor: Any,
) -> Any:
    """A mask of the block's postings that may reach the floor with these entries of a query.

    Only the query's entries whose bits a posting has can be shared. The similarity is at most their
    sum times the posting's peak, and at most their norm times its suffix norm (Hölder's
    inequality). The query's entries past `last` have the norm `unscreened`, and may all be shared.

    This emits LLVM vector code with a lane for each posting. Kernels call it without `code`.
    """
    ir = code.ir
    mask = ir.sub(code.size(signatures, 0), cgutils.intp_t(1))
    zeros = code.broadcast(floor.type(0))
    sums, squares = (cgutils.alloca_once_value(ir, zeros) for _ in range(2))
    with cgutils.for_range(ir, last, first) as loop:
        column = ir.zext(ir.load(code.pointer(columns, loop.index)), cgutils.intp_t)
        has_bit = code.flags(ir.load(code.pointer(signatures, ir.and_(column, mask), block)))
        size = code.call("fabs", code.item(cells, loop.index))
        for total, term in (sums, size), (squares, ir.fmul(size, size)):
            ir.store(ir.select(has_bit, ir.fadd(ir.load(total), term), ir.load(total)), total)

    start = ir.mul(block, cgutils.intp_t(LANES))
    norms = code.load(suffix_norms, start)
    needed = code.maximum(ir.fsub(code.broadcast(floor), code.broadcast(unscreened)), zeros)
    by_peak = ir.fmul(ir.load(sums), code.load(peaks, start))
    by_norm = ir.fmul(ir.load(squares), ir.fmul(norms, norms))
    peak_suffices = ir.fcmp_ordered(">=", by_peak, needed)
    return code.mask(
        ir.and_(peak_suffices, ir.fcmp_ordered(">=", by_norm, ir.fmul(needed, needed)))
    )


@borrowing
def _bits_between(first: int, end: int) -> int:
    """A mask with the bits from `first` up to, but without, `end`."""
    return (1 << end) - (1 << first)


@borrowing
def _hashed_product(table: Floats, rows: RankedRows, first: int, last: int) -> float:
    """An upper bound on the product of these entries with the query that is hashed in the table."""
    total = 0.0
    for entry in range(np.uint64(first), np.uint64(last)):
        total += table[rows.columns[entry] & (_TABLE - 1)] * abs(rows.cells[entry])
    return total


@borrowing
def _product_from(entry: int, x: RankedRows, p: int, y: RankedRows, q: int) -> float:
    """The product of two rows by a merge, or -inf if they share a column before p's `entry`."""
    i, last_i = np.uint64(x.starts[p]), np.uint64(x.starts[p + 1])
    j, last_j = np.uint64(y.starts[q]), np.uint64(y.starts[q + 1])
    total = 0.0
    while i < last_i and j < last_j:
        left, right = x.columns[i], y.columns[j]
        if (left == right) & (i < np.uint64(entry)):
            return -np.inf
        total += x.cells[i] * y.cells[j] * np.float32(left == right)
        i += np.uint64(left <= right)
        j += np.uint64(right <= left)
    return total


@borrowing
def _all_in(components: Rows, component: int, rows: Array, base: int) -> bool:
    """Whether all rows of the block that starts here are in this component."""
    at = base
    while at < base + LANES and components[rows[at]] == component:
        at += 1
    return at == base + LANES
