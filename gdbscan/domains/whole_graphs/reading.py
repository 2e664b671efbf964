"""NetworkX graphs as flat arrays, with an id for each label of a node or an edge."""

import itertools
import operator
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gdbscan.arrays import BLOCK, Array, Rows, batches
from gdbscan.checks import brief, is_missing
from gdbscan.data import Data
from gdbscan.domains.sets.packed import Vocabulary

Attribute = Hashable | list[Hashable]
"""The name of an attribute, several names, or None for no labels."""

_chain = itertools.chain.from_iterable


class Graphs(NamedTuple):
    """Some graphs as one. Nodes are numbered through, and each edge is listed at both its ends."""

    orders: Rows
    """How many nodes each graph has."""
    degrees: Rows
    """How many of `targets` each node has. A loop is one."""
    targets: Rows
    node_labels: Array
    edge_labels: Array
    """One for each of `targets`."""


def checked_graphs(data: Data) -> list[Any]:
    import networkx

    data = data.unwrapped()
    for row, graph in enumerate(data.objects):
        if not isinstance(graph, networkx.Graph):
            raise TypeError(
                f"{data.show(row)} is no NetworkX graph. Pass a list of graphs, or key= with a "
                "function that makes one, such as networkx.Graph for a list of edges."
            )
        if graph.is_directed():
            raise ValueError(f"Row {row} is a directed graph. Use graph.to_undirected().")
    return data.objects


def read_graphs(
    graphs: list[Any], node_attr: Attribute, edge_attr: Attribute, vocabulary: Vocabulary
) -> Iterator[Graphs]:
    orders = np.fromiter(map(len, graphs), np.intp, len(graphs))
    for batch in batches(orders, BLOCK // 16):
        degrees: list[int] = []
        targets: list[int] = []
        nodes: list[Hashable] = []
        edges: list[Hashable] = []
        for row, graph in enumerate(graphs[batch], batch.start):
            adjacency = dict(graph.adjacency())
            position = dict(zip(adjacency, itertools.count(len(degrees))))
            around: Any = adjacency.values()
            if node_attr is not None:
                nodes += _labels(map(graph.nodes.__getitem__, adjacency), node_attr, "node", row)
            if edge_attr is not None:
                found = _chain(ends.values() for ends in around)
                found = (
                    _chain(keyed.values() for keyed in found) if graph.is_multigraph() else found
                )
                edges += _labels(found, edge_attr, "edge", row)
            if graph.is_multigraph():
                around = [[end for end in ends for _ in ends[end]] for ends in around]
            degrees += map(len, around)
            targets += map(position.__getitem__, _chain(around))
        unlabelled = vocabulary.number([()])
        yield Graphs(
            orders[batch],
            np.array(degrees, np.intp),
            np.array(targets, np.intp),
            vocabulary.number(zip(nodes)) if nodes else np.repeat(unlabelled, len(degrees)),
            vocabulary.number(zip(edges)) if edges else np.repeat(unlabelled, len(targets)),
        )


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
                f"One {part} of row {row} has no attribute {name!r}, only {brief(known)}. "
                f"Correct {part}_attr, or give every {part} a value."
            ) from None
        except TypeError as error:
            raise TypeError(
                f"The {part} attribute {name!r} of row {row} cannot be a label ({error}). "
                "Convert it, for example to a tuple."
            ) from None
        if any(map(is_missing, distinct)):
            raise ValueError(f"The {part} attribute {name!r} is missing in row {row}. Fill it in.")
    return list(zip(*columns, strict=True)) if len(names) > 1 else columns[0]


def check_attribute(option: str, attribute: Any) -> None:
    names = attribute if isinstance(attribute, list | tuple) else [attribute]
    if not names or not all(isinstance(name, Hashable) and not callable(name) for name in names):
        raise TypeError(
            f"{option} must be an attribute's name or a list of names, not {brief(attribute)}."
        )
