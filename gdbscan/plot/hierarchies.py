"""Pictures of OPTICS and HDBSCAN."""

from typing import Any

import numpy as np

from gdbscan.arrays import Groups, Rows
from gdbscan.choosing.labels import read_labels
from gdbscan.hierarchy.hdbscan import Hierarchy, Selection
from gdbscan.hierarchy.optics import Ordering, Valleys
from gdbscan.plot.canvas import GREY, Axes, axes, expect, palette

_BARS, _STEPS = 3000, 200  # more than a picture has pixels for


def reachability(
    ordering: Ordering | Valleys,
    labels: Any = None,
    ax: Axes | None = None,
    *,
    eps: float | None = None,
) -> Axes:
    """The reachability plot of `optics` or of its `xi()`, whose valleys are the clusters.

    It is coloured by `labels` (a `Clustering`, or integers), or else by the cut at `eps`, or else
    by xi. Lines below it mark xi's nested clusters.
    """
    if isinstance(ordering, Valleys):
        ordering, labels = ordering.ordering, ordering if labels is None else labels
    expect(ordering, Ordering, "gd.optics")
    if labels is None:
        labels = ordering.xi() if eps is None else ordering.cut(eps)
    ranges = labels.ranges if isinstance(labels, Valleys) else np.empty((0, 2), np.intp)
    n = len(ordering.order)
    labels = read_labels(labels, n)[ordering.order]
    ax, heights = axes(ax), ordering.reachability[ordering.order]
    from matplotlib.collections import PolyCollection

    finite = np.append(heights[heights < np.inf], 0)
    top = min(finite.max(), 2 * np.quantile(finite, 0.98) or np.inf)
    top = 1.05 * max(top, eps or 0) or 1
    sides = np.linspace(0, n, min(n, _BARS) + 1).round().astype(np.intp)
    left, right = sides[:-1], sides[1:]
    tall = np.minimum(np.maximum.reduceat(heights, left), top)
    floor = np.full(len(left), -top / 80)  # so that a cluster of equal objects shows too
    bars: Any = np.transpose([[left, left, right, right], [floor, tall, tall, floor]])
    colors = palette(labels)[labels[(left + right) // 2]]
    ax.add_collection(PolyCollection(bars, color=colors, linewidth=0.3, rasterized=n > 500))
    depths = _depths(ranges, n) + 1
    spacing = top * min(0.025, 0.25 / depths.max(initial=1))
    ax.hlines(-top / 80 - spacing * depths, ranges[:, 0], ranges[:, 1] + 1, "0.25", linewidth=1)
    if eps is not None:
        ax.axhline(eps, color="0.25", linestyle=":")
    ax.set(xlim=(0, max(n, 1)), ylim=(-top / 80 - spacing * (depths.max(initial=-1) + 1), top))
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= top])
    ax.set(xlabel="place in the order", ylabel="reachability")
    return ax


def condensed_tree(selection: Selection | Hierarchy, ax: Axes | None = None) -> Axes:
    """How the clusters of `hdbscan` lose rows and split as the radius shrinks.

    A cluster is as wide as it has rows. The selected ones have their label's colour.
    """
    selection = selection.select() if isinstance(selection, Hierarchy) else selection
    expect(selection, Selection, "gd.hdbscan")
    ax, levels = axes(ax), selection.levels
    from matplotlib.collections import PolyCollection

    parent = levels.tree.parent.tolist()
    own = Groups(levels.tree.home, len(parent))
    size, below, label = own.sizes.copy(), np.zeros(len(parent)), np.full(len(parent), -1)
    label[selection.selected] = np.arange(selection.n_clusters)
    for cluster in range(len(parent) - 1, 0, -1):
        size[parent[cluster]] += size[cluster]
        below[parent[cluster]] += size[cluster]
    lambdas = np.append(levels.exit, levels.birth)
    lambdas = lambdas[lambdas > 0] if lambdas.any() else np.ones(1)
    top, bottom = 1.3 / lambdas.min(), 0.9 / lambdas.max()

    shapes, middle, free = [], size / 2, (size - below) / 2  # `free` is where the next child goes
    for cluster, above in enumerate(parent):
        if cluster:
            middle[cluster] += free[above]
            free[cluster] += free[above]
            free[above] += size[cluster]
            label[cluster] = max(label[cluster], label[above])
        exits = np.concatenate([[levels.birth[cluster]], np.sort(levels.exit[own[cluster]])])
        exits = np.append(exits, levels.death[cluster])
        gone = np.linspace(0, len(exits) - 1, min(len(exits), _STEPS)).round().astype(np.intp)
        y = np.repeat(1 / np.maximum(exits[gone], 1 / top), 2)[1:-1]
        half = np.repeat(size[cluster] - gone[:-1], 2) / 2
        outline = np.append(middle[cluster] - half, middle[cluster] + half[::-1]), [*y, *y[::-1]]
        shapes.append(np.transpose(outline))
    colors = np.where(label[:, None] >= 0, palette(selection.labels)[label], GREY)
    edge = 0.7 if len(shapes) < 200 else 0
    ax.add_collection(PolyCollection(shapes, facecolor=colors, edgecolor="white", linewidth=edge))
    ax.set(yscale="log", xlim=(0, max(size[0], 1)), ylim=(bottom, top), xlabel="rows")
    ax.set_ylabel("eps (mutual reachability)")
    if top < 1000 * bottom:
        ax.locator_params("y", subs=(1, 2, 5) if top > 5 * bottom else "all")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter("")
    return ax


def _depths(ranges: Rows, n: int) -> Rows:
    """How many layers of ranges lie inside each. Inner ones come first."""
    layers, depths = np.zeros(n, np.intp), np.zeros(len(ranges), np.intp)
    for i, (start, end) in enumerate(ranges.tolist()):
        depths[i] = layers[start : end + 1].max()
        layers[start : end + 1] = depths[i] + 1
    return depths
