"""Decides most cores under `MinDensity` from bounds on the Gaussian kernel density, in a k-d tree.

A point is a core if its neighbours' weights, each times `exp(-x)`, reach a total. Here x is the
squared distance over twice the squared bandwidth. `tree_monotone.py` calls `bound_densities` first,
and runs the exact test only for the points that the bounds leave *open*.

For x >= 0, `max(1 - x / m, 0) ** m` is at most `exp(-x)`, and short of it by at most
`x**2 * exp(-x) / m`, which is below `0.55 / m`. With m a power of two it takes a few squarings,
which SIMD does for a whole leaf at once.

A *position* is a point's place in the order of the tree. The points of one leaf, their *home*, walk
the tree together, each in one *lane* of a SIMD vector. A *sum* is a squared distance, and the
*limit* is the largest one within eps. Importing this file imports numba.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types

from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.domains.vectors.lanes import (
    LaneGeometry,
    at_most,
    first_lane,
    lane_floats,
    node_stack,
    occupied,
    to_box,
    to_point,
    without_first,
)
from gdbscan.domains.vectors.norm import Gaps
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import Tree, descend, push_children
from gdbscan.engine.density import KernelDensity
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.simd import LANES, Code, operation

_INT32 = ir.IntType(32)
_SQUARINGS = 9
_M = 2**_SQUARINGS
_SHORTFALL = 0.55 / _M  # The most by which a term's lower bound is below the term.
_LEAST_BASE = 0.9  # A smaller 1 - x / m counts as 0, so no squaring meets a slow subnormal.
_MARGIN = 1e-8  # More than the relative rounding error, here and in the exact test.
_SAFE = 1e100  # Bandwidths and totals up to this factor from 1 cause no overflow.


class DensityTest(NamedTuple):
    """What `bound_densities` needs to know of the test."""

    weights: Floats
    """By position, with `LANES` zeros at the end."""
    leaf_weights: Floats
    """The total weight of each leaf, in the order of `Tree.leaves`."""
    scale: float
    """The factor that turns a squared distance into the x / m of the bound above."""
    total: float
    """The density that a core needs."""


def can_bound(space: Vectors, core: KernelDensity) -> bool:
    """Whether the space's sums are squared distances, and the numbers are in range."""
    is_euclidean = type(space.norm) is Gaps and space.power == 2
    return is_euclidean and all(1 / _SAFE < x < _SAFE for x in (core.total, core.bandwidth))


def density_test(tree: Tree, core: KernelDensity) -> DensityTest:
    """The core predicate in the order of the tree."""
    weights = core.weights[tree.order]
    leaf_starts = tree.start[tree.leaves]
    with np.errstate(over="ignore"):
        by_leaf = np.add.reduceat(weights, leaf_starts)
    padded = np.append(weights, np.zeros(LANES))
    return DensityTest(padded, by_leaf, 1 / (2 * _M * core.bandwidth**2), float(core.total))


@kernel
@borrowing
def bound_densities(
    tree: Tree,
    geometry: LaneGeometry,
    limit: float,
    leaves: Rows,
    test: DensityTest,
    is_open: Mask,
    may_be_core: Mask,
) -> tuple[int, int, None]:
    """Clear `is_open` at the positions of these leaves that the bounds decide.

    Those that are not cores are cleared in `may_be_core` too, which is by row. It returns how many
    leaves are done, and the steps taken.
    """
    order, start, stop, right, low, high, block, blocks, _ = tree
    weights, leaf_weights, scale, total = test
    stack = node_stack()
    lower = lane_floats()  # The lower bound of each lane's density so far.
    met = lane_floats()  # The weight of the leaves that each lane has met.
    done = steps = 0
    while done < len(leaves) and steps * blocks.shape[1] < geometry.max_steps // 4:
        home = leaves[done]
        done += 1
        undecided = 0  # The lanes that still lack density.
        for lane in range(stop[home] - start[home]):
            undecided |= is_open[start[home] + lane] << lane
            is_open[start[home] + lane] = False
            lower[lane] = 0
            met[lane] = 0

        top = descend(stop, right, start[home], stack)
        while top and undecided:
            top -= 1
            steps += 1
            node = stack[top]
            least = to_box(geometry, blocks, block[home], low, high, node)
            near = undecided & at_most(least, limit)
            if near and right[node]:
                top = push_children(right, node, home, stack, top)
                continue
            while near:
                lane = first_lane(near)
                near = without_first(near)
                steps += 1
                sums = to_point(geometry, blocks, block[node], blocks, block[home], lane)
                hits = at_most(sums, limit) & occupied(start, stop, node)
                lower[lane] += _lower_bound(sums, hits, scale, weights, start[node])
                met[lane] += leaf_weights[block[node]]
                undecided ^= (lower[lane] > total * (1 + _MARGIN)) << lane

        while undecided:  # These lanes have met all their neighbours, so have upper bounds too.
            lane = first_lane(undecided)
            undecided = without_first(undecided)
            if lower[lane] + met[lane] * _SHORTFALL < total * (1 - _MARGIN):
                may_be_core[order[start[home] + lane]] = False
            else:
                is_open[start[home] + lane] = True
    return done, steps, None


@operation(types.float64)
def _lower_bound(code: Code, sums: Any, hits: Any, scale: Any, weights: Any, start: Any) -> Any:
    """The sum of `weights[start + lane] * (1 - scale * sums[lane]) ** _M` over the `hits`.

    This function runs at compile time, and writes LLVM instructions through `code`. The kernel
    calls it without that argument.
    """
    build = code.ir

    def every_lane(number: float) -> Any:
        return code.broadcast(scale.type(number))

    terms = build.fsub(every_lane(1), build.fmul(sums, code.broadcast(scale)))
    is_large = build.fcmp_ordered(">", terms, every_lane(_LEAST_BASE))
    is_hit = build.bitcast(build.trunc(hits, ir.IntType(LANES)), is_large.type)
    terms = build.select(build.and_(is_large, is_hit), terms, every_lane(0))
    for _ in range(_SQUARINGS):
        terms = build.fmul(terms, terms)
    terms = build.fmul(terms, code.load(weights, start))
    # Each round adds the upper half of the lanes that are left to the lower half.
    width = LANES
    while width > 1:
        width //= 2
        halves = (
            ir.Constant(ir.VectorType(_INT32, width), list(range(first, first + width)))
            for first in (0, width)
        )
        terms = build.fadd(*(build.shuffle_vector(terms, terms, half) for half in halves))
    return build.extract_element(terms, _INT32(0))
