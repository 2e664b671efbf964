"""From a table to the `Objects` that are clustered: its `rows`, or the nodes of its `graphs`."""
