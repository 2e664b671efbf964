"""Strings, bytes and lists of tokens, under rapidfuzz's distances.

`reading` turns the objects into plain strings, and `space` measures them with a scorer from
`scorers`. Each index is a filter: it proposes candidate pairs, which are then verified. What the
indexes share is in `filtering`, `packed` and `verify`, and `plugin` lists them.
"""
