"""Pictures. Each function draws on the Axes `ax`, or on a new one, and returns it.

matplotlib is imported at the first call.
"""

from gdbscan.plot.clusters import graph, points, sizes
from gdbscan.plot.curves import k_distance, sweep
from gdbscan.plot.hierarchies import condensed_tree, reachability

__all__ = ["condensed_tree", "graph", "k_distance", "points", "reachability", "sizes", "sweep"]
