"""Sets and multisets under the Jaccard distance.

`jaccard` is the metric, `reading` turns the user's objects into `multisets`, `space` measures them,
and `prefix` is their index.
"""
