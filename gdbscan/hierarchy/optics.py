"""The result of OPTICS."""

from typing import Any

import numpy as np

from gdbscan import checks
from gdbscan.arrays import Floats, Rows, ranks
from gdbscan.binding import Bound
from gdbscan.hierarchy.density import Density, Flat
from gdbscan.hierarchy.xi import innermost, xi_ranges
from gdbscan.pairs import Pairs
from gdbscan.results.reach import Reach


class Valleys(Flat):
    """The innermost clusters that xi finds. All their members count as cores."""

    ranges: Rows
    """The first and last position in `ordering.order` of every cluster, nested ones first."""
    _density: "Ordering"

    def __init__(self, ordering: "Ordering", ranges: Rows) -> None:
        super().__init__(ordering, innermost(ranges, len(ordering.order))[ranks(ordering.order)])
        self.ranges = ranges

    @property
    def ordering(self) -> "Ordering":
        return self._density

    def _reach(self) -> Reach:
        """The highest reachability inside each valley. That of its first row is the wall's."""
        order, reach = self.ordering.order, np.zeros(self.n_clusters + 1)
        before, labels = self.labels[order[:-1]], self.labels[order[1:]]
        heights = self.ordering.reachability[order[1:]]
        inside = (labels == before) & (labels >= 0) & (heights < np.inf)
        np.maximum.at(reach, labels[inside], heights[inside])
        return Reach(reach, np.zeros(len(order)), np.ones(len(order)), 1)


class Ordering(Density):
    """The rows in an order that puts each cluster, at every radius, in one stretch."""

    order: Rows
    reachability: Floats
    """By row. `reachability[order]` is the reachability plot."""
    predecessor: Rows
    """By row: the row that gave it its reachability, or -1."""
    min_pts: int
    """`min_samples` or, for weights and other core predicates, the rows of a typical core."""

    def __init__(
        self,
        bound: Bound,
        radii: Floats,
        forest: Pairs,
        stats: dict[str, Any],
        walked: tuple[Rows, Floats, Rows],
        min_pts: int,
    ) -> None:
        super().__init__(bound, radii, forest, stats)
        self.order, self.reachability, self.predecessor = walked
        self.min_pts = min_pts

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
        return Valleys(self, ranges)

    def __repr__(self) -> str:
        return f"<Ordering of {len(self.order):,} objects>"
