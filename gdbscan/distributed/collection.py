"""DBSCAN of a Dask collection, with no process that holds all of it.

    chunks  load ─ route ─╮          ╭─ settle ─╮                      ╭─ finish
    parts                 ╰─ search ─╯          ╰─ link ─╮   ╭─ label ─╯
    one task      plan                                   merge

Every task is a function of its inputs, so Dask can repeat any that a lost worker held.
"""

import copy
import math
from dataclasses import dataclass
from typing import Any

import dask
import dask.array
import numpy as np
from dask.delayed import Delayed

from gdbscan.arrays import common_type, offsets
from gdbscan.checks import brief
from gdbscan.distributed import chunks, clients, linking, search
from gdbscan.distributed.job import LOCAL, Job
from gdbscan.distributed.plan import plan
from gdbscan.distributed.tasks import Key, Tasks, has_annotations
from gdbscan.runtime.run import Run

_LEAST_PART = 32


@dataclass(frozen=True, repr=False, eq=False)
class DistributedClustering:
    """`labels` and `is_core` are Dask arrays, with a chunk for each of the input's."""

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
        n, k = len(self.labels), self.n_clusters
        counts = f"{n:,} object{'s' * (n != 1)} in {k:,} cluster{'s' * (k != 1)}"
        return f"<DistributedClustering of {counts}>"


def cluster_collection(data: Any, job: Job, executor: Any, run: Run) -> DistributedClustering:
    if executor is None:  # Dask's own choice, which may be a client
        get = dask.base.get_scheduler()
        executor = get.__self__ if clients.is_client(getattr(get, "__self__", None)) else None
    slots = 1 if executor is None else clients.slots(executor)
    inputs, job = [_partitions(data)], copy.copy(job)
    if job.weights is not None and not (callable(job.weights) or np.isscalar(job.weights)):
        inputs.append(_weights(job.weights, data, len(inputs[0])))
        job.weights = None
    tasks = Tasks(job, executor, run)
    with run.step("load"):
        for graph in {id(piece.dask): piece.dask for pieces in inputs for piece in pieces}.values():
            tasks.include(graph)
        loaded = [
            tasks.step(chunks.load, f"chunk {i}", [], *(piece.key for piece in pieces))
            for i, pieces in enumerate(zip(*inputs, strict=True))
        ]
        told = tasks.compute(loaded, loaded)
    sizes = [chunk["n"] for chunk in told]
    filled = {key: chunk for key, chunk in zip(loaded, told, strict=True) if chunk["n"]}
    with run.step("parts"):
        finished, n_clusters, stats = _cluster(tasks, filled, slots) if filled else ([], 0, {})
    labels, is_core = (
        tasks.array(finished, sizes, name, kind)
        for name, kind in (("labels", np.intp), ("is_core", np.bool_))
    )
    return DistributedClustering(labels, is_core, n_clusters, run.stats() | stats)


def _cluster(
    tasks: Tasks, loaded: dict[Key, Any], slots: int
) -> tuple[list[Key], int, dict[str, Any]]:
    told = {
        name: [chunk[name] for chunk in loaded.values()] for name in next(iter(loaded.values()))
    }
    if len(metrics := set(told["metric"])) > 1:
        raise TypeError(f"The chunks call for the metrics {sorted(metrics)}. Make them one kind.")
    if len(set(told["flags"])) > 1:
        raise TypeError(
            "Some chunks hold only equally long lists of 0 and 1, which Jaccard reads as rows of a "
            "matrix, and others do not. If they all list elements, pass key=set."
        )
    if len(orders := set(told["columns"]) - {None}) > 1:
        raise ValueError(
            f"The chunks have unlike columns: {brief(sorted(orders, key=str))}. Pass key= with "
            "the names of those to compare."
        )
    if all(extremes is not None for extremes in told["extremes"]):
        tasks.job.number_type = common_type(told["extremes"])
    # The user's chunks show how much a task may hold.
    count, starts, whole = sum(told["count"]), offsets(np.array(told["n"])), all(told["whole"])
    size = max(min(max(told["n"]), math.ceil(count / max(slots, 4))), _LEAST_PART)
    planned = tasks.step(plan, "a sample", [told["sample"], told["count"], size])
    [chosen] = tasks.compute(list(loaded), [planned])
    layout, tasks.job.metric = chosen["layout"], chosen["metric"]
    threshold = chunks.additive(tasks.job, np.ones(0, np.intp), whole).threshold
    cells = layout.parts()
    origins, parts = range(len(loaded)), range(len(cells))

    def route(repeats: list[list[Key]]) -> list[Key]:
        return [
            tasks.step(chunks.route, "a chunk", [layout, int(start), whole], chunk, inbox)
            for start, chunk, inbox in zip(starts[:-1], loaded, repeats, strict=True)
        ]

    routed = route([[] for _ in origins])
    if tasks.job.once:
        found = [
            tasks.step(search.repeats, "a part", [starts], inbox)
            for inbox in tasks.exchange("objects", routed, parts)
        ]
        routed = route(tasks.exchange("repeats", found, origins))
    searched = [
        tasks.step(search.search, "a part", [cells[i], i, threshold, starts], inbox)
        for i, inbox in enumerate(tasks.exchange("objects", routed, parts))
    ]
    light = 2 * (layout.copies - 1) * count < size  # the reports on objects in halos
    settled = [
        tasks.step(chunks.settle, "a chunk", [threshold], inbox)
        for inbox in tasks.exchange("totals", searched, origins, light)
    ]
    linked = [
        tasks.step(linking.link, "a part", [], searched[i], inbox)
        for i, inbox in enumerate(tasks.exchange("cores", settled, parts, light))
    ]
    merged = tasks.step(linking.merge, "the merge", [], *tasks.exchange("names", linked, range(1)))
    labelled = [
        tasks.step(linking.label, "a part", [starts], linked[i], inbox)
        for i, inbox in enumerate(tasks.exchange("numbers", [merged], parts))
    ]
    inboxes = tasks.exchange("labels", labelled, origins)
    finished = [
        tasks.step(chunks.finish, "a chunk", [int(start)], chunk, inbox)
        for start, chunk, inbox in zip(starts[:-1], loaded, inboxes, strict=True)
    ]
    steps = [*routed, *searched, *settled, *linked, merged, *labelled, *finished]
    reports = tasks.compute(finished, steps)
    totals = {
        name: sum(report.get(name, 0) for report in reports)
        for name in ("clusters", "copies", "shared", "bytes")
    }
    return (
        finished,
        totals["clusters"],
        {
            "partition": layout.cover.name,
            "parts": len(cells),
            "largest_part": max(report.get("members", 0) for report in reports),
            "halo_share": totals["shared"] / count,
            "copies": totals["copies"] / count,
            "bytes_moved": totals["bytes"],
        },
    )


def _partitions(collection: Any) -> list[Delayed]:
    if isinstance(collection, dask.array.Array):
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    # A data frame is an expression, which takes no annotations.
    is_annotated = not hasattr(collection, "expr") and has_annotations(collection.dask)
    # Dask drops the annotations of the tasks that it fuses.
    pieces = collection.to_delayed(optimize_graph=not is_annotated)
    return list(pieces.ravel() if isinstance(pieces, np.ndarray) else pieces)


def _weights(weights: Any, data: Any, count: int) -> list[Delayed]:
    """A piece for each chunk of the data."""
    rows = data.chunks[0] if isinstance(data, dask.array.Array) else [math.nan]
    if not np.isnan(rows).any() and not hasattr(weights, "map_partitions"):
        weights = dask.array.asarray(weights)
        if len(weights) != sum(rows):
            raise ValueError(
                f"weights has {len(weights)} values for {sum(rows)} rows. Give one a row."
            )
        weights = weights.rechunk((rows,))
    if not dask.is_dask_collection(weights) or len(pieces := _partitions(weights)) != count:
        raise ValueError(
            "weights must be a column, a function, or a Dask collection in the same chunks as the "
            "data."
        )
    return pieces
