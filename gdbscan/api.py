"""The functions that users call."""

import dataclasses
from typing import Any

from gdbscan import checks
from gdbscan.binding import at_least, bind
from gdbscan.data import Key
from gdbscan.distributed.clients import is_collection
from gdbscan.distributed.pool import employing
from gdbscan.domains.graphs.predicates import Structural
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.gdbscan import gdbscan
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.cores import CorePredicate, as_core
from gdbscan.predicates.measures import MetricOption, as_measure
from gdbscan.predicates.neighborhood import Neighborhood, as_neighborhood
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Measure
from gdbscan.registry import registry
from gdbscan.results.clustering import Clustering
from gdbscan.results.communities import Communities
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run


def cluster(
    data: Any,
    neighborhood: Any,
    core: Any,
    *,
    key: Key | None = None,
    by: Any = None,
    weights: Any = None,
    duplicates: str = "count",
    border: BorderOption = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
    executor: Any = None,
) -> Clustering:
    """Generalized DBSCAN: cluster any objects by any two predicates.

    Args:
        data: A sequence or iterable, an array, a series, a data frame, or a graph's nodes.
        neighborhood: `Ball`, `Same`, `Where` and the like, or a function `(a, b) -> bool`.
        core: `MinPoints`, `MinWeight`, `Core`, or a function `(obj, neighbours) -> bool`.
        key: A function or columns: what the neighbourhood sees of each object.
        by: A function, columns, or a value for each row. Clusters never cross these groups.
        weights: A function, a column, or a number for each row: how many objects it stands for.
        duplicates: "count" every row, or count each distinct value "once".
        border: Which cluster a border object joins: that of the "nearest" core, the "first"
            cluster, none ("noise"), or that of the core that `border(obj, cores)` returns.
        n_jobs: Threads. -1 is one for each core.
        progress: None shows a bar in a terminal or notebook if the run is long. Or True, False,
            or a function `(done, total)`.
        executor: A Dask `Client` or a `concurrent.futures` executor, whose workers make the calls
            of costly functions. A Dask array, series or bag is clustered in parts, and the
            result's `labels` and `is_core` are Dask arrays.
    """
    if is_collection(data):
        from gdbscan.distributed.collection import cluster_collection
        from gdbscan.distributed.job import Job

        job = Job(neighborhood, core, key, by, weights, duplicates, border)
        with Run(n_jobs, progress) as run:
            return cluster_collection(data, job, executor, run)  # type: ignore[return-value]
    with Run(n_jobs, progress) as run, employing(executor, run):
        bound = bind(data, neighborhood, core, key, by, weights, duplicates, run, border)
        rule = border_rule(border, bound.neighborhoods, bound.data)
        labels, is_core = gdbscan(bound.neighborhoods, bound.cores, rule, run)
    return Clustering(labels, is_core, bound.data, bound.recipe, bound.heaviness, run.stats())


def dbscan(
    data: Any,
    eps: float,
    min_samples: float = 5,
    *,
    metric: MetricOption = None,
    key: Key | None = None,
    index: str | Index = "auto",
    by: Any = None,
    weights: Any = None,
    duplicates: str = "count",
    border: BorderOption = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
    executor: Any = None,
) -> Clustering:
    """DBSCAN: a core has `min_samples` objects within `eps`, itself included.

    Args:
        eps: The radius, in the metric's units. A distance of exactly `eps` is within it.
        min_samples: A number of objects or, with `weights`, a total weight.
        metric: A name, a rapidfuzz distance, a `Metric`, a function of two objects, or
            "precomputed". None follows the data: Levenshtein for strings, Euclidean for numbers,
            shortest paths for a graph.
        index: "auto", a name or an `Index`. It changes only the time.

    The other arguments are those of `cluster`.
    """
    return cluster(
        data,
        Ball(eps, metric, index=index),
        at_least(min_samples, weights),
        key=key,
        by=by,
        weights=weights,
        duplicates=duplicates,
        border=border,
        n_jobs=n_jobs,
        progress=progress,
        executor=executor,
    )


def scan(
    graph: Any,
    similarity: float = 0.5,
    min_samples: float = 3,
    *,
    weights: Any = None,
    border: BorderOption = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
    executor: Any = None,
) -> Communities:
    """SCAN: the communities of a graph, and the `hubs` and `outliers` that are in none.

    Args:
        graph: A NetworkX graph or a SciPy sparse adjacency matrix. Edge weights are ignored.
        similarity: From 0 to 1: how much of their surroundings two adjacent nodes must share.
        min_samples: How many such neighbours a core has, itself included.

    The other arguments are those of `cluster`.
    """
    options: Any = {"weights": weights, "border": border, "n_jobs": n_jobs, "progress": progress}
    core = at_least(min_samples, weights)
    return Communities(cluster(graph, Structural(similarity), core, executor=executor, **options))


def metric(name: str, /, **options: Any) -> Measure:
    """The registered metric of this name, with some of its options changed."""
    measure: Any = as_measure(name)
    fields = dataclasses.fields(measure) if dataclasses.is_dataclass(measure) else ()
    if options and not fields:
        raise ValueError(f"The metric {name!r} has no options. Leave out {', '.join(options)}.")
    for option in options:
        checks.one_of(f"An option of the metric {name!r}", option, [f.name for f in fields])
    return as_measure(dataclasses.replace(measure, **options) if options else measure)


def neighborhood(name: str, /, *args: Any, **options: Any) -> Neighborhood:
    """The registered neighbourhood predicate of this name, with these parameters."""
    return as_neighborhood(registry.lookup("neighborhood", name)(*args, **options))


def core(name: str, /, *args: Any, **options: Any) -> CorePredicate:
    """The registered core predicate of this name, with these parameters."""
    return as_core(registry.lookup("core", name)(*args, **options))
