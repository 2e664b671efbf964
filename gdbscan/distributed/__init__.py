"""Work on other processes, in two ways.

Costly calls on an executor, while the engine runs on the caller: `pool` sends them, `shelf` makes
them, and `spaces` leads those of built-in and plugin spaces there.

A Dask collection in parts: `collection` wires the steps of `chunks`, `search` and `linking` into
`tasks` that exchange `mail`. `plan` picks one of the `covers`, such as `cells` or `signatures`.
"""
