"""Whole graphs as objects: molecules, reply trees, circuits."""
