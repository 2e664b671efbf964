"""The M-tree (Ciaccia, Patella and Zezula 1997): balanced, and open to insertion and deletion.

Each entry of a node has a routing object, a covering radius, and its distance to the routing object
of the node itself. A leaf's entries are the members, with radius 0. The rows that a query reaches
in the leaves are filtered by pivots too, as in the PM-tree (Skopal 2004).

Invariant: every member below an entry is within the entry's radius of its routing object, and all
leaves are at one depth.

This file has the tree. `pivot_table.py` has the queries, which call `spans` for their candidates.
"""

import functools
import itertools
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, ranges
from gdbscan.growable import appended
from gdbscan.indexes.brute import measured
from gdbscan.indexes.metric.halves import Spans
from gdbscan.indexes.metric.pivot_table import NONE, PivotSearch, PivotTable
from gdbscan.indexes.metric.pivots import FINITE
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import shell

CAPACITY = Tunable(48)
"""A node with more entries than this is split. A policy may lower it, but not raise it."""

_SLOTS = CAPACITY.default + 1  # A node overflows by one entry before it is split.
_BULK_LEVELS = 3  # Bulk loading makes one node of this many levels of a binary tree.
_ENTRY = np.dtype([("row", np.intp), ("child", np.intp), ("radius", float), ("to_parent", float)])


class MTree(PivotTable):
    """The index "mtree"."""

    overhead = 2.0  # Its estimate of cost is this multiple of that of the plain table of pivots.

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return MTreeSearch(space, need, run)


class MTreeSearch(PivotSearch):
    """An M-tree in flat arrays. A deleted row may go on as a routing object.

    `PivotSearch` supplies `pivots`, the table of each row's distances to a few rows (its
    "coordinates"), and `singletons`, which has each member's own row, or NONE once it is deleted.

    Attributes
    ----------
    entries, sizes : ndarray
        Node i has `entries[i, : sizes[i]]`, sorted by `to_parent`. A *slot* is an index into the
        flattened `entries`.
    root : int
        The top node.
    height : int
        The number of levels above the leaves.
    """

    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        self.entries = np.zeros((0, _SLOTS), _ENTRY)
        self.sizes = np.zeros(0, np.intp)
        self._parent = np.zeros(0, np.intp)  # Of each node.
        self._leaf = np.full(space.n, NONE)  # Of each member.
        self._free: list[int] = []  # The nodes that are not in use.
        self.root = NONE
        self.height = 0
        self._bulk_load(run)

    # Searching.

    @property
    def order(self) -> Rows:
        """The members in the order of their slots. A *position* is an index into this."""
        row_in_slot, member_slots = self._layout
        return row_in_slot[member_slots]

    def spans(self, rows: Rows, coordinates: Floats, radii: Floats, after: Rows) -> Spans:
        """The ranges of slots in the leaves that each query's ball may reach.

        A query skips the members up to its position in `after`, so that a pass over all pairs meets
        each pair once.
        """
        row_in_slot, member_slots = self._layout
        first_slot = np.where(after == NONE, 0, member_slots[after] + 1)
        queries, leaves, to_leaf = self._reached_leaves(rows, radii, first_slot)
        # A leaf is sorted by distance to its routing object, so that this test cuts out a span.
        low, high = shell(to_leaf, radii[queries])
        to_parent = self.entries["to_parent"][leaves]
        starts = leaves * _SLOTS + (to_parent < low[:, None]).sum(axis=1)
        stops = leaves * _SLOTS + (to_parent <= high[:, None]).sum(axis=1)
        starts = np.maximum(starts, first_slot[queries])
        return Spans(queries, starts, np.maximum(starts, stops), row_in_slot)

    def _reached_leaves(
        self, rows: Rows, radii: Floats, first_slot: Rows
    ) -> tuple[Rows, Rows, Floats]:
        """The paper's range search, for all queries at once and a level at a time.

        For each visit it returns the query, the leaf, and the distance to its routing object.
        """
        queries = np.arange(len(rows))
        nodes = np.full(len(rows), self.root)
        to_node = np.zeros(len(rows))
        for level in range(self.height, 0, -1):
            sizes = self.sizes[nodes]
            entries = self.entries.ravel().take(ranges(nodes * _SLOTS, sizes))
            queries = np.repeat(queries, sizes)
            reach = radii[queries] + entries["radius"]

            # The stored distances rule out some entries with no call of the metric.
            low, high = shell(np.repeat(to_node, sizes), reach)
            keep = (low <= entries["to_parent"]) & (entries["to_parent"] <= high)
            if level == 1:  # A leaf that ends before the query's first slot is skipped whole.
                keep &= (entries["child"] + 1) * _SLOTS > first_slot[queries]
            queries, nodes, reach = queries[keep], entries["child"][keep], reach[keep]

            to_node = self.space.distances(rows[queries], entries["row"][keep])
            least_gap, _ = shell(to_node, reach)
            overlaps = least_gap == 0  # The query's ball meets the entry's.
            queries, nodes, to_node = queries[overlaps], nodes[overlaps], to_node[overlaps]
        return queries, nodes, to_node

    @functools.cached_property
    def _layout(self) -> tuple[Rows, Rows]:
        """The row in each slot, and the slot of the member at each position."""
        row_in_slot = self.entries["row"].ravel()
        leaves = np.unique(self._leaf[self._leaf != NONE])
        if not len(leaves):
            return row_in_slot, np.zeros(1, np.intp)  # So that `spans` can index it with NONE.
        return row_in_slot, ranges(leaves * _SLOTS, self.sizes[leaves])

    # Insertion and deletion.

    def insert(self, space: Space) -> None:
        new = np.arange(self.n, space.n)
        self.pivots.append(self.pivots.coordinates(space, new))
        self._forget_unindexed()
        self.singletons = appended(self.singletons, new)
        self._leaf = appended(self._leaf, np.full(len(new), NONE))
        self.space = space
        self.n = space.n
        for row in new.tolist():
            self._insert(row)

    def delete(self, rows: Rows) -> None:
        """Remove these members. Radii stay as they are, which is safe. Empty nodes are freed."""
        for row in rows.tolist():
            node = self._leaf[row]
            self.singletons[row] = self._leaf[row] = NONE
            self._remove_entry(node, "row", row)
            while not self.sizes[node] and node != self.root:
                self._free.append(node)
                self._remove_entry(self._parent[node], "child", node)
                node = self._parent[node]
            if not self.sizes[self.root]:
                self.height = 0

    def _insert(self, row: int) -> None:
        """Descend to a leaf, widening the radii on the way, and add the row there."""
        node = self.root
        to_node = 0.0
        path = []  # The node and the chosen entry at each level.
        for _ in range(self.height):
            entries = self._entries_of(node)
            distance = self._distances(row, entries["row"])
            chosen = _best_entry(distance, entries["radius"])
            entries["radius"][chosen] = max(entries["radius"][chosen], distance[chosen])
            path.append((node, chosen))
            node = entries["child"][chosen]
            to_node = distance[chosen]
        self._store(node, np.append(self._entries_of(node), _entries([row], to_parent=to_node)))
        self._split_upwards(node, path)

    def _split_upwards(self, node: int, path: list[tuple[int, int]]) -> None:
        """Split a node if it is overfull, and then each overfull node on the `path` above it."""
        while self.sizes[node] > CAPACITY():
            promoted = self._split(node)
            if not path:
                self.root = self._new_node(promoted)
                self.height += 1
                return
            node, chosen = path.pop()
            if path:
                routing = self.entries[path[-1]]["row"]
                promoted["to_parent"] = self._distances(routing, promoted["row"])
            self._store(node, np.append(np.delete(self._entries_of(node), chosen), promoted))

    def _split(self, node: int) -> Array:
        """Make two nodes of one, around two entries far apart, and return the parent's entries.

        Halving by rank means that ties cannot leave a node overfull.
        """
        entries = self._entries_of(node).copy()
        rows = entries["row"]
        a = rows[entries["to_parent"].argmax()]
        to_a = self._distances(a, rows)
        b = rows[to_a.argmax()]
        to_b = self._distances(b, rows)
        nearer_to_a_first = np.argsort(np.minimum(to_a, FINITE) - np.minimum(to_b, FINITE))
        self._free.append(node)
        children, radii = [], []
        for side, distance in zip(np.array_split(nearer_to_a_first, 2), (to_a, to_b), strict=True):
            entries["to_parent"][side] = distance[side]
            children.append(self._new_node(entries[side]))
            radii.append((distance + entries["radius"])[side].max())
        return _entries([a, b], child=children, radius=radii)

    # Bulk loading.

    def _bulk_load(self, run: Run) -> None:
        """Build from the leaves up, with the nodes of the pivots' binary tree as groups."""
        tree = self.pivots.tree
        entries = _entries(tree.order)
        levels = range(tree.depth, 0, -_BULK_LEVELS)
        for level in levels:
            starts = tree.starts(level)
            sizes = np.diff(starts)
            routing = self._central_rows(starts)
            distance = np.empty(self.n)  # From each row to the routing object of its group.
            distance[tree.order] = measured(self.space, tree.order, np.repeat(routing, sizes), run)
            entries["to_parent"] = distance[entries["row"]]
            are_leaves = level == tree.depth
            # Above the leaves, a node takes the entries of `2**_BULK_LEVELS` groups of the level
            # below.
            cuts = starts if are_leaves else np.arange(len(starts)) * 2**_BULK_LEVELS
            nodes = [self._new_node(entries[a:b]) for a, b in itertools.pairwise(cuts)]
            radii = np.maximum.reduceat(distance[tree.order], starts[:-1])
            entries = _entries(routing, child=nodes, radius=radii)
        self.root = self._new_node(entries)
        self.height = len(levels)

    def _central_rows(self, starts: Rows) -> Rows:
        """For each group of the pivots' tree, the row whose coordinates are nearest its mean."""
        order = self.pivots.tree.order
        sizes = np.diff(starts)
        coordinates = np.minimum(self.pivots.table[order], FINITE)
        means = np.add.reduceat(coordinates, starts[:-1]) / sizes[:, None]
        groups = np.repeat(np.arange(len(sizes)), sizes)
        off_centre = abs(coordinates - means[groups]).sum(axis=1)
        return order[np.lexsort((off_centre, groups))[starts[:-1]]]

    # Nodes.

    def _new_node(self, entries: Array) -> int:
        if self._free:
            node = self._free.pop()
        else:
            node = len(self.sizes)
            self.entries = appended(self.entries, np.zeros((1, _SLOTS), _ENTRY))
            self.sizes = appended(self.sizes, np.zeros(1, np.intp))
            self._parent = appended(self._parent, np.full(1, NONE))
        self._store(node, entries)
        return node

    def _store(self, node: int, entries: Array) -> None:
        """Make these the entries of a node, and point their children and members back at it."""
        entries = entries[np.argsort(entries["to_parent"])]
        self.entries[node, : len(entries)] = entries
        self.entries["to_parent"][node, len(entries) :] = np.nan  # It fails every comparison.
        self.sizes[node] = len(entries)
        is_inner = entries["child"] != NONE
        self._parent[entries["child"][is_inner]] = node
        self._leaf[entries["row"][~is_inner]] = node
        vars(self).pop("_layout", None)  # This clears the cached property.

    def _remove_entry(self, node: int, field: str, value: int) -> None:
        entries = self._entries_of(node)
        self._store(node, entries[entries[field] != value])

    def _entries_of(self, node: int) -> Array:
        return self.entries[node, : self.sizes[node]]

    def _distances(self, row: int, rows: Rows) -> Floats:
        return self.space.distances(np.full(len(rows), row), rows)


def _best_entry(distance: Floats, radius: Floats) -> int:
    """The nearest entry that covers a row at these distances, or else the one that grows least."""
    covers = distance <= radius
    if covers.any():
        return int(np.where(covers, distance, np.inf).argmin())
    return int((distance - radius).argmin())


def _entries(
    rows: Rows | list[int], child: Any = NONE, radius: Any = 0, to_parent: Any = 0
) -> Array:
    """An entry for each row. By default they are a leaf's."""
    entries = np.empty(len(rows), _ENTRY)
    entries["row"] = rows
    entries["child"] = child
    entries["radius"] = radius
    entries["to_parent"] = to_parent
    return entries
