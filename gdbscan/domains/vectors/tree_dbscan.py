"""DBSCAN's cores, links and borders from a k-d tree, without listing whole neighbourhoods.

`TreeSearch.answers` hands a `TreeAnswers` to the engine. It adapts the grid algorithm of Gunawan
(2013) to a tree:

1. Cores. A *clique* is a node so small that its points are all neighbours, and so full that they
   are all cores. It needs no search. The points of each other leaf walk the tree together, and
   each stops as soon as its neighbours weigh enough.
2. Links. A *unit* is a largest clique, or a leaf that lies in none. Cores are linked first within
   each unit, and then from each unit to the earlier ones. A *piece* is a connected component of
   the cores within one leaf, so one link to a piece links all of it.
3. Borders. They come from the neighbours that step 1 recorded or, if those were too many to keep,
   from another walk.

A *position* is a point's place in the order of the tree. A leaf has one point in each *lane* of a
SIMD vector, and a *mask* is an integer with a bit for each lane. The leaf whose points are walking
is their *home*. Kernels compare *sums*, such as squared distances, with the *limit*, which is the
largest sum within eps. They count their work in *steps*, each of which measures all lanes against
one box or one point.

Invariant: threads share the union-find array `parent` without a lock. They always link a root to
a lower one, so no cycle can form, and do so by compare-and-swap, so no link is lost.
Importing this file imports numba.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gdbscan.arrays import BLOCK, Array, Floats, Mask, Rows, batches, offsets
from gdbscan.domains.vectors.lanes import (
    LaneGeometry,
    at_most,
    between_boxes,
    count_lanes,
    first_lane,
    lane_floats,
    lane_integers,
    load,
    node_stack,
    not_equal,
    occupied,
    replaced,
    store,
    to_box,
    to_point,
    without_first,
)
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.sums import row_sums
from gdbscan.domains.vectors.tree import Tree, bottom_up, descend, link_to_lower, push_children
from gdbscan.engine.additive import Additive
from gdbscan.engine.textbook import Textbook
from gdbscan.engine.union_find import find
from gdbscan.pairs import Pairs
from gdbscan.protocols.cores import Answers, Cores
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.policy import budget
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES

T = TypeVar("T")

SearchAcross = Callable[[Rows, Floats, Array, Run], Iterator[Pairs]]
"""The neighbours with other labels of some positions, given a limit and a label by position."""

_MAX_RECORDS = 1 << 17  # The most records of neighbours that one call of `_find_cores` keeps.
_MANY_NEIGHBORS = 2 * LANES  # If a core needs more, it pays to count whole nodes within its ball.
_UNITS_PER_TASK = 4096  # One task links within this many units, divided by the number of axes.

# A node's *summary* is one of its cores if all of them are linked, and otherwise one of these.
_NO_CORES = -2
_SEVERAL_SETS = -1

# `_find_touched` gives each non-core a core of the one cluster in its ball, or one of these.
_NO_CLUSTER = -1
_SEVERAL_CLUSTERS = -2


class _Weights(NamedTuple):
    """The core test: a point is a core if the weights in its ball add up to the threshold."""

    of_position: Rows
    """Empty if points are only counted."""
    of_node: Rows
    threshold: int
    adds_whole_nodes: bool
    """Whether a node that lies inside a ball is added at once, which takes one more test."""


class _Components(NamedTuple):
    """What is known of the cores and their links."""

    cores: Rows
    """By node: for a leaf, the mask of its cores.

    `links` fills it in. Until then it has only the cores that are known from a smaller radius.
    """
    pieces: Array
    """By position: for a core, the mask of its piece."""
    parent: Rows
    """By position: the union-find array."""


class TreeAnswers(Textbook):
    """Finds the cores, links and borders where the core test is a count or a sum of weights.

    Its arrays are by position, so that near points are near in memory. What it returns is by row.
    From `Textbook` come `core`, the test, `rows`, the numbers below n, and `clusters`, a union-find
    structure that is used by position here.

    The engine asks once each, in this order, and each step leaves state for the next:

    1. `cores` sets `_is_core`, `_records`, `_units` and `_leaves` (the units that are no cliques).
    2. `links` fills in `_components`.
    3. `borders` or `deciding_borders` reads those.

    The steps work from `_is_core`, since their argument `is_core` is the same mask by row.
    """

    def __init__(
        self,
        space: Vectors,
        tree: Tree,
        search_across: SearchAcross,
        eps: float,
        balls: Neighborhoods,
        core: Cores,
        run: Run,
    ) -> None:
        super().__init__(balls, core, run)
        n = len(tree.order)
        self._space = space
        self._tree = tree
        self._search_across = search_across
        self._limit = space.limit(eps)
        self._is_core = np.ones(n, bool)  # By position.
        self._components = _Components(
            np.zeros_like(tree.start), np.empty(n, np.uint32), self.clusters.parent
        )
        # The pairs of positions that were linked at a smaller radius. Only `widened` sets them.
        self._known_links: tuple[Rows, Rows] | None = None
        # The non-cores' neighbours, from `_find_cores`. It becomes None if any are missing, and
        # the borders then take another walk.
        self._records: list[Array] | None = []

    def widened(self, eps: float) -> Answers | None:
        """The answers at a larger radius, which start from the cores and links found so far."""
        wider = TreeAnswers(
            self._space,
            self._tree,
            self._search_across,
            eps,
            self.neighborhoods,
            self.core,
            self.run,
        )
        linked = np.flatnonzero(self.clusters.parent != self.rows)
        wider._components.cores[:] = self._components.cores
        wider._known_links = linked, self.clusters.parent[linked]
        return wider

    def cores(self) -> Mask:
        tree = self._tree
        assert isinstance(self.core, Additive)
        weights = _tree_weights(tree, self.core)
        is_heavy = weights.of_node >= weights.threshold
        if not is_heavy[0]:  # Even all points together weigh too little for a core.
            return np.zeros(len(self.rows), bool)

        self._choose_units(is_heavy)
        is_core = np.ones(len(self.rows), bool)
        budget_left = budget(len(self.rows))
        known = self._components.cores
        for records in self._run(
            _cores_and_records, self._leaves, weights, known, self._is_core, is_core
        ):
            if records is None or len(records) > budget_left:
                self._records = None
            elif self._records is not None:
                self._records.append(records)
                budget_left -= len(records)
        return is_core

    def links(self, is_core: Mask) -> Rows:
        if not is_core.any():
            return self.rows
        components = self._components
        self._link_within_units()
        if self._known_links is not None:  # These come second, as that call overwrites `parent`.
            self.clusters.link(*self._known_links, self._is_core)
        # `_run` is lazy, so `list` drives it to the end.
        list(self._run(_link_between, self._units, components, self._summary()))

        roots = np.empty_like(self.rows)
        order = self._tree.order
        self.run.map_slices(
            lambda part: _write_roots(order, components.parent, part.start, part.stop, roots),
            len(roots),
        )
        return roots

    def borders(self, is_core: Mask) -> Iterator[Pairs]:
        if self._records is not None:
            return self._recorded_borders(self._records)
        return self._searched_borders(np.flatnonzero(~self._is_core))

    def deciding_borders(self, is_core: Mask) -> Iterator[Pairs]:
        """Like `borders`, but one core may stand for all of a point's if they share a cluster."""
        if self._records is not None:
            yield from self._recorded_borders(self._records)
            return
        # A short walk settles the points that touch one cluster. Only the others list their cores.
        touched = np.full(len(self.rows), _NO_CLUSTER)
        summary = self._summary()
        list(self._run(_find_touched, self._leaves, self._components, summary, touched))
        decided = np.flatnonzero(touched >= 0)
        yield Pairs(decided, touched[decided]).renumbered(self._tree.order)
        yield from self._searched_borders(np.flatnonzero(touched == _SEVERAL_CLUSTERS))

    def _link_within_units(self) -> None:
        """Fill in `_components` for each unit on its own."""
        space = self._space
        geometry = LaneGeometry.of(space.geometry)

        def link(units: Rows) -> None:
            steps = _link_within(
                self._tree, geometry, self._limit, units, self._is_core, self._components
            )
            space.calls.value += steps * LANES

        n_tasks = len(self._units) * space.d // _UNITS_PER_TASK + 1
        self.run.map(link, np.array_split(self._units, min(n_tasks, len(self._units))))

    def _summary(self) -> Rows:
        """Each node's summary: one of its cores if all are linked, `_SEVERAL_SETS` or `_NO_CORES`.

        A point that is linked to that core already can skip the whole node.
        """
        tree = self._tree
        summary = np.empty_like(tree.start)
        summarise = functools.partial(_summarise, tree.start, tree.right, self._components, summary)
        bottom_up(tree, summarise, self.run)
        return summary

    def _choose_units(self, may_be_clique: Mask) -> None:
        """Choose the units. `may_be_clique` marks the nodes that are cliques if small enough."""
        tree = self._tree
        is_clique = may_be_clique.copy()

        @np.errstate(over="ignore")
        def keep_small(nodes: slice) -> None:
            diagonals = row_sums(tree.high[nodes] - tree.low[nodes], self._space.power)
            is_clique[nodes] &= diagonals <= self._limit

        self.run.map_slices(keep_small, len(is_clique))
        self._units = _units(tree, is_clique)
        self._leaves = self._units[~is_clique[self._units]]

    def _searched_borders(self, positions: Rows) -> Iterator[Pairs]:
        """The pairs of these non-cores with cores.

        With `_is_core` as the labels, a non-core's neighbours with another label are the cores.
        """
        if len(positions):
            limits = np.broadcast_to(self._limit, len(self.rows))
            yield from self._search_across(positions, limits, self._is_core, self.run)

    def _recorded_borders(self, records: list[Array]) -> Iterator[Pairs]:
        """The pairs of non-cores with cores, from the records of `_find_cores`."""
        tree = self._tree
        cores = self._components.cores.astype(np.uint32)
        # Blocks grow with n, since the border rule has a cost of that size for each.
        sizes = np.array([len(some) for some in records])
        parts = list(batches(sizes, BLOCK // 8 + len(self.rows) // 16))

        def listed(batch: slice) -> Pairs:
            some = np.concatenate(records[batch])
            # A record is (position, leaf, mask of neighbours). Keep the neighbours that are cores.
            some[:, 2] &= cores[some[:, 1]]
            p, q = np.empty((2, np.bitwise_count(some[:, 2]).sum(dtype=np.intp)), np.intp)
            _list_records(tree.order, tree.start, some, p, q)
            return Pairs(p, q)

        for first in range(0, len(parts), self.run.workers):
            yield from self.run.map(listed, parts[first : first + self.run.workers])

    def _run(
        self, work: Callable[..., tuple[int, int, T]], nodes: Rows, *arguments: Any
    ) -> Iterator[T]:
        """The results of a kernel over these nodes, on threads.

        The kernel takes the tree, the geometry, the limit, some nodes and then the `arguments`. It
        returns how many of the nodes it has done, its steps, and a result.
        """
        space = self._space
        geometry = LaneGeometry.of(space.geometry)

        def resume(nodes: Rows) -> Iterator[T]:
            while len(nodes):
                done, steps, result = work(self._tree, geometry, self._limit, nodes, *arguments)
                space.calls.value += steps * LANES
                nodes = nodes[done:]
                yield result

        return self.run.stream(resume, nodes, threads=True)


# Cores.


def _tree_weights(tree: Tree, core: Additive) -> _Weights:
    """The core test in the order of the tree. Equal weights become a count."""
    least, greatest = int(core.weights.min()), int(core.weights.max())
    if least == greatest > 0:
        count = -(-core.threshold // greatest)
        return _Weights(core.weights[:0], tree.stop - tree.start, count, count > _MANY_NEIGHBORS)
    weights = core.weights[tree.order]
    takes_many = core.threshold > _MANY_NEIGHBORS * float(weights.mean())
    return _Weights(
        weights, _node_weights(tree, weights, core.threshold), core.threshold, takes_many
    )


def _node_weights(tree: Tree, weights: Rows, threshold: int) -> Rows:
    """The weight of each node, up to the threshold."""

    def by_node(values: Rows) -> Rows:
        totals = offsets(values)
        return totals[tree.stop] - totals[tree.start]

    # A node's total may overflow int64, but the total without the low 30 bits cannot. Where that
    # alone passes the threshold, the full total is not used.
    is_over = by_node(weights >> 30) > threshold >> 30
    return np.where(is_over, threshold, np.minimum(by_node(weights), threshold))


def _units(tree: Tree, is_clique: Mask) -> Rows:
    """The largest nodes that are cliques, and the leaves that lie in none."""
    # In preorder, a node lies in a clique exactly if an earlier clique stops after its start.
    covered = np.maximum.accumulate(np.append(0, tree.stop * is_clique))[:-1]
    return np.flatnonzero((tree.start >= covered) & (is_clique | (tree.right == 0)))


def _cores_and_records(*arguments: Any) -> tuple[int, int, Array | None]:
    """Call `_find_cores`, and return its records (None if incomplete) in place of their number."""
    records = np.empty((_MAX_RECORDS + 1, 3), np.uint32)  # Those past the limit share the last row.
    done, steps, size = _find_cores(*arguments, records)  # type: ignore[call-arg]
    return done, steps, records[:size].copy() if size >= 0 else None


@kernel
@borrowing
def _find_cores(
    tree: Tree,
    geometry: LaneGeometry,
    limit: float,
    leaves: Rows,
    weights: _Weights,
    known_cores: Rows,
    is_core_by_position: Mask,
    is_core_by_row: Mask,
    records: Array,
) -> tuple[int, int, int]:
    """Clear both `is_core` arrays for the points of these leaves that are not cores.

    `known_cores[leaf]` is the mask of the points that were cores at a smaller radius.

    A point that is not a core never stops early, so its walk meets all its neighbours. They go
    into `records`, whose rows have the point's position, a leaf, and the mask of its neighbours in
    that leaf. It returns how many leaves are done, the steps, and the number of records, which is
    -1 if some are missing.
    """
    order, start, stop, right, low, high, block, blocks, _ = tree
    of_position, of_node, threshold, adds_whole_nodes = weights
    stack = node_stack()
    lanes_of = node_stack()  # The lanes that need each entry of the stack.
    totals = lane_integers()  # The weight of each lane's neighbours so far.
    # The records are complete only if no node is added whole, since that lists no neighbours.
    is_complete = not adds_whole_nodes
    done = steps = size = 0
    while (
        done < len(leaves)
        and steps * blocks.shape[1] < geometry.max_steps
        and size < _MAX_RECORDS // 2
    ):
        home = leaves[done]
        done += 1
        home_block = block[home]
        # The lanes whose neighbours do not weigh enough yet.
        undecided = occupied(start, stop, home) ^ known_cores[home]
        top = descend(stop, right, start[home], stack)
        end = size  # This leaf's records go from `size` up to here.
        for i in range(top):
            lanes_of[i] = undecided
        for lane in range(LANES):
            totals[lane] = 0

        # Below, `undecided ^= (...) << lane` drops a lane that has enough, without a branch.
        while top and undecided:
            top -= 1
            steps += 1
            node = stack[top]
            near = lanes_of[top] & undecided
            near &= at_most(to_box(geometry, blocks, home_block, low, high, node), limit)
            if near and adds_whole_nodes:  # With its corners swapped, a box gives its largest sum.
                inside = near & at_most(
                    to_box(geometry, blocks, home_block, high, low, node), limit
                )
                near ^= inside
                while inside:
                    lane = first_lane(inside)
                    inside = without_first(inside)
                    totals[lane] += of_node[node]
                    undecided ^= (totals[lane] >= threshold) << lane
            if near and right[node]:
                lanes_of[top] = lanes_of[top + 1] = near
                top = push_children(right, node, home, stack, top)
                continue
            while near:  # The node is a leaf. Each lane that is near measures all its points.
                lane = first_lane(near)
                near = without_first(near)
                steps += 1
                sums = to_point(geometry, blocks, block[node], blocks, home_block, lane)
                hits = at_most(sums, limit) & occupied(start, stop, node)
                records[end, 0], records[end, 1], records[end, 2] = start[home] + lane, node, hits
                end += (hits != 0) & (end < _MAX_RECORDS)
                if len(of_position):
                    while hits and totals[lane] < threshold:
                        totals[lane] += of_position[start[node] + first_lane(hits)]
                        hits = without_first(hits)
                else:
                    totals[lane] += count_lanes(hits)
                undecided ^= (totals[lane] >= threshold) << lane

        non_cores = undecided
        while non_cores:
            position = start[home] + first_lane(non_cores)
            non_cores = without_first(non_cores)
            is_core_by_position[position] = is_core_by_row[order[position]] = False
        is_complete &= end < _MAX_RECORDS
        if undecided and is_complete:  # Keep the records of the non-cores alone.
            for i in range(size, end):
                position = records[i, 0]
                records[size, 0] = position
                records[size, 1] = records[i, 1]
                records[size, 2] = records[i, 2]
                size += not is_core_by_position[position]
    return done, steps, size if is_complete else -1


# Links.


@kernel
@borrowing
def _link_within(
    tree: Tree,
    geometry: LaneGeometry,
    limit: float,
    units: Rows,
    is_core: Mask,
    components: _Components,
) -> int:
    """Fill in the components within these units, and return the steps. `is_core` is by position."""
    _, start, stop, right, _, _, block, blocks, leaves = tree
    cores, pieces, parent = components
    steps = 0
    for unit in units:
        first = start[unit]
        if right[unit]:  # A clique of several leaves is one set.
            b = block[unit] + 1
            position = first
            while position < stop[unit]:
                leaf = leaves[b]
                b += 1
                position = stop[leaf]
                cores[leaf] = occupied(start, stop, leaf)
                for member in range(start[leaf], position):
                    pieces[member] = cores[leaf]
                    parent[member] = first
            continue

        b = block[unit]
        unreached = 0
        for lane in range(stop[unit] - first):
            unreached |= is_core[first + lane] << lane
        cores[unit] = unreached
        while unreached:  # Grow one piece from its first core.
            leader = first_lane(unreached)
            piece = seeds = 1 << leader
            unreached ^= piece
            while seeds and unreached:
                sums = to_point(geometry, blocks, b, blocks, b, first_lane(seeds))
                hits = unreached & at_most(sums, limit)
                seeds = without_first(seeds) | hits
                piece |= hits
                unreached ^= hits
                steps += 1
            members = piece
            while members:
                position = first + first_lane(members)
                members = without_first(members)
                pieces[position] = piece
                parent[position] = first + leader
    return steps


@kernel
@borrowing
def _summarise(
    start: Rows, right: Rows, components: _Components, summary: Rows, nodes: Rows
) -> None:
    """Fill in the summaries of these ascending nodes, children first."""
    cores, pieces, parent = components
    for i in range(len(nodes) - 1, -1, -1):
        node = nodes[i]
        summary[node] = _summary_of(node, start[node], right[node], cores, pieces, parent, summary)


@borrowing
def _summary_of(
    node: int, first: int, right: int, cores: Rows, pieces: Array, parent: Rows, summary: Rows
) -> int:
    """The summary of a node, which starts at the position `first` and has this right child."""
    if right:
        a, b = summary[node + 1], summary[right]
        if a == _NO_CORES or b == _NO_CORES:
            return b if a == _NO_CORES else a
        is_one_set = a >= 0 and b >= 0 and find(parent, a) == find(parent, b)
        return a if is_one_set else _SEVERAL_SETS

    found = _NO_CORES
    unseen = cores[node]
    while unseen:  # One core of each piece is enough.
        core = first + first_lane(unseen)
        unseen ^= pieces[core]
        root = find(parent, core)
        if found != _NO_CORES and root != found:
            return _SEVERAL_SETS
        found = root
    return found


@kernel
@borrowing
def _link_between(
    tree: Tree,
    geometry: LaneGeometry,
    limit: float,
    units: Rows,
    components: _Components,
    summary: Rows,
) -> tuple[int, int, None]:
    """Link the cores of these units to those of earlier ones.

    It is a dual-tree traversal. The two stacks hold pairs of any `node` and an `own` node, which
    lies within the unit. A pair is dropped if its boxes are too far apart, or if its cores are
    linked already. Otherwise the larger node is split, until both are leaves.
    """
    _, start, stop, right, low, high, block, blocks, _ = tree
    cores, pieces, parent = components
    stack = node_stack()
    own_stack = node_stack()
    roots = lane_floats()  # A recent root of each lane. One that is stale only costs time.
    done = steps = 0
    while done < len(units) and steps * blocks.shape[1] < geometry.max_steps:
        unit = units[done]
        done += 1
        if summary[unit] == _NO_CORES:
            continue
        if summary[unit] >= 0:
            store(float(find(parent, summary[unit])), roots)
        else:
            for lane in range(stop[unit] - start[unit]):
                roots[lane] = parent[start[unit] + lane]
        top = descend(stop, right, start[unit], stack)
        for i in range(top):
            own_stack[i] = unit

        while top:
            top -= 1
            node, own = stack[top], own_stack[top]
            if node >= unit or summary[node] == _NO_CORES:
                continue
            node_right, own_right = right[node], right[own]
            if own_right:
                near = at_most(between_boxes(geometry, low, high, own, node), limit)
            else:
                near = at_most(to_box(geometry, blocks, block[own], low, high, node), limit)
                near &= cores[own]
            steps += 1
            if not near:
                continue

            # `only_root` becomes the root of all the node's cores, or stays `_SEVERAL_SETS`.
            only_root = summary[node]
            if only_root == _SEVERAL_SETS:  # Its sets may have been linked since.
                only_root = _summary_of(
                    node, start[node], node_right, cores, pieces, parent, summary
                )
                if only_root >= 0:
                    summary[node] = only_root
            if only_root >= 0:
                only_root = find(parent, only_root)
            # If all the node's cores are one set, drop the lanes that are in that set already.
            near &= not_equal(load(roots, 0), float(only_root))
            if near and (node_right or own_right):  # Split the larger of the two.
                stack[top + 1], own_stack[top + 1] = node, own
                if node_right and stop[node] - start[node] >= stop[own] - start[own]:
                    stack[top], stack[top + 1] = node + 1, node_right
                else:
                    own_stack[top], own_stack[top + 1] = own_right, own + 1
                top += 2
                continue

            while near:  # Both are leaves. Each own core that is near links to its neighbours.
                lane = first_lane(near)
                near = without_first(near)
                steps += 1
                sums = to_point(geometry, blocks, block[node], blocks, block[own], lane)
                hits = cores[node] & at_most(sums, limit)
                while hits:
                    other = start[node] + first_lane(hits)
                    hits &= ~np.intp(pieces[other])  # One link to a piece is enough.
                    root, _ = link_to_lower(parent, start[own] + lane, other)
                    if roots[lane] != root:  # All lanes of this set get its new root.
                        store(replaced(load(roots, 0), roots[lane], float(root)), roots)
                    if only_root >= 0:  # The node is one set, so those lanes are done with it.
                        near &= not_equal(load(roots, 0), float(root))
                        break
    return done, steps, None


@kernel
@borrowing
def _write_roots(order: Rows, parent: Rows, first: int, stop: int, roots: Rows) -> None:
    """For the positions from `first` up to `stop`, write each root into `roots`, by row."""
    for position in range(first, stop):
        roots[np.uintp(order[position])] = find(parent, position)


# Borders.


@kernel
@borrowing
def _list_records(order: Rows, start: Rows, records: Array, p: Rows, q: Rows) -> None:
    """Write the pairs of rows that these records of `_find_cores` stand for into `p` and `q`."""
    size = 0
    for i in range(len(records)):
        position, leaf = records[i, 0], records[i, 1]
        hits = np.intp(records[i, 2])
        while hits:
            p[size], q[size] = order[position], order[start[leaf] + first_lane(hits)]
            hits = without_first(hits)
            size += 1


@kernel
@borrowing
def _find_touched(
    tree: Tree,
    geometry: LaneGeometry,
    limit: float,
    leaves: Rows,
    components: _Components,
    summary: Rows,
    touched: Rows,
) -> tuple[int, int, None]:
    """Find out which clusters have cores in the ball of each non-core of these leaves.

    `touched[position]` becomes one such core if there is one cluster, or `_SEVERAL_CLUSTERS`.

    Once a lane has met a cluster, it skips each node whose cores are all in it. So the walk is
    short however many cores lie in the ball.
    """
    _, start, stop, right, low, high, block, blocks, _ = tree
    cores, pieces, parent = components
    stack = node_stack()
    roots = lane_floats()  # The cluster that each lane has met, or NaN.
    done = steps = 0
    while done < len(leaves) and steps * blocks.shape[1] < geometry.max_steps:
        home = leaves[done]
        done += 1
        home_block = block[home]
        active = occupied(start, stop, home) ^ cores[home]
        top = descend(stop, right, start[home], stack)
        store(np.nan, roots)
        while top and active:
            top -= 1
            steps += 1
            node = stack[top]
            near = active & not_equal(load(roots, 0), float(summary[node]))
            if not near or summary[node] == _NO_CORES:
                continue
            near &= at_most(to_box(geometry, blocks, home_block, low, high, node), limit)
            if near and right[node]:
                top = push_children(right, node, home, stack, top)
                continue
            while near:
                lane = first_lane(near)
                near = without_first(near)
                steps += 1
                position = start[home] + lane
                sums = to_point(geometry, blocks, block[node], blocks, home_block, lane)
                hits = cores[node] & at_most(sums, limit)
                while hits:
                    core = start[node] + first_lane(hits)
                    hits &= ~np.intp(pieces[core])  # The rest of its piece is in the same cluster.
                    root = find(parent, core)
                    if touched[position] == _NO_CLUSTER:
                        touched[position] = core
                        roots[lane] = root
                    elif root != roots[lane]:
                        touched[position] = _SEVERAL_CLUSTERS
                        active ^= 1 << lane
                        break
    return done, steps, None
