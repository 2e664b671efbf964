"""The state of an `Incremental`, and its insertions and deletions as transactions.

A state has a table of the user's *objects*, and a set of *points*, which are the rows of the
metric's space. Equal objects share one point. The `PointSet` keeps the clusters up to date.
With no live objects there is no space, and the state is an `EmptyState`.

An update returns a new state, which shares its large arrays with the old one. Writes to those go
through the old state's journal, an undo log, so that the old state survives a failed update.
Deletions are *pending* until `flushed` applies them together, before anything reads the clusters.

Some updates make a *fresh start* instead: they bind the metric to the live objects alone, and
cluster those again. That frees the deleted objects, and lets a metric that learns from the data,
such as "seuclidean", learn again. `_needs_fresh_start` has the conditions. With a metric that
learns nothing, fresh starts add only a constant share to the time of all updates.

Invariant: a state with no pending deletions has the clusters of a fresh run on its live objects.
"""

from typing import NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, distinct, rows_with
from gdbscan.data import Data
from gdbscan.engine.gdbscan import NOISE
from gdbscan.growable import Columns
from gdbscan.incremental.balls import CachedBalls
from gdbscan.incremental.clusters import ClusterIds, FreshStartDue
from gdbscan.incremental.duplicates import Contents, Matcher
from gdbscan.incremental.journal import Journal, shallow
from gdbscan.incremental.objects import NO_POINT, ObjectTable
from gdbscan.incremental.points import PointSet
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.measures import as_measure, default_metric
from gdbscan.predicates.weights import WeightKinds, WeightScale
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.policy import is_small
from gdbscan.runtime.run import Run

NO_NEW_OBJECTS = (
    "Incremental needs a metric that can measure new objects, which a distance matrix or a graph "
    "cannot. Add row numbers or nodes, with a function of two as metric."
)

_GROWTH = 8  # After growth by this factor, a fresh start checks the metric and picks an index anew.
_NO_DELETIONS = Columns(row=np.empty(0, np.intp))


class Settings(NamedTuple):
    ball: Ball
    min_samples: float
    once: bool
    """Whether equal objects count once."""

    def bind(self, keys: Data) -> Space:
        metric = self.ball.metric
        space = as_measure(default_metric(keys) if metric is None else metric).bind(keys)
        if not space.can_extend:
            raise TypeError(NO_NEW_OBJECTS)
        return space


class EmptyState:
    """No live objects. Of the methods of `ClusteredState`, only an insertion does anything."""

    points = None

    def __init__(self, settings: Settings, objects: ObjectTable, next_cluster_id: int) -> None:
        self.settings = settings
        self.objects = objects
        self._next_cluster_id = next_cluster_id

    def inserted(self, data: Data, keys: Data, weights: Array, run: Run) -> "State":
        objects = self.objects.appended(data, keys, weights).compacted()
        state = ClusteredState(self.settings, objects, keys, run)
        state.inherit_ids(np.full(data.n, NOISE), self._next_cluster_id)
        return state

    def deleted(self, rows: Rows, run: Run) -> "State":
        return self

    def flushed(self, run: Run) -> "State":
        return self

    def restore(self) -> None:
        pass


class ClusteredState:
    """The objects and their clusters between two updates."""

    def __init__(self, settings: Settings, objects: ObjectTable, keys: Data, run: Run) -> None:
        """A fresh start on these objects, which must all be live. `inherit_ids` completes it."""
        table = objects.table
        space = settings.bind(keys)
        self.settings = settings
        self.objects = objects
        self._journal = Journal()  # What an update that started from this state has written.
        self._pending = _NO_DELETIONS  # Objects that are deleted, but still count in `points`.
        # Counts of the fractional, negative and huge weights, which decide the unit of weight.
        self._weight_kinds = _kinds_of(table.weight)
        self._size_at_start = table.n
        self._learnt = space.learnt()  # What the metric took from the data, such as its variances.
        self._matcher = Matcher(space, settings.once)

        table.point[:], founders = self._matcher.place_all(objects, space)
        if len(founders) < space.n:
            space = space.take(founders)
        scale = WeightScale.of(settings.min_samples, self._weight_kinds)
        contents = Contents.empty(space.n, scale)
        contents.add(table.point, np.arange(table.n), scale.units(table.weight), settings.once)
        self.points = PointSet(CachedBalls(space, settings.ball), scale, contents, run)

    def inherit_ids(self, old_ids: Rows, next_id: int) -> None:
        """Replace the numbers of fresh clusters by ids, given the old id of each object."""
        cluster = self.points.table.cluster
        old_id_of_point = np.full(len(cluster), NOISE)
        np.maximum.at(old_id_of_point, self.objects.table.point, old_ids)
        cores = np.flatnonzero(cluster != NOISE)
        ids = ClusterIds(cluster, next_id, Journal())
        ids.assign(cores, cluster[cores], old_id_of_point[cores])
        self.points.next_id = ids.next_id

    def restore(self) -> None:
        """Undo the writes of a failed update. A successful one would have replaced this state."""
        if self._journal:
            self.points.balls.cache.clear()
        self._journal.undo()

    def inserted(self, data: Data, keys: Data, weights: Array, run: Run) -> "State":
        """The state with these objects too. No deletions may be pending."""
        new = self._successor(self.objects.appended(data, keys, weights))
        table = new.objects.table
        rows = np.arange(self.objects.table.n, table.n)
        new._weight_kinds = self._weight_kinds.plus(_kinds_of(table.weight[rows[0] :]))
        # A wider type may change how the old weights are read.
        if table.weight.dtype != self.objects.table.weight.dtype or new._needs_fresh_start(data.n):
            return new._started_afresh(run)

        points, balls = new._place(rows, keys, run)
        table.point[rows] = points  # The old state lacks these rows, so no journal is needed.
        new.points = self.points.extended(balls)
        changed = distinct(points)
        contents = new.points.contents(changed)
        new._add_to(contents, changed, rows)
        return self._updated(new, changed, contents, run)

    def deleted(self, rows: Rows, run: Run) -> "State":
        """The state without these objects.

        Deletions wait to be `flushed` together. But an `opaque` metric is a user's function, which
        may raise, so then they are applied at once and the error comes from this call.
        """
        objects = shallow(self.objects)
        objects.size -= len(rows)
        self._journal.write(objects.table.live, rows, False)
        pending = self._pending.appended(len(rows), row=rows)
        if self.points.balls.space.opaque:
            return self._without(pending.row, objects, run)
        new = self._successor(objects)
        new._pending = pending
        return new

    def flushed(self, run: Run) -> "State":
        """The state in which the pending deletions have reached the clusters."""
        return self._without(self._pending.row, self.objects, run) if self._pending.n else self

    def _without(self, rows: Rows, objects: ObjectTable, run: Run) -> "State":
        """The state whose points lack these rows, which are no longer live in `objects`."""
        table = objects.table
        new = self._successor(objects)
        new.points = shallow(self.points)
        new._weight_kinds = self._weight_kinds.minus(_kinds_of(table.weight[rows]))
        if new._needs_fresh_start(len(rows)):
            return new._started_afresh(run)

        changed = distinct(table.point[rows])
        # The changed points are emptied, and then refilled with the live objects that they keep.
        contents = Contents.empty(len(changed), self.points.scale)
        if sum(self.points.table.objects[changed].tolist()) > len(rows):  # Duplicates remain.
            sharing = rows_with(table.point, changed)
            new._add_to(contents, changed, sharing[table.live[sharing]])
        return self._updated(new, changed, contents, run)

    def _successor(self, objects: ObjectTable) -> "ClusteredState":
        """A copy for an update to work on, with these objects and nothing pending."""
        new = shallow(self)
        new.objects = objects
        new._journal = Journal()
        new._pending = _NO_DELETIONS
        return new

    def _place(self, rows: Rows, keys: Data, run: Run) -> tuple[Rows, CachedBalls]:
        """The point of each of these new objects, and balls with a row for each new point."""
        # At first every object gets a row of the space, so that it can be compared with others.
        balls = self.points.balls.extended(keys, run)
        oldest = self.points.table.oldest
        points, founders = self._matcher.place_new(self.objects, oldest, balls, run)
        if len(founders) < len(rows):  # Some are duplicates, so the rows are added without those.
            # Dropping the longer arrays first lets the next `extended` use their buffers again.
            balls = self.points.balls
            if len(founders):
                balls = balls.extended(self.objects.keys(rows[founders]), run)
        return points, balls

    def _add_to(self, contents: Contents, points: Rows, rows: Rows) -> None:
        """Add the objects `rows` to `contents`, which has an entry for each of sorted `points`."""
        table = self.objects.table
        units = self.points.scale.units(table.weight[rows])
        contents.add(points.searchsorted(table.point[rows]), rows, units, self.settings.once)

    def _updated(
        self, new: "ClusteredState", points: Rows, contents: Contents, run: Run
    ) -> "State":
        """The successor `new` with new contents in these points, or else a fresh start."""
        n_new = new.points.table.n - self.points.table.n
        try:
            new.points.update(points, contents, n_new, run, self._journal)
        except FreshStartDue:
            return new._started_afresh(run)
        return new

    def _needs_fresh_start(self, count: int) -> bool:
        """Whether a fresh start is due, now that `count` objects have been inserted or deleted."""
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
        objects = self.objects

        def one_live_object() -> Data:
            return objects.keys(objects.table.live.argmax(0, keepdims=True))

        # Some spaces can tell from one object, which spares binding the metric to all of them.
        if self.points.balls.space.learns_the_same_with(one_live_object):
            return False
        return bool(self._learnt != self.settings.bind(objects.keys(objects.live_rows())).learnt())

    def _started_afresh(self, run: Run) -> "State":
        """The state that clusters the live objects again. The clusters keep their ids."""
        objects = self.objects.compacted()
        if not objects.size:
            return EmptyState(self.settings, objects, self.points.next_id)
        old_points = objects.table.point
        has_point = old_points != NO_POINT  # Objects that were just inserted may have none.
        old_ids = np.full(objects.size, NOISE)
        old_ids[has_point] = self.points.table.cluster[old_points[has_point]]
        state = ClusteredState(self.settings, objects, objects.keys(np.arange(objects.size)), run)
        state.inherit_ids(old_ids, self.points.next_id)
        return state


State = EmptyState | ClusteredState


def _kinds_of(weights: Array) -> WeightKinds:
    """`WeightKinds.of`, for a column in which floats may have joined huge integers."""
    if weights.dtype != object:
        return WeightKinds.of(weights)
    is_float = np.array([isinstance(weight, float) for weight in weights], bool)
    return WeightKinds.of(weights[is_float].astype(float)).plus(WeightKinds.of(weights[~is_float]))
