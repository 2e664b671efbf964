from typing import Any

import numpy as np

from gdbscan.data.graph import Graph
from gdbscan.results.recipe import with_attributes as with_attributes


def as_matrix(graph: Graph) -> Any:
    from scipy.sparse import csr_array

    lengths = np.ones(len(graph.heads)) if graph.lengths is None else graph.lengths
    return csr_array((lengths, graph.heads, graph.indptr), shape=(graph.n, graph.n))
