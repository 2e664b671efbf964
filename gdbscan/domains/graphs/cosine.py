"""SCAN's similarity in a graph with weights: the cosine of two adjacent nodes' weight vectors.

A node's vector has the weight of its edge to each other node. Its entry for itself, its *own*
weight, is the largest of those. `StructuralSpace` calls this file if the graph has weights.

A plain sum of products would depend on the order of the nodes, and would break ties. So sums are
taken in double-double arithmetic (Dekker 1971): a `Double` is a pair of floats, high and low, with
about 100 bits in all. The cosine is rounded to one float only at the end.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Rows, batches
from gdbscan.data.graph import Graph
from gdbscan.runtime.jit import jitable, kernel
from gdbscan.runtime.policy import is_small

Double = tuple[float, float]

_SPLITTER = 2.0**27 + 1  # It cuts a float into halves whose products are exact.
# A step visits one edge. `is_small` takes a number of rows, and this many steps count as one.
_STEPS_PER_ROW = 50
_STEPS_PER_CALL = 16 * BLOCK  # Ctrl-C is heard between calls of a kernel.


class _NodeVectors(NamedTuple):
    """What the kernels read. Node u has the edges `indptr[u] : indptr[u + 1]`."""

    indptr: Rows
    heads: Array
    """The far end of each edge."""
    weights: Floats
    """The weight of each edge, times the power of two that brings its near end's `own` below 1."""
    own: Floats
    """Each node's weight to itself, scaled likewise."""
    inverse_norms: Floats
    """For each node, a row with the two parts of a `Double`: 1 over the norm of its vector."""


class WeightVectors:
    """The nodes of a graph whose `lengths` are finite weights, none of them negative."""

    def __init__(self, graph: Graph) -> None:
        assert graph.lengths is not None
        self._graph = graph
        degrees = np.diff(graph.indptr)
        self._is_small = is_small(graph.n) and is_small(int(degrees @ degrees) // _STEPS_PER_ROW)
        tails = graph.tails()
        largest = np.zeros(graph.n)
        np.maximum.at(largest, tails, graph.lengths)
        # Scaling a vector by a power of two is exact, and keeps its squares from overflowing.
        own, exponents = np.frexp(largest)
        weights = np.ldexp(graph.lengths, -exponents[tails])
        self._vectors = _NodeVectors(
            graph.indptr, graph.heads, weights, own, np.zeros((graph.n, 2))
        )
        for batch in batches(degrees + 1, _STEPS_PER_CALL):
            self._call(_invert_norms, int(batch.start), int(batch.stop))

    def cosines(self, u: Rows, v: Rows) -> Floats:
        """The cosine of each `u[i]` and `v[i]`, or NaN unless they are adjacent.

        It is quickest where equal values of `u` come together.
        """
        cosines = np.empty(len(u))
        for batch in batches(self._graph.degrees(v) + 1, _STEPS_PER_CALL):
            cosines[batch] = self._call(_cosines, u[batch], v[batch])
        return cosines

    def _call(self, function: Callable[..., Any], first: Any, second: Any) -> Any:
        """Run a kernel, or for a small graph the Python function that it is compiled from."""
        if self._is_small:
            function = function.__wrapped__  # type: ignore[attr-defined]
        return function(first, second, self._vectors)


@kernel
def _invert_norms(start: int, stop: int, vectors: _NodeVectors) -> None:
    """Fill in `inverse_norms` for these nodes. It stays 0 for a vector of zeros."""
    indptr, _, weights, own, out = vectors
    for u in range(start, stop):
        square = _product(own[u], own[u])
        for e in range(indptr[u], indptr[u + 1]):
            square = _add(square, _product(weights[e], weights[e]))
        if own[u]:
            # One step of Newton's method doubles the digits of the first guess g at
            # 1 / sqrt(square). It adds g * (1 - square * g**2) / 2.
            guess = 1 / math.sqrt(square[0])
            high, low = _multiply(square, _product(guess, guess))
            out[u, 0] = guess
            out[u, 1] = guess * ((1 - high) - low) / 2


@kernel
def _cosines(p: Rows, q: Rows, vectors: _NodeVectors) -> Floats:
    """The cosine of each `p[i]` and `q[i]`, or NaN unless they are adjacent.

    It marks the neighbours of u = `p[i]`, and looks up those of v = `q[i]`. The dot product has a
    term for v, one for each common neighbour, and one for u.
    """
    indptr, heads, weights, own, inverse = vectors
    cosines = np.full(len(p), np.nan)
    # The edge from u to a neighbour w is `before + place[w]`. For any other node, `place` is 0.
    place = np.zeros(len(indptr), np.int32)
    for i in range(len(p)):
        u, v = p[i], q[i]
        before = indptr[u] - 1
        if i == 0 or u != p[i - 1]:
            for e in range(indptr[u], indptr[u + 1]):
                place[heads[e]] = e - before
        if place[v]:
            dot = _product(weights[before + place[v]], own[v])
            for e in range(indptr[v], indptr[v + 1]):
                if place[heads[e]]:
                    dot = _add(dot, _product(weights[before + place[heads[e]]], weights[e]))
                elif heads[e] == u:
                    dot = _add(dot, _product(own[u], weights[e]))
            scale = _multiply((inverse[u, 0], inverse[u, 1]), (inverse[v, 0], inverse[v, 1]))
            high, low = _multiply(dot, scale)
            cosines[i] = high + low
        if i + 1 == len(p) or u != p[i + 1]:
            for e in range(indptr[u], indptr[u + 1]):
                place[heads[e]] = 0
    return cosines


@jitable
def _add(a: Double, b: Double) -> Double:
    """The sum. The rounding error of adding the high parts goes into the low part."""
    total = a[0] + b[0]
    from_b = total - a[0]
    error = (a[0] - (total - from_b)) + (b[0] - from_b) + (a[1] + b[1])
    high = total + error
    return high, error - (high - total)


@jitable
def _multiply(a: Double, b: Double) -> Double:
    high, low = _product(a[0], b[0])
    return high, low + (a[0] * b[1] + a[1] * b[0])


@jitable
def _product(a: float, b: float) -> Double:
    """The exact product of two floats."""
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    high = a * b
    return high, ((a_high * b_high - high) + a_high * b_low + a_low * b_high) + a_low * b_low


@jitable
def _halves(a: float) -> Double:
    """Two floats of at most 26 bits each, whose sum is exactly `a`."""
    spread = _SPLITTER * a
    high = spread - (spread - a)
    return high, a - high
