"""`Clustering` lives in gdbscan.results.clustering."""

from gdbscan.results.clustering import Clustering

__all__ = ["Clustering"]
