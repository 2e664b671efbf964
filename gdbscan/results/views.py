"""The other forms of a `Clustering`: a line of text, a dict, a data frame, and a notebook's table.

Its methods `__repr__`, `to_dict`, `to_frame` and `_repr_html_` each call one function here.
"""

import html
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.checks import brief
from gdbscan.data import Data, frames, is_frame, is_graph, is_sparse

# The line of text.
_SIZES_SHOWN = 3
_ADVICE_FROM = 20  # With fewer objects, any outcome is plausible.
_NEARLY_ALL = 0.9  # A cluster with more than this share of the rows suggests too large a radius.

# The table. A cluster's commonest members are found in an evenly spaced sample of its rows.
_CLUSTERS_SHOWN = 10
_MEMBERS_SHOWN = 8
_SAMPLED_ROWS = 2000
_SAMPLED_OTHERS = 200  # Fewer are sampled of objects other than strings: formatting is slow.


def counted(count: int, noun: str) -> str:
    """Such as "1 cluster" or "1,200 clusters"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def recall_note(stats: Mapping[str, Any]) -> str:
    """The end of a summary that marks the result of an approximate index, or else nothing."""
    if not stats.get("approximate"):
        return ""
    recall = stats.get("recall")
    return "; approximate" + (f" (recall {recall:.3f})" if isinstance(recall, float) else "")


def as_text(sizes: Rows, is_core: Mask, advises_on_eps: bool) -> str:
    """The counts, with advice on the radius if there is no cluster, or one of nearly all rows."""
    n = len(is_core)
    cores = is_core.sum()
    clustered = sizes.sum()
    text = (
        f"{counted(n, 'object')} in {counted(len(sizes), 'cluster')}: "
        f"{cores:,} core, {clustered - cores:,} border, {n - clustered:,} noise"
    )
    if len(sizes):
        largest = np.sort(sizes)[::-1][:_SIZES_SHOWN]
        text += "; largest " + ", ".join(f"{size:,}" for size in largest)
    if not advises_on_eps or n < _ADVICE_FROM:
        return text
    if not len(sizes):
        return text + ". Nothing is a core: try a larger eps or a smaller min_samples"
    if sizes.max() > _NEARLY_ALL * n:
        return text + ". One cluster holds nearly everything: try a smaller eps"
    return text


def as_dict(data: Data, labels: Rows) -> dict[Any, int]:
    """The label of each object, or an error if a dict cannot hold them all."""
    keys = _dict_keys(data)
    numbers = labels.tolist()
    result: dict[Any, int] = {}
    try:
        first_labels = list(map(result.setdefault, keys, numbers))  # That of the first equal row.
    except TypeError:
        row = next((row for row, key in enumerate(keys) if not _can_be_key(key)), 0)
        raise TypeError(data.show(row) + " cannot be a key. Use to_frame().") from None
    if first_labels != numbers:
        raise ValueError(
            data.show(np.argmax(first_labels != labels))
            + " equals an earlier row in another cluster, so a dict would lose one of them. "
            "Use to_frame()."
        )
    return result


def as_frame(data: Data, series: Any, added: dict[str, Any]) -> Any:
    """The input's own frame or series with these columns added, or else a frame of pandas."""
    if series is not None:
        return frames.with_columns(series, added)
    if is_frame(data.values):
        return frames.with_columns(data.values, added)
    import pandas

    if data.are_nodes:
        nodes = pandas.Index(data.objects, tupleize_cols=False)
        return pandas.DataFrame({"node": nodes, **added}, index=nodes)
    return pandas.DataFrame({"object": data.objects, **added})


def as_html(summary: str, data: Data, labels: Rows, sizes: Rows) -> str:
    """The largest clusters and the noise, with some members each. The user's text is escaped."""
    largest = np.argsort(-sizes, kind="stable")[:_CLUSTERS_SHOWN]
    largest = largest[sizes[largest] > 0]  # A cluster of an earlier run may have no new row.
    lines = [_table_row(str(label), data, np.flatnonzero(labels == label)) for label in largest]
    hidden = len(sizes) - len(largest)
    if hidden:
        hidden_rows = sizes.sum() - sizes[largest].sum()
        lines.append(f"<tr><td>{hidden:,} more</td><td>{hidden_rows:,}</td><td></td></tr>")
    noise = np.flatnonzero(labels < 0)
    if len(noise):
        lines.append(_table_row("noise", data, noise))
    # These classes keep MathJax from reading dollar signs as formulas.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(summary)}</p><table>'
        '<thead><tr><th>cluster</th><th>size</th><th style="text-align: left">members</th></tr>'
        f"</thead><tbody>{''.join(lines)}</tbody></table></div>"
    )


def _dict_keys(data: Data) -> list[Any]:
    """The objects, with rows of numbers as tuples and with sets frozen."""
    values = data.values
    if not isinstance(values, np.ndarray):
        objects = data.objects
    elif values.dtype.kind in "mM":
        return list(map(_dict_key, data.objects))
    elif values.ndim == 2 and values.size:
        return list(zip(*values.T.tolist(), strict=True))
    else:
        objects = values.tolist()
    return objects if set(map(type, objects)) <= {str, int} else list(map(_dict_key, objects))


def _can_be_key(item: Any) -> bool:
    try:
        hash(item)
    except TypeError:
        return False
    return True


def _dict_key(item: Any) -> Any:
    if isinstance(item, set):
        return frozenset(item)
    item = _plain(item)
    return tuple(item) if isinstance(item, list) else item


def _plain(item: Any) -> Any:
    """NumPy's values as Python's, but for times in nanoseconds, which would become integers."""
    if not isinstance(item, np.ndarray | np.generic):
        return item
    if item.dtype.name in ("datetime64[ns]", "timedelta64[ns]"):
        return list(item) if isinstance(item, np.ndarray) else item
    return item.tolist()


def _table_row(name: str, data: Data, rows: Rows) -> str:
    """One cluster's name, its size, and its commonest members."""
    objects = _objects_at(data, rows[:: math.ceil(len(rows) / _SAMPLED_ROWS)])
    are_strings = all(type(item) is str for item in objects)
    counts = Counter(objects if are_strings else map(_short_text, objects[:_SAMPLED_OTHERS]))
    common = counts.most_common(_MEMBERS_SHOWN)
    texts = [brief(text) if are_strings else text for text, _ in common]
    cells = [f"<code>{html.escape(text)}</code>" for text in texts]
    if sum(count for _, count in common) < len(rows):
        cells.append("&hellip;")
    members = ", ".join(cells)
    return (
        f'<tr><td>{name}</td><td>{len(rows):,}</td><td style="text-align: left">{members}</td></tr>'
    )


def _short_text(item: Any) -> str:
    if is_graph(item):
        return brief(str(item))  # This gives its size, where a repr has only an address.
    item = _plain(item)
    return brief(dict(item) if isinstance(item, dict) else item)


def _objects_at(data: Data, rows: Rows) -> list[Any]:
    """These rows' objects, without making one of every row."""
    if is_sparse(data.values):
        return [f"row {row}" for row in rows.tolist()]
    return data.take(rows).objects
