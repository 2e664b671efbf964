"""Choosing a radius: twenty radii against one run at the largest."""

from functools import partial

import numpy as np
from harness import Claim, seconds
from inputs import column, some

import gdbscan as gd

NAMES = {"metric": "normalized_levenshtein"}


def places():
    return some(column("names_places_europe.csv.gz", "name"), 40_000), 0.3, NAMES


def titles():
    return column("titles_dblp_acm.csv.gz", "title"), 0.5, NAMES


def table(name, fields):
    return np.array([column(name, field) for field in fields], float).T.copy()


def worms():
    return table("points2d_worms_2.csv.gz", "xy"), 20, {}


def blobs():
    rng = np.random.default_rng(0)
    return rng.normal(size=(30_000, 32)) + 3 * rng.normal(size=(20, 32)).repeat(1500, 0), 5.5, {}


CORES = {
    "count": lambda n: gd.MinPoints(5),
    "weight": lambda n: gd.MinWeight(15, np.random.default_rng(0).integers(1, 6, n)),
    "non-monotone Core": lambda n: gd.Core(lambda p, near: 3 <= len(near) <= 30),
}


def twenty_radii(make, kind):
    data, largest, space = make()
    core, radii = CORES[kind](len(data)), np.linspace(largest / 20, largest, 20)
    ours = partial(gd.sweep, data, radii, core=core, **space)

    def one(eps):
        return gd.cluster(data, gd.Ball(eps, **space), core)

    def judge(rows):
        right = all(
            (row.n_clusters, row.noise, row.largest)
            == (r.n_clusters, (r.labels < 0).sum(), r.sizes.max(initial=0) / len(data))
            for row in (rows[9], rows[19])
            for r in [one(row.eps)]
        )
        times = [(seconds(ours), seconds(partial(one, largest))) for _ in range(2)]
        ratio = np.divide(*np.min(times, axis=0))
        return f"{ratio:.1f} runs", "3 runs", ratio <= 3, right

    return Claim(ours, judge)


ROWS = {
    **{
        f"Sweep: 20 radii, {name}, {kind}": partial(twenty_radii, make, kind)
        for name, make in {
            "40k place names": places,
            "4,910 titles": titles,
            "30k points in 32-D": blobs,
            "106k points in 2-D": worms,
        }.items()
        for kind in CORES
    },
}
