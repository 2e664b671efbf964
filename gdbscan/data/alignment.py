"""Which value of a labelled series belongs to which row: by its label, or by its position."""

from typing import Any

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.checks import brief
from gdbscan.data import frames


def aligned(name: str, values: Any, labels: Any, frame: Any = None) -> Any:
    """A pandas series or frame with a value for each of the rows that have these labels.

    The labels 0, 1, 2, ... may be mere positions, which pandas gives to whatever has no others.
    Where that leaves two readings, a column of the rows' `frame` with the same name may decide.
    """
    import pandas

    own, labels = values.index, _as_index(labels)
    if own.nlevels > 1 and None not in own.names and set(own.names) == set(labels.names):
        own = own if own.names == labels.names else own.reorder_levels(labels.names)
    if own.equals(labels):
        return values
    is_as_long = len(own) == len(labels)
    is_numbered = _is_numbered(labels) or (is_as_long and _is_numbered(own))
    if (rows := _positions(own, labels)) is None:
        if is_as_long and not is_numbered and _contradict(own, labels):
            raise _unclear(name, "repeats or lacks some of the rows' labels, and has others moved")
        return values

    by_label = frames.take(values, rows)
    if not is_numbered or _are_equal(by_label, values):
        return by_label
    if isinstance(frame, pandas.DataFrame):
        for reading in by_label, values:
            if _is_part_of(reading, frame):
                return reading
    if is_as_long:
        raise _unclear(name, f"has the rows' labels in another order, {brief(own[:4].to_list())}")
    return values


def _as_index(labels: Any) -> Any:
    import pandas

    return pandas.Index(labels, tupleize_cols=False) if isinstance(labels, list) else labels


def _is_numbered(labels: Any) -> bool:
    return labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels)))


def _positions(own: Any, labels: Any) -> Rows | None:
    """Where each label is among `own`, or None unless each is there once."""
    if not own.is_unique or (len(own) == len(labels) and not labels.is_unique):
        return None
    rows = own.to_flat_index().get_indexer(labels.to_flat_index())
    return rows if (rows >= 0).all() else None


def _contradict(own: Any, labels: Any) -> bool:
    """Whether a label that both have is at different positions."""
    own, labels = own.to_list(), labels.to_list()
    shared = set(own).intersection(labels)
    return any(a != b and (a in shared or b in shared) for a, b in zip(own, labels, strict=True))


def _are_equal(first: Any, second: Any) -> bool:
    return bool(first.reset_index(drop=True).equals(second.reset_index(drop=True)))


def _is_part_of(values: Any, frame: Any) -> bool:
    """Whether the frame holds just these values, in this order and under their names."""
    known = frames.column_names(frame)
    columns = frames.split(values) if frames.is_frame(values) else [values]
    return all(each.name in known and _are_equal(each, frame[each.name]) for each in columns)


def _unclear(name: str, cause: str) -> ValueError:
    return ValueError(
        f"{name} {cause}, so it is unclear which value belongs to which row. Pass its .to_numpy() "
        "to match by position. To match by label, pass its .loc[data.index] or, for a graph, its "
        ".to_dict()."
    )
