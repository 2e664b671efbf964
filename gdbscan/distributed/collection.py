"""DBSCAN of a Dask collection, with no process that holds all of it.

A *chunk* is a piece of the user's collection. A *part* is a set of objects that lie near each
other, with a *halo*: copies of the objects just outside it. Each part is clustered by one task, and
the clusters are joined through the cores that parts share. This module builds the graph of those
tasks. The tasks themselves are in `chunks`, `layout`, `parts` and `merging`:

    each chunk  load ─ route ─╮          ╭─ decide_cores ─╮                      ╭─ finish
    each part                 ╰─ search ─╯                ╰─ link ─╮   ╭─ label ─╯
    one task        plan                                           merge

Each change of line is a shuffle, in which every task sends tables to the *inboxes* of the next.
Every task is a function of its inputs, so Dask can repeat any that a lost worker held.
"""

import copy
import inspect
import math
from dataclasses import dataclass
from typing import Any

import dask
import dask.array
import dask.base
import numpy as np
from dask.delayed import Delayed

from gdbscan.arrays import Rows, offsets
from gdbscan.distributed import chunks, clients, merging, parts
from gdbscan.distributed.job import LOCAL, Job
from gdbscan.distributed.layout import Layout, plan
from gdbscan.distributed.task_graph import Key, TaskGraph, has_annotations
from gdbscan.results.views import counted
from gdbscan.runtime.run import Run

_SMALLEST_PART = 32  # A part of fewer objects is not worth its tasks.
_FEWEST_PARTS = 4  # Even one worker gets this many, so that no task holds all of the data.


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


def _load(graph: TaskGraph, inputs: list[list[Delayed]]) -> dict[Key, chunks.ChunkSummary | None]:
    """Load each chunk from its piece of every input. An empty chunk has no summary."""
    distinct_graphs = {id(piece.dask): piece.dask for pieces in inputs for piece in pieces}
    for input_graph in distinct_graphs.values():
        graph.include(input_graph)
    loaded = [
        graph.step(chunks.load, f"chunk {i}", [], *(piece.key for piece in pieces))
        for i, pieces in enumerate(zip(*inputs, strict=True))
    ]
    reports = graph.compute(keep=loaded, report=loaded)
    return {key: report["summary"] for key, report in zip(loaded, reports, strict=True)}


def _cluster(
    graph: TaskGraph, loaded: dict[Key, chunks.ChunkSummary], slots: int
) -> tuple[list[Key], int, dict[str, Any]]:
    """The tasks that hold each chunk's labels, the number of clusters, and the statistics."""
    chunks.agree(graph.job, list(loaded.values()))
    count = sum(summary.distinct for summary in loaded.values())
    chunk_sizes = [summary.n for summary in loaded.values()]
    # The executor runs `slots` tasks at once, and each should get a part. But a part is planned no
    # larger than the user's largest chunk, which shows how much a task may hold.
    share_of_slot = math.ceil(count / max(slots, _FEWEST_PARTS))
    part_size = max(min(share_of_slot, max(chunk_sizes)), _SMALLEST_PART)
    layout = _plan(graph, loaded, part_size)

    # Each copy in a halo makes two reports: one from that part, and one from the object's home.
    # If one task can hold all of those, the shuffles that carry them need far fewer tasks.
    halo_copies = (layout.copies - 1) * count
    has_thin_halos = 2 * halo_copies < part_size
    chunk_starts = offsets(np.array(chunk_sizes))
    earlier, finished = _add_steps(graph, list(loaded), chunk_starts, layout, has_thin_halos)
    reports = graph.compute(keep=finished, report=earlier + finished)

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


def _plan(graph: TaskGraph, loaded: dict[Key, chunks.ChunkSummary], part_size: int) -> Layout:
    """Have a worker choose the parts, from the chunks' samples."""
    samples = [summary.sample for summary in loaded.values()]
    counts = [summary.distinct for summary in loaded.values()]
    planned = graph.step(plan, "a sample", [samples, counts, part_size])
    [report] = graph.compute(keep=list(loaded), report=[planned])
    layout: Layout = report["layout"]
    return layout


def _add_steps(
    graph: TaskGraph, loaded: list[Key], starts: Rows, layout: Layout, has_thin_halos: bool
) -> tuple[list[Key], list[Key]]:
    """Add the tasks from `route` on. Return the keys of those before `finish`, and of `finish`.

    `loaded` has the task that loaded each chunk, and `starts` each chunk's first row. A step gets
    the constants in its list, and then the results of the tasks that follow the list.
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
            graph.step(chunks.find_uncounted, "a part", [starts], inbox)
            for inbox in graph.shuffle("objects", routed, n_parts)
        ]
        routed = route(graph.shuffle("uncounted", uncounted, n_chunks))
    searched = [
        graph.step(parts.search, "a part", [all_parts[i], starts], inbox)
        for i, inbox in enumerate(graph.shuffle("objects", routed, n_parts))
    ]
    decided = [
        graph.step(chunks.decide_cores, "a chunk", [], inbox)
        for inbox in graph.shuffle("totals", searched, n_chunks, has_thin_halos)
    ]
    linked = [
        graph.step(merging.link, "a part", [], searched[i], inbox)
        for i, inbox in enumerate(graph.shuffle("cores", decided, n_parts, has_thin_halos))
    ]
    [ids] = graph.shuffle("ids", linked, 1)
    merged = graph.step(merging.merge, "the merge", [], ids)
    labelled = [
        graph.step(merging.label, "a part", [starts], linked[i], inbox)
        for i, inbox in enumerate(graph.shuffle("numbers", [merged], n_parts))
    ]
    finished = [
        graph.step(chunks.finish, "a chunk", [int(starts[i])], loaded[i], inbox)
        for i, inbox in enumerate(graph.shuffle("labels", labelled, n_chunks))
    ]
    return [*routed, *searched, *decided, *linked, merged, *labelled], finished


def _default_client() -> Any:
    """The client that Dask would use by itself, or None."""
    get = dask.base.get_scheduler()  # For a client, this is its bound method `get`.
    return get.__self__ if inspect.ismethod(get) and clients.is_client(get.__self__) else None


def _partitions(collection: Any) -> list[Delayed]:
    """A piece for each chunk of whole rows."""
    if isinstance(collection, dask.array.Array):
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    # A data frame is an expression, which takes no annotations.
    is_annotated = not hasattr(collection, "expr") and has_annotations(collection.dask)
    # Dask drops the annotations of the tasks that it fuses.
    pieces = collection.to_delayed(optimize_graph=not is_annotated)
    return list(pieces.ravel() if isinstance(pieces, np.ndarray) else pieces)


def _weights(weights: Any, data: Any, count: int) -> list[Delayed]:
    """The weights in a piece for each of the data's `count` chunks."""
    has_known_sizes = isinstance(data, dask.array.Array) and not np.isnan(data.chunks[0]).any()
    is_series_or_bag = hasattr(weights, "map_partitions")
    if has_known_sizes and not is_series_or_bag:
        weights = dask.array.asarray(weights)
        if len(weights) != len(data):
            raise ValueError(
                f"weights has {len(weights)} values for {len(data)} rows. Give one a row."
            )
        weights = weights.rechunk((data.chunks[0],))
    pieces = _partitions(weights) if dask.is_dask_collection(weights) else []
    if len(pieces) != count:
        raise ValueError(
            "weights must be a column, a function, or a Dask collection in the same chunks as the "
            "data."
        )
    return pieces
