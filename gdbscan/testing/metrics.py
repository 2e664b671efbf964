"""Is this a distance, and are its claims and shortcuts right?"""

import functools
import math
from typing import Any

import numpy as np

from gdbscan.arrays import Floats, sample
from gdbscan.data import Data
from gdbscan.pairs import Pairs
from gdbscan.predicates.measures import MetricOption, bind_space
from gdbscan.protocols.spaces import Space
from gdbscan.runtime.run import Run
from gdbscan.spaces.claims import check_triangles
from gdbscan.spaces.function import FunctionSpace
from gdbscan.testing.faults import Show, all_pairs, as_failure, few_enough, no_pair, same_pairs

_CORNERS = 60  # every triangle with two corners among this many objects is tested


def check_metric(metric: MetricOption, objects: Any) -> None:
    """Test symmetry, zero distances, and any claim: triangle, lower bound, cutoff, twins."""
    data = Data(objects)
    few_enough(data)
    space, show, rows = bind_space(metric, data, Run()), data.show, np.arange(data.n)
    with as_failure():
        d = distance_matrix(space)
        own = space.call(rows, rows, math.inf) if isinstance(space, FunctionSpace) else d.diagonal()
        no_pair(
            np.diag(~(own <= 1e-6 * radii_for(d)[-1] + 1e-12)),
            lambda p, _: f"{show(p)} is {own[p]} from itself, not 0.",
        )
        no_pair(d < 0, lambda p, q: f"{show(p)} and {show(q)} are {d[p, q]} apart.")
        no_pair(
            _differs(d, d.T),
            lambda p, q: f"Not symmetric: {d[p, q]} from {show(p)} to {show(q)}, {d[q, p]} back.",
        )
        p, q = np.triu_indices(data.n, 1)
        space.confirm(Pairs(p, q, d[p, q]), math.inf)
        corners = sample(data.n, _CORNERS if space.triangle else 0)
        for i, a in enumerate(corners):
            for b in corners[:i]:
                check_triangles(show, a, b, rows, d[a], d[b])
        for eps in radii_for(d):
            _check_radius(space, d, eps, show)
        _check_subsets(space, d, show)


def distance_matrix(space: Space) -> Floats:
    return all_pairs(space.n, space.distances)


def radii_for(distances: Floats) -> list[float]:
    """Radii from tight to wide, each exactly some pair's distance."""
    apart = distances[np.triu_indices(len(distances), 1)]
    apart = np.append(apart[np.isfinite(apart)], 0)
    return sorted(set(np.quantile(apart, [0, 0.01, 0.05, 0.3], method="higher").tolist()))


def _check_radius(space: Space, d: Floats, eps: float, show: Show) -> None:
    cut = all_pairs(space.n, functools.partial(space.distances, cutoff=eps))
    no_pair(
        np.where(d <= eps, cut != d, cut <= eps),
        lambda p, q: (
            f"{show(p)} and {show(q)} are {d[p, q]} apart, but {cut[p, q]} with cutoff {eps}."
        ),
    )
    rows = np.arange(space.n)
    same_pairs(f"At radius {eps}, within", [space.within(rows, rows, eps)], d <= eps, show, d)


def _check_subsets(space: Space, d: Floats, show: Show) -> None:
    some = np.sort(sample(space.n, space.n // 2 + 1))
    no_pair(
        _differs(distance_matrix(space.take(some)), d[np.ix_(some, some)]),
        lambda p, q: f"In a subset, {show(some[p])} and {show(some[q])} change their distance.",
    )
    if (first := space.twins(np.arange(space.n))) is not None:
        no_pair(
            _differs(d, d[first]),
            lambda p, q: (
                f"{show(p)} and {show(first[p])} are no twins: {show(q)} tells them apart."
            ),
        )


def _differs(a: Floats, b: Floats) -> Any:
    return (a != b) & ~(np.isnan(a) & np.isnan(b))
