"""The vantage-point tree (Yianilos 1993): a node halves its rows by distance from one of them."""

import numpy as np

from gdbscan.arrays import Floats, Rows
from gdbscan.indexes.metric.halves import Halves, Spans
from gdbscan.indexes.metric.pivots import measured
from gdbscan.indexes.metric.pruning import PivotSearch, PivotTable
from gdbscan.protocols.indexes import Need, Search
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run


class VPTree(PivotTable):
    overhead = 1.5

    def build(self, space: Space, need: Need, run: Run) -> Search:
        return _VPSearch(space, need, run)


class _VPSearch(PivotSearch):
    def __init__(self, space: Space, need: Need, run: Run) -> None:
        super().__init__(space, need, run)
        self._vantage = np.zeros(space.n + 1, np.intp)

        def split(nodes: Rows, order: Rows, starts: Rows) -> Floats:
            # A node's last row is its farthest from the parent's vantage point: one at the rim.
            self._vantage[nodes] = order[starts[1:] - 1]
            return measured(space, order, np.repeat(self._vantage[nodes], np.diff(starts)), run)

        self._tree = Halves(space.n, 64, split)

    @property
    def order(self) -> Rows:
        return self._tree.order

    def spans(self, rows: Rows, coordinates: Floats, radii: Floats, after: Rows) -> Spans:
        return self._tree.spans(
            lambda i, nodes: self.space.distances(rows[i], self._vantage[nodes]), radii, after
        )
