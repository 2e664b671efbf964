"""Reads a NetworkX graph. Its dicts take most of the time of a run, so few of them are opened."""

import contextlib
from collections.abc import Hashable
from itertools import chain, count, repeat
from operator import contains, itemgetter, methodcaller
from typing import Any

import numpy as np

from gdbscan.arrays import Array, Floats, Rows, offsets
from gdbscan.checks import brief
from gdbscan.data.edge_lengths import compound_length_names, cost_names, length_names
from gdbscan.data.graph import AUTO, Graph, bad_length
from gdbscan.pairs import Pairs


def from_networkx(source: Any, weight: Hashable) -> Graph:
    import networkx

    if source.is_directed():
        raise ValueError(
            "The graph is directed, but being neighbours must be mutual. Make it undirected: "
            "graph.to_undirected(), with reciprocal=True to keep only the edges that go both ways."
        )
    nodes, around = list(source), list(map(itemgetter(1), source.adjacency()))
    if list(map(itemgetter(0), source.adjacency())) != nodes:  # as in some views
        around = list(map(source.adj.__getitem__, nodes))
    degrees = np.fromiter(map(len, around), np.intp, len(nodes))
    tails, places = np.repeat(np.arange(len(nodes)), degrees), np.arange(degrees.sum())

    plain = type(source) in (networkx.Graph, networkx.MultiGraph) and not networkx.is_frozen(source)
    values = dict.values if plain else methodcaller("values")
    records = np.fromiter(chain.from_iterable(map(values, around)), object, len(tails))
    mirror = _mirrors(records) if plain else None
    if mirror is not None and all(nodes[u] in around[u] for u in tails[mirror == places].tolist()):
        heads = tails[mirror]
    else:
        rows, mirror = dict(zip(nodes, count())), places
        heads = np.fromiter(map(rows.__getitem__, chain.from_iterable(around)), np.intp, len(tails))

    edges, loops = Pairs(tails, heads), tails == heads
    if weight is not None:
        once = np.flatnonzero((places <= mirror) & ~loops)
        found = _lengths(records[once].tolist(), source, weight)
        if found is not None:
            lengths = np.empty(len(tails))
            lengths[once] = lengths[mirror[once]] = found
            edges = Pairs(tails, heads, lengths)
    return Graph.of(len(nodes), edges.where(~loops) if loops.any() else edges)


def _mirrors(records: Array) -> Rows | None:
    """Where each edge is listed from its other end, found without hashing a node.

    NetworkX keeps one dict for both ends of an edge, and an array of objects holds addresses.
    """
    addresses = np.frombuffer(records.tobytes(), np.intp)
    order = np.argsort(addresses)
    addresses = addresses[order]
    first = np.flatnonzero(addresses[:-1] == addresses[1:])
    if (np.diff(first) == 1).any():  # several edges share a dict
        return None
    mirror, there, back = np.arange(len(records)), order[first], order[first + 1]
    mirror[there], mirror[back] = back, there
    return mirror


def _lengths(records: list[Any], source: Any, weight: Hashable) -> Floats | None:
    """A record is an edge's attributes or, in a multigraph, those of parallel edges by key."""
    attributes = records
    if source.is_multigraph():
        attributes = [known for parallel in records for known in parallel.values()]
    name = _length_attribute(attributes) if weight == AUTO else weight
    if name is None:
        return None
    with contextlib.suppress(KeyError, TypeError, ValueError):
        lengths = np.fromiter(map(itemgetter(name), attributes), np.float64, len(attributes))
        if (lengths >= 0).all():
            if len(attributes) == len(records):
                return lengths
            return np.minimum.reduceat(lengths, offsets(np.fromiter(map(len, records), int))[:-1])
    faults = (_fault(u, v, known, name) for u, v, known in source.edges(data=True) if u != v)
    raise next(filter(None, faults))


def _length_attribute(attributes: list[Any]) -> str | None:
    """NetworkX's own `weight` if any edge has it, or else the one name that stands for a length."""
    if any(map(contains, attributes, repeat("weight"))):
        return "weight"
    present = set(chain.from_iterable(attributes))
    names = sorted(length_names(present)) or _numeric(compound_length_names(present), attributes)
    if not names:
        costs = _numeric(cost_names(present), attributes)
        if costs:
            raise ValueError(
                f"The edge attribute {costs[0]!r} may or may not be the edges' length. Pass "
                f"metric=gd.metric('shortest_path', weight={costs[0]!r}) to add it up along "
                "paths, or weight=None there to count edges."
            )
        return None
    for other in names[1:]:
        if any(known.get(other) != known.get(names[0]) for known in attributes):
            raise ValueError(
                f"Both {names[0]!r} and {other!r} could be the lengths of the edges. Name one in "
                "metric=gd.metric('shortest_path', weight=...). weight=None counts edges."
            )
    return names[0]


def _numeric(names: list[str], attributes: list[Any]) -> list[str]:
    """Those of these attributes, in order, that hold a number on some edge."""
    return [
        name for name in sorted(names) if any(_is_number(edge.get(name)) for edge in attributes)
    ]


def _is_number(value: Any) -> bool:
    """Numerals count too, since some file formats give every attribute as text."""
    if isinstance(value, bool | np.bool_):
        return False
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _fault(u: Any, v: Any, known: Any, name: Hashable) -> ValueError | None:
    if name not in known:
        return ValueError(
            f"The edge between {brief(u)} and {brief(v)} has no attribute {name!r}; it has "
            f"{list(known)}. Give every edge a length, and name it in "
            "gd.metric('shortest_path', weight=...). weight=None counts edges."
        )
    with contextlib.suppress(TypeError, ValueError):
        if np.fromiter([known[name]], np.float64)[0] >= 0:
            return None
    return bad_length(u, v, brief(known[name]))
