"""Strings, bytes and lists of tokens, under rapidfuzz's distances.

`reading` turns the objects into plain strings, `space` holds them, and `measuring` calls a scorer
from `scorers`. The indexes work by filter and verify: they propose candidate pairs, and then count
the edits of each. What they share is in `filtering`, `packed` and `verify`. `plugin` lists them.
"""
