"""Each picture is drawn in full, and holds the result's own numbers."""

import io
import runpy
import sys
from pathlib import Path

import matplotlib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import gdbscan as gd
from gdbscan import plot
from gdbscan.plot.canvas import GREY

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)
POINTS = np.concatenate([rng.normal(0, 1, (60, 2)), rng.normal(12, 1, (40, 2)), [[40, 40]]])
TEX = r"$\nosuchcommand{$"


@pytest.fixture
def ax():
    figure = Figure(layout="constrained")
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_k_distance(ax):
    eps = gd.suggest_eps(POINTS)
    assert plot.k_distance(eps, ax) is ax
    assert ax.lines[0].get_ydata().tolist() == eps.curve.tolist()
    assert ax.lines[-1].get_xydata().tolist() == [[eps.share, eps]]


def test_sweep(ax):
    table = gd.sweep(POINTS, [0.3, 1, 20], truth=POINTS[:, 0] > 6, dbcv=True)
    assert plot.sweep(table, ax=ax) is ax
    lines = {line.get_label(): line.get_ydata() for a in ax.figure.axes for line in a.lines}
    assert np.array_equal(lines["noise"], table.noise / 101)
    assert np.array_equal(lines["clusters"], table.n_clusters)
    assert np.array_equal(lines["ARI"], table.ari) and len(lines) == 6


def test_reachability_of_a_cut(ax):
    ordering = gd.optics(POINTS)
    bars = plot.reachability(ordering, ax=ax, eps=2).collections[0]
    heights = np.minimum(ordering.reachability[ordering.order], ax.get_ylim()[1])
    assert [path.vertices[1, 1] for path in bars.get_paths()] == heights.tolist()
    colors = list(map(tuple, bars.get_facecolor()))
    assert list(map(colors.index, colors)) == [0] * 60 + [60] * 40 + [100] and colors[-1] == GREY


def test_reachability_marks_each_valley(ax):
    valleys = gd.optics(POINTS).xi()
    spans = plot.reachability(valleys, ax=ax).collections[1].get_segments()
    assert [[a[0], b[0] - 1] for a, b in spans] == valleys.ranges.tolist() != []


def test_condensed_tree(ax):
    result = gd.hdbscan(POINTS, 30, 5)
    shapes = plot.condensed_tree(result, ax).collections[0]
    root, *children = (path.get_extents() for path in shapes.get_paths())
    assert (root.x0, root.x1) == (0, 101) and sorted(box.width for box in children) == [40, 60]
    assert children[0].x1 == children[1].x0
    assert root.y0 == pytest.approx(children[0].y1) == 1 / result.condensed_tree().nodes[1]["birth"]
    assert [tuple(color) == GREY for color in shapes.get_facecolor()] == [True, False, False]


def test_points(ax):
    result = gd.dbscan(POINTS, 0.8)
    noise, members = plot.points(pd.DataFrame(POINTS, columns=["x", TEX]), result, ax).collections
    assert np.array_equal(noise.get_offsets(), POINTS[result.labels < 0])
    assert np.array_equal(members.get_facecolor()[:, 3] == 1, result.is_core[result.labels >= 0])
    assert len(np.unique(members.get_facecolor()[:, :3], axis=0)) == result.n_clusters
    assert ax.get_ylabel() == TEX


def test_wide_rows_are_shown_in_their_own_plane(ax):
    wide = POINTS @ np.linalg.qr(rng.normal(size=(7, 2)))[0].T
    shown = np.asarray(plot.points(wide, [0] * 101, ax).collections[1].get_offsets())
    apart = [np.linalg.norm(some - some[0], axis=1) for some in (shown, POINTS)]
    assert np.allclose(*apart)


def test_graph_shows_hubs_and_outliers(ax):
    graph = nx.relabel_nodes(nx.barbell_graph(6, 1), {6: TEX})
    graph.add_edge(0, "leaf")
    pos = nx.circular_layout(graph)
    plot.graph(graph, gd.scan(graph, 0.7), ax, pos=pos)
    drawn = {marks.get_label(): marks.get_offsets().tolist() for marks in ax.collections}
    assert drawn["hub"] == [list(pos[TEX])] and drawn["outlier"] == [list(pos["leaf"])]
    assert len(ax.collections[0].get_segments()) == graph.number_of_edges()
    assert TEX in [text.get_text() for text in ax.texts]


def test_sizes_keep_text_as_text(ax):
    plot.sizes(gd.dbscan(["a\x1b\nb"] * 2 + [TEX] * 3 + ["z"], 0, 2), ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == [TEX, r"a\x1b\nb"]
    assert [bar.get_width() for bar in ax.patches] == [3, 2]


@pytest.mark.parametrize("data", [np.empty((0, 2)), np.ones((1, 3)), np.ones((9, 2)), np.arange(3)])
def test_degenerate_results(data):
    axes = iter((figure := Figure()).subplots(6))
    result, graph = gd.dbscan(data, 0.5), nx.empty_graph(len(data))
    plot.points(data, result, next(axes))
    plot.sizes(result, next(axes))
    plot.graph(graph, result, next(axes))
    plot.sweep(gd.sweep(data, [1]), next(axes))
    plot.reachability(gd.optics(data), ax=next(axes))
    plot.condensed_tree(gd.hdbscan(data), next(axes))
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert all(np.isfinite(ax.axis()).all() for ax in figure.axes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.k_distance(0.5), "suggest_eps"),
        (lambda: plot.condensed_tree(gd.dbscan(POINTS, 1)), "hdbscan"),
        (lambda: plot.points(["a", "b"], [0, 0]), "sizes"),
        (lambda: plot.points(POINTS, [0]), "1 labels for 101"),
        (lambda: plot.graph(nx.empty_graph(2001), [0] * 2001), "pos="),
    ],
)
def test_errors(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_new_axes_is_pyplots():
    matplotlib.use("agg")
    from matplotlib import pyplot

    assert plot.k_distance(gd.suggest_eps(POINTS)) is pyplot.gca()
    pyplot.close()


def test_without_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"gdbscan\[plot\]"):
        plot.k_distance(gd.suggest_eps(POINTS))


def test_the_script_draws_the_pictures_of_the_docs(tmp_path, monkeypatch):
    images = Path(__file__).resolve().parents[2] / "docs" / "images"
    monkeypatch.setattr(sys, "argv", ["plots.py", str(tmp_path)])
    runpy.run_path(str(images / "plots.py"))
    assert [(images / path.name).exists() for path in tmp_path.iterdir()] == [True] * 3
