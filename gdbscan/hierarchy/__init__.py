"""OPTICS and HDBSCAN, which describe the clusters of DBSCAN at every radius at once.

- `reachability` finds the core distances, and `spanning` grows a minimum spanning `forest`. Both
  algorithms start from these, and `density` cuts them at any radius.
- `hdbscan` turns the forest into a `condensed` tree, by way of the `dendrogram` of its `basins`,
  and selects clusters by their `stabilities`. `membership` gives soft memberships.
- `optics` picks the `candidates` among the edges, `ordering` puts the rows in order, and `xi` finds
  the clusters in that order.
- `predictor` places new objects in either kind of hierarchy.
- `parts` splits the rows by `by=`, and `masked` hides the pairs that `where=` rules out.
"""
