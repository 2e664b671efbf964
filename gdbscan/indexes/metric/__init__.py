"""Indexes that know nothing of the objects but their distances and the triangle inequality."""
