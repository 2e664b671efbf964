"""The nodes of one graph as the objects to cluster.

| Concept | Files |
|---|---|
| From the user's graph to arrays | `reading`, `matrices`, `attributes` |
| What both metrics share | `nodes` |
| The metric of shortest paths | `paths`, its index `path_index`, and their search `dijkstra` |
| SCAN's structural similarity | `structural`, `cosine` for weights, the index `edges`, `pscan` |
| SCAN without a threshold | `communities`, `modularity` |
| The public neighbourhoods | `predicates` |
"""
