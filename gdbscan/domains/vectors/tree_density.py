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
from gdbscan.domains.vectors.lanes import at_most, each_lane, lane_floats, node_stack, occupied
from gdbscan.domains.vectors.norm import Gaps
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import Tree
from gdbscan.domains.vectors.tree_sums import LaneGeometry, to_box, to_point
from gdbscan.domains.vectors.tree_walk import TreeWalker, descend, push_children
from gdbscan.engine.density import KernelDensity
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES, Code, operation

_INT32 = ir.IntType(32)
_SQUARINGS = 9
_M = 2**_SQUARINGS
_SHORTFALL = 0.55 / _M  # The most by which a term's lower bound is below the term.
_LEAST_BASE = 0.9  # A smaller 1 - x / m counts as 0, so no squaring meets a slow subnormal.
_MARGIN = 1e-8  # More than the relative rounding error, here and in the exact test.
_STEP_COST = 4  # A step of this walk counts as so many plain ones, for its squarings.
_SAFE = 1e100  # Bandwidths and totals up to this factor from 1 cause no overflow.


class _DensityTest(NamedTuple):
    """What the kernel needs to know of the test."""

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


def bound_densities(
    walker: TreeWalker, limit: float, core: KernelDensity, may_be_core: Mask, run: Run
) -> Rows:
    """The open positions among those that `may_be_core`, by row. It clears the sure non-cores."""
    tree = walker.tree
    weights = core.weights[tree.order]
    with np.errstate(over="ignore"):
        leaf_weights = np.add.reduceat(weights, tree.start[tree.leaves])
    test = _DensityTest(
        weights=np.append(weights, np.zeros(LANES)),
        leaf_weights=leaf_weights,
        scale=1 / (2 * _M * core.bandwidth**2),
        total=float(core.total),
    )
    is_open = may_be_core[tree.order]
    walker.walk_on_threads(run, _decide, tree.leaves, limit, test, is_open, may_be_core)
    return np.flatnonzero(is_open)


@kernel
@borrowing
def _decide(
    tree: Tree,
    geometry: LaneGeometry,
    leaves: Rows,
    limit: float,
    test: _DensityTest,
    is_open: Mask,
    may_be_core: Mask,
) -> tuple[int, int]:
    """Clear `is_open` where the bounds decide, and `may_be_core` where they show a non-core.

    It takes the first few of the leaves, and returns how many, and the steps of their walks.
    """
    weights, leaf_weights, scale, total = test
    stack = node_stack()
    lower = lane_floats()  # The lower bound of each lane's density so far.
    met = lane_floats()  # The weight of the leaves that each lane has met.
    done = steps = 0
    while done < len(leaves) and _STEP_COST * steps < geometry.max_steps:
        home = leaves[done]
        done += 1
        first = tree.start[home]
        undecided = 0  # It has a bit for each lane that still lacks density.
        for lane in range(tree.stop[home] - first):
            undecided |= is_open[first + lane] << lane
            is_open[first + lane] = False
            lower[lane] = 0
            met[lane] = 0

        top = descend(tree, first, stack)
        while top and undecided:
            top -= 1
            steps += 1
            node = stack[top]
            near = undecided & at_most(to_box(tree, geometry, home, node), limit)
            if near and tree.right[node]:
                top = push_children(tree, node, home, stack, top)
                continue
            for lane in each_lane(near):  # The node is a leaf.
                steps += 1
                sums = to_point(tree, geometry, node, home, lane)
                hits = at_most(sums, limit) & occupied(tree, node)
                lower[lane] += _lower_bound(sums, hits, scale, weights, tree.start[node])
                met[lane] += leaf_weights[tree.block[node]]
                undecided ^= (lower[lane] > total * (1 + _MARGIN)) << lane  # This takes no branch.

        for lane in each_lane(undecided):  # It has met all its neighbours.
            upper = lower[lane] + met[lane] * _SHORTFALL
            if upper < total * (1 - _MARGIN):
                may_be_core[tree.order[first + lane]] = False
            else:
                is_open[first + lane] = True
    return done, steps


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
