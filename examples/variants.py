"""For each variant, data on which it succeeds and DBSCAN fails at every radius.

`python examples/variants.py docs/images` also draws the pictures of docs/variants.md.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score

import gdbscan as gd

rng = np.random.default_rng(0)
COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288"]


def blob(n, center, spread):
    return rng.normal(center, spread, (n, len(center)))


def disc(n, center, radius):
    z = radius * np.sqrt(rng.random(n)) * np.exp(2j * np.pi * rng.random(n))
    return center + np.column_stack([z.real, z.imag])


def line(n, start, end, spread=0.001):
    return np.linspace(start, end, n) + rng.normal(0, spread, (n, len(start)))


def scene(*clusters, noise=()):
    """The points, and the cluster that each was drawn from."""
    sizes = [*map(len, clusters), len(noise)]
    points = np.vstack([*clusters, np.reshape(noise, (-1, clusters[0].shape[1]))])
    return points, np.repeat([*range(len(clusters)), -1], sizes)


def snn():
    points, truth = scene(
        disc(200, (0.1, 0.56), 0.045), disc(200, (0.1, 0.44), 0.045), disc(200, (0.65, 0.5), 0.42)
    )
    return "SNN", points, truth, gd.snn(points, k=20, shared=8, min_samples=8)


def predecon():
    points, truth = scene(
        line(150, (0.05, 0.1), (0.95, 0.1)),
        line(150, (0.05, 0.9), (0.95, 0.9)),
        line(130, (0.5, 0.1), (0.5, 0.9)),
        noise=rng.random((60, 2)),
    )
    return "PreDeCon", points, truth, gd.predecon(points, 0.04, 6, delta=2e-4, kappa=100, max_dim=1)


def four_c():
    angles = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    ring = 0.5 + 0.42 * np.column_stack([np.cos(angles), np.sin(angles)])
    points, truth = scene(
        ring + rng.normal(0, 0.0007, ring.shape),
        line(70, (0.22, 0.42), (0.58, 0.78)),
        noise=np.vstack([disc(500, (0.57, 0.4), 0.17), rng.random((20, 2))]),
    )
    return "4C", points, truth, gd.four_c(points, 0.04, 4, delta=0.1, max_dim=1)


def copac():
    dashes = [line(30, (x, 0.1 + x / 2), (x + 0.14, 0.17 + x / 2), 3e-4) for x in (0, 0.3, 0.86)]
    points, truth = scene(
        np.vstack(dashes),
        line(200, (0.3, 1), (0.8, 0), 3e-4),
        line(200, (0, 0.7), (1, 0.85), 3e-4),
        noise=rng.random((40, 2)),
    )
    return "COPAC", points, truth, gd.copac(points, k=8, eps=0.008, min_samples=20, alpha=0.99)


def eric():
    plane = np.column_stack([rng.random((500, 2)), rng.normal(0.3, 1e-4, 500)])
    points, truth = scene(
        plane,
        line(500, (0.05, 0.2, 0.3), (0.95, 0.7, 0.3), 1e-4),
        line(300, (0.3, 0.8, 0), (0.4, 0.7, 1), 1e-4),
    )
    return "ERiC", points, truth, gd.eric(points, k=12, min_samples=30, tau=0.01, alpha=0.95)


def subclu():
    points, truth = scene(
        blob(100, (0.25, 0.3), 0.02), blob(100, (0.7, 0.75), 0.02), noise=rng.random((200, 2))
    )
    points = np.column_stack([points, rng.random((len(points), 8))])  # columns that mean nothing
    return "SUBCLU", points, truth, gd.subclu(points, 0.04, 20, max_dim=2)[0, 1]


def lsdbc():
    points, truth = scene(
        blob(200, (0.1, 0.56), 0.018), blob(200, (0.1, 0.44), 0.018), blob(200, (0.7, 0.5), 0.16)
    )
    return "LSDBC", points, truth, gd.lsdbc(points, k=40, alpha=3)


def agreement(truth, result):
    """The adjusted Rand index, where each noise point is a class of its own."""
    alone = -1 - np.arange(len(truth))
    return adjusted_rand_score(*(np.where(x < 0, alone, x) for x in (truth, result.labels)))


def draw(path, points, panels):
    import matplotlib.pyplot as plt

    solid = points.shape[1] == 3
    figure, axes = plt.subplots(
        1,
        2,
        figsize=(6.4, 3.5),
        layout="constrained",
        subplot_kw={"projection": "3d"} if solid else {},
    )
    for ax, (title, result) in zip(axes, panels.items(), strict=True):
        colors = [
            "#bbbbbb" if label < 0 else COLORS[label % len(COLORS)] for label in result.labels
        ]
        flat = {"depthshade": False} if solid else {}
        ax.scatter(*points.T[: 2 + solid], c=colors, s=7, linewidths=0, **flat)
        ax.set(title=title, xticks=[], yticks=[], **{"zticks": []} if solid else {"aspect": 1})
    figure.savefig(path)
    plt.close(figure)


print("Agreement with the planted clusters (adjusted Rand index)")
for make in snn, predecon, four_c, copac, eric, subclu, lsdbc:
    name, points, truth, result = make()
    tries = (gd.dbscan(points, eps, 8) for eps in np.geomspace(0.005, 1.2, 30))
    best = max(tries, key=lambda found: agreement(truth, found))
    ours, theirs = (agreement(truth, found) for found in (result, best))
    print(f"{name:>8} {ours:.2f}   DBSCAN at its best radius {theirs:.2f}")
    for folder in sys.argv[1:]:
        path = Path(folder, f"variants-{name.lower()}.png")
        draw(path, points, {"DBSCAN at its best radius": best, name: result})
