"""Pictures of how the clusters change with the radius.

They show the results of `suggest_eps`, `sweep`, `optics` and `hdbscan`. Each public function draws
on a matplotlib Axes, and the private ones after it compute its geometry.
"""

from typing import Any

import numpy as np

from gdbscan.arrays import Floats, Groups, Rows
from gdbscan.choosing.suggestion import Suggestion
from gdbscan.choosing.sweep import Sweep
from gdbscan.engine.gdbscan import NOISE
from gdbscan.hierarchy.condensed import ROOT, CondensedTree
from gdbscan.hierarchy.hdbscan import Hierarchy, Selection
from gdbscan.hierarchy.optics import Ordering, Valleys
from gdbscan.plot.canvas import Axes, axes, expect, legend_below, palette
from gdbscan.results.scores import read_labels

# The legend and colour of each score of a sweep.
_SCORES = {"ari": ("ARI", "C2"), "pair_f": ("pair F", "C8"), "dbcv": ("DBCV", "C4")}
_AXIS_QUANTILE = 0.98  # This scales an axis, since a few far outliers would flatten the rest.
_HEADROOM = 1.05  # An axis ends this far above its highest value.
# A picture has no pixels for more bars than this, or for more steps in a cluster's outline.
_MAX_BARS = 3000
_MAX_STEPS = 200
_MAX_VECTOR_BARS = 500  # More bars than this are drawn as pixels, to keep files small.
_MAX_OUTLINED = 200  # Among more clusters than this, white edges would hide the colours.


def k_distance(suggestion: Suggestion, ax: Axes | None = None) -> Axes:
    """Draw the k-distance curve, and mark the suggested radius.

    Parameters
    ----------
    suggestion : Suggestion
        The result of `gd.suggest_eps`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = gd.plot.k_distance(gd.suggest_eps([0, 1, 2, 3, 30], min_samples=2))
    """
    expect(suggestion, Suggestion, "gd.suggest_eps")
    ax = axes(ax)
    curve = suggestion.curve
    finite = curve[curve < np.inf]
    ax.plot(np.arange(1, len(finite) + 1) / len(curve), finite)
    ax.axhline(suggestion.eps, color="C3", linestyle=":")
    ax.plot(suggestion.share, suggestion.eps, "o", color="C3", label=f"eps: {suggestion.eps:.3g}")
    # The axis shows most of the curve, and reaches well above the suggestion if the curve does.
    top = min(finite[-1], max(5 * suggestion.eps, np.quantile(finite, _AXIS_QUANTILE)))
    if not top:
        top = finite[-1] or 1
    ax.set(xlim=(0, 1.01), ylim=(0, _HEADROOM * top), ylabel="eps (k-distance)")
    ax.set_xlabel("share of the objects that are cores")
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.legend(loc="upper left")
    return ax


def sweep(table: Sweep, ax: Axes | None = None) -> Axes:
    """Draw the noise, the largest cluster, any scores and the number of clusters, by radius.

    Parameters
    ----------
    table : Sweep
        The result of `gd.sweep`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the shares and scores. The number of clusters has a twin axis on the right.

    Examples
    --------
    >>> ax = gd.plot.sweep(gd.sweep([0, 1, 2, 10, 12, 14], [1, 2, 8], min_samples=2))
    """
    expect(table, Sweep, "gd.sweep")
    ax = axes(ax)
    eps = table[table.parameter]
    ax.plot(eps, table.noise / max(table.n, 1), ".-", color="0.55", label="noise")
    ax.plot(eps, table.largest, ".-", color="C1", label="largest cluster")
    scores = [name for name in _SCORES if name in table.columns]
    for name in scores:
        label, color = _SCORES[name]
        ax.plot(eps, table[name], ".-", color=color, label=label)
    ax.set_xlabel(table.parameter)
    ax.set_ylabel("share of the rows, or score" if scores else "share of the rows")
    ax.set_ylim(min(ax.get_ylim()[0], -0.02), 1.02)
    right = ax.twinx()
    right.plot(eps, table.n_clusters, ".--", color="C0", label="clusters")
    right.set_ylim(0, _HEADROOM * max(table.n_clusters.max(), 1))
    right.set_ylabel("clusters", color="C0")
    right.locator_params("y", integer=True)
    legend_below(ax, [*ax.lines, *right.lines], gap=3.5)
    return ax


def reachability(
    ordering: Ordering | Valleys,
    labels: Any = None,
    ax: Axes | None = None,
    *,
    eps: float | None = None,
) -> Axes:
    """Draw the reachability plot of OPTICS, whose valleys are the clusters.

    Parameters
    ----------
    ordering : Ordering or Valleys
        The result of `gd.optics`, or of its `xi()`.
    labels : Clustering, or an integer for each row, optional
        The clusters that colour the bars. By default, the given valleys, or else the cut at `eps`,
        or else `ordering.xi()`. Lines below the plot mark the nested clusters of `xi`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    eps : float, optional
        A radius to mark with a line.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = gd.plot.reachability(gd.optics([0, 1, 2, 50, 51, 52], min_samples=2), eps=5)
    """
    if isinstance(ordering, Valleys):
        if labels is None:
            labels = ordering
        ordering = ordering.ordering
    expect(ordering, Ordering, "gd.optics")
    if labels is None:
        labels = ordering.xi() if eps is None else ordering.cut(eps)
    ranges = labels.ranges if isinstance(labels, Valleys) else np.empty((0, 2), np.intp)
    n = len(ordering.order)
    labels = read_labels(labels, n)[ordering.order]
    ax = axes(ax)

    heights = ordering.reachability[ordering.order]
    top = _top_of_axis(heights, eps or 0)
    floor = -top / 80  # Bars start below 0, so that a cluster of equal objects shows too.
    _draw_bars(ax, np.minimum(heights, top), labels, floor)

    # The lines of the valleys take at most a quarter of the height of the bars.
    depths = _nesting_depths(ranges, n) + 1
    spacing = top * min(0.025, 0.25 / depths.max(initial=1))
    ax.hlines(floor - spacing * depths, ranges[:, 0], ranges[:, 1] + 1, "0.25", linewidth=1)
    if eps is not None:
        ax.axhline(eps, color="0.25", linestyle=":")
    ax.set(xlim=(0, max(n, 1)), ylim=(floor - spacing * (depths.max(initial=-1) + 1), top))
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= top])
    ax.set(xlabel="place in the order", ylabel="reachability")
    return ax


def _top_of_axis(heights: Floats, eps: float) -> float:
    """A positive height that shows eps, and all finite heights except for far outliers."""
    finite = np.append(heights[heights < np.inf], 0)
    top = finite.max()
    if typical := np.quantile(finite, _AXIS_QUANTILE):
        top = min(top, 2 * typical)
    return float(_HEADROOM * max(top, eps) or 1)


def _draw_bars(ax: Axes, heights: Floats, labels: Rows, floor: float) -> None:
    """A bar for each position. Where they are too many, one stands for a run, at its maximum."""
    from matplotlib.collections import PolyCollection

    n = len(heights)
    edges = np.linspace(0, n, min(n, _MAX_BARS) + 1).round().astype(np.intp)
    left, right = edges[:-1], edges[1:]
    upper = np.maximum.reduceat(heights, left)
    lower = np.full(len(left), floor)
    corners: Any = np.transpose([[left, left, right, right], [lower, upper, upper, lower]])
    colors = palette(labels)[labels[(left + right) // 2]]
    bars = PolyCollection(corners, color=colors, linewidth=0.3, rasterized=n > _MAX_VECTOR_BARS)
    ax.add_collection(bars)


def _nesting_depths(ranges: Rows, n: int) -> Rows:
    """How many layers of ranges lie inside each range of the n positions.

    A range is a first and a last position, and must be listed after those inside it.
    """
    layers = np.zeros(n, np.intp)
    depths = np.zeros(len(ranges), np.intp)
    for i, (first, last) in enumerate(ranges.tolist()):
        depths[i] = layers[first : last + 1].max()
        layers[first : last + 1] = depths[i] + 1
    return depths


def condensed_tree(selection: Selection | Hierarchy, ax: Axes | None = None) -> Axes:
    """Draw how the clusters of HDBSCAN lose rows and split as the radius shrinks.

    A cluster is as wide as it has rows. The selected ones have their label's colour.

    Parameters
    ----------
    selection : Selection or Hierarchy
        The result of `gd.hdbscan`, or its `hierarchy`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = gd.plot.condensed_tree(gd.hdbscan([0, 1, 2, 50, 51, 52], min_cluster_size=3))
    """
    if isinstance(selection, Hierarchy):
        selection = selection.select()
    expect(selection, Selection, "gd.hdbscan")
    ax = axes(ax)
    from matplotlib.collections import PolyCollection

    scores = selection.stabilities
    # A lambda is one over a radius. The axis shows radii, with a margin at both ends.
    lambdas = np.append(scores.exit, scores.birth)
    lambdas = lambdas[lambdas > 0] if lambdas.any() else np.ones(1)
    top = 1.3 / lambdas.min()
    bottom = 0.9 / lambdas.max()

    own_rows = Groups(scores.tree.last_cluster, len(scores.birth))  # They are in no child cluster.
    widths, centres = _layout(scores.tree, own_rows.sizes)
    outlines = []
    for cluster in range(len(own_rows)):
        # Each own row leaves at the lambda `exit`. At its `death` the cluster splits or vanishes.
        exits = np.sort(scores.exit[own_rows[cluster]])
        events = np.concatenate([[scores.birth[cluster]], exits, [scores.death[cluster]]])
        radii = 1 / np.maximum(events, 1 / top)
        outlines.append(_outline(radii, widths[cluster], centres[cluster]))
    colors = palette(selection.labels)[_inherited_labels(selection)]
    edge = 0.7 if len(outlines) < _MAX_OUTLINED else 0
    ax.add_collection(PolyCollection(outlines, facecolor=colors, edgecolor="white", linewidth=edge))

    ax.set(yscale="log", xlim=(0, max(widths[ROOT], 1)), ylim=(bottom, top), xlabel="rows")
    ax.set_ylabel("eps (mutual reachability)")
    if top < 1000 * bottom:  # Powers of ten alone would be too few ticks.
        ax.locator_params("y", subs=(1, 2, 5) if top > 5 * bottom else "all")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_formatter("")
    return ax


def _inherited_labels(selection: Selection) -> Rows:
    """For each cluster, the label of the selected one that it is or lies in, or NOISE."""
    parents = selection.stabilities.tree.parent
    labels = np.full(len(parents), NOISE)
    labels[selection.selected] = np.arange(selection.n_clusters)
    for cluster, parent in enumerate(parents.tolist()):  # Parents come first.
        labels[cluster] = max(labels[cluster], labels[parent])
    return labels


def _layout(tree: CondensedTree, n_own_rows: Rows) -> tuple[Rows, Floats]:
    """Each cluster's width and centre. Children stand side by side under their parent's middle."""
    widths = n_own_rows.copy()
    for cluster, parent in tree.bottom_up():
        widths[parent] += widths[cluster]
    centres = widths / 2
    # The left side of each cluster's next child. Half of a cluster's own rows lie on either side of
    # its children. Parents come first, so each cluster is shifted before its children are placed.
    next_child = n_own_rows / 2
    for cluster, parent in enumerate(tree.parent.tolist()):
        if cluster != ROOT:
            left = next_child[parent]
            centres[cluster] += left
            next_child[cluster] += left
            next_child[parent] += widths[cluster]
    return widths, centres


def _outline(radii: Floats, width: int, centre: float) -> Floats:
    """The polygon of a cluster that narrows by one row at each of these radii but the two ends."""
    steps = np.linspace(0, len(radii) - 1, min(len(radii), _MAX_STEPS)).round().astype(np.intp)
    # Each side is a staircase: radii a, b, c give y = a, b, b, c with the widths w, w, w-1, w-1.
    # The polygon runs down its left side and up its right.
    y = np.repeat(radii[steps], 2)[1:-1]
    half_width = np.repeat(width - steps[:-1], 2) / 2
    x = np.append(centre - half_width, centre + half_width[::-1])
    return np.column_stack([x, np.append(y, y[::-1])])
