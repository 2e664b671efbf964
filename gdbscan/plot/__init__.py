"""Pictures of results. Each function draws on the Axes `ax`, or on a new one, and returns it.

`points`, `graph` and `sizes` show one clustering. `k_distance`, `sweep`, `reachability` and
`condensed_tree` show how clusters change with the radius. matplotlib is imported at the first call.
"""

from gdbscan.plot.clusters import graph, points, sizes
from gdbscan.plot.curves import condensed_tree, k_distance, reachability, sweep

__all__ = ["condensed_tree", "graph", "k_distance", "points", "reachability", "sizes", "sweep"]
