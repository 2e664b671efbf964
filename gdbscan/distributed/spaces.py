"""A wrapper that has the workers of `executor=` compute the distances of a space.

A `Space` is a metric that is bound to the objects. `Pool.spread` wraps a costly one in a
`RemoteSpace`, which indexes and the engine then use like any other. Each worker holds a copy of the
whole space, so only row numbers and results travel, also for a subset of the rows.
"""

import copy
import math
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Data
from gdbscan.pairs import Pairs
from gdbscan.protocols.spaces import CallCounter, Remote, Space, Workers

V = TypeVar("V")


class RemoteSpace(Space):
    """Sends `measure` to the workers, and `test` and `within` if the space has its own.

    Every other method is passed on unchanged to the wrapped space on the caller, and `Space`
    documents it. A method that is added to `Space` needs such a line here. Only `refine` and
    `within_groups` keep their defaults, since the wrapped space's would bypass the workers.

    Row i of this space is row `rows[i]` of the whole space that the workers hold.
    """

    def __init__(self, space: Space, remote: Remote, rows: Rows) -> None:
        super().__init__(space.n)
        self._space = space
        self._remote = remote
        self._rows = rows
        # Indexes are chosen by these traits, so the wrapper shows those of the wrapped space.
        self.calls = space.calls
        self.triangle = space.triangle
        self.opaque = space.opaque
        self.is_pairwise = space.is_pairwise
        self.is_ratio = space.is_ratio
        self.diameter = space.diameter
        self.tiles = space.tiles
        self.rejects_cheaply = space.rejects_cheaply
        self.uses_cutoff = space.uses_cutoff
        self.suits_pivots = space.suits_pivots
        self.lower_bound = space.lower_bound

    @classmethod
    def around(cls, space: Space, workers: Workers) -> "RemoteSpace":
        return cls(space, workers.remote(_WorkerSpace(space), space.threads), np.arange(space.n))

    def __copy__(self) -> "RemoteSpace":
        return RemoteSpace(self._space, self._remote, self._rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return copy.copy, (self._space,)  # A pickle has no workers, and so needs no wrapper.

    # What the workers answer.

    @property
    def threads(self) -> bool:  # type: ignore[override]
        """During the run any thread may ask, since it only waits for a worker."""
        return self._remote.is_active or self._space.threads

    @property
    def cost(self) -> float:  # type: ignore[override]
        """Seconds for a pair. The run understates them, so that indexes ask for large blocks."""
        return self._remote.cost(self._space.cost)

    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        p, q = self._rows[p], self._rows[q]
        pieces = self._ask("measure", len(p), lambda at: (p[at], q[at], cutoff))
        return np.concatenate([np.empty(0), *pieces])

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        if type(self._space).test is Space.test:  # The default calls `measure`, which is remote.
            return super().test(p, q, eps)
        p, q = self._rows[p], self._rows[q]
        pieces = self._ask("test", len(p), lambda at: (p[at], q[at], eps))
        return np.concatenate([np.empty(0, bool), *pieces])

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        if type(self._space).within is Space.within:
            return super().within(rows, others, eps)
        involved = np.union1d(rows, others)
        rows, others = involved.searchsorted(rows), involved.searchsorted(others)
        subset = self._rows[involved]

        def columns(at: slice) -> tuple[Any, ...]:
            # The pairs form a grid with a column of `len(rows)` for each of `others`. `at` slices
            # the pairs. Both of its ends are rounded up, so each column is in exactly one slice.
            start = math.ceil(at.start / max(len(rows), 1))
            stop = math.ceil(at.stop / max(len(rows), 1))
            return subset, rows, others[start:stop], eps

        pieces = self._ask("within", len(rows) * len(others), columns)
        return Pairs.concatenate(pieces).renumbered(involved)

    def _ask(
        self, method: str, size: int, arguments: Callable[[slice], tuple[Any, ...]]
    ) -> list[Any]:
        """A method's results for slices of `size` pairs. The workers' calls are counted here."""
        pieces = self._remote.map(method, size, arguments)
        self.calls.value += sum(calls for _, calls in pieces)
        return [result for result, _ in pieces]

    # What the space on the caller answers.

    def keep(self, rows: Rows) -> None:
        """Narrow this copy to a subset of the rows, for `take`. The workers keep the whole."""
        self._space = self._space.take(rows)
        self.lower_bound = self._space.lower_bound
        self._rows = self._rows[rows]

    def view(self, kind: type[V]) -> V | None:
        return self._space.view(kind)

    def share(self, eps: float) -> float:
        if type(self._space).share is Space.share:  # The default measures a sample, remotely.
            return super().share(eps)
        return self._space.share(eps)

    def subset_effort(self, eps: float) -> float:
        return self._space.subset_effort(eps)

    def radius(self, eps: float) -> float:
        return self._space.radius(eps)

    def rank(self, rows: Rows) -> Rows:
        return self._space.rank(rows)

    def twins(self, rows: Rows) -> Rows | None:
        return self._space.twins(rows)

    def show(self, row: int) -> str:
        return self._space.show(row)

    def spot_check(self, eps: float) -> None:
        self._space.spot_check(eps)

    def confirm(self, pairs: Pairs, eps: float) -> None:
        self._space.confirm(pairs, eps)

    # Results, `Incremental` and Dask ask the rest: to add objects, to see what the metric has
    # learnt from the data as a whole, or to get the objects in a form that can be sent or kept.

    def extended(self, data: Data) -> Space:
        return self._space.extended(data)

    @property
    def can_extend(self) -> bool:
        return self._space.can_extend

    def learnt(self) -> Hashable:
        return self._space.learnt()

    def learns_the_same_with(self, some: Callable[[], Data]) -> bool:
        return self._space.learns_the_same_with(some)

    def portable(self, data: Data) -> Any:
        return self._space.portable(data)

    def on_workers(self, workers: Workers) -> Space:
        """This space already uses the workers, so it must not be wrapped again."""
        return self

    def graph_snapshot(self, graph: Any) -> Any:
        return self._space.graph_snapshot(graph)

    def confined(self, groups: Rows) -> Space:
        return self._space.confined(groups)


class _WorkerSpace:
    """A space on a worker. Each method returns its result, and the calls that it has counted."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._copies: dict[int, Space] = {}

    def _own_copy(self) -> Space:
        """This thread's shallow copy, with its counter at 0. It keeps what the space caches."""
        thread = threading.get_ident()
        if thread not in self._copies:
            self._copies[thread] = copy.copy(self._space)
        space = self._copies[thread]
        space.calls = CallCounter()
        return space

    def measure(self, p: Rows, q: Rows, cutoff: float) -> tuple[Floats, int]:
        space = self._own_copy()
        return space.measure(p, q, cutoff), space.calls.value

    def test(self, p: Rows, q: Rows, eps: float) -> tuple[Mask, int]:
        space = self._own_copy()
        return space.test(p, q, eps), space.calls.value

    def within(self, subset: Rows, rows: Rows, others: Rows, eps: float) -> tuple[Pairs, int]:
        """`rows`, `others` and the result are positions in `subset`."""
        if not (len(rows) and len(others)):
            return Pairs.concatenate([]), 0
        space = self._own_copy().take(subset)
        return space.within(rows, others, eps), space.calls.value
