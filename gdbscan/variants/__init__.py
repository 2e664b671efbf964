"""The DBSCAN family: each a pair of predicates on the engine, or a short loop around it."""
