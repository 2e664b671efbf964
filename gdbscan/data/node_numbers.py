"""Numbers the nodes of a list of edges from 0, in the order that NetworkX would give them.

Each end of an edge is a *mention* of a node: edge i has the mentions 2 i and 2 i + 1. Nodes are
numbered in the order of their first mentions. Integer nodes have a fast path, on threads.
"""

import contextlib
from itertools import chain
from typing import Any

import numpy as np

from gdbscan import errors
from gdbscan.arrays import BLOCK, Array, Rows, boxed, earliest, first_equal
from gdbscan.checks import is_missing
from gdbscan.data.graph import takes_kernels
from gdbscan.runtime.jit import kernel
from gdbscan.runtime.run import Run, current_run

# Integer nodes index a table directly, if that takes at most this many entries for each edge.
_TABLE_ENTRIES_PER_EDGE = 8


def number_nodes(sources: Any, targets: Any) -> tuple[list[Any], Array, Array]:
    """The nodes in order, and the numbers of the two ends of each edge."""
    sources, targets = _as_nodes(sources), _as_nodes(targets)
    if isinstance(sources, np.ndarray) and isinstance(targets, np.ndarray):
        return _number_integers(sources, targets, current_run())
    ends = np.column_stack([boxed(as_list(sources)), boxed(as_list(targets))]).ravel()
    # Ctrl-C is heard between the blocks.
    blocks = (ends[start : start + BLOCK].tolist() for start in range(0, len(ends), BLOCK))
    try:
        first = first_equal(chain.from_iterable(blocks))
    except TypeError as error:
        raise TypeError(
            f"A node must be hashable, such as a number, string or tuple: {error}."
        ) from None
    is_first = first == np.arange(len(first))
    names = ends[is_first].tolist()
    _check_present(names, np.flatnonzero(is_first) // 2)
    node_of_mention = (np.cumsum(is_first) - 1)[first]
    return names, node_of_mention[::2], node_of_mention[1::2]


def _as_nodes(ends: Array | list[Any]) -> Array | list[Any]:
    """These nodes as an array of 64-bit integers if they all fit one, and otherwise as a list."""
    if isinstance(ends, list):
        if set(map(type, ends)) == {int}:
            with contextlib.suppress(OverflowError):
                return _as_nodes(np.fromiter(ends, np.int64, len(ends)))
        return ends
    if ends.dtype.kind == "i":
        return ends.astype(np.int64, copy=False)
    if ends.dtype.kind == "f":
        is_fraction = np.isfinite(ends) & (ends != np.rint(ends))
        if is_fraction.any():
            row = int(np.argmax(is_fraction))
            raise ValueError(
                "Expected a graph, but the edge in row "
                + errors.row_number(row)
                + f" would end at {ends[row]}. Nodes must be whole numbers or names."
            )
    if ends.dtype.kind in "uf" and (np.abs(ends.astype(float)) < 2.0**62).all():
        return ends.astype(np.int64)
    return as_list(ends)


def _number_integers(sources: Array, targets: Array, run: Run) -> tuple[list[int], Array, Array]:
    """`number_nodes` for integers. They index a table, so that nothing is hashed."""
    m = len(sources)
    if not m:
        return [], sources, targets

    # The bitwise or of all nodes is at least as large as each, and is negative if any is.
    bits = run.map_slices(lambda part: np.bitwise_or.reduce(sources[part] | targets[part]), m)
    bound = int(np.bitwise_or.reduce(bits))
    if not 0 <= bound < _TABLE_ENTRIES_PER_EDGE * m:
        # The nodes are negative or too large for a table, so their ranks are numbered instead.
        distinct, ranks = np.unique(np.concatenate([sources, targets]), return_inverse=True)
        names, p, q = _number_integers(ranks[:m], ranks[m:], run)
        return distinct[names].tolist(), p, q

    nodes = _by_first_mention(sources, targets, bound + 1, run)
    number = np.empty(bound + 1, np.int32)
    number[nodes] = np.arange(len(nodes))
    p, q = np.empty((2, m), np.int32)

    def renumber(part: slice) -> None:
        number.take(sources[part], out=p[part], mode="clip")
        number.take(targets[part], out=q[part], mode="clip")

    run.map_slices(renumber, m)
    return nodes.tolist(), p, q


def _by_first_mention(sources: Array, targets: Array, stop: int, run: Run) -> Rows:
    """The distinct nodes, which are all below `stop`, in the order of their first mentions."""
    m = len(sources)
    first_mention = np.full(stop, 2 * m)  # By node. It starts past every mention.
    is_compiled = takes_kernels(stop, m)

    def candidates(part: slice) -> Rows:
        """Mentions by these edges, among which are all first mentions."""
        if not is_compiled:
            return np.arange(2 * part.start, 2 * part.stop)
        return _earliest_mentions(sources, targets, part.start, part.stop, first_mention)

    def nodes_of(mentions: Rows) -> Rows:
        edges = mentions >> 1
        is_target = mentions & 1
        return np.where(is_target, targets[edges], sources[edges])

    # Threads share the table and may undo each other's writes, so one last pass decides.
    mentions = np.concatenate(run.map_slices(candidates, m))
    first_mentions = earliest(first_mention, nodes_of(mentions), mentions)
    return nodes_of(first_mentions)


@kernel
def _earliest_mentions(sources: Rows, targets: Rows, start: int, stop: int, first: Rows) -> Rows:
    """The mentions by edges `start:stop` that are the earliest of their node so far.

    `first` has the earliest known mention of each node, and is updated in place.
    """
    mentions = np.empty(2 * (stop - start), np.intp)
    found = 0
    for mention in range(2 * start, 2 * stop):
        edge = np.uintp(mention >> 1)  # Unsigned indices spare numba's test for negative ones.
        node = np.uintp(targets[edge] if mention & 1 else sources[edge])
        if mention < first[node]:
            first[node] = mention
            mentions[found] = mention
            found += 1
    return mentions[:found].copy()


def _check_present(names: list[Any], rows: Rows) -> None:
    """Refuse a node that is a missing value or "". `rows` has the first edge of each node."""
    for name, row in zip(names, rows.tolist(), strict=True):
        is_absent = not name if isinstance(name, str) else is_missing(name)
        if is_absent:
            raise ValueError(
                "The edge in row "
                + errors.row_number(row)
                + " lacks an end. Fill it or drop the row."
            )


def as_list(values: Array | list[Any]) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else values
