"""The interface of a metric: `Measure` holds its parameters, and `Space` binds it to objects.

A "row" is the number of an object. A space's "reference distance" is the value that `measure` gives
for a pair of rows. It alone decides whether the pair is within a radius, so every index gives the
same result. `Workers` and `Remote` are what a space sees of an `executor=`.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from gdbscan import errors
from gdbscan.arrays import Floats, Mask, Rows, sample_pairs
from gdbscan.data import Data
from gdbscan.pairs import Pairs
from gdbscan.runtime import rates

V = TypeVar("V")

_ROUNDING = 2.0**-50  # A few roundings of a number near 1, as in `1 - 0.8`.
_MAX_WIDENING = 2.0**-20  # A share of the radius, so that a tiny radius keeps its meaning.
_SAMPLED_PAIRS = 2000  # These estimate a share of 5% to within a tenth of itself.


class Measure(ABC):
    """A metric's parameters: what `metric=` names.

    A measure is immutable. If it is a dataclass, its fields are the metric's options, which
    `gd.metric` and the command can set, and which a saved result records. Only `bind` is required.

    Attributes
    ----------
    reads_graph : bool
        Whether it measures the nodes of `data.graph`. A sparse matrix is then read as a graph.
    reads_names : bool
        Whether the names of columns mean something to it. The command then passes it a frame.
    skips_missing : bool
        Whether it compares records by the columns that both have, so that cells may be missing.

    Examples
    --------
    >>> class Clock(gd.Measure):
    ...     def bind(self, data):
    ...         gap = lambda a, b: min((a - b) % 24, (b - a) % 24)
    ...         return gd.Metric(gap, triangle=True).bind(data)
    >>> gd.dbscan([23.5, 0.25, 12], 1, 2, metric=Clock()).labels
    array([ 0,  0, -1])
    """

    reads_graph = False
    reads_names = False
    skips_missing = False

    @abstractmethod
    def bind(self, data: Data) -> "Space":
        """Check the objects, and prepare to measure them."""

    def is_default_for(self, data: Data) -> bool:
        """Whether `metric=None` should mean this registered metric for these objects.

        Built-in metrics are asked first, so installing a plugin changes no existing default.
        """
        return False

    def reads_text(self, column: str) -> bool:
        """Whether the command should pass this column of records as text, even if it is digits."""
        return False

    def recognize(self, function: Callable[..., Any]) -> "Measure | None":
        """A faster equivalent of a function that was passed as `metric=`, if this knows one.

        It may raise for a function that it knows to be no distance.
        """
        return None

    def convert_radius(self, eps: Any) -> float | None:
        """A radius that is no number, such as a timedelta, in this metric's units, or None."""
        return None

    def read_leniently(self, data: Data) -> Data | None:
        """Objects that `bind` refuses as ambiguous, as an earlier release read them, or None.

        Only `load` asks, since the labels in a file have settled how its objects are read.
        """
        return None


class CallCounter:
    """Distance calls, shared by a space and its subsets."""

    value = 0


class Remote(Protocol):
    """An object that has a copy on each worker of an executor. It pickles as None."""

    is_active: bool
    """False once the run has ended. `map` then calls the object in this process."""

    def map(
        self, method: str, size: int, arguments: Callable[[slice], tuple[Any, ...]]
    ) -> list[Any]:
        """Cut `size` items into slices, and call the named method with `arguments(slice)` for each.

        The results come in the order of the slices.
        """

    def cost(self, seconds: float) -> float:
        """The `Space.cost` of a call that takes this long in one process."""


class Workers(Protocol):
    """The executor that a call was given."""

    def remote(self, target: Any, threads: bool) -> Remote:
        """Send `target` to the workers. `threads` lets several threads call it at once."""

    def spread(self, space: "Space") -> "Space":
        """A space with the same distances, which the workers compute if that pays."""


class Space(ABC):
    """Distances between the rows below `n`: symmetric, and 0 from a row to itself.

    `measure` and `keep` are required. The rest saves time or adds a feature, and must never change
    a distance. `gdbscan.testing.check_metric` tests all of it.

    Parameters
    ----------
    n : int
        The number of rows.

    Attributes
    ----------
    triangle : bool
        Whether the triangle inequality holds, so that metric trees may prune.
    opaque : bool
        Whether the distances come from a user's function or matrix, of which nothing is known.
        Naming a metric tree as the index then declares the triangle inequality.
    is_pairwise : bool
        Whether a distance depends on its two objects alone: not on the others, nor on a graph.
        Without it, `Incremental` binds again at each change unless `learnt` allows otherwise.
    is_ratio : bool
        Whether the distances are ratios, so that `radius` widens a radius by a rounding error.
    diameter : float
        The largest distance, or infinity if there is none. A finite value also says that every
        pair has a distance, and that very many have this one, as disjoint sets do under Jaccard.
    threads : bool
        Whether several threads may measure at once.
    cost : float
        Seconds for each pair that `within` compares.
    tiles : bool
        Whether `within` measures a rectangle of pairs (a tile) so cheaply that a search may
        measure some pairs twice.
    rejects_cheaply : bool
        Whether `within` passes over far pairs much more cheaply than it measures near ones.
    uses_cutoff : bool
        False if `measure` takes as long, and is as exact, whatever the cutoff.
    suits_pivots : bool
        False if the exact distance of a far pair costs far more than a test at a small radius.
    suits_workers : bool
        False if it measures in compiled code on threads, so that `executor=` would gain nothing.
    lower_bound : Space or None
        The same rows under a distance that never exceeds this one. Its indexes then propose pairs,
        and `refine` measures them. `keep` and `extended` must change it too.

    Examples
    --------
    >>> class Line(gd.Space):
    ...     triangle = is_pairwise = True
    ...     def __init__(self, data):
    ...         super().__init__(data.n)
    ...         self.x = np.array(data.objects, float)
    ...     def measure(self, p, q, cutoff):
    ...         return abs(self.x[p] - self.x[q])
    ...     def keep(self, rows):
    ...         self.x = self.x[rows]
    >>> Line(gd.Data([1, 4])).distances(np.array([0]), np.array([1]))
    array([3.])
    """

    triangle = False
    opaque = False
    is_pairwise = False
    is_ratio = False
    diameter = math.inf
    threads = True
    cost = rates.PYTHON_CALL
    tiles = True
    rejects_cheaply = True
    uses_cutoff = True
    suits_pivots = True
    suits_workers = True
    lower_bound: "Space | None" = None

    def __init__(self, n: int) -> None:
        self.n = n
        self.calls = CallCounter()

    # What every space must offer.

    @abstractmethod
    def measure(self, p: Rows, q: Rows, cutoff: float) -> Floats:
        """The distance of each `p[i]` and `q[i]`.

        Where that exceeds `cutoff`, any value above `cutoff` may be returned, so work can stop
        early.
        """

    @abstractmethod
    def keep(self, rows: Rows) -> None:
        """Narrow a shallow copy's objects to these rows. Replace attributes; do not alter them."""

    # What indexes ask.

    def view(self, kind: type[V]) -> V | None:
        """The objects as a `PointView`, `StringView`, `SetView` or `GraphView`, or None.

        A plugin may define kinds of its own. By default a space is a view of its own class, which
        is how an index finds the space that it was written for, even behind a wrapper.
        """
        return self if isinstance(self, kind) else None

    def distances(self, p: Rows, q: Rows, cutoff: float = math.inf) -> Floats:
        """`measure`, counted in the run's statistics."""
        self.calls.value += len(p)
        return self.measure(p, q, cutoff)

    def close(self, p: Rows, q: Rows, eps: float) -> Pairs:
        """Those of the pairs `p[i]`, `q[i]` that are within eps."""
        return Pairs(p, q, self.distances(p, q, eps)).within(eps)

    def test(self, p: Rows, q: Rows, eps: float) -> Mask:
        """Whether each pair is within eps."""
        return self.distances(p, q, eps) <= eps

    def within(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        """The pairs of one of `rows` and one of `others` that are within eps."""
        return self.close(np.repeat(rows, len(others)), np.tile(others, len(rows)), eps)

    def within_taken(self, rows: Rows, others: Rows, eps: float) -> Pairs:
        """`within`, computed in a subset of just these rows, for a space that is quicker so."""
        both = np.concatenate([rows, others])
        positions = np.arange(len(both))
        pairs = self.take(both).within(positions[: len(rows)], positions[len(rows) :], eps)
        return pairs.renumbered(both)

    def refine(self, candidates: Pairs, cutoff: float) -> Pairs:
        """The pairs that the `lower_bound` has found, with true distances in place of bounds."""
        return candidates._replace(distance=self.distances(candidates.p, candidates.q, cutoff))

    def share(self, eps: float) -> float:
        """An estimate of the fraction of all pairs that are within eps."""
        p, q = sample_pairs(self.n, min(self.n, _SAMPLED_PAIRS))
        return float((self.distances(p, q, eps) <= eps).sum() / max(len(p), 1))

    def subset_effort(self, eps: float) -> float:
        """The least cost of one row's search in a subset made by `take`, in tests of a pair.

        It is above 0 where a subset still searches a structure of full size, such as a graph.
        """
        return 0

    def within_groups(self, groups: Rows, eps: float) -> "Space | None":
        """A space in which rows with different `groups[row]` are more than eps apart, or None.

        Distances within a group stay the same, so one index serves all groups. These are numbered
        from 0 without gaps.
        """
        return None

    def take(self, rows: Rows) -> Self:
        """The space of these rows alone, numbered from 0."""
        subset = copy.copy(self)
        subset.n = len(rows)
        subset.keep(rows)
        return subset

    # What the engine asks.

    def radius(self, eps: float) -> float:
        """The radius to search with, for the radius that a user gave.

        In floats, `1 - 0.8` is just below 0.2, and yet it is meant to include the ratio 1/5. So a
        radius over ratios is widened by a rounding error. Every other method compares exactly.
        """
        eps = float(eps)
        if not self.is_ratio:
            return eps
        wider = eps + min(_ROUNDING * max(eps, 1), _MAX_WIDENING * eps)
        # A radius just below the diameter asks for the pairs that have anything in common.
        return min(wider, math.nextafter(self.diameter, 0)) if eps < self.diameter else wider

    def rank(self, rows: Rows) -> Rows:
        """The order of these rows by value, if the objects have one. It breaks ties."""
        return rows

    def twins(self, rows: Rows) -> Rows | None:
        """For each of these rows, the position of its first duplicate, if that is known."""
        return None

    def show(self, row: int) -> str:
        """This row, for a message."""
        return "row " + errors.row_number(row)

    def spot_check(self, eps: float) -> None:  # noqa: B027
        """Before a search: test on a sample what the metric's author has only claimed."""

    def confirm(self, pairs: Pairs, eps: float) -> None:  # noqa: B027
        """After a search: test the accepted pairs for symmetry, if that is in doubt."""

    # What results, `Incremental` and Dask ask.

    def extended(self, data: Data) -> "Space":
        """This space with new objects as rows n and up. What it learnt from the data stays."""
        raise TypeError(
            f"This metric ({type(self).__name__}) cannot measure new objects here. Cluster the "
            "old and the new objects together."
        )

    @property
    def can_extend(self) -> bool:
        """Whether it has `extended`."""
        return type(self).extended is not Space.extended

    def learnt(self) -> Hashable:
        """What the metric has taken from the objects as a whole, such as their ranges, or None.

        Two spaces of one measure give the same distances if these values are equal. By default a
        space that is not pairwise returns a new object, which equals no other.
        """
        return None if self.is_pairwise else object()

    def learns_the_same_with(self, some: Callable[[], Data]) -> bool:
        """Whether any data set that includes the objects `some()` would have this `learnt`.

        True spares the caller a pass over all objects to bind the measure again.
        """
        return self.learnt() is None

    def portable(self, data: Data) -> Any:
        """The objects that it was bound to, as an array in which they travel to other processes.

        The measure must read any selection of them as it read the whole.
        """
        return data.stacked

    def on_workers(self, workers: Workers) -> "Space | None":
        """A copy that sends its own costly step to the workers, through `workers.remote`.

        By default there is none, and a wrapper sends them `measure` and `within`.
        """
        return None

    def graph_snapshot(self, graph: Any) -> Any:
        """What a result must keep as `data.graph` to bind the measure again, or None."""
        return None if self.is_pairwise else graph.copy()

    def confined(self, groups: Rows) -> "Space":
        """A space for distances inside these groups of rows, if leaving out the rest saves time.

        Its distances may be longer. They serve only to pick a central row of each cluster.
        """
        return self
