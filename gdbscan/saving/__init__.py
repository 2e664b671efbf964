"""Results in files, with no pickle and no code. docs/format.md describes them.

`files` has `save` and `load`, and `archive` the container. `values` turns any value into JSON and
arrays, with `frames` for tables and `parameters` for metrics, predicates and keys.
"""
