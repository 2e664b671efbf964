"""Density at every radius at once: OPTICS and HDBSCAN."""
