"""Communities, hubs and outliers with no threshold of similarity."""

import numpy as np

from gdbscan.arrays import Floats, Mask, Rows, offsets
from gdbscan.data.graph import Graph
from gdbscan.domains.graphs.modularity import Network, louvain
from gdbscan.engine.gdbscan import NOISE
from gdbscan.runtime.run import Run


def find_communities(
    graph: Graph,
    similarity: Floats,
    weights: Floats | None,
    min_samples: float,
    run: Run,
    rank: Rows | None = None,
) -> tuple[Rows, Mask]:
    """The label of each node, and whether it is a core. `rank` orders the nodes by name."""
    if not len(graph.heads):
        return np.full(graph.n, NOISE), np.zeros(graph.n, bool)
    units = np.ceil(similarity * 2**30).astype(np.int64).clip(1)
    strengths = np.diff(offsets(units)[graph.indptr])
    order = np.lexsort((np.arange(graph.n) if rank is None else rank, strengths))
    network = Network(graph.indptr, graph.heads, units, strengths, order)
    with run.step("communities"):
        labels = louvain(network, 1.0, network.singletons())
    tails = graph.tails()
    inside = np.bincount(tails[labels[tails] == labels[graph.heads]], minlength=graph.n)
    is_core = inside + 1 >= min_samples
    kept, first = np.unique(labels[is_core], return_index=True)
    numbers = np.full(graph.n, NOISE)
    numbers[kept[np.argsort(first)]] = np.arange(len(kept))
    return np.where(is_core, numbers[labels], NOISE), is_core
