"""What `scan(graph, "auto")` asks of the neighbourhood that is registered as "structural".

`scan` is the algorithm SCAN, which clusters the nodes of a graph by the neighbours that they share.
With "auto" it is given no threshold of similarity, and calls `communities` instead.
"""

from abc import ABC, abstractmethod

from gdbscan.arrays import Mask, Rows
from gdbscan.data import Data
from gdbscan.protocols.predicates import Neighborhoods
from gdbscan.runtime.run import Run


class FindsCommunities(ABC):
    """A neighbourhood predicate that can also cluster its objects with no threshold."""

    @abstractmethod
    def communities(
        self, bound: Neighborhoods, data: Data, min_samples: float, run: Run
    ) -> tuple[Rows, Mask]:
        """The labels, numbered by first core, and the cores. `bound` is what `bind` returned."""
