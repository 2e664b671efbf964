"""A result as a line of text, a dict, a data frame, or a table for a notebook."""

import html
from collections import Counter
from typing import Any

import numpy as np

from gdbscan.arrays import Mask, Rows
from gdbscan.checks import brief
from gdbscan.data import Data, frames, is_frame, is_graph, is_sparse

_CLUSTERS, _MEMBERS = 10, 8
_COUNTED = 2000  # rows of a cluster among which its commonest members are found


def as_text(sizes: Rows, is_core: Mask, is_ball: bool) -> str:
    """The counts, and what to try if a ball of many objects has told nothing."""
    n, cores, clustered = len(is_core), is_core.sum(), sizes.sum()
    text = (
        f"{n:,} object{'s' * (n != 1)} in {len(sizes):,} cluster{'s' * (len(sizes) != 1)}: "
        f"{cores:,} core, {clustered - cores:,} border, {n - clustered:,} noise"
    )
    if len(sizes):
        text += "; largest " + ", ".join(f"{size:,}" for size in np.sort(sizes)[:-4:-1])
    if is_ball and n >= 20 and not len(sizes):
        return text + ". Nothing is a core: try a larger eps or a smaller min_samples"
    if is_ball and n >= 20 and sizes.max() > 0.9 * n:
        return text + ". One cluster holds nearly everything: try a smaller eps"
    return text


def as_dict(data: Data, labels: Rows) -> dict[Any, int]:
    values, numbers = data.values, labels.tolist()
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        keys = list(map(_key, data.objects))
    elif isinstance(values, np.ndarray) and values.ndim == 2 and values.size:
        keys = list(zip(*values.T.tolist(), strict=True))
    else:
        keys = values.tolist() if isinstance(values, np.ndarray) else data.objects
        keys = keys if set(map(type, keys)) <= {str, int} else list(map(_key, keys))
    result, firsts = dict[Any, int](), list[int]()
    try:
        firsts.extend(map(result.setdefault, keys, numbers))
    except TypeError:
        raise TypeError(f"{data.show(len(firsts))} cannot be a key. Use to_frame().") from None
    if firsts != numbers:
        raise ValueError(
            f"{data.show(np.argmax(firsts != labels))} equals an earlier row in another cluster, "
            "so a dict would lose one of them. Use to_frame()."
        )
    return result


def _key(item: Any) -> Any:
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


def as_frame(data: Data, series: Any, added: dict[str, Any]) -> Any:
    holder = data.values if series is None else series
    if series is not None or is_frame(holder):
        return frames.with_columns(holder, added)
    import pandas

    if data.are_nodes:
        nodes = pandas.Index(data.objects, tupleize_cols=False)
        return pandas.DataFrame({"node": nodes, **added}, index=nodes)
    return pandas.DataFrame({"object": data.objects, **added})


def as_html(summary: str, data: Data, labels: Rows, sizes: Rows) -> str:
    """The largest clusters and the noise, with some members each. All of the user's is text."""
    largest = np.argsort(-sizes, kind="stable")[:_CLUSTERS].tolist()
    lines = [_line(str(label), data, np.flatnonzero(labels == label)) for label in largest]
    if more := len(sizes) - len(largest):
        rest = sizes.sum() - sizes[largest].sum()
        lines.append(f"<tr><td>{more:,} more</td><td>{rest:,}</td><td></td></tr>")
    if len(noise := np.flatnonzero(labels < 0)):
        lines.append(_line("noise", data, noise))
    # These classes keep MathJax from reading dollar signs as formulas.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(summary)}</p><table>'
        '<thead><tr><th>cluster</th><th>size</th><th style="text-align: left">members</th></tr>'
        f"</thead><tbody>{''.join(lines)}</tbody></table></div>"
    )


def _line(name: str, data: Data, rows: Rows) -> str:
    some = rows[:: -(-len(rows) // _COUNTED)]
    objects = _picked(data, some)
    texts = objects if all(type(item) is str for item in objects) else map(_text, objects[:200])
    common = Counter(texts).most_common(_MEMBERS + 1)
    show = brief if texts is objects else str
    cells = [f"<code>{html.escape(show(text))}</code>" for text, _ in common[:_MEMBERS]]
    whole = len(common) <= _MEMBERS and sum(count for _, count in common) == len(rows)
    members = ", ".join(cells if whole else [*cells, "&hellip;"])
    return (
        f'<tr><td>{name}</td><td>{len(rows):,}</td><td style="text-align: left">{members}</td></tr>'
    )


def _text(item: Any) -> str:
    if is_graph(item):
        return brief(str(item))  # its size, where a repr has only an address
    item = _plain(item)
    return brief(dict(item) if isinstance(item, dict) else item)


def _picked(data: Data, rows: Rows) -> list[Any]:
    """These rows' objects, without making one of every row."""
    values = data.values
    if isinstance(values, list):
        return [values[row] for row in rows.tolist()]
    if is_sparse(values):
        return [f"row {row}" for row in rows.tolist()]
    return Data(frames.take(values, rows) if is_frame(values) else values[rows]).objects
