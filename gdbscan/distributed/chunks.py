"""The steps that run where a chunk of the input lies, which speaks for its rows."""

from collections import Counter
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Rows, boxed, sample
from gdbscan.binding import one_of_each
from gdbscan.data import Data, is_frame, is_sparse
from gdbscan.data.strings import StringColumn
from gdbscan.distributed.covers import Layout
from gdbscan.distributed.job import LOCAL, Job
from gdbscan.distributed.mail import Outcome, Table, addressed, distinct, opened, stack, take
from gdbscan.domains.sets.jaccard import matrix_width
from gdbscan.domains.sets.space import SetSpace
from gdbscan.domains.strings.space import StringSpace
from gdbscan.domains.vectors.space import Vectors
from gdbscan.emptied import Emptied
from gdbscan.engine.additive import Additive
from gdbscan.engine.borders import border_rule
from gdbscan.engine.duplicates import Duplicates
from gdbscan.engine.gdbscan import NOISE
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import default_metric
from gdbscan.predicates.weights import read_weights, weight_at_least
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run

_SAMPLE = 1024


def load(job: Job, run: Run, chunk: Any, weights: Any = None) -> Outcome:
    """Check the objects, keep one of each set of twins, and tell the caller a sample."""
    data = keys = Data(chunk)
    if is_sparse(data.values):
        raise TypeError(f"Sparse rows cannot be clustered in parts. {LOCAL}")
    if not data.n:
        return Outcome({}, {}, n=0)
    for key in job.keys:
        keys = keys.select(key)
    balls = job.balls(keys, run)
    objects: Table = {"value": _values(balls.space, keys, job)}
    rows: Table = {}
    if callable(job.border):  # it sees the user's own objects, and each twin
        objects["object"] = data.boxed
    elif twins := Duplicates.if_many(balls):
        objects, rows["set"] = take(objects, twins.firsts) | {"first": twins.firsts}, twins.sets
    weights = job.weights if weights is None else weights
    if weights is not None:
        rows["weight"] = read_weights(weights, data)
        for row in np.flatnonzero(rows["weight"] < 0)[:1]:
            raise ValueError(f"The weight of {data.show(row)} is negative. {LOCAL}")
    if job.once and "set" in rows:
        rows["counted"] = one_of_each([balls], keys, rows.get("weight"))
    count = len(objects["value"])
    return Outcome(
        {"objects": objects, "rows": rows},
        {},
        n=data.n,
        count=count,
        sample=np.asarray(objects["value"].take(sample(count, min(_SAMPLE, count // 8 + 16)), 0)),
        metric=None if job.metric else default_metric(keys),
        extremes=_extremes(balls.space),
        columns=_columns(balls.space, keys),
        flags=_are_flags(balls.space, keys),
        whole=weights is None or _are_whole(rows["weight"]),
    )


def additive(job: Job, weights: Array, whole: bool) -> Additive:
    """The core test in the integers that it has for all chunks together."""
    # One fraction in any chunk changes the unit of all.
    core = weight_at_least(job.total, weights if whole else np.append(weights.astype(float), 0.5))
    if not isinstance(core, Additive):
        raise ValueError(f"Weights past 2**61 cannot be added up in parts. {LOCAL}")
    return Additive(core.weights[: len(weights)], core.threshold)


def route(
    job: Job,
    run: Run,
    layout: Layout,
    start: int,
    whole: bool,
    chunk: Outcome,
    repeats: list[Outcome],
) -> Outcome:
    """Send each object to its parts. The chunk's rows are numbered from `start`."""
    objects, rows = dict(chunk.kept["objects"]), chunk.kept["rows"]
    objects["value"] = job.alike(objects["value"])
    n, count = chunk.told["n"], chunk.told["count"]
    core = additive(job, rows.get("weight", np.ones(1, np.intp)), whole)
    core.weights = np.broadcast_to(core.weights, n)
    if "counted" in rows:
        core = core.counting(rows["counted"])
    if "set" in rows:
        core = Additive(core.weights.copy(), core.threshold).merged(rows["set"], count)
    objects["row"] = start + objects.pop("first") if "set" in rows else np.arange(start, start + n)
    objects["weight"] = core.weights.astype(np.min_scalar_type(core.threshold))
    for table in opened(repeats):
        objects["weight"][objects["row"].searchsorted(table["row"])] = 0
    places = list(layout.assign(objects["value"], objects["row"], job, run))
    seen, objects["shared"] = np.zeros((2, count), bool)
    for _, at, _ in places:
        objects["shared"][at[seen[at]]] = seen[at] = True
    mail = {to: [take(objects, at) | {"tag": tags}] for to, at, tags in places if len(at)}
    copies = sum(len(at) for _, at, _ in places)
    return Outcome({}, mail, copies=copies, shared=int(np.count_nonzero(objects["shared"])))


def settle(job: Job, run: Run, threshold: int, inbox: list[Outcome]) -> Outcome:
    """Tell the parts that share a row whether it is a core, and one name for its cluster."""
    if not (reports := opened(inbox)):
        return Outcome({}, {})
    heard = stack(reports)
    rows, firsts, owners = np.unique(heard["row"], True, True)
    others = Additive(heard["others"].astype(np.intp), threshold).merged(owners, len(rows)).weights
    is_core = others + heard["weight"][firsts].astype(np.intp) >= threshold
    names = heard["name"][firsts]
    np.minimum.at(names, owners, heard["name"])
    answers = {"name": np.where(is_core, names, NOISE)[owners]}
    return Outcome({}, addressed(answers, heard["part"], np.arange(heard["part"][-1] + 2)))


def finish(job: Job, run: Run, start: int, chunk: Outcome, inbox: list[Outcome]) -> Outcome:
    """The labels of the chunk's rows, from those that parts know and the cores that they offer."""
    objects, rows, tables = chunk.kept["objects"], chunk.kept["rows"], opened(inbox)
    labels, is_core = np.full(chunk.told["n"], NOISE), np.zeros(chunk.told["n"], bool)
    for table in tables:
        if "core" not in table:
            at = table["row"] - start
            labels[at], is_core[at] = table["label"], table["is_core"]
    if offers := [table for table in tables if "core" in table]:
        offered = stack(offers)
        borders, p = np.unique(offered["row"] - start, return_inverse=True)
        own = take(objects, rows["set"][borders] if "set" in rows else borders)
        own["value"] = job.alike(own["value"])
        labels[borders] = _choose(job, run, own, p, offered)
    if "set" in rows:
        first = objects["first"][rows["set"]]
        labels, is_core = labels[first], is_core[first]
    return Outcome({"result": {"labels": labels, "is_core": is_core}}, {})


def _choose(job: Job, run: Run, own: Table, p: Rows, offered: Table) -> Rows:
    """The engine's border rule, among these objects and the cores that the parts offer them."""
    _, firsts, q = np.unique(offered["core"], True, True)
    count, cores = len(own["value"]), take(offered, firsts)
    both = stack([{name: own[name] for name in own if name in cores}, cores])
    labels = np.append(np.full(count, NOISE), cores["label"])
    seen = Data(both.get("object", []))
    rule = border_rule(job.border, job.balls(both["value"], run), seen)
    assert rule is not None
    chosen = rule.choose(distinct(Pairs(p, count + q)), labels)
    labels[chosen.p] = labels[chosen.q]
    return labels[:count]


def _values(space: Space, keys: Data, job: Job) -> Any:
    """What the metric needs of the objects, in a form that travels well and that any subset of
    them is read in as the whole was."""
    if isinstance(space, Vectors):
        return space.values
    if isinstance(space, SetSpace):
        return _sets(keys.unwrapped(), getattr(job.metric, "multiset", False))
    if not isinstance(space, StringSpace):
        return keys.stacked
    keys = keys.unwrapped()
    is_text = type(space) is StringSpace and isinstance(keys.objects[0], str)
    return StringColumn.of(keys.objects) if is_text else keys.stacked


def _sets(keys: Data, multiset: bool) -> Array:
    if matrix_width(keys) is None:
        kind = Counter if multiset else set

        def is_listed(item: Any) -> bool:
            return isinstance(item, list | tuple | np.ndarray) and not isinstance(item, Emptied)

        return boxed([kind(item) if is_listed(item) else item for item in keys.objects])
    if is_sparse(keys.objects[0] if isinstance(keys.values, list) else None):
        return keys.stacked
    table = keys.matrix() if is_frame(keys.values) else np.asarray(keys.values)
    if table is None:  # its numbers are held as objects
        table = np.column_stack([column.boxed for column in keys.columns()]).astype(float)
    return table if multiset else table != 0


def _extremes(space: Space) -> Array | None:
    """Of a chunk of points, numbers that show which types can hold them all."""
    if not isinstance(space, Vectors):
        return None
    return np.array([space.values.min(), space.values.max()], space.values.dtype)


def _columns(space: Space, keys: Data) -> tuple[Any, ...] | None:
    """The names of a chunk's coordinates, whose order all chunks must share."""
    return tuple(keys.names) if isinstance(space, Vectors) and keys.names else None


def _are_flags(space: Space, keys: Data) -> bool:
    return isinstance(space, SetSpace) and matrix_width(keys.unwrapped()) is not None


def _are_whole(weights: Array) -> bool:
    return weights.dtype.kind != "f" or bool(np.all((weights % 1 == 0) & (weights <= 2**53)))
