"""Builds a graph of Dask tasks step by step, and runs it on any of Dask's schedulers.

A *step* is a task that does the clustering's own work. It returns an `Output`, whose outbox has
tables for numbered receivers. A *shuffle* is the set of small tasks that carry those tables from
many steps to many others. The tasks that hold one receiver's tables are its *inbox*.
"""

import itertools
import math
import pickle
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import attrgetter
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import dask.array
import dask.base
import dask.local
import dask.threaded
import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import List, Task, TaskRef

from gdbscan.distributed import clients
from gdbscan.distributed.job import Job
from gdbscan.distributed.tables import Output, join_outboxes
from gdbscan.runtime.policy import Tunable
from gdbscan.runtime.run import Run

Key = tuple[str, int]
"""The name of a task in Dask's graph."""

MOST_DIRECT = Tunable(1024)
"""Past this many pairs of sender and receiver, a shuffle takes two stages."""

_FEWEST_TO_GROUP = 4  # With fewer senders or receivers, a second stage would save no tasks.
_SHUFFLE = "shuffle-"  # The names of a shuffle's tasks start with this.
_CLOUDPICKLE = {"dumps": cloudpickle.dumps, "loads": pickle.loads}


class TaskGraph:
    """The tasks of one job. It grows by steps, and `compute` runs what has been added so far."""

    def __init__(self, job: Job, executor: Any, run: Run) -> None:
        self.job = job
        self._executor = executor
        self._run = run
        self._tasks: dict[Any, Any] = {}
        self._annotated: list[HighLevelGraph] = []  # Inputs that stay apart from `_tasks`.
        self._futures: list[Any] = []  # All that a client has been asked for.
        self._token = uuid.uuid4().hex
        self._numbers = itertools.count()

    def include(self, graph: Any) -> None:
        """Add the tasks of an input. For a client they keep annotations such as `retries`."""
        if clients.is_client(self._executor) and has_annotations(graph):
            self._annotated.append(graph)
        else:
            self._tasks.update(graph)

    def step(self, step: Callable[..., Output], where: str, fixed: list[Any], *inputs: Any) -> Key:
        """Add the task `step(job, run, *fixed, *inputs)`. `where` is for error messages."""
        return self._add(step.__name__, partial(self.job.run_step, step, where, *fixed), *inputs)

    def shuffle(
        self, name: str, senders: list[Key], n_receivers: int, is_small: bool = False
    ) -> list[list[Key]]:
        """Add a shuffle, and return each receiver's inbox. One task can hold a small one."""
        add = partial(self._add, _SHUFFLE + name)

        def select(sources: list[Key], wanted: range) -> list[Key]:
            return [add(partial(_select, wanted), source) for source in sources]

        def inboxes(sources: list[Key], wanted: range) -> list[list[Key]]:
            return [select(sources, range(to, to + 1)) for to in wanted]

        receivers = range(n_receivers)
        if is_small:  # One task gathers all tables, and each receiver picks its own from that.
            return inboxes([add(_combine, select(senders, receivers))], receivers)
        is_narrow = min(len(senders), n_receivers) < _FEWEST_TO_GROUP
        if is_narrow or len(senders) * n_receivers <= MOST_DIRECT():
            return inboxes(senders, receivers)
        # With a stage between groups of each, n senders and receivers need n**1.5 tasks, not n**2.
        found = []
        for wanted in _groups(receivers):
            combined = [add(_combine, select(group, wanted)) for group in _groups(senders)]
            found += inboxes(combined, wanted)
        return found

    def compute(self, keep: list[Key], report: list[Key]) -> list[dict[str, Any]]:
        """Run the graph, and return the small dict that each step in `report` has for the caller.

        Afterwards the graph holds only the results of the steps in `keep`, for later ones to read.
        """
        report_keys = [self._add("report", attrgetter("report"), key) for key in report]
        self._run.tasks += len(self._tasks) + sum(map(len, self._annotated))
        self._run.progress.expect(len(report_keys))
        run_graph = self._on_client if clients.is_client(self._executor) else self._on_scheduler
        try:
            results, reports = run_graph(keep, report_keys)
        except BaseException:
            self.job.abandoned = True
            # The traceback keeps these futures alive, so Dask would go on computing them.
            for future in self._futures:
                future.release()
            raise
        self._tasks = dict(zip(keep, results, strict=True))
        self._annotated = []
        calls = sum(each["calls"] for each in reports)
        self._run.counters.append(lambda: calls)
        self._run.choices += [choice for each in reports for choice in each["choices"]]
        return reports

    def array(self, finished: list[Key], sizes: list[int], column: str, dtype: type) -> Any:
        """A Dask array in chunks of these sizes, from a column of the tables in `finished`.

        Those are steps that have been kept, one for each chunk that is not empty.
        """
        name = f"{column}-{self._token}"
        keys = iter(finished)
        graph: Any = self._tasks | {
            (name, i): (partial(_column, column), next(keys)) if size else np.empty(0, dtype)
            for i, size in enumerate(sizes)
        }
        return dask.array.Array(graph, name, (tuple(sizes),), meta=np.empty(0, dtype))

    def _add(self, name: str, function: Callable[..., Any], *inputs: Any) -> Key:
        """Each input is a key, or a list of keys."""
        key = f"{name}-{self._token}", next(self._numbers)
        refs = [List(*map(TaskRef, k)) if isinstance(k, list) else TaskRef(k) for k in inputs]
        self._tasks[key] = Task(key, function, *refs)
        return key

    def _on_scheduler(self, kept: list[Key], wanted: list[Key]) -> tuple[list[Any], list[Any]]:
        """The values of both lists of keys, from a scheduler that runs in this process."""
        get: Any = dask.base.get_scheduler(scheduler=self._executor) or dask.threaded.get
        if get is dask.local.get_sync:
            values = get(self._tasks, [*kept, *wanted])
        else:
            # A process pool's own pickling takes no lambda.
            on_threads = isinstance(self._executor, ThreadPoolExecutor | None)
            options: Any = {} if on_threads else _CLOUDPICKLE
            # The scheduler gets a thread of its own, so that this one hears Ctrl-C.
            thread = ThreadPoolExecutor(1, "gdbscan")
            running = thread.submit(get, self._tasks, [*kept, *wanted], **options)
            thread.shutdown(wait=False)
            values = clients.awaited(running)
        self._run.progress.advance(len(wanted), "tasks")
        return list(values[: len(kept)]), list(values[len(kept) :])

    def _on_client(self, kept: list[Key], wanted: list[Key]) -> tuple[list[Any], list[Any]]:
        """Futures of the `kept` keys, which stay on the workers, and the `wanted` values."""
        from distributed import as_completed

        layer = MaterializedLayer(self._tasks, annotations={"priority": _priority})
        inputs = HighLevelGraph.merge(*self._annotated)
        graph = HighLevelGraph(
            {**inputs.layers, self._token: layer},
            {**inputs.dependencies, self._token: set(inputs.layers)},
        )
        futures = self._executor.get(graph, [*kept, *wanted], sync=False)
        self._futures += futures
        for future in as_completed(futures[len(kept) :], loop=self._executor.loop):
            if future.status != "finished":
                future.result()  # This raises the task's error.
            self._run.progress.advance(1, "tasks")
        return futures[: len(kept)], list(self._executor.gather(futures[len(kept) :]))


def has_annotations(graph: Any) -> bool:
    layers = graph.layers.values() if isinstance(graph, HighLevelGraph) else ()
    return any(layer.annotations for layer in layers)


def _priority(key: Any) -> int:
    """A shuffle goes first, or other workers would wait for it behind a long step."""
    return int(isinstance(key, tuple) and key[0].startswith(_SHUFFLE))


def _column(name: str, finished: Output) -> Any:
    return finished.state[name]


def _groups(items: Any) -> list[Any]:
    """About sqrt(n) consecutive slices of a list or range."""
    size = math.isqrt(len(items))
    return [items[start : start + size] for start in range(0, len(items), size)]


def _select(receivers: range, sender: Output) -> Output:
    return Output(outbox={to: sender.outbox[to] for to in receivers if to in sender.outbox})


def _combine(senders: list[Output]) -> Output:
    return Output(outbox=join_outboxes(sender.outbox for sender in senders))
