"""A graph of tasks, which any of Dask's schedulers can run."""

import itertools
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
from gdbscan.distributed.shuffle import Output, shuffle
from gdbscan.runtime.run import Run

Key = tuple[str, int]

_SHUFFLE = "shuffle"
_CLOUDPICKLE = {"dumps": cloudpickle.dumps, "loads": pickle.loads}


class TaskGraph:
    """The tasks of one job. It grows by steps, and `compute` runs what has been added so far."""

    def __init__(self, job: Job, executor: Any, run: Run) -> None:
        self.job = job
        self._executor = executor
        self._run = run
        self._tasks: dict[Any, Any] = {}
        self._annotated: list[HighLevelGraph] = []
        self._futures: list[Any] = []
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
        self, name: str, senders: list[Key], receivers: int, is_small: bool = False
    ) -> list[list[Key]]:
        """Add a shuffle, and return each receiver's inbox."""
        add_task = partial(self._add, f"{_SHUFFLE}-{name}")
        return shuffle(add_task, senders, range(receivers), is_small)

    def compute(self, kept: list[Key], reporting: list[Key]) -> list[dict[str, Any]]:
        """Run the graph, and return the reports of some tasks. Only the `kept` ones stay in it."""
        report_keys = [self._add("report", attrgetter("report"), key) for key in reporting]
        self._run.tasks += len(self._tasks) + sum(map(len, self._annotated))
        self._run.progress.expect(len(report_keys))
        run_graph = self._on_client if clients.is_client(self._executor) else self._on_scheduler
        try:
            results, reports = run_graph(kept, report_keys)
        except BaseException:
            self.job.abandoned = True
            for future in self._futures:  # The traceback would keep the cluster at work.
                future.release()
            raise
        self._tasks = dict(zip(kept, results, strict=True))
        self._annotated = []
        calls = sum(report["calls"] for report in reports)
        self._run.counters.append(lambda: calls)
        self._run.choices += [choice for report in reports for choice in report["choices"]]
        return reports

    def array(self, finished: list[Key], sizes: list[int], column: str, dtype: type) -> Any:
        """A column of the results as a Dask array. Empty chunks have had no task."""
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
    return int(isinstance(key, tuple) and key[0].startswith(f"{_SHUFFLE}-"))


def _column(name: str, finished: Output) -> Any:
    return finished.state["result"][name]
