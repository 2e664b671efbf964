"""Moved to `gdbscan.data.edge_lengths`."""

from gdbscan.data.edge_lengths import length_names

__all__ = ["length_names"]
