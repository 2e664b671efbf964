"""How to read cells when `--as` does not say: by what the metric measures, else by their look."""

from typing import Any

import numpy as np
import polars as pl

import gdbscan as gd
from gdbscan.cli.objects import cells

KINDS = ("text", "numbers", "series", "sets", "tokens", "records")

_TEXTS, _SETS, _POINTS = ["a", "b"], [{"a"}, {"b"}], np.eye(2)


def guess(frame: pl.DataFrame, metric: Any, split: str | None, is_text: bool) -> str:
    """`is_text` says that an option for text was given."""
    checks = metric and not isinstance(metric, gd.Metric) and not _binds(metric, [object()] * 2)

    def takes(objects: Any) -> bool:
        return bool(checks) and _binds(metric, objects)

    first = frame.to_series()
    if split is not None or isinstance(first.dtype, pl.List | pl.Array):
        if takes(_SETS):
            return "sets"
        if not is_text and cells.looks_numeric(cells.lists(first.head(100), split).explode()):
            return "series"
        return "tokens" if takes(_TEXTS) else "sets"
    if frame.width > 1 and takes(pl.DataFrame({"text": _TEXTS, "number": [0.0, 1.0]})):
        return "records"
    if is_text:
        return "text"
    if takes(_TEXTS):
        is_points = frame.width > 1 and takes(_POINTS) and all(map(cells.looks_numeric, frame))
        return "numbers" if is_points else "text"
    if frame.width == 1 and takes(_SETS):
        raise ValueError("This metric compares sets. Make them with --words, --qgrams or --split.")
    if frame.width == 1 and cells.looks_like_series(first, bracketed=metric is None):
        return "series"
    return "numbers" if checks or any(map(cells.looks_numeric, frame)) else "text"


def _binds(metric: gd.Measure, objects: Any) -> bool:
    try:
        metric.bind(gd.Data(objects))
    except Exception:  # a plugin may refuse in any way
        return False
    return True
