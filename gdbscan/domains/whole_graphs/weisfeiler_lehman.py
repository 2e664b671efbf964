"""The metric "weisfeiler_lehman": the Jaccard distance of two graphs' multisets of node labels.

The labels are those of Shervashidze et al. (2011). In each round, a node gets a new label that
stands for its old one and the multiset of its neighbours' labels. Labels come from a dictionary,
not from a hash, so different surroundings never share one. `SetSpace` measures the multisets.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Array, low_half, offsets, pack, runs_as_bytes
from gdbscan.data import Data, is_graph
from gdbscan.domains.sets.jaccard import first_object
from gdbscan.domains.sets.multisets import Batch, SetSpace, Vocabulary
from gdbscan.domains.whole_graphs.reading import (
    Attribute,
    Graphs,
    check_attribute,
    checked_graphs,
    read_graphs,
)
from gdbscan.protocols.spaces import Measure, Space

MAX_ROUNDS = 100


@dataclass(frozen=True)
class WeisfeilerLehman(Measure):
    """The Jaccard distance of two graphs' labels from all rounds, `node_attr`'s own included.

    Parameters
    ----------
    rounds : int, default 3
        How often the nodes are relabelled, and so how far from a node its labels see.
    node_attr, edge_attr : hashable or list, optional
        The attributes that label the nodes and the edges. By default there are no labels.

    Examples
    --------
    >>> gd.dbscan([nx.cycle_graph(8), nx.cycle_graph(9), nx.star_graph(8)], 0.2, 2).labels
    array([ 0,  0, -1])
    """

    rounds: int = 3
    node_attr: Attribute = None
    edge_attr: Attribute = None

    def __post_init__(self) -> None:
        # Without labels or a round, there would be nothing to compare.
        checks.whole("rounds", self.rounds, least=1 if self.node_attr is None else 0)
        if self.rounds > MAX_ROUNDS:
            raise ValueError(f"rounds={self.rounds} is past the limit of {MAX_ROUNDS}. Try 2 to 5.")
        check_attribute("node_attr", self.node_attr)
        check_attribute("edge_attr", self.edge_attr)

    def bind(self, data: Data) -> Space:
        return SetSpace(self._read, data)

    def is_default_for(self, data: Data) -> bool:
        """`metric=None` means this metric if the objects are graphs."""
        return is_graph(first_object(data))

    def _read(self, data: Data, vocabulary: Vocabulary) -> Iterator[Batch]:
        """Each graph's multiset, a batch of graphs at a time: the labels of its nodes by round."""
        for graphs in read_graphs(checked_graphs(data), self.node_attr, self.edge_attr, vocabulary):
            rounds = [graphs.node_labels]
            for _ in range(int(self.rounds)):
                rounds.append(self._relabelled(graphs, rounds[-1], vocabulary))
            counted = rounds[1:] if self.node_attr is None else rounds
            yield Batch(graphs.orders * len(counted), np.stack(counted, 1).ravel(), repeats=True)

    def _relabelled(self, graphs: Graphs, labels: Array, vocabulary: Vocabulary) -> Array:
        """One round: a label for each node's own label followed by its neighbours', sorted."""
        sources = np.repeat(np.arange(len(labels)), graphs.degrees)
        around = labels[graphs.targets]
        # Sorting keys of (source, label) orders each node's neighbours. Where edges have labels,
        # a neighbour's label is paired with that of its edge.
        if self.edge_attr is None:
            around = np.sort(pack(sources, around)).astype(np.int32)  # This keeps the lower half.
        else:
            with_edges = pack(graphs.edge_labels.astype(np.intp), around)
            distinct, inverse = np.unique_inverse(with_edges)
            around = distinct[low_half(np.sort(pack(sources, inverse)))]
        starts = offsets(graphs.degrees)
        # Each node's run is now its own label and then its neighbours'. Every insertion moves the
        # later runs on by one. The bytes of a run are the key of the node's new label.
        own_first = np.insert(around, starts[:-1], labels)
        return vocabulary.number(runs_as_bytes(own_first, starts + np.arange(len(starts))))
