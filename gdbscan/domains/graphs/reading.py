"""From a NetworkX graph or a SciPy adjacency matrix to a `Graph` that shares nothing with it.

Loops are dropped. Of parallel edges the shortest stays.
"""

from collections.abc import Hashable

import numpy as np

from gdbscan.arrays import shortest_first
from gdbscan.checks import brief
from gdbscan.data import Data, is_sparse
from gdbscan.domains.graphs.from_matrix import from_matrix
from gdbscan.domains.graphs.from_networkx import from_networkx
from gdbscan.domains.graphs.graph import Graph
from gdbscan.engine.pairs import Pairs


def read_graph(data: Data, weight: Hashable = None) -> Graph:
    """With a `weight`, edges have lengths if the graph has any, and come shortest first."""
    source = data.values if data.graph is None else data.graph
    if is_sparse(source):
        graph = from_matrix(source, weight)
    elif data.graph is not None:
        graph = from_networkx(source, weight)
    else:
        raise TypeError(
            f"Expected a NetworkX graph or a SciPy sparse adjacency matrix, not {brief(source)}. "
            "Pass networkx.Graph(edges) for a list of edges, or scipy.sparse.csr_array(array)."
        )
    if graph.lengths is None:
        return graph
    edges = Pairs(graph.tails(), graph.heads, graph.lengths)
    order = shortest_first(edges.p, graph.lengths)
    if np.isinf(graph.lengths).any():  # such an edge is on no path
        return Graph.of(graph.n, edges.where(order[graph.lengths[order] < np.inf]))
    return Graph(graph.indptr, graph.heads[order], graph.lengths[order])
