"""Incremental DBSCAN (Ester, Kriegel, Sander, Wimmer and Xu 1998), from the outside in.

- `api` has what users call, and `snapshot` the result that they get.
- `state` makes each insertion or deletion a transaction, and decides when to start afresh.
- `objects` stores the objects and their ids, and `duplicates` lets equal ones share a point.
- `points` keeps the weight in each point's ball, and so knows the cores.
- `clusters` merges and splits clusters as cores come and go.
- `balls` finds and caches the balls, and `journal` takes back a failed update.
"""
