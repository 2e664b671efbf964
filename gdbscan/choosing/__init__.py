"""Choosing a radius: the k-distance curve, sweeps, and scores."""
