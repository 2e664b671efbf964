"""The one union-find. One thread links; any thread may ask for roots meanwhile."""

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.jit import SMALL, borrowing, has_started, tiered


class DisjointSets:
    """Sets of rows. Kernels take `parent` and `size`, and call `find` and `union`."""

    def __init__(self, n: int) -> None:
        self.parent = np.arange(n)
        self.size = np.ones(n, np.intp)

    def link(self, p: Rows, q: Rows, is_core: Mask) -> Mask:
        """Join `p[i]` and `q[i]` wherever both are cores, and say where that was."""
        if len(self.parent) > SMALL or has_started() or len(p) < 30:
            return _link(p, q, is_core, self.parent, self.size)
        linked = is_core[p] & is_core[q]
        self._hook(self.roots(p[linked]), self.roots(q[linked]))
        return linked

    def roots(self, rows: Rows) -> Rows:
        """A name for each row's set. Equal names mean one set, even while sets merge."""
        roots = self.parent[rows]
        while not np.array_equal(above := self.parent[roots], roots):
            roots = above
        return roots

    def _hook(self, p: Rows, q: Rows) -> None:
        """Join these roots with no wait for the compiler: each round hangs some on lower ones."""
        while len(apart := np.flatnonzero(p != q)):
            p, q = p[apart], q[apart]
            np.minimum.at(self.parent, np.maximum(p, q), np.minimum(p, q))
            while not np.array_equal(above := self.parent[self.parent], self.parent):
                self.parent[:] = above
            p, q, self.size[:] = above[p], above[q], np.bincount(above, minlength=len(above))


@borrowing
def find(parent: Rows, row: int) -> int:
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row


@borrowing
def union(parent: Rows, size: Rows, p: int, q: int) -> None:
    p, q = find(parent, p), find(parent, q)
    if p != q:
        if size[p] < size[q]:
            p, q = q, p
        parent[q] = p
        size[p] += size[q]


@tiered
def _link(p: Rows, q: Rows, is_core: Mask, parent: Rows, size: Rows) -> Mask:
    linked = np.zeros(len(p), np.bool_)
    for i in range(len(p)):
        if is_core[p[i]] and is_core[q[i]]:
            union(parent, size, p[i], q[i])
            linked[i] = True
    return linked
