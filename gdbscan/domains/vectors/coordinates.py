"""Moved."""

from gdbscan.data.coordinates import is_longitude_first

__all__ = ["is_longitude_first"]
