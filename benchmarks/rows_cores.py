"""Richer core predicates on dense points, against the time of plain `MinPoints`.

All thresholds are set so that the cores must equal those of `MinPoints`.
"""

from functools import partial

import numba
import numpy as np
from harness import Race

import gdbscan as gd

N = 200_000
EPS = 0.3
LEAST = 10


@numba.njit
def has_enough(point, neighbors):
    return len(neighbors) >= LEAST


def race(core: gd.CorePredicate, times_as_long: float) -> Race:
    rng = np.random.default_rng(0)
    centers = rng.uniform(-10, 10, (10, 2))
    points = centers[rng.integers(10, size=N)] + rng.normal(size=(N, 2))
    return Race(
        lambda: gd.cluster(points, gd.Ball(EPS), core).labels,
        lambda: gd.cluster(points, gd.Ball(EPS), gd.MinPoints(LEAST)).labels,
        np.array_equal,
        round(1 / times_as_long, 2),
    )


# Nine neighbours add up to at most 9, and ten to at least 10 exp(-1 / 18), which is 9.46.
CORES = {
    "MinPoints & MinWeight": (
        gd.MinPoints(LEAST) & gd.MinWeight(LEAST, np.linspace(1, 2, N)),
        3,
    ),
    "MinDistinct": (gd.MinDistinct(LEAST, np.arange(N)), 3),
    "MinDensity": (gd.MinDensity(9.4, 3 * EPS), 3),
    "A compiled monotone Core": (gd.Core(has_enough, monotone=True), 20),
}
ROWS = {
    f"{name}, 200k dense points, against MinPoints": partial(race, *arguments)
    for name, arguments in CORES.items()
}
