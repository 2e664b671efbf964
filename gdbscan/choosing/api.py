"""`suggest_eps` and `sweep`."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats
from gdbscan.binding import bind, core_or_count
from gdbscan.choosing.agreement import Truth
from gdbscan.choosing.knee import Suggestion, knee
from gdbscan.choosing.radii import at_each
from gdbscan.choosing.table import Sweep
from gdbscan.choosing.validity import dimension, validity
from gdbscan.data import Key
from gdbscan.hierarchy.survey import Survey
from gdbscan.predicates.ball import Ball, Balls
from gdbscan.predicates.measures import MetricOption
from gdbscan.protocols.indexes import Index
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run

MAX_RADII = 10_000


def suggest_eps(
    data: Any,
    min_samples: float | None = None,
    *,
    max_eps: float = math.inf,
    core: Any = None,
    metric: MetricOption = None,
    key: Key | None = None,
    index: str | Index = "auto",
    weights: Any = None,
    duplicates: str | None = None,
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> Suggestion:
    """A first radius for `dbscan`: the knee of the k-distance curve, which it has as `curve`.

    Args:
        min_samples: As for `dbscan`; 5 by default.
        max_eps: Where to stop the curve. A small one saves time, and may lower the knee.
        core: A monotone core predicate, in place of `min_samples`.
        duplicates: By default "once", since repeated values would pull the knee to 0. With
            `weights`, "count".

    The other arguments are those of `dbscan`.
    """
    checks.number("max_eps", max_eps, least=0)
    if duplicates is None:
        duplicates = "once" if weights is None else "count"
    with Run(n_jobs, progress) as run:
        ball = Ball(max_eps, metric, index=index)
        dense = core_or_count(core, min_samples, 5, weights)
        bound = bind(data, ball, dense, key, None, weights, duplicates, run)
        assert isinstance(bound.neighborhoods, Balls)
        if not bound.cores.monotone:
            raise ValueError(
                "A k-distance curve needs cores that stay cores as the radius grows: no negative "
                "weights, and a monotone predicate. For any other, sweep over radii of your own."
            )
        curve = Survey(bound.neighborhoods, bound.cores, run).core_distances()
    curve = np.sort(curve if bound.counted is None else curve[bound.counted])
    if not np.isfinite(curve).any():
        which = "distinct values" if duplicates == "once" else "objects"
        raise ValueError(
            f"None of the {len(curve):,} {which} is a core at any radius"
            + (". Lower min_samples." if max_eps == math.inf else " up to max_eps. Raise it.")
        )
    return Suggestion(knee(curve[curve < np.inf]), curve)


def sweep(
    data: Any,
    radii: Iterable[float],
    min_samples: float | None = None,
    *,
    core: Any = None,
    truth: Any = None,
    noise: str = "singletons",
    dbcv: bool = False,
    metric: MetricOption = None,
    key: Key | None = None,
    index: str | Index = "auto",
    weights: Any = None,
    duplicates: str = "count",
    border: str = "nearest",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> Sweep:
    """A table of what `dbscan` finds at each radius, from one search wherever memory allows.

    Args:
        radii: Any radii, such as `suggest_eps(data).radii()`.
        min_samples: As for `dbscan`; 5 by default.
        core: Any core predicate, monotone or not, in place of `min_samples`.
        truth: A function, a column, or a known label for each row. Adds `ari` and `pair_f`.
        noise: For those scores, whether noise rows are "singletons" or together one "class".
        dbcv: Whether to add that score, whose time is quadratic at each radius.

    The other arguments are those of `dbscan`.
    """
    radii = _read_radii(radii)
    checks.one_of("The border of a sweep", border, checks.BORDERS)
    with Run(n_jobs, progress) as run:
        ball = Ball(radii[-1], metric, index=index)
        dense = core_or_count(core, min_samples, 5, weights)
        bound = bind(data, ball, dense, key, None, weights, duplicates, run)
        data, balls, rows = bound.data, bound.neighborhoods, []
        assert isinstance(balls, Balls)
        known = None if truth is None else Truth(truth, data, noise)
        dim = dimension(data.select(key), metric) if dbcv else 0
        widened = np.array([balls.space.radius(eps) for eps in radii])
        for labels, _ in at_each(widened, balls, bound.cores, border, data, run):
            sizes = np.bincount(labels + 1, minlength=1)
            row = {"n_clusters": len(sizes) - 1, "noise": sizes[0]}
            row["largest"] = sizes[1:].max(initial=0) / max(data.n, 1)
            if known:
                row["ari"], row["pair_f"] = known.scores(labels)
            if dbcv:
                row["dbcv"] = validity(balls.space, labels, dim, run)
            rows.append(row)
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return Sweep({"eps": radii, **columns}, data.n, run.stats())


def _read_radii(radii: Any) -> Floats:
    if isinstance(radii, str) or not isinstance(radii, Iterable):
        raise TypeError(f"radii must be several, such as [1, 2, 3], not {checks.brief(radii)}.")
    radii = list(itertools.islice(radii, MAX_RADII + 1))
    if not 0 < len(radii) <= MAX_RADII:
        raise ValueError(f"A sweep takes from 1 to {MAX_RADII:,} radii. About 20 show enough.")
    for eps in radii:
        checks.number("A radius", eps, least=0)
        if eps == math.inf:
            raise ValueError("A sweep takes only finite radii. Leave out the infinite one.")
    return np.unique(np.array(radii, float))
