"""Generalized DBSCAN over row numbers and two bound predicates. It knows no metric or index."""
