"""Indexes that serve any metric, and the choice among all that are registered."""
