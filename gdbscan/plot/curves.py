"""Pictures for choosing a radius."""

import numpy as np

from gdbscan.choosing.knee import Suggestion
from gdbscan.choosing.table import Sweep
from gdbscan.plot.canvas import Axes, axes, expect, legend_below

_SCORES = {"ari": ("ARI", "C2"), "pair_f": ("pair F", "C8"), "dbcv": ("DBCV", "C4")}


def k_distance(suggestion: Suggestion, ax: Axes | None = None) -> Axes:
    """The k-distance curve of `suggest_eps`, and its knee."""
    expect(suggestion, Suggestion, "gd.suggest_eps")
    ax, curve = axes(ax), suggestion.curve
    finite = curve[curve < np.inf]
    ax.plot(np.arange(1, len(finite) + 1) / len(curve), finite)
    ax.axhline(suggestion.eps, color="C3", linestyle=":")
    ax.plot(suggestion.share, suggestion.eps, "o", color="C3", label=f"knee: {suggestion.eps:.3g}")
    # A few far outliers would flatten the rest.
    top = min(finite[-1], max(5 * suggestion.eps, np.quantile(finite, 0.98))) or finite[-1] or 1
    ax.set(xlim=(0, 1.01), ylim=(0, 1.05 * top), ylabel="eps (k-distance)")
    ax.set_xlabel("share of the objects that are cores")
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.legend(loc="upper left")
    return ax


def sweep(table: Sweep, ax: Axes | None = None) -> Axes:
    """By radius: noise, the largest cluster and any scores; on the right, the clusters."""
    expect(table, Sweep, "gd.sweep")
    ax, eps = axes(ax), table.eps
    ax.plot(eps, table.noise / max(table.n, 1), ".-", color="0.55", label="noise")
    ax.plot(eps, table.largest, ".-", color="C1", label="largest cluster")
    for name, (label, color) in _SCORES.items():
        if name in table.columns:
            ax.plot(eps, table[name], ".-", color=color, label=label)
    scored = len(ax.lines) > 2
    ax.set(xlabel="eps", ylabel="share of the rows" + ", or score" * scored)
    ax.set_ylim(min(ax.get_ylim()[0], -0.02), 1.02)
    right = ax.twinx()
    right.plot(eps, table.n_clusters, ".--", color="C0", label="clusters")
    right.set_ylim(0, 1.05 * max(table.n_clusters.max(), 1))
    right.set_ylabel("clusters", color="C0")
    right.locator_params("y", integer=True)
    legend_below(ax, [*ax.lines, *right.lines], gap=3.5)
    return ax
