"""The nodes of one graph as objects."""
