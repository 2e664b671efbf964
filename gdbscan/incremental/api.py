"""What users call."""

import contextlib
import copy
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Rows
from gdbscan.binding import at_least
from gdbscan.data import Data, Key
from gdbscan.distributed.clients import is_collection
from gdbscan.domains.graphs.predicates import expects_graph
from gdbscan.engine.borders import BorderOption
from gdbscan.incremental.snapshot import Snapshot
from gdbscan.incremental.state import NO_NEW_OBJECTS, Settings, State
from gdbscan.incremental.table import distinct
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.measures import MetricOption, as_measure
from gdbscan.predicates.weights import read_weights
from gdbscan.protocols.indexes import Index
from gdbscan.registry import registry
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.spaces.function import Metric

_MUTABLE = np.ndarray, list, set, dict, bytearray


class Incremental:
    """DBSCAN of a set that objects enter and leave. A call that fails changes nothing.

    Args:
        weights: A function or a column. Numbers for each row go to `add`.

    The other arguments are those of `dbscan`.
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
        at_least(min_samples, weights)
        checks.duplicates(duplicates)
        checks.border(border)
        if isinstance(index, str) and index != "auto":
            registry.lookup("index", index)
        Run(n_jobs, progress)
        self._copies = metric is None or not isinstance(as_measure(metric), Metric)
        self._key, self._weights, self._border = key, weights, border
        self._run_options, self._lock = (n_jobs, progress), threading.Lock()
        ball = Ball(eps, metric, index=index)
        self._state = State(Settings(ball, min_samples, duplicates == "once"))

    def add(self, objects: Any, weights: Any = None) -> Rows:
        """Add a collection of objects, and return an id for each. No id is given out twice."""
        if is_collection(objects):
            raise TypeError("Incremental takes no Dask collection. Call .compute() on it.")
        data, ball = Data(objects), self._state.settings.ball
        if not data.n:
            return np.empty(0, np.intp)
        if data.are_nodes and self._key is None and (ball.metric is None or expects_graph(ball)):
            raise TypeError(NO_NEW_OBJECTS)
        data = self._own(data)
        keys = data if self._key is None else self._own(data.select(self._key))
        weights = self._weights if weights is None else weights
        weights = np.ones(data.n, np.intp) if weights is None else read_weights(weights, data)
        with self._turn() as run:
            ids = self._state.ledger.ids + np.arange(data.n)
            self._state = self._state.added(data, keys, weights, run)
        return ids

    def remove(self, ids: Any) -> None:
        """Remove the objects with these ids."""
        with self._turn(settle=False) as run:
            if len(rows := distinct(self._state.ledger.rows(ids))):
                self._state = self._state.removed(rows, run)

    def result(self) -> Snapshot:
        """The clustering of the live objects, oldest first: that of `dbscan` on them."""
        with self._turn() as run:
            return Snapshot(self._state, self._key, self._border, run)

    def cluster_ids(self, ids: Any) -> Rows:
        """The id of each of these objects' clusters, or -1, without a look at all the others."""
        with self._turn() as run:
            ledger, sites = self._state.ledger, self._state.sites
            rows = ledger.rows(ids)
            if sites is None or self._border not in ("nearest", "noise"):
                result = Snapshot(self._state, self._key, self._border, run)
                return result.cluster_ids[result.ids.searchsorted(ledger.table.id[rows])]
            at = ledger.table.site[rows]
            return (
                sites.table.cluster[at] if self._border == "noise" else sites.clusters_of(at, run)
            )

    def __len__(self) -> int:
        return self._state.ledger.size

    def __repr__(self) -> str:
        return f"<Incremental DBSCAN of {len(self):,} object{'s' * (len(self) != 1)}>"

    def __getstate__(self) -> dict[str, Any]:
        with self._turn():
            return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __copy__(self) -> "Incremental":
        return copy.deepcopy(self)  # two that shared their columns would spoil each other

    def _own(self, data: Data) -> Data:
        """With copies of mutable objects, since the caller may use a buffer again."""
        if not (self._copies and isinstance(data.values, list)) or data.are_nodes:
            return data
        own = copy.copy(data)  # it keeps the names of the fields and the labels of the rows
        own.values = [
            copy.copy(item) if isinstance(item, _MUTABLE) else item for item in data.values
        ]
        for cached in ("objects", "boxed"):
            vars(own).pop(cached, None)
        return own

    @contextlib.contextmanager
    def _turn(self, settle: bool = True) -> Iterator[Run]:
        """An update takes effect by one assignment. One that fell short of it is undone here."""
        with self._lock, Run(*self._run_options) as run:
            self._state.restore()
            if settle:
                self._state = self._state.settled(run, self._state.journal)
            yield run
