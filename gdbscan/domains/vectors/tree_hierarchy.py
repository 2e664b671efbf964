"""What HDBSCAN and OPTICS need of a k-d tree: core distances, and the edges of Borůvka's rounds.

`TreeSearch` calls both parts. The first finds each point's k-th nearest distance without listing
its neighbours. The second, `TreeEdges`, finds the lightest edges out of each component, with their
ties, for any core distances. Other searches borrow two helpers: `common_labels` finds the nodes
that lie in one component, and `sums_above` turns many radii into limits.

The kernels compare *sums*, which are distances before their root is taken, and a *limit* is a
radius in the same terms. `norm.finish` turns a sum into a distance. A *position* is a point's place
in the order of the tree. The points of one leaf, their *home*, walk the tree together, each in one
*lane* of a SIMD vector, and a *mask* is an integer with a bit for each lane. Arrays by position
have `LANES` spare entries, so that a vector loads from any leaf. Importing this file imports numba.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, LARGEST, Array, Floats, Rows
from gdbscan.domains.vectors.lanes import (
    LaneGeometry,
    at_most,
    count_lanes,
    first_lane,
    insert_sorted,
    lane_floats,
    lane_integers,
    load,
    node_stack,
    not_equal,
    occupied,
    store,
    to_box,
    to_point,
    without_first,
)
from gdbscan.domains.vectors.space import Vectors
from gdbscan.domains.vectors.sums import SUM_MARGIN
from gdbscan.domains.vectors.tree import (
    Labels,
    Tree,
    bottom_up,
    descend,
    leaves_by_task,
    partition,
    pseudorandom,
    push_children,
)
from gdbscan.pairs import Pairs
from gdbscan.protocols.indexes import Forest, reachability
from gdbscan.runtime.jit import borrowing, kernel
from gdbscan.runtime.run import Run
from gdbscan.runtime.simd import LANES, aligned_empty

_MAX_SORTED = 64  # An insertion takes k steps, so past this k selection is quicker.
_TABLE_SIZE = 1 << 12  # The entries of the table that turns distances back into sums.
_MANY_VALUES = 1000  # For fewer look-ups in that table, a kernel saves nothing.


# Core distances.


def kth_distances(space: Vectors, tree: Tree, sums: Floats, eps: float, run: Run) -> Floats:
    """Turn each position's k-th sum into its row's k-th distance, or infinity past eps."""
    limit = min(space.limit(eps), LARGEST)
    distances = np.empty(space.n)

    def finish(part: slice) -> None:
        finished = space.norm.finish(np.minimum(sums[part], limit))
        distances[tree.order[part]] = np.where(sums[part] <= limit, finished, np.inf)

    run.map_slices(finish, space.n)
    return distances


def kth_sums(space: Vectors, tree: Tree, k: int, eps: float, run: Run) -> Floats:
    """The k-th least sum of each position. If that is beyond eps, it is any sum beyond eps."""
    sums = np.zeros(space.n + LANES)
    limit = min(space.limit(eps), LARGEST)
    geometry = LaneGeometry.of(space.geometry)
    walk = _kth_by_insertion if k <= _MAX_SORTED else _kth_by_selection
    sums_per_lane = k if k <= _MAX_SORTED else 2 * k + LANES

    def search(leaves: Rows) -> None:
        least = aligned_empty((sums_per_lane * LANES,), np.float64)
        while len(leaves):
            done, calls = walk(tree, geometry, limit, leaves, least, sums)
            leaves = leaves[done:]
            space.calls.value += calls

    run.map(search, leaves_by_task(tree, effort=1 + k // _MAX_SORTED), rows=space.n)
    return sums


@kernel
@borrowing
def _kth_by_insertion(
    tree: Tree, geometry: LaneGeometry, limit: float, leaves: Rows, least: Floats, kth_sums: Floats
) -> tuple[int, int]:
    """Fill in `kth_sums` for some of these leaves. Return how many, and the sums computed.

    `least[rank * LANES + lane]` keeps each lane's k least sums in order. A new point is inserted
    in all lanes at once, so there is no heap and no branch.
    """
    _, start, stop, right, low, high, block, blocks, _ = tree
    stack = node_stack()
    k = len(least) // LANES
    beyond = np.nextafter(limit, np.inf)
    last = len(least) - LANES  # Where the k-th sums start.
    done = steps = 0
    while done < len(leaves) and steps * (blocks.shape[1] + k) < geometry.max_steps:
        home = leaves[done]
        home_block = block[home]
        lanes = occupied(start, stop, home)
        for i in range(len(least)):
            least[i] = beyond
        top = descend(stop, right, start[home], stack)
        while top:
            top -= 1
            steps += 1
            node = stack[top]
            kth = load(least, last)
            to_node = to_box(geometry, blocks, home_block, low, high, node)
            near = lanes & ~at_most(kth, to_node)
            if near and right[node]:
                top = push_children(right, node, home, stack, top)
            elif near:
                points = occupied(start, stop, node)
                # With few lanes near, it pays to find out first which points matter to them.
                if 2 * count_lanes(near) < count_lanes(points):
                    hits = 0
                    while near:
                        lane = first_lane(near)
                        near = without_first(near)
                        steps += 1
                        to_leaf = to_point(geometry, blocks, block[node], blocks, home_block, lane)
                        hits |= at_most(to_leaf, least[last + lane])
                    points &= hits
                while points:
                    point = first_lane(points)
                    points = without_first(points)
                    steps += 1
                    new = to_point(geometry, blocks, home_block, blocks, block[node], point)
                    if lanes & ~at_most(load(least, last), new):
                        insert_sorted(new, least)
        for lane in range(stop[home] - start[home]):
            kth_sums[start[home] + lane] = least[last + lane]
        done += 1
    return done, steps * LANES


@kernel
@borrowing
def _kth_by_selection(
    tree: Tree, geometry: LaneGeometry, limit: float, leaves: Rows, least: Floats, kth_sums: Floats
) -> tuple[int, int]:
    """Fill in `kth_sums` as `_kth_by_insertion` does, but quicker for a large k.

    Each lane gathers sums, and keeps the k least whenever it has 2 k. A lane's sums are
    `least[lane * capacity :][: sizes[lane]]`, in no order.
    """
    _, start, stop, right, low, high, block, blocks, _ = tree
    stack = node_stack()
    capacity = len(least) // LANES
    k = (capacity - LANES) // 2
    limits = lane_floats()
    measured = lane_floats()
    sizes = lane_integers()
    done = steps = 0
    while done < len(leaves) and steps * (blocks.shape[1] + LANES) < geometry.max_steps:
        home = leaves[done]
        done += 1
        for lane in range(LANES):
            limits[lane] = limit
            sizes[lane] = 0
        top = descend(stop, right, start[home], stack)
        while top:
            top -= 1
            steps += 1
            node = stack[top]
            near = occupied(start, stop, home)
            near &= at_most(to_box(geometry, blocks, block[home], low, high, node), load(limits, 0))
            if near and right[node]:
                top = push_children(right, node, home, stack, top)
                continue
            while near:
                lane = first_lane(near)
                near = without_first(near)
                steps += 1
                to_leaf = to_point(geometry, blocks, block[node], blocks, block[home], lane)
                hits = at_most(to_leaf, limits[lane]) & occupied(start, stop, node)
                at = lane * capacity + sizes[lane]
                sizes[lane] += count_lanes(hits)
                store(to_leaf, measured)
                while hits:
                    least[np.uintp(at)] = measured[first_lane(hits)]
                    hits = without_first(hits)
                    at += 1
                if sizes[lane] >= 2 * k:
                    kth = _select(least, lane * capacity, sizes[lane], k)
                    limits[lane] = np.nextafter(kth, -1)  # More ties would change nothing.
                    sizes[lane] = k
        for lane in range(stop[home] - start[home]):
            kth = _select(least, lane * capacity, sizes[lane], k) if sizes[lane] >= k else np.inf
            kth_sums[start[home] + lane] = kth
    return done, steps * LANES


@borrowing
def _select(values: Floats, first: int, size: int, k: int) -> float:
    """Move the k least of `values[first : first + size]` to the front, and return the k-th."""
    low, high = first, first + size
    wanted = first + k
    pivot = 0.0
    while low < wanted:
        pivot = values[pseudorandom(low, high, size, low + high)]
        cut = partition(values, None, low, high, pivot)
        if cut == low:  # No value is below the pivot, so those that equal it are set aside.
            low = partition(values, None, low, high, np.nextafter(pivot, np.inf))
        elif cut < wanted:
            low = cut
        else:
            high = cut
    return pivot


# Minimum edges.


def common_labels(tree: Tree, of_position: Floats, run: Run, parent: Rows | None = None) -> Floats:
    """For each node, the label that all its points share, or NaN.

    Given a union-find array, each label in `of_position` is first replaced by its root.
    """
    of_node = np.empty(len(tree.start))
    arrays = tree.start, tree.stop, tree.right, of_position, parent, of_node
    bottom_up(tree, functools.partial(_label_nodes, *arrays), run)
    return of_node


@kernel
@borrowing
def _label_nodes(
    start: Rows,
    stop: Rows,
    right: Rows,
    of_position: Floats,
    parent: Rows | None,
    of_node: Floats,
    nodes: Rows,
) -> None:
    """Fill in `of_node` for these ascending nodes, children first."""
    for i in range(len(nodes) - 1, -1, -1):
        node = nodes[i]
        if right[node]:
            label = of_node[node + 1]
            of_node[node] = label if label == of_node[right[node]] else np.nan
            continue
        first = start[node]
        points = occupied(start, stop, node)
        if parent is not None:
            is_mixed = not_equal(load(of_position, first), of_position[first]) & points
            old = np.uintp(of_position[first])
            if is_mixed or parent[old] != np.intp(old):  # Otherwise all have their root already.
                _relabel(of_position, first, stop[node], parent)
        is_mixed = not_equal(load(of_position, first), of_position[first]) & points
        of_node[node] = np.nan if is_mixed else of_position[first]


@borrowing
def _relabel(labels: Floats, first: int, stop: int, parent: Rows) -> None:
    """Replace each of `labels[first:stop]` by its root."""
    for position in range(np.uintp(first), np.uintp(stop)):
        old = np.uintp(labels[position])
        root = parent[old]
        # The loop also points the old label at its root, which spares its other points the climb.
        while parent[np.uintp(root)] != root:
            root = parent[old] = parent[root]
        labels[position] = root


class _CoreDistances(NamedTuple):
    """By position: each core distance, and two sums whose distances are below and above it."""

    distance: Floats
    sum_below: Floats
    """NaN, which passes no test, if the core distance is infinite."""
    sum_above: Floats


class TreeEdges:
    """The minimum edges out of each component, for Borůvka's algorithm (March, Ram and Gray 2010).

    Weights are mutual reachabilities, as in McInnes and Healy (2017). The kernel works on sums,
    and knows a distance only as two sums that bracket it. So it proposes a few edges too many, and
    the caller picks among them. This object holds what stays the same from round to round.
    """

    def __init__(self, space: Vectors, tree: Tree, core: Floats) -> None:
        self.core = core
        self._space = space
        self._tree = tree
        # `finish` has no quick inverse, so a table of ascending sums brackets each distance by two
        # sums. `_table[i]` is the distance of `_table_sums[i]`, whose extra last entry is infinite.
        self._table_sums = _spanning_sums(space, core)
        with np.errstate(over="ignore", invalid="ignore"):
            self._table = space.norm.finish(self._table_sums[:-1])

        distance = np.append(core[tree.order], np.full(LANES, np.inf))
        above = _upper_bounds(distance, self._table)
        # The entry `above - 1` may equal the core distance, and so may earlier ones. `smaller[i]`
        # is the last sum whose distance is strictly below that of entry i, or else 0.
        smaller = self._table_sums[np.maximum(self._table.searchsorted(self._table) - 1, 0)]
        sum_below = np.where(distance < np.inf, smaller[above - 1], np.nan)
        self._cores = _CoreDistances(distance, sum_below, self._table_sums[above])

    def minimum_edges(
        self, positions: Rows, forest: Forest, components: Labels, run: Run
    ) -> Iterator[Pairs]:
        """The lightest edges from these ascending positions to other components, and a few more.

        Their ends are rows, and their `distance` is the mutual reachability. `components` is
        `forest.components` by position and by node.
        """
        space = self._space
        geometry = LaneGeometry.of(space.geometry)
        widest = float(forest.bounds.max())
        # Each component's bound becomes a limit: exactly for the widest, else from the table.
        limits = np.full(len(forest.bounds), space.limit(widest))
        bounded = np.flatnonzero(forest.bounds < widest)
        above = self._table_sums[_upper_bounds(forest.bounds[bounded], self._table)]
        limits[bounded] = np.minimum(limits[bounded], above)
        state = _Round(components, self._cores, limits, space.tie_margin)

        def search(positions: Rows) -> Iterator[Pairs]:
            capacity = BLOCK // 8
            while len(positions):
                p, q = np.empty((2, capacity), np.intp)
                sums = np.empty(capacity)
                done, calls, size = _propose_edges(
                    self._tree, geometry, positions, state, p, q, sums
                )
                space.calls.value += calls
                if not done:  # The edges of one leaf did not fit.
                    capacity *= 4
                pairs = Pairs(p[:size], q[:size], space.norm.finish(sums[:size]))
                yield reachability(pairs, self.core)
                positions = positions[done:]

        return run.stream(search, positions, threads=True)


class _Round(NamedTuple):
    """What the threads share during one round."""

    components: Labels
    cores: _CoreDistances
    limits: Floats
    """By component: no edge with a larger sum is wanted. Each thread may lower them."""
    tie_margin: float


def sums_above(space: Vectors, radii: Floats) -> Floats:
    """For each radius, a sum that no pair within it exceeds.

    The sums come from a table, which is quicker than calling `space.limit` for each radius.
    """
    sums = _spanning_sums(space, radii)
    with np.errstate(over="ignore", invalid="ignore"):
        distances = space.norm.finish(sums[:-1])
    return sums[_upper_bounds(radii, distances)]


def _spanning_sums(space: Vectors, core: Floats) -> Floats:
    """0, sums in about even ratios over the range of these core distances, and infinity."""
    finite = core[(core > 0) & (core < np.inf)]
    ends = [space.limit(float(finite.min(initial=1))), space.limit(float(finite.max(initial=0)))]
    # The bits of a positive float, read as an integer, grow about as its logarithm does.
    first, last = np.sort(ends).view(np.int64).tolist()
    sums = np.linspace(first, last, _TABLE_SIZE).astype(np.int64).view(np.float64)
    return np.concatenate([[0], sums * (1 + SUM_MARGIN), [np.inf]])


def _upper_bounds(values: Floats, table: Floats) -> Rows:
    """`table.searchsorted(values, "right")`, for values that are at least `table[0]`."""
    if len(values) < _MANY_VALUES:
        return table.searchsorted(values, "right")
    last = np.zeros(len(values), np.uint32)
    _search_together(values, table, last)
    return last.astype(np.intp) + 1


@kernel
@borrowing
def _search_together(values: Floats, table: Floats, last: Array) -> None:
    """Raise each `last[i]` from 0 to the last entry of the table that is at most `values[i]`.

    Each step of the binary search is done for all values before the next. Their loads from the
    table then overlap, which is several times quicker than NumPy's search.
    """
    size = len(table)
    while size > 1:
        half = np.uint32(size // 2)
        for i in range(len(values)):
            last[i] += half * (table[last[i] + half] <= values[i])
        size -= size // 2


@kernel
@borrowing
def _propose_edges(
    tree: Tree,
    geometry: LaneGeometry,
    positions: Rows,
    state: _Round,
    tails: Rows,
    heads: Rows,
    sums: Floats,
) -> tuple[int, int, int]:
    """Search from these ascending positions for the edges that may be their components' lightest.

    Each edge that is found lowers the limit of its component. The two rows and the sum of each go
    into `tails`, `heads` and `sums`, as far as they fit. It returns how many positions are done,
    the sums computed, and the number of edges.

    An edge's entry in `sums` is its plain length, while a limit bounds its weight, which takes in
    both core distances. Edges are ruled out by `core_below` and limits are lowered by `core_above`,
    so the bracketing loses no lightest edge.
    """
    order, start, stop, right, low, high, block, blocks, _ = tree
    (of_position, of_node), (core, core_below, core_above), shared_limits, tie_margin = state
    limits = lane_floats()  # A recent limit of each lane's component.
    store(0.0, limits)
    measured = lane_floats()
    stack = node_stack()
    done = size = steps = 0
    while done < len(positions) and steps * blocks.shape[1] < geometry.max_steps:
        top = descend(stop, right, positions[done], stack)
        home = stack[top - 1]
        active = 0  # The mask of the lanes that are still searching.
        lanes = 0
        while done + lanes < len(positions) and positions[done + lanes] < stop[home]:
            p = positions[done + lanes]
            limits[p - start[home]] = shared_limits[np.uintp(of_position[p])]
            active |= 1 << (p - start[home])
            lanes += 1
        own_labels = load(of_position, start[home])
        own_cores = load(core_below, start[home])

        end = size  # The leaf's edges lie from `size` up to here. It is -1 if they do not fit.
        while top and active and end >= 0:
            top -= 1
            node = stack[top]
            near = active & not_equal(own_labels, of_node[node])
            near &= at_most(own_cores, load(limits, 0))
            if not near:
                continue
            near &= at_most(to_box(geometry, blocks, block[home], low, high, node), load(limits, 0))
            steps += 1
            if near and right[node]:
                top = push_children(right, node, home, stack, top)
                continue
            while near:  # The node is a leaf. Each lane that is near measures all its points.
                lane = first_lane(near)
                near = without_first(near)
                p = start[home] + lane
                component = np.uintp(of_position[p])
                limit = limits[lane] = shared_limits[component]
                hits = not_equal(load(of_position, start[node]), of_position[p])
                hits &= occupied(start, stop, node) & at_most(load(core_below, start[node]), limit)
                if not hits:
                    continue
                to_leaf = to_point(geometry, blocks, block[node], blocks, block[home], lane)
                steps += 1
                hits &= at_most(to_leaf, limit)
                if hits and end + LANES > len(sums):
                    end = -1
                    break
                store(to_leaf, measured)
                # No edge of p weighs less than its core distance, so one such edge ends its search.
                best = hits & at_most(to_leaf, core_below[p])
                best &= at_most(load(core, start[node]), core[p])
                if best:  # These edges weigh just the core distance of p.
                    hits = 1 << first_lane(best)
                    active &= ~(1 << lane)
                while hits:
                    hit = first_lane(hits)
                    hits = without_first(hits)
                    q = start[node] + hit
                    tails[end], heads[end], sums[end] = p, q, measured[hit]
                    end += 1
                    last_tie = measured[hit] * (1 + SUM_MARGIN) + tie_margin
                    bound = max(last_tie, core_above[p], core_above[q])
                    if bound < limit:
                        limit = limits[lane] = shared_limits[component] = bound
                        hits &= at_most(to_leaf, limit)
        if end < 0:
            break

        # Keep the edges that are within their component's limit, with no branch to mispredict.
        # This also turns their ends from positions into rows.
        for i in range(size, end):
            p, q = tails[i], heads[i]
            keep = (
                max(sums[i], core_below[p], core_below[q])
                <= shared_limits[np.uintp(of_position[p])]
            )
            tails[size], heads[size], sums[size] = order[p], order[q], sums[i]
            size += keep
        done += lanes
    return done, steps * LANES, size
