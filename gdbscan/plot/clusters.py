"""Pictures of a clustering: its points, its graph, or its largest clusters by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Mask, Rows
from gdbscan.data import Data, is_frame, is_graph, is_sparse
from gdbscan.engine.gdbscan import NOISE
from gdbscan.plot.canvas import GREY, PLAIN, Axes, axes, caption, expect, legend_below, palette
from gdbscan.results.clustering import Clustering
from gdbscan.results.communities import Communities
from gdbscan.results.scores import read_labels

MAX_LAID_OUT = 2000
"""The most nodes for a layout by springs, whose time is quadratic."""

# With more nodes or hubs than these, their names would hide the picture.
_MAX_NAMED_NODES = 40
_MAX_NAMED_HUBS = 10
_MAX_VECTOR_POINTS = 5000  # More points than this are drawn as pixels, to keep files small.
_PCA_ROWS = 2000  # Principal components come from about this many rows.
_BORDER_OPACITY = 0.45
# The areas of markers, relative to that of a cluster's member.
_NOISE_AREA = 0.6
_HUB_AREA = 2.2


def points(data: Any, labels: Any, ax: Axes | None = None) -> Axes:
    """Draw rows of numbers, coloured by cluster. Noise is grey, and border objects are paler.

    Parameters
    ----------
    data : array, sequence or data frame
        Dense rows of numbers. One column is drawn against the row number, and more than two by
        their first two principal components.
    labels : Clustering, or an integer for each row
        The clusters. -1 is noise.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> xy = [[0, 0], [0, 1], [5, 5], [5, 6], [9, 0]]
    >>> ax = gd.plot.points(xy, gd.dbscan(xy, 1, 2))
    """
    data = Data(data)
    xy, names = _plane(data)
    is_core = labels.is_core if isinstance(labels, Clustering) else np.ones(data.n, bool)
    labels = read_labels(data.in_row_order("labels", labels), data.n)
    ax = axes(ax)
    is_noise = labels == NOISE
    colors = palette(labels)[labels]
    colors[~is_noise & ~is_core, 3] = _BORDER_OPACITY
    area = np.clip(20_000 / max(data.n, 1), 0.4, 30)  # More points get smaller markers.
    style: Any = {"linewidth": 0, "rasterized": data.n > _MAX_VECTOR_POINTS}
    for rows, own_area in (is_noise, _NOISE_AREA * area), (~is_noise, area):
        ax.scatter(xy[rows, 0], xy[rows, 1], own_area, colors[rows], **style)
    ax.set_xlabel(names[0], **PLAIN)
    ax.set_ylabel(names[1], **PLAIN)
    # Equal scales show distances truly, unless they would squeeze the points into a line.
    spans = np.ptp(xy, axis=0) if data.n else np.ones(2)
    if names[1] != "row" and 0 < spans.max() < 10 * spans.min():
        ax.set_aspect("equal", "datalim")
    return ax


def graph(
    graph: Any, labels: Any, ax: Axes | None = None, *, pos: Mapping[Any, Any] | None = None
) -> Axes:
    """Draw a graph with its nodes coloured by cluster. Noise is grey, and `scan`'s hubs are stars.

    Parameters
    ----------
    graph : networkx.Graph, igraph.Graph, sparse matrix, or a frame or list of edges
        The graph whose nodes were clustered.
    labels : Clustering, or an integer for each node
        The clusters. -1 is noise.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    pos : mapping, optional
        Each node's position, as a NetworkX layout gives it. The default is a layout by springs,
        which takes quadratic time and at most 2,000 nodes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> barbell = nx.barbell_graph(4, 1)
    >>> ax = gd.plot.graph(barbell, gd.scan(barbell, 0.7))
    """
    graph = _as_networkx(graph)
    row_of = {node: row for row, node in enumerate(graph)}
    if isinstance(labels, Communities):  # `scan` tells hubs, between clusters, from outliers.
        is_hub, noise_name = labels.hubs, "outlier"
    else:
        is_hub, noise_name = np.zeros(len(row_of), bool), "noise"
    labels = read_labels(Data(graph).in_row_order("labels", labels), len(row_of))
    ends = np.array([(row_of[u], row_of[v]) for u, v in graph.edges()], np.intp).reshape(-1, 2)
    # An edge inside a cluster has its label, and any other is grey like noise.
    edge_labels = np.where(labels[ends[:, 0]] == labels[ends[:, 1]], labels[ends[:, 0]], NOISE)
    if pos is None:
        xy = _spring_layout(len(row_of), ends, edge_labels != NOISE)
    else:
        xy = np.reshape([pos[node] for node in row_of], (-1, 2))

    ax = axes(ax)
    colors = palette(labels)
    _draw_edges(ax, xy[ends], edge_labels, colors)
    _draw_nodes(ax, xy, labels, colors, is_hub, noise_name)
    is_named = _named_nodes(xy, is_hub)
    offset: Any = {"xytext": (5, 4), "textcoords": "offset points", "fontsize": "small"}
    for node, row in row_of.items():
        if is_named[row]:
            ax.annotate(caption(node, 20), xy[row], **offset, **PLAIN)
    ax.set_axis_off()
    return ax


def sizes(result: Clustering, ax: Axes | None = None, *, top: int = 15, names: Any = None) -> Axes:
    """Draw the largest clusters as bars, each named by its representative.

    Parameters
    ----------
    result : Clustering
        The clusters, of any kind of object.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.
    top : int, default 15
        How many clusters to show.
    names : callable, column, or a name for each row, optional
        What to show of a representative, in place of the object itself.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> ax = gd.plot.sizes(gd.dbscan(["ann", "ann", "anna", "bob", "bob"], 1, 2))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['ann', 'bob']
    """
    expect(result, Clustering, "gd.dbscan or the like")
    checks.whole("top", top)
    ax = axes(ax)
    largest = np.argsort(-result.sizes, kind="stable")[: int(top)]
    objects = result.canonical() if names is None else result._data.column("names", names).objects
    captions = [caption(objects[row]) for row in result.representatives()[largest].tolist()]
    positions = np.arange(len(largest))
    bars = ax.barh(positions, result.sizes[largest], color=palette(result.labels)[largest])
    ax.bar_label(bars, fmt="{:,.0f}", padding=2)
    ax.set_yticks(positions, captions, **PLAIN)
    # The y-axis runs downwards, so that the largest cluster is on top.
    ax.set(xlabel="rows", ylim=(max(len(positions), 1) - 0.4, -0.6), xmargin=0.12)
    ax.locator_params("x", integer=True)
    return ax


def _plane(data: Data) -> tuple[Floats, list[str]]:
    """Two coordinates for each row, and their names."""
    try:
        values: Any = data.matrix()
        if values is None:
            values = data.unwrapped().values
        if is_frame(values):  # It holds numbers of Python's own, such as decimals.
            values = [list(record.values()) for record in data.objects]
        cells = np.array(values, float)
        cells = cells.reshape(data.n, -1 if data.n else 2)
    except (TypeError, ValueError):
        raise TypeError(
            "points takes dense rows of numbers. Pick such columns, or draw plot.sizes(result)."
        ) from None
    names = [caption(name) for name in data.names or ()]
    names = names if len(names) == cells.shape[1] else ["", ""]
    if cells.shape[1] == 1:
        return np.column_stack([cells, np.arange(data.n)]), [names[0], "row"]
    if cells.shape[1] == 2:
        return cells, names
    cells -= cells.mean(axis=0)
    sample = cells[:: data.n // _PCA_ROWS + 1]
    directions = np.linalg.svd(sample, full_matrices=False)[2]
    second = 1 if len(directions) > 1 else 0  # A single row has only one direction.
    return cells @ directions[[0, second]].T, ["component 1", "component 2"]


def _as_networkx(graph: Any) -> Any:
    import networkx

    if is_sparse(graph):
        return networkx.from_scipy_sparse_array(graph)
    return graph if is_graph(graph) else Data(graph, expects_graph=True).graph.to_networkx()


def _draw_nodes(
    ax: Axes, xy: Floats, labels: Rows, colors: Floats, is_hub: Mask, noise_name: str
) -> None:
    """Draw noise, hubs and the members of clusters, with a legend for the first two."""
    area = np.clip(6000 / (len(xy) + 1), 2, 90)  # More nodes get smaller markers.
    is_member = labels != NOISE

    def draw(rows: Mask, scale: float, marker: str, color: Any, name: str | None) -> None:
        if rows.any():
            style: Any = {"marker": marker, "label": name, "linewidth": 0, "zorder": 2}
            ax.scatter(xy[rows, 0], xy[rows, 1], scale * area, color, **style)

    draw(~is_member & ~is_hub, _NOISE_AREA, "o", [GREY], noise_name)
    draw(is_hub, _HUB_AREA, "*", "black", "hub")
    draw(is_member, 1, "o", colors[labels[is_member]], None)
    if not is_member.all():
        legend_below(ax, ax.get_legend_handles_labels()[0], gap=0, scale=max(1, np.sqrt(40 / area)))


def _draw_edges(ax: Axes, segments: Floats, labels: Rows, colors: Floats) -> None:
    """Draw the edges, fainter the more there are. Those inside a cluster lie on top."""
    from matplotlib.collections import LineCollection

    opacity = np.clip(15 / np.sqrt(len(segments) + 1), 0.08, 0.6)
    order = np.argsort(labels != NOISE)
    lines = LineCollection(
        list(segments[order]), color=colors[labels[order]], alpha=opacity, linewidth=0.6
    )
    ax.add_collection(lines)


def _named_nodes(xy: Floats, is_hub: Mask) -> Mask:
    """Which nodes to name: all if they are few, or else a few hubs whose names do not overlap."""
    if len(xy) <= _MAX_NAMED_NODES:
        return np.ones(len(xy), bool)
    is_named = np.zeros(len(xy), bool)
    if is_hub.sum() <= _MAX_NAMED_HUBS:
        name_size = np.ptp(xy, axis=0) * [0.2, 0.06]  # A name's share of the width and height.
        for row in np.flatnonzero(is_hub):
            collides = (abs(xy[is_named] - xy[row]) < name_size).all(axis=1)
            is_named[row] = not collides.any()
    return is_named


def _spring_layout(n: int, ends: Rows, is_inside: Mask) -> Floats:
    """A position for each node. Edges inside a cluster pull harder, so that it shows as one."""
    import networkx

    if n > MAX_LAID_OUT:
        raise ValueError(
            f"{n:,} nodes are past the limit of {MAX_LAID_OUT:,} for a layout by springs. "
            "Pass pos=, or draw plot.sizes(result)."
        )
    springs = networkx.empty_graph(n)
    pulls = np.where(is_inside, 0.5, 0.25)
    springs.add_weighted_edges_from(zip(*ends.T.tolist(), pulls, strict=True))
    return np.reshape(list(networkx.spring_layout(springs, seed=0).values()), (-1, 2))
