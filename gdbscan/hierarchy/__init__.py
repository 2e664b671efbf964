"""OPTICS and HDBSCAN, which describe the clusters of DBSCAN at every radius at once.

- `reachability` finds the core distances, and `spanning` a minimum spanning forest. Both
  algorithms start from these, and `density` cuts them at any radius.
- `hdbscan` turns the forest into a `condensed` tree, by way of a `dendrogram`, and selects clusters
  by their `stabilities`. `membership` gives soft memberships.
- `optics` picks the `candidates` among the edges, and `ordering` puts the rows in order.
- `attaching` places new objects in either kind of hierarchy.
- `parts` splits the rows by `by=`, and `masked` hides the pairs that `where=` rules out.
"""
