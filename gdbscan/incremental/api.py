"""`Incremental`, the public class for DBSCAN of a set that objects enter and leave.

It checks the user's input, and runs one update at a time on a `State`, which does the clustering.
The state has a table of *objects*, and a table of *points*, each of which stands for one object or
for several equal ones. Its result is a `Snapshot`: the clustering at one moment of the *live*
objects, which are those that were added and not removed.
"""

import contextlib
import copy
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Rows, distinct
from gdbscan.binding import at_least
from gdbscan.data import Data, Key
from gdbscan.distributed.clients import is_collection
from gdbscan.docstrings import documented
from gdbscan.engine.borders import BorderOption
from gdbscan.incremental.objects import ObjectTable
from gdbscan.incremental.snapshot import Snapshot
from gdbscan.incremental.state import NO_NEW_OBJECTS, EmptyState, Settings, State
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.measures import MetricOption, as_measure
from gdbscan.predicates.weights import read_weights
from gdbscan.protocols.indexes import Index
from gdbscan.registry import registry
from gdbscan.results.views import counted
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.spaces.function import Metric

_MUTABLE = np.ndarray, list, set, dict, bytearray


@documented
class Incremental:
    """DBSCAN of a set that objects enter and leave.

    After any sequence of updates, `result` has the labels of `dbscan` on the live objects, oldest
    first. A call that fails changes nothing.

    Parameters
    ----------
    eps : float or timedelta
        Neighbours are at most this far apart.
    min_samples : float, default 5
        The objects that a core needs in its ball, itself included, or their total weight.
    {metric}
    {key}
    {index}
    weights : callable or column, optional
        How many objects each row stands for. A number for each row goes to `add`.
    {duplicates}
    {border}
    {n_jobs}
    {progress}

    Notes
    -----
    An update takes time for the pairs in the balls of its objects, and of those that become or
    cease to be cores. Memory is linear in the live objects. A metric that learns from the data
    clusters everything again whenever what it has learnt changes.

    References
    ----------
    Ester, Kriegel, Sander, Wimmer and Xu (1998), "Incremental clustering for mining in a data
    warehousing environment".

    Examples
    --------
    >>> words = gd.Incremental(eps=1, min_samples=2)
    >>> ids = words.add(["cart", "card", "cord", "word"])
    >>> words.remove(ids[2])
    >>> words.result().labels
    array([ 0,  0, -1])
    """

    def __init__(
        self,
        eps: float,
        min_samples: float = 5,
        *,
        metric: MetricOption = None,
        key: Key | None = None,
        index: str | Index = "auto",
        weights: Any = None,
        duplicates: str = "count",
        border: BorderOption = "nearest",
        n_jobs: int | None = -1,
        progress: ProgressOption = None,
    ) -> None:
        if not (weights is None or callable(weights) or isinstance(weights, str | int)):
            raise TypeError(
                "Here weights must be a function or a column, since the objects are yet to come. "
                "Pass a number for each row with add(objects, weights=...)."
            )
        # These calls only check the arguments, so that a mistake shows before the first update.
        at_least(min_samples, weights)
        checks.duplicates(duplicates)
        checks.border(border)
        if isinstance(index, str) and index != "auto":
            registry.lookup("index", index)
        Run(n_jobs, progress)

        # Mutable objects are copied as they are added, except for a metric that is a user's
        # function, which must get the very objects that the user passed.
        self._copies_objects = metric is None or not isinstance(as_measure(metric), Metric)
        self._key = key
        self._weights = weights
        self._border = border
        self._run_options = n_jobs, progress
        self._lock = threading.Lock()
        ball = Ball(eps, metric, index=index)
        if not ball.has_one_radius:
            raise TypeError("Incremental takes one radius for all objects. Pass a number as eps.")
        settings = Settings(ball, min_samples, once=duplicates == "once")
        self._state: State = EmptyState(settings, ObjectTable(), next_cluster_id=0)

    def add(self, objects: Any, weights: Any = None) -> Rows:
        """Insert a collection of objects.

        Parameters
        ----------
        objects : sequence, array, series, data frame or sparse matrix
            The objects, one to a row. A frame must follow frames with the same columns.
        weights : callable, column, or a number for each row, optional
            In place of the model's `weights`. A row with no weight counts as 1.

        Returns
        -------
        ndarray of int
            An id for each object. No id is given out twice.

        Examples
        --------
        >>> model = gd.Incremental(1)
        >>> model.add([4, 5]), model.add([9])
        (array([0, 1]), array([2]))
        """
        if is_collection(objects):
            raise TypeError("Incremental takes no Dask collection. Call .compute() on it.")
        data = Data(objects)
        if not data.n:
            return np.empty(0, np.intp)
        ball = self._state.settings.ball
        if data.are_nodes and self._key is None and (ball.metric is None or ball.reads_graph):
            raise TypeError(NO_NEW_OBJECTS)
        data = self._copied(data)
        keys = data if self._key is None else self._copied(data.select(self._key))
        weights = self._weights if weights is None else weights
        weights = np.ones(data.n, np.intp) if weights is None else read_weights(weights, data)
        with self._transaction() as run:
            ids = self._state.objects.next_id + np.arange(data.n)
            self._state = self._state.inserted(data, keys, weights, run)
        return ids

    def remove(self, ids: Any) -> None:
        """Delete objects.

        Parameters
        ----------
        ids : int or iterable of int
            Ids that `add` returned, of objects that are still live.

        Examples
        --------
        >>> model = gd.Incremental(1)
        >>> model.remove(model.add([4, 5, 9])[:2])
        >>> len(model)
        1
        """
        with self._transaction(flush=False) as run:
            rows = distinct(self._state.objects.rows_of(ids))
            if len(rows):
                self._state = self._state.deleted(rows, run)

    def result(self) -> Snapshot:
        """The clustering of the live objects, oldest first.

        Returns
        -------
        Clustering
            That of `dbscan` on them, with `ids` and `cluster_ids` for each row. Later updates
            leave it alone.

        Notes
        -----
        It takes a few passes over all labels.

        Examples
        --------
        >>> model = gd.Incremental(1, 2)
        >>> ids = model.add([4, 5, 9])
        >>> model.result().clusters()
        [[4, 5]]
        """
        with self._transaction() as run:
            return Snapshot(self._state, self._key, self._border, run)

    def cluster_ids(self, ids: Any) -> Rows:
        """The clusters of some objects, without a look at all the others.

        Parameters
        ----------
        ids : int or iterable of int
            Ids that `add` returned, of objects that are still live.

        Returns
        -------
        ndarray of int
            The id of each object's cluster, or -1 for noise. It stays while the cluster lasts.

        Notes
        -----
        With `border="first"` or a function, it costs as much as `result`.

        Examples
        --------
        >>> model = gd.Incremental(1, 2)
        >>> model.cluster_ids(model.add([4, 5, 9]))
        array([ 0,  0, -1])
        """
        with self._transaction() as run:
            objects, points = self._state.objects, self._state.points
            rows = objects.rows_of(ids)
            if points is None or self._border not in ("nearest", "noise"):
                result = Snapshot(self._state, self._key, self._border, run)
                return result.cluster_ids[result.ids.searchsorted(objects.table.id[rows])]
            if self._border == "noise":
                return points.table.cluster[objects.table.point[rows]]
            return points.cluster_ids(objects.table.point[rows], run)

    def __len__(self) -> int:
        return self._state.objects.size

    def __repr__(self) -> str:
        return f"<Incremental DBSCAN of {counted(len(self), 'object')}>"

    def __getstate__(self) -> dict[str, Any]:
        with self._transaction():
            return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __copy__(self) -> "Incremental":
        return copy.deepcopy(self)  # Two that shared their columns would spoil each other.

    def _copied(self, data: Data) -> Data:
        """The data with copies of its mutable objects, since the caller may use a buffer again."""
        if not (self._copies_objects and isinstance(data.values, list)) or data.are_nodes:
            return data
        own = copy.copy(data)  # It keeps the names of the fields and the labels of the rows.
        own.values = [
            copy.copy(item) if isinstance(item, _MUTABLE) else item for item in data.values
        ]
        for cached in ("objects", "boxed"):  # These cached properties still hold the originals.
            vars(own).pop(cached, None)
        return own

    @contextlib.contextmanager
    def _transaction(self, flush: bool = True) -> Iterator[Run]:
        """Take the lock, undo any update that failed, and work out the pending deletions.

        An update takes effect only by assigning to `_state`. If it fails before that, the old state
        stays, and the next transaction undoes its writes.
        """
        with self._lock, Run(*self._run_options) as run:
            self._state.restore()
            if flush:
                self._state = self._state.flushed(run)
            yield run
