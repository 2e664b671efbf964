"""Reads a NetworkX graph. Its dicts take most of the time of a run, so each is visited once."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable
from operator import iadd, itemgetter
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, offsets
from gdbscan.checks import brief
from gdbscan.domains.graphs.graph import AUTO, Graph, bad_length, check_lengths
from gdbscan.engine.pairs import Pairs

_PART = 512  # nodes whose dicts stay in the cache from one pass to the next


def from_networkx(source: Any, weight: Hashable) -> Graph:
    if source.is_directed():
        raise ValueError(
            "The graph is directed, but being neighbours must be mutual. Make it undirected: "
            "graph.to_undirected(), with reciprocal=True to keep only the edges that go both ways."
        )
    nodes, around = list(source), list(map(itemgetter(1), source.adjacency()))
    if list(map(itemgetter(0), source.adjacency())) != nodes:  # as in some views
        around = list(map(source.adj.__getitem__, nodes))
    name = "weight" if weight == AUTO else weight
    if weight == AUTO and name not in itertools.chain.from_iterable(_attributes(source, around)):
        name = None

    degrees: list[int] = []
    rows_of, heads, lengths = _numbering(nodes), [np.empty(0, np.int32)], [np.empty(0)]
    for start in range(0, len(nodes), _PART):
        part = slice(start, start + _PART)
        degrees += map(len, around[part])
        heads.append(rows_of(functools.reduce(iadd, around[part], [])))
        if name is not None:
            lengths.append(_lengths(nodes[part], around[part], name, source.is_multigraph()))

    indptr = offsets(np.fromiter(degrees, np.intp, len(nodes)))
    graph = Graph(indptr, np.concatenate(heads), None if name is None else np.concatenate(lengths))
    edges = Pairs(graph.tails(), graph.heads, graph.lengths)
    if name is not None:
        check_lengths(edges, nodes)
    loops = edges.p == edges.q
    return Graph.of(len(nodes), edges.where(~loops)) if loops.any() else graph


def _attributes(source: Any, around: Iterable[Any]) -> Iterable[Any]:
    """The attributes of each edge. Several times faster than `source.edges`."""
    for _ in range(1 + source.is_multigraph()):
        around = (inner for outer in around for inner in outer.values())
    return around


def _numbering(nodes: list[Any]) -> Callable[[list[Any]], Array]:
    """A function from nodes to their rows. For small integers a table is faster than a dict."""
    if set(map(type, nodes)) == {int}:
        numbers = np.array(nodes)
        if numbers.min() >= 0 and numbers.max() < 16 * len(nodes):
            table = np.empty(numbers.max() + 1, np.int32)
            table[numbers] = np.arange(len(nodes))
            return lambda some: table[np.fromiter(some, np.intp, len(some))]
    rows = dict(zip(nodes, itertools.count()))
    return lambda some: np.fromiter(map(rows.__getitem__, some), np.int32, len(some))


def _lengths(nodes: list[Any], around: list[Any], name: Hashable, multiple: bool) -> Floats:
    """The length of each edge of these nodes."""
    with contextlib.suppress(KeyError, TypeError, ValueError):  # else find the edge at fault
        bundles = [bundle for edges in around for bundle in edges.values()] if multiple else around
        found = [known[name] for bundle in bundles for known in bundle.values()]
        lengths = np.fromiter(found, np.float64, len(found))
        if multiple and len(found) > len(bundles):
            return np.minimum.reduceat(lengths, offsets(np.fromiter(map(len, bundles), int))[:-1])
        return lengths
    parallel = [
        [0.0]
        if u == v
        else [_length(u, v, known, name) for known in (edge.values() if multiple else [edge])]
        for u, edges in zip(nodes, around, strict=True)
        for v, edge in edges.items()
    ]
    return np.fromiter(map(min, parallel), np.float64, len(parallel))


def _length(u: Any, v: Any, known: Any, name: Hashable) -> float:
    try:
        if (length := float(known[name])) >= 0:
            return length
    except KeyError:
        raise ValueError(
            f"The edge between {brief(u)} and {brief(v)} has no attribute {name!r}; it has "
            f"{list(known)}. Give every edge a length, and name it in "
            "gd.metric('shortest_path', weight=...). weight=None counts edges."
        ) from None
    except (TypeError, ValueError):
        pass
    raise bad_length(u, v, brief(known[name]))
