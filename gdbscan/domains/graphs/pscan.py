"""SCAN's pass over the edges of a large graph, in one kernel that tests, counts and links them.

`structural.py` defines the similarity, and `edges.py` hands DBSCAN's questions to `EdgePass`. An
edge is *similar* if its ends have enough common neighbours. It then adds to the total of both ends,
and links them if both are cores by then. A node's *size* is its degree plus 1.

The edges go through three steps, in batches of up to a few hundred:

1. `_list_candidates` drops an edge if the sizes rule it out or its ends are linked already, as
   pSCAN does (Chang, Li, Lin, Qin and Zhang 2016).
2. `_screen` bounds the common neighbours by bit signatures (Sandes, Teodoro and Melo 2020). A
   node's *signature* has a bit set for the hash of the node and of each neighbour. Each bit that
   only one end has stands for a neighbour that the other end lacks.
3. `_count_and_link` counts the common neighbours until the outcome is known.

The first two steps write every edge to their output, where the next overwrites one that fails. This
spares a branch that no processor could predict. Unsigned indices spare numba's test for negative
ones. Importing this file imports numba.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.domains.graphs.edges import is_candidate
from gdbscan.domains.graphs.structural import (
    StructuralSpace,
    count_marked,
    mark_neighbors,
    similarity_floor,
)
from gdbscan.engine.additive import Additive, add_weight
from gdbscan.engine.one_pass import OnePass
from gdbscan.engine.union_find import find, link
from gdbscan.pairs import Pairs
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import Code, aligned_empty, operation

_LINE_WORDS = 8  # Signatures are whole cache lines, each of this many words of 64 bits.
_ENTRIES_PER_LINE = 4  # A signature has at most one line per this many neighbours of a mean node.
_LEAST_MEAN_DEGREE = 6  # In a sparser graph, a count is as quick as a look at two signatures.
_GOLDEN = 0x9E3779B1  # A product with 2**32 over the golden ratio spreads consecutive numbers.
_BATCH = 512  # Candidates are listed this many at a time. More would gain less from recent links.
_WORTH_SCREENING = 0.125  # Signatures pay only if at least this share of candidates is not similar.


class _Nodes(NamedTuple):
    """The graph. Node u has the neighbours `heads[indptr[u] : indptr[u + 1]]`."""

    indptr: Rows
    heads: Array
    sizes: Array
    signatures: Array
    """A row of words for each node. It has no columns if signatures are not used."""


class _EdgeTest(NamedTuple):
    """What the radius and the core test ask of an edge."""

    eps: float
    floor: float
    """A similarity that is just too low for a distance within eps."""
    ratio: float
    """The square of `floor`, or 0 if that is negative. It is the least ratio of the ends' sizes."""
    least_size: int
    """A smaller node cannot be a core."""


class _Tally(NamedTuple):
    """What all threads update. A node is a core once its total reaches the threshold."""

    totals: Rows
    """The weight of each node and of its similar neighbours so far."""
    is_core: Mask
    weights: Rows
    threshold: int
    parent: Rows
    """The union-find of the cores."""


class EdgePass(OnePass):
    """SCAN for all nodes of a graph without weights on its edges.

    `OnePass` calls `count_and_link` once, and finds the remaining links and the borders from the
    edges that it yields. It also supplies `core` (the core test), `clusters` and `run`.
    """

    def __init__(
        self, space: StructuralSpace, eps: float, balls: Neighborhoods, core: Additive, run: Run
    ) -> None:
        super().__init__(balls, core, run)
        self._space = space
        self._eps = float(eps)

    def count_and_link(self, totals: Rows, is_core: Mask) -> Iterator[Pairs]:
        """Update `totals`, `is_core` and `clusters`. Yield the similar edges that stay unlinked."""
        space, core = self._space, self.core
        indptr = space.graph.indptr
        parts = space.graph.parts(self.run)
        tally = _Tally(totals, is_core, core.weights, core.threshold, self.clusters.parent)
        floor = similarity_floor(self._eps)
        least_size = core.threshold // int(core.weights.max(initial=1))
        limits = _EdgeTest(self._eps, floor, max(floor, 0.0) ** 2, least_size)
        nodes = self._signed_nodes(parts, _signature_lines(space, limits))

        def visit(part: slice) -> tuple[Pairs, int]:
            edges = np.empty((indptr[part.stop] - indptr[part.start] + 1, 2), np.uint32)
            marks = np.zeros(space.n, np.uint8)
            kept, tests = _visit(part.start, part.stop, nodes, limits, tally, edges, marks)
            return Pairs(edges[:kept, 0].astype(np.intp), edges[:kept, 1].astype(np.intp)), tests

        for unlinked, tests in self.run.map(visit, parts, rows=space.n):
            space.calls.value += tests
            yield unlinked

    def unlinked(self) -> None:
        """Unlike `OnePass`, it has no full list of the similar edges outside the cores.

        The edges between nodes that are too small to be cores have not been tested.
        """
        return None

    def _signed_nodes(self, parts: list[slice], lines: int) -> _Nodes:
        indptr, heads, _ = self._space.graph
        signatures = aligned_empty((self._space.n, lines * _LINE_WORDS), np.uint64)

        def sign(part: slice) -> None:
            signatures[part] = 0
            _sign(part.start, part.stop, indptr, heads, signatures)

        if lines:
            self.run.map(sign, parts)
        return _Nodes(indptr, heads, self._space.sizes, signatures)


def _signature_lines(space: StructuralSpace, limits: _EdgeTest) -> int:
    """How many cache lines each signature gets, or 0 if signatures would not pay.

    With b bits, about `size_u * size_v / b` neighbours seem common by chance. That should be at
    most half of the `similarity * sqrt(size_u * size_v)` that are needed. The result has
    enough bits for three in four of the sampled candidates that are not similar.
    """
    mean_degree = len(space.graph.heads) // space.n
    if mean_degree < _LEAST_MEAN_DEGREE:
        return 0
    edges, sizes = space.graph.sampled_edges(), space.sizes
    is_listed = is_candidate(edges.p, edges.q, sizes[edges.p], sizes[edges.q], limits.ratio)
    candidates = edges.where(is_listed)
    failing = candidates.where(space.measure(candidates.p, candidates.q, limits.eps) > limits.eps)
    if failing.size <= _WORTH_SCREENING * candidates.size:
        return 0
    products = np.sort(sizes[failing.p].astype(float) * sizes[failing.q])
    upper_quartile = products[len(products) * 3 // 4]
    bits = 2 * math.sqrt(upper_quartile) / limits.floor
    return min(math.ceil(bits / (64 * _LINE_WORDS)), mean_degree // _ENTRIES_PER_LINE)


@kernel
@borrowing
def _sign(start: int, stop: int, indptr: Rows, heads: Array, signatures: Array) -> None:
    """Set the bits of these nodes' signatures."""
    for u in range(start, stop):
        _set_bit(signatures, u, np.uint32(u))
        for e in range(np.uintp(indptr[u]), np.uintp(indptr[u + 1])):
            _set_bit(signatures, u, np.uint32(heads[e]))


@borrowing
def _set_bit(signatures: Array, u: int, v: np.uint32) -> None:
    """Add the node v to the signature of u. A product scales its 32-bit hash to the width."""
    hashed = np.uint64(np.uint32(v * np.uint32(_GOLDEN)))
    width = np.uint64(64 * signatures.shape[1])
    bit = (hashed * width) >> np.uint64(32)
    word, bit_in_word = bit // np.uint64(64), bit % np.uint64(64)
    signatures[u, word] |= np.uint64(1) << bit_in_word


@kernel
@borrowing
def _visit(
    start: int,
    stop: int,
    nodes: _Nodes,
    limits: _EdgeTest,
    tally: _Tally,
    edges: Array,
    marks: Array,
) -> tuple[int, int]:
    """Test the edges of these nodes. Returns how many are kept, and how many were candidates.

    `edges` needs a row of two ends for each edge, and one more. Its first rows become the kept
    edges, which are similar but could not be linked. Each batch is listed behind them. `marks` is
    scratch space, with a 0 for each node.
    """
    has_signatures = nodes.signatures.shape[1] > 0
    batch = _BATCH if has_signatures else 1  # Only `_screen` gains from a long batch.
    kept = tests = 0
    while start < stop:
        start, end = _list_candidates(start, stop, nodes, limits, tally.parent, edges, kept, batch)
        tests += end - kept
        if has_signatures:
            end = _screen(nodes, limits.ratio, edges, kept, end)
        kept = _count_and_link(nodes, limits, tally, edges, kept, end, marks)
    return _link_cores(tally, edges, kept), tests


@borrowing
def _list_candidates(
    u: int,
    stop: int,
    nodes: _Nodes,
    limits: _EdgeTest,
    parent: Rows,
    edges: Array,
    first: int,
    batch: int,
) -> tuple[int, int]:
    """List the candidates of whole nodes from u on in `edges[first:]`, until there are `batch`.

    Returns the next node, and the end of the list. An edge is listed by its larger end. If that is
    too small to be a core, so is the other.
    """
    indptr, heads, sizes, _ = nodes
    end = np.uintp(first)
    while u < stop and end < np.uintp(first + batch):
        size = sizes[u]
        if size >= limits.least_size:
            root = find(parent, u)
            for e in range(np.uintp(indptr[u]), np.uintp(indptr[u + 1])):
                v = np.uint32(heads[e])
                edges[end, 0] = u
                edges[end, 1] = v
                may_be_similar = is_candidate(u, v, size, sizes[v], limits.ratio)
                may_be_unlinked = parent[v] != root
                end += np.uintp(may_be_similar & may_be_unlinked)
        u += 1
    return u, np.intp(end)  # type: ignore[return-value]


@borrowing
def _screen(nodes: _Nodes, ratio: float, edges: Array, first: int, last: int) -> int:
    """Keep those of `edges[first:last]` whose signatures pass, and return their new end."""
    sizes, signatures = nodes.sizes, nodes.signatures
    end = np.uintp(first)
    for i in range(np.uintp(first), np.uintp(last)):
        u, v = edges[i, 0], edges[i, 1]
        most_common = float(sizes[v] - _bits_only_in(signatures, v, u))
        may_be_similar = most_common * most_common >= ratio * sizes[u] * sizes[v]
        edges[end, 0] = u
        edges[end, 1] = v
        end += np.uintp(may_be_similar)
    return np.intp(end)  # type: ignore[return-value]


@borrowing
def _count_and_link(
    nodes: _Nodes,
    limits: _EdgeTest,
    tally: _Tally,
    edges: Array,
    first: int,
    last: int,
    marks: Array,
) -> int:
    """Test `edges[first:last]`. Keep the similar ones that stay unlinked, and return their end."""
    indptr, heads, sizes, _ = nodes
    totals, is_core, weights, threshold, parent = tally
    end = first
    marked = -1  # This node's neighbours are marked. Its edges come together.
    for i in range(np.uintp(first), np.uintp(last)):
        u: Any = np.intp(edges[i, 0])
        v: Any = np.intp(edges[i, 1])
        if is_core[u] and find(parent, u) == find(parent, v):
            continue
        if u != marked:
            if marked >= 0:
                mark_neighbors(marks, indptr, heads, marked, 0)
            mark_neighbors(marks, indptr, heads, u, 1)
            marked = u
        needed = _least_common(sizes[u], sizes[v], limits)
        if count_marked(marks, indptr, heads, v, needed, needed) < needed:
            continue
        add_weight(totals, is_core, weights[v], threshold, u)
        add_weight(totals, is_core, weights[u], threshold, v)
        if is_core[u] and is_core[v]:
            link(parent, u, v)
        else:
            edges[end, 0] = u
            edges[end, 1] = v
            end += 1
    if marked >= 0:
        mark_neighbors(marks, indptr, heads, marked, 0)
    return end


@borrowing
def _least_common(size_u: int, size_v: int, limits: _EdgeTest) -> int:
    """The fewest common neighbours that make two nodes of these sizes similar."""
    scale = math.sqrt(size_u * size_v)
    common = math.ceil(limits.floor * scale)
    is_too_few = 1 - common / scale > limits.eps  # That may be, since `floor` is a little low.
    return common + is_too_few


@borrowing
def _link_cores(tally: _Tally, edges: Array, count: int) -> int:
    """Link the kept edges whose ends have become cores since, and return how many others remain."""
    end = 0
    for i in range(count):
        u: Any = np.intp(edges[i, 0])
        v: Any = np.intp(edges[i, 1])
        if tally.is_core[u] and tally.is_core[v]:
            link(tally.parent, u, v)
        else:
            edges[end, 0] = u
            edges[end, 1] = v
            end += 1
    return end


@operation(types.intp)
def _bits_only_in(code: Code, signatures: Any, v: Any, u: Any) -> Any:
    """How many bits are set in the signature of v, but not in that of u.

    This emits LLVM vector code for `popcount(signatures[v] & ~signatures[u])`, a cache line at a
    time. Kernels call it without `code`.
    """
    builder = code.ir
    word = cgutils.intp_t
    line = ir.VectorType(word, _LINE_WORDS)

    def load(node: Any, offset: Any) -> Any:
        pointer = code.pointer(signatures, node, offset)
        return builder.load(builder.bitcast(pointer, line.as_pointer()), align=8)

    def call(name: str, result: Any, argument: Any) -> Any:
        kind = ir.FunctionType(result, [line])
        name = f"llvm.{name}.v{_LINE_WORDS}i64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [argument])

    def count_line(offset: Any) -> Any:
        return call("ctpop", line, builder.and_(load(v, offset), builder.not_(load(u, offset))))

    # Most signatures have one line, which therefore stays out of the loop.
    counts = cgutils.alloca_once_value(builder, count_line(word(0)))
    step = word(_LINE_WORDS)
    with cgutils.for_range_slice(builder, step, code.size(signatures, 1), step) as (offset, _):
        builder.store(builder.add(builder.load(counts), count_line(offset)), counts)
    return call("vector.reduce.add", word, builder.load(counts))
