"""Results in files, with no pickle and no code. docs/format.md describes them.

`files` has `save` and `load`, `recipes` the arguments of the call, and `archive` the container.
`values` turns any value into JSON and arrays, with modules for graphs and for each library of
tables, and `parameters` for metrics, predicates and keys.
"""
