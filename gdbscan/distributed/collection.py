"""DBSCAN of a Dask collection, with no process that holds all of it.

A *chunk* is a piece of the user's collection. A *part* is a set of objects that lie near each
other, with a *halo*: copies of the objects just outside it. Each part is clustered by one task, and
the clusters are joined through the cores that parts share. This module builds the graph of those
tasks, and runs it on a Dask scheduler. The tasks themselves are in `chunks`, `layout` and `parts`:

    each chunk  load ─ route ─╮          ╭─ decide_cores ─╮                      ╭─ finish
    each part                 ╰─ search ─╯                ╰─ link ─╮   ╭─ label ─╯
    one task        plan                                           merge

Each change of line is a shuffle, in which every task sends tables to the *inboxes* of the next.
Every task is a function of its inputs, so Dask can repeat any that a lost worker held.
"""

import copy
import inspect
import itertools
import math
import pickle
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import dask
import dask.array
import dask.base
import dask.local
import dask.threaded
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import List, Task, TaskRef

from gdbscan.arrays import Rows, offsets
from gdbscan.distributed import chunks, clients, parts
from gdbscan.distributed.job import LOCAL, Job
from gdbscan.distributed.layout import Layout, plan
from gdbscan.distributed.shuffle import Output, shuffle
from gdbscan.results.views import counted
from gdbscan.runtime.run import Run

_SMALLEST_PART = 32  # A part of fewer objects is not worth its tasks.
_FEWEST_PARTS = 4  # Even one worker gets this many, so that no task holds all of the data.

Key = tuple[str, int]
"""The name of a task in Dask's graph."""

_SHUFFLE = "shuffle"
_CLOUDPICKLE = {"dumps": cloudpickle.dumps, "loads": pickle.loads}


@dataclass(frozen=True, repr=False, eq=False)
class DistributedClustering:
    """The result of `dbscan` or `cluster` for a Dask collection.

    Attributes
    ----------
    labels : dask.array.Array of int
        The cluster of each row, or -1 for noise, with a chunk for each of the input's.
    is_core : dask.array.Array of bool
        Whether each row is a core, in the same chunks.
    n_clusters : int
        The number of clusters.
    stats : dict
        Those of a local run, and how the data was cut: `partition`, `parts`, `largest_part`,
        `halo_share`, `copies` and `bytes_moved`.

    Examples
    --------
    >>> import dask.array as da
    >>> result = gd.dbscan(da.from_array(np.array([1, 2, 9, 3]), chunks=2), 1, 2)
    >>> result.labels.compute()
    array([ 0,  0, -1,  0])
    """

    labels: Any
    is_core: Any
    n_clusters: int
    stats: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"The result for a Dask collection has labels, is_core, n_clusters and stats, but no "
            f"{name!r}. For a full result: {LOCAL}"
        )

    def __repr__(self) -> str:
        objects = counted(len(self.labels), "object")
        return f"<DistributedClustering of {objects} in {counted(self.n_clusters, 'cluster')}>"


def cluster_collection(data: Any, job: Job, executor: Any, run: Run) -> DistributedClustering:
    """Run the job on a Dask array, series, frame or bag."""
    if executor is None:
        executor = _default_client()
    slots = 1 if executor is None else clients.slots(executor)
    job = copy.copy(job)
    inputs = [_partitions(data)]
    if job.weights is not None and not (callable(job.weights) or np.isscalar(job.weights)):
        inputs.append(_weights(job.weights, data, len(inputs[0])))
        job.weights = None  # Each chunk gets only its own.
    graph = TaskGraph(job, executor, run)
    with run.step("load"):
        summaries = _load(graph, inputs)

    filled = {key: summary for key, summary in summaries.items() if summary is not None}
    finished: list[Key] = []
    stats: dict[str, Any] = {}
    n_clusters = 0
    with run.step("parts"):
        if filled:
            finished, n_clusters, stats = _cluster(graph, filled, slots)
    sizes = [0 if summary is None else summary.n for summary in summaries.values()]
    labels = graph.array(finished, sizes, "labels", np.intp)
    is_core = graph.array(finished, sizes, "is_core", np.bool_)
    return DistributedClustering(labels, is_core, n_clusters, run.stats() | stats)


def _load(graph: "TaskGraph", inputs: list[list[Delayed]]) -> dict[Key, chunks.ChunkSummary | None]:
    """Load each chunk from its piece of every input. An empty chunk has no summary."""
    distinct_graphs = {id(piece.dask): piece.dask for pieces in inputs for piece in pieces}
    for input_graph in distinct_graphs.values():
        graph.include(input_graph)
    loaded = [
        graph.step(chunks.load, f"chunk {i}", [], *(piece.key for piece in pieces))
        for i, pieces in enumerate(zip(*inputs, strict=True))
    ]
    reports = graph.compute(loaded, loaded)
    return {key: report["summary"] for key, report in zip(loaded, reports, strict=True)}


def _cluster(
    graph: "TaskGraph", loaded: dict[Key, chunks.ChunkSummary], slots: int
) -> tuple[list[Key], int, dict[str, Any]]:
    """The tasks that hold each chunk's labels, the number of clusters, and the statistics."""
    summaries = list(loaded.values())
    chunks.agree(graph.job, summaries)
    rows = [summary.n for summary in summaries]
    counts = [summary.distinct for summary in summaries]
    count = sum(counts)
    # The executor runs `slots` tasks at once, and each should get a part. But a part is planned no
    # larger than the user's largest chunk, which shows how much a task may hold.
    share_of_slot = math.ceil(count / max(slots, _FEWEST_PARTS))
    size = max(min(share_of_slot, max(rows)), _SMALLEST_PART)
    samples = [summary.sample for summary in summaries]
    planned = graph.step(plan, "a sample", [samples, counts, size])
    [report] = graph.compute(list(loaded), [planned])
    layout = report["layout"]

    # Each copy in a halo makes two reports: one from that part, and one from the object's home.
    # If one task can hold all of those, the shuffles that carry them need far fewer tasks.
    halo_copies = (layout.copies - 1) * count
    has_thin_halos = 2 * halo_copies < size
    steps = _add_steps(graph, list(loaded), offsets(np.array(rows)), layout, has_thin_halos)
    finished = steps[-len(loaded) :]
    reports = graph.compute(finished, steps)

    def total(name: str) -> int:
        return sum(report.get(name, 0) for report in reports)

    stats = {
        "partition": layout.cover.name,
        "parts": len(layout.parts()),
        "largest_part": max(report.get("members", 0) for report in reports),
        "halo_share": total("shared") / count,
        "copies": total("copies") / count,
        "bytes_moved": total("bytes"),
    }
    return finished, total("clusters"), stats


def _add_steps(
    graph: "TaskGraph", loaded: list[Key], starts: Rows, layout: Layout, has_thin_halos: bool
) -> list[Key]:
    """Add the tasks from `route` to `finish`, and return their keys in that order.

    `loaded` has the task that loaded each chunk, and `starts` each chunk's first row.
    """
    all_parts = layout.parts()
    n_chunks = len(loaded)
    n_parts = len(all_parts)

    def route(inboxes: list[list[Key]]) -> list[Key]:
        return [
            graph.step(chunks.route, "a chunk", [layout, int(starts[i])], loaded[i], inbox)
            for i, inbox in enumerate(inboxes)
        ]

    routed = route([[] for _ in loaded])
    if graph.job.once:  # For duplicates="once", a first round finds the duplicates across chunks.
        uncounted = [
            graph.step(parts.find_uncounted, "a part", [starts], inbox)
            for inbox in graph.shuffle("objects", routed, n_parts)
        ]
        routed = route(graph.shuffle("uncounted", uncounted, n_chunks))
    searched = [
        graph.step(parts.search, "a part", [all_parts[i], i, starts], inbox)
        for i, inbox in enumerate(graph.shuffle("objects", routed, n_parts))
    ]
    decided = [
        graph.step(chunks.decide_cores, "a chunk", [], inbox)
        for inbox in graph.shuffle("totals", searched, n_chunks, has_thin_halos)
    ]
    linked = [
        graph.step(parts.link, "a part", [], searched[i], inbox)
        for i, inbox in enumerate(graph.shuffle("cores", decided, n_parts, has_thin_halos))
    ]
    [ids] = graph.shuffle("ids", linked, 1)
    merged = graph.step(parts.merge, "the merge", [], ids)
    labelled = [
        graph.step(parts.label, "a part", [starts], linked[i], inbox)
        for i, inbox in enumerate(graph.shuffle("numbers", [merged], n_parts))
    ]
    finished = [
        graph.step(chunks.finish, "a chunk", [int(starts[i])], loaded[i], inbox)
        for i, inbox in enumerate(graph.shuffle("labels", labelled, n_chunks))
    ]
    return [*routed, *searched, *decided, *linked, merged, *labelled, *finished]


def _default_client() -> Any:
    """The client that Dask would use by itself, or None."""
    get = dask.base.get_scheduler()  # For a client, this is its bound method `get`.
    return get.__self__ if inspect.ismethod(get) and clients.is_client(get.__self__) else None


def _partitions(collection: Any) -> list[Delayed]:
    """A piece for each chunk of whole rows."""
    if isinstance(collection, dask.array.Array):
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    # A data frame is an expression, which takes no annotations.
    is_annotated = not hasattr(collection, "expr") and _has_annotations(collection.dask)
    # Dask drops the annotations of the tasks that it fuses.
    pieces = collection.to_delayed(optimize_graph=not is_annotated)
    return list(pieces.ravel() if isinstance(pieces, np.ndarray) else pieces)


def _weights(weights: Any, data: Any, count: int) -> list[Delayed]:
    """The weights in a piece for each of the data's `count` chunks."""
    rows = data.chunks[0] if isinstance(data, dask.array.Array) else [math.nan]
    if not np.isnan(rows).any() and not hasattr(weights, "map_partitions"):
        weights = dask.array.asarray(weights)
        if len(weights) != sum(rows):
            raise ValueError(
                f"weights has {len(weights)} values for {sum(rows)} rows. Give one a row."
            )
        weights = weights.rechunk((rows,))
    pieces = _partitions(weights) if dask.is_dask_collection(weights) else []
    if len(pieces) != count:
        raise ValueError(
            "weights must be a column, a function, or a Dask collection in the same chunks as the "
            "data."
        )
    return pieces


# Running the tasks, on any of Dask's schedulers.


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
        if clients.is_client(self._executor) and _has_annotations(graph):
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
        """Run the graph, and return the small dict that each task in `reporting` reports.

        Afterwards the graph holds only the results of the `kept` tasks, for later steps to read.
        """
        report_keys = [self._add("report", attrgetter("report"), key) for key in reporting]
        self._run.tasks += len(self._tasks) + sum(map(len, self._annotated))
        self._run.progress.expect(len(report_keys))
        run_graph = self._on_client if clients.is_client(self._executor) else self._on_scheduler
        try:
            results, reports = run_graph(kept, report_keys)
        except BaseException:
            self.job.abandoned = True
            # The traceback keeps these futures alive, so Dask would go on computing them.
            for future in self._futures:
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


def _has_annotations(graph: Any) -> bool:
    layers = graph.layers.values() if isinstance(graph, HighLevelGraph) else ()
    return any(layer.annotations for layer in layers)


def _priority(key: Any) -> int:
    """A shuffle goes first, or other workers would wait for it behind a long step."""
    return int(isinstance(key, tuple) and key[0].startswith(f"{_SHUFFLE}-"))


def _column(name: str, finished: Output) -> Any:
    return finished.state["result"][name]
