"""LSDBC (Bicici and Yuret 2007): clusters grow from the peaks of density until it has dropped.

It is no instance of Generalized DBSCAN: its lists are not symmetric, and what counts as dense
depends on a cluster's seed. So it has a loop of its own.
"""

from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Data, Key
from gdbscan.domains.vectors.space import NormSpace
from gdbscan.engine.additive import Additive
from gdbscan.engine.gdbscan import NOISE, number_clusters
from gdbscan.predicates.ball import Balls
from gdbscan.predicates.measures import MetricOption, bind_space
from gdbscan.predicates.weights import read_weights, weight_at_least
from gdbscan.protocols.indexes import Index
from gdbscan.results.clustering import Clustering
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.policy import budget, is_small
from gdbscan.runtime.progress import ProgressOption
from gdbscan.runtime.run import Run
from gdbscan.variants.values import Nearest, Values, check_enough_rows


def _grow(
    order: Rows, radii: Floats, factor: float, starts: Rows, stops: Rows, members: Any
) -> tuple[Rows, Mask]:
    """Each row's seed, and whether it was expanded. K(p) is `members[starts[p] : stops[p]]`."""
    n = len(radii)
    seeds, stack = np.full(n, NOISE), np.empty(n, np.intp)
    is_noise, expanded = np.zeros(n, np.bool_), np.zeros(n, np.bool_)
    for seed in order:
        if seeds[seed] != NOISE:
            continue
        for q in members[starts[seed] : stops[seed]]:
            if radii[q] < radii[seed]:
                is_noise[seed] = True
                break
        if is_noise[seed]:
            continue
        seeds[seed], stack[0], size = seed, seed, 1
        limit = radii[seed] * factor
        while size:
            size -= 1
            p = stack[size]
            expanded[p] = True
            for q in members[starts[p] : stops[p]]:
                if seeds[q] == NOISE:
                    seeds[q] = seed
                    if not is_noise[q] and radii[q] <= limit:
                        stack[size] = q
                        size += 1
    return seeds, expanded


class _Lists:
    """Each row's radius and list. Where ties make the lists too long, they are searched again."""

    def __init__(self, nearest: Nearest, enough: Additive, k: int) -> None:
        n, self._nearest = len(enough.weights), nearest
        self.radii, totals, is_full = np.zeros(n), np.zeros(n, np.intp), np.zeros(n, bool)
        self.starts = -1 - np.arange(n)  # of a list that is not kept
        self.stops, kept, size = np.zeros(n, np.intp), [np.empty(0, np.intp)], 0
        for pairs in nearest:
            np.maximum.at(self.radii, pairs.p, np.asarray(pairs.distance))
            rows, indptr, members = pairs.by_row()
            is_full[rows] = np.diff(indptr) >= nearest.k
            if not is_full[rows].all():
                enough.add(totals, is_full, pairs.p, pairs.q)
            if size + pairs.size <= budget(n) + n * k:
                self.starts[rows], self.stops[rows] = size + indptr[:-1], size + indptr[1:]
                kept.append(members)
                size += pairs.size
        self.radii[~is_full] = np.inf
        self.kept = np.concatenate(kept)

    def __getitem__(self, span: slice) -> list[int]:
        found = self.kept[span] if span.start >= 0 else self._nearest.of(-1 - span.start)
        return list(found.tolist())


def lsdbc(
    data: Any,
    k: int,
    alpha: float,
    *,
    dim: float | None = None,
    metric: MetricOption = None,
    key: Key | None = None,
    index: str | Index = "auto",
    weights: Any = None,
    duplicates: str = "count",
    n_jobs: int | None = -1,
    progress: ProgressOption = None,
) -> Clustering:
    """Locally scaled clustering: each cluster is dense in relation to its own peak.

    Args:
        k: An object's density follows from the distance to its k-th nearest other.
        alpha: How many halvings of its peak's density a cluster spreads through.
        dim: The dimension in which a distance makes a density. By default, the number of columns.
        weights: How many objects each row stands for.

    The other arguments are those of `dbscan`. The cores are the objects that were expanded.
    """
    checks.whole("k", k)
    checks.number("alpha", alpha, least=0)
    checks.duplicates(duplicates)
    with Run(n_jobs, progress) as run:
        with run.step("bind"):
            data = Data(data)
            keys = data.select(key)
            space = bind_space(metric, keys, run)
            factor = 2 ** min(alpha / _dimension(dim, space), 1000.0)
            weights = None if weights is None else read_weights(weights, data)
            values = Values(space, keys if duplicates == "once" else None)
            enough = _enough(int(k), values, weights, duplicates)
        with run.step("neighbours"):
            lists = _Lists(Nearest(values.space, enough, index, run), enough, int(k))
        with run.step("links"), np.errstate(over="ignore"):
            order = np.argsort(lists.radii, kind="stable")
            order = order[lists.radii[order] < np.inf]  # with too few in reach, none is a peak
            compiled = not is_small(values.n) and lists.starts.min() >= 0
            grow, members = (kernel(_grow), lists.kept) if compiled else (_grow, lists)
            seeds, expanded = grow(order, lists.radii, factor, lists.starts, lists.stops, members)
    by_seed = np.append(number_clusters(seeds, expanded), NOISE)
    labels, is_core = by_seed[seeds][values.of_row], expanded[values.of_row]
    return Clustering(labels, is_core, data, Balls(space, np.inf, index, run), weights, run.stats())


def _dimension(dim: float | None, space: Any) -> float:
    if dim is not None:
        checks.number("dim", dim, least=0.01)
        return dim
    if isinstance(space, NormSpace) or not space.n:
        return int(space.values.shape[1]) if space.n else 1
    raise ValueError(
        "LSDBC turns distances into densities by a dimension, which these objects do not show. "
        "Pass dim=, such as 2: only alpha / dim matters."
    )


def _enough(k: int, values: Values, weights: Any, duplicates: str) -> Additive:
    """The test that values weigh as much as an object and k others."""
    weights = np.ones(len(values.of_row), np.intp) if weights is None else weights
    if weights.min(initial=0) < 0:
        raise ValueError("LSDBC takes no negative weights: a density must grow with the radius.")
    by_row = weight_at_least(k + 1, np.minimum(weights.astype(float), k + 1))
    assert isinstance(by_row, Additive)
    enough = by_row if values.n == len(weights) else by_row.merged(values.of_row, values.n)
    if duplicates == "once":  # as the heaviest of its rows
        enough = Additive(np.zeros(values.n, np.intp), by_row.threshold)
        np.maximum.at(enough.weights, values.of_row, by_row.weights)
    total = enough.weights.sum(dtype=float) / enough.threshold * (k + 1)
    if values.n and total < (k + 1) * (1 - 1e-12) and (weights != 1).any():
        raise ValueError(
            f"k={k} needs a total weight of {k + 1}, but all rows weigh {total:.12g}. A weight is "
            "a number of objects here, so scale the weights up or lower k."
        )
    check_enough_rows(k, k + 1, round(total, 6))
    return enough
