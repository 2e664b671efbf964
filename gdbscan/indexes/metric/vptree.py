"""The vantage-point tree (Yianilos 1993): a node halves its rows by distance from one of them.

A query measures its distance from the vantage point of each node that it visits, and skips a child
whose distances all lie outside its shell. The rows of the leaves are filtered by pivots too.
"""

import numpy as np

from gdbscan.arrays import Floats, Rows
from gdbscan.indexes.metric.halves import Halves, Spans
from gdbscan.indexes.metric.pivot_table import PivotSearch, PivotTable
from gdbscan.indexes.metric.pivots import measured
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_LEAF = 64


class VPTree(PivotTable):
    """The index "vptree"."""

    overhead = 1.5

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return _VPSearch(space, need, run)


class _VPSearch(PivotSearch):
    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        self._vantage = np.zeros(space.n + 1, np.intp)  # The vantage point of each node.

        def split(nodes: Rows, order: Rows, starts: Rows) -> Floats:
            # A node's last row is its farthest from the parent's vantage point: one at the rim.
            self._vantage[nodes] = order[starts[1:] - 1]
            return measured(space, order, np.repeat(self._vantage[nodes], np.diff(starts)), run)

        self._tree = Halves(space.n, _LEAF, split)

    @property
    def order(self) -> Rows:
        return self._tree.order

    def spans(self, rows: Rows, coordinates: Floats, radii: Floats, after: Rows) -> Spans:
        def to_vantage(queries: Rows, nodes: Rows) -> Floats:
            return self.space.distances(rows[queries], self._vantage[nodes])

        return self._tree.spans(to_vantage, radii, after)
