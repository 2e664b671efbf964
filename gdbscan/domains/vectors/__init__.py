"""Rows of numbers, dense or sparse, and dates.

`rows.py` reads them. `norm.py` gives the one form that all indexed metrics have, and `metrics.py`,
`days.py` and `whitened.py` define those. `space.py` and `sparse.py` measure. The indexes start in
`indexes.py`, `cells.py` and `inverted.py`, and `plugin.py` registers everything. Sparse rows of
length 1 are searched in `similarity.py`, `prefixes.py` and `postings.py`.
"""
