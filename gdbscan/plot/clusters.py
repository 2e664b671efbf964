"""Pictures of a clustering: its points, its graph, or its largest clusters by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Mask
from gdbscan.choosing.labels import read_labels
from gdbscan.data import Data, is_frame, is_graph, is_sparse
from gdbscan.plot.canvas import GREY, PLAIN, Axes, axes, caption, expect, legend_below, palette
from gdbscan.results.clustering import Clustering

MAX_LAID_OUT = 2000
_NAMED = 40  # nodes


def points(data: Any, labels: Any, ax: Axes | None = None) -> Axes:
    """Rows of numbers, coloured by `labels` (a `Clustering`, or integers). Noise is grey.

    Border objects are paler. More than two columns are shown by their two principal components.
    """
    data = Data(data)
    xy, names = _plane(data)
    is_core = labels.is_core if isinstance(labels, Clustering) else True
    labels = read_labels(data.in_row_order("labels", labels), data.n)
    ax, colors = axes(ax), palette(labels)[labels]
    colors[(labels >= 0) & ~np.asarray(is_core), 3] = 0.45
    area = np.clip(20_000 / max(data.n, 1), 0.4, 30)
    for rows, share in (labels < 0, 0.6), (labels >= 0, 1):
        style: Any = {"linewidth": 0, "rasterized": data.n > 5000}
        ax.scatter(xy[rows, 0], xy[rows, 1], share * area, colors[rows], **style)
    ax.set_xlabel(names[0], **PLAIN)
    ax.set_ylabel(names[1], **PLAIN)
    spans = np.ptp(xy, axis=0) if data.n else np.ones(2)
    if names[1] != "row" and 0 < spans.max() < 10 * spans.min():
        ax.set_aspect("equal", "datalim")
    return ax


def graph(
    graph: Any, labels: Any, ax: Axes | None = None, *, pos: Mapping[Any, Any] | None = None
) -> Axes:
    """A graph's nodes, coloured by `labels`. The hubs of `scan` are stars, and noise is grey.

    `pos` gives each node's place, as a NetworkX layout does. The default is one by springs.
    """
    import networkx

    graph = networkx.from_scipy_sparse_array(graph) if is_sparse(graph) else graph
    if not is_graph(graph):
        raise TypeError(f"Expected a NetworkX graph or a sparse matrix, not {checks.brief(graph)}.")
    nodes = {node: row for row, node in enumerate(graph)}
    hubs = getattr(labels, "hubs", np.zeros(len(nodes), bool))
    lone = "outlier" if hasattr(labels, "hubs") else "noise"
    labels = read_labels(Data(graph).in_row_order("labels", labels), len(nodes))
    ends = np.array([(nodes[u], nodes[v]) for u, v in graph.edges()], np.intp).reshape(-1, 2)
    shared = np.where(labels[ends[:, 0]] == labels[ends[:, 1]], labels[ends[:, 0]], -1)
    places = _springs(len(nodes), ends, shared >= 0) if pos is None else [pos[n] for n in nodes]
    ax, xy, colors = axes(ax), np.reshape(places, (-1, 2)), palette(labels)
    from matplotlib.collections import LineCollection

    faint = np.clip(15 / np.sqrt(len(ends) + 1), 0.08, 0.6)
    order = np.argsort(shared >= 0)
    lines = LineCollection(
        list(xy[ends[order]]), color=colors[shared[order]], alpha=faint, linewidth=0.6
    )
    ax.add_collection(lines)
    area, members, others = np.clip(6000 / (len(xy) + 1), 2, 90), labels >= 0, (labels < 0) & ~hubs
    kinds: Any = [
        (others, 0.6, "o", [GREY], lone),
        (hubs, 2.2, "*", "black", "hub"),
        (members, 1, "o", colors[labels[members]], None),
    ]
    for rows, share, marker, color, name in kinds:
        if rows.any():
            style: Any = {"marker": marker, "label": name, "linewidth": 0, "zorder": 2}
            ax.scatter(xy[rows, 0], xy[rows, 1], share * area, color, **style)
    named = np.ones(len(xy), bool) if len(xy) <= _NAMED else _uncrowded(xy, hubs)
    for node, row in nodes.items():
        if named[row]:
            offset: Any = {"xytext": (5, 4), "textcoords": "offset points", "fontsize": "small"}
            ax.annotate(caption(node, 20), xy[row], **offset, **PLAIN)
    if not members.all():
        legend_below(ax, ax.get_legend_handles_labels()[0], 0, max(1, np.sqrt(40 / area)))
    ax.set_axis_off()
    return ax


def sizes(result: Clustering, ax: Axes | None = None, *, top: int = 15, names: Any = None) -> Axes:
    """The largest clusters as bars, each named by its representative, or by that row of `names`."""
    expect(result, Clustering, "gd.dbscan or the like")
    checks.whole("top", top)
    ax, largest = axes(ax), np.argsort(-result.sizes, kind="stable")[: int(top)]
    objects = result.canonical() if names is None else result._data.column("names", names).objects
    shown = [caption(objects[row]) for row in result.representatives()[largest].tolist()]
    places = np.arange(len(largest))
    bars = ax.barh(places, result.sizes[largest], color=palette(result.labels)[largest])
    ax.bar_label(bars, fmt="{:,.0f}", padding=2)
    ax.set_yticks(places, shown, **PLAIN)
    ax.set(xlabel="rows", ylim=(max(len(places), 1) - 0.4, -0.6), xmargin=0.12)
    ax.locator_params("x", integer=True)
    return ax


def _plane(data: Data) -> tuple[Floats, list[str]]:
    """Two coordinates for each row, and their names."""
    try:
        values = data.unwrapped().values if (matrix := data.matrix()) is None else matrix
        if is_frame(values):  # with numbers of Python's own, such as decimals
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
    directions = np.linalg.svd(cells[:: data.n // 2000 + 1], full_matrices=False)[2]
    return cells @ directions[[0, 1 % len(directions)]].T, ["component 1", "component 2"]


def _uncrowded(xy: Floats, hubs: Mask) -> Mask:
    """The hubs whose names have room, if they are few."""
    named, room = np.zeros(len(xy), bool), np.ptp(xy, axis=0) * [0.2, 0.06]
    for row in np.flatnonzero(hubs & (hubs.sum() <= _NAMED // 4)):
        named[row] = not (abs(xy[named] - xy[row]) < room).all(axis=1).any()
    return named


def _springs(n: int, ends: Any, inside: Any) -> Floats:
    """Edges inside a cluster pull harder, so that it shows as one."""
    import networkx

    if n > MAX_LAID_OUT:
        raise ValueError(
            f"{n:,} nodes are past the limit of {MAX_LAID_OUT:,} for a layout by springs. "
            "Pass pos=, or draw plot.sizes(result)."
        )
    pulls = networkx.empty_graph(n)
    pulls.add_weighted_edges_from(zip(*ends.T.tolist(), np.where(inside, 0.5, 0.25), strict=True))
    return np.array(list(networkx.spring_layout(pulls, seed=0).values()))
