"""From a NetworkX graph or a SciPy adjacency matrix to a `Graph` that shares nothing with it.

Loops are dropped. Of parallel edges the shortest stays.
"""

from collections.abc import Hashable

from gdbscan.checks import brief
from gdbscan.data import Data, is_sparse
from gdbscan.data.graph import Graph
from gdbscan.domains.graphs.from_matrix import from_matrix
from gdbscan.domains.graphs.from_networkx import from_networkx


def read_graph(data: Data, weight: Hashable = None) -> Graph:
    """With a `weight`, edges have lengths if the graph has any, and come shortest first."""
    source = data.values if data.graph is None else data.graph
    if isinstance(source, Graph):
        graph = source._replace(lengths=None) if weight is None else source
    elif is_sparse(source):
        graph = from_matrix(source, weight)
    elif data.graph is not None:
        graph = from_networkx(source, weight)
    else:
        raise TypeError(
            f"Expected a NetworkX graph or a SciPy sparse adjacency matrix, not {brief(source)}. "
            "Pass networkx.Graph(edges) for a list of edges, or scipy.sparse.csr_array(array)."
        )
    return graph if graph.lengths is None else graph.shortest_first()
