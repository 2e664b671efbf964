"""Checks and reads the NetworkX graphs that are the objects of a metric on whole graphs.

A batch of graphs becomes one set of flat arrays, `Graphs`. The *label* of a node or an edge is the
value of the attributes that the user has named, and a `Vocabulary` gives equal labels equal ids.
"""

import itertools
import operator
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan import errors
from gdbscan.arrays import BLOCK, Array, Rows, batches
from gdbscan.checks import brief, is_missing
from gdbscan.data import Data
from gdbscan.domains.sets.multisets import Vocabulary

Attribute = Hashable | list[Hashable]
"""The name of an attribute, several names, or None for no labels."""

_chain = itertools.chain.from_iterable


class Graphs(NamedTuple):
    """Several graphs, whose nodes are numbered consecutively. Each edge is listed at both ends."""

    orders: Rows
    """How many nodes each graph has."""
    degrees: Rows
    """How many of `targets` each node has. A loop is one."""
    targets: Rows
    """The far end of each edge, node by node."""
    node_labels: Array
    edge_labels: Array
    """One for each of `targets`."""


def checked_graphs(data: Data) -> list[Any]:
    """The objects, which must be undirected NetworkX graphs."""
    import networkx

    data = data.unwrapped()
    for row, graph in enumerate(data.objects):
        if not isinstance(graph, networkx.Graph):
            remedy = errors.wording(
                "Pass a list of graphs, or key= with a function that makes one, such as "
                "networkx.Graph for a list of edges.",
                "The command reads none: choose another --metric.",
            )
            raise TypeError(data.show(row) + " is no NetworkX graph. " + remedy)
        if graph.is_directed():
            raise ValueError(
                "Row " + errors.row_number(row) + " is a directed graph. Use graph.to_undirected()."
            )
    return data.objects


def read_graphs(
    graphs: list[Any], node_attr: Attribute, edge_attr: Attribute, vocabulary: Vocabulary
) -> Iterator[Graphs]:
    """These graphs, a batch at a time. Without an attribute, all have the same label."""
    orders = np.fromiter(map(len, graphs), np.intp, len(graphs))
    for batch in batches(orders, BLOCK // 16):
        degrees: list[int] = []
        targets: list[int] = []
        node_labels: list[Hashable] = []
        edge_labels: list[Hashable] = []
        for row, graph in enumerate(graphs[batch], batch.start):
            adjacency = dict(graph.adjacency())
            # The nodes are numbered on from those of the earlier graphs in the batch.
            number = dict(zip(adjacency, itertools.count(len(degrees))))
            if node_attr is not None:
                node_labels += _labels(
                    map(graph.nodes.__getitem__, adjacency), node_attr, "node", row
                )
            if edge_attr is not None:
                edge_labels += _labels(_edge_attributes(graph, adjacency), edge_attr, "edge", row)
            neighbors: Any = adjacency.values()
            if graph.is_multigraph():  # A neighbour is listed once for each parallel edge.
                neighbors = [[end for end in ends for _ in ends[end]] for ends in neighbors]
            degrees += map(len, neighbors)
            targets += map(number.__getitem__, _chain(neighbors))
        yield Graphs(
            orders[batch],
            np.array(degrees, np.intp),
            np.array(targets, np.intp),
            _label_ids(node_labels, len(degrees), vocabulary),
            _label_ids(edge_labels, len(targets), vocabulary),
        )


def _edge_attributes(graph: Any, adjacency: dict[Any, Any]) -> Iterable[Any]:
    """The dict of each edge's attributes, in the order of `Graphs.targets`."""
    by_neighbor = _chain(ends.values() for ends in adjacency.values())
    if graph.is_multigraph():
        return _chain(parallel.values() for parallel in by_neighbor)
    return by_neighbor


def _label_ids(labels: list[Hashable], count: int, vocabulary: Vocabulary) -> Array:
    """The id of each label. If there are no labels, `count` copies of the id for "unlabelled"."""
    unlabelled = vocabulary.number([()])
    if not labels:
        return np.repeat(unlabelled, count)
    # In a tuple of one, a user's label equals no other kind of element in the vocabulary.
    return vocabulary.number(zip(labels))


def _labels(found: Iterable[Any], attribute: Attribute, part: str, row: int) -> list[Hashable]:
    """The label in each of these dicts of attributes."""
    names = attribute if isinstance(attribute, list | tuple) else [attribute]
    found = list(found)
    columns = []
    for name in names:
        try:
            columns.append(list(map(operator.itemgetter(name), found)))
            distinct = set(columns[-1])
        except KeyError:
            known = next(list(some) for some in found if name not in some)
            raise ValueError(
                f"One {part} of row "
                + errors.row_number(row)
                + f" has no attribute {name!r}, only {brief(known)}. "
                f"Correct {part}_attr, or give every {part} a value."
            ) from None
        except TypeError as error:
            raise TypeError(
                f"The {part} attribute {name!r} of row "
                + errors.row_number(row)
                + f" cannot be a label ({error}). "
                "Convert it, for example to a tuple."
            ) from None
        if any(map(is_missing, distinct)):
            raise ValueError(
                f"The {part} attribute {name!r} is missing in row "
                + errors.row_number(row)
                + ". Fill it in."
            )
    return list(zip(*columns, strict=True)) if len(names) > 1 else columns[0]


def check_attribute(option: str, attribute: Any) -> None:
    """Raise unless this option is an `Attribute`."""
    names = attribute if isinstance(attribute, list | tuple) else [attribute]
    if not names or not all(isinstance(name, Hashable) and not callable(name) for name in names):
        raise TypeError(
            f"{option} must be an attribute's name or a list of names, not {brief(attribute)}."
        )
