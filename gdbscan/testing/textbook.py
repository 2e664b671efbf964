"""The definition, with no index and no shortcut."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gdbscan.arrays import Mask, Rows


def reference(
    objects: Iterable[Any],
    neighborhood: Callable[[Any, Any], Any],
    core: Callable[[Any, list[Any]], Any],
) -> tuple[Rows, Mask]:
    """The `labels` and `is_core` that `cluster(..., border="first")` must give."""
    items = list(objects)
    near = [
        [q for q, b in enumerate(items) if p == q or neighborhood(a, b)]
        for p, a in enumerate(items)
    ]
    is_core = np.array(
        [bool(core(a, [items[q] for q in near[p]])) for p, a in enumerate(items)], bool
    )
    labels, count = np.full(len(items), -1), 0
    for start in np.flatnonzero(is_core).tolist():
        if labels[start] >= 0:
            continue
        labels[start], seeds = count, [start]
        while seeds:
            for q in near[seeds.pop()]:
                if labels[q] < 0:
                    labels[q] = count
                    seeds += [q] * int(is_core[q])
        count += 1
    return labels, is_core
