"""SCAN's pass over the edges of a large graph, in one kernel that tests, counts and links them.

`structural.py` defines the similarity, and hands DBSCAN's questions to `EdgePass`. An edge is
*similar* if its ends have enough common neighbours. It then adds to the total of both ends, and
links them if both are cores by then. A node's *size* is its degree plus 1.

As in pSCAN (Chang, Li, Lin, Qin and Zhang 2016), an edge is not tested if the sizes rule it out or
its ends are linked already, and a count of common neighbours stops once its outcome is known.

Before a count, bit signatures bound it (Sandes, Teodoro and Melo 2020). A node's *signature* has a
bit set for each neighbour's hash. Its width is the largest power of two of 32-bit words that the
degree allows, so it lies at the same place in `words` as the neighbours do in `heads`.

Importing this file imports numba.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils

from gdbscan.arrays import Array, Mask, Rows
from gdbscan.domains.graphs.structural import (
    StructuralSpace,
    count_marked,
    is_candidate,
    mark_neighbors,
    similarity_floor,
)
from gdbscan.engine.additive import Additive, add_weight
from gdbscan.engine.one_pass import OnePass
from gdbscan.engine.union_find import find, link
from gdbscan.pairs import Pairs
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import Code, operation

_VECTOR_WORDS = 16  # A node of a lower degree has no signature.
_LOOKUPS_PER_ENTRY = 8  # Signatures cost as much as so many lookups for each entry of the graph.
_TRIAL_STEP = 32  # One in so many parts of a large graph is first visited without signatures.

TRIAL_FROM = Tunable(4_000_000)
"""A graph with fewer entries always gets signatures."""


class _Nodes(NamedTuple):
    indptr: Rows
    heads: Array
    sizes: Array
    """`|N[u]|`."""
    words: Array
    """The signatures, or none."""
    collisions: Array
    """How many more neighbours a node has than its signature has bits."""


class _Tally(NamedTuple):
    """What all threads update. The first four fields are those of `add_weight`."""

    totals: Rows
    is_core: Mask
    weights: Rows
    threshold: int
    parent: Rows


class EdgePass(OnePass):
    """The answers for all nodes of a graph without weights on its edges."""

    def __init__(
        self, space: StructuralSpace, eps: float, balls: Neighborhoods, core: Additive, run: Run
    ) -> None:
        super().__init__(balls, core, run)
        self._space = space
        self._eps = eps

    def count_and_link(self, totals: Rows, is_core: Mask) -> Iterator[Pairs]:
        space = self._space
        indptr, heads, _ = space.graph
        words = np.empty(0, np.uint32)
        nodes = _Nodes(indptr, heads, space.sizes, words, np.empty(space.n, np.int32))
        tally = _Tally(
            totals, is_core, self.core.weights, self.core.threshold, self.clusters.parent
        )
        floor = similarity_floor(self._eps)
        # An edge belongs to its larger end. If that is too small for a core, so is the other.
        least_size = self.core.threshold // int(self.core.weights.max(initial=1))

        def visit(part: slice) -> tuple[Rows, Rows, int, int]:
            return _visit(part.start, part.stop, nodes, tally, least_size, floor, self._eps)

        # In a large graph, a trial shows whether signatures would spare more than they cost.
        parts = space.graph.parts(self.run)
        trial = parts[_TRIAL_STEP // 2 :: _TRIAL_STEP] if len(heads) > TRIAL_FROM() else []
        tried = {part.start for part in trial}
        rest = [part for part in parts if part.start not in tried]
        found = self.run.map(visit, trial)
        wasted = sum(lookups for *_, lookups in found)
        entries = sum(indptr[part.stop] - indptr[part.start] for part in trial)
        if wasted >= _LOOKUPS_PER_ENTRY * entries:
            nodes = nodes._replace(words=np.empty(len(heads), np.uint32))
            self.run.map(lambda part: _sign(part.start, part.stop, nodes), parts)
        found += self.run.map(visit, rest, rows=space.n)
        for p, q, tests, _ in found:
            space.calls.value += tests
            yield Pairs(p, q)

    def unlinked(self) -> None:
        """The edges between small nodes have not been tested."""


@kernel
def _sign(start: int, stop: int, nodes: _Nodes) -> None:
    """Fill in the signatures of these nodes."""
    indptr, heads, sizes, words, collisions = nodes
    for u in range(start, stop):
        if sizes[u] > _VECTOR_WORDS:
            first = np.uintp(indptr[u])
            end = np.uintp(indptr[u + 1])
            last_bit = np.uintp(32 * _signature_words(sizes[u] - 1) - 1)
            for e in range(first, end):
                words[e] = 0
            for e in range(first, end):
                bit = np.uintp(heads[e]) * np.uintp(0x9E3779B97F4A7C15) >> np.uintp(32) & last_bit
                words[first + (bit >> np.uintp(5))] |= np.uint32(1) << (bit & np.uintp(31))
    for u in range(start, stop):
        if sizes[u] > _VECTOR_WORDS:
            width = _signature_words(sizes[u] - 1)
            collisions[u] = sizes[u] - 1 - _shared_bits(words, indptr[u], width, indptr[u], width)


@kernel
def _visit(
    start: int, stop: int, nodes: _Nodes, tally: _Tally, least_size: int, floor: float, eps: float
) -> tuple[Rows, Rows, int, int]:
    """Test the edges of these nodes.

    The result has the similar edges that could not be linked yet, the number of tests, and the
    most lookups that the failed counts took. Unsigned indices spare numba's test for negative ones.
    """
    indptr, heads, sizes, words, collisions = nodes
    totals, is_core, weights, threshold, parent = tally
    capacity = indptr[stop] - indptr[start] + 1
    p = np.empty(capacity, np.intp)
    q = np.empty(capacity, np.intp)
    others = np.empty(capacity, np.uint32)
    signed = np.empty(capacity, np.uint32)
    is_marked = np.zeros(len(sizes), np.uint8)
    ratio = max(floor, 0.0) ** 2
    largest_unsigned = _VECTOR_WORDS if len(words) else len(sizes)
    kept = tests = wasted = 0
    for u in range(start, stop):
        size = sizes[u]
        if size < least_size or size == 1:
            continue

        # In each filter every node is written, and the next overwrites one that fails. This
        # spares a branch that no processor could predict.
        root = find(parent, u)
        n_others = n_signed = np.uintp(0)
        for e in range(np.uintp(indptr[u]), np.uintp(indptr[u + 1])):
            v = np.uint32(heads[e])
            is_open = is_candidate(u, v, size, sizes[v], ratio) & (parent[v] != root)
            others[n_others] = signed[n_signed] = v
            n_others += np.uintp(is_open & (sizes[v] <= largest_unsigned))
            n_signed += np.uintp(is_open & (sizes[v] > largest_unsigned))
        tests += int(np.intp(n_others + n_signed))

        width = _signature_words(size - 1)
        for i in range(n_signed):
            v = signed[i]
            shared = _shared_bits(
                words, indptr[u], width, indptr[v], _signature_words(sizes[v] - 1)
            )
            most = float(2 + shared + min(collisions[u], collisions[v]))
            others[n_others] = v
            n_others += np.uintp(most * most >= ratio * size * sizes[v])
        if not n_others:
            continue

        mark_neighbors(is_marked, indptr, heads, u, 1)
        for i in range(n_others):
            w = int(np.intp(others[i]))
            if is_core[u] and find(parent, w) == root:
                continue
            scale = math.sqrt(size * sizes[w])
            needed = math.ceil(floor * scale)
            needed += 1 - needed / scale > eps  # The reference value decides a tie.
            if count_marked(is_marked, indptr, heads, w, needed, needed) < needed:
                wasted += sizes[w]
                continue
            add_weight(totals, is_core, weights[w], threshold, u)
            add_weight(totals, is_core, weights[u], threshold, w)
            if is_core[u] and is_core[w]:
                link(parent, u, w)
                root = find(parent, u)
            else:
                p[kept] = u
                q[kept] = w
                kept += 1
        mark_neighbors(is_marked, indptr, heads, u, 0)
    return p[:kept].copy(), q[:kept].copy(), tests, wasted


@operation(types.intp)
def _signature_words(code: Code, degree: Any) -> Any:
    """The largest power of two that is at most this positive degree."""
    zeros = code.ir.ctlz(degree, cgutils.true_bit)
    return code.ir.lshr(degree.type(1 << 63), zeros)


@operation(types.intp)
def _shared_bits(code: Code, words: Any, wide: Any, width: Any, narrow: Any, period: Any) -> Any:
    """How many bits of the signature at `wide` are set too in that at `narrow`, which repeats."""
    builder = code.ir
    word = cgutils.int32_t
    vector = ir.VectorType(word, _VECTOR_WORDS)

    def load(start: Any, offset: Any) -> Any:
        pointer = code.pointer(words, builder.add(start, offset))
        return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=4)

    def call(name: str, result: Any, argument: Any) -> Any:
        kind = ir.FunctionType(result, [vector])
        name = f"llvm.{name}.v{_VECTOR_WORDS}i32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [argument])

    counts = cgutils.alloca_once(builder, vector)
    builder.store(vector(None), counts)
    wrap = builder.sub(period, period.type(1))
    with cgutils.for_range_slice(builder, width.type(0), width, width.type(_VECTOR_WORDS)) as (
        i,
        _,
    ):
        both = builder.and_(load(wide, i), load(narrow, builder.and_(i, wrap)))
        builder.store(builder.add(builder.load(counts), call("ctpop", vector, both)), counts)
    return builder.zext(call("vector.reduce.add", word, builder.load(counts)), width.type)
