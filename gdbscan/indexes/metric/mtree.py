"""The M-tree (Ciaccia, Patella and Zezula 1997): balanced, and open to insertion and deletion.

Each entry of a node has a routing object, a radius that covers all below it, and its distance to
the node's own routing object. A leaf's entries are the members, with radius 0.
"""

import functools
import itertools

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, ranges
from gdbscan.indexes.metric.halves import Spans
from gdbscan.indexes.metric.pivots import measured
from gdbscan.indexes.metric.pruning import PivotSearch, PivotTable
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import shell

CAPACITY = 48
_WIDTH = CAPACITY + 1  # a node overflows before it splits
_FAN_OUT = 3  # bulk loading gives a node 2**3 children
_ENTRY = np.dtype([("row", np.intp), ("child", np.intp), ("radius", float), ("to_parent", float)])
_NONE = -1


class MTree(PivotTable):
    overhead = 2.0

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return MTreeSearch(space, need, run)


class MTreeSearch(PivotSearch):
    """Node i has `entries[i, : sizes[i]]`. A deleted row may go on routing."""

    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        self.entries = np.zeros((0, _WIDTH), _ENTRY)
        self.sizes, self._above = np.zeros((2, 0), np.intp)
        self._free: list[int] = []
        self._leaf = np.full(space.n, _NONE)
        self._bulk_load(run)

    @property
    def order(self) -> Rows:
        return self._layout[0][self._layout[1]]

    def spans(self, rows: Rows, coordinates: Floats, radii: Floats, after: Rows) -> Spans:
        members, slots = self._layout
        first = np.where(after < 0, 0, slots[after] + 1)
        queries, nodes = np.arange(len(rows)), np.full(len(rows), self.root)
        to_node = np.zeros(len(rows))
        for level in range(self.height, 0, -1):
            sizes = self.sizes[nodes]
            entries = self.entries.ravel().take(ranges(nodes * _WIDTH, sizes))
            queries, to_node = np.repeat(queries, sizes), np.repeat(to_node, sizes)
            reach = radii[queries] + entries["radius"]
            low, high = shell(to_node, reach)
            keep = (low <= entries["to_parent"]) & (entries["to_parent"] <= high)
            if level == 1:
                keep &= (entries["child"] + 1) * _WIDTH > first[queries]
            queries, nodes, reach = queries[keep], entries["child"][keep], reach[keep]
            to_node = self.space.distances(rows[queries], entries["row"][keep])
            keep = shell(to_node, reach)[0] == 0
            queries, nodes, to_node = queries[keep], nodes[keep], to_node[keep]
        # A leaf is sorted by distance to its routing object, so that this test cuts out a span.
        low, high = shell(to_node, radii[queries])
        to_parent, base = self.entries["to_parent"][nodes], nodes * _WIDTH
        starts = np.maximum(base + (to_parent < low[:, None]).sum(axis=1), first[queries])
        stops = base + (to_parent <= high[:, None]).sum(axis=1)
        return Spans(queries, starts, np.maximum(starts, stops), members)

    @functools.cached_property
    def _layout(self) -> tuple[Rows, Rows]:
        """The row in each slot of `entries`, and the slots of the members."""
        members, leaves = self.entries["row"].ravel(), np.unique(self._leaf[self._leaf != _NONE])
        return members, ranges(leaves * _WIDTH, self.sizes[leaves]) if len(leaves) else np.zeros(
            1, np.intp
        )

    def insert(self, space: Space) -> None:
        """Take in the new rows of an `extended` space."""
        new = np.arange(self.n, space.n)
        self.pivots.append(self.pivots.coordinates(space, new))
        self.names = np.append(self.names, new)
        self._leaf = np.append(self._leaf, np.full(len(new), _NONE))
        self.space, self.n = space, space.n
        for row in new.tolist():
            self._insert(row)

    def delete(self, rows: Rows) -> None:
        """Remove these members. Radii stay as they are, which is safe; empty nodes go."""
        for row in rows.tolist():
            node, field, value = self._leaf[row], "row", row
            self.names[row] = self._leaf[row] = _NONE
            while True:
                self._fill(node, self._of(node)[self._of(node)[field] != value])
                if self.sizes[node] or node == self.root:
                    break
                self._free.append(node)
                node, field, value = self._above[node], "child", node
            if not self.sizes[self.root]:
                self.height = 0

    def _bulk_load(self, run: Run) -> None:
        """Take the groups from the pivots' tree, and route each by a row near its middle."""
        tree, table = self.pivots.tree, self.pivots.table
        entries = _entries(tree.order, _NONE, 0, 0)
        levels = range(tree.depth, 0, -_FAN_OUT)
        for level, below in zip(levels, [None, *levels], strict=False):
            starts = tree.starts(level)
            sizes, at = np.diff(starts), np.minimum(table[tree.order], 1e100)
            middles = np.repeat(np.add.reduceat(at, starts[:-1]) / sizes[:, None], sizes, axis=0)
            groups = np.repeat(np.arange(len(sizes)), sizes)
            routing = tree.order[np.lexsort((abs(at - middles).sum(axis=1), groups))[starts[:-1]]]
            distance = np.empty(self.n)
            distance[tree.order] = measured(self.space, tree.order, routing[groups], run)
            entries["to_parent"] = distance[entries["row"]]
            cuts = starts if below is None else np.arange(len(starts)) << _FAN_OUT
            nodes = [self._node(entries[a:b]) for a, b in itertools.pairwise(cuts)]
            radii = np.maximum.reduceat(distance[tree.order], starts[:-1])
            entries = _entries(routing, nodes, radii, 0)
        self.root, self.height = self._node(entries), len(levels)

    def _insert(self, row: int) -> None:
        node, to_node, path = self.root, 0.0, []
        for _ in range(self.height):
            entries = self._of(node)
            distance = self._from(row, entries["row"])
            # The nearest entry that covers the row or, if none does, the one that grows least.
            covers = distance <= entries["radius"]
            slot = int(
                np.where(covers, distance, np.inf).argmin()
                if covers.any()
                else (distance - entries["radius"]).argmin()
            )
            entries["radius"][slot] = max(entries["radius"][slot], distance[slot])
            path.append((node, slot))
            node, to_node = entries["child"][slot], distance[slot]
        self._fill(node, np.append(self._of(node), _entries([row], _NONE, 0, to_node)))
        while self.sizes[node] > CAPACITY:
            halves = self._split(node)
            if not path:
                self.root, self.height = self._node(halves), self.height + 1
                return
            node, slot = path.pop()
            if path:
                halves["to_parent"] = self._from(self.entries[path[-1]]["row"], halves["row"])
            self._fill(node, np.append(np.delete(self._of(node), slot), halves))

    def _split(self, node: int) -> Array:
        """Promote two entries far apart. Halving by rank means that ties cannot stall it."""
        entries = self._of(node).copy()
        rows = entries["row"]
        a = rows[entries["to_parent"].argmax()]
        to_a = self._from(a, rows)
        b = rows[to_a.argmax()]
        to_b = self._from(b, rows)
        sides = np.array_split(np.argsort(np.minimum(to_a, 1e300) - np.minimum(to_b, 1e300)), 2)
        self._free.append(node)
        nodes, radii = [], []
        for side, distance in zip(sides, (to_a, to_b), strict=True):
            entries["to_parent"][side] = distance[side]
            nodes.append(self._node(entries[side]))
            radii.append((distance + entries["radius"])[side].max())
        return _entries([a, b], nodes, radii, 0)

    def _node(self, entries: Array) -> int:
        if not self._free:
            old = len(self.sizes)
            self.entries = np.resize(self.entries, (2 * old + 1, _WIDTH))
            self.sizes, self._above = (np.resize(a, 2 * old + 1) for a in (self.sizes, self._above))
            self._free = list(range(2 * old, old - 1, -1))
        node = self._free.pop()
        self._fill(node, entries)
        return node

    def _fill(self, node: int, entries: Array) -> None:
        entries = entries[np.argsort(entries["to_parent"])]
        self.entries[node, : len(entries)], self.sizes[node] = entries, len(entries)
        self.entries["to_parent"][node, len(entries) :] = np.nan
        vars(self).pop("_layout", None)
        inner = entries["child"] != _NONE
        self._above[entries["child"][inner]] = self._leaf[entries["row"][~inner]] = node

    def _of(self, node: int) -> Array:
        return self.entries[node, : self.sizes[node]]

    def _from(self, row: int, rows: Rows) -> Floats:
        return self.space.distances(np.full(len(rows), row), rows)


def _entries(rows: Rows | list[int], *fields: object) -> Array:
    entries = np.empty(len(rows), _ENTRY)
    for name, values in zip(_ENTRY.names or (), (rows, *fields), strict=True):
        entries[name] = values
    return entries
