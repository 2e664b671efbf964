"""DBSCAN of a set that changes (Ester, Kriegel, Sander, Wimmer and Xu 1998)."""
