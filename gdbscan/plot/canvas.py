"""Helpers that all plots share: an Axes, the colours of clusters, legends and captions."""

import importlib.util
from typing import TYPE_CHECKING, Any

import numpy as np

from gdbscan.arrays import Floats, Rows, ranks
from gdbscan.checks import brief

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

GREY = (0.72, 0.72, 0.72, 1.0)
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Options of any text that comes from the data, in which $ is only a dollar."""

_GREY_HUE = 7  # The position of grey among the ten hues of matplotlib's "tab20".


def require_matplotlib() -> None:
    """Raise an error that says how to install matplotlib, if it is missing."""
    if importlib.util.find_spec("matplotlib") is None:
        raise ImportError("Plots need matplotlib. Install it: pip install 'gdbscan[plot]'")


def axes(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure."""
    if ax is None:
        require_matplotlib()
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    return ax


def expect(value: Any, kind: type, source: str) -> None:
    """Refuse a value of another kind. `source` names the call that gives the right one."""
    if not isinstance(value, kind):
        raise TypeError(f"This plot takes the result of {source}, not {brief(value)}.")


def legend_below(ax: Axes, handles: list[Any], gap: float, scale: float = 1) -> None:
    """Put a legend `gap` lines of text below the axes. `scale` enlarges its markers."""
    ax.legend(
        handles=handles,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=gap,
        ncols=3,
        frameon=False,
        markerscale=scale,
    )


def palette(labels: Rows) -> Floats:
    """An RGBA colour for each label, and then grey, which the label -1 picks.

    The largest clusters get the strongest colours.
    """
    from matplotlib import colormaps

    # This map has ten hues, each strong and then pale. Its grey is left out, as that means noise.
    hues = colormaps["tab20"](np.arange(20)).reshape(10, 2, 4)
    hues = np.delete(hues, _GREY_HUE, axis=0)
    colors = np.concatenate([hues[:, 0], hues[:, 1]])
    sizes = np.bincount(labels[labels >= 0])
    rank_by_size = ranks(np.argsort(-sizes, kind="stable"))  # The largest cluster has the rank 0.
    return np.vstack([colors[rank_by_size % len(colors)], GREY])


def caption(value: Any, limit: int = 40) -> str:
    """One short line, with escapes for what cannot be printed."""
    text = str(value)
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
