"""The tasks that run where a chunk of a Dask collection lies, when the collection is clustered.

A *chunk* is a piece of the user's collection, and has consecutive rows. A *part* is a set of
objects that lie near each other, which one task clusters. Parts overlap, so an object may be
*shared* by several, none of which need see all of its neighbours. Its chunk then decides for it.

The tasks run in this order, with those of the parts between them:

1. `load` reads and checks the chunk. Then `agree` compares all chunks, on the caller.
2. `route` sends each object to its parts. For `duplicates="once"` it runs twice, and in between
   `find_uncounted` tells it, from each part, which rows repeat another.
3. `decide_cores` adds up the neighbours that the parts found for each shared object.
4. `finish` collects the labels, and chooses the clusters of the remaining border objects.

Each task takes the job and a run, and returns an `Output`. Its `inbox` has the tables that other
tasks sent to it. A table is a dict of equally long arrays.
"""

import functools
import numbers
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import Array, Mask, Rows, common_type, sample
from gdbscan.checks import brief
from gdbscan.data import Data, is_sparse
from gdbscan.distributed.job import LOCAL, Job, as_data
from gdbscan.distributed.layout import NO_LEARNING_METRICS, Layout
from gdbscan.distributed.tables import (
    Output,
    Table,
    concatenate,
    received,
    select,
    split_by_range,
    take,
)
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import border_rule
from gdbscan.engine.duplicates import Duplicates
from gdbscan.engine.gdbscan import NOISE
from gdbscan.pairs import Pairs, distinct_pairs
from gdbscan.predicates.measures import as_measure, default_metric
from gdbscan.predicates.weights import WeightKinds, one_of_each, read_weights
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

# The parts are planned on a sample of each chunk: a few objects and a share more, up to a limit.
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
    """The metric that its objects call for, if the user has named none."""
    learnt: Hashable
    """What the metric took from the chunk as a whole, such as its ranges.

    It is None if that is nothing or unknown. Chunks that differ in it measure unlike distances.
    """
    extremes: Array | None
    """If its objects are rows of numbers: the least and the greatest, in their own type."""
    columns: tuple[Any, ...] | None
    """The names of those rows' columns, which do not travel with them."""
    weight_kinds: WeightKinds
    """How many weights are fractional, negative or huge. That decides the unit of weight."""


class _Chunk(NamedTuple):
    """What `load` leaves on the worker."""

    n: int
    objects: Table
    """For each distinct object, the `value` that the metric needs.

    For a user's border function there is also the `object` itself.
    """
    duplicates: Duplicates | None
    """Which object each row is, or None if each row is an object of its own."""
    weights: Array | None
    """The user's weight for each row."""
    counted: Mask | None
    """Under duplicates="once", the one row that counts in each set of `duplicates`."""


def load(job: Job, run: Run, piece: Any, weights: Any = None) -> Output:
    """Check the objects of a piece, collapse their duplicates, and report a `ChunkSummary`."""
    data = Data(piece)
    if is_sparse(data.values):
        raise TypeError(f"Sparse rows cannot be clustered in parts. {LOCAL}")
    if not data.n:
        return Output(summary=None)
    keys = functools.reduce(Data.select, job.keys, data)
    balls = job.balls(keys, run)
    objects: Table = {"value": balls.space.portable(keys)}  # An array that can be sent to a task.
    duplicates = None
    if callable(job.border):  # It sees the user's own objects, and each duplicate.
        objects["object"] = data.boxed
    elif duplicates := Duplicates.if_many(balls):  # A few would not repay the search for them.
        objects = take(objects, duplicates.firsts)
    weights = _read_weights(job.weights if weights is None else weights, data)
    counted = None
    if job.once and duplicates:  # Those that were not collapsed are left to `find_uncounted`.
        counted = one_of_each([balls], keys, weights)
    chunk = _Chunk(data.n, objects, duplicates, weights, counted)
    return Output(chunk, summary=_summary(job, chunk, keys, balls.space))


def _summary(job: Job, chunk: _Chunk, keys: Data, space: Space) -> ChunkSummary:
    values = chunk.objects["value"]
    sample_size = min(_LARGEST_SAMPLE, len(values) // _SAMPLED_ONE_IN + _SMALLEST_SAMPLE)
    learnt = space.learnt()
    if type(learnt) is object:  # This means "unknown", and would be unequal in any two chunks.
        learnt = None
    extremes = _extremes(values)
    return ChunkSummary(
        n=chunk.n,
        distinct=len(values),
        sample=np.asarray(values.take(sample(len(values), sample_size), axis=0)),
        default_metric=None if job.metric else default_metric(keys),
        learnt=learnt,
        extremes=extremes,
        columns=tuple(keys.names) if extremes is not None and keys.names else None,
        weight_kinds=WeightKinds() if chunk.weights is None else WeightKinds.of(chunk.weights),
    )


def agree(job: Job, summaries: list[ChunkSummary]) -> None:
    """On the caller: refuse chunks that were read in unlike ways, and complete the job.

    It sets the job's default `metric`, its `number_type` and its `weight_kinds`.
    """
    metrics = {chunk.default_metric for chunk in summaries if chunk.default_metric}
    if len(metrics) > 1:
        raise TypeError(f"The chunks call for the metrics {sorted(metrics)}. Make them one kind.")
    if len({chunk.learnt for chunk in summaries}) > 1:
        # The rows of a matrix travel in two dimensions, and other objects in one.
        are_read_alike = len({chunk.sample.ndim for chunk in summaries}) == 1
        if are_read_alike:
            raise ValueError(NO_LEARNING_METRICS)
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
    job: Job, run: Run, layout: Layout, start: int, loaded: Output, uncounted: list[Output]
) -> Output:
    """Send each object to its parts, with its `row` in the collection and its `weight`.

    It also takes along whether it is `shared`, and a `tag`, from which a part can tell which of the
    object's pairs it has to count. The chunk's rows are numbered from `start`. `uncounted` is the
    inbox with the rows that `find_uncounted` has found to weigh nothing.
    """
    chunk: _Chunk = loaded.state
    objects = chunk.objects | {
        "value": job.in_common_type(chunk.objects["value"]),
        "row": start + (chunk.duplicates.firsts if chunk.duplicates else np.arange(chunk.n)),
        "weight": _object_weights(job, chunk),
    }
    for table in received(uncounted):
        objects["weight"][objects["row"].searchsorted(table["row"])] = 0

    parts = list(layout.assign(objects["value"], objects["row"], job, run))
    seen = np.zeros(len(objects["row"]), bool)
    shared = np.zeros(len(objects["row"]), bool)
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


def find_uncounted(job: Job, run: Run, chunk_starts: Rows, inbox: list[Output]) -> Output:
    """On a part, for `duplicates="once"`: tell the chunks which rows weigh nothing.

    Duplicates are neighbours, so any two meet in some part, where one of them is left to count.
    """
    if not (tables := received(inbox)):
        return Output()
    members = concatenate(tables)
    data = as_data(members["value"])
    rows = members["row"][~one_of_each([job.balls(data, run)], data, members["weight"])]
    return Output(outbox=split_by_range({"row": rows}, rows, chunk_starts))


def decide_cores(job: Job, run: Run, inbox: list[Output]) -> Output:
    """Add up the neighbours that the parts found for each shared row, and answer each part.

    For each such `row`, a `part` has sent the row's own `weight`, the weight of the `others` that
    it counted around it, and its `id` for the row's cluster. The answer for a core is the least of
    those ids, and for any other row `NOISE`. Answers name no rows, but keep the order of these.
    """
    if not (tables := received(inbox)):
        return Output()
    found = concatenate(tables)
    threshold = job.scale.threshold
    rows, firsts, which_row = np.unique(found["row"], return_index=True, return_inverse=True)
    others = _capped_sums(found["others"], which_row, len(rows), threshold)
    is_core = others + found["weight"][firsts].astype(np.intp) >= threshold
    ids = found["id"][firsts]
    np.minimum.at(ids, which_row, found["id"])
    answers = {"id": np.where(is_core, ids, NOISE)[which_row]}
    n_parts = found["part"][-1] + 1  # The inbox is in the order of the parts.
    part_bounds = np.arange(n_parts + 1)
    return Output(outbox=split_by_range(answers, found["part"], part_bounds))


def finish(job: Job, run: Run, start: int, loaded: Output, inbox: list[Output]) -> Output:
    """Label the chunk's rows, which are numbered from `start` in the collection.

    The parts have sent two kinds of table: final labels, and for each other border object the
    *candidate* cores, among which the border rule has yet to choose.
    """
    chunk: _Chunk = loaded.state
    labels = np.full(chunk.n, NOISE)
    is_core = np.zeros(chunk.n, bool)
    candidate_tables = []
    for table in received(inbox):
        if "core" in table:  # Only the candidates have this column.
            candidate_tables.append(table)
        else:
            rows = table["row"] - start
            labels[rows] = table["label"]
            is_core[rows] = table["is_core"]
    if candidate_tables:
        candidates = concatenate(candidate_tables)
        rows, owners = np.unique(candidates["row"] - start, return_inverse=True)
        borders = take(chunk.objects, chunk.duplicates.sets[rows] if chunk.duplicates else rows)
        borders["value"] = job.in_common_type(borders["value"])
        labels[rows] = _border_labels(job, run, borders, owners, candidates)
    if chunk.duplicates:  # Each duplicate takes the result of its first row.
        first = chunk.duplicates.firsts[chunk.duplicates.sets]
        labels = labels[first]
        is_core = is_core[first]
    return Output({"labels": labels, "is_core": is_core})


def _border_labels(job: Job, run: Run, borders: Table, owners: Rows, candidates: Table) -> Rows:
    """The engine's border rule, where candidate core i touches the border object `owners[i]`."""
    _, firsts, which = np.unique(candidates["core"], return_index=True, return_inverse=True)
    cores = take(candidates, firsts)
    # The rule gets a space of its own: the border objects, and then the cores.
    count = len(borders["value"])
    both = concatenate([borders, select(cores, "value", "object")])
    labels = np.append(np.full(count, NOISE), cores["label"])
    rule = border_rule(job.border, job.balls(both["value"], run), Data(both.get("object", [])))
    assert rule is not None
    rule.assign(distinct_pairs(Pairs(owners, count + which)), labels)
    return labels[:count]


def _read_weights(weights: Any, data: Data) -> Array | None:
    if weights is None:
        return None
    values = read_weights(weights, data)
    is_negative = values < 0
    if is_negative.any():
        raise ValueError(
            "The weight of " + data.show(is_negative.argmax()) + f" is negative. {LOCAL}"
        )
    return values


def _object_weights(job: Job, chunk: _Chunk) -> Array:
    """The weight of each object together with its duplicates, in the job's integers."""
    scale = job.scale
    units = scale.units(np.ones(1, np.intp) if chunk.weights is None else chunk.weights)
    weights = np.broadcast_to(units, chunk.n)
    if chunk.counted is not None:
        weights = weights * chunk.counted
    if chunk.duplicates:
        n_sets = len(chunk.duplicates.firsts)
        weights = _capped_sums(weights, chunk.duplicates.sets, n_sets, scale.threshold)
    return weights.astype(np.min_scalar_type(scale.threshold))


def _capped_sums(weights: Array, sets: Rows, n_sets: int, threshold: int) -> Rows:
    """The sum of the weights in each set. It stops at the threshold, and so cannot overflow."""
    return Additive(weights.astype(np.intp), threshold).merged(sets, n_sets).weights


def _extremes(values: Any) -> Array | None:
    """The least and the greatest of a matrix of numbers, or None for other objects."""
    if not (isinstance(values, np.ndarray) and values.ndim == 2 and values.size):
        return None
    if values.dtype == object:
        are_numbers = all(isinstance(value, numbers.Number) for value in values.flat)
    else:
        are_numbers = values.dtype.kind in "biufmM"
    return np.array([values.min(), values.max()], values.dtype) if are_numbers else None
