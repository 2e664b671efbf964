"""Matches labelled values, given for an argument such as `weights=`, to the rows of the data.

They are a dict by node, which `by_node` reads, or a pandas series, which `aligned` reads.

A series can be read in two ways. *By label*, each row gets the value that has the row's label in
the series' index. *By position*, row i gets the i-th value. There are four cases:

1. The series has the rows' labels, in their order. Both readings agree.
2. It lacks or repeats some of the rows' labels. It can be read only by position.
3. It has each of those labels once, and neither side has the default index. It is read by label.
4. It has each of them once, but one side is labelled 0, 1, 2, ... That is pandas' default index,
   which may mean nothing, so both readings are plausible.

A match that stays in doubt is an error. The callers check the length of what they get back.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gdbscan.arrays import Rows
from gdbscan.checks import brief
from gdbscan.data import frames


def by_node(name: str, spec: Any, nodes: list[Any]) -> Any:
    """The values of a dict `spec` in the order of the nodes. Any other `spec` is returned as it is.

    `name` is the argument that `spec` was passed as, for the message.
    """
    if isinstance(spec, Mapping):
        for node in nodes:
            if node not in spec:
                raise ValueError(f"{name} has no value for the node {brief(node)}. Add one.")
        return [spec[node] for node in nodes]
    return spec


def aligned(name: str, values: Any, labels: Any, frame: Any = None) -> Any:
    """The pandas series or frame `values`, in the order of the rows that have these `labels`.

    `name` is the argument's name, for messages. `frame` is the data, which may settle case 4.
    """
    row_labels = _as_index(labels)
    value_labels = _in_level_order(values.index, row_labels)
    if value_labels.equals(row_labels):  # Case 1.
        return values

    positions = _positions_among(value_labels, row_labels)
    if positions is None:  # Case 2.
        _check_no_label_has_moved(name, value_labels, row_labels)
        return values

    by_label = frames.take(values, positions)
    if not _has_default_index(value_labels, row_labels):  # Case 3.
        return by_label

    reading = _settled_reading(by_label, values, frame)  # Case 4.
    if reading is None:
        shown = brief(value_labels[:4].to_list())
        raise _unclear(name, f"has the rows' labels in another order, {shown}")
    return reading


def _settled_reading(by_label: Any, by_position: Any, frame: Any) -> Any:
    """Whichever of two plausible readings the data supports, or None if it supports neither."""
    import pandas

    if _are_equal(by_label, by_position):
        return by_label
    if isinstance(frame, pandas.DataFrame):
        # A series that was taken from the data matches the column of its name in one reading.
        for reading in by_label, by_position:
            if _is_part_of(reading, frame):
                return reading
    # A series of another length goes back as it is, so that the caller reports the lengths.
    return by_position if len(by_position) != len(by_label) else None


def _check_no_label_has_moved(name: str, value_labels: Any, row_labels: Any) -> None:
    """Refuse to read by position if a label that both sides have is at different positions."""
    if len(value_labels) != len(row_labels) or _has_default_index(value_labels, row_labels):
        return
    of_values, of_rows = value_labels.to_list(), row_labels.to_list()
    shared = set(of_values).intersection(of_rows)
    pairs = zip(of_values, of_rows, strict=True)
    if any(a != b and (a in shared or b in shared) for a, b in pairs):
        raise _unclear(name, "repeats or lacks some of the rows' labels, and has others moved")


def _has_default_index(value_labels: Any, row_labels: Any) -> bool:
    """Whether either side is labelled 0, 1, 2, ... in a way that may stand for mere positions.

    A series of another length than the data cannot be meant by position, so its labels count.
    """
    is_as_long = len(value_labels) == len(row_labels)
    return _counts_from_zero(row_labels) or (is_as_long and _counts_from_zero(value_labels))


def _counts_from_zero(labels: Any) -> bool:
    return labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels)))


def _as_index(labels: Any) -> Any:
    """The labels as a pandas index. Those of a graph's nodes come as a list."""
    import pandas

    return pandas.Index(labels, tupleize_cols=False) if isinstance(labels, list) else labels


def _in_level_order(index: Any, model: Any) -> Any:
    """A `MultiIndex` with its levels ordered as in `model`, if both name the same levels."""
    has_named_levels = index.nlevels > 1 and None not in index.names
    if has_named_levels and set(index.names) == set(model.names) and index.names != model.names:
        return index.reorder_levels(model.names)
    return index


def _positions_among(value_labels: Any, row_labels: Any) -> Rows | None:
    """Where each row's label is among those of the values, or None unless each is there once."""
    if not value_labels.is_unique:
        return None
    if len(value_labels) == len(row_labels) and not row_labels.is_unique:
        return None  # Some values would be used twice, and others not at all.
    positions = value_labels.to_flat_index().get_indexer(row_labels.to_flat_index())
    return positions if (positions >= 0).all() else None


def _are_equal(first: Any, second: Any) -> bool:
    """Whether two series or frames have the same values in the same order, under any labels."""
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
