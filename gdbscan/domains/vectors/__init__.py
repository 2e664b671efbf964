"""The domain of vectors: rows of numbers, dense or sparse, and dates.

Reading and measuring:

- `rows.py` reads the user's objects as a matrix.
- `norm.py` defines `Norm`, the form that every indexed metric has. `metrics.py`, `days.py`,
  `hamming.py` and `whitened.py` hold those metrics, and `scipy_metrics.py` the others.
- `space.py` and `sparse.py` measure dense and sparse rows, with the arithmetic of `sums.py`.
  `packed_rows.py` measures hashes and categories.

Searching:

- `tree.py` builds a k-d tree, and the files named `tree_*.py` search it. Start with
  `tree_search.py`, which hands each question on, and `tree_walk.py`, which shows a kernel.
- `sketch.py` and the files named `block_*.py` search by matrix products, for many dimensions.
- `inverted.py` searches sparse rows.
- `indexes.py` estimates what the dense indexes cost, and `plugin.py` registers everything.
"""
