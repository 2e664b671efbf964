"""Draws the pictures of plots.md and choosing.md: python docs/images/plots.py [FOLDER]"""

import csv
import sys
from pathlib import Path

import networkx as nx
import numpy as np
from matplotlib.figure import Figure

import gdbscan as gd

HERE = Path(__file__).resolve().parent
FOLDER = Path(sys.argv[1]) if sys.argv[1:] else HERE


def shapes():
    """A ring round a dot, a wave and two blobs, of different densities, in noise."""
    rng = np.random.default_rng(0)
    turn, along = rng.uniform(0, 2 * np.pi, 700), rng.uniform(0, 6, 600)
    parts = [
        np.c_[2 * np.cos(turn), 2 * np.sin(turn)] + rng.normal(0, 0.11, (700, 2)),
        rng.normal(0, 0.3, (250, 2)),
        np.c_[along - 2, 3.9 + 0.7 * np.sin(1.8 * along)] + rng.normal(0, 0.09, (600, 2)),
        rng.normal([3.9, 1.5], 0.22, (300, 2)),
        rng.normal([4.4, -1.3], 0.45, (350, 2)),
        rng.uniform([-3, -3], [6, 5.5], (200, 2)),
    ]
    return np.concatenate(parts), np.repeat([0, 1, 2, 3, 4, -1], list(map(len, parts)))


def draw(name, panels, width=5.2):
    """`panels` gives, by title, a function that draws on an Axes."""
    figure = Figure((width * len(panels), 3.5), dpi=90, layout="constrained")
    for ax, (title, panel) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        panel(ax).set_title(title)
    figure.savefig(FOLDER / f"{name}.png")


X, truth = shapes()
eps, tree = gd.suggest_eps(X, 10), gd.hdbscan(X, 60, 10)
table = gd.sweep(X, np.linspace(0.03, 0.75, 25), 10, truth=truth, dbcv=True)
novel = nx.les_miserables_graph()
places = nx.kamada_kawai_layout(novel, weight=None)
with open(HERE.parents[1] / "examples" / "companies.csv", encoding="utf-8") as file:
    names = [row["name"] for row in csv.DictReader(file)]
firms = gd.dbscan(names, 0.1, 2, metric="jaro_winkler", key=gd.text.clean)

draw(
    "choosing",
    {
        "suggest_eps": lambda ax: gd.plot.k_distance(eps, ax),
        "sweep": lambda ax: gd.plot.sweep(table, ax),
    },
)
draw(
    "hierarchies",
    {
        "HDBSCAN's clusters": lambda ax: gd.plot.points(X, tree, ax),
        "Its condensed tree": lambda ax: gd.plot.condensed_tree(tree, ax),
        "The order of OPTICS": lambda ax: gd.plot.reachability(gd.optics(X, 10), tree, ax),
    },
    width=4,
)
draw(
    "objects",
    {
        "SCAN on Les Misérables": lambda ax: gd.plot.graph(
            novel, gd.scan(novel, 0.6, 3), ax, pos=places
        ),
        "Spellings of firms": lambda ax: gd.plot.sizes(firms, ax),
    },
)
