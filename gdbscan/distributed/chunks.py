"""The steps that run where a chunk of the input lies. Each decides the roles of its own rows.

Each step is a task that takes the job and a run. `parts` has the steps that lie between these.
"""

import functools
import numbers
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Rows, common_type, sample
from gdbscan.checks import brief
from gdbscan.data import Data, is_sparse
from gdbscan.distributed.job import LOCAL, Job
from gdbscan.distributed.layout import LEARNS, Layout
from gdbscan.distributed.parts import distinct
from gdbscan.distributed.shuffle import Output, Table, concatenate, received, split_by_range, take
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import border_rule
from gdbscan.engine.duplicates import Duplicates
from gdbscan.engine.gdbscan import NOISE
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import as_measure, default_metric
from gdbscan.predicates.weights import WeightKinds, one_of_each, read_weights
from gdbscan.runtime.run import Run

_LARGEST_SAMPLE = 1024
_SMALLEST_SAMPLE = 16
_SAMPLED_ONE_IN = 8


class ChunkSummary(NamedTuple):
    """What the caller learns of a loaded chunk."""

    n: int
    """Its rows."""
    distinct: int
    """Its objects, once duplicates are collapsed."""
    sample: Array
    default_metric: str | None
    learnt: Hashable
    """`Space.learnt`, or None if the space does not say."""
    extremes: Array | None
    """If its objects are rows of numbers: the least and the greatest, in their own type."""
    columns: tuple[Any, ...] | None
    """The names of those rows' columns, which do not travel with them."""
    weight_kinds: WeightKinds


def load(job: Job, run: Run, chunk: Any, weights: Any = None) -> Output:
    """Check the objects, collapse their duplicates, and report a `ChunkSummary`.

    The table "objects" has the `value` that the metric needs, and for a user's border rule the
    `object`. "rows" may have a `weight` for each row, and whether it is `counted`. If duplicates
    were collapsed, each object has its `first` row, and each row its `set`.
    """
    data = Data(chunk)
    if is_sparse(data.values):
        raise TypeError(f"Sparse rows cannot be clustered in parts. {LOCAL}")
    if not data.n:
        return Output(summary=None)
    keys = functools.reduce(Data.select, job.keys, data)
    balls = job.balls(keys, run)
    values = balls.space.portable(keys)
    objects: Table = {"value": values}
    rows: Table = {}
    if callable(job.border):  # It sees the user's own objects, and each duplicate.
        objects["object"] = data.boxed
    elif duplicates := Duplicates.if_many(balls):
        objects = take(objects, duplicates.firsts) | {"first": duplicates.firsts}
        rows["set"] = duplicates.sets
    weights = job.weights if weights is None else weights
    if weights is not None:
        rows["weight"] = _read_weights(weights, data)
    if job.once and "set" in rows:
        rows["counted"] = one_of_each([balls], keys, rows.get("weight"))

    count = len(objects["value"])
    sampled = sample(count, min(_LARGEST_SAMPLE, count // _SAMPLED_ONE_IN + _SMALLEST_SAMPLE))
    learnt = balls.space.learnt()
    extremes = _extremes(objects["value"])
    summary = ChunkSummary(
        n=data.n,
        distinct=count,
        sample=np.asarray(objects["value"].take(sampled, axis=0)),
        default_metric=None if job.metric else default_metric(keys),
        learnt=None if type(learnt) is object else learnt,
        extremes=extremes,
        columns=tuple(keys.names) if extremes is not None and keys.names else None,
        weight_kinds=WeightKinds() if weights is None else WeightKinds.of(rows["weight"]),
    )
    return Output({"objects": objects, "rows": rows}, summary=summary)


def agree(job: Job, summaries: list[ChunkSummary]) -> None:
    """On the caller: refuse chunks that were read in unlike ways, and tell the job of the whole."""
    metrics = {chunk.default_metric for chunk in summaries if chunk.default_metric}
    if len(metrics) > 1:
        raise TypeError(f"The chunks call for the metrics {sorted(metrics)}. Make them one kind.")
    learnt = {chunk.learnt for chunk in summaries}
    if len(learnt) > 1:
        if len({chunk.sample.ndim for chunk in summaries}) == 1:
            raise ValueError(LEARNS)
        raise TypeError(
            "The metric reads some chunks as rows of a matrix, as Jaccard does with equally long "
            "lists of 0 and 1, and others not. If they all list elements, pass key=set."
        )
    orders = {chunk.columns for chunk in summaries} - {None}
    if len(orders) > 1:
        raise ValueError(
            f"The chunks have unlike columns: {brief(sorted(orders, key=str))}. Pass key= with "
            "the names of those to compare."
        )
    if metrics:
        job.metric = as_measure(metrics.pop())
    extremes = [chunk.extremes for chunk in summaries if chunk.extremes is not None]
    if len(extremes) == len(summaries):
        job.number_type = common_type(extremes)
    kinds = (chunk.weight_kinds for chunk in summaries)
    job.weight_kinds = functools.reduce(WeightKinds.plus, kinds)


def route(
    job: Job, run: Run, layout: Layout, start: int, chunk: Output, uncounted: list[Output]
) -> Output:
    """Send each object to its parts, with its `row` in the collection, `weight` and `tag`.

    An object is `shared` if it goes to several. The chunk's rows are numbered from `start`, and
    `uncounted` is the inbox from `parts.find_uncounted`.
    """
    objects = dict(chunk.state["objects"])
    summary = chunk.report["summary"]
    objects["value"] = job.in_common_type(objects["value"])
    if "first" in objects:
        objects["row"] = start + objects.pop("first")
    else:
        objects["row"] = np.arange(start, start + summary.n)
    objects["weight"] = _object_weights(job, chunk.state["rows"], summary)
    for table in received(uncounted):
        objects["weight"][objects["row"].searchsorted(table["row"])] = 0

    parts = list(layout.assign(objects["value"], objects["row"], job, run))
    seen = np.zeros(summary.distinct, bool)
    shared = np.zeros(summary.distinct, bool)
    for part in parts:
        shared[part.rows[seen[part.rows]]] = True
        seen[part.rows] = True
    objects["shared"] = shared
    outbox = {
        part.number: [take(objects, part.rows) | {"tag": part.tags}]
        for part in parts
        if len(part.rows)
    }
    copies = sum(len(part.rows) for part in parts)
    return Output(outbox=outbox, copies=copies, shared=int(np.count_nonzero(shared)))


def decide_cores(job: Job, run: Run, inbox: list[Output]) -> Output:
    """Add up the neighbours that the parts found for each shared row, and answer each part.

    The answer for a core is the least id that any part has for its cluster, and else `NOISE`.
    """
    tables = received(inbox)
    if not tables:
        return Output()
    found = concatenate(tables)
    threshold = job.scale.threshold
    rows, firsts, owners = np.unique(found["row"], return_index=True, return_inverse=True)
    by_part = Additive(found["others"].astype(np.intp), threshold)
    others = by_part.merged(owners, len(rows)).weights
    is_core = others + found["weight"][firsts].astype(np.intp) >= threshold
    ids = found["id"][firsts]
    np.minimum.at(ids, owners, found["id"])
    answers = {"id": np.where(is_core, ids, NOISE)[owners]}
    return Output(outbox=split_by_range(answers, found["part"], np.arange(found["part"][-1] + 2)))


def finish(job: Job, run: Run, start: int, chunk: Output, inbox: list[Output]) -> Output:
    """The labels of the chunk's rows, from the labels and the candidate cores that parts sent."""
    objects = chunk.state["objects"]
    sets = chunk.state["rows"].get("set")
    n = chunk.report["summary"].n
    labels = np.full(n, NOISE)
    is_core = np.zeros(n, bool)
    candidate_tables = []
    for table in received(inbox):
        if "core" in table:
            candidate_tables.append(table)
        else:
            rows = table["row"] - start
            labels[rows] = table["label"]
            is_core[rows] = table["is_core"]
    if candidate_tables:
        candidates = concatenate(candidate_tables)
        rows, owners = np.unique(candidates["row"] - start, return_inverse=True)
        borders = take(objects, rows if sets is None else sets[rows])
        borders["value"] = job.in_common_type(borders["value"])
        labels[rows] = _border_labels(job, run, borders, owners, candidates)
    if sets is not None:
        first = objects["first"][sets]
        labels = labels[first]
        is_core = is_core[first]
    return Output({"result": {"labels": labels, "is_core": is_core}})


def _border_labels(job: Job, run: Run, borders: Table, owners: Rows, candidates: Table) -> Rows:
    """The engine's border rule, where candidate core i touches the border object `owners[i]`."""
    _, firsts, which = np.unique(candidates["core"], return_index=True, return_inverse=True)
    cores = take(candidates, firsts)
    count = len(borders["value"])
    both = concatenate([{name: borders[name] for name in borders if name in cores}, cores])
    labels = np.append(np.full(count, NOISE), cores["label"])
    rule = border_rule(job.border, job.balls(both["value"], run), Data(both.get("object", [])))
    assert rule is not None
    rule.assign(distinct(Pairs(owners, count + which)), labels)
    return labels[:count]


def _read_weights(weights: Any, data: Data) -> Array:
    values = read_weights(weights, data)
    is_negative = values < 0
    if is_negative.any():
        raise ValueError(
            "The weight of " + data.show(is_negative.argmax()) + f" is negative. {LOCAL}"
        )
    return values


def _object_weights(job: Job, rows: Table, summary: ChunkSummary) -> Array:
    """The weight of each object together with its duplicates, in the job's integers."""
    scale = job.scale
    units = scale.units(rows.get("weight", np.ones(1, np.intp)))
    core = Additive(np.broadcast_to(units, summary.n), scale.threshold)
    if "counted" in rows:
        core = core.counting(rows["counted"])
    if "set" in rows:
        # The kernel that merges is compiled for ordinary arrays, and not for a broadcast.
        core = Additive(core.weights.copy(), core.threshold).merged(rows["set"], summary.distinct)
    return core.weights.astype(np.min_scalar_type(core.threshold))


def _extremes(values: Any) -> Array | None:
    """Of a table of numbers, two that show which types can hold them all."""
    if not (isinstance(values, np.ndarray) and values.ndim == 2 and values.size):
        return None
    if values.dtype == object:
        are_numbers = all(isinstance(value, numbers.Number) for value in values.flat)
    else:
        are_numbers = values.dtype.kind in "biufmM"
    return np.array([values.min(), values.max()], values.dtype) if are_numbers else None
