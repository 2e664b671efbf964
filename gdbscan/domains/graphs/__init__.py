"""The nodes of one graph as the objects to cluster.

`reading` and `attributes` turn the user's graph into arrays. There are two metrics. That of
shortest paths is in `paths`, with its index in `path_index` and its kernels in `dijkstra`. SCAN's
structural similarity is in `structural`, with a quicker pass in `pscan` and a weighted form in
`cosine`. `communities` and `modularity` serve SCAN without a threshold, and `predicates` has the
public neighbourhoods.
"""
