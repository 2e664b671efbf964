"""`optics` and `hdbscan`."""

import math
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.binding import Bound, bind, core_or_count
from gdbscan.data import Key
from gdbscan.distributed.pool import employing
from gdbscan.domains.vectors.days import DURATIONS
from gdbscan.hierarchy.hdbscan import Hierarchy, Selection
from gdbscan.hierarchy.offers import measure_offers
from gdbscan.hierarchy.optics import Ordering
from gdbscan.hierarchy.selection import Options
from gdbscan.hierarchy.survey import Survey
from gdbscan.hierarchy.walk import walk
from gdbscan.predicates.ball import Ball, Balls
from gdbscan.predicates.measures import MetricOption
from gdbscan.protocols.indexes import Index
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run


def optics(
    data: Any,
    min_samples: float | None = None,
    *,
    max_eps: float = math.inf,
    core: Any = None,
    metric: MetricOption = None,
    key: Key | None = None,
    index: str | Index = "auto",
    weights: Any = None,
    duplicates: str = "count",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
    executor: Any = None,
) -> Ordering:
    """OPTICS: an order of the objects that shows their clusters at every radius.

    Args:
        min_samples: As for `dbscan`; 5 by default.
        max_eps: The largest radius. A smaller one saves time. For dates, it may be a timedelta.
        core: A monotone core predicate, in place of `min_samples`.

    The other arguments are those of `dbscan`.
    """
    ball = _widest(max_eps, metric, index)
    with Run(n_jobs, progress) as run, employing(executor, run):
        dense = core_or_count(core, min_samples, 5, weights)
        bound = bind(data, ball, dense, key, None, weights, duplicates, run)
        survey = Survey(_balls(bound), bound.cores, run)
        radii, forest, offers = measure_offers(survey)
        with run.step("order"):
            walked = walk(survey, radii, offers)
        measured = survey.of_all_rows(radii, forest)
    counts_rows = core is None and weights is None
    min_pts = int(min_samples or 5) if counts_rows else survey.typical_size
    return Ordering(bound, *measured, run.stats(), walked, min_pts)


def hdbscan(
    data: Any,
    min_cluster_size: float = 5,
    min_samples: float | None = None,
    *,
    max_eps: float = math.inf,
    core: Any = None,
    cluster_selection_method: str = "eom",
    cluster_selection_epsilon: float = 0,
    allow_single_cluster: bool = False,
    metric: MetricOption = None,
    key: Key | None = None,
    index: str | Index = "auto",
    weights: Any = None,
    duplicates: str = "count",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
    executor: Any = None,
) -> Selection:
    """HDBSCAN: the clusters that last longest as the radius shrinks, each at its own density.

    Args:
        min_cluster_size: A number of objects or, with `weights`, a total weight.
        min_samples: As for `dbscan`; `min_cluster_size` by default.
        cluster_selection_method: "eom" for the most stable clusters, "leaf" for the smallest.
        cluster_selection_epsilon: Clusters that part only below this radius stay together.
        allow_single_cluster: Whether all objects together may be the one cluster.

    The other arguments are those of `optics`.
    """
    ball = _widest(max_eps, metric, index)
    options = Options(
        min_cluster_size, cluster_selection_method, cluster_selection_epsilon, allow_single_cluster
    ).checked(weights is not None)
    with Run(n_jobs, progress) as run, employing(executor, run):
        dense = core_or_count(core, min_samples, min_cluster_size, weights)
        bound = bind(data, ball, dense, key, None, weights, duplicates, run)
        survey = Survey(_balls(bound), bound.cores, run)
        measured = survey.of_all_rows(*survey.measure())
    least = (
        float(min_cluster_size if min_samples is None else min_samples) if core is None else None
    )
    return Hierarchy(bound, *measured, run.stats(), options, least).select()


def _widest(max_eps: float, metric: MetricOption, index: str | Index) -> Ball:
    if not isinstance(max_eps, DURATIONS):
        checks.number("max_eps", max_eps, least=0)
    return Ball(max_eps, metric, index=index)


def _balls(bound: Bound) -> Balls:
    if bound.weights is not None:
        for row in np.flatnonzero(bound.weights < 0)[:1]:
            raise ValueError(
                f"The weight of {bound.data.show(row)} is negative, so a wider ball can weigh "
                "less. A hierarchy cannot have that; use dbscan or gd.sweep."
            )
    assert isinstance(bound.neighborhoods, Balls)
    return bound.neighborhoods
