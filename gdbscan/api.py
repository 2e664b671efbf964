"""`cluster`, `dbscan`, and the registered metrics and predicates by name."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec

from gdbscan import checks, errors
from gdbscan.arrays import Mask, Rows
from gdbscan.binding import Bound, at_least, bind, narrowing
from gdbscan.choosing.suggestion import NoCoresError, suggest_eps
from gdbscan.data import Key
from gdbscan.distributed.clients import is_collection
from gdbscan.distributed.pool import employing
from gdbscan.docstrings import documented
from gdbscan.engine.borders import BorderOption, border_rule
from gdbscan.engine.constraints import Constraints, constrained
from gdbscan.engine.directed import directed_answers
from gdbscan.engine.gdbscan import answer, best_answers, gdbscan
from gdbscan.engine.kruskal import Relation
from gdbscan.engine.priority import by_priority
from gdbscan.predicates.ball import Ball
from gdbscan.predicates.cores import CorePredicate, as_core
from gdbscan.predicates.measures import MetricOption, as_measure
from gdbscan.predicates.neighborhood import Neighborhood, as_neighborhood
from gdbscan.protocols.indexes import Index
from gdbscan.protocols.spaces import Measure
from gdbscan.registry import registry
from gdbscan.results.clustering import Clustering
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run

P = ParamSpec("P")


@documented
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
    directed: bool = False,
    priority: Any = None,
    must_link: Any = None,
    cannot_link: Any = None,
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
    executor: Any = None,
) -> Clustering:
    """Cluster any objects by any two predicates: Generalized DBSCAN.

    An object is a core if its neighbourhood, itself included, passes the core predicate. Cores
    that a chain of neighbouring cores joins are one cluster. Any other object joins the cluster of
    a neighbouring core, or is noise if it has none.

    Parameters
    ----------
    {data}
    neighborhood : Neighborhood or callable
        Which objects are neighbours: `Ball`, `Same`, `Where` and the like, combined by `&` and `|`,
        or a function `(a, b) -> bool`. It must be symmetric, unless `directed` or `priority` is
        given.
    core : CorePredicate, callable, or a bool for each row
        Which neighbourhoods are dense: `MinPoints`, `MinWeight` or `Core`, combined by `&` and `|`,
        or a function `(obj, neighbours) -> bool`, or the cores themselves.
    {key}
    {by}
    {weights}
    {duplicates}
    {border}
    directed : bool, default False
        Whether the neighbourhood may be one-way: a function puts b in N(a) if `fn(a, b)`. Two cores
        are then linked if either is in the other's neighbourhood, and a border object is in a
        core's neighbourhood.
    priority : callable, column, or a number for each row, optional
        Grow one cluster at a time over a relation that may be one-way. By falling priority, each
        core that is still free starts a cluster, and takes every free object that it reaches
        through free cores. Ties go by value, and then by row.
    {must_link}
    {cannot_link}
    {n_jobs}
    {progress}
    {executor}

    Returns
    -------
    Clustering
        A label for each row, with -1 for noise. For a Dask array, series or bag, which is
        clustered in parts, `labels` and `is_core` are Dask arrays.

    Notes
    -----
    Memory is linear in the number of objects. A plain function as the neighbourhood is called for
    all pairs, unless `&` joins it to a predicate that has an index.

    References
    ----------
    Sander, Ester, Kriegel and Xu (1998), "Density-based clustering in spatial databases: the
    algorithm GDBSCAN and its applications".

    Examples
    --------
    >>> words = ["cat", "cot", "bat", "dog"]
    >>> gd.cluster(words, gd.Ball(1) & gd.Same(lambda word: word[0]), gd.MinPoints(2)).labels
    array([ 0,  0, -1, -1])
    """
    checks.one_of("directed", directed, (False, True))
    # A Dask collection takes none of these.
    local_only = {"priority": priority, "must_link": must_link, "cannot_link": cannot_link}
    if is_collection(data):
        from gdbscan.distributed.collection import cluster_collection
        from gdbscan.distributed.job import LOCAL, Job

        for name, value in local_only.items():
            if value is not None:
                raise TypeError(f"The parts of a Dask collection cannot honour {name}=. {LOCAL}")
        job = Job(neighborhood, core, key, by, weights, duplicates, border)
        with Run(n_jobs, progress) as run:
            return cluster_collection(data, job, executor, run)  # type: ignore[return-value]
    with Run(n_jobs, progress) as run, employing(executor, run):
        options: dict[str, Any] = {"border": border, "directed": directed, **local_only}
        bound = bind(data, neighborhood, core, key, by, weights, duplicates, run, **options)
        labels, is_core = _run_engine(bound, run)
    return Clustering(labels, is_core, bound.data, bound.recipe, bound.heaviness, run.stats())


def _run_engine(bound: Bound, run: Run) -> tuple[Rows, Mask]:
    """Each row's cluster and whether it is a core, by the loop that the call's options name."""
    recipe = bound.recipe
    near = bound.neighborhoods
    border = border_rule(recipe.border, near, bound.data)
    rank = recipe.rank_by_value
    if recipe.priority is not None:
        if recipe.constraints is not None or callable(recipe.border):
            raise ValueError(
                errors.argument("priority") + " alone decides which cluster takes an object, so it "
                "goes with no must_link, cannot_link or border function. Use directed=True instead."
            )
        return by_priority(near, bound.cores, recipe.priority, rank, border is not None, run)
    if not near.n or (near.symmetric and recipe.constraints is None):
        return gdbscan(near, bound.cores, border, run)

    if recipe.constraints is not None and border is not None:
        # Constraints can put duplicates in different clusters, so the border rule must see every
        # core, and not just one of each set of duplicates.
        border.every_core = True
    with run.step("index"):
        find_answers = best_answers if near.symmetric else directed_answers
        answers = find_answers(near, bound.cores, border, run)
    if recipe.constraints is None:
        return answer(answers, border, run)
    relation = Relation(near, rank, narrowing(recipe, run))
    return constrained(answers, relation, Constraints(*recipe.constraints), border, run)


def _guiding_from_sklearn(function: Callable[P, Clustering]) -> Callable[P, Clustering]:
    """Explain the two calls that scikit-learn's `dbscan` takes, and ours does not."""

    @functools.wraps(function)
    def checked(*args: P.args, **options: P.kwargs) -> Clustering:
        if "sample_weight" in options:
            raise TypeError("dbscan has no sample_weight=. Pass the same values as weights=.")
        if len(args) < 2 and "eps" not in options:
            raise TypeError(
                "dbscan needs eps, since no one radius suits all data. Pass a radius in the "
                "metric's units (scikit-learn's default is 0.5), or eps='auto'."
            )
        return function(*args, **options)

    return checked


@_guiding_from_sklearn
@documented
def dbscan(
    data: Any,
    eps: float | str,
    min_samples: float = 5,
    *,
    metric: MetricOption = None,
    key: Key | None = None,
    index: str | Index = "auto",
    by: Any = None,
    weights: Any = None,
    duplicates: str = "count",
    border: BorderOption = "nearest",
    must_link: Any = None,
    cannot_link: Any = None,
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
    executor: Any = None,
) -> Clustering:
    """Find the clusters in which objects have many others within a radius: DBSCAN.

    An object is a core if `min_samples` objects, itself included, lie within `eps` of it. This is
    `cluster` with the predicates `Ball(eps)` and `MinPoints(min_samples)`.

    Parameters
    ----------
    {data}
    eps : float, timedelta or "auto"
        The radius, in the metric's units. A distance of exactly `eps` is within it. "auto" is
        the radius of `suggest_eps`, which the result then shows as its `eps`.
    min_samples : float, default 5
        The number of objects that makes a core or, with `weights`, their total weight.
    {metric}
    {key}
    {index}
    {by}
    {weights}
    {duplicates}
    {border}
    {must_link}
    {cannot_link}
    {n_jobs}
    {progress}
    {executor}

    Returns
    -------
    Clustering
        A label for each row, with -1 for noise.

    Notes
    -----
    Memory is linear in the number of objects. With an index and a small radius, time is nearly
    linear too. It is quadratic at worst.

    References
    ----------
    Ester, Kriegel, Sander and Xu (1996), "A density-based algorithm for discovering clusters in
    large spatial databases with noise".

    Examples
    --------
    >>> gd.dbscan(["Meier", "Meyer", "Okafor", "Meyers"], eps=1, min_samples=2).labels
    array([ 0,  0, -1,  0])
    """
    if isinstance(eps, str) and eps == "auto":
        # `suggest_eps` and `cluster` both read these.
        data, by, weights = map(_rereadable, (data, by, weights))
        checks.duplicates(duplicates)
        try:
            eps = suggest_eps(
                data,
                min_samples,
                metric=metric,
                key=key,
                index=index,
                by=by,
                weights=weights,
                duplicates="once" if duplicates == "once" else None,
                n_jobs=n_jobs,
                progress=progress,
            ).eps
        except NoCoresError:
            eps = 0.0  # Only repeated values can then make a cluster.
    ball = Ball(eps, metric, index=index)
    if not ball.has_one_radius:
        raise TypeError(
            errors.argument("eps") + f" must be a number or 'auto', not {checks.brief(eps)}. For "
            "a radius for each object, use cluster(data, Ball(radii).symmetrized('both'), ...)."
        )
    return cluster(
        data,
        ball,
        at_least(min_samples, weights),
        key=key,
        by=by,
        weights=weights,
        duplicates=duplicates,
        border=border,
        must_link=must_link,
        cannot_link=cannot_link,
        n_jobs=n_jobs,
        progress=progress,
        executor=executor,
    )


def _rereadable(values: Any) -> Any:
    return list(values) if isinstance(values, Iterator) else values


def metric(name: str, /, **options: Any) -> Measure:
    """Get a registered metric, with some of its options changed.

    Parameters
    ----------
    name : str
        A name that `gdbscan plugins` lists.
    **options
        New values for the metric's options.

    Returns
    -------
    Measure
        A value for `metric=`.

    Examples
    --------
    >>> gd.dbscan([[0, 0], [1, 1]], 1.5, 2, metric=gd.metric("minkowski", p=1)).n_clusters
    0
    """
    measure: Any = as_measure(name)
    fields = dataclasses.fields(measure) if dataclasses.is_dataclass(measure) else ()
    if options and not fields:
        raise ValueError(f"The metric {name!r} has no options. Leave out {', '.join(options)}.")
    for option in options:
        checks.one_of(f"An option of the metric {name!r}", option, [f.name for f in fields])
    return as_measure(dataclasses.replace(measure, **options) if options else measure)


def neighborhood(name: str, /, *args: Any, **options: Any) -> Neighborhood:
    """Make a registered neighbourhood predicate.

    Parameters
    ----------
    name : str
        A name that `gdbscan plugins` lists.
    *args, **options
        The predicate's own parameters.

    Returns
    -------
    Neighborhood
        A predicate for `cluster`.

    Examples
    --------
    >>> gd.neighborhood("ball", 2) == gd.Ball(2)
    True
    """
    return as_neighborhood(_made("neighborhood", name, args, options))


def core(name: str, /, *args: Any, **options: Any) -> CorePredicate:
    """Make a registered core predicate.

    Parameters
    ----------
    name : str
        A name that `gdbscan plugins` lists.
    *args, **options
        The predicate's own parameters.

    Returns
    -------
    CorePredicate
        A predicate for `cluster`.

    Examples
    --------
    >>> gd.core("min_points", 2) == gd.MinPoints(2)
    True
    """
    return as_core(_made("core", name, args, options))


def _made(kind: str, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Make a registered predicate. For wrong arguments, the error shows its signature."""
    make = registry.lookup(kind, name)
    signature = inspect.signature(make)
    try:
        signature.bind(*args, **options)
    except TypeError as error:
        form = f"{name}({', '.join(signature.parameters)})"
        raise TypeError(f"The {kind} {name!r} is written {form}: {error}.") from None
    return make(*args, **options)
