"""Whether pairs of nodes are near, in a graph whose hubs bring many nodes within reach of each.

A search from one end would visit all that lie around a hub. Instead, a path through a hub is two
distances from a table, and only the paths that avoid all hubs are searched for.
"""

import numpy as np

from gdbscan.arrays import Floats, Rows
from gdbscan.data.graph import Graph
from gdbscan.domains.graphs import dijkstra

_MOST_HUBS = 32
_LEAST_DEGREE = 256


def find_hubs(graph: Graph) -> Rows:
    """The few nodes whose degree is far above the mean."""
    degrees = np.diff(graph.indptr)
    hubs = np.flatnonzero(degrees > max(_LEAST_DEGREE, 16 * len(graph.heads) / max(graph.n, 1)))
    return hubs[np.argsort(-degrees[hubs], kind="stable")[:_MOST_HUBS]]


def distances_from(hubs: Rows, graph: Graph, radius: float) -> Floats:
    """A row for each hub: its distance to each node, or NaN past the radius."""
    table = np.full((len(hubs), graph.n), np.nan)
    edges = graph.indptr, graph.heads, np.asarray(graph.lengths)
    no_weights = np.zeros(graph.n, np.intp)
    for row, hub in zip(table, hubs[:, None], strict=True):
        options = hub, radius, no_weights, 1, 0.0, 0.0
        for _, nodes, distance in dijkstra.rounds(dijkstra.balls, 1, edges, *options):
            row[nodes] = distance
    return table


def two_edges(hubs: Rows, graph: Graph, a: Rows, b: Rows) -> Floats:
    """The shortest path of two edges through a hub, whose length is the same from both ends."""
    shortest = np.full(len(a), np.nan)
    for hub in hubs:
        own = slice(graph.indptr[hub], graph.indptr[hub + 1])
        lengths = np.full(graph.n, np.nan)
        lengths[graph.heads[own]] = np.asarray(graph.lengths)[own]
        np.fmin(shortest, lengths[a] + lengths[b], out=shortest)
    return shortest


def without(hubs: Rows, graph: Graph) -> Graph:
    """The graph with no edge at a hub."""
    is_hub = np.zeros(graph.n, bool)
    is_hub[hubs] = True
    return graph.changed(lambda edges: edges.where(~(is_hub[edges.p] | is_hub[edges.q])))
