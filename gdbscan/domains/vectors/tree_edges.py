"""The lightest edges out of each tree of a forest, for Borůvka's rounds.

The kernel works on sums. It knows each core distance only as two sums that bracket it, so it
proposes a few edges too many, and the reference decides.
"""

from collections.abc import Iterator

import numpy as np

from gdbscan.arrays import BLOCK, Floats, Rows
from gdbscan.domains.vectors.lanes import at_most, load, lowest, store, to_box, to_point, unlike
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.tree import LANES, Tree, branch, descend, filled, patience
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Forest, reachability
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.run import Run

_GRID = 1 << 12


class TreeEdges:
    """Holds what stays the same from round to round."""

    def __init__(self, space: Vectors, tree: Tree, core: Floats) -> None:
        self._space, self._tree, self.core = space, tree, core
        finite = core[(core > 0) & (core < np.inf)]
        ends = [space.limit(float(r)) for r in (finite.min(initial=1), finite.max(initial=0))]
        # The bits of positive floats are ordered like the floats, and about their logarithms.
        first, last = np.sort(ends).view(np.int64).tolist()
        bits = np.linspace(first, last, _GRID).astype(np.int64)
        self._sums = np.concatenate([[0], bits.view(np.float64) * (1 + 1e-9), [np.inf]])
        with np.errstate(over="ignore", invalid="ignore"):
            self._grid = space.norm.finish(self._sums[:-1])
        at = np.append(core[tree.order], np.full(LANES, np.inf))
        above = _above(at, self._grid)
        below = self._sums[np.maximum(self._grid.searchsorted(self._grid) - 1, 0)]
        self._cores = at, np.where(at < np.inf, below[above - 1], np.nan), self._sums[above]

    def minimum_edges(
        self, places: Rows, forest: Forest, labels: tuple[Floats, Floats], run: Run
    ) -> Iterator[Pairs]:
        space, tree, widest = self._space, self._tree, float(forest.bounds.max())
        limits = np.full(len(forest.bounds), space.limit(widest))
        bounded = np.flatnonzero(forest.bounds < widest)
        above = self._sums[_above(forest.bounds[bounded], self._grid)]
        limits[bounded] = np.minimum(limits[bounded], above)
        fixed = *labels, *self._cores, limits, 3 * space.limit(0)

        def search(places: Rows) -> Iterator[Pairs]:
            room = BLOCK // 8
            while len(places):
                done, calls, p, q, sums = _search(tree, space.power, places, *fixed, room)
                space.calls.value += calls
                room *= 1 if done else 4
                yield reachability(Pairs(p, q, space.norm.finish(sums)), self.core)
                places = places[done:]

        return run.stream(search, places, threads=True)


@kernel
def _above(values: Floats, grid: Floats) -> Rows:
    """`grid.searchsorted(values, "right")`, a halving at a time for all, so that nothing waits."""
    last, size = np.zeros(len(values), np.uint32), len(grid)
    while size > 1:
        half = np.uint32(size // 2)
        for i in range(len(values)):
            last[i] += half * (grid[last[i] + half] <= values[i])
        size -= size // 2
    return last.astype(np.intp) + 1


@kernel
def _search(
    tree: Tree,
    power: float,
    places: Rows,
    of_place: Floats,
    of_node: Floats,
    core: Floats,
    core_low: Floats,
    core_high: Floats,
    shared: Floats,
    slack: float,
    room: int,
) -> tuple[int, int, Rows, Rows, Floats]:
    """The places of one leaf walk together. `shared` is the limit of each tree, and only falls."""
    order, start, stop, right, low, high, block, blocks, _ = tree
    asker, found, sums = np.empty(room, np.intp), np.empty(room, np.intp), np.empty(room)
    limits, measured = np.zeros(LANES), np.empty(LANES)
    stack = np.empty(len(start), np.intp)
    done = size = steps = 0
    while done < len(places) and steps * blocks.shape[1] < patience(power):
        top = descend(stop, right, places[done], stack)
        home, asking, lanes, end = stack[top - 1], 0, 0, size
        while done + lanes < len(places) and places[done + lanes] < stop[home]:
            place, lanes = places[done + lanes], lanes + 1
            limits[place - start[home]] = shared[int(of_place[place])]
            asking |= 1 << place - start[home]
        own, floors = load(of_place, start[home]), load(core_low, start[home])

        while top and asking and end >= 0:
            top -= 1
            node = stack[top]
            near = asking & unlike(own, of_node[node]) & at_most(floors, load(limits, 0))
            if not near:
                continue
            near &= at_most(to_box(power, blocks, block[home], low, high, node), load(limits, 0))
            steps += 1
            if near and right[node]:
                top = branch(right, node, home, stack, top)
                continue
            while near:
                lane, near = lowest(near), near & near - 1
                p = start[home] + lane
                name = int(of_place[p])
                limit = limits[lane] = shared[name]
                hits = unlike(load(of_place, start[node]), of_place[p]) & filled(start, stop, node)
                hits &= at_most(load(core_low, start[node]), limit)
                if not hits:
                    continue
                to_leaf, steps = (
                    to_point(power, blocks, block[node], blocks, block[home], lane),
                    steps + 1,
                )
                hits &= at_most(to_leaf, limit)
                if hits and end + LANES > room:
                    end = -1
                    break
                store(to_leaf, measured)
                # A neighbour as dense as p is all that p needs.
                best = hits & at_most(to_leaf, core_low[p])
                best &= at_most(load(core, start[node]), core[p])
                if best:
                    hits, asking = best & -best, asking & ~(1 << lane)
                while hits:
                    hit, hits = lowest(hits), hits & hits - 1
                    q = start[node] + hit
                    asker[end], found[end], sums[end], end = p, q, measured[hit], end + 1
                    most = max(measured[hit] * (1 + 1e-9) + slack, core_high[p], core_high[q])
                    if most < limit:
                        limit = limits[lane] = shared[name] = most
                        hits &= at_most(to_leaf, limit)

        if end < 0:
            break
        for i in range(size, end):
            p, q = asker[i], found[i]
            keep = max(sums[i], core_low[p], core_low[q]) <= shared[int(of_place[p])]
            asker[size], found[size], sums[size] = order[p], order[q], sums[i]
            size += keep
        done += lanes
    return done, steps * LANES, asker[:size], found[:size], sums[:size]
