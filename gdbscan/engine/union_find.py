"""Union-find with path halving (Tarjan and van Leeuwen 1984), for one thread or for many.

`union` is for one thread, and puts the smaller tree under the larger. `link` is for many, and needs
no lock. It orders the two roots by a fixed hash of their numbers, and sets the parent with one
compare-and-swap (Jayanti and Tarjan 2016).

Invariant: a row's parent is always in its own set. So some threads may link while others ask for
roots: a stale answer can keep two linked rows apart, but never joins two that are not.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.runtime.atomics import compare_and_swap
from gdbscan.runtime.jit import borrowing, tiered
from gdbscan.runtime.policy import doing_without, is_small, prefers_kernel
from gdbscan.runtime.run import Run

T = TypeVar("T")

_FEW_PAIRS = 30  # For fewer pairs than this, an interpreted loop beats NumPy's calls.
_CALL_OVERHEAD = 5000  # The calls of one `_hook` take as long as it does for so many more pairs.
_SCRAMBLER = 0x61C88647  # 2**32 over the golden ratio squared. It is odd, so no two rows tie.


class DisjointSets:
    """Sets of the rows below n. Kernels take `parent` and `size`, and call `find` and `union`."""

    def __init__(self, n: int) -> None:
        self.parent = np.arange(n)
        self.size = np.ones(n, np.intp)
        self._work_since_flat = 0  # In pairs, since `_hook` last flattened all rows.

    @property
    def suits_threads(self) -> bool:
        """Whether the rows are enough for threads to pay, and several may call `link` at once."""
        n = len(self.parent)
        return not is_small(n) and prefers_kernel(n)

    def link(self, p: Rows, q: Rows, is_core: Mask) -> Mask:
        """Join `p[i]` and `q[i]` wherever both are cores, and say where that was.

        Only the compiled loop is safe on threads: see `suits_threads`. It does not update `size`.
        """
        if prefers_kernel(len(self.parent)) or len(p) < _FEW_PAIRS:
            return _link(p, q, is_core, self.parent)
        linked = is_core[p] & is_core[q]
        with doing_without():  # This times the NumPy version, to tell when compiling would pay.
            self._hook(self.roots(p[linked]), self.roots(q[linked]))
        return linked

    def roots(self, rows: Rows) -> Rows:
        """The root of each row's set. Equal roots mean one set, even while sets merge."""
        roots = self.parent[rows]
        while True:
            parents = self.parent[roots]
            if np.array_equal(parents, roots):
                return roots
            roots = parents

    def all_roots(self, run: Run) -> Rows:
        """The root of every row, found on threads."""
        roots = self.parent.copy()

        def find_roots(part: slice) -> None:
            roots[part] = self.roots(roots[part])

        run.map_slices(find_roots, len(roots))
        return roots

    def _hook(self, p: Rows, q: Rows) -> None:
        """Join these roots in NumPy, by hooking and pointer jumping (Shiloach and Vishkin 1982).

        Each round hooks the higher root of each pair under the lowest that it is paired with.
        """
        self._work_since_flat += len(p) + _CALL_OVERHEAD
        apart = p != q
        while apart.any():
            p, q = p[apart], q[apart]
            hooked = np.maximum(p, q)
            np.minimum.at(self.parent, hooked, np.minimum(p, q))
            self._flatten(hooked)
            p, q = self.parent[p], self.parent[q]
            apart = p != q
        # Flattening all rows keeps the trees shallow, but is worth its time only now and then.
        if self._work_since_flat > len(self.parent):
            self._flatten(np.arange(len(self.parent)))
            self._work_since_flat = 0

    def _flatten(self, rows: Rows) -> None:
        """Point these rows at their roots.

        If their ancestors are among the rows too, each round halves the length of every path.
        """
        while len(rows):
            parents = self.parent[rows]
            grandparents = self.parent[parents]
            deep = np.flatnonzero(parents != grandparents)
            rows = rows[deep]
            self.parent[rows] = grandparents[deep]


class CachedLabels(Generic[T]):
    """A copy of each row's component, by which a search skips pairs that are linked already.

    Stale labels are safe, since they only skip fewer pairs. Fresh ones take a pass over all rows,
    so `look_up` is called once the work done under the old ones has passed its `cost`. Without a
    `look_up`, the `initial` labels stay.
    """

    def __init__(self, initial: T, look_up: Callable[[], T] | None, cost: float) -> None:
        self._labels = initial
        self._look_up = look_up
        self._cost = cost
        self._work = 0.0

    def charge(self, work: float) -> None:
        """Record work that fresher labels might have spared."""
        self._work += work

    def get(self) -> T:
        if self._look_up is not None and self._work > self._cost:
            self._labels = self._look_up()
            self._work = 0.0
        return self._labels


@borrowing
def find(parent: Rows, row: int) -> int:
    """The root of a row's set. On the way, every other row is pointed at its grandparent."""
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row


@borrowing
def union(parent: Rows, size: Rows, p: int, q: int) -> None:
    """Join the sets of two rows. `size` has the number of rows under each root."""
    p, q = find(parent, p), find(parent, q)
    if p != q:
        if size[p] < size[q]:
            p, q = q, p
        parent[q] = p
        size[p] += size[q]


@borrowing
def link(parent: Rows, p: int, q: int) -> None:
    """`union` for threads that share `parent`."""
    while True:
        p = find(parent, p)
        q = find(parent, q)
        if p == q:
            return
        hash_p = (p * _SCRAMBLER) & 0xFFFFFFFF
        hash_q = (q * _SCRAMBLER) & 0xFFFFFFFF
        if hash_p < hash_q:
            p, q = q, p
        if compare_and_swap(parent, q, q, p):  # It fails if another thread has just linked q.
            return


@tiered
def _link(p: Rows, q: Rows, is_core: Mask, parent: Rows) -> Mask:
    linked = np.empty(len(p), np.bool_)  # `np.zeros` would double the time to compile this.
    for i in range(len(p)):
        linked[i] = is_core[p[i]] and is_core[q[i]]
        if linked[i]:
            link(parent, p[i], q[i])
    return linked
