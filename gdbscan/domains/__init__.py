"""Kinds of object: each with its metrics, and the indexes that only it can use."""
