"""The result of OPTICS."""

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Rows, ranks
from gdbscan.engine.clustering import Clustering
from gdbscan.hierarchy.density import Density
from gdbscan.hierarchy.xi import innermost, xi_ranges


class Valleys(Clustering):
    """The innermost clusters that xi finds. All their members count as cores."""

    ranges: Rows
    """The first and last position in `ordering.order` of every cluster, nested ones first."""
    ordering: "Ordering"


class Ordering(Density):
    """The rows in an order that puts each cluster, at every radius, in one stretch."""

    order: Rows
    reachability: Floats
    """By row. `reachability[order]` is the reachability plot."""
    predecessor: Rows
    """By row: the row that gave it its reachability, or -1."""
    min_pts: int
    """`min_samples` or, for weights and other core predicates, a core's mean number of rows."""

    def xi(self, xi: float = 0.05, min_cluster_size: int | None = None) -> Valleys:
        """The valleys whose walls rise by the share `xi`, of at least `min_cluster_size` rows."""
        checks.number("xi", xi, least=0)
        if xi >= 1:
            raise ValueError(f"xi is a share, and must be below 1, not {xi}.")
        least = self.min_pts if min_cluster_size is None else min_cluster_size
        checks.whole("min_cluster_size", least)
        places, before = ranks(self.order), self.predecessor[self.order]
        sources = np.where(before < 0, -1, places[before])
        ranges = xi_ranges(self.reachability[self.order], sources, xi, self.min_pts, least)
        valleys = Valleys(*self._flat(innermost(ranges, len(places))[places]))
        valleys.ranges, valleys.ordering = ranges, self
        return valleys

    def __repr__(self) -> str:
        return f"<Ordering of {len(self.order):,} objects>"
