"""The state of an `Incremental`, and its insertions and deletions as transactions.

A state has a table of the user's *objects*, and a set of *points*, which are the rows of the
metric's space. Equal objects share one point. The `PointSet` keeps the clusters up to date.

An update returns a new state, which shares its large arrays with the old one. Writes to those go
through the old state's journal, an undo log, so that the old state survives a failed update.
Deletions are *pending* until `flushed` applies them together, before anything reads the clusters.

Some updates make a *fresh start* instead: they bind the metric to the live objects alone, and
cluster those again. That frees the deleted objects, and lets a metric that learns from the data,
such as "seuclidean", learn again. `_needs_fresh_start` has the conditions. With a metric that
learns nothing, fresh starts add only a constant share to the time of all updates.

Invariant: a state with no pending deletions has the clusters of a fresh run on its live objects.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, first_equal
from gdbscan.data import Data
from gdbscan.engine.duplicates import Duplicates
from gdbscan.engine.gdbscan import NOISE
from gdbscan.growable import Columns
from gdbscan.incremental.balls import CachedBalls
from gdbscan.incremental.clusters import ClusterIds, FreshStartDue
from gdbscan.incremental.journal import Journal, distinct, rows_with, shallow
from gdbscan.incremental.objects import NO_POINT, ObjectTable
from gdbscan.incremental.points import Contents, PointSet
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.measures import as_measure, default_metric
from gdbscan.predicates.weights import WeightKinds, WeightScale
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.policy import Tunable, is_small
from gdbscan.runtime.run import Run

NO_NEW_OBJECTS = (
    "Incremental needs a metric that can measure new objects, which a distance matrix or a graph "
    "cannot. Add row numbers or nodes, with a function of two as metric."
)
POINTS_PER_SEARCH = Tunable(64.0)
"""Testing this many points for duplicates takes about as long as the search for one ball."""

_GROWTH = 8  # After growth by this factor, a fresh start checks the metric and picks an index anew.
_NO_ROWS = np.empty(0, np.intp)
_NO_DELETIONS = Columns(row=_NO_ROWS)


class Settings(NamedTuple):
    ball: Ball
    min_samples: float
    once: bool
    """Whether equal objects count once."""


class State:
    """The objects and their clusters between two updates.

    A state is *empty* if `points` is None, and *pending* if `objects` has deletions that `points`
    lacks. Otherwise it is up to date. `deleted` leads to a pending state, and `flushed` out of it.

    Attributes
    ----------
    points : PointSet or None
        None while the set is empty.
    journal : Journal
        What an update that started from this state has written.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.objects = ObjectTable()
        self.points: PointSet | None = None
        self.journal = Journal()
        self._pending = _NO_DELETIONS  # Objects that are deleted, but still count in `points`.
        # Counts of the fractional, negative and huge weights, which decide the unit of weight.
        self._weight_kinds = WeightKinds()
        # These are as the last fresh start left them.
        self._size_at_start = 0
        self._next_cluster_id = 0
        self._learnt: Hashable = None  # What the metric took from the data, such as its variances.
        self._collapses_duplicates = False  # Whether equal objects share a point.

    def restore(self) -> None:
        """Undo the writes of a failed update. A successful one would have replaced this state."""
        if self.points and self.journal:
            self.points.balls.cache.clear()
        self.journal.undo()

    def inserted(self, data: Data, keys: Data, weights: Array, run: Run) -> "State":
        """The state with these objects too. No deletions may be pending."""
        new = self._successor(self.objects.appended(data, keys, weights))
        if self.points is None:
            return new._start_afresh(run, keys)
        table = new.objects.table
        rows = np.arange(self.objects.table.n, table.n)
        new._weight_kinds = self._weight_kinds.plus(_kinds_of(table.weight[rows[0] :]))
        # A wider type may change how the old weights are read.
        if table.weight.dtype != self.objects.table.weight.dtype or new._needs_fresh_start(data.n):
            return new._start_afresh(run)

        first_new = self.points.table.n
        points, balls = new._place(rows, keys, run)
        table.point[rows] = points  # The old state lacks these rows, so no journal is needed.
        new.points = self.points.extended(balls)
        changed = distinct(points)
        contents = new.points.contents(changed)
        new._add_to(contents, changed, rows)
        return new._update(changed, contents, first_new, run, self.journal)

    def deleted(self, rows: Rows, run: Run) -> "State":
        """The state without these objects.

        Deletions wait to be `flushed` together. But an `opaque` metric is a user's function, which
        may raise, so then they are applied at once and the error comes from this call.
        """
        assert self.points is not None
        new = self._successor(shallow(self.objects))
        self.journal.write(self.objects.table.live, rows, False)
        new.objects.size -= len(rows)
        new._pending = self._pending.appended(len(rows), row=rows)
        return new.flushed(run, self.journal) if self.points.balls.space.opaque else new

    def flushed(self, run: Run, journal: Journal) -> "State":
        """The state in which the pending deletions have reached the clusters.

        `journal` is that of the state which stays if this fails. When `deleted` flushes at once,
        that is not this state but the one before it.
        """
        if not self._pending.n:
            return self
        assert self.points is not None
        table = self.objects.table
        rows = self._pending.row
        new = self._successor(self.objects)
        new.points = shallow(self.points)
        new._pending = _NO_DELETIONS
        new._weight_kinds = self._weight_kinds.minus(_kinds_of(table.weight[rows]))
        if new._needs_fresh_start(len(rows)):
            return new._start_afresh(run)

        changed = distinct(table.point[rows])
        # The changed points are emptied, and then refilled with the live objects that they keep.
        contents = Contents.empty(len(changed), self.points.scale)
        if sum(self.points.table.objects[changed].tolist()) > len(rows):  # Duplicates remain.
            sharing = rows_with(table.point, changed)
            new._add_to(contents, changed, sharing[table.live[sharing]])
        return new._update(changed, contents, self.points.table.n, run, journal)

    def _successor(self, objects: ObjectTable) -> "State":
        """A copy for an update to work on. The methods below change it in place."""
        new = shallow(self)
        new.objects = objects
        new.journal = Journal()
        return new

    # A local update.

    def _place(self, rows: Rows, keys: Data, run: Run) -> tuple[Rows, CachedBalls]:
        """The point of each of these new objects, and balls with a row for each new point."""
        assert self.points is not None
        first_new = self.points.table.n
        # At first every object gets a row of the space, so that it can be compared with others.
        balls = self.points.balls.extended(keys, run)
        candidates = self._possible_duplicates(balls, first_new, run)
        points, firsts = self._points_of(rows, balls.space, candidates, first_new)
        if len(firsts) < len(rows):  # Some are duplicates, so the rows are added without those.
            # Dropping the longer arrays first lets the next `extended` use their buffers again.
            balls = self.points.balls
            if len(firsts):
                balls = balls.extended(self.objects.keys(rows[firsts]), run)
        return points, balls

    def _add_to(self, contents: Contents, points: Rows, rows: Rows) -> None:
        """Add the objects `rows` to `contents`, which has an entry for each of sorted `points`."""
        assert self.points is not None
        table = self.objects.table
        units = self.points.scale.units(table.weight[rows])
        contents.add(points.searchsorted(table.point[rows]), rows, units, self.settings.once)

    def _update(
        self, points: Rows, contents: Contents, first_new: int, run: Run, journal: Journal
    ) -> "State":
        """Give these points new contents, or start afresh if that turns out to serve better.

        The points from `first_new` on are new. A deletion passes the number of all points.
        """
        assert self.points is not None
        try:
            self.points.update(points, contents, first_new, run, journal)
        except FreshStartDue:
            return self._start_afresh(run)
        return self

    # Duplicates.

    def _possible_duplicates(self, balls: CachedBalls, first_new: int, run: Run) -> Rows:
        """The old points that a new row may equal: those at distance 0, or all if quicker."""
        found = _NO_ROWS
        if not self._collapses_duplicates:
            return found
        count = balls.space.n - first_new
        # A large batch also searches its own rows, so that each of its searches takes longer.
        per_search = max(POINTS_PER_SEARCH(), count / POINTS_PER_SEARCH())
        if count * per_search >= first_new:
            return np.arange(first_new)
        for _, q, distance in balls.within(np.arange(first_new, balls.space.n), run):
            found = distinct(np.concatenate([found, q[(distance == 0) & (q < first_new)]]))
        return found

    def _points_of(
        self, rows: Rows, space: Space, candidates: Rows, first_new: int
    ) -> tuple[Rows, Rows]:
        """The point of each new object, and the positions of the objects that get a new point.

        The objects are the rows of the space from `first_new` on. Each joins an equal one among
        the old points `candidates`, or among the objects before it. For example, if the candidates
        [4, 9] hold "a" and "b", and `first_new` is 10, then "b", "c", "c" give [9, 10, 10] and [1].
        """
        positions = np.arange(len(rows))
        if not self._collapses_duplicates or len(candidates) + len(rows) == 1:
            return first_new + positions, positions
        # `first` has, for the candidates and then the objects, the position of the first equal one.
        # The metric's `twins` finds it, or gives None, and then the keys are compared. They are
        # also compared if equal values count once, since a user's function may put those apart.
        by_value = self.settings.once and space.opaque
        first = None if by_value else space.twins(np.append(candidates, first_new + positions))
        if first is None:
            oldest = self.points.table.oldest[candidates] if self.points else _NO_ROWS
            first = first_equal(self.objects.keys(np.append(oldest, rows)).hashables())
        n_old = len(candidates)
        # The old points are distinct already, so each is the first of a set of equal ones.
        # `firsts` has the first position of each set, and `sets` the set of each position.
        firsts, sets = Duplicates.of(np.append(np.arange(n_old), first[n_old:]))
        point_of_set = np.append(candidates, first_new + np.arange(len(firsts) - n_old))
        return point_of_set[sets[n_old:]], firsts[n_old:] - n_old

    # A fresh start.

    def _needs_fresh_start(self, count: int) -> bool:
        """Whether a fresh start is due, now that `count` objects have been inserted or deleted."""
        assert self.points is not None
        size = self.objects.size
        deleted = self.objects.table.n - size
        return (
            deleted > size  # Deleted objects take up most of the memory.
            or size > _GROWTH * self._size_at_start
            or (2 * count > size and not is_small(size))  # The update is most of the set.
            or self.points.update_cost(count) > self.points.restart_cost
            or self.points.scale != WeightScale.of(self.settings.min_samples, self._weight_kinds)
            or self._metric_has_changed()
        )

    def _metric_has_changed(self) -> bool:
        """Whether the metric would learn something else from the objects that are live now."""
        assert self.points is not None
        objects = self.objects

        def one_live_object() -> Data:
            return objects.keys(objects.table.live.argmax(0, keepdims=True))

        # Some spaces can tell from one object, which spares binding the metric to all of them.
        if self.points.balls.space.learns_the_same_with(one_live_object):
            return False
        return bool(self._learnt != self._bind(objects.keys(objects.live_rows())).learnt())

    def _bind(self, keys: Data) -> Space:
        metric = self.settings.ball.metric
        space = as_measure(default_metric(keys) if metric is None else metric).bind(keys)
        if not space.can_extend:
            raise TypeError(NO_NEW_OBJECTS)
        return space

    def _start_afresh(self, run: Run, keys: Data | None = None) -> "State":
        """Cluster the live objects, whose `keys` may be at hand. The clusters keep their ids."""
        self.objects = self.objects.compacted()
        table = self.objects.table
        old_ids = np.full(table.n, NOISE)
        if self.points is not None:
            has_point = table.point != NO_POINT  # Objects that were just inserted may have none.
            old_ids[has_point] = self.points.table.cluster[table.point[has_point]]
            self._next_cluster_id = self.points.next_id
        self.points = None
        self._size_at_start = table.n
        self._weight_kinds = _kinds_of(table.weight)
        if table.n:
            rows = np.arange(table.n)
            self.points = self._clustered(rows, keys or self.objects.keys(rows), run)
            self._inherit_ids(self.points, old_ids)
        return self

    def _clustered(self, rows: Rows, keys: Data, run: Run) -> PointSet:
        """Bind the metric to the keys of all objects, give each object a point, and cluster."""
        ball, min_samples, once = self.settings
        table = self.objects.table
        space = self._bind(keys)
        self._learnt = space.learnt()
        # `twins` finds the duplicates among some rows, or gives None if the metric cannot tell.
        self._collapses_duplicates = once or space.twins(rows[:1]) is not None
        table.point[:], firsts = self._points_of(rows, space, _NO_ROWS, 0)
        if len(firsts) < space.n:
            space = space.take(firsts)
        scale = WeightScale.of(min_samples, self._weight_kinds)
        contents = Contents.empty(space.n, scale)
        contents.add(table.point, rows, scale.units(table.weight), once)
        return PointSet(CachedBalls(space, ball), scale, contents, run)

    def _inherit_ids(self, points: PointSet, old_ids: Rows) -> None:
        """Replace the numbers of fresh clusters by ids, given the old id of each object."""
        cluster = points.table.cluster
        old_id_of_point = np.full(points.table.n, NOISE)
        np.maximum.at(old_id_of_point, self.objects.table.point, old_ids)
        cores = np.flatnonzero(cluster != NOISE)
        ids = ClusterIds(cluster, self._next_cluster_id, Journal())
        ids.assign(cores, cluster[cores], old_id_of_point[cores])
        points.next_id = ids.next_id


def _kinds_of(weights: Array) -> WeightKinds:
    """`WeightKinds.of`, for a column in which floats may have joined huge integers."""
    if weights.dtype != object:
        return WeightKinds.of(weights)
    is_float = np.array([isinstance(weight, float) for weight in weights], bool)
    return WeightKinds.of(weights[is_float].astype(float)).plus(WeightKinds.of(weights[~is_float]))
